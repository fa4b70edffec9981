"""From a cube to a photo: what a camera would measure, and what a person would see."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, reduce
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from bandlift._aliases import Array, Floats, PathLike
from bandlift._caveats import caveat
from bandlift._levels import CubeSource, finite, good_bands, white_level
from bandlift._strips import row_spans
from bandlift._wavelengths import WIDEST_GAP, fill_gaps, interpolation_matrix
from bandlift.calibration._sampling import LEAST_ERROR
from bandlift.cube import Cube, takes_xarray
from bandlift.errors import InputError
from bandlift.formats._sensors import CameraSource, IlluminantSource, load_camera, load_illuminant
from bandlift.formats.cubes import CubeReader, open_cube
from bandlift.mosaic._frames import MosaicSource, chosen_mosaic, load_mosaic
from bandlift.sensors._colorimetry import (
    CIELAB,
    SRGB,
    OutputSpace,
    colour_difference,
    output_space,
    spectra_to_lab,
    srgb_matrix,
    visible_share,
)
from bandlift.sensors._illuminant import standard_illuminant
from bandlift.sensors._matrix import (
    illuminant_in_bands,
    own_illuminant,
    recorded_illuminant,
    same_illuminant,
)
from bandlift.sensors._sensor import NoiseLevels, Sensor, refuse_filter_on_srgb

CubeOrFile: TypeAlias = Cube | CubeReader | PathLike

_LEAST_VISIBLE_SHARE = 0.2  # of the eye's response; a cube with less has no colour to show
_TRUE_COLOUR_SHARE = 0.8
_MOST_COLOUR_ERROR = 8.0  # CIEDE2000; five bands 50 nm apart pass, and three or four do not


class ColourBands(NamedTuple):
    """The bands that a cube's colours are computed from.

    Attributes:
        wavelengths: Its good bands, and the bundled model's wherever those leave a wide gap.
        matrix: From its own bands to those, (wavelengths, bands).
        error: The CIEDE2000 that such gaps stay within, for nine in ten of the model's spectra.
    """

    wavelengths: Floats
    matrix: Floats
    error: float = 0.0

    @property
    def caveats(self) -> list[str]:
        """What to say, if the model plays a part."""
        text = (
            "The good bands leave wide gaps, which were filled from the bundled model. So colours "
            f"are estimates, usually within {self.error:.0f} CIEDE2000. For measured colours, have "
            f"a band every {WIDEST_GAP:g} nm from 400 to 700."
        )
        return [text] if self.error else []


def has_true_colour(cube: CubeSource) -> bool:
    """Whether the cube has enough good bands over enough of the visible range to have a colour."""
    is_spanned = _spans_the_visible(cube.wavelengths[good_bands(cube)])
    return is_spanned and colour_bands(cube).error <= _MOST_COLOUR_ERROR


def _spans_the_visible(grid: Floats) -> bool:
    visible = np.count_nonzero((grid >= 380) & (grid <= 780))
    return bool(visible >= 3 and visible_share(grid) >= _TRUE_COLOUR_SHARE)


def colour_bands(cube: CubeSource) -> ColourBands:
    """Leave out a cube's bad bands, and fill any wide gap in the visible range from the model."""
    good = good_bands(cube)
    grid, chosen = cube.wavelengths[good], np.eye(len(good))[good]
    gaps = np.diff([400, *grid.clip(400, 700), 700])
    if gaps.max() <= WIDEST_GAP or not _spans_the_visible(grid):
        return ColourBands(grid, chosen)
    filled = _filled_by_model(tuple(grid.tolist()))
    return filled._replace(matrix=filled.matrix @ chosen)


@lru_cache(maxsize=4)
def _filled_by_model(wavelengths: tuple[float, ...]) -> ColourBands:
    """Bridge the gaps with lines, and regress what those miss on spectra drawn from the model."""
    from bandlift.models._base import load_model
    from bandlift.models._mixture.prior import Prior

    grid, prior = np.array(wavelengths), cast(Prior, load_model())
    known, spectra = prior.wavelengths, prior.sample(4000, np.random.default_rng(0)).clip(0, 1)
    is_missing = np.abs(known[:, None] - grid).min(axis=1) > WIDEST_GAP / 4
    wanted = np.union1d(grid, known[is_missing])
    lines, seen = interpolation_matrix(grid, wanted), spectra @ interpolation_matrix(known, grid).T
    # Only differences between bands count, so that a grey stays that grey.
    inside = interpolation_matrix(grid, known).any(axis=0)
    differences = np.diff(np.eye(len(grid))[inside], axis=0)
    weights = 1 / np.sqrt(spectra.mean(axis=1, keepdims=True) + 0.01)  # the eye sees dark errors
    inputs = weights * seen @ differences.T
    misses = weights * (spectra @ interpolation_matrix(known, wanted).T - seen @ lines.T)
    # The ridge allows for noise in a measured band.
    gram = inputs.T @ inputs + np.sum((0.01 * weights) ** 2) * differences @ differences.T
    matrix = lines + np.linalg.solve(gram, inputs.T @ misses).T @ differences
    daylight = standard_illuminant("D65")
    errors = colour_difference(
        spectra_to_lab(spectra, known, daylight), spectra_to_lab(seen @ matrix.T, wanted, daylight)
    )
    return ColourBands(wanted, matrix, float(np.quantile(errors, 0.9)))


def without_unused_bands(spectra: Array, matrix: Floats) -> tuple[Floats, Floats]:
    """Return spectra as `finite` does, and a matrix for them, on just the bands that it weighs."""
    used = slice(None) if matrix.any(axis=0).all() else matrix.any(axis=0)
    return finite(spectra[..., used]), matrix[:, used]


def cube_matrix(
    cube: CubeSource,
    camera: CameraSource | None = None,
    illuminant: IlluminantSource | None = None,
    ir_cut: float | None = None,
    *,
    is_picture: bool,
) -> Floats:
    """Return the float32 (channels, bands) matrix from a cube's values to a white-balanced photo.

    A picture has three channels, and is computed from the `colour_bands`.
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
    bands = colour_bands(cube) if is_picture else ColourBands(grid, np.eye(len(grid)))
    if is_picture and named is None and visible_share(bands.wavelengths) > _LEAST_VISIBLE_SHARE:
        refuse_filter_on_srgb(ir_cut)
        matrix = srgb_matrix(lighting, bands.wavelengths) @ bands.matrix
    else:
        matrix = Sensor.of(named, lighting, bands.wavelengths, ir_cut=ir_cut).matrix @ bands.matrix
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
    are scaled so that they can be seen, and no data is black. Bad bands are left out. Gaps between
    bands are bridged or, with a `Caveat` if they are wide, filled from the bundled model.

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
    for doubt in colour_bands(cube).caveats:
        caveat(doubt)
    clipped = 0

    def colours(spectra: Array) -> Floats:
        nonlocal clipped
        spectra, weights = without_unused_bands(spectra, matrix)
        linear = fill_gaps(spectra) @ weights.T
        bounded = linear[..., 1:2] if space is CIELAB else linear  # Only L* has a near limit.
        is_beyond = np.abs(bounded - 0.5) > 0.5 + LEAST_ERROR
        clipped += int(np.count_nonzero(reduce(np.logical_or, np.moveaxis(is_beyond, 2, 0))))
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
