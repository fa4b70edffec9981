"""Finding the spectra and their names among a sheet's cells."""

import re
from dataclasses import replace

import numpy as np

from bandlift._aliases import Floats
from bandlift._limits import MAX_TABLE_BYTES
from bandlift.errors import InputError
from bandlift.formats._tables.axes import Axis, find_axes
from bandlift.formats._tables.cells import Cell, Rows, Share, is_comment, is_text, to_cell
from bandlift.formats._tables.table import (
    Table,
    make_table,
    names_wavelength,
)

_MISTYPED = re.compile(r"^\W?\d|^\w\d\d|^#|^-?inf(inity)?$| [\d.]{3,}$", re.IGNORECASE)
_SUMMARY = re.compile(
    "total|sum|mean|av[eg]|median|m(ax|in)|st?d|peak|cent|fwhm|gain", re.IGNORECASE
)
_COUNTER = re.compile(r"(index|idx|id|pixel|px|band|channel|row|n[or]?|unnamed)[\W\d]*", re.I)
_SAMPLE_NAME = re.compile(r"#(\d+|[0-9a-f]{6})", re.IGNORECASE)
_PIXELS = re.compile(r"\b[xy]_?(px|pixels?)\b", re.IGNORECASE)


def find_table(rows: Rows, name: str, wavelengths: Floats | None = None) -> Table | None:
    """Return the spectra in a sheet, or None if nothing in it can be their wavelengths.

    Args:
        rows: The sheet's cells.
        name: What messages call it.
        wavelengths: For a sheet that holds values alone.
    """
    width = max(map(len, rows), default=0)
    if width * len(rows) > MAX_TABLE_BYTES // 2:
        raise InputError(f"{name} spans {len(rows):,} x {width:,} cells, too many for a table.")
    words = (" ".join(str(cell) for cell in row[:9] if is_text(cell)) for row in rows)
    remarks = "\n".join(filter(None, words))
    # With a spectrum in each row, #2 and #ff0000 are names. Otherwise they are rows set aside.
    has_names = any(row and _SAMPLE_NAME.fullmatch(str(row[0])) for row in rows)
    axes = _axes(_without_remarks(rows, keep_names=True), width) if has_names else []
    if not axes or not max(axes, key=lambda axis: axis.merit).turned:
        rows = _without_remarks(rows, keep_names=False)
        axes = _axes(rows, width)
    if wavelengths is not None:
        axes = [axis for axis in axes if axis.in_nm or axis.named]
    if not axes:
        return None if wavelengths is None else _bare_table(rows, name, wavelengths, remarks)
    axis = max(axes, key=lambda axis: axis.merit)
    if not axis.named and _PIXELS.search(remarks):
        raise InputError(
            f"{name} holds a plot's coordinates in pixels, not spectra against wavelength. "
            "Convert them to nm and to values, with a column for each spectrum."
        )
    twins = [other for other in axes if axis.is_twin(other)]
    table = _paired_table(twins, name) if len(twins) > 1 else _table(axis, name)
    if any(isinstance(cell, Share) for line in axis.lines[:3] for cell in axis.rows[line]):
        table = _with_signs(table, axis)
    return replace(table, caption=remarks)


def _with_signs(table: Table, axis: Axis) -> Table:
    """Mark the spectra whose cells had per cent signs, which have already been divided."""
    shares = {cell for line in axis.lines for cell in axis.rows[line] if isinstance(cell, Share)}
    had_signs = np.isin(table.values, list(shares)).mean(axis=1) > 0.5
    pairs = zip(table.headings, had_signs, strict=True)
    return table.headed(heading + " [fraction]" * bool(signs) for heading, signs in pairs)


def _axes(rows: Rows, width: int) -> list[Axis]:
    return find_axes([row + [""] * (width - len(row)) for row in rows])


def _without_remarks(rows: Rows, keep_names: bool) -> Rows:
    """Blank the comments, but for one just above the numbers, which may be their header."""

    def is_remark(row: list[Cell]) -> bool:
        first = row[0] if row else ""
        return is_comment(first) and not (keep_names and _SAMPLE_NAME.fullmatch(str(first)))

    kept: Rows = []
    for row, following in zip(rows, [*rows[1:], []], strict=True):
        if is_remark(row):
            first = str(row[0]).lstrip("#/ ")
            heads_count = len(row) == len(following) and not any(map(is_text, row[2:]))
            row = [first, *row[1:]] if first or (heads_count and len(row) > 2) else row[1:]
            is_header = len(row) == len(following) and not is_remark(following)
            if not is_header or not row or isinstance(to_cell(str(row[0])), float):
                row = []
        kept.append(row)
    return kept


def _value_columns(axis: Axis) -> list[int]:
    """Return the columns of numbers beside the wavelengths, without a count of the rows."""
    columns = []
    for column, cells in enumerate(zip(*(axis.rows[line] for line in axis.lines), strict=True)):
        numbers = [cell for cell in cells if isinstance(cell, float)]
        texts = sum(map(is_text, cells))
        is_spectrum = len(numbers) >= (max(2, texts / 3) if texts else 1)
        if is_spectrum and column != axis.column and not _is_count(axis, column, numbers):
            columns.append(column)
    return columns


