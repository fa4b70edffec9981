"""A cube as a file holds it: its layers, its bands, and the JSON record that bandlift adds.

`containers.FORMATS` names the module of each format. That has ``load(path, request) -> Stored``
and, to write, ``save(path, stored, compress)``. ENVI and Zarr, whose rows can be written in any
order, have ``create(path, plan, compress)``, ``write_rows(path, plan, start, arrays)`` and
``finish(path, plan)`` in place of ``save``. Each writer lists its companions in ``files(path)``,
and one that writes a folder has ``is_only_a_cube(folder)``.
"""

import json
import math
import os
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import astuple, dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import quote_plus, unquote_plus

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Floats, Mask, Rectangle
from bandlift._strips import row_spans
from bandlift._wavelengths import TOLERANCE, describe_grid, same_grid, sorted_grid
from bandlift.errors import InputError, some_of
from bandlift.formats._names import SHORTEST_NM, to_nanometres, wavelengths_in
from bandlift.formats._opening import check_format_version, refusing
from bandlift.formats.containers.contents import EVERYTHING, Variable

Area: TypeAlias = tuple[slice, ...]
"""Some rows and columns."""
STRIP_BYTES, BUFFER_BYTES = 8 * 2**20, 128 * 2**20
FORMAT_VERSION = 1
NO_DATA = 65535
"""What NaN is stored as in 16 bits."""
MAX_METADATA_BYTES = 4 * 2**20
RECORD = "bandlift"
"""The name of the field, variable or attribute that holds the record."""
_UNSTATED = ("", "unknown", "<unspecified>")
_HELIUM_NEON = 15_800  # 1/cm, in air or in vacuum
_MICROMETRES_BELOW = 30
_REPEAT_OFFSET = 0.01
"""In nm: how far a repeated wavelength is moved, so that each band has its own."""
_ASK = "with --wavelengths (wavelengths= in Python), in nm and in the file's order."


class NotACube(InputError):
    """The file is sound, but holds something else."""


class SeveralCubes(InputError):
    """The user must choose among these arrays."""

    def __init__(self, message: str, shapes: Mapping[str, Sequence[int]] | None = None) -> None:
        super().__init__(message)
        self.shapes = dict(shapes or {})


@dataclass(frozen=True)
class Scaling:
    """A physical value is ``stored * gain + offset``, per band or for all, or NaN at `no_data`."""

    gain: float | Floats = 1.0
    offset: float | Floats = 0.0
    no_data: float | None = None

    @staticmethod
    def spanning(low: float, high: float, path: Path) -> "Scaling":
        """Return the scaling by which these values fill 16 bits."""
        if high - low > float(np.finfo(np.float32).max) / 2:
            raise InputError(
                f"{path} would hold infinite or huge values, which 16 bits cannot. "
                "Set them to NaN, or choose the storage float32."
            )
        gain = max((high - low) / (NO_DATA - 1), float(np.finfo(np.float32).tiny))
        return Scaling(gain if high > low else 1.0, low, NO_DATA)

    def quantised(self, values: Array) -> Array:
        """Return physical values as they are stored in 16 bits."""
        steps = np.subtract(values, self.offset, dtype=np.float64)
        steps /= self.gain
        return np.asarray(np.fmin(np.rint(steps, out=steps), NO_DATA, out=steps), "<u2")

    def apply(self, stored: Array) -> Array:
        """Return physical values, in float32 unless the stored type needs more."""
        with np.errstate(over="ignore", invalid="ignore"):
            values = stored.astype(np.result_type(stored.dtype, np.float32))
            if np.any(self.gain != 1):
                values *= self.gain
            if np.any(self.offset != 0):
                values += self.offset
            if self.no_data is not None:
                values[stored == float(self.no_data)] = np.nan
        return values


