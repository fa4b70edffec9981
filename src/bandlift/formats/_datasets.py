"""Finding the scenes of a data set on disk. `formats.cubes` reads them."""

from collections.abc import Iterator
from glob import escape
from pathlib import Path

from natsort import natsorted

from bandlift.errors import InputError
from bandlift.formats._tables.cells import read_text


def matlab_files(folder: Path) -> list[Path]:
    """Return the MATLAB files in a folder and below it, in natural order."""
    return natsorted(path for path in _files_below(folder) if path.suffix.lower() == ".mat")


def picture_files(folder: Path) -> list[Path]:
    """Return the lossless pictures in a folder, in natural order."""
    suffixes = (".png", ".tif", ".tiff", ".bmp", ".pgm")
    return natsorted(path for path in _files_below(folder, 0) if path.suffix.lower() in suffixes)


def listed_names(path: Path) -> list[str]:
    """Return the scenes that a text file lists, one to a line, without a ``.mat`` suffix."""
    return [line.removesuffix(".mat") for line in read_text(path).split()]


def file_stamps(cube: Path) -> list[tuple[str, int, int]]:
    """Return the name, size and time of every file that affects what a cube reads as."""
    if cube.is_dir():
        files = list(_files_below(cube))
    else:
        files = [cube, *cube.parent.glob(f"{escape(cube.stem)}.*"), cube.with_name("calib.txt")]
    found = {str(path.resolve()): path.stat() for path in files if path.is_file()}
    return sorted((name, stat.st_size, stat.st_mtime_ns) for name, stat in found.items())


def _files_below(folder: Path, depth: int = 3) -> Iterator[Path]:
    """Follows links, as people link scenes into domains. The depth bounds a loop of them."""
    try:
        paths = [path for path in folder.iterdir() if not path.name.startswith(".")]
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}. Check the folder.") from error
    for path in paths:
        if not path.is_dir():
            yield path
        elif depth:
            yield from _files_below(path, depth - 1)
