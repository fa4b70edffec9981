"""Running the demonstration. Each run fills a folder, and returns the lines to print."""

from pathlib import Path

import numpy as np

from bandlift._aliases import Floats, Progress, no_progress
from bandlift._demo import figures, scenes
from bandlift._demo.ladder import ladder
from bandlift.batch._photo_file import recover_file
from bandlift.cube import Cube
from bandlift.evaluation import _metrics as metrics
from bandlift.formats._output import check_distinct, check_vacant
from bandlift.formats._pictures import write_figure, write_picture
from bandlift.formats.cubes import check_output, open_cube, read_cube, write_cube
from bandlift.photo._forward import render
from bandlift.photo._recovery import recover
from bandlift.video.restoration import restore
from bandlift.video.schedule import Schedule
from bandlift.video.simulation import compose, thin
from bandlift.viewer._page import view

Lines = list[tuple[str, str]]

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
    figure = figures.photo_figure(cube, points, truth)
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
    write_figure(figures.ladder_figure(cubes, truth), folder / "ladder.png", overwrite=overwrite)
    errors = {name: metrics.rmse(cube, truth, scale=255) for name, cube in cubes.items()}
    return [
        ("The same paints by a known camera: RMSE", ""),
        *((f"  {name}", f"{error:.2f}") for name, error in errors.items()),
    ]


def own_photo(
    photo: Path, folder: Path, overwrite: bool, progress: Progress = no_progress
) -> tuple[Lines, tuple[str, ...]]:
    """Recover the user's photo. With no truth, give the expected error, and any remarks."""
    path = folder / "photo.hdr"
    report = recover_file(photo, path, overwrite=overwrite, progress=progress)
    with open_cube(path) as cube:
        rows, columns, bands = cube.shape
        step = max(1, max(rows, columns) // 64)
        sample = [
            cube.window(slice(y, y + 1), slice(None, None, step)) for y in range(0, rows, step)
        ]
        spectra = np.concatenate([row.data for row in sample])
        std = np.concatenate([row.std for row in sample if row.std is not None])
        places = [(step * x, step * y) for x, y in _unlike_pixels(spectra, 4)]
        points = [(f"x {x}, y {y}", (x, y)) for x, y in places]
        write_figure(figures.photo_figure(cube, points), folder / "photo.png", overwrite=overwrite)
        assumed = "{camera} under {illuminant}".format(**cube.metadata)
    view(path, out=folder / "photo.html", overwrite=overwrite)
    return [
        (f"{photo.name}, {columns} x {rows} pixels, to {bands} bands", ""),
        ("  Assumed", assumed),
        ("  Expected RMSE, on a scale of 0-255", f"{255 * np.sqrt(np.nanmean(std**2)):.1f}"),
    ], report.remarks


def _unlike_pixels(spectra: Floats, count: int) -> list[tuple[int, int]]:
    """Return the (x, y) of pixels whose spectra differ most from the mean and from each other."""
    shapes = spectra / (spectra.mean(axis=2, keepdims=True) + 0.1)
    known = np.isfinite(shapes).all(axis=2)
    shapes = np.nan_to_num(shapes)
    distance = np.where(known, np.linalg.norm(shapes - shapes.mean(axis=(0, 1)), axis=2), -np.inf)
    # A pixel unlike its neighbours is a speck or an edge's colour fringe, and no material.
    steps = [np.linalg.norm(shapes - np.roll(shapes, 1, axis), axis=2) for axis in (0, 1)]
    lightness = shapes.mean(axis=2) + 1e-3  # the colour of black is noise
    chosen = []
    for _ in range(count):
        y, x = divmod(int(np.argmax((distance - sum(steps)) * lightness)), distance.shape[1])
        chosen.append((x, y))
        distance = np.minimum(distance, np.linalg.norm(shapes - shapes[y, x], axis=2))
    return chosen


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
    figure = figures.video_figure(restored[-1], truths[-1], stale(_FRAMES - 1))
    write_figure(figure, folder / "video.png", overwrite=overwrite)
    view(restored, truth=truths, names=["Restored"], out=folder / "video.html", overwrite=overwrite)
    errors = [
        [
            metrics.rmse(c, truths[t], mask=clip.moving(t), scale=255)
            for c in (restored[t], stale(t))
        ]
        for t in range(_CYCLE, _FRAMES)
    ]
    ours, unrestored = np.mean(errors, axis=0)
    return [
        ("A moving clip of 5 bands a frame, to 30", ""),
        ("  RMSE on moving pixels", f"{ours:.2f}"),
        ("  The same, from each band as last measured", f"{unrestored:.2f}"),
    ]
