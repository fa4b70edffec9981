"""Figures for reports.

Each `plot_` function draws on a Matplotlib axis, or on a new one, and returns it. Each `_figure`
function returns a whole figure for a command to save. Matplotlib is imported only to draw.
"""

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bandlift._aliases import Floats
from bandlift._levels import CubeSource, finite, upper_level
from bandlift._wavelengths import fill_gaps
from bandlift.analysis._regions import Region, Spectrum, region_spectrum
from bandlift.cube import Z_90, Cube, nearest_band, takes_xarray
from bandlift.errors import InputError
from bandlift.formats._pictures import (
    ERROR_COLOURS,
    UNCERTAINTY_COLOURS,
    as_text,
    fitted_figure,
    report_axis,
)
from bandlift.formats._sensors import CameraSource, IlluminantSource
from bandlift.formats._spectra import spectrum_names
from bandlift.photo._forward import cube_matrix, has_true_colour
from bandlift.sensors._colorimetry import decode_srgb, encode_srgb
from bandlift.viewer import _maps as maps

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from bandlift.analysis._region_table import Result, Row
    from bandlift.analysis._time_course import TimeCourse

FIGURE_PIXELS = 4_000_000
SHEET_BANDS = 36
NO_DATA_COLOUR = "#b9c4d6"
MOST_PLOTTED, MOST_FOLLOWED = 50, 12  # regions in one plot, and over time

_NAMED, _DRAWN = 10, 500  # the most spectra of a table that get a legend, and a line
_BANDS_DRAWN = 5
_LINE_BRIGHTNESS = 0.03, 0.3  # the mean of linear RGB: neither black, nor too pale to see on white
_ALIKE = 0.2  # two lines whose R, G and B are this close need more than colour to part them


@takes_xarray
def plot_spectrum(
    cube: CubeSource,
    region: Region | Spectrum,
    ax: "Axes | None" = None,
    *,
    label: str | None = None,
    colour: Any = None,
    truth: CubeSource | None = None,
    metamers: Floats | None = None,
) -> "Axes":
    """Draw a region's spectrum with its 90% error band. Call it again to add another.

    Args:
        cube: A `Cube`, or a reader from `open_cube`.
        region: A point (x, y), a rectangle (x, y, width, height), a boolean mask, or a result of
            `region_spectrum`.
        ax: The axis to draw on.
        label: Its name in the legend. By default, its position.
        colour: Any Matplotlib colour. By default the region's own, with markers if a line like it
            is there already.
        truth: A cube whose spectrum in the same region is drawn dashed.
        metamers: Alternative spectra (count, bands) from `bandlift.metamers`, drawn faintly.

    Returns:
        The axis.

    Example:
        >>> from bandlift import Cube
        >>> cube = Cube(np.full((4, 6, 31), 0.5), range(400, 701, 10))
        >>> plot_spectrum(cube, (2, 1)).get_xlabel()
        'Wavelength (nm)'
    """
    spectrum = region if isinstance(region, Spectrum) else region_spectrum(cube, region)
    ax = _axis(ax)
    grid, mean = spectrum.wavelengths, spectrum.mean
    label = as_text(label or spectrum.label)
    look = _look(ax, label, mean, cube) if colour is None else {"color": colour}
    marks = {"marker": "o"} if len(grid) < 12 else {"markevery": 0.08}
    (line,) = ax.plot(grid, mean, linewidth=2, label=label, **marks | look)
    colour = line.get_color()
    ylabel = maps.quantity_name(cube)
    if spectrum.std is not None:
        low, high = mean - Z_90 * spectrum.std, mean + Z_90 * spectrum.std
        low = np.where(mean >= 0, np.maximum(low, 0), low)
        ax.fill_between(grid, low, high, color=colour, alpha=0.18, linewidth=0)
        ylabel += "\n(shaded: 90% interval)"
    if metamers is not None:
        ax.plot(grid, np.transpose(metamers), color=colour, linewidth=0.7, alpha=0.5, zorder=1.5)
    if truth is not None:
        if isinstance(region, Spectrum):
            raise InputError("To draw the truth too, give the region itself, not its spectrum.")
        true = region_spectrum(truth, region)
        name = f"{line.get_label()}, truth"
        ax.plot(true.wavelengths, true.mean, "--", color=colour, linewidth=1.3, label=name)
    ax.set(xlabel="Wavelength (nm)", ylabel=ylabel, xmargin=0)
    line.sticky_edges.y.append(0)
    ax.update_datalim([(grid[0], 0)])
    ax.autoscale_view()
    _finish(ax)
    return ax


