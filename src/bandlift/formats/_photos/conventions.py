"""The rules that say what a photo's numbers mean: alpha, grey, encoding, levels and noise."""

from dataclasses import dataclass, replace
from math import hypot, sqrt

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Floats
from bandlift._caveats import caveat
from bandlift.errors import InputError
from bandlift.formats._photos import spaces
from bandlift.formats._photos.photo import Photo
from bandlift.formats._photos.stored import Stored
from bandlift.formats._photos.strips import Decoding, strip_reader
from bandlift.sensors._noise import Noise

# The slope of the sRGB curve, squared, is close to _SLOPE_FLOOR**2 + _SLOPE_GROWTH * value.
_SLOPE_FLOOR, _SLOPE_GROWTH = 0.08, 4.0


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the caller says about a photo. `open_photo` describes each field."""

    name: str
    encoding: str | None
    has_camera: bool
    camera_channels: int | None
    black_level: ArrayLike | None
    white_level: ArrayLike | None

    @property
    def has_levels(self) -> bool:
        """Whether a black or a white level was given."""
        return self.black_level is not None or self.white_level is not None


def to_photo(stored: Stored, request: Request) -> Photo:
    """Apply the conventions to what a file holds."""
    turned = stored.turned
    if turned is not None and turned.shape[2] == request.camera_channels != stored.samples.shape[2]:
        stored = replace(stored, samples=turned)
    if stored.original and request.encoding == "linear":
        stored = stored.original
    if stored.clipped is not None and (request.encoding == "linear" or request.has_levels):
        raise InputError(
            f"{request.name} is in CMYK or Lab, or has a profile of look-up tables, so its values "
            "are not counts. Give no levels or encoding, or export it as untagged RGB."
        )
    samples, alpha = _split_alpha(stored, request)
    is_grey = samples.shape[2] == 1 and request.camera_channels != 1
    if is_grey:
        samples = np.broadcast_to(samples, (*samples.shape[:2], 3))
    rows, columns, channels = samples.shape
    encoded = _is_encoded(stored, channels, request)
    curves: tuple[spaces.Curve, ...] = (spaces.linear,)
    if encoded:
        tagged = stored.space if stored.space and not stored.space.is_linear else spaces.SRGB
        curves = tagged.curves[: 3 if channels == 3 else 1]
    in_srgb = channels == 3 and not request.has_camera
    matrix = stored.space.to_srgb if stored.space and in_srgb else None
    full_scale = _full_scale(stored, request)
    black, white = levels(request, channels, stored.minimum, full_scale)
    is_float = samples.dtype.kind == "f"
    clipped_from = np.minimum(white, stored.saturation or np.inf)
    decoding = Decoding(
        black=black,
        white=white,
        clipped_from=None if is_float and request.white_level is None else clipped_from,
        curves=curves,
        matrix=matrix,
    )
    error = hypot(1 / sqrt(12) / float((white - black).min()), stored.loss)
    noise = Noise(_SLOPE_FLOOR * error, _SLOPE_GROWTH * error**2) if encoded else Noise(error)
    is_srgb = encoded or matrix is not None
    curve_is_known = is_float or request.encoding or (stored.space and stored.space.is_exact)
    return Photo(
        name=request.name,
        shape=(rows, columns, channels),
        space="srgb" if is_srgb else "linear",
        read=strip_reader(
            samples,
            decoding,
            alpha,
            full_scale if stored.alpha == "premultiplied" else None,
            stored.clipped,
        ),
        noise=None if is_float else noise,
        is_developed=is_srgb and not curve_is_known,
        is_grey=is_grey,
        camera_name=stored.camera_name,
    )


def _split_alpha(stored: Stored, request: Request) -> tuple[Array, Array | None]:
    samples = stored.samples
    channels = samples.shape[2]
    if stored.alpha == "none" or channels == 1 or channels == request.camera_channels:
        return samples, None
    if stored.alpha == "unstated" and channels not in (2, 4):
        return samples, None
    # A stack of four bands is often saved as RGBA, so in doubt the values decide.
    trusted = not request.has_camera and (stored.alpha != "unstated" or samples.dtype == np.uint8)
    if not trusted and stored.alpha != "premultiplied":
        probe = samples[:: 1 + len(samples) // 256, :: 1 + samples.shape[1] // 256, -1]
        opaque = 1 if samples.dtype.kind == "f" else _full_scale(stored, request)
        if np.mean((probe == 0) | (probe >= opaque)) < 0.5 or not (probe >= opaque).any():
            return samples, None
    return samples[..., :-1], samples[..., -1]


def _is_encoded(stored: Stored, channels: int, request: Request) -> bool:
    """Whether a transfer function must be undone. A camera is refused for developed colours."""
    name, dtype, space = request.name, stored.samples.dtype, stored.space
    is_picture = channels == 3 or stored.samples.shape[2] == 1
    if request.encoding:
        encoded = request.encoding == "srgb"
    elif dtype.kind == "f" or not is_picture:
        encoded = False
    elif space:
        encoded = not space.is_linear
    else:
        encoded = not request.has_levels and channels == 3
        if encoded and dtype.itemsize > 1:
            _doubt_encoding(stored, request)
    has_primaries = space and space.to_srgb is not None and not request.encoding and channels == 3
    if request.has_camera and (encoded or has_primaries):
        raise InputError(
            f"{name} is a developed photo, whose colours are no longer its camera's own, and a "
            "camera's sensitivities apply only to raw or linear data. Name no camera, or use the "
            'raw file. If it does hold linear camera values, give encoding="linear" '
            "(--encoding linear)."
        )
    return encoded


def _doubt_encoding(stored: Stored, request: Request) -> None:
    """Untagged data of over 8 bits is as often a sensor's counts as an editor's export."""
    bits = int(_full_scale(stored, request)).bit_length()
    if request.has_camera:
        raise InputError(
            f"{request.name} has {bits}-bit values and no colour profile, so they may be linear "
            "or gamma-encoded. For the camera's own linear counts, give "
            'encoding="linear" (--encoding linear). For a developed photo, name no camera.'
        )
    if bits > 8:
        caveat(
            f"There is no colour profile in {request.name}, so its {bits}-bit values are taken as "
            'sRGB. If they are linear counts, give encoding="linear" (--encoding linear).'
        )


def _full_scale(stored: Stored, request: Request) -> float:
    samples = stored.samples
    if samples.dtype.kind == "f":
        return 1
    if stored.maximum or samples.dtype in (np.uint8, np.uint16) or request.white_level is not None:
        return stored.maximum or np.iinfo(samples.dtype).max
    # Python's own integers become int64, whatever range they were meant to have.
    if samples.dtype == np.int64 and samples.min() >= 0 and 1 < samples.max() <= 255:
        return 255
    raise InputError(
        f"{request.name} holds {samples.dtype} values, which have no usual white. Give "
        "white_level= (--white-level), or convert it to uint8, uint16 or float."
    )


def levels(
    request: Request, channels: int, black: ArrayLike, white: ArrayLike
) -> tuple[Floats, Floats]:
    """Return each channel's black and white level: the caller's, or else those given here."""
    chosen = (
        black if request.black_level is None else request.black_level,
        white if request.white_level is None else request.white_level,
    )
    try:
        low, high = (np.broadcast_to(np.asarray(level, float), channels) for level in chosen)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Each level of {request.name} must be one number, or one for each of its "
            f"{channels} channels."
        ) from error
    if not np.all(np.isfinite(low) & np.isfinite(high) & (high > low)):
        raise InputError(
            f"The white level of {request.name} ({high.min():g}) must be above its black level "
            f"({low.max():g}). Give both in the file's own counts."
        )
    return low, high
