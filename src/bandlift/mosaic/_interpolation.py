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
                seen = np.hstack([_windows(self.roots, row, self.period), self.colours[repeat]])
                roots = seen @ self.filters[phase]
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
    pattern, is_given = layout[: period[0], : period[1]], ~missing
    values = np.where(is_given, frame, np.float32(0))
    sizes, counts = (
        _by_channel(each, pattern).mean(axis=(0, 1), dtype=float)
        for each in (np.abs(values), is_given)
    )
    means = np.maximum(sizes / np.maximum(counts, 1e-9), 1e-3 * sizes.max() + 1e-30)
    means = means.astype(np.float32)
    roots = np.sqrt(np.maximum(values / means[layout] + np.float32(_PEDESTAL), 0))
    defects = _defects(_padded(roots, period), *period, *_reach(period))[
        : len(frame), : frame.shape[1]
    ]
    defects &= is_given
    is_known = is_given & ~defects

    weights, totals = (
        _blurred(_by_channel(each, pattern)) for each in (is_known, roots * is_known)
    )
    colours = np.pad(
        (totals + 1e-6) / (weights + 1e-6),
        [
            *((0, int(size % side > 0)) for size, side in zip(frame.shape, period, strict=True)),
            (0, 0),
        ],
        "edge",
    )
    y, x = np.nonzero(~is_known | clipped)
    least = roots[y, x] * is_known[y, x]
    roots[y, x] = np.maximum(colours[y // period[0], x // period[1], layout[y, x]], least)
    padded = _padded(roots, period)
    with BLAS.limit(limits=1):
        covariance = _covariance(colours.reshape(-1, len(means)))
        prior, residual = _best_prior(covariance, padded, pattern, is_known & ~clipped)
        filters, predictors = map(
            np.array, zip(*(prior.filters(pattern, row) for row in range(period[0])), strict=True)
        )
    if len(y):
        roots[y, x] = _predicted(padded, predictors, y, x, least, *_reach(period))
        padded = _padded(roots, period)
    # An error e in a value's square root is an error 2 e sqrt(x) in the value x.
    level, error = float(means.mean()), _SHARE_OF_RESIDUAL * residual
    noise = Noise(2 * error * level * sqrt(_PEDESTAL), 4 * error**2 * level)
    return Interpolation(padded, frame.shape[1], means, colours, filters, period, defects, noise)


def _by_channel(values: Array, pattern: Array) -> Floats:
    """Return each channel's mean in each whole repeat of the pattern, (rows, columns, channels)."""
    (height, width), places = (
        pattern.shape,
        np.eye(pattern.max() + 1, dtype=np.float32)[pattern.ravel()],
    )
    rows, columns = len(values) // height, values.shape[1] // width
    repeats = values[: rows * height, : columns * width].reshape(rows, height, columns, width)
    by_place = repeats.swapaxes(1, 2).reshape(rows, columns, -1).astype(np.float32, copy=False)
    return np.asarray(by_place @ (places / places.sum(axis=0)))


def _blurred(values: Floats) -> Floats:
    return np.asarray(cv2.GaussianBlur(values, (0, 0), _COLOUR_BLUR), np.float32).reshape(
        values.shape
    )


def _reach(period: tuple[int, ...]) -> tuple[int, ...]:
    """Return how many rows and columns the filter sees on each side."""
    return tuple(max(side + 1, 4) for side in period)


def _padded(roots: Floats, period: tuple[int, ...]) -> Floats:
    """Add the filter's reach and complete the last repeat, from the nearest pixel of each place."""
    for axis, (size, side, reach) in enumerate(
        zip(roots.shape, period, _reach(period), strict=True)
    ):
        index = np.arange(-reach, size + -size % side + reach)
        first, last = index % side, size - 1 - (size - 1 - index) % side
        roots = roots.take(index.clip(first, last), axis)
    return roots


def _windows(padded: Floats, row: int, period: tuple[int, ...]) -> Floats:
    """Return what the filter sees about each repeat along a row, (repeats, pixels), by columns."""
    reach_y, reach_x = _reach(period)
    band = padded[row : row + 2 * reach_y + 1].T.ravel()
    height = 2 * reach_y + 1
    return sliding_window_view(band, height * (period[1] + 2 * reach_x))[
        :: height * period[1]
    ].copy()


def _covariance(colours: Floats) -> Floats:
    """Return how the channels vary together, from a frame's blurred colours (count, channels)."""
    colours = colours[:: 1 + len(colours) // 2**16].astype(float)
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
        fading, constant = self.covariance[seen], _FLOOR * np.eye(len(self.covariance))[seen]
        identity = np.eye(len(seen))
        precision = np.linalg.inv(
            fading[:, seen] * spatial + constant[:, seen] + self.noise * identity
        )
        wanted = spatial[:, own, None] * fading[:, None] + constant[:, None]
        predictors = identity[own] - precision[own] / precision[own, own, None]
        weights = precision @ wanted.reshape(len(seen), -1)
        # The prior's mean is the blurred colour, so a broad area keeps exactly its own.
        channels = np.eye(len(self.covariance))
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
    padded: Floats,
    predictors: Floats,
    y: Array,
    x: Array,
    least: Floats,
    reach_y: int,
    reach_x: int,
) -> Floats:
    """Predict each of these pixels from all the others in turn (Gauss-Seidel), in place."""
    height, width, _ = predictors.shape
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
def _stray(padded: Floats, y: int, x: int, height: int, width: int) -> float:
    """Return how far a pixel lies outside the range of the four nearest at its place."""
    above, below = padded[y - height, x], padded[y + height, x]
    left, right = padded[y, x - width], padded[y, x + width]
    value = padded[y, x]
    return float(
        max(value - max(above, below, left, right), min(above, below, left, right) - value)
    )


@kernel
def _defects(padded: Floats, height: int, width: int, reach_y: int, reach_x: int) -> Mask:
    """Find pixels that stand out alone. A lens would spread a real speck over those beside it."""
    found = np.zeros((padded.shape[0] - 2 * reach_y, padded.shape[1] - 2 * reach_x), np.bool_)
    for y in range(reach_y, reach_y + found.shape[0]):
        for x in range(reach_x, reach_x + found.shape[1]):
            stray = _stray(padded, y, x, height, width)
            if stray > _DEFECT:
                alike = 0
                for v in range(y - 1, y + 2):
                    for u in range(x - 1, x + 2):
                        alike += _ISOLATION * _stray(padded, v, u, height, width) > stray
                found[y - reach_y, x - reach_x] = alike == 1
    return found
