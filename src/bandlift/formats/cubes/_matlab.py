"""MATLAB files of version 5 and 7.3, among them those of Harvard, ICVL and ARAD_1K."""

import io
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array
from bandlift.errors import InputError, require
from bandlift.formats._libraries import hdf5_datasets, is_hdf5, matlab_class, open_hdf5
from bandlift.formats._opening import file_text
from bandlift.formats.cubes._record import RECORD, parse_record, record_text
from bandlift.formats.cubes._stored import EVERYTHING, Deferred, Request, Scaling, Stored
from bandlift.formats.cubes._variables import Transposed, stored_from, wavelength_name, whole

LARGEST_VERSION_5 = 256 * 2**20
"""A cube of more bytes is written as version 7.3, which need not be held in memory."""

_HEADER_73 = b"MATLAB 7.3 MAT-file, Created by: bandlift, HDF5 schema 1.00 .".ljust(116)
_CLASSES = {"double": "float64", "single": "float32", "logical": "uint8"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_HARVARD_GRID = np.arange(420.0, 721.0, 10.0)


def load(path: Path, request: Request) -> Stored:
    """Open a file of either version. Fields of a struct are named ``outer/inner``."""
    arrays, text = (_version_73 if is_hdf5(path) else _version_5)(path, request)
    name, stored = stored_from(path, arrays, parse_record(text, path), request)
    if name == "ref" and "lbl" in arrays:
        return _harvard(path, stored, arrays["lbl"])
    is_icvl = name == "rad" and "bands" in arrays
    is_arad = name == "cube" and "norm_factor" in arrays
    facts: dict[str, Any] = {"quantity": "radiance"} if is_icvl or is_arad else {}
    if is_arad:  # The values have already been divided by it.
        facts["norm_factor"] = whole(arrays["norm_factor"]).squeeze().tolist()
    return replace(stored, metadata=stored.metadata | facts)


def _version_5(path: Path, request: Request) -> tuple[dict[str, Any], str | None]:
    from scipy.io import loadmat, whosmat

    def numbers(name: str, dtype: str) -> Array:
        with path.open("rb") as file:
            values = loadmat(file, variable_names=[name])[name]
        if np.iscomplexobj(values):
            raise InputError(f"{name!r} in {path} is complex. Save real numbers instead.")
        return np.asarray(values, dtype)

    with path.open("rb") as file:
        listing = whosmat(file)
        arrays: dict[str, Any] = {
            name: Deferred(shape, _CLASSES[kind], partial(numbers, name, _CLASSES[kind]))
            for name, shape, kind in listing
            if kind in _CLASSES
        }
        # Listing a struct's fields loads it, so do that only if the cube or its bands are missing.
        is_complete = wavelength_name(arrays) and any(len(a.shape) == 3 for a in arrays.values())
        wanted = [
            n for n, _, kind in listing if n == RECORD or (kind == "struct" and not is_complete)
        ]
        loaded = loadmat(file, variable_names=wanted) if wanted else {}
    for name in wanted:
        arrays |= _struct_fields(name, loaded[name])
    return arrays, loaded[RECORD].item() if RECORD in loaded else None


def _struct_fields(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _struct_fields(f"{name}/{field}", value[field].item())
    elif isinstance(value, np.ndarray):
        yield name, value


def _version_73(path: Path, request: Request) -> tuple[dict[str, Any], str | None]:
    root = request.resources.enter_context(open_hdf5(path))
    datasets = {k: item for k, item in hdf5_datasets(root).items() if matlab_class(item) != "char"}
    arrays = {name: Transposed(item) if item.shape else item for name, item in datasets.items()}
    # Some Python scripts write plain HDF5 under this suffix, with the bands already last.
    plain = {k: v for k, v in datasets.items() if not (matlab_class(v) or root.userblock_size)}
    listed = wavelength_name(arrays)
    bands = math.prod(arrays[listed].shape) if listed else request.bands
    shapes = [item.shape for item in plain.values() if item.ndim == 3]
    if any(s[2] == bands != s[0] or s[2] < min(s[:2]) for s in shapes):
        arrays |= plain
    return arrays, root[RECORD][()].tobytes().decode("utf-16-le") if RECORD in root else None


def _harvard(path: Path, stored: Stored, labels: Any) -> Stored:
    """Mask what moved during the exposures, and divide by the sensitivities in calib.txt."""
    layer, metadata = stored.data, stored.metadata | {"quantity": "radiance"}
    if tuple(labels.shape) != layer.shape[:2]:
        return stored
    sensitivity = np.ones(layer.shape[2])
    if (calibration := path.with_name("calib.txt")).is_file():
        sensitivity = _sensitivity(calibration, layer.shape[2])
        metadata["calibration"] = calibration.name

    layer = replace(layer, scaling=Scaling(1 / sensitivity))
    layer = layer.masked(lambda *area: np.asarray(labels[area])[..., None] != 0)
    stored = replace(stored, layers={"data": layer})
    if stored.wavelengths is None and layer.shape[2] == len(_HARVARD_GRID):
        stored = replace(stored, wavelengths=_HARVARD_GRID, is_guess=True)
    return replace(stored, metadata=metadata)


def _sensitivity(path: Path, bands: int) -> Array:
    try:
        values = np.array(file_text(path).replace(",", " ").split(), dtype=float)
    except ValueError:
        values = np.zeros(0)
    if len(values) != bands or not np.all(values > 0):
        raise InputError(
            f"{path} should hold a positive sensitivity for each of {bands} bands. "
            "Copy it again from the data set, or move it away."
        )
    return values


def save(path: Path, stored: Stored, compress: bool) -> None:
    """Write version 5, or 7.3 if the cube is large or the name ends in ``.v73.mat``."""
    if stored.data.size > LARGEST_VERSION_5 or path.name.lower().endswith(".v73.mat"):
        _save_73(path, stored, compress)
        return
    from scipy.io import savemat

    variables: dict[str, Any] = {"wavelengths": stored.grid, RECORD: record_text(stored)}
    for name, layer in stored.layers.items():
        values = layer.read(slice(0, layer.shape[0]), EVERYTHING)
        variables[name] = values[..., 0] if name == "flags" else values
    with path.open("wb") as file:
        savemat(file, variables, do_compression=compress)


class _DeferredFailureFile(io.FileIO):
    """Holds back a failed write until HDF5 has closed, as a full disk would crash that library."""

    failure: BaseException | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except (OSError, KeyboardInterrupt) as error:
            self.failure = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return size or 0


def _save_73(path: Path, stored: Stored, compress: bool) -> None:
    h5py = require("h5py", extra="hdf5", purpose="Writing a large or version 7.3 MATLAB file")
    classes = {dtype: kind for kind, dtype in _CLASSES.items()}
    filters = {"compression": "gzip", "compression_opts": 1, "shuffle": True} if compress else {}
    with _DeferredFailureFile(path, "w+") as file, h5py.File(file, "w", userblock_size=512) as root:
        for name, layer in stored.layers.items():
            shape = layer.shape[1::-1] if name == "flags" else layer.shape[::-1]
            height = min(layer.shape[0], layer.strip_rows)
            chunks = (*shape[:-2], min(shape[-2], 256), height)
            dataset = root.create_dataset(name, shape, layer.dtype, chunks=chunks, **filters)
            dataset.attrs["MATLAB_class"] = np.bytes_(classes[layer.dtype.name])
            for span in layer.spans(height):
                strip = layer.read(span, EVERYTHING).T
                dataset[..., span] = strip[0] if name == "flags" else strip
                if file.failure:
                    break
        root["wavelengths"] = np.array(stored.grid)[:, None]
        root["wavelengths"].attrs["MATLAB_class"] = np.bytes_("double")
        root[RECORD] = np.frombuffer(record_text(stored).encode("utf-16-le"), "<u2")[:, None]
        root[RECORD].attrs.update(MATLAB_class=np.bytes_("char"), MATLAB_int_decode=np.int32(2))
    if file.failure:
        raise file.failure
    with path.open("r+b") as start:
        start.write(_HEADER_73 + bytes(8) + b"\x00\x02IM")
