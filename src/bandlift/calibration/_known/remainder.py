"""What a coarse cube shows and the process cannot follow, such as a small retouching.

Each cell's remainder is spread over the pixels about it that have its colour, by joint bilateral
upsampling (Kopf and others, 2007).
"""

from typing import NamedTuple

import numpy as np

from bandlift._aliases import Floats
from bandlift._compiled import ordered_kernel, read_only
from bandlift.calibration._coarse import measured_bands, principal_axes
from bandlift.calibration._known.coarse import LEAST_COVERED, CoarseView, readable_blocks
from bandlift.calibration._known.spectra import DARK, Pixels
from bandlift.calibration._known.stages import Corrected
from bandlift.calibration._sampling import shrink
from bandlift.formats._photos import Photo
from bandlift.registration._pose import footprints

_AXES, _KEPT = 24, 8  # the components in between tell the cube's noise
_NOISE_MARGIN = 2.0  # a cell's remainder counts only for what exceeds this times the noise's
_MISMATCH = 0.05  # a cell whose colour misses the photo's by this share counts half
_COLOUR_REACH = 0.1  # a pixel whose root values differ this much from a cell's takes a quarter
_UNPLACED = 0.5  # of a remainder, added to `std`, as its place within the cell is a guess
_BLOCKS_ACROSS, _CHUNK = 256, 2**16
_single = np.float32


class Remainder(NamedTuple):
    """A `Stage` that adds the cells' remainders. Its grids have a border of empty cells.

    Attributes:
        to_cells: The homography from the photo's pixels to those grids.
        roots: The square root of the photo's mean over each cell, (rows, columns, channels).
        amounts: Of each component, over the cell's brightness, (rows, columns, components).
        basis: (components, bands).
        white: What a perfect white reads.
    """

    to_cells: Floats
    roots: Floats
    amounts: Floats
    basis: Floats
    white: float

    def apply(
        self, pixels: Floats, places: Floats, data: Floats, std: Floats, wants_std: bool
    ) -> tuple[Floats, Floats]:
        """See `Stage.apply`."""
        _spread(self, read_only(pixels), places, wants_std, data, std)
        return data, std


def fit_remainder(
    view: CoarseView, so_far: Corrected, photo: Photo, matrix: Floats, white: float, units: float
) -> Remainder:
    """Return what an estimator leaves of a cube's cells. `matrix` is T on the cube's bands."""
    cube, shape = view.cube, view.cube.spectra.shape
    axes = np.zeros((min(_AXES, measured_bands(cube).sum()), shape[2]), np.float32)
    axes[:, measured_bands(cube)] = principal_axes(cube, _AXES)
    measured = np.concatenate([np.nan_to_num(row) @ axes.T for row in cube.spectra]) / units
    readings, found, cover = _cell_means(view, so_far, photo, axes, units)
    is_used = (cover > LEAST_COVERED) & np.isfinite(cube.spectra).any(axis=2).ravel()
    measured, left = measured[is_used], (measured - found)[is_used]
    brightness = readings[is_used].mean(axis=1, keepdims=True).clip(0) + DARK * white

    # The part that the camera sees comes of misregistration or shading, so it goes.
    seen = (matrix @ axes.T).T
    mismatch = left @ seen
    left = left - mismatch @ np.linalg.lstsq(measured @ seen, measured, rcond=1e-3)[0]
    left /= 1 + np.mean((mismatch / (_MISMATCH * brightness)) ** 2, axis=1, keepdims=True)
    turn = np.linalg.eigh(left.T @ left)[1][:, ::-1]
    kept, rest = np.split(left @ turn, [_KEPT], axis=1)
    noise = np.median(np.mean(rest**2, axis=1)) if rest.size else 0.0
    sizes = np.mean(kept**2, axis=1, keepdims=True) + 1e-30
    amounts = np.zeros((len(is_used), kept.shape[1]))
    amounts[is_used] = kept * (1 - _NOISE_MARGIN * noise / sizes).clip(0) / brightness

    def bordered(values: Floats) -> Floats:
        grid = values.reshape(*shape[:2], -1).astype(np.float32)
        return np.pad(grid, ((1, 1), (1, 1), (0, 0)), mode="edge")

    return Remainder(
        np.array([[1, 0, 2], [0, 1, 2], [0, 0, 1]]) @ np.linalg.inv(view.pose.matrix),
        np.pad(bordered(np.sqrt(readings.clip(0) / white)), ((1, 1), (1, 1), (0, 0)), mode="edge"),
        np.pad(bordered(amounts), ((1, 1), (1, 1), (0, 0))),
        np.ascontiguousarray(turn[:, :_KEPT].T @ axes, np.float32),
        white,
    )


