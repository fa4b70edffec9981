"""The cells of a text table or a workbook, as numbers where they spell one; and CSV output."""

import csv
import io
import math
import re
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bandlift._aliases import Array, Floats, Mask, PathLike
from bandlift._limits import MAX_TABLE_BYTES
from bandlift.errors import InputError, require
from bandlift.formats._opening import decoding, file_text, first_bytes
from bandlift.formats._output import atomic_output

Cell: TypeAlias = str | float

ZIP, COMPOUND = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
COMMENT = re.compile(r"//|#(?![A-Z/0]+[!?]$)")  # A spreadsheet's errors, such as #REF!, are none.

_NUMBER = re.compile(r"[+-]?(?:\d[\d.,' ]*|[.,]\d+)(?:[eEdD][+-]?\d+)?")
_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}([.,' ])\d{3}(?:\2\d{3})*)((?!\2)[.,]\d*)?")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_TYPOGRAPHY = str.maketrans("\u2212\u2013\u2019\xa0\u202f\u2009", "--'   ", "\u200b\ufeff")
_TYPOGRAPHY |= {ord(plain) + 0xFEE0: ord(plain) for plain in "0123456789.,-"}  # full-width forms
# Between spaces, a quoted name or one with its unit, such as "Red (%)", is a single cell.
_WORD = re.compile(r'"[^"]*"|\S+(?: [(\[][^\s)\]]*[)\]]| (?:%|nm)(?!\S))?')
_MAY_JOIN_WORDS = re.compile(r'["(\[%n]')
_QUOTED = re.compile(r'^ *"([^"]*)" *$')
_MISSING = {"", "-", "--", "?", "na", "n/a", "#n/a", "nan", "none", "null"}
_MISSING |= {"#div/0!", "#num!", "#value!", "inf", "-inf", "infinity", "-infinity", "∞", "-∞"}
_CONTROL = re.compile(r"[\x01-\x08\x0e-\x1f]")
_SAMPLED_LINES = 30


class NotSpectra(InputError):
    """The file may be sound, but holds something other than spectra."""


class Sheet(NamedTuple):
    """A rectangle of cells, as arrays shaped (lines, columns).

    Attributes:
        numbers: NaN where a cell is none.
        words: The text of the other cells, or ``""``.
        is_word: Where that text is more than a mark for a missing number.
        is_share: Where a number had a per cent sign, and so is already a hundredth of its digits.
    """

    numbers: Floats
    words: Array
    is_word: Mask
    is_share: Mask

    def cells(self, index: Any) -> Any:
        """Return some of the cells as lists of numbers and text."""
        numbers = self.numbers[index]
        return np.where(np.isnan(numbers), self.words[index], numbers).tolist()

    def row(self, line: int) -> list[Cell]:
        """Return a line up to its last filled cell. Past the end of the sheet it has none."""
        row: list[Cell] = self.cells(line) if line < len(self.numbers) else []
        while row and row[-1] == "":
            row.pop()
        return row


def read_rows(path: PathLike) -> list[list[Cell]]:
    """Return the cells of a CSV, TXT or XLSX file, without its blank rows and ``#`` comments.

    Any usual separator and decimal mark is understood. An empty cell is ``""``.
    """
    path = Path(path)
    is_binary = first_bytes(path).startswith((ZIP, COMPOUND))
    sheets = workbook_sheets(path) if is_binary else {"": text_sheet(read_text(path), path)}
    if len(sheets) > 1:
        raise InputError(
            f"{path} has several sheets ({', '.join(sheets)}). Save the one you mean as CSV."
        )
    rows = (sheet.row(line) for sheet in sheets.values() for line in range(len(sheet.numbers)))
    return [row for row in rows if row and not COMMENT.match(str(row[0]))]


def read_wavelengths(path: PathLike) -> list[float]:
    """Return the numbers of a single row or column, after any heading."""
    rows = read_rows(path)
    cells = [cell for row in rows for cell in row if cell != ""]
    numbers = [cell for cell in cells if isinstance(cell, float)]
    widths = [count for row in rows if (count := sum(isinstance(cell, float) for cell in row))]
    if not numbers or (len(widths) > 1 and max(widths) > 1) or cells[-len(numbers) :] != numbers:
        raise InputError(f"{path} must hold only wavelengths in nm, in one row or one column.")
    return numbers


def is_text(cell: object) -> bool:
    """Whether a cell holds words, and neither a number nor a mark for a missing one."""
    return isinstance(cell, str) and cell.lower() not in _MISSING


def check_table_size(path: Path | str, size: int) -> None:
    """Refuse a table whose contents take more bytes than the limit."""
    if size > MAX_TABLE_BYTES:
        raise InputError(
            f"{path} holds {size / 2**20:,.0f} MiB, past the limit of "
            f"{MAX_TABLE_BYTES // 2**20} MiB for a table. Split it, or save it as a cube."
        )


def read_text(path: Path) -> str:
    """Return the contents of a text table or list, with every line ending in a line feed."""
    check_table_size(path, path.stat().st_size)
    text = file_text(path).rstrip("\x1a")
    if not is_mostly_text(text):
        raise NotSpectra(f"{path} is not a table of text. Export it as CSV, XLSX, MAT or JSON.")
    text = re.sub("\0\0*", " ", text).replace("\xa0", " ")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_mostly_text(text: str) -> bool:
    """Whether there are words and few control codes. Instruments pad their names with NUL."""
    start = text[:4096]
    return bool(text.strip("\0 \t\r\n")) and len(_CONTROL.findall(start)) <= len(start) / 100


def text_sheet(text: str, path: Path) -> Sheet:
    """Split text into cells. Every text table is read here."""
    lines = text.translate(_TYPOGRAPHY).split("\n")
    separator = _separator(lines)
    cells, widths = _split(lines, separator)
    spelling = "\0".join(cells)
    may_differ = "," in spelling or separator == ";"
    decimal = _decimal_mark(cells, widths, path, separator) if may_differ else "."
    # To Python, 1_000 is a number. The cells that it rejects get a closer look later.
    plain = spelling.replace("_", "?")
    plain = plain.replace(".", "?").replace(",", ".") if decimal == "," else plain
    known = _plain_numbers(cells if plain == spelling else plain.split("\0"))
    return _sheet(cells, widths, path, decimal, known)


def _separator(lines: list[str]) -> str:
    """Return the mark that turns the most digits into numbers, in a sample of the lines."""
    sample = [line[:500] for line in lines[:: 1 + len(lines) // _SAMPLED_LINES]]
    sample = [line for line in sample if not COMMENT.match(line)]
    text = "".join(sample)
    marks = [mark for mark in ",\t;|" if mark in text] or [","]

    def fits_header(mark: str) -> bool:
        widths = set(_split([line for line in sample if line.strip(mark + " ")], mark)[1])
        return len(widths) == 1 and widths != {1} and bool(re.search(r"[^\W\d_eE]", sample[0]))

    def merit(mark: str) -> float:
        cells, _ = _split(sample, mark)
        digits = sum(sum(map(str.isdigit, c)) for c in cells if isinstance(to_cell(c), float))
        # Spaces also split titles and names, so they must win clearly.
        return digits * (0.7 if mark == " " else 1) + (mark in sample[0]) / 2

    if " " in text and not any(map(fits_header, marks)):
        marks.append(" ")
    return max(marks, key=merit) if len(marks) > 1 else marks[0]


def _split(lines: list[str], separator: str) -> tuple[list[str], Array]:
    """Return all the cells in turn, and how many each row has."""
    if separator == " ":
        rows = [_words(line) if _MAY_JOIN_WORDS.search(line) else line.split() for line in lines]
    elif '"' not in (text := separator.join(lines)):
        return text.split(separator), 1 + np.fromiter(map(str.count, lines, repeat(separator)), int)
    else:
        ended = (line.rstrip(" ") + "\n" for line in lines)
        try:
            rows = list(csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error:  # a stray quote, which must not swallow the rows after it
            rows = [[_QUOTED.sub(r"\1", cell) for cell in line.split(separator)] for line in lines]
    return list(chain.from_iterable(rows)), np.fromiter(map(len, rows), int)


def _words(line: str) -> list[str]:
    return [word.strip('"') for word in _WORD.findall(line)]


def _decimal_mark(cells: Sequence[object], widths: Array, path: Path | str, separator: str) -> str:
    """Return the mark that settles text such as 1,234, judged from the cells that are clear."""
    usual = "," if separator == ";" else "."
    doubtful, fewest, remaining = None, min(2, widths.max(initial=0)), iter(cells)
    for line, width in enumerate(widths, 1):
        row = [cell for cell in islice(remaining, width) if isinstance(cell, str)]
        numbers = [c for c in (c.strip(" %") for c in row) if _NUMBER.fullmatch(c)]
        if 2 * len(numbers) < sum(map(bool, row)) or len(numbers) < fewest:
            continue  # a title's version number or date is no evidence
        for cell in numbers:
            if _EITHER_WAY.fullmatch(cell):
                doubtful = doubtful or ((line, cell) if usual not in cell else None)
            elif (marks := re.findall("[.,]", cell)) and marks.count(marks[-1]) == 1:
                return str(marks[-1])
    if doubtful:
        raise InputError(
            f"In line {doubtful[0]} of {path}, the mark in {doubtful[1]} may be for decimals or "
            "thousands. Save the table with decimal points and no thousands separator."
        )
    return usual


def _plain_numbers(cells: list[str]) -> Floats:
    """Return what `float` makes of each cell, or NaN, with no Python step for those it accepts."""
    numbers: list[float] = []
    converted = map(float, cells)
    while len(numbers) < len(cells):
        try:
            numbers.extend(converted)  # After an error, it goes on from the next cell.
        except ValueError:
            numbers.append(math.nan)
    return np.fromiter(numbers, float, len(cells))


def make_sheet(rows: Sequence[Sequence[object]], name: Path | str) -> Sheet:
    """Return rows of any lengths, whose cells are numbers, text or None, as a sheet."""
    cells, widths = list(chain.from_iterable(rows)), np.fromiter(map(len, rows), int)
    known = np.array([cell if type(cell) is float else np.nan for cell in cells])
    return _sheet(cells, widths, name, _decimal_mark(cells, widths, name, ""), known)


def _sheet(
    cells: Sequence[object], widths: Array, name: Path | str, decimal: str, known: Floats
) -> Sheet:
    """Lay out cells in rows. Only those that `known` has no number for are read one by one."""
    shape = len(widths), int(widths.max(initial=1))
    check_table_size(name, 8 * math.prod(shape))
    places = np.flatnonzero((np.arange(shape[1])[:, None] < widths).T)
    sheet = Sheet(np.full(shape, np.nan), np.full(shape, "", object), *np.zeros((2, *shape), bool))
    numbers, words, is_word, is_share = (layer.ravel() for layer in sheet)
    numbers[places] = known
    for index in np.flatnonzero(~np.isfinite(known)).tolist():
        cell, place = to_cell(cells[index], decimal), places[index]
        if isinstance(cell, float):
            numbers[place], is_share[place] = cell, "%" in str(cells[index])
        else:
            numbers[place], words[place], is_word[place] = np.nan, cell, is_text(cell)
    return sheet


def to_cell(value: object, decimal: str = ".") -> Cell:
    """Return the number that a value is or spells, or else its text. ``12%`` is 0.12."""
    text = "" if value is None else str(value).translate(_TYPOGRAPHY).strip()
    digits = text.removeprefix("'").removesuffix("%").strip()
    if not _NUMBER.fullmatch(digits):
        return text
    if (grouped := _GROUPED.fullmatch(digits)) and (grouped[2] != decimal or grouped[3]):
        digits = grouped[1].replace(grouped[2], "") + (grouped[3] or "")
    try:
        number = float(digits.replace(",", ".").lower().replace("d", "e"))
    except ValueError:
        return text
    return number / (100 if text.endswith("%") else 1) if math.isfinite(number) else text


def workbook_sheets(path: Path) -> dict[str, Sheet]:
    """Return each visible sheet of an XLSX file that has any cells."""
    if first_bytes(path).startswith(COMPOUND):
        raise NotSpectra(
            f"{path} is an OLE compound file, such as XLS, a locked XLSX or Shimadzu's SPC. "
            "Export it as CSV from the program that wrote it."
        )
    openpyxl = require("openpyxl", extra="excel", purpose=f"Reading {path}")
    sheets = {}
    with decoding(path, "an XLSX workbook"), path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which hold no values
        with zipfile.ZipFile(file) as archive:
            check_table_size(path, sum(member.file_size for member in archive.infolist()))
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some writers claim the wrong size
            rows = [[_shown(cell) for cell in row] for row in sheet.rows]
            if any(any(row) for row in rows) and sheet.sheet_state == "visible":
                sheets[sheet.title] = make_sheet(rows, path)
    return sheets


def _shown(cell: Any) -> object:
    """Return a cell's value. One shown in per cent is spelt so, in a way that fits any locale."""
    if not isinstance(cell.value, float | int):
        return cell.value
    is_share = re.search(r'(?<!["\\])%', cell.number_format or "")
    return f"{100 * cell.value:.15e}%" if is_share else cell.value


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Return rows as CSV. Text that a spreadsheet would run as a formula gets an apostrophe."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def write_csv(rows: Iterable[Iterable[object]], path: PathLike, *, overwrite: bool = False) -> None:
    """Write `csv_text` as UTF-8, whole or not at all."""
    with atomic_output(path, overwrite=overwrite) as scratch:
        scratch.write_text(csv_text(rows), encoding="utf-8", newline="")


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = cell.replace("\r\n", "\n").replace("\r", "\n")
    is_formula = text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula and np.isnan(_plain_numbers([text])[0]) else text
