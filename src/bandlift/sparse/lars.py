"""The lasso by least-angle regression (Efron, Hastie, Johnstone and Tibshirani, 2004).

The solution is piecewise linear in the penalty. The solver follows it down from the penalty at
which the first atom enters, and stops where the caller's penalty or bound is met.
"""

from dataclasses import dataclass
from math import inf

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Floats
from bandlift._compiled import ordered_kernel, subroutine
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

_PATH_END = 1e-13  # below this share of the first penalty, correlations are rounding error
_STEPS_PER_ATOM = 50  # a guard against cycling: real paths take two or three


@dataclass(frozen=True)
class Lasso:
    """One form of the lasso. See `lasso` for the fields."""

    penalty: float | None = None
    tolerance: ArrayLike | None = None
    radius: float | None = None
    positive: bool = False
    max_atoms: int | None = None

    def __post_init__(self) -> None:
        given = [x for x in (self.penalty, self.tolerance, self.radius) if x is not None]
        if len(given) != 1:
            raise ValueError("give exactly one of penalty, tolerance and radius")
        if not np.all(np.asarray(given[0]) >= 0):
            raise ValueError("the penalty, tolerance or radius must be zero or positive")
        if self.max_atoms is not None and self.max_atoms < 1:
            raise ValueError("max_atoms must be at least 1")

    def solve(self, signals: Array, dictionary: Dictionary) -> Codes:
        """Code signals (count, dimensions) over a prepared dictionary."""
        rank = min(dictionary.columns.shape)
        limit = min(rank, self.max_atoms or rank)
        bound = np.asarray(0 if self.tolerance is None else self.tolerance, dtype=np.float64)
        # Rounding must not end the path early when the residual is to vanish.
        tolerances = np.broadcast_to(np.where(bound > 0, bound, -inf), len(signals))
        penalty = float(self.penalty or 0)
        radius = inf if self.radius is None else float(self.radius)

        def coder(correlations: Floats, energies: Floats, span: slice, codes: Codes) -> int:
            stops = penalty, energies - tolerances[span], radius, rank, limit
            return _follow_paths(correlations, dictionary.gram, stops, bool(self.positive), codes)

        return code_in_blocks(coder, signals, dictionary, limit)


def lasso(
    signals: ArrayLike,
    atoms: ArrayLike | Dictionary,
    *,
    penalty: float | None = None,
    tolerance: ArrayLike | None = None,
    radius: float | None = None,
    positive: bool = False,
    max_atoms: int | None = None,
) -> SparseArray:
    """Find a sparse code ``a`` for each signal ``x``, so that ``a @ atoms`` is close to ``x``.

    Give one of `penalty`, `tolerance` and `radius`.

    Args:
        signals: (count, dimensions).
        atoms: (atoms, dimensions). They need not have unit length, and are not rescaled.
        penalty: Minimise ``|x - a @ atoms|**2 / 2 + penalty * |a|_1``.
        tolerance: Minimise ``|a|_1`` subject to ``|x - a @ atoms|**2 <= tolerance``. One number,
            or one for each signal. Where it cannot be met, the code is the least-squares one.
        radius: Minimise ``|x - a @ atoms|**2`` subject to ``|a|_1 <= radius``.
        positive: Allow no negative weight.
        max_atoms: Stop early, where the path would take in one atom more than this.

    Returns:
        The codes as a float64 `scipy.sparse.csr_array`, (count, atoms).

    Example:
        >>> lasso([[3.0, 0.2]], [[1.0, 0.0], [0.0, 1.0]], penalty=0.5).toarray()
        array([[2.5, 0. ]])
    """
    problem = Lasso(penalty, tolerance, radius, positive, max_atoms)
    dictionary = prepare(atoms)
    rows = as_rows(signals, "signals", len(dictionary.columns))
    return problem.solve(rows, dictionary).to_sparse(len(dictionary.gram))


