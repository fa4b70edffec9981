"""Tables as people save them: their cells, the spectra among those, and safe CSV output."""

import csv
import io
import math
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, filterfalse, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bandlift._aliases import Array, Floats, Mask, PathLike
from bandlift._limits import MAX_TABLE_BYTES, check_size
from bandlift._wavelengths import sorted_grid
from bandlift.errors import InputError, require
from bandlift.formats._opening import decoding, file_text, first_bytes
from bandlift.formats._output import write_text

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
    """Return the cells of a CSV, TXT or XLSX file, without blank rows, comments or a final total.

    Any usual separator and decimal mark is understood. An empty cell is ``""``.
    """
    path = Path(path)
    is_binary = first_bytes(path).startswith((ZIP, COMPOUND))
    sheets = workbook_sheets(path) if is_binary else {"": text_sheet(read_text(path), path)}
    sheet = only_sheet(sheets, path)
    lines = map(sheet.row, range(len(sheet.numbers))) if sheet else ()
    rows = [row for row in lines if row and not COMMENT.match(str(row[0]))]
    return rows[:-1] if len(rows) > 2 and str(rows[-1][0]).lower().strip(" :") in _TOTALS else rows


def only_sheet(sheets: Mapping[str, Any], path: Path) -> Any:
    """Return what was found on one sheet of a workbook, and refuse to choose among several."""
    if len(sheets) > 1:
        raise InputError(f"{path} has several sheets ({', '.join(sheets)}). Save one as CSV.")
    return next(iter(sheets.values()), None)


def read_wavelengths(path: PathLike) -> list[float]:
    """Return the numbers of a single row or column, after any heading."""
    rows = read_rows(path)
    cells = [cell for row in rows for cell in row if cell != ""]
    numbers = [cell for cell in cells if isinstance(cell, float)]
    widths = [count for row in rows if (count := sum(isinstance(cell, float) for cell in row))]
    headings = cells[: len(cells) - len(numbers)]
    is_headed = all(is_text(cell) or cell == "-" for cell in headings)  # A dash is for no unit.
    is_mistyped = len(headings) > 1 and _MISTYPED.search(str(headings[-1]))
    if not numbers or (len(widths) > 1 and max(widths) > 1) or not is_headed or is_mistyped:
        raise InputError(f"{path} must hold only wavelengths in nm, in one row or one column.")
    return numbers


def cell_text(cell: Cell) -> str:
    """Return a cell as it would be typed."""
    return f"{cell:.12g}" if isinstance(cell, float) else cell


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
    write_text(csv_text(rows), path, overwrite=overwrite)


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = cell.replace("\r\n", "\n").replace("\r", "\n")
    is_formula = text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula and np.isnan(_plain_numbers([text])[0]) else text


# Finding spectra, their wavelengths and their names among a sheet's cells


