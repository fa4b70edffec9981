"""Colour charts as data: the ColorChecker, a user's own reference, and how it may be laid out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from bandlift._aliases import Array, Floats, Mask, PathLike
from bandlift._caveats import caveat
from bandlift._wavelengths import describe_grid, interpolation_matrix
from bandlift.calibration._sampling import BRIGHTEST_PATCH
from bandlift.cube import Cube
from bandlift.errors import InputError, some_of
from bandlift.formats._instrument_files import ChartColours, read_colours
from bandlift.formats._spectra import is_table, read_spectra
from bandlift.formats.cubes import read_cube
from bandlift.models._base import Conditions, load_model
from bandlift.sensors._colorimetry import lab_to_xyz, xyz_matrix
from bandlift.sensors._illuminant import standard_illuminant, standard_table
from bandlift.sensors._sensor import Sensor

FEWEST_PATCHES = 8
"""Fewer patches cannot tell the light, the flare and the sensor apart."""

_BAND_WIDTHS = (20.0, 60.0)  # in nm: a camera's colour channel, and a monochrome sensor
_PROBES = 96  # the patches of a large chart that are compared while it is sought

_MOST_PATCHES = 2500
_MOST_ELONGATED = 5
_FOLDING_SHAPE = (6, 8)  # a SpyderCheckr's, whose case has a hinge between its halves
_HINGES = (0.5, 0.8, 1.1, 1.4, 1.7)  # the widths of that gap that are tried, in patches
_PLACE = re.compile(r"([A-Z]{1,2})\W?(\d+)|(\d+)\W?([A-Z]{1,2})")


@dataclass(frozen=True, eq=False)
class Chart:
    """A grid of patches, in reading order.

    Attributes:
        rows: How many rows of patches it has.
        columns: How many patches each row has.
        names: Each patch's name.
        wavelengths: Where their reflectance was measured, in nm.
        reflectances: (patches, wavelengths), NaN for a patch that has no reference.
        source: What messages call the user's reference, or None for the ColorChecker.
        is_colorimetric: Whether the reference held only colours. The reflectances are then the
            model's likeliest with those colours, so they can teach the model nothing.
        hinge: The extra space between its left and right halves, in patches.
    """

    rows: int
    columns: int
    names: tuple[str, ...]
    wavelengths: Floats
    reflectances: Floats
    source: str | None = None
    is_colorimetric: bool = False
    hinge: float = 0.0

    def __len__(self) -> int:
        return self.rows * self.columns

    @property
    def shape(self) -> tuple[int, int]:
        """Its (rows, columns)."""
        return self.rows, self.columns

    @cached_property
    def measured(self) -> Mask:
        """Which patches have a reference."""
        return np.asarray(np.isfinite(self.reflectances).all(axis=1))

    @cached_property
    def cells(self) -> Floats:
        """Each patch's (column, row), (patches, 2)."""
        rows, columns = np.indices(self.shape).reshape(2, -1)
        return np.column_stack([columns + self.hinge * (2 * columns >= self.columns), rows])

    @cached_property
    def probes(self) -> Array:
        """Enough of the measured patches to judge a placement by, however many there are."""
        return np.random.default_rng(0).permutation(np.flatnonzero(self.measured))[:_PROBES]

    def likeness(self, values: Floats) -> Floats:
        """Return how like this chart some readings (..., `probes`, channels) are: 1 at best.

        Each channel is correlated with the band of the reference that suits it best, so neither
        the camera, the exposure nor the white balance need be known.
        """
        correlations = _standardised(lightness(values)).mT @ self._band_patterns
        return np.asarray(correlations.max(axis=-1).mean(axis=-1))

    def listed(self, patches: Mask) -> str:
        """Return the names of some patches, for a message."""
        return some_of([self.names[index] for index in np.flatnonzero(patches)])

    @cached_property
    def _band_patterns(self) -> Floats:
        centres = np.arange(self.wavelengths[0], self.wavelengths[-1] + 1, _BAND_WIDTHS[0])[:, None]
        distances = np.vstack([(self.wavelengths - centres) / width for width in _BAND_WIDTHS])
        bands = np.exp(-0.5 * distances**2) + 1e-12
        seen = self.reflectances[self.probes] @ bands.T / bands.sum(axis=1)
        return _standardised(lightness(seen))


COLORCHECKER = Chart(
    4,
    6,
    (
        *("dark skin", "light skin", "blue sky", "foliage", "blue flower", "bluish green"),
        *("orange", "purplish blue", "moderate red", "purple", "yellow green", "orange yellow"),
        *("blue", "green", "red", "yellow", "magenta", "cyan"),
        *("white", "neutral 8", "neutral 6.5", "neutral 5", "neutral 3.5", "black"),
    ),
    *standard_table("colorchecker"),
)
"""The classic ColorChecker, with BabelColor's measured reflectances."""


