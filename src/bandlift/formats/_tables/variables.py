"""Spectra in files of named variables: MATLAB and JSON."""

import json
from collections.abc import Iterator
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift.errors import InputError
from bandlift.formats._libraries import hdf5_datasets, is_hdf5, matlab_values, open_hdf5
from bandlift.formats._opening import decoding
from bandlift.formats._tables.cells import Rows, as_cell, check_table_size, is_text
from bandlift.formats._tables.layout import find_table, oriented
from bandlift.formats._tables.table import (
    Table,
    counts_rows,
    in_nanometres,
    is_even,
    make_table,
    names_wavelength,
)

Variables = dict[str, Array]

_USUAL_NAMES = ("data", "values", "spectra", "reflectance", "reflectances")


def matlab_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Return the shape of each variable in a MATLAB file, without loading it."""
    from scipy.io import whosmat

    with decoding(path, "a MATLAB file"), path.open("rb") as file:
        if not is_hdf5(path):
            return {name: shape for name, shape, _ in whosmat(file)}
        with open_hdf5(path) as root:
            return {name: dataset.shape for name, dataset in hdf5_datasets(root).items()}


def matlab_variables(path: Path) -> Variables:
    """Return the arrays in a MATLAB file of any version. A struct's are named ``outer.inner``."""
    from scipy.io import loadmat

    check_table_size(path, 8 * sum(map(prod, matlab_shapes(path).values())))
    with decoding(path, "a MATLAB file"), path.open("rb") as file:
        if not is_hdf5(path):
            loaded = loadmat(file, simplify_cells=True)
            return dict(_flattened({k: v for k, v in loaded.items() if not k.startswith("__")}))
        with open_hdf5(path) as root:
            return {k.replace("/", "."): matlab_values(v) for k, v in hdf5_datasets(root).items()}


def json_variables(text: str, path: Path) -> Variables:
    """Return the lists in a JSON document as arrays, named by the keys that lead to them."""
    with decoding(path, "JSON"):
        return dict(_flattened(json.loads(text)))


def _flattened(value: Any, name: str = "") -> Iterator[tuple[str, Array]]:
    """Yield the arrays in nested mappings and lists."""
    if isinstance(value, dict):
        keys = [as_cell(str(key).removesuffix("nm")) for key in value]
        items = list(value.values())
        by_number = len(keys) > 1 and all(isinstance(key, float) for key in keys)
        if by_number and not all(
            isinstance(item, list) and len(item) > len(keys) for item in items
        ):
            if in_nanometres(np.array(keys)) is not None:
                yield f"{name}.wavelength", np.array(keys)
            yield from _flattened(items, name)
        else:
            for key, item in value.items():
                yield from _flattened(item, f"{name}.{key}".lstrip("."))
    elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        fields = dict.fromkeys(key for item in value for key in item)
        yield from _flattened({key: [item.get(key) for item in value] for key in fields}, name)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "fiu":
        yield name, value
    else:
        cells = np.array(value, dtype=object)
        if any(isinstance(item, list) for item in cells.flat):
            raise ValueError(f"the lists in {name or 'it'} differ in length")
        typed = [as_cell(item) for item in cells.flat]
        if any(map(is_text, typed)) or not any(isinstance(cell, float) for cell in typed):
            yield name, np.array(typed, dtype=object).reshape(cells.shape)
        else:
            numbers = [cell if isinstance(cell, float) else np.nan for cell in typed]
            yield name, np.reshape(numbers, cells.shape)


def table_from_variables(
    variables: Variables, name: str, wavelengths: Floats | None = None
) -> Table | None:
    """Return the spectra among named arrays, or None if nothing can be their wavelengths."""
    caption = " ".join(f"{k} {v if v.ndim == 0 else ''}" for k, v in variables.items())
    arrays = {key: value for key, value in variables.items() if value.size > 1}
    if any(value.ndim > 2 for value in arrays.values()):
        raise InputError(f"{name} holds a cube, not a table of spectra. Read it as a cube.")
    numbers = {key: v.astype(float) for key, v in arrays.items() if v.dtype.kind in "fiu"}
    words = [
        [str(word) for word in v] for k, v in arrays.items() if k not in numbers and v.ndim == 1
    ]
    grids = _wavelength_variables(numbers)
    if not grids:
        sheets = [key for key, value in arrays.items() if value.ndim == 2]
        if len(sheets) == 1:
            sheet = arrays[sheets[0]]
            header: Rows = [[*row] for row in words if len(row) == sheet.shape[1]]
            rows = header[:1] + [[as_cell(cell) for cell in row] for row in sheet.tolist()]
            found = find_table(rows, name, wavelengths)
            return found and replace(found, caption=f"{caption} {found.caption}")
        if wavelengths is None:
            return None
    grid = next(iter(grids.values()), wavelengths)
    assert grid is not None
    if any(not np.array_equal(grid, other) for other in grids.values()):
        raise InputError(
            f"{name} has several sets of wavelengths ({', '.join(grids)}). Keep one to a file."
        )
    for key, value in arrays.items():
        if key not in numbers and 0 < sum(map(is_text, value.flat)) < value.size / 2:
            raise InputError(f"{key} in {name} has text among its numbers. Correct it.")
    spectra = {key: value for key, value in numbers.items() if key not in grids}
    values, labels = _spectra(spectra, words, len(grid), name)
    unfilled = [key for key, v in variables.items() if key not in numbers and v.size != 1]
    table = make_table(name, grid, values, labels)
    return replace(table, caption=caption, unfilled=tuple(unfilled))


def _wavelength_variables(numbers: Variables) -> dict[str, Floats]:
    """Return the vectors named as wavelengths or, failing that, those that look like nm."""
    named, likely = {}, {}
    for key, value in numbers.items():
        if (
            value.ndim == 2
            and names_wavelength(key.rpartition(".")[2])
            and (value == value[0]).all()
        ):
            value = value[0]  # each record repeats them
        if value.ndim == 1 and (grid := in_nanometres(value, key)) is not None:
            if names_wavelength(key.rpartition(".")[2]):
                named[key] = grid
            elif value.max() >= 380 and is_even(grid):
                likely[key] = grid
    return named or likely


def _spectra(
    arrays: Variables, words: list[list[str]], bands: int, name: str
) -> tuple[Floats, list[str]]:
    """Return the one matrix, or all the vectors, that have a value for each wavelength."""
    arrays = {k: v for k, v in arrays.items() if not (v.ndim == 1 and counts_rows(v))}
    fitting = {key: value for key, value in arrays.items() if bands in value.shape}
    if not fitting:
        raise InputError(f"{name} has no array with a value for each of its {bands} wavelengths.")
    if all(value.ndim == 1 for value in fitting.values()):
        for key, value in arrays.items():
            if value.ndim == 1 and bands / 2 < len(value) != bands:
                raise InputError(
                    f"{key} in {name} has {len(value)} values for {bands} wavelengths. "
                    "Give it one for each."
                )
        return np.array(list(fitting.values())), list(fitting)
    usual = [key for key in fitting if key.rpartition(".")[2].lower() in _USUAL_NAMES]
    if len(fitting) > 1 and len(usual) != 1:
        raise InputError(
            f"{name} has several arrays that could be its spectra ({', '.join(fitting)}). "
            "Keep one, or name it data."
        )
    values = oriented(np.atleast_2d(fitting[(usual or list(fitting))[0]]), bands, name)
    return values, next((row for row in words if len(row) == len(values)), [""] * len(values))
