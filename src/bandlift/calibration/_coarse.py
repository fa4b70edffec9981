"""A coarse cube, which is a spectral scan of a photo's view, and finding it in that photo."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Floats, Mask, PathLike
from bandlift._caveats import caveat
from bandlift._compiled import on_one_blas_thread
from bandlift._georeference import Georeference, georeference
from bandlift.calibration._sampling import sample_rows, shrink
from bandlift.cube import Cube, Flag
from bandlift.errors import InputError
from bandlift.formats._photos import Photo
from bandlift.formats.cubes import read_cube
from bandlift.registration._pose import LEAST_CELLS, Pose, find_pose, pose_through, same_view
from bandlift.registration._warping import pixel_grid

_FLAT = 0.05  # of its mean: a cube that varies less matches any photo that is as plain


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
        place: Where it lies on a map, if it says.
    """

    name: str
    spectra: Floats
    wavelengths: Floats
    quantity: str | None
    is_relative: bool
    points: Floats | None
    place: Georeference | None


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
    is_marked = np.isin(cube.wavelengths, cube.metadata.get("bad_bands") or [])
    is_known = np.isfinite(spectra) & ~is_marked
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
            f"{np.count_nonzero(~is_good)} bands of {name} are mostly empty or marked as bad. In "
            "the result they are estimated from the other bands."
        )
    quantity, scale = cube.metadata.get("quantity"), cube.metadata.get("scale")
    matches = None if points is None else _checked(points)
    is_relative, place = scale == "relative", georeference(cube.metadata)
    return CoarseCube(name, spectra, cube.wavelengths, quantity, is_relative, matches, place)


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


# BLAS's threads slow small problems, and change their rounding.
@on_one_blas_thread
def locate(cube: CoarseCube, photo: Photo) -> Pose:
    """Return a coarse cube's pose in a photo, or refuse one that matches no part of it.

    Matching points are believed: their pose is refined only where the data clearly support it. So
    are georeferences, unless the cube matches nothing there and does match elsewhere.
    """
    shape, bands = cube.spectra.shape, measured_bands(cube)
    # Leaves are dark to a camera and bright in the infrared, so only visible light is summed.
    is_visible = (cube.wavelengths[bands] >= 400) & (cube.wavelengths[bands] <= 700)
    axes = np.vstack([is_visible | ~is_visible.any(), principal_axes(cube, 12)[1:]])
    components = cube.spectra[..., bands] @ axes.T
    given = _from_the_map(cube, photo) if cube.points is None else pose_through(cube.points)
    if given and (pose := _refined(given, components, photo)):
        return pose

    is_small = np.count_nonzero(np.isfinite(components[..., 0])) < LEAST_CELLS
    if cube.points is None and not is_small:
        pose = find_pose(lambda block: shrink(photo, block).pixels, photo.shape, components, None)
        if pose and given:
            caveat(
                f"{cube.name} does not match {photo.name} where their georeferences put it, so it "
                "is placed by what it shows. Check both georeferences."
            )
        if pose:
            return pose
    if given and _shown_cells(given, shape, photo).size:
        return given
    if given or not (is_small or _is_plain(components[..., 0], sample_rows(photo).mean(axis=2))):
        raise no_match(cube, photo)
    if is_small:
        caveat(
            f"There are too few pixels in {cube.name} to align it, so it is taken to show just "
            "what the photo does. If it does not, give matching points."
        )
    return same_view(photo.shape, shape)


def _from_the_map(cube: CoarseCube, photo: Photo) -> Pose | None:
    """Return the pose that two georeferenced files imply."""
    if cube.place is None:
        return None
    from bandlift.formats.cubes._tiff import read_georeference

    if (place := georeference(read_georeference(Path(photo.name)))) is None:
        return None
    if place.system != cube.place.system:
        caveat(
            f"{photo.name} ({place.system}) and {cube.name} ({cube.place.system}) are in different "
            "coordinate systems, so their georeferences are not used. Reproject one of them."
        )
        return None
    return Pose(np.linalg.solve(place.to_map, cube.place.to_map))


def _shown_cells(pose: Pose, shape: tuple[int, ...], photo: Photo) -> Floats:
    """Return the (x, y) of the cells whose centres lie in the photo."""
    cells = pixel_grid(shape).reshape(-1, 2)
    places = pose.in_photo(cells) + 0.5
    return cells[np.all((places > 0) & (places < photo.shape[1::-1]), axis=1)]


def _refined(given: Pose, components: Floats, photo: Photo) -> Pose | None:
    """Return the best pose near one that was given, or None if nothing matches there.

    Either picture may show far more than the other, so both are cropped to what they share.
    """
    if len(cells := _shown_cells(given, components.shape, photo)) < LEAST_CELLS:
        return None
    first, last = cells.min(axis=0).astype(int), cells.max(axis=0).astype(int) + 1
    places = given.in_photo(cells)
    margin = np.ptp(places, axis=0).max() / 4 + 2 * given.ratio(components.shape)
    origin = np.maximum(places.min(axis=0) - margin, 0).astype(int)
    end = np.minimum(places.max(axis=0) + margin, photo.shape[1::-1]).astype(int)
    rows, columns = slice(origin[1], end[1]), slice(origin[0], end[0])
    pose = find_pose(
        lambda block: shrink(photo, block, rows, columns).pixels,
        tuple((end - origin)[::-1]),
        components[first[1] : last[1], first[0] : last[0]],
        given.cropped(origin, first),
    )
    return pose and pose.cropped(-origin, -first)


def _is_plain(*planes: Floats) -> bool:
    known = [plane[np.isfinite(plane)] for plane in planes]
    return all(values.size and values.std() < _FLAT * values.mean() for values in known)


def pose_record(cube: CoarseCube, pose: Pose) -> dict[str, Any]:
    """Return what a result's metadata keeps of a coarse cube's pose."""
    shape = cube.spectra.shape
    ratio, (across, _) = pose.ratio(shape), pose.steps(shape)
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * shape[1::-1] - 0.5
    return {
        "source": cube.name,
        "corners": (pose.in_photo(corners) + 0.5).round(2).tolist(),
        "ratio": round(ratio, 3),
        "rotation": round(float(np.degrees(np.arctan2(across[1], across[0]))), 2),
        "blur": round(pose.blur * ratio, 2),
    }


def no_match(cube: CoarseCube, photo: Photo) -> InputError:
    """Return the error for a cube that does not show what the photo does."""
    mend = "If the views differ much, give" if cube.points is None else "Check the"
    return InputError(
        f"No part of {photo.name} matches {cube.name}. Are they of the same scene? {mend} "
        "matching points (coarse_points, or --coarse-point X,Y,X,Y): the photo's, then the cube's."
    )


def measured_bands(cube: CoarseCube) -> Mask:
    """Return a mask of the bands that hold values."""
    return np.asarray(np.isfinite(cube.spectra).any(axis=(0, 1)))


def principal_axes(cube: CoarseCube, count: int) -> Floats:
    """Return the leading axes of the measured bands, (count, bands), with no mean removed."""
    sample = cube.spectra.reshape(-1, cube.spectra.shape[2])
    sample = sample[np.flatnonzero(np.isfinite(sample).any(axis=1))[:: len(sample) // 20_000 | 1]]
    sample = sample[:, measured_bands(cube)].astype(np.float64)
    return np.linalg.eigh(sample.T @ sample)[1].T[::-1][:count].astype(np.float32)
