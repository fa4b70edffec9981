"""Matching a clip's files to its schedule."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._caveats import caveat
from bandlift._wavelengths import same_grid
from bandlift.errors import InputError
from bandlift.formats.containers.contents import Page
from bandlift.formats.containers.names import counters, wavelengths_in
from bandlift.formats.cubes import open_cube
from bandlift.formats.frames._images import Recording, check_one_series
from bandlift.formats.frames._schedule import Band, Step


@dataclass(frozen=True)
class StoredFrame:
    """Where a frame is: one cube, or an image for each of its step's bands.

    Attributes:
        place: Which time point of `cube` it is, if that holds a whole time series.
    """

    step: Step
    cube: Path | None = None
    pages: tuple[Page, ...] = ()
    place: int | None = None

    @property
    def path(self) -> Path:
        """Its first file."""
        return self.cube or self.pages[0].path


def match_cubes(cubes: list[Path], steps: list[Step], first_step: int) -> list[StoredFrame]:
    """Return a frame for each cube. Gaps in the files' numbers are dropped frames."""
    check_one_series(cubes)
    numbers = _serial_numbers(cubes) or list(range(len(cubes)))
    planned: list[Step | None] = [None] * len(cubes)
    if steps and len(steps) == len(cubes) and not first_step:
        planned = list(steps)
    elif steps:
        ahead = _repeated(steps, first_step, f"the {len(cubes)} cubes in {cubes[0].parent}")
        cycle = [next(ahead) for _ in range(numbers[-1] - numbers[0] + 1)]
        planned = [cycle[number - numbers[0]] for number in numbers]
    frames = []
    for index, (path, number, step) in enumerate(zip(cubes, numbers, planned, strict=True)):
        expected = None if step is None else [band.wavelength for band in step.bands]
        try:
            with open_cube(path, expected) as reader:
                found, metadata = reader.wavelengths.tolist(), reader.metadata
        except InputError as error:
            raise InputError(f"Frame {index}: {error}") from error
        if expected is not None:
            _check_bands(index, path, found, expected)
        step = step or Step(number, tuple(map(Band, found)))
        frames.append(StoredFrame(_with_cube_times(step, metadata), cube=path))
    return frames


def match_series(
    path: Path, grid: list[float], metadata: list[dict[str, Any]]
) -> list[StoredFrame]:
    """Return the frames of a time series that bandlift wrote, given each one's metadata."""
    bands = tuple(map(Band, grid))
    steps = (_with_cube_times(Step(place, bands), own) for place, own in enumerate(metadata))
    return [StoredFrame(step, path, place=place) for place, step in enumerate(steps)]


def _with_cube_times(step: Step, metadata: Mapping[str, Any]) -> Step:
    """Return a step with the times that its cube records, unless the schedule gave its own."""
    times = metadata.get("band_times", [metadata.get("time")] * len(step.bands))
    is_usable = isinstance(times, list) and all(isinstance(time, int | float) for time in times)
    if step.bands[0].time is not None or not is_usable or len(times) != len(step.bands):
        return step
    bands = sorted(step.bands, key=lambda band: band.wavelength)
    timed = {band: replace(band, time=time) for band, time in zip(bands, times, strict=True)}
    return replace(step, bands=tuple(timed[band] for band in step.bands))


def match_named(folder: Path, steps: list[Step]) -> list[StoredFrame]:
    """Return the frames of a schedule that names its files. A name that recurs turns the page."""
    used: Counter[Path] = Counter()
    frames = []
    for index, step in enumerate(steps):
        pages = []
        for band in step.bands:
            path = folder / str(band.file).replace("\\", "/")
            if not path.is_file():
                raise InputError(
                    f"Frame {index} needs {path}, which does not exist. Copy it again or, if "
                    "the frame was dropped, remove the frame's rows from the schedule."
                )
            pages.append(Page(path, used[path]))
            used[path] += 1
        frames.append(StoredFrame(step, pages=tuple(pages)))
    return frames


def match_in_order(
    recording: Recording, steps: list[Step], first_step: int, *, is_cycle: bool
) -> list[StoredFrame]:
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
    if listed > len(pages) and not is_cycle:
        ends = np.cumsum([len(step.bands) for step in steps])
        raise InputError(
            f"The schedule lists {listed} images, more than {clip}: frame "
            f"{np.searchsorted(ends, len(pages), 'right')} is missing or incomplete. "
            "Add the images, or shorten the schedule."
        )
    frames: list[StoredFrame] = []
    dealt, ahead = 0, _repeated(steps, first_step, clip)
    while dealt < len(pages):
        step = next(ahead)
        own = pages[dealt : dealt + len(step.bands)]
        if len(own) < len(step.bands) and not recording.channels:
            raise InputError(
                f"The schedule does not fit {clip}: frame {len(frames)}, from {own[0]} on, has "
                f"{len(own)} of its {len(step.bands)} bands. Check the schedule, and that no "
                "image is missing."
            )
        dealt += len(own)
        if taken := [pair for pair in zip(step.bands, own, strict=False) if pair[1]]:
            bands, images = zip(*taken, strict=True)
            frames.append(_frame(len(frames), Step(step.number, bands), images))
    return frames


