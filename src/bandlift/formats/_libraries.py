"""Files that need an optional library, and that several readers share: OpenEXR, HDF5, TIFF."""

import io
import threading
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array
from bandlift.errors import require
from bandlift.formats._opening import first_bytes

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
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


def is_hdf5(path: Path) -> bool:
    """Whether a file is HDF5. MATLAB 7.3 is, after 512 bytes of its own."""
    start = first_bytes(path, 520)
    return _HDF5_SIGNATURE in (start[:8], start[512:])


def open_hdf5(path: Path) -> Any:
    """Return an `h5py.File` for reading."""
    return require("h5py", extra="hdf5", purpose=f"Reading {path}").File(path, "r", locking=False)


def hdf5_datasets(root: Any) -> dict[str, Any]:
    """Return every dataset by its path, except MATLAB's own, whose names start with ``#``."""
    names: list[str] = []
    root.visit(names.append)
    items = {name: root[name] for name in names if not name.startswith("#")}
    return {name: item for name, item in items.items() if getattr(item, "shape", None) is not None}


def matlab_class(dataset: Any) -> str:
    """Return a dataset's type in MATLAB, such as ``char``, or ``""`` if MATLAB did not write it."""
    return np.bytes_(dataset.attrs.get("MATLAB_class", "")).decode()


def matlab_values(dataset: Any) -> Array:
    """Load a MATLAB 7.3 variable, with its text decoded and without its axes of length one."""
    values = np.asarray(dataset).T
    if matlab_class(dataset) == "char":
        return np.array(["".join(map(chr, row)).strip() for row in np.atleast_2d(values)]).squeeze()
    if matlab_class(dataset) == "cell":
        return np.array([str(matlab_values(dataset.file[item])) for item in values.ravel()])
    return values.squeeze()


def needs_codecs(page: Any) -> bool:
    """Whether a TIFF page is compressed or packed in a way that tifffile alone cannot decode."""
    from tifffile import COMPRESSION

    is_packed = page.bitspersample not in (1, 8, 16, 32, 64)
    is_built_in = COMPRESSION(page.compression).name in _BUILT_IN_CODECS
    return is_packed or page.predictor > 2 or not is_built_in


def require_codecs(page: Any, path: Path) -> None:
    """Say how to install imagecodecs if a TIFF page needs it."""
    if needs_codecs(page):
        require("imagecodecs", extra="tiff", purpose=f"Reading {path}")
