"""Made-up scenes. Most use the ColorChecker's spectra, which the bundled model never saw."""

import cv2
import numpy as np

from bandlift._aliases import Bytes, Floats
from bandlift.calibration._charts import COLORCHECKER, chart_spectra
from bandlift.cube import Cube
from bandlift.formats._cameras import load_camera
from bandlift.formats._illuminants import load_illuminant
from bandlift.sensors._sensor import Sensor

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


def mosaic(seed: int, size: tuple[int, int] = (144, 192), paints: Floats | None = None) -> Cube:
    """Return irregular, grainy tiles in some paints, by default the ColorChecker's."""
    paints = chart_spectra(GRID) if paints is None else paints
    rng = np.random.default_rng(seed)
    centres = rng.uniform((0, 0), size, (70, 2))
    distances = np.linalg.norm(np.moveaxis(np.indices(size), 0, -1)[:, :, None] - centres, axis=-1)
    tiles = rng.choice(paints, len(centres))[distances.argmin(axis=-1)]
    softened = cv2.GaussianBlur(tiles * _grain(size, rng)[..., None], (0, 0), 0.7)
    return _reflectance(0.8 * np.asarray(softened, np.float64))


def painting(camera: str) -> Cube:
    """Return tiles of paint beside a ColorChecker, with a retouching that daylight hides."""
    values = np.full((216, 480, len(GRID)), 0.03)
    values[:, :288] = mosaic(3, (216, 288)).data
    y, x = np.indices(values.shape[:2])
    stroke = np.hypot((x - 170) / 45, (y - 120 - (x - 170) / 3) / 12) < 1
    values[stroke] = retouched(values[stroke], camera)
    for (column, row), spectrum in zip(
        COLORCHECKER.cells.astype(int), chart_spectra(GRID), strict=True
    ):
        values[52 + 29 * row :, 300 + 29 * column :][:24, :24] = spectrum
    return _reflectance(np.asarray(cv2.GaussianBlur(values, (0, 0), 0.7), np.float64))


def retouched(paints: Floats, camera: str) -> Floats:
    """Return spectra that differ from these by a curve that a camera cannot see in daylight."""
    seen = Sensor.of(load_camera(camera), load_illuminant("D65"), GRID).matrix
    curve = np.sin((GRID - 400) / 22)
    unseen = curve - np.linalg.pinv(seen) @ seen @ curve
    return np.asarray(paints + 0.5 * paints.min(axis=-1, keepdims=True) * unseen)


def leaf_spectra(chlorophyll: Floats, rng: np.random.Generator) -> Floats:
    """Return made-up leaves, (count, bands), from two pigments' bands of absorption."""

    def band(centre: float, width: float) -> Floats:
        return np.exp(-(((GRID - centre) / width) ** 2))

    green = 2.5 * band(430, 55) + 2.6 * band(672, 22) + 1.3 * band(625, 55) + 0.25
    yellow = rng.uniform(1.5, 2.5, (len(chlorophyll), 1)) * band(465, 50)
    scattering = rng.uniform(0.36, 0.44, (len(chlorophyll), 1))
    return np.asarray(0.04 + scattering * np.exp(-1.8 * chlorophyll[:, None] * green - yellow))


def tray(leaves: Floats) -> tuple[Cube, Bytes]:
    """Return two leaves beside a white card, and an image that numbers the leaves."""
    y, x = np.indices((120, 200))
    values, labels = np.full((120, 200, len(GRID)), 0.02), np.zeros((120, 200), np.uint8)
    values[5:25, 5:25] = 0.9
    for number, (spectrum, centre) in enumerate(zip(leaves, (70, 145), strict=True), 1):
        outline = np.abs(x - centre) / 30 + ((y - 62) / 50) ** 2
        values[outline < 1], labels[outline < 0.75] = spectrum, number
    grain = _grain(x.shape, np.random.default_rng(0))[..., None] ** (0.5 * (x > 30)[..., None])
    return _reflectance(values * grain), labels


def _grain(size: tuple[int, ...], rng: np.random.Generator) -> Floats:
    return np.asarray(1 + 0.6 * cv2.GaussianBlur(rng.standard_normal(size), (0, 0), 1.5))


def _reflectance(values: Floats) -> Cube:
    return Cube(values.astype(np.float32), GRID, metadata={"quantity": "reflectance"})
