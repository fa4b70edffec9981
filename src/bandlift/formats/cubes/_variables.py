"""Finding a cube among a container's variables, and its rows, columns and bands among their axes.

Scales and missing values follow the CF conventions, and the spellings of NEON and ENVI.
"""

import json
import math
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift._caveats import caveat
from bandlift._limits import MAX_BANDS
from bandlift.errors import InputError
from bandlift.formats.containers import format_of
from bandlift.formats.containers.contents import EVERYTHING, Container, Variable, deferred
from bandlift.formats.cubes._record import RECORD, parse_record, with_scalings
from bandlift.formats.cubes._stored import (
    Layer,
    NotACube,
    Request,
    Scaling,
    SeveralCubes,
    Stored,
    sliced_layer,
)

WAVELENGTH_NAMES = (
    *("wavelengths", "wavelength", "wave", "waves", "wl", "wls", "wvl", "wvls", "lambda"),
    *("lambdas", "bands", "band"),
)
# As PACE's wavelength_3d and blue_wavelength.
_LONGER_NAME = re.compile(
    r"(?!.*(good|bad|mask|width|fwhm|err|unc|min|max))(\w+_)?wavelengths?(_\w+)?"
)
_COLUMN_AXIS = re.compile(r"x|lon(gitude)?|easting|samples?|col(umn)?s?|crosstrack")
_QUANTITIES = {
    "reflectance": r"refl(?!ected|ect(ion|ive))|(?<![a-z])rfl",
    "radiance": r"(?<![a-z])(radiance|rdn)",
}
_NOT_CUBES = ("std", "rgb", "srgb", "mask")
_LONGEST_ATTRIBUTE = 100_000  # characters of JSON


def load(path: Path, request: Request) -> Stored:
    """Open the cube of a container that has no usual place for the bands."""
    return stored_from(path, format_of(path).open(path, request.resources), request, usual=None)


def stored_from(
    path: Path, container: Container, request: Request, usual: int | None = 2
) -> Stored:
    """Return a container's cube. `usual` is where such files keep the bands, for `cube_axes`."""
    arrays, tags = container.variables, container.tags
    text = arrays[RECORD][...].item() if RECORD in arrays else tags.get(RECORD)
    record = parse_record(text, path)
    name, listed = choose_cube(path, container, request, is_ours=bool(record))
    main = arrays[name].selected(request.select, path)
    wavelengths, unit = stated_wavelengths(path, container, main, arrays.get(listed))
    interleave = main.tag("interleave") or replace(main, tags=tags).tag("interleave")
    if record or request.band_axis is None:
        stated = {"bsq": 0, "bil": 1, "bip": 2}.get(str(interleave).lower())
        request = replace(request, band_axis=2 if record else stated)
    spectral = arrays[listed].axes if listed else ()
    order = cube_axes(path, main, request, wavelengths, usual, spectral)
    titles = [name.rpartition("/")[2], *map(main.tag, ("standard_name", "long_name", "units"))]
    signs = product(map(str, titles), _QUANTITIES.items())
    quantity = next((q for title, (q, sign) in signs if re.search(sign, title.lower())), None)
    layers = {"data": _decoded(sliced_layer(main, order), main, quantity, path)}
    for key in sorted({"std", "flags"} & arrays.keys() - {name}, reverse=True):
        shared = {axis: at for axis, at in request.select.items() if axis in arrays[key].axes}
        other = arrays[key].selected(shared, path)
        if axes := _alike(other, main, order[:2] if key == "flags" else order):
            layer = sliced_layer(other, axes)
            layers[key] = layer if key == "flags" else _decoded(layer, other, quantity, path)
    if usual is not None:  # Zarr and netCDF state the scales themselves, and their tools edit them.
        scalings = record.get("layers", {})
        layers = with_scalings(layers, {"layers": scalings | {"data": scalings.get(name)}})

    def per_band(leaf: str) -> Array | None:
        wanted = f"{listed.rpartition('/')[0]}/{leaf}".lstrip("/").lower()
        found = (array for key, array in arrays.items() if key.lower() == wanted)
        return next((a[...] for a in found if a.shape == layers["data"].shape[2:]), None)

    good = per_band("good_wavelengths")
    return Stored(
        layers,
        wavelengths,
        unit or ("nm" if record else ""),
        record.get("metadata", ({"quantity": quantity} if quantity else {}) | _metadata(tags)),
        fwhm=per_band("fwhm"),
        is_good=None if good is None else good != 0,
        is_ours=bool(record),
        is_evident=main.pages is None or wavelengths is not None,
        files=list(dict.fromkeys(page.path for page in main.present)),
        titles="\n".join(map(str, [*titles, main.tag("description", "title", "quantity")])),
    )