def chart_spectra(wavelengths: Floats) -> Floats:
    """Return the ColorChecker's reflectances, (patches, bands), as a set of everyday colours."""
    to_bands = interpolation_matrix(COLORCHECKER.wavelengths, wavelengths)
    return COLORCHECKER.reflectances @ to_bands.T


def lightness(values: Floats) -> Floats:
    """Return linear values on a scale where dark and light patches differ about equally."""
    return np.asarray(np.sqrt(np.fmax(values, 0)))


def _standardised(values: Floats) -> Floats:
    """Give each column a mean of 0 and a length of 1, so that products are correlations."""
    centred = values - values.mean(axis=-2, keepdims=True)
    return np.asarray(centred / (np.linalg.norm(centred, axis=-2, keepdims=True) + 1e-20))


def possible_charts(
    source: PathLike | Cube | None, layout: tuple[int, int] | None, wavelengths: Floats
) -> list[Chart]:
    """Return each arrangement of the patches that is left open. The photo decides between them.

    Args:
        source: A table, a CGATS or CxF file, a folder of instrument files, or a cube with a pixel
            for each patch. A file may hold only CIELAB or XYZ. None is the ColorChecker.
        layout: The (rows, columns) that the user gave, if any.
        wavelengths: The model's bands, which the reference must mostly cover.
    """
    if source is None:
        if layout is not None and sorted(layout) != [4, 6]:
            raise InputError("chart_layout needs that chart's spectra: give --chart-reference.")
        return [COLORCHECKER]
    reference = _load(source)
    name, count = reference.metadata["source"], len(reference.metadata["labels"])
    measured = reference.wavelengths
    if np.mean((wavelengths >= measured[0]) & (wavelengths <= measured[-1])) < 0.5:
        raise InputError(
            f"The chart's spectra in {name} cover {describe_grid(measured)}, which is too little "
            f"of the model's {describe_grid(wavelengths)}. Check their unit, or use another model."
        )
    if layout is not None and layout[0] * layout[1] != count:
        raise InputError(
            f"{name} has {count} patches, but a layout of {layout[0]} x {layout[1]} has "
            f"{layout[0] * layout[1]}. Mend either, or give NaN for a patch that was not measured."
        )
    # Index -1 is a place that the reference leaves out.
    spectra = np.vstack([reference.data.reshape(count, -1), np.full(len(measured), np.nan)])
    names = [*reference.metadata["labels"], "an unlisted patch"]
    charts = [
        Chart(
            rows=order.shape[0],
            columns=order.shape[1],
            names=tuple(names[index] for index in order.flat),
            wavelengths=measured,
            reflectances=spectra[order.ravel()].astype(np.float64),
            source=name,
            is_colorimetric=reference.metadata["is_colorimetric"],
        )
        for order in _arrangements(reference, layout)
    ]
    folding = [chart for chart in charts if chart.shape == _FOLDING_SHAPE][:1]
    return charts + [replace(chart, hinge=hinge) for chart in folding for hinge in _HINGES]


def _load(source: PathLike | Cube) -> Cube:
    """Return a pixel for each patch, with ``source``, ``labels`` and ``is_colorimetric``."""
    colours = None
    if isinstance(source, Cube):
        cube, name = source, source.metadata.get("source", "the given reference")
    elif is_table(path := Path(source)):
        name, colours = path.name, read_colours(path)
        cube = read_spectra(path) if colours is None else _likeliest_spectra(colours, name)
    else:
        cube, name = (read_spectra if path.is_dir() else read_cube)(path), path.name
    _check_count(cube.shape[0] * cube.shape[1], name)
    data = np.asarray(cube.data)
    bands = np.isfinite(data).any(axis=(0, 1))
    spectra = data[..., bands][np.isfinite(data[..., bands]).all(axis=2)]
    if len(spectra) < FEWEST_PATCHES or bands.sum() < 2:
        raise InputError(
            f"{name} has {len(spectra) * int(bands.any())} whole samples, but a chart needs "
            f"{FEWEST_PATCHES} patches. Give fewer readings as spots (--spots)."
        )
    if cube.metadata.get("quantity") == "radiance" or spectra.mean(axis=1).max() > BRIGHTEST_PATCH:
        raise InputError(
            f"{name} is not reflectance from 0 to 1: it is radiance, per cent or counts, and "
            f"reaches {spectra.max():.3g}. Divide the chart's spectra by a white's."
        )
    metadata = {"source": name, "labels": _labels(cube), "is_colorimetric": colours is not None}
    return Cube(data[..., bands], cube.wavelengths[bands], metadata=metadata)


def _check_count(count: int, name: str) -> None:
    if count > _MOST_PATCHES:
        raise InputError(
            f"{name} has {count} samples, but a chart may have {_MOST_PATCHES} patches. "
            "Give one spectrum for each patch."
        )


