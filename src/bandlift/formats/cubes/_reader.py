"""Opening a cube of any format, and reading any part of it as physical values."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, PathLike, Rectangle
from bandlift._caveats import caveat, gathering
from bandlift._limits import check_size
from bandlift._wavelengths import describe_grid, sorted_grid
from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.formats._opening import accessing, decoding, first_bytes, note_input, only_looking
from bandlift.formats.containers import ENVI, FOLDER, TIFF, VIDEO, ZARR, Format, format_of
from bandlift.formats.containers.contents import (
    EVERYTHING,
    LooseSelection,
    check_memory,
    check_no_selection,
)
from bandlift.formats.containers.names import entries
from bandlift.formats.cubes._captures import (
    calibrated,
    has_references,
    is_multi_lens,
    is_scan_folder,
    white_target,
)
from bandlift.formats.cubes._envi import tiff_header
from bandlift.formats.cubes._stored import (
    Area,
    Bands,
    Layer,
    NotACube,
    Request,
    Scaling,
    Stored,
    cube_module,
    resolve_bands,
)

CAPTURE = Format("capture folder", (), None, "captures", writes=False)
MULTI_LENS = Format("multi-lens capture", (), None, "captures", writes=False)
_ABSORBANCE = re.compile(
    r"absorban[cz]|optical.density|log(10)? ?\(?1 ?/ ?[RT]|-log(10)? ?\(?[RT]|(^|, )(abs|od)$",
    re.IGNORECASE | re.MULTILINE,
)
_TITLE_KEYS = re.compile("title|description|unit|quantity|mode|product", re.IGNORECASE)


class CubeReader:
    """An open cube file. Index it like `Cube.data`, or take a `window`. Safe from any thread.

    Attributes:
        name: What messages call it.
        files: What it reads, for `check_output` to protect.
        shape: (rows, columns, bands).
        dtype: The type of the values that it returns.
        wavelengths: The centre of each band, in nm and ascending.
        metadata: As `Cube.metadata`.
        has_std: Whether the file holds `Cube.std`.
        has_flags: Whether it holds `Cube.flags`.
    """

    def __init__(self, stored: Stored, bands: Bands, resources: ExitStack) -> None:
        self._layers = {key: layer.buffered().physical() for key, layer in stored.layers.items()}
        self._order = bands.order
        self._resources = resources.pop_all()
        self.name = str(stored.path)
        self.files = list(dict.fromkeys(stored.files))
        self.shape = (*stored.data.shape[:2], len(bands.order))
        self.dtype = _returned_type(self._layers["data"])
        self.wavelengths = bands.wavelengths
        self.metadata = bands.metadata
        self.has_std = "std" in stored.layers
        self.has_flags = "flags" in stored.layers

    def __getitem__(self, index: Any) -> Array:
        """Return values. Each axis takes an integer, a slice or a list, independently."""
        parts = list(index) if isinstance(index, tuple) else [index]
        gap = next((at for at, part in enumerate(parts) if part is Ellipsis), len(parts))
        del parts[gap : gap + 1]
        if len(parts) > 3:
            raise IndexError("A cube has three axes: rows, columns and bands.")
        parts[gap:gap] = [EVERYTHING] * (3 - len(parts))
        picks = [np.arange(size)[part] for size, part in zip(self.shape, parts, strict=True)]
        rows, columns, bands = (np.ravel(pick) for pick in picks)
        values = self._gather("data", rows, columns, self._order[bands])
        result: Array = values.reshape([size for pick in picks for size in np.shape(pick)])[()]
        return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[...], dtype=dtype)

    def window(self, rows: slice = EVERYTHING, columns: slice = EVERYTHING) -> Cube:
        """Return a rectangle of the cube, with its `std` and `flags`."""
        area = np.arange(*rows.indices(self.shape[0])), np.arange(*columns.indices(self.shape[1]))
        data = self._gather("data", *area, self._order)
        std = self._gather("std", *area, self._order) if self.has_std else None
        flags = self._gather("flags", *area, np.arange(1))[..., 0] if self.has_flags else None
        return Cube(data, self.wavelengths, std, flags, self.metadata)

    def strips(self, rows: slice = EVERYTHING, columns: slice = EVERYTHING) -> Iterator[Cube]:
        """Yield a rectangle from top to bottom, in strips that suit the file and memory."""
        first, stop, _ = rows.indices(self.shape[0])
        for span in self._layer("data").spans():
            if span.stop > first and span.start < stop:
                yield self.window(slice(max(span.start, first), min(span.stop, stop)), columns)

    def _layer(self, key: str) -> Layer:
        if not self._layers:
            raise ValueError(f"{self.name} has been closed.")
        return self._layers[key]

    def _gather(self, key: str, rows: Array, columns: Array, bands: Array) -> Array:
        layer = self._layer(key)
        with reading(self.name):
            dtype = _returned_type(layer)
            check_memory(len(rows) * len(columns) * len(bands) * dtype.itemsize)
            values = np.empty((len(rows), len(columns), len(bands)), dtype)
            if not values.size:
                return values
            left, right = int(columns.min()), int(columns.max()) + 1
            across, deep = _as_slice(columns - left), _as_slice(bands)
            strips = rows // layer.strip_rows
            for strip in range(strips.min(), strips.max() + 1):
                if (places := np.flatnonzero(strips == strip)).size:
                    top, bottom = int(rows[places].min()), int(rows[places].max()) + 1
                    block = layer.read(slice(top, bottom), slice(left, right))
                    block = block[_as_slice(rows[places] - top)][:, across][..., deep]
                    # MATLAB's order is turned faster in pieces that stay in the cache.
                    step = 8 if block.strides[0] < block.strides[1] else len(columns)
                    for at in range(0, len(columns), step):
                        values[_as_slice(places), at : at + step] = block[:, at : at + step]
        return values

    def close(self) -> None:
        """Release the file."""
        self._layers = {}
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def __repr__(self) -> str:
        rows, columns, bands = self.shape
        grid = describe_grid(self.wavelengths)
        return f"<CubeReader {self.name!r}, {columns}x{rows}, {bands} bands, {grid}>"


def open_cube(
    path: PathLike,
    wavelengths: ArrayLike | None = None,
    *,
    variable: str | None = None,
    relabel: bool = False,
    dark: PathLike | None = None,
    white: PathLike | Rectangle | None = None,
    white_reflectance: float = 1.0,
    unit: str | None = None,
    select: Mapping[str, int] | None = None,
    band_axis: int | None = None,
) -> CubeReader:
    """Open a cube without reading it.

    ENVI, Zarr, NPY, HDF5, netCDF and MATLAB 7.3 are read a part at a time, so they may be larger
    than memory. Other formats are loaded whole when first indexed.

    Args:
        path: A file, either of an ENVI pair, a Zarr store, a capture folder or band images.
        wavelengths: In nm and in the file's order, for a cube that records none.
        variable: Which array to read, in a file that has several.
        relabel: Whether `wavelengths` replace the file's own, to correct them.
        dark: A dark reference to subtract. A capture folder brings its own.
        white: A white reference to divide by, or the (x, y, width, height) of a white panel.
        white_reflectance: That of the white reference, as a fraction.
        unit: ``"absorbance"`` reads absorbance A as 10 ** -A, and ``"percent"`` divides by 100. A
            cube that declares absorbance is refused without one, and ``"fraction"`` overrules that.
        select: An index from 0 for each further axis, such as ``{"time": 0, "z": 2}``.
        band_axis: Which of three unnamed axes has the bands, if their lengths do not tell.

    Returns:
        A reader, to close or to use in a ``with`` block.

    Example:
        >>> from bandlift import write_cube
        >>> write_cube(Cube(np.ones((4, 6, 3)), [450, 550, 650]), "ones.hdr")
        >>> with open_cube("ones.hdr") as reader:
        ...     reader[0, 0].tolist()
        [1.0, 1.0, 1.0]
    """
    if relabel and wavelengths is None:
        raise InputError(f"To relabel {path}, give its right wavelengths with --wavelengths.")
    if band_axis not in (None, 0, 1, 2):
        raise InputError(f"The axis of the bands is 0, 1 or 2, not {band_axis}.")
    count = None if wavelengths is None else len(sorted_grid(wavelengths, str(path))[0])
    given = {"dark": dark and Path(dark), "white": white_target(white, white_reflectance)}
    references: Any = {role: reference for role, reference in given.items() if reference}
    with ExitStack() as resources:
        request = Request(resources, variable, count, references, select or {}, band_axis)
        stored = as_fraction(load_stored(Path(path), request, white_reflectance), unit)
        bands = resolve_bands(stored, wavelengths, relabel=relabel)
        for text in bands.caveats:
            caveat(text)
        return CubeReader(stored, bands, resources)


def read_cube(path: PathLike, wavelengths: ArrayLike | None = None, **options: Any) -> Cube:
    """Read a whole cube.

    Args:
        path: A file, either of an ENVI pair, a Zarr store, a capture folder or band images.
        wavelengths: In nm and in the file's order, for a cube that records none.
        **options: Those of `open_cube`, such as ``variable``, ``dark`` and ``white``.

    Returns:
        The cube, with its scale factors applied, no-data as NaN, and integer counts as they are.
    """
    with open_cube(path, wavelengths, **options) as reader:
        return reader.window()


def as_fraction(stored: Stored, unit: str | None) -> Stored:
    """Return a cube converted from the unit given, and refuse absorbance if none is."""
    titles = [str(text) for key, text in stored.metadata.items() if _TITLE_KEYS.search(key)]
    said = _ABSORBANCE.search("\n".join([stored.titles, *titles, *(stored.band_names or ())]))
    if said and not (unit or stored.is_ours or "references" in stored.metadata):
        raise InputError(
            f"{stored.path} declares absorbance, which is logarithmic. To read it as 10 ** -A, "
            "give `bandlift convert --unit absorbance` (unit= in Python). If it is not "
            "absorbance, give the unit fraction."
        )
    if unit in (None, "fraction"):
        return stored
    if unit not in ("absorbance", "percent"):
        raise InputError(f"The unit of a cube is fraction, percent or absorbance, not {unit!r}.")
    data = stored.data.physical()

    def linear(values: Array, area: Area, is_std: bool) -> Array:
        if unit == "percent":
            return Scaling(0.01).apply(values)
        with np.errstate(over="ignore"):
            passed = 10 ** Scaling(-1).apply(data.read(*area) if is_std else values)
        return passed * math.log(10) * values if is_std else passed

    metadata = {k: v for k, v in stored.metadata.items() if not _ABSORBANCE.search(str(v))}
    metadata |= {"quantity": "reflectance", "read_as": unit}
    return stored.converted(linear, metadata=metadata)


def format_to_read(path: Path) -> Format:
    """Return the format of a cube. A folder may be a camera's capture."""
    if (kind := format_of(path)) is ZARR or not path.is_dir():
        return kind
    return CAPTURE if is_scan_folder(path) else MULTI_LENS if is_multi_lens(path) else FOLDER


