"""Fit the error bars' allowances for an unknown tone curve, and for a greyscale photo.

The cameras' pipelines are simulated, so real photos remain a fair test. Run it with BANDLIFT_DATA
set, and copy what it prints into `calibration/_assumptions.py`.
"""

import os
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

import bandlift
from bandlift.calibration._assumptions import GREY_ERROR

GRID = np.arange(400.0, 701.0, 10.0)
PIPELINES, PATCHES = 150, 40
LUMINANCE = np.array([0.2126, 0.7152, 0.0722])


def libraries(data):
    """Return Vrhel's surfaces: food, nature, cloth, skin, paints and objects."""
    paths = sorted((data / "spectra/vrhel").glob("*.mat"))
    return [bandlift.read_spectra(path).resampled(GRID).data[:, 0] for path in paths]


def developed(linear, rng):
    """Return linear sRGB after a random exposure, black level, saturation and S-shaped curve."""
    values = linear * rng.uniform(0.45, 1.0) + rng.uniform(-0.005, 0.01)
    grey = values @ LUMINANCE
    values = (grey[:, None] + rng.uniform(0.95, 1.25) * (values - grey[:, None])).clip(0, 1)
    contrast, shoulder = rng.uniform(1.0, 1.7), np.exp(rng.uniform(np.log(0.25), np.log(2)))
    return values**contrast / (values**contrast + shoulder**contrast)


def fit_tone(spectra, rng):
    """Return the floor, slope and saturation that make the simulated errors likeliest."""
    ideal, seen, known = [], [], []
    for _ in range(PIPELINES):
        reference = rng.choice([0.2, 0.6, 0.9])
        colours = bandlift.simulate(bandlift.Cube(rng.choice(spectra, PATCHES)[None], GRID))[0]
        photo = developed(np.vstack([colours, np.full(3, reference)]), rng)
        ideal.append(colours)
        seen.append(photo[:-1] * reference / photo[-1])
        known.append(np.full(PATCHES, reference))
    ideal, seen, known = map(np.concatenate, (ideal, seen, known))
    both = np.concatenate([np.ones((1, 3)), ideal, seen])[None]
    cube = bandlift.recover(both, white=(0, 0, 1, 1), std=True)
    (wanted, found), (_, own) = (np.split(layer[0, 1:], 2) for layer in (cube.data, cube.std))
    level = seen.mean(axis=1, keepdims=True)
    distance = np.sqrt(level) - np.sqrt(known[:, None])

    def cost(terms):
        floor, slope, saturation = terms
        added = 4 * found * (floor**2 + (slope * distance) ** 2)
        added += (saturation * (found - level)) ** 2
        # The model's own error comes on top of the pipeline's, and is as large as it says.
        variance = own**2 + added + 0.005**2  # so that a crushed black does not outweigh the rest
        return np.mean(((found - wanted) ** 2 + own**2) / variance + np.log(variance))

    return np.abs(minimize(cost, [0.02, 0.2, 0.3], method="Nelder-Mead").x)


def fit_grey(groups):
    """Return the error of a flat spectrum at each knot, with every library weighted alike."""
    squares = []
    for spectra in groups:
        luminance = bandlift.simulate(bandlift.Cube(spectra[None], GRID))[0] @ LUMINANCE
        squares.append(np.mean((spectra - luminance[:, None]) ** 2 / luminance[:, None], axis=0))
    return np.interp(list(GREY_ERROR), GRID, np.sqrt(np.mean(squares, axis=0)))


if __name__ == "__main__":
    groups = libraries(Path(os.environ["BANDLIFT_DATA"]))
    tone = fit_tone(np.concatenate(groups), np.random.default_rng(0))
    print("TONE_FLOOR, TONE_SLOPE, SATURATION =", ", ".join(f"{term:.3f}" for term in tone))
    print("GREY_ERROR =", dict(zip(GREY_ERROR, fit_grey(groups).round(2).tolist(), strict=True)))
