"""A coarse cube: a spectral scan of the photo's view, whose pixels are known spectra."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bandlift._aliases import Floats
from bandlift.calibration import _coarse
from bandlift.calibration._coarse import CoarseCube, measured_bands, no_match
from bandlift.calibration._known.spectra import KnownSpectra, Pixels
from bandlift.calibration._sampling import Shrunk, shrink
from bandlift.formats._photos import Photo
from bandlift.registration._pose import Pose, binned, footprints, grid_places

LEAST_COVERED = 0.7
"""A cell is used only if the photo shows this much of it."""

_MOST_CELLS, _MOST_PIXELS = 4096, 2**16  # for the process. `Remainder` restores what binning loses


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
        return _coarse.pose_record(self.cube, self.pose)


def locate(cube: CoarseCube, photo: Photo) -> CoarseView:
    """Find a coarse cube in a photo, and return its cells as known spectra."""
    shape, pose = cube.spectra.shape, _coarse.locate(cube, photo)

    factor = min(int(np.ceil(np.sqrt(shape[0] * shape[1] / _MOST_CELLS))), *shape[:2])
    area = min(photo.shape[0] * photo.shape[1], pose.ratio(shape) ** 2 * shape[0] * shape[1])
    small = shrink(photo, int(np.ceil(np.sqrt(area / _MOST_PIXELS))))
    spectra = binned(cube.spectra, factor)
    is_used, blocks = _cells(pose.binned(factor), small, spectra[..., measured_bands(cube)])
    if not is_used.any():
        raise no_match(cube, photo)
    cells = grid_places(spectra.shape)[is_used]
    return CoarseView(
        "coarse",
        tuple(f"{x:.0f},{y:.0f}" for x, y in cells * factor),
        blocks.means(blocks.readings),
        spectra[is_used].astype(np.float64),
        cube.wavelengths,
        pose.binned(factor).in_photo(cells),
        cube=cube,
        pose=pose,
        blocks=blocks,
    )


def block_places(small: Shrunk) -> Floats:
    """Return the (x, y) in the photo of each block's centre."""
    return grid_places(small.pixels.shape) * small.block + (small.block - 1) / 2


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
