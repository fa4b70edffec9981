"""The sensors and illuminants that might have given a chart's readings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from bandlift._aliases import Floats
from bandlift.calibration._charts import Chart
from bandlift.sensors._camera import Camera
from bandlift.sensors._camera_prior import GRID, CameraPrior
from bandlift.sensors._colorimetry import srgb_matrix
from bandlift.sensors._illuminant import Illuminant, standard_illuminant
from bandlift.sensors._matrix import band_responses, illuminant_in_bands

Illuminants = Sequence[tuple[Illuminant, float]]
"""Illuminants, each with its prior odds."""

_DAYLIGHT_ODDS = 8.0
_ILLUMINANT_ODDS = {
    "D65": _DAYLIGHT_ODDS,
    "D50 D55 D75 A": 2.0,
    "2000K 2200K 2400K 2550K 2700K 3000K 3200K 3450K 3700K 4000K 4500K 8500K 10000K 15000K": 1.0,
    "LED-B1 LED-B2 LED-B3 LED-B4 LED-B5": 1.0,
    "FL1 FL2 FL4 FL7 FL8 FL10 FL11 FL12 LED-BH1 LED-RGB1 LED-V1 LED-V2": 0.3,
}
# Standard deviations. A tint is the log of a channel's gain over what the sensitivities predict.
_MEASURED_TINT, _UNKNOWN_TINT, _ANY_TINT = 0.05, 0.12, 5.0
_CROSSTALK, _SATURATION = 0.08, 0.25


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidates:
    """A family of sensors under each of several illuminants, linear in K unit Gaussian amounts.

    Attributes:
        illuminants: The illuminants.
        odds: Their prior odds, (illuminants,).
        readings: The mean sensor's readings of the patches, then of a perfect white, which is
            1: (illuminants, patches + 1, channels).
        variations: What one of each amount adds to them, (illuminants, patches + 1, channels, K).
        whites: The mean sensor's white before it was balanced, (illuminants, channels).
        tint: How far a photo's own white may stray from that, as a log.
        sensor: From the amounts, the camera (None for sRGB) and the matrix that mixes its channels.
    """

    illuminants: Sequence[Illuminant]
    odds: Floats
    readings: Floats
    variations: Floats
    whites: Floats
    tint: float
    sensor: Callable[[Floats], tuple[Camera | None, Floats | None]]


@cache
def common_illuminants() -> Illuminants:
    """Return daylights, filaments, LEDs and fluorescent tubes."""
    return [
        (standard_illuminant(name), odds)
        for names, odds in _ILLUMINANT_ODDS.items()
        for name in names.split()
    ]


def known_camera(
    chart: Chart, camera: Camera, illuminants: Illuminants, *, gains: bool
) -> Candidates:
    """Return a measured camera. With `gains`, the photo's channels keep its own scales."""
    responses = np.array(
        [band_responses(camera, illuminant, chart.wavelengths) for illuminant, _ in illuminants]
    )
    tint = _MEASURED_TINT if gains else _ANY_TINT
    return _candidates(
        chart.reflectances, illuminants, responses[:, None], tint, lambda _: (camera, None)
    )


def unknown_camera(
    chart: Chart, prior: CameraPrior, name: str, illuminants: Illuminants, *, gains: bool
) -> Candidates:
    """Return any likely RGB camera. With `gains`, the photo is not yet white-balanced."""
    curves = np.concatenate([prior.mean[None], prior.variations()])
    responses = np.array(
        [curves * illuminant_in_bands(illuminant, GRID) for illuminant, _ in illuminants]
    )
    tint = _UNKNOWN_TINT if gains else _ANY_TINT
    return _candidates(
        chart.spectra(GRID),
        illuminants,
        responses,
        tint,
        lambda amounts: (prior.camera(amounts, name), None),
    )


def developed_colours(chart: Chart, illuminants: Illuminants) -> Candidates:
    """Return sRGB, with the saturation and the hue shifts that a camera's rendering adds."""
    unit = np.eye(3)
    leaks = [np.outer(unit[a], unit[b] - unit[a]) for a in range(3) for b in range(3) if a != b]
    mixes = np.array([unit, _SATURATION * (unit - 1 / 3), *(_CROSSTALK * leak for leak in leaks)])
    responses = np.array([mixes @ srgb_matrix(illuminant, GRID) for illuminant, _ in illuminants])
    # Rendering hides the illuminant and can mimic another, so the evidence must be the stronger.
    return _candidates(
        chart.spectra(GRID),
        [(illuminant, odds**2 / _DAYLIGHT_ODDS) for illuminant, odds in illuminants],
        responses,
        _ANY_TINT,
        lambda amounts: (None, unit + np.tensordot(amounts, mixes[1:], 1)),
    )


def _candidates(
    spectra: Floats,
    illuminants: Illuminants,
    responses: Floats,
    tint: float,
    sensor: Callable[[Floats], tuple[Camera | None, Floats | None]],
) -> Candidates:
    """`responses` holds the mean and then each variation: (illuminants, 1 + K, channels, bands)."""
    surfaces = np.vstack([np.nan_to_num(spectra), np.ones(spectra.shape[1])])
    readings = (responses @ surfaces.T).transpose(0, 3, 2, 1)
    whites = readings[:, -1, :, 0]
    readings = readings / whites[:, None, :, None]
    return Candidates(
        illuminants=[illuminant for illuminant, _ in illuminants],
        odds=np.array([odds for _, odds in illuminants]),
        readings=readings[..., 0],
        variations=readings[..., 1:],
        whites=whites,
        tint=tint,
        sensor=sensor,
    )
