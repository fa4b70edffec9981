"""Correcting a band's image: dark and white frames, and a fixed shift."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift._wavelengths import TOLERANCE
from bandlift.errors import InputError
from bandlift.formats._pictures import read_counts
from bandlift.formats.cubes import is_cube, read_cube
from bandlift.formats.frames._listing import image_series, pages_of


@dataclass(frozen=True, eq=False)
class Reference:
    """A dark or white frame as it was stored.

    Attributes:
        path: Where it came from.
        planes: (count, rows, columns).
        wavelengths: Of each plane, or None if their mean serves every band.
        full_scale: The largest value of its integer type, or None for floats.
    """

    path: Path
    planes: Array
    wavelengths: Floats | None
    full_scale: int | None

    def plane(self, wavelength: float, like: Array, bits: int | None) -> Floats:
        """Return one band in the units of a frame's image, from a sensor of this depth."""
        if self.planes.shape[1:] != like.shape:
            raise InputError(
                f"it is {like.shape[1]} x {like.shape[0]} pixels, but {self.path} is "
                f"{self.planes.shape[2]} x {self.planes.shape[1]}. Record both at one size."
            )
        band = 0 if self.wavelengths is None else np.abs(self.wavelengths - wavelength).argmin()
        plane: Floats = self.planes[band].astype(np.float32)
        depth = 2**bits - 1 if bits else None
        if like.dtype.kind == "f":
            is_scaled = self.full_scale and _is_scaled(like)
            return plane / np.float32(depth or self.full_scale) if is_scaled else plane
        full_scale = np.iinfo(like.dtype).max
        if self.full_scale:
            return plane * np.float32(full_scale / self.full_scale)
        # Floats are either a mean of counts, or counts that were scaled to 0-1.
        return plane * np.float32(depth or full_scale) if np.nanmax(plane) <= 1 else plane


def _is_scaled(image: Array) -> bool:
    """Whether floats are counts that were scaled to 0-1, give or take noise, and not counts."""
    return not (image > 2).any()


def read_reference(path: Path, order: list[float]) -> Reference:
    """Read a cube, or grey images: one for each band in `order`, or any number to average.

    Several whole cycles are averaged band by band.
    """
    wavelengths: Floats | None
    if path.exists() and is_cube(path):
        cube = read_cube(path)
        planes, wavelengths = np.moveaxis(cube.data, 2, 0), cube.wavelengths
        if absent := [nm for nm in order if np.abs(cube.wavelengths - nm).min() >= TOLERANCE]:
            raise InputError(f"{path} has no band at {absent[0]:g} nm. Record one for each band.")
    else:
        images = [read_counts(page.path, page.number) for page in pages_of(image_series(path))]
        if len({(image.shape, image.dtype) for image in images}) != 1:
            raise InputError(f"{path} must hold grey images of one size and depth. Check it.")
        planes, wavelengths = np.stack(images), np.array(order) if len(images) > 1 else None
        if len(images) % len(order):
            wavelengths = None
    full_scale = None if planes.dtype.kind == "f" else int(np.iinfo(planes.dtype).max)
    count = 1 if wavelengths is None else len(wavelengths)
    if len(planes) > count:
        planes = planes.reshape(-1, count, *planes.shape[1:]).mean(axis=0, dtype=np.float32)
    return Reference(path, planes, wavelengths, full_scale)


def unshifted(plane: Floats, shift: tuple[float, float]) -> Floats:
    """Move an image back by (x, y) pixels, repeating its edge where that leaves a gap."""
    if not any(shift):
        return plane

    import cv2

    motion = np.array([[1, 0, shift[0]], [0, 1, shift[1]]], np.float64)
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    moved = cv2.warpAffine(plane, motion, plane.shape[::-1], None, flags, cv2.BORDER_REPLICATE)
    return np.asarray(moved, np.float32)


def uncovered(shape: tuple[int, ...], shift: tuple[float, float]) -> Mask:
    """Return the pixels that `unshifted` has to fill from the edge."""
    y, x = np.arange(shape[0]) + shift[1], np.arange(shape[1]) + shift[0]
    return np.logical_or.outer((y < -0.5) | (y > shape[0] - 0.5), (x < -0.5) | (x > shape[1] - 0.5))
