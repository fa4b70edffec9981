"""Files of named arrays: NumPy, MATLAB, HDF5, netCDF, Zarr and OpenEXR. Nothing is unpickled."""

import base64
import io
import math
import struct
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, redirect_stdout
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format

from bandlift._aliases import Array
from bandlift.errors import InputError, require
from bandlift.formats._opening import first_bytes
from bandlift.formats.containers.contents import (
    Container,
    Variable,
    check_length,
    deferred,
    uncompressed,
)

MATLAB_TYPES = {"double": "float64", "single": "float32", "logical": "uint8"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_MATRIX, _COMPRESSED, _NUMBER_TYPES = 14, 15, {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_BARE_AXIS = "This is a netCDF dimension but not a netCDF variable"
# What netCDF leaves in values that were never written. Bytes have no such mark.
_UNWRITTEN = {
    **dict.fromkeys(("f4", "f8"), 9.969209968386869e36),
    **{f"i{size}": np.iinfo(f"i{size}").min + 1 + (size == 8) for size in (2, 4, 8)},
    **{f"u{size}": np.iinfo(f"u{size}").max - (size == 8) for size in (2, 4, 8)},
}
_REDIRECTING = threading.Lock()


def open_npy(path: Path, resources: ExitStack) -> Container:
    """Open one array, as the variable ``data``."""
    with path.open("rb") as file:
        shape, is_fortran, dtype = _npy_header(file)
        offset = file.tell()
    if dtype.hasobject:
        raise _pickled(path)
    layout = shape[::-1] if is_fortran else shape or (1,)
    array = uncompressed(path, layout, dtype, offset, resources)
    return Container({"data": array.reversed() if is_fortran else array})


def open_npz(path: Path, resources: ExitStack) -> Container:
    """Open an archive, reading only its arrays' headers."""
    archive: Any = resources.enter_context(np.lib.npyio.NpzFile(path))  # type: ignore[arg-type]
    variables = {}
    for name in (name for name in archive.zip.namelist() if name.endswith(".npy")):
        with archive.zip.open(name) as file:
            shape, _, dtype = _npy_header(file)
        if not dtype.hasobject:
            size = math.prod(shape) * dtype.itemsize
            check_length(path / name, size, archive.zip.getinfo(name).file_size)
            variables[Path(name).stem] = deferred(shape, dtype, partial(archive.get, name))
    return Container(variables)


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    if npy_format.read_magic(file) == (1, 0):
        return npy_format.read_array_header_1_0(file)
    return npy_format.read_array_header_2_0(file)


def _pickled(path: Path) -> InputError:
    return InputError(f"{path} holds pickled objects, which are never loaded. Save numbers.")


def open_matlab(path: Path, resources: ExitStack) -> Container:
    """Open version 5 or 7.3. Text, cells and arrays of structs have the type ``object``.

    Some Python scripts write plain HDF5 under this suffix. Its tag ``_is_plain`` is then true.
    """
    if _is_hdf5(path):
        root, datasets = _open_datasets(path, resources)
        is_plain = not (root.userblock_size or any(map(_matlab_class, datasets.values())))
        return Container({k: _version_73(v) for k, v in datasets.items()}, {"_is_plain": is_plain})
    from scipy.io import loadmat, whosmat

    def read(name: str, dtype: str | None = None) -> Array:
        with path.open("rb") as file:
            values = loadmat(file, variable_names=[name])[name]
        if np.iscomplexobj(values):
            raise InputError(f"{name!r} in {path} is complex. Save real numbers instead.")
        return np.asarray(values, dtype)

    variables: dict[str, Variable] = {}
    listing = whosmat(file := resources.enter_context(path.open("rb")))
    if order := {b"IM": "<", b"MI": ">"}.get(first_bytes(path, 128)[126:]):  # Version 4 has none.
        _element_types(file, order, 128, path.stat().st_size)
    for name, shape, kind in listing:
        if kind == "struct":  # Only loading it tells its fields.
            variables |= _fields(name, read(name))
        elif dtype := MATLAB_TYPES.get(kind, "O" * (kind in ("char", "cell"))):
            variables[name] = deferred(shape, dtype, partial(read, name, dtype))
    return Container(variables)


def _element_types(file: IO[bytes], order: str, start: int, stop: int) -> list[int]:
    """Return the types of a run of version 5's elements. SciPy crashes on one that is no number."""
    types = []
    while start < stop:
        file.seek(start)
        kind, size, flags = struct.unpack(f"{order}2I8xI", file.read(20).ljust(20, b"\0"))
        size = 0 if kind >> 16 else size  # A small element shares its first word with its size.
        if kind == _MATRIX and size:
            inside = _element_types(file, order, start + 8, start + 8 + size)
            is_plain, count = flags & 0xFF in (4, *range(6, 16)), 5 if flags & 0x800 else 4
            if is_plain and not (len(inside) == count and set(inside) <= _NUMBER_TYPES):
                raise ValueError("the type of a variable is unknown")
        elif kind & 0xFFFF not in (_MATRIX, _COMPRESSED, *_NUMBER_TYPES):
            raise ValueError("the type of an element is unknown")
        types.append(kind & 0xFFFF)
        start += 8 + size + (0 if kind == _COMPRESSED else -size % 8)
    return types


def _fields(name: str, value: Any) -> Iterator[tuple[str, Variable]]:
    if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _fields(f"{name}/{field}", value[field].item())
    elif isinstance(value, np.ndarray):
        yield name, _sliced(value)


def _version_73(dataset: Any) -> Variable:
    kind = _matlab_class(dataset)
    if kind not in ("char", "cell"):
        return _sliced(dataset).reversed()
    count = dataset.size if kind == "cell" else dataset.shape[-1]
    return deferred((count,), "O", lambda: _matlab_values(dataset).astype(object))


def open_hdf5(path: Path, resources: ExitStack) -> Container:
    """Open HDF5, or netCDF of version 3 or 4. netCDF's default fill values become tags."""
    if first_bytes(path).startswith((b"CDF\x01", b"CDF\x02")):
        return _netcdf_3(path, resources)
    if not _is_hdf5(path):
        raise InputError(f"{path} is not HDF5, or netCDF 3 or 4. Convert it, as with GDAL.")
    root, datasets = _open_datasets(path, resources)
    tags = {dataset: _attributes(dataset) for dataset in datasets.values()}
    axes = {dataset: [axis.label for axis in dataset.dims] for dataset in tags}
    for name, scale in datasets.items():
        # An axis is a dataset that lists those which use it.
        for user, axis in tags[scale].pop("REFERENCE_LIST", []):
            axes[root[user]][axis] = axes[scale][0] = name.rpartition("/")[2]
        if (fill := _UNWRITTEN.get(scale.dtype.str[1:])) and scale.fillvalue == fill:
            tags[scale].setdefault("_FillValue", fill)
    variables = {
        name: _sliced(dataset, axes=tuple(axes[dataset]), tags=tags[dataset])
        for name, dataset in datasets.items()
        if not str(tags[dataset].get("NAME")).startswith(_BARE_AXIS)
    }
    return Container(variables, _attributes(root))


def _is_hdf5(path: Path) -> bool:
    """Whether a file is HDF5. MATLAB 7.3 is, after 512 bytes of its own."""
    start = first_bytes(path, 520)
    return _HDF5_SIGNATURE in (start[:8], start[512:])


def _open_datasets(path: Path, resources: ExitStack) -> tuple[Any, dict[str, Any]]:
    """Return an `h5py.File`, and its datasets but for MATLAB's own, whose names start with #."""
    h5py, names = require("h5py", extra="hdf5", purpose=f"Reading {path}"), list[str]()
    root = resources.enter_context(h5py.File(path, "r", locking=False))
    root.visit(names.append)
    items = {name: root[name] for name in names if not name.startswith("#")}
    return root, {k: item for k, item in items.items() if getattr(item, "shape", None) is not None}


def _matlab_class(dataset: Any) -> str:
    """Return a dataset's type in MATLAB, such as ``char``, or ``""`` if MATLAB did not write it."""
    return np.bytes_(dataset.attrs.get("MATLAB_class", "")).decode()


def _matlab_values(dataset: Any) -> Array:
    """Load a MATLAB 7.3 variable, with its text decoded and without its axes of length one."""
    values = np.asarray(dataset).T
    if _matlab_class(dataset) == "char":
        return np.array(["".join(map(chr, row)).strip() for row in np.atleast_2d(values)]).squeeze()
    if _matlab_class(dataset) == "cell":
        return np.array([str(_matlab_values(dataset.file[item])) for item in values.ravel()])
    return values.squeeze()


def _attributes(item: Any) -> dict[str, Any]:
    """Ragged lists are left unread: none is needed, and a damaged one crashes the library."""
    ragged = {key: (item.attrs.get_id(key).dtype.metadata or {}).get("vlen") for key in item.attrs}
    return _plain({k: item.attrs[k] for k in ragged if not isinstance(ragged[k], np.dtype)})


def _plain(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return attributes in Python's own types. netCDF keeps a lone number in an array."""
    plain = {}
    for key, value in attributes.items():
        if isinstance(value, np.ndarray | np.generic):
            value = value.item() if value.size == 1 and not value.dtype.names else value.tolist()
        plain[key] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return plain


def _netcdf_3(path: Path, resources: ExitStack) -> Container:
    from scipy.io import netcdf_file

    file = resources.enter_context(netcdf_file(path, mmap=True))

    def read(name: str, index: Any) -> Array:
        return np.array(file.variables[name].data[index])  # A view would keep the file open.

    variables = {}
    for name, item in file.variables.items():
        fill = _UNWRITTEN.get(item.data.dtype.str[1:])
        tags = ({"_FillValue": fill} if fill else {}) | _plain(item._attributes)
        values = partial(read, name)
        variables[name] = Variable(item.shape, item.data.dtype, values, item.dimensions, tags)
    return Container(variables, _plain(file._attributes))


def open_zarr(path: Path, resources: ExitStack) -> Container:
    """Open a group of arrays, or a lone one as ``data``. The tag ``array`` is zarr's own."""
    zarr = require("zarr", extra="zarr", purpose=f"Reading {path}")
    root = zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r")
    variables = {}
    for name, array in root.arrays() if isinstance(root, zarr.Group) else [("data", root)]:
        described, tags = array.metadata.to_dict(), {**array.attrs, "array": array}
        if "pickle" in str([described.get(key) for key in ("filters", "compressor", "codecs")]):
            raise _pickled(path)
        if (axes := tags.get("_ARRAY_DIMENSIONS")) is not None:  # xarray's Zarr 2
            tags.setdefault("_FillValue", array.metadata.fill_value)
        if isinstance(fill := tags.get("_FillValue"), str) and array.dtype.kind == "f":
            # In Zarr 3, xarray writes a float as its bytes, in base 64.
            tags["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8")[0]
        axes = axes or described.get("dimension_names") or ()
        variables[name] = _sliced(array, axes=axes, tags=tags)
    return Container(variables, dict(root.attrs))


def _sliced(array: Any, **facts: Any) -> Variable:
    chunks = getattr(array, "chunks", None)
    return Variable(array.shape, array.dtype, array.__getitem__, chunks=chunks, **facts)


def read_exr_header(path: Path) -> tuple[dict[str, Any], list[str], tuple[int, int]]:
    """Return an OpenEXR file's attributes, its channels' names, and its (rows, columns)."""
    OpenEXR = require("OpenEXR", extra="exr", purpose=f"Reading {path}")
    header = dict(OpenEXR.File(str(path), header_only=True).header())
    (left, top), (right, bottom) = (corner.tolist() for corner in header["dataWindow"])
    names = [channel.name for channel in header["channels"]]
    return header, names, (bottom - top + 1, right - left + 1)


def read_exr_planes(path: Path) -> dict[str, Any]:
    """Return the pixels of each channel of an OpenEXR file."""
    import OpenEXR  # Reading the header has shown that it is installed.

    # The library reports damaged pixels by printing, and standard output is for results.
    with _REDIRECTING, redirect_stdout(io.StringIO()):
        file = OpenEXR.File(str(path), separate_channels=True)
    if not file.parts or not OpenEXR.InputFile(str(path)).isComplete():
        raise ValueError("its pixels cannot be decoded")
    return {name: channel.pixels for name, channel in file.channels().items()}
