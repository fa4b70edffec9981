"""White balance: making a perfect white read 1 in each channel."""

from dataclasses import replace

import numpy as np

from bandlift._aliases import Floats, Rectangle
from bandlift.cube import Flag
from bandlift.errors import InputError
from bandlift.formats._photos import Photo, Strip
from bandlift.sensors._camera import Camera

_MOST_CLIPPED = 0.1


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


def keeps_channel_gains(camera: Camera) -> bool:
    """Whether the sensitivities share one scale. Many tables scale each to its own peak or area."""
    sizes = camera.curves.max(axis=1), camera.curves.sum(axis=1)
    return len(camera.curves) == 1 or all(np.ptp(size) > 0.02 * size.max() for size in sizes)
