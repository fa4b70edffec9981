"""TIFF with bands as samples or pages: plain, ImageJ's, OME's, and GDAL's with its tags."""

import html
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from bandlift._aliases import Floats
from bandlift._caveats import caveat
from bandlift.errors import InputError
from bandlift.formats.containers import TIFF
from bandlift.formats.containers.contents import EVERYTHING, Container, Variable
from bandlift.formats.containers.tiff import first_image, whole
from bandlift.formats.cubes._arrays import cube_axes, stated_wavelengths
from bandlift.formats.cubes._envi import tiff_header
from bandlift.formats.cubes._stored import (
    RECORD,
    Layer,
    NotACube,
    Request,
    Scaling,
    Stored,
    carried_as,
    escaped,
    named_wavelengths,
    parse_record,
    record_text,
    restored,
    sliced_layer,
    unescaped,
    with_scalings,
)

_METADATA, _NO_DATA = 42112, 42113
_GEOTIFF = {
    "pixel_scale": (33550, "d"),
    "tie_points": (33922, "d"),
    "transformation": (34264, "d"),
    "keys": (34735, "H"),
    "numbers": (34736, "d"),
    "text": (34737, "s"),
}


class _GdalTags:
    """A page's items by lower-case name and band, where band None is the whole image."""

    def __init__(self, page: Any, bands: int) -> None:
        self.bands, self.no_data, self.items = bands, page.tags.valueof(_NO_DATA), {}
        for item in ElementTree.fromstring(page.tags.valueof(_METADATA) or "<none/>"):
            band = int(sample) if (sample := item.get("sample")) else None
            # GDAL escapes its XML twice.
            self.items[item.get("name", "").lower(), band] = html.unescape(item.text or "")

    def first(self, name: str) -> str | None:
        """Return an item of the image, or else of its first band."""
        return self.items.get((name, None), self.items.get((name, 0)))

    def texts(self, name: str, default: str | None = None) -> list[str] | None:
        """Return an item of every band, or a list in ENVI's braces that GDAL has copied."""
        if (listed := self.items.get((name, None), "")).startswith("{"):
            return [word.strip() for word in listed.strip("{} ").split(",")]
        found = [self.items.get((name, band), default) for band in range(self.bands)]
        return None if None in found else [str(text) for text in found]

    def numbers(self, name: str, default: str | None = None) -> Floats | None:
        """Return `texts` as numbers."""
        texts = self.texts(name, default)
        return None if texts is None else np.array(texts, dtype=float)

    def grid(self) -> tuple[Floats | None, Floats | None, str]:
        """Return the wavelengths, the bands' widths, and the unit of both."""
        wavelengths, widths = self.numbers("wavelength"), self.numbers("fwhm")
        if wavelengths is None:
            return self.numbers("central_wavelength_um"), self.numbers("fwhm_um"), "um"
        fits = widths is not None and len(widths) == len(wavelengths)
        return wavelengths, widths if fits else None, self.first("wavelength_units") or ""

    def scaling(self) -> Scaling | None:
        """Return how stored values become physical ones, or None if they are."""
        gain, offset = self.numbers("scale", "1"), self.numbers("offset", "0")
        assert gain is not None and offset is not None
        no_data = float((self.no_data or "nan").replace(",", "."))
        if np.isnan(no_data) and np.all(gain == 1) and not offset.any():
            return None
        return Scaling(gain, offset, no_data)


