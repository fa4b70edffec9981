"""The calibrator's second step: learning the subject's spectra from calibrated pairs.

There are two candidates: the model, and a ridge regression from readings to spectra. Each has a
Gaussian process on its residual. Cross-validation chooses their penalties, which can switch a
process off, and then their weights. The same held-out errors set the error bar and the figures
that are reported.

A coarse cube's residual is enlarged and added back at the end, so the candidates need only explain
its detail. If they explain none of it, the enlarged cube is all that is left.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, ndimage

from bandlift._aliases import Array, Floats, Mask
from bandlift._wavelengths import fill_gaps, interpolation_matrix, is_within, same_grid
from bandlift.calibration._correction import (
    NODES_AT_ONCE,
    Corrected,
    Correction,
    ErrorBars,
    coordinates,
    kernel_axes,
    residual_scale,
    similarity,
)
from bandlift.calibration._fitting import smooth_inverse
from bandlift.calibration._pairs import COMPONENTS, Pairs, Scan, cells_in, leading_axes
from bandlift.formats._photos import Photo
from bandlift.models._base import Estimator
from bandlift.registration._pose import Pose, footprints
from bandlift.sensors._sensor import Noise, Sensor

USUAL_NUGGET = 0.01
"""The share of a residual's variance that is a pair's own, unless the pairs say otherwise."""

DOUBT_NOISE = 4.0
"""A pair's nugget grows by this times the square of its doubt."""

LASTING = 0.05
"""The share of the model's variance that no pair removes."""

_NUGGETS, _RIDGES = 10.0 ** np.arange(-3, 2.1, 0.5), 10.0 ** np.arange(-8, 1.1, 0.5)
_SURPRISE = 2.0  # minus the log odds of a nugget ten times, or a reach e times, the usual one
_NUGGET_COSTS = _SURPRISE * np.log10(_NUGGETS / USUAL_NUGGET) ** 2
_SHORT_REACH = 0.25  # of the usual one
_MODEL_WORTH = 12.0  # imagined pairs on which the corrected model is right
_MODEL_BAR_WORTH = 4.0  # pairs of new colours that the model's own error bar counts for
_WITHIN_CELLS = 5.5  # a pixel's variance over a cell's, for 90% coverage on CAVE and on real scans
_NODES = 256  # the most that the process has, since each costs time at every pixel
_SMOOTH_SHARE = 0.95  # of a cube's blur is taken off. The rest guides pixels that it does not cover


class Learned(NamedTuple):
    """What pairs add to a model. It holds no estimator, so it can be sent to other processes.

    Attributes:
        correction: For the photo's strips.
        to_bands: As in `Corrected`.
        uses_model: Whether the model plays any part.
        wavelengths: The bands of the corrected spectra.
        explained: The share of a scan's detail that the photo predicts.
    """

    correction: Correction
    to_bands: Floats | None
    uses_model: bool
    wavelengths: Floats
    explained: float

    def correcting(self, estimator: Estimator | None) -> Corrected:
        """Return the model's estimator with the correction after it."""
        return Corrected(estimator if self.uses_model else None, self.to_bands, self.correction)


def model_on(estimator: Estimator, own: Floats, pairs: Pairs) -> Corrected:
    """Return a model's estimator on the pairs' bands, held flat beyond its own.

    It plays no part if it shares no band with them, or if a channel looks mostly elsewhere.
    """
    assert pairs.sensor is not None
    response = np.abs(pairs.sensor.matrix)
    seen = response @ is_within(pairs.sensor.wavelengths, own) / response.sum(axis=1)
    if np.median(seen) < 0.5 or not is_within(pairs.wavelengths, own).any():
        return Corrected(None)
    if same_grid(own, pairs.wavelengths):
        return Corrected(estimator)
    return Corrected(estimator, interpolation_matrix(own, pairs.wavelengths).T.astype(np.float32))


