"""Spot readings: spectra measured at chosen places in a photo."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Floats
from bandlift._wavelengths import sorted_grid
from bandlift.calibration._known.spectra import DARK, KnownSpectra
from bandlift.cube import Flag, check_quantity
from bandlift.errors import InputError
from bandlift.formats._photos import Photo

_MOST_CLIPPED = 0.1


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Spots:
    """Spectra that were measured at some places in a photo, as with a hand-held spectrometer.

    Attributes:
        places: The (x, y) of each spot, in pixels from the top left of the upright photo.
        spectra: (spots, bands). Reflectance is in 0-1, and NaN marks a band that was not measured.
        wavelengths: In nm.
        size: Each spot is the mean of a square this many pixels wide. Give one, or one for each.
        names: What messages call the spots. By default their numbers, from 1.
        quantity: ``"reflectance"`` or ``"radiance"``, if it is known.

    Example:
        >>> import numpy as np
        >>> from bandlift import Spots, recover
        >>> grey = Spots([(3, 2)], [[0.25, 0.25]], [400, 700])
        >>> cube = recover(np.full((4, 6, 3), 0.6), spots=grey)
        >>> round(float(cube.band(550)[0, 0]), 2)
        0.25
    """

    places: Array
    spectra: Floats
    wavelengths: Floats
    size: Array
    names: tuple[str, ...]
    quantity: str | None

    def __init__(
        self,
        places: ArrayLike,
        spectra: ArrayLike,
        wavelengths: ArrayLike,
        size: ArrayLike = 1,
        names: Sequence[str] | None = None,
        quantity: str | None = None,
    ) -> None:
        check_quantity(quantity)
        grid, order = sorted_grid(wavelengths, "the spots")
        try:
            points, values = (np.array(a, float, ndmin=2) for a in (places, spectra))
        except (TypeError, ValueError) as error:
            raise InputError("The spots' places and spectra must be tables of numbers.") from error
        if points.shape[1:] != (2,) or not len(points) or not np.all(np.abs(points) < 2**31):
            raise InputError("Give each spot's place as two numbers, x and y, and at least one.")
        if values.shape[1:-1] == (1,):  # as `read_spectra` returns them
            values = values[:, 0]
        if values.shape != (len(points), len(grid)):
            raise InputError(
                f"There are {len(points)} places and {len(grid)} wavelengths, but the spectra are "
                f"shaped {values.shape}. Give a row for each place and a column for each band."
            )
        sizes = np.array(size, object, ndmin=1)
        if sizes.shape not in ((1,), (len(points),)):
            raise InputError(f"Give one size for all {len(points)} spots, or one for each.")
        labels = tuple(map(str, range(1, len(points) + 1) if names is None else names))
        if len(labels) != len(points):
            raise InputError(f"There are {len(points)} spots but {len(labels)} names.")
        vars(self).update(
            places=np.floor(points + 0.5).astype(int),
            spectra=np.where(np.isfinite(values), values, np.nan)[:, order],
            wavelengths=grid,
            size=np.resize([checked_size(side) for side in sizes], len(points)),
            names=labels,
            quantity=quantity,
        )

    def __len__(self) -> int:
        return len(self.places)

    def __repr__(self) -> str:
        return f"<Spots: {len(self)} places, {len(self.wavelengths)} bands>"


def checked_size(size: object) -> int:
    """Return a spot's size, or refuse one that is not a whole number of pixels."""
    if not isinstance(size, Real) or not 1 <= float(size) < 2**31 or float(size) % 1:
        raise InputError(f"A spot's size is {size}. Give a whole number of pixels, from 1.")
    return int(float(size))


def read_in_photo(spots: Spots, photo: Photo, white: float) -> tuple[KnownSpectra, dict[int, str]]:
    """Return the spots beside the photo's readings, and why some, by index, are of no use."""
    rows, columns, channels = photo.shape
    readings, doubt = np.zeros((len(spots), channels)), np.zeros(len(spots))
    useless = {}
    for index, ((x, y), size) in enumerate(zip(spots.places, spots.size, strict=True)):
        if not (0 <= x < columns and 0 <= y < rows):
            raise InputError(
                f"Spot {spots.names[index]} at {x},{y} is outside {photo.name}, which is {columns} "
                f"x {rows} pixels. Give x and then y, from the top left of the upright photo."
            )
        left, top = x - size // 2, y - size // 2
        pixels, flags = photo.read(slice(max(top, 0), min(top + size, rows)))
        across = slice(max(left, 0), left + size)
        square = pixels[:, across].reshape(-1, channels).astype(np.float64)
        if not np.isfinite(square).all():
            useless[index] = "the photo has no data there"
        elif flags is not None and np.mean(flags[:, across] & Flag.CLIPPED) > _MOST_CLIPPED:
            useless[index] = "the photo is clipped there"
        elif flags is not None and np.any(flags[:, across] & Flag.UNMATCHED):
            useless[index] = "the captures could not be matched there"
        else:
            readings[index] = square.mean(axis=0)
            doubt[index] = texture(square.var(axis=0), readings[index], white)
    places = spots.places.astype(float)
    known = KnownSpectra(
        "spots", spots.names, readings, spots.spectra, spots.wavelengths, places, doubt
    )
    return known, useless


def texture(variances: Floats, means: Floats, white: float) -> Floats:
    """Return how much areas vary, as a share of their brightness, from (..., channels) moments."""
    brightness = means.mean(axis=-1).clip(0) + DARK * white
    return np.asarray(np.sqrt(variances.mean(axis=-1).clip(0)) / brightness)
