"""A clip's layout, and its frames checked against that layout."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Bytes, Floats
from bandlift._limits import check_size
from bandlift._wavelengths import TOLERANCE, sorted_grid
from bandlift.cube import Cube, Flag
from bandlift.errors import InputError
from bandlift.video.schedule import all_wavelengths

MAX_READ_AHEAD = 1000
"""The most frames that are read to find a clip's bands."""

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

    def only(self, band: int) -> "Frame":
        """Return the frame with one of its measured bands alone."""
        data, bands = self.data[..., [band]], self.bands[[band]]
        return replace(self, data=data, bands=bands, offsets=None, noise=None)

    def shrunk(self, factor: int) -> "Frame":
        """Return the frame with about `factor` pixels on a side averaged into one."""
        size = [-(-side // factor) for side in self.flags.shape[::-1]]
        planes = np.moveaxis(self.data, 2, 0)
        return replace(
            self,
            data=np.dstack([cv2.resize(p, size, interpolation=cv2.INTER_AREA) for p in planes]),
            flags=self.flags[::factor, ::factor].copy(),
            noise=None if self.noise is None else self.noise / factor**2,
        )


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
        name = frame_name(cube, index)
        if cube.shape[:2] != self.shape:
            raise InputError(
                f"{name} is {cube.shape[1]} x {cube.shape[0]} pixels, but the clip began with "
                f"{self.shape[1]} x {self.shape[0]}. Remove it, or crop all frames to one size."
            )
        distances = np.abs(cube.wavelengths[:, None] - self.wavelengths)
        unknown = cube.wavelengths[distances.min(axis=1) >= TOLERANCE]
        if unknown.size:
            raise InputError(
                f"{name} has a band at {unknown[0]:g} nm, which is not among the clip's "
                f"{len(self.wavelengths)} bands. List every band in wavelengths=."
            )
        data = np.array(cube.data, dtype=np.float32, order="C")
        flags = np.zeros(self.shape, np.uint8)
        if cube.flags is not None:
            flags |= cube.flags & _KEPT_FLAGS
        if not np.isfinite(data).all():
            flags[~np.isfinite(data).all(axis=2)] |= np.uint8(Flag.NO_DATA)
        holes = flags & np.uint8(Flag.NO_DATA)
        if (missing := np.count_nonzero(holes) / holes.size) > _MOST_MISSING:
            raise InputError(
                f"{name} is NaN or has no data in {missing:.0%} of its pixels. Check its dark and "
                "white frames, crop the clip to the valid area, or drop the frame."
            )
        fill_holes(data, holes)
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
        values, variances = (
            np.maximum(values / level, 0),
            np.nan_to_num(spread / level, posinf=0) ** 2,
        )
        slope = np.mean((values - values.mean()) * variances) / (values.var() + 1e-6)
        slope = np.clip(slope, 0, variances.mean() / (values.mean() + 1e-6))
        terms[band] = variances.mean() - slope * values.mean(), slope
    return terms


def frame_name(cube: Cube, index: int) -> str:
    """Return what a message calls a frame, or refuse something that is not a cube."""
    if not isinstance(cube, Cube):
        raise InputError(
            f"Frame {index} is of type {type(cube).__name__}, not a Cube. "
            "Wrap each frame as bandlift.Cube(data, wavelengths)."
        )
    source = cube.metadata.get("source")
    return f"Frame {index} ({source})" if source else f"Frame {index}"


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
        measured = _measured(head, seen)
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


def _measured(cubes: Sequence[Cube], grid: Floats) -> Array:
    """Return whether each cube has each band, (cubes, bands)."""
    measured = np.zeros((len(cubes), len(grid)), bool)
    for row, cube in zip(measured, cubes, strict=True):
        row[np.searchsorted(grid, cube.wavelengths, side="right") - 1] = True
    return measured


def _shortest_cover(measured: Array) -> int:
    """Return the length of the shortest run of frames that has every band."""
    frames = np.arange(len(measured))
    latest = np.maximum.accumulate(np.where(measured, frames[:, None], -len(frames)), axis=0)
    return int((frames - latest.min(axis=1)).min()) + 1


def fill_holes(data: Floats, holes: Bytes) -> None:
    """Give each pixel in a hole the values of the nearest pixel outside it."""
    if holes.all():
        data[:] = 0
    elif holes.any():
        _, nearest = cv2.distanceTransformWithLabels(
            holes, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        data[holes > 0] = data[holes == 0][nearest[holes > 0] - 1]
