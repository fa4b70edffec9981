"""A photo as the rest of the product sees it: linear values, a strip at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from bandlift._aliases import Bytes, Floats
from bandlift.sensors._noise import Noise


class Strip(NamedTuple):
    """Some rows of a photo.

    Attributes:
        pixels: Linear float32, C-contiguous (rows, columns, channels), NaN where there is no
            data. It may be a view of the caller's own array, so never write to it.
        flags: `Flag.CLIPPED` bits, (rows, columns), or None if there are none.
    """

    pixels: Floats
    flags: Bytes | None


@dataclass(frozen=True, kw_only=True)
class Photo:
    """An upright photo. `read` is safe from any thread and takes rows in any order.

    Attributes:
        name: What messages call it.
        shape: (rows, columns, channels).
        space: ``"srgb"`` for a developed photo, now in unclipped linear sRGB. ``"raw"`` for a raw
            file in its camera's channels, 1 at saturation and not yet white-balanced. ``"linear"``
            for other linear data, in a named camera's channels or else in linear sRGB.
        read: Returns the given rows.
        noise: What the file implies about its noise, or None for float data.
        is_developed: Whether its tone curve is a guess. A camera or an editor renders colours by
            a curve that no colour space records. False for raw files, floats and linear counts,
            where an encoding was given, and for a picture that bandlift wrote.
        is_grey: Whether it was stored with one channel, which now stands for all three.
        camera_name: The make and model in the file's EXIF.
        xyz_to_camera: A raw file's colour matrix, (3, 3), from CIE XYZ to its channels.
        as_shot_white: What a raw file's channels read for a neutral surface, as the camera set it.
    """

    name: str
    shape: tuple[int, int, int]
    space: Literal["srgb", "raw", "linear"]
    read: Callable[[slice], Strip]
    noise: Noise | None = None
    is_developed: bool = False
    is_grey: bool = False
    camera_name: str | None = None
    xyz_to_camera: Floats | None = None
    as_shot_white: Floats | None = None
