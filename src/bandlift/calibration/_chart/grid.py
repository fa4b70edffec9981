"""Laying the chart's grid of patches over a photo, from four rough corners.

A grid is the (x, y) of the centres of dark skin, bluish green, black and white. A pixel's top left
corner has whole coordinates.
"""

from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift.calibration._chart.target import COLORCHECKER
from bandlift.calibration._sampling import Shrunk, shrink
from bandlift.formats._photos import Photo

_CELLS = COLORCHECKER.cells
_CORNER_CELLS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * _CELLS[-1]
_OUTWARD = np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])
_MARGINS = (0.5, 0.0, 0.85, 1.25, 1.7)
"""From a given corner to its patch's centre, in patches: people click on any of several corners."""
_WORKING_PITCH = 24
_SEARCH_WINDOW, _READ_WINDOW = 0.75, 0.5


@dataclass(frozen=True, eq=False)
class Patches:
    """The patches as read from a photo.

    Attributes:
        grid: Where they are, (4, 2).
        values: (patches, channels), NaN for a patch that is outside the photo or has no data.
        clipped: Whether each is clipped, (patches,).
        likeness: How well they correlate with the reference colours: 1 at best.
    """

    grid: Floats
    values: Floats
    clipped: Mask
    likeness: float

    @property
    def centres(self) -> Floats:
        """Every patch's (x, y), (patches, 2)."""
        return _project(self.grid, _CELLS)

    @property
    def corners(self) -> Floats:
        """The outer corners of the four corner patches, (4, 2)."""
        return _project(self.grid, _CORNER_CELLS + 0.45 * _OUTWARD)


def pitch(outline: Floats) -> float:
    """Return roughly how many pixels lie between patches, given the corners around them all."""
    return float(np.sqrt(cv2.contourArea(outline.astype(np.float32)) / len(_CELLS)))


def read_patches(photo: Photo, outline: Floats, reference: Floats) -> Patches:
    """Find the patches near a convex outline (4, 2), which may start anywhere and run either way.

    `reference` is roughly what the patches should read, (patches, channels).
    """
    spacing = pitch(outline)
    first = np.maximum(outline.min(axis=0) - 1.5 * spacing, 0).astype(int)
    last = np.maximum(outline.max(axis=0) + 1.5 * spacing, first + 1).astype(int)
    block = int(spacing // _WORKING_PITCH)
    area = shrink(photo, block, slice(first[1], last[1]), slice(first[0], last[0]))
    grid = _best_grid(area, outline, reference)

    rows, columns, inside = _samples(area, grid, _READ_WINDOW, 20)
    samples = np.where(inside[..., None], area.pixels[rows, columns], np.nan).astype(np.float64)
    # The middle half by brightness leaves out specks, glints and the edge of a shadow.
    order = np.argsort(samples.sum(axis=2), axis=1)[:, 100:300]
    values = np.take_along_axis(samples, order[..., None], axis=1).mean(axis=1)
    clipped = area.clipped[rows, columns].mean(axis=1) > 0.1
    return Patches(grid, values, clipped, _likeness(_lightness(values), _lightness(reference)))


def _best_grid(area: Shrunk, outline: Floats, reference: Floats) -> Floats:
    """Return the grid whose patches are evenest and most like the reference."""
    lightness, wanted = _lightness(area.pixels), _lightness(reference)

    def cost(grid: Floats) -> float:
        rows, columns, inside = _samples(area, grid, _SEARCH_WINDOW, 6)
        samples = lightness[rows, columns] * inside[..., None]
        means = samples.mean(axis=1)
        unevenness = np.abs(samples - means[:, None]).mean() / (means.std(axis=0).mean() + 1e-12)
        return float(unevenness + 2 * (1 - _likeness(means, wanted)))

    def inset(corners: Floats, margins: tuple[float, ...]) -> Floats:
        return _project(corners, _CORNER_CELLS, _CORNER_CELLS + _OUTWARD * margins)

    turns = [np.roll(way, turn, axis=0) for way in (outline, outline[::-1]) for turn in range(4)]
    grid = min((inset(*choice) for choice in product(turns, product(_MARGINS, repeat=2))), key=cost)
    least = cost(grid)
    # A move shifts one corner, one side or the whole grid.
    groups = np.vstack([np.ones(4), np.eye(4) + np.roll(np.eye(4), 1, axis=1), np.eye(4)])
    moves = [np.outer(group, way) for group in groups for way in (*np.eye(2), *-np.eye(2))]
    for step in (0.25, 0.25, 0.12, 0.12, 0.06):
        for move in moves:
            trial = _project(grid, _CORNER_CELLS + step * move)
            if (value := cost(trial)) < least:
                grid, least = trial, value
    return grid


def _project(corners: Floats, cells: Floats, corner_cells: Floats = _CORNER_CELLS) -> Floats:
    """Return where cells (..., 2) lie in the photo, given where four of them lie."""
    transform = cv2.getPerspectiveTransform(
        corner_cells.astype(np.float32), corners.astype(np.float32)
    )
    points = cv2.perspectiveTransform(cells.reshape(1, -1, 2), transform)
    return np.asarray(points, float).reshape(cells.shape)


def _samples(area: Shrunk, grid: Floats, window: float, count: int) -> tuple[Array, Array, Mask]:
    """Return the row and column of points in each patch, and which are inside the area."""
    steps = (np.indices((count, count)).reshape(2, -1).T / (count - 1) - 0.5) * window
    points = np.floor((_project(grid, _CELLS[:, None] + steps) - area.origin) / area.block)
    held = points.clip(0, np.array(area.clipped.shape[::-1]) - 1).astype(int)
    return held[..., 1], held[..., 0], np.asarray((held == points).all(axis=2))


def _lightness(values: Floats) -> Floats:
    return np.asarray(np.sqrt(np.nan_to_num(values).clip(0)))


def _likeness(seen: Floats, wanted: Floats) -> float:
    """Return the channels' mean correlation, which exposure and white balance do not change."""
    seen, wanted = seen - seen.mean(axis=0), wanted - wanted.mean(axis=0)
    sizes = np.linalg.norm(seen, axis=0) * np.linalg.norm(wanted, axis=0)
    return float(np.mean(np.sum(seen * wanted, axis=0) / (sizes + 1e-20)))
