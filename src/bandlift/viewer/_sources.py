"""Walking over a cube in strips, so that one on disk may be larger than memory."""

import math
from collections.abc import Callable

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._levels import CubeSource, finite
from bandlift._strips import combine_blocks, row_spans


def strip_spans(source: CubeSource, binning: int = 1) -> list[slice]:
    """Return the rows of each strip from top to bottom, so that no bin is split."""
    rows, columns, bands = source.shape
    return row_spans(rows, columns * bands, multiple=binning)


def binning_for(source: CubeSource, pixels: int) -> int:
    """Return the least binning that leaves no more than this many pixels."""
    rows, columns, _ = source.shape
    binning = max(1, math.isqrt(rows * columns // pixels))
    while math.ceil(rows / binning) * math.ceil(columns / binning) > pixels:
        binning += 1
    return binning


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
    return np.concatenate([binned(measure(rows), binning) for rows in strip_spans(source, binning)])


def quantity_name(source: CubeSource) -> str:
    """Return what an axis calls the cube's values."""
    quantity = source.metadata.get("quantity")
    if quantity not in ("reflectance", "radiance"):
        return "Value"
    is_relative = source.metadata.get("scale") == "relative"
    return f"Relative {quantity}" if is_relative else str(quantity).capitalize()