_WAVELENGTH_NAME = re.compile(
    r"wave ?_?len|lambda|wellenl|longueur|longitud de|lunghezza|golflengte|nanomet|micromet|micron"
    r"|λ|波長|波长|(?<![a-z])(?:waves?|wls?|wvl?|wav|bands)(?![a-z])|^\W*(?:nm|[uµμ]m)\W*$",
    re.IGNORECASE,
)
_INDEX_NAME = re.compile(r"\bdom|complementary|peak|centroid", re.IGNORECASE)  # One to a spectrum.
_ANGSTROMS = re.compile(r"[aå]ngstr|[(\[ ]å|[(\[]a[)\]]", re.IGNORECASE)
_OTHER_AXIS = re.compile(r"wave ?_?number|cm\W{0,2}[-⁻]1|cm⁻¹|1/cm|(?-i:\beV\b)", re.IGNORECASE)
_NOT_A_LENGTH = re.compile(rf"{_OTHER_AXIS.pattern}|pixel|\bpx\b|hz\b", re.IGNORECASE)
_SPREAD = re.compile(
    r"(?<![a-z])(?:(?:std?|standard)[\W_]{0,2}(?:dev(?:iation)?|err(?:or)?)|std?|sd|sem|sigma"
    r"|err(?:or)?|uncertainty)(?![a-z])",
    re.IGNORECASE,
)
_TOTALS = ("total", "totals", "sum")
# What instruments and the USGS library write for a missing value. The last stands for any lower.
_NO_DATA = (-999, -9999, -32768, -1e30)
# Cells such as "400 nm", "R400", "SPECTRAL_NM_400" and "Spectral Data 400[nm]".
_WAVELENGTH_CELL = re.compile(
    r"([a-z_ ]{0,20}|[a-z_ ]{1,20}-)(\d*[.,]?\d+)[ _]?[(\[]?(nm|[uµμ]m)?[)\]]?", re.IGNORECASE
)
_OF_SAMPLES = re.compile(r"\b(id|index|no|number|name|sample|patch|chip)\b|\bdom|peak", re.I)
_MISTYPED = re.compile(r"^\W?\d|^\w\d\d|^#|^-?inf(inity)?$| [\d.]{3,}$", re.IGNORECASE)
_SUMMARY = re.compile("total|sum|mean|av[eg]|median|m(ax|in)|st?d|peak|cent|fwhm|gain|dom", re.I)
_COUNTER = re.compile(r"(index|idx|id|pixel|px|band|channel|row|n[or]?|unnamed)[\W\d]*", re.I)
_SAMPLE_NAME = re.compile(r"#(\d+|[0-9a-f]{6})$", re.IGNORECASE)
_PIXELS = re.compile(r"\b[xy]_?(px|pixels?)\b", re.IGNORECASE)
_TIDY_HEADER = re.compile(r"(?ai)([a-z][a-z_ ()\[\]]*)([,\t]) ?([a-z][\w ()\[\]%/.-]*)\n(?=\d)")
_NOT_TIDY = re.compile(rf"{_WAVELENGTH_NAME.pattern}|^{_COUNTER.pattern}$", re.IGNORECASE)
_SEARCHED_COLUMNS = 200
_HEADER_ROWS = 3


@dataclass(frozen=True)
class Table:
    """Spectra as a file gives them.

    Attributes:
        wavelengths: Ascending, in nm.
        values: (spectra, wavelengths), NaN where a cell is empty.
        labels: Each spectrum's name, or ``""``.
        headings: What the file says of each spectrum's quantity and unit, often with its name.
        caption: The titles, headings and comments, which may state them for all.
        own_ranges: Whether each spectrum came with its own wavelengths, and is NaN beyond them.
        left_out: What the file has besides, such as other columns, or headings with no numbers.
    """

    wavelengths: Floats
    values: Floats
    labels: Sequence[str]
    headings: Sequence[str]
    caption: str = ""
    own_ranges: bool = False
    left_out: tuple[str, ...] = ()

    def noting(self, *left_out: str) -> "Table":
        """Return the table with more things named as left out."""
        return replace(self, left_out=self.left_out + left_out) if left_out else self

    def only(self, indices: Iterable[int]) -> "Table":
        """Return these spectra, and name the others as left out."""
        kept, every = list(indices), range(len(self.labels))
        if kept == list(every):
            return self
        others = sorted(set(every) - set(kept))
        return replace(
            self.noting(*(self.labels[index] or f"column {index + 1}" for index in others)),
            values=self.values[kept],
            labels=[self.labels[index] for index in kept],
            headings=[self.headings[index] for index in kept],
        )

    def without_empty_bands(self, name: str) -> "Table":
        """Return the table without the wavelengths at which no spectrum has a value."""
        kept = ~np.isnan(self.values).all(axis=0)
        if np.count_nonzero(kept) < 2:
            raise InputError(f"{name} has values at fewer than two wavelengths. Export it again.")
        if kept.all():
            return self
        table = replace(self, wavelengths=self.wavelengths[kept], values=self.values[:, kept])
        return table.noting(f"{np.sum(~kept)} bands with no data")

    def without_summaries(self) -> "Table":
        """Leave out a final total, error bars, and the wavelengths given again in any unit."""
        peaks, count = np.fmax.reduce(self.values, axis=1), len(self.labels)
        names = [re.sub(r"[\W_]|mean|average", "", _SPREAD.sub("", n).lower()) for n in self.labels]
        # "Std" may also be a standard's own spectrum, so it must be small beside its subject.
        subjects = {names[i]: peaks[i] for i in np.argsort(peaks)} | {"": np.fmax.reduce(peaks)}
        is_copy = (self.values == self.wavelengths).all(axis=1)

        def is_spectrum(index: int) -> bool:
            label = self.labels[index]
            is_total = 1 < index == count - 1 and label.lower().strip(" :") in _TOTALS
            is_spread = _SPREAD.search(label) and peaks[index] < subjects[names[index]] / 2
            return not (is_total or is_spread or is_copy[index] or _OTHER_AXIS.search(label))

        return self.only(list(filter(is_spectrum, range(count))) or range(count))

    def complete_values(self, name: str) -> Floats:
        """Return the values, zero beyond a spectrum's own range, or refuse a gap by its place."""
        if self.own_ranges:
            return np.nan_to_num(self.values)
        for index, band in np.argwhere(~np.isfinite(self.values))[:1]:
            raise InputError(
                f"{name} has no value at {self.wavelengths[band]:g} nm for "
                f"{self.labels[index] or f'spectrum {index + 1}'}. "
                "Fill the gap, with 0 if there is no response."
            )
        return self.values


