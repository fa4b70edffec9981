"""What spectrometers write: Ocean Optics, Avantes, ASD, SVC, Spectral Evolution and Wasatch."""

import io
import re
import struct
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift.errors import InputError
from bandlift.formats._instruments.readings import (
    PER_CENT,
    Measure,
    Readings,
    Source,
    instrument_table,
    is_in_counts,
    measure_in,
    missing_rows,
    ratio,
    read_block,
)
from bandlift.formats._opening import parse_xml
from bandlift.formats._tables.cells import check_table_size, text_sheet
from bandlift.formats._tables.table import Table, find_table

_SATURATED = "says that a detector saturated, so some values may be wrong. Check the exposure"
_MOST_DETECTORS = 10
_JAZ_COLUMNS = {"D": "dark", "R": "reference", "S": "sample", "P": "processed"}
_AVASOFT_8_CHANNEL = struct.Struct("<IxB77xHH235x")  # Its size, mode, and first and last pixel.
# AvaSoft 6 and 7 hold floats alone. Where the wavelength polynomial, the first and last pixel,
# and the values start:
_AVASOFT_7_PLACES = {60: (1, 15, 19), 70: (74, 79, 100)}
_ASD_NUMBERS = {0: "<f4", 1: "<i4", 2: "<f8"}
_ASD_KINDS: dict[int, Measure] = {
    1: "reflectance",
    2: "power",
    4: "power",
    6: "transmittance",
    8: "absorbance",
}
_PANEL, _BASE, _LAMP, _FIBRE = range(4)  # The kinds of ASD's calibrations.
_COSINE_RECEPTOR = 180  # A foreoptic's field of view, in degrees.


def _stitched(
    source: Source, columns: Floats, labels: Sequence[str] = (), headings: Sequence[str] = ()
) -> Table:
    """Return a table from wavelengths and the columns after them, from one detector or several.

    Where one's range steps back into another's, each gives way at the middle of their overlap, as
    both are noisiest at their own ends.
    """
    grid, kept = columns[0], np.ones(columns.shape[1], bool)
    starts = np.flatnonzero(np.diff(grid) < 0) + 1
    if len(starts) == len(grid) - 1:  # Sorted the other way.
        starts = starts[:0]
    if len(starts) >= _MOST_DETECTORS or not 100 < grid.min() < grid.max() < 30_000:
        raise ValueError("its wavelengths are out of order")  # A misread layout shows here first.
    for start in starts:
        middle = (grid[start - 1] + grid[start]) / 2
        kept[:start] &= grid[:start] <= middle
        kept[start:] &= grid[start:] > middle
    overlaps = [] if kept.all() else [f"{np.sum(~kept)} rows where detectors overlap"]
    return instrument_table(source, grid[kept], columns[1:, kept], labels, overlaps, headings)


def _matching(pattern: str, names: Sequence[str]) -> list[int]:
    return [index for index, name in enumerate(names) if re.search(pattern, name)]


def read_ocean_text(source: Source) -> Readings:
    """Read the block between the markers. Only Jaz heads its columns, with a letter each."""
    header, body, *_ = re.split(r"\n\W?>>>>>.*", "\n" + source.text)
    after = ["the calibration that follows"] if "Begin Calibration" in source.text else []
    # OceanView names its mode only if the user keeps the name that it suggests.
    mode = "".join(re.findall(r"Data from (.*) Node", header))
    if after or "Irradiance" in header:
        mode = "irradiance"
    elif not measure_in(mode) and source.setting("Reference Spectrum Present") == "No":
        mode = "power"
    if len(body.strip().partition("\n")[0].split()) > 9:  # a time series, a spectrum to a row
        if not (series := find_table(text_sheet(body, source.path), str(source.path))):
            raise ValueError("its first row is not wavelengths")
        return _ocean_readings(series, mode)
    headings, columns = read_block(body, source.path)
    names = [_JAZ_COLUMNS.get(heading, heading) for heading in headings[1:]]
    table = instrument_table(source, columns[0], columns[1:], names, after)
    count = source.setting("Number of Pixels in (?:Processed )?Spectrum")
    return replace(_ocean_readings(table, mode), doubts=missing_rows(count, columns.shape[1]))


