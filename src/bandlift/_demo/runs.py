"""Running the demonstration. Each run fills a folder, and returns the lines to print."""

from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.cluster.vq import kmeans, vq

from bandlift._aliases import Floats, Progress, no_progress
from bandlift._demo import scenes
from bandlift._demo.scenes import CAMERA, hand_held
from bandlift._levels import CubeSource
from bandlift.batch._photo_file import recover_file
from bandlift.calibration._capture import Capture
from bandlift.calibration._spots import Spots
from bandlift.cube import Cube
from bandlift.evaluation import _metrics as metrics
from bandlift.formats._output import check_distinct, check_vacant
from bandlift.formats._pictures import write_figure, write_picture
from bandlift.formats.cubes import check_output, open_cube, read_cube, write_cube
from bandlift.models._base import Model
from bandlift.photo._forward import render, simulate
from bandlift.photo._recovery import recover
from bandlift.photo._suggestions import suggest_spots
from bandlift.reduction import Reduction
from bandlift.video.restoration import restore
from bandlift.video.schedule import Schedule
from bandlift.video.simulation import compose, thin
from bandlift.viewer._figures import plot_picture, plot_spectrum
from bandlift.viewer._page import view

Lines = list[tuple[str, str]]
Points = list[tuple[str, tuple[int, int]]]

_PATCHES = ("moderate red", "green", "purplish blue", "yellow")
_CYCLE, _FRAMES = 6, 12


def check_folder(folder: Path, photo: Path | None, overwrite: bool) -> None:
    """Refuse, before any work, to replace results or the user's own photo."""
    names = ["photo.png", "photo.html"]
    names += [] if photo else ["photo.jpg", "ladder.png", "video.png", "video.html"]
    check_distinct([folder / name for name in names], [photo] if photo else [])
    for name in names:
        check_vacant(folder / name, overwrite=overwrite)
    for name in ["photo.hdr"] + ([] if photo else ["truth.hdr"]):
        check_output(folder / name, overwrite=overwrite)


def composed_photo(folder: Path, overwrite: bool) -> Lines:
    """Photograph a known scene as an ordinary JPEG, recover it, and score the result."""
    truth = scenes.balls()
    write_cube(truth, folder / "truth.hdr", overwrite=overwrite)
    write_picture(render(truth), folder / "photo.jpg", overwrite=overwrite)
    path = recover(folder / "photo.jpg", std=True, out=folder / "photo.hdr", overwrite=overwrite)
    cube = read_cube(path)
    points = [(patch, scenes.ball_centre(patch)) for patch in _PATCHES]
    figure = photo_figure(cube, points, truth)
    write_figure(figure, folder / "photo.png", overwrite=overwrite)
    view(path, truth=folder / "truth.hdr", out=folder / "photo.html", overwrite=overwrite)
    return [
        ("A JPEG of 24 measured paints, to 31 bands", ""),
        ("  RMSE, on a scale of 0-255", f"{metrics.rmse(cube, truth, scale=255):.2f}"),
        ("  Spectral angle (SAM)", f"{metrics.sam(cube, truth):.2f} degrees"),
        ("  Values inside their 90% interval", f"{metrics.coverage(cube, truth):.0%}"),
    ]


def composed_ladder(folder: Path, overwrite: bool) -> Lines:
    """Recover the same scene from a raw photo, alone and with each kind of evidence."""
    truth = scenes.balls()
    cubes = ladder(truth)
    write_figure(ladder_figure(cubes, truth), folder / "ladder.png", overwrite=overwrite)
    lines = [(f"  {name}", f"{255 * metrics.rmse(c, truth):.2f}") for name, c in cubes.items()]
    return [("The same paints by a known camera: RMSE", ""), *lines]


