"""Finding the homography between two pictures of one scene, and where it does not hold.

They may be single bands, or captures under different illuminants. So they are compared by the
orientation of their edges, with its angle doubled so that a reversed edge matches too (Fitch,
Kadyrov, Christmas and Kittler, 2002, Orientation correlation).
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from bandlift._aliases import Array, Bytes, Floats, Mask
from bandlift.registration._warping import (
    binned,
    dis_flow,
    enlargement,
    pixel_grid,
    project,
    warped,
)

SMALLEST_SIDE = 48
"""Smaller pictures have too few tiles to be matched."""

_COARSEST = 150  # pixels: the pyramid stops once no side is longer
_TILE, _REACH = 20, 3  # pixels: a tile's side, and how far its match is sought
_LEAST_CORRELATION = 0.3  # of a tile with its match
_LIKENESS = 0.45  # of whole pictures: bands reach 0.5 or more, and scenes that share a chart 0.4
_FEWEST_TILES = 12
_MOST_DOUBT = 0.2  # pixels: the standard error of the map at a corner
_INLIER = 0.6  # pixels
_FAINT = 0.03  # a contrast under this share of the brightness is not taken as structure


class Effort(NamedTuple):
    """How thoroughly two pictures are matched.

    Attributes:
        tiles: How many tiles are matched, at most.
        settled: Passes end with a correction of fewer pixels than this.
        any_view: Allow for perspective, and for any rotation and magnification. A picture that
            is off by less than `settled` is then left as it is, which spares resampling it.
    """

    tiles: int
    settled: float
    any_view: bool = False


ROUGH, PRECISE, ANY_VIEW = Effort(40, 0.7), Effort(200, 0.08), Effort(400, 0.1, True)


def align(first: Floats, second: Floats, usable: Mask, effort: Effort) -> Floats | None:
    """Return the 3x3 map from (x, y, 1) in one picture to that point in another, if they match.

    Args:
        first: Linear brightness, (rows, columns), finite.
        second: Likewise, and of the same shape.
        usable: The pixels of `first` that may be matched.
        effort: How thoroughly.
    """
    pictures = _compressed(first), _compressed(second), usable.astype(np.float32)
    # Most pictures lie within a tile's reach of each other, and need no search.
    found = _refined(*pictures, np.eye(3), effort)
    if found is None or largest_shift(found, first.shape) >= _REACH / 2:
        tried = (_refined(*pictures, start, effort) for start in _starts(*pictures, effort))
        found = next((mapping for mapping in tried if mapping is not None), None)
    if found is not None and effort.any_view and largest_shift(found, first.shape) < effort.settled:
        return np.eye(3)
    return found


def align_views(first: Floats, second: Floats) -> Floats | None:
    """Do as `align` for pictures of any two sizes, with NaN for no data.

    Those that are too small or too plain to match are taken to have the same centre and width.
    """
    scale = second.shape[1] / first.shape[1]
    same_view = enlargement(scale, scale)
    same_view[1, 2] += (len(second) - scale * len(first)) / 2
    usable, first, second = np.isfinite(first), _finite(first), _finite(second)
    second = warped(_blurred(second, scale / 2) if scale > 1 else second, same_view, first.shape)[0]
    found = np.eye(3)
    # Blur, lens distortion and parallax may leave only smaller copies alike.
    for factor in (1, 2, 4):
        if min(first.shape) >= factor * SMALLEST_SIDE:
            a, b, shares = (binned(plane, factor)[..., 0] for plane in (first, second, usable))
            if (mapping := align(a, b, shares == 1, ANY_VIEW)) is not None:
                found = enlargement(factor, factor) @ mapping @ enlargement(1 / factor, 1 / factor)
                break
    # One thing that two scenes share, such as a chart, gives a map. So compare the whole pictures.
    moved, flags = warped(second, found)
    factor = max(1, min(first.shape) // _COARSEST)
    # The blur keeps a sensor's column noise from beating with the bins.
    planes = _blurred(first, factor / 2), _blurred(moved, factor / 2), flags
    a, b, is_outside = (binned(plane, factor)[..., 0] for plane in planes)
    one, other = (_orientations(_compressed(plane), _FAINT)[is_outside == 0] for plane in (a, b))
    is_alike = np.sum(one * other) > _LIKENESS * np.linalg.norm(one) * np.linalg.norm(other)
    is_plain = max(_detail(a).std(), _detail(b).std()) < _FAINT / 10 or min(a.shape) < SMALLEST_SIDE
    return np.asarray(same_view @ found) if is_alike or is_plain else None


def _starts(first: Floats, second: Floats, usable: Floats, effort: Effort) -> Iterator[Floats]:
    """Yield rough maps, the cheapest first: from a pyramid's best shift, and from SIFT features."""
    pyramid = [(first, second, usable)]
    while max(shape := pyramid[-1][0].shape) > _COARSEST and min(shape) > 2 * SMALLEST_SIDE:
        a, b, mask = (np.asarray(cv2.pyrDown(image), np.float32) for image in pyramid[-1])
        pyramid.append((a, b, mask))
    a, b, mask = pyramid[-1]
    mapping: Floats = np.eye(3)
    mapping[:2, 2] = _best_shift(_orientations(a) * mask[..., None], _orientations(b))
    for level in pyramid[:0:-1]:
        better = _refined(*level, mapping, ROUGH)
        mapping = mapping if better is None else better
        mapping = np.diag([2, 2, 1]) @ mapping @ np.diag([0.5, 0.5, 1])
    yield mapping
    if not effort.any_view:
        return
    sift = cv2.SIFT.create(2000)
    for pictured in (_equalised, lambda plane: _edge_strength(_orientations(plane))):
        (places, marks), (other_places, other_marks) = (
            sift.detectAndCompute(pictured(plane), None) for plane in (first, second)
        )
        is_enough = min(len(places), len(other_places)) >= _FEWEST_TILES
        pairs = cv2.BFMatcher().knnMatch(marks, other_marks, k=2) if is_enough else ()
        distinct = [best for best, next_best in pairs if best.distance < 0.8 * next_best.distance]
        if len(distinct) >= _FEWEST_TILES:
            points = np.array([places[match.queryIdx].pt for match in distinct])
            targets = np.array([other_places[match.trainIdx].pt for match in distinct])
            rough, inliers = cv2.findHomography(points, targets, cv2.RANSAC, _REACH)
            if rough is not None and inliers.sum() >= _FEWEST_TILES:
                yield np.asarray(rough, float)


