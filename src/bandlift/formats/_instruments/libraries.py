"""Spectral libraries: ECOSTRESS and ASTER, USGS, ENVI's, Simon Fraser University's and NUS's."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from math import prod
from pathlib import Path

import numpy as np

from bandlift._aliases import Floats
from bandlift.errors import InputError
from bandlift.formats._instruments.headings import measure_in, white_in
from bandlift.formats._instruments.readings import (
    Readings,
    Source,
    absorbance_error,
    instrument_table,
    missing_rows,
    ratio,
    read_block,
)
from bandlift.formats._opening import first_bytes
from bandlift.formats._tables.cells import NotSpectra, check_table_size, read_text
from bandlift.formats._tables.layout import oriented
from bandlift.formats._tables.variables import matlab_shapes, matlab_variables

SFU_HEADER = r"^#!.*\bn=(\d+) +o=([\d.]+) +s=([\d.]+)"  # The count, the origin and the step.
_NUS_GRID = np.arange(400.0, 701.0, 10.0)
_USGS_AXIS = re.compile(r"\b(wavelengths?|wavenumbers?|bandpass|resolution|errorbars)\b", re.I)


def read_ecostress(source: Source) -> Readings:
    """Read a spectrum, whose header names the units of both columns."""
    body = re.split(r"(?m)^\W?(?:Number of X Values|Additional Information).*", source.text)[-1]
    _, (x, values) = read_block(body, source.path)
    x_unit, y_unit = source.setting("X Units").lower(), source.setting("Y Units")
    if "absorbance" in y_unit.lower():
        raise absorbance_error(source.path)
    grid = 1e7 / x if "wavenumber" in x_unit else x if "nano" in x_unit else 1e3 * x
    table = instrument_table(source, grid, values, [source.setting("Name")])
    doubts = missing_rows(source.setting("Number of X Values"), len(x))
    return Readings(table, measure_in(y_unit), white_in(y_unit), doubts=doubts)


def read_usgs(source: Source) -> Readings:
    """Read a spectrum of splib07. The library keeps each spectrometer's wavelengths in a file."""
    title, values = _record(source.text)
    if _USGS_AXIS.search(" ".join(re.split(r"[\s_]+", title)[:2])):
        raise NotSpectra(f"{source.path} describes the library's bands. Name one of its spectra.")
    grid = _usgs_wavelengths(source.path, len(values))
    grid = source.wavelengths if grid is None else grid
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


def _usgs_wavelengths(path: Path, count: int) -> Floats | None:
    for folder in list(path.absolute().parents)[:2]:
        lists = _named_wavelengths(folder, folder.stat().st_mtime_ns)
        grids = {
            tuple(grid)
            for file in lists
            if len(grid := _wavelengths_in(file, file.stat().st_mtime_ns)) == count
        }
        if len(grids) == 1:
            return np.array([1e3 * micrometres for micrometres in grids.pop()])
    return None


@lru_cache(maxsize=8)
def _named_wavelengths(folder: Path, changed: int) -> list[Path]:
    """List a folder once for all its spectra, and again when the time that it `changed` moves."""
    return sorted(folder.glob("*[Ww]avelength*.txt"))


@lru_cache(maxsize=32)
def _wavelengths_in(path: Path, changed: int) -> Floats:
    with suppress(ValueError):
        return _record(read_text(path))[1]
    return np.empty(0)


def read_splib06(source: Source) -> Readings:
    """Read an older USGS file: a title, then wavelength in µm, reflectance and its deviation."""
    text = re.sub(r"\*{3,}", " -1.23e34 ", source.text)
    rows = list(re.finditer(r"(?m)^ *(-?\d\S*) +(-?\d\S*) +-?\d\S* *$", text))
    grid, values = np.array([row.groups() for row in rows], float).T
    title = " ".join(text[: rows[0].start()].strip().splitlines()[-2].split())
    table = instrument_table(
        source, 1e3 * grid[grid > 0], values[grid > 0], [title], ["standard deviation"]
    )
    return Readings(table, "reflectance", 1.0)


def read_sfu(source: Source) -> Readings:
    """Read spectra that follow one another, with one value to a line."""
    count, origin, step = next(re.finditer(SFU_HEADER, source.text, re.MULTILINE)).groups()
    values = np.array(re.sub("#.*", "", source.text).split(), float).reshape(-1, int(count))
    grid = float(origin) + float(step) * np.arange(values.shape[1])
    return Readings(instrument_table(source, grid, values))


def is_nus(path: Path) -> bool:
    """Whether a MATLAB file holds just a table of radiances and the illuminant of their scene."""
    if not first_bytes(path).startswith(b"MATLAB"):
        return False
    arrays = {name: shape for name, shape in matlab_shapes(path).items() if prod(shape) > 1}
    return (
        set(arrays) == {"tensor", "illumination"}
        and len(arrays["tensor"]) == 2
        and prod(arrays["illumination"]) == len(_NUS_GRID)
    )


def read_nus(source: Source) -> Readings:
    """Read radiances of Nguyen, Prasad and Brown (ECCV 2014), divided by their illuminant."""
    variables = matlab_variables(source.path)
    radiance = oriented(np.atleast_2d(variables["tensor"]), len(_NUS_GRID), str(source.path))
    values = ratio(radiance, variables["illumination"].ravel().clip(0))
    return Readings(instrument_table(source, _NUS_GRID, values), "reflectance", is_relative=True)


def is_envi_library(path: Path) -> bool:
    """Whether a file is the header or the data of an ENVI spectral library."""
    for header in (Path(f"{path}.hdr"), path.with_suffix(".hdr")):
        if path.suffix.lower() not in (".csv", ".txt") and header.is_file():
            start = first_bytes(header, 65536)
            return bool(re.search(rb"(?i)file type *= *ENVI Spectral Library", start))
    return False


def read_envi(source: Source) -> Readings:
    """Read an SLI file through its header, which may give a scale factor and a quantity."""
    from bandlift.formats.cubes import open_cube
    from bandlift.formats.cubes._envi import find_pair

    header, _ = find_pair(source.path)
    check_table_size(source.path, 8 * int(np.prod(header.shape, dtype=float)))
    with open_cube(source.path, source.wavelengths) as library:
        cube = library.window(slice(None))
    values, names = cube.data[:, 0], header.words("spectra names")
    good = ~np.isin(cube.wavelengths, cube.metadata.get("bad_bands", []))
    table = instrument_table(
        source,
        cube.wavelengths[good],
        values[:, good],
        names if len(names) == len(values) else (),
        [] if good.all() else [f"{np.sum(~good)} bands marked as bad"],
    )
    readings = Readings(table, measure_in(header.fields.get("z plot titles", "")))
    factor = header.numbers("reflectance scale factor")
    # ENVI writes a factor of 1 when it knows of none.
    is_scaled = factor is not None and factor[0] != 1
    return replace(readings, measure="reflectance", white=1.0) if is_scaled else readings
