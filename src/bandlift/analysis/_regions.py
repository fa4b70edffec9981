"""The spectrum of a point, a rectangle, a mask or each region of a label image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Floats, Mask
from bandlift._levels import CubeSource
from bandlift._strips import row_spans
from bandlift.cube import Flag, takes_xarray
from bandlift.errors import InputError

Box: TypeAlias = tuple[int, int, int, int]
Region: TypeAlias = Sequence[int] | Mask
"""A point (x, y), a rectangle (x, y, width, height) or a boolean mask (rows, columns)."""

MAX_LABELS = 100_000
_STRIP_VALUES = 2**19  # few, so that the passes over a strip stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The mean spectrum of a region. Each array has one value for each band.

    Attributes:
        label: What tables and legends call it.
        wavelengths: In nm.
        mean: The mean over the region's pixels. NaN where none has data.
        std: The standard deviation of the mean's error, or None if the cube has no `std`.
        spread: The standard deviation of the pixels about their mean: texture and noise.
        box: The (x, y, width, height) that encloses the region.
        pixels: How many of the region's pixels have data.
        flags: Every flag that any of its pixels has.
    """

    label: str
    wavelengths: Floats
    mean: Floats
    std: Floats | None
    spread: Floats
    box: Box
    pixels: int
    flags: Flag


@takes_xarray
def region_spectrum(cube: CubeSource, region: Region, label: str | None = None) -> Spectrum:
    """Return the mean spectrum of a region, with an error bar.

    Pixels of one material have one colour, so the model makes the same mistake in all of them.
    The error bar is therefore the mean of their `std`, and does not shrink as the region grows.

    Args:
        cube: A `Cube`, or a reader from `open_cube`.
        region: A point (x, y), a rectangle (x, y, width, height) or a boolean mask
            (rows, columns). x counts columns from 0 at the left, and y rows from 0 at the top.
        label: A name for it. By default, its position.

    Returns:
        The mean over the pixels that have data, with its error bar, their spread and their flags.
    """
    place = np.asarray(region)
    if place.dtype == bool and place.ndim == 2:
        check_covers(cube.shape, place, "the mask")
        if not place.any():
            raise InputError("The mask selects no pixels. Mark the region with True.")
        return _measure(cube, [label or "mask"], [_enclosing(place)], place)[0]
    box = _checked_box(cube, place)
    x, y, width, height = box
    position = f"({x}, {y})" if len(place) == 2 else f"({x}, {y}) {width}x{height}"
    return _measure(cube, [label or position], [box])[0]


@takes_xarray
def label_spectra(
    cube: CubeSource, labels: ArrayLike, name: str = "the label image"
) -> list[Spectrum]:
    """Return the spectrum of each region of a label image, in the order of their numbers.

    Args:
        cube: A `Cube`, or a reader from `open_cube`.
        labels: Whole numbers, (rows, columns). Pixels with the same number are one region, and
            0 is the background.
        name: What messages call the label image.

    Returns:
        For each number that occurs, what `region_spectrum` gives, labelled ``"region N"``.
    """
    from scipy.ndimage import find_objects

    image = np.asarray(labels)
    check_covers(cube.shape, image, name)
    numbers = np.unique(image[image != 0])
    if not numbers.size or not np.all(np.isfinite(numbers) & (numbers % 1 == 0)):
        raise InputError(
            f"Found no regions in {name}. Paint each with its own whole number, on a ground of 0."
        )
    if len(numbers) > MAX_LABELS:
        raise InputError(f"There are more than {MAX_LABELS:,} regions in {name}. Split it.")
    ranks = np.where(image == 0, 0, np.searchsorted(numbers, image) + 1)
    boxes = [(x.start, y.start, x.stop - x.start, y.stop - y.start) for y, x in find_objects(ranks)]
    return _measure(cube, [f"region {int(number)}" for number in numbers], boxes, ranks)


