"""The mixture's posterior in closed form, for any number of channels, and draws from it.

Each component reads the brightness from the channels' mean. What is left is linear in the shape,
so its posterior is Student-t. The channels are scaled to be equally noisy, and then rotated so that
each component's covariance is diagonal: noise of any level then costs no further factorisation.

Shapes below are for N pixels, M channels, K components and L bands. Products over pixels use
`numpy.einsum`, since BLAS can round a row differently by its place in the block.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bandlift._aliases import Array, Bytes, Floats
from bandlift._compiled import in_parallel, one_blas_thread, ordered_kernel
from bandlift.cube import Flag
from bandlift.models._base import (
    MID_GREY,
    TYPICAL_NOISE,
    Conditions,
    Shading,
    remembered,
    smooth_kernel,
    smoothest_spectra,
)
from bandlift.models._mixture.prior import DEGREES, EVEN, ROUGHNESS_LENGTH, UNKNOWN, Prior

CEILING = 3.6
"""No band exceeds this many times white, or the pixel's brightest channel if that is more."""

LANES = 8
"""Kernels pad spectra to whole vectors of this many bands."""

_BLOCK_VALUES = 2**17  # pixels times channels times components, so that a block stays in the cache
_NEGLIGIBLE = 1e-3  # a component with less than this share of the best one's probability is skipped
_FREE_BRIGHTNESS = 1e4  # a variance along the mean shape so wide that the channels decide it
_OVERSPREAD = 0.66  # `std` shrinks by this over the channel count, so that 90% intervals hold
_JITTER = 1e-9  # the least variance of a rotated channel, as channels may repeat
_SLOPE_REACH = 2.5  # a slope is not trusted beyond this many standard deviations of brightness
_DARK = 0.003  # of white: colours that differ by less are alike, however dark they are
_PEAK_OVER_CHANNEL = 1.6  # a pixel too bright for the prior's peak may reach this times its own
_GIVE = 1e-5  # the variance by which a colour is missed, if only a wild spectrum comes nearer


class Estimates(NamedTuple):
    """The posterior for a list of colours. Above 1, `novelty` means that one is unfamiliar."""

    data: Floats
    std: Floats
    flags: Bytes
    novelty: Floats


class _Readings(NamedTuple):
    """Pixels, each split into a brightness and a colour. All but `pixels` are float32."""

    pixels: Floats  # (N, M)
    scales: Floats  # the channels' mean, kept above zero, (N, 1)
    colours: Floats  # the pixels over that, with channels equally noisy, (N, M)
    noise: Floats  # the variance of those, (N, 1)
    slack: Floats  # the variance by which the estimate may miss them: the noise, or zero, (N, 1)


class _Combined(NamedTuple):
    """The posterior of each pixel's shape, which is its spectrum over its scale."""

    weights: Floats  # the components' probabilities, (N, K)
    means: Floats  # each component's posterior mean, (N, K, L), or only the last pixel's
    variances: Floats  # and its variance, likewise
    shapes: Floats  # the estimate, (N, L)
    std: Floats  # and its error bar, (N, L)
    novelty: Floats  # (N,)