def _refined(
    first: Floats, second: Floats, usable: Floats, mapping: Floats, effort: Effort
) -> Floats | None:
    """Return a map corrected by the matches of tiles, or None if those do not settle it."""
    edges, corners = _orientations(first), _tiles(usable, effort.tiles)
    for _ in range(4):
        moved = _orientations(warped(second, mapping)[0])
        step = _fit(*_tile_matches(edges, moved, corners), first.shape, perspective=effort.any_view)
        if step is None:
            return None
        mapping = mapping @ step
        if largest_shift(step, first.shape) < effort.settled:
            break
    return mapping


def largest_shift(mapping: Floats, shape: tuple[int, ...]) -> float:
    """Return how far a 3x3 map moves the corner that it moves most, in pixels."""
    corners = np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * shape[1::-1]
    return float(np.linalg.norm(project(mapping, corners) - corners, axis=1).max())


def _orientations(plane: Floats, faint: float = 1e-3) -> Floats:
    """Return the cosine and sine of twice each edge's angle, faded where edges are weak."""
    smooth = cv2.GaussianBlur(plane, (5, 5), 0.8)
    x, y = (np.asarray(cv2.Sobel(smooth, -1, axis, 1 - axis), np.float32) for axis in (1, 0))
    energy = x * x + y * y
    energy += np.median(energy[::3, ::3]) + np.float32(faint**2)
    return np.asarray(cv2.merge([(x * x - y * y) / energy, 2 * x * y / energy]), np.float32)