def match_by_metadata(recording: Recording) -> list[StoredFrame]:
    """Return a frame for each time point, or none if any image has no recorded wavelength."""
    if not all(page.wavelength for page in recording.present):
        return []
    frames: list[StoredFrame] = []
    count = recording.channels or 1
    for number in range(len(recording.pages) // count):
        if pages := tuple(filter(None, recording.pages[number * count : (number + 1) * count])):
            bands = tuple(Band(page.wavelength or 0) for page in pages)
            frames.append(_frame(len(frames), Step(number, bands), pages))
    return frames


def _against_channels(
    pages: list[Page | None], channels: int, steps: list[Step], path: Path
) -> list[Page | None]:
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


def steps_from_names(files: list[Path]) -> list[Step] | None:
    """Return the schedule of images named like ``frame3_450nm.png``, if they all are."""
    wavelengths = [nm for nm in wavelengths_in([file.stem for file in files]) if nm]
    columns = counters(files)
    if len(wavelengths) < len(files) or len(columns) < 2 or columns[0] == wavelengths:
        return None
    groups = groupby(zip(columns[0], wavelengths, strict=True), key=lambda pair: pair[0])
    return [Step(number, tuple(Band(nm) for _, nm in group)) for number, group in groups]


def _repeated(steps: list[Step], first_step: int, clip: str) -> Iterator[Step]:
    """Yield a schedule's steps for ever, unless it is plainly a log and not a cycle."""
    if not 0 <= first_step < len(steps):
        raise InputError(f"The first step must be 0 to {len(steps) - 1}, not {first_step}.")
    yield from steps[first_step:]
    bands = [[band.identity for band in step.bands] for step in steps]
    period = next((p for p in range(1, len(steps) // 2 + 1) if bands[p:] == bands[:-p]), None)
    has_gaps = steps[-1].number - steps[0].number != len(steps) - 1
    times = sorted({band.time for step in steps for band in step.bands if band.time is not None})
    is_timed_log = times and (len(times) < 2 or bands[0] in bands[1:])
    if has_gaps or is_timed_log or len(steps) % (period or 1):
        raise InputError(
            f"The schedule ends before frame {len(steps) - first_step} of {clip}, and is not a "
            "cycle that can repeat. List every frame, or exactly one cycle."
        )
    duration = _cycle_duration(steps, times) if times else 0.0
    while True:
        steps = [_later(step, len(steps), duration) for step in steps]
        yield from steps


def _cycle_duration(steps: list[Step], times: list[float]) -> float:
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


def _later(step: Step, frames: int, duration: float) -> Step:
    bands = (b if b.time is None else replace(b, time=b.time + duration) for b in step.bands)
    return Step(step.number + frames, tuple(bands))


def _check_no_gap(files: list[Path]) -> None:
    """Refuse a gap in the numbers: every image after it would be taken for another band."""
    columns = counters(files)
    numbers = columns[0] if len(columns) > 1 else _serial_numbers(files) or []
    if len(columns) > 1 and np.median(np.diff(np.unique(numbers))) > 1:
        return
    for place, (before, after) in enumerate(pairwise(numbers)):
        if after > before + 1:
            raise InputError(
                f"Number {before + 1} is missing between {files[place]} and "
                f"{files[place + 1].name}. Copy it again or, if the rig dropped it, list the "
                "images that are left in the schedule."
            )


def _frame(index: int, step: Step, pages: tuple[Page, ...]) -> StoredFrame:
    """Pair bands with pages, by wavelength if known, and take their times and exposures."""
    named = {page.wavelength: page for page in pages if page.wavelength}
    if len(named) == len(pages) and not any(band.passband for band in step.bands):
        expected = [band.wavelength for band in step.bands]
        _check_bands(index, pages[0].path, list(named), expected)
        pages = tuple(named[min(named, key=lambda nm: abs(nm - wanted))] for wanted in expected)
    bands = (
        replace(
            band,
            time=page.time if band.time is None else band.time,
            exposure=band.exposure or page.exposure,
        )
        for band, page in zip(step.bands, pages, strict=True)
    )
    return StoredFrame(Step(step.number, tuple(bands)), pages=pages)


def _check_bands(index: int, path: Path, found: Sequence[float], wanted: Sequence[float]) -> None:
    if not same_grid(np.sort(found), np.sort(wanted)):
        has, says = (", ".join(f"{nm:g}" for nm in bands) for bands in (found, wanted))
        raise InputError(
            f"Frame {index} ({path}) is at {has} nm, but the schedule says {says} nm. "
            "Check the schedule, and the step at which the clip starts."
        )


def _serial_numbers(files: Sequence[Path]) -> list[int] | None:
    """Return the files' numbers, if they count up by one apart from gaps."""
    columns = counters(files)
    if len(columns) != 1:
        return None
    steps = np.diff(columns[0])
    return columns[0] if steps.min() == 1 and np.median(steps) < 2 else None
