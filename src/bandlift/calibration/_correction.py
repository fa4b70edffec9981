"""What pairs add to the model's spectra, and applying that to strips of a photo.

A pixel with colour y at place p, of which the model gives the spectrum m, gets

    model_weight * m + [y, 1, s(y) * k(y, p) @ weights] @ basis + s(y) * cells(p)

The terms are a linear regression, a Gaussian process, and what a coarse cube shows beyond those.
The scale s grows with brightness, so that dark and bright pixels can share what is learnt. With c
and d the distances in colour and in place from one of the process's nodes, its kernel is

    k = share / (1 + c**2) + (1 - share) / (1 + c**2 + d**2)

Both parts are rational quadratic (Rasmussen and Williams, Gaussian Processes for Machine Learning,
equation 4.19). That is as accurate here as a Matern kernel, and costs one division.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bandlift._aliases import Bytes, Floats
from bandlift._compiled import in_parallel, ordered_kernel, read_only, single, subroutine
from bandlift._strips import BLOCK_PIXELS
from bandlift.calibration._sampling import DARK
from bandlift.cube import Flag
from bandlift.models._base import Estimator
from bandlift.registration._warping import pixel_grid

# Chosen on CAVE scenes. The error is within a few per cent over a wide range of each.
_COLOUR_LENGTH, _BRIGHTNESS_WEIGHT = 0.6, 0.45
_PLACE_LENGTH = 0.3  # of the picture's longer side
_COLOUR_SHARE = 0.7
# These keep the work in the processor's fastest cache.
_RUN, NODES_AT_ONCE = 256, 8


def residual_scale(colours: Floats) -> Floats:
    """Return s for colours (..., channels). Errors grow a little more slowly than brightness."""
    return np.asarray((colours.max(axis=-1).clip(0) + DARK) ** 0.75)


def kernel_axes(channels: int, shape: tuple[int, ...] | None) -> Floats:
    """Return the usual matrix from a pixel's features to coordinates in the kernel's lengths.

    The features are each channel over the brightness, the brightness, x and y. `shape` is the
    picture's, or None if places do not count.
    """
    colour = np.append(np.full(channels, np.sqrt(3 / channels)), _BRIGHTNESS_WEIGHT)
    place = 0.0 if shape is None else 1 / (_PLACE_LENGTH * max(shape[:2]))
    return np.diag(np.append(colour / _COLOUR_LENGTH, [place, place])).astype(np.float32)


def coordinates(axes: Floats, colours: Floats, places: Floats) -> Floats:
    """Return where pixels lie for the kernel, (axes, pixels), given its `kernel_axes`."""
    features, points = np.empty((2, len(axes), len(colours)), np.float32)
    colours, places = (read_only(np.array(v, np.float32, order="C")) for v in (colours, places))
    _locate(axes, colours, places, features, points)
    return points


def similarity(nodes: Floats, points: Floats) -> Floats:
    """Return the kernel (nodes, pixels) between two sets of `coordinates`."""
    values = np.empty((nodes.shape[1], points.shape[1]), np.float32)
    _compare(nodes.T.copy(), points.copy(), (0,) * len(nodes), points.shape[1], values)
    return values


class ErrorBars(NamedTuple):
    """The variance of a corrected spectrum, given its novelty v: 1 less the largest k squared.

        variance = g * model's + (1 - g) * (amplitude * s**2 * (v + nugget) * cells(p) + noise)

    Here g = model_weight * v + lasting, up to 1.

    Attributes:
        amplitude: From cross-validation, for each band, or -1 where a band was not measured.
        nugget: The part of a pair's error that even a pair of the same colour does not share.
        model_weight: How much the model's own error bar counts for a colour unlike any pair's.
        lasting: How much it counts however like a pair the colour is.
        shading: The share of the spectrum by which its brightness is in doubt, to add to all that.
        floor: The variance of the photo's noise in the dark.
        shot: Its growth with brightness.
    """

    amplitude: Floats
    nugget: float
    model_weight: float
    lasting: float
    shading: float
    floor: float
    shot: float


class Correction(NamedTuple):
    """The terms of the module's formula. Every array is float32.

    Attributes:
        model_weight: How much of the model's spectrum is kept.
        axes: The `kernel_axes`.
        nodes: Their `coordinates`, (nodes, axes). There is a multiple of `NODES_AT_ONCE`.
        weights: (nodes, components).
        to_cells: The homography from the photo's pixels to `cells`.
        cells: (rows, columns, bands + 1), interpolated bilinearly, or empty. The last scales
            the variance in `bars`.
        basis: (features, bands), for the formula's features in order.
        bars: How `std` changes.
    """

    model_weight: float
    axes: Floats
    nodes: Floats
    weights: Floats
    to_cells: Floats
    cells: Floats
    basis: Floats
    bars: ErrorBars


@dataclass(frozen=True)
class Corrected:
    """An `Estimator` that corrects another.

    Attributes:
        estimator: The model's, or None if the model plays no part.
        to_bands: The float32 matrix from the model's bands to the result's, or None if they agree.
        correction: None gives the model's spectra on those bands.
    """

    estimator: Estimator | None
    to_bands: Floats | None = None
    correction: Correction | None = None

    @property
    def halo(self) -> int:
        """See `Estimator.halo`."""
        return 0 if self.estimator is None else self.estimator.halo

    def estimate(
        self, pixels: Floats, data: Floats, std: Floats | None, flags: Bytes, top: int = 0
    ) -> None:
        """See `Estimator.estimate`."""

        def fill(start: int, stop: int) -> None:
            rows = slice(start, stop)
            places = pixel_grid(pixels[rows].shape, top + start)
            errors = None if std is None else std[rows]
            self._fill(pixels[rows], places, data[rows], errors, flags[rows], top + start)

        height = len(pixels) if self.halo else max(1, BLOCK_PIXELS // pixels.shape[1])
        in_parallel(fill, len(pixels), height)

    def at(
        self, colours: Floats, places: Floats | None, bands: int, *, std: bool = False
    ) -> tuple[Floats, Floats]:
        """Return the spectra of separate colours (..., channels), and `std` if that is wanted."""
        pixels = np.array(colours, np.float32).reshape(1, -1, colours.shape[-1])
        count = pixels.shape[1]
        where = np.zeros((1, count, 2), np.float32)
        where[0] = 0 if places is None else places.reshape(-1, 2)
        data, errors = np.zeros((2, 1, count, bands), np.float32)

        def fill(start: int, stop: int) -> None:
            part, flags = np.s_[:, start:stop], np.zeros((1, stop - start), np.uint8)
            self._fill(
                pixels[part], where[part], data[part], errors[part] if std else None, flags, 0
            )

        # A method that looks at neighbours gets a few colours one by one, and many as a row.
        in_parallel(fill, count, 1 if self.halo and count < 2 * _RUN else BLOCK_PIXELS)
        return data.reshape(*colours.shape[:-1], bands), errors.reshape(*colours.shape[:-1], bands)

    def _fill(
        self,
        pixels: Floats,
        places: Floats,
        data: Floats,
        std: Floats | None,
        flags: Bytes,
        top: int,
    ) -> None:
        if self.estimator is None:
            is_empty = ~np.isfinite(pixels).all(axis=2)
            flags[is_empty] |= np.uint8(Flag.NO_DATA)
            for layer in (data, std):
                if layer is not None:
                    layer[:] = np.where(is_empty, np.nan, 0)[..., None]
        elif self.to_bands is None:
            self.estimator.estimate(pixels, data, std, flags, top)
        else:
            spectra, errors = np.empty((2, *pixels.shape[:2], len(self.to_bands)), np.float32)
            self.estimator.estimate(pixels, spectra, None if std is None else errors, flags, top)
            np.matmul(spectra, self.to_bands, out=data)
            if std is not None:
                np.matmul(errors, self.to_bands, out=std)
        if self.correction is not None:
            given = read_only(pixels), read_only(places), (0,) * len(self.correction.axes)
            _correct(self.correction, *given, std is not None, data, data if std is None else std)


# A run of pixels lies along the last axis of every work array, so that each loop is vectorised.
# Runs are always whole and start afresh on each row, so no pixel's rounding depends on the strip.
@ordered_kernel
def _locate(
    axes: Floats, colours: Floats, places: Floats, features: Floats, points: Floats
) -> None:
    count, channels = colours.shape
    brightness = features[channels]
    for p in range(count):
        brightness[p], features[-2, p], features[-1, p] = 0, places[p, 0], places[p, 1]
    for channel in range(channels):
        lifted = features[channel]
        for p in range(count):
            lifted[p] = max(colours[p, channel], single(0)) + single(DARK / 2)
        for p in range(count):
            brightness[p] += lifted[p] * single(1 / channels)
    # Roots stand in for logarithms, because processors compute several of them at once.
    for channel in range(channels):
        lifted = features[channel]
        for p in range(count):
            lifted[p] = single(2) * np.sqrt(lifted[p] / brightness[p])
    for p in range(count):
        brightness[p] = single(8) * np.sqrt(np.sqrt(np.sqrt(brightness[p])))
    for axis in range(len(axes)):
        total = points[axis]
        total[:] = 0
        for index in range(len(axes)):
            weight, feature = axes[axis, index], features[index]
            for p in range(count if weight else 0):
                total[p] += weight * feature[p]


@ordered_kernel
def _compare(nodes: Floats, points: Floats, axes: tuple[int, ...], count: int, k: Floats) -> None:
    last = len(axes) - 2  # a tuple's length is known when compiling, so its loop is unrolled
    for node in range(len(nodes)):
        for p in range(count):
            colour = single(1)
            for axis in range(last):
                colour += (points[axis, p] - nodes[node, axis]) ** 2
            apart = (points[last, p] - nodes[node, last]) ** 2
            apart += (points[last + 1, p] - nodes[node, last + 1]) ** 2
            share = colour + single(_COLOUR_SHARE) * apart
            k[node, p] = share / (colour * (colour + apart))


@ordered_kernel
def _add_nodes(weights: Floats, k: Floats, count: int, totals: Floats) -> None:
    for component in range(len(totals)):
        for p in range(count):
            total = totals[component, p]
            for node in range(NODES_AT_ONCE):
                total += weights[node, component] * k[node, p]
            totals[component, p] = total


@subroutine
def _add_cells(to_cells: Floats, cells: Floats, place: Floats, scale: float, to: Floats) -> float:
    """Add a coarse cube's residual to one spectrum, and return its factor on the variance."""
    (rows, columns, _), x, y = cells.shape, place[0], place[1]
    depth = to_cells[2, 0] * x + to_cells[2, 1] * y + to_cells[2, 2]
    u = (to_cells[0, 0] * x + to_cells[0, 1] * y + to_cells[0, 2]) / depth
    v = (to_cells[1, 0] * x + to_cells[1, 1] * y + to_cells[1, 2]) / depth
    u = min(u, single(columns - 1)) if u > 0 else single(0)
    v = min(v, single(rows - 1)) if v > 0 else single(0)
    left, top = min(int(u), columns - 2), min(int(v), rows - 2)
    u, v = u - single(left), v - single(top)
    a, b, c, d = (single(1) - u) * (single(1) - v), u * (single(1) - v), v - u * v, u * v
    for band in range(len(to)):
        upper = a * cells[top, left, band] + b * cells[top, left + 1, band]
        lower = c * cells[top + 1, left, band] + d * cells[top + 1, left + 1, band]
        to[band] += scale * (upper + lower)
    return float(cells[int(v + top + 0.5), int(u + left + 0.5), -1])


