"""Working out how a photo was taken: its camera, its illuminant and its white."""

from dataclasses import replace
from typing import Any

import numpy as np

from bandlift.calibration._capture import PhotoSource, Setup
from bandlift.calibration._measurement import Measurement, check_channels, measure_with_white
from bandlift.formats._cameras import find_camera
from bandlift.formats._photos import Photo
from bandlift.models._base import Model
from bandlift.sensors._filter import filtered
from bandlift.sensors._illuminant import standard_illuminant
from bandlift.sensors._sensor import Sensor

TO_BE_FITTED = "known spectra, which have yet to be fitted"
"""The note on a camera that is only a stand-in."""


def measure(
    source: PhotoSource, setup: Setup, model: Model, *, has_evidence: bool = False
) -> Measurement:
    """Open a photo and white-balance it. What a plain JPEG does not need is imported late.

    With `has_evidence`, known spectra will follow, and they can tell an unknown camera's channels.
    """
    photo = setup.open(source)
    is_unknown = setup.camera is None and setup.profile is None and not setup.chart
    if has_evidence and is_unknown and photo.shape[2] != 3:
        flat = Sensor(np.ones((photo.shape[2], len(model.wavelengths))), model.wavelengths)
        stand_in = replace(setup, camera=flat.balanced())
        return measure_with_white(photo, stand_in, model, {"camera_from": TO_BE_FITTED})
    if setup.filter is None:
        return _measure(photo, setup, model)
    # To the sensor, a filter on the lens is the same as a filter on the light.
    illuminant = setup.illuminant or standard_illuminant("D65")
    found = _measure(photo, replace(setup, illuminant=filtered(illuminant, setup.filter)), model)
    notes = found.notes | {"filter": setup.filter.name}
    if setup.illuminant is None:
        notes["illuminant_from"] = "default"
    return replace(found, illuminant=illuminant, notes=notes)


def _measure(photo: Photo, setup: Setup, model: Model) -> Measurement:
    if setup.profile is not None:
        from bandlift.calibration._chart.measuring import measure_with_profile

        return measure_with_profile(photo, setup.profile, setup, model)
    camera = setup.camera
    if camera is None and photo.space == "raw" and photo.camera_name:
        camera = find_camera(photo.camera_name)
    if camera is not None or not setup.chart:  # a chart can tell the sensitivities
        check_channels(photo.name, photo.shape[2], camera)
    notes: dict[str, Any] = {"illuminant_from": "given" if setup.illuminant else "default"}
    if camera is not None:
        notes["camera_from"] = "given" if setup.camera else "the file's EXIF"
    setup = replace(setup, camera=camera)
    if not setup.chart:
        return measure_with_white(photo, setup, model, notes)

    from bandlift.calibration._chart.measuring import measure_with_chart

    return measure_with_chart(photo, setup, model, notes)
