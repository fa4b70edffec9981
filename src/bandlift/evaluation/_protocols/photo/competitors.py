"""What a benchmark compares: methods of `train`, Otsu's method, and other tools' results."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache, lru_cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Floats
from bandlift.cube import Cube
from bandlift.errors import InputError, require
from bandlift.evaluation._protocols.photo import protocols
from bandlift.evaluation._protocols.photo.protocols import Protocol, SceneFile, name_key, scene_name
from bandlift.evaluation._protocols.photo.splits import Fingerprint, Trial, take_fingerprint
from bandlift.evaluation._protocols.report import ReportFolder
from bandlift.formats.cubes import cubes_in
from bandlift.models._base import Model, load_model
from bandlift.models._methods import find_method, method_names, method_settings
from bandlift.models._training import train
from bandlift.photo._options import Keywords
from bandlift.photo._recovery import recover
from bandlift.reduction import Reduction
from bandlift.sensors._camera import Camera
from bandlift.sensors._colorimetry import xyz_matrix
from bandlift.sensors._illuminant import standard_illuminant
from bandlift.sensors._sensor import Sensor

MOST_TRAINING_PIXELS = 10 * 2**20
"""Enough for every training set of Akhtar and Mian. A larger one is cut to random patches."""

OTSU = ("otsu2018", "otsu2018-grey")
_PATCH = 8
_MID_GREY = 0.18
_USUAL_RATIO = 32


class Workspace:
    """What all the competitors of a run share: its scenes, and the folder that caches results.

    Attributes:
        truth: Returns a scene as the protocol cuts and scales it. The last one stays in memory.
        training: Returns the cubes that these scenes train with. The last set stays in memory.
        fingerprint: Returns a scene's, and reads the scene only if its files have changed.
        cubes_in: Lists a folder of results, once.
    """

    def __init__(self, protocol: Protocol, report: ReportFolder, seed: int) -> None:
        self.protocol, self.report, self.seed = protocol, report, seed
        self.truth, self.training = lru_cache(1)(protocol.load), lru_cache(1)(self._training)
        self.fingerprint, self.cubes_in = cache(self._fingerprint), cache(cubes_in)

    def photo(self, scene: SceneFile, camera: Camera) -> Floats:
        """Return the noise-free linear photo y = T x, for a camera on the protocol's bands."""
        return Sensor(camera.curves, camera.wavelengths).simulate(self.truth(scene).data)

    def coarse(self, scene: SceneFile, ratio: int) -> Cube:
        """Return the mean of each whole square of a scene's pixels."""
        if ratio > min(self.truth(scene).shape[:2]):
            raise InputError(
                f"{scene.name} is too small to bin {ratio} times. Lower --set ratio=N."
            )
        return Reduction(binning=ratio).apply(self.truth(scene))

    def _training(self, scenes: tuple[SceneFile, ...]) -> list[Cube]:
        rng, most = np.random.default_rng(self.seed), MOST_TRAINING_PIXELS // len(scenes)
        return [subsampled(self.protocol.load(scene), most, rng) for scene in scenes]

    def _fingerprint(self, scene: SceneFile) -> Fingerprint:
        key = {"protocol": self.protocol.name, "files": protocols.file_stamps(scene.path)}
        fields = self.report.cached(key, lambda: take_fingerprint(self.truth(scene).data))
        return Fingerprint(**fields)


