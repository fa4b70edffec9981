"""What a benchmark compares: our methods, a reference, a peer, and other tools' results."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.evaluation._protocols.photo.datasets import (
    Scene,
    plain,
    read_on_grid,
    scene_name,
    trimmed,
)
from bandlift.evaluation._protocols.photo.otsu import colour_version, otsu_spectra
from bandlift.evaluation._protocols.photo.protocols import Protocol
from bandlift.evaluation._protocols.photo.splits import Trial
from bandlift.evaluation._protocols.photo.workspace import Bench, binned
from bandlift.formats._datasets import file_stamps
from bandlift.formats.cubes import cubes_in
from bandlift.models._base import Model
from bandlift.models._methods import METHODS, setting_type
from bandlift.models._training import train
from bandlift.photo._recovery import recover
from bandlift.sensors._camera import Camera
from bandlift.sensors._colorimetry import xyz_matrix
from bandlift.sensors._illuminant import standard_illuminant

REFERENCE = "mixture-self"
OTSU = ("otsu2018", "otsu2018-grey")
_MID_GREY = 0.18


@dataclass(frozen=True)
class Entrant(ABC):
    """One column of the tables."""

    name: str

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return a ``summary`` for the report, and any ``settings``."""

    @abstractmethod
    def inputs(self, bench: Bench, trial: Trial, camera: Camera) -> Any:
        """Return all that its estimate depends on but the test scene and the camera."""

    @abstractmethod
    def estimate(self, bench: Bench, trial: Trial, camera: Camera) -> Cube:
        """Return its cube for the test scene, shaped as the truth."""


@dataclass(frozen=True)
class Trained(Entrant):
    """One of our methods, trained once for each set of training scenes, whatever the camera."""

    method: str
    settings: Mapping[str, Any]

    def describe(self) -> dict[str, Any]:
        return {"summary": METHODS[self.method].summary, "settings": dict(self.settings)}

    def inputs(self, bench: Bench, trial: Trial, camera: Camera | None = None) -> Any:
        return {
            "name": self.name,
            "settings": dict(self.settings),
            "seed": bench.seed,
            "training": [bench.fingerprint(scene).checksum for scene in self._scenes(trial)],
        }

    def model(self, bench: Bench, trial: Trial) -> Model:
        """Return its model for a trial."""
        return bench.model(
            self.inputs(bench, trial),
            lambda: train(self._cubes(bench, trial), self.method, seed=bench.seed, **self.settings),
        )

    def estimate(self, bench: Bench, trial: Trial, camera: Camera) -> Cube:
        model, photo = self.model(bench, trial), bench.photo(trial.test, camera)
        cube = recover(photo, camera=camera, illuminant="E", model=model, std=True)
        return Cube(cube.data, cube.wavelengths, cube.std)  # the photo is in the truth's units

    def _scenes(self, trial: Trial) -> Sequence[Scene]:
        return trial.training

    def _cubes(self, bench: Bench, trial: Trial) -> list[Cube]:
        return bench.training(trial.training)


class SelfTrained(Trained):
    """The one entrant that may see the test scene, and whose name and summary say so."""

    def describe(self) -> dict[str, Any]:
        summary = (
            "for reference only: mixture trained on the test scene itself, binned 8x8. "
            "It stands in for the paper's SR column, and is not that method"
        )
        return super().describe() | {"summary": summary}

    def _scenes(self, trial: Trial) -> Sequence[Scene]:
        return [trial.test]

    def _cubes(self, bench: Bench, trial: Trial) -> list[Cube]:
        return [binned(bench.truth(trial.test))]


