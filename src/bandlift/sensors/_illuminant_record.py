"""The illuminant in a cube's metadata, kept so that it holds on any bands."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bandlift._aliases import Floats
from bandlift.errors import InputError
from bandlift.sensors._illuminant import Illuminant, is_standard_name, standard_illuminant
from bandlift.sensors._matrix import illuminant_in_bands

_MOST_SAMPLES = 1000


def illuminant_record(illuminant: Illuminant) -> dict[str, Any]:
    """Return an illuminant's name and, unless that is enough to rebuild it, its own table."""
    if _is_standard(illuminant):
        return {"illuminant": illuminant.name}
    grid, power = illuminant.wavelengths, illuminant.power
    if len(grid) > _MOST_SAMPLES:
        grid = grid[np.linspace(0, len(grid) - 1, _MOST_SAMPLES).astype(int)]
        power = illuminant_in_bands(illuminant, grid)
    return {
        "illuminant": illuminant.name,
        "illuminant_wavelengths": grid.round(4).tolist(),
        "illuminant_power": [float(f"{value:.6g}") for value in power],
    }


def recorded_illuminant(metadata: Mapping[str, Any]) -> Illuminant | None:
    """Return the illuminant that a cube was recovered under, if it says."""
    name = str(metadata.get("illuminant"))
    if "illuminant_wavelengths" in metadata and "illuminant_power" in metadata:
        return Illuminant(metadata["illuminant_wavelengths"], metadata["illuminant_power"], name)
    return standard_illuminant(name) if is_standard_name(name) else None


def own_illuminant(metadata: Mapping[str, Any]) -> Illuminant:
    """Return the recorded illuminant, or else D65. Radiance with no record takes the flat E."""
    is_radiance = metadata.get("quantity") == "radiance"
    return recorded_illuminant(metadata) or standard_illuminant("E" if is_radiance else "D65")


def same_illuminant(first: Illuminant, second: Illuminant, wavelengths: Floats) -> bool:
    """Whether two illuminants agree on these bands, as closely as a record keeps one."""
    powers = (illuminant_in_bands(each, wavelengths) for each in (first, second))
    return np.allclose(next(powers), next(powers), rtol=0.01, atol=0.01)


def _is_standard(illuminant: Illuminant) -> bool:
    """A user's own illuminant may be called "LED", or "3"."""
    try:
        return np.array_equal(standard_illuminant(illuminant.name).power, illuminant.power)
    except InputError:
        return False
