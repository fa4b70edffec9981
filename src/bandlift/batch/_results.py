"""A folder of results that runs come back to: what in it is current, and what may be replaced.

Any process may build a cube in a draft folder. Only the run that holds the folder's lock moves
drafts into place and writes the manifest, so a worker that dies, repeats a task or outlives its
run cannot touch a result.
"""

import errno
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from bandlift._aliases import PathLike
from bandlift.batch import FORMAT_NAMES
from bandlift.batch._manifest import MANIFEST, Entry, Manifest, sizes_and_times
from bandlift.batch._runner import Halt
from bandlift.errors import InputError
from bandlift.formats import ANIMATIONS
from bandlift.formats._output import (
    NoFreeSpace,
    check_vacant,
    claimed_staging,
    clear_killed_run,
    publish,
)
from bandlift.formats.containers import ZARR
from bandlift.formats.cubes import check_companions, check_output, cube_files
from bandlift.formats.cubes._arrays import is_only_a_cube

_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


@contextmanager
def writing(target: Path, draft: Path | None = None) -> Iterator[None]:
    """Report a failure to write as the target's, not its draft's, and halt if the disk is full."""
    try:
        yield
    except (InputError, OSError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        if isinstance(cause, OSError) and cause.errno in _DISK_FAULTS:
            raise Halt(
                f"Cannot write {target}: {cause.strerror}. Make room on its disk, and run the "
                "same command again to carry on."
            ) from error
        if isinstance(error, OSError):
            raise InputError(f"Cannot write {target}: {error.strerror}. Check it.") from error
        message = str(error).replace(str(draft or target), str(target))
        raise (Halt if isinstance(error, NoFreeSpace) else type(error))(message) from error


def new_draft(drafts: Path, name: str) -> Path:
    """Return a path of this name in a new, empty folder within a run's `Results.drafts`."""
    folder = drafts / os.urandom(8).hex()
    try:
        folder.mkdir()
    except OSError as error:
        raise Halt(
            f"Cannot write in {drafts}: {error.strerror}. Check that its disk has room, and that "
            "every worker may write there under that path."
        ) from error
    return folder / name


@contextmanager
def drafting(drafts: Path, target: Path) -> Iterator[Path]:
    """Yield a new draft of a target, and report any failure to write it as the target's."""
    with writing(target, draft := new_draft(drafts, target.name)):
        yield draft


@dataclass(frozen=True)
class Results:
    """An output folder, held by this run. Outputs are named as in `Entry.output`.

    Attributes:
        folder: As the user gave it.
        manifest: What earlier runs and this one have done.
        drafts: Where `new_draft` builds. No other run uses this path.
        overwrite: Whether files that are not this manifest's, or were changed, may be replaced.
        is_input: Says which files must never be replaced.
    """

    folder: Path
    manifest: Manifest
    drafts: Path
    overwrite: bool
    is_input: Callable[[Path], bool]

    def keeps(self, wanted: Entry) -> bool:
        """Whether an output with this fingerprint is there, untouched. If so, note its source."""
        known = self.manifest.get(wanted.output)
        if known is None or known.fingerprint != wanted.fingerprint:
            return False
        if not known.files or sizes_and_times(self._settled_files(wanted.output)) != known.files:
            return False
        kept = replace(wanted, message=known.message, files=known.files)
        if kept != known:
            self._record(kept)
        return True

    def check(self, output: str, *, is_stranger: bool = False) -> None:
        """Refuse to replace a file, unless it is as the manifest lists it or `overwrite` is set.

        `is_stranger` says that the listed output was made from something else altogether.
        """
        self._check(output, self._settled_files(output), is_stranger)

    def publish(self, entry: Entry, draft: Path) -> Entry:
        """Move a finished draft into place, and return its entry with each file's size and time."""
        target = self.folder / entry.output
        try:
            with writing(target), claimed_staging(target) as scratch:
                files = self._files(entry.output)
                self._check(entry.output, files)
                # A move, in case a subfolder is on another disk.
                built = [Path(shutil.move(path, scratch)) for path in list(draft.parent.iterdir())]
                entry = replace(entry, files=sizes_and_times(built))
                self._record(replace(entry, status="publishing", replaces=sizes_and_times(files)))
                publish(scratch, files)
        finally:
            shutil.rmtree(draft.parent, ignore_errors=True)
        self._record(entry)
        return entry

    def fail(self, wanted: Entry, reason: str) -> None:
        """Record a failure. The files of an earlier success stay, and stay the manifest's."""
        known = self.manifest.get(wanted.output) or wanted
        failed = replace(wanted, inputs=known.inputs, files=known.files, replaces=known.replaces)
        self._record(replace(failed, status="failed", message=reason, fingerprint=""))

    def remove(self, output: str) -> bool:
        """Delete an output that is as the manifest lists it, and say whether it was."""
        files = self._settled_files(output)
        if self._foreign(output, files):
            return False
        with writing(files[0]), claimed_staging(files[0]) as scratch:
            for path in filter(os.path.lexists, files):
                shutil.move(path, scratch)
        self.manifest.forget(output)
        return True

    def _record(self, entry: Entry) -> None:
        try:
            with writing(self.manifest.path):
                self.manifest.put(entry)
        except InputError as error:
            raise Halt(str(error)) from error

    def _files(self, output: str) -> list[Path]:
        target = self.folder / output
        return [target] if target.suffix.lower() in ANIMATIONS else cube_files(target)

    def _settled_files(self, output: str) -> list[Path]:
        """Return an output's paths, after undoing any move that a kill cut short."""
        target = self.folder / output
        with writing(target):
            clear_killed_run(target)
            return self._files(output)

    def _foreign(self, output: str, files: Sequence[Path], is_stranger: bool = False) -> list[Path]:
        if not (present := sizes_and_times(files)):
            return []
        known = None if is_stranger else self.manifest.get(output)
        ours = [] if known is None else [known.files, known.replaces]
        names = (name for name in present if all(o.get(name) != present[name] for o in ours))
        return [files[0].with_name(name) for name in names]

    def _check(self, output: str, files: Sequence[Path], is_stranger: bool = False) -> None:
        known = self.manifest.get(output)
        for path in self._foreign(output, files, is_stranger):
            if self.is_input(path):
                raise InputError(f"Writing {path} would destroy an input. Choose another folder.")
            if not self.overwrite:
                if known is None or path.name not in known.files:
                    why = "already exists, and no run in this folder wrote it"
                elif is_stranger:
                    why = f"already exists, made from {known.source}"
                else:
                    why = "has been changed since it was written"
                raise InputError(f"{path} {why}. Move it away, or pass --overwrite.")
            if path != files[0] and not (known and path.name in known.files):
                check_companions(files[0])
            is_zarr = path.suffix.lower() in ZARR.suffixes and is_only_a_cube(path)
            if not (is_zarr or path.is_file() or path.is_symlink()):
                raise InputError(f"{path} is in the way, and is no file or cube. Move it away.")


@contextmanager
def open_results(
    folder: PathLike, *, overwrite: bool, is_input: Callable[[Path], bool]
) -> Iterator[Results]:
    """Lock a folder of results, and clear up after any run that was killed in it."""
    path = Path(folder) / MANIFEST
    check_vacant(path, overwrite=True)
    with ExitStack() as held:
        with writing(path):
            scratch = held.enter_context(claimed_staging(path))
            (drafts := scratch / os.urandom(4).hex()).mkdir()
            manifest = Manifest(path)
        try:
            yield Results(Path(folder), manifest, drafts, overwrite, is_input)
        finally:
            with suppress(OSError):  # on a full disk: the longer manifest is just as true
                manifest.compact(scratch / MANIFEST)


def checked_suffix(folder: Path, name: str, storage: str) -> str:
    """Return the suffix of a format, or refuse one that is unknown or lacks this storage."""
    if (name := name.lower().lstrip(".")) not in FORMAT_NAMES:
        raise InputError(f"There is no format {name!r}. Choose from {', '.join(FORMAT_NAMES)}.")
    check_output(folder / f"NAME.{name}", overwrite=True, storage=storage)
    return f".{name}"


@dataclass(repr=False)
class Summary:
    """What a run of `recover_files` or `restore_files` did.

    Attributes:
        folder: Where the cubes and the manifest are.
        names: Every cube that is now up to date, within the folder, in the order of the inputs.
        written: How many of them this run made.
        failed: Why each photo that has no up-to-date cube has none, by its path.
        passed_over: How many files were not photos.
        left_over: How many frames of an earlier, longer run of the clip remain past its end.
        removed: How many such frames `overwrite` deleted.
        assumptions: How many of the photos' new cubes rest on each set of assumptions.
        storage_error: The largest error that 16-bit storage added to a value in this run.
    """

    folder: Path
    names: list[str] = field(default_factory=list)
    written: int = 0
    failed: dict[str, str] = field(default_factory=dict)
    passed_over: int = 0
    left_over: int = 0
    removed: int = 0
    assumptions: Counter[str] = field(default_factory=Counter)
    storage_error: float | None = None

    @property
    def paths(self) -> list[Path]:
        """The path of every cube that is now up to date."""
        return [self.folder / name for name in self.names]

    @property
    def kept(self) -> int:
        """How many cubes were up to date already."""
        return len(self.names) - self.written

    def count(self, storage_error: float | None) -> None:
        """Count a cube that has been written."""
        self.written += 1
        if storage_error is not None:
            self.storage_error = max(storage_error, self.storage_error or 0)

    def describe(self) -> str:
        """Return the counts as sentences."""
        notes = (
            (self.kept, "Already up to date"),
            (len(self.failed), "Failed"),
            (self.passed_over, "Passed over, as not photos"),
            (self.left_over, "Kept, though past the clip's end"),
            (self.removed, "Removed, as past the clip's end"),
        )
        text = f"Wrote {self.written:,} cube{'' if self.written == 1 else 's'} to {self.folder}."
        text += "".join(f" {words}: {count:,}." for count, words in notes if count)
        for phrase, count in self.assumptions.most_common(1):
            which = "new cube" if count == self.written else f"of {count:,} new cubes"
            text += f" Each {which} is {phrase}"
        if self.storage_error is not None:
            text += f" Storing 16 bits changed no value by more than {self.storage_error:.2g}."
        return text

    def __repr__(self) -> str:
        return f"<Summary: {self.describe()}>"
