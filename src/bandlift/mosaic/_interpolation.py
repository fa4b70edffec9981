"""Every channel at every pixel of a mosaic frame, by a linear filter over space and channels.

The filter is the Wiener filter of a simple prior. A frame's detail has the same colours as its
broad areas, so the channels' covariance comes from a blurred copy of the frame itself, and no
sensitivities are needed. It works on square roots, in which an edge's contrast depends less on the
surface's colour, and photon noise is even.
"""

from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import ThreadpoolController

from bandlift._aliases import Array, Floats, Mask
from bandlift._compiled import in_parallel, inlined, kernel
from bandlift.sensors._noise import Noise

# These were chosen on CAVE scenes. Levels are relative to each channel's mean over the frame.
_PEDESTAL = 0.1  # added before the root, whose slope would otherwise magnify the noise at black
_COLOUR_BLUR = 3.0  # in repeats of the pattern: enough that texture is not taken for colour
_CORRELATION_LENGTH = 20.0  # in pixels
_COLOUR_WEIGHT = 3.0  # of the other principal components, against the first
_RARE_WEIGHT = 0.2  # of the frame's rarest colours, against all of them
_FLOOR = 3e-4  # the variance of colours that the covariance lacks
_NOISES = (1e-4, 1e-3, 1e-2, 1e-1)  # variances, from which each frame chooses
_SHARE_OF_RESIDUAL = 0.5  # a channel's usual error, over that of predicting a pixel from the others

_DEFECT, _ISOLATION = 0.3, 6.0  # how far a root strays, and how many times more than any beside it
_SWEEPS = 8

BLAS = ThreadpoolController()


@dataclass(frozen=True, eq=False)
class Interpolation:
    """A frame, ready to give any of its rows with every channel.

    Attributes:
        roots: The frame's mended square roots, with a margin in which the pattern goes on.
        columns: How wide the frame is.
        means: Each channel's mean, by which it was divided before the root.
        colours: The blurred roots of each repeat of the pattern, (rows, columns, channels).
        filters: For each row of the pattern, from a window of `roots` and its colour to the pixels
            of one repeat: (pattern rows, window's pixels + channels, pattern columns * channels).
        period: The pattern's (rows, columns).
        defects: Which pixels were found dead or hot.
        noise: The usual error of a channel, from the sensor's noise and from interpolation.
    """

    roots: Floats
    columns: int
    means: Floats
    colours: Floats
    filters: Floats
    period: tuple[int, ...]
    defects: Mask
    noise: Noise

    def rows(self, wanted: range) -> Floats:
        """Return these rows as float32 (rows, columns, channels)."""
        result = np.empty((len(wanted), self.columns * len(self.means)), np.float32)
        means = np.tile(self.means, self.columns)
        pedestals = np.float32(_PEDESTAL) * means

        def fill(start: int, stop: int) -> None:
            # One product for each row, so that rounding cannot depend on a strip's bounds.
            for row, values in zip(wanted[start:stop], result[start:stop], strict=True):
                repeat, phase = divmod(row, self.period[0])
                windows = _windows(self.roots, row, self.period)
                roots = (
                    np.hstack([windows, self.colours[repeat, : len(windows)]]) @ self.filters[phase]
                )
                np.square(roots.ravel()[: len(values)], out=values)
                values *= means
                values -= pedestals

        with BLAS.limit(limits=1):
            in_parallel(fill, len(wanted), 16)
        return result.reshape(len(wanted), self.columns, len(self.means))


