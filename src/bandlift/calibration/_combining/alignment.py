"""Finding the homography between two pictures of one scene, and where it does not hold."""

from collections.abc import Iterator
from functools import reduce
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from bandlift._aliases import Array, Bytes, Floats, Mask

_SMALLEST_SIDE = 32
_WINDOW = 21  # pixels around each tracked point
_LEAST_POINTS = 12
_INLIER_DISTANCE = 0.6  # pixels
_NEGLIGIBLE_MOVE = 0.04  # pixels; less than this is the tracker's own error
_GOOD, _LEAST_CORRELATION = 0.85, 0.3
_LEAST_FOR_BANDS = 0.6  # their colours cannot be checked; bands of one scene reach 0.7 or more
_FAINT = 0.03  # a contrast under this share of the brightness is not taken as structure
_MISMATCH = 0.3  # of the local energy; sharp texture reaches it when it is a pixel off


class Alignment(NamedTuple):
    """How a second picture lies on the first.

    Attributes:
        homography: From the first picture's (x, y, 1) to the second's.
        unmatched: Where their structure still differs, in the first picture's pixels.
    """

    homography: Floats
    unmatched: Mask


def align(fixed: Floats, moving: Floats, *, is_other_band: bool = False) -> Alignment | None:
    """Align two planes of linear brightness, or return None if they show different scenes.

    Pictures that are too small or too plain to tell are taken to have the same field of view.
    With `is_other_band`, an edge may reverse or vanish, so only one that has shifted is unmatched.
    """
    scaling = _scaling(fixed.shape, moving.shape)
    details = _detail(fixed), _detail(moving)
    if min(*fixed.shape, *moving.shape) < _SMALLEST_SIDE or max(map(np.std, details)) < _FAINT / 10:
        return Alignment(scaling, np.zeros(fixed.shape, bool))

    best: tuple[float, Floats, Floats, Floats] | None = None
    for first, second, start in _attempts(details, scaling):
        homography = _refined(first, second, start)
        moved = warped(second, homography, first.shape)
        score = _correlation(first, moved)
        if best is None or score > best[0] + 0.02:
            best = score, homography, first, moved
        if score > _GOOD:
            break
    if best is None or best[0] < (_LEAST_FOR_BANDS if is_other_band else _LEAST_CORRELATION):
        return None
    _, homography, first, moved = best
    if _greatest_move(homography, scaling, fixed.shape) < _NEGLIGIBLE_MOVE:
        homography = scaling
    if is_other_band:
        edges = warped(_edges(details[1]), homography, fixed.shape)
        return Alignment(homography, _has_shifted(_edges(details[0]), edges))
    return Alignment(homography, _mismatch(first, moved))


def warped(plane: Floats, homography: Floats, shape: tuple[int, ...]) -> Floats:
    """Return a plane in the first picture's pixels, and NaN where it does not reach."""
    flags, size = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, (shape[1], shape[0])
    moved = cv2.warpPerspective(plane, homography, size, None, flags, cv2.BORDER_REPLICATE)
    ones = np.ones(plane.shape, np.uint8)
    inside = cv2.warpPerspective(ones, homography, size, None, cv2.WARP_INVERSE_MAP)
    return np.where(inside, moved, np.float32("nan"))


def _scaling(fixed: tuple[int, ...], moving: tuple[int, ...]) -> Floats:
    """Return the homography between pictures that have the same centre and width."""
    scale = moving[1] / fixed[1]
    x, y = ((moving[axis] - 1 - scale * (fixed[axis] - 1)) / 2 for axis in (1, 0))
    return np.array([[scale, 0, x], [0, scale, y], [0, 0, 1]])


def _blurred(plane: Array, sigma: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(plane.astype(np.float32), (0, 0), sigma))


def _detail(plane: Floats) -> Floats:
    """Return the fine structure of the log of brightness, which no smooth gain changes."""
    values = np.nan_to_num(plane, nan=0, posinf=0, neginf=0).clip(0)
    logs = np.log(values + np.float32(0.15 * values.mean() + 1e-12))
    return _blurred(logs, 0.8) - _blurred(logs, 3)


def _edges(detail: Floats) -> Floats:
    """Return the strength of edges, which bands share even where their contrast is reversed."""
    strength = np.sqrt(np.hypot(*np.gradient(detail)))
    return _blurred(strength, 0.8) - _blurred(strength, 4)