@takes_xarray
def plot_picture(
    cube: CubeSource,
    ax: "Axes | None" = None,
    *,
    illuminant: IlluminantSource | None = None,
    camera: CameraSource | None = None,
    ir_cut: float | None = None,
) -> "Axes":
    """Draw the cube in colour, under any illuminant or through any camera.

    A cube outside the visible range is drawn in false colour, and the title says which bands.

    Args:
        cube: A `Cube`, or a reader from `open_cube`.
        ax: The axis to draw on. By default, a new one.
        illuminant: As for `load_illuminant`. By default, the cube's own.
        camera: As for `load_camera`. By default, the CIE 1931 observer.
        ir_cut: The wavelength in nm beyond which that camera is blind.

    Returns:
        The axis.
    """
    ax = _axis(ax)
    binning = maps.binning_for(cube, FIGURE_PIXELS)
    values = maps.picture(cube, illuminant, camera, ir_cut=ir_cut, binning=binning)
    ax.imshow(values, extent=_extent(cube.shape))
    ax.set_axis_off()
    if camera is None and (label := maps.false_colour_label(cube)):
        ax.set_title(label, fontsize="medium")
    return ax


@takes_xarray
def plot_band(
    cube: CubeSource, wavelength: float, ax: "Axes | None" = None, *, limit: float | None = None
) -> "Axes":
    """Draw one band in grey, with a colour bar.

    Args:
        cube: A `Cube`, or a reader from `open_cube`.
        wavelength: In nm. The nearest band is drawn.
        ax: The axis to draw on. By default, a new one.
        limit: The top of the colour bar. By default, the 99.9th percentile.

    Returns:
        The axis.
    """
    values = maps.band_maps(cube, [wavelength], maps.binning_for(cube, FIGURE_PIXELS))[..., 0]
    ax = _draw_map(ax, values, cube.shape, "gray", maps.quantity_name(cube), limit)
    ax.set_title(f"{cube.wavelengths[nearest_band(cube.wavelengths, wavelength)]:g} nm")
    return ax


