"""White balance: making a perfect white read 1 in each channel."""

from dataclasses import replace

import numpy as np

from bandlift._aliases import Floats, Rectangle
from bandlift.calibration._capture import Setup
from bandlift.cube import Flag
from bandlift.errors import InputError
from bandlift.formats._photos import Photo, Strip
from bandlift.sensors._camera import Camera
from bandlift.sensors._colorimetry import XYZ_TO_SRGB, observer
from bandlift.sensors._matrix import band_responses
from bandlift.sensors._sensor import Sensor

_MOST_CLIPPED = 0.1
# Ratios between linear channels. Greys in real photos reach 4.4, and a grey under tungsten reads 8
# in sRGB that was never balanced. Between the two, the tint decides.
_USUAL_CAST, _MOST_CAST = 4.5, 9.0
# Green squared over red times blue. Lamps give 1 to 2, and a camera's own channels up to 5.
_TINTS = {"sRGB": (0.4, 4.0), "camera": (0.4, 12.0)}


def balanced(photo: Photo, white: Floats) -> Photo:
    """Return the photo divided by what a perfect white reads in each channel."""
    # One gain for every value of a row lets NumPy run along it, not three values at a time.
    gains = np.tile(1 / white, (photo.shape[1], 1)).astype(np.float32)

    def read(rows: slice) -> Strip:
        pixels, flags = photo.read(rows)
        return Strip(pixels * gains, flags)

    noise = photo.noise and photo.noise.scaled(float(np.mean(1 / white)))
    return replace(photo, read=read, noise=noise)


def reference_reading(photo: Photo, rectangle: Rectangle) -> Floats:
    """Return each channel's mean over a white reference, or say why it is no use."""
    rows, columns, _ = photo.shape
    try:
        x, y, width, height = (int(number) for number in rectangle)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError("white must be four numbers: x, y, width and height.") from error
    where = f"The white reference {x},{y},{width},{height}"
    if not (0 <= x < x + width <= columns and 0 <= y < y + height <= rows):
        raise InputError(
            f"{where} is not inside {photo.name}, which is {columns} x {rows} pixels. "
            "Give x, y, width and height from the top left of the upright photo."
        )
    pixels, flags = photo.read(slice(y, y + height))
    if flags is not None and np.mean(flags[:, x : x + width] & Flag.CLIPPED) > _MOST_CLIPPED:
        raise InputError(
            f"{where} is clipped in {photo.name}, so its true level is unknown. Use a grey patch "
            "with its white_reflectance, or a shorter exposure."
        )
    patch = pixels[:, x : x + width]
    patch = patch[np.isfinite(patch).all(axis=2)]
    if not len(patch) or np.any((reading := patch.mean(axis=0, dtype=np.float64)) <= 0):
        raise InputError(f"{where} is black or empty in {photo.name}. Choose a lit, neutral patch.")
    return np.asarray(reading)


def check_neutral(white: Floats, photo: Photo, setup: Setup) -> None:
    """Refuse a white reference whose colour no ordinary lamp could give to a grey.

    Only three channels are judged. A filter, or an illuminant that is named, may explain any cast.
    Raw files are judged later, by their camera's own sensitivities.
    """
    if len(white) != 3 or photo.space == "raw" or isinstance(setup.camera, Sensor):
        return
    casts = [white]
    if setup.illuminant is not None:
        unbalanced = band_responses(setup.camera or observer(), setup.illuminant, np.array([550.0]))
        expected = unbalanced[:, 0] if setup.camera else XYZ_TO_SRGB @ unbalanced[:, 0]
        if expected.min() <= expected.max() / _MOST_CAST**2:
            return
        casts.append(white / expected)
    low, high = _TINTS["camera" if setup.camera else "sRGB"]
    for red, green, blue in casts:
        cast = max(red, green, blue) / min(red, green, blue)
        if cast < _USUAL_CAST or (cast < _MOST_CAST and low < green**2 / (red * blue) < high):
            return
    raise not_neutral(photo, white)


def not_neutral(photo: Photo, cast: Floats) -> InputError:
    """Return the refusal of a coloured white reference."""
    ratios = " : ".join(f"{value:.1f}" for value in cast / cast.min())
    return InputError(
        f"The white reference for {photo.name} is strongly coloured (R : G : B = {ratios}), and no "
        "ordinary lamp makes a grey look so. Choose a white or grey patch. If the light really has "
        "that colour, give its spectrum (--illuminant)."
    )


def keeps_channel_gains(camera: Camera) -> bool:
    """Whether the sensitivities share one scale. Many tables scale each to its own peak or area."""
    sizes = camera.curves.max(axis=1), camera.curves.sum(axis=1)
    return len(camera.curves) == 1 or all(np.ptp(size) > 0.02 * size.max() for size in sizes)
