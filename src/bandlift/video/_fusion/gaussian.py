"""Gaussian estimates of every band, and the posterior that joins a prediction with samples.

The prediction's errors are correlated between bands, which a factor model describes: a few
factors that the whole frame shares, and an independent part for each band. So a sample of one band
corrects the others, and noise averages out.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._compiled import in_parallel, inlined, kernel

STRIP = 30
"""The rows that one thread takes at a time. It is even, so that alternate rows stay alternate."""

_MOST_FACTORS = 8
_MOST_SHARED = 0.93  # of a band's error variance, so that its own sample always counts
_SAMPLES = 5000  # pixels that the factors are estimated from
_CHUNK = 128  # pixels that are solved side by side


@dataclass(frozen=True, eq=False)
class Gaussian:
    """Means and variances in units of each band's level, float32 (rows, bands, columns).

    In this order a row's bands lie together in the cache, and loops along a row are vectorised.
    """

    mean: Floats
    variance: Floats

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> "Gaussian":
        """Return uninitialised arrays of this shape."""
        return cls(np.empty(shape, np.float32), np.empty(shape, np.float32))

    def strip(self, top: int, bottom: int) -> tuple[Floats, Floats]:
        """Return the mean and the variance of some rows, without copying."""
        return self.mean[top:bottom], self.variance[top:bottom]


def error_factors(prediction: Gaussian, evidence: Gaussian, tolerance: Floats) -> Floats:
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


def fuse(prediction: Gaussian, evidence: Gaussian, loadings: Floats, *, std: bool) -> None:
    """Update a prediction's mean by the evidence in place, and with `std` its variance too."""
    own = 1 - (loadings**2).sum(axis=1)

    def work(top: int, bottom: int) -> None:
        _fuse(*prediction.strip(top, bottom), *evidence.strip(top, bottom), loadings, own, std)

    in_parallel(work, len(prediction.mean), STRIP)


@inlined
def solve_ldl(system: Array, solution: Array, count: int) -> None:
    """Solve `count` symmetric systems side by side, by LDL' decomposition in place.

    Args:
        system: (n, n + 1, lanes): upper triangles, with the right-hand side as the last column.
            It is left with L below the diagonal, 1 / D on it, and L^-1 b in the last column.
        solution: Its first n rows receive the solutions, (n, lanes).
        count: The lanes in use.
    """
    size = len(system)
    for i in range(size):
        for x in range(count):
            system[i, i, x] = np.float32(1) / system[i, i, x]
        for j in range(i + 1, size):
            for x in range(count):
                system[j, i, x] = system[i, j, x] * system[i, i, x]
            for k in range(j, size + 1):
                for x in range(count):
                    system[j, k, x] -= system[j, i, x] * system[i, k, x]
    for i in range(size - 1, -1, -1):
        for x in range(count):
            solution[i, x] = system[i, size, x] * system[i, i, x]
        for j in range(i + 1, size):
            for x in range(count):
                solution[i, x] -= system[j, i, x] * solution[j, x]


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
    """Solve for each pixel's factors, and from them for its bands, a chunk of pixels at a time."""
    rows, bands, columns = means.shape
    rank = loadings.shape[1]
    system = np.empty((rank, rank + 1, _CHUNK), np.float32)
    weight, miss = np.empty((bands, _CHUNK), np.float32), np.empty((bands, _CHUNK), np.float32)
    solved, factors = np.empty((rank, _CHUNK), np.float32), np.empty((rank, _CHUNK), np.float32)
    shared, factor_variance = np.empty(_CHUNK, np.float32), np.empty(_CHUNK, np.float32)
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
                    system[i, i, x] += one
            solve_ldl(system, factors, count)
            for band in range(bands):
                mean, variance = means[row, band, start:], variances[row, band, start:]
                alone = own[band]
                for x in range(count):
                    shared[x], factor_variance[x] = 0, 0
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
                        factor_variance[x] += solved[i, x] * solved[i, x] * system[i, i, x]
                for x in range(count):
                    kept = max(one - alone * weight[band, x], np.float32(1e-7))
                    variance[x] *= kept * (alone + kept * factor_variance[x])
