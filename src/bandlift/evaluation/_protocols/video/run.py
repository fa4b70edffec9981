"""Running the video experiments from start to report."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from bandlift._aliases import Progress, no_progress
from bandlift._version import __version__
from bandlift.errors import InputError
from bandlift.evaluation._protocols.report import open_record, write_report
from bandlift.evaluation._protocols.video.clips import Staging, open_clip
from bandlift.evaluation._protocols.video.experiments import EXPERIMENTS
from bandlift.evaluation._protocols.video.page import METRICS, markdown_page
from bandlift.evaluation._protocols.video.trial import Subject, Trial
from bandlift.evaluation._tally import check_peak


def run_video_benchmark(
    sources: Sequence[Sequence[Path]],
    out: Path,
    staging: Staging,
    *,
    experiments: Sequence[str] = (),
    every: int = 1,
    peak: float | None = None,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Run experiments on some clips, and write a report to `out`. An interrupted run resumes.

    Args:
        sources: For each clip, a dense video's folder, or a background and a foreground still.
        out: The report's folder.
        staging: How the clips are made and measured. Each clip's seed is one more than the last's.
        experiments: Keys of `EXPERIMENTS`. By default, all.
        every: Score one frame in this many.
        peak: The value that counts as 255. By default 1, or the largest value of a clip in counts.
        overwrite: Whether to replace a finished report.
        progress: Told of each experiment on each frame.

    Returns:
        What ``results.json`` holds.
    """
    chosen = _chosen(experiments)
    if not sources:
        raise InputError(
            "There is no clip to test. Give the folder of a dense video, with a cube for each "
            "frame, or two still cubes as --compose BACKGROUND FOREGROUND."
        )
    check_peak(1 if peak is None else peak)
    record = open_record(out, overwrite=overwrite)
    subjects: list[Subject] = []
    for number, paths in enumerate(sources):
        name = " over ".join(path.resolve().stem for path in reversed(paths))
        name += f" ({number + 1})" if any(name == other.name for other in subjects) else ""
        own = replace(staging, seed=staging.seed + number)
        subjects.append(Subject(name, open_clip(paths, own, spare=1), own, peak))

    frames = {s.name: range(min(every, s.count) // 2, s.count, every) for s in subjects}
    steps, done = len(chosen) * sum(map(len, frames.values())), 0
    rows: list[dict[str, Any]] = []
    clips = {}
    for subject in subjects:
        scored = []
        for trial in (Trial(subject, index) for index in frames[subject.name]):
            if trial.scored.any():
                scored.append(trial.index)
            for name in chosen if trial.index in scored else ():
                place = {"experiment": name, "frame": trial.index}
                measure = partial(EXPERIMENTS[name].run, trial)
                for variant, scores in record.recall(subject.describe() | place, measure).items():
                    rows.append({"clip": subject.name, **place, "variant": variant, **scores})
                progress(done := done + 1, steps)
        if not scored:
            raise InputError(f"Nothing moves in {subject.name}, and only moving pixels are scored.")
        clips[subject.name] = subject.describe() | {"scored": scored}

    clip_means = _means(rows, ("experiment", "variant", "clip"))
    settings = {k: v for k, v in vars(Trial(subjects[0], 0).restorer()).items() if k[0] != "_"}
    document = {
        "protocol": "video",
        "version": __version__,
        "sources": [[path.resolve().name for path in paths] for paths in sources],
        "staging": asdict(staging) | {"every": every},
        "sparse": {name: value for name, value in settings.items() if name != "layout"},
        "clips": clips,
        "experiments": {name: _described(name) for name in chosen},
        "results": rows,
        "clip_means": clip_means,
        "means": _means(clip_means, ("experiment", "variant")),
    }
    page = markdown_page(document)
    write_report(out, markdown=page, rows=rows, document=document, overwrite=overwrite)
    return document


def _chosen(experiments: Sequence[str]) -> list[str]:
    for name in experiments:
        if name not in EXPERIMENTS:
            raise InputError(f"There is no experiment {name!r}. Choose {', '.join(EXPERIMENTS)}.")
    return [name for name in EXPERIMENTS if name in experiments or not experiments]


def _described(name: str) -> dict[str, Any]:
    experiment = EXPERIMENTS[name]
    return {field: getattr(experiment, field) for field in ("title", "summary", "published")}


def _means(rows: Sequence[Mapping[str, Any]], by: Sequence[str]) -> list[dict[str, Any]]:
    """Average each metric over the rows that have it, as not all apply to every clip."""
    groups: dict[tuple[str, ...], dict[str, list[float]]] = {}
    for row in rows:
        group = groups.setdefault(tuple(row[name] for name in by), {})
        for metric in METRICS:
            if row.get(metric) is not None:
                group.setdefault(metric, []).append(row[metric])
    return [
        dict(zip(by, key, strict=True)) | {name: fmean(values) for name, values in group.items()}
        for key, group in groups.items()
    ]
