"""Finding regular lattices of plain patches in a picture, whatever their colours.

Plain regions between edges are candidate patches. One whose neighbours lie at whole steps along
two directions seeds a lattice, which grows outward while a homography is refitted to it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from bandlift._aliases import Array, Floats, Mask

_EDGE_CONTRASTS = (0.12, 0.04, 0.3)  # steps in log value between neighbouring pixels
_BLACK = 0.01  # added before the log, as a share of the bright values, to quieten dark noise
_AREAS = (4, 2500)  # in pixels; a larger patch is found in a smaller copy of the picture
_LEAST_FILL = 0.35  # of its bounding box: a square turned by 45 degrees fills half
_AREA_RATIO = 2.5  # between neighbouring patches
_NEIGHBOURS, _LEAST_IN_STEP, _SIZE_WEIGHT = 12, 4, 4.0
_OFF_STEP = 0.18  # how far a patch may lie from its place, in steps of the lattice
_MOST_LATTICES = 30
_SHEARS = np.array([[[1, a], [b, 1]] for a, b in ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1))])


class Lattice(NamedTuple):
    """Patches at whole steps from each other.

    Attributes:
        cells: Each one's (column, row), from (0, 0).
        centres: Each one's (x, y) in the picture, where a pixel's centre is whole.
    """

    cells: Array
    centres: Floats

    @property
    def shape(self) -> tuple[int, int]:
        """The (rows, columns) that it spans."""
        columns, rows = self.cells.max(axis=0) + 1
        return int(rows), int(columns)


def find_lattices(picture: Floats, reach: int) -> Iterator[Lattice]:
    """Yield lattices that extend up to `reach` steps from their seeds, the likeliest first."""
    bright = np.quantile(picture[::4, ::4], 0.99, axis=(0, 1)).clip(1e-20)
    logs = np.log(picture / bright.astype(np.float32) + np.float32(_BLACK))
    steps = cv2.morphologyEx(logs, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    edges = np.maximum.reduce(cv2.split(steps))
    for contrast in _EDGE_CONTRASTS:
        centres, areas = _plain_regions(edges < contrast)
        if len(centres) <= _LEAST_IN_STEP:
            continue
        columns, rows = centres.astype(int).T
        seeds, bases = _seeds(centres, areas, logs[rows, columns])
        for _ in range(_MOST_LATTICES):
            if not len(seeds):
                break
            members, cells = _grown(centres, areas, seeds[0], bases[0], reach)
            yield Lattice(_squared_up(cells), centres[members])
            is_left = ~np.isin(seeds, members)
            seeds, bases = seeds[is_left], bases[is_left]


def fit_homography(cells: Array, points: Floats) -> Floats:
    """Return the map from cells to points. It is affine if they are too few to show perspective."""
    if len(cells) >= 9 and np.ptp(cells, axis=0).min() >= 1:
        homography, _ = cv2.findHomography(cells.astype(float), points)
        if homography is not None:
            return np.asarray(homography, float)
    affine = np.linalg.lstsq(np.column_stack([cells, np.ones(len(cells))]), points)[0]
    return np.vstack([affine.T, (0, 0, 1)])


def mapped(homography: Floats, points: Array) -> Floats:
    """Return points (..., 2) through a homography."""
    flat = np.ascontiguousarray(points, float).reshape(1, -1, 2)
    return np.asarray(cv2.perspectiveTransform(flat, homography), float).reshape(points.shape)


def _plain_regions(is_plain: Mask) -> tuple[Floats, Floats]:
    """Return the centre and area of each compact region."""
    _, _, boxes, centres = cv2.connectedComponentsWithStats(is_plain.view(np.uint8), connectivity=4)
    widths, heights, areas = boxes[1:, 2:].T
    kept = (areas >= _AREAS[0]) & (areas <= _AREAS[1]) & (areas >= _LEAST_FILL * widths * heights)
    # An edge lies between a pixel and the one before it, which shifts each region by half of one.
    return np.asarray(centres[1:][kept] - 0.5, float), areas[kept].astype(float)


def _alike(areas: Floats, others: Floats) -> Mask:
    return np.asarray((areas < _AREA_RATIO * others) & (others < _AREA_RATIO * areas))


def _seeds(centres: Floats, areas: Floats, colours: Floats) -> tuple[Array, Floats]:
    """Return regions whose neighbours are in step, best first, and the two steps of each."""
    # Size is a third axis, so that specks between the patches do not crowd out their neighbours.
    points = np.column_stack([centres, _SIZE_WEIGHT * np.sqrt(areas)])
    near = np.asarray(KDTree(points).query(points, min(_NEIGHBOURS + 1, len(points)))[1])[:, 1:]
    distances = np.linalg.norm(centres[near] - centres[:, None], axis=2)
    near = np.take_along_axis(near, distances.argsort(axis=1), axis=1)
    offsets, alike = centres[near] - centres[:, None], _alike(areas[near], areas[:, None])
    each = np.arange(len(centres))
    first = offsets[each, alike.argmax(axis=1)]
    spans = first[:, None, 0] * offsets[..., 1] - first[:, None, 1] * offsets[..., 0]
    sizes = np.linalg.norm(first, axis=1)[:, None] * np.linalg.norm(offsets, axis=2)
    across = alike & (np.abs(spans) > 0.6 * sizes)
    second = across.argmax(axis=1)
    # Patches fill much of their cells, unlike specks that happen to line up.
    seeds = np.flatnonzero(across.any(axis=1) & (10 * areas > np.abs(spans[each, second])))
    bases = np.stack([first, offsets[each, second]], axis=1)[seeds]
    cells = offsets[seeds] @ np.linalg.inv(bases)
    in_step = alike[seeds] & (np.linalg.norm(cells - cells.round(), axis=2) < _OFF_STEP)
    in_step &= np.abs(cells).max(axis=2) < 1.5
    # Neighbours count for more if their colours differ, which puts a chart before a tiled wall.
    contrasts = np.abs(colours[near[seeds]] - colours[seeds, None]).max(axis=2).clip(max=1)
    order = np.argsort(-np.sum(in_step * (0.2 + contrasts), axis=1), kind="stable")
    order = order[in_step[order].sum(axis=1) >= _LEAST_IN_STEP]
    return seeds[order], bases[order]


def _grown(
    centres: Floats, areas: Floats, seed: int, basis: Floats, reach: int
) -> tuple[Array, Array]:
    """Return the regions that join a seed's lattice, and the cell of each."""
    nearby = np.flatnonzero(
        np.abs(centres - centres[seed]).max(axis=1) < 1.5 * reach * np.abs(basis).sum(axis=0).max()
    )
    homography = np.vstack([np.column_stack([basis.T, centres[seed]]), (0, 0, 1)])
    members = {(0, 0): seed}
    for _ in range(reach):
        places = mapped(np.linalg.pinv(homography), centres[nearby])
        fits = np.linalg.norm(places - places.round(), axis=1) < _OFF_STEP
        regions, cells = nearby[fits], places[fits].round().astype(int)
        held_cells, held = np.array(list(members)), np.array(list(members.values()))
        adjacent = np.abs(cells[:, None] - held_cells).max(axis=2) == 1
        joins = (adjacent & _alike(areas[regions, None], areas[held])).any(axis=1)
        joining = dict(zip(map(tuple, cells[joins].tolist()), regions[joins], strict=True))
        if joining.keys() <= members.keys():
            break
        members = joining | members
        homography = fit_homography(np.array(list(members)), centres[list(members.values())])
    return np.array(list(members.values())), np.array(list(members))


def _squared_up(cells: Array) -> Array:
    """Return cells along the axes that box them most tightly: a seed may step along a diagonal."""
    tightest = min(cells @ _SHEARS, key=lambda each: np.prod(np.ptp(each, axis=0) + 1))
    return np.asarray(tightest - tightest.min(axis=0))
