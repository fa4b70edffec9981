"""Interpolating a band in time, along the flow between its own two measurements."""

from dataclasses import dataclass

import cv2
import numpy as np

from bandlift._aliases import Floats
from bandlift._compiled import in_parallel
from bandlift.registration._alignment import dense_flow
from bandlift.video._motion.estimation import pixel_grid
from bandlift.video._motion.scaling import ScaledFrame


@dataclass(frozen=True, eq=False)
class RepeatFlow:
    """The displacement of each pixel between two frames of the same bands, both ways."""

    first: ScaledFrame
    second: ScaledFrame
    forward: Floats
    backward: Floats

    @classmethod
    def between(cls, first: ScaledFrame, second: ScaledFrame) -> "RepeatFlow":
        """Measure it on the frames' brightness, which needs no guide."""
        greys = [frame.compressed().mean(axis=0) for frame in (first, second)]
        scale = 250 / np.quantile(greys[0][::3, ::3], 0.995)
        a, b = (np.asarray(cv2.convertScaleAbs(grey, alpha=scale), np.uint8) for grey in greys)
        return cls(first, second, *in_parallel(lambda n, _: dense_flow(*(a, b)[:: 1 - 2 * n]), 2))

    def at(self, time: float, band: int, level: float) -> tuple[Floats, Floats]:
        """Return a band interpolated along the flow to a time between, and its samples' gap."""
        start, end = self.first.frame.time, self.second.frame.time
        share, grid = (time - start) / (end - start), pixel_grid(self.forward.shape[:2])
        step = (1 - share) * self.forward - share * self.backward  # as in Jiang et al. (2018)
        earlier, later = (
            cv2.remap(
                frame.planes[own],
                grid + part * step,
                None,
                cv2.INTER_CUBIC,
                None,
                cv2.BORDER_REPLICATE,
            )
            * np.float32(frame.levels[own] / level)
            for frame, part in ((self.first, -share), (self.second, 1 - share))
            for own in np.flatnonzero(frame.frame.bands == band)
        )
        gap = np.asarray(later - earlier, np.float32)
        return np.asarray(earlier + share * gap, np.float32), gap
