"""Finding the cubes and photos that a table is made from, and each one's label image."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from natsort import natsorted
from numpy.typing import ArrayLike

from bandlift._aliases import Array, PathLike, Rectangle
from bandlift._caveats import caveat, gathering
from bandlift.errors import InputError, some_of
from bandlift.formats._opening import only_looking
from bandlift.formats._photos import is_photo
from bandlift.formats._pictures import read_counts, read_labels
from bandlift.formats.containers import ENVI, FOLDER, FORMATS
from bandlift.formats.cubes import format_to_read, is_cube, open_cube
from bandlift.formats.frames._saved import open_series

NAME = "{name}"
_CUBE_SUFFIXES = {".hdr"}.union(*(k.suffixes for k in FORMATS if k not in (ENVI, FOLDER)))
_LABEL_SUFFIXES = (".png", ".tif", ".tiff", ".bmp")
_MAY_BE_EITHER = (".tif", ".tiff", ".exr", ".npy")


class SourceFile(NamedTuple):
    """A cube or a photo, and the subfolder that it is in, below the folder that was given."""

    path: Path
    is_photo: bool
    place: Path = Path()

    @property
    def name(self) -> str:
        """Its path as text, also where the system's name for it is not Unicode."""
        return os.fsencode(self.path.as_posix()).decode(errors="replace")


@dataclass(frozen=True)
class Labels:
    """Where label images are: one file for all sources, a folder of them, or a pattern.

    In a folder, each has its source's name. In a pattern, `NAME` stands for that name.
    `white` is the number of the label that marks the white reference, if one does.
    """

    path: Path
    white: int | None = None

    @property
    def is_shared(self) -> bool:
        """Whether one image serves every source."""
        return NAME not in str(self.path) and not self.path.is_dir()

    def of(self, source: SourceFile) -> Path:
        """Return the path of a source's label image. Its subfolders are mirrored."""
        if not self.path.is_dir():
            named = Path(str(self.path).replace(NAME, source.path.stem))
            mirrored = named.parent / source.place / named.name
            return named if self.is_shared or not mirrored.exists() else mirrored
        folder = self.path / source.place
        for suffix in (*_LABEL_SUFFIXES, *map(str.upper, _LABEL_SUFFIXES)):
            path = folder / (source.path.stem + suffix)
            if path.exists() and not path.samefile(source.path):
                return path
        raise InputError(
            f"{folder} has no label image for {source.path.name}. Add {source.path.stem}.png."
        )

    @cached_property
    def shared(self) -> Array | None:
        """The one image for every source, if there is one."""
        return read_labels(self.path) if self.is_shared else None

    def image(self, source: SourceFile) -> Array:
        """Return a source's label image."""
        return read_labels(self.of(source)) if self.shared is None else self.shared

    def card(self, source: SourceFile) -> Rectangle:
        """Return the largest square within the label that marks a photo's white reference."""
        from scipy.ndimage import distance_transform_cdt, find_objects

        if not (boxes := find_objects(np.uint8(is_card := self.image(source) == self.white))):
            raise InputError(f"No pixel has the white label {self.white}. Mark the card.")
        depths = distance_transform_cdt(np.pad(is_card[boxes[0]], 1))
        row, column = np.unravel_index(depths.argmax(), depths.shape)
        depth, (top, left) = int(depths.max()), (span.start for span in boxes[0])
        return left + int(column) - depth, top + int(row) - depth, 2 * depth - 1, 2 * depth - 1

    def among(self, sources: Iterable[SourceFile]) -> set[Path]:
        """Return where the label images of some sources are, as they may lie beside them."""
        found = set()
        for source in sources:
            with suppress(InputError, OSError):  # which is reported when that source's turn comes
                found.add(self.of(source).resolve())
        return found


def find_labels(path: PathLike | None, white_label: int | None, has_white: bool) -> Labels | None:
    """Return the labels that some keywords name, or refuse what would fail on every source."""
    if white_label is not None and (has_white or not (path and white_label)):
        raise InputError("--white-label is a number in --labels, not 0, in place of --white.")
    labels = None if path is None else Labels(Path(path), white_label)
    if labels and labels.shared is not None and white_label and white_label not in labels.shared:
        raise InputError(f"No pixel of {path} has the white label {white_label}. Mark the card.")
    return labels


