"""How far an estimate is from the truth.

A value that is not finite in either is no data, and every metric leaves it out. `bandlift.score`
gives all the metrics at once, also for files and for differing wavelengths.
"""

import math
import operator
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Floats, Mask
from bandlift._compiled import in_parallel, kernel
from bandlift._wavelengths import describe_grid, same_grid, sorted_grid
from bandlift.cube import Cube, takes_xarray
from bandlift.errors import InputError
from bandlift.sensors._colorimetry import colour_difference, visible_share, xyz_matrix, xyz_to_lab
from bandlift.sensors._illuminant import Illuminant, standard_illuminant

Spectra: TypeAlias = Cube | ArrayLike

MIN_VISIBLE_SHARE = 0.9
"""Colours are computed only on wavelengths that span this much of the eye's response."""

NOTHING_TO_SCORE = "There is nothing to score: each pixel is masked, or NaN in a cube. Check both."

_COLOUR_BLOCK = 4096
_BLOCK_VALUES = 2**17


@dataclass(frozen=True)
class Tally:
    """Sums over the values that are finite in both the estimate and the truth.

    Every metric follows from them. They add up, so a cube can be scored in pieces.

    `missing_values` counts those that only the truth has. The relative errors are summed over the
    `nonzero_values` of the truth, and the `angle` over its `nonzero_pixels`.
    """

    values: float = 0
    pixels: float = 0
    missing_values: float = 0
    squared_error: float = 0
    squared_estimate: float = 0
    squared_truth: float = 0
    nonzero_values: float = 0
    relative_error: float = 0
    squared_relative_error: float = 0
    nonzero_pixels: float = 0
    angle: float = 0
    covered_values: float = 0
    largest_truth: float = 0
    colour_pixels: float = 0
    colour_difference: float = 0

    def __add__(self, other: "Tally") -> "Tally":
        sums = map(operator.add, vars(self).values(), vars(other).values())
        return replace(Tally(*sums), largest_truth=max(self.largest_truth, other.largest_truth))

    def rmse(self) -> float:
        return math.sqrt(_mean(self.squared_error, self.values))

    def relative_rmse(self) -> float:
        return math.sqrt(_mean(self.squared_relative_error, self.nonzero_values))

    def mrae(self) -> float:
        return _mean(self.relative_error, self.nonzero_values)

    def psnr(self, peak: float) -> float:
        check_peak(peak)
        return 20 * math.log10(peak / self.rmse()) if self.squared_error else math.inf

    def sam(self) -> float:
        return math.degrees(_mean(self.angle, self.nonzero_pixels))

    def coverage(self) -> float:
        return _mean(self.covered_values, self.values)

    def ciede2000(self) -> float:
        return _mean(self.colour_difference, self.colour_pixels)


@takes_xarray
def rmse(
    estimate: Spectra, truth: Spectra, *, mask: ArrayLike | None = None, scale: float = 1.0
) -> float:
    """Root mean squared error over every value, zeros included.

    Args:
        estimate: A cube, or an array (..., bands).
        truth: The measured reference, with the same shape and wavelengths.
        mask: (...), true at the pixels to score.
        scale: Multiplies the result. Papers quote the RMSE of data in 0-1 with ``scale=255``.

    Returns:
        The error in the data's units, times `scale`.

    Example:
        >>> from bandlift import rmse
        >>> round(rmse([0.2, 0.6], [0.3, 0.5], scale=255), 1)
        25.5
    """
    return scale * _compare(estimate, truth, mask).rmse()


@takes_xarray
def relative_rmse(estimate: Spectra, truth: Spectra, *, mask: ArrayLike | None = None) -> float:
    """Root mean square of (estimate - truth) / truth. Dark values dominate it.

    Args:
        estimate: A cube, or an array (..., bands).
        truth: The measured reference, with the same shape and wavelengths.
        mask: (...), true at the pixels to score.

    Returns:
        A fraction. Values whose truth is zero are left out, and it is NaN if all are.

    Example:
        >>> from bandlift import relative_rmse
        >>> round(relative_rmse([0.11, 0.45], [0.1, 0.5]), 3)
        0.1
    """
    return _compare(estimate, truth, mask).relative_rmse()


