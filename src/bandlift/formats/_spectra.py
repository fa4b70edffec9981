"""Tables of spectra and instruments' files: read as cubes one column wide, and written as CSV."""

import os
import re
from collections.abc import Iterable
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
from bandlift.formats._datasets import files_below
from bandlift.formats._instruments import forms, scales
from bandlift.formats._instruments.libraries import envi_header_beside, is_envi_library
from bandlift.formats._instruments.readings import (
    PER_CENT,
    Columns,
    Readings,
    Source,
    role_of,
    white_in,
)
from bandlift.formats._opening import only_looking, protecting_inputs
from bandlift.formats._output import atomic_output
from bandlift.formats._tables.cells import COMPOUND, NotSpectra, csv_text, is_mostly_text
from bandlift.formats._tables.variables import matlab_shapes
from bandlift.formats.cubes import cubes_in, is_cube, open_cube, write_cube
from bandlift.formats.cubes._reader import load_stored
from bandlift.formats.cubes._stored import Request
from bandlift.reduction import Reduction

# Any other file is known by its content. These are tables even if they are empty or damaged.
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".xlsx", ".xlsm", ".xls")
# Cubes and pictures that start with text or, if they are black, hold little but NUL.
_OTHER_FORMATS = re.compile(rb"ENVI|P[1-7Ff]\s|#\?R|\x93NUMPY|II[*+]|MM\0|BM|PK\x03|\x89|v/1")


@only_looking()
def is_table(path: PathLike) -> bool:
    """Whether a file is a table or an instrument's spectra, and not a cube or a photo."""
    source = Source(path := Path(path))
    if path.suffix.lower() in _TABLE_SUFFIXES:
        return not path.is_dir()
    with suppress(InputError, OSError):
        if path.suffix.lower() == ".mat":
            return all(len(shape) < 3 for shape in matlab_shapes(path).values())
        if not path.is_file() or envi_header_beside(path):
            return is_envi_library(source)
        if (form := forms.binary_form(source)) and form.name != forms.PLAIN:
            return True
        start = source.start
        is_text = is_mostly_text(start.decode("latin-1")) and re.search(rb"\d\D*\d", start)
        return start.startswith(COMPOUND) or bool(is_text and not _OTHER_FORMATS.match(start))
    return False


