"""Pairs: readings whose spectra were also measured.

A chart's patches, spots, the pixels of a coarse cube and the rows of a table all become `Pairs`.
A coarse cube is a spectral scan of the photo's view, and must first be found in it. Its pixel is
called a cell, to tell it from the photo's.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Floats, Mask, PathLike
from bandlift._caveats import caveat
from bandlift._compiled import one_blas_thread
from bandlift._georeference import Georeference, georeference
from bandlift._levels import upper_level
from bandlift._wavelengths import describe_grid, on_grid
from bandlift.calibration._sampling import DARK, LEAST_ERROR, MOST_CLIPPED, sample_rows, shrink
from bandlift.calibration._spots import Spots
from bandlift.cube import Cube, Flag
from bandlift.errors import InputError
from bandlift.formats._photos import Photo
from bandlift.formats.cubes import read_cube
from bandlift.registration._pose import (
    LEAST_CELLS,
    Pose,
    find_pose,
    footprints,
    pose_through,
    same_view,
)
from bandlift.registration._warping import binned, pixel_grid
from bandlift.sensors._sensor import Sensor

BRIGHTEST = 2.0
"""A set of reflectances peaks below this, and above `LEAST_ERROR`."""

COMPONENTS = 16
"""This many directions stand for a set of spectra."""

_FOLDS = 10
_LEAST_COVERED = 0.7  # of a cell, by the photo
_FLAT = 0.05  # of its mean: a cube that varies less matches any photo that is as plain
_BLOCKS = 2**16  # of the photo under all the cells
_SPLITS = 4  # so that a cell has up to 16 colours


class Kind(NamedTuple):
    """What is believed of one kind of pair, before any has been seen.

    Attributes:
        name: Its word in metadata and in a profile's file.
        lightness: By how much a reading's brightness usually misses its spectrum's, as a log.
        most_misfit: How many times the usual misses the pairs may prove theirs to be. A chart is
            flat and well made, so more than the usual is a fault of some patches.
        worth: How many independent pairs any number of them count for in the response's fit.
            Cells share their misalignment, which would otherwise pass for flare or faded colours.
        is_shaded: Whether that miss is shading, which tells nothing of the material.
        teaches_prior: Whether the pairs are of the subject's own materials. A chart's paints are
            not, and a correction that is fitted to them makes other materials worse.
    """

    name: str
    lightness: float
    most_misfit: float = np.inf
    worth: float = np.inf
    is_shaded: bool = False
    teaches_prior: bool = True


CHART = Kind("chart", 0.025, most_misfit=1, teaches_prior=False)
SPOTS = Kind("spots", 0.1, is_shaded=True)
COARSE = Kind("coarse", 0.05, worth=12)
READINGS = Kind("readings", 0.05)
KINDS = {kind.name: kind for kind in (CHART, SPOTS, COARSE, READINGS)}


@dataclass(frozen=True, eq=False, kw_only=True)
class Pairs:
    """Measured spectra, beside what a camera read of them.

    The spectrum of a mixture is the mean of its parts' spectra, but not the spectrum of their mean
    colour. So a cell keeps a few colours that stand for its pixels. Other pairs have one.

    Attributes:
        kind: What they are.
        names: What messages call each pair.
        colours: (pairs, parts, channels).
        areas: How much of its pair each colour covers, (pairs, parts). Each row sums to 1.
        spectra: (pairs, bands), NaN where a band was not measured.
        wavelengths: In nm.
        groups: A number for each. Pairs that share an error share a number, such as their photo's.
        doubt: How far each reading may be off, as a share of its brightness, because the sample is
            textured or fits badly.
        shifts: How each calibrated reading moves if its fold is left out of the calibration.
        places: The (x, y) of each colour in the photo at hand, or None.
        sensor: What reads the calibrated colours, on its own bands.
    """

    kind: Kind
    names: tuple[str, ...]
    colours: Floats
    areas: Floats
    spectra: Floats
    wavelengths: Floats
    groups: Array
    doubt: Floats
    shifts: Floats
    places: Floats | None = None
    sensor: Sensor | None = None

    @classmethod
    def of(
        cls,
        kind: Kind,
        names: Sequence[str],
        readings: Floats,
        spectra: Floats,
        wavelengths: Floats,
        places: Floats | None = None,
    ) -> Self:
        """Return independent pairs of one colour each, from readings (pairs, channels)."""
        return cls(
            kind=kind,
            names=tuple(names),
            colours=readings[:, None].astype(np.float64),
            areas=np.ones((len(names), 1)),
            spectra=spectra.astype(np.float64),
            wavelengths=wavelengths,
            groups=np.arange(len(names)),
            doubt=np.zeros(len(names)),
            shifts=np.zeros(readings.shape),
            places=None if places is None else places[:, None].astype(np.float64),
        )

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def readings(self) -> Floats:
        """Each pair's mean colour, (pairs, channels)."""
        return self.means(self.colours)

    @property
    def folds(self) -> list[Mask]:
        """The pairs that cross-validation leaves out at each turn. No group is split."""
        numbers = np.unique(self.groups, return_inverse=True)[1] % _FOLDS
        return [numbers == fold for fold in range(numbers.max() + 1)]

    def means(self, values: Floats) -> Floats:
        """Return each pair's mean of some values (pairs, parts, ...)."""
        return np.asarray(np.einsum("np,np...->n...", self.areas.astype(values.dtype), values))

    def only(self, chosen: Array | slice) -> Self:
        """Return the pairs that a mask, some indices or a slice choose."""
        arrays = {name: getattr(self, name)[chosen] for name in _ONE_FOR_EACH}
        places = None if self.places is None else self.places[chosen]
        names = tuple(np.array(self.names, object)[chosen])
        return replace(self, **arrays, names=names, places=places)

    def on(self, wavelengths: Floats) -> Self:
        """Return them on other bands, with NaN beyond those that were measured."""
        spectra = on_grid(self.spectra, self.wavelengths, wavelengths)
        return replace(self, spectra=spectra, wavelengths=wavelengths)


