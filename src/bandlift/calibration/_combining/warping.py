"""Reading a photo in another one's pixels, a strip at a time."""

from dataclasses import replace

import numpy as np

from bandlift._aliases import Bytes, Floats
from bandlift._compiled import in_parallel, inlined, kernel, read_only
from bandlift.calibration._combining.alignment import project
from bandlift.formats._photos import Photo, Strip

_READ_AHEAD = 128  # rows; neighbouring strips of a turned photo need nearly the same ones
_ROWS_A_BLOCK = 8


def resampled(photo: Photo, homography: Floats, shape: tuple[int, int]) -> Photo:
    """Return a photo at the places where a homography takes each pixel of a picture of this shape.

    Interpolation is cubic. Places outside the photo are NaN.
    """
    if photo.shape[:2] == shape and np.allclose(homography, np.eye(3), rtol=0, atol=1e-9):
        return photo
    height, _, channels = photo.shape
    held: list[tuple[range, Strip]] = []

    def source_rows(top: int, bottom: int) -> tuple[range, Strip]:
        corners = np.array([(x, y) for x in (0, shape[1] - 1) for y in (top, bottom - 1)])
        reach = np.nan_to_num(project(homography, corners)[:, 1]).clip(0, height - 1)
        first, last = max(int(reach.min()) - 2, 0), min(int(reach.max()) + 4, height)
        for rows, strip in held:
            if rows.start <= first and last <= rows.stop:
                return rows, strip
        ahead = _READ_AHEAD * (bottom - top > 1)
        rows = range(max(first - ahead // 4, 0), min(last + ahead, height))
        found = rows, photo.read(slice(rows.start, rows.stop))
        held[:] = [found]
        return found

    def read(wanted: slice) -> Strip:
        top, bottom, _ = wanted.indices(shape[0])
        rows, (source, marks) = source_rows(top, bottom)
        marks = np.zeros((0, 0), np.uint8) if marks is None else marks
        pixels = np.empty((bottom - top, shape[1], channels), np.float32)
        flags = np.zeros(pixels.shape[:2], np.uint8)
        given = read_only(source), read_only(marks), rows.start, height, homography, (0,) * channels
        in_parallel(
            lambda a, b: _warp(*given, top + a, pixels[a:b], flags[a:b]), len(pixels), _ROWS_A_BLOCK
        )
        return Strip(pixels, flags if marks.size else None)

    return replace(photo, shape=(*shape, channels), read=read)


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
    height: int,
    homography: Floats,
    channels: tuple[int, ...],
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
            if not (-0.5 <= x <= width - 0.5 and -0.5 <= y <= height - 0.5):
                pixels[row, column] = np.nan
                continue
            left, upper = int(x + 1) - 1, int(y + 1) - 1
            a, b, c, d = _cubic(np.float32(x - left))
            down = _cubic(np.float32(y - upper))
            upper -= first_row
            at_a, at_b = count * max(left - 1, 0), count * max(left, 0)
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
            if marks.size:
                nearest = min(max(int(y + 0.5) - first_row, 0), last_row)
                flags[row, column] = marks[nearest, min(int(x + 0.5), width - 1)]
