"""Reading and writing spectra, in CPU time beside the library's own call, which is told the layout.

Run: python benchmarks/spectra_files.py [folders] [tables]
"""

import json
from pathlib import Path

import numpy as np
import openpyxl
import scipy.io
from _measure import cost, run_parts, timed

import bandlift

GRID = np.arange(400, 701, 10)


def made_up(count: int, grid: np.ndarray) -> np.ndarray:
    """Return the wavelengths and `count` spectra in per cent, as columns."""
    edge, low, high = np.random.default_rng(0).uniform((420, 2, 20), (680, 20, 90), (count, 3)).T
    return np.column_stack([grid, low + (high - low) / (1 + np.exp((edge - grid[:, None]) / 20))])


def compare(label: str, ours, peer, repeats: int = 1) -> None:
    own, other = (
        min(timed(lambda job=job: [job() for _ in range(repeats)]).cpu for _ in range(3)) / repeats
        for job in (ours, peer)
    )
    cost(label, f"{1e3 * own:,.0f} ms of CPU, {own / other:.1f} times its library's")


def folders(scratch: Path) -> None:
    for count, grid in ((1000, GRID), (200, np.linspace(350, 1000, 2048))):
        (folder := scratch / str(count)).mkdir()
        table = made_up(count, grid)
        for number in range(1, count + 1):
            columns = table[:, [0, number]]
            np.savetxt(folder / f"{number}.csv", columns, "%.4f", ",", header="nm,R", comments="")
        compare(
            f"Reading {count:,} spectra files of {len(grid):,} rows",
            lambda folder=folder: bandlift.read_spectra(folder),
            lambda folder=folder: [
                np.loadtxt(p, delimiter=",", skiprows=1) for p in folder.iterdir()
            ],
        )


def tables(scratch: Path) -> None:
    compare_forms(scratch, made_up(24, GRID).round(4), repeats=20)
    compare_forms(scratch, made_up(1000, np.arange(380, 781, 2)).round(4), repeats=1)


def compare_forms(scratch: Path, table: np.ndarray, repeats: int) -> None:
    csv, rows, xlsx = scratch / "a.csv", scratch / "rows.csv", scratch / "a.xlsx"
    document, mat, output = scratch / "a.json", scratch / "a.mat", scratch / "out.csv"
    np.savetxt(csv, table, "%.4f", ",")
    np.savetxt(rows, table.T, "%.4f", ",")
    variables = {"wavelength": table[:, 0].tolist(), "data": table[:, 1:].tolist()}
    document.write_text(json.dumps(variables))
    scipy.io.savemat(mat, variables)
    book = openpyxl.Workbook()
    for row in table.tolist():
        book.active.append(row)
    book.save(xlsx)
    peers = {
        csv: lambda: np.loadtxt(csv, delimiter=","),
        rows: lambda: np.loadtxt(rows, delimiter=","),
        document: lambda: np.array(json.loads(document.read_text())["data"]),
        mat: lambda: scipy.io.loadmat(mat),
        xlsx: lambda: list(openpyxl.load_workbook(xlsx, read_only=True).active.values),
    }
    size = f"{table.shape[1] - 1:,} spectra"
    for path, peer in peers.items():
        compare(f"{size}, {path.name}", lambda p=path: bandlift.read_spectra(p), peer, repeats)
    spectra = bandlift.read_spectra(csv)
    compare(
        f"{size}, written",
        lambda: bandlift.write_spectra(spectra, output, overwrite=True),
        lambda: np.savetxt(output, table, "%.7g", ","),
        repeats,
    )


if __name__ == "__main__":
    run_parts(folders, tables)
