"""An error bar for the restored frame. The paper has none."""

from collections.abc import Iterable

import numpy as np

from bandlift._aliases import Floats
from bandlift.cube import Cube
from bandlift.video.sparse._flow import box_mean
from bandlift.video.sparse.registration import Registration

# Shares, set by hand so that 90% intervals hold on three clips composed from CAVE scenes.
_OWN_CHANGE = 0.3
_SHARED_CHANGE = 0.1
_TEXTURE = 0.3
_BRIGHTNESS = 0.01

_GUESS = 0.5  # of the brightness, for a band that could not be tied to this frame
_MEDIAN_OF_NORMAL = 0.6745


def estimate_std(registration: Registration, restored: Floats, clip: Iterable[Cube]) -> Floats:
    """Return the standard deviation of each restored value's error.

    Every value has its band's noise. A moving pixel adds a share of how far restoration had to
    move it, as a pixel whose flow was wrong rests on the dictionary alone, and a share of its
    texture and brightness. A band that came over an unreliable link, or from no frame at all,
    is little better than a guess.
    """
    change = box_mean(np.square(restored - registration.data), 3)
    measured = restored[..., registration.measured]
    texture = np.mean(np.square(measured - box_mean(measured, 3)), axis=2, keepdims=True)
    brightness = np.mean(np.square(restored), axis=2, keepdims=True)
    excess = (
        _OWN_CHANGE**2 * change
        + _SHARED_CHANGE**2 * change.mean(axis=2, keepdims=True)
        + _TEXTURE**2 * box_mean(texture, 3)
        + _BRIGHTNESS**2 * brightness
    )
    variance = excess * (registration.moving[..., None] & (registration.steps > 0))
    variance += _noise(registration) ** 2
    if not registration.reliable.all():
        # The clip's level, as a black frame has none of its own.
        level = max(float(np.mean(np.square(frame.data))) for frame in clip) or 1.0
        variance[..., ~registration.reliable] += _GUESS**2 * np.maximum(brightness, level)
    return np.asarray(np.sqrt(variance), np.float32)


def _noise(registration: Registration) -> Floats:
    """Return each band's noise, from the finest detail of the measured bands."""
    bands = registration.data[..., registration.measured]
    if min(bands.shape[:2]) < 3:
        return np.zeros(len(registration.wavelengths), np.float32)
    detail = np.diff(np.diff(bands, 2, axis=0), 2, axis=1) / 6
    measured = np.median(np.abs(detail), axis=(0, 1)) / _MEDIAN_OF_NORMAL
    wavelengths = registration.wavelengths
    noise = np.interp(wavelengths, wavelengths[registration.measured], measured)
    return np.asarray(noise, np.float32)
