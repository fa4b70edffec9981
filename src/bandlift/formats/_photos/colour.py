"""RGB colour spaces as files state them: a curve for each channel, and a matrix to linear sRGB.

An ICC profile of curves and a matrix, which is nearly all that photos carry, is applied here,
because a colour engine clips to a gamut and rounds to 16 bits.
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from bandlift._aliases import Floats
from bandlift.errors import InputError
from bandlift.formats._opening import decoding
from bandlift.sensors._colorimetry import XYZ_TO_SRGB, adaptation, decode_srgb

Curve: TypeAlias = Callable[[Floats], Floats]
"""From encoded values, 0-1, to linear ones."""

D65 = (0.3127, 0.3290)
# The x and y of red, green, blue and white, under their numbers in ITU-T H.273.
_PRIMARIES = {
    1: (0.64, 0.33, 0.30, 0.60, 0.15, 0.06, *D65),
    4: (0.67, 0.33, 0.21, 0.71, 0.14, 0.08, 0.310, 0.316),
    5: (0.64, 0.33, 0.29, 0.60, 0.15, 0.06, *D65),
    **dict.fromkeys((6, 7), (0.63, 0.34, 0.31, 0.595, 0.155, 0.07, *D65)),
    8: (0.681, 0.319, 0.243, 0.692, 0.145, 0.049, 0.310, 0.316),
    9: (0.708, 0.292, 0.170, 0.797, 0.131, 0.046, *D65),
    10: (1, 0, 0, 1, 0, 0, 1 / 3, 1 / 3),
    11: (0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.314, 0.351),
    12: (0.68, 0.32, 0.265, 0.69, 0.15, 0.06, *D65),
    22: (0.63, 0.34, 0.295, 0.605, 0.155, 0.077, *D65),
}


@dataclass(frozen=True)
class ColourSpace:
    """What a file's numbers mean.

    Attributes:
        curves: One for all channels, or one for each.
        to_srgb: (3, 3) from its linear channels to linear sRGB, or None if it names no primaries.
        is_exact: Whether bandlift wrote the file, which then has no tone curve but `curves`.
    """

    curves: tuple[Curve, ...]
    to_srgb: Floats | None = None
    is_exact: bool = False

    @property
    def is_linear(self) -> bool:
        """Whether its numbers are proportional to light."""
        return all(_same_curve(curve, linear) for curve in self.curves)


def linear(values: Floats) -> Floats:
    """The curve of data that are linear already."""
    return values


def power_curve(gamma: float) -> Curve:
    """Return the curve ``value ** gamma``."""
    return lambda values: np.maximum(values, 0) ** gamma


def _same_curve(first: Curve, second: Curve) -> bool:
    """Whether two curves differ by no more than a profile's rounding."""
    ramp = np.linspace(0, 1, 33)
    return bool(np.abs(first(ramp) - second(ramp)).max() < 2e-4)


def _matrix_from_colourants(to_xyz: Floats) -> Floats:
    """Return the matrix to linear sRGB of channels with these XYZ columns. White stays white."""
    matrix = XYZ_TO_SRGB @ adaptation(to_xyz.sum(axis=1)) @ to_xyz
    # The many sRGB profiles differ in their rounding, and all mean the same.
    return np.eye(3) if np.abs(matrix - np.eye(3)).max() < 2e-3 else matrix


def matrix_from_chromaticities(chromaticities: Sequence[float]) -> Floats:
    """Return the matrix to linear sRGB from the x and y of red, green, blue and white."""
    x, y = np.reshape(chromaticities, (4, 2)).T
    xyz = np.array([x, y, 1 - x - y])
    return _matrix_from_colourants(xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3] / y[3]))


def _bt709(values: Floats) -> Floats:
    return np.where(values < 0.081, values / 4.5, (np.abs(values + 0.099) / 1.099) ** (1 / 0.45))


def _pq(values: Floats) -> Floats:
    """SMPTE ST 2084, with white at the 203 cd/m² of ITU-R BT.2408."""
    root = values.clip(0, 1) ** (32 / 2523)
    light = (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 299 / 16 * root)) ** (8192 / 1305)
    return np.asarray(light * 10_000 / 203)


