"""TIFF stacks: plain pages, ImageJ's hyperstacks and OME-TIFF, in any order of axes."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from bandlift._aliases import Array
from bandlift._caveats import caveat
from bandlift._limits import check_size
from bandlift.errors import InputError
from bandlift.formats._libraries import needs_codecs
from bandlift.formats._opening import decoding
from bandlift.formats.cubes._bands import wavelengths_in
from bandlift.formats.frames._pages import Page, Recording
from bandlift.formats.frames._units import NANOMETRES, SECONDS

_CHANNEL_AXES = "CE"  # tifffile calls OME's lambda axis E
_AS_STORED = (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)


def list_tiff(path: Path) -> Recording:
    """Return the images of a TIFF, and of any other files that its OME metadata joins to it."""
    with decoding(path, "a TIFF"), tifffile.TiffFile(path) as tiff:
        series, *others = tiff.series
        if tiff.is_imagej and series.kind != "imagej":
            raise InputError(f"{path} holds fewer images than its header says. Copy it again.")
        if series.kind != "ome" and "<BinaryOnly" in (tiff.ome_metadata or ""):
            raise InputError(
                f"{path} is part of an OME-TIFF set, whose metadata are in another file. "
                "Name that TIFF, or export the set as one file."
            )
        if series.kind not in ("ome", "imagej") and len(_outer_axes(series)) < 2:
            # A loop that saves an image at a time leaves each in a series of its own.
            parts = [part for part in tiff.series if not part.keyframe.is_reduced]
            pages = [page for part in parts for page in series_pages(part, path)]
            if series.kind == "generic":  # tifffile groups such pages by size and compression.
                pages.sort(key=lambda page: page.number if page else 0)
            return Recording(pages)
        if others:
            caveat(
                f"{path} holds {len(tiff.series)} series, such as stage positions, and only the "
                "first is used. Export another as a file of its own."
            )
        pages, axes, bits = series_pages(series, path), _outer_axes(series), None
        if series.kind == "ome":
            pages, bits = _with_ome_metadata(pages, axes, str(tiff.ome_metadata))
        elif series.kind == "imagej":
            pages = _with_imagej_metadata(pages, axes, tiff.imagej_metadata or {})
    return replace(_in_capture_order(pages, axes, path), bits=bits)


def series_pages(series: Any, path: Path) -> list[Page | None]:
    """Return the images of a tifffile series, in the order of its axes."""
    key = series.keyframe
    check_size(str(path), key.imagelength, key.imagewidth, key.samplesperpixel)
    pages: list[Page | None]
    if series.is_truncated:  # ImageJ saves a stack past 4 GB with only its first directory.
        starts = range(key.dataoffsets[0], key.dataoffsets[0] + series.nbytes, key.nbytes)
        if starts.stop > series.parent.filehandle.size:
            raise InputError(f"{path} holds fewer images than its header says. Copy it again.")
        pages = [Page(path, n, offset=start, is_bare=True) for n, start in enumerate(starts)]
    else:
        # ImageJ's series list only their first page if the values of all are in one block.
        stored = series.parent.pages if series.kind == "imagej" else series
        pages = [
            None
            if page is None
            else Page(path.with_name(page.parent.filename), page.index, offset=page.offset)
            for page in stored
        ]
    if not _samples_are_bands(series):
        return pages
    return [page and replace(page, sample=n) for page in pages for n in range(key.samplesperpixel)]


def read_tiff_page(page: Page) -> Array | None:
    """Return (rows, columns, samples), or None for a page that takes the general reader."""
    with decoding(page.path, "a TIFF"), tifffile.TiffFile(page.path) as tiff:
        stored: Any = tiff.pages.first
        if page.offset is None:
            return None
        tiff.filehandle.seek(page.offset)
        if page.is_bare:
            values = tiff.filehandle.read_array(tiff.byteorder + stored.dtype.char, stored.size)
        else:
            stored = tifffile.TiffPage(tiff, page.number)
            if needs_codecs(stored) or stored.photometric not in _AS_STORED:
                return None
            check_size(str(page), stored.imagelength, stored.imagewidth, stored.samplesperpixel)
            values = stored.asarray()
        planes, _, rows, columns, samples = stored.shaped
        values = np.moveaxis(values.reshape(planes, rows, columns, samples), 0, -1)
        return np.asarray(values.reshape(rows, columns, -1))


def _samples_are_bands(series: Any) -> bool:
    key = series.keyframe
    if key.photometric != tifffile.PHOTOMETRIC.RGB:
        return bool(key.samplesperpixel > 1 and not any(key.extrasamples))  # which mark alpha
    # Unless told otherwise, tifffile saves an axis of three or four grey images as RGB planes.
    return bool(series.kind == "shaped" and key.planarconfig == tifffile.PLANARCONFIG.SEPARATE)


def _outer_axes(series: Any) -> list[tuple[str, int]]:
    """Return the name and length of each axis along which `series_pages` runs, slowest first."""
    key = series.keyframe
    named = zip(series.axes, series.shape, strict=True)
    axes = [(name, size) for name, size in named if size > 1]
    axes = axes[: len(axes) - sum(size > 1 for size in key.shape)]
    return axes + [("C", key.samplesperpixel)] * _samples_are_bands(series)


def _in_capture_order(
    pages: list[Page | None], axes: list[tuple[str, int]], path: Path
) -> Recording:
    names = "".join(name for name, _ in axes)
    if len(axes) > 2 or (len(axes) == 2 and "R" in names):
        raise InputError(
            f"{path} has the axes {names}, and a clip has only time and channels. "
            "Export one slice and one position."
        )
    if len(axes) < 2:
        return Recording(pages)
    is_channel_first = names[0] in _CHANNEL_AXES or names[1] == "T"
    if "Z" in names and not set(names) & set(_CHANNEL_AXES):
        caveat(f"The slices (Z) of {path} are taken as its bands, because it has no channels.")
    order = np.arange(len(pages)).reshape([size for _, size in axes])
    order = order.T if is_channel_first else order
    return Recording([pages[place] for place in order.ravel()], channels=order.shape[1])


def _coordinates(axes: list[tuple[str, int]]) -> list[dict[str, int]]:
    names = [name for name, _ in axes]
    return [dict(zip(names, at, strict=True)) for at in np.ndindex(*(size for _, size in axes))]


def _with_ome_metadata(
    pages: list[Page | None], axes: list[tuple[str, int]], xml: str
) -> tuple[list[Page | None], int | None]:
    """Return the pages with their wavelengths, times and exposures, and the sensor's depth."""
    pixels = ElementTree.fromstring(xml).findall("{*}Image/{*}Pixels")[0]
    wavelengths = _channel_wavelengths(pixels.findall("{*}Channel"))
    if len(wavelengths) != dict(axes).get("C"):
        wavelengths = []
    planes = {
        tuple(int(plane.get(f"The{axis}", 0)) for axis in "TCZ"): plane
        for plane in pixels.findall("{*}Plane")
    }
    interval = _quantity(pixels, "TimeIncrement", SECONDS, "s")
    described = []
    for page, at in zip(pages, _coordinates(axes), strict=True):
        plane = planes.get(tuple(at.get(axis, 0) for axis in "TCZ"))
        time = _quantity(plane, "DeltaT", SECONDS, "s")
        if time is None and interval and "T" in at:
            time = interval * at["T"]
        described.append(
            page
            and replace(
                page,
                wavelength=wavelengths[at["C"]] if wavelengths else None,
                time=time,
                exposure=_quantity(plane, "ExposureTime", SECONDS, "s") or None,
            )
        )
    return described, int(pixels.get("SignificantBits", 0)) or None


