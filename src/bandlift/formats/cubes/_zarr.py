"""Zarr: a group of data, std, flags and wavelength, laid out so that xarray opens it."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array
from bandlift.errors import InputError
from bandlift.formats._output import holds_only
from bandlift.formats.containers import ZARR
from bandlift.formats.cubes._record import RECORD, parse_record, record_text
from bandlift.formats.cubes._stored import Request, Stored
from bandlift.formats.cubes._variables import stored_from

_AXES = ("y", "x", "wavelength")
_MEMBERS = r"zarr\.json|(data|std|flags|wavelength)/(zarr\.json|c(/\d+)+)"


def load(path: Path, request: Request) -> Stored:
    """Open a group of arrays, or a lone array."""
    container = ZARR.open(path, request.resources)
    arrays, record = container.variables, parse_record(container.tags.get(RECORD), path)
    # xarray copies the record but leaves out empty chunks. It gives every float a _FillValue.
    is_copy = "wavelength" in arrays and "_FillValue" in arrays["wavelength"].tags
    for name in (
        record["layers"].keys() & arrays.keys() if record.get("dense") and not is_copy else ()
    ):
        if (array := arrays[name].tags["array"]).nchunks_initialized < array.nchunks:
            raise InputError(f"{path} lacks some chunks of its {name}. Copy the folder again.")
    return stored_from(path, container, request, usual=None)


def create(path: Path, plan: Stored, compress: bool) -> int:
    """Create empty arrays, and return the height of their chunks, which span every column."""
    import zarr.codecs

    rows, columns, bands = plan.data.shape
    height = min(rows, 2 ** (plan.data.strip_rows.bit_length() - 1))
    root = zarr.create_group(
        path, zarr_format=3, attributes={RECORD: record_text(plan, dense=True)}
    )
    codec = zarr.codecs.BloscCodec(cname="zstd", clevel=3, shuffle="shuffle") if compress else None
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
            compressors=codec,
            dimension_names=_AXES[:count],
            attributes=attributes,
        )
    grid, unit = np.array(plan.grid), dict[str, Any](units="nm")
    root.create_array("wavelength", data=grid, dimension_names=_AXES[2:], attributes=unit)
    return height


def write_rows(path: Path, plan: Stored, start: int, arrays: dict[str, Array]) -> None:
    """Write whole chunks. Empty ones are written too, so that a lost one can be noticed."""
    import zarr

    for name, values in arrays.items():
        array = zarr.open_array(path / name, mode="r+", zarr_format=3)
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
