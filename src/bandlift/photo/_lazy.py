"""Recovering a Dask or xarray image, a block of rows at a time and only when asked."""

import os
import sys
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bandlift._aliases import Array
from bandlift._compiled import threads
from bandlift._limits import check_size
from bandlift._strips import row_spans
from bandlift.calibration._capture import Capture
from bandlift.calibration._measurement import camera_name, check_channels, nominal_sensor
from bandlift.cube import Cube
from bandlift.errors import InputError, require
from bandlift.photo._options import Options
from bandlift.photo._plan import Plan, common_metadata, open_plan

_BLOCK_VALUES = 2**23
_CHANNEL_NAMES = ("channel", "channels", "band", "bands", "c", "rgb", "colour", "color", "s")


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


def recover_lazily(capture: Capture, options: Options) -> Any:
    """Return an `xarray.Dataset` as from `Cube.to_xarray`, whose layers are Dask arrays.

    Nothing is read until they are computed, and they then equal an ordinary recovery exactly.
    Exposure and noise are judged on a whole image, so each worker holds the one that it is working
    on. Axes before (rows, columns, channels), such as time, make a stack of separate photos.
    """
    xarray = require("xarray", extra="xarray", purpose="A lazy result")
    dask_array = require("dask.array", extra="cluster", purpose="A lazy result")
    image: Any = capture.photo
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

    known = _known_ahead(capture, options, values.shape[-1])
    options = replace(options, setup=options.setup_of(capture))
    wavelengths = options.wavelengths
    layers = _layers(values, options, len(wavelengths))
    kept = image.coords.items() if is_labelled else ()
    coords = {name: c for name, c in kept if set(c.dims) <= set(axes) and name != "wavelength"}
    return xarray.Dataset(
        {name: ((*axes, "wavelength")[: layer.ndim], layer) for name, layer in layers.items()},
        coords=coords | {"wavelength": ("wavelength", wavelengths, {"units": "nm"})},
        attrs=known,
    )


def _known_ahead(capture: Capture, options: Options, channels: int) -> dict[str, Any]:
    """Refuse bad options now, and return the metadata that does not depend on the pixels."""
    setup = options.setup_of(capture)
    known = common_metadata(options, absolute=setup.white is not None or bool(setup.chart))
    if options.evidence is not None:  # which sets the scale, and may fit the camera
        return {key: value for key, value in known.items() if key != "scale"}
    if setup.chart:  # which may fit both the camera and the illuminant
        return known
    named = setup.profile or setup
    if channels not in (
        1,
        2,
        setup.channels or 3,
        (setup.channels or 3) + 1,
    ):  # grey, or with alpha
        check_channels("the photo", channels, named.camera)
    nominal_sensor(setup, options.model.wavelengths)
    illuminant = "D65" if named.illuminant is None else named.illuminant.name
    return known | {"camera": camera_name(named.camera), "illuminant": illuminant}


def _layers(values: Any, options: Options, bands: int) -> dict[str, Any]:
    import dask
    import dask.array as da

    if values.ndim > 3:
        photos = [_layers(photo, options, bands) for photo in values]
        return {name: da.stack([photo[name] for photo in photos]) for name in photos[0]}

    rows, columns, _ = values.shape
    source = dask.delayed(_Source(options).holding, name=f"photo-{os.urandom(12).hex()}")(values)
    blocks: dict[str, list[Any]] = {name: [] for name in ("data", "std", "flags")}
    for span in row_spans(rows, columns * bands, values=_BLOCK_VALUES):
        count = span.stop - span.start
        cube = dask.delayed(_rows)(source, span.start, span.stop)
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

    def __init__(self, options: Options, pixels: Array | None = None) -> None:
        self._options, self._pixels = options, pixels

    def holding(self, pixels: Array) -> "_Source":
        return _Source(self._options, pixels)

    @cached_property
    def plan(self) -> Plan:
        assert self._pixels is not None
        return open_plan(Capture(self._pixels), self._options)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return _Source, (self._options, self._pixels)

    def __sizeof__(self) -> int:
        return 0 if self._pixels is None else self._pixels.nbytes


def _rows(source: _Source, start: int, stop: int) -> Cube:
    with threads(1):  # Dask has a thread for each core already
        return source.plan.rows(start, stop)
