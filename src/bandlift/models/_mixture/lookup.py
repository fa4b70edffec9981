"""The fast path for three channels: the posterior, tabulated over hue, saturation and brightness.

A colour is a brightness (the channels' mean) times ``1 + chroma``, with chroma in the plane normal
to white. The colours of non-negative, bounded spectra fill a polygon in that plane: the gamut.

The nodes lie on rays from white to the gamut's corners. Chroma is bilinear in each cell of that
mesh, so blending non-negative nodes that give their own colours yields a non-negative spectrum
that gives the pixel's. Most photos use a small part of the mesh, so nodes are evaluated on demand.
"""

from dataclasses import dataclass

import numpy as np

from bandlift._aliases import Array, Bytes, Floats, Mask
from bandlift._compiled import in_parallel, ordered_kernel, read_only, single, subroutine
from bandlift.cube import Flag
from bandlift.models._base import Conditions, remembered
from bandlift.models._mixture.posterior import CEILING, LANES, ClosedForm, padded
from bandlift.models._mixture.prior import Prior

# Rings go as the square root of saturation and levels as the fourth root of brightness, which
# puts the nodes where photos have their pixels.
SECTORS, _RINGS, _LEVELS = 96, 19, 9
_DARKEST, _LEVEL_STEP = 0.14, 0.125
CHROMA_AXES = np.array([[1, 0, -1] / np.sqrt(2), [-1, 2, -1] / np.sqrt(6)])

BLOCK = 2**14
"""Pixels whose working values stay in the cache."""

_ONE = single(1)
_MANY_PIXELS = 2**20  # for a larger photo, evaluating every node in one go is quicker
_PENDING = 255  # in place of the flags of a cell whose nodes have not all been evaluated
_SHAPE = (_LEVELS, SECTORS + 1, _RINGS)
_CORNERS = np.ravel_multi_index(tuple(np.indices((2, 2, 2))), _SHAPE).ravel()

# Where each pixel lies in its cell is kept in one flat array, whose rows start here. They are a
# little longer than a block, so that they do not compete for the same lines of the cache.
_LIGHT, _HUE, _OUT, _UP, _END = range(0, 5 * (BLOCK + 80), BLOCK + 80)


class _Mesh:
    """The posterior at the nodes, under standardised conditions.

    Nodes are numbered by level, sector and ring, and a cell has the number of its first node.

    Attributes:
        faces: See `gamut_faces`.
        unmixers: From chroma to the amounts of a sector's two corners, (SECTORS, 4).
        shapes: Each node's spectrum over its brightness, (nodes, padded bands).
        spreads: Its std over the sum of its brightness and the noise floor, likewise.
    """

    def __init__(self, prior: Prior, conditions: Conditions) -> None:
        self._closed_form = ClosedForm(prior, conditions)
        chromas, count = corner_chromas(conditions.sensor.matrix), np.prod(_SHAPE)
        self._corners = chromas @ CHROMA_AXES
        self.faces = gamut_faces(1 + self._corners)
        unmixers = np.linalg.inv(np.stack([chromas[:-1], chromas[1:]], axis=-1))
        self.unmixers = unmixers.reshape(SECTORS, 4).astype(np.float32)
        self.shapes, self.spreads = padded(np.zeros((2, count, len(prior.wavelengths)), np.float32))
        self._novelties, self._flags = np.full(count, np.nan), np.full(count, _PENDING, np.uint8)

    def ready(self, cells: Array) -> Bytes:
        """Evaluate the nodes that some cells still lack, and return those cells' flags.

        Threads need no lock. Two may evaluate the same node, but they get the same bits.
        """
        flags = self._flags.take(cells)
        if flags.max() < _PENDING:
            return flags
        pending = np.flatnonzero(np.bincount(cells[flags == _PENDING]))
        corners = pending[:, None] + _CORNERS
        self._evaluate(np.flatnonzero(np.bincount(corners[np.isnan(self._novelties[corners])])))
        self._flags[pending] = (self._novelties[corners] > 1).all(axis=1) * Flag.UNFAMILIAR
        return self._flags.take(cells)

    def _evaluate(self, nodes: Array) -> None:
        level, sector, ring = np.unravel_index(nodes, _SHAPE)
        levels = (_DARKEST + _LEVEL_STEP * np.arange(_LEVELS)[:, None]) ** 4
        # A node serves pixels up to the next level, and must keep those under the ceiling too.
        brightness, above = levels[level], np.vstack([levels[1:], np.inf])[level]
        colours = 1 + (ring[:, None] / (_RINGS - 1)) ** 2 * self._corners[sector]
        data, std, _, novelty = self._closed_form.at(brightness * colours, brightness / above)
        floor, bands = self._closed_form.conditions.sensor.mean_noise.floor, data.shape[1]
        self.shapes[nodes, :bands] = data / brightness
        self.spreads[nodes, :bands] = std / (brightness + floor)
        self._novelties[nodes] = novelty  # last, as this marks the nodes as evaluated


_shared_mesh = remembered(_Mesh)


