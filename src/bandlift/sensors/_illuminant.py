"""Illuminants (a measured spectrum, a CIE name or a colour temperature) and filters."""

import json
import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Floats
from bandlift._wavelengths import sorted_grid
from bandlift.errors import InputError

_FORMULA_GRID = np.arange(200.0, 3001.0, 5.0)
_SECOND_RADIATION_CONSTANT = 1.4388e7  # nm K
_KELVIN = re.compile(r"(\d+(?:\.\d*)?)\s*K?", re.IGNORECASE)
_EVERYDAY_NAMES = {"DAYLIGHT": "D65", "TUNGSTEN": "A", "FLUORESCENT": "FL11", "LED": "LED-B3"}


@dataclass(frozen=True, init=False, eq=False)
class Illuminant:
    """An illuminant's relative spectral power. Its scale does not matter.

    Attributes:
        wavelengths: Ascending, in nm.
        power: The power at each wavelength.
        name: What messages and metadata call the illuminant.
    """

    wavelengths: Floats
    power: Floats
    name: str

    def __init__(self, wavelengths: ArrayLike, power: ArrayLike, name: str = "custom lamp") -> None:
        grid, order = sorted_grid(wavelengths, name)
        values = np.array(power, dtype=np.float64)
        if values.shape != grid.shape or not np.isfinite(values).all() or values.sum() <= 0:
            raise InputError(f"{name} needs one power for each wavelength, and some light.")
        # A spectrometer's dark noise dips below zero.
        vars(self).update(wavelengths=grid, power=np.maximum(values[order], 0), name=name)

    @property
    def is_flat(self) -> bool:
        """Whether it has the same power at every wavelength, as the CIE's E has."""
        return not np.ptp(self.power)

    def at(self, wavelengths: Floats) -> Floats:
        """Return the power at these wavelengths, held flat beyond the table."""
        return np.asarray(np.interp(wavelengths, self.wavelengths, self.power))


def is_standard_name(text: str) -> bool:
    """Whether `standard_illuminant` would take this for a name or a colour temperature."""
    return bool(_KELVIN.fullmatch(text.strip())) or _official_name(text) is not None


def standard_illuminant(name: str) -> Illuminant:
    """Return a CIE illuminant such as ``D65`` or ``LED-B3``, or a temperature such as ``2900K``.

    As the CIE advises, a temperature means a black body below 5000 K and daylight from there up.
    """
    if match := _KELVIN.fullmatch(name.strip()):
        return _at_temperature(float(match[1]))
    official = _official_name(name)
    if official is None:
        raise InputError(
            f"There is no illuminant or file called {name!r}. Give a CIE name (A, E, D50, D65, "
            "FL1 to FL12, LED-B1 to LED-B5...), a temperature such as 2900K, or a table of its "
            "spectrum."
        )
    if official == "E":
        return Illuminant(_FORMULA_GRID[[0, -1]] * (1e-2, 1e2), [1, 1], "E")
    if official == "A":
        return Illuminant(_FORMULA_GRID, _black_body(2855.5), "A")
    return Illuminant(*standard_table(f"lamp {official}"), official)


def _official_name(text: str) -> str | None:
    def squeezed(name: str) -> str:
        return re.sub(r"^F(?=\d)", "FL", re.sub(r"^CIE|[\s_-]", "", name.strip().upper()))

    tabulated = (name.removeprefix("lamp ") for name in _tables() if name.startswith("lamp "))
    names = {squeezed(name): name for name in ("A", "E", *tabulated)} | _EVERYDAY_NAMES
    return names.get(squeezed(text))


def _at_temperature(kelvin: float) -> Illuminant:
    name = f"{kelvin:g}K"
    if not 1000 <= kelvin <= 25000:
        raise InputError(f"{name} is no lamp's colour temperature. Give 1000K to 25000K.")
    if kelvin < 5000:
        return Illuminant(_FORMULA_GRID, _black_body(kelvin), name)
    # The daylight locus and the weights of its basis, from CIE 15.
    cubic = (-4.607, 2.9678, 0.09911, 0.244063)
    if kelvin > 7000:
        cubic = (-2.0064, 1.9018, 0.24748, 0.23704)
    x = np.polyval(cubic, 1000 / kelvin)
    y = -3 * x**2 + 2.87 * x - 0.275
    weights = np.array(
        [
            0.0241 + 0.2562 * x - 0.7341 * y,
            -1.3515 - 1.7703 * x + 5.9114 * y,
            0.03 - 31.4424 * x + 30.0717 * y,
        ]
    )
    wavelengths, basis = standard_table("daylight basis")
    return Illuminant(wavelengths, weights / weights[0] @ basis, name)


def _black_body(kelvin: float) -> Floats:
    power = _FORMULA_GRID**-5 / np.expm1(_SECOND_RADIATION_CONSTANT / (_FORMULA_GRID * kelvin))
    return np.asarray(power / power.max())


# The bundled reference tables: the CIE observer and illuminants, and the ColorChecker.


@cache
def _tables() -> Any:
    return json.loads((files("bandlift") / "data/colorimetry.json").read_bytes())["tables"]


def standard_table(name: str) -> tuple[Floats, Floats]:
    """Return a table's wavelengths in nm, and its values with wavelength as the last axis."""
    table = _tables()[name]
    values = np.array(table["values"])
    return table["start"] + table["step"] * np.arange(values.shape[-1]), values


# Optical filters. A transmittance is held as an `Illuminant` is: its scale does not matter.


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
