"""The colour spaces in which a picture can be saved: five of RGB, and CIELAB."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bandlift._aliases import Floats
from bandlift.errors import InputError
from bandlift.sensors._colorimetry import (
    D65_WHITE,
    SRGB_TO_XYZ,
    adaptation,
    decode_srgb,
    encode_srgb,
    xyz_to_lab,
)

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
