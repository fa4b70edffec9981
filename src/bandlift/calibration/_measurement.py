"""Working out how a photo was taken: its camera, its illuminant and its white."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bandlift._aliases import Floats
from bandlift._caveats import caveat
from bandlift.calibration._capture import PhotoSource, Setup
from bandlift.calibration._white_reference import balanced, reference_reading
from bandlift.errors import InputError
from bandlift.formats._cameras import find_camera
from bandlift.formats._photos import Photo
from bandlift.models._base import Model
from bandlift.sensors._camera import Camera
from bandlift.sensors._illuminant import Illuminant, standard_illuminant
from bandlift.sensors._noise import Noise
from bandlift.sensors._sensor import Sensor

if TYPE_CHECKING:
    from bandlift.calibration._profile import Profile
    from bandlift.calibration._white_card import Lighting


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """A linear, white-balanced photo, and the sensor that took it.

    Attributes:
        photo: In the camera's channels, or in linear sRGB.
        sensor: On the model's bands, with the noise that was given or that the file implies.
        camera_name: What messages and metadata call the camera.
        illuminant: What lit the scene.
        noise_is_given: Whether the user stated the noise.
        absolute: Whether a reference has made a perfect white 1, whatever the exposure.
        camera_error: What doubt about the camera adds to `std`, as a share of the spectrum.
        notes: How these were decided, for the cube's metadata.
        remarks: What the user should be told of that, as sentences. Doubts go by `caveat`.
        profile: The one that was given, or that the chart gave.
    """

    photo: Photo
    sensor: Sensor
    camera_name: str
    illuminant: Illuminant
    noise_is_given: bool
    absolute: bool
    camera_error: float = 0.0
    notes: dict[str, Any] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()
    profile: "Profile | None" = None


def measure(source: PhotoSource, setup: Setup, model: Model) -> Measurement:
    """Open a photo and white-balance it. What a plain JPEG does not need is imported late."""
    photo = setup.open(source)
    if setup.profile is not None:
        return _with_profile(photo, setup.profile, setup, model)
    camera = setup.camera
    if camera is None and photo.space == "raw" and photo.camera_name:
        camera = find_camera(photo.camera_name)
    check_channels(photo.name, photo.shape[2], camera)
    notes: dict[str, Any] = {"illuminant_from": "given" if setup.illuminant else "default"}
    if camera is not None:
        notes["camera_from"] = "given" if setup.camera else "the file's EXIF"
    found = replace(setup, camera=camera)
    return (_with_chart if setup.chart else _with_white)(photo, found, model, notes)


def check_channels(name: str, channels: int, camera: Camera | Sensor | None) -> None:
    """Refuse a photo whose channels are not those of its camera, or of sRGB."""
    if camera is None:
        if channels != 3:
            raise InputError(
                f"{name} has {channels} channels, so it is not sRGB. "
                "Give a table of their spectral sensitivities as camera (--camera)."
            )
        return
    expected = camera.channels if isinstance(camera, Sensor) else len(camera.curves)
    if channels != expected:
        raise InputError(
            f"{name} has {channels} channels, but {camera_name(camera)} has {expected}. Give one "
            "spectral sensitivity for each channel, with the channels on the photo's last axis."
        )


def camera_name(camera: Camera | Sensor | None) -> str:
    """Return what messages and metadata call a camera."""
    if isinstance(camera, Sensor):
        return "the given sensor"
    return "sRGB" if camera is None else camera.name


def nominal_sensor(setup: Setup, wavelengths: Floats) -> Sensor:
    """Return the white-balanced sensor that a setup names, by default sRGB under D65."""
    if isinstance(setup.camera, Sensor):
        return setup.camera.resampled(wavelengths).balanced()
    known = setup.profile or setup
    assert not isinstance(known.camera, Sensor)
    illuminant = known.illuminant or standard_illuminant("D65")
    return Sensor.of(known.camera, illuminant, wavelengths, ir_cut=setup.ir_cut)


def _with_white(photo: Photo, setup: Setup, model: Model, notes: dict[str, Any]) -> Measurement:
    """Balance by a white reference or a card, or else as the file or the sensor says."""
    white = None
    if (lighting := _lighting(photo, setup)) is not None:
        level = np.median(lighting.cells, axis=(0, 1))
        photo = lighting.evened(photo, level)
        white, notes["balance_from"] = level / setup.white_reflectance, "white card"
    if setup.white is not None:
        white, notes["balance_from"] = _reference_white(photo, setup), "white reference"

    doubts: dict[str, Any] = {}
    if isinstance(setup.camera, Sensor):
        white = setup.camera.white if white is None else white
    elif photo.space == "raw":
        from bandlift.calibration._raw import raw_sensor

        raw = raw_sensor(photo, setup.camera, setup.illuminant, white, setup.ir_cut)
        setup = replace(setup, camera=raw.camera, illuminant=raw.illuminant)
        white, notes = raw.white, notes | raw.notes
        doubts = {"camera_error": raw.camera_error}
    photo = photo if white is None else balanced(photo, white)
    return replace(_measurement(photo, setup, model, notes), **doubts)


def _with_chart(photo: Photo, setup: Setup, model: Model, notes: dict[str, Any]) -> Measurement:
    from bandlift.calibration._chart.faults import shadow_warnings
    from bandlift.calibration._chart.profiling import fit_profile
    from bandlift.calibration._response import calibrated

    if isinstance(setup.camera, Sensor):  # its matrix holds the illuminant already
        setup = replace(setup, camera=setup.camera.as_camera(), illuminant=standard_illuminant("E"))
    lighting = _lighting(photo, setup)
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
        _measurement(photo, fitted, model, notes),
        camera_error=profile.camera_error,
        remarks=(profile.describe_errors(),),
        profile=profile,
    )


def _with_profile(photo: Photo, profile: "Profile", setup: Setup, model: Model) -> Measurement:
    from bandlift.calibration._response import calibrated, check_same_kind, mean_value

    check_same_kind(photo, profile)
    photo = calibrated(photo, profile.for_brightness(mean_value(photo)), _lighting(photo, setup))
    notes: dict[str, Any] = dict.fromkeys(
        ("camera_from", "illuminant_from", "balance_from"), "profile"
    )
    if setup.white is not None:
        photo = balanced(photo, _reference_white(photo, setup))
        notes["balance_from"] = "white reference"
    known = replace(setup, camera=profile.camera, illuminant=profile.illuminant)
    return replace(
        _measurement(photo, known, model, notes | {"chart": profile.record()}),
        camera_error=profile.camera_error,
        remarks=(profile.describe_errors(),),
        profile=profile,
    )


def _measurement(photo: Photo, setup: Setup, model: Model, notes: dict[str, Any]) -> Measurement:
    """Return the measurement of a balanced photo, whose setup now names all that was found."""
    sensor = nominal_sensor(setup, model.wavelengths)
    noise_is_given = setup.noise is not None or any(noise != Noise() for noise in sensor.noise)
    if setup.noise is not None:
        sensor = sensor.with_noise(setup.noise)
    elif not noise_is_given:
        sensor = sensor.with_noise(photo.noise or Noise())
    if model.quantity == "radiance":
        notes["illuminant_from"] = "model"
    if (card := setup.white_card) is not None:
        notes["white_card"] = card.name if isinstance(card, Path) else "an array"
    if setup.white is not None:
        notes["white_reference"] = [int(number) for number in setup.white]
    if setup.white is not None or setup.white_reflectance != 1:
        notes["white_reflectance"] = float(setup.white_reflectance)
    return Measurement(
        photo=photo,
        sensor=sensor,
        camera_name=camera_name(setup.camera),
        illuminant=setup.illuminant or standard_illuminant("D65"),
        noise_is_given=noise_is_given,
        absolute=setup.white is not None or bool(setup.chart),
        notes=notes,
    )


def _lighting(photo: Photo, setup: Setup) -> "Lighting | None":
    if setup.white_card is None:
        return None
    from bandlift.calibration._white_card import read_lighting

    return read_lighting(setup.open(setup.white_card), photo)


def _reference_white(photo: Photo, setup: Setup) -> Floats:
    assert setup.white is not None
    return reference_reading(photo, setup.white) / setup.white_reflectance
