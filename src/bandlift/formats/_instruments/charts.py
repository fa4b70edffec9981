"""The exchange formats of colour measurement, CGATS.17 and CxF3 (ISO 17972): spectra or colours."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple, TypeAlias
from xml.etree.ElementTree import Element

import numpy as np

from bandlift._aliases import Floats
from bandlift.errors import InputError
from bandlift.formats._instruments.readings import (
    PER_CENT,
    Measure,
    Readings,
    Source,
    instrument_table,
)
from bandlift.formats._opening import decoding, first_bytes, parse_xml
from bandlift.formats._tables.cells import NotSpectra, check_table_size, is_text, read_rows

_Columns: TypeAlias = Sequence[Sequence[str]]

_SPECTRAL_FIELD = re.compile(
    r"(?:SPECTRAL|SPECTRUM|SPEC|R)?_?(?:NM)?_?(\d{3,6}(?:\.\d+)?)_?(?:NM)?"
)
_NAME_FIELDS = ("SAMPLE_NAME", "SAMPLE_LOC", "SAMPLE_ID")
_CXF_SPECTRA: dict[str, Measure] = {
    "ReflectanceSpectrum": "reflectance",
    "TransmittanceSpectrum": "transmittance",
    "EmissiveSpectrum": "power",
}
_CXF_CONDITION = ("Illuminant", "Observer")
_COLOUR_FIELD = re.compile(r"(?:CIE)?[ _]?(?:LAB|XYZ)?[ _]?([LABXYZ])\*?(?: ?\(.*\))?")
_ILLUMINANT = re.compile(r"(?<![A-Z\d])(D[567][05]|FL?\d\d?|[AC])(?![A-Z\d])")
_DAYLIGHT = re.compile(r"(?<![A-Z\d])(D[567][05])(?!\d)")
_WIDE_OBSERVER = re.compile(r"\b(10|TEN).?(°|DEG)|(ANGLE|OBSERVER|D\d\d ?/)\W{0,3}10\b|CIE.?1964")


class ChartColours(NamedTuple):
    """The reference of a chart that has no spectra.

    Attributes:
        values: CIELAB, or else XYZ on the file's own scale, (patches, 3).
        is_lab: Which of those they are.
        fields: The other facts about each patch, such as its name, under CGATS's names.
        illuminant: The CIE name that the file states, if it does.
        observer: The standard observer's field of view in degrees, 2 or 10.
    """

    values: Floats
    is_lab: bool
    fields: Mapping[str, Sequence[str]]
    illuminant: str | None
    observer: int


def read_cgats(source: Source) -> Readings:
    """Read the first table. Its fields name the wavelengths, as in SPECTRAL_NM380 or SPEC_380."""
    names, columns, keywords, has_more = _cgats_table(source)
    bands, white = _spectral_columns(names, columns)
    if not bands:
        raise NotSpectra(
            f"{source.path} has colour values but no spectra. Export it with its spectral data."
        )
    fields = {
        name: list(columns[index])
        for index, name in enumerate(names)
        if index not in bands and not name.startswith("SPECTRAL_")
    }
    labels = next((fields[name] for name in _NAME_FIELDS if any(fields.get(name, ()))), [])
    left_out = [name for name in fields if name not in _NAME_FIELDS]
    left_out += ["the tables after the first"] * has_more
    values = np.array([[_number(cell, source) for cell in columns[index]] for index in bands]).T
    table = instrument_table(
        source, _exact(list(bands.values()), keywords), values, labels, left_out
    )
    kind = " ".join(keywords.get(key, "") for key in ("MEAS_TYPE", "DEVICE_CLASS", "DESCRIPTOR"))
    measure: Measure = "reflectance" if "REFLECTIVE" in kind else ""
    if re.search("EMISS|AMBIENT|DISPLAY|Spectral Power", kind):
        measure = "power"
    elif "SPECTRAL_NORM" in keywords and float(keywords["SPECTRAL_NORM"]) in (1, PER_CENT):
        white = float(keywords["SPECTRAL_NORM"])
    return Readings(table, measure, white, fields=fields, keywords=keywords)


def _cgats_table(source: Source) -> tuple[list[str], _Columns, dict[str, str], bool]:
    """Return the first table's fields, columns and keywords, and whether more tables follow."""
    before, layout, between, data, *rest = re.split(
        r'(?m)^[ \t"]*(?:BEGIN|END)_DATA(?:_FORMAT)?\b.*', source.text
    )
    pairs = re.findall(r"(?m)^([A-Z][A-Z_\d]+)[ \t,;]+(\"[^\"\n]*|[^#\n]*)", before + between)
    keywords = {key: value.strip('" \t,;') for key, value in pairs if key != "KEYWORD"}
    names = [
        re.sub("^SAMPLE(?=[A-Z])", "SAMPLE_", n) for n in re.findall(r"[\w.]+", layout.upper())
    ]
    records = _records(data, layout, len(names))
    check_table_size(source.path, 8 * len(records) * len(names))
    if not rest or not records:
        raise ValueError("its data is missing or has no END_DATA")
    columns = list(zip(*(r + [""] * (len(names) - len(r)) for r in records), strict=True))
    return names, columns, keywords, len(rest) > 1


