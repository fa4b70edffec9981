"""Ocean Optics: the text of SpectraSuite, OceanView and Jaz, and ProcSpec archives."""

import io
import re
import zipfile
from dataclasses import replace

import numpy as np

from bandlift._aliases import Floats
from bandlift.formats._instruments.headings import chosen_columns, measure_in
from bandlift.formats._instruments.readings import (
    PER_CENT,
    Readings,
    Source,
    absorbance_error,
    instrument_table,
    is_in_counts,
    missing_rows,
    ratio,
    read_block,
)
from bandlift.formats._tables.cells import check_table_size, text_rows
from bandlift.formats._tables.layout import find_table
from bandlift.formats._tables.table import Table
from bandlift.formats._xml import parse_xml

_LETTERS = {"D": "dark", "R": "reference", "S": "sample", "P": "processed"}
_MARKER = re.compile(r"^\W?>>>>>.*", re.MULTILINE)


def read_text(source: Source) -> Readings:
    """Read the block between the markers. Only Jaz heads its columns, with a letter each."""
    header, body, *_ = _MARKER.split(source.text)
    after = ["the calibration that follows"] if "Begin Calibration" in source.text else []
    if len(body.strip().partition("\n")[0].split()) > 9:  # a time series, a spectrum to a row
        series = find_table(text_rows(body, source.path), str(source.path))
        if series is None:
            raise ValueError("its first row is not wavelengths")
        return _by_header(_chosen(series, source), header, source)
    headings, (grid, *columns) = read_block(body, source.path)
    names = [_LETTERS.get(heading, heading) for heading in headings[1:]]
    table = instrument_table(source, grid, np.array(columns), names, after)
    if "processed" not in names or source.columns is not None:
        readings = _by_header(_chosen(table, source), header, source)
    else:
        readings = _processed(table, "Irradiance" in header or bool(after))
    count = source.setting("Number of Pixels in (?:Processed )?Spectrum")
    return replace(readings, doubts=missing_rows(count, len(grid)))


def read_archive(source: Source) -> Readings:
    """Read a ProcSpec file, a ZIP archive with one XML document of spectra."""
    with zipfile.ZipFile(io.BytesIO(source.data)) as archive:
        (member,) = (item for item in archive.infolist() if item.filename.startswith("ps_"))
        check_table_size(source.path, 64 * member.file_size)  # as a tree in memory
        # SpectraSuite writes bytes that XML forbids, though never among the numbers.
        root = parse_xml(re.sub(rb"[^\t\n -~]", b"", archive.read(member)))

    def numbers(place: str) -> Floats:
        node = root.find(f".//{place}")
        return np.array([] if node is None else [item.text for item in node.iter("double")], float)

    places = {
        "processed": "processedPixels",
        "sample": "pixelValues",
        "dark": "darkSpectrum//pixelValues",
        "reference": "referenceSpectrum//pixelValues",
    }
    found = {name: values for name, place in places.items() if len(values := numbers(place))}
    grid, values = numbers("channelWavelengths"), np.array(list(found.values()))
    if values.shape[1:] != grid.shape:
        raise ValueError("its lists differ in length")
    return _processed(instrument_table(source, grid, values, list(found)), is_irradiance=False)


def _chosen(table: Table, source: Source) -> Table:
    sample = [table.labels.index("sample")] if "sample" in table.labels else []
    return table.only(chosen_columns(table, source) or sample or range(len(table.labels)))


def _processed(table: Table, is_irradiance: bool) -> Readings:
    """Return the result. The file does not name its mode, but the counts beside it show that."""
    columns = dict(zip(table.labels, table.values, strict=True))
    result = replace(table.only([table.labels.index("processed")]), labels=("",))
    if is_irradiance:
        return Readings(result, "power")
    if {"sample", "reference"} <= set(columns):
        share = ratio(columns["sample"], columns["reference"], columns.get("dark", 0.0))
        with np.errstate(all="ignore"):
            if _agree(columns["processed"], PER_CENT * share):
                return Readings(result, "reflectance", PER_CENT)
            if _agree(10 ** -columns["processed"], share):  # absorbance
                return Readings(replace(result, values=share[None]), "transmittance", 1.0)
    return Readings(result, "counts" if is_in_counts(result.values) else "", may_be_fraction=False)


def _agree(first: Floats, second: Floats) -> bool:
    return bool(np.mean(np.isclose(first, second, rtol=0.05)) > 0.5)


def _by_header(table: Table, header: str, source: Source) -> Readings:
    """Return spectra with no unit. OceanView names its mode only if the user keeps its name."""
    mode = node[1] if (node := re.search(r"Data from (.*) Node", header)) else ""
    if re.search(r"(?<![a-z])absorbance", mode, re.IGNORECASE):
        raise absorbance_error(source.path)
    measure = measure_in(mode)
    if measure == "power" or "Irradiance" in header:
        return Readings(table, "power")
    if is_in_counts(table.values):
        return Readings(table, "counts")
    if measure in ("reflectance", "transmittance"):
        return Readings(table, measure, PER_CENT)
    if source.setting("Reference Spectrum Present") == "No":
        return Readings(table, "power")
    return Readings(table, may_be_fraction=False)
