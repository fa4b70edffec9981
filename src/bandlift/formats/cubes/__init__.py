"""Reading any part of a cube as physical values, and writing one whole or in strips.

Each format has a module, as `_stored` describes.
"""

import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, PathLike, Progress, Rectangle, no_progress
from bandlift._caveats import caveat, gathering
from bandlift._limits import check_size
from bandlift._strips import regrouped
from bandlift._wavelengths import describe_grid, same_grid, sorted_grid
from bandlift.cube import Cube, takes_xarray
from bandlift.errors import InputError, require
from bandlift.formats import STORAGES
from bandlift.formats._names import ABSORBANCE, entries
from bandlift.formats._opening import (
    check_readable,
    decoding,
    naming,
    note_input,
    only_looking,
    protecting_inputs,
    refusing,
)
from bandlift.formats._output import (
    check_distinct,
    check_free_space,
    check_replaceable,
    staged_output,
)
from bandlift.formats.containers import ENVI, FOLDER, FORMATS, TIFF, VIDEO, ZARR, Format, format_of
from bandlift.formats.containers.contents import (
    EVERYTHING,
    LooseSelection,
    check_memory,
    check_no_selection,
)
from bandlift.formats.cubes._captures import calibrated, capture_format, white_target
from bandlift.formats.cubes._envi import tiff_header
from bandlift.formats.cubes._stored import (
    NO_DATA,
    Area,
    Layer,
    NotACube,
    Request,
    Scaling,
    Stored,
    foreign_companion,
    plain_metadata,
    resolve_bands,
)
from bandlift.reduction import Reduction

_ABSORBANCE = re.compile(rf"{ABSORBANCE}|(^|, )(abs|od)$", re.IGNORECASE | re.MULTILINE)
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

    def __init__(self, stored: Stored, resources: ExitStack) -> None:
        self._layers = {key: layer.buffered().physical() for key, layer in stored.layers.items()}
        self._order = stored.order
        self._resources = resources.pop_all()
        self.name = str(stored.path)
        self.files = list(dict.fromkeys(stored.files))
        self.shape = (*stored.data.shape[:2], len(stored.order))
        self.dtype = _returned_type(self._layers["data"])
        self.wavelengths = np.array(stored.grid)
        self.metadata = stored.metadata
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
        stored = resolve_bands(stored, wavelengths, relabel=relabel)
        for text in stored.caveats:
            caveat(text)
        return CubeReader(stored, resources)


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


def cube_module(kind: Format) -> Any:
    """Return the module that reads and writes the cubes of a format."""
    return import_module(f"{__name__}._{kind.cubes}")


def format_to_read(path: Path) -> Format:
    """Return the format of a cube. A folder may be a camera's capture."""
    # Where Micro-Manager saves a file for each image, those are band images like any others.
    if (kind := format_of(path)) is FOLDER or (kind is not ZARR and any(path.glob("img_*.tif*"))):
        return capture_format(path) or FOLDER
    return kind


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
    mains = (p for p in paths if p.suffix.lower() == ".hdr" or format_of(p) not in (ENVI, VIDEO))
    return [path for path in mains if _main_file(path) not in paths and is_cube(path)]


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
        beside = (path.with_name(f"{role}_{path.name}") for role in ("DARKREF", "WHITEREF"))
        if "white" in request.references:
            references.pop("white_dark", None)
        if white_reflectance != 1 and "white" not in references:
            raise InputError("white_reflectance is that of a white reference. Give one (--white).")
        if references:
            select = LooseSelection(request.select)
            own = replace(request, variable=None, bands=stored.data.shape[2], select=select)
            opened = {role: _load(f, own) for role, f in references.items() if isinstance(f, Path)}
            panel = white if isinstance(white := references.get("white"), tuple) else None
            with reading(path):
                stored = calibrated(stored, opened, panel, white_reflectance)
        elif path.suffix.lower() in ENVI.suffixes and any(map(os.path.exists, beside)):
            caveat(
                f"{path.name} was read as raw counts, without the references beside it. "
                "Give its folder instead, to get reflectance."
            )
    return replace(stored, caveats=caveats)


