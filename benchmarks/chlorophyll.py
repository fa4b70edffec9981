"""Whether recovered bands predict a leaf's chlorophyll better than the photo's own three channels.

The leaves are simulated by PROSPECT-D (`pip install prosail`). Each photo has its own exposure and
lamp, and holds a ColorChecker. A regression is fitted on half of them, and scored on the rest.
"""

import warnings

import numpy as np
import prosail
from _measure import table
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import scale

import bandlift
from bandlift.calibration._charts import chart_spectra
from bandlift.sensors._matrix import band_responses

GRID = np.arange(400, 701, 10)
PHOTOS, LEAVES = 20, 30
CAMERA = bandlift.load_camera("Nikon D700")


def leaves(rng):
    """Return the chlorophyll in micrograms per square centimetre, and the reflectances."""
    chlorophyll = rng.uniform(10, 70, LEAVES)
    spectra = [
        prosail.run_prospect(
            rng.uniform(1.2, 2.2), each, each * rng.uniform(0.15, 0.3), rng.uniform(0, 0.3),
            0.01, 0.005, ant=rng.exponential(1),
        )[1][GRID - 400]
        for each in chlorophyll
    ]  # fmt: skip
    return chlorophyll, np.array(spectra)


def photographed(spectra, rng):
    """Return what could be known of some leaves from one photo."""
    lamp = bandlift.load_illuminant(f"{rng.uniform(4500, 6500):.0f}K")
    matrix, chart = band_responses(CAMERA, lamp, GRID), chart_spectra(GRID)
    matrix = matrix / matrix.sum(axis=1).max() * rng.uniform(0.6, 1)
    raw, patches = (rng.normal(each @ matrix.T, 0.001) for each in (spectra, chart))
    colours = bandlift.simulate(bandlift.Cube(chart[None], GRID))[0]
    white = patches[18] / chart[18].mean()
    cube = bandlift.recover(raw / white, camera=CAMERA, illuminant=lamp)
    return {
        "raw RGB": raw,
        "chart-corrected RGB": raw @ np.linalg.lstsq(patches, colours)[0],
        "31 recovered bands": cube.data[:, 0],
        "31 measured bands": rng.normal(spectra, 0.001),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", bandlift.Caveat)
    rng = np.random.default_rng(0)
    amounts, spectra = zip(*(leaves(rng) for _ in range(PHOTOS)), strict=True)
    photos = [photographed(each, rng) for each in spectra]
    fitted, scored = np.split(np.concatenate(amounts), 2)
    for name in photos[0]:
        values = scale(np.concatenate([photo[name] for photo in photos], dtype=float))
        seen, unseen = np.split(values / np.sqrt(values.shape[1]), 2)
        settings = {"alpha": np.logspace(-5, 0, 6), "gamma": [0.01, 0.1, 1]}
        search = GridSearchCV(KernelRidge(kernel="rbf"), settings).fit(seen, fitted)
        table("From | R²", [(name, f"{search.score(unseen, scored):.2f}")])
