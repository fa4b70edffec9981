"""A colour chart as data: its grid of patches, their names and their spectra."""

from dataclasses import dataclass

import numpy as np

from bandlift._aliases import Floats
from bandlift._wavelengths import interpolation_matrix
from bandlift.sensors._standards import standard_table


@dataclass(frozen=True, eq=False)
class Chart:
    """A grid of patches, in reading order.

    Attributes:
        rows: How many rows of patches it has.
        columns: How many patches each row has.
        names: Each patch's name.
        wavelengths: Where their reflectance was measured, in nm.
        reflectances: (patches, wavelengths).
    """

    rows: int
    columns: int
    names: tuple[str, ...]
    wavelengths: Floats
    reflectances: Floats

    def __len__(self) -> int:
        return self.rows * self.columns

    @property
    def cells(self) -> Floats:
        """Each patch's (column, row), (patches, 2)."""
        return np.indices((self.rows, self.columns), float)[::-1].reshape(2, -1).T

    def spectra(self, wavelengths: Floats) -> Floats:
        """Return the reflectances on these bands, held flat beyond those measured."""
        return self.reflectances @ interpolation_matrix(self.wavelengths, wavelengths).T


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
