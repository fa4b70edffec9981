"""Kernel regression from colours to a table's spectra, which the mixture's mean is averaged with.

The two are about equally accurate and err in different places, so their mean beats both. This is an
affine map and a Gaussian process on what it leaves, fitted once the sensor is known. The kernel's
length and noise are averaged by their leave-one-out errors.
"""

from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from bandlift._aliases import Floats
from bandlift._compiled import kernel
from bandlift.models._base import Conditions, remembered, smooth_kernel
from bandlift.sparse._coding import combine_rows

_LONGEST = 3.0
_RATES = (10, 3, 1)  # that over each of the kernel's lengths; whole, so they share one exponential
_NOISES = (0.003, 0.03, 0.3, 3.0)
_WHITENING = 0.35  # from 0 to 0.5: how far weak directions of colour count like strong ones
_LEAST_NOISE = 0.001  # of white: a fit to exact colours would amplify any real photo's noise
_DARK = 0.003  # of white: below this, the features are linear and the process fades out


class Regression(NamedTuple):
    """The fitted regression, for colours over white. With no centres, there is none."""

    axes: Floats  # from the channels' cube roots to features, (M, M)
    centres: Floats  # the features of N training colours, (M, N)
    rows: Floats  # spectra to add up: for each length and centre, each channel, and a constant


def fit_regression(exemplars: Floats | None, conditions: Conditions) -> Regression:
    """Fit it to copies of a table under different light, (copies, count, bands), or to None."""
    sensor = conditions.sensor
    if exemplars is None:
        return Regression(np.empty((0, 0)), np.empty((0, 0)), np.empty((0, 0)))
    colours = np.einsum("knb,cb->knc", exemplars, sensor.matrix).reshape(-1, sensor.channels)
    noise = sensor.variance(conditions.white * colours) / conditions.white**2
    noise = np.maximum(noise, _LEAST_NOISE**2)
    return _fit(exemplars, sensor.matrix, sensor.wavelengths, noise, conditions.denoise)


@remembered
def _fit(
    exemplars: Floats, matrix: Floats, grid: Floats, noise: Floats, denoise: bool
) -> Regression:
    from scipy.linalg.lapack import dpotrf, dpotri

    copies, count, bands = exemplars.shape
    spectra, each = exemplars.reshape(-1, bands).astype(np.float64), np.arange(count)
    with threadpool_limits(1):  # LAPACK's rounding depends on its thread count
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
        for rate in _RATES:
            scaled = np.sqrt(3) * rate / _LONGEST * distances
            similarities = (1 + scaled) * np.exp(-scaled)
            for noise_share in _NOISES:
                factor = dpotrf(similarities + copies * noise_share * np.eye(len(spectra)))[0]
                upper = dpotri(factor)[0]
                inverse = upper + upper.T - np.diag(upper.diagonal())
                weights.append(inverse @ residuals)
                # A spectrum's copies are left out together.
                blocks = inverse.reshape(copies, count, copies, count)[:, each, :, each]
                misses = np.linalg.solve(
                    blocks, weights[-1].reshape(exemplars.shape).swapaxes(0, 1)
                )
                errors.append(np.mean(misses**2 * brightness.reshape(copies, -1, 1).swapaxes(0, 1)))
    support = ((min(errors) + 1e-30) / (np.array(errors) + 1e-30)) ** (count / 8)
    shared = np.array(weights) * (support / support.sum())[:, None, None]
    by_length = shared.reshape(len(_RATES), len(_NOISES), -1, bands).sum(axis=1)
    rows = np.concatenate([*by_length, linear])
    if not denoise:  # put back, as a smooth spectrum, what the colour is missed by
        cross = matrix @ smooth_kernel(grid, 60)
        smooth = np.linalg.pinv(cross @ matrix.T, rcond=1e-12, hermitian=True) @ cross
        rows -= np.einsum("nc,cb->nb", np.einsum("nb,cb->nc", rows, matrix), smooth)
        rows[-1 - len(matrix) : -1] += smooth
    parts = axes, centres.T, rows
    return Regression(*(np.ascontiguousarray(part) for part in parts))


@kernel
def regress(regression: Regression, pixel: Floats, white: float, spectrum: Floats) -> None:
    """Write the regression's spectrum for one pixel."""
    axes, centres, rows = regression
    channels, count = centres.shape
    amounts, squares, brightness = np.empty(len(rows)), np.zeros(count), 0.0
    for axis in range(channels):
        feature = 0.0
        for channel in range(channels):
            feature += (max(pixel[channel] / white, 0.0) + _DARK) ** (1 / 3) * axes[channel, axis]
        for n in range(count):
            squares[n] += (centres[axis, n] - feature) ** 2
        amounts[len(rows) - 1 - channels + axis] = pixel[axis]
        brightness += abs(pixel[axis]) / channels / white
    amounts[-1] = white * brightness / (brightness + _DARK)
    size = white * np.sqrt(brightness + _DARK) * min(brightness / _DARK, 1.0)
    for n in range(count):
        scaled = np.sqrt(3 * squares[n]) / _LONGEST
        decay = np.exp(-scaled)
        for index in range(len(_RATES)):
            rate = _RATES[index]
            amounts[index * count + n] = size * (1 + rate * scaled) * decay**rate
    combine_rows(rows, np.arange(len(rows)), amounts, len(rows), spectrum)