class ClosedForm:
    """An `Estimator` that is exact, but takes some microseconds for each pixel."""

    halo = 0

    def __init__(self, prior: Prior, conditions: Conditions) -> None:
        sensor, balance = conditions.sensor, conditions.noise_balance
        self.prior = prior = prior.seen_by(sensor.matrix)
        self.conditions, self._balance = conditions, balance
        self._matrix = matrix = balance[:, None] * sensor.matrix
        # These gains scale each component's shapes so that the channels' mean reads 1 of them.
        self._gains = gains = 1 / np.maximum(prior.means @ sensor.matrix.mean(axis=0), 1e-3)
        means, slopes = gains[:, None] * prior.means, gains[:, None] * prior.slopes
        seen = means @ matrix.T
        cross = gains[:, None, None] ** 2 * prior.covariance_times(matrix)
        cross += _FREE_BRIGHTNESS * seen[:, :, None] * means[:, None]
        # Rotate the channels for each component. `unseen` is the variance that they then leave.
        variances, self._rotations = np.linalg.eigh(cross @ matrix.T)
        variances = np.maximum(variances, 0) + _JITTER
        cross = self._rotations.transpose(0, 2, 1) @ cross
        unseen = gains[:, None] ** 2 * prior.variances() + _FREE_BRIGHTNESS * means**2
        unseen = np.maximum(unseen - np.sum(cross**2 / variances[:, :, None], axis=1), 0)
        # Add the part of the narrow features that the channels cannot see.
        rough = smooth_kernel(prior.wavelengths, ROUGHNESS_LENGTH)
        told = np.sum(sensor.matrix @ rough * smoothest_spectra(sensor.matrix, rough, 1e-6), axis=0)
        unseen += (gains[:, None] * prior.rough_amplitudes()) ** 2 * np.maximum(1 - told, 0)

        rank = int(np.linalg.matrix_rank(sensor.matrix, rtol=1e-3))
        self._rank = float(rank)
        if conditions.noise_is_cautious:
            # Count only the directions that stand above the noise. The others fit every
            # component closely, and would make the best one seem surer than it is.
            grey = np.full(len(matrix), MID_GREY * conditions.white)
            noise = np.mean(balance**2 * sensor.variance(grey) / grey**2)
            visible = np.sum(variances / (variances + noise), axis=1)
            self._rank = min(rank, max(float(np.average(visible, weights=prior.weights)), 3))
        self._error_scale = float(prior.error_scale * (1 - _OVERSPREAD / max(rank, 3)))
        self._novelty_limit = prior.novelty_limit * max(rank, 3)
        self._levels = _single(prior.levels - np.log(gains))
        self._level_spreads = _single(prior.level_spreads)
        self._log_weights = _single(np.log(prior.weights / prior.level_spreads))
        # K comes last in these, so that NumPy's loops run along it.
        self._axes, self._variances = _single(self._rotations.T), _single(variances.T)
        self._centres = _single(np.einsum("km,kmr->rk", seen, self._rotations))
        self._drifts = _single(np.einsum("km,kmr->rk", slopes @ matrix.T, self._rotations))
        self._rows = padded(np.concatenate([cross, means[:, None], slopes[:, None]], axis=1))
        self._unseen = padded(unseen)
        self._block = max(_BLOCK_VALUES // variances.size, 16)
        self._regression = _regression_on(prior.exemplars, conditions)

    def at(self, colours: Floats, headrooms: Floats | None = None) -> Estimates:
        """Evaluate it for colours (N, M). `headrooms` are as for `mend`."""
        data, std = np.empty((2, len(colours), self._matrix.shape[1]), np.float32)
        flags, novelty = np.zeros(len(data), np.uint8), np.zeros(len(data))
        known = np.flatnonzero(np.isfinite(colours).all(axis=1))
        readings = self._read(colours[known])

        def fill(start: int, stop: int) -> None:
            part, at = _Readings(*(each[start:stop] for each in readings)), known[start:stop]
            found = self._combine(part)
            data[at], std[at] = part.scales * found.shapes, part.scales * found.std
            novelty[at] = found.novelty

        # Once it has freed an array this large, glibc keeps the memory of smaller ones for reuse.
        # Otherwise each block's temporary arrays would be given back to the system and cleared.
        np.empty(8 * _BLOCK_VALUES, np.float32)
        in_parallel(fill, len(known), self._block)
        self.mend(np.arange(len(data)), colours, data, std, flags, headrooms)
        return Estimates(data, std, flags, novelty)

    def estimate(
        self, pixels: Floats, data: Floats, std: Floats | None, flags: Bytes, top: int = 0
    ) -> None:
        """See `Estimator.estimate`."""
        found = self.at(pixels.reshape(flags.size, -1))
        found.flags[found.novelty > 1] |= np.uint8(Flag.UNFAMILIAR)
        data[:] = found.data.reshape(data.shape)
        flags |= found.flags.reshape(flags.shape)
        if std is not None:
            std[:] = found.std.reshape(std.shape)

    def mend(
        self,
        chosen: Array,
        colours: Floats,
        data: Floats,
        std: Floats | None,
        flags: Bytes,
        headrooms: Floats | None = None,
    ) -> None:
        """Bring the chosen rows of `data` within bounds, and flag those that miss their colours.

        A miss is added to `std`. Even in a dark pixel, a spectrum may reach `CEILING` times white
        times its row of `headrooms`, (N, 1), which is 1 by default.
        """

        def work(start: int, stop: int) -> None:
            at = chosen[start:stop]
            is_known = np.isfinite(colours[at]).all(axis=1)
            known, missing, misses = at[is_known], at[~is_known], np.full((len(at), 1), np.nan)
            headroom = 1.0 if headrooms is None else headrooms[known]
            data[known], misses[is_known] = self._bounded(colours[known], data[known], headroom)
            data[missing] = np.nan
            flags[missing] |= np.uint8(Flag.NO_DATA)
            flags[at[misses[:, 0] > 0]] |= np.uint8(Flag.OUT_OF_GAMUT)
            if std is not None:
                std[missing] = np.nan
                std[at] += misses

        in_parallel(work, len(chosen), 1024)

    def _bounded(
        self, colours: Floats, spectra: Floats, headroom: Floats | float
    ) -> tuple[Floats, Floats]:
        """Return the spectra within bounds, and how far they then miss their finite colours."""
        readings, white = self._read(colours), self.conditions.white
        peaks = np.maximum(readings.pixels.max(axis=1, keepdims=True), 0)
        highest = CEILING * np.maximum(peaks, headroom * white)
        likely = np.maximum((self.prior.peak or np.inf) * white, _PEAK_OVER_CHANNEL * peaks)
        ceilings = np.minimum(highest, likely) / readings.scales
        shapes = spectra / readings.scales * (peaks > 0)
        at = np.flatnonzero(((shapes < 0) | (shapes > ceilings)).any(axis=1))
        targets = np.einsum("nl,ml->nm", shapes[at], self._matrix)
        # Under a table's lower ceiling, first ease into bounds, and let the colour give a little.
        is_capped = (likely < highest)[at, 0]
        capped = at[is_capped]
        slack = readings.slack[capped] + _GIVE
        eased = confined(shapes[capped], self._matrix, targets[is_capped], ceilings[capped], slack)
        shapes[capped] = eased
        shapes[at] = confined(shapes[at], self._matrix, targets, ceilings[at], readings.slack[at])
        # Where no likely spectrum has the colour, straining for it only makes a wild one.
        is_futile = self._misses(readings, shapes)[capped, 0] > 0
        shapes[capped[is_futile]] = eased[is_futile]
        return readings.scales * shapes, self._misses(readings, shapes)

    def draw(self, colours: Floats, count: int, rng: np.random.Generator) -> Floats:
        """See `Model.draw`. All colours share the random numbers, so a map of them has no speckle.

        The mixture's own tails are ruled by unlikely components far away, and `std` discounts
        those. So each draw comes from one component, rescaled to stray as far as `std` says. A
        single factor for all bands keeps the draw's colour, and keeps how its bands vary together.
        """
        channels, bands = self._matrix.shape
        # Matheron's rule: correct a draw from the prior as the mean would be corrected.
        roots, cross = self._gains[:, None, None] * self.prior.roots(), self._rows[:, :-2, :bands]
        seen = roots @ self._matrix.T @ self._rotations
        unseen = roots - seen / self._variances.T[:, None] @ cross
        unseen /= np.maximum(np.linalg.norm(unseen, axis=(1, 2), keepdims=True), 1e-30)
        rows, signals = _single(np.concatenate([unseen, cross], axis=1)), self._variances.T
        quantiles = (rng.permutation(count) + rng.random()) / count
        normals = _single(rng.standard_normal((count, rows.shape[1])))
        spectra = np.zeros((len(colours), count, bands), np.float32)
        lit = np.flatnonzero(colours.max(axis=1) > 0)

        def fill(start: int, stop: int) -> None:
            readings = self._read(colours[lit[start:stop]])
            found, each = self._combine(readings, keep_all=True), np.arange(stop - start)[:, None]
            mean = np.einsum("nk,nkl->nl", found.weights, found.means)
            apart = self._error_scale * (found.means - mean[:, None])
            within, between = found.variances.sum(axis=2), np.einsum("nkl,nkl->nk", apart, apart)
            factors = np.sqrt(np.sum(found.std**2, 1, keepdims=True) / (within + between + 1e-30))
            centres = found.shapes - np.einsum("nk,nkl->nl", found.weights * factors, apart)
            noise = readings.noise[:, None] / (signals * (signals + readings.slack[:, None]))
            within -= np.einsum("nkm,km->nk", noise, np.sum(cross**2, axis=2))

            totals = np.cumsum(found.weights, axis=1, dtype=np.float64)
            chosen = np.array([np.searchsorted(row, row[-1] * quantiles) for row in totals])
            amounts = np.sqrt(np.maximum(within[each, chosen, None], 0)) * normals
            amounts[..., -channels:] = np.sqrt(noise[each, chosen]) * normals[:, -channels:]
            shapes = apart[each, chosen]
            _add_variation(rows, chosen, amounts, shapes)
            shapes = centres[:, None] + factors[each, chosen, None] * shapes

            peaks = np.maximum(readings.pixels.max(axis=1, keepdims=True), self.conditions.white)
            ceilings = CEILING * peaks / readings.scales
            pixel, draw = np.nonzero(((shapes < 0) | (shapes > ceilings[:, None])).any(axis=2))
            targets = np.einsum("nl,ml->nm", shapes[pixel, draw], self._matrix)
            limits = ceilings[pixel], readings.slack[pixel]
            shapes[pixel, draw] = confined(shapes[pixel, draw], self._matrix, targets, *limits)
            spectra[lit[start:stop]] = readings.scales[:, None] * shapes

        in_parallel(fill, len(lit), 32)
        return spectra

    def light_likelihoods(self, colours: Floats, log_gains: Floats) -> Floats:
        """Return how likely colours are under each level of light, (N, gains), up to a factor."""
        readings = self._read(colours)
        levels = _single(np.log(readings.scales / self.conditions.white) - log_gains)

        def total(pixel: int, stop: int) -> Floats:
            colour, noise = readings.colours[pixel:stop], readings.noise[pixel:stop]
            logs = self._weigh(colour, levels[pixel, :, None], noise)[0]
            return np.asarray(np.exp(np.maximum(logs - logs.max(), -50)).sum(axis=1), np.float64)

        return np.reshape(in_parallel(total, len(colours)), levels.shape)

    def _read(self, colours: Floats) -> _Readings:
        pixels, squares = np.array(colours, np.float64, order="C"), self._balance**2
        means, (floors, shots) = pixels.mean(axis=1, keepdims=True), self.conditions.noise_terms
        variances = squares @ floors**2 + squares @ shots * np.maximum(means, 0)
        sizes = np.abs(pixels).max(axis=1, keepdims=True, initial=1e-27)
        scales = np.max([means, 0.05 * np.sqrt(variances / squares.sum()), 1e-3 * sizes], axis=0)
        noise = _single(variances / len(squares) / scales**2)
        colours = _single(self._balance * pixels / scales)
        return _Readings(pixels, scales, colours, noise, noise * self.conditions.denoise)

    def _weigh(self, colours: Floats, levels: Floats, noise: Floats) -> tuple[Floats, ...]:
        """Compare colours (N, M), and their log brightness and noise (N, 1), with the components.

        Returns:
            The log probabilities up to a constant, (N, K), the offsets of the log brightness at
            which the shapes are taken, (N, K), and the residuals in rotated channels, (N, M, K).
        """
        apart, reach = levels - self._levels, _SLOPE_REACH * self._level_spreads
        offsets = np.minimum(np.maximum(apart, -reach), reach)
        residuals = np.einsum("nm,rmk->nrk", colours, self._axes) - self._centres
        residuals = residuals - offsets[:, None] * self._drifts
        spreads = self._variances + noise[:, None] if noise.any() else self._variances
        misfits = np.sum(residuals**2 / spreads, axis=1)
        logs = (DEGREES + self._rank - 1) * np.log(DEGREES + misfits)
        logs += (DEGREES + 1) * np.log(DEGREES + (apart / self._level_spreads) ** 2)
        logs += np.log(spreads).sum(axis=-2)
        return self._log_weights - logs / 2, offsets, residuals

    def _combine(self, readings: _Readings, *, keep_all: bool = False) -> _Combined:
        """Return the shapes' posterior. With `keep_all`, every pixel keeps its components'."""
        prior, white, bands = self.prior, self.conditions.white, self._matrix.shape[1]
        levels = _single(np.log(readings.scales / white))
        logs, offsets, residuals = self._weigh(readings.colours, levels, readings.slack)
        weights = np.exp(np.maximum(prior.tempering * (logs - logs.max(1, keepdims=True)), -50))
        weights *= weights > _NEGLIGIBLE
        weights /= weights.sum(axis=1, keepdims=True)
        means, variances = np.zeros((2, len(logs) if keep_all else 1, *self._unseen.shape), "f4")
        shapes, std = np.zeros((2, len(logs), self._unseen.shape[1]), np.float32)
        terms = self._rows, self._unseen, self._variances, self._error_scale
        evidence = weights, offsets, residuals, readings.noise, readings.slack
        _add_components(*terms, *evidence, means, variances, shapes, std)
        means, variances, shapes, std = (a[..., :bands] for a in (means, variances, shapes, std))

        # Novelty is the distance to the nearest component that was fitted to the training data.
        # Being too bright counts. Being too dark does not, as it may be a shadow.
        own = slice(prior.own_count or -1)
        blur = readings.noise + _single(np.minimum(_DARK * white / readings.scales, 1e9) ** 2)
        distances = np.sum(residuals[..., own] ** 2 / (self._variances[:, own] + blur[:, None]), 1)
        distances += (np.maximum(levels - self._levels[own], 0) / self._level_spreads[own]) ** 2
        novelty = distances.min(axis=1, initial=np.inf) / self._novelty_limit
        if self._regression is not None:  # halfway to the regression, for the table's own colours
            other = self._regression.predict(readings.pixels / white) * (white / readings.scales)
            shapes += weights[:, own].sum(axis=1, keepdims=True) / 2 * (other - shapes)
        return _Combined(weights, means, variances, shapes, std, novelty)

    def _misses(self, readings: _Readings, shapes: Floats) -> Floats:
        """Return the most by which shapes miss a channel, or 0 if rounding and noise explain it."""
        sensor, sizes = self.conditions.sensor, np.abs(readings.pixels).max(axis=1, keepdims=True)
        misses = abs(
            readings.scales * np.einsum("nl,ml->nm", shapes, sensor.matrix) - readings.pixels
        )
        allowed = 1e-3 * sizes + 5 * np.sqrt(sensor.variance(readings.scales))
        return np.asarray(np.max(misses * (misses > allowed), axis=1, keepdims=True))


def _single(values: Floats) -> Floats:
    return np.ascontiguousarray(values, np.float32)


def padded(values: Floats) -> Floats:
    """Return float32 values whose last axis has zeros added, up to a whole number of vectors.

    They start on a cache line, so that no vector straddles two.
    """
    shape = (*values.shape[:-1], -(-values.shape[-1] // LANES) * LANES)
    room = np.zeros(np.prod(shape) + 16, np.float32)
    start = -room.ctypes.data % 64 // 4
    aligned = room[start : start + np.prod(shape)].reshape(shape)
    aligned[..., : values.shape[-1]] = values
    return aligned


@ordered_kernel
def _add_components(
    rows: Floats,
    unseen: Floats,
    signals: Floats,
    error_scale: float,
    weights: Floats,
    offsets: Floats,
    residuals: Floats,
    noise: Floats,
    slack: Floats,
    means: Floats,
    variances: Floats,
    shapes: Floats,
    std: Floats,
) -> None:
    """Fill each component's posterior `means` and `variances`, and add them to `shapes` and `std`.

    `rows` (K, M + 2, L) holds the covariances of the rotated channels with the bands, and then the
    mean and slope. `signals` are those channels' variances, and `unseen` is what they leave.

    The error bar is the mean of the components' root-mean-square errors. The mixture's own variance
    is ruled by unlikely components far away, and overstates a 90% interval.
    """
    (count, channels, components), bands = residuals.shape, shapes.shape[1]
    widening = np.float32(error_scale**2)
    for n in range(count):
        kept = n % len(means)
        for k in range(components):
            if weights[n, k] == 0:
                continue
            # Only what stands above the noise tells how far this shape strays from the component's.
            misfit = seen = 0.0
            for axis in range(channels):
                inverse = 1.0 / (signals[axis, k] + slack[n, 0])
                clarity = (signals[axis, k] - _JITTER) * inverse
                misfit += clarity * inverse * residuals[n, axis, k] * residuals[n, axis, k]
                seen += clarity
            tails = (DEGREES + misfit) / (DEGREES + (seen - 1 if seen > 1 else 0.0))
            offset, width = offsets[n, k], np.float32(widening * tails)
            blur = np.float32(noise[n, 0] + slack[n, 0] * (tails - 1 if tails > 1 else 0.0))
            for i in range(bands):
                means[kept, k, i] = rows[k, channels, i] + offset * rows[k, channels + 1, i]
                variances[kept, k, i] = width * unseen[k, i]
            for axis in range(channels):
                spread = signals[axis, k] + slack[n, 0]
                pull, doubt = residuals[n, axis, k] / spread, blur / (signals[axis, k] * spread)
                for i in range(bands):
                    covariance = rows[k, axis, i]
                    means[kept, k, i] += pull * covariance
                    variances[kept, k, i] += doubt * covariance * covariance
            weight = weights[n, k]
            for i in range(bands):
                shapes[n, i] += weight * means[kept, k, i]
        for k in range(components):
            weight = weights[n, k]
            for i in range(bands if weight else 0):
                apart = means[kept, k, i] - shapes[n, i]
                std[n, i] += weight * np.sqrt(variances[kept, k, i] + widening * apart * apart)


@ordered_kernel
def _add_variation(rows: Floats, chosen: Array, amounts: Floats, shapes: Floats) -> None:
    """Add to each of the shapes (N, draws, L) its amounts of its chosen component's rows."""
    for n, draw in np.ndindex(chosen.shape):
        for row in range(rows.shape[1]):
            k, amount = chosen[n, draw], amounts[n, draw, row]
            for band in range(rows.shape[2]):
                shapes[n, draw, band] += amount * rows[k, row, band]


# Keeping a spectrum between zero and a ceiling without changing its colour


def confined(
    shapes: Floats, matrix: Floats, targets: Floats, ceilings: Floats, noise: Floats
) -> Floats:
    """Return the nearest spectra within [0, ceiling] to some (N, L) of about unit mean.

    Each minimises ``sum((x - shape)**2 / give) + |T x - target|**2 / noise``, where brighter bands
    give more. `ceilings` and `noise` are (N, 1).
    """
    starts = np.array(shapes, np.float64, order="C")
    spectra, gives = np.empty_like(starts), 0.01 * (np.abs(starts) + 0.1)
    limits = np.column_stack([targets, ceilings, noise + 1e-11]).astype(np.float64, order="C")
    work = np.empty((len(matrix) + 3, len(matrix) + 1))
    _confine(starts, gives, matrix, limits, work, spectra)
    return spectra


@ordered_kernel
def _confine(
    starts: Floats, gives: Floats, matrix: Floats, limits: Floats, work: Floats, spectra: Floats
) -> None:
    """Climb the dual problem, which has one unknown for each channel, by Newton's method.

    The first rows of `work` hold its Hessian beside its gradient, and the last three hold vectors.
    """
    channels, bands = matrix.shape
    pull, trial, step = channels, channels + 1, channels + 2
    for n in range(len(starts)):
        ceiling, noise, value, length = limits[n, channels], limits[n, channels + 1], -np.inf, 1.0
        for row in range(channels):
            work[pull, row] = work[step, row] = 0.0
        for _ in range(1000):
            reached = 0.0
            for row in range(channels):
                work[trial, row] = tried = work[pull, row] + length * work[step, row]
                reached += tried * (limits[n, row] - 0.5 * noise * tried)
            for band in range(bands):
                start, give, force = starts[n, band], gives[n, band], 0.0
                for row in range(channels):
                    force += work[trial, row] * matrix[row, band]
                moved = start + give * force
                spectra[n, band] = moved = (
                    0.0 if moved < 0 else ceiling if moved > ceiling else moved
                )
                reached += 0.5 * (moved - start) * (moved - start) / give - force * moved
            if not reached >= value and length > 1e-12:  # the step overshot, so shorten it
                length *= 0.4
                continue
            is_level = True
            for row in range(channels):
                work[pull, row] = tried = work[trial, row]
                gradient = limits[n, row] - noise * tried
                for band in range(bands):
                    gradient -= matrix[row, band] * spectra[n, band]
                work[row, channels], is_level = gradient, is_level and abs(gradient) < 1e-6
                for column in range(row + 1):
                    total = noise if row == column else 0.0
                    for band in range(bands):
                        if 0 < spectra[n, band] < ceiling:
                            total += matrix[row, band] * gives[n, band] * matrix[column, band]
                    work[row, column] = work[column, row] = total
            if is_level or not reached > value:
                break
            # Gauss-Jordan elimination, as LAPACK is slow to compile. The Hessian is definite.
            for pivot in range(channels):
                for row in range(channels):
                    factor = work[row, pivot] / work[pivot, pivot]
                    for column in range(pivot + 1, channels + 1 if row != pivot else 0):
                        work[row, column] -= factor * work[pivot, column]
            for row in range(channels):
                work[step, row] = work[row, channels] / work[row, row]
            value, length = reached, 1.0


# Kernel regression from colours to a table's spectra. It is about as accurate as the mixture and
# errs in different places, so the mean of the two beats both.

_LENGTHS = (0.3, 1.0, 3.0)
_NOISES = (0.003, 0.03, 0.3, 3.0)
_WHITENING = 0.35  # from 0 to 0.5: how far weak directions of colour count like strong ones


class _KernelRegression(NamedTuple):
    """An affine map, and a Gaussian process on what it leaves, for colours over white."""

    axes: Floats  # from the channels' cube roots to features, (M, M)
    centres: Floats  # the features of the training colours, (M, count)
    rows: Floats  # spectra to add up, as columns: for each length and centre, channel, and constant

    def predict(self, colours: Floats) -> Floats:
        features = _single(np.einsum("nm,mf->nf", np.cbrt(colours.clip(0) + _DARK), self.axes))
        distances = np.sqrt(np.sum((features[:, :, None] - self.centres) ** 2, axis=1))
        brightness = np.abs(colours).mean(axis=1, keepdims=True)
        sizes = _single(np.sqrt(brightness + _DARK) * np.minimum(brightness / _DARK, 1))
        parts = [sizes * _similarity(distances, length) for length in _LENGTHS]
        amounts = np.hstack([*parts, colours, brightness / (brightness + _DARK)], dtype="f4")
        return np.asarray(np.einsum("nj,lj->nl", amounts, self.rows))


def _similarity(distances: Floats, length: float) -> Floats:
    scaled = np.minimum(3**0.5 / length * distances, 50)  # smaller numbers would be slow
    return np.asarray((1 + scaled) * np.exp(-scaled))


def _regression_on(exemplars: Floats | None, conditions: Conditions) -> _KernelRegression | None:
    """Fit it to copies of a table under different light, (copies, count, L), if there are any."""
    if exemplars is None:
        return None
    import scipy.linalg  # noqa: F401 (its own BLAS must be loaded before its threads are limited)

    sensor, white = conditions.sensor, conditions.white
    colours = np.einsum("knl,ml->knm", exemplars, sensor.matrix).reshape(-1, sensor.channels)
    # A fit to exact colours would amplify any real photo's noise.
    noise = np.maximum(sensor.variance(white * colours) / white**2, TYPICAL_NOISE**2)
    return _fit_regression(exemplars, sensor.matrix, sensor.wavelengths, noise, conditions.denoise)


@remembered
@one_blas_thread()
def _fit_regression(
    exemplars: Floats, matrix: Floats, grid: Floats, noise: Floats, denoise: bool
) -> _KernelRegression:
    """Average over the kernel's lengths and noises, by their leave-one-out errors."""
    from scipy.linalg.lapack import dpotrf, dpotri

    copies, count, bands = exemplars.shape
    spectra, each = exemplars.reshape(-1, bands).astype(np.float64), np.arange(count)
    colours = spectra @ matrix.T
    jitter = np.sqrt(noise) * np.random.default_rng(0).standard_normal(colours.shape)
    brightness = np.abs(colours).mean(axis=1, keepdims=True)
    inputs = np.column_stack([colours, brightness / (brightness + _DARK)])
    ridge = np.diag([*noise.sum(axis=0), 1e-9])
    linear = np.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ spectra)
    inputs[:, :-1] = colours = colours + jitter
    residuals = (spectra - inputs @ linear) / np.sqrt(brightness + _DARK)

    roots = np.cbrt(np.maximum(colours, 0) + _DARK)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(roots.T)))
    axes /= (np.abs(variances) + 1e-5) ** _WHITENING
    centres = roots @ axes
    distances = np.sqrt(sum((axis[:, None] - axis) ** 2 for axis in centres.T))
    errors, weights = [], []
    for length in _LENGTHS:
        similarities = _similarity(distances, length)
        for noise_share in _NOISES:
            upper = dpotri(dpotrf(similarities + copies * noise_share * np.eye(len(spectra)))[0])[0]
            inverse = upper + upper.T - np.diag(upper.diagonal())
            weights.append(inverse @ residuals)
            # A spectrum's copies are left out together.
            blocks = inverse.reshape(copies, count, copies, count)[:, each, :, each]
            misses = np.linalg.solve(blocks, weights[-1].reshape(exemplars.shape).swapaxes(0, 1))
            errors.append(np.mean(misses**2 * brightness.reshape(copies, -1, 1).swapaxes(0, 1)))
    support = ((min(errors) + 1e-30) / (np.array(errors) + 1e-30)) ** (count / 8)
    shared = np.array(weights) * (support / support.sum())[:, None, None]
    by_length = shared.reshape(len(_LENGTHS), len(_NOISES), -1, bands).sum(axis=1)
    rows = np.concatenate([*by_length, linear])
    if not denoise:  # put back, as a smooth spectrum, what the colour is missed by
        smooth = smoothest_spectra(matrix, smooth_kernel(grid, 60), 1e-12)
        rows -= rows @ matrix.T @ smooth
        rows[-1 - len(matrix) : -1] += smooth
    return _KernelRegression(axes, _single(centres.T), _single(rows.T))


