"""JPEG, PNG, WebP, GIF, AVIF and compressed TIFF, through libvips.

Nothing here may start libvips' pool of threads. It does not survive a fork and cannot be restarted,
so a worker of `multiprocessing` would wait on it for ever.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array
from bandlift._caveats import caveat
from bandlift._limits import check_size
from bandlift._strips import row_spans
from bandlift.errors import InputError
from bandlift.formats._opening import decoding, first_bytes
from bandlift.formats._photos import heif, icc, jpeg, png, spaces
from bandlift.formats._photos.spaces import ColourSpace
from bandlift.formats._photos.stored import Stored, full_camera_name, upright
from bandlift.sensors._colorimetry import XYZ_TO_SRGB

TYPICAL_LOSS = 2 / 255
"""The error assumed for lossy formats whose header does not tell it."""

_TYPES = {"uchar": "u1", "char": "i1", "ushort": "u2", "short": "i2", "uint": "u4", "int": "i4"}
_TYPES |= {"float": "f4", "double": "f8"}
_PROFILE = "icc-profile-data"
_NOT_RGB = ("cmyk", "lab", "labs")
_FETCHED_VALUES = 2**16  # smaller requests are slower, and larger ones take more memory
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
    """Decode on this thread, as a region does and every other way to the pixels does not."""
    import pyvips

    samples = np.empty((image.height, image.width, image.bands), _TYPES[image.format])
    region = pyvips.Region.new(image)
    for rows in row_spans(image.height, samples[0].size, values=_FETCHED_VALUES):
        fetched = region.fetch(0, rows.start, image.width, rows.stop - rows.start)
        samples[rows] = np.frombuffer(fetched, samples.dtype).reshape(samples[rows].shape)
    # Cached operations would keep megabytes of lines for each photo, and none is ever used again.
    cache_size = pyvips.cache_get_max()
    pyvips.cache_set_max(0)
    pyvips.cache_set_max(cache_size)
    return samples


def _decoded(image: Any, path: Path) -> Array:
    """Return a file's samples. The loaders of WebP and interlaced PNG would start the pool."""
    start = first_bytes(path)
    if start[8:12] == b"WEBP":
        from PIL import Image  # OpenCV 4.10 refuses animations.

        with Image.open(path) as picture:
            return np.array(picture.convert("RGBA" if image.bands == 4 else "RGB"))
    if not png.is_interlaced(start):
        return _samples(image)
    from bandlift.formats._photos.bitmap import decode

    samples = decode(path)  # grey with alpha comes as RGBA
    return samples[..., ::3] if image.bands == 2 else samples[..., : image.bands]


def page_count(path: Path) -> int:
    """Return how many pages or frames a file has."""
    with _opened(path) as image:
        return int(_field(image, "n-pages", 1))


def read_page(path: Path, page: int) -> Array:
    """Return one page as stored, (rows, columns, channels)."""
    with _opened(path, False, **({"page": page} if page else {})) as image:
        return _decoded(image, path)


def read(path: Path, **options: int) -> Stored:
    """Return a picture's samples and what its tags say of them. `options` choose a TIFF's page."""
    start = first_bytes(path)
    if not start.startswith(jpeg.SIGNATURE):
        return _read(path, start, strict=False, **options)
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


def _read(path: Path, start: bytes, strict: bool, **options: int) -> Stored:
    name = str(path)
    with _opened(path, strict, **options) as image:
        samples, loader = _decoded(image, path), _field(image, "vips-loader")
        is_adobe = _exif(image, "ifd4-InteroperabilityIndex") == spaces.ADOBE_RGB_IN_EXIF
        stored = Stored(
            samples=upright(samples, _field(image, "orientation", 1)),
            alpha="straight" if image.hasalpha() and samples.shape[2] > 1 else "none",
            space=spaces.ADOBE_RGB if is_adobe else None,
            camera_name=full_camera_name(_exif(image, "ifd0-Make"), _exif(image, "ifd0-Model")),
        )
        if not loader.startswith("tiff"):
            mention_other_pictures(name, _field(image, "n-pages", 1))
        if loader.startswith("heif"):
            if (bits := _field(image, "bits-per-sample", 8)) > 8:  # shifted to the top of 16
                stored = replace(stored, samples=stored.samples >> (16 - bits), maximum=2**bits - 1)
            return as_described(stored, heif.describe(path), name)
        profile = _field(image, _PROFILE)
        if start.startswith(png.SIGNATURE):
            chunks = png.colour_chunks(path)
            stored = png.with_chunks(stored, chunks, name)
            profile = None if b"cICP" in chunks else profile
        stored = with_profile(stored, profile, name, image.interpretation)
    if start.startswith(jpeg.SIGNATURE):
        is_converted = stored.clipped is not None
        return replace(
            stored, loss=TYPICAL_LOSS if is_converted else jpeg.compression_loss(path, samples)
        )
    is_lossy_webp = start[8:12] == b"WEBP" and b"VP8L" not in first_bytes(path, 2**14)
    return replace(stored, loss=TYPICAL_LOSS) if is_lossy_webp else stored


