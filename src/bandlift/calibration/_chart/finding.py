"""Finding a chart in a photo, by searching for it or from its corners."""

from collections.abc import Iterator, Sequence
from itertools import product

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from bandlift._aliases import Floats
from bandlift.calibration._chart.grid import Patches, patches_on, patches_within, pitch
from bandlift.calibration._chart.lattices import Lattice, find_lattices, fit_homography, mapped
from bandlift.calibration._chart.target import Chart
from bandlift.calibration._sampling import shrink
from bandlift.errors import InputError
from bandlift.formats._photos import Photo

_OVERVIEW_VALUES, _SMALLEST_SIDE = 2**25, 100
_LEAST_PITCH = 4
_LEAST_FOUND = 0.3  # the share of a chart's patches that its lattice must hold
_SURE, _PLAUSIBLE = 0.92, 0.75  # likenesses; real photos of charts have over 0.93
_CHANCE_DEVIATIONS = 4.0
_MOST_UNEVEN = 0.25  # real photos of charts have under 0.05
_MOST_OFF_CENTRE = 0.42  # a reference that lacks a row or a column lies half a patch off


def find_chart(photo: Photo, charts: Sequence[Chart]) -> Patches:
    """Search a small copy of the photo for any of the charts, and then ever larger copies."""
    placements: list[tuple[float, Chart, Floats]] = []
    lattices = []
    for picture, scale, lattice in _lattices(photo, max(max(each.shape) for each in charts) + 2):
        lattices.append(lattice)
        to_photo = np.array([[scale, 0, scale / 2], [0, scale, scale / 2], [0, 0, 1]])
        placements += [
            (likeness, chart, to_photo @ grid)
            for likeness, chart, grid in _placements(picture, lattice, charts)
            if likeness >= _least_likeness(chart)
        ]
        if any(likeness >= _SURE for likeness, _, _ in placements):
            break
    if placements:
        _, chart, grid = max(placements, key=lambda placement: placement[0])
        return patches_on(photo, chart, grid)
    largest = max(lattices, key=lambda lattice: len(lattice.cells), default=None)
    other = ""
    if largest is not None and len(largest.cells) >= max(12, 0.6 * np.prod(largest.shape)):
        other = "It shows a grid of about {} x {} with other or clipped colours. ".format(
            *largest.shape
        )
    raise InputError(
        f"Found no {_described(charts)} in {photo.name}. {other}"
        "If the chart is small, dim or partly hidden, give its four corners (--chart-corners). "
        "If it is another chart, give that one's spectra (--chart-reference)."
    )


def chart_at(photo: Photo, charts: Sequence[Chart], corners: ArrayLike) -> Patches:
    """Read one of the charts inside four (x, y) corners, which may come in any order."""
    points = np.array(corners, float)
    offsets = points - points.mean(axis=0)
    outline = points[np.argsort(np.arctan2(offsets[:, 1], offsets[:, 0]))]
    places = outline / photo.shape[1::-1] - 0.5
    if np.abs(places).max() >= 0.75 or np.abs(places.mean(axis=0)).max() >= 0.5:
        raise InputError(
            f"The chart's corners are not inside {photo.name}, which is {photo.shape[1]} x "
            f"{photo.shape[0]} pixels. Give each x and y from the top left of the upright photo."
        )
    is_convex = cv2.isContourConvex(outline.astype(np.float32))
    if pitch(outline, charts[0]) < _LEAST_PITCH or not is_convex:
        raise InputError(
            f"The corners given for {photo.name} do not enclose a chart whose patches are at "
            f"least {_LEAST_PITCH} pixels wide. Give the four outer corners of its patches."
        )
    patches = patches_within(photo, charts, outline)
    is_alike = patches.likeness >= _PLAUSIBLE or patches.clipped.mean() > 0.5
    fits = patches.unevenness < _MOST_UNEVEN and patches.off_centre(outline) < _MOST_OFF_CENTRE
    if not (is_alike and fits):
        raise InputError(
            f"What lies inside the corners given for {photo.name} is not a "
            f"{_described(charts)}: the chart is missing there, cut off or partly in deep shadow, "
            "or it has another number of patches. Give the outer corners of the patches, as x, y "
            "from the top left of the upright photo, and this chart's spectra (--chart-reference)."
        )
    return patches


