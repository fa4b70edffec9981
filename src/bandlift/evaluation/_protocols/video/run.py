"""Running the video experiments from start to report."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from bandlift._aliases import Progress, no_progress
from bandlift._version import __version__
from bandlift.errors import InputError
from bandlift.evaluation._protocols.report import ReportFolder, group_means
from bandlift.evaluation._protocols.video.clips import ClipSettings, open_clip
from bandlift.evaluation._protocols.video.experiments import EXPERIMENTS
from bandlift.evaluation._protocols.video.page import METRICS, markdown_blocks
from bandlift.evaluation._protocols.video.stages import FrameStages, MeasuredClip
from bandlift.evaluation._tally import check_peak


def run_video_benchmark(
    sources: Sequence[Sequence[Path]],
    out: Path,
    settings: ClipSettings,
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
        settings: How the clips are made and measured. Each clip's seed is one more than the last's.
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
    report = ReportFolder(out, overwrite=overwrite)
    videos: list[MeasuredClip] = []
    for number, paths in enumerate(sources):
        name = " over ".join(path.resolve().stem for path in reversed(paths))
        name += f" ({number + 1})" if any(name == other.name for other in videos) else ""
        own = replace(settings, seed=settings.seed + number)
        videos.append(MeasuredClip(name, open_clip(paths, own, spare=1), own, peak))

    frames = {v.name: range(min(every, v.count) // 2, v.count, every) for v in videos}
    steps, done = len(chosen) * sum(map(len, frames.values())), 0
    rows: list[dict[str, Any]] = []
    clips = {}
    for video in videos:
        scored = []
        for stages in (FrameStages(video, index) for index in frames[video.name]):
            if stages.scored.any():
                scored.append(stages.index)
            for name in chosen if stages.index in scored else ():
                place = {"experiment": name, "frame": stages.index}
                measure = partial(EXPERIMENTS[name].run, stages)
                for variant, scores in report.cached(video.describe() | place, measure).items():
                    rows.append({"clip": video.name, **place, "variant": variant, **scores})
                progress(done := done + 1, steps)
        if not scored:
            raise InputError(f"Nothing moves in {video.name}, and only moving pixels are scored.")
        clips[video.name] = video.describe() | {"scored": scored}

    clip_means = group_means(rows, ("experiment", "variant", "clip"), METRICS, skip_missing=True)
    document = {
        "protocol": "video",
        "version": __version__,
        "sources": [[path.resolve().name for path in paths] for paths in sources],
        "staging": asdict(settings) | {"every": every},
        "sparse": asdict(FrameStages(videos[0], 0).restorer().settings),
        "clips": clips,
        "experiments": {name: _described(name) for name in chosen},
        "results": rows,
        "clip_means": clip_means,
        "means": group_means(clip_means, ("experiment", "variant"), METRICS, skip_missing=True),
    }
    report.write(markdown_blocks(document), rows, document)
    return document


def _chosen(experiments: Sequence[str]) -> list[str]:
    for name in experiments:
        if name not in EXPERIMENTS:
            raise InputError(f"There is no experiment {name!r}. Choose {', '.join(EXPERIMENTS)}.")
    return [name for name in EXPERIMENTS if name in experiments or not experiments]


def _described(name: str) -> dict[str, Any]:
    experiment = EXPERIMENTS[name]
    return {field: getattr(experiment, field) for field in ("title", "summary", "published")}