@dataclass(frozen=True)
class Lookup:
    """An `Estimator` that interpolates the table."""

    mesh: _Mesh
    conditions: Conditions
    halo: int = 0

    def estimate(
        self, pixels: Floats, data: Floats, std: Floats | None, flags: Bytes, top: int = 0
    ) -> None:
        """See `Estimator.estimate`."""
        mesh, noise = self.mesh, self.conditions.sensor.mean_noise
        colours, marks = pixels.reshape(-1, 3), flags.reshape(-1)

        def fill(start: int, stop: int) -> None:
            work, nodes, outside = self._located(colours[start:stop])
            misses = np.zeros(len(outside), np.float32)
            if len(outside):
                # Such a pixel takes the nearest colour in the gamut, or NaN if it has no colour.
                given = colours[start:stop][outside]
                given[~(np.abs(given) < 1e37).all(axis=1)] = np.nan
                moved = nearest_colours(mesh.faces, given)
                places, nodes[outside], _ = self._located(moved)
                work.reshape(4, -1)[:, outside] = places.reshape(4, -1)[:, : len(outside)]
                misses = np.linalg.norm(moved - given.astype(np.float64), axis=1)
                allowed = 5e-4 * given.max(axis=1) + 3 * np.sqrt(noise.variance(moved.mean(axis=1)))
                misses *= misses > allowed
                marks[start + outside[misses > 0]] |= np.uint8(Flag.OUT_OF_GAMUT)
                marks[start + outside[np.isnan(misses)]] |= np.uint8(Flag.NO_DATA)
            marks[start:stop] |= mesh.ready(nodes)
            spectra = data.reshape(len(marks), -1)[start:stop]
            _blend(mesh.shapes.ravel(), work, nodes, 0.0, spectra.ravel())
            if std is not None:
                spreads = std.reshape(len(marks), -1)[start:stop]
                _blend(mesh.spreads.ravel(), work, nodes, float(noise.floor), spreads.ravel())
                spreads[outside] += misses[:, None]

        in_parallel(fill, len(marks), BLOCK)

    def _located(self, colours: Floats) -> tuple[Floats, Array, Array]:
        """Return the colours' places and first nodes, and which colours are not in the gamut."""
        work, nodes = np.empty(_END, np.float32), np.empty(len(colours), np.int64)
        is_outside, white = np.empty(len(colours), bool), float(self.conditions.white)
        _locate(read_only(colours.ravel()), self.mesh.unmixers, white, work, nodes, is_outside)
        return work, nodes, np.flatnonzero(is_outside)


def tabulate(prior: Prior, conditions: Conditions) -> Lookup:
    """Return the estimator for a photo. Photos with a like sensor and noise share its table."""
    mesh = _shared_mesh(prior, conditions.standardised())
    if np.prod(conditions.shape or 0) > _MANY_PIXELS:
        mesh.ready(np.arange(np.prod(_SHAPE)).reshape(_SHAPE)[:-1, :-1, :-1].ravel())
    return Lookup(mesh, conditions)


