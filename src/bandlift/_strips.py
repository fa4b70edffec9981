"""Working through a picture in strips of rows, so that it may be larger than memory."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import deepcopy
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from bandlift._aliases import Array
from bandlift.cube import Cube

_Item = TypeVar("_Item")

STRIP_VALUES = 2**22
"""How many values a strip holds by default: 16 MB of float32."""

BLOCK_PIXELS = 2**14
"""How many pixels a thread works on at a time, so that they stay in the processor's cache."""


def row_spans(
    rows: int | range, row_values: int, *, multiple: int = 1, values: int | None = None
) -> list[slice]:
    """Cut some rows into consecutive strips.

    Args:
        rows: Which rows, or how many from the top.
        row_values: How many values one row holds.
        multiple: Every strip but the last is a multiple of this high.
        values: About how many values a strip should hold. By default `STRIP_VALUES`.
    """
    rows = range(rows) if isinstance(rows, int) else rows
    height = max(1, (values or STRIP_VALUES) // (row_values * multiple)) * multiple
    return [slice(top, min(top + height, rows.stop)) for top in rows[::height]]


def stacked(strips: Sequence[Cube]) -> Cube:
    """Return consecutive strips as one cube, with the first one's metadata."""
    layers: Any = zip(*((strip.data, strip.std, strip.flags) for strip in strips), strict=True)
    data, std, flags = (None if parts[0] is None else np.concatenate(parts) for parts in layers)
    assert data is not None
    return Cube(data, strips[0].wavelengths, std, flags, strips[0].metadata)


def regrouped(strips: Iterable[Cube], multiple: int) -> Iterator[Cube]:
    """Yield the same rows in strips whose height is a multiple of this, but for the last.

    Rows that must wait for the next strip are copied, because its producer may reuse a buffer.
    """
    waiting: list[Cube] = []
    held = 0
    for strip in strips:
        rows = strip.shape[0]
        start = min(-held % multiple, rows)
        stop = start + (rows - start) // multiple * multiple
        if held and held + start == multiple:
            yield stacked([*waiting, strip.window(slice(start))])
            waiting, held = [], 0
        elif held:
            stop = start = 0
        if stop > start:
            yield strip.window(slice(start, stop))
        if stop < rows:
            waiting.append(deepcopy(strip.window(slice(stop, None))))
            held += rows - stop
    if waiting:
        yield stacked(waiting)


def combine_blocks(values: Array, side: int, operation: np.ufunc, dtype: Any = None) -> Array:
    """Reduce each square block of the first two axes. Blocks at the edges may be smaller.

    The order of operations is fixed, which NumPy's own reductions do not promise, so rounding does
    not depend on where a strip ends.
    """
    for _ in range(2):
        result = values[::side].astype(dtype or values.dtype)
        for offset in range(1, side):
            part = values[offset::side]
            operation(result[: len(part)], part, out=result[: len(part)])
        values = result.swapaxes(0, 1)
    return values


def spread(inputs: Collection[_Item], count: int = 50) -> list[_Item]:
    """Return at most this many inputs, from all along a collection."""
    return list(islice(inputs, 0, None, 1 + len(inputs) // count))
