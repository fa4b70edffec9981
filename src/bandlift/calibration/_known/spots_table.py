"""A table of spots: a row for each place, with its spectrum or the instrument's file."""

from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np

from bandlift._aliases import Floats
from bandlift._caveats import caveat
from bandlift.calibration._known.spectra import on_grid
from bandlift.calibration._known.spots import Spots
from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.formats._spectra import read_spectra
from bandlift.formats._tables import read_rows

_HEADINGS = {
    **dict.fromkeys(("x", "column", "col"), "x"),
    **dict.fromkeys(("y", "row"), "y"),
    **dict.fromkeys(("name", "label", "spot", "sample", "id"), "name"),
    **dict.fromkeys(("file", "filename", "path", "spectrum"), "file"),
    "size": "size",
    "gain": "gain",  # `suggest spots` writes it, and it needs no reading
}

_Row = dict[str, str | float]


def read_places(path: Path) -> list[_Row]:
    """Return each row's ``name``, ``x``, ``y`` and any ``size``, whether measured yet or not."""
    rows = _named_cells(path)
    for number, row in enumerate(rows, 1):
        row["name"] = _text(row.get("name", number))
        if any(isinstance(row.get(axis, ""), str) for axis in "xy"):
            raise InputError(f"Spot {row['name']} in {path} needs numbers for both x and y.")
    return rows


def read_spots(path: Path) -> Spots:
    """Return a table's spots. The files that it names are found from its own folder."""
    rows = read_places(path)
    if any("file" in row for row in rows):
        if waiting := [str(row["name"]) for row in rows if "file" not in row]:
            caveat(f"{path.name} names no file for {', '.join(waiting)}, so those are not used.")
        rows = [row for row in rows if "file" in row]
        files = [path.parent / _text(row["file"]).replace("\\", "/") for row in rows]
        cubes = _from_files(files, [str(row["name"]) for row in rows], path)
        grid = max((cube.wavelengths for cube in cubes), key=np.ptp)
        spectra: Floats = np.array(
            [
                on_grid(cube.data[0, 0], cube.wavelengths, grid, file.name)
                for cube, file in zip(cubes, files, strict=True)
            ]
        )
    else:
        cubes = [_from_columns(path, len(rows))]
        grid, spectra = cubes[0].wavelengths, cubes[0].data
    quantities = {cube.metadata.get("quantity") for cube in cubes} - {None}
    if len(quantities) > 1:
        raise InputError(f"The files in {path} mix reflectance and radiance. Save them as one.")
    return Spots(
        [(row["x"], row["y"]) for row in rows],
        spectra,
        grid,
        np.array([row.get("size", 1) for row in rows], object),
        [str(row["name"]) for row in rows],
        next(iter(quantities), None),
    )


def _from_headings(path: Path) -> list[list[str | float]]:
    """Return the row of headings, and those under it. A title may stand above."""
    rows = read_rows(path)
    for index, row in enumerate(rows[:-1]):
        if {"x", "y"} <= {_HEADINGS.get(_word(cell)) for cell in row}:
            return rows[index:]
    raise InputError(
        f"{path} is not a table of spots. It needs the headings x and y, then either file or "
        "a wavelength for each column, and a row for each spot."
    )


def _named_cells(path: Path) -> list[_Row]:
    """Return each row's filled cells, under those headings that are not wavelengths."""
    headings, *rows = _from_headings(path)
    words = [_word(heading) for heading in headings]
    keys = [_HEADINGS.get(word) for word in words]
    unused = [
        _text(heading)
        for index, (heading, word, key) in enumerate(zip(headings, words, keys, strict=True))
        if (keys.index(key) < index if key else word and not any(map(str.isdigit, word)))
    ]
    if unused:
        caveat(f"These columns of {path.name} are not used: {', '.join(unused)}.")
    columns = {key: keys.index(key) for key in keys if key}
    return [
        {key: row[at] for key, at in columns.items() if at < len(row) and row[at] != ""}
        for row in rows
    ]


def _from_columns(path: Path, count: int) -> Cube:
    headings = _from_headings(path)[0]
    if sum(any(map(str.isdigit, _text(heading))) for heading in headings) < 2:
        raise InputError(
            f"{path} has places but no spectra. Name each spot's measurement in a column headed "
            "file, or add a column for each wavelength."
        )
    cube = read_spectra(path)
    if cube.shape[0] != count:
        raise InputError(f"{path} has {count} places but {cube.shape[0]} spectra. Give each one.")
    return cube


def _from_files(files: list[Path], names: list[str], table: Path) -> list[Cube]:
    """Return each row's spectrum: its file's only one, the one of its name, or the next in turn."""
    read, uses = cache(read_spectra), Counter(files)
    cubes = []
    for row, (file, name) in enumerate(zip(files, names, strict=True)):
        cube = read(file)
        labels, count = cube.metadata.get("labels", []), cube.shape[0]
        if labels.count(name) == 1:
            index = labels.index(name)
        elif count in (1, uses[file]):
            index = files[:row].count(file) % count
        else:
            raise InputError(
                f"{file} holds {count} spectra, and none is named {name}. In {table.name}, name "
                "each spot as its spectrum, or give that file a row for each of its spectra."
            )
        cubes.append(cube.window(slice(index, index + 1)))
    return cubes


def _text(cell: object) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell).strip()


def _word(heading: object) -> str:
    """Return a heading without its case and its unit."""
    return _text(heading).split("(")[0].split("[")[0].strip().lower()
