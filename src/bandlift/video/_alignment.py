"""Bringing a frame's bands to one place and one time.

Lenses and filters shift, turn and magnify each band a little, which a homography undoes. Bands that
were taken in turn also show moving things at different places. The band in the middle of each
frame's time is then matched with those of the frames before and after, and a parabola through the
three positions gives each pixel's place at the time of every other band.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift._caveats import caveat, gathering
from bandlift._compiled import in_parallel
from bandlift.cube import Cube, Flag, nearest_band, takes_xarray
from bandlift.errors import InputError
from bandlift.registration._alignment import (
    ANY_VIEW,
    PRECISE,
    ROUGH,
    SMALLEST_SIDE,
    Effort,
    align,
    largest_shift,
    parallax,
)
from bandlift.registration._warping import pixel_grid, project, sampled, warped
from bandlift.video._clip import Frame, Layout, ScaledFrame, blanked, filled, shrinking_factor
from bandlift.video._motion import SAME_PLACE, Guide, Motion, estimate_motion

# Bands whose root mean square shift is under this many pixels are left alone, unless one of them is
# off by three times as much. Good lenses stay within it, and resampling would only blur.
_IN_REGISTER = 0.6
_MUCH_PARALLAX = 0.02  # of the picture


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
    # Most clips are in register, which small frames show well enough.
    factor = min(shrinking_factor(layout.shape), max(min(layout.shape) // (2 * SMALLEST_SIDE), 1))
    shrunk = in_parallel(lambda n, _: ScaledFrame(frames[n].shrunk(factor)), len(frames))
    rough = _band_maps(shrunk, layout.wavelengths, ROUGH)
    if _is_in_register(rough, shrunk[0].frame.flags.shape, factor):
        return None
    maps = _band_maps([ScaledFrame(frame) for frame in frames], layout.wavelengths, PRECISE)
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
    return frame.resampled(data, flags)


def _band_maps(frames: Sequence[ScaledFrame], wavelengths: Floats, effort: Effort) -> Floats:
    """Match bands in pairs, and join the pairs into each band's map."""
    shape = frames[0].frame.flags.shape
    still = [_still_pixels(frame, frames) for frame in frames]

    def match(one: int, other: int) -> Floats | None:
        homes = [
            [n for n, f in enumerate(frames) if band in f.frame.bands] for band in (one, other)
        ]
        if not all(homes):
            return None
        a, b = min(((a, b) for a in homes[0] for b in homes[1]), key=lambda n: abs(n[0] - n[1]))
        usable = (frames[a].frame.flags | frames[b].frame.flags) == 0
        if a != b or frames[a].frame.offsets is not None:
            usable &= still[a] & still[b]
        planes = (
            frames[n].planes[frames[n].frame.bands == band][0] for n, band in ((a, one), (b, other))
        )
        return align(next(planes), next(planes), usable, effort)

    # Each band starts as a group of its own, and each successful match joins two groups.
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

    # Refer the maps to the middle band, or to half way between the middle two if those agree.
    gap = largest_shift(maps[upper] @ np.linalg.inv(maps[lower]), shape)
    middle = wavelengths[[lower, upper]].mean() if gap < SAME_PLACE else wavelengths[upper]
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
        return np.zeros(scaled.frame.flags.shape, bool)
    return scaled.unchanged(min(repeats, key=lambda f: abs(f.frame.index - scaled.frame.index)))


