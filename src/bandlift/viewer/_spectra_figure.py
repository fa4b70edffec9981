"""A plot of every spectrum in a table, to check that it was read rightly."""

from typing import TYPE_CHECKING

import numpy as np

from bandlift.cube import Cube
from bandlift.formats._figure_style import as_text, fitted_figure, report_axis
from bandlift.formats._spectra import spectrum_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NAMED, _DRAWN = 10, 500


def spectra_figure(spectra: Cube) -> "Figure":
    """Draw a few spectra with their names, or many faintly inside the range of them all."""
    ax, grid, values = report_axis(7.5, 4.2), spectra.wavelengths, spectra.data[:, 0]
    title = f"{spectra.metadata.get('source', '')}"
    if len(values) <= _NAMED:
        for name, spectrum in zip(spectrum_names(spectra), values, strict=True):
            ax.plot(grid, spectrum, linewidth=1.4, label=as_text(name[:40]))
        ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    else:
        drawn = values[:: -(-len(values) // _DRAWN)]
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        ax.fill_between(grid, low, high, color="C0", alpha=0.1, linewidth=0)
        ax.plot(grid, drawn.T, color="C0", linewidth=0.6, alpha=max(0.15, 8 / len(drawn)))
        title += f": {len(drawn):,} of {len(values):,} spectra, and the range of all"
    quantity = spectra.metadata.get("quantity", "value").capitalize()
    ax.set(title=as_text(title), xlabel="Wavelength (nm)", ylabel=quantity)
    ax.set(xlim=(grid[0], grid[-1]), ylim=(min(0, float(np.nanmin(values))), None))
    ax.grid(color="0.5", alpha=0.18)
    ax.spines[["top", "right"]].set_visible(False)
    return fitted_figure(ax)
