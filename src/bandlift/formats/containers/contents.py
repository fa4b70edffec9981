"""What every container holds: variables, whose samples are read on demand."""

import math
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from bandlift._aliases import Array
from bandlift.errors import InputError

Index: TypeAlias = tuple[slice, ...]
EVERYTHING = slice(None)
_SPARE_BYTES = 8192  # Below this, many tiny reads cost more than one that takes too much.
MAX_PAGES = 10_000_000


class LooseSelection(dict[str, int]):
    """Indices that apply only along the axes that a file has, as one dark serves every position."""


@dataclass(frozen=True)
class Plane:
    """One stored image of a stack.

    Attributes:
        path: Its file.
        number: Its place in the file, from 0.
        sample: Which of each pixel's values it is, if the file keeps several bands in one image.
        offset: In a TIFF, where it starts, which saves a walk from the first page.
        layout: If it is uncompressed, its type and its (planes, rows, columns, samples). `offset`
            is then that of its values, and otherwise that of its directory.
        name: Its label or its channel's, if recorded.
        wavelength: In nm, if recorded.
        time: In seconds, if recorded.
        exposure: In seconds, if recorded.
    """

    path: Path
    number: int = 0
    sample: int | None = None
    offset: int | None = None
    layout: tuple[str, tuple[int, ...]] | None = None
    name: str = ""
    wavelength: float | None = None
    time: float | None = None
    exposure: float | None = None

    def __str__(self) -> str:
        return f"page {self.number + 1} of {self.path}" if self.number else str(self.path)


