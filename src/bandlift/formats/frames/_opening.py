"""Opening a clip: finding its frames, and settling what is known of each band."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import PathLike, Rectangle
from bandlift._caveats import caveat, gathering
from bandlift._wavelengths import TOLERANCE
from bandlift.errors import InputError
from bandlift.formats._cameras import CameraSource, load_camera
from bandlift.formats._illuminants import IlluminantSource, load_illuminant
from bandlift.formats.frames import _listing as listing
from bandlift.formats.frames._captured import captured_options
from bandlift.formats.frames._encoding import transfer_curve
from bandlift.formats.frames._finding import Request, find_frames, series_frames
from bandlift.formats.frames._matching import StoredFrame
from bandlift.formats.frames._passbands import sensitivities
from bandlift.formats.frames._schedule_table import SHORTEST_NM, Band, Step, read_schedule
from bandlift.formats.frames._source import FrameSource
from bandlift.formats.frames.series import open_series


def open_frames(
    path: PathLike,
    schedule: PathLike | Sequence[Sequence[float]] | None = None,
    *,
    first_step: int = 0,
    dark: PathLike | None = None,
    white: PathLike | Rectangle | None = None,
    white_reflectance: float = 1.0,
    exposures: Mapping[float, float] | None = None,
    shifts: Mapping[float, tuple[float, float]] | None = None,
    interval: float | None = None,
    bits: int | None = None,
    encoding: str | float | None = None,
    camera: CameraSource | None = None,
    illuminant: IlluminantSource | None = None,
) -> FrameSource:
    """Open a clip, measured or restored. Its frames are read when they are asked for.

    What is given here or in the schedule comes before what the clip's files record.

    Args:
        path: A folder of cubes or images, a TIFF or NPY stack, an acquisition of Micro-Manager,
            a video, or a time series from `restore_files`.
        schedule: A table, or the wavelengths in nm of each frame of a cycle. By default, a
            ``schedule.csv`` that lies with the clip, or else the files' own wavelengths.
        first_step: The frame of the cycle at which the clip starts, from 0.
        dark: A cube or images to subtract.
        white: A cube or images to divide by, or the (x, y, width, height) of a white target in
            the clip's first cycle. It makes the frames reflectance.
        white_reflectance: That target's reflectance.
        exposures: The exposure of each wavelength, in any unit.
        shifts: How far right and down a wavelength's image lies, in pixels.
        interval: The seconds from each image to the next, if they were taken in turn and evenly.
        bits: The sensor's depth, if less than the files', as for 12 bits saved in 16.
        encoding: ``"linear"``, ``"srgb"``, ``"bt709"``, ``"pq"``, ``"hlg"`` or a gamma.
        camera: For broad bands, the camera's spectral sensitivities. Colour images need them.
        illuminant: For broad bands, the illuminant of those that name no lamp.

    Returns:
        A sequence of cubes, one for each frame, that `restore` takes.

    Example:
        >>> np.save("wheel.npy", np.ones((6, 48, 48)))
        >>> clip = open_frames("wheel.npy", [[450, 550], [500, 600]], interval=0.25)
        >>> len(clip), clip[1].metadata["band_times"]
        (3, [0.5, 0.75])
    """
    clip = Path(path).absolute()
    if not clip.exists():
        raise InputError(f"{clip} does not exist. Check the name and the folder.")
    if bits is not None and not 1 <= bits <= 32:
        raise InputError(f"The bit depth must be 1 to 32, not {bits}.")
    encoding = None if encoding is None else str(encoding).lower()
    transfer_curve(encoding or "linear")
    captured = captured_options(clip)
    dark, white = dark or captured.get("dark"), captured.get("white") if white is None else white
    dark_path = None if dark is None else Path(dark).absolute()
    target = _white_target(white, white_reflectance)
    excluded = {file.resolve() for file in (dark_path, target) if isinstance(file, Path)}
    sensor = None if camera is None else load_camera(camera)
    lamp = None if illuminant is None else load_illuminant(illuminant)
    with gathering() as caveats:
        series = open_series(clip)
        if series and schedule is not None:
            raise InputError(f"{clip} records every band of every frame. Give it no schedule.")
        steps, table, cycle = (None, None, ()) if series else _read_steps(clip, schedule)
        is_broad = bool(steps and steps[0].bands[0].passband)
        if (sensor or lamp) and not is_broad:
            raise InputError(
                "A camera and an illuminant serve broad bands. Give a schedule with each image's "
                "lamp, filter or width, or leave them out."
            )
        request = Request(
            clip=clip,
            steps=steps or [],
            first_step=first_step,
            is_cycle=bool(cycle and steps and len({step.bands for step in steps}) == len(steps)),
            excluded=excluded,
            bits=bits or captured.get("bits"),
            encoding=encoding,
            has_colour_camera=sensor is not None and len(sensor.curves) > 1,
        )
        frames, decoding, sidecars = (
            series_frames(series, request) if series else find_frames(request)
        )
        frames = _with_settings(frames, cycle, exposures or {}, shifts or {})
        if interval is not None:
            frames = _evenly_timed(frames, interval, is_one_image=decoding.is_split)
        elif not (steps and steps[0].bands[0].time is not None):
            frames = _without_false_times(frames)
        broad = {band.identity: band for frame in frames for band in frame.step.bands if is_broad}
        if is_broad and target is None:
            caveat(
                "Broad bands need a white reference. With none (--white), a perfect white is "
                "taken to read full scale in every channel."
            )
    return FrameSource(
        frames=tuple(frames),
        table=table,
        dark=dark_path,
        white=target,
        white_reflectance=white_reflectance,
        decoding=decoding,
        cycle=cycle,
        sensitivities={
            key: sensitivities(band.passband, band.wavelength, sensor, lamp)
            for key, band in broad.items()
            if band.passband
        },
        sidecars=sidecars,
        caveats=tuple(caveats),
    )


def _white_target(white: Any, reflectance: float) -> Path | Rectangle | None:
    if not 0 < reflectance <= 1.5 or (white is None and reflectance != 1):
        raise InputError(
            "white_reflectance is a fraction, such as 0.91, and needs white (--white)."
        )
    if white is None or isinstance(white, str | os.PathLike):
        return None if white is None else Path(white).absolute()
    try:
        x, y, width, height = map(int, white)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError("white is a file, or four numbers: x, y, width and height.") from error
    return x, y, width, height


def _read_steps(
    clip: Path, schedule: PathLike | Sequence[Sequence[float]] | None
) -> tuple[list[Step] | None, Path | None, tuple[float, ...]]:
    """Return a schedule's steps, its table if it has one, and its wavelengths if it was typed."""
    if schedule is None or isinstance(schedule, str | os.PathLike):
        table = listing.find_schedule(clip) if schedule is None else Path(schedule).absolute()
        return None if table is None else read_schedule(table), table, ()
    steps = [Step(n, tuple(map(Band, map(float, step)))) for n, step in enumerate(schedule)]
    cycle = tuple(band.wavelength for step in steps for band in step.bands)
    if min(cycle, default=0) < SHORTEST_NM:
        raise InputError("The schedule must list wavelengths in nm, such as 450,550/500,600.")
    return steps, None, cycle


