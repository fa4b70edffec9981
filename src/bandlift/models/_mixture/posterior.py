"""The estimator that evaluates the mixture's closed form at every pixel."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bandlift._aliases import Bytes, Floats
from bandlift._compiled import in_parallel, kernel
from bandlift.cube import Flag
from bandlift.models._base import Conditions
from bandlift.models._mixture.bounds import CEILING, confine
from bandlift.models._mixture.components import (
    Evidence,
    Terms,
    add_second_opinion,
    blank_evidence,
    combine,
    normalise,
    novelty,
    sensor_terms,
    weigh,
)
from bandlift.models._mixture.prior import Prior

_LEAST_NOISE = 0.003  # of white: a colour this near a familiar one is familiar, however dark it is
_PEAK_OVER_CHANNEL = 1.6  # a pixel too bright for `Prior.peak` may reach this times its top channel
_GIVE = 1e-5  # the variance by which a colour is missed, if only a wild spectrum comes nearer
_NO_DATA, _OUT_OF_GAMUT = int(Flag.NO_DATA), int(Flag.OUT_OF_GAMUT)


class Estimates(NamedTuple):
    """The posterior for a list of colours. Above 1, `novelty` means that one is unfamiliar."""

    data: Floats
    std: Floats
    flags: Bytes
    novelty: Floats


@dataclass(frozen=True)
class Posterior:
    """An `Estimator` that is exact, but takes some microseconds for each pixel.

    Attributes:
        terms: The prior as this sensor sees it.
        conditions: The sensor, its noise and the photo's white.
        headroom: Spectra may reach `CEILING` times this, even in a darker pixel.
    """

    terms: Terms
    conditions: Conditions
    headroom: float
    halo: int = 0

    @classmethod
    def of(cls, prior: Prior, conditions: Conditions) -> "Posterior":
        """Return the posterior under these conditions."""
        return cls(sensor_terms(prior, conditions), conditions, conditions.white)

    def at(self, colours: Floats) -> Estimates:
        """Evaluate it for colours (count, channels)."""
        data, std = np.empty((2, len(colours), self.terms.matrix.shape[1]), np.float32)
        result = Estimates(data, std, np.zeros(len(data), np.uint8), np.zeros(len(data)))
        self._fill(colours, result, is_estimated=False)
        return result

    def confined(self, colours: Floats, data: Floats, std: Floats) -> Estimates:
        """Bring approximate spectra within bounds, in place, and flag those that miss."""
        result = Estimates(data, std, np.zeros(len(data), np.uint8), np.zeros(len(data)))
        self._fill(colours, result, is_estimated=True)
        return result

    def estimate(
        self, pixels: Floats, data: Floats, std: Floats | None, flags: Bytes, top: int = 0
    ) -> None:
        """See `Estimator.estimate`."""
        spectra, marks = data.reshape(flags.size, -1), flags.reshape(-1)
        bars = np.empty_like(spectra) if std is None else std.reshape(spectra.shape)
        result = Estimates(spectra, bars, marks, np.zeros(len(marks)))
        self._fill(pixels.reshape(flags.size, -1), result, is_estimated=False)
        marks[result.novelty > 1] |= np.uint8(Flag.UNFAMILIAR)

    def _fill(self, colours: Floats, result: Estimates, *, is_estimated: bool) -> None:
        white, denoise = float(self.conditions.white), bool(self.conditions.denoise)
        given = white, float(self.headroom), denoise, is_estimated

        def fill(start: int, stop: int) -> None:
            pixels = np.array(colours[start:stop], np.float32, order="C")
            part = Estimates(*(layer[start:stop] for layer in result))  # type: ignore[arg-type]
            _estimate(self.terms, pixels, *given, blank_evidence(self.terms), part)

        in_parallel(fill, len(colours), 256)


@kernel
def _estimate(
    terms: Terms,
    pixels: Floats,
    white: float,
    headroom: float,
    denoise: bool,
    is_estimated: bool,
    evidence: Evidence,
    result: Estimates,
) -> None:
    data, std, flags, novelties = result
    channels, bands = terms.matrix.shape
    colour, fitted = np.empty(channels), np.empty(channels)
    shape, likely = np.empty(bands), np.empty(bands)
    for pixel in range(len(pixels)):
        peak, size, is_finite = 0.0, 0.0, True
        for channel in range(channels):
            value = np.float64(pixels[pixel, channel])
            peak, size = max(peak, value), max(size, abs(value))
            is_finite = is_finite and bool(abs(value) < np.inf)
        if not is_finite:
            data[pixel], std[pixel] = np.nan, np.nan
            flags[pixel] |= _NO_DATA
            continue
        scale, noise = normalise(terms, pixels[pixel], colour)
        slack, ceiling = noise if denoise else 0.0, CEILING * max(peak, headroom) / scale
        if is_estimated:
            for band in range(bands):
                shape[band] = data[pixel, band] / scale
        else:
            level, least_noise = np.log(scale / white), (_LEAST_NOISE * white / scale) ** 2
            weigh(terms, colour, level, slack, evidence)
            novelties[pixel] = novelty(terms, evidence, level, noise + least_noise)
            combine(terms, evidence, noise, slack)
            add_second_opinion(terms, pixels[pixel], white, scale, evidence)
            for band in range(bands):
                shape[band], std[pixel, band] = evidence.shape[band], scale * evidence.std[band]

        likely_ceiling = max(terms.peak * white, _PEAK_OVER_CHANNEL * peak) / scale
        is_capped, ceiling, outside = likely_ceiling < ceiling, min(ceiling, likely_ceiling), False
        for band in range(bands):
            outside |= not 0 <= shape[band] <= ceiling
        is_capped &= outside and peak > 0
        if outside and peak > 0:
            _project(terms.matrix, shape, fitted)
            if is_capped:
                confine(shape, terms.matrix, fitted, ceiling, slack + _GIVE)
                for band in range(bands):
                    likely[band] = shape[band]
            confine(shape, terms.matrix, fitted, ceiling, slack)
        elif peak == 0:
            shape[:] = 0.0
        moved = _miss(terms, shape, colour, scale, size, fitted)
        if moved and is_capped:  # no spectrum has this colour, so straining for it is no use
            for band in range(bands):
                shape[band] = likely[band]
            moved = _miss(terms, shape, colour, scale, size, fitted)
        if moved:
            flags[pixel] |= _OUT_OF_GAMUT
        for band in range(bands):
            data[pixel, band] = scale * shape[band]
            std[pixel, band] += moved


@kernel
def _miss(
    terms: Terms, shape: Floats, colour: Floats, scale: float, size: float, fitted: Floats
) -> float:
    """Return the most by which a shape misses a channel, or 0 if rounding and noise explain it."""
    _project(terms.matrix, shape, fitted)
    most = 0.0
    for channel in range(len(colour)):
        miss = scale * abs(fitted[channel] - colour[channel]) / terms.balance[channel]
        variance = terms.floors[channel] ** 2 + terms.shots[channel] * scale
        if miss > 1e-3 * size + 5 * np.sqrt(variance):
            most = max(most, miss)
    return most


@kernel
def _project(matrix: Floats, spectrum: Floats, colour: Floats) -> None:
    for channel in range(len(colour)):
        total = 0.0
        for band in range(len(spectrum)):
            total += matrix[channel, band] * spectrum[band]
        colour[channel] = total
