"""Opening a clip as a rig saved it: matching its files to its schedule, band by band."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, filterfalse, groupby, islice, pairwise
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from bandlift._aliases import PathLike, Rectangle
from bandlift._caveats import caveat, gathering
from bandlift._wavelengths import TOLERANCE, same_grid
from bandlift.errors import InputError
from bandlift.formats import BAND_IMAGES
from bandlift.formats._names import counters, entries, pattern, wavelengths_in
from bandlift.formats._opening import check_readable, naming
from bandlift.formats._sensors import CameraSource, IlluminantSource, load_camera, load_illuminant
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
from bandlift.formats.containers.contents import LooseSelection, Plane, check_no_selection
from bandlift.formats.cubes import cubes_in, format_to_read, is_cube, open_cube
from bandlift.formats.cubes._captures import white_target
from bandlift.formats.frames._images import (
    Decoding,
    FrameSource,
    Recording,
    by_sample,
    check_one_series,
    choose_decoding,
    image_series,
    list_images,
    transfer_curve,
    without_slips,
    without_strays,
)
from bandlift.formats.frames._saved import Series, captured_options, open_series
from bandlift.formats.frames._schedule import Band, Slot, find_schedule, read_steps, sensitivities
from bandlift.sensors._camera import MosaicCamera

__all__ = ["FrameSource", "is_clip", "open_frames"]

_ByWavelength: TypeAlias = Mapping[float, Any]


def open_frames(
    path: PathLike,
    schedule: PathLike | Iterable[Sequence[float]] | None = None,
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
    mosaic: Any = None,
    mosaic_offset: tuple[int, int] | None = None,
    select: Mapping[str, int] | None = None,
) -> FrameSource:
    """Open a clip, measured or restored. Its frames are read when they are asked for.

    What is given here or in the schedule comes before what the clip's files record. Where a cycle
    repeats over plain images, they are all looked through now, for a lost or doubled one.

    Args:
        path: A folder of cubes or images, a TIFF or NPY stack, an acquisition of Micro-Manager,
            a video, or a time series from `restore_files`.
        schedule: A table, or one cycle: a `Schedule`, text such as ``"450,550/500,600"``, or each
            frame's wavelengths in nm. By default, a ``schedule.csv`` that lies with the clip, or
            else the files' own wavelengths.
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
        mosaic: The pattern of raw mosaic frames, as for `demosaic`, if the camera has none.
        mosaic_offset: The (x, y) of their corner on the sensor, if they were cropped.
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
    check_readable(clip)
    if bits is not None and not 1 <= bits <= 32:
        raise InputError(f"The bit depth must be 1 to 32, not {bits}.")
    encoding = None if encoding is None else str(encoding).lower()
    transfer_curve(encoding or "linear")
    captured = captured_options(clip)
    dark_path = Path(dark).absolute() if dark else captured.get("dark")
    target = white_target(white, white_reflectance) or captured.get("white")
    if target is None and white_reflectance != 1:
        raise InputError("white_reflectance is that of a white reference. Give one (--white).")
    excluded = {file.resolve() for file in (dark_path, target) if isinstance(file, Path)}
    sensor = None if camera is None else load_camera(camera)
    lamp = None if illuminant is None else load_illuminant(illuminant)
    capture: dict[str, Any] = {}
    if mosaic is not None or isinstance(sensor, MosaicCamera):
        if schedule is not None or sensor is None:
            raise InputError("A clip of mosaic frames needs a camera (--camera), and no schedule.")
        capture.update(camera=sensor, illuminant=lamp, mosaic=mosaic, mosaic_offset=mosaic_offset)
        if isinstance(target, tuple):  # It is read once each pixel has every channel.
            capture |= {"white": target, "white_reflectance": white_reflectance}
            target, white_reflectance = None, 1.0
        # Each image is a whole frame, of one band whose wavelength means nothing.
        schedule, sensor, lamp = [[sensor.wavelengths.mean()]], None, None
    elif mosaic_offset is not None:
        raise InputError("mosaic_offset needs a pattern. Give mosaic (--mosaic) as well.")
    with gathering() as caveats:
        series = open_series(clip)
        if series and schedule is not None:
            raise InputError(f"{clip} records every band of every frame. Give it no schedule.")
        steps, table, cycle = ([], None, ()) if series else read_steps(clip, schedule)
        is_broad = bool(steps and steps[0].bands[0].passband)
        if (sensor or lamp) and not is_broad:
            raise InputError(
                "A camera and an illuminant serve broad bands. Give a schedule with each image's "
                "lamp, filter or width, or leave them out."
            )
        bits, is_colour = bits or captured.get("bits"), bool(sensor and len(sensor.curves) > 1)
        decoding, recording = Decoding(bits, encoding or "linear"), Recording([])
        if series:
            frames = _match_series(clip, series)
        elif not is_broad and (cubes := _cubes(clip, steps, excluded)):
            frames = _match_cubes(cubes, steps, first_step)
        elif steps and steps[0].bands[0].file:
            frames = _match_named(clip if clip.is_dir() else clip.parent, steps)
            named = Recording([page for frame in frames for page in frame.pages])
            decoding = choose_decoding(named, encoding, bits)
        else:
            recording = list_images(clip, excluded, select or {}, has_colour_camera=is_colour)
            recording = replace(recording, decoding=choose_decoding(recording, encoding, bits))
            frames, decoding = _in_order(clip, recording, steps, first_step, bool(cycle))
        if not recording.pages or frames[0].path.suffix.lower() not in TIFF.suffixes:
            check_no_selection(clip, select or {})
        if decoding.is_colour and is_broad and not is_colour:
            raise InputError(f"{clip} is in colour. Give the camera's sensitivities (--camera).")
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
        if is_broad and target is None:
            caveat(
                "Broad bands need a white reference. With none (--white), a perfect white is "
                "taken to read full scale in every channel."
            )
    broad = {band.identity: band for frame in frames for band in frame.bands if is_broad}
    return FrameSource(
        frames=tuple(frames),
        table=table,
        dark=dark_path,
        white=target,
        white_reflectance=white_reflectance,
        decoding=replace(decoding, ceiling=captured.get("ceiling", decoding.ceiling)),
        cycle=cycle,
        sensitivities={key: sensitivities(band, sensor, lamp) for key, band in broad.items()},
        capture=capture,
        select=LooseSelection(select or {}),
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
    images = image_series(folder)
    is_named = len(counters(images)) > 1 and all(wavelengths_in([file.stem for file in images]))
    return bool(find_schedule(folder)) or (is_named and not is_cube(folder)) or is_clip(folder)


class _NoSchedule(InputError):
    """The clip is sound, but the user must say what its bands are."""


def _cubes(clip: Path, steps: list[Slot], excluded: set[Path]) -> list[Path]:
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
    clip: Path, recording: Recording, steps: list[Slot], first_step: int, is_typed: bool
) -> tuple[list[Slot], Decoding]:
    """Return the frames of images that follow a schedule, their names or their metadata."""
    pages, decoding = recording.pages, recording.decoding
    is_cycle = is_typed and len({step.bands for step in steps}) == len(steps)
    is_broad = steps and steps[0].bands[0].passband
    has_own_bands = is_broad or any(page.wavelength for page in recording.present)
    if not steps:  # They list every image, whatever the step at which the clip starts.
        steps, first_step = _recorded_steps(recording), 0
    if not steps:
        raise _NoSchedule(
            f"Nothing says which band each of the {len(recording.present):,} images of {clip} "
            "shows. Give a schedule, such as --schedule 450,550/500,600, or a table with the "
            "columns frame and wavelength."
        )
    if recording.channels and (absent := recording.pages.count(None)):
        caveat(f"{clip.name} lacks {absent:,} of its images. Their bands count as not measured.")
    if decoding.is_colour and not has_own_bands and {len(step.bands) for step in steps} == {3}:
        caveat(
            f"Each colour image of {clip.name} is taken as a frame, whose three wavelengths are "
            "blue, green and red from the shortest up. For a colour camera behind narrow filters, "
            "give each image a frame of its own."
        )
        recording, decoding = Recording(by_sample(pages)), replace(decoding, is_split=True)
        steps = [Slot(s.number, tuple(sorted(s.bands, key=lambda b: b.wavelength))) for s in steps]
    return _match_in_order(recording, steps, first_step, is_cycle=is_cycle), decoding


