"""ASD's FieldSpec and LabSpec: binary files of versions 1 to 8, and ViewSpec's text."""

import io
import re
import struct
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift.formats._instruments.headings import chosen_columns
from bandlift.formats._instruments.readings import (
    Measure,
    Readings,
    Source,
    instrument_table,
    is_in_counts,
    ratio,
    read_block,
)

_HEADER = "<3s183xB4xffB4xH184xIh40xHH4xff32x"
_NUMBER_TYPES = {0: "<f4", 1: "<i4", 2: "<f8"}
_KINDS: dict[int, Measure] = {
    1: "reflectance",
    2: "power",
    4: "power",
    6: "transmittance",
    8: "reflectance",
}
_PANEL, _BASE, _LAMP, _FIBRE = range(4)  # The kinds of calibration.
_COSINE_RECEPTOR = 180  # A foreoptic's field of view, in degrees.


class _Header(NamedTuple):
    version: bytes
    kind: int
    first: float
    step: float
    number_type: int
    bands: int
    milliseconds: int
    foreoptic: int
    swir1_gain: int
    swir2_gain: int
    first_splice: float
    second_splice: float


class _Calibration(NamedTuple):
    milliseconds: int
    swir1_gain: int
    swir2_gain: int
    values: Floats


class _Stream(io.BytesIO):
    def take(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(struct.calcsize(layout)))

    def spectrum(self, bands: int, number_type: str = "<f8") -> Floats:
        size = bands * np.dtype(number_type).itemsize
        return np.frombuffer(self.read(size), number_type, bands).astype(float)

    def skip_strings(self, count: int) -> None:
        for _ in range(count):
            self.read(self.take("<H")[0])


def read_binary(source: Source) -> Readings:
    """Read a file. From version 2 it holds counts, with the reference and the calibration."""
    stream = _Stream(source.data)
    header = _Header(*stream.take(_HEADER))
    grid = header.first + header.step * np.arange(header.bands)
    values = stream.spectrum(header.bands, _NUMBER_TYPES[header.number_type])
    measure = _KINDS.get(header.kind, "counts")
    if header.version == b"ASD":
        is_ratio = measure in ("reflectance", "transmittance") and not is_in_counts(values)
        measure = measure if is_ratio or measure == "power" else "counts"
        return Readings(instrument_table(source, grid, values), measure, 1.0 if is_ratio else None)
    (has_reference,) = stream.take("<h16x")
    stream.skip_strings(1)
    reference = stream.spectrum(header.bands, _NUMBER_TYPES[header.number_type])
    has_more = header.version >= b"as7" and stream.tell() < len(source.data)
    calibrations = _calibrations(stream, header.bands) if has_more else {}
    if measure == "power" and {_BASE, _LAMP, _FIBRE} <= set(calibrations):
        power = _calibrated(values, grid, header, calibrations)
        return Readings(instrument_table(source, grid, power), "power")
    if measure == "power" or not has_reference:
        return Readings(instrument_table(source, grid, values), "counts")
    unused = ["the white panel's own reflectance"] if _PANEL in calibrations else []
    table = instrument_table(source, grid, ratio(values, reference), left_out=unused)
    return Readings(table, "reflectance" if measure == "counts" else measure, 1.0)


def _calibrations(stream: _Stream, bands: int) -> dict[int, _Calibration]:
    """Return the calibrations, which follow the classifier's results and the user's variables."""
    stream.take("2x")
    stream.skip_strings(20)
    (constituents,) = stream.take("<H")
    stream.take("10x" if constituents else "2x")
    for _ in range(constituents):
        stream.skip_strings(2)
        stream.take("92x")
    (variables,) = stream.take("<2xH")
    stream.take("10x" if variables else "4x")
    stream.skip_strings(variables)
    stream.read(10 + 4 * variables if variables else 0)
    entries = [stream.take("<B20xihh") for _ in range(stream.take("B")[0])]
    return {
        kind: _Calibration(milliseconds, swir1, swir2, stream.spectrum(bands))
        for kind, milliseconds, swir1, swir2 in entries
    }


def _calibrated(
    counts: Floats, grid: Floats, header: _Header, calibrations: dict[int, _Calibration]
) -> Floats:
    """Return radiance or irradiance, from the counts that a known lamp gave through the fibre."""
    fibre = calibrations[_FIBRE]
    settings = ratio(
        np.array([fibre.milliseconds, header.swir1_gain, header.swir2_gain]),
        np.array([header.milliseconds, fibre.swir1_gain, fibre.swir2_gain]),
    )
    splices = [splice or np.inf for splice in (header.first_splice, header.second_splice)]
    by_detector = settings[np.searchsorted(splices, grid)]
    irradiance = calibrations[_LAMP].values * ratio(counts, fibre.values) * by_detector
    for splice in splices:
        irradiance[_by_another_detector(grid, fibre.values, splice)] = np.nan
    if header.foreoptic >= _COSINE_RECEPTOR:
        return irradiance
    return irradiance * calibrations[_BASE].values / np.pi


def _by_another_detector(grid: Floats, fibre: Floats, splice: float) -> Mask:
    """Return the bands between a splice and the calibration's own, which shows as a step in it."""
    steps = np.nan_to_num(np.abs(ratio(fibre[1:], fibre[:-1]) - 1))
    steps *= np.abs(grid[:-1] - splice) <= 50
    own = grid[steps.argmax()] if steps.max(initial=0) > 0.2 else splice
    return (grid > min(own, splice)) & (grid <= max(own, splice))


def read_text(source: Source) -> Readings:
    """Read an export, in which each column is headed by the name of its binary file."""
    heading = next(re.finditer(r"(?m)^\W?Wavelength\b", source.text), None)
    if heading is None:
        raise ValueError("it has no column headed Wavelength")
    names, (grid, *columns) = read_block(source.text[heading.start() :], source.path)
    table = instrument_table(source, grid, np.array(columns), names[1:])
    readings = Readings(table.only(chosen_columns(table, source) or range(len(columns))))
    said = " ".join([*names, *re.findall("Spectrum file is.*|Data is compared", source.text)])
    if is_in_counts(readings.table.values):
        return replace(readings, measure="counts")
    if re.search(r"\.(rad|irr)\b|radiance", said):
        return replace(readings, measure="power")
    is_reflectance = re.search(r"\.ref\b|reflectance|Data is compared", said)
    return replace(readings, measure="reflectance") if is_reflectance else readings
