"""Saying what a file holds: a cube, a photo, a model or a table."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Floats, PathLike
from bandlift._caveats import gathering
from bandlift.errors import InputError
from bandlift.formats._opening import first_bytes
from bandlift.formats._sensors import is_imec_calibration, read_imec_calibration
from bandlift.formats.containers import HDF5, SUFFIXES
from bandlift.formats.containers.contents import EVERYTHING
from bandlift.formats.cubes import as_fraction, format_to_read, is_cube, load_stored, reading
from bandlift.formats.cubes._stored import (
    Layer,
    NoWavelengths,
    Request,
    SeveralCubes,
    resolve_bands,
)
from bandlift.models._base import is_model, load_model

_STRIPS_SAMPLED = 8
_SPACES = {"srgb": "developed", "raw": "raw, in the camera's channels", "linear": "linear"}


def describe(
    path: PathLike,
    wavelengths: ArrayLike | None = None,
    *,
    variable: str | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Return facts about a file, as values that JSON can hold. ``kind`` decides the rest.

    `reading` holds the keywords of `read_spectra`, for a table or a folder of them.
    """
    from bandlift.formats._spectra import holds_spectra
    from bandlift.formats.frames import clip_facts
    from bandlift.formats.frames._saved import open_series

    path, is_plain = Path(path), variable is None and wavelengths is None
    facts: dict[str, Any]
    if path.exists() and (series := open_series(path)):
        kind, facts = "time series", series.facts
    elif path.is_file() and is_model(path):
        kind, facts = "model", _model(path)
    elif path.is_file() and is_imec_calibration(path):
        kind, facts = "camera", _mosaic_camera(path)
    elif path.exists() and is_plain and (clip := clip_facts(path)):
        kind, facts = "clip", clip
    elif variable is None and holds_spectra(path, wavelengths):
        kind, facts = "table", _spectra(path, wavelengths, reading)
    elif is_plain and path.is_file() and not _may_be_cube(path):
        kind, facts = "photo", _photo(path)
    else:
        try:
            kind, facts = "cube", _cube(path, wavelengths, variable)
        except SeveralCubes as several:
            kind, facts = "several cubes", {"variables": several.shapes}
    return {"path": str(path), "kind": kind, **facts}


def _may_be_cube(path: Path) -> bool:
    """Whether to leave a file to the cube readers, which say best what is wrong with it."""
    is_container = path.suffix.lower() in (".hdr", ".npz", ".mat", *HDF5.suffixes)
    return is_cube(path) or is_container or path.stem.lower().endswith(".ome")


def _cube(path: Path, wavelengths: ArrayLike | None, variable: str | None) -> dict[str, Any]:
    count = None if wavelengths is None else np.size(wavelengths)
    with ExitStack() as resources:
        stored = load_stored(path, Request(resources, variable, count))
        with reading(str(path)):
            values = _values(stored.data.physical())
    rows, columns, bands = stored.data.shape
    grid, metadata, notes = None, stored.metadata, []
    try:
        found = resolve_bands(stored, wavelengths)
        grid, metadata, bands = found.wavelengths.tolist(), found.metadata, len(found.order)
        if stored.is_guess and wavelengths is None:
            notes.append("The wavelengths are inferred from the names of its files or variables.")
    except NoWavelengths as error:
        notes.append(str(error))
    try:
        as_fraction(stored, None)
    except InputError as error:
        notes.append(str(error))
    return {
        "format": format_to_read(path).name,
        "rows": rows,
        "columns": columns,
        "bands": bands,
        "wavelengths": grid,
        "stored_as": stored.data.dtype.name,
        "has_std": "std" in stored.layers,
        "has_flags": "flags" in stored.layers,
        "values": values,
        "metadata": metadata,
        "notes": notes,
    }


def _values(layer: Layer) -> dict[str, Any]:
    """Return the range of the physical values, from a few strips if the cube is large."""
    spans = list(layer.spans())
    picks = np.unique(np.linspace(0, len(spans) - 1, _STRIPS_SAMPLED).round().astype(int))
    strips = (layer.read(spans[pick], EVERYTHING) for pick in picks)
    return _range(strips) | {"is_sample": len(picks) < len(spans)}