def _described(charts: Sequence[Chart]) -> str:
    chart, shapes = charts[0], {tuple(sorted(each.shape)) for each in charts}
    size = f"{chart.rows} x {chart.columns}" if len(shapes) == 1 else len(chart)
    kind = "ColorChecker" if chart.source is None else f"chart like {chart.source}"
    return f"{kind} ({size} patches)"


def _least_likeness(chart: Chart) -> float:
    """Return a likeness that chance does not reach, by Fisher's test of a correlation."""
    return max(_PLAUSIBLE, float(np.tanh(_CHANCE_DEVIATIONS / np.sqrt(chart.measured.sum() - 3))))


def _lattices(photo: Photo, reach: int) -> Iterator[tuple[Floats, int, Lattice]]:
    """Yield each lattice with the copy that it was found in, and how many times smaller that is."""
    overview = shrink(photo, int(np.ceil(np.sqrt(np.prod(photo.shape) / _OVERVIEW_VALUES))))
    picture = np.fmax(overview.pixels, 0, out=overview.pixels)
    if photo.shape[2] > 3:
        picture = np.dstack([group.mean(axis=2) for group in np.array_split(picture, 3, axis=2)])
    levels = [(picture, overview.block)]
    while min(picture.shape[:2]) >= 2 * _SMALLEST_SIDE:
        rows, columns = picture.shape[0] // 2, picture.shape[1] // 2
        even = picture[: 2 * rows, : 2 * columns]
        picture = np.atleast_3d(cv2.resize(even, (columns, rows), interpolation=cv2.INTER_AREA))
        levels.append((picture, 2 * levels[-1][1]))
    for picture, scale in reversed(levels):
        for lattice in find_lattices(picture, reach):
            yield picture, scale, lattice


def _placements(
    picture: Floats, lattice: Lattice, charts: Sequence[Chart]
) -> Iterator[tuple[float, Chart, Floats]]:
    """Slide each chart over a lattice, turned and mirrored, and yield the best grid of each."""
    least = _LEAST_FOUND * len(charts[0])
    if len(lattice.cells) < least:
        return
    margin = max(max(chart.shape) for chart in charts) - 1  # dark patches may not have been found
    shape = [side + 2 * margin for side in lattice.shape]
    cells = np.moveaxis(np.indices(shape)[::-1], 0, -1) - margin
    points = mapped(fit_homography(*lattice), cells)
    columns, rows = np.moveaxis(points.round().clip(0, np.array(picture.shape[1::-1]) - 1), -1, 0)
    colours = picture[rows.astype(int), columns.astype(int)].reshape(-1, picture.shape[2])
    found = np.full(cells.shape[:2], -1)
    found[tuple(lattice.cells.T[::-1] + margin)] = np.arange(len(lattice.cells))

    numbers = np.arange(found.size).reshape(found.shape)
    for chart, way, turn in product(charts, (numbers, numbers.T), range(4)):
        turned = np.rot90(way, turn)
        held = sliding_window_view(found.flat[turned] >= 0, chart.shape).sum(axis=(2, 3))
        windows = sliding_window_view(turned, chart.shape)[held >= max(least, 0.5 * held.max())]
        if len(windows):
            windows = windows.reshape(len(windows), -1)
            likeness = chart.likeness(colours[windows])
            members = found.flat[windows[likeness.argmax()]]
            grid = fit_homography(chart.cells[members >= 0], lattice.centres[members[members >= 0]])
            yield float(likeness.max()), chart, grid