def read_proc_spec(source: Source) -> Readings:
    """Read a ZIP archive with one XML document of spectra."""
    with zipfile.ZipFile(io.BytesIO(source.data)) as archive:
        (member,) = (item for item in archive.infolist() if item.filename.startswith("ps_"))
        check_table_size(source.path, 64 * member.file_size)  # as a tree in memory
        # SpectraSuite writes bytes that XML forbids, though never among the numbers.
        document = archive.read(member).translate(None, bytes([*range(32), *range(127, 256)]))
    root = parse_xml(document.replace(b"<double>", b"").replace(b"</double>", b" "))

    def numbers(place: str) -> Floats:
        # Each step of the processing lists its pixels, or else links to those of an earlier one.
        lists = filter(None, ((node.text or "").split() for node in root.iterfind(f".//{place}")))
        return np.array(next(lists, []), float)

    places = {
        "processed": "processedPixels",
        "sample": "pixelValues",
        "dark": "darkSpectrum//pixelValues",
        "reference": "referenceSpectrum//pixelValues",
    }
    found = {name: values for name, place in places.items() if len(values := numbers(place))}
    columns = np.array([numbers("channelWavelengths"), *found.values()])
    units = [node.get("class", "") for node in root.iter("yUnits")]
    table = instrument_table(source, columns[0], columns[1:], list(found))
    is_saturated = any(node.text == "true" for node in root.iter("saturated"))
    return _ocean_readings(table, "".join(units[-1:])).doubting(_SATURATED, is_saturated)


def _ocean_readings(table: Table, mode: str) -> Readings:
    """Return the result as its mode declares it. Counts beside it show the mode more surely."""
    steps = dict(zip(table.labels, table.values, strict=True))
    usual = _matching("^processed$", table.labels) or _matching("^sample$", table.labels)
    measure, values = measure_in(mode), table.values.copy()
    is_ratio = measure in ("reflectance", "transmittance")
    if {"processed", "sample", "reference"} <= set(steps) and measure != "power":
        share = PER_CENT * ratio(steps["sample"], steps["reference"], steps.get("dark", 0.0))
        if _agree(steps["processed"], share):
            measure = measure if is_ratio else "reflectance"
        elif _agree(PER_CENT * 10 ** -steps["processed"].clip(-30), share):
            measure, values[usual] = "transmittance", share  # The result is their absorbance.
    unit = f"{measure} %" if measure in ("reflectance", "transmittance") else measure
    if mode == "power" or measure != "power":  # Only a declared irradiance is known to be one.
        unit = "counts" if is_in_counts(values[usual] if usual else values) else unit
    headings = [unit if not usual or index in usual else "counts" for index in range(len(values))]
    table = replace(table, values=values, headings=headings, caption="")
    return Readings(table, usual=usual, may_be_fraction=False)


def _agree(first: Floats, second: Floats) -> bool:
    return bool(np.mean(np.isclose(first, second, rtol=0.05)) > 0.5)


def read_avantes_text(source: Source) -> Readings:
    """Read an export with a row of names and a row of units. The result follows the counts."""
    (_, *headings), columns = read_block(source.after(r"^(?=Wave *[;,\t])"), source.path)
    names = [heading.partition("[")[0].strip() for heading in headings]
    usual = _matching("^(?!.*counts)", headings)[:1] or _matching("^(?!Dark|Ref)", names)[-1:]
    return Readings(_stitched(source, columns, names, headings), usual=usual)