def _with_settings(
    frames: list[Slot], cycle: Sequence[float], exposures: _ByWavelength, shifts: _ByWavelength
) -> list[Slot]:
    """Return frames with the exposures and shifts that were given apart from the schedule."""
    grid = {band.wavelength for frame in frames for band in frame.bands} | set(cycle)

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
    known = {band.exposure is not None for frame in frames for band in frame.bands}
    if is_patchy := not exposure and len(known) > 1:
        caveat("Only some images record an exposure, so none is used. Give each (--exposure).")
    elif not (exposure or shift):
        return frames

    def settled(band: Band) -> Band:
        own = None if is_patchy else exposure.get(band.wavelength, band.exposure)
        return replace(band, exposure=own, shift=shift.get(band.wavelength, band.shift))

    return [replace(frame, bands=tuple(map(settled, frame.bands))) for frame in frames]


def _evenly_timed(frames: list[Slot], interval: float, *, is_one_image: bool) -> list[Slot]:
    """Return frames whose images are an interval apart, with room for dropped frames."""
    if not 0 < interval < np.inf:
        raise InputError(f"The interval must be a time above zero, not {interval:g}.")
    timed, taken, last = [], 0, frames[0].number
    for frame in frames:
        bands, dropped = frame.bands, max(0, int(frame.number - last) - 1)
        images = 1 if is_one_image else len(bands)
        first, last = taken + dropped * images, frame.number
        timed.append(frame.timed((first + n % images) * interval for n in range(len(bands))))
        taken = first + images
    return timed


