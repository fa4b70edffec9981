"""Finding things that moved too far for dense flow, by searching the whole frame for them."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bandlift._aliases import Array, Bytes, Floats
from bandlift.video._motion.guides import Guide
from bandlift.video._motion.layers import evenly

_SEARCH_SIDE = 140  # frames are shrunk until their area is about this squared
_PATCH, _STRIDE = 12, 7  # in the shrunk frame
_MOST_PATCHES = 32
_LEAST_CONTRAST = 12  # of a patch's grey levels
_LOST = 0.5  # a patch that correlates less than this along the dense flow is searched for
_FOUND = 0.75  # the correlation that counts as a match
_SAME_DISPLACEMENT = 2.5  # pixels of the shrunk frame
_FEWEST_AGREEING = 3
_MOST_OBJECTS = 2


def distant_matches(first: Guide, second: Guide, flow: Floats) -> list[tuple[Array, Floats]]:
    """Return points, and where they went, for each object that the dense `flow` has lost."""
    pictures = [guide.picture(edges=False) for guide in (first, second)]
    warped = cv2.remap(pictures[1], flow, None, cv2.INTER_NEAREST, None, cv2.BORDER_REPLICATE)
    scale = max(round(np.sqrt(warped.size) / _SEARCH_SIDE), 1)
    shrunk = (
        cv2.resize(picture, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
        for picture in (*pictures, warped)
    )
    corners, shifts = _search(*shrunk) if min(warped.shape) > scale * _PATCH else ([], [])
    places, steps = np.reshape(corners, (-1, 2)), np.reshape(shifts, (-1, 2))
    matches = []
    for _ in range(_MOST_OBJECTS):
        # One patch matches by chance. Several that agree do not.
        agree = np.linalg.norm(steps[:, None] - steps, axis=2) <= _SAME_DISPLACEMENT
        if agree.sum(axis=1).max(initial=0) < _FEWEST_AGREEING:
            break
        inliers = agree[agree.sum(axis=1).argmax()]
        low, high = places[inliers].min(axis=0) - 2, places[inliers].max(axis=0) + _PATCH + 2
        is_near = ((first.textured >= scale * low) & (first.textured < scale * high)).all(axis=1)
        if is_near.any():
            shift = scale * np.median(steps[inliers], axis=0)
            matches.append(_track(pictures, first.textured[is_near], shift))
        places, steps = places[~inliers], steps[~inliers]
    return matches


def _search(first: Array, second: Array, warped: Array) -> tuple[list[Array], list[Array]]:
    """Return the corners of patches unlike `warped`, and the displacement of their best match."""
    patches = [
        sliding_window_view(picture, (_PATCH, _PATCH))[::_STRIDE, ::_STRIDE].astype(np.float32)
        for picture in (first, warped)
    ]
    own, other = (patch - patch.mean(axis=(2, 3), keepdims=True) for patch in patches)
    contrast = own.std(axis=(2, 3))
    correlation = np.abs((own * other).mean(axis=(2, 3))) / (contrast * other.std(axis=(2, 3)) + 1)
    lost = np.argwhere((correlation < _LOST) & (contrast > _LEAST_CONTRAST)) * _STRIDE
    corners, shifts = [], []
    for y, x in lost[evenly(len(lost), _MOST_PATCHES)]:
        patch = first[y : y + _PATCH, x : x + _PATCH]
        _, best, _, place = cv2.minMaxLoc(cv2.matchTemplate(second, patch, cv2.TM_CCOEFF_NORMED))
        if best > _FOUND:
            corners.append(np.array([x, y]))
            shifts.append(np.subtract(place, (x, y)))
    return corners, shifts


def _track(pictures: list[Bytes], points: Array, shift: Floats) -> tuple[Array, Floats]:
    """Track points from a rough shift. Return the forward-backward consistent ones, and ends."""
    points = points[evenly(len(points), 1000)]
    places = [points.astype(np.float32)]
    for side, guess in enumerate((shift, -shift)):
        ends, _, _ = cv2.calcOpticalFlowPyrLK(
            pictures[side],
            pictures[1 - side],
            places[-1],
            (places[-1] + guess).astype(np.float32),
            winSize=(9, 9),
            maxLevel=1,
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        places.append(np.asarray(ends, np.float32))
    is_inside = ((places[1] >= 0) & (places[1] <= np.array(pictures[0].shape[::-1]) - 1)).all(1)
    kept = is_inside & (np.linalg.norm(places[2] - places[0], axis=1) < 0.7)
    return points[kept], places[1][kept]
