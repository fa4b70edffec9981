"""Recovering a Dask or xarray image, a block of rows at a time and only when asked."""

import os
import sys
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._compiled import threads
from bandlift._limits import check_size
from bandlift.cube import Cube
from bandlift.errors import InputError, require
from bandlift.photo._options import PhotoOptions, PhotoSource
from bandlift.photo._plan import Plan, plan_recovery

_BLOCK_VALUES = 2**23
_CHANNEL_NAMES = ("channel", "channels", "band", "bands", "c", "rgb", "colour", "color", "s")
# The rest of a cube's metadata depends on the pixels, which have not been read.
_KNOWN_AHEAD = ("quantity", "scale", "camera", "illuminant", "method", "model_checksum", "version")


def is_lazy(photo: object) -> bool:
    """Whether a photo is a Dask array or comes from xarray. Neither library is imported."""
    return hasattr(photo, "__dask_graph__")


def channels_last(photo: Any) -> Any:
    """Return an xarray image with its axes as (..., rows, columns, channels), or else the photo."""
    xarray = sys.modules.get("xarray")
    if xarray is None or not isinstance(photo, xarray.DataArray | xarray.Dataset):
        return photo
    if isinstance(photo, xarray.Dataset):
        raise InputError(f"The photo is a Dataset of {list(photo)}. Choose one: photo[NAME].")
    channels = [axis for axis in photo.dims if str(axis).lower() in _CHANNEL_NAMES][-1:]
    plane = [axis for name in ("y", "x") for axis in photo.dims if str(axis).lower() == name]
    if len(plane) == 2 and not channels and photo.ndim == 3:
        channels = [axis for axis in photo.dims if axis not in plane]
    return photo.transpose(..., *(plane if channels and len(plane) == 2 else ()), *channels)


def recover_lazily(photo: PhotoSource, options: PhotoOptions) -> Any:
    """Return an `xarray.Dataset` as from `Cube.to_xarray`, whose layers are Dask arrays.

    Nothing is read until they are computed, and they then equal an ordinary recovery exactly.
    Exposure and noise are judged on a whole image, so each worker holds the one that it is working
    on. Axes before (rows, columns, channels), such as time, make a stack of separate photos.
    """
    xarray = require("xarray", extra="xarray", purpose="A lazy result")
    dask_array = require("dask.array", extra="cluster", purpose="A lazy result")
    image = channels_last(photo)
    is_labelled = isinstance(image, xarray.DataArray)
    values = dask_array.asarray(image.data if is_labelled else image)
    if values.ndim < 2 or not np.isfinite(values.shape).all():
        raise InputError(
            f"The photo is shaped {values.shape}. Give (rows, columns, channels), of known sizes."
        )
    values = values[..., None] if values.ndim == 2 else values
    check_size("the photo", *values.shape[-3:])
    if is_labelled:
        axes = image.dims[: values.ndim - 1]
    else:
        axes = (*(f"dim_{n}" for n in range(values.ndim - 3)), "y", "x")

    from bandlift.photo._preloading import preloaded

    options = preloaded(options)
    wavelengths, known = _rehearsal(values, options)
    layers = _layers(values, options, len(wavelengths))
    kept = image.coords.items() if is_labelled else ()
    coords = {name: c for name, c in kept if set(c.dims) <= set(axes) and name != "wavelength"}
    return xarray.Dataset(
        {name: ((*axes, "wavelength")[: layer.ndim], layer) for name, layer in layers.items()},
        coords=coords | {"wavelength": ("wavelength", wavelengths, {"units": "nm"})},
        attrs=known,
    )


def _rehearsal(values: Any, options: PhotoOptions) -> tuple[Floats, dict[str, Any]]:
    """Plan for a grey image, to refuse bad options now. Return the bands and what else is known."""
    grey = np.array(0.5 if values.dtype.kind == "f" else 100, values.dtype)
    plain = replace(options, white=None, white_reflectance=1.0, chart=False, white_card=None)
    plan = plan_recovery(np.broadcast_to(grey, (1, 1, values.shape[-1])), plain)
    known = {key: plan.metadata[key] for key in _KNOWN_AHEAD}
    if (options.white is not None or options.chart) and known["quantity"] == "reflectance":
        known["scale"] = "absolute"
    if options.chart:  # which may fit both
        del known["camera"], known["illuminant"]
    return plan.wavelengths, known


def _layers(values: Any, options: PhotoOptions, bands: int) -> dict[str, Any]:
    import dask
    import dask.array as da

    if values.ndim > 3:
        photos = [_layers(photo, options, bands) for photo in values]
        return {name: da.stack([photo[name] for photo in photos]) for name in photos[0]}

    rows, columns, _ = values.shape
    source = dask.delayed(_Source(options).holding, name=f"photo-{os.urandom(12).hex()}")(values)
    height = max(1, _BLOCK_VALUES // (columns * bands))
    blocks: dict[str, list[Any]] = {name: [] for name in ("data", "std", "flags")}
    for top in range(0, rows, height):
        count = min(height, rows - top)
        cube = dask.delayed(_rows)(source, top, top + count)
        for name, layer in blocks.items():
            shape = (count, columns) if name == "flags" else (count, columns, bands)
            dtype = np.uint8 if name == "flags" else np.float32
            layer.append(da.from_delayed(dask.delayed(getattr)(cube, name), shape, dtype))
    return {
        name: da.concatenate(layer)
        for name, layer in blocks.items()
        if name != "std" or options.std
    }


class _Source:
    """A photo and its options. It travels without its plan, which each process makes once."""

    def __init__(self, options: PhotoOptions, pixels: Array | None = None) -> None:
        self._options, self._pixels = options, pixels

    def holding(self, pixels: Array) -> "_Source":
        return _Source(self._options, pixels)

    @cached_property
    def plan(self) -> Plan:
        assert self._pixels is not None
        return plan_recovery(self._pixels, self._options)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return _Source, (self._options, self._pixels)

    def __sizeof__(self) -> int:
        return 0 if self._pixels is None else self._pixels.nbytes


def _rows(source: _Source, start: int, stop: int) -> Cube:
    with threads(1):  # Dask has a thread for each core already
        return source.plan.rows(start, stop)