def _records(data: str, layout: str, width: int) -> list[list[str]]:
    """Return each sample's cells. A record may run over several lines."""
    lines = [line for line in data.splitlines() if line.strip() and not line.startswith("#")]
    separator = next((mark for mark in ";," if mark in layout), "\t")
    rows = [[cell.strip('" ') for cell in line.split(separator)] for line in lines]
    if any(len(row) >= width for row in rows) and not any(any(row[width:]) for row in rows):
        return [row[:width] for row in rows]
    rows = [[cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+', line)] for line in lines]
    if max(map(len, rows), default=width) == width:
        return rows
    cells = [cell for row in rows for cell in row]
    if len(cells) % width or max(map(len, rows)) > width:
        raise ValueError(f"its records do not have {width} fields each")
    return [cells[start : start + width] for start in range(0, len(cells), width)]


def _spectral_columns(names: list[str], columns: _Columns) -> tuple[dict[int, float], float | None]:
    """Return the wavelength of each column of values, and the scale if their names give it."""
    for name, white in (("SPECTRAL_PCT", PER_CENT), ("SPECTRAL_DEC", 1.0)):
        if name in names and "SPECTRAL_NM" in names:  # Each value follows its own wavelength.
            return {i: float(columns[i - 1][0]) for i, n in enumerate(names) if n == name}, white
    found = {index: _SPECTRAL_FIELD.fullmatch(name) for index, name in enumerate(names)}
    bands = {index: float(match[1]) for index, match in found.items() if match}
    # colord names its fields in thousandths of a nanometre.
    return {index: nm / 1e3 if nm >= 1e5 else nm for index, nm in bands.items()}, None


def _exact(named: list[float], keywords: dict[str, str]) -> Floats:
    """Return the wavelengths. Argyll rounds those in the names, and gives the exact ends."""
    ends = (keywords.get(f"SPECTRAL_{end}_NM", "0").replace(",", ".") for end in ("START", "END"))
    first, last = map(float, ends)
    even = np.linspace(first, last, len(named))
    return even if np.allclose(even, named, atol=0.5, rtol=0) else np.array(named)


def _number(cell: str, source: Source) -> float:
    try:
        return float(cell.replace(",", ".")) if is_text(cell) else np.nan
    except ValueError:
        raise InputError(f"In {source.path}, {cell!r:.40} is not a number. Correct it.") from None


def read_cxf(source: Source) -> Readings:
    """Read one spectrum for each object, all under the file's first measurement condition."""
    root = parse_xml(source.text.lstrip())
    objects = list(root.iter("Object"))
    spectra = {item: _spectra_of(item) for item in objects}
    every = [spectrum for found in spectra.values() for spectrum in found]
    if not every:
        raise NotSpectra(f"{source.path} has no CxF3 spectra. Export it with its spectral data.")
    # i1Profiler lists each patch again as a target, and for each of the conditions M0, M1 and M2.
    types = list(dict.fromkeys(item.get("ObjectType", "") for item in objects if spectra[item]))
    repeats = [name for name in types if re.match(r"M\d_", name)][1:]
    wanted = set(types) - set(repeats)
    kept = [item for item in objects if item.get("ObjectType", "") in wanted]
    condition, kind = every[0].get("ColorSpecification"), every[0].tag
    chosen = [
        min(found, key=lambda spectrum: spectrum.get("ColorSpecification") != condition)
        if (found := [spectrum for spectrum in spectra[item] if spectrum.tag == kind])
        else None
        for item in kept
    ]
    ranges = {s.get("Id"): s.find(".//WavelengthRange") for s in root.iter("ColorSpecification")}
    points = [None if spectrum is None else _points(spectrum, ranges) for spectrum in chosen]
    grid = np.unique(np.concatenate([pair[0] for pair in points if pair]))
    check_table_size(source.path, 8 * len(grid) * len(points))
    values = [np.interp(grid, *pair, np.nan, np.nan) if pair else grid * np.nan for pair in points]
    used = set(chosen)
    unused = Counter(item.get("ColorSpecification", item.tag) for item in every if item not in used)
    left_out = [f"{count} spectra under {name}" for name, count in unused.items()]
    labels = [item.get("Name", "") for item in kept]
    return Readings(
        instrument_table(source, grid, np.array(values), labels, left_out),
        _CXF_SPECTRA[kind],
        1.0,
        doubts=tuple(f"also has {text}. Those under {condition} are read" for text in left_out),
        fields=_cxf_fields(kept),
    )


def _spectra_of(item: Element) -> list[Element]:
    return [value for value in item.iterfind("ColorValues/*") if value.tag in _CXF_SPECTRA]


def _points(spectrum: Element, ranges: dict[str | None, Element | None]) -> tuple[Floats, Floats]:
    span = ranges.get(spectrum.get("ColorSpecification"))
    if span is None:
        raise ValueError("a spectrum's ColorSpecification has no WavelengthRange")
    values = np.array((spectrum.text or "").split(), float)
    first = float(spectrum.get("StartWL") or span.attrib["StartWL"])
    return first + float(span.attrib["Increment"]) * np.arange(len(values)), values


def _cxf_fields(objects: list[Element]) -> dict[str, list[str]]:
    """Return the objects' names and tags, such as Row and Column, under CGATS's names."""
    facts = [
        {"SAMPLE_ID": item.get("Id", ""), "SAMPLE_NAME": item.get("Name", "")}
        | {
            re.sub("^SAMPLE(?=[A-Z])", "SAMPLE_", tag.get("Name", "").upper()): value
            for tag in item.iterfind("TagCollection/Tag")
            if (value := tag.get("Value"))
        }
        for item in objects
    ]
    common = Counter(name for fact in facts for name in fact).most_common(32)
    return {name: [fact.get(name, "") for fact in facts] for name, _ in common}


def read_colours(path: Path) -> ChartColours | None:
    """Read CIELAB or XYZ from CGATS, CxF3 or a plain table. None if it has spectra, or neither."""
    source, start = Source(path), first_bytes(path, 16384).replace(b"\0", b"")
    with decoding(path, "a chart's reference"):
        if re.search(rb"<(\w+:)?CxF[\s>]", start):
            names, columns, keywords = _cxf_colours(source)
        elif b"BEGIN_DATA_FORMAT" in start:
            names, columns, keywords, _ = _cgats_table(source)
        else:
            names, columns, keywords = _table_colours(path)
    # A table may have sRGB's B beside CIELAB's, so each trio must stand together.
    letters = "".join(match[1] if (match := _COLOUR_FIELD.fullmatch(n)) else " " for n in names)
    trio = re.search("LAB", letters) or re.search("XYZ", letters)
    has_spectra = (_SPECTRAL_FIELD.fullmatch(n) or re.search(r"NM\b|WAVELENGTH", n) for n in names)
    if trio is None or any(has_spectra):
        return None
    values = [[_number(cell, source) for cell in cells] for cells in columns[slice(*trio.span())]]
    # A single letter names an illuminant only in a keyword that is meant for one.
    stated = " ".join(text for key, text in keywords.items() if "ILLUMINANT" in key).upper()
    said = " ".join([*map(" ".join, keywords.items()), *names]).upper().replace("_", " ")
    illuminant = _ILLUMINANT.search(stated) or _DAYLIGHT.search(said)
    return ChartColours(
        values=np.array(values).T,
        is_lab=trio[0] == "LAB",
        fields=dict(zip(names, columns, strict=True)),
        illuminant=None if illuminant is None else illuminant[1],
        observer=10 if _WIDE_OBSERVER.search(said) else 2,
    )


def _cxf_colours(source: Source) -> tuple[list[str], _Columns, dict[str, str]]:
    """Return the fields, columns and keywords that CGATS would have, unless there are spectra."""
    root = parse_xml(source.text.lstrip())
    tag = "ColorCIELab" if root.find(".//ColorCIELab") is not None else "ColorCIEXYZ"
    colours = {item: c for item in root.iter("Object") if (c := item.find(f".//{tag}")) is not None}
    if not colours or any(map(_spectra_of, root.iter("Object"))):
        return [], [], {}
    fields = _cxf_fields(list(colours))
    for letter in tag[-3:].upper():
        fields[letter] = [colour.findtext(letter, "") for colour in colours.values()]
    conditions = {each.get("Id"): each for each in root.iter("ColorSpecification")}
    condition = conditions.get(next(iter(colours.values())).get("ColorSpecification"), root)
    stated = {key.upper(): condition.findtext(f".//{key}", "") for key in _CXF_CONDITION}
    return list(fields), list(fields.values()), stated


def _table_colours(path: Path) -> tuple[list[str], _Columns, dict[str, str]]:
    """Do the same for a table with headings. Its first column may name the patches."""
    with suppress(InputError):  # the reader of spectra has the better message
        rows = [[str(cell) for cell in row] for row in read_rows(path)]
        for line, row in enumerate(rows):
            if sum(bool(_COLOUR_FIELD.fullmatch(cell.upper())) for cell in row) >= 3:
                names = [cell.upper() for cell in row]
                columns = [each[1:] for each in zip_longest(*rows[line:], fillvalue="")][: len(row)]
                if not _COLOUR_FIELD.fullmatch(names[0]):
                    names, columns = ["SAMPLE_NAME", *names], [columns[0], *columns]
                return names, columns, {title[0].upper(): " ".join(title) for title in rows[:line]}
    return [], [], {}
