"""Cubes in the formats of pictures: TIFF with GDAL's or OME's tags, OpenEXR, and band folders."""

import html
import io
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from bandlift._aliases import Array, Floats
from bandlift._caveats import caveat
from bandlift._georeference import turned_geotiff
from bandlift.errors import InputError, require
from bandlift.formats._names import counters, images_in, pattern, wavelengths_in
from bandlift.formats._output import holds_only
from bandlift.formats.containers import EXR, TIFF, format_of
from bandlift.formats.containers.arrays import read_exr_header, read_exr_planes
from bandlift.formats.containers.contents import EVERYTHING, Container, Variable, deferred
from bandlift.formats.containers.tiff import first_image, whole
from bandlift.formats.cubes._arrays import cube_axes, stated_wavelengths
from bandlift.formats.cubes._stored import (
    RECORD,
    Layer,
    NotACube,
    Request,
    Stored,
    escaped,
    named_wavelengths,
    parse_record,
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

    def scaled(self, layer: Layer, path: Path) -> Layer:
        """Return a layer with the scale, the offset and the mark for no data."""
        no_data = float((self.no_data or "nan").replace(",", "."))
        gain, offset = self.numbers("scale", "1"), self.numbers("offset", "0")
        return layer.scaled(gain, offset, None if np.isnan(no_data) else no_data, path)


def load(path: Path, request: Request) -> Stored:
    """Open a file or a folder."""
    read = _load_folder if path.is_dir() else _load_exr if format_of(path) is EXR else _load_tiff
    return read(path, request)


def save(path: Path, stored: Stored, compress: bool) -> None:
    """Write the format that a name asks for."""
    write = {"": _save_folder, ".exr": _save_exr}.get(path.suffix.lower(), _save_tiff)
    write(path, stored, compress)


def _load_tiff(path: Path, request: Request) -> Stored:
    """Open one image of a file, with the wavelengths that any of its writers recorded."""
    container = TIFF.open(path, request.resources)
    variables = container.variables
    first = next(iter(variables.values())).tags["page"]
    record = parse_record(_GdalTags(first, 1).first(RECORD), path)
    own = {name: variables.pop(name) for name in ("std", "flags") if record and name in variables}
    main = first_image(container, request.select, path)
    page, kind, pages = main.tags["page"], main.tags["kind"], main.present
    # ImageJ's palette is only how it shows a band.
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and kind != "imagej":
        raise NotACube(f"{path} is not a cube: it has a palette. Export each band in grey.")
    (wavelengths, unit), widths = stated_wavelengths(path, container, main), None
    layer = _layer(path, main, request.knowing(wavelengths))
    layer = _masked(path, container, _without_alpha(path, layer, page), request)
    layers = {"data": layer} | {name: _layer(path, own[name], request) for name in own}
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
        _geotiff_metadata(page),
        fwhm=widths,
        band_names=names,
        is_good=None if good is None else np.array(good) != "false",
        files=[*dict.fromkeys(page.path for page in pages), *files(path)],
        is_evident=has_grid or tags.bands > 4,
        titles="\n".join(map(str, [*titles, *([] if kind == "ome" else [page.description])])),
    ).recorded(record, scales=kind == "ome")


def _layer(path: Path, variable: Variable, request: Request) -> Layer:
    whole(() if variable.pages is None else variable.pages.flat, path)
    usual, shape = 0, variable.shape
    # tifffile splits any array into pages along its first axis, even rows.
    if variable.axes == ("", "y", "x"):
        usual = 2 * (variable.tags["kind"] == "shaped" and shape[2] <= shape[0])
        variable = replace(variable, axes=())
    layer = Layer.of(variable, cube_axes(path, variable, request, usual))
    return _GdalTags(variable.tags["page"], layer.shape[2]).scaled(layer, path)


