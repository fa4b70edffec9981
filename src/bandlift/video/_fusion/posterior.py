"""Fusing a prediction with the pooled samples, pixel by pixel.

The prediction's errors are correlated between bands, as a few factors shared by the whole frame
plus a part of each band's own. So a sample of one band corrects the others, and noise averages out.
"""

import cv2
import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._compiled import in_parallel, kernel
from bandlift.video._fusion.belief import STRIP, Belief

_MOST_FACTORS = 8
_MOST_SHARED = 0.93
_SAMPLES = 5000
_CHUNK = 128


def error_factors(prediction: Belief, evidence: Belief, tolerance: Floats) -> Floats:
    """Return loadings L, (bands, factors): off the diagonal, L L' is the errors' correlation."""
    rows, bands, columns = prediction.mean.shape
    step = max(round(np.sqrt(rows * columns / _SAMPLES)), 1)
    mean, variance, target, error = (
        np.moveaxis(values[::step, :, ::step], 1, 0).reshape(bands, -1)
        for values in (prediction.mean, prediction.variance, evidence.mean, evidence.variance)
    )
    misses = (target - mean) / np.sqrt(variance)
    weights = (
        variance / (variance + error) * np.minimum(tolerance[::step, ::step].ravel() / error, 1)
    )
    sizes = (weights * misses**2).sum(axis=0) / (weights.sum(axis=0) + 1e-6)
    weights /= np.sqrt(1 + sizes / 4)  # a few wild pixels must not set the factors
    misses *= weights
    # einsum, unlike BLAS, adds in the same order whatever the number of threads.
    support = np.einsum("in,jn->ij", weights, weights) + 5.0
    covariance = (np.einsum("in,jn->ij", misses, misses) / support).astype(float)
    spread = covariance.diagonal() - (weights**2 * error / variance).sum(1) / support.diagonal()
    np.fill_diagonal(covariance, 0)
    spread = np.maximum(spread, 0.7 * np.abs(covariance).max(axis=1) + 1e-3)
    correlation = covariance / np.sqrt(np.outer(spread, spread)) + np.eye(bands)

    rank = min(_MOST_FACTORS, max(bands // 2, 1))
    # LAPACK would wake BLAS's threads, which then spin and slow ours.
    _, found, axes = cv2.eigen((correlation + correlation.T) / 2)
    values, vectors = np.asarray(found, float)[::-1, 0], np.asarray(axes, float)[::-1].T
    rest = max(values[:-rank].mean(), 0) if bands > rank else 1
    loadings = vectors[:, -rank:] * np.sqrt(np.maximum(values[-rank:] - rest, 0))
    shared = (loadings**2).sum(axis=1, keepdims=True)
    return np.asarray(loadings * np.sqrt(np.minimum(1, _MOST_SHARED / (shared + 1e-9))), "f4", "C")


def fuse(prediction: Belief, evidence: Belief, loadings: Floats, *, std: bool) -> None:
    """Update a prediction's mean by the evidence in place, and with `std` its variance too."""
    own = 1 - (loadings**2).sum(axis=1)

    def work(top: int, bottom: int) -> None:
        _fuse(*prediction.strip(top, bottom), *evidence.strip(top, bottom), loadings, own, std)

    in_parallel(work, len(prediction.mean), STRIP)


@kernel
def _fuse(
    means: Array,
    variances: Array,
    targets: Array,
    errors: Array,
    loadings: Array,
    own: Array,
    std: bool,
) -> None:
    """Solve for each pixel's factors by an LDL' decomposition, a chunk of pixels at a time."""
    rows, bands, columns = means.shape
    rank = loadings.shape[1]
    system = np.empty((rank, rank + 1, _CHUNK), np.float32)
    weight, miss = np.empty((bands, _CHUNK), np.float32), np.empty((bands, _CHUNK), np.float32)
    solved, factors = np.empty((rank, _CHUNK), np.float32), np.empty((rank, _CHUNK), np.float32)
    shared, doubt = np.empty(_CHUNK, np.float32), np.empty(_CHUNK, np.float32)
    one = np.float32(1)
    for row in range(rows):
        for start in range(0, columns, _CHUNK):
            count = min(_CHUNK, columns - start)
            system.fill(0)
            for band in range(bands):
                mean, variance = means[row, band, start:], variances[row, band, start:]
                target, error = targets[row, band, start:], errors[row, band, start:]
                alone = own[band]
                for x in range(count):
                    weight[band, x] = variance[x] / (alone * variance[x] + error[x])
                    miss[band, x] = (target[x] - mean[x]) / np.sqrt(variance[x])
                for i in range(rank):
                    loading = loadings[band, i]
                    for j in range(i, rank):
                        product = loading * loadings[band, j]
                        for x in range(count):
                            system[i, j, x] += product * weight[band, x]
                    for x in range(count):
                        system[i, rank, x] += loading * weight[band, x] * miss[band, x]
            for i in range(rank):
                for x in range(count):
                    system[i, i, x] = one / (system[i, i, x] + one)
                for j in range(i + 1, rank):
                    for x in range(count):
                        system[j, i, x] = system[i, j, x] * system[i, i, x]
                    for k in range(j, rank + 1):
                        for x in range(count):
                            system[j, k, x] -= system[j, i, x] * system[i, k, x]
            for i in range(rank - 1, -1, -1):
                for x in range(count):
                    factors[i, x] = system[i, rank, x] * system[i, i, x]
                for j in range(i + 1, rank):
                    for x in range(count):
                        factors[i, x] -= system[j, i, x] * factors[j, x]
            for band in range(bands):
                mean, variance = means[row, band, start:], variances[row, band, start:]
                alone = own[band]
                for x in range(count):
                    shared[x], doubt[x] = 0, 0
                for i in range(rank):
                    loading = loadings[band, i]
                    for x in range(count):
                        shared[x] += loading * factors[i, x]
                for x in range(count):
                    change = shared[x] + alone * weight[band, x] * (miss[band, x] - shared[x])
                    mean[x] += np.sqrt(variance[x]) * change
                if not std:
                    continue
                for i in range(rank):
                    loading = loadings[band, i]
                    for x in range(count):
                        solved[i, x] = loading
                    for j in range(i):
                        for x in range(count):
                            solved[i, x] -= system[i, j, x] * solved[j, x]
                    for x in range(count):
                        doubt[x] += solved[i, x] * solved[i, x] * system[i, i, x]
                for x in range(count):
                    kept = max(one - alone * weight[band, x], np.float32(1e-7))
                    variance[x] *= kept * (alone + kept * doubt[x])
