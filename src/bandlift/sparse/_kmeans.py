"""K-means, compiled so that its result does not depend on the number of threads."""

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._compiled import in_parallel, kernel

_SETTLED = 1e-3  # stop once no more than this share of the points changes cluster
_FEW_DIMENSIONS = 48  # up to here, it is faster to vectorise across points than along each
_RUN = 256  # points whose distances stay in the fastest cache


def nearest(points: Floats, centroids: Floats) -> tuple[Array, Floats]:
    """Return the index of each point's nearest centroid, and the squared distance to it.

    Args:
        points: (count, dimensions), in any memory layout. They are compared in float32.
        centroids: (clusters, dimensions).
    """
    labels, distances = np.empty(len(points), np.int32), np.empty(len(points), np.float32)
    centres = np.array(centroids, np.float32, order="C")
    is_short = points.shape[1] <= _FEW_DIMENSIONS
    assign = _assign_columns if is_short else _assign_rows

    def work(start: int, stop: int) -> None:
        block = points[start:stop].T if is_short else points[start:stop]
        block = np.require(block, np.float32, ["C", "W"])
        assign(block, centres, labels[start:stop], distances[start:stop])

    in_parallel(work, len(points), 2**14 if is_short else 2**10)
    return labels, distances


def kmeans(
    points: Floats,
    count: int,
    rng: np.random.Generator,
    iterations: int = 100,
    steady: bool = False,
) -> Floats:
    """Cluster points by Lloyd's method, started by k-means++ (Arthur and Vassilvitskii, 2007).

    Args:
        points: (count, dimensions), all finite.
        count: How many clusters. There are fewer if there are fewer distinct points.
        rng: Chooses the first centroids.
        iterations: The most times to move the centroids.
        steady: Spend a random number on every point for each first centroid, so that a change to
            a few points does not change which of the others are chosen.

    Returns:
        The centroids, float32 (clusters, dimensions). `nearest` then labels any points.
    """
    points = np.require(points, np.float32, ["C", "W"])
    centroids = points[rng.integers(len(points), size=1)]
    labels, distances = nearest(points, centroids)
    while len(centroids) < count and distances.any():
        if steady:
            chosen = points[[np.argmax(distances / rng.standard_exponential(len(points)))]]
        else:
            totals = np.cumsum(distances, dtype=np.float64)
            chosen = points[np.searchsorted(totals, rng.random(1) * totals[-1], side="right")]
        centroids = np.concatenate([centroids, chosen])
        distances = np.minimum(distances, nearest(points, chosen)[1])

    sums = np.zeros(centroids.shape)
    labels[:] = -1
    for _ in range(iterations):
        previous, labels = labels, nearest(points, centroids)[0]
        _move(points, previous, labels, sums)
        sizes = np.bincount(labels, minlength=len(centroids))
        centroids[sizes > 0] = sums[sizes > 0] / sizes[sizes > 0, None]
        if (labels != previous).mean() <= _SETTLED:
            break
    return centroids


@kernel
def _assign_rows(points: Floats, centroids: Floats, labels: Array, distances: Floats) -> None:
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
def _assign_columns(points: Floats, centroids: Floats, labels: Array, distances: Floats) -> None:
    """Do the same for points shaped (dimensions, count)."""
    distance = np.empty(_RUN, np.float32)
    for start in range(0, len(labels), _RUN):
        best, least = labels[start : start + _RUN], distances[start : start + _RUN]
        best[:], least[:] = 0, np.inf
        for cluster in range(len(centroids)):
            distance[:] = 0
            for j in range(len(points)):
                values, centre = points[j, start:], centroids[cluster, j]
                for i in range(len(best)):
                    difference = values[i] - centre
                    distance[i] += difference * difference
            for i in range(len(best)):
                is_nearer = distance[i] < least[i]
                best[i] = cluster if is_nearer else best[i]
                least[i] = distance[i] if is_nearer else least[i]


@kernel
def _move(points: Floats, previous: Array, labels: Array, sums: Floats) -> None:
    """Update each cluster's sum for the points that changed cluster."""
    for i in range(len(points)):
        old, new = previous[i], labels[i]
        for j in range(points.shape[1] if old != new else 0):
            sums[new, j] += points[i, j]
            if old >= 0:
                sums[old, j] -= points[i, j]
