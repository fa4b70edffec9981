"""An sRGB animation of restored frames."""

from collections.abc import Sequence
from math import ceil

import cv2
import numpy as np

from bandlift._aliases import Bytes, Floats, PathLike
from bandlift.cube import Cube
from bandlift.formats._pictures import write_animation
from bandlift.formats.cubes import read_cube
from bandlift.sensors._colorimetry import encode_srgb, srgb_matrix, visible_share
from bandlift.sensors._illuminant import standard_illuminant

MOST_FRAMES = 240
WIDEST = 480

_LEAST_VISIBLE = 0.5  # bands that cover less of the visible range are shown in false colour


def write_preview(
    cubes: Sequence[PathLike], path: PathLike, *, fps: float = 10, overwrite: bool = False
) -> None:
    """Write a GIF or WebP of cube files, at most `WIDEST` pixels across and `MOST_FRAMES` long.

    Raw counts are balanced on the brightest parts of the clip. Bands that miss most of the
    visible range are shown in false colour, with the longest wavelengths red.
    """
    step = ceil(len(cubes) / MOST_FRAMES)
    first = read_cube(cubes[0])
    matrix = _colour_matrix(first.wavelengths)
    if first.metadata.get("quantity") != "reflectance":
        spread = cubes[:: ceil(len(cubes) / 4)]
        whites = np.max([np.quantile(_shrunk(read_cube(c)), 0.99, (0, 1)) for c in spread], axis=0)
        matrix = matrix * 0.9 / np.where(whites > 0, whites, 1)

    pictures = (preview_picture(read_cube(cube), matrix) for cube in cubes[::step])
    write_animation(pictures, path, fps=fps / step, overwrite=overwrite)


def preview_picture(cube: Cube, matrix: Floats | None = None) -> Bytes:
    """Return a cube's sRGB picture, at most `WIDEST` pixels across. `matrix` gives its colours."""
    matrix = _colour_matrix(cube.wavelengths) if matrix is None else matrix
    colours = encode_srgb(_shrunk(cube) @ matrix.T.astype(np.float32))
    return np.asarray(np.rint(255 * colours), np.uint8)


def _colour_matrix(wavelengths: Floats) -> Floats:
    if len(wavelengths) >= 3 and visible_share(wavelengths) > _LEAST_VISIBLE:
        return srgb_matrix(standard_illuminant("D65"), wavelengths)
    nearness = -np.abs(np.linspace(0, 1, len(wavelengths)) - np.array([[1], [0.5], [0]]))
    weights = np.exp(8 * nearness)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _shrunk(cube: Cube) -> Floats:
    rows, columns, _ = cube.shape
    scale = min(WIDEST / max(rows, columns), 1)
    size = (ceil(columns * scale), ceil(rows * scale))
    planes = np.moveaxis(np.nan_to_num(cube.data).astype(np.float32), 2, 0)
    return np.stack([cv2.resize(p, size, interpolation=cv2.INTER_AREA) for p in planes], axis=2)
