"""A region's spectrum in every frame of a clip, at a fixed place or following the motion."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import cv2
import numpy as np

from bandlift._aliases import Bytes, Floats, Mask, PathLike
from bandlift._caveats import caveat
from bandlift.analysis._regions import Region, Spectrum, region_spectrum
from bandlift.cube import Cube, Flag, from_xarray
from bandlift.errors import InputError
from bandlift.formats.frames import open_frames
from bandlift.registration._warping import dis_flow, project, sampled

MeasuredFrame: TypeAlias = tuple[dict[str, Any], Sequence[Spectrum]]
"""A frame's metadata, and each region's spectrum in it."""

_SMALLEST_FRAME = 16  # pixels: DIS flow needs this much

# These are set by judgement, not fitted.
_MOST_POINTS = 400
_FEWEST_TO_TURN = 256  # In a smaller region, errors of the flow would pass for turning.
_LEAST_MATCHED = 0.3  # of the points, or the region is lost
_SLACK = 1.0, 0.2  # of the forward-backward check: pixels, and a share of the displacement


@dataclass(frozen=True, eq=False)
class TimeCourse:
    """One region through a clip.

    Attributes:
        times: When each frame was taken.
        time_unit: ``"s"``, or ``"frame"`` if the clip has no times.
        spectra: The region in each frame, with its place there.
        quantity: ``"reflectance"`` or ``"radiance"``, if the clip says.
    """

    times: Floats
    time_unit: str
    spectra: tuple[Spectrum, ...]
    quantity: str | None = None

    @property
    def label(self) -> str:
        """What tables and plots call it."""
        return self.spectra[0].label

    @property
    def wavelengths(self) -> Floats:
        """In nm."""
        return self.spectra[0].wavelengths

    @property
    def mean(self) -> Floats:
        """The mean spectrum in each frame, (frames, bands). NaN once the region is out of view."""
        return np.array([spectrum.mean for spectrum in self.spectra])

    @property
    def std(self) -> Floats | None:
        """The standard deviation of its error, (frames, bands), or None if the clip has none."""
        errors = [spectrum.std for spectrum in self.spectra if spectrum.std is not None]
        return np.array(errors) if len(errors) == len(self.spectra) else None


def time_courses(
    clip: PathLike | Iterable[Cube],
    regions: Sequence[Region],
    *,
    follow: bool = False,
    labels: Sequence[str] | None = None,
) -> list[TimeCourse]:
    """Return each region's spectrum in every frame of a restored clip, which is read once.

    Args:
        clip: Cubes of one size and with the same bands, as from `restore`, or a folder or a time
            series of them.
        regions: Points, rectangles or masks in the first frame, as for `region_spectrum`.
        follow: Move each region with what it shows, as a shape that shifts, turns and scales.
            From a frame in which it cannot be found, it has `Flag.UNMATCHED`.
        labels: A name for each region. By default, its first position.

    Returns:
        A time course for each region.

    Example:
        >>> clip = [Cube(np.full((4, 4, 2), 0.25 * t), [500, 600]) for t in range(3)]
        >>> time_courses(clip, [(0, 0, 2, 2)])[0].mean[:, 0].tolist()
        [0.0, 0.25, 0.5]
    """
    if labels is not None and len(labels) != len(regions):
        raise InputError(f"There are {len(regions)} regions but {len(labels)} names.")
    frames = open_frames(clip) if isinstance(clip, str | os.PathLike) else map(from_xarray, clip)
    return courses_of(list(measure_frames(frames, regions, labels, follow=follow)))


def courses_of(frames: Sequence[MeasuredFrame]) -> list[TimeCourse]:
    """Return each region's time course."""
    records, spectra = zip(*frames, strict=True)
    unit, is_timed = time_unit(records)
    times = np.array([each["time"] for each in records] if is_timed else range(len(records)), float)
    quantity = records[0].get("quantity")
    return [TimeCourse(times, unit, track, quantity) for track in zip(*spectra, strict=True)]


def time_unit(records: Sequence[dict[str, Any]]) -> tuple[str, bool]:
    """Return the unit of a clip's time from some frames' metadata, and whether they have times."""
    if not all(isinstance(each.get("time"), int | float) for each in records):
        return "frame", False
    # Frames that came without times are restored with their numbers for times.
    is_counted = all(each["time"] == each.get("frame") for each in records)
    return records[0].get("time_unit", "frame" if is_counted else "s"), True


