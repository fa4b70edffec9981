"""Sequential registration by optical flow, and the mask of moving pixels (Sections 3 and 6).

A frame's repeats measure the same bands again, so only the scene can differ between them.
"""

from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from heapq import merge
from typing import NamedTuple, TypeAlias

import cv2
import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift._compiled import in_parallel
from bandlift._wavelengths import interpolation_matrix, same_grid
from bandlift.cube import Cube
from bandlift.registration._warping import pixel_grid, sampled
from bandlift.video._clip import blurred
from bandlift.video._motion import SAME_PLACE
from bandlift.video.sparse.masks import grown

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
_THUMBNAIL = 12  # pixels: coarse enough for two frames to look alike before they are aligned
_REVERSED = -0.4  # with a lower correlation, two bands have opposite contrast

CONSISTENT = 1.0
"""The largest forward-backward error, in pixels, of a pixel that is not lost."""

CHANGE = 4
"""A pixel has changed if its squared difference is this many times the median."""

_CUT_SHARE = 0.12  # between unrelated real scenes, under 5% of pixels are not lost
_LEAST_CORRELATION = 0.5  # of two aligned frames that show one scene
_STILL = 0.3  # pixels a frame
_EXPLAINED = 3  # a flow explains a change if aligning divides the difference in detail by this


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
    return sampled(image, pixel_grid(flow.shape) + flow, cv2.INTER_LINEAR).reshape(image.shape)


def box_mean(bands: Floats, side: int) -> Floats:
    """Return each band's mean over a square about each pixel, for any number of bands."""
    return np.stack([blurred(band, side) for band in np.moveaxis(bands, -1, 0)], axis=-1)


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
        standardised(cv2.resize(band, (_THUMBNAIL, _THUMBNAIL), interpolation=cv2.INTER_AREA))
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
    x, y = np.moveaxis(pixel_grid(forward.shape) + forward, 2, 0)
    rows, columns = fb_error.shape
    fb_error[(x < -0.5) | (x > columns - 0.5) | (y < -0.5) | (y > rows - 0.5)] = np.inf
    ours, theirs = comparable_bands(first, second)
    aligned = warp(theirs, forward)
    before, after = local_difference(ours, theirs), local_difference(ours, aligned)
    tolerance = CHANGE * float(np.median(after))
    has_flow = np.hypot(forward[..., 0], forward[..., 1]) > _STILL
    detail_before, detail_after = _detail(ours - theirs), _detail(ours - aligned)
    is_explained = detail_before > _EXPLAINED * detail_after + 1e-6
    tracked = has_flow & is_explained & (fb_error < CONSISTENT)
    mismatched = ~tracked & (detail_after > 2 * CHANGE * np.median(detail_after))

    alike = bool(np.mean(ours * aligned) > _LEAST_CORRELATION)
    mostly_lost = bool(np.mean(fb_error < CONSISTENT) < _CUT_SHARE)
    cut = mostly_lost or (not alike and (_has_texture(ours) or _has_texture(theirs)))
    moved = tracked | (has_flow & (before > tolerance))
    certain = tracked & (detail_before.mean() > _EXPLAINED * detail_after.mean())
    fb_error[mismatched] += SAME_PLACE  # a flow can be wrong the same way in both directions
    return Link(forward, fb_error, moved, certain, tolerance, cut, alike and not cut)


def local_difference(first: Floats, second: Floats) -> Floats:
    """Return the mean squared difference of two stacks of bands around each pixel."""
    return blurred(np.mean((first - second) ** 2, axis=-1), 5)


def _detail(difference: Floats) -> Floats:
    """Return a difference's local variance. A colour that differs between bands adds none."""
    return local_difference(difference, box_mean(difference, 5))


def _has_texture(standardised: Floats) -> bool:
    """Whether neighbouring pixels correlate, as those of plain noise do not."""
    return bool(np.sum(standardised[1:] * standardised[:-1]) > standardised.size / 2)


@dataclass(frozen=True, eq=False)
class Registration:
    """A frame with every band, those that it did not measure fetched from other frames.

    Attributes:
        data: The spectra s, float32 (rows, columns, bands).
        wavelengths: The bands, in nm.
        steps: For each band, how many frames away it was measured: 0 in this one. Infinite if no
            frame of this scene has it, and it was interpolated between the bands either side.
        reliable: For each band, whether every flow on the way to it was `Link.reliable`.
        moving: Pixels where motion was detected, with a margin. These are restored.
        drift: The largest sum of `Link.fb_error` on the way to any band, in pixels.
        unseen: Pixels that neither neighbouring frame shows.
    """

    data: Floats
    wavelengths: Floats
    steps: Floats
    reliable: Mask
    moving: Mask
    drift: Floats
    unseen: Mask

    @property
    def measured(self) -> Array:
        """The indices of the bands that this frame measured."""
        return np.flatnonzero(self.steps == 0)


class _Route(NamedTuple):
    """The flows from the frame being registered to another, joined end to end."""

    steps: int
    frame: Cube
    flow: Floats
    drift: Floats
    links: tuple[Link, ...] = ()

    @property
    def reliable(self) -> bool:
        return all(link.reliable for link in self.links)


