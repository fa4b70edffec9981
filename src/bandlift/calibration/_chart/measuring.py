"""The measurement of a photo that has a chart in it, or a profile from one."""

from dataclasses import replace
from typing import Any

import numpy as np

from bandlift._caveats import caveat
from bandlift.calibration._assumptions import Assumptions, Guess, assume
from bandlift.calibration._capture import Setup
from bandlift.calibration._chart.profiling import chart_profile, samples_profile
from bandlift.calibration._chart.weighing import with_profile
from bandlift.calibration._chart_finding import shadow_warnings
from bandlift.calibration._known.evidence import Evidence
from bandlift.calibration._measurement import Measurement, card_lighting, reference_white, settled
from bandlift.calibration._profile import Profile
from bandlift.calibration._response import calibrated, check_same_kind, mean_value
from bandlift.calibration._white import balanced
from bandlift.formats._photos import Photo
from bandlift.models._base import Model
from bandlift.sensors._illuminant import standard_illuminant
from bandlift.sensors._sensor import Sensor


def measure_with_chart(
    photo: Photo, setup: Setup, model: Model, notes: dict[str, Any]
) -> Measurement:
    """Calibrate a photo from the chart in it."""
    if isinstance(setup.camera, Sensor):  # its matrix holds the illuminant already
        setup = replace(setup, camera=setup.camera.as_camera(), illuminant=standard_illuminant("E"))
    lighting = card_lighting(photo, setup)
    if isinstance(setup.chart_reference, Evidence):
        profile = samples_profile(photo, setup, setup.chart_reference, model)
        photo = calibrated(photo, profile, lighting)
    else:
        profile, shading = chart_profile(photo, setup, lighting, model)
        photo = calibrated(photo, profile, lighting, shading)
        shadow = shadow_warnings(photo, profile.corners, was_found=setup.chart is True)
        profile = replace(profile, warnings=(*profile.warnings, *shadow))
    for warning in profile.warnings:
        caveat(warning)
    notes = notes | {"balance_from": "chart"}
    if setup.illuminant is None:
        notes["illuminant_from"] = "chart"
    if setup.camera is None and profile.camera is not None:
        notes["camera_from"] = "chart"
    fitted = replace(setup, camera=setup.camera or profile.camera, illuminant=profile.illuminant)
    return with_profile(settled(photo, fitted, model, notes), profile)


def measure_with_profile(photo: Photo, profile: Profile, setup: Setup, model: Model) -> Measurement:
    """Calibrate a photo by what a chart in another photo showed."""
    check_same_kind(photo, profile)
    brightness = mean_value(photo)
    is_other_camera = _check_camera(photo, profile, brightness)
    photo = calibrated(photo, profile.for_brightness(brightness), card_lighting(photo, setup))
    notes: dict[str, Any] = dict.fromkeys(
        ("camera_from", "illuminant_from", "balance_from"), "profile"
    )
    if setup.white_patch is not None:
        photo = balanced(photo, reference_white(photo, setup))
        notes["balance_from"] = "white reference"
    known = replace(setup, camera=profile.camera, illuminant=profile.illuminant)
    assumed = assume(Guess.TONE) if is_other_camera else Assumptions()
    return with_profile(settled(photo, known, model, notes, assumed), profile)


def _check_camera(photo: Photo, profile: Profile, brightness: float) -> bool:
    """Warn if a developed photo may not have the profile's tone curve.

    Returns:
        Whether the files name two different cameras.
    """
    is_same_camera = profile.body is not None and profile.body == photo.camera_name
    is_same_photo = np.isclose(brightness, profile.brightness, rtol=1e-6)
    if profile.response.tone is None or is_same_camera or is_same_photo:
        return False
    ours, theirs = (name or "an unnamed camera" for name in (photo.camera_name, profile.body))
    caveat(
        f"The profile may be for another camera: {photo.name} is from {ours}, and its chart was "
        f"from {theirs}. It holds only for one camera, white balance and picture style."
    )
    return photo.camera_name != profile.body and None not in (photo.camera_name, profile.body)
