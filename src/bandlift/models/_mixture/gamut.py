"""The colours that three channels can read from a non-negative, bounded spectrum.

A colour is a brightness (the channels' mean) times ``1 + chroma``, with chroma in the plane normal
to white. The gamut is a polygon in that plane, with its corners in fixed directions from white.
"""

from typing import Any

import numpy as np

from bandlift._aliases import Floats
from bandlift._compiled import inlined, kernel
from bandlift.models._mixture.bounds import CEILING

SECTORS = 96
CHROMA_AXES = np.array([[1, 0, -1] / np.sqrt(2), [-1, 2, -1] / np.sqrt(6)])
_MOST_GROUPS = 64
single: Any = np.float32  # a bare Python number would widen a kernel's sums to double precision


def corner_chromas(matrix: Floats) -> Floats:
    """Return the gamut's corners in the chroma plane, (SECTORS + 1, 2), the first one repeated."""
    turn = 4 * np.arange(SECTORS + 1) / SECTORS % 4
    across = np.abs(turn - 2) - 1
    directions = np.column_stack([across, np.sign(2 - turn) * (1 - np.abs(across))])
    steps = directions @ CHROMA_AXES

    # Spectra in [0, 1] fill a zonotope, whose every face is parallel to two of T's columns.
    groups = np.array_split(matrix, min(matrix.shape[1], _MOST_GROUPS), axis=1)
    columns = np.array([group.sum(axis=1) for group in groups])
    normals = np.cross(columns[:, None], columns).reshape(-1, 3)
    lengths = np.linalg.norm(normals, axis=1)
    normals = normals[lengths > 1e-12] / lengths[lengths > 1e-12, None]
    support = 0.97 * CEILING * np.maximum(normals @ columns.T, 0).sum(axis=1)

    # 1 + r * step must lie in that zonotope, scaled by the ceiling times its brightest channel.
    room = support - normals.sum(axis=1)
    approach = steps @ normals.T - support * steps.max(axis=1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        radii = np.where(approach > 1e-12, room / approach, np.inf).min(axis=1)
    return np.asarray(directions * 0.998 * np.clip(radii, 1e-6, 100)[:, None])


@inlined
def within(value: float, top: float) -> float:
    """Clip to [0, top] in single precision. NaN becomes 0, so that it still makes a safe index."""
    value = value if value > 0 else single(0)
    return value if value < top else top


@inlined
def sector_of(across: float, up: float) -> np.int32:
    """Return the sector that holds a chroma: the inverse of the directions above."""
    slant = across / (abs(across) + abs(up) + single(1e-30))
    turn = single(1) - slant if up >= 0 else single(3) + slant
    return np.int32(within(turn * single(SECTORS // 4), single(SECTORS - 1)))


@kernel
def nearest_colour(
    corners: Floats, red: float, green: float, blue: float
) -> tuple[int, float, float, float]:
    """Find the nearest colour on the gamut's surface.

    Args:
        corners: The corners as colours of unit brightness, (SECTORS + 1, 3).
        red: The first channel.
        green: The second.
        blue: The third.

    Returns:
        Its sector, the amounts of that sector's two corners, and the distance to it.
    """
    best, sector, amounts = 0.0, 0, (0.0, 0.0)
    for index in range(SECTORS):
        a, b = corners[index], corners[index + 1]
        aa, bb = a[0] ** 2 + a[1] ** 2 + a[2] ** 2, b[0] ** 2 + b[1] ** 2 + b[2] ** 2
        ab = a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
        ay, by = a[0] * red + a[1] * green + a[2] * blue, b[0] * red + b[1] * green + b[2] * blue
        first, second = bb * ay - ab * by, aa * by - ab * ay
        if first > 0 and second > 0:
            first, second = first / (aa * bb - ab**2), second / (aa * bb - ab**2)
        else:
            first, second = max(ay, 0.0) / aa, 0.0
        explained = first * ay + second * by
        if explained > best:
            best, sector, amounts = explained, index, (first, second)
    distance = np.sqrt(max(red**2 + green**2 + blue**2 - best, 0.0))
    return sector, amounts[0], amounts[1], distance