@dataclass(frozen=True)
class Layer:
    """One array of a cube, read on demand.

    Attributes:
        shape: (rows, columns, bands). Flags have one band.
        dtype: The type of the stored values.
        read: Returns the stored values of the given rows and columns, with no step.
        scaling: How those become physical values, or None if they are.
        chunk_rows: Reads are cheapest in multiples of this many rows.
    """

    shape: tuple[int, int, int]
    dtype: np.dtype[Any]
    read: Callable[[slice, slice], Array]
    scaling: Scaling | None = None
    chunk_rows: int = 1

    @staticmethod
    def of(variable: Variable, axes: Sequence[int] | None = None) -> "Layer":
        """Return an image or a cube as a layer. `axes` says where rows, columns and bands lie."""
        array = variable.arranged(axes) if axes else variable
        shape: Any = (*array.shape, 1)[:3]
        height = array.chunks[0] if array.chunks else 1
        return Layer(shape, array.dtype, lambda *area: np.atleast_3d(array[area]), None, height)

    @property
    def size(self) -> int:
        """The bytes of its stored values, uncompressed."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def strip_rows(self) -> int:
        """The height of a strip that is quick to read and small to hold."""
        row = max(1, self.size // max(1, self.shape[0]))
        unit = min(self.chunk_rows, max(1, BUFFER_BYTES // 2 // row))
        return max(1, STRIP_BYTES // row // unit) * unit

    def spans(self, height: int | None = None) -> list[slice]:
        """Return the rows of each strip, from top to bottom."""
        return row_spans(self.shape[0], 1, values=height or self.strip_rows)

    def planes(self) -> Iterator[Array]:
        """Yield each (rows, columns) band, gathering as many in a pass as fit the buffer."""
        rows, columns, bands = self.shape
        step = max(1, BUFFER_BYTES * bands // self.size)
        for first in range(0, bands, step):
            group = np.empty((min(step, bands - first), rows, columns), self.dtype)
            for span in self.spans():
                strip = self.read(span, EVERYTHING)[..., first : first + step]
                group[:, span] = strip.transpose(2, 0, 1)
            yield from group

    def buffered(self) -> "Layer":
        """Return the layer with its last strip cached, so that small reads decode a chunk once."""
        spans, height = self.spans(), self.strip_rows
        strip = lru_cache(maxsize=1)(lambda index: self.read(spans[index], EVERYTHING))

        def read(rows: slice, columns: slice) -> Array:
            index, top = divmod(rows.start, height)
            if rows.stop > spans[index].stop or 2 * (columns.stop - columns.start) < self.shape[1]:
                return self.read(rows, columns)
            return strip(index)[top : top + rows.stop - rows.start, columns]

        return replace(self, read=read) if self.chunk_rows > 1 else self

    def derived(self, read: Callable[..., Array], dtype: Any = None) -> "Layer":
        """Return a layer of the same shape with other values, which by default are floats."""
        kind = np.result_type(self.dtype, np.float32) if dtype is None else np.dtype(dtype)
        return Layer(self.shape, kind, read, None, self.chunk_rows)

    def scaled(self, gain: Any, offset: Any, no_data: float | None, path: Path) -> "Layer":
        """Return the layer with the scaling that a file states, unless that changes nothing."""
        is_sound = np.isfinite(gain + offset).all() and np.any(gain)
        if not is_sound or np.size(gain + offset) not in (1, self.shape[2]):
            raise InputError(f"{path} has a scale factor or offset that is not usable. Correct it.")
        is_plain = no_data is None and np.all(gain == 1) and not np.any(offset)
        return self if is_plain else replace(self, scaling=Scaling(gain, offset, no_data))

    def physical(self) -> "Layer":
        """Return the layer with its scaling applied."""
        if (scaling := self.scaling) is None:
            return self
        return self.derived(lambda *area: scaling.apply(self.read(*area)))

    def cast(self, dtype: Any, name: object) -> "Layer":
        """Return the stored values in another type, as for a format that lacks their own."""

        def read(rows: slice, columns: slice) -> Array:
            values = (counts := self.read(rows, columns)).astype(dtype, copy=False)
            if counts.dtype.kind != "f" and not np.array_equal(values.astype(counts.dtype), counts):
                raise InputError(f"{name} cannot hold such large counts exactly. Write .hdr.")
            return values

        return replace(self, dtype=np.dtype(dtype), read=read)

    def masked(self, is_valid: Callable[[slice, slice], Mask]) -> "Layer":
        """Return the physical values, with NaN wherever a test of the same area is false."""
        layer, nan = self.physical(), np.float32("nan")
        return layer.derived(lambda *area: np.where(is_valid(*area), layer.read(*area), nan))


@dataclass(frozen=True)
class Stored:
    """A file's contents, with its bands in the file's order.

    Attributes:
        layers: ``data``, and ``std`` and ``flags`` if there are any.
        wavelengths: As the file gives them, or None.
        unit: The unit of those and of `fwhm`, as the file spells it.
        metadata: Values that JSON can hold.
        fwhm: The width of each band, or None.
        band_names: The name of each band, or None.
        is_good: Whether each band is usable, or None.
        is_ours: Whether bandlift wrote the file, so that its wavelengths are beyond doubt.
        is_guess: Whether the wavelengths come from a data set's convention, not from the file.
        is_evident: False for a file that could as well be a photo, or a folder of photos.
        files: The files that it is read from, where those are not just the path given.
        references: The files with which to calibrate it, by their role in `calibrated`.
        titles: What the file calls its values and their unit, beyond what the metadata says.
        caveats: Doubts about how it was read, as sentences for the user.
        path: What the user named, for messages.
        order: Once its bands are resolved, the file's band for each wavelength.
    """

    layers: dict[str, Layer]
    wavelengths: Floats | None = None
    unit: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    fwhm: Floats | None = None
    band_names: Sequence[str] | None = None
    is_good: Array | None = None
    is_ours: bool = False
    is_guess: bool = False
    is_evident: bool = True
    files: Sequence[Path] = ()
    references: Mapping[str, Path] = field(default_factory=dict)
    titles: str = ""
    caveats: Sequence[str] = ()
    path: Path = Path()
    order: Array = field(default_factory=lambda: np.arange(0))

    @property
    def data(self) -> Layer:
        """The main layer."""
        return self.layers["data"]

    @property
    def grid(self) -> list[float]:
        """The wavelengths of a cube that is being saved, in nm."""
        assert self.wavelengths is not None
        return [float(wavelength) for wavelength in self.wavelengths]

    def record(self, **extras: Any) -> str:
        """Return the record to save with it, in ASCII."""
        scalings = {name: a.scaling and astuple(a.scaling) for name, a in self.layers.items()}
        record = {"cube_format": FORMAT_VERSION, "metadata": self.metadata, "layers": scalings}
        return json.dumps(record | extras)

    def recorded(self, record: Mapping[str, Any], *, scales: bool = False) -> "Stored":
        """Return it as the file's record describes it, if there is one.

        The record also `scales` the values of a format that has no place of its own to say how.
        """
        layers, metadata = dict(self.layers), self.metadata | record.get("metadata", {})
        for name, scaling in record.get("layers", {}).items():
            if scales and scaling and name in layers and layers[name].dtype == np.uint16:
                layers[name] = replace(layers[name], scaling=Scaling(*scaling))
        if self.data.dtype.kind == "f" and np.dtype(record.get("dtype") or "f4").kind != "f":
            layers["data"] = self.data.cast(record["dtype"], self.path)  # counts, saved as floats
        return replace(self, layers=layers, metadata=metadata, is_ours=bool(record))

    def converted(self, change: Callable[[Array, Area, bool], Array], **fields: Any) -> "Stored":
        """Return it with ``change(physical values, area, is_std)`` as its data and its `std`."""

        def changed(layer: Layer, is_std: bool) -> Layer:
            return layer.derived(lambda *area: change(layer.read(*area), area, is_std))

        values = {name: layer for name, layer in self.layers.items() if name != "flags"}
        layers = {name: changed(layer.physical(), name == "std") for name, layer in values.items()}
        return replace(self, layers=self.layers | layers, **fields)


@dataclass(frozen=True)
class Request:
    """What the caller knows of a file, as in `open_cube`, and what must be closed after it."""

    resources: ExitStack
    variable: str | None = None
    bands: int | None = None
    references: Mapping[str, Path | Rectangle] = field(default_factory=dict)
    select: Mapping[str, int] = field(default_factory=dict)
    band_axis: int | None = None

    def chosen(self, path: Path, kind: str, shapes: Mapping[str, Sequence[int]]) -> str:
        """Return the name of the cube that was asked for, or else of the only one."""
        if self.variable in shapes or (self.variable is None and len(shapes) == 1):
            return self.variable or next(iter(shapes))
        listing = some_of([f"{name!r} {tuple(shape)}" for name, shape in shapes.items()], 20)
        raise SeveralCubes(
            f"{path} holds {len(shapes):,} {kind}: {listing}. Choose one with variable= in "
            "Python, or extract it with `bandlift convert --variable NAME`.",
            {name: list(shape) for name, shape in shapes.items()},
        )

    def knowing(self, wavelengths: Floats | None) -> "Request":
        """Return it with the count of bands that a file's own wavelengths give, if it has any."""
        return self if wavelengths is None else replace(self, bands=len(wavelengths))


