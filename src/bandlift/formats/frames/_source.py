"""A clip on disk, as a sequence of corrected frames."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import overload

import numpy as np

from bandlift._aliases import Array, Floats, PathLike
from bandlift._wavelengths import TOLERANCE
from bandlift.cube import Cube, Flag
from bandlift.errors import InputError
from bandlift.formats._pictures import read_counts
from bandlift.formats._suffixes import BAND_IMAGES
from bandlift.formats.cubes import cube_files, read_cube
from bandlift.formats.frames import _listing as listing
from bandlift.formats.frames import _matching as matching
from bandlift.formats.frames._corrections import Reference, read_reference, uncovered, unshifted
from bandlift.formats.frames._matching import StoredFrame
from bandlift.formats.frames._schedule_table import SHORTEST_NM, Band, Step, read_schedule

_DARKEST_WHITE = 1e-3  # of the white frame's median: below this a pixel is dead
_MEDIAN_ROWS = 32  # enough for that median, which is taken for every band of every frame


def open_frames(
    path: PathLike,
    schedule: PathLike | Sequence[Sequence[float]] | None = None,
    *,
    first_step: int = 0,
    dark: PathLike | None = None,
    white: PathLike | None = None,
    exposures: Mapping[float, float] | None = None,
    shifts: Mapping[float, tuple[float, float]] | None = None,
    bits: int | None = None,
) -> "FrameSource":
    """Open a clip without reading its pixels.

    Args:
        path: A folder of cubes, a folder of grey images, or a multi-page TIFF.
        schedule: A table, or the wavelengths in nm of each frame of a cycle. By default, a
            ``schedule.csv`` that lies with the clip. Cubes need none.
        first_step: The frame of the cycle at which the clip starts, from 0.
        dark: A cube or grey images to subtract.
        white: A cube or grey images to divide by, which makes the frames reflectance.
        exposures: The exposure of each wavelength, in any unit.
        shifts: How far right and down a wavelength's image lies, in pixels.
        bits: The sensor's depth, if less than the files', as for 12 bits saved in 16.

    Returns:
        A sequence of cubes, one for each frame, that `restore` takes.
    """
    clip = Path(path).absolute()
    if not clip.exists():
        raise InputError(f"{clip} does not exist. Check the name and the folder.")
    if bits is not None and not 1 <= bits <= 32:
        raise InputError(f"The bit depth must be 1 to 32, not {bits}.")
    steps, table = None, None
    cycle: tuple[float, ...] = ()
    if schedule is None or isinstance(schedule, str | os.PathLike):
        table = listing.find_schedule(clip) if schedule is None else Path(schedule).absolute()
        steps = None if table is None else read_schedule(table)
    else:
        steps = [Step(n, tuple(map(Band, map(float, step)))) for n, step in enumerate(schedule)]
        cycle = tuple(band.wavelength for step in steps for band in step.bands)
        if min(cycle, default=0) < SHORTEST_NM:
            raise InputError("The schedule must list wavelengths in nm, such as 450,550/500,600.")
    references = [None if name is None else Path(name).absolute() for name in (dark, white)]
    excluded = {reference.resolve() for reference in references if reference}
    is_cycle = bool(cycle and steps and len({step.bands for step in steps}) == len(steps))
    frames = _find_frames(clip, steps, first_step, excluded, is_cycle=is_cycle)
    frames = _with_settings(frames, cycle, exposures or {}, shifts or {})
    return FrameSource(tuple(frames), table, references[0], references[1], bits, cycle)


@dataclass(frozen=True, eq=False)
class FrameSource(Sequence[Cube]):
    """A clip whose frames are read when indexed. It is picklable, and holds no open file.

    Integer images are scaled to 0-1 by their bit depth, and cubes keep their units. Then the dark
    frame is subtracted, exposures are evened out, the white frame divides, and shifts are undone.
    """

    frames: tuple[StoredFrame, ...] = field(repr=False)
    table: Path | None = None
    dark: Path | None = None
    white: Path | None = None
    bits: int | None = None
    cycle: tuple[float, ...] = ()

    @property
    def wavelengths(self) -> Floats:
        """Every wavelength of the frames and of their cycle, which a short clip may not finish."""
        grid = np.sort([*self._first_bands, *self.cycle])
        return np.asarray(grid[np.diff(grid, prepend=-np.inf) >= TOLERANCE])

    @property
    def times(self) -> Floats:
        """When each frame was taken: the schedule's times, or else the frames' numbers from 0."""
        steps = [frame.step for frame in self.frames]
        return np.array([s.number - steps[0].number if s.time is None else s.time for s in steps])

    @property
    def dropped(self) -> list[range]:
        """Each run of frame numbers that the files or the schedule skip."""
        numbers = [int(frame.step.number) for frame in self.frames]
        gaps = [range(before + 1, after) for before, after in pairwise(numbers)]
        return [gap for gap in gaps if gap] if not all(gaps) else []

    def files(self, index: int) -> list[Path]:
        """Return every file that a frame depends on, with the schedule and the references."""
        frame = self.frames[index]
        paths = [page.path for page in frame.pages] + (cube_files(frame.cube) if frame.cube else [])
        for reference in filter(None, (self.dark, self.white)):
            paths += [reference] if reference.suffix.lower() != ".hdr" else cube_files(reference)
        files = []
        for path in dict.fromkeys(filter(None, [*paths, self.table])):
            files += sorted(path.rglob("*")) if path.is_dir() else [path]
        return [file for file in files if file.is_file()]

    def __len__(self) -> int:
        return len(self.frames)

    def __iter__(self) -> Iterator[Cube]:
        return map(self._read, range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Cube: ...

    @overload
    def __getitem__(self, index: slice) -> list[Cube]: ...

    def __getitem__(self, index: int | slice) -> Cube | list[Cube]:
        chosen = range(len(self))[index]
        return self._read(chosen) if isinstance(chosen, int) else list(map(self._read, chosen))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        # The cached dark and white frames are large, and can be read again.
        return FrameSource, (self.frames, self.table, self.dark, self.white, self.bits, self.cycle)

    @cached_property
    def _first_bands(self) -> dict[float, Band]:
        """Each band as it first appears, in the order of capture."""
        bands: dict[float, Band] = {}
        for frame in self.frames:
            for band in frame.step.bands:
                bands.setdefault(band.wavelength, band)
        return bands

    @cached_property
    def _references(self) -> list[Reference | None]:
        order = list(self._first_bands)
        if len(set(self.cycle)) > len(order):
            order = list(dict.fromkeys(self.cycle))
        return [read_reference(path, order) if path else None for path in (self.dark, self.white)]

    def _read(self, index: int) -> Cube:
        frame, references = self.frames[index], self._references
        bands = frame.step.bands
        source = str(frame.cube or frame.pages[0])
        try:
            if frame.cube:
                bands = tuple(sorted(bands, key=lambda band: band.wavelength))
                cube = read_cube(frame.cube, [band.wavelength for band in frame.step.bands])
                images, flags = list(np.moveaxis(cube.data, 2, 0)), cube.flags
            else:
                images, flags = _grey_images(frame.pages), None
            flags = np.zeros(images[0].shape, np.uint8) if flags is None else flags.copy()
            planes = [
                self._corrected(image, band, flags, *references, is_cube=bool(frame.cube))
                for image, band in zip(images, bands, strict=True)
            ]
        except InputError as error:
            raise InputError(f"Cannot use frame {index} ({source}): {error}") from error
        wavelengths = [band.wavelength for band in bands]
        return Cube(np.stack(planes, axis=2), wavelengths, None, flags, {"source": source})

    def _corrected(
        self,
        image: Array,
        band: Band,
        flags: Array,
        dark: Reference | None,
        white: Reference | None,
        *,
        is_cube: bool,
    ) -> Floats:
        """Return one band as float32, and mark its clipped pixels in `flags`."""
        plane, full_scale = image.astype(np.float32), 1
        if image.dtype.kind != "f":
            full_scale = 2**self.bits - 1 if self.bits else np.iinfo(image.dtype).max
            if image.max() > full_scale:
                raise InputError(
                    f"it has a count of {image.max()}, past {self.bits} bits. Check the bit depth."
                )
            clipped = unshifted((image == full_scale).astype(np.float32), band.shift)
            flags[clipped > 0.2] |= np.uint8(Flag.CLIPPED)
        black = dark.plane(band.wavelength, image, self.bits) if dark else np.float32(0)
        plane -= black
        if white:
            unit = white.plane(band.wavelength, image, self.bits) - black
            if not (typical := np.nanmedian(unit[:: 1 + len(unit) // _MEDIAN_ROWS])) > 0:
                raise InputError(
                    f"{white.path} is no brighter than the dark level at {band.wavelength:g} nm. "
                    "Check that the dark and white frames are not swapped."
                )
            plane /= np.where(unit > _DARKEST_WHITE * typical, unit, np.nan)
        elif not is_cube:
            plane /= full_scale
        if band.exposure:
            # A white frame had its band's own exposure. Without one, bands meet at the longest.
            usual = [self._first_bands[band.wavelength]] if white else self._first_bands.values()
            plane *= max(other.exposure or 0 for other in usual) / band.exposure
        flags[uncovered(plane.shape, band.shift)] |= np.uint8(Flag.UNSEEN)
        return unshifted(plane, band.shift)


def _grey_images(pages: Sequence[listing.Page]) -> list[Array]:
    images = [read_counts(page.path, page.number) for page in pages]
    for page, image in zip(pages, images, strict=True):
        if image.shape != images[0].shape:
            raise InputError(
                f"{page} is {image.shape[1]} x {image.shape[0]} pixels, but the frame's first band "
                f"is {images[0].shape[1]} x {images[0].shape[0]}. Crop all images to one size."
            )
    return images


def _find_frames(
    clip: Path, steps: list[Step] | None, first_step: int, excluded: set[Path], *, is_cycle: bool
) -> list[StoredFrame]:
    images = listing.image_series(clip, excluded)
    may_hold_cubes = clip.is_dir() and not (steps and len(images) > 1)
    if may_hold_cubes and (cubes := listing.cube_series(clip, excluded)):
        return matching.match_cubes(cubes, steps, first_step)
    if steps and steps[0].bands[0].file:
        return matching.match_named(clip if clip.is_dir() else clip.parent, steps)
    if not images:
        raise InputError(
            f"The clip {clip} is empty: it has no frame 0. Name a folder of cubes or of grey "
            "images, or a multi-page TIFF."
        )
    if clip.is_file() and clip.suffix.lower() not in BAND_IMAGES:
        raise InputError(f"{clip} is not a clip. Name the folder of frames, or a multi-page TIFF.")
    if not (steps := steps or matching.steps_from_names(images)):
        raise InputError(
            f"Nothing says which band each image of {clip} shows. Give a schedule, such as "
            "--schedule 450,550/500,600, or a table with the columns frame and wavelength."
        )
    return matching.match_in_order(images, steps, first_step, is_cycle=is_cycle)


def _with_settings(
    frames: list[StoredFrame],
    cycle: Sequence[float],
    exposures: Mapping[float, float],
    shifts: Mapping[float, tuple[float, float]],
) -> list[StoredFrame]:
    """Return frames with the exposures and shifts that were given apart from the schedule."""
    grid = {band.wavelength for frame in frames for band in frame.step.bands} | set(cycle)

    def meant(wavelength: float) -> list[float]:
        if same := [nm for nm in grid if abs(nm - wavelength) < TOLERANCE]:
            return same
        raise InputError(f"No frame has a band at {wavelength:g} nm. Check its exposure or shift.")

    exposure = {nm: value for given, value in exposures.items() for nm in meant(given)}
    shift = {nm: value for given, value in shifts.items() for nm in meant(given)}
    if exposure and (bad := [nm for nm in sorted(grid) if not 0 < exposure.get(nm, 0) < np.inf]):
        raise InputError(f"The band at {bad[0]:g} nm needs an exposure above zero, like the rest.")
    if not np.isfinite(list(shift.values())).all():
        raise InputError("Each shift must be two finite numbers, in pixels.")

    def settled(step: Step) -> Step:
        bands = (
            replace(
                band,
                exposure=exposure.get(band.wavelength, band.exposure),
                shift=shift.get(band.wavelength, band.shift),
            )
            for band in step.bands
        )
        return replace(step, bands=tuple(bands))

    return [replace(frame, step=settled(frame.step)) for frame in frames]