@takes_xarray
def mrae(estimate: Spectra, truth: Spectra, *, mask: ArrayLike | None = None) -> float:
    """Mean relative absolute error: the mean of abs((estimate - truth) / truth).

    It ranked the entries of the NTIRE 2022 Spectral Recovery Challenge (Arad and others).

    Args:
        estimate: A cube, or an array (..., bands).
        truth: The measured reference, with the same shape and wavelengths.
        mask: (...), true at the pixels to score.

    Returns:
        A fraction. Values whose truth is zero are left out, and it is NaN if all are.

    Example:
        >>> from bandlift import mrae
        >>> round(mrae([0.12, 0.5], [0.1, 0.5]), 3)
        0.1
    """
    return _compare(estimate, truth, mask).mrae()


@takes_xarray
def psnr(
    estimate: Spectra, truth: Spectra, *, mask: ArrayLike | None = None, peak: float = 1.0
) -> float:
    """Peak signal-to-noise ratio, 20 log10(peak / RMSE), from one RMSE over all bands.

    Args:
        estimate: A cube, or an array (..., bands).
        truth: The measured reference, with the same shape and wavelengths.
        mask: (...), true at the pixels to score.
        peak: The data's full scale.

    Returns:
        The ratio in dB, which is infinite if there is no error.

    Example:
        >>> from bandlift import psnr
        >>> round(psnr([0.51, 0.49], [0.5, 0.5]), 1)
        40.0
    """
    return _compare(estimate, truth, mask).psnr(peak)


@takes_xarray
def sam(estimate: Spectra, truth: Spectra, *, mask: ArrayLike | None = None) -> float:
    """Spectral angle: the mean angle between each pixel's two spectra, whatever their brightness.

    It is the measure of the spectral angle mapper (Kruse and others, 1993).

    Args:
        estimate: A cube, or an array (..., bands).
        truth: The measured reference, with the same shape and wavelengths.
        mask: (...), true at the pixels to score.

    Returns:
        Degrees. Pixels whose truth is all zero are left out, and it is NaN if all are. At any
        other pixel, an estimate that is all zero counts as 90 degrees.

    Example:
        >>> from bandlift import sam
        >>> round(sam([0.3, 0.3], [0.5, 0.0]), 1)
        45.0
    """
    return _compare(estimate, truth, mask).sam()


@takes_xarray
def coverage(
    estimate: Spectra,
    truth: Spectra,
    std: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    level: float = 0.9,
) -> float:
    """The fraction of true values that lie inside the estimate's Gaussian intervals.

    Args:
        estimate: A cube, or an array (..., bands).
        truth: The measured reference, with the same shape and wavelengths.
        std: The estimate's standard deviations, in its shape. By default the cube's own.
        mask: (...), true at the pixels to score.
        level: The probability that an interval claims. At 0.9 it reaches 1.645 `std` each way.

    Returns:
        A fraction, which is near `level` if the error bars are honest. Where `std` is zero only an
        exact value is covered, and where it is NaN none is.

    Example:
        >>> from bandlift import coverage
        >>> coverage([0.5, 0.5], [0.51, 0.6], std=[0.01, 0.01])
        0.5
    """
    if std is None and isinstance(estimate, Cube):
        std = estimate.std
    if std is None:
        raise InputError("Coverage needs error bars. Recover with std=True, or pass std.")
    return _compare(estimate, truth, mask, std, level).coverage()


