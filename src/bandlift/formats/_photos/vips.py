"""JPEG, PNG, WebP, GIF, AVIF and compressed TIFF, through libvips."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array, PathLike
from bandlift._limits import check_size
from bandlift.errors import InputError
from bandlift.formats._opening import decoding, first_bytes
from bandlift.formats._photos import icc, jpeg, png, spaces
from bandlift.formats._photos.spaces import ColourSpace
from bandlift.formats._photos.stored import Stored, full_camera_name, upright
from bandlift.sensors._colorimetry import XYZ_TO_SRGB

TYPICAL_LOSS = 2 / 255
"""The error assumed for lossy formats whose header does not tell it."""

_TYPES = {"uchar": "u1", "char": "i1", "ushort": "u2", "short": "i2", "uint": "u4", "int": "i4"}
_TYPES |= {"float": "f4", "double": "f8"}
_PROFILE = "icc-profile-data"
_NOT_RGB = ("cmyk", "lab", "labs", "labq")
_XYZ_RANGE = 2.0
_DEFLATE_LIMIT = 1032
_LOST_DATA = re.compile("premature end|Huffman|instead of RST", re.IGNORECASE)
_FILLER = 128  # the grey that libjpeg puts in place of missing data


@contextmanager
def _opened(path: Path, strict: bool = False, **options: int) -> Iterator[Any]:
    """Yield an image whose pixels are not yet decoded."""
    import pyvips

    start = first_bytes(path)
    pyvips.vips_lib.vips_error_clear()  # or an earlier file's warnings are blamed on this one
    with decoding(path, "a picture"), path.open("rb") as file:
        # By name, libvips would serve a cached image and take "[...]" for options.
        source = pyvips.SourceCustom()
        source.on_read(file.read)
        source.on_seek(file.seek)
        image = pyvips.Image.new_from_source(
            source, "", access="sequential", fail_on="warning" if strict else "error", **options
        )
        check_size(str(path), image.height, image.width, image.bands)
        # No PNG or JPEG packs pixels tighter than one bit each, deflated.
        if start.startswith((png.SIGNATURE, jpeg.SIGNATURE)):
            check_claim(path, image.height * image.width // (8 * _DEFLATE_LIMIT))
        yield image


def check_claim(path: Path, least_bytes: int) -> None:
    """Refuse a file that is too short for the pixels that its header claims."""
    if least_bytes > (size := path.stat().st_size):
        raise InputError(
            f"{path} is truncated: its header claims at least {least_bytes:,} bytes, and it has "
            f"{size:,}. Copy or export it again."
        )


def _field(image: Any, name: str, default: Any = None) -> Any:
    return image.get(name) if image.get_typeof(name) else default


def _exif(image: Any, tag: str) -> str:
    """Return an EXIF value without the description that libvips appends in brackets."""
    return str(_field(image, f"exif-{tag}", "")).partition(" (")[0]


def _samples(image: Any) -> Array:
    samples = np.frombuffer(image.write_to_memory(), _TYPES[image.format])
    return samples.reshape(image.height, image.width, image.bands)


def page_count(path: Path) -> int:
    """Return how many pages or frames a file has."""
    with _opened(path) as image:
        return int(_field(image, "n-pages", 1))


def read_page(path: Path, page: int) -> Array:
    """Return one page as stored, (rows, columns, channels)."""
    with _opened(path, False, **({"page": page} if page else {})) as image:
        return _samples(image)


def read(path: Path) -> Stored:
    """Return a picture's samples and what its tags say of them."""
    start = first_bytes(path)
    if not start.startswith(jpeg.SIGNATURE):
        return _read(path, start, strict=False)
    # Only a warning tells that a JPEG's data are corrupt, but some cameras' quirks raise one too.
    try:
        return _read(path, start, strict=True)
    except InputError as error:
        if _LOST_DATA.search(str(error.__cause__)):
            raise
    stored = _read(path, start, strict=False)
    corners = stored.samples[[0, 0, -1, -1], [0, -1, 0, -1]]
    if (corners == _FILLER).all(axis=1).any():
        raise InputError(f"{path} is truncated: its pixels end early. Copy or export it again.")
    return stored


