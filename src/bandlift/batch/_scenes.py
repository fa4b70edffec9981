"""The captures of each scene in a batch: one photo, or one from each of several folders."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from natsort import natsorted

from bandlift._aliases import PathLike
from bandlift._caveats import caveat
from bandlift.calibration._capture import Capture
from bandlift.errors import InputError
from bandlift.formats._collection import Collection, find_photos
from bandlift.formats._photos import RAW_SUFFIXES


@dataclass(frozen=True)
class Scenes:
    """Scenes, each known by the path of its first photo.

    Attributes:
        setups: How each of a scene's captures was taken, as a `Capture` whose photo is not used.
        found: The photos for each of those.
        partners: For each further capture, its photo of each scene.
    """

    setups: tuple[Capture, ...]
    found: tuple[Collection, ...]
    partners: tuple[dict[str, str], ...]

    @property
    def has_raw(self) -> bool:
        """Whether any photo is a raw file, by its name."""
        photos = chain.from_iterable(each.photos for each in self.found)
        return any(Path(photo).suffix.lower() in RAW_SUFFIXES for photo in photos)

    def photos(self, scene: str) -> list[str]:
        """Return a scene's photos, or say which is missing."""
        for setup, partners in zip(self.setups[1:], self.partners, strict=True):
            if scene not in partners:
                raise InputError(f"{scene} has no photo of the same name in {setup.photo!s}.")
        return [scene, *(partners[scene] for partners in self.partners)]

    def captures(self, scene: str) -> tuple[Capture, ...]:
        """Return a scene's captures."""
        pairs = zip(self.setups, self.photos(scene), strict=True)
        return tuple(replace(setup, photo=photo) for setup, photo in pairs)


def find_scenes(
    photos: PathLike | Iterable[PathLike] | Sequence[Capture], output: PathLike
) -> Scenes:
    """Search files and folders. Captures' folders are paired by name or, failing that, in order."""
    sources = [photos] if isinstance(photos, str | os.PathLike | Capture) else list(photos)
    if not any(isinstance(source, Capture) for source in sources):
        return Scenes((Capture(""),), (_search(sources, output),), ())
    setups = tuple(each if isinstance(each, Capture) else Capture(each) for each in sources)
    found = tuple(_search([setup.photo], output) for setup in setups)
    return Scenes(setups, found, tuple(_paired(found[0], other) for other in found[1:]))


def _search(sources: Sequence[object], output: PathLike) -> Collection:
    paths = [source for source in sources if isinstance(source, str | os.PathLike)]
    if len(paths) < len(sources):
        raise InputError("A batch takes files and folders. For an array, use recover.")
    found = find_photos(paths, output)
    if not found.photos:
        raise InputError(
            " ".join(found.unreadable.values())
            or f"There are no photos to recover: {found.passed_over:,} other files were passed "
            "over. Give JPEG, PNG, TIFF, WebP, HEIC, EXR, NPY or raw files, or folders of them."
        )
    return found


def _paired(first: Collection, other: Collection) -> dict[str, str]:
    # Where a raw file lies beside its JPEG, each is paired with its own kind.
    by_stem = {(place, Path(photo).stem): photo for photo, place in other.photos.items()}
    by_name = {(place, Path(photo).name): photo for photo, place in other.photos.items()}
    pairs = {
        photo: partner
        for photo, place in first.photos.items()
        if (
            partner := by_name.get(
                (place, Path(photo).name), by_stem.get((place, Path(photo).stem))
            )
        )
    }
    if not pairs and len(first.photos) == len(other.photos):
        # A wrong pair does no harm, as captures of different scenes are refused.
        return dict(zip(natsorted(first.photos), natsorted(other.photos), strict=True))
    if unused := sorted(set(other.photos) - set(pairs.values())):
        more = f", nor have {len(unused) - 1:,} more" if len(unused) > 1 else ""
        caveat(f"{unused[0]} is not used, as it has no first capture of the same name{more}.")
    return pairs
