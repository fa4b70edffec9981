"""One number for each pixel: a band, the size of the error bar, or the error itself."""

from collections.abc import Sequence

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._levels import CubeSource, finite
from bandlift.cube import nearest_band
from bandlift.errors import InputError
from bandlift.evaluation._scoring import compared_rows, comparison_grid
from bandlift.viewer._sources import pixel_map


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
