"""Tables of spectra, read as cubes one column wide."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import PathLike
from bandlift._wavelengths import sorted_grid
from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.formats._tables import read_table
from bandlift.formats._tables.table import Table
from bandlift.formats._tables.variables import matlab_shapes, matlab_variables

TABLE_SUFFIXES = frozenset(
    {".csv", ".tsv", ".tab", ".txt", ".dat", ".prn", ".asc", ".json", ".xlsx", ".xlsm", ".xls"}
    | {".reflect", ".illum", ".spectra", ".spd", ".sp", ".ti3", ".cgats", ".cie", ".it8"}
)

_REFLECTANCE = re.compile(r"reflect|transmit|%\s?[RT]\b", re.IGNORECASE)
_RADIANCE = re.compile(r"radian|\bpower\b|\bcounts\b|\bW ?/", re.IGNORECASE)
_ABSORBANCE = re.compile(r"absorbance|optical density|^(?-i:Abs)\W*$", re.IGNORECASE)
_REFERENCE = re.compile(r"\b(dark|ref|reference)\b", re.IGNORECASE)
_PER_CENT = re.compile(r"%|per ?cent", re.IGNORECASE)


def is_table(path: PathLike) -> bool:
    """Whether a file is a table of spectra, and not a cube or a photo."""
    path = Path(path)
    if path.suffix.lower() == ".dat":  # also the data of an ENVI pair
        return not (path.with_suffix(".hdr").exists() or Path(f"{path}.hdr").exists())
    if path.suffix.lower() != ".mat":
        return path.suffix.lower() in TABLE_SUFFIXES
    try:
        # Only loading shows what a struct holds, and by then it is known to be small.
        return all(len(shape) < 3 for shape in matlab_shapes(path)) and all(
            array.ndim < 3 for array in matlab_variables(path).values()
        )
    except InputError:
        return False


def _spectra_alone(table: Table, path: PathLike) -> Table:
    """Keep the result of a spectrometer that saves its dark and reference readings beside it."""
    kept = [index for index, label in enumerate(table.labels) if _REFLECTANCE.search(label)]
    others = [label for label in table.labels if not _REFLECTANCE.search(label)]
    if len(kept) == 1 and any(map(_REFERENCE.search, others)) and len(others) <= 4:
        return replace(table, values=table.values[kept], labels=(table.labels[kept[0]],))
    if label := next(filter(_ABSORBANCE.search, table.labels), None):
        raise InputError(
            f"{label} in {path} is logarithmic. Save the reflectance, 10 ** -absorbance."
        )
    return table


def read_spectra(path: PathLike, wavelengths: ArrayLike | None = None) -> Cube:
    """Read a table of spectra as a cube shaped (count, 1, bands).

    Reflectance in per cent becomes 0-1, and an empty cell becomes NaN. The NUS data set's radiance
    is divided by its illuminant.

    Args:
        path: A CSV, TXT, XLSX, MAT or JSON file, with a spectrum in each column or each row.
        wavelengths: In nm, for a table that records none.

    Returns:
        One spectrum to a row. Their names, if any, are in ``metadata["labels"]``.

    Example:
        >>> _ = Path("paints.csv").write_text("nm,red,blue\\n450,5,60\\n550,10,20\\n650,70,5")
        >>> paints = read_spectra("paints.csv")
        >>> paints.shape, paints.metadata["labels"]
        ((2, 1, 3), ['red', 'blue'])
    """
    if wavelengths is not None:
        sorted_grid(wavelengths, str(path))
    table = read_table(Path(path), None if wavelengths is None else np.array(wavelengths, float))
    table = _spectra_alone(table, path)
    values, metadata = table.values, dict[str, Any](source=Path(path).name)
    if _REFLECTANCE.search(table.caption):
        metadata["quantity"] = "reflectance"
    elif _RADIANCE.search(table.caption):
        metadata["quantity"] = "radiance"
    if table.caption == "relative":
        metadata |= {"quantity": "reflectance", "scale": "relative"}
    elif metadata.get("quantity") != "radiance":
        # A surface reflects about 1 at most, so values that run far past it are per cent.
        bright = np.nanpercentile(values, 95)
        if (1.2 if _PER_CENT.search(table.caption) else 2) < bright <= 150:
            values, metadata["read_as"] = values / 100, "per cent"
    if any(table.labels):
        metadata["labels"] = list(table.labels)
    if np.nanmax(np.abs(values)) > np.finfo(np.float32).max:
        raise InputError(f"{path} has a value too large to be a measurement. Correct it.")
    return Cube(values[:, None].astype(np.float32, order="C"), table.wavelengths, metadata=metadata)