@only_looking()
def is_cube(path: PathLike) -> bool:
    """Whether a path holds a cube rather than a photo, table or model, judging by its header."""
    path = Path(path)
    try:
        if not path.is_dir() and not (path.is_file() and path.stat().st_size):
            return False
        with ExitStack() as resources, gathering(quiet=True, alone=True):
            return _load(path, Request(resources)).is_evident
    except (NotACube, OSError):
        return False
    except InputError as error:
        # A fault that our readers name is in a cube. One that a library raises may be in a photo.
        return error.__cause__ is None or not format_to_read(path).is_shared


def cubes_in(folder: PathLike) -> list[Path]:
    """Return each cube in a folder once, in natural order, without companions or hidden files.

    An ENVI pair is listed by its header. Folders within count if they are cubes themselves.
    """
    paths = dict.fromkeys(entries(Path(folder)))

    def is_main(path: Path) -> bool:
        if format_of(path) in (ENVI, VIDEO) and path.suffix.lower() != ".hdr":
            return False
        return _main_file(path) not in paths and is_cube(path)

    return list(filter(is_main, paths))


@only_looking()
def is_part_of_cube(path: Path) -> bool:
    """Whether a file records wavelengths, or is the `std` or `flags` of one that does."""
    for candidate in filter(None, (_main_file(path), path)):
        with suppress(InputError), gathering(quiet=True), open_cube(candidate):
            return True
    return False


