"""Gaussian-process regression under one kernel, from points or from means over pixels.

The process lives on a few hundred nodes, which are the samples themselves when those are few.
Equations are those of Rasmussen and Williams, Gaussian Processes for Machine Learning, and the
approximation is their subset of regressors (section 8.3.1).
"""

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift.calibration._known.covariance import Covariance
from bandlift.calibration._known.spectra import Pixels

USUAL_NUGGET = 0.01
"""The share of a residual's variance that is a sample's own, unless the samples say otherwise."""

_USUAL_GAIN_NUGGET = 0.3  # brightness is mostly shading, which says little of other pixels
_NUGGETS = 10.0 ** np.arange(-3, 2.1, 0.5)
# Nodes cannot follow every sample, and trying to makes them overshoot between the samples. This
# least nugget for each sample was the best on CAVE scenes binned 8, 16 and 32 times.
_NUGGET_PER_SAMPLE = 4e-6
_FREEDOM = 2  # about how many independent numbers a residual spectrum holds
_MOST_NODES, _NODE_POOL = 384, 3000
_JITTER = 1e-4
_CHUNK = 1024


class Regression:
    """The posterior of several outputs: a gain, and then the components of a shape.

    Attributes:
        covariance: The kernel.
        nodes: Their coordinates.
        nuggets: The likeliest for each output. The components of the shape share one.
        cost: Minus the log of the shape's marginal likelihood, with the prior on its nugget.
    """

    def __init__(
        self, covariance: Covariance, pixels: Pixels, scales: Floats, targets: Floats, trust: Floats
    ) -> None:
        """Fit it.

        Args:
            covariance: The kernel.
            pixels: Those of which the samples are means.
            scales: What the process is multiplied by at each pixel.
            targets: Each sample's outputs, (samples, outputs).
            trust: One over the square root of what each sample's nugget is multiplied by.
        """
        points = covariance.coordinates(pixels.readings, pixels.places)
        self.covariance, self.nodes = covariance, points[_spread_out(points, scales)]
        gram = covariance.between(self.nodes, self.nodes) + _JITTER * np.eye(len(self.nodes))
        whitener = np.linalg.inv(np.linalg.cholesky(gram)).T
        design = trust[:, None] * _design(covariance, pixels, points, self.nodes, scales) @ whitener
        self._axes, singular, turn = np.linalg.svd(design, full_matrices=False)
        self._strengths, self._to_nodes = singular[:, None] ** 2, whitener @ turn.T * singular
        self._trust, self._targets = trust[:, None], trust[:, None] * targets
        self._amounts = self._axes.T @ self._targets
        gain, _ = self._likeliest(slice(0, 1), _USUAL_GAIN_NUGGET)
        shape, self.cost = self._likeliest(slice(1, None), USUAL_NUGGET)
        self.nuggets = np.append(gain, np.full(targets.shape[1] - 1, shape))

    def weights(self) -> Floats:
        """Return each output's weights on the nodes, (nodes, outputs)."""
        return np.asarray(self._to_nodes @ (self._amounts / (self._strengths + self.nuggets)))

    def explaining(self) -> Floats:
        """Return the (nodes, axes) matrix of `ErrorBars`, with the strongest axes first."""
        return np.asarray(self._to_nodes / np.sqrt(self._strengths.T + self.nuggets[-1]))

    def left_out(self) -> Floats:
        """Return each sample's outputs as the others predict them (equation 5.12)."""
        kept = self._strengths / (self._strengths + self.nuggets)
        misses = (self._targets - self._axes @ (kept * self._amounts)) / (1 - self._axes**2 @ kept)
        return np.asarray((self._targets - misses) / self._trust)

    def innovations(self, nugget: float) -> Floats:
        """Return rows whose squares sum, for each output z, to z' (K + nugget)^-1 z."""
        inside = self._amounts / np.sqrt(self._strengths + nugget)
        outside = (self._targets - self._axes @ self._amounts) / np.sqrt(nugget)
        return np.vstack([inside, outside])

    def _likeliest(self, outputs: slice, usual: float) -> tuple[float, float]:
        """Return a nugget and its cost (equation 5.8, at the likeliest amplitude)."""
        count, spare = len(self._targets), len(self._targets) - len(self._strengths)
        nuggets = np.maximum(_NUGGETS, _NUGGET_PER_SAMPLE * count)
        energies = np.array([np.sum(self.innovations(n)[:, outputs] ** 2) for n in nuggets])
        volumes = np.log(self._strengths + nuggets).sum(axis=0) + spare * np.log(nuggets)
        costs = _FREEDOM / 2 * (count * np.log(energies + 1e-30) + volumes)
        costs += np.log10(nuggets / usual) ** 2
        return float(nuggets[costs.argmin()]), float(costs.min())


def _spread_out(points: Floats, scales: Floats) -> Array:
    """Choose nodes: each in turn the farthest from the others, favouring the uncertain pixels."""
    if len(points) <= _MOST_NODES:
        return np.arange(len(points))
    rng, count = np.random.default_rng(0), min(len(points), _NODE_POOL)
    pool = rng.choice(len(points), count, replace=False, p=scales / scales.sum())
    axes, favour = points[pool].T.copy(), np.sqrt(scales[pool])
    chosen, distances = [0], np.full(count, np.inf)
    for _ in range(_MOST_NODES - 1):
        distances = np.minimum(distances, np.sum((axes - axes[:, chosen[-1:]]) ** 2, axis=0))
        chosen.append(int(np.argmax(distances * favour)))
    return np.asarray(pool[chosen])


def _design(
    covariance: Covariance, pixels: Pixels, points: Floats, nodes: Floats, scales: Floats
) -> Floats:
    """Return the kernel between each sample and each node."""
    if pixels.footprints is None:
        return covariance.between(points, nodes)
    weights = pixels.footprints.multiply(scales).astype(np.float32).tocsc()
    points, nodes = points.astype(np.float32), nodes.astype(np.float32)
    total = np.zeros((weights.shape[0], len(nodes)))
    for start in range(0, len(points), _CHUNK):
        part = weights[:, start : start + _CHUNK].tocsr()
        touched = np.flatnonzero(np.diff(part.indptr))
        total[touched] += part[touched] @ covariance.between(points[start : start + _CHUNK], nodes)
    return np.asarray(total / pixels.means(scales)[:, None])
