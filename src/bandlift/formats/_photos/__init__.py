"""Opening a photo of any kind as linear strips, and the reader of each developed format.

Nothing here may start libvips' pool of threads. It does not survive a fork and cannot be restarted,
so a worker of `multiprocessing` would wait on it for ever.
"""

import io
import os
import re
import struct
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib.util import find_spec
from math import hypot, prod
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from natsort import natsorted
from numpy.typing import ArrayLike

from bandlift._aliases import Array, PathLike
from bandlift._caveats import caveat
from bandlift._limits import check_size
from bandlift._strips import row_spans
from bandlift.cube import Cube
from bandlift.errors import InputError, require
from bandlift.formats._opening import decoding, first_bytes, refusing
from bandlift.formats._photos import colour
from bandlift.formats._photos.photo import (
    TYPICAL_LOSS,
    Hints,
    Photo,
    Raster,
    Strip,
    full_camera_name,
    to_photo,
)
from bandlift.formats.containers import TIFF
from bandlift.formats.containers.arrays import read_exr_header, read_exr_planes
from bandlift.formats.containers.contents import Variable, check_length
from bandlift.sensors._colorimetry import XYZ_TO_SRGB

__all__ = ["RAW_SUFFIXES", "Photo", "Strip", "is_photo", "open_photo", "read_stored"]

RAW_SUFFIXES = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".iiq", ".kdc", ".mef"}
    | {".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srw"}
)
_PHOTO_SUFFIXES = RAW_SUFFIXES.union(
    {".avif", ".bmp", ".exr", ".gif", ".heic", ".heif", ".hif", ".jfif", ".jpe", ".jpeg", ".jpg"},
    {".jxl", ".npy", ".pfm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"},
)


def is_photo(path: PathLike) -> bool:
    """Whether a file's name is that of a photo. TIFF, EXR and NPY files may also be cubes."""
    return Path(path).suffix.lower() in _PHOTO_SUFFIXES


def open_photo(
    source: PathLike | ArrayLike,
    *,
    encoding: str | None = None,
    camera_channels: int | None = None,
    black_level: ArrayLike | None = None,
    white_level: ArrayLike | None = None,
) -> Photo:
    """Open a photo, upright and linear.

    Args:
        source: A file, a Pillow image, or an array (rows, columns) or (rows, columns, channels).
        encoding: ``"srgb"`` or ``"linear"``. By default floats, counts with levels and stacks
            without three channels are linear, and other integers are encoded.
        camera_channels: How many channels the camera has, if its sensitivities will be used. A
            developed photo is then refused. It also tells a fourth channel from alpha, and a
            monochrome sensor from a grey picture.
        black_level: The stored value for no light: one number, or one for each channel.
        white_level: The stored value that becomes 1, from which a pixel is flagged as clipped.

    Returns:
        The photo, whose `read` gives any of its rows as linear float32.
    """
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the photo"
    hints = Hints(name, encoding, camera_channels, black_level, white_level)
    if encoding not in (None, "srgb", "linear"):
        raise InputError(f'The encoding must be "srgb" or "linear", not {encoding!r}.')
    if "PIL.Image" in sys.modules and isinstance(source, sys.modules["PIL.Image"].Image):
        with decoding(name, "a picture"):
            file = _unchanged_file(source)
            stored = read_stored(file) if file else _read_pillow(source, name)
    elif not isinstance(source, str | os.PathLike):
        stored = _from_array(source, name)
    elif (kind := _photo_format(path := Path(source))) in ("dng", "raw"):
        if encoding == "srgb":
            raise InputError(f"{path} is a raw file, which is always linear. Give no encoding.")
        from bandlift.formats._photos import raw

        return raw.open_dng(path, hints) if kind == "dng" else raw.open_raw(path, hints)
    else:
        stored = read_stored(path, kind)
    stored = _with_profile(replace(stored, samples=stored.upright()), hints)
    return to_photo(stored, hints)


def read_stored(path: Path, kind: str | None = None) -> Raster:
    """Return the samples of any picture but a raw file, as they lie in it, with their tags."""
    if (kind := kind or _photo_format(path)) in ("dng", "raw"):
        raise InputError(f"{path} is a camera raw file. Export it as a TIFF.")
    with decoding(path, "an array of numbers" if kind == "npy" else "a picture"):
        return _FORMATS[kind][1](path)


def _photo_format(path: Path) -> str:
    """Return the name of a file's format, whatever its suffix."""
    start, suffix = first_bytes(path, 64), path.suffix.lower()
    kind = next((k for k, (mark, _) in _FORMATS.items() if re.match(mark, start, re.DOTALL)), None)
    if kind == "tiff" and (suffix == ".dng" or suffix not in RAW_SUFFIXES):
        from bandlift.formats._photos.raw import tiff_format

        return tiff_format(path)
    if kind in (None, "tiff") and suffix in RAW_SUFFIXES:
        return "raw"
    if re.match(rb"\xff\x0a|.{4}JXL ", start, re.DOTALL):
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


