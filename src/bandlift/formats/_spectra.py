"""Files of spectra: brought to one scale and grid as a cube one column wide, or written as CSV.

Each form of file is known by its content. Adding one takes a function from a `DataFile` to
`Readings`, and a line in `FORMS`.
"""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from itertools import groupby
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Floats, Mask, PathLike
from bandlift._caveats import caveat, gathering
from bandlift._wavelengths import TOLERANCE, describe_grid, resample, same_grid, sorted_grid
from bandlift.cube import Cube, takes_xarray
from bandlift.errors import InputError, some_of
from bandlift.formats import _instrument_files as readers
from bandlift.formats._names import files_below
from bandlift.formats._opening import decoding, only_looking, protecting_inputs
from bandlift.formats._output import atomic_output
from bandlift.formats._readings import (
    BRIGHTEST_PER_CENT,
    PER_CENT,
    Columns,
    DataFile,
    Readings,
    Unclear,
    as_declared,
    is_in_counts,
    ratio,
    role_of,
    samples_in,
    white_in,
)
from bandlift.formats._sheets import (
    COMPOUND,
    ZIP,
    NotSpectra,
    Table,
    check_table_size,
    counts_rows,
    csv_text,
    find_table,
    in_nanometres,
    is_even,
    is_mostly_text,
    is_text,
    make_sheet,
    make_table,
    names_wavelength,
    only_sheet,
    oriented,
    text_sheet,
    tidy_table,
    to_cell,
    workbook_sheets,
)
from bandlift.formats.containers import MATLAB, open_container
from bandlift.formats.cubes import cubes_in, is_cube, load_stored, open_cube, write_cube
from bandlift.formats.cubes._stored import Request
from bandlift.reduction import Reduction

_UNITS = ("fraction", "percent", "absorbance", "radiance", "photons")
VISIBLE = (400, 700)

_TRUSTED = (400, 900)  # nm. Beyond, a lamp or a detector may be so weak that ratios are noise.
# A white may read a little over 1, and a fluorescent peak up to about 2.
_TYPICAL_FRACTION, _BRIGHTEST_FRACTION, _GLOSSIEST_FRACTION = 1.2, 2, 5
_JOULE_NM_PER_MICROMOLE = 119.627  # Planck's constant x the speed of light x Avogadro's number
_NOISE_MARGIN = 10  # nm
_LIBRARY_SIZE = 10  # This many spectra show their scale by themselves.
# Any other file is known by its content. These are tables even if they are empty or damaged.
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".xlsx", ".xlsm", ".xls")
# Cubes and pictures that start with text or, if they are black, hold little but NUL.
_OTHER_FORMATS = re.compile(rb"ENVI|P[1-7Ff]\s|#\?R|\x93NUMPY|II[*+]|MM\0|BM|PK\x03|\x89|v/1")


@only_looking()
def is_table(path: PathLike) -> bool:
    """Whether a file is a table or an instrument's spectra, and not a cube or a photo."""
    source = DataFile(path := Path(path))
    if path.suffix.lower() in _TABLE_SUFFIXES:
        return not path.is_dir()
    with suppress(InputError, OSError):
        if path.suffix.lower() == ".mat":
            with open_container(path) as container:
                return all(len(item.shape) < 3 for item in container.variables.values())
        if not path.is_file() or readers.envi_header_beside(path):
            return readers.is_envi_library(source)
        if (form := binary_form(source)) and form.name != PLAIN:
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
    source = DataFile(paths[0], _grid(wavelengths, paths[0]), columns, unit)
    passed_over: list[str] = []
    with gathering() as caveats:
        if is_folder := not is_list and source.path.is_dir():
            files, passed_over = _read_folder(source)
        elif is_list:
            files = [read_one(replace(source, path=p), "each file of a list") for p in paths]
        else:
            files = [read_file(source)]
        cube = _as_cube(as_one_set(files, unit), some_of([item.name for item in paths], 1))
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
        source = DataFile(path, _grid(wavelengths, path), **reading)
        files += _read_folder(source)[0] if path.is_dir() else [_read_with_fallback(source)]
    distinct = {file.name: file for file in files}
    groups = _scaled_groups(list(distinct.values()), reading.get("unit"))
    named = {some_of([file.name for file in group], 1): group for group in groups}
    return {name: _as_cube(_joined(group), Path(name).name) for name, group in named.items()}


