"""Indices and tables: how often the 90% intervals hold, what a map costs, and a folder's memory.

The spectra are the first 30 of each library, which no model or setting here was fitted to.
"""

import warnings
from functools import partial

import numpy as np
from _measure import cave_scene, data_path, isolated, run_parts, table, timed
from PIL import Image

import bandlift
from bandlift import Capture, Cube, Reduction, Spots, recover, region_index, simulate
from bandlift.cli import main

GRID = np.arange(400, 701, 10)
INDICES = ("R660/R540", "R580/R560", "(R680-R500)/(R680+R500)", "R460/R500")
CAMERA = "Nikon D700"
PATCH = 12

warnings.simplefilter("ignore", bandlift.Caveat)
np.seterr(invalid="ignore")  # an interval may be unbounded


def report(name, cube, reference, regions):
    """Print how often each index's interval holds."""
    cells = []
    for index in INDICES:
        true = np.array([region_index(reference, index, region).value for region in regions])
        found = [region_index(cube, index, region) for region in regions]
        low, high = np.array([(one.low, one.high) for one in found]).T
        cells.append(f"{np.mean((low <= true) & (true <= high)):.0%}")
    table(" | ".join(["Cube", *INDICES]), [(name.capitalize(), *cells)])


def coverage():
    paths = sorted(data_path("spectra/libraries").glob("*.csv"))
    spectra = np.vstack([np.loadtxt(p, delimiter=",", skiprows=1)[:31, 1:31].T for p in paths])
    patches = np.random.default_rng(0).permutation(spectra).reshape(10, 15, -1)
    scene = Cube(
        patches.repeat(PATCH, 0).repeat(PATCH, 1), GRID, None, None, {"quantity": "reflectance"}
    )
    regions = [(PATCH * x + 4, PATCH * y + 4, 4, 4) for y in range(10) for x in range(15)]
    day, lamp = (simulate(scene, camera=CAMERA, illuminant=n, noise=0.001) for n in ("D65", "A"))
    recovered = partial(recover, camera=CAMERA, std=True)
    places = bandlift.suggest_spots(day, 12, size=3, camera=CAMERA)
    spots = Spots(places, scene.data[places[:, 1], places[:, 0]], GRID, size=3)
    cubes = {
        "one photo": recovered(day),
        "two lamps": recovered([Capture(day), Capture(lamp, illuminant="A")]),
        "twelve spots": recovered(day, spots=spots),
        "a coarse cube": recovered(day, coarse=Reduction(binning=20).apply(scene)),
        "every other band": Reduction(bands=GRID[::2]).apply(recovered(day)),
    }
    for name, cube in cubes.items():
        report(name, cube, scene, regions)


def video():
    """A CAVE scene that pans, with a third of its bands in each frame."""
    scene = cave_scene("pompoms")
    dense = [scene.window(slice(150, 310), slice(100 + 3 * n, 260 + 3 * n)) for n in range(7)]
    frames = [Cube(c.data[..., n % 3 :: 3], GRID[n % 3 :: 3]) for n, c in enumerate(dense)]
    restored = list(bandlift.restore(frames, std=True))
    points = [(x, y) for y in range(5, 160, 12) for x in range(5, 160, 12)]
    report("a restored frame", restored[3], dense[3], points)


def maps():
    scene = cave_scene("pompoms")
    photo = np.tile(simulate(scene), (2, 2, 1))
    recovery = timed(lambda: recover(photo, std=True), 2)
    cube, points = recovery.result, np.random.default_rng(0).integers(8, 500, (200, 2))
    for index in INDICES:
        found = timed(partial(bandlift.index_map, cube, index))
        exact = np.array([[(r := region_index(cube, index, p)).low, r.high] for p in points])
        misses = np.abs(found.result[points[:, 1], points[:, 0], 1:] - exact).max(axis=1)
        median, high = np.nanpercentile(misses / np.ptp(exact, axis=1), (50, 95))
        print(
            f"{index}: 1 MP takes {found.cpu:.2f} s of CPU (its recovery {recovery.cpu:.2f}); ends "
            f"miss region_index's by {median:.0%} of the width ({high:.0%} at the 95th percentile)"
        )


def tabulate(folder):
    words = ["--rectangle", "10,10,60,60", "--index", INDICES[0], "-o", f"{folder}.csv"]
    main(["spectrum", str(folder), *words], standalone_mode=False)


def memory(scratch):
    rng = np.random.default_rng(0)
    for count in (10, 1000):
        (folder := scratch / str(count)).mkdir()
        for number in range(count):
            picture = Image.fromarray(rng.integers(20, 240, (6, 8, 3), np.uint8))
            picture.resize((320, 240)).save(folder / f"leaf{number}.jpg")
        print(f"{count} photos, each:", isolated(partial(tabulate, folder)).per(count), flush=True)


if __name__ == "__main__":
    run_parts(coverage, video, maps, memory)
