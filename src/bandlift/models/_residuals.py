"""The last steps of a method that has no posterior variance: flags, and `std` from residuals."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from bandlift._aliases import Bytes, Floats, Mask
from bandlift._compiled import in_parallel, kernel
from bandlift.cube import Z_90, Flag
from bandlift.models._base import Conditions

BLOCK_PIXELS = 2**13
"""About how many pixels to finish at a time, so that their spectra are still in the cache."""

_BIN_EDGES = (0.2, 0.4, 0.55, 0.7, 0.8, 0.9, 0.96)  # quantiles of brightness
_FEWEST_IN_BIN = 30
_COLOUR_TOLERANCE = 1e-3
_LEAST_STD = 1e-6
_NO_DATA, _OUT_OF_GAMUT = int(Flag.NO_DATA), int(Flag.OUT_OF_GAMUT)


class ResidualEstimator(ABC):
    """The base of an `Estimator` that only predicts spectra: a subclass writes `predict`.

    This class clips them at zero and sets the flags. Its error bars are the errors that `predict`
    makes on `held_out`, (count, bands), which are spectra that the model was not fitted to.
    They are multiplied by `error_scale`.
    """

    halo = 0
    error_scale = 1.0

    def __init__(self, held_out: Floats, conditions: Conditions) -> None:
        self.conditions = conditions
        self.matrix = np.array(conditions.sensor.matrix, dtype=np.float64, order="C")
        self._held_out = held_out

    @abstractmethod
    def predict(self, colours: Floats) -> Floats:
        """Return a spectrum for each of some finite float32 colours, (count, channels)."""

    def estimate(
        self, pixels: Floats, data: Floats, std: Floats | None, flags: Bytes, top: int = 0
    ) -> None:
        """See `Estimator.estimate`."""

        def work(start: int, stop: int) -> None:
            block, spectra = pixels[start:stop].copy(), data[start:stop]
            colours = np.where(np.isfinite(block), block, 0).reshape(-1, block.shape[2])
            spectra[:] = self.predict(colours).reshape(spectra.shape)
            spread = None if std is None else std[start:stop]
            self.finish(block, np.ones(block.shape[:2], bool), spectra, spread, flags[start:stop])

        in_parallel(work, len(pixels), -(-BLOCK_PIXELS // pixels.shape[1]))

    def photograph(self, spectra: Floats, *, noisy: bool = True) -> Floats:
        """Return what the sensor would read of some spectra, as float32."""
        colours: Floats = np.einsum("ib,cb->ic", spectra, self.matrix)
        if noisy:
            draws = np.random.default_rng(0).standard_normal(colours.shape)
            colours += draws * np.sqrt(self.conditions.sensor.variance(colours))
        return colours.astype(np.float32)

    def finish(
        self, pixels: Floats, inexact: Mask, data: Floats, std: Floats | None, flags: Bytes
    ) -> None:
        """Clip spectra at zero, mark missing data and colours not reproduced, and fill `std`.

        `inexact` (rows, columns) marks the spectra that may not reproduce their colours.
        """
        misses = np.empty(inexact.shape, np.float32)
        noise = self.conditions.noise_terms
        _clip_and_flag(pixels, self.matrix, *noise, inexact, data, flags, misses)
        if std is not None:
            _fill_std(pixels, misses, *self._error_table, std)

    @cached_property
    def _error_table(self) -> tuple[Floats, Floats]:
        """Levels of brightness, and the `std` of each band at each level.

        The errors have heavy tails, so `std` is set to make the 90% interval hold 90% of them.
        """
        colours = self.photograph(self._held_out)
        errors = np.abs(np.maximum(self.predict(colours), 0) - self._held_out)
        brightness = np.abs(colours).mean(axis=1, dtype=np.float64)
        cuts = [0]
        for cut in (np.array(_BIN_EDGES) * len(errors)).astype(int):
            if min(cut - cuts[-1], len(errors) - cut) >= _FEWEST_IN_BIN:
                cuts.append(cut)
        bins = np.split(np.argsort(brightness, kind="stable"), cuts[1:])
        levels = np.array([np.median(brightness[members]) for members in bins])
        table = np.array([np.quantile(errors[members], 0.9, axis=0) for members in bins]) / Z_90
        table *= self.error_scale
        return np.maximum(levels, _LEAST_STD), np.maximum(table, _LEAST_STD).astype(np.float32)


@kernel
def _clip_and_flag(
    pixels: Floats,
    matrix: Floats,
    floors: Floats,
    shots: Floats,
    inexact: Mask,
    data: Floats,
    flags: Bytes,
    misses: Floats,
) -> None:
    """Also fill `misses` with the mean squared error in the channels of each flagged pixel."""
    rows, columns, channels = pixels.shape
    bands = data.shape[2]
    for row in range(rows):
        values = data[row].reshape(columns * bands)
        negatives = 0
        for i in range(len(values)):
            negatives += values[i] < 0
        for i in range(len(values) if negatives else 0):
            values[i] = max(values[i], 0)
        for column in range(columns):
            energy = variance = miss = 0.0
            for channel in range(channels):
                value = np.float64(pixels[row, column, channel])
                energy += value**2
                variance += floors[channel] ** 2 + shots[channel] * max(value, 0.0)
            misses[row, column] = 0
            if not abs(energy) < np.inf:
                flags[row, column] |= _NO_DATA
                for band in range(bands):
                    data[row, column, band] = np.nan
            elif negatives or inexact[row, column]:
                for channel in range(channels):
                    value = -np.float64(pixels[row, column, channel])
                    for band in range(bands):
                        value += matrix[channel, band] * data[row, column, band]
                    miss += value**2
                if miss > _COLOUR_TOLERANCE**2 * energy / channels + 4 * variance:
                    flags[row, column] |= _OUT_OF_GAMUT
                    misses[row, column] = miss / channels


@kernel
def _fill_std(pixels: Floats, misses: Floats, levels: Floats, table: Floats, std: Floats) -> None:
    """Interpolate the table by brightness. Above its last level, errors grow in proportion."""
    rows, columns, channels = pixels.shape
    for row in range(rows):
        for column in range(columns):
            brightness = 0.0
            for channel in range(channels):
                brightness += abs(pixels[row, column, channel]) / channels
            upper = 0
            for level in levels:
                upper += brightness > level
            lower = max(upper - 1, 0)
            if not abs(brightness) < np.inf:
                upper, below, above = 0, np.nan, np.nan
            elif upper == len(levels):
                upper, below, above = lower, 0.0, brightness / levels[lower]
            elif upper == 0:
                below, above = 0.0, 1.0
            else:
                above = (brightness - levels[lower]) / (levels[upper] - levels[lower])
                below = 1 - above
            first, second, miss = np.float32(below), np.float32(above), misses[row, column]
            for band in range(table.shape[1]):
                spread = first * table[lower, band] + second * table[upper, band]
                std[row, column, band] = np.sqrt(spread * spread + miss)