def _without_false_times(frames: list[Slot]) -> list[Slot]:
    """Keep the times that the files record only if every band has one, and the frames' ascend."""
    times = [np.array([band.time for band in frame.bands], float) for frame in frames]
    is_untimed = np.isnan(every := np.concatenate(times)).all()
    if is_untimed or np.all(np.diff([own.mean() for own in times], prepend=-np.inf) > 0):
        return frames
    if np.any(np.nan_to_num(every)):  # All zero is how writers say nothing.
        caveat(
            "The times that the clip records are incomplete or do not ascend, and are not used. "
            "Give them in the schedule, or as the interval between images (--interval)."
        )
    return [frame.timed(None for _ in frame.bands) for frame in frames]


def _match_cubes(cubes: list[Path], steps: list[Slot], first_step: int) -> list[Slot]:
    """Return a frame for each cube. Gaps in the files' numbers are dropped frames."""
    check_one_series(cubes)
    if len(numbers := sorted(set(_serial_numbers(cubes)))) < len(cubes):
        numbers = list(range(len(cubes)))
    planned = steps
    if steps and (first_step or len(steps) != len(cubes)):
        ahead = _repeated(steps, first_step, f"the {len(cubes)} cubes in {cubes[0].parent}")
        cycle = [next(ahead) for _ in range(numbers[-1] - numbers[0] + 1)]
        planned = [cycle[number - numbers[0]] for number in numbers]
    frames = []
    for index, (path, number) in enumerate(zip(cubes, numbers, strict=True)):
        expected = [band.wavelength for band in planned[index].bands] if planned else None
        with naming(f"Frame {index}"), open_cube(path, expected) as reader:
            found, metadata = reader.wavelengths.tolist(), reader.metadata
        step = planned[index] if planned else Slot(number, tuple(map(Band, found)))
        frames.append(_with_cube_times(replace(step, cube=path), metadata))
    return frames


def _match_series(path: Path, series: Series) -> list[Slot]:
    """Return the frames of a time series that bandlift wrote."""
    bands, numbered = tuple(map(Band, series.wavelengths)), enumerate(series.metadata)
    return [_with_cube_times(Slot(n, bands, path, place=n), metadata) for n, metadata in numbered]


def _with_cube_times(step: Slot, metadata: Mapping[str, Any]) -> Slot:
    """Return a step with the times that its cube records, unless the schedule gave its own."""
    times = metadata.get("band_times", [metadata.get("time")] * len(step.bands))
    is_usable = isinstance(times, list) and all(isinstance(time, int | float) for time in times)
    if step.bands[0].time is not None or not is_usable or len(times) != len(step.bands):
        return step
    ascending = sorted(band.wavelength for band in step.bands)
    return step.timed(times[ascending.index(band.wavelength)] for band in step.bands)


