"""Small made-up scenes, cameras and models on which to test a method."""

from dataclasses import fields
from functools import cache
from typing import Any

import numpy as np

from bandlift._aliases import Array, Bytes, Floats
from bandlift.cube import Cube
from bandlift.models import _training
from bandlift.models._base import Conditions, Model
from bandlift.models._methods import find_method
from bandlift.sensors._sensor import NoiseLevels, Sensor

GRID = np.arange(400.0, 701.0, 20.0)
SMALL = {"atoms": 60, "clusters": 3, "pixel_fraction": 0.2, "iterations": 10, "sweeps": 10}
"""Settings that suit these small scenes, for the methods that have them."""


def bumps(count: int, width: float) -> Floats:
    """Return evenly spaced Gaussian curves, (count, bands)."""
    return np.asarray(np.exp(-(((GRID - np.linspace(440, 660, count)[:, None]) / width) ** 2)))


def camera(channels: int = 3) -> Floats:
    """Return the T of a camera whose channels share the range."""
    sensitivities = bumps(channels, 150 / channels)
    return np.asarray(sensitivities / sensitivities.sum(axis=1, keepdims=True))


def scene(seed: int, rows: int = 60, columns: int = 52) -> Floats:
    """Return tiles of smooth materials, shaded and a little noisy."""
    rng = np.random.default_rng(seed)
    tiles = 0.05 + 0.5 * rng.random((rows // 5 + 1, columns // 5 + 1, 5)) ** 2 @ bumps(5, 60)
    spectra = tiles.repeat(5, axis=0).repeat(5, axis=1)[:rows, :columns]
    shaded = spectra * np.linspace(0.2, 1, columns)[:, None]
    return np.asarray(shaded * rng.normal(1, 0.01, shaded.shape), np.float32)


def photo(spectra: Floats, matrix: Floats) -> Floats:
    """Return what a camera reads of some spectra, with no noise."""
    return (spectra @ matrix.T).astype(np.float32)


def train(method: str, *arrays: Array, **settings: Any) -> Model:
    """Fit a small model to arrays of spectra."""
    known = {item.name for item in fields(find_method(method).load("settings"))}
    small: dict[str, Any] = {name: value for name, value in SMALL.items() if name in known}
    return _training.train([Cube(array, GRID) for array in arrays], method, **small | settings)


@cache
def trained(method: str) -> Model:
    """Return a method's model of two scenes, which many tests share."""
    return train(method, scene(1), scene(2))


def estimate(
    model: Model, pixels: Array, matrix: Floats, noise: NoiseLevels = 0.0, top: int = 0, **more: Any
) -> tuple[Floats, Floats, Bytes]:
    """Return (data, std, flags) from the model's estimator. `more` goes to `Conditions`."""
    pixels = np.array(pixels, np.float32)
    pixels.flags.writeable = False
    data, std = np.full((2, *pixels.shape[:2], len(GRID)), -1, np.float32)
    flags = np.zeros(pixels.shape[:2], np.uint8)
    estimator = model.estimator(Conditions(Sensor(matrix, GRID, noise), **more))
    estimator.estimate(pixels, data, std, flags, top)
    return data, std, flags