def _is_count(axis: Axis, column: int, numbers: list[float]) -> bool:
    """Whether a column numbers the rows, which may since have been sorted or thinned."""
    if len(numbers) < 3 or not all(number.is_integer() for number in numbers):
        return False
    steps = np.diff(np.sort(numbers))
    heading = _label(axis.rows[axis.lines[0] - 1][column]) if axis.lines[0] else ""
    is_named, is_consecutive = bool(_COUNTER.fullmatch(heading)), bool(np.all(steps == 1))
    if column > axis.column:
        return is_named and is_consecutive
    return is_consecutive or (bool(steps.all()) and (is_named or (axis.named and not heading)))


def _values(axis: Axis, columns: list[int], name: str) -> Floats:
    """Return (spectra, wavelengths), or refuse a cell that should be a number."""
    values = np.full((len(axis.lines), len(columns)), np.nan)
    for index, line in enumerate(axis.lines):
        cells = [axis.rows[line][column] for column in columns]
        for column, cell in zip(columns, cells, strict=True):
            if is_text(cell):
                raise InputError(
                    f"In {axis.place(line, column)} of {name}, {cell!r:.40} is not a number. "
                    "Correct it."
                )
        values[index] = [cell if isinstance(cell, float) else np.nan for cell in cells]
    return values.T


def _check_no_row_is_lost(axis: Axis, columns: list[int], name: str) -> None:
    """Refuse a row of values whose wavelength is missing or mistyped."""
    first, last = axis.lines[0], axis.lines[-1]
    for line in sorted(set(range(max(first - 1, 0), len(axis.rows))) - set(axis.lines)):
        cell = axis.rows[line][axis.column]
        numbers = [c for column in columns if isinstance(c := axis.rows[line][column], float)]
        if not numbers or isinstance(cell, float):
            continue
        # Elsewhere these would be a header of numbered spectra, or another measure of each sample.
        adjoins = line <= last + 1 and not all(number.is_integer() for number in numbers)
        under_header = axis.named and not axis.turned and not names_wavelength(cell)
        unexplained = not is_text(cell) or (under_header and not _SUMMARY.search(cell))
        is_footer = line > last + 1 or (
            line > last and _has_footer(axis) and not cell[:1].isdigit()
        )
        mistyped = bool(_MISTYPED.search(cell)) or (adjoins and unexplained)
        mistyped &= not is_footer
        if (first < line < last and not names_wavelength(cell)) or mistyped:
            raise InputError(
                f"In {axis.place(line, axis.column)} of {name}, {cell!r:.40} should be a "
                "wavelength. Correct it, or keep one table to a file."
            )


def _has_footer(axis: Axis) -> bool:
    """Whether several named rows follow the values. One alone may be a mistyped wavelength."""
    following = axis.rows[axis.lines[-1] + 1 :][:2]
    return not axis.turned and sum(is_text(row[axis.column]) for row in following) == 2


def _labels(axis: Axis, columns: list[int], name: str) -> list[str]:
    """Return a name for each column from the header, joined to a heading that spans several."""
    above = [row for row in axis.rows[: axis.lines[0]] if any(row[c] != "" for c in columns)]
    whole = [row for row in above if all(row[column] != "" for column in columns)]
    distinct = [row for row in whole if len({row[column] for column in columns}) == len(columns)]
    names = [row for row in distinct if all(isinstance(row[c], str) for c in columns)]
    if not whole:
        if above and not axis.turned and axis.named:
            _check_header_spans(above[-1], axis, columns, name)
        return [_label(above[-1][column]) if above else "" for column in columns]
    header = (names or distinct or whole)[0 if axis.turned else -1]
    labels = [_label(header[column]) for column in columns]
    if not distinct and (position := above.index(header)):
        group = ""
        for index, column in enumerate(columns):
            group = _label(above[position - 1][column]) or group
            labels[index] = f"{group} {labels[index]}".strip()
    return labels


def _check_header_spans(header: list[Cell], axis: Axis, columns: list[int], name: str) -> None:
    named = sum(header[column] != "" for column in columns)
    if is_text(header[columns[0]]) and all(header[column] == "" for column in columns[named:]):
        raise InputError(
            f"{name} names {named} spectra but has numbers in {len(columns)} columns beside its "
            "wavelengths. Name each, and if it has decimal commas, separate cells with semicolons."
        )


def _label(cell: Cell) -> str:
    return f"{cell:.12g}" if isinstance(cell, float) else cell


