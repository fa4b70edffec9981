"""What spectrometers, lamp meters, spectral libraries and colour charts come in."""

import io
import re
import struct
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import dropwhile, zip_longest
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias
from xml.etree.ElementTree import Element

import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift.errors import InputError
from bandlift.formats._opening import decoding, first_bytes, parse_xml
from bandlift.formats._readings import (
    PER_CENT,
    DataFile,
    Measure,
    Readings,
    is_in_counts,
    measure_in,
    ratio,
)
from bandlift.formats._sheets import (
    NotSpectra,
    Table,
    check_table_size,
    find_table,
    is_text,
    read_rows,
    read_text,
    text_sheet,
)
from bandlift.formats.cubes import open_cube
from bandlift.formats.cubes._envi import find_pair

_SATURATED = "says that a detector saturated, so some values may be wrong. Check the exposure"
_MOST_DETECTORS = 10
_SVC_DETECTORS = {"VIS": 1, "SWIR1": 2, "SWIR2": 4}
_JAZ_COLUMNS = {"D": "dark", "R": "reference", "S": "sample", "P": "processed"}
_AVASOFT_8_MODES: dict[int, Measure] = {0: "counts", 3: "transmittance", 5: "reflectance"}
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


def _read_block(text: str, path: Path) -> tuple[list[str], Floats]:
    """Return the heading and the numbers of each column, from the rows that start with a number.

    The numbers are (columns, rows). Text among them, such as a sign for infinity, is NaN.
    """
    sheet = text_sheet(text, path)
    is_filled = ~np.isnan(sheet.numbers) | sheet.words.astype(bool)
    starts = np.flatnonzero(~np.isnan(sheet.numbers[:, 0]))
    if not len(starts):
        raise InputError(f"{path} has a header but no values. Export it again.")
    width = np.flatnonzero(is_filled[starts].any(axis=0))[-1] + 1
    lines = np.flatnonzero(is_filled[: starts[-1] + 1].any(axis=1))
    above, lines = lines[lines < starts[0]][-2:], lines[lines >= starts[0]]
    for line in lines[~is_filled[lines, width - 1] | np.isnan(sheet.numbers[lines, 0])][:1]:
        raise InputError(
            f"{path} is cut short or damaged at the row that starts {sheet.row(line)[0]!r:.40}, "
            f"which should have {width} numbers. Copy or export it again."
        )
    header = sheet.words[[line for line in above if len(sheet.row(line)) == width], :width]
    return [" ".join(filter(None, words)) for words in header.T], sheet.numbers[lines, :width].T


def _missing_rows(declared: str, found: int) -> tuple[str, ...]:
    """Return a doubt if a header's count of rows is more than the file has."""
    if declared.isdecimal() and float(declared) > found:
        return (f"has {found} of the {declared:.9} rows that it declares, so it may be cut short",)
    return ()


