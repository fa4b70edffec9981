"""Writing a cube: from memory, strip by strip, or from several processes at once."""

import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bandlift._aliases import Array, PathLike
from bandlift._limits import check_size
from bandlift._strips import regrouped
from bandlift._wavelengths import same_grid
from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.formats._opening import only_looking
from bandlift.formats._output import (
    check_distinct,
    check_free_space,
    check_replaceable,
    staged_output,
)
from bandlift.formats.cubes._record import plain_metadata
from bandlift.formats.cubes._storage import Storage, cast, choose_storage, in_16_bits
from bandlift.formats.cubes._stored import EVERYTHING, Layer, Request, Stored
from bandlift.formats.cubes._table import ENVI, Format, format_to_read, format_to_write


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
    output = _Output.at(path, overwrite, storage)
    plan = output.plan(cube, cube.shape[0])
    arrays = _arrays(cube)

    def filled(name: str, layer: Layer) -> Layer:
        return replace(layer, read=lambda *area: cast(arrays[name][area], layer.dtype, output.path))

    with output.staged() as scratch:
        check_free_space(path, output.size(plan))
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
    with _by_rows(_Output.at(path, overwrite, storage), first, rows, is_shared=False) as writer:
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
        if (
            arrays.keys() != layers.keys()
            or strip.shape[1:] != self._plan.data.shape[1:]
            or not same_grid(strip.wavelengths, np.array(self._plan.grid))
            or any(
                layer.dtype.kind != "f" and not np.can_cast(arrays[name].dtype, layer.dtype)
                for name, layer in layers.items()
            )
        ):
            raise ValueError(f"The strip at row {start} of {self._target} is unlike the first.")
        arrays = {name: cast(arrays[name], layers[name].dtype, self._target) for name in layers}
        self._format.module.write_rows(self._scratch, self._plan, start, arrays)
        with self._written_rows.open("r+b") as marks:
            marks.seek(start)
            marks.write(b"\1" * (stop - start))

    @property
    def _written_rows(self) -> Path:
        """A byte for each row, set once it is written."""
        return self._scratch.with_name(".bandlift-rows")


def staged_cube(
    like: Cube, path: PathLike, *, rows: int, overwrite: bool = False, storage: str = "float32"
) -> AbstractContextManager[RowWriter]:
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
    return _by_rows(_Output.at(path, overwrite, storage), like, rows, is_shared=True)


@contextmanager
def _by_rows(output: "_Output", like: Cube, rows: int, *, is_shared: bool) -> Iterator[RowWriter]:
    path, plan = output.path, output.plan(like, rows)
    is_direct = hasattr(output.format.module, "write_rows") and not output.storage.is_16_bit
    kind = output.format if is_direct else ENVI
    with output.staged(is_shared=is_shared) as scratch:
        spooled = 0 if is_direct else sum(layer.size for layer in plan.layers.values())
        check_free_space(path, output.size(plan) + spooled)
        first = scratch if is_direct else scratch.with_name(".bandlift-strips.hdr")
        chunk_rows = kind.module.create(first, plan, is_direct and output.storage.is_compressed)
        writer = RowWriter(chunk_rows, output.path, first, kind, plan)
        writer._written_rows.write_bytes(bytes(rows))
        yield writer
        if (missing := writer._written_rows.read_bytes().find(0)) >= 0:
            raise ValueError(f"Row {missing} of the {rows} of {path} was never written.")
        kind.module.finish(first, plan)
        if not is_direct:
            with ExitStack() as resources:
                layers = kind.module.load(first, Request(resources)).layers
                writer.storage_error = output.save(scratch, replace(plan, layers=layers))


def cube_files(path: PathLike) -> list[Path]:
    """Return every path that a cube of this name may occupy, the main one first.

    Companions are listed whether or not they exist. A folder is listed as itself.
    """
    path = Path(path)
    if os.path.isdir(path) or (os.path.isfile(path) and not format_to_read(path).writes):  # noqa: PTH112, PTH113
        return [path]
    return _files(format_to_write(path), path)


