"""Plots of regions' spectra, of their indices, and of an index over the picture."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bandlift._aliases import Floats
from bandlift.analysis._region_table import Result, Row
from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.formats._figure_style import UNCERTAINTY_COLOURS, as_text, fitted_figure, report_axis
from bandlift.viewer._figures import FIGURE_PIXELS, NO_DATA_COLOUR, plot_spectrum

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PLOTTED = 50


def check_plottable(regions: int) -> None:
    """Refuse more regions than a plot can show."""
    if regions > MOST_PLOTTED:
        raise InputError(
            f"A plot can show {MOST_PLOTTED} regions, and there are more. Write a .csv instead."
        )


def spectrum_figure(results: Sequence[Result]) -> "Figure":
    """Return one plot of every region's spectrum."""
    from matplotlib import colormaps

    ax, count = report_axis(7.5, 4.2), sum(len(result.entries) for result in results)
    if count > 10:
        ax.set_prop_cycle(color=colormaps["turbo"](np.linspace(0.03, 0.97, count)))
    for result in results:
        for entry in result.entries:
            spectrum = entry.spectrum
            pixel = Cube([[spectrum.mean]], spectrum.wavelengths, metadata=result.metadata)
            label = f"{result.source}, {spectrum.label}" if len(results) > 1 else None
            plot_spectrum(pixel, spectrum, ax, label=label, metamers=entry.metamers)
    if results[0].entries[0].metamers is not None:
        ax.plot([], color="0.5", linewidth=0.7, label="metamers")
    columns = 1 + count // 19
    ax.legend(
        frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), ncols=columns
    )
    return fitted_figure(ax)


def index_figure(results: Sequence[Result]) -> "Figure":
    """Return a panel for each index, with its interval in every region, or over a clip's time."""
    from matplotlib.figure import Figure

    rows = [row for result in results for row in result.rows]
    names = list(dict.fromkeys(row["index"] for row in rows))
    time = next((key for key in rows[0] if key.startswith("time")), None)
    if time is None:
        size = 3 + 3.5 * len(names), 1.2 + 0.26 * len(rows) / len(names)
        figure = Figure(size, dpi=160, layout="constrained")
        axes = figure.subplots(1, len(names), squeeze=False, sharey=True)
    else:
        figure = Figure((8, 0.6 + 2.6 * len(names)), dpi=160, layout="constrained")
        axes = figure.subplots(len(names), 1, squeeze=False, sharex=True)
    for name, ax in zip(names, axes.flat, strict=True):
        own, title = [row for row in rows if row["index"] == name], as_text(name)
        if any(row["low"] is not None for row in own):
            title += ", with 90% intervals"
        ax.set_title(title, fontsize="medium")
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(color="0.5", alpha=0.18)
        if time is None:
            _draw_by_region(ax, own, names_sources=len(results) > 1)
        else:
            _draw_over_time(ax, own, len(results[0].entries), time)
    return figure


def _numbers(rows: Sequence[Row], *keys: str) -> Floats:
    return np.array([[row[key] for row in rows] for key in keys], float)


def _draw_by_region(ax: "Axes", rows: Sequence[Row], names_sources: bool) -> None:
    (value, low, high), places = _numbers(rows, "value", "low", "high"), np.arange(len(rows))
    ax.plot(value, places, "o", markersize=4)
    ax.hlines(places, np.where(np.isinf(low), value, low), np.where(np.isinf(high), value, high))
    left, right = ax.get_xlim()
    ax.hlines(places, low.clip(left), high.clip(max=right))  # an unbounded end runs to the edge
    labels = [as_text(f"{row['source']}, " * names_sources + row["label"]) for row in rows]
    ax.set_yticks(places, labels, fontsize="small")
    ax.set(xlim=(left, right), ylim=(len(rows) - 0.5, -0.5))


def _draw_over_time(ax: "Axes", rows: Sequence[Row], regions: int, time: str) -> None:
    for region in range(regions):
        times, value, low, high = _numbers(rows[region::regions], time, "value", "low", "high")
        (line,) = ax.plot(times, value, label=as_text(rows[region]["label"]))
        ax.fill_between(times, low, high, color=line.get_color(), alpha=0.18, linewidth=0)
    ax.set(xlabel=time.capitalize(), xmargin=0)
    ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))


def index_map_figure(maps: Floats, name: str, limit: float | None = None) -> "Figure":
    """Return the result of `index_map` as a map of the value, beside one of the interval's width.

    The value's colour bar spans its 2nd to 98th percentile. With a `limit` it ends there, and
    starts at 0, or at minus the limit if that percentile is negative.
    """
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    if limit is not None and not 0 < limit < math.inf:
        raise InputError(f"A colour bar's limit must be a number above 0, not {limit:g}.")
    step = math.ceil(math.sqrt(maps[..., 0].size / FIGURE_PIXELS))
    value, low, high = np.moveaxis(maps[::step, ::step], 2, 0)
    bottom, top = _usual_range(value)
    if limit is not None:
        bottom, top = -limit if bottom < 0 else 0, limit
    panels = [(as_text(name), value, "cividis", bottom, top)]
    if not np.isnan(low).all():
        with np.errstate(invalid="ignore"):
            width = high - low
        title = "Width of its 90% interval"
        panels.append((title, width, UNCERTAINTY_COLOURS, 0, _usual_range(width)[1]))
    height = 0.5 + 4.6 * np.clip(value.shape[0] / value.shape[1], 0.2, 2)
    figure = Figure((5.8 * len(panels), height), dpi=160, layout="constrained")
    for ax, (title, values, colours, bottom, top) in zip(
        figure.subplots(1, len(panels), squeeze=False).flat, panels, strict=True
    ):
        palette = colormaps[colours].with_extremes(bad=NO_DATA_COLOUR)
        image = ax.imshow(values.clip(bottom, top), cmap=palette, vmin=bottom, vmax=top)
        beside = ax.inset_axes((1.025, 0, 0.03, 1))
        figure.colorbar(image, cax=beside, extend="both" if np.any(values < bottom) else "max")
        ax.set_title(title, fontsize="medium")
        ax.set_axis_off()
    return figure


def _usual_range(values: Floats) -> list[float]:
    known = values[np.isfinite(values)]
    return list(np.percentile(known, (2, 98))) if known.size else [0, 1]
