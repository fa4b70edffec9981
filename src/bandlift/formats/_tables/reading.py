"""One reader for every table against wavelength: sensitivities, illuminants and spectra."""

import re
from pathlib import Path

from bandlift._aliases import Floats, PathLike
from bandlift.errors import InputError
from bandlift.formats._opening import first_bytes
from bandlift.formats._tables.cells import NotSpectra, read_rows, read_sheets, read_text, text_rows
from bandlift.formats._tables.layout import find_table
from bandlift.formats._tables.table import Table
from bandlift.formats._tables.variables import (
    json_variables,
    matlab_variables,
    table_from_variables,
)

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def is_container(path: Path) -> bool:
    """Whether a table is a workbook or a MATLAB file, and not text."""
    return first_bytes(path).startswith((b"MATLAB", *_WORKBOOKS)) or path.suffix.lower() == ".mat"


def read_table(path: Path, wavelengths: Floats | None = None, text: str | None = None) -> Table:
    """Return the spectra in a CSV, TXT, XLSX, MAT or JSON file.

    Args:
        path: The file. Its kind is told from its contents.
        wavelengths: In nm, in the file's order, for a file that records none.
        text: The contents of a text file, if they have been read already.
    """
    name = str(path)
    if text is not None or not is_container(path):
        text = text or read_text(path)
        if path.suffix.lower() == ".json" or re.match(r'\s*(\{\s*"|\[\s*[\[{])', text):
            table = table_from_variables(json_variables(text, path), name, wavelengths)
        else:
            table = find_table(text_rows(text, path), name, wavelengths)
    elif first_bytes(path).startswith(_WORKBOOKS):
        table = _workbook_table(path, wavelengths)
    else:
        table = table_from_variables(matlab_variables(path), name, wavelengths)
    if table is None:
        raise NotSpectra(
            f"{path} has no values against wavelengths. It needs a column or a row of "
            "wavelengths in nm or µm, best headed 'wavelength', with each spectrum beside it."
        )
    return table


def read_wavelengths(path: PathLike) -> list[float]:
    """Return the numbers of a single row or column, after any heading."""
    rows = [[cell for cell in row if cell != ""] for row in read_rows(path)]
    cells = [cell for row in rows for cell in row]
    numbers = [cell for cell in cells if isinstance(cell, float)]
    widths = [count for row in rows if (count := sum(isinstance(cell, float) for cell in row))]
    if not numbers or (len(widths) > 1 and max(widths) > 1) or cells[-len(numbers) :] != numbers:
        raise InputError(f"{path} must hold only wavelengths in nm, in one row or one column.")
    return numbers


def _workbook_table(path: Path, wavelengths: Floats | None) -> Table | None:
    sheets = read_sheets(path)
    tables = {
        title: table
        for title, rows in sheets.items()
        if (table := find_table(rows, f"{path} (sheet {title})", wavelengths))
    }
    if len(tables) > 1:
        raise InputError(
            f"{path} has spectra on several sheets ({', '.join(tables)}). "
            "Save the one you mean as a file of its own."
        )
    return next(iter(tables.values()), None)
