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
from bandlift.formats._suffixes import BAND_IMAGES
from bandlift.formats.containers import (
    ENVI,
    FOLDER,
    MICRO_MANAGER,
    NPY,
    TIFF,
    VIDEO,
    format_of,
    open_container,
)
from bandlift.formats.containers.names import SHORTEST_NM, entries, pattern, wavelengths_in
from bandlift.formats.cubes import cubes_in, is_cube
from bandlift.formats.cubes._reader import format_to_read
from bandlift.formats.cubes._references import white_target
from bandlift.formats.frames import _matching as matching
from bandlift.formats.frames._captured import captured_options
from bandlift.formats.frames._encoding import transfer_curve
from bandlift.formats.frames._images import (
    Decoding,
    Recording,
    choose_decoding,
    image_series,
    list_images,
    split_colours,
    without_strays,
)
from bandlift.formats.frames._matching import StoredFrame
from bandlift.formats.frames._schedule import (
    Band,
    Step,
    find_schedule,
    read_schedule,
    sensitivities,
)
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
    select: Mapping[str, int] | None = None,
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
        select: An index from 0 for each further axis, such as ``{"position": 1, "z": 0}``.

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
    if (target := white_target(white, white_reflectance)) is None and white_reflectance != 1:
        raise InputError("white_reflectance is that of a white reference. Give one (--white).")
    excluded = {file.resolve() for file in (dark_path, target) if isinstance(file, Path)}
    sensor = None if camera is None else load_camera(camera)
    lamp = None if illuminant is None else load_illuminant(illuminant)
    with gathering() as caveats:
        series = open_series(clip)
        if series and schedule is not None:
            raise InputError(f"{clip} records every band of every frame. Give it no schedule.")
        steps, table, cycle = ([], None, ()) if series else _read_steps(clip, schedule)
        is_broad = bool(steps and steps[0].bands[0].passband)
        if (sensor or lamp) and not is_broad:
            raise InputError(
                "A camera and an illuminant serve broad bands. Give a schedule with each image's "
                "lamp, filter or width, or leave them out."
            )
        bits, is_colour = bits or captured.get("bits"), bool(sensor and len(sensor.curves) > 1)
        decoding, recording = Decoding(bits, encoding or "linear"), Recording([])
        if series:
            frames = matching.match_series(clip, series.wavelengths, series.metadata)
        elif not is_broad and (cubes := _cubes(clip, steps, excluded)):
            frames = matching.match_cubes(cubes, steps, first_step)
        elif steps and steps[0].bands[0].file:
            frames = matching.match_named(clip if clip.is_dir() else clip.parent, steps)
            named = Recording([page for frame in frames for page in frame.pages])
            decoding = choose_decoding(named, encoding, bits)
        else:
            recording = list_images(clip, excluded, select or {}, has_colour_camera=is_colour)
            decoding = choose_decoding(recording, encoding, bits)
            frames, decoding = _in_order(clip, recording, decoding, steps, first_step, bool(cycle))
        if any((select or {}).values()) and (
            frames[0].cube or not frames[0].path.match("*.[tT][iI][fF]*")
        ):
            raise InputError(f"{clip} has no further axes to choose along. Leave out --select.")
        if decoding.is_colour and is_broad and not is_colour:
            raise InputError(
                f"{clip} is in colour. Give the camera's spectral sensitivities as camera "
                "(--camera)."
            )
        if decoding.is_colour and not (is_broad or decoding.is_split):
            caveat(
                f"{clip.name} is in colour, and each image is taken as one narrow band, the mean "
                "of its channels. To use them, name each image's lamp or filter in the schedule."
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
        sidecars=recording.sidecars,
        caveats=tuple(caveats),
    )


def is_clip(path: Path) -> bool:
    """Whether a path holds a cube for each frame, as `restore_files` writes, and not one cube."""
    if path.exists() and open_series(path):
        return True
    is_plain_folder = path.is_dir() and format_to_read(path) is FOLDER  # and no Zarr store
    cubes = cubes_in(path) if is_plain_folder else []
    return len(cubes) > 1 or (bool(cubes) and not is_cube(path))


