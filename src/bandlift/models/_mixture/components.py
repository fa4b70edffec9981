"""The mixture's posterior in closed form, for one colour and any number of channels.

Each component reads the brightness from the channels' mean. What is left is linear in the shape,
so its posterior is Student-t. The channels are scaled to be equally noisy, and then rotated so that
each component's covariance is diagonal: noise of any level then costs no further factorisation.
"""

from typing import NamedTuple

import numpy as np

from bandlift._aliases import Floats
from bandlift._compiled import kernel, ordered_kernel
from bandlift.models._base import MID_GREY, Conditions, smooth_kernel
from bandlift.models._mixture.prior import ROUGHNESS_LENGTH, Prior
from bandlift.models._mixture.second_opinion import Regression, fit_regression, regress

SHAPE_DEGREES = 4.0
NEGLIGIBLE = 1e-3
"""A component with less than this share of the best one's probability is skipped."""

_LEVEL_DEGREES = 4.0
_FREE_BRIGHTNESS = 1e4  # a variance along the mean shape so wide that the channels decide it
_OVERSPREAD = 0.66  # over the channel count; set so that 90% intervals hold on held-out scenes
_JITTER = 1e-9  # the least variance of a rotated channel, as channels may repeat
_SLOPE_REACH = 2.5  # a slope is not trusted beyond this many standard deviations of brightness


class Terms(NamedTuple):
    """The prior as a sensor with M channels sees it. K is last where a loop runs along it.

    The last two are float32, and padded with zeros beyond their L bands.
    """

    rank: float  # how many of the channels are independent, less any that cautious noise hides
    peak: float  # see `Prior`
    tempering: float
    error_scale: float
    familiar_count: int  # the first components, which were fitted to the training data
    novelty_limit: float  # for all channels together
    regression: Regression
    matrix: Floats  # T, with its rows times `balance`, (M, L)
    balance: Floats  # the gains that make the channels equally noisy, (M,)
    floors: Floats  # each channel's noise, before that gain, (M,)
    shots: Floats  # (M,)
    rotations: Floats  # (M rotated, M, K)
    variances: Floats  # of the rotated channels, (M, K)
    centres: Floats  # the mean shape in rotated channels, (M, K)
    drifts: Floats  # its slope in rotated channels, (M, K)
    gains: Floats  # spectral mean over channel mean, (K,)
    levels: Floats  # log of the channels' mean, (K,)
    level_spreads: Floats  # (K,)
    log_weights: Floats  # (K,)
    rows: Floats  # covariances of rotated channels with bands, then mean and slope, (K, M + 2, L)
    unseen: Floats  # the variance that noise-free channels leave, (K, L)


def sensor_terms(prior: Prior, conditions: Conditions) -> Terms:
    """Do the work that all pixels share."""
    prior, balance = prior.seen_by(conditions.sensor.matrix), conditions.noise_balance
    matrix = balance[:, None] * conditions.sensor.matrix
    means, slopes = prior.means.astype(np.float64), prior.slopes.astype(np.float64)
    seen = means @ matrix.T
    cross = prior.covariance_times(matrix) + _FREE_BRIGHTNESS * seen[:, :, None] * means[:, None]
    variances, rotations = np.linalg.eigh(cross @ matrix.T)
    variances = np.maximum(variances, 0) + _JITTER
    cross = rotations.transpose(0, 2, 1) @ cross
    unseen = prior.variances() + _FREE_BRIGHTNESS * means**2
    unseen = np.maximum(unseen - np.sum(cross**2 / variances[:, :, None], axis=1), 0)
    unseen += prior.rough_amplitudes() ** 2 * _unseen_roughness(prior, conditions.sensor.matrix)
    gains = 1 / np.maximum((seen / balance).mean(axis=1), 1e-3)
    doubles = (
        matrix,
        balance,
        *conditions.noise_terms,
        rotations.transpose(2, 1, 0),
        variances.T,
        np.einsum("km,kmr->rk", seen, rotations),
        np.einsum("km,kmr->rk", slopes @ matrix.T, rotations),
        gains,
        prior.levels - np.log(gains),
        prior.level_spreads,
        np.log(prior.weights / prior.level_spreads) - len(matrix) * np.log(gains),
    )
    rank = int(np.linalg.matrix_rank(conditions.sensor.matrix, rtol=1e-3))
    informative = float(rank)
    if conditions.noise_is_cautious:
        # Directions that such noise hides fit every component closely, which must not count.
        grey = np.full(len(matrix), MID_GREY * conditions.white)
        noise = np.mean(balance**2 * conditions.sensor.variance(grey) / grey**2)
        visible = np.sum(variances / (variances + noise / gains[:, None] ** 2), axis=1)
        informative = min(rank, max(float(np.average(visible, weights=prior.weights)), 3))
    return Terms(
        float(informative),
        float(prior.peak or np.inf),
        float(prior.tempering),
        float(prior.error_scale * (1 - _OVERSPREAD / max(rank, 3))),
        int(prior.own_count or len(gains) - 1),
        float(prior.novelty_limit * max(rank, 3)),
        fit_regression(prior.exemplars, conditions),
        *(np.array(term, dtype=np.float64, order="C") for term in doubles),
        _padded(np.concatenate([cross, means[:, None], slopes[:, None]], axis=1)),  # type: ignore[call-arg]
        _padded(unseen),
    )


