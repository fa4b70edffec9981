"""Bringing a set of files to 0-1 or to energy, and to one grid without the bands of noise."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift._caveats import caveat
from bandlift._wavelengths import TOLERANCE, describe_grid, resample, same_grid
from bandlift.errors import InputError, some_of
from bandlift.formats._instruments.readings import (
    BRIGHTEST_PER_CENT,
    PER_CENT,
    Readings,
    Unclear,
    is_in_counts,
)
from bandlift.formats._tables.table import Table

UNITS = ("fraction", "percent", "absorbance", "radiance", "photons")
VISIBLE = (400, 700)

_TRUSTED = (400, 900)  # nm. Beyond, a lamp or a detector may be so weak that ratios are noise.
# Reasoned, not fitted: a white may read a little over 1, and a fluorescent peak up to about 2.
_TYPICAL_FRACTION, _BRIGHTEST_FRACTION, _GLOSSIEST_FRACTION = 1.2, 2, 5
_JOULE_NM_PER_MICROMOLE = 119.627  # Planck's constant x the speed of light x Avogadro's number
_NOISE_MARGIN = 10  # nm
_LIBRARY_SIZE = 10  # This many spectra show their scale by themselves.


def scaled_groups(files: Sequence[Readings], unit: str | None) -> list[list[Readings]]:
    """Return the files by form, on physical scales. Each form that declares none is judged once.

    The user's unit is for the files that declare none or, if all declare one, corrects them.
    """
    if unit not in (None, *UNITS):
        raise InputError(f"The unit must be one of {', '.join(UNITS)}, not {unit!r}.")
    is_correction = all(map(is_declared, files))
    groups: dict[object, list[Readings]] = defaultdict(list)
    for file in files:
        if unit in ("radiance", "photons") and (is_correction or not is_declared(file)):
            file = replace(file, measure="photons" if unit == "photons" else "power", white=None)
        elif unit in ("fraction", "percent") and (is_correction or not is_declared(file)):
            file = replace(file, white=1.0 if unit == "fraction" else PER_CENT)
            file = file if file.measure == "transmittance" else replace(file, measure="reflectance")
        elif file.white and (typical := _levels(file.table)[1]) > _GLOSSIEST_FRACTION * file.white:
            raise _unclear(file.name, f"declares 0-{file.white:g}, but is typically {typical:.3g}")
        grid = file.table.wavelengths
        step = f"{(grid[-1] - grid[0]) / (len(grid) - 1):.1g}"
        declared = file.is_light, file.is_relative, file.white
        form = file.form, Path(file.name).suffix.lower(), step, declared
        groups[file.name if len(file.table.values) >= _LIBRARY_SIZE else form].append(file)
    scaled = [[_physical(file) for file in _judged(group)] for group in groups.values()]
    doubted = defaultdict(list)
    for file in (file for group in scaled for file in group):
        for doubt in file.doubts:
            doubted[doubt].append(Path(file.name).name)
    for doubt, names in doubted.items():
        caveat(f"{'Each of ' * (len(names) > 1)}{some_of(names, 3)} {doubt}.")
    return scaled


def as_one_set(files: Sequence[Readings], unit: str | None) -> Readings:
    """Return the files' spectra in their order, on one scale and one grid.

    A few files of their own form cannot show that they are 0-1, and not blacks in per cent.
    """
    scaled = {file.name: file for group in scaled_groups(files, unit) for file in group}
    judged = [scaled[file.name] for file in files if not unit and not is_declared(file)]
    per_cent, dark = ([file for file in judged if file.white == white] for white in (PER_CENT, 1))
    if per_cent and 0 < sum(len(file.table.values) for file in dark) < _LIBRARY_SIZE:
        raise _mixed(per_cent[0].name, [file.name for file in dark])
    return joined([scaled[file.name] for file in files])


def is_declared(readings: Readings) -> bool:
    """Whether a file leaves nothing about its scale to be judged."""
    return readings.is_light or readings.is_relative or readings.white is not None


def _judged(files: list[Readings]) -> list[Readings]:
    """Decide, once for files that declare no scale, what a perfect white reads in them."""
    if all(map(is_declared, files)):
        return files
    bright, typical, highest, is_mixed = np.array([_levels(file.table) for file in files]).T
    brightest = files[bright.argmax()].name
    if bright.max() <= _BRIGHTEST_FRACTION:
        if np.median(typical) <= _TYPICAL_FRACTION and all(file.may_be_fraction for file in files):
            return [replace(file, white=1.0) for file in files]
    elif np.median(typical) > BRIGHTEST_PER_CENT and bright.min() > _BRIGHTEST_FRACTION:
        if not is_mixed.any():
            doubt = "declares no unit, and is far past 100, so its scale is unknown. Give --unit"
            return [replace(file, is_relative=True).doubting(doubt) for file in files]
    elif max(np.median(bright), highest.max()) <= BRIGHTEST_PER_CENT and (
        highest.max() > _TYPICAL_FRACTION or bright.max() > _GLOSSIEST_FRACTION
    ):
        dark = [files[index].name for index in np.flatnonzero(bright <= _TYPICAL_FRACTION)]
        if len(dark) > len(files) / 3:
            raise _mixed(brightest, dark)
        doubt = "declares no unit, and though dark is read as per cent like the files beside it"
        return [replace(file, white=PER_CENT).doubting(doubt, file.name in dark) for file in files]
    raise _unclear(brightest, f"declares no unit, and reaches {bright.max():.3g}")


def _levels(table: Table) -> tuple[float, float, float, bool]:
    """Return robust measures of a file's values.

    Returns:
        The 95th percentile of them all; the median and the largest of the spectra's medians; and
        whether a few columns are counts while the others are not.
    """
    values = np.sort(table.values[:, within(table.wavelengths, _TRUSTED)])  # NaN comes last.
    counts = (~np.isnan(values)).sum(axis=1)
    if not counts.any():
        return 0, 0, 0, False
    medians = np.sort(values[counts > 0, counts[counts > 0] // 2])
    rank = int(0.95 * (counts.sum() - 1) + 0.5)
    typical = (medians[len(medians) // 2] + medians[(len(medians) - 1) // 2]) / 2
    is_mixed = len(medians) <= 5 and medians[0] <= BRIGHTEST_PER_CENT < medians[-1]
    return np.partition(values, rank, axis=None)[rank], typical, medians[-1], is_mixed


def _unclear(name: str, cause: str) -> InputError:
    return Unclear(
        f"{name} {cause}, so its scale is unclear. Give --unit ({', '.join(UNITS)}) to `bandlift "
        "convert` or `train`, or unit= to read_spectra. If only some columns are spectra, choose "
        "them with --columns."
    )


def _mixed(bright: str, dark: list[str]) -> InputError:
    return InputError(
        f"{bright} looks like per cent, but {some_of(dark, 3)} like 0-1, and none declares a unit. "
        "If all are in per cent, say so with --unit percent. Otherwise `bandlift convert` each "
        "kind apart."
    )


def within(wavelengths: Floats, span: tuple[int, int]) -> Mask:
    """Return the bands inside a span, or all of them if it holds fewer than three."""
    inside = (wavelengths >= span[0]) & (wavelengths <= span[1])
    return inside if np.count_nonzero(inside) > 2 else np.ones_like(inside)


def _physical(file: Readings) -> Readings:
    """Return reflectance as 0-1 and photons as energy, with a doubt about raw counts."""
    values = file.table.values / (file.white or 1)
    if file.measure == "photons":
        values *= _JOULE_NM_PER_MICROMOLE / file.table.wavelengths
    return replace(file, table=replace(file.table, values=values)).doubting(
        "holds counts, which include the spectrometer's own spectral sensitivity. Save "
        "reflectance or calibrated irradiance if you can",
        file.measure == "counts" and is_in_counts(values),
    )


def joined(files: Sequence[Readings]) -> Readings:
    """Return several files' spectra on the coarsest of their grids, within the range they share."""
    if len(files) == 1:
        return files[0]
    kinds = {file.is_light: file.name for file in files}
    if len(kinds) > 1:
        raise InputError(
            f"{kinds[True]} measures light, but {kinds[False]} a surface. Keep them apart."
        )
    grid = _shared_grid(files)
    runs = groupby((file.table for file in files), key=lambda table: table.wavelengths.tobytes())
    stacks = ((np.vstack([t.values for t in run]), np.frombuffer(own)) for own, run in runs)
    values = np.vstack([resample(stack, own, grid) for stack, own in stacks])
    labels = [
        Path(file.name).stem + f": {label}" * (label != "" and len(file.table.labels) > 1)
        for file in files
        for label in file.table.labels
    ]
    notes = Counter(note for file in files for note in file.table.left_out)
    left_out = tuple(f"{note} (in {count:,} of the files)" for note, count in notes.items())
    whites = {file.white for file in files}
    return Readings(
        Table(grid, values, labels, labels, left_out=left_out),
        min({file.measure for file in files} - {""}, default=""),
        whites.pop() if len(whites) == 1 else 1.0,
        is_relative=any(file.is_relative for file in files),
        form=", ".join(dict.fromkeys(file.form for file in files)),
    )


