"""The variance of a restored value: the posterior's, and what the posterior leaves out.

Fusing takes samples' errors to be independent, but the bands of a neighbour share its misalignment,
and a surface may change between the times of its samples.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bandlift._aliases import Floats
from bandlift._compiled import in_parallel
from bandlift.cube import Flag
from bandlift.video._fusion.change import Change, add_cells
from bandlift.video._fusion.gaussian import STRIP, Gaussian
from bandlift.video._fusion.sample_errors import SampleErrors, squared_gradient
from bandlift.video._motion.scaling import ScaledFrame

WEIGHTS = {
    "posterior": 0.85,
    "bending": 1.2,
    "bending_texture": 0.00083,
    "carried_texture": 0.0015,
    "resampled_texture": 0.021,
    "wheel_texture": 0.046,
    "loop_closure": 0.08,
    "slope": 0.47,
    "curvature": 0.069,
    "repair": 0.25,
    "unmatched": 0.0087,
}
"""The weight of each source of error, from scripts/fit_video_error_bars.py."""

_CLIPPED = 0.25  # the relative variance of a pixel in which a band is saturated


@dataclass(frozen=True, eq=False)
class ErrorBudget:
    """All that is known of one restored frame's errors, in units of each band's level.

    Attributes:
        result: The posterior.
        scaled: The frame.
        errors: Of its samples.
        change: Of its surfaces.
        flicker: Each band's relative variance from unsteady light.
        unknown: Each band's variance if no frame of the shot measured it, or else zero.
        repairs: What `repair` returned, if it ran.
    """

    result: Gaussian
    scaled: ScaledFrame
    errors: SampleErrors
    change: Change
    flicker: Floats
    unknown: Floats
    repairs: Floats | None

    def variance(self, weights: Mapping[str, float] = WEIGHTS) -> Floats:
        """Return the total, (rows, bands, columns). It is linear in the weights."""
        scaled, errors, mean = self.scaled, self.errors, self.result.mean
        is_carried = (scaled.places(len(self.unknown)) < 0).astype(np.float32)[:, None]
        bending = errors.bending()
        resampled = weights["resampled_texture"] * scaled.frame.is_resampled
        every = (weights["bending_texture"] * bending + resampled) * errors.texture
        factor = weights["posterior"] + weights["bending"] * bending
        carried = weights["carried_texture"] * errors.texture + errors.mismatch_variance()
        if len(scaled.planes) == 1:  # one band does not show the texture of the rest
            texture = squared_gradient(mean.swapaxes(0, 1)) - errors.noise
            carried += weights["wheel_texture"] * np.maximum(texture, 0)
        relative = np.float32(_CLIPPED) * (scaled.flags & np.uint8(Flag.CLIPPED) > 0)
        is_guessed = scaled.flags & np.uint8(Flag.UNMATCHED | Flag.UNSEEN) > 0
        relative += np.float32(weights["unmatched"]) * is_guessed
        misaligned = errors.alignment_variance()
        # With few measured bands, the prediction cannot repair what the samples get wrong.
        most = 2 + 6 / len(scaled.planes)
        total = np.empty_like(mean)

        def work(top: int, bottom: int) -> None:
            for row in range(top, bottom):
                posterior = self.result.variance[row]
                shared = weights["loop_closure"] * np.minimum(misaligned[row], most * posterior)
                total[row] = factor[row] * posterior + (shared + carried[row]) * is_carried
                total[row] += every[row] + self.unknown[:, None]
                if self.flicker.any() or relative[row].any():
                    total[row] += (self.flicker[:, None] + relative[row]) * mean[row] ** 2

        in_parallel(work, len(total), STRIP)
        change = self.change
        add_cells(weights["slope"] * change.slope + weights["curvature"] * change.curvature, total)
        if self.repairs is not None:
            total += weights["repair"] * self.repairs
        return total
