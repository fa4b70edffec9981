"""Where a coarse cube's pixels lie in a photo, and what each one averages.

A coarse pixel is called a cell here. It is the mean of a square, seen through a Gaussian blur.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from bandlift._aliases import Array, Floats
from bandlift.registration._warping import enlargement
from bandlift.registration._warping import project as project

_REACH = 2.5  # standard deviations of blur that a footprint includes
_STEPS = 4096  # to a cell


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
