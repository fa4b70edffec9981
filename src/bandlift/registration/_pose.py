"""Where a coarse cube's pixels lie in a photo, what each one averages, and finding that.

A coarse pixel is called a cell here. It is the mean of a square, seen through a Gaussian blur.

The search needs no spectral sensitivities. Under the right pose, the detail of the photo, averaged
over each cell, is nearly a linear function of the detail of the cube's spectra. The measure of a
pose is Wilks' lambda: the product, over their canonical correlations, of the share left
unexplained. It counts colour as much as brightness, which matters where shadows have moved.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from itertools import product
from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy import sparse, special

from bandlift._aliases import Array, Floats
from bandlift.registration._warping import binned, enlargement, pixel_grid, project

_REACH = 2.5  # standard deviations of blur that a footprint includes
_STEPS = 4096  # to a cell

MOST_CELLS = 2500
"""A fit uses about this many cells. A cube's residual restores what that loses."""

LEAST_CELLS = 36
"""A cube with fewer pixels than this could be explained by almost any pose."""

# The most that chance's probability may be, near the expected view and after a search of all
# others. Both are small because a pose is the best of very many, and scenes have much in common.
_CHANCE_NEARBY, _CHANCE_ANYWHERE = 1e-8, 1e-28
_EXACT = 0.02  # a pose that leaves less of the detail unexplained is right, however few the cells
_SEARCH_SIDE = 40  # cells along the cube's longer side, once it is binned for the search
_PIXELS_PER_CELL = 4  # across a cell, once the photo is shrunk to suit it
_SCALES, _DEGREES = 2 ** (np.arange(-9, 5) / 6), (0, -6, 6, -12, 12)

# The first of a pose's nine unknowns is its blur's variance. The others weigh these changes of its
# homography: a shift, a scale and a turn, a stretch and a shear, and perspective.
_UNIT = np.eye(9).reshape(3, 3, 3, 3)
_CHANGES = np.array([
    _UNIT[0, 2], _UNIT[1, 2],
    _UNIT[0, 0] + _UNIT[1, 1], _UNIT[1, 0] - _UNIT[0, 1],
    _UNIT[0, 0] - _UNIT[1, 1], _UNIT[1, 0] + _UNIT[0, 1],
    _UNIT[2, 0], _UNIT[2, 1],
])  # fmt: skip
_START = np.zeros(9)


class Pose(NamedTuple):
    """A coarse cube's view of a photo. In both, a pixel's centre has whole coordinates.

    Attributes:
        matrix: The homography from a cell's (x, y, 1) to the photo's.
        blur: The standard deviation of the blur, in cells.
    """

    matrix: Floats
    blur: float = 0.0

    def in_photo(self, cells: Floats) -> Floats:
        """Return the photo's (x, y) for some of the cube's, (..., 2)."""
        return project(self.matrix, cells)

    def in_cube(self, places: Floats) -> Floats:
        """Return the cube's (x, y) for some of the photo's, (..., 2)."""
        return project(np.linalg.inv(self.matrix), places)

    def steps(self, shape: tuple[int, ...]) -> Floats:
        """Return how far a cell's step along x and along y goes in the photo, at the centre."""
        centre = (np.array(shape[1::-1]) - 1) / 2
        return np.asarray(self.in_photo(centre + np.eye(2)) - self.in_photo(centre))

    def ratio(self, shape: tuple[int, ...]) -> float:
        """Return the side of a cell in the photo's pixels."""
        return float(np.sqrt(abs(np.linalg.det(self.steps(shape)))))

    def binned(self, factor: float) -> "Pose":
        """Return the pose of the same cube after binning."""
        return Pose(self.matrix @ enlargement(factor, factor), self.blur / factor)

    def cropped(self, photo: Array, cube: Array) -> "Pose":
        """Return the pose between crops that start at these (x, y) of the photo and the cube."""
        before, after = np.eye(3), np.eye(3)
        before[:2, 2], after[:2, 2] = cube, -photo
        return Pose(after @ self.matrix @ before, self.blur)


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


