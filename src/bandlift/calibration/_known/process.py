"""Fitting a Gaussian process to what the model leaves.

Each known spectrum is split into a change of brightness and a change of shape. The second is
divided by the model's own error bar, so that dark and bright pixels share one scale:

    spectrum = (1 + gain) * (estimate + scale * shape)

The kernel and the nuggets are chosen for each scene by marginal likelihood. Where the samples do
not predict each other the nugget grows, and the correction fades.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bandlift._aliases import Floats
from bandlift._wavelengths import fill_gaps
from bandlift.calibration._known.correction import GROUP, Correction, ErrorBars, scale_of
from bandlift.calibration._known.covariance import Covariance, usual_covariance, whitened
from bandlift.calibration._known.regression import USUAL_NUGGET, Regression
from bandlift.calibration._known.spectra import DARK, Pixels
from bandlift.sensors._sensor import Sensor

DOUBT_NOISE = 4.0
"""A sample's nugget grows by this times the square of its `KnownSpectra.doubt`."""

_MOST_COMPONENTS = 15
_MOST_GAIN = 5.0
_LENGTHS = (1, 0.25, 0.5, 0.7, 1.4, 2, 3, 5)  # in colour, as multiples of the usual one
_LENGTH_SURPRISE, _WHITENING_SURPRISE = 2.0, 3.0  # minus log prior odds; the first is per log**2
_ENOUGH, _CAUTION = 40, 0.22  # one sample reaches under half as far in colour as 40 do
_LOCAL_LENGTH, _LOCAL_ODDS = 0.2, 12.0  # after a coarse cube; longer reaches did harm on CAVE
_SHADING = 0.1  # by which the light on a lone spot may differ from that on the rest
_EDGE_LENGTH = 30.0  # nm beyond the measured range, over which a residual fades
_PRIOR_SAMPLES = 2  # the model's own error bar counts as much as this many residuals
_CELL_AXES = 32  # of a coarse cube's explained variance. Leaving out the rest only widens `std`
# The share of the model's variance that stays: detail finer than any sample. Fitted for 90%
# coverage on CAVE scenes binned 8 to 32 times.
_LASTING = 0.04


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
    """

    correction: Correction
    before: Floats
    after: Floats


def fit_process(
    seen: Observations,
    sensor: Sensor,
    white: float,
    shape: tuple[int, int] | None,
    cell: float | None = None,
) -> Fit:
    """Fit the process.

    Args:
        seen: The evidence.
        sensor: On the bands of the evidence.
        white: What a perfect white reads.
        shape: The photo's rows and columns.
        cell: The side in pixels of a coarse cube's cells, if one has been fused already.
    """
    pixels, pixel_scales = seen.pixels, scale_of(seen.std, white)
    before, scales = pixels.means(seen.estimates), pixels.means(pixel_scales)[:, None]
    spectra = before + _faded(seen.spectra - before, sensor.wavelengths)
    brightness = np.abs(sensor.matrix).mean(axis=0)[:, None]
    ratios = (spectra @ brightness + DARK * white) / (before @ brightness + DARK * white)
    ratios = ratios.clip(1 / _MOST_GAIN, _MOST_GAIN)
    shapes = (spectra / ratios - before) / scales

    own_noise = DOUBT_NOISE * seen.doubt**2 + _roughness(shapes)
    trust = 1 / np.sqrt(1 + own_noise / USUAL_NUGGET)
    _, sizes, axes = np.linalg.svd(trust[:, None] * shapes, full_matrices=False)
    basis = axes[: np.clip(np.sum(sizes > 1e-6 * sizes[0]), 1, _MOST_COMPONENTS)]
    targets = np.hstack([ratios - 1, shapes @ basis.T])
    fits = (
        (Regression(covariance, pixels, pixel_scales, targets, trust), surprise)
        for covariance, surprise in _candidates(pixels, sensor, white, shape, cell)
    )
    best, _ = min(fits, key=lambda fit: fit[0].cost + fit[1])

    left_out = best.left_out()
    after = (1 + left_out[:, :1]) * (before + scales * (left_out[:, 1:] @ basis))
    # Spots may be lit unlike each other, which says how far any pixel's brightness may be off.
    are_spots = pixels.places is not None and pixels.footprints is None
    misses = trust * (targets - left_out)[:, 0]
    unseen = _SHADING / len(misses) if cell is None else 0
    shading = are_spots * float(np.hypot(np.sqrt(np.mean(misses**2)), unseen))
    correction = Correction(
        best.covariance._replace(projection=_padded(best.covariance.projection, 1, 1)),
        _padded(best.nodes, GROUP, 1),
        _padded(best.weights(), GROUP, GROUP),
        _padded(np.vstack([np.zeros(basis.shape[1]), basis]), GROUP, 1),
        _error_bars(best, basis, seen, pixels.means(seen.std) / scales, shading, sensor),
    )
    return Fit(correction, before, after.clip(0))


def _faded(residuals: Floats, wavelengths: Floats) -> Floats:
    """Fill unmeasured bands with a residual that fades with distance from the measured ones."""
    gaps = np.isnan(residuals)
    below = np.maximum.accumulate(np.where(gaps, -np.inf, wavelengths), axis=1)
    above = np.minimum.accumulate(np.where(gaps, np.inf, wavelengths)[:, ::-1], axis=1)[:, ::-1]
    distances = np.minimum(wavelengths - below, above - wavelengths)
    return np.asarray(fill_gaps(residuals) * np.exp(-((distances / _EDGE_LENGTH) ** 2)))


def _roughness(shapes: Floats) -> Floats:
    """Return the variance of each spectrum's white noise, from its fourth differences."""
    if shapes.shape[1] < 12:  # too few bands to tell noise from shape
        return np.zeros(len(shapes))
    # A fourth difference has 70 times the variance, and a squared Gaussian's median is 0.455.
    return np.asarray(np.median(np.diff(shapes, 4) ** 2, axis=1) / (70 * 0.455))


