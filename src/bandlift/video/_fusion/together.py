"""Running two different jobs side by side."""

from collections.abc import Callable
from typing import TypeVar, cast

from bandlift._compiled import in_parallel

First = TypeVar("First")
Second = TypeVar("Second")


def together(first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """Return the results of two jobs, each run on one thread."""
    jobs: tuple[Callable[[], object], ...] = (first, second)
    return cast(tuple[First, Second], tuple(in_parallel(lambda job, _: jobs[job](), 2)))