@subroutine
def _set_error_bar(
    bars: ErrorBars, nearest: float, scale: float, local: float, spectrum: Floats, std: Floats
) -> None:
    novelty = max(1 - nearest * nearest, 0)
    kept = single(min(bars.model_weight * novelty + bars.lasting, 1))
    near = single((1 - kept) * scale**2 * (novelty + bars.nugget) * local)
    noise = single((1 - kept) * (bars.floor + bars.shot * scale ** (4 / 3)))
    for band in range(len(std)):
        model, amplitude = std[band] * std[band], bars.amplitude[band]
        variance = model if amplitude < 0 else kept * model + near * amplitude + noise
        shading = single(bars.shading) * spectrum[band]
        std[band] = np.sqrt(variance + shading * shading)


@ordered_kernel
def _correct(
    correction: Correction,
    pixels: Floats,
    places: Floats,
    one_for_each_axis: tuple[int, ...],
    wants_std: bool,
    data: Floats,
    std: Floats,
) -> None:
    _, axes, nodes, weights, to_cells, cells, basis, bars = correction
    channels, model_weight = len(one_for_each_axis) - 3, single(correction.model_weight)
    work, points = np.zeros((len(axes), _RUN), np.float32), np.zeros((len(axes), _RUN), np.float32)
    k = np.empty((NODES_AT_ONCE, _RUN), np.float32)
    features = np.ones((len(basis), _RUN), np.float32)
    scales, nearest, local = np.ones((3, _RUN), np.float32)
    process, change = features[channels + 1 :], np.empty((_RUN, basis.shape[1]), np.float32)
    for row in range(len(pixels)):
        for left in range(0, pixels.shape[1], _RUN):
            run = slice(left, left + _RUN)
            colours, where, spectra = pixels[row][run], places[row][run], data[row][run]
            count = len(colours)
            _locate(axes, colours, where, work, points)
            process[:], nearest[:] = 0, 0
            for first in range(0, len(nodes), NODES_AT_ONCE):
                some = slice(first, first + NODES_AT_ONCE)
                _compare(nodes[some], points, one_for_each_axis, count, k)
                _add_nodes(weights[some], k, count, process)
                for node in range(NODES_AT_ONCE * wants_std):
                    for p in range(count):
                        nearest[p] = k[node, p] if k[node, p] > nearest[p] else nearest[p]
            for p in range(count):
                brightest = single(0)
                for channel in range(channels):
                    features[channel, p] = colours[p, channel]
                    brightest = max(brightest, colours[p, channel])
                # This is `residual_scale`, by roots, which are far quicker than a power.
                root = np.sqrt(brightest + single(DARK))
                scales[p] = root * np.sqrt(root)
            for component in range(len(process)):
                for p in range(count):
                    process[component, p] *= scales[p]
            np.dot(features.T, basis, change)
            for p in range(count if cells.size else 0):
                local[p] = _add_cells(to_cells, cells, where[p], scales[p], change[p])
            values, changes = spectra.reshape(-1), change.reshape(-1)
            for index in range(len(values)):
                value = model_weight * values[index] + changes[index]
                values[index] = single(0) if value < 0 else value  # NaN stays NaN
            for p in range(count * wants_std):
                errors = std[row, left + p]
                _set_error_bar(bars, nearest[p], scales[p], local[p], spectra[p], errors)
