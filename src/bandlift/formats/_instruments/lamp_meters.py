"""Lamp meters: Sekonic, UPRtek and LI-COR, and the IES TM-27 documents that makers publish."""

import re

import numpy as np

from bandlift.errors import InputError
from bandlift.formats._instruments.headings import measure_in
from bandlift.formats._instruments.readings import (
    Measure,
    Readings,
    Source,
    instrument_table,
    read_block,
)
from bandlift.formats._tables.cells import text_rows
from bandlift.formats._xml import parse_xml

_BAND = re.compile(r"(?:Spectral Data )?(\d{3,4}) ?\[?nm\]? ?(\(.*\)|\[.*\])?")
_TM27_RATIOS: dict[str, Measure] = {
    "reflectance": "reflectance",
    "r-factor": "reflectance",
    "transmittance": "transmittance",
    "t-factor": "transmittance",
}


def read_rows(source: Source) -> Readings:
    """Read rows named by wavelength, among colour indices. Of several runs, the finest is taken."""
    runs: list[list[list[float]]] = []
    units, others = [], 0
    for line, row in enumerate(text_rows(source.text, source.path), 1):
        if not row or not (band := _BAND.fullmatch(str(row[0]))):
            others += bool(row)
            continue
        numbers = [float(band[1]), *(cell for cell in row[1:] if isinstance(cell, float))]
        if not runs or numbers[0] <= runs[-1][-1][0]:
            runs.append([])
            units.append(band[2] or "")
        if len(numbers) != len((runs[-1] or [numbers])[0]) or len(numbers) < 2:
            raise InputError(f"Line {line} of {source.path} lacks a number. Export it again.")
        runs[-1].append(numbers)
    finest = max(range(len(runs)), key=lambda index: len(runs[index]))
    grid, *spectra = np.array(runs[finest]).T
    left_out = [f"{others} rows of settings and colour indices"]
    left_out += [f"a copy in {len(run)} bands" for run in runs if run is not runs[finest]]
    table = instrument_table(source, grid, np.array(spectra), left_out=left_out)
    return Readings(table, "photons" if measure_in(units[finest]) == "photons" else "power")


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
    if quantity == "absorptance":
        raise InputError(f"{source.path} holds absorptance. Give a reflectance or an illuminant.")
    if quantity in _TM27_RATIOS:
        return Readings(table, _TM27_RATIOS[quantity], 1.0)
    return Readings(table, "power")
