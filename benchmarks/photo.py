"""The default photo method: accuracy, speed beside a matrix product, and peak memory.

Run: python benchmarks/photo.py [bundled] [speed] [memory]. The data comes from BANDLIFT_DATA.
"""

import subprocess
import sys
from functools import partial

import cv2
import numpy as np
from _measure import cave_scene, data_path, isolated, run_parts, timed

import bandlift
from bandlift.calibration._charts import chart_spectra
from bandlift.cli import main

CAMERA = data_path("cameras/nikon_d700.csv")
GRID = np.arange(400.0, 701.0, 10.0)


def bundled():
    chips = bandlift.read_spectra(data_path("spectra/test-only/munsell.reflect")).resampled(GRID)
    tests = {"Munsell": chips, "ColorChecker": bandlift.Cube(chart_spectra(GRID)[None], GRID)}
    for name, truth in tests.items():
        for label, camera, illuminant in (("D700, E", CAMERA, "E"), ("sRGB, D65", None, "D65")):
            photo = bandlift.simulate(truth, camera, illuminant)
            cube = bandlift.recover(photo, camera=camera, illuminant=illuminant, std=True)
            print(
                f"{name}, {label}: RMSE {bandlift.rmse(cube, truth, scale=255):.2f}, "
                f"SAM {bandlift.sam(cube, truth):.2f}, inside {bandlift.coverage(cube, truth):.0%}"
            )


def speed(folder):
    scene = cave_scene("pompoms")
    small = bandlift.simulate(scene, CAMERA)
    large, matrix = np.tile(small, (6, 8, 1)), np.ones((3, 31), np.float32)
    product = timed(lambda: large.reshape(-1, 3) @ matrix, 5).wall
    plain = timed(lambda: bandlift.recover(large, camera=CAMERA), 5).wall
    with_std = timed(lambda: bandlift.recover(large, camera=CAMERA, std=True), 5).wall
    print(f"12.6 MP: {plain:.2f} s, {plain / product:.2f} times rgb @ matrix")
    print(f"12.6 MP with std: {with_std:.2f} s, {with_std / plain:.2f} times without")
    seconds = timed(lambda: bandlift.recover(small, camera=CAMERA), 5).wall
    print(f"512 x 512: {1e3 * seconds:.0f} ms")

    sixteen = bandlift.Camera(GRID, np.exp(-(((GRID - GRID[::2, None]) / 25) ** 2)))
    stack = bandlift.simulate(scene, sixteen, noise=0.005)
    seconds = timed(lambda: bandlift.recover(stack, camera=sixteen), 5).wall
    print(f"512 x 512, 16 channels: {seconds:.2f} s")

    words = [sys.executable, "-m", "bandlift", "recover", jpeg(folder, 512, 512), "-o", "a.hdr"]
    run = partial(subprocess.run, cwd=folder, capture_output=True, check=True)
    whole = timed(lambda: run([*words, "--overwrite"]), 5).wall
    print(f"The whole command on a 512 x 512 JPEG: {whole:.2f} s")


def jpeg(folder, rows, columns):
    picture = cv2.resize(cv2.imread(str(data_path("photos/Landscape_1.jpg"))), (columns, rows))
    cv2.imwrite(str(folder / "photo.jpg"), picture)
    return folder / "photo.jpg"


def command(*words):
    main([str(word) for word in words], standalone_mode=False)


def memory(folder):
    cost = isolated(partial(command, "recover", jpeg(folder, 4000, 6000), "-o", folder / "a.hdr"))
    size = sum(file.stat().st_size for file in folder.iterdir()) / 1e9
    print(f"24 MP JPEG to {size:.1f} GB with std: {cost.wall:.1f} s, peak {cost.peak_mib:.0f} MiB")


if __name__ == "__main__":
    run_parts(bundled, speed, memory)