_ONE_FOR_EACH = ("colours", "areas", "spectra", "groups", "doubt", "shifts")


def units_of(pairs: Pairs) -> float:
    """Return 1 if the spectra can be reflectance in 0-1, and otherwise their level of white."""
    level = upper_level(pairs.spectra)
    return 1.0 if LEAST_ERROR < level < BRIGHTEST else level


def errors_against(spectra: Floats, estimates: Floats) -> tuple[Floats, Floats]:
    """Return each estimate's mean squared error and its angle in degrees, over measured bands."""
    is_measured = np.isfinite(spectra)
    ours, theirs = estimates * is_measured, np.nan_to_num(spectra)
    sizes = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    angles = np.degrees(np.arccos((np.sum(ours * theirs, axis=1) / (sizes + 1e-20)).clip(-1, 1)))
    return np.sum((ours - theirs) ** 2, axis=1) / is_measured.sum(axis=1), angles


def joined(several: Sequence[Pairs]) -> Pairs:
    """Return several sets as one, of the first one's kind and on its bands.

    The groups of different sets stay apart. Places are kept only if every set has them.
    """
    parts, first_group, sets = max(pairs.areas.shape[1] for pairs in several), 0, []
    for pairs in several:
        # A pair with fewer colours repeats them, each over a smaller area.
        index = np.arange(parts) % pairs.areas.shape[1]
        sets.append(
            replace(
                pairs.on(several[0].wavelengths),
                colours=pairs.colours[:, index],
                areas=pairs.areas[:, index] / np.bincount(index)[index],
                places=None if pairs.places is None else pairs.places[:, index],
                groups=pairs.groups + first_group,
            )
        )
        first_group += pairs.groups.max() + 1
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(pairs, name) for pairs in sets]) for name in _ONE_FOR_EACH
    }
    places = [pairs.places for pairs in sets if pairs.places is not None]
    arrays["places"] = np.concatenate(places) if len(places) == len(sets) else None
    return replace(sets[0], **arrays, names=tuple(name for each in sets for name in each.names))


