"""Repairs for frames of one or two bands, such as a filter wheel gives.

Consecutive frames then look so unlike each other that flow between them fails on limbs and cloth.
Flow between two frames of the same band does not, though it assumes a steady motion. Each pixel
mixes both estimates by how well they share their local structure with the frame's own bands.
"""

import cv2
import numpy as np

from bandlift._aliases import Floats
from bandlift._compiled import in_parallel
from bandlift.registration._alignment import dense_flow
from bandlift.video._fusion.evidence import blurred
from bandlift.video._fusion.samples import Sources
from bandlift.video._motion import NARROWEST, pixel_grid, sampled
from bandlift.video._scaling import ScaledFrame

# Chosen by hand on recorded colour video, thinned to one colour a frame.
_PATCH, _NEIGHBOURHOOD = 5, 11  # pixels: where structure is compared, and where that is pooled
_FLAT = 1e-3  # a guide whose local variance is below this explains nothing
_GAP_SHARE = 0.03  # of the squared gap between an estimate's two samples counts against it
_OTHER_GAP = 0.7  # the second estimate counts by half if this times its squared gap is the first's
_GUIDED = 3  # pixels: the guided filter's window


class Repairer:
    """Repairs the frames of a clip in turn, and caches each flow while it spans the frame."""

    def __init__(self) -> None:
        self._flows: dict[tuple[int, int], list[Floats]] = {}

    def repair(self, means: Floats, gaps: Floats, sources: Sources) -> Floats:
        """Mix each missing band with a second estimate, and guide it by the measured ones.

        Both act only as far as the band's two samples disagree.

        Args:
            means: (rows, columns, bands), which is changed in place.
            gaps: Likewise, the second sample less the first.
            sources: Of the samples.

        Returns:
            The square of how far each value moved.
        """
        guide, index = sources.scaled.planes.mean(axis=0), sources.scaled.frame.index
        self._flows = {pair: flows for pair, flows in self._flows.items() if pair[1] > index}
        bands = np.flatnonzero((sources.lenders[1] >= 0) & (sources.places < 0)).tolist()
        moved = np.zeros_like(means)

        def work(number: int, _: int) -> None:
            band = bands[number]
            mean, gap = means[..., band].copy(), gaps[..., band].copy()
            noise = float(sources.noise[:, band].sum(axis=1).min())
            error = np.maximum(blurred(gap * gap, _PATCH) - 3 * noise, 0)
            if (second := self._interpolated(sources, band)) is not None:
                other, other_gap = second
                own_cost, other_cost = _cost(guide, mean, gap), _cost(guide, other, other_gap)
                share = 1 / (1 + np.square(other_cost / own_cost))
                share *= error / (error + _OTHER_GAP * blurred(other_gap**2, _PATCH) + noise)
                mean += share * (other - mean)
            guided, unexplained = _guided_filter(guide, mean, _GUIDED)
            mean += (guided - mean) * error / (error + blurred(unexplained, _GUIDED) + noise)
            moved[..., band] = blurred(np.square(mean - means[..., band]), 3)
            means[..., band] = mean

        in_parallel(work, len(bands))
        return np.maximum(moved, 0, out=moved)

    def _interpolated(self, sources: Sources, band: int) -> tuple[Floats, Floats] | None:
        """Return a band carried along the flow between its two frames, and its samples' gap."""
        start, end = sources.times[:, band].tolist()
        pair = first, second = [sources.neighbours[number] for number in sources.lenders[:, band]]
        is_lit = sources.noise[:, band, 0].max() < 1
        is_repeat = np.array_equal(first.frame.bands, second.frame.bands)
        if not (
            start < 0 < end and is_lit and is_repeat and min(first.planes.shape[1:]) >= NARROWEST
        ):
            return None
        if (key := (first.frame.index, second.frame.index)) not in self._flows:
            self._flows[key] = _repeat_flows(first, second)
        (forward, backward), share = self._flows[key], start / (start - end)
        step = (1 - share) * forward - share * backward  # as in Jiang et al. (2018)
        grid, own = pixel_grid(step.shape[:2]), np.searchsorted(first.frame.bands, band)
        earlier, later = (
            sampled(frame.planes[own], grid + part * step) * gain
            for frame, part, gain in zip(
                pair, (-share, 1 - share), sources.gains[:, band], strict=True
            )
        )
        return earlier + share * (later - earlier), later - earlier


def _repeat_flows(first: ScaledFrame, second: ScaledFrame) -> list[Floats]:
    """Return the flow both ways between the brightness of two frames of the same bands."""
    greys = [frame.compressed().mean(axis=0) for frame in (first, second)]
    scale = 250 / np.quantile(greys[0][::3, ::3], 0.995)
    a, b = (np.asarray(cv2.convertScaleAbs(grey, alpha=scale), np.uint8) for grey in greys)
    return [dense_flow(a, b), dense_flow(b, a)]


def _cost(guide: Floats, estimate: Floats, gap: Floats) -> Floats:
    """Return how much local structure a band and the guide do not share, and how unsure it is."""
    unshared = _local_fit(guide, estimate, _PATCH)[2] + _local_fit(estimate, guide, _PATCH)[2]
    return np.asarray(blurred(unshared + _GAP_SHARE * gap * gap, _NEIGHBOURHOOD) + 1e-5)


def _guided_filter(guide: Floats, image: Floats, side: int) -> tuple[Floats, Floats]:
    """Return an image filtered as by He, Sun and Tang (2010), and the variance that is lost."""
    slope, intercept, unexplained = _local_fit(guide, image, side)
    return blurred(slope, side) * guide + blurred(intercept, side), unexplained


def _local_fit(guide: Floats, image: Floats, side: int) -> tuple[Floats, Floats, Floats]:
    """Return the slope, intercept and residual variance of a line through each window."""
    x, y = blurred(guide, side), blurred(image, side)
    covariance = blurred(guide * image, side) - x * y
    slope = covariance / (np.maximum(blurred(guide * guide, side) - x * x, 0) + _FLAT)
    residual = blurred(image * image, side) - y * y - slope * covariance
    return slope, y - slope * x, np.maximum(residual, 0)
