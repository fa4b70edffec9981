"""A small copy of a photo of any size, made a strip at a time."""

from typing import NamedTuple

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift.cube import Flag
from bandlift.formats._photos import Photo

_STRIP_VALUES = 2**22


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

    step = max(1, _STRIP_VALUES // (block * photo.shape[1] * photo.shape[2]))
    for start in range(0, height, step):
        stop = min(start + step, height)
        strip = photo.read(slice(top + start * block, top + stop * block))
        pixels[start:stop] = means(np.where(np.isinf(strip.pixels), np.nan, strip.pixels))
        if strip.flags is not None:
            clipped[start:stop] = means(strip.flags & np.uint8(Flag.CLIPPED))
    return Shrunk(pixels, clipped, (left, top), block)
