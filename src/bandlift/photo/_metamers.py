"""Plausible alternatives: other spectra that would have given the same pixel."""

import numpy as np

from bandlift._aliases import Floats, PathLike
from bandlift._caveats import caveat
from bandlift._wavelengths import same_grid
from bandlift.cube import Cube, Flag, takes_xarray
from bandlift.errors import InputError
from bandlift.formats.cubes import CubeReader
from bandlift.models._base import Conditions, Model, Shading, load_model
from bandlift.sensors._matrix import illuminant_in_bands, own_illuminant
from bandlift.sensors._sensor import Sensor

MAX_METAMERS = 10_000


@takes_xarray
def metamers(
    cube: Cube | CubeReader,
    x: int,
    y: int,
    count: int = 10,
    model: PathLike | Model | None = None,
    seed: int = 0,
) -> Floats:
    """Draw spectra from the posterior that all give one pixel's own colour.

    Their spread is what the photo cannot decide. Under another illuminant their colours differ.

    Args:
        cube: A result of `recover` with the ``mixture`` method, or a reader of one.
        x: The pixel's column.
        y: Its row.
        count: How many to draw.
        model: The model that made the cube, if it was not the bundled one.
        seed: Of the draws.

    Returns:
        Non-negative spectra in the cube's units, (count, bands).
    """
    rows, columns, _ = cube.shape
    if not (0 <= x < columns and 0 <= y < rows):
        raise InputError(
            f"The point {x},{y} is outside the cube: x runs from 0 to {columns - 1}, "
            f"and y from 0 to {rows - 1}."
        )
    if seed < 0:
        raise InputError(f"The seed must be zero or more, not {seed}.")
    if not 1 <= count <= MAX_METAMERS:
        raise InputError(f"Ask for 1 to {MAX_METAMERS:,} metamers, not {count}.")
    maker = _maker(cube, model)
    if cube.metadata.get("known_spectra", {}).keys() & {"spots", "coarse"}:
        caveat(
            "Metamers show what the photo alone cannot decide. They do not know this cube's spots "
            "or coarse cube, so they spread further than its error bars."
        )
    pixel = cube.window(slice(y, y + 1), slice(x, x + 1))
    spectrum = pixel.data[0, 0].astype(np.float64)
    if not np.isfinite(spectrum).all():
        raise InputError("That pixel has no data, so it has no metamers. Choose another.")
    illuminant = np.ones(len(spectrum))
    if cube.metadata["quantity"] != maker.quantity:
        illuminant = np.maximum(
            illuminant_in_bands(own_illuminant(cube.metadata), cube.wavelengths), 1e-12
        )
    shading = Shading(**record) if (record := cube.metadata.get("shading")) else None
    matrix = cube.metadata["matrix"]
    if pixel.flags is not None and pixel.flags[0, 0] & Flag.UNMATCHED:  # one capture saw it
        unused = sum(each["channels"] for each in cube.metadata.get("further_captures", ()))
        matrix = matrix[: len(matrix) - unused]
    sensor = Sensor(matrix, cube.wavelengths)
    conditions = Conditions(sensor, white=cube.metadata["white"], shading=shading)
    colour = sensor.matrix @ (spectrum / illuminant)
    draws = maker.draw(colour[None], conditions, count, np.random.default_rng(seed))
    return np.asarray(illuminant * draws[0])


def _maker(cube: Cube | CubeReader, model: PathLike | Model | None) -> Model:
    """Return the model that made a cube, or say why metamers cannot be drawn."""
    maker, made_by = load_model(model), cube.metadata.get("model_checksum")
    is_maker = maker.checksum == made_by
    if made_by is None or (is_maker and not maker.can_draw):
        raise InputError(
            "Metamers need a cube that recover made by a method with a posterior, such as mixture."
        )
    if not is_maker:
        raise InputError(
            f"This cube was made by the {cube.metadata.get('method')} model with checksum "
            f"{made_by}. Give that model's file (--model), or recover the photo again with a "
            "mixture."
        )
    if "matrix" not in cube.metadata or not same_grid(cube.wavelengths, maker.wavelengths):
        raise InputError(
            "Metamers need the bands that the model gave, and this cube's were chosen or "
            "resampled since, or are a coarse cube's. Recover the photo on the model's bands."
        )
    return maker
