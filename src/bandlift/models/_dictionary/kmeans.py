"""K-means, compiled so that its result does not depend on the number of threads."""

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._compiled import in_parallel, kernel

_BLOCK = 1024
_SETTLED = 1e-3  # stop once no more than this share of the points changes cluster
_MAX_ITERATIONS = 100


def nearest(points: Floats, centroids: Floats) -> tuple[Array, Floats]:
    """Return the nearest centroid of each float32 point, and its squared distance."""
    labels, distances = np.empty(len(points), np.int64), np.empty(len(points))

    def work(start: int, stop: int) -> None:
        _assign(points[start:stop], centroids, labels[start:stop], distances[start:stop])

    in_parallel(work, len(points), _BLOCK)
    return labels, distances


def kmeans(points: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Return up to `count` centroids of float32 points, by Lloyd's method after k-means++."""
    centroids = points[rng.integers(len(points), size=1)]
    labels, distances = nearest(points, centroids)
    while len(centroids) < count and distances.any():
        chosen = points[rng.choice(len(points), 1, p=distances / distances.sum())]
        centroids = np.concatenate([centroids, chosen])
        distances = np.minimum(distances, nearest(points, chosen)[1])

    sums = np.zeros(centroids.shape)
    labels[:] = -1
    for _ in range(_MAX_ITERATIONS):
        previous, labels = labels, nearest(points, centroids)[0]
        _move(points, previous, labels, sums)
        sizes = np.bincount(labels, minlength=len(centroids))
        centroids[sizes > 0] = sums[sizes > 0] / sizes[sizes > 0, None]
        if (labels != previous).mean() <= _SETTLED:
            break
    return centroids


@kernel
def _assign(points: Floats, centroids: Floats, labels: Array, distances: Floats) -> None:
    for i in range(len(points)):
        labels[i], distances[i] = 0, np.inf
        for cluster in range(len(centroids)):
            distance = np.float32(0)
            for j in range(points.shape[1]):
                difference = points[i, j] - centroids[cluster, j]
                distance += difference * difference
            if distance < distances[i]:
                labels[i], distances[i] = cluster, distance


@kernel
def _move(points: Floats, previous: Array, labels: Array, sums: Floats) -> None:
    """Update each cluster's sum for the points that changed cluster."""
    for i in range(len(points)):
        old, new = previous[i], labels[i]
        for j in range(points.shape[1] if old != new else 0):
            sums[new, j] += points[i, j]
            if old >= 0:
                sums[old, j] -= points[i, j]
