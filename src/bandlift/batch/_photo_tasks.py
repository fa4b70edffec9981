"""Making photos' cubes: each in one task, or in parts when there are workers to spare."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bandlift._aliases import PathLike, Progress, no_progress
from bandlift._caveats import caveat, gathering
from bandlift._strips import regrouped, row_spans
from bandlift.analysis._cards import CardReading, UsualCard, read_card
from bandlift.analysis._regions import check_covers
from bandlift.analysis._sources import Labels, SourceFile
from bandlift.batch._manifest import Content, content_of
from bandlift.batch._results import drafting, new_draft, writing
from bandlift.batch._runner import Runner, or_raise
from bandlift.calibration._capture import Capture, Setup
from bandlift.cube import Cube
from bandlift.formats._output import claimed_staging
from bandlift.formats._photos import Photo, Strip
from bandlift.formats.cubes import RowWriter, staged_cube
from bandlift.photo._options import Options, paths_among
from bandlift.photo._plan import Plan, open_plan
from bandlift.photo._recovery import Report, reduced_strips, write_plan
from bandlift.reduction import Reduction

LEAST_PART = 1_000_000
"""Pixels. Each part prepares its own estimator, so smaller parts would gain nothing."""


@dataclass(frozen=True)
class PhotoJob:
    """The settings of a run. Workers get the camera, illuminant and model, not their files.

    `labels` mark each photo's white reference, and `usual` checks it, for each capture.
    """

    options: Options
    reduction: Reduction
    storage: str
    labels: Labels | None = None
    usual: tuple[UsualCard, ...] = ()


def files_of(captures: Sequence[Capture]) -> list[str]:
    """Return the files that workers must read for some loaded captures."""
    return [
        str(value) for each in captures for value in vars(each).values() if isinstance(value, Path)
    ]


class PhotoTask(NamedTuple):
    """One cube to make.

    Attributes:
        captures: Of its scene.
        target: What messages call the cube.
        drafts: A shared folder.
        source: Its first photo, by which its label image is found.
    """

    captures: tuple[Capture, ...]
    target: Path
    drafts: Path
    source: SourceFile | None = None

    def files(self, job: PhotoJob) -> list[str]:
        """Return the paths of its photos, and of its label image."""
        labels = job.labels.of(self.source) if job.labels and self.source else None
        return list(map(str, paths_among(*(each.photo for each in self.captures), labels)))

    def setups(self, job: PhotoJob) -> list[Setup]:
        """Return how each capture was taken, with the card where its label puts it."""
        card = job.labels.card(self.source) if job.labels and self.source else None
        return [job.options.setup_of(each).updated(white=card) for each in self.captures]


class Made(NamedTuple):
    """A cube that has been written, and what its photo's file held when it was read."""

    path: Path
    inputs: dict[str, Content]
    report: Report


def make_drafts(
    runner: Runner, job: PhotoJob, tasks: Iterable[PhotoTask], count: int
) -> Iterator[tuple[PhotoTask, Made | Exception]]:
    """Write `count` photos' cubes as drafts: each on one worker or, if they are few, on all."""
    # A photo is decoded on one worker while the others wait, so sharing pays only for very few.
    if runner.slots < max(2, count**2):
        return runner.run(_make_whole, job, tasks)
    return Runner().run(partial(_make_shared, runner), job, tasks)


def _make_whole(job: PhotoJob, task: PhotoTask) -> Iterator[Made]:
    inputs, plan = _opened(job, task)
    with drafting(task.drafts, task.target) as draft:
        report = write_plan(plan, draft, job.reduction, job.storage)
    yield Made(draft, inputs, report)


def _make_shared(runner: Runner, job: PhotoJob, task: PhotoTask) -> Iterator[Made]:
    yield _make_in_parts(runner, job, task, new_draft(task.drafts, task.target.name))


def read_cards(job: PhotoJob, task: PhotoTask) -> Iterator[list[tuple[Setup, CardReading | None]]]:
    """Read each capture's white reference."""
    yield [(setup, read_card(setup)) for setup in task.setups(job)]


def _opened(job: PhotoJob, task: PhotoTask) -> tuple[dict[str, Content], Plan]:
    """Return what the task's files hold, and their plan. The run passes on the caveats."""
    inputs, setups = {path: content_of(path) for path in task.files(job)}, task.setups(job)
    for usual, setup in zip(job.usual, setups, strict=False):
        usual.check(setup)
    with gathering(quiet=True):
        plan = open_plan(setups, job.options)
    if job.labels and task.source:
        check_covers(plan.shape, job.labels.image(task.source), str(job.labels.of(task.source)))
    return inputs, plan


