"""Recovering a collection of photos into a folder."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bandlift._aliases import PathLike, Progress, no_progress
from bandlift.batch._fingerprints import Content, content_of
from bandlift.batch._manifest import Entry
from bandlift.batch._names import name_cubes
from bandlift.batch._photo_job import PhotoJob, photo_job
from bandlift.batch._photo_tasks import Made, Whole, make_in_parts, make_whole
from bandlift.batch._results import Halt, Results, new_draft, open_results, writing
from bandlift.batch._runner import Runner, open_runner, spread
from bandlift.batch._settings import checked_suffix, recorded
from bandlift.batch._summary import Summary
from bandlift.errors import InputError
from bandlift.formats._collection import find_photos
from bandlift.formats._documents import digest
from bandlift.formats._staging import claimed_staging
from bandlift.formats.cubes import check_output
from bandlift.photo._options import PhotoOptions
from bandlift.photo._saving import Report, input_files
from bandlift.reduction import Reduction

_MOST_REMARKS = 20


def recover_files(
    photos: PathLike | Iterable[PathLike],
    folder: PathLike,
    *,
    format: str = "hdr",
    std: bool = True,
    reduction: Reduction | None = None,
    storage: str = "float32",
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: Any = None,
    progress: Progress = no_progress,
    warn: Callable[[str], None] | None = None,
    **options: Any,
) -> Summary:
    """Recover photos to a folder of cubes, making only those that are missing or out of date.

    A bad photo is skipped and listed in `Summary.failed`. The folder's manifest records each
    photo, its settings and its outcome, and lets a later call carry on from any interruption.

    Args:
        photos: Files and folders. Subfolders are searched too, and mirrored in the output.
        folder: Where the cubes go.
        format: ``"hdr"`` (ENVI), ``"npz"``, ``"npy"``, ``"mat"``, ``"tif"``, ``"exr"`` or
            ``"zarr"``.
        std: Whether to keep error bars.
        reduction: A crop, binning or choice of bands to apply to each cube.
        storage: As for `write_cube`.
        overwrite: Whether to replace files that the manifest does not list, or that were changed.
        workers: Start this many Dask workers on this machine.
        scheduler: The address of a Dask scheduler whose workers share the disks, or its `Client`.
        progress: Called with the photos done, and the photos that needed doing.
        warn: Called at once with each failure or caution, such as a disk that looks too small.
        **options: How the photos were taken, as for `recover`.

    Raises:
        InputError: For a fault that is no one photo's, such as a wrong camera or a full disk.
    """
    given = PhotoOptions(std=std, **options)
    sources = [photos] if isinstance(photos, str | os.PathLike) else photos
    found = find_photos(sources, folder)
    if not found.photos:
        raise InputError(
            " ".join(found.unreadable.values())
            or f"There are no photos to recover: {found.passed_over:,} other files were passed "
            "over. Give JPEG, PNG, TIFF, WebP, HEIC, EXR, NPY or raw files, or folders of them."
        )
    job = photo_job(given, reduction, storage, found.photos)
    suffix = checked_suffix(Path(folder), format, storage)
    others = {Path(name).resolve() for name in input_files([], given)}

    def is_input(path: Path) -> bool:
        return path.resolve() in others or found.holds(path)

    with (
        open_results(folder, overwrite=overwrite, is_input=is_input) as results,
        open_runner(workers, scheduler) as runner,
    ):
        runner.check_paths([*job.files, *spread(found.photos)], results.drafts)
        names = name_cubes(found.photos, results.manifest)
        run = _Run(job, results, names, suffix, warn or (lambda message: None))
        run.summary.passed_over, run.summary.failed = found.passed_over, dict(found.unreadable)
        for reason in found.unreadable.values():
            run.warn(reason)
        run.make([photo for photo in found.photos if run.needs(photo)], runner, progress)
    failed = run.summary.failed
    run.summary.names = [names[photo] + suffix for photo in found.photos if photo not in failed]
    return run.summary


def recover_on_workers(
    photo: PathLike,
    options: PhotoOptions,
    out: PathLike,
    *,
    reduction: Reduction | None = None,
    storage: str = "float32",
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: Any = None,
    progress: Progress = no_progress,
) -> Report:
    """Do as `recover_to_file` does, with the photo's strips shared among Dask workers."""
    check_output(out, overwrite=overwrite, storage=storage, inputs=input_files(photo, options))
    source, target = str(Path(photo).absolute()), Path(out)
    job = photo_job(options, reduction, storage, [source])
    with open_runner(workers, scheduler) as runner:
        with writing(target), claimed_staging(target) as scratch:
            runner.check_paths([source, *job.files], new_draft(scratch, target.name).parent)
        paths = {source: target}
        ((_, made),) = make_in_parts(
            runner, job, paths, paths, overwrite=overwrite, progress=progress
        )
    if isinstance(made, Exception):
        raise made
    return made.report


