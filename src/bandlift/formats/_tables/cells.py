"""The cells of a text table or a workbook, as numbers where they spell one."""

import csv
import math
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any, TypeAlias

from bandlift._aliases import PathLike
from bandlift._limits import MAX_TABLE_BYTES
from bandlift.errors import InputError, require
from bandlift.formats._opening import decoding, file_text, first_bytes

Cell: TypeAlias = str | float
Rows: TypeAlias = list[list[Cell]]

_NUMBER = re.compile(r"[+-]?(?:\d[\d.,' ]*|[.,]\d+)(?:[eEdD][+-]?\d+)?")
_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}([.,' ])\d{3}(?:\2\d{3})*)((?!\2)[.,]\d*)?")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_TYPOGRAPHY = str.maketrans("\u2212\u2013\u2019\xa0\u202f\u2009", "--'   ", "\u200b\ufeff")
_TYPOGRAPHY |= {ord(plain) + 0xFEE0: ord(plain) for plain in "0123456789.,-"}  # full-width forms
# Between spaces, a quoted name or one with its unit, such as "Red (%)", is a single cell.
_WORD = re.compile(r'"([^"]*)"|(\S+(?: [(\[][^\s)\]]*[)\]]| (?:%|nm)(?!\S))?)')
_LETTER = re.compile(r"[^\W\d_eE]")
_QUOTED = re.compile(r'^ *"([^"]*)" *$')
_MISSING = {"", "-", "--", "?", "na", "n/a", "#n/a", "nan", "none", "null"}
_MISSING |= {"#div/0!", "#num!", "#value!", "inf", "-inf", "infinity", "-infinity", "∞", "-∞"}
_SAMPLED_LINES = 200
_CONTROL = re.compile(r"[\x01-\x08\x0e-\x1f]")


class NotSpectra(InputError):
    """The file may be sound, but holds something other than spectra."""


class Share(float):
    """A number that was shown with a per cent sign, and so is already a hundredth of its digits."""


def read_rows(path: PathLike) -> Rows:
    """Return the cells of a CSV, TXT or XLSX file, without its blank rows and ``#`` comments.

    Any usual separator and decimal mark is understood. An empty cell is ``""``.
    """
    sheets = read_sheets(Path(path))
    if len(sheets) > 1:
        raise InputError(
            f"{path} has several sheets ({', '.join(sheets)}). Save the one you mean as CSV."
        )
    rows = next(iter(sheets.values()), [])
    return [row for row in rows if row and not is_comment(row[0])]


def is_comment(cell: Cell) -> bool:
    """Whether a row that starts with this cell is a remark."""
    return isinstance(cell, str) and cell.startswith(("#", "//"))


def is_text(cell: object) -> bool:
    """Whether a cell holds words, and neither a number nor a mark for a missing one."""
    return isinstance(cell, str) and cell.lower() not in _MISSING


def check_table_size(path: Path, size: int) -> None:
    """Refuse a table whose contents take more bytes than the limit."""
    if size > MAX_TABLE_BYTES:
        raise InputError(
            f"{path} holds {size / 2**20:,.0f} MiB, past the limit of "
            f"{MAX_TABLE_BYTES // 2**20} MiB for a table. Split it, or save it as a cube."
        )


def read_text(path: Path) -> str:
    """Return the contents of a text table or list."""
    check_table_size(path, path.stat().st_size)
    text = file_text(path)
    if not is_mostly_text(text):
        raise NotSpectra(f"{path} is not a table of text. Save it as CSV, XLSX, MAT or JSON.")
    return re.sub("\0+", " ", text)


def is_mostly_text(text: str) -> bool:
    """Whether there are words and few control codes. Instruments pad their names with NUL."""
    start = text[:4096].rstrip("\x1a")
    return bool(text.strip("\0 \t\r\n")) and len(_CONTROL.findall(start)) <= len(start) / 100


def read_sheets(path: Path) -> dict[str, Rows]:
    """Return the rows of each sheet that has any. Blank rows stay, so that lines can be named."""
    start = first_bytes(path)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old or locked Excel workbook. Save it as XLSX or CSV.")
    if start.startswith(b"PK\x03\x04"):
        return _workbook(path)
    return {"": text_rows(read_text(path), path)}


def text_rows(text: str, path: Path) -> Rows:
    """Split text into cells, at the separator that turns the most digits into numbers."""
    lines = re.split(r"\r\n?|\n", text.translate(_TYPOGRAPHY).rstrip("\x1a"))
    sample = [line[:2000] for line in lines[:: 1 + len(lines) // _SAMPLED_LINES]]
    sample = [line for line in sample if not is_comment(line)]

    def merit(separator: str) -> float:
        cells = (cell for row in _split(sample, separator) for cell in row)
        digits = sum(sum(map(str.isdigit, c)) for c in cells if isinstance(to_cell(c), float))
        # Spaces also split titles and names, so they must win clearly.
        return digits * (0.7 if separator == " " else 1) + (separator in sample[0]) / 2

    def fits_header(separator: str) -> bool:
        widths = {len(row) for row in _split(sample, separator) if any(row)}
        return len(widths) == 1 and widths != {1} and bool(_LETTER.search(sample[0]))

    with decoding(path, "a table"):
        marks = ",\t;|" if any(map(fits_header, ",\t;|")) else ",\t;| "
        absent = [mark for mark in marks if not any(mark in line for line in sample)]
        distinct = (mark for mark in marks if mark not in absent[1:])  # Those all split alike.
        separator = max(distinct, key=merit) if sample else ","
        return _to_numbers(_split(lines, separator), path, separator)


def _split(lines: list[str], separator: str) -> list[list[str]]:
    if separator == " ":
        return [[quoted or bare for quoted, bare in _WORD.findall(line)] for line in lines]
    ended = (line.rstrip(" ") + "\n" for line in lines)
    try:
        return list(csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:  # a stray quote, which must not swallow the rows after it
        return [[_QUOTED.sub(r"\1", cell) for cell in line.split(separator)] for line in lines]


def _to_numbers(rows: list[list[str]], path: Path, separator: str) -> Rows:
    decimal = _decimal_mark(rows, path, separator)
    return [_trimmed([to_cell(cell, decimal) for cell in row]) for row in rows]


def _decimal_mark(rows: list[list[str]], path: Path, separator: str) -> str:
    """Return the mark that settles cells such as 1,234, judged from those that are clear."""
    doubtful = None
    for line, row in enumerate(rows, 1):
        numbers = [c for c in (c.strip(" %") for c in row) if _NUMBER.fullmatch(c)]
        if 2 * len(numbers) < sum(map(bool, row)) or len(numbers) < min(2, len(rows[-1]) or 2):
            continue  # a title's version number or date is no evidence
        for cell in numbers:
            if _EITHER_WAY.fullmatch(cell):
                doubtful = doubtful or ((line, cell) if "," in cell else None)
            elif (marks := re.findall("[.,]", cell)) and marks.count(marks[-1]) == 1:
                return str(marks[-1])
    if doubtful and separator != ";":
        raise InputError(
            f"In line {doubtful[0]} of {path}, the comma of {doubtful[1]} may mark decimals or "
            "thousands. Save the table with decimal points and no thousands separator."
        )
    return "," if doubtful else "."


def to_cell(text: str, decimal: str = ".") -> Cell:
    """Return the number that text spells, or else the text. ``12%`` is 0.12."""
    text = text.strip()
    if decimal == "." and "_" not in text:
        try:
            value = float(text)
            return value if math.isfinite(value) else text
        except ValueError:
            pass
    digits = text.removeprefix("'").removesuffix("%").strip()
    if not _NUMBER.fullmatch(digits):
        return text
    if (grouped := _GROUPED.fullmatch(digits)) and (grouped[2] != decimal or grouped[3]):
        digits = grouped[1].replace(grouped[2], "") + (grouped[3] or "")
    try:
        value = float(digits.replace(",", ".").lower().replace("d", "e"))
    except ValueError:
        return text
    if not math.isfinite(value):
        return text
    return Share(value / 100) if text.endswith("%") else value


def _trimmed(row: list[Cell]) -> list[Cell]:
    while row and row[-1] == "":
        row.pop()
    return row


def _workbook(path: Path) -> dict[str, Rows]:
    openpyxl = require("openpyxl", extra="excel", purpose=f"Reading {path}")
    sheets = {}
    with decoding(path, "an XLSX workbook"), path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which hold no values
        with zipfile.ZipFile(file) as archive:
            check_table_size(path, sum(member.file_size for member in archive.infolist()))
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some writers claim the wrong size
            stored = [[_shown(cell) for cell in row] for row in sheet.rows]
            typed = [[c.translate(_TYPOGRAPHY) for c in r if isinstance(c, str)] for r in stored]
            decimal = _decimal_mark(typed, path, "")
            rows = [_trimmed([as_cell(cell, decimal) for cell in row]) for row in stored]
            if any(rows) and sheet.sheet_state == "visible":
                sheets[sheet.title] = rows
    return sheets


def _shown(cell: Any) -> object:
    is_share = isinstance(cell.value, float | int) and "%" in (cell.number_format or "")
    return (
        Share(cell.value)
        if is_share and not re.search(r'["\\]%', cell.number_format)
        else cell.value
    )


def as_cell(value: object, decimal: str = ".") -> Cell:
    """Return a value from a workbook or from JSON as a cell."""
    if isinstance(value, Share):
        return value
    if isinstance(value, str):
        return to_cell(value.translate(_TYPOGRAPHY), decimal)
    return "" if value is None else to_cell(str(value))
