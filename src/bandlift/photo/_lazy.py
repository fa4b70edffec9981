"""Recovering a Dask or xarray image, a block of rows at a time and only when asked."""

import os
from collections.abc import Sequence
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


def is_lazy(photo: object) -> bool:
    """Whether a photo is a Dask array or comes from xarray. Neither library is imported."""
    return hasattr(photo, "__dask_graph__")


def recover_lazily(captures: Sequence[Capture], options: Options) -> Any:
    """Return an `xarray.Dataset` as from `Cube.to_xarray`, whose layers are Dask arrays.

    Nothing is read until they are computed, and they then equal an ordinary recovery exactly.
    Exposure and noise are judged on a whole image, so each worker holds the one that it is working
    on. Axes before (rows, columns, channels), such as time, make a stack of separate photos.
    """
    xarray = require("xarray", extra="xarray", purpose="A lazy result")
    dask_array = require("dask.array", extra="cluster", purpose="A lazy result")
    image: Any = captures[0].photo
    is_labelled = isinstance(image, xarray.DataArray)
    values = [_as_dask(capture.photo, dask_array, xarray) for capture in captures]
    if len({each.shape[:-3] for each in values}) > 1:
        raise InputError("The captures are stacks of different lengths. Give each the same axes.")
    if is_labelled:
        axes = image.dims[: values[0].ndim - 1]
    else:
        axes = (*(f"dim_{n}" for n in range(values[0].ndim - 3)), "y", "x")

    pairs = zip(captures, values, strict=True)
    known, *_ = (_known_ahead(capture, options, each.shape[-1]) for capture, each in pairs)
    wavelengths = options.wavelengths
    source = _Source(options, [options.loaded(replace(each, photo="")) for each in captures])
    layers = _layers(values, source, len(wavelengths), has_std=options.std)
    kept = image.coords.items() if is_labelled else ()
    coords = {name: c for name, c in kept if set(c.dims) <= set(axes) and name != "wavelength"}
    return xarray.Dataset(
        {name: ((*axes, "wavelength")[: layer.ndim], layer) for name, layer in layers.items()},
        coords=coords | {"wavelength": ("wavelength", wavelengths, {"units": "nm"})},
        attrs=known,
    )


def _as_dask(photo: Any, dask_array: Any, xarray: Any) -> Any:
    if isinstance(photo, str | os.PathLike):
        raise InputError("A lazy result needs every capture as an array. Read the file first.")
    values = dask_array.asarray(photo.data if isinstance(photo, xarray.DataArray) else photo)
    if values.ndim < 2 or not np.isfinite(values.shape).all():
        raise InputError(
            f"The photo is shaped {values.shape}. Give (rows, columns, channels), of known sizes."
        )
    values = values[..., None] if values.ndim == 2 else values
    check_size("the photo", *values.shape[-3:])
    return values


def _known_ahead(capture: Capture, options: Options, channels: int) -> dict[str, Any]:
    """Refuse bad options now, and return the metadata that does not depend on the pixels."""
    setup = options.setup_of(capture)
    known = common_metadata(options, absolute=setup.white is not None or bool(setup.chart))
    if options.evidence is not None:  # which sets the scale, and may fit the camera
        return {key: value for key, value in known.items() if key != "scale"}
    if setup.chart:  # which may fit both the camera and the illuminant
        return known
    named = setup.profile or setup
    expected = setup.channels or 3
    if channels not in (1, 2, expected, expected + 1):  # it may be grey, or have alpha
        check_channels("the photo", channels, named.camera)
    nominal_sensor(setup, options.model.wavelengths)
    illuminant = "D65" if named.illuminant is None else named.illuminant.name
    return known | {"camera": camera_name(named.camera), "illuminant": illuminant}


def _layers(
    values: Sequence[Any], empty: "_Source", bands: int, *, has_std: bool
) -> dict[str, Any]:
    import dask
    import dask.array as da

    if values[0].ndim > 3:
        scenes = zip(*values, strict=True)
        photos = [_layers(scene, empty, bands, has_std=has_std) for scene in scenes]
        return {name: da.stack([photo[name] for photo in photos]) for name in photos[0]}

    rows, columns, _ = values[0].shape
    source = dask.delayed(empty.holding, name=f"photo-{os.urandom(12).hex()}")(*values)
    blocks: dict[str, list[Any]] = {name: [] for name in ("data", "std", "flags")}
    for span in row_spans(rows, columns * bands, values=_BLOCK_VALUES):
        count = span.stop - span.start
        cube = dask.delayed(_rows)(source, span.start, span.stop)
        for name, layer in blocks.items():
            shape = (count, columns) if name == "flags" else (count, columns, bands)
            dtype = np.uint8 if name == "flags" else np.float32
            layer.append(da.from_delayed(dask.delayed(getattr)(cube, name), shape, dtype))
    return {
        name: da.concatenate(layer) for name, layer in blocks.items() if name != "std" or has_std
    }


class _Source:
    """Captures and their options. They travel without their plan, which each process makes once."""

    def __init__(self, options: Options, captures: Sequence[Capture]) -> None:
        self._options, self._captures = options, captures

    def holding(self, *photos: Array) -> "_Source":
        pairs = zip(self._captures, photos, strict=True)
        return _Source(self._options, [replace(capture, photo=photo) for capture, photo in pairs])

    @cached_property
    def plan(self) -> Plan:
        return open_plan(self._captures, self._options)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return _Source, (self._options, self._captures)

    def __sizeof__(self) -> int:
        return sum(getattr(capture.photo, "nbytes", 0) for capture in self._captures)


def _rows(source: _Source, start: int, stop: int) -> Cube:
    with threads(1):  # Dask has a thread for each core already
        return source.plan.rows(start, stop)
