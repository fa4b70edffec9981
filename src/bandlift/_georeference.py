"""A picture's place on the map: reading it, and keeping it right through a crop, bin or turn."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from bandlift._aliases import Floats

_RASTER_TYPE_KEY, _PIXEL_IS_POINT = 1025, 2
# EPSG's codes for ENVI's datums: of latitude and longitude, and before the first northern UTM zone.
_DATUMS = {
    "WGS-84": (4326, 32600),
    "North America 1983": (4269, 26900),
    "North America 1927": (4267, 26700),
}


class Georeference(NamedTuple):
    """Where a picture lies on a map.

    Attributes:
        to_map: From a pixel's (x, y, 1), whole at its centre, to the map's (east, north, 1).
        system: The coordinate system's EPSG code if that is known, or else the file's words for it.
    """

    to_map: Floats
    system: str


def georeference(metadata: dict[str, Any]) -> Georeference | None:
    """Return the place that GeoTIFF tags or ENVI's map info give, if they give one."""
    for key, read in (("geotiff", _read_geotiff), ("map_info", _read_map_info)):
        with suppress(KeyError, IndexError, ValueError, TypeError, AttributeError):
            affine, system = read(metadata[key])
            if np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:, :2]) == 2:
                return Georeference(np.vstack([affine, (0, 0, 1)]), system)
    return None


def _read_map_info(text: str) -> tuple[Floats, str]:
    words = [word.strip() for word in text.split(",")]
    column, row, east, north, width, height = map(float, words[1:7])
    steps = _turn(text) * [[width], [height]]
    origin = [east, north] + steps @ (1.5 - np.array([column, row]))
    name, *details = (word for word in (words[0], *words[7:]) if "=" not in word)
    system = ", ".join([name, *details])
    if details and (codes := _DATUMS.get(details[-1])):
        if name == "UTM":
            system = f"EPSG:{codes[1] + int(details[0]) + 100 * (details[1].lower() == 'south')}"
        elif name == "Geographic Lat/Lon":
            system = f"EPSG:{codes[0]}"
    return np.column_stack([steps, origin]), system


def _read_geotiff(tags: dict[str, Any]) -> tuple[Floats, str]:
    if "transformation" in tags:
        affine = np.reshape(tags["transformation"], (4, 4))[:2, [0, 1, 3]].astype(float)
    else:
        steps, point = np.diag(tags["pixel_scale"][:2]) * [1.0, -1.0], tags["tie_points"]
        affine = np.column_stack([steps, point[3:5] - steps @ point[:2]])
    keys = _keys(tags)
    if keys.get(_RASTER_TYPE_KEY) != _PIXEL_IS_POINT:
        affine[:, 2] += affine[:, :2].sum(axis=1) / 2
    # These keys hold a projected and a geographic system's code. 32767 is the user's own.
    code = keys.get(3072) or keys.get(2048, 32767)
    own = f"{tags.get('text', 'an unnamed system')} {tags.get('numbers', '')}".strip()
    return affine, f"EPSG:{code}" if code < 32767 else own


def _keys(tags: dict[str, Any]) -> dict[int, int]:
    return {key: value for key, _, _, value in np.reshape(tags.get("keys", []), (-1, 4))[1:]}


def _turn(map_info: str) -> Floats:
    """Return the directions on the map of a step along x and along y, as columns."""
    rotation = re.search(r"rotation\s*=([^,]*)", map_info, re.IGNORECASE)
    degrees = float(rotation[1]) if rotation else 0.0
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.eye(2) if abs(degrees) == 180 else np.array([[cosine, sine], [sine, -cosine]])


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


def turned_geotiff(tags: dict[str, Any], to_stored: Floats) -> dict[str, Any]:
    """Return the metadata of a GeoTIFF whose pixels were turned or mirrored.

    `to_stored` takes a new pixel's (x, y, 1), whole at its centre, to its place in the file.
    """
    if (place := georeference({"geotiff": tags})) is None:
        return {}
    affine, matrix = place.to_map @ to_stored, np.eye(4)
    if _keys(tags).get(_RASTER_TYPE_KEY) != _PIXEL_IS_POINT:
        affine[:, 2] -= affine[:, :2].sum(axis=1) / 2
    matrix[:2, [0, 1, 3]] = affine[:2]
    system = {name: tags[name] for name in tags if name not in ("pixel_scale", "tie_points")}
    return {"geotiff": system | {"transformation": matrix.ravel().tolist()}}


def _map_info(text: str, corner: Any, binning: int) -> str:
    """ENVI ties a pixel, counted from 1, to the map, and then gives the size of a pixel.

    The crop moves the point on the map and not the pixel, as GDAL misplaces a rotated cube that is
    tied at any other pixel than the first. The arithmetic is GDAL's.
    """
    words = [word.strip() for word in text.split(",")]
    column, row, east, north, width, height = map(float, words[1:7])
    point = [east, north] + [width, height] * (_turn(text) @ corner)
    pixel = (np.array([column, row]) - 1) / binning + 1
    words[1:7] = map(str, [*pixel, *point, width * binning, height * binning])
    return ", ".join(words)


def _geotiff(tags: dict[str, Any], corner: Any, binning: int) -> dict[str, Any]:
    tags = dict(tags)
    if _keys(tags).get(_RASTER_TYPE_KEY) == _PIXEL_IS_POINT:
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
