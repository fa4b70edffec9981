"""A clip's layout, its frames checked against that layout, and their levels and noise."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Bytes, Floats, Mask
from bandlift._compiled import in_parallel
from bandlift._limits import check_size
from bandlift._wavelengths import TOLERANCE, sorted_grid
from bandlift.cube import Cube, Flag
from bandlift.errors import InputError
from bandlift.video.schedule import all_wavelengths

MAX_READ_AHEAD = 1000
"""The most frames that are read to find a clip's bands."""

UNLIT = 1.6
"""If two levels differ by this times their mean, one is a ninth of the other, and was not lit."""

UNKNOWN = 0.5
"""The error of a value that nothing measured, as a share of the brightness around it."""

SMALL_SIDE = 160
"""About the size in pixels of a frame in a draft, or in a rough search."""

POINTS = 3000
"""Enough pixels for a statistic of a whole frame."""

_QUIETEST = 2e-3  # noise as a share of a band's level: no alignment is better than this
_BLOCK = 8  # pixels on a side of the blocks that noise is measured in
_UNCHANGED = 1.5  # times the squared difference that noise alone gives
_MOST_MISSING = 0.5  # of a frame's pixels
_KEPT_FLAGS = np.uint8(Flag.CLIPPED | Flag.NO_DATA | Flag.UNSEEN | Flag.UNMATCHED)
_REPEATS = 3  # times that each band must come before the clip's bands are taken as known


