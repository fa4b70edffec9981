"""A made-up scene of shaded tiles, whose spectra the bundled model does not expect."""

import numpy as np

from bandlift import Cube, Sensor, Spots

GRID = np.arange(400.0, 701.0, 10.0)
WIDE = np.arange(400.0, 901.0, 10.0)
TILE = 16


def sensor(centres=(600, 535, 460)):
    curves = np.exp(-0.5 * ((GRID - np.array(centres)[:, None]) / 28) ** 2)
    return Sensor(curves, GRID).balanced()


CAMERA = sensor()


def scene(seed=0, grid=GRID, tiles=(6, 8), materials=7):
    """Return (rows, columns, bands). Tile i, counted along the rows, is material i for i < 7."""
    rng = np.random.default_rng(seed)
    waves = np.cos((grid - 400) / 300 * np.pi * np.arange(1, 7)[:, None])
    spectra = 0.1 + 0.7 / (1 + np.exp(-rng.normal(0, 0.7, (materials, 6)) @ waves))
    labels = rng.integers(0, materials, tiles)
    labels.flat[:materials] = range(materials)
    y, x = np.indices(np.multiply(tiles, TILE))
    shading = 0.85 + 0.1 * np.sin(x / 7) * np.cos(y / 9)
    return (spectra[labels[y // TILE, x // TILE]] * shading[..., None]).astype(np.float32)


def photo_of(truth, camera=CAMERA):
    return camera.simulate(truth[..., : len(GRID)])


def spots_in(truth, count=7):
    """Return a spot in the middle of each of the first tiles."""
    places = [(TILE * index + 8, 8) for index in range(count)]
    return Spots(places, [truth[y, x] for x, y in places], GRID)


def binned(truth, ratio, grid=GRID):
    rows, columns = truth.shape[0] // ratio, truth.shape[1] // ratio
    return Cube(truth.reshape(rows, ratio, columns, ratio, -1).mean(axis=(1, 3)), grid)


def error(cube, truth):
    return float(np.sqrt(np.mean((cube.data - truth) ** 2)))