@subroutine
def _extend_factor(
    gram: Floats, active: Array, signs: Floats, row: int, factor: Floats, half: Floats
) -> bool:
    """Add a row to the active atoms' Cholesky factor L, and to ``half = solve(L, signs)``.

    The diagonal is stored inverted. Returns False if the atom lies in the span of the others.
    """
    atom = active[row]
    pivot, rest = gram[atom, atom], signs[row]
    for i in range(row):
        value = gram[atom, active[i]]
        for k in range(i):
            value -= factor[i, k] * factor[row, k]
        value *= factor[i, i]
        factor[row, i] = value
        pivot -= value * value
        rest -= value * half[i]
    factor[row, row] = 1 / np.sqrt(pivot)
    half[row] = rest * factor[row, row]
    return bool(pivot > DEPENDENT * gram[atom, atom])


@ordered_kernel
def _follow_paths(
    correlations: Floats,
    gram: Floats,
    stops: tuple[float, Floats, float, int, int],
    positive: bool,
    codes: Codes,
) -> int:
    counts, out_atoms, out_weights = codes
    (penalty, excesses, radius, rank, limit), size = stops, len(gram)
    slope, entry, free = np.empty(size), np.empty(size), np.empty(size)
    entry_bits = entry.view(np.int64)
    active = np.empty(limit, np.int64)
    signs, weights = np.empty(limit), np.empty(limit)
    half, direction, factor = np.empty(limit), np.empty(limit), np.empty((limit, limit))
    negative = 0.0 if positive else -1.0
    used = 0
    for signal in range(len(correlations)):
        correlation = correlations[signal]  # of each atom with the residual
        excess = excesses[signal]  # the squared residual, less its bound
        for j in range(size):
            free[j] = 1.0
            entry[j] = max(correlation[j], negative * correlation[j])
        entering = largest(entry_bits)
        level = entry[entering]  # the penalty at this point of the path
        sign = 1.0 if correlation[entering] > 0 else -1.0
        end = max(penalty, _PATH_END * level)
        room, count = radius, 0

        for _ in range(_STEPS_PER_ATOM * limit if level > end and excess > 0 else 0):
            if entering >= 0:
                if count == limit:
                    break
                active[count], signs[count], weights[count] = entering, sign, 0.0
                free[entering] = 0.0
                count += _extend_factor(gram, active, signs, count, factor, half)

            # As the level falls by 1, the weights move by `direction` and their L1 norm by `speed`.
            speed = 0.0
            for i in range(count):
                direction[i] = half[i]
                speed += half[i] ** 2
            for i in range(count - 1, -1, -1):
                value = direction[i] * factor[i, i]
                direction[i] = value
                for k in range(i):
                    direction[k] -= value * factor[i, k]

            stop = max(end, level - room / speed, np.sqrt(max(level**2 - excess / speed, 0.0)))
            target, entering, leaving = stop, -1, -1
            for i in range(count):
                if direction[i] * signs[i] < 0 and level + weights[i] / direction[i] > target:
                    target, leaving = level + weights[i] / direction[i], i

            # Each free atom enters at the level where its correlation catches up with the level.
            combine_rows(gram, active, direction, count, slope)
            for j in range(size):
                final = correlation[j] - level * slope[j]
                gap = 1 - slope[j] if final > 0 else 1 + slope[j]
                entry[j] = free[j] * max(final, negative * final) / max(gap, 1e-9)
            best = largest(entry_bits)
            if entry[best] > target and count < rank:
                target, entering, leaving = entry[best], best, -1
                sign = 1.0 if correlation[best] > level * slope[best] else -1.0

            step = max(level - target, 0.0)
            for i in range(count):
                weights[i] += step * direction[i]
            if entering < 0 and leaving < 0:
                break
            for j in range(size):
                correlation[j] -= step * slope[j]
            excess -= speed * step * (2 * level - step)
            room -= speed * step
            level -= step

            if leaving >= 0:
                count -= 1
                for i in range(leaving, count):
                    active[i], signs[i], weights[i] = active[i + 1], signs[i + 1], weights[i + 1]
                    _extend_factor(gram, active, signs, i, factor, half)
                for j in range(size):  # an atom that lay in the old span may not in the new
                    free[j] = 1.0
                for i in range(count):
                    free[active[i]] = 0.0

        first = used
        for i in range(count):
            if weights[i] * signs[i] > 0:
                out_atoms[used], out_weights[used] = active[i], weights[i]
                used += 1
        counts[signal] = used - first
    return used