def clip_facts(path: Path) -> dict[str, Any] | None:
    """Return what ``bandlift info`` says of a measured clip, or None if the path is not one."""
    facts: dict[str, Any] = {}
    if format_of(path) in (TIFF, MICRO_MANAGER, NPY):
        with gathering(quiet=True), open_container(path) as container:
            first = next(iter(container.variables.values()))
        if "time" not in first.axes and len(first.shape) < 4:
            return None
        facts["axes"] = first.described()
    elif path.suffix.lower() not in VIDEO.suffixes and not (path.is_dir() and _holds_frames(path)):
        return None
    with gathering(quiet=True) as notes:
        try:
            clip = open_frames(path)
            facts |= dict(zip(("rows", "columns"), clip[0].shape, strict=False))
            facts |= {"frames": len(clip), "dropped": sum(map(len, clip.dropped))}
            apart = np.diff(clip.times) if clip.is_timed else np.zeros(0)
            facts["seconds_apart"] = float(np.median(apart)) if len(apart) else None
            facts["wavelengths"] = clip.wavelengths.tolist()
        except InputError as error:
            if not (facts or isinstance(error, _NoSchedule)):
                if path.is_dir():  # a collection of cubes, perhaps
                    return None
                raise
            notes.append(str(error))
    return facts | {"notes": notes}


def _holds_frames(folder: Path) -> bool:
    is_named = matching.steps_from_names(image_series(folder)) and not is_cube(folder)
    return bool(find_schedule(folder) or is_named) or is_clip(folder)


class _NoSchedule(InputError):
    """The clip is sound, but the user must say what its bands are."""


def _cubes(clip: Path, steps: list[Step], excluded: set[Path]) -> list[Path]:
    """Return a folder's cubes, and any damaged file that is named like them.

    A TIFF stack passes for a cube, unless names or a schedule deny it.
    """
    named = Path((steps and steps[0].bands[0].file) or "")
    if not clip.is_dir() or format_of(clip) is MICRO_MANAGER:
        return []
    images = [image.stem for image in image_series(clip, excluded)]
    is_stacks = len(images) > 1 and (steps or all(wavelengths_in(images)))
    if is_stacks or (named.parent.name and named.suffix.lower() in BAND_IMAGES):
        return []
    cubes = without_strays([path for path in cubes_in(clip) if path.resolve() not in excluded])
    sound = {cube.stem: cube for cube in cubes}
    suffixes, series = {cube.suffix.lower() for cube in cubes}, set(map(pattern, sound))
    suffixes.update(ENVI.suffixes if ".hdr" in suffixes else ())
    paths = [path for path in entries(clip) if path.resolve() not in excluded]
    alike = {p.stem: p for p in paths if p.suffix.lower() in suffixes and pattern(p.stem) in series}
    kept = {*(alike | sound).values(), *cubes}
    return [path for path in paths if path in kept]


def _in_order(
    clip: Path,
    recording: Recording,
    decoding: Decoding,
    steps: list[Step],
    first_step: int,
    is_typed: bool,
) -> tuple[list[StoredFrame], Decoding]:
    """Return the frames of images that follow a schedule, their names or their metadata."""
    is_cycle = is_typed and len({step.bands for step in steps}) == len(steps)
    is_broad = steps and steps[0].bands[0].passband
    has_own_bands = is_broad or any(page.wavelength for page in recording.present)
    steps = steps or matching.steps_from_names([] if recording.channels else recording.files) or []
    if recording.channels and (absent := recording.pages.count(None)):
        caveat(f"{clip.name} lacks {absent:,} of its images. Their bands count as not measured.")
    if decoding.is_colour and not has_own_bands and {len(step.bands) for step in steps} == {3}:
        caveat(
            f"Each colour image of {clip.name} is taken as a frame, whose three wavelengths are "
            "blue, green and red from the shortest up. For a colour camera behind narrow filters, "
            "give each image a frame of its own."
        )
        recording, decoding = split_colours(recording), replace(decoding, is_split=True)
        steps = [Step(s.number, tuple(sorted(s.bands, key=lambda b: b.wavelength))) for s in steps]
    if steps:
        return matching.match_in_order(recording, steps, first_step, is_cycle=is_cycle), decoding
    if frames := matching.match_by_metadata(recording):
        return frames, decoding
    raise _NoSchedule(
        f"Nothing says which band each of the {len(recording.present):,} images of {clip} shows. "
        "Give a schedule, such as --schedule 450,550/500,600, or a table with the columns frame "
        "and wavelength."
    )


def _read_steps(
    clip: Path, schedule: PathLike | Sequence[Sequence[float]] | None
) -> tuple[list[Step], Path | None, tuple[float, ...]]:
    """Return a schedule's steps, its table if it has one, and its wavelengths if it was typed."""
    if schedule is None or isinstance(schedule, str | os.PathLike):
        table = find_schedule(clip) if schedule is None else Path(schedule).absolute()
        return [] if table is None else read_schedule(table), table, ()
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
