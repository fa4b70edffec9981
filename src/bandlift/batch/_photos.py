"""Recovering a collection of photos into a folder."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, Unpack

from natsort import natsorted

from bandlift._aliases import PathLike, Progress, no_progress
from bandlift._caveats import caveat
from bandlift._strips import spread
from bandlift.analysis._references import UsualExposure
from bandlift.batch._fingerprints import Content, content_of
from bandlift.batch._manifest import Entry
from bandlift.batch._names import name_cubes
from bandlift.batch._photo_tasks import (
    Made,
    PhotoJob,
    PhotoTask,
    files_of,
    make_in_parts,
    make_whole,
    read_exposures,
)
from bandlift.batch._results import Halt, Results, new_draft, open_results
from bandlift.batch._runner import Runner, open_runner
from bandlift.batch._settings import checked_suffix, recorded
from bandlift.batch._summary import Summary
from bandlift.calibration._capture import Capture
from bandlift.errors import InputError
from bandlift.formats._collection import Collection, find_photos
from bandlift.formats._documents import digest
from bandlift.formats._opening import input_at, protecting_inputs
from bandlift.formats._photos import RAW_SUFFIXES
from bandlift.photo._options import Keywords, paths_among, resolve_options, takes_keywords
from bandlift.photo._recovery import Report
from bandlift.reduction import Reduction

_MOST_REMARKS = 20


@takes_keywords
@protecting_inputs()
def recover_files(
    photos: PathLike | Iterable[PathLike] | Sequence[Capture],
    folder: PathLike,
    *,
    format: str = "hdr",
    reduction: Reduction | None = None,
    storage: str = "float32",
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: Any = None,
    progress: Progress = no_progress,
    warn: Callable[[str], None] | None = None,
    **options: Unpack[Keywords],
) -> Summary:
    """Recover photos to a folder of cubes, making only those that are missing or out of date.

    A bad photo is skipped and listed in `Summary.failed`, as is one whose white reference disagrees
    with the other photos'. The folder's manifest records each photo, its settings and its outcome,
    and lets a later call carry on from any interruption.

    Args:
        photos: Files and folders. Subfolders are searched too, and mirrored in the output.
            Or a list of `Capture`, each with a folder as its photo: photos of the same name in
            those folders, or else in the same order, are combined as captures of one scene.
        folder: Where the cubes go.
        format: ``"hdr"`` (ENVI), ``"npz"``, ``"npy"``, ``"mat"``, ``"tif"``, ``"exr"`` or
            ``"zarr"``.
        reduction: A crop, binning or choice of bands to apply to each cube.
        storage: As for `write_cube`.
        overwrite: Whether to replace files that the manifest does not list, or that were changed.
        workers: Start this many Dask workers on this machine.
        scheduler: The address of a Dask scheduler whose workers share the disks, or its `Client`.
        progress: Called with the photos done, and the photos that needed doing.
        warn: Called at once with each failure or caution, such as a disk that looks too small.
            By default each is a `Caveat` warning.
        **options: As for `recover`, but that `std` is on by default.

    Returns:
        Which cubes were written or kept, and why any photo failed.

    Raises:
        InputError: For a fault that is no one photo's, such as a wrong camera or a full disk.
    """
    options.setdefault("std", True)
    resolved = resolve_options(**options)
    scenes = find_scenes(photos, folder)
    for setup in scenes.setups:
        resolved.check_ahead(setup, has_raw=scenes.has_raw)
    given = [path for setup in scenes.setups for path in paths_among(*vars(setup).values()) if path]
    others = {Path(name).resolve() for name in (*resolved.inputs, *given)}
    found, scenes = (
        scenes.found[0],
        replace(scenes, setups=tuple(map(resolved.loaded, scenes.setups))),
    )
    resolved = resolved.for_several() if len(found.photos) > 1 else resolved
    job = PhotoJob(resolved, reduction or Reduction(), storage)
    job.reduction.wavelengths(resolved.wavelengths)
    suffix = checked_suffix(Path(folder), format, storage)

    def is_input(path: Path) -> bool:
        is_photo = any(each.holds(path) for each in scenes.found)
        return is_photo or path.resolve() in others or input_at(path) is not None

    with (
        open_results(folder, overwrite=overwrite, is_input=is_input) as results,
        open_runner(workers, scheduler) as runner,
    ):
        shared = files_of([replace(setup, photo="") for setup in scenes.setups])
        some = [photo for each in scenes.found for photo in spread(each.photos)]
        runner.check_paths([*shared, *some], results.drafts)
        names = name_cubes(found.photos, results.manifest)
        run = _Run(job, scenes, results, names, suffix, warn or caveat)
        run.summary.passed_over, run.summary.failed = found.passed_over, dict(found.unreadable)
        for reason in found.unreadable.values():
            run.warn(reason)
        run.make([photo for photo in found.photos if run.needs(photo)], runner, progress)
    failed = run.summary.failed
    run.summary.names = [names[photo] + suffix for photo in found.photos if photo not in failed]
    return run.summary


@dataclass(frozen=True)
class Scenes:
    """Scenes, each known by the path of its first photo.

    Attributes:
        setups: How each of a scene's captures was taken, as a `Capture` whose photo is not used.
        found: The photos for each of those.
        partners: For each further capture, its photo of each scene.
    """

    setups: tuple[Capture, ...]
    found: tuple[Collection, ...]
    partners: tuple[dict[str, str], ...]

    @property
    def has_raw(self) -> bool:
        """Whether any photo is a raw file, by its name."""
        photos = chain.from_iterable(each.photos for each in self.found)
        return any(Path(photo).suffix.lower() in RAW_SUFFIXES for photo in photos)

    def photos(self, scene: str) -> list[str]:
        """Return a scene's photos, or say which is missing."""
        for setup, partners in zip(self.setups[1:], self.partners, strict=True):
            if scene not in partners:
                raise InputError(f"{scene} has no photo of the same name in {setup.photo!s}.")
        return [scene, *(partners[scene] for partners in self.partners)]

    def captures(self, scene: str) -> tuple[Capture, ...]:
        """Return a scene's captures."""
        pairs = zip(self.setups, self.photos(scene), strict=True)
        return tuple(replace(setup, photo=photo) for setup, photo in pairs)


