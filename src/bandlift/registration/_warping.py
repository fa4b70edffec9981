"""Resampling a picture through a homography, whole or a few rows at a time."""

import numpy as np

from bandlift._aliases import Array, Bytes, Floats
from bandlift._compiled import in_parallel, inlined, kernel, read_only
from bandlift.cube import Flag
from bandlift.registration._pose import project

_ROWS_A_BLOCK = 16


def warped(
    values: Array,
    homography: Floats,
    shape: tuple[int, ...] | None = None,
    flags: Bytes | None = None,
    *,
    outside: Flag = Flag.UNMATCHED,
    tops: tuple[int, int] = (0, 0),
) -> tuple[Floats, Bytes]:
    """Return a picture and its flags at the places where a homography takes each pixel.

    Interpolation is cubic, and edges extend outwards. Each pixel takes the nearest one's flags.

    Args:
        values: (rows, columns) or (rows, columns, channels).
        homography: From the result's (x, y, 1) to the picture's.
        shape: The result's rows and columns. By default the picture's.
        flags: The picture's, (rows, columns).
        outside: The flag for places that lie outside the picture.
        tops: For a strip, the numbers of its first row and of the first row that is given.
            The rows given must be those of `rows_needed`, or more.
    """
    shape = (shape or values.shape)[:2]
    source = read_only(np.ascontiguousarray(np.atleast_3d(values), np.float32))
    marks = np.zeros(source.shape[:2], np.uint8) if flags is None else np.ascontiguousarray(flags)
    pixels, found = np.empty((*shape, source.shape[2]), np.float32), np.empty(shape, np.uint8)
    matrix, channels = np.array(homography, float, order="C"), (0,) * source.shape[2]
    given = source, read_only(marks), tops[1], matrix, channels, int(outside)
    in_parallel(
        lambda a, b: _warp(*given, tops[0] + a, pixels[a:b], found[a:b]), shape[0], _ROWS_A_BLOCK
    )
    return pixels.reshape(*shape, *values.shape[2:]), found


def rows_needed(homography: Floats, rows: range, width: int, height: int) -> range:
    """Return the rows of a picture of this height from which some rows of this width are warped."""
    corners = np.array([(x, y) for x in (0, width - 1) for y in (rows.start, rows.stop - 1)])
    reach = np.nan_to_num(project(homography, corners)[:, 1]).clip(0, height - 1)
    return range(max(int(reach.min()) - 2, 0), min(int(reach.max()) + 4, height))


@inlined
def _cubic(t: np.float32) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """Return Catmull and Rom's weights for four samples, at a fraction t past the second."""
    u, half = np.float32(1) - t, np.float32(0.5)
    before, after = -half * t * u * u, -half * t * t * u
    return before, u - before - before + after, t - after - after + before, after


@kernel
def _warp(
    source: Floats,
    marks: Bytes,
    first_row: int,
    homography: Floats,
    channels: tuple[int, ...],
    outside: int,
    top: int,
    pixels: Floats,
    flags: Bytes,
) -> None:
    # The length of a tuple is known to the compiler, which then unrolls the loops over channels.
    count, width, last_row = len(channels), source.shape[1], len(source) - 1
    values, h = source.reshape(-1), homography
    for row in range(len(pixels)):
        for column in range(pixels.shape[1]):
            scale = 1 / (h[2, 0] * column + (h[2, 1] * (top + row) + h[2, 2]))
            x = (h[0, 0] * column + (h[0, 1] * (top + row) + h[0, 2])) * scale
            y = (h[1, 0] * column + (h[1, 1] * (top + row) + h[1, 2])) * scale
            is_inside = -0.5 <= x <= width - 0.5 and -0.5 <= y - first_row <= last_row + 0.5
            x = min(x, width - 1) if x > 0 else 0.0
            y = min(y, first_row + last_row) if y > first_row else first_row
            left, upper = int(x), int(y)
            a, b, c, d = _cubic(np.float32(x - left))
            down = _cubic(np.float32(y - upper))
            upper -= first_row
            at_a, at_b = count * max(left - 1, 0), count * left
            at_c, at_d = count * min(left + 1, width - 1), count * min(left + 2, width - 1)
            for channel in range(count):
                total = np.float32(0)
                for tap in range(4):
                    line = min(max(upper + tap - 1, 0), last_row) * width * count + channel
                    total += down[tap] * (
                        a * values[np.uintp(line + at_a)]
                        + b * values[np.uintp(line + at_b)]
                        + c * values[np.uintp(line + at_c)]
                        + d * values[np.uintp(line + at_d)]
                    )
                pixels[row, column, channel] = total
            nearest = marks[int(y + 0.5) - first_row, int(x + 0.5)]
            flags[row, column] = nearest if is_inside else nearest | outside