def choose_cube(
    path: Path, container: Container, request: Request, *, is_ours: bool
) -> tuple[str, str]:
    """Return the names of the cube and of its list of wavelengths, which may be empty."""
    arrays = {name: v for name, v in container.variables.items() if v.dtype.kind in "fiuc"}
    cubes = {
        name: _best_list(name, arrays)
        for name, v in arrays.items()
        if len(v.shape) == 3 or (len(v.shape) > 3 and all(v.axes))
    }

    def listing(names: Iterable[str]) -> str:
        return ", ".join(f"{name!r} {arrays[name].shape}" for name in names) or "no numbers"

    def fits(name: str) -> bool:
        count = math.prod(arrays[cubes[name]].shape) if cubes[name] else request.bands
        return count in arrays[name].shape

    if (chosen := request.variable or "data" * is_ours) in cubes:
        return chosen, cubes[chosen]
    if request.variable is not None:
        raise InputError(
            f"{path} has no three-dimensional array called {request.variable!r}. "
            f"Choose from what it holds: {listing(cubes or arrays)}."
        )
    if not cubes:
        raise NotACube(
            f"{path} is not a cube: it holds {listing(list(arrays)[:12])}. "
            "Save an array shaped (rows, columns, bands)."
        )
    names = [n for n in cubes if n.lower().rpartition("/")[2] not in _NOT_CUBES] or list(cubes)
    names = list(filter(fits, names)) or names
    if len(names) > 1:
        raise SeveralCubes(
            f"{path} holds several arrays that could be the cube: {listing(names)}. Choose one "
            "with variable= in Python, or extract it with `bandlift convert --variable NAME`.",
            {name: list(arrays[name].shape) for name in names},
        )
    return names[0], cubes[names[0]]


def _best_list(cube: str, arrays: Mapping[str, Variable]) -> str:
    """Return a list that fits a cube, shares an axis with it, is best named and lies nearest."""
    shape, axes, ranked = arrays[cube].shape, set(arrays[cube].axes) - {""}, []
    for name, array in arrays.items():
        leaf = re.sub("[_ ]?(nm|um)$", "", name.lower().rpartition("/")[2])
        size = math.prod(array.shape)
        if size in shape and leaf not in WAVELENGTH_NAMES and _LONGER_NAME.fullmatch(leaf):
            leaf = "lambdas"  # which ranks it after the exact names, and before mere bands
        is_list = size == max(array.shape, default=0) <= MAX_BANDS
        is_count = leaf == "bands" and size == 1 and 1 not in shape
        if leaf in WAVELENGTH_NAMES and is_list and not is_count:
            is_apart, rank = axes.isdisjoint(array.axes), WAVELENGTH_NAMES.index(leaf)
            shared_groups = len({*cube.split("/")} & {*name.split("/")})
            ranked.append((size not in shape, is_apart, rank, -shared_groups, name))
    return min(ranked)[-1] if ranked else ""


def stated_wavelengths(
    path: Path, container: Container, main: Variable, listed: Variable | None = None
) -> tuple[Floats | None, str]:
    """Return the wavelengths and their unit: from a list, from a tag, or from the cube's pages."""
    owners = [main, *container.variables.values(), replace(main, tags=container.tags)]
    stated = [listed and listed.tag("units", "unit"), *(o.tag("wavelength_units") for o in owners)]
    unit = str(next(filter(None, stated), ""))
    if listed is None:
        tags = (tag for owner in owners if isinstance(tag := owner.tag(*WAVELENGTH_NAMES), list))
        if found := next(tags, None):
            return np.array(found, float), unit
        named = [page.wavelength for page in main.present]
        return (np.array(named), "nm") if named and all(named) else (None, unit)
    row = deferred((1, 1, math.prod(listed.shape)), listed.dtype, lambda: listed[...])
    layer = _decoded(sliced_layer(row), listed, None, path).physical()
    values = layer.read(EVERYTHING, EVERYTHING).ravel()
    # Widen through decimal text, so that a single-precision 0.45 um becomes exactly 450 nm.
    # Not astype(str), which follows NumPy's print options, and colour-science changes those.
    return np.array([float(np.format_float_scientific(value)) for value in values]), unit


