"""A measurement: a photo made linear and white-balanced, with the sensor that took it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bandlift._aliases import Floats
from bandlift._strips import row_spans
from bandlift.calibration._assumptions import Assumptions, Guess, assume, merged
from bandlift.calibration._capture import Setup
from bandlift.calibration._response import Lighting
from bandlift.calibration._sampling import LEAST_ERROR
from bandlift.calibration._white import (
    balanced,
    check_neutral,
    raw_white_balance,
    read_lighting,
    reference_reading,
)
from bandlift.errors import InputError
from bandlift.formats._photos import Photo
from bandlift.models._base import Model
from bandlift.mosaic._frames import raw_white
from bandlift.sensors._camera import Camera, MosaicCamera
from bandlift.sensors._illuminant import Illuminant, standard_illuminant
from bandlift.sensors._sensor import Noise, Sensor

if TYPE_CHECKING:
    from bandlift.calibration._pairs import Pairs, Scan
    from bandlift.calibration._profile import Profile


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """A linear, white-balanced photo, and the sensor that took it.

    Attributes:
        photo: In the camera's channels, or in linear sRGB.
        sensor: On the model's bands, with the noise that was given or that the file implies.
        first_channels: With several captures, how many of the channels are the first one's.
        std_factor: What the stack's `std` is multiplied by, so that it falls from the first
            capture's as much as a chart's cross-validated error does.
        setup: How it was taken, with the camera and the illuminant that were found.
        camera_name: What messages and metadata call the camera.
        illuminant: What lit the scene.
        noise_is_given: Whether the user stated the noise.
        absolute: Whether a reference has made a perfect white 1, whatever the exposure.
        assumptions: What had to be guessed, and has not been settled since.
        notes: How these were decided, for the cube's metadata.
        remarks: What the user should be told of that, as sentences. Doubts go by `caveat`.
        profile: The one that was given, or that the chart gave.
        known: Calibrated pairs that will correct the model, in `units`.
        scan: The coarse cube whose cells are the first of those.
        units: The value that stands for white, if pairs have set the scale.
        shading: By how much of itself a pixel's brightness may be off, as spots have shown.
    """

    photo: Photo
    sensor: Sensor
    first_channels: int | None = None
    std_factor: float = 1.0
    setup: Setup
    camera_name: str
    illuminant: Illuminant
    noise_is_given: bool
    absolute: bool
    assumptions: Assumptions = field(default_factory=Assumptions)
    notes: dict[str, Any] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()
    profile: "Profile | None" = None
    known: tuple["Pairs", ...] = ()
    scan: "Scan | None" = None
    units: float | None = None
    shading: float = 0.0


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
    if setup.profile is not None:
        return setup.profile.sensor(wavelengths)
    illuminant = setup.illuminant or standard_illuminant("D65")
    return Sensor.of(setup.camera, illuminant, wavelengths, ir_cut=setup.ir_cut)


def measure_with_white(
    photo: Photo, setup: Setup, model: Model, notes: dict[str, Any]
) -> Measurement:
    """Balance by a white reference or a card, or else as the file or the sensor says."""
    white = None
    if (lighting := card_lighting(photo, setup)) is not None:
        card = np.median(lighting.cells, axis=(0, 1))
        photo = lighting.evened(photo, card)
        white, notes["balance_from"] = card / setup.white_reflectance, "white card"
    if setup.white_patch is not None:
        white, notes["balance_from"] = reference_white(photo, setup), "white reference"
    if white is not None:
        check_neutral(white, photo, setup)

    assumed = Assumptions()
    if photo.is_developed:
        level = None if setup.white is None else setup.white_reflectance
        assumed |= assume(Guess.TONE, level=level)
        if white is None:
            assumed |= assume(Guess.WHITE)
    if isinstance(setup.camera, Sensor):
        white = setup.camera.white if white is None else white
    elif isinstance(setup.camera, MosaicCamera) and white is None:
        white = raw_white(photo, setup.camera, setup.illuminant or standard_illuminant("D65"))
    elif photo.space == "raw":
        setup, white, assumed = raw_white_balance(photo, setup, white, notes)
    photo = photo if white is None else balanced(photo, white)
    return settled(photo, setup, model, notes, assumed)


def settled(
    photo: Photo, setup: Setup, model: Model, notes: dict[str, Any], *assumed: Assumptions
) -> Measurement:
    """Return the measurement of a balanced photo, whose setup now names all that was found."""
    sensor = nominal_sensor(setup, model.wavelengths)
    noise_is_given = setup.noise is not None or any(noise != Noise() for noise in sensor.noise)
    if setup.noise is not None:
        sensor = sensor.with_noise(setup.noise)
    elif not noise_is_given:
        sensor = sensor.with_noise(photo.noise or Noise())
    if setup.pattern is not None:  # Interpolation adds to the noise, whatever the sensor's own.
        sensor, noise_is_given = sensor.with_noise_of_at_least(photo.noise or Noise()), True
        notes["mosaic"] = [list(row) for row in setup.pattern.pattern]
    if model.quantity == "radiance":
        notes["illuminant_from"] = "model"
    if (card := setup.card) is not None:
        notes["white_card"] = card.name if isinstance(card, Path) else "an array"
    if setup.white_patch is not None:
        notes["white_reference"] = [int(number) for number in setup.white_patch]
    if setup.white is not None or setup.white_reflectance != 1:
        notes["white_reflectance"] = float(setup.white_reflectance)
    assumptions = merged(*assumed)
    if setup.camera is None and _is_grey(photo):  # which has no white balance to get wrong
        assumptions = assumptions.without(Guess.WHITE) | assume(Guess.GREYSCALE)
    return Measurement(
        photo=photo,
        sensor=sensor,
        setup=setup,
        camera_name=camera_name(setup.camera),
        illuminant=setup.illuminant or standard_illuminant("D65"),
        noise_is_given=noise_is_given,
        absolute=setup.white is not None or bool(setup.chart),
        assumptions=assumptions,
        notes=notes,
    )


def _is_grey(photo: Photo) -> bool:
    """Whether a photo has three equal channels. Its middle row usually shows that it has not."""

    def has_colour(rows: slice) -> bool:
        pixels = photo.read(rows).pixels
        green = pixels[..., 1:2]
        with np.errstate(invalid="ignore"):
            return bool(np.any(np.abs(pixels[..., ::2] - green) > LEAST_ERROR * np.abs(green)))

    rows, columns, channels = photo.shape
    spans = (slice(rows // 2, rows // 2 + 1), *row_spans(rows, columns * channels))
    return photo.is_grey or not any(map(has_colour, spans))


def card_lighting(photo: Photo, setup: Setup) -> Lighting | None:
    """Return the light across the frame, if there is a photo of a white card."""
    return None if setup.card is None else read_lighting(setup.open(setup.card), photo)


def reference_white(photo: Photo, setup: Setup) -> Floats:
    """Return what a perfect white reads, by the neutral patch."""
    assert setup.white_patch is not None
    return reference_reading(photo, setup.white_patch) / setup.white_reflectance
