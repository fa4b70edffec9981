"""One reader for each kind of file that holds arrays. Cubes, clips, photos and tables interpret it.

A reader says what a file holds, and nothing of what that means::

    with open_container(path) as container:  # any failure in the block names the file
        for name, variable in container.variables.items():
            variable.shape, variable.dtype, variable.axes, variable.tags  # nothing is read yet
            part, values = variable[2:4], variable[...]  # as stored, with no scale applied

| Format | Variables | Axes | Tags |
|---|---|---|---|
| TIFF | One for each series | ``time``, ``channel``, ``z``... | ``page``, ``bits`` |
| Micro-Manager | One | The same | ``bits`` |
| HDF5, netCDF, Zarr | Each array, as ``group/name`` | Dimensions, if named | Attributes |
| MATLAB | Each variable, as ``struct/field`` | Unnamed, in MATLAB's order | None |
| NPY, NPZ | ``data``, or each member | Unnamed | None |
| Video | One | ``time`` | ``transfer``, ``key_frame_bits`` |

A stack of images also lists its `Variable.pages`. A `Plane` has its wavelength, time and exposure,
can be pickled, and is read after the container has closed, by `tiff.read_page`. For single pages
and tags, `tiff.open_tiff` gives tifffile's own object.

A new container is a function ``(path, resources) -> Container`` and a line in `FORMATS`.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from bandlift.formats._opening import check_readable, decoding
from bandlift.formats.containers.contents import Container


@dataclass(frozen=True)
class Format:
    """One kind of file or folder.

    Attributes:
        name: What messages call it.
        suffixes: How its names end, in lower case.
        reader: The module and function that open it, or empty if it can only be a cube.
        cubes: The module of `formats.cubes` that finds a cube in it, and may write one.
        writes: Whether bandlift writes cubes in it.
        lacks: The kinds of storage that it cannot hold.
        is_shared: Whether photos, tables or models come in such files too.
    """

    name: str
    suffixes: tuple[str, ...]
    reader: str
    cubes: str
    writes: bool = True
    lacks: tuple[str, ...] = ()
    is_shared: bool = False

    def open(self, path: Path, resources: ExitStack) -> Container:
        """Open a file that stays open as long as `resources` do. Call it inside `decoding`."""
        module, _, name = self.reader.partition(".")
        container: Container = getattr(import_module(f"{__name__}.{module}"), name)(path, resources)
        return container


_ENVI_SUFFIXES = (".hdr", ".img", ".dat", ".raw", ".bip")
_TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8")
_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4")
FORMATS = (
    ENVI := Format("ENVI", _ENVI_SUFFIXES, "", "envi", lacks=("compressed",)),
    NPZ := Format("NPZ", (".npz",), "arrays.open_npz", "arrays", is_shared=True),
    NPY := Format("NPY", (".npy",), "arrays.open_npy", "arrays", lacks=("compressed",)),
    MATLAB := Format("MATLAB", (".mat",), "arrays.open_matlab", "arrays", is_shared=True),
    TIFF := Format("TIFF", _TIFF_SUFFIXES, "tiff.load", "images", is_shared=True),
    EXR := Format("OpenEXR", (".exr",), "", "images", lacks=("uint16", "float64"), is_shared=True),
    ZARR := Format("Zarr", (".zarr",), "arrays.open_zarr", "arrays"),
    HDF5 := Format("HDF5 or netCDF", _HDF5_SUFFIXES, "arrays.open_hdf5", "arrays", writes=False),
    MICRO_MANAGER := Format("Micro-Manager", (), "tiff.open_acquisition", "arrays", writes=False),
    FOLDER := Format("band folder", ("",), "", "images", is_shared=True),
)
SUFFIXES = ", ".join(kind.suffixes[0] for kind in FORMATS if any(kind.suffixes))
_VIDEOS = (".mkv", ".mp4", ".m4v", ".mov", ".avi", ".webm", ".mpg", ".mpeg", ".mts", ".y4m")
VIDEO = Format("video", _VIDEOS, "video.load", "envi", writes=False)
"""It is never a cube, as ENVI's reader tells anyone who tries."""


def format_of(path: Path) -> Format:
    """Return the format of something that exists. An ENVI data file may have any name."""
    suffix = path.suffix.lower()
    if path.is_dir():
        marked = any((path / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))
        kind = ZARR if marked or suffix in ZARR.suffixes else FOLDER
    else:
        kind = next((k for k in (*FORMATS, VIDEO) if suffix and suffix in k.suffixes), ENVI)
    if kind in (TIFF, FOLDER):
        from bandlift.formats.containers.tiff import acquisition_files

        return MICRO_MANAGER if acquisition_files(path) else kind
    return kind


@contextmanager
def open_container(path: Path) -> Iterator[Container]:
    """Open a file or a folder of any format that has a reader."""
    check_readable(path)
    with decoding(path, "what its name says"), ExitStack() as resources:
        yield format_of(path).open(path, resources)
