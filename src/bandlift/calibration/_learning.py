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
from bandlift.calibration._pairs import Pairs, Scan, cells_in
from bandlift.formats._photos import Photo
from bandlift.models._base import Estimator
from bandlift.registration._pose import Pose, footprints
from bandlift.sensors._noise import Noise
from bandlift.sensors._sensor import Sensor

USUAL_NUGGET = 0.01
"""The share of a residual's variance that is a pair's own, unless the pairs say otherwise."""

DOUBT_NOISE = 4.0
"""A pair's nugget grows by this times the square of its doubt."""

_NUGGETS, _RIDGES = 10.0 ** np.arange(-3, 2.1, 0.5), 10.0 ** np.arange(-8, 1.1, 0.5)
_REACHES = (1, 0.5, 0.25, 2, 4)
_SURPRISE = 2.0  # minus the log odds of a nugget ten times, or a reach e times, the usual one
_MODEL_WORTH = 12.0  # imagined pairs on which the corrected model is right
_MODEL_BAR_WORTH = 4.0  # pairs of new colours that the model's own error bar counts for
_LASTING = 0.05  # of the model's variance, which no pair removes
_WITHIN_CELLS = 6.0  # a pixel's variance over a cell's, for 90% coverage on CAVE and on real scans
_NODES, _COMPONENTS = 256, 16
_EDGE_LENGTH = 30.0  # nm beyond the measured range, over which a residual fades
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
    kernels = _kernels(pairs, None if pairs.places is None else shape)
    stacks = [(problem.stacked(axes), surprise) for axes, surprise in kernels]
    best, _ = min(stacks, key=lambda stack: stack[0].cost + stack[1])

    squares = (best.misses / problem.scales[:, None]) ** 2
    linear, trust, explained = best.linear, 1.0, 1.0
    if scan is not None:
        mean = problem.spectra.mean(axis=0)
        detail = problem.weighed(problem.spectra - mean) * problem.sizes
        explained = max(1 - float(np.sum(best.misses**2) / (np.sum(detail**2) + 1e-20)), 0.0)
        # Finer detail matches no better than the cells' did, so a poor match fades to the mean.
        trust = explained**0.25
        linear = trust * linear
        linear[-1] += (1 - trust) * mean
        squares[:] = _within_cells(best.misses, detail, problem.scales) / len(pairs)
    is_measured = np.isfinite(pairs.spectra).any(axis=0) | (model.estimator is None)
    amplitude = squares.sum(axis=0) / np.sum(best.novelty + best.nugget)
    bars = ErrorBars(
        np.where(is_measured, amplitude, -1).astype(np.float32),
        best.nugget,
        (model.estimator is not None) / (1 + float(best.novelty.sum()) / _MODEL_BAR_WORTH) ** 2,
        _LASTING * best.model_weight * (model.estimator is not None),
        shading,
        float(noise.floor**2),
        float(noise.shot),
    )
    padding = (0, -len(best.weights) % NODES_AT_ONCE), (0, 0)
    correction = Correction(
        trust * best.model_weight,
        best.axes,
        np.ascontiguousarray(np.pad(best.nodes.T, padding, "edge")),
        np.ascontiguousarray(np.pad(trust * best.weights, padding), np.float32),
        np.eye(3, dtype=np.float32),
        np.ones((0, 0, 0), np.float32),
        np.ascontiguousarray(np.vstack([linear, best.basis]), np.float32),
        bars,
    )
    uses_model = model.estimator is not None
    learned = Learned(correction, model.to_bands, uses_model, pairs.wavelengths, explained)
    return learned, problem.estimates, (problem.spectra - best.plain_misses).clip(0)


def _kernels(pairs: Pairs, shape: tuple[int, ...] | None) -> Iterator[tuple[Floats, float]]:
    """Yield the `kernel_axes` to try, each with minus the log of its prior odds."""
    channels = pairs.colours.shape[2]
    usual = kernel_axes(channels, shape)
    # Averaging a kernel over cells is slow, and its length matters less there.
    if pairs.areas.shape[1] > 1:
        yield usual, 0.0
        return
    kinds = [usual]
    if channels > 3:
        # What further channels tell lies in small differences between them, which are stretched.
        colours = coordinates(usual, pairs.readings, np.zeros((len(pairs), 2)))[:-2]
        variances, directions = np.linalg.eigh(np.cov(colours, bias=True))
        stretch = (variances.clip(0) / (variances.sum() + 1e-9) + 1e-4) ** -0.35
        kinds.append(usual.copy())
        kinds[1][:-2] = (directions * stretch / stretch.min()).T @ usual[:-2]
    for index, kind in enumerate(kinds):
        for reach in _REACHES:
            axes = kind.copy()
            axes[:-2] /= reach * (1 + index)
            yield axes, _SURPRISE * (np.log(reach) ** 2 + index)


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
    return ridge.best(fill_gaps(spectra), penalties).predicted


