"""The motion between two consecutive frames, which measured different bands.

Dense flow proposes matches, a few affine layers are fitted to them, and each pixel then follows
whichever layer suits it, or the dense flow where none does.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from bandlift._aliases import Array, Bytes, Floats, Mask
from bandlift._compiled import concurrently, in_parallel
from bandlift.registration._alignment import dense_flow
from bandlift.video._motion.guides import Guide, shared_features
from bandlift.video._motion.labelling import choose, mismatch
from bandlift.video._motion.large_displacements import distant_matches
from bandlift.video._motion.layers import FEWEST_POINTS, evenly, find_layers, refine

# Costs are in units of `mismatch`. All were chosen by hand on clips composed from CAVE scenes.
_DENSE_PENALTY = 0.05  # dense flow fits noise too, so a layer wins a near tie
_LAYER_PENALTY = 0.015  # in flat areas, the earlier and larger layer wins
_STILL_BONUS = 0.1  # for standing still, where nothing has changed for a cycle
_LABEL_CHANGE = 3.0  # between neighbouring pixels in a flat area; less on an edge
_MUCH_BENDING = 0.15  # if dense flow wins this share of the points, it is worth refining


@dataclass(frozen=True, eq=False)
class Motion:
    """The correspondence between two frames, in both directions.

    Attributes:
        forward: Where each pixel of the first is in the second, (rows, columns, 2) in x and y.
        backward: The same, from the second to the first.
        agreement: The share of textured points that found a convincing match, in the frame where
            it is higher. None if either frame has too little texture to tell.
    """

    forward: Floats
    backward: Floats
    agreement: float | None


def estimate_motion(first: Guide, second: Guide, still: Mask) -> Motion:
    """Return the motion between two frames.

    `still` marks pixels that have not changed for a whole cycle. Lenses shift some bands against
    others, and without it that would pass for motion.
    """
    guides = (first, second)
    grid = pixel_grid(first.grey.shape)
    if first.is_tiny or min(len(first.textured), len(second.textured)) < FEWEST_POINTS:
        return Motion(grid, grid, None)

    dense = [_dense_flows(guides, grid, edges=False)]
    matches = [_consistent_matches(first.textured, *dense[0])]
    if first.has_few_bands or second.has_few_bands or len(matches[0][0]) < len(first.textured) / 2:
        dense.append(_dense_flows(guides, grid, edges=True))
        matches.append(_consistent_matches(first.textured, *dense[1]))
    matches += distant_matches(first, second, dense[0][0])
    points, targets = (np.vstack(part) for part in zip(*matches, strict=True))

    distances = np.linalg.norm(targets - points, axis=1)
    at_rest = still[points[:, 1], points[:, 0]]
    slow = distances < 1.5
    has_still_layer = (at_rest & slow).sum() > max(0.15 * slow.sum(), FEWEST_POINTS)
    moving = ~(has_still_layer & (at_rest | (distances < 0.5)))
    known: list[Floats] = [np.eye(2, 3)] if has_still_layer else []
    few = evenly(len(points), 2000)
    layers, features = concurrently(
        lambda: find_layers(first, second, points[moving], targets[moving], known),
        lambda: shared_features(guides, points[few], targets[few]),
    )
    layers = layers or [np.eye(2, 3)]
    bonus = (still & has_still_layer) * np.float32(_STILL_BONUS)

    def assign(side: int, _: int) -> tuple[Bytes, Floats]:
        candidates = [*_directed(layers, side), *(maps[side] for maps in dense)]
        return _assign(guides[side], features[side], features[1 - side], candidates, bonus)

    labels, costs = zip(*in_parallel(assign, 2), strict=True)
    followed = _interior(labels[0])[first.textured[:, 1], first.textured[:, 0]]

    def refined(number: int, _: int) -> Floats:
        members = first.textured[followed == number]
        if number < len(known) or len(members) < FEWEST_POINTS // 2:
            return layers[number]
        return refine(layers[number], first, second, members)

    layers = in_parallel(refined, len(layers))
    if np.mean(followed == len(layers)) > _MUCH_BENDING:
        dense[0] = _dense_flows(guides, grid, edges=False, fine=True)

    def composite(side: int, _: int) -> Floats:
        places = np.empty_like(grid)
        rigid = (cv2.transform(grid, layer) for layer in _directed(layers, side))
        for number, candidate in enumerate([*rigid, *(maps[side] for maps in dense)]):
            cv2.copyTo(candidate, (labels[side] == number).view(np.uint8), places)
        return places

    maps = in_parallel(composite, 2)
    shares = [_agreement(guides[s], costs[s], maps[s], maps[1 - s]) for s in range(2)]
    return Motion(maps[0], maps[1], max(shares))


def pixel_grid(shape: tuple[int, ...]) -> Floats:
    """Return the x and y of each pixel, (rows, columns, 2)."""
    grid = np.empty((*shape, 2), np.float32)
    grid[..., 0], grid[..., 1] = np.arange(shape[1]), np.arange(shape[0])[:, None]
    return grid


def _dense_flows(
    guides: tuple[Guide, Guide], grid: Floats, *, edges: bool, fine: bool = False
) -> list[Floats]:
    """Return where `dense_flow` takes each pixel, both ways."""
    pictures = in_parallel(lambda side, _: guides[side].picture(edges=edges), 2)

    def flow(side: int, _: int) -> Floats:
        return dense_flow(pictures[side], pictures[1 - side], fine=fine) + grid

    return in_parallel(flow, 2)


def _consistent_matches(points: Array, forward: Floats, backward: Floats) -> tuple[Array, Floats]:
    """Return the points that pass the forward-backward check, and where they went."""
    targets = forward[points[:, 1], points[:, 0]]
    nearest = np.clip(np.rint(targets), 0, np.array(forward.shape[1::-1]) - 1).astype(int)
    returned = backward[nearest[:, 1], nearest[:, 0]] + targets - nearest
    is_inside = (np.abs(targets - nearest) < 0.5).all(axis=1)
    kept = is_inside & (np.linalg.norm(returned - points, axis=1) < 0.7)
    return points[kept], targets[kept]


def _directed(layers: list[Floats], side: int) -> list[Array]:
    return [cv2.invertAffineTransform(layer) if side else layer for layer in layers]


def _assign(
    guide: Guide, own: Floats, other: Floats, candidates: list[Array], bonus: Floats
) -> tuple[Bytes, Floats]:
    """Return which candidate, affine or dense, each pixel follows, and the lowest mismatch."""
    costs = np.empty((len(candidates), *own.shape[:2]), np.float32)
    colour_weight = 0.15 if guide.has_few_bands else 1.5
    border = cv2.BORDER_REPLICATE
    for number, candidate in enumerate(candidates):
        if candidate.ndim == 2:
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            seen = cv2.warpAffine(other, candidate, own.shape[1::-1], None, flags, border)
        else:
            seen = cv2.remap(other, candidate, None, cv2.INTER_LINEAR, None, border)
        penalty = _LAYER_PENALTY * number if candidate.ndim == 2 else _DENSE_PENALTY
        np.add(mismatch(own, np.asarray(seen, np.float32), colour_weight), penalty, costs[number])
    lowest = costs.min(axis=0)
    costs[0] -= bonus
    flatness = 1 / (1 + (guide.edge_strength / (10 * guide.edge_noise)) ** 2)
    return choose(costs, _LABEL_CHANGE * (0.3 + 0.7 * flatness)), lowest


def _interior(labels: Bytes) -> Array:
    """Return the labels, with 255 within a patch's reach of another label."""
    square = np.ones((11, 11), np.uint8)
    return np.where(cv2.erode(labels, square) == cv2.dilate(labels, square), labels, 255)


def _agreement(guide: Guide, costs: Floats, outward: Floats, inward: Floats) -> float:
    points = guide.textured[evenly(len(guide.textured), 2000)]
    x, y = _consistent_matches(points, outward, inward)[0].T
    return float(np.sum(cv2.blur(costs, (5, 5))[y, x] < 0.6) / len(points))
