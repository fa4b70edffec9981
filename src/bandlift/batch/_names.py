"""Naming each photo's cube, so that names are distinct and never move to another photo."""

# Paths stay strings here, as there may be millions.
# ruff: noqa: PTH117, PTH119, PTH120, PTH122

import itertools
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from os.path import basename, dirname, isabs, splitext

from bandlift.batch._fingerprints import content_of
from bandlift.batch._manifest import Entry
from bandlift.errors import InputError
from bandlift.formats._documents import digest

# A name that ends so would be another cube's companion, or would choose a variant of the format.
_RESERVED = (".std", ".flags", ".img", ".ome", ".v73")


def name_cubes(photos: Mapping[str, str], entries: Iterable[Entry]) -> dict[str, str]:
    """Return the name, without a suffix, of each photo's cube within the output folder.

    A photo keeps the name that the manifest gave it, even if it has moved. Any other takes the
    first of its `_proposal`s that is free and that no photo of this run shares. That depends on
    the photos and not on how far an earlier run got, so a resumed run names as a whole one does.

    Args:
        photos: The subfolder for each photo's cube, by the photo's path.
        entries: The folder's manifest.
    """
    names: dict[str, str] = {}
    owned: set[str] = set()
    vacated: dict[str, list[tuple[str, str]]] = defaultdict(list)
    taken: set[str] = set()

    def give(photo: str, name: str) -> None:
        if photo not in names and (key := _folded(name)) not in owned:
            names[photo] = name
            owned.add(key)

    for entry in entries:
        name = entry.output.rpartition(".")[0]
        if not _stays_inside(name):
            continue
        if entry.source in photos:
            give(entry.source, name)
        elif entry.files:
            taken.add(_folded(name))
            if content := entry.inputs.get(entry.source):
                vacated[basename(entry.source)].append((content.sha256, name))

    for photo in photos if vacated else ():
        if photo not in names and (earlier := vacated.get(basename(photo))):
            with suppress(InputError):
                sha256 = content_of(photo).sha256
                for name in (name for other, name in earlier if other == sha256):
                    give(photo, name)

    attempts = itertools.count()
    while len(names) < len(photos):
        attempt = next(attempts)
        wishes = Counter(_folded(_proposal(*item, attempt)) for item in photos.items())
        for photo, place in photos.items():
            key = _folded(name := _proposal(photo, place, attempt))
            if wishes[key] == 1 and key not in taken and not key.endswith(_RESERVED):
                give(photo, name)
    return names


def _proposal(photo: str, place: str, attempt: int) -> str:
    """Return leaf, leaf_jpg, FOLDER_leaf and then leaf_DIGEST for FOLDER/leaf.jpg."""
    stem, suffix = splitext(basename(photo))
    if attempt == 1:
        stem = f"{stem}_{suffix[1:].lower()}"
    elif attempt == 2:
        stem = f"{basename(dirname(photo))}_{stem}"
    elif attempt:
        stem = f"{stem}_{digest([photo, attempt])[:8]}"
    return f"{place}/{stem}" if place else stem


def _folded(name: str) -> str:
    """Return what a disk that ignores case and Unicode composition takes a name for."""
    folded = unicodedata.normalize("NFD", name).casefold()
    return name if folded == name else folded  # one string, where it can be, to save memory


def _stays_inside(name: str) -> bool:
    """Whether a name from a manifest, which anyone may have edited, is within its folder."""
    return bool(name) and not isabs(name) and ".." not in name.replace("\\", "/").split("/")
