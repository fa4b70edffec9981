"""Where a learned dictionary starts."""

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Floats
from bandlift.sparse._coding import as_rows, finite_copy


def unit_rows(rows: Floats, rng: np.random.Generator, positive: bool = False) -> Floats:
    """Return rows at unit length, with a random direction in place of any that is zero."""
    rows = np.maximum(rows, 0) if positive else rows.copy()
    empty = ~(np.einsum("ij,ij->i", rows, rows) > 0)
    rows[empty] = rng.uniform(0 if positive else -1, 1, (int(empty.sum()), rows.shape[1]))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return rows


def first_atoms(
    signals: Array,
    size: int,
    initial: ArrayLike | None,
    rng: np.random.Generator,
    positive: bool = False,
) -> Floats:
    """Return `initial` or else randomly chosen signals, as (size, dimensions) of unit length."""
    if size < 1 or len(signals) < 1:
        raise ValueError("learning a dictionary needs at least one atom and one signal")
    if initial is not None:
        atoms = finite_copy(as_rows(initial, "initial", signals.shape[1]), "initial")
        if len(atoms) != size:
            raise ValueError(f"initial has {len(atoms)} atoms, not {size}")
        return unit_rows(atoms, rng, positive)
    atoms = np.zeros((size, signals.shape[1]))
    picks = rng.choice(len(signals), min(size, len(signals)), replace=False)
    atoms[: len(picks)] = finite_copy(signals[picks], "signals")
    return unit_rows(atoms, rng, positive)
