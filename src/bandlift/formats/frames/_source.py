"""A clip on disk, as a sequence of frames with their dark, white, exposure and shift undone."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, overload

import numpy as np

from bandlift._aliases import Bytes, Floats, Rectangle
from bandlift._wavelengths import TOLERANCE
from bandlift.cube import Cube, Flag
from bandlift.errors import InputError
from bandlift.formats._opening import check_readable, naming
from bandlift.formats.containers.contents import Plane
from bandlift.formats.cubes import cube_files, is_cube, read_cube
from bandlift.formats.cubes._captures import corrected, panel_area, without_dead_pixels
from bandlift.formats.cubes._stored import NoWavelengths
from bandlift.formats.frames._images import (
    GUESSED_CURVE_ERROR,
    Decoding,
    Image,
    ImageReader,
    by_sample,
    choose_decoding,
    decoded,
    largest_count,
    list_images,
)
from bandlift.formats.frames._saved import Series, open_series
from bandlift.formats.frames._schedule import Band, Slot, described

_MOST_CLIPPED = 0.1
_SAMPLED_ROWS = 32  # enough for a white frame's typical level, which is taken for every image


@dataclass(frozen=True, eq=False)
class _Reference:
    """One band of a dark or white frame, as it was stored.

    Attributes:
        path: Where it came from.
        exposure: In seconds, if the file records it.
        is_counts: Whether it says that its values are the camera's own counts.
    """

    path: Path
    image: Image
    exposure: float | None = None
    is_counts: bool = False

    def values(self, like: Image, full_scale: int | None) -> Floats:
        """Return it in the units of a frame's image, from a sensor of this full scale."""
        image = self.image
        values, size, own = image.values, like.values.shape, image.values.shape
        if own[:2] != size[:2] or own[2] not in (1, size[2]):
            raise InputError(
                f"it is {size[1]} x {size[0]} pixels, but {self.path} is {own[1]} x {own[0]}, or "
                "has other channels. Record both alike."
            )
        if like.maximum is None:
            is_scaled = image.maximum and not (like.values > 2).any()
            return values / np.float32(full_scale or image.maximum) if is_scaled else values
        if image.maximum:
            return values * np.float32(like.maximum / image.maximum)
        # Floats are either a mean of counts, or counts that were scaled to 0-1.
        is_counts = self.is_counts or np.nanmax(values) > 1
        return values if is_counts else values * np.float32(full_scale or like.maximum)


