"""Writing a cube: from memory, strip by strip, from several processes at once, or from a file."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array, PathLike, Progress, no_progress
from bandlift._limits import check_size
from bandlift._strips import regrouped
from bandlift._wavelengths import same_grid
from bandlift.cube import Cube, takes_xarray
from bandlift.errors import InputError, require
from bandlift.formats._opening import only_looking, protecting_inputs
from bandlift.formats._output import (
    check_distinct,
    check_free_space,
    check_replaceable,
    staged_output,
)
from bandlift.formats._suffixes import STORAGES
from bandlift.formats.containers import ENVI, FOLDER, FORMATS, ZARR, Format
from bandlift.formats.containers.contents import EVERYTHING
from bandlift.formats.cubes._reader import format_to_read, open_cube
from bandlift.formats.cubes._stored import (
    Layer,
    Request,
    Scaling,
    Stored,
    cube_module,
    plain_metadata,
)
from bandlift.reduction import Reduction

NO_DATA = 65535
"""What NaN is stored as in 16 bits."""
_BY_ROWS = (ENVI, ZARR)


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
    plan = output.plan(cube, cube.shape[0])
    arrays = _arrays(cube)

    def filled(name: str, layer: Layer) -> Layer:
        return replace(layer, read=lambda *at: _cast(arrays[name][at], layer.dtype, output.path))

    with output.staged(plan) as scratch:
        layers = {name: filled(name, layer) for name, layer in plan.layers.items()}
        return output.save(scratch, replace(plan, layers=layers))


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
        layers, arrays = self._plan.layers, _arrays(strip)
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
        with self._written_rows.open("r+b") as marks:
            marks.seek(start)
            marks.write(b"\1" * (stop - start))

    @property
    def _written_rows(self) -> Path:
        """A byte for each row, set once it is written."""
        return self._scratch.with_name(".bandlift-rows")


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
    plan, is_direct = output.plan(like, rows), output.format in _BY_ROWS and not output.is_16_bit
    kind = output.format if is_direct else ENVI
    with output.staged(plan, is_spooled=not is_direct) as scratch:
        first = scratch if is_direct else scratch.with_name(".bandlift-strips.hdr")
        chunk_rows = cube_module(kind).create(first, plan, is_direct and output.is_compressed)
        writer = RowWriter(chunk_rows, output.path, first, kind, plan)
        writer._written_rows.write_bytes(bytes(rows))
        yield writer
        if (missing := writer._written_rows.read_bytes().find(0)) >= 0:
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
        check_output(output, overwrite=overwrite, storage=storage)
        try:
            rows, _ = reduction.area(reader.shape)
            Reduction(bands=reduction.bands, resample=reduction.resample).apply(
                Cube([[reader.wavelengths]], reader.wavelengths, metadata=reader.metadata)
            )
        except InputError as error:
            raise InputError(f"{source}: {error}") from error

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
    return _files(_format_to_write(path), path)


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


@only_looking()
def check_companions(path: Path) -> None:
    """Refuse to write a cube if that would delete or orphan a file that another program wrote.

    Permission to overwrite covers only the named file and bandlift's own companions of it.
    """
    find = getattr(cube_module(_format_to_write(path)), "foreign_files", None)
    for file in find(path) if find else ():
        if file != path:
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
        if self.is_compressed and not kind.compresses:
            raise InputError(
                f"{path} cannot be compressed, because {kind.name} has no compression. "
                "Write .zarr, .tif or .npz, or choose the storage uint16."
            )
        if (self.is_16_bit or storage == "float64") and not kind.scales:
            raise InputError(
                f"{path} cannot be stored as {storage}, which {kind.name} lacks. "
                "Write .hdr, .zarr or .tif, or choose the storage compressed."
            )
        if kind is ZARR:
            require("zarr", extra="zarr", purpose=f"Writing {path}")

    def files(self) -> list[Path]:
        return _files(self.format, self.path)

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
        """Describe the cube to come, with layers that cannot be read."""
        check_size(str(self.path), rows, *like.shape[1:])
        layers = {}
        for name, array in _arrays(like).items():  # Integer counts stay integers.
            dtype = self.floats if array.dtype.kind == "f" else array.dtype.newbyteorder("<")
            layers[name] = Layer((rows, array.shape[1], array.shape[2]), dtype)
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
def _files(kind: Format, path: Path) -> list[Path]:
    with suppress(OSError):  # A path that cannot be examined is refused when it is written.
        if hasattr(cube_module(kind), "files"):
            return list(cube_module(kind).files(path))
    return [path]


def _arrays(cube: Cube) -> dict[str, Array]:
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


def _cast(values: Array, dtype: np.dtype[Any], path: Path) -> Array:
    """Return C-ordered values of a type, copying only if need be, and never overflowing."""
    try:
        with np.errstate(over="raise"):
            return np.ascontiguousarray(values, dtype)
    except FloatingPointError as error:
        raise InputError(
            f"{path} would hold values too large for {dtype}. Choose the storage float64."
        ) from error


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
    if high - low > float(np.finfo(np.float32).max) / 2:
        raise InputError(
            f"{path} would hold infinite or huge values, which 16 bits cannot. "
            "Set them to NaN, or choose the storage float32."
        )
    dtype = np.dtype("<u2")
    if layer.dtype.kind != "f" and low == 0 and high <= NO_DATA:
        return layer.derived(lambda *at: layer.read(*at).astype(dtype), dtype), 0.0
    if layer.dtype.kind != "f" and layer.dtype.itemsize <= 2:
        return layer, 0.0
    gain = max((high - low) / (NO_DATA - 1), float(np.finfo(np.float32).tiny))

    def read(rows: slice, columns: slice) -> Array:
        steps = np.subtract(layer.read(rows, columns), low, dtype=np.float64)
        steps /= gain
        return np.asarray(np.fmin(np.rint(steps, out=steps), NO_DATA, out=steps), dtype)

    # Half a step, and the rounding of the float32 arithmetic that reads it back.
    error = gain / 2 + 2 * (high - low) * float(np.finfo(np.float32).eps)
    scaling = Scaling(gain if high > low else 1.0, low, NO_DATA)
    return replace(layer, dtype=dtype, read=read, scaling=scaling), error