def _without_alpha(path: Path, layer: Layer, page: Any) -> Layer:
    """Turn the alpha band that gdalwarp adds, which has no wavelength, into NaN in the others."""
    if page.extrasamples[-1:] != (tifffile.EXTRASAMPLE.UNASSALPHA,):
        return layer
    others, every = (_GdalTags(page, layer.shape[2] - spare) for spare in (1, 0))
    if others.grid()[0] is None or every.grid()[0] is not None:
        return layer
    spectral = layer.derived(lambda *area: layer.read(*area)[..., :-1], layer.dtype)
    spectral = replace(spectral, shape=(*layer.shape[:2], others.bands))
    return others.scaled(spectral, path).masked(lambda *area: layer.read(*area)[..., -1:] > 0)


def _masked(path: Path, container: Container, layer: Layer, request: Request) -> Layer:
    """Apply GDAL's mask, which is a page of the file or else lies beside it."""
    inside = (v for v in container.variables.values() if v.tags["page"].is_mask)
    masks = [variable for variable in inside if variable.shape == layer.shape[:2]]
    if not masks and _mask_file(path).is_file():
        masks = list(TIFF.open(_mask_file(path), request.resources).variables.values())
    if not masks:
        return layer
    if (mask := _layer(path, masks[0], request)).shape not in (layer.shape, (*layer.shape[:2], 1)):
        raise InputError(f"{_mask_file(path)} is the mask of another image. Remove it.")
    return layer.masked(lambda *area: mask.read(*area) != 0)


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
    """Return that metadata for a photo as it is read, upright. Only a GeoTIFF has any."""
    from bandlift.formats._photos.photo import upright

    with suppress(OSError, tifffile.TiffFileError), tifffile.TiffFile(path) as tiff:
        metadata = _geotiff_metadata(page := tiff.pages.first)
        if not metadata or (orientation := page.tags.valueof("Orientation", 1)) == 1:
            return metadata
        # The tags place the pixels as they are stored, so follow where the corners go.
        corners = np.dstack(np.meshgrid([0, page.imagewidth - 1], [0, page.imagelength - 1]))
        (origin, right), (below, _) = upright(corners, orientation)
        affine = np.column_stack([np.sign(right - origin), np.sign(below - origin), origin])
        return turned_geotiff(metadata["geotiff"], np.vstack([affine, (0, 0, 1)]))
    return {}


def files(path: Path) -> dict[Path, bool]:
    """Return a file with any mask of GDAL's beside it, which would spoil a new TIFF."""
    has_mask = path.suffix.lower() in TIFF.suffixes and _mask_file(path).exists()
    return {path: False} | ({_mask_file(path): False} if has_mask else {})


def _save_tiff(path: Path, stored: Stored, compress: bool) -> None:
    """Write OME-TIFF if the name ends in ``.ome.tif``, and otherwise what GDAL expects."""
    is_ome = path.stem.lower().endswith(".ome")
    record = stored.record(dtype=stored.data.dtype.name if is_ome else None)
    size = sum(layer.size for layer in stored.layers.values())
    with tiff_writer(path, size, is_ome=is_ome, compress=compress) as write:
        for name, layer in stored.layers.items():
            samples = None if is_ome or name == "flags" else layer
            tags = _gdal_tags(stored, samples, record if name == "data" else None)
            rows, columns, bands = layer.shape
            if is_ome:
                if layer.dtype.itemsize == 8:  # OME has no 64-bit integers.
                    layer = layer.cast("float64", path.name)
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


# OpenEXR, in the layout of Fichet, Pacanowski and Wilkie (2021) or of the KAIST set


# T.450,5nm, left.S0.450nm or w450nm. Bispectral channels, T.400nm.500nm, do not match.
_CHANNEL = re.compile(r"((?:[A-Za-z_]\w*\.)*|w)(\d+(?:[,.]\d*)?(?:[eE][+-]?\d+)?)(nm|um|mm|m)")
_NOT_SPECTRA = ("std", "S1", "S2", "S3")
_QUANTITIES = {"T": "reflectance", "w": "reflectance", "S0": "radiance"}


