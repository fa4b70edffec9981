"""Spot readings: spectra measured at chosen places in a photo, and the table that lists them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile
from numbers import Real
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Floats
from bandlift._caveats import caveat
from bandlift._wavelengths import on_grid, sorted_grid
from bandlift.cube import Cube, check_quantity
from bandlift.errors import InputError
from bandlift.formats._sheets import Cell, cell_text, read_rows
from bandlift.formats._spectra import read_spectra

_HEADINGS = {
    **dict.fromkeys(("x", "column", "col"), "x"),
    **dict.fromkeys(("y", "row"), "y"),
    **dict.fromkeys(("name", "label", "spot", "sample", "id"), "name"),
    **dict.fromkeys(("file", "filename", "path", "spectrum"), "file"),
    "size": "size",
    "gain": "gain",  # `suggest spots` writes it, and it needs no reading
}


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Spots:
    """Spectra that were measured at some places in a photo, as with a hand-held spectrometer.

    Attributes:
        places: The (x, y) of each spot, in pixels from the top left of the upright photo.
        spectra: (spots, bands). Reflectance is in 0-1, and NaN marks a band that was not measured.
        wavelengths: In nm.
        size: Each spot is the mean of a square this many pixels wide. Give one, or one for each.
        names: What messages call the spots. By default their numbers, from 1.
        quantity: ``"reflectance"`` or ``"radiance"``, if it is known.

    Example:
        >>> import numpy as np
        >>> from bandlift import Spots, recover
        >>> grey = Spots([(3, 2)], [[0.25, 0.25]], [400, 700])
        >>> cube = recover(np.full((4, 6, 3), 0.6), spots=grey)
        >>> round(float(cube.band(550)[0, 0]), 2)
        0.25
    """

    places: Array
    spectra: Floats
    wavelengths: Floats
    size: Array
    names: tuple[str, ...]
    quantity: str | None

    def __init__(
        self,
        places: ArrayLike,
        spectra: ArrayLike,
        wavelengths: ArrayLike,
        size: ArrayLike = 1,
        names: Sequence[str] | None = None,
        quantity: str | None = None,
    ) -> None:
        check_quantity(quantity)
        grid, order = sorted_grid(wavelengths, "the spots")
        try:
            points, values = (np.array(a, float, ndmin=2) for a in (places, spectra))
        except (TypeError, ValueError) as error:
            raise InputError("The spots' places and spectra must be tables of numbers.") from error
        if points.shape[1:] != (2,) or not len(points) or not np.all(np.abs(points) < 2**31):
            raise InputError("Give each spot's place as two numbers, x and y, and at least one.")
        if values.shape[1:-1] == (1,):  # as `read_spectra` returns them
            values = values[:, 0]
        if values.shape != (len(points), len(grid)):
            raise InputError(
                f"There are {len(points)} places and {len(grid)} wavelengths, but the spectra are "
                f"shaped {values.shape}. Give a row for each place and a column for each band."
            )
        sizes = np.array(size, object, ndmin=1)
        if sizes.shape not in ((1,), (len(points),)):
            raise InputError(f"Give one size for all {len(points)} spots, or one for each.")
        labels = tuple(map(str, range(1, len(points) + 1) if names is None else names))
        if len(labels) != len(points):
            raise InputError(f"There are {len(points)} spots but {len(labels)} names.")
        vars(self).update(
            places=np.floor(points + 0.5).astype(int),
            spectra=np.where(np.isfinite(values), values, np.nan)[:, order],
            wavelengths=grid,
            size=np.resize([checked_size(side) for side in sizes], len(points)),
            names=labels,
            quantity=quantity,
        )

    def __len__(self) -> int:
        return len(self.places)

    def __repr__(self) -> str:
        return f"<Spots: {len(self)} places, {len(self.wavelengths)} bands>"


def checked_size(size: object) -> int:
    """Return a spot's size, or refuse one that is not a whole number of pixels."""
    if not isinstance(size, Real) or not 1 <= float(size) < 2**31 or float(size) % 1:
        raise InputError(f"A spot's size is {size}. Give a whole number of pixels, from 1.")
    return int(float(size))


