"""Choosing the reader for a photo."""

import os
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import PathLike
from bandlift._limits import check_size
from bandlift.errors import InputError
from bandlift.formats._opening import decoding, first_bytes
from bandlift.formats._photos.conventions import Request, to_photo
from bandlift.formats._photos.heif import is_avif
from bandlift.formats._photos.photo import Photo
from bandlift.formats._photos.stored import Stored

RAW_SUFFIXES = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".iiq", ".kdc", ".mef"}
    | {".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srw"}
)
PHOTO_SUFFIXES = RAW_SUFFIXES.union(
    {".avif", ".bmp", ".exr", ".gif", ".heic", ".heif", ".hif", ".jfif", ".jpe", ".jpeg", ".jpg"},
    {".jxl", ".npy", ".pfm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"},
)

_RAW_FORMATS = ("dng", "raw")
# The module that reads each format, by the bytes that start it and where they stand.
_SIGNATURES = {
    "vips": ((0, b"\xff\xd8\xff"), (0, b"\x89PNG"), (0, b"GIF8"), (8, b"WEBP")),
    "tiff": ((0, b"II*\0"), (0, b"MM\0*"), (0, b"II+\0"), (0, b"MM\0+")),
    "exr": ((0, b"\x76\x2f\x31\x01"),),
    "heic": ((4, b"ftyphe"), (4, b"ftypmif1"), (4, b"ftypmsf1")),
    "jxl": ((0, b"\xff\x0a"), (4, b"JXL ")),
    "bitmap": tuple((0, start) for start in (b"BM", b"P2", b"P3", b"P5", b"P6", b"PF", b"Pf")),
}


def is_photo(path: PathLike) -> bool:
    """Whether a file's name is that of a photo. TIFF, EXR and NPY files may also be cubes."""
    return Path(path).suffix.lower() in PHOTO_SUFFIXES


def open_photo(
    source: PathLike | ArrayLike,
    *,
    encoding: str | None = None,
    has_camera: bool = False,
    camera_channels: int | None = None,
    black_level: ArrayLike | None = None,
    white_level: ArrayLike | None = None,
) -> Photo:
    """Open a photo, upright and linear.

    Args:
        source: A file, a Pillow image, or an array (rows, columns) or (rows, columns, channels).
        encoding: ``"srgb"`` or ``"linear"``. By default floats, counts with levels and stacks
            without three channels are linear, and other integers are encoded.
        has_camera: Whether a camera's sensitivities will be used. A developed photo is refused.
        camera_channels: How many channels that camera has. It tells a fourth channel from alpha,
            and a monochrome sensor from a grey picture.
        black_level: The stored value for no light: one number, or one for each channel.
        white_level: The stored value that becomes 1, from which a pixel is flagged as clipped.

    Returns:
        The photo, whose `read` gives any of its rows as linear float32.
    """
    request = Request(
        name=os.fspath(source) if isinstance(source, str | os.PathLike) else "the photo",
        encoding=encoding,
        has_camera=has_camera or camera_channels is not None,
        camera_channels=camera_channels,
        black_level=black_level,
        white_level=white_level,
    )
    if encoding not in (None, "srgb", "linear"):
        raise InputError(f'The encoding must be "srgb" or "linear", not {encoding!r}.')
    if "PIL.Image" in sys.modules and isinstance(source, sys.modules["PIL.Image"].Image):
        from bandlift.formats._photos import pillow

        file = pillow.unchanged_file(source, request.name)
        if file is None:
            return to_photo(pillow.read(source, request.name), request)
        source = file
    if not isinstance(source, str | os.PathLike):
        return to_photo(_from_array(source, request.name), request)
    path = Path(source)
    if first_bytes(path).startswith(b"\x93NUMPY"):
        with decoding(path, "an array of numbers"):
            array = np.load(path, mmap_mode="r", allow_pickle=False)
        stored = _from_array(array, request.name)
        turned = np.moveaxis(stored.samples, 0, -1) if array.ndim == 3 else None
        return to_photo(replace(stored, turned=turned), request)
    if (kind := photo_format(path)) in _RAW_FORMATS:
        if encoding == "srgb":
            raise InputError(f"{path} is a raw file, which is always linear. Give no encoding.")
        return cast(
            Photo, import_module(f"bandlift.formats._photos.{kind}").open_raw(path, request)
        )
    return to_photo(read_stored(path), request)


def read_stored(path: Path) -> Stored:
    """Return the samples of any picture but a raw file."""
    if (kind := photo_format(path)) in _RAW_FORMATS:
        raise InputError(f"{path} is a camera raw file. Export it as a TIFF.")
    return cast(Stored, import_module(f"bandlift.formats._photos.{kind}").read(path))


def photo_format(path: Path) -> str:
    """Return the name of the module that reads a file."""
    start, suffix = first_bytes(path, 64), path.suffix.lower()
    kinds = (k for k, marks in _SIGNATURES.items() if any(start.startswith(m, n) for n, m in marks))
    kind = "vips" if is_avif(start) else next(kinds, None)
    if kind == "tiff" and (suffix == ".dng" or suffix not in RAW_SUFFIXES):
        from bandlift.formats._photos.tiff import tiff_format

        return tiff_format(path)
    if kind in (None, "tiff") and suffix in RAW_SUFFIXES:
        return "raw"
    if kind == "jxl":
        raise InputError(
            f"{path} is a JPEG XL picture, whose colour space bandlift cannot read. Convert it to "
            "PNG with libjxl's djxl, which keeps that space and every bit."
        )
    if kind is None:
        raise InputError(
            f"{path} is not a photo that bandlift reads, or its start is damaged. Give a JPEG, "
            "PNG, TIFF, WebP, HEIC, EXR, NPY or camera raw file."
        )
    return kind


def _from_array(source: ArrayLike, name: str) -> Stored:
    try:
        samples = np.asarray(source)
    except ValueError as error:
        raise InputError(f"The rows of {name} differ in length. Give a regular array.") from error
    if samples.ndim not in (2, 3) or samples.dtype.kind not in "fiu":
        raise InputError(
            f"Cannot use {name}: it holds {samples.dtype} shaped {samples.shape}. Give real "
            "numbers shaped (rows, columns, channels)."
        )
    samples = np.atleast_3d(samples.astype(samples.dtype.newbyteorder("="), copy=False))
    check_size(name, *samples.shape)
    if not np.ma.is_masked(source):
        return Stored(samples=samples)
    masked = np.atleast_3d(np.ma.getmaskarray(np.ma.asarray(source)))
    if samples.dtype.kind == "f":
        return Stored(samples=np.where(masked, np.nan, samples))
    shown = ~masked.any(axis=2, keepdims=True)
    alpha = shown * samples.dtype.type(np.iinfo(samples.dtype).max)
    return Stored(samples=np.concatenate([samples, alpha], axis=2), alpha="straight")