def load(path: Path, request: Request) -> Stored:
    """Open one image of a file, with the wavelengths that any of its writers recorded."""
    container = TIFF.open(path, request.resources)
    variables = container.variables
    first = next(iter(variables.values())).tags["page"]
    record = parse_record(unescaped(_GdalTags(first, 1).first(RECORD)), path)
    own = {name: variables.pop(name) for name in ("std", "flags") if record and name in variables}
    main = first_image(container, request.select, path)
    page, kind, pages = main.tags["page"], main.tags["kind"], main.present
    # ImageJ's palette is only how it shows a band.
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and kind != "imagej":
        raise NotACube(f"{path} is not a cube: it has a palette. Export each band in grey.")
    (wavelengths, unit), widths = stated_wavelengths(path, container, main), None
    layer = _layer(path, main, request.knowing(wavelengths))
    layer, mask_files = _masked(path, container, _without_alpha(layer, page), request)
    layers = {"data": layer} | {name: _layer(path, own[name], request) for name in own}
    layers = with_scalings(layers, record) if kind == "ome" else layers
    layers["data"] = restored(layers["data"], record.get("dtype"))
    tags = _GdalTags(page, layer.shape[2])
    if wavelengths is None:
        wavelengths, widths, unit = tags.grid()
    names = [page.name for page in pages] if all(page.name for page in pages) else None
    names, good = tags.texts("description") or names, tags.texts("good_band")
    if lost := " and ".join(name for name in record.get("layers", ()) if name not in layers):
        caveat(f"{path.name} lost its {lost} when another program saved it. The original has them.")
    has_grid = wavelengths is not None or named_wavelengths(names) is not None
    titles = [main.tag("description"), *map(tags.first, ("unittype", "units", "z_plot_titles"))]
    return Stored(
        layers,
        wavelengths,
        unit,
        _geotiff_metadata(page) | record.get("metadata", {}),
        fwhm=widths,
        band_names=names,
        is_good=None if good is None else np.array(good) != "false",
        is_ours=bool(record),
        files=[*dict.fromkeys(page.path for page in pages), *mask_files],
        is_evident=has_grid or tags.bands > 4,
        titles="\n".join(map(str, [*titles, *([] if kind == "ome" else [page.description])])),
    )


def _layer(path: Path, variable: Variable, request: Request) -> Layer:
    whole(() if variable.pages is None else variable.pages.flat, path)
    usual, shape = 0, variable.shape
    # tifffile splits any array into pages along its first axis, even rows.
    if variable.axes == ("", "y", "x"):
        usual = 2 * (variable.tags["kind"] == "shaped" and shape[2] <= shape[0])
        variable = replace(variable, axes=())
    layer = sliced_layer(variable, cube_axes(path, variable, request, usual))
    return replace(layer, scaling=_GdalTags(variable.tags["page"], layer.shape[2]).scaling())


def _without_alpha(layer: Layer, page: Any) -> Layer:
    """Turn the alpha band that gdalwarp adds, which has no wavelength, into NaN in the others."""
    if page.extrasamples[-1:] != (tifffile.EXTRASAMPLE.UNASSALPHA,):
        return layer
    others, every = (_GdalTags(page, layer.shape[2] - spare) for spare in (1, 0))
    if others.grid()[0] is None or every.grid()[0] is not None:
        return layer
    spectral = replace(layer, shape=(*layer.shape[:2], others.bands), scaling=others.scaling())
    spectral = replace(spectral, read=lambda *area: layer.read(*area)[..., :-1])
    return spectral.masked(lambda *area: layer.read(*area)[..., -1:] > 0)


def _masked(
    path: Path, container: Container, layer: Layer, request: Request
) -> tuple[Layer, list[Path]]:
    """Apply GDAL's mask, which is a page of the file or else lies beside it, and name its file."""
    inside = (v for v in container.variables.values() if v.tags["page"].is_mask)
    masks = [variable for variable in inside if variable.shape == layer.shape[:2]]
    if files := [] if masks or not _mask_file(path).is_file() else [_mask_file(path)]:
        masks = list(TIFF.open(files[0], request.resources).variables.values())
    if not masks:
        return layer, []
    mask = _layer(path, masks[0], request)
    if mask.shape not in (layer.shape, (*layer.shape[:2], 1)):
        raise InputError(f"{_mask_file(path)} is the mask of another image. Remove it.")
    return layer.masked(lambda *area: mask.read(*area) != 0), files


def _mask_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.msk")


def _geotiff_metadata(page: Any) -> dict[str, Any]:
    """Return a page's georeferencing as metadata, so that it can be written back."""
    found = {
        name: np.array(page.tags.valueof(code), ndmin=kind != "s").tolist()
        for name, (code, kind) in _GEOTIFF.items()
        if code in page.tags
    }
    return {"geotiff": found} if found else {}


def read_georeference(path: Path) -> dict[str, Any]:
    """Return that metadata for any file. It is empty for all but a GeoTIFF."""
    with suppress(OSError, tifffile.TiffFileError), tifffile.TiffFile(path) as tiff:
        return _geotiff_metadata(tiff.pages.first)
    return {}


def foreign_files(path: Path) -> list[Path]:
    """Return the ENVI header and GDAL's mask of an existing TIFF, which would spoil a new one."""
    return [file for file in (tiff_header(path), _mask_file(path)) if file and file.exists()]