def read_avasoft_8(source: Source) -> Readings:
    """Read a file such as RFL8 or RAW8. Spectrometers with adjoining ranges give one spectrum."""
    # Versions differ in which of modes 1 and 2 is absorbance, and which counts less the dark.
    unsure: Measure = "transmittance" if "abs" in source.path.suffix.lower() else "counts"
    modes: dict[int, Measure] = {
        0: "counts",
        1: unsure,
        2: unsure,
        3: "transmittance",
        5: "reflectance",
    }
    offset, channels, measures, left_out = 6, list[Floats](), list[Measure](), []
    for number in range(1, source.data[5] + 1):
        size, mode, first, last = _AVASOFT_8_CHANNEL.unpack_from(source.data, offset)
        if mode not in modes:
            raise InputError(
                f"{source.path} is in an irradiance or temperature mode, whose calibration only "
                "AvaSoft applies. Export it from there as ASCII."
            )
        start, offset = offset + _AVASOFT_8_CHANNEL.size, offset + size + 10
        block = np.frombuffer(source.data, "<f4", 4 * max(last - first + 1, 0), start)
        grid, sample, dark, reference = block.astype(float).reshape(4, -1)
        measures.append(modes[mode])
        if measures[-1] != measures[0] or any(c[0, 0] < grid.mean() < c[0, -1] for c in channels):
            left_out.append(f"spectrometer {number}")
            continue
        values = sample - dark if measures[0] == "counts" else ratio(sample, reference, dark)
        channels.append(np.array([grid, values]))
    table = _stitched(source, np.hstack(sorted(channels, key=lambda channel: channel[0, 0])))
    doubts = tuple(f"also has a spectrum from {name}, which is left out" for name in left_out)
    return Readings(table.noting(*left_out), measures[0], 1.0, doubts=doubts)


