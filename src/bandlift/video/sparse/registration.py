"""Sequential registration, and the masks of static and moving pixels (Sections 3 and 6)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from heapq import merge
from typing import NamedTuple

import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift._wavelengths import interpolation_matrix
from bandlift.cube import Cube
from bandlift.video.sparse._flow import LOST, Link, Links, warp
from bandlift.video.sparse.masks import in_one_scene, moving_pixels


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
        unseen &= route.drift >= LOST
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
    _interpolate(data, wavelengths, np.isfinite(steps))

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
        if not link.reliable and in_one_scene(frames, index, index + direction):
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


def _interpolate(data: Floats, wavelengths: Floats, known: Mask) -> None:
    if not known.all():
        weights = interpolation_matrix(wavelengths[known], wavelengths[~known])
        data[..., ~known] = np.einsum("yxk,bk->yxb", data[..., known], weights.astype(np.float32))
