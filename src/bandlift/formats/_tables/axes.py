"""Finding the column or row of a sheet that holds its wavelengths."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bandlift._aliases import Floats
from bandlift.formats._tables.cells import Cell, Rows
from bandlift.formats._tables.table import counts_rows, in_nanometres, is_even, names_wavelength

# Cells such as "400 nm", "R400", "SPECTRAL_NM_400" and "Spectral Data 400[nm]".
_WAVELENGTH_CELL = re.compile(
    r"([a-z_ ]{0,20}|[a-z_ ]{1,20}-)(\d*[.,]?\d+)[ _]?[(\[]?(nm|[uµμ]m)?[)\]]?", re.IGNORECASE
)
_IDENTIFIER = re.compile(r"\b(id|index|no|number|name|sample|patch|chip)\b", re.IGNORECASE)
_SEARCHED_COLUMNS = 200
_HEADER_ROWS = 3


@dataclass(frozen=True, kw_only=True)
class Axis:
    """A column that may be wavelengths. Where they run along a row, the sheet is turned first.

    Attributes:
        lines: The rows that have a wavelength.
        wavelengths: In nm, in the sheet's order.
        heading: The text just above them.
        named: Whether the heading says that they are wavelengths.
        in_nm: Whether the sheet gives them in nm. Values of 0-1 can pass for µm, but not for nm.
    """

    rows: Rows
    turned: bool
    column: int
    lines: list[int]
    wavelengths: Floats
    heading: str
    named: bool
    in_nm: bool

    @property
    def merit(self) -> tuple[int, ...]:
        """Greatest for the likeliest of a sheet's axes."""
        even, count = is_even(self.wavelengths), len(self.wavelengths)
        numbers_samples = not self.turned and bool(_IDENTIFIER.search(self.heading))
        surely_named = self.named and (even or count > 8)
        return surely_named, self.in_nm, self.named, not numbers_samples, even, count

    def is_twin(self, other: "Axis") -> bool:
        """Whether another column is as surely wavelengths, and not a spectrum of rising counts."""
        if other is self or other.turned != self.turned or other.named != self.named:
            return other is self
        if other.heading.split()[-1:] == self.heading.split()[-1:]:
            if self.named:
                return True
        elif self.turned:
            return False
        ends = np.array([[a.wavelengths.min(), a.wavelengths.max()] for a in (self, other)])
        alike = np.abs(ends[0] - ends[1]).max() < 0.3 * np.ptp(self.wavelengths)
        return bool(alike) and abs(other.column - self.column) > 1

    def place(self, line: int, column: int) -> str:
        """Return where a cell is in the sheet as it was saved."""
        line, column = (column, line) if self.turned else (line, column)
        return f"line {line + 1}, column {column + 1}"


def find_axes(rows: Rows) -> list[Axis]:
    """Return every column and row of a rectangular sheet that could be its wavelengths."""
    turned: Rows = [list(column) for column in zip(*rows, strict=True)]
    return [*_column_axes(rows, turned=False), *_column_axes(turned, turned=True)]


def _column_axes(rows: Rows, turned: bool) -> Iterator[Axis]:
    filled = [line for line, row in enumerate(rows) if any(isinstance(c, float) for c in row)]
    is_leading, has_found = True, False
    for column in range(min(len(rows[0]), _SEARCHED_COLUMNS) if filled else 0):
        numbers = _numbers(rows, filled, column, turned)
        if len(numbers) < 2:
            continue
        lines, values = list(numbers), np.array(list(numbers.values()))
        leads = is_leading
        is_leading &= counts_rows(values) or len(lines) < len(filled) / 2
        above = rows[max(lines[0] - _HEADER_ROWS, 0) : lines[0]]
        # A lone cell is a title or a setting, and says nothing of this column's unit.
        cells = [row[column] for row in above if turned or row.count("") < len(row) - 1]
        words = [cell for cell in cells if isinstance(cell, str) and not _spelt(cell, True)]
        if (grid := in_nanometres(values, " ".join(words))) is None:
            continue
        named, even, in_nm = any(map(names_wavelength, words)), is_even(grid), values.max() >= 380
        steps = np.diff(grid)
        ordered = len(grid) > 2 and (np.all(steps >= 0) or np.all(steps <= 0))
        named &= bool(in_nm or even or ordered or len(grid) == 2)
        if named or (even and (leads or in_nm)) or (ordered and in_nm and (leads or has_found)):
            has_found = True
            yield Axis(
                rows=rows,
                turned=turned,
                column=column,
                lines=lines,
                wavelengths=grid,
                heading=" ".join(words),
                named=named,
                in_nm=bool(in_nm and (named or leads or even)),
            )


def _numbers(rows: Rows, filled: list[int], column: int, turned: bool) -> dict[int, float]:
    """Return a column's numbers by line, without the settings that precede its header."""
    found = {line: cell for line in filled if (cell := _spelt(rows[line][column], turned))}
    if not found:
        return {}
    middle = list(found)[len(found) // 2]
    texts = ((line, rows[line][column]) for line in range(middle) if line not in found)
    header = next((n for n, text in texts if isinstance(text, str) and names_wavelength(text)), -1)
    lines = [line for line, cell in found.items() if line > header and cell[0] == found[middle][0]]
    while len(lines) > 2 and rows[lines[0]].count("") == len(rows[0]) - 1:
        lines.pop(0)
    return {line: found[line][1] for line in lines}


def _spelt(cell: Cell, turned: bool) -> tuple[str, float] | None:
    """Return the prefix and the number of a cell that may be a wavelength."""
    if isinstance(cell, float):
        return "", cell
    match = _WAVELENGTH_CELL.fullmatch(cell)
    if match and (match[3] or (turned and len(match[2]) > 2)):
        return match[1], float(match[2].replace(",", "."))
    return None
