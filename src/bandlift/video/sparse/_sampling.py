"""Choosing the signals that a dictionary learns from, and the scale on which they are coded."""

import numpy as np

from bandlift._aliases import Array, Floats, Mask

_CANDIDATES = 48
_DIMMEST_BAND = 0.02  # of the brightest: a band that is dimmer still is not amplified further


def band_scales(data: Floats) -> Floats:
    """Return a divisor for each band that makes bands equally bright, and highlights about 1."""
    levels = np.sqrt(np.mean(np.square(data, dtype=np.float64), axis=(0, 1)))
    if not levels.any():
        return np.ones(data.shape[2], np.float32)
    levels = np.maximum(levels, _DIMMEST_BAND * levels.max())
    highlight = np.quantile(np.abs(data / levels).max(axis=2), 0.995)
    return np.asarray(levels * max(highlight, 1), np.float32)


def draw_pixels(energy: Floats, allowed: Mask, count: int, seed: int) -> Array:
    """Return the flat indices of allowed pixels, drawn about in proportion to their energy.

    Drawn evenly, a dark background would take every atom. Each draw picks among its own few
    candidates, so a pixel that rounding moves across a mask's edge changes no other draw.
    """
    weights = np.where(allowed, energy + np.finfo(np.float32).tiny, 0).astype(np.float64).ravel()
    rng = np.random.default_rng(seed)
    candidates = rng.integers(weights.size, size=(count, _CANDIDATES))
    keys = weights[candidates] / rng.standard_exponential(candidates.shape)
    winners = candidates[np.arange(count), keys.argmax(axis=1)]
    missed = weights[winners] == 0
    if allowed.any():
        winners[missed] = rng.choice(np.flatnonzero(allowed), np.count_nonzero(missed))
    return np.asarray(winners)


def unit_length(rows: Floats) -> Floats:
    """Return rows scaled to length 1. A row of zeros stays so."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.asarray(rows / np.where(lengths > 0, lengths, 1))
