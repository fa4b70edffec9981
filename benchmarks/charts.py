"""What a measured chart is worth, on real readings and for materials that are not on it.

The first table recovers each quarter of a ColorChecker SG from the other patches, with real raw
readings under uneven light. The second simulates a Nikon D700, and applies a share of the chart's
correction to other materials. Needs BANDLIFT_DATA.
"""

import os
import warnings
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

import bandlift
from bandlift import Capture, Cube, Sensor
from bandlift.cli._terminal import print_table

DATA = Path(os.environ["BANDLIFT_DATA"])
BANDS = np.arange(400.0, 701, 10)
SHAPE, PITCH = (8, 12), 16


def patches(name):
    table = np.genfromtxt(DATA / f"readings/sg/{name}.csv", delimiter=",", skip_header=1)
    return table[:, 1:].reshape(*SHAPE, -1)


def photo_of(readings):
    squares = np.kron(readings, np.pad(np.ones((PITCH - 4, PITCH - 4)), 2)[..., None])
    return np.pad(squares, ((PITCH, PITCH), (PITCH, PITCH), (0, 0))) + 0.002


def real_readings(lamps):
    """Return the RMSE and SAM of a linear regression, and of `recover`, on patches left out."""
    spectra, readings = patches("reflectance"), [patches(lamp) for lamp in lamps]
    captures = [Capture(photo_of(each), chart=True) for each in readings]
    features = np.dstack([*readings, np.ones(SHAPE)])
    regressed, recovered = np.empty((2, *spectra.shape))
    rows, columns = np.indices(SHAPE)
    middles = slice(PITCH + PITCH // 2, -PITCH, PITCH)
    for fold in range(4):
        hidden = (rows + columns) % 4 == fold
        reference = Cube(np.where(hidden[..., None], np.nan, spectra), BANDS)
        cube = bandlift.recover(captures, chart_reference=reference)
        recovered[hidden] = cube.data[middles, middles][hidden]
        regressed[hidden] = (
            features[hidden] @ np.linalg.lstsq(features[~hidden], spectra[~hidden])[0]
        )
    scores = (bandlift.rmse, bandlift.sam)
    return [score(found, spectra) for found in (regressed, recovered) for score in scores]


def other_materials(lamps, shares):
    """Return the RMSE at each share over that with none, (libraries, shares)."""
    camera, spectra = bandlift.load_camera("Nikon D700"), patches("reflectance")
    sensor = Sensor.stack([Sensor.of(camera, bandlift.load_illuminant(n), BANDS) for n in lamps])
    blemishes = np.random.default_rng(0).normal(1, 0.01, (*SHAPE, 1))
    photo = photo_of(sensor.simulate(spectra * blemishes))
    profile = replace(
        bandlift.calibrate(photo, chart_reference=Cube(spectra, BANDS)), brightness=1e-3
    )
    errors = []
    for path in sorted((DATA / "spectra/libraries").glob("*.csv")):
        library = bandlift.read_spectra(path)
        truth = np.array(
            [[np.interp(BANDS, library.wavelengths, row) for row in library.data[:, 0]]]
        )
        ends = []
        for share in (1e-9, 1.0):
            with patch("bandlift.calibration._chart.weighing.share_elsewhere", return_value=share):
                ends.append(bandlift.recover(sensor.simulate(truth) + 0.002, profile=profile).data)
        errors.append(
            [bandlift.rmse(ends[0] + each * (ends[1] - ends[0]), truth) for each in shares]
        )
    return np.array(errors) / np.array(errors)[:, :1]


def main():
    warnings.simplefilter("ignore", bandlift.Caveat)
    lamps = ("daylight", "tungsten", "fluorescent")
    rows = [("lamps", "regression: RMSE", "SAM", "bandlift: RMSE", "SAM")]
    rows += [(str(n), *(f"{v:.3g}" for v in real_readings(lamps[:n]))) for n in (1, 2, 3)]
    print_table(rows)

    shares = (0, 0.25, 0.5, 1)
    rows = [("other materials, by share", *map(str, shares))]
    for names in (["D65"], ["D65", "A"]):
        ratios = other_materials(names, shares)
        for label, values in (("mean", ratios.mean(axis=0)), ("worst", ratios.max(axis=0))):
            rows.append((f"{' and '.join(names)}, {label}", *(f"{v:.2f}" for v in values)))
    print_table(rows)


if __name__ == "__main__":
    main()
