"""What a measured chart is worth, and what it costs.

Each quarter of a ColorChecker SG is recovered from the other patches, with real raw readings under
uneven light. Then charts of 140 and 1,400 patches are timed. Needs BANDLIFT_DATA.
"""

import os
import time
import warnings
from pathlib import Path

import numpy as np

import bandlift
from bandlift import Capture, Cube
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


def seconds(shape):
    """Return the CPU time to calibrate from a simulated chart of mixtures of the SG's paints."""
    mixtures = np.random.default_rng(0).dirichlet(np.full(96, 0.02), shape)
    reference = Cube(mixtures @ patches("reflectance").reshape(96, -1), BANDS)
    photo, start = photo_of(bandlift.simulate(reference, "Nikon D700", "D65")), time.process_time()
    bandlift.calibrate(photo, chart_reference=reference)
    return time.process_time() - start


def main():
    warnings.simplefilter("ignore", bandlift.Caveat)
    lamps = ("daylight", "tungsten", "fluorescent")
    rows = [("lamps", "regression: RMSE", "SAM", "bandlift: RMSE", "SAM")]
    rows += [(str(n), *(f"{v:.3g}" for v in real_readings(lamps[:n]))) for n in (1, 2, 3)]
    print_table(rows)

    print(f"140 patches: {seconds((10, 14)):.2f} s of CPU; 1,400: {seconds((35, 40)):.2f} s")


if __name__ == "__main__":
    main()