def _table(axis: Axis, name: str) -> Table:
    columns = _value_columns(axis)
    if not columns:
        raise InputError(f"{name} has wavelengths but no values. Put each spectrum beside them.")
    _check_no_row_is_lost(axis, columns, name)
    values = _values(axis, columns, name)
    headings = _headings(axis, columns)
    if len(np.unique(axis.wavelengths)) <= len(axis.lines) / 2:
        for column in range(len(axis.rows[0])):
            keys = [axis.rows[line][column] for line in axis.lines]
            others = [index for index, other in enumerate(columns) if other != column]
            are_names = all(is_text(k) or (isinstance(k, float) and k.is_integer()) for k in keys)
            are_keys = len(set(zip(keys, axis.wavelengths, strict=True))) == len(keys)
            if are_names and are_keys and len(others) == 1 and 1 < len(set(keys)) <= len(keys) / 2:
                names = np.array([_label(key) for key in keys])
                table = _long_table(axis.wavelengths, values[others[0]], names, name)
                return table.headed([headings[others[0]]] * len(table.labels))
    labels = _labels(axis, columns, name)
    above = axis.rows[: axis.lines[0]]
    header = next((row for row in above if _label(row[columns[0]]) == labels[0] != ""), [])
    if re.search("length", labels[0]) or names_wavelength(labels[0]):
        header = []  # Spaces have split it into more words than there are columns.
    after = set(range(axis.column + 1, len(header))) - set(columns)
    unfilled = tuple(_label(header[column]) for column in sorted(after) if header[column] != "")
    table = make_table(name, axis.wavelengths, values, labels, headings)
    return replace(table.noting(*unfilled, *_other_measures(axis, columns)), unfilled=unfilled)


def _headings(axis: Axis, columns: list[int]) -> list[str]:
    """Return the words above each column, which may give a unit in a row of its own."""
    above = [row for row in axis.rows[: axis.lines[0]] if any(is_text(row[c]) for c in columns)]
    has_units_row = len(above) > 1 and names_wavelength(_label(above[-2][axis.column]))
    above = above[-2 if has_units_row else -1 :]
    return [" ".join(_label(row[column]) for row in above).strip() for column in columns]


def _other_measures(axis: Axis, columns: list[int]) -> list[str]:
    """Return the names of the numbers beside the spectra, such as L* or a footer's total."""
    lines = set(range(0 if axis.turned else axis.lines[0], len(axis.rows))) - set(axis.lines)
    rows = (axis.rows[line] for line in sorted(lines))
    named = (row for row in rows if is_text(row[axis.column]))
    return [str(row[axis.column]) for row in named if isinstance(row[columns[0]], float)]


def _long_table(wavelengths: Floats, values: Floats, keys: Floats, name: str) -> Table:
    """Return a table that has one value to a row, and a column that says of which spectrum."""
    return _merged(
        [
            make_table(name, wavelengths[keys == key], values[None, keys == key], [key])
            for key in dict.fromkeys(keys.tolist())
        ],
        name,
    )


def _paired_table(axes: list[Axis], name: str) -> Table:
    """Return spectra that each have their own wavelengths, as plot digitisers save them."""
    tables = []
    for axis, end in zip(axes, [*(a.column for a in axes[1:]), len(axes[0].rows[0])], strict=True):
        columns = [column for column in _value_columns(axis) if axis.column < column < end]
        if len(columns) != 1:
            raise InputError(
                f"{name} has {len(axes)} tables side by side, each with its own wavelengths, so "
                "it is ambiguous. Save the one you mean as a file of its own."
            )
        _check_no_row_is_lost(axis, columns, name)
        words = [row[c] for row in axis.rows[: axis.lines[0]][-2:] for c in (axis.column, *columns)]
        label = " ".join(
            word
            for word in map(_label, words)
            if word.lower() not in ("", "x", "y") and not names_wavelength(word)
        )
        tables.append(make_table(name, axis.wavelengths, _values(axis, columns, name), [label]))
    return _merged(tables, name)


def _merged(tables: list[Table], name: str) -> Table:
    grid = np.unique(np.concatenate([table.wavelengths.round(2) for table in tables]))
    values = [np.interp(grid, t.wavelengths.round(2), t.values[0], np.nan, np.nan) for t in tables]
    merged = make_table(name, grid, np.array(values), [table.labels[0] for table in tables])
    return replace(merged, own_ranges=True)


def _bare_table(rows: Rows, name: str, wavelengths: Floats, caption: str) -> Table:
    """Return a sheet of values alone, one spectrum to each row or each column."""
    numbers = [[cell for cell in row if isinstance(cell, float)] for row in rows]
    lines = [line for line, row in enumerate(numbers) if row]
    if len({len(numbers[line]) for line in lines}) != 1:
        raise InputError(f"The rows of {name} differ in length. Give every spectrum every value.")
    values = oriented(np.array([numbers[line] for line in lines]), len(wavelengths), name)
    labels = [""] * len(values)
    if len(values) == len(lines):
        labels = [first if isinstance(first := rows[line][0], str) else "" for line in lines]
    elif lines[0] and len(rows[lines[0] - 1]) == len(values):
        labels = [_label(cell) for cell in rows[lines[0] - 1]]
    return replace(make_table(name, wavelengths, values, labels), caption=caption)


def oriented(values: Floats, bands: int, name: str) -> Floats:
    """Return a matrix as (spectra, bands), by which of its sides has that length."""
    if values.shape.count(bands) != 1:
        raise InputError(
            f"{name} has {values.shape[0]} x {values.shape[1]} values for {bands} wavelengths, so "
            "it is unclear which way its spectra run. Save a table with a column of wavelengths."
        )
    return values if values.shape[1] == bands else values.T