def cell_share(offsets: Floats, width: float, blur: float) -> Floats:
    """Return the share of a pixel's light that falls in a cell, along one axis.

    The pixel is `width` wide and lies at these offsets from the cell's centre, all in cells.
    """
    blur = max(blur, 1e-4)

    def twice_integrated(edges: Floats) -> Floats:
        bell = blur * np.exp(-0.5 * (edges / blur) ** 2) / np.sqrt(2 * np.pi)
        return np.asarray(edges * special.ndtr(edges / blur) + bell)

    outer, inner = (1 + width) / 2, (1 - width) / 2
    ends = twice_integrated(offsets + outer) + twice_integrated(offsets - outer)
    middle = twice_integrated(offsets + inner) + twice_integrated(offsets - inner)
    return np.asarray((ends - middle) / width)


def footprints(pose: Pose, places: Floats, block: float, shape: tuple[int, ...]) -> Any:
    """Return the sparse (cells, blocks) weights of some square blocks of the photo.

    The weights of a cell that lies wholly among the blocks sum to about 1.
    """
    widths = block / np.linalg.norm(pose.steps(shape), axis=1)
    cells, shares = [], []
    for centres, width, size in zip(pose.in_cube(places).T, widths, shape[1::-1], strict=True):
        reach = (1 + width) / 2 + _REACH * pose.blur
        near = np.ceil(centres - reach)[:, None] + np.arange(int(np.ceil(2 * reach)))
        is_inside = (near >= 0) & (near < size)
        cells.append(np.where(is_inside, near, 0).astype(np.int32))
        # There are millions of offsets, so their shares are looked up and not computed.
        table = cell_share(np.arange(_STEPS * np.ceil(reach + 2)) / _STEPS, width, pose.blur)
        steps = (np.abs(near - centres[:, None]) * _STEPS + 0.5).astype(int)
        shares.append(width * is_inside * table[steps])
    weights = (shares[1][:, :, None] * shares[0][:, None]).astype(np.float32)
    weights[weights < 1e-4 * widths.prod()] = 0
    indices = cells[1][:, :, None] * shape[1] + cells[0][:, None]
    starts = np.arange(len(places) + 1) * shares[0].shape[1] * shares[1].shape[1]
    sides = (shape[0] * shape[1], len(places))
    matrix = sparse.csc_array((weights.ravel(), indices.ravel(), starts), sides)
    matrix.eliminate_zeros()
    return matrix


def same_view(photo: tuple[int, ...], cube: tuple[int, ...]) -> Pose:
    """Return the pose of a cube that shows just what the photo does, given their shapes."""
    return Pose(enlargement(photo[1] / cube[1], photo[0] / cube[0]))


