"""From a mosaic frame to every channel at every pixel, and from those to spectra.

One Wiener filter interpolates over space and channels. A frame's detail has the same colours as its
broad areas, so the channels' covariance comes from a blurred copy of the frame itself, and no
sensitivities are needed. It works on square roots, in which an edge's contrast depends less on the
surface's colour, and photon noise is even.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from math import sqrt
from typing import Any

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bandlift._aliases import Array, Bytes, Floats, Mask
from bandlift._compiled import in_parallel, kernel, one_blas_thread
from bandlift.cube import Cube, Flag
from bandlift.models._base import Conditions, Estimator, Model, smooth_kernel
from bandlift.registration._warping import dis_flow, pixel_grid, sampled
from bandlift.sensors._sensor import Noise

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

_SHARE_OF_CONTRAST = 0.6  # a spectrum's further error, over the local step between pixels
_FITTED_PIXELS = 2000
_MOST_MISFIT, _MOST_FLAGGED = 0.7, 0.1  # of the model's own error bar, and of those pixels

_NEIGHBOURS = 2  # frames on each side
_DETAIL = 8.0  # in pixels: only finer detail comes from the neighbours
_TOLERANCE = 0.07  # the mismatch in the root of the brightness at which a neighbour counts half
_SMALLEST = 32  # pixels on a side, for optical flow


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
                seen = np.hstack([windows, self.colours[repeat, : len(windows)]])
                np.square((seen @ self.filters[phase]).ravel()[: len(values)], out=values)
                values *= means
                values -= pedestals

        with one_blas_thread():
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
    pattern = layout[: period[0], : period[1]]
    values = np.where(missing, np.float32(0), frame)
    means = _means(values, ~missing, pattern)
    roots = np.sqrt(np.maximum(values / means[layout] + np.float32(_PEDESTAL), 0))
    defects = _defects(roots, period) & ~missing
    is_known = ~(missing | defects)
    colours = _blurred_colours(roots, is_known, pattern)

    y, x = np.divmod(np.flatnonzero(~is_known | clipped), frame.shape[1])
    least = roots[y, x] * is_known[y, x]
    roots[y, x] = np.maximum(colours[y // period[0], x // period[1], layout[y, x]], least)
    padded = _padded(roots, period)
    with one_blas_thread():
        covariance = _covariance(colours)
        residual, variance = _best_noise(covariance, padded, pattern, is_known & ~clipped)
        each_row = [_filters(covariance, variance, pattern, row) for row in range(period[0])]
    filters, predictors = map(np.array, zip(*each_row, strict=True))
    if len(y):
        roots[y, x] = _predicted(padded, predictors, y, x, least, _reach(period))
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


def _filters(covariance: Floats, noise: float, pattern: Array, row: int) -> tuple[Floats, Floats]:
    """Return a row's Wiener filter, and those that predict each place from the other pixels.

    The prior covariance of two roots is that of their channels, which fades with their distance.
    Each pixel adds a variance of `noise`.
    """
    (height, width), (reach_y, reach_x) = pattern.shape, _reach(pattern.shape)
    x, y = np.mgrid[-reach_x : width + reach_x, -reach_y : reach_y + 1].reshape(2, -1)
    own = np.flatnonzero((y == 0) & (x >= 0) & (x < width))
    # The 1 rounds the correlation's peak, as a lens and a pixel's area blur the finest detail.
    distances = np.sqrt((x[:, None] - x) ** 2 + (y[:, None] - y) ** 2 + 1)
    spatial = np.exp(-distances / _CORRELATION_LENGTH)
    seen = pattern[(row + y) % height, x % width]
    channels, pixels = np.eye(len(covariance)), np.eye(len(seen))
    fading, constant = covariance[seen], _FLOOR * channels[seen]
    among = spatial * fading[:, seen] + constant[:, seen]
    precision = np.linalg.inv(among + noise * pixels)
    predictors = pixels[own] - precision[own] / precision[own, own, None]
    wanted = spatial[:, own, None] * fading[:, None] + constant[:, None]
    weights = precision @ wanted.reshape(len(seen), -1)
    # The prior's mean is the blurred colour, so a broad area keeps exactly its own.
    weights = np.vstack([weights, np.tile(channels, width) - channels[seen].T @ weights])
    return weights.astype(np.float32), predictors.astype(np.float32)


def _best_noise(
    covariance: Floats, padded: Floats, pattern: Array, is_usable: Mask
) -> tuple[float, float]:
    """Return the least RMS error in predicting pixels from the others, and the noise with it."""
    height, (reach_y, reach_x) = len(pattern), _reach(pattern.shape)
    # Rows that are whole repeats apart share their filters.
    rows = range(0, len(is_usable), height * (1 + len(is_usable) // height // 48))
    windows = np.concatenate([_windows(padded, row, pattern.shape) for row in rows])
    measured = padded[reach_y:-reach_y, reach_x:-reach_x][rows, : is_usable.shape[1]]

    def error(noise: float) -> float:
        predicted = (windows @ _filters(covariance, noise, pattern, 0)[1].T).reshape(len(rows), -1)
        misses = (predicted[:, : measured.shape[1]] - measured)[is_usable[rows]]
        return sqrt(np.sum(misses**2, dtype=float) / max(len(misses), 1))

    return min((error(noise), noise) for noise in _NOISES)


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


def _defects(roots: Floats, period: tuple[int, ...]) -> Mask:
    """Find pixels that stand out alone. A lens would spread a real speck over those beside it."""
    padded, (reach_y, reach_x) = _padded(roots, period), _reach(period)
    nearest = np.zeros([2 * side + 1 for side in period], np.uint8)  # the four of the same place
    nearest[[0, -1], period[1]] = nearest[period[0], [0, -1]] = 1
    strays = np.maximum(padded - cv2.dilate(padded, nearest), cv2.erode(padded, nearest) - padded)
    beside = cv2.dilate(strays, np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8))
    found = (strays > _DEFECT) & (strays / _ISOLATION >= beside)
    return np.asarray(found[reach_y:, reach_x:][: len(roots), : roots.shape[1]])


def mosaic_estimator(model: Model, conditions: Conditions, *, has_std: bool) -> Estimator:
    """Return the model's estimator, or a linear map if that gives nearly the same spectra."""
    return _WithDetailError(_linear_map(model, conditions) or model.estimator(conditions), has_std)