def _cell_means(
    view: CoarseView, so_far: Corrected, photo: Photo, axes: Floats, units: float
) -> tuple[Floats, Floats, Floats]:
    """Return each cell's reading, its estimate along some axes, and how much of it is in view."""
    shape, ratio = view.cube.spectra.shape, view.pose.ratio(view.cube.spectra.shape)
    small = shrink(photo, round(ratio * min(1 / 2, max(shape[:2]) / _BLOCKS_ACROSS)))
    blocks = readable_blocks(small)
    totals = np.zeros((shape[0] * shape[1], photo.shape[2] + len(axes) + 1), np.float32)
    for start in range(0, len(blocks[0]), _CHUNK):
        readings, places = (values[start : start + _CHUNK] for values in blocks)
        estimates = so_far.at(Pixels(readings / units, places))[0] @ axes.T
        values = np.column_stack([readings / units, estimates, np.ones(len(places))])
        totals += footprints(view.pose, places, small.block, shape) @ values.astype(np.float32)
    means = totals[:, :-1] / np.maximum(totals[:, -1:], 1e-6)
    return means[:, : photo.shape[2]], means[:, photo.shape[2] :], totals[:, -1]


@ordered_kernel
def _spread(
    remainder: Remainder, pixels: Floats, places: Floats, wants_std: bool, data: Floats, std: Floats
) -> None:
    to_cells, roots, amounts, basis, white = remainder
    channels, bands = pixels.shape[2], data.shape[2]
    colour, mix = np.empty(channels, np.float32), np.empty(len(basis), np.float32)
    change = np.empty(bands, np.float32)
    for row in range(pixels.shape[0]):
        for column in range(pixels.shape[1]):
            x, y = places[row, column, 0], places[row, column, 1]
            depth = to_cells[2, 0] * x + to_cells[2, 1] * y + to_cells[2, 2]
            u = (to_cells[0, 0] * x + to_cells[0, 1] * y + to_cells[0, 2]) / depth
            v = (to_cells[1, 0] * x + to_cells[1, 1] * y + to_cells[1, 2]) / depth
            if not (0 <= u < roots.shape[1] - 1 and 0 <= v < roots.shape[0] - 1):
                continue
            brightness, total = _single(0), _single(0)
            for channel in range(channels):
                brightness += pixels[row, column, channel] / _single(channels)
                colour[channel] = np.sqrt(max(pixels[row, column, channel] / white, 0))
            for component in range(len(mix)):
                mix[component] = 0
            for down in range(int(v), int(v) + 2):
                for across in range(int(u), int(u) + 2):
                    distance = _single(0)
                    for channel in range(channels):
                        distance += (colour[channel] - roots[down, across, channel]) ** 2
                    unlike = _single(1) + distance / _single(channels * _COLOUR_REACH**2)
                    weight = _single((1 - abs(u - across)) * (1 - abs(v - down))) / unlike**2
                    total += weight
                    for component in range(len(mix)):
                        mix[component] += weight * amounts[down, across, component]
            scale = (max(brightness, _single(0)) + _single(DARK * white)) / total
            for band in range(bands):
                change[band] = 0
            for component in range(len(mix)):
                amount = scale * mix[component]
                for band in range(bands):
                    change[band] += amount * basis[component, band]
            for band in range(bands):
                value = data[row, column, band] + change[band]
                data[row, column, band] = _single(0) if value < 0 else value
            for band in range(bands if wants_std else 0):
                added = _single(_UNPLACED) * change[band]
                std[row, column, band] = np.sqrt(std[row, column, band] ** 2 + added * added)
