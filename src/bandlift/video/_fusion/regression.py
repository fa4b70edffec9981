"""Correcting a prediction by a weighted linear regression of its residuals, group by group.

Each band has its own weights, so a pixel informs whichever bands were seen there. A bin's `sums`
hold, for each band, the lower triangle of the normal equations with the right-hand side after each
row, then weighted sums of the predicted variance, the samples' variance and the squared residual.
"""

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._compiled import in_parallel, kernel
from bandlift.video._fusion.gaussian import STRIP, Gaussian, solve_ldl
from bandlift.video._fusion.groups import Groups

_LEAST_SHARE = 0.15  # of the residual variance is blamed on the prediction, however noisy
_LANES = 32  # sums are padded to a multiple of this many bands, to fill whole vectors


def correct(
    prediction: Gaussian,
    evidence: Gaussian,
    tolerance: Floats,
    features: Floats,
    groups: Groups,
    *,
    measured: Array,
    ridge: float,
    shrinkage: float,
    borrowed: float = 0,
) -> None:
    """Move a prediction towards the evidence in place, and rescale its variance by what is left.

    Args:
        prediction: What to correct.
        evidence: The pooled samples.
        tolerance: (rows, columns). Evidence with a larger variance counts for less.
        features: What to regress on, float32 (count, rows, columns).
        groups: Which pixels share a fit.
        measured: Bands to leave as they are.
        ridge: The penalty on slopes, in pixels' worth of evidence.
        shrinkage: A group with this many good pixels takes half of its correction.
        borrowed: Each group also learns from the whole frame, as if from this many pixels.
    """
    rows, bands, _ = prediction.mean.shape
    terms = len(features) + 1
    lanes = -(-bands // _LANES) * _LANES
    sums = np.zeros((groups.bin_count, terms * (terms + 3) // 2 + 3, lanes), np.float32)

    def accumulate(top: int, bottom: int) -> None:
        moments = (*prediction.strip(top, bottom), *evidence.strip(top, bottom))
        here = slice(top, bottom)
        _accumulate(
            features, top, *moments, tolerance[here], groups.bins[here], groups.stride, sums
        )

    in_parallel(accumulate, rows, groups.strip)
    common = np.zeros_like(sums[0])
    if borrowed:
        common += sums.sum(axis=0) * (borrowed / tolerance.size)
    fits = np.empty((len(groups.members), terms + 1, lanes), np.float32)
    penalty, half_weight = np.array([ridge, shrinkage], np.float32) / (2 * groups.stride)

    def solve(a: int, b: int) -> None:
        _solve(
            sums, groups.members[a:b], groups.shares[a:b], common, penalty, half_weight, fits[a:b]
        )

    in_parallel(solve, len(fits), 512)
    fits[:, :-1, measured], fits[:, -1, measured] = 0, 1

    def apply(top: int, bottom: int) -> None:
        _apply(features, top, groups.labels[top:bottom], fits, *prediction.strip(top, bottom))

    in_parallel(apply, rows, STRIP)


@kernel
def _accumulate(
    features: Array,
    top: int,
    means: Array,
    variances: Array,
    targets: Array,
    errors: Array,
    tolerance: Array,
    bins: Array,
    stride: int,
    sums: Array,
) -> None:
    rows, bands, columns = means.shape
    terms, last = len(features) + 1, sums.shape[1] - 1
    lanes = sums.shape[2]
    weight, term = np.zeros(lanes, np.float32), np.ones(terms, np.float32)
    by_pixel = np.ones((3, (columns + 1) // 2, lanes), np.float32)
    for row in range(0, rows, stride):
        first = row // stride % 2
        count = (columns - first + 1) // 2
        for band in range(bands):  # reading along rows is far faster than across the bands
            mean, target = means[row, band, first:], targets[row, band, first:]
            spread, noise = variances[row, band, first:], errors[row, band, first:]
            for x in range(count):
                by_pixel[0, x, band] = target[2 * x] - mean[2 * x]
                by_pixel[1, x, band] = spread[2 * x]
                by_pixel[2, x, band] = noise[2 * x]
        for x in range(count):
            column = first + 2 * x
            miss, variance, error = by_pixel[0, x], by_pixel[1, x], by_pixel[2, x]
            into, good = sums[bins[row, column]], tolerance[row, column]
            for i in range(1, terms):
                term[i] = features[i - 1, top + row, column]
            for lane in range(lanes):
                weight[lane] = good / (max(good, error[lane]) * (variance[lane] + error[lane]))
            for lane in range(lanes):
                into[last - 2, lane] += weight[lane] * variance[lane]
            for lane in range(lanes):
                into[last - 1, lane] += weight[lane] * error[lane]
            for lane in range(lanes):
                into[last, lane] += weight[lane] * miss[lane] * miss[lane]
            at = 0
            for i in range(terms):
                own = term[i]
                for j in range(i + 1):
                    product = own * term[j]
                    for lane in range(lanes):
                        into[at, lane] += product * weight[lane]
                    at += 1
                for lane in range(lanes):
                    into[at, lane] += own * weight[lane] * miss[lane]
                at += 1


@kernel
def _solve(
    sums: Array,
    members: Array,
    shares: Array,
    common: Array,
    ridge: np.float32,
    shrinkage: np.float32,
    fits: Array,
) -> None:
    """Fill in each group's intercept, slopes and factor on the variance, for every band."""
    terms, bands = fits.shape[1] - 1, fits.shape[2]
    total = np.empty_like(common)
    flat_total, flat_common = total.ravel(), common.ravel()
    system = np.empty((terms, terms + 1, bands), np.float32)
    tiny = np.float32(1e-12)
    for group in range(len(fits)):
        for x in range(len(flat_total)):
            flat_total[x] = flat_common[x]
        for k in range(members.shape[1]):
            share, member = shares[group, k], sums[members[group, k]].ravel()
            for x in range(len(flat_total)):
                flat_total[x] += share * member[x]
        fit, support, noise, left = fits[group], total[-3], total[-2], total[-1]
        at = 0
        for i in range(terms):
            for j in range(i + 2):
                into = system[j, i] if j <= i else system[i, terms]
                for band in range(bands):
                    into[band] = total[at, band]
                at += 1
            penalty = ridge if i else np.float32(0)
            for band in range(bands):
                per_pixel = total[0, band] / (support[band] + noise[band] + tiny)
                system[i, i, band] *= np.float32(1.00001)  # outweighs the rounding of the sums
                system[i, i, band] += penalty * per_pixel + tiny
        solve_ldl(system, fit, bands)
        for i in range(terms):
            for band in range(bands):
                left[band] -= system[i, terms, band] ** 2 * system[i, i, band]
                fit[i, band] *= support[band] / (support[band] + shrinkage)
        for band in range(bands):
            least = max(np.float32(_LEAST_SHARE) * left[band], np.float32(0))
            excess = max(left[band] - noise[band], least)
            fit[terms, band] = (excess + shrinkage) / (support[band] + shrinkage)


@kernel
def _apply(
    features: Array, top: int, labels: Array, fits: Array, means: Array, variances: Array
) -> None:
    rows, bands, columns = means.shape
    count, lanes = len(features), fits.shape[2]
    change = np.empty(lanes, np.float32)
    for row in range(rows):
        for column in range(columns):
            fit = fits[labels[row, column]]
            for lane in range(lanes):
                change[lane] = fit[0, lane]
            for i in range(count):
                feature = features[i, top + row, column]
                for lane in range(lanes):
                    change[lane] += feature * fit[i + 1, lane]
            for band in range(bands):
                means[row, band, column] += change[band]
                variances[row, band, column] *= fit[count + 1, band]
