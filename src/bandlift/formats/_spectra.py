"""Tables of spectra and instruments' files, read as cubes one column wide."""

import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Floats, PathLike
from bandlift._caveats import caveat, gathering
from bandlift._wavelengths import sorted_grid
from bandlift.cube import Cube
from bandlift.errors import InputError, some_of
from bandlift.formats._instruments import folders, forms, scales
from bandlift.formats._instruments.libraries import is_envi_library
from bandlift.formats._instruments.readings import PER_CENT, Columns, Readings, Source
from bandlift.formats._opening import first_bytes, only_looking
from bandlift.formats._tables.cells import NotSpectra, is_mostly_text
from bandlift.formats._tables.variables import matlab_shapes, matlab_variables

# Any other file is known by its content. These are tables even if they are empty or damaged.
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".xlsx", ".xlsm", ".xls")
# Cubes and pictures that start with text or, if they are black, hold little but NUL.
_OTHER_FORMATS = re.compile(rb"ENVI|P[1-7Ff]\s|#\?R|\x93NUMPY|II[*+]|MM\0|BM|PK\x03|\x89|v/1")


@only_looking()
def is_table(path: PathLike) -> bool:
    """Whether a file is a table or an instrument's spectra, and not a cube or a photo."""
    path = Path(path)
    if path.suffix.lower() in _TABLE_SUFFIXES:
        return not path.is_dir()
    try:
        if path.suffix.lower() == ".mat":
            # Only loading shows what a struct holds, and by then it is known to be small.
            return all(len(shape) < 3 for shape in matlab_shapes(path).values()) and all(
                array.ndim < 3 for array in matlab_variables(path).values()
            )
        if not path.is_file():
            return False
        if path.with_suffix(".hdr").exists() or Path(f"{path}.hdr").exists():
            return is_envi_library(path)
        if forms.binary_form(path):
            return True
        start = first_bytes(path, 4096)
    except (InputError, OSError):
        return False
    is_text = is_mostly_text(start.decode("latin-1")) and bool(re.search(rb"\d.*\d", start, re.S))
    return is_text and not _OTHER_FORMATS.match(start)


@only_looking()
def holds_spectra(path: PathLike, wavelengths: ArrayLike | None = None) -> bool:
    """Whether `read_spectra` is the reader for a path: a table, or a folder with no cubes."""
    from bandlift.formats.cubes import cubes_in, is_cube
    from bandlift.formats.cubes._reader import load_stored
    from bandlift.formats.cubes._stored import Request

    path = Path(path)
    if not path.is_dir():
        return is_table(path)
    if is_cube(path) or not all(map(is_table, cubes_in(path))):
        return False
    count = None if wavelengths is None else np.size(wavelengths)
    with suppress(InputError), ExitStack() as resources:
        load_stored(path, Request(resources, bands=count))
        return False  # Band images that record no wavelengths, perhaps with notes beside them.
    return True


def read_spectra(
    path: PathLike,
    wavelengths: ArrayLike | None = None,
    *,
    unit: str | None = None,
    columns: Columns | None = None,
) -> Cube:
    """Read a table, an instrument's file or a folder of them as a cube shaped (count, 1, bands).

    Per cent becomes 0-1, photons become energy, and an empty cell becomes NaN.

    Args:
        path: A file in any form that the manual lists, or a folder, with its subfolders.
        wavelengths: In nm, for a file that records none.
        unit: ``"fraction"``, ``"percent"``, ``"radiance"`` or ``"photons"``, for files that declare
            none or the wrong one.
        columns: The spectra to read from each file: names, numbers from 1, or ranges (``"2-5"``).

    Returns:
        One spectrum to a row. The metadata has their ``labels``, the ``quantity``, the
        ``instrument``, what was ``left_out``, and a chart's other ``fields``, where known.

    Example:
        >>> _ = Path("paints.csv").write_text("nm,red,blue\\n450,5,60\\n550,10,20\\n650,70,5")
        >>> paints = read_spectra("paints.csv")
        >>> paints.shape, paints.metadata["labels"], paints.metadata["read_as"]
        ((2, 1, 3), ['red', 'blue'], 'per cent')
    """
    path, grid = Path(path), _grid(wavelengths, path)
    with gathering() as caveats:
        if path.is_dir():
            files, passed_over = _read_folder(path, grid, columns)
        else:
            files, passed_over = {str(path): forms.read_file(Source(path, grid, columns))}, []
        groups = folders.scaled_groups(files, unit)
        scaled = {name: readings for group in groups for name, readings in group.items()}
        cube = _as_cube(folders.joined({name: scaled[name] for name in files}), path.name)
    counted = {"files": len(files)} if path.is_dir() else {}
    extra = {"passed_over": passed_over, "caveats": caveats}
    cube.metadata.update(counted | {key: value for key, value in extra.items() if value})
    return cube