def _read_npy(path: Path) -> Raster:
    """Map the file, so that a large one is read a strip at a time."""
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    stored = _from_array(array, str(path))
    return replace(stored, turned=np.moveaxis(stored.samples, 0, -1)) if array.ndim == 3 else stored


def _from_array(source: ArrayLike, name: str) -> Raster:
    if isinstance(source, Cube):
        raise InputError("A Cube holds spectra, and is no photo. For its values, give cube.data.")
    with refusing(f"The rows of {name} differ in length. Give a regular array."):
        samples = np.asarray(source)
    if samples.ndim not in (2, 3) or samples.dtype.kind not in "fiu":
        raise InputError(
            f"Cannot use {name}: it holds {samples.dtype} shaped {samples.shape}. Give real "
            "numbers shaped (rows, columns, channels)."
        )
    samples = np.atleast_3d(samples.astype(samples.dtype.newbyteorder("="), copy=False))
    check_size(name, *samples.shape)
    if not np.ma.is_masked(source):
        return Raster(samples=samples)
    masked = np.atleast_3d(np.ma.getmaskarray(np.ma.asarray(source)))
    if samples.dtype.kind == "f":
        return Raster(samples=np.where(masked, np.nan, samples))
    shown = ~masked.any(axis=2, keepdims=True)
    alpha = shown * samples.dtype.type(np.iinfo(samples.dtype).max)
    return Raster(samples=np.concatenate([samples, alpha], axis=2), alpha="straight")


# Developed pictures: their samples, and what their tags say of them


LINEAR_NOTE = "bandlift: linear values"
"""The description of a TIFF that bandlift wrote without a curve."""

_PROFILE = "icc-profile-data"
_NOT_RGB = ("cmyk", "lab", "labs")
_FETCHED_VALUES = 2**16  # smaller requests are slower, and larger ones take more memory
_XYZ_RANGE = 2.0
_ENGINE_SPACE = colour.ColourSpace((colour.power_curve(2),), XYZ_TO_SRGB * _XYZ_RANGE)
_DEFLATE_LIMIT = 1032
_LOST_DATA = re.compile("premature end|Huffman|instead of RST", re.IGNORECASE)
_FILLER = 128  # the grey that libjpeg puts in place of missing data
_PROBES, _SHADOW = 200, 38
_PNG_UNIT = 100_000
_MAKE, _MODEL, _ORIENTATION, _EXIF, _INTEROPERABILITY = 271, 272, 274, 34665, 40965
_PILLOW_FILES = ("AVIF", "BMP", "GIF", "HEIF", "JPEG", "MPO", "PNG", "PPM", "TIFF", "WEBP")
_PILLOW_MODES = {"1": "L", "P": "RGB", "PA": "RGBA", "RGBX": "RGB", "HSV": "RGB", "YCbCr": "RGB"}
_TIFF_ALPHAS: dict[tuple[int, ...], Any] = {(1,): "premultiplied", (2,): "straight"}
_LIBVIPS_CODECS = ("LZW", "ADOBE_DEFLATE", "DEFLATE", "JPEG")  # which so need no extra


def _read_jpeg(path: Path) -> Raster:
    """Return a JPEG, with the error that its compression added."""
    # Only a warning tells that the data are corrupt, but some cameras' quirks raise one too.
    try:
        with decoding(path, "a JPEG"):
            samples = _pixels(image := _header(path, "jpeg", fail_on="warning"))
    except InputError as error:
        if not error.__cause__ or _LOST_DATA.search(str(error.__cause__)):
            raise
        samples = _pixels(image := _header(path, "jpeg"))
        if (samples[[0, 0, -1, -1], [0, -1, 0, -1]] == _FILLER).all(axis=1).any():
            raise ValueError("its pixels end early") from error
    return replace(_tagged(samples, image, path), loss=_jpeg_loss(path, samples))


def _jpeg_loss(path: Path, samples: Array) -> float:
    """Return the RMS error of each channel, as a share of the encoded range.

    Coarse quantisation costs more the more fine detail a picture has, and subsampled chroma costs
    in step with its fine colour detail. The constants were fitted to 160 encodes of CAVE's scenes.
    """
    step, subsampled = _jpeg_coding(path)
    detail, colour_detail = _detail(samples)
    rounding, quantisation = 0.54, 0.167 * step**0.47 * detail**0.64
    return hypot(rounding, quantisation, 0.93 * colour_detail * subsampled) / 255


