"""The ICC profiles that pictures are saved with, in version 2.4 (ICC.1:2001-04).

Every colour-managed program reads that version. The description ends in "(bandlift)", by which the
photo readers know that no camera's tone curve was applied.
"""

import struct
from functools import cache
from itertools import product

import numpy as np

from bandlift._aliases import Floats
from bandlift.sensors._colour_spaces import ICC_WHITE, OutputSpace

_CURVE_POINTS = 1024
_DATE = (2026, 1, 1, 0, 0, 0)  # fixed, so that the same picture is always the same file


@cache
def icc_profile(space: OutputSpace) -> bytes:
    """Return a display profile of matrix and curves for RGB, or an identity profile for CIELAB."""
    title = f"{space.title} (bandlift)\0".encode("ascii")
    tags = {
        b"desc": _tag(b"desc", len(title).to_bytes(4) + title + bytes(78)),
        b"cprt": _tag(b"text", b"No copyright, use freely\0"),
        b"wtpt": _tag(b"XYZ ", _fixed(ICC_WHITE)),
    }
    if space.decode is None:
        return _assembled(b"spacLab Lab ", tags | dict.fromkeys((b"A2B0", b"B2A0"), _identity()))
    if isinstance(space.decode, float):
        points = np.array([space.decode * 256])
    else:
        points = 65535 * space.decode(np.linspace(0, 1, _CURVE_POINTS))
    curve = _tag(b"curv", len(points).to_bytes(4) + np.rint(points).astype(">u2").tobytes())
    # Rounding running sums makes the three primaries add up to exactly the white.
    primaries = np.diff(np.rint(65536 * space.to_xyz.cumsum(axis=1)), prepend=0) / 65536
    for channel, xyz in zip((b"r", b"g", b"b"), primaries.T, strict=True):
        tags |= {channel + b"XYZ": _tag(b"XYZ ", _fixed(xyz)), channel + b"TRC": curve}
    return _assembled(b"mntrRGB XYZ ", tags)


def _identity() -> bytes:
    """Return a 16-bit look-up table from three channels to the same three."""
    ramps = [0, 65535] * 3
    corners = np.ravel(list(product((0, 65535), repeat=3)))
    tables = np.array([2, 2, *ramps, *corners, *ramps], ">u2").tobytes()
    return _tag(b"mft2", bytes([3, 3, 2, 0]) + _fixed(np.eye(3)) + tables)


def _tag(kind: bytes, body: bytes) -> bytes:
    return kind + bytes(4) + body


def _fixed(numbers: Floats) -> bytes:
    return np.rint(65536 * numbers).astype(">i4").tobytes()


def _assembled(kinds: bytes, tags: dict[bytes, bytes]) -> bytes:
    """`kinds` is the profile's class, its colour space and its connection space."""
    start = 132 + 12 * len(tags)
    offsets, body = {}, b""
    for data in dict.fromkeys(tags.values()):  # Equal tags share their bytes.
        offsets[data] = start + len(body)
        body += data + bytes(-len(data) % 4)
    header = struct.pack(
        ">I4xI12s6H4s28x12s48x",
        *(start + len(body), 0x02400000, kinds, *_DATE, b"acsp", _fixed(ICC_WHITE)),
    )
    table = (struct.pack(">4sII", name, offsets[data], len(data)) for name, data in tags.items())
    return header + len(tags).to_bytes(4) + b"".join(table) + body
