"""Compiling hot loops, and spreading them over threads.

Kernels are serial and release the GIL; `in_parallel` runs them on fixed blocks. Unlike Numba's own
``parallel=True`` this compiles quickly, is safe inside Dask's threads, and cannot make a result
depend on the number of threads.
"""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from time import perf_counter
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable

from bandlift._aliases import Array

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")
Other = TypeVar("Other")

single: Any = np.float32
"""For a number in a kernel: a bare Python one would widen the sums to double precision."""

_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)

# Everything in fastmath but the promise of finite values: NaN means no data.
# Test for it by `abs(x) < np.inf`: `isfinite(x)` is `x - x`, which reordering can turn into 0.
_FAST_MATH = {"contract", "reassoc", "arcp", "nsz", "afn"}


class _CompilingNotice(event.Listener):  # type: ignore[misc]
    """Says once why a first run is slow. Numba sends no event for a kernel found in its cache."""

    def __init__(self, patience: float) -> None:
        self._patience = patience  # the seconds of compiling that are left before it speaks
        self._starts: list[float] = []  # Numba's lock lets only one thread compile at a time

    def on_start(self, started: Any) -> None:
        if self._starts or started.data["dispatcher"].py_func.__module__.startswith("bandlift."):
            self._starts.append(perf_counter())

    def on_end(self, _: Any) -> None:
        if not self._starts:
            return
        spent = perf_counter() - self._starts[0]
        if 0 < self._patience <= spent:
            print("Compiling for this computer. Later runs will start sooner.", file=sys.stderr)
            self._patience = 0
        self._starts.pop()
        self._patience -= 0 if self._starts else spent


NOTICE = _CompilingNotice(patience=2)
event.register("numba:compile", NOTICE)


def _compile(function: Function, fastmath: set[str]) -> Function:
    options = {"nogil": True, "fastmath": fastmath, "error_model": "numpy"}
    options["no_cfunc_wrapper"] = True  # only Python calls kernels, so spare compiling one for C
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # neither the install nor the home folder is writable
        return cast(Function, numba.njit(**options)(function))


def kernel(function: Function) -> Function:
    """Compile a function on first use, and cache the machine code."""
    return _compile(function, _FAST_MATH)


def ordered_kernel(function: Function) -> Function:
    """Compile like `kernel`, but keep the arithmetic in the order in which it is written.

    Use it where one loop both adds up a total and writes to an array that may be short. The
    compiler makes a vector and a scalar version of that loop, and chooses between them by how far
    apart the arrays lie in memory. If it may reorder the sum, the last bit depends on that choice.
    """
    return _compile(function, {"contract"})


def subroutine(function: Function) -> Function:
    """Let kernels call a function, which stays plain Python to Python."""
    return cast(Function, register_jitable(error_model="numpy", forceinline=True)(function))


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Run a block or a function on one BLAS thread. More slow small jobs, and change rounding."""
    with _thread_pools(len(sys.modules)).limit(limits=1):
        yield


@lru_cache(maxsize=1)
def _thread_pools(module_count: int) -> Any:
    """Find the libraries that have threads. That is slow, and only an import can add one."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def read_only(values: Array) -> Array:
    """Return a read-only view, so that one compiled version serves whoever owns the array."""
    view = values.view()
    view.flags.writeable = False
    return view


def thread_count() -> int:
    """Return the threads to use: a `threads` limit, else NUMBA_NUM_THREADS, else every core."""
    return _thread_limit.get() or int(numba.config.NUMBA_NUM_THREADS)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Limit `in_parallel` to this many threads within the block."""
    token = _thread_limit.set(count)
    try:
        yield
    finally:
        _thread_limit.reset(token)


@cache
def _pool(size: int, process: int) -> ThreadPoolExecutor:
    # Keyed by process because threads do not survive a fork. Nested calls run serially.
    return ThreadPoolExecutor(size, "bandlift", initializer=_thread_limit.set, initargs=(1,))


def in_parallel(work: Callable[[int, int], Result], count: int, block: int = 1) -> list[Result]:
    """Call ``work(start, stop)`` on consecutive blocks of ``range(count)``, results in order."""
    spans = [(start, min(start + block, count)) for start in range(0, count, block)]
    if len(spans) < 2 or thread_count() == 1:
        return [work(*span) for span in spans]
    return list(_pool(thread_count(), os.getpid()).map(lambda span: work(*span), spans))


def concurrently(first: Callable[[], Result], second: Callable[[], Other]) -> tuple[Result, Other]:
    """Run two different jobs on a thread each, and return both results."""
    jobs: tuple[Callable[[], object], ...] = (first, second)
    return cast(tuple[Result, Other], tuple(in_parallel(lambda job, _: jobs[job](), 2)))