@takes_xarray
def align_bands(cube: Cube, reference: float | None = None) -> Cube:
    """Bring the bands of one capture into register, and flag what no single map can align.

    Each band gets a homography, which covers shift, rotation, magnification and tilt. Things at
    another distance from a camera with several lenses stay displaced: that is parallax.

    Args:
        cube: Bands that show one scene at one moment.
        reference: The wavelength in nm of the band that stays as it is. By default the middle one.

    Returns:
        A float32 cube. `Flag.UNMATCHED` marks parallax, and the border that a band did not reach.
        ``metadata["alignment"]`` has each band's 3x3 map from the result's (x, y, 1) to its own.

    Raises:
        InputError: If the cube is too small to match.

    References:
        Fitch, Kadyrov, Christmas and Kittler (2002), Orientation correlation, BMVC.

    Example:
        >>> import cv2
        >>> texture = cv2.blur(np.random.default_rng(0).random((100, 100)), (3, 3))
        >>> cube = Cube(np.dstack([np.roll(texture, 4, axis=1), texture]), [550, 800])
        >>> maps = np.array(align_bands(cube).metadata.get("alignment"))
        >>> round(maps[0, 0, 2])
        4
    """
    rows, columns, bands = cube.shape
    if min(rows, columns) < SMALLEST_SIDE:
        raise InputError(
            f"The cube is {columns} x {rows} pixels. Aligning needs {SMALLEST_SIDE} on each side."
        )
    fixed = bands // 2 if reference is None else nearest_band(cube.wavelengths, reference)
    data, given = filled(cube.data, cube.flags)
    if np.mean(given & Flag.NO_DATA > 0) > 0.5:
        raise InputError("Most of the cube has no data, so its bands cannot be aligned. Crop it.")
    std = None if cube.std is None else filled(cube.std, given)[0]
    maps: dict[int, Floats] = {fixed: np.eye(3)}
    flags, partners = given.copy(), {}

    with gathering() as caveats:
        for band in sorted(set(range(bands)) - {fixed}, key=lambda band: abs(band - fixed)):
            # The nearest wavelength that is already in place looks most like this one.
            for other in sorted(maps, key=lambda other: abs(other - band))[:3]:
                found = align(data[..., other], data[..., band], flags == 0, ANY_VIEW)
                if found is not None:
                    break
            else:
                caveat(
                    f"The band at {cube.wavelengths[band]:g} nm shares too little detail with the "
                    "others to be aligned, and is left as it was."
                )
                continue
            partners[band], maps[band] = other, found
            data[..., band], moved = warped(data[..., band], found, flags=given)
            flags |= moved
            if std is not None:  # interpolation overshoots
                std[..., band] = warped(std[..., band], found)[0].clip(np.nanmin(std[..., band]))

        pairs = [(data[..., other], data[..., band]) for band, other in partners.items()]
        masks = in_parallel(lambda pair, _: parallax(*pairs[pair]), len(pairs))
        is_apart = np.any([np.zeros(flags.shape, bool), *masks], axis=0) & (flags == 0)
        if is_apart.mean() > _MUCH_PARALLAX:
            caveat(
                f"Parallax or movement leaves the bands apart in {is_apart.mean():.0%} of the "
                "picture, which is flagged UNMATCHED. Take the picture from further away."
            )
    flags[is_apart | (len(maps) < bands)] |= np.uint8(Flag.UNMATCHED)
    # A reader's advice to align the bands has now been followed.
    earlier = [text for text in cube.metadata.get("caveats", ()) if "align_bands" not in text]
    metadata = cube.metadata | {
        "alignment": [maps.get(band, np.eye(3)).tolist() for band in range(bands)],
        "caveats": [*earlier, *caveats],
    }
    return blanked(Cube(data, cube.wavelengths, std, flags, metadata))


class _Side(NamedTuple):
    """The motion of a frame's pixels to the frame before it, or the one after."""

    frame: Frame
    delay: float
    displacement: Floats
    is_seen: Mask


class Synchroniser:
    """Synchronises the frames of a sliding window, and caches them while they are in it."""

    def __init__(self, *, causal: bool) -> None:
        self._directions = (-1,) if causal else (-1, 1)
        self._done: dict[int, Frame] = {}
        self._motions: dict[int, Motion] = {}

    def window(self, frames: Mapping[int, Frame], wanted: range) -> dict[int, Frame]:
        """Return the `wanted` frames that exist. `frames` holds their neighbours too."""
        self._done = {
            index: self._done.get(index) or self._synchronised(index, frames)
            for index in wanted
            if index in frames
        }
        return self._done

    def _synchronised(self, index: int, frames: Mapping[int, Frame]) -> Frame:
        frame = frames[index]
        if frame.offsets is None:
            return frame
        self._motions = {at: motion for at, motion in self._motions.items() if at >= index - 1}
        middle, others = frame.middle(), (frames.get(index + way) for way in self._directions)
        sides = [side for other in others if other and (side := self._side(middle, other))]
        return _resampled(frame, middle.time, sides) if sides else frame

    def _side(self, frame: Frame, neighbour: Frame) -> _Side | None:
        other = neighbour.middle()
        pair = first, second = sorted((frame, other), key=lambda one: one.index)
        if first.index not in self._motions:
            before, after = (Guide(ScaledFrame(one)) for one in pair)
            nothing_still = np.zeros_like(frame.flags, bool)
            self._motions[first.index] = estimate_motion(before, after, nothing_still)
        motion = self._motions[first.index]
        if not motion.is_convincing or other.time == frame.time:
            return None
        steps = motion.forward if other is second else motion.backward
        is_seen = steps[..., 2] < SAME_PLACE**2
        return _Side(neighbour, other.time - frame.time, steps[..., :2].copy(), is_seen)