@takes_xarray
def plot_bands(
    cube: CubeSource,
    ax: "Axes | None" = None,
    *,
    wavelengths: Sequence[float] | None = None,
    limit: float | None = None,
) -> "Axes":
    """Draw a contact sheet of bands on one grey scale.

    Args:
        cube: A `Cube`, or a reader from `open_cube`.
        ax: The axis to draw on. By default, a new one.
        wavelengths: In nm. By default up to 36 bands, evenly spread.
        limit: The top of the colour bar. By default, the 99.9th percentile.

    Returns:
        The axis.
    """
    grid = cube.wavelengths
    if wavelengths is None:
        wavelengths = grid[:: math.ceil(len(grid) / SHEET_BANDS)].tolist()
    count = len(wavelengths)
    if not count:
        raise InputError("A contact sheet needs at least one wavelength.")
    tiles = maps.band_maps(
        cube, wavelengths, maps.binning_for(cube, max(1, FIGURE_PIXELS // count))
    )
    height, width = tiles.shape[:2]
    across = min(count, math.ceil(math.sqrt(1.5 * count * height / width)))
    down = math.ceil(count / across)
    across = math.ceil(count / down)
    gap = 0.03 * min(width, height)
    limit = _top(tiles, limit)
    ax = _axis(ax)
    for index, wavelength in enumerate(wavelengths):
        left, top = index % across * (width + gap), index // across * (height + gap)
        extent = (left, left + width, top + height, top)
        image = _show(ax, tiles[..., index], extent, "gray", limit)
        name = f"{grid[nearest_band(grid, wavelength)]:g} nm"
        box = {"facecolor": "black", "alpha": 0.6, "linewidth": 0, "pad": 1.5}
        text = ax.annotate(name, (left, top), (3, -3), textcoords="offset points", bbox=box)
        text.set(va="top", color="white", fontsize="x-small")
    ax.set(xlim=(0, across * (width + gap) - gap), ylim=(down * (height + gap) - gap, 0))
    _colour_bar(ax, image, maps.quantity_name(cube), tiles)
    return ax


@takes_xarray
def plot_uncertainty(
    cube: CubeSource, ax: "Axes | None" = None, *, limit: float | None = None
) -> "Axes":
    """Map each pixel's `std`, as a root mean square over the bands.

    Args:
        cube: A `Cube`, or a reader from `open_cube`.
        ax: The axis to draw on. By default, a new one.
        limit: The top of the colour bar. By default, the 99.9th percentile.

    Returns:
        The axis.
    """
    values = maps.uncertainty_map(cube, maps.binning_for(cube, FIGURE_PIXELS))
    label = "Uncertainty (RMS of std)"
    return _draw_map(ax, values, cube.shape, UNCERTAINTY_COLOURS, label, limit)


@takes_xarray
def plot_error(
    cube: CubeSource, truth: CubeSource, ax: "Axes | None" = None, *, limit: float | None = None
) -> "Axes":
    """Map each pixel's RMSE against measured spectra, in the cube's units.

    Args:
        cube: A `Cube`, or a reader from `open_cube`.
        truth: The reference, of the same size. They are compared on the grid that `score` uses.
        ax: The axis to draw on. By default, a new one.
        limit: The top of the colour bar. By default, the 99.9th percentile.

    Returns:
        The axis.
    """
    values = maps.error_map(cube, truth, maps.binning_for(cube, FIGURE_PIXELS))
    label = "Error (RMSE)"
    return _draw_map(ax, values, cube.shape, ERROR_COLOURS, label, limit)


def plot_colour_difference(
    differences: Floats, ax: "Axes | None" = None, *, limit: float | None = None
) -> "Axes":
    """Draw a map of CIEDE2000, with a colour bar.

    Args:
        differences: From `colour_difference_map`.
        ax: The axis to draw on. By default, a new one.
        limit: The top of the colour bar. By default, the 99.9th percentile, and at least 1.

    Returns:
        The axis.
    """
    values = maps.binned(differences, math.ceil(math.sqrt(differences.size / FIGURE_PIXELS)))
    limit = max(_top(values, None), 1) if limit is None else limit
    return _draw_map(ax, values, differences.shape, ERROR_COLOURS, "CIEDE2000", limit)


def check_plottable(regions: int, most: int = MOST_PLOTTED) -> None:
    """Refuse more regions than a plot can show."""
    if regions > most:
        raise InputError(f"This plot can show {most} regions, and there are more. Write a .csv.")


def spectrum_figure(results: "Sequence[Result]") -> "Figure":
    """Return one plot of every region's spectrum."""
    ax = report_axis(7.5, 4.2)
    for result in results:
        for entry in result.entries:
            spectrum = entry.spectrum
            pixel = Cube([[spectrum.mean]], spectrum.wavelengths, metadata=result.metadata)
            label = f"{result.source}, {spectrum.label}" if len(results) > 1 else None
            plot_spectrum(pixel, spectrum, ax, label=label, metamers=entry.metamers)
    if results[0].entries[0].metamers is not None:
        ax.plot([], color="0.5", linewidth=0.7, label="metamers")
    _finish(ax, beside=True)
    return fitted_figure(ax)


def spectra_figure(spectra: Cube) -> "Figure":
    """Draw a table's spectra with their names, or if they are many faintly inside their range."""
    ax, grid, values = report_axis(7.5, 4.2), spectra.wavelengths, spectra.data[:, 0]
    title = f"{spectra.metadata.get('source', '')}"
    if len(values) <= _NAMED:
        for name, spectrum in zip(spectrum_names(spectra), values, strict=True):
            look = _look(ax, name, spectrum, spectra)
            ax.plot(grid, spectrum, linewidth=1.4, markevery=0.08, label=as_text(name[:40]), **look)
    else:
        drawn = values[:: math.ceil(len(values) / _DRAWN)]
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        ax.fill_between(grid, low, high, color="0.3", alpha=0.1, linewidth=0)
        ax.plot(grid, drawn.T, color="0.3", linewidth=0.6, alpha=max(0.15, 8 / len(drawn)))
        title += f": {len(drawn):,} of {len(values):,} spectra, and the range of all"
    ax.set(title=as_text(title), xlabel="Wavelength (nm)", ylabel=maps.quantity_name(spectra))
    ax.set(xlim=(grid[0], grid[-1]), ylim=(min(0, float(np.nanmin(values))), None))
    _finish(ax, beside=True)
    return fitted_figure(ax)


def index_figure(results: "Sequence[Result]") -> "Figure":
    """Return a panel for each index, with its interval in every region, or over a clip's time."""
    rows = [row for result in results for row in result.rows]
    names = list(dict.fromkeys(row["index"] for row in rows))
    time = next((key for key in rows[0] if key.startswith("time")), None)
    if time is None:
        figure = _figure(3 + 3.5 * len(names), 1.2 + 0.26 * len(rows) / len(names))
        axes = figure.subplots(1, len(names), squeeze=False, sharey=True)
    else:
        figure = _figure(8, 0.6 + 2.6 * len(names))
        axes = figure.subplots(len(names), 1, squeeze=False, sharex=True)
    for name, ax in zip(names, axes.flat, strict=True):
        own = [row for row in rows if row["index"] == name]
        intervals = ", with 90% intervals" if any(row["low"] is not None for row in own) else ""
        ax.set_title(as_text(name) + intervals, fontsize="medium")
        if time is None:
            _draw_by_region(ax, own, names_sources=len(results) > 1)
        else:
            _draw_over_time(ax, own, results[0], time)
        _finish(ax, beside=True)
    return figure


def _numbers(rows: "Sequence[Row]", *keys: str) -> Floats:
    return np.array([[row[key] for row in rows] for key in keys], float)


def _draw_by_region(ax: "Axes", rows: "Sequence[Row]", names_sources: bool) -> None:
    (value, low, high), places = _numbers(rows, "value", "low", "high"), np.arange(len(rows))
    ax.plot(np.c_[value, finite(low), finite(high)], places, linestyle="")  # sets the range
    left, right = ax.get_xlim()
    ax.plot(value, places, "o", markersize=4, color="0.2")
    ax.hlines(places, low.clip(left), high.clip(max=right), "0.2")  # an open end runs to the edge
    labels = [as_text(f"{row['source']}, " * names_sources + row["label"]) for row in rows]
    ax.set_yticks(places, labels, fontsize="small")
    ax.set(xlim=(left, right), ylim=(len(rows) - 0.5, -0.5))


def _draw_over_time(ax: "Axes", rows: "Sequence[Row]", first: "Result", time: str) -> None:
    for region, spectrum in enumerate(entry.spectrum for entry in first.entries):
        numbers = _numbers(rows[region :: len(first.entries)], time, "value", "low", "high")
        pixel = Cube([[spectrum.mean]], spectrum.wavelengths, metadata=first.metadata)
        _draw_course(ax, spectrum.label, _look(ax, spectrum.label, spectrum.mean, pixel), *numbers)
    ax.set(xlabel=time.capitalize(), xmargin=0)


def _draw_course(ax: "Axes", label: str, look: Any, times: Floats, *values: Floats) -> None:
    """Draw the first values over time, and shade between any two others."""
    (line,) = ax.plot(times, values[0], label=as_text(label), markevery=0.08, **look)
    if len(values) > 1:
        ax.fill_between(
            times, values[1], values[2], color=line.get_color(), alpha=0.18, linewidth=0
        )


def time_course_figure(courses: "Sequence[TimeCourse]") -> "Figure":
    """Return a row for each region: its spectrum against time, and a few bands with error bars."""
    from matplotlib import colormaps

    check_plottable(len(courses), MOST_FOLLOWED)
    figure = _figure(11, 3.4 * len(courses))
    axes = figure.subplots(len(courses), 2, squeeze=False)
    for course, (left, right) in zip(courses, axes, strict=True):
        times, grid, mean, std = course.times, course.wavelengths, course.mean, course.std
        quantity = (course.quantity or "value").capitalize()
        xlabel = "Frame" if course.time_unit == "frame" else f"Time ({course.time_unit})"
        mesh = left.pcolormesh(times, grid, mean.T, shading="nearest", rasterized=True)
        figure.colorbar(mesh, ax=left, label=quantity)
        left.set(xlabel=xlabel, ylabel="Wavelength (nm)")
        left.set_title(as_text(course.label), loc="left")
        # The band that changes most in each part of the spectrum, as that is what the plot is for.
        change = np.nan_to_num(np.fmax.reduce(mean) - np.fmin.reduce(mean))
        for part in np.array_split(np.arange(len(grid)), min(len(grid), _BANDS_DRAWN)):
            band = part[change[part].argmax()]
            look = {"color": colormaps["turbo"](0.05 + 0.9 * band / max(len(grid) - 1, 1))}
            ends = [] if std is None else [mean[:, band] + z * std[:, band] for z in (-Z_90, Z_90)]
            _draw_course(right, f"{grid[band]:g} nm", look, times, mean[:, band], *ends)
        shaded = "" if std is None else "\n(shaded: 90% interval)"
        right.set(xlabel=xlabel, ylabel=quantity + shaded, xmargin=0)
        _finish(right, beside=True)
    return figure


def index_map_figure(result: Floats, name: str, limit: float | None = None) -> "Figure":
    """Return the result of `index_map` as a map of the value, beside one of the interval's width.

    The value's colour bar spans its 2nd to 98th percentile. With a `limit` it ends there, and
    starts at 0, or at minus the limit if that percentile is negative.
    """
    step = math.ceil(math.sqrt(result[..., 0].size / FIGURE_PIXELS))
    value, low, high = np.moveaxis(result[::step, ::step], 2, 0)
    bottom, top = _usual_range(value)
    if limit is not None:
        bottom, top = -limit if bottom < 0 else 0, _top(value, limit)
    panels = {as_text(name): (value, "cividis", top, bottom)}
    if not np.isnan(low).all():
        with np.errstate(invalid="ignore"):
            width = high - low
        widest = _usual_range(width)[1]
        panels["Width of its 90% interval"] = width, UNCERTAINTY_COLOURS, widest, 0
    figure = _figure(5.8 * len(panels), 0.5 + 4.6 * np.clip(np.divide(*value.shape), 0.2, 2))
    for place, (title, (values, colours, top, bottom)) in enumerate(panels.items(), 1):
        ax = figure.add_subplot(1, len(panels), place)
        _colour_bar(ax, _show(ax, values, None, colours, top, bottom), "", values)
        ax.set_title(title, fontsize="medium")
    return figure


def _usual_range(values: Floats) -> list[float]:
    known = values[np.isfinite(values)]
    return list(np.percentile(known, (2, 98))) if known.size else [0, 1]


def _look(ax: "Axes", label: str, spectrum: Floats, cube: CubeSource) -> dict[str, Any]:
    """Return how to draw a line for a spectrum of a cube, so that its colour does not mislead.

    It has the spectrum's own colour or, beyond the visible range, any that its label names. Lines
    that would look alike differ in their markers, and every other one is darker.
    """
    from matplotlib.colors import CSS4_COLORS, to_rgb

    names = [word for word in re.findall(r"[a-z]+", label.lower()) if word in CSS4_COLORS]
    if has_true_colour(cube):
        linear = cube_matrix(cube, is_picture=True) @ fill_gaps(finite(spectrum[None]))[0]
    elif names:
        linear = decode_srgb(np.array(to_rgb(names[-1])))
    else:
        return {}
    linear = linear.clip(0) + 1e-9
    colour = encode_srgb(linear * np.clip(linear.mean(), *_LINE_BRIGHTNESS) / linear.mean())
    shades = colour, 0.65 * colour
    named = [line for line in ax.lines if not str(line.get_label()).startswith("_")]
    drawn = [to_rgb(line.get_color()) for line in named if line.get_linestyle() == "-"]
    alike = sum(min(np.abs(shade - other).max() for shade in shades) < _ALIKE for other in drawn)
    markers = "osv^DP*X<>hpd"
    marks = {"marker": markers[(alike - 1) % len(markers)], "markersize": 5} if alike else {}
    return {"color": tuple(shades[alike % 2]), **marks}


def _finish(ax: "Axes", *, beside: bool = False) -> None:
    """Give a plot of lines its grid and any legend, which may stand beside it."""
    ax.grid(color="0.5", alpha=0.18)
    ax.spines[["top", "right"]].set_visible(False)
    if count := len(ax.get_legend_handles_labels()[0]):
        place: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {}
        ax.legend(frameon=False, fontsize="small", ncols=1 + count // 19, **place)


def _figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure((width, height), dpi=160, layout="constrained")


def _axis(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained").add_subplot()


def _extent(shape: Sequence[int]) -> tuple[float, float, float, float]:
    """The cube's own pixel coordinates, whatever the binning, so that callers can mark points."""
    return -0.5, shape[1] - 0.5, shape[0] - 0.5, -0.5


def _top(values: Floats, limit: float | None) -> float:
    if limit is not None and not 0 < limit < math.inf:
        raise InputError(f"A colour bar's limit must be a number above 0, not {limit:g}.")
    return limit or upper_level(values, 0.999)


def _show(ax: "Axes", values: Floats, extent: Any, colours: str, top: float, low: float = 0) -> Any:
    from matplotlib import colormaps

    palette = colormaps[colours].with_extremes(bad=NO_DATA_COLOUR)
    values = np.nan_to_num(values, nan=np.nan, posinf=top, neginf=low)  # or they show as no data
    return ax.imshow(values, cmap=palette, vmin=low, vmax=top, extent=extent)


def _draw_map(
    ax: "Axes | None", values: Floats, shape: Any, colours: str, label: str, limit: float | None
) -> "Axes":
    ax = _axis(ax)
    _colour_bar(ax, _show(ax, values, _extent(shape), colours, _top(values, limit)), label, values)
    return ax


def _colour_bar(ax: "Axes", image: Any, label: str, values: Floats) -> None:
    """Put a bar beside an image. It is pointed at each end that some of the values pass."""
    ax.set_axis_off()
    beside, (low, top) = ax.inset_axes((1.025, 0, 0.03, 1)), image.get_clim()
    extend = ("neither", "min", "max", "both")[np.any(values < low) + 2 * np.any(values > top)]
    ax.figure.colorbar(image, cax=beside, label=label, extend=extend)
    beside.spines[:].set(color="0.6", linewidth=0.5)
