"""NumPy's files. An .npz has the arrays data, wavelengths, std and flags.

An .npy has NAME.npy.json beside it for the wavelengths, and NAME.std.npy and NAME.flags.npy.
"""

import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from bandlift.errors import InputError
from bandlift.formats.containers import NPY, format_of
from bandlift.formats.containers.contents import EVERYTHING, Container
from bandlift.formats.cubes._record import RECORD, fingerprint, parse_record, record_text
from bandlift.formats.cubes._stored import Layer, NotACube, Request, Stored
from bandlift.formats.cubes._variables import stored_from


def load(path: Path, request: Request) -> Stored:
    """Open either kind. Companions count only if they were written with these very values."""
    container = format_of(path).open(path, request.resources)
    if "bandlift_model" in container.variables:
        raise NotACube(f"{path} is a model, not a cube. Give it with --model.")
    text = _sidecar(path).read_bytes() if _is_npy(path) and _sidecar(path).is_file() else None
    record = parse_record(text, path)
    if not record or record["fingerprints"]["data"] != fingerprint(path):
        return stored_from(
            path, container, replace(request, variable=None) if _is_npy(path) else request
        )
    variables = container.variables
    for name in ("std", "flags"):
        if (companion := _companion(path, name)).is_file() and name in record["fingerprints"]:
            if record["fingerprints"][name] != fingerprint(companion):
                raise InputError(
                    f"{companion} is damaged, or belongs to another cube than {path}. "
                    "Copy the right one beside it, or remove it."
                )
            variables[name] = NPY.open(companion, request.resources).variables["data"]
    tags = {RECORD: text, "wavelengths": record["wavelengths"]}
    stored = stored_from(path, Container(variables, tags), request)
    return replace(stored, files=[_companion(path, name) for name in variables])


def save(path: Path, stored: Stored, compress: bool) -> None:
    """Write each layer strip by strip, to a file of its own or into the archive."""
    if _is_npy(path):
        for name, layer in stored.layers.items():
            _write(_companion(path, name).open("wb"), name, layer)
        prints = {name: fingerprint(_companion(path, name)) for name in stored.layers}
        _sidecar(path).write_text(record_text(stored, wavelengths=stored.grid, fingerprints=prints))
        return
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(path, "w", method, compresslevel=1) as archive:
        for name, layer in stored.layers.items():
            _write(archive.open(f"{name}.npy", "w", force_zip64=True), name, layer)
        for name, value in (("wavelengths", stored.grid), (RECORD, record_text(stored))):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                npy_format.write_array(file, np.array(value), allow_pickle=False)


def _write(file: IO[bytes], name: str, layer: Layer) -> None:
    shape = layer.shape[:2] if name == "flags" else layer.shape
    with file:
        header = {"descr": layer.dtype.str, "fortran_order": False, "shape": shape}
        npy_format.write_array_header_1_0(file, header)
        for span in layer.spans():
            file.write(np.ascontiguousarray(layer.read(span, EVERYTHING)).data.cast("B"))


def files(path: Path) -> list[Path]:
    """Return the array and, for an .npy, its record and its companions."""
    beside = [_sidecar(path), _companion(path, "std"), _companion(path, "flags")]
    return [path, *beside] if _is_npy(path) else [path]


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


def _is_npy(path: Path) -> bool:
    return path.suffix.lower() in NPY.suffixes