@takes_xarray
def ciede2000(
    estimate: Spectra,
    truth: Spectra,
    wavelengths: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    illuminant: str | Illuminant = "D65",
) -> float:
    """Mean CIEDE2000 colour difference (CIE 142-2001) of two reflectances, where white is 1.

    Args:
        estimate: A cube, or an array (..., bands).
        truth: The measured reference, with the same shape and wavelengths.
        wavelengths: In nm. Only arrays need them.
        mask: (...), true at the pixels to score.
        illuminant: What lights both, or the name of a standard illuminant.

    Returns:
        The mean difference, of which about 1 is just visible. A pixel that lacks a band is left
        out. Zero is black, and counts like any other colour.

    Example:
        >>> from bandlift import ciede2000
        >>> round(ciede2000([0.2] * 31, [0.18] * 31, range(400, 701, 10)), 1)
        2.3
    """
    if wavelengths is None:
        wavelengths = next((c.wavelengths for c in (truth, estimate) if isinstance(c, Cube)), None)
    if wavelengths is None:
        raise InputError("CIEDE2000 needs to know the bands. Pass cubes, or wavelengths in nm.")
    grid, order = sorted_grid(wavelengths, "the spectra")
    estimated, actual, keep = _aligned(estimate, truth, mask)
    if actual.shape[-1] != len(grid):
        raise InputError(
            f"The spectra have {actual.shape[-1]} bands but {len(grid)} wavelengths. "
            "Give one wavelength for each band."
        )
    if not has_colour(grid):
        raise InputError(
            f"{describe_grid(grid)} leaves out too much of the visible range to have a colour. "
            "Use another metric."
        )
    illuminant = standard_illuminant(illuminant) if isinstance(illuminant, str) else illuminant
    sums = colour_tally(estimated[..., order], actual[..., order], grid, illuminant, keep)
    if not sums.colour_pixels:
        raise InputError(NOTHING_TO_SCORE)
    return sums.ciede2000()


def has_colour(wavelengths: Floats) -> bool:
    """Whether spectra on these wavelengths determine a colour."""
    return visible_share(wavelengths) >= MIN_VISIBLE_SHARE


def colour_tally(
    estimate: Array, truth: Array, wavelengths: Floats, illuminant: Illuminant, mask: Mask | None
) -> Tally:
    """Sum CIEDE2000 over the pixels that have every band in both."""
    to_xyz = xyz_matrix(illuminant, wavelengths)
    sides = [side.reshape(-1, len(wavelengths)) for side in (estimate, truth)]
    keep = np.ones(len(sides[0]), bool) if mask is None else mask.reshape(-1)

    def work(start: int, stop: int) -> Tally:
        blocks = (np.array(side[start:stop], np.float64, order="C") for side in sides)
        with np.errstate(invalid="ignore"):  # a gap in any band spreads to the colour
            xyz = np.array([block @ to_xyz.T for block in blocks])
        whole = keep[start:stop] & np.isfinite(xyz).all(axis=(0, 2))
        differences = colour_difference(*xyz_to_lab(xyz[:, whole], to_xyz.sum(axis=1)))
        return Tally(colour_pixels=len(differences), colour_difference=float(differences.sum()))

    return sum(in_parallel(work, len(keep), _COLOUR_BLOCK), Tally())


def _compare(
    estimate: Spectra,
    truth: Spectra,
    mask: ArrayLike | None,
    std: ArrayLike | None = None,
    level: float = 0.9,
) -> Tally:
    estimated, actual, keep = _aligned(estimate, truth, mask)
    deviations = None if std is None else _values(std, "std")
    if deviations is not None and deviations.shape != estimated.shape:
        raise InputError(f"std is shaped {deviations.shape}, not as the estimate, {actual.shape}.")
    sums = tally(estimated, actual, std=deviations, mask=keep, level=level)
    if not sums.values:
        raise InputError(NOTHING_TO_SCORE)
    return sums


def _aligned(
    estimate: Spectra, truth: Spectra, mask: ArrayLike | None
) -> tuple[Array, Array, Mask | None]:
    grids = [cube.wavelengths for cube in (estimate, truth) if isinstance(cube, Cube)]
    if len(grids) == 2 and not same_grid(*grids):
        raise InputError(
            f"The estimate has {len(grids[0])} bands over {describe_grid(grids[0])} and the truth "
            f"{len(grids[1])} over {describe_grid(grids[1])}. bandlift.score aligns them."
        )
    estimated, actual = _values(estimate, "estimate"), _values(truth, "truth")
    if estimated.shape != actual.shape:
        raise InputError(
            f"The estimate is shaped {estimated.shape} and the truth {actual.shape}. "
            "Give both the same shape, with the bands last."
        )
    return estimated, actual, None if mask is None else as_mask(mask, actual.shape[:-1], "The mask")


