"""The measurement of a photo that has a chart in it, or a profile from one."""

from dataclasses import replace
from typing import Any

from bandlift._caveats import caveat
from bandlift.calibration._capture import Setup
from bandlift.calibration._chart.faults import shadow_warnings
from bandlift.calibration._chart.profiling import fit_profile
from bandlift.calibration._measurement import Measurement, card_lighting, reference_white, settled
from bandlift.calibration._profile import Profile
from bandlift.calibration._response import calibrated, check_same_kind, mean_value
from bandlift.calibration._white_reference import balanced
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
    profile = fit_profile(photo, setup, lighting, model)
    photo = calibrated(photo, profile, lighting)
    shadow = shadow_warnings(photo, profile.corners, was_found=setup.chart is True)
    profile = replace(profile, warnings=(*profile.warnings, *shadow))
    for warning in profile.warnings:
        caveat(warning)
    notes = notes | {"balance_from": "chart", "chart": profile.record()}
    if setup.illuminant is None:
        notes["illuminant_from"] = "chart"
    if setup.camera is None and profile.camera is not None:
        notes["camera_from"] = "chart"
    fitted = replace(setup, camera=setup.camera or profile.camera, illuminant=profile.illuminant)
    return replace(
        settled(photo, fitted, model, notes),
        camera_error=profile.camera_error,
        remarks=(profile.describe_errors(),),
        profile=profile,
    )


def measure_with_profile(photo: Photo, profile: Profile, setup: Setup, model: Model) -> Measurement:
    """Calibrate a photo by what a chart in another photo showed."""
    check_same_kind(photo, profile)
    photo = calibrated(
        photo, profile.for_brightness(mean_value(photo)), card_lighting(photo, setup)
    )
    notes: dict[str, Any] = dict.fromkeys(
        ("camera_from", "illuminant_from", "balance_from"), "profile"
    )
    if setup.white_patch is not None:
        photo = balanced(photo, reference_white(photo, setup))
        notes["balance_from"] = "white reference"
    known = replace(setup, camera=profile.camera, illuminant=profile.illuminant)
    return replace(
        settled(photo, known, model, notes | {"chart": profile.record()}),
        camera_error=profile.camera_error,
        remarks=(profile.describe_errors(),),
        profile=profile,
    )
