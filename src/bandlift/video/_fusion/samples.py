"""Carrying each band from its nearest measurements to the frame that is being restored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._compiled import in_parallel, inlined, kernel
from bandlift.video._fusion.shots import Step
from bandlift.video._motion.estimation import pixel_grid
from bandlift.video._motion.scaling import ScaledFrame

_LOST = 1e6  # the forward-backward error of a pixel that left the frame
_STRIP = 40
_MOVED = 1e-4  # added to that error for a step of a pixel or more, as even a perfect one is motion
STILL = 1e-6
"""A pixel with no larger forward-backward error has moved by under a tenth of a pixel."""


@dataclass(frozen=True, eq=False)
class Samples:
    """Up to two aligned samples of each band at each pixel, in units of the band's level.

    Attributes:
        values: (2, rows, bands, columns).
        sources: (2, bands): the neighbour that each came from, or -1 for none.
        noise: (2, bands, 2), as `ScaledFrame.noise`.
        delays: For each neighbour, how much later it was taken, in the frames' own time.
        fb_error: (neighbours, rows, columns): the squared forward-backward error in pixels, summed
            over the steps to that neighbour. It is huge where the pixel left the frame.
    """

    values: Floats
    sources: Array
    noise: Floats
    delays: Floats
    fb_error: Floats


def choose_sources(walks: Sequence[Iterator[Step]], bands: int) -> tuple[list[list[Step]], Array]:
    """Walk out on both sides as far as needed. Return the steps, and each band's two frames.

    These are the nearest on each side, so that one of them sees a pixel that is hidden in the
    other. Near the end of a shot both come from one side. The frames are (2, bands) indices, with
    -1 for none.
    """
    sides: list[list[Step]] = [[], []]
    found: list[list[list[int]]] = [[[] for _ in range(bands)] for _ in sides]

    def extend(side: int, wanted: Sequence[int]) -> None:
        while any(len(have) < want for have, want in zip(found[side], wanted, strict=True)):
            if (step := next(walks[side], None)) is None:
                return
            sides[side].append(step)
            for band in step.scaled.frame.bands:
                found[side][band].append(step.scaled.frame.index)

    for side in range(2):
        extend(side, [1] * bands)
    for side in range(2):
        extend(side, [1 if other else 2 for other in found[1 - side]])
    picks = np.full((2, bands), -1)
    for band, (before, after) in enumerate(zip(*found, strict=True)):
        pair = [before[0], after[0]] if before and after else (before or after)[:2]
        picks[: len(pair), band] = pair
    return sides, picks


def gather(
    scaled: ScaledFrame,
    sides: Sequence[Sequence[Step]],
    picks: Array,
    levels: Floats,
    values: Floats,
) -> Samples:
    """Follow each pixel through the frames on each side, and sample the picked bands on the way.

    `values` is the memory for `Samples.values`.
    """
    rows, columns = scaled.flags.shape
    frames = {step.scaled.frame.index: step.scaled for side in sides for step in side}
    indices = np.unique(picks[picks >= 0]).tolist()
    for slot, band in np.argwhere(picks < 0):
        values[slot, :, band] = 0
    noise = np.ones((2, len(levels), 2), np.float32)
    fb_error = np.empty((len(indices), rows, columns), np.float32)

    jobs: dict[int, list[tuple[Floats, float, Floats]]] = {index: [] for index in indices}
    for slot, band in np.argwhere(picks >= 0):
        source = frames[picks[slot, band]]
        own = np.searchsorted(source.frame.bands, band)
        gain = float(source.levels[own] / levels[band])
        noise[slot, band] = source.noise[own] * [gain**2, gain] + [1e-9, 0]
        jobs[source.frame.index].append((source.planes[own], gain, values[slot, :, band]))
    unusable = {i: mask for i in indices if (mask := frames[i].unusable()).any()}
    grid = pixel_grid((rows, columns))

    def follow(top: int, bottom: int) -> None:
        for side in sides:
            x, y = (grid[top:bottom, :, axis].copy() for axis in range(2))
            errors = np.zeros_like(x)
            left, right = columns, 0  # only the columns between have moved, and need resampling
            for step in side:
                left, right = _advance(x, y, errors, step.outward, step.inward, top, left, right)
                if (index := step.scaled.frame.index) not in jobs:
                    continue
                here = fb_error[indices.index(index), top:bottom]
                here[:] = errors
                if index in unusable:
                    here[cv2.remap(unusable[index], x, y, cv2.INTER_NEAREST) > 0] = _LOST
                places = x[:, left:right], y[:, left:right]
                for plane, gain, into in jobs[index]:
                    np.multiply(plane[top:bottom], gain, out=into[top:bottom])
                    if left < right:
                        seen = cv2.remap(
                            plane, *places, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE
                        )
                        np.multiply(seen, gain, out=into[top:bottom, left:right])

    in_parallel(follow, rows, _STRIP)
    sources = np.where(picks >= 0, np.searchsorted(indices, picks), -1)
    delays = np.array([frames[index].frame.time - scaled.frame.time for index in indices])
    return Samples(values, sources, noise, delays, fb_error)


@kernel
def _advance(
    xs: Array,
    ys: Array,
    errors: Array,
    outward: Array,
    inward: Array,
    top: int,
    left: int,
    right: int,
) -> tuple[int, int]:
    """Move each place one frame on, and widen the span of columns [left, right) that have moved.

    The nearest pixel's motion is used, to keep outlines sharp.
    """
    zero, half = np.float32(0), np.float32(0.5)
    last_row, last_column = np.float32(outward.shape[0] - 1), np.float32(outward.shape[1] - 1)
    for row in range(xs.shape[0]):
        own_row, columns = top + row, xs.shape[1]
        start, stop = 0, columns
        while start < min(left, columns) and _stays(outward, inward, own_row, start):
            start += 1
        while stop > max(right, start) and _stays(outward, inward, own_row, stop - 1):
            stop -= 1
        if start < stop:
            left, right = min(left, start), max(right, stop)
        for column in range(start, stop):
            x, y = xs[row, column], ys[row, column]
            v, u = np.rint(min(max(y, zero), last_row)), np.rint(min(max(x, zero), last_column))
            i, j = np.uint32(v), np.uint32(u)
            dx, dy = outward[i, j, 0] - u, outward[i, j, 1] - v
            x, y = x + dx, y + dy
            errors[row, column] += np.float32(_MOVED) * min(dx * dx + dy * dy, np.float32(1))
            xs[row, column], ys[row, column] = x, y
            v, u = np.rint(min(max(y, zero), last_row)), np.rint(min(max(x, zero), last_column))
            i, j = np.uint32(v), np.uint32(u)
            dx, dy = dx + inward[i, j, 0] - u, dy + inward[i, j, 1] - v
            is_outside = max(abs(x - u), abs(y - v)) > half
            errors[row, column] += np.float32(_LOST) if is_outside else dx * dx + dy * dy
    return left, right


@inlined
def _stays(outward: Array, inward: Array, row: int, column: int) -> bool:
    x, y = np.float32(column), np.float32(row)
    there, back = outward[row, column], inward[row, column]
    return bool((there[0] == x) & (there[1] == y) & (back[0] == x) & (back[1] == y))
