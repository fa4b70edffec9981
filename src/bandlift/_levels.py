"""The value that stands for white in any cube, from a sample of its rows."""

import math
from typing import Any, Protocol

import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift.cube import Cube

SAMPLE_VALUES = 2**21
SAMPLE_ROWS = 32


class CubeSource(Protocol):
    """What a `Cube` in memory and a reader from `open_cube` have in common."""

    @property
    def shape(self) -> tuple[int, int, int]: ...

    @property
    def wavelengths(self) -> Floats: ...

    @property
    def metadata(self) -> dict[str, Any]: ...

    def window(self, rows: slice, columns: slice = ...) -> Cube: ...


def sample_spans(source: CubeSource, height: int = 1) -> list[slice]:
    """Return evenly spread strips of this height, which stand for the whole cube."""
    last = math.ceil(source.shape[0] / height) - 1
    starts = np.unique(np.linspace(0, last, SAMPLE_ROWS).astype(int)) * height
    return [slice(int(start), int(start) + height) for start in starts]


def finite(values: Array) -> Floats:
    """Return values as float32, with NaN for all that are not finite."""
    floats = np.asarray(values, dtype=np.float32)
    return np.where(np.isinf(floats), np.nan, floats) if np.isinf(floats).any() else floats


def upper_level(values: Array, quantile: float = 0.995) -> float:
    """Return a size that few of the values exceed. It is positive, even if they are all zero."""
    sample = values.ravel()[:: values.size // SAMPLE_VALUES | 1]
    sizes = np.abs(sample[np.isfinite(sample) & (sample != 0)])
    return float(np.quantile(sizes, quantile, method="lower")) if sizes.size else 1.0


def good_bands(source: CubeSource) -> Mask:
    """Return which bands are not marked as bad. Marks on all of them tell none apart."""
    is_bad = np.isin(source.wavelengths, source.metadata.get("bad_bands") or [])
    return np.asarray(~is_bad | is_bad.all())


def white_level(source: CubeSource) -> float:
    """Return the value that is drawn as white: 1 for reflectance, else a high quantile."""
    good = good_bands(source)
    rows = [source.window(span).data[..., good].ravel() for span in sample_spans(source)]
    step = sum(map(len, rows)) // SAMPLE_VALUES | 1
    top = upper_level(finite(np.concatenate([row[::step] for row in rows])))
    # Radiance that was recovered under a named lamp is reflectance times a lamp of mean 1.
    is_relit = source.metadata.get("illuminant_from") not in (None, "model")
    if source.metadata.get("quantity") == "reflectance" or is_relit:
        return 1.0 if top < 20 else top  # some instruments save per cent, or 0-10000
    return 1.0 if 0.1 <= top <= 2 else top