class _Solution(NamedTuple):
    """A ridge regression, minus the log of its marginal likelihood, and each fold as held out."""

    coefficients: Floats
    penalty: float
    cost: float
    predicted: Floats


class _Ridge:
    """Ridge regression on one design, for any targets and penalties."""

    def __init__(self, design: Floats, folds: Sequence[Mask], sizes: Floats) -> None:
        """`sizes` undo the weights of the design's rows, so that errors count at their own size."""
        self.design, self.folds, self.sizes = design, folds, sizes
        gram = design.T @ design
        self.whole = np.linalg.eigh(gram)
        self.parts = [np.linalg.eigh(gram - design[fold].T @ design[fold]) for fold in folds]

    def best(self, targets: Floats, penalties: Floats, priors: Floats | float = 0.0) -> _Solution:
        """Return the solution with the least held-out error, given each penalty's prior cost."""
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
        index, (strengths, axes) = int(costs.argmin()), self.whole
        penalty, amounts = penalties[index], axes.T @ products
        shrunk = amounts / (strengths.clip(0) + penalty)[:, None]
        # Equation 5.8 of Rasmussen and Williams at the likeliest amplitude, for a residual spectrum
        # that holds about four independent numbers.
        energy = max(np.sum(targets**2) - np.sum(amounts * shrunk), 1e-12)
        cost = 2 * (len(targets) * np.log(energy) + np.log1p(strengths.clip(0) / penalty).sum())
        predicted = np.empty(targets.shape)
        for fold, each in held_out(penalties[index, None]):
            predicted[fold] = each[0]
        return _Solution(axes @ shrunk, penalty, cost, predicted)


class _Stack(NamedTuple):
    """The weighted sum of the candidates under one kernel. `Correction` describes its terms.

    Attributes:
        misses: Each pair's error when its fold is left out. For a scan's cells it is their detail.
        plain_misses: The same without taking the detail.
        novelty: How unlike the other folds each pair is, as in `ErrorBars`.
    """

    cost: float
    model_weight: float
    linear: Floats
    axes: Floats
    nodes: Floats
    weights: Floats
    basis: Floats
    nugget: float
    misses: Floats
    plain_misses: Floats
    novelty: Floats


