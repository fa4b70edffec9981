"""Laying a chart's grid over a photo, and reading its patches.

A grid is the homography from a patch's (column, row) to its centre's (x, y) in the photo. A
pixel's top left corner has whole coordinates.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift.calibration._chart.lattices import mapped
from bandlift.calibration._chart.target import Chart, lightness
from bandlift.calibration._sampling import Shrunk, shrink
from bandlift.formats._photos import Photo

_OUTWARD = np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])
_MARGINS = (0.5, 0.0, 0.85, 1.25, 1.7)
"""From a given corner to its patch's centre, in patches: people click on any of several corners."""
_STEPS = (0.25, 0.25, 0.12, 0.12, 0.06)  # in patches
_LEAST_GAIN = 1e-3  # a smaller one comes of noise, or of sliding toward the brighter light
_WORKING_PITCH = 24
_SEARCH_WINDOW, _READ_WINDOW = 0.75, 0.5


@dataclass(frozen=True, eq=False)
class Patches:
    """A chart as read from a photo.

    Attributes:
        chart: Which chart it is.
        grid: Where it is, (3, 3).
        values: (patches, channels), NaN for a patch that is outside the photo or has no data.
        clipped: Whether each is clipped.
        unevenness: How much the patches vary within themselves, over how much they differ.
    """

    chart: Chart
    grid: Floats
    values: Floats
    clipped: Mask
    unevenness: float

    @property
    def centres(self) -> Floats:
        """Every patch's (x, y)."""
        return mapped(self.grid, self.chart.cells)

    @property
    def corners(self) -> Floats:
        """The outer corners of the four corner patches, from the first patch along its row."""
        return mapped(self.grid, _corner_cells(self.chart, 0.45))

    def off_centre(self, outline: Floats) -> float:
        """Return how many patches lie between the middle of an outline and the chart's."""
        middle = mapped(np.linalg.inv(self.grid), outline).mean(axis=0)
        return float(np.abs(middle - self.chart.cells[-1] / 2).max())

    @property
    def likeness(self) -> float:
        """How well the values correlate with the chart's reference: 1 at best."""
        return float(self.chart.likeness(self.values))


def pitch(outline: Floats, chart: Chart) -> float:
    """Return roughly how many pixels lie between patches, given the corners around them all."""
    return float(np.sqrt(cv2.contourArea(outline.astype(np.float32)) / len(chart)))


def patches_on(photo: Photo, chart: Chart, grid: Floats) -> Patches:
    """Read the chart on a grid that is nearly right."""
    area = _area(photo, mapped(grid, _corner_cells(chart, 0.5)), chart)
    return _read(area, *_best_grid(area, [(chart, grid)]))


def patches_within(photo: Photo, charts: Sequence[Chart], outline: Floats) -> Patches:
    """Read a chart near a convex outline (4, 2), which may start anywhere and run either way."""
    area = _area(photo, outline, charts[0])
    turns = [np.roll(way, turn, axis=0) for way in (outline, outline[::-1]) for turn in range(4)]
    starts = [
        (chart, _homography(cells, corners))
        for chart, corners, margins in product(charts, turns, product(_MARGINS, repeat=2))
        if np.ptp(cells := _corner_cells(chart, margins), axis=0).all()
    ]
    return _read(area, *_best_grid(area, starts))


def _best_grid(area: Shrunk, starts: list[tuple[Chart, Floats]]) -> tuple[Chart, Floats]:
    """Move the best start to where the patches are evenest and most like their reference."""
    picture = lightness(area.pixels)

    def cost(chart: Chart, grid: Floats) -> float:
        rows, columns, inside = _samples(area, chart, grid, _SEARCH_WINDOW, 6)
        samples = picture[rows, columns] * inside[..., None]
        return _unevenness(samples) + 2 * (1 - float(chart.likeness(samples.mean(axis=1) ** 2)))

    chart, grid = min(starts, key=lambda start: cost(*start))
    least, cells = cost(chart, grid), _corner_cells(chart, 0.5)
    # A move shifts one corner, one side or the whole grid.
    groups = np.vstack([np.ones(4), np.eye(4) + np.roll(np.eye(4), 1, axis=1), np.eye(4)])
    moves = [np.outer(group, way) for group in groups for way in (*np.eye(2), *-np.eye(2))]
    for step, move in product(_STEPS, moves):
        trial = grid @ _homography(cells, cells + step * move)
        if (value := cost(chart, trial)) < least - _LEAST_GAIN:
            grid, least = trial, value
    return chart, grid


def _area(photo: Photo, outline: Floats, chart: Chart) -> Shrunk:
    """Return the part of the photo about an outline, with no more detail than is needed."""
    spacing = pitch(outline, chart)
    first = np.maximum(outline.min(axis=0) - 1.5 * spacing, 0).astype(int)
    last = np.maximum(outline.max(axis=0) + 1.5 * spacing, first + 1).astype(int)
    block = int(spacing // _WORKING_PITCH)
    return shrink(photo, block, slice(first[1], last[1]), slice(first[0], last[0]))


def _read(area: Shrunk, chart: Chart, grid: Floats) -> Patches:
    rows, columns, inside = _samples(area, chart, grid, _READ_WINDOW, 20)
    samples = np.where(inside[..., None], area.pixels[rows, columns], np.nan).astype(np.float64)
    # The middle half by brightness leaves out specks, glints and the edge of a shadow.
    order = np.argsort(samples.sum(axis=2), axis=1)[:, 100:300]
    values = np.take_along_axis(samples, order[..., None], axis=1).mean(axis=1)
    clipped = area.clipped[rows, columns].mean(axis=1) > 0.1
    return Patches(chart, grid, values, clipped, _unevenness(lightness(samples)))


def _unevenness(samples: Floats) -> float:
    means = samples.mean(axis=1)
    return float(np.abs(samples - means[:, None]).mean() / (means.std(axis=0).mean() + 1e-12))


def _corner_cells(chart: Chart, margins: float | tuple[float, ...]) -> Floats:
    """Return the four points that lie this far outside the centres of the corner patches."""
    return np.asarray((_OUTWARD > 0) * chart.cells[-1] + _OUTWARD * margins)


def _homography(source: Floats, target: Floats) -> Floats:
    transform = cv2.getPerspectiveTransform(source.astype(np.float32), target.astype(np.float32))
    return np.asarray(transform, float)


def _samples(
    area: Shrunk, chart: Chart, grid: Floats, window: float, count: int
) -> tuple[Array, Array, Mask]:
    """Return the row and column of count**2 points in each patch, and which are in the area."""
    steps = (np.indices((count, count)).reshape(2, -1).T / (count - 1) - 0.5) * window
    points = np.floor((mapped(grid, chart.cells[:, None] + steps) - area.origin) / area.block)
    held = points.clip(0, np.array(area.clipped.shape[::-1]) - 1).astype(int)
    return held[..., 1], held[..., 0], np.asarray((held == points).all(axis=2))