def _load_exr(path: Path, request: Request) -> Stored:
    """Open the spectral channels, passing over the RGB preview and any polarisation."""
    header, names, size = read_exr_header(path)
    record = parse_record(header.get(RECORD), path)
    groups: dict[str, list[re.Match[str]]] = {}
    for match in filter(None, map(_CHANNEL.fullmatch, names)):
        groups.setdefault(match[1].rstrip("."), []).append(match)
    shapes = {g: (*size, len(groups[g])) for g in groups if not g.endswith(_NOT_SPECTRA)}
    if not shapes:
        raise NotACube(
            f"{path} is not a cube: it has no spectral channels, such as T.550nm or S0.550nm. "
            "If it is a photo, use bandlift recover."
        )
    chosen = request.chosen(path, "spectral layers", shapes)
    channels = cache(lambda: read_exr_planes(path))

    def layer(planes: list[str], dtype: str = "f4") -> Layer:
        def read() -> Array:
            return np.array([channels()[name] for name in planes], dtype)

        return Layer.of(deferred((len(planes), *size), dtype, read), (1, 2, 0))

    bands = groups[chosen]
    layers = {"data": layer([band[0] for band in bands])}
    if record and "std" in groups:
        layers["std"] = layer([f"std.{band[2]}{band[3]}" for band in bands])
    if record and "flags" in names:
        layers["flags"] = layer(["flags"], "u1")
    wavelengths = np.array([band[2].replace(",", ".") for band in bands], dtype=float)
    units = {band[3] for band in bands}
    quantity = _QUANTITIES.get(chosen.rpartition(".")[2])
    metadata = {"quantity": quantity} if quantity and not record else {}
    return Stored(layers, wavelengths, " and ".join(sorted(units)), metadata).recorded(record)


def _save_exr(path: Path, stored: Stored, compress: bool) -> None:
    """Write float32 channels, with the RGB preview that the layout recommends."""
    OpenEXR = require("OpenEXR", extra="exr", purpose=f"Writing {path}")
    is_radiance = stored.metadata.get("quantity") == "radiance"
    labels = [np.format_float_positional(nm, min_digits=6).replace(".", ",") for nm in stored.grid]
    prefixes = {"data": "S0" if is_radiance else "T", "std": "std"}
    channels: dict[str, Array] = {}
    for name, layer in stored.layers.items():
        names = [f"{prefixes[name]}.{nm}nm" for nm in labels] if name in prefixes else [name]
        channels |= zip(names, layer.cast("float32", path.name).planes(), strict=True)
    channels |= _preview(list(channels.values())[: len(labels)], stored.grid, is_radiance)
    header = {
        "compression": OpenEXR.ZIP_COMPRESSION if compress else OpenEXR.NO_COMPRESSION,
        "type": OpenEXR.scanlineimage,
        "spectralLayoutVersion": "1.0",
        RECORD: stored.record(dtype=stored.data.dtype.name),
    } | ({"emissiveUnits": "W.m^-2.sr^-1"} if is_radiance else {})
    try:
        OpenEXR.File(header, channels).write(str(path))
        # The library writes its last bytes in a destructor, which cannot report a full disk.
        if not OpenEXR.InputFile(str(path)).isComplete():
            raise RuntimeError("the file was cut short")
    except RuntimeError as error:
        raise OSError(str(error)) from error


def _preview(planes: list[Array], grid: list[float], is_radiance: bool) -> dict[str, Array]:
    if grid[0] > 450 or grid[-1] < 650:
        return {}
    from bandlift.sensors._colorimetry import srgb_matrix
    from bandlift.sensors._illuminant import standard_illuminant
    from bandlift.sensors._matrix import illuminant_in_bands

    daylight, bands = standard_illuminant("D65"), np.array(grid)
    matrix = srgb_matrix(daylight, bands)
    if is_radiance:  # the illuminant is in the values already
        matrix /= np.maximum(illuminant_in_bands(daylight, bands), 1e-6)
    colours = np.zeros((3, *planes[0].shape), np.float32)
    with np.errstate(all="ignore"):
        for weights, plane in zip(matrix.T.astype(np.float32), planes, strict=True):
            colours += weights[:, None, None] * plane
    return dict(zip("RGB", colours, strict=True))