def make_table(
    name: str, grid: Floats, values: Floats, labels: Sequence[str], headings: Sequence[str] = ()
) -> Table:
    """Return a `Table` in ascending order, without empty or repeated rows."""
    if (values <= _NO_DATA[0]).any():
        values = np.where(np.isin(values.clip(_NO_DATA[-1]), _NO_DATA), np.nan, values)
    table = Table(grid, values, labels, headings or labels).without_empty_bands(name)
    grid, values = table.wavelengths, table.values
    if not (grid[1:] > grid[:-1]).all():
        order = np.argsort(grid, kind="stable")
        grid, values = grid[order], values[:, order]
        new = np.r_[True, (np.diff(grid) > 0) | (values[:, 1:] != values[:, :-1]).any(axis=0)]
        grid, values = grid[new], values[:, new]
    check_size(name, 1, 1, len(grid))
    return replace(table, wavelengths=sorted_grid(grid, name)[0], values=values)


def names_wavelength(heading: str) -> bool:
    """Whether a heading or a variable's name says that it holds a spectrum's wavelengths."""
    return bool(_WAVELENGTH_NAME.search(heading)) and not (
        _NOT_A_LENGTH.search(heading) or _INDEX_NAME.search(heading)
    )


def counts_rows(numbers: Floats) -> bool:
    """Whether these numbers are just 0, 1, 2... or 1, 2, 3..."""
    return len(numbers) > 2 and numbers[0] in (0, 1) and bool(np.all(np.diff(numbers) == 1))


def is_even(numbers: Floats) -> bool:
    """Whether the distinct numbers are spaced about equally."""
    steps = np.diff(np.sort(numbers))
    steps = steps[steps > 0]
    return len(steps) > 1 and bool(steps.max() < 1.5 * steps.min())


def in_nanometres(numbers: Floats, heading: str = "") -> Floats | None:
    """Return numbers as nm if they can be wavelengths of light in nm, µm, m or stated Å."""
    if len(numbers) < 2 or counts_rows(numbers) or _NOT_A_LENGTH.search(heading):
        return None
    least, most = numbers.min(), numbers.max()
    for factor in (0.1,) if _ANGSTROMS.search(heading) else (1, 1e3, 1e9):
        if least >= 100 / factor and most <= 30_000 / factor:
            return (numbers * factor).round(6)
    return None


def oriented(values: Floats, bands: int, name: str) -> Floats:
    """Return a matrix as (spectra, bands), by which of its sides has that length."""
    if values.shape.count(bands) != 1:
        raise InputError(
            f"{name} has {values.shape[0]} x {values.shape[1]} values for {bands} wavelengths, so "
            "it is unclear which way its spectra run. Save a table with a column of wavelengths."
        )
    return values if values.shape[1] == bands else values.T


