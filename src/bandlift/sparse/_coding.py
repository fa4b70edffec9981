"""What the solvers share: checked inputs, inner products, blocks of codes and first atoms.

Inner products are compiled here rather than left to BLAS, whose rounding depends on how a matrix
is split. A signal therefore gets the same code alone, in any batch and on any number of threads.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Floats
from bandlift._compiled import in_parallel, kernel, ordered_kernel, subroutine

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

    @classmethod
    def joined(cls, blocks: Iterable["Codes"]) -> "Codes":
        """Return the codes of consecutive blocks of signals as one."""
        return cls(*map(np.concatenate, zip(*blocks, strict=True)))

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


def prepare(atoms: ArrayLike | Dictionary) -> Dictionary:
    """Check atoms (atoms, dimensions) and compute their Gram matrix, unless that is done."""
    if isinstance(atoms, Dictionary):
        return atoms
    rows = finite_copy(as_rows(atoms, "atoms"), "atoms")
    if not 0 < len(rows) <= _INDEX_MASK:
        raise ValueError(f"there must be from 1 to {_INDEX_MASK} atoms, not {len(rows)}")
    columns = rows.T.copy()
    return Dictionary(columns, product(rows, columns))


def product(rows: Floats, matrix: Floats) -> Floats:
    """Return ``rows @ matrix`` for C-contiguous float64, with each row rounded the same way."""
    result = np.empty((len(rows), matrix.shape[1]))
    in_parallel(lambda a, b: multiply(rows[a:b], matrix, result[a:b]), len(rows), 2**11)
    return result


def code_in_blocks(
    coder: Callable[[Floats, Floats, slice, Codes], int],
    signals: Array,
    dictionary: Dictionary,
    limit: int,
) -> Codes:
    """Code signals in blocks that stay in the cache, with at most `limit` atoms for each.

    `coder` gets a block's inner products with the atoms, its signals' squared lengths, its span
    and empty codes. It fills the codes, and returns how many entries they have.
    """

    def work(start: int, stop: int) -> Codes:
        rows, room = finite_copy(signals[start:stop], "signals"), (stop - start) * limit
        codes = Codes(np.empty(stop - start, np.int32), np.empty(room, np.int32), np.empty(room))
        energies = np.einsum("ij,ij->i", rows, rows)
        used = coder(product(rows, dictionary.columns), energies, slice(start, stop), codes)
        return Codes(codes.counts, codes.atoms[:used].copy(), codes.weights[:used].copy())

    return Codes.joined(in_parallel(work, len(signals), 256) or [work(0, 0)])


@kernel
def combine_rows(matrix: Floats, rows: Array, weights: Floats, count: int, out: Floats) -> None:
    """Set `out` to the weighted sum of the first `count` listed rows, four in each pass."""
    zero, last = weights.dtype.type(0), count - 1
    for j in range(len(out)):
        out[j] = zero
    for i in range(0, count, 4):
        a, b, c, d = rows[i], rows[min(i + 1, last)], rows[min(i + 2, last)], rows[min(i + 3, last)]
        wa = weights[i]
        wb = weights[i + 1] if i + 1 < count else zero
        wc = weights[i + 2] if i + 2 < count else zero
        wd = weights[i + 3] if i + 3 < count else zero
        for j in range(len(out)):
            out[j] += wa * matrix[a, j] + wb * matrix[b, j] + wc * matrix[c, j] + wd * matrix[d, j]


@ordered_kernel
def multiply(rows: Floats, matrix: Floats, out: Floats) -> None:
    """Set `out` to ``rows @ matrix``. Taking two rows at a time halves the reading of `matrix`."""
    depth, width = matrix.shape
    for i in range(0, len(rows), 2):
        n = min(i + 1, len(rows) - 1)  # the last row may be its own partner
        for j in range(width):
            out[i, j] = out[n, j] = 0.0
        for k in range(0, depth - 3, 4):
            a, b, c, d = rows[i, k], rows[i, k + 1], rows[i, k + 2], rows[i, k + 3]
            e, f, g, h = rows[n, k], rows[n, k + 1], rows[n, k + 2], rows[n, k + 3]
            for j in range(width):
                p, q, r, s = matrix[k, j], matrix[k + 1, j], matrix[k + 2, j], matrix[k + 3, j]
                first = out[i, j] + a * p + b * q + c * r + d * s
                out[i, j], out[n, j] = first, out[n, j] + e * p + f * q + g * r + h * s
        for k in range(depth - depth % 4, depth):
            a, e = rows[i, k], rows[n, k]
            for j in range(width):
                out[i, j], out[n, j] = out[i, j] + a * matrix[k, j], out[n, j] + e * matrix[k, j]


@subroutine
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
