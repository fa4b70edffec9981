"""How noisy a measurement is."""

from dataclasses import dataclass
from math import isfinite

import numpy as np

from bandlift._aliases import Floats
from bandlift.errors import InputError


@dataclass(frozen=True)
class Noise:
    """Independent noise on each linear channel, of variance ``floor**2 + shot * value``.

    The second term is photon noise in a raw file. It also describes a gamma-encoded file, whose
    steps grow about as the square root of the linear value.
    """

    floor: float = 0.0
    shot: float = 0.0

    def __post_init__(self) -> None:
        if not all(isfinite(term) and term >= 0 for term in (self.floor, self.shot)):
            raise InputError("The noise must be zero or a positive number, where white is 1.")

    def variance(self, values: Floats) -> Floats:
        """Return the variance of the noise on these linear values."""
        return self.floor**2 + self.shot * np.maximum(values, 0)

    def scaled(self, gain: float) -> "Noise":
        """Return the noise of the same measurement multiplied by a gain."""
        return Noise(self.floor * gain, self.shot * gain)

    def rounded(self) -> "Noise":
        """Return it to a third of an octave, so that photos with like noise share preparations."""

        def nearest(value: float, steps: float) -> float:
            return float(2 ** (round(np.log2(value) * steps) / steps)) if value else 0.0

        return Noise(nearest(self.floor, 3), nearest(self.shot, 1.5))