def learn(
    pairs: Pairs,
    model: Corrected,
    noise: Noise,
    shape: tuple[int, ...] | None = None,
    scan: Scan | None = None,
    shading: float = 0.0,
) -> tuple[Learned, Floats, Floats]:
    """Fit the candidates, weigh them, and return them as one correction.

    Args:
        pairs: Calibrated.
        model: From `model_on`.
        noise: The photo's.
        shape: The photo's, if the pairs have places in it.
        scan: The coarse cube whose cells are the first pairs, if its residual will be added back.
        shading: As in `ErrorBars`.

    Returns:
        The correction, the model's estimate of each pair, and its estimate from the other folds.
    """
    problem = _Problem(pairs, model, scan)
    spectra, uses_model = problem.spectra, model.estimator is not None
    residuals = np.array([spectra - problem.estimates, spectra - problem.terms @ problem.linear])
    targets = np.array([problem.weighed(residual) for residual in residuals])
    both = np.vstack([each / np.linalg.norm(each).clip(1e-9) for each in targets])
    # Each component costs time at every pixel, and a scan's residual restores the minor ones.
    basis = leading_axes(both)[: COMPONENTS // 2 if scan else None]
    process = _Process(pairs, shape, 1)
    if pairs.areas.size <= _NODES:
        # Spots that were chosen to differ cannot predict each other under any kernel. Their
        # likelihood still tells whether each is a material of its own, with a short reach.
        tried = process, _Process(pairs, shape, _SHORT_REACH)
        costs = [_unlikeliness(problem.weighed(each.features), targets[0]) for each in tried]
        process = tried[int(costs[1] + _SURPRISE * np.log(_SHORT_REACH) ** 2 < costs[0])]
    ridge = _Ridge(problem.weighed(process.features), pairs.folds, problem.sizes)
    fits = [ridge.best(each @ basis.T, _NUGGETS, _NUGGET_COSTS) for each in targets]
    coefficients, nuggets, predicted = map(np.array, zip(*fits, strict=True))
    candidates = (targets - problem.shifts - predicted @ basis) * problem.sizes
    shares = _weights(*candidates)
    misses, weights = np.tensordot(shares, candidates, 1), np.tensordot(shares, coefficients, 1)
    nugget = float(np.exp(shares @ np.log(nuggets)))
    linear = shares[0] * problem.base + shares[1] * problem.linear
    # A cell's whole error is that of its detail, and what it shares with its neighbours.
    fitted = np.tensordot(shares, residuals, 1) - process.features @ weights @ basis
    held_out = (spectra - misses - problem.blurred(fitted)).clip(0)

    squares, trust, explained = np.sum((misses / problem.scales[:, None]) ** 2, axis=0), 1.0, 1.0
    if scan is not None:
        detail = problem.weighed(spectra - spectra.mean(axis=0)) * problem.sizes
        explained = max(1 - float(np.sum(misses**2) / (np.sum(detail**2) + 1e-20)), 0.0)
        # Finer detail matches no better than the cells' did, so a poor match fades to the mean.
        trust = explained**0.25
        linear = trust * linear
        linear[-1] += (1 - trust) * spectra.mean(axis=0)
        squares = _within_cells(misses, detail, problem.scales)
    is_measured = np.isfinite(pairs.spectra).any(axis=0) | (not uses_model)
    bars = ErrorBars(
        np.where(is_measured, squares / np.sum(process.novelty + nugget), -1).astype(np.float32),
        nugget,
        uses_model / (1 + float(process.novelty.sum()) / _MODEL_BAR_WORTH) ** 2,
        LASTING * float(shares[0]) * uses_model,
        shading,
        float(noise.floor**2),
        float(noise.shot),
    )
    padding = (0, -len(weights) % NODES_AT_ONCE), (0, 0)
    correction = Correction(
        trust * float(shares[0]),
        process.axes,
        np.ascontiguousarray(np.pad(process.nodes.T, padding, "edge")),
        np.ascontiguousarray(np.pad(trust * process.whitener @ weights, padding), np.float32),
        np.eye(3, dtype=np.float32),
        np.ones((0, 0, 0), np.float32),
        np.ascontiguousarray(np.vstack([linear, basis]), np.float32),
        bars,
    )
    learned = Learned(correction, model.to_bands, uses_model, pairs.wavelengths, explained)
    return learned, problem.estimates, held_out


def _unlikeliness(features: Floats, targets: Floats) -> float:
    """Return minus the log of a process's marginal likelihood, at the likeliest nugget.

    This is equation 5.8 of Rasmussen and Williams at the likeliest amplitude, for a residual
    spectrum that holds about four independent numbers.
    """
    axes, sizes, _ = np.linalg.svd(features, full_matrices=False)
    gains = sizes**2 / _NUGGETS[:, None]
    energy = np.sum(targets**2) - gains / (1 + gains) @ np.sum((axes.T @ targets) ** 2, axis=1)
    costs = len(targets) * np.log(energy.clip(1e-12)) + np.log1p(gains).sum(axis=1)
    return float(np.min(2 * costs + _NUGGET_COSTS))


def _within_cells(misses: Floats, detail: Floats, scales: Floats) -> Floats:
    """Return the squared errors in each band of a scan's pixels, summed over its cells.

    They are larger than those of the cells' means. A band that the photo explains well from cell to
    cell does no better than the rest from pixel to pixel, where alignment matters more.
    """
    squares, totals = (np.sum((each / scales[:, None]) ** 2, axis=0) for each in (misses, detail))
    squares = np.maximum(squares - np.sum(_noise(misses) / scales**2), squares / 4)
    shared = totals * squares.sum() / (totals.sum() + 1e-20)
    return np.asarray(_WITHIN_CELLS * np.maximum(squares, shared))


def plain_regression(readings: Floats, spectra: Floats, folds: Sequence[Mask]) -> Floats:
    """Return each spectrum as a ridge regression on the other folds predicts it: the baseline."""
    centred = readings - readings.mean(axis=0)
    # A constant this large escapes the penalty.
    design = np.column_stack([centred, np.full(len(centred), 100 * np.abs(readings).max())])
    penalties = (np.sum(centred**2) + 1e-6 * np.sum(readings**2)) * _RIDGES
    ridge = _Ridge(design, folds, np.ones((len(design), 1)))
    return ridge.best(fill_gaps(spectra), penalties)[2]


class _Ridge:
    """Ridge regression on one design, for any targets and penalties."""

    def __init__(self, design: Floats, folds: Sequence[Mask], sizes: Floats) -> None:
        """`sizes` undo the weights of the design's rows, so that errors count at their own size."""
        self.design, self.folds, self.sizes = design, folds, sizes
        gram = design.T @ design
        self.whole = np.linalg.eigh(gram)
        self.parts = [np.linalg.eigh(gram - design[fold].T @ design[fold]) for fold in folds]

    def best(
        self, targets: Floats, penalties: Floats, priors: Floats | float = 0.0
    ) -> tuple[Floats, float, Floats]:
        """Choose the penalty with the least held-out error, given each one's prior cost.

        Returns:
            The coefficients, that penalty, and the targets as predicted from the other folds.
        """
        products = self.design.T @ targets

        def held_out(tried: Floats) -> Iterator[tuple[Mask, Floats]]:
            for fold, (strengths, axes) in zip(self.folds, self.parts, strict=True):
                rows = self.design[fold]
                amounts = axes.T @ (products - rows.T @ targets[fold])
                yield fold, (rows @ axes) / (strengths.clip(0) + tried[:, None, None]) @ amounts

        errors = sum(
            np.sum(((each - targets[fold]) * self.sizes[fold]) ** 2, axis=(1, 2))
            for fold, each in held_out(penalties)
        )
        costs = len(self.design) * np.log(errors + 1e-12) + priors
        penalty, predicted = penalties[costs.argmin()], np.empty(targets.shape)
        for fold, each in held_out(penalty[None]):
            predicted[fold] = each[0]
        strengths, axes = self.whole
        return axes / (strengths.clip(0) + penalty) @ axes.T @ products, penalty, predicted


class _Problem:
    """The two candidates, before the process: the model's estimates, and the linear regression.

    Attributes:
        shifts: How each candidate's `weighed` estimates move when their fold is left out.
    """

    def __init__(self, pairs: Pairs, model: Corrected, scan: Scan | None) -> None:
        assert pairs.sensor is not None
        self.scan, bands = scan, len(pairs.wavelengths)
        self.scales = pairs.means(residual_scale(pairs.colours))
        variances = self.scales**2 * (1 + DOUBT_NOISE * pairs.doubt**2 / USUAL_NUGGET)
        self.sizes = np.sqrt(variances[:, None] + self.blurred(variances[:, None]))
        # The regression shrinks toward smooth spectra, so it is sane for colours that no pair has.
        smooth = np.vstack([smooth_inverse(pairs.sensor, pairs.wavelengths), np.zeros(bands)])
        self.terms = np.column_stack([pairs.readings, np.ones(len(pairs))])
        self.base = smooth * (model.estimator is None)
        colours = np.stack([pairs.colours, pairs.colours + pairs.shifts[:, None]], axis=2)
        found = pairs.means(model.at(colours, None, bands)[0]) + (self.terms @ self.base)[:, None]
        self.estimates = found[:, 0]
        self.spectra = self.estimates + fill_gaps(pairs.spectra - self.estimates)

        design, targets = self.weighed(self.terms), self.weighed(self.spectra - self.terms @ smooth)
        ridge = _Ridge(design, pairs.folds, self.sizes)
        plane, _, predicted = ridge.best(targets, np.sum(design**2) * _RIDGES)
        self.linear = smooth + plane
        self.shifts = self.weighed(found[:, 1] - found[:, 0]), predicted - design @ plane

    def blurred(self, values: Floats) -> Floats:
        """Return what a scan's cells share with their neighbours, and 0 for other pairs."""
        shared = np.zeros_like(values)
        if self.scan is not None:
            count = np.count_nonzero(self.scan.is_paired)
            shared[:count] = _SMOOTH_SHARE * _blurred(values[:count], self.scan.is_paired)
        return shared

    def weighed(self, values: Floats) -> Floats:
        """Return values (pairs, ...) as the regressions see them: of equal and separate error."""
        return np.asarray((values - self.blurred(values)) / self.sizes)


class _Process:
    """A Gaussian process over the pairs' colours and places, as a regression on some nodes.

    That is the subset of regressors of Rasmussen and Williams, section 8.3.1.

    Attributes:
        axes: The `kernel_axes`.
        nodes: Their `coordinates`.
        whitener: From the kernel at the nodes to features whose weights are unit Gaussians.
        features: Each pair's, (pairs, nodes).
        novelty: How unlike the other folds each pair is, as in `ErrorBars`.
    """

    def __init__(self, pairs: Pairs, shape: tuple[int, ...] | None, reach: float) -> None:
        count, parts, channels = pairs.colours.shape
        colours, scales = pairs.colours.reshape(-1, channels), residual_scale(pairs.colours)
        places = np.zeros((count * parts, 2)) if pairs.places is None else pairs.places
        places = places.reshape(-1, 2)
        self.axes = kernel_axes(channels, None if pairs.places is None else shape)
        self.axes[:-2] /= reach
        if channels > 3 and parts == 1:
            # What further channels tell lies in small differences between them, so those stretch.
            spread = np.cov(coordinates(self.axes, colours, places)[:-2], bias=True)
            variances, directions = np.linalg.eigh(spread)
            stretch = (variances.clip(0) / (variances.sum() + 1e-9) + 1e-4) ** -0.35
            self.axes[:-2] = (directions * stretch / (2 * stretch.min())).T @ self.axes[:-2]
        points = coordinates(self.axes, colours, places)
        chosen = _spread_out(points, (scales * (pairs.areas > 0)).ravel())
        self.nodes = points[:, chosen]
        gram = similarity(self.nodes, self.nodes) + 1e-4 * np.eye(len(chosen))
        self.whitener = np.linalg.inv(np.linalg.cholesky(gram)).T
        k = similarity(self.nodes, points).T.reshape(count, parts, -1)
        self.features = pairs.means(k * scales[..., None].astype(np.float32)) @ self.whitener
        self.novelty = np.empty(count)
        for fold in pairs.folds:
            nearest = k[fold][..., ~fold[chosen // parts]].max(axis=-1, initial=0)
            self.novelty[fold] = np.sum(pairs.areas[fold] * (1 - nearest**2), axis=1)


def _weights(of_model: Floats, of_regression: Floats) -> Floats:
    """Return the two candidates' weights that leave the least of their errors, (pairs, bands).

    A few pairs can favour the regression by luck, so some imagined ones favour the model. They
    count for less where the model is plainly wrong.
    """
    apart = of_regression - of_model
    distance = np.sum(apart**2) + 1e-20
    best = np.clip(np.sum(apart * of_regression) / distance, 0, 1)
    imagined = _MODEL_WORTH / (1 + distance / (8 * np.sum(of_regression**2) + 1e-20))
    weight = (len(apart) * best + imagined) / (len(apart) + imagined)
    return np.array([weight, 1 - weight])


def with_residual(
    learned: Learned, model: Corrected, scan: Scan, sensor: Sensor, photo: Photo, units: float
) -> Learned:
    """Add what a coarse cube still shows, such as haze or a small mark that the camera cannot see.

    It is enlarged bilinearly, and adjusted until the cells' means are the cube's.
    """
    corrected, spectra = learned.correcting(model.estimator), scan.cube.spectra
    # Blurring the photo hides a poor match, so the blur that was found is believed only in part.
    pose = scan.pose._replace(blur=scan.pose.blur * learned.explained)
    is_shown, means, colours, places = cells_in(photo, spectra, pose, per_cell=2)
    colours, by_block = colours / units, means.tocsc()
    residual = spectra[is_shown] * np.float32(scan.factors)
    for start in range(0, len(places), 2**16):
        part = slice(start, start + 2**16)
        estimates = corrected.at(colours[part], places[part], spectra.shape[2])[0]
        residual -= by_block[:, part] @ estimates
    residual = fill_gaps(residual)
    if scan.is_outdated:  # what the camera sees of it is a change in the scene
        seen = residual @ interpolation_matrix(learned.wavelengths, sensor.wavelengths).T
        residual -= seen @ sensor.matrix.T @ smooth_inverse(sensor, learned.wavelengths)

    # A Wiener filter keeps the cube's own noise out.
    basis = leading_axes(residual).astype(residual.dtype)
    wanted = residual @ basis.T
    gains = 1 - np.median(_noise(residual)) / np.mean(wanted**2, axis=0).clip(1e-30)
    basis, wanted = basis[gains > 0], (wanted * gains)[:, gains > 0]
    scales, side = residual_scale(colours), scan.pose.ratio(spectra.shape)
    spread = footprints(Pose(scan.pose.matrix), places, side, spectra.shape).tocsr()
    spread = spread[np.flatnonzero(is_shown)]
    mixing = means @ spread.multiply(scales / spread.sum(axis=0).clip(1e-9)).T
    amounts, totals = np.zeros_like(wanted), mixing.sum(axis=1)[:, None]
    for _ in range(6):
        amounts += (wanted - mixing @ amounts) / totals

    # The error bar follows the size of the residual's detail, which is larger where the match is
    # poor. Beyond the cube nothing is added back, so the whole residual counts.
    relative = wanted / totals
    energy = np.sum((relative - _blurred(relative, is_shown)) ** 2, axis=1, keepdims=True)
    usual = energy.mean() + 1e-30
    values = np.hstack([amounts, 0.5 + 0.5 * _blurred(energy, is_shown) / usual])
    outside = np.append(amounts.mean(axis=0), 1 + relative.var(axis=0).sum() / usual)
    cells, margin = _extended(values, is_shown, outside)
    to_cells = np.linalg.inv(scan.pose.cropped(np.zeros(2), np.full(2, -margin)).matrix)
    to_bands = linalg.block_diag(basis, 1).astype(np.float32)
    correction = learned.correction._replace(
        to_cells=to_cells.astype(np.float32), cells=cells @ to_bands
    )
    return learned._replace(correction=correction)


def _extended(values: Floats, is_shown: Mask, outside: Floats) -> tuple[Floats, int]:
    """Return cells' values on a grid with a margin. Away from the cells they fade to `outside`."""
    margin = 4
    numbers = np.pad(is_shown.cumsum().reshape(is_shown.shape) - 1, margin)
    distances, nearest = ndimage.distance_transform_edt(
        ~np.pad(is_shown, margin), return_indices=True
    )
    fade = np.exp(-((distances - 1).clip(0) ** 2))[..., None]
    grid = outside + fade * (values[numbers[tuple(nearest)]] - outside)
    return np.ascontiguousarray(grid, np.float32), margin


def _blurred(values: Floats, is_cell: Mask) -> Floats:
    """Return the values (cells, ...) of some cells of a grid, averaged with their neighbours'."""
    grid = np.zeros((*is_cell.shape, values.shape[1] + 1), values.dtype)
    grid[is_cell, :-1], grid[is_cell, -1] = values, 1
    sums = ndimage.gaussian_filter(grid, (1, 1, 0), mode="constant", truncate=2.5)[is_cell]
    return np.asarray(sums[:, :-1] / sums[:, -1:])


def _noise(spectra: Floats) -> Floats:
    """Return the variance of each spectrum's white noise, from its fourth differences."""
    if spectra.shape[1] < 12:  # too few bands to tell noise from shape
        return np.zeros(len(spectra))
    # A fourth difference has 70 times the variance, and a squared Gaussian's median is 0.455.
    return np.asarray(np.median(np.diff(spectra, 4) ** 2, axis=1) / (70 * 0.455))


def _spread_out(points: Floats, scales: Floats) -> Array:
    """Choose nodes: each in turn the farthest from the others, favouring the bright pixels."""
    pool = np.flatnonzero(scales)
    if len(pool) <= _NODES:
        return pool
    pool = pool[:: len(pool) // (16 * _NODES) | 1]
    axes, favour = points[:, pool], np.sqrt(scales[pool])
    chosen, distances = [int(favour.argmax())], np.full(len(pool), np.inf, np.float32)
    for _ in range(_NODES - 1):
        distances = np.minimum(distances, np.sum((axes - axes[:, chosen[-1:]]) ** 2, axis=0))
        chosen.append(int(np.argmax(distances * favour)))
    return np.asarray(pool[np.unique(chosen)])
