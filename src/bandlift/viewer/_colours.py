"""A cube's colours: true where it spans the visible range, and labelled false ones elsewhere."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bandlift._aliases import Floats
from bandlift._caveats import caveat
from bandlift._levels import CubeSource, white_level
from bandlift._wavelengths import fill_gaps
from bandlift.analysis._colour import check_true_colour, illuminant_for_lab
from bandlift.formats._cameras import CameraSource
from bandlift.formats._illuminants import IlluminantSource
from bandlift.photo._forward import colour_bands, cube_matrix, has_true_colour
from bandlift.sensors._colorimetry import (
    XYZ_TO_SRGB,
    encode_srgb,
    srgb_matrix,
    xyz_matrix,
)
from bandlift.sensors._illuminant import Illuminant, standard_illuminant
from bandlift.sensors._illuminant_record import own_illuminant
from bandlift.viewer._sources import binned, strip_spans

ILLUMINANTS = {
    "D65": "Daylight (D65)",
    "D50": "Warm daylight (D50)",
    "A": "Tungsten (A)",
    "FL2": "Fluorescent (FL2)",
    "FL11": "Triband fluorescent (FL11)",
    "LED-B3": "White LED (LED-B3)",
    "LED-RGB1": "RGB LED (LED-RGB1)",
}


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
    return {
        "illuminants": {
            caption: {
                "balanced": _rounded(srgb_matrix(illuminant, grid) @ fill),
                "cast": _rounded(_with_cast(illuminant, grid) @ fill),
                "xyz": _rounded(_relative_xyz(illuminant, grid) @ fill) if has_lab else None,
            }
            for caption, illuminant in illuminants.items()
        }
    }


def _relative_xyz(illuminant: Illuminant, wavelengths: Floats) -> Floats:
    matrix = xyz_matrix(illuminant, wavelengths)
    return np.asarray(matrix / matrix.sum(axis=1, keepdims=True))


def _with_cast(illuminant: Illuminant, wavelengths: Floats) -> Floats:
    matrix = XYZ_TO_SRGB @ xyz_matrix(illuminant, wavelengths)
    return np.asarray(matrix / matrix.sum(axis=1).max())


def _false_bands(cube: CubeSource) -> list[int]:
    """The middles of the long, medium and short thirds, as the very ends are often noise."""
    return [len(cube.wavelengths) * sixths // 6 for sixths in (5, 3, 1)]


def _rounded(matrix: Floats) -> Any:
    return matrix.round(7).tolist()
