"""JCAMP-DX: labelled records in blocks, with plain or compressed values.

Source: McDonald and Wilks, "JCAMP-DX: a standard form for exchange of infrared spectra in computer
readable form", Applied Spectroscopy 42 (1988).
"""

import re
from typing import TypeAlias

import numpy as np

from bandlift._aliases import Floats
from bandlift._limits import MAX_BANDS
from bandlift.errors import InputError
from bandlift.formats._instruments.headings import measure_in, white_in
from bandlift.formats._instruments.readings import (
    Readings,
    Source,
    absorbance_error,
    instrument_table,
    is_in_counts,
    ratio,
)
from bandlift.formats._tables.cells import check_table_size

Block: TypeAlias = dict[str, str]

# A letter stands for a number's sign and first digit, and says how the number is meant.
_LETTERS = {
    letter: (kind, f"{sign}{digit}")
    for kind, positive, negative in (
        ("value", "@ABCDEFGHI", " abcdefghi"),
        ("difference", "%JKLMNOPQR", " jklmnopqr"),
        ("repeat", " STUVWXYZs", ""),
    )
    for sign, letters in (("", positive), ("-", negative))
    for digit, letter in enumerate(letters)
}
_PLAIN = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|\?")
_COMPRESSED = re.compile(r"[+-]?[\d.]+|[@%A-Za-s][\d.]*|\?")


def read(source: Source) -> Readings:
    """Read every block of spectra, or the ratio that Ocean Optics' three blocks stand for."""
    blocks = [block for block in _blocks(source.text) if {"XYDATA", "XYPOINTS"} & set(block)]
    if not blocks:
        raise ValueError("it has no XYDATA or XYPOINTS")
    units = {block.get("YUNITS", "") for block in blocks}
    if any(re.match(r"a$|abs|log", unit, re.IGNORECASE) for unit in units):
        raise absorbance_error(source.path)
    counts = [_number(block, "NPOINTS", 0) for block in blocks]
    if max(counts) > MAX_BANDS:
        raise InputError(
            f"{source.path} has {max(counts):,.0f} points, past the limit of {MAX_BANDS:,}. "
            "Bin them."
        )
    check_table_size(source.path, 64 * int(sum(map(abs, counts))))
    grids, spectra = zip(*map(_points, blocks), strict=True)
    if len(units) > 1 or any(not np.array_equal(grid, grids[0]) for grid in grids):
        raise InputError(
            f"The blocks of {source.path} differ in their wavelengths or units. "
            "Save each as a file of its own."
        )
    titles, unit = [block["TITLE"] for block in blocks], units.pop()
    steps = {
        step[1].lower(): values
        for title, values in zip(titles, spectra, strict=True)
        if (step := re.search("(PROCESSED|DARK|REFERENCE) SPECTRUM", title))
    }
    # Ocean Optics writes counts in every block, whatever unit it declares.
    if "processed" in steps and "reference" in steps:
        share = ratio(steps["processed"], steps["reference"], steps.get("dark", 0.0))
        return Readings(instrument_table(source, grids[0], share), "reflectance", 1.0)
    if "processed" in steps and ("dark" in steps or is_in_counts(steps["processed"])):
        signal = steps["processed"] - steps.get("dark", 0.0)
        return Readings(instrument_table(source, grids[0], signal), "counts")
    table = instrument_table(source, grids[0], np.array(spectra), titles)
    return Readings(table, measure_in(unit), white_in(unit))


def _blocks(text: str) -> list[Block]:
    """Return each block's records. Labels ignore case, spaces and dashes."""
    blocks: list[Block] = []
    for record in re.split(r"(?m)^ *##", re.sub(r"\$\$.*", "", text))[1:]:
        label, _, value = record.partition("=")
        label = re.sub(r"[\s/_-]", "", label).upper()
        if label == "TITLE" or not blocks:
            blocks.append({"TITLE": ""})
        blocks[-1][label] = value.strip()
    return blocks


def _number(block: Block, label: str, default: float | None = None) -> float:
    if label not in block and default is None:
        raise ValueError(f"it has no {label}")
    return float(block.get(label, str(default)).replace(",", "."))


def _points(block: Block) -> tuple[Floats, Floats]:
    """Return a block's wavelengths in nm, and its values."""
    layout, _, body = block.get("XYDATA", block.get("XYPOINTS", "")).partition("\n")
    if "," in block.get("FIRSTX", "") or re.match(r"\s*\d+,\d+, ", body):
        body = re.sub(r"(?<=\d),(?=\d)", ".", body)  # Ocean Optics follows the computer's locale.
    count = int(_number(block, "NPOINTS", 0))
    if "++" in layout:
        y = np.array(_ordinates(body, count))
        x = np.linspace(_number(block, "FIRSTX"), _number(block, "LASTX"), len(y))
    else:
        pairs = np.array(re.findall(r"[^\s,;]+", body.replace("?", "nan")), float)
        x, y = pairs.reshape(-1, 2).T
        x = x * _number(block, "XFACTOR", 1)
    if count and len(y) != count:
        raise ValueError(f"it declares {count:g} points but has {len(y)}")
    unit = block.get("XUNITS", "").lower()
    if re.search("1/cm|cm-1", unit):
        x = 1e7 / x
    elif re.search("micro|[uµ]m", unit):
        x = 1e3 * x
    elif not re.search("nano|nm", unit):
        raise ValueError(f"its XUNITS, {unit!r}, are not a wavelength")
    return x, y * _number(block, "YFACTOR", 1)


def _ordinates(body: str, most: float) -> list[float]:
    """Return the values of lines that each start with an abscissa."""
    is_compressed = re.search(r"[@%A-DF-Za-df-s]", body)
    values: list[float] = []
    step = None  # The last difference, or None after a value that was given whole.
    for line in body.splitlines():
        tokens = (_COMPRESSED if is_compressed else _PLAIN).findall(line)[1:]
        if tokens and step is not None:
            values.pop()  # After a difference, the next line starts with the same value again.
        for token in tokens:
            kind, start = _LETTERS.get(token[0], ("value", token[0]))
            number = float((start + token[1:]).replace("?", "nan"))
            if len(values) + (number - 1 if kind == "repeat" else 1) > most + 1:
                raise ValueError(f"it has more than {most:g} points")
            if kind == "repeat":
                values += [values[-1] + (step or 0) * n for n in range(1, int(number))]
            else:
                step = number if kind == "difference" else None
                values.append(number if step is None else values[-1] + step)
    return values
