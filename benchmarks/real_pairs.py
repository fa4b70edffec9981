"""Real cameras beside real measurements, and the regression that a user would write instead.

The aerial plots are NEON's, the satellite pictures are of Paris by ALI and Hyperion, and the
textiles are tendence/refl_L1's. Needs BANDLIFT_DATA.
"""

import warnings

import cv2
import numpy as np
from _measure import data_path, run_parts, table
from scipy.ndimage import gaussian_filter
from sklearn.linear_model import RidgeCV

import bandlift
from bandlift import Cube

BANDS = np.arange(400.0, 701, 10)


def resized(values, side, how=cv2.INTER_AREA):
    planes = np.moveaxis(np.float32(values), -1, 0).copy()
    return np.dstack([cv2.resize(plane, (side, side), interpolation=how) for plane in planes])


def ridge(readings, spectra):
    return RidgeCV(np.logspace(-7, 2, 19)).fit(readings, spectra).predict


def show(label, rows):
    ours, baseline, coverage = np.mean(rows, axis=0)
    cells = label, f"{ours:.2f}", f"{baseline:.2f}", f"{coverage:.0%}"
    table("Real captures | bandlift | Regression | Coverage", [cells])


def scores(found, std, baseline, measured):
    errors = (255 * np.sqrt(np.mean((each - measured) ** 2)) for each in (found, baseline))
    return *errors, np.mean(np.abs(found - measured) <= 1.645 * std)


def textiles():
    """A 16-band camera. Each material is recovered from 24 or 100 samples, and from another."""
    sets, order = [], np.random.default_rng(1).permutation(204)
    for name in ("cotton", "paper", "poly"):
        path = data_path("real/textiles") / name
        readings = np.loadtxt(f"{path}_resp.txt", delimiter=",")
        sets.append((readings[order], np.loadtxt(f"{path}.txt")[order]))
    cases = {f"{n} samples": [(y[:n], x[:n], y[100:], x[100:]) for y, x in sets] for n in (24, 100)}
    cases["another fabric"] = [(*sets[n], *sets[n - 1]) for n in range(3)]
    for label, trials in cases.items():
        rows = []
        for readings, spectra, asked, measured in trials:
            profile = bandlift.calibrate(pairs=[(readings, Cube(spectra[:, None], BANDS))])
            cube = bandlift.recover(asked[:, None], profile=profile, std=True)
            baseline = ridge(readings, spectra)(asked)
            rows.append(scores(cube.data[:, 0], cube.std[:, 0], baseline, measured))
        show(f"Textiles by a 16-band camera, learnt from {label}", rows)


def aerial():
    with np.load(data_path("real/neon.npz")) as file:
        return file["photos"], file["cubes"] / np.float32(10_000), file["wavelengths"]


def blurred(values):
    """Return a photo or a result in the scanner's pixels, which overlap their neighbours."""
    return cv2.GaussianBlur(resized(values, 20), (0, 0), 0.5)


def plots():
    """A profile from ten plots serves the photos of ten others, from 400 to 900 nm."""
    photos, cubes, bands = aerial()
    colours = np.array([blurred((photo / 255) ** 2.2).reshape(-1, 3) for photo in photos])
    pairs = [(photo, Cube(cube, bands)) for photo, cube in zip(photos, cubes, strict=True)]
    profile, rows = bandlift.calibrate(pairs=pairs[:10]), []
    baseline = ridge(colours[:10].reshape(-1, 3), cubes[:10].reshape(-1, len(bands)))
    for photo, colour, measured in zip(photos[10:], colours[10:], cubes[10:], strict=True):
        cube = bandlift.recover(photo, profile=profile, std=True)
        guess = baseline(colour).reshape(measured.shape)
        rows.append(scores(blurred(cube.data), blurred(cube.std), guess, measured))
    show("Aerial photos of forest to 900 nm, learnt from ten other plots", rows)


def satellites():
    """One satellite's photo sharpens another's cube, which is binned so that it can be scored."""
    with np.load(data_path("real/paris.npz")) as file:
        photo, measured, bands = file["photo"], file["cube"], file["wavelengths"]
    side = len(photo)
    small = resized(measured, side // 3)
    cube = bandlift.recover(photo, coarse=Cube(small, bands), std=True)

    def detail(values):
        return (values - gaussian_filter(values, (1.5, 1.5, 0))).reshape(-1, values.shape[2])

    guess = ridge(detail(resized(photo, side // 3)), detail(small))(photo.reshape(side**2, -1))
    guess = guess.reshape(measured.shape)
    for _ in range(3):
        guess += resized(small - resized(guess, side // 3), side, cv2.INTER_CUBIC)
    rows = [scores(cube.data, cube.std, guess, measured)]
    show("A satellite photo that sharpens another's cube threefold", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", bandlift.Caveat)
    run_parts(textiles, plots, satellites)