def cube_axes(
    path: Path,
    variable: Variable,
    request: Request,
    wavelengths: Floats | None,
    usual: int | None,
    spectral: Collection[str] = (),
) -> list[int]:
    """Return the axes that are a variable's rows, its columns and, unless it has one, its bands.

    Names decide, or else lengths do. `usual` is the axis that has the bands when in doubt, if the
    format has such a habit. `spectral` has more names for that axis.
    """
    shape, names = variable.shape, variable.axes
    spectral = {*WAVELENGTH_NAMES, *filter(None, spectral)}
    axes = list(range(len(shape)))
    for axis in [a for a in axes if shape[a] == 1 and names[a] not in (*spectral, "y", "x")]:
        if len(axes) > 3:
            axes.remove(axis)
    if len(axes) > 3:
        raise NotACube(
            f"{path} is not one cube: its axes are {variable.described()}. Choose an index on all "
            "but three, as with `bandlift convert --select time=0` (select= in Python)."
        )
    bands = [axis for axis in axes if names[axis] in spectral]
    if len(axes) < 3 or (len(bands) != 1 and {"y", "x"} <= set(names)):
        bands = [axis for axis in axes if len(axes) == 3 and names[axis] not in ("y", "x")]
    elif len(bands) != 1:
        count = request.bands if wavelengths is None else len(wavelengths)
        bands = [axes[_band_axis(path, [shape[axis] for axis in axes], request, count, usual)]]
    plane = [axis for axis in axes if axis not in bands]
    return sorted(plane, key=lambda axis: bool(_COLUMN_AXIS.fullmatch(names[axis]))) + bands


def _band_axis(
    path: Path, shape: list[int], request: Request, count: int | None, usual: int | None
) -> int:
    fitting = [axis for axis in range(3) if shape[axis] == count]
    # An attribute copied from an ENVI header may be out of date, and then does not fit.
    if request.band_axis is not None and (request.band_axis in fitting or not fitting):
        return request.band_axis
    if len(fitting) == 1:
        return fitting[0]
    if 0 in fitting and count != 1:
        doubt = (
            f"{path} is shaped {tuple(shape)}, and does not say which axis has its {count} bands. "
            "Give 0, 1 or 2 with `bandlift convert --band-axis` (band_axis= in Python)."
        )
        if usual not in fitting:
            raise InputError(doubt)
        caveat(f"{doubt} Axis {usual} was taken.")
    return 2 if usual is None else usual


def _alike(other: Variable, main: Variable, order: list[int]) -> list[int] | None:
    """Return the axes of a companion that match these of the cube, or None if it does not fit."""
    names = [main.axes[axis] for axis in order]
    if all(names) and set(names) <= set(other.axes):
        axes = list(map(other.axes.index, names))
    else:
        axes = order if len(other.shape) == len(main.shape) else list(range(len(other.shape)))
    sizes = [other.shape[axis] for axis in axes]
    fits = sizes == [main.shape[a] for a in order] and math.prod(sizes) == math.prod(other.shape)
    return axes if fits and other.dtype.kind in "fiu" else None


def _decoded(layer: Layer, variable: Variable, quantity: str | None, path: Path) -> Layer:
    """Return a layer with its scale, its offset and its marks for missing values."""
    is_unsigned = str(variable.tag("_unsigned")).lower() == "true" and layer.dtype.kind == "i"

    def numbers(*names: str) -> Array:
        found = [np.ravel(tag) for tag in map(variable.tag, names) if tag is not None]
        values = np.concatenate([[], *found]).astype(float)
        return values % 256**layer.dtype.itemsize if is_unsigned else values

    gain = variable.tag("scale_factor", "reflectance_scale_factor")
    gain = np.array(1.0 if gain is None else gain, float)
    offset = np.array(variable.tag("add_offset") or 0.0, float)
    if not (np.isfinite(gain + offset).all() and gain.all() and gain.size in (1, layer.shape[2])):
        raise InputError(f"{path} has a scale factor or offset that is not usable. Correct it.")
    # CF multiplies by its scale_factor. Others give the count for 1, such as 10,000.
    if np.all(gain > 1) and ("scale_factor" not in variable.tags or quantity == "reflectance"):
        gain = 1 / gain
    if str(variable.tag("units")).lower() in ("%", "percent"):
        gain, offset = gain / 100, offset / 100
    if is_unsigned:
        signed, unsigned = layer.read, np.dtype(layer.dtype.str.replace("i", "u"))
        layer = replace(layer, dtype=unsigned, read=lambda *area: signed(*area).view(unsigned))
    marks = numbers("missing_value", "_fillvalue", "data_ignore_value")
    marks = np.unique(marks[~np.isnan(marks)])
    if np.any(gain != 1) or offset.any() or marks.size:
        layer = replace(layer, scaling=Scaling(gain, offset, next(iter(marks.tolist()), None)))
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
            text = json.dumps(value)
            if len(text) <= _LONGEST_ATTRIBUTE and key[:1] != "_" and key not in WAVELENGTH_NAMES:
                metadata[key] = value
                if text.startswith(('"[', '"{')):
                    metadata[key] = json.loads(value)
    return metadata
