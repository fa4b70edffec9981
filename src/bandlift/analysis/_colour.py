"""Colour for the record: colour-managed masters, and maps of colour difference."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np

from bandlift._aliases import Floats, PathLike
from bandlift._caveats import caveat
from bandlift._levels import CubeSource, good_bands, white_level
from bandlift._strips import row_spans
from bandlift._wavelengths import describe_grid, fill_gaps
from bandlift.cube import takes_xarray
from bandlift.errors import InputError
from bandlift.formats._opening import protecting_inputs
from bandlift.formats._output import check_vacant
from bandlift.formats._pictures import master_bits, write_picture
from bandlift.formats._sensors import CameraSource, IlluminantSource, load_illuminant
from bandlift.photo._forward import (
    CubeOrFile,
    colour_bands,
    encoded_picture,
    has_true_colour,
    opened,
    without_unused_bands,
)
from bandlift.sensors._colorimetry import (
    adaptation,
    colour_difference,
    output_space,
    xyz_matrix,
    xyz_to_lab,
)
from bandlift.sensors._illuminant import Illuminant
from bandlift.sensors._matrix import own_illuminant, same_illuminant

_PIXELS_AT_ONCE = 2**13  # so that the many steps of CIEDE2000 stay in the processor's cache


def check_true_colour(cube: CubeSource, purpose: str) -> None:
    """Refuse something that needs a colour, if the cube has none."""
    if not has_true_colour(cube):
        grid = cube.wavelengths[good_bands(cube)]
        raise InputError(
            f"{purpose} needs good bands that span about 420-680 nm, at most about 50 nm apart. "
            f"The cube has {len(grid)}, over {describe_grid(grid)}."
        )


def illuminant_for_lab(cube: CubeSource, illuminant: IlluminantSource | None) -> Illuminant | None:
    """Return the chosen illuminant or else the cube's own, or None if the cube has no CIELAB."""
    if illuminant is None:
        has_lab = _is_reflectance(cube) and has_true_colour(cube)
        return own_illuminant(cube.metadata) if has_lab else None
    _check_has_lab(cube, "The cube", "CIELAB")
    return load_illuminant(illuminant)


def _is_reflectance(cube: CubeSource) -> bool:
    return cube.metadata.get("quantity") != "radiance" and white_level(cube) <= 2


def _check_has_lab(cube: CubeSource, name: str, purpose: str) -> None:
    check_true_colour(cube, purpose)
    if not _is_reflectance(cube):
        raise InputError(
            f"{name} holds radiance or counts. {purpose} needs reflectance in 0-1, so divide it by "
            "a white reference, as `bandlift convert --white` does."
        )


def lab_of(spectra: Floats, cube: CubeSource, illuminant: Illuminant) -> Floats:
    """Return CIELAB for spectra (count, bands) of a cube. It is NaN where there is no data."""
    matrix = _xyz_matrix(cube, illuminant)
    return xyz_to_lab(_xyz(spectra, matrix), matrix.sum(axis=1))


@protecting_inputs()
@takes_xarray
def write_master(
    cube: CubeOrFile,
    path: PathLike,
    *,
    space: str = "srgb",
    illuminant: IlluminantSource | None = None,
    bits: int | None = None,
    camera: CameraSource | None = None,
    ir_cut: float | None = None,
    overwrite: bool = False,
) -> float:
    """Save a cube's colours as a picture with an ICC profile.

    The colours are those of `render`: for the CIE 1931 observer, adapted by the Bradford transform
    from the illuminant's white to the white of the colour space.

    Args:
        cube: A cube, or its file.
        path: A ``.tif``, ``.png`` or ``.jpg`` file.
        space: As for `render`. ``"lab"`` needs a TIFF.
        illuminant: As for `load_illuminant`. By default the cube's own, or else D65.
        bits: 8 or 16. By default 16, except in a JPEG and in a PNG of sRGB.
        camera: As for `render`.
        ir_cut: As for `render`.
        overwrite: Whether to replace a file that exists.

    Returns:
        The share of pixels that were clipped, as too vivid or too bright for the space.

    Example:
        >>> from bandlift import Cube
        >>> grey = Cube(np.full((4, 6, 31), 0.5), range(400, 701, 10))
        >>> write_master(grey, "master.tif", space="prophoto", illuminant="D50")
        0.0
    """
    target = output_space(space)
    bits = master_bits(Path(path), target, bits)
    with opened(cube) as source:
        check_vacant(path, overwrite=overwrite)
        if camera is None:
            check_true_colour(source, "A colour picture")
        white = white_level(source)
        values, clipped = encoded_picture(source, illuminant, camera, ir_cut, target, white)
        if white != 1:
            caveat(
                f"The cube is not reflectance in 0-1, so {white:.4g} was taken for white, and the "
                "picture's lightness is relative. For true lightness, divide by a white reference."
            )
        if illuminant is not None:
            _doubt_relighting(source, load_illuminant(illuminant))
    write_picture(values, path, overwrite=overwrite, bits=bits, space=target)
    return clipped


