"""A time series as OME-Zarr 0.4, the version that the most viewers read.

The values are the image at the root, ``std`` is a second image in a group of that name, and the
flags are a label image.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore

from bandlift._aliases import Array
from bandlift.errors import InputError
from bandlift.formats.frames.series._series import NO_DATA, Series

_RECORD = "bandlift_series"
_GROUPS = {"data": "", "std": "std", "flags": "labels/flags"}
_MEMBERS = {".zattrs", ".zgroup", "0", "std", "labels", ".DS_Store"}
_BLOSC = {"id": "blosc", "cname": "zstd", "clevel": 3, "shuffle": 1}


def save(path: Path, series: Series, compress: bool) -> None:
    """Write the axes t, c, y and x, with a chunk for each plane."""
    root = zarr.create_group(LocalStore(path), zarr_format=2, attributes={_RECORD: series.record})
    root.create_group("labels", attributes={"labels": ["flags"]})
    for name, dtype in series.dtypes.items():
        group = root.create_group(_GROUPS[name]) if _GROUPS[name] else root
        group.attrs.update(_ome_metadata(series, name))
        array = group.create_array(
            "0",
            shape=series.axes(name),
            dtype=dtype,
            chunks=(1, 1, *series.shape),
            fill_value=0,
            compressors=_BLOSC if compress or name == "flags" else None,  # type: ignore[arg-type]
            chunk_key_encoding={"name": "v2", "separator": "/"},
            config={"write_empty_chunks": True},  # so that a lost one can be noticed
        )
        for index in range(len(series.own)):
            array[index] = series.planes(name, index)


def _ome_metadata(series: Series, name: str) -> dict[str, Any]:
    axes = [
        {"name": "t", "type": "time"} | ({"unit": "second"} if series.interval else {}),
        {"name": "c", "type": "channel"},
        *({"name": axis, "type": "space"} for axis in "yx"),
    ]
    scale = {"type": "scale", "scale": [series.interval or 1.0, 1.0, 1.0, 1.0]}
    datasets = [{"path": "0", "coordinateTransformations": [scale]}]
    image = {"multiscales": [{"version": "0.4", "name": name, "axes": axes, "datasets": datasets}]}
    if name == "flags":
        return image | {"image-label": {"version": "0.4"}}
    top = NO_DATA if name in series.scalings else series.highest[name] or 1.0
    channels = [
        {
            "label": f"{wavelength:g} nm",
            "color": "FFFFFF",
            "active": place == len(series.wavelengths) // 2,
            "window": {"min": 0, "max": top, "start": 0, "end": top},
        }
        for place, wavelength in enumerate(series.wavelengths)
    ]
    return image | {"omero": {"version": "0.4", "channels": channels}}


def load(path: Path) -> tuple[str, Callable[[str, int], Array]] | None:
    """Return the record and the reader of planes, or None for another program's store."""
    if (record := _record(path)) is None:
        return None

    def planes(name: str, index: int) -> Array:
        folder = path / _GROUPS[name] / "0"
        array = zarr.open_array(LocalStore(folder, read_only=True), mode="r", zarr_format=2)
        if not all((folder / f"{index}/{c}/0/0").is_file() for c in range(array.shape[1])):
            raise InputError(f"{path} lacks some chunks of its {name}. Copy the folder again.")
        return np.asarray(array[index])

    return record, planes


def is_only_a_series(folder: Path) -> bool:
    """Whether a folder is empty, or holds a time series that bandlift wrote and nothing else."""
    names = {entry.name for entry in folder.iterdir()}
    return not names or (names <= _MEMBERS and _record(folder) is not None)


def _record(folder: Path) -> str | None:
    try:
        return str(json.loads((folder / ".zattrs").read_bytes())[_RECORD])
    except (OSError, ValueError, LookupError, TypeError):
        return None
