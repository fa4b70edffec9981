"""The JSON record in every cube that bandlift writes: its format version and its metadata."""

import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus, unquote_plus

import numpy as np

from bandlift._aliases import Array
from bandlift.errors import InputError
from bandlift.formats.cubes._stored import Layer, Scaling, Stored

FORMAT_VERSION = 1
MAX_METADATA_BYTES = 4 * 2**20
RECORD = "bandlift"
"""The name of the field, variable or attribute that holds the record."""


def plain_metadata(metadata: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Return metadata as it will be read back, or refuse what JSON cannot hold."""

    def plain(value: Any) -> Any:
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else os.fspath(value)

    try:
        text = json.dumps(dict(metadata), default=plain)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The metadata for {path} cannot be saved. Keep to text, numbers, lists and dicts."
        ) from error
    if len(text) > MAX_METADATA_BYTES:
        raise InputError(
            f"The metadata for {path} is past the limit of {MAX_METADATA_BYTES:,} bytes. "
            "Save its large arrays in a file of their own."
        )
    return dict(json.loads(text))


def record_text(stored: Stored, **extras: Any) -> str:
    """Return the record of a cube, in ASCII."""
    scalings = {name: a.scaling and astuple(a.scaling) for name, a in stored.layers.items()}
    return json.dumps(
        {"cube_format": FORMAT_VERSION, "metadata": stored.metadata, "layers": scalings, **extras}
    )


def parse_record(text: str | bytes | None, path: Path) -> dict[str, Any]:
    """Return a file's record, which is empty if another program wrote the file."""
    if text is None:
        return {}
    record = json.loads(text)
    if record["cube_format"] > FORMAT_VERSION:
        raise InputError(
            f"{path} is in cube format {record['cube_format']}, newer than the "
            f"{FORMAT_VERSION} that this bandlift reads. Upgrade bandlift."
        )
    return {**record, "metadata": dict(record["metadata"]), "layers": dict(record["layers"])}


def with_scalings(layers: dict[str, Layer], record: dict[str, Any]) -> dict[str, Layer]:
    """Give layers the scalings in a record, for a format that has no place of its own for them."""
    scalings = record.get("layers", {})
    return {
        name: replace(layer, scaling=Scaling(*scalings[name]))
        if scalings.get(name) and layer.dtype == np.uint16
        else layer
        for name, layer in layers.items()
    }


def escaped(text: str) -> str:
    """Percent-encode whatever could end a field or start another in a text header."""
    return quote_plus(text, safe='":,[]()/')


def unescaped(text: str | None) -> str | None:
    """Undo `escaped`, ignoring the white space of wrapped lines."""
    return None if text is None else unquote_plus("".join(text.split()))


def fingerprint(path: Path) -> str:
    """Return a quick digest of samples from all over a file, which ties companions to it."""
    size = digest = path.stat().st_size
    with path.open("rb") as file:
        for start in range(0, size, max(4096, size // 64)):
            file.seek(start)
            digest = zlib.crc32(file.read(4096), digest & 0xFFFFFFFF)
    return f"{digest:08x}"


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
