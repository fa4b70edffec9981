"""`recover`: a photo in, and a spectral cube out, in memory, in a file or as a Dask array."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Unpack, overload

import numpy as np

from bandlift._aliases import Array, PathLike, Progress, no_progress
from bandlift._compiled import threads
from bandlift._limits import check_size
from bandlift._strips import row_spans
from bandlift.calibration._capture import Capture, Setup
from bandlift.calibration._measurement import camera_name, check_channels, nominal_sensor
from bandlift.cube import Cube, Flag
from bandlift.errors import InputError, require
from bandlift.formats._opening import protecting_inputs
from bandlift.formats.cubes import check_output, write_strips
from bandlift.photo._options import (
    Keywords,
    Options,
    Photos,
    as_captures,
    paths_among,
    resolve_options,
    takes_keywords,
)
from bandlift.photo._plan import Plan, common_metadata, open_plan
from bandlift.reduction import Reduction

_FLAGS = {
    Flag.CLIPPED: "clipped in the file",
    Flag.OUT_OF_GAMUT: "outside the model's gamut",
    Flag.BRIGHTER_THAN_WHITE: "brighter than the white reference",
    Flag.NO_DATA: "without data",
    Flag.UNSEEN: "dead or without a filter",
    Flag.UNFAMILIAR: "unlike anything in the model",
    Flag.UNMATCHED: "from the first capture alone",
}

_BLOCK_VALUES = 2**23


@overload
def recover(
    photo: Photos,
    *,
    out: None = None,
    progress: Progress = ...,
    **options: Unpack[Keywords],
) -> Cube: ...
@overload
def recover(
    photo: Photos,
    *,
    out: PathLike,
    overwrite: bool = False,
    progress: Progress = ...,
    **options: Unpack[Keywords],
) -> Path: ...
@takes_keywords
def recover(
    photo: Photos,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress = no_progress,
    **options: Unpack[Keywords],
) -> Cube | Path:
    """Estimate the spectrum at every pixel of a photo.

    A few channels do not determine a spectrum. The result is the likeliest under the model, and
    `std` says how far off it may be. That covers the model, the noise, and the usual cost of
    each guess about the photo, such as its tone curve. Each guess is also a `Caveat`.

    Args:
        photo: A file, an array (rows, columns, channels) or a `Capture`. Floats are linear and
            white-balanced. A list of these holds captures of one scene, such as under two lamps.
            They are aligned and combined, in the first one's pixels.
        out: Write the cube to this file, strip by strip, instead of holding it in memory.
        overwrite: Whether `out` may replace a file.
        progress: Called with the rows done and the rows in all.

    Keyword Args:
        camera: The camera's spectral sensitivities. `Capture` describes this keyword, and those
            down to `mosaic_offset`, in full.
        illuminant: What lit the scene.
        filter: A filter on the lens or the lamp.
        white: (x, y, width, height) of a neutral reference, or a photo of one.
        white_reflectance: That reference's reflectance.
        chart: True to find a colour chart in the photo, or its four (x, y) corners.
        chart_reference: The spectra or colours of its patches, unless it is a ColorChecker.
        chart_layout: Its (rows, columns).
        profile: What `calibrate` gave for this camera and illuminant.
        white_card: A photo of a plain card, to even out the light.
        noise: The standard deviation of the noise, where white is 1.
        encoding: ``"srgb"`` or ``"linear"``.
        black_level: The stored count for no light.
        white_level: The stored count at which the sensor saturates.
        ir_cut: The cut-off of the camera's infrared filter, in nm.
        mosaic: The pattern of a raw mosaic frame, unless the camera's file gives it.
        mosaic_offset: The (x, y) of that frame's corner on the sensor.
        spots: Spectra measured at some places in the photo: `Spots`, or a table of places with
            their spectra or the instrument's files. They set the scale and correct the model.
        coarse: A spectral cube of about the same view, at any resolution, or its file. The result
            has its bands and its scale, and the photo's pixels.
        coarse_points: Two or more matching points, where the two views differ much. Each is x and
            y in the photo, then x and y in the coarse cube.
        model: A trained model or its file. By default the bundled one, 400-700 nm.
        quantity: ``"radiance"`` multiplies the reflectance by the illuminant.
        std: Whether to give error bars.

    Returns:
        The float32 cube or, with `out`, its path. A Dask array or an ``xarray.DataArray`` gives a
        lazy ``xarray.Dataset``, laid out as by `Cube.to_xarray`.

    Example:
        >>> import numpy as np
        >>> from bandlift import recover
        >>> red = np.full((40, 60, 3), (200, 60, 50), np.uint8)
        >>> cube = recover(red, std=True)
        >>> cube
        <Cube 60x40, 31 bands, 400-700 nm, std, flags>
        >>> bool(cube.band(650)[0, 0] > 5 * cube.band(500)[0, 0])
        True
    """
    with protecting_inputs():
        resolved, captures = resolve_options(**options), as_captures(photo)
        if out is not None:
            check_destination(out, captures, resolved, overwrite=overwrite)
            write_plan(open_plan(captures, resolved), out, overwrite=overwrite, progress=progress)
            return Path(out)
    if is_lazy(captures[0].photo):
        return recover_lazily(captures, resolved)  # type: ignore[no-any-return]
    plan = open_plan(captures, resolved)
    return plan.rows(0, plan.shape[0], progress)


@dataclass
class Report:
    """What a user should know of a written cube.

    Attributes:
        assumptions: From `Plan.describe`.
        remarks: What else the user should be told of how the photo was taken, as sentences.
        caveats: Each doubt about the cube, as in its metadata.
        pixels: How many the cube has.
        flagged: How many of them have each flag.
        storage_error: The largest error that 16-bit storage added to a value.
    """

    assumptions: str
    remarks: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    pixels: int = 0
    flagged: Counter[Flag] = field(default_factory=Counter)
    storage_error: float | None = None

    @classmethod
    def of(cls, plan: Plan) -> "Report":
        """Return the report of a plan, with no pixel counted yet."""
        return cls(plan.describe(), plan.measurement.remarks, tuple(plan.metadata["caveats"]))

    def counting(self, strips: Iterable[Cube]) -> Iterator[Cube]:
        """Yield some strips, and count their pixels and flags on the way."""
        for strip in strips:
            self.pixels += strip.shape[0] * strip.shape[1]
            if strip.flags is not None and strip.flags.any():
                for flag in _FLAGS:
                    self.flagged[flag] += int(np.count_nonzero(strip.flags & np.uint8(flag)))
            yield strip

    def describe(self) -> str:
        """Return what the cube is and how far to trust it, to follow its name and a colon."""
        shares = [
            f"{_percent(count / self.pixels)} {words}"
            for flag, words in _FLAGS.items()
            if (count := self.flagged[flag])
        ]
        text = f"Flagged pixels: {', '.join(shares)}." if shares else "No pixel is flagged."
        if self.storage_error is not None:
            text += f" Storing 16 bits changed no value by more than {self.storage_error:.2g}."
        return "\n".join((f"{self.assumptions} {text}", *self.remarks))


def _percent(share: float) -> str:
    return "under 0.1%" if share < 0.001 else f"{share:.1%}"


def reduced_strips(
    plan: Plan, reduction: Reduction, rows: range | None = None, progress: Progress = no_progress
) -> Iterator[Cube]:
    """Yield some or all rows of the reduced cube, computing no others."""
    rows = range(reduction.output_rows(plan.shape)) if rows is None else rows
    top = reduction.area(plan.shape)[0].start
    start, stop = (top + row * reduction.binning for row in (rows.start, rows.stop))
    return reduction.stream(plan.strips(start, stop, progress), plan.shape, start)


def check_destination(
    out: PathLike,
    captures: Sequence[Capture],
    options: Options,
    *,
    overwrite: bool,
    storage: str = "float32",
) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    inputs = [
        *options.inputs,
        *(path for each in captures for path in paths_among(*vars(each).values())),
    ]
    check_output(out, overwrite=overwrite, storage=storage, inputs=inputs)


def write_plan(
    plan: Plan,
    out: PathLike,
    reduction: Reduction | None = None,
    storage: str = "float32",
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> Report:
    """Write a planned cube strip by strip."""
    report, reduction = Report.of(plan), reduction or Reduction()
    strips = report.counting(reduced_strips(plan, reduction, None, progress))
    rows = reduction.output_rows(plan.shape)
    report.storage_error = write_strips(
        strips, out, rows=rows, overwrite=overwrite, storage=storage
    )
    return report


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
    values = [_as_dask(options.setup_of(each), dask_array, xarray) for each in captures]
    if len({each.shape[:-3] for each in values}) > 1:
        raise InputError("The captures are stacks of different lengths. Give each the same axes.")
    if is_labelled:
        axes = image.dims[: values[0].ndim - 1]
        axes = axes if values[0].shape[:2] == image.shape[:2] else (axes[0], "column")
    else:
        axes = (*(f"dim_{n}" for n in range(values[0].ndim - 3)), "y", "x")

    pairs = zip(captures, values, strict=True)
    known, *_ = (_known_ahead(capture, options, each.shape[-1]) for capture, each in pairs)
    wavelengths = replace(options, setup=options.setup_of(captures[0])).wavelengths
    setups = [options.loaded(replace(each, photo="")) for each in captures]

    def plan(*photos: Array) -> Plan:
        with threads(1):  # Dask has a thread for each core already
            held = [replace(s, photo=photo) for s, photo in zip(setups, photos, strict=True)]
            return open_plan(held, options)

    layers = _layers(values, plan, len(wavelengths), options.std)
    kept = image.coords.items() if is_labelled else ()
    coords = {name: c for name, c in kept if set(c.dims) <= set(axes) and name != "wavelength"}
    return xarray.Dataset(
        {name: ((*axes, "wavelength")[: layer.ndim], layer) for name, layer in layers.items()},
        coords=coords | {"wavelength": ("wavelength", wavelengths, {"units": "nm"})},
        attrs=known,
    )


def _as_dask(setup: Setup, dask_array: Any, xarray: Any) -> Any:
    photo: Any = setup.photo
    if isinstance(photo, str | os.PathLike):
        raise InputError("A lazy result needs every capture as an array. Read the file first.")
    values = dask_array.asarray(photo.data if isinstance(photo, xarray.DataArray) else photo)
    if values.ndim < 2 or not np.isfinite(values.shape).all():
        raise InputError(
            f"The photo is shaped {values.shape}. Give (rows, columns, channels), of known sizes."
        )
    values = dask_array.atleast_3d(setup.as_image(values))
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


def _layers(values: Sequence[Any], plan: Any, bands: int, has_std: bool) -> dict[str, Any]:
    """Return the lazy layers of some captures' arrays, given what makes a `Plan` of those."""
    import dask
    import dask.array as da

    if values[0].ndim > 3:
        scenes = zip(*values, strict=True)
        photos = [_layers(scene, plan, bands, has_std) for scene in scenes]
        return {name: da.stack([photo[name] for photo in photos]) for name in photos[0]}

    rows, columns, _ = values[0].shape
    planned = dask.delayed(plan)(*values)
    spans = row_spans(rows, columns * bands, values=_BLOCK_VALUES)
    strips = [(dask.delayed(_rows)(planned, span), span.stop - span.start) for span in spans]

    def layer(name: str, dtype: type, *depth: int) -> Any:
        parts = (da.from_delayed(getattr(s, name), (n, columns, *depth), dtype) for s, n in strips)
        return da.concatenate(list(parts))

    std = {"std": layer("std", np.float32, bands)} if has_std else {}
    return {"data": layer("data", np.float32, bands), **std, "flags": layer("flags", np.uint8)}


def _rows(plan: Plan, span: slice) -> Cube:
    with threads(1):
        return plan.rows(span.start, span.stop)