def spot_pairs(
    spots: Spots, photo: Photo, white: float, wavelengths: Floats
) -> tuple[Pairs, dict[int, str]]:
    """Return spots on some bands, with their readings, and why some, by index, are of no use."""
    spectra = on_grid(spots.spectra, spots.wavelengths, wavelengths)
    rows, columns, channels = photo.shape
    readings, doubt = np.zeros((len(spots), channels)), np.zeros(len(spots))
    useless = {}
    for index, ((x, y), size) in enumerate(zip(spots.places, spots.size, strict=True)):
        if not (0 <= x < columns and 0 <= y < rows):
            raise InputError(
                f"Spot {spots.names[index]} at {x},{y} is outside {photo.name}, which is {columns} "
                f"x {rows} pixels. Give x and then y, from the top left of the upright photo."
            )
        left, top = x - size // 2, y - size // 2
        pixels, flags = photo.read(slice(max(top, 0), min(top + size, rows)))
        across = slice(max(left, 0), left + size)
        square = pixels[:, across].reshape(-1, channels).astype(np.float64)
        if np.isnan(spectra[index]).all():
            useless[index] = f"it has no value within {describe_grid(wavelengths)}"
        elif not np.isfinite(square).all():
            useless[index] = "the photo has no data there"
        elif flags is not None and np.mean(flags[:, across] & Flag.CLIPPED) > MOST_CLIPPED:
            useless[index] = "the photo is clipped there"
        elif flags is not None and np.any(flags[:, across] & Flag.UNMATCHED):
            useless[index] = "the captures could not be matched there"
        else:
            readings[index] = square.mean(axis=0)
            doubt[index] = texture(square.var(axis=0), readings[index], white)
    pairs = Pairs.of(SPOTS, spots.names, readings, spectra, wavelengths, spots.places)
    return replace(pairs, doubt=doubt), useless


def texture(variances: Floats, means: Floats, white: float) -> Floats:
    """Return how much areas vary, as a share of their brightness, from (..., channels) moments."""
    brightness = means.mean(axis=-1).clip(0) + DARK * white
    return np.asarray(np.sqrt(variances.mean(axis=-1).clip(0)) / brightness)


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


@one_blas_thread()
def locate(cube: CoarseCube, photo: Photo) -> Pose:
    """Return a coarse cube's pose in a photo, or refuse one that matches no part of it.

    Matching points are believed: their pose is refined only where the data clearly support it. So
    are georeferences, unless the cube matches nothing there and does match elsewhere.
    """
    shape, bands = cube.spectra.shape, np.isfinite(cube.spectra).any(axis=(0, 1))
    spectra = cube.spectra[..., bands]
    axes = leading_axes(spectra[np.isfinite(spectra[..., 0])]).astype(np.float32)
    # Leaves are dark to a camera and bright in the infrared, so only visible light is summed.
    is_visible = (cube.wavelengths[bands] >= 400) & (cube.wavelengths[bands] <= 700)
    components = spectra @ np.vstack([is_visible | ~is_visible.any(), axes[1:12]]).T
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
    from bandlift.formats.cubes._images import read_georeference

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


