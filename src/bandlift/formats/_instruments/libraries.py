"""Published spectra: ECOSTRESS, USGS, ENVI's and SFU's libraries, JCAMP-DX, and lamps.

Source for JCAMP-DX: McDonald and Wilks, "JCAMP-DX: a standard form for exchange of infrared spectra
in computer readable form", Applied Spectroscopy 42 (1988).
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from math import prod
from pathlib import Path

import numpy as np

from bandlift._aliases import Floats
from bandlift.errors import InputError
from bandlift.formats._instruments.readings import (
    Readings,
    Source,
    instrument_table,
    is_in_counts,
    measure_in,
    missing_rows,
    ratio,
    read_block,
)
from bandlift.formats._opening import first_bytes, parse_xml
from bandlift.formats._tables.cells import NotSpectra, check_table_size, read_text, text_sheet
from bandlift.formats.cubes import open_cube
from bandlift.formats.cubes._envi import find_pair

SFU_HEADER = r"^#!.*\bn=(\d+) +o=([\d.]+) +s=([\d.]+)"  # The count, the origin and the step.
_USGS_AXIS = re.compile(r"\b(wavelengths?|wavenumbers?|bandpass|resolution|errorbars)\b", re.I)
_LAMP_BAND = re.compile(r"(?:Spectral Data )?(\d{3,4}) ?\[?nm\]? ?(\(.*\)|\[.*\])?")
# In JCAMP-DX, a letter stands for a number's sign and first digit, and says how it is meant.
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


def read_ecostress(source: Source) -> Readings:
    """Read a spectrum, whose header names the units of both columns."""
    body = re.split(r"(?m)^\W?(?:Number of X Values|Additional Information).*", source.text)[-1]
    _, (x, values) = read_block(body, source.path)
    grid, unit = _nanometres(x, source.setting("X Units") or "µm"), source.setting("Y Units")
    table = instrument_table(source, grid, values, [source.setting("Name")], headings=[unit])
    return Readings(table, doubts=missing_rows(source.setting("Number of X Values"), len(x)))


def _nanometres(x: Floats, unit: str) -> Floats:
    if re.search("(?i)1/cm|cm-1|wavenumber", unit):
        return 1e7 / x
    if not re.search("(?i)nano|nm|micro|[uµ]m", unit):
        raise ValueError(f"the unit of its axis, {unit!r:.40}, is not that of a wavelength")
    return x if re.search("(?i)nano|nm", unit) else 1e3 * x


def read_usgs(source: Source) -> Readings:
    """Read a spectrum of splib07. The library keeps each spectrometer's wavelengths in a file."""
    title, values = _record(source.text)
    if _USGS_AXIS.search(" ".join(re.split(r"[\s_]+", title)[:2])):
        raise NotSpectra(f"{source.path} describes the library's bands. Name one of its spectra.")
    grid = next(_usgs_wavelengths(source.path, len(values)), source.wavelengths)
    if grid is None or len(grid) != len(values):
        raise InputError(
            f"{source.path} has {len(values)} values, and there is not exactly one list of as many "
            "wavelengths beside it or a folder up. Copy the library's Wavelengths file there."
        )
    table = instrument_table(source, grid[grid > 0], values[grid > 0], [title])
    return Readings(table, "transmittance" if title.endswith("TRAN") else "reflectance", 1.0)


def _record(text: str) -> tuple[str, Floats]:
    first, _, body = text.strip().partition("\n")
    return " ".join(first.partition(":")[2].split()), np.array(body.split(), float)


def _usgs_wavelengths(path: Path, count: int) -> Iterator[Floats]:
    for folder in list(path.absolute().parents)[:2]:
        texts = map(read_text, _named_wavelengths(folder, folder.stat().st_mtime_ns))
        grids = {tuple(_record(text)[1]) for text in texts if text.strip().count("\n") == count}
        if len(grids) == 1:
            yield 1e3 * np.array(grids.pop())


