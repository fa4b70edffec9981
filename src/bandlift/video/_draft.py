"""Drafts: a clip is restored at a lower resolution, and each frame's own bands lift it again.

As in a guided filter (He, Sun and Tang, 2010), every band is locally a linear function of the
measured ones. Its slopes are found in the small frame, and turn the detail that shrinking removed
from the measured bands into that of all bands.
"""

from functools import partial

import cv2
import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._compiled import in_parallel, kernel
from bandlift.cube import Flag
from bandlift.video._clip import (
    SMALL_SIDE,
    Frame,
    ScaledFrame,
    blurred,
    mixed,
    principal_axes,
    shrinking_factor,
)

_MOST_GUIDES = 3

# Chosen by hand on clips composed from CAVE scenes.
_DETAIL_ERROR = 0.3  # the error of the detail that is added, as a share of it


def draft_factor(shape: tuple[int, int]) -> int:
    """Return how many pixels on a side become one: 2 to 4, or 1 if the frame is small."""
    return 1 if min(shape) < SMALL_SIDE / 2 else int(np.clip(shrinking_factor(shape), 2, 4))


def lifted(
    small: Floats, std: Floats | None, flags: Array, frame: Frame
) -> tuple[Floats, Floats | None, Array]:
    """Return a small result's data, std and flags at the size of the frame that it came from."""
    if frame.offsets is not None:  # other bands show moving things at other places
        frame = frame.middle()
    scaled, size, small_size = ScaledFrame(frame), frame.flags.shape[::-1], small.shape[1::-1]
    axes = principal_axes(scaled.planes[:, ::4, ::4], _MOST_GUIDES)[1]
    noise = float(scaled.noise.sum(axis=1).mean())
    guides = mixed(axes, scaled.planes)

    def split(number: int, _: int) -> tuple[Array, Array, Array]:
        coarse = cv2.resize(guides[number], small_size, interpolation=cv2.INTER_AREA)
        detail = guides[number] - cv2.resize(coarse, size)
        energy = np.maximum(blurred(detail * detail, 5), noise)
        gain = 1 - noise / energy  # a Wiener filter
        return coarse, gain * detail, _DETAIL_ERROR**2 * (energy - noise) + gain * noise

    coarse, details, errors = map(np.array, zip(*in_parallel(split, len(guides)), strict=True))
    slopes = np.empty((*small.shape[:2], len(guides), small.shape[2]), np.float32)
    fit = partial(_fit_slopes, np.moveaxis(coarse, 0, 2).copy(), small, np.float32(noise), slopes)
    in_parallel(fit, len(small), 16)
    if std is not None:
        std = _enlarged(std**2, slopes**2, errors)
        np.sqrt(std, out=std)
    found = flags & np.uint8(Flag.UNSEEN | Flag.UNMATCHED)  # the frame has the rest at full size
    flags = frame.flags | np.asarray(cv2.resize(found, size, interpolation=cv2.INTER_NEAREST), "u1")
    return _enlarged(small, slopes, details), std, flags


def _enlarged(small: Floats, slopes: Floats, details: Floats) -> Floats:
    """Return bands interpolated to the size of some details, plus each detail times its slope."""
    large = np.empty((*details.shape[1:], small.shape[2]), np.float32)
    in_parallel(lambda a, b: _enlarge(small, slopes, details, a, b, large), len(large), 32)
    return large


@kernel
def _fit_slopes(
    guides: Array, bands: Array, ridge: np.float32, slopes: Array, top: int, bottom: int
) -> None:
    """Find each band's slope on each guide about each pixel, (rows, columns, guides, bands).

    The differences from its eight neighbours are regressed, by Gauss-Jordan elimination. The ridge
    pulls the slopes towards those of a change in shading alone.
    """
    rows, columns, count = guides.shape
    step = np.empty(count + bands.shape[2], np.float32)
    system = np.empty((count, len(step)), np.float32)
    for row in range(top, bottom):
        for column in range(columns):
            here, values, energy = guides[row, column], bands[row, column], ridge
            for i in range(count):
                energy += here[i] * here[i]
            shading = ridge / energy
            for i in range(count):
                for j in range(count):
                    system[i, j] = ridge if i == j else 0
                for band in range(len(values)):
                    system[i, count + band] = shading * here[i] * values[band]
            for y in range(max(row - 1, 0), min(row + 2, rows)):
                for x in range(max(column - 1, 0), min(column + 2, columns)):
                    for i in range(count):
                        step[i] = guides[y, x, i] - here[i]
                    for band in range(len(values)):
                        step[count + band] = bands[y, x, band] - values[band]
                    for i in range(count):
                        for k in range(len(step)):
                            system[i, k] += step[i] * step[k]
            for i in range(count):
                for j in range(count):
                    factor = system[j, i] / system[i, i] if i != j else np.float32(0)
                    for k in range(len(step)):
                        system[j, k] -= factor * system[i, k]
            for i in range(count):
                for band in range(len(values)):
                    slopes[row, column, i, band] = system[i, count + band] / system[i, i]


@kernel
def _enlarge(
    small: Array, slopes: Array, details: Array, top: int, bottom: int, large: Array
) -> None:
    """Fill some rows of `_enlarged`. The bands are bilinear, and the slopes the nearest pixel's."""
    rows, columns, bands = small.shape
    line = np.empty((columns, bands), np.float32)
    for row in range(top, bottom):
        y = max((row + 0.5) * rows / large.shape[0] - 0.5, 0)
        above, below, down = int(y), min(int(y) + 1, rows - 1), np.float32(y - int(y))
        for column in range(columns):
            for band in range(bands):
                value = small[above, column, band]
                line[column, band] = value + down * (small[below, column, band] - value)
        near = slopes[int(y + 0.5)]
        for column in range(large.shape[1]):
            x = max((column + 0.5) * columns / large.shape[1] - 0.5, 0)
            left, right, across = int(x), min(int(x) + 1, columns - 1), np.float32(x - int(x))
            for band in range(bands):
                step = line[right, band] - line[left, band]
                large[row, column, band] = line[left, band] + across * step
            for k in range(len(details)):
                detail, at = details[k, row, column], int(x + 0.5)
                for band in range(bands):
                    large[row, column, band] += detail * near[at, k, band]
