"""Bringing bands that were taken in turn to their frame's one time.

The band in the middle of each frame's time is matched with those of the frames before and after.
A parabola through the three positions gives each pixel's place at the time of every other band.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import cv2
import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift.cube import Flag
from bandlift.video._clip import Frame
from bandlift.video._motion import Guide, Motion, estimate_motion, pixel_grid, sampled
from bandlift.video._scaling import ScaledFrame

_LEAST_AGREEMENT = 0.4  # with a lower `Motion.agreement`, a neighbour shows another scene
_CONSISTENT = 1.0  # a squared forward-backward error, in pixels
_OTHER_SURFACE = 0.7  # pixels by which two displacements differ


@dataclass(frozen=True, eq=False)
class _Side:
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
        others = (frames.get(index + direction) for direction in self._directions)
        sides = [side for other in others if other and (side := self._side(frame, other))]
        return _resampled(frame, sides) if sides else frame

    def _side(self, frame: Frame, other: Frame) -> _Side | None:
        first, second = sorted((frame, other), key=lambda one: one.index)
        if first.index not in self._motions:
            guides = _middle_guide(first), _middle_guide(second)
            self._motions[first.index] = estimate_motion(
                *guides, np.zeros_like(guides[0].grey, bool)
            )
        motion = self._motions[first.index]
        delay = _middle_time(other) - _middle_time(frame)
        if (motion.agreement or 0) < _LEAST_AGREEMENT or not delay:
            return None
        steps = motion.forward if other is second else motion.backward
        return _Side(other, delay, steps[..., :2].copy(), steps[..., 2] < _CONSISTENT)


def _middle_band(frame: Frame) -> int:
    return len(frame.bands) // 2 if frame.offsets is None else int(np.abs(frame.offsets).argmin())


def _band_time(frame: Frame, band: int) -> float:
    return frame.time + (0 if frame.offsets is None else float(frame.offsets[band]))


def _middle_time(frame: Frame) -> float:
    return _band_time(frame, _middle_band(frame))


def _middle_guide(frame: Frame) -> Guide:
    return Guide.of(ScaledFrame.of(frame.only(_middle_band(frame))))


def _resampled(frame: Frame, sides: list[_Side]) -> Frame:
    """Return a frame with each band sampled where its pixels were at that band's time."""
    grid, start = pixel_grid(frame.flags.shape), _middle_time(frame)
    velocity, acceleration = _parabolas(sides)

    def displacement(time: float) -> Floats:
        return np.asarray((velocity + acceleration * (time - start)) * (time - start))

    at_mean = displacement(frame.time)
    origins = grid - at_mean  # where each output pixel was at the time of the middle band

    def places(time: float) -> Floats:
        return grid + sampled(displacement(time) - at_mean, origins, cv2.INTER_NEAREST)

    data, flags = np.empty_like(frame.data), frame.flags.copy()
    for band in range(len(frame.bands)):
        time = _band_time(frame, band)
        where = places(time)
        data[..., band] = sampled(frame.data[..., band], where)
        flags |= sampled(frame.flags & ~np.uint8(Flag.NO_DATA), where, cv2.INTER_NEAREST)
        ahead = [side for side in sides if side.delay * (time - start) > 0]
        behind = [side for side in sides if side.delay * (time - start) < 0]
        hidden = _is_outside(where)
        if ahead:
            covered = _covered(displacement(time), ahead[0].is_seen).view(np.uint8)
            hidden |= sampled(covered, origins, cv2.INTER_NEAREST) > 0
        if behind and hidden.any():
            # The frame on the other side saw these pixels, in a band that is much the same.
            other = behind[0].frame
            nearest = int(np.abs(other.bands - frame.bands[band]).argmin())
            guess = sampled(other.data[..., nearest], places(_band_time(other, nearest)))
            gain = np.abs(data[..., band]).mean() / (np.abs(guess).mean() or 1)
            data[hidden, band] = gain * guess[hidden]
        flags[hidden] |= np.uint8(Flag.UNMATCHED)
    data.flags.writeable = False
    return replace(
        frame,
        data=data,
        flags=flags,
        offsets=None,
        noise=ScaledFrame.of(frame).noise,
        is_resampled=True,
    )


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
    differs = np.linalg.norm(arrivals[cells] - displacement, axis=2) > _OTHER_SURFACE
    return np.asarray(differs & ~stays_seen)


def _is_outside(places: Floats) -> Mask:
    limits = np.array(places.shape[1::-1]) - 0.5
    return np.asarray(((places < -0.5) | (places > limits)).any(axis=2))