@dataclass
class _Run:
    job: PhotoJob
    scenes: Scenes
    results: Results
    names: Mapping[str, str]
    suffix: str
    warn: Callable[[str], None]
    summary: Summary = field(init=False)

    def __post_init__(self) -> None:
        self.summary = Summary(self.results.folder)
        chosen = self.job.options.settings(self.scenes.setups) | vars(self.job.reduction)
        self._settings = recorded(**chosen, storage=self.job.storage)
        self._settings_digest = digest(self._settings)
        self._bytes_written, self._has_warned = 0, False
        self._remarks: set[str] = set()
        self._usual: tuple[UsualExposure, ...] = ()
        self._compared: set[str] = set()

    def needs(self, photo: str) -> bool:
        """Whether a photo's cube must be made, and may be."""
        wanted = self._entry(photo)
        try:
            paths = self.scenes.photos(photo)
            if (known := self.results.manifest.get(wanted.output)) and known.fingerprint:
                wanted = self._entry(photo, {p: content_of(p, known.inputs) for p in paths})
                if self.results.keeps(wanted):
                    return False
            self.results.check(wanted.output)
        except InputError as error:
            self._fail(photo, error)
            return False
        return True

    def make(self, photos: list[str], runner: Runner, progress: Progress) -> None:
        """Make and publish cubes."""
        if photos and any(setup.white is not None for setup in self.scenes.setups):
            self._compare_references(runner)
            photos = [photo for photo in photos if photo not in self.summary.failed]
        for done, (photo, made) in enumerate(self._drafts(photos, runner, progress), 1):
            try:
                if isinstance(made, Exception):
                    raise made
                message = "\n".join((made.report.describe(), *made.report.caveats))
                entry = replace(self._entry(photo, made.inputs), message=message)
                entry = self.results.publish(entry, made.path)
            except Exception as error:
                self._fail(photo, error)
                continue
            self.summary.count(made.report.storage_error)
            self.summary.assumptions[made.report.assumptions] += 1
            self._remark(photo, made.report)
            self._look_ahead(entry, len(photos) - done)

    def _compare_references(self, runner: Runner) -> None:
        """Learn what is usual from some of all the photos, so that a resumed run judges alike."""
        some = [p for p in spread(self.scenes.found[0].photos) if p not in self.summary.failed]
        read = {
            str(task.captures[0].photo): exposures
            for task, exposures in runner.run(read_exposures, self.job, map(self._task, some))
            if not isinstance(exposures, Exception)  # which is reported when its turn comes
        }
        self._usual = tuple(map(UsualExposure, zip(*read.values(), strict=True)))
        self._compared = set(read)
        for photo in filter(read.__contains__, some):
            try:
                for usual, exposure in zip(self._usual, read[photo], strict=True):
                    usual.check(exposure)
            except InputError as error:
                self._fail(photo, error)

    def _task(self, photo: str) -> PhotoTask:
        target = self.results.folder / self._output(photo)
        usual = () if photo in self._compared else self._usual
        return PhotoTask(self.scenes.captures(photo), target, self.results.drafts, usual)

    def _drafts(
        self, photos: list[str], runner: Runner, progress: Progress
    ) -> Iterator[tuple[str, Made | Exception]]:
        tasks = map(self._task, photos)
        if photos and 2 * len(photos) <= runner.slots:
            cubes = [(task, new_draft(task.drafts, task.target.name)) for task in tasks]
            for task, made in make_in_parts(runner, self.job, cubes, progress=progress):
                yield str(task.captures[0].photo), made
            return
        progress(0, len(photos))
        for done, (task, made) in enumerate(runner.run(make_whole, self.job, tasks), 1):
            yield str(task.captures[0].photo), made
            progress(done, len(photos))

    def _output(self, photo: str) -> str:
        return self.names[photo] + self.suffix

    def _entry(self, photo: str, inputs: dict[str, Content] | None = None) -> Entry:
        entry = Entry(output=self._output(photo), source=photo, settings=self._settings)
        if inputs is None:
            return entry
        # The photo's name is in the cube's metadata.
        contents = [part for path in inputs for part in (Path(path).name, inputs[path].sha256)]
        fingerprint = digest([self._settings_digest, *contents])
        return replace(entry, inputs=inputs, fingerprint=fingerprint)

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
        for remark in (*report.remarks, *report.caveats):
            if remark not in self._remarks and len(self._remarks) < _MOST_REMARKS:
                self._remarks.add(remark)
                self.warn(f"{photo}: {remark}")

    def _look_ahead(self, entry: Entry, remaining: int) -> None:
        """Warn while the user is still watching, if the disk is likely to fill."""
        self._bytes_written += sum(size for size, _ in entry.files.values())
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


