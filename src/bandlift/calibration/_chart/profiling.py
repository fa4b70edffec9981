"""From an open photo with a chart in it to a `Profile`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bandlift.calibration import _white_reference as balance
from bandlift.calibration._capture import Setup
from bandlift.calibration._chart import candidates, faults
from bandlift.calibration._chart.finding import chart_at, find_chart
from bandlift.calibration._chart.fit import Readings, fit_chart
from bandlift.calibration._chart.validation import left_out_errors
from bandlift.calibration._profile import Profile
from bandlift.calibration._response import mean_value
from bandlift.calibration._white_card import Lighting
from bandlift.errors import InputError
from bandlift.formats._photos import Photo
from bandlift.models._base import Model
from bandlift.sensors._camera import Camera
from bandlift.sensors._camera_prior import GRID, bundled_camera_prior
from bandlift.sensors._illuminant import Illuminant, standard_illuminant
from bandlift.sensors._matrix import MOST_UNKNOWN, band_responses, check_coverage
from bandlift.sensors._sensor import Sensor

_FLAT = standard_illuminant("E")


def fit_profile(photo: Photo, setup: Setup, lighting: Lighting | None, model: Model) -> Profile:
    """Find and read the chart, fit whatever is not given, and score that on left-out patches."""
    camera, lamp = setup.camera, setup.illuminant
    assert not isinstance(camera, Sensor)
    if camera is not None:
        camera = _behind_filter(camera, lamp, model, setup.ir_cut)
    elif setup.ir_cut is not None:
        raise InputError("ir_cut applies to a camera's given curves. Give camera, or no ir_cut.")
    if isinstance(setup.chart, bool):
        patches = find_chart(photo, camera)
    else:
        patches = chart_at(photo, camera, setup.chart)
    used, clipping = faults.usable_patches(photo, patches)

    light_at = (lighting or Lighting(np.ones((1, 1, photo.shape[2])), 1)).at
    light = light_at(patches.centres)
    is_encoded = setup.encoding == "srgb" or (setup.encoding is None and photo.noise is not None)
    readings = Readings(patches.values, light, developed=photo.space == "srgb" and is_encoded)
    families = _families(photo, camera, lamp, model)
    used, shading = faults.evenly_lit(photo, fit_chart(readings, families, used), used)
    fit = fit_chart(readings, families, used)
    errors, camera_error = left_out_errors(readings, families, used, model)

    # The fit's white is relative to the light. The profile's must hold without the card.
    at_chart = fit.response.linearised(light_at(patches.corners.mean(axis=0, keepdims=True)))[0]
    return Profile(
        source=Path(photo.name).name,
        space=photo.space,
        body=photo.camera_name,
        camera=fit.camera,
        illuminant=fit.illuminant,
        response=replace(fit.response, white=fit.response.white * at_chart),
        brightness=mean_value(photo),
        camera_error=camera_error,
        errors=errors,
        corners=tuple((x, y) for x, y in patches.corners.round(1).tolist()),
        warnings=(*clipping, *shading),
    )


def _behind_filter(
    camera: Camera, lamp: Illuminant | None, model: Model, ir_cut: float | None
) -> Camera:
    """Return the curves times the infrared filter, unless they see more than the chart says."""
    check_coverage(camera, lamp or standard_illuminant("D65"), model.wavelengths, ir_cut)
    curves = band_responses(camera, _FLAT, camera.wavelengths, ir_cut)
    beyond = (camera.wavelengths < GRID[0]) | (camera.wavelengths > GRID[-1])
    if np.max(curves @ beyond / curves.sum(axis=1)) > MOST_UNKNOWN:
        raise InputError(
            f"{camera.name} sees beyond {GRID[0]:g}-{GRID[-1]:g} nm, where the chart's spectra "
            "are unknown. Give a white reference (--white) and the lamp instead."
        )
    return Camera(camera.wavelengths, curves, camera.name, camera.channels)


def _families(
    photo: Photo, camera: Camera | None, lamp: Illuminant | None, model: Model
) -> list[candidates.Candidates]:
    """Return what might have taken the photo. Linear data may be sRGB or a camera's own."""
    lamps = candidates.common_illuminants() if lamp is None else [(lamp, 1.0)]
    unbalanced = photo.space == "raw"
    if camera is not None:
        lamps = [choice for choice in lamps if _covers(camera, choice[0], model)]
        gains = unbalanced and balance.keeps_channel_gains(camera)
        return [candidates.known_camera(camera, lamps, gains=gains)]
    families = []
    if photo.space != "raw":
        families.append(candidates.developed_colours(lamps))
    if photo.space != "srgb":
        name = f"{photo.camera_name or 'unknown camera'} (curves from a chart)"
        prior = bundled_camera_prior()
        families.append(candidates.unknown_camera(prior, name, lamps, gains=unbalanced))
    return families


def _covers(camera: Camera, lamp: Illuminant, model: Model) -> bool:
    try:
        check_coverage(camera, lamp, model.wavelengths)
    except InputError:
        return False
    return True
