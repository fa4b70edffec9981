"""K-SVD (Aharon, Elad and Bruckstein, 2006), in the form of Rubinstein and others (2008)."""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Floats, Progress, no_progress
from bandlift.sparse._coding import as_rows, finite_copy, first_atoms, prepare, unit_rows
from bandlift.sparse.omp import omp


def ksvd(
    signals: ArrayLike,
    size: int,
    *,
    max_atoms: int,
    tolerance: float = 0.0,
    iterations: int = 20,
    max_coherence: float = 0.99,
    initial: ArrayLike | None = None,
    seed: int | np.random.Generator = 0,
    progress: Progress = no_progress,
) -> Floats:
    """Learn atoms of unit length that minimise the squared error of codes with few atoms.

    Each iteration codes every signal by `omp`, then refits each atom and its weights with one
    step of the power method, which stands in for the singular value decomposition.

    Args:
        signals: (count, dimensions).
        size: How many atoms to learn.
        max_atoms: The most atoms in a code.
        tolerance: A code takes no more atoms once its squared residual is at most this.
        iterations: How many times to code and refit.
        max_coherence: Between iterations, the worst-coded signals replace atoms that are unused
            or whose cosine with an earlier atom is above this. At 1, near-copies are kept.
        initial: Atoms to start from, (size, dimensions). By default, random signals.
        seed: Fixes the starting atoms.
        progress: Told of each iteration.

    Returns:
        The atoms, float64 (size, dimensions).

    Example:
        >>> signals = np.outer([1.0, 2.0, 5.0], [0.6, 0.8])
        >>> ksvd(signals, 1, max_atoms=1).round(2)
        array([[0.6, 0.8]])
    """
    rows = finite_copy(as_rows(signals, "signals"), "signals")
    rng = np.random.default_rng(seed)
    atoms = first_atoms(rows, size, initial, rng)
    for step in range(1, iterations + 1):
        codes = omp(rows, atoms, max_atoms=max_atoms, tolerance=tolerance)
        residuals = rows - codes @ atoms
        users = codes.tocsc()
        for atom, (start, stop) in zip(atoms, pairwise(users.indptr), strict=True):
            members, weights = users.indices[start:stop], users.data[start:stop]
            targets = residuals[members] + np.outer(weights, atom)
            direction = np.einsum("i,ij->j", weights, targets)
            if direction.any():
                atom[:] = direction / np.linalg.norm(direction)
            residuals[members] = targets - np.outer(np.einsum("ij,j->i", targets, atom), atom)
        if step < iterations:
            copies = np.abs(np.tril(prepare(atoms).gram, -1)).max(axis=1) > max_coherence
            spare = np.flatnonzero(copies | (np.diff(users.indptr) == 0))[: len(rows)]
            errors = np.einsum("ij,ij->i", residuals, residuals)
            atoms[spare] = unit_rows(rows[np.argsort(-errors, kind="stable")[: len(spare)]], rng)
        progress(step, iterations)
    return atoms
