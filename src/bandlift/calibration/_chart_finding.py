"""Finding a chart in a photo, reading its patches, and telling which of them can be used.

Plain regions between edges are candidate patches. One whose neighbours lie at whole steps along
two directions seeds a lattice, which grows outward while a homography is refitted to it. Each chart
is slid over each lattice, and the placement most like its reference is refined and read.

A grid is the homography from a patch's (column, row) to its centre's (x, y) in the photo. A
pixel's top left corner has whole coordinates.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from bandlift._aliases import Array, Corners, Floats, Mask
from bandlift.calibration._charts import FEWEST_PATCHES, Chart, lightness
from bandlift.calibration._sampling import (
    BRIGHTEST_PATCH,
    DARK,
    MOST_CLIPPED,
    UNUSUAL,
    Shrunk,
    sample_rows,
    shrink,
)
from bandlift.errors import InputError
from bandlift.formats._photos import Photo
from bandlift.registration._warping import project

COVERED = "covered, stained or of another colour"

_OVERVIEW_VALUES, _SMALLEST_SIDE = 2**25, 100
_SECOND_SEARCH = 2**19  # pixels: once a chart is found, no larger copy is searched for another
_TURNS = [np.diag(signs)[::way] for signs in product((1, -1), repeat=2) for way in (1, -1)]
_LEAST_PITCH = 4  # pixels from one patch to the next
_LEAST_FOUND = 0.3  # the share of a chart's patches that its lattice must hold
_SURE, _PLAUSIBLE = 0.88, 0.75  # likenesses; real photos of charts have over 0.91
_CHANCE_DEVIATIONS = 4.0  # standard deviations by which a likeness must beat chance
_MOST_UNEVEN = 0.25  # real photos of charts have under 0.05
_MOST_OFF_CENTRE = 0.42  # a reference that lacks a row or a column lies half a patch off

_OUTWARD = np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])
_MARGINS = (0.5, 0.0, 1.0, 1.6)
"""From a given corner to its patch's centre, in patches: people click on any of several corners."""
_STEPS = (0.25, 0.25, 0.12, 0.12, 0.06)  # in patches. With more, a grid can wander off its patches
_LEAST_GAIN = 1e-3  # a smaller one comes of noise, or of sliding toward the brighter light
_WORKING_PITCH = 24  # pixels from one patch to the next, in the copy that is read
_SEARCH_WINDOW, _READ_WINDOW = 0.75, 0.5  # the side of the square that is sampled, in patches

_MOST_LEFT_OUT = 1 / 3  # of the patches
_PLAIN_SHARE = 0.85  # of a patch's middle, which must be of one colour
_NOTABLE = 0.5  # of how much the patches differ: a fainter mark does no harm
_LEAST_WHITE_OVER_NOISE = 10
_SAME_PAINT = 0.03  # patches whose reflectances differ by less may well read the same
_MUCH, _MOST = 0.2, 0.5  # of a photo, that is brighter than any surface in the chart's light

_EDGE_CONTRASTS = (0.12, 0.04, 0.3)  # steps in log value between neighbouring pixels
_AREA_RATIO = 2.5  # between neighbouring patches
_NEIGHBOURS, _LEAST_IN_STEP = 12, 4  # a lattice starts at a patch with 4 of its 12 nearest in step
_OFF_STEP = 0.18  # how far a patch may lie from its place, in steps of the lattice
_MOST_LATTICES = 30


@dataclass(frozen=True, eq=False)
class Patches:
    """A chart as read from a photo. The search, which only glances at one, sets the first three.

    Attributes:
        chart: Which chart it is.
        grid: Where it is, (3, 3).
        values: (patches, channels), NaN for a patch that is outside the photo or has no data.
        clipped: Whether each is clipped.
        mottled: Whether part of each is unlike the rest, as under the edge of a leaf.
        unevenness: How much the patches vary within themselves, over how much they differ.
        others: The corners of each further chart that the search found.
    """

    chart: Chart
    grid: Floats
    values: Floats
    clipped: Mask | np.bool_ = np.False_
    mottled: Mask | np.bool_ = np.False_
    unevenness: float = 0.0
    others: tuple[Floats, ...] = ()

    @property
    def centres(self) -> Floats:
        """Every patch's (x, y)."""
        return project(self.grid, self.chart.cells)

    @property
    def corners(self) -> Floats:
        """The outer corners of the four corner patches, from the first patch along its row."""
        return project(self.grid, _corner_cells(self.chart, 0.45))

    @cached_property
    def likeness(self) -> float:
        """How well the values correlate with the chart's reference: 1 at best."""
        return float(self.chart.likeness(self.values[self.chart.probes]))


