"""Small made-up scenes, cameras and models for the tests of the methods."""

from dataclasses import fields
from functools import cache

import numpy as np

import bandlift
from bandlift.models._base import Conditions
from bandlift.models._methods import METHODS
from bandlift.sensors._sensor import Sensor

GRID = np.arange(400.0, 701.0, 20.0)
SMALL = {"atoms": 60, "clusters": 3, "pixel_fraction": 0.2, "iterations": 10, "sweeps": 10}


def bumps(count, width):
    return np.exp(-(((GRID - np.linspace(440, 660, count)[:, None]) / width) ** 2))


def camera(channels=3):
    curves = bumps(channels, 150 / channels)
    return curves / curves.sum(axis=1, keepdims=True)


def scene(seed, rows=60, columns=52):
    """Tiles of smooth materials, shaded and a little noisy."""
    rng = np.random.default_rng(seed)
    tiles = 0.05 + 0.5 * rng.random((rows // 5 + 1, columns // 5 + 1, 5)) ** 2 @ bumps(5, 60)
    spectra = tiles.repeat(5, axis=0).repeat(5, axis=1)[:rows, :columns]
    shaded = spectra * np.linspace(0.2, 1, columns)[:, None]
    return (shaded * rng.normal(1, 0.01, shaded.shape)).astype(np.float32)


def photo(spectra, matrix):
    return (spectra @ matrix.T).astype(np.float32)


def train(method, *arrays, **settings):
    known = {item.name for item in fields(METHODS[method].load("settings"))}
    small = {name: value for name, value in SMALL.items() if name in known}
    cubes = [bandlift.Cube(array, GRID) for array in arrays]
    return bandlift.train(cubes, method=method, **small | settings)


@cache
def trained(method):
    return train(method, scene(1), scene(2))


def estimate(model, pixels, matrix, **conditions):
    """Return (data, std, flags) from the model's estimator."""
    pixels = np.array(pixels, np.float32)
    pixels.flags.writeable = False
    data, std = np.full((2, *pixels.shape[:2], len(GRID)), -1, np.float32)
    flags = np.zeros(pixels.shape[:2], np.uint8)
    model.estimator(
        Conditions(Sensor(matrix, model.wavelengths, conditions.pop("noise", 0.0)), **conditions)
    ).estimate(pixels, data, std, flags)
    return data, std, flags
