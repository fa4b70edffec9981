"""A cube as images: maps of one number a pixel, and its true or labelled false colours.

Each is made strip by strip and may be binned, so that a cube on disk may be larger than memory.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._caveats import caveat
from bandlift._levels import CubeSource, finite, white_level
from bandlift._strips import combine_blocks, row_spans
from bandlift._wavelengths import fill_gaps
from bandlift.analysis._colour import check_true_colour, illuminant_for_lab
from bandlift.cube import nearest_band
from bandlift.errors import InputError
from bandlift.evaluation._scoring import compared_rows, comparison_grid
from bandlift.formats._sensors import CameraSource, IlluminantSource
from bandlift.photo._forward import colour_bands, cube_matrix, has_true_colour
from bandlift.sensors._colorimetry import XYZ_TO_SRGB, encode_srgb, srgb_matrix, xyz_matrix
from bandlift.sensors._illuminant import Illuminant, standard_illuminant
from bandlift.sensors._matrix import own_illuminant

ILLUMINANTS = {
    "D65": "Daylight (D65)",
    "D50": "Warm daylight (D50)",
    "A": "Tungsten (A)",
    "FL2": "Fluorescent (FL2)",
    "FL11": "Triband fluorescent (FL11)",
    "LED-B3": "White LED (LED-B3)",
    "LED-RGB1": "RGB LED (LED-RGB1)",
}


def strip_spans(source: CubeSource, binning: int = 1) -> list[slice]:
    """Return the rows of each strip from top to bottom, so that no bin is split."""
    rows, columns, bands = source.shape
    return row_spans(rows, columns * bands, multiple=binning)


def binning_for(source: CubeSource, pixels: int) -> int:
    """Return the least binning that leaves no more than this many pixels."""
    rows, columns, _ = source.shape
    binning = max(1, math.isqrt(rows * columns // pixels))
    while math.ceil(rows / binning) * math.ceil(columns / binning) > pixels:
        binning += 1
    return binning


def binned(values: Array, binning: int) -> Floats:
    """Return the float32 mean of the finite values in each block, or NaN if it has none."""
    if binning == 1:
        return finite(values)
    floats = np.asarray(values, dtype=np.float32)
    valid = np.isfinite(floats)
    if valid.all():
        valid = np.ones(floats.shape[:2] + (1,) * (floats.ndim - 2), dtype=bool)
    else:
        floats = np.where(valid, floats, 0)
    counts = combine_blocks(valid.astype(np.float32), binning, np.add)
    with np.errstate(invalid="ignore", over="ignore"):
        return finite(combine_blocks(floats, binning, np.add) / counts)


def pixel_map(source: CubeSource, measure: Callable[[slice], Array], binning: int = 1) -> Floats:
    """Return `measure` of every strip's rows, binned and joined into one image."""
    return np.concatenate([binned(measure(rows), binning) for rows in strip_spans(source, binning)])


def quantity_name(source: CubeSource) -> str:
    """Return what an axis calls the cube's values."""
    quantity = str(source.metadata.get("quantity"))
    if quantity not in ("reflectance", "radiance"):
        return "Value"
    is_relative = source.metadata.get("scale") == "relative"
    return f"Relative {quantity}" if is_relative else quantity.capitalize()


def band_maps(cube: CubeSource, wavelengths: Sequence[float], binning: int = 1) -> Floats:
    """Return the bands nearest to these wavelengths, (rows, columns, wavelengths)."""
    bands = [nearest_band(cube.wavelengths, wavelength) for wavelength in wavelengths]
    return pixel_map(cube, lambda rows: cube.window(rows).data[..., bands], binning)


def uncertainty_map(cube: CubeSource, binning: int = 1) -> Floats:
    """Return each pixel's `std`, as a root mean square over the bands: its expected RMSE."""

    def measure(rows: slice) -> Floats:
        std = cube.window(rows).std
        if std is None:
            raise InputError(
                "The cube has no error bars, so there is no uncertainty to map. "
                "Recover it again with std, and keep its companion files beside it."
            )
        return root_mean_square(std)

    return pixel_map(cube, measure, binning)


def error_map(cube: CubeSource, reference: CubeSource, binning: int = 1) -> Floats:
    """Return each pixel's RMSE against a reference, over the bands that `score` compares."""
    names = [getattr(cube, "name", "the cube"), getattr(reference, "name", "the reference")]
    grid = comparison_grid(cube, reference, names)

    def measure(rows: slice) -> Floats:
        first, second = (finite(compared_rows(c, rows, grid).data) for c in (cube, reference))
        return root_mean_square(first - second)

    return pixel_map(cube, measure, binning)


