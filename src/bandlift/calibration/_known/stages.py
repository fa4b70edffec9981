"""An estimator followed by what each kind of known spectra adds to it."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bandlift._aliases import Bytes, Floats
from bandlift._compiled import in_parallel
from bandlift.calibration._known.spectra import Pixels
from bandlift.models._base import Estimator

_BLOCK_PIXELS = 2**14  # so that a block's spectra and error bars stay in the processor's cache
_FEW = 1000


class Stage(Protocol):
    """A change to the spectra of any strip. It can be pickled."""

    def apply(
        self, pixels: Floats, places: Floats, data: Floats, std: Floats, wants_std: bool
    ) -> tuple[Floats, Floats]:
        """Return the new `data` and `std`, in the same arrays or in others.

        All are float32 (rows, columns, ...), and `places` holds each pixel's (x, y).
        """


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
            places = np.empty((stop - start, pixels.shape[1], 2), np.float32)
            places[..., 0] = np.arange(pixels.shape[1])
            places[..., 1] = np.arange(top + start, top + stop)[:, None]
            data[rows], spreads = self._staged(
                pixels[rows], places, flags[rows], top + start, std is not None
            )
            if std is not None:
                std[rows] = spreads

        height = len(pixels) if self.halo else max(1, _BLOCK_PIXELS // pixels.shape[1])
        in_parallel(fill, len(pixels), height)

    def at(self, pixels: Pixels) -> tuple[Floats, Floats]:
        """Return the spectra and error bars of some separate pixels, (pixels, bands)."""
        readings = np.ascontiguousarray(pixels.readings[None], np.float32)
        places = np.zeros((*readings.shape[:2], 2), np.float32)
        if pixels.places is not None:
            places[0] = pixels.places

        def part(start: int, stop: int) -> tuple[Floats, Floats]:
            flags = np.zeros((1, stop - start), np.uint8)
            return self._staged(readings[:, start:stop], places[:, start:stop], flags, 0, True)

        # A method that looks at neighbours gets a few samples one by one, and many as a row.
        count = readings.shape[1]
        parts = in_parallel(part, count, 1 if self.halo and count < _FEW else _BLOCK_PIXELS)
        data, std = (np.hstack(layer)[0].astype(np.float64) for layer in zip(*parts, strict=True))
        return data, std

    def _staged(
        self, pixels: Floats, places: Floats, flags: Bytes, top: int, wants_std: bool
    ) -> tuple[Floats, Floats]:
        data, std = np.empty((2, *pixels.shape[:2], self.bands), np.float32)
        self.estimator.estimate(pixels, data, std, flags, top)
        for index, stage in enumerate(self.stages, 1):
            # Each stage scales its correction by the error bars that it is handed.
            data, std = stage.apply(
                pixels, places, data, std, wants_std or index < len(self.stages)
            )
        return data, std