def mention_other_pictures(name: str, count: int) -> None:
    """Say so if a file holds more pictures than the one that is read."""
    if count > 1:
        caveat(f"{name} holds {count} pictures, and only one is read. Save each as its own file.")


def as_described(stored: Stored, description: heif.Description, name: str) -> Stored:
    """Return the samples of an AVIF or a HEIC with what its boxes say of them."""
    if description.code_points and not description.profile:
        stored = replace(stored, space=spaces.from_code_points(*description.code_points, name))
    if description.is_premultiplied and stored.alpha != "none":
        stored = replace(stored, alpha="premultiplied")
    return replace(with_profile(stored, description.profile, name), loss=TYPICAL_LOSS)


def with_profile(stored: Stored, profile: bytes | None, name: str, model: str = "rgb") -> Stored:
    """Return samples with their ICC profile's space, converted if only a colour engine can read it.

    `model` matters if it is ``"cmyk"``, ``"lab"``, or ``"labs"`` for Lab in signed 16 bits.
    """
    if model not in _NOT_RGB:
        colours = stored.samples.shape[2] - (stored.alpha != "none")
        # A profile that is left over from before a conversion describes nothing.
        if not profile or profile[16:20] in (b"CMYK", b"Lab "):
            return stored
        space = icc.read_profile(profile, name)
        fits_engine = stored.samples.dtype.kind == "u" and (colours == 3) == (
            profile[16:20] == b"RGB "
        )
        if space or not fits_engine:
            return replace(stored, space=space or stored.space)
    return Stored(
        samples=_through_colour_engine(stored, profile, model),
        alpha="none" if stored.alpha == "none" else "straight",
        space=ColourSpace((spaces.power_curve(2),), XYZ_TO_SRGB * _XYZ_RANGE, icc.is_ours(profile)),
        loss=0.3 / 255,
        clipped=_clipped(stored, model),
        original=None if model in _NOT_RGB else stored,
        camera_name=stored.camera_name,
    )


def _clipped(stored: Stored, model: str) -> Array:
    """Return the pixels that the file could make no brighter in some channel."""
    colours = stored.samples[..., : None if stored.alpha == "none" else -1]
    if model == "cmyk":
        return np.asarray((colours[..., 3] == 0) & (colours[..., :3] == 0).any(axis=2))
    top = stored.maximum or (100 if colours.dtype.kind == "f" else np.iinfo(colours.dtype).max)
    return np.asarray((colours[..., : 1 if model in _NOT_RGB else 3] >= top).any(axis=2))


def _through_colour_engine(stored: Stored, profile: bytes | None, model: str) -> Array:
    """Return CMYK, Lab or a profile of look-up tables as 16-bit XYZ with a square-root curve."""
    import pyvips

    image = pyvips.Image.new_from_array(np.ascontiguousarray(stored.samples))
    alpha = None if stored.alpha == "none" else image[image.bands - 1]
    colours = image if alpha is None else image[: image.bands - 1]
    if model.startswith("lab"):
        xyz = colours.copy(interpretation=model).colourspace("xyz")
    else:
        if stored.maximum:
            colours = (colours * (65535 / stored.maximum) + 0.5).cast("ushort")
        colours = colours.copy(interpretation="cmyk" if model == "cmyk" else "multiband")
        if profile:
            colours.set_type(pyvips.GValue.blob_type, _PROFILE, profile)
        fallback = "cmyk" if model == "cmyk" else "srgb"
        xyz = colours.icc_import(embedded=True, input_profile=fallback, pcs="xyz")
    coded = ((xyz > 0).ifthenelse(xyz, 0) / (100 * _XYZ_RANGE)) ** 0.5 * 65535 + 0.5
    coded = coded if alpha is None else coded.bandjoin((alpha > 0).ifthenelse(65535, 0))
    return _samples(coded.cast("ushort"))
