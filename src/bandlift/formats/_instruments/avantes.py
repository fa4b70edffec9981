"""Avantes: AvaSoft's text exports, and the binary files of its versions 6 to 8."""

import re
import struct

import numpy as np

from bandlift._aliases import Floats
from bandlift.errors import InputError
from bandlift.formats._instruments.headings import as_headed, measure_in
from bandlift.formats._instruments.readings import (
    Measure,
    Readings,
    Source,
    instrument_table,
    ratio,
    read_block,
    without_overlaps,
)

# Version 8: what each measuring mode gives. Absorbance keeps the counts that it was made from.
_MODES: dict[int, Measure] = {
    0: "counts",
    1: "transmittance",
    2: "counts",
    3: "transmittance",
    4: "reflectance",
}
_CHANNEL_HEADER = struct.Struct("<5xB77xHH235x")  # The mode, and the first and last pixel.
_CHANNEL_FOOTER = 10
# Versions 6 and 7 hold floats alone. Where the wavelength polynomial, the first and last pixel,
# and the values start:
_PLACES = {60: (1, 15, 19), 70: (74, 79, 100)}


def read_text(source: Source) -> Readings:
    """Read an export with a row of names and a row of units. The result follows the counts."""
    body = source.text[next(re.finditer(r"(?m)^Wave *[;,\t]", source.text)).start() :]
    headings, (grid, *columns) = read_block(body, source.path)
    kept = without_overlaps(grid)
    names = [heading.partition("[")[0].strip() for heading in headings[1:]]
    table = instrument_table(source, grid[kept], np.array(columns)[:, kept], names)
    results = [index for index, text in enumerate(headings[1:]) if measure_in(text) != "counts"]
    samples = [index for index, name in enumerate(names) if not re.match("Dark|Ref", name)]
    return as_headed(table.headed(headings[1:]), source, results[:1] or samples[-1:])


def read_version_8(source: Source) -> Readings:
    """Read a file such as RFL8 or RAW8. Spectrometers with adjoining ranges give one spectrum."""
    data, offset = source.data, 6
    channels: list[Floats] = []
    measure: Measure = ""
    left_out = []
    for number in range(1, data[5] + 1):
        mode, first, last = _CHANNEL_HEADER.unpack_from(data, offset)
        if mode not in _MODES:
            raise InputError(
                f"{source.path} is in an irradiance or temperature mode, whose calibration only "
                "AvaSoft applies. Export it from there as ASCII."
            )
        offset += _CHANNEL_HEADER.size
        block = np.frombuffer(data, "<f4", 4 * max(last - first + 1, 0), offset)
        offset += block.nbytes + _CHANNEL_FOOTER
        grid, sample, dark, reference = block.astype(float).reshape(4, -1)
        if channels and (_MODES[mode] != measure or grid[0] < channels[-1][0].mean()):
            left_out.append(f"spectrometer {number}")
            continue
        measure = _MODES[mode]
        values = sample - dark if measure == "counts" else ratio(sample, reference, dark)
        channels.append(np.array([_rising(grid), values]))
    grid, values = np.hstack(channels)
    kept = without_overlaps(grid)
    return Readings(
        instrument_table(source, grid[kept], values[kept], left_out=left_out),
        measure,
        None if measure == "counts" else 1.0,
        doubts=tuple(f"also has a spectrum from {name}, which is left out" for name in left_out),
    )


def read_version_7(source: Source) -> Readings:
    """Read a file such as TRM or ROH: counts alone, or the sample, reference and dark in turn."""
    numbers = np.frombuffer(source.data, "<f4", len(source.data) // 4).astype(float)
    polynomial, pixels, start = _PLACES[int(numbers[0])]
    first, last = map(int, numbers[pixels : pixels + 2])
    count, values = last - first + 1, numbers[start:]
    per_pixel, spare = divmod(len(values), count)
    if per_pixel not in (1, 3) or not 2 <= spare <= 16:  # A few settings end the file.
        raise ValueError(f"its size does not fit {count} pixels")
    grid = _rising(np.polyval(numbers[polynomial:][4::-1], np.arange(first, last + 1)))
    if per_pixel == 1:
        return Readings(instrument_table(source, grid, values[:count]), "counts")
    share = ratio(*values[: 3 * count].reshape(-1, 3).T)
    return Readings(instrument_table(source, grid, share), "reflectance", 1.0)


def _rising(grid: Floats) -> Floats:
    """Return wavelengths, having checked them, as a misread layout would show there first."""
    if not (np.all(np.diff(grid) > 0) and 100 < grid[0] < grid[-1] < 30_000):
        raise ValueError("its wavelengths do not rise")
    return grid
