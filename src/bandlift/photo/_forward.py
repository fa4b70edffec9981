"""From a cube to a photo: what a camera would measure, and what a person would see."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeAlias

import numpy as np

from bandlift._aliases import Array, Floats, PathLike
from bandlift._levels import CubeSource, finite, white_level
from bandlift._strips import row_spans
from bandlift._wavelengths import fill_gaps
from bandlift.cube import Cube, takes_xarray
from bandlift.errors import InputError
from bandlift.formats._cameras import CameraSource, load_camera
from bandlift.formats._illuminants import IlluminantSource, load_illuminant
from bandlift.formats.cubes import CubeReader, open_cube
from bandlift.mosaic._frames import MosaicSource, chosen_mosaic, load_mosaic
from bandlift.sensors._colorimetry import srgb_matrix, visible_share
from bandlift.sensors._colour_spaces import CIELAB, SRGB, OutputSpace, output_space
from bandlift.sensors._illuminant import standard_illuminant
from bandlift.sensors._illuminant_record import own_illuminant, recorded_illuminant, same_illuminant
from bandlift.sensors._matrix import illuminant_in_bands
from bandlift.sensors._sensor import NoiseLevels, Sensor, refuse_filter_on_srgb

CubeOrFile: TypeAlias = Cube | CubeReader | PathLike

_GAMUT_TOLERANCE = 1e-3  # Less than this beyond 0-1 is rounding, and is not counted as clipped.
_LEAST_VISIBLE_SHARE = 0.2  # of the eye's response; a cube with less has no colour to show


def cube_matrix(
    cube: CubeSource,
    camera: CameraSource | None = None,
    illuminant: IlluminantSource | None = None,
    ir_cut: float | None = None,
    *,
    is_picture: bool,
) -> Floats:
    """Return the float32 (channels, bands) matrix from a cube's values to a white-balanced photo.

    A picture has three channels, and may guess at the ends of the visible range.
    """
    named = None if camera is None else load_camera(camera)
    if is_picture and named is not None and len(named.curves) != 3:
        raise InputError(
            f"{named.name} has {len(named.curves)} channels, and a picture has three. "
            "Use simulate to get them all."
        )
    own, grid = own_illuminant(cube.metadata), cube.wavelengths
    if is_picture:  # Radiance of unknown light is shown as a display would emit it.
        own = recorded_illuminant(cube.metadata) or standard_illuminant("D65")
    lighting = own if illuminant is None else load_illuminant(illuminant)
    is_radiance = cube.metadata.get("quantity") == "radiance"
    if is_radiance and not (lighting.is_flat or same_illuminant(lighting, own, grid)):
        raise InputError(
            "This cube is radiance, which already holds its illuminant. "
            "Leave out the illuminant, or use a cube of reflectance."
        )
    if is_picture and named is None and visible_share(grid) > _LEAST_VISIBLE_SHARE:
        refuse_filter_on_srgb(ir_cut)
        matrix = srgb_matrix(lighting, grid)
    else:
        matrix = Sensor.of(named, lighting, grid, ir_cut=ir_cut).matrix
    if is_radiance:  # the illuminant is in the values, so it must not count twice
        light = illuminant_in_bands(lighting, grid)
        matrix = np.divide(matrix, light, out=np.zeros_like(matrix), where=light > 1e-6)
    return matrix.astype(np.float32)


@takes_xarray
def simulate(
    cube: CubeOrFile,
    camera: CameraSource | Sensor | None = None,
    illuminant: IlluminantSource | None = None,
    *,
    noise: NoiseLevels | None = None,
    ir_cut: float | None = None,
    mosaic: MosaicSource | None = None,
    seed: int = 0,
) -> Floats:
    """Return the linear, white-balanced photo ``T x`` of a cube.

    Args:
        cube: A cube, or its file, which may be larger than memory.
        camera: As for `recover`, so also a `Sensor`. By default unclipped linear sRGB.
        illuminant: As for `recover`. By default the cube's own illuminant, or else D65.
        noise: The standard deviation of Gaussian noise to add, where white is 1. By default
            none, or a `Sensor`'s own.
        ir_cut: The cut-off of an infrared filter, in nm.
        mosaic: Keep one channel at each pixel, by this pattern. By default that of the camera's
            file, if it has one. False keeps every channel.
        seed: Of the noise.

    Returns:
        float32, (rows, columns, channels), or (rows, columns) for a mosaic.

    Example:
        >>> import numpy as np
        >>> from bandlift import Cube, simulate
        >>> grey = Cube(np.full((1, 1, 31), 0.5), np.arange(400, 701, 10))
        >>> simulate(grey, illuminant="A").round(3)
        array([[[0.5, 0.5, 0.5]]], dtype=float32)
    """
    camera = camera if camera is None or isinstance(camera, Sensor) else load_camera(camera)
    pattern = chosen_mosaic(None if mosaic is None else load_mosaic(mosaic), camera)
    with opened(cube) as source:
        if not isinstance(camera, Sensor):
            matrix = cube_matrix(source, camera, illuminant, ir_cut, is_picture=False)
            sensor = Sensor(matrix, source.wavelengths)
        elif illuminant is None and ir_cut is None:
            sensor = camera.resampled(source.wavelengths)
        else:
            raise InputError("A Sensor already holds its illuminant and filter. Leave them out.")
        sensor = sensor if noise is None else sensor.with_noise(noise)
        rng = np.random.default_rng(seed)
        photo = _by_strips(source, sensor.channels, lambda data: sensor.simulate(data, rng))
    return photo if pattern is None else pattern.sample(photo)


@takes_xarray
def render(
    cube: CubeOrFile,
    illuminant: IlluminantSource | None = None,
    camera: CameraSource | None = None,
    *,
    ir_cut: float | None = None,
    space: str = "srgb",
) -> Floats:
    """Return a picture of a cube. `write_master` saves one with its ICC profile.

    The eye is taken to have adapted to the illuminant, so white stays white. Counts and per cent
    are scaled so that they can be seen, gaps in a spectrum are bridged, and no data is black.

    Args:
        cube: A cube, or its file.
        illuminant: As for `load_illuminant`. By default the cube's own, or else D65.
        camera: Show this three-channel camera's own R, G and B, with no colour correction.
        ir_cut: The cut-off of that camera's infrared filter, in nm.
        space: ``"srgb"``, ``"display-p3"``, ``"adobe-rgb"``, ``"ecirgb"``, ``"prophoto"``, or
            ``"lab"`` for CIELAB adapted to D50, as ICC profiles define it.

    Returns:
        float32, (rows, columns, 3): encoded RGB clipped to 0-1, or L*, a* and b*.

    Example:
        >>> grey = Cube(np.full((1, 1, 31), 0.18), range(400, 701, 10))
        >>> render(grey, "A").round(2)
        array([[[0.46, 0.46, 0.46]]], dtype=float32)
    """
    with opened(cube) as source:
        white = max(white_level(source), 1)
        return encoded_picture(source, illuminant, camera, ir_cut, output_space(space), white)[0]


def encoded_picture(
    cube: CubeSource,
    illuminant: IlluminantSource | None,
    camera: CameraSource | None,
    ir_cut: float | None,
    space: OutputSpace,
    white: float,
) -> tuple[Floats, float]:
    """Return `render`'s picture with this value as white, and the share too vivid or bright."""
    if camera is not None and space is not SRGB:
        raise InputError(
            "A camera's own R, G and B are in no colour space. Leave out the camera or the space."
        )
    matrix = cube_matrix(cube, camera, illuminant, ir_cut, is_picture=True)
    matrix = (space.from_srgb @ matrix / white).astype(np.float32)
    clipped = 0

    def colours(spectra: Array) -> Floats:
        nonlocal clipped
        linear = fill_gaps(finite(spectra)) @ matrix.T
        bounded = linear[..., 1:2] if space is CIELAB else linear  # Only L* has a near limit.
        clipped += int(np.any(np.abs(bounded - 0.5) > 0.5 + _GAMUT_TOLERANCE, axis=2).sum())
        return space.encode(linear)

    return _by_strips(cube, 3, colours), clipped / (cube.shape[0] * cube.shape[1])


def opened(cube: CubeOrFile) -> AbstractContextManager[CubeSource]:
    """Return a context that yields a cube as it is, or a reader of its file."""
    if isinstance(cube, str | os.PathLike):
        return open_cube(cube)
    if not isinstance(cube, Cube | CubeReader):
        raise InputError(
            f"A {type(cube).__name__} has no wavelengths. Give bandlift.Cube(data, wavelengths)."
        )
    if 0 in cube.shape:
        raise InputError("The cube has no pixels. Check the rows and columns that it was cut to.")
    return nullcontext(cube)


def _by_strips(cube: CubeSource, channels: int, colours: Callable[[Array], Array]) -> Floats:
    rows, columns, bands = cube.shape
    photo = np.empty((rows, columns, channels), np.float32)
    for strip in row_spans(rows, columns * bands):
        photo[strip] = colours(cube.window(strip).data)
    return photo
