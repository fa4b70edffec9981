"""NumPy's .npy, with NAME.npy.json for the wavelengths and NAME.std.npy and NAME.flags.npy."""

from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format

from bandlift.errors import InputError
from bandlift.formats.cubes._raw import RawArray, fingerprint
from bandlift.formats.cubes._record import parse_record, record_text, with_scalings
from bandlift.formats.cubes._stored import (
    EVERYTHING,
    Layer,
    NotACube,
    Request,
    Stored,
    sliced_layer,
)
from bandlift.formats.cubes._variables import Transposed, band_axes


def read_npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Return an array's shape, whether it is in Fortran order, and its type."""
    if npy_format.read_magic(file) == (1, 0):
        return npy_format.read_array_header_1_0(file)
    return npy_format.read_array_header_2_0(file)


def write_npy(file: IO[bytes], name: str, layer: Layer) -> None:
    """Write a layer strip by strip."""
    shape = layer.shape[:2] if name == "flags" else layer.shape
    header = {"descr": layer.dtype.str, "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(file, header)
    for span in layer.spans():
        file.write(np.ascontiguousarray(layer.read(span, EVERYTHING)).data.cast("B"))


def files(path: Path) -> list[Path]:
    """Return the array, its record and its companions."""
    return [path, _sidecar(path), _companion(path, "std"), _companion(path, "flags")]


def foreign_files(path: Path) -> list[Path]:
    """Return those of `files` that exist, and that bandlift did not write."""
    ours = []
    with suppress(OSError, ValueError, LookupError, TypeError):
        written = parse_record(_sidecar(path).read_bytes(), path)["fingerprints"]
        ours = [_sidecar(path), *(_companion(path, name) for name in written)]
    return [file for file in files(path) if file not in ours and file.exists()]


def _sidecar(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def _companion(path: Path, layer: str) -> Path:
    return path if layer == "data" else path.with_suffix(f".{layer}.npy")


def _open(path: Path, request: Request, dimensions: int) -> Any:
    with path.open("rb") as file:
        shape, is_fortran, dtype = read_npy_header(file)
        offset = file.tell()
    if dtype.hasobject:
        raise InputError(f"{path} holds pickled objects, which are never loaded. Save numbers.")
    if len(shape) != dimensions:
        raise NotACube(
            f"{path} is not a cube: it is shaped {shape}. Save it as (rows, columns, bands)."
        )
    array = RawArray(path, shape[::-1] if is_fortran else shape, dtype, offset, request)
    return Transposed(array) if is_fortran else array


def load(path: Path, request: Request) -> Stored:
    """Open an array. Companions count only if they were written with these very values."""
    array = _open(path, request, 3)
    record = parse_record(_sidecar(path).read_bytes() if _sidecar(path).is_file() else None, path)
    if not record or record["fingerprints"]["data"] != fingerprint(path):
        return Stored({"data": sliced_layer(array, band_axes(array.shape, request.bands))})
    layers = {"data": sliced_layer(array)}
    for name, dimensions in (("std", 3), ("flags", 2)):
        companion = _companion(path, name)
        if companion.is_file() and name in record["fingerprints"]:
            if record["fingerprints"][name] != fingerprint(companion):
                raise InputError(
                    f"{companion} is damaged, or belongs to another cube than {path}. "
                    "Copy the right one beside it, or remove it."
                )
            layers[name] = sliced_layer(_open(companion, request, dimensions))
    wavelengths = np.array(record["wavelengths"], dtype=float)
    return Stored(
        with_scalings(layers, record),
        wavelengths,
        "nm",
        record["metadata"],
        is_ours=True,
        files=[_companion(path, name) for name in layers],
    )


def save(path: Path, stored: Stored, compress: bool) -> None:
    """Write each layer to its own file, and the record beside them."""
    for name, layer in stored.layers.items():
        with _companion(path, name).open("wb") as file:
            write_npy(file, name, layer)
    prints = {name: fingerprint(_companion(path, name)) for name in stored.layers}
    _sidecar(path).write_text(record_text(stored, wavelengths=stored.grid, fingerprints=prints))
