"""What a chart's reference loses by holding only CIELAB.

Real readings of a chart are drawn as a picture. Half of the patches give a profile, with no camera
or illuminant named, and the other half are recovered through it and scored on their spectra.
"""

import warnings

import numpy as np
from _measure import data_path, run_parts, table

import bandlift
from bandlift.sensors._colorimetry import spectra_to_lab

GRID = np.arange(400.0, 701, 10)
PITCH = 20
READINGS = {
    "spyder": ("SpyderCheckr, two lamps", (6, 8), ("d50", "tungsten")),
    "sg": ("SG, three lamps", (8, 12), ("daylight", "tungsten", "fluorescent")),
    "sg-outdoors": ("SG, sun and room", (8, 12), ("sun", "room")),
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

    rows = []
    for chart, (label, shape, lamps) in READINGS.items():
        tables = data_path(f"readings/{chart}")
        spectra, *readings = (
            np.genfromtxt(tables / f"{name}.csv", delimiter=",")[1:, 1:].reshape(*shape, -1)
            for name in ("reflectance", *lamps)
        )
        both = np.array(
            [
                [left_out(picture(v), spectra, form) for v in readings]
                for form in (as_spectra, as_lab)
            ]
        )
        (data, std), misses = np.moveaxis(both, 2, 0), both[:, :, 0] - spectra
        errors = [f"{255 * np.sqrt(np.mean(each**2)):.1f}" for each in misses]
        apart = np.linalg.norm(data[0] - data[1]) / np.linalg.norm(data[0])
        rows.append(
            [label, *errors, f"{apart:.0%}", f"{np.mean(abs(misses[1]) <= 1.645 * std[1]):.0%}"]
        )
    table("Real readings (COOLPI) | Spectra | CIELAB | Apart by | Coverage", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", bandlift.Caveat)
    run_parts(colours_only)
