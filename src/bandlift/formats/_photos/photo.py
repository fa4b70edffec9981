"""From the samples that a file stores to a photo: linear values, a strip at a time.

The rules that say what those samples mean are here: alpha, grey, encoding, levels and noise.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import hypot, sqrt
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Bytes, Floats
from bandlift._caveats import caveat
from bandlift._compiled import kernel, read_only
from bandlift.cube import Flag
from bandlift.errors import InputError
from bandlift.formats._opening import refusing
from bandlift.formats._photos import colour
from bandlift.sensors._sensor import Noise

TYPICAL_LOSS = 2 / 255
"""The error assumed for lossy formats whose header does not tell it."""

_CLIPPED = int(Flag.CLIPPED)
# The slope of the sRGB curve, squared, is close to _SLOPE_FLOOR**2 + _SLOPE_GROWTH * value.
_SLOPE_FLOOR, _SLOPE_GROWTH = 0.08, 4.0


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


@dataclass(frozen=True, kw_only=True)
class Raster:
    """What each format's reader returns.

    Attributes:
        samples: (rows, columns, channels) in the file's own type. It may be a view.
        orientation: How EXIF says to turn them, 1-8.
        alpha: What the file says of its last channel. ``"unstated"`` leaves it to the values.
        model: It matters if it is ``"cmyk"``, ``"lab"``, or ``"labs"`` for Lab in signed 16 bits.
        profile: Its ICC profile, which comes before `space`.
        space: The colour space that the file states in any other way.
        minimum: The value for black, in the narrow range of video.
        maximum: The value for white, where that is not its type's largest.
        saturation: The value from which a pixel is clipped, if that is below `maximum`.
        loss: The RMS error of lossy compression, as a share of the encoded range.
        clipped: If a colour engine made the samples, the pixels that were at the file's limit.
        camera_name: The make and model in its EXIF.
        turned: If the file does not name its axes, the samples with another axis as the channels.
    """

    samples: Array
    orientation: int | None = None
    alpha: Literal["none", "straight", "premultiplied", "unstated"] = "unstated"
    model: str = "rgb"
    profile: bytes | None = None
    space: colour.ColourSpace | None = None
    minimum: int = 0
    maximum: int | None = None
    saturation: int | None = None
    loss: float = 0.0
    clipped: Array | None = None
    camera_name: str | None = None
    turned: Array | None = None

    def upright(self, values: Array | None = None) -> Array:
        """Return the samples, or values that lie as they do, turned as the file asks."""
        return upright(self.samples if values is None else values, self.orientation)

    def in_narrow_range(self, bits: int) -> "Raster":
        """Return it with the levels of video's narrow range."""
        return replace(self, minimum=16 << (bits - 8), maximum=235 << (bits - 8))


def upright(samples: Array, orientation: int | None) -> Array:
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


@dataclass(frozen=True)
class Hints:
    """What the caller says about a photo. `open_photo` describes each field."""

    name: str
    encoding: str | None
    camera_channels: int | None
    black_level: ArrayLike | None
    white_level: ArrayLike | None

    @property
    def has_levels(self) -> bool:
        """Whether a black or a white level was given."""
        return self.black_level is not None or self.white_level is not None


def to_photo(stored: Raster, hints: Hints) -> Photo:
    """Apply the conventions to samples that are upright, and whose profile has been read."""
    turned = stored.turned
    if turned is not None and turned.shape[2] == hints.camera_channels != stored.samples.shape[2]:
        stored = replace(stored, samples=turned)
    samples, alpha = _split_alpha(stored, hints)
    is_grey = samples.shape[2] == 1 and hints.camera_channels != 1
    if is_grey:
        samples = np.broadcast_to(samples, (*samples.shape[:2], 3))
    rows, columns, channels = samples.shape
    encoded = _is_encoded(stored, channels, hints)
    curves: tuple[colour.Curve, ...] = (colour.linear,)
    if encoded:
        tagged = stored.space if stored.space and not stored.space.is_linear else colour.SRGB
        curves = tagged.curves[: 3 if channels == 3 else 1]
    in_srgb = channels == 3 and not hints.camera_channels
    matrix = stored.space.to_srgb if stored.space and in_srgb else None
    full_scale = _full_scale(stored, hints)
    black, white = levels(hints, channels, stored.minimum, full_scale)
    is_float = samples.dtype.kind == "f"
    clipped_from = np.minimum(white, stored.saturation or np.inf)
    strips = Strips(
        samples=samples,
        black=black,
        white=white,
        clipped_from=None if is_float and hints.white_level is None else clipped_from,
        curves=curves,
        matrix=matrix,
        alpha=alpha,
        opaque=full_scale if stored.alpha == "premultiplied" and alpha is not None else None,
        clipped=stored.clipped,
    )
    error = hypot(1 / sqrt(12) / float((white - black).min()), stored.loss)
    noise = Noise(_SLOPE_FLOOR * error, _SLOPE_GROWTH * error**2) if encoded else Noise(error)
    is_srgb = encoded or matrix is not None
    curve_is_known = is_float or hints.encoding or (stored.space and stored.space.is_exact)
    return Photo(
        name=hints.name,
        shape=(rows, columns, channels),
        space="srgb" if is_srgb else "linear",
        read=strips.read,
        noise=None if is_float else noise,
        is_developed=is_srgb and not curve_is_known,
        is_grey=is_grey,
        camera_name=stored.camera_name,
    )


