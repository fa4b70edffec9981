"""How far a chart's correction of the model reaches.

The Gaussian process learns the chart's own paints. It lowers the error of other patches by a
quarter, but on other materials it gains little, can double the error, and makes `std` too narrow.
So it holds in full only on the chart. `benchmarks/charts.py` measures what each share does.
"""

from dataclasses import dataclass, replace

import numpy as np

from bandlift._aliases import Corners, Floats, Mask
from bandlift.calibration._known.correction import Correction
from bandlift.calibration._known.spectra import KnownSpectra
from bandlift.calibration._known.spots import Spots, read_in_photo
from bandlift.calibration._known.stages import Stage
from bandlift.formats._photos import Photo

_LARGEST_SQUARE = 11  # pixels; a stack is read in whole rows


def share_elsewhere(channels: int) -> float:
    """Return how much of the correction is applied to what is not the chart."""
    return 0.25 if channels > 3 else 0.0


@dataclass(frozen=True, eq=False, kw_only=True)
class ChartSpectra(KnownSpectra):
    """A chart's patches as known spectra.

    Attributes:
        corners: Where the chart lies in the photo, or none if it was in another photo.
        centres: Each patch's (x, y) there, or None.
        share: How much of their correction is applied elsewhere.
    """

    corners: Corners
    centres: Floats | None
    share: float

    def as_read_in(self, photo: Photo) -> "ChartSpectra":
        """Return them with the readings of another photo in the same pixels, such as a stack."""
        if self.centres is None:
            return self
        gaps = np.linalg.norm(np.diff(self.centres, axis=0), axis=1)
        size = int(np.clip(gaps.min() / 3, 1, _LARGEST_SQUARE))
        spots = Spots(self.centres.astype(int), self.spectra, self.wavelengths, size=size)
        read, useless = read_in_photo(spots, photo, 1.0)
        usable = np.setdiff1d(np.arange(len(spots)), list(useless))
        return replace(self, readings=read.readings, centres=None).only(usable)

    def stage(self, correction: Correction) -> Stage:
        """See `KnownSpectra.stage`."""
        weaker = correction._replace(weights=np.float32(self.share) * correction.weights)
        return _ChartCorrection(correction, weaker if self.share else None, self.corners)


@dataclass(frozen=True)
class _ChartCorrection:
    """A `Stage` with one correction on the chart, and a weaker one that leaves `std` elsewhere."""

    on_chart: Correction
    elsewhere: Correction | None
    corners: Corners

    def apply(
        self, pixels: Floats, places: Floats, data: Floats, std: Floats, wants_std: bool
    ) -> tuple[Floats, Floats]:
        """See `Stage.apply`."""
        inside = self._inside(places)
        colours, where, spectra, bars = (each[inside][None] for each in (pixels, places, data, std))
        if self.elsewhere is not None:
            data, std = self.elsewhere.apply(pixels, places, data, std, False)
        if inside.any():
            data[inside], std[inside] = self.on_chart.apply(
                colours, where, spectra, bars, wants_std
            )
        return data, std

    def _inside(self, places: Floats) -> Mask:
        """Find the places that lie on the same side of all four edges."""
        if not self.corners:
            return np.zeros(places.shape[:2], bool)
        x, y = places[..., 0], places[..., 1]
        edges = zip(self.corners, (*self.corners[1:], self.corners[0]), strict=True)
        sides = sum((c - a) * (y - b) > (d - b) * (x - a) for (a, b), (c, d) in edges)
        return np.asarray(sides % 4 == 0)
