"""Writing outputs, such as reports in JSON and Markdown, so that each appears whole or not at all.

An output is built in a hidden folder beside it, and published from there. That folder's name is a
hash of the output's name, so the next run finds a killed run's leftovers directly. The system
releases its lock when the process dies, which tells a killed run from a live one.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from bandlift._aliases import PathLike
from bandlift.errors import InputError
from bandlift.formats._opening import input_at

_LOCK, _JOURNAL, _DRAFT = ".bandlift-lock", ".bandlift-journal", ".bandlift-draft"
_REPLACED = ".bandlift-replaced-{}"
_FILE_MANAGERS_OWN = (".DS_Store", "Thumbs.db", "desktop.ini")

FolderTest = Callable[[Path], bool] | None


class NoFreeSpace(InputError):
    """The output's disk is too full for it."""


def holds_only(folder: Path, pattern: str) -> bool:
    """Whether every file in a folder, at any depth, has a path within it that matches a pattern.

    It is the test for an old output: a folder in which the user has put anything is never deleted.
    """
    return all(
        re.fullmatch(pattern, path.relative_to(folder).as_posix())
        for path in folder.rglob("*")
        if path.name not in _FILE_MANAGERS_OWN and (path.is_symlink() or not path.is_dir())
    )


def check_vacant(path: PathLike, *, overwrite: bool) -> None:
    """Refuse an output that exists. Call it before long work, so that the refusal is quick."""
    if source := input_at(Path(path)):
        raise _destroys_input(Path(path), source)
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or pass --overwrite.")
    _check_writable(Path(path))


def check_replaceable(
    files: Callable[[], Sequence[Path]], *, overwrite: bool, may_delete: FolderTest = None
) -> None:
    """Refuse what `staged_output` would refuse, after clearing up behind a killed run."""
    main = files()[0]
    _check_writable(main)
    with writing_to(main):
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
    with writing_to(Path(path)):
        free = shutil.disk_usage(_nearest_folder(Path(path))).free
    if size > free:
        raise NoFreeSpace(
            f"Writing {path} needs {size / 1e6:,.1f} MB of free space, but its disk has "
            f"{free / 1e6:,.1f} MB. Free some, choose another disk, or make the output smaller."
        )


def atomic_output(path: PathLike, *, overwrite: bool = False) -> AbstractContextManager[Path]:
    """Give a block a scratch path of the same name, and move it into place if that succeeds."""
    return staged_output(lambda: [Path(path)], overwrite=overwrite)


@contextmanager
def staged_output(
    files: Callable[[], Sequence[Path]], *, overwrite: bool, may_delete: FolderTest = None
) -> Iterator[Path]:
    """Yield a scratch path for the main file of an output that may have several.

    If the block succeeds, those of `files` that it wrote beside the scratch path are moved into
    place, the main one last, and the others are removed. Any other scratch file is discarded.

    Args:
        files: Lists every path that the output may occupy, all in one folder, the main one first.
        overwrite: Whether those that exist may be replaced.
        may_delete: Says whether a folder in the way is an old output.
    """
    main = files()[0]
    _check_writable(main)
    with writing_to(main), claimed_staging(main) as scratch:
        _check_targets(files(), overwrite, may_delete)
        # Workers may outlive a killed run, so they write where no later run does.
        (scratch := scratch / os.urandom(4).hex()).mkdir()
        yield scratch / main.name
        targets = files()
        _check_targets(targets, overwrite, may_delete)
        publish(scratch, targets)


def _check_targets(targets: Sequence[Path], overwrite: bool, may_delete: FolderTest) -> None:
    for target in filter(os.path.lexists, targets):
        if target.is_dir():
            is_empty, is_old_output = not any(target.iterdir()), may_delete and may_delete(target)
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
    with writing_to(target), suppress(FileNotFoundError, NotADirectoryError):
        target.lstat()  # raises for a name that the system cannot hold
    folder = _nearest_folder(target)
    if not (os.access(folder, os.W_OK | os.X_OK) and folder.is_dir()):
        raise InputError(
            f"Cannot write {target}: {folder} is not a folder that you may write in. "
            "Choose another place."
        )