class _Problem:
    """The pairs, the model's estimates of them, and the linear regression."""

    def __init__(self, pairs: Pairs, model: Corrected, scan: Scan | None) -> None:
        assert pairs.sensor is not None
        self.pairs, self.scan, bands = pairs, scan, len(pairs.wavelengths)
        self.part_scales = residual_scale(pairs.colours)
        self.scales = pairs.means(self.part_scales)
        # The regression shrinks toward smooth spectra, so it is sane for colours that no pair has.
        self.smooth = np.vstack([smooth_inverse(pairs.sensor, pairs.wavelengths), np.zeros(bands)])
        self.terms = np.column_stack([pairs.readings, np.ones(len(pairs))])
        self.base = self.smooth * (model.estimator is None)
        colours = np.stack([pairs.colours, pairs.colours + pairs.shifts[:, None]], axis=2)
        found = pairs.means(model.at(colours, None, bands)[0]) + (self.terms @ self.base)[:, None]
        self.estimates, self.shifts = found[:, 0], found[:, 1] - found[:, 0]
        self.spectra = self.estimates + _faded(pairs.spectra - self.estimates, pairs.wavelengths)

        relative = (self.spectra - self.estimates) / self.scales[:, None]
        own = DOUBT_NOISE * pairs.doubt**2 + _noise(relative) / (np.mean(relative**2) + 1e-12)
        variances = self.scales**2 * (1 + own / USUAL_NUGGET)
        self.sizes = np.sqrt(variances + self.blurred(variances[:, None])[:, 0])[:, None]
        design = self.weighed(self.terms)
        plane = _Ridge(design, pairs.folds, self.sizes).best(
            self.weighed(self.spectra - self.terms @ self.smooth), np.sum(design**2) * _RIDGES
        )
        self.linear = self.smooth + plane.coefficients
        self.linear_shifts = plane.predicted - design @ plane.coefficients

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

    def stacked(self, axes: Floats) -> _Stack:
        """Fit the process to the model's residual and to the regression's, and weigh the two."""
        pairs, count = self.pairs, len(self.pairs)
        places = np.zeros((*pairs.areas.shape, 2)) if pairs.places is None else pairs.places
        points = coordinates(axes, pairs.colours.reshape(-1, len(axes) - 3), places.reshape(-1, 2))
        chosen = _spread_out(points, (self.part_scales * (pairs.areas > 0)).ravel())
        nodes = points[:, chosen]
        # The process lives on the nodes: the subset of regressors of Rasmussen and Williams, 8.3.1.
        gram = similarity(nodes, nodes) + 1e-4 * np.eye(len(chosen))
        whitener = np.linalg.inv(np.linalg.cholesky(gram)).T
        k = similarity(nodes, points).T.reshape(*pairs.areas.shape, -1)
        features = pairs.means(k * self.part_scales[..., None].astype(np.float32)) @ whitener
        ridge = _Ridge(self.weighed(features), pairs.folds, self.sizes)

        residuals = [self.spectra - self.estimates, self.spectra - self.terms @ self.linear]
        targets = [self.weighed(residual) for residual in residuals]
        both = np.vstack([each / np.linalg.norm(each).clip(1e-9) for each in targets])
        # Each component costs time at every pixel, and a scan's residual restores the minor ones.
        basis = _leading_axes(both)[: _COMPONENTS // 2 if self.scan else None]
        priors = _SURPRISE * np.log10(_NUGGETS / USUAL_NUGGET) ** 2
        fits = [ridge.best(each @ basis.T, _NUGGETS, priors) for each in targets]
        of_model, of_plane = targets[0] - self.weighed(self.shifts), targets[1] - self.linear_shifts
        misses = [of_model - fits[0].predicted @ basis, of_plane - fits[1].predicted @ basis]
        candidates = np.array(misses) * self.sizes
        shares = _weights(*candidates)
        weights = shares[0] * fits[0].coefficients + shares[1] * fits[1].coefficients
        held_out = np.tensordot(shares, candidates, 1)
        # A cell's whole error is that of its detail, and what it shares with its neighbours.
        fitted = shares[0] * residuals[0] + shares[1] * residuals[1] - features @ weights @ basis
        novelty, owners = np.empty(count), chosen // pairs.areas.shape[1]
        for fold in pairs.folds:
            nearest = k[fold][..., ~fold[owners]].max(axis=-1, initial=0)
            novelty[fold] = np.sum(pairs.areas[fold] * (1 - nearest**2), axis=1)
        nugget = np.exp(shares @ np.log([fit.penalty for fit in fits]))
        # Spots that were chosen to differ cannot predict each other under any kernel. Their
        # likelihood still tells how far each one's residual reaches.
        cost = count * np.log(np.sum(held_out**2) + 1e-12) + fits[0].cost
        cost += _SURPRISE * np.log10(nugget / USUAL_NUGGET) ** 2
        return _Stack(
            cost=float(cost),
            model_weight=float(shares[0]),
            linear=shares[0] * self.base + shares[1] * self.linear,
            axes=axes,
            nodes=nodes,
            weights=whitener @ weights,
            basis=basis,
            nugget=float(nugget),
            misses=held_out,
            plain_misses=held_out + self.blurred(fitted),
            novelty=novelty,
        )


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
    basis = _leading_axes(residual)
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


def _faded(residuals: Floats, wavelengths: Floats) -> Floats:
    """Fill the gaps of residuals. Beyond the measured range they fade, so the model takes over."""
    measured = np.where(np.isnan(residuals), np.nan, wavelengths)
    below = np.nanmin(measured, axis=1, keepdims=True) - wavelengths
    above = wavelengths - np.nanmax(measured, axis=1, keepdims=True)
    distances = np.maximum(below, above).clip(0)
    return np.asarray(fill_gaps(residuals) * np.exp(-((distances / _EDGE_LENGTH) ** 2)))


def _noise(spectra: Floats) -> Floats:
    """Return the variance of each spectrum's white noise, from its fourth differences."""
    if spectra.shape[1] < 12:  # too few bands to tell noise from shape
        return np.zeros(len(spectra))
    # A fourth difference has 70 times the variance, and a squared Gaussian's median is 0.455.
    return np.asarray(np.median(np.diff(spectra, 4) ** 2, axis=1) / (70 * 0.455))


def _leading_axes(rows: Floats) -> Floats:
    """Return the main directions of some spectra, (components, bands), with no mean removed."""
    sample = rows[:: len(rows) // 4096 | 1]
    return np.asarray(np.linalg.svd(sample, full_matrices=False)[2][:_COMPONENTS])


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
