"""Scoring a folder of video frames against a folder of true ones."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import PathLike, Progress, no_progress
from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.evaluation._metrics import Tally
from bandlift.evaluation._scoring import METRICS, Comparison, compare, summarise
from bandlift.formats._names import images_in
from bandlift.formats.cubes import cubes_in
from bandlift.formats.frames._saved import open_series
from bandlift.sensors._illuminant import Illuminant


def score_frames(
    estimate: PathLike,
    truth: PathLike,
    mask: ArrayLike | PathLike | None = None,
    *,
    peak: float | None = None,
    illuminant: str | Illuminant = "D65",
    wavelengths: ArrayLike | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Score two folders of cubes, or time series.

    Frames are paired by name if every estimate has a truth of its name, and otherwise in order.

    Args:
        estimate: The restored frames.
        truth: The measured frames.
        mask: As for `score`, or a folder with a picture for each true frame, in the same order.
        peak: As for `score`, like `illuminant` and `wavelengths`.
        progress: Called with the frames done and the frames in all.

    Returns:
        As `score`, over all the frames' values together. ``frames`` lists each frame's own
        metrics, on the same peak.
    """
    pairs, notes = _paired(Path(estimate), Path(truth))
    masks = _masks(mask, Path(truth))
    parts = []
    for estimated, actual in pairs:
        cubes, own_mask = (estimated.open(), actual.open()), masks.get(actual.name, mask)
        parts.append(compare(*cubes, own_mask, peak, illuminant, wavelengths))
        progress(len(parts), len(pairs))
    notes += dict.fromkeys(note for part in parts for note in part.notes)
    grid = np.unique(np.concatenate([part.wavelengths for part in parts]))
    has_std = all(part.has_std for part in parts)
    pooled = Comparison(sum((part.sums for part in parts), Tally()), grid, has_std, tuple(notes))
    result = summarise(pooled, peak)
    frames = []
    for (estimated, actual), part in zip(pairs, parts, strict=True):
        own = summarise(part, result["peak"]) if part.sums.values else {}
        metrics = {name: None if result[name] is None else own.get(name) for name in METRICS}
        frames.append({"estimate": estimated.name, "truth": actual.name} | metrics)
    return result | {"frames": frames}


def _paired(estimate: Path, truth: Path) -> tuple[list[tuple["_Frame", "_Frame"]], list[str]]:
    estimates, truths = _frames(estimate), _frames(truth)
    by_name = {path.stem: path for path in truths}
    counts = f"{estimate} has {len(estimates)} frames and {truth} has {len(truths)}"
    if len(by_name) == len(truths) and all(path.stem in by_name for path in estimates):
        notes = [f"{counts}. Those of the same name are scored."] * (len(estimates) != len(truths))
        return [(path, by_name[path.stem]) for path in estimates], notes
    if len(estimates) != len(truths):
        raise InputError(f"{counts}, and their names differ. Name each frame as its truth.")
    notes = ["The frames' names differ, so they are paired in order."]
    return list(zip(estimates, truths, strict=True)), notes


def _masks(mask: ArrayLike | PathLike | None, truth: Path) -> dict[str, Path]:
    """Return each true frame's own mask, if the mask is a folder."""
    if not isinstance(mask, str | os.PathLike) or not Path(mask).is_dir():
        return {}
    frames, lossy = _frames(truth), (".jpg", ".jpeg")
    pictures = [path for path in images_in(Path(mask)) if path.suffix.lower() not in lossy]
    if len(frames) != len(pictures):
        raise InputError(
            f"{mask} has {len(pictures)} pictures and {truth} has {len(frames)} frames. "
            "Give one mask for each frame, or one picture for them all."
        )
    return dict(zip((frame.name for frame in frames), pictures, strict=True))


class _Frame(NamedTuple):
    """A cube in a folder, or a time point of a series."""

    name: str
    stem: str
    open: Callable[[], Path | Cube]


def _frames(clip: Path) -> list[_Frame]:
    if clip.exists() and (series := open_series(clip)):
        names = [f"frame_{index:05d}" for index in range(len(series.own))]
        return [_Frame(name, name, partial(series.read, n)) for n, name in enumerate(names)]
    cubes = cubes_in(clip) if clip.is_dir() else []
    if not cubes:
        raise InputError(
            f"{clip} is not a folder of cubes. Give two cubes, two time series, or two folders "
            "that have a cube for each frame."
        )
    return [_Frame(path.name, path.stem, partial(Path, path)) for path in cubes]
