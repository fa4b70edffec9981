"""What a chart's reference loses by holding only CIELAB, and how finding a chart scales.

Real readings of a chart are drawn as a picture. Half of the patches give a profile, with no camera
or illuminant named, and the other half are recovered through it and scored on their spectra.
"""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from _measure import data_path

import bandlift
from bandlift.calibration._chart_finding import find_chart, usable_patches
from bandlift.calibration._charts import possible_charts
from bandlift.formats._photos import open_photo
from bandlift.sensors._colorimetry import spectra_to_lab

GRID = np.arange(400.0, 701, 10)
PITCH = 20
READINGS = {
    "spyder": ((6, 8), ("d50", "tungsten")),
    "sg": ((8, 12), ("daylight", "tungsten", "fluorescent")),
    "sg-outdoors": ((8, 12), ("sun", "room")),
}


def picture(patches):
    drawn = np.kron(0.8 * patches / patches.max(), np.pad(np.ones((16, 16)), 2)[..., None])
    return np.float32(np.pad(drawn, ((PITCH, PITCH), (PITCH, PITCH), (0, 0))) + 0.004)


def write_reference(path, headings, patches):
    """Write a table whose patches are named by their places."""
    rows = [["patch", *headings]]
    for row, column in np.argwhere(np.ones(patches.shape[:2])):
        letters = chr(64 + column // 26) * int(column >= 26) + chr(65 + column % 26)
        values = ["" if np.isnan(value) else f"{value:.4f}" for value in patches[row, column]]
        rows.append([f"{letters}{row + 1}", *values])
    path.write_text("\n".join(",".join(map(str, row)) for row in rows))
    return path


def left_out(photo, spectra, reference_of):
    """Return each patch's spectrum and `std`, from a profile of the other half."""
    found = np.empty((2, *spectra.shape))
    rows, columns = spectra.shape[:2]
    corners = PITCH * (1 + np.array([[0, 0], [columns, 0], [columns, rows], [0, rows]]))
    for half in range(2):
        hidden = np.indices((rows, columns)).sum(axis=0) % 2 == half
        reference = reference_of(np.where(hidden[..., None], np.nan, spectra))
        profile = bandlift.calibrate(photo, corners=corners, chart_reference=reference)
        cube = bandlift.recover(photo, profile=profile, std=True)
        centres = slice(PITCH + PITCH // 2, -PITCH, PITCH)
        found[:, hidden] = np.array([cube.data, cube.std])[:, centres, centres][:, hidden]
    return found


def colours_only(folder):
    def as_spectra(spectra):
        return bandlift.Cube(spectra, GRID)

    def as_lab(spectra):
        lab = spectra_to_lab(spectra, GRID, bandlift.load_illuminant("D50"))
        return write_reference(folder / "lab.csv", ["L*", "a*", "b*"], lab)

    print("| Readings | RMSE, spectra | RMSE, CIELAB | Coverage | Coverage | Difference |")
    for chart, (shape, lamps) in READINGS.items():
        tables = data_path(f"readings/{chart}")
        spectra, *readings = (
            np.genfromtxt(tables / f"{name}.csv", delimiter=",")[1:, 1:].reshape(*shape, -1)
            for name in ("reflectance", *lamps)
        )
        for lamp, values in zip(lamps, readings, strict=True):
            both = [left_out(picture(values), spectra, form) for form in (as_spectra, as_lab)]
            cells = [f"{255 * np.sqrt(np.mean((data - spectra) ** 2)):.1f}" for data, _ in both]
            cells += [f"{np.mean(abs(data - spectra) <= 1.645 * std):.0%}" for data, std in both]
            difference = np.linalg.norm(both[0][0] - both[1][0]) / np.linalg.norm(spectra)
            print(f"| {chart}, {lamp} | {' | '.join(cells)} | {difference:.1%} |")


def scaling(folder):
    bells = np.exp(-0.5 * ((GRID - np.linspace(420, 680, 5)[:, None]) / 45) ** 2)
    for shape in ((10, 14), (10, 14), (35, 40)):  # the first also loads the libraries
        amounts = np.random.default_rng(0).normal(0, 1, (*shape, 5))
        spectra = 0.85 / (1 + np.exp(0.5 - amounts @ bells))
        reference = write_reference(folder / "spectra.csv", GRID, spectra)
        photo, start = open_photo(picture(spectra @ bells[::2].T)), time.process_time()
        usable_patches(photo, find_chart(photo, possible_charts(reference, None, GRID)))
        print(f"{np.prod(shape)} patches found and read in {time.process_time() - start:.2f} s")


if __name__ == "__main__":
    warnings.simplefilter("ignore", bandlift.Caveat)
    with tempfile.TemporaryDirectory() as scratch:
        colours_only(Path(scratch))
        scaling(Path(scratch))