def interpolate(
    frame: Floats, layout: Array, period: tuple[int, ...], *, missing: Mask, clipped: Mask
) -> Interpolation:
    """Prepare a linear frame. Pixels that are clipped, dead, hot or missing come from the others.

    Args:
        frame: (rows, columns), no smaller than the pattern.
        layout: Each pixel's channel.
        period: The pattern's (rows, columns).
        missing: The pixels that tell nothing, which include any that are not finite.
        clipped: The pixels whose true value is at least what they read.
    """
    pattern, reach = layout[: period[0], : period[1]], _reach(period)
    values = np.where(missing, np.float32(0), frame)
    means = _means(values, ~missing, pattern)
    roots = np.sqrt(np.maximum(values / means[layout] + np.float32(_PEDESTAL), 0))
    defects = _defects(_padded(roots, period), frame.shape, period, reach) & ~missing
    is_known = ~(missing | defects)
    colours = _blurred_colours(roots, is_known, pattern)

    y, x = np.divmod(np.flatnonzero(~is_known | clipped), frame.shape[1])
    least = roots[y, x] * is_known[y, x]
    roots[y, x] = np.maximum(colours[y // period[0], x // period[1], layout[y, x]], least)
    padded = _padded(roots, period)
    with BLAS.limit(limits=1):
        prior, residual = _best_prior(_covariance(colours), padded, pattern, is_known & ~clipped)
        each_row = [prior.filters(pattern, row) for row in range(period[0])]
    filters, predictors = map(np.array, zip(*each_row, strict=True))
    if len(y):
        roots[y, x] = _predicted(padded, predictors, y, x, least, reach)
        padded = _padded(roots, period)
    # An error e in a value's square root is an error 2 e sqrt(x) in the value x.
    level, error = float(means.mean()), _SHARE_OF_RESIDUAL * residual
    noise = Noise(2 * error * level * sqrt(_PEDESTAL), 4 * error**2 * level)
    return Interpolation(padded, frame.shape[1], means, colours, filters, period, defects, noise)


def _means(values: Floats, is_given: Mask, pattern: Array) -> Floats:
    """Return each channel's mean size, which is above zero even if the channel is black."""
    totals, counts = (
        _by_channel(each, pattern).sum(axis=0).sum(axis=0) for each in (np.abs(values), is_given)
    )
    means = totals / np.maximum(counts, 1)
    return np.asarray(np.maximum(means, 1e-3 * means.max() + 1e-30), np.float32)


def _blurred_colours(roots: Floats, is_known: Mask, pattern: Array) -> Floats:
    """Return the local mean of each channel's known roots, at each repeat of the pattern."""
    weights, totals = (
        cv2.GaussianBlur(_by_channel(each, pattern), (0, 0), _COLOUR_BLUR)
        for each in (is_known, roots * is_known)
    )
    # Far from any known pixel this is 1, the frame's mean. The last repeats may be incomplete.
    return np.asarray(np.pad((totals + 1e-6) / (weights + 1e-6), ((0, 1), (0, 1), (0, 0)), "edge"))


def _by_channel(values: Array, pattern: Array) -> Floats:
    """Return each channel's mean in each whole repeat of the pattern, (rows, columns, channels)."""
    height, width = pattern.shape
    rows, columns = len(values) // height, values.shape[1] // width
    repeats = values[: rows * height, : columns * width].reshape(rows, height, columns, width)
    by_place = repeats.swapaxes(1, 2).reshape(rows, columns, -1).astype(np.float32, copy=False)
    places = np.eye(pattern.max() + 1, dtype=np.float32)[pattern.ravel()]
    return np.asarray(by_place @ (places / places.sum(axis=0)))


def _reach(period: tuple[int, ...]) -> tuple[int, ...]:
    """Return how many rows and columns the filter sees on each side."""
    return tuple(max(side + 1, 4) for side in period)


def _padded(roots: Floats, period: tuple[int, ...]) -> Floats:
    """Add the filter's reach and complete the last repeat, from the nearest pixel of each place."""
    for axis, reach in enumerate(_reach(period)):
        size, side = roots.shape[axis], period[axis]
        index = np.arange(-reach, size + -size % side + reach)
        first, last = index % side, size - 1 - (size - 1 - index) % side
        roots = roots.take(index.clip(first, last), axis)
    return roots


def _windows(padded: Floats, row: int, period: tuple[int, ...]) -> Floats:
    """Return what the filter sees about each repeat along a row, (repeats, pixels), by columns."""
    reach_y, reach_x = _reach(period)
    height, width = 2 * reach_y + 1, 2 * reach_x + period[1]
    band = padded[row : row + height].T.ravel()
    return sliding_window_view(band, height * width)[:: height * period[1]]


def _covariance(colours: Floats) -> Floats:
    """Return how the channels vary together, from a frame's blurred colours."""
    colours = colours[::2, ::2].reshape(-1, colours.shape[2]).astype(float)
    moments = colours.T @ colours / len(colours)
    # A small thing of its own colour adds little to the moments, and would be taken for texture.
    precision = np.linalg.inv(moments + _FLOOR * np.eye(len(moments)))
    rarity = np.einsum("nc,nc->n", colours @ precision, colours) ** 4 + 1e-30
    rare = (colours.T * rarity) @ colours / rarity.sum()
    variances, axes = np.linalg.eigh(moments + _RARE_WEIGHT * (rare - moments))
    variances[:-1] *= _COLOUR_WEIGHT
    return np.asarray((axes * variances) @ axes.T)


class _Prior(NamedTuple):
    """The covariance of two roots: that of their channels, which fades with their distance.

    Attributes:
        covariance: (channels, channels).
        noise: The variance of each pixel's own noise.
    """

    covariance: Floats
    noise: float

    def filters(self, pattern: Array, row: int) -> tuple[Floats, Floats]:
        """Return a row's Wiener filter, and those that predict each place from the other pixels."""
        (height, width), (reach_y, reach_x) = pattern.shape, _reach(pattern.shape)
        x, y = np.mgrid[-reach_x : width + reach_x, -reach_y : reach_y + 1].reshape(2, -1)
        own = np.flatnonzero((y == 0) & (x >= 0) & (x < width))
        # The 1 rounds the correlation's peak, as a lens and a pixel's area blur the finest detail.
        distances = np.sqrt((x[:, None] - x) ** 2 + (y[:, None] - y) ** 2 + 1)
        spatial = np.exp(-distances / _CORRELATION_LENGTH)
        seen = pattern[(row + y) % height, x % width]
        channels, pixels = np.eye(len(self.covariance)), np.eye(len(seen))
        fading, constant = self.covariance[seen], _FLOOR * channels[seen]
        among = spatial * fading[:, seen] + constant[:, seen]
        precision = np.linalg.inv(among + self.noise * pixels)
        predictors = pixels[own] - precision[own] / precision[own, own, None]
        wanted = spatial[:, own, None] * fading[:, None] + constant[:, None]
        weights = precision @ wanted.reshape(len(seen), -1)
        # The prior's mean is the blurred colour, so a broad area keeps exactly its own.
        weights = np.vstack([weights, np.tile(channels, width) - channels[seen].T @ weights])
        return weights.astype(np.float32), predictors.astype(np.float32)


def _best_prior(
    covariance: Floats, padded: Floats, pattern: Array, is_usable: Mask
) -> tuple[_Prior, float]:
    """Return the prior that best predicts pixels from the others, and its RMS error in that."""
    height, (reach_y, reach_x) = len(pattern), _reach(pattern.shape)
    # Rows that are whole repeats apart share their filters.
    rows = range(0, len(is_usable), height * (1 + len(is_usable) // height // 48))
    windows = np.concatenate([_windows(padded, row, pattern.shape) for row in rows])
    measured = padded[reach_y:-reach_y, reach_x:-reach_x][rows, : is_usable.shape[1]]

    def error(prior: _Prior) -> float:
        predicted = (windows @ prior.filters(pattern, 0)[1].T).reshape(len(rows), -1)
        misses = (predicted[:, : measured.shape[1]] - measured)[is_usable[rows]]
        return sqrt(np.sum(misses**2, dtype=float) / max(len(misses), 1))

    priors = [_Prior(covariance, noise) for noise in _NOISES]
    errors = [error(prior) for prior in priors]
    return priors[int(np.argmin(errors))], min(errors)


@kernel
def _predicted(
    padded: Floats, predictors: Floats, y: Array, x: Array, least: Floats, reach: tuple[int, ...]
) -> Floats:
    """Predict each of these pixels from all the others in turn (Gauss-Seidel), in place."""
    (height, width, _), (reach_y, reach_x) = predictors.shape, reach
    result = np.empty_like(least)
    for _ in range(_SWEEPS):
        for n in range(len(y)):
            weights, left = predictors[y[n] % height, x[n] % width], x[n] - x[n] % width
            total = 0.0
            for across in range(width + 2 * reach_x):
                for down in range(2 * reach_y + 1):
                    weight = weights[across * (2 * reach_y + 1) + down]
                    total += weight * padded[y[n] + down, left + across]
            result[n] = padded[y[n] + reach_y, x[n] + reach_x] = max(total, least[n])
    return result


@inlined
def _stray(padded: Floats, y: int, x: int, period: tuple[int, ...]) -> float:
    """Return how far a pixel lies outside the range of the four nearest at its place."""
    above, below = padded[y - period[0], x], padded[y + period[0], x]
    left, right = padded[y, x - period[1]], padded[y, x + period[1]]
    low, high = min(above, below, left, right), max(above, below, left, right)
    return float(max(padded[y, x] - high, low - padded[y, x]))


@kernel
def _defects(
    padded: Floats, shape: tuple[int, ...], period: tuple[int, ...], reach: tuple[int, ...]
) -> Mask:
    """Find pixels that stand out alone. A lens would spread a real speck over those beside it."""
    found = np.zeros(shape, np.bool_)
    for y in range(reach[0], reach[0] + shape[0]):
        for x in range(reach[1], reach[1] + shape[1]):
            stray = _stray(padded, y, x, period)
            if stray > _DEFECT:
                alike = 0
                for v in range(y - 1, y + 2):
                    for u in range(x - 1, x + 2):
                        alike += _ISOLATION * _stray(padded, v, u, period) > stray
                found[y - reach[0], x - reach[1]] = alike == 1
    return found