def read_places(path: Path) -> list[dict[str, Cell]]:
    """Return each row's filled cells by heading, with ``name``, ``x``, ``y`` and any ``size``.

    The spots need not have been measured yet. A title may stand above the headings.
    """
    table = list(dropwhile(lambda line: not {"x", "y"} <= set(map(_key, line)), read_rows(path)))
    if len(table) < 2:
        raise InputError(
            f"{path} is not a table of spots. It needs the headings x and y, then either file or "
            "a wavelength for each column, and a row for each spot."
        )
    keys = list(map(_key, table[0]))
    columns = {key: keys.index(key) for key in keys if key}
    unused = [cell for at, cell in enumerate(table[0]) if cell and at not in columns.values()]
    if unused:
        caveat(f"These columns of {path.name} are not used: {', '.join(map(cell_text, unused))}.")
    rows = []
    for number, line in enumerate(table[1:], 1):
        row = {key: line[at] for key, at in columns.items() if at < len(line) and line[at] != ""}
        row["name"] = cell_text(row.get("name", str(number)))
        if any(isinstance(row.get(axis, ""), str) for axis in "xy"):
            raise InputError(f"Spot {row['name']} in {path} needs numbers for both x and y.")
        rows.append(row)
    return rows


def _key(heading: Cell) -> str | None:
    """Return what a heading stands for, whatever its case and unit. A wavelength is itself."""
    text = cell_text(heading)
    word = text.split("(")[0].split("[")[0].strip().lower()
    return _HEADINGS.get(word, text if any(map(str.isdigit, text)) else None)


def read_spots(path: Path) -> Spots:
    """Return a table's spots. The files that it names are found from its own folder."""
    rows = read_places(path)
    if any("file" in row for row in rows):
        if waiting := [str(row["name"]) for row in rows if "file" not in row]:
            caveat(f"{path.name} names no file for {', '.join(waiting)}, so those are not used.")
        rows = [row for row in rows if "file" in row]
        files = [path.parent / cell_text(row["file"]).replace("\\", "/") for row in rows]
        cubes = _from_files(files, [str(row["name"]) for row in rows], path)
        grid = max((cube.wavelengths for cube in cubes), key=np.ptp)
        spectra: Floats = np.array([on_grid(c.data[0, 0], c.wavelengths, grid) for c in cubes])
    elif len({key for row in rows for key in row} - set(_HEADINGS)) < 2:
        raise InputError(
            f"{path} has places but no spectra. Name each spot's measurement in a column headed "
            "file, or add a column for each wavelength."
        )
    else:
        cubes = [read_spectra(path)]
        grid, spectra = cubes[0].wavelengths, cubes[0].data
    if len(spectra) != len(rows):
        raise InputError(
            f"{path} has {len(rows)} places but {len(spectra)} spectra. Give each one."
        )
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


def _from_files(files: list[Path], names: list[str], table: Path) -> list[Cube]:
    """Return each row's spectrum: its file's only one, the one of its name, or the next in turn."""
    uses = Counter(files)
    read = {file: read_spectra(file) for file in uses}
    # A black in per cent looks like a fraction, so the unit is judged from all the files together.
    if len(singles := [file for file, cube in read.items() if cube.shape[0] == 1]) > 1:
        together = read_spectra(singles)
        read |= {file: together.window(slice(row, row + 1)) for row, file in enumerate(singles)}
    cubes = []
    for row, (file, name) in enumerate(zip(files, names, strict=True)):
        cube = read[file]
        labels, count = cube.metadata.get("labels", []), cube.shape[0]
        if count > 1 and labels.count(name) == 1:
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