class _Axis(NamedTuple):
    """A column that may be wavelengths. Where they run along a row, the sheet is turned first.

    Attributes:
        lines: The rows that have a wavelength.
        wavelengths: In nm, in the sheet's order.
        heading: The text just above them.
        named: Whether the heading says that they are wavelengths.
        in_nm: Whether the sheet gives them in nm. Values of 0-1 can pass for µm, but not for nm.
        even: Whether they are spaced about equally.
        merit: Greatest for the likeliest of a sheet's axes. It starts with whether it is sure.
    """

    sheet: Sheet
    turned: bool
    column: int
    lines: Array
    wavelengths: Floats
    heading: str
    named: bool
    in_nm: bool
    even: bool
    merit: tuple[int, ...]

    def is_twin(self, other: "_Axis") -> bool:
        """Whether another column is as surely wavelengths, and not a spectrum of rising counts."""
        if other is self or other.turned != self.turned or other.named != self.named:
            return other is self
        is_headed_alike = other.heading.split()[-1:] == self.heading.split()[-1:]
        if self.named if is_headed_alike else self.turned:
            return is_headed_alike
        ends = np.array([[a.wavelengths.min(), a.wavelengths.max()] for a in (self, other)])
        alike = np.abs(ends[0] - ends[1]).max() < 0.3 * np.ptp(self.wavelengths)
        return bool(alike) and abs(other.column - self.column) > 1

    def header(self) -> list[list[Cell]]:
        """Return the rows above the wavelengths, but for blank ones."""
        return [row for row in self.sheet.cells(slice(self.lines[0])) if set(row) != {""}]

    def refusal(self, line: int, column: int, name: str, fault: str) -> InputError:
        """Return the error for a cell, by its place in the sheet as it was saved."""
        cell = self.sheet.words[line, column]
        line, column = (column, line) if self.turned else (line, column)
        return InputError(
            f"In line {line + 1}, column {column + 1} of {name}, {cell!r:.40} {fault}"
        )


def tidy_table(text: str, name: str) -> Table | None:
    """Return one spectrum beside ascending wavelengths, both headed, or None for any other text.

    It gives what `find_table` would, without the search. Such files come by the thousand.
    """
    if not (header := _TIDY_HEADER.match(text)):
        return None
    axis, separator, label = header[1].strip(), header[2], header[3].strip()
    with suppress(ValueError):
        if names_wavelength(axis) and is_text(label) and not _NOT_TIDY.search(label):
            rows = np.loadtxt(text.split("\n")[1:], comments=None, delimiter=separator, ndmin=2)
            numbers, values = rows.T
            grid = in_nanometres(numbers, axis) if np.isfinite(rows).all() else None
            if grid is not None and (grid[1:] > grid[:-1]).all():
                table = make_table(name, grid, values[None], [label])
                return replace(table, caption=f"{axis} {label}")
    return None


def find_table(sheet: Sheet, name: str, wavelengths: Floats | None = None) -> Table | None:
    """Return the spectra in a sheet, or None if nothing in it can be their wavelengths.

    Args:
        sheet: The cells. Its comments are blanked.
        name: What messages call it.
        wavelengths: For a sheet that holds values alone.
    """
    worded = np.flatnonzero(sheet.is_word[:, :9] @ np.ones(min(9, sheet.numbers.shape[1]), "f4"))
    caption = "\n".join(" ".join(filter(None, row)) for row in sheet.words[worded, :9].tolist())
    _align(sheet)
    axes = [axis for axis in _axes(sheet) if wavelengths is None or axis.in_nm or axis.named]
    if not axes:
        return None if wavelengths is None else _bare_table(sheet, name, wavelengths, caption)
    if not axes[0].named and _PIXELS.search(caption):
        raise InputError(
            f"{name} holds a plot's coordinates in pixels, not spectra against wavelength. "
            "Convert them to nm and to values, with a column for each spectrum."
        )
    twins = sorted(filter(axes[0].is_twin, axes), key=lambda axis: axis.column)
    table = _paired_table(twins, name) if len(twins) > 1 else _table(axes[0], name)
    return replace(table, caption=caption)