def _unseen_roughness(prior: Prior, matrix: Floats) -> Floats:
    """Return the share of a rough variation's variance that the channels miss, in each band."""
    cross = matrix @ smooth_kernel(prior.wavelengths, ROUGHNESS_LENGTH)
    inverse = np.linalg.pinv(cross @ matrix.T, rcond=1e-6, hermitian=True)
    return np.asarray(np.maximum(1 - np.sum(cross * (inverse @ cross), axis=0), 0))


def _padded(values: Floats) -> Floats:
    """Add zeros to the last axis, so that loops along it are whole vectors with no remainder."""
    padded = np.zeros((*values.shape[:-1], -(-values.shape[-1] // 32) * 32), np.float32)
    padded[..., : values.shape[-1]] = values
    return padded


class Evidence(NamedTuple):
    """What one pixel says of each component, and room for the result."""

    weights: Floats  # relative to the best, (K,)
    offsets: Floats  # of the log brightness, (K,)
    residuals: Floats  # in rotated channels, (M, K)
    misfits: Floats  # squared Mahalanobis distances, (K,)
    shapes: Floats  # each component's posterior mean, (K, padded L)
    variances: Floats  # and its variance, likewise
    shape: Floats  # the mixture's mean, (padded L,)
    std: Floats  # and its error bar, likewise


def blank_evidence(terms: Terms) -> Evidence:
    """Return room for `weigh` and `combine` to write in."""
    weights, offsets, misfits = np.empty((3, len(terms.gains)))
    shapes, variances = np.empty_like(terms.unseen), np.empty_like(terms.unseen)
    shape, std = np.empty_like(terms.unseen[0]), np.empty_like(terms.unseen[0])
    residuals = np.empty_like(terms.variances)
    return Evidence(weights, offsets, residuals, misfits, shapes, variances, shape, std)


@kernel
def normalise(terms: Terms, pixel: Floats, colour: Floats) -> tuple[float, float]:
    """Split a pixel into a brightness and a balanced `colour`, and return it and colour's noise.

    The brightness is the channels' mean, kept above zero. The noise is a variance.
    """
    channels = len(colour)
    brightness = size = variance = weight = 0.0
    for channel in range(channels):
        brightness += np.float64(pixel[channel]) / channels
        size = max(size, abs(pixel[channel]))
    for channel in range(channels):
        own = terms.floors[channel] ** 2 + terms.shots[channel] * max(brightness, 0.0)
        variance += terms.balance[channel] ** 2 * own
        weight += terms.balance[channel] ** 2
    brightness = max(brightness, 0.05 * np.sqrt(variance / weight), 1e-3 * size, 1e-30)
    for channel in range(channels):
        colour[channel] = terms.balance[channel] * pixel[channel] / brightness
    return brightness, variance / channels / brightness**2


@ordered_kernel
def weigh(terms: Terms, colour: Floats, level: float, noise: float, evidence: Evidence) -> float:
    """Weigh the components, given a colour, its log brightness and its noise.

    Returns:
        The log probability of the best component, up to a constant.
    """
    weights, offsets, residuals, misfits = evidence[:4]
    (channels, count), gains = residuals.shape, terms.gains
    levels, level_spreads = terms.levels, terms.level_spreads
    volumes = np.ones(count)
    for k in range(count):
        reach = _SLOPE_REACH * level_spreads[k]
        offsets[k] = min(max(level - levels[k], -reach), reach)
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
            residual[k] = residual[k] / gains[k] - centre[k] - offsets[k] * drift[k]
        for k in range(count):
            spread = variance[k] + noise / gains[k] ** 2
            misfits[k] += residual[k] ** 2 / spread
            volumes[k] *= spread
        if axis % 16 == 15:  # before the product can underflow
            for k in range(count):
                weights[k] -= 0.5 * np.log(volumes[k])
                volumes[k] = 1.0
    # Logarithms are the main cost, so the volume and the brightness's t density share one.
    best, power = -np.inf, (SHAPE_DEGREES + terms.rank - 1) / 2
    for k in range(count):
        surprise = 1 + ((level - levels[k]) / level_spreads[k]) ** 2 / _LEVEL_DEGREES
        volumes[k] *= surprise * (surprise * surprise) ** 2  # to the power _LEVEL_DEGREES + 1
    for k in range(count):
        tail = np.log(np.float32(1 + misfits[k] / SHAPE_DEGREES))
        weights[k] -= 0.5 * np.log(volumes[k]) + power * tail
        best = max(best, weights[k])
    for k in range(count):
        exponent = np.float32(terms.tempering * (weights[k] - best))
        weights[k] = np.exp(exponent) if exponent > -7 else 0.0
    return best


@kernel
def novelty(terms: Terms, evidence: Evidence, level: float, noise: float) -> float:
    """Return how unlike the training data a weighed colour is. Above 1, it is unfamiliar.

    Being too bright counts. Being too dark does not, as it may be a shadow.
    """
    residuals, variances, gains, least = evidence.residuals, terms.variances, terms.gains, np.inf
    for k in range(terms.familiar_count):
        distance = (max(level - terms.levels[k], 0.0) / terms.level_spreads[k]) ** 2
        blur = noise / gains[k] ** 2
        for axis in range(len(residuals)):
            distance += residuals[axis, k] ** 2 / (variances[axis, k] + blur)
            if distance > least:
                break
        least = min(least, distance)
    return least / terms.novelty_limit


@kernel
def add_second_opinion(
    terms: Terms, pixel: Floats, white: float, brightness: float, evidence: Evidence
) -> None:
    """Move the combined mean toward the regression's: halfway, if the colour is the table's own."""
    share, bands = 0.0, terms.regression.rows.shape[1]
    for k in range(terms.familiar_count if bands else 0):
        share += 0.5 * evidence.weights[k]
    if share > 0:
        spectrum = np.empty(bands)
        regress(terms.regression, pixel, white, spectrum)
        for band in range(bands):
            evidence.shape[band] += share * (spectrum[band] / brightness - evidence.shape[band])


@ordered_kernel
def combine(terms: Terms, evidence: Evidence, noise: float, slack: float) -> None:
    """Turn the weights into shares, and fill in the rest of the evidence.

    `slack` is the variance by which the mean may miss the channels: the noise's when denoising,
    and otherwise zero.

    The error bar is the mean of the components' root-mean-square errors. The mixture's own variance
    is ruled by unlikely components far away, and overstates a 90% interval.
    """
    # Arrays are indexed in place, since taking a view for each component costs more than its sums.
    weights, offsets, residuals, _, shapes, variances, shape, std = evidence
    rows, unseen, gains, signals = terms.rows, terms.unseen, terms.gains, terms.variances
    (channels, count), bands = residuals.shape, len(shape)
    shape[:], std[:], total = 0.0, 0.0, 0.0
    for k in range(count):
        total += weights[k] if weights[k] > NEGLIGIBLE else 0.0
    for k in range(count):
        weights[k] = weights[k] / total if weights[k] > NEGLIGIBLE else 0.0
        if not weights[k]:
            continue
        # Only what stands above the noise tells how far this shape strays from the component's.
        misfit = seen = 0.0
        for axis in range(channels):
            spread = signals[axis, k] + slack / gains[k] ** 2
            clarity = (signals[axis, k] - _JITTER) / spread
            misfit += clarity * residuals[axis, k] ** 2 / spread
            seen += clarity
        tails = (SHAPE_DEGREES + misfit) / (SHAPE_DEGREES + max(seen - 1, 0.0))
        gain, tilt = np.float32(gains[k]), np.float32(gains[k] * offsets[k])
        blur, width = slack / gains[k] ** 2, np.float32((terms.error_scale * gain) ** 2 * tails)
        for band in range(bands):
            shapes[k, band] = gain * rows[k, channels, band] + tilt * rows[k, channels + 1, band]
            variances[k, band] = width * unseen[k, band]
        for axis in range(channels):
            signal = signals[axis, k]
            inverse = 1 / (signal * (signal + blur))
            pull = np.float32(gains[k] * residuals[axis, k] * signal * inverse)
            doubt = np.float32((noise + slack * max(tails - 1, 0.0)) * inverse)
            for band in range(bands):
                covariance = rows[k, axis, band]
                shapes[k, band] += pull * covariance
                variances[k, band] += doubt * covariance * covariance
        share = np.float32(weights[k])
        for band in range(bands):
            shape[band] += share * shapes[k, band]
    scale = np.float32(terms.error_scale)
    for k in range(count):
        share = np.float32(weights[k])
        for band in range(bands if share else 0):
            apart = scale * (shapes[k, band] - shape[band])
            std[band] += share * np.sqrt(variances[k, band] + apart * apart)