def _split_alpha(stored: Raster, hints: Hints) -> tuple[Array, Array | None]:
    samples = stored.samples
    channels = samples.shape[2]
    if stored.alpha == "none" or channels == 1 or channels == hints.camera_channels:
        return samples, None
    if stored.alpha == "unstated" and channels not in (2, 4):
        return samples, None
    # A stack of four bands is often saved as RGBA, so in doubt the values decide.
    is_stated = stored.alpha != "unstated" or samples.dtype == np.uint8
    if (hints.camera_channels or not is_stated) and stored.alpha != "premultiplied":
        probe = samples[:: 1 + len(samples) // 256, :: 1 + samples.shape[1] // 256, -1]
        opaque = 1 if samples.dtype.kind == "f" else _full_scale(stored, hints)
        if np.mean((probe == 0) | (probe >= opaque)) < 0.5 or not (probe >= opaque).any():
            return samples, None
    return samples[..., :-1], samples[..., -1]


def _is_encoded(stored: Raster, channels: int, hints: Hints) -> bool:
    """Whether a transfer function must be undone. A camera is refused for developed colours."""
    name, dtype, space = hints.name, stored.samples.dtype, stored.space
    is_picture = channels == 3 or stored.samples.shape[2] == 1
    if hints.encoding:
        encoded = hints.encoding == "srgb"
    elif dtype.kind == "f" or not is_picture:
        encoded = False
        if is_picture and space and not space.is_linear:
            caveat(
                f"{name} holds floats, which are taken as linear, though its profile has a tone "
                'curve. To undo that curve, give encoding="srgb" (--encoding srgb).'
            )
    elif space:
        encoded = not space.is_linear
    else:
        encoded = not hints.has_levels and channels == 3
        if encoded and dtype.itemsize > 1:
            _doubt_encoding(stored, hints)
    has_primaries = space and space.to_srgb is not None and not hints.encoding and channels == 3
    if hints.camera_channels and (encoded or has_primaries):
        raise InputError(
            f"{name} is a developed photo, whose colours are no longer its camera's own, and a "
            "camera's sensitivities apply only to raw or linear data. Name no camera, or use the "
            'raw file. If it does hold linear camera values, give encoding="linear" '
            "(--encoding linear)."
        )
    return encoded


def _doubt_encoding(stored: Raster, hints: Hints) -> None:
    """Untagged data of over 8 bits is as often a sensor's counts as an editor's export."""
    bits = int(_full_scale(stored, hints)).bit_length()
    if hints.camera_channels:
        raise InputError(
            f"{hints.name} has {bits}-bit values and no colour profile, so they may be linear "
            "or gamma-encoded. For the camera's own linear counts, give "
            'encoding="linear" (--encoding linear). For a developed photo, name no camera.'
        )
    if bits > 8:
        caveat(
            f"There is no colour profile in {hints.name}, so its {bits}-bit values are taken as "
            'sRGB. If they are linear counts, give encoding="linear" (--encoding linear).'
        )


def _full_scale(stored: Raster, hints: Hints) -> float:
    samples = stored.samples
    if samples.dtype.kind == "f":
        return 1
    if stored.maximum or samples.dtype in (np.uint8, np.uint16) or hints.white_level is not None:
        return stored.maximum or np.iinfo(samples.dtype).max
    # Python's own integers become int64, whatever range they were meant to have.
    if samples.dtype == np.int64 and samples.min() >= 0 and 1 < samples.max() <= 255:
        return 255
    raise InputError(
        f"{hints.name} holds {samples.dtype} values, which have no usual white. Give "
        "white_level= (--white-level), or convert it to uint8, uint16 or float."
    )


def levels(
    hints: Hints, channels: int, black: ArrayLike, white: ArrayLike
) -> tuple[Floats, Floats]:
    """Return each channel's black and white level: the caller's, or else those given here."""
    chosen = (
        black if hints.black_level is None else hints.black_level,
        white if hints.white_level is None else hints.white_level,
    )
    with refusing(f"A level of {hints.name} is a number, or one for each of {channels} channels."):
        low, high = (np.broadcast_to(np.asarray(level, float), channels) for level in chosen)
    if not np.all(np.isfinite(low) & np.isfinite(high) & (high > low)):
        raise InputError(
            f"The white level of {hints.name} ({high.min():g}) must be above its black level "
            f"({low.max():g}). Give both in the file's own counts."
        )
    return low, high


@dataclass(frozen=True, kw_only=True)
class Strips:
    """Samples, and the steps that make them linear, in their order.

    Attributes:
        samples: (rows, columns, channels).
        alpha: (rows, columns), or None.
        opaque: If the samples are multiplied by alpha, the alpha that stands for 1.
        black: The sample for no light, one for each channel.
        white: The sample for 1, one for each channel.
        curves: One for all channels, or one for each.
        matrix: (3, 3), or None.
        clipped_from: The least sample that is flagged, one for each channel, or None.
        clipped: The pixels to flag, where the samples no longer show them.
    """

    samples: Array
    alpha: Array | None = None
    opaque: float | None = None
    black: Floats
    white: Floats
    curves: tuple[colour.Curve, ...] = (colour.linear,)
    matrix: Floats | None = None
    clipped_from: Floats | None = None
    clipped: Array | None = None

    def read(self, rows: slice) -> Strip:
        """Serve as `Photo.read`."""
        stored, limits, flags = self.samples[rows], self.clipped_from, None
        if self.alpha is not None and self.opaque:
            cover = self.alpha[rows][..., None].astype(np.float32) / self.opaque
            stored = stored / np.where(cover > 0, cover, 1)
        fits_table = stored.dtype in (np.uint8, np.uint16)
        if limits is not None and fits_table and self.samples.size > 256**stored.itemsize:
            pixels, flags = np.empty(stored.shape, np.float32), np.empty(stored.shape[:2], np.uint8)
            # A tuple's length is known when compiling, which doubles the speed.
            counts = (tuple if len(limits) == 3 else np.asarray)(np.ceil(limits).astype(int))
            _look_up(read_only(stored), self._tables, counts, pixels, flags)
        else:
            pixels = np.ascontiguousarray(self._linear(stored), np.float32)
            if limits is not None:
                flags = np.asarray((stored >= limits).any(axis=2) * _CLIPPED, np.uint8)
        if self.clipped is not None:
            flags = self.clipped[rows] * np.uint8(_CLIPPED)
        if self.matrix is not None and not np.array_equal(self.matrix, np.eye(3)):
            # Each row is a product of its own, so rounding cannot depend on a strip's bounds.
            pixels = pixels @ np.ascontiguousarray(self.matrix.T, np.float32)
        if self.alpha is not None and (hidden := ~(self.alpha[rows] > 0)).any():
            pixels = np.where(hidden[..., None], np.float32("nan"), pixels)
            flags = None if flags is None else flags * ~hidden
        return Strip(pixels, flags if flags is not None and flags.any() else None)

    def _linear(self, values: Array) -> Floats:
        if self.black.any() or any(self.white != 1):
            values = (values - self.black) / (self.white - self.black)
        if len(self.curves) == 1:
            return self.curves[0](values)
        return np.stack([curve(values[..., n]) for n, curve in enumerate(self.curves)], axis=-1)

    @cached_property
    def _tables(self) -> Floats:
        codes = np.arange(2 ** (8 * self.samples.itemsize))[:, None] + np.zeros_like(self.black)
        return np.ascontiguousarray(self._linear(codes).T, np.float32)


@kernel
def _look_up(samples: Array, tables: Floats, limits: Any, pixels: Floats, flags: Bytes) -> None:
    for row in range(samples.shape[0]):
        for column in range(samples.shape[1]):
            clipped = False
            for channel in range(len(limits)):
                sample = samples[row, column, channel]
                pixels[row, column, channel] = tables[channel, sample]
                clipped |= sample >= limits[channel]
            flags[row, column] = _CLIPPED * clipped