def _resampled(frame: Frame, start: float, sides: list[_Side]) -> Frame:
    """Return a frame with each band sampled where its pixels were at that band's time.

    The motion to the `sides` is that from the time `start`.
    """
    assert frame.offsets is not None
    grid, (velocity, acceleration) = pixel_grid(frame.flags.shape), _parabolas(sides)

    def displacement(delay: float) -> Floats:
        return np.asarray((velocity + acceleration * delay) * delay)

    at_mean = displacement(frame.time - start)
    origins = grid - at_mean  # where each output pixel was at the start

    def places_at(delay: float) -> Floats:
        return grid + sampled(displacement(delay) - at_mean, origins, cv2.INTER_NEAREST)

    data, flags = np.empty_like(frame.data), frame.flags.copy()
    for band, delay in enumerate((frame.time + frame.offsets - start).tolist()):
        places = places_at(delay)
        data[..., band] = sampled(frame.data[..., band], places)
        flags |= sampled(frame.flags & ~np.uint8(Flag.NO_DATA), places, cv2.INTER_NEAREST)
        hidden = ((places < -0.5) | (places > np.array(flags.shape[::-1]) - 0.5)).any(axis=2)
        for side in (side for side in sides if side.delay * delay > 0):
            covered = _covered(displacement(delay), side.is_seen).view(np.uint8)
            hidden |= sampled(covered, origins, cv2.INTER_NEAREST) > 0
        for other in (side.frame for side in sides if side.delay * delay < 0):
            # The frame on the other side saw these pixels, in a band that is much the same.
            nearest = np.abs(other.bands - frame.bands[band]).argmin()
            time = other.time + (0 if other.offsets is None else other.offsets[nearest])
            guess = sampled(other.data[..., nearest], places_at(float(time - start)))
            gain = np.abs(data[..., band]).mean() / (np.abs(guess).mean() or 1)
            data[hidden, band] = gain * guess[hidden]
        flags[hidden] |= np.uint8(Flag.UNMATCHED)
    return replace(frame.resampled(data, flags), offsets=None)


def _parabolas(sides: list[_Side]) -> tuple[Floats, Floats]:
    """Return v and a of each pixel's path v t + a t**2. It is straight if only one side saw it."""
    first, last = sides[0], sides[-1]
    before, after = first.displacement / first.delay, last.displacement / last.delay
    before = np.where((last.is_seen & ~first.is_seen)[..., None], after, before)
    after = np.where((first.is_seen & ~last.is_seen)[..., None], before, after)
    acceleration = (after - before) / ((last.delay - first.delay) or 1)
    return before - acceleration * first.delay, acceleration


def _covered(displacement: Floats, stays_seen: Mask) -> Mask:
    """Return the pixels that meet another surface, one that the next frame still shows."""
    rows, columns = stays_seen.shape
    ends = np.rint(pixel_grid((rows, columns)) + displacement).astype(int)
    cells = ends[..., 1].clip(0, rows - 1) * columns + ends[..., 0].clip(0, columns - 1)
    arrivals = np.full((rows * columns, 2), np.nan, np.float32)
    arrivals[cells[stays_seen]] = displacement[stays_seen]
    differs = np.linalg.norm(arrivals[cells] - displacement, axis=2) > SAME_PLACE
    return np.asarray(differs & ~stays_seen)
