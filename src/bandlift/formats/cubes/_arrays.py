"""Cubes among named arrays: NumPy, MATLAB, Zarr, HDF5, netCDF and Micro-Manager.

bandlift writes the arrays data, wavelengths, std and flags. An .npy has NAME.npy.json beside it for
the wavelengths, and NAME.std.npy and NAME.flags.npy. A Zarr is laid out so that xarray opens it.
Scales and missing values follow the CF conventions, and the spellings of NEON and ENVI.
"""

import io
import json
import math
import re
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import IO, Any

import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift._caveats import caveat
from bandlift._limits import MAX_BANDS
from bandlift.errors import InputError, require
from bandlift.formats._opening import decoding, file_text
from bandlift.formats._output import holds_only
from bandlift.formats.containers import MATLAB, NPY, NPZ, ZARR, format_of
from bandlift.formats.containers.arrays import MATLAB_TYPES
from bandlift.formats.containers.contents import (
    EVERYTHING,
    Container,
    LooseSelection,
    Variable,
    deferred,
)
from bandlift.formats.cubes._stored import (
    RECORD,
    Layer,
    NotACube,
    Request,
    Stored,
    fingerprint,
    foreign_companion,
    parse_record,
)

_BAND_NAMES = (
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

LARGEST_VERSION_5 = 256 * 2**20
"""A cube of more bytes is written as version 7.3, which need not be held in memory."""

_HEADER_73 = b"MATLAB 7.3 MAT-file, Created by: bandlift, HDF5 schema 1.00 .".ljust(116)
_HARVARD_GRID = np.arange(420.0, 721.0, 10.0)
_ZARR_AXES = ("y", "x", "wavelength")
_ZARR_MEMBERS = r"zarr\.json|(data|std|flags|wavelength)/(zarr\.json|c(/\d+)+)"


def load(path: Path, request: Request) -> Stored:
    """Open the cube of a container."""
    container = (kind := format_of(path)).open(path, request.resources)
    if "bandlift_model" in container.variables:
        raise NotACube(f"{path} is a model, not a cube. Give it with --model.")
    if kind is ZARR:
        _check_chunks(path, container)
    read = {NPY: _from_npy, MATLAB: _from_matlab}.get(kind, _stored_from)
    return read(path, container, request)


def _stored_from(path: Path, container: Container, request: Request) -> Stored:
    usual = 2 if format_of(path) in (NPY, NPZ, MATLAB) else None  # where such files keep the bands
    arrays, tags = container.variables, container.tags
    text = arrays[RECORD][...].item() if RECORD in arrays else tags.get(RECORD)
    record = parse_record(text, path)
    name, listed = _cube_and_list(path, container, request)
    main = arrays[name].selected(request.select, path)
    wavelengths, unit = stated_wavelengths(path, container, main, arrays.get(listed))
    interleave = main.tag("interleave") or replace(main, tags=tags).tag("interleave")
    if record or request.band_axis is None:
        stated = {"bsq": 0, "bil": 1, "bip": 2}.get(str(interleave).lower())
        request = replace(request, band_axis=2 if record else stated)
    names = ("band" if a and listed and a in arrays[listed].axes else a for a in main.axes)
    order = cube_axes(path, replace(main, axes=tuple(names)), request.knowing(wavelengths), usual)
    titles = [name.rpartition("/")[2], *map(main.tag, ("standard_name", "long_name", "units"))]
    signs = product(map(str, titles), _QUANTITIES.items())
    quantity = next((q for title, (q, sign) in signs if re.search(sign, title.lower())), None)
    layers = {"data": _decoded(Layer.of(main, order), main, quantity, path)}
    for key in sorted({"std", "flags"} & arrays.keys() - {name}, reverse=True):
        other = arrays[key].selected(LooseSelection(request.select), path)
        if axes := _alike(other, main, order[:2] if key == "flags" else order):
            layer = Layer.of(other, axes)
            layers[key] = layer if key == "flags" else _decoded(layer, other, quantity, path)
    if record:  # The user may have asked for the std as the cube.
        record["layers"]["data"] = record["layers"].get(name)

    group, count = listed[: listed.rfind("/") + 1], layers["data"].shape[2]
    lists = {k.removeprefix(group).lower(): a for k, a in arrays.items() if a.shape == (count,)}
    widths, good = (lists[k][...] if k in lists else None for k in ("fwhm", "good_wavelengths"))
    return Stored(
        layers,
        wavelengths,
        unit or ("nm" if record else ""),
        {} if record else ({"quantity": quantity} if quantity else {}) | _metadata(tags),
        fwhm=widths,
        is_good=None if good is None else good != 0,
        is_evident=main.pages is None or wavelengths is not None,
        files=list(dict.fromkeys(page.path for page in main.present)),
        titles="\n".join(map(str, [*titles, main.tag("description", "title", "quantity")])),
    ).recorded(record, scales=usual is not None)  # Zarr states its scales, and xarray edits them.


def _cube_and_list(path: Path, container: Container, request: Request) -> tuple[str, str]:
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

    is_ours = RECORD in container.variables or RECORD in container.tags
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
    shapes = {name: arrays[name].shape for name in names}
    chosen = request.chosen(path, "arrays that could be the cube", shapes)
    return chosen, cubes[chosen]


def _best_list(cube: str, arrays: Mapping[str, Variable]) -> str:
    """Return a list that fits a cube, shares an axis with it, is best named and lies nearest."""
    shape, axes, ranked = arrays[cube].shape, set(arrays[cube].axes) - {""}, []
    for name, array in arrays.items():
        leaf = re.sub("[_ ]?(nm|um)$", "", name.lower().rpartition("/")[2])
        size = math.prod(array.shape)
        if size in shape and leaf not in _BAND_NAMES and _LONGER_NAME.fullmatch(leaf):
            leaf = "lambdas"  # which ranks it after the exact names, and before mere bands
        is_list = size == max(array.shape, default=0) <= MAX_BANDS
        is_count = leaf == "bands" and size == 1 and 1 not in shape
        if leaf in _BAND_NAMES and is_list and not is_count:
            is_apart, rank = axes.isdisjoint(array.axes), _BAND_NAMES.index(leaf)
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
        tags = (tag for owner in owners if isinstance(tag := owner.tag(*_BAND_NAMES), list))
        if found := next(tags, None):
            return np.array(found, float), unit
        named = [page.wavelength for page in main.present]
        return (np.array(named), "nm") if named and all(named) else (None, unit)
    row = deferred((1, 1, math.prod(listed.shape)), listed.dtype, lambda: listed[...])
    layer = _decoded(Layer.of(row), listed, None, path).physical()
    values = layer.read(EVERYTHING, EVERYTHING).ravel()
    # Widen through decimal text, so that a single-precision 0.45 um becomes exactly 450 nm.
    # Not astype(str), which follows NumPy's print options, and colour-science changes those.
    return np.array([float(np.format_float_scientific(value)) for value in values]), unit


def cube_axes(path: Path, variable: Variable, request: Request, usual: int | None) -> list[int]:
    """Return the axes that are a variable's rows, its columns and, unless it has one, its bands.

    Names decide, or else lengths do. `usual` is the axis that has the bands when in doubt, if the
    format has such a habit.
    """
    shape, names = variable.shape, variable.axes
    axes = list(range(len(shape)))
    for axis in [a for a in axes if shape[a] == 1 and names[a] not in (*_BAND_NAMES, "y", "x")]:
        if len(axes) > 3:
            axes.remove(axis)
    if len(axes) > 3:
        kept = (*_BAND_NAMES, "", "channel", "y", "x")
        example = next((names[axis] for axis in axes if names[axis] not in kept), "time")
        raise NotACube(
            f"{path} is not one cube: its axes are {variable.described()}. Choose an index on all "
            f"but three, as with `bandlift convert --select {example}=0` (select= in Python)."
        )
    bands = [axis for axis in axes if names[axis] in _BAND_NAMES]
    if len(axes) < 3 or (len(bands) != 1 and {"y", "x"} <= set(names)):
        bands = [axis for axis in axes if len(axes) == 3 and names[axis] not in ("y", "x")]
    elif len(bands) != 1:
        bands = [axes[_band_axis(path, [shape[axis] for axis in axes], request, usual)]]
    plane = [axis for axis in axes if axis not in bands]
    return sorted(plane, key=lambda axis: bool(_COLUMN_AXIS.fullmatch(names[axis]))) + bands


def _band_axis(path: Path, shape: list[int], request: Request, usual: int | None) -> int:
    count = request.bands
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
    layer = layer.scaled(gain, offset, next(iter(marks), None), path)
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
            if len(text) <= _LONGEST_ATTRIBUTE and key[:1] != "_" and key not in _BAND_NAMES:
                metadata[key] = value
                if text.startswith(('"[', '"{')):
                    metadata[key] = json.loads(value)
    return metadata


def _from_npy(path: Path, container: Container, request: Request) -> Stored:
    """Companions count only if they were written with these very values."""
    text = _sidecar(path).read_bytes() if _sidecar(path).is_file() else None
    record, request = parse_record(text, path), replace(request, variable=None)
    if not record or record["fingerprints"]["data"] != fingerprint(path):
        return _stored_from(path, container, request)
    variables = container.variables
    for name in ("std", "flags"):
        if (companion := _companion(path, name)).is_file() and name in record["fingerprints"]:
            if record["fingerprints"][name] != fingerprint(companion):
                raise foreign_companion(companion, path)
            variables[name] = NPY.open(companion, request.resources).variables["data"]
    tags = {RECORD: text, "wavelengths": record["wavelengths"]}
    stored = _stored_from(path, Container(variables, tags), request)
    return replace(stored, files=[_companion(path, name) for name in variables])


def save(path: Path, stored: Stored, compress: bool) -> None:
    """Write NumPy's files or MATLAB's, which are of version 7.3 if large or named ``.v73.mat``."""
    suffix = path.suffix.lower()
    if suffix in NPY.suffixes:
        for name, layer in stored.layers.items():
            _write_npy(_companion(path, name).open("wb"), name, layer)
        prints = {name: fingerprint(_companion(path, name)) for name in stored.layers}
        _sidecar(path).write_text(stored.record(wavelengths=stored.grid, fingerprints=prints))
    elif suffix in NPZ.suffixes:
        _save_npz(path, stored, compress)
    elif stored.data.size > LARGEST_VERSION_5 or path.name.lower().endswith(".v73.mat"):
        _save_matlab_73(path, stored, compress)
    else:
        _save_matlab_5(path, stored, compress)


def _save_npz(path: Path, stored: Stored, compress: bool) -> None:
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(path, "w", method, compresslevel=1) as archive:
        for name, layer in stored.layers.items():
            _write_npy(archive.open(f"{name}.npy", "w", force_zip64=True), name, layer)
        for name, value in (("wavelengths", stored.grid), (RECORD, stored.record())):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, value)


