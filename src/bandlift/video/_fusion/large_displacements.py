"""Finding things that moved too far for dense flow, by searching the whole frame for them."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bandlift._aliases import Array, Bytes, Floats
from bandlift.video._fusion.guides import Guide
from bandlift.video._fusion.layers import evenly

_SEARCH_SIDE = 140  # frames are shrunk until their area is about this squared
_PATCH, _STRIDE = 12, 7  # in the shrunk frame
_MOST_PATCHES = 32
_LEAST_CONTRAST = 12  # of a patch's grey levels
_LOST, _FOUND = 0.5, 0.75  # correlations
_SAME_LEAP = 2.5
_FEWEST_VOTES = 3
_MOST_LEAPS = 2


def leaping_matches(first: Guide, second: Guide, flow: Floats) -> list[tuple[Array, Floats]]:
    """Return points, and where they went, for each thing that a `flow` of places has lost."""
    pictures = [guide.picture(edges=False) for guide in (first, second)]
    followed = cv2.remap(pictures[1], flow, None, cv2.INTER_NEAREST, None, cv2.BORDER_REPLICATE)
    scale = max(round(np.sqrt(followed.size) / _SEARCH_SIDE), 1)
    shrunk = (
        cv2.resize(picture, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
        for picture in (*pictures, followed)
    )
    corners, leaps = _search(*shrunk) if min(followed.shape) > scale * _PATCH else ([], [])
    places, steps = np.reshape(corners, (-1, 2)), np.reshape(leaps, (-1, 2))
    matches = []
    for _ in range(_MOST_LEAPS):
        # One patch matches by chance. Several that agree do not.
        agree = np.linalg.norm(steps[:, None] - steps, axis=2) <= _SAME_LEAP
        if agree.sum(axis=1).max(initial=0) < _FEWEST_VOTES:
            break
        voters = agree[agree.sum(axis=1).argmax()]
        low, high = places[voters].min(axis=0) - 2, places[voters].max(axis=0) + _PATCH + 2
        is_near = ((first.textured >= scale * low) & (first.textured < scale * high)).all(axis=1)
        if is_near.any():
            leap = scale * np.median(steps[voters], axis=0)
            matches.append(_track(pictures, first.textured[is_near], leap))
        places, steps = places[~voters], steps[~voters]
    return matches


def _search(first: Array, second: Array, followed: Array) -> tuple[list[Array], list[Array]]:
    """Return the corners of patches that are unlike `followed`, and the way to their doubles."""
    patches = [
        sliding_window_view(picture, (_PATCH, _PATCH))[::_STRIDE, ::_STRIDE].astype(np.float32)
        for picture in (first, followed)
    ]
    own, other = (patch - patch.mean(axis=(2, 3), keepdims=True) for patch in patches)
    contrast = own.std(axis=(2, 3))
    likeness = np.abs((own * other).mean(axis=(2, 3))) / (contrast * other.std(axis=(2, 3)) + 1)
    lost = np.argwhere((likeness < _LOST) & (contrast > _LEAST_CONTRAST)) * _STRIDE
    corners, leaps = [], []
    for y, x in lost[evenly(len(lost), _MOST_PATCHES)]:
        patch = first[y : y + _PATCH, x : x + _PATCH]
        _, best, _, place = cv2.minMaxLoc(cv2.matchTemplate(second, patch, cv2.TM_CCOEFF_NORMED))
        if best > _FOUND:
            corners.append(np.array([x, y]))
            leaps.append(np.subtract(place, (x, y)))
    return corners, leaps


def _track(pictures: list[Bytes], points: Array, leap: Floats) -> tuple[Array, Floats]:
    """Return the points that can be followed there and back from a rough leap, and their ends."""
    points = points[evenly(len(points), 1000)]
    places = [points.astype(np.float32)]
    for side, guess in enumerate((leap, -leap)):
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