def register(
    frames: Mapping[int, Cube], index: int, wavelengths: Floats, links: Links | None = None
) -> Registration:
    """Fetch each band that a frame lacks from the nearest frame that has it, before or after.

    Args:
        frames: Finite frames of one size, by consecutive index: ``dict(enumerate(clip))``.
        index: The frame to complete.
        wavelengths: Every band of the clip, in nm, ascending.
        links: Finds the flows. Pass the same one for each frame of a clip to find each once.

    Returns:
        The completed frame, with its masks.
    """
    links = links or Links()
    here = frames[index]
    size = here.shape[:2]
    zeros = np.zeros((*size, 3), np.float32)
    start = _Route(0, here, zeros[..., :2], zeros[..., 2])
    sources = dict.fromkeys(_bands(here, wavelengths).tolist(), start)
    unseen = np.full(size, len(sources) < len(wavelengths))
    chains = [_routes(frames, index, direction, start, links) for direction in (-1, 1)]
    for route in merge(*chains, key=lambda route: route.steps) if unseen.any() else ():
        unseen &= route.drift >= CONSISTENT
        for band in _bands(route.frame, wavelengths).tolist():
            if band not in sources or route.reliable > sources[band].reliable:
                sources[band] = route
        if sum(source.reliable for source in sources.values()) == len(wavelengths):
            break

    routes = {id(route): route for route in sources.values()}.values()
    moving = moving_pixels([(route.frame, route.links) for route in routes], frames.values())
    drift = np.max([route.drift for route in routes], axis=0) * moving
    data = np.empty((*size, len(wavelengths)), np.float32)
    steps, reliable = np.full(len(wavelengths), np.inf), np.zeros(len(wavelengths), bool)
    for route in routes:
        bands = _bands(route.frame, wavelengths)
        wanted = [sources[band] is route for band in bands.tolist()]
        flow = route.flow * moving[..., None]
        data[..., bands[wanted]] = warp(route.frame.data[..., wanted], flow)
        steps[bands[wanted]], reliable[bands[wanted]] = route.steps, route.reliable
    if not (known := np.isfinite(steps)).all():
        weights = interpolation_matrix(wavelengths[known], wavelengths[~known])
        data[..., ~known] = np.einsum("yxk,bk->yxb", data[..., known], weights.astype(np.float32))

    if np.isfinite(steps[steps > 0]).any():
        unseen &= moving
    return Registration(data, wavelengths, steps, reliable, moving, drift, unseen)


def _routes(
    frames: Mapping[int, Cube], index: int, direction: int, route: _Route, links: Links
) -> Iterator[_Route]:
    """Yield the routes to later or earlier frames, stepping over a corrupt one, up to a cut."""
    while index + direction in frames:
        stride = 1
        link = links.between((index, index + direction), (route.frame, frames[index + direction]))
        if not link.reliable and _in_one_scene(frames, index, index + direction):
            # The bands are too unlike to tell what moved, which leaves that to the repeats.
            anywhere = np.ones_like(link.moved)
            link = replace(link, moved=anywhere, certain=~anywhere, cut=False, reliable=True)
        if not link.reliable and (beyond := index + 2 * direction) in frames:
            skipping = links.between((index, beyond), (route.frame, frames[beyond]))
            if skipping.reliable:
                stride, link = 2, skipping
        if link.cut:
            return
        index += stride * direction
        # Kept finite, as interpolating an infinity gives NaN.
        onward = warp(np.dstack([link.flow, np.minimum(link.fb_error, 1e3)]), route.flow)
        flow, drift = route.flow + onward[..., :2], route.drift + onward[..., 2]
        route = _Route(route.steps + stride, frames[index], flow, drift, (*route.links, link))
        yield route


def _bands(frame: Cube, wavelengths: Floats) -> Array:
    return np.asarray(np.abs(frame.wavelengths[:, None] - wavelengths).argmin(axis=1))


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
    return grown(certain | (moved & ~settled))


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


def _in_one_scene(frames: Mapping[int, Cube], first: int, second: int) -> bool:
    """Whether two neighbouring frames show one scene, however unlike their bands are.

    They do if each looks like a repeat of its own, and one of those lies beyond the other frame.
    """
    early, late = (_lookalikes(frames, index) for index in sorted((first, second)))
    return bool(early and late) and (
        max(early) > max(first, second) or min(late) < min(first, second)
    )


def _lookalikes(frames: Mapping[int, Cube], index: int) -> list[int]:
    own = standardised(frames[index].data.mean(axis=2))
    repeats = {n: f.data.mean(axis=2) for n, f in frames.items() if _repeats(frames[index], f)}
    return [
        n for n, one in repeats.items() if np.mean(own * standardised(one)) > _LEAST_CORRELATION
    ]


def _repeats(frame: Cube, other: Cube) -> bool:
    return other is not frame and same_grid(other.wavelengths, frame.wavelengths)
