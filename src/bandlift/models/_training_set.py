"""Bringing training cubes to one grid, one quantity and one scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Floats, Mask
from bandlift._caveats import caveat
from bandlift._wavelengths import TOLERANCE, describe_grid, resample, sorted_grid
from bandlift.cube import Cube, Flag, check_quantity
from bandlift.errors import InputError
from bandlift.formats.cubes import CubeReader
from bandlift.models._base import Quantity, TrainingCube, TrainingSet

_MOST_DEFAULT_BANDS = 500


@dataclass(frozen=True)
class Source:
    """A training cube, and what messages call it."""

    name: str
    cube: Cube | CubeReader

    @cached_property
    def bands(self) -> Mask:
        """Which bands are neither marked as bad nor without data. If none is, all of them."""
        good = ~np.isin(self.cube.wavelengths, self.cube.metadata.get("bad_bands", []))
        samples = (self.cube.window(rows).data for rows in _sample_spans(self))
        good &= np.any([np.isfinite(sample).any(axis=(0, 1)) for sample in samples], axis=0)
        return good if good.any() else ~good

    @property
    def wavelengths(self) -> Floats:
        """Those of its good bands."""
        return self.cube.wavelengths[self.bands]


def training_set(
    sources: Sequence[Source], wavelengths: ArrayLike | None, quantity: str | None
) -> TrainingSet:
    """Return the sources as every method takes them."""
    if not sources:
        raise InputError("There is nothing to train on. Give at least one cube or table.")
    for source in sources:
        if 0 in source.cube.shape:
            raise InputError(f"There are no pixels in {source.name}. Leave it out.")
    grid = _common_grid(sources, wavelengths)
    scale = _common_scale(sources, grid)
    cubes = [
        TrainingCube(
            s.name, s.cube.shape[:2], 1 in s.cube.shape[:2], partial(_read, s, grid, scale)
        )
        for s in sources
    ]
    return TrainingSet(cubes, grid, _common_quantity(sources, quantity), scale)


def _read(source: Source, grid: Floats, scale: float, rows: slice) -> Floats:
    strip = source.cube.window(rows)
    data = strip.data if source.bands.all() else strip.data[..., source.bands]
    spectra = np.divide(resample(data, source.wavelengths, grid), scale, dtype=np.float32)
    if strip.flags is not None:
        spectra[strip.flags & Flag.NO_DATA > 0] = np.nan
    return np.ascontiguousarray(spectra)


def _common_grid(sources: Sequence[Source], wanted: ArrayLike | None) -> Floats:
    latest = max(sources, key=lambda source: source.wavelengths[0])
    earliest = min(sources, key=lambda source: source.wavelengths[-1])
    first, last = latest.wavelengths[0] - TOLERANCE, earliest.wavelengths[-1] + TOLERANCE

    def covers(source: Source) -> str:
        return f"{source.name} covers {describe_grid(source.wavelengths)}"

    if wanted is None:
        grids = (source.wavelengths for source in sources)
        grid: Floats = min((g[(g >= first) & (g <= last)] for g in grids), key=len)
        if len(grid) > _MOST_DEFAULT_BANDS:
            grid = _coarser(grid)
    else:
        grid, _ = sorted_grid(wanted, "the model")
        if grid[0] < first or grid[-1] > last:
            raise InputError(
                f"{covers(latest if grid[0] < first else earliest)}, and cannot train a model of "
                f"{describe_grid(grid)}. Narrow the wavelengths, or leave it out."
            )
    if len(grid) < 2:
        both = covers(latest) + ("" if latest is earliest else f" and {covers(earliest)}")
        raise InputError(f"{both}, which leaves under two bands. Train on cubes that overlap.")
    return grid


def _coarser(grid: Floats) -> Floats:
    """Return a round grid in place of a spectrometer's thousands of bands."""
    step = next(
        (s for s in (2, 5, 10) if np.ptp(grid) / s < _MOST_DEFAULT_BANDS), np.ptp(grid) / 200
    )
    coarse = step * np.arange(np.ceil(grid[0] / step), np.floor(grid[-1] / step) + 1)
    if len(coarse) < _MOST_DEFAULT_BANDS / 10:  # a narrow range, measured finely on purpose
        return grid
    caveat(
        f"The training data's {len(grid):,} bands were averaged to steps of {step:g} nm. "
        "Give wavelengths to choose others."
    )
    return np.asarray(coarse)


def _common_quantity(sources: Sequence[Source], given: str | None) -> Quantity:
    recorded = {source.cube.metadata.get("quantity"): source.name for source in sources}
    check_quantity(given)
    if given is None and {"reflectance", "radiance"} <= set(recorded):
        raise InputError(
            f"{recorded['radiance']} is radiance, but {recorded['reflectance']} is reflectance. "
            "Divide the radiance by its illuminant, or train on one kind."
        )
    is_radiance = given == "radiance" or (given is None and "radiance" in recorded)
    return "radiance" if is_radiance else "reflectance"


def _common_scale(sources: Sequence[Source], grid: Floats) -> float:
    """Return what brings the data to about 0-1, and refuse a mix such as 0-1 with 0-255."""
    levels = [(level, source.name) for source in sources if (level := _level(source, grid))]
    if not levels:
        return 1.0
    (low, darkest), (high, brightest) = min(levels), max(levels)
    if high > 2 and high > (25 if low <= 2 else 150) * low:
        raise InputError(
            f"{brightest} reaches {high:.3g} but {darkest} only {low:.3g}, so they are on "
            "different scales. Bring them to one, such as 0-1."
        )
    return 1.0 if 0.2 <= high <= 2 else high


def _level(source: Source, grid: Floats) -> float:
    """Return a cube's bright level, from a sample of its rows."""
    values = np.concatenate([_read(source, grid, 1, rows) for rows in _sample_spans(source)])
    lit = values[np.isfinite(values) & (values > 0)]
    return float(np.quantile(lit, 0.999)) if lit.size else 0.0


def _sample_spans(source: Source) -> list[slice]:
    rows, columns, _ = source.cube.shape
    height = max(1, min(rows // 16 + 1, 1024 // columns))
    tops = np.unique(np.linspace(0, rows - height, 16).astype(int))
    return [slice(top, top + height) for top in tops]
