"""Finding the photos in files, folders and lists."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import filterfalse
from pathlib import Path

from bandlift._aliases import PathLike
from bandlift.errors import InputError
from bandlift.formats._opening import file_text, first_bytes, identity
from bandlift.formats._photos import is_photo
from bandlift.formats.cubes import is_part_of_cube

_MAY_BE_CUBES = (".tif", ".tiff", ".exr", ".npy")
_SYSTEM_FOLDERS = r"@eaDir|__MACOSX|\$RECYCLE\.BIN|#recycle|System Volume Information"
_HIDDEN = re.compile(rf"(?s)\..*|.*(?i:\.zarr)|{_SYSTEM_FOLDERS}")


@dataclass
class Collection:
    """What a search found. Paths are strings, as a million `Path` objects take a gigabyte.

    Attributes:
        photos: For each photo's absolute path, the subfolder that its output goes in.
        passed_over: How many files and folders were not photos.
        unreadable: Why each folder that could not be listed could not.
    """

    photos: dict[str, str] = field(default_factory=dict)
    passed_over: int = 0
    unreadable: dict[str, str] = field(default_factory=dict)

    def holds(self, path: Path) -> bool:
        """Whether a file is one of the photos, under any name."""
        return identity(path) in self._identities

    @cached_property
    def _identities(self) -> set[int | None]:
        return set(map(identity, self.photos)) - {None}


def find_photos(sources: Iterable[PathLike], output: PathLike) -> Collection:
    """Return the photos among some files, and in some folders and their subfolders.

    Cubes, hidden files and the output folder are passed over, unless that folder is the only
    source. A photo that is named but missing is kept, so that it fails by name.
    """
    found, given = Collection(), [os.fspath(source) for source in sources]
    folders = {name: Path(name).resolve() for name in given if Path(name).is_dir()}
    seen = {identity(output)} if len(given) > 1 else set()
    wanted = {folder for folder in folders.values() if identity(folder) not in seen}
    for name in given:
        if name in folders:
            place = folders[name].name if len(wanted) > 1 else ""
            _search(str(folders[name]), place, found, seen, output)
        elif os.path.lexists(name) and not _is_wanted(name):
            found.passed_over += 1
        else:
            path = Path(name)
            found.photos.setdefault(str(path.parent.resolve() / path.name), "")
    return found


def _search(root: str, top: str, found: Collection, seen: set[int | None], out: PathLike) -> None:
    def unlisted(error: OSError) -> None:
        folder = error.filename
        found.unreadable[folder] = f"Cannot list {folder}: {error.strerror}. Check the folder."

    for folder, folders, files in os.walk(root, onerror=unlisted, followlinks=True):
        if identity(folder) in seen:  # a link has led back, or to the output
            folders.clear()
            continue
        seen.update((identity(folder), identity(out)))
        count = sum(not name.startswith(".bandlift-") for name in (*folders, *files))
        folders[:] = sorted(filterfalse(_HIDDEN.fullmatch, folders))
        paths = (os.path.join(folder, name) for name in filterfalse(_HIDDEN.fullmatch, files))  # noqa: PTH118
        photos = sorted(filter(_is_wanted, paths))
        found.passed_over += count - len(folders) - len(photos)
        place = "/".join(Path(top, Path(folder).relative_to(root)).parts)
        found.photos |= {path: place for path in photos if path not in found.photos}


def _is_wanted(name: str) -> bool:
    """A bare stack of channels, with no wavelengths, is taken for a photo."""
    may_be_cube = name.lower().endswith(_MAY_BE_CUBES)
    return is_photo(name) and not (may_be_cube and is_part_of_cube(Path(name)))


def read_photo_list(path: PathLike) -> Iterator[str]:
    """Yield the paths in a text file, one to a line, with or without quotes.

    A relative path starts from the list's own folder or from the current one, whichever has it.
    """
    first_bytes(path := Path(path))
    if "\0" in (text := file_text(path)):
        raise InputError(f"{path} is not a list. Give a text file of one path a line.")
    for line in text.replace("\r", "\n").split("\n"):
        if not (name := line.strip().strip('"')):
            continue
        beside, here = (identity(option) for option in (path.parent / name, name))
        if beside and here and beside != here:
            raise InputError(
                f"{name}, in {path}, could be the file beside that list or the one in the current "
                "folder. List full paths, or run from the list's folder."
            )
        yield name if here else str(path.parent / name)