def as_mask(mask: ArrayLike, shape: tuple[int, ...], name: str) -> Mask:
    """Return where a mask of this shape is neither zero nor NaN."""
    values = np.asarray(mask)
    if values.shape != shape:
        raise InputError(f"{name} is shaped {values.shape}. Give a value for each pixel, {shape}.")
    return values if values.dtype == bool else np.asarray(np.nan_to_num(values) != 0)


def _values(spectra: Spectra, role: str) -> Array:
    if isinstance(spectra, np.ma.MaskedArray):
        return np.asarray(np.ma.filled(spectra.astype(np.float64), np.nan))
    values = spectra.data if isinstance(spectra, Cube) else np.atleast_1d(spectra)
    if values.dtype.kind not in "fiu" or not values.size:
        raise InputError(
            f"The {role} must be a cube or an array of numbers. For files, use bandlift.score."
        )
    return values


def _mean(total: float, count: float) -> float:
    return total / count if count else math.nan


def check_peak(peak: float) -> None:
    """Refuse a full-scale value that is not a positive number."""
    if not 0 < peak < math.inf:
        raise InputError(f"The peak must be a positive number, such as 1 or 4095, not {peak}.")


def tally(
    estimate: Array,
    truth: Array,
    *,
    std: Array | None = None,
    mask: Mask | None = None,
    level: float = 0.9,
) -> Tally:
    """Sum the errors of spectra (..., bands) at the pixels (...) where `mask` is true.

    `level` is the probability that the intervals made from `std` claim to hold.
    """
    if not 0 < level < 1:
        raise InputError(f"An interval's level lies between 0 and 1, such as 0.9, not {level}.")
    z_score = round(NormalDist().inv_cdf((1 + level) / 2), 3)
    bands = truth.shape[-1]
    layers = [layer.reshape(-1, bands) for layer in (estimate, truth, std) if layer is not None]
    keep = np.ones(len(layers[0]), bool) if mask is None else mask.reshape(-1)

    def work(start: int, stop: int) -> Tally:
        # Contiguous float64 copies: one compiled signature, and one answer for any memory layout.
        blocks = [np.array(layer[start:stop], np.float64, order="C") for layer in layers]
        deviations = np.empty((0, bands)) if std is None else blocks[2]
        kept = keep[start:stop].copy()
        return Tally(*_sum_errors(blocks[0], blocks[1], deviations, kept, z_score))

    return sum(in_parallel(work, len(keep), max(1, _BLOCK_VALUES // bands)), Tally())


@kernel
def _sum_errors(
    estimate: Floats, truth: Floats, std: Floats, keep: Mask, z_score: float
) -> tuple[float, ...]:
    values = pixels = missing = squared = all_estimate = all_truth = nonzero = 0.0
    relative = squared_relative = nonzero_pixels = angle = covered = largest = 0.0
    for pixel in range(len(truth)):
        if not keep[pixel]:
            continue
        count = product = estimate_energy = truth_energy = 0.0
        for band in range(truth.shape[1]):
            estimated, actual = estimate[pixel, band], truth[pixel, band]
            if not math.isfinite(actual):
                continue
            if not math.isfinite(estimated):
                missing += 1
                continue
            error = abs(estimated - actual)
            count += 1
            squared += error * error
            product += estimated * actual
            estimate_energy += estimated * estimated
            truth_energy += actual * actual
            largest = max(largest, actual)
            if actual != 0:
                share = error / abs(actual)
                nonzero += 1
                relative += share
                squared_relative += share * share
            if len(std):
                covered += error <= z_score * std[pixel, band]
        values += count
        pixels += count > 0
        all_estimate += estimate_energy
        all_truth += truth_energy
        if truth_energy > 0:
            cosine = product / math.sqrt(estimate_energy * truth_energy) if product else 0.0
            nonzero_pixels += 1
            angle += math.acos(min(1.0, max(-1.0, cosine)))
    absolute_sums = (values, pixels, missing, squared, all_estimate, all_truth)
    relative_sums = (nonzero, relative, squared_relative)
    return (*absolute_sums, *relative_sums, nonzero_pixels, angle, covered, largest)
