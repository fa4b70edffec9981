"""Finding the one map that lays a whole band on another, however their contrast differs.

Bands are compared by the orientation of their edges, with its angle doubled so that a reversed
edge matches too (Fitch, Kadyrov, Christmas and Kittler, 2002, Orientation correlation).
"""

from dataclasses import dataclass

import cv2
import numpy as np

from bandlift._aliases import Array, Floats, Mask

SMALLEST_SIDE = 48
"""Smaller pictures have too few tiles to be matched."""

_COARSEST = 150  # pixels: the pyramid stops once no side is longer
_TILE, _REACH = 20, 3  # pixels: a tile's side, and how far its match is sought
_LEAST_CORRELATION = 0.3
_FEWEST_TILES = 12
_MOST_DOUBT = 0.2  # pixels: the standard error of the map at a corner
_INLIER = 0.6  # pixels


@dataclass(frozen=True)
class Effort:
    """How thoroughly two bands are matched.

    Attributes:
        tiles: How many tiles are matched, at most.
        settled: Passes end with a correction of fewer pixels than this.
        perspective: Fit a homography, and not only a shift, rotation and magnification.
    """

    tiles: int
    settled: float
    perspective: bool = False


ROUGH, PRECISE, PERSPECTIVE = Effort(40, 0.7), Effort(200, 0.08), Effort(400, 0.3, True)


def match_bands(first: Floats, second: Floats, usable: Mask, effort: Effort) -> Floats | None:
    """Return the 3x3 map from (x, y, 1) in one band to the same point in another, if they match.

    Args:
        first: (rows, columns), finite.
        second: Likewise.
        usable: The pixels of `first` that may be matched.
        effort: How thoroughly.
    """
    pyramid = [(compressed(first), compressed(second), usable.astype(np.float32))]
    # Most bands lie within a tile's reach of each other, and need no pyramid.
    nearby = _refined(*pyramid[0], np.eye(3), effort)
    if nearby is not None and largest_shift(nearby, first.shape) < _REACH / 2:
        return nearby
    while max(shape := pyramid[-1][0].shape) > _COARSEST and min(shape) > 2 * SMALLEST_SIDE:
        a, b, mask = (np.asarray(cv2.pyrDown(image), np.float32) for image in pyramid[-1])
        pyramid.append((a, b, mask))
    a, b, mask = pyramid[-1]
    mapping: Floats = np.eye(3)
    mapping[:2, 2] = _best_shift(orientations(a) * mask[..., None], orientations(b))
    for level in pyramid[:0:-1]:
        better = _refined(*level, mapping, ROUGH)
        mapping = (
            np.diag([2, 2, 1]) @ (mapping if better is None else better) @ np.diag([0.5, 0.5, 1])
        )
    return _refined(*pyramid[0], mapping, effort)


def _refined(
    first: Floats, second: Floats, usable: Floats, mapping: Floats, effort: Effort
) -> Floats | None:
    """Return a map corrected by the matches of tiles, or None if those do not settle it."""
    edges, corners = orientations(first), _tiles(usable, effort.tiles)
    for _ in range(4):
        moved = orientations(second if (mapping == np.eye(3)).all() else warped(second, mapping))
        step = _fit(
            *_tile_matches(edges, moved, corners), first.shape, perspective=effort.perspective
        )
        if step is None:
            return None
        mapping = mapping @ step
        if largest_shift(step, first.shape) < effort.settled:
            break
    return mapping


def warped(plane: Array, mapping: Floats, interpolation: int = cv2.INTER_LANCZOS4) -> Array:
    """Return a band sampled where a 3x3 map takes each pixel. Its edges extend outwards."""
    flags = interpolation | cv2.WARP_INVERSE_MAP
    size = plane.shape[1::-1]
    return np.asarray(cv2.warpPerspective(plane, mapping, size, None, flags, cv2.BORDER_REPLICATE))


def is_outside(mapping: Floats, shape: tuple[int, ...]) -> Mask:
    """Return the pixels that a 3x3 map takes out of the picture."""
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    return np.asarray(
        cv2.warpPerspective(np.ones(shape, np.uint8), mapping, shape[::-1], None, flags) == 0
    )


def typical_shift(mapping: Floats, shape: tuple[int, ...]) -> float:
    """Return the root mean square distance by which a 3x3 map moves a picture's pixels."""
    points = np.mgrid[0.1:1:0.2, 0.1:1:0.2].T * shape[1::-1]
    return float(np.sqrt(2 * np.mean((cv2.perspectiveTransform(points, mapping) - points) ** 2)))


