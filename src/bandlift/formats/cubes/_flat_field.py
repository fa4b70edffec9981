"""From a spectral camera's counts to reflectance: (scan - dark) / (white - dark)."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from bandlift._aliases import Array, Floats, Rectangle
from bandlift._strips import row_spans
from bandlift._wavelengths import describe_grid, same_grid
from bandlift.errors import InputError
from bandlift.formats.cubes._bands import NoWavelengths, resolve_bands
from bandlift.formats.cubes._stored import EVERYTHING, Layer, Stored

Levels: TypeAlias = Callable[[slice, slice], Floats]
"""Returns a reference's values for some rows and columns of the scan, or ones that broadcast."""

_DARKEST_WHITE = 1e-3  # of the band's mean white: below this a pixel is dead
_MOST_SATURATED = 0.01
_EXPOSURES = ("tint", "integration_time", "exposure_time", "exposure")


class Opened(NamedTuple):
    """A scan or a reference."""

    path: Path
    stored: Stored


def calibrated(scan: Opened, references: Mapping[str, Opened], panel: Rectangle | None) -> Stored:
    """Return a scan with its dark level removed, and divided by its white.

    Args:
        scan: The counts.
        references: Any of ``dark``, ``white``, and ``white_dark`` for a white with its own dark.
        panel: Where a white panel lies in the scan, if that is the white reference.
    """
    stored, caveats = scan.stored, list(scan.stored.caveats)
    levels = {role: _levels(scan, reference) for role, reference in references.items()}
    dark = levels.get("dark", lambda rows, columns: np.zeros(1, np.float32))
    counts = stored.data.physical()
    signal = _floats(counts, lambda *area: counts.read(*area) - dark(*area))
    record = {role: reference.path.name for role, reference in references.items()}
    metadata = stored.metadata | {"references": record | ({"white": list(panel)} if panel else {})}
    layers = {**stored.layers, "data": signal}
    if panel or "white" in references:
        if panel:
            row = np.ma.masked_invalid(_mean(signal, *_area(panel, scan)))
            white = _repeated(row.mean(axis=1, keepdims=True).astype(np.float32).filled(np.nan))
        else:
            own_dark = levels.get("white_dark", dark)
            ratio = _exposure_ratio(stored, references["white"].stored)

            def white(rows: slice, columns: slice) -> Floats:
                return (levels["white"](rows, columns) - own_dark(rows, columns)) * ratio

        source = scan if panel else references["white"]
        unit = _without_dead_pixels(white, counts, source.path)
        layers["data"] = _floats(counts, lambda *area: signal.read(*area) / unit(*area))
        if "std" in layers:
            std = layers["std"].physical()
            layers["std"] = _floats(std, lambda *area: std.read(*area) / unit(*area))
        metadata["quantity"] = "reflectance"
        metadata.pop("scale", None)
        if _is_saturated(source.stored.data, _area(panel, scan) if panel else None):
            caveats.append(
                f"The white reference in {source.path.name} is saturated in places, so reflectance "
                "is too high in those bands. Record it again with a shorter exposure."
            )
    else:
        caveats.append(f"{scan.path.name} has no white reference, so it is counts less the dark.")
    if "dark" not in references and stored.data.dtype.kind != "f":
        caveats.append(f"{scan.path.name} has no dark reference, so dark values may be too high.")
    files = [file for path, used in references.values() for file in (path, *used.files)]
    return replace(
        stored, layers=layers, metadata=metadata, caveats=caveats, files=[*stored.files, *files]
    )


def _floats(like: Layer, read: Levels) -> Layer:
    return replace(like, dtype=np.result_type(like.dtype, np.float32), read=read)


def _levels(scan: Opened, reference: Opened) -> Levels:
    """A reference of the scan's size serves pixel by pixel, and any other by its mean row."""
    layer, (rows, columns, _) = reference.stored.data.physical(), scan.stored.data.shape
    if layer.shape[1] not in (1, columns):
        raise InputError(
            f"{reference.path} is {layer.shape[1]} pixels wide, but {scan.path.name} is {columns}. "
            "Record both with the same binning and region."
        )
    bands = _band_order(scan, reference)
    if layer.shape[:2] == (rows, columns):
        return lambda *area: layer.read(*area)[..., bands].astype(np.float32)
    return _repeated(_mean(layer, slice(0, layer.shape[0]), EVERYTHING)[..., bands])


