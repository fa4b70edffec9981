"""Optical filters. A transmittance is held as an `Illuminant` is: its scale does not matter."""

import numpy as np

from bandlift.errors import InputError
from bandlift.sensors._illuminant import Illuminant

_WIDEST = (10.0, 100_000.0)  # nm; a band-pass filter is known to be dark everywhere else


def band_pass(centre: float, width: float) -> Illuminant:
    """Return a Gaussian filter, from its centre and its full width at half maximum in nm."""
    if not (100 <= centre < _WIDEST[1] / 10 and 0 < width <= centre):
        raise InputError(
            f"No filter is {width:g} nm wide at {centre:g} nm. Give its centre and width in nm."
        )
    offsets = np.linspace(-2.5, 2.5, 101)
    offsets = offsets[centre + width * offsets > 2 * _WIDEST[0]]
    passed = np.exp(-4 * np.log(2) * offsets**2)
    passed[[0, -1]] = 0
    grid = np.r_[_WIDEST[0], centre + width * offsets, _WIDEST[1]]
    return Illuminant(grid, np.r_[0, passed, 0], f"{centre:g}/{width:g} nm")


def filtered(illuminant: Illuminant, transmittance: Illuminant) -> Illuminant:
    """Return the light that a filter passes, over the range in which the illuminant is known."""
    grid = np.union1d(illuminant.wavelengths.round(2), transmittance.wavelengths.round(2))
    grid = grid[(grid >= illuminant.wavelengths[0]) & (grid <= illuminant.wavelengths[-1])]
    power = illuminant.at(grid) * transmittance.at(grid)
    if not power.any():
        raise InputError(
            f"The filter {transmittance.name} passes none of the light of {illuminant.name}. "
            "Check the wavelengths of both."
        )
    return Illuminant(grid, power, f"{illuminant.name} through {transmittance.name}")
