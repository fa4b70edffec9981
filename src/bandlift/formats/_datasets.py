"""Finding the files of a data set on disk: its scenes, or its spectra."""

from collections.abc import Iterator
from glob import escape
from pathlib import Path

from bandlift.formats._tables.cells import read_text
from bandlift.formats.containers.names import entries, images_in

_LINKS = 3  # People link scenes into domains. This many in one path bounds a loop of them.


def files_below(folder: Path, links: int = 0) -> Iterator[Path]:
    """Yield the files in a folder and its subfolders, in natural order, but for hidden ones.

    A link to a folder is followed, up to `links` of them in one path, or else yielded as it is.
    """
    for path in entries(folder):
        if not path.is_dir() or (left := links - path.is_symlink()) < 0:
            yield path
        elif path.name != "__MACOSX":
            yield from files_below(path, left)


def matlab_files(folder: Path) -> list[Path]:
    """Return the MATLAB files in a folder and below it, in natural order."""
    return [path for path in files_below(folder, _LINKS) if path.suffix.lower() == ".mat"]


def picture_files(folder: Path) -> list[Path]:
    """Return the lossless pictures in a folder, in natural order."""
    return [path for path in images_in(folder) if path.suffix.lower() not in (".jpg", ".jpeg")]


def listed_names(path: Path) -> list[str]:
    """Return the scenes that a text file lists, one to a line, without a ``.mat`` suffix."""
    return [line.removesuffix(".mat") for line in read_text(path).split()]


def file_stamps(cube: Path) -> list[tuple[str, int, int]]:
    """Return the name, size and time of every file that affects what a cube reads as."""
    if cube.is_dir():
        files = list(files_below(cube, _LINKS))
    else:
        files = [cube, *cube.parent.glob(f"{escape(cube.stem)}.*"), cube.with_name("calib.txt")]
    found = {str(path.resolve()): path.stat() for path in files if path.is_file()}
    return sorted((name, stat.st_size, stat.st_mtime_ns) for name, stat in found.items())
