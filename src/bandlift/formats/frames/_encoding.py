"""From stored values to linear ones, with the noise that storing them added."""

import math
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift._compiled import kernel
from bandlift.errors import InputError
from bandlift.formats._photos.colour import Curve, from_code_points, power_curve

TRANSFERS = {
    "linear": (8,),
    "srgb": (13,),
    "bt709": (1, 6, 14, 15),
    "pq": (16,),
    "hlg": (18,),
    "2.2": (4,),
    "2.8": (5,),
}
"""Each encoding's numbers in ITU-T H.273. Any other gamma may be given as a number."""

GUESSED_CURVE_ERROR = 0.2
"""The relative error of an assumed curve: BT.709 and sRGB differ this much at half the range."""

LOSS_LAW = (0.482, 0.349, 0.545, 0.776)
"""The gain and the three exponents of `compression_error`, from scripts/fit_video_loss.py."""
_CURVE_STEPS = 2**14  # from black to white, which leaves errors below float32's


@dataclass(frozen=True)
class Image:
    """One image in linear values.

    Attributes:
        values: float32 (rows, columns, channels).
        maximum: For counts, the largest that the file can hold. None for other values.
        clipped: The pixels that were at the sensor's maximum, if any is known to be.
        std: The error that rounding on a curve or lossy compression added, shaped as `values`.
    """

    values: Floats
    maximum: int | None = None
    clipped: Mask | None = None
    std: Floats | None = None


def transfer_curve(encoding: str) -> Curve:
    """Return the curve that decodes an encoding, which is a name or a gamma."""
    if encoding in TRANSFERS:
        return from_code_points(1, TRANSFERS[encoding][0], encoding).curves[0]
    try:
        gamma = float(encoding)
    except ValueError:
        gamma = math.nan
    if not 1 <= gamma <= 4:
        raise InputError(
            f"The encoding is linear, srgb, bt709, pq, hlg or a gamma of 1 to 4, not {encoding!r}."
        )
    return power_curve(gamma)


def decoded(
    stored: Array,
    maximum: int | None,
    *,
    bits: int | None,
    encoding: str = "linear",
    key_frame_bits: float | None = None,
) -> Image:
    """Return stored (rows, columns, channels) as linear values. Linear counts stay counts."""
    values, clipped = stored.astype(np.float32, order="C"), None
    white = 2**bits - 1 if bits and maximum else maximum
    if white:
        if (top := stored.max()) > white:
            raise InputError(f"it has a count of {top:.0f}, past {bits} bits. Check the bit depth.")
        clipped = (
            reduce(np.logical_or, np.moveaxis(stored == white, 2, 0)) if top == white else None
        )
    if encoding == "linear" and not key_frame_bits:
        return Image(values, maximum, clipped)
    curve, signal = transfer_curve(encoding), np.divide(values, white or 1, out=values)
    if not white:
        return Image(curve(signal).astype(np.float32))
    error = np.full((*signal.shape[:2], 1), 1 / (white * math.sqrt(12)), np.float32)
    if key_frame_bits:
        error = np.sqrt(error**2 + compression_error(signal, key_frame_bits)[..., :1] ** 2)
    std = np.empty_like(signal)
    _linearise(signal, error, _curve_table(encoding), std)
    return Image(signal, None, clipped, std)


@cache
def _curve_table(encoding: str) -> Floats:
    """Return a curve from -1 to 2, since video's colours overshoot. Powers are slow to compute."""
    return transfer_curve(encoding)(np.linspace(-1, 2, 3 * _CURVE_STEPS + 1))


@kernel
def _linearise(signal: Floats, error: Floats, table: Floats, std: Floats) -> None:
    """Apply a curve in place, and give what it makes of each pixel's error."""

    def curve(value: float) -> float:
        place = min(max((value + 1.0) * _CURVE_STEPS, 0.0), len(table) - 2.0)
        below = int(place)
        return float(table[below] + (table[below + 1] - table[below]) * (place - below))

    for row, column, channel in np.ndindex(signal.shape):
        value, step = float(signal[row, column, channel]), float(error[row, column, 0])
        # Every curve is flat below black, so the slope is taken no lower than one error above it.
        middle = max(value, step)
        std[row, column, channel] = (curve(middle + step) - curve(middle - step)) / 2
        signal[row, column, channel] = curve(value)


def channel_mean(values: Floats) -> Floats:
    """Return (rows, columns, 1). NumPy's own mean is much slower along so short an axis."""
    planes = np.moveaxis(values[..., None], 2, 0)
    return np.asarray(reduce(np.add, planes) / len(planes))


def compression_error(
    signal: Floats, key_frame_bits: float, law: tuple[float, ...] = LOSS_LAW
) -> Floats:
    """Return the likely error of a lossy codec at each value of a 0-1 image.

    It grows with the detail about a pixel, and with the detail of the whole image that the codec
    had to fit into its bits.
    """
    import cv2

    gain, nearby, overall, rate = law
    grey = channel_mean(signal)[..., 0].astype(np.float32, copy=False)
    fine = np.square(grey - cv2.blur(grey, (3, 3)))
    detail = np.sqrt(np.maximum(cv2.blur(fine, (9, 9)), 0)) + 1 / 1024
    error = gain * detail**nearby * float(detail.mean()) ** overall / key_frame_bits**rate
    return np.broadcast_to(error[..., None], signal.shape)
