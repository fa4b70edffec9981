"""Running a protocol from start to report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from bandlift._aliases import PathLike, Progress, no_progress
from bandlift._version import __version__
from bandlift.errors import InputError
from bandlift.evaluation._protocols.photo.competitors import (
    Entrant,
    Trained,
    choose_entrants,
    folder_name,
)
from bandlift.evaluation._protocols.photo.copies import check_unseen
from bandlift.evaluation._protocols.photo.datasets import plain, scene_name, trimmed
from bandlift.evaluation._protocols.photo.page import markdown_page
from bandlift.evaluation._protocols.photo.protocols import PROTOCOLS, Protocol
from bandlift.evaluation._protocols.photo.splits import Split, Trial, pick, plan_trials
from bandlift.evaluation._protocols.photo.workspace import MOST_TRAINING_PIXELS, Bench, on_bands
from bandlift.evaluation._protocols.report import open_record, write_report
from bandlift.evaluation._scoring import METRICS, score
from bandlift.formats._cameras import load_camera
from bandlift.formats._output import check_vacant
from bandlift.formats._pictures import write_picture
from bandlift.sensors._camera import Camera

_LOOKALIKES = ("real_and_fake_apples", "fake_and_real_lemons")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The choices that a protocol leaves open.

    Attributes:
        methods: Those to run. By default every one, or none if there are `results`.
        cameras: Names, tables of curves or `Camera`s. One model serves them all.
        results: Folders of other tools' cubes.
        settings: Each goes to every method that has it.
        split: Which scenes are tested, and which train.
        seed: Of the split and of training.
        figures: Whether to draw them.
        figure_scene: The test scene that they show.
        save_photos: Whether to write the photos, as input for another tool.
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
    entrants = choose_entrants(
        protocol, options.methods, options.settings, options.results, len(options.cameras)
    )
    must_train = any(type(entrant) is Trained for entrant in entrants)
    trials = plan_trials(protocol, folder, options.split, seed=options.seed, must_train=must_train)
    shown = _shown_trial(trials, options.figure_scene)
    record = open_record(out, overwrite=overwrite)
    for name in ("figures", "photos"):  # beside a record, they are an interrupted run's
        check_vacant(out / name, overwrite=overwrite or record.folder.exists())
    cameras = _cameras(options.cameras, protocol)

    bench = Bench(protocol, record, options.seed)
    scenes = list(dict.fromkeys(s for trial in trials for s in (trial.test, *trial.training)))
    cases = list(product(trials, entrants, cameras))
    steps = len(scenes) + len(cases)
    fingerprints = {}
    for done, scene in enumerate(scenes, 1):
        fingerprints[scene] = bench.fingerprint(scene)
        progress(done, steps)
    check_unseen(trials, fingerprints)
    keys = [_key(bench, *case) for case in cases]  # finds any missing result before long work

    rows = []
    for done, (key, (trial, entrant, camera)) in enumerate(zip(keys, cases, strict=True), 1):
        place = {"camera": camera.name, "group": trial.group, "scene": trial.test.name}
        result = record.recall(key, partial(_measure, bench, trial, entrant, camera))
        rows.append(place | {"method": entrant.name} | result)
        progress(len(scenes) + done, steps)

    if options.save_photos:
        _save_photos(bench, trials, cameras, out / "photos")
    figures = []
    if options.figures:
        from bandlift.evaluation._protocols.photo.figures import draw_figures

        figures = draw_figures(bench, shown, entrants, cameras[0], out / "figures")
    document = _conditions(protocol, options, entrants, cameras) | {
        "split": [trial.describe() for trial in trials],
        "checksums": {scene.name: fingerprints[scene].checksum for scene in scenes},
        "published": _published(protocol, trials),
        "results": rows,
        "groups": _means(rows, ("camera", "group", "method")),
        "means": _means(rows, ("camera", "method")),
        "figures": [path.relative_to(out).as_posix() for path in figures],
    }
    table = [row | {"notes": " ".join(row["notes"])} for row in rows]
    page = markdown_page(document)
    write_report(out, markdown=page, rows=table, document=document, overwrite=overwrite)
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
        return next((t for n in _LOOKALIKES for t in trials if t.test.name == n), trials[0])
    scene = pick(list(dict.fromkeys(trial.test for trial in trials)), name, "the test scenes")
    return next(trial for trial in trials if trial.test == scene)


def _key(bench: Bench, trial: Trial, entrant: Entrant, camera: Camera) -> dict[str, Any]:
    return {
        "protocol": bench.protocol.name,
        "test": bench.fingerprint(trial.test).checksum,
        "matrix": camera.curves.tolist(),
        "entrant": entrant.name,
        "inputs": entrant.inputs(bench, trial, camera),
    }


def _measure(bench: Bench, trial: Trial, entrant: Entrant, camera: Camera) -> dict[str, Any]:
    truth = trimmed(bench.truth(trial.test), bench.protocol.margin, trial.test.path)
    estimate = trimmed(entrant.estimate(bench, trial, camera), bench.protocol.margin, entrant.name)
    result = score(estimate, truth, peak=1.0)
    return {name: result[name] for name in (*METRICS, "pixels", "notes")}


def _means(rows: Sequence[Mapping[str, Any]], by: Sequence[str]) -> list[dict[str, Any]]:
    """Average each metric over the scenes, as the papers do. It is None if any scene's is."""
    groups: dict[tuple[str, ...], list[Mapping[str, Any]]] = {}
    for row in rows:
        groups.setdefault(tuple(row[name] for name in by), []).append(row)

    def mean(values: list[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return fmean(known) if len(known) == len(values) else None

    return [
        dict(zip(by, key, strict=True))
        | {name: mean([row[name] for row in members]) for name in METRICS}
        for key, members in groups.items()
    ]


def _save_photos(
    bench: Bench, trials: Sequence[Trial], cameras: Sequence[Camera], folder: Path
) -> None:
    for scene, camera in product(dict.fromkeys(trial.test for trial in trials), cameras):
        path = folder / folder_name(camera.name) / scene.domain / f"{scene_name(scene.path)}.tif"
        write_picture(bench.photo(scene, camera), path, bits=32, linear=True, overwrite=True)


def _conditions(
    protocol: Protocol, options: Options, entrants: Sequence[Entrant], cameras: Sequence[Camera]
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
        "methods": {entrant.name: entrant.describe() for entrant in entrants},
    }


def _published(protocol: Protocol, trials: Sequence[Trial]) -> dict[str, Any]:
    groups = {plain(trial.group): trial.group for trial in trials}
    figures = [
        {"group": groups.get(plain(group), group), "method": method}
        | dict(zip(protocol.metrics, values, strict=True))
        for group, methods in protocol.published.items()
        for method, values in methods.items()
    ]
    return {"source": protocol.source, "comparability": protocol.comparability, "figures": figures}
