"""The cube formats. Adding one takes a module and a line in `FORMATS`.

A module has ``load(path, request) -> Stored`` and ``save(path, stored, compress)``. One whose rows
can be written in any order has ``create(path, plan, compress)``, ``write_rows(path, plan, start,
arrays)`` and ``finish(path, plan)`` in place of ``save``. One with companions has ``files(path)``
and ``foreign_files(path)``, and one that is a folder has ``is_only_a_cube(folder)``.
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
        compresses: Whether it has lossless compression.
        scales: Whether it can hold scaled 16-bit values.
        is_shared: Whether photos, tables or models come in such files too.
        library: The optional library that it needs, and the extra that brings it.
    """

    name: str
    module_name: str
    suffixes: tuple[str, ...]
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
FOLDER = Format("band folder", "folder", ("",), is_shared=True)
FORMATS = (
    ENVI,
    Format("NPZ", "npz", (".npz",), is_shared=True),
    Format("NPY", "npy", (".npy",), compresses=False),
    Format("MATLAB", "matlab", (".mat",), is_shared=True),
    TIFF,
    Format("OpenEXR", "exr", (".exr",), scales=False, is_shared=True, library=("OpenEXR", "exr")),
    ZARR,
    FOLDER,
)
SUFFIXES = ", ".join(kind.suffixes[0] for kind in FORMATS if kind is not FOLDER)


def format_to_read(path: Path) -> Format:
    """Return the format of something that exists. An ENVI data file may have any name."""
    if path.is_dir():
        marked = any((path / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))
        return ZARR if marked or path.suffix.lower() == ".zarr" else FOLDER
    files = (kind for kind in FORMATS if kind is not FOLDER)
    return next((kind for kind in files if path.suffix.lower() in kind.suffixes), ENVI)


def format_to_write(path: Path) -> Format:
    """Return the format that an output's name asks for."""
    for kind in FORMATS:
        if path.suffix.lower() in kind.suffixes:
            return kind
    raise InputError(
        f"Cannot tell which cube format {path} should be. End its name in one of {SUFFIXES}, "
        "or give it no suffix for a folder."
    )