def _compressed(plane: Floats) -> Floats:
    """Return the square root of a picture over its mean, so that dark parts count as well."""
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
            # A straight edge fixes only one axis.
            if all(2 * b - a - c > 0.03 for a, b, c in lines):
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
    similarity = cv2.estimateAffinePartial2D(points, targets, None, cv2.RANSAC, _INLIER)[0]
    if similarity is None:
        return None
    mapping, tolerance = np.vstack([similarity, [0, 0, 1]]), _INLIER
    misses = np.hypot(*(project(mapping, points) - targets).T)
    if perspective and len(points) >= 4 * _FEWEST_TILES:
        general = cv2.findHomography(points, targets, cv2.RANSAC, 2 * _INLIER)[0]
        others = misses if general is None else np.hypot(*(project(general, points) - targets).T)
        # Perspective follows noise too, so it must explain the matches clearly better.
        if others.clip(max=2 * _INLIER).mean() < 0.8 * misses.clip(max=2 * _INLIER).mean():
            mapping, misses = general, others
        tolerance = 2 * _INLIER
    agrees = misses < tolerance
    if agrees.sum() < max(_FEWEST_TILES, 0.4 * len(points)):
        return None
    points, targets = points[agrees], targets[agrees]
    scatter = np.sqrt(np.mean((project(mapping, points) - targets) ** 2))
    leverage = np.hypot(shape[0], shape[1]) / 2 / np.sqrt(points.var(axis=0).sum())
    return mapping if scatter * leverage / np.sqrt(len(points)) < _MOST_DOUBT else None


def mismatch(first: Floats, second: Floats) -> Mask:
    """Return where aligned pictures of like contrast differ in structure more than elsewhere."""
    one, other = _detail(_finite(first)), _detail(_finite(second))
    energy, difference = _blurred(one**2 + other**2, 2), _blurred((one - other) ** 2, 2)
    shares = (difference / (energy + 1e-20))[energy > _FAINT**2]
    # Sharp texture differs by 0.3 of its energy when it is a pixel off.
    share = float(np.clip(4 * np.median(shares), 0.3, 0.9)) if shares.size else 0.3
    differs = difference > share * energy + _FAINT**2 + 4 * np.median(difference[::3, ::3])
    return np.asarray(cv2.dilate(differs.view(np.uint8), np.ones((3, 3), np.uint8)) > 0)


def parallax(first: Floats, second: Floats) -> Mask:
    """Return where two aligned bands, of any contrast, match clearly better a few pixels apart."""
    if min(first.shape) < SMALLEST_SIDE:
        return np.zeros(first.shape, bool)
    one, other = (_orientations(_compressed(_finite(plane))) for plane in (first, second))
    flow = dis_flow(_edge_strength(one), _edge_strength(other))
    places = pixel_grid(first.shape) + flow
    followed = cv2.remap(other, places, None, cv2.INTER_LINEAR)
    gain = cv2.blur((one * (followed - other)).sum(axis=2), (_TILE + 1, _TILE + 1))
    energy = cv2.blur((one**2 + other**2).sum(axis=2), (_TILE + 1, _TILE + 1)) / 2
    is_apart = (gain > energy / 4 + 0.02) & (np.linalg.norm(flow, axis=2) > _REACH / 2)
    return np.asarray(cv2.dilate(is_apart.view(np.uint8), np.ones((7, 7), np.uint8)) > 0)


def _finite(plane: Floats) -> Floats:
    return np.where(np.isfinite(plane), plane, 0).astype(np.float32, copy=False)


def _blurred(plane: Floats, sigma: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(plane, (0, 0), sigma))


def _detail(plane: Floats) -> Floats:
    """Return the fine structure of the log of brightness, which no smooth gain changes."""
    values = plane.clip(0)
    logs = np.log(values + np.float32(0.15 * values.mean() + 1e-12))
    return _blurred(logs, 0.8) - _blurred(logs, 3)


def _equalised(plane: Floats) -> Bytes:
    """Return that structure in 8 bits, with the same contrast everywhere."""
    detail = _detail(plane)
    contrast = np.sqrt(_blurred(detail**2, 6) + (_FAINT / 6) ** 2)
    return np.asarray((128.5 + 40 * detail / contrast).clip(0, 255), np.uint8)


def _edge_strength(orientations: Floats) -> Bytes:
    """Return a picture that is the same for a band of reversed contrast."""
    return np.asarray(255 * np.linalg.norm(orientations, axis=2), np.uint8)