def make_on_workers(
    runner: Runner, job: PhotoJob, captures: Sequence[Capture], out: PathLike, **options: Any
) -> Report:
    """Write one photo's cube in its final place. `options` are those of `_make_in_parts`."""
    target = Path(out)
    with writing(target), claimed_staging(target.with_name(f"{target.name}.pixels")) as scratch:
        task = PhotoTask(tuple(captures), target, new_draft(scratch, target.name).parent)
        runner.check_paths(files_of(captures), task.drafts)
        report = _make_in_parts(runner, job, task, target, **options).report
    for doubt in report.caveats:
        caveat(doubt)
    return report


class _Part(NamedTuple):
    target: Path
    plan: Plan
    writer: RowWriter
    rows: range


def _make_in_parts(
    runner: Runner,
    job: PhotoJob,
    task: PhotoTask,
    path: Path,
    progress: Progress = no_progress,
    overwrite: bool = False,
) -> Made:
    """Write a photo's cube at a path, with its strips shared among the workers."""
    ((_, opened),) = runner.run(_open, job, [task])
    inputs, plan, first = or_raise(opened)
    rows, path = job.reduction.output_rows(plan.shape), path.absolute()
    count = min(runner.slots, rows * first.shape[1] * job.reduction.binning**2 // LEAST_PART)
    cube = staged_cube(first, path, rows=rows, overwrite=overwrite, storage=job.storage)
    report, outcomes = Report.of(plan), []
    with writing(task.target, path), cube as writer:
        spans = whole_chunks(rows, writer.chunk_rows, max(1, count))
        parts = (_Part(task.target, plan, writer, span) for span in spans)
        for _, outcome in runner.run(_write_part, job, parts):
            outcomes.append(outcome)
            progress(len(outcomes), len(spans))
        # A fault is raised only now, when no worker is still writing in the scratch folder.
        for counted in map(or_raise, outcomes):
            report.pixels += counted.pixels
            report.flagged += counted.flagged
    report.storage_error = writer.storage_error
    return Made(path, inputs, report)


def whole_chunks(rows: int, chunk_rows: int, count: int) -> list[range]:
    """Cut rows into at most `count` spans that share no chunk, as two writers would lose data."""
    height = ceil(rows / chunk_rows / count) * chunk_rows
    return [range(top, min(top + height, rows)) for top in range(0, rows, height)]


def _open(job: PhotoJob, task: PhotoTask) -> Iterator[tuple[Any, Plan, Cube]]:
    """Decode and calibrate a photo once, and leave its pixels where every part can read them.

    It yields what `_opened` returns, and the cube's first row.
    """
    inputs, plan = _opened(job, task)
    first_row = next(reduced_strips(plan, job.reduction, range(1)))
    with writing(task.target):
        photo = _spooled(plan.measurement.photo, new_draft(task.drafts, "pixels"))
    yield inputs, replace(plan, measurement=replace(plan.measurement, photo=photo)), first_row


def _write_part(job: PhotoJob, part: _Part) -> Iterator[Report]:
    report, top = Report.of(part.plan), part.rows.start
    strips = report.counting(reduced_strips(part.plan, job.reduction, part.rows))
    for strip in regrouped(strips, part.writer.chunk_rows):
        with writing(part.target):
            part.writer.write_rows(top, strip)
        top += strip.shape[0]
    yield report


def _spooled(photo: Photo, path: Path) -> Photo:
    """Return the same photo, read from a file of one record a row. It can then be pickled."""
    record = np.dtype([("pixels", "f4", photo.shape[1:]), ("flags", "u1", photo.shape[1:2])])
    with path.open("wb") as file:
        for rows in row_spans(photo.shape[0], photo.shape[1] * photo.shape[2]):
            pixels, flags = photo.read(rows)
            records = np.empty(len(pixels), record)
            records["pixels"], records["flags"] = pixels, 0 if flags is None else flags
            file.write(records.tobytes())
    return replace(photo, read=partial(_read_spool, path, record))


def _read_spool(path: Path, record: np.dtype[np.void], rows: slice) -> Strip:
    found = np.memmap(path, record, "r")[rows]
    return Strip(np.array(found["pixels"]), np.array(found["flags"]))
