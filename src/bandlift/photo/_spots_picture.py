"""Suggested spots, numbered on their photo."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke

from bandlift._aliases import Array, Floats
from bandlift._levels import upper_level
from bandlift.calibration._sampling import Shrunk
from bandlift.sensors._colorimetry import encode_srgb

_INCHES, _DOTS = 10, 130
_OFFSET = 13  # points from a spot to its number


def spots_figure(photo: Shrunk, places: Array, size: int, names: Sequence[str]) -> Figure:
    """Return the photo with a ring and a name at each place, and the square that is measured."""
    rows, columns = (side * photo.block for side in photo.pixels.shape[:2])
    inches = _INCHES * np.array([columns, rows]) / max(rows, columns)
    figure = Figure(figsize=tuple(inches.clip(1)), dpi=_DOTS)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    axes.imshow(_shown(photo.pixels), extent=(0, columns, rows, 0))
    style: dict[str, Any] = {
        "color": "white",
        "path_effects": [withStroke(linewidth=3, foreground="black")],
    }
    for name, (x, y) in zip(names, places.tolist(), strict=True):
        left, top = x - size // 2, y - size // 2
        centre = left + size / 2, top + size / 2
        axes.add_patch(Rectangle((left, top), size, size, fill=False, linewidth=0.8, **style))
        axes.plot(
            *centre, "o", markersize=20, fillstyle="none", scalex=False, scaley=False, **style
        )
        # A name goes on the side that faces the middle, so that it stays within the picture.
        offset = _OFFSET if x < columns / 2 else -_OFFSET, -_OFFSET if y < rows / 2 else _OFFSET
        axes.annotate(
            name, centre, offset, textcoords="offset points", ha="center", va="center", **style
        ).set(fontsize=13, fontweight="bold")
    return figure


def _shown(pixels: Floats) -> Floats:
    """Return the first three channels as a picture, or with fewer the first as grey."""
    colours = np.nan_to_num(pixels[..., [0, 1, 2] if pixels.shape[2] >= 3 else [0, 0, 0]])
    return encode_srgb((colours / upper_level(colours)).clip(0, 1))
