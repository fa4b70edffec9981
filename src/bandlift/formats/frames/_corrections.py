"""Correcting a band's image: dark and white frames, and a fixed shift."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bandlift._aliases import Floats, Mask, Rectangle
from bandlift._wavelengths import TOLERANCE
from bandlift.errors import InputError
from bandlift.formats.cubes import is_cube, open_cube, read_cube
from bandlift.formats.cubes._bands import NoWavelengths
from bandlift.formats.frames._encoding import Image
from bandlift.formats.frames._pages import Page
from bandlift.formats.frames._recording import (
    ImageReader,
    choose_decoding,
    list_images,
    split_colours,
)
from bandlift.formats.frames._schedule_table import Band

_MOST_CLIPPED = 0.1


@dataclass(frozen=True, eq=False)
class Reference:
    """A dark or white frame as it was stored.

    Attributes:
        path: Where it came from.
        images: One for each of the clip's bands, by `Band.identity`.
        exposures: Theirs, in seconds, where the file records them.
        is_counts: Whether it says that its values are the camera's own counts.
    """

    path: Path
    images: dict[object, Image]
    exposures: dict[object, float | None]
    is_counts: bool = False

    def values(self, band: Band, like: Image, bits: int | None) -> Floats:
        """Return one band in the units of a frame's image, from a sensor of this depth."""
        image = self.images[band.identity]
        values, size, own = image.values, like.values.shape, image.values.shape
        if own[:2] != size[:2] or own[2] not in (1, size[2]):
            raise InputError(
                f"it is {size[1]} x {size[0]} pixels, but {self.path} is {own[1]} x {own[0]}, or "
                "has other channels. Record both alike."
            )
        depth = 2**bits - 1 if bits else None
        if like.maximum is None:
            is_scaled = image.maximum and not (like.values > 2).any()
            return values / np.float32(depth or image.maximum) if is_scaled else values
        if image.maximum:
            return values * np.float32(like.maximum / image.maximum)
        # Floats are either a mean of counts, or counts that were scaled to 0-1.
        is_counts = self.is_counts or np.nanmax(values) > 1
        return values if is_counts else values * np.float32(depth or like.maximum)


def read_reference(path: Path, order: Sequence[Band], clip: ImageReader) -> Reference:
    """Read a cube, or images: one for each band in `order`, or any number to average.

    Several whole cycles are averaged band by band. Images are decoded as the `clip` is.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the name and the folder.")
    if is_cube(path) and _has_wavelengths(path):
        cube = read_cube(path)
        maximum = None if cube.data.dtype.kind == "f" else int(np.iinfo(cube.data.dtype).max)
        places = [_places(path, cube.wavelengths.tolist(), band) for band in order]
        images = [Image(cube.data[..., at].astype(np.float32), maximum) for at in places]
        own: dict[object, Image] = {b.identity: i for b, i in zip(order, images, strict=True)}
        return Reference(path, own, {}, cube.metadata.get("scale") == "counts")
    recording = list_images(path, (), has_colour_camera=clip.keeps_colour)
    encoding = recording.encoding or clip.decoding.encoding
    how = replace(choose_decoding(recording, encoding, None), key_frame_bits=None)
    reader = ImageReader(replace(how, bits=clip.decoding.bits), clip.keeps_colour)
    is_split = clip.decoding.is_split and how.is_colour
    pages = (split_colours(recording) if is_split else recording).present
    if is_split and len(pages) % len(order):
        pages *= len(order) // 3  # One colour image serves every frame of the cycle.
    wavelengths = [page.wavelength or 0 for page in pages]
    if all(wavelengths) and not any(band.passband for band in order):
        groups = [tuple(pages[at] for at in _places(path, wavelengths, band)) for band in order]
    else:
        count = 1 if len(pages) % len(order) else len(order)
        groups = [tuple(pages[place % count :: count]) for place in range(len(order))]
    means = {group: _mean(reader, group, path) for group in set(groups)}
    by_band = {band.identity: group for band, group in zip(order, groups, strict=True)}
    exposures: dict[object, float | None] = {key: g[0].exposure for key, g in by_band.items()}
    return Reference(path, {key: means[group] for key, group in by_band.items()}, exposures)


def _has_wavelengths(path: Path) -> bool:
    """Whether a file that could be a cube is one, and not a stack of images in order."""
    try:
        open_cube(path).close()
    except NoWavelengths:
        return False
    return True


def _places(path: Path, wavelengths: Sequence[float], band: Band) -> list[int]:
    places = [at for at, nm in enumerate(wavelengths) if abs(nm - band.wavelength) < TOLERANCE]
    if not places:
        raise InputError(f"{path} has no band at {band.wavelength:g} nm. Record one for each band.")
    return places


def _mean(reader: ImageReader, pages: Sequence[Page], path: Path) -> Image:
    first = reader.read(pages[0])
    total = first.values.astype(np.float64)
    for image in map(reader.read, pages[1:]):
        if (image.values.shape, image.maximum) != (total.shape, first.maximum):
            raise InputError(f"{path} must hold images of one size and depth. Check it.")
        total += image.values
    return Image((total / len(pages)).astype(np.float32), first.maximum)


def white_in_view(image: Image, lit: Floats, rectangle: Rectangle, band: Band) -> Floats:
    """Return each channel's mean over a white target, from `lit`, the image less its dark frame."""
    x, y, width, height = rectangle
    rows, columns, _ = lit.shape
    where = f"the white reference {x},{y},{width},{height}"
    if not (0 <= x < x + width <= columns and 0 <= y < y + height <= rows):
        raise InputError(f"{where} is not inside the frame, which is {columns} x {rows} pixels.")
    area = np.s_[y : y + height, x : x + width]
    if image.clipped is not None and image.clipped[area].mean() > _MOST_CLIPPED:
        raise InputError(
            f"{where} is clipped at {band.wavelength:g} nm. Use a grey patch with its "
            "white_reflectance, or a shorter exposure."
        )
    patch = unshifted(lit, band.shift)[area]
    patch = patch[np.isfinite(patch).all(axis=2)]
    if not len(patch) or np.any((reading := patch.mean(axis=0, dtype=np.float64)) <= 0):
        raise InputError(f"{where} is black at {band.wavelength:g} nm. Choose a lit patch.")
    return np.asarray(reading, np.float32)


def unshifted(values: Floats, shift: tuple[float, float]) -> Floats:
    """Move an image back by (x, y) pixels, repeating its edge where that leaves a gap."""
    if not any(shift):
        return values

    import cv2

    motion = np.array([[1, 0, shift[0]], [0, 1, shift[1]]], np.float64)
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    moved = cv2.warpAffine(values, motion, values.shape[1::-1], None, flags, cv2.BORDER_REPLICATE)
    return np.asarray(moved, np.float32).reshape(values.shape)


def uncovered(shape: tuple[int, ...], shift: tuple[float, float]) -> Mask:
    """Return the pixels that `unshifted` has to fill from the edge."""
    y, x = np.arange(shape[0]) + shift[1], np.arange(shape[1]) + shift[0]
    return np.logical_or.outer((y < -0.5) | (y > shape[0] - 0.5), (x < -0.5) | (x > shape[1] - 0.5))