def root_mean_square(values: Array) -> Floats:
    """Return the root mean square of the finite values on the last axis."""
    valid = np.isfinite(values)
    kept = values if valid.all() else np.where(valid, values, 0)
    total = np.einsum("...b,...b->...", kept, kept, dtype=np.float64)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.sqrt(total / np.count_nonzero(valid, axis=-1)), dtype=np.float32)


def false_colour_label(cube: CubeSource) -> str | None:
    """Return which bands stand for red, green and blue, or None for a true-colour picture."""
    if has_true_colour(cube):
        return None
    red, green, blue = cube.wavelengths[_false_bands(cube)]
    return f"False colour: R {red:g} nm, G {green:g} nm, B {blue:g} nm"


def picture(
    cube: CubeSource,
    illuminant: IlluminantSource | None = None,
    camera: CameraSource | None = None,
    *,
    ir_cut: float | None = None,
    binning: int = 1,
) -> Floats:
    """Return encoded sRGB in 0-1, (rows, columns, 3), for any cube of any size.

    This is `bandlift.render` with binning, and with a dim cube of unknown units brightened. A cube
    with no true colour gives the one of `false_colour_label`.
    """
    is_false = camera is None and not has_true_colour(cube)
    if illuminant is not None and camera is None:
        check_true_colour(cube, "Relighting")
    matrix = None if is_false else cube_matrix(cube, camera, illuminant, ir_cut, is_picture=True)
    white = white_level(cube)
    for doubt in () if is_false else colour_bands(cube).caveats:
        caveat(doubt)

    def colours(rows: slice) -> Floats:
        spectra = fill_gaps(binned(cube.window(rows).data, binning)) / np.float32(white)
        linear = spectra[..., _false_bands(cube)] if matrix is None else spectra @ matrix.T
        return encode_srgb(linear)

    return np.concatenate([colours(rows) for rows in strip_spans(cube, binning)])


def illuminant_choices(cubes: Sequence[CubeSource]) -> dict[str, Illuminant]:
    """Return the page's illuminants by their captions, starting with the cubes' own."""
    choices: dict[str, Illuminant] = {}
    for own in (own_illuminant(cube.metadata) for cube in cubes):
        choices.setdefault(ILLUMINANTS.get(own.name, f"As photographed ({own.name})"), own)
    return choices | {caption: standard_illuminant(name) for name, caption in ILLUMINANTS.items()}


def lighting_matrices(cube: CubeSource, illuminants: dict[str, Illuminant]) -> dict[str, Any]:
    """Return (3, bands) matrices to linear sRGB: `fixed`, or a pair for each illuminant.

    A cube that has CIELAB also gets one to XYZ over the illuminant's white.
    """
    grid = cube.wavelengths
    if not has_true_colour(cube):
        chosen = np.arange(len(grid)) == np.array(_false_bands(cube))[:, None]
        return {"fixed": chosen.astype(int).tolist(), "label": false_colour_label(cube)}
    if cube.metadata.get("quantity") == "radiance":
        matrix = cube_matrix(cube, is_picture=True).astype(float)
        return {"fixed": _rounded(matrix), "label": "Radiance, under the scene's own light"}
    has_lab = illuminant_for_lab(cube, None) is not None
    grid, fill, _ = colour_bands(cube)

    def under(illuminant: Illuminant) -> dict[str, Any]:
        to_xyz = xyz_matrix(illuminant, grid)
        cast = XYZ_TO_SRGB @ to_xyz
        return {
            "balanced": _rounded(srgb_matrix(illuminant, grid) @ fill),
            "cast": _rounded(cast / cast.sum(axis=1).max() @ fill),
            "xyz": _rounded(to_xyz / to_xyz.sum(axis=1)[:, None] @ fill) if has_lab else None,
        }

    return {"illuminants": {caption: under(each) for caption, each in illuminants.items()}}


def _false_bands(cube: CubeSource) -> list[int]:
    """The middles of the long, medium and short thirds, as the very ends are often noise."""
    return [len(cube.wavelengths) * sixths // 6 for sixths in (5, 3, 1)]


def _rounded(matrix: Floats) -> Any:
    return matrix.round(7).tolist()