def _grid(wavelengths: ArrayLike | None, path: Path) -> Floats | None:
    if wavelengths is None:
        return None
    sorted_grid(wavelengths, str(path))
    return np.array(wavelengths, float)


def _read_with_fallback(source: DataFile) -> Readings:
    """Use the given wavelengths only for a file that cannot be read without them."""
    try:
        return read_file(replace(source, wavelengths=None))
    except InputError:
        if source.wavelengths is not None:
            with suppress(InputError):
                return read_file(source)
        raise


def _read_folder(source: DataFile) -> tuple[list[Readings], list[str]]:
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


def _scaled_groups(files: Sequence[Readings], unit: str | None) -> list[list[Readings]]:
    """Return the files by form, on physical scales. Each form that declares none is judged once.

    The user's unit is for the files that declare none or, if all declare one, corrects them.
    """
    if unit not in (None, *_UNITS):
        raise InputError(f"The unit must be one of {', '.join(_UNITS)}, not {unit!r}.")
    is_correction = all(map(_is_declared, files))
    groups: dict[object, list[Readings]] = defaultdict(list)
    for file in files:
        if unit in ("radiance", "photons") and (is_correction or not _is_declared(file)):
            file = replace(file, measure="photons" if unit == "photons" else "power", white=None)
        elif unit in ("fraction", "percent") and (is_correction or not _is_declared(file)):
            file = replace(file, white=1.0 if unit == "fraction" else PER_CENT)
            file = file if file.measure == "transmittance" else replace(file, measure="reflectance")
        elif file.white and (typical := _levels(file.table)[1]) > _GLOSSIEST_FRACTION * file.white:
            raise _unclear(file.name, f"declares 0-{file.white:g}, but is typically {typical:.3g}")
        grid = file.table.wavelengths
        step = f"{(grid[-1] - grid[0]) / (len(grid) - 1):.1g}"
        declared = file.is_light, file.is_relative, file.white
        form = file.form, Path(file.name).suffix.lower(), step, declared
        groups[file.name if len(file.table.values) >= _LIBRARY_SIZE else form].append(file)
    scaled = [[_physical(file) for file in _judged(group)] for group in groups.values()]
    doubted = defaultdict(list)
    for file in (file for group in scaled for file in group):
        for doubt in file.doubts:
            doubted[doubt].append(Path(file.name).name)
    for doubt, names in doubted.items():
        caveat(f"{'Each of ' * (len(names) > 1)}{some_of(names, 3)} {doubt}.")
    return scaled


def as_one_set(files: Sequence[Readings], unit: str | None) -> Readings:
    """Return the files' spectra in their order, on one scale and one grid.

    A few files of their own form cannot show that they are 0-1, and not blacks in per cent.
    """
    scaled = {file.name: file for group in _scaled_groups(files, unit) for file in group}
    judged = [scaled[file.name] for file in files if not unit and not _is_declared(file)]
    per_cent, dark = ([file for file in judged if file.white == white] for white in (PER_CENT, 1))
    if per_cent and 0 < sum(len(file.table.values) for file in dark) < _LIBRARY_SIZE:
        raise _mixed(per_cent[0].name, [file.name for file in dark])
    return _joined([scaled[file.name] for file in files])


def _is_declared(readings: Readings) -> bool:
    """Whether a file leaves nothing about its scale to be judged."""
    return readings.is_light or readings.is_relative or readings.white is not None


