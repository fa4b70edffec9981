"""A region's spectrum in every frame of a clip, at a fixed place or following the motion."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from bandlift._aliases import Floats, PathLike
from bandlift._caveats import caveat
from bandlift.analysis._regions import Region, Spectrum, region_spectrum
from bandlift.cube import Cube, Flag, from_xarray
from bandlift.errors import InputError

if TYPE_CHECKING:
    from bandlift.analysis._tracking import Tracker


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
    if isinstance(clip, str | os.PathLike):
        from bandlift.formats.frames import open_frames

        clip = open_frames(clip)
    frames = map(from_xarray, clip)
    if (first := next(frames, None)) is None:
        raise InputError("The clip is empty: it has no frame 0. Give at least one frame.")
    names: Sequence[str | None] = labels or [None] * len(regions)
    tracks = [[region_spectrum(first, r, name)] for r, name in zip(regions, names, strict=True)]
    tracker = _tracker(first, regions, [track[0] for track in tracks]) if follow else None
    times = [first.metadata.get("time")]
    for index, cube in enumerate(frames, 1):
        if cube.shape != first.shape or not np.allclose(cube.wavelengths, first.wavelengths):
            raise InputError(
                f"Frame {index} has another size or other bands than frame 0. Restore the clip "
                "first, so that every frame has every band."
            )
        times.append(cube.metadata.get("time"))
        places = tracker.advance(cube) if tracker else [(region, True) for region in regions]
        for track, (region, is_found) in zip(tracks, places, strict=True):
            track.append(_next_spectrum(cube, region, track[-1], is_found))
    for track in tracks if follow else ():
        if lost := [n for n, spectrum in enumerate(track) if Flag.UNMATCHED in spectrum.flags]:
            caveat(
                f"The region {track[0].label} is not matched in {len(lost)} frames, from frame "
                f"{lost[0]}. It may be hidden or out of view there, so check its place."
            )
    is_timed = all(isinstance(time, int | float) for time in times)
    clock = np.array(times if is_timed else range(len(times)), float)
    # Frames that came without times are restored with their numbers for times.
    is_counted = np.array_equal(clock, first.metadata.get("frame", np.nan) + np.arange(len(clock)))
    unit = first.metadata.get("time_unit", "frame" if is_counted else "s") if is_timed else "frame"
    return [TimeCourse(clock, unit, tuple(t), first.metadata.get("quantity")) for t in tracks]


def _tracker(first: Cube, regions: Sequence[Region], spectra: Sequence[Spectrum]) -> "Tracker":
    from bandlift.analysis._tracking import Tracker

    pixels = []
    for region, spectrum in zip(regions, spectra, strict=True):
        x, y, width, height = spectrum.box
        mask = np.asarray(region)
        rows, columns = (
            np.nonzero(mask) if mask.ndim == 2 else np.mgrid[y : y + height, x : x + width]
        )
        pixels.append(np.c_[columns.ravel(), rows.ravel()])
    return Tracker(first, pixels)


def _next_spectrum(cube: Cube, region: Region, last: Spectrum, is_found: bool) -> Spectrum:
    if not np.any(region) and np.ndim(region) == 2:  # It has left the frame.
        gap = np.full(len(last.mean), np.nan)
        std = None if last.std is None else gap
        return replace(last, mean=gap, std=std, spread=gap, pixels=0, flags=Flag.UNMATCHED)
    spectrum = region_spectrum(cube, region, last.label)
    return spectrum if is_found else replace(spectrum, flags=spectrum.flags | Flag.UNMATCHED)
