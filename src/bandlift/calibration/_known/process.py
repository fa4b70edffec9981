"""Fitting a Gaussian process to what the model leaves.

Each known spectrum is split into a change of brightness and a change of shape. The second, divided
by the model's own error bar, is the process's value there:

    spectrum = (1 + gain) * (estimate + scale * shape)

The process lives on a few hundred nodes, which are the samples themselves when those are few
(Rasmussen and Williams, Gaussian Processes for Machine Learning, section 8.3.4). Its kernel and its
nugget are chosen for each scene by marginal likelihood.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._wavelengths import fill_gaps
from bandlift.calibration._known.correction import GROUP, Correction, ErrorBars, scale_of
from bandlift.calibration._known.covariance import Covariance, usual_covariance, whitened
from bandlift.calibration._known.spectra import Pixels
from bandlift.sensors._sensor import Sensor

USUAL_NUGGET = 0.01
"""The share of a residual's variance that is a sample's own, unless the samples say otherwise."""

DOUBT_NOISE = 4.0
"""That share grows by this times the square of the sample's `KnownSpectra.doubt`."""

_MOST_NODES = 320
_MOST_COMPONENTS = 15
_MOST_VARIANCE_AXES = 32  # where the nodes are a subset; leaving out the rest only widens `std`
_JITTER = 1e-4
_NUGGETS = USUAL_NUGGET * 10.0 ** np.arange(-2.5, 4.1, 0.5)
_USUAL_GAIN_NUGGET = 0.3  # brightness is mostly shading, which says little of other pixels
_MANY = 150  # samples, from which each spectral component gets a nugget of its own
_FEW = 8  # samples, below which errors left out say too little to choose by
_FREEDOM = 2  # about how many independent numbers a residual spectrum holds
_PRIOR_SAMPLES = 2  # the model's own error bar counts as much as this many residuals
_DARK = 0.02  # of white, added to both sides of a ratio of brightness
_EDGE_LENGTH = 30.0  # nm beyond the measured range, over which a residual fades
_PIXEL_NUGGET = 0.02
_CHUNK = 4096


class Observations(NamedTuple):
    """Known spectra, and what is estimated at their pixels so far.

    Attributes:
        spectra: (count, bands), NaN where a band was not measured.
        doubt: As in `KnownSpectra`.
        pixels: Those of which the spectra are means.
        estimates: (pixels, bands).
        std: The error bars of those.
    """

    spectra: Floats
    doubt: Floats | float
    pixels: Pixels
    estimates: Floats
    std: Floats


class Fit(NamedTuple):
    """A correction, and how it does on each known spectrum when that one is left out.

    Attributes:
        correction: For the photo's strips.
        before: The estimate of each without the correction, (count, bands).
        after: Its estimate with a correction fitted to the others.
        shading: The share by which brightness still misses, as a root mean square.
    """

    correction: Correction
    before: Floats
    after: Floats
    shading: float


def fit_process(
    seen: Observations, sensor: Sensor, white: float, shape: tuple[int, int] | None
) -> Fit:
    """Fit the process.

    Args:
        seen: The evidence.
        sensor: On the bands of the evidence.
        white: What a perfect white reads.
        shape: The photo's rows and columns.
    """
    pixel_scales = scale_of(seen.std, white)
    before, scales = seen.pixels.means(seen.estimates), seen.pixels.means(pixel_scales)[:, None]
    spectra = before + _faded(seen.spectra - before, sensor.wavelengths)
    brightness = np.abs(sensor.matrix).mean(axis=0)
    ratios = (spectra @ brightness + _DARK * white) / (before @ brightness + _DARK * white)
    ratios = ratios.clip(0.2, 5)[:, None]
    shapes = (spectra / ratios - before) / scales

    trust = (
        1 / np.sqrt(1 + (DOUBT_NOISE * seen.doubt**2 + _roughness(shapes)) / USUAL_NUGGET)[:, None]
    )
    basis = _basis(trust * shapes, trust * spectra / scales, sensor.matrix)
    targets = np.column_stack([ratios - 1, shapes @ np.linalg.pinv(basis)])
    sizes = np.append(0, np.sum(basis**2, axis=1))
    regressions = (
        _Regression(seen, covariance, pixel_scales, trust, targets, sizes, surprise)
        for covariance, surprise in _candidates(seen, sensor, white, shape)
    )
    best = min(regressions, key=lambda regression: regression.cost)

    left_out = best.left_out()
    after = (1 + left_out[:, :1]) * (before + scales * (left_out[:, 1:] @ basis))
    expected = np.mean((seen.pixels.means(seen.std) / scales) ** 2, axis=0)
    correction = Correction(
        best.covariance._replace(projection=_padded(best.covariance.projection, 1, 1)),
        _padded(best.nodes, GROUP, 1),
        _padded(best.weights(), GROUP, GROUP),
        _padded(np.vstack([np.zeros(basis.shape[1]), basis]), GROUP, 1),
        _error_bars(best, basis, expected, np.isfinite(seen.spectra).any(axis=0), sensor),
    )
    misses = (targets - left_out)[:, :1] * trust
    return Fit(correction, before, after.clip(0), float(np.sqrt(np.mean(misses**2))))


