"""The corrections that a DNG asks its reader to make (DNG specification, "Opcode List Processing").

Each works in place on float32 (rows, columns, planes). The specification clips every result to
0-1. These do not, because that would bias shadows and lose the corners that a gain map brightens.
"""

import struct
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.polynomial.polynomial import polyval

from bandlift._aliases import Array, Floats, Mask

_AREA = struct.Struct(">4i4I")
_GAIN_MAP = struct.Struct(">2I4dI")
_GEOMETRIC = {1: "WarpRectilinear", 2: "WarpFisheye", 6: "TrimBounds", 14: "WarpRectilinear2"}


def apply_opcodes(image: Floats, opcodes: bytes, table_scale: float) -> list[str]:
    """Apply a list of opcodes, and return the names of those that were left out.

    `table_scale` turns a value into an index of a `MapTable`: 1 for counts, 65535 for 0-1.
    """
    known = _CORRECTIONS | {7: partial(_map_table, scale=table_scale)}
    unused = []
    for number, parameters in _split(opcodes):
        if number in known:
            known[number](image, parameters)
        else:
            unused.append(_GEOMETRIC.get(number, f"opcode {number}"))
    return unused


def _split(opcodes: bytes) -> Iterator[tuple[int, bytes]]:
    start = 4
    for _ in range(int.from_bytes(opcodes[:4])):
        number, _version, _flags, size = struct.unpack_from(">4I", opcodes, start)
        yield number, opcodes[start + 16 : start + 16 + size]
        start += 16 + size


def _area(image: Floats, parameters: bytes) -> tuple[tuple[slice, slice, slice], bytes]:
    """Return the rows, columns and planes that an opcode changes, and its other parameters."""
    top, left, bottom, right, plane, planes, row_step, column_step = _AREA.unpack_from(parameters)
    if bottom <= top or right <= left:  # an empty area stands for the whole image
        top, left, (bottom, right) = 0, 0, image.shape[:2]
    area = slice(top, bottom, row_step), slice(left, right, column_step)
    return (*area, slice(plane, plane + planes)), parameters[_AREA.size :]


def _gain_map(image: Floats, parameters: bytes) -> None:
    """Multiply by a coarse grid of gains, as phones correct the shading of each colour."""
    area, rest = _area(image, parameters)
    rows, columns, down, across, top, left, planes = _GAIN_MAP.unpack_from(rest)
    gains = np.frombuffer(rest, ">f4", rows * columns * planes, _GAIN_MAP.size)
    used_planes = np.arange(image.shape[2])[area[2]].clip(max=planes - 1)
    gains = gains.reshape(rows, columns, planes)[..., used_planes].astype(np.float32)
    y, x = (_centres(image.shape[axis])[area[axis]] for axis in (0, 1))
    before, after, share = _neighbours(x, left, across, columns)
    gains = gains[:, before] + (gains[:, after] - gains[:, before]) * share[:, None]
    for row, above, below, part in zip(image[area], *_neighbours(y, top, down, rows), strict=True):
        row *= gains[above] + (gains[below] - gains[above]) * part


def _centres(length: int) -> Floats:
    """Return the centre of each pixel along an axis, as a share of its length."""
    return (np.arange(length) + 0.5) / length


def _neighbours(
    places: Floats, origin: float, spacing: float, count: int
) -> tuple[Array, Array, Floats]:
    """Return the grid points on either side of each place, and the weight of the second."""
    position = ((places - origin) / (spacing if count > 1 else 1)).clip(0, count - 1)
    first = position.astype(int)
    return first, np.minimum(first + 1, count - 1), (position - first).astype(np.float32)


def _vignette(image: Floats, parameters: bytes) -> None:
    """Multiply by an even polynomial of the radius, which is 1 at the farthest corner."""
    *terms, centre_x, centre_y = struct.unpack(">7d", parameters)
    rows, columns, _ = image.shape
    reach = np.hypot(rows * max(centre_y, 1 - centre_y), columns * max(centre_x, 1 - centre_x))
    x = (_centres(columns) - centre_x) * columns / reach
    for row, y in zip(image, (_centres(rows) - centre_y) * rows / reach, strict=True):
        row *= polyval(x**2 + y**2, [1, *terms])[:, None]


def _map_table(image: Floats, parameters: bytes, scale: float) -> None:
    area, rest = _area(image, parameters)
    table = np.frombuffer(rest, ">u2", int.from_bytes(rest[:4]), 4)
    codes = np.arange(len(table)) / scale, table / scale
    for row in image[area]:
        row[:] = np.interp(row, *codes)


def _map_polynomial(image: Floats, parameters: bytes) -> None:
    area, rest = _area(image, parameters)
    terms = np.frombuffer(rest, ">f8", int.from_bytes(rest[:4]) + 1, 4).astype(np.float32)
    for row in image[area]:
        row[:] = polyval(row, terms)


def _per_line(image: Floats, parameters: bytes, axis: int, operation: np.ufunc) -> None:
    """Add a number to each row or column, or multiply it by one."""
    area, rest = _area(image, parameters)
    lines = np.moveaxis(image[area], axis, -1)
    operation(lines, np.frombuffer(rest, ">f4", lines.shape[-1], 4), out=lines)


def _bad_constant(image: Floats, parameters: bytes) -> None:
    _fill(image[..., 0], image[..., 0] == int.from_bytes(parameters[:4]))


def _bad_list(image: Floats, parameters: bytes) -> None:
    _phase, points, rectangles = struct.unpack_from(">3I", parameters)
    numbers = np.frombuffer(parameters, ">i4", 2 * points + 4 * rectangles, 12).clip(0)
    singles = [(y, x, y + 1, x + 1) for y, x in numbers[: 2 * points].reshape(-1, 2)]
    is_bad = np.zeros(image.shape[:2], bool)
    for top, left, bottom, right in (*singles, *numbers[2 * points :].reshape(-1, 4)):
        is_bad[top:bottom, left:right] = True
    _fill(image[..., 0], is_bad)


def _fill(mosaic: Floats, is_bad: Mask) -> None:
    """Give bad sites of a Bayer mosaic the mean of their good neighbours of that colour, or NaN."""
    y, x = np.nonzero(is_bad)
    total, count = np.zeros((2, len(y)))
    is_good = np.pad(~is_bad, 2)
    for down, across in ((-2, 0), (2, 0), (0, -2), (0, 2)):
        usable = is_good[y + 2 + down, x + 2 + across]
        total[usable] += mosaic[y[usable] + down, x[usable] + across]
        count += usable
    mosaic[y, x] = total / np.where(count > 0, count, np.nan)


_CORRECTIONS: dict[int, Callable[[Floats, bytes], None]] = {
    3: _vignette,
    4: _bad_constant,
    5: _bad_list,
    8: _map_polynomial,
    9: _gain_map,
    10: partial(_per_line, axis=0, operation=np.add),
    11: partial(_per_line, axis=1, operation=np.add),
    12: partial(_per_line, axis=0, operation=np.multiply),
    13: partial(_per_line, axis=1, operation=np.multiply),
}