def subsampled(cube: Cube, most_pixels: int, rng: np.random.Generator) -> Cube:
    """Return the cube or, if it is too large, a square mosaic of random 8x8 patches of it."""
    if cube.shape[0] * cube.shape[1] <= most_pixels:
        return cube
    rows, columns = cube.shape[0] // _PATCH, cube.shape[1] // _PATCH
    side = max(1, math.isqrt(min(rows * columns, most_pixels // _PATCH**2)))
    y, x = np.divmod(rng.choice(rows * columns, (side, side), replace=False), columns)
    whole = cube.data[: rows * _PATCH, : columns * _PATCH]
    patches = whole.reshape(rows, _PATCH, columns, _PATCH, -1)[y, :, x]
    mosaic = patches.swapaxes(1, 2).reshape(side * _PATCH, side * _PATCH, -1)
    return Cube(mosaic, cube.wavelengths, metadata=cube.metadata)


@dataclass(frozen=True)
class Competitor(ABC):
    """Whatever estimates the test scenes for one column of the report, which gives its fields."""

    name: str
    summary: str
    settings: Mapping[str, Any]

    def inputs(self, workspace: Workspace, trial: Trial, camera: Camera) -> Any:
        """Return what its estimate depends on, besides its fields, the scene and the camera."""
        return None

    @abstractmethod
    def estimate(self, workspace: Workspace, trial: Trial, camera: Camera) -> Cube:
        """Return its cube for the test scene, shaped as the truth."""


@dataclass(frozen=True)
class TrainedMethod(Competitor):
    """A method of `train`. One model for each set of training scenes serves every camera.

    With the setting ``ratio`` it is also given the test scene, binned that many times.
    """

    method: str

    def inputs(self, workspace: Workspace, trial: Trial, camera: Camera | None = None) -> Any:
        return workspace.seed, [workspace.fingerprint(scene).checksum for scene in trial.training]

    def model(self, workspace: Workspace, trial: Trial) -> Model:
        """Return its model for a trial, and train one only if there is none on disk."""
        settings = {name: value for name, value in self.settings.items() if name != "ratio"}
        recipe = {"method": self.method, "settings": settings, "on": self.inputs(workspace, trial)}
        path = workspace.report.cache_path(recipe, ".npz")
        if not path.exists():
            cubes = workspace.training(trial.training)
            train(cubes, self.method, seed=workspace.seed, **settings).save(path, overwrite=True)
        return load_model(path)

    def estimate(self, workspace: Workspace, trial: Trial, camera: Camera) -> Cube:
        options: Keywords = {"camera": camera, "illuminant": "E", "std": True}
        if ratio := self.settings.get("ratio"):
            options["coarse"] = coarse = workspace.coarse(trial.test, ratio)
            # The cube lacks what fills no whole block, so it may not show quite the photo's view.
            cells = np.array([[0, 0], [1, 0], [0, 1]]) * coarse.shape[1::-1]
            options["coarse_points"] = np.hstack([ratio * cells + (ratio - 1) / 2, cells])
        options["model"] = self.model(workspace, trial)
        cube = recover(workspace.photo(trial.test, camera), **options)
        return Cube(cube.data, cube.wavelengths, cube.std)  # the photo is in the truth's units


class Otsu(Competitor):
    """Otsu, Yamamoto and Hachisuka (2018). It takes no camera, so it is given XYZ under D65.

    It expects evenly lit surfaces, so its grey variant scales each pixel to a mid grey first.
    """

    def estimate(self, workspace: Workspace, trial: Trial, camera: Camera) -> Cube:
        truth = workspace.truth(trial.test)
        to_xyz = xyz_matrix(standard_illuminant("D65"), truth.wavelengths)
        xyz = truth.data @ to_xyz.T
        brightness = np.maximum(xyz.mean(axis=-1, keepdims=True), 1e-9)
        gain = _MID_GREY / brightness if self.name == OTSU[1] else 1
        return Cube(otsu_spectra(gain * xyz, to_xyz, truth.wavelengths) / gain, truth.wavelengths)


def otsu_spectra(xyz: Floats, to_xyz: Floats, wavelengths: Floats) -> Floats:
    """Return reflectances (..., bands) for XYZ (..., 3) measured through `to_xyz` (3, bands).

    This applies colour-science's tree and bases to a whole picture. Its `XYZ_to_sd_Otsu2018`
    gives the same spectra, but takes one colour at a time.
    """
    with np.printoptions():  # importing it changes them
        recovery = require("colour.recovery.otsu2018", extra="dev", purpose="The peer otsu2018")
    dataset = recovery.DATASET_REFERENCE_OTSU2018
    bands = np.searchsorted(dataset.shape.wavelengths, wavelengths)
    colours = xyz.reshape(-1, 3).astype(np.float64)
    xy = colours[:, :2] / np.maximum(colours.sum(axis=1, keepdims=True), 1e-30)
    clusters, walking = np.zeros(len(xy), int), np.arange(len(xy))
    while walking.size:  # A row of the tree is (threshold, axis, below, above). -n leads to row n.
        threshold, axis, below, above = dataset.selector_array[-clusters[walking]].T
        clusters[walking] = np.where(xy[walking, axis.astype(int)] <= threshold, below, above)
        walking = walking[clusters[walking] < 0]
    spectra = np.empty((len(colours), len(bands)), np.float32)
    for cluster in np.unique(clusters):
        basis, mean = dataset.basis_functions[cluster][:, bands], dataset.means[cluster][bands]
        members = clusters == cluster
        weights = (colours[members] - to_xyz @ mean) @ np.linalg.inv(basis @ to_xyz.T)
        spectra[members] = np.clip(mean + weights @ basis, 0, 1)
    return spectra.reshape(*xyz.shape[:-1], -1)


@dataclass(frozen=True)
class ExternalResults(Competitor):
    """A folder of another tool's cubes, each named as its scene.

    It may have a subfolder for each camera, and below that one for each group of trials.
    """

    folder: Path
    has_one_camera: bool

    def inputs(self, workspace: Workspace, trial: Trial, camera: Camera) -> Any:
        return protocols.file_stamps(self._find(workspace, trial, camera))

    def estimate(self, workspace: Workspace, trial: Trial, camera: Camera) -> Cube:
        path, truth = self._find(workspace, trial, camera), workspace.truth(trial.test)
        cube, border = workspace.protocol.read(path), workspace.protocol.dataset.border
        if cube.shape[:2] == tuple(size + 2 * border for size in truth.shape[:2]):
            cube = protocols.without_border(cube, border, path)
        if cube.shape != truth.shape:
            raise InputError(
                f"{path} is {cube.shape[1]} x {cube.shape[0]} pixels, but the scene is "
                f"{truth.shape[1]} x {truth.shape[0]}. Save it at that size, the same way up."
            )
        if np.any(np.isfinite(truth.data) & ~np.isfinite(cube.data)):
            raise InputError(
                f"{path} is NaN or infinite where the scene has values, and leaving those out "
                "would flatter it. Fill them in."
            )
        return Cube(cube.data, cube.wavelengths, cube.std)

    def _find(self, workspace: Workspace, trial: Trial, camera: Camera) -> Path:
        root = self.folder / folder_name(camera.name)
        if self.has_one_camera and not root.is_dir():
            root = self.folder
        # A scene may be tested in several groups, and each needs a result of its own.
        places = [root / folder_name(trial.group), root / trial.test.domain, root]
        for place in filter(Path.is_dir, places):
            for path in workspace.cubes_in(place):
                if name_key(scene_name(path)) == name_key(scene_name(trial.test.path)):
                    return path
        raise InputError(
            f"{root} has no cube for the test scene {trial.test.name}. Add one named as the "
            "scene, or choose the scenes with --scene."
        )


def folder_name(name: str) -> str:
    """Return a camera's or a group's name as one that any file system allows."""
    return "".join(letter if letter.isalnum() or letter == "-" else "_" for letter in name).lower()


def choose_competitors(
    protocol: Protocol,
    methods: Sequence[str],
    settings: Mapping[str, Any],
    results: Sequence[Path],
    cameras: int,
) -> list[Competitor]:
    """Return the competitors named or, with no method and no results named, the usual ones."""
    offered = [*method_names(), *(["fusion"] if protocol.design == "scenes" else []), *OTSU]
    if not methods and not results:
        methods = protocol.methods or [n for n in offered if n not in OTSU or find_spec("colour")]
    if unknown := [name for name in methods if name not in offered]:
        raise InputError(
            f"There is no method {unknown[0]!r} here. Choose from {', '.join(offered)}."
        )
    chosen = [_named(name, {**protocol.settings, **settings}) for name in dict.fromkeys(methods)]
    known = {key for competitor in chosen for key in competitor.settings}
    if unknown := sorted(set(settings) - known):
        raise InputError(
            f"No method in this run has a setting {unknown[0]!r}. "
            f"They have {', '.join(sorted(known)) or 'none'}."
        )
    for folder in results:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Name one with a cube for each scene.")
        name, summary = folder.resolve().name, "another tool's results, whose training is unchecked"
        while name in (*offered, *(competitor.name for competitor in chosen)):
            name = f"other {name}"
        chosen.append(ExternalResults(name, summary, {}, folder, cameras == 1))
    return chosen


def _named(name: str, wanted: Mapping[str, Any]) -> Competitor:
    """Return a method with all its settings, checked, and among them those `wanted` that it has."""
    if name in OTSU:
        if not find_spec("colour"):
            raise InputError(f"{name} needs colour-science. Run: pip install colour-science")
        summary = (
            f"Otsu and others (2018) from colour-science {version('colour-science')}, with its own "
            "bases. It is given XYZ under D65 in place of the camera's channels"
        )
        return Otsu(name, summary + ", scaled to an 18% grey's brightness" * (name == OTSU[1]), {})
    method = "mixture" if name == "fusion" else name
    known = wanted.keys() & asdict(method_settings(method, {})).keys()
    settings = asdict(method_settings(method, {key: wanted[key] for key in known}))
    if name != "fusion":
        return TrainedMethod(name, find_method(name).summary, settings, name)
    ratio = fusion_ratio(wanted)
    summary = f"{method}, given the test scene binned {ratio} times as a coarse cube"
    return TrainedMethod(name, summary, settings | {"ratio": ratio}, method)


def fusion_ratio(settings: Mapping[str, Any]) -> int:
    """Return how many times the coarse cubes are binned."""
    ratio = str(settings.get("ratio", _USUAL_RATIO))
    if not ratio.isdecimal() or int(ratio) < 2:
        raise InputError(f"The setting ratio cannot be {ratio!r}. Give a whole number, from 2.")
    return int(ratio)