def _align(sheet: Sheet) -> None:
    """Blank the comments, and move a header to stand above its own columns.

    A comment just above the numbers may be their header. Its mark, of whatever kind, is no column.
    R writes no heading above its row names.
    """
    # In a column of names, #2 and #ff0000 are names. In one of numbers, they are rows set aside.
    has_names = sheet.is_word[:, 0].sum() > np.isfinite(sheet.numbers[:, 0]).sum()

    def is_comment(cell: Cell) -> bool:
        is_name = has_names and _SAMPLE_NAME.match(str(cell))
        return bool(COMMENT.match(str(cell))) and not is_name

    for line in np.flatnonzero(sheet.is_word[:, 0]).tolist():
        first = sheet.words[line, 0]
        is_mark = not any(map(str.isalnum, first))
        if not (is_comment(first) or is_mark or names_wavelength(first)):
            continue
        row, below = sheet.row(line), sheet.row(line + 1)
        surplus = len(row) - len(below)
        lacks_one = surplus == -1 and below[0] in (0, 1) and all(map(is_text, row))
        shift = -1 if is_mark and surplus == 1 else int(lacks_one and not is_comment(first))
        if shift or is_comment(first):
            sheet.words[line, 0] = first = "" if is_mark else first.lstrip("#/ ")
            sheet.is_word[line, 0] = bool(first)
            is_header = below and surplus + shift == 0 and not is_comment(below[0])
            is_header = is_header and not isinstance(to_cell(row[1] if shift < 0 else first), float)
            for layer, blank in zip(sheet, (np.nan, "", False, False), strict=True):
                layer[line] = np.roll(layer[line], shift) if is_header else blank


def _axes(sheet: Sheet) -> list[_Axis]:
    """Return the columns and rows that could be the wavelengths, the likeliest first."""
    axes = list(_column_axes(sheet, turned=False))
    is_tall = len(sheet.numbers) >= sheet.numbers.shape[1]
    if not (is_tall and any(axis.merit[0] and axis.even for axis in axes)):
        axes += _column_axes(Sheet._make(layer.T for layer in sheet), turned=True)
    return sorted(axes, key=lambda axis: axis.merit, reverse=True)


def _column_axes(sheet: Sheet, turned: bool) -> Iterator[_Axis]:
    # A product sums short rows several times faster than `sum` does.
    each = np.ones(sheet.numbers.shape[1], np.float32)
    numbers = ~np.isnan(sheet.numbers) @ each
    is_lone = numbers + sheet.is_word @ each == 1
    searched = sheet.numbers[:, :_SEARCHED_COLUMNS].T
    is_likely = sheet.is_word.T[: len(searched)].sum(axis=1) + (searched >= 100).sum(axis=1) // 2
    is_leading, has_found = True, False
    for column in range(len(searched)):
        if not (is_leading or is_likely[column]):
            continue
        lines, values = _wavelength_cells(sheet, column, turned, numbers > 0, is_lone)
        if len(lines) < 2:
            continue
        leads = is_leading
        is_leading &= counts_rows(values) or len(lines) < int(np.count_nonzero(numbers)) / 2
        # A lone cell is a title or a setting, and says nothing of this column's unit.
        above = range(max(lines[0] - _HEADER_ROWS, 0), lines[0])
        words = [sheet.words[line, column] for line in above if turned or not is_lone[line]]
        words = [word for word in words if word and not _spelt(word, True)]
        if (grid := in_nanometres(values, heading := " ".join(words))) is None:
            continue
        # Cells such as "400 nm" name themselves.
        named = any(map(names_wavelength, words)) or "nm" in sheet.words[lines[0], column].lower()
        even, in_nm = is_even(grid), values.max() >= 380
        falls = int(np.count_nonzero(grid[1:] < grid[:-1]))
        ordered = len(grid) > 2 and not (falls and (grid[1:] > grid[:-1]).any())
        named &= bool(in_nm or even or ordered or len(grid) == 2)
        if named or (even and (leads or in_nm)) or (ordered and in_nm and (leads or has_found)):
            has_found, in_nm = True, bool(in_nm and (named or leads or even))
            # A measure of each sample rises and falls at random. Wavelengths fall only to restart.
            is_orderly = even or ordered or falls < len(grid) / 4
            is_sure = named and (even or (is_orderly and len(grid) > 8))
            of_samples = not turned and bool(_OF_SAMPLES.search(heading))
            merit = is_sure, in_nm, is_orderly, named, not of_samples, even, ordered, len(grid)
            yield _Axis(sheet, turned, column, lines, grid, heading, named, in_nm, even, merit)