@dataclass(frozen=True)
class Otsu(Entrant):
    """Takes no camera, so it is given what it was made for: the scene's XYZ under D65.

    It was made for evenly lit surfaces too, so `evens_brightness` spares it a scene's shadows.
    """

    evens_brightness: bool

    def describe(self) -> dict[str, Any]:
        if self.evens_brightness:
            return {"summary": f"{OTSU[0]} on each pixel scaled to an 18% grey's brightness"}
        return {
            "summary": f"Otsu and others (2018) from colour-science {colour_version()}, with its "
            "own bases. It is given XYZ under D65 in place of the camera's channels"
        }

    def inputs(self, bench: Bench, trial: Trial, camera: Camera) -> Any:
        return colour_version()

    def estimate(self, bench: Bench, trial: Trial, camera: Camera) -> Cube:
        truth = bench.truth(trial.test)
        to_xyz = xyz_matrix(standard_illuminant("D65"), truth.wavelengths)
        xyz = truth.data @ to_xyz.T
        brightness = np.maximum(xyz.mean(axis=-1, keepdims=True), 1e-9)
        gain = _MID_GREY / brightness if self.evens_brightness else 1
        spectra = otsu_spectra(gain * xyz, to_xyz, truth.wavelengths) / gain
        return Cube(spectra, truth.wavelengths)


@dataclass(frozen=True)
class Outsider(Entrant):
    """A folder of another tool's cubes, each named as its scene.

    It may have a subfolder for each camera, and below that one for each group of trials.
    """

    folder: Path
    has_one_camera: bool
    _listings: dict[Path, list[Path]] = field(default_factory=dict)

    def describe(self) -> dict[str, Any]:
        return {"summary": "another tool's results, whose training was not checked"}

    def inputs(self, bench: Bench, trial: Trial, camera: Camera) -> Any:
        return file_stamps(self._find(trial, camera))

    def estimate(self, bench: Bench, trial: Trial, camera: Camera) -> Cube:
        path, truth, dataset = (
            self._find(trial, camera),
            bench.truth(trial.test),
            bench.protocol.dataset,
        )
        cube = read_on_grid(path, truth.wavelengths, dataset.wavelengths)
        if cube.shape[:2] == tuple(size + 2 * dataset.border for size in truth.shape[:2]):
            cube = trimmed(cube, dataset.border, path)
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
                if plain(scene_name(path)) == plain(scene_name(trial.test.path)):
                    return path
        raise InputError(
            f"{root} has no cube for the test scene {trial.test.name}. Add one named as the "
            "scene, or choose the scenes with --scene."
        )


def folder_name(name: str) -> str:
    """Return a camera's or a group's name as one that any file system allows."""
    return "".join(letter if letter.isalnum() or letter == "-" else "_" for letter in name).lower()


def choose_entrants(
    protocol: Protocol,
    methods: Sequence[str],
    settings: Mapping[str, Any],
    results: Sequence[Path],
    cameras: int,
) -> list[Entrant]:
    """Return the entrants named. With no method and no results named, that is every method."""
    offered = [*METHODS, *([REFERENCE] if protocol.design == "scenes" else []), *OTSU]
    if not methods and not results:
        methods = [name for name in offered if name not in OTSU or colour_version()]
    entrants: list[Entrant] = []
    for name in dict.fromkeys(methods):
        if name not in offered:
            raise InputError(f"There is no method {name!r} here. Choose from {', '.join(offered)}.")
        if name in OTSU and not colour_version():
            raise InputError(f"{name} needs colour-science. Run: pip install colour-science")
        if name in OTSU:
            entrants.append(Otsu(name, name == OTSU[1]))
        else:
            kind, method = (SelfTrained, "mixture") if name == REFERENCE else (Trained, name)
            entrants.append(
                kind(name, method, _settings(method, {**protocol.settings, **settings}))
            )
    known = {key for entrant in entrants for key in entrant.describe().get("settings", ())}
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
        while name in (*offered, *(entrant.name for entrant in entrants)):
            name = f"other {name}"
        entrants.append(Outsider(name, folder, cameras == 1))
    return entrants


def _settings(method: str, wanted: Mapping[str, Any]) -> dict[str, Any]:
    """Return all of a method's settings, checked, with those of `wanted` that it has."""
    kind = METHODS[method].load("settings")
    values = asdict(kind())
    for name in values.keys() & wanted.keys():
        try:  # the command line gives text
            values[name] = setting_type(values[name])(str(wanted[name]))
        except ValueError as error:
            mend = "a number" if values[name] is None else f"one like {values[name]}"
            raise InputError(
                f"The setting {name} cannot be {wanted[name]!r}. Give {mend}."
            ) from error
    return asdict(kind(**values))