def largest_shift(mapping: Floats, shape: tuple[int, ...]) -> float:
    """Return how far a 3x3 map moves the corner that it moves most, in pixels."""
    corners = np.array([[(0, 0), (1, 0), (0, 1), (1, 1)]], float) * shape[1::-1]
    return float(np.linalg.norm(cv2.perspectiveTransform(corners, mapping) - corners, axis=2).max())


def orientations(plane: Floats) -> Floats:
    """Return the cosine and sine of twice each edge's angle, faded where edges are weak."""
    smooth = cv2.GaussianBlur(plane, (5, 5), 0.8)
    x, y = (np.asarray(cv2.Sobel(smooth, -1, axis, 1 - axis), np.float32) for axis in (1, 0))
    energy = x * x + y * y
    energy += np.median(energy[::3, ::3]) + np.float32(1e-6)
    return np.asarray(cv2.merge([(x * x - y * y) / energy, 2 * x * y / energy]), np.float32)


def compressed(plane: Floats) -> Floats:
    """Return the square root of a band over its mean, so that dark parts count as well."""
    level = float(np.abs(plane).mean()) or 1
    return np.asarray(np.sqrt(np.maximum(plane / level, 0) + 0.1), np.float32)


def _best_shift(first: Floats, second: Floats) -> Array:
    """Return the whole-pixel shift of up to a quarter of the picture that correlates best."""
    down, across = (side // 4 for side in first.shape[:2])
    around = np.pad(second - second.mean(axis=(0, 1)), ((down, down), (across, across), (0, 0)))
    place = cv2.minMaxLoc(cv2.matchTemplate(around, first, cv2.TM_CCORR))[3]
    return np.subtract(place, (across, down))


def _tiles(usable: Floats, most: int) -> list[list[int]]:
    """Return the top left (x, y) of tiles that are spread over the usable pixels."""
    rows, columns = usable.shape
    lattice = np.mgrid[_REACH : rows - _TILE - _REACH : 8, _REACH : columns - _TILE - _REACH : 8]
    tops, lefts = lattice.reshape(2, -1)
    is_usable = cv2.blur(usable, (_TILE, _TILE), anchor=(0, 0))[tops, lefts] > 0.9
    corners = np.column_stack([lefts, tops])[is_usable]
    return list(np.random.default_rng(0).permutation(corners)[:most].tolist())


def _tile_matches(first: Floats, second: Floats, corners: list[list[int]]) -> tuple[Floats, Floats]:
    """Return the centres of tiles of `first` that have a clear match nearby, and those matches."""
    centres, shifts = [], []
    for x, y in corners:
        around = second[y - _REACH : y + _TILE + _REACH, x - _REACH : x + _TILE + _REACH]
        scores = cv2.matchTemplate(
            around, first[y : y + _TILE, x : x + _TILE], cv2.TM_CCOEFF_NORMED
        )
        _, best, _, (u, v) = cv2.minMaxLoc(scores)
        if best > _LEAST_CORRELATION and 0 < u < 2 * _REACH and 0 < v < 2 * _REACH:
            lines = scores[v, u - 1 : u + 2].tolist(), scores[v - 1 : v + 2, u].tolist()
            if all(
                2 * b - a - c > 0.03 for a, b, c in lines
            ):  # a straight edge fixes only one axis
                dx, dy = ((c - a) / (2 * (2 * b - a - c)) for a, b, c in lines)
                centres.append((x + (_TILE - 1) / 2, y + (_TILE - 1) / 2))
                shifts.append((u - _REACH + dx, v - _REACH + dy))
    points = np.reshape(centres, (-1, 2))
    return points, points + np.reshape(shifts, (-1, 2))


def _fit(
    points: Floats, targets: Floats, shape: tuple[int, ...], *, perspective: bool
) -> Floats | None:
    """Return the map that most matches agree on, or None if they leave the corners in doubt."""
    if len(points) < _FEWEST_TILES:
        return None
    if perspective and len(points) >= 4 * _FEWEST_TILES:
        mapping, inliers = cv2.findHomography(points, targets, cv2.RANSAC, 2 * _INLIER)
    else:
        mapping, inliers = cv2.estimateAffinePartial2D(points, targets, None, cv2.RANSAC, _INLIER)
    if mapping is None or inliers.sum() < max(_FEWEST_TILES, 0.4 * len(points)):
        return None
    mapping = np.vstack([mapping, [0, 0, 1]])[:3]
    points, targets = points[inliers[:, 0] > 0], targets[inliers[:, 0] > 0]
    scatter = np.sqrt(np.mean((cv2.perspectiveTransform(points[None], mapping) - targets) ** 2))
    leverage = np.hypot(shape[0], shape[1]) / 2 / np.sqrt(points.var(axis=0).sum())
    return (
        np.asarray(mapping, float)
        if scatter * leverage / np.sqrt(len(points)) < _MOST_DOUBT
        else None
    )
