"""The default photo method: accuracy, speed beside a matrix product, and peak memory.

Run: python benchmarks/photo.py [bundled] [speed] [memory]. The data comes from BANDLIFT_DATA.
"""

import os
import subprocess
import sys
from functools import partial

import cv2
import numpy as np
from _measure import cave_scene, cost, data_path, isolated, run_parts, table, timed

import bandlift
from bandlift.calibration._charts import chart_spectra
from bandlift.cli import main

CAMERA = data_path("cameras/nikon_d700.csv")
GRID = np.arange(400.0, 701.0, 10.0)


def bundled():
    chips = bandlift.read_spectra(data_path("spectra/test-only/munsell.reflect")).resampled(GRID)
    tests = {"Munsell": chips, "ColorChecker": bandlift.Cube(chart_spectra(GRID)[None], GRID)}
    for name, truth in tests.items():
        cube = bandlift.recover(bandlift.simulate(truth), std=True)
        errors = f"{bandlift.rmse(cube, truth, scale=255):.1f} / {bandlift.sam(cube, truth):.1f}"
        row = name, errors, f"{bandlift.coverage(cube, truth):.0%}"
        table("Spectra | RMSE / SAM | Coverage", [row])


def speed(folder):
    scene = cave_scene("pompoms")
    small = bandlift.simulate(scene, CAMERA)
    large, matrix = np.tile(small, (6, 8, 1)), np.ones((3, 31), np.float32)
    product = timed(lambda: large.reshape(-1, 3) @ matrix, 5).wall
    plain = timed(lambda: bandlift.recover(large, camera=CAMERA), 5).wall
    with_std = timed(lambda: bandlift.recover(large, camera=CAMERA, std=True), 5).wall
    measured = f"{plain:.2f} s, {plain / product:.1f} products; {with_std:.2f} s"
    cost("A 12 MP photo in memory; with `std`", measured)
    seconds = timed(lambda: bandlift.recover(small, camera=CAMERA), 5).wall
    print(f"512 x 512: {1e3 * seconds:.0f} ms")

    sixteen = bandlift.Camera(GRID, np.exp(-(((GRID - GRID[::2, None]) / 25) ** 2)))
    stack = bandlift.simulate(scene, sixteen, noise=0.005)
    seconds = timed(lambda: bandlift.recover(stack, camera=sixteen), 5).wall
    print(f"512 x 512, 16 channels: {seconds:.2f} s")

    words = [sys.executable, "-m", "bandlift", "recover", jpeg(folder, 512, 512), "-o", "a.hdr"]
    run = partial(subprocess.run, cwd=folder, capture_output=True, check=True)
    whole = timed(lambda: run([*words, "--overwrite"]), 5).wall
    uncompiled = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    first = timed(lambda: run([*words, "--overwrite"], env=uncompiled)).wall
    cost("The command on a small JPEG; its first run ever", f"{whole:.1f} s; {first:.1f} s")


def jpeg(folder, rows, columns):
    picture = cv2.resize(cv2.imread(str(data_path("photos/Landscape_1.jpg"))), (columns, rows))
    cv2.imwrite(str(folder / "photo.jpg"), picture)
    return folder / "photo.jpg"


def command(*words):
    main([str(word) for word in words], standalone_mode=False)


def memory(folder):
    used = isolated(partial(command, "recover", jpeg(folder, 4000, 6000), "-o", folder / "a.hdr"))
    size = sum(file.stat().st_size for file in folder.iterdir()) / 1e9
    cost(f"A 24 MP JPEG to {size:.0f} GB of ENVI", f"{used.wall:.0f} s, {used.peak_mib:.0f} MiB")


if __name__ == "__main__":
    run_parts(bundled, speed, memory)
