"""Figures for reports. Each draws on a Matplotlib axis, or on a new one, and returns it."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bandlift._aliases import Floats
from bandlift._levels import CubeSource, upper_level
from bandlift.analysis._regions import Region, Spectrum, region_spectrum
from bandlift.cube import Z_90, nearest_band, takes_xarray
from bandlift.errors import InputError
from bandlift.formats._cameras import CameraSource
from bandlift.formats._figure_style import ERROR_COLOURS, UNCERTAINTY_COLOURS, as_text
from bandlift.formats._illuminants import IlluminantSource
from bandlift.viewer._colours import false_colour_label, picture
from bandlift.viewer._maps import band_maps, error_map, uncertainty_map
from bandlift.viewer._sources import binned, binning_for, quantity_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FIGURE_PIXELS = 4_000_000
SHEET_BANDS = 36
NO_DATA_COLOUR = "#b9c4d6"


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
        colour: Any Matplotlib colour. By default, the axis's next.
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
    (line,) = ax.plot(
        grid,
        mean,
        color=colour,
        linewidth=2,
        marker="o" if len(grid) < 12 else "",
        label=as_text(label or spectrum.label),
    )
    colour = line.get_color()
    ylabel = quantity_name(cube)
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
    ax.grid(color="0.5", alpha=0.18)
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, fontsize="small")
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
    values = picture(
        cube, illuminant, camera, ir_cut=ir_cut, binning=binning_for(cube, FIGURE_PIXELS)
    )
    ax.imshow(values, extent=_extent(cube))
    ax.set_axis_off()
    if camera is None and (label := false_colour_label(cube)):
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
    values = band_maps(cube, [wavelength], binning_for(cube, FIGURE_PIXELS))[..., 0]
    ax = _draw_map(_axis(ax), values, _extent(cube), "gray", quantity_name(cube), limit)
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
    tiles = band_maps(cube, wavelengths, binning_for(cube, max(1, FIGURE_PIXELS // count)))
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
        ax.annotate(
            f"{grid[nearest_band(grid, wavelength)]:g} nm",
            (left, top),
            xytext=(3, -3),
            textcoords="offset points",
            va="top",
            color="white",
            fontsize="x-small",
            bbox={"facecolor": "black", "alpha": 0.6, "linewidth": 0, "pad": 1.5},
        )
    ax.set(xlim=(0, across * (width + gap) - gap), ylim=(down * (height + gap) - gap, 0))
    _colour_bar(ax, image, quantity_name(cube), bool(np.any(tiles > limit)))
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
    values = uncertainty_map(cube, binning_for(cube, FIGURE_PIXELS))
    label = "Uncertainty (RMS of std)"
    return _draw_map(_axis(ax), values, _extent(cube), UNCERTAINTY_COLOURS, label, limit)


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
    values = error_map(cube, truth, binning_for(cube, FIGURE_PIXELS))
    label = "Error (RMSE)"
    return _draw_map(_axis(ax), values, _extent(cube), ERROR_COLOURS, label, limit)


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
    rows, columns = differences.shape
    values = binned(differences, math.ceil(math.sqrt(differences.size / FIGURE_PIXELS)))
    extent = (-0.5, columns - 0.5, rows - 0.5, -0.5)
    limit = max(_top(values, None), 1) if limit is None else limit
    return _draw_map(_axis(ax), values, extent, ERROR_COLOURS, "CIEDE2000", limit)


def _axis(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained").add_subplot()


def _extent(cube: CubeSource) -> tuple[float, float, float, float]:
    """The cube's own pixel coordinates, whatever the binning, so that callers can mark points."""
    rows, columns, _ = cube.shape
    return -0.5, columns - 0.5, rows - 0.5, -0.5


def _top(values: Floats, limit: float | None) -> float:
    if limit is not None and not 0 < limit < math.inf:
        raise InputError(f"A colour bar's limit must be a number above 0, not {limit:g}.")
    return limit or upper_level(values, 0.999)


def _show(ax: "Axes", values: Floats, extent: Any, colours: str, limit: float) -> Any:
    from matplotlib import colormaps

    palette = colormaps[colours].with_extremes(bad=NO_DATA_COLOUR)
    return ax.imshow(values, cmap=palette, vmin=0, vmax=limit, extent=extent)


def _draw_map(
    ax: "Axes", values: Floats, extent: Any, colours: str, label: str, limit: float | None
) -> "Axes":
    limit = _top(values, limit)
    _colour_bar(ax, _show(ax, values, extent, colours, limit), label, bool(np.any(values > limit)))
    return ax


def _colour_bar(ax: "Axes", image: Any, label: str, is_exceeded: bool) -> None:
    ax.set_axis_off()
    beside = ax.inset_axes((1.025, 0, 0.03, 1))
    extend = "max" if is_exceeded else "neither"
    ax.figure.colorbar(image, cax=beside, label=label, extend=extend)
    beside.spines[:].set(color="0.6", linewidth=0.5)
