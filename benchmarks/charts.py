"""What a measured chart is worth, and what it costs.

`photos` calibrates real photos. `lamps` recovers each quarter of a ColorChecker SG from the other
patches, with real raw readings under uneven light. Needs BANDLIFT_DATA.
"""

import time
import warnings

import numpy as np
from _measure import cost, data_path, run_parts, table

import bandlift
from bandlift import Capture, Cube

BANDS = np.arange(400.0, 701, 10)
SHAPE, PITCH = (8, 12), 16
PHOTOS = {
    "Raw, Canon 550D (tinydng)": "colorchart.dng",
    "Sunlit JPEG (colorchecker-detection)": "img-colorchecker.jpg",
    "Small, five patches clipped (ColorCheckerCorrection)": "charts/small_and_clipped.jpg",
}


def patches(name):
    values = np.genfromtxt(data_path(f"readings/sg/{name}.csv"), delimiter=",", skip_header=1)
    return values[:, 1:].reshape(*SHAPE, -1)


def photo_of(readings):
    squares = np.kron(readings, np.pad(np.ones((PITCH - 4, PITCH - 4)), 2)[..., None])
    return np.pad(squares, ((PITCH, PITCH), (PITCH, PITCH), (0, 0))) + 0.002


def real_readings(lamps):
    """Return the errors of a linear regression, and of `recover`, on patches left out."""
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
    return [
        shown(bandlift.rmse(found, spectra), bandlift.sam(found, spectra))
        for found in (regressed, recovered)
    ]


def shown(rmse, sam):
    return f"{255 * rmse:.1f} / {sam:.1f}"


def seconds(shape):
    """Return the CPU time to calibrate from a simulated chart of mixtures of the SG's paints."""
    mixtures = np.random.default_rng(0).dirichlet(np.full(96, 0.02), shape)
    reference = Cube(mixtures @ patches("reflectance").reshape(96, -1), BANDS)
    photo, start = photo_of(bandlift.simulate(reference, "Nikon D700", "D65")), time.process_time()
    bandlift.calibrate(photo, chart_reference=reference)
    return time.process_time() - start


def photos():
    rows = []
    for label, name in PHOTOS.items():
        record = bandlift.calibrate(data_path(f"photos/{name}")).record()
        errors = record["without"], record["left_out"]
        rows.append([label, *(shown(each["rmse"], each["sam"]) for each in errors)])
    table("RMSE / SAM | A white patch alone | The chart", rows)


def lamps():
    names = ("daylight", "tungsten", "fluorescent")
    table("Lamps | Regression | bandlift", [(n, *real_readings(names[:n])) for n in (1, 2, 3)])


def speed():
    _, few, many = map(seconds, ((10, 14), (10, 14), (35, 40)))  # the first loads the libraries
    cost("Calibrating from 140 patches; 1,400", f"{few:.1f} s of CPU; {many:.1f} s")


if __name__ == "__main__":
    warnings.simplefilter("ignore", bandlift.Caveat)
    run_parts(photos, lamps, speed)
