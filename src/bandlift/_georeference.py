"""Keeping a cube's place on the map right when it is cropped or binned."""

import re
from typing import Any

import numpy as np

_RASTER_TYPE_KEY, _PIXEL_IS_POINT = 1025, 2


def moved_georeference(metadata: dict[str, Any], x: int, y: int, binning: int) -> dict[str, Any]:
    """Return metadata for a cube that now starts at (x, y), with pixels `binning` times as wide."""
    moved = dict(metadata)
    for key, move in (("map_info", _map_info), ("geotiff", _geotiff)):
        if key in moved:
            try:
                moved[key] = move(moved[key], np.array([x, y], dtype=float), binning)
            except (ValueError, TypeError, AttributeError):
                del moved[key]  # No place is better than a wrong one.
    return moved


def _map_info(text: str, corner: Any, binning: int) -> str:
    """ENVI ties a pixel, counted from 1, to the map, and then gives the size of a pixel.

    The crop moves the point on the map and not the pixel, as GDAL misplaces a rotated cube that is
    tied at any other pixel than the first. The arithmetic is GDAL's.
    """
    words = [word.strip() for word in text.split(",")]
    column, row, east, north, width, height = map(float, words[1:7])
    rotation = re.search(r"rotation\s*=([^,]*)", text, re.IGNORECASE)
    degrees = float(rotation[1]) if rotation else 0.0
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    turn = np.eye(2) if abs(degrees) == 180 else np.array([[cosine, sine], [sine, -cosine]])
    point = [east, north] + [width, height] * (turn @ corner)
    pixel = (np.array([column, row]) - 1) / binning + 1
    words[1:7] = map(str, [*pixel, *point, width * binning, height * binning])
    return ", ".join(words)


def _geotiff(tags: dict[str, Any], corner: Any, binning: int) -> dict[str, Any]:
    tags = dict(tags)
    keys = np.reshape(tags.get("keys", []), (-1, 4))[1:]
    if np.any((keys[:, 0] == _RASTER_TYPE_KEY) & (keys[:, 3] == _PIXEL_IS_POINT)):
        corner = corner + (binning - 1) / 2
    if "tie_points" in tags:
        points = np.array(tags["tie_points"], dtype=float).reshape(-1, 6)
        points[:, :2] = (points[:, :2] - corner) / binning
        tags["tie_points"] = points.ravel().tolist()
    if "pixel_scale" in tags:
        tags["pixel_scale"] = np.multiply(tags["pixel_scale"], (binning, binning, 1)).tolist()
    if "transformation" in tags:
        to_old = np.diag([binning, binning, 1.0, 1.0])
        to_old[:2, 3] = corner
        tags["transformation"] = (
            (np.reshape(tags["transformation"], (4, 4)) @ to_old).ravel().tolist()
        )
    return tags
