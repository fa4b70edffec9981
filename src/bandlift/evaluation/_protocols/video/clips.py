"""Dense clips, composed from stills or read from disk, and what a rig would measure of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift._wavelengths import same_grid
from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.formats.cubes import is_cube, read_cube
from bandlift.video._clip import frame_name
from bandlift.video.schedule import Schedule
from bandlift.video.simulation import (
    TRAIL,
    ComposedClip,
    Effects,
    changed_pixels,
    compose,
    select_bands,
)

COMPOSED_FRAMES = 12
_BANDS_PER_FRAME = 5


@dataclass(frozen=True, kw_only=True)
class ClipSettings:
    """How a clip is made and measured. None leaves the choice to the source.

    Attributes:
        frames: How many frames to compose, or to take from the start of a dense video.
        size: (width, height) of a composed frame.
        speed: As in `compose`, like `turn`, `pan` and `effects`.
        schedule: The bands of each frame. By default they are interleaved.
        cycle: The length of that default schedule. By default it has five bands a frame.
        noise: The standard deviation of the noise that is added, in the cubes' units.
        seed: Of the path and the noise.
        wavelengths: In nm, for stills that record none.
    """

    frames: int | None = None
    size: tuple[int, int] | None = None
    speed: float | None = None
    turn: float = 1.5
    pan: float = 0.0
    effects: Effects | None = None
    schedule: Schedule | None = None
    cycle: int | None = None
    noise: float | None = None
    seed: int = 0
    wavelengths: Sequence[float] | None = None

    def schedule_for(self, wavelengths: Floats) -> Schedule:
        """Return the schedule of a clip with these bands."""
        cycle = self.cycle or max(-(-len(wavelengths) // _BANDS_PER_FRAME), 2)
        return self.schedule or Schedule.interleaved(wavelengths, cycle)


@dataclass(eq=False)
class RecordedClip:
    """A video in which every frame has every band. It offers what `ComposedClip` does, bar flow."""

    frames: Sequence[Cube]
    count: int
    schedule: Schedule | None = None

    def __post_init__(self) -> None:
        self._read = lru_cache(2 * TRAIL + 2)(self.frames.__getitem__)
        self._first = self.frames[0]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Cube]:
        return map(self.truth, range(self.count))

    @property
    def wavelengths(self) -> Floats:
        """The schedule's bands, or else all."""
        return self.schedule.wavelengths if self.schedule else self._first.wavelengths

    def truth(self, index: int) -> Cube:
        """Return a frame, or refuse one that is unlike the first."""
        frame, first = self._read(index), self._first
        name = frame_name(frame, index, first.shape)
        if not same_grid(frame.wavelengths, first.wavelengths):
            raise InputError(
                f"{name} has other bands than the first. "
                "Give a dense video, in which every frame has every band."
            )
        return select_bands(frame, self.wavelengths, name)

    def moving(self, index: int) -> Mask:
        """Return the pixels that change within three frames."""
        near = range(max(index - TRAIL, 0), min(index + TRAIL + 1, self.count))
        here = self.truth(index)
        return np.asarray(np.any([changed_pixels(here, self.truth(i)) for i in near], axis=0))


DenseClip: TypeAlias = ComposedClip | RecordedClip


def open_clip(sources: Sequence[Path], settings: ClipSettings, spare: int = 0) -> DenseClip:
    """Return the clip of a dense video's folder, or of a background and a foreground still.

    A single still plays both parts. `spare` frames are added to a count that `settings` sets.
    """
    if len(sources) == 1 and sources[0].is_dir() and not is_cube(sources[0]):
        from bandlift.formats.frames import open_frames

        if settings.size or settings.speed is not None or settings.pan or settings.effects:
            raise InputError(
                f"{sources[0]} is a video, and --size, --speed, --pan and --effect only shape a "
                "clip that is composed from stills. Leave them out."
            )
        frames = open_frames(sources[0])
        count = min(len(frames), (settings.frames or len(frames)) + spare)
        return RecordedClip(frames, count, settings.schedule)
    if len(sources) > 2:
        raise InputError(
            f"{len(sources)} cubes are too many. Give a background and a foreground still, "
            "or the folder that holds a dense video's frames."
        )
    stills = [read_cube(path, settings.wavelengths) for path in sources]
    background = stills[0]
    if settings.schedule:
        background = select_bands(background, settings.schedule.wavelengths, str(sources[0]))
    try:
        foreground = stills[-1].resampled(background.wavelengths)
    except InputError as error:
        raise InputError(
            f"{sources[-1]} does not span the bands of {sources[0]}. {error}"
        ) from error
    return compose(
        background,
        foreground,
        (settings.frames or COMPOSED_FRAMES) + spare,
        size=settings.size and (settings.size[1], settings.size[0]),
        speed=settings.speed,
        turn=settings.turn,
        pan=settings.pan,
        effects=settings.effects,
        seed=settings.seed,
    )
