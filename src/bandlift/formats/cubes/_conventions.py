"""Cubes among variables with attributes and named axes, as in Zarr, netCDF and HDF5.

Scales and missing values follow the CF conventions, and the spellings of NEON and ENVI.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array, Mask
from bandlift.errors import InputError
from bandlift.formats.cubes._record import RECORD, parse_record
from bandlift.formats.cubes._stored import Layer, Request, Scaling, Stored
from bandlift.formats.cubes._variables import (
    WAVELENGTH_NAMES,
    Transposed,
    stored_from,
    wavelength_name,
    whole,
)

_COLUMN_AXIS = re.compile(r"x|lon(gitude)?|easting|samples?|col(umn)?s?|crosstrack")
_QUANTITIES = {"reflectance": r"refl|(?<![a-z])rfl", "radiance": r"(?<![a-z])(radiance|rdn)"}
_LONGEST_ATTRIBUTE = 100_000  # characters of JSON


@dataclass(frozen=True)
class Variable:
    """An array that slices on demand, with what its file says of it.

    Attributes:
        axes: The name of each axis, or ``""``. It may be empty.
    """

    array: Any
    attributes: Mapping[str, Any]
    axes: list[str]

    def get(self, *names: str) -> Any:
        """Return the first of these attributes that it has, in any case, or None."""
        found = {key.lower().replace(" ", "_"): value for key, value in self.attributes.items()}
        return next((plain(found[name]) for name in names if name in found), None)


def plain(value: Any) -> Any:
    """Return an attribute as Python's own types. netCDF keeps a lone number in an array."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.item() if value.size == 1 else value.tolist()
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def stored_by_convention(
    path: Path, variables: Mapping[str, Variable], attributes: Mapping[str, Any], request: Request
) -> Stored:
    """Return the cube among a file's variables, given the attributes of the file itself."""
    root = Variable(None, attributes, [])
    record = parse_record(root.get(RECORD), path)
    listed = wavelength_name({name: variable.array for name, variable in variables.items()})
    coordinate = variables.get(listed or "", Variable(None, {}, []))
    arrays = _in_order(variables, {*WAVELENGTH_NAMES, *filter(None, coordinate.axes)})
    if listed is None:
        for owner in (*variables.values(), root):
            if isinstance(wavelengths := owner.get(*WAVELENGTH_NAMES), list):
                arrays["wavelengths"] = np.array(wavelengths)
    name, stored = stored_from(path, arrays, record, request)
    main = variables[name]
    titles = f"{name.rpartition('/')[2]} {main.get('standard_name', 'long_name')}".lower()
    quantity = next((q for q, words in _QUANTITIES.items() if re.search(words, titles)), None)
    layers = {
        key: _decoded(layer, variables[name if key == "data" else key], quantity, path)
        if key != "flags"
        else layer
        for key, layer in stored.layers.items()
    }
    stated = ({"quantity": quantity} if quantity else {}) | _metadata(attributes)
    unit = coordinate.get("units", "unit") or main.get("wavelength_units")
    group = (listed or "").rpartition("/")[0]

    def per_band(leaf: str) -> Array | None:
        wanted = f"{group}/{leaf}".lstrip("/").lower()
        found = (array for key, array in arrays.items() if key.lower() == wanted)
        return next((whole(a) for a in found if tuple(a.shape) == stored.data.shape[2:]), None)

    good = per_band("good_wavelengths")
    return replace(
        stored,
        layers=layers,
        unit=str(unit or root.get("wavelength_units") or stored.unit),
        metadata=stored.metadata if record else stated,
        fwhm=per_band("fwhm"),
        is_good=None if good is None else good != 0,
    )


def _in_order(variables: Mapping[str, Variable], spectral: set[str]) -> dict[str, Any]:
    """Return each array as (rows, columns, bands), if the names of its axes say how."""
    spectral = {axis.lower() for axis in spectral}
    deepest_first = sorted(variables.values(), key=lambda variable: -len(variable.axes))
    usual = [axis.lower() for variable in deepest_first for axis in variable.axes]
    arrays = {}
    for name, variable in variables.items():
        arrays[name], shape = variable.array, variable.array.shape
        axes = [axis.lower() for axis in variable.axes]
        kept = [at for at in range(len(axes)) if len(axes) < 4 or shape[at] > 1]
        bands = [at for at in kept if axes[at] in spectral]
        plane = [at for at in kept if at not in bands]
        if len(plane) == 2 and len(bands) < 2:
            if all(axes[at] for at in plane):
                ranks = {a: (bool(_COLUMN_AXIS.fullmatch(a)), usual.index(a)) for a in axes}
                plane = plane[::-1] if ranks[axes[plane[0]]] > ranks[axes[plane[1]]] else plane
            arrays[name] = Transposed(variable.array, (*plane, *bands))
    return arrays


def _decoded(layer: Layer, variable: Variable, quantity: str | None, path: Path) -> Layer:
    """Return a layer with its scale, its offset and its marks for missing values."""
    stored_type = layer.dtype

    def numbers(*names: str) -> Array:
        values = np.ravel([] if (found := variable.get(*names)) is None else found).astype(float)
        return values % 256**stored_type.itemsize if layer.dtype != stored_type else values

    gain = variable.get("scale_factor", "reflectance_scale_factor")
    gain = np.array(1.0 if gain is None else gain, float)
    offset = np.array(variable.get("add_offset") or 0.0, float)
    if not (np.isfinite(gain + offset).all() and gain.all() and gain.size in (1, layer.shape[2])):
        raise InputError(f"{path} has a scale factor or offset that is not usable. Correct it.")
    # CF multiplies by its scale_factor. Others give the count for 1, such as 10,000.
    if np.all(gain > 1) and (
        "scale_factor" not in variable.attributes or quantity == "reflectance"
    ):
        gain = 1 / gain
    if str(variable.get("units")).lower() in ("%", "percent"):
        gain, offset = gain / 100, offset / 100
    if str(variable.get("_unsigned")).lower() == "true" and stored_type.kind == "i":
        signed, unsigned = layer.read, np.dtype(stored_type.str.replace("i", "u"))
        layer = replace(layer, dtype=unsigned, read=lambda *area: signed(*area).view(unsigned))

    marks = np.concatenate(
        [numbers(n) for n in ("missing_value", "_fillvalue", "data_ignore_value")]
    )
    marks = np.unique(marks[~np.isnan(marks)])
    if np.any(gain != 1) or offset.any() or marks.size:
        layer = replace(
            layer, scaling=Scaling(gain, offset, float(marks[0]) if marks.size else None)
        )
    else:
        layer = replace(layer, scaling=None)
    valid = numbers("valid_range")
    low, high = np.r_[valid[:1], numbers("valid_min")], np.r_[valid[1:], numbers("valid_max")]
    if marks.size < 2 and not low.size and not high.size:
        return layer
    stored = layer.read

    def is_valid(rows: slice, columns: slice) -> Mask:
        values = stored(rows, columns)
        inside = (values >= low.max(initial=-np.inf)) & (values <= high.min(initial=np.inf))
        return np.asarray(inside & ~np.isin(values, marks))

    return layer.masked(is_valid)


def _metadata(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes that JSON can hold. `Cube.to_xarray` saves nested ones as JSON."""
    metadata = {}
    for key, value in attributes.items():
        with suppress(TypeError, ValueError):
            text = json.dumps(value := plain(value))
            if len(text) <= _LONGEST_ATTRIBUTE and key[:1] != "_" and key not in WAVELENGTH_NAMES:
                metadata[key] = value
                if text.startswith(('"[', '"{')):
                    metadata[key] = json.loads(value)
    return metadata