def _repeated(row: Floats) -> Levels:
    return lambda rows, columns: row if row.shape[1] == 1 else row[:, columns]


def _band_order(scan: Opened, reference: Opened) -> Array:
    """Return the reference's band for each of the scan's, as their files may differ in order."""
    count = scan.stored.data.shape[2]
    if (other := reference.stored.data.shape[2]) != count:
        raise InputError(
            f"{reference.path} has {other} bands, but {scan.path.name} has {count}. "
            "Record both with the same settings."
        )
    order = np.arange(count)
    try:
        own, theirs = (resolve_bands(stored, None, str(path)) for path, stored in (scan, reference))
    except NoWavelengths:
        return order
    if not same_grid(own.wavelengths.round(1), theirs.wavelengths.round(1)):
        raise InputError(
            f"The wavelengths of {reference.path}, {describe_grid(theirs.wavelengths)}, are not "
            f"those of {scan.path.name}. Record both with the same camera and settings."
        )
    order[own.order] = theirs.order
    return order


def _mean(layer: Layer, rows: slice, columns: slice) -> Floats:
    """Return (1, columns, bands): the mean over some rows, of the values that are not NaN."""
    total = count = np.zeros(1)
    for span in row_spans(range(rows.start, rows.stop), 1, values=layer.strip_rows):
        strip = layer.read(span, columns)
        total = total + np.nansum(strip, axis=0, keepdims=True, dtype=np.float64)
        count = count + np.sum(~np.isnan(strip), axis=0, keepdims=True)
    return np.asarray(total / np.where(count, count, np.nan), np.float32)


def _area(panel: Rectangle, scan: Opened) -> tuple[slice, slice]:
    rows, columns, _ = scan.stored.data.shape
    x, y, width, height = panel
    if not (0 <= x < x + width <= columns and 0 <= y < y + height <= rows):
        raise InputError(
            f"The white panel {x},{y},{width},{height} is not within the {columns} x {rows} pixels "
            f"of {scan.path}. Give X,Y,WIDTH,HEIGHT from its top left corner."
        )
    return slice(y, y + height), slice(x, x + width)


def _exposure_ratio(scan: Stored, white: Stored) -> float:
    """Return the scan's exposure over the white's, if both headers state theirs."""
    for key in _EXPOSURES:
        try:
            ratio = float(scan.metadata[key]) / float(white.metadata[key])
        except (KeyError, TypeError, ValueError, ZeroDivisionError):
            continue
        if 0 < ratio < np.inf:
            return ratio
    return 1.0


def _without_dead_pixels(white: Levels, scan: Layer, source: Path) -> Levels:
    """Return the white with NaN where it is too dark to divide by, judged by its middle row."""
    middle = slice(scan.shape[0] // 2, scan.shape[0] // 2 + 1)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a band of NaN
        typical = np.nanmean(white(middle, EVERYTHING), axis=(0, 1))
    if np.count_nonzero(typical > 0) < len(typical) / 2:
        raise InputError(
            f"The white reference in {source} is no brighter than the dark one. "
            "Check that the two are not swapped."
        )
    least = _DARKEST_WHITE * np.abs(typical)

    def read(rows: slice, columns: slice) -> Floats:
        values = white(rows, columns)
        return np.where(values > least, values, np.nan)

    return read


def _is_saturated(layer: Layer, area: tuple[slice, slice] | None) -> bool:
    """Whether many counts sit at the top of some bit depth, as they do only when clipped."""
    if layer.dtype.kind == "f":
        return False
    counts = layer.read(*area or (layer.spans()[0], EVERYTHING))
    top = int(counts.max())
    is_full_scale = top >= 255 and (top + 1).bit_count() == 1
    return is_full_scale and bool(np.mean(counts == top) > _MOST_SATURATED)