def own_photo(
    photo: Path, folder: Path, overwrite: bool, progress: Progress = no_progress
) -> tuple[Lines, tuple[str, ...]]:
    """Recover the user's photo. With no truth, give the expected error, and any remarks."""
    path = folder / "photo.hdr"
    report = recover_file(photo, path, overwrite=overwrite, progress=progress)
    with open_cube(path) as cube:
        rows, columns, bands = cube.shape
        step = max(1, max(rows, columns) // 64)
        lattice = slice(None, None, step)
        sample = cube.window(lattice, lattice)
        places = [(step * x, step * y) for x, y in _typical_pixels(sample.data, 4)]
        points = [(f"x {x}, y {y}", (x, y)) for x, y in places]
        write_figure(photo_figure(cube, points), folder / "photo.png", overwrite=overwrite)
        assumed = "{camera} under {illuminant}".format(**cube.metadata)
    view(path, out=folder / "photo.html", overwrite=overwrite)
    return [
        (f"{photo.name}, {columns} x {rows} pixels, to {bands} bands", ""),
        ("  Assumed", assumed),
        (
            "  Expected RMSE, on a scale of 0-255",
            f"{255 * np.sqrt(np.nanmean(np.asarray(sample.std) ** 2)):.1f}",
        ),
    ], report.remarks


def _typical_pixels(spectra: Floats, count: int) -> list[tuple[int, int]]:
    """Return the (x, y) of a pixel at the middle of each of a picture's main colours."""
    spectra = np.nan_to_num(spectra)
    level = spectra.mean(axis=2)
    ys, xs = np.nonzero(level >= level.mean() / 2)  # the colour of black is noise
    shapes = spectra[ys, xs] / level[ys, xs, None].clip(1e-6)
    centres = kmeans(shapes, min(count, len(shapes)), iter=3, seed=0)[0]
    return [(int(xs[n]), int(ys[n])) for n in np.resize(vq(centres, shapes)[0], count)]


def composed_video(folder: Path, overwrite: bool, progress: Progress = no_progress) -> Lines:
    """Thin a moving clip to five bands a frame, restore it, and score the moving pixels."""
    stills = (scenes.mosaic(seed).resampled(scenes.GRID[1:]) for seed in (1, 2))
    clip = compose(next(stills), next(stills), _FRAMES, speed=4)
    frames = list(thin(clip, Schedule.interleaved(clip.wavelengths, _CYCLE), noise=1 / 255))
    restored = []
    for cube in restore(frames, std=True):
        restored.append(cube)
        progress(len(restored), _FRAMES)

    def stale(index: int) -> Cube:
        recent = frames[index + 1 - _CYCLE : index + 1]
        return Cube(np.dstack([f.data for f in recent]), np.hstack([f.wavelengths for f in recent]))

    truths = list(clip)
    figure = Figure(figsize=(12, 3.4), dpi=110, layout="constrained")
    shown = {
        "Each band as last measured": stale(_FRAMES - 1),
        "Restored": cube,
        "Truth": truths[-1],
    }
    for ax, (title, frame) in zip(figure.subplots(1, 3), shown.items(), strict=True):
        plot_picture(frame, ax).set_title(title)
    write_figure(figure, folder / "video.png", overwrite=overwrite)
    view(restored, truth=truths, names=["Restored"], out=folder / "video.html", overwrite=overwrite)

    def error(estimate: Callable[[int], Cube]) -> float:
        times = range(_CYCLE, _FRAMES)  # once every band has been measured
        return 255 * fmean(metrics.rmse(estimate(t), truths[t], mask=clip.moving(t)) for t in times)

    return [
        ("A moving clip of 5 bands a frame, to 30", ""),
        ("  RMSE on moving pixels", f"{error(restored.__getitem__):.2f}"),
        ("  The same, from each band as last measured", f"{error(stale):.2f}"),
    ]


# What each kind of evidence buys, on one scene whose spectra are known.


_NOISE, _SPOTS, _SPOT_SIZE, _BINNING = 0.001, 12, 3, 16


def ladder(scene: Cube, model: Model | None = None) -> dict[str, Cube]:
    """Photograph a scene in daylight, and recover it alone and with each kind of evidence.

    The second photo, under tungsten, is moved by a few pixels and unevenly lit.
    """
    photo = simulate(scene, CAMERA, "D65", noise=_NOISE)
    first = Capture(photo)
    second = Capture(hand_held(simulate(scene, CAMERA, "A", noise=_NOISE, seed=1)), illuminant="A")
    places = suggest_spots(photo, _SPOTS, size=_SPOT_SIZE, camera=CAMERA, model=model)
    reach = _SPOT_SIZE // 2
    squares = [scene.data[y - reach : y + reach + 1, x - reach : x + reach + 1] for x, y in places]
    spots = Spots(places, np.mean(squares, axis=(1, 2)), scene.wavelengths, size=_SPOT_SIZE)
    coarse = Reduction(binning=_BINNING).apply(scene)

    def recovered(*captures: Capture, **evidence: Any) -> Cube:
        return recover(captures, out=None, camera=CAMERA, model=model, std=True, **evidence)

    return {
        "A photo": recovered(first),
        "With a second lamp": recovered(first, second),
        f"With {_SPOTS} spots": recovered(first, spots=spots),
        f"With a cube at 1/{_BINNING} size": recovered(first, coarse=coarse),
    }


# Figures


def photo_figure(cube: CubeSource, points: Points, truth: Cube | None = None) -> Figure:
    """Draw a recovered photo beside the spectra of four points, with their error bands."""
    figure = Figure(figsize=(12, 4.6), dpi=110, layout="constrained")
    axes = figure.subplot_mosaic("PAB;PCD", width_ratios=(2.1, 1, 1))
    picture = plot_picture(cube, axes["P"])
    picture.set_title("The photo: three numbers a pixel")
    for number, key, (name, point) in zip("1234", "ABCD", points, strict=True):
        ax = plot_spectrum(cube, point, axes[key], truth=truth)
        badge = {"boxstyle": "circle", "facecolor": "0.15", "edgecolor": "white"}
        picture.annotate(number, point, ha="center", va="center", color="white", bbox=badge)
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
    plot_picture(truth, first).set_title("The scene\n", fontsize="medium")
    errors = [255 * np.sqrt(np.mean((c.data - truth.data) ** 2, axis=2)) for c in cubes.values()]
    limit = np.quantile(errors[0], 0.98)
    for ax, name, error in zip(axes, cubes, errors, strict=True):
        image = ax.imshow(error, cmap="magma", vmin=0, vmax=limit)
        ax.set_title(f"{name}\nRMSE {np.sqrt(np.mean(error**2)):.1f}", fontsize="medium")
        ax.set_axis_off()
    figure.colorbar(image, ax=axes, shrink=0.8, pad=0.01, label="Error, 0-255")
    return figure
