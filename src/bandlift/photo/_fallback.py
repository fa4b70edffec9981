"""Recovering from the first capture alone, where the others could not be matched to it."""

from dataclasses import dataclass, replace

import numpy as np

from bandlift._aliases import Bytes, Floats
from bandlift.cube import Flag
from bandlift.models._base import Conditions, Estimator
from bandlift.sensors._sensor import Sensor


def of_first_channels(conditions: Conditions, count: int) -> Conditions:
    """Return the conditions of the first capture in a stack."""
    sensor, sample = conditions.sensor, conditions.sample
    return replace(
        conditions,
        sensor=Sensor(sensor.matrix[:count], sensor.wavelengths, sensor.noise[:count]),
        denoise=count > 3,
        sample=None if sample is None else sample[:, :count],
    )


@dataclass(frozen=True)
class Fallback:
    """An estimator for stacked captures. Pixels that arrive as `Flag.UNMATCHED` use the first.

    Attributes:
        stacked: The estimator for all the channels.
        first: The estimator for the first capture's.
        channels: How many those are.
    """

    stacked: Estimator
    first: Estimator
    channels: int

    @property
    def halo(self) -> int:
        """The rows of context that a strip needs above and below."""
        return max(self.stacked.halo, self.first.halo)

    def estimate(
        self, pixels: Floats, data: Floats, std: Floats | None, flags: Bytes, top: int = 0
    ) -> None:
        """Do as `Estimator.estimate` says."""
        where = np.nonzero(flags & np.uint8(Flag.UNMATCHED))
        marks = flags[where]
        self.stacked.estimate(pixels, data, std, flags, top)
        if not len(marks):
            return
        # A method that looks at neighbours needs the whole strip, and any other only those pixels.
        own = pixels[..., : self.channels]
        own, found = (own, where) if self.first.halo else (own[where][None], (0, slice(None)))
        spectra, errors = np.empty((2, *own.shape[:2], data.shape[2]), np.float32)
        bits = np.zeros(own.shape[:2], np.uint8)
        self.first.estimate(own.copy(), spectra, None if std is None else errors, bits, top)
        data[where], flags[where] = spectra[found], marks | bits[found]
        if std is not None:
            std[where] = errors[found]
