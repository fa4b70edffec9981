"""Running a protocol from start to report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from bandlift._aliases import PathLike, Progress, no_progress
from bandlift._version import __version__
from bandlift.errors import InputError
from bandlift.evaluation._protocols.photo.competitors import (
    Competitor,
    choose_competitors,
    folder_name,
    fusion_ratio,
)
from bandlift.evaluation._protocols.photo.copies import check_unseen
from bandlift.evaluation._protocols.photo.datasets import (
    SceneFile,
    name_key,
    scene_name,
    without_border,
)
from bandlift.evaluation._protocols.photo.page import markdown_blocks
from bandlift.evaluation._protocols.photo.protocols import PROTOCOLS, Protocol
from bandlift.evaluation._protocols.photo.splits import Split, Trial, plan_trials, scene_named
from bandlift.evaluation._protocols.photo.workspace import (
    MOST_TRAINING_PIXELS,
    Workspace,
    binned,
    on_bands,
)
from bandlift.evaluation._protocols.report import ReportFolder, group_means
from bandlift.evaluation._scoring import METRICS, score
from bandlift.formats._cameras import load_camera
from bandlift.formats._documents import write_json
from bandlift.formats._pictures import write_picture
from bandlift.formats.cubes import write_cube
from bandlift.sensors._camera import Camera

# The figures show one of these by default, as their real and fake fruit have the same colour.
_METAMER_SCENES = ("real_and_fake_apples", "fake_and_real_lemons")


@dataclass(frozen=True, kw_only=True)
class Options:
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
    protocol_name: str,
    folder: Path | None,
    out: Path,
    options: Options,
    *,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Run a protocol on the data set in `folder`, and write its report to `out`.

    Each model and score is kept in `out` as soon as it exists, so an interrupted run resumes.

    Returns:
        What ``results.json`` holds.
    """
    protocol = PROTOCOLS[protocol_name]
    competitors = choose_competitors(
        protocol, options.methods, options.settings, options.results, len(options.cameras)
    )
    must_train = any(competitor.needs_training_scenes for competitor in competitors)
    trials = plan_trials(protocol, folder, options.split, seed=options.seed, must_train=must_train)
    shown = _shown_trial(trials, options.figure_scene)
    report = ReportFolder(out, overwrite=overwrite)
    figure_folder, photo_folder, pair_folder = map(report.subfolder, ("figures", "photos", "pairs"))
    cameras = _cameras(options.cameras, protocol)

    workspace = Workspace(protocol, report, options.seed)
    scenes = list(dict.fromkeys(s for trial in trials for s in (trial.test, *trial.training)))
    cases = list(product(trials, competitors, cameras))
    steps = len(scenes) + len(cases)
    fingerprints = {}
    for done, scene in enumerate(scenes, 1):
        fingerprints[scene] = workspace.fingerprint(scene)
        progress(done, steps)
    check_unseen(trials, fingerprints)
    keys = [_key(workspace, *case) for case in cases]  # finds any missing result before long work

    rows = []
    for done, (key, (trial, competitor, camera)) in enumerate(zip(keys, cases, strict=True), 1):
        place = {"camera": camera.name, "group": trial.group, "scene": trial.test.name}
        result = report.cached(key, partial(_measure, workspace, trial, competitor, camera))
        rows.append(place | {"method": competitor.name} | result)
        progress(len(scenes) + done, steps)

    if options.save_photos:
        for scene in dict.fromkeys(trial.test for trial in trials):
            _save_photos(workspace, scene, cameras, photo_folder)
            if protocol.name == "fusion":
                coarse = binned(workspace.truth(scene), fusion_ratio(options.settings))
                path = photo_folder / "coarse" / f"{scene_name(scene.path)}.npz"
                write_cube(coarse, path, overwrite=True)
    if options.save_pairs:
        _save_pairs(workspace, trials, cameras, pair_folder)
    figures = []
    if options.figures:
        from bandlift.evaluation._protocols.photo.figures import draw_figures

        figures = draw_figures(workspace, shown, competitors, cameras[0], figure_folder)
    document = _conditions(protocol, options, competitors, cameras) | {
        "split": [trial.describe() for trial in trials],
        "checksums": {scene.name: fingerprints[scene].checksum for scene in scenes},
        "published": _published(protocol, trials),
        "results": rows,
        "groups": group_means(rows, ("camera", "group", "method"), METRICS, skip_missing=False),
        "means": group_means(rows, ("camera", "method"), METRICS, skip_missing=False),
        "figures": [path.relative_to(out).as_posix() for path in figures],
    }
    table = [row | {"notes": " ".join(row["notes"])} for row in rows]
    report.write(markdown_blocks(document), table, document)
    return document