def find_sources(
    paths: Sequence[PathLike], labels: Labels | None, wavelengths: ArrayLike | None
) -> list[SourceFile]:
    """Return the cubes and photos among some paths, and in their folders and subfolders.

    A file that is missing or damaged is kept, so that it fails by name.
    """
    given = list(dict.fromkeys(map(Path, paths)))
    skipped = {labels.path.resolve()} if labels else set()
    passed_over: list[Path] = []

    def visit(path: Path, root: Path) -> Iterator[SourceFile]:
        place = Path() if path == root else path.parent.relative_to(root)
        can_list = path.is_dir() and os.access(path, os.R_OK | os.X_OK)
        if not can_list or _is_one_cube(path, wavelengths):
            yield SourceFile(path, is_a_photo(path, wavelengths), place)
            return
        if path.resolve() in skipped and path != root:  # labels, or a link that leads back
            return
        skipped.add(path.resolve())
        entries = natsorted(p for p in path.iterdir() if not p.name.startswith((".", "__MACOSX")))
        stems = {p.name.partition(".")[0] for p in entries if _has_known_suffix(p)} | {"manifest"}
        for entry in _without_companions(entries):
            if entry.is_dir() or _has_known_suffix(entry):
                yield from visit(entry, root)
            elif entry.name.partition(".")[0] not in stems:
                passed_over.append(entry)

    sources = [source for path in _without_companions(given) for source in visit(path, path)]
    if labels is not None and len(sources) > 1:
        images = labels.among(sources)
        sources = [source for source in sources if source.path.resolve() not in images]
    if not sources:
        raise InputError(f"Found no cubes or photos in {some_of(given) or 'an empty list'}.")
    if passed_over:
        caveat(f"Passed over {some_of(passed_over)}, as neither cube nor photo.")
    return sources


def _has_known_suffix(path: Path) -> bool:
    return is_photo(path) or path.suffix.lower() in _CUBE_SUFFIXES


def _without_companions(paths: Sequence[Path]) -> list[Path]:
    """Drop NAME.std.hdr and NAME.flags.hdr beside NAME.hdr, and a data file beside its header."""
    present = set(paths)

    def is_companion(path: Path) -> bool:
        stem, _, layer = path.stem.rpartition(".")
        if layer in ("std", "flags") and path.parent / (stem + path.suffix) in present:
            return True
        headers = {path.parent / f"{name}.hdr" for name in (path.stem, path.name)} - {path}
        return (
            bool(headers & present)
            and format_to_read(path) is ENVI
            and (path.suffix.lower() in ENVI.suffixes or not is_photo(path))
        )

    return [path for path in paths if not is_companion(path)]


def is_a_photo(path: Path, wavelengths: ArrayLike | None) -> bool:
    """Whether a path is a photo, and not a cube."""
    if path.suffix.lower() in _MAY_BE_EITHER:
        with suppress(InputError):
            if open_series(path):  # Opening it as a cube would list every plane of a long clip.
                return False
        return wavelengths is None and path.exists() and not is_cube(path)
    # Some cameras and some cubes share the suffix .raw.
    return is_photo(path) and not (path.suffix.lower() in ENVI.suffixes and is_cube(path))


@only_looking()
def _is_one_cube(folder: Path, wavelengths: ArrayLike | None) -> bool:
    """Whether a folder is a cube, perhaps a damaged one, and not a collection."""
    if format_to_read(folder) is not FOLDER:
        return True
    if wavelengths is None and not is_cube(folder):
        return False
    try:
        with gathering(quiet=True), open_cube(folder, wavelengths):
            return True
    except InputError:
        # Photos may be numbered as bands are, but they are in colour.
        return _is_grey(max(filter(is_photo, folder.iterdir()), default=None))


def _is_grey(image: Path | None) -> bool:
    try:
        return image is not None and read_counts(image).ndim == 2
    except InputError:
        return False