def _faded(residuals: Floats, wavelengths: Floats) -> Floats:
    """Fill unmeasured bands with a residual that fades with distance from the measured ones."""
    gaps = np.isnan(residuals)
    below = np.maximum.accumulate(np.where(gaps, -np.inf, wavelengths), axis=1)
    above = np.minimum.accumulate(np.where(gaps, np.inf, wavelengths)[:, ::-1], axis=1)[:, ::-1]
    distances = np.minimum(wavelengths - below, above - wavelengths)
    return np.asarray(fill_gaps(residuals) * np.exp(-((distances / _EDGE_LENGTH) ** 2)))


def _roughness(shapes: Floats) -> Floats:
    """Return the variance of each spectrum's white noise, from its fourth differences."""
    if shapes.shape[1] < 12:
        return np.zeros(len(shapes))
    # A fourth difference has 70 times the variance, and a squared Gaussian's median is 0.455.
    return np.asarray(np.median(np.diff(shapes, 4) ** 2, axis=1) / (70 * 0.455))


def _basis(shapes: Floats, spectra: Floats, matrix: Floats) -> Floats:
    """Return a few spectra that span the residuals.

    With many samples, the part that the camera sees gets components of its own. It is mostly
    misregistration, which must not be learned as eagerly as the rest.
    """
    visible = np.empty((0, shapes.shape[1]))
    if len(shapes) >= _MANY:
        visible = np.linalg.lstsq(spectra @ matrix.T, spectra, rcond=1e-3)[0]
        shapes = shapes - shapes @ matrix.T @ visible
    _, sizes, axes = np.linalg.svd(shapes, full_matrices=False)
    count = min(np.count_nonzero(sizes > 1e-6 * sizes[0]), max(_MOST_COMPONENTS - len(visible), 8))
    return np.vstack([visible, axes[: max(count, 1)]])


def _candidates(
    seen: Observations, sensor: Sensor, white: float, shape: tuple[int, int] | None
) -> Iterator[tuple[Covariance, float]]:
    """Yield settings of the kernel, each with minus the log of its prior odds."""
    usual = usual_covariance(sensor.channels, white, None if seen.pixels.places is None else shape)
    kinds = [(usual, 0.0)]
    if len(seen.spectra) >= 4 * sensor.channels:
        kinds.append(
            (whitened(usual, seen.pixels.readings, sensor.variance(seen.pixels.readings)), 3.0)
        )
    # Averaging the kernel over footprints is slow, and its length matters less there.
    factors = (1, 0.5, 0.7, 1.4, 2, 3) if seen.pixels.footprints is None else (1,)
    for kind, surprise in kinds:
        for factor in factors:
            yield kind.widened(factor), surprise + 4 * np.log(factor) ** 2


