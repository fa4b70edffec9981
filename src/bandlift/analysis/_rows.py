"""The rows of a table of regions: spectra with their CIELAB colours and metamers, or indices."""

import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from bandlift._aliases import Floats
from bandlift._levels import CubeSource, white_level
from bandlift._wavelengths import fill_gaps
from bandlift.analysis._colour import check_true_colour, has_true_colour
from bandlift.analysis._indices import IndexValue
from bandlift.analysis._regions import Spectrum
from bandlift.errors import InputError
from bandlift.formats._illuminants import IlluminantSource, load_illuminant
from bandlift.sensors._colorimetry import colour_difference, spectra_to_lab
from bandlift.sensors._illuminant import Illuminant
from bandlift.sensors._illuminant_record import own_illuminant

Row: TypeAlias = dict[str, Any]
"""Cells by their column's heading. One that has no value is None, or is left out."""


@dataclass(frozen=True)
class Entry:
    """A region's spectrum, and any metamers (count, bands) that were drawn for it."""

    spectrum: Spectrum
    metamers: Floats | None = None

    @property
    def colours(self) -> Floats:
        """The mean spectrum and then the metamers, (1 + count, bands)."""
        return np.vstack([self.spectrum.mean, *([] if self.metamers is None else self.metamers)])


def illuminant_for_lab(cube: CubeSource, illuminant: IlluminantSource | None) -> Illuminant | None:
    """Return the chosen illuminant or else the cube's own, or None if the cube has no CIELAB."""
    is_reflectance = cube.metadata.get("quantity") != "radiance" and white_level(cube) <= 2
    if illuminant is None:
        has_lab = is_reflectance and has_true_colour(cube)
        return own_illuminant(cube.metadata) if has_lab else None
    check_true_colour(cube, "CIELAB")
    if not is_reflectance:
        raise InputError(
            "CIELAB needs reflectance in 0-1, and this cube holds radiance or counts. "
            "Divide it by a white reference, or leave out the illuminant."
        )
    return load_illuminant(illuminant)


def lab_of(spectra: Floats, wavelengths: Floats, illuminant: Illuminant) -> Floats:
    """Return CIELAB for spectra (count, bands), bridging gaps. It is NaN where there is no data."""
    lab = spectra_to_lab(fill_gaps(spectra), wavelengths, illuminant)
    return np.where(np.isnan(spectra).all(axis=-1, keepdims=True), np.nan, lab)


def spectrum_rows(
    entry: Entry, source: str, metadata: Mapping[str, Any], illuminant: Illuminant | None
) -> Iterator[Row]:
    """Yield rows for a region's mean, std, spread and metamers."""
    spectrum, colours = entry.spectrum, entry.colours
    cells: list[Row] = [{} for _ in colours]
    if illuminant is not None:
        lab = lab_of(colours, spectrum.wavelengths, illuminant)
        names = ["L*", "a*", "b*"] + ["dE00"] * (entry.metamers is not None)
        cells = [
            {"lamp": illuminant.name} | dict(zip(names, map(_cell, numbers), strict=False))
            for numbers in np.c_[lab, colour_difference(lab[0], lab)].round(2) + 0
        ]
    statistics = [
        ("mean", cells[0], spectrum.mean),
        ("std", {}, spectrum.std),
        ("spread", {}, spectrum.spread if spectrum.pixels > 1 else None),
        *((f"metamer {n}", cells[n], colours[n]) for n in range(1, len(colours))),
    ]
    about = _place(spectrum) | {"source": source} | _provenance(metadata)
    for name, colour, values in statistics:
        if values is not None:
            bands = {
                f"{nm:.10g}": _cell(v) for nm, v in zip(spectrum.wavelengths, values, strict=True)
            }
            yield {"label": spectrum.label, "statistic": name} | about | colour | bands


def index_row(
    spectrum: Spectrum,
    source: str,
    metadata: Mapping[str, Any],
    name: str,
    expression: str,
    found: IndexValue,
) -> Row:
    """Return the row for one index of one region."""
    numbers = {key: _cell(getattr(found, key)) for key in ("value", "low", "high")}
    row = {"source": source, "label": spectrum.label, "index": name} | numbers
    return (
        row | {"expression": expression} | _place(spectrum) | _provenance(metadata, found.caveats)
    )


def flag_names(spectrum: Spectrum) -> str:
    """Return a region's flags in words."""
    return "; ".join(str(flag.name).lower().replace("_", " ") for flag in spectrum.flags)


def _place(spectrum: Spectrum) -> Row:
    box: Row = dict(zip(("x", "y", "width", "height"), spectrum.box, strict=True))
    return box | {"pixels": spectrum.pixels, "flags": flag_names(spectrum)}


def _provenance(metadata: Mapping[str, Any], further: Iterable[str] = ()) -> Row:
    caveats = " ".join(dict.fromkeys([*metadata.get("caveats", ()), *further]))
    return {key: metadata.get(key) for key in ("quantity", "scale")} | {"caveats": caveats}


def _cell(value: float) -> float | None:
    return None if np.isnan(value) else float(f"{value:.7g}")


class Spool:
    """Rows kept on disk until the last has come, as only then are all the columns known."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile("w+", encoding="ascii")  # noqa: SIM115
        self._headings: dict[str, None] = {}

    def add(self, rows: Iterable[Row]) -> None:
        """Keep some rows."""
        for row in rows:
            self._headings |= dict.fromkeys(row)
            print(json.dumps(row), file=self._file)

    def __iter__(self) -> Iterator[list[Any]]:
        """Yield the heading, with the wavelengths last and in order, and then each row."""
        heading = sorted(self._headings, key=lambda key: float(key) if key[0].isdigit() else 0)
        yield heading
        self._file.seek(0)
        for line in self._file:
            yield list(map(json.loads(line).get, heading))

    def close(self) -> None:
        """Delete the rows."""
        self._file.close()