def _detail_error(pixels: Floats) -> Floats:
    """Return the error that interpolation adds at edges and in texture, (rows, columns, 1)."""
    energy = np.zeros(pixels.shape[:2], np.float32)
    for total, values in ((energy, pixels), (energy.T, pixels.swapaxes(0, 1))):
        steps = values[1:] - values[:-1]
        squares = np.nan_to_num(np.einsum("yxc,yxc->yx", steps, steps)) / (4 * pixels.shape[2])
        total[1:] += squares
        total[:-1] += squares
    nearby = cv2.GaussianBlur(energy, (5, 5), 0)
    return np.asarray(_SHARE_OF_CONTRAST * np.sqrt(nearby))[..., None]


@dataclass(frozen=True)
class _WithDetailError:
    """An estimator whose `std` includes `_detail_error`."""

    inner: Estimator
    has_std: bool

    @property
    def halo(self) -> int:
        """The rows of context that a strip needs above and below."""
        return max(self.inner.halo, 3 * self.has_std)

    def estimate(
        self, pixels: Floats, data: Floats, std: Floats | None, flags: Bytes, top: int = 0
    ) -> None:
        """Do as `Estimator.estimate` says."""
        self.inner.estimate(pixels, data, std, flags, top)
        if std is not None and self.has_std:
            np.square(std, out=std)
            std += _detail_error(pixels) ** 2
            np.sqrt(std, out=std)


@dataclass(frozen=True)
class _LinearMap:
    """An estimator that is one matrix product.

    Attributes:
        matrix: From channels to bands.
        spreads: Each band's `std` over the pixel's brightness plus `dark`.
        dark: The brightness below which errors no longer shrink.
    """

    matrix: Floats
    spreads: Floats
    dark: float
    halo: int = 0

    def estimate(
        self, pixels: Floats, data: Floats, std: Floats | None, flags: Bytes, top: int = 0
    ) -> None:
        """Do as `Estimator.estimate` says."""

        def fill(start: int, stop: int) -> None:
            for row in range(start, stop):  # so that rounding cannot depend on a strip's bounds
                np.maximum(np.matmul(pixels[row], self.matrix, out=data[row]), 0, out=data[row])
                if std is not None:
                    np.multiply(_sizes(pixels[row], self.dark), self.spreads, out=std[row])
                flags[row, np.isnan(data[row, :, 0])] |= np.uint8(Flag.NO_DATA)

        with one_blas_thread():
            in_parallel(fill, len(pixels), 16)


