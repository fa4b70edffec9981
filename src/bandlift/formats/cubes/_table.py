"""The cube formats. Adding one takes a module and a line in `FORMATS`.

A module has ``load(path, request) -> Stored`` and, to write, ``save(path, stored, compress)``. One
whose rows can be written in any order has ``create(path, plan, compress)``, ``write_rows(path,
plan, start, arrays)`` and ``finish(path, plan)`` in place of ``save``. One with companions has
``files(path)`` and ``foreign_files(path)``, and one that writes a folder has
``is_only_a_cube(folder)``. One with no suffixes reads the folders that it ``recognises(folder)``.
"""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from bandlift.errors import InputError, require


@dataclass(frozen=True)
class Format:
    """One kind of cube file.

    Attributes:
        name: What messages call it.
        module_name: Its module in this package, imported on first use.
        suffixes: How its files' names end, in lower case.
        writes: Whether bandlift writes it.
        compresses: Whether it has lossless compression.
        scales: Whether it can hold scaled 16-bit values.
        is_shared: Whether photos, tables or models come in such files too.
        library: The optional library that it needs, and the extra that brings it.
    """

    name: str
    module_name: str
    suffixes: tuple[str, ...]
    writes: bool = True
    compresses: bool = True
    scales: bool = True
    is_shared: bool = False
    library: tuple[str, str] | None = None

    @property
    def module(self) -> Any:
        """The module that reads and writes it."""
        if self.library:
            require(self.library[0], extra=self.library[1], purpose=f"A cube in {self.name}")
        return import_module(f"bandlift.formats.cubes._{self.module_name}")


ENVI = Format("ENVI", "envi", (".hdr", ".img", ".dat", ".raw", ".bip"), compresses=False)
TIFF = Format("TIFF", "tiff", (".tif", ".tiff", ".btf"), is_shared=True)
ZARR = Format("Zarr", "zarr_store", (".zarr",), library=("zarr", "zarr"))
CAPTURE = Format("capture folder", "capture", (), writes=False)
FOLDER = Format("band folder", "folder", ("",), is_shared=True)
FORMATS = (
    ENVI,
    Format("NPZ", "npz", (".npz",), is_shared=True),
    Format("NPY", "npy", (".npy",), compresses=False),
    Format("MATLAB", "matlab", (".mat",), is_shared=True),
    TIFF,
    Format("OpenEXR", "exr", (".exr",), scales=False, is_shared=True, library=("OpenEXR", "exr")),
    ZARR,
    Format("HDF5 or netCDF", "hdf5", (".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4"), writes=False),
    CAPTURE,
    Format("multi-lens capture", "multi_lens", (), writes=False),
    FOLDER,
)
SUFFIXES = ", ".join(kind.suffixes[0] for kind in FORMATS if any(kind.suffixes))


def format_to_read(path: Path) -> Format:
    """Return the format of something that exists. An ENVI data file may have any name."""
    if path.is_dir():
        marked = any((path / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))
        if marked or path.suffix.lower() == ".zarr":
            return ZARR
        return next((k for k in FORMATS if not k.suffixes and k.module.recognises(path)), FOLDER)
    files = (kind for kind in FORMATS if kind is not FOLDER)
    return next((kind for kind in files if path.suffix.lower() in kind.suffixes), ENVI)


def format_to_write(path: Path) -> Format:
    """Return the format that an output's name asks for."""
    for kind in FORMATS:
        if kind.writes and path.suffix.lower() in kind.suffixes:
            return kind
    suffixes = ", ".join(k.suffixes[0] for k in FORMATS if k.writes and k is not FOLDER)
    raise InputError(
        f"{path} names no cube format that bandlift writes. End its name in one of {suffixes}, "
        "or give it no suffix for a folder."
    )
