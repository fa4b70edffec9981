"""The TIFF tags in which GDAL keeps wavelengths, scales, no-data and a cube's place on the map."""

import html
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import numpy as np

from bandlift._aliases import Floats
from bandlift.formats.cubes._record import RECORD, escaped
from bandlift.formats.cubes._stored import Layer, Scaling, Stored

_METADATA, _NO_DATA = 42112, 42113
_GEOTIFF = {
    "pixel_scale": (33550, "d"),
    "tie_points": (33922, "d"),
    "transformation": (34264, "d"),
    "keys": (34735, "H"),
    "numbers": (34736, "d"),
    "text": (34737, "s"),
}


@dataclass(frozen=True)
class GdalTags:
    """A page's items by lower-case name and band, where band None is the whole image."""

    items: dict[tuple[str, int | None], str]
    bands: int
    no_data: str | None

    @classmethod
    def of(cls, page: Any, bands: int) -> "GdalTags":
        """Read the tags of a page, which need have none."""
        items = {}
        for item in ElementTree.fromstring(page.tags.valueof(_METADATA) or "<none/>"):
            sample = item.get("sample")
            text = html.unescape(item.text or "")  # GDAL escapes its XML twice.
            items[item.get("name", "").lower(), int(sample) if sample else None] = text
        return cls(items, bands, page.tags.valueof(_NO_DATA))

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


def is_rewritten(page: Any) -> bool:
    """Whether GDAL has saved a page of ours again, which shows in how it escapes the record."""
    return f'"{RECORD}">%7B&amp;quot;' in page.tags.valueof(_METADATA, "")


def geotiff_metadata(page: Any) -> dict[str, Any]:
    """Return a page's georeferencing as metadata, so that it can be written back."""
    found = {
        name: np.array(page.tags.valueof(code), ndmin=kind != "s").tolist()
        for name, (code, kind) in _GEOTIFF.items()
        if code in page.tags
    }
    return {"geotiff": found} if found else {}


def gdal_tags(stored: Stored, layer: Layer | None, record: str | None) -> list[tuple[Any, ...]]:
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
