"""The one route by which a doubt reaches the user: a warning, and an entry in the metadata."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from bandlift.errors import Caveat


class _Gathering(NamedTuple):
    caveats: list[str]
    is_quiet: bool


_open: ContextVar[tuple[_Gathering, ...]] = ContextVar("gatherings", default=())


def caveat(text: str) -> None:
    """Warn of a doubt about the result, in whole sentences that give its cause and its mend."""
    for caveats, _ in _open.get():
        if text not in caveats:
            caveats.append(text)
    if not any(is_quiet for _, is_quiet in _open.get()):
        warnings.warn(text, Caveat, stacklevel=_callers_level())


@contextmanager
def gathering(*, quiet: bool = False, alone: bool = False) -> Iterator[list[str]]:
    """Yield a list that collects this thread's caveats, for a cube's ``metadata["caveats"]``.

    With `quiet` they are not issued as warnings. That suits a worker, whose run passes them on.
    With `alone`, any gathering around this one does not get them.
    """
    caveats: list[str] = []
    token = _open.set((*(() if alone else _open.get()), _Gathering(caveats, quiet)))
    try:
        yield caveats
    finally:
        _open.reset(token)


def _callers_level() -> int:
    """Return the stack level of the first caller outside bandlift, so that warnings point there."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "bandlift":
        level, frame = level + 1, frame.f_back
    return level
