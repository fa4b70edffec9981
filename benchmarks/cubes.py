"""Cube files: speed beside plain reads and each library, memory when streaming, and size on disk.

Run: python benchmarks/cubes.py [speed] [libraries] [memory] [sizes]. Sizes need BANDLIFT_DATA.
"""

import shutil
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import OpenEXR
import scipy.io
import spectral
import tifffile
import zarr
from _measure import cave_scene, cost, isolated, run_parts, timed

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


def cpu_seconds(job, before=None) -> float:
    return timed(job, 4, before).cpu


def report(label: str, ours: float, peer: float) -> None:
    print(f"{label}: {ours * 1e3:.1f} ms, {ours / peer:.1f} times the library's {peer * 1e3:.1f}")


def save_hdf5(path: Path, values: np.ndarray) -> None:
    with h5py.File(path, "w") as file:
        file["data"], file["wavelengths"] = values, GRID


def read_hdf5(path: Path) -> np.ndarray:
    with h5py.File(path) as file:
        return file["data"][()]


def save_exr(path: Path, values: np.ndarray) -> None:
    planes = {f"T.{nm}nm": values[..., band].copy() for band, nm in enumerate(GRID)}
    OpenEXR.File({"compression": OpenEXR.NO_COMPRESSION}, planes).write(str(path))


def save_folder(path: Path, values: np.ndarray) -> None:
    path.mkdir()
    for band, nm in enumerate(GRID):
        tifffile.imwrite(path / f"{nm}nm.tif", values[..., band])


# Each library's own calls, to write (rows, columns, bands) and to read what bandlift wrote.
PEERS = {
    "a.hdr": (
        lambda path, values: spectral.envi.save_image(str(path), values),
        lambda path: spectral.open_image(str(path)).load(),
    ),
    "a.npy": (np.save, np.load),
    "a.npz": (np.savez, lambda path: np.load(path)["data"]),
    "a.mat": (lambda path, values: scipy.io.savemat(path, {"data": values}), scipy.io.loadmat),
    "a.v73.mat": (lambda path, values: save_hdf5(path, values.T), read_hdf5),
    "a.h5": (save_hdf5, read_hdf5),
    "a.tif": (partial(tifffile.imwrite, planarconfig="contig"), tifffile.imread),
    "a.ome.tif": (lambda path, v: tifffile.imwrite(path, v.transpose(2, 0, 1)), tifffile.imread),
    "a.exr": (save_exr, lambda path: OpenEXR.File(str(path), separate_channels=True)),
    "a.zarr": (
        lambda path, values: zarr.create_array(path, data=values, compressors=None),
        lambda path: zarr.open(path)["data"][...],
    ),
    "a": (save_folder, lambda path: [tifffile.imread(file) for file in path.glob("*.tif")]),
}


def libraries(folder: Path) -> None:
    def empty() -> None:
        shutil.rmtree(folder)
        folder.mkdir()

    for side in (32, 512):
        cube = bandlift.Cube(np.random.default_rng(0).random((side, side, len(GRID)), "f4"), GRID)
        for name, (write, read) in PEERS.items():
            path = folder / name
            peer = cpu_seconds(partial(write, path, cube.data), empty)
            if name != "a.h5":
                ours = cpu_seconds(partial(bandlift.write_cube, cube, path), empty)
                report(f"Write {name}, {side} pixels a side", ours, peer)
            ours = cpu_seconds(partial(bandlift.read_cube, path))
            report(f"Read {name}, {side} pixels a side", ours, cpu_seconds(partial(read, path)))
    for count, side in ((500, 32), (20, 1024)):
        empty()
        clips(folder, np.random.default_rng(0).integers(0, 4096, (count, side, side), "u2"))


def clips(folder: Path, images: np.ndarray) -> None:
    """A clip's frames are float32 on a scale of 0-1, so the library's images are scaled too."""
    np.save(folder / "clip.npy", images)
    tifffile.imwrite(folder / "clip.tif", images)
    tifffile.imwrite(folder / "zlib.ome.tif", images, compression="zlib", metadata={"axes": "TYX"})
    (folder / "images").mkdir()
    for number, image in enumerate(images):
        tifffile.imwrite(folder / f"images/{number}.tif", image)
    readers = dict.fromkeys(("clip.tif", "zlib.ome.tif"), tifffile.imread) | {
        "clip.npy": np.load,
        "images": lambda path: [tifffile.imread(file) for file in path.iterdir()],
    }
    for name, read in readers.items():
        path, schedule = folder / name, [GRID[:5]]
        ours = cpu_seconds(lambda p=path, s=schedule: [f.shape for f in bandlift.open_frames(p, s)])
        peer = cpu_seconds(lambda p=path, r=read: [(i / np.float32(65535)).shape for i in r(p)])
        report(f"Read {name}, {len(images)} images of {len(images[0])} pixels a side", ours, peer)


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
    for storage in ("compressed", "uint16-compressed"):
        shares = []
        for suffix in (".zarr", ".tif", ".npz"):
            path = folder / f"{storage}{suffix}"
            bandlift.write_cube(cube, path, storage=storage)
            size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
            shares.append(100 * size / (2 * cube.data.nbytes))
        cost(f"Storage as `{storage}`", f"{min(shares):.0f}-{max(shares):.0f}% of float32")


if __name__ == "__main__":
    run_parts(speed, libraries, memory, sizes)
