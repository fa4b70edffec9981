"""Exact non-negative codes of least L1 norm in three dimensions, by looking up a convex hull.

Minimising ``|a|_1`` subject to ``a @ atoms = x`` and ``a >= 0`` is a linear programme. Scaled by
its least norm, ``x`` lies on the hull of the atoms and the origin. The code therefore uses the
three corners of the facet through which the ray to ``x`` leaves that hull.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._compiled import kernel

_FLAT = 1e-7  # a hull thinner than this share of its length has one dimension less
_RIM, _SLIVER = -1, -2  # what lies across an edge, where it is no facet


class Hulls(NamedTuple):
    """The hulls of several sets of atoms, packed for the kernels. Indices run across the sets.

    Attributes:
        corners: The atoms of each facet that faces away from the origin, (facets, 3).
        inverses: Turn a signal into the weights of those corners, (facets, 3, 3).
        neighbours: The facet opposite each corner, or `_RIM` or `_SLIVER`, (facets, 3).
        rim: Pairs of atoms that span the sides of the cone, (edges, 2).
        rim_axes: For each pair, its two atoms and the two rows of their pseudo-inverse.
        starts: The first facet and first edge of each set, then the totals, (sets + 1, 2).
    """

    corners: Array
    inverses: Floats
    neighbours: Array
    rim: Array
    rim_axes: Floats
    starts: Array


def build_hulls(atom_sets: Sequence[Floats]) -> Hulls:
    """Prepare sets of atoms, each (atoms, 3), for `solve_on_hull`."""
    atoms = np.concatenate(atom_sets).astype(np.float64)
    corners, neighbours, rim, starts = [], [], [], [(0, 0)]
    first_atom = 0
    for members in atom_sets:
        facets, across, edges = _triangulate(atoms[first_atom : first_atom + len(members)])
        first_facet, first_edge = starts[-1]
        corners.append(facets + first_atom)
        neighbours.append(np.where(across < 0, across, across + first_facet))
        rim.append(edges + first_atom)
        starts.append((first_facet + len(facets), first_edge + len(edges)))
        first_atom += len(members)
    triples, pairs = np.concatenate(corners), np.concatenate(rim)
    inverses = np.linalg.inv(atoms[triples].transpose(0, 2, 1))
    duals = np.linalg.pinv(atoms[pairs].transpose(0, 2, 1))
    axes = np.concatenate([atoms[pairs], duals], axis=1)
    parts = (triples, inverses, np.concatenate(neighbours), pairs, axes, np.array(starts))
    return Hulls(*(np.ascontiguousarray(part) for part in parts))


def _triangulate(atoms: Floats) -> tuple[Array, Array, Array]:
    """Return one set's outer facets, their neighbours, and the edges of its rim."""
    from scipy.spatial import ConvexHull

    left, lengths, _ = np.linalg.svd(atoms, full_matrices=False)
    rank = int((lengths > _FLAT * lengths[0]).sum())
    none = np.empty((0, 3), np.int64)
    if rank < 2:
        ends = np.array([left[:, 0].argmin(), left[:, 0].argmax()], np.int64)
        return none, none, np.column_stack([ends, ends])
    # A linear map keeps a hull's facets, and these whitened points are the kindest to Qhull.
    hull = ConvexHull(np.vstack([left[:, :rank], np.zeros(rank)]))
    outer = hull.equations[:, -1] < -1e-11
    facets = hull.simplices[outer].astype(np.int64)
    if rank == 2:
        return none, none, facets
    facet, corner = np.nonzero(~outer[hull.neighbors[outer]])
    edges = np.column_stack([facets[facet, (corner + 1) % 3], facets[facet, (corner + 2) % 3]])
    # Qhull cuts a many-sided facet into triangles, of which some may have no area.
    solid = outer & (np.abs(np.linalg.det(hull.points[hull.simplices])) > 1e-18)
    numbers = np.where(solid, np.cumsum(solid) - 1, np.where(outer, _SLIVER, _RIM))
    return hull.simplices[solid].astype(np.int64), numbers[hull.neighbors[solid]], edges


@kernel
def solve_on_hull(
    hulls: Hulls, which: int, signals: Floats, wanted: Array, used: Array, weights: Floats
) -> None:
    """Code the wanted signals over one set. One outside the cone takes the nearest point on it.

    Args:
        hulls: From `build_hulls`.
        which: The set of atoms.
        signals: (count, 3). Each search starts where the last ended, so similar runs are quickest.
        wanted: The indices of the signals to code.
        used: Filled with three atoms for each wanted signal, (at least len(wanted), 3).
        weights: Filled with their weights, likewise.
    """
    corners, inverses, neighbours, rim, axes, starts = hulls
    first_facet, facet_count = starts[which, 0], starts[which + 1, 0] - starts[which, 0]
    facet = first_facet
    for n in range(len(wanted)):
        x = np.float64(signals[wanted[n], 0])
        y = np.float64(signals[wanted[n], 1])
        z = np.float64(signals[wanted[n], 2])
        # Step across the edge that the signal is furthest beyond. If that fails, try every facet.
        inside, step = False, 0
        while step < 2 * facet_count:
            if step >= facet_count:
                facet = first_facet + step - facet_count
            a = inverses[facet, 0, 0] * x + inverses[facet, 0, 1] * y + inverses[facet, 0, 2] * z
            b = inverses[facet, 1, 0] * x + inverses[facet, 1, 1] * y + inverses[facet, 1, 2] * z
            c = inverses[facet, 2, 0] * x + inverses[facet, 2, 1] * y + inverses[facet, 2, 2] * z
            lowest = min(a, b, c)
            inside = lowest >= -1e-10 * (a + b + c)
            if inside:
                weights[n, 0], weights[n, 1], weights[n, 2] = max(a, 0), max(b, 0), max(c, 0)
                for corner in range(3):
                    used[n, corner] = corners[facet, corner]
                break
            beyond = neighbours[facet, 0 if a == lowest else 1 if b == lowest else 2]
            if beyond == _RIM:
                break
            if beyond == _SLIVER:
                step = max(step + 1, facet_count)
            else:
                facet, step = beyond, step + 1
        if inside:
            continue

        # The nearest point of a cone is the longest projection on to one of its sides or edges.
        longest = 0.0
        for corner in range(3):
            used[n, corner], weights[n, corner] = 0, 0.0
        for edge in range(starts[which, 1], starts[which + 1, 1]):
            first = axes[edge, 0, 0] * x + axes[edge, 0, 1] * y + axes[edge, 0, 2] * z
            second = axes[edge, 1, 0] * x + axes[edge, 1, 1] * y + axes[edge, 1, 2] * z
            a = axes[edge, 2, 0] * x + axes[edge, 2, 1] * y + axes[edge, 2, 2] * z
            b = axes[edge, 3, 0] * x + axes[edge, 3, 1] * y + axes[edge, 3, 2] * z
            if a < 0 or b < 0:
                a = first / (axes[edge, 0, 0] ** 2 + axes[edge, 0, 1] ** 2 + axes[edge, 0, 2] ** 2)
                b = second / (axes[edge, 1, 0] ** 2 + axes[edge, 1, 1] ** 2 + axes[edge, 1, 2] ** 2)
                a, b = max(a, 0.0), max(b, 0.0)
                a, b = (a, 0.0) if a * first > b * second else (0.0, b)
            if a * first + b * second > longest:
                longest = a * first + b * second
                used[n, 0], used[n, 1] = rim[edge, 0], rim[edge, 1]
                weights[n, 0], weights[n, 1] = a, b
