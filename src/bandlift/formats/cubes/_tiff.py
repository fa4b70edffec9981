"""TIFF with bands as samples or pages: plain, GDAL's, ImageJ's and OME-TIFF."""

import math
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from bandlift._aliases import Array
from bandlift.errors import InputError
from bandlift.formats._libraries import require_codecs
from bandlift.formats.cubes._bands import wavelengths_in
from bandlift.formats.cubes._envi_pair import find_pair, has_header
from bandlift.formats.cubes._gdal_tags import GdalTags, gdal_tags, geotiff_metadata, is_rewritten
from bandlift.formats.cubes._raw import RawArray
from bandlift.formats.cubes._record import (
    RECORD,
    parse_record,
    record_text,
    unescaped,
    with_scalings,
)
from bandlift.formats.cubes._storage import carried_as, restored
from bandlift.formats.cubes._stored import (
    EVERYTHING,
    Deferred,
    Layer,
    NotACube,
    Request,
    Stored,
    sliced_layer,
)
from bandlift.formats.cubes._variables import WAVELENGTH_NAMES, band_axes


def load(path: Path, request: Request) -> Stored:
    """Open the first image of a file, with the wavelengths that any of its writers recorded."""
    tiff: Any = request.resources.enter_context(tifffile.TiffFile(path))
    first = tiff.pages.first
    record = parse_record(unescaped(GdalTags.of(first, 1).first(RECORD)), path)
    if is_rewritten(first):
        tiff.is_shaped = False  # GDAL copies tifffile's note of the shape, whatever it changes.
    series = tiff.series
    described = (tiff.shaped_metadata or [{}])[0]
    listed = next((described[key] for key in WAVELENGTH_NAMES if key in described), None)
    wavelengths = np.array(listed, dtype=float) if isinstance(listed, list) else None
    # A loop that saves one band at a time leaves each in a series of its own.
    alike = [p for p in series if p.shape == series[0].shape and not p.keyframe.is_mask]
    parts = alike if len(series[0].shape) == 2 and not record else series[:1]
    count = request.bands if wavelengths is None else len(wavelengths)
    layers = {"data": _layer(path, parts, count, request)}
    for part in series[1:]:
        if part.name in record.get("layers", {}):
            layers[part.name] = _layer(path, [part], None, request)
    layers["data"], mask_files = _masked(path, tiff, _without_alpha(layers["data"], first), request)
    tags = GdalTags.of(first, layers["data"].shape[2])
    layers = with_scalings(layers, record) if tiff.is_ome else layers
    layers["data"] = restored(layers["data"], record.get("dtype"))
    unit, widths, names = str(described.get("wavelength_units", "")), None, None
    if tiff.is_ome:
        wavelengths, unit, names = _ome_channels(tiff.ome_metadata)
    if wavelengths is None:
        wavelengths, widths, unit = tags.grid()
    names = names or tags.texts("description") or _page_names(tiff, parts)
    has_grid = wavelengths is not None or wavelengths_in(names or []) is not None
    good = tags.texts("good_band")
    lost = " and ".join(name for name in record.get("layers", ()) if name not in layers)
    note = f"{path.name} lost its {lost} when another program saved it. The original has them."
    return Stored(
        layers,
        wavelengths,
        unit,
        geotiff_metadata(first) | record.get("metadata", {}),
        fwhm=widths,
        band_names=names,
        is_good=None if good is None else np.array(good) != "false",
        is_ours=bool(record),
        files=mask_files,
        caveats=[note] if lost else [],
        is_evident=has_grid or tags.bands > 4,
    )


