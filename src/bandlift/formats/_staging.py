"""The hidden folder beside an output, in which it is built and from which it is published.

Its name is a hash of the output's name, so the next run finds a killed run's leftovers directly.
The system releases its lock when the process dies, which tells a killed run from a live one.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from bandlift.errors import InputError

_LOCK, _JOURNAL, _DRAFT = ".bandlift-lock", ".bandlift-journal", ".bandlift-draft"
_REPLACED = ".bandlift-replaced-{}"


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
            f"Another run is writing {target}. Wait for it to end, or choose another name."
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
