"""The cluster of every overlapping patch, and how often each cluster covers each pixel.

A pixel's code depends only on the pixel and the cluster. The mean over the patches that cover it
(Section 5.2) is therefore a mean over clusters, weighted by how many of those patches each has.
"""

import numpy as np

from bandlift._aliases import Array, Bytes, Floats
from bandlift._compiled import in_parallel, kernel

_ROUNDING = 1e-5  # a patch's texture is overstated by this share of its energy, to stay a bound


def label_patches(pixels: Floats, centroids: Floats) -> Bytes:
    """Return the nearest centroid to the patch whose top left corner is at each pixel.

    Pixels that are not finite are left out of the distance. A photo smaller than a patch is
    compared with the top left of each centroid.

    Args:
        pixels: float32 (rows, columns, channels).
        centroids: (clusters, size, size, channels).
    """
    rows, columns, _ = pixels.shape
    centroids = np.array(centroids[:, :rows, :columns], np.float32, order="C")
    clusters, height, width, _ = centroids.shape
    labels = np.zeros((rows - height + 1, columns - width + 1), np.uint8)
    means = centroids.mean(axis=(1, 2))
    energies = (centroids**2).sum(axis=(1, 2, 3))
    textures = np.sqrt(((centroids - means[:, None, None]) ** 2).sum(axis=(1, 2, 3)))
    lines = centroids.reshape(clusters, height, -1)

    def work(start: int, stop: int) -> None:
        block = pixels[start : stop + height - 1].copy()
        planes = block.transpose(0, 2, 1).copy()
        flat = block.reshape(len(block), -1)
        _label(flat, planes, lines, means, energies, textures, labels[start:stop])

    if clusters > 1:
        in_parallel(work, len(labels), 32)
    return labels


@kernel
def _label(
    pixels: Floats,
    planes: Floats,
    centroids: Floats,
    means: Floats,
    energies: Floats,
    textures: Floats,
    labels: Bytes,
) -> None:
    """Split patch and centroid each into its mean colour and its texture.

    The textures' inner product is at most the product of their lengths, which bounds the distance
    from both sides. Most patches are settled by those bounds, and the rest are measured in full.
    """
    clusters, height, length = centroids.shape
    _, channels, columns = planes.shape
    count, width = labels.shape[1], length // channels
    down, squares = np.empty(columns, np.float32), np.empty(columns, np.float32)
    sums, texture = np.empty((channels, count), np.float32), np.empty(count, np.float32)
    lower, upper = np.empty((clusters, count), np.float32), np.empty(count, np.float32)
    rivals, winner = np.empty(count, np.int32), np.empty(count, np.int32)
    zero, two = np.float32(0), np.float32(2)
    per_pixel = np.float32((1 - _ROUNDING) / (height * width))
    for row in range(len(labels)):
        squares[:], sums[:], texture[:] = 0.0, 0.0, 0.0
        for channel in range(channels):
            down[:] = 0.0
            for line in range(row, row + height):
                for x in range(columns):
                    down[x] += planes[line, channel, x]
                    squares[x] += planes[line, channel, x] ** 2
            for shift in range(width):
                shifted = down[shift:]
                for x in range(count):
                    sums[channel, x] += shifted[x]
        for shift in range(width):
            shifted = squares[shift:]
            for x in range(count):
                texture[x] += shifted[x]
        for channel in range(channels):
            for x in range(count):
                texture[x] -= sums[channel, x] ** 2 * per_pixel
        for x in range(count):
            texture[x] = two * np.sqrt(abs(texture[x]))
            upper[x], rivals[x], winner[x] = np.inf, 0, 0

        for cluster in range(clusters):
            energy, reach = energies[cluster], textures[cluster]
            for x in range(count):
                lower[cluster, x] = energy - reach * texture[x]
            for channel in range(channels):
                twice = two * means[cluster, channel]
                for x in range(count):
                    lower[cluster, x] -= twice * sums[channel, x]
            for x in range(count):
                upper[x] = min(upper[x], lower[cluster, x] + two * reach * texture[x])
        for cluster in range(clusters):
            for x in range(count):
                possible = not lower[cluster, x] > upper[x]  # as all are, beside a NaN
                rivals[x] += possible
                winner[x] = cluster if possible else winner[x]

        for x in range(count):
            least = np.float32(np.inf)
            for cluster in range(clusters if rivals[x] > 1 else 0):
                if lower[cluster, x] > upper[x]:
                    continue
                distance, start = zero, np.uint64(x * channels)
                for line in range(height):
                    for i in range(np.uint64(length)):
                        square = (pixels[row + line, start + i] - centroids[cluster, line, i]) ** 2
                        distance += square if square < np.inf else zero
                if distance < least:
                    least, winner[x] = distance, cluster
            labels[row, x] = winner[x]


@kernel
def count_covering(labels: Bytes, height: int, width: int, first_row: int, covering: Array) -> None:
    """Count the patches of each cluster that cover each pixel of some rows.

    Args:
        labels: From `label_patches`.
        height: The patches' height.
        width: Their width.
        first_row: The row of the photo at which `covering` starts.
        covering: Zeros to fill, uint16 (rows, clusters, columns).
    """
    rows, clusters, _ = covering.shape
    count = labels.shape[1]
    down, totals = np.zeros((clusters, count), np.uint16), np.zeros(clusters, np.int64)
    top = bottom = max(first_row - height + 1, 0)  # the rows of patches counted in `down`
    for row in range(rows):
        while bottom <= min(first_row + row, len(labels) - 1):
            for x in range(count):
                down[labels[bottom, x], x] += 1
                totals[labels[bottom, x]] += 1
            bottom += 1
        while top <= first_row + row - height:
            for x in range(count):
                down[labels[top, x], x] -= 1
                totals[labels[top, x]] -= 1
            top += 1
        for cluster in range(clusters):
            for shift in range(width if totals[cluster] else 0):
                shifted = covering[row, cluster, shift:]
                for x in range(count):
                    shifted[x] += down[cluster, x]
