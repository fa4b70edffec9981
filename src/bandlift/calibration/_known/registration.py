"""Finding a coarse cube's place in a photo, and its blur.

This needs no spectral sensitivities. Under the right pose the photo, averaged over each cell, is a
linear function of the cube's spectra, so the pose is the one that a regression explains best.
"""

from functools import lru_cache
from itertools import product

import cv2
import numpy as np
from scipy import ndimage
from scipy.optimize import least_squares

from bandlift._aliases import Array, Floats
from bandlift.calibration._known.pose import Pose, cell_share, enlargement, grid_places
from bandlift.calibration._sampling import shrink
from bandlift.formats._photos import Photo

LEAST_CELLS = 36
"""A cube with fewer pixels than this could be explained by almost any pose."""

# Shares of the photo's edges that stay unexplained. On CAVE a right pose leaves under 0.15, with
# noise and a tone curve, and the best pose in another scene leaves over 0.5.
_GOOD_MISFIT, _MOST_MISFIT = 0.15, 0.4
_FLAT = 0.05  # of its mean: a cube that varies less matches any photo that is as plain

_SEARCH_SIDE, _MOST_CELLS, _PIXELS_PER_CELL = 40, 3000, 4
_SCALES, _DEGREES = 2 ** (np.arange(-9, 5) / 6), (0, -6, 6, -12, 12)
_FINALISTS = 6
_TEMPLATE_MARGIN = 0.15
# How far each entry of the homography is expected to move the cube's edge, in cells.
_PRIOR = np.array([2, 2, 2, 2, 2, 2, 0.3, 0.3])
_LIMITS = np.array([0.25] * 6 + [0.15] * 2)  # and at most, as shares of half its side
_FIRST_BLUR, _MOST_BLUR = 0.25, 2.0


def same_view(photo: Photo, shape: tuple[int, ...]) -> Pose:
    """Return the pose of a cube that shows just what the photo does."""
    return Pose(enlargement(photo.shape[1] / shape[1], photo.shape[0] / shape[0]))


def pose_through(points: Floats) -> Pose:
    """Return the pose that fits matching points, each the photo's x and y and then the cube's.

    Two points give a shift, a scale and a rotation. More give a shear or a mirror image too.
    """
    places, cells = points[:, :2], np.column_stack([points[:, 2:], np.ones(len(points))])
    if np.linalg.matrix_rank(cells, tol=0.5) == 3:
        return Pose(np.vstack([np.linalg.lstsq(cells, places)[0].T, [0, 0, 1]]))
    line = np.column_stack([cells[:, :2] @ [1, 1j], cells[:, 2]])
    turn, shift = np.linalg.lstsq(line, places @ [1, 1j])[0]
    rows = [turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag], [0, 0, 1]
    return Pose(np.array(rows))


