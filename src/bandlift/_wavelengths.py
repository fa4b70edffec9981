"""Checking wavelength grids, and moving spectra from one grid to another."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Floats, Mask
from bandlift.errors import InputError

WIDEST_GAP = 25.0  # nm; a line between bands further apart could miss a red edge
TOLERANCE = 1e-3
"""Wavelengths closer than this, in nm, are the same band."""


def sorted_grid(wavelengths: ArrayLike, name: str) -> tuple[Floats, Array | slice]:
    """Return valid wavelengths in ascending order, and the index that sorts their bands."""
    try:
        grid = np.array(wavelengths, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError) as error:
        raise InputError(f"The wavelengths of {name} must be numbers, in nm.") from error
    if grid.ndim != 1 or not grid.size or not np.all(np.isfinite(grid) & (grid > 0)):
        raise InputError(f"The wavelengths of {name} must be a list of positive numbers, in nm.")
    order: Array | slice = slice(None) if np.all(np.diff(grid) > 0) else np.argsort(grid)
    grid = grid[order]
    repeated = grid[1:][np.diff(grid) < TOLERANCE]
    if repeated.size:
        raise InputError(
            f"The wavelength {repeated[0]:g} nm comes twice in {name}. Give each band its own."
        )
    return grid, order


def parse_steps(text: str) -> list[list[float]]:
    """Read a schedule such as ``450,550/500,600``, and return each frame's wavelengths."""
    try:
        steps = [[float(word) for word in step.split(",")] for step in text.split("/")]
    except ValueError as error:
        raise InputError(
            f"The schedule {text!r} is neither a file nor like 450,550/500,600, with commas "
            "between the wavelengths of a frame and slashes between frames."
        ) from error
    for number, step in enumerate(steps):
        sorted_grid(step, f"frame {number} of the schedule")
    return steps


def same_grid(first: Floats, second: Floats) -> bool:
    """Whether two grids name the same bands."""
    return first.shape == second.shape and bool(np.all(np.abs(first - second) < TOLERANCE))


def describe_grid(grid: Floats) -> str:
    """Return a phrase such as ``400-700 nm``."""
    return f"{grid[0]:g} nm" if len(grid) == 1 else f"{grid[0]:g}-{grid[-1]:g} nm"


def interpolation_matrix(source: Floats, target: Floats) -> Floats:
    """Return the (target, source) weights of linear interpolation, flat beyond the ends."""
    position = np.interp(target, source, np.arange(len(source)))
    below = position.astype(int)
    weights = np.zeros((len(target), len(source)))
    rows = np.arange(len(target))
    weights[rows, np.minimum(below + 1, len(source) - 1)] = position - below
    weights[rows, below] += 1 - (position - below)
    return weights


def band_widths(grid: Floats) -> Floats:
    """Return the width in nm that each sample stands for."""
    return np.gradient(grid) if len(grid) > 1 else np.ones(1)


def resampling_matrix(source: Floats, target: Floats) -> Floats:
    """Return the (target, source) weights that move spectra to a grid inside their range.

    Where the source is more than twice as fine, each new band averages the old ones that it spans,
    so that noise falls and nothing aliases. Elsewhere it is interpolated linearly.
    """
    if target[0] < source[0] - TOLERANCE or target[-1] > source[-1] + TOLERANCE:
        raise InputError(
            f"Cannot resample {describe_grid(source)} to {describe_grid(target)}: nothing was "
            f"measured beyond the ends. Choose wavelengths within {describe_grid(source)}."
        )
    weights = interpolation_matrix(source, target)
    if len(target) < 2:
        return weights
    gaps = np.diff(target)
    reach = np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]]) / 2
    # A window that stays centred on its band keeps a sloping spectrum unbiased at the ends.
    reach = np.minimum(reach, np.minimum(target - source[0], source[-1] - target))
    widths = band_widths(source)
    for band in np.flatnonzero(reach > np.interp(target, source, widths) + TOLERANCE):
        count = 8 * np.count_nonzero(np.abs(source - target[band]) <= reach[band]) + 8
        offsets = (2 * np.arange(count) + 1) / count - 1
        weights[band] = interpolation_matrix(source, target[band] + reach[band] * offsets).mean(0)
    return weights


def resample(spectra: Array, source: Floats, target: Floats) -> Array:
    """Return spectra (..., source) on the target grid. A NaN spoils only the bands that use it."""
    if same_grid(source, target):
        return spectra
    dtype: Any = np.result_type(spectra.dtype, np.float32)
    weights = resampling_matrix(source, target).T.astype(dtype)
    missing = ~np.isfinite(spectra)
    if not missing.any():
        return np.asarray(spectra @ weights)
    return np.where(missing @ weights > 0, np.nan, np.where(missing, 0, spectra) @ weights)


def on_grid(spectra: Floats, wavelengths: Floats, grid: Floats) -> Floats:
    """Return spectra (..., bands) on another grid, with NaN beyond the range that was measured."""
    result = np.full((*spectra.shape[:-1], len(grid)), np.nan)
    if (inside := is_within(grid, wavelengths)).any():
        result[..., inside] = resample(spectra, wavelengths, grid[inside])
    return result


def is_within(grid: Floats, measured: Floats) -> Mask:
    """Find the bands of a grid that lie in the range of another."""
    return np.asarray((grid >= measured[0] - TOLERANCE) & (grid <= measured[-1] + TOLERANCE))


def fill_gaps(spectra: Floats) -> Floats:
    """Return spectra (..., bands) with NaNs interpolated along each one, or 0 if it is all NaN."""
    if not (is_missing := np.isnan(spectra)).any():
        return spectra
    gappy = is_missing.any(axis=-1)
    rows = spectra[gappy]
    known = ~np.isnan(rows)
    bands = np.arange(rows.shape[1], dtype=np.int16)
    before = np.maximum.accumulate(np.where(known, bands, 0), axis=1)
    after = np.minimum.accumulate(np.where(known, bands, bands[-1])[:, ::-1], axis=1)[:, ::-1]
    left, right = (np.take_along_axis(rows, index, axis=1) for index in (before, after))
    left, right = np.where(np.isnan(left), right, left), np.where(np.isnan(right), left, right)
    filled = spectra.copy()
    share = (bands - before) / np.maximum(after - before, 1, dtype=np.float32)
    filled[gappy] = np.nan_to_num(left + (right - left) * share)
    return filled
