"""Finding the cube among the named arrays of a MATLAB, NPZ, Zarr or HDF5 file."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Floats
from bandlift._limits import MAX_BANDS
from bandlift.errors import InputError
from bandlift.formats.cubes._record import with_scalings
from bandlift.formats.cubes._stored import (
    EVERYTHING,
    Layer,
    NotACube,
    Request,
    Stored,
    sliced_layer,
)

WAVELENGTH_NAMES = (
    *("wavelengths", "wavelength", "wave", "waves", "wl", "wls", "wvl", "wvls", "lambda"),
    *("lambdas", "bands", "band"),
)
_UNIT = re.compile(r"[_ ]?(nm|um)$")
_NOT_CUBES = ("std", "rgb", "srgb", "mask")


class SeveralCubes(InputError):
    """The user must choose among these arrays."""

    def __init__(self, message: str, shapes: Mapping[str, Sequence[int]] | None = None) -> None:
        super().__init__(message)
        self.shapes = dict(shapes or {})


class Transposed:
    """An array with its axes in another order, by default backwards as in MATLAB and Fortran.

    Any axis that the order leaves out is taken at its first index.
    """

    def __init__(self, array: Any, axes: Sequence[int] | None = None) -> None:
        self._array, self._axes = array, tuple(axes or reversed(range(len(array.shape))))
        self.shape, self.dtype = tuple(array.shape[axis] for axis in self._axes), array.dtype
        # Without chunks, a strip of rows is scattered all through the file unless rows come first.
        chunks = getattr(array, "chunks", None) or (array.shape if self._axes[0] else None)
        self.chunks = chunks and tuple(chunks[axis] for axis in self._axes)

    def __getitem__(self, index: tuple[slice, ...]) -> Any:
        parts = dict(zip(self._axes, index, strict=True))
        values = self._array[tuple(parts.get(axis, 0) for axis in range(len(self._array.shape)))]
        return values.transpose(np.argsort(np.argsort(self._axes)))


def whole(array: Any) -> Any:
    """Return all the values of a lazy array."""
    return np.asarray(array[(EVERYTHING,) * len(array.shape)])


def wavelength_name(arrays: Mapping[str, Any]) -> str | None:
    """Return the name of the array that lists the wavelengths, if there is one."""
    lengths = {size for array in arrays.values() if len(array.shape) == 3 for size in array.shape}
    ranked = [
        (size not in lengths, WAVELENGTH_NAMES.index(leaf), name)
        for name, array in arrays.items()
        if (leaf := _UNIT.sub("", name.lower().rpartition("/")[2])) in WAVELENGTH_NAMES
        and (size := math.prod(array.shape)) == max(array.shape, default=0) <= MAX_BANDS
        and (size > 1 or leaf != "bands" or 1 in lengths)  # A lone `bands` is their count.
    ]
    return min(ranked)[2] if ranked else None


def cube_name(path: Path, arrays: Mapping[str, Any], request: Request, bands: int | None) -> str:
    """Return the name of the array to read, or list the candidates."""
    cubes = [name for name, array in arrays.items() if len(array.shape) == 3]

    def listing(names: Sequence[str]) -> str:
        return ", ".join(f"{name!r} {tuple(arrays[name].shape)}" for name in names) or "no numbers"

    if request.variable is not None:
        if request.variable not in cubes:
            raise InputError(
                f"{path} has no three-dimensional array called {request.variable!r}. "
                f"Choose from what it holds: {listing(cubes or list(arrays))}."
            )
        return request.variable
    if not cubes:
        raise NotACube(
            f"{path} is not a cube: it holds {listing(list(arrays)[:12])}. "
            "Save an array shaped (rows, columns, bands)."
        )
    cubes = [name for name in cubes if name.lower().rpartition("/")[2] not in _NOT_CUBES] or cubes
    cubes = [name for name in cubes if bands in arrays[name].shape] or cubes
    if len(cubes) > 1:
        raise SeveralCubes(
            f"{path} holds several arrays that could be the cube: {listing(cubes)}. Choose one "
            "with variable= in Python, or extract it with `bandlift convert --variable NAME`.",
            {name: list(arrays[name].shape) for name in cubes},
        )
    return cubes[0]


def band_axes(shape: Sequence[int], bands: int | None) -> tuple[int, int, int]:
    """Bands are last, unless only another axis is as long as the list of wavelengths."""
    if shape[2] != bands and list(shape).count(bands or 0) == 1:
        return (1, 2, 0) if shape[0] == bands else (0, 2, 1)
    return 0, 1, 2


def stored_from(
    path: Path, arrays: Mapping[str, Any], record: dict[str, Any], request: Request
) -> tuple[str, Stored]:
    """Return the cube's name, and the cube, among arrays that slice on demand."""
    arrays = {name: array for name, array in arrays.items() if array.dtype.kind in "fiuc"}
    listed = wavelength_name(arrays)
    wavelengths = None if listed is None else _exact(whole(arrays[listed]).ravel())
    bands = request.bands if wavelengths is None else len(wavelengths)
    is_ours = bool(record) and "data" in arrays and not request.variable
    name = "data" if is_ours else cube_name(path, arrays, request, bands)
    shape = arrays[name].shape
    axes = band_axes(shape, bands) if len(shape) == 3 else None
    layers: dict[str, Layer] = {"data": sliced_layer(arrays[name], axes)}
    if name != "std" and "std" in arrays and arrays["std"].shape == shape:
        layers["std"] = sliced_layer(arrays["std"], axes)
    if "flags" in arrays and tuple(arrays["flags"].shape) == layers["data"].shape[:2]:
        layers["flags"] = sliced_layer(arrays["flags"])
    scalings = record.get("layers", {})
    layers = with_scalings(layers, {"layers": scalings | {"data": scalings.get(name)}})
    unit = "nm" if record else ""
    return name, Stored(layers, wavelengths, unit, record.get("metadata", {}), is_ours=bool(record))


def _exact(values: Any) -> Floats:
    """Widen through decimal text, so that a single-precision 0.45 um becomes exactly 450 nm."""
    if values.dtype.kind != "f":
        return np.asarray(values, dtype=np.float64)
    # Not astype(str), which follows NumPy's print options, and colour-science changes those.
    return np.array([float(np.format_float_scientific(value)) for value in values])
