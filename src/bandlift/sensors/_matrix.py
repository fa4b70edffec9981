"""The matrix T, which reduces a spectrum x to a camera's channels: y = T x."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bandlift._aliases import Floats
from bandlift._wavelengths import band_widths, describe_grid, interpolation_matrix, same_grid
from bandlift.errors import InputError
from bandlift.sensors._camera import Camera
from bandlift.sensors._illuminant import Illuminant, is_standard_name, standard_illuminant

INFRARED_FROM = 720.0
MOST_INFRARED = 0.05
MOST_UNKNOWN = 0.15


def camera_matrix(
    camera: Camera, illuminant: Illuminant, wavelengths: Floats, ir_cut: float | None = None
) -> Floats:
    """Return T, (channels, bands), scaled so that a perfect white reads 1 in each channel.

    Args:
        camera: Its spectral sensitivities.
        illuminant: The illuminant.
        wavelengths: The spectrum's bands, in nm.
        ir_cut: Where a filter in front of the sensor cuts off infrared, in nm.

    Raises:
        InputError: If much of a channel's response lies where the spectrum is unknown.
    """
    check_coverage(camera, illuminant, wavelengths, ir_cut)
    weights = band_responses(camera, illuminant, wavelengths, ir_cut)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def band_responses(
    camera: Camera, illuminant: Illuminant, wavelengths: Floats, ir_cut: float | None = None
) -> Floats:
    """Return each channel's response to each band under the illuminant, before white balance.

    The spectrum is linear between its bands and flat beyond them. The sensitivities and the
    illuminant are integrated against it at their own resolution, so that a narrow line between two
    bands still counts.
    """
    if not same_grid(camera.wavelengths, wavelengths):
        samples, response = _fine_response(camera, illuminant, wavelengths, ir_cut)
        return response @ interpolation_matrix(wavelengths, samples)
    light = _mean_power(illuminant, wavelengths)
    return camera.curves * _passed(wavelengths, ir_cut) * light


def illuminant_in_bands(illuminant: Illuminant, wavelengths: Floats) -> Floats:
    """Return the illuminant's power in each band, with a mean of 1."""
    light = _mean_power(illuminant, wavelengths)
    return np.asarray(light / light.mean())


def _mean_power(illuminant: Illuminant, wavelengths: Floats) -> Floats:
    """Return the illuminant averaged about each band, the end bands too."""
    first, last = band_widths(wavelengths)[[0, -1]]
    padded = np.r_[wavelengths[0] - first, wavelengths, wavelengths[-1] + last]
    samples = np.unique(np.clip(np.r_[padded, illuminant.wavelengths], padded[0], padded[-1]))
    spans = _spans(samples)
    power, widths = [illuminant.at(samples) * spans, spans] @ interpolation_matrix(padded, samples)
    return np.asarray(power / widths)[1:-1]


def check_coverage(
    camera: Camera, illuminant: Illuminant, wavelengths: Floats, ir_cut: float | None = None
) -> None:
    """Refuse a camera that responds much where the spectrum or the illuminant is unknown."""
    samples, response = _fine_response(camera, illuminant, wavelengths, ir_cut)
    response = np.maximum(response, 0)
    totals = response.sum(axis=1)
    if not np.all(totals > 0):
        raise InputError(
            f"Channel {camera.channels[totals.argmin()]} of {camera.name} sees no light from "
            f"{illuminant.name}. Check the illuminant, the sensitivities' wavelengths and ir_cut."
        )

    def worst(where: Floats, limit: float) -> str | None:
        shares = response @ where / totals
        if shares.max() <= limit:
            return None
        channel = camera.channels[shares.argmax()]
        return f"{shares.max():.0%} of the response of channel {channel} of {camera.name} lies"

    off_grid = _outside(samples, wavelengths)
    infrared = off_grid * (samples > INFRARED_FROM)
    if (share := worst(infrared, MOST_INFRARED)) and np.all(response @ infrared < 0.99 * totals):
        raise InputError(
            f"{share} in the infrared, outside the wavelengths {describe_grid(wavelengths)}. If "
            "the camera has an infrared filter, give its cut-off in nm as ir_cut (--ir-cut 680). "
            "If not, train a wider model."
        )
    if share := worst(off_grid, MOST_UNKNOWN):
        raise InputError(
            f"{share} outside the wavelengths {describe_grid(wavelengths)}. "
            "Use a wider model or cube, whose wavelengths cover the sensitivities."
        )
    if share := worst(_outside(samples, illuminant.wavelengths), MOST_UNKNOWN):
        raise InputError(
            f"{share} outside the {describe_grid(illuminant.wavelengths)} for which the illuminant "
            f"{illuminant.name} is known. Give a wider table of the illuminant as illuminant "
            "(--illuminant), or one that has a formula: A, E or a temperature under 5000K."
        )


def _fine_response(
    camera: Camera, illuminant: Illuminant, wavelengths: Floats, ir_cut: float | None
) -> tuple[Floats, Floats]:
    """Return every wavelength that any table lists, and each channel's share of light there."""
    samples = np.unique(np.concatenate([camera.wavelengths, illuminant.wavelengths, wavelengths]))
    samples = samples[(samples >= camera.wavelengths[0]) & (samples <= camera.wavelengths[-1])]
    curves = np.array([np.interp(samples, camera.wavelengths, curve) for curve in camera.curves])
    return samples, curves * illuminant.at(samples) * _passed(samples, ir_cut) * _spans(samples)


def _spans(samples: Floats) -> Floats:
    """Return the trapezium rule's weights."""
    spans = band_widths(samples)
    spans[[0, -1]] /= 2
    return spans


def _passed(samples: Floats, ir_cut: float | None) -> Floats:
    """Return the transmittance of an infrared filter, whose edge is 10 nm wide."""
    if ir_cut is None:
        return np.ones(len(samples))
    if not ir_cut >= 400:
        raise InputError(f"ir_cut is {ir_cut:g}, but must be a wavelength in nm, such as 680.")
    return np.clip(0.5 + (ir_cut - samples) / 10, 0, 1)


def _outside(samples: Floats, grid: Floats) -> Floats:
    """Return 1 for each sample that lies beyond the grid's end bands, and otherwise 0."""
    margins = band_widths(grid) / 2
    return np.asarray((samples < grid[0] - margins[0]) | (samples > grid[-1] + margins[-1]), float)


# The illuminant in a cube's metadata, kept so that it holds on any bands.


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