def _main_file(path: Path) -> Path | None:
    """Return NAME.hdr for a companion such as NAME.std.hdr, and None for any other name."""
    stem, _, layer = path.stem.rpartition(".")
    return path.parent / (stem + path.suffix) if layer in ("std", "flags") else None


def load_stored(path: Path, request: Request, white_reflectance: float = 1.0) -> Stored:
    """Open a file, calibrated by its own references or by those requested. Keep its caveats."""
    with gathering(quiet=True, alone=True) as caveats:
        stored = _load(path, request)
        references = {**stored.references, **request.references}
        if "white" in request.references:
            references.pop("white_dark", None)
        if white_reflectance != 1 and "white" not in references:
            raise InputError("white_reflectance is that of a white reference. Give one (--white).")
        if references:
            select = LooseSelection(request.select)
            own = replace(request, variable=None, bands=stored.data.shape[2], select=select)
            opened = {role: _load(f, own) for role, f in references.items() if isinstance(f, Path)}
            panel = white if isinstance(white := references.get("white"), tuple) else None
            with reading(str(path)):
                stored = calibrated(stored, opened, panel, white_reflectance)
        elif path.suffix.lower() in ENVI.suffixes and has_references(path):
            caveat(
                f"{path.name} was read as raw counts, without the references beside it. "
                "Give its folder instead, to get reflectance."
            )
    return replace(stored, caveats=[*stored.caveats, *caveats])