def foreign_companion(companion: object, path: Path) -> InputError:
    """Return the error for a `std`, `flags` or mask that was not written with the cube."""
    return InputError(
        f"{companion} is damaged, or belongs to another cube than {path}. "
        "Copy the right one beside it, or remove it."
    )


def plain_metadata(metadata: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Return metadata as it will be read back, or refuse what JSON cannot hold."""

    def plain(value: Any) -> Any:
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else os.fspath(value)

    with refusing(f"The metadata for {path} cannot be saved. Keep to text, numbers, lists, dicts."):
        text = json.dumps(dict(metadata), default=plain)
    if len(text) > MAX_METADATA_BYTES:
        raise InputError(
            f"The metadata for {path} is past the limit of {MAX_METADATA_BYTES:,} bytes. "
            "Save its large arrays in a file of their own."
        )
    return dict(json.loads(text))


def parse_record(text: str | bytes | None, path: Path) -> dict[str, Any]:
    """Return a file's record, which is empty if another program wrote the file."""
    if text is None:
        return {}
    if isinstance(text, str) and text.startswith("%"):  # `escaped`, and perhaps on several lines
        text = unquote_plus("".join(text.split()))
    record = json.loads(text)
    check_format_version(path, record["cube_format"], FORMAT_VERSION)
    return {**record, "metadata": dict(record["metadata"]), "layers": dict(record["layers"])}


def escaped(text: str) -> str:
    """Percent-encode whatever could end a field or start another in a text header."""
    return quote_plus(text, safe='":,[]()/')


def fingerprint(path: Path) -> str:
    """Return a quick digest of samples from all over a file, which ties companions to it."""
    size = digest = path.stat().st_size
    with path.open("rb") as file:
        for start in range(0, size, max(4096, size // 64)):
            file.seek(start)
            digest = zlib.crc32(file.read(4096), digest & 0xFFFFFFFF)
    return f"{digest:08x}"


class NoWavelengths(InputError):
    """The cube is sound, but the user must say what its bands are."""


def named_wavelengths(names: Sequence[str] | None) -> Floats | None:
    """Return the wavelengths that the names of bands give, if each gives one."""
    found = wavelengths_in(names or [], is_label=True)
    return np.array(found) if found and all(found) else None


def resolve_bands(stored: Stored, given: ArrayLike | None, *, relabel: bool = False) -> Any:
    """Return a `Stored` with ascending wavelengths in nm, their `order`, and metadata to match.

    `given` serves where the file's own are unusable, or to `relabel` them.
    """
    count, name = stored.data.shape[2], str(stored.path)
    if given is None:
        return _recorded(stored)
    grid, order = sorted_grid(given, name)
    with suppress(NoWavelengths):
        if not (stored.is_guess or relabel):
            if same_grid(own := (recorded := _recorded(stored)).wavelengths, grid):
                return recorded
            raise InputError(
                f"{name} records its own wavelengths, {count} over {describe_grid(own)}, and they "
                "are not those given. Leave them out. To correct wrong ones, use `bandlift convert "
                "--relabel` (relabel=True in Python); to move it to others, `--resample`."
            )
    if grid[-1] < _MICROMETRES_BELOW and np.any(grid % 1):
        raise InputError(
            f"The wavelengths given for {name}, {grid[0]:g} to {grid[-1]:g}, seem to be in "
            "micrometres. Give them in nm."
        )
    if len(grid) != count:
        raise InputError(
            f"{name} has {count} bands, but {len(grid)} wavelengths were given. Give one for each."
        )
    if relabel:  # These are of the old wavelengths, or in their order.
        stale = ("fwhm", "band_names", "bad_bands", "matrix")
        metadata = {key: value for key, value in stored.metadata.items() if key not in stale}
        stored = replace(stored, metadata=metadata, band_names=None)
    return _bands_of(stored, grid, np.arange(count)[order], None)


def _recorded(stored: Stored) -> Any:
    count, name = stored.data.shape[2], stored.path

    def unusable(cause: str) -> NoWavelengths:
        return NoWavelengths(f"{name} {cause}. Give the wavelengths of its {count} bands {_ASK}")

    values, unit = stored.wavelengths, re.sub(r"(?<=\w)\s*\(.*\)", "", stored.unit).strip().lower()
    if values is None or (not stored.is_ours and _are_indices(values, unit)):
        values, unit = named_wavelengths(stored.band_names), "nm"
    if values is None:
        raise unusable("records no wavelengths")
    if len(values) != count:
        raise unusable(f"lists {len(values)} wavelengths")
    if unit in _UNSTATED and _are_wavenumbers(values):
        doubt = f"{name.name} gives no unit. Its bands are an FTIR spectrometer's, so are in 1/cm."
        stored, unit = replace(stored, caveats=[*stored.caveats, doubt]), "1/cm"
    if unit in _UNSTATED:
        unit = "um" if np.all(values < _MICROMETRES_BELOW) else "nm"
    if (grid := to_nanometres(values, unit)) is None:
        raise unusable(f"gives wavelengths in {stored.unit!r}, which is not a known unit")
    order = np.argsort(grid, kind="stable")
    valid = np.isfinite(grid) & (grid > 0)
    if stored.is_good is not None:  # Bad bands may have no wavelength, or repeat a good band's.
        good = grid[stored.is_good]
        clashes = np.array([np.any(np.abs(good - value) < TOLERANCE) for value in grid])
        order = order[(stored.is_good | (valid & ~clashes))[order]]
    if not order.size or not valid[order].all():
        raise unusable("lists wavelengths that are not positive numbers")
    grid = grid[order]
    repeated = grid[1:][np.diff(grid) < TOLERANCE]
    if repeated.size:
        # Two detectors overlap in a few bands. More repeats mean several cubes in one file.
        grid = grid + _REPEAT_OFFSET * np.r_[False, np.diff(grid) < TOLERANCE]
        if 3 * len(repeated) > len(grid) or np.diff(grid).min() < TOLERANCE:
            raise unusable(f"lists the wavelength {repeated[0]:g} nm twice")
        noted = stored.metadata | {"repeated_wavelengths": repeated.tolist()}
        stored = replace(stored, metadata=noted)
    if not stored.is_ours and not _MICROMETRES_BELOW <= grid[-1] <= 200_000:
        raise unusable(f"gives wavelengths of {describe_grid(grid)}, so their unit seems wrong")
    # Scaling by each band's own ratio is right for wavenumbers too.
    widths = None if stored.fwhm is None else stored.fwhm[order] * grid / values[order]
    return _bands_of(stored, grid, order, widths)


def _are_indices(values: Floats, unit: str) -> bool:
    counted = any(np.array_equal(values, np.arange(len(values)) + first) for first in (0, 1))
    # A subset of bands often keeps its band numbers, which could pass for micrometres.
    is_subset = np.all(values == np.round(values)) and 0 < values.min(initial=np.inf) < SHORTEST_NM
    if unit in _UNSTATED:
        return counted or bool(is_subset)
    return unit == "index" or (counted and unit in ("nm", "nanometers"))


def _are_wavenumbers(values: Floats) -> bool:
    """Whether values are whole multiples of a step that halves the reference laser's wavenumber.

    An interferogram is sampled at that laser's fringes, and transformed at a power of two points.
    """
    with np.errstate(all="ignore"):
        step = np.ptp(values) / (len(values) - 1)
        halvings, multiples = np.log2(_HELIUM_NEON / step), values / step
        is_laser = len(values) > 2 and abs(halvings - np.rint(halvings)) < 1e-3
        return bool(is_laser and np.all(abs(multiples - np.rint(multiples)) < 0.02))


def _bands_of(stored: Stored, grid: Floats, order: Array, widths: Floats | None) -> Stored:
    metadata = dict(stored.metadata)
    if widths is not None:
        metadata.setdefault("fwhm", np.round(widths, 9).tolist())
    if stored.band_names and len(stored.band_names) == stored.data.shape[2] and not stored.is_ours:
        metadata["band_names"] = [stored.band_names[band] for band in order]
    if stored.is_good is not None and not stored.is_good[order].all():
        metadata.setdefault("bad_bands", grid[~stored.is_good[order]].tolist())
    if stored.caveats:
        earlier = metadata["caveats"] if isinstance(metadata.get("caveats"), list) else []
        metadata["caveats"] = [*earlier, *(text for text in stored.caveats if text not in earlier)]
    return replace(stored, wavelengths=grid, unit="nm", order=order, metadata=metadata)
