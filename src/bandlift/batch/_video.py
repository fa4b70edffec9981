"""Restoring a clip on disk to a folder of cubes, or to one time series."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import filterfalse, groupby, pairwise
from math import ceil
from pathlib import Path
from typing import Any

from bandlift._aliases import PathLike, Progress, no_progress
from bandlift._caveats import caveat, gathering
from bandlift._strips import spread
from bandlift.batch import open_runner
from bandlift.batch._manifest import MANIFEST, Content, Entry, Manifest, content_of, plain, recorded
from bandlift.batch._results import Results, Summary, checked_suffix, drafting, open_results
from bandlift.batch._runner import or_raise
from bandlift.cube import Cube
from bandlift.errors import InputError, some_of
from bandlift.formats import ANIMATIONS
from bandlift.formats._output import check_distinct, check_free_space, check_vacant, digest
from bandlift.formats.cubes import read_cube, write_cube
from bandlift.formats.frames import FrameSource, open_frames
from bandlift.formats.frames._saved import check_series_output, is_series_name, write_series
from bandlift.reduction import Reduction
from bandlift.video.restoration import RestorationPlan, plan_restoration

_WINDOWS_A_BLOCK = 5
"""A block is at most this many windows long. Its overlap is little, and so is a kill's cost."""


def restore_files(
    clip: PathLike | FrameSource,
    folder: PathLike,
    *,
    format: str | None = None,
    std: bool = True,
    reduction: Reduction | None = None,
    storage: str = "float32",
    preview: PathLike | None = None,
    fps: float = 10,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: Any = None,
    progress: Progress = no_progress,
    **options: Any,
) -> Summary:
    """Restore a clip to a folder of cubes, making only those that are missing or out of date.

    A frame is out of date if the settings, or any frame of its window, have changed.

    Args:
        clip: A clip from `open_frames`, or a path that it opens with no options.
        folder: Where ``frame_00000.hdr`` and the rest go. A name that ends in ``.ome.tif`` or
            ``.ome.zarr`` gives one time series, whose frames wait in ``NAME.parts`` until the end.
        format: As for `recover_files`, like `reduction`, `storage`, `overwrite`, `workers` and
            `scheduler`.
        std: Whether to keep error bars.
        preview: A GIF or WebP to write as well.
        fps: The frame rate of the preview.
        progress: Called with the frames done, and the frames that needed doing.
        **options: The method and its settings, as for `restore`.

    Returns:
        What was written and what was kept.

    Raises:
        InputError: At a bad frame, among other faults. The cubes made by then are kept.
    """
    source = clip if isinstance(clip, FrameSource) else open_frames(clip)
    inputs = cache(lambda: {file.resolve() for n in range(len(source)) for file in source.files(n)})
    series, series_storage = Path(folder) if _wants_series(Path(folder), format) else None, storage
    if series:
        check_distinct([series], inputs())
        check_series_output(series, overwrite=overwrite, storage=storage)
        # The frames wait in a folder, so that a run can be shared among workers, and resumed.
        folder = series.with_name(f"{series.name}.parts")
        storage = "float64" if storage == "float64" else "float32"
    suffix = checked_suffix(Path(folder), format or "hdr", storage)
    _check_places(source, Path(folder), preview)
    with gathering() as caveats:
        _say_what_is_missing(source)
        plan = plan_restoration(
            source,
            std=std,
            wavelengths=None if source.sensitivities or source.capture else source.wavelengths,
            times=None if source.is_timed else source.times,
            **options,
        )
    doubts = (*source.caveats, *caveats)
    job = _ClipJob(source, plan, reduction or Reduction(), storage, Path(folder), suffix, doubts)
    frame_bytes = job.frame_bytes()
    settings = recorded(
        method=plan.method, std=std, **plan.settings, **vars(job.reduction), storage=storage
    )
    if plan.draft:
        settings["draft"] = True
    summary = Summary(Path(folder), [_frame_output(index, suffix) for index in range(len(source))])
    with (
        open_results(
            folder, overwrite=overwrite, is_input=lambda path: path.resolve() in inputs()
        ) as results,
        open_runner(workers, scheduler) as runner,
    ):
        samples = (str(path) for n in spread(range(len(source))) for path in source.files(n))
        runner.check_paths(samples, results.drafts)
        entries = _frame_entries(job, settings, results.manifest)
        waiting = [index for index, entry in enumerate(entries) if _needs(results, entry)]
        animation = None if preview is None else _preview_entry(results, entries, preview, fps)
        if animation is not None and not _needs(results, animation):
            animation = None
        new = sum(not os.path.lexists(job.target(index)) for index in waiting)
        check_free_space(job.target(0), (new + bool(series) * len(source)) * frame_bytes)

        progress(0, len(waiting))
        window = len(plan.needs(len(source) // 2, len(source) // 2 + 1, len(source)))
        blocks = cut_into_blocks(waiting, runner.slots, _WINDOWS_A_BLOCK * window)
        tasks = ((frames, results.drafts) for frames in blocks)
        for _, made in runner.run(_restore_block, job, tasks):
            index, draft, error, own = or_raise(made)
            results.publish(entries[index], draft)
            summary.count(error)
            if workers or scheduler is not None:  # A worker's warnings reach nobody.
                for text in (text for text in own if text not in doubts):
                    caveat(text)
            progress(summary.written, len(waiting))

        # Frames past the end would pass for this clip's, but could not be made again.
        listed = _listed_frames(results.manifest) - set(summary.names)
        left_over = [name for name in listed if name.endswith(suffix)]
        summary.removed = sum(map(results.remove, left_over)) if overwrite else 0
        summary.left_over = len(left_over) - summary.removed
        if animation is not None:
            _write_preview(results, animation, summary.paths, fps)
    if series:
        return _join_parts(summary, series, storage=series_storage, overwrite=overwrite)
    return summary


def _say_what_is_missing(source: FrameSource) -> None:
    if gaps := [f"{gap[0]}-{gap[-1]}" if len(gap) > 1 else f"{gap[0]}" for gap in source.dropped]:
        caveat(f"Frames missing from the clip, and taken as dropped: {some_of(gaps, 20)}.")
    several = [frame.bands for frame in source.frames if len(frame.bands) > 1]
    is_simultaneous = all(len({band.time for band in bands}) == 1 for bands in several)
    if several and is_simultaneous and not source.decoding.is_split:
        caveat(
            "No band has a time of its own, so each frame's bands are taken as simultaneous. If "
            "they were taken in turn, give the schedule a time column, or give --interval."
        )


def cut_into_blocks(frames: Sequence[int], slots: int, longest: int) -> list[range]:
    """Cut ascending frame numbers into even spans that keep every slot busy to the end.

    Each span pays for the overlap that its window needs, so they are as few as `longest` allows.
    One process has nothing to share, and takes each run of frames whole.
    """
    rounds = ceil(len(frames) / (slots * longest)) if slots > 1 else 1
    blocks = []
    for _, pairs in groupby(enumerate(frames), lambda pair: pair[1] - pair[0]):
        run = [frame for _, frame in pairs]
        count = min(len(run), ceil(len(run) * rounds * slots / len(frames)))
        cuts = (run[0] + len(run) * part // count for part in range(count + 1))
        blocks += [range(start, stop) for start, stop in pairwise(cuts)]
    return blocks


@dataclass(frozen=True)
class _ClipJob:
    source: FrameSource
    plan: RestorationPlan
    reduction: Reduction
    storage: str
    folder: Path
    suffix: str
    caveats: tuple[str, ...]

    def target(self, index: int) -> Path:
        return self.folder / _frame_output(index, self.suffix)

    def frame_bytes(self) -> int:
        """Return the least that a cube takes, or refuse a reduction that does not fit the clip."""
        grid, reduction = self.plan.layout.wavelengths, self.reduction
        rows, columns = reduction.area(self.plan.layout.shape)
        pixels = (rows.stop - rows.start) * (columns.stop - columns.start) // reduction.binning**2
        values = len(reduction.wavelengths(grid)) * (1 + self.plan.std)
        width = {"float32": 4, "float64": 8, "uint16": 2}.get(self.storage, 0)
        return int(pixels * values * width)


def _restore_block(
    job: _ClipJob, block: tuple[range, Path]
) -> Iterator[tuple[int, Path, float | None, list[str]]]:
    """Write some frames as drafts, and yield each one's number, path, error and caveats."""
    frames, drafts = block
    cubes = job.plan.restore(job.source, frames.start, frames.stop)
    for index, cube in zip(frames, cubes, strict=True):
        target, reduced = job.target(index), job.reduction.apply(_described(cube, job))
        with drafting(drafts, target) as draft:
            error = write_cube(reduced, draft, storage=job.storage)
        yield index, draft, error, cube.metadata.get("caveats", [])


def _described(cube: Cube, job: _ClipJob) -> Cube:
    """Return a restored frame with what its source knows: its file, quantity and caveats."""
    source = job.source
    known: dict[str, Any] = {"source": source.frames[cube.metadata["frame"]].path.name}
    if not source.is_timed:
        known["time_unit"] = "frame"
    if caveats := [*job.caveats, *cube.metadata.get("caveats", [])]:
        known["caveats"] = list(dict.fromkeys(caveats))
    if source.white:
        known |= {"quantity": "reflectance", "scale": "absolute"}
    return Cube(cube.data, cube.wavelengths, cube.std, cube.flags, cube.metadata | known)


def _frame_output(index: int, suffix: str) -> str:
    """Return the name of a restored frame's cube."""
    return f"frame_{index:05d}{suffix}"


def _clip_home(source: FrameSource) -> Path:
    """Return the folder that holds a clip's frames, or the one file that does."""
    first, files = source.frames[0], [frame.path for frame in source.frames]
    is_one_file = (first.cube is None or first.place is not None) and len(set(files)) == 1
    return (files[0] if is_one_file else files[0].parent).resolve()


def _frame_entries(job: _ClipJob, settings: dict[str, Any], manifest: Manifest) -> list[Entry]:
    """Return the entry that each frame of a clip should have.

    The schedule counts by what it says of each frame, and not as a file, so that a clip can grow
    at its end without making the rest out of date.
    """
    source, home = replace(job.source, table=None, sidecars=()), str(_clip_home(job.source))
    references = {"dark": source.dark, "white": source.white}
    named = {role: getattr(value, "name", value) for role, value in references.items()}
    if source.white:
        named["white_reflectance"] = source.white_reflectance
    settings = settings | plain(named | vars(source.decoding) | dict(source.capture))
    # Each band's first exposure sets the unit of the rest.
    exposures = [(band.wavelength, band.exposure) for band in source.first_bands]
    curves = list(source.sensitivities.values())
    shared = digest([settings, plain([vars(job.plan.layout), exposures, curves])])

    contents: dict[str, Content] = {}  # Frames may share a file, which is then read once.
    entries, measured = [], []
    for index, (frame, time) in enumerate(zip(source.frames, source.times, strict=True)):
        paths, output = list(map(str, source.files(index))), _frame_output(index, job.suffix)
        known = manifest.get(output)
        for path in filterfalse(contents.__contains__, paths):
            contents[path] = content_of(path, known.inputs if known else None)
        inputs = {path: contents[path] for path in paths}
        files = [(Path(path).name, item.sha256) for path, item in inputs.items()]
        pages = [(page.path.name, page.number, page.sample) for page in frame.pages]
        measured.append(digest([files, pages, plain(frame.bands), float(time)]))
        entries.append(Entry(output=output, source=home, settings=settings, inputs=inputs))
    for index, entry in enumerate(entries):
        window = job.plan.needs(index, index + 1, len(entries))
        fingerprint = digest([shared, index, measured[window.start : window.stop]])
        entries[index] = replace(entry, fingerprint=fingerprint)
    return entries


def _listed_frames(manifest: Manifest) -> set[str]:
    """Return the outputs that are restored frames, and not previews or photos' cubes."""
    outputs = (entry.output for entry in manifest if "method" in entry.settings)
    return {output for output in outputs if Path(output).name == output}


def _needs(results: Results, wanted: Entry) -> bool:
    """Whether an output must be made. Refuse one that may not be, such as another clip's."""
    if results.keeps(wanted):
        return False
    known = results.manifest.get(wanted.output) or wanted
    contents = [[item.sha256 for item in entry.inputs.values()] for entry in (known, wanted)]
    is_same_clip = known.source == wanted.source or contents[0] == contents[1]
    results.check(wanted.output, is_stranger=not is_same_clip)
    return True


def _check_places(source: FrameSource, folder: Path, preview: PathLike | None) -> None:
    if folder.resolve() == _clip_home(source):
        raise InputError(f"{folder} holds the clip itself. Choose another output folder.")
    if preview is not None:
        if Path(preview).suffix.lower() not in ANIMATIONS:
            raise InputError(
                f"Cannot tell how to write the preview {preview}. End it in .gif or .webp."
            )
        check_vacant(preview, overwrite=True)


def _preview_entry(results: Results, frames: list[Entry], path: PathLike, fps: float) -> Entry:
    place, folder = Path(path).parent.resolve() / Path(path).name, results.folder.resolve()
    output = place.relative_to(folder) if place.is_relative_to(folder) else place
    settings = recorded(fps=fps)
    fingerprint = digest([settings, [frame.fingerprint for frame in frames]])
    return replace(
        frames[0], output=output.as_posix(), settings=settings, inputs={}, fingerprint=fingerprint
    )


def _write_preview(results: Results, entry: Entry, cubes: Sequence[Path], fps: float) -> None:
    from bandlift.video._preview import write_preview

    with drafting(results.drafts, results.folder / entry.output) as draft:
        write_preview(cubes, draft, fps=fps)
    results.publish(entry, draft)


def _wants_series(output: Path, format: str | None) -> bool:
    """Whether an output is one time series. A folder of cubes may be named like one."""
    if not is_series_name(output) or (output / MANIFEST).is_file():
        return False
    if format and output.stem.lower().endswith(".ome"):
        raise InputError(f"{output} is one time series, and --format is for a folder. Drop one.")
    return not format


def _join_parts(parts: Summary, series: Path, *, storage: str, overwrite: bool) -> Summary:
    """Write the cubes of a finished run as a time series, and then delete them."""
    with open_results(parts.folder, overwrite=False, is_input=lambda path: False) as results:
        error = write_series(_Cubes(parts.paths), series, overwrite=overwrite, storage=storage)
        for output in _listed_frames(results.manifest):
            results.remove(output)
    if [path.name for path in parts.folder.iterdir()] == [MANIFEST]:
        with suppress(OSError):
            (parts.folder / MANIFEST).unlink()
            parts.folder.rmdir()
    return _SeriesSummary(series.parent, [series.name], written=1, storage_error=error)


class _SeriesSummary(Summary):
    def describe(self) -> str:
        """Return what was written, as sentences."""
        return super().describe().replace(f"1 cube to {self.folder}", str(self.paths[0]), 1)


class _Cubes(Sequence[Cube]):
    """Files that are read when indexed."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: Any) -> Any:
        return read_cube(self._paths[index])
