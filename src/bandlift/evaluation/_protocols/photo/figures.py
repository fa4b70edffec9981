"""Akhtar and Mian's Figures 2 (processes), 4 (bands and errors) and 5 (two spectra)."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from bandlift._aliases import Floats
from bandlift.cube import Cube
from bandlift.evaluation._protocols.photo import competitors
from bandlift.evaluation._protocols.photo.splits import Trial
from bandlift.formats._pictures import ERROR_COLOURS, as_text, write_figure
from bandlift.photo._forward import render
from bandlift.sensors._camera import Camera

Points = Mapping[str, tuple[int, int]]

_BANDS = (460, 550, 620)
_MOST_METHODS = 3
_PREFERRED = ("mixture", "gp", "arad")
# (x, y) within the scene less its border, on the diffuse part of each fruit.
_APPLES: Points = {"left apple": (190, 325), "right apple": (375, 325)}


def draw_figures(
    workspace: competitors.Workspace,
    trial: Trial,
    chosen: Sequence[competitors.Competitor],
    camera: Camera,
    folder: Path,
) -> list[Path]:
    """Draw one trial, and return the files."""
    others = [each for each in chosen if isinstance(each, competitors.ExternalResults)]
    ranked = sorted(chosen, key=lambda each: (each not in others, each.name not in _PREFERRED))
    estimates = {e.name: e.estimate(workspace, trial, camera) for e in ranked[:_MOST_METHODS]}
    truth = workspace.truth(trial.test)
    is_apples = trial.test.name == "real_and_fake_apples" and truth.shape[:2] == (496, 496)
    points = _APPLES if is_apples else near_metamers(truth, workspace.photo(trial.test, camera))
    figures = {"bands": band_figure(truth, estimates)}
    figures["spectra"] = spectrum_figure(truth, estimates, points)
    for figure in figures.values():
        figure.suptitle(as_text(f"{trial.test.name}, {camera.name}"))
    for model in (
        c.model(workspace, trial) for c in chosen if isinstance(c, competitors.TrainedMethod)
    ):
        if hasattr(model, "processes"):
            figures["processes"] = process_figure(model.wavelengths, *model.processes(4))
    for name, figure in figures.items():
        write_figure(figure, folder / f"{name}.png", overwrite=True)
    return [folder / f"{name}.png" for name in figures]


def band_figure(truth: Cube, estimates: Mapping[str, Cube]) -> Figure:
    """Show three bands of the truth and of each estimate, and the absolute errors, in 0-255."""
    columns = 1 + 2 * len(estimates)
    height = 1.75 * float(np.clip(truth.shape[0] / truth.shape[1], 0.5, 1.5))
    figure = Figure(figsize=(1.75 * columns + 0.3, 3 * height + 1.3), layout="constrained")
    axes = figure.subplots(len(_BANDS), columns)
    cubes = [truth, *estimates.values()]
    pictures = 255 * np.array([[cube.band(nm) for cube in cubes] for nm in _BANDS])
    errors = np.abs(pictures[:, 1:] - pictures[:, :1])
    names = [as_text(name) for name in estimates]
    panels = (
        (pictures, axes[:, : len(cubes)], ["truth", *names], "gray", "value, 0-255"),
        (errors, axes[:, len(cubes) :], names, ERROR_COLOURS, "absolute error, 0-255"),
    )
    for values, block, titles, colours, label in panels:
        top = max(float(np.nanquantile(values, 0.998)), 1e-3)
        for index, ax in np.ndenumerate(block):
            image = ax.imshow(values[index], cmap=colours, vmin=0, vmax=top)
            ax.set(xticks=[], yticks=[], title="" if index[0] else titles[index[1]])
        figure.colorbar(image, ax=block, location="bottom", label=label, aspect=40, pad=0.02)
    for ax, nm in zip(axes[:, 0], _BANDS, strict=True):
        ax.set_ylabel(f"{nm} nm")
    return figure


def spectrum_figure(truth: Cube, estimates: Mapping[str, Cube], points: Points) -> Figure:
    """Show the true and estimated spectra of single pixels, and where those are."""
    figure = Figure(figsize=(12, 3.9), layout="constrained")
    *plots, picture = figure.subplots(1, len(points) + 1)
    picture.imshow(render(truth))
    picture.set_axis_off()
    for letter, ax, (name, (x, y)) in zip("AB", plots, points.items(), strict=True):
        ax.plot(truth.wavelengths, truth.data[y, x], "k", linewidth=2.5, label="truth")
        for method, cube in estimates.items():
            ax.plot(cube.wavelengths, cube.data[y, x], label=as_text(method))
        ax.set(title=f"{letter}: {name}", xlabel="wavelength (nm)")
        picture.plot(x, y, "o", color="white", markeredgecolor="black")
        box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        picture.annotate(letter, (x, y), (7, 7), textcoords="offset points", bbox=box)
    plots[1].sharey(plots[0])
    top = max(ax.dataLim.ymax for ax in plots)
    plots[0].set(ylim=(0, 1.05 * top), ylabel=truth.metadata["quantity"])
    plots[0].legend(frameon=False)
    return figure


def near_metamers(truth: Cube, photo: Floats) -> Points:
    """Return two bright pixels of nearly the same colour, whose spectra differ the most."""
    brightness = np.nan_to_num(photo.mean(axis=-1), nan=-np.inf)
    y, x = np.nonzero(brightness >= np.median(brightness[np.isfinite(brightness)]))
    y, x = (axis[:: len(y) // 5000 + 1] for axis in (y, x))
    colours, spectra = photo[y, x], truth.data[y, x]
    nearest = KDTree(colours).query(colours, k=[min(2, len(colours))])[1][:, 0]
    colour_gap = np.abs(colours - colours[nearest]).mean(axis=1)
    spectral_gap = np.abs(spectra - spectra[nearest]).mean(axis=1)
    first = int(np.argmax(spectral_gap - 3 * colour_gap))
    names = {"one pixel": first, "another of like colour": nearest[first]}
    return {name: (int(x[at]), int(y[at])) for name, at in names.items()}


def process_figure(wavelengths: Floats, priors: Floats, posteriors: Floats) -> Figure:
    """Show the prior and posterior means, (processes, bands), of some Gaussian processes."""
    figure = Figure(figsize=(12, 3.1), layout="constrained")
    axes = figure.subplots(1, len(priors), sharey=True, squeeze=False)[0]
    for ax, prior, posterior in zip(axes, priors, posteriors, strict=True):
        for mean, style, label in ((prior, "--", "prior"), (posterior, "-", "posterior")):
            ax.plot(wavelengths, mean / (np.linalg.norm(mean) or 1), style, label=label)
        ax.set_xlabel("wavelength (nm)")
    axes[0].set_ylabel("mean, scaled to unit length")
    axes[0].legend(frameon=False)
    figure.suptitle("Four Gaussian processes of the largest cluster")
    return figure