def _detail(samples: Array) -> tuple[float, float]:
    """Return the mean change over two pixels, and its part in colour, outside the deep shadows."""
    rows, columns = (1 + size // _PROBES for size in samples.shape[:2])
    probe = samples[::rows, :, :3]
    before, after = (part[:, ::columns].astype(float) for part in (probe[:, :-2], probe[:, 2:]))
    changes = (after - before)[(after + before).mean(axis=2) > 2 * _SHADOW]
    if not changes.size:
        return 1, 0
    in_colour = changes - changes.mean(axis=1, keepdims=True)
    return float(np.abs(changes).mean()), float(np.abs(in_colour).mean())


def _jpeg_coding(path: Path) -> tuple[float, bool]:
    """Return the geometric mean of the quantisation steps, and whether chroma is subsampled."""
    from PIL.JpegImagePlugin import JpegImageFile

    quiet = warnings.catch_warnings(action="ignore")  # about EXIF, which is not needed here
    with quiet, suppress(OSError, SyntaxError, KeyError), JpegImageFile(path) as image:
        steps = np.clip([image.quantization[table] for *_, table in image.layer], 1, None)
        return float(np.exp(np.log(steps).mean())), len({part[1:3] for part in image.layer}) > 1
    return 1, False


def _read_png(path: Path) -> Raster:
    """Return a PNG with what its chunks state, in the specification's order of precedence."""
    image, chunks = _header(path, "png"), _png_chunks(path)
    if _field(image, "interlaced"):  # libvips would start its pool
        samples = _through_opencv(path)  # grey with alpha comes as RGBA
        samples = samples[..., ::3] if image.bands == 2 else samples[..., : image.bands]
    else:
        samples = _pixels(image)
    stored, depth = _tagged(samples, image, path), 8 * samples.itemsize
    if depth == 16 and 8 <= (bits := min(chunks.get(b"sBIT") or [16])) < 16:
        stored = replace(stored, saturation=(2**bits - 1) << (16 - bits))
    if b"cICP" in chunks:
        primaries, transfer, _, is_full_range = chunks[b"cICP"]
        coded = colour.from_code_points(primaries, transfer, str(path))
        stored = replace(stored, space=coded, profile=None)
        return stored if is_full_range else stored.in_narrow_range(depth)
    points = [point / _PNG_UNIT for point in struct.unpack(">8I", chunks.get(b"cHRM", bytes(32)))]
    gamma = int.from_bytes(chunks.get(b"gAMA", b"")) / _PNG_UNIT
    space = stored.space or (colour.SRGB if b"sRGB" in chunks else colour.from_gamma(gamma, points))
    return replace(stored, space=space)


def _png_chunks(path: Path) -> dict[bytes, bytes]:
    """Return the small chunks about colour that come before the pixels."""
    chunks = {}
    with path.open("rb") as file:
        file.seek(8)
        while len(head := file.read(8)) == 8 and head[4:] != b"IDAT":
            size = int.from_bytes(head[:4])
            if head[4:] in (b"cICP", b"sRGB", b"gAMA", b"cHRM", b"sBIT") and size <= 32:
                chunks[head[4:]], size = file.read(size), 0
            file.seek(size + 4, 1)
    return chunks


def _read_gif(path: Path) -> Raster:
    """Return a GIF's first picture."""
    return _tagged(_pixels(image := _header(path, "gif")), image, path)


def _read_webp(path: Path) -> Raster:
    """Return a WebP's first picture. libvips would start its pool, and OpenCV 4.10 refuses some."""
    from PIL import Image

    image = _header(path, "webp")
    with Image.open(path) as picture:
        samples = np.array(picture.convert("RGBA" if image.bands == 4 else "RGB"))
    stored = _tagged(samples, image, path)
    return stored if b"VP8L" in first_bytes(path, 2**14) else replace(stored, loss=TYPICAL_LOSS)


def _read_avif(path: Path) -> Raster:
    """Return the main picture at its full depth. libheif turns it upright."""
    image = _header(path, "heif")
    if b"avis" in first_bytes(path)[8:]:
        caveat(f"{path} is an animation, and only its main picture is read.")
    samples, bits = _pixels(image), _field(image, "bits-per-sample", 8)
    samples >>= 8 * samples.itemsize - bits
    return _with_boxes(_tagged(samples, image, path), bits, path)


def _read_heic(path: Path) -> Raster:
    """Return the main picture at its full depth. libheif turns it upright."""
    from PIL import Image

    # pi-heif gets no more releases. Its maintained twin is GPL, so is used only if installed.
    binding = "pillow_heif" if find_spec("pillow_heif") else "pi_heif"
    libheif = require(binding, extra="heic", purpose=f"Reading {path} without pillow-heif")
    image = libheif.open_heif(path, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    check_size(str(path), image.size[1], image.size[0], 3)
    _mention_others(path, len(image))
    (exif := Image.Exif()).load(image.info.get("exif") or b"")
    stored = Raster(
        samples=np.atleast_3d(np.array(image)),  # A view would not keep libheif's memory alive.
        alpha="straight" if image.has_alpha else "none",
        camera_name=full_camera_name(exif.get(_MAKE), exif.get(_MODEL)),
    )
    return _with_boxes(stored, image.info["bit_depth"], path)


def _read_bmp(path: Path) -> Raster:
    """Return a BMP. OpenCV misreads those with bit masks or with OS/2's palette."""
    from PIL import BmpImagePlugin

    with BmpImagePlugin.BmpImageFile(path) as image:
        check_length(path, image.height * image.width // _DEFLATE_LIMIT)
        palette = np.reshape(image.getpalette() or [], (-1, 3))
        is_grey = palette.size and not np.ptp(palette, axis=1).any()
        return _read_pillow(image.convert("L") if is_grey else image, str(path))


def _read_netpbm(path: Path) -> Raster:
    """Return what machine-vision cameras and dcraw write, with the maximum in its header."""
    samples, start, maximum = _through_opencv(path), first_bytes(path, 4096), None
    # OpenCV itself scales only 8-bit values that are written as text.
    if start.startswith((b"P5", b"P6")) or samples.dtype == np.uint16:
        maximum = int(re.sub(rb"#.*", b"", start).split()[3])
    return Raster(samples=samples, alpha="none", maximum=maximum)


def _through_opencv(path: Path) -> Array:
    """Return any picture that OpenCV reads, as grey, RGB or RGBA."""
    import cv2

    decoded = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if decoded is None:
        raise ValueError("its pixels end early")
    if decoded.ndim == 2:
        return decoded[..., None]
    order = cv2.COLOR_BGR2RGB if decoded.shape[2] == 3 else cv2.COLOR_BGRA2RGBA
    return cv2.cvtColor(decoded, order, dst=decoded)


def _read_exr(path: Path) -> Raster:
    """Return R, G and B if the file has them, and else all its channels in order of name."""
    header, names, size = read_exr_header(path)
    check_size(str(path), *size, len(names))
    layers = [name[:-1] for name in names if name.rpartition(".")[2] == "R"]
    layers = [layer for layer in layers if {f"{layer}G", f"{layer}B"} <= set(names)]
    layers = [layer for layer in layers if not layer or layer.endswith("Combined.")][:1] or layers
    if len(layers) > 1 or "RY" in names:
        raise InputError(
            f"{path} holds several layers or subsampled chroma ({', '.join(names[:9])}). "
            "Save the picture that you mean as plain R, G and B."
        )
    layer = layers[0] if layers else ""
    colours = [layer + channel for channel in "RGB"] if layers else natsorted(set(names) - {"A"})
    planes = read_exr_planes(path)
    # Some writers leave an alpha that they do not use at zero.
    alpha = [name for name in names if name == f"{layer}A" and planes[name].any()]
    space = None
    if layers and "chromaticities" in header:
        matrix = colour.matrix_from_chromaticities(header["chromaticities"])
        # Many writers state the default, Rec. 709, whatever the channels are.
        space = None if (matrix == np.eye(3)).all() else replace(colour.LINEAR, to_srgb=matrix)
    samples = np.dstack([planes[name] for name in colours + alpha])
    return Raster(samples=samples, alpha="premultiplied" if alpha else "none", space=space)


def _read_tiff(path: Path) -> Raster:
    """Return a TIFF's largest picture, with its channels as samples, planes or pages."""
    from bandlift.formats.containers.tiff import main_images, needs_codecs

    with ExitStack() as resources:
        pictures = main_images(container := TIFF.open(path, resources))
        has_mask = any(each.tags["page"].is_mask for each in container.variables.values())
        _mention_others(path, len(pictures) + has_mask, "the largest")
        variable = max(pictures, key=lambda v: prod(v.tags["page"].shaped[2:4]))
        page = variable.tags["page"]
        # A thumbnail that stands before the picture may hold its tags.
        names = "Orientation", "InterColorProfile", "Make", "Model"
        first = page.parent.pages.first.tags
        orientation, profile, *camera = (page.tags.valueof(n) or first.valueof(n) for n in names)
        if (count := prod(variable.shape[: -page.ndim])) > 1 and page.samplesperpixel > 1:
            raise InputError(
                f"{path} holds {count} pictures of {page.samplesperpixel} channels each. "
                "Save the one you mean as a file of its own."
            )
        kind, codec, bits = page.photometric.name, page.compression.name, page.bitspersample
        is_plain, is_packed = kind in ("MINISBLACK", "RGB") and bits >= 8, 8 < bits < 16
        # OpenCV does not say that a fourth sample is alpha.
        unstated = "unstated" if kind == "RGB" and page.samplesperpixel == 4 else "none"
        alpha = _TIFF_ALPHAS.get(tuple(page.extrasamples), unstated)
        is_usual = codec in _LIBVIPS_CODECS and page.samplesperpixel <= 4
        is_usual &= bits <= (8 if codec == "JPEG" else 32)
        if count == 1 and not is_packed and (not is_plain or (is_usual and needs_codecs(page))):
            image = _tiff_header(path, page)
            samples, turned, model = _pixels(image), None, image.interpretation
            if not is_plain:
                alpha = "straight" if image.hasalpha() and image.bands > 1 else "none"
        else:
            samples, turned, model = *_tiff_samples(variable), "rgb"
        return Raster(
            samples=samples,
            orientation=ord(orientation) if isinstance(orientation, bytes) else orientation,
            turned=turned,
            alpha=alpha,
            model=model,
            profile=profile,
            loss=TYPICAL_LOSS if codec == "JPEG" and bits == 8 else 0,
            space=colour.LINEAR if page.description == LINEAR_NOTE else None,
            camera_name=full_camera_name(*camera),
            maximum=2**bits - 1 if is_packed else None,
        )


def read_tiff_by_libvips(path: Path, page: int) -> Array:
    """Return one page as stored. Unlike tifffile, libvips has LZW and JPEG without an extra."""
    with decoding(path, "a TIFF"):
        return _pixels(_header(path, "tiff", page=page))


def _tiff_header(path: Path, page: Any) -> Any:
    """Return libvips' image of a page, unless it is of a kind that libvips would misread."""
    kind = page.photometric.name
    unread = {
        "8-bit Lab": kind == "CIELAB" and page.bitspersample == 8,
        "planar YCbCr": kind == "YCBCR" and page.planarconfig != 1,
        "old-style JPEG": page.compression.name == "OJPEG",
    }
    for words in filter(unread.get, unread):
        raise InputError(f"{path} is in {words}, which is not read. Export it as plain RGB.")
    return _header(path, "tiff", **dict(zip(("page", "subifd"), page.treeindex, strict=False)))


def _tiff_samples(variable: Variable) -> tuple[Array, Array | None]:
    """Return (rows, columns, channels), and for a bare array its other possible arrangement."""
    y, x = variable.axes.index("y"), variable.axes.index("x")
    values = variable[...].astype(variable.dtype.newbyteorder("="), copy=False)
    samples = np.moveaxis(values, (y, x), (0, 1)).reshape(values.shape[y], values.shape[x], -1)
    if variable.tags["kind"] != "shaped" or variable.axes != ("", "y", "x"):
        return samples, None
    # tifffile saves (rows, columns, channels) with a page for each row.
    return (values, samples) if len(values) > values.shape[2] else (samples, values)


def _unchanged_file(image: Any) -> Path | None:
    """Return the file that an image still equals, for the bits and tags that Pillow drops."""
    from PIL import Image

    image.load()
    path = Path(getattr(image, "filename", ""))
    if image.format not in _PILLOW_FILES or not path.is_file():
        return None
    with suppress(OSError), Image.open(path) as fresh:  # Another file may have taken its place.
        fresh.load()
        is_page = fresh.format == "TIFF" and getattr(fresh, "n_frames", 1) > 1
        return None if is_page or _contents(fresh) != _contents(image) else path
    return None


def _contents(image: Any) -> tuple[object, ...]:
    tags = image.info.get("icc_profile"), image.getexif().get(_ORIENTATION)
    return image.mode, image.size, image.getpalette(), tags, image.tobytes()


def _read_pillow(image: Any, name: str) -> Raster:
    """Return a Pillow image, whose array alone would lose its palette, profile and rotation."""
    check_size(name, image.height, image.width, len(image.getbands()))
    exif, profile = image.getexif(), image.info.get("icc_profile")
    if image.format == "AVIF" and not profile:
        caveat(f"Pillow drops an AVIF's colour tag, so {name} is taken as sRGB. Give its path.")
    mode = _PILLOW_MODES.get(image.mode, image.mode)
    if mode in ("L", "RGB") and image.has_transparency_data:
        mode += "A"
    samples = np.atleast_3d(np.asarray(image if mode == image.mode else image.convert(mode)))
    samples = samples.astype(samples.dtype.newbyteorder("="), copy=False)
    if mode == "LAB":  # lightness in 0-255, and two signed bytes
        samples = np.dstack([samples[..., 0] / 2.55, samples[..., 1:].view(np.int8)])
    return Raster(
        samples=samples,
        orientation=exif.get(_ORIENTATION),
        model=mode.lower(),
        profile=profile,
        loss=TYPICAL_LOSS if "jfif" in image.info else 0,
        alpha="premultiplied" if mode[-1] == "a" else "straight" if mode[-1] == "A" else "none",
        space=_pillow_space(exif, image.info, name),
        camera_name=full_camera_name(exif.get(_MAKE), exif.get(_MODEL)),
    )


def _pillow_space(exif: Any, info: dict[str, Any], name: str) -> colour.ColourSpace | None:
    """Return the space that EXIF, a HEIF plug-in or a PNG's chunks state."""
    is_marked = _INTEROPERABILITY in exif.get_ifd(_EXIF)
    if is_marked and colour.ADOBE_RGB_IN_EXIF in exif.get_ifd(_INTEROPERABILITY).values():
        return colour.ADOBE_RGB
    if codes := info.get("nclx_profile"):
        primaries, transfer = codes["color_primaries"], codes["transfer_characteristics"]
        return colour.from_code_points(primaries, transfer, name)
    if "srgb" in info:
        return colour.SRGB
    return colour.from_gamma(info.get("gamma", 0), info.get("chromaticity", ()))


def _header(path: Path, kind: str, fail_on: str = "error", **options: int) -> Any:
    """Return libvips' image of a file, whose pixels are not yet decoded."""
    import pyvips

    pyvips.vips_lib.vips_error_clear()  # or an earlier file's warnings are blamed on this one
    # Given a name, a loader would serve a cached image and take "[...]" for options.
    source = pyvips.Source.new_from_file(os.fsencode(path))
    load = getattr(pyvips.Image, f"{kind}load_source")
    image = load(source, access="sequential", fail_on=fail_on, **options)
    check_size(str(path), image.height, image.width, image.bands)
    if kind in ("png", "jpeg", "gif"):  # None packs pixels tighter than one bit each, deflated.
        check_length(path, image.height * image.width // (8 * _DEFLATE_LIMIT))
    return image


def _field(image: Any, name: str, default: Any = None) -> Any:
    return image.get(name) if image.get_typeof(name) else default


def _pixels(image: Any) -> Array:
    """Decode on this thread, as a region does and every other way to the pixels does not."""
    import pyvips

    dtype = pyvips.vimage.FORMAT_TO_TYPESTR[image.format]
    samples = np.empty((image.height, image.width, image.bands), dtype)
    region = pyvips.Region.new(image)
    for rows in row_spans(image.height, samples[0].size, values=_FETCHED_VALUES):
        fetched = region.fetch(0, rows.start, image.width, rows.stop - rows.start)
        samples[rows] = np.frombuffer(fetched, samples.dtype).reshape(samples[rows].shape)
    # Cached operations would keep megabytes of lines for each photo, and none is ever used again.
    cache_size = pyvips.cache_get_max()
    pyvips.cache_set_max(0)
    pyvips.cache_set_max(cache_size)
    return samples


def _tagged(samples: Array, image: Any, path: Path) -> Raster:
    """Return samples with the tags that libvips found."""
    _mention_others(path, _field(image, "n-pages", 1))
    names = "ifd0-Make", "ifd0-Model", "ifd4-InteroperabilityIndex"
    # libvips appends a description in brackets.
    make, model, index = (str(_field(image, f"exif-{n}", "")).partition(" (")[0] for n in names)
    return Raster(
        samples=samples,
        orientation=_field(image, "orientation"),
        model=image.interpretation,
        profile=_field(image, _PROFILE),
        alpha="straight" if image.hasalpha() and samples.shape[2] > 1 else "none",
        space=colour.ADOBE_RGB if index == colour.ADOBE_RGB_IN_EXIF else None,
        camera_name=full_camera_name(make, model),
    )


def _mention_others(path: Path, count: int, which: str = "one") -> None:
    if count > 1:
        caveat(f"{path} holds {count} images, and only {which} is read. Save each as its own file.")


def _with_profile(stored: Raster, hints: Hints) -> Raster:
    """Return samples with their profile's space, converted if only a colour engine reads it."""
    profile, is_rgb = stored.profile or b"", stored.model not in _NOT_RGB
    if is_rgb:
        # A profile that is left over from before a conversion describes nothing.
        if (described := profile[16:20]) in (b"CMYK", b"Lab ") or not profile:
            return stored
        space = colour.from_profile(profile, hints.name)
        colours = stored.samples.shape[2] - (stored.alpha != "none")
        fits_engine = stored.samples.dtype.kind == "u" and (colours == 3) == (described == b"RGB ")
        if space or not fits_engine or hints.encoding == "linear":
            return replace(stored, space=space or stored.space)
    if hints.encoding == "linear" or hints.has_levels:
        raise InputError(
            f"{hints.name} is in CMYK or Lab, or has a profile of look-up tables, so its values "
            "are not counts. Give no levels or encoding, or export it as untagged RGB."
        )
    with decoding(hints.name, "a picture with a sound profile"):
        return Raster(
            samples=_through_colour_engine(stored),
            alpha="none" if stored.alpha == "none" else "straight",
            space=replace(_ENGINE_SPACE, is_exact=colour.is_ours(profile)),
            loss=max(stored.loss, 0.3 / 255),
            clipped=_clipped(stored),
            camera_name=stored.camera_name,
        )


def _clipped(stored: Raster) -> Array:
    """Return the pixels that the file could make no brighter in some channel."""
    colours = stored.samples[..., : None if stored.alpha == "none" else -1]
    if stored.model == "cmyk":
        return np.asarray((colours[..., 3] == 0) & (colours[..., :3] == 0).any(axis=2))
    top = stored.maximum or (100 if colours.dtype.kind == "f" else np.iinfo(colours.dtype).max)
    return np.asarray((colours[..., : 1 if stored.model in _NOT_RGB else 3] >= top).any(axis=2))


def _through_colour_engine(stored: Raster) -> Array:
    """Return CMYK, Lab or a profile of look-up tables as 16-bit XYZ with a square-root curve."""
    import pyvips

    image = pyvips.Image.new_from_array(np.ascontiguousarray(stored.samples))
    alpha = None if stored.alpha == "none" else image[image.bands - 1]
    colours = image if alpha is None else image[: image.bands - 1]
    if stored.model.startswith("lab"):
        xyz = colours.copy(interpretation=stored.model).colourspace("xyz")
    else:
        if stored.maximum:
            colours = (colours * (65535 / stored.maximum) + 0.5).cast("ushort")
        colours = colours.copy(interpretation="cmyk" if stored.model == "cmyk" else "multiband")
        if stored.profile:
            colours.set_type(pyvips.GValue.blob_type, _PROFILE, stored.profile)
        fallback = "cmyk" if stored.model == "cmyk" else "srgb"
        xyz = colours.icc_import(embedded=True, input_profile=fallback, pcs="xyz")
    coded = ((xyz > 0).ifthenelse(xyz, 0) / (100 * _XYZ_RANGE)) ** 0.5 * 65535 + 0.5
    coded = coded if alpha is None else coded.bandjoin((alpha != 0).ifthenelse(65535, 0))
    return _pixels(coded.cast("ushort"))


# The boxes of AVIF and HEIC (ISO/IEC 23008-12). libvips, Pillow, OpenCV and imagecodecs all decode
# AVIF without telling its colour space. Only optional libraries do.


_SEQUENCE_HEADER = 1
_ROOM_FOR_HEADER = 256
_MONOCHROME = 0x10
_NCLX = struct.Struct(">3HB")
_UNSTATED = _NCLX.pack(*[colour.UNSPECIFIED] * 3, 0x80)


class _Bits:
    """Reads big-endian fields of any width."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def take(self, width: int) -> int:
        start, self._at = self._at, self._at + width
        if self._at > 8 * len(self._data):
            raise ValueError("a header ends early")
        covering = int.from_bytes(self._data[start // 8 : -(-self._at // 8)])
        return covering >> (-self._at % 8) & ((1 << width) - 1)


def _with_boxes(stored: Raster, bits: int, path: Path) -> Raster:
    """Return the main picture with its own tags, and not a thumbnail's, alpha's or gain map's."""
    with path.open("rb") as file:
        meta = {}
        for kind, length in _walk(file):
            if kind == b"meta":
                meta = dict(_boxes(file.read(length)[4:]))
            elif kind == b"mdat":
                check_length(path, file.tell() + length)  # libheif leaves missing tiles blank
        main = int.from_bytes(meta.get(b"pitm", b"")[4:])
        links = _links(meta.get(b"iref", b""), main)
        # A grid may leave it to its tiles to state the colour.
        items = [main, links.get(b"dimg", main)]
        properties = [box for item in items for box in _properties(meta.get(b"iprp", b""), item)]
        colours = {body[:4]: body[4:] for kind, body in reversed(properties) if kind == b"colr"}
        primaries, transfer, _, full_range = _NCLX.unpack_from(colours.get(b"nclx", _UNSTATED))
        coding = dict(properties).get(b"av1C")
        if coding and primaries == transfer == colour.UNSPECIFIED:
            file.seek(_offset(meta[b"iloc"], items[-1]))
            stated = _av1_colour(file.read(_ROOM_FOR_HEADER))
            if not (stated or colours):
                caveat(f"{path} has no colour tag that is read, so it is taken as sRGB.")
            primaries, transfer, full_range = stated or (primaries, transfer, full_range)
    profile = colours.get(b"prof") or colours.get(b"rICC")
    stored = replace(stored, maximum=2**bits - 1, profile=profile, loss=TYPICAL_LOSS)
    if coding and coding[2] & _MONOCHROME and not full_range:  # libheif widens only colour
        stored = stored.in_narrow_range(bits)
    if not (stored.profile or primaries == transfer == colour.UNSPECIFIED):
        stored = replace(stored, space=colour.from_code_points(primaries, transfer, str(path)))
    is_premultiplied = b"prem" in links and stored.alpha != "none"
    return replace(stored, alpha="premultiplied") if is_premultiplied else stored


def _walk(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Yield each box's type and length, with the file at the start of its contents."""
    while len(head := file.read(8)) == 8:
        size = int.from_bytes(head[:4])
        length = int.from_bytes(file.read(8)) - 16 if size == 1 else size - 8
        # Phones append other data after the last box.
        if length < 0 or not head[4:].strip().isalnum():
            return
        end = file.tell() + length
        yield head[4:], length
        file.seek(end)


def _boxes(data: bytes) -> list[tuple[bytes, bytes]]:
    file = io.BytesIO(data)
    return [(kind, file.read(length)) for kind, length in _walk(file)]


def _links(iref: bytes, item: int) -> dict[bytes, int]:
    """Return the first item that one refers to, by the type of reference."""
    layout = struct.Struct(">I2xI" if any(iref[:1]) else ">H2xH")
    links = ((kind, *layout.unpack_from(body.ljust(10))) for kind, body in _boxes(iref[4:]))
    return {kind: int(target) for kind, source, target in links if source == item}


def _properties(iprp: bytes, item: int) -> Iterator[tuple[bytes, bytes]]:
    boxes = _boxes(iprp)
    pool = _boxes(dict(boxes).get(b"ipco", b""))
    for bits in (_Bits(body) for kind, body in boxes if kind == b"ipma"):
        version, flags = bits.take(8), bits.take(24)
        for _ in range(bits.take(32)):
            owner = bits.take(32 if version else 16)
            for _ in range(bits.take(8)):
                _is_essential, index = bits.take(1), bits.take(15 if flags & 1 else 7)
                if owner == item and index:
                    yield pool[index - 1]


def _offset(iloc: bytes, item: int) -> int:
    """Return where an item's data start."""
    bits = _Bits(iloc)
    version, _flags = bits.take(8), bits.take(24)
    offset_width, length_width, base_width, index_width = (8 * bits.take(4) for _ in range(4))
    id_width = 32 if version == 2 else 16
    for _ in range(bits.take(id_width)):
        owner = bits.take(id_width)
        bits.take(32 if version else 16)  # the construction method and data reference
        base = bits.take(base_width)
        for _ in range(bits.take(16)):
            bits.take(index_width if version else 0)
            offset, _length = bits.take(offset_width), bits.take(length_width)
            if owner == item:
                return base + offset
    raise ValueError("its main picture has no data")


def _av1_colour(data: bytes) -> tuple[int, int, int] | None:
    """Return the primaries, transfer and range of a still picture (AV1 specification, 5.5)."""
    take = _Bits(data.removeprefix(b"\x12\x00")).take  # a temporal delimiter may come first
    if take(8) >> 3 != _SEQUENCE_HEADER:
        return None
    while take(8) & 0x80:  # the header's size
        pass
    profile, _is_still, is_reduced = take(3), take(1), take(1)
    if not is_reduced:
        return None
    take(5)  # the level
    take(take(4) + take(4) + 2)  # the frame's size
    take(6)  # coding tools
    take(take(1) and profile == 2)  # the bit depth
    take(profile != 1)  # monochrome
    primaries, transfer, _ = [take(8) for _ in range(3)] if take(1) else [colour.UNSPECIFIED] * 3
    return primaries, transfer, take(1)


# Each format, with how a file of it starts and its reader. Makers' raw files go by their names.
_FORMATS = {
    "jpeg": (rb"\xff\xd8\xff", _read_jpeg),
    "png": (rb"\x89PNG", _read_png),
    "gif": (rb"GIF8", _read_gif),
    "webp": (rb".{8}WEBP", _read_webp),
    "tiff": (rb"II[*+]\0|MM\0[*+]", _read_tiff),
    "exr": (rb"v/1\x01", _read_exr),
    "avif": (rb".{4}ftyp(.{4})*avi[fs]", _read_avif),
    "heic": (rb".{4}ftyp(he|mif1|msf1)", _read_heic),
    "bmp": (rb"BM", _read_bmp),
    "netpbm": (rb"P[1-6Ff]", _read_netpbm),
    "npy": (rb"\x93NUMPY", _read_npy),
}
