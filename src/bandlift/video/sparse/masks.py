"""The conservative mask of Section 6: the pixels to learn from."""

import cv2
import numpy as np

from bandlift._aliases import Floats, Mask

_MARGIN = np.ones((5, 5), np.uint8)
_CONSISTENT = 0.6  # pixels of forward-backward error, summed along the flows
_LEAST_TRAINING_SHARE = 0.25


def training_pixels(moving: Mask, drift: Floats, *, tracked: bool = True) -> Mask:
    """Return the pixels whose registered spectra can be learnt from.

    These are the static ones and, with `tracked`, those whose flow is consistent all around. If
    that makes under a quarter of the frame, as in a pan, the most consistent quarter joins them.

    Args:
        moving: `Registration.moving`.
        drift: `Registration.drift`.
        tracked: False learns from static pixels only, as the paper does.

    Returns:
        A mask, (rows, columns), for `learn_spectra` and `learn_patches`.
    """
    nearby = cv2.dilate(drift, _MARGIN)
    chosen = ~grown(moving) | (tracked & (nearby < _CONSISTENT))
    if chosen.mean() < _LEAST_TRAINING_SHARE:
        chosen |= nearby <= np.quantile(nearby, _LEAST_TRAINING_SHARE)
    return np.asarray(chosen)


def grown(mask: Mask) -> Mask:
    """Return a mask with a margin of two pixels."""
    return np.asarray(cv2.dilate(mask.view(np.uint8), _MARGIN) > 0)
