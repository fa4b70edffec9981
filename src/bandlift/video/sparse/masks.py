"""The two conservative masks of Section 6: pixels to restore, and pixels to learn from."""

from collections.abc import Collection, Sequence

import cv2
import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift.cube import Cube
from bandlift.video.sparse._links import Link
from bandlift.video.sparse._repeats import unchanged_pixels

_MARGIN = np.ones((5, 5), np.uint8)
_CONSISTENT = 0.6  # pixels of drift
_LEAST_TRAINING_SHARE = 0.25


def moving_pixels(used: Sequence[tuple[Cube, Sequence[Link]]], clip: Collection[Cube]) -> Mask:
    """Return the pixels that moved, given each frame that is used and the links that lead to it.

    A still surface of strong colour also changes from band to band, and attracts a false flow. So
    motion that is not certain is dismissed where each frame looks just as it does
    when its bands come round again.
    """
    certain, moved = np.zeros((2, *used[0][0].shape[:2]), bool)
    for _, links in used:
        for link in links:
            certain |= link.certain
            moved |= link.moved
    # Bands differ in their noise, so a frame is judged by a link that it is part of.
    first_step = max((links[0].tolerance for _, links in used if links), default=0.0)
    settled = np.ones_like(moved)
    for frame, links in used:
        settled &= unchanged_pixels(frame, clip, links[-1].tolerance if links else first_step)
    return _grown(certain | (moved & ~settled))


def training_pixels(moving: Mask, drift: Floats, *, tracked: bool = True) -> Mask:
    """Return the pixels whose registered spectra can be learnt from.

    These are the static ones and, with `tracked`, those whose flow is consistent all around. If
    that makes under a quarter of the frame, as in a pan, the most consistent quarter joins them.
    """
    nearby = cv2.dilate(drift, _MARGIN)
    chosen = ~_grown(moving) | (tracked & (nearby < _CONSISTENT))
    if chosen.mean() < _LEAST_TRAINING_SHARE:
        chosen |= nearby <= np.quantile(nearby, _LEAST_TRAINING_SHARE)
    return np.asarray(chosen)


def _grown(mask: Mask) -> Mask:
    return np.asarray(cv2.dilate(mask.view(np.uint8), _MARGIN) > 0)
