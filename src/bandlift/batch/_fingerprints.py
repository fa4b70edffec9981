"""Telling whether a file has changed since an earlier run."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from bandlift.errors import InputError
from bandlift.formats._documents import digest
from bandlift.formats._opening import accessing


class Content(NamedTuple):
    """What an input held, and the size and times that vouch for it without reading it again."""

    sha256: str
    size: int
    modified_ns: int
    changed_ns: int


def content_of(path: str, known: Mapping[str, Content] | None = None) -> Content:
    """Return an input's content. It is read only if it has been touched since it was `known`."""
    with accessing(path):
        status = os.stat(path)  # noqa: PTH116
        marks = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if known and path in known and known[path][1:] == marks:
            return known[path]
        if not Path(path).is_file():
            raise InputError(f"{path} is not an ordinary file. Save it to one first.")
        with Path(path).open("rb") as file:
            return Content(hashlib.file_digest(file, "sha256").hexdigest(), *marks)


def sizes_and_times(outputs: Iterable[Path]) -> dict[str, list[Any]]:
    """Return the size and time of each output that exists, by name. A rename keeps both.

    Outputs are not hashed, because that would take longer than making them again.
    """
    return {path.name: _size_and_time(path) for path in outputs if os.path.lexists(path)}


def _size_and_time(path: Path) -> list[Any]:
    status = path.lstat()
    if path.is_symlink() or not path.is_dir():
        return [status.st_size, status.st_mtime_ns]
    members = sizes_and_times(item for item in path.iterdir() if item.name != ".DS_Store")
    return [sum(size for size, _ in members.values()), digest(members)]