def _attempts(
    details: tuple[Floats, Floats], scaling: Floats
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Yield planes to compare and a homography to start from, the cheapest first."""
    yield *details, scaling
    edges = _edges(details[0]), _edges(details[1])
    yield *edges, scaling
    for first, second in (details, edges):
        if (start := _from_features(first, second)) is not None:
            yield first, second, start


def _as_bytes(plane: Floats) -> Bytes:
    """Equalise the local contrast, since the tracker takes 8 bits and assumes equal brightness."""
    plane = np.nan_to_num(plane)
    contrast = np.sqrt(_blurred(plane**2, 6) + (_FAINT / 3) ** 2)
    return np.asarray((128.5 + 40 * plane / contrast).clip(0, 255), np.uint8)


def _from_features(first: Floats, second: Floats) -> Floats | None:
    """Return a rough homography from matched SIFT features, for any rotation and scale."""
    sift = cv2.SIFT.create(2000)
    (places, marks), (other_places, other_marks) = (
        sift.detectAndCompute(_as_bytes(plane), None) for plane in (first, second)
    )
    if min(len(places), len(other_places)) < _LEAST_POINTS:
        return None
    pairs = cv2.BFMatcher().knnMatch(marks, other_marks, k=2)
    distinct = [best for best, next_best in pairs if best.distance < 0.8 * next_best.distance]
    if len(distinct) < _LEAST_POINTS:
        return None
    source = np.array([places[match.queryIdx].pt for match in distinct])
    target = np.array([other_places[match.trainIdx].pt for match in distinct])
    homography, inliers = cv2.findHomography(source, target, cv2.RANSAC, 3.0)
    if homography is None or inliers.sum() < _LEAST_POINTS:
        return None
    return np.asarray(homography, float)


def _refined(first: Floats, second: Floats, homography: Floats) -> Floats:
    """Track corners by Lucas and Kanade's method, and fit what most of them agree on."""
    picture = _as_bytes(first)
    spacing = max(4, int(np.sqrt(first.size / 900)))
    corners = cv2.goodFeaturesToTrack(first, 400, 0.002, spacing, blockSize=7)
    if corners is None:
        return homography
    stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 0.003)
    for levels in (3, 0):
        moved = warped(second, homography, first.shape)
        tracked, found, _ = cv2.calcOpticalFlowPyrLK(
            picture,
            _as_bytes(moved),
            corners,
            corners.copy(),
            None,
            None,
            (_WINDOW, _WINDOW),
            levels,
            stop,
        )
        x, y = corners[:, 0].astype(int).T
        usable = (found[:, 0] > 0) & np.isfinite(moved[y, x])
        if (step := _simplest_fit(corners[usable, 0], tracked[usable, 0])) is None:
            break
        homography = homography @ step
    return np.asarray(homography / homography[2, 2])


def _simplest_fit(source: Array, target: Array) -> Floats | None:
    """Fit a similarity, unless a full homography explains the points clearly better."""
    if len(source) < _LEAST_POINTS:
        return None
    similarity, _ = cv2.estimateAffinePartial2D(source, target, None, cv2.RANSAC, _INLIER_DISTANCE)
    general, _ = cv2.findHomography(source, target, cv2.RANSAC, _INLIER_DISTANCE)
    if similarity is None or general is None:
        return None
    similarity = np.vstack([similarity, [0, 0, 1]])
    costs = [
        np.minimum(np.hypot(*(project(fit, source) - target).T), _INLIER_DISTANCE).mean()
        for fit in (similarity, general)
    ]
    if min(costs) > 0.9 * _INLIER_DISTANCE:  # hardly a point agrees
        return None
    return np.asarray(general if costs[1] < 0.8 * costs[0] else similarity)


def project(homography: Array, points: Array) -> Floats:
    """Return where a homography takes points (count, 2)."""
    moved = points @ homography[:, :2].T + homography[:, 2]
    return np.asarray(moved[:, :2] / moved[:, 2:])


def _greatest_move(first: Floats, second: Floats, shape: tuple[int, ...]) -> float:
    corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * shape[::-1]
    return float(np.abs(project(first, corners) - project(second, corners)).max())


def _correlation(first: Floats, moved: Floats) -> float:
    """Return how alike the planes are where both are known, or 0 if they hardly overlap."""
    shared = np.isfinite(moved)
    if shared.mean() < 0.1:
        return 0.0
    one, other = first[shared], moved[shared]
    return float(one @ other / np.sqrt((one @ one) * (other @ other) + 1e-20))


def _has_shifted(first: Floats, moved: Floats) -> Mask:
    """Find where a shift of a few pixels would make the planes much more alike, as in parallax."""
    moved = np.where(np.isfinite(moved), moved, first)

    def difference(shift: tuple[int, ...]) -> Floats:
        return np.asarray(cv2.blur((first - np.roll(moved, shift, (0, 1))) ** 2, (_WINDOW,) * 2))

    least = reduce(np.minimum, map(difference, product(range(-6, 7, 2), repeat=2)))
    return np.asarray(least + _FAINT**2 / 1000 < 0.6 * difference((0, 0)))


def _mismatch(first: Floats, moved: Floats) -> Mask:
    """Find where the planes' structure differs much more than it does elsewhere."""
    moved = np.where(np.isfinite(moved), moved, first)
    energy, difference = _blurred(first**2 + moved**2, 2), _blurred((first - moved) ** 2, 2)
    has_structure = energy > _FAINT**2
    usual = (
        np.median(difference[has_structure] / energy[has_structure]) if has_structure.any() else 0
    )
    share = max(_MISMATCH, min(4 * float(usual), 0.9))
    differs = difference > share * energy + _FAINT**2 + 4 * np.median(difference)
    return np.asarray(cv2.dilate(differs.astype(np.uint8), np.ones((3, 3), np.uint8)), bool)
