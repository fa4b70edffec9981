"""Optical flow between frames that measured different bands (Section 3), and its reliability."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import TypeAlias

import cv2
import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift._compiled import in_parallel
from bandlift._wavelengths import interpolation_matrix
from bandlift.cube import Cube

FlowEstimator: TypeAlias = Callable[[Cube, Cube], Floats]
"""Returns the (rows, columns, 2) step in x and y from each pixel of one frame to the other."""

# The share of each of five bands in each cell of a 3x3 set, row by row (Figure 6a).
_CELLS = np.array(
    [
        [0.5, 0.5, 0, 0, 0],
        [1, 0, 0, 0, 0],
        [0.5, 0, 0, 0.5, 0],
        [0, 1, 0, 0, 0],
        [0, 0, 1, 0, 0],
        [0, 0, 0, 1, 0],
        [0, 0.5, 0, 0, 0.5],
        [0, 0, 0, 0, 1],
        [0, 0, 0, 0.5, 0.5],
    ]
)
_CONTRAST = 2000  # OpenCV damps the flow by a fixed amount, and finds none in images of 0-1
_THUMBNAIL = (12, 12)  # coarse enough for two frames to look alike before they are aligned
_REVERSED = -0.4

LOST = 1.0
"""A pixel is lost if its forward-backward error exceeds this, in pixels."""

CHANGE = 4
"""A pixel has changed if its squared difference is this many times the median."""

_CUT_SHARE = 0.12  # between unrelated real scenes, under 5% of pixels are not lost
_LEAST_CORRELATION = 0.5  # of two aligned frames that show one scene
_MISMATCH = 0.7  # pixels: a flow can be wrong the same way in both directions
_STILL = 0.3  # pixels a frame
_EXPLAINED = 3  # times less difference in detail once aligned


def spatio_spectral_image(bands: Floats) -> Floats:
    """Return (rows, columns, bands) as one image in which each pixel is a 3x3 set of its bands.

    Five bands fill the centre and the sides, and a corner is the mean of the two sides beside
    it. Fewer bands are interpolated to five, and more are averaged with their neighbours.
    """
    rows, columns, count = bands.shape
    given, five = np.linspace(0, 1, count), np.linspace(0, 1, 5)
    shares = (
        interpolation_matrix(given, five) if count <= 5 else interpolation_matrix(five, given).T
    )
    cells = (_CELLS @ (shares / shares.sum(axis=1, keepdims=True))).astype(np.float32)
    sets = np.einsum("yxb,ijb->yixj", bands, cells.reshape(3, 3, count))
    return np.asarray(sets.reshape(3 * rows, 3 * columns))


def comparable_bands(first: Cube, second: Cube) -> tuple[Floats, Floats]:
    """Return the bands of two frames that are each other's nearest, made to look alike.

    Each has mean 0 and variance 1, which evens out the lamp and the filter's gains. One whose
    contrast is the reverse of its partner's is negated.
    """
    gaps = np.abs(first.wavelengths[:, None] - second.wavelengths)
    partners = gaps.argmin(axis=1)
    mutual = np.flatnonzero(gaps.argmin(axis=0)[partners] == np.arange(len(partners)))
    ours = [standardised(first.data[..., band]) for band in mutual]
    theirs = [standardised(second.data[..., band]) for band in partners[mutual]]
    theirs = [-b if _is_reversed(a, b) else b for a, b in zip(ours, theirs, strict=True)]
    return np.stack(ours, axis=-1), np.stack(theirs, axis=-1)


def mosaic_flow(first: Cube, second: Cube) -> Floats:
    """Return Farnebäck's flow between two frames' spatio-spectral images, in frame pixels."""
    images = map(spatio_spectral_image, comparable_bands(first, second))
    # The polynomials must span several sets, or they fit the pattern of the sets, which is still.
    flow = _farneback(*images, window=17, radius=9, sigma=3.0)
    return np.asarray(cv2.resize(flow, first.shape[1::-1], interpolation=cv2.INTER_AREA) / 3)


def band_flow(first: Cube, second: Cube, wavelength: float) -> Floats:
    """Return Farnebäck's flow from the one band of the first frame nearest to a wavelength."""
    band = np.abs(first.wavelengths - wavelength).argmin(keepdims=True)
    single = Cube(first.data[..., band], first.wavelengths[band])
    images = (bands[..., 0] for bands in comparable_bands(single, second))
    return _farneback(*images, window=7, radius=3, sigma=1.0)


def warp(image: Floats, flow: Floats) -> Floats:
    """Return (rows, columns, channels) sampled where a flow points. Its edges extend outwards."""
    places = landing_places(flow)
    # OpenCV rounds the places to 1/32 of a pixel unless it is given 1, 3 or 4 channels.
    planes = [
        cv2.remap(plane, places[0], places[1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        for plane in np.ascontiguousarray(np.moveaxis(image, -1, 0), dtype=np.float32)
    ]
    return np.stack(planes, axis=-1)


def box_mean(bands: Floats, side: int) -> Floats:
    """Return each band's mean over a square about each pixel, for any number of bands."""
    return np.stack([cv2.blur(band, (side, side)) for band in np.moveaxis(bands, -1, 0)], axis=-1)


def landing_places(flow: Floats) -> Floats:
    """Return the x and the y at which each pixel lands, (2, rows, columns)."""
    places = np.indices(flow.shape[:2], np.float32)[::-1] + np.moveaxis(flow, -1, 0)
    return np.ascontiguousarray(places, dtype=np.float32)


def _farneback(*images: Floats, window: int, radius: int, sigma: float) -> Floats:
    first, second = (_CONTRAST * image for image in images)
    flow = np.zeros((*first.shape, 2), np.float32)
    cv2.calcOpticalFlowFarneback(first, second, flow, 0.5, 8, window, 3, radius, sigma, 0)
    return flow


def standardised(band: Array) -> Floats:
    """Return a band with mean 0 and variance 1, or zeros if it is flat."""
    centred = band - band.mean(dtype=np.float64)
    return np.asarray(centred / (centred.std() or 1), np.float32)


def _is_reversed(first: Floats, second: Floats) -> bool:
    a, b = (
        standardised(cv2.resize(band, _THUMBNAIL, interpolation=cv2.INTER_AREA))
        for band in (first, second)
    )
    return bool(np.mean(a * b) < _REVERSED)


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
