"""The two conservative masks of Section 6: pixels to restore, and pixels to learn from.

A frame's repeats measure the same bands again, so only the scene can differ between them.
"""

from collections.abc import Collection, Mapping, Sequence

import cv2
import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift._wavelengths import same_grid
from bandlift.cube import Cube
from bandlift.video.sparse._flow import CHANGE, Link, local_difference, standardised

_MARGIN = np.ones((5, 5), np.uint8)
_CONSISTENT = 0.6  # pixels of forward-backward error, summed along the flows
_SAME_VIEW = 0.7  # the correlation of two unaligned frames that show one scene
_LEAST_TRAINING_SHARE = 0.25


def moving_pixels(used: Sequence[tuple[Cube, Sequence[Link]]], clip: Collection[Cube]) -> Mask:
    """Return the pixels that moved, with a margin, (rows, columns).

    A still surface of strong colour also changes from band to band, and attracts a false flow. So
    uncertain motion is dismissed where each frame looks just like its repeat.

    Args:
        used: Each frame that lends a band, with the links from the restored frame to it.
        clip: The frames among which repeats are sought.

    Returns:
        The pixels to restore.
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
        settled &= _unchanged_pixels(frame, clip, links[-1].tolerance if links else first_step)
    return _grown(certain | (moved & ~settled))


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
    chosen = ~_grown(moving) | (tracked & (nearby < _CONSISTENT))
    if chosen.mean() < _LEAST_TRAINING_SHARE:
        chosen |= nearby <= np.quantile(nearby, _LEAST_TRAINING_SHARE)
    return np.asarray(chosen)


def _unchanged_pixels(frame: Cube, clip: Collection[Cube], tolerance: float) -> Mask:
    """Return the pixels that look the same in some repeat, given a `Link.tolerance` for a pan."""
    same = np.zeros(frame.shape[:2], bool)
    contrast = frame.data.std(axis=(0, 1), dtype=np.float64).astype(np.float32)
    contrast[contrast == 0] = 1
    for other in clip:
        if _repeats(frame, other):
            difference = local_difference(frame.data / contrast, other.data / contrast)
            # Twice, as a link's difference holds this frame's noise once, and a repeat's twice.
            same |= difference <= min(2 * tolerance, CHANGE * float(np.median(difference)))
    return same


def in_one_scene(frames: Mapping[int, Cube], first: int, second: int) -> bool:
    """Whether two neighbouring frames show one scene, however unlike their bands are.

    They do if each looks like a repeat of its own, and one of those lies beyond the other frame.
    """
    early, late = (_lookalikes(frames, index) for index in sorted((first, second)))
    return bool(early and late) and (
        max(early) > max(first, second) or min(late) < min(first, second)
    )


def _lookalikes(frames: Mapping[int, Cube], index: int) -> list[int]:
    def picture(frame: Cube) -> Floats:
        return standardised(frame.data.mean(axis=2))

    own = picture(frames[index])
    return [
        number
        for number, other in frames.items()
        if _repeats(frames[index], other) and np.mean(own * picture(other)) > _SAME_VIEW
    ]


def _repeats(frame: Cube, other: Cube) -> bool:
    return other is not frame and same_grid(other.wavelengths, frame.wavelengths)


def _grown(mask: Mask) -> Mask:
    return np.asarray(cv2.dilate(mask.view(np.uint8), _MARGIN) > 0)
