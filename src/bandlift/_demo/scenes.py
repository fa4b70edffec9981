"""Made-up scenes, and the tutorials' files of them.

Most use the ColorChecker's spectra, which the bundled model never saw.
"""

from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import Image

from bandlift._aliases import Bytes, Floats
from bandlift.calibration._charts import COLORCHECKER, chart_spectra
from bandlift.cube import Cube
from bandlift.formats._output import atomic_output
from bandlift.formats._pictures import write_picture
from bandlift.formats._sensors import load_camera, load_illuminant
from bandlift.formats._sheets import write_csv
from bandlift.formats.cubes import write_cube
from bandlift.photo._forward import render, simulate
from bandlift.photo._suggestions import suggest_spots
from bandlift.reduction import Reduction
from bandlift.sensors._sensor import Sensor

GRID = np.arange(400.0, 701.0, 10.0)
CAMERA = "Nikon D700"
_CELL = 80  # pixels across each ball's square
_CANVAS = 288  # and across the painting, which has the chart to its right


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


def painting() -> Cube:
    """Return tiles of paint beside a ColorChecker, with a retouching that daylight hides."""
    values = np.full((216, 480, len(GRID)), 0.03)
    values[:, :_CANVAS] = mosaic(3, (216, _CANVAS)).data
    y, x = np.indices(values.shape[:2])
    stroke = np.hypot((x - 170) / 45, (y - 120 - (x - 170) / 3) / 12) < 1
    values[stroke] = retouched(values[stroke])
    for (column, row), spectrum in zip(COLORCHECKER.cells, chart_spectra(GRID), strict=True):
        values[int(52 + 29 * row) :, int(300 + 29 * column) :][:24, :24] = spectrum
    return _reflectance(np.asarray(cv2.GaussianBlur(values, (0, 0), 0.7), np.float64))


def retouched(paints: Floats) -> Floats:
    """Return spectra that differ from these by a curve that `CAMERA` cannot see in daylight."""
    seen = Sensor.of(load_camera(CAMERA), load_illuminant("D65"), GRID).matrix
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


def hand_held(photo: Floats) -> Floats:
    """Return a photo moved by a few pixels, and unevenly lit."""
    rows, columns, _ = photo.shape
    pose = cv2.getRotationMatrix2D((columns / 2, rows / 2), 0.2, 1)
    pose[:, 2] += np.array([1.6, -2.3])
    moved = cv2.warpAffine(photo, pose, (columns, rows), None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)
    return np.asarray(moved * np.linspace(0.8, 0.95, columns, dtype=np.float32)[:, None])


def _grain(size: tuple[int, ...], rng: np.random.Generator) -> Floats:
    return np.asarray(1 + 0.6 * cv2.GaussianBlur(rng.standard_normal(size), (0, 0), 1.5))


def _reflectance(values: Floats) -> Cube:
    return Cube(values.astype(np.float32), GRID, metadata={"quantity": "reflectance"})


# Simulated files for the tutorials: what a lab would have after each kind of job.


_WHEEL, _TURNS = (450, 500, 550, 600, 650), 12


def write_samples(folder: Path, overwrite: bool) -> None:
    """Write every tutorial's input."""

    def table(name: str, columns: dict[str, Floats]) -> None:
        rows = np.column_stack([GRID, *columns.values()]).round(5).tolist()
        write_csv([["wavelength", *columns], *rows], folder / name, overwrite=overwrite)

    def counts(name: str, values: Floats) -> None:
        kind = "rgb" if values.shape[-1] == 3 else "minisblack"
        with atomic_output(folder / name, overwrite=overwrite) as scratch:
            samples = np.round(65535 * values.clip(0, 1)).astype(np.uint16)
            tifffile.imwrite(scratch, samples, photometric=kind, metadata=None)

    write_picture(render(balls()), folder / "balls.jpg", overwrite=overwrite)

    # A library of leaves, and two plants over four days
    rng = np.random.default_rng(0)
    library = leaf_spectra(rng.uniform(0.2, 1.6, 60), rng)
    table("leaves.csv", {f"leaf {number}": leaf for number, leaf in enumerate(library, 1)})
    for number, chlorophyll in enumerate((1.3, 0.9, 0.6, 0.35), 1):
        plants, labels = tray(leaf_spectra(np.array([1.3, chlorophyll]), rng))
        write_picture(render(plants), folder / f"plants/day{number}.jpg", overwrite=overwrite)
    with atomic_output(folder / "labels.png", overwrite=overwrite) as scratch:
        Image.fromarray(labels).save(scratch, "PNG")

    # The painting and its chart under two illuminants, and a library of its paints
    scene = painting()
    day, lamp = (0.8 * simulate(scene, CAMERA, name, noise=0.001) for name in ("D65", "A"))
    counts("day.tif", day)
    counts("lamp.tif", hand_held(lamp))
    paints = dict(zip(COLORCHECKER.names, 0.8 * chart_spectra(GRID), strict=True))
    table("paints.csv", paints | {"modern grey": retouched(paints["neutral 5"])})

    # The painting alone, with a coarse scan, and the spots that the tutorial is told to measure
    counts("canvas.tif", day[:, :_CANVAS])
    scan = Reduction(binning=12).apply(scene.window(columns=slice(_CANVAS)))
    write_cube(scan, folder / "scan.hdr", overwrite=overwrite)
    places = suggest_spots(folder / "canvas.tif", encoding="linear", camera=CAMERA).tolist()
    spots = [[x, y, *scene.data[y, x].round(5).tolist()] for x, y in places]
    write_csv([["x", "y", *GRID.tolist()], *spots], folder / "spots.csv", overwrite=overwrite)

    # Tiles that slide past, while a filter wheel takes one band after another
    tiles = mosaic(1, (120, 280)).resampled(_WHEEL).data
    images = [tiles[:, 2 * n : 2 * n + 160, n % len(_WHEEL)] for n in range(_TURNS * len(_WHEEL))]
    counts("wheel.tif", np.random.default_rng(0).normal(images, 0.002))

    # A scene, and the sensitivities of a mosaic camera of sixteen filters
    write_cube(mosaic(2), folder / "tiles.hdr", overwrite=overwrite)
    peaks = np.random.default_rng(0).permutation(np.linspace(420, 680, 16))
    filters = np.exp(-0.5 * ((GRID - peaks[:, None]) / 12) ** 2)
    table("filters.csv", {f"filter {number}": each for number, each in enumerate(filters)})