def _judged(files: list[Readings]) -> list[Readings]:
    """Decide, once for files that declare no scale, what a perfect white reads in them."""
    if all(map(_is_declared, files)):
        return files
    bright, typical, highest, is_mixed = np.array([_levels(file.table) for file in files]).T
    brightest = files[bright.argmax()].name
    if bright.max() <= _BRIGHTEST_FRACTION:
        if np.median(typical) <= _TYPICAL_FRACTION and all(file.may_be_fraction for file in files):
            return [replace(file, white=1.0) for file in files]
    elif np.median(typical) > BRIGHTEST_PER_CENT and bright.min() > _BRIGHTEST_FRACTION:
        if not is_mixed.any():
            doubt = "declares no unit, and is far past 100, so its scale is unknown. Give --unit"
            return [replace(file, is_relative=True).doubting(doubt) for file in files]
    elif max(np.median(bright), highest.max()) <= BRIGHTEST_PER_CENT and (
        highest.max() > _TYPICAL_FRACTION or bright.max() > _GLOSSIEST_FRACTION
    ):
        dark = [files[index].name for index in np.flatnonzero(bright <= _TYPICAL_FRACTION)]
        if len(dark) > len(files) / 3:
            raise _mixed(brightest, dark)
        doubt = "declares no unit, and though dark is read as per cent like the files beside it"
        return [replace(file, white=PER_CENT).doubting(doubt, file.name in dark) for file in files]
    raise _unclear(brightest, f"declares no unit, and reaches {bright.max():.3g}")


