"""K-SVD (Aharon, Elad and Bruckstein, 2006), in the form of Rubinstein and others (2008)."""

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Floats, Progress, no_progress
from bandlift._compiled import kernel
from bandlift.sparse._coding import as_rows, finite_copy, first_atoms, prepare, unit_rows
from bandlift.sparse.omp import pursue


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
        codes = pursue(rows, prepare(atoms), max_atoms, tolerance).to_sparse(size)
        residuals = rows - codes @ atoms
        users = codes.tocsc()
        _refit_atoms(atoms, residuals, users.indptr, users.indices, users.data)
        if step < iterations:
            copies = np.abs(np.tril(prepare(atoms).gram, -1)).max(axis=1) > max_coherence
            spare = np.flatnonzero(copies | (np.diff(users.indptr) == 0))[: len(rows)]
            errors = np.einsum("ij,ij->i", residuals, residuals)
            atoms[spare] = unit_rows(rows[np.argsort(-errors, kind="stable")[: len(spare)]], rng)
        progress(step, iterations)
    return atoms


@kernel
def _refit_atoms(
    atoms: Floats, residuals: Floats, starts: Array, users: Array, weights: Floats
) -> None:
    size, dimensions = atoms.shape
    new = np.empty(dimensions)
    for atom in range(size):
        new[:] = 0.0
        for entry in range(starts[atom], starts[atom + 1]):
            signal, weight = users[entry], weights[entry]
            for i in range(dimensions):
                residuals[signal, i] += weight * atoms[atom, i]
                new[i] += weight * residuals[signal, i]
        energy = 0.0
        for i in range(dimensions):
            energy += new[i] ** 2
        if energy > 0:
            for i in range(dimensions):
                atoms[atom, i] = new[i] / np.sqrt(energy)
        for entry in range(starts[atom], starts[atom + 1]):
            signal, weight = users[entry], 0.0
            for i in range(dimensions):
                weight += residuals[signal, i] * atoms[atom, i]
            for i in range(dimensions):
                residuals[signal, i] -= weight * atoms[atom, i]