def _each_band(frames: list[StoredFrame], change: Callable[[Band], Band]) -> list[StoredFrame]:
    return [replace(f, step=Step(f.step.number, tuple(map(change, f.step.bands)))) for f in frames]


def _with_settings(
    frames: list[StoredFrame],
    cycle: Sequence[float],
    exposures: Mapping[float, float],
    shifts: Mapping[float, tuple[float, float]],
) -> list[StoredFrame]:
    """Return frames with the exposures and shifts that were given apart from the schedule."""
    grid = {band.wavelength for frame in frames for band in frame.step.bands} | set(cycle)

    def meant(wavelength: float) -> list[float]:
        if same := [nm for nm in grid if abs(nm - wavelength) < TOLERANCE]:
            return same
        raise InputError(f"No frame has a band at {wavelength:g} nm. Check its exposure or shift.")

    exposure = {nm: value for given, value in exposures.items() for nm in meant(given)}
    shift = {nm: value for given, value in shifts.items() for nm in meant(given)}
    if exposure and (bad := [nm for nm in sorted(grid) if not 0 < exposure.get(nm, 0) < np.inf]):
        raise InputError(f"The band at {bad[0]:g} nm needs an exposure above zero, like the rest.")
    if not np.isfinite(list(shift.values())).all():
        raise InputError("Each shift must be two finite numbers, in pixels.")
    known = {band.exposure is not None for frame in frames for band in frame.step.bands}
    if is_patchy := not exposure and len(known) > 1:
        caveat("Only some images record an exposure, so none is used. Give each (--exposure).")
    return _each_band(
        frames,
        lambda band: replace(
            band,
            exposure=None if is_patchy else exposure.get(band.wavelength, band.exposure),
            shift=shift.get(band.wavelength, band.shift),
        ),
    )


def _evenly_timed(
    frames: list[StoredFrame], interval: float, *, is_one_image: bool
) -> list[StoredFrame]:
    """Return frames whose images are an interval apart, with room for dropped frames."""
    if not 0 < interval < np.inf:
        raise InputError(f"The interval must be a time above zero, not {interval:g}.")
    timed, taken, last = [], 0, frames[0].step.number
    for frame in frames:
        bands, dropped = frame.step.bands, max(0, int(frame.step.number - last) - 1)
        images = 1 if is_one_image else len(bands)
        first, last = taken + dropped * images, frame.step.number
        spaced = (replace(b, time=(first + n % images) * interval) for n, b in enumerate(bands))
        timed.append(replace(frame, step=Step(last, tuple(spaced))))
        taken = first + images
    return timed


def _without_false_times(frames: list[StoredFrame]) -> list[StoredFrame]:
    """Keep the times that the files record only if every band has one, and the frames' ascend."""
    times = [np.array([band.time for band in frame.step.bands], float) for frame in frames]
    if np.all(np.diff([own.mean() for own in times], prepend=-np.inf) > 0):
        return frames
    if np.any(np.nan_to_num(np.concatenate(times))):  # All zero is how writers say nothing.
        caveat(
            "The times that the clip records are incomplete or do not ascend, and are not used. "
            "Give them in the schedule, or as the interval between images (--interval)."
        )
    return _each_band(frames, lambda band: replace(band, time=None))
