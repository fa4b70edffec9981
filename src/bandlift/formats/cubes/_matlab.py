"""MATLAB files of version 5 and 7.3, among them those of Harvard, ICVL and ARAD_1K."""

import io
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array
from bandlift.errors import InputError, require
from bandlift.formats._opening import file_text
from bandlift.formats.containers import MATLAB
from bandlift.formats.containers.arrays import MATLAB_TYPES
from bandlift.formats.containers.contents import EVERYTHING, Variable
from bandlift.formats.cubes._record import RECORD, record_text
from bandlift.formats.cubes._stored import Request, Scaling, Stored
from bandlift.formats.cubes._variables import choose_cube, stored_from

LARGEST_VERSION_5 = 256 * 2**20
"""A cube of more bytes is written as version 7.3, which need not be held in memory."""

_HEADER_73 = b"MATLAB 7.3 MAT-file, Created by: bandlift, HDF5 schema 1.00 .".ljust(116)
_HARVARD_GRID = np.arange(420.0, 721.0, 10.0)


def load(path: Path, request: Request) -> Stored:
    """Open a file of either version. Fields of a struct are named ``outer/inner``."""
    container = MATLAB.open(path, request.resources)
    arrays = container.variables
    name, listed = choose_cube(path, container, request, is_ours=RECORD in arrays)
    first, middle, last = arrays[name].shape
    bands = math.prod(arrays[listed].shape) if listed else request.bands
    # A script that writes plain HDF5 may or may not reverse the axes as MATLAB does.
    if container.tags.get("_is_plain") and (first == bands != last or first < min(middle, last)):
        arrays |= {key: array.reversed() for key, array in arrays.items()}
    stored = stored_from(path, container, request)
    if name == "ref" and "lbl" in arrays:
        return _harvard(path, stored, arrays["lbl"])
    is_icvl = name == "rad" and "bands" in arrays
    is_arad = name == "cube" and "norm_factor" in arrays
    facts: dict[str, Any] = {"quantity": "radiance"} if is_icvl or is_arad else {}
    if is_arad:  # The values have already been divided by it.
        facts["norm_factor"] = arrays["norm_factor"][...].squeeze().tolist()
    return replace(stored, metadata=stored.metadata | facts)


def _harvard(path: Path, stored: Stored, labels: Variable) -> Stored:
    """Mask what moved during the exposures, and divide by the sensitivities in calib.txt."""
    layer, metadata = stored.data, stored.metadata | {"quantity": "radiance"}
    if labels.shape != layer.shape[:2]:
        return stored
    sensitivity = np.ones(layer.shape[2])
    if (calibration := path.with_name("calib.txt")).is_file():
        sensitivity = _sensitivity(calibration, layer.shape[2])
        metadata["calibration"] = calibration.name

    layer = replace(layer, scaling=Scaling(1 / sensitivity))
    layer = layer.masked(lambda *area: labels[area][..., None] != 0)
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
    classes = {dtype: kind for kind, dtype in MATLAB_TYPES.items()}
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
