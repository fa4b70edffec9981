"""The mixture's posterior in closed form, for any number of channels.

Each component reads the brightness from the channels' mean. What is left is linear in the shape,
so its posterior is Student-t. The channels are scaled to be equally noisy, and then rotated so that
each component's covariance is diagonal: noise of any level then costs no further factorisation.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bandlift._aliases import Bytes, Floats
from bandlift._compiled import in_parallel, kernel
from bandlift.cube import Flag
from bandlift.models._base import Conditions
from bandlift.models._mixture.bounds import CEILING, confine
from bandlift.models._mixture.prior import Prior

SHAPE_DEGREES = 4.0
_LEVEL_DEGREES = 4.0
_FREE_BRIGHTNESS = 1e4  # a variance along the mean shape so wide that the channels decide it
TEMPERING = 0.72  # pooled fits overlap, so their evidence is softened
_OVERSPREAD = 0.66  # over the channel count; set so that 90% intervals hold on held-out scenes
_NEGLIGIBLE = 1e-3
_NO_DATA, _OUT_OF_GAMUT = int(Flag.NO_DATA), int(Flag.OUT_OF_GAMUT)


class Terms(NamedTuple):
    """The prior as a sensor with M channels sees it. K is last where a loop runs along it.

    The last four are padded with zeros beyond their L bands.
    """

    matrix: Floats  # T, with its rows times `balance`, (M, L)
    balance: Floats  # the gains that make the channels equally noisy, (M,)
    rotations: Floats  # (M rotated, M, K)
    variances: Floats  # of the rotated channels, (M, K)
    centres: Floats  # the mean shape in rotated channels, (M, K)
    drifts: Floats  # its slope in rotated channels, (M, K)
    gains: Floats  # spectral mean over channel mean, (K,)
    levels: Floats  # log of the channels' mean, (K,)
    level_spreads: Floats  # (K,)
    log_weights: Floats  # (K,)
    means: Floats  # (K, L)
    slopes: Floats  # (K, L)
    covariances: Floats  # between rotated channels and bands, (K, M, L)
    unseen: Floats  # the variance that noise-free channels leave, (K, L)


def sensor_terms(prior: Prior, conditions: Conditions) -> Terms:
    """Do the work that all pixels share."""
    balance = conditions.noise_balance
    matrix = balance[:, None] * conditions.sensor.matrix
    means, slopes = prior.means.astype(np.float64), prior.slopes.astype(np.float64)
    seen = means @ matrix.T
    cross = prior.covariance_times(matrix) + _FREE_BRIGHTNESS * seen[:, :, None] * means[:, None]
    variances, rotations = np.linalg.eigh(cross @ matrix.T)
    variances = np.maximum(variances, 0) + 1e-9
    cross = rotations.transpose(0, 2, 1) @ cross
    unseen = prior.variances() + _FREE_BRIGHTNESS * means**2
    unseen -= np.sum(cross**2 / variances[:, :, None], axis=1)
    gains = 1 / np.maximum((seen / balance).mean(axis=1), 1e-3)
    terms = (
        matrix,
        balance,
        rotations.transpose(2, 1, 0),
        variances.T,
        np.einsum("km,kmr->rk", seen, rotations),
        np.einsum("km,kmr->rk", slopes @ matrix.T, rotations),
        gains,
        prior.levels - np.log(gains),
        prior.level_spreads,
        np.log(prior.weights / prior.level_spreads) - len(matrix) * np.log(gains),
        *map(_padded, (means, slopes, cross, np.maximum(unseen, 0))),
    )
    return Terms(*(np.array(term, dtype=np.float64, order="C") for term in terms))


def _padded(values: Floats) -> Floats:
    """Add zeros to the last axis, so that loops along it are whole vectors with no remainder."""
    return np.concatenate([values, np.zeros((*values.shape[:-1], -values.shape[-1] % 16))], axis=-1)


class Evidence(NamedTuple):
    """What one pixel says of each component."""

    weights: Floats  # relative to the best, (K,)
    offsets: Floats  # of the log brightness, (K,)
    residuals: Floats  # in rotated channels, (M, K)
    misfits: Floats  # squared Mahalanobis distances, (K,)


@kernel
def blank_evidence(channels: int, count: int) -> Evidence:
    """Return room for `weigh` to write in."""
    return Evidence(np.empty(count), np.empty(count), np.empty((channels, count)), np.empty(count))


@kernel
def weigh(terms: Terms, colour: Floats, level: float, noise: float, evidence: Evidence) -> None:
    """Weigh the components for a balanced colour over its brightness, given its noise."""
    weights, offsets, residuals, misfits = evidence
    channels, count = residuals.shape
    volumes = np.ones(count)
    for k in range(count):
        reach = 2.5 * terms.level_spreads[k]  # the slope is not trusted far from its data
        offsets[k] = min(max(level - terms.levels[k], -reach), reach)
        weights[k], misfits[k] = terms.log_weights[k], 0.0
    for axis in range(channels):
        residual = residuals[axis]
        residual[:] = 0.0
        for channel in range(channels):
            value, rotation = colour[channel], terms.rotations[axis, channel]
            for k in range(count):
                residual[k] += rotation[k] * value
        centre, drift, variance = terms.centres[axis], terms.drifts[axis], terms.variances[axis]
        for k in range(count):
            residual[k] = residual[k] / terms.gains[k] - centre[k] - offsets[k] * drift[k]
        for k in range(count):
            spread = variance[k] + noise / terms.gains[k] ** 2
            misfits[k] += residual[k] ** 2 / spread
            volumes[k] *= spread
        if axis % 16 == 15 or axis == channels - 1:  # few logarithms, and no underflow
            for k in range(count):
                weights[k] -= 0.5 * np.log(volumes[k])
                volumes[k] = 1.0
    best = -np.inf
    for k in range(count):
        surprise = ((level - terms.levels[k]) / terms.level_spreads[k]) ** 2
        weights[k] -= (SHAPE_DEGREES + channels - 1) / 2 * np.log(1 + misfits[k] / SHAPE_DEGREES)
        weights[k] -= (_LEVEL_DEGREES + 1) / 2 * np.log(1 + surprise / _LEVEL_DEGREES)
        best = max(best, weights[k])
    for k in range(count):
        weights[k] = np.exp(TEMPERING * (weights[k] - best))


@kernel
def _combine(
    terms: Terms, evidence: Evidence, noise: float, slack: float, work: Floats, result: Floats
) -> None:
    """Write the mean to ``result[0]`` and the error bar to ``result[1]``.

    `slack` is the variance by which the mean may miss the channels: the noise's when denoising,
    and otherwise zero.

    The error bar is the mean of the components' root-mean-square errors. The mixture's own variance
    is ruled by unlikely components far away, and overstates a 90% interval.
    """
    # Arrays are indexed in place, since taking a view for each component costs more than its sums.
    weights, offsets, residuals, misfits = evidence
    means, slopes, unseen, covariances = terms.means, terms.slopes, terms.unseen, terms.covariances
    gains, variances = terms.gains, terms.variances
    (channels, count), bands = residuals.shape, result.shape[1]
    spread = 1 - _OVERSPREAD / max(channels, 3)
    result[:] = 0.0
    total = 0.0
    for k in range(count):
        total += weights[k] if weights[k] > _NEGLIGIBLE else 0.0
    for k in range(count):
        if weights[k] <= _NEGLIGIBLE:
            continue
        tails = (SHAPE_DEGREES + misfits[k]) / (SHAPE_DEGREES + channels - 1)
        gain, offset, share = gains[k], offsets[k], weights[k] / total
        blur, width = slack / gain**2, (spread * gain) ** 2 * tails
        for band in range(bands):
            work[0, k, band] = gain * (means[k, band] + offset * slopes[k, band])
        for band in range(bands):
            work[1, k, band] = width * unseen[k, band]
        for axis in range(channels):
            signal = variances[axis, k]
            pull = gain * residuals[axis, k] / (signal + blur)
            doubt = (noise + slack * max(tails - 1, 0.0)) / (signal * (signal + blur))
            for band in range(bands):
                work[0, k, band] += pull * covariances[k, axis, band]
            for band in range(bands if doubt else 0):
                work[1, k, band] += doubt * covariances[k, axis, band] ** 2
        for band in range(bands):
            result[0, band] += share * work[0, k, band]
    for k in range(count):
        if weights[k] > _NEGLIGIBLE:
            share = weights[k] / total
            for band in range(bands):
                apart = spread * (work[0, k, band] - result[0, band])
                result[1, band] += share * np.sqrt(np.float32(work[1, k, band] + apart**2))


@kernel
def _estimate(
    terms: Terms,
    pixels: Floats,
    white: float,
    headroom: float,
    floors: Floats,
    shots: Floats,
    denoise: bool,
    data: Floats,
    std: Floats,
    flags: Bytes,
) -> None:
    channels, bands = terms.matrix.shape
    evidence = blank_evidence(channels, len(terms.gains))
    count, padded = terms.means.shape
    work, result = np.empty((2, count, padded)), np.empty((2, padded))
    colour, fitted, shape = np.empty(channels), np.empty(channels), result[0, :bands]
    balance, variances = terms.balance, np.empty(channels)
    for pixel in range(len(pixels)):
        brightness, peak, size = 0.0, 0.0, 0.0
        for channel in range(channels):
            value = np.float64(pixels[pixel, channel])
            brightness += value / channels
            peak, size = max(peak, value), max(size, abs(value))
        if not abs(brightness) < np.inf:
            data[pixel], std[pixel] = np.nan, np.nan
            flags[pixel] |= _NO_DATA
            continue
        variance = 0.0
        for channel in range(channels):
            variances[channel] = floors[channel] ** 2 + shots[channel] * max(brightness, 0.0)
            variance += balance[channel] ** 2 * variances[channel] / channels
        scale = max(brightness, 0.05 * np.sqrt(variance) / balance.max(), 1e-3 * size, 1e-30)
        noise, ceiling = variance / scale**2, CEILING * max(peak, headroom) / scale
        for channel in range(channels):
            colour[channel] = balance[channel] * pixels[pixel, channel] / scale
        slack = noise if denoise else 0.0
        weigh(terms, colour, np.log(scale / white), slack, evidence)
        _combine(terms, evidence, noise, slack, work, result)

        outside = False
        for band in range(bands):
            outside |= not 0 <= shape[band] <= ceiling
        moved = 0.0
        if outside and peak > 0:
            _project(terms.matrix, shape, fitted)
            confine(shape, terms.matrix, fitted, ceiling, slack)
        elif peak == 0:
            shape[:] = 0.0
        _project(terms.matrix, shape, fitted)
        for channel in range(channels):
            miss = scale * abs(fitted[channel] - colour[channel]) / balance[channel]
            if miss > 1e-3 * size + 5 * np.sqrt(variances[channel]):
                moved = max(moved, miss)
                flags[pixel] |= _OUT_OF_GAMUT
        for band in range(bands):
            data[pixel, band] = scale * shape[band]
            std[pixel, band] = scale * result[1, band] + moved


@kernel
def _project(matrix: Floats, spectrum: Floats, colour: Floats) -> None:
    for channel in range(len(colour)):
        total = 0.0
        for band in range(len(spectrum)):
            total += matrix[channel, band] * spectrum[band]
        colour[channel] = total


@dataclass(frozen=True)
class Posterior:
    """An `Estimator` that evaluates the closed form at every pixel.

    Attributes:
        terms: The prior as this sensor sees it.
        conditions: The sensor, its noise and the photo's white.
        headroom: Spectra may reach `CEILING` times this, even in a darker pixel.
    """

    terms: Terms
    conditions: Conditions
    headroom: float
    halo: int = 0

    @classmethod
    def of(cls, prior: Prior, conditions: Conditions) -> "Posterior":
        """Return the posterior under these conditions."""
        return cls(sensor_terms(prior, conditions), conditions, conditions.white)

    def estimate(
        self, pixels: Floats, data: Floats, std: Floats | None, flags: Bytes, top: int = 0
    ) -> None:
        """See `Estimator.estimate`."""
        colours, spectra = pixels.reshape(flags.size, -1), data.reshape(flags.size, -1)
        floors, shots = self.conditions.noise_terms
        white, denoise = float(self.conditions.white), self.conditions.denoise
        given = white, float(self.headroom), floors, shots, denoise

        def fill(start: int, stop: int) -> None:
            block, marks = spectra[start:stop], flags.reshape(-1)[start:stop]
            bars = np.empty_like(block) if std is None else std.reshape(spectra.shape)[start:stop]
            seen = colours[start:stop].copy()  # one compiled version serves read-only input too
            _estimate(self.terms, seen, *given, block, bars, marks)

        in_parallel(fill, flags.size, 256)