@dataclass(frozen=True, eq=False)
class Frame:
    """One checked frame.

    Attributes:
        index: Its place in the clip, from 0.
        time: The mean of its bands' times, in the caller's units. By default, its index.
        data: Finite float32 values in the caller's units, (rows, columns, measured bands),
            C-contiguous and read-only. A pixel with no data holds its nearest neighbour's values.
        bands: The place of each measured band in `Layout.wavelengths`, ascending.
        flags: The input's `Flag` bits that say a pixel is no measurement, (rows, columns).
        offsets: Each band's time less the frame's, or None if the bands are simultaneous.
        noise: Known noise that the pixels may not show, as `ScaledFrame.noise`, or None.
        metadata: The input's.
        is_resampled: Whether its bands were aligned or synchronised.
    """

    index: int
    time: float
    data: Floats
    bands: Array
    flags: Bytes
    offsets: Floats | None = None
    noise: Floats | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    is_resampled: bool = False

    def middle(self) -> "Frame":
        """Return the frame with only the band that is nearest to its time, at that band's time."""
        offsets = np.zeros(1) if self.offsets is None else self.offsets
        band = [np.abs(offsets).argmin()]
        time = self.time + offsets[band].item()
        return Frame(self.index, time, self.data[..., band], self.bands[band], self.flags)

    def resampled(self, data: Floats, flags: Bytes) -> "Frame":
        """Return the frame with moved pixels. These are smoother, so it keeps its noise."""
        data.flags.writeable = False
        noise = ScaledFrame(self).noise
        return replace(self, data=data, flags=flags, noise=noise, is_resampled=True)

    def shrunk(self, factor: int) -> "Frame":
        """Return the frame with about `factor` pixels on a side averaged into one."""
        size = [-(-side // factor) for side in self.flags.shape[::-1]]
        planes = np.moveaxis(self.data, 2, 0)
        data = np.dstack([cv2.resize(p, size, interpolation=cv2.INTER_AREA) for p in planes])
        noise = None if self.noise is None else self.noise / factor**2
        return replace(self, data=data, flags=self.flags[::factor, ::factor].copy(), noise=noise)


@dataclass(frozen=True, eq=False)
class Layout:
    """What all the frames of a clip share.

    Attributes:
        wavelengths: The bands of the restored frames, in nm.
        shape: (rows, columns).
        cycle: The fewest consecutive frames that measure every band, at the start of the clip.
        interval: The usual time from one frame to the next.
        is_timed: Whether the frames have times.
        is_staggered: Whether a frame's bands have different times.
        causal: Whether a result may depend only on its own frame and earlier ones.
        alignment: For each measured band, the 3x3 map from the result's (x, y) to that band's,
            or None if the bands are in register.
        sensor: For broad bands, T of all the channels, (channels, bands).
        model: For broad bands, the checksum of the model.
    """

    wavelengths: Floats
    shape: tuple[int, int]
    cycle: int
    interval: float = 1.0
    is_timed: bool = False
    is_staggered: bool = False
    causal: bool = False
    alignment: Floats | None = None
    sensor: Floats | None = None
    model: str | None = None

    def frame(self, cube: Cube, index: int) -> Frame:
        """Return a copy of a cube as a `Frame`, or refuse one that does not belong to the clip."""
        name = frame_name(cube, index, self.shape)
        distances = np.abs(cube.wavelengths[:, None] - self.wavelengths)
        unknown = cube.wavelengths[distances.min(axis=1) >= TOLERANCE]
        if unknown.size:
            raise InputError(
                f"{name} has a band at {unknown[0]:g} nm, which is not among the clip's "
                f"{len(self.wavelengths)} bands. List every band in wavelengths=."
            )
        data, flags = filled(cube.data, cube.flags)
        flags &= _KEPT_FLAGS
        missing = np.count_nonzero(flags & np.uint8(Flag.NO_DATA)) / flags.size
        if missing > _MOST_MISSING:
            raise InputError(
                f"{name} is NaN or has no data in {missing:.0%} of its pixels. Check its dark and "
                "white frames, crop the clip to the valid area, or drop the frame."
            )
        data.flags.writeable = False
        time, offsets = _timing(cube, index)
        if ("band_times" in cube.metadata) != self.is_timed or (
            offsets is not None and not self.is_staggered
        ):
            raise InputError(
                f"{name} is not timed as the clip's first frames are. Give every frame a time for "
                "each band, or one time, or none."
            )
        bands, noise = distances.argmin(axis=1), _stated_noise(data, cube.std)
        return Frame(index, time, data, bands, flags, offsets, noise, cube.metadata)


def _timing(cube: Cube, index: int) -> tuple[float, Floats | None]:
    """Return a frame's time, and its bands' offsets from that unless they are simultaneous."""
    times = np.array(cube.metadata.get("band_times", [index]), np.float64)
    return (float(times.mean()), times - times.mean()) if np.ptp(times) else (float(times[0]), None)


def _stated_noise(data: Floats, std: Floats | None) -> Floats | None:
    """Fit a floor and a slope to a frame's stated variance, in units of each band's level."""
    if std is None:
        return None
    terms = np.zeros((data.shape[2], 2), np.float32)
    for band in range(len(terms)):
        values, spread = (a[::4, ::4, band].astype(np.float64).ravel() for a in (data, std))
        level = np.sqrt(np.mean(values**2)) or 1
        values = np.maximum(values / level, 0)
        variances = np.nan_to_num(spread / level, posinf=0) ** 2
        slope = np.mean((values - values.mean()) * variances) / (values.var() + 1e-6)
        slope = np.clip(slope, 0, variances.mean() / (values.mean() + 1e-6))
        terms[band] = variances.mean() - slope * values.mean(), slope
    return terms


def frame_name(cube: Cube, index: int, shape: tuple[int, ...] | None = None) -> str:
    """Return what a message calls a frame, or refuse what is no cube of the clip's shape."""
    if not isinstance(cube, Cube):
        raise InputError(
            f"Frame {index} is of type {type(cube).__name__}, not a Cube. "
            "Wrap each frame as bandlift.Cube(data, wavelengths)."
        )
    source = cube.metadata.get("source")
    name = f"Frame {index} ({source})" if source else f"Frame {index}"
    if shape and cube.shape[:2] != shape[:2]:
        raise InputError(
            f"{name} is {cube.shape[1]} x {cube.shape[0]} pixels, but the clip began with "
            f"{shape[1]} x {shape[0]}. Remove it, or crop all frames to one size."
        )
    return name


def read_ahead(cubes: Iterator[Cube], wavelengths: ArrayLike | None) -> tuple[Layout, list[Cube]]:
    """Read until every band has come three times. Return the layout, and copies of those cubes.

    Bands in `wavelengths` are awaited for a bounded time only, as a rig may add one late.
    """
    grid = None if wavelengths is None else sorted_grid(wavelengths, "the clip")[0]
    head: list[Cube] = []
    for index, cube in enumerate(cubes):
        check_size(frame_name(cube, index), *cube.shape)
        # A camera's driver may hand over the same buffer every time.
        std, flags = (None if a is None else a.copy() for a in (cube.std, cube.flags))
        head.append(Cube(cube.data.copy(), cube.wavelengths, std, flags, cube.metadata))
        seen = all_wavelengths(cube.wavelengths for cube in head)
        # Whether each cube has each band.
        measured = np.array(
            [np.abs(c.wavelengths - seen[:, None]).min(1) < TOLERANCE for c in head]
        )
        awaited = grid is not None and len(seen) < len(grid) and index < _REPEATS * len(grid)
        if measured.sum(axis=0).min() >= _REPEATS and not awaited:
            break
        if grid is not None and index >= 2 * _REPEATS * len(grid):
            break
        if index + 1 >= MAX_READ_AHEAD:
            raise InputError(
                f"The band at {seen[measured.sum(axis=0).argmin()]:g} nm does not recur in the "
                f"first {MAX_READ_AHEAD} frames. Give each band the same wavelength every time, "
                "or list the bands in wavelengths=."
            )
    if not head:
        raise InputError("The clip is empty: it has no frame 0. Give at least one frame.")
    times, offsets = zip(*map(_timing, head, range(len(head))), strict=True)
    layout = Layout(
        seen if grid is None else grid,
        head[0].shape[:2],
        _shortest_cover(measured),
        interval=float(np.median(np.diff(times))) if len(times) > 1 else 1.0,
        is_timed="band_times" in head[0].metadata,
        is_staggered=any(own is not None for own in offsets),
    )
    return layout, head


def _shortest_cover(measured: Array) -> int:
    """Return the length of the shortest run of frames that has every band."""
    frames = np.arange(len(measured))
    latest = np.maximum.accumulate(np.where(measured, frames[:, None], -len(frames)), axis=0)
    return int((frames - latest.min(axis=1)).min()) + 1


def filled(values: Array, flags: Bytes | None = None) -> tuple[Floats, Bytes]:
    """Return a float32 copy of some bands, and of their flags with `NO_DATA` where not finite.

    Each pixel with no data takes the values of the nearest pixel that has some.
    """
    data = np.array(values, np.float32, order="C")
    flags = np.zeros(data.shape[:2], np.uint8) if flags is None else flags.copy()
    if not np.isfinite(data).all():
        flags[~np.isfinite(data).all(axis=2)] |= np.uint8(Flag.NO_DATA)
    holes = flags & np.uint8(Flag.NO_DATA)
    if holes.all():
        data[:] = 0
    elif holes.any():
        _, nearest = cv2.distanceTransformWithLabels(
            holes, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        data[holes > 0] = data[holes == 0][nearest[holes > 0] - 1]
    return data, flags


def blanked(cube: Cube) -> Cube:
    """Undo `filled`: make the pixels that are flagged `NO_DATA` NaN again, in place."""
    assert cube.flags is not None
    for values in (cube.data, cube.std):
        if values is not None:
            values[cube.flags & np.uint8(Flag.NO_DATA) > 0] = np.nan
    return cube


class ScaledFrame:
    """A frame on a scale at which neither the bands' gains nor the bit depth matter.

    Attributes:
        frame: The frame itself.
        planes: Each measured band over its level, (bands, rows, columns).
        bordered: `planes` with their edges repeated twice, which cubic interpolation reads.
        levels: The root mean square of each band, in the frame's units. Zero if it is black.
        noise: (bands, 2): a value v of `planes` has the variance ``noise[0] + noise[1] * v``.
    """

    def __init__(self, frame: Frame) -> None:
        rows, columns, bands = frame.data.shape
        bordered = np.empty((bands, rows + 4, columns + 4), np.float32)

        def measure(band: int, _: int) -> tuple[float, float, float]:
            plane = frame.data[..., band].copy()
            level = cv2.norm(plane) / (rows * columns) ** 0.5
            plane /= level or 1
            cv2.copyMakeBorder(plane, 2, 2, 2, 2, cv2.BORDER_REPLICATE, bordered[band])
            return level, *measure_noise(plane)

        found = np.array(in_parallel(measure, bands))
        noise = found[:, 1:].astype(np.float32)
        if frame.noise is not None:
            is_higher = frame.noise.sum(axis=1) > noise.sum(axis=1)
            noise[is_higher] = np.maximum(frame.noise, [_QUIETEST**2, 0])[is_higher]
        self.frame, self.bordered, self.levels, self.noise = frame, bordered, found[:, 0], noise
        self.planes: Floats = bordered[:, 2:-2, 2:-2]

    @cached_property
    def unusable(self) -> Array | None:
        """Non-zero by a flagged pixel, where no sample may be taken. None if there is none."""
        flags = self.frame.flags
        return np.asarray(cv2.dilate(flags, np.ones((3, 3), np.uint8))) if flags.any() else None

    def compressed(self) -> Floats:
        """Return `planes` with highlights compressed, so that dark objects count as well."""
        toe = 4 * np.sqrt(self.noise[:, :1, None]) + np.float32(0.05)
        compressed = self.planes + toe
        return np.asarray(np.sqrt(np.maximum(compressed, toe / 2, out=compressed), out=compressed))

    def unchanged(self, repeat: "ScaledFrame") -> Mask:
        """Return where another frame of the same bands differs by no more than noise."""
        gains = (repeat.levels / np.where(self.levels > 0, self.levels, 1)).clip(max=1e6).tolist()
        total = np.zeros(self.frame.flags.shape, np.float32)
        for band, (floor, shot) in enumerate(self.noise):
            own = self.planes[band]
            total += (own - gains[band] * repeat.planes[band]) ** 2 / (floor + shot * own.clip(0))
        return np.asarray(blurred(total, 7) < 2 * len(gains) * _UNCHANGED)

    def level_change(self, repeat: "ScaledFrame") -> float:
        """Return the largest relative change of brightness from another frame of the same bands.

        A band that is black in one of them while the rest are lit is a lamp that failed to fire.
        """
        gaps, brighter = np.abs(self.levels - repeat.levels), np.maximum(self.levels, repeat.levels)
        is_lit = gaps <= UNLIT * (self.levels + repeat.levels) / 2
        return float(max((gaps / np.where(brighter, brighter, 1))[is_lit], default=1))


def shrinking_factor(shape: tuple[int, ...]) -> int:
    """Return how many pixels on a side may become one, where rough is good enough."""
    return max(round(np.sqrt(shape[0] * shape[1]) / SMALL_SIDE), 1)


def evenly(rows: Array, most: int = POINTS) -> Array:
    """Return at most this many rows of an array, evenly spread."""
    return rows.take(np.linspace(0, len(rows) - 1, min(len(rows), most)).astype(int), axis=0)


def thinning_step(count: int) -> int:
    """Return the step along both sides of a picture that leaves about `POINTS` of its pixels."""
    return max(round(np.sqrt(count / POINTS)), 1)


def blurred(image: Array, side: int) -> Floats:
    """Return an image's mean over a square about each pixel."""
    return np.asarray(cv2.blur(image, (side, side)), np.float32)


def moments(first: Floats, second: Floats) -> Floats:
    """Return the mean products of the columns of two tables."""
    # einsum, unlike BLAS, adds in the same order whatever the number of threads.
    return np.asarray(np.einsum("ni,nj->ij", first, second) / len(first))


def principal_axes(planes: Floats, count: int) -> tuple[Floats, Floats]:
    """Return the planes' largest principal variances, and their axes, (count, planes)."""
    few = planes[:, ::3, ::3].reshape(len(planes), -1).astype(float).T
    few -= few.mean(axis=0)
    values, vectors = np.linalg.eigh(moments(few, few))
    return np.maximum(values[-count:], 0), vectors.T[-count:]


def mixed(weights: Floats, planes: Floats) -> Floats:
    """Return linear combinations of planes, given (results, planes) weights."""
    return np.asarray(np.einsum("rp,pyx->ryx", weights.astype(np.float32), planes))


def measure_noise(plane: Floats) -> tuple[float, float]:
    """Return the floor and the slope of the noise's variance against the value.

    The finest detail of the smoothest blocks at each brightness is taken to be noise.
    """
    if min(plane.shape) < 6 * _BLOCK:
        plane = np.pad(plane, [(0, max(6 * _BLOCK - side, 0)) for side in plane.shape], "symmetric")
    second_difference = np.array([1, -2, 1], np.float32) / np.sqrt(6, dtype=np.float32)
    detail = cv2.sepFilter2D(plane, -1, second_difference, second_difference)
    means, variances = _block_means(plane), _block_means(detail * detail)
    live = variances > 1e-10  # clipped and filled areas have no noise
    if live.sum() < max(live.size / 10, 8):
        return _QUIETEST**2, 0.0
    order = np.argsort(means[live], kind="stable")
    count = min(max(len(order) // 32, 1), 12)
    groups = order[: len(order) // count * count].reshape(count, -1)
    brightness = np.maximum(means[live][groups].mean(axis=1), 0)
    # The lower quartile of pure noise's variance over a block is 0.78 of the true variance.
    quiet = np.sort(variances[live][groups])[:, groups.shape[1] // 4] / 0.78
    spread = brightness - brightness.mean()
    slope = max((spread * quiet).sum() / ((spread**2).sum() + 1e-2), 0)
    slope = min(slope, np.min(quiet / (brightness + 1e-6)))
    return float(max(np.median(quiet - slope * brightness), _QUIETEST**2)), float(slope)


def _block_means(image: Array) -> Floats:
    rows, columns = (side // _BLOCK for side in image.shape)
    whole = image[: rows * _BLOCK, : columns * _BLOCK]
    return np.asarray(cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA), float)
