"""Spectral restoration (Section 4.1): each spectrum becomes a sparse sum of learnt spectra."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift._compiled import in_parallel
from bandlift.sparse._coding import prepare
from bandlift.sparse.ksvd import ksvd
from bandlift.sparse.lars import Lasso
from bandlift.sparse.online import learn_dictionary
from bandlift.video.sparse._sampling import band_scales, draw_pixels, unit_length

_CODING_SCALE = 255  # the paper's penalty is for 8-bit values
_NEIGHBOUR_WEIGHT = 0.15  # W of a band from the next frame; chosen by hand on composed CAVE clips
_SAMPLES = 8192  # training spectra
_NEIGHBOURS = np.array([(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]).T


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
    problem = Lasso(penalty, positive=True)

    def work(start: int, stop: int) -> None:
        pixels = rows[start:stop], columns[start:stop]
        spectra = (1 - median_mix) * data[pixels] + median_mix * neighbour_median(data, *pixels)
        codes = problem.solve(spectra / unit * weights, weighted_atoms).to_sparse(
            len(dictionary.atoms)
        )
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