def _wavelength_cells(
    sheet: Sheet, column: int, turned: bool, has_numbers: Mask, is_lone: Mask
) -> tuple[Array, Floats]:
    """Return the lines and numbers of a column, without the settings that precede its header."""
    values, prefixes, header = sheet.numbers[:, column].copy(), np.zeros(len(is_lone), int), -1
    for line in np.flatnonzero(sheet.is_word[:, column]).tolist():
        word = sheet.words[line, column]
        if has_numbers[line] and (match := _spelt(word, turned)):
            values[line] = float(match[2].replace(",", "."))
            prefixes[line] = hash(match[1]) if match[1] else 0
        elif header < 0 and names_wavelength(word):
            header = line
    lines = np.flatnonzero(~np.isnan(values))
    if is_lone[lines].all():
        return lines[:0], values[:0]
    middle = lines[len(lines) // 2]
    lines = lines[((lines > header) | (header > middle)) & (prefixes[lines] == prefixes[middle])]
    lines = lines[is_lone[lines].argmin() :]
    return lines, values[lines]


def _spelt(word: str, turned: bool) -> re.Match[str] | None:
    """Return the prefix and the number of text that may be a wavelength."""
    match = _WAVELENGTH_CELL.fullmatch(word)
    return match if match and (match[3] or (turned and len(match[2]) > 2)) else None


def _value_columns(axis: _Axis) -> list[int]:
    """Return the columns of numbers beside the wavelengths, without a count of the rows."""
    block = axis.sheet.numbers.T.take(axis.lines, axis=1)
    texts = axis.sheet.is_word.T.take(axis.lines, axis=1).sum(axis=1)
    is_spectrum = (~np.isnan(block)).sum(axis=1) >= np.where(texts, np.maximum(2, texts / 3), 1)
    is_spectrum[axis.column] = False
    for column in np.flatnonzero(is_spectrum & ~(block > np.floor(block)).any(axis=1)).tolist():
        is_spectrum[column] = not _is_count(axis, column, block[column][~np.isnan(block[column])])
    return np.flatnonzero(is_spectrum).tolist()


def _is_count(axis: _Axis, column: int, numbers: Floats) -> bool:
    """Whether whole numbers number the rows, which may since have been sorted or thinned."""
    steps = np.diff(np.sort(numbers))
    heading = cell_text(axis.sheet.cells((axis.lines[0] - 1, column))) if axis.lines[0] else ""
    is_named, is_consecutive = bool(_COUNTER.fullmatch(heading)), bool(np.all(steps == 1))
    if len(numbers) < 3 or column > axis.column:
        return len(numbers) > 2 and is_named and is_consecutive
    return is_consecutive or (bool(steps.all()) and (is_named or (axis.named and not heading)))


def _values(axis: _Axis, columns: list[int], name: str) -> tuple[Floats, list[str]]:
    """Return (spectra, wavelengths), and the names of other numbers, such as L* or a total.

    Text among the values is refused, and so is a row whose wavelength is missing or mistyped.
    """
    sheet, first, last = axis.sheet, axis.lines[0], axis.lines[-1]
    numbers, is_word = sheet.numbers.T[columns], sheet.is_word.T[columns]
    is_other = ~np.isnan(numbers).all(axis=0) & np.isnan(sheet.numbers[:, axis.column])
    is_other[axis.lines] = False
    # Several named rows after the values are a footer. One alone may be a mistyped wavelength.
    has_footer = not axis.turned and sum(sheet.is_word[last + 1 : last + 3, axis.column]) == 2
    others = []
    for line in np.flatnonzero(is_other).tolist():
        cell = sheet.words[line, axis.column]
        others += [cell] if is_text(cell) and (axis.turned or line > first) else []
        is_footer = line > last + 1 or (line > last and has_footer and not cell[:1].isdigit())
        if line < first - 1 or is_footer:
            continue
        under_header = axis.named and not axis.turned and not names_wavelength(cell)
        unexplained = not is_text(cell) or (under_header and not _SUMMARY.search(cell))
        # Whole numbers may be a header of numbered spectra.
        mistyped = _MISTYPED.search(cell) or (unexplained and (numbers[:, line] % 1 > 0).any())
        if mistyped or (first < line < last and not names_wavelength(cell)):
            fault = "should be a wavelength. Correct it, or keep one table to a file."
            raise axis.refusal(line, axis.column, name, fault)
    for line, index in np.argwhere(is_word.take(axis.lines, axis=1).T)[:1]:
        raise axis.refusal(axis.lines[line], columns[index], name, "is not a number. Correct it.")
    return numbers.take(axis.lines, axis=1), others


def _labels(axis: _Axis, header: list[list[Cell]], columns: list[int], name: str) -> list[str]:
    """Return a name for each column from the header, joined to a heading that spans several."""
    above = [cells for row in header if set(cells := [row[c] for c in columns]) != {""}]
    whole = [row for row in above if "" not in row]
    if not whole:
        last = above[-1] if above else [""] * len(columns)
        named = len(last) - last.count("")
        if axis.named and not axis.turned and is_text(last[0]) and "" not in last[:named]:
            raise InputError(
                f"{name} names {named} spectra but has numbers in {len(columns)} columns. Name "
                "each, and if it has decimal commas, separate cells with semicolons."
            )
        return [cell_text(cell) for cell in last]
    distinct = [row for row in whole if len(set(row)) == len(row)]
    names = [row for row in distinct if all(isinstance(cell, str) for cell in row)]
    chosen = (names or distinct or whole)[0 if axis.turned else -1]
    if above[-2:] == names[-2:] and _has_units_row(axis, header):
        chosen = names[-2:][0]
    labels, group = [cell_text(cell) for cell in chosen], ""
    if not distinct and (position := above.index(chosen)):
        for index, cell in enumerate(above[position - 1]):
            group = cell_text(cell) or group
            labels[index] = f"{group} {labels[index]}".strip()
    return labels


def _has_units_row(axis: _Axis, header: list[list[Cell]]) -> bool:
    return (
        len(header) > 1 and not axis.turned and names_wavelength(cell_text(header[-2][axis.column]))
    )


def _headings(axis: _Axis, header: list[list[Cell]], columns: list[int]) -> list[str]:
    """Return the words above each column, which may give a unit in a row of its own.

    A spectrum in a row may have its quantity in any of the cells before it.
    """
    above = [row for row in header if any(is_text(row[column]) for column in columns)]
    above = above if axis.turned else above[-2 if _has_units_row(axis, above) else -1 :]
    words = [" ".join(cell_text(row[column]) for row in above).strip() for column in columns]
    had_signs = axis.sheet.is_share.T[columns].sum(axis=1) > len(axis.lines) / 2
    return [text + " [fraction]" * bool(had) for text, had in zip(words, had_signs, strict=True)]


def _table(axis: _Axis, name: str) -> Table:
    if not (columns := _value_columns(axis)):
        raise InputError(f"{name} has wavelengths but no values. Put each spectrum beside them.")
    values, others = _values(axis, columns, name)
    header = axis.header()
    headings = _headings(axis, header, columns)
    if len(columns) <= 2 and (table := _long_table(axis, columns, values, headings, name)):
        return table
    labels = _labels(axis, header, columns, name)
    names = next((row for row in header if cell_text(row[columns[0]]) == labels[0] != ""), [])
    if "length" in labels[0] or names_wavelength(labels[0]):
        names = []  # Spaces have split it into more words than there are columns.
    after = sorted(set(range(axis.column + 1, len(names))) - set(columns))
    unfilled = [cell_text(names[column]) for column in after if names[column] != ""]
    return make_table(name, axis.wavelengths, values, labels, headings).noting(*unfilled, *others)


def _long_table(
    axis: _Axis, columns: list[int], values: Floats, headings: list[str], name: str
) -> Table | None:
    """Return a table that has one value to a row, and a column that says of which spectrum."""
    grid = axis.wavelengths
    if np.count_nonzero(np.diff(np.sort(grid))) >= len(grid) / 2:
        return None
    for column in range(axis.sheet.numbers.shape[1]):
        keys = axis.sheet.cells((axis.lines, column))
        others = [index for index, other in enumerate(columns) if other != column]
        are_names = all(is_text(k) or (isinstance(k, float) and k.is_integer()) for k in set(keys))
        are_keys = len(set(zip(keys, grid.tolist(), strict=True))) == len(keys)
        if are_names and are_keys and len(others) == 1 and 1 < len(set(keys)) <= len(keys) / 2:
            groups: dict[str, list[int]] = {}
            for index, key in enumerate(keys):
                groups.setdefault(cell_text(key), []).append(index)
            value, heading = values[others], headings[others[0]]
            tables = [
                make_table(name, grid[rows], value[:, rows], [key], [f"{key} {heading}"])
                for key, rows in groups.items()
            ]
            return _merged(tables, name)
    return None


def _paired_table(axes: list[_Axis], name: str) -> Table:
    """Return spectra that each have their own wavelengths, as from Cary or a plot digitiser."""
    tables = []
    for axis, end in zip(axes, [*(other.column for other in axes[1:]), np.inf], strict=True):
        columns = [column for column in _value_columns(axis) if axis.column < column < end]
        if len(columns) != 1:
            raise InputError(
                f"{name} has {len(axes)} tables side by side, each with its own wavelengths, so "
                "it is ambiguous. Save the one you mean as a file of its own."
            )
        header = axis.header()[-2:]
        words = (cell_text(row[column]) for row in header for column in (axis.column, *columns))
        words = (word for word in words if word.lower() not in ("", "x", "y"))
        label = " ".join(filterfalse(names_wavelength, words))
        heading = label + _headings(axis, [], columns)[0]
        values, _ = _values(axis, columns, name)
        tables.append(make_table(name, axis.wavelengths, values, [label], [heading]))
    return _merged(tables, name)


def _merged(tables: list[Table], name: str) -> Table:
    grid = np.unique(np.concatenate([table.wavelengths.round(2) for table in tables]))
    check_table_size(name, 8 * len(grid) * len(tables))
    values = [np.interp(grid, t.wavelengths.round(2), t.values[0], np.nan, np.nan) for t in tables]
    labels, headings = [t.labels[0] for t in tables], [t.headings[0] for t in tables]
    return replace(make_table(name, grid, np.array(values), labels, headings), own_ranges=True)


def _bare_table(sheet: Sheet, name: str, wavelengths: Floats, caption: str) -> Table:
    """Return a sheet of values alone, one spectrum to each row or each column."""
    is_number = ~np.isnan(sheet.numbers)
    lines = np.flatnonzero(is_number.any(axis=1))
    if len(set(is_number[lines].sum(axis=1))) != 1:
        raise InputError(f"The rows of {name} differ in length. Give every spectrum every value.")
    values = oriented(sheet.numbers[is_number].reshape(len(lines), -1), len(wavelengths), name)
    labels = [""] * len(values)
    if len(values) == len(lines):
        labels = sheet.words[lines, 0].tolist()
    elif lines[0] and len(header := sheet.row(lines[0] - 1)) == len(values):
        labels = [cell_text(cell) for cell in header]
    return replace(make_table(name, wavelengths, values, labels), caption=caption)
