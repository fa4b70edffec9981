"""What a frame's repeats show. They measure its bands again, so only the scene can differ."""

from collections.abc import Collection, Mapping

import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift._wavelengths import same_grid
from bandlift.cube import Cube
from bandlift.video.sparse._flow import standardised
from bandlift.video.sparse._links import CHANGE, local_difference

_SAME_VIEW = 0.7  # the correlation of two frames, unaligned


def unchanged_pixels(frame: Cube, clip: Collection[Cube], tolerance: float) -> Mask:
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
