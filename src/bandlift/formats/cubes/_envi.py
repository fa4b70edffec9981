"""ENVI: a text header beside raw values, with NAME.std.hdr and NAME.flags.hdr as companions."""

import os
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array
from bandlift._limits import check_size
from bandlift.errors import InputError
from bandlift.formats.cubes._envi_header import (
    TYPES,
    Header,
    braced,
    folded,
    header_text,
    listed,
)
from bandlift.formats.cubes._envi_pair import PAIRING, find_pair, own_pair, paired_files
from bandlift.formats.cubes._raw import RawArray, fingerprint
from bandlift.formats.cubes._record import RECORD, escaped, parse_record, record_text, unescaped
from bandlift.formats.cubes._stored import Layer, Request, Scaling, Stored, sliced_layer
from bandlift.formats.cubes._table import format_to_read

_LAYERS = ("data", "std", "flags")
# Where rows, columns and bands lie among the file's axes.
_AXES = {"bsq": (1, 2, 0), "bil": (0, 2, 1), "bip": (0, 1, 2)}
_WRITTEN_BACK = ("description", "map info", "coordinate system string", "projection info")
_INTERPRETED = frozenset(
    {"samples", "lines", "bands", "header offset", "file type", "data type", "interleave"}
    | {"byte order", "wavelength", "wavelength units", "fwhm", "bbl", "band names"}
    | {"default bands"}
    | {"reflectance scale factor", "data gain values", "data offset values", "data ignore value"}
    | {"data reflectance gain values", "data reflectance offset values"}
)


def load(path: Path, request: Request) -> Stored:
    """Open a cube by its header or its data file."""
    header, data = find_pair(path)
    record = parse_record(unescaped(header.fields.get(RECORD)), header.path)
    layers, used = {"data": _layer(header, data, request)}, [header.path, data]
    for name in _LAYERS[1:]:
        companion = _beside(header.path, name, ".hdr")
        if companion.is_file() and name in record.get("layers", _LAYERS):
            other, values = find_pair(companion)
            if other.fields.get(PAIRING) == header.fields.get(PAIRING):
                layers[name] = _layer(other, values, request)
                used += [companion, values]
                _surplus(other, values)
            elif record:
                raise InputError(
                    f"{companion} belongs to another cube than {header.path}. "
                    "Copy the right one beside it, or remove it."
                )
    bands = layers["data"].shape[2]
    caveats = [] if header.is_for_tiff else _surplus(header, data)
    good = header.hints("bbl", bands)
    others = {
        key.replace(" ", "_"): value
        for key, value in header.fields.items()
        if key not in _INTERPRETED and not key.startswith(RECORD)
    }
    if _gives_reflectance(header):
        others["quantity"] = "reflectance"
        if header.fields.get("data gain values"):
            caveats.append(
                f"{header.path.name} has gains for both reflectance and radiance, and was read as "
                "reflectance. For radiance, remove 'data reflectance gain values' from it."
            )
    return Stored(
        layers,
        header.hints("wavelength" if "wavelength" in header.fields else "wavelengths"),
        header.fields.get("wavelength units", ""),
        others | record.get("metadata", {}),
        fwhm=header.hints("fwhm", bands),
        band_names=header.words("band names"),
        is_good=None if good is None else good != 0,
        is_ours=bool(record),
        files=used,
        caveats=caveats,
    )


def _layer(header: Header, data: Path, request: Request) -> Layer:
    shape = header.shape
    check_size(str(header.path), *shape)
    if header.is_for_tiff:
        tiff: Stored = format_to_read(data).module.load(data, replace(request, bands=shape[2]))
        layer = tiff.data
        return replace(layer, scaling=_scaling(header, layer.shape[2]) or layer.scaling)
    interleave = header.fields.get(
        "interleave", "bsq" if shape[2] == 1 else data.suffix[1:]
    ).lower()
    if interleave not in _AXES:
        raise header.fault("does not give its interleave as bsq, bil or bip")
    if header.whole("file compression", 0):
        raise InputError(f"{data} is compressed. Unpack it with gzip, and correct its header.")
    for key in ("major frame offsets", "minor frame offsets"):
        if (padding := header.numbers(key)) is not None and padding.any():
            raise InputError(f"{header.path} has {key}. Export it without them, as with GDAL.")
    axes = _AXES[interleave]
    layout = [shape[axes.index(axis)] for axis in range(3)]
    array = RawArray(data, layout, header.dtype, header.whole("header offset", 0), request)
    if "spectral library" in header.fields.get("file type", "").lower():
        axes = axes[0], axes[2], axes[1]  # Each line is a spectrum.
    layer = sliced_layer(array, axes)
    return replace(layer, scaling=_scaling(header, layer.shape[2]))


