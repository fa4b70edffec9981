"""What a page shows: one track for each cube or video, of one frame or many."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from numpy.typing import ArrayLike

from bandlift._aliases import PathLike
from bandlift._levels import CubeSource, white_level
from bandlift._wavelengths import same_grid
from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.evaluation._scoring import comparison_grid

Still: TypeAlias = Cube | PathLike
Viewable: TypeAlias = Still | Iterable[Still]
"""A cube or its path; or a video, as a list of those or the path of their folder."""

MAX_FRAMES = 60
MAX_TRACKS = 6


@dataclass(frozen=True)
class Track:
    """One picture on the page. Its first frame stays open, and describes the rest."""

    name: str
    frames: Sequence[Still]
    first: CubeSource
    white: float
    given_wavelengths: ArrayLike | None

    @contextmanager
    def open(self, index: int) -> Iterator[CubeSource]:
        """Open one frame, and check that it matches the first."""
        first = self.first
        if index == 0:
            yield first
            return
        with opened(self.frames[index], self.given_wavelengths) as frame:
            if frame.shape != first.shape or not same_grid(frame.wavelengths, first.wavelengths):
                raise InputError(
                    f"Frame {index} of {self.name} differs from the first in its size or its "
                    "bands. Restore the video first, so that every frame has every band."
                )
            yield frame


@contextmanager
def opened(cube: Still, wavelengths: ArrayLike | None = None) -> Iterator[CubeSource]:
    """Yield a cube as it is, or a lazy reader of a file."""
    if isinstance(cube, Cube):
        yield cube
        return
    if not isinstance(cube, str | os.PathLike):
        raise InputError("view takes cubes or paths. Wrap an array: Cube(data, wavelengths).")
    from bandlift.formats.cubes import open_cube

    with open_cube(cube, wavelengths) as reader:
        yield reader


def find_tracks(
    files: ExitStack,
    cubes: Sequence[Viewable],
    truth: Viewable | None = None,
    names: Sequence[str] | None = None,
    wavelengths: ArrayLike | None = None,
) -> list[Track]:
    """Return a track for each cube, then one for the truth, once they are known to match."""
    if not 0 < len(cubes) <= MAX_TRACKS:
        raise InputError(
            f"A page compares 1 to {MAX_TRACKS} cubes, not {len(cubes)}. "
            "For a video, give the folder of its frames."
        )
    if names is None:
        names = _names(cubes)
    if len(names) != len(cubes):
        raise InputError(f"There are {len(cubes)} cubes but {len(names)} names. Give one each.")
    tracks = [_track(files, *named, wavelengths) for named in zip(cubes, names, strict=True)]
    if truth is not None:
        name = f"Truth: {Path(truth).name}" if isinstance(truth, str | os.PathLike) else "Truth"
        tracks.append(_track(files, truth, name, wavelengths))
    reference = tracks[0 if truth is None else -1]
    for track in tracks:
        comparison_grid(track.first, reference.first, [track.name, reference.name])
        if len(track.frames) != len(reference.frames):
            raise InputError(
                f"Cannot compare: {track.name} has {len(track.frames)} frames but "
                f"{reference.name} has {len(reference.frames)}. Give videos of one length."
            )
    # Cubes in the same units share one white, so that a brighter result looks brighter.
    alike = [track.white for track in tracks if 0.25 < track.white / reference.white < 4]
    return [replace(t, white=min(alike)) if t.white in alike else t for t in tracks]


def choose_frames(count: int, wanted: slice = slice(None)) -> range:
    """Return the frames to show: those wanted, thinned evenly to at most `MAX_FRAMES`."""
    frames = range(count)[wanted]
    if not frames:
        raise InputError(f"No frames are in that range. They run from 0 to {count - 1}.")
    return frames[:: math.ceil(len(frames) / MAX_FRAMES)]


def _names(cubes: Sequence[Viewable]) -> list[str]:
    paths = [Path(cube) for cube in cubes if isinstance(cube, str | os.PathLike)]
    if len(paths) == len(cubes):
        short = [path.absolute().name for path in paths]
        if len(set(short)) == len(short):
            return short
        return ["/".join(path.absolute().parts[-2:]) for path in paths]
    kinds = ["Cube" if isinstance(c, Cube | str | os.PathLike) else "Video" for c in cubes]
    return kinds if len(kinds) == 1 else [f"{kind} {n}" for n, kind in enumerate(kinds, 1)]


def _track(files: ExitStack, cube: Viewable, name: str, wavelengths: ArrayLike | None) -> Track:
    frames = _frames(cube)
    if not len(frames):
        raise InputError(f"{name} has no frames. Give at least one cube.")
    first = files.enter_context(opened(frames[0], wavelengths))
    if not math.prod(first.shape):
        raise InputError(f"{name} has no pixels, so there is nothing to view.")
    white = white_level(first)
    for index in {len(frames) // 2, len(frames) - 1} - {0}:
        with opened(frames[index], wavelengths) as frame:
            white = max(white, white_level(frame))
    return Track(name, frames, first, white, wavelengths)


def _frames(cube: Viewable) -> Sequence[Still]:
    if isinstance(cube, str | os.PathLike):
        from bandlift.formats.cubes import cubes_in, is_cube
        from bandlift.formats.frames import is_clip, open_frames

        if Path(cube).suffix and is_clip(Path(cube)):  # one time series
            return open_frames(cube)
        is_video = Path(cube).is_dir() and not is_cube(cube)
        return (is_video and cubes_in(cube)) or [cube]
    if isinstance(cube, Sequence):
        return cube
    return list(cube) if isinstance(cube, Iterable) else [cube]