@lru_cache(maxsize=8)
def _named_wavelengths(folder: Path, changed: int) -> list[Path]:
    """List a folder once for all its spectra, and again when the time that it `changed` moves."""
    return sorted(folder.glob("*[Ww]avelength*.txt"))


def read_splib06(source: Source) -> Readings:
    """Read an older USGS file: a title, then wavelength in µm, reflectance and its deviation."""
    text = re.sub(r"\*{3,}", " -1.23e34 ", source.text)
    rows = list(re.finditer(r"(?m)^ *(-?\d\S*) +(-?\d\S*) +-?\d\S* *$", text))
    grid, values = np.array([row.groups() for row in rows], float).T
    title = " ".join(text[: rows[0].start()].strip().splitlines()[-2].split())
    table = instrument_table(source, 1e3 * grid[grid > 0], values[grid > 0], [title])
    return Readings(table.noting("standard deviation"), "reflectance", 1.0)


def read_sfu(source: Source) -> Readings:
    """Read spectra that follow one another, with one value to a line."""
    count, origin, step = next(re.finditer(SFU_HEADER, source.text, re.MULTILINE)).groups()
    values = np.array(re.sub("#.*", "", source.text).split(), float).reshape(-1, int(count))
    grid = float(origin) + float(step) * np.arange(values.shape[1])
    return Readings(instrument_table(source, grid, values))


def envi_header_beside(path: Path) -> bytes:
    """Return the start of the ENVI header that goes with a file, if one does."""
    is_table = path.suffix.lower() in (".csv", ".txt")
    headers = () if is_table else (Path(f"{path}.hdr"), path.with_suffix(".hdr"))
    return next((first_bytes(header, 65536) for header in headers if header.is_file()), b"")


def is_envi_library(source: Source) -> bool:
    """Whether a file is the header or the data of an ENVI spectral library."""
    return bool(re.search(rb"(?i)type *= *ENVI Spectral Library", envi_header_beside(source.path)))


def read_envi(source: Source) -> Readings:
    """Read an SLI file through its header, which may give a scale factor and a quantity."""
    header, _ = find_pair(source.path)
    check_table_size(source.path, 8 * prod(header.shape))
    with open_cube(source.path, source.wavelengths, unit="fraction") as library:  # As stored.
        cube = library.window(slice(None))
    values, names = cube.data[:, 0], header.words("spectra names")
    good = ~np.isin(cube.wavelengths, cube.metadata.get("bad_bands", []))
    names = names if len(names) == len(values) else []
    left_out = [] if good.all() else [f"{np.sum(~good)} bands marked as bad"]
    table = instrument_table(source, cube.wavelengths[good], values[:, good], names, left_out)
    measure = measure_in(header.fields.get("z plot titles", ""))
    factor = header.numbers("reflectance scale factor")
    if factor is None or factor[0] == 1 or measure == "absorbance":  # ENVI writes 1 for unknown.
        return Readings(table, measure)
    return Readings(table, "reflectance", 1.0)


def read_jcamp(source: Source) -> Readings:
    """Read every block of spectra, or the ratio that Ocean Optics' three blocks stand for."""
    blocks = [block for block in _blocks(source.text) if {"XYDATA", "XYPOINTS"} & set(block)]
    if not blocks:
        raise ValueError("it has no XYDATA or XYPOINTS")
    units = {block.get("YUNITS", "") for block in blocks}
    points = sum(abs(_number(block, "NPOINTS", 0)) for block in blocks)
    check_table_size(source.path, 64 * int(points))  # A few letters can stand for millions.
    grids, spectra = zip(*map(_points, blocks), strict=True)
    if len(units) > 1 or any(not np.array_equal(grid, grids[0]) for grid in grids):
        raise InputError(
            f"The blocks of {source.path} differ in their wavelengths or units. "
            "Save each as a file of its own."
        )
    titles = [block["TITLE"] for block in blocks]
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
    headings = [re.sub("(?i)^(a|au|abs)$", "absorbance", units.pop())] * len(blocks)
    return Readings(instrument_table(source, grids[0], np.array(spectra), titles, (), headings))


