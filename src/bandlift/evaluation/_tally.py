"""The sums from which every metric follows. They add up, so a cube can be scored in pieces."""

import math
from dataclasses import astuple, dataclass, replace
from statistics import NormalDist

import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift._compiled import in_parallel, kernel
from bandlift.errors import InputError

_BLOCK_VALUES = 2**17


@dataclass(frozen=True)
class Tally:
    """Sums over the values that are finite in both the estimate and the truth.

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
    colour_pixels: float = 0
    colour_difference: float = 0
    largest_truth: float = 0

    def __add__(self, other: "Tally") -> "Tally":
        *sums, _ = np.add(astuple(self), astuple(other)).tolist()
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
        *sums, largest = _sum_errors(
            blocks[0], blocks[1], deviations, keep[start:stop].copy(), z_score
        )
        return replace(Tally(*sums), largest_truth=largest)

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
    return (
        *absolute_sums,
        nonzero,
        relative,
        squared_relative,
        nonzero_pixels,
        angle,
        covered,
        largest,
    )
