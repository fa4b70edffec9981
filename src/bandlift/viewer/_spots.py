"""The spots that a page marks: those that a cube used or set aside, and suggested ones."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import PathLike
from bandlift._caveats import caveat
from bandlift._levels import CubeSource
from bandlift.errors import InputError

if TYPE_CHECKING:
    from bandlift.photo._suggestions import SuggestedSpots

Suggested: TypeAlias = "SuggestedSpots | ArrayLike | PathLike"
Spot: TypeAlias = dict[str, Any]
"""A ``name``, a ``kind``, the ``x``, ``y`` and ``size`` in the photo, and perhaps a ``reason``."""

MOST_SPOTS = 1000


def suggested_spots(source: Suggested) -> list[Spot]:
    """Return the spots of `rank_spots`, of `suggest_spots`, or of a table of them."""
    from bandlift.calibration._spots import checked_size, read_places
    from bandlift.photo._suggestions import SuggestedSpots

    places: Any
    if isinstance(source, str | os.PathLike):
        rows = read_places(Path(source))
        places = [(row["x"], row["y"]) for row in rows]
        labels = [(str(row["name"]), checked_size(row.get("size", 1))) for row in rows]
    elif isinstance(source, SuggestedSpots):
        places, labels = source.places, [(name, source.size) for name in source.names]
    else:
        places, labels = source, []
    places = np.array(places, ndmin=2)
    if places.shape[1:] != (2,) or places.dtype.kind not in "iuf" or not np.isfinite(places).all():
        raise InputError("Give each suggested spot as two numbers, x and y.")
    if len(places) > MOST_SPOTS:
        raise InputError(f"A page marks up to {MOST_SPOTS} suggested spots, not {len(places)}.")
    labels = labels or [(str(number + 1), 1) for number in range(len(places))]
    return [
        {"name": name, "kind": "suggested", "x": int(x), "y": int(y), "size": size}
        for (name, size), (x, y) in zip(labels, np.floor(places + 0.5), strict=True)
    ]


def marked_spots(cube: CubeSource, name: str, suggested: list[Spot]) -> list[Spot]:
    """Return the cube's own spots and the suggested ones, each with a ``box`` of its pixels.

    Spots are recorded in the photo's pixels, so they follow any crop or binning since.
    """
    record = cube.metadata.get("known_spectra", {}).get("spots", {})
    spots = [s | {"kind": kind} for kind in ("used", "set_aside") for s in record.get(kind, [])]
    steps = cube.metadata.get("reductions", [])
    size = np.array(cube.shape[1::-1])
    if spots and not np.array_equal(_reduced_size(record["photo_size"], steps), size):
        caveat(
            f"The spots of {name} are not marked, as it was cut or resized with no record of how. "
            "Crop with convert or Reduction, which keep one."
        )
        return []
    marked, outside = [], []
    for spot in spots + suggested:
        corner = np.array([spot["x"], spot["y"]]) - spot["size"] // 2
        corners = np.array([corner, corner + spot["size"] - 1])
        for step in steps:
            corners = (corners - (step["crop"] or [0, 0])[:2]) // step["binning"]
        first, last = np.maximum(corners[0], 0), np.minimum(corners[1], size - 1)
        if np.all(first <= last):
            sides = np.r_[first, last - first + 1].tolist()
            box = dict(zip(("x", "y", "width", "height"), sides, strict=True))
            marked.append({key: spot.get(key) for key in ("name", "kind", "reason")} | {"box": box})
        else:
            outside.append(spot["name"])
    if outside:
        caveat(f"These spots lie outside {name}, so are not marked: {', '.join(outside)}.")
    return marked


def _reduced_size(size: ArrayLike, steps: list[dict[str, Any]]) -> ArrayLike:
    for step in steps:
        size = np.array(step["crop"][2:] if step["crop"] else size) // step["binning"]
    return size
