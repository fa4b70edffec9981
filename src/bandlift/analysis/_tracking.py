"""Following regions through a restored clip, each as a shape that shifts, turns and scales."""

from collections.abc import Sequence

import cv2
import numpy as np

from bandlift._aliases import Array, Bytes, Floats, Mask
from bandlift.cube import Cube
from bandlift.errors import InputError

_SMALLEST_FRAME = 16  # pixels: DIS flow needs this much

# These are set by judgement, not fitted.
_MOST_POINTS = 400
_FEWEST_TO_TURN = 256  # In a smaller region, errors of the flow would pass for turning.
_LEAST_MATCHED = 0.3  # of the points, or the region is lost
_SLACK = 1.0, 0.2  # of the forward-backward check: pixels, and a share of the displacement


class Tracker:
    """Moves regions, given as the (x, y) of their pixels in the first frame, with the flow."""

    def __init__(self, first: Cube, regions: Sequence[Array]) -> None:
        if min(first.shape[:2]) < _SMALLEST_FRAME:
            raise InputError(f"Following needs frames of {_SMALLEST_FRAME} pixels a side or more.")
        self._regions = regions
        self._poses = [np.eye(3) for _ in regions]
        self._is_found = [True] * len(regions)
        self._guide = _guide(first)
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        self._flow.setFinestScale(0)

    def advance(self, cube: Cube) -> list[tuple[Mask, bool]]:
        """Return each region in the next frame, and whether it has been matched all the way."""
        before, self._guide = self._guide, _guide(cube)
        forward = self._flow.calc(before, self._guide, None)  # type: ignore[call-overload]
        backward = self._flow.calc(self._guide, before, None)  # type: ignore[call-overload]
        places = []
        for index, pixels in enumerate(self._regions):
            chosen = np.linspace(0, len(pixels) - 1, min(len(pixels), _MOST_POINTS)).astype(int)
            points = _moved(pixels[chosen], self._poses[index])
            step, is_matched = _step(points, forward, backward, len(pixels) >= _FEWEST_TO_TURN)
            self._poses[index] = step @ self._poses[index]
            self._is_found[index] &= is_matched
            places.append((_mask(pixels, self._poses[index], before.shape), self._is_found[index]))
        return places


def _guide(cube: Cube) -> Bytes:
    """Return the brightness in 8 bits, on a root scale so that shadows keep their texture."""
    level = np.sqrt(np.maximum(np.nan_to_num(cube.data).mean(axis=2, dtype=np.float32), 0))
    return np.asarray(np.clip(240 * level / (np.quantile(level, 0.99) or 1), 0, 255), np.uint8)


def _moved(points: Array, pose: Floats) -> Floats:
    return np.asarray(points @ pose[:2, :2].T + pose[:2, 2], np.float32)


def _flow_at(flow: Floats, points: Floats) -> Floats:
    x, y = points.T[:, None].copy()
    return np.asarray(cv2.remap(flow, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)[0])


def _step(points: Floats, forward: Floats, backward: Floats, may_turn: bool) -> tuple[Floats, bool]:
    """Return the (3, 3) motion that most points share, and whether enough of them were matched."""
    shifts = _flow_at(forward, points)
    misses = np.linalg.norm(shifts + _flow_at(backward, points + shifts), axis=1)
    matched = misses <= _SLACK[0] + _SLACK[1] * np.linalg.norm(shifts, axis=1)
    if is_matched := bool(matched.mean() >= _LEAST_MATCHED):
        points, shifts = points[matched], shifts[matched]
    step = np.eye(3)
    step[:2, 2] = np.median(shifts, axis=0)
    if may_turn and is_matched:
        fitted = cv2.estimateAffinePartial2D(points, points + shifts, method=cv2.LMEDS)[0]
        step[:2] = step[:2] if fitted is None else fitted
    return step, is_matched


def _mask(pixels: Array, pose: Floats, shape: tuple[int, ...]) -> Mask:
    first = np.zeros(shape, np.uint8)
    first[pixels[:, 1], pixels[:, 0]] = 1
    mask = cv2.warpAffine(first, pose[:2], shape[::-1], flags=cv2.INTER_NEAREST)
    return np.asarray(mask, bool)