def _stitched(
    source: DataFile, columns: Floats, labels: Sequence[str] = (), headings: Sequence[str] = ()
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
    return source.table(grid[kept], columns[1:, kept], labels, headings).noting(*overlaps)


def _matching(pattern: str, names: Sequence[str]) -> list[int]:
    return [index for index, name in enumerate(names) if re.search(pattern, name)]


def read_ocean_text(source: DataFile) -> Readings:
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
    headings, columns = _read_block(body, source.path)
    names = [_JAZ_COLUMNS.get(heading, heading) for heading in headings[1:]]
    table = source.table(columns[0], columns[1:], names).noting(*after)
    count = source.setting("Number of Pixels in (?:Processed )?Spectrum")
    return replace(_ocean_readings(table, mode), doubts=_missing_rows(count, columns.shape[1]))


def read_proc_spec(source: DataFile) -> Readings:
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
    table = source.table(columns[0], columns[1:], list(found))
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


def read_avantes_text(source: DataFile) -> Readings:
    """Read an export with a row of names and a row of units. The result follows the counts."""
    (_, *headings), columns = _read_block(source.after(r"^(?=Wave *[;,\t])"), source.path)
    names = [heading.partition("[")[0].strip() for heading in headings]
    usual = _matching("^(?!.*counts)", headings)[:1] or _matching("^(?!Dark|Ref)", names)[-1:]
    return Readings(_stitched(source, columns, names, headings), usual=usual)


def read_avasoft_8(source: DataFile) -> Readings:
    """Read a file such as RFL8 or RAW8. Spectrometers with adjoining ranges give one spectrum."""
    # Versions differ in which of modes 1 and 2 is absorbance, and which counts less the dark.
    unsure: Measure = "transmittance" if "abs" in source.path.suffix.lower() else "counts"
    modes = _AVASOFT_8_MODES | {1: unsure, 2: unsure}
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


def read_avasoft_7(source: DataFile) -> Readings:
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


def read_asd(source: DataFile) -> Readings:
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
    table = source.table(grid, values).noting(*unused)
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


def read_asd_text(source: DataFile) -> Readings:
    """Read an export, in which each column is headed by the name of its binary file."""
    (_, *names), columns = _read_block(source.after(r"^(?=\W?Wavelength\b)"), source.path)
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


def read_svc(source: DataFile) -> Readings:
    """Read a SIG file. Each scan's error code has a bit for each detector that saturated."""
    _, columns = _read_block(source.after(r"^\W?data ?=.*"), source.path)
    unit = source.setting("units").partition(",")[0]
    if len(columns) != 4:
        raise ValueError(f"it has {len(columns)} columns, not 4")
    table = _stitched(source, columns, ["reference", "target", "reflectance"], [unit, unit, "%R"])
    codes = zip(("reference", "target"), re.findall(r"\d+", source.setting("error")), strict=False)
    scans = {scan: [d for d, bit in _SVC_DETECTORS.items() if int(n) & bit] for scan, n in codes}
    where = "; ".join(f"{scan} scan: {', '.join(own)}" for scan, own in scans.items() if own)
    return Readings(table, usual=[2]).doubting(f"{_SATURATED} ({where})", where)


def read_sed(source: DataFile) -> Readings:
    """Read a SED file: its reflectance if it has one, and otherwise the target."""
    names, columns = _read_block(source.after(r"^Data:.*"), source.path)
    columns, names = columns[(axis := names.index("Wvl")) :], names[axis + 1 :]
    headings = [name.replace("Tgt./Ref.", "Reflect.") for name in names]
    usual = _matching("Reflect", headings)[:1] or _matching("Target|Tgt", names)[-1:]
    doubts = _missing_rows(source.setting("Channels"), columns.shape[1])
    table = _stitched(source, columns, names, headings)
    return Readings(table, usual=usual or [len(names) - 1], doubts=doubts)


def read_wasatch(source: DataFile) -> Readings:
    """Read ENLIGHTEN's CSV, in which the technique says what the processed column holds."""
    names, columns = _read_block(source.after(r"^(?=(Pixel,)?Wavelength,)"), source.path)
    first, technique = names.index("Processed"), source.setting("Technique").lower()
    unit = re.sub("(transmission|reflectance).*", r"\1 %", technique.replace("scope", "counts"))
    headings = [unit, *["counts"] * (len(names) - first - 1)]
    columns = np.vstack([columns[names.index("Wavelength")], columns[first:]])
    return Readings(_stitched(source, columns, names[first:], headings), usual=[0])


# Published spectra and lamps. JCAMP-DX follows McDonald and Wilks, Applied Spectroscopy 42 (1988).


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


def read_ecostress(source: DataFile) -> Readings:
    """Read a spectrum, whose header names the units of both columns."""
    body = re.split(r"(?m)^\W?(?:Number of X Values|Additional Information).*", source.text)[-1]
    _, (x, values) = _read_block(body, source.path)
    grid, unit = _nanometres(x, source.setting("X Units") or "µm"), source.setting("Y Units")
    table = source.table(grid, values, [source.setting("Name")], headings=[unit])
    return Readings(table, doubts=_missing_rows(source.setting("Number of X Values"), len(x)))


def _nanometres(x: Floats, unit: str) -> Floats:
    if re.search("(?i)1/cm|cm-1|wavenumber", unit):
        return 1e7 / x
    if not re.search("(?i)nano|nm|micro|[uµ]m", unit):
        raise ValueError(f"the unit of its axis, {unit!r:.40}, is not that of a wavelength")
    return x if re.search("(?i)nano|nm", unit) else 1e3 * x


def read_usgs(source: DataFile) -> Readings:
    """Read a spectrum of splib07. The library keeps each spectrometer's wavelengths in a file."""
    title, values = _usgs_record(source.text)
    if _USGS_AXIS.search(" ".join(re.split(r"[\s_]+", title)[:2])):
        raise NotSpectra(f"{source.path} describes the library's bands. Name one of its spectra.")
    grid = next(_usgs_wavelengths(source.path, len(values)), source.wavelengths)
    if grid is None or len(grid) != len(values):
        raise InputError(
            f"{source.path} has {len(values)} values, and there is not exactly one list of as many "
            "wavelengths beside it or a folder up. Copy the library's Wavelengths file there."
        )
    table = source.table(grid[grid > 0], values[grid > 0], [title])
    return Readings(table, "transmittance" if title.endswith("TRAN") else "reflectance", 1.0)


def _usgs_record(text: str) -> tuple[str, Floats]:
    first, _, body = text.strip().partition("\n")
    return " ".join(first.partition(":")[2].split()), np.array(body.split(), float)


def _usgs_wavelengths(path: Path, count: int) -> Iterator[Floats]:
    for folder in list(path.absolute().parents)[:2]:
        texts = map(read_text, _named_wavelengths(folder, folder.stat().st_mtime_ns))
        grids = {
            tuple(_usgs_record(text)[1]) for text in texts if text.strip().count("\n") == count
        }
        if len(grids) == 1:
            yield 1e3 * np.array(grids.pop())


@lru_cache(maxsize=8)
def _named_wavelengths(folder: Path, changed: int) -> list[Path]:
    """List a folder once for all its spectra, and again when the time that it `changed` moves."""
    return sorted(folder.glob("*[Ww]avelength*.txt"))


def read_splib06(source: DataFile) -> Readings:
    """Read an older USGS file: a title, then wavelength in µm, reflectance and its deviation."""
    text = re.sub(r"\*{3,}", " -1.23e34 ", source.text)
    rows = list(re.finditer(r"(?m)^ *(-?\d\S*) +(-?\d\S*) +-?\d\S* *$", text))
    grid, values = np.array([row.groups() for row in rows], float).T
    title = " ".join(text[: rows[0].start()].strip().splitlines()[-2].split())
    table = source.table(1e3 * grid[grid > 0], values[grid > 0], [title])
    return Readings(table.noting("standard deviation"), "reflectance", 1.0)


def read_sfu(source: DataFile) -> Readings:
    """Read spectra that follow one another, with one value to a line."""
    count, origin, step = next(re.finditer(SFU_HEADER, source.text, re.MULTILINE)).groups()
    values = np.array(re.sub("#.*", "", source.text).split(), float).reshape(-1, int(count))
    grid = float(origin) + float(step) * np.arange(values.shape[1])
    return Readings(source.table(grid, values))


def envi_header_beside(path: Path) -> bytes:
    """Return the start of the ENVI header that goes with a file, if one does."""
    is_table = path.suffix.lower() in (".csv", ".txt")
    headers = () if is_table else (Path(f"{path}.hdr"), path.with_suffix(".hdr"))
    return next((first_bytes(header, 65536) for header in headers if header.is_file()), b"")


def is_envi_library(source: DataFile) -> bool:
    """Whether a file is the header or the data of an ENVI spectral library."""
    return bool(re.search(rb"(?i)type *= *ENVI Spectral Library", envi_header_beside(source.path)))


def read_envi(source: DataFile) -> Readings:
    """Read an SLI file through its header, which may give a scale factor and a quantity."""
    header, _ = find_pair(source.path)
    check_table_size(source.path, 8 * prod(header.shape))
    with open_cube(source.path, source.wavelengths, unit="fraction") as library:  # As stored.
        cube = library.window(slice(None))
    values, names = cube.data[:, 0], header.words("spectra names")
    good = ~np.isin(cube.wavelengths, cube.metadata.get("bad_bands", []))
    names = names if len(names) == len(values) else []
    left_out = [] if good.all() else [f"{np.sum(~good)} bands marked as bad"]
    table = source.table(cube.wavelengths[good], values[:, good], names).noting(*left_out)
    measure = measure_in(header.fields.get("z plot titles", ""))
    factor = header.numbers("reflectance scale factor")
    if factor is None or factor[0] == 1 or measure == "absorbance":  # ENVI writes 1 for unknown.
        return Readings(table, measure)
    return Readings(table, "reflectance", 1.0)


def read_jcamp(source: DataFile) -> Readings:
    """Read every block of spectra, or the ratio that Ocean Optics' three blocks stand for."""
    blocks = [block for block in _jcamp_blocks(source.text) if {"XYDATA", "XYPOINTS"} & set(block)]
    if not blocks:
        raise ValueError("it has no XYDATA or XYPOINTS")
    units = {block.get("YUNITS", "") for block in blocks}
    points = sum(abs(_jcamp_number(block, "NPOINTS", 0)) for block in blocks)
    check_table_size(source.path, 64 * int(points))  # A few letters can stand for millions.
    grids, spectra = zip(*map(_jcamp_points, blocks), strict=True)
    if len(units) > 1 or any(not np.array_equal(grid, grids[0]) for grid in grids):
        raise InputError(
            f"The blocks of {source.path} differ in their wavelengths or units. "
            "Save each as a file of its own."
        )
    titles = [block["TITLE"] for block in blocks]
    roles = (re.search("(PROCESSED|DARK|REFERENCE) SPECTRUM", title) for title in titles)
    steps = {role[1].lower(): values for role, values in zip(roles, spectra, strict=True) if role}
    # Ocean Optics writes counts in every block, whatever unit it declares.
    if "processed" in steps and "reference" in steps:
        share = ratio(steps["processed"], steps["reference"], steps.get("dark", 0.0))
        return Readings(source.table(grids[0], share), "reflectance", 1.0)
    if "processed" in steps and ("dark" in steps or is_in_counts(steps["processed"])):
        signal = steps["processed"] - steps.get("dark", 0.0)
        return Readings(source.table(grids[0], signal), "counts")
    headings = [re.sub("(?i)^(a|au|abs)$", "absorbance", units.pop())] * len(blocks)
    return Readings(source.table(grids[0], np.array(spectra), titles, headings))


def _jcamp_blocks(text: str) -> list[dict[str, str]]:
    """Return each block's records. Labels ignore case, spaces and dashes."""
    blocks: list[dict[str, str]] = []
    for record in re.split(r"(?m)^ *##", re.sub(r"\$\$.*", "", text))[1:]:
        label, _, value = record.partition("=")
        label = re.sub(r"[\s/_-]", "", label).upper()
        if label == "TITLE" or not blocks:
            blocks.append({"TITLE": ""})
        blocks[-1][label] = value.strip()
    return blocks


def _jcamp_number(block: dict[str, str], label: str, default: float | None = None) -> float:
    if label not in block and default is None:
        raise ValueError(f"it has no {label}")
    return float(block.get(label, str(default)).replace(",", "."))


def _jcamp_points(block: dict[str, str]) -> tuple[Floats, Floats]:
    """Return a block's wavelengths in nm, and its values."""
    layout, _, body = block.get("XYDATA", block.get("XYPOINTS", "")).partition("\n")
    if "," in block.get("FIRSTX", "") or re.match(r"\s*\d+,\d+, ", body):
        body = re.sub(r"(?<=\d),(?=\d)", ".", body)  # Ocean Optics follows the computer's locale.
    count = int(_jcamp_number(block, "NPOINTS", 0))
    if "++" in layout:
        y = np.array(_ordinates(body, count))
        x = np.linspace(_jcamp_number(block, "FIRSTX"), _jcamp_number(block, "LASTX"), len(y))
    else:
        pairs = np.array(re.findall(r"[^\s,;]+", body.replace("?", "nan")), float)
        x, y = pairs.reshape(-1, 2).T
        x = x * _jcamp_number(block, "XFACTOR", 1)
    if count and len(y) != count:
        raise ValueError(f"it declares {count:g} points but has {len(y)}")
    return _nanometres(x, block.get("XUNITS", "")), y * _jcamp_number(block, "YFACTOR", 1)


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


def read_lamp_meter(source: DataFile) -> Readings:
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
    table = source.table(grid, values).noting(*left_out)
    return Readings(table, "photons" if measure_in(bands[lines[0]][0]) == "photons" else "power")


def read_li1800(source: DataFile) -> Readings:
    """Read a PRN file. Its remark has (QNTM) if it counts photons."""
    _, (grid, values) = _read_block(re.sub(r'(?m)^ *"?[A-Z]+:.*', "", source.text), source.path)
    remark, table = source.setting("REM"), source.table(grid, values)
    if "(QNTM)" in remark:
        return Readings(table, "photons")
    return Readings(table, "reflectance" if "REFL" in remark.upper() else "")


def read_tm27(source: DataFile) -> Readings:
    """Read an SPDX document, in which a reflectance or a transmittance runs from 0 to 1."""
    root = parse_xml(source.text.lstrip())
    points = [(item.attrib["wavelength"], item.text or "nan") for item in root.iter("SpectralData")]
    grid, values = np.array(points, float).reshape(-1, 2).T
    table = source.table(grid, values, [root.findtext(".//Description", "").strip()])
    quantity = root.findtext(".//SpectralQuantity", "").strip().lower()
    measure = measure_in(quantity.replace("r-factor", "%R").replace("t-factor", "%T"))
    return Readings(table, measure or "power", 1.0)


# Colour charts in CGATS.17 and CxF3 (ISO 17972), as spectra or as colours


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
_CONDITION = "ColorSpecification"
_VIEWING = ("Illuminant", "Observer")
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


def read_cgats(source: DataFile) -> Readings:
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
    values = _numbers([columns[index] for index in bands], source)
    table = source.table(_exact(list(bands.values()), keywords), values, labels).noting(*left_out)
    kind = " ".join(keywords.get(key, "") for key in ("MEAS_TYPE", "DEVICE_CLASS", "DESCRIPTOR"))
    measure: Measure = "reflectance" if "REFLECTIVE" in kind else ""
    if re.search("EMISS|AMBIENT|DISPLAY|Spectral Power", kind):
        measure = "power"
    elif "SPECTRAL_NORM" in keywords and float(keywords["SPECTRAL_NORM"]) in (1, PER_CENT):
        white = float(keywords["SPECTRAL_NORM"])
    return Readings(table, measure, white, fields=fields, keywords=keywords)


def _cgats_table(source: DataFile) -> tuple[list[str], _Columns, dict[str, str], bool]:
    """Return the first table's fields, columns and keywords, and whether more tables follow."""
    before, layout, between, data, *rest = re.split(
        r'(?m)^[ \t"]*(?:BEGIN|END)_DATA(?:_FORMAT)?\b.*', source.text
    )
    pairs = re.findall(r"(?m)^([A-Z][A-Z_\d]+)[ \t,;]+(\"[^\"\n]*|[^#\n]*)", before + between)
    keywords = {key: value.strip('" \t,;') for key, value in pairs if key != "KEYWORD"}
    names = list(map(_field_name, re.findall(r"[\w.]+", layout)))
    records = _records(data, layout, len(names))
    check_table_size(source.path, 8 * len(records) * len(names))
    if not rest or not records:
        raise ValueError("its data is missing or has no END_DATA")
    columns = list(zip(*(r + [""] * (len(names) - len(r)) for r in records), strict=True))
    return names, columns, keywords, len(rest) > 1


def _field_name(name: str) -> str:
    return re.sub("^SAMPLE(?=[A-Z])", "SAMPLE_", name.upper())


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


def _numbers(columns: _Columns, source: DataFile) -> Floats:
    """Return columns of cells as (samples, columns)."""
    return np.array([[_cell_value(cell, source) for cell in cells] for cells in columns]).T


def _cell_value(cell: str, source: DataFile) -> float:
    try:
        return float(cell.replace(",", ".")) if is_text(cell) else np.nan
    except ValueError:
        raise InputError(f"In {source.path}, {cell!r:.40} is not a number. Correct it.") from None


def read_cxf(source: DataFile) -> Readings:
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
    condition, kind = every[0].get(_CONDITION), every[0].tag
    fitting = ([spectrum for spectrum in spectra[item] if spectrum.tag == kind] for item in kept)
    chosen = [min(f, key=lambda s: s.get(_CONDITION) != condition, default=None) for f in fitting]
    ranges = {s.get("Id"): s.find(".//WavelengthRange") for s in root.iter(_CONDITION)}
    points = [None if spectrum is None else _cxf_points(spectrum, ranges) for spectrum in chosen]
    grid = np.unique(np.concatenate([pair[0] for pair in points if pair]))
    check_table_size(source.path, 8 * len(grid) * len(points))
    values = [np.interp(grid, *pair, np.nan, np.nan) if pair else grid * np.nan for pair in points]
    used = set(chosen)
    unused = Counter(item.get(_CONDITION, item.tag) for item in every if item not in used)
    left_out = [f"{count} spectra under {name}" for name, count in unused.items()]
    labels = [item.get("Name", "") for item in kept]
    return Readings(
        source.table(grid, np.array(values), labels).noting(*left_out),
        _CXF_SPECTRA[kind],
        1.0,
        doubts=tuple(f"also has {text}. Those under {condition} are read" for text in left_out),
        fields=_cxf_fields(kept),
    )


def _spectra_of(item: Element) -> list[Element]:
    return [value for value in item.iterfind("ColorValues/*") if value.tag in _CXF_SPECTRA]


def _cxf_points(
    spectrum: Element, ranges: dict[str | None, Element | None]
) -> tuple[Floats, Floats]:
    span = ranges.get(spectrum.get(_CONDITION))
    if span is None:
        raise ValueError("a spectrum's ColorSpecification has no WavelengthRange")
    values = np.array((spectrum.text or "").split(), float)
    first = float(spectrum.get("StartWL") or span.attrib["StartWL"])
    return first + float(span.attrib["Increment"]) * np.arange(len(values)), values


def _cxf_fields(objects: list[Element]) -> dict[str, list[str]]:
    """Return the objects' names and tags, such as Row and Column, under CGATS's names."""
    facts = [{"SAMPLE_ID": o.get("Id", ""), "SAMPLE_NAME": o.get("Name", "")} for o in objects]
    for item, fact in zip(objects, facts, strict=True):
        tags = item.iterfind("TagCollection/Tag[@Value!='']")
        fact.update({_field_name(tag.get("Name", "")): tag.attrib["Value"] for tag in tags})
    common = Counter(name for fact in facts for name in fact).most_common(32)
    return {name: [fact.get(name, "") for fact in facts] for name, _ in common}


def read_colours(path: Path) -> ChartColours | None:
    """Read CIELAB or XYZ from CGATS, CxF3 or a plain table. None if it has spectra, or neither."""
    source, start = DataFile(path), first_bytes(path, 16384).replace(b"\0", b"")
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
    if trio is None or any(has_spectra) or not columns[0]:
        return None
    # A single letter names an illuminant only in a keyword that is meant for one.
    stated = " ".join(text for key, text in keywords.items() if "ILLUMINANT" in key).upper()
    said = " ".join([*map(" ".join, keywords.items()), *names]).upper().replace("_", " ")
    illuminant = _ILLUMINANT.search(stated) or _DAYLIGHT.search(said)
    return ChartColours(
        values=_numbers(columns[slice(*trio.span())], source),
        is_lab=trio[0] == "LAB",
        fields=dict(zip(names, columns, strict=True)),
        illuminant=None if illuminant is None else illuminant[1],
        observer=10 if _WIDE_OBSERVER.search(said) else 2,
    )


def _cxf_colours(source: DataFile) -> tuple[list[str], _Columns, dict[str, str]]:
    """Return the fields, columns and keywords that CGATS would have, unless there are spectra."""
    root = parse_xml(source.text.lstrip())
    tag = "ColorCIELab" if root.find(".//ColorCIELab") is not None else "ColorCIEXYZ"
    colours = {item: c for item in root.iter("Object") if (c := item.find(f".//{tag}")) is not None}
    if not colours or any(map(_spectra_of, root.iter("Object"))):
        return [], [], {}
    fields = _cxf_fields(list(colours))
    for letter in tag[-3:].upper():
        fields[letter] = [colour.findtext(letter, "") for colour in colours.values()]
    conditions = {each.get("Id"): each for each in root.iter(_CONDITION)}
    condition = conditions.get(next(iter(colours.values())).get(_CONDITION), root)
    stated = {key.upper(): condition.findtext(f".//{key}", "") for key in _VIEWING}
    return list(fields), list(fields.values()), stated


def _table_colours(path: Path) -> tuple[list[str], _Columns, dict[str, str]]:
    """Do the same for a table with headings. Its first column may name the patches."""
    with suppress(InputError):  # the reader of spectra has the better message
        rows = read_rows(path)
        for line, row in enumerate(rows):
            names = [str(cell).upper() for cell in row]
            if sum(bool(_COLOUR_FIELD.fullmatch(name)) for name in names) >= 3:
                # A row of units may follow the headings.
                body = dropwhile(lambda cells: float not in map(type, cells), rows[line + 1 :])
                cells = zip_longest(row, *body, fillvalue="")
                columns = [list(map(str, each[1:])) for each in cells][: len(row)]
                if not _COLOUR_FIELD.fullmatch(names[0]):
                    names, columns = ["SAMPLE_NAME", *names], [columns[0], *columns]
                titles = {str(title[0]).upper(): " ".join(map(str, title)) for title in rows[:line]}
                return names, columns, titles
    return [], [], {}
