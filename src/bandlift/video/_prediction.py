"""Predicting every band from the measured ones, and joining that prediction with the samples.

The regressions learn from the pooled samples. Each band has its own weights, so a pixel informs
whichever bands were seen there. The prediction's errors are correlated between bands, which a
factor model describes: a few factors that the whole frame shares, and an independent part for each
band. So a sample of one band corrects the others, and noise averages out.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._compiled import kernel, subroutine
from bandlift._wavelengths import interpolation_matrix
from bandlift.sparse._coding import multiply
from bandlift.sparse._kmeans import kmeans, nearest
from bandlift.video._clip import (
    POINTS,
    UNKNOWN,
    ScaledFrame,
    mixed,
    moments,
    principal_axes,
    thinning_step,
)
from bandlift.video._samples import Region, Samples

CHUNK = 128
"""How many pixels a kernel works on side by side."""

_DARK = 0.1  # added to a squared brightness, so that black pixels are not certain

# Chosen by hand on clips composed from CAVE scenes.
_TOWARDS_LINES = 1e-4  # pulls the frame's map towards straight lines between the measured bands
_TOWARDS_WHITE = 0.03  # keeps white white, which few samples show but every highlight needs
_MOST_CLUSTERS = 96
_MOST_COMPONENTS = 8  # of the measured bands that are regressed on, and of the errors
_PLACE_WEIGHT = 1.6  # of the frame's side, against the spread of its colours
_SHRINKAGE = 0.13  # a cluster with this many good pixels takes half of its correction
_LEAST_SHARE = 0.15  # of the residual variance is blamed on the prediction, however noisy
_MOST_SHARED = 0.88  # of a band's error variance, so that its own sample always counts


class Gaussian(NamedTuple):
    """Means and variances in units of each band's level, float32 (rows, bands, columns)."""

    mean: Floats
    variance: Floats