def _blocks(text: str) -> list[dict[str, str]]:
    """Return each block's records. Labels ignore case, spaces and dashes."""
    blocks: list[dict[str, str]] = []
    for record in re.split(r"(?m)^ *##", re.sub(r"\$\$.*", "", text))[1:]:
        label, _, value = record.partition("=")
        label = re.sub(r"[\s/_-]", "", label).upper()
        if label == "TITLE" or not blocks:
            blocks.append({"TITLE": ""})
        blocks[-1][label] = value.strip()
    return blocks


def _number(block: dict[str, str], label: str, default: float | None = None) -> float:
    if label not in block and default is None:
        raise ValueError(f"it has no {label}")
    return float(block.get(label, str(default)).replace(",", "."))


def _points(block: dict[str, str]) -> tuple[Floats, Floats]:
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
    return _nanometres(x, block.get("XUNITS", "")), y * _number(block, "YFACTOR", 1)


def _ordinates(body: str, most: float) -> list[float]:
    """Return the values of lines that each start with an abscissa."""
    is_compressed = re.search(r"[@%A-DF-Za-df-s]", body)
    values: list[float] = []
    step = None  # The last difference, or None after a value that was given whole.
    for line in body.splitlines():
        tokens = (_COMPRESSED if is_compressed else _PLAIN).findall(line)[1:]
        if step is not None:  # After a difference, the next line starts with the same value again.
            if len(tokens) < 2:
                continue
            values.pop()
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


def read_lamp_meter(source: Source) -> Readings:
    """Read rows named by wavelength, among colour indices. Of several runs, the finest is taken."""
    sheet = text_sheet(source.text, source.path)
    bands = {n: m for n, word in enumerate(sheet.words[:, 0]) if (m := _LAMP_BAND.fullmatch(word))}
    points = np.array([(line, int(match[1])) for line, match in bands.items()])
    runs = np.split(points, np.flatnonzero(np.diff(points[:, 1]) <= 0) + 1)
    lines, grid = (finest := max(runs, key=len)).T
    values = sheet.numbers[lines].T
    values = values[~np.isnan(values).all(axis=1)]
    for line in lines[np.isnan(values).any(axis=0) | (not len(values))][:1]:
        raise InputError(f"Line {line + 1} of {source.path} lacks a number. Export it again.")
    left_out = [f"{sheet.is_word[:, 0].sum() - len(bands)} rows of settings and colour indices"]
    left_out += [f"a copy in {len(run)} bands" for run in runs if run is not finest]
    table = instrument_table(source, grid, values, left_out=left_out)
    return Readings(table, "photons" if measure_in(bands[lines[0]][0]) == "photons" else "power")


def read_li1800(source: Source) -> Readings:
    """Read a PRN file. Its remark has (QNTM) if it counts photons."""
    _, (grid, values) = read_block(re.sub(r'(?m)^ *"?[A-Z]+:.*', "", source.text), source.path)
    remark, table = source.setting("REM"), instrument_table(source, grid, values)
    if "(QNTM)" in remark:
        return Readings(table, "photons")
    return Readings(table, "reflectance" if "REFL" in remark.upper() else "")


def read_tm27(source: Source) -> Readings:
    """Read an SPDX document, in which a reflectance or a transmittance runs from 0 to 1."""
    root = parse_xml(source.text.lstrip())
    points = [(item.attrib["wavelength"], item.text or "nan") for item in root.iter("SpectralData")]
    grid, values = np.array(points, float).reshape(-1, 2).T
    table = instrument_table(source, grid, values, [root.findtext(".//Description", "").strip()])
    quantity = root.findtext(".//SpectralQuantity", "").strip().lower()
    measure = measure_in(quantity.replace("r-factor", "%R").replace("t-factor", "%T"))
    return Readings(table, measure or "power", 1.0)
