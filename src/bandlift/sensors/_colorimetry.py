"""What a person sees: CIE XYZ, CIELAB, colour differences, and the colour spaces of pictures."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from bandlift._aliases import Floats
from bandlift._wavelengths import band_widths
from bandlift.errors import InputError
from bandlift.sensors._camera import Camera
from bandlift.sensors._illuminant import Illuminant, standard_table
from bandlift.sensors._matrix import band_responses

SRGB_TO_XYZ = np.array(
    [[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]]
)
XYZ_TO_SRGB = np.linalg.inv(SRGB_TO_XYZ)
D65_WHITE = SRGB_TO_XYZ.sum(axis=1)
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)


@cache
def observer(degrees: int = 2) -> Camera:
    """Return the CIE 1931 2-degree observer, or the 10-degree one of 1964, as a camera."""
    if degrees == 10:
        return Camera(*standard_table("wide observer"), "the CIE 1964 observer", "XYZ")
    return Camera(*standard_table("observer"), "the CIE 1931 observer", "XYZ")


def visible_share(wavelengths: Floats) -> float:
    """Return the least share of any of the observer's three curves that a grid spans."""
    eye, margins = observer(), band_widths(wavelengths) / 2
    first, last = wavelengths[0] - margins[0], wavelengths[-1] + margins[-1]
    inside = (eye.wavelengths >= first) & (eye.wavelengths <= last)
    return float(np.min(eye.curves[:, inside].sum(axis=1) / eye.curves.sum(axis=1)))


def xyz_matrix(illuminant: Illuminant, wavelengths: Floats, degrees: int = 2) -> Floats:
    """Return the (3, bands) matrix from reflectance to XYZ. A perfect white has Y = 1."""
    responses = band_responses(observer(degrees), illuminant, wavelengths)
    return np.asarray(responses / responses[1].sum())


def adaptation(source_white: Floats, target_white: Floats = D65_WHITE) -> Floats:
    """Return the Bradford matrix that takes XYZ seen under one white to XYZ under another."""
    gains = (_BRADFORD @ target_white) / (_BRADFORD @ source_white)
    return np.linalg.solve(_BRADFORD, gains[:, None] * _BRADFORD)


def srgb_matrix(illuminant: Illuminant, wavelengths: Floats) -> Floats:
    """Return the T of a developed photo: reflectance to linear sRGB, adapted to the illuminant."""
    to_xyz = xyz_matrix(illuminant, wavelengths)
    return np.asarray(XYZ_TO_SRGB @ adaptation(to_xyz.sum(axis=1)) @ to_xyz)


def encode_srgb(linear: Floats) -> Floats:
    """Apply sRGB's transfer curve, after clipping to 0-1."""
    linear = np.clip(linear, 0, 1)
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def decode_srgb(encoded: Floats) -> Floats:
    """Undo sRGB's transfer curve."""
    curved = ((np.maximum(encoded, 0) + 0.055) / 1.055) ** 2.4
    return np.where(encoded <= 0.04045, encoded / 12.92, curved)


def xyz_to_lab(xyz: Floats, white: Floats = D65_WHITE) -> Floats:
    """Return CIELAB for XYZ (..., 3), relative to a white."""
    ratio = xyz / white
    root = np.where(ratio > (6 / 29) ** 3, np.cbrt(ratio), ratio * (29 / 6) ** 2 / 3 + 4 / 29)
    x, y, z = np.moveaxis(root, -1, 0)
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], axis=-1)


def lab_to_xyz(lab: Floats, white: Floats = D65_WHITE) -> Floats:
    """Undo `xyz_to_lab`."""
    lightness, a, b = np.moveaxis(lab, -1, 0)
    root = (lightness[..., None] + 16) / 116 + np.stack([a / 500, 0 * a, -b / 200], axis=-1)
    return np.asarray(white * np.where(root > 6 / 29, root**3, 3 * (6 / 29) ** 2 * (root - 4 / 29)))


def spectra_to_lab(spectra: Floats, wavelengths: Floats, illuminant: Illuminant) -> Floats:
    """Return the CIELAB of reflectances (..., bands) under an illuminant, relative to its white."""
    to_xyz = xyz_matrix(illuminant, wavelengths)
    return xyz_to_lab(spectra @ to_xyz.T, to_xyz.sum(axis=1))


