"""Making photos' cubes: each in one task, or in strips when there are workers to spare."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from math import ceil
from pathlib import Path
from typing import NamedTuple

from bandlift._aliases import Progress
from bandlift._strips import regrouped
from bandlift.batch._fingerprints import Content, content_of
from bandlift.batch._photo_job import PhotoJob
from bandlift.batch._results import Halt, new_draft, writing
from bandlift.batch._runner import Runner
from bandlift.cube import Cube
from bandlift.formats.cubes import RowWriter, staged_cube
from bandlift.photo._plan import plan_recovery
from bandlift.photo._saving import Report, reduced_strips, storage_error, write_plan

LEAST_PART = 1_000_000
"""Pixels. Each part of a photo decodes all of it, so smaller parts would gain nothing."""


class Made(NamedTuple):
    """A cube that has been written, and what its photo held when it was read."""

    path: Path
    content: Content
    report: Report


class Whole(NamedTuple):
    """A photo, the place that its cube is meant for, and where to build it meanwhile."""

    photo: str
    target: Path
    drafts: Path


def make_whole(job: PhotoJob, task: Whole) -> Iterator[Made]:
    """Write a photo's cube as a draft."""
    content = content_of(task.photo)
    plan = plan_recovery(task.photo, job.options)
    draft = new_draft(task.drafts, task.target.name)
    with writing(task.target, draft):
        report = write_plan(plan, draft, job.reduction, job.storage)
    yield Made(draft, content, report)


class _Survey(NamedTuple):
    content: Content
    report: Report
    first_row: Cube
    rows: int
    pixels: int


class _Part(NamedTuple):
    photo: str
    target: Path
    writer: RowWriter
    rows: range


def make_in_parts(
    runner: Runner,
    job: PhotoJob,
    paths: Mapping[str, Path],
    targets: Mapping[str, Path],
    *,
    overwrite: bool = False,
    progress: Progress,
) -> Iterator[tuple[str, Made | Exception]]:
    """Write a few photos' cubes at once, sharing the workers among them.

    Args:
        runner: The workers.
        job: The settings.
        paths: Where to write each photo's cube.
        targets: What messages call each cube.
        overwrite: Whether a cube at one of the paths may be replaced.
        progress: Told of each part.
    """
    faults: dict[str, Exception] = {}
    staged: dict[str, tuple[_Survey, ExitStack]] = {}
    parts: list[_Part] = []
    share = max(1, runner.slots // len(paths))
    with ExitStack() as everything:
        for photo, survey in runner.run(_survey, job, paths):
            try:
                if isinstance(survey, Exception):
                    raise survey
                stack = everything.enter_context(ExitStack())
                cube = staged_cube(
                    survey.first_row,
                    paths[photo].absolute(),
                    rows=survey.rows,
                    overwrite=overwrite,
                    storage=job.storage,
                )
                with writing(targets[photo], paths[photo].absolute()):
                    writer = stack.enter_context(cube)
            except Exception as error:
                yield photo, error
                continue
            staged[photo] = survey, stack
            count = max(1, min(share, survey.pixels // LEAST_PART))
            spans = whole_chunks(survey.rows, writer.chunk_rows, count)
            parts += [_Part(photo, targets[photo], writer, span) for span in spans]

        for done, (part, report) in enumerate(runner.run(_write_part, job, parts), 1):
            if isinstance(report, Halt):
                raise report
            if isinstance(report, Exception):
                faults[part.photo] = report
            else:
                total = staged[part.photo][0].report
                total.pixels += report.pixels
                total.flagged += report.flagged
            progress(done, len(parts))

        for photo, (survey, stack) in staged.items():
            try:
                with writing(targets[photo], paths[photo].absolute()), stack:
                    if photo in faults:
                        raise faults[photo]
                survey.report.storage_error = storage_error(paths[photo], job.storage)
            except Exception as error:
                yield photo, error
            else:
                yield photo, Made(paths[photo], survey.content, survey.report)


def whole_chunks(rows: int, chunk_rows: int, count: int) -> list[range]:
    """Cut rows into at most `count` spans that share no chunk, as two writers would lose data."""
    height = ceil(rows / chunk_rows / count) * chunk_rows
    return [range(top, min(top + height, rows)) for top in range(0, rows, height)]


def _survey(job: PhotoJob, photo: str) -> Iterator[_Survey]:
    content = content_of(photo)
    plan = plan_recovery(photo, job.options)
    first_row = next(reduced_strips(plan, job.reduction, range(1)))
    rows = job.reduction.output_rows(plan.shape)
    pixels = rows * first_row.shape[1] * job.reduction.binning**2
    yield _Survey(content, Report.of(plan), first_row, rows, pixels)


def _write_part(job: PhotoJob, part: _Part) -> Iterator[Report]:
    plan = plan_recovery(part.photo, job.options)
    report, top = Report.of(plan), part.rows.start
    strips = report.counting(reduced_strips(plan, job.reduction, part.rows))
    for strip in regrouped(strips, part.writer.chunk_rows):
        with writing(part.target):
            part.writer.write_rows(top, strip)
        top += strip.shape[0]
    yield report
