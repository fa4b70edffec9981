"""What spots and a coarse cube buy on CAVE, and what they cost.

Each half of the scenes is recovered with a model trained on the other half.
"""

import cv2
import numpy as np
from _measure import cave_scene, cost, run_parts, table, timed
from captures import scenes_and_models

import bandlift
from bandlift import Cube, Spots

KNOWN = {"camera": "Nikon D700", "illuminant": "D65"}


def binned(values, ratio):
    return np.dstack(
        [
            cv2.resize(band, None, fx=1 / ratio, fy=1 / ratio, interpolation=cv2.INTER_AREA)
            for band in np.moveaxis(values, -1, 0)
        ]
    )


def spots_at(scene, places):
    spectra = [scene.data[y - 1 : y + 2, x - 1 : x + 2].mean(axis=(0, 1)) for x, y in places]
    return Spots(places, spectra, scene.wavelengths, size=3)


def rough_scan(scene, rng):
    """Return a cube binned 16 times, from a view that is shifted, turned, blurred and noisy."""
    pose = cv2.getRotationMatrix2D((240, 240), 2, 1.05) + np.array([[0, 0, 5], [0, 0, -3]])
    planes = np.moveaxis(scene.data, -1, 0).copy()
    moved = [cv2.warpAffine(p, pose, p.shape, borderMode=cv2.BORDER_REFLECT) for p in planes]
    blurred = np.dstack([cv2.GaussianBlur(plane, (0, 0), 4) for plane in moved])
    return Cube(rng.normal(binned(blurred, 16), 0.002), scene.wavelengths)


def accuracy():
    rng, scores = np.random.default_rng(0), {}
    for _, scene, model in scenes_and_models():
        scene = scene.window(slice(8, -8), slice(8, -8))
        photo, told = bandlift.simulate(scene, **KNOWN), KNOWN | {"model": model}
        cases = {"None": told}
        for count in (3, 12, 30):
            places = bandlift.suggest_spots(photo, count, size=3, **told)
            cases[f"{count} suggested spots"] = told | {"spots": spots_at(scene, places)}
        cases["12 spots at random"] = told | {
            "spots": spots_at(scene, rng.integers(1, 479, (12, 2)))
        }
        cases["A cube at 1/32 size"] = told | {
            "coarse": Cube(binned(scene.data, 32), scene.wavelengths)
        }
        cases["A turned, blurred, noisy one at 1/16; no camera"] = {
            "model": model,
            "coarse": rough_scan(scene, rng),
        }
        for name, options in cases.items():
            cube = bandlift.recover(photo, std=True, **options)
            row = bandlift.rmse(cube, scene, scale=255), bandlift.coverage(cube, scene)
            scores.setdefault(name, []).append(row)
    means = {name: np.mean(rows, axis=0) for name, rows in scores.items()}
    rows = [(name, f"{error:.1f}", f"{held:.0%}") for name, (error, held) in means.items()]
    table("Evidence | RMSE | Coverage", rows)


def speed():
    scene = cave_scene("stuffed_toys").window(slice(8, -8), slice(8, -8))
    photo = np.tile(bandlift.simulate(scene, **KNOWN), (6, 8, 1))
    places = np.random.default_rng(0).integers(1, 495, (24, 2))
    coarse = Cube(np.tile(binned(scene.data, 16), (6, 8, 1)), scene.wavelengths)
    matrix = np.ones((3, 31), np.float32)
    floor = timed(lambda: photo.reshape(-1, 3) @ matrix, runs=3).wall
    cases = {"24 spots": {"spots": spots_at(scene, places)}, "a coarse cube": {"coarse": coarse}}
    for name, evidence in cases.items():
        wall = timed(lambda given=evidence: bandlift.recover(photo, **KNOWN, **given), runs=2).wall
        cost(f"12 MP with {name}", f"{wall:.1f} s, {wall / floor:.0f} products")


if __name__ == "__main__":
    run_parts(accuracy, speed)
