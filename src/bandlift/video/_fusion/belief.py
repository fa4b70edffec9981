"""A Gaussian belief about every band of every pixel."""

from dataclasses import dataclass

import numpy as np

from bandlift._aliases import Floats

STRIP = 30
"""The rows that one thread takes at a time. It is even, so that alternate rows stay alternate."""


@dataclass(frozen=True, eq=False)
class Belief:
    """Means and variances in units of each band's level, float32 (rows, bands, columns).

    In this order a row's bands lie together in the cache, and loops along a row are vectorised.
    """

    mean: Floats
    variance: Floats

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> "Belief":
        """Return a belief that is yet to be filled in."""
        return cls(np.empty(shape, np.float32), np.empty(shape, np.float32))

    def strip(self, top: int, bottom: int) -> tuple[Floats, Floats]:
        """Return the mean and the variance of some rows, without copying."""
        return self.mean[top:bottom], self.variance[top:bottom]
