"""A photo as its file stores it, before any curve or level is applied."""

from dataclasses import dataclass
from typing import Literal

from bandlift._aliases import Array
from bandlift.formats._photos.spaces import ColourSpace


@dataclass(frozen=True, kw_only=True)
class Stored:
    """What each format's reader returns.

    Attributes:
        samples: (rows, columns, channels) in the file's own type, upright. It may be a view.
        alpha: What the file says of its last channel. ``"unstated"`` leaves it to the values.
        space: The colour space that the file states, if any.
        minimum: The value for black, in the narrow range of video.
        maximum: The value for white, where that is not its type's largest.
        saturation: The value from which a pixel is clipped, if that is below `maximum`.
        loss: The RMS error of lossy compression, as a share of the encoded range.
        clipped: If a colour engine made the samples, the pixels that were at the file's limit.
        original: If it made them from RGB or grey, those values.
        camera_name: The make and model in its EXIF.
        turned: If the file does not name its axes, the samples with another axis as the channels.
    """

    samples: Array
    alpha: Literal["none", "straight", "premultiplied", "unstated"] = "unstated"
    space: ColourSpace | None = None
    minimum: int = 0
    maximum: int | None = None
    saturation: int | None = None
    loss: float = 0.0
    clipped: Array | None = None
    original: "Stored | None" = None
    camera_name: str | None = None
    turned: Array | None = None


def upright(samples: Array, orientation: int) -> Array:
    """Return a view of (rows, columns, ...) turned as an EXIF orientation, 1-8, asks."""
    if orientation in (5, 6, 7, 8):
        samples = samples.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        samples = samples[:, ::-1]
    return samples[::-1] if orientation in (3, 4, 7, 8) else samples


def full_camera_name(make: object, model: object) -> str | None:
    """Join EXIF's make and model, which often repeats the make."""
    make, model = (str(tag or "").strip(" \0") for tag in (make, model))
    repeats = model.lower().startswith(make.lower().partition(" ")[0])
    return (model if repeats else f"{make} {model}") if model else None
