"""The flows between a clip's frames, each found once, with tests of their reliability."""

from collections.abc import Container
from dataclasses import dataclass, field

import cv2
import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift._compiled import in_parallel
from bandlift.cube import Cube
from bandlift.video.sparse._flow import (
    FlowEstimator,
    box_mean,
    comparable_bands,
    landing_places,
    mosaic_flow,
    warp,
)

LOST = 1.0
"""A pixel is lost if its forward-backward error exceeds this, in pixels."""

CHANGE = 4
"""A pixel has changed if its squared difference is this many times the median."""

_CUT_SHARE = 0.12  # between unrelated real scenes, under 5% of pixels are not lost
_LEAST_CORRELATION = 0.5  # of two aligned frames that show one scene
_MISMATCH = 0.7  # pixels: a flow can be wrong the same way in both directions
_STILL = 0.3  # pixels a frame
_EXPLAINED = 3  # times less difference in detail once aligned


@dataclass(frozen=True, eq=False)
class Link:
    """The flow from one frame to another, and what it shows.

    Attributes:
        flow: The step in x and y of each pixel, (rows, columns, 2).
        fb_error: The forward-backward error in pixels. It is raised where the aligned frames
            disagree, and infinite if the flow leaves the frame.
        moved: Pixels with a flow whose values changed too, as noise gives flat areas a flow.
        certain: Those whose change the flow explains, if it explains most of the frame's too.
        tolerance: The `local_difference` that counts as a change.
        cut: The frames seem to show different scenes.
        reliable: The frames correlate once aligned. Frames without texture never do.
    """

    flow: Floats
    fb_error: Floats
    moved: Mask
    certain: Mask
    tolerance: float
    cut: bool
    reliable: bool


@dataclass
class Links:
    """A cache of the links of one clip, by the indices of their frames."""

    estimate: FlowEstimator = mosaic_flow
    _known: dict[tuple[int, int], Link] = field(default_factory=dict, init=False, repr=False)

    def between(self, indices: tuple[int, int], frames: tuple[Cube, Cube]) -> Link:
        """Return the link from the first frame to the second."""
        if indices not in self._known:
            pairs = (frames, frames[::-1])
            forward, backward = in_parallel(lambda way, _: self.estimate(*pairs[way]), 2)
            self._known[indices] = _link(*frames, forward, backward)
            self._known[indices[1], indices[0]] = _link(frames[1], frames[0], backward, forward)
        return self._known[indices]

    def keep(self, indices: Container[int]) -> None:
        """Forget every link that touches a frame other than these."""
        self._known = {
            (a, b): link for (a, b), link in self._known.items() if a in indices and b in indices
        }


def _link(first: Cube, second: Cube, forward: Floats, backward: Floats) -> Link:
    fb_error = np.linalg.norm(forward + warp(backward, forward), axis=-1)
    x, y = landing_places(forward)
    rows, columns = fb_error.shape
    fb_error[(x < -0.5) | (x > columns - 0.5) | (y < -0.5) | (y > rows - 0.5)] = np.inf
    ours, theirs = comparable_bands(first, second)
    aligned = warp(theirs, forward)
    before, after = local_difference(ours, theirs), local_difference(ours, aligned)
    tolerance = CHANGE * float(np.median(after))
    has_flow = np.hypot(forward[..., 0], forward[..., 1]) > _STILL
    detail_before, detail_after = _detail(ours - theirs), _detail(ours - aligned)
    tracked = has_flow & (detail_before > _EXPLAINED * detail_after + 1e-6) & (fb_error < LOST)
    mismatched = ~tracked & (detail_after > 2 * CHANGE * np.median(detail_after))

    alike = bool(np.mean(ours * aligned) > _LEAST_CORRELATION)
    mostly_lost = bool(np.mean(fb_error < LOST) < _CUT_SHARE)
    cut = mostly_lost or (not alike and (_has_texture(ours) or _has_texture(theirs)))
    moved = tracked | (has_flow & (before > tolerance))
    certain = tracked & (detail_before.mean() > _EXPLAINED * detail_after.mean())
    fb_error[mismatched] += _MISMATCH
    return Link(forward, fb_error, moved, certain, tolerance, cut, alike and not cut)


def local_difference(first: Floats, second: Floats) -> Floats:
    """Return the mean squared difference of two stacks of bands around each pixel."""
    return np.asarray(cv2.blur(np.mean((first - second) ** 2, axis=-1), (5, 5)))


def _detail(difference: Floats) -> Floats:
    """Return a difference's local variance. A colour that differs between bands adds none."""
    return local_difference(difference, box_mean(difference, 5))


def _has_texture(standardised: Floats) -> bool:
    """Whether neighbouring pixels correlate, as those of plain noise do not."""
    return bool(np.sum(standardised[1:] * standardised[:-1]) > standardised.size / 2)