def _likeliest_spectra(colours: ChartColours, name: str) -> Cube:
    """Return the bundled model's spectra with these colours. A user's may know no pigments."""
    _check_count(len(colours.values), name)
    model, is_given = load_model(None), np.isfinite(colours.values).all(axis=1)
    values, grid = colours.values[is_given], model.wavelengths
    lights = [colours.illuminant] if colours.illuminant else ["D50", "D65"]
    matrices = [xyz_matrix(standard_illuminant(each), grid, colours.observer) for each in lights]
    if colours.is_lab:
        to_xyz, relative = matrices[0], lab_to_xyz(values, np.ones(3))
    else:
        # XYZ keeps the colour of its illuminant, which the lightest patch therefore shows.
        white = values[values.min(axis=1).argmax()] if len(values) else np.ones(3)
        to_xyz = min(matrices, key=lambda matrix: np.ptp(white / matrix.sum(axis=1)))
        relative = values / to_xyz.sum(axis=1) / (100 if white[1] > BRIGHTEST_PATCH else 1)
    if len(values) and not (0 < relative.max() <= BRIGHTEST_PATCH and relative.min() > -0.05):
        raise InputError(
            f"{name} has colours that no surface has. Give L* from 0 to 100 with a* and b* about "
            "zero, or XYZ with a perfect white's Y at 100."
        )
    conditions = Conditions(Sensor(to_xyz, grid).balanced(), denoise=False)
    spectra = np.full((len(colours.values), 1, len(grid)), np.nan)
    spectra[is_given, 0] = model.recover_colours(relative.clip(0), conditions)[0]
    metadata = {"fields": colours.fields, "labels": colours.fields.get("SAMPLE_NAME")}
    return Cube(spectra, grid, metadata=metadata)


def _labels(cube: Cube) -> list[str]:
    """Return a distinct name for each patch: its place on the chart, if the file says that."""
    rows, columns, _ = cube.shape
    fields = cube.metadata.get("fields", {})
    choices = [fields.get("SAMPLE_LOC"), cube.metadata.get("labels"), fields.get("SAMPLE_ID")]
    distinct = [names for names in choices if names and len(set(names)) == rows * columns]
    if distinct:
        return list(max(distinct, key=lambda names: _named_order(names) is not None))
    if min(rows, columns) == 1:
        return [f"patch {number + 1}" for number in range(rows * columns)]
    return [f"row {row + 1} column {column + 1}" for row, column in np.ndindex(rows, columns)]


def _arrangements(reference: Cube, layout: tuple[int, int] | None) -> list[Array]:
    """Return grids (rows, columns) of indices into the reference."""
    name, labels = reference.metadata["source"], reference.metadata["labels"]
    numbers, named = np.arange(len(labels)), _named_order(labels)
    if layout is not None:  # a file may list its patches by rows or by columns
        orders = [numbers.reshape(layout), numbers.reshape(layout[::-1]).T]
        return orders if named is None or named.size != len(labels) else [named, *orders]
    if min(reference.shape[:2]) > 1:
        return [numbers.reshape(reference.shape[:2])]
    if named is not None:
        if unused := [labels[index] for index in np.setdiff1d(numbers, named)]:
            caveat(
                f"{len(unused)} patches in {name} have names outside its grid, and are not used: "
                f"{unused[0]} to {unused[-1]}."
            )
        return [named]
    orders = [
        numbers.reshape(rows, -1)
        for rows in range(2, len(labels))
        if len(labels) % rows == 0
        and 1 / _MOST_ELONGATED <= rows**2 / len(labels) <= _MOST_ELONGATED
    ]
    if not orders:
        raise InputError(
            f"The {len(labels)} patches in {name} make no grid, and their names give no places "
            "such as A1. List every patch, or give the rows and columns (--chart-layout)."
        )
    return orders


def _named_order(labels: Sequence[str]) -> Array | None:
    """Return the grid that names such as B2, B:2 or 2B describe, with -1 where it has no patch."""
    places = {}
    for index, label in enumerate(labels):
        if match := _PLACE.fullmatch(label.strip().upper()):
            letters, digits = match[1] or match[4], match[2] or match[3]
            count = sum((ord(each) - 64) * 26**power for power, each in enumerate(letters[::-1]))
            places[index] = int(digits), count
    # Some charts skip a letter. After a longer gap comes another series, such as IT8's GS.
    letters_used = np.unique([count for _, count in places.values()])
    series = np.split(letters_used, np.flatnonzero(np.diff(letters_used) > 2) + 1)[0]
    places = {index: place for index, place in places.items() if place[1] in series}
    if 3 * len(places) <= len(labels):  # a Passport's file names only one of its two pages so
        return None
    rows, columns = np.array(list(places.values())).T
    rows, columns = rows - rows.min(), np.searchsorted(series, columns)
    shape = (rows.max() + 1, columns.max() + 1)
    if min(shape) < 2 or len(places) < 0.75 * shape[0] * shape[1]:
        return None
    order = np.full(shape, -1)
    order[rows, columns] = list(places)
    return order