def _sizes(colours: Floats, dark: float) -> Floats:
    return np.asarray(np.abs(np.einsum("nc->n", colours))[:, None] / colours.shape[1] + dark)


def _linear_map(model: Model, conditions: Conditions) -> _LinearMap | None:
    """Fit a map to the model's spectra of some of the frame's pixels, and keep it if it is close.

    Many narrow channels leave a model little to choose, and one product is several times faster.
    """
    sensor, sample = conditions.sensor, conditions.sample
    if sensor.channels <= 3 or sample is None or len(sample) < 10 * _FITTED_PIXELS:
        return None
    exact = model.estimator(replace(conditions, shape=None))
    if exact.halo:  # it looks at neighbours
        return None
    colours = sample[np.linspace(0, len(sample) - 1, _FITTED_PIXELS).astype(int)]
    spectra, std = np.empty((2, len(colours), len(sensor.wavelengths)), np.float32)
    flags = np.zeros((1, len(colours)), np.uint8)
    exact.estimate(colours[None], spectra[None], std[None], flags)

    dark = 0.05 * conditions.white
    sizes = _sizes(colours.astype(float), dark)
    with one_blas_thread():
        # Colours that the sample lacks get the smoothest spectrum that has them.
        cross = sensor.matrix @ (smooth_kernel(sensor.wavelengths, 60) + 1)
        identity = np.eye(sensor.channels)
        smoothest = np.linalg.solve(cross @ sensor.matrix.T + 1e-4 * identity, cross)
        inputs, targets = colours / sizes, (spectra - colours @ smoothest) / sizes
        moments = inputs.T @ inputs + 1e-6 * len(inputs) * identity
        matrix = smoothest + np.linalg.solve(moments, inputs.T @ targets)
        misfits = colours @ matrix - spectra
    is_far = np.linalg.norm(misfits) > _MOST_MISFIT * np.linalg.norm(std)
    if is_far or np.mean(flags > 0) > _MOST_FLAGGED:
        return None
    spreads = np.mean(np.hypot(std, misfits) / sizes, axis=0)
    return _LinearMap(matrix.astype(np.float32), spreads.astype(np.float32), dark)


@dataclass(frozen=True)
class MosaicRestorer:
    """The video method for frames that have every channel already, at these wavelengths.

    Motion brings other filters over each point of the scene. The neighbouring frames' errors then
    differ from a frame's own, and averaging lowers them.
    """

    wavelengths: Floats

    def needs(self, index: int) -> range:
        """Return the frames that one result depends on."""
        return range(index - _NEIGHBOURS, index + _NEIGHBOURS + 1)

    def restore(self, index: int, window: Mapping[int, Any], *, std: bool) -> Cube:
        """Return a frame's channels. Their error bars come later, with the spectra."""
        others = (frame.data for number, frame in window.items() if number != index)
        return Cube(_sharpened(window[index].data, others), self.wavelengths)


def _sharpened(frame: Floats, neighbours: Iterable[Floats]) -> Floats:
    """Return a frame (rows, columns, channels) with the mean detail of those that match it.

    Its broad colours stay its own, so that a region's changes over time are not smoothed.
    """
    guide = _brightness(frame)
    white = float(np.quantile(guide, 0.995)) or 1.0
    own = _picture(guide / white)
    places = pixel_grid(guide.shape)
    change, weights = np.zeros_like(frame), np.ones_like(guide)
    for other in neighbours if min(guide.shape) >= _SMALLEST else ():
        theirs = _picture(_brightness(other) / white)
        moved = sampled(other, places + dis_flow(own, theirs)).reshape(frame.shape)
        mismatch = cv2.GaussianBlur(((_brightness(moved) - guide) / white) ** 2, (0, 0), 1.5)
        weight = 1 / (1 + (mismatch / np.float32(_TOLERANCE**2)) ** 2)
        change += weight[..., None] * (moved - frame)
        weights += weight
    change /= weights[..., None]
    broad = cv2.GaussianBlur(change, (0, 0), _DETAIL).reshape(frame.shape)
    return np.asarray(frame + change - broad)


def _brightness(channels: Floats) -> Floats:
    return np.asarray(np.sqrt(np.maximum(np.einsum("yxc->yx", channels), 0)))


def _picture(values: Floats) -> Bytes:
    return np.asarray(255 * values.clip(0, 1), np.uint8)
