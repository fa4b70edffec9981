"""Zarr: a group of data, std, flags and wavelength, laid out so that xarray opens it."""

import base64
import json
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec
from zarr.storage import LocalStore

from bandlift._aliases import Array
from bandlift.errors import InputError
from bandlift.formats._output import holds_only
from bandlift.formats.cubes._conventions import Variable, stored_by_convention
from bandlift.formats.cubes._record import RECORD, parse_record, record_text
from bandlift.formats.cubes._stored import Request, Stored

_AXES = ("y", "x", "wavelength")
_MEMBERS = r"zarr\.json|(data|std|flags|wavelength)/(zarr\.json|c(/\d+)+)"


def load(path: Path, request: Request) -> Stored:
    """Open a group of arrays, or a lone array."""
    root: Any = zarr.open(LocalStore(path, read_only=True), mode="r")
    arrays = dict(root.arrays()) if isinstance(root, zarr.Group) else {"data": root}
    for array in arrays.values():
        described = array.metadata.to_dict()
        if "pickle" in str([described.get(key) for key in ("filters", "compressor", "codecs")]):
            raise InputError(f"{path} holds pickled objects, which are never loaded. Save numbers.")
    record = parse_record(root.attrs.get(RECORD), path)
    # xarray copies the record but leaves out empty chunks. It gives every float a _FillValue.
    is_copy = "wavelength" in arrays and "_FillValue" in arrays["wavelength"].attrs
    is_dense = record.get("dense") and not is_copy
    for name in record.get("layers", {}).keys() & arrays.keys() if is_dense else ():
        if arrays[name].nchunks_initialized < arrays[name].nchunks:
            raise InputError(f"{path} lacks some chunks of its {name}. Copy the folder again.")
    variables = {name: _variable(array) for name, array in arrays.items()}
    return stored_by_convention(path, variables, dict(root.attrs), request)


def _variable(array: Any) -> Variable:
    attributes = dict(array.attrs)
    axes = attributes.get("_ARRAY_DIMENSIONS")
    if axes is not None:  # In Zarr 2, xarray means the fill value as no data.
        attributes.setdefault("_FillValue", array.metadata.fill_value)
    if isinstance(fill := attributes.get("_FillValue"), str) and array.dtype.kind == "f":
        # In Zarr 3, xarray writes a float as its bytes, in base 64.
        attributes["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8")[0]
    axes = axes or getattr(array.metadata, "dimension_names", None) or ()
    return Variable(array, attributes, [axis or "" for axis in axes])


def create(path: Path, plan: Stored, compress: bool) -> int:
    """Create empty arrays, and return the height of their chunks, which span every column."""
    rows, columns, bands = plan.data.shape
    height = min(rows, 2 ** (plan.data.strip_rows.bit_length() - 1))
    root = zarr.create_group(
        LocalStore(path), zarr_format=3, attributes={RECORD: record_text(plan, dense=True)}
    )
    for name, layer in plan.layers.items():
        count = 2 if name == "flags" else 3
        fill, attributes = np.nan if layer.dtype.kind == "f" else 0, dict[str, Any]()
        if (scaling := layer.scaling) and scaling.no_data is not None:
            fill = int(scaling.no_data)
            attributes.update(scale_factor=scaling.gain, add_offset=scaling.offset, _FillValue=fill)
        root.create_array(
            name,
            shape=layer.shape[:count],
            dtype=layer.dtype,
            chunks=(height, columns, bands)[:count],
            fill_value=fill,
            compressors=BloscCodec(cname="zstd", clevel=3, shuffle="shuffle") if compress else None,
            dimension_names=_AXES[:count],
            attributes=attributes,
        )
    root.create_array(
        "wavelength",
        data=np.array(plan.grid),
        dimension_names=_AXES[2:],
        attributes={"units": "nm"},
    )
    return height


def write_rows(path: Path, plan: Stored, start: int, arrays: dict[str, Array]) -> None:
    """Write whole chunks. Empty ones are written too, so that a lost one can be noticed."""
    for name, values in arrays.items():
        array = zarr.open_array(LocalStore(path / name), mode="r+", zarr_format=3)
        with_empty = array.with_config({"write_empty_chunks": True})
        with_empty[start : start + len(values)] = values[..., 0] if name == "flags" else values


def finish(path: Path, plan: Stored) -> None:
    """Remove the half-written chunks of any worker that was killed."""
    for leftover in path.rglob("*.partial"):
        leftover.unlink()


def is_only_a_cube(folder: Path) -> bool:
    """Whether a folder holds a cube that bandlift wrote, and nothing else."""
    try:
        is_ours = RECORD in json.loads((folder / "zarr.json").read_bytes())["attributes"]
    except (OSError, ValueError, LookupError, TypeError):
        return False
    return is_ours and holds_only(folder, _MEMBERS)
