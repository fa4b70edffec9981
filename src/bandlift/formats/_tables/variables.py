"""Spectra in files of named variables: MATLAB and JSON."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift.errors import InputError
from bandlift.formats._opening import decoding
from bandlift.formats._tables.cells import check_table_size, is_text, make_sheet, to_cell
from bandlift.formats._tables.table import (
    Table,
    counts_rows,
    find_table,
    in_nanometres,
    is_even,
    make_table,
    names_wavelength,
    oriented,
)
from bandlift.formats.containers import MATLAB

Variables = dict[str, Array]

_USUAL_NAMES = ("data", "values", "spectra", "reflectance", "reflectances")


def matlab_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Return the shape of each variable in a MATLAB file, without loading it."""
    with decoding(path, "a MATLAB file"), ExitStack() as resources:
        return {name: item.shape for name, item in MATLAB.open(path, resources).variables.items()}


def matlab_variables(path: Path) -> Variables:
    """Return the arrays in a MATLAB file of any version. A struct's are named ``outer/inner``."""
    with decoding(path, "a MATLAB file"), ExitStack() as resources:
        stored = MATLAB.open(path, resources).variables
        check_table_size(path, 8 * sum(prod(item.shape) for item in stored.values()))
        return dict(_flattened({name: _unwrapped(item[...]) for name, item in stored.items()}))


def _unwrapped(value: Any) -> Any:
    """Return MATLAB's cells as lists, its structs as mappings, and no axes of length one."""
    if not isinstance(value, np.ndarray) or (value := value.squeeze()).dtype.kind in "fiu":
        return value
    if value.dtype.names:
        return {field: _unwrapped(value[field]) for field in value.dtype.names}
    return list(map(_unwrapped, value)) if value.ndim else _unwrapped(value.item())


def json_variables(text: str, path: Path) -> Variables:
    """Return the lists in a JSON document as arrays, named by the keys that lead to them."""
    # DCamProf allows comments. Strings are matched too, so that an address in one stays whole.
    text = re.sub(r'("(?:[^"\\\n]|\\.)*+"?)|//.*', r"\1", text) if "//" in text else text
    with decoding(path, "JSON"):
        return dict(_flattened(json.loads(text)))


def _flattened(value: Any, name: str = "") -> Iterator[tuple[str, Array]]:
    """Yield the arrays in nested mappings and lists."""
    if isinstance(value, dict):
        keys = [to_cell(str(key).removesuffix("nm")) for key in value]
        items = list(value.values())
        are_spectra = all(isinstance(item, list) and len(item) > len(keys) for item in items)
        if len(keys) > 1 and all(isinstance(key, float) for key in keys) and not are_spectra:
            if in_nanometres(np.array(keys)) is not None:
                yield f"{name}/wavelength", np.array(keys)
            yield from _flattened(items, name)
        else:
            for key, item in value.items():
                yield from _flattened(item, f"{name}/{key}".lstrip("/"))
    elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        fields = dict.fromkeys(key for item in value for key in item)
        yield from _flattened({key: [item.get(key) for item in value] for key in fields}, name)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "fiu":
        yield name, value
    else:
        cells = np.array(value, dtype=object)
        if list in (types := set(map(type, cells.flat))):
            raise ValueError(f"the lists in {name or 'it'} differ in length")
        if types != {float}:
            cells = np.array([to_cell(item) for item in cells.flat], object).reshape(cells.shape)
        is_number = np.reshape([type(cell) is float for cell in cells.flat], cells.shape) > 0
        has_words = not is_number.any() or any(map(is_text, cells[~is_number]))
        yield name, cells if has_words else np.where(is_number, cells, np.nan).astype(float)


def table_from_variables(
    variables: Variables, name: str, wavelengths: Floats | None = None
) -> Table | None:
    """Return the spectra among named arrays, or None if nothing can be their wavelengths."""
    caption = " ".join(f"{k} {v if v.ndim == 0 else ''}" for k, v in variables.items())
    arrays = {key: value for key, value in variables.items() if value.size > 1}
    if any(value.ndim > 2 for value in arrays.values()):
        raise InputError(f"{name} holds a cube, not a table of spectra. Read it as a cube.")
    numbers = {key: v.astype(float) for key, v in arrays.items() if v.dtype.kind in "fiu"}
    words = {k: list(map(str, v)) for k, v in arrays.items() if k not in numbers and v.ndim == 1}
    grids = _wavelength_variables(numbers)
    sheets = [value for value in arrays.values() if value.ndim == 2]
    if not grids and len(sheets) == 1:
        header = [row for row in words.values() if len(row) == sheets[0].shape[1]]
        found = find_table(make_sheet(header[:1] + sheets[0].tolist(), name), name, wavelengths)
        return found and replace(found, caption=f"{caption} {found.caption}")
    if (grid := next(iter(grids.values()), wavelengths)) is None:
        return None
    if any(not np.array_equal(grid, other) for other in grids.values()):
        raise InputError(
            f"{name} has several sets of wavelengths ({', '.join(grids)}). Keep one to a file."
        )
    for key, value in arrays.items():
        if key not in numbers and 0 < sum(map(is_text, value.flat)) < value.size / 2:
            raise InputError(f"{key} in {name} has text among its numbers. Correct it.")
    spectra = {key: value for key, value in numbers.items() if key not in grids}
    table = make_table(name, grid, *_spectra(spectra, words, len(grid), name))
    unused = [k for k, v in variables.items() if k not in numbers and v.size != 1]
    unused = [key for key in unused if words.get(key) != table.labels]
    return replace(table.noting(*unused), caption=caption)


def _wavelength_variables(numbers: Variables) -> dict[str, Floats]:
    """Return the vectors named as wavelengths or, failing that, those that look like nm."""
    named, likely = {}, {}
    for key, value in numbers.items():
        is_named = names_wavelength(key.rpartition("/")[2])
        if is_named and value.ndim == 2 and (value == value[0]).all():
            value = value[0]  # each record repeats them
        elif is_named and value.shape == (3,) and 0.1 <= value[2] < 100 < value[1] < 30_000:
            value = np.arange(abs(value[0]), value[1] + value[2] / 2, value[2])  # first, last, step
        if value.ndim == 1 and (grid := in_nanometres(value, key)) is not None:
            if is_named:
                named[key] = grid
            elif value.max() >= 380 and is_even(grid):
                likely[key] = grid
    return named or likely


def _spectra(
    arrays: Variables, words: dict[str, list[str]], bands: int, name: str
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
    usual = [key for key in fitting if key.rpartition("/")[2].lower() in _USUAL_NAMES]
    if len(fitting) > 1 and len(usual) != 1:
        raise InputError(
            f"{name} has several arrays that could be its spectra ({', '.join(fitting)}). "
            "Keep one, or name it data."
        )
    values = oriented(np.atleast_2d(fitting[(usual or list(fitting))[0]]), bands, name)
    names = (row for row in words.values() if len(row) == len(values))
    return values, next(names, [""] * len(values))