def save(path: Path, stored: Stored, compress: bool) -> None:
    """Write OME-TIFF if the name ends in ``.ome.tif``, and otherwise what GDAL expects."""
    is_ome = path.stem.lower().endswith(".ome")
    record = record_text(stored, dtype=stored.data.dtype.name if is_ome else None)
    size = sum(layer.size for layer in stored.layers.values())
    with tiff_writer(path, size, is_ome=is_ome, compress=compress) as write:
        for name, layer in stored.layers.items():
            samples = None if is_ome or name == "flags" else layer
            tags = _gdal_tags(stored, samples, record if name == "data" else None)
            rows, columns, bands = layer.shape
            if is_ome:
                if layer.dtype.itemsize == 8:  # OME has no 64-bit integers.
                    layer = carried_as(layer, "float64", path.name)
                options = {"metadata": ome_metadata(name, "CYX", stored.grid)}
                write(layer.planes(), (bands, rows, columns), layer.dtype, tags, **options)
                continue
            height = max(1, 2**18 * rows // layer.size)
            strips = (layer.read(span, EVERYTHING) for span in layer.spans(height))
            write(
                (zlib.compress(strip.tobytes(), 1) for strip in strips) if compress else strips,
                layer.shape if bands > 1 else (rows, columns),
                layer.dtype,
                tags,
                rowsperstrip=height,
                planarconfig="contig" if bands > 1 else None,
                metadata={"name": name, "axes": "YXS" if bands > 1 else "YX"},
            )


@contextmanager
def tiff_writer(path: Path, size: int, *, is_ome: bool, compress: bool) -> Iterator[Any]:
    """Yield a function that adds a series to a new file, which will hold `size` bytes of values."""

    def write(parts: Iterator[Any], shape: Any, dtype: Any, tags: Any = (), **options: Any) -> None:
        # tifffile would write an array with ndarray.tofile, which can miss a full disk.
        data = parts if compress else (part.tobytes() for part in parts)
        options |= {"photometric": "minisblack", "compression": "zlib" if compress else None}
        tiff.write(data, shape=shape, dtype=dtype, extratags=tags, software="bandlift", **options)

    is_big = size > 2**32 - 2**28  # room for the directories and the XML
    with tifffile.TiffWriter(path, bigtiff=is_big, byteorder="<", ome=is_ome) as tiff:
        yield write


def ome_metadata(layer: str, axes: str, wavelengths: list[float]) -> dict[str, Any]:
    """Return what tifffile needs to name a layer's series and, but for flags, its channels."""
    channels = {
        "Name": [f"{wavelength:g} nm" for wavelength in wavelengths],
        "EmissionWavelength": wavelengths,
        "EmissionWavelengthUnit": ["nm"] * len(wavelengths),
    }
    return {"Name": layer, "axes": axes} | ({} if layer == "flags" else {"Channel": channels})


def _gdal_tags(stored: Stored, layer: Layer | None, record: str | None) -> list[tuple[Any, ...]]:
    """Return tifffile's `extratags` for a layer whose bands are samples, or for a record alone."""
    root = ElementTree.Element("GDALMetadata")
    tags: list[tuple[Any, ...]] = []

    def add(name: str, value: object, **attributes: str) -> None:
        ElementTree.SubElement(root, "Item", {"name": name, **attributes}).text = str(value)

    if record:
        add(RECORD, escaped(record))
    if layer is not None:
        for band, wavelength in enumerate(stored.grid):
            sample = str(band)
            add("wavelength", wavelength, sample=sample)
            add("wavelength_units", "Nanometers", sample=sample)
            add("CENTRAL_WAVELENGTH_UM", f"{wavelength / 1e3:.9g}", sample=sample, domain="IMAGERY")
            add("DESCRIPTION", f"{wavelength:g} nm", sample=sample, role="description")
            if layer.scaling:
                add("SCALE", layer.scaling.gain, sample=sample, role="scale")
                add("OFFSET", layer.scaling.offset, sample=sample, role="offset")
        if layer.scaling or layer.dtype.kind == "f":
            no_data = layer.scaling.no_data if layer.scaling else "nan"
            tags.append((_NO_DATA, "s", 0, str(no_data), True))
    if len(root):
        tags.append((_METADATA, "s", 0, ElementTree.tostring(root), True))
    place = stored.metadata.get("geotiff")
    for name, (code, kind) in _GEOTIFF.items():
        if isinstance(place, dict) and (value := place.get(name)):
            tags.append((code, kind, len(value), value.encode() if kind == "s" else value, True))
    return tags
