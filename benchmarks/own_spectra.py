"""`train` on a user's own table, beside kernel regression and the bundled model.

Run: python benchmarks/own_spectra.py. It trains on the first rows of each table in
spectra/libraries, and recovers the rest through a Nikon D700. RMSE is on a scale of 0-255.
The last two columns are scored on 400-700 nm.
"""

import numpy as np
from _measure import data_path, table
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler

import bandlift

CAMERA = data_path("cameras/nikon_d700.csv")
NOISE = 0.001


def recovered(colours, model):
    """Recover colours beside a white reference."""
    photo = np.vstack([colours, np.ones((8, 3))])[None].astype(np.float32)
    white = (len(colours), 0, 8, 1)
    cube = bandlift.recover(
        photo, camera=CAMERA, illuminant="E", model=model, white=white, std=True
    )
    return cube.data[0, :-8], cube.std[0, :-8]


def kernel_regression(seen_colours, seen, colours):
    plane, scaler = LinearRegression().fit(seen_colours, seen), StandardScaler()
    known = scaler.fit_transform(np.cbrt(np.abs(seen_colours)))
    choices = {"alpha": [1e-4, 1e-3, 1e-2, 0.1, 1], "gamma": [0.1, 0.3, 1, 3, 10]}
    search = GridSearchCV(KernelRidge(kernel="rbf"), choices, scoring="neg_mean_squared_error")
    search.fit(known, seen - plane.predict(seen_colours))
    return plane.predict(colours) + search.predict(scaler.transform(np.cbrt(np.abs(colours))))


def score(path):
    library = bandlift.read_spectra(path)
    grid, spectra, rng = library.wavelengths, library.data[:, 0], np.random.default_rng(0)
    count = min(300, len(spectra) // 2)
    seen, truth = spectra[:count], spectra[count:]
    illuminant = bandlift.load_illuminant("E")
    sensor = bandlift.Sensor.of(bandlift.load_camera(CAMERA), illuminant, grid, noise=NOISE)
    model, few = (bandlift.train(bandlift.Cube(seen[:n, None], grid)) for n in (count, 30))
    even, shaded = sensor.simulate(truth), truth * rng.uniform(0.4, 1, (len(truth), 1))

    def error(estimate, reference=truth):
        return f"{255 * np.sqrt(np.mean((estimate - reference[:, : estimate.shape[1]]) ** 2)):.1f}"

    estimate, std = recovered(even, model)
    cells = [
        error(estimate),
        f"{np.mean(np.abs(estimate - truth) <= 1.645 * std):.0%}",
        error(recovered(sensor.simulate(shaded), model)[0], shaded),
        error(kernel_regression(sensor.simulate(seen), seen, even)),
        error(recovered(even, few)[0][:, grid <= 700]),
        error(recovered(even, None)[0]),
    ]
    return path.stem, *cells


if __name__ == "__main__":
    libraries = sorted(data_path("spectra/libraries").glob("*.csv"))
    heading = "Library | 300 rows | Coverage | Shaded | Kernel regression | 30 rows | Bundled"
    table(heading, map(score, libraries))