def _candidates(
    pixels: Pixels, sensor: Sensor, white: float, shape: tuple[int, int] | None, cell: float | None
) -> Iterator[tuple[Covariance, float]]:
    """Yield settings of the kernel, each with minus the log of its prior odds."""
    usual = usual_covariance(sensor.channels, white, None if pixels.places is None else shape)
    are_cells = pixels.footprints is not None
    if are_cells:  # which cover the picture, so they can follow changes over half the distance
        usual = usual._replace(per_pixel=2 * usual.per_pixel)
    # A few samples cannot show how far they apply. Trusted as far as many, they made one in six
    # CAVE pictures worse when they lay at random.
    usual = usual.widened(min(1, len(pixels.readings) / _ENOUGH) ** _CAUTION)
    kinds = [(usual, 0.0)]
    # Means of three channels favour whitening, though it then does worse on single pixels.
    if len(pixels.readings) >= 4 * sensor.channels and (sensor.channels > 3 or not are_cells):
        noise = sensor.variance(pixels.readings)
        kinds.append((whitened(usual, pixels.readings, noise), _WHITENING_SURPRISE))
    if cell is not None:  # what a coarse cube leaves is most likely finer than its cells
        yield usual.widened(_LOCAL_LENGTH)._replace(per_pixel=2 / cell, share=0.0), -_LOCAL_ODDS
    for kind, surprise in kinds:
        # Averaging the kernel over cells is slow, and its length matters little there.
        for factor in _LENGTHS[:1] if are_cells else _LENGTHS:
            yield kind.widened(factor), surprise + _LENGTH_SURPRISE * np.log(factor) ** 2


def _error_bars(
    best: Regression,
    basis: Floats,
    seen: Observations,
    spreads: Floats,
    shading: float,
    sensor: Sensor,
) -> ErrorBars:
    """Return how `std` changes. `spreads` is the model's own at each sample, over its scale."""
    nugget, expected = float(best.nuggets[-1]), np.mean(spreads**2, axis=0)
    found = np.sum((best.innovations(nugget)[:, 1:] @ basis) ** 2, axis=0)
    amplitude = (found + _PRIOR_SAMPLES * expected) / (len(spreads) + _PRIOR_SAMPLES)
    is_measured = np.isfinite(seen.spectra).any(axis=0)
    axes = None if seen.pixels.footprints is None else _CELL_AXES
    return ErrorBars(
        _padded(best.explaining()[:, :axes], GROUP, 1),
        np.where(is_measured, amplitude, -1).astype(np.float32),
        max(1.0, float(amplitude[is_measured].sum() / (expected[is_measured].sum() + 1e-30))),
        nugget,
        _LASTING,
        shading,
        float(sensor.mean_noise.floor**2),
        float(sensor.mean_noise.shot),
    )


def _padded(matrix: Floats, rows: int, columns: int) -> Floats:
    """Return a C-ordered float32 matrix, with zeros up to multiples of these rows and columns."""
    padding = ((0, -matrix.shape[0] % rows), (0, -matrix.shape[1] % columns))
    return np.ascontiguousarray(np.pad(matrix, padding), np.float32)
