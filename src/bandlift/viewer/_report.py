"""Regions' spectra as tables and a plot, with their CIELAB colours and their metamers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bandlift._aliases import Floats, PathLike
from bandlift._levels import CubeSource, white_level
from bandlift._wavelengths import fill_gaps
from bandlift.analysis._colour import check_true_colour, has_true_colour
from bandlift.analysis._regions import Spectrum
from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.formats._figure_style import fitted_figure, report_axis
from bandlift.formats._illuminants import IlluminantSource, load_illuminant
from bandlift.sensors._colorimetry import colour_difference, spectra_to_lab
from bandlift.sensors._illuminant import Illuminant, standard_illuminant
from bandlift.sensors._illuminant_record import own_illuminant
from bandlift.viewer._figures import plot_spectrum

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PLOTTED = 50
_EVERYDAY_ILLUMINANTS = ("D65", "A", "FL11", "LED-B3")


@dataclass(frozen=True)
class Entry:
    """A region's spectrum, and any metamers (count, bands) that were drawn for it."""

    spectrum: Spectrum
    metamers: Floats | None = None

    @property
    def colours(self) -> Floats:
        """The mean spectrum and then the metamers, (1 + count, bands)."""
        return np.vstack([self.spectrum.mean, *([] if self.metamers is None else self.metamers)])


def make_entry(
    cube: CubeSource, spectrum: Spectrum, count: int | None, model: PathLike | None, seed: int
) -> Entry:
    """Return a spectrum with this many metamers of its colour, if any are wanted."""
    if count is None:
        return Entry(spectrum)
    from bandlift.photo._metamers import metamers

    pixel = Cube(spectrum.mean[None, None], cube.wavelengths, metadata=cube.metadata)
    return Entry(spectrum, metamers(pixel, 0, 0, count, model, seed))


def lamp_for_lab(cube: CubeSource, illuminant: IlluminantSource | None) -> Illuminant | None:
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


def flag_names(spectrum: Spectrum) -> str:
    """Return a region's flags in words."""
    return "; ".join(str(flag.name).lower().replace("_", " ") for flag in spectrum.flags)


def spectrum_rows(entries: Sequence[Entry], illuminant: Illuminant | None) -> list[list[object]]:
    """Return a heading, then rows for each region's mean, std, spread and metamers."""
    wavelengths = entries[0].spectrum.wavelengths
    has_metamers = any(entry.metamers is not None for entry in entries)
    colour_heading = (
        [] if illuminant is None else ["lamp", "L*", "a*", "b*"] + ["dE00"] * has_metamers
    )
    heading = ["label", "statistic", "x", "y", "width", "height", "pixels", "flags"]
    table: list[list[object]] = [[*heading, *colour_heading, *(f"{w:.10g}" for w in wavelengths)]]
    for entry in entries:
        spectrum = entry.spectrum
        colours = entry.colours
        cells: list[list[object]] = [[] for _ in colours]
        if illuminant is not None:
            lab = lab_of(colours, wavelengths, illuminant)
            numbers = np.c_[lab, colour_difference(lab[0], lab)][:, : len(colour_heading) - 1]
            cells = [[illuminant.name, *_cells(row.round(2) + 0)] for row in numbers]
        blank: list[object] = [""] * len(colour_heading)
        statistics = [
            ("mean", cells[0], spectrum.mean),
            ("std", blank, spectrum.std),
            ("spread", blank, spectrum.spread if spectrum.pixels > 1 else None),
            *((f"metamer {n}", cells[n], colours[n]) for n in range(1, len(colours))),
        ]
        place = [*spectrum.box, spectrum.pixels, flag_names(spectrum)]
        table += [
            [spectrum.label, name, *place, *colour, *_cells(values)]
            for name, colour, values in statistics
            if values is not None
        ]
    return table


def summary_rows(entries: Sequence[Entry], illuminant: Illuminant | None) -> list[list[object]]:
    """Return a heading, then each region's size, colour and flags."""
    colour_heading = [] if illuminant is None else [f"L* ({illuminant.name})", "a*", "b*"]
    table: list[list[object]] = [["region", "pixels", *colour_heading, "flags"]]
    for spectrum in (entry.spectrum for entry in entries):
        lab = (
            []
            if illuminant is None
            else lab_of(spectrum.mean[None], spectrum.wavelengths, illuminant)[0]
        )
        colour = [f"{value:z.1f}" if spectrum.pixels else "-" for value in lab]
        table.append([spectrum.label, spectrum.pixels, *colour, flag_names(spectrum) or "-"])
    return table


def shift_rows(entries: Sequence[Entry], illuminant: Illuminant) -> list[list[object]]:
    """Return each region's CIEDE2000 from its metamers, under this and everyday illuminants."""
    illuminants = {illuminant.name: illuminant} | {
        name: standard_illuminant(name) for name in _EVERYDAY_ILLUMINANTS
    }
    table: list[list[object]] = [["region", *illuminants]]
    for entry in entries:
        labs = [
            lab_of(entry.colours, entry.spectrum.wavelengths, one) for one in illuminants.values()
        ]
        shifts = [colour_difference(lab[0], lab[1:]) for lab in labs]
        table.append(
            [entry.spectrum.label, *(f"{np.median(s):.1f} / {s.max():.1f}" for s in shifts)]
        )
    return table


def spectrum_figure(cube: CubeSource, entries: Sequence[Entry]) -> "Figure":
    """Return one plot of every region."""
    if len(entries) > MOST_PLOTTED:
        raise InputError(
            f"A plot can show {MOST_PLOTTED} regions, not {len(entries)}. Write a .csv instead."
        )
    from matplotlib import colormaps

    ax = report_axis(7.5, 4.2)
    if len(entries) > 10:
        ax.set_prop_cycle(color=colormaps["turbo"](np.linspace(0.03, 0.97, len(entries))))
    for entry in entries:
        plot_spectrum(cube, entry.spectrum, ax, metamers=entry.metamers)
    if entries[0].metamers is not None:
        ax.plot([], color="0.5", linewidth=0.7, label="metamers")
    columns = 1 + len(entries) // 19
    ax.legend(
        frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), ncols=columns
    )
    return fitted_figure(ax)


def _cells(values: Floats) -> list[object]:
    return [float(f"{value:.7g}") if np.isfinite(value) else "" for value in values]