def find_pose(
    shrunk: Callable[[int], Floats], size: tuple[int, ...], cube: Floats, start: Pose | None
) -> Pose | None:
    """Return a cube's pose, or None if it matches no part of the photo better than chance would.

    Args:
        shrunk: Returns the linear photo's means over square blocks of a given side, or NaN.
        size: The photo's shape.
        cube: Its brightness and then its principal components, (rows, columns, components), or NaN.
        start: A rough pose. By default the same view is tried, and then others are searched.
    """
    shrunk, expected = cache(shrunk), start or same_view(size, cube.shape)

    def comparison(pose: Pose, factor: int) -> _Comparison:
        block = max(1, int(pose.ratio(cube.shape) / _PIXELS_PER_CELL))
        block = min(block, *size[:2])
        further = max(1, int(pose.ratio(cube.shape) * factor / block / _PIXELS_PER_CELL))
        picture = binned(shrunk(block), min(further, *shrunk(block).shape[:2]))
        return _Comparison(picture, block * further, binned(cube, factor), pose.binned(factor))

    factor = max(1, min(-(-max(cube.shape[:2]) // _SEARCH_SIDE), min(cube.shape[:2]) // 8))
    level = comparison(expected, factor)
    found = _best_match(level, may_search=start is None)
    if found is None:
        return None
    level, unknowns = found
    pose, earned = level.simplest(unknowns, 0)
    pose = pose.binned(1 / factor)
    while factor > 1 or level.block > max(1, pose.ratio(cube.shape) / 2):
        factor = max(1, factor // 4)
        level = comparison(pose, factor)
        pose, earned = level.simplest(level.fitted(_START, 9), earned)
        pose = pose.binned(1 / factor)

    # Interpolation is never exact, so a cube that may be made of the photo's blocks is tried so.
    ratio = size[0] // cube.shape[0]
    if start is None and size[:2] == (ratio * cube.shape[0], ratio * cube.shape[1]):
        exact = _Comparison(shrunk(ratio), ratio, cube, expected)
        if exact.score(_START) >= comparison(pose, 1).score(_START):
            return expected
    # Grids that agree to half a pixel of the photo are one grid, and the result stays on it.
    cells = pixel_grid(cube.shape)
    apart = np.linalg.norm(pose.in_photo(cells) - expected.in_photo(cells), axis=-1).mean()
    return expected._replace(blur=pose.blur) if apart < 0.5 else pose


def _best_match(nearby: "_Comparison", *, may_search: bool) -> "tuple[_Comparison, Floats] | None":
    """Return the best match that chance cannot explain, as a comparison and its unknowns."""
    best, best_score = None, 0.0
    if nearby.count >= LEAST_CELLS / 2:
        shifts = product([0.1], *[np.arange(-1.5, 2, 0.5)] * 2, *[[0]] * 6)
        unknowns = nearby.fitted(max(np.array(list(shifts)), key=nearby.score), 5)
        if nearby.is_exact(unknowns):
            return nearby, unknowns
        if nearby.chance(unknowns) < _CHANCE_NEARBY:
            # A scene may be nearly symmetric, so another view must be clearly better.
            best, best_score = (nearby, unknowns), 1.2 * nearby.count * nearby.score(unknowns)
    cells = pixel_grid(nearby.cube.shape)
    for guess in _guesses(nearby) if may_search else ():
        if best and np.abs(best[0].pose(best[1]).in_cube(guess.in_photo(cells)) - cells).max() < 2:
            continue
        other = _Comparison(nearby.picture, nearby.block, nearby.cube, guess)
        if other.count < LEAST_CELLS / 2 or other.count * other.score(_START) < best_score / 4:
            continue
        unknowns = other.fitted(_START, 5)
        is_match = other.is_exact(unknowns) or other.chance(unknowns) < _CHANCE_ANYWHERE
        if is_match and (score := other.count * other.score(unknowns)) > best_score:
            best, best_score = (other, unknowns), score
    return best


class _Comparison:
    """A cube beside a photo at a few pixels to a cell, for poses near one start.

    A pose is given by nine unknowns, which are all 0 at the start. Each but the first is about how
    far it moves the cube's edge, in cells.
    """

    def __init__(self, picture: Floats, block: int, cube: Floats, start: Pose) -> None:
        self.picture, self.block, self.cube, self.start = picture, block, cube, start
        self.planes = np.nan_to_num(picture)
        self.blurred = lru_cache(3)(lambda blur: self.averaged(start._replace(blur=blur)))
        self.to_blocks = np.linalg.inv(enlargement(block, block))
        self.half = max(cube.shape[:2]) / 2
        x, y = (np.array(cube.shape[1::-1]) - 1) / 2
        self.centring = np.array([[1, 0, -x], [0, 1, -y], [0, 0, self.half]])

        self.stride = int(np.ceil(np.sqrt(cube.shape[0] * cube.shape[1] / MOST_CELLS)))
        cells = cube[:: self.stride, :: self.stride]
        self.size = cells.shape[1::-1]
        is_known = np.isfinite(picture.sum(axis=2)).astype(np.float32)
        around = np.ones((2 * _PIXELS_PER_CELL + 1,) * 2, np.uint8)  # a gap darkens cells beside it
        is_shown = self._sampled(cv2.erode(is_known, around), start, cv2.BORDER_CONSTANT) > 0.99
        self.is_used = is_shown & np.isfinite(cells).all(axis=2)
        self.count = int(np.count_nonzero(self.is_used))
        self.weights = np.ones((self.count, 1))
        self.regressors = self._detail(_regressors(cells)[..., : max(4, self.count // 8)])
        self.axes = _whitened(self.regressors)

    def pose(self, unknowns: Floats) -> Pose:
        """Return the pose that some unknowns stand for."""
        change = np.eye(3) + (unknowns[1:] @ _CHANGES.reshape(8, 9)).reshape(3, 3) / self.half
        matrix = self.start.matrix @ np.linalg.solve(self.centring, change @ self.centring)
        return Pose(matrix / matrix[2, 2], float(np.sqrt(max(self.start.blur**2 + unknowns[0], 0))))

    def seen(self, unknowns: Floats) -> Floats:
        """Return the photo's whitened detail in each cell, (cells, channels)."""
        pose = self.pose(unknowns)
        values = self._sampled(self.blurred(pose.blur), pose, cv2.BORDER_REPLICATE)
        return _whitened(self.weights * self._detail(np.atleast_3d(values)))

    def residuals(self, unknowns: Floats) -> Floats:
        """Return the part of that detail which the cube leaves unexplained."""
        seen = self.seen(unknowns)
        return np.asarray(seen - self.axes @ (self.axes.T @ seen))

    def score(self, unknowns: Floats) -> float:
        """Return how well the cube explains the photo."""
        return float(_score(self.axes.T @ self.seen(unknowns)))

    def is_exact(self, unknowns: Floats) -> bool:
        """Whether the cube explains nearly all of the detail, in every channel."""
        return bool(np.exp(-self.score(unknowns) / self.picture.shape[2]) < _EXACT)

    def chance(self, unknowns: Floats) -> float:
        """Return the probability that an unrelated photo would score as well under one pose."""
        # Strong edges are tamed, or one lucky overlap of two would count as many.
        seen, axes = (
            _whitened(values / np.sqrt(np.sum(values**2, axis=1, keepdims=True) + 1 / self.count))
            for values in (self.seen(unknowns), _whitened(self.regressors[:, :5]))
        )
        freedoms = seen.shape[1] * axes.shape[1]
        statistic = _score(axes.T @ seen) * self._independent_cells(seen, axes)
        return float(special.chdtrc(freedoms, statistic))

    def fitted(self, unknowns: Floats, count: int) -> Floats:
        """Return the best unknowns near these, by Gauss and Newton. Only the first `count` move."""
        limits = np.append(4, np.full(8, max(self.half / 4, 2)))  # a blur of two cells at most
        lowest = np.append(-(self.start.blur**2), -limits[1:])
        score, nudges = self.score(unknowns), 0.03 * np.eye(9)[:count]
        for _ in range(12):
            residuals = self.residuals(unknowns)
            scale = _inverse_root(residuals.T @ residuals + 1e-5 * np.eye(residuals.shape[1]))
            slopes = (np.array([self.residuals(unknowns + n) for n in nudges]) - residuals) @ scale
            slopes, wanted = slopes.reshape(count, -1).T, -(residuals @ scale).ravel()
            step = np.linalg.lstsq(slopes, wanted, 1e-3)[0] @ nudges
            if unknowns[0] + step[0] < lowest[0]:  # no blur is negative, so the others move alone
                step = np.append(
                    -1, np.linalg.lstsq(slopes[:, 1:], wanted, 1e-3)[0] @ nudges[1:, 1:]
                )
            # A poor match makes the slopes too steep and the step too short.
            trials = [np.clip(unknowns + length * step, lowest, limits) for length in (0.4, 1, 2.5)]
            scores = [self.score(trial) for trial in trials]
            gain = max(scores) - score
            if gain > 0:
                unknowns, score = trials[np.argmax(scores)], max(scores)
            if gain < 0.005:
                break
        return unknowns

    def simplest(self, unknowns: Floats, earned: int) -> tuple[Pose, int]:
        """Return the best pose near these unknowns, with only the freedoms that earn their place.

        It also returns how many those are. The first `earned` have done so already.
        Cells that fit badly, such as those where something moved, count less from here on.
        """
        sizes = np.linalg.norm(_whitened(self.residuals(unknowns)), axis=1, keepdims=True)
        self.weights = 1 / np.hypot(1, sizes / (3 * np.quantile(sizes, 0.75) + 1e-30))
        self.axes = _whitened(self.weights * self.regressors)
        cells = self._independent_cells(self.seen(unknowns), self.axes)
        fits: dict[int, Floats] = {} if earned else {0: _START}
        for count in range(9, max(earned - 1, 0), -2):
            fits[count] = unknowns = self.fitted(unknowns * (np.arange(9) < count), count)
        # Errors of parallax are shared by whole objects, so the price is a multiple of Schwarz's.
        price = 3 * np.log(self.count) / cells
        earned = max(fits, key=lambda count: self.score(fits[count]) - count * price)
        return self.pose(fits[earned]), earned

    def averaged(self, pose: Pose) -> Floats:
        """Return the picture with each pixel replaced by the mean of a cell around it."""
        kernels = []
        for side in np.linalg.norm(pose.steps(self.cube.shape), axis=0) / self.block:
            side = float(np.clip(side, 0.1, 8 * _PIXELS_PER_CELL))
            reach = int(side * (0.5 + 4 * pose.blur)) + 1
            # Reading between pixels blurs too, about as much as this narrower cell makes up for.
            narrowed = np.sqrt(max(side**2 - 2 * (side > 2), 0.01))
            offsets = np.arange(-reach, reach + 1) / narrowed
            shares = cell_share(offsets, 1 / narrowed, pose.blur * side / narrowed)
            kernels.append(shares / shares.sum())
        x, y = kernels
        return np.asarray(cv2.sepFilter2D(self.planes, -1, x, y, borderType=cv2.BORDER_REFLECT))

    def _sampled(self, picture: Array, pose: Pose, border: int) -> Floats:
        matrix = self.to_blocks @ pose.matrix @ np.diag([self.stride, self.stride, 1])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return np.asarray(cv2.warpPerspective(picture, matrix, self.size, None, flags, border))

    def _detail(self, values: Floats) -> Floats:
        """Return the used cells' values less the mean of those around, (cells, channels)."""
        used = self.is_used[..., None]
        both = np.concatenate([np.where(used, values, 0), used], axis=2, dtype=float)
        around = np.asarray(cv2.GaussianBlur(both, (7, 7), 1.5))[self.is_used]
        return np.asarray(values[self.is_used] - around[:, :-1] / around[:, -1:])

    def _independent_cells(self, seen: Floats, axes: Floats) -> float:
        """Return how many cells these are worth, from the scores of a photo that is misplaced."""
        offsets = np.linspace(0, self.count, 24, endpoint=False).astype(int)
        usual = np.mean([_score(axes.T @ np.roll(seen[::-1], n, axis=0)) for n in offsets])
        return float(min(self.count, seen.shape[1] * axes.shape[1] / (usual + 1e-30)))


def _score(correlations: Floats) -> float:
    """Return minus the log of Wilks' lambda, given the correlations of two whitened sets."""
    explained = np.linalg.eigvalsh(correlations.T @ correlations)
    return float(-np.log1p(-explained * (1 - 1e-5)).sum())


def _inverse_root(matrix: Floats) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors / np.sqrt(values.clip(0) + 1e-8 * values[-1] + 1e-300) @ vectors.T)


def _whitened(columns: Floats) -> Floats:
    """Return orthonormal columns with the same span. Those that repeat others fade to nothing."""
    columns = columns / (np.sqrt(np.einsum("ij,ij->j", columns, columns)) + 1e-300)
    return np.asarray(columns @ _inverse_root(columns.T @ columns))


def _regressors(cube: Floats) -> Floats:
    """Return what may explain the photo: the spectra, a tone curve, and uneven light on them."""
    across, down = np.split(pixel_grid(cube.shape) / cube.shape[1::-1] - 0.5, 2, axis=2)
    bright, colours = cube[..., :1].astype(float), cube[..., :3]
    extras = [np.sqrt(np.abs(bright)), bright**2, colours * across, colours * down]
    return np.dstack([cube[..., :6], *extras, bright * across**2, bright * down**2, cube[..., 6:]])


def _guesses(level: _Comparison) -> list[Pose]:
    """Return likely poses, by correlating brightness at many scales, turns and mirrorings."""
    cells, size = np.array(level.cube.shape[1::-1]), np.array(level.picture.shape[1::-1])
    left, top = (0.15 * cells).astype(int)
    template = np.sqrt(np.abs(np.nan_to_num(level.cube[..., 0]))).astype(np.float32)
    template = template[top : cells[1] - top, left : cells[0] - left]
    found, views = [], _views(size, cells)
    for scale in _SCALES:
        soft = np.atleast_3d(level.averaged(level.start.binned(scale))).mean(axis=2)
        picture = np.sqrt(soft.clip(0))
        canvas = np.ceil(cells * (0.5 + 1 / min(scale, 1))).astype(int)
        for linear in views:
            affine = np.column_stack([scale * linear, size / 2 - scale * linear @ canvas / 2])
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            seen = cv2.warpAffine(picture, affine, tuple(canvas), flags=flags)
            scores = cv2.matchTemplate(seen, template, cv2.TM_CCOEFF_NORMED)
            _, score, _, (x, y) = cv2.minMaxLoc(scores)
            affine[:, 2] += affine[:, :2] @ (x - left, y - top)
            found.append((score, np.vstack([affine, [0, 0, 1]])))
    found.sort(key=lambda item: -item[0])
    return [Pose(np.linalg.solve(level.to_blocks, matrix), 0.3) for _, matrix in found[:6]]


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
