"""The forms of file that hold spectra, each known by its content, and the readers of plain tables.

Adding one takes a function from a `Source` to `Readings`, and a line in `FORMS`.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift.errors import InputError
from bandlift.formats._instruments import charts, libraries, spectrometers
from bandlift.formats._instruments.readings import Readings, Source, as_declared, ratio, samples_in
from bandlift.formats._opening import decoding
from bandlift.formats._tables import cells
from bandlift.formats._tables.cells import COMPOUND, ZIP, NotSpectra, is_text, to_cell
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

Variables: TypeAlias = dict[str, Array]

PLAIN = "table"
_USUAL_NAMES = ("data", "values", "spectra", "reflectance", "reflectances")
_NUS_GRID = np.arange(400.0, 701.0, 10.0)
_JSON = r'(\s|//.*)*+(\{\s*["/]|\[\s*[\[{])'


class Form(NamedTuple):
    """One kind of file.

    Attributes:
        name: What `info` and messages call it. A plain table's columns have no fixed meaning.
        signature: A pattern for its first bytes; as text, a pattern for any line of its header;
            or a function that tests the file.
        read: Its reader.
    """

    name: str
    signature: bytes | str | Callable[[Source], bool]
    read: Callable[[Source], Readings]


def _read_text(source: Source) -> Readings:
    if source.path.suffix.lower() == ".json" or re.match(_JSON, source.text):
        return _plain(_among_variables(_json_variables(source), source), source)
    sheet = cells.text_sheet(source.text, source.path)
    return _plain(find_table(sheet, str(source.path), source.wavelengths), source)


def _read_workbook(source: Source) -> Readings:
    tables = {
        title: table
        for title, sheet in cells.workbook_sheets(source.path).items()
        if (table := find_table(sheet, f"{source.path} (sheet {title})", source.wavelengths))
    }
    if len(tables) > 1:
        raise InputError(
            f"{source.path} has spectra on several sheets ({', '.join(tables)}). "
            "Save the one you mean as a file of its own."
        )
    return _plain(next(iter(tables.values()), None), source)


def _read_matlab(source: Source) -> Readings:
    """Read any version. Radiances of NUS (Nguyen and others, 2014) are divided by their lamp."""
    with decoding(source.path, "a MATLAB file"), ExitStack() as resources:
        stored = MATLAB.open(source.path, resources).variables
        cells.check_table_size(source.path, 8 * sum(prod(item.shape) for item in stored.values()))
        variables = dict(_flattened({name: _unwrapped(v[...]) for name, v in stored.items()}))
    sizes = {key: v.size for key, v in variables.items() if v.size > 1 and v.dtype.kind in "fiu"}
    if set(sizes) != {"tensor", "illumination"} or sizes["illumination"] != len(_NUS_GRID):
        return _plain(_among_variables(variables, source), source)
    scene = {"wavelengths": _NUS_GRID, "data": variables["tensor"]}
    table = _plain(_among_variables(scene, source), source).table
    table = replace(table, values=ratio(table.values, variables["illumination"].clip(0)))
    return Readings(table, "reflectance", is_relative=True, form="NUS")


def _plain(table: Table | None, source: Source) -> Readings:
    if table is None:
        raise NotSpectra(
            f"{source.path} has no values against wavelengths. It needs a column or a row of "
            "wavelengths in nm or µm, best headed 'wavelength', with each spectrum beside it."
        )
    return Readings(table.without_summaries())


def _is_matlab(source: Source) -> bool:
    return source.start.startswith(b"MATLAB") or source.path.suffix.lower() == ".mat"


FORMS = (
    Form("ENVI library", libraries.is_envi_library, libraries.read_envi),
    Form("ASD", rb"(ASD|as[2-9]).{196}[\0-\3]", spectrometers.read_asd),
    Form("Avantes AvaSoft 8", rb"AVS8\d", spectrometers.read_avasoft_8),
    Form("Avantes AvaSoft 6 or 7", rb"\0\0[\x70\x8c]\x42", spectrometers.read_avasoft_7),
    Form("Ocean Optics ProcSpec", ZIP + rb".{26}(ps_\d+\.xml|OOI)", spectrometers.read_proc_spec),
    Form(PLAIN, ZIP + b"|" + COMPOUND, _read_workbook),
    Form(PLAIN, _is_matlab, _read_matlab),
    Form("CxF3", r"<(\w+:)?CxF[\s>]", charts.read_cxf),
    Form("IES TM-27", r"<(\w+:)?IESTM27", libraries.read_tm27),
    Form("JCAMP-DX", r"^ *## ?(JCAMP.?DX|XYDATA|XYPOINTS) *=", libraries.read_jcamp),
    Form("CGATS", r"^\W{0,9}BEGIN_DATA_FORMAT", charts.read_cgats),
    Form("Ocean Optics", r"^\W?>>>>> ?(Begin|Comienza).{0,40}Data", spectrometers.read_ocean_text),
    Form("Avantes", r"^Wave *[;,\t].*\n\[nm\]", spectrometers.read_avantes_text),
    Form("ASD text", r"^Text conversion of h|^Wavelength\W.*\.asd\b", spectrometers.read_asd_text),
    Form("SVC", r"Spectra Vista SIG Data", spectrometers.read_svc),
    Form("Spectral Evolution", r"^Data:\W*\n.{0,9}Wvl", spectrometers.read_sed),
    Form("Wasatch", r"^(Pixel,)?Wavelength,(\w+,)?Processed", spectrometers.read_wasatch),
    Form("ECOSTRESS", r"^Y Units *:.*\n\W?First X Value", libraries.read_ecostress),
    Form("USGS", r"\A *\S+ +Record= *\d+:", libraries.read_usgs),
    Form("USGS splib06", r"^USGS Digital Spectral Library", libraries.read_splib06),
    Form("SFU", libraries.SFU_HEADER, libraries.read_sfu),
    Form("Sekonic", r"^\W?Spectral Data \d+ ?\[nm\]", libraries.read_lamp_meter),
    Form("UPRtek or LI-COR", r"^\W?Model Name(?s:.*?)^\W?\d{3} ?nm", libraries.read_lamp_meter),
    Form("LI-COR LI-1800", r'^"?FILE:.*\n"?REM:', libraries.read_li1800),
    Form(PLAIN, "", _read_text),
)


def binary_form(source: Source) -> Form | None:
    """Return the form of a file that is not text."""
    for form in FORMS:
        if callable(form.signature) and form.signature(source):
            return form
        if isinstance(form.signature, bytes) and re.match(form.signature, source.start, re.DOTALL):
            return form
    return None


def _stored(source: Source) -> Readings:
    if not (form := binary_form(source)):
        # The header ends at the line that starts a long run of numbers.
        header = re.split(r"\n *(?:\d[-+.,;\seE]*+){200}", source.text[:16384], maxsplit=1)[0]
        texts = (form for form in FORMS if isinstance(form.signature, str))
        form = next(form for form in texts if re.search(str(form.signature), header, re.MULTILINE))
    with nullcontext() if form.name == PLAIN else decoding(source.path, f"in the form {form.name}"):
        readings = form.read(source)
    return replace(readings, form=readings.form or form.name)


def read_file(source: Source) -> Readings:
    """Return the spectra in any file, as it declares them."""
    stored, name = _stored(source), str(source.path)
    readings = samples_in(stored.table, source) if stored.form == PLAIN else stored
    readings = as_declared(readings, source)
    table = readings.table.without_empty_bands(name)
    return replace(readings, table=table, form=stored.form, name=name)


def read_columns(path: Path) -> Table:
    """Return a file's values with no judgement of their unit, or of a plain table's columns."""
    stored = _stored(Source(path))
    return stored.table.only(stored.usual) if stored.usual else stored.table


def _unwrapped(value: Any) -> Any:
    """Return MATLAB's cells as lists, its structs as mappings, and no axes of length one."""
    if not isinstance(value, np.ndarray) or (value := value.squeeze()).dtype.kind in "fiu":
        return value
    if value.dtype.names:
        return {field: _unwrapped(value[field]) for field in value.dtype.names}
    return list(map(_unwrapped, value)) if value.ndim else _unwrapped(value.item())


def _json_variables(source: Source) -> Variables:
    """Return the lists in a JSON document as arrays, named by the keys that lead to them."""
    # DCamProf allows comments. Strings are matched too, so that an address in one stays whole.
    text = re.sub(r'("(?:[^"\\\n]|\\.)*+"?)|//.*', r"\1", source.text)
    with decoding(source.path, "JSON"):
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
        array = np.array(value, dtype=object)
        if list in (types := set(map(type, array.flat))):
            raise ValueError(f"the lists in {name or 'it'} differ in length")
        if types != {float}:
            array = np.array([to_cell(item) for item in array.flat], object).reshape(array.shape)
        is_number = np.reshape([type(cell) is float for cell in array.flat], array.shape) > 0
        has_words = not is_number.any() or any(map(is_text, array[~is_number]))
        yield name, array if has_words else np.where(is_number, array, np.nan).astype(float)


def _among_variables(variables: Variables, source: Source) -> Table | None:
    """Return the spectra among named arrays, or None if nothing can be their wavelengths."""
    name, wavelengths = str(source.path), source.wavelengths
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
        sheet = cells.make_sheet(header[:1] + sheets[0].tolist(), name)
        found = find_table(sheet, name, wavelengths)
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
