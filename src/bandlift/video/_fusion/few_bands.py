"""Repairs for frames of one or two bands, such as a filter wheel gives.

Consecutive frames then look so unlike each other that flow between them fails on limbs and cloth.
Flow between two frames of the same band does not, though it assumes a steady motion. Each pixel
mixes both estimates by how well they share their local structure with the frame's own bands.
"""

import cv2
import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._compiled import in_parallel
from bandlift.video._fusion.gaussian import Gaussian
from bandlift.video._fusion.samples import Samples
from bandlift.video._motion.repeat_flow import RepeatFlow
from bandlift.video._motion.scaling import ScaledFrame

# Chosen by hand on recorded colour video, thinned to one colour a frame.
_PATCH, _NEIGHBOURHOOD = 5, 11  # pixels: where structure is compared, and where that is pooled
_FLAT = 1e-3  # a guide whose local variance is below this explains nothing
_GAP_SHARE = 0.03  # of the squared gap between an estimate's two samples counts against it
_OTHER_GAP = (
    0.7  # the second estimate counts by half if its squared gap, times this, is the first's
)
_GUIDED = 3  # pixels: the guided filter's window


def repair(
    result: Gaussian,
    scaled: ScaledFrame,
    samples: Samples,
    flows: dict[int, RepeatFlow],
    levels: Floats,
) -> Floats:
    """Mix each missing band with its interpolation by `flows`, and guide it by the measured ones.

    Both act only as far as the band's two samples disagree.

    Returns:
        The square of how far each value moved, shaped as `result`.
    """
    guide = scaled.planes.mean(axis=0)
    bands = np.setdiff1d(np.flatnonzero(samples.sources[1] >= 0), scaled.frame.bands).tolist()

    moved = np.zeros_like(result.mean)

    def work(number: int, _: int) -> None:
        band = bands[number]
        mean = result.mean[:, band].copy()
        noise = float(samples.noise[:, band].sum(axis=1).min())
        gap = samples.values[1, :, band] - samples.values[0, :, band]
        error = np.maximum(_blur(gap * gap, _PATCH) - 3 * noise, 0)
        if band in flows:
            other, other_gap = flows[band].at(scaled.frame.time, band, float(levels[band]))
            own_cost, other_cost = _cost(guide, mean, gap), _cost(guide, other, other_gap)
            share = 1 / (1 + np.square(other_cost / own_cost))
            share *= error / (error + _OTHER_GAP * _blur(other_gap * other_gap, _PATCH) + noise)
            mean += share * (other - mean)
        guided, unexplained = _guided_filter(guide, mean, _GUIDED)
        mean += (guided - mean) * error / (error + _blur(unexplained, _GUIDED) + noise)
        moved[:, band] = _blur(np.square(mean - result.mean[:, band]), 3)
        result.mean[:, band] = mean

    in_parallel(work, len(bands))
    return np.maximum(moved, 0, out=moved)


def _cost(guide: Floats, estimate: Floats, gap: Floats) -> Floats:
    """Return how much local structure a band and the guide do not share, and how unsure it is."""
    unshared = _local_fit(guide, estimate, _PATCH)[2] + _local_fit(estimate, guide, _PATCH)[2]
    return np.asarray(_blur(unshared + _GAP_SHARE * gap * gap, _NEIGHBOURHOOD) + 1e-5)


def _guided_filter(guide: Floats, image: Floats, side: int) -> tuple[Floats, Floats]:
    """Return an image filtered as by He, Sun and Tang (2010), and the variance that is lost."""
    slope, intercept, unexplained = _local_fit(guide, image, side)
    return _blur(slope, side) * guide + _blur(intercept, side), unexplained


def _local_fit(guide: Floats, image: Floats, side: int) -> tuple[Floats, Floats, Floats]:
    """Return the slope, intercept and residual variance of a line through each window."""
    x, y = _blur(guide, side), _blur(image, side)
    covariance = _blur(guide * image, side) - x * y
    slope = covariance / (np.maximum(_blur(guide * guide, side) - x * x, 0) + _FLAT)
    residual = _blur(image * image, side) - y * y - slope * covariance
    return slope, y - slope * x, np.maximum(residual, 0)


def _blur(image: Array, side: int) -> Floats:
    return np.asarray(cv2.blur(image, (side, side)), np.float32)
