"""Grouping a frame's pixels, by colour or by place, so that each group gets its own regression."""

from dataclasses import dataclass

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._compiled import in_parallel, kernel

_CLUSTERS = 96
_PLACE_WEIGHT = 1.25  # of the frame's side, against the spread of its colours
_SAMPLES = 6000
_CELL = 6
_CHUNK = 512


@dataclass(frozen=True, eq=False)
class Groups:
    """Which pixels share a fit, and which pixels each fit learns from.

    Pixels are tallied in bins. Each bin lies within one strip of rows, so that threads never share
    one, and sums do not depend on how many threads there are.

    Attributes:
        labels: The group of each pixel, int32 (rows, columns).
        bins: The bin of each pixel, likewise.
        bin_count: How many bins there are.
        strip: The height of a strip.
        stride: One row in this many is tallied, and in it every other pixel.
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
    labels = k_means(points.reshape(len(points), -1), count).reshape(rows, columns)
    parts = 4
    strip = -(-rows // (2 * parts)) * 2  # even, so that the same rows are tallied in each
    bins = labels + (np.arange(rows, dtype=np.int32) // strip * count)[:, None]
    members = np.arange(count)[:, None] + count * np.arange(parts)
    shares = np.ones(members.shape, np.float32)
    return Groups(labels, bins, count * parts, strip, 2, members, shares)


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


def k_means(points: Floats, count: int) -> Array:
    """Return a cluster for each of some points, (dimensions, points), from a seeded sample."""
    rng = np.random.default_rng(0)
    few = np.ascontiguousarray(points[:, rng.integers(points.shape[1], size=_SAMPLES)])
    centres = np.empty((count, len(points)), np.float32)
    distances = np.full(_SAMPLES, 1e9)
    for centre in centres:  # k-means++ gives rare colours a centre of their own
        reach = np.cumsum(distances)
        centre[:] = few[:, np.searchsorted(reach, rng.random() * reach[-1])]
        distances = np.minimum(distances, ((few - centre[:, None]) ** 2).sum(axis=0) + 1e-9)
    labels = np.zeros(_SAMPLES, np.int32)
    for _ in range(4):
        _nearest(few, centres, 0, labels)
        sizes = np.maximum(np.bincount(labels, minlength=count), 1)
        centres[:] = np.transpose([np.bincount(labels, axis, count) / sizes for axis in few])
    labels = np.zeros(points.shape[1], np.int32)
    in_parallel(lambda a, b: _nearest(points, centres, a, labels[a:b]), len(labels), 64 * _CHUNK)
    return labels


@kernel
def _nearest(points: Array, centres: Array, first: int, labels: Array) -> None:
    least, distance = np.empty(_CHUNK, np.float32), np.empty(_CHUNK, np.float32)
    for start in range(0, len(labels), _CHUNK):
        count, best = min(_CHUNK, len(labels) - start), labels[start:]
        for x in range(count):
            least[x] = np.inf
        for label in range(len(centres)):
            for x in range(count):
                distance[x] = 0
            for axis in range(len(points)):
                along, centre = points[axis, first + start :], centres[label, axis]
                for x in range(count):
                    distance[x] += (along[x] - centre) * (along[x] - centre)
            for x in range(count):
                best[x] = np.int32(label) if distance[x] < least[x] else best[x]
                least[x] = min(least[x], distance[x])