@dataclass
class _Run:
    job: PhotoJob
    results: Results
    names: Mapping[str, str]
    suffix: str
    warn: Callable[[str], None]
    summary: Summary = field(init=False)

    def __post_init__(self) -> None:
        self.summary = Summary(self.results.folder)
        chosen = vars(self.job.options) | vars(self.job.reduction)
        self._settings = recorded(**chosen, storage=self.job.storage)
        self._settings_digest = digest(self._settings)
        self._bytes_written, self._has_warned = 0, False
        self._remarks: set[str] = set()

    def needs(self, photo: str) -> bool:
        """Whether a photo's cube must be made, and may be."""
        wanted = self._entry(photo)
        try:
            if (known := self.results.manifest.get(wanted.output)) and known.fingerprint:
                wanted = self._entry(photo, content_of(photo, known.inputs))
                if self.results.keeps(wanted):
                    return False
            self.results.check(wanted.output)
        except InputError as error:
            self._fail(photo, error)
            return False
        return True

    def make(self, photos: list[str], runner: Runner, progress: Progress) -> None:
        """Make and publish cubes."""
        for done, (photo, made) in enumerate(self._drafts(photos, runner, progress), 1):
            try:
                if isinstance(made, Exception):
                    raise made
                entry = replace(self._entry(photo, made.content), message=made.report.describe())
                entry = self.results.publish(entry, made.path)
            except Exception as error:
                self._fail(photo, error)
                continue
            self.summary.count(made.report.storage_error)
            self.summary.assumptions[made.report.assumptions] += 1
            self._remark(photo, made.report)
            self._look_ahead(entry, len(photos) - done)

    def _drafts(
        self, photos: list[str], runner: Runner, progress: Progress
    ) -> Iterator[tuple[str, Made | Exception]]:
        folder, drafts = self.results.folder, self.results.drafts
        tasks = (Whole(photo, folder / self._output(photo), drafts) for photo in photos)
        if photos and 2 * len(photos) <= runner.slots:
            targets = {task.photo: task.target for task in tasks}
            paths = {photo: new_draft(drafts, target.name) for photo, target in targets.items()}
            yield from make_in_parts(runner, self.job, paths, targets, progress=progress)
            return
        progress(0, len(photos))
        for done, (task, made) in enumerate(runner.run(make_whole, self.job, tasks), 1):
            yield task.photo, made
            progress(done, len(photos))

    def _output(self, photo: str) -> str:
        return self.names[photo] + self.suffix

    def _entry(self, photo: str, content: Content | None = None) -> Entry:
        entry = Entry(output=self._output(photo), source=photo, settings=self._settings)
        if content is None:
            return entry
        # The photo's name is in the cube's metadata.
        fingerprint = digest([self._settings_digest, Path(photo).name, content.sha256])
        return replace(entry, inputs={photo: content}, fingerprint=fingerprint)

    def _fail(self, photo: str, error: Exception) -> None:
        if isinstance(error, Halt):
            raise error
        reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        reason = reason if photo in reason else f"{photo}: {reason}"
        self.summary.failed[photo] = reason
        self.warn(reason)
        self.results.fail(self._entry(photo), reason)

    def _remark(self, photo: str, report: Report) -> None:
        """Pass on each remark the first time, up to a screenful. The manifest has them all."""
        for remark in report.remarks:
            if remark not in self._remarks and len(self._remarks) < _MOST_REMARKS:
                self._remarks.add(remark)
                self.warn(f"{photo}: {remark}")

    def _look_ahead(self, entry: Entry, remaining: int) -> None:
        """Warn while the user is still watching, if the disk is likely to fill."""
        self._bytes_written += sum(stamp[0] for stamp in entry.files.values())
        if self._has_warned or self.summary.written.bit_count() > 1:
            return
        needed = self._bytes_written / self.summary.written * remaining
        if needed > (free := shutil.disk_usage(self.results.folder).free):
            self._has_warned = True
            self.warn(
                f"At this rate the other {remaining:,} cubes take {needed / 1e9:,.1f} GB, and the "
                f"disk has {free / 1e9:,.1f} GB free. The run will stop if it fills. For smaller "
                "cubes, see --no-std, --bands, --bin and --storage."
            )
