"""Matching a clip's files to its schedule."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np

from bandlift._wavelengths import same_grid
from bandlift.errors import InputError
from bandlift.formats.cubes import open_cube
from bandlift.formats.cubes._bands import wavelength_in
from bandlift.formats.frames._listing import (
    Page,
    check_one_series,
    counters,
    pages_of,
    serial_numbers,
)
from bandlift.formats.frames._schedule_table import Band, Step


@dataclass(frozen=True)
class StoredFrame:
    """Where a frame is: one cube, or a grey image for each of its step's bands."""

    step: Step
    cube: Path | None = None
    pages: tuple[Page, ...] = ()


def match_cubes(cubes: list[Path], steps: list[Step] | None, first_step: int) -> list[StoredFrame]:
    """Return a frame for each cube. Gaps in the files' numbers are dropped frames."""
    check_one_series(cubes)
    numbers = serial_numbers(cubes) or list(range(len(cubes)))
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
                found = reader.wavelengths
        except InputError as error:
            raise InputError(f"Frame {index}: {error}") from error
        if expected is not None:
            _check_bands(index, path, found.tolist(), expected)
        bands = tuple(map(Band, found.tolist()))
        frames.append(StoredFrame(step or Step(number, bands), cube=path))
    return frames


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
    files: list[Path], steps: list[Step], first_step: int, *, is_cycle: bool
) -> list[StoredFrame]:
    """Deal images out to a schedule's frames, repeating it as often as needed.

    The clip may end before a schedule that `is_cycle` does. A table may be a log of every image.
    """
    check_one_series(files)
    pages = pages_of(files)
    clip = f"the {len(pages)} images of {files[0].parent if len(files) > 1 else files[0]}"
    listed = sum(len(step.bands) for step in steps)
    if listed != len(pages):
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
        own = tuple(pages[dealt : dealt + len(step.bands)])
        if len(own) < len(step.bands):
            raise InputError(
                f"The schedule does not fit {clip}: frame {len(frames)}, from {own[0]} on, has "
                f"{len(own)} of its {len(step.bands)} bands. Check the schedule, and that no "
                "image is missing."
            )
        frames.append(StoredFrame(step, pages=_by_name(len(frames), own, step)))
        dealt += len(own)
    return frames


def steps_from_names(files: list[Path]) -> list[Step] | None:
    """Return the schedule of images named like ``frame3_450nm.png``, if they all are."""
    wavelengths = [nm for file in files if (nm := wavelength_in(file.stem)) is not None]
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
    bands = [[band.wavelength for band in step.bands] for step in steps]
    periods = (p for p in range(1, len(steps) // 2 + 1) if bands[p:] == bands[:-p])
    has_gaps = steps[-1].number - steps[0].number != len(steps) - 1
    if has_gaps or steps[0].time is not None or len(steps) % next(periods, 1):
        raise InputError(
            f"The schedule ends before frame {len(steps) - first_step} of {clip}, and is not a "
            "cycle that can repeat. List every frame, or exactly one cycle without times."
        )
    while True:
        steps = [replace(step, number=step.number + len(steps)) for step in steps]
        yield from steps


def _check_no_gap(files: list[Path]) -> None:
    """Refuse a gap in the numbers: every image after it would be taken for another band."""
    columns = counters(files)
    numbers = columns[0] if len(columns) > 1 else serial_numbers(files) or []
    if len(columns) > 1 and np.median(np.diff(np.unique(numbers))) > 1:
        return
    for place, (before, after) in enumerate(pairwise(numbers)):
        if after > before + 1:
            raise InputError(
                f"Number {before + 1} is missing between {files[place]} and "
                f"{files[place + 1].name}. Copy it again or, if the rig dropped it, list the "
                "images that are left in the schedule."
            )


def _by_name(index: int, pages: tuple[Page, ...], step: Step) -> tuple[Page, ...]:
    """Return pages in the step's order, by the wavelengths in their names if they have them."""
    named = {nm: page for page in pages if (nm := wavelength_in(page.path.stem)) is not None}
    if len(named) < len(pages):
        return pages
    expected = [band.wavelength for band in step.bands]
    _check_bands(index, pages[0].path, list(named), expected)
    return tuple(named[min(named, key=lambda nm: abs(nm - wanted))] for wanted in expected)


def _check_bands(index: int, path: Path, found: Sequence[float], wanted: Sequence[float]) -> None:
    if not same_grid(np.sort(found), np.sort(wanted)):
        has, says = (", ".join(f"{nm:g}" for nm in bands) for bands in (found, wanted))
        raise InputError(
            f"Frame {index} ({path}) is at {has} nm, but the schedule says {says} nm. "
            "Check the schedule, and the step at which the clip starts."
        )