class PixelClusters:
    """Groups a frame's pixels by colour and place, so that each group gets its own regression.

    Attributes:
        projection: From the measured bands to the features that are regressed on: their main
            principal components, half way to being whitened.
        count: How many clusters there are.
        on_lattice: The cluster of each pixel of the lattice that they were fitted to, in one row.
    """

    def __init__(self, scaled: ScaledFrame, lattice: Region) -> None:
        self._planes, self._shape = scaled.planes, scaled.frame.flags.shape
        variances, axes = principal_axes(scaled.planes[:, *lattice], _MOST_COMPONENTS)
        floored = variances + 10 * scaled.noise[:, 0].mean()
        self.projection = axes / floored[:, None] ** 0.25
        spread = np.sqrt(np.sum(variances / np.sqrt(floored))) + 1e-6
        step = spread * _PLACE_WEIGHT / np.sqrt(np.prod(self._shape))
        self._places = np.indices(self._shape, np.float32) * np.float32(step)
        points, rng = self._points(lattice), np.random.default_rng(0)
        count = int(np.clip(len(points) // 100, 8, _MOST_CLUSTERS))
        self._centres = kmeans(points[rng.integers(len(points), size=POINTS)], count, rng, 4)
        self.count, self._lattice = len(self._centres), lattice
        self.on_lattice = nearest(points, self._centres)[0]

    def labels(self, strip: Region) -> Array:
        """Return the cluster of each pixel of a strip, from among those of the lattice about it."""
        step = self._lattice[0].step
        rows = self.on_lattice.reshape(-(-self._shape[0] // step), -1)
        near = np.unique(rows[max(strip[0].start // step - 1, 0) : strip[0].stop // step + 2])
        return np.asarray(near[nearest(self._points(strip), self._centres[near])[0]])

    def _points(self, region: Region) -> Floats:
        features = [mixed(self.projection, self._planes[:, *region]), self._places[:, *region]]
        return np.concatenate(features).reshape(len(self.projection) + 2, -1).T


@dataclass(frozen=True, eq=False)
class Predictor:
    """An affine map from the measured bands to all bands, for each cluster.

    Attributes:
        scaled: The frame.
        maps: The intercept and the slopes, (clusters, 1 + measured bands, bands).
        shares: The residual variance, as a share of that before any sample, (clusters, bands).
    """

    scaled: ScaledFrame
    maps: Floats
    shares: Floats

    def predict(self, planes: Floats, labels: Array) -> Gaussian:
        """Return every band of some pixels. A measured band has its own value and its noise."""
        measured, bands = self.scaled.frame.bands, self.shares.shape[1]
        noise = np.zeros((bands, 2), np.float32)
        noise[measured] = self.scaled.noise
        into = Gaussian(*np.empty((2, planes.shape[1], bands, planes.shape[2]), np.float32))
        lanes = -(-bands // 32) * 32  # whole vectors
        fits = np.zeros((len(self.maps), len(planes) + 2, lanes), np.float32)
        fits[:, :-1, :bands], fits[:, -1, :bands] = self.maps, self.shares
        fits[:, -1, measured] = 0
        _predict(planes, _unknown(planes), labels, fits, noise, into)
        return into


class BandRegression:
    """Fits a frame's predictors to the pixels of a lattice."""

    def __init__(self, samples: Samples, tolerance: Floats, clusters: PixelClusters) -> None:
        self._scaled, self._planes = samples.sources.scaled, samples.planes
        self._tolerance, self._unknown = tolerance.reshape(-1, 1), _unknown(self._planes)
        # Where surfaces change, the samples that a cluster learns from are out of date.
        self._shrinkage = _SHRINKAGE * (3 if samples.sources.drifts else 1)
        self._clusters, self._labels = clusters, clusters.on_lattice

    def linear(self, evidence: Gaussian, wavelengths: Floats, white: Floats) -> Predictor:
        """Return one map for all clusters, with no intercept, so that shading does no harm."""
        measured, identity = self._scaled.frame.bands, np.eye(len(self._planes))
        targets, errors = map(_by_pixel, evidence)
        unknown = self._unknown.reshape(-1, 1)
        weights = np.minimum(self._tolerance / errors, 1) * (errors < 1e3) / unknown
        design = self._planes.reshape(len(identity), -1)
        sums = _moments(design, targets, weights, 0 * self._labels, 1)[0]
        total = weights.sum(axis=0)[:, None] + 1e-3
        lines = interpolation_matrix(wavelengths[measured], wavelengths)
        whites = _TOWARDS_WHITE * np.outer(white, white[measured])
        pull = total[..., None] * (_TOWARDS_LINES * identity + whites[measured])
        goal = total * (_TOWARDS_LINES * lines + whites)
        slopes = _solved(sums[:, :-1, :-1] + pull, sums[:, -1, :-1] + goal)
        slopes[measured] = identity
        support = (weights * unknown).sum(axis=0)
        shares = (_residual(sums, slopes) + 1e-3) / (support + 1e-3) + 4e-6
        maps = np.vstack([np.zeros_like(white), slopes.T])
        count = self._clusters.count
        return Predictor(self._scaled, np.tile(maps, (count, 1, 1)), np.tile(shares, (count, 1)))

    def clustered(
        self, evidence: Gaussian, linear: Predictor, predicted: Floats, borrowed: float
    ) -> Predictor:
        """Correct what a linear map `predicted`, by a regression in each cluster.

        Each cluster also learns from the whole frame, as if from `borrowed` of its pixels.
        """
        projection, count = self._clusters.projection, self._clusters.count
        misses = _by_pixel(evidence.mean - predicted)
        errors, unknown = _by_pixel(evidence.variance), self._unknown.reshape(-1, 1)
        weights = np.minimum(self._tolerance / errors, 1) / (unknown + errors)
        features = mixed(projection, self._planes).reshape(len(projection), -1)
        centre = features.mean(axis=1)
        design = np.vstack([np.ones_like(features[0]), features - centre[:, None]])
        sums = _moments(design, misses, weights, self._labels, count)
        extra = _moments(np.vstack([design[0], unknown.T]), errors, weights, self._labels, count)
        sums, extra = (a + a.sum(axis=0) * (borrowed / len(misses)) for a in (sums, extra))
        support, noise = extra[..., 1, 0], extra[..., 2, 0]
        # A slight ridge, which also outweighs the rounding of the sums.
        ridge = (
            1e-5 * sums[..., :-1, :-1]
            + 0.0025 * sums[..., :1, :1] / (support + noise + 1e-12)[..., None, None]
        )
        normal = sums[..., :-1, :-1] + (ridge + 1e-12) * np.eye(len(design))
        fits = _solved(normal, sums[..., -1, :-1])
        left = _residual(sums, fits)
        fits *= (support / (support + self._shrinkage))[..., None]
        fits[:, self._scaled.frame.bands] = 0
        to_planes = np.block([[1, 0 * projection[:1]], [-centre[:, None], projection]])
        maps = linear.maps + np.einsum("cbf,fk->ckb", fits, to_planes)
        excess = np.maximum(left - noise, _LEAST_SHARE * left)
        return Predictor(
            self._scaled, maps, (excess + self._shrinkage) / (support + self._shrinkage)
        )


def _unknown(planes: Floats) -> Floats:
    """Return the variance of a band before any sample, (rows, columns)."""
    return np.asarray(UNKNOWN**2 * (np.mean(np.square(planes), axis=0) + _DARK))


def _by_pixel(values: Floats) -> Floats:
    return values.swapaxes(1, 2).reshape(-1, values.shape[1])


def _moments(design: Floats, targets: Floats, weights: Floats, labels: Array, count: int) -> Floats:
    """Return the weighted products of some features and the target, for each cluster and band.

    The result is (clusters, bands, features + 1, features + 1), with the target last.
    """
    sums = np.zeros((count, len(design) + 1, len(design) + 1, targets.shape[1]))
    _accumulate(design, np.ascontiguousarray(targets), np.ascontiguousarray(weights), labels, sums)
    lower = np.moveaxis(sums, 3, 1)
    return lower + np.tril(lower, -1).swapaxes(2, 3)


def _solved(normal: Floats, right: Floats) -> Floats:
    return np.asarray(np.linalg.solve(normal, right[..., None])[..., 0])


def _residual(sums: Floats, fits: Floats) -> Floats:
    """Return the weighted sum of squares that some fits leave, from their `_moments`."""
    signed = np.concatenate([fits, -np.ones_like(fits[..., :1])], axis=-1)
    return np.asarray(np.einsum("...i,...ij,...j", signed, sums, signed).clip(0))


def error_factors(prediction: Gaussian, evidence: Gaussian, tolerance: Floats) -> Floats:
    """Return loadings L, (bands, factors): off the diagonal, L L' is the errors' correlation."""
    rows, bands, columns = prediction.mean.shape
    step = thinning_step(rows * columns)
    mean, variance, target, error = (
        _by_pixel(values[::step, :, ::step]) for values in (*prediction, *evidence)
    )
    is_good = np.minimum(tolerance[::step, ::step].reshape(-1, 1) / error, 1)
    weights = is_good * variance / (variance + error)
    misses = weights * (target - mean) / np.sqrt(variance)
    support = moments(weights, weights) + 5 / len(weights)
    covariance = (moments(misses, misses) / support).astype(float)
    spread = covariance.diagonal() - (weights**2 * error / variance).mean(0) / support.diagonal()
    np.fill_diagonal(covariance, 0)
    spread = np.maximum(spread, 0.7 * np.abs(covariance).max(axis=1) + 1e-3)
    correlation = covariance / np.sqrt(np.outer(spread, spread)) + np.eye(bands)

    rank = min(_MOST_COMPONENTS, max(bands // 2, 1))
    # LAPACK would wake BLAS's threads, which then spin and slow ours.
    _, found, axes = cv2.eigen((correlation + correlation.T) / 2)
    values, vectors = np.asarray(found, float)[::-1, 0], np.asarray(axes, float)[::-1].T
    rest = max(values[:-rank].mean(), 0) if bands > rank else 1
    loadings = vectors[:, -rank:] * np.sqrt(np.maximum(values[-rank:] - rest, 0))
    shared = (loadings**2).sum(axis=1, keepdims=True)
    return np.asarray(loadings * np.sqrt(np.minimum(1, _MOST_SHARED / (shared + 1e-9))), "f4", "C")


def fuse(prediction: Gaussian, evidence: Gaussian, loadings: Floats, *, std: bool) -> None:
    """Update a prediction's mean by the evidence in place, and with `std` its variance too."""
    transposed, own = loadings.T.copy(), 1 - np.square(loadings).sum(axis=1)
    _fuse(prediction, evidence, (loadings, transposed, transposed[:, None] * transposed, own), std)


@kernel
def _accumulate(design: Array, targets: Array, weights: Array, labels: Array, sums: Array) -> None:
    """Add each pixel to the lower triangles of its cluster's `_moments`, with the bands last."""
    last, bands = len(design), targets.shape[1]
    for n in range(len(labels)):
        label = labels[n]
        for i in range(last):
            for j in range(i + 1):
                product = design[i, n] * design[j, n]
                for band in range(bands):
                    sums[label, i, j, band] += product * weights[n, band]
            feature = design[i, n]
            for band in range(bands):
                sums[label, last, i, band] += feature * weights[n, band] * targets[n, band]
        for band in range(bands):
            sums[label, last, last, band] += weights[n, band] * targets[n, band] ** 2


@kernel
def _predict(
    planes: Array, unknown: Array, labels: Array, fits: Array, noise: Array, into: Gaussian
) -> None:
    """Apply each pixel's cluster's `fits`, whose rows are the intercept, slopes and `shares`."""
    means, variances = into
    (rows, bands, columns), last = means.shape, len(planes) + 1
    total = np.empty(fits.shape[2], np.float32)
    for row in range(rows):
        for x in range(columns):
            label = np.uint32(labels[row * columns + x])
            for lane in range(len(total)):
                total[lane] = fits[label, 0, lane]
            for own in range(len(planes)):
                value = planes[own, row, x]
                for lane in range(len(total)):
                    total[lane] += value * fits[label, own + 1, lane]
            for band in range(bands):
                means[row, band, x], variances[row, band, x] = total[band], fits[label, last, band]
        for band in range(bands):
            floor, shot = noise[band, 0], noise[band, 1]
            for x in range(columns):
                own = floor + shot * max(means[row, band, x], np.float32(0))
                variances[row, band, x] = variances[row, band, x] * unknown[row, x] + own


@subroutine
def _solve_ldl(system: Array, solution: Array) -> None:
    """Solve a chunk of symmetric systems side by side, by LDL' decomposition in place.

    Args:
        system: Their upper triangles, (n, n, CHUNK). It is left with L below the diagonal, and
            1 / D on it.
        solution: The right-hand sides, (n, CHUNK), which become the solutions.
    """
    size, count = solution.shape
    for i in range(size):
        for x in range(count):
            system[i, i, x] = np.float32(1) / system[i, i, x]
        for j in range(i + 1, size):
            for x in range(count):
                system[j, i, x] = system[i, j, x] * system[i, i, x]
                solution[j, x] -= system[j, i, x] * solution[i, x]
            for k in range(j, size):
                for x in range(count):
                    system[j, k, x] -= system[j, i, x] * system[i, k, x]
    for i in range(size - 1, -1, -1):
        for x in range(count):
            solution[i, x] *= system[i, i, x]
        for j in range(i + 1, size):
            for x in range(count):
                solution[i, x] -= system[j, i, x] * solution[j, x]


@kernel
def _fuse(prediction: Gaussian, evidence: Gaussian, model: tuple[Array, ...], std: bool) -> None:
    """Solve for each pixel's factors, and from them for its bands, a chunk of pixels at a time.

    `model` has the loadings, their transpose, the products of each two factors' loadings, and the
    share of each band's variance that no factor explains.
    """
    (means, variances), (targets, errors) = prediction, evidence
    loadings, transposed, products, own = model
    (rows, bands, columns), rank, one = means.shape, len(products), np.float32(1)
    system, left = np.zeros((rank, rank, CHUNK), np.float32), np.empty(CHUNK, np.float32)
    weight, pull = np.zeros((bands, CHUNK), np.float32), np.zeros((bands, CHUNK), np.float32)
    spread, shared = np.zeros((bands, CHUNK), np.float32), np.zeros((bands, CHUNK), np.float32)
    solved, factors = np.zeros((rank, CHUNK), np.float32), np.zeros((rank, CHUNK), np.float32)
    for row in range(rows):
        for start in range(0, columns, CHUNK):
            # Unsigned indices need no test for a negative one, which would stop vectorising.
            at, count = np.uint64(start), np.uint64(min(CHUNK, columns - start))
            for band in range(bands):
                alone = own[band]
                for x in range(count):
                    variance = variances[row, band, at + x]
                    scale = np.sqrt(variance)
                    gain = scale / (alone * variance + errors[row, band, at + x])
                    spread[band, x], weight[band, x] = scale, scale * gain
                    pull[band, x] = gain * (targets[row, band, at + x] - means[row, band, at + x])
            for i in range(rank):
                first = i - i % 2  # `multiply` is quickest on pairs of rows
                multiply(products[i][first:], weight, system[i][first:])
                for x in range(CHUNK):
                    system[i, i, x] += one
            multiply(transposed, pull, factors)
            _solve_ldl(system, factors)
            multiply(loadings, factors, shared)
            for band in range(bands):
                alone = own[band]
                for x in range(count):
                    rest = alone * (pull[band, x] - weight[band, x] * shared[band, x])
                    means[row, band, at + x] += spread[band, x] * (shared[band, x] + rest)
                    left[x] = 0  # the variance that the factors keep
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
                        left[x] += solved[i, x] * solved[i, x] * system[i, i, x]
                for x in range(count):
                    kept = max(one - alone * weight[band, x], np.float32(1e-7))
                    variances[row, band, at + x] *= kept * (alone + kept * left[x])
