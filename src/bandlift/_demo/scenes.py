"""Scenes painted with the ColorChecker's measured spectra, which the bundled model never saw."""

import cv2
import numpy as np

from bandlift._aliases import Floats
from bandlift.calibration._chart.target import COLORCHECKER, chart_spectra
from bandlift.cube import Cube

GRID = np.arange(400.0, 701.0, 10.0)
_CELL = 80


def ball_centre(patch: str) -> tuple[int, int]:
    """Return the (x, y) of the ball that has this patch's spectrum."""
    row, column = divmod(COLORCHECKER.names.index(patch), COLORCHECKER.columns)
    return column * _CELL + _CELL // 2, row * _CELL + _CELL // 2


def balls() -> Cube:
    """Return one shaded ball for each patch, on dark cloth."""
    spectra = chart_spectra(GRID)
    y, x = np.indices((COLORCHECKER.rows * _CELL, COLORCHECKER.columns * _CELL))
    across, down = ((axis % _CELL + 0.5 - _CELL / 2) / (0.43 * _CELL) for axis in (x, y))
    radius = np.hypot(across, down)
    facing = np.sqrt(np.maximum(1 - radius**2, 0))
    light = 0.25 + 0.75 * np.maximum(0.9 * facing - 0.28 * across - 0.33 * down, 0)
    cover = np.clip((1 - radius) * 0.43 * _CELL + 0.5, 0, 1)[..., None]
    paint = light[..., None] * spectra[y // _CELL * COLORCHECKER.columns + x // _CELL]
    cloth = 0.6 * _grain(x.shape, np.random.default_rng(0))[..., None] * spectra[-1]
    return _reflectance(cover * paint + (1 - cover) * cloth)


def mosaic(seed: int, size: tuple[int, int] = (144, 192)) -> Cube:
    """Return irregular, grainy tiles in the patches' colours."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform((0, 0), size, (70, 2))
    distances = np.linalg.norm(np.moveaxis(np.indices(size), 0, -1)[:, :, None] - centres, axis=-1)
    tiles = rng.choice(chart_spectra(GRID), len(centres))[distances.argmin(axis=-1)]
    softened = cv2.GaussianBlur(tiles * _grain(size, rng)[..., None], (0, 0), 0.7)
    return _reflectance(0.8 * np.asarray(softened, np.float64))


def _grain(size: tuple[int, ...], rng: np.random.Generator) -> Floats:
    return np.asarray(1 + 0.6 * cv2.GaussianBlur(rng.standard_normal(size), (0, 0), 1.5))


def _reflectance(values: Floats) -> Cube:
    return Cube(values.astype(np.float32), GRID, metadata={"quantity": "reflectance"})
