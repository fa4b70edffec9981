"""What a benchmark compares: methods of `train`, Otsu's method, and other tools' results."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.evaluation._protocols.photo.datasets import (
    file_stamps,
    name_key,
    read_on_grid,
    scene_name,
    without_border,
)
from bandlift.evaluation._protocols.photo.otsu import colour_version, otsu_spectra
from bandlift.evaluation._protocols.photo.protocols import Protocol
from bandlift.evaluation._protocols.photo.splits import Trial
from bandlift.evaluation._protocols.photo.workspace import Workspace, binned
from bandlift.formats.cubes import cubes_in
from bandlift.models._base import Model
from bandlift.models._methods import find_method, method_names, method_settings
from bandlift.models._training import train
from bandlift.photo._options import Keywords
from bandlift.photo._recovery import recover
from bandlift.sensors._camera import Camera
from bandlift.sensors._colorimetry import xyz_matrix
from bandlift.sensors._illuminant import standard_illuminant

FUSION = "fusion"
OTSU = ("otsu2018", "otsu2018-grey")
_MID_GREY = 0.18
_USUAL_RATIO = 32


@dataclass(frozen=True)
class Competitor(ABC):
    """Whatever estimates the test scenes for one column of the report."""

    needs_training_scenes: ClassVar[bool] = False

    name: str

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return a ``summary`` for the report, and any ``settings``."""

    @abstractmethod
    def inputs(self, workspace: Workspace, trial: Trial, camera: Camera) -> Any:
        """Return what its estimate depends on, besides the test scene and the camera."""

    @abstractmethod
    def estimate(self, workspace: Workspace, trial: Trial, camera: Camera) -> Cube:
        """Return its cube for the test scene, shaped as the truth."""


@dataclass(frozen=True)
class TrainedMethod(Competitor):
    """A method of `train`. One model for each set of training scenes serves every camera."""

    needs_training_scenes = True

    method: str
    settings: Mapping[str, Any]

    def describe(self) -> dict[str, Any]:
        return {"summary": find_method(self.method).summary, "settings": dict(self.settings)}

    def inputs(self, workspace: Workspace, trial: Trial, camera: Camera | None = None) -> Any:
        return {
            "name": self.method,
            "settings": dict(self.settings),
            "seed": workspace.seed,
            "training": [workspace.fingerprint(scene).checksum for scene in trial.training],
        }

    def model(self, workspace: Workspace, trial: Trial) -> Model:
        """Return its model for a trial."""
        return workspace.model(
            self.inputs(workspace, trial),
            lambda: train(
                workspace.training(trial.training),
                self.method,
                seed=workspace.seed,
                **self.settings,
            ),
        )

    def estimate(self, workspace: Workspace, trial: Trial, camera: Camera) -> Cube:
        model, photo = self.model(workspace, trial), workspace.photo(trial.test, camera)
        options: Keywords = {"camera": camera, "illuminant": "E", "model": model, "std": True}
        cube = recover(photo, **options | self._evidence(workspace, trial))
        return Cube(cube.data, cube.wavelengths, cube.std)  # the photo is in the truth's units

    def _evidence(self, workspace: Workspace, trial: Trial) -> Keywords:
        return {}


@dataclass(frozen=True)
class Fusion(TrainedMethod):
    """The one competitor that sees the test scene: as a coarse cube, which its summary says."""

    ratio: int

    def describe(self) -> dict[str, Any]:
        summary = f"{self.method}, given the test scene binned {self.ratio} times as a coarse cube"
        return {"summary": summary, "settings": {**self.settings, "ratio": self.ratio}}

    def inputs(self, workspace: Workspace, trial: Trial, camera: Camera | None = None) -> Any:
        recipe = super().inputs(workspace, trial)
        return recipe if camera is None else recipe | {"ratio": self.ratio}

    def _evidence(self, workspace: Workspace, trial: Trial) -> Keywords:
        coarse = binned(workspace.truth(trial.test), self.ratio)
        # The cube lacks what fills no whole block, so it may not show quite the photo's view.
        cells = np.array([[0, 0], [1, 0], [0, 1]]) * coarse.shape[1::-1]
        points = np.hstack([self.ratio * cells + (self.ratio - 1) / 2, cells])
        return {"coarse": coarse, "coarse_points": points}