def read_tables(
    paths: Iterable[PathLike],
    wavelengths: ArrayLike | None = None,
    *,
    unit: str | None = None,
    columns: Columns | None = None,
) -> dict[str, Cube]:
    """Read files and folders as `read_spectra` does, but keep libraries and different forms apart.

    Returns:
        Each library, and the small files of each form together, by a name for messages.
    """
    files: dict[str, Readings] = {}
    for path in map(Path, paths):
        grid = _grid(wavelengths, path)
        if path.is_dir():
            files |= _read_folder(path, grid, columns)[0]
        else:
            files[str(path)] = _read_with_fallback(Source(path, grid, columns))
    cubes = {}
    for group in folders.scaled_groups(files, unit):
        name = some_of(list(group), 1)
        cubes[name] = _as_cube(folders.joined(group), Path(name).name)
    return cubes


def _grid(wavelengths: ArrayLike | None, path: Path) -> Floats | None:
    if wavelengths is None:
        return None
    sorted_grid(wavelengths, str(path))
    return np.array(wavelengths, float)


def _read_with_fallback(source: Source) -> Readings:
    """Use the given wavelengths only for a file that cannot be read without them."""
    try:
        return forms.read_file(replace(source, wavelengths=None))
    except InputError:
        if source.wavelengths is not None:
            with suppress(InputError):
                return forms.read_file(source)
        raise


def _read_folder(
    folder: Path, wavelengths: Floats | None, columns: Columns | None
) -> tuple[dict[str, Readings], list[str]]:
    """Return the files of spectra, and name the others. A damaged one stops the reading."""
    files, passed_over = {}, []
    for path in folders.files_in(folder):
        is_copy = path.suffix.lower() == ".hdr"  # An ENVI library is read once, by its data file.
        with suppress(NotSpectra):
            if path.is_file() and path.stat().st_size and is_table(path):
                if not is_copy:
                    files[str(path)] = _read_with_fallback(Source(path, wavelengths, columns))
                continue
        passed_over.append(path.relative_to(folder).as_posix())
    if not files:
        held = f", only {some_of(passed_over, 3)}" if passed_over else ""
        raise InputError(
            f"{folder} holds no cubes or tables of spectra{held}. Name the files to use."
        )
    _name(folder, passed_over)
    return files, passed_over


def name_passed_over(folder: Path, used: set[Path]) -> None:
    """Count and name the files in a folder that are neither among those used, nor inside one."""
    unused = (path for path in folders.files_in(folder) if used.isdisjoint((path, *path.parents)))
    _name(folder, [path.relative_to(folder).as_posix() for path in unused])


def _name(folder: Path, passed_over: Sequence[str]) -> None:
    if count := len(passed_over):
        caveat(f"Passed over {count:,} of the files in {folder}: {some_of(passed_over, 20)}.")


def _as_cube(readings: Readings, name: str) -> Cube:
    table = readings.table
    if readings.white:
        table, spans = scales.without_noisy_bands(table)
        if spans:
            caveat(f"The bands at {spans} are only noise in {name}, so they are left out.")
    if np.nanmax(np.abs(table.values)) > np.finfo(np.float32).max:
        raise InputError(f"{name} has a value too large to be a measurement. Correct it.")
    is_relative = readings.is_relative or readings.measure == "counts"
    metadata: dict[str, Any] = {
        "source": name,
        "instrument": readings.form != forms.PLAIN and readings.form,
        "quantity": "radiance" if readings.is_light else readings.measure and "reflectance",
        "measured": readings.measure not in ("reflectance", "power") and readings.measure,
        "scale": is_relative and "relative",
        "read_as": readings.white == PER_CENT and "per cent",
        "labels": any(table.labels) and list(table.labels),
        "left_out": list(table.left_out),
        "fields": {key: list(items) for key, items in readings.fields.items()},
        "keywords": dict(readings.keywords),
    }
    data = table.values[:, None].astype(np.float32, order="C")
    return Cube(data, table.wavelengths, metadata={k: v for k, v in metadata.items() if v})
