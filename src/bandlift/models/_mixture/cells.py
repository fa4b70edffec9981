"""The fast path for any number of channels: affine maps on a grid of colours, blended.

The grid spans two axes of chroma and one of brightness. Each node holds an affine map from all the
channels to a spectrum, fitted to the closed form on some of the photo's pixels and on draws from
the prior, which stand in for colours that the sample missed. A pixel blends the four nodes of the
tetrahedron that it lies in, so the result is continuous and shows no contours.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bandlift._aliases import Array, Bytes, Floats, Mask
from bandlift._compiled import (
    in_parallel,
    kernel,
    one_blas_thread,
    ordered_kernel,
    read_only,
    single,
    subroutine,
)
from bandlift.cube import Flag
from bandlift.models._base import Conditions, Shading, remembered
from bandlift.models._mixture.lookup import BLOCK, clipped
from bandlift.models._mixture.posterior import CEILING, LANES, LIGHT_STEP, ClosedForm, padded
from bandlift.models._mixture.prior import EVEN, Prior

FEWEST_PIXELS = 30_000
"""On a smaller photo the closed form is as quick as fitting the maps."""

# `python benchmarks/channels.py` gives the accuracy and the time that these lead to.
_CHROMAS, _LEVELS = 11, 7  # nodes along each axis
_PRIOR_DRAWS = 6000
_MOST_PER_CELL = 120  # of the photo's pixels, so that a backdrop does not use up the time
_SHRINKAGE = 2.0  # toward one map for all colours, worth this many pixels at each node
_PASSES = 3  # of `_fit`
_DARK = 0.02  # of white: below this, errors count in absolute terms and not as a share

_NODES = _CHROMAS * _CHROMAS * _LEVELS
_RUN = 64  # pixels that a kernel finishes at a time
_UNFAMILIAR = int(Flag.UNFAMILIAR)


class _Grid(NamedTuple):
    """Where a colour lies among the nodes."""

    axes: Floats  # from channels to two chromas times brightness, and to brightness, (3, M)
    middle: np.float32  # the usual fourth root of brightness
    reach: np.float32  # and how far it usually strays
    dark: np.float32  # added to the brightness, so that noise about black has no wild chroma


class _Maps(NamedTuple):
    """What the nodes hold. All are float32, and each row is padded to whole vectors."""

    spectra: Floats  # to the L bands, and then to T x - y: flat (nodes, M + 1, L + M)
    spreads: Floats  # std over (brightness + `_Grid.dark`), flat (nodes, L)
    novelties: Floats  # their logarithms, (nodes,)
    floors: Floats  # the variance of each channel's noise, (M,)
    shots: Floats  # (M,)


@dataclass(frozen=True)
class BlendedMaps:
    """An `Estimator` that blends the nodes' maps.

    The few spectra that pass `bounds` or miss their colour are then mended by `closed_form`.
    `exposure` is the photo's white over the white for which the maps were fitted.
    """

    grid: _Grid
    maps: _Maps
    bounds: tuple[np.float32, np.float32]
    closed_form: ClosedForm
    exposure: float = 1.0
    halo: int = 0

    def estimate(
        self, pixels: Floats, data: Floats, std: Floats | None, flags: Bytes, top: int = 0
    ) -> None:
        """See `Estimator.estimate`."""
        pixels = pixels if self.exposure == 1 else pixels / single(self.exposure)
        colours, marks = read_only(pixels.reshape(flags.size, -1)), flags.reshape(-1)
        spectra = data.reshape(flags.size, -1)
        bars = spectra[:0] if std is None else std.reshape(spectra.shape)
        # The compiler knows a tuple's length, and unrolls the loops that these two count.
        channels, bands = colours.shape[1], spectra.shape[1]
        sizes = (0,) * channels, (0,) * -(-(bands + channels) // LANES)

        def fill(start: int, stop: int) -> Array:
            span, is_doubtful = slice(start, stop), np.zeros(stop - start, bool)
            nodes, weights = _located(self.grid, colours[span])
            blend = self.maps, nodes, weights, self.grid.dark
            _blend_spectra(*blend, *sizes, colours[span], spectra[span].ravel(), is_doubtful)
            _clip(spectra[span].ravel(), *self.bounds, is_doubtful)
            _blend_spreads(*blend, bars[span].ravel(), marks[span])
            return start + np.flatnonzero(is_doubtful)

        doubtful = np.concatenate(in_parallel(fill, len(marks), BLOCK // 2))
        self.closed_form.mend(doubtful, colours, spectra, None if std is None else bars, marks)
        if self.exposure != 1:
            spectra *= single(self.exposure)
            bars *= single(self.exposure)


def shared_cells(prior: Prior, shading: Shading, conditions: Conditions) -> BlendedMaps:
    """Return maps for a model of tables that a folder of like photos can share.

    With three channels they need none of the photo's pixels. The spread of its shading is rounded
    to an octave, and the mean to a step of that spread.
    """
    spread = EVEN.spread * 2.0 ** round(np.log2(max(shading.spread / EVEN.spread, 1)))
    step = max(spread, LIGHT_STEP)
    lit = prior.shaded(Shading(step * round(shading.mean / step), spread))
    return replace(_fit_once(lit, conditions.standardised()), exposure=conditions.white)


@one_blas_thread()
def fit_cells(prior: Prior, conditions: Conditions) -> BlendedMaps:
    """Fit the nodes to the closed form."""
    sensor, white, rng = conditions.sensor, conditions.white, np.random.default_rng(0)
    colours = sensor.simulate(white * prior.sample(_PRIOR_DRAWS, rng), rng).astype(np.float32)
    sample = colours[:0] if conditions.sample is None else rng.permutation(conditions.sample)
    grid = _grid(np.concatenate([colours, sample[:_PRIOR_DRAWS]]), conditions)
    if conditions.sample is None:  # a photo's colours stray from the prior, and a few stray far
        spreads = rng.random((len(colours) // 2, 1)) ** 3
        sample = colours[::2] * np.exp(spreads * rng.standard_normal(colours[::2].shape))
    colours = np.concatenate([colours, _thinned(grid, sample.astype(np.float32))])
    closed_form = ClosedForm(prior, conditions)
    exact = closed_form.at(colours)
    # A pixel that misses its colour would teach the maps to miss it.
    colours, data, std, novelty = (
        values[exact.flags == 0] for values in (colours, exact.data, exact.std, exact.novelty)
    )
    nodes, weights = _located(grid, colours)
    brightness = weights[4]
    sizes = (brightness + _DARK * white)[:, None].astype(np.float64)
    # The maps' constant term fades toward black, which has no spectrum.
    constant = _DARK * white * (brightness / (brightness + grid.dark))[:, None]
    passes = _PASSES * (3 if conditions.sample is None else 1)  # shared maps are worth more
    spectra = _fit(nodes, weights, np.hstack([colours, constant]) / sizes, data / sizes, passes)
    spectra[:, -1] *= _DARK * white
    misses = spectra @ sensor.matrix.T - np.eye(sensor.channels + 1, sensor.channels)
    logs = np.log(np.column_stack([std / (brightness + grid.dark)[:, None], novelty]) + 1e-6)
    logs = _fit(nodes, weights, np.ones_like(sizes), logs, passes)[:, 0]
    floors, shots = conditions.noise_terms
    maps = _Maps(
        padded(np.concatenate([spectra, misses], axis=2)).ravel(),
        padded(np.exp(logs[:, :-1])).ravel(),
        *(values.astype(np.float32) for values in (logs[:, -1], floors**2, shots)),
    )
    # Clipping at zero by less than the noise changes a colour by less than the noise.
    bounds = single(-3 * floors.min() * conditions.denoise), single(CEILING * white)
    return BlendedMaps(grid, maps, bounds, closed_form)


_fit_once = remembered(fit_cells)


def _grid(colours: Floats, conditions: Conditions) -> _Grid:
    """Lay the grid along the two directions in which likely colours' chromas vary most."""
    channels = colours.shape[1]
    shares = conditions.noise_balance / conditions.noise_balance.sum()
    noise = np.sqrt(conditions.sensor.variance(np.zeros(channels))) @ shares
    dark = max(5 * noise, 1e-3 * conditions.white)
    to_chroma = (np.eye(channels) - shares[:, None]) * shares
    brightness = np.abs(colours @ shares)
    to_chroma -= np.outer(shares, np.median(colours @ to_chroma / (brightness + dark)[:, None], 0))
    chromas = np.clip(colours @ to_chroma / (brightness + dark)[:, None], -1, 1)
    variances, directions = np.linalg.eigh(chromas.T @ chromas / len(chromas))
    axes, count = np.zeros((3, channels), np.float32), min(channels - 1, 2)
    for axis in range(count):
        axes[axis] = to_chroma @ directions[:, -1 - axis] / np.sqrt(variances[-1 - axis] + 1e-12)
    axes[2] = shares
    low, middle, high = np.quantile(brightness**0.25, [0.1, 0.5, 0.9])
    return _Grid(
        axes, single(middle), single(0.7 * (high - low) + 1e-3 * middle + 1e-9), single(dark)
    )


