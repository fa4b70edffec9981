"""Recovering a collection of photos into a folder."""

# Paths stay strings, as there may be millions.
# ruff: noqa: PTH117, PTH119, PTH120, PTH122

import os
import shutil
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os.path import basename, dirname, isabs, splitext
from pathlib import Path
from typing import Any, Unpack

from natsort import natsorted

from bandlift._aliases import PathLike, Progress, no_progress
from bandlift._caveats import caveat
from bandlift._strips import spread
from bandlift.analysis._cards import UsualCard
from bandlift.analysis._sources import SourceFile, find_labels
from bandlift.batch import open_runner
from bandlift.batch._manifest import Content, Entry, content_of, recorded
from bandlift.batch._photo_tasks import PhotoJob, PhotoTask, files_of, make_drafts, read_cards
from bandlift.batch._results import Results, Summary, checked_suffix, open_results
from bandlift.batch._runner import Halt, Runner, or_raise
from bandlift.calibration._capture import Capture
from bandlift.errors import InputError
from bandlift.formats._collection import Collection, find_photos
from bandlift.formats._opening import input_at, protecting_inputs
from bandlift.formats._output import digest
from bandlift.formats._photos import RAW_SUFFIXES
from bandlift.photo._options import Keywords, paths_among, resolve_options, takes_keywords
from bandlift.photo._recovery import Report
from bandlift.reduction import Reduction

_MOST_REMARKS = 20
# A name that ends so would be another cube's companion, or would choose a variant of the format.
_RESERVED = (".std", ".flags", ".img", ".ome", ".v73")


