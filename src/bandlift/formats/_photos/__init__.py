"""Photo readers: every kind of photo becomes linear strips."""

import os
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import PathLike
from bandlift._limits import check_size
from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.formats._opening import decoding, first_bytes
from bandlift.formats._photos import pictures
from bandlift.formats._photos.photo import Photo, Request, Stored, Strip, to_photo

__all__ = ["RAW_SUFFIXES", "Photo", "Strip", "is_photo", "open_photo", "read_stored"]

RAW_SUFFIXES = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".iiq", ".kdc", ".mef"}
    | {".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srw"}
)
_PHOTO_SUFFIXES = RAW_SUFFIXES.union(
    {".avif", ".bmp", ".exr", ".gif", ".heic", ".heif", ".hif", ".jfif", ".jpe", ".jpeg", ".jpg"},
    {".jxl", ".npy", ".pfm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"},
)
# Each format, by how a file of it starts. Makers' raw files go by their names.
_SIGNATURES = {
    "jpeg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG",
    "gif": rb"GIF8",
    "webp": rb".{8}WEBP",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "exr": rb"v/1\x01",
    "avif": rb".{4}ftyp(.{4})*avi[fs]",
    "heic": rb".{4}ftyp(he|mif1|msf1)",
    "jxl": rb"\xff\x0a|.{4}JXL ",
    "bmp": rb"BM",
    "netpbm": rb"P[1-6Ff]",
    "npy": rb"\x93NUMPY",
}


def is_photo(path: PathLike) -> bool:
    """Whether a file's name is that of a photo. TIFF, EXR and NPY files may also be cubes."""
    return Path(path).suffix.lower() in _PHOTO_SUFFIXES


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
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the photo"
    has_camera = has_camera or camera_channels is not None
    request = Request(name, encoding, has_camera, camera_channels, black_level, white_level)
    if encoding not in (None, "srgb", "linear"):
        raise InputError(f'The encoding must be "srgb" or "linear", not {encoding!r}.')
    if "PIL.Image" in sys.modules and isinstance(source, sys.modules["PIL.Image"].Image):
        with decoding(name, "a picture"):
            file = pictures.unchanged_file(source)
            stored = read_stored(file) if file else pictures.read_pillow(source, name)
    elif not isinstance(source, str | os.PathLike):
        stored = _from_array(source, name)
    elif (kind := _photo_format(path := Path(source))) in ("dng", "raw"):
        if encoding == "srgb":
            raise InputError(f"{path} is a raw file, which is always linear. Give no encoding.")
        from bandlift.formats._photos import raw

        return raw.open_dng(path, request) if kind == "dng" else raw.open_raw(path, request)
    else:
        stored = read_stored(path, kind)
    stored = pictures.with_profile(replace(stored, samples=stored.upright), request)
    return to_photo(stored, request)


def read_stored(path: Path, kind: str | None = None) -> Stored:
    """Return the samples of any picture but a raw file, as they lie in it, with their tags."""
    if (kind := kind or _photo_format(path)) in ("dng", "raw"):
        raise InputError(f"{path} is a camera raw file. Export it as a TIFF.")
    read = _read_npy if kind == "npy" else getattr(pictures, f"read_{kind}")
    with decoding(path, "an array of numbers" if kind == "npy" else "a picture"):
        return cast(Stored, read(path))


def _photo_format(path: Path) -> str:
    """Return the name of a file's format, whatever its suffix."""
    start, suffix = first_bytes(path, 64), path.suffix.lower()
    kind = next((k for k, mark in _SIGNATURES.items() if re.match(mark, start, re.DOTALL)), None)
    if kind == "tiff" and (suffix == ".dng" or suffix not in RAW_SUFFIXES):
        from bandlift.formats._photos.raw import tiff_format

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


def _read_npy(path: Path) -> Stored:
    """Map the file, so that a large one is read a strip at a time."""
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    stored = _from_array(array, str(path))
    return replace(stored, turned=np.moveaxis(stored.samples, 0, -1)) if array.ndim == 3 else stored


def _from_array(source: ArrayLike, name: str) -> Stored:
    if isinstance(source, Cube):
        raise InputError("A Cube holds spectra, and is no photo. For its values, give cube.data.")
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