# A folder with one grey image for each band, such as a CAVE scene


_RECORD_FILE = "bandlift.json"
_CAVE_BANDS = range(1, 32)


def _load_folder(path: Path, request: Request) -> Stored:
    """Open a folder. Integer images are scaled to 0-1 by their bit depth, unless we wrote them."""
    if (path / _RECORD_FILE).is_file():
        return _load_our_folder(path)
    images = images_in(path)
    nested = path / path.resolve().name
    if not any(re.search(r"\d", image.stem) for image in images) and nested.is_dir():
        images = images_in(nested)
    images, wavelengths, is_cave = _bands(path, images, request.bands)
    try:
        first, maximum = _grey(images[0])
    except InputError as error:
        raise NotACube(str(error)) if wavelengths is None else error from None
    layer = _stack(images, lambda image: first if image == images[0] else _grey(image)[0])
    if layer.dtype.itemsize <= 2 and layer.dtype.kind != "f":  # Wider integers have no white.
        layer = layer.scaled(1 / (maximum or np.iinfo(layer.dtype).max), 0, None, path)
    return Stored(
        {"data": layer},
        wavelengths,
        "nm",
        {"quantity": "reflectance"} if is_cave else {},
        is_guess=is_cave or wavelengths_in([images[0].stem]) == [None],
        is_evident=wavelengths is not None,
        files=images,
    )


def _bands(folder: Path, images: list[Path], count: int | None) -> tuple[list[Path], Any, bool]:
    """Return the images that are bands, their wavelengths or None, and whether this is CAVE."""
    patterns = {pattern(image.stem) for image in images}
    # A band whose name lacks only the unit that the others have is not to be lost.
    stems = [i.stem + "nm" * (f"{pattern(i.stem)}nm" in patterns) for i in images]
    found = zip(images, wavelengths_in(stems), strict=True)
    named = {image: nm for image, nm in found if nm is not None}
    if len(set(named.values())) > 1 or (named and len(named) == len(images) == 1):
        _check_distinct(list(named), list(named.values()))
        return list(named), np.array(list(named.values())), False
    # Bands differ only in a number, which tells them from a preview or a mask.
    series: dict[str, list[Path]] = {}
    for image in images:
        series.setdefault(pattern(image.stem), []).append(image)
    shared, bands = max(series.items(), key=lambda item: len(item[1]), default=("", []))
    if count == len(images) and count != len(bands):
        return images, None, False
    if len(bands) < 2 or sum(len(others) == len(bands) for others in series.values()) > 1:
        raise NotACube(
            f"{folder} is not a cube: it does not hold one numbered series of band images. "
            "Name them by wavelength, like leaf_450nm.png, in a folder of their own."
        )
    varying = [np.array(column, dtype=float) for column in counters(bands)]
    _check_distinct(bands, [image.stem for image in bands])
    if len(varying) == 2 and np.all(np.diff(varying[0]) == 1):  # As in 01_400.png.
        del varying[0]
    if len(varying) != 1:
        return bands, None, False
    numbers = varying[0]
    if shared.endswith("_ms_#") and numbers.max() <= 31 and count in (None, 31):
        if missing := sorted(set(_CAVE_BANDS) - set(numbers)):
            raise InputError(
                f"{folder} looks like a CAVE scene, but lacks band {missing[0]} of 31. "
                "Copy it again, or give the wavelengths of the bands that it has."
            )
        return bands, 390 + 10 * numbers, True
    # Numbers in the optical range, too far apart to be counting frames.
    is_nm = numbers.min() >= 300 and numbers.max() <= 2500 and np.diff(numbers).min() > 1
    is_padded = any(re.search(r"(?<!\d)0\d{3}", image.stem) for image in bands)
    is_photo = any(re.match(r"_?(img|dsc)", image.stem, re.I) for image in bands)
    return bands, numbers if is_nm and not is_padded and not is_photo else None, False