def _range(arrays: Iterable[Array]) -> dict[str, Any]:
    low, high, missing, seen = np.nan, np.nan, 0, 0
    for values in arrays:
        low = np.fmin(low, float(np.fmin.reduce(values, axis=None)))
        high = np.fmax(high, float(np.fmax.reduce(values, axis=None)))
        missing, seen = missing + int(np.isnan(values).sum()), seen + values.size
    return {"min": float(low), "max": float(high), "no_data_share": missing / seen}


def _photo(path: Path) -> dict[str, Any]:
    from bandlift.formats._photos import is_photo, open_photo
    from bandlift.formats._sensors import listed_name

    if not is_photo(path):
        first_bytes(path)
        raise InputError(
            f"{path} is not a kind of file that bandlift reads. Give a photo, a table of spectra, "
            f"a model, or a cube ({SUFFIXES}, ENVI data beside its header, or a folder of band "
            "images)."
        )
    photo = open_photo(path)
    facts: dict[str, Any] = dict(zip(("rows", "columns", "channels"), photo.shape, strict=True))
    facts["colour"] = _SPACES[photo.space]
    if photo.camera_name:
        facts |= {"camera": photo.camera_name, "measured_camera": listed_name(photo.camera_name)}
    return facts


def _mosaic_camera(path: Path) -> dict[str, Any]:
    with gathering(quiet=True) as notes:
        camera = read_imec_calibration(path)
    return {
        "layout": str(camera.mosaic),
        "channels": len(camera.curves),
        "peaks": camera.peaks.round().tolist(),
        "sensor_size": list(camera.mosaic.sensor_size or ()),
        "filter_area": list(camera.mosaic.area or ()),
        "notes": notes,
    }


def _model(path: Path) -> dict[str, Any]:
    model = load_model(path)
    return {
        "method": model.method,
        "quantity": model.quantity,
        "bands": len(model.wavelengths),
        "wavelengths": model.wavelengths.tolist(),
        "checksum": model.checksum,
        "provenance": model.provenance,
    }


def _spectra(path: Path, wavelengths: ArrayLike | None, reading: dict[str, Any]) -> dict[str, Any]:
    """Describe what `train` would use."""
    from bandlift.formats._readings import Unclear
    from bandlift.formats._spectra import read_spectra

    try:
        with gathering(quiet=True) as notes:
            spectra = read_spectra(path, wavelengths, **reading)
    except Unclear as unclear:
        if path.is_dir() or wavelengths is not None:
            raise
        return _as_stored(path) | {"notes": [str(unclear)]}
    facts = spectra.metadata
    return {
        "instrument": facts.get("instrument", "none named"),
        "quantity": facts.get("quantity", "not declared"),
        **{key: facts[key] for key in ("measured", "files") if key in facts},
        "scale": _scale(facts),
        **_extent(spectra.data[:, 0], spectra.wavelengths, facts.get("labels", [])),
        "left_out": facts.get("left_out", []),
        "passed_over": facts.get("passed_over", []),
        "notes": notes,
    }


def _scale(facts: dict[str, Any]) -> str:
    if facts.get("measured") == "photons":
        return "photons, converted to energy"
    if facts.get("read_as") == "per cent":
        return "per cent, divided by 100"
    is_stored = facts.get("quantity") == "radiance"
    return str(facts.get("scale", "as stored" if is_stored else "0-1"))


def _as_stored(path: Path) -> dict[str, Any]:
    """Describe a table whose columns or scale are unclear. It may be a camera or an illuminant."""
    from bandlift.formats._spectra import read_columns

    table = read_columns(path)
    return {"scale": "as stored"} | _extent(table.values, table.wavelengths, table.labels)


def _extent(values: Floats, wavelengths: Floats, labels: Sequence[str]) -> dict[str, Any]:
    return {
        "curves": len(values),
        "labels": list(labels) if any(labels) else [],
        "bands": len(wavelengths),
        "wavelengths": wavelengths.tolist(),
        "values": _range([values]),
    }
