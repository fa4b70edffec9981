"""Ordinary pictures: writing renders, figures and animations, and reading counts.

Nothing is written through libvips, whose writers hang in a forked process.
"""

import io
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from bandlift._aliases import Array, Bytes, Floats, PathLike
from bandlift._limits import check_size
from bandlift._strips import row_spans
from bandlift.errors import InputError
from bandlift.formats import ANIMATIONS
from bandlift.formats._opening import decoding, first_bytes
from bandlift.formats._output import atomic_output
from bandlift.formats._photos import LINEAR_NOTE, read_stored
from bandlift.formats.containers.contents import Plane
from bandlift.sensors._colorimetry import CIELAB, ICC_WHITE, SRGB, OutputSpace, encode_srgb

_DEPTHS = {".png": (8, 16), ".jpg": (8,), ".jpeg": (8,), ".tif": (8, 16, 32), ".tiff": (8, 16, 32)}
_VECTOR_FIGURES = (".pdf", ".svg", ".eps")
_LINEAR_GAMMA = (100_000).to_bytes(4)
_PNG_HEADER_BYTES = 33
_CURVE_POINTS = 1024
_DATE = (2026, 1, 1, 0, 0, 0)  # fixed, so that the same picture is always the same file


def write_picture(
    values: Array,
    path: PathLike,
    *,
    overwrite: bool = False,
    bits: int = 8,
    linear: bool = False,
    space: OutputSpace = SRGB,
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
        space: What three channels of integers that are not linear mean. Its profile is embedded.
            For CIELAB, the values are L*, a* and b*.
        quality: Of a JPEG, 1-100.
    """
    suffix = _suffix(path, _DEPTHS)
    values = np.atleast_3d(values)
    is_tiff, channels = suffix.startswith(".tif"), values.shape[2]
    if bits not in _DEPTHS[suffix] or not (is_tiff or channels in (1, 3)):
        raise InputError(f"{path} cannot hold {channels} channels of {bits} bits. Write a .tif.")
    if linear and suffix.startswith(".jp"):
        raise InputError(f"{path} is a JPEG, which cannot hold linear values. Write a .tif.")
    profile = icc_profile(space) if channels == 3 and bits < 32 and not linear else None
    is_lab = space is CIELAB
    samples = np.asarray(values, np.float32) if bits == 32 else _quantised(values, bits, is_lab)
    samples = samples[..., 0] if channels == 1 else samples
    with _encoding(path, overwrite) as file:
        if is_tiff:
            _save_tiff(file, samples, profile, linear=linear, is_lab=is_lab)
        elif suffix == ".png":
            _save_png(file, samples, profile, linear=linear)
        else:
            from PIL import Image

            image = Image.fromarray(samples)
            subsampling = "4:4:4" if quality >= 90 else "4:2:0"
            image.save(file, "JPEG", quality=quality, subsampling=subsampling, icc_profile=profile)


def master_bits(path: Path, space: OutputSpace, bits: int | None) -> int:
    """Return the depth for a colour picture, or refuse a file that cannot hold it."""
    suffix = _suffix(path, _DEPTHS)
    is_tiff = suffix.startswith(".tif")
    if bits is None:
        bits = 16 if is_tiff or (suffix == ".png" and space is not SRGB) else 8
    if space is CIELAB and not (is_tiff and bits == 16):
        raise InputError(f"{path} cannot hold CIELAB. Write a .tif of 16 bits.")
    if bits not in (8, 16) or bits not in _DEPTHS[suffix]:
        raise InputError(f"{path} cannot hold {bits} bits. Write 8, or 16 in a .tif or .png.")
    return bits


def write_values(values: Floats, path: PathLike, *, overwrite: bool = False) -> None:
    """Write linear values as they are, in a float TIFF or an NPY file."""
    if _suffix(path, (".tif", ".tiff", ".npy")) != ".npy":
        write_picture(values, path, overwrite=overwrite, bits=32, linear=True)
        return
    with _encoding(path, overwrite) as file:
        np.save(file, values)


def write_simulated(
    photo: Floats,
    path: PathLike,
    *,
    is_srgb: bool,
    bits: int | None = None,
    overwrite: bool = False,
) -> float:
    """Write a linear photo so that `open_photo` reads it back, and return the share clipped."""
    suffix = _suffix(path, (*_DEPTHS, ".npy"))
    if suffix == ".npy":
        write_values(photo, path, overwrite=overwrite)
        return 0.0
    bits = bits or max(_DEPTHS[suffix])
    is_encoded = is_srgb and bits < 32
    values = encode_srgb(photo) if is_encoded else photo
    write_picture(values, path, overwrite=overwrite, bits=bits, linear=not is_encoded)
    return 0.0 if bits == 32 else float(np.atleast_3d((photo < 0) | (photo > 1)).any(axis=2).mean())


def write_figure(figure: Any, path: PathLike, *, overwrite: bool = False) -> None:
    """Save a matplotlib figure, in the format that the suffix names."""
    is_vector = _suffix(path, (*_DEPTHS, ".webp", *_VECTOR_FIGURES)) in _VECTOR_FIGURES
    options = {} if is_vector else {"pil_kwargs": {"icc_profile": icc_profile(SRGB)}}
    with atomic_output(path, overwrite=overwrite) as scratch:
        figure.savefig(scratch, **options)


def write_animation(
    frames: Iterable[Bytes], path: PathLike, *, fps: float, overwrite: bool = False
) -> None:
    """Write uint8 (rows, columns, 3) frames of sRGB as a looping GIF or WebP."""
    from PIL import Image

    suffix = _suffix(path, ANIMATIONS)
    if not fps > 0:
        raise InputError(f"The frame rate of {path} must be above zero, not {fps}.")
    with _encoding(path, overwrite) as file:
        images = [Image.fromarray(frame) for frame in frames]
        if len({image.size for image in images}) != 1:
            raise InputError(f"{path} needs at least one frame, and all of one size.")
        options = {"duration": round(1000 / fps), "loop": 0, "icc_profile": icc_profile(SRGB)}
        images[0].save(file, suffix[1:], save_all=True, append_images=images[1:], **options)


@contextmanager
def _encoding(path: PathLike, overwrite: bool) -> Iterator[io.BytesIO]:
    """Yield a buffer to save as the output. Libraries that write files can miss a full disk."""
    with atomic_output(path, overwrite=overwrite) as scratch:
        yield (file := io.BytesIO())
        scratch.write_bytes(file.getbuffer())


def _quantised(values: Array, bits: int, is_lab: bool) -> Array:
    samples = np.empty(values.shape, f"u{bits // 8}")
    for rows in row_spans(len(values), values[0].size):
        strip = np.nan_to_num(values[rows].astype(np.float32))
        if is_lab:  # TIFF keeps L* in 0-100 unsigned, and a* and b* in signed steps of 1/256.
            samples[rows, :, 0] = np.rint(strip[..., 0].clip(0, 100) * 655.35)
            samples.view("i2")[rows, :, 1:] = np.rint(256 * strip[..., 1:]).clip(-32768, 32767)
        else:
            samples[rows] = np.rint(strip.clip(0, 1) * (2**bits - 1))
    return samples


def _save_tiff(
    file: io.BytesIO, samples: Array, profile: bytes | None, *, linear: bool, is_lab: bool
) -> None:
    """Write one page, in which no channel is taken for alpha."""
    import tifffile

    channels = np.atleast_3d(samples).shape[2]
    tifffile.imwrite(
        file,
        samples,
        photometric="cielab" if is_lab else "rgb" if channels == 3 else "minisblack",
        planarconfig="contig" if channels > 1 else None,
        extrasamples=None if channels in (1, 3) else [0] * (channels - 1),
        description=LINEAR_NOTE if linear else None,
        iccprofile=profile,
        metadata=None,
    )


def _save_png(file: io.BytesIO, samples: Array, profile: bytes | None, *, linear: bool) -> None:
    import cv2  # Pillow cannot write 16-bit colour.

    is_done, encoded = cv2.imencode(".png", samples[..., ::-1] if samples.ndim == 3 else samples)
    if not is_done:
        raise OSError("it is too large for PNG")
    file.write(encoded.data[:_PNG_HEADER_BYTES])
    if profile or linear:
        chunk = b"iCCPprofile\0\0" + zlib.compress(profile) if profile else b"gAMA" + _LINEAR_GAMMA
        file.write((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4))
    file.write(encoded.data[_PNG_HEADER_BYTES:])


def _suffix(path: PathLike, known: Iterable[str]) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in known:
        raise InputError(f"Cannot tell how to write {path}. End it in one of {', '.join(known)}.")
    return suffix


@cache
def icc_profile(space: OutputSpace) -> bytes:
    """Return a display profile of matrix and curves for RGB, or an identity profile for CIELAB.

    It is of version 2.4 (ICC.1:2001-04), which every colour-managed program reads. Its description
    ends in "(bandlift)", by which the photo readers know that no camera's tone curve was applied.
    """
    title = f"{space.title} (bandlift)\0".encode("ascii")
    tags = {
        b"desc": _tag(b"desc", len(title).to_bytes(4) + title + bytes(78)),
        b"cprt": _tag(b"text", b"No copyright, use freely\0"),
        b"wtpt": _tag(b"XYZ ", _fixed(ICC_WHITE)),
    }
    if space.decode is None:
        return _assembled(b"spacLab Lab ", tags | dict.fromkeys((b"A2B0", b"B2A0"), _identity()))
    if isinstance(space.decode, float):
        points = np.array([space.decode * 256])
    else:
        points = 65535 * space.decode(np.linspace(0, 1, _CURVE_POINTS))
    curve = _tag(b"curv", len(points).to_bytes(4) + np.rint(points).astype(">u2").tobytes())
    # Rounding running sums makes the three primaries add up to exactly the white.
    primaries = np.diff(np.rint(65536 * space.to_xyz.cumsum(axis=1)), prepend=0) / 65536
    for channel, xyz in zip((b"r", b"g", b"b"), primaries.T, strict=True):
        tags |= {channel + b"XYZ": _tag(b"XYZ ", _fixed(xyz)), channel + b"TRC": curve}
    return _assembled(b"mntrRGB XYZ ", tags)


def _identity() -> bytes:
    """Return a 16-bit look-up table from three channels to the same three."""
    ramps = [0, 65535] * 3
    corners = np.ravel(list(product((0, 65535), repeat=3)))
    tables = np.array([2, 2, *ramps, *corners, *ramps], ">u2").tobytes()
    return _tag(b"mft2", bytes([3, 3, 2, 0]) + _fixed(np.eye(3)) + tables)


def _tag(kind: bytes, body: bytes) -> bytes:
    return kind + bytes(4) + body


def _fixed(numbers: Floats) -> bytes:
    return np.rint(65536 * numbers).astype(">i4").tobytes()


def _assembled(kinds: bytes, tags: dict[bytes, bytes]) -> bytes:
    """`kinds` is the profile's class, its colour space and its connection space."""
    start = 132 + 12 * len(tags)
    offsets, body = {}, b""
    for data in dict.fromkeys(tags.values()):  # Equal tags share their bytes.
        offsets[data] = start + len(body)
        body += data + bytes(-len(data) % 4)
    header = struct.pack(
        ">I4xI12s6H4s28x12s48x",
        *(start + len(body), 0x02400000, kinds, *_DATE, b"acsp", _fixed(ICC_WHITE)),
    )
    table = (struct.pack(">4sII", name, offsets[data], len(data)) for name, data in tags.items())
    return header + len(tags).to_bytes(4) + b"".join(table) + body


def read_counts(path: PathLike) -> Array:
    """Return a grey or label image as stored, (rows, columns), neither decoded, scaled nor rotated.

    A palette image gives its indices, and grey saved as RGB or with alpha gives the grey.
    """
    samples = _indices(Path(path))
    if samples is None:
        samples = read_stored(Path(path)).samples
    colours = samples[..., : 3 if samples.shape[2] in (3, 4) else 1]
    if samples.shape[2] > 4 or (colours.shape[2] == 3 and np.ptp(colours, axis=2).any()):
        raise InputError(
            f"{path} is in colour, and one value for each pixel is needed. Save it as grey."
        )
    return np.ascontiguousarray(colours[..., 0])


def read_labels(path: PathLike) -> Array:
    """Return a label image or a mask, turned upright by its EXIF tag as a photo is."""
    return read_stored(Path(path)).upright(read_counts(path))


def _indices(path: Path) -> Array | None:
    """Return the values of a picture with a palette or of one bit, which a photo would expand."""
    start = first_bytes(path)
    if start.startswith((b"II", b"MM")):
        from bandlift.formats.containers.tiff import open_tiff, read_page

        with open_tiff(path) as tiff:
            has_palette = tiff.pages.first.photometric.name == "PALETTE"
        return read_page(Plane(path)) if has_palette else None
    is_packed_png = start[1:4] == b"PNG" and (start[25:26] == b"\x03" or start[24:25] == b"\x01")
    if not (is_packed_png or (start.startswith(b"BM") and start[28:29] <= b"\x08")):
        return None
    from PIL import Image

    with decoding(path, "a PNG or BMP"), Image.open(path) as image:
        check_size(str(path), image.height, image.width, 1)
        return np.atleast_3d(np.asarray(image).astype(np.uint8))


# What every saved figure shares: its colour scales, its canvas, and safe text


if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

UNCERTAINTY_COLOURS = "viridis"
ERROR_COLOURS = "magma"

_DOTS_PER_INCH = 160
_MARGIN = 0.12  # inches


def as_text(words: str) -> str:
    """Return a user's words so that Matplotlib neither typesets them as maths nor hides them."""
    return ("\N{ZERO WIDTH SPACE}" if words.startswith("_") else "") + words.replace("$", r"\$")


def report_axis(width: float, height: float) -> "Axes":
    """Return an axis on a new figure of about this many inches. It needs no display."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure = Figure((width, height), dpi=_DOTS_PER_INCH)
    FigureCanvasAgg(figure)
    return figure.add_subplot()


def fitted_figure(ax: "Axes") -> "Figure":
    """Return the axis's figure, cut or grown to leave an even margin round all that is drawn."""
    figure = cast("Figure", ax.figure)
    page = figure.get_tightbbox().padded(_MARGIN)
    inner = ax.get_window_extent().transformed(figure.dpi_scale_trans.inverted())
    figure.set_size_inches(page.width, page.height)
    corner = (inner.x0 - page.x0) / page.width, (inner.y0 - page.y0) / page.height
    ax.set_position((*corner, inner.width / page.width, inner.height / page.height))
    return figure