def _thinned(grid: _Grid, shuffled: Floats) -> Floats:
    """Return the first few of the pixels in each cell."""
    cells = _located(grid, shuffled)[0][0]
    order = np.argsort(cells, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
    return np.asarray(shuffled[order[ranks < _MOST_PER_CELL]])


def _located(grid: _Grid, colours: Floats) -> tuple[Array, Floats]:
    """Return the colours' nodes, (4, count), and their weights and then brightness, (5, count)."""
    nodes, weights = np.empty((4, len(colours)), np.int32), np.empty((5, len(colours)), np.float32)
    _locate(grid, read_only(np.ascontiguousarray(colours)), nodes, weights)
    return nodes, weights


def _fit(nodes: Array, weights: Floats, inputs: Floats, targets: Floats, passes: int) -> Floats:
    """Return a linear map for each node, (nodes, inputs, targets), whose blend fits the targets.

    Each pass fits every node, on its own, to what the blend so far leaves of its pixels.
    """
    from scipy.sparse import csr_array

    moments = inputs.T @ inputs / len(inputs)
    moments += 1e-12 * np.trace(moments) * np.eye(len(moments))
    shared = np.linalg.solve(moments, inputs.T @ targets / len(inputs))
    maps, residuals = np.tile(shared, (_NODES, 1, 1)), targets - inputs @ shared
    # `design` takes the nodes' maps, one above another, to the blend at each pixel.
    count, width = inputs.shape
    columns = (nodes.T[:, :, None] * width + np.arange(width)).ravel()
    values, starts = (weights[:4].T[:, :, None] * inputs[:, None]).ravel(), np.arange(count + 1)
    design = csr_array((values, columns, starts * 4 * width), (count, _NODES * width))
    inverses = np.linalg.inv((design.T @ inputs).reshape(_NODES, width, -1) + _SHRINKAGE * moments)
    for _ in range(passes):
        steps = inverses @ (design.T @ residuals).reshape(maps.shape)
        residuals -= design @ steps.reshape(_NODES * width, -1)
        maps += steps
    return maps


@subroutine
def _split(position: float, nodes: int) -> tuple[np.int32, float]:
    """Return the node below a position from 0 to 1, and the share of the way to the next."""
    scaled = clipped(position, single(0.9999)) * single(nodes - 1)
    return np.int32(scaled), scaled - np.floor(scaled)


@ordered_kernel
def _locate(grid: _Grid, colours: Floats, nodes: Array, weights: Floats) -> None:
    """Find each colour's tetrahedron, and the weights of its corners. See `_located`."""
    axes, middle_level, reach, dark = grid
    half, one = single(0.5), single(1)
    for pixel in range(len(colours)):
        across = up = light = single(0)
        for channel in range(colours.shape[1]):
            value = colours[pixel, channel]
            across += axes[0, channel] * value
            up += axes[1, channel] * value
            light += axes[2, channel] * value
        weights[0, pixel], weights[1, pixel], weights[4, pixel] = across, up, abs(light)
    for pixel in range(len(colours)):
        across, up, light = weights[0, pixel], weights[1, pixel], weights[4, pixel]
        i, x = _split(half + half * across / (light + dark + abs(across)), _CHROMAS)
        j, y = _split(half + half * up / (light + dark + abs(up)), _CHROMAS)
        level = np.sqrt(np.sqrt(light)) - middle_level
        k, z = _split(half + half * level / (reach + abs(level)), _LEVELS)
        # The tetrahedron's edges go along the axes, from the largest share to the smallest.
        most, least = max(x, y, z), min(x, y, z)
        middle = x + y + z - most - least
        dx, dy, dz = np.int32(_CHROMAS * _LEVELS), np.int32(_LEVELS), np.int32(1)
        first, last = i * dx + j * dy + k, i * dx + j * dy + k + dx + dy + dz
        nodes[0, pixel], nodes[3, pixel] = first, last
        nodes[1, pixel] = first + (dx if x == most else dy if y == most else dz)
        nodes[2, pixel] = last - (dz if z == least else dy if y == least else dx)
        weights[0, pixel], weights[1, pixel] = one - most, most - middle
        weights[2, pixel], weights[3, pixel] = middle - least, least


@ordered_kernel
def _blend_spectra(
    maps: _Maps,
    nodes: Array,
    weights: Floats,
    dark: np.float32,
    each_channel: tuple[int, ...],
    each_vector: tuple[int, ...],
    colours: Floats,
    data: Floats,
    is_doubtful: Mask,
) -> None:
    """Fill flat `data`, and mark the pixels whose spectra miss their colours by too much."""
    # Unsigned indices spare the check for negative ones, which would stop the loops vectorising.
    channels, width = np.uint64(len(each_channel)), np.uint64(len(each_vector) * LANES)
    stride, bands = (channels + np.uint64(1)) * width, np.uint64(len(data) // len(colours))
    spectra, floors, shots = maps.spectra, maps.floors, maps.shots
    run = np.empty(_RUN * len(each_vector) * LANES, np.float32)
    for start in range(0, len(colours), _RUN):
        count = min(_RUN, len(colours) - start)
        for n in range(count):
            pixel, at = np.uint64(start + n), np.uint64(n) * bands
            a, b, c, d = weights[0, pixel], weights[1, pixel], weights[2, pixel], weights[3, pixel]
            p, q = np.uint64(nodes[0, pixel]) * stride, np.uint64(nodes[1, pixel]) * stride
            r, s = np.uint64(nodes[2, pixel]) * stride, np.uint64(nodes[3, pixel]) * stride
            light = weights[4, pixel]
            fade = light / (light + dark)
            for band in range(width):  # the next pixel overwrites what spills past the bands
                i = channels * width + band
                e, f = fade * spectra[p + i], fade * spectra[q + i]
                g, h = fade * spectra[r + i], fade * spectra[s + i]
                for channel in range(channels):
                    i, value = channel * width + band, colours[pixel, channel]
                    e, f = e + value * spectra[p + i], f + value * spectra[q + i]
                    g, h = g + value * spectra[r + i], h + value * spectra[s + i]
                run[at + band] = a * e + b * f + c * g + d * h
            is_close = light < np.inf
            for channel in range(channels):
                miss, variance = run[at + bands + channel], floors[channel] + shots[channel] * light
                is_close &= miss * miss <= single(16) * variance + single(1e-7) * light * light
            is_doubtful[pixel] = not is_close
        first = np.uint64(start) * bands
        for j in range(np.uint64(count) * bands):
            data[first + j] = run[j]


@kernel
def _clip(data: Floats, lowest: np.float32, highest: np.float32, is_doubtful: Mask) -> None:
    """Clip flat spectra at zero, but only mark those that pass the bounds."""
    bands = len(data) // len(is_doubtful)
    for start in range(0, len(is_doubtful), _RUN):
        values, outside = data[start * bands : (start + _RUN) * bands], np.int32(0)
        for i in range(len(values)):
            outside |= np.int32((values[i] < 0) | (values[i] > highest))
        for pixel in range(len(values) // bands if outside else 0):
            spectrum, outside = values[pixel * bands : (pixel + 1) * bands], np.int32(0)
            for i in range(bands):
                outside |= np.int32((spectrum[i] < lowest) | (spectrum[i] > highest))
            is_doubtful[start + pixel] |= outside > 0
            for i in range(0 if is_doubtful[start + pixel] else bands):
                spectrum[i] = max(spectrum[i], 0)


@ordered_kernel
def _blend_spreads(
    maps: _Maps, nodes: Array, weights: Floats, dark: np.float32, std: Floats, flags: Bytes
) -> None:
    """Flag unfamiliar pixels, and fill flat `std` unless it is empty."""
    spreads, novelties = maps.spreads, maps.novelties
    bands, width = np.uint64(len(std) // len(flags)), np.uint64(len(spreads) // _NODES)
    for pixel in range(np.uint64(len(flags))):
        a, b, c, d = weights[0, pixel], weights[1, pixel], weights[2, pixel], weights[3, pixel]
        p, q = np.uint64(nodes[0, pixel]), np.uint64(nodes[1, pixel])
        r, s = np.uint64(nodes[2, pixel]), np.uint64(nodes[3, pixel])
        novelty = a * novelties[p] + b * novelties[q] + c * novelties[r] + d * novelties[s]
        if novelty > 0 and weights[4, pixel] < np.inf:
            flags[pixel] |= _UNFAMILIAR
        p, q, r, s, scale = p * width, q * width, r * width, s * width, weights[4, pixel] + dark
        is_room = pixel * bands + width <= len(std)  # for whole vectors, which spill over
        for i in range(width if is_room else bands):
            spread = a * spreads[p + i] + b * spreads[q + i] + c * spreads[r + i]
            std[pixel * bands + i] = scale * (spread + d * spreads[s + i])