@dataclass(frozen=True)
class Otsu(Competitor):
    """Otsu and others (2018). It takes no camera, so it is given the scene's XYZ under D65.

    It expects evenly lit surfaces. `evens_brightness` scales each pixel to a mid grey first.
    """

    evens_brightness: bool

    def describe(self) -> dict[str, Any]:
        if self.evens_brightness:
            return {"summary": f"{OTSU[0]} on each pixel scaled to an 18% grey's brightness"}
        return {
            "summary": f"Otsu and others (2018) from colour-science {colour_version()}, with its "
            "own bases. It is given XYZ under D65 in place of the camera's channels"
        }

    def inputs(self, workspace: Workspace, trial: Trial, camera: Camera) -> Any:
        return colour_version()

    def estimate(self, workspace: Workspace, trial: Trial, camera: Camera) -> Cube:
        truth = workspace.truth(trial.test)
        to_xyz = xyz_matrix(standard_illuminant("D65"), truth.wavelengths)
        xyz = truth.data @ to_xyz.T
        brightness = np.maximum(xyz.mean(axis=-1, keepdims=True), 1e-9)
        gain = _MID_GREY / brightness if self.evens_brightness else 1
        spectra = otsu_spectra(gain * xyz, to_xyz, truth.wavelengths) / gain
        return Cube(spectra, truth.wavelengths)


@dataclass(frozen=True)
class ExternalResults(Competitor):
    """A folder of another tool's cubes, each named as its scene.

    It may have a subfolder for each camera, and below that one for each group of trials.
    """

    folder: Path
    has_one_camera: bool
    _listings: dict[Path, list[Path]] = field(default_factory=dict)

    def describe(self) -> dict[str, Any]:
        return {"summary": "another tool's results, whose training was not checked"}

    def inputs(self, workspace: Workspace, trial: Trial, camera: Camera) -> Any:
        return file_stamps(self._find(trial, camera))

    def estimate(self, workspace: Workspace, trial: Trial, camera: Camera) -> Cube:
        path, dataset = self._find(trial, camera), workspace.protocol.dataset
        truth = workspace.truth(trial.test)
        cube = read_on_grid(path, truth.wavelengths, dataset.wavelengths)
        if cube.shape[:2] == tuple(size + 2 * dataset.border for size in truth.shape[:2]):
            cube = without_border(cube, dataset.border, path)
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

    def _find(self, trial: Trial, camera: Camera) -> Path:
        root = self.folder / folder_name(camera.name)
        if self.has_one_camera and not root.is_dir():
            root = self.folder
        # A scene may be tested in several groups, and each needs a result of its own.
        places = [root / folder_name(trial.group), root / trial.test.domain, root]
        for place in filter(Path.is_dir, places):
            if place not in self._listings:
                self._listings[place] = cubes_in(place)
            for path in self._listings[place]:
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
    offered = [*method_names(), *([FUSION] if protocol.design == "scenes" else []), *OTSU]
    if not methods and not results:
        methods = protocol.methods or [n for n in offered if n not in OTSU or colour_version()]
    wanted = {**protocol.settings, **settings}
    competitors: list[Competitor] = []
    for name in dict.fromkeys(methods):
        if name not in offered:
            raise InputError(f"There is no method {name!r} here. Choose from {', '.join(offered)}.")
        if name in OTSU and not colour_version():
            raise InputError(f"{name} needs colour-science. Run: pip install colour-science")
        if name in OTSU:
            competitors.append(Otsu(name, name == OTSU[1]))
        elif name == FUSION:
            ratio = fusion_ratio(wanted)
            competitors.append(Fusion(name, "mixture", _settings("mixture", wanted), ratio))
        else:
            competitors.append(TrainedMethod(name, name, _settings(name, wanted)))
    known = {key for competitor in competitors for key in competitor.describe().get("settings", ())}
    if unknown := sorted(set(settings) - known):
        raise InputError(
            f"No method in this run has a setting {unknown[0]!r}. "
            f"They have {', '.join(sorted(known)) or 'none'}."
        )
    for folder in results:
        name = folder.resolve().name
        if not folder.is_dir():
            raise InputError(
                f"{folder} is not a folder. Name one that holds a cube for each scene."
            )
        while name in (*offered, *(competitor.name for competitor in competitors)):
            name = f"other {name}"
        competitors.append(ExternalResults(name, folder, cameras == 1))
    return competitors


def _settings(method: str, wanted: Mapping[str, Any]) -> dict[str, Any]:
    """Return all of a method's settings, checked, with those of `wanted` that it has."""
    known = wanted.keys() & asdict(method_settings(method, {})).keys()
    return asdict(method_settings(method, {name: wanted[name] for name in known}))


def fusion_ratio(settings: Mapping[str, Any]) -> int:
    """Return how many times the coarse cubes are binned."""
    ratio = str(settings.get("ratio", _USUAL_RATIO))
    if not ratio.isdecimal() or int(ratio) < 2:
        raise InputError(f"The setting ratio cannot be {ratio!r}. Give a whole number, from 2.")
    return int(ratio)