def _channel_wavelengths(channels: list[ElementTree.Element]) -> list[float | None]:
    """Return the first of emission, excitation and name that tells every channel apart."""
    named = wavelengths_in([channel.get("Name", "") for channel in channels])
    for values in (
        [_quantity(channel, "EmissionWavelength", NANOMETRES, "nm") for channel in channels],
        [_quantity(channel, "ExcitationWavelength", NANOMETRES, "nm") for channel in channels],
        [] if named is None else named.tolist(),
    ):
        if all(values) and len(set(values)) == len(channels):
            return values
    return []


def _quantity(
    element: ElementTree.Element | None, name: str, units: dict[str, float], default: str
) -> float | None:
    if element is None or (value := element.get(name)) is None:
        return None
    unit = element.get(f"{name}Unit", default)
    if unit.lower() not in units:
        caveat(f"The clip's {name} is in the unknown unit {unit!r}, and is not used.")
        return None
    return round(float(value) * units[unit.lower()], 9) if math.isfinite(float(value)) else None


def _with_imagej_metadata(
    pages: list[Page | None], axes: list[tuple[str, int]], metadata: dict[str, Any]
) -> list[Page | None]:
    """Return the pages with the wavelengths in their labels, and their time points' times."""
    labels = metadata.get("Labels", [])
    named = wavelengths_in(labels) if len(labels) == len(pages) > 1 else None
    interval = metadata.get("finterval", 0) * SECONDS.get(metadata.get("tunit", "s"), 0)
    return [
        page
        and replace(
            page,
            wavelength=None if named is None else float(named[place]),
            time=interval * at["T"] if interval and "T" in at else None,
        )
        for place, (page, at) in enumerate(zip(pages, _coordinates(axes), strict=True))
    ]
