"""Training on a folder of one-spectrum files: the time for 1,000 and for 10,000.

Run: python benchmarks/spectra_files.py. NumPy's loadtxt, told the layout, is the peer.
"""

from pathlib import Path

import numpy as np
from _measure import run_parts, timed

import bandlift

GRID = np.arange(400, 701, 10)


def write_files(folder: Path, count: int) -> None:
    folder.mkdir()
    random = np.random.default_rng(0)
    for number in range(count):
        edge, low, high = random.uniform((420, 2, 20), (680, 20, 90))
        values = low + (high - low) / (1 + np.exp((edge - GRID) / 20))
        rows = "".join(f"{nm},{value:.3f}\n" for nm, value in zip(GRID, values, strict=True))
        (folder / f"sample_{number}.csv").write_text("nm,reflectance\n" + rows)


def load_plainly(folder: Path) -> None:
    for path in folder.iterdir():
        np.loadtxt(path, delimiter=",", skiprows=1)


def folders(scratch: Path) -> None:
    write_files(scratch / "warm", 50)
    bandlift.train(scratch / "warm")
    for count in (1000, 10_000):
        write_files(folder := scratch / str(count), count)
        training = timed(lambda folder=folder: bandlift.train(folder))
        peer = timed(lambda folder=folder: load_plainly(folder))
        print(
            f"{count:,} files: train {training.wall:.1f} s ({training.cpu:.1f} s of CPU); "
            f"loadtxt {peer.cpu:.2f} s of CPU"
        )


if __name__ == "__main__":
    run_parts(folders)
