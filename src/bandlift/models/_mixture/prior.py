"""The parameters of the mixture, and the covariances that they stand for."""

from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift.models._base import Shading, smooth_kernel

Value = TypeVar("Value")

COMPONENT_ARRAYS = (
    *("weights", "levels", "level_spreads"),
    *("means", "slopes", "factors", "floors", "grains"),
)
EVEN = Shading(0.0, 0.02)
"""The most even light that a photo is credited with."""

UNKNOWN = Shading(0.0, 0.7)
"""What is assumed where there is no photo to judge by."""

DEGREES = 4.0  # of freedom, of the Student-t distributions of shape and of brightness
MOST_EXEMPLARS = 600  # the regression on them takes the cube of their number in time
ROUGHNESS_LENGTH = 20.0
"""The width in nm of narrow features that training missed. Cross-validation by source chose it."""


def _since_format_2(default: Value) -> Value:
    """Declare a field that stays out of the checksum, which cubes of format 1 have recorded."""
    return field(default=default, metadata={"in_checksum": False})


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
        tempering: The power to which the components' probabilities are raised. Below 1, it allows
            for pooled fits that overlap. The default was chosen on CAVE scenes left out.
        roughness: Narrow features that training may have missed, as a share of each shape at
            550 nm. They widen the error bars, and do not move the estimate.
        error_scale: A factor on the error bars, found by cross-validation.
        own_count: How many components, the first, describe a table of evenly lit samples. The
            others stand for materials that it lacks. It is 0 for a model of scenes.
        exemplars: Some of that table's own spectra, for kernel regression: (copies, count, L).
        level_scatter: How shaded new samples of that kind seem, although they are evenly lit.
        peak: The most that a band is expected to reach, over white, or 0 if there is no telling.
        novelty_limit: A pixel is unfamiliar beyond this squared Mahalanobis distance, for each
            channel, from every component that was fitted to the training data.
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
    tempering: float = _since_format_2(0.72)
    roughness: float = _since_format_2(0.0)
    error_scale: float = _since_format_2(1.0)
    own_count: int = _since_format_2(0)
    exemplars: Floats | None = _since_format_2(None)  # noqa: RUF009
    level_scatter: float = _since_format_2(0.0)
    peak: float = _since_format_2(0.0)
    novelty_limit: float = _since_format_2(8.0)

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

    def rough_amplitudes(self) -> Floats:
        """Return the roughness, (K, L). Unfamiliar materials have more of it in the blue."""
        return np.asarray(self.roughness * self.means * (550 / self.wavelengths) ** 2)

    def roots(self) -> Floats:
        """Return R, (K, rank, L), such that R'R is each covariance with its roughness.

        The finest detail is left out, so that the rank does not grow with the number of bands.
        """
        parts = [self.factors]
        for amplitudes, length in (
            (self.floors, self.smoothness),
            (self.rough_amplitudes(), ROUGHNESS_LENGTH),
        ):
            variances, axes = np.linalg.eigh(smooth_kernel(self.wavelengths, length))
            curves = (axes * np.sqrt(np.abs(variances))).T[-20:]
            parts.append(amplitudes[:, None] * curves)
        return np.concatenate(parts, axis=1)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw spectra, (count, L), relative to white."""
        weights = self.weights.astype(np.float64)
        chosen: Array = rng.choice(len(weights), count, p=weights / weights.sum())
        offsets = rng.standard_normal(count) * self.level_spreads[chosen]
        shapes = self.means[chosen] + offsets[:, None] * self.slopes[chosen]
        roots = self.roots()
        for component in np.unique(chosen):
            members, root = np.flatnonzero(chosen == component), roots[component]
            shapes[members] += rng.standard_t(DEGREES, (len(members), len(root))) @ root
        return np.asarray(np.maximum(shapes, 0) * np.exp(self.levels[chosen] + offsets)[:, None])

    def seen_by(self, matrix: Floats) -> Self:
        """Return the same prior, with each level moving as the mean of these channels does.

        A leaf's mean is ruled by its infrared, and stays still while a camera sees it darken. The
        components of a table are narrow enough in brightness for that to matter.
        """
        if not self.own_count:
            return self
        weights = matrix.mean(axis=0)
        along_level = self.level_spreads[:, None] * self.slopes
        rows = np.concatenate([along_level[:, None], self.factors], axis=1)
        moves = rows @ weights / np.maximum(self.means @ weights, 1e-3)[:, None]
        moves[:, 0] += self.level_spreads
        variances = np.sum(moves**2, axis=1) + 1e-5
        slopes = np.einsum("kr,krl->kl", moves, rows) / variances[:, None]
        factors = rows - moves[:, :, None] * slopes[:, None]
        return replace(self, level_spreads=np.sqrt(variances), slopes=slopes, factors=factors)

    def shaded(self, shading: Shading) -> Self:
        """Return the prior of the same materials under a light that varies from pixel to pixel.

        Brightness then tells less about a shape, and what it no longer explains is one more factor.
        """
        is_own = np.arange(len(self.weights)) < self.own_count
        before, added = self.level_spreads**2, is_own * shading.spread**2
        kept = before / (before + added)
        unexplained = self.slopes * np.sqrt(kept * added)[:, None]
        exemplars = self.exemplars
        if exemplars is not None:
            count = exemplars.shape[1]
            copies = int(np.clip(shading.spread // 0.05, 1, max(MOST_EXEMPLARS // count, 1)))
            logs = np.random.default_rng(0).standard_normal((copies, count, 1))
            if copies > 1:
                logs = (logs - logs.mean(axis=0)) / logs.std(axis=0)
            exemplars = exemplars * np.exp(shading.mean + shading.spread * logs)
        return replace(
            self,
            exemplars=exemplars,
            peak=self.peak * float(np.exp(shading.mean + shading.spread)),
            levels=self.levels + is_own * shading.mean,
            level_spreads=np.sqrt(before + added),
            slopes=self.slopes * kept[:, None],
            factors=np.concatenate([self.factors, unexplained[:, None]], axis=1),
        )
