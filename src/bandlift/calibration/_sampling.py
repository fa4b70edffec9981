"""Small samples of a photo of any size: a few rows, or the means of blocks."""

from typing import NamedTuple

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._strips import row_spans
from bandlift.cube import Flag
from bandlift.formats._photos import Photo
from bandlift.models._base import WHITE_QUANTILE

_ROWS, _PIXELS = 96, 2**15


def sampled_rows(photo: Photo) -> Array:
    """Return the numbers of evenly spaced rows, or of all the rows of a small photo."""
    rows, columns, _ = photo.shape
    if rows * columns <= _PIXELS or rows <= _ROWS:
        return np.arange(rows)
    return ((np.arange(_ROWS) + 0.5) * rows / _ROWS).astype(int)


def sample_rows(photo: Photo) -> Floats:
    """Return those rows, (rows, columns, channels)."""
    if len(chosen := sampled_rows(photo)) == photo.shape[0]:
        return photo.read(slice(0, len(chosen))).pixels
    return np.concatenate([photo.read(slice(row, row + 1)).pixels for row in chosen])


def exposure_white(sample: Floats) -> float:
    """Return the level that stands in for white when there is no reference."""
    stride = max(1, sample.shape[0] * sample.shape[1] // _PIXELS)
    peaks = np.moveaxis(sample[:, ::stride], -1, 0).copy().max(axis=0)
    lit = peaks[np.isfinite(peaks) & (peaks > 1e-20)]
    return float(np.quantile(lit, WHITE_QUANTILE)) if lit.size else 1.0


class Shrunk(NamedTuple):
    """Means over square blocks of a photo.

    Attributes:
        pixels: (rows, columns, channels), NaN where a block has a pixel with no data.
        clipped: The share of each block that is clipped, (rows, columns).
        origin: The (x, y) of the first block's top left corner in the photo.
        block: A block's side, in the photo's pixels.
    """

    pixels: Floats
    clipped: Floats
    origin: tuple[int, int]
    block: int


def shrink(
    photo: Photo, block: int, rows: slice = slice(None), columns: slice = slice(None)
) -> Shrunk:
    """Return an area's block means. Rows and columns that fill no whole block are dropped."""
    (top, bottom, _), (left, right, _) = (
        rows.indices(photo.shape[0]),
        columns.indices(photo.shape[1]),
    )
    block = max(1, min(block, bottom - top, right - left))
    height, width = (bottom - top) // block, (right - left) // block
    pixels = np.empty((height, width, photo.shape[2]), np.float32)
    clipped = np.zeros((height, width), np.float32)

    def means(values: Array) -> Floats:
        area = values[:, left : left + width * block]
        lines = area.reshape(-1, block, *area.shape[1:]).sum(axis=1, dtype=np.float32)
        return np.asarray(sum(lines[:, offset::block] for offset in range(block)) / block**2)

    for span in row_spans(height, block * photo.shape[1] * photo.shape[2]):
        strip = photo.read(slice(top + span.start * block, top + span.stop * block))
        pixels[span] = means(np.where(np.isinf(strip.pixels), np.nan, strip.pixels))
        if strip.flags is not None:
            clipped[span] = means(strip.flags & np.uint8(Flag.CLIPPED))
    return Shrunk(pixels, clipped, (left, top), block)