def check_covers(shape: tuple[int, ...], image: Array, name: str) -> None:
    """Refuse a mask or a label image of another size than the cube."""
    rows, columns, _ = shape
    if image.shape != (rows, columns):
        size = " x ".join(map(str, image.shape[::-1]))
        raise InputError(
            f"The cube is {columns} x {rows} pixels but {name} is {size}. "
            "Give one grey image of the cube's size."
        )


def _enclosing(mask: Mask) -> Box:
    xs, ys = (np.flatnonzero(mask.any(axis)) for axis in (0, 1))
    return int(xs[0]), int(ys[0]), int(xs[-1] - xs[0]) + 1, int(ys[-1] - ys[0]) + 1


def _checked_box(cube: CubeSource, place: Array) -> Box:
    if place.shape not in ((2,), (4,)) or place.dtype.kind not in "iuf" or np.any(place % 1):
        raise InputError(
            "A region is a point (x, y) or a rectangle (x, y, width, height) in whole pixels, "
            "or a boolean mask of the cube's size."
        )
    x, y, width, height = [*map(int, place), 1, 1][:4]
    rows, columns, _ = cube.shape
    subject = f"The {'point' if len(place) == 2 else 'rectangle'} {','.join(map(str, place))}"
    if min(width, height) < 1:
        raise InputError(f"{subject} is empty. Give a width and a height of at least 1.")
    if min(x, y) < 0 or x + width > columns or y + height > rows:
        raise InputError(
            f"{subject} is not inside the image, where x runs from 0 to {columns - 1} "
            f"and y from 0 to {rows - 1}."
        )
    return x, y, width, height


def _measure(
    cube: CubeSource, labels: Sequence[str], boxes: Sequence[Box], ranks: Array | None = None
) -> list[Spectrum]:
    """Read the cube once for all regions. `ranks` numbers their pixels from 1, or there is one."""
    corners = np.array(boxes)
    left, first = corners[:, :2].min(axis=0).tolist()
    right, last = (corners[:, :2] + corners[:, 2:]).max(axis=0).tolist()
    columns, bands = slice(left, right), cube.shape[2]
    sums = np.zeros((5, len(boxes), bands))
    pixels, flags = np.zeros(len(boxes), int), np.zeros(len(boxes), np.uint8)
    for rows in row_spans(range(first, last), (right - left) * bands, values=_STRIP_VALUES):
        shape = rows.stop - rows.start, right - left
        owners = (np.ones(shape, bool) if ranks is None else ranks[rows, columns]).ravel()
        if not (chosen := np.flatnonzero(owners)).size:
            continue
        strip, chosen = cube.window(rows, columns), chosen[owners[chosen].argsort(kind="stable")]
        present, starts = np.unique(owners[chosen].astype(int) - 1, return_index=True)
        values = strip.data.reshape(-1, bands).take(chosen, axis=0).astype(np.float64)
        valid = np.isfinite(values)
        values[~valid] = 0
        terms = [valid, values, values**2]
        if strip.std is not None:
            errors = strip.std.reshape(-1, bands).take(chosen, axis=0)
            has_std = valid & np.isfinite(errors)
            terms += [has_std, np.where(has_std, errors, 0)]
        for total, term in zip(sums, terms, strict=False):
            is_whole = term.dtype == bool and term.all()  # so one band's count serves for all
            total[present] += np.add.reduceat(
                term[:, :1] if is_whole else term, starts, dtype=float
            )
        pixels[present] += np.add.reduceat(valid.any(axis=1), starts, dtype=int)
        if strip.flags is not None:
            flags[present] |= np.bitwise_or.reduceat(strip.flags.ravel()[chosen], starts)
    count, total, squares, std_count, std_total = sums
    with np.errstate(invalid="ignore"):
        mean = total / count
        spread = np.sqrt(np.maximum(squares / count - mean**2, 0))
        std = [None] * len(boxes) if strip.std is None else std_total / std_count
    grid, counts, marks = cube.wavelengths, pixels.tolist(), list(map(Flag, flags.tolist()))
    return [
        Spectrum(label, grid, mean[n], std[n], spread[n], boxes[n], counts[n], marks[n])
        for n, label in enumerate(labels)
    ]