def check_output(
    path: PathLike,
    *,
    overwrite: bool = False,
    storage: str = "float32",
    inputs: Iterable[PathLike] = (),
) -> None:
    """Refuse, before any long work, a cube that cannot be written or would replace an input."""
    output = _Output.at(path, overwrite, storage)
    check_distinct(output.files(), inputs)
    check_replaceable(output.files, overwrite=overwrite, may_delete=output.may_delete)
    check_companions(output.path)


@only_looking()
def check_companions(path: Path) -> None:
    """Refuse to write a cube if that would delete or orphan a file that another program wrote.

    Permission to overwrite covers only the named file and bandlift's own companions of it.
    """
    find = getattr(format_to_write(path).module, "foreign_files", None)
    for file in find(path) if find else ():
        if file != path:
            raise InputError(
                f"Writing {path} would delete or orphan {file.name}, which bandlift did not write. "
                "Choose another name, or remove that file yourself."
            )


@dataclass(frozen=True)
class _Output:
    path: Path
    format: Format
    storage: Storage
    overwrite: bool

    @classmethod
    def at(cls, path: PathLike, overwrite: bool, storage: str) -> "_Output":
        kind = format_to_write(Path(path))
        return cls(Path(path), kind, choose_storage(storage, kind, Path(path)), overwrite)

    def files(self) -> list[Path]:
        return _files(self.format, self.path)

    def may_delete(self, folder: Path) -> bool:
        test = getattr(self.format.module, "is_only_a_cube", None)
        return test is not None and (not any(folder.iterdir()) or bool(test(folder)))

    @contextmanager
    def staged(self, *, is_shared: bool = False) -> Iterator[Path]:
        with staged_output(
            self.files, overwrite=self.overwrite, may_delete=self.may_delete, is_shared=is_shared
        ) as main:
            check_companions(self.path)
            yield main.with_name(self.path.name)

    def plan(self, like: Cube, rows: int) -> Stored:
        """Describe the cube to come, with layers that cannot be read."""
        check_size(str(self.path), rows, *like.shape[1:])
        layers = {
            name: Layer((rows, a.shape[1], a.shape[2]), self.storage.type_for(a.dtype))
            for name, a in _arrays(like).items()
        }
        return Stored(layers, like.wavelengths, "nm", plain_metadata(like.metadata, self.path))

    def size(self, plan: Stored) -> int:
        """Return the bytes to allow for. Compression is not counted on."""
        widest = 2 if self.storage.is_16_bit else 8
        return sum(a.size // max(1, a.dtype.itemsize // widest) for a in plan.layers.values())

    def save(self, scratch: Path, stored: Stored) -> float | None:
        """Write a whole cube, and return the largest error if it is stored in 16 bits."""
        if not self.storage.is_16_bit:
            self._write(scratch, stored)
            return None
        self._write(scratch, stored := in_16_bits(stored, self.path))
        return float(stored.metadata["storage_error"])

    def _write(self, scratch: Path, stored: Stored) -> None:
        module, compress = self.format.module, self.storage.is_compressed
        if not hasattr(module, "write_rows"):
            module.save(scratch, stored, compress)
            return
        chunk_rows = module.create(scratch, stored, compress)
        for span in stored.data.spans(max(1, stored.data.strip_rows // chunk_rows) * chunk_rows):
            arrays = {name: layer.read(span, EVERYTHING) for name, layer in stored.layers.items()}
            module.write_rows(scratch, stored, span.start, arrays)
        module.finish(scratch, stored)


@only_looking()
def _files(kind: Format, path: Path) -> list[Path]:
    with suppress(OSError):  # A path that cannot be examined is refused when it is written.
        if hasattr(kind.module, "files"):
            return list(kind.module.files(path))
    return [path]


def _arrays(cube: Cube) -> dict[str, Array]:
    flags = None if cube.flags is None else cube.flags[..., None]
    arrays = {"data": cube.data, "std": cube.std, "flags": flags}
    return {name: array for name, array in arrays.items() if array is not None}