def _read(path: Path, start: bytes, strict: bool) -> Stored:
    with _opened(path, strict) as image:
        orientation = _field(image, "orientation", 1)
        space, needs_engine = _space(image, path, start)
        image = image.copy_memory() if needs_engine else image
        samples = _samples(image)
        stored = Stored(
            samples=upright(samples, orientation),
            alpha="straight" if image.hasalpha() else "none",
            space=space,
            camera_name=full_camera_name(_exif(image, "ifd0-Make"), _exif(image, "ifd0-Model")),
        )
        if needs_engine:
            converted, space = _through_colour_engine(image)
            stored = replace(
                stored,
                samples=upright(_samples(converted), orientation),
                space=space,
                loss=0.3 / 255,
                clipped=_clipped(stored.samples, image.interpretation, image.hasalpha()),
                original=None if image.interpretation in _NOT_RGB else stored,
            )
    if start.startswith(jpeg.SIGNATURE):
        loss = TYPICAL_LOSS if needs_engine else jpeg.compression_loss(path, samples)
        return replace(stored, loss=loss)
    is_lossy_webp = start[8:12] == b"WEBP" and b"VP8L" not in first_bytes(path, 2**14)
    return replace(stored, loss=TYPICAL_LOSS) if is_lossy_webp or start[4:8] == b"ftyp" else stored


def _clipped(samples: Array, interpretation: str, has_alpha: bool) -> Array:
    """Return the pixels that the file could make no brighter in some channel."""
    colours = samples[..., : -1 if has_alpha else None]
    if interpretation == "cmyk":
        return np.asarray((colours[..., 3] == 0) & (colours[..., :3] == 0).any(axis=2))
    top = np.inf if colours.dtype.kind == "f" else np.iinfo(colours.dtype).max
    return np.asarray((colours[..., : 1 if interpretation in _NOT_RGB else 3] >= top).any(axis=2))


def _space(image: Any, path: Path, start: bytes) -> tuple[ColourSpace | None, bool]:
    """Return the stated space, and whether it takes a colour engine instead."""
    if image.interpretation in _NOT_RGB:
        return None, True
    chunks = png.colour_chunks(path) if start.startswith(png.SIGNATURE) else {}
    profile = _field(image, _PROFILE)
    # A profile left over from before a conversion to or from CMYK describes nothing.
    if profile and b"cICP" not in chunks and profile[16:20] != b"CMYK":
        space = icc.read_profile(profile, str(path))
        return space, space is None and image.format != "float"
    # Cameras mark Adobe RGB in EXIF and embed no profile.
    if _field(image, "exif-ifd4-InteroperabilityIndex", "").startswith("R03"):
        return spaces.ADOBE_RGB, False
    return png.stated_space(chunks, str(path)), False


def _through_colour_engine(image: Any) -> tuple[Any, ColourSpace]:
    """Return CMYK, Lab or a profile of look-up tables as 16-bit XYZ with a square-root curve."""
    alpha = image[image.bands - 1] if image.hasalpha() else None
    colours = image if alpha is None else image[: image.bands - 1]
    if image.interpretation.startswith("lab"):
        xyz = colours.colourspace("xyz")
    else:
        fallback = "cmyk" if image.interpretation == "cmyk" else "srgb"
        xyz = colours.icc_import(embedded=True, input_profile=fallback, pcs="xyz")
    coded = ((xyz > 0).ifthenelse(xyz, 0) / (100 * _XYZ_RANGE)) ** 0.5 * 65535 + 0.5
    coded = coded if alpha is None else coded.bandjoin((alpha > 0).ifthenelse(65535, 0))
    space = ColourSpace((spaces.power_curve(2),), XYZ_TO_SRGB * _XYZ_RANGE)
    return coded.cast("ushort"), space


def encode(
    samples: Array, path: PathLike, suffix: str, delays: list[int] | None = None, **options: int
) -> bytes:
    """Return the bytes of a picture, or with `delays` in ms, of frames stacked top to bottom."""
    import pyvips

    kinds = ("grey16", "rgb16") if samples.dtype == np.uint16 else ("b-w", "srgb")
    image = pyvips.Image.new_from_array(samples, interpretation=kinds[samples.shape[-1] == 3])
    if delays:
        image = image.copy()
        image.set_type(pyvips.GValue.gint_type, "page-height", len(samples) // len(delays))
        image.set_type(pyvips.GValue.array_int_type, "delay", delays)
    try:
        return bytes(image.write_to_buffer(suffix, keep="none", **options))
    except pyvips.Error as error:
        cause = str(error).strip().splitlines()[-1].strip()
        raise InputError(f"Cannot write {path}: {cause}. Choose another format.") from error
