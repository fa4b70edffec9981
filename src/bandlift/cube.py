"""The spectral cube: values, their wavelengths, and how far to trust them."""

import json
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import IntFlag
from functools import wraps
from numbers import Real
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from bandlift._aliases import Array, Bytes, Floats
from bandlift._wavelengths import band_widths, describe_grid, resample, sorted_grid
from bandlift.errors import InputError, require

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_AXES = ("y", "x", "wavelength")

Z_90 = 1.645
"""A 90% interval is the estimate plus or minus this many `Cube.std`."""


class Flag(IntFlag):
    """The bits of `Cube.flags`."""

    CLIPPED = 1
    """A channel was at the file's maximum, so the true value may be higher."""
    OUT_OF_GAMUT = 2
    """The model has no spectrum of this colour, and used the nearest colour that it has."""
    BRIGHTER_THAN_WHITE = 4
    """Brighter than the white reference, so lit differently from it."""
    NO_DATA = 8
    """Transparent or NaN in the input. These are the only pixels that are NaN."""
    UNSEEN = 16
    """Predicted: no neighbouring frame of a video saw this pixel, or a mosaic's pixel is dead."""
    UNFAMILIAR = 32
    """Unlike anything that the model was trained on, so the spectrum is an extrapolation."""
    UNMATCHED = 64
    """The captures or bands could not be matched here, as with parallax or a thing that moved."""


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Cube:
    """An image with a spectrum at every pixel. Bands are put in ascending order.

    ``numpy.asarray(cube)`` is its data.

    Attributes:
        data: Values, (rows, columns, bands).
        wavelengths: The centre of each band, in nm.
        std: The standard deviation of each value's error, shaped as `data`, or None.
        flags: A uint8 mask of `Flag` bits, (rows, columns), or None.
        metadata: Provenance, as values that JSON can hold.
    """

    data: Array
    wavelengths: Floats
    std: Floats | None
    flags: Bytes | None
    metadata: dict[str, Any]

    def __init__(
        self,
        data: ArrayLike,
        wavelengths: ArrayLike,
        std: ArrayLike | None = None,
        flags: ArrayLike | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(data, np.ma.MaskedArray):
            data = np.ma.filled(data.astype(np.result_type(data.dtype, np.float32)), np.nan)
        values = np.asarray(data)
        grid, order = sorted_grid(wavelengths, "the cube")
        if values.ndim != 3 or values.dtype.kind not in "fiu":
            raise InputError(
                "A cube needs real numbers shaped (rows, columns, bands), "
                f"not {values.dtype} shaped {values.shape}."
            )
        if values.shape[2] != len(grid):
            raise InputError(
                f"The cube has {values.shape[2]} bands on its last axis but {len(grid)} "
                "wavelengths. Put the bands last, and give one wavelength for each."
            )
        for name, extra, shape in (("std", std, values.shape), ("flags", flags, values.shape[:2])):
            if extra is not None and np.shape(extra) != shape:
                raise InputError(f"The cube's {name} is shaped {np.shape(extra)}, not {shape}.")
        vars(self).update(
            data=values[..., order],
            wavelengths=grid,
            std=None if std is None else np.asarray(std)[..., order],
            flags=None if flags is None else np.asarray(flags, dtype=np.uint8),
            metadata=dict(metadata or {}),
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        """(rows, columns, bands)."""
        rows, columns, bands = self.data.shape
        return rows, columns, bands

    def window(self, rows: slice = slice(None), columns: slice = slice(None)) -> "Cube":
        """Return a rectangle of the cube, with its `std` and `flags`, without copying."""
        std, flags = (None if a is None else a[rows, columns] for a in (self.std, self.flags))
        return Cube(self.data[rows, columns], self.wavelengths, std, flags, self.metadata)

    def band(self, wavelength: float) -> Array:
        """Return the (rows, columns) band nearest to a wavelength in nm."""
        return self.data[..., nearest_band(self.wavelengths, wavelength)]

    def resampled(self, wavelengths: ArrayLike) -> "Cube":
        """Return the cube on other wavelengths within its range.

        Neighbouring bands share their error, so `std` is averaged like the data and never shrinks.
        """
        grid, _ = sorted_grid(wavelengths, "the new grid")
        std = None if self.std is None else resample(self.std, self.wavelengths, grid)
        data = resample(self.data, self.wavelengths, grid)
        return Cube(data, grid, std, self.flags, self.metadata)

    def to_xarray(self) -> Any:
        """Return an `xarray.Dataset` of `data`, `std` and `flags` over y, x and wavelength.

        Metadata that netCDF cannot hold, such as a dict, becomes JSON text in the attributes.
        Whatever takes a cube also takes this, or a selection from it.
        """
        xarray = require("xarray", extra="xarray", purpose="Cube.to_xarray")
        layers = {"data": self.data, "std": self.std, "flags": self.flags}
        return xarray.Dataset(
            {name: (_AXES[: a.ndim], a) for name, a in layers.items() if a is not None},
            coords={"wavelength": ("wavelength", self.wavelengths, {"units": "nm"})},
            attrs={key: _attribute(value) for key, value in self.metadata.items()},
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.data, dtype) if copy else np.asarray(self.data, dtype)

    def __repr__(self) -> str:
        rows, columns, bands = self.shape
        extras = "".join(f", {n}" for n in ("std", "flags") if getattr(self, n) is not None)
        return f"<Cube {columns}x{rows}, {bands} bands, {describe_grid(self.wavelengths)}{extras}>"

    def _repr_html_(self) -> str:
        from bandlift.viewer._page import notebook_html

        return notebook_html(self)


def from_xarray(value: Any) -> Any:
    """Return the cube in a dataset laid out as by `Cube.to_xarray`, and anything else as it is."""
    xarray = sys.modules.get("xarray")
    if xarray is None or not isinstance(value, xarray.Dataset):
        return value
    if "data" not in value or "wavelength" not in value.coords or {*value["data"].dims} - {*_AXES}:
        raise InputError(
            f"The Dataset holds {list(value)} over {list(value.dims)}. As a cube it needs 'data' "
            "over y, x and wavelength, as from Cube.to_xarray. For a photo, give photo[NAME]."
        )

    def layer(name: str, axes: tuple[str, ...]) -> Any:
        if name not in value:
            return None
        dropped = [axis for axis in axes if axis not in value[name].dims]  # by a selection
        values = value[name].fillna(int(Flag.NO_DATA)) if name == "flags" else value[name]
        return values.expand_dims(dropped).transpose(*axes).to_numpy()

    return Cube(
        layer("data", _AXES),
        np.atleast_1d(value["wavelength"]),
        layer("std", _AXES),
        layer("flags", _AXES[:2]),
        {key: _from_attribute(attribute) for key, attribute in value.attrs.items()},
    )


def takes_xarray(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Make a function take what `Cube.to_xarray` gave in place of a cube, also within lists."""

    def converted(value: Any) -> Any:
        if type(value) in (list, tuple) and "xarray" in sys.modules:
            return type(value)(map(converted, value))
        return from_xarray(value)

    @wraps(function)
    def taking(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        return function(*converted(arguments), **{k: converted(v) for k, v in keywords.items()})

    return taking


def check_quantity(quantity: str | None) -> None:
    """Refuse a quantity that is given and is not one of the two."""
    if quantity not in (None, "reflectance", "radiance"):
        raise InputError(f'The quantity is "reflectance" or "radiance", not {quantity!r}.')


def _attribute(value: Any) -> Any:
    items = value if isinstance(value, list | tuple) else [value]
    is_numeric = all(isinstance(item, Real) and not isinstance(item, bool) for item in items)
    is_plain_text = isinstance(value, str) and _from_attribute(value) == value
    return value if is_numeric or is_plain_text else json.dumps(value, default=str)


def _from_attribute(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(ValueError):
            if type(parsed := json.loads(value)) not in (int, float):  # which are never made text
                return parsed
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def nearest_band(wavelengths: Floats, wavelength: float) -> int:
    """Return the index of the nearest band, or refuse a wavelength outside the grid."""
    margins = band_widths(wavelengths) / 2
    if not wavelengths[0] - margins[0] <= wavelength <= wavelengths[-1] + margins[-1]:
        raise InputError(
            f"{wavelength:g} nm is outside the cube, which covers {describe_grid(wavelengths)}."
        )
    return int(np.abs(wavelengths - wavelength).argmin())