def _shared_grid(files: Sequence[Readings]) -> Floats:
    # Files that have the same wavelengths are looked at once.
    distinct = {file.table.wavelengths.tobytes(): file for file in reversed(files)}
    grids = {file.name: file.table.wavelengths for file in reversed(distinct.values())}
    latest, earliest = max(grids, key=lambda n: grids[n][0]), min(grids, key=lambda n: grids[n][-1])
    first, last = grids[latest][0] - TOLERANCE, grids[earliest][-1] + TOLERANCE
    grid: Floats = min((each[(each >= first) & (each <= last)] for each in grids.values()), key=len)
    limits = " and ".join(
        f"{name} covers {describe_grid(grids[name])}" for name in dict.fromkeys((latest, earliest))
    )
    if len(grid) < 2:
        raise InputError(f"{limits}, which leaves under two bands. Move one of them elsewhere.")
    if not all(same_grid(grid, each) for each in grids.values()):
        caveat(
            f"The files differ in their wavelengths, so all are resampled to {len(grid):,} bands "
            f"in the {describe_grid(grid)} that they share: {limits}."
        )
    return grid


def without_noisy_bands(table: Table, name: str) -> Table:
    """Leave out bands beyond the visible where values are both impossible and rough, and say so.

    Where a spectrometer's lamp gives no light, it divides noise by noise. That happens at the ends
    of its range and, outdoors, in the absorption bands of water vapour.
    """
    grid, values = table.wavelengths, table.values
    is_outside = (grid < VISIBLE[0]) | (grid > VISIBLE[1])
    is_impossible = ((values < -0.1) | (values > 1.5)) & is_outside
    # Only detector arrays, which sample finely, report bands that they cannot measure.
    if not is_impossible.any() or np.median(np.diff(grid)) > 4:
        return table
    bends = np.abs(np.diff(values, 2, prepend=values[:, :1], append=values[:, -1:]))
    wild = grid[(is_impossible & (bends > 0.05)).any(axis=0)]
    first, last = (np.searchsorted(wild, grid + sign * _NOISE_MARGIN) for sign in (-1, 1))
    is_noisy = is_outside & ((last > first) | (grid < wild[wild < VISIBLE[0]].max(initial=0)))
    if not 0 < np.count_nonzero(is_noisy) < len(grid) - 1:
        return table
    runs = np.split(np.arange(len(grid)), np.flatnonzero(np.diff(is_noisy)) + 1)
    spans = some_of([describe_grid(grid[run]) for run in runs if is_noisy[run[0]]], 4)
    caveat(f"The bands at {spans} are only noise in {name}, so they are left out.")
    kept = replace(table, wavelengths=grid[~is_noisy], values=values[:, ~is_noisy])
    return kept.noting(f"noise at {spans}")
