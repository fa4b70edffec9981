"""Finding the cubes in a folder, and telling them from their companions and from photos."""

from contextlib import suppress
from pathlib import Path

from natsort import natsorted

from bandlift._aliases import PathLike
from bandlift._caveats import gathering
from bandlift.errors import InputError
from bandlift.formats._opening import only_looking
from bandlift.formats.cubes._reader import is_cube, open_cube, reading
from bandlift.formats.cubes._table import ENVI, format_to_read


def cubes_in(folder: PathLike) -> list[Path]:
    """Return each cube in a folder once, in natural order, without companions or hidden files.

    An ENVI pair is listed by its header. Folders within count if they are cubes themselves.
    """
    with reading(str(folder)):
        paths = {path for path in Path(folder).iterdir() if not path.name.startswith(".")}

    def is_main(path: Path) -> bool:
        if format_to_read(path) is ENVI and path.suffix.lower() != ".hdr":
            return False
        return _main_file(path) not in paths and is_cube(path)

    return natsorted(filter(is_main, paths))


@only_looking()
def is_part_of_cube(path: Path) -> bool:
    """Whether a file records wavelengths, or is the `std` or `flags` of one that does."""
    for candidate in filter(None, (_main_file(path), path)):
        with suppress(InputError), gathering(quiet=True), open_cube(candidate):
            return True
    return False


def _main_file(path: Path) -> Path | None:
    """Return NAME.hdr for a companion such as NAME.std.hdr, and None for any other name."""
    stem, _, layer = path.stem.rpartition(".")
    return path.parent / (stem + path.suffix) if layer in ("std", "flags") else None
