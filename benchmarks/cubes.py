"""Cube files: speed beside plain reads and writes, memory when streaming, and size on disk.

Run: python benchmarks/cubes.py [speed] [memory] [sizes]. The sizes need BANDLIFT_DATA.
"""

from functools import partial
from pathlib import Path

import numpy as np
import spectral
from _measure import cave_scene, isolated, run_parts, timed

import bandlift
from bandlift.formats.cubes import convert_cube, write_strips

GRID = np.arange(400, 701, 10)


def random_strip() -> bandlift.Cube:
    return bandlift.Cube(np.random.default_rng(0).random((32, 2000, len(GRID)), np.float32), GRID)


def speed(folder: Path) -> None:
    def empty() -> None:
        for old in folder.iterdir():
            old.unlink()

    strip = random_strip()
    count, path = 64, folder / "a.hdr"

    def plain() -> None:
        with (folder / "plain").open("wb") as file:
            for _ in range(count):
                file.write(strip.data.data)

    floor = timed(plain, 3, empty).wall
    ours = timed(lambda: write_strips([strip] * count, path, rows=32 * count), 3, empty).wall
    size = count * strip.data.nbytes / 1e6
    print(f"ENVI write, {size:.0f} MB: {ours:.2f} s, {ours / floor:.2f} times plain writes")
    ours = timed(lambda: bandlift.read_cube(path), 3).wall
    floor = timed(lambda: np.fromfile(folder / "a.img", np.float32), 3).wall
    peer = timed(lambda: spectral.open_image(str(path)).load(), 3).wall
    print(f"ENVI read: {ours / floor:.2f} times numpy.fromfile, {ours / peer:.2f} times spectral")
    pixel = strip.window(slice(1), slice(1))
    small = timed(lambda: bandlift.write_cube(pixel, folder / "b.hdr"), 3, empty).wall
    print(f"Staging and publishing one ENVI cube: {small * 1e3:.1f} ms")


def memory(folder: Path) -> None:
    strip = random_strip()
    for count in (16, 160):
        write_strips([strip] * count, folder / "m.hdr", rows=32 * count, overwrite=True)
        for source, output in (("hdr", "zarr"), ("zarr", "v73.mat"), ("v73.mat", "hdr")):
            paths = folder / f"m.{source}", folder / f"m.{output}"
            peak = isolated(partial(convert_cube, *paths, overwrite=True)).peak_mib
            size = count * strip.data.nbytes / 1e6
            print(f"convert {size:.0f} MB, .{source} to .{output}: peak {peak:.0f} MiB")


def sizes(folder: Path) -> None:
    cube = bandlift.recover(bandlift.simulate(cave_scene("flowers"), noise=0.005), std=True)
    for suffix in (".zarr", ".tif", ".npz"):
        for storage in ("uint16", "compressed", "uint16-compressed"):
            path = folder / f"{storage}{suffix}"
            bandlift.write_cube(cube, path, storage=storage)
            size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
            print(f"{suffix} {storage}: {size / (2 * cube.data.nbytes):.0%} of float32")


if __name__ == "__main__":
    run_parts(speed, memory, sizes)