def _match_named(folder: Path, steps: list[Slot]) -> list[Slot]:
    """Return the frames of a schedule that names its files. A name that recurs turns the page."""
    numbers: dict[Path, Iterator[int]] = defaultdict(count)
    frames = []
    for index, step in enumerate(steps):
        paths = [folder / str(band.file) for band in step.bands]
        for path in filterfalse(Path.is_file, paths):
            raise InputError(
                f"Frame {index} needs {path}, which does not exist. Copy it again or, if "
                "the frame was dropped, remove the frame's rows from the schedule."
            )
        frames.append(replace(step, pages=tuple(Plane(p, next(numbers[p])) for p in paths)))
    return frames


def _match_in_order(
    recording: Recording, steps: list[Slot], first_step: int, *, is_cycle: bool
) -> list[Slot]:
    """Deal images out to a schedule's frames, repeating it as often as needed.

    The clip may end before a schedule that `is_cycle` does. A table may be a log of every image.
    """
    files, listed = recording.files, sum(len(step.bands) for step in steps)
    pages = list(recording.pages)
    while pages[-1] is None:
        pages.pop()
    if listed == len(recording.present) and not is_cycle:
        pages = list(recording.present)
    clip = f"the {len(pages)} images of {files[0].parent if len(files) > 1 else files[0]}"
    if recording.channels:
        pages = _against_channels(pages, recording.channels, steps, files[0])
    elif listed != len(pages) and None not in pages:
        _check_no_gap(files)
    found = pages
    is_one_image = len(steps) == 1 and recording.present[0].sample is not None
    if 1 < listed < len(pages) and not (is_one_image or any(p and p.wavelength for p in pages)):
        pages = without_slips(pages, _period([b.identity for step in steps for b in step.bands]))
    if listed > len(pages) and not is_cycle:
        ends = np.cumsum([len(step.bands) for step in steps])
        raise InputError(
            f"The schedule lists {listed} images, more than {clip}: frame "
            f"{np.searchsorted(ends, len(pages), 'right')} is missing or incomplete. "
            "Add the images, or shorten the schedule."
        )
    frames: list[Slot] = []
    left, ahead = iter(pages), _repeated(steps, first_step, clip)
    for first, step in zip(left, ahead, strict=False):
        own = [first, *islice(left, len(step.bands) - 1)]
        if len(own) < len(step.bands) and not recording.channels and len(pages) == len(found):
            raise InputError(
                f"The schedule does not fit {clip}: frame {len(frames)}, from {own[0]} on, has "
                f"{len(own)} of its {len(step.bands)} bands. Check the schedule, and that no "
                "image is missing."
            )
        if taken := [pair for pair in zip(step.bands, own, strict=False) if pair[1]]:
            bands, images = zip(*taken, strict=True)
            frames.append(_paired(len(frames), step.number, bands, images))
    return frames


