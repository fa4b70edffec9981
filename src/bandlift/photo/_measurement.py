"""Working out how a photo was taken: its camera, its lamp and its white."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bandlift._aliases import Floats
from bandlift.calibration import _white_reference as balance
from bandlift.errors import InputError
from bandlift.formats._cameras import find_camera, load_camera
from bandlift.formats._illuminants import load_illuminant
from bandlift.formats._photos import Photo, open_photo
from bandlift.photo._options import PhotoOptions, PhotoSource
from bandlift.sensors._camera import Camera
from bandlift.sensors._illuminant import Illuminant, standard_illuminant

if TYPE_CHECKING:
    from bandlift.calibration._profile import Profile
    from bandlift.calibration._white_card import Lighting


@dataclass(frozen=True)
class Measurement:
    """A linear, white-balanced photo, and the sensor that took it.

    Attributes:
        photo: In the camera's channels, or in linear sRGB.
        camera: None for sRGB.
        illuminant: The lamp.
        absolute: Whether a reference has made a perfect white 1, whatever the exposure.
        camera_error: What doubt about the camera adds to `std`, as a share of the spectrum.
        notes: How these were decided, for the cube's metadata.
        remarks: What the user should be told of that, as sentences.
        profile: The one that was given, or that the chart gave.
    """

    photo: Photo
    camera: Camera | None
    illuminant: Illuminant
    absolute: bool = False
    camera_error: float = 0.0
    notes: dict[str, Any] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()
    profile: "Profile | None" = None


def measure(source: PhotoSource, options: PhotoOptions) -> Measurement:
    """Open a photo and white-balance it. What a plain JPEG does not need is imported late."""
    if options.profile is not None:
        return _with_profile(source, options)
    lamp = None if options.illuminant is None else load_illuminant(options.illuminant)
    named = None if options.camera is None else load_camera(options.camera)
    photo = _open(source, options, named)
    camera = _camera_of(photo, named)
    lighting = _lighting(photo, options, named)
    notes: dict[str, Any] = {"illuminant_from": "given" if lamp else "default"}
    if camera is not None:
        notes["camera_from"] = "given" if named else "the file's EXIF"
    if options.chart:
        return _with_chart(photo, camera, lamp, lighting, options, notes)

    white, white_from = None, "white reference"
    if lighting is not None:
        level = np.median(lighting.cells, axis=(0, 1))
        photo = lighting.evened(photo, level)
        white, white_from = level / options.white_reflectance, "white card"
    if options.white is not None:
        white, white_from = _reference_white(photo, options), "white reference"
    if white is not None:
        notes["balance_from"] = white_from

    camera_error = 0.0
    remarks: tuple[str, ...] = ()
    if photo.space == "raw":
        from bandlift.calibration._raw import raw_sensor

        sensor = raw_sensor(photo, camera, lamp, white, options.ir_cut)
        camera, lamp, white = sensor.camera, sensor.illuminant, sensor.white
        camera_error, remarks, notes = sensor.camera_error, sensor.remarks, notes | sensor.notes
    return Measurement(
        photo if white is None else balance.balanced(photo, white),
        camera,
        lamp or standard_illuminant("D65"),
        absolute=options.white is not None,
        camera_error=camera_error,
        notes=notes | _notes(options),
        remarks=remarks,
    )


def _with_chart(
    photo: Photo,
    camera: Camera | None,
    lamp: Illuminant | None,
    lighting: "Lighting | None",
    options: PhotoOptions,
    notes: dict[str, Any],
) -> Measurement:
    from bandlift.calibration._chart.faults import shadow_warnings
    from bandlift.calibration._chart.profiling import fit_profile
    from bandlift.calibration._response import calibrated

    profile = fit_profile(photo, camera, lamp, lighting, options)
    photo = calibrated(photo, profile, lighting)
    shadow = shadow_warnings(photo, profile.corners, was_found=options.chart is True)
    profile = replace(profile, warnings=(*profile.warnings, *shadow))
    notes = notes | _notes(options) | {"balance_from": "chart", "chart": profile.record()}
    if lamp is None:
        notes["illuminant_from"] = "chart"
    if camera is None and profile.camera is not None:
        notes["camera_from"] = "chart"
    return Measurement(
        photo,
        camera or profile.camera,
        profile.illuminant,
        absolute=True,
        camera_error=profile.camera_error,
        notes=notes,
        remarks=(profile.describe_errors(), *profile.warnings),
        profile=profile,
    )


def _with_profile(source: PhotoSource, options: PhotoOptions) -> Measurement:
    from bandlift.calibration._profile_file import load_profile
    from bandlift.calibration._response import calibrated, check_same_kind, mean_value

    assert options.profile is not None
    profile = load_profile(options.profile)
    # Where the reader needs no hint, a photo of the wrong kind opens and gets the better refusal.
    needs_hint = len(profile.response.white) != 3 or options.encoding == "linear"
    hint = profile.camera if needs_hint else None
    photo = _open(source, options, hint)
    check_same_kind(photo, profile)
    lighting = _lighting(photo, options, hint)
    photo = calibrated(photo, profile.for_brightness(mean_value(photo)), lighting)
    notes = dict.fromkeys(("camera_from", "illuminant_from", "balance_from"), "profile")
    if options.white is not None:
        photo = balance.balanced(photo, _reference_white(photo, options))
        notes["balance_from"] = "white reference"
    return Measurement(
        photo,
        profile.camera,
        profile.illuminant,
        absolute=options.white is not None,
        camera_error=profile.camera_error,
        notes={**notes, **_notes(options), "chart": profile.record()},
        remarks=(profile.describe_errors(),),
        profile=profile,
    )


def _open(source: PhotoSource, options: PhotoOptions, camera: Camera | None) -> Photo:
    return open_photo(
        source,
        encoding=options.encoding,
        camera_channels=None if camera is None else len(camera.curves),
        black_level=options.black_level,
        white_level=options.white_level,
    )


def _camera_of(photo: Photo, camera: Camera | None) -> Camera | None:
    """Return the camera that the user named, or that a raw file's EXIF names."""
    if camera is None and photo.space == "raw" and photo.camera_name:
        camera = find_camera(photo.camera_name)
    channels = photo.shape[2]
    if camera is None and channels != 3:
        raise InputError(
            f"{photo.name} has {channels} channels, so it is not sRGB. "
            "Give a table of their curves as camera (--camera)."
        )
    if camera is not None and channels != len(camera.curves):
        raise InputError(
            f"{photo.name} has {channels} channels, but {camera.name} has {len(camera.curves)}. "
            "Give one curve for each channel, with the channels on the photo's last axis."
        )
    return camera


def _lighting(photo: Photo, options: PhotoOptions, camera: Camera | None) -> "Lighting | None":
    if options.white_card is None:
        return None
    from bandlift.calibration._white_card import read_lighting

    return read_lighting(_open(options.white_card, options, camera), photo)


def _reference_white(photo: Photo, options: PhotoOptions) -> Floats:
    assert options.white is not None
    return balance.reference_reading(photo, options.white) / options.white_reflectance


def _notes(options: PhotoOptions) -> dict[str, Any]:
    notes: dict[str, Any] = {}
    if (card := options.white_card) is not None:
        notes["white_card"] = Path(card).name if isinstance(card, str | Path) else "an array"
    if options.white is not None:
        notes["white_reference"] = [int(number) for number in options.white]
    if options.white is not None or options.white_reflectance != 1:
        notes["white_reflectance"] = float(options.white_reflectance)
    return notes
