"""Bands out of register: lenses and filters shift, turn and magnify each band a little."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift._compiled import in_parallel
from bandlift.cube import Cube, Flag
from bandlift.errors import InputError
from bandlift.registration._alignment import (
    PRECISE,
    ROUGH,
    SMALLEST_SIDE,
    Effort,
    align,
    largest_shift,
)
from bandlift.registration._pose import project
from bandlift.registration._warping import warped
from bandlift.video._clip import Frame, Layout
from bandlift.video._motion.scaling import ScaledFrame

# Bands whose root mean square shift is under this many pixels are left alone, unless one of them is
# off by three times as much. Good lenses stay within it, and resampling would only blur.
_IN_REGISTER = 0.6
_SCREENING_SIDE = 180  # frames are first tested at about this size, as most clips are in register
_SAME_PLACE = 0.5  # pixels: two middle bands that lie this close share the reference


def estimate_alignment(cubes: Sequence[Cube], layout: Layout) -> Floats | None:
    """Return each band's 3x3 map from the middle band, or None if all are in register.

    Bands from different moments are compared only where nothing moved for a whole cycle. Those
    that cannot be compared, as in a pan behind a filter wheel, are left to the optical flow.
    """
    if min(layout.shape) < SMALLEST_SIDE or len(layout.wavelengths) < 2:
        return None
    frames: list[Frame] = []
    with suppress(InputError):  # a bad frame is refused when its turn comes
        for index, cube in enumerate(cubes[: 2 * layout.cycle + 1]):
            frames.append(layout.frame(cube, index))
    if not frames:
        return None
    factor = min(max(layout.shape) // _SCREENING_SIDE, min(layout.shape) // (2 * SMALLEST_SIDE))
    factor = max(factor, 1)
    shrunk = [ScaledFrame.of(_shrunk(frame, factor)) for frame in frames]
    rough = _band_maps(shrunk, layout.wavelengths, ROUGH)
    if _is_in_register(rough, shrunk[0].flags.shape, factor):
        return None
    maps = _band_maps([ScaledFrame.of(frame) for frame in frames], layout.wavelengths, PRECISE)
    return None if _is_in_register(maps, layout.shape, 1) else maps


def _is_in_register(maps: Floats, shape: tuple[int, ...], factor: int) -> bool:
    shifts = factor * np.array([_typical_shift(one, shape) for one in maps])
    return bool(np.sqrt(np.mean(shifts**2)) < _IN_REGISTER and shifts.max() < 3 * _IN_REGISTER)


def _typical_shift(mapping: Floats, shape: tuple[int, ...]) -> float:
    """Return the root mean square distance by which a 3x3 map moves a picture's pixels."""
    points = np.mgrid[0.1:1:0.2, 0.1:1:0.2].T * shape[1::-1]
    return float(np.sqrt(2 * np.mean((project(mapping, points) - points) ** 2)))


def aligned(frame: Frame, alignment: Floats | None) -> Frame:
    """Return a frame with its bands in register. The border that one did not reach is flagged."""
    if alignment is None:
        return frame
    data, flags = np.empty_like(frame.data), frame.flags & np.uint8(Flag.NO_DATA)
    for band, mapping in enumerate(alignment[frame.bands]):
        plane = frame.data[..., band]
        data[..., band], moved = warped(plane, mapping, flags=frame.flags, outside=Flag.UNSEEN)
        flags |= moved
    data.flags.writeable = False
    return replace(
        frame, data=data, flags=flags, noise=ScaledFrame.of(frame).noise, is_resampled=True
    )


def _shrunk(frame: Frame, factor: int) -> Frame:
    if factor == 1:
        return frame
    rows, columns = (side // factor for side in frame.flags.shape)
    planes = np.moveaxis(frame.data[: rows * factor, : columns * factor], 2, 0)
    data = np.dstack([cv2.resize(p, (columns, rows), interpolation=cv2.INTER_AREA) for p in planes])
    return replace(
        frame, data=data, flags=frame.flags[::factor, ::factor][:rows, :columns], noise=None
    )


def _band_maps(frames: Sequence[ScaledFrame], wavelengths: Floats, effort: Effort) -> Floats:
    """Match bands in pairs, and join the pairs into each band's map."""
    shape = frames[0].flags.shape
    still = [_still_pixels(frame, frames) for frame in frames]

    def match(one: int, other: int) -> Floats | None:
        homes = [
            [n for n, f in enumerate(frames) if band in f.frame.bands] for band in (one, other)
        ]
        if not all(homes):
            return None
        a, b = min(((a, b) for a in homes[0] for b in homes[1]), key=lambda n: abs(n[0] - n[1]))
        usable = (frames[a].flags | frames[b].flags) == 0
        if a != b or frames[a].frame.offsets is not None:
            usable &= still[a] & still[b]
        planes = (
            frames[n].planes[frames[n].frame.bands == band][0] for n, band in ((a, one), (b, other))
        )
        return align(next(planes), next(planes), usable, effort)

    maps, groups = np.tile(np.eye(3), (len(wavelengths), 1, 1)), np.arange(len(wavelengths))
    lower, upper = (len(maps) - 1) // 2, len(maps) // 2
    # Errors add up along a chain of pairs, so a direct match with the middle band comes first.
    direct = [(upper, band) for band in range(len(maps)) if band != upper]
    found = dict(zip(direct, in_parallel(lambda n, _: match(*direct[n]), len(direct)), strict=True))
    simultaneous = sorted({pair for f in frames for pair in pairwise(f.frame.bands.tolist())})
    for pair in [*direct, *simultaneous, *pairwise(range(len(maps)))]:
        one, other = pair
        if groups[one] != groups[other]:
            mapping = found[pair] if pair in found else match(one, other)
            if mapping is not None:
                members = groups == groups[other]
                maps[members] = maps[members] @ np.linalg.inv(maps[other]) @ mapping @ maps[one]
                groups[members] = groups[one]

    gap = largest_shift(maps[upper] @ np.linalg.inv(maps[lower]), shape)
    middle = wavelengths[[lower, upper]].mean() if gap < _SAME_PLACE else wavelengths[upper]
    for group in np.unique(groups):
        # A group that was not matched with the middle band is taken to pass through it smoothly.
        members = groups == group
        entries = maps[members].reshape(-1, 9).T
        centre = np.reshape([np.interp(middle, wavelengths[members], e) for e in entries], (3, 3))
        maps[members] = maps[members] @ np.linalg.inv(centre)
    return maps


def _still_pixels(scaled: ScaledFrame, frames: Sequence[ScaledFrame]) -> Mask:
    """Return where a frame looks just like the nearest other frame of the same bands."""
    repeats = [
        f for f in frames if f is not scaled and np.array_equal(f.frame.bands, scaled.frame.bands)
    ]
    if not repeats:
        return np.zeros(scaled.flags.shape, bool)
    return scaled.unchanged(min(repeats, key=lambda f: abs(f.frame.index - scaled.frame.index)))