def colour_difference(first: Floats, second: Floats) -> Floats:
    """Return CIEDE2000 between CIELAB colours (..., 3), with unit weights."""

    def vividness(chroma: Floats) -> Floats:
        return np.sqrt(chroma**7 / (chroma**7 + 25.0**7))

    def cosine(degrees: Floats) -> Floats:
        return np.cos(np.radians(degrees))

    pair = np.stack(np.broadcast_arrays(first, second)).astype(np.float64)
    lightness, a, b = np.moveaxis(pair, -1, 0)
    a = a * (1.5 - vividness(np.hypot(a, b).mean(axis=0)) / 2)
    chroma, hue = np.hypot(a, b), np.degrees(np.arctan2(b, a)) % 360
    turn = hue[1] - hue[0]
    turn = turn - 360 * np.sign(turn) * (np.abs(turn) > 180)
    mean_hue, mean_chroma = (hue[0] + turn / 2) % 360, chroma.mean(axis=0)

    from_middle = (lightness.mean(axis=0) - 50) ** 2
    hue_weight = 1 - 0.17 * cosine(mean_hue - 30) + 0.24 * cosine(2 * mean_hue)
    hue_weight += 0.32 * cosine(3 * mean_hue + 6) - 0.2 * cosine(4 * mean_hue - 63)
    light = (lightness[1] - lightness[0]) / (1 + 0.015 * from_middle / np.sqrt(20 + from_middle))
    vivid = (chroma[1] - chroma[0]) / (1 + 0.045 * mean_chroma)
    tint = 2 * np.sqrt(chroma[0] * chroma[1]) * np.sin(np.radians(turn / 2))
    tint = tint / (1 + 0.015 * mean_chroma * hue_weight)
    blueness = np.radians(60 * np.exp(-(((mean_hue - 275) / 25) ** 2)))
    rotation = -2 * vividness(mean_chroma) * np.sin(blueness)
    return np.asarray(np.sqrt(light**2 + vivid**2 + tint**2 + rotation * vivid * tint))


# The colour spaces in which a picture can be saved: five of RGB, and CIELAB.


ICC_WHITE = np.array([0.9642, 1.0, 0.8249])
"""D50, as ICC.1 rounds it. Profiles give every colour as it would look under this white."""

_SRGB_TO_ICC = adaptation(D65_WHITE, ICC_WHITE) @ SRGB_TO_XYZ
_LIGHTNESS_SLOPE = (29 / 3) ** 3 / 100


@dataclass(frozen=True, eq=False)
class OutputSpace:
    """How a picture's numbers stand for colours.

    Attributes:
        title: What its ICC profile calls it.
        to_xyz: (3, 3), from its linear channels to XYZ under `ICC_WHITE`.
        encode: From linear channels (..., 3) to the picture's values.
        decode: The inverse for one channel, or a gamma if it is a pure power. CIELAB has none.
    """

    title: str
    to_xyz: Floats
    encode: Callable[[Floats], Floats]
    decode: Callable[[Floats], Floats] | float | None

    @property
    def from_srgb(self) -> Floats:
        """The (3, 3) matrix from linear sRGB to its linear channels."""
        return np.linalg.solve(self.to_xyz, _SRGB_TO_ICC)


def _primaries(*chromaticities: float, white: Floats) -> Floats:
    """Return `OutputSpace.to_xyz` from the x and y of red, green and blue, and the white's XYZ."""
    x, y = np.reshape(chromaticities, (3, 2)).T
    columns = np.array([x, y, 1 - x - y])
    return np.asarray(adaptation(white, ICC_WHITE) @ (columns * np.linalg.solve(columns, white)))


def _with_gamma(title: str, to_xyz: Floats, gamma: float) -> OutputSpace:
    stored = round(256 * gamma) / 256  # as a profile holds it
    return OutputSpace(title, to_xyz, lambda linear: linear.clip(0, 1) ** (1 / stored), stored)


def _encode_lightness(linear: Floats) -> Floats:
    dark = linear.clip(0) * _LIGHTNESS_SLOPE
    return np.asarray(np.where(dark < 0.08, dark, 1.16 * np.cbrt(linear.clip(0, 1)) - 0.16))


def _decode_lightness(encoded: Floats) -> Floats:
    return np.where(encoded < 0.08, encoded / _LIGHTNESS_SLOPE, ((encoded + 0.16) / 1.16) ** 3)


SRGB = OutputSpace("sRGB", _SRGB_TO_ICC, encode_srgb, decode_srgb)
CIELAB = OutputSpace(
    "CIELAB D50", np.diag(ICC_WHITE), lambda ratios: xyz_to_lab(ratios, np.ones(3, "f4")), None
)
SPACES = {
    "srgb": SRGB,
    "display-p3": OutputSpace(
        "Display P3",
        _primaries(0.68, 0.32, 0.265, 0.69, 0.15, 0.06, white=D65_WHITE),
        encode_srgb,
        decode_srgb,
    ),
    "adobe-rgb": _with_gamma(
        "Compatible with Adobe RGB (1998)",
        _primaries(0.64, 0.33, 0.21, 0.71, 0.15, 0.06, white=D65_WHITE),
        2.2,
    ),
    "ecirgb": OutputSpace(
        "Compatible with eciRGB v2",
        _primaries(0.67, 0.33, 0.21, 0.71, 0.14, 0.08, white=ICC_WHITE),
        _encode_lightness,
        _decode_lightness,
    ),
    "prophoto": _with_gamma(
        "ProPhoto (ROMM) RGB",
        _primaries(0.7347, 0.2653, 0.1596, 0.8404, 0.0366, 0.0001, white=ICC_WHITE),
        1.8,
    ),
    "lab": CIELAB,
}


def output_space(name: str) -> OutputSpace:
    """Return one of `SPACES` by name, in any case."""
    if (space := SPACES.get(str(name).lower())) is None:
        raise InputError(f"{name!r} is not a colour space. Choose from {', '.join(SPACES)}.")
    return space
