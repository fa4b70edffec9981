"""Fusing a photo with a coarse cube, whose bands the result takes."""

from dataclasses import dataclass

import numpy as np

from bandlift._aliases import Floats
from bandlift._wavelengths import (
    TOLERANCE,
    fill_gaps,
    interpolation_matrix,
    resampling_matrix,
    same_grid,
)
from bandlift.calibration._known.coarse import CoarseView
from bandlift.calibration._known.correction import Correction, scale_of
from bandlift.calibration._known.process import Fit, Observations, fit_process
from bandlift.calibration._known.remainder import Remainder, fit_remainder
from bandlift.calibration._known.spectra import KnownSpectra
from bandlift.calibration._known.stages import Corrected
from bandlift.formats._photos import Photo
from bandlift.models._base import Conditions
from bandlift.sensors._sensor import Sensor

_RIDGE = 0.01  # of a band's mean square, so that the model's small wiggles predict nothing


@dataclass(frozen=True, eq=False)
class OtherBands:
    """A `Stage` from the model's bands to a coarse cube's.

    Attributes:
        spectra: The float32 (model's bands, cube's bands) matrix for the values.
        spreads: The same for their error bars.
    """

    spectra: Floats
    spreads: Floats

    def apply(
        self, pixels: Floats, places: Floats, data: Floats, std: Floats, wants_std: bool
    ) -> tuple[Floats, Floats]:
        """See `Stage.apply`."""
        return data @ self.spectra, std @ self.spreads


@dataclass(frozen=True, eq=False)
class _Fused:
    """The process and then its remainder, as one `Stage` that narrows `std` only on demand."""

    correction: Correction
    remainder: Remainder

    def apply(
        self, pixels: Floats, places: Floats, data: Floats, std: Floats, wants_std: bool
    ) -> tuple[Floats, Floats]:
        self.correction.apply(pixels, places, data, std, wants_std)
        return self.remainder.apply(pixels, places, data, std, wants_std)


def fuse(
    view: KnownSpectra,
    seen: Observations,
    so_far: Corrected,
    photo: Photo,
    conditions: Conditions,
    units: float,
) -> tuple[Corrected, Fit, Sensor]:
    """Return the estimator with a coarse cube's stages, their fit, and the sensor on its bands."""
    assert isinstance(view, CoarseView)
    sensor, white, grid = conditions.sensor, conditions.white, view.wavelengths
    seen = seen._replace(spectra=view.spectra / units)
    if not same_grid(grid, sensor.wavelengths):
        bands = _other_bands(seen, sensor.wavelengths, grid, white)
        seen = seen._replace(estimates=seen.estimates @ bands.spectra, std=seen.std @ bands.spreads)
        so_far = so_far.then(bands)
        matrix = sensor.matrix @ interpolation_matrix(grid, sensor.wavelengths)
        sensor = Sensor(matrix, grid, sensor.noise)
    fit = fit_process(seen, sensor, white, photo.shape[:2])
    left = fit_remainder(view, so_far.then(fit.correction), photo, sensor.matrix, white, units)
    return so_far.then(_Fused(fit.correction, left)), fit, sensor


def _other_bands(seen: Observations, source: Floats, grid: Floats, white: float) -> OtherBands:
    """Interpolate within the model's range, and regress the bands beyond it on the model's."""
    inside = (grid >= source[0] - TOLERANCE) & (grid <= source[-1] + TOLERANCE)
    values = np.zeros((len(source), len(grid)))
    values[:, inside] = resampling_matrix(source, grid[inside]).T
    spreads = values.copy()
    scales = seen.pixels.means(scale_of(seen.std, white))[:, None]
    estimates = seen.pixels.means(seen.estimates) / scales
    beyond = fill_gaps(seen.spectra)[:, ~inside] / scales
    gram = estimates.T @ estimates
    ridge = (_RIDGE * np.trace(gram) / len(source) + 1e-30) * np.eye(len(source))
    values[:, ~inside] = np.linalg.solve(gram + ridge, estimates.T @ beyond)
    misses = np.sqrt(np.mean((beyond - estimates @ values[:, ~inside]) ** 2, axis=0))
    spreads[:, ~inside] = np.maximum(misses, 1) / len(source)
    return OtherBands(values.astype(np.float32), spreads.astype(np.float32))