def _layer(path: Path, parts: list[Any], count: int | None, request: Request) -> Layer:
    series, page = parts[0], parts[0].keyframe
    shape, axes = tuple(series.shape), str(series.axes)
    if len(parts) > 1:
        shape, axes = (len(parts), *shape), f"I{axes}"
    kept = [at for at, axis in enumerate(axes) if shape[at] > 1 or axis in "YX"]
    is_as_saved = series.kind == "shaped" and axes in ("QYX", "YXQ")
    if not is_as_saved:
        shape, axes = tuple(shape[at] for at in kept), "".join(axes[at] for at in kept)
    if len(shape) > 3 or page.photometric == tifffile.PHOTOMETRIC.PALETTE:
        raise NotACube(
            f"{path} is not a cube: it has a palette, or more than three axes ({axes}, {shape}). "
            "Export one time point or slice, with a grey plane for each band."
        )
    order = (axes.index("Y"), axes.index("X"), *(at for at, a in enumerate(axes) if a not in "YX"))
    if is_as_saved:  # tifffile splits any array into pages along its first axis, even rows.
        order = band_axes(shape, count if count in shape else min(shape[0], shape[2]))
    elif axes in ("IYX", "QYX") and shape[0] != count == shape[2]:
        order = (0, 1, 2)
    _check_pages(path, parts)
    array: Any
    if len(parts) == 1 and series.dataoffset is not None:
        dtype = series.dtype.newbyteorder(series.parent.byteorder)
        array = RawArray(path, shape, dtype, series.dataoffset, request)
    else:
        array = Deferred(shape, series.dtype, lambda: _decoded(path, parts))
    layer = sliced_layer(array, order)
    return replace(layer, scaling=GdalTags.of(page, layer.shape[2]).scaling())


def _without_alpha(layer: Layer, page: Any) -> Layer:
    """Turn the alpha band that gdalwarp adds, which has no wavelength, into NaN in the others."""
    bands = layer.shape[2] - 1
    has_alpha = page.extrasamples[-1:] == (tifffile.EXTRASAMPLE.UNASSALPHA,)
    if not has_alpha or GdalTags.of(page, bands + 1).grid()[0] is not None:
        return layer
    if GdalTags.of(page, bands).grid()[0] is None:
        return layer
    spectral = replace(
        layer,
        shape=(*layer.shape[:2], bands),
        read=lambda *area: layer.read(*area)[..., :bands],
        scaling=GdalTags.of(page, bands).scaling(),
    )
    return spectral.masked(lambda *area: layer.read(*area)[..., bands:] > 0)


def _masked(path: Path, tiff: Any, layer: Layer, request: Request) -> tuple[Layer, list[Path]]:
    """Apply GDAL's mask, which is a page of the file or else lies beside it, and name its file."""
    files = []
    masks = [s for s in tiff.series if s.keyframe.is_mask and s.shape == layer.shape[:2]]
    if not masks and (beside := _mask_file(path)).is_file():
        masks, files = request.resources.enter_context(tifffile.TiffFile(beside)).series, [beside]
    if not masks:
        return layer, []
    mask = _layer(files[0] if files else path, masks[:1], None, request)
    if mask.shape not in (layer.shape, (*layer.shape[:2], 1)):
        raise InputError(f"{_mask_file(path)} is the mask of another image. Remove it.")
    return layer.masked(lambda *area: mask.read(*area) != 0), files


def _mask_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.msk")