def _recorded_steps(recording: Recording) -> list[Slot]:
    """Return the schedule that the images' own wavelengths give, or none if any lacks one.

    A frame is a time point, or the images that share a number in names like ``frame3_450nm.png``.
    """
    wavelengths = [page.wavelength or 0 for page in recording.present]
    numbers = [n // (recording.channels or 1) for n, page in enumerate(recording.pages) if page]
    columns = counters(recording.files)
    if len(columns) > 1 and len(columns[0]) == len(numbers) and not recording.channels:
        numbers = numbers if columns[0] == wavelengths else columns[0]
    groups = groupby(zip(numbers, wavelengths, strict=True), key=lambda pair: pair[0])
    steps = [Slot(number, tuple(Band(nm) for _, nm in group)) for number, group in groups]
    return steps if all(wavelengths) else []


def _against_channels(pages: list[Any], channels: int, steps: list[Slot], path: Path) -> list[Any]:
    """Refuse a schedule that cannot be these channels'. One that renames them all is believed."""
    planned = [band.wavelength for step in steps for band in step.bands]
    if len(planned) % channels and len(planned) != len(pages):
        raise InputError(
            f"{path} has {channels} images at each time point, which does not fit the schedule's "
            f"{len(planned)}. List every image of one cycle."
        )
    own = sorted({page.wavelength for page in pages if page and page.wavelength})
    if not own or same_grid(np.array(own), np.unique(planned)):
        return pages
    caveat(
        f"{path.name} records the wavelengths {', '.join(f'{nm:g}' for nm in own)} nm. "
        "The schedule's are used in their place."
    )
    return [page and replace(page, wavelength=None) for page in pages]


def _repeated(steps: list[Slot], first_step: int, clip: str) -> Iterator[Slot]:
    """Yield a schedule's steps for ever, unless it is plainly a log and not a cycle."""
    if not 0 <= first_step < len(steps):
        raise InputError(f"The first step must be 0 to {len(steps) - 1}, not {first_step}.")
    yield from steps[first_step:]
    bands = [[band.identity for band in step.bands] for step in steps]
    has_gaps = steps[-1].number - steps[0].number != len(steps) - 1
    times = sorted({band.time for step in steps for band in step.bands if band.time is not None})
    is_timed_log = times and (len(times) < 2 or bands[0] in bands[1:])
    if has_gaps or is_timed_log or len(steps) % _period(bands):
        raise InputError(
            f"The schedule ends before frame {len(steps) - first_step} of {clip}, and is not a "
            "cycle that can repeat. List every frame, or exactly one cycle."
        )
    duration = _cycle_duration(steps, times) if times else 0.0
    while True:
        steps = [replace(step, number=step.number + len(steps)) for step in steps]
        if times:
            steps = [step.timed((b.time or 0) + duration for b in step.bands) for step in steps]
        yield from steps


def _period(items: list[Any]) -> int:
    """Return after how many items a list repeats, or its length if it does not."""
    return next((p for p in range(1, len(items) // 2 + 1) if items[p:] == items[:-p]), len(items))


def _cycle_duration(steps: list[Slot], times: list[float]) -> float:
    """Return how long a cycle lasts if the next follows as each of its frames followed the last."""
    pauses = [
        min(band.time or 0 for band in after.bands) - max(band.time or 0 for band in before.bands)
        for before, after in pairwise(steps)
    ]
    duration = times[-1] - times[0] + float(np.median(pauses or np.diff(times)))
    caveat(
        f"The schedule times only one cycle, which is taken to repeat every {duration:.4g}. "
        "If the rig paused between cycles, list every image."
    )
    return duration


def _check_no_gap(files: list[Path]) -> None:
    """Refuse a gap in the numbers: every image after it would be taken for another band."""
    for place, (before, after) in enumerate(pairwise(_serial_numbers(files))):
        if after > before + 1:
            raise InputError(
                f"Number {before + 1} is missing between {files[place]} and "
                f"{files[place + 1].name}. Copy it again or, if the rig dropped it, list the "
                "images that are left in the schedule."
            )


def _paired(index: int, number: float, bands: tuple[Band, ...], pages: tuple[Plane, ...]) -> Slot:
    """Pair bands with pages, by wavelength if known, and take their times and exposures."""
    named = {page.wavelength: page for page in pages if page.wavelength}
    if len(named) == len(pages) and not any(band.passband for band in bands):
        expected = [band.wavelength for band in bands]
        if not same_grid(np.sort(list(named)), np.sort(expected)):
            has, says = (", ".join(f"{nm:g}" for nm in own) for own in (named, expected))
            raise InputError(
                f"Frame {index} ({pages[0].path}) is at {has} nm, but the schedule says {says} nm. "
                "Check the schedule, and the step at which the clip starts."
            )
        pages = tuple(named[min(named, key=lambda nm: abs(nm - wanted))] for wanted in expected)

    def completed(band: Band, page: Plane) -> Band:
        time = page.time if band.time is None else band.time
        return replace(band, time=time, exposure=band.exposure or page.exposure)

    return Slot(number, tuple(map(completed, bands, pages)), pages=pages)


def _serial_numbers(files: Sequence[Path]) -> list[int]:
    """Return the first number that changes in some names, if it counts by one apart from gaps."""
    numbers = next(iter(counters(files)), [])
    return numbers if numbers and np.median(np.diff(np.unique(numbers))) < 2 else []
