"""The parameters of the mixture, and the covariances that they stand for."""

from dataclasses import dataclass

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift.models._base import smooth_kernel


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Prior:
    """A spectrum is its mean b times a shape. Each of K components describes both.

    In component k, ``log(b / white)`` is Student-t about ``levels[k]``. Given its offset d from
    there, the shape is Student-t about ``means[k] + d * slopes[k]``, with the covariance
    ``F'F + diag(floor) Kernel diag(floor) + diag(grain**2)``.

    Attributes:
        wavelengths: The L bands, in nm.
        weights: (K,), summing to 1.
        levels: The mean log brightness, (K,).
        level_spreads: Its standard deviation, (K,).
        means: The mean shape, (K, L).
        slopes: How the shape changes with log brightness, (K, L).
        factors: F, the main directions in which the shapes vary, (K, rank, L).
        floors: The amplitude of the smooth Gaussian process under each covariance, (K, L).
        grains: The band-by-band variation that the factors leave, (K, L).
        smoothness: The kernel's length, in nm.
    """

    wavelengths: Floats
    weights: Floats
    levels: Floats
    level_spreads: Floats
    means: Floats
    slopes: Floats
    factors: Floats
    floors: Floats
    grains: Floats
    smoothness: float

    def covariance_times(self, matrix: Floats) -> Floats:
        """Return T times each covariance, (K, channels, L), without forming the covariances."""
        factors, floors = self.factors.astype(np.float64), self.floors[:, None].astype(np.float64)
        learned = (matrix @ factors.transpose(0, 2, 1)) @ factors
        smooth = (matrix * floors) @ smooth_kernel(self.wavelengths, self.smoothness) * floors
        return np.asarray(learned + smooth + matrix * self.grains[:, None].astype(np.float64) ** 2)

    def variances(self) -> Floats:
        """Return each covariance's diagonal, (K, L)."""
        parts = np.concatenate([self.factors, self.floors[:, None], self.grains[:, None]], axis=1)
        return np.asarray(np.sum(parts.astype(np.float64) ** 2, axis=1))

    def deviations(self, chosen: Array, rng: np.random.Generator) -> Floats:
        """Draw one zero-mean Gaussian shape with the covariance of each listed component."""
        count, (rank, bands) = len(chosen), self.factors.shape[1:]
        kernel = smooth_kernel(self.wavelengths, self.smoothness) + 1e-9 * np.eye(bands)
        smooth = rng.standard_normal((count, bands)) @ np.linalg.cholesky(kernel).T
        learned = np.einsum("nr,nrl->nl", rng.standard_normal((count, rank)), self.factors[chosen])
        grain = rng.standard_normal((count, bands)) * self.grains[chosen]
        return np.asarray(learned + smooth * self.floors[chosen] + grain)