def find_scenes(
    photos: PathLike | Iterable[PathLike] | Sequence[Capture], output: PathLike
) -> Scenes:
    """Search files and folders. Captures' folders are paired by name or, failing that, in order."""
    sources = [photos] if isinstance(photos, str | os.PathLike | Capture) else list(photos)
    if not any(isinstance(source, Capture) for source in sources):
        return Scenes((Capture(""),), (_search(sources, output),), ())
    setups = tuple(each if isinstance(each, Capture) else Capture(each) for each in sources)
    found = tuple(_search([setup.photo], output) for setup in setups)
    return Scenes(setups, found, tuple(_paired(found[0], other) for other in found[1:]))


def _search(sources: Sequence[object], output: PathLike) -> Collection:
    paths = [source for source in sources if isinstance(source, str | os.PathLike)]
    if len(paths) < len(sources):
        raise InputError("A batch takes files and folders. For an array, use recover.")
    found = find_photos(paths, output)
    if not found.photos:
        raise InputError(
            " ".join(found.unreadable.values())
            or f"There are no photos to recover: {found.passed_over:,} other files were passed "
            "over. Give JPEG, PNG, TIFF, WebP, HEIC, EXR, NPY or raw files, or folders of them."
        )
    return found


def _paired(first: Collection, other: Collection) -> dict[str, str]:
    # Where a raw file lies beside its JPEG, each is paired with its own kind.
    by_stem = {(place, Path(photo).stem): photo for photo, place in other.photos.items()}
    by_name = {(place, Path(photo).name): photo for photo, place in other.photos.items()}
    pairs = {
        photo: partner
        for photo, place in first.photos.items()
        if (
            partner := by_name.get(
                (place, Path(photo).name), by_stem.get((place, Path(photo).stem))
            )
        )
    }
    if not pairs and len(first.photos) == len(other.photos):
        # A wrong pair does no harm, as captures of different scenes are refused.
        return dict(zip(natsorted(first.photos), natsorted(other.photos), strict=True))
    if unused := sorted(set(other.photos) - set(pairs.values())):
        more = f", nor have {len(unused) - 1:,} more" if len(unused) > 1 else ""
        caveat(f"{unused[0]} is not used, as it has no first capture of the same name{more}.")
    return pairs