def _load(path: Path, request: Request) -> Stored:
    """Open a file with its format's module, and check what its header claims."""
    check_readable(path)
    with reading(path):
        kind = format_to_read(path)
        kind = ENVI if kind is TIFF and tiff_header(path) else kind
        if not kind.reader:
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
            raise foreign_companion(f"The {key} shaped {layer.shape}", path)
    return stored


def reading(name: Path | str) -> AbstractContextManager[None]:
    """Name the cube in any failure."""
    return decoding(name, "the kind of cube that its name says")


def _returned_type(layer: Layer) -> np.dtype[Any]:
    """Return its type in this machine's byte order, with half floats widened."""
    return np.result_type(layer.dtype, np.float32 if layer.dtype.kind == "f" else layer.dtype)


def _as_slice(indices: Array) -> Array | slice:
    """Slices are views, so use one where the indices are evenly spaced and ascending."""
    step = int(indices[1] - indices[0]) if len(indices) > 1 else 1
    if step > 0 and np.all(np.diff(indices) == step):
        return slice(int(indices[0]), int(indices[-1]) + 1, step)
    return indices


# Writing


_BY_ROWS = (ENVI, ZARR)
_WRITTEN_ROWS = ".bandlift-rows"  # a byte for each row, set once it is written


@takes_xarray
def write_cube(
    cube: Cube, path: PathLike, *, overwrite: bool = False, storage: str = "float32"
) -> float | None:
    """Write a cube with its wavelengths, `std`, `flags` and metadata, whole or not at all.

    Args:
        cube: What to write.
        path: Its suffix chooses the format: ``.hdr``, ``.npz``, ``.npy``, ``.mat``, ``.tif``,
            ``.ome.tif``, ``.exr``, ``.zarr``, or none for a folder of band images.
        overwrite: Whether to replace a cube that is there.
        storage: ``"float32"``, ``"float64"``, ``"uint16"`` (scaled, with the largest error in
            ``metadata["storage_error"]``), ``"compressed"`` (float32, losslessly) or
            ``"uint16-compressed"``. Integer counts stay as they are.

    Returns:
        The largest error that 16-bit storage added to a value, or None for any other storage.

    Example:
        >>> cube = Cube(np.full((4, 6, 3), 0.25), [450, 550, 650])
        >>> write_cube(cube, "grey.tif", storage="uint16") < 1e-5
        True
    """
    output = _Output(path, overwrite, storage)
    with output.staged(plan := output.plan(cube, cube.shape[0])) as scratch:
        return output.save(scratch, plan)


def write_strips(
    strips: Iterable[Cube],
    path: PathLike,
    *,
    rows: int,
    overwrite: bool = False,
    storage: str = "float32",
) -> float | None:
    """Write a cube from consecutive strips of rows, so that it may be larger than memory.

    Args:
        strips: From top to bottom. The first gives the layout and metadata. Each is written
            before the next is asked for, so they may share a buffer.
        path: As for `write_cube`.
        rows: The height of the whole cube.
        overwrite: Whether to replace a cube that is there.
        storage: As for `write_cube`.

    Returns:
        The largest error that 16-bit storage added to a value, or None for any other storage.
    """
    check_output(path, overwrite=overwrite, storage=storage)
    strips = iter(strips)
    if (first := next(strips, None)) is None:
        raise InputError(f"There is nothing to write to {path}: the cube has no rows.")
    with staged_cube(first, path, rows=rows, overwrite=overwrite, storage=storage) as writer:
        done = 0
        for strip in regrouped(itertools.chain([first], strips), writer.chunk_rows):
            writer.write_rows(done, strip)
            done += strip.shape[0]
    return writer.storage_error


