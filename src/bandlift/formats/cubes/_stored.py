"""A cube as a file holds it: what each format's module returns, and is given to save.

A module has ``load(path, request) -> Stored`` and, to write, ``save(path, stored, compress)``. One
whose rows can be written in any order has ``create(path, plan, compress)``, ``write_rows(path,
plan, start, arrays)`` and ``finish(path, plan)`` in place of ``save``. One with companions has
``files(path)`` and ``foreign_files(path)``, and one that writes a folder has
``is_only_a_cube(folder)``. `containers.FORMATS` names the module of each format.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array, Floats, Mask, Rectangle
from bandlift._strips import row_spans
from bandlift.errors import InputError
from bandlift.formats.containers import Format
from bandlift.formats.containers.contents import EVERYTHING, STRIP_BYTES, Variable

BUFFER_BYTES = 128 * 2**20


class NotACube(InputError):
    """The file is sound, but holds something else."""


class SeveralCubes(InputError):
    """The user must choose among these arrays."""

    def __init__(self, message: str, shapes: Mapping[str, Sequence[int]] | None = None) -> None:
        super().__init__(message)
        self.shapes = dict(shapes or {})


@dataclass(frozen=True)
class Scaling:
    """A physical value is ``stored * gain + offset``, per band or for all, or NaN at `no_data`."""

    gain: float | Floats = 1.0
    offset: float | Floats = 0.0
    no_data: float | None = None

    def apply(self, stored: Array) -> Array:
        """Return physical values, in float32 unless the stored type needs more."""
        with np.errstate(over="ignore", invalid="ignore"):
            values = stored.astype(np.result_type(stored.dtype, np.float32))
            if np.any(self.gain != 1):
                values *= self.gain
            if np.any(self.offset != 0):
                values += self.offset
            if self.no_data is not None:
                values[stored == self.no_data] = np.nan
        return values


def _unwritten(rows: slice, columns: slice) -> Array:
    raise RuntimeError("This layer is only a plan, and has no values yet.")


@dataclass(frozen=True)
class Layer:
    """One array of a cube, read on demand.

    Attributes:
        shape: (rows, columns, bands). Flags have one band.
        dtype: The type of the stored values.
        read: Returns the stored values of the given rows and columns, with no step.
        scaling: How those become physical values, or None if they are.
        chunk_rows: Reads are cheapest in multiples of this many rows.
    """

    shape: tuple[int, int, int]
    dtype: np.dtype[Any]
    read: Callable[[slice, slice], Array] = _unwritten
    scaling: Scaling | None = None
    chunk_rows: int = 1

    @property
    def size(self) -> int:
        """The bytes of its stored values, uncompressed."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def strip_rows(self) -> int:
        """The height of a strip that is quick to read and small to hold."""
        row = max(1, self.size // max(1, self.shape[0]))
        unit = min(self.chunk_rows, max(1, BUFFER_BYTES // 2 // row))
        return max(1, STRIP_BYTES // row // unit) * unit

    def spans(self, height: int | None = None) -> list[slice]:
        """Return the rows of each strip, from top to bottom."""
        return row_spans(self.shape[0], 1, values=height or self.strip_rows)

    def planes(self) -> Iterator[Array]:
        """Yield each (rows, columns) band, gathering as many in a pass as fit the buffer."""
        rows, columns, bands = self.shape
        step = max(1, BUFFER_BYTES * bands // self.size)
        for first in range(0, bands, step):
            group = np.empty((min(step, bands - first), rows, columns), self.dtype)
            for span in self.spans():
                strip = self.read(span, EVERYTHING)[..., first : first + step]
                group[:, span] = strip.transpose(2, 0, 1)
            yield from group

    def buffered(self) -> "Layer":
        """Return the layer with its last strip cached, so that small reads decode a chunk once."""
        if self.chunk_rows == 1:
            return self
        height = self.strip_rows

        @lru_cache(maxsize=1)
        def strip(index: int) -> Array:
            return self.read(slice(index * height, (index + 1) * height), EVERYTHING)

        def read(rows: slice, columns: slice) -> Array:
            index, top = divmod(rows.start, height)
            bottom = rows.stop - index * height
            if bottom > height or 2 * len(range(self.shape[1])[columns]) < self.shape[1]:
                return self.read(rows, columns)
            return strip(index)[top:bottom, columns]

        return replace(self, read=read)

    def physical(self) -> "Layer":
        """Return the layer with its scaling applied."""
        if (scaling := self.scaling) is None:
            return self
        return replace(
            self,
            dtype=np.result_type(self.dtype, np.float32),
            read=lambda rows, columns: scaling.apply(self.read(rows, columns)),
            scaling=None,
        )

    def masked(self, is_valid: Callable[[slice, slice], Mask]) -> "Layer":
        """Return the physical values, with NaN wherever a test of the same area is false."""
        layer = self.physical()
        dtype = np.result_type(layer.dtype, np.float32)

        def read(rows: slice, columns: slice) -> Array:
            return np.where(is_valid(rows, columns), layer.read(rows, columns), dtype.type("nan"))

        return replace(layer, dtype=dtype, read=read)


@dataclass(frozen=True)
class Stored:
    """A file's contents, with its bands in the file's order.

    Attributes:
        layers: ``data``, and ``std`` and ``flags`` if there are any.
        wavelengths: As the file gives them, or None.
        unit: The unit of those and of `fwhm`, as the file spells it.
        metadata: Values that JSON can hold.
        fwhm: The width of each band, or None.
        band_names: The name of each band, or None.
        is_good: Whether each band is usable, or None.
        is_ours: Whether bandlift wrote the file, so that its wavelengths are beyond doubt.
        is_guess: Whether the wavelengths come from a data set's convention, not from the file.
        is_evident: False for a file that could as well be a photo, or a folder of photos.
        files: The files that it is read from, where those are not just the path given.
        references: The files with which to calibrate it, by their role in `_references`.
        titles: What the file calls its values and their unit, beyond what the metadata says.
        caveats: Doubts about how it was read, as sentences for the user.
    """

    layers: dict[str, Layer]
    wavelengths: Floats | None = None
    unit: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    fwhm: Floats | None = None
    band_names: Sequence[str] | None = None
    is_good: Array | None = None
    is_ours: bool = False
    is_guess: bool = False
    is_evident: bool = True
    files: Sequence[Path] = ()
    references: Mapping[str, Path] = field(default_factory=dict)
    titles: str = ""
    caveats: Sequence[str] = ()

    @property
    def data(self) -> Layer:
        """The main layer."""
        return self.layers["data"]

    @property
    def grid(self) -> list[float]:
        """The wavelengths of a cube that is being saved, in nm."""
        assert self.wavelengths is not None
        return [float(wavelength) for wavelength in self.wavelengths]

    def per_band(self, key: str) -> list[Any] | None:
        """Return a list in the metadata, if it still has one item for each band."""
        items = self.metadata.get(key)
        return items if isinstance(items, list) and len(items) == self.data.shape[2] else None


@dataclass(frozen=True)
class Request:
    """What the caller knows of a file, as in `open_cube`, and what must be closed after it."""

    resources: ExitStack
    variable: str | None = None
    bands: int | None = None
    references: Mapping[str, Path | Rectangle] = field(default_factory=dict)
    white_reflectance: float = 1.0
    select: Mapping[str, int] = field(default_factory=dict)
    band_axis: int | None = None


def sliced_layer(variable: Variable, axes: Sequence[int] | None = None) -> Layer:
    """Return an image or a cube as a layer. `axes` says where rows, columns and bands lie."""
    array = variable.arranged(axes) if axes else variable
    rows, columns, bands = (*array.shape, 1)[:3]
    height = array.chunks[0] if array.chunks else 1
    return Layer(
        (rows, columns, bands), array.dtype, lambda *area: np.atleast_3d(array[area]), None, height
    )


def cube_module(kind: Format) -> Any:
    """Return the module that reads and writes the cubes of a format."""
    return import_module(f"bandlift.formats.cubes._{kind.cubes}")
