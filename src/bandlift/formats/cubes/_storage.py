"""How values are kept on disk: their number type, and whether they are compressed."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array
from bandlift.errors import InputError
from bandlift.formats._suffixes import STORAGES
from bandlift.formats.cubes._stored import EVERYTHING, Layer, Scaling, Stored
from bandlift.formats.cubes._table import Format

_NO_DATA = 65535


@dataclass(frozen=True)
class Storage:
    """One of `STORAGES`. Integer counts stay integers in all of them, if they fit."""

    floats: np.dtype[Any]
    is_16_bit: bool = False
    is_compressed: bool = False

    def type_for(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """Return the type in which to write values, or to hold them until their range is known."""
        return self.floats if dtype.kind == "f" else dtype.newbyteorder("<")


def choose_storage(name: str, kind: Format, path: Path) -> Storage:
    """Return a storage by name, or refuse one that the format lacks."""
    if name not in STORAGES:
        raise InputError(
            f"{name!r} is not a storage for {path}. Choose from {', '.join(STORAGES)}."
        )
    floats = np.dtype("<f8" if name == "float64" else "<f4")
    storage = Storage(floats, name.startswith("uint16"), name.endswith("compressed"))
    if storage.is_compressed and not kind.compresses:
        raise InputError(
            f"{path} cannot be compressed, because {kind.name} has no compression. "
            "Write .zarr, .tif or .npz, or choose the storage uint16."
        )
    if (storage.is_16_bit or name == "float64") and not kind.scales:
        raise InputError(
            f"{path} cannot be stored as {name}, which {kind.name} lacks. "
            "Write .hdr, .zarr or .tif, or choose the storage compressed."
        )
    return storage


def cast(values: Array, dtype: np.dtype[Any], path: Path) -> Array:
    """Return C-ordered values of a type, copying only if need be, and never overflowing."""
    try:
        with np.errstate(over="raise"):
            return np.ascontiguousarray(values, dtype)
    except FloatingPointError as error:
        raise InputError(
            f"{path} would hold values too large for {dtype}. Choose the storage float64."
        ) from error


def in_16_bits(stored: Stored, path: Path) -> Stored:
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
    if layer.dtype.kind != "f" and low == 0 and high <= _NO_DATA:
        return replace(layer, dtype=dtype, read=lambda *at: layer.read(*at).astype(dtype)), 0.0
    if layer.dtype.kind != "f" and layer.dtype.itemsize <= 2:
        return layer, 0.0
    gain = max((high - low) / (_NO_DATA - 1), float(np.finfo(np.float32).tiny))

    def read(rows: slice, columns: slice) -> Array:
        steps = np.subtract(layer.read(rows, columns), low, dtype=np.float64)
        steps /= gain
        return np.asarray(np.fmin(np.rint(steps, out=steps), _NO_DATA, out=steps), dtype)

    # Half a step, and the rounding of the float32 arithmetic that reads it back.
    error = gain / 2 + 2 * (high - low) * float(np.finfo(np.float32).eps)
    scaling = Scaling(gain if high > low else 1.0, low, _NO_DATA)
    return replace(layer, dtype=dtype, read=read, scaling=scaling), error


def carried_as(layer: Layer, dtype: str, name: str) -> Layer:
    """Return a layer as floats, for a format that lacks its integers. `restored` undoes it."""
    if layer.dtype.kind == "f":
        return layer
    limit = 2 ** (np.finfo(np.dtype(dtype)).nmant + 1)

    def read(rows: slice, columns: slice) -> Array:
        counts = layer.read(rows, columns)
        if max(int(counts.max()), -int(counts.min())) > limit:
            raise InputError(f"{name} cannot hold counts past {limit:,} exactly. Write .hdr.")
        return counts.astype(dtype)

    return replace(layer, dtype=np.dtype(dtype), read=read)


def restored(layer: Layer, dtype: str | None) -> Layer:
    """Return a layer in the integer type that its record names, if it names one."""
    if dtype is None or np.dtype(dtype).kind == "f" or layer.dtype.kind != "f":
        return layer
    return replace(layer, dtype=np.dtype(dtype), read=lambda *at: layer.read(*at).astype(dtype))