@dataclass(eq=False)
class RowWriter:
    """Writes rows of a staged cube. It can be pickled, for processes that share its disk.

    Attributes:
        chunk_rows: Each write starts at a multiple of this, and ends at one or at the last row.
        storage_error: Once the cube is published, the largest error that 16-bit storage added to
            a value. It stays None for any other storage.
    """

    chunk_rows: int
    _target: Path
    _scratch: Path
    _format: Format
    _plan: Stored
    storage_error: float | None = None

    def write_rows(self, start: int, strip: Cube) -> None:
        """Write a strip whose top row is `start`. Writing the same rows again does no harm."""
        layers, arrays = self._plan.layers, _layers_of(strip)
        stop, (rows, *_) = start + strip.shape[0], self._plan.data.shape
        if not 0 <= start <= stop <= rows:
            raise ValueError(f"Rows {start} to {stop} are outside the {rows} of {self._target}.")
        if start % self.chunk_rows or (stop % self.chunk_rows and stop != rows):
            raise ValueError(f"Rows {start} to {stop} are not whole chunks of {self.chunk_rows}.")
        counts = [name for name, layer in layers.items() if layer.dtype.kind != "f"]
        if (
            arrays.keys() != layers.keys()
            or strip.shape[1:] != self._plan.data.shape[1:]
            or not same_grid(strip.wavelengths, np.array(self._plan.grid))
            or not all(np.can_cast(arrays[name].dtype, layers[name].dtype) for name in counts)
        ):
            raise ValueError(f"The strip at row {start} of {self._target} is unlike the first.")
        arrays = {name: _cast(arrays[name], layers[name].dtype, self._target) for name in layers}
        cube_module(self._format).write_rows(self._scratch, self._plan, start, arrays)
        with self._scratch.with_name(_WRITTEN_ROWS).open("r+b") as marks:
            marks.seek(start)
            marks.write(b"\1" * (stop - start))


@contextmanager
def staged_cube(
    like: Cube, path: PathLike, *, rows: int, overwrite: bool = False, storage: str = "float32"
) -> Iterator[RowWriter]:
    """Create a cube in a hidden folder, for any processes to fill, and then move it into place.

    It is moved only if the block succeeds and every row was written. ENVI and Zarr are written
    in place. Other formats, and 16-bit storage, whose scale depends on every value, go through a
    scratch ENVI file that this process converts at the end.

    Args:
        like: Any strip of the cube, even of no rows. It gives the layout and metadata.
        path: As for `write_cube`.
        rows: The height of the whole cube.
        overwrite: Whether to replace a cube that is there.
        storage: As for `write_cube`.

    Returns:
        A context manager that yields the writer.
    """
    output = _Output(path, overwrite, storage)
    plan = output.plan(like.window(slice(0)), rows)
    is_direct = output.format in _BY_ROWS and not output.is_16_bit
    kind = output.format if is_direct else ENVI
    with output.staged(plan, is_spooled=not is_direct) as scratch:
        first = scratch if is_direct else scratch.with_name(".bandlift-strips.hdr")
        chunk_rows = cube_module(kind).create(first, plan, is_direct and output.is_compressed)
        writer = RowWriter(chunk_rows, output.path, first, kind, plan)
        (marks := scratch.with_name(_WRITTEN_ROWS)).write_bytes(bytes(rows))
        yield writer
        if (missing := marks.read_bytes().find(0)) >= 0:
            raise ValueError(f"Row {missing} of the {rows} of {path} was never written.")
        cube_module(kind).finish(first, plan)
        if not is_direct:
            with ExitStack() as resources:
                layers = cube_module(kind).load(first, Request(resources)).layers
                writer.storage_error = output.save(scratch, replace(plan, layers=layers))


@protecting_inputs()
def convert_cube(
    source: PathLike,
    output: PathLike,
    *,
    transform: Callable[[Cube], Cube] | None = None,
    reduction: Reduction | None = None,
    storage: str = "float32",
    overwrite: bool = False,
    progress: Progress = no_progress,
    **options: Any,
) -> float | None:
    """Copy a cube to another format, a strip at a time. The source is never replaced.

    Args:
        source: The cube to read, as for `read_cube`.
        output: Where to write it, as for `write_cube`.
        transform: A step that keeps the cube's shape, such as `align_bands`. It takes the whole
            cube in memory, before any reduction.
        reduction: A crop, binning or a choice of bands.
        storage: As for `write_cube`.
        overwrite: Whether to replace a cube that is there.
        progress: Called with the rows done and their total.
        **options: Those of `open_cube`, such as ``wavelengths``, ``dark`` and ``white``.

    Returns:
        The largest error that 16-bit storage added to a value, or None for any other storage.
    """
    reduction = reduction or Reduction()
    with open_cube(source, **options) as reader:
        with naming(source):
            rows, _ = reduction.area(reader.shape)
            Reduction(bands=reduction.bands, resample=reduction.resample).apply(
                Cube([[reader.wavelengths]], reader.wavelengths, metadata=reader.metadata)
            )

        def strips() -> Iterator[Cube]:
            if transform is not None:
                yield transform(reader.window()).window(rows)
                return
            done = 0
            for strip in reader.strips(rows):
                progress(done, rows.stop - rows.start)
                done += strip.shape[0]
                yield strip

        return write_strips(
            reduction.stream(strips(), reader.shape, rows.start),
            output,
            rows=reduction.output_rows(reader.shape),
            overwrite=overwrite,
            storage=storage,
        )


