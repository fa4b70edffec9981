"""Measured spectra beside what a photo reads of them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._wavelengths import TOLERANCE, describe_grid, resample
from bandlift.errors import InputError

if TYPE_CHECKING:
    from bandlift.calibration._known.correction import Correction
    from bandlift.calibration._known.stages import Stage

DARK = 0.02
"""Added, as a share of white, to a brightness before anything is divided by it."""


class Pixels(NamedTuple):
    """The pixels of which some samples are means.

    Attributes:
        readings: The photo's values there, (pixels, channels).
        places: Their (x, y), or None.
        footprints: A sparse (samples, pixels) matrix of weights, or None if each is one sample.
    """

    readings: Floats
    places: Floats | None
    footprints: Any = None

    def means(self, values: Floats) -> Floats:
        """Return each sample's mean of values (pixels, ...)."""
        if self.footprints is None:
            return values
        means = self.footprints @ values.reshape(len(values), -1)
        return np.asarray(means.reshape(-1, *values.shape[1:]))


@dataclass(frozen=True, eq=False)
class KnownSpectra:
    """Samples of one kind, each with its measured spectrum and its mean in the photo.

    Attributes:
        kind: ``"chart"``, ``"spots"`` or ``"coarse"``.
        names: What messages call each sample.
        readings: What the calibrated photo reads of each, (count, channels).
        spectra: (count, bands), NaN where a band was not measured.
        wavelengths: In nm.
        places: Each one's (x, y) in the photo, or None if it says nothing of its neighbours.
        doubt: How far each reading may be from that of its spectrum, as a share of its brightness,
            because the sample is textured or may be misplaced.
    """

    kind: str
    names: tuple[str, ...]
    readings: Floats
    spectra: Floats
    wavelengths: Floats
    places: Floats | None = None
    doubt: Floats | None = None

    @property
    def pixels(self) -> Pixels:
        """Each sample as one pixel of its mean colour."""
        return Pixels(self.readings, self.places)

    def stage(self, correction: "Correction") -> "Stage":
        """Return how the correction that they teach is applied: by default, everywhere."""
        return correction

    def only(self, chosen: Array) -> Self:
        """Return the samples that a mask or some indices choose."""
        return replace(
            self,
            names=tuple(np.array(self.names, object)[chosen]),
            readings=self.readings[chosen],
            spectra=self.spectra[chosen],
            places=None if self.places is None else self.places[chosen],
            doubt=None if self.doubt is None else self.doubt[chosen],
        )


def on_grid(spectra: Floats, wavelengths: Floats, grid: Floats, name: str) -> Floats:
    """Return spectra (..., bands) on another grid, with NaN beyond the range that was measured."""
    inside = (grid >= wavelengths[0] - TOLERANCE) & (grid <= wavelengths[-1] + TOLERANCE)
    if not inside.any():
        raise InputError(
            f"There is no wavelength in common between {name} ({describe_grid(wavelengths)}) and "
            f"the model ({describe_grid(grid)}). Check that the wavelengths are in nm, or train a "
            "model that covers them."
        )
    result = np.full((*spectra.shape[:-1], len(grid)), np.nan)
    result[..., inside] = resample(spectra, wavelengths, grid[inside])
    return result
