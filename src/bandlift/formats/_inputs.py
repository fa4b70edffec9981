"""Remembering which files a run has read, so that none of its outputs replaces one.

Every reader opens its file through `_opening`, which calls `note_input`. Every writer goes through
`_output`, which asks `input_at`. So a command needs no check of its own.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from bandlift._aliases import PathLike

_read: ContextVar[set[int] | None] = ContextVar("inputs", default=None)


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """Let nothing that this block reads be replaced within it. It also serves as a decorator."""
    outer = _read.get()
    token = _read.set(set() if outer is None else outer)
    try:
        yield
    finally:
        _read.reset(token)


@contextmanager
def only_looking() -> Iterator[None]:
    """Open files only to see what they are, as with an old output, so that they are no inputs."""
    token = _read.set(None)
    try:
        yield
    finally:
        _read.reset(token)


def note_input(path: PathLike) -> None:
    """Record that a file or a folder is being read."""
    if (read := _read.get()) is not None and (identity := _identity(path)) is not None:
        read.add(identity)


def input_at(target: Path) -> Path | None:
    """Return the input that a path is, under any name, or that it holds if it is a folder."""
    if not (read := _read.get()):
        return None
    within = target.rglob("*") if os.path.isdir(target) else ()  # noqa: PTH112
    return next((path for path in (target, *within) if _identity(path) in read), None)


def _identity(path: PathLike) -> int | None:
    # The time tells a new file from a deleted one whose inode it took.
    with suppress(OSError, ValueError):
        status = Path(path).stat()
        return hash((status.st_dev, status.st_ino, status.st_mtime_ns))
    return None
