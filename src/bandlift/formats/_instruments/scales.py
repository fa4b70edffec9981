"""Bringing readings to 0-1 or to energy, and leaving out the bands that are only noise."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift._wavelengths import describe_grid
from bandlift.errors import InputError, some_of
from bandlift.formats._instruments.readings import (
    BRIGHTEST_PER_CENT,
    PER_CENT,
    Readings,
    Unclear,
    is_in_counts,
)
from bandlift.formats._tables.table import Table

UNITS = ("fraction", "percent", "radiance", "photons")
VISIBLE = (400, 700)

_TRUSTED = (400, 900)  # nm. Beyond, a lamp or a detector may be so weak that ratios are noise.
# Reasoned, not fitted: a white may read a little over 1, and a fluorescent peak up to about 2.
_TYPICAL_FRACTION, _BRIGHTEST_FRACTION, _GLOSSIEST_FRACTION = 1.2, 2, 5
_JOULE_NM_PER_MICROMOLE = 119.627  # Planck's constant x the speed of light x Avogadro's number
_NOISE_MARGIN = 10  # nm


class _Level(NamedTuple):
    """Robust measures of one file's values."""

    bright: float  # The 95th percentile of them all.
    typical: float  # The median of the spectra's medians.
    highest: float  # The largest of those medians.
    is_mixed: bool  # Whether a few columns are counts and the others are not.


def with_unit(readings: Readings, unit: str) -> Readings:
    """Return readings as if their file had declared this unit."""
    if unit not in UNITS:
        raise InputError(f"The unit must be one of {', '.join(UNITS)}, not {unit!r}.")
    if unit in ("radiance", "photons"):
        return replace(readings, measure="photons" if unit == "photons" else "power", white=None)
    measure = readings.measure if readings.measure == "transmittance" else "reflectance"
    return replace(readings, measure=measure, white=1.0 if unit == "fraction" else PER_CENT)


def is_declared(readings: Readings) -> bool:
    """Whether a file leaves nothing about its scale to be judged."""
    return readings.is_light or readings.is_relative or readings.white is not None


def judged_white(files: Mapping[str, Readings]) -> tuple[float | None, list[str]]:
    """Decide, once for files that declare no scale, what a perfect white reads in them.

    Returns:
        1, 100, or None for values too large to be either; and the files that are so dark in per
        cent that alone they would have passed for 0-1.
    """
    levels = {name: _level(readings.table) for name, readings in files.items()}
    brightest = max(levels, key=lambda name: levels[name].bright)
    bright, typical, highest, is_mixed = np.array(list(levels.values())).T
    if bright.max() <= _BRIGHTEST_FRACTION:
        may_be_fraction = all(readings.may_be_fraction for readings in files.values())
        if np.median(typical) <= _TYPICAL_FRACTION and may_be_fraction:
            return 1.0, []
    elif np.median(typical) > BRIGHTEST_PER_CENT and bright.min() > _BRIGHTEST_FRACTION:
        if not is_mixed.any():
            return None, []
    elif max(np.median(bright), highest.max()) <= BRIGHTEST_PER_CENT and (
        highest.max() > _TYPICAL_FRACTION or bright.max() > _GLOSSIEST_FRACTION
    ):
        dark = [name for name, level in levels.items() if level.bright <= _TYPICAL_FRACTION]
        if len(dark) > len(files) / 3:
            raise InputError(
                f"{brightest} looks like per cent, but {some_of(dark, 3)} like 0-1, and none "
                "declares a unit. If all are in per cent, say so with --unit percent. Otherwise "
                "`bandlift convert` each kind apart."
            )
        return PER_CENT, dark
    raise _unclear(brightest, f"declares no unit, and reaches {levels[brightest].bright:.3g}")


def check_declared(name: str, readings: Readings) -> None:
    """Refuse a file whose values cannot be on the scale that it declares."""
    typical = _level(readings.table).typical
    if readings.white and typical > _GLOSSIEST_FRACTION * readings.white:
        raise _unclear(name, f"declares 0-{readings.white:g}, but is typically {typical:.3g}")


def _unclear(name: str, cause: str) -> InputError:
    return Unclear(
        f"{name} {cause}, so its scale is unclear. Give --unit ({', '.join(UNITS)}) to `bandlift "
        "convert` or `train`, or unit= to read_spectra. If only some columns are spectra, choose "
        "them with --columns."
    )


def _level(table: Table) -> _Level:
    values = table.values[:, within(table.wavelengths, _TRUSTED)]
    values = values[~np.isnan(values).all(axis=1)]
    if not values.size:
        return _Level(0, 0, 0, False)
    medians = np.nanmedian(values, axis=1) if np.isnan(values).any() else np.median(values, axis=1)
    bright = np.percentile(values[~np.isnan(values)], 95)
    is_mixed = len(medians) <= 5 and medians.min() <= BRIGHTEST_PER_CENT < medians.max()
    return _Level(float(bright), float(np.median(medians)), medians.max(), is_mixed)


def within(wavelengths: Floats, span: tuple[int, int]) -> Mask:
    """Return the bands inside a span, or all of them if it holds fewer than three."""
    inside = (wavelengths >= span[0]) & (wavelengths <= span[1])
    return inside if inside.sum() > 2 else np.ones_like(inside)


def physical(readings: Readings) -> Readings:
    """Return reflectance as 0-1 and photons as energy, with a doubt about raw counts."""
    table, doubts = readings.table, readings.doubts
    values = table.values / (readings.white or 1)
    if readings.measure == "photons":
        values = values * _JOULE_NM_PER_MICROMOLE / table.wavelengths
    elif readings.measure == "counts" and is_in_counts(table.values):
        doubts += (
            "holds counts, which include the spectrometer's own spectral sensitivity. Save "
            "reflectance or calibrated irradiance if you can",
        )
    return replace(readings, table=replace(table, values=values), doubts=doubts)


def without_noisy_bands(table: Table) -> tuple[Table, str]:
    """Leave out bands beyond the visible where reflectance is impossible, and say which.

    Where a spectrometer's lamp gives no light, it divides noise by noise. That happens at the ends
    of its range and, outdoors, in the absorption bands of water vapour.
    """
    grid, values = table.wavelengths, table.values
    if np.median(np.diff(grid)) > 4:  # Only detector arrays report bands that they cannot measure.
        return table, ""
    jumps = np.abs(np.diff(values, axis=1, prepend=values[:, 1:2]))
    is_wild = ((values < -0.1) | ((values > 1.5) & (jumps > 0.2))).any(axis=0)
    is_outside = (grid < VISIBLE[0]) | (grid > VISIBLE[1])
    wild = grid[is_wild & is_outside]
    if not wild.size:
        return table, ""
    first, last = (np.searchsorted(wild, grid + sign * _NOISE_MARGIN) for sign in (-1, 1))
    is_noisy = is_outside & ((last > first) | (grid < wild[wild < VISIBLE[0]].max(initial=0)))
    if np.count_nonzero(~is_noisy) < 2:
        return table, ""
    runs = np.split(np.arange(len(grid)), np.flatnonzero(np.diff(is_noisy)) + 1)
    spans = some_of([describe_grid(grid[run]) for run in runs if is_noisy[run[0]]], 4)
    kept = replace(table, wavelengths=grid[~is_noisy], values=values[:, ~is_noisy])
    return kept.noting(f"noise at {spans}"), spans
