"""A colour chart as data: its grid of patches, their names and their spectra."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift._wavelengths import interpolation_matrix
from bandlift.errors import some_of
from bandlift.sensors._standards import standard_table

FEWEST_PATCHES = 8
"""Fewer patches cannot tell the light, the flare and the sensor apart."""

_BAND_WIDTHS = (20.0, 60.0)  # in nm: a camera's colour channel, and a monochrome sensor
_BAND_COUNT, _MOST_LISTED = 18, 8


@dataclass(frozen=True, eq=False)
class Chart:
    """A grid of patches, in reading order.

    Attributes:
        rows: How many rows of patches it has.
        columns: How many patches each row has.
        names: Each patch's name.
        wavelengths: Where their reflectance was measured, in nm.
        reflectances: (patches, wavelengths), NaN for a patch that has no reference.
        source: What messages call the user's reference, or None for the ColorChecker.
    """

    rows: int
    columns: int
    names: tuple[str, ...]
    wavelengths: Floats
    reflectances: Floats
    source: str | None = None

    def __len__(self) -> int:
        return self.rows * self.columns

    @property
    def shape(self) -> tuple[int, int]:
        """Its (rows, columns)."""
        return self.rows, self.columns

    @cached_property
    def measured(self) -> Mask:
        """Which patches have a reference."""
        return np.asarray(np.isfinite(self.reflectances).all(axis=1))

    @cached_property
    def cells(self) -> Floats:
        """Each patch's (column, row), (patches, 2)."""
        return np.indices((self.rows, self.columns), float)[::-1].reshape(2, -1).T

    def spectra(self, wavelengths: Floats) -> Floats:
        """Return the reflectances on these bands, held flat beyond those measured."""
        return self.reflectances @ interpolation_matrix(self.wavelengths, wavelengths).T

    def likeness(self, values: Floats) -> Floats:
        """Return how like this chart some readings (..., patches, channels) are: 1 at best.

        Each channel is correlated with the band of the reference that suits it best, so neither
        the camera, the exposure nor the white balance need be known.
        """
        seen = _standardised(lightness(values[..., self.measured, :]))
        return np.asarray((seen.mT @ self._band_patterns).max(axis=-1).mean(axis=-1))

    def lightest(self, among: Mask) -> int:
        """Return which of some patches comes nearest to a perfect white."""
        return int(np.where(among, np.quantile(self.reflectances, 0.25, axis=1), -1).argmax())

    def listed(self, patches: Mask) -> str:
        """Return the names of some patches, for a message."""
        return some_of([self.names[index] for index in np.flatnonzero(patches)], _MOST_LISTED)

    @cached_property
    def _band_patterns(self) -> Floats:
        centres = np.linspace(self.wavelengths[0], self.wavelengths[-1], _BAND_COUNT)[:, None]
        distances = np.vstack([(self.wavelengths - centres) / width for width in _BAND_WIDTHS])
        bands = np.exp(-0.5 * distances**2) + 1e-12
        means = self.reflectances[self.measured] @ bands.T / bands.sum(axis=1)
        return _standardised(lightness(means))


COLORCHECKER = Chart(
    4,
    6,
    (
        *("dark skin", "light skin", "blue sky", "foliage", "blue flower", "bluish green"),
        *("orange", "purplish blue", "moderate red", "purple", "yellow green", "orange yellow"),
        *("blue", "green", "red", "yellow", "magenta", "cyan"),
        *("white", "neutral 8", "neutral 6.5", "neutral 5", "neutral 3.5", "black"),
    ),
    *standard_table("colorchecker"),
)
"""The classic ColorChecker, with BabelColor's measured reflectances."""


def chart_spectra(wavelengths: Floats) -> Floats:
    """Return the ColorChecker's reflectances, (patches, bands), as a set of everyday colours."""
    return COLORCHECKER.spectra(wavelengths)


def lightness(values: Floats) -> Floats:
    """Return linear values on a scale where dark and light patches differ about equally."""
    return np.asarray(np.sqrt(np.nan_to_num(values).clip(0)))


def _standardised(values: Floats) -> Floats:
    """Give each column a mean of 0 and a length of 1, so that products are correlations."""
    centred = values - values.mean(axis=-2, keepdims=True)
    return np.asarray(centred / (np.linalg.norm(centred, axis=-2, keepdims=True) + 1e-20))