def _check_distinct(images: Sequence[Path], bands: Sequence[object]) -> None:
    seen: dict[object, Path] = {}
    for image, band in zip(images, bands, strict=True):
        if seen.setdefault(band, image) is not image:
            raise NotACube(
                f"{image.parent} is not one cube: {seen[band].name} and {image.name} are the same "
                "band. Keep one image of each band in a folder."
            )


def _grey(path: Path) -> tuple[Array, int | None]:
    """Return an image's counts, and their largest possible value if that is not their type's."""
    from bandlift.formats._photos import read_stored

    stored = read_stored(path)
    samples = stored.upright()[..., : None if stored.alpha == "none" else -1]
    if np.any(samples[..., 1:] != samples[..., :1]):
        raise NotACube(
            f"{path} is in colour or has several pages, so it is not one band of a cube. "
            "Keep only grey band images in its folder."
        )
    return samples[..., 0], stored.maximum


def _stack(images: Sequence[Path], decode: Callable[[Path], Array]) -> Layer:
    first = decode(images[0])

    def read() -> Array:
        planes = np.empty((len(images), *first.shape), first.dtype)
        for band, path in enumerate(images):
            plane = decode(path) if band else first
            if (plane.shape, plane.dtype) != (first.shape, first.dtype):
                raise InputError(
                    f"{path} is {plane.dtype} shaped {plane.shape}, but {images[0].name} is "
                    f"{first.dtype} shaped {first.shape}. Export every band alike."
                )
            planes[band] = plane
        return planes

    return Layer.of(deferred((len(images), *first.shape), first.dtype, read), (1, 2, 0))


def _file_names(layer: str, wavelengths: Sequence[float]) -> list[str]:
    if layer == "flags":
        return ["flags/flags.tif"]
    labels = (f"{wavelength:.4f}".rstrip("0").rstrip(".") for wavelength in wavelengths)
    return [f"{'std/' if layer == 'std' else ''}band_{label}nm.tif" for label in labels]


def _load_our_folder(path: Path) -> Stored:
    record = parse_record((path / _RECORD_FILE).read_bytes(), path)
    images = {
        name: [path / file for file in _file_names(name, record["wavelengths"])]
        for name in ("data", "std", "flags")
        if name == "data" or (name in record["layers"] and (path / name).is_dir())
    }
    layers = {name: _stack(paths, tifffile.imread) for name, paths in images.items()}
    grid, files = np.array(record["wavelengths"], float), [*chain(*images.values())]
    return Stored(layers, grid, "nm", files=files).recorded(record, scales=True)


def _save_folder(path: Path, stored: Stored, compress: bool) -> None:
    """Write a TIFF for each band, with `std` and `flags` in folders of their own."""
    for name, layer in stored.layers.items():
        for file, plane in zip(_file_names(name, stored.grid), layer.planes(), strict=True):
            (path / file).parent.mkdir(exist_ok=True)
            # Given a path, tifffile uses ndarray.tofile, which can miss a full disk.
            tifffile.imwrite(image := io.BytesIO(), plane, compression="zlib" if compress else None)
            (path / file).write_bytes(image.getbuffer())
    (path / _RECORD_FILE).write_text(stored.record(wavelengths=stored.grid))


def is_only_a_cube(folder: Path) -> bool:
    """Whether a folder holds a cube that bandlift wrote, and nothing else."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        record = parse_record((folder / _RECORD_FILE).read_bytes(), folder)
        ours = {f for name in record["layers"] for f in _file_names(name, record["wavelengths"])}
        return holds_only(folder, "|".join(map(re.escape, (*ours, _RECORD_FILE))))
    return False