def _hlg(values: Floats) -> Floats:
    """The scene light of hybrid log-gamma, with white at the 75% signal of ITU-R BT.2408."""
    high = (np.exp((values - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.asarray(np.where(values <= 0.5, values**2 / 3, high) / 0.26496256)


TRANSFERS: dict[int, Curve] = {
    **dict.fromkeys((1, 6, 11, 12, 14, 15), _bt709),
    4: power_curve(2.2),
    5: power_curve(2.8),
    8: linear,
    13: decode_srgb,
    16: _pq,
    17: lambda values: np.maximum(values, 0) ** 2.6 * 52.37 / 48,
    18: _hlg,
}
"""Each curve, under its numbers in ITU-T H.273."""
UNSPECIFIED = 2
_HDR_TRANSFERS = (16, 18)
_PARAMETER_COUNTS = (1, 3, 4, 5, 7)  # of each kind of ICC's parametric curves


def from_code_points(primaries: int, transfer: int, name: str) -> ColourSpace:
    """Return the space that ITU-T H.273 numbers so, as PNG's cICP and HEIF's nclx do."""
    primaries = 1 if primaries == UNSPECIFIED else primaries
    transfer = 13 if transfer == UNSPECIFIED else transfer
    if primaries not in _PRIMARIES or transfer not in TRANSFERS:
        raise InputError(
            f"{name} is in a colour space that bandlift does not know (primaries {primaries}, "
            f"transfer {transfer}). Export it in sRGB, Display P3 or with an ICC profile."
        )
    return ColourSpace((TRANSFERS[transfer],), matrix_from_chromaticities(_PRIMARIES[primaries]))


SRGB = ColourSpace((decode_srgb,), np.eye(3))
LINEAR = ColourSpace((linear,))
ADOBE_RGB_IN_EXIF = "R03"
"""The interoperability index by which cameras mark Adobe RGB. They embed no profile."""
ADOBE_RGB = ColourSpace(
    (power_curve(563 / 256),),
    matrix_from_chromaticities((0.64, 0.33, 0.21, 0.71, 0.15, 0.06, *D65)),
)


def from_gamma(gamma: float, points: Sequence[float]) -> ColourSpace | None:
    """Return the space of a gamma and the x, y of white, red, green and blue. 0 is unstated."""
    matrix = matrix_from_chromaticities([*points[2:], *points[:2]]) if any(points) else None
    # Writers mark plain sRGB with a gamma of 1/2.2, as the specification tells them to.
    like_srgb = matrix is None or (matrix == SRGB.to_srgb).all()
    if not gamma or (abs(gamma - 1 / 2.2) < 1e-3 and like_srgb):
        return ColourSpace(SRGB.curves, matrix) if gamma or matrix is not None else None
    return ColourSpace((power_curve(1 / gamma),), matrix)


def from_profile(profile: bytes, name: str) -> ColourSpace | None:
    """Return a profile's colour space, or None if it is built on look-up tables."""
    with decoding(f"The ICC profile in {name}", "a profile"), np.errstate(all="ignore"):
        if (space := _parse(profile, name)) and not _is_sound(space):
            raise ValueError("its curves or colourants are not finite")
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
    if b"cicp" in tags and tags[b"cicp"][9] in _HDR_TRANSFERS:
        return from_code_points(tags[b"cicp"][8], tags[b"cicp"][9], name)
    if b"A2B0" in tags or b"A2B1" in tags:
        return None
    if profile[16:20] == b"GRAY":
        return ColourSpace((_curve(tags[b"kTRC"]),))
    colourants = np.array([_fixed(tags[c + b"XYZ"], 8, 3) for c in (b"r", b"g", b"b")]).T
    curves = tuple(_curve(tags[channel + b"TRC"]) for channel in (b"r", b"g", b"b"))
    return ColourSpace(curves, _matrix_from_colourants(colourants))


def _fixed(tag: bytes, offset: int, count: int) -> Floats:
    return np.asarray(np.frombuffer(tag, ">i4", count, offset) / 65536)


def _curve(tag: bytes) -> Curve:
    curve = {b"curv": _sampled, b"para": _parametric}[tag[:4]](tag)
    return decode_srgb if _same_curve(curve, decode_srgb) else curve


def _sampled(tag: bytes) -> Curve:
    points = np.frombuffer(tag, ">u2", struct.unpack_from(">I", tag, 8)[0], 12)
    if len(points) < 2:
        return power_curve(points[0] / 256) if len(points) else linear
    return lambda values: np.interp(values, np.linspace(0, 1, len(points)), points / 65535)


def _parametric(tag: bytes) -> Curve:
    """Return any of the five kinds as the last: (ax + b)^g + e from d up, and cx + f below."""
    (kind,) = struct.unpack_from(">H", tag, 8)
    given = _fixed(tag, 12, _PARAMETER_COUNTS[kind]).tolist()
    g, a, b, c, d, e, f = given + [1, 1, 0, 0, 0, 0, 0][len(given) :]
    if kind in (1, 2):
        c, d, e, f = 0, -b / a, c, c
    return lambda x: np.where(x >= d, np.maximum(a * x + b, 0) ** g + e, c * x + f)