def read_avasoft_7(source: Source) -> Readings:
    """Read a file such as TRM or ROH: counts alone, or the sample, reference and dark in turn."""
    numbers = np.frombuffer(source.data, "<f4", len(source.data) // 4).astype(float)
    polynomial, pixels, start = _AVASOFT_7_PLACES[int(numbers[0])]
    first, last = map(int, numbers[pixels : pixels + 2])
    count, values = last - first + 1, numbers[start:]
    per_pixel, spare = divmod(len(values), count)
    if per_pixel not in (1, 3) or not 2 <= spare <= 16:  # A few settings end the file.
        raise ValueError(f"its size does not fit {count} pixels")
    grid = np.polyval(numbers[polynomial:][4::-1], np.arange(first, last + 1))
    values = values[:count] if per_pixel == 1 else ratio(*values[: 3 * count].reshape(-1, 3).T)
    table = _stitched(source, np.array([grid, values]))
    return Readings(table, "counts" if per_pixel == 1 else "reflectance", 1.0)


class _Stream(io.BytesIO):
    def take(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(struct.calcsize(layout)))

    def spectrum(self, bands: int, number_type: str = "<f8") -> Floats:
        size = bands * np.dtype(number_type).itemsize
        return np.frombuffer(self.read(size), number_type, bands).astype(float)

    def skip_strings(self, count: int) -> None:
        for _ in range(count):
            self.read(self.take("<H")[0])


def read_asd(source: Source) -> Readings:
    """Read versions 1 to 8. From 2 a file holds counts, with the reference and the calibration."""
    stream = _Stream(source.data)
    version, kind, first, step, number_type, bands = stream.take("<3s183xB4xffB4xH184x")
    milliseconds, foreoptic, alarms, *gains = stream.take("<Ih26xB13xHH4x")
    splices = [splice or np.inf for splice in stream.take("<ff32x")]
    grid = first + step * np.arange(bands)
    values = stream.spectrum(bands, _ASD_NUMBERS[number_type])
    measure, unused = _ASD_KINDS.get(kind, "counts"), []
    if version == b"ASD":
        measure = "counts" if measure != "power" and is_in_counts(values) else measure
    else:
        (has_reference,) = stream.take("<h16x")
        stream.skip_strings(1)
        reference = stream.spectrum(bands, _ASD_NUMBERS[number_type])
        has_more = version >= b"as7" and stream.tell() < len(source.data)
        settings, spectra = _asd_calibrations(stream, bands) if has_more else ({}, {})
        if measure == "power" and {_BASE, _LAMP, _FIBRE} <= set(spectra):
            # The fibre's counts are those that a known lamp gave, at its own exposure and gains.
            then, *gains_then = settings[_FIBRE]
            by_detector = ratio(np.array([then, *gains]), np.array([milliseconds, *gains_then]))
            values = spectra[_LAMP] * ratio(values, spectra[_FIBRE])
            values *= by_detector[np.searchsorted(splices, grid)]
            values *= spectra[_BASE] / np.pi if foreoptic < _COSINE_RECEPTOR else 1
            for splice in splices:
                values[_by_another_detector(grid, spectra[_FIBRE], splice)] = np.nan
        elif measure == "power" or not has_reference:
            measure = "counts"
        else:
            values = ratio(values, reference)
            measure = measure if measure == "transmittance" else "reflectance"
            unused = ["the white panel's own reflectance"] * (_PANEL in spectra)
    table = instrument_table(source, grid, values, left_out=unused)
    return Readings(table, measure, 1.0).doubting(_SATURATED, alarms & 0b111)


def _asd_calibrations(stream: _Stream, bands: int) -> tuple[dict[int, Any], dict[int, Floats]]:
    """Return each one's settings and values. They follow a classifier and the user's variables."""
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
    return {e[0]: e[1:] for e in entries}, {e[0]: stream.spectrum(bands) for e in entries}


def _by_another_detector(grid: Floats, fibre: Floats, splice: float) -> Mask:
    """Return the bands between a splice and the calibration's own, which shows as a step in it."""
    steps = np.nan_to_num(np.abs(ratio(fibre[1:], fibre[:-1]) - 1))
    steps *= np.abs(grid[:-1] - splice) <= 50
    own = grid[steps.argmax()] if steps.max(initial=0) > 0.2 else splice
    return (grid > min(own, splice)) & (grid <= max(own, splice))


def read_asd_text(source: Source) -> Readings:
    """Read an export, in which each column is headed by the name of its binary file."""
    (_, *names), columns = read_block(source.after(r"^(?=\W?Wavelength\b)"), source.path)
    said = " ".join([*names, *re.findall("Spectrum file is.*|Data is .*", source.text[:8192])])
    units = {
        "counts": "." if is_in_counts(columns[1:]) else "^$",
        "absorbance": r"\.abs\b|absorbance|log ?\(?1/",
        "power": r"\.(rad|irr)\b|radiance",
        "reflectance": r"\.ref\b|reflectance|Data is compared",
        "radiance": "Data is not compared",
    }
    unit = next((unit for unit, pattern in units.items() if re.search(pattern, said)), "")
    return Readings(_stitched(source, columns, names), measure_in(unit))


def read_svc(source: Source) -> Readings:
    """Read a SIG file. Its errors have a bit for each detector that saturated."""
    _, columns = read_block(source.after(r"^\W?data ?=.*"), source.path)
    unit = source.setting("units").partition(",")[0]
    if len(columns) != 4:
        raise ValueError(f"it has {len(columns)} columns, not 4")
    table = _stitched(source, columns, ["reference", "target", "reflectance"], [unit, unit, "%R"])
    is_saturated = re.search("[1-9]", source.setting("error"))
    return Readings(table, usual=[2]).doubting(_SATURATED, is_saturated)


def read_sed(source: Source) -> Readings:
    """Read a SED file: its reflectance if it has one, and otherwise the target."""
    names, columns = read_block(source.after(r"^Data:.*"), source.path)
    columns, names = columns[(axis := names.index("Wvl")) :], names[axis + 1 :]
    headings = [name.replace("Tgt./Ref.", "Reflect.") for name in names]
    usual = _matching("Reflect", headings)[:1] or _matching("Target|Tgt", names)[-1:]
    doubts = missing_rows(source.setting("Channels"), columns.shape[1])
    table = _stitched(source, columns, names, headings)
    return Readings(table, usual=usual or [len(names) - 1], doubts=doubts)


def read_wasatch(source: Source) -> Readings:
    """Read ENLIGHTEN's CSV, in which the technique says what the processed column holds."""
    names, columns = read_block(source.after(r"^(?=(Pixel,)?Wavelength,)"), source.path)
    first, technique = names.index("Processed"), source.setting("Technique").lower()
    unit = re.sub("(transmission|reflectance).*", r"\1 %", technique.replace("scope", "counts"))
    headings = [unit, *["counts"] * (len(names) - first - 1)]
    columns = np.vstack([columns[names.index("Wavelength")], columns[first:]])
    return Readings(_stitched(source, columns, names[first:], headings), usual=[0])
