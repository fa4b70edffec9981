"""Simulated files for the tutorials: what a lab would have after each kind of job."""

from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from bandlift._aliases import Array, Floats
from bandlift._demo import scenes
from bandlift._demo.ladder import CAMERA, hand_held
from bandlift._demo.scenes import GRID
from bandlift.calibration._charts import COLORCHECKER, chart_spectra
from bandlift.formats._output import atomic_output
from bandlift.formats._pictures import write_picture
from bandlift.formats._tables import write_csv
from bandlift.formats.cubes import write_cube
from bandlift.photo._forward import render, simulate
from bandlift.reduction import Reduction

_WHEEL, _TURNS, _SECONDS_A_BAND = (450, 500, 550, 600, 650), 12, 0.1
_SPOTS = ((40, 30), (150, 40), (260, 50), (60, 110), (170, 120), (250, 130), (110, 180), (220, 190))


def write_samples(folder: Path, overwrite: bool) -> None:
    """Write every tutorial's input."""
    write_picture(render(scenes.balls()), folder / "balls.jpg", overwrite=overwrite)
    _write_plants(folder, overwrite)
    _write_painting(folder, overwrite)
    _write_wheel(folder, overwrite)
    _write_snapshot(folder, overwrite)


def _write_plants(folder: Path, overwrite: bool) -> None:
    rng = np.random.default_rng(0)
    library = scenes.leaf_spectra(rng.uniform(0.2, 1.6, 60), rng)
    names = [f"leaf {number}" for number in range(1, len(library) + 1)]
    rows = [["wavelength", *names], *np.column_stack([GRID, library.T]).round(5).tolist()]
    write_csv(rows, folder / "leaves.csv", overwrite=overwrite)
    for day, chlorophyll in enumerate((1.3, 0.9, 0.6, 0.35), 1):
        tray, labels = scenes.tray(scenes.leaf_spectra(np.array([1.3, chlorophyll]), rng))
        write_picture(render(tray), folder / f"plants/day{day}.jpg", overwrite=overwrite)
    with atomic_output(folder / "labels.png", overwrite=overwrite) as scratch:
        Image.fromarray(labels).save(scratch, "PNG")


def _write_painting(folder: Path, overwrite: bool) -> None:
    painting = scenes.painting(CAMERA)
    day, lamp = (simulate(painting, CAMERA, name, noise=0.001) for name in ("D65", "A"))
    _write_counts(0.8 * day, folder / "day.tif", overwrite)
    _write_counts(0.8 * hand_held(lamp), folder / "lamp.tif", overwrite)
    paints = dict(zip(COLORCHECKER.names, 0.8 * chart_spectra(GRID), strict=True))
    paints["modern grey"] = scenes.retouched(paints["neutral 5"], CAMERA)
    table = np.column_stack([GRID, *paints.values()]).round(5).tolist()
    write_csv([["wavelength", *paints], *table], folder / "paints.csv", overwrite=overwrite)
    write_cube(Reduction(binning=12).apply(painting), folder / "scan.hdr", overwrite=overwrite)
    rows = [[x, y, *painting.data[y, x].round(5).tolist()] for x, y in _SPOTS]
    write_csv([["x", "y", *GRID.tolist()], *rows], folder / "spots.csv", overwrite=overwrite)


def _write_wheel(folder: Path, overwrite: bool) -> None:
    """Film tiles that slide past, while the wheel takes one band after another."""
    tiles = scenes.mosaic(1, (120, 280)).resampled(_WHEEL).data
    images = [tiles[:, 2 * n : 2 * n + 160, n % len(_WHEEL)] for n in range(_TURNS * len(_WHEEL))]
    noisy = np.random.default_rng(0).normal(images, 0.002)
    _write_counts(noisy, folder / "wheel.tif", overwrite)


def _write_snapshot(folder: Path, overwrite: bool) -> None:
    """Write a scene, and the sensitivities of a mosaic camera of sixteen filters."""
    write_cube(scenes.mosaic(2), folder / "tiles.hdr", overwrite=overwrite)
    peaks = np.random.default_rng(0).permutation(np.linspace(420, 680, 16))
    curves = np.exp(-0.5 * ((GRID[:, None] - peaks) / 12) ** 2)
    rows = [
        ["wavelength", *(f"filter {n}" for n in range(16))],
        *np.c_[GRID, curves].round(5).tolist(),
    ]
    write_csv(rows, folder / "filters.csv", overwrite=overwrite)


def _write_counts(values: Floats, path: Path, overwrite: bool) -> None:
    counts: Array = np.round(65535 * values.clip(0, 1)).astype(np.uint16)
    with atomic_output(path, overwrite=overwrite) as scratch:
        kind = "rgb" if counts.shape[-1] == 3 else "minisblack"
        tifffile.imwrite(scratch, counts, photometric=kind, metadata=None)