def register(photo: Photo, spectra: Floats, start: Pose | None) -> Pose | None:
    """Return a cube's pose, or None if it matches no part of the photo.

    Args:
        photo: Linear.
        spectra: The cube's leading principal components, (rows, columns, components), or NaN.
        start: A rough pose. By default the same view is tried, and then others are searched.
    """
    factor = max(1, min(-(-max(spectra.shape[:2]) // _SEARCH_SIDE), min(spectra.shape[:2]) // 8))
    first = (start or same_view(photo, spectra.shape)).binned(factor)
    level = _Level(photo, binned(spectra, factor), first)
    pose = level.refined(first._replace(blur=_FIRST_BLUR))
    if start is None and level.misfit(pose) > _GOOD_MISFIT:
        others = [level.refined(guess) for guess in level.guesses(first)]
        # A scene may be nearly symmetric, so another view must be clearly better.
        best = min(others, key=level.misfit, default=pose)
        pose = best if level.misfit(best) < 0.8 * level.misfit(pose) else pose
    if level.misfit(pose) > _MOST_MISFIT:
        return None
    while factor > 1:
        finer = max(1, factor // 4)
        pose = Pose(pose.binned(finer / factor).matrix, _FIRST_BLUR)
        pose, factor = _Level(photo, binned(spectra, finer), pose).refined(pose), finer
    return pose


def binned(values: Floats, factor: int) -> Floats:
    """Return the means of square blocks. Rows and columns that fill no whole block are dropped."""
    rows, columns = values.shape[0] // factor, values.shape[1] // factor
    whole = values[: rows * factor, : columns * factor]
    return np.asarray(whole.reshape(rows, factor, columns, factor, -1).mean(axis=(1, 3)))


def regressors(spectra: Floats, cells: Floats) -> Floats:
    """Return what may explain the photo: the spectra, uneven light on them, and a tone curve."""
    across, down = (cells / np.maximum(cells.max(axis=0), 1) - 0.5).T[..., None]
    bright, colours = spectra[:, :1], spectra[:, :3]
    extras = [np.ones_like(bright), np.sqrt(np.abs(bright)), bright**2, colours * across]
    extras += [colours * down, bright * across**2, bright * down**2]
    return np.hstack([spectra[:, :6], *extras, spectra[:, 6:]])[:, : max(4, len(spectra) // 8)]


class _Level:
    """The cube at one resolution, beside the photo at a few pixels to a cell."""

    def __init__(self, photo: Photo, spectra: Floats, pose: Pose) -> None:
        self.spectra, self.shape = spectra, spectra.shape
        small = shrink(photo, int(pose.ratio(self.shape) / _PIXELS_PER_CELL))
        self.block, self.is_empty = small.block, np.isnan(small.pixels).any(axis=2)
        self.planes = np.moveaxis(np.nan_to_num(small.pixels), -1, 0).astype(np.float64, order="C")
        self.to_blocks = np.linalg.inv(enlargement(small.block, small.block))

    def refined(self, start: Pose) -> Pose:
        """Return the best pose near this one. Cells that fit badly count less the second time."""
        stride = int(np.ceil(np.sqrt(self.shape[0] * self.shape[1] / _MOST_CELLS)))
        cells, spectra = (
            grid_places(self.shape)[::stride, ::stride],
            self.spectra[::stride, ::stride],
        )
        usable = self._is_usable(start, cells, spectra)
        if np.count_nonzero(usable) < LEAST_CELLS / 2:
            return start
        cells, design = cells[usable], regressors(spectra[usable], cells[usable])
        half = max(self.shape[:2]) / 2
        centring = np.array([[1, 0, -self.shape[1] / 2], [0, 1, -self.shape[0] / 2], [0, 0, half]])
        blurred = lru_cache(2)(lambda variance: self._blurred(start, np.sqrt(variance)))

        def pose_of(unknowns: Floats) -> Pose:
            change = np.eye(3) + np.append(unknowns[:8], 0).reshape(3, 3) / half
            matrix = start.matrix @ np.linalg.solve(centring, change @ centring)
            return Pose(matrix / matrix[2, 2], float(np.sqrt(unknowns[8])))

        def misses(unknowns: Floats, weights: Floats, axes: Floats) -> Floats:
            values = weights * self._read(blurred(unknowns[8]), pose_of(unknowns), cells)
            return np.asarray((values - axes @ (axes.T @ values)) / (values.std() + 1e-30))

        def residuals(unknowns: Floats, weights: Floats, axes: Floats, usual: float) -> Floats:
            return np.append(misses(unknowns, weights, axes) / usual, unknowns[:8] / _PRIOR)

        unknowns, weights = np.append(np.zeros(8), start.blur**2), np.ones((len(cells), 1))
        limits = half * _LIMITS
        bounds = np.append(-limits, 0), np.append(limits, _MOST_BLUR**2)
        for _ in range(2):
            fixed = weights, np.linalg.qr(weights * design)[0]
            usual = max(float(misses(unknowns, *fixed).std()), 1e-3)
            unknowns = least_squares(
                residuals, unknowns, bounds=bounds, args=(*fixed, usual), ftol=1e-3, max_nfev=20
            ).x
            sizes = np.linalg.norm(misses(unknowns, *fixed), axis=1, keepdims=True)
            weights = 1 / np.hypot(1, sizes / (3 * np.quantile(sizes, 0.75) + 1e-30))
        return pose_of(unknowns)

    def misfit(self, pose: Pose) -> float:
        """Return the share of the differences between neighbouring cells that is unexplained."""
        cells = grid_places(self.shape)
        usable = self._is_usable(pose, cells, self.spectra)
        if np.count_nonzero(usable) < LEAST_CELLS / 2:
            return np.inf
        values = self._read(self._blurred(pose, pose.blur), pose, cells[usable])
        design = regressors(self.spectra[usable], cells[usable])
        pictures = np.full((2, *usable.shape, values.shape[1]), np.nan)
        pictures[:, usable] = values, values - design @ np.linalg.lstsq(design, values)[0]
        steps = [np.nansum(np.abs(np.diff(pictures, axis=a)), (1, 2, 3)) for a in (1, 2)]
        edges, left = steps[0] + steps[1]
        brightness = self.spectra[usable][:, 0]
        if brightness.std() < _FLAT * abs(brightness.mean()):
            edges += _FLAT * np.abs(values).sum()
        return float(left / edges) if edges else np.inf

    def guesses(self, whole: Pose) -> list[Pose]:
        """Return likely poses, by correlating brightness at many scales, turns and mirrorings."""
        rows, columns = self.shape[:2]
        top, left = int(_TEMPLATE_MARGIN * rows), int(_TEMPLATE_MARGIN * columns)
        template = np.sqrt(np.abs(np.nan_to_num(self.spectra[..., 0], nan=0))).astype(np.float32)
        template = template[top : rows - top, left : columns - left]
        size = np.array(self.planes.shape[:0:-1])
        found = []
        for scale in _SCALES:
            soft = self._blurred(whole.binned(scale), 0).mean(axis=0)
            picture = np.sqrt(soft.clip(0)).astype(np.float32)
            canvas = np.ceil(np.array([columns, rows]) * (0.5 + 1 / min(scale, 1))).astype(int)
            for linear in _views(size, np.array([columns, rows])):
                affine = np.column_stack([scale * linear, size / 2 - scale * linear @ canvas / 2])
                flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
                seen = cv2.warpAffine(picture, affine, tuple(canvas), flags=flags)
                scores = cv2.matchTemplate(seen, template, cv2.TM_CCOEFF_NORMED)
                _, score, _, (x, y) = cv2.minMaxLoc(scores)
                affine[:, 2] += affine[:, :2] @ (x - left, y - top)
                found.append((score, np.vstack([affine, [0, 0, 1]])))
        found.sort(key=lambda item: -item[0])
        return [
            Pose(np.linalg.solve(self.to_blocks, m), _FIRST_BLUR) for _, m in found[:_FINALISTS]
        ]

    def _is_usable(self, pose: Pose, cells: Floats, spectra: Floats) -> Array:
        x, y = np.moveaxis(Pose(self.to_blocks @ pose.matrix).in_photo(cells), -1, 0)
        is_empty = ndimage.map_coordinates(
            self.is_empty, (y, x), order=0, mode="grid-constant", cval=1
        )
        return np.asarray(~is_empty & np.isfinite(spectra).all(axis=-1))

    def _blurred(self, pose: Pose, blur: float) -> Floats:
        kernels = []
        for side in np.linalg.norm(pose.steps(self.shape), axis=0) / self.block:
            side = float(np.clip(side, 0.1, 8 * _PIXELS_PER_CELL))
            reach = int(side * (0.5 + 4 * blur)) + 1
            # Reading between pixels blurs too, about as much as this narrower cell makes up for.
            narrowed = np.sqrt(max(side**2 - 2 * (side > 2), 0.01))
            offsets = np.arange(-reach, reach + 1) / narrowed
            shares = cell_share(offsets, 1 / narrowed, blur * side / narrowed)
            kernels.append(shares / shares.sum())
        (x, y), border = kernels, cv2.BORDER_REFLECT
        return np.array([cv2.sepFilter2D(p, -1, x, y, borderType=border) for p in self.planes])

    def _read(self, planes: Floats, pose: Pose, cells: Floats) -> Floats:
        at = Pose(self.to_blocks @ pose.matrix).in_photo(cells).T[::-1]
        columns = [ndimage.map_coordinates(p, at, order=1, mode="nearest") for p in planes]
        return np.column_stack(columns)


def _views(photo: Array, cube: Array) -> list[Floats]:
    """Return 2 x 2 maps from a cube's cells to a photo that it fills, given their (x, y) sizes."""
    views = []
    for order, x_sign, y_sign, degrees in product((1, -1), (1, -1), (1, -1), _DEGREES):
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        turn = np.array([[cos, -sin], [sin, cos]]) @ np.diag([x_sign, y_sign])[:, ::order]
        stretch = photo[::order] / cube
        views.append(turn * np.sqrt(stretch.prod()))
        if np.ptp(np.log(stretch)) > 0.05:  # a line scanner's pixels need not be square
            views.append(turn * stretch)
    return views