def corner_chromas(matrix: Floats) -> Floats:
    """Return the gamut's corners in the chroma plane, (SECTORS + 1, 2), the first one repeated."""
    turn = 4 * np.arange(SECTORS + 1) / SECTORS % 4
    across = np.abs(turn - 2) - 1
    directions = np.column_stack([across, np.sign(2 - turn) * (1 - np.abs(across))])
    steps = directions @ CHROMA_AXES

    # Spectra in [0, 1] fill a zonotope, whose every face is parallel to two of T's columns.
    # Columns finer than the sectors are grouped.
    groups = np.array_split(matrix, min(matrix.shape[1], SECTORS), axis=1)
    columns = np.array([group.sum(axis=1) for group in groups])
    normals = np.cross(columns[:, None], columns).reshape(-1, 3)
    lengths = np.linalg.norm(normals, axis=1)
    normals = normals[lengths > 1e-12] / lengths[lengths > 1e-12, None]
    support = 0.97 * CEILING * np.maximum(normals @ columns.T, 0).sum(axis=1)

    # 1 + r * step must lie in that zonotope, scaled by the ceiling times its brightest channel.
    room = support - normals.sum(axis=1)
    approach = steps @ normals.T - support * steps.max(axis=1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        radii = np.where(approach > 1e-12, room / approach, np.inf).min(axis=1)
    return np.asarray(directions * 0.998 * np.clip(radii, 1e-6, 100)[:, None])


def gamut_faces(corners: Floats) -> Floats:
    """Describe the face between each two corners, given as colours, as float32 (4, 3, SECTORS).

    Each has three orthonormal axes: along its first corner, across to its second, and out of it.
    A fourth direction, in the face, is positive short of the second corner.
    """
    axes, sides = np.linalg.qr(np.stack([corners[:-1], corners[1:]], axis=2), "complete")
    signs = np.sign(np.einsum("sii->si", sides[:, :2]))
    short = axes[..., 0] * sides[:, 1, 1:] - axes[..., 1] * sides[:, 0, 1:]
    axes[..., :2] *= signs[:, None]
    return np.ascontiguousarray([*axes.T, short.T * signs.prod(axis=1)], np.float32)


def nearest_colours(faces: Floats, colours: Floats) -> Floats:
    """Return the nearest colours on the gamut's surface to some float32 colours, (count, 3)."""
    sizes = np.abs(colours).sum(axis=1, keepdims=True) + single(1e-30)
    along, across, out, short = np.einsum("nc,ics->ins", colours / sizes, faces)
    is_beside = (across <= 0) | (short <= 0)
    best = np.argmin(out**2 + is_beside * across**2 + np.minimum(along, 0) ** 2, axis=1)
    at = np.arange(len(best)), best
    moved = along[at].clip(0) * faces[0][:, best] + ~is_beside[at] * across[at] * faces[1][:, best]
    return np.ascontiguousarray(sizes * moved.T)


@subroutine
def clipped(value: float, top: float) -> float:
    """Clip to [0, top] in single precision. NaN becomes 0, so that it still makes a safe index."""
    value = value if value > 0 else single(0)
    return value if value < top else top


@ordered_kernel
def _locate(
    pixels: Floats, unmixers: Floats, white: float, work: Floats, nodes: Array, is_outside: Mask
) -> None:
    """Find the first node of each flat colour's cell, and its place in that cell.

    The work is in three loops, so that the compiler can vectorise the two that look nothing up.
    """
    rings, exposure, tiny = single(_RINGS - 1), single(1 / white), single(1e-30)
    # Split each colour into brightness and chroma. Its sector inverts `corner_chromas`' directions.
    for n in range(len(nodes)):
        red, green, blue = pixels[3 * n], pixels[3 * n + 1], pixels[3 * n + 2]
        across = (red - blue) * single(0.5**0.5)
        up = (green + green - red - blue) * single(6**-0.5)
        work[_LIGHT + n] = (red + green + blue) * single(1 / 3)
        work[_HUE + n], work[_OUT + n] = across, up
        slant = across / (abs(across) + abs(up) + tiny)
        turn = _ONE - slant if up >= 0 else single(3) + slant
        nodes[n] = np.int32(clipped(turn * single(SECTORS // 4), single(SECTORS - 1)))
    # Turn chroma into amounts of the sector's two corners.
    for n in range(len(nodes)):
        sector, across, up = np.uint64(nodes[n]), work[_HUE + n], work[_OUT + n]
        work[_HUE + n] = first = unmixers[sector, 0] * across + unmixers[sector, 1] * up
        work[_OUT + n] = second = unmixers[sector, 2] * across + unmixers[sector, 3] * up
        is_outside[n] = not first + second <= work[_LIGHT + n] < single(1e37)
    # Turn those amounts into a cell, and the shares of the way across it.
    for n in range(len(nodes)):
        light, first, second = work[_LIGHT + n], work[_HUE + n], work[_OUT + n]
        saturation = clipped((first + second) / (light + tiny), _ONE)
        ring = np.floor(clipped(np.sqrt(saturation) * rings, rings - _ONE))
        height = (np.sqrt(np.sqrt(light * exposure)) - single(_DARKEST)) / single(_LEVEL_STEP)
        level = np.floor(clipped(height, single(_LEVELS - 2)))
        work[_HUE + n] = clipped(second / (first + second + tiny), _ONE)
        outward = (saturation * rings * rings - ring * ring) / (ring + ring + _ONE)
        work[_OUT + n], work[_UP + n] = clipped(outward, _ONE), clipped(height - level, _ONE)
        nodes[n] = (np.int32(level) * (SECTORS + 1) + nodes[n]) * _RINGS + np.int32(ring)


@ordered_kernel
def _blend(values: Floats, work: Floats, nodes: Array, base: float, to: Floats) -> None:
    """Interpolate each pixel's cell, times its brightness plus `base`, into a flat array."""
    # Unsigned indices spare the check for negative ones, which would stop the loop vectorising.
    bands = len(to) // len(nodes)
    width = -(-bands // LANES) * LANES
    ring, sector = np.uint64(width), np.uint64(_RINGS * width)
    level = np.uint64((SECTORS + 1) * _RINGS * width)
    # Whole vectors spill into the next pixel, so the last pixels do without.
    safe = np.uint64((len(to) - width) // bands + 1 if len(to) >= width else 0)
    spans = (np.uint64(0), safe, ring), (safe, np.uint64(len(nodes)), np.uint64(bands))
    for start, stop, count in spans:
        for n in range(start, stop):
            scale = work[np.uint64(_LIGHT) + n] + single(base)
            hue, out = work[np.uint64(_HUE) + n], work[np.uint64(_OUT) + n]
            lighter, near, inner = scale * work[np.uint64(_UP) + n], _ONE - hue, _ONE - out
            a, b, c, d, darker = near * inner, near * out, hue * inner, hue * out, scale - lighter
            first, target = np.uint64(nodes[n]) * ring, n * np.uint64(bands)
            for band in range(count):
                p = first + band
                q, r, s = p + sector, p + level, p + level + sector
                below = a * values[p] + b * values[p + ring] + c * values[q] + d * values[q + ring]
                above = a * values[r] + b * values[r + ring] + c * values[s] + d * values[s + ring]
                to[target + band] = darker * below + lighter * above
