"""Finding the files of a clip, in the order of capture."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from natsort import natsorted, ns

from bandlift.errors import InputError
from bandlift.formats._suffixes import BAND_IMAGES
from bandlift.formats.cubes import cubes_in
from bandlift.formats.cubes._reader import reading
from bandlift.formats.cubes._table import ENVI

_SCHEDULES = ("schedule.csv", "schedule.txt", "schedule.tsv", "schedule.xlsx")


def find_schedule(clip: Path) -> Path | None:
    """Return the schedule table that lies in a clip's folder, or beside its file."""
    folder, names = (clip, ()) if clip.is_dir() else (clip.parent, (f"{clip.stem.lower()}.csv",))
    found = {path.name.lower(): path for path in entries(folder)}
    return next((found[name] for name in (*names, *_SCHEDULES) if name in found), None)


def cube_series(folder: Path, excluded: Collection[Path]) -> list[Path]:
    """Return a folder's cubes, and any damaged file that is named like them."""
    cubes = _without_strays([path for path in cubes_in(folder) if path.resolve() not in excluded])
    stems = {cube.stem for cube in cubes}
    suffixes = {cube.suffix.lower() for cube in cubes}
    if ".hdr" in suffixes:
        suffixes.update(ENVI.suffixes)
    patterns = {_pattern(stem) for stem in stems}
    damaged = {
        path.stem: path
        for path in entries(folder)
        if path.stem not in stems
        and path.suffix.lower() in suffixes
        and _pattern(path.stem) in patterns
        and path.resolve() not in excluded
    }
    return natsorted([*cubes, *damaged.values()], alg=ns.PATH | ns.IGNORECASE)


def image_series(clip: Path, excluded: Collection[Path] = ()) -> list[Path]:
    """Return a folder's images in natural order, or the one file that is the clip."""
    if not clip.is_dir():
        return [clip]
    images = [path for path in entries(clip) if path.suffix.lower() in BAND_IMAGES]
    return _without_strays([path for path in images if path.resolve() not in excluded])


def check_one_series(files: Sequence[Path]) -> None:
    """Refuse files whose names differ in words, as those give no order of capture."""
    for file in files:
        if _pattern(file.name) != _pattern(files[0].name):
            raise InputError(
                f"{file} is not named like {files[0].name}, so their order is unclear. Move it "
                "out of the folder, or name each image in a file column of the schedule."
            )


def counters(files: Sequence[Path]) -> list[list[int]]:
    """Return each number in the names that changes along a series, for every file."""
    digits = [[int(run) for run in re.findall(r"\d+", file.stem)] for file in files]
    if len({len(runs) for runs in digits}) != 1:
        return []
    return [list(column) for column in zip(*digits, strict=True) if len(set(column)) > 1]


def serial_numbers(files: Sequence[Path]) -> list[int] | None:
    """Return the files' numbers, if they count up by one apart from gaps."""
    columns = counters(files)
    if len(columns) != 1:
        return None
    steps = np.diff(columns[0])
    return columns[0] if steps.min() == 1 and np.median(steps) < 2 else None


def entries(folder: Path) -> list[Path]:
    """Return what a folder holds, in natural order and without hidden files."""
    with reading(str(folder)):
        paths = [path for path in folder.iterdir() if not path.name.startswith(".")]
    return natsorted(paths, alg=ns.PATH | ns.IGNORECASE)


def _pattern(name: str) -> str:
    return re.sub(r"\d+(\.\d+)?", "#", name.lower())


def _without_strays(paths: list[Path]) -> list[Path]:
    """Leave out a preview or a reference image that lies among a numbered series."""
    counts = Counter(_pattern(path.name) for path in paths)
    if max(counts.values(), default=0) < 2:
        return paths
    return [path for path in paths if re.search(r"\d", path.stem)]
