"""Which TIFF pages tifffile decodes by itself."""

from pathlib import Path
from typing import Any

from tifffile import COMPRESSION

from bandlift.errors import require

_BUILT_IN = ("NONE", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "LZMA")


def needs_codecs(page: Any) -> bool:
    """Whether a page is compressed or packed in a way that takes imagecodecs."""
    is_packed = page.bitspersample not in (1, 8, 16, 32, 64)
    return COMPRESSION(page.compression).name not in _BUILT_IN or page.predictor > 2 or is_packed


def require_codecs(page: Any, path: Path) -> None:
    """Say how to install imagecodecs if a page needs it."""
    if needs_codecs(page):
        require("imagecodecs", extra="tiff", purpose=f"Reading {path}")
