"""Running a protocol, from its scenes to its report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from bandlift._aliases import PathLike, Progress, no_progress
from bandlift._version import __version__
from bandlift.errors import InputError, some_of
from bandlift.evaluation._protocols.photo import competitors, protocols, splits
from bandlift.evaluation._protocols.photo.competitors import Competitor, Workspace, folder_name
from bandlift.evaluation._protocols.photo.splits import Split, Trial
from bandlift.evaluation._protocols.report import Document, ReportFolder, group_means
from bandlift.evaluation._scoring import METRICS, format_metric, score
from bandlift.formats._output import markdown_table, markdown_text, write_json
from bandlift.formats._pictures import write_picture
from bandlift.formats._sensors import load_camera
from bandlift.formats.cubes import write_cube
from bandlift.sensors._camera import Camera

# The figures show one of these by default, as their real and fake fruit have the same colour.
_METAMER_SCENES = ("real_and_fake_apples", "fake_and_real_lemons")


@dataclass(frozen=True, kw_only=True)
class BenchmarkOptions:
    """The choices that a protocol leaves open.

    Attributes:
        methods: Those to run. By default every one, or none if there are `results`.
        cameras: Names, tables of spectral sensitivities or `Camera`s. One model serves them all.
        results: Folders of other tools' cubes.
        settings: Each goes to every method that has it.
        split: Which scenes are tested, and which train.
        seed: Of the split and of training.
        figures: Whether to draw them.
        figure_scene: The test scene that they show.
        save_photos: Whether to write the test scenes' photos, as input for another tool.
        save_pairs: Whether to write the training scenes' cubes and photos, to train that tool.
    """

    methods: Sequence[str] = ()
    cameras: Sequence[PathLike | Camera] = ("Nikon D700",)
    results: Sequence[Path] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    split: Split = field(default_factory=Split)
    seed: int = 0
    figures: bool = True
    figure_scene: str | None = None
    save_photos: bool = False
    save_pairs: bool = False


def run_benchmark(
    name: str,
    folders: Sequence[Path],
    out: Path,
    options: BenchmarkOptions,
    *,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Run the protocol of this name on the scenes in some folders, and write its report to `out`.

    Each model and score is kept in `out` as soon as it exists, so an interrupted run resumes.

    Returns:
        What ``results.json`` holds.
    """
    protocol, split = protocols.PROTOCOLS[name], options.split
    chosen = competitors.choose_competitors(
        protocol, options.methods, options.settings, options.results, len(options.cameras)
    )
    must_train = any(isinstance(each, competitors.TrainedMethod) for each in chosen)
    trials = splits.plan_trials(protocol, folders, split, seed=options.seed, must_train=must_train)
    shown = _shown_trial(trials, options.figure_scene)
    report = ReportFolder(out, overwrite=overwrite)
    figure_folder, *_ = map(report.subfolder, ("figures", "photos", "pairs"))
    cameras = [_on_bands(load_camera(source), protocol) for source in options.cameras]
    if len({folder_name(camera.name) for camera in cameras}) < max(len(cameras), 1):
        listed = ", ".join(camera.name for camera in cameras) or "none"
        raise InputError(f"Give cameras with different names, not {listed}. Rename a file.")

    workspace = Workspace(protocol, report, options.seed)
    scenes = list(dict.fromkeys(s for trial in trials for s in (trial.test, *trial.training)))
    cases = list(product(trials, chosen, cameras))
    checksums = {}
    for done, scene in enumerate(scenes, 1):
        checksums[scene.name] = workspace.fingerprint(scene).checksum
        progress(done, len(scenes) + len(cases))
    splits.check_unseen(trials, workspace.fingerprint)
    keys = [_key(workspace, *case) for case in cases]  # finds any missing result before long work

    rows: list[dict[str, Any]] = []
    for key, (trial, competitor, camera) in zip(keys, cases, strict=True):
        place = {"camera": camera.name, "group": trial.group, "scene": trial.test.name}
        result = report.cached(key, partial(_measure, workspace, trial, competitor, camera))
        rows.append(place | {"method": competitor.name} | result)
        progress(len(scenes) + len(rows), len(scenes) + len(cases))

    _export(workspace, trials, cameras, options)
    figures = []
    if options.figures:
        from bandlift.evaluation._protocols.photo.figures import draw_figures

        figures = draw_figures(workspace, shown, chosen, cameras[0], figure_folder)
    document = {
        "protocol": name,
        "title": protocol.title,
        "version": __version__,
        "seed": options.seed,
        "split_rule": "named" if split.training else Path(split.rule).name,
        "wavelengths": protocol.wavelengths.tolist(),
        "scaling": protocol.dataset.scaling,
        "border": protocol.dataset.border,
        "margin": protocol.margin,
        "most_training_pixels": competitors.MOST_TRAINING_PIXELS,
        "metrics": list(protocol.metrics),
        "cameras": {camera.name: camera.curves.tolist() for camera in cameras},
        "methods": {c.name: {"summary": c.summary, "settings": c.settings} for c in chosen},
        "split": [trial.describe() for trial in trials],
        "checksums": checksums,
        "published": protocol.published_beside([trial.group for trial in trials]),
        "results": rows,
        "groups": group_means(rows, ("camera", "group", "method"), METRICS, skip_missing=False),
        "means": group_means(rows, ("camera", "method"), METRICS, skip_missing=False),
        "figures": [path.relative_to(out).as_posix() for path in figures],
    }
    table = [row | {"notes": " ".join(row["notes"])} for row in rows]
    report.write(_markdown_blocks(document), table, document)
    return document


