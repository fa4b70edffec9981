"""Pairs: readings whose spectra were also measured.

A chart's patches, spots, the pixels of a coarse cube and the rows of a table all become `Pairs`.
A coarse cube's pixel is called a cell, to tell it from the photo's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift._levels import upper_level
from bandlift._wavelengths import describe_grid, on_grid
from bandlift.calibration._coarse import CoarseCube, locate, no_match
from bandlift.calibration._sampling import DARK as DARK
from bandlift.calibration._sampling import MOST_CLIPPED, shrink
from bandlift.calibration._spots import Spots
from bandlift.cube import Flag
from bandlift.errors import InputError
from bandlift.formats._photos import Photo
from bandlift.registration._pose import Pose, footprints
from bandlift.registration._warping import binned, pixel_grid
from bandlift.sensors._sensor import Sensor

DIMMEST, BRIGHTEST = 0.001, 2.0
"""A set of reflectances peaks between these."""

_FOLDS = 10
_LEAST_COVERED = 0.7  # of a cell, by the photo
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
    return 1.0 if DIMMEST < level < BRIGHTEST else level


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


class Cells(NamedTuple):
    """The cells of a coarse cube that a photo shows, as means over small blocks of that photo.

    Attributes:
        is_shown: Which cells those are, (rows, columns).
        weights: A sparse matrix (shown cells, blocks), whose rows sum to 1.
        colours: The photo's mean over each block.
        places: The (x, y) of each block's centre.
    """

    is_shown: Mask
    weights: Any
    colours: Floats
    places: Floats


def cells_in(photo: Photo, spectra: Floats, pose: Pose, per_cell: float = 0) -> Cells:
    """Return a cube's cells under a pose, with at least `per_cell` blocks across each."""
    shape, ratio = spectra.shape, pose.ratio(spectra.shape)
    side = np.sqrt(min(photo.shape[0] * photo.shape[1], ratio**2 * shape[0] * shape[1]) / _BLOCKS)
    small = shrink(photo, int(min(np.ceil(side), ratio / per_cell if per_cell else np.inf)))
    is_read = np.isfinite(small.pixels).all(axis=2) & (small.clipped < 0.5)
    places = pixel_grid(is_read.shape)[is_read] * small.block + (small.block - 1) / 2
    weights = footprints(pose, places, small.block, shape).tocsr()
    totals = weights.sum(axis=1)
    is_shown = (totals > _LEAST_COVERED) & np.isfinite(spectra).any(axis=2).ravel()
    weights = weights[np.flatnonzero(is_shown)].multiply(1 / totals[is_shown, None]).tocsr()
    return Cells(is_shown.reshape(shape[:2]), weights, small.pixels[is_read], places)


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
    cells = cells_in(photo, spectra, pose.binned(factor))
    if not cells.is_shown.any():
        raise no_match(cube, photo)
    names = [f"{x:.0f},{y:.0f}" for x, y in pixel_grid(spectra.shape)[cells.is_shown] * factor]
    readings = cells.weights @ cells.colours
    pairs = Pairs.of(COARSE, names, readings, spectra[cells.is_shown], cube.wavelengths)
    return _in_parts(pairs, cells), Scan(cube, pose, cells.is_shown)


def _in_parts(pairs: Pairs, cells: Cells) -> Pairs:
    """Split each cell's blocks in two at the mean of their most varied channel, a few times."""
    entries, count = cells.weights.tocoo(), len(pairs)
    parts, colours = entries.row.astype(np.int64), cells.colours[entries.col].astype(np.float64)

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
        for values in (colours, cells.places[entries.col])
    )
    return replace(pairs, colours=found, areas=areas, places=places)
