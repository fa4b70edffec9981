"""Finding the cubes in a folder."""

from pathlib import Path

from natsort import natsorted

from bandlift._aliases import PathLike
from bandlift.formats.cubes._reader import is_cube, reading
from bandlift.formats.cubes._table import ENVI, format_to_read


def cubes_in(folder: PathLike) -> list[Path]:
    """Return each cube in a folder once, in natural order, without companions or hidden files.

    An ENVI pair is listed by its header. Folders within count if they are Zarr or band folders.
    """
    with reading(str(folder)):
        paths = {path for path in Path(folder).iterdir() if not path.name.startswith(".")}

    def is_main(path: Path) -> bool:
        if format_to_read(path) is ENVI and path.suffix.lower() != ".hdr":
            return False
        owner, _, layer = path.stem.rpartition(".")
        is_companion = layer in ("std", "flags") and path.parent / (owner + path.suffix) in paths
        return not is_companion and is_cube(path)

    return natsorted(filter(is_main, paths))