@dataclass(frozen=True, eq=False, kw_only=True)
class FrameSource(Sequence[Cube]):
    """A clip whose frames are read when indexed. It is picklable.

    Integer images are scaled to 0-1 by their bit depth, and cubes keep their units. Then the dark
    frame is subtracted, exposures are evened out, the white frame divides, and shifts are undone.

    A frame's metadata has ``band_times`` if they are known. A frame of broad bands has their
    ``sensitivities``, with the lamp and the filter in them, and its wavelengths are their centres.

    Attributes:
        capture: For raw mosaic frames, the keywords of their `Capture`, which each frame carries.
        caveats: The doubts that opening it raised.
    """

    frames: tuple[Slot, ...] = field(repr=False)
    table: Path | None = None
    dark: Path | None = None
    white: Path | Rectangle | None = None
    white_reflectance: float = 1.0
    decoding: Decoding = field(default_factory=Decoding)
    cycle: tuple[float, ...] = ()
    sensitivities: Mapping[object, Floats] = field(default_factory=dict, repr=False)
    capture: Mapping[str, Any] = field(default_factory=dict, repr=False)
    select: Mapping[str, int] = field(default_factory=dict)
    sidecars: tuple[Path, ...] = ()
    caveats: tuple[str, ...] = ()

    @property
    def wavelengths(self) -> Floats:
        """Every wavelength of the frames and of their cycle, which a short clip may not finish."""
        grid = np.sort([*(band.wavelength for band in self.first_bands), *self.cycle])
        return np.asarray(grid[np.diff(grid, prepend=-np.inf) >= TOLERANCE])

    @property
    def is_timed(self) -> bool:
        """Whether it is known when each band was taken."""
        return self.frames[0].bands[0].time is not None

    @property
    def times(self) -> Floats:
        """When each frame was taken: the mean of its bands' times, or else its number from 0."""
        steps = self.frames
        if self.is_timed:
            return np.array([np.mean([band.time or 0 for band in step.bands]) for step in steps])
        return np.array([step.number - steps[0].number for step in steps])

    @property
    def dropped(self) -> list[range]:
        """Each run of frame numbers that the files or the schedule skip."""
        numbers = [int(frame.number) for frame in self.frames]
        gaps = [range(before + 1, after) for before, after in pairwise(numbers)]
        return [gap for gap in gaps if gap] if not all(gaps) else []

    @property
    def first_bands(self) -> list[Band]:
        """Each band as it first appears, in the order of capture."""
        return [frame.bands[place] for frame, place in self._debuts.values()]

    def files(self, index: int) -> list[Path]:
        """Return every file that a frame depends on, with the schedule and the references."""
        frames = [self.frames[index]]
        if isinstance(self.white, tuple):
            frames += [frame for frame, _ in self._debuts.values()]
        paths = [page.path for frame in frames for page in frame.pages]
        paths += [file for frame in frames if frame.cube for file in cube_files(frame.cube)]
        for reference in (self.dark, self.white):
            if isinstance(reference, Path):
                is_envi = reference.suffix.lower() == ".hdr"
                paths += cube_files(reference) if is_envi else [reference]
        paths += [f for b in frames[0].bands if b.passband for f in b.passband.files]
        files = []
        for path in dict.fromkeys(filter(None, [*paths, *self.sidecars, self.table])):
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

    def __getstate__(self) -> dict[str, Any]:
        # What is cached is large, or is an open video, and can be read again.
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @cached_property
    def _debuts(self) -> dict[object, tuple[Slot, int]]:
        """The frame in which each band first appears, and its place there."""
        debuts: dict[object, tuple[Slot, int]] = {}
        for frame in self.frames:
            for place, band in enumerate(frame.bands):
                debuts.setdefault(band.identity, (frame, place))
        return debuts

    @cached_property
    def _reader(self) -> ImageReader:
        keeps_colour = any(len(curves) > 1 for curves in self.sensitivities.values())
        return ImageReader(self.decoding, keeps_colour)

    @cached_property
    def _series(self) -> Series | None:
        return open_series(self.frames[0].path)

    @cached_property
    def _references(self) -> list[dict[object, _Reference]]:
        """The dark and the white frame by `Band.identity`. Each is empty unless it is a file."""
        order = self.first_bands
        if len(set(self.cycle)) > len(order):
            order = list(map(Band, dict.fromkeys(self.cycle)))
        read = partial(_read_reference, order=order, clip=self._reader, select=self.select)
        return [read(path) if isinstance(path, Path) else {} for path in (self.dark, self.white)]

    @cached_property
    def _whites_in_view(self) -> dict[object, Floats]:
        """What the white target reads in each band, before anything can have covered it."""
        readings = {}
        for identity, (frame, place) in self._debuts.items():
            image, band = self._images(frame)[0][place], frame.bands[place]
            readings[identity] = _white_in_view(image, self._black(image, band), self.white, band)
        return readings

    def _read(self, index: int) -> Cube:
        frame, _ = self.frames[index], self._references
        bands, source = frame.bands, str(frame.cube or frame.pages[0])
        with naming(f"Cannot use frame {index} ({source})"):
            images, cube = self._images(frame)
            parts = (self._corrected(frame, place, image) for place, image in enumerate(images))
            planes, errors, marks = zip(*parts, strict=True)
        flags = np.zeros(planes[0].shape[:2], np.uint8)
        for own in (*marks, 0 if cube is None or cube.flags is None else cube.flags):
            flags |= own
        metadata = ({} if cube is None else cube.metadata) | {"source": source}
        metadata.pop("band_times", None)  # Those that are to be used are put back below.
        if self.decoding.is_guessed:
            metadata["relative_error"] = GUESSED_CURVE_ERROR
        if self.white:
            metadata |= {"quantity": "reflectance", "scale": "absolute"}
        wavelengths = np.array([band.wavelength for band in bands])
        if self.sensitivities:
            curves = np.concatenate([self.sensitivities[band.identity] for band in bands])
            wavelengths, metadata["sensitivities"] = described(curves)
        if self.capture:
            metadata["capture"] = self.capture
        if self.is_timed:
            times = np.repeat([band.time or 0 for band in bands], planes[0].shape[2])
            metadata["band_times"] = times[np.argsort(wavelengths)].tolist()
        std = None if errors[0] is None else np.dstack(errors)
        return Cube(np.dstack(planes), wavelengths, std, flags, metadata)

    def _images(self, frame: Slot) -> tuple[list[Image], Cube | None]:
        """Return a frame's bands in the order of its step, and its cube if it is one."""
        bands = frame.bands
        if frame.cube:
            series = None if frame.place is None else self._series
            wavelengths = [band.wavelength for band in bands]
            cube = series.read(frame.place or 0) if series else read_cube(frame.cube, wavelengths)
            return [_band_image(cube, nm, self.decoding) for nm in wavelengths], cube
        images = [self._reader.read(page) for page in frame.pages]
        size = images[0].values.shape
        for page, band, image in zip(frame.pages, bands, images, strict=True):
            rows, columns, channels = image.values.shape
            if (rows, columns) != size[:2]:
                raise InputError(
                    f"{page} is {columns} x {rows} pixels, but the frame's first band is "
                    f"{size[1]} x {size[0]}. Crop all images to one size."
                )
            if band.passband and channels != len(self.sensitivities[band.identity]):
                raise InputError(f"{page} and the camera differ in channels. Check the camera.")
        return images, None

    def _black(self, image: Image, band: Band) -> Floats:
        dark = self._references[0].get(band.identity)
        return dark.values(image, self.decoding.full_scale) if dark else np.zeros(1, np.float32)

    def _corrected(self, frame: Slot, place: int, image: Image) -> tuple[Floats, Any, Bytes]:
        """Return an image's values, their errors if it has any, and its flags."""
        band, full_scale = frame.bands[place], self.decoding.full_scale
        black, white = self._black(image, band), self._references[1].get(band.identity)
        debut, first_place = self._debuts[band.identity]
        exposure = debut.bands[first_place].exposure  # The white reference had this one.
        unit: Any = 1
        if white:
            unit = white.values(image, full_scale) - black
            unit = without_dead_pixels(unit, unit[:: 1 + len(unit) // _SAMPLED_ROWS], white.path)
            if frame.pages and frame.pages[place].exposure == band.exposure:
                exposure = white.exposure or exposure
        elif self.white:
            unit = self._whites_in_view[band.identity]
        else:
            exposure = max(other.exposure or 0 for other in self.first_bands)
            if image.maximum and not frame.cube:
                unit = full_scale or image.maximum
        ratio = band.exposure / exposure if exposure and band.exposure else 1

        def scaled(values: Floats, dark: Any = 0) -> tuple[Floats, Bytes]:
            values = corrected(values, dark, unit, ratio, self.white_reflectance)
            return _unshifted(values, band.shift)

        values, flags = scaled(image.values, black)
        if image.clipped is not None:
            clipped = _unshifted(image.clipped.astype(np.float32), band.shift)[0] > 0.2
            flags = flags | clipped * np.uint8(Flag.CLIPPED)
        return values, None if image.std is None else np.abs(scaled(image.std)[0]), flags


def _band_image(cube: Cube, wavelength: float, how: Decoding) -> Image:
    place = int(np.abs(cube.wavelengths - wavelength).argmin())
    image = decoded(cube.data[..., place, None], largest_count(cube.data), how)
    return image if cube.std is None else replace(image, std=cube.std[..., place, None])


def _read_reference(path: Path, order: list[Band], clip: ImageReader, select: Any) -> Any:
    """Return each band's `_Reference`, from a cube or from images: one for each, or one for all.

    Several whole cycles are averaged band by band. Images are decoded as the `clip` is.
    """
    check_readable(path)
    with suppress(NoWavelengths):  # A stack of images in order passes for a cube.
        if is_cube(path):
            cube = read_cube(path, select=select)
            is_counts = cube.metadata.get("scale") == "counts"
            planes = (cube.data[..., _places(path, cube.wavelengths, band)] for band in order)
            images = (Image(plane.astype(np.float32), largest_count(plane)) for plane in planes)
            pairs = zip(order, images, strict=True)
            return {band.identity: _Reference(path, i, None, is_counts) for band, i in pairs}
    recording = list_images(path, (), select, has_colour_camera=clip.keeps_colour)
    how = choose_decoding(recording, recording.decoding.encoding or clip.decoding.encoding, None)
    how = replace(how, bits=clip.decoding.bits, key_frame_bits=None)
    reader = ImageReader(how, clip.keeps_colour)
    is_split = clip.decoding.is_split and how.is_colour
    pages = by_sample(recording.present) if is_split else recording.present
    if is_split and len(pages) % len(order):
        pages *= len(order) // 3  # One colour image serves every frame of the cycle.
    wavelengths = [page.wavelength or 0 for page in pages]
    if all(wavelengths) and not any(band.passband for band in order):
        groups = [tuple(pages[at] for at in _places(path, wavelengths, band)) for band in order]
    else:
        count = 1 if len(pages) % len(order) else len(order)
        groups = [tuple(pages[place % count :: count]) for place in range(len(order))]
    means = {own: _Reference(path, _mean(reader, own, path), own[0].exposure) for own in {*groups}}
    return {band.identity: means[group] for band, group in zip(order, groups, strict=True)}


def _places(path: Path, wavelengths: Iterable[float], band: Band) -> list[int]:
    places = [at for at, nm in enumerate(wavelengths) if abs(nm - band.wavelength) < TOLERANCE]
    if not places:
        raise InputError(f"{path} has no band at {band.wavelength:g} nm. Record one for each band.")
    return places


def _mean(reader: ImageReader, pages: Sequence[Plane], path: Path) -> Image:
    first = reader.read(pages[0])
    total = first.values.astype(np.float64)
    for image in map(reader.read, pages[1:]):
        if (image.values.shape, image.maximum) != (total.shape, first.maximum):
            raise InputError(f"{path} must hold images of one size and depth. Check it.")
        total += image.values
    return Image((total / len(pages)).astype(np.float32), first.maximum)


def _white_in_view(image: Image, black: Floats, rectangle: Any, band: Band) -> Floats:
    """Return each channel's mean over a white target, above the dark frame."""
    area = panel_area(rectangle, image.values.shape, "the frame")
    where = f"the white reference {','.join(map(str, rectangle))}"
    if image.clipped is not None and image.clipped[area].mean() > _MOST_CLIPPED:
        raise InputError(
            f"{where} is clipped at {band.wavelength:g} nm. Use a grey patch with its "
            "white_reflectance, or a shorter exposure."
        )
    patch = _unshifted(corrected(image.values, black), band.shift)[0][area]
    patch = patch[np.isfinite(patch).all(axis=2)]
    if not len(patch) or np.any((reading := patch.mean(axis=0, dtype=np.float64)) <= 0):
        raise InputError(f"{where} is black at {band.wavelength:g} nm. Choose a lit patch.")
    return np.asarray(reading, np.float32)


def _unshifted(values: Floats, shift: tuple[float, float]) -> tuple[Floats, Bytes]:
    """Move an image back by (x, y) pixels. Its edge is repeated over the gap, which is flagged."""
    if not any(shift):
        return values.astype(np.float32, copy=False), np.zeros((), np.uint8)

    from bandlift.registration._warping import CUBIC, warped

    motion = np.array([[1, 0, shift[0]], [0, 1, shift[1]], [0, 0, 1]], np.float64)
    return warped(values, motion, weights=CUBIC, outside=Flag.UNSEEN)
