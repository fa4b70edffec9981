"""What every competitor in one run shares: its scenes, photos and trained models."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from bandlift._aliases import Floats
from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.evaluation._protocols.photo.copies import Fingerprint, take_fingerprint
from bandlift.evaluation._protocols.photo.datasets import SceneFile, file_stamps, load_scene
from bandlift.evaluation._protocols.photo.protocols import Protocol
from bandlift.evaluation._protocols.report import ReportFolder
from bandlift.models._base import Model
from bandlift.models._storage import load_model
from bandlift.sensors._camera import Camera
from bandlift.sensors._sensor import Sensor

MOST_TRAINING_PIXELS = 10 * 2**20
"""Enough for every training set of Akhtar and Mian. A larger one is cut to random patches."""

_PATCH = 8


class Workspace:
    """Loads scenes under a protocol, and caches fingerprints and models in the report's folder.

    Attributes:
        truth: Returns a scene as the protocol cuts and scales it. The last one stays in memory.
        training: Returns the cubes that these scenes train with. The last set stays in memory.
    """

    def __init__(self, protocol: Protocol, report: ReportFolder, seed: int) -> None:
        self.protocol, self.report, self.seed = protocol, report, seed
        self.truth: Callable[[SceneFile], Cube] = lru_cache(1)(self._load)
        self.training: Callable[[tuple[SceneFile, ...]], list[Cube]] = lru_cache(1)(
            self._load_training
        )
        self.fingerprint: Callable[[SceneFile], Fingerprint] = lru_cache(None)(self._fingerprint)

    def model(self, recipe: Mapping[str, Any], fit: Callable[[], Model]) -> Model:
        """Return the model that a recipe describes, and call `fit` only if it is not on disk."""
        path = self.report.cache_path(recipe, ".npz")
        if not path.exists():
            fit().save(path, overwrite=True)
        return load_model(path)

    def photo(self, scene: SceneFile, camera: Camera) -> Floats:
        """Return the noise-free linear photo y = T x, for a camera from `on_bands`."""
        return Sensor(camera.curves, camera.wavelengths).simulate(self.truth(scene).data)

    def _load(self, scene: SceneFile) -> Cube:
        return load_scene(self.protocol.dataset, scene, self.protocol.wavelengths)

    def _load_training(self, scenes: Sequence[SceneFile]) -> list[Cube]:
        rng = np.random.default_rng(self.seed)
        return [subsampled(self._load(s), MOST_TRAINING_PIXELS // len(scenes), rng) for s in scenes]

    def _fingerprint(self, scene: SceneFile) -> Fingerprint:
        key = {"protocol": self.protocol.name, "files": file_stamps(scene.path)}
        fields = self.report.cached(key, lambda: take_fingerprint(self._load(scene).data))
        return Fingerprint(**fields)


def on_bands(camera: Camera, wavelengths: Floats) -> Camera:
    """Return a camera as the papers use one: sampled at the bands, each channel summing to 1."""
    curves = [np.interp(wavelengths, camera.wavelengths, c, left=0, right=0) for c in camera.curves]
    sampled = Camera(wavelengths, curves, camera.name, camera.channels).curves
    matrix = sampled / sampled.sum(axis=1, keepdims=True)
    return Camera(wavelengths, matrix, camera.name, camera.channels)


def subsampled(cube: Cube, most_pixels: int, rng: np.random.Generator) -> Cube:
    """Return the cube or, if it is too large, a square mosaic of random 8x8 patches of it."""
    if cube.shape[0] * cube.shape[1] <= most_pixels:
        return cube
    patches = _patches(cube)
    count = patches.shape[0] * patches.shape[1]
    side = max(1, math.isqrt(min(count, most_pixels // _PATCH**2)))
    drawn = np.divmod(rng.choice(count, (side, side), replace=False), patches.shape[1])
    mosaic = patches[drawn].swapaxes(1, 2).reshape(side * _PATCH, side * _PATCH, -1)
    return Cube(mosaic, cube.wavelengths, metadata=cube.metadata)


def binned(cube: Cube, side: int) -> Cube:
    """Return the mean of each whole square patch."""
    if side > min(cube.shape[:2]):
        raise InputError(f"A scene is too small to bin {side} times. Give --set ratio=N with less.")
    return Cube(_patches(cube, side).mean(axis=(2, 3)), cube.wavelengths, metadata=cube.metadata)


def _patches(cube: Cube, side: int = _PATCH) -> Floats:
    """Return (patch rows, patch columns, side, side, bands)."""
    rows, columns = cube.shape[0] // side, cube.shape[1] // side
    whole = cube.data[: rows * side, : columns * side]
    return whole.reshape(rows, side, columns, side, cube.shape[2]).swapaxes(1, 2)
