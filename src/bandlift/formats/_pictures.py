"""Ordinary pictures: writing renders, figures and animations, and reading counts."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array, Bytes, PathLike
from bandlift._limits import check_size
from bandlift._strips import row_spans
from bandlift.errors import InputError
from bandlift.formats._opening import decoding, first_bytes
from bandlift.formats._output import atomic_output
from bandlift.formats._photos import png, vips
from bandlift.formats._photos.opener import photo_format, read_stored
from bandlift.formats._suffixes import ANIMATIONS

_DEPTHS = {".png": (8, 16), ".jpg": (8,), ".jpeg": (8,), ".tif": (8, 16, 32), ".tiff": (8, 16, 32)}
_FIGURES = (".png", ".pdf", ".svg", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".eps")


def write_picture(
    values: Array,
    path: PathLike,
    *,
    overwrite: bool = False,
    bits: int = 8,
    linear: bool = False,
    quality: int = 95,
) -> None:
    """Write a PNG, JPEG or TIFF. No transfer function is applied to the values.

    Args:
        values: 0-1, (rows, columns) or (rows, columns, channels). Only TIFF holds other counts
            than one and three. NaN is written as black, except in a float TIFF.
        path: Its suffix chooses the format.
        overwrite: Whether to replace a file that exists.
        bits: 8, 16, or for TIFF 32, which is float and is not clipped.
        linear: Tag the values as linear, so that they are read back as such.
        quality: Of a JPEG, 1-100.
    """
    suffix = _suffix(path, _DEPTHS)
    values = np.atleast_3d(values)
    is_tiff, channels = suffix.startswith(".tif"), values.shape[2]
    if bits not in _DEPTHS[suffix] or not (is_tiff or channels in (1, 3)):
        raise InputError(f"{path} cannot hold {channels} channels of {bits} bits. Write a .tif.")
    if linear and suffix.startswith(".jp"):
        raise InputError(f"{path} is a JPEG, which cannot hold linear values. Write a .tif.")
    samples = values.astype(np.float32, copy=False) if bits == 32 else _quantised(values, bits)
    with atomic_output(path, overwrite=overwrite) as scratch:
        if is_tiff:
            from bandlift.formats._photos.tiff import write_tiff

            write_tiff(samples, scratch, linear=linear)
        elif suffix == ".png":
            encoded = vips.encode(samples, path, suffix, bitdepth=bits)
            scratch.write_bytes(png.tagged_linear(encoded) if linear else encoded)
        else:
            scratch.write_bytes(vips.encode(samples, path, suffix, Q=quality))


def _quantised(values: Array, bits: int) -> Array:
    samples = np.empty(values.shape, f"u{bits // 8}")
    for rows in row_spans(len(values), values[0].size):
        fractions = np.nan_to_num(values[rows].astype(np.float32)).clip(0, 1)
        samples[rows] = np.rint(fractions * (2**bits - 1))
    return samples


def write_figure(figure: Any, path: PathLike, *, overwrite: bool = False) -> None:
    """Save a matplotlib figure, in the format that the suffix names."""
    _suffix(path, _FIGURES)
    with atomic_output(path, overwrite=overwrite) as scratch:
        figure.savefig(scratch)


def write_animation(
    frames: Iterable[Bytes], path: PathLike, *, fps: float, overwrite: bool = False
) -> None:
    """Write uint8 (rows, columns, 3) frames as a looping GIF or WebP."""
    suffix = _suffix(path, ANIMATIONS)
    if not fps > 0:
        raise InputError(f"The frame rate of {path} must be above zero, not {fps}.")
    with atomic_output(path, overwrite=overwrite) as scratch:
        held = list(frames)
        if len({frame.shape for frame in held}) != 1:
            raise InputError(f"{path} needs at least one frame, and all of one size.")
        delays = [round(1000 / fps)] * len(held)
        scratch.write_bytes(vips.encode(np.concatenate(held), path, suffix, delays=delays))


def _suffix(path: PathLike, known: Iterable[str]) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in known:
        raise InputError(f"Cannot tell how to write {path}. End it in one of {', '.join(known)}.")
    return suffix


def page_count(path: PathLike) -> int:
    """Return how many pages an image file has."""
    return vips.page_count(Path(path))


def read_counts(path: PathLike, page: int = 0) -> Array:
    """Return a grey or label image as stored, (rows, columns), neither decoded, scaled nor rotated.

    A palette image gives its indices, and grey saved as RGB or with alpha gives the grey.
    """
    path = Path(path)
    if not 0 <= page < (count := page_count(path) if page else 1):
        raise InputError(f"{path} has {count} pages, so it has no page {page + 1}.")
    start = first_bytes(path)
    if png.has_packed_samples(start) or (start.startswith(b"BM") and start[28:29] <= b"\x08"):
        from PIL import Image  # libvips would expand palettes and stretch 1, 2 and 4 bits

        with decoding(path, "a PNG or BMP"), Image.open(path) as image:
            check_size(str(path), image.height, image.width, 1)
            return np.asarray(image).astype(np.uint8)
    if (kind := photo_format(path)) == "tiff":
        from bandlift.formats._photos.tiff import read_page

        samples = read_page(path, page)
    else:
        samples = vips.read_page(path, page) if kind == "vips" else read_stored(path).samples
    colours = samples[..., : 3 if samples.shape[2] in (3, 4) else 1]
    if samples.shape[2] > 4 or (colours.shape[2] == 3 and np.ptp(colours, axis=2).any()):
        raise InputError(
            f"{path} is in colour, and one value for each pixel is needed. Save it as grey."
        )
    return np.ascontiguousarray(colours[..., 0])
