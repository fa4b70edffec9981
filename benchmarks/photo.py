"""The default photo method: accuracy, speed beside a matrix product, and peak memory.

Run: python benchmarks/photo.py [bundled] [speed] [memory]. The data comes from BANDLIFT_DATA.
"""

import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import cv2
import numpy as np

import bandlift
from bandlift.calibration._chart.target import chart_spectra

DATA = Path(os.environ["BANDLIFT_DATA"])
CAMERA = DATA / "cameras/nikon_d700.csv"
GRID = np.arange(400.0, 701.0, 10.0)
PEAK = """
import sys
from bandlift.cli import main
main(sys.argv[1:], standalone_mode=False)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def fastest(job):
    return min(timeit.repeat(job, number=1, repeat=5))


def bundled(folder):
    chips = bandlift.read_spectra(DATA / "spectra/test-only/munsell.reflect").resampled(GRID)
    tests = {"Munsell": chips, "ColorChecker": bandlift.Cube(chart_spectra(GRID)[None], GRID)}
    for name, truth in tests.items():
        for label, camera, lamp in (("D700, E", CAMERA, "E"), ("sRGB, D65", None, "D65")):
            photo = bandlift.simulate(truth, camera, lamp)
            cube = bandlift.recover(photo, camera=camera, illuminant=lamp, std=True)
            print(
                f"{name}, {label}: RMSE {bandlift.rmse(cube, truth, scale=255):.2f}, "
                f"SAM {bandlift.sam(cube, truth):.2f}, inside {bandlift.coverage(cube, truth):.0%}"
            )


def speed(folder):
    scene = bandlift.read_cube(DATA / "cave/pompoms_ms")
    small = bandlift.simulate(scene, CAMERA)
    large, matrix = np.tile(small, (6, 8, 1)), np.ones((3, 31), np.float32)
    product = fastest(lambda: large.reshape(-1, 3) @ matrix)
    plain = fastest(lambda: bandlift.recover(large, camera=CAMERA))
    with_std = fastest(lambda: bandlift.recover(large, camera=CAMERA, std=True))
    print(f"12.6 MP: {plain:.2f} s, {plain / product:.2f} times rgb @ matrix")
    print(f"12.6 MP with std: {with_std:.2f} s, {with_std / plain:.2f} times without")
    print(f"512 x 512: {1e3 * fastest(lambda: bandlift.recover(small, camera=CAMERA)):.0f} ms")

    sixteen = bandlift.Camera(GRID, np.exp(-(((GRID - GRID[::2, None]) / 25) ** 2)))
    stack = bandlift.simulate(scene, sixteen, noise=0.005)
    print(
        f"512 x 512, 16 channels: {fastest(lambda: bandlift.recover(stack, camera=sixteen)):.2f} s"
    )

    words = [sys.executable, "-m", "bandlift", "recover", jpeg(folder, 512, 512), "-o", "a.hdr"]
    whole = fastest(
        lambda: subprocess.run([*words, "--overwrite"], cwd=folder, capture_output=True, check=True)
    )
    print(f"The whole command on a 512 x 512 JPEG: {whole:.2f} s")


def jpeg(folder, rows, columns):
    picture = cv2.resize(cv2.imread(str(DATA / "photos/Landscape_1.jpg")), (columns, rows))
    cv2.imwrite(str(folder / "photo.jpg"), picture)
    return folder / "photo.jpg"


def memory(folder):
    words = [sys.executable, "-c", PEAK, "recover", jpeg(folder, 4000, 6000), "-o", "large.hdr"]
    start = timeit.default_timer()
    peak = int(subprocess.check_output(words, cwd=folder)) / 1024
    seconds, size = timeit.default_timer() - start, sum(f.stat().st_size for f in folder.iterdir())
    print(f"24 MP JPEG to {size / 1e9:.1f} GB with std: {seconds:.1f} s, peak {peak:.0f} MiB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (bundled, speed, memory)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
