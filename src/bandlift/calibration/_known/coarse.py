"""A coarse cube: a spectral scan of the photo's view, whose pixels are known spectra."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Floats, PathLike
from bandlift._caveats import caveat
from bandlift.calibration._known.pose import Pose, block_places, footprints, grid_places
from bandlift.calibration._known.registration import (
    LEAST_CELLS,
    binned,
    pose_through,
    register,
    regressors,
    same_view,
)
from bandlift.calibration._known.spectra import KnownSpectra, Pixels
from bandlift.calibration._sampling import Shrunk, shrink
from bandlift.cube import Cube, Flag
from bandlift.errors import InputError
from bandlift.formats._photos import Photo
from bandlift.formats.cubes import read_cube

LEAST_COVERED = 0.7
"""A cell is used only if the photo shows this much of it."""

_MOST_CELLS, _MOST_PIXELS = 4096, 2**16  # for the process. `Remainder` restores what binning loses
_COMPONENTS = 12


@dataclass(frozen=True, eq=False)
class CoarseCube:
    """A coarse cube, as the user gave it.

    Attributes:
        name: What messages call it.
        spectra: Float32 (rows, columns, bands). A band or a pixel that is of no use is all NaN.
        wavelengths: In nm.
        quantity: What it says that it holds, if anything.
        is_relative: Whether it says that its scale is arbitrary.
        points: Matching points, each the photo's x and y and then the cube's, or None.
    """

    name: str
    spectra: Floats
    wavelengths: Floats
    quantity: str | None
    is_relative: bool
    points: Floats | None


@dataclass(frozen=True, eq=False, kw_only=True)
class CoarseView(KnownSpectra):
    """A coarse cube's cells, binned if they are very many, as known spectra in a photo.

    Attributes:
        cube: The whole cube.
        pose: Its place in the photo.
        blocks: The photo's pixels, or the means of small blocks of them, under the cells.
    """

    cube: CoarseCube
    pose: Pose
    blocks: Pixels

    @property
    def pixels(self) -> Pixels:
        """The pixels of which the cells are means."""
        return self.blocks

    def record(self) -> dict[str, Any]:
        """Return what a cube's metadata keeps of the pose."""
        shape = self.cube.spectra.shape
        ratio, (across, _) = self.pose.ratio(shape), self.pose.steps(shape)
        corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * shape[1::-1] - 0.5
        return {
            "source": self.cube.name,
            "corners": (self.pose.in_photo(corners) + 0.5).round(2).tolist(),
            "ratio": round(ratio, 3),
            "rotation": round(float(np.degrees(np.arctan2(across[1], across[0]))), 2),
            "blur": round(self.pose.blur * ratio, 2),
        }


def load_coarse(source: PathLike | Cube, points: ArrayLike | None) -> CoarseCube:
    """Return a coarse cube, with all that is of no use in it made NaN."""
    if isinstance(source, str | os.PathLike):
        name, cube = Path(source).name, read_cube(source)
    elif isinstance(source, Cube):
        name, cube = "the coarse cube", source
    else:
        raise InputError(
            f"A {type(source).__name__} has no wavelengths. Give coarse as a cube's file, or as "
            "bandlift.Cube(data, wavelengths)."
        )
    spectra = cube.data.astype(np.float32, order="C")
    is_known = np.isfinite(spectra)
    if cube.flags is not None:
        is_known &= (cube.flags & (Flag.CLIPPED | Flag.NO_DATA) == 0)[..., None]
    counts = is_known.sum(axis=(0, 1))
    is_good = counts > counts.max(initial=0) / 2
    is_usable = is_known[..., is_good].all(axis=-1)
    spectra[~is_usable], spectra[..., ~is_good] = np.nan, np.nan
    if not np.any(spectra > 0):
        raise InputError(f"There is no light in {name}: it is empty or black. Check the file.")
    if not is_good.all():
        caveat(
            f"{np.count_nonzero(~is_good)} bands of {name} are mostly empty. In the result they "
            "are estimated from the other bands."
        )
    quantity, scale = cube.metadata.get("quantity"), cube.metadata.get("scale")
    matches = None if points is None else _checked(points)
    return CoarseCube(name, spectra, cube.wavelengths, quantity, scale == "relative", matches)


def _checked(points: ArrayLike) -> Floats:
    try:
        matches = np.array(points, float).reshape(len(points), 4)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        matches = np.empty((0, 4))
    is_valid = len(matches) >= 2 and np.isfinite(matches).all()
    is_valid = is_valid and np.ptp(matches, axis=0).reshape(2, 2).max(axis=1).min() >= 1
    if not is_valid or not np.linalg.cond(pose_through(matches).matrix[:2, :2]) < 100:
        raise InputError(
            "Give two or more matching points that lie well apart, each as four numbers: x and y "
            "in the photo, then x and y in the coarse cube."
        )
    return matches