class _Regression:
    """The process under one kernel, with the likeliest nugget for each output.

    Attributes:
        cost: Minus the log of its posterior odds.
    """

    def __init__(
        self,
        seen: Observations,
        covariance: Covariance,
        scales: Floats,
        trust: Floats,
        targets: Floats,
        sizes: Floats,
        surprise: float,
    ) -> None:
        points = covariance.coordinates(seen.pixels.readings, seen.pixels.places)
        self.covariance, self.nodes = covariance, points[_spread_out(points, scales)]
        self.is_exact = seen.pixels.footprints is None and len(self.nodes) == len(points)
        gram = covariance.between(self.nodes, self.nodes) + _JITTER * np.eye(len(self.nodes))
        whitener = np.linalg.inv(np.linalg.cholesky(gram)).T
        design = _design(seen, covariance, points, self.nodes, scales)
        self.axes, singular, turn = np.linalg.svd(trust * design @ whitener, full_matrices=False)
        self.strengths, self.to_nodes = singular[:, None] ** 2, whitener @ turn.T * singular
        self.trust, self.targets, self.sizes = trust, trust * targets, sizes
        self.amounts = self.axes.T @ self.targets
        self.nuggets, cost = self._likeliest_nuggets()
        self.cost = cost + surprise

    def weights(self) -> Floats:
        """Return each output's weights on the nodes."""
        return np.asarray(self.to_nodes @ (self.amounts / (self.strengths + self.nuggets)))

    def left_out(self, nuggets: Floats | float | None = None) -> Floats:
        """Return each sample's outputs as the others predict them (the book's equation 5.12)."""
        kept = self.strengths / (self.strengths + (self.nuggets if nuggets is None else nuggets))
        misses = (self.targets - self.axes @ (kept * self.amounts)) / (1 - self.axes**2 @ kept)
        return np.asarray((self.targets - misses) / self.trust)

    def energies(self, nuggets: Floats | float, mixing: Floats | None = None) -> Floats:
        """Return z' (K + nugget)^-1 z for each output z, or for each of some mixtures of them."""
        inside = self.amounts / np.sqrt(self.strengths + nuggets)
        outside = (self.targets - self.axes @ self.amounts) / np.sqrt(nuggets)
        terms = np.vstack([inside, outside])
        return np.asarray(np.sum((terms if mixing is None else terms @ mixing) ** 2, axis=0))

    def _likeliest_nuggets(self) -> tuple[Floats, float]:
        count, spare = len(self.targets), len(self.targets) - len(self.strengths)
        volumes = np.log(self.strengths + _NUGGETS).sum(axis=0) + spare * np.log(_NUGGETS)
        energies = np.array([self.energies(nugget) for nugget in _NUGGETS]) + 1e-30
        if count < _MANY:
            energies[:, 1:] = (energies @ self.sizes)[:, None]
        usual = np.where(self.sizes > 0, USUAL_NUGGET, _USUAL_GAIN_NUGGET)
        costs = _FREEDOM / 2 * (count * np.log(energies) + volumes[:, None])
        costs += np.log10(_NUGGETS[:, None] / usual) ** 2
        shares = np.mean(self.targets**2, axis=0) * self.sizes + 1e-30
        return _NUGGETS[costs.argmin(axis=0)], float(np.average(costs.min(axis=0), weights=shares))


def _spread_out(points: Floats, scales: Floats) -> Array:
    """Choose nodes: each in turn the farthest from the others, favouring the uncertain pixels."""
    if len(points) <= _MOST_NODES:
        return np.arange(len(points))
    rng = np.random.default_rng(0)
    pool = rng.choice(len(points), min(len(points), 3000), replace=False, p=scales / scales.sum())
    points, favour = points[pool], np.sqrt(scales[pool])
    chosen, distances = [0], np.full(len(pool), np.inf)
    for _ in range(_MOST_NODES - 1):
        distances = np.minimum(distances, np.sum((points - points[chosen[-1]]) ** 2, axis=1))
        chosen.append(int(np.argmax(distances * favour)))
    return np.asarray(pool[chosen])


def _design(
    seen: Observations, covariance: Covariance, points: Floats, nodes: Floats, scales: Floats
) -> Floats:
    """Return the kernel between each known spectrum and each node."""
    if seen.pixels.footprints is None:
        return covariance.between(points, nodes)
    weights = seen.pixels.footprints.multiply(scales).astype(np.float32).tocsc()
    points, nodes = points.astype(np.float32), nodes.astype(np.float32)
    total = np.zeros((len(seen.spectra), len(nodes)))
    for start in range(0, len(points), _CHUNK):
        part = slice(start, start + _CHUNK)
        total += weights[:, part] @ covariance.between(points[part], nodes)
    return np.asarray(total / seen.pixels.means(scales)[:, None])


def _error_bars(
    best: _Regression, basis: Floats, expected: Floats, is_measured: Array, sensor: Sensor
) -> ErrorBars:
    """Return how `std` changes. `expected` is each band's variance by the model's own bars."""
    count = len(best.targets)
    found = best.energies(best.nuggets, np.vstack([np.zeros(basis.shape[1]), basis]))
    amplitude = (found + _PRIOR_SAMPLES * expected) / (count + _PRIOR_SAMPLES)
    nugget = float(best.nuggets[np.argmax(best.energies(best.nuggets) * best.sizes)])
    explaining = best.to_nodes / np.sqrt(best.strengths + nugget).T
    noise = sensor.mean_noise
    return ErrorBars(
        _padded(explaining if best.is_exact else explaining[:, :_MOST_VARIANCE_AXES], GROUP, 1),
        np.where(is_measured, amplitude, -1).astype(np.float32),
        max(1.0, float(amplitude[is_measured].sum() / (expected[is_measured].sum() + 1e-30))),
        _PIXEL_NUGGET + nugget,
        float(noise.floor**2),
        float(noise.shot),
    )


def _padded(matrix: Floats, rows: int, columns: int) -> Floats:
    """Return a C-ordered float32 matrix, with zeros up to multiples of these rows and columns."""
    padding = ((0, -matrix.shape[0] % rows), (0, -matrix.shape[1] % columns))
    return np.ascontiguousarray(np.pad(matrix, padding), np.float32)