def cube_files(path: PathLike) -> list[Path]:
    """Return every path that a cube of this name may occupy, the main one first.

    Companions are listed whether or not they exist. A folder is listed as itself.
    """
    path = Path(path)
    if os.path.isdir(path) or (os.path.isfile(path) and not format_to_read(path).writes):  # noqa: PTH112, PTH113
        return [path]
    return list(_files(path))


def check_output(
    path: PathLike,
    *,
    overwrite: bool = False,
    storage: str = "float32",
    inputs: Iterable[PathLike] = (),
) -> None:
    """Refuse, before any long work, a cube that cannot be written or would replace an input."""
    output = _Output(path, overwrite, storage)
    check_distinct(output.files(), inputs)
    check_replaceable(output.files, overwrite=overwrite, may_delete=output.may_delete)
    check_companions(output.path)


def check_companions(path: Path) -> None:
    """Refuse to write a cube if that would delete or orphan a file that another program wrote.

    Permission to overwrite covers only the named file and bandlift's own companions of it.
    """
    for file, is_ours in _files(path).items():
        if not is_ours and file != path and os.path.lexists(file):
            raise InputError(
                f"Writing {path} would delete or orphan {file.name}, which bandlift did not write. "
                "Choose another name, or remove that file yourself."
            )


def parse_storage(storage: str) -> tuple[np.dtype[Any], bool, bool]:
    """Return a storage's type of float, whether it is of 16 bits, and whether it is compressed."""
    if storage not in STORAGES:
        raise InputError(f"{storage!r} is not a storage. Choose from {', '.join(STORAGES)}.")
    floats = np.dtype("<f8" if storage == "float64" else "<f4")
    return floats, storage.startswith("uint16"), storage.endswith("compressed")


