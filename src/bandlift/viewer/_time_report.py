"""Regions' spectra over time, as a plot."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bandlift.analysis._time_course import TimeCourse
from bandlift.cube import Z_90
from bandlift.errors import InputError
from bandlift.formats._figure_style import as_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PLOTTED = 12
_BANDS_DRAWN = 5


def time_course_figure(courses: Sequence[TimeCourse]) -> "Figure":
    """Return a row for each region: its spectrum against time, and a few bands with error bars."""
    if len(courses) > MOST_PLOTTED:
        raise InputError(
            f"A plot can follow {MOST_PLOTTED} regions, not {len(courses)}. Write a .csv instead."
        )
    from matplotlib.figure import Figure

    figure = Figure((11, 3.4 * len(courses)), dpi=160, layout="constrained")
    for course, (left, right) in zip(
        courses, figure.subplots(len(courses), 2, squeeze=False), strict=True
    ):
        quantity = (course.quantity or "value").capitalize()
        mesh = left.pcolormesh(
            course.times, course.wavelengths, course.mean.T, shading="nearest", rasterized=True
        )
        figure.colorbar(mesh, ax=left, label=quantity)
        left.set_ylabel("Wavelength (nm)")
        left.set_title(as_text(course.label), loc="left")
        _draw_bands(right, course, quantity)
        for ax in (left, right):
            ax.set_xlabel("Frame" if course.time_unit == "frame" else f"Time ({course.time_unit})")
    return figure


def _draw_bands(ax: "Axes", course: TimeCourse, quantity: str) -> None:
    from matplotlib import colormaps

    mean, std, count = course.mean, course.std, len(course.wavelengths)
    # The band that changes most in each part of the spectrum, as that is what the plot is for.
    change = np.nan_to_num(np.fmax.reduce(mean) - np.fmin.reduce(mean))
    parts = np.array_split(np.arange(count), min(count, _BANDS_DRAWN))
    for band in (part[change[part].argmax()] for part in parts):
        colour = colormaps["turbo"](0.05 + 0.9 * band / max(count - 1, 1))
        ax.plot(course.times, mean[:, band], color=colour, label=f"{course.wavelengths[band]:g} nm")
        if std is not None:
            low, high = (mean[:, band] + sign * Z_90 * std[:, band] for sign in (-1, 1))
            ax.fill_between(course.times, low, high, color=colour, alpha=0.18, linewidth=0)
    ax.set(ylabel=quantity + ("" if std is None else "\n(shaded: 90% interval)"), xmargin=0)
    ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    ax.spines[["top", "right"]].set_visible(False)
