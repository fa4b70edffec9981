"""The 24 patches of the classic ColorChecker, in reading order."""

from bandlift._aliases import Floats
from bandlift._wavelengths import interpolation_matrix
from bandlift.sensors._standards import standard_table

PATCH_NAMES = (
    *("dark skin", "light skin", "blue sky", "foliage", "blue flower", "bluish green"),
    *("orange", "purplish blue", "moderate red", "purple", "yellow green", "orange yellow"),
    *("blue", "green", "red", "yellow", "magenta", "cyan"),
    *("white", "neutral 8", "neutral 6.5", "neutral 5", "neutral 3.5", "black"),
)


def chart_spectra(wavelengths: Floats) -> Floats:
    """Return BabelColor's measured reflectances, (24, bands), held flat beyond 380-730 nm."""
    measured, spectra = standard_table("colorchecker")
    return spectra @ interpolation_matrix(measured, wavelengths).T