@contextmanager
def writing_to(target: Path) -> Iterator[None]:
    """Report a failure of the system, such as a full disk, as one to write this output."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"Cannot write {target}: {cause}. Choose another place.") from error


def staging_folder(target: Path) -> Path:
    """Return where an output is staged."""
    digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]
    return target.parent / f".bandlift-{digest}"


@contextmanager
def claimed_staging(target: Path) -> Iterator[Path]:
    """Yield an empty scratch folder for an output that no other run is writing."""
    from filelock import FileLock, Timeout

    if target.name in ("", ".."):
        raise InputError(f"{target} does not name an output. Give it a name of its own.")
    staging = staging_folder(target).absolute()
    if staging.is_symlink():
        staging.unlink()
    staging.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(staging / _LOCK, timeout=0, thread_local=False)
    try:
        staging.mkdir(exist_ok=True)
        lock.acquire()
    except (Timeout, FileNotFoundError, FileExistsError) as error:  # It may have just ended.
        raise InputError(
            f"Another run is writing to {target}. Wait for it to end, or choose another output."
        ) from error
    try:
        _clear(staging)
        yield staging
    finally:
        try:
            _clear(staging)
            with suppress(OSError):  # Unlink first, or another run could lock a deleted file.
                (staging / _LOCK).unlink()
        finally:
            lock.release()
            with suppress(OSError):
                staging.rmdir()


def clear_killed_run(target: Path) -> None:
    """Remove what a killed run left of an output, undoing any move that it had begun."""
    if os.path.lexists(staging_folder(target)):
        with claimed_staging(target):
            pass


def publish(scratch: Path, targets: Sequence[Path]) -> None:
    """Move finished files into place. The first target leaves first and arrives last.

    Nothing opens the output without that file, so no mixture of old and new is ever read. The
    journal lets `claimed_staging` undo the moves if they are cut short.
    """
    main, staging = targets[0], staging_folder(targets[0])
    (scratch / main.name).stat()  # Nothing old is touched unless there is something new.
    arriving = [target for target in targets if (scratch / target.name).exists()]
    leaving = [target for target in targets if os.path.lexists(target)]
    if {*arriving, *leaving} == {main} and not (main.is_dir() or (scratch / main.name).is_dir()):
        (scratch / main.name).replace(main)
        return
    journal = {
        "arriving": {target.name: _identity(scratch / target.name) for target in arriving},
        "leaving": [target.name for target in leaving],
    }
    (staging / _DRAFT).write_text(json.dumps(journal))
    (staging / _DRAFT).replace(staging / _JOURNAL)
    for index, target in enumerate(leaving):
        target.replace(staging / _REPLACED.format(index))
    for target in reversed(arriving):
        (scratch / target.name).replace(target)
    (staging / _JOURNAL).unlink()


def _identity(path: Path) -> list[int] | None:
    if not os.path.lexists(path):
        return None
    status = path.lstat()
    return [status.st_size, status.st_mtime_ns]


def _clear(staging: Path) -> None:
    if (staging / _JOURNAL).exists():
        _undo(staging)
        (staging / _JOURNAL).unlink()
    for entry in staging.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry, ignore_errors=True)
        elif entry.name != _LOCK:
            entry.unlink()


def _undo(staging: Path) -> None:
    """Put the old output back, unless a main file has since arrived, ours or anyone's."""
    journal = json.loads((staging / _JOURNAL).read_text())
    places = {
        name: staging.parent / Path(name).name
        for name in (*journal["arriving"], *journal["leaving"])
    }
    if os.path.lexists(next(iter(places.values()))):
        return
    for name, identity in journal["arriving"].items():
        if _identity(places[name]) == identity:
            places[name].unlink()
    for index, name in reversed(list(enumerate(journal["leaving"]))):
        old = staging / _REPLACED.format(index)
        if os.path.lexists(old) and not os.path.lexists(places[name]):
            old.replace(places[name])


# Reports


def write_text(text: str, path: PathLike, *, overwrite: bool = False) -> None:
    """Write UTF-8 text, whole or not at all."""
    with atomic_output(path, overwrite=overwrite) as scratch:
        scratch.write_bytes(text.encode(errors="replace"))


def strict_json(value: Any) -> str:
    """Return JSON in which a number that is not finite is null."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=2)


def write_json(value: Any, path: PathLike, *, overwrite: bool = False) -> None:
    """Write strict JSON, whole or not at all."""
    write_text(strict_json(value) + "\n", path, overwrite=overwrite)


def read_json(path: PathLike) -> Any:
    """Read a file that `write_json` wrote."""
    try:
        return json.loads(Path(path).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}. Delete it and run again.") from error


def digest(value: Any) -> str:
    """Return a short digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def markdown_text(text: object) -> str:
    """Return text on one line that Markdown shows as it is, in a table too."""
    line = " ".join(str(text).split()).replace("&", "&amp;").replace("<", "&lt;")
    # An underscore inside a word is not markup, and names are easier to read without escapes.
    return re.sub(r"[\\`*|\[\]~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)


def markdown_table(rows: Iterable[Sequence[object]]) -> str:
    """Return a table whose first row is its heading. Every cell is escaped."""
    heading, *body = ([markdown_text(cell) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *body))