@dataclass(frozen=True, eq=False)
class Variable:
    """An array in a file. Index it with slices that have no step.

    Attributes:
        read: Returns the stored values, given a slice for every axis.
        axes: The name of each axis in lower case, or ``""`` where the file gives none.
        tags: What the file says of it.
        chunks: Reads are cheapest in multiples of this shape, if there is one.
        pages: In a stack of images, a `Plane` for each index of the leading axes, or None for an
            image that is missing.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Index], Any]
    axes: tuple[str, ...] = ()
    tags: Mapping[str, Any] = field(default_factory=dict)
    chunks: tuple[int, ...] | None = None
    pages: Array | None = None

    def __post_init__(self) -> None:
        names = tuple((axis or "").lower() for axis in self.axes or [""] * len(self.shape))
        object.__setattr__(self, "axes", names)

    def __getitem__(self, index: Any) -> Array:
        parts = () if index is Ellipsis else np.index_exp[index]
        return np.asarray(self.read(parts + (EVERYTHING,) * (len(self.shape) - len(parts))))

    @property
    def present(self) -> list[Plane]:
        """Those of its pages that exist."""
        return [] if self.pages is None else list(filter(None, self.pages.flat))

    def tag(self, *names: str) -> Any:
        """Return the first of these tags that it has, in any case, or None."""
        found = {key.lower().replace(" ", "_"): value for key, value in self.tags.items()}
        return next((found[name] for name in names if name in found), None)

    def arranged(self, order: Sequence[int], at: Mapping[int, int] | None = None) -> "Variable":
        """Return these axes in this order. Any other is taken at its index in `at`, or at 0."""
        fixed = {axis: (at or {}).get(axis, 0) for axis in range(len(self.shape))}
        dropped = [axis for axis in fixed if axis not in order]

        def read(index: Index) -> Array:
            parts = dict(zip(order, index, strict=True))
            values = self[tuple(parts.get(axis, slice(n, n + 1)) for axis, n in fixed.items())]
            return values.transpose(*dropped, *order)[(0,) * len(dropped)]  # type: ignore[no-any-return]

        def ordered(items: Sequence[Any]) -> tuple[Any, ...]:
            return tuple(items[axis] for axis in order)

        pages = self.pages
        if pages is not None:
            pages = pages[*(EVERYTHING if a in order else fixed[a] for a in range(pages.ndim)), ...]
        shape, axes, chunks = ordered(self.shape), ordered(self.axes), self.chunks
        return Variable(shape, self.dtype, read, axes, self.tags, chunks and ordered(chunks), pages)

    def reversed(self) -> "Variable":
        """Return it with its axes backwards, as MATLAB and Fortran store them."""
        # Without chunks, a strip of rows is scattered all through the file.
        chunked = replace(self, chunks=self.chunks or self.shape)
        return chunked.arranged(range(len(self.shape))[::-1])

    def selected(self, select: Mapping[str, int], path: Path) -> "Variable":
        """Return it at one index of each of some named axes."""
        sizes = dict(zip(self.axes, self.shape, strict=True))
        if isinstance(select, LooseSelection):
            select = {axis: index for axis, index in select.items() if sizes.get(axis, 1) > 1}
        for axis, index in select.items():
            if not 0 <= index < sizes.get(axis, 1):
                raise InputError(
                    f"{path} has no {axis} {index}. Its axes are {self.described()}, and "
                    "each counts from 0."
                )
        at = {place: select[axis] for place, axis in enumerate(self.axes) if axis in select}
        return self.arranged([a for a in range(len(self.axes)) if a not in at], at) if at else self

    def described(self) -> str:
        """Return its axes and their lengths, for a message."""
        pairs = zip(self.axes, self.shape, strict=True)
        return ", ".join(f"{axis or 'unnamed'} ({size})" for axis, size in pairs)


@dataclass(frozen=True)
class Container:
    """An open file.

    Attributes:
        variables: Its arrays by name, in the file's order.
        tags: What it says of itself as a whole.
        sidecars: Other files that describe it.
    """

    variables: dict[str, Variable]
    tags: Mapping[str, Any] = field(default_factory=dict)
    sidecars: tuple[Path, ...] = ()


def deferred(shape: Sequence[int], dtype: Any, load: Callable[[], Array]) -> Variable:
    """Return an array that its format can only load whole, which it does when first indexed."""
    load, lock = cache(load), threading.Lock()

    def read(index: Index) -> Any:
        check_memory(math.prod(shape) * np.dtype(dtype).itemsize)
        with lock:
            return load().reshape(shape)[index]

    return Variable(tuple(shape), np.dtype(dtype), read)


def uncompressed(
    path: Path, shape: Sequence[int], dtype: np.dtype[Any], offset: int, resources: ExitStack
) -> Variable:
    """Return a C-ordered array within a file. Mapping it would take several times the memory."""
    file, lock = resources.enter_context(path.open("rb")), threading.Lock()
    check_length(path, offset + math.prod(shape) * dtype.itemsize)
    strides = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]

    def read(index: Index) -> Array:
        spans = [range(size)[part] for size, part in zip(shape, index, strict=True)]
        values = np.empty([len(span) for span in spans], dtype)
        # Each read runs along the first axis whose steps pass over few unwanted bytes.
        axis = int(np.argmax((spare := np.subtract(strides, values.strides)) <= _SPARE_BYTES))
        for at in np.ndindex(values.shape[:axis]) if values.size else ():
            run, places = values[at], zip(spans, (*at, 0), strides, strict=False)
            run = np.empty((len(run), *shape[axis + 1 :]), dtype) if spare[axis] else run
            with lock:
                file.seek(offset + sum(span[n] * stride for span, n, stride in places))
                if file.readinto(run.reshape(-1).view(np.uint8).data) != run.nbytes:
                    raise EOFError("it was cut short while open")
            values[at] = run[:, *index[axis + 1 :]] if spare[axis] else run  # Itself is not copied.
        return values

    return Variable(tuple(shape), dtype, read)


def check_length(path: Path, needed: int, held: int | None = None) -> None:
    """Refuse a file that is shorter than its header says."""
    if (held := path.stat().st_size if held is None else held) < needed:
        raise InputError(
            f"{path} holds {held:,} bytes, but its header describes {needed:,}. The file is "
            "cut short or the header is wrong. Copy it again."
        )


def check_memory(size: int) -> None:
    """Raise `MemoryError` now, rather than be killed once the pages are touched."""
    if hasattr(os, "sysconf") and size > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
        raise MemoryError(f"{size / 1e9:,.1f} GB")


def check_page_count(path: Path, sizes: Sequence[int]) -> None:
    """Refuse a stack whose axes claim more images than any holds."""
    if (count := math.prod(sizes)) > MAX_PAGES:
        raise InputError(f"{path} claims {count:,} images, past the limit of {MAX_PAGES:,}.")


def check_no_selection(path: Path, select: Mapping[str, int]) -> None:
    """Refuse a choice of index, for a file that has no named axes."""
    if any(select.values()) and not isinstance(select, LooseSelection):
        raise InputError(f"{path} has no further axes to choose along. Leave out --select.")
