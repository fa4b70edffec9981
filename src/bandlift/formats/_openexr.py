"""Reading OpenEXR files, which hold both photos and cubes."""

import io
import threading
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from bandlift.errors import require

_REDIRECTING = threading.Lock()


def read_header(path: Path) -> tuple[dict[str, Any], list[str], tuple[int, int]]:
    """Return a file's attributes, its channels' names, and its (rows, columns)."""
    header = dict(_library(path).File(str(path), header_only=True).header())
    (left, top), (right, bottom) = (corner.tolist() for corner in header["dataWindow"])
    names = [channel.name for channel in header["channels"]]
    return header, names, (bottom - top + 1, right - left + 1)


def read_planes(path: Path) -> dict[str, Any]:
    """Return each channel's pixels."""
    # The library reports damaged pixels by printing, and standard output is for results.
    with _REDIRECTING, redirect_stdout(io.StringIO()):
        file = _library(path).File(str(path), separate_channels=True)
    if not file.parts:
        raise ValueError("its pixels cannot be decoded")
    return {name: channel.pixels for name, channel in file.channels().items()}


def _library(path: Path) -> Any:
    return require("OpenEXR", extra="exr", purpose=f"Reading {path}")
