"""Reading many files of spectra as one: finding them, scaling them alike, and joining them."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TypeAlias

import numpy as np
from natsort import natsorted

from bandlift._aliases import Floats
from bandlift._caveats import caveat
from bandlift._wavelengths import TOLERANCE, describe_grid, resample, same_grid
from bandlift.errors import InputError, some_of
from bandlift.formats._instruments import scales
from bandlift.formats._instruments.readings import Readings
from bandlift.formats._opening import accessing
from bandlift.formats._tables.table import Table

Files: TypeAlias = Mapping[str, Readings]
"""Each file's readings, by its path."""

_LIBRARY_SIZE = 10  # A file with this many spectra shows its scale by itself.


def files_in(folder: Path) -> Iterator[Path]:
    """Yield the files in a folder and its subfolders, in natural order, but for hidden ones.

    A link to a folder is yielded as it is and not followed, as it may lead back.
    """
    with accessing(folder), os.scandir(folder) as listing:
        entries = natsorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if not entry.name.startswith((".", "__MACOSX")):
            is_folder = entry.is_dir(follow_symlinks=False)
            yield from files_in(Path(entry)) if is_folder else [Path(entry)]


def scaled_groups(files: Files, unit: str | None) -> list[Files]:
    """Return the files by form, on physical scales. Each form that declares none is judged once.

    The user's unit is for the files that declare none or, if all declare one, corrects them.
    """
    undeclared = {name for name, readings in files.items() if not scales.is_declared(readings)}
    groups: dict[object, dict[str, Readings]] = defaultdict(dict)
    for name, readings in files.items():
        if unit is not None and (name in undeclared or not undeclared):
            readings = scales.with_unit(readings, unit)
        elif readings.white:
            scales.check_declared(name, readings)
        step = float(f"{np.median(np.diff(readings.table.wavelengths)):.1g}")
        declared = readings.is_light, readings.is_relative, readings.white
        form = readings.form, Path(name).suffix.lower(), step, declared
        groups[name if len(readings.table.values) >= _LIBRARY_SIZE else form][name] = readings
    scaled = [
        {name: scales.physical(readings) for name, readings in _judged(group).items()}
        for group in groups.values()
    ]
    _report_doubts(readings for group in scaled for readings in group.items())
    return list(scaled)


def _judged(files: Files) -> Files:
    if all(map(scales.is_declared, files.values())):
        return files
    white, dark = scales.judged_white(files)
    doubt = "declares no unit, and is read as per cent like the files beside it, though it is dark"
    if white is None:
        dark = list(files)
        doubt = "declares no unit, and is far past 100, so its scale is unknown. Give --unit"
    doubted = set(dark)
    return {
        name: replace(
            readings,
            white=white,
            is_relative=white is None,
            doubts=readings.doubts + (doubt,) * (name in doubted),
        )
        for name, readings in files.items()
    }


def _report_doubts(files: Iterable[tuple[str, Readings]]) -> None:
    """Give each doubt once, with the files that share it."""
    names = defaultdict(list)
    for name, readings in files:
        for doubt in readings.doubts:
            names[doubt].append(Path(name).name)
    for doubt, shared in names.items():
        caveat(f"{'Each of ' * (len(shared) > 1)}{some_of(shared, 3)} {doubt}.")


def joined(files: Files) -> Readings:
    """Return several files' spectra on the coarsest of their grids, within the range they share."""
    if len(files) == 1:
        return next(iter(files.values()))
    kinds = {readings.is_light: name for name, readings in files.items()}
    if len(kinds) > 1:
        raise InputError(
            f"{kinds[True]} measures light, but {kinds[False]} a surface. Keep them apart."
        )
    tables = {name: readings.table for name, readings in files.items()}
    grid = _shared_grid(tables)
    runs = groupby(tables.values(), key=lambda table: table.wavelengths.tobytes())
    values = np.vstack(
        [
            resample(np.vstack([table.values for table in run]), np.frombuffer(own), grid)
            for own, run in runs
        ]
    )
    labels = [
        _label(name, table, label) for name, table in tables.items() for label in table.labels
    ]
    notes = Counter(note for table in tables.values() for note in table.left_out)
    left_out = tuple(f"{note} (in {count:,} of the files)" for note, count in notes.items())
    measures = {readings.measure for readings in files.values()} - {""}
    whites = {readings.white for readings in files.values()}
    return Readings(
        Table(grid, values, tuple(labels), left_out=left_out),
        min(measures, default=""),
        whites.pop() if len(whites) == 1 else 1.0,
        is_relative=any(readings.is_relative for readings in files.values()),
        form=", ".join(dict.fromkeys(readings.form for readings in files.values())),
    )


def _label(name: str, table: Table, own: str) -> str:
    stem = Path(name).stem
    return stem if len(table.labels) == 1 or not own else f"{stem}: {own}"


def _shared_grid(tables: Mapping[str, Table]) -> Floats:
    grids = {name: table.wavelengths for name, table in tables.items()}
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
