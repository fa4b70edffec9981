"""Applying a fitted Gaussian process to strips of a photo."""

from typing import NamedTuple

import numpy as np

from bandlift._aliases import Floats
from bandlift._compiled import ordered_kernel, read_only
from bandlift.calibration._known.covariance import PEDESTAL, Covariance

LEAST_SCALE = 0.002
"""Added, as a share of white, to the model's `std` before a residual is divided by it."""

GROUP = 4
"""The matrix products take this many rows at a time, so their weights are padded with zeros."""

_RUN = 128
_single = np.float32


class ErrorBars(NamedTuple):
    """How a correction changes `std`, given the share v of the process's variance that is left.

    Far from any known spectrum it is the model's own, and near them it is what they show:

        variance = v**2 * widening * model
            + (1 - v) * ((v + nugget) * scale**2 * amplitude + lasting * model + noise)

    Attributes:
        explaining: (nodes, axes). The squared length of k times this is 1 - v.
        amplitude: The process's variance in each band, or -1 where the band was not measured.
        widening: At least 1, and more if the known spectra show the model to be too sure.
        nugget: The share of the process's variance that is each sample's own.
        lasting: The share of the model's variance that no known spectrum can remove.
        shading: The share of the spectrum by which its brightness is in doubt, to add to all that.
        floor: The variance of the photo's noise in the dark.
        shot: Its growth with brightness.
    """

    explaining: Floats
    amplitude: Floats
    widening: float
    nugget: float
    lasting: float
    shading: float
    floor: float
    shot: float


class Correction(NamedTuple):
    """The posterior of the process: a weighted sum of kernels about some nodes. All are float32.

    Attributes:
        covariance: The kernel.
        nodes: Their coordinates, (nodes, axes).
        weights: (nodes, outputs). The first output is a change of brightness, as a share.
        basis: (outputs, bands). What each output adds to the spectrum, in units of `scale_of`.
        bars: How `std` changes.
    """

    covariance: Covariance
    nodes: Floats
    weights: Floats
    basis: Floats
    bars: ErrorBars

    def apply(
        self, pixels: Floats, places: Floats, data: Floats, std: Floats, wants_std: bool
    ) -> tuple[Floats, Floats]:
        """Correct a strip's `data` in place, and its `std` too if that is wanted."""
        _correct(self, read_only(pixels), places, wants_std, data, std)
        return data, std


def scale_of(std: Floats, white: float) -> Floats:
    """Return what residuals are divided by, so that dark and bright pixels share one scale."""
    return np.asarray(np.sqrt(np.mean(std**2, axis=-1)) + LEAST_SCALE * white)


# A run of pixels lies along the last axis of every work array, so that each loop is vectorised.
# Runs are always whole and start afresh on each row, so no pixel's rounding depends on the strip.
@ordered_kernel
def _locate(covariance: Covariance, pixels: Floats, features: Floats, colours: Floats) -> None:
    """Fill `colours` as `Covariance.coordinates` does, and the last `features` with brightness."""
    count, channels = pixels.shape
    brightness, per_white = features[channels + 1], _single(1 / covariance.white)
    brightness[:] = 0
    for channel in range(channels):
        lifted = features[channel]
        for p in range(count):
            lifted[p] = max(pixels[p, channel] * per_white, _single(0)) + _single(PEDESTAL)
        for p in range(_RUN):
            brightness[p] += lifted[p] * _single(1 / channels)
    for channel in range(channels):
        lifted = features[channel]
        for p in range(_RUN):
            lifted[p] = _single(2) * np.sqrt(lifted[p] / brightness[p])
    for p in range(_RUN):
        features[channels, p] = _single(8) * np.sqrt(np.sqrt(np.sqrt(brightness[p])))
    colours[:] = 0
    for axis in range(len(colours)):
        for feature in range(channels + 1):
            weight = covariance.projection[axis, feature]
            for p in range(_RUN):
                colours[axis, p] += weight * features[feature, p]