@takes_xarray
def colour_difference_map(
    cube: CubeOrFile,
    other: CubeOrFile | None = None,
    *,
    illuminant: IlluminantSource | None = None,
    other_illuminant: IlluminantSource | None = None,
) -> Floats:
    """Return each pixel's CIEDE2000 between two cubes, or between two illuminants.

    CIELAB is relative to a perfect white under `illuminant`, for the CIE 1931 observer. Colours
    under `other_illuminant` are first adapted to that white by the Bradford transform, so a grey
    does not change. The formula is that of CIE 142-2001, with unit weights.

    Args:
        cube: Reflectance in 0-1, or its file.
        other: A second cube of the same size, in register with the first. Its bands may differ.
        illuminant: As for `load_illuminant`. By default the first cube's own, or else D65.
        other_illuminant: The illuminant of the second side, if it is not the same.

    Returns:
        float32, (rows, columns). It is NaN where either cube has no data.

    Example:
        >>> from bandlift import Cube
        >>> before = Cube(np.full((1, 1, 31), 0.18), range(400, 701, 10))
        >>> faded = Cube(before.data + 0.02, before.wavelengths)
        >>> colour_difference_map(before, faded).round(1)
        array([[2.3]], dtype=float32)
    """
    if other is None and other_illuminant is None:
        raise InputError("A colour difference needs a second cube or a second illuminant.")
    with opened(cube) as first, nullcontext(first) if other is None else opened(other) as second:
        _check_comparable(first, second)
        own = own_illuminant(first.metadata) if illuminant is None else load_illuminant(illuminant)
        changed = own if other_illuminant is None else load_illuminant(other_illuminant)
        _doubt_relighting(first, own)
        _doubt_relighting(second, changed)
        to_first = _xyz_matrix(first, own)
        to_second = _xyz_matrix(second, changed)
        white = to_first.sum(axis=1)
        to_second = adaptation(to_second.sum(axis=1), white) @ to_second

        rows, columns, bands = first.shape
        differences = np.empty((rows, columns), np.float32)
        for strip in row_spans(rows, columns * max(bands, second.shape[2])):
            spectra = first.window(strip).data
            one = _xyz(spectra, to_first)
            two = _xyz(spectra if other is None else second.window(strip).data, to_second)
            for part in row_spans(len(one), 1, values=_PIXELS_AT_ONCE):
                differences[strip].ravel()[part] = colour_difference(
                    xyz_to_lab(one[part], white), xyz_to_lab(two[part], white)
                )
    return differences


def _xyz_matrix(cube: CubeSource, illuminant: Illuminant) -> Floats:
    bands = colour_bands(cube)
    return xyz_matrix(illuminant, bands.wavelengths) @ bands.matrix


def _xyz(spectra: Floats, matrix: Floats) -> Floats:
    """Return (pixels, 3), with gaps in a spectrum bridged, and NaN for a pixel with no data."""
    spectra, matrix = without_unused_bands(spectra.reshape(-1, matrix.shape[1]), matrix)
    xyz = spectra @ matrix.T.astype(np.float32)
    gappy = np.flatnonzero(np.isnan(xyz[:, 0]))
    gappy = gappy[~np.isnan(spectra[gappy]).all(axis=1)]
    xyz[gappy] = fill_gaps(spectra[gappy]) @ matrix.T
    return xyz


def _check_comparable(first: CubeSource, second: CubeSource) -> None:
    for cube in (first,) if second is first else (first, second):
        name = getattr(cube, "name", "The cube" if cube is first else "The second cube")
        _check_has_lab(cube, name, "A colour difference")
        for doubt in colour_bands(cube).caveats:
            caveat(doubt)
        if cube.metadata.get("scale") == "relative" and second is not first:
            caveat(
                f"{name} has a relative scale, so a change of exposure counts as a change of "
                "colour. Recover both cubes with a white reference or a chart."
            )
    if first.shape[:2] != second.shape[:2]:
        sizes = " and ".join(f"{cube.shape[1]} x {cube.shape[0]}" for cube in (first, second))
        raise InputError(f"The cubes are {sizes} pixels. Align them, and crop them to one size.")


def _doubt_relighting(cube: CubeSource, illuminant: Illuminant) -> None:
    """A photo fixes colours under its own illuminant. Under another they rest on the model."""
    own = own_illuminant(cube.metadata)
    if "model_checksum" in cube.metadata and not same_illuminant(illuminant, own, cube.wavelengths):
        caveat(
            f"The spectra are estimates from a photo under {own.name}, so their colours under "
            f"{illuminant.name} are predictions. Materials that no measurement told apart still "
            "match."
        )