def _levels(table: Table) -> tuple[float, float, float, bool]:
    """Return robust measures of a file's values.

    Returns:
        The 95th percentile of them all; the median and the largest of the spectra's medians; and
        whether a few columns are counts while the others are not.
    """
    values = np.sort(table.values[:, within(table.wavelengths, _TRUSTED)])  # NaN comes last.
    counts = (~np.isnan(values)).sum(axis=1)
    if not counts.any():
        return 0, 0, 0, False
    medians = np.sort(values[counts > 0, counts[counts > 0] // 2])
    rank = int(0.95 * (counts.sum() - 1) + 0.5)
    typical = (medians[len(medians) // 2] + medians[(len(medians) - 1) // 2]) / 2
    is_mixed = len(medians) <= 5 and medians[0] <= BRIGHTEST_PER_CENT < medians[-1]
    return np.partition(values, rank, axis=None)[rank], typical, medians[-1], is_mixed


def _unclear(name: str, cause: str) -> InputError:
    return Unclear(
        f"{name} {cause}, so its scale is unclear. Give --unit ({', '.join(_UNITS)}) to `bandlift "
        "convert` or `train`, or unit= to read_spectra. If only some columns are spectra, choose "
        "them with --columns."
    )


def _mixed(bright: str, dark: list[str]) -> InputError:
    return InputError(
        f"{bright} looks like per cent, but {some_of(dark, 3)} like 0-1, and none declares a unit. "
        "If all are in per cent, say so with --unit percent. Otherwise `bandlift convert` each "
        "kind apart."
    )


def within(wavelengths: Floats, span: tuple[int, int]) -> Mask:
    """Return the bands inside a span, or all of them if it holds fewer than three."""
    inside = (wavelengths >= span[0]) & (wavelengths <= span[1])
    return inside if np.count_nonzero(inside) > 2 else np.ones_like(inside)


def _physical(file: Readings) -> Readings:
    """Return reflectance as 0-1 and photons as energy, with a doubt about raw counts."""
    values = file.table.values / (file.white or 1)
    if file.measure == "photons":
        values *= _JOULE_NM_PER_MICROMOLE / file.table.wavelengths
    return replace(file, table=replace(file.table, values=values)).doubting(
        "holds counts, which include the spectrometer's own spectral sensitivity. Save "
        "reflectance or calibrated irradiance if you can",
        file.measure == "counts" and is_in_counts(values),
    )


def _joined(files: Sequence[Readings]) -> Readings:
    """Return several files' spectra on the coarsest of their grids, within the range they share."""
    if len(files) == 1:
        return files[0]
    kinds = {file.is_light: file.name for file in files}
    if len(kinds) > 1:
        raise InputError(
            f"{kinds[True]} measures light, but {kinds[False]} a surface. Keep them apart."
        )
    grid = _shared_grid(files)
    runs = groupby((file.table for file in files), key=lambda table: table.wavelengths.tobytes())
    stacks = ((np.vstack([t.values for t in run]), np.frombuffer(own)) for own, run in runs)
    values = np.vstack([resample(stack, own, grid) for stack, own in stacks])
    labels = [
        Path(file.name).stem + f": {label}" * (label != "" and len(file.table.labels) > 1)
        for file in files
        for label in file.table.labels
    ]
    notes = Counter(note for file in files for note in file.table.left_out)
    left_out = tuple(f"{note} (in {count:,} of the files)" for note, count in notes.items())
    whites = {file.white for file in files}
    return Readings(
        Table(grid, values, labels, labels, left_out=left_out),
        min({file.measure for file in files} - {""}, default=""),
        whites.pop() if len(whites) == 1 else 1.0,
        is_relative=any(file.is_relative for file in files),
        form=", ".join(dict.fromkeys(file.form for file in files)),
    )


def _shared_grid(files: Sequence[Readings]) -> Floats:
    # Files that have the same wavelengths are looked at once.
    distinct = {file.table.wavelengths.tobytes(): file for file in reversed(files)}
    grids = {file.name: file.table.wavelengths for file in reversed(distinct.values())}
    latest, earliest = max(grids, key=lambda n: grids[n][0]), min(grids, key=lambda n: grids[n][-1])
    first, last = grids[latest][0] - TOLERANCE, grids[earliest][-1] + TOLERANCE
    grid: Floats = min((each[(each >= first) & (each <= last)] for each in grids.values()), key=len)
    limits = " and ".join(
        f"{name} covers {describe_grid(grids[name])}" for name in dict.fromkeys((latest, earliest))
    )
    if len(grid) < 2:
        raise InputError(f"{limits}, which leaves under two bands. Move one of them elsewhere.")
    if not all(same_grid(grid, each) for each in grids.values()):
        caveat(
            f"The files differ in their wavelengths, so all are resampled to {len(grid):,} bands "
            f"in the {describe_grid(grid)} that they share: {limits}."
        )
    return grid


def _without_noisy_bands(table: Table, name: str) -> Table:
    """Leave out bands beyond the visible where values are both impossible and rough, and say so.

    Where a spectrometer's lamp gives no light, it divides noise by noise. That happens at the ends
    of its range and, outdoors, in the absorption bands of water vapour.
    """
    grid, values = table.wavelengths, table.values
    is_outside = (grid < VISIBLE[0]) | (grid > VISIBLE[1])
    is_impossible = ((values < -0.1) | (values > 1.5)) & is_outside
    # Only detector arrays, which sample finely, report bands that they cannot measure.
    if not is_impossible.any() or np.median(np.diff(grid)) > 4:
        return table
    bends = np.abs(np.diff(values, 2, prepend=values[:, :1], append=values[:, -1:]))
    wild = grid[(is_impossible & (bends > 0.05)).any(axis=0)]
    first, last = (np.searchsorted(wild, grid + sign * _NOISE_MARGIN) for sign in (-1, 1))
    is_noisy = is_outside & ((last > first) | (grid < wild[wild < VISIBLE[0]].max(initial=0)))
    if not 0 < np.count_nonzero(is_noisy) < len(grid) - 1:
        return table
    runs = np.split(np.arange(len(grid)), np.flatnonzero(np.diff(is_noisy)) + 1)
    spans = some_of([describe_grid(grid[run]) for run in runs if is_noisy[run[0]]], 4)
    caveat(f"The bands at {spans} are only noise in {name}, so they are left out.")
    kept = replace(table, wavelengths=grid[~is_noisy], values=values[:, ~is_noisy])
    return kept.noting(f"noise at {spans}")


def _as_cube(readings: Readings, name: str) -> Cube:
    table = _without_noisy_bands(readings.table, name) if readings.white else readings.table
    if np.nanmax(np.abs(table.values)) > np.finfo(np.float32).max:
        raise InputError(f"{name} has a value too large to be a measurement. Correct it.")
    is_relative = readings.is_relative or readings.measure == "counts"
    metadata: dict[str, Any] = {
        "source": name,
        "instrument": readings.form != PLAIN and readings.form,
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
        with open_cube(source, wavelengths, unit=reading.get("unit")) as reader:
            _check_is_table(reader.shape, output)
            spectra = reader.window()
    spectra = (reduction or Reduction()).apply(spectra)
    if Path(output).suffix.lower() == ".csv":
        write_spectra(spectra, output, overwrite=overwrite)
    else:
        write_cube(spectra, output, storage=storage, overwrite=overwrite)
    return spectra


@takes_xarray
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
    is_unit = count == 1 and (role_of(names[0]) in ("sample", "result") or white_in(names[0]))
    if is_unit or names == [""]:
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


# The forms of file, and the readers of plain tables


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
    signature: bytes | str | Callable[[DataFile], bool]
    read: Callable[[DataFile], Readings]


def _read_text(source: DataFile) -> Readings:
    if source.path.suffix.lower() == ".json" or re.match(_JSON, source.text):
        # DCamProf allows comments. Strings are matched too, so that an address in one stays whole.
        text = re.sub(r'("(?:[^"\\\n]|\\.)*+"?)|//.*', r"\1", source.text)
        with decoding(source.path, "JSON"):
            variables = dict(_flattened(json.loads(text)))
        return _plain(_among_variables(variables, source), source)
    text, path = source.text, source.path
    table = tidy_table(text, str(path))
    table = table or find_table(text_sheet(text, path), str(path), source.wavelengths)
    return _plain(table, source)


def _read_workbook(source: DataFile) -> Readings:
    tables = {
        title: table
        for title, sheet in workbook_sheets(source.path).items()
        if (table := find_table(sheet, f"{source.path} (sheet {title})", source.wavelengths))
    }
    return _plain(only_sheet(tables, source.path), source)


def _read_matlab(source: DataFile) -> Readings:
    """Read any version. Radiances of NUS (Nguyen and others, 2014) are divided by their lamp."""
    with decoding(source.path, "a MATLAB file"), ExitStack() as resources:
        stored = MATLAB.open(source.path, resources).variables
        check_table_size(source.path, 8 * sum(prod(item.shape) for item in stored.values()))
        variables = dict(_flattened({name: _unwrapped(v[...]) for name, v in stored.items()}))
    sizes = {key: v.size for key, v in variables.items() if v.size > 1 and v.dtype.kind in "fiu"}
    if set(sizes) != {"tensor", "illumination"} or sizes["illumination"] != len(_NUS_GRID):
        return _plain(_among_variables(variables, source), source)
    scene = {"wavelengths": _NUS_GRID, "data": variables["tensor"]}
    table = _plain(_among_variables(scene, source), source).table
    table = replace(table, values=ratio(table.values, variables["illumination"].clip(0)))
    return Readings(table, "reflectance", is_relative=True, form="NUS")


def _plain(table: Table | None, source: DataFile) -> Readings:
    if table is None:
        raise NotSpectra(
            f"{source.path} has no values against wavelengths. It needs a column or a row of "
            "wavelengths in nm or µm, best headed 'wavelength', with each spectrum beside it."
        )
    return Readings(table.without_summaries())


def _is_matlab(source: DataFile) -> bool:
    return source.start.startswith(b"MATLAB") or source.path.suffix.lower() == ".mat"


FORMS = (
    Form("ENVI library", readers.is_envi_library, readers.read_envi),
    Form("ASD", rb"(ASD|as[2-9]).{196}[\0-\3]", readers.read_asd),
    Form("Avantes AvaSoft 8", rb"AVS8\d", readers.read_avasoft_8),
    Form("Avantes AvaSoft 6 or 7", rb"\0\0[\x70\x8c]\x42", readers.read_avasoft_7),
    Form("Ocean Optics ProcSpec", ZIP + rb".{26}(ps_\d+\.xml|OOI)", readers.read_proc_spec),
    Form(PLAIN, ZIP + b"|" + COMPOUND, _read_workbook),
    Form(PLAIN, _is_matlab, _read_matlab),
    Form("CxF3", r"<(\w+:)?CxF[\s>]", readers.read_cxf),
    Form("IES TM-27", r"<(\w+:)?IESTM27", readers.read_tm27),
    Form("JCAMP-DX", r"^ *## ?(JCAMP.?DX|XYDATA|XYPOINTS) *=", readers.read_jcamp),
    Form("CGATS", r"^\W{0,9}BEGIN_DATA_FORMAT", readers.read_cgats),
    Form("Ocean Optics", r"^\W?>>>>> ?(Begin|Comienza).{0,40}Data", readers.read_ocean_text),
    Form("Avantes", r"^Wave *[;,\t].*\n\[nm\]", readers.read_avantes_text),
    Form("ASD text", r"^Text conversion of h|^Wavelength\W.*\.asd\b", readers.read_asd_text),
    Form("SVC", r"Spectra Vista SIG Data", readers.read_svc),
    Form("Spectral Evolution", r"^Data:\W*\n.{0,9}Wvl", readers.read_sed),
    Form("Wasatch", r"^(Pixel,)?Wavelength,(\w+,)?Processed", readers.read_wasatch),
    Form("ECOSTRESS", r"^Y Units *:.*\n\W?First X Value", readers.read_ecostress),
    Form("USGS", r"\A *\S+ +Record= *\d+:", readers.read_usgs),
    Form("USGS splib06", r"^USGS Digital Spectral Library", readers.read_splib06),
    Form("SFU", readers.SFU_HEADER, readers.read_sfu),
    Form("Sekonic", r"^\W?Spectral Data \d+ ?\[nm\]", readers.read_lamp_meter),
    Form("UPRtek or LI-COR", r"^\W?Model Name(?s:.*?)^\W?\d{3} ?nm", readers.read_lamp_meter),
    Form("LI-COR LI-1800", r'^"?FILE:.*\n"?REM:', readers.read_li1800),
    Form(PLAIN, "", _read_text),
)
_TEXT_FORMS = [(f, re.compile(f.signature, re.M)) for f in FORMS if isinstance(f.signature, str)]


def binary_form(source: DataFile) -> Form | None:
    """Return the form of a file that is not text."""
    for form in FORMS:
        if callable(form.signature) and form.signature(source):
            return form
        if isinstance(form.signature, bytes) and re.match(form.signature, source.start, re.DOTALL):
            return form
    return None


def _stored(source: DataFile) -> Readings:
    if not (form := binary_form(source)):
        # The header ends at the line that starts a long run of numbers.
        header = re.split(r"\n *(?:\d[-+.,;\seE]*+){200}", source.text[:16384], maxsplit=1)[0]
        form = next(form for form, pattern in _TEXT_FORMS if pattern.search(header))
    with nullcontext() if form.name == PLAIN else decoding(source.path, f"in the form {form.name}"):
        readings = form.read(source)
    return replace(readings, form=readings.form or form.name)


def read_file(source: DataFile) -> Readings:
    """Return the spectra in any file, as it declares them."""
    stored, name = _stored(source), str(source.path)
    readings = samples_in(stored.table, source) if stored.form == PLAIN else stored
    readings = as_declared(readings, source)
    table = readings.table.without_empty_bands(name)
    return replace(readings, table=table, form=stored.form, name=name)


def read_one(source: DataFile, what: str) -> Readings:
    """Return the only spectrum in a file, or refuse one that has several."""
    readings = read_file(source)
    if (count := len(readings.table.values)) > 1:
        names = some_of([label for label in readings.table.labels if label])
        raise InputError(
            f"{source.path} holds {count} spectra{f' ({names})' if names else ''}, and {what} "
            "has one. Choose it with `bandlift convert --columns`."
        )
    return readings


def read_columns(path: Path) -> Table:
    """Return a file's values with no judgement of their unit, or of a plain table's columns."""
    stored = _stored(DataFile(path))
    return stored.table.only(stored.usual) if stored.usual else stored.table


def _unwrapped(value: Any) -> Any:
    """Return MATLAB's cells as lists, its structs as mappings, and no axes of length one."""
    if not isinstance(value, np.ndarray) or (value := value.squeeze()).dtype.kind in "fiu":
        return value
    if value.dtype.names:
        return {field: _unwrapped(value[field]) for field in value.dtype.names}
    return list(map(_unwrapped, value)) if value.ndim else _unwrapped(value.item())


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


def _among_variables(variables: Variables, source: DataFile) -> Table | None:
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
        sheet = make_sheet(header[:1] + sheets[0].tolist(), name)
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