@ordered_kernel
def _compare(correction: Correction, colours: Floats, places: Floats, k: Floats) -> None:
    """Fill `k` (nodes, run) as `Covariance.between` does."""
    step, share = _single(correction.covariance.per_pixel), _single(correction.covariance.share)
    x, y = np.zeros(_RUN, np.float32), np.zeros(_RUN, np.float32)
    for p in range(len(places)):
        x[p], y[p] = step * places[p, 0], step * places[p, 1]
    for index in range(len(k)):
        node, line = correction.nodes[index], k[index]
        for p in range(_RUN):
            line[p] = 1
        for axis in range(len(colours)):
            centre, values = node[axis], colours[axis]
            for p in range(_RUN):
                line[p] += (values[p] - centre) * (values[p] - centre)
        node_x, node_y = node[-2], node[-1]
        for p in range(_RUN):
            across, down = x[p] - node_x, y[p] - node_y
            place = across * across + down * down
            line[p] = (line[p] + share * place) / (line[p] * (line[p] + place))


@ordered_kernel
def _multiply(weights: Floats, rows: Floats, product: Floats) -> None:
    """Fill `product` with ``weights.T @ rows``."""
    for output in range(len(product)):
        total = product[output]
        for p in range(_RUN):
            total[p] = 0
    for at in range(0, len(rows), GROUP):
        first, second, third, fourth = rows[at], rows[at + 1], rows[at + 2], rows[at + 3]
        for output in range(len(product)):
            total, a, b = product[output], weights[at, output], weights[at + 1, output]
            c, d = weights[at + 2, output], weights[at + 3, output]
            for p in range(_RUN):
                total[p] = total[p] + a * first[p] + b * second[p] + c * third[p] + d * fourth[p]


@ordered_kernel
def _narrow(
    bars: ErrorBars, axes: Floats, scales: Floats, levels: Floats, data: Floats, std: Floats
) -> None:
    """Turn the model's `std` for a run of pixels at these levels into the corrected one."""
    explained = np.zeros(_RUN, np.float32)
    for axis in range(len(axes)):
        for p in range(_RUN):
            explained[p] += axes[axis, p] * axes[axis, p]
    for p in range(len(std)):
        left = max(_single(1) - explained[p], _single(0))
        kept = left * left * _single(bars.widening) + (_single(1) - left) * _single(bars.lasting)
        near = (_single(1) - left) * (left + _single(bars.nugget)) * scales[p] * scales[p]
        noise = (_single(1) - left) * (_single(bars.floor) + _single(bars.shot) * levels[p])
        spectrum, spreads = data[p], std[p]
        for band in range(len(spreads)):
            model, amplitude = spreads[band] * spreads[band], bars.amplitude[band]
            variance = kept * model + near * amplitude + min(noise, model)
            shading = _single(bars.shading) * spectrum[band]
            spreads[band] = np.sqrt((model if amplitude < 0 else variance) + shading * shading)


@ordered_kernel
def _correct(
    correction: Correction,
    pixels: Floats,
    places: Floats,
    wants_std: bool,
    data: Floats,
    std: Floats,
) -> None:
    rows, columns, channels = pixels.shape
    bands, white = data.shape[2], _single(correction.covariance.white)
    features = np.ones((channels + 2, _RUN), np.float32)
    colours = np.empty((len(correction.covariance.projection), _RUN), np.float32)
    k = np.empty((len(correction.nodes), _RUN), np.float32)
    outputs = np.empty((len(correction.basis), _RUN), np.float32)
    axes = np.empty((correction.bars.explaining.shape[1], _RUN), np.float32)
    change, scales = np.empty((bands, _RUN), np.float32), np.empty(_RUN, np.float32)
    for row in range(rows):
        for left in range(0, columns, _RUN):
            run = slice(left, left + _RUN)
            spectra, spreads = data[row, run], std[row, run]
            _locate(correction.covariance, pixels[row, run], features, colours)
            _compare(correction, colours, places[row, run], k)
            _multiply(correction.weights, k, outputs)
            _multiply(correction.basis, outputs, change)
            scales[:] = 0
            for band in range(bands):
                for p in range(len(spectra)):
                    scales[p] += spreads[p, band] * spreads[p, band]
            for p in range(len(spectra)):
                scales[p] = np.sqrt(scales[p] / _single(bands)) + _single(LEAST_SCALE) * white
                gain, spectrum = max(_single(1) + outputs[0, p], _single(0)), spectra[p]
                for band in range(bands):
                    value = gain * (spectrum[band] + scales[p] * change[band, p])
                    spectrum[band] = _single(0) if value < 0 else value  # NaN stays NaN
            if wants_std:
                _multiply(correction.bars.explaining, k, axes)
                _narrow(correction.bars, axes, scales, white * features[-1], spectra, spreads)