def measure_frames(
    clip: Iterable[Cube], regions: Sequence[Region], labels: Sequence[str] | None, *, follow: bool
) -> Iterator[MeasuredFrame]:
    """Measure each frame in turn, and keep nothing that grows with the clip's length."""
    frames = iter(clip)
    if (first := next(frames, None)) is None:
        raise InputError("The clip is empty: it has no frame 0. Give at least one frame.")
    names: Sequence[str | None] = labels or [None] * len(regions)
    spectra = [region_spectrum(first, *each) for each in zip(regions, names, strict=True)]
    if follow and min(first.shape[:2]) < _SMALLEST_FRAME:
        raise InputError(f"Following needs frames of {_SMALLEST_FRAME} pixels a side or more.")
    tracks = [_Track(first, *each) for each in zip(regions, spectra, strict=True) if follow]
    yield first.metadata, spectra
    guide = _guide(first)
    for index, cube in enumerate(frames, 1):
        if cube.shape != first.shape or not np.allclose(cube.wavelengths, first.wavelengths):
            raise InputError(
                f"Frame {index} has another size or other bands than frame 0. Restore the clip "
                "first, so that every frame has every band."
            )
        if follow:
            before, guide = guide, _guide(cube)
            flows = dis_flow(before, guide, halvings=0), dis_flow(guide, before, halvings=0)
            spectra = [track.advance(cube, index, *flows) for track in tracks]
        else:
            spectra = [
                region_spectrum(cube, r, s.label) for r, s in zip(regions, spectra, strict=True)
            ]
        yield cube.metadata, spectra


class _Track:
    """A region that moves with the optical flow, as a shape that shifts, turns and scales."""

    def __init__(self, first: Cube, region: Region, spectrum: Spectrum) -> None:
        x, y, width, height = spectrum.box
        self._shape = np.zeros(first.shape[:2], np.uint8)
        self._shape[region if np.ndim(region) == 2 else np.s_[y : y + height, x : x + width]] = 1
        pixels = np.argwhere(self._shape)[:, ::-1]
        chosen = np.linspace(0, len(pixels) - 1, min(len(pixels), _MOST_POINTS)).astype(int)
        self._points, self._may_turn = pixels[chosen], len(pixels) >= _FEWEST_TO_TURN
        self._pose, self._last, self._is_lost = np.eye(3), spectrum, False

    def advance(self, cube: Cube, index: int, forward: Floats, backward: Floats) -> Spectrum:
        """Move into the next frame by the flows to it and from it, and measure the region there."""
        points, last = project(self._pose, self._points).astype(np.float32), self._last
        step, is_matched = _step(points, forward, backward, self._may_turn)
        self._pose = step @ self._pose
        size = self._shape.shape[::-1]
        mask: Mask = cv2.warpAffine(self._shape, self._pose[:2], size, flags=cv2.INTER_NEAREST) > 0
        if mask.any():
            found = region_spectrum(cube, mask, last.label)
        else:  # It has left the frame.
            gap, is_matched = np.full(len(last.mean), np.nan), False
            std = None if last.std is None else gap
            found = replace(last, mean=gap, std=std, spread=gap, pixels=0, flags=Flag(0))
        if not (is_matched or self._is_lost):
            self._is_lost = True
            caveat(
                f"The region {last.label} is not matched from frame {index} on. It may be hidden "
                "or out of view there, so check its place."
            )
        self._last = found
        return replace(found, flags=found.flags | Flag.UNMATCHED) if self._is_lost else found


def _guide(cube: Cube) -> Bytes:
    """Return the brightness in 8 bits, on a root scale so that shadows keep their texture."""
    level = np.sqrt(np.maximum(np.nan_to_num(cube.data).mean(axis=2, dtype=np.float32), 0))
    return np.asarray(np.clip(240 * level / (np.quantile(level, 0.99) or 1), 0, 255), np.uint8)


def _step(points: Floats, forward: Floats, backward: Floats, may_turn: bool) -> tuple[Floats, bool]:
    """Return the (3, 3) motion that most points share, and whether enough of them were matched."""
    shifts = sampled(forward, points[None], cv2.INTER_LINEAR)[0]
    back = sampled(backward, (points + shifts)[None], cv2.INTER_LINEAR)[0]
    misses = np.linalg.norm(shifts + back, axis=1)
    matched = misses <= _SLACK[0] + _SLACK[1] * np.linalg.norm(shifts, axis=1)
    if is_matched := bool(matched.mean() >= _LEAST_MATCHED):
        points, shifts = points[matched], shifts[matched]
    step = np.eye(3)
    step[:2, 2] = np.median(shifts, axis=0)
    if may_turn and is_matched:
        fitted = cv2.estimateAffinePartial2D(points, points + shifts, method=cv2.LMEDS)[0]
        step[:2] = step[:2] if fitted is None else fitted
    return step, is_matched
