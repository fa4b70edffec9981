"""Walking over a cube in strips, so that one on disk may be larger than memory."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._levels import CubeSource, finite

STRIP_VALUES = 2**22


def row_spans(source: CubeSource, multiple: int = 1) -> Iterator[slice]:
    """Yield the rows of each strip from top to bottom. Strips are a multiple of this high."""
    rows, columns, bands = source.shape
    height = max(1, STRIP_VALUES // (columns * bands * multiple)) * multiple
    for start in range(0, rows, height):
        yield slice(start, min(start + height, rows))


def binning_for(source: CubeSource, pixels: int) -> int:
    """Return the least binning that leaves no more than this many pixels."""
    rows, columns, _ = source.shape
    binning = max(1, math.isqrt(rows * columns // pixels))
    while math.ceil(rows / binning) * math.ceil(columns / binning) > pixels:
        binning += 1
    return binning


def combine_blocks(values: Array, binning: int, operation: np.ufunc) -> Array:
    """Reduce each square block of the first two axes. Blocks at the edges may be smaller."""
    for _ in range(2):
        result = values[::binning].copy(order="K")
        for offset in range(1, binning):
            part = values[offset::binning]
            operation(result[: len(part)], part, out=result[: len(part)])
        values = result.swapaxes(0, 1)
    return values


def binned(values: Array, binning: int) -> Floats:
    """Return the float32 mean of the finite values in each block, or NaN if it has none."""
    if binning == 1:
        return finite(values)
    floats = np.asarray(values, dtype=np.float32)
    valid = np.isfinite(floats)
    if valid.all():
        valid = np.ones(floats.shape[:2] + (1,) * (floats.ndim - 2), dtype=bool)
    else:
        floats = np.where(valid, floats, 0)
    counts = combine_blocks(valid.astype(np.float32), binning, np.add)
    with np.errstate(invalid="ignore", over="ignore"):
        return finite(combine_blocks(floats, binning, np.add) / counts)


def pixel_map(source: CubeSource, measure: Callable[[slice], Array], binning: int = 1) -> Floats:
    """Return `measure` of every strip's rows, binned and joined into one image."""
    return np.concatenate([binned(measure(rows), binning) for rows in row_spans(source, binning)])


def quantity_name(source: CubeSource) -> str:
    """Return what an axis calls the cube's values."""
    quantity = source.metadata.get("quantity")
    if quantity not in ("reflectance", "radiance"):
        return "Value"
    is_relative = source.metadata.get("scale") == "relative"
    return f"Relative {quantity}" if is_relative else str(quantity).capitalize()
