"""Orthogonal matching pursuit, on a precomputed Gram matrix (Rubinstein and others, 2008)."""

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Floats
from bandlift._compiled import kernel
from bandlift.sparse._coding import (
    DEPENDENT,
    Codes,
    Dictionary,
    SparseArray,
    as_rows,
    code_in_blocks,
    combine_rows,
    largest,
    prepare,
)

_NO_GAIN = 1e-24  # below this share of a signal's energy, a gain is rounding error


def omp(
    signals: ArrayLike,
    atoms: ArrayLike | Dictionary,
    *,
    max_atoms: int | None = None,
    tolerance: ArrayLike | None = None,
    order_recursive: bool = False,
) -> SparseArray:
    """Code each signal greedily: add the best atom, refit all weights by least squares, repeat.

    Args:
        signals: (count, dimensions).
        atoms: (atoms, dimensions). Their lengths do not affect which are chosen.
        max_atoms: Stop at this many atoms.
        tolerance: Stop once the squared residual is at most this. One number, or one a signal.
        order_recursive: Add the atom that leaves the least residual after refitting, as SPAMS
            does. By default add the one most correlated with the residual, as scikit-learn does.

    Returns:
        The codes as a float64 `scipy.sparse.csr_array`, (count, atoms).

    Example:
        >>> omp([[3.0, 0.2]], [[1.0, 0.0], [0.0, 1.0]], max_atoms=1).toarray()
        array([[3., 0.]])
    """
    if max_atoms is None and tolerance is None:
        raise ValueError("give max_atoms, tolerance or both")
    dictionary = prepare(atoms)
    rows = as_rows(signals, "signals", len(dictionary.columns))
    bounds = np.broadcast_to(np.asarray(0 if tolerance is None else tolerance, float), len(rows))
    if not np.all(bounds >= 0) or (max_atoms is not None and max_atoms < 1):
        raise ValueError("the tolerance must be zero or positive, and max_atoms at least 1")
    rank = min(dictionary.columns.shape)
    limit = min(rank, max_atoms or rank)
    gram, recursive = dictionary.gram, bool(order_recursive)

    def coder(correlations: Floats, totals: Floats, span: slice, codes: Codes) -> int:
        return _pursue(correlations, gram, totals, bounds[span].copy(), recursive, limit, codes)

    return code_in_blocks(coder, rows, dictionary, limit).to_sparse(len(gram))


@kernel
def _pursue(
    correlations: Floats,
    gram: Floats,
    totals: Floats,
    bounds: Floats,
    recursive: bool,
    limit: int,
    codes: Codes,
) -> int:
    (counts, out_atoms, out_weights), size = codes, len(gram)
    energy, outside, score, inside = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    score_bits = score.view(np.int64)
    # Gram-Schmidt makes the chosen atoms orthonormal. Row i holds every atom along direction i.
    along = np.empty((limit, size))
    every, chosen, weights = np.empty(limit, np.int64), np.empty(limit), np.empty(limit)
    for j in range(size):
        energy[j] = gram[j, j]
    divisor = outside if recursive else energy
    used = 0
    for signal in range(len(correlations)):
        correlation, total = correlations[signal], totals[signal]
        for j in range(size):
            outside[j] = energy[j]
        excess, count = total - bounds[signal], 0
        while count < limit and (excess > 0 or bounds[signal] == 0):
            for j in range(size):
                gain = correlation[j] ** 2 / divisor[j]
                score[j] = gain if outside[j] > DEPENDENT * energy[j] else 0.0
            best = largest(score_bits)
            if score[best] <= _NO_GAIN * total:
                break
            inverse = 1 / np.sqrt(outside[best])
            weight = correlation[best] * inverse
            out_atoms[used + count], weights[count] = best, weight
            excess -= weight**2
            if count + 1 < limit:
                for i in range(count):
                    every[i], chosen[i] = i, along[i, best]
                combine_rows(along, every, chosen, count, inside)
                for j in range(size):
                    along[count, j] = (gram[best, j] - inside[j]) * inverse
                for j in range(size):
                    correlation[j] -= weight * along[count, j]
                    outside[j] -= along[count, j] ** 2
                outside[best] = 0.0
            along[count, best] = 1 / inverse
            count += 1
        for i in range(count - 1, -1, -1):
            value = weights[i]
            for k in range(i + 1, count):
                value -= along[i, out_atoms[used + k]] * out_weights[used + k]
            out_weights[used + i] = value / along[i, out_atoms[used + i]]
        counts[signal] = count
        used += count
    return used