def _check_pages(path: Path, parts: list[Any]) -> None:
    for page in (page for series in parts for page in series):
        if page is None:
            raise InputError(f"{path} lacks some of its planes. Copy all of its files again.")
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        needed = max(ends)
        if page.keyframe.compression == tifffile.COMPRESSION.NONE and all(page.databytecounts):
            needed = max(needed, math.prod(page.shape) * page.keyframe.bitspersample // 8)
        if (held := page.parent.filehandle.size) < needed:
            raise InputError(
                f"{path} holds {held:,} bytes, but its header describes {needed:,}. Copy it again."
            )


def _decoded(path: Path, parts: list[Any]) -> Array:
    require_codecs(parts[0].keyframe, path)
    planes = [series.asarray() for series in parts]
    return np.asarray(planes[0] if len(planes) == 1 else planes)


def _ome_channels(xml: str) -> tuple[Array | None, str, list[str] | None]:
    pixels = ElementTree.fromstring(xml).find("{*}Image/{*}Pixels")
    channels = [] if pixels is None else pixels.findall("{*}Channel")
    names = [channel.get("Name", "") for channel in channels]
    values = [channel.get("EmissionWavelength") for channel in channels]
    units = {channel.get("EmissionWavelengthUnit", "nm") for channel in channels}
    wavelengths = np.array(values, dtype=float) if values and all(values) else None
    return wavelengths, " and ".join(sorted(units)), names if all(names) else None


def _page_names(tiff: Any, parts: list[Any]) -> list[str] | None:
    if labels := (tiff.imagej_metadata or {}).get("Labels"):
        return list(labels) if isinstance(labels, list) else [labels]
    pages = [page.aspage() for series in parts for page in series]
    names = [str(page.tags.valueof("PageName") or page.description) for page in pages]
    return names if len(names) > 1 and wavelengths_in(names) is not None else None


def foreign_files(path: Path) -> list[Path]:
    """Return the ENVI header and GDAL's mask of an existing TIFF, which would spoil a new one."""
    header = [find_pair(path)[0].path] if path.is_file() and has_header(path) else []
    return header + ([_mask_file(path)] if _mask_file(path).exists() else [])


def save(path: Path, stored: Stored, compress: bool) -> None:
    """Write OME-TIFF if the name ends in ``.ome.tif``, and otherwise what GDAL expects."""
    is_ome = path.stem.lower().endswith(".ome")
    is_big = sum(layer.size for layer in stored.layers.values()) > 2**32 - 2**26
    record = record_text(stored, dtype=stored.data.dtype.name if is_ome else None)
    with tifffile.TiffWriter(path, bigtiff=is_big, byteorder="<", ome=is_ome) as tiff:
        for name, layer in stored.layers.items():
            samples = None if is_ome or name == "flags" else layer
            if is_ome:
                layout = _as_pages(stored, name, compress, path)
            else:
                layout = _as_samples(layer, name, compress)
            tiff.write(
                **layout,
                photometric="minisblack",
                compression="zlib" if compress else None,
                extratags=gdal_tags(stored, samples, record if name == "data" else None),
                software="bandlift",
            )


def _as_samples(layer: Layer, name: str, compress: bool) -> dict[str, Any]:
    rows, _, bands = layer.shape
    height = max(1, 2**18 * rows // layer.size)
    strips = (layer.read(span, EVERYTHING).tobytes() for span in layer.spans(height))
    return {
        "data": (zlib.compress(strip, 1) if compress else strip for strip in strips),
        "shape": layer.shape if bands > 1 else layer.shape[:2],
        "dtype": layer.dtype,
        "rowsperstrip": height,
        "planarconfig": "contig" if bands > 1 else None,
        "metadata": {"name": name, "axes": "YXS" if bands > 1 else "YX"},
    }


def _as_pages(stored: Stored, name: str, compress: bool, path: Path) -> dict[str, Any]:
    layer = stored.layers[name]
    if layer.dtype.itemsize == 8:  # OME has no 64-bit integers.
        layer = carried_as(layer, "float64", path.name)
    rows, columns, bands = layer.shape
    channels = {
        "Name": [f"{wavelength:g} nm" for wavelength in stored.grid],
        "EmissionWavelength": stored.grid,
        "EmissionWavelengthUnit": ["nm"] * bands,
    }
    return {
        # tifffile would write an array with ndarray.tofile, which can miss a full disk.
        "data": (plane if compress else plane.tobytes() for plane in layer.planes()),
        "shape": (bands, rows, columns),
        "dtype": layer.dtype,
        "metadata": {"Name": name, "axes": "CYX"}
        | ({} if name == "flags" else {"Channel": channels}),
    }