class _Output:
    """Where and how a cube is to be written."""

    def __init__(self, path: PathLike, overwrite: bool, storage: str) -> None:
        self.path, self.overwrite = Path(path), overwrite
        self.format = kind = _format_to_write(self.path)
        self.floats, self.is_16_bit, self.is_compressed = parse_storage(storage)
        if lacking := next((word for word in kind.lacks if word in storage), None):
            how = lacking if lacking == "compressed" else f"stored as {lacking}"
            raise InputError(
                f"{path} cannot be {how}, which {kind.name} does not allow. "
                "Write .zarr, .tif or .npz, or choose another storage."
            )
        if kind is ZARR:
            require("zarr", extra="zarr", purpose=f"Writing {path}")

    def files(self) -> list[Path]:
        return list(_files(self.path))

    def may_delete(self, folder: Path) -> bool:
        if self.format not in (ZARR, FOLDER):
            return False
        return not any(folder.iterdir()) or cube_module(self.format).is_only_a_cube(folder)

    @contextmanager
    def staged(self, plan: Stored, *, is_spooled: bool = False) -> Iterator[Path]:
        """Yield the scratch path, if the disk has room. Compression is not counted on."""
        widest, layers = 2 if self.is_16_bit else 8, plan.layers.values()
        size = sum(a.size // max(1, a.dtype.itemsize // widest) for a in layers)
        spooled = sum(layer.size for layer in layers) if is_spooled else 0
        with staged_output(self.files, overwrite=self.overwrite, may_delete=self.may_delete) as new:
            check_companions(self.path)
            check_free_space(self.path, size + spooled)
            yield new.with_name(self.path.name)

    def plan(self, like: Cube, rows: int) -> Stored:
        """Describe the cube to come. Only the rows that `like` has can be read."""
        check_size(str(self.path), rows, *like.shape[1:])
        layers = {}
        for name, array in _layers_of(like).items():  # Integer counts stay integers.
            dtype = self.floats if array.dtype.kind == "f" else array.dtype.newbyteorder("<")
            read = partial(_cast, array, dtype, self.path)
            layers[name] = Layer((rows, array.shape[1], array.shape[2]), dtype, read)
        return Stored(layers, like.wavelengths, "nm", plain_metadata(like.metadata, self.path))

    def save(self, scratch: Path, stored: Stored) -> float | None:
        """Write a whole cube, and return the largest error if it is stored in 16 bits."""
        module = cube_module(self.format)
        stored = _in_16_bits(stored, self.path) if self.is_16_bit else stored
        if self.format in _BY_ROWS:
            step = module.create(scratch, stored, self.is_compressed)
            for span in stored.data.spans(max(1, stored.data.strip_rows // step) * step):
                arrays = {name: a.read(span, EVERYTHING) for name, a in stored.layers.items()}
                module.write_rows(scratch, stored, span.start, arrays)
            module.finish(scratch, stored)
        else:
            module.save(scratch, stored, self.is_compressed)
        return float(stored.metadata["storage_error"]) if self.is_16_bit else None


@only_looking()
def _files(path: Path) -> dict[Path, bool]:
    """Return the paths that a cube may occupy, and whether bandlift wrote what is at each."""
    kind = _format_to_write(path)
    with suppress(OSError):  # A path that cannot be examined is refused when it is written.
        header = tiff_header(path) if kind is TIFF else None  # It would spoil a new TIFF.
        return dict(cube_module(kind).files(path)) | ({header: False} if header else {})
    return {path: False}


def _layers_of(cube: Cube) -> dict[str, Array]:
    flags = None if cube.flags is None else cube.flags[..., None]
    arrays = {"data": cube.data, "std": cube.std, "flags": flags}
    return {name: array for name, array in arrays.items() if array is not None}


def _format_to_write(path: Path) -> Format:
    """Return the format that an output's name asks for."""
    for kind in FORMATS:
        if kind.writes and path.suffix.lower() in kind.suffixes:
            return kind
    suffixes = ", ".join(k.suffixes[0] for k in FORMATS if k.writes and k is not FOLDER)
    raise InputError(
        f"{path} names no cube format that bandlift writes. End its name in one of {suffixes}, "
        "or give it no suffix for a folder."
    )


def _cast(values: Array, dtype: np.dtype[Any], path: Path, *area: slice) -> Array:
    """Return some values in C order and of a type, copying only if need be. None may overflow."""
    refusal = f"{path} would hold values too large for {dtype}. Choose the storage float64."
    with refusing(refusal), np.errstate(over="raise"):
        return np.ascontiguousarray(values[area], dtype)


def _in_16_bits(stored: Stored, path: Path) -> Stored:
    """Return a cube scaled to fill uint16, with the largest error in its metadata."""
    layers, metadata = dict(stored.layers), dict(stored.metadata)
    for name, key in (("data", "storage_error"), ("std", "std_storage_error")):
        if name in layers:
            layers[name], error = _quantised(layers[name], path)
            earlier = metadata.get(key)
            metadata[key] = error + (earlier if isinstance(earlier, float) else 0.0)
    return replace(stored, layers=layers, metadata=metadata)


def _quantised(layer: Layer, path: Path) -> tuple[Layer, float]:
    low = high = 0.0  # The range includes zero, so that most cubes need no offset.
    for span in layer.spans():
        values = layer.read(span, EVERYTHING)
        low = min(low, float(np.fmin.reduce(values, axis=None)))
        high = max(high, float(np.fmax.reduce(values, axis=None)))
    scaling = Scaling.spanning(low, high, path)
    dtype = np.dtype("<u2")
    if layer.dtype.kind != "f" and low == 0 and high <= NO_DATA:
        return layer.cast(dtype, path), 0.0
    if layer.dtype.kind != "f" and layer.dtype.itemsize <= 2:
        return layer, 0.0
    # Half a step, and the rounding of the float32 arithmetic that reads it back.
    error = (high - low) * (0.5 / (NO_DATA - 1) + 2 * float(np.finfo(np.float32).eps))
    steps = layer.derived(lambda *area: scaling.quantised(layer.read(*area)), dtype)
    return replace(steps, scaling=scaling), error
