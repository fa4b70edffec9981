"""ICC profiles made of curves and a matrix, which is nearly all that photos carry.

They are applied here because a colour engine clips to a gamut and rounds to 16 bits.
"""

import struct
from dataclasses import replace

import numpy as np

from bandlift._aliases import Floats
from bandlift.errors import InputError
from bandlift.formats._photos import spaces
from bandlift.formats._photos.spaces import ColourSpace, Curve
from bandlift.sensors._colorimetry import decode_srgb

_PARAMETER_COUNTS = (1, 3, 4, 5, 7)


def read_profile(profile: bytes, name: str) -> ColourSpace | None:
    """Return a profile's colour space, or None if it is built on look-up tables."""
    try:
        with np.errstate(all="ignore"):
            space = _parse(profile, name)
            if space and not _is_sound(space):
                raise ValueError("its curves or colourants are not finite")
    except InputError:
        raise
    except (struct.error, ValueError, LookupError, ArithmeticError) as error:
        raise InputError(
            f"The ICC profile in {name} is damaged, so its colours are unknown. Export it again."
        ) from error
    return space and replace(space, is_exact=is_ours(profile))


def is_ours(profile: bytes | None) -> bool:
    """Whether bandlift wrote a profile, whose description then ends in its name."""
    return b"(bandlift)" in (profile or b"")


def _is_sound(space: ColourSpace) -> bool:
    ramps = np.array([curve(np.linspace(0, 1, 33)) for curve in space.curves])
    matrix = 0 if space.to_srgb is None else space.to_srgb
    return bool(np.isfinite(ramps).all() and np.isfinite(matrix).all() and np.ptp(ramps) > 0)


def _parse(profile: bytes, name: str) -> ColourSpace | None:
    if profile[36:40] != b"acsp":
        raise ValueError("no signature")
    (count,) = struct.unpack_from(">I", profile, 128)
    entries = struct.iter_unpack(">4sII", profile[132 : 132 + 12 * min(count, 200)])
    tags = {tag: profile[start : start + size] for tag, start, size in entries}
    # The tables of an HDR profile tone-map it for ordinary screens. Its code points are exact.
    if b"cicp" in tags and tags[b"cicp"][9] in spaces.HDR_TRANSFERS:
        return spaces.from_code_points(tags[b"cicp"][8], tags[b"cicp"][9], name)
    if b"A2B0" in tags or b"A2B1" in tags:
        return None
    if profile[16:20] == b"GRAY":
        return ColourSpace((_curve(tags[b"kTRC"]),))
    colourants = np.array([_fixed(tags[c + b"XYZ"], 8, 3) for c in (b"r", b"g", b"b")]).T
    curves = tuple(_curve(tags[channel + b"TRC"]) for channel in (b"r", b"g", b"b"))
    return ColourSpace(curves, spaces.matrix_from_colourants(colourants))


def _fixed(tag: bytes, offset: int, count: int) -> Floats:
    return np.asarray(np.frombuffer(tag, ">i4", count, offset) / 65536)


def _curve(tag: bytes) -> Curve:
    curve = {b"curv": _sampled, b"para": _parametric}[tag[:4]](tag)
    return decode_srgb if spaces.same_curve(curve, decode_srgb) else curve


def _sampled(tag: bytes) -> Curve:
    points = np.frombuffer(tag, ">u2", struct.unpack_from(">I", tag, 8)[0], 12)
    if len(points) < 2:
        return spaces.power_curve(points[0] / 256) if len(points) else spaces.linear
    return lambda values: np.interp(values, np.linspace(0, 1, len(points)), points / 65535)


def _parametric(tag: bytes) -> Curve:
    """Return any of the five kinds as the last: (ax + b)^g + e from d up, and cx + f below."""
    (kind,) = struct.unpack_from(">H", tag, 8)
    given = _fixed(tag, 12, _PARAMETER_COUNTS[kind]).tolist()
    g, a, b, c, d, e, f = given + [1, 1, 0, 0, 0, 0, 0][len(given) :]
    if kind in (1, 2):
        c, d, e, f = 0, -b / a, c, c
    return lambda x: np.where(x >= d, np.maximum(a * x + b, 0) ** g + e, c * x + f)
