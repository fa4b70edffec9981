"""Broad bands: the spectral sensitivities of a camera behind a filter and under a lamp."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Floats
from bandlift.errors import InputError
from bandlift.formats._illuminants import load_illuminant
from bandlift.formats._instruments.forms import read_columns
from bandlift.sensors._camera import Camera
from bandlift.sensors._illuminant import Illuminant

GRID = np.arange(200.0, 2501.0)
"""Fine enough for an LED, and wide enough for any lamp."""

_FAINTEST = 1e-6


@dataclass(frozen=True)
class Passband:
    """What shapes a broad band, as a schedule names it.

    Attributes:
        lamp: A file, a CIE name or a colour temperature.
        filter: A file of transmittance against wavelength.
        width: The full width at half maximum of a Gaussian about the band's wavelength, in nm.
    """

    lamp: str | None = None
    filter: str | None = None
    width: float | None = None

    @property
    def files(self) -> list[Path]:
        """The tables that it names."""
        return [Path(name) for name in (self.lamp, self.filter) if name and Path(name).is_file()]


def sensitivities(
    passband: Passband, wavelength: float, camera: Camera | None, illuminant: Illuminant | None
) -> Floats:
    """Return (channels, `GRID`): the product of the camera, the lamp and the filter.

    `illuminant` serves if the band names no lamp. A part that is not given is flat.
    """
    curves = np.ones((1, len(GRID)))
    if camera:
        curves = np.array([_on_grid(camera.wavelengths, curve) for curve in camera.curves])
    if lamp := load_illuminant(passband.lamp) if passband.lamp else illuminant:
        curves *= _on_grid(lamp.wavelengths, lamp.power)
    if passband.filter:
        table = read_columns(Path(passband.filter))
        if len(table.values) > 1:
            raise InputError(f"{passband.filter} has several curves, and a filter has one.")
        curves *= _on_grid(table.wavelengths, table.complete_values(passband.filter)[0].clip(0))
    elif passband.width:
        curves *= 0.5 ** (2 * (GRID - wavelength) / passband.width) ** 2
    if not np.all(curves.sum(axis=1) > 0):
        parts = [passband.lamp, passband.filter, camera.name if camera else None]
        raise InputError(
            f"A channel sees no light with {' and '.join(filter(None, parts)) or wavelength}. "
            "Check that the wavelengths of the lamp, the filter and the camera overlap."
        )
    return curves


def described(curves: Floats) -> tuple[Floats, dict[str, Any]]:
    """Return the mean wavelength of each curve, and the curves in that order as metadata."""
    # Curves that share a centre are set a little apart, as the bands of a cube must differ.
    centres = curves @ GRID / curves.sum(axis=1) + 0.01 * np.arange(len(curves))
    lit = np.flatnonzero((curves > _FAINTEST * curves.max(axis=1, keepdims=True)).any(axis=0))
    span = slice(max(lit[0] - 1, 0), lit[-1] + 2)
    ordered = curves[np.argsort(centres), span]
    return centres, {"wavelengths": GRID[span].tolist(), "curves": ordered.tolist()}


def centre_of(passband: Passband) -> float:
    """Return the mean wavelength of a lamp and a filter, by which messages name the band."""
    curve = sensitivities(passband, 0, None, None)[0]
    return round(float(curve @ GRID / curve.sum()), 1)


def _on_grid(wavelengths: Floats, values: Floats) -> Floats:
    return np.asarray(np.interp(GRID, wavelengths, values, left=0, right=0))