def find_chart(photo: Photo, charts: Sequence[Chart]) -> Patches:
    """Search a small copy of the photo for any of the charts, and then ever larger copies.

    Of several charts, the best lit is read.
    """
    placements: list[Patches] = []
    largest, reach = np.zeros((1, 2), int), max(max(each.shape) for each in charts) + 2
    for picture, scale in _copies(photo):
        is_found = any(each.likeness >= _SURE for each in placements)
        if is_found and picture.shape[0] * picture.shape[1] > _SECOND_SEARCH:
            break
        for cells, centres in _lattices(picture, reach):
            largest = max(largest, cells, key=len)
            placements += _placements(picture, scale, cells, centres, charts)
    if placements:
        best, *others = _distinct(placements)
        patches = _refined(_area(photo, best.corners, best.chart), [(best.chart, best.grid)])
        return replace(patches, others=tuple(each.corners for each in others))
    columns, rows = np.ptp(largest, axis=0) + 1
    other = f"It shows a grid of about {rows} x {columns} with other or clipped colours. "
    other *= bool(len(largest) >= max(12, 0.6 * rows * columns))
    raise InputError(
        f"Found no {_described(charts)} in {photo.name}. {other}"
        "If the chart is small, dim or partly hidden, give its four corners (--chart-corners). "
        "If it is another chart, give that one's reference (--chart-reference)."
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
    if _pitch(outline, charts[0]) < _LEAST_PITCH or not is_convex:
        raise InputError(
            f"The corners given for {photo.name} do not enclose a chart whose patches are at "
            f"least {_LEAST_PITCH} pixels wide. Give the four outer corners of its patches."
        )
    turns = [np.roll(way, turn, axis=0) for way in (outline, outline[::-1]) for turn in range(4)]
    starts = [
        (chart, _homography(cells, turn))
        for chart, turn, margins in product(charts, turns, product(_MARGINS, repeat=2))
        if np.ptp(cells := _corner_cells(chart, margins), axis=0).all()
    ]
    patches = _refined(_area(photo, outline, charts[0]), starts)
    middle = project(np.linalg.inv(patches.grid), outline).mean(axis=0)
    off_centre = np.abs(middle - patches.chart.cells[-1] / 2).max()
    is_alike = patches.likeness >= _PLAUSIBLE or patches.clipped.mean() > 0.5
    fits = patches.unevenness < _MOST_UNEVEN and off_centre < _MOST_OFF_CENTRE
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


def _copies(photo: Photo) -> list[tuple[Floats, int]]:
    """Return copies of the photo from the smallest up, and how many times smaller each is."""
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
    return levels[::-1]


def _placements(
    picture: Floats, scale: int, lattice: Array, centres: Floats, charts: Sequence[Chart]
) -> Iterator[Patches]:
    """Slide each chart over a lattice, turned and mirrored, and yield where it is plausible."""
    least = _LEAST_FOUND * len(charts[0])
    if len(lattice) < least:
        return
    to_picture = _fit_homography(lattice, centres)
    to_photo = np.array([[scale, 0, scale / 2], [0, scale, scale / 2], [0, 0, 1]])

    def colours(cells: Floats) -> Floats:
        points = project(to_picture, cells).round().clip(0, np.array(picture.shape[1::-1]) - 1)
        return np.asarray(picture[points[..., 1].astype(int), points[..., 0].astype(int)])

    for chart, turn in product(charts, _TURNS):
        cells, size = lattice @ turn, np.array(chart.shape[::-1])
        shifts = _shifts(cells, size, least)
        if not len(shifts):
            continue
        likenesses = chart.likeness(colours((shifts[:, None] + chart.cells[chart.probes]) @ turn.T))
        if likenesses.max() >= _least_likeness(chart):
            shift = shifts[likenesses.argmax()]
            own = np.all((cells >= shift) & (cells < shift + size), axis=1)
            grid = to_photo @ _fit_homography(cells[own] - shift, centres[own])
            yield Patches(chart, grid, colours((shift + chart.cells) @ turn.T))


def _shifts(cells: Array, size: Array, least: float) -> Array:
    """Return the first cell of each window of this size that holds enough of some cells.

    A window may overhang them, as dark patches may not have been found.
    """
    # A cell lies in a window if it does so along each axis, which makes the counts one product.
    lowest, highest = cells.min(axis=0) - size + 1, cells.max(axis=0)
    offsets = (cells[:, n] - np.arange(lowest[n], highest[n] + 1)[:, None] for n in (0, 1))
    across, down = ((each >= 0) & (each < side) for each, side in zip(offsets, size, strict=True))
    held = across @ down.T.astype(np.float32)
    return np.asarray(np.argwhere(held >= max(least, 0.5 * held.max())) + lowest)


def _distinct(placements: Sequence[Patches]) -> list[Patches]:
    """Return the best placement of each chart that is surely there, the best lit first."""
    kept: list[Patches] = []
    for each in sorted(placements, key=lambda each: -each.likeness):
        outline = each.corners.astype(np.float32)
        overlaps = (cv2.intersectConvexConvex(outline, k.corners.astype(np.float32)) for k in kept)
        if not kept or (each.likeness >= _SURE and not any(area > 0 for area, _ in overlaps)):
            kept.append(each)
    return sorted(kept, key=lambda each: -each.values.mean())


def _pitch(outline: Floats, chart: Chart) -> float:
    """Return roughly how many pixels lie between patches, given the corners around them all."""
    return float(np.sqrt(cv2.contourArea(outline.astype(np.float32)) / len(chart)))


def _refined(area: Shrunk, starts: list[tuple[Chart, Floats]]) -> Patches:
    """Move the best grid to where the patches are evenest and most like their chart, and read."""
    picture = lightness(area.pixels)

    def cost(chart: Chart, grid: Floats) -> float:
        rows, columns, inside = _samples(area, chart.cells[chart.probes], grid, _SEARCH_WINDOW, 6)
        samples = picture[rows, columns] * inside[..., None]
        return _unevenness(samples) + 2 * (1 - float(chart.likeness(_means(samples) ** 2)))

    chart, grid = min(starts, key=lambda start: cost(*start))
    least, cells = cost(chart, grid), _corner_cells(chart, 0.5)
    # A move shifts one corner, one side or the whole grid.
    groups = np.vstack([np.ones(4), np.eye(4) + np.roll(np.eye(4), 1, axis=1), np.eye(4)])
    moves = [np.outer(group, way) for group in groups for way in (*np.eye(2), *-np.eye(2))]
    for step, move in product(_STEPS, moves):
        trial = grid @ _homography(cells, cells + step * move)
        if (value := cost(chart, trial)) < least - _LEAST_GAIN:
            grid, least = trial, value
    return _read(area, chart, grid)


def _area(photo: Photo, outline: Floats, chart: Chart) -> Shrunk:
    """Return the part of the photo about an outline, with no more detail than is needed."""
    spacing = _pitch(outline, chart)
    first = np.maximum(outline.min(axis=0) - 1.5 * spacing, 0).astype(int)
    last = np.maximum(outline.max(axis=0) + 1.5 * spacing, first + 1).astype(int)
    block = int(spacing // _WORKING_PITCH)
    return shrink(photo, block, slice(first[1], last[1]), slice(first[0], last[0]))


def _read(area: Shrunk, chart: Chart, grid: Floats) -> Patches:
    rows, columns, inside = _samples(area, chart.cells, grid, _READ_WINDOW, 20)
    samples = np.where(inside[..., None], area.pixels[rows, columns], np.nan).astype(np.float64)
    # The middle half by brightness leaves out specks, glints and the edge of a shadow.
    order = np.argsort(samples.sum(axis=2), axis=1)[:, 100:300]
    values = np.take_along_axis(samples, order[..., None], axis=1).mean(axis=1)
    clipped = area.clipped[rows, columns].mean(axis=1) > MOST_CLIPPED
    shades, usual = lightness(samples), lightness(values)
    departures = np.quantile(np.abs(shades - usual[:, None]).max(axis=2), _PLAIN_SHARE, axis=1)
    notable = _NOTABLE * usual.std(axis=0).max()
    mottled = departures > max(UNUSUAL * float(np.median(departures)), notable)
    return Patches(chart, grid, values, clipped, mottled, _unevenness(shades))


def _means(samples: Floats) -> Floats:
    """Return each patch's mean. A product is several times faster than a sum along that axis."""
    return np.asarray(np.full(samples.shape[1], 1 / samples.shape[1]) @ samples)


def _unevenness(samples: Floats) -> float:
    means = _means(samples)
    return float(np.abs(samples - means[:, None]).mean() / (means.std(axis=0).mean() + 1e-12))


def _corner_cells(chart: Chart, margins: float | tuple[float, ...]) -> Floats:
    """Return the four points that lie this far outside the centres of the corner patches."""
    return np.asarray((_OUTWARD > 0) * chart.cells[-1] + _OUTWARD * margins)


def _homography(source: Floats, target: Floats) -> Floats:
    transform = cv2.getPerspectiveTransform(source.astype(np.float32), target.astype(np.float32))
    return np.asarray(transform, float)


def _samples(
    area: Shrunk, cells: Floats, grid: Floats, window: float, count: int
) -> tuple[Array, Array, Mask]:
    """Return the row and column of count**2 points in each patch, and which are in the area."""
    steps = (np.indices((count, count)).reshape(2, -1).T / (count - 1) - 0.5) * window
    points = np.floor((project(grid, cells[:, None] + steps) - area.origin) / area.block)
    held = points.clip(0, np.array(area.clipped.shape[::-1]) - 1).astype(int)
    return held[..., 1], held[..., 0], np.asarray((held == points).all(axis=2))


def usable_patches(photo: Photo, patches: Patches) -> tuple[Mask, list[str]]:
    """Return which patches can be fitted, and a warning of any others. Refuse too poor a chart."""
    chart, where = patches.chart, f"The chart in {photo.name}"
    if (absent := chart.measured & np.isnan(patches.values.sum(axis=1))).any():
        raise InputError(
            f"{where} is partly missing: there is no data for {chart.listed(absent)}. "
            f"Keep all {len(chart)} patches in the frame."
        )
    white = patches.values[np.nanargmax(np.quantile(chart.reflectances, 0.25, axis=1))]
    least = 0 if photo.noise is None else _LEAST_WHITE_OVER_NOISE * photo.noise.floor
    if photo.space == "srgb" and photo.noise is not None:
        least = max(least, DARK)
    if white.min() <= 0 or white.mean() < least:
        raise InputError(
            f"{where} is in deep shadow or underexposed: its greys are lost in the noise. "
            "Light it as the subject is lit, or use a longer exposure."
        )
    clipped = chart.measured & (patches.clipped | _plateau(patches))
    used = chart.measured & ~clipped
    fewest = max((1 - _MOST_LEFT_OUT) * chart.measured.sum(), FEWEST_PATCHES)
    if used.sum() < fewest:
        raise InputError(
            f"{where} is clipped ({chart.listed(clipped)}), so its true levels are unknown. "
            "Photograph it with a shorter exposure."
        )
    covered = used & patches.mottled
    if (used & ~covered).sum() < fewest:
        raise InputError(
            f"{where} is covered, or unlike its reference, at {chart.listed(covered)}. Keep it "
            "clear. If it is another chart, give that one's reference (--chart-reference)."
        )
    warnings = left_out(chart, {"clipped": clipped, COVERED: covered})
    warnings += [
        f"There is a second chart in {photo.name}, around {_as_option(other.mean(axis=0))}. The "
        f"better lit one, around {_as_option(patches.corners.mean(axis=0))}, is used. If the "
        f"subject is in the other's light, give --chart-corners {_as_option(other)}."
        for other in patches.others
    ]
    return used & ~covered, warnings


def left_out(chart: Chart, causes: dict[str, Mask]) -> list[str]:
    """Return a warning for each cause that some patches have."""
    text = "Left out of the chart's fit as {}: {}."
    return [text.format(cause, chart.listed(at)) for cause, at in causes.items() if at.any()]


def _as_option(points: ArrayLike) -> str:
    return ",".join(f"{number:.0f}" for number in np.ravel(points))


def shadow_warnings(calibrated: Photo, corners: Corners, *, was_found: bool) -> list[str]:
    """Name a chart that is in shadow as a whole.

    A window behind the chart looks just the same, so a user who gives its corners is only warned.
    """
    share = np.mean(sample_rows(calibrated).mean(axis=2) > BRIGHTEST_PATCH)
    cause = (
        f"{share:.0%} of {calibrated.name} is far brighter than the chart's white, so the chart "
        "is in shadow or lit from behind."
    )
    if share > _MOST and was_found:
        raise InputError(
            f"{cause} Put it in the subject's light. If it is there already, confirm that by "
            f"giving its corners (--chart-corners {_as_option(corners)})."
        )
    warning = f"{cause} Only what shares its light has its true reflectance."
    return [warning] if share > _MUCH else []


def _plateau(patches: Patches) -> Mask:
    """Find clipping that no file flagged: floats held at 1, or unlike patches at one top value."""
    values = np.where(patches.chart.measured[:, None], patches.values, 0)
    at_top = np.isclose(values, values.max(axis=0), rtol=1e-6, atol=0) & (values > 0)
    is_shared = [
        tops.sum() > 2 and np.ptp(patches.chart.reflectances[tops], axis=0).max() > _SAME_PAINT
        for tops in at_top.T
    ]
    return np.asarray((at_top & (np.array(is_shared) | (values == 1))).any(axis=1))


def _lattices(picture: Floats, reach: int) -> Iterator[tuple[Array, Floats]]:
    """Yield groups of regions that lie at up to `reach` whole steps from one, the likeliest first.

    Each region has a (column, row), and an (x, y) in the picture, where a pixel's centre is whole.
    """
    bright = np.quantile(picture[::4, ::4], 0.99, axis=(0, 1)).clip(1e-20)
    # The pedestal quietens the noise of dark pixels.
    logs = np.log(picture / bright.astype(np.float32) + np.float32(DARK / 2))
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
            yield cells, centres[members]
            is_left = ~np.isin(seeds, [seeds[0], *members])
            seeds, bases = seeds[is_left], bases[is_left]


def _fit_homography(cells: Array, points: Floats) -> Floats:
    """Return the map from cells to points. It is affine if they are too few to show perspective."""
    if len(cells) >= 9 and np.ptp(cells, axis=0).min() >= 1:
        homography, _ = cv2.findHomography(cells.astype(float), points)
        if homography is not None:
            return np.asarray(homography, float)
    affine = np.linalg.lstsq(np.column_stack([cells, np.ones(len(cells))]), points)[0]
    return np.vstack([affine.T, (0, 0, 1)])


def _plain_regions(is_plain: Mask) -> tuple[Floats, Floats]:
    """Return the centre and area of each region that is large enough to be a patch."""
    _, _, boxes, centres = cv2.connectedComponentsWithStats(is_plain.view(np.uint8), connectivity=4)
    kept = 1 + np.flatnonzero(boxes[1:, cv2.CC_STAT_AREA] >= (_LEAST_PITCH / 2) ** 2)
    # An edge lies between a pixel and the one before it, which shifts each region by half of one.
    return np.asarray(centres[kept] - 0.5, float), boxes[kept, cv2.CC_STAT_AREA].astype(float)


def _alike(areas: Floats, others: Floats) -> Mask:
    return np.asarray((areas < _AREA_RATIO * others) & (others < _AREA_RATIO * areas))


def _seeds(centres: Floats, areas: Floats, colours: Floats) -> tuple[Array, Floats]:
    """Return regions whose neighbours are in step, best first, and the two steps of each."""
    near = np.asarray(KDTree(centres).query(centres, min(_NEIGHBOURS + 1, len(centres)))[1])[:, 1:]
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
    homography = np.vstack([np.column_stack([basis.T, centres[seed]]), (0, 0, 1)])
    alike, count = np.flatnonzero(_alike(areas, areas[seed])), 0
    for ring in range(1, reach + 1):
        places = project(np.linalg.pinv(homography), centres[alike])
        cells = places.round().clip(-ring, ring).astype(int)
        fits = np.linalg.norm(places - cells, axis=1) < _OFF_STEP
        if fits.sum() <= count:
            break
        homography, count = _fit_homography(cells[fits], centres[alike[fits]]), fits.sum()
    return alike[fits], cells[fits]
