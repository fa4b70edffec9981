"""Files that need an optional library, and that several readers share: OpenEXR and TIFF."""

import io
import threading
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from bandlift.errors import require

_BUILT_IN_CODECS = ("NONE", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "LZMA")
_REDIRECTING = threading.Lock()


def read_exr_header(path: Path) -> tuple[dict[str, Any], list[str], tuple[int, int]]:
    """Return an OpenEXR file's attributes, its channels' names, and its (rows, columns)."""
    header = dict(_openexr(path).File(str(path), header_only=True).header())
    (left, top), (right, bottom) = (corner.tolist() for corner in header["dataWindow"])
    names = [channel.name for channel in header["channels"]]
    return header, names, (bottom - top + 1, right - left + 1)


def read_exr_planes(path: Path) -> dict[str, Any]:
    """Return the pixels of each channel of an OpenEXR file."""
    # The library reports damaged pixels by printing, and standard output is for results.
    with _REDIRECTING, redirect_stdout(io.StringIO()):
        file = _openexr(path).File(str(path), separate_channels=True)
    if not file.parts:
        raise ValueError("its pixels cannot be decoded")
    return {name: channel.pixels for name, channel in file.channels().items()}


def _openexr(path: Path) -> Any:
    return require("OpenEXR", extra="exr", purpose=f"Reading {path}")


def needs_codecs(page: Any) -> bool:
    """Whether a TIFF page is compressed or packed in a way that tifffile alone cannot decode."""
    from tifffile import COMPRESSION

    is_packed = page.bitspersample not in (1, 8, 16, 32, 64)
    is_built_in = COMPRESSION(page.compression).name in _BUILT_IN_CODECS
    return is_packed or page.predictor > 2 or not is_built_in
