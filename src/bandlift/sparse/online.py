"""Online dictionary learning (Mairal, Bach, Ponce and Sapiro, 2010)."""

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Floats, Progress, no_progress
from bandlift._compiled import kernel, ordered_kernel
from bandlift.sparse._coding import Codes, as_rows, finite_copy, first_atoms, prepare, unit_rows
from bandlift.sparse.lars import Lasso

_FORGETTING = 4  # batch t of T counts (t / T) ** this, as early codes came from poor atoms
_SIGNALS_PER_ATOM = 20  # an atom is replaced if unused after this many signals per atom


def learn_dictionary(
    signals: ArrayLike,
    size: int,
    *,
    penalty: float | None = None,
    tolerance: float | None = None,
    radius: float | None = None,
    positive: bool = False,
    positive_atoms: bool = False,
    iterations: int = 200,
    batch_size: int = 512,
    initial: ArrayLike | None = None,
    seed: int | np.random.Generator = 0,
    progress: Progress = no_progress,
) -> Floats:
    """Learn atoms of length at most 1 that minimise the mean objective of `lasso`.

    Args:
        signals: (count, dimensions). Only the batches drawn from them are copied.
        size: How many atoms to learn.
        penalty: As in `lasso`. Give one of `penalty`, `tolerance` and `radius`.
        tolerance: As in `lasso`.
        radius: As in `lasso`.
        positive: Allow no negative weight in a code.
        positive_atoms: Allow no negative value in an atom.
        iterations: How many batches to code. The atoms are updated after each.
        batch_size: The signals in a batch.
        initial: Atoms to start from, (size, dimensions). By default, random signals.
        seed: Fixes the starting atoms and the batches.
        progress: Told of each batch.

    Returns:
        The atoms, float64 (size, dimensions).

    Example:
        >>> signals = np.outer([1.0, 2.0, 5.0], [0.6, 0.8])
        >>> learn_dictionary(signals, 1, penalty=0.1, iterations=3).round(2)
        array([[0.6, 0.8]])
    """
    problem = Lasso(penalty, tolerance, radius, positive)
    if iterations < 0 or batch_size < 1:
        raise ValueError("iterations must be zero or more, and batch_size at least 1")
    rows = as_rows(signals, "signals")
    rng = np.random.default_rng(seed)
    atoms = first_atoms(rows, size, initial, rng, positive_atoms)
    code_products, signal_products = np.zeros((size, size)), np.zeros_like(atoms)  # A and B
    batch_size = min(batch_size, len(rows))
    patience = -(-_SIGNALS_PER_ATOM * size // batch_size)
    for step in range(1, iterations + 1):
        batch = finite_copy(rows[rng.choice(len(rows), batch_size, replace=False)], "signals")
        codes = problem.solve(batch, prepare(atoms))
        importance = (step / iterations) ** _FORGETTING
        add_products(batch, codes, importance, code_products, signal_products)
        _update_atoms(atoms, code_products, signal_products, bool(positive_atoms))
        if step % patience == 0 and step < iterations:
            unused = code_products.diagonal() == 0
            picks = rng.integers(batch_size, size=int(unused.sum()))
            atoms[unused] = unit_rows(batch[picks], rng, positive_atoms)
        progress(step, iterations)
    return atoms


@kernel
def add_products(
    batch: Floats, codes: Codes, importance: float, code_products: Floats, signal_products: Floats
) -> None:
    """Add ``codes.T @ codes`` and ``codes.T @ batch``, times `importance`, to running totals."""
    counts, used, weights = codes
    stop = 0
    for signal in range(len(batch)):
        start, stop = stop, stop + counts[signal]
        for entry in range(start, stop):
            atom, weight = used[entry], importance * weights[entry]
            for other in range(start, stop):
                code_products[atom, used[other]] += weight * weights[other]
            for i in range(batch.shape[1]):
                signal_products[atom, i] += weight * batch[signal, i]


@ordered_kernel
def _update_atoms(
    atoms: Floats, code_products: Floats, signal_products: Floats, positive: bool
) -> None:
    """Make one pass of block coordinate descent: Algorithm 2 of the paper."""
    size, dimensions = atoms.shape
    target = np.empty(dimensions)
    for atom in range(size):
        usage = code_products[atom, atom]
        if usage == 0:
            continue
        for i in range(dimensions):
            target[i] = signal_products[atom, i]
        for other in range(size):
            shared = code_products[atom, other]
            if shared != 0 and other != atom:
                for i in range(dimensions):
                    target[i] -= shared * atoms[other, i]
        energy = 0.0
        for i in range(dimensions):
            target[i] = 0.0 if positive and target[i] < 0 else target[i] / usage
            energy += target[i] ** 2
        if energy > 0:
            shrink = 1 / max(np.sqrt(energy), 1.0)
            for i in range(dimensions):
                atoms[atom, i] = target[i] * shrink