@takes_keywords
@protecting_inputs()
def recover_files(
    photos: PathLike | Iterable[PathLike] | Sequence[Capture],
    folder: PathLike,
    *,
    labels: PathLike | None = None,
    white_label: int | None = None,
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
        labels: With `white_label`: one label image for all photos, a folder with one named like
            each, or a pattern such as ``"photos/{name}_mask.png"``.
        white_label: The number of the label that marks the white reference, in place of `white`.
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
    scenes = find_scenes(photos, folder)
    found = scenes.found[0]
    has_white = any(each.get("white") is not None for each in (options, *map(vars, scenes.setups)))
    marks = find_labels(labels and Path(labels).absolute(), white_label, has_white)
    images = marks.among(map(scenes.source, found.photos)) if marks else set()
    if marks is not None:
        if white_label is None:
            raise InputError("Labels serve here to mark the white card. Give its --white-label.")
        options["white"] = 0, 0, 1, 1  # until each photo's label gives its place
        # The label images may lie among the photos.
        for photo in [photo for photo in found.photos if Path(photo).resolve() in images]:
            del found.photos[photo]
    resolved = resolve_options(**options)
    suffixes = {splitext(photo)[1].lower() for each in scenes.found for photo in each.photos}
    for setup in scenes.setups:
        resolved.check_ahead(setup, has_raw=bool(suffixes & RAW_SUFFIXES))
    given = [path for setup in scenes.setups for path in paths_among(*vars(setup).values()) if path]
    others = {Path(name).resolve() for name in (*resolved.inputs, *given)} | images
    scenes = replace(scenes, setups=tuple(map(resolved.loaded, scenes.setups)))
    resolved = resolved.for_several() if len(found.photos) > 1 else resolved
    job = PhotoJob(resolved, reduction or Reduction(), storage, marks)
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
        summary = Summary(Path(folder), failed={**found.unreadable}, passed_over=found.passed_over)
        run = _Run(job, scenes, results, names, suffix, warn or caveat, summary)
        for reason in found.unreadable.values():
            run.warn(reason)
        run.make([photo for photo in found.photos if run.needs(photo)], runner, progress)
    summary.names = [names[photo] + suffix for photo in found.photos if photo not in summary.failed]
    return summary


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

    def source(self, scene: str) -> SourceFile:
        """Return a scene's first photo, with its subfolder."""
        return SourceFile(Path(scene), True, Path(self.found[0].photos[scene]))

    def captures(self, scene: str) -> tuple[Capture, ...]:
        """Return a scene's captures, or say which photo is missing."""
        for setup, partners in zip(self.setups[1:], self.partners, strict=True):
            if scene not in partners:
                raise InputError(f"{scene} has no photo of the same name in {setup.photo!s}.")
        photos = scene, *(partners[scene] for partners in self.partners)
        return tuple(replace(s, photo=photo) for s, photo in zip(self.setups, photos, strict=True))


@dataclass
class _Run:
    job: PhotoJob
    scenes: Scenes
    results: Results
    names: Mapping[str, str]
    suffix: str
    warn: Callable[[str], None]
    summary: Summary

    def __post_init__(self) -> None:
        chosen = self.job.options.settings(self.scenes.setups) | vars(self.job.reduction)
        if self.job.labels:
            chosen["white"] = f"label {self.job.labels.white}"
        self._settings = recorded(**chosen, storage=self.job.storage)
        self._settings_digest = digest(self._settings)
        self._bytes_written, self._has_warned = 0, False
        self._remarks: set[str] = set()

    def needs(self, photo: str) -> bool:
        """Whether a photo's cube must be made, and may be."""
        wanted = self._entry(photo)
        try:
            paths = self._task(photo).files(self.job)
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
        progress(0, len(photos))
        drafts = make_drafts(runner, self.job, map(self._task, photos), len(photos))
        for done, (task, outcome) in enumerate(drafts, 1):
            photo = str(task.captures[0].photo)
            try:
                made = or_raise(outcome)
                message = "\n".join((made.report.describe(), *made.report.caveats))
                entry = replace(self._entry(photo, made.inputs), message=message)
                entry = self.results.publish(entry, made.path)
            except Exception as error:
                self._fail(photo, error)
            else:
                self.summary.count(made.report.storage_error)
                self.summary.assumptions[made.report.assumptions] += 1
                self._remark(photo, made.report)
                self._look_ahead(entry, len(photos) - done)
            progress(done, len(photos))

    def _compare_references(self, runner: Runner) -> None:
        """Learn what is usual from some of all the photos, so that a resumed run judges alike."""
        some = [p for p in spread(self.scenes.found[0].photos) if p not in self.summary.failed]
        read = {
            str(task.captures[0].photo): cards
            for task, cards in runner.run(read_cards, self.job, map(self._task, some))
            if not isinstance(cards, Exception)  # which is reported when its turn comes
        }
        usual = tuple(map(UsualCard, zip(*read.values(), strict=True)))
        self.job = replace(self.job, usual=usual)
        for photo in filter(read.__contains__, some):  # also those whose cubes are done
            try:
                for card, (setup, _) in zip(usual, read[photo], strict=True):
                    card.check(setup)
            except InputError as error:
                self._fail(photo, error)

    def _task(self, photo: str) -> PhotoTask:
        target = self.results.folder / self._output(photo)
        captures, source = self.scenes.captures(photo), self.scenes.source(photo)
        return PhotoTask(captures, target, self.results.drafts, source)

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
    known = {(place, Path(photo).stem): photo for photo, place in other.photos.items()}
    known |= {(place, Path(photo).name): photo for photo, place in other.photos.items()}
    pairs = {}
    for photo, place in first.photos.items():
        if partner := known.get((place, Path(photo).name), known.get((place, Path(photo).stem))):
            pairs[photo] = partner
    if not pairs and len(first.photos) == len(other.photos):
        # A wrong pair does no harm, as captures of different scenes are refused.
        return dict(zip(natsorted(first.photos), natsorted(other.photos), strict=True))
    if unused := sorted(set(other.photos) - set(pairs.values())):
        more = f", nor have {len(unused) - 1:,} more" if len(unused) > 1 else ""
        caveat(f"{unused[0]} is not used, as it has no first capture of the same name{more}.")
    return pairs


def name_cubes(photos: Mapping[str, str], entries: Iterable[Entry]) -> dict[str, str]:
    """Return the name, without a suffix, of each photo's cube within the output folder.

    A photo keeps the name that the manifest gave it, even if it has moved. Any other takes the
    first of its `_proposal`s that is free and that no photo of this run shares. That depends on
    the photos and not on how far an earlier run got, so a resumed run names as a whole one does.

    Args:
        photos: The subfolder for each photo's cube, by the photo's path.
        entries: The folder's manifest.
    """
    names: dict[str, str] = {}
    owned: set[str] = set()
    vacated: dict[str, list[tuple[str, str]]] = defaultdict(list)
    taken: set[str] = set()

    def give(photo: str, name: str) -> None:
        if photo not in names and (key := _folded(name)) not in owned:
            names[photo] = name
            owned.add(key)

    for entry in entries:
        name = entry.output.rpartition(".")[0]
        if not _stays_inside(name):
            continue
        if entry.source in photos:
            give(entry.source, name)
        elif entry.files:
            taken.add(_folded(name))
            if content := entry.inputs.get(entry.source):
                vacated[basename(entry.source)].append((content.sha256, name))

    for photo in photos if vacated else ():
        if photo not in names and (earlier := vacated.get(basename(photo))):
            with suppress(InputError):
                sha256 = content_of(photo).sha256
                for name in (name for other, name in earlier if other == sha256):
                    give(photo, name)

    attempt = -1
    while len(names) < len(photos):
        attempt += 1
        wishes = Counter(_folded(_proposal(*item, attempt)) for item in photos.items())
        for photo, place in photos.items():
            key = _folded(name := _proposal(photo, place, attempt))
            if wishes[key] == 1 and key not in taken and not key.endswith(_RESERVED):
                give(photo, name)
    return names


def _proposal(photo: str, place: str, attempt: int) -> str:
    """Return leaf, leaf_jpg, FOLDER_leaf and then leaf_DIGEST for FOLDER/leaf.jpg."""
    stem, suffix = splitext(basename(photo))
    if attempt == 1:
        stem = f"{stem}_{suffix[1:].lower()}"
    elif attempt == 2:
        stem = f"{basename(dirname(photo))}_{stem}"
    elif attempt:
        stem = f"{stem}_{digest([photo, attempt])[:8]}"
    return f"{place}/{stem}" if place else stem


def _folded(name: str) -> str:
    """Return what a disk that ignores case and Unicode composition takes a name for."""
    folded = unicodedata.normalize("NFD", name).casefold()
    return name if folded == name else folded  # one string, where it can be, to save memory


def _stays_inside(name: str) -> bool:
    """Whether a name from a manifest, which anyone may have edited, is within its folder."""
    return bool(name) and not isabs(name) and ".." not in name.replace("\\", "/").split("/")