def _cameras(sources: Sequence[PathLike | Camera], protocol: Protocol) -> list[Camera]:
    cameras = [on_bands(load_camera(source), protocol.wavelengths) for source in sources]
    names = [folder_name(camera.name) for camera in cameras]
    if not names or len(set(names)) < len(names):
        listed = ", ".join(camera.name for camera in cameras) or "none"
        raise InputError(f"Give cameras with different names, not {listed}. Rename a file.")
    return cameras


def _shown_trial(trials: Sequence[Trial], name: str | None) -> Trial:
    if name is None:
        return next((t for n in _METAMER_SCENES for t in trials if t.test.name == n), trials[0])
    scene = scene_named(
        list(dict.fromkeys(trial.test for trial in trials)), name, "the test scenes"
    )
    return next(trial for trial in trials if trial.test == scene)


def _key(
    workspace: Workspace, trial: Trial, competitor: Competitor, camera: Camera
) -> dict[str, Any]:
    return {
        "protocol": workspace.protocol.name,
        "test": workspace.fingerprint(trial.test).checksum,
        "matrix": camera.curves.tolist(),
        "competitor": competitor.name,
        "inputs": competitor.inputs(workspace, trial, camera),
    }


def _measure(
    workspace: Workspace, trial: Trial, competitor: Competitor, camera: Camera
) -> dict[str, Any]:
    truth = without_border(workspace.truth(trial.test), workspace.protocol.margin, trial.test.path)
    estimate = without_border(
        competitor.estimate(workspace, trial, camera), workspace.protocol.margin, competitor.name
    )
    result = score(estimate, truth, peak=1.0)
    return {name: result[name] for name in (*METRICS, "pixels", "notes")}


def _save_photos(
    workspace: Workspace, scene: SceneFile, cameras: Sequence[Camera], folder: Path
) -> None:
    for camera in cameras:
        path = folder / folder_name(camera.name) / scene.domain / f"{scene_name(scene.path)}.tif"
        write_picture(workspace.photo(scene, camera), path, bits=32, linear=True, overwrite=True)


def _save_pairs(
    workspace: Workspace, trials: Sequence[Trial], cameras: Sequence[Camera], folder: Path
) -> None:
    """Write each training scene's cube and photos once, and which of them train for each test."""
    for scene in dict.fromkeys(scene for trial in trials for scene in trial.training):
        path = folder / "cubes" / scene.domain / f"{scene_name(scene.path)}.npz"
        write_cube(workspace.truth(scene), path, overwrite=True)
        _save_photos(workspace, scene, cameras, folder / "photos")
    split = {"split": [trial.describe() for trial in trials]}
    write_json(split, folder / "split.json", overwrite=True)


def _conditions(
    protocol: Protocol,
    options: Options,
    competitors: Sequence[Competitor],
    cameras: Sequence[Camera],
) -> dict[str, Any]:
    return {
        "protocol": protocol.name,
        "title": protocol.title,
        "version": __version__,
        "seed": options.seed,
        "split_rule": "named" if options.split.training else Path(options.split.rule).name,
        "wavelengths": protocol.wavelengths.tolist(),
        "scaling": protocol.dataset.scaling,
        "border": protocol.dataset.border,
        "margin": protocol.margin,
        "most_training_pixels": MOST_TRAINING_PIXELS,
        "metrics": list(protocol.metrics),
        "cameras": {camera.name: camera.curves.tolist() for camera in cameras},
        "methods": {competitor.name: competitor.describe() for competitor in competitors},
    }


def _published(protocol: Protocol, trials: Sequence[Trial]) -> dict[str, Any]:
    groups = {name_key(trial.group): trial.group for trial in trials}
    figures = [
        {"group": groups.get(name_key(group), group), "method": method}
        | dict(zip(protocol.metrics, values, strict=True))
        for group, methods in protocol.published.items()
        for method, values in methods.items()
    ]
    return {"source": protocol.source, "comparability": protocol.comparability, "figures": figures}