def locate(cube: CoarseCube, photo: Photo) -> CoarseView:
    """Find a coarse cube in a photo, and return its cells as known spectra."""
    shape = cube.spectra.shape
    components: Floats = (
        cube.spectra[..., measured_bands(cube)] @ principal_axes(cube, _COMPONENTS).T
    )
    start = None if cube.points is None else pose_through(cube.points)
    poses = [start or same_view(photo, shape)]
    if np.count_nonzero(np.isfinite(components[..., 0])) < LEAST_CELLS:
        if start is None:
            caveat(
                f"There are too few pixels in {cube.name} to align it, so it is taken to show just "
                "what the photo does. If it does not, give matching points."
            )
    elif found := register(photo, components, start):
        poses.append(found)
    else:
        raise no_match(cube, photo)

    factor = min(int(np.ceil(np.sqrt(shape[0] * shape[1] / _MOST_CELLS))), *shape[:2])
    area = min(photo.shape[0] * photo.shape[1], poses[-1].ratio(shape) ** 2 * shape[0] * shape[1])
    small = shrink(photo, int(np.ceil(np.sqrt(area / _MOST_PIXELS))))
    spectra, components = binned(cube.spectra, factor), binned(components, factor)
    views = [_cells(pose.binned(factor), small, components) for pose in poses]
    # An estimated pose is never exact, so a cube that was made from just this view keeps it.
    best = int(np.argmin([_misfit(*view, components) for view in views]))
    is_used, blocks = views[best]
    if not is_used.any():
        raise no_match(cube, photo)
    cells = grid_places(spectra.shape)[is_used]
    return CoarseView(
        "coarse",
        tuple(f"{x:.0f},{y:.0f}" for x, y in cells * factor),
        blocks.means(blocks.readings),
        spectra[is_used].astype(np.float64),
        cube.wavelengths,
        poses[best].binned(factor).in_photo(cells),
        cube=cube,
        pose=poses[best],
        blocks=blocks,
    )


def no_match(cube: CoarseCube, photo: Photo) -> InputError:
    """Return the error for a cube that does not show what the photo does."""
    mend = "If the views differ much, give" if cube.points is None else "Check the"
    return InputError(
        f"No part of {photo.name} matches {cube.name}. Are they of the same scene? {mend} "
        "matching points (coarse_points, or --coarse-point X,Y,X,Y): the photo's, then the cube's."
    )


def measured_bands(cube: CoarseCube) -> Any:
    """Return a mask of the bands that hold values."""
    return np.isfinite(cube.spectra).any(axis=(0, 1))


def principal_axes(cube: CoarseCube, count: int) -> Floats:
    """Return the leading axes of the measured bands, (count, bands), with no mean removed."""
    sample = cube.spectra.reshape(-1, cube.spectra.shape[2])
    sample = sample[np.flatnonzero(np.isfinite(sample).any(axis=1))[:: len(sample) // 20_000 | 1]]
    sample = sample[:, measured_bands(cube)].astype(np.float64)
    return np.linalg.eigh(sample.T @ sample)[1].T[::-1][:count].astype(np.float32)


def readable_blocks(small: Shrunk) -> tuple[Floats, Floats]:
    """Return the readings and the places of those blocks that are neither empty nor clipped."""
    is_read = np.isfinite(small.pixels).all(axis=2) & (small.clipped < 0.5)
    return small.pixels[is_read].astype(np.float64), block_places(small)[is_read]


def _cells(pose: Pose, small: Shrunk, components: Floats) -> tuple[Any, Pixels]:
    """Return a mask of the cells that the photo shows, and the blocks under those."""
    readings, places = readable_blocks(small)
    weights = footprints(pose, places, small.block, components.shape).tocsr()
    totals = weights.sum(axis=1)
    is_used = (totals > LEAST_COVERED) & np.isfinite(components[..., 0]).ravel()
    weights = weights[np.flatnonzero(is_used)].multiply(1 / totals[is_used, None]).tocsc()
    under = np.flatnonzero(weights.sum(axis=0))
    blocks = Pixels(readings[under], places[under], weights[:, under].tocsr())
    return is_used.reshape(components.shape[:2]), blocks


def _misfit(is_used: Any, blocks: Pixels, components: Floats) -> float:
    if not is_used.any():
        return np.inf
    design = regressors(components[is_used], grid_places(is_used.shape)[is_used])
    readings = blocks.means(blocks.readings)
    return float(np.abs(readings - design @ np.linalg.lstsq(design, readings)[0]).mean())