def _write_npy(file: IO[bytes], name: str, layer: Layer) -> None:
    shape = layer.shape[:2] if name == "flags" else layer.shape
    with file:
        header = {"descr": layer.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for span in layer.spans():
            file.write(np.ascontiguousarray(layer.read(span, EVERYTHING)).data.cast("B"))


def files(path: Path) -> dict[Path, bool]:
    """Return the array and, for an .npy, its record and companions, and which of them we wrote."""
    written = {}
    with suppress(OSError, ValueError, LookupError, TypeError):
        written = parse_record(_sidecar(path).read_bytes(), path)["fingerprints"]
    found = {_companion(path, name): name in written for name in ("data", "std", "flags")}
    return found | {_sidecar(path): bool(written)} if format_of(path) is NPY else {path: False}


def _sidecar(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def _companion(path: Path, layer: str) -> Path:
    return path if layer == "data" else path.with_suffix(f".{layer}.npy")


def _from_matlab(path: Path, container: Container, request: Request) -> Stored:
    """Open a file of either version, such as those of Harvard, ICVL and ARAD_1K."""
    arrays = container.variables
    name, listed = _cube_and_list(path, container, request)
    first, middle, last = arrays[name].shape
    bands = math.prod(arrays[listed].shape) if listed else request.bands
    # A script that writes plain HDF5 may or may not reverse the axes as MATLAB does.
    if container.tags.get("_is_plain") and (first == bands != last or first < min(middle, last)):
        arrays |= {key: array.reversed() for key, array in arrays.items()}
    stored = _stored_from(path, container, request)
    if name == "ref" and "lbl" in arrays:
        return _harvard(path, stored, arrays["lbl"])
    if name == "cube" and "norm_factor" in arrays:  # The values have already been divided by it.
        factor = arrays["norm_factor"][...].squeeze().tolist()
        stored.metadata.update(quantity="radiance", norm_factor=factor)
    elif name == "rad" and "bands" in arrays:
        stored.metadata.update(quantity="radiance")
    return stored


def _harvard(path: Path, stored: Stored, labels: Variable) -> Stored:
    """Mask what moved during the exposures, and divide by the sensitivities in calib.txt."""
    layer, metadata = stored.data, stored.metadata | {"quantity": "radiance"}
    if labels.shape != layer.shape[:2]:
        return stored
    if (calibration := path.with_name("calib.txt")).is_file():
        with decoding(calibration, f"a positive sensitivity for each of {layer.shape[2]} bands"):
            values = np.array(file_text(calibration).replace(",", " ").split(), float)
            gains = 1 / np.where(values > 0, values, np.nan).reshape(layer.shape[2])
        layer, metadata["calibration"] = layer.scaled(gains, 0, None, calibration), calibration.name
    if stored.wavelengths is None and layer.shape[2] == len(_HARVARD_GRID):
        stored = replace(stored, wavelengths=_HARVARD_GRID, is_guess=True)
    layer = layer.masked(lambda *area: labels[area][..., None] != 0)
    return replace(stored, layers={"data": layer}, metadata=metadata)


def _save_matlab_5(path: Path, stored: Stored, compress: bool) -> None:
    from scipy.io import savemat

    variables: dict[str, Any] = {"wavelengths": stored.grid, RECORD: stored.record()}
    for name, layer in stored.layers.items():
        values = layer.read(slice(0, layer.shape[0]), EVERYTHING)
        variables[name] = values[..., 0] if name == "flags" else values
    with path.open("wb") as file:
        savemat(file, variables, do_compression=compress)


class _DeferredFailureFile(io.FileIO):
    """Holds back a failed write until HDF5 has closed, as a full disk would crash that library."""

    failure: BaseException | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except (OSError, KeyboardInterrupt) as error:
            self.failure = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return size or 0


def _save_matlab_73(path: Path, stored: Stored, compress: bool) -> None:
    h5py = require("h5py", extra="hdf5", purpose="Writing a large or version 7.3 MATLAB file")
    classes = {dtype: kind for kind, dtype in MATLAB_TYPES.items()}
    filters = {"compression": "gzip", "compression_opts": 1, "shuffle": True} if compress else {}
    with _DeferredFailureFile(path, "w+") as file, h5py.File(file, "w", userblock_size=512) as root:
        for name, layer in stored.layers.items():
            shape = layer.shape[1::-1] if name == "flags" else layer.shape[::-1]
            height = min(layer.shape[0], layer.strip_rows)
            chunks = (*shape[:-2], min(shape[-2], 256), height)
            dataset = root.create_dataset(name, shape, layer.dtype, chunks=chunks, **filters)
            dataset.attrs["MATLAB_class"] = np.bytes_(classes[layer.dtype.name])
            for span in layer.spans(height):
                strip = layer.read(span, EVERYTHING).T
                dataset[..., span] = strip[0] if name == "flags" else strip
                if file.failure:
                    break
        root["wavelengths"] = np.array(stored.grid)[:, None]
        root["wavelengths"].attrs["MATLAB_class"] = np.bytes_("double")
        root[RECORD] = np.frombuffer(stored.record().encode("utf-16-le"), "<u2")[:, None]
        root[RECORD].attrs.update(MATLAB_class=np.bytes_("char"), MATLAB_int_decode=np.int32(2))
    if file.failure:
        raise file.failure
    with path.open("r+b") as start:
        start.write(_HEADER_73 + bytes(8) + b"\x00\x02IM")


def create(path: Path, plan: Stored, compress: bool) -> int:
    """Create an empty Zarr, and return the height of their chunks, which span every column."""
    import zarr.codecs

    rows, columns, bands = plan.data.shape
    height = min(rows, 2 ** (plan.data.strip_rows.bit_length() - 1))
    record = plan.record(dense=True)
    root = zarr.create_group(path, zarr_format=3, attributes={RECORD: record})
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
            dimension_names=_ZARR_AXES[:count],
            attributes=attributes,
        )
    grid, unit = np.array(plan.grid), dict[str, Any](units="nm")
    root.create_array("wavelength", data=grid, dimension_names=_ZARR_AXES[2:], attributes=unit)
    return height


def write_rows(path: Path, plan: Stored, start: int, arrays: dict[str, Array]) -> None:
    """Write whole chunks of a Zarr, and empty ones too, so that a lost one can be noticed."""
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
    """Whether a folder holds a Zarr cube that bandlift wrote, and nothing else."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        attributes = json.loads((folder / "zarr.json").read_bytes())["attributes"]
        return RECORD in attributes and holds_only(folder, _ZARR_MEMBERS)
    return False


def _check_chunks(path: Path, container: Container) -> None:
    """Refuse a Zarr that bandlift wrote with every chunk, and that has since lost one."""
    arrays, record = container.variables, parse_record(container.tags.get(RECORD), path)
    # xarray copies the record but leaves out empty chunks. It gives every float a _FillValue.
    is_copy = "wavelength" in arrays and "_FillValue" in arrays["wavelength"].tags
    if record.get("dense") and not is_copy:
        for name in record["layers"].keys() & arrays.keys():
            if (array := arrays[name].tags["array"]).nchunks_initialized < array.nchunks:
                raise InputError(f"{path} lacks some chunks of its {name}. Copy the folder again.")