def _surplus(header: Header, data: Path) -> list[str]:
    """Return a caveat for a few spare bytes. Whole rows, columns or bands too many are refused."""
    held, size = data.stat().st_size, header.file_size
    planes = [(size - header.whole("header offset", 0)) // length for length in header.shape]
    surplus = held - size
    is_padding = surplus < max(4096, min(planes)) and all(surplus % plane for plane in planes)
    if surplus and not (is_padding and "header offset" in header.fields):
        raise InputError(
            f"{data} holds {held:,} bytes, but its header describes only {size:,}. Correct the "
            f"samples, lines, bands, data type or header offset in {header.path.name}."
        )
    note = (
        f"{data.name} holds {surplus:,} bytes more than its header describes. They were taken to "
        f"follow the data. If they come first, add {surplus} to the header offset."
    )
    return [note] if surplus else []


def _gives_reflectance(header: Header) -> bool:
    return bool(header.fields.get("data reflectance gain values"))


def _scaling(header: Header, bands: int) -> Scaling | None:
    # Reflectance gains start from the stored values, so they replace both other kinds of scale.
    prefix = "data reflectance" if _gives_reflectance(header) else "data"
    gain, offset = (header.numbers(f"{prefix} {key} values", bands) for key in ("gain", "offset"))
    factor = None if _gives_reflectance(header) else header.numbers("reflectance scale factor", 1)
    ignored = header.numbers("data ignore value", 1)
    gain = np.ones(1) if gain is None else gain
    offset = np.zeros(1) if offset is None else offset
    divisor = 1.0 if factor is None else float(factor[0])
    if not (0 < divisor < np.inf and np.isfinite(gain).all() and np.isfinite(offset).all()):
        raise header.fault("has a scale factor, gain or offset that is not a usable number")
    if divisor == 1 and ignored is None and np.all(gain == 1) and not offset.any():
        return None
    return Scaling(gain / divisor, offset / divisor, None if ignored is None else float(ignored[0]))


def files(path: Path) -> list[Path]:
    """Return the headers and data files of a cube and its companions, old and new."""
    found = []
    for name in _LAYERS:
        header, data = _pair(path, name)
        rival = data.with_name(f"{data.name}.hdr")
        found += [header, data, *paired_files(header), *([rival] if os.path.lexists(rival) else [])]
    return list(dict.fromkeys(found))


def foreign_files(path: Path) -> list[Path]:
    """Return those of `files` that exist, and that bandlift did not write."""
    ours = {file for name in _LAYERS for file in own_pair(_pair(path, name)[0])}
    return [file for file in files(path) if file not in ours and os.path.lexists(file)]


def _beside(path: Path, layer: str, suffix: str) -> Path:
    return path.with_suffix(suffix if layer == "data" else f".{layer}{suffix}")


def _pair(path: Path, layer: str) -> tuple[Path, Path]:
    if layer != "data":
        return _beside(path, layer, ".hdr"), _beside(path, layer, ".img")
    if path.suffix.lower() == ".hdr":
        return path, path.with_suffix(".img")
    return path.with_suffix(".hdr"), path


def _stored_type(layer: Layer) -> np.dtype[Any]:
    return np.dtype("<i2") if layer.dtype == np.int8 else layer.dtype  # ENVI has no signed byte.


def create(path: Path, plan: Stored, compress: bool) -> int:
    """Create empty data files, and return the rows that a write must be a multiple of."""
    for name in plan.layers:
        _pair(path, name)[1].touch()
    return 1


def write_rows(path: Path, plan: Stored, start: int, arrays: dict[str, Array]) -> None:
    """Write a strip. Interleaved by pixel, it goes to the file just as it lies in memory."""
    for name, array in arrays.items():
        values = np.ascontiguousarray(array, _stored_type(plan.layers[name]))
        with _pair(path, name)[1].open("r+b") as file:
            file.seek(start * values[:1].nbytes)
            file.write(values.data)


def finish(path: Path, plan: Stored) -> None:
    """Write the headers."""
    record = record_text(plan)
    pairing = f"{fingerprint(_pair(path, 'data')[1])}{zlib.crc32(record.encode()):08x}"
    for name, layer in plan.layers.items():
        header, data = _pair(path, name)
        rows, columns, bands = layer.shape
        codes = {kind: code for code, kind in TYPES.items()}
        fields: dict[str, object] = {
            "samples": columns,
            "lines": rows,
            "bands": bands,
            "header offset": 0,
            "file type": "ENVI Standard",
            "data type": codes[_stored_type(layer).str[1:]],
            "interleave": "bip",
            "byte order": 0,
        }
        for key in _WRITTEN_BACK:
            if isinstance(text := plan.metadata.get(key.replace(" ", "_")), str):
                fields[key] = braced(text)
        if name != "flags":
            fields |= _band_fields(plan) | _scaling_fields(layer)
        if name == "data":
            fields[RECORD] = folded(escaped(record))
        fields |= {PAIRING: pairing, "bandlift data suffix": data.suffix}
        header.write_text(header_text(fields), encoding="ascii", newline="\n")


def _band_fields(plan: Stored) -> dict[str, object]:
    grid = np.array(plan.grid)
    fields: dict[str, object] = {"wavelength units": "Nanometers", "wavelength": listed(plan.grid)}
    if grid[0] <= 460 and grid[-1] >= 610:  # So that viewers open it in natural colours.
        fields["default bands"] = listed(np.abs(grid - nm).argmin() + 1 for nm in (610, 550, 460))
    for key in ("fwhm", "band names"):
        if items := plan.per_band(key.replace(" ", "_")):
            fields[key] = listed(items)
    if isinstance(bad := plan.metadata.get("bad_bands"), list):
        fields["bbl"] = listed(int(wavelength not in bad) for wavelength in plan.grid)
    return fields


def _scaling_fields(layer: Layer) -> dict[str, object]:
    if (scaling := layer.scaling) is None:
        return {}
    fields: dict[str, object] = {"data ignore value": scaling.no_data}
    if scaling.offset == 0:
        return fields | {"reflectance scale factor": 1 / scaling.gain}
    return fields | {
        "data gain values": listed([scaling.gain] * layer.shape[2]),
        "data offset values": listed([scaling.offset] * layer.shape[2]),
    }