def _load(path: Path, request: Request) -> Stored:
    """Open a file with its format's module, and check what its header claims."""
    with accessing(path):
        if not path.is_dir():
            if path.exists() and not path.is_file():
                raise NotACube(f"{path} is a device or a pipe. Save the cube to a file first.")
            first_bytes(path)
    with reading(str(path)):
        kind = format_to_read(path)
        kind = ENVI if kind is TIFF and tiff_header(path) else kind
        if kind.reader is None:
            check_no_selection(path, request.select)
        stored: Stored = cube_module(kind).load(path, request)
    stored = replace(stored, path=path, files=[path, *stored.files])
    for file in stored.files:
        note_input(file)
    check_size(str(path), *stored.data.shape)
    for key, layer in stored.layers.items():
        expected = (*stored.data.shape[:2], 1) if key == "flags" else stored.data.shape
        if layer.dtype.kind not in "fiu":
            raise InputError(f"{path} holds {layer.dtype} values. Save real numbers instead.")
        if layer.shape != expected:
            raise InputError(
                f"The {key} of {path} is shaped {layer.shape}, not {expected}, so it belongs to "
                "another cube. Remove it."
            )
    return stored


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Name the file in any failure."""
    with decoding(name, "the kind of cube that its name says"):
        try:
            yield
        except MemoryError as error:
            raise InputError(
                f"{name} does not fit in memory ({error}). Read it in parts with open_cube, "
                "from ENVI, Zarr, NPY or MATLAB 7.3."
            ) from None
        except PermissionError as error:
            path = error.filename or name
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the file.") from error


def _returned_type(layer: Layer) -> np.dtype[Any]:
    dtype = layer.dtype.newbyteorder("=")
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def _as_slice(indices: Array) -> Array | slice:
    """Slices are views, so use one where the indices are evenly spaced and ascending."""
    step = int(indices[1] - indices[0]) if len(indices) > 1 else 1
    if step > 0 and np.all(np.diff(indices) == step):
        return slice(int(indices[0]), int(indices[-1]) + 1, step)
    return indices
