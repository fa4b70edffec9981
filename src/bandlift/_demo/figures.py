"""The demonstration's figures."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from bandlift.cube import Cube
from bandlift.formats.cubes import CubeReader
from bandlift.viewer import _figures as figures

_COLOURS = ("#d1495b", "#2a9d8f", "#3d6fd1", "#d99a00")


def photo_figure(
    cube: Cube | CubeReader,
    points: Sequence[tuple[str, tuple[int, int]]],
    truth: Cube | None = None,
) -> Figure:
    """Draw a recovered photo beside the spectra of four points, with their error bands."""
    figure = Figure(figsize=(12, 4.6), dpi=110, layout="constrained")
    axes = figure.subplot_mosaic("PAB;PCD", width_ratios=(2.1, 1, 1))
    picture = figures.plot_picture(cube, axes["P"])
    picture.set_title("The photo: three numbers a pixel")
    for number, key, colour, (name, point) in zip("1234", "ABCD", _COLOURS, points, strict=True):
        badge = {"boxstyle": "circle", "facecolor": colour, "edgecolor": "white"}
        picture.annotate(number, point, ha="center", va="center", color="white", bbox=badge)
        ax = figures.plot_spectrum(cube, point, axes[key], colour=colour, truth=truth)
        ax.set_title(f"{number}  {name}", loc="left", fontsize="medium")
        ax.set(ylabel="Relative reflectance" if key in "AC" else "")
        ax.set(xlabel="Wavelength (nm)" if key in "CD" else "")
        handles = [ax.lines[0], ax.collections[0], *ax.lines[1:]]
        labels = ["estimate", "90% interval", "truth"][: len(handles)]
        ax.legend(handles, labels, frameon=False, fontsize="small").set_visible(key == "A")
    return figure


def ladder_figure(cubes: Mapping[str, Cube], truth: Cube) -> Figure:
    """Draw a scene beside each recovery's map of error, all on one scale."""
    rows, columns, _ = truth.shape
    figure = Figure(figsize=(12, 0.7 + 2.25 * rows / columns), dpi=110, layout="constrained")
    first, *axes = figure.subplots(1, 1 + len(cubes))
    figures.plot_picture(truth, first).set_title("The scene\n", fontsize="medium")
    errors = [255 * np.sqrt(np.mean((c.data - truth.data) ** 2, axis=2)) for c in cubes.values()]
    limit = np.quantile(errors[0], 0.98)
    for ax, name, error in zip(axes, cubes, errors, strict=True):
        image = ax.imshow(error, cmap="magma", vmin=0, vmax=limit)
        ax.set_title(f"{name}\nRMSE {np.sqrt(np.mean(error**2)):.1f}", fontsize="medium")
        ax.set_axis_off()
    figure.colorbar(image, ax=axes, shrink=0.8, pad=0.01, label="Error, 0-255")
    return figure


def video_figure(restored: Cube, truth: Cube, stale: Cube) -> Figure:
    """Draw a restored frame between the frame that ignores motion and the truth."""
    figure = Figure(figsize=(12, 3.4), dpi=110, layout="constrained")
    frames = {"Each band as last measured": stale, "Restored": restored, "Truth": truth}
    for ax, (title, frame) in zip(figure.subplots(1, 3), frames.items(), strict=True):
        figures.plot_picture(frame, ax).set_title(title)
    return figure
