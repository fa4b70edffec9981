"""NumPy's .npz, with the arrays data, wavelengths, std and flags."""

import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from bandlift._aliases import Array
from bandlift.errors import InputError
from bandlift.formats.cubes._npy import read_npy_header, write_npy
from bandlift.formats.cubes._record import RECORD, parse_record, record_text
from bandlift.formats.cubes._stored import Deferred, NotACube, Request, Stored
from bandlift.formats.cubes._variables import stored_from, whole


def load(path: Path, request: Request) -> Stored:
    """Open an archive, reading only its arrays' headers."""
    archive = request.resources.enter_context(zipfile.ZipFile(path))
    if "bandlift_model.npy" in archive.namelist():
        raise NotACube(f"{path} is a model, not a cube. Give it with --model.")
    arrays = {
        member.filename.removesuffix(".npy"): _deferred(path, archive, member)
        for member in archive.infolist()
        if member.filename.endswith(".npy")
    }
    record = parse_record(str(whole(arrays[RECORD])) if RECORD in arrays else None, path)
    return stored_from(path, arrays, record, request)[1]


def _deferred(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Deferred:
    with archive.open(member) as file:
        shape, _, dtype = read_npy_header(file)
    if not dtype.hasobject and (size := math.prod(shape) * dtype.itemsize) > member.file_size:
        raise InputError(
            f"{member.filename!r} in {path} holds {member.file_size:,} bytes, but its header "
            f"describes {size:,}. Save the file again."
        )

    def read() -> Array:
        with archive.open(member) as file:
            return npy_format.read_array(file, allow_pickle=False)

    return Deferred(shape, dtype, read)


def save(path: Path, stored: Stored, compress: bool) -> None:
    """Write an archive strip by strip."""
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(path, "w", method, compresslevel=1) as archive:

        def member(name: str) -> IO[bytes]:
            return archive.open(f"{name}.npy", "w", force_zip64=True)

        for name, layer in stored.layers.items():
            with member(name) as file:
                write_npy(file, name, layer)
        for name, value in (("wavelengths", stored.grid), (RECORD, record_text(stored))):
            with member(name) as file:
                npy_format.write_array(file, np.array(value), allow_pickle=False)