def _on_bands(camera: Camera, protocol: protocols.Protocol) -> Camera:
    """Return a camera as the papers use one: sampled at the bands, each channel summing to 1."""
    grid = protocol.wavelengths
    curves = [np.interp(grid, camera.wavelengths, c, left=0, right=0) for c in camera.curves]
    sampled = Camera(grid, curves, camera.name, camera.channels).curves  # refuses a blind channel
    return Camera(grid, sampled / sampled.sum(axis=1, keepdims=True), camera.name, camera.channels)


def _shown_trial(trials: Sequence[Trial], name: str | None) -> Trial:
    if name is None:
        return next((t for n in _METAMER_SCENES for t in trials if t.test.name == n), trials[0])
    firsts = {trial.test: trial for trial in reversed(trials)}
    return firsts[splits.scene_named([*reversed(firsts)], "the test scenes", name)]


def _key(workspace: Workspace, trial: Trial, competitor: Competitor, camera: Camera) -> Document:
    return {
        "protocol": workspace.protocol.name,
        "test": workspace.fingerprint(trial.test).checksum,
        "matrix": camera.curves.tolist(),
        "competitor": [competitor.name, competitor.summary, competitor.settings],
        "inputs": competitor.inputs(workspace, trial, camera),
    }


def _measure(
    workspace: Workspace, trial: Trial, competitor: Competitor, camera: Camera
) -> Document:
    cut = partial(protocols.without_border, border=workspace.protocol.margin, name=trial.test.path)
    truth = cut(workspace.truth(trial.test))
    result = score(cut(competitor.estimate(workspace, trial, camera)), truth, peak=1.0)
    return {name: result[name] for name in (*METRICS, "pixels", "notes")}


def _export(
    workspace: Workspace, trials: list[Trial], cameras: list[Camera], options: BenchmarkOptions
) -> None:
    """Write what another tool needs to run on the test scenes, or to train, if that is wanted."""
    photos, pairs = workspace.report.folder / "photos", workspace.report.folder / "pairs"

    def save_photos(scene: protocols.SceneFile, folder: Path) -> None:
        for camera in cameras:
            path = scene.saved_in(folder / folder_name(camera.name), ".tif")
            write_picture(
                workspace.photo(scene, camera), path, bits=32, linear=True, overwrite=True
            )

    if options.save_photos:
        for scene in dict.fromkeys(trial.test for trial in trials):
            save_photos(scene, photos)
            if workspace.protocol.name == "fusion":
                coarse = workspace.coarse(scene, competitors.fusion_ratio(options.settings))
                write_cube(coarse, scene.saved_in(photos / "coarse", ".npz"), overwrite=True)
    if options.save_pairs:
        for scene in dict.fromkeys(scene for trial in trials for scene in trial.training):
            save_photos(scene, pairs / "photos")
            write_cube(
                workspace.truth(scene), scene.saved_in(pairs / "cubes", ".npz"), overwrite=True
            )
        write_json({"split": [t.describe() for t in trials]}, pairs / "split.json", overwrite=True)


