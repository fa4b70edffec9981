"""Grouping a frame's pixels, by colour or by place, so that each group gets its own regression."""

from dataclasses import dataclass

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift.sparse._kmeans import kmeans, nearest

_CLUSTERS = 96  # at most; small frames get one for 400 pixels
_PLACE_WEIGHT = 1.25  # of the frame's side, against the spread of its colours
_SAMPLES = 4000  # pixels that the centres are fitted to
_LARGE = 200_000  # pixels: a frame with more has enough for its clusters in fewer rows
_CELL = 6  # pixels on a side


@dataclass(frozen=True, eq=False)
class Groups:
    """Which pixels share a fit, and which pixels each fit learns from.

    Pixels are summed in bins. Each bin lies within one strip of rows, so that threads never share
    one, and sums do not depend on how many threads there are.

    Attributes:
        labels: The group of each pixel, int32 (rows, columns).
        bins: The bin of each pixel, likewise.
        bin_count: How many bins there are.
        strip: The height of a strip.
        stride: One row in this many is used, and in it every other pixel.
        members: The bins that each group learns from, (groups, count).
        shares: How much each of those counts, float32 (groups, count).
    """

    labels: Array
    bins: Array
    bin_count: int
    strip: int
    stride: int
    members: Array
    shares: Floats


def by_colour(colours: Floats) -> Groups:
    """Cluster pixels by k-means on their colours, (components, rows, columns), and places."""
    _, rows, columns = colours.shape
    spread = np.sqrt(colours[:, ::4, ::4].var(axis=(1, 2)).sum()) + 1e-6
    step = np.float32(spread * _PLACE_WEIGHT / np.sqrt(rows * columns))
    points = np.concatenate([colours, np.indices((rows, columns), np.float32) * step])
    count = int(np.clip(rows * columns // 400, 8, _CLUSTERS))
    points = points.reshape(len(points), -1).T
    rng = np.random.default_rng(0)
    centres = kmeans(points[rng.integers(len(points), size=_SAMPLES)], count, rng, iterations=4)
    labels = nearest(points, centres)[0].reshape(rows, columns)
    parts = 4
    stride = 2 if rows * columns < _LARGE else 6  # each divides the threads' STRIP
    strip = -(-rows // (stride * parts)) * stride
    bins = labels + (np.arange(rows, dtype=np.int32) // strip * count)[:, None]
    members = np.arange(count)[:, None] + count * np.arange(parts)
    shares = np.ones(members.shape, np.float32)
    return Groups(labels, bins, count * parts, strip, stride, members, shares)


def by_place(rows: int, columns: int) -> Groups:
    """Divide a frame into small cells, each of which also learns from the eight around it."""
    down, across = -(-rows // _CELL), -(-columns // _CELL)
    labels = (np.arange(rows)[:, None] // _CELL * across + np.arange(columns) // _CELL).astype("i4")
    dy, dx = np.mgrid[-1:2, -1:2].reshape(2, -1)
    y, x = np.indices((down, across)).reshape(2, -1, 1)
    is_inside = (y + dy >= 0) & (y + dy < down) & (x + dx >= 0) & (x + dx < across)
    members = np.where(is_inside, (y + dy) * across + x + dx, 0)
    shares = (is_inside * 0.3 ** (abs(dy) + abs(dx))).astype(np.float32)
    return Groups(labels, labels, down * across, 5 * _CELL, 1, members, shares)
