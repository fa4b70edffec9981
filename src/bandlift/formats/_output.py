"""Writing outputs so that each appears whole or not at all."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from bandlift._aliases import PathLike
from bandlift.errors import InputError
from bandlift.formats._inputs import input_at
from bandlift.formats._staging import claimed_staging, clear_killed_run, publish

FolderTest = Callable[[Path], bool]


class NoFreeSpace(InputError):
    """The output's disk is too full for it."""


def _no_folder(folder: Path) -> bool:
    return False


def check_vacant(path: PathLike, *, overwrite: bool) -> None:
    """Refuse an output that exists. Call it before long work, so that the refusal is quick."""
    if source := input_at(Path(path)):
        raise _destroys_input(Path(path), source)
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or pass --overwrite.")
    _check_writable(Path(path))


def check_replaceable(
    files: Callable[[], Sequence[Path]], *, overwrite: bool, may_delete: FolderTest = _no_folder
) -> None:
    """Refuse what `staged_output` would refuse, after clearing up behind a killed run."""
    main = files()[0]
    _check_writable(main)
    with _writing(main):
        clear_killed_run(main)
        _check_targets(files(), overwrite, may_delete)


def check_distinct(outputs: Iterable[PathLike], inputs: Iterable[PathLike]) -> None:
    """Refuse an output that is, or holds, an input which has not been read yet.

    Files that were read are protected anyway. This call only makes the refusal come sooner.
    """
    existing = [Path(path) for path in outputs if os.path.exists(path)]  # noqa: PTH110
    for source in (Path(path).resolve() for path in inputs if existing):
        for output in existing:
            if source.exists() and any(map(output.samefile, (source, *source.parents))):
                raise _destroys_input(output, source)


def _destroys_input(output: Path, source: Path) -> InputError:
    return InputError(
        f"Writing {output} would destroy the input {source.name}. "
        "Choose another name for the output."
    )


def check_free_space(path: PathLike, size: int) -> None:
    """Refuse to start an output that needs more bytes than its disk has free."""
    with _writing(Path(path)):
        free = shutil.disk_usage(_nearest_folder(Path(path))).free
    if size > free:
        raise NoFreeSpace(
            f"Writing {path} needs {size / 1e6:,.1f} MB of free space, but its disk has "
            f"{free / 1e6:,.1f} MB. Free some, choose another disk, or make the output smaller."
        )


@contextmanager
def atomic_output(path: PathLike, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a scratch path of the same name, and move it into place if the block succeeds."""
    with staged_output(lambda: [Path(path)], overwrite=overwrite) as scratch:
        yield scratch


@contextmanager
def staged_output(
    files: Callable[[], Sequence[Path]],
    *,
    overwrite: bool = False,
    may_delete: FolderTest = _no_folder,
    is_shared: bool = False,
) -> Iterator[Path]:
    """Yield a scratch path for the main file of an output that may have several.

    If the block succeeds, those of `files` that it wrote beside the scratch path are moved into
    place, the main one last, and the others are removed. Any other scratch file is discarded.

    Args:
        files: Lists every path that the output may occupy, all in one folder, the main one first.
        overwrite: Whether those that exist may be replaced.
        may_delete: Says whether a folder in the way is an old output.
        is_shared: Whether other processes will write there. They could outlive a killed run, so
            the scratch path is then one that no later run uses.
    """
    main = files()[0]
    _check_writable(main)
    with _writing(main), claimed_staging(main) as scratch:
        _check_targets(files(), overwrite, may_delete)
        if is_shared:
            (scratch := scratch / os.urandom(4).hex()).mkdir()
        yield scratch / main.name
        targets = files()
        _check_targets(targets, overwrite, may_delete)
        publish(scratch, targets)


def _check_targets(targets: Sequence[Path], overwrite: bool, may_delete: FolderTest) -> None:
    for target in filter(os.path.lexists, targets):
        if target.is_dir():
            is_empty, is_old_output = not any(target.iterdir()), may_delete(target)
            if is_empty and is_old_output:
                continue
            if not is_empty and not is_old_output:
                raise InputError(
                    f"{target} already exists, and is a folder with other files in it, so it is "
                    "never replaced. Choose another name, or remove it yourself."
                )
        elif target.exists() and not target.is_file():
            raise InputError(f"{target} is a device or a pipe. Give the name of an ordinary file.")
        check_vacant(target, overwrite=overwrite)


def _nearest_folder(target: Path) -> Path:
    return next((parent for parent in target.absolute().parents if os.path.lexists(parent)), target)


def _check_writable(target: Path) -> None:
    with _writing(target), suppress(FileNotFoundError, NotADirectoryError):
        target.lstat()  # raises for a name that the system cannot hold
    folder = _nearest_folder(target)
    if not (os.access(folder, os.W_OK | os.X_OK) and folder.is_dir()):
        raise InputError(
            f"Cannot write {target}: {folder} is not a folder that you may write in. "
            "Choose another place."
        )


@contextmanager
def _writing(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {target}: {error.strerror or error}. Choose another place."
        ) from error
