"""Mappings between pictures, by a homography or by optical flow, and resampling through them."""

import cv2
import numpy as np

from bandlift._aliases import Array, Bytes, Floats
from bandlift._compiled import in_parallel, kernel, read_only
from bandlift._strips import BLOCK_PIXELS
from bandlift.cube import Flag

_FRACTIONS = np.linspace(0, 1, 1025)[:, None]


def _weights(shape: Floats) -> Floats:
    return read_only((shape / shape.sum(axis=1, keepdims=True)).astype(np.float32))


# The weights of the samples around each fraction of a pixel. Lanczos's keeps the finest texture,
# which video's bands are compared by. Catmull and Rom's cubic is a quarter of the work.
_FAR, _NEAR = _FRACTIONS - np.arange(-3, 5), np.abs(_FRACTIONS - np.arange(-1, 3))
LANCZOS = _weights(np.sinc(_FAR) * np.sinc(_FAR / 4))
CUBIC = _weights(
    np.where(_NEAR < 1, 3 * _NEAR**2 - 2 * _NEAR - 2, -((_NEAR - 2) ** 2)) * (_NEAR - 1)
)


def project(homography: Array, points: Array) -> Floats:
    """Return where a homography takes points (x, y), shaped (..., 2)."""
    x, y = points[..., 0], points[..., 1]
    across, down, depth = (a * x + b * y + c for a, b, c in homography.tolist())
    return np.stack([across / depth, down / depth], axis=-1)


def enlargement(across: float, down: float) -> Floats:
    """Return the matrix from a picture's pixels to those of one that is so many times as large."""
    return np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])


def pixel_grid(shape: tuple[int, ...], top: int = 0) -> Floats:
    """Return each pixel's (x, y) as float32 (rows, columns, 2). A strip starts at row `top`."""
    grid = np.empty((*shape[:2], 2), np.float32)
    grid[..., 0], grid[..., 1] = np.arange(shape[1]), np.arange(top, top + shape[0])[:, None]
    return grid


def binned(values: Array, factor: int) -> Floats:
    """Return the means of square blocks. Rows and columns that fill no whole block are dropped."""
    rows, columns = values.shape[0] // factor, values.shape[1] // factor
    whole = values[: rows * factor, : columns * factor]
    return np.asarray(whole.reshape(rows, factor, columns, factor, -1).mean(axis=(1, 3)))


def dis_flow(first: Bytes, second: Bytes, *, halvings: int = 1) -> Floats:
    """Return each pixel's displacement by DIS flow, found after halving the size this often."""
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    search.setPatchStride(4)
    search.setGradientDescentIterations(16)
    search.setFinestScale(halvings)
    return np.asarray(search.calc(first, second, None))  # type: ignore[call-overload]


def sampled(image: Array, places: Array, interpolation: int = cv2.INTER_CUBIC) -> Array:
    """Return an image's values at float32 places (rows, columns, 2). Its edges extend outwards."""
    if image.ndim == 3 and image.shape[2] > 4:  # OpenCV rounds small shifts away on more channels
        parts = np.array_split(image, range(4, image.shape[2], 4), axis=2)
        return np.dstack([sampled(part, places, interpolation) for part in parts])
    return np.asarray(cv2.remap(image, places, None, interpolation, None, cv2.BORDER_REPLICATE))


def warped(
    values: Array,
    homography: Floats,
    shape: tuple[int, ...] | None = None,
    flags: Bytes | None = None,
    *,
    weights: Floats = LANCZOS,
    outside: Flag = Flag.UNMATCHED,
    tops: tuple[int, int] = (0, 0),
) -> tuple[Floats, Bytes]:
    """Return a picture and its flags at the places where a homography takes each pixel.

    Edges extend outwards. Each pixel takes the nearest one's flags.

    Args:
        values: (rows, columns) or (rows, columns, channels).
        homography: From the result's (x, y, 1) to the picture's.
        shape: The result's rows and columns. By default the picture's.
        flags: The picture's, (rows, columns).
        weights: `LANCZOS` or `CUBIC`.
        outside: The flag for places that lie outside the picture.
        tops: For a strip, the numbers of its first row and of the first row that is given.
            The rows given must be those of `rows_needed`, or more.
    """
    shape = (shape or values.shape)[:2]
    source = read_only(np.ascontiguousarray(np.atleast_3d(values), np.float32))
    marks = np.zeros(source.shape[:2], np.uint8) if flags is None else np.ascontiguousarray(flags)
    if shape == values.shape[:2] and tops[0] == tops[1] and np.array_equal(homography, np.eye(3)):
        return source.reshape(values.shape).copy(), marks.copy()
    pixels, found = np.empty((*shape, source.shape[2]), np.float32), np.empty(shape, np.uint8)
    matrix, counts = homography.astype(float, "C"), ((0,) * source.shape[2], (0,) * len(weights.T))
    given = source, read_only(marks), tops[1], matrix, weights, counts, int(outside)
    height = -(-BLOCK_PIXELS // shape[1])
    in_parallel(lambda a, b: _warp(*given, tops[0] + a, pixels[a:b], found[a:b]), shape[0], height)
    return pixels.reshape(*shape, *values.shape[2:]), found


def rows_needed(homography: Floats, rows: range, width: int, height: int) -> range:
    """Return the rows of a picture of this height from which some rows of this width are warped."""
    corners = np.array([(x, y) for x in (0, width - 1) for y in (rows.start, rows.stop - 1)])
    reach = np.nan_to_num(project(homography, corners)[:, 1]).clip(0, height - 1)
    return range(max(int(reach.min()) - 4, 0), min(int(reach.max()) + 6, height))


@kernel
def _warp(
    source: Floats,
    marks: Bytes,
    first_row: int,
    homography: Floats,
    weights: Floats,
    counts: tuple[tuple[int, ...], tuple[int, ...]],
    outside: int,
    top: int,
    pixels: Floats,
    flags: Bytes,
) -> None:
    # The length of a tuple is known to the compiler, which then unrolls the loops that it counts.
    channels, taps = len(counts[0]), len(counts[1])
    width, last_row = source.shape[1], len(source) - 1
    values, h, steps = source.reshape(-1), homography, len(weights) - 1
    for row in range(len(pixels)):
        for column in range(pixels.shape[1]):
            scale = 1 / (h[2, 0] * column + (h[2, 1] * (top + row) + h[2, 2]))
            x = (h[0, 0] * column + (h[0, 1] * (top + row) + h[0, 2])) * scale
            y = (h[1, 0] * column + (h[1, 1] * (top + row) + h[1, 2])) * scale
            is_inside = -0.5 <= x <= width - 0.5 and -0.5 <= y - first_row <= last_row + 0.5
            x = min(x, width - 1) if x > 0 else 0.0
            y = min(y, first_row + last_row) if y > first_row else first_row
            left, upper = int(x) - taps // 2 + 1, int(y) - taps // 2 + 1 - first_row
            i, j = int((y - int(y)) * steps + 0.5), int((x - int(x)) * steps + 0.5)
            for channel in range(channels):
                total = np.float32(0)
                for down in range(taps):
                    line, along = min(max(upper + down, 0), last_row) * width, np.float32(0)
                    for across in range(taps):
                        at = (line + min(max(left + across, 0), width - 1)) * channels + channel
                        along += weights[j, across] * values[np.uintp(at)]
                    total += weights[i, down] * along
                pixels[row, column, channel] = total
            nearest = marks[int(y + 0.5) - first_row, int(x + 0.5)]
            flags[row, column] = nearest if is_inside else nearest | outside
