"""An estimator followed by what each kind of known spectra adds to it."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bandlift._aliases import Bytes, Floats
from bandlift._compiled import in_parallel
from bandlift.calibration._known.spectra import Pixels
from bandlift.models._base import Estimator

_BLOCK_PIXELS = 2**14  # so that a block's spectra and error bars stay in the processor's cache


class Stage(Protocol):
    """A change to the spectra of any strip. It can be pickled."""

    def apply(
        self, pixels: Floats, places: Floats, data: Floats, std: Floats, wants_std: bool
    ) -> tuple[Floats, Floats]:
        """Return the new `data` and `std`, in the same arrays or in others.

        All are float32 (rows, columns, ...), and `places` holds each pixel's (x, y).
        """


@dataclass(frozen=True)
class Allowance:
    """A `Stage` that adds a share of the spectrum to `std`."""

    share: float

    def apply(
        self, pixels: Floats, places: Floats, data: Floats, std: Floats, wants_std: bool
    ) -> tuple[Floats, Floats]:
        """See `Stage.apply`."""
        if wants_std:
            np.sqrt(std**2 + (np.float32(self.share) * data) ** 2, out=std)
        return data, std


@dataclass(frozen=True)
class Corrected:
    """An `Estimator` that passes the model's spectra through some stages.

    Attributes:
        estimator: The model's.
        bands: How many the model has.
        stages: In order. Each was fitted to what those before it leave.
    """

    estimator: Estimator
    bands: int
    stages: tuple[Stage, ...] = ()

    @property
    def halo(self) -> int:
        """See `Estimator.halo`."""
        return self.estimator.halo

    def then(self, *stages: Stage) -> "Corrected":
        """Return it with more stages."""
        return Corrected(self.estimator, self.bands, (*self.stages, *stages))

    def estimate(
        self, pixels: Floats, data: Floats, std: Floats | None, flags: Bytes, top: int = 0
    ) -> None:
        """See `Estimator.estimate`."""

        def fill(start: int, stop: int) -> None:
            rows = slice(start, stop)
            spectra, spreads = self._modelled(pixels[rows], flags[rows], top + start)
            places = np.empty((*spectra.shape[:2], 2), np.float32)
            places[..., 0] = np.arange(pixels.shape[1])
            places[..., 1] = np.arange(top + start, top + stop)[:, None]
            for index, stage in enumerate(self.stages, 1):
                wants_std = std is not None or index < len(self.stages)
                spectra, spreads = stage.apply(pixels[rows], places, spectra, spreads, wants_std)
            data[rows] = spectra
            if std is not None:
                std[rows] = spreads

        height = len(pixels) if self.halo else max(1, _BLOCK_PIXELS // pixels.shape[1])
        in_parallel(fill, len(pixels), height)

    def at(self, pixels: Pixels) -> tuple[Floats, Floats]:
        """Return the spectra and error bars of some separate pixels, (pixels, bands)."""
        readings = np.ascontiguousarray(pixels.readings[None], np.float32)
        # A method that looks at a pixel's neighbours is shown each pixel alone.
        parts = np.split(readings, readings.shape[1] if self.halo else 1, axis=1)
        layers = [self._modelled(part, np.zeros(part.shape[:2], np.uint8), 0) for part in parts]
        data, std = (np.hstack(layer) for layer in zip(*layers, strict=True))
        places = np.zeros((readings.shape[1], 2)) if pixels.places is None else pixels.places
        for stage in self.stages:
            data, std = stage.apply(readings, places[None].astype(np.float32), data, std, True)
        return data[0].astype(np.float64), std[0].astype(np.float64)

    def _modelled(self, pixels: Floats, flags: Bytes, top: int) -> tuple[Floats, Floats]:
        data, std = np.empty((2, *pixels.shape[:2], self.bands), np.float32)
        self.estimator.estimate(pixels, data, std, flags, top)
        return data, std