# How evenly a photo is lit, judged by how well its brightness fits a model of evenly lit samples.
# Under even light, brightness tells much about a sample's spectrum. Under shading it tells little.

LIGHT_STEP = 0.06  # of the log of the light, and of the cells in which colours count as one
_LOG_GAINS = LIGHT_STEP * np.arange(-40, 41)
_SPREADS = np.array([EVEN.spread, 0.06, 0.1, 0.15, 0.22, 0.33, 0.5, 0.75, 1.1])
_EVEN_ODDS = 0.5  # that a photo with a white reference is evenly lit, before it is seen
_MOST_COLOURS = 60  # more would be overconfident, since the model is only roughly right
_STRAYS = 0.02  # the share of colours that may be lit in any way, such as shadows and highlights


def infer_shading(prior: Prior, conditions: Conditions) -> Shading:
    """Return the posterior mean and spread of the log of the light on the photo's pixels."""
    if conditions.sample is None:
        return UNKNOWN
    sample = conditions.sample / conditions.white
    sample = sample[sample.mean(axis=1) > _DARK]
    # Each colour counts once, since a large flat area is only one material. The cells are wide in
    # the dark, where noise would otherwise make many colours of one.
    cells = (np.log(np.maximum(sample, 0) + MID_GREY) // LIGHT_STEP).astype(np.int64)
    colours = sample[np.unique(_scrambled(cells), return_index=True)[1][:_MOST_COLOURS]]
    if not len(colours):
        return UNKNOWN
    likelihoods = _blurred(prior, conditions.standardised()).light_likelihoods(colours, _LOG_GAINS)
    likelihoods += _STRAYS * likelihoods.mean(axis=1, keepdims=True)

    # Average over kinds of light.
    means, spreads = (axis.ravel() for axis in np.meshgrid(_LOG_GAINS, _SPREADS))
    widths = np.hypot(spreads, prior.level_scatter)[:, None]
    lights = np.exp(-0.5 * np.minimum(((_LOG_GAINS - means[:, None]) / widths) ** 2, 100))
    lights /= lights.sum(axis=1, keepdims=True)
    odds = np.exp(-0.5 * means**2)
    if conditions.white == 1:  # it has a white reference
        odds[(means == EVEN.mean) & (spreads == EVEN.spread)] += odds.sum() * _EVEN_ODDS
    logs = np.log(np.einsum("cg,hg->ch", likelihoods, lights))
    scores = np.log(odds) + logs.sum(axis=0)
    shares = np.exp(scores - scores.max())
    mean = np.average(means, weights=shares)
    variance = np.average(spreads**2 + (means - mean) ** 2, weights=shares)
    return Shading(round(float(mean), 2), round(float(np.sqrt(variance)), 2))


def _scrambled(cells: Array) -> Array:
    """Return a random-looking key for each row of integers, which depends on that row alone."""
    factors: Array = np.random.default_rng(0).integers(0, 2**63, (cells.shape[1],))
    keys = np.einsum("nm,m->n", cells + 1000, factors)
    return np.asarray((keys ^ keys >> 32) * (factors[0] | 1))


@remembered
def _blurred(prior: Prior, conditions: Conditions) -> ClosedForm:
    """Return the closed form with each component as wide in brightness as a step of the light."""
    blurred = replace(prior, exemplars=None).shaded(Shading(0.0, LIGHT_STEP / 2))
    return ClosedForm(blurred, conditions)
