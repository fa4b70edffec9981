"""What the solvers share: checked inputs, inner products, blocks of codes and first atoms.

Inner products are compiled here rather than left to BLAS, whose rounding depends on how a matrix
is split. A signal therefore gets the same code alone, in any batch and on any number of threads.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Floats
from bandlift._compiled import in_parallel, inlined, kernel

SparseArray: TypeAlias = Any
"""A `scipy.sparse.csr_array`."""

DEPENDENT = 1e-11
"""An atom with less than this share of its energy outside a span counts as lying in it."""

_INDEX_BITS = 20
_INDEX_MASK = 2**_INDEX_BITS - 1


class Dictionary(NamedTuple):
    """Atoms as the kernels want them: as columns (dimensions, atoms), and their Gram matrix."""

    columns: Floats
    gram: Floats


class Codes(NamedTuple):
    """Sparse codes, one signal after another: how many entries each has, and the entries."""

    counts: Array
    atoms: Array
    weights: Floats

    def to_sparse(self, atom_count: int) -> SparseArray:
        """Return the codes as a CSR array, (signals, atoms)."""
        from scipy.sparse import csr_array

        starts = np.zeros(len(self.counts) + 1, np.int32 if len(self.atoms) < 2**31 else np.int64)
        np.cumsum(self.counts, out=starts[1:])
        return csr_array((self.weights, self.atoms, starts), (len(self.counts), atom_count))


def as_rows(values: ArrayLike, name: str, width: int | None = None) -> Array:
    """Return a 2-D array, without copying, or say how its shape is wrong."""
    rows = np.asarray(values)
    if rows.ndim != 2 or rows.shape[1] == 0 or width not in (None, rows.shape[1]):
        raise ValueError(f"{name} must be shaped (count, {width or 'length'}), not {rows.shape}")
    return rows


def finite_copy(rows: Array, name: str) -> Floats:
    """Return a C-contiguous float64 copy, the one type that the kernels are compiled for."""
    copy = np.array(rows, dtype=np.float64, order="C")
    if not np.isfinite(copy).all():
        raise ValueError(f"{name} must be finite")
    return copy


def prepare(atoms: ArrayLike) -> Dictionary:
    """Check atoms (atoms, dimensions), and compute their Gram matrix."""
    rows = finite_copy(as_rows(atoms, "atoms"), "atoms")
    if not 0 < len(rows) <= _INDEX_MASK:
        raise ValueError(f"there must be from 1 to {_INDEX_MASK} atoms, not {len(rows)}")
    columns = rows.T.copy()
    return Dictionary(columns, product(rows, columns))


def product(rows: Floats, matrix: Floats) -> Floats:
    """Return ``rows @ matrix`` for C-contiguous float64, with each row rounded the same way."""
    result = np.empty((len(rows), matrix.shape[1]))
    in_parallel(lambda a, b: _correlate(rows[a:b], matrix, result[a:b]), len(rows), 2**11)
    return result


def code_in_blocks(
    coder: Callable[[Floats, slice, Codes], int], signals: Array, limit: int, block: int = 2048
) -> Codes:
    """Run ``coder(rows, their span, empty codes)``, which counts its entries, on blocks."""

    def work(start: int, stop: int) -> Codes:
        room = (stop - start) * limit
        codes = Codes(np.empty(stop - start, np.int32), np.empty(room, np.int32), np.empty(room))
        used = coder(finite_copy(signals[start:stop], "signals"), slice(start, stop), codes)
        return Codes(codes.counts, codes.atoms[:used].copy(), codes.weights[:used].copy())

    blocks = in_parallel(work, len(signals), block) or [work(0, 0)]
    return Codes(*(np.concatenate(parts) for parts in zip(*blocks, strict=True)))


@kernel
def combine_rows(matrix: Floats, rows: Array, weights: Floats, count: int, out: Floats) -> None:
    """Set `out` to the weighted sum of the first `count` listed rows, four in each pass."""
    width, zero = matrix.shape[1], weights.dtype.type(0)
    for j in range(width):
        out[j] = 0.0
    for i in range(0, count, 4):
        last = count - 1
        a, b, c, d = rows[i], rows[min(i + 1, last)], rows[min(i + 2, last)], rows[min(i + 3, last)]
        wa = weights[i]
        wb = weights[i + 1] if i + 1 < count else zero
        wc = weights[i + 2] if i + 2 < count else zero
        wd = weights[i + 3] if i + 3 < count else zero
        for j in range(width):
            out[j] += wa * matrix[a, j] + wb * matrix[b, j] + wc * matrix[c, j] + wd * matrix[d, j]


@kernel
def _correlate(signals: Floats, columns: Floats, out: Floats) -> None:
    every = np.arange(len(columns))
    for i in range(len(signals)):
        combine_rows(columns, every, signals[i], len(columns), out[i])


@inlined
def largest(score_bits: Array) -> int:
    """Return the index of the largest of some non-negative floats, given their bits as int64.

    Such floats sort as their bits do. With the index in place of the last few bits the search is
    an integer maximum, which vectorises. Of scores within 2e-10 of each other, the first wins.
    """
    best = 0
    for j in range(len(score_bits)):
        best = max(best, (score_bits[j] | _INDEX_MASK) - j)
    return _INDEX_MASK - (best & _INDEX_MASK) if best else 0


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