@only_looking()
def holds_spectra(path: PathLike, wavelengths: ArrayLike | None = None) -> bool:
    """Whether `read_spectra` is the reader for a path: a table, or a folder with no cubes."""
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
    path: PathLike | Iterable[PathLike],
    wavelengths: ArrayLike | None = None,
    *,
    unit: str | None = None,
    columns: Columns | None = None,
) -> Cube:
    """Read a table, an instrument's file or a folder of them as a cube shaped (count, 1, bands).

    Per cent becomes 0-1, photons become energy, and an empty cell becomes NaN.

    Args:
        path: A file in any form that the manual lists, or a folder, with its subfolders. Or a list
            of files with one spectrum each, which gives them in that order. A unit that the files
            do not declare is judged from all of them, so that a black in per cent stays black.
        wavelengths: In nm, for a file that records none.
        unit: ``"fraction"``, ``"percent"``, ``"radiance"`` or ``"photons"``, for files that
            declare none or the wrong one. ``"absorbance"`` reads absorbance A as 10 ** -A.
            Otherwise absorbance is left out or refused.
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
    is_list = not isinstance(path, str | os.PathLike)
    paths = [Path(path)] if isinstance(path, str | os.PathLike) else [Path(item) for item in path]
    if not paths:
        raise InputError("The list of spectra files is empty. Name at least one.")
    source, passed_over = Source(paths[0], _grid(wavelengths, paths[0]), columns, unit), list[str]()
    with gathering() as caveats:
        if is_folder := not is_list and source.path.is_dir():
            files, passed_over = _read_folder(source)
        else:
            files = [forms.read_file(replace(source, path=item)) for item in paths]
        for file in files:
            if is_list and len(file.table.values) > 1:
                raise InputError(
                    f"{file.name} holds {len(file.table.values)} spectra, and each file of a list "
                    "must hold one. Choose it with `bandlift convert --columns`."
                )
        cube = _as_cube(scales.as_one_set(files, unit), some_of([item.name for item in paths], 1))
    counted = len(files) if is_list or is_folder else None
    extra = {"files": counted, "passed_over": passed_over, "caveats": caveats}
    cube.metadata.update({key: value for key, value in extra.items() if value})
    return cube


def read_tables(
    paths: Iterable[PathLike], wavelengths: ArrayLike | None = None, **reading: Any
) -> dict[str, Cube]:
    """Read files and folders as `read_spectra` does, but keep libraries and different forms apart.

    Returns:
        Each library, and the small files of each form together, by a name for messages.
    """
    files: list[Readings] = []
    for path in map(Path, paths):
        source = Source(path, _grid(wavelengths, path), **reading)
        files += _read_folder(source)[0] if path.is_dir() else [_read_with_fallback(source)]
    distinct = {file.name: file for file in files}
    groups = scales.scaled_groups(list(distinct.values()), reading.get("unit"))
    named = {some_of([file.name for file in group], 1): group for group in groups}
    return {name: _as_cube(scales.joined(group), Path(name).name) for name, group in named.items()}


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


def _read_folder(source: Source) -> tuple[list[Readings], list[str]]:
    """Return the files of spectra, and name the others. A damaged one stops the reading."""
    files, others = [], []
    for path in files_below(source.path):
        with suppress(NotSpectra):
            if path.is_file() and path.stat().st_size and is_table(path):
                if path.suffix.lower() != ".hdr":  # An ENVI library is read once, by its data file.
                    files.append(_read_with_fallback(replace(source, path=path)))
                continue
        others.append(path)
    if not files:
        held = f", only {some_of([path.name for path in others], 3)}" if others else ""
        raise InputError(
            f"{source.path} holds no cubes or tables of spectra{held}. Name the files to use."
        )
    return files, _passed_over(source.path, others)


def name_passed_over(folder: Path, used: set[Path]) -> None:
    """Count and name the files in a folder that are neither among those used, nor inside one."""
    _passed_over(folder, [p for p in files_below(folder) if used.isdisjoint((p, *p.parents))])


def _passed_over(folder: Path, paths: list[Path]) -> list[str]:
    if names := [path.relative_to(folder).as_posix() for path in paths]:
        caveat(f"Passed over {len(names):,} of the files in {folder}: {some_of(names, 20)}.")
    return names


def _as_cube(readings: Readings, name: str) -> Cube:
    table = scales.without_noisy_bands(readings.table, name) if readings.white else readings.table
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


@protecting_inputs()
def convert_spectra(
    source: PathLike,
    output: PathLike,
    *,
    wavelengths: ArrayLike | None = None,
    reduction: Reduction | None = None,
    storage: str = "float32",
    overwrite: bool = False,
    **reading: Any,
) -> Cube:
    """Read as `read_spectra` does, and write a CSV file or a cube. Return what was written."""
    if holds_spectra(source, wavelengths):
        spectra = read_spectra(source, wavelengths, **reading)
    else:
        with open_cube(source, wavelengths) as reader:
            _check_is_table(reader.shape, output)
            spectra = reader.window(slice(None))
    spectra = (reduction or Reduction()).apply(spectra)
    if Path(output).suffix.lower() == ".csv":
        write_spectra(spectra, output, overwrite=overwrite)
    else:
        write_cube(spectra, output, storage=storage, overwrite=overwrite)
    return spectra


def write_spectra(spectra: Cube, path: PathLike, *, overwrite: bool = False) -> None:
    """Write spectra as CSV, one to a column, under headings that declare quantity and scale.

    Args:
        spectra: A cube one column wide, as from `read_spectra`.
        path: The file to write.
        overwrite: Whether to replace a file that is there.
    """
    _check_is_table(spectra.shape, path)
    unit = _unit(spectra)
    header = ["wavelength (nm)", *(f"{name} ({unit})" for name in spectrum_names(spectra))]
    row = "%.10g" + ",%.7g" * spectra.shape[0] + "\n"
    with atomic_output(path, overwrite=overwrite) as scratch, scratch.open("wb") as file:
        file.write(csv_text([header]).encode())
        for nm, values in zip(spectra.wavelengths.tolist(), spectra.data[:, 0].T, strict=True):
            file.write((row % (nm, *values.tolist())).replace("nan", "").encode())


def spectrum_names(spectra: Cube) -> list[str]:
    """Return a name for each spectrum. One that is headed only by its unit takes its file's."""
    count, labels = spectra.shape[0], spectra.metadata.get("labels", ())
    names = list(map(str, labels)) if len(labels) == count else [""] * count
    if count == 1 and (
        not names[0] or role_of(names[0]) in ("sample", "result") or white_in(names[0])
    ):
        names = [Path(spectra.metadata.get("source", "")).stem]
    return [name or f"spectrum {number}" for number, name in enumerate(names, 1)]


def _unit(spectra: Cube) -> str:
    quantity = spectra.metadata.get("quantity", "")
    if quantity == "radiance":
        return "radiance"
    if spectra.metadata.get("scale") == "relative":
        return "relative reflectance" if quantity else "relative"
    is_filter = spectra.metadata.get("measured") == "transmittance"
    return f"{'transmittance' if is_filter else quantity} 0-1".strip()


def _check_is_table(shape: tuple[int, ...], path: PathLike) -> None:
    if shape[1] != 1:
        raise InputError(
            f"{path} can hold a table, but not an image {shape[1]} pixels wide. "
            "`bandlift spectrum` writes the spectra of its points and regions."
        )
