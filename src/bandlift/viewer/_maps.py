"""One number for each pixel: a band, the size of the error bar, or the error itself."""

from collections.abc import Sequence

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._levels import CubeSource, finite
from bandlift._wavelengths import TOLERANCE, describe_grid, resample
from bandlift.cube import nearest_band
from bandlift.errors import InputError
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
    """Return each pixel's RMSE against a reference, over the cube's bands that it covers."""
    check_same_size(cube, reference)
    shared = shared_bands(cube, reference)

    def measure(rows: slice) -> Floats:
        wanted = resample(
            finite(reference.window(rows).data), reference.wavelengths, cube.wavelengths[shared]
        )
        return root_mean_square(finite(cube.window(rows).data[..., shared]) - wanted)

    return pixel_map(cube, measure, binning)


def shared_bands(cube: CubeSource, reference: CubeSource) -> slice:
    """Return the cube's bands that lie within the reference's range."""
    low, high = reference.wavelengths[0] - TOLERANCE, reference.wavelengths[-1] + TOLERANCE
    first, stop = np.searchsorted(cube.wavelengths, [low, high])
    if first == stop:
        raise InputError(
            f"One cube covers {describe_grid(cube.wavelengths)} and the other "
            f"{describe_grid(reference.wavelengths)}. Compare cubes that share some wavelengths."
        )
    return slice(int(first), int(stop))


def check_same_size(cube: CubeSource, other: CubeSource) -> None:
    """Refuse to compare cubes whose pixels do not correspond."""
    if cube.shape[:2] != other.shape[:2]:
        first, second = (
            f"{getattr(item, 'name', fallback)} is {item.shape[1]} x {item.shape[0]} pixels"
            for item, fallback in ((cube, "one cube"), (other, "the other"))
        )
        raise InputError(f"Cannot compare: {first} but {second}. Crop them to one size.")


def root_mean_square(values: Array) -> Floats:
    """Return the root mean square of the finite values on the last axis."""
    valid = np.isfinite(values)
    kept = values if valid.all() else np.where(valid, values, 0)
    total = np.einsum("...b,...b->...", kept, kept, dtype=np.float64)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.sqrt(total / np.count_nonzero(valid, axis=-1)), dtype=np.float32)
