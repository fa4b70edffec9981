"""Sharpening a mosaic frame's channels with its neighbours in a clip.

Motion brings other filters over each point of the scene, so the neighbours' errors of interpolation
differ from the frame's own, and averaging lowers them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from bandlift._aliases import Bytes, Floats
from bandlift.cube import Cube

_NEIGHBOURS = 2  # frames on each side
_DETAIL = 8.0  # in pixels: only finer detail comes from the neighbours
_TOLERANCE = 0.07  # the mismatch in the root of the brightness at which a neighbour counts half
_SMALLEST = 32  # pixels on a side, for optical flow


@dataclass(frozen=True)
class MosaicRestorer:
    """The video method for frames that have every channel already, at these wavelengths."""

    wavelengths: Floats

    def needs(self, index: int) -> range:
        """Return the frames that one result depends on."""
        return range(index - _NEIGHBOURS, index + _NEIGHBOURS + 1)

    def restore(self, index: int, window: Mapping[int, Any], *, std: bool) -> Cube:
        """Return a frame's channels. Their error bars come later, with the spectra."""
        others = (frame.data for number, frame in window.items() if number != index)
        return Cube(_sharpened(window[index].data, others), self.wavelengths)


def _sharpened(frame: Floats, neighbours: Iterable[Floats]) -> Floats:
    """Return a frame (rows, columns, channels) with the mean detail of those that match it.

    Its broad colours stay its own, so that a region's changes over time are not smoothed.
    """
    guide = _brightness(frame)
    white = float(np.quantile(guide, 0.995)) or 1.0
    places = np.ascontiguousarray(np.indices(guide.shape, np.float32)[::-1].transpose(1, 2, 0))
    change, weights = np.zeros_like(frame), np.ones_like(guide)
    for other in neighbours if min(guide.shape) >= _SMALLEST else ():
        own, theirs = (_picture(each / white) for each in (guide, _brightness(other)))
        matcher = cv2.DISOpticalFlow.create(cv2.DISOpticalFlow_PRESET_MEDIUM)
        flow = matcher.calc(own, theirs, np.zeros_like(places))
        moved = _sampled(other, places + flow)
        mismatch = cv2.GaussianBlur(((_brightness(moved) - guide) / white) ** 2, (0, 0), 1.5)
        weight = 1 / (1 + (mismatch / np.float32(_TOLERANCE**2)) ** 2)
        change += weight[..., None] * (moved - frame)
        weights += weight
    change /= weights[..., None]
    return np.asarray(
        frame + change - cv2.GaussianBlur(change, (0, 0), _DETAIL).reshape(frame.shape)
    )


def _brightness(channels: Floats) -> Floats:
    return np.asarray(np.sqrt(np.maximum(np.einsum("yxc->yx", channels), 0)))


def _picture(values: Floats) -> Bytes:
    return np.asarray(255 * values.clip(0, 1), np.uint8)


def _sampled(channels: Floats, places: Floats) -> Floats:
    """OpenCV rounds small shifts away on more than four channels, so they go four at a time."""
    parts = np.array_split(channels, range(4, channels.shape[2], 4), axis=2)
    return np.dstack(
        [
            cv2.remap(part, places, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
            for part in parts
        ]
    )
