"""Placing a further capture in the first one's pixels."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift._caveats import caveat
from bandlift.calibration._combining.alignment import align, warped
from bandlift.calibration._combining.warping import resampled
from bandlift.calibration._measurement import Measurement
from bandlift.calibration._sampling import Shrunk, shrink
from bandlift.errors import InputError
from bandlift.formats._photos import Photo

_WORKING_SIDE = 1100
_MUCH_UNMATCHED = 0.05


class Placed(NamedTuple):
    """A further capture, aligned to the first.

    Attributes:
        name: What messages call it.
        photo: In the first capture's pixels, and NaN where it does not reach.
        small: The same, in the pixels of the first capture's working copy.
        clipped: The share of each of those that is clipped.
        unmatched: Those where the pictures' structure differs.
        record: What a cube's metadata keeps of it.
    """

    name: str
    photo: Photo
    small: Floats
    clipped: Floats
    unmatched: Mask
    record: dict[str, Any]


def working_copy(photo: Photo) -> Shrunk:
    """Return a photo at the size at which captures are compared."""
    return shrink(photo, -(-max(photo.shape[:2]) // _WORKING_SIDE))


def place(
    first: Measurement, small: Shrunk, other: Measurement, number: int, weights: Floats
) -> Placed:
    """Align a capture to the first, or refuse one of another scene.

    Args:
        first: The first capture.
        small: Its working copy.
        other: The capture to align.
        number: Its place among the captures, from 1.
        weights: The mix of the first one's channels that looks most like it.
    """
    name = f"capture {number}" if other.photo.name == "the photo" else Path(other.photo.name).name
    theirs, channels = working_copy(other.photo), other.sensor.channels
    brightness = small.pixels @ weights.astype(np.float32)
    alignment = align(
        brightness,
        theirs.pixels @ np.full(channels, 1 / channels, np.float32),
        is_other_band=len(weights) < 3,
    )
    if alignment is None:
        raise InputError(
            f"{name} does not show the same scene as {first.photo.name}: no alignment makes them "
            "alike. Combine only captures of one view, or recover each photo by itself."
        )
    planes = [*np.moveaxis(theirs.pixels, -1, 0), theirs.clipped]
    *moved, clipped = (
        warped(np.ascontiguousarray(p), alignment.homography, brightness.shape) for p in planes
    )
    homography = (
        _to_blocks(theirs.block, inverse=True) @ alignment.homography @ _to_blocks(small.block)
    )
    record = {
        "source": name,
        "channels": channels,
        "camera": other.camera_name,
        "illuminant": other.illuminant.name,
        **({"filter": other.notes["filter"]} if "filter" in other.notes else {}),
        "homography": homography.tolist(),
    }
    photo = resampled(other.photo, homography, first.photo.shape[:2])
    return Placed(name, photo, np.dstack(moved), clipped, alignment.unmatched, record)


def note_unmatched(placed: Placed) -> None:
    """Warn if a capture is of no use over much of the picture."""
    share = np.mean(placed.unmatched | np.isnan(placed.clipped))
    if share > _MUCH_UNMATCHED:
        caveat(
            f"{placed.name} could not be matched over {share:.0%} of the picture, where it "
            "does not reach or something moved. Those pixels are flagged, and use the first "
            "capture alone."
        )


def _to_blocks(side: int, *, inverse: bool = False) -> Floats:
    """Return the homography from a photo's pixels to those of its working copy."""
    offset = (side - 1) / 2
    to_pixels = np.array([[side, 0, offset], [0, side, offset], [0, 0, 1]])
    return to_pixels if inverse else np.linalg.inv(to_pixels)