# The report as tables, and as a page of Markdown


def summary_table(document: Document) -> list[list[str]]:
    """Return each method's means over all the tests, under a heading row."""
    metrics = [*document["metrics"], "coverage"]
    return [["Camera", "Method", *(METRICS[name].label for name in metrics)]] + [
        [row["camera"], row["method"], *(format_metric(name, row[name]) for name in metrics)]
        for camera, row in product(document["cameras"], document["means"])
        if row["camera"] == camera
    ]


def score_notes(document: Document) -> list[str]:
    """Return what `score` noted about any result."""
    rows = document["results"]
    return [f"{row['method']} on {row['scene']}: {note}" for row in rows for note in row["notes"]]


def _markdown_blocks(document: Document) -> Iterator[str]:
    """Yield the headings, paragraphs and tables of the report."""
    published, grid = document["published"], document["wavelengths"]
    yield f"# {document['title']}"
    yield f"Means over the tests, of which there are {len(document['split'])}."
    yield markdown_table(summary_table(document))
    for name, method in document["methods"].items():
        yield f"- **{markdown_text(name)}**: {markdown_text(method['summary'])}."
    yield from map(markdown_text, score_notes(document))
    groups = {trial["group"] for trial in document["split"]}
    theirs = [row | {"method": f"published {row['method']}"} for row in published["figures"]]
    for camera, metric in product(document["cameras"], document["metrics"]):
        yield f"## {METRICS[metric].label}, {markdown_text(camera)}"
        ours = [row for row in document["groups"] if row["camera"] == camera]
        yield _by_group(ours + [row for row in theirs if row["group"] in groups], [metric])
    yield "## Published figures"
    yield f"From {published['source']}. {published['comparability']}"
    yield _by_group(published["figures"], document["metrics"])
    yield "## Conditions"
    yield (
        f"bandlift {document['version']}, with the seed {document['seed']} and the split "
        f"{markdown_text(document['split_rule'])}. Scenes have {len(grid)} bands over "
        f"{grid[0]:g}-{grid[-1]:g} nm, and lose {document['border'] + document['margin']} pixels "
        f"from each side. Scaling: {document['scaling']}. Photos are linear and noise-free: each "
        "sensitivity is read at the bands, and sums to 1. A model trains on at most "
        f"{document['most_training_pixels']:,} pixels. `results.json` has the sensitivities, "
        "settings and checksums."
    )
    split = [[trial["test"], some_of(trial["training"], most=10)] for trial in document["split"]]
    yield markdown_table([["Test scene", "Training scenes"], *split])
    if document["figures"]:
        yield "## Figures"
        yield from (f"![{path}]({path})" for path in document["figures"])


def _by_group(rows: Sequence[Document], metrics: Sequence[str]) -> str:
    """Return a table with a column for each method, and a row for each scene or domain.

    Its last row has the mean of each column that is whole, so that those compare.
    """
    groups, methods = (list(dict.fromkeys(row[key] for row in rows)) for key in ("group", "method"))
    found: Any = {(row["group"], row["method"]): row for row in rows}

    def cell(method: str, over: list[str]) -> str:
        values = {m: [found.get((group, method), {}).get(m) for group in over] for m in metrics}
        return " / ".join(
            format_metric(m, None if None in v else fmean(v)) for m, v in values.items()
        )

    table = [[" / ".join(METRICS[name].label for name in metrics), *methods]]
    for label, over in [*((group, [group]) for group in groups), ("Mean", groups)]:
        table.append([label, *(cell(method, over) for method in methods)])
    return markdown_table(table)
