"""Bringing a photo to the scale of its known spectra.

Each value y of channel c, at a place in the picture, is multiplied by

    exp(exposure + tint_c + light(place) + tone(y))

so that the samples read what the sensor predicts of their spectra. The misfit is heavy-tailed, and
is split into lightness and colour, because shading changes only the first.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bandlift._aliases import Floats
from bandlift.calibration._known.spectra import DARK, Pixels
from bandlift.formats._photos import Photo, Strip

# Standard deviations, in logs. They are guesses at what photos do, which a few samples outweigh.
_FREE, _PINNED = 10.0, 0.05
_TINT, _LIGHT, _TONE = 0.5, 0.1, 0.3
_USUAL_MISFITS = (0.1, 0.03)  # in lightness and in colour
_LEAST_MISFIT = 0.002
_DEGREES = 4.0  # of freedom, of the misfit's Student-t distribution
_STEPS = 10
_TONE_TERMS = 4
_NEGLIGIBLE = 1e-4


@dataclass(frozen=True, eq=False)
class Levels:
    """The logs of a photo's gains.

    Attributes:
        channels: Exposure and tint, (channels,).
        light: The amounts of x, y, xx, xy and yy, where each runs from -1 to 1 over the picture.
        tone: The amounts of some cosines of the square root of a value. Empty for linear photos.
        white: The value at which the tone curve ends.
        shape: The photo's rows and columns.
    """

    channels: Floats
    light: Floats
    tone: Floats
    white: float
    shape: tuple[int, int]

    def of(self, values: Floats, x: Floats, y: Floats) -> Floats:
        """Return values (..., channels) levelled. Their places `x` and `y` broadcast to (...)."""
        gains = np.exp(self.channels).astype(values.dtype)
        result = values * gains
        if np.abs(self.light).max() > _NEGLIGIBLE:
            terms = zip(self.light.tolist(), _light_terms(x, y, self.shape), strict=True)
            result *= np.exp(sum(amount * term for amount, term in terms))[..., None]
        if len(self.tone):
            curve = zip(self.tone.tolist(), _tone_terms(values / self.white), strict=True)
            result *= np.exp(sum(amount * term for amount, term in curve))
        return np.asarray(result)

    def of_pixels(self, pixels: Pixels) -> Pixels:
        """Return some separate pixels levelled."""
        assert pixels.places is not None
        return pixels._replace(readings=self.of(pixels.readings, *pixels.places.T))

    def of_photo(self, photo: Photo) -> Photo:
        """Return a photo levelled."""
        x, y = (np.arange(size, dtype=np.float32) for size in photo.shape[1::-1])

        def read(rows: slice) -> Strip:
            pixels, flags = photo.read(rows)
            return Strip(self.of(pixels, x, y[rows, None]), flags)

        return replace(photo, read=read)


class Levelling(NamedTuple):
    """A fit, and what it leaves.

    Attributes:
        levels: The gains.
        lightness: The log of each sample's predicted brightness over the photo's.
        colour: The root mean square by which its channels miss, as shares of their mean.
        spreads: The usual size of those two.
        miss: The mean of `colour`, weighted by brightness.
    """

    levels: Levels
    lightness: Floats
    colour: Floats
    spreads: tuple[float, float]
    miss: float


def fit_levels(
    pixels: Pixels,
    predicted: Floats,
    doubt: Floats,
    white: float,
    shape: tuple[int, int],
    *,
    has_tone: bool,
    is_pinned: bool,
) -> Levelling:
    """Fit the gains by Gauss-Newton.

    Args:
        pixels: The samples in the photo.
        predicted: What the sensor reads of each one's spectrum, (samples, channels).
        doubt: As in `KnownSpectra`.
        white: The level that stands for white in the photo.
        shape: Its rows and columns.
        has_tone: Whether it went through an unknown tone curve.
        is_pinned: Whether a reference has already set the photo's white.
    """
    assert pixels.places is not None
    count, channels = predicted.shape
    light = np.stack(_light_terms(pixels.places[:, 0], pixels.places[:, 1], shape), axis=-1)[
        :, None
    ]
    tone = np.stack(_tone_terms(pixels.readings / white), axis=-1)
    parts = (np.ones(1), np.eye(channels), light, tone if has_tone else tone[..., :0])
    terms = np.concatenate([np.broadcast_to(p, (*tone.shape[:2], p.shape[-1])) for p in parts], -1)
    # One or two samples cannot tell a wrong white balance from a wrong sample.
    tint = _PINNED if is_pinned or count < 3 else _TINT
    sizes = [part.shape[-1] for part in parts]
    priors = np.repeat([_PINNED if is_pinned else _FREE, tint, _LIGHT, _TONE], sizes)

    amounts = np.zeros(len(priors))
    readings = pixels.means(pixels.readings)
    if not is_pinned:
        amounts[0] = _median_log_ratio(predicted.mean(axis=1), readings.mean(axis=1))
    if tint == _TINT:
        ratios = [_median_log_ratio(*pair) for pair in zip(predicted.T, readings.T, strict=True)]
        amounts[1 : channels + 1] = np.array(ratios) - amounts[0]
    dark = DARK * white * np.exp(amounts[0])
    wanted = predicted.mean(axis=1, keepdims=True).clip(0) + dark
    hues = predicted / np.maximum(wanted - dark, 0.01 * dark)

    for step in range(_STEPS + 1):
        values = pixels.readings * np.exp(terms @ amounts)
        found, slopes = pixels.means(values), pixels.means(values[..., None] * terms)
        level = found.mean(axis=1, keepdims=True).clip(0) + dark
        lightness = np.log(wanted / level)
        colour = (hues * (level - dark) - found) / level
        misfits = (np.abs(lightness[:, 0]), np.sqrt(np.mean(colour**2, axis=1)))
        spreads = tuple(map(_spread, misfits, _USUAL_MISFITS))
        if step == _STEPS:
            break
        by_lightness = slopes.mean(axis=1, keepdims=True) / level[..., None]
        by_colour = (slopes - (found + hues * dark)[..., None] * by_lightness) / level[..., None]
        errors = np.hypot(np.array(spreads)[:, None], doubt)
        surprise = (misfits[0] / errors[0]) ** 2 + channels * (misfits[1] / errors[1]) ** 2
        weights = np.sqrt((_DEGREES + channels) / (_DEGREES + surprise)) / errors
        weights = np.repeat(weights.T, [1, channels], axis=1)
        rows = np.hstack([by_lightness, by_colour]) * weights[..., None]
        rows, misses = rows.reshape(-1, len(priors)), np.hstack([lightness, colour]) * weights
        pull = rows.T @ misses.ravel() - amounts / priors**2
        amounts += np.linalg.solve(rows.T @ rows + np.diag(priors**-2.0), pull)

    exposure, tints, slope, curve = np.split(amounts, np.cumsum(sizes)[:-1])
    levels = Levels(exposure + tints, slope, curve, white, shape)
    miss = float(np.average(np.minimum(misfits[1], 10 * spreads[1]), weights=level[:, 0]))
    return Levelling(levels, lightness[:, 0], misfits[1], (spreads[0], spreads[1]), miss)


def _light_terms(x: Floats, y: Floats, shape: tuple[int, int]) -> list[Floats]:
    across, down = (2 * x + 1) / shape[1] - 1, (2 * y + 1) / shape[0] - 1
    return [across, down, across**2 - 1 / 3, across * down, down**2 - 1 / 3]


def _tone_terms(values: Floats) -> list[Floats]:
    angles = np.pi * np.sqrt(values.clip(0, 1))
    return [np.cos(order * angles) / order**2 for order in range(1, _TONE_TERMS + 1)]


def _median_log_ratio(above: Floats, below: Floats) -> float:
    """Return it over the brighter half of the samples, as noise rules the darkest."""
    lit = (above > 0) & (below > 0) & (below >= np.median(below))
    return float(np.median(np.log(above[lit] / below[lit]))) if lit.any() else 0.0


def _spread(misfits: Floats, usual: float) -> float:
    """Return a robust standard deviation, which is near the usual one if there are few misfits."""
    return max(1.5 * float(np.median(np.append(misfits, [usual / 1.5] * 3))), _LEAST_MISFIT)
