"""A time series as OME-TIFF. Each layer is a series, and the first one's description the record."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from bandlift._aliases import Array
from bandlift.errors import InputError
from bandlift.formats.frames._tiff_stack import read_tiff_page, series_pages
from bandlift.formats.frames.series._series import Series


def save(path: Path, series: Series, compress: bool) -> None:
    """Write the axes TCYX, with each channel's wavelength and each plane's time."""
    is_big = series.size > 2**32 - 2**28  # room for the directories and the XML
    with tifffile.TiffWriter(path, bigtiff=is_big, byteorder="<", ome=True) as tiff:
        for name, dtype in series.dtypes.items():
            planes = (p for index in range(len(series.own)) for p in series.planes(name, index))
            tiff.write(
                # tifffile would write an array with ndarray.tofile, which can miss a full disk.
                (plane if compress else plane.tobytes() for plane in planes),
                shape=series.axes(name),
                dtype=dtype,
                photometric="minisblack",
                compression="zlib" if compress else None,
                metadata=_ome_metadata(series, name),
                software="bandlift",
            )


def _ome_metadata(series: Series, name: str) -> dict[str, Any]:
    metadata: dict[str, Any] = {"axes": "TCYX", "Name": name}
    if name != "flags":
        metadata["Channel"] = {
            "Name": [f"{wavelength:g} nm" for wavelength in series.wavelengths],
            "EmissionWavelength": series.wavelengths,
            "EmissionWavelengthUnit": ["nm"] * len(series.wavelengths),
        }
    if series.interval:
        metadata |= {"TimeIncrement": series.interval, "TimeIncrementUnit": "s"}
    if name == "data":
        metadata["Description"] = series.record
        if (seconds := series.seconds) is not None:  # OME's default unit is the second.
            metadata["Plane"] = {"DeltaT": np.repeat(seconds, len(series.wavelengths)).tolist()}
    return metadata


def load(path: Path) -> tuple[str, Callable[[str, int], Array]] | None:
    """Return the record and the reader of planes, or None for another program's file."""
    with tifffile.TiffFile(path) as tiff:
        if tiff.pages.first.software != "bandlift" or not tiff.is_ome:
            return None
        record = ElementTree.fromstring(str(tiff.ome_metadata)).findtext("{*}Image/{*}Description")
        if not record or "series_format" not in record:
            return None
        pages = {part.name: series_pages(part, path) for part in tiff.series}

    def planes(name: str, index: int) -> Array:
        count = len(pages[name]) // len(pages["flags"])
        own = pages[name][index * count : (index + 1) * count]
        images = [image for page in own if page and (image := read_tiff_page(page)) is not None]
        if len(images) < count:
            raise InputError(f"{path} lacks some of its planes. Copy it again.")
        return np.stack(images)[..., 0]

    return record, planes


def is_only_a_series(folder: Path) -> bool:
    """A folder in the way of a TIFF is never an old output."""
    return False
