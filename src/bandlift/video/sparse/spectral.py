"""Spectral restoration (Section 4.1): each spectrum becomes a sparse sum of learnt spectra."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift._compiled import in_parallel
from bandlift.sparse._coding import prepare
from bandlift.sparse.ksvd import ksvd
from bandlift.sparse.lars import lasso
from bandlift.sparse.online import learn_dictionary

_CODING_SCALE = 255  # the paper's penalty is for 8-bit values
_NEIGHBOUR_WEIGHT = 0.15  # W of a band from the next frame; chosen by hand on composed CAVE clips
_SAMPLES = 8192  # training spectra
_NEIGHBOURS = np.array([(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]).T

_CANDIDATES = 48  # the pixels among which each draw of `draw_pixels` chooses
_DIMMEST_BAND = 0.02  # of the brightest: a band that is dimmer still is not amplified further


@dataclass(frozen=True, eq=False)
class SpectralDictionary:
    """The dictionary D_lambda.

    Attributes:
        atoms: (atoms, bands), each of length at most 1.
        scales: What each band is divided by before it is coded, (bands,).
    """

    atoms: Floats
    scales: Floats


def learn_spectra(
    data: Floats,
    training: Mask,
    *,
    size: int = 100,
    penalty: float = 0.15,
    learner: Literal["online", "ksvd"] = "online",
    seed: int = 0,
) -> SpectralDictionary:
    """Learn a dictionary from some of a cube's spectra, scaled to unit length (Equation 4).

    Args:
        data: (rows, columns, bands), in any linear unit.
        training: The pixels to learn from, (rows, columns).
        size: The number of atoms, M_lambda.
        penalty: gamma_1. K-SVD does not use it, and takes up to three atoms a code.
        learner: Mairal's online algorithm, which the paper chose, or K-SVD, which it also tried.
        seed: Fixes the pixels drawn and the starting atoms.

    Returns:
        The dictionary, for `restore_spectra`.
    """
    scales = band_scales(data)
    scaled = data / scales
    pixels = draw_pixels(np.square(scaled).sum(axis=2), training, _SAMPLES, seed)
    spectra = unit_length(scaled.reshape(-1, len(scales))[pixels])
    if learner == "ksvd":
        atoms = ksvd(
            spectra, size, max_atoms=3, tolerance=0.01, iterations=10, max_coherence=1, seed=seed
        )
        # K-SVD leaves an atom's sign open, but codes here are not negative.
        atoms *= np.where(atoms.sum(axis=1, keepdims=True) < 0, -1, 1)
    else:
        atoms = learn_dictionary(
            spectra, size, penalty=penalty, positive=True, iterations=40, batch_size=256, seed=seed
        )
    return SpectralDictionary(atoms, scales)


def band_weights(steps: Floats) -> Floats:
    """Weigh each band by how near in time it was measured (Equation 10).

    Args:
        steps: `Registration.steps`: how many frames away each band was measured.

    Returns:
        The diagonal of W, (bands,).
    """
    return np.where(steps == 0, 1, _NEIGHBOUR_WEIGHT / np.maximum(steps, 1))


def restore_spectra(
    data: Floats,
    dictionary: SpectralDictionary,
    weights: Floats,
    where: Mask,
    *,
    keep: Array | None = None,
    penalty: float = 0.15,
    median_mix: float = 0.3,
) -> Floats:
    """Minimise ``|W (D a - s)|**2 / 2 + penalty * |a|_1`` over codes a >= 0, and return D a.

    This is Equation 11. With no median it is Equation 10, and with equal weights too, Equation 9.

    Args:
        data: The registered spectra s, (rows, columns, bands).
        dictionary: From `learn_spectra`.
        weights: The diagonal of W, (bands,).
        where: The pixels to restore, (rows, columns). The others are copied.
        keep: The indices of bands to copy too, as a rule the measured ones.
        penalty: gamma_1, for values scaled to about 0-255.
        median_mix: gamma_2, the share of the eight neighbours' median in s.

    Returns:
        A float32 copy of `data` with those pixels restored.
    """
    restored = np.array(data, np.float32)
    rows, columns = np.nonzero(where)
    unit = dictionary.scales / _CODING_SCALE
    weighted_atoms = prepare(dictionary.atoms * weights)

    def work(start: int, stop: int) -> None:
        pixels = rows[start:stop], columns[start:stop]
        spectra = (1 - median_mix) * data[pixels] + median_mix * neighbour_median(data, *pixels)
        codes = lasso(spectra / unit * weights, weighted_atoms, penalty=penalty, positive=True)
        restored[pixels] = codes @ dictionary.atoms * unit

    in_parallel(work, len(rows), 4096)
    if keep is not None:
        restored[..., keep] = data[..., keep]
    return restored


def neighbour_median(data: Floats, rows: Array, columns: Array) -> Floats:
    """Return the median in each band of the eight neighbours of some pixels, (pixels, bands)."""
    y = np.clip(rows[:, None] + _NEIGHBOURS[0], 0, data.shape[0] - 1)
    x = np.clip(columns[:, None] + _NEIGHBOURS[1], 0, data.shape[1] - 1)
    ranked = np.sort(data[y, x].transpose(0, 2, 1), axis=2)
    return np.asarray(ranked[..., 3:5].mean(axis=2))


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