def leading_axes(rows: Floats) -> Floats:
    """Return the main directions of some spectra, (components, bands), with no mean removed."""
    sample = rows[:: len(rows) // 4096 | 1].astype(np.float64)
    return np.linalg.eigh(sample.T @ sample)[1].T[::-1][: min(COMPONENTS, len(rows))]


def cells_in(
    photo: Photo, spectra: Floats, pose: Pose, per_cell: float = 0
) -> tuple[Mask, Any, Floats, Floats]:
    """Return the cells of a cube that a photo shows, as means over small blocks of that photo.

    There are at least `per_cell` blocks across each cell.

    Returns:
        Which cells are shown, (rows, columns). A sparse matrix (shown cells, blocks), whose rows
        sum to 1. Then each block's mean colour, and its (x, y).
    """
    shape, ratio = spectra.shape, pose.ratio(spectra.shape)
    side = np.sqrt(min(photo.shape[0] * photo.shape[1], ratio**2 * shape[0] * shape[1]) / _BLOCKS)
    small = shrink(photo, int(min(np.ceil(side), ratio / per_cell if per_cell else np.inf)))
    is_read = np.isfinite(small.pixels).all(axis=2) & (small.clipped < 0.5)
    places = pixel_grid(is_read.shape)[is_read] * small.block + (small.block - 1) / 2
    weights = footprints(pose, places, small.block, shape).tocsr()
    totals = weights.sum(axis=1)
    is_shown = (totals > _LEAST_COVERED) & np.isfinite(spectra).any(axis=2).ravel()
    weights = weights[np.flatnonzero(is_shown)].multiply(1 / totals[is_shown, None]).tocsr()
    return is_shown.reshape(shape[:2]), weights, small.pixels[is_read], places


class Scan(NamedTuple):
    """A coarse cube that has been found in a photo.

    Attributes:
        cube: The whole cube.
        pose: Its place in the photo.
        is_paired: Which cells became pairs, on the grid of the cube as it was binned for that.
        factors: What its bands are multiplied by, to be on the scale of the calibrated pairs.
        is_outdated: Whether the scene may have changed since, so that the photo knows better.
    """

    cube: CoarseCube
    pose: Pose
    is_paired: Mask
    factors: Floats | float = 1.0
    is_outdated: bool = False


def cell_pairs(cube: CoarseCube, photo: Photo, most: int) -> tuple[Pairs, Scan]:
    """Find a coarse cube in a photo, and return its cells, binned to about `most`, as pairs."""
    pose, shape = locate(cube, photo), cube.spectra.shape
    factor = min(int(np.ceil(np.sqrt(shape[0] * shape[1] / most))), *shape[:2])
    spectra = binned(cube.spectra, factor)
    is_shown, weights, colours, places = cells_in(photo, spectra, pose.binned(factor))
    if not is_shown.any():
        raise no_match(cube, photo)
    names = [f"{x:.0f},{y:.0f}" for x, y in pixel_grid(spectra.shape)[is_shown] * factor]
    pairs = Pairs.of(COARSE, names, weights @ colours, spectra[is_shown], cube.wavelengths)
    return _in_parts(pairs, weights.tocoo(), colours, places), Scan(cube, pose, is_shown)


def _in_parts(pairs: Pairs, entries: Any, colours: Floats, places: Floats) -> Pairs:
    """Split each cell's blocks in two at the mean of their most varied channel, a few times."""
    parts, count = entries.row.astype(np.int64), len(pairs)
    colours = colours[entries.col].astype(np.float64)

    def means(values: Floats) -> Floats:
        totals = [np.bincount(parts, entries.data * column, count) for column in values.T]
        areas = np.bincount(parts, entries.data, count).clip(1e-12)
        return np.asarray(np.stack(totals, axis=1) / areas[:, None])

    roots = np.sqrt(np.abs(colours))
    for _ in range(_SPLITS):
        offsets = roots - means(roots)[parts]
        widest = means(offsets**2).argmax(axis=1)[parts]
        parts, count = 2 * parts + (offsets[np.arange(len(parts)), widest] > 0), 2 * count
    shape = (len(pairs), 2**_SPLITS)
    areas = np.bincount(parts, entries.data, count).reshape(shape)
    # A part that is empty takes the colour of its cell's largest, so that all colours are real.
    source = np.where(areas > 0, np.arange(shape[1]), areas.argmax(axis=1, keepdims=True))
    found, places = (
        np.take_along_axis(means(values).reshape(*shape, -1), source[..., None], axis=1)
        for values in (colours, places[entries.col])
    )
    return replace(pairs, colours=found, areas=areas, places=places)
