"""The motion between two consecutive frames, which measured different bands.

Dense flow proposes matches, but it is only good to a few tenths of a pixel and blurs outlines. A
motion that a whole surface shares can be measured ten times as well, and holds right up to the
surface's edge. So a few affine layers are fitted to the matches, and each pixel then follows
whichever layer suits it, or the dense flow where none does. Matched corners add the layers of
things that went too far for dense flow.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from bandlift._aliases import Array, Bytes, Floats, Mask
from bandlift._compiled import concurrently, in_parallel, kernel, subroutine
from bandlift.registration._warping import dis_flow, pixel_grid, sampled
from bandlift.video._clip import ScaledFrame, blurred, evenly, mixed, moments, shrinking_factor

FEW_BANDS = 3
"""With fewer bands than this, consecutive frames may look quite unlike each other."""

NARROWEST = 32
"""In a frame with fewer pixels on a side, no motion is measured."""

SAME_PLACE = 0.7
"""Two matches agree if they lie within this many pixels of each other."""

FEWEST_POINTS = 24
"""With fewer points, a motion or a change of the light may be chance."""

LOST = 1e6
"""A squared error that no sample with it can count, as that of a pixel that left the frame."""

MOVED = 1e-4
"""Added to the squared error of a step of a pixel or more, so that less marks a still surface."""

_SPACING = 4  # pixels between the points that motions are fitted to
_CONTRAST_WINDOW = 31  # pixels over which contrast is evened out
_LARGE = 250_000  # pixels: in a larger frame, dense flow is found at half its usual size
_MOST_LAYERS = 4
_MOST_PATCHES = 300  # that a motion is refined on
_STEPS = 4  # of Gauss-Newton
_OFFSETS = np.mgrid[-4:5, -4:5].reshape(2, -1)[::-1]  # the (x, y) of a patch

# Chosen by hand on clips composed from CAVE scenes.
_DENSE_PENALTY = 0.05  # dense flow fits noise too, so a layer wins a near tie
_LAYER_PENALTY = 0.015  # in flat areas, the earlier and larger layer wins
_MUCH_BENDING = 0.15  # if dense flow wins this share of the points, it is worth refining
_LEAST_AGREEMENT = 0.65  # with a lower `Motion.agreement`, two frames may lie across a cut
_LABEL_CHANGE = 3.0  # the cost of two neighbours following different motions; less on an edge


class Guide:
    """What matching needs of a frame.

    Attributes:
        compressed: Its bands with highlights compressed, (bands, rows, columns).
        grey: Their smoothed mean, (rows, columns).
        gradient: The gradient of `grey` in x and y, (2, rows, columns).
        edge_strength: The length of that gradient.
        edge_noise: The edge strength that noise alone would give.
        textured: The (x, y) of the grid points that have texture above the noise.
        is_tiny: Whether the frame is too narrow for its motion to be measured.
        has_few_bands: Whether the next frame may look quite unlike it, as behind a filter wheel.
    """

    def __init__(self, scaled: ScaledFrame) -> None:
        self.compressed = scaled.compressed()
        self.grey: Array = cv2.GaussianBlur(self.compressed.mean(axis=0), (5, 5), 0.8)
        slopes = (cv2.Sobel(self.grey, -1, x, 1 - x, ksize=1, scale=0.5) for x in (1, 0))
        self.gradient: Array = np.stack(list(slopes))
        self.edge_strength = np.sqrt(self.gradient[0] ** 2 + self.gradient[1] ** 2)
        floor = scaled.noise[:, 0]
        variances = floor / (16 * np.sqrt(floor) + 0.6)  # of a dark pixel, once compressed
        self.edge_noise = float(0.25 * np.sqrt(variances.sum()) / len(floor)) + 5e-4
        lattice = np.s_[_SPACING // 2 :: _SPACING, _SPACING // 2 :: _SPACING]
        rows, columns = np.nonzero(blurred(self.edge_strength, 5)[lattice] > 2 * self.edge_noise)
        self.textured = np.column_stack([columns, rows]) * _SPACING + _SPACING // 2
        self.is_tiny, self.has_few_bands = min(self.grey.shape) < NARROWEST, len(floor) < FEW_BANDS
        self._pictures: dict[bool, Bytes] = {}

    @cached_property
    def corners(self) -> tuple[Array, Array | None]:
        """The (x, y) of some corners, and their ORB descriptors if there are any."""
        factor, picture = shrinking_factor(self.grey.shape), self.picture(edges=False)
        small = cv2.resize(picture, None, None, 1 / factor, 1 / factor, cv2.INTER_AREA)
        orb = cv2.ORB.create(nlevels=1, edgeThreshold=4, patchSize=15, fastThreshold=10)
        # Things turn little between frames, and a corner's own angle is noisy.
        upright = [cv2.KeyPoint(one.pt[0], one.pt[1], one.size, 0) for one in orb.detect(small)]
        found, marks = orb.compute(small, upright)
        return factor * np.array([corner.pt for corner in found], np.int32), marks

    def picture(self, *, edges: bool) -> Bytes:
        """Return `grey` or its edges, with the local contrast evened out for optical flow.

        Edges look the same in a band whose contrast is reversed.
        """
        if edges not in self._pictures:
            image = self.edge_strength if edges else self.grey
            floor = (2 if edges else 8) * self.edge_noise
            broad = blurred(image, _CONTRAST_WINDOW)
            detail = image - broad
            energy = np.maximum(blurred(detail * detail, _CONTRAST_WINDOW), 0)
            evened = 128.5 + 45 * detail / np.sqrt(energy + floor**2)
            # Keep some broad shapes: the coarsest pyramid level finds fast objects by them.
            evened += (broad - broad.mean()) * (35 / (broad.std() + floor))
            self._pictures[edges] = np.clip(evened, 0, 255).astype(np.uint8)
        return self._pictures[edges]


def _shared_features(guides: tuple[Guide, Guide], points: Array, targets: Floats) -> list[Floats]:
    """Return for each frame four features that should be equal where both show the same thing.

    Two are colours, learnt from matches between `points` and `targets`, and scaled so that they
    typically differ by 1. Two are the direction of the local edge. Each is (rows, columns, 4).
    """
    last = np.array(guides[1].grey.shape[::-1]) - 1
    places = (points.T, np.rint(targets).clip(0, last).astype(int).T)
    matched = [guide.compressed[:, y, x].T for guide, (x, y) in zip(guides, places, strict=True)]
    mixes = _common_colours(matched[0].astype(float), matched[1].astype(float))

    def describe(guide: Guide, mix: Floats) -> Floats:
        colours = mixed(mix[:-1].T, guide.compressed) + mix[-1, :, None, None].astype(np.float32)
        directions = guide.gradient / np.sqrt(guide.edge_strength**2 + (4 * guide.edge_noise) ** 2)
        return np.asarray(cv2.merge([*colours, *directions]), np.float32)

    return list(map(describe, guides, mixes))


def _common_colours(first: Floats, second: Floats) -> list[Floats]:
    """Return the two leading canonical variates of each of two sets of samples, (count, bands).

    Each result is (bands + 1, 2): weights, and then offsets.
    """
    sides = (first, second)
    mixes = [np.zeros((side.shape[1] + 1, 2)) for side in sides]
    if len(first) < 10 * (first.shape[1] + second.shape[1]):
        return mixes
    a, b = (side - side.mean(axis=0) for side in sides)
    whiten_a, whiten_b = (
        np.linalg.inv(np.linalg.cholesky(moments(c, c) + 1e-5 * np.eye(c.shape[1]))).T
        for c in (a, b)
    )
    left, _, right = np.linalg.svd(whiten_a.T @ moments(a, b) @ whiten_b)
    count = min(2, len(left), len(right))
    weights = [whiten_a @ left[:, :count], whiten_b @ right.T[:, :count]]
    differences = np.einsum("nb,bc->nc", a, weights[0]) - np.einsum("nb,bc->nc", b, weights[1])
    spread = 1.5 * np.median(np.abs(differences), axis=0) + 1e-2
    for mix, side, weight in zip(mixes, sides, weights, strict=True):
        mix[:, :count] = np.vstack([weight, -side.mean(axis=0) @ weight]) / spread
    return mixes


@dataclass(frozen=True, eq=False)
class Motion:
    """The correspondence between two frames, in both directions.

    Attributes:
        forward: For each pixel of the first, its step to the second in x and y, and the squared
            forward-backward error of that step, or `LOST`: (rows, columns, 3).
        backward: The same, from the second to the first.
        agreement: The share of textured points that found a convincing match, in the frame where
            it is higher. None if either frame has too little texture to tell.
    """

    forward: Floats
    backward: Floats
    agreement: float | None

    @property
    def is_convincing(self) -> bool:
        """Whether enough points match for the frames to surely show one scene."""
        return (self.agreement or 0) >= _LEAST_AGREEMENT


def estimate_motion(first: Guide, second: Guide, still: Mask) -> Motion:
    """Return the motion between two frames.

    `still` marks pixels that have not changed for a whole cycle. Lenses shift some bands against
    others, and some bands share no structure at all. Without it, either would pass for motion.
    """
    guides = (first, second)
    grid = pixel_grid(first.grey.shape)
    if first.is_tiny or min(len(first.textured), len(second.textured)) < FEWEST_POINTS:
        at_rest = np.zeros((*first.grey.shape, 3), np.float32)
        return Motion(at_rest, at_rest, None)

    # Gather matches from dense flow, from flow on edges if that is poor, and from corners.
    dense = [_dense_flows(guides, grid, edges=False)]
    matches = [_consistent_matches(first.textured, *dense[0])]
    if first.has_few_bands or second.has_few_bands or len(matches[0][0]) < len(first.textured) / 2:
        dense.append(_dense_flows(guides, grid, edges=True))
        matches.append(_consistent_matches(first.textured, *dense[1]))
    distant = list(_distant_layers(first, second, dense[0][0]))
    matches += [(points, _moved(motion, points)) for motion, points in distant]
    points, targets = (np.vstack(part) for part in zip(*matches, strict=True))

    # Fit layers to the matches. If enough of them are at rest, the first layer is no motion.
    distances = np.linalg.norm(targets - points, axis=1)
    is_still = still[points[:, 1], points[:, 0]]
    slow = distances < 1.5
    has_still_layer = (is_still & slow).sum() > max(0.15 * slow.sum(), FEWEST_POINTS)
    moving = ~(has_still_layer & (is_still | (distances < 0.5)))
    known: list[Floats] = [np.eye(2, 3)] if has_still_layer else []
    layers, features = concurrently(
        lambda: _find_layers(first, second, points[moving], targets[moving], known),
        lambda: _shared_features(guides, evenly(points), evenly(targets)),
    )
    layers += [motion for motion, _ in distant]
    penalties = [_LAYER_PENALTY * n for n in range(len(layers))] + [_DENSE_PENALTY] * len(dense)

    # In each direction, let every pixel choose a layer or a dense flow.
    def choose(side: int, _: int) -> tuple[Floats, Bytes, Floats]:
        maps = (cv2.invertAffineTransform(layer) if side else layer for layer in layers)
        candidates = [cv2.transform(grid, one) for one in maps] + [flows[side] for flows in dense]
        own, other = features[side], features[1 - side]
        places, labels, costs = _best_places(guides[side], own, other, candidates, penalties)
        if has_still_layer:
            cv2.copyTo(grid, still.view(np.uint8), places)
            labels[still] = 0
        return places, labels, costs

    places, labels, costs = zip(*in_parallel(choose, 2), strict=True)
    if np.mean(labels[0][*first.textured.T[::-1]] == len(layers)) > _MUCH_BENDING:
        for side, flow in enumerate(_dense_flows(guides, grid, edges=False, fine=True)):
            cv2.copyTo(flow, (labels[side] == len(layers)).view(np.uint8), places[side])

    def finish(side: int, _: int) -> tuple[Floats, float]:
        steps, (x, y) = _checked_steps(places[side], places[1 - side]), guides[side].textured.T
        is_matched = (steps[y, x, 2] < SAME_PLACE**2) & (blurred(costs[side], 5)[y, x] < 0.6)
        return steps, float(is_matched.mean())

    (forward, backward), shares = zip(*in_parallel(finish, 2), strict=True)
    return Motion(forward, backward, max(shares))


def _dense_flows(
    guides: tuple[Guide, Guide], grid: Floats, *, edges: bool, fine: bool = False
) -> list[Floats]:
    """Return where `dis_flow` takes each pixel, both ways."""
    pictures = in_parallel(lambda side, _: guides[side].picture(edges=edges), 2)
    halvings = (not fine) + (pictures[0].size > _LARGE)
    return in_parallel(
        lambda side, _: dis_flow(pictures[side], pictures[1 - side], halvings=halvings) + grid, 2
    )


def _consistent_matches(points: Array, forward: Floats, backward: Floats) -> tuple[Array, Floats]:
    """Return the points that pass the forward-backward check, and where they went."""
    x, y = points.T
    kept = _checked_steps(forward, backward)[y, x, 2] < SAME_PLACE**2
    return points[kept], forward[y[kept], x[kept]]


def _best_places(
    guide: Guide, own: Floats, other: Floats, candidates: list[Array], penalties: list[float]
) -> tuple[Floats, Bytes, Floats]:
    """Let each pixel follow the candidate whose features match best, if its neighbours agree.

    This is semi-global matching (Hirschmüller, 2008). Each candidate has a penalty.

    Returns:
        Each pixel's place, the number of its candidate, and its lowest mismatch.
    """
    rows, columns, _ = own.shape
    costs = np.empty((len(candidates), rows, columns), np.float32)
    colour_weight = np.float32(0.15 if guide.has_few_bands else 1.5)
    for candidate, cost in zip(candidates, costs, strict=True):
        seen = sampled(other, candidate, cv2.INTER_LINEAR)
        _mismatch(own.ravel(), seen.ravel(), cost.ravel(), colour_weight)
    costs += np.array(penalties, np.float32)[:, None, None]
    flatness = 1 / (1 + (guide.edge_strength / (10 * guide.edge_noise)) ** 2)
    changes = _LABEL_CHANGE * (0.3 + 0.7 * flatness)
    # Sweeping the first sweep's result lets evidence turn a corner.
    lowest, down = costs.min(axis=0), _swept(costs.reshape(-1, columns), changes, rows, 1)
    turned = cv2.transpose(down, costs.reshape(columns, -1)).reshape(-1, rows)  # reuses the memory
    across = _swept(turned, 3 * cv2.transpose(changes), 1, len(costs)).reshape(columns, -1, rows)
    places, labels, least = candidates[0], np.zeros((rows, columns), np.uint8), across.min(axis=1)
    for number in range(1, len(costs)):
        chosen = cv2.transpose((across[:, number] == least).view(np.uint8))
        cv2.copyTo(candidates[number], chosen, places)
        np.maximum(labels, chosen * np.uint8(number), out=labels)
    return places, labels, lowest


def _find_layers(
    first: Guide, second: Guide, points: Array, targets: Floats, known: list[Floats]
) -> list[Floats]:
    """Return the `known` 2x3 motions, then others that explain matches, (count, 2) in x and y."""
    motions = list(known)
    for _ in range(_MOST_LAYERS + 1):
        if len(motions) == _MOST_LAYERS or len(points) < FEWEST_POINTS:
            break
        matches = evenly(points).astype(np.float32), evenly(targets).astype(np.float32)
        motion: Array = cv2.estimateAffine2D(*matches, ransacReprojThreshold=0.5, maxIters=500)[0]
        if motion is None or not _is_plausible(motion):
            break
        members = _explained(motion, points, targets)
        if members.sum() < FEWEST_POINTS:
            break
        own = points[members]
        motion = _refine(motion, first, second, own)
        if all(_explained(old, own, _moved(motion, own)).mean() < 0.8 for old in motions):
            motions.append(motion)
        rest = ~(members | _explained(motion, points, targets, 1.0))
        points, targets = points[rest], targets[rest]
    return motions or [np.eye(2, 3)]


def _refine(motion: Floats, first: Guide, second: Guide, points: Array) -> Floats:
    """Return a motion improved by Gauss-Newton steps on the patches around some points.

    Each patch has its own gain and offset, so contrast may differ between the bands or reverse.
    """
    rows, columns = first.grey.shape
    points = evenly(points, _MOST_PATCHES)
    x = np.clip(points[:, :1] + _OFFSETS[0], 0, columns - 1)
    y = np.clip(points[:, 1:] + _OFFSETS[1], 0, rows - 1)
    # The patch and its gradient in x and y. All that a step needs is in their inner products.
    own = _centred(np.stack([first.grey[y, x], *first.gradient[:, y, x]]))
    products = np.einsum("inp,jnp->nij", own, own).astype(float)
    places = np.dstack([x, y]).astype(np.float32)
    centre = points.mean(axis=0)
    basis = np.column_stack([points - centre, np.ones(len(points))])
    outer = basis[:, :, None] * basis[:, None]
    for _ in range(_STEPS):
        seen = _centred(sampled(second.grey, cv2.transform(places, motion)))
        lengths = np.sqrt(np.einsum("np,np->n", seen, seen)) + 1e-9
        along = np.einsum("inp,np->ni", own, seen) / lengths[:, None]
        left = products - along[:, :, None] * along[:, None]  # what `seen` does not explain
        unexplained = np.maximum(left[:, 0, 0], 0)
        explained = 1 - unexplained / (products[:, 0, 0] + 1e-10)
        left *= (explained**4 / (unexplained / x.shape[1] + first.edge_noise**2))[:, None, None]
        normal = np.einsum("nij,nab->iajb", left[:, 1:, 1:], outer).reshape(6, 6) + 10 * np.eye(6)
        slope = np.einsum("ni,na->ia", left[:, 0, 1:], basis)
        step = np.linalg.solve(normal, slope.ravel()).reshape(2, 3)
        step[:, 2] -= step[:, :2] @ centre
        better = motion + motion[:, :2] @ step
        if not _is_plausible(better):
            break
        motion = better
    return motion


def _moved(motion: Floats, points: Array) -> Floats:
    """Return where a motion takes points, (count, 2)."""
    return np.asarray(points[:, :1] * motion[:, 0] + points[:, 1:] * motion[:, 1] + motion[:, 2])


def _explained(
    motion: Floats, points: Array, targets: Floats, tolerance: float = SAME_PLACE
) -> Mask:
    return np.asarray(((_moved(motion, points) - targets) ** 2).sum(axis=1) < tolerance**2)


def _is_plausible(motion: Array) -> bool:
    return bool(np.abs(motion[:, :2] - np.eye(2)).max() < 0.4)


def _centred(patches: Array) -> Floats:
    return np.asarray(patches - patches.mean(axis=-1, keepdims=True))


def _distant_layers(first: Guide, second: Guide, flow: Floats) -> Iterator[tuple[Floats, Array]]:
    """Match corners. Yield the motion and points of each object that the dense flow has lost."""
    (corners, marks), (other_corners, other_marks) = first.corners, second.corners
    if marks is None or other_marks is None:
        return
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(marks, other_marks)
    starts = corners[[match.queryIdx for match in matches]]
    ends = other_corners[[match.trainIdx for match in matches]]
    reach = 1.5 * shrinking_factor(flow.shape)
    is_lost = np.linalg.norm(flow[starts[:, 1], starts[:, 0]] - ends, axis=1) > 2 * reach
    fewest = FEWEST_POINTS // 4  # corners lie further apart than points
    for _ in range(_MOST_LAYERS // 2):
        starts, ends = starts[is_lost], ends[is_lost]
        if len(starts) < fewest:
            return
        motion, inliers = cv2.estimateAffinePartial2D(starts, ends, None, cv2.RANSAC, reach, 500)
        if inliers.sum() < fewest or not _is_plausible(motion):
            return
        is_lost = inliers.ravel() == 0
        low, high = starts[~is_lost].min(axis=0), starts[~is_lost].max(axis=0)
        inside = first.textured[((first.textured >= low) & (first.textured <= high)).all(axis=1)]
        points = np.vstack([inside, starts[~is_lost]])
        yield _refine(motion, first, second, points), points


@subroutine
def nearest_pixel(image: Array, x: np.float32, y: np.float32) -> tuple[np.uint32, np.uint32]:
    """Return the row and the column of an image that lie nearest to a place, within a kernel."""
    row = min(max(y, np.float32(0)), np.float32(image.shape[0] - 1))
    column = min(max(x, np.float32(0)), np.float32(image.shape[1] - 1))
    return np.uint32(np.rint(row)), np.uint32(np.rint(column))


@kernel
def _checked_steps(outward: Array, inward: Array) -> Floats:
    """Turn the places that pixels go to into steps, each with its error on the way back."""
    rows, columns, _ = outward.shape
    steps, half = np.empty((rows, columns, 3), np.float32), np.float32(0.5)
    for row in range(rows):
        for column in range(columns):
            x, y = outward[row, column, 0], outward[row, column, 1]
            dx, dy = x - np.float32(column), y - np.float32(row)
            i, j = nearest_pixel(inward, x, y)
            ex, ey = dx + inward[i, j, 0] - np.float32(j), dy + inward[i, j, 1] - np.float32(i)
            error = ex * ex + ey * ey + np.float32(MOVED) * min(dx * dx + dy * dy, np.float32(1))
            is_outside = (min(x, y) < -half) | (x + half >= columns) | (y + half >= rows)
            steps[row, column, 0], steps[row, column, 1] = dx, dy
            steps[row, column, 2] = np.float32(LOST) if is_outside else error
    return steps


@kernel
def _mismatch(first: Array, second: Array, cost: Array, weight: np.float32) -> None:
    """Rate how unlike two images of `_shared_features` are, from 0 to about 2, at each pixel."""
    for pixel in range(len(cost)):
        at = 4 * pixel
        one, two = first[at] - second[at], first[at + 1] - second[at + 1]
        colour = one * one + two * two
        ax, ay, bx, by = first[at + 2], first[at + 3], second[at + 2], second[at + 3]
        agreement = abs(ax * bx + ay * by)
        edge = ax * ax + ay * ay + bx * bx + by * by - agreement - agreement
        cost[pixel] = weight * colour / (colour + np.float32(8)) + edge


@kernel
def _swept(lines: Array, penalties: Array, label_stride: int, stride: int) -> Floats:
    """Return the cost of the best path through each pixel and label, from line to line.

    Line n of a label is ``lines[label * label_stride + n * stride]``. A change of label costs a
    penalty, (lines of one label, pixels).
    """
    totals, (count, width) = np.empty_like(lines), penalties.shape
    labels = len(lines) // count
    for is_return in (False, True):
        paths, least = np.zeros((labels, width), np.float32), np.zeros(width, np.float32)
        for step in range(count):
            line = count - 1 - step if is_return else step
            for label in range(labels):
                at, penalty = line * stride + label * label_stride, penalties[line]
                path, cost, total = paths[label], lines[at], totals[at]
                for x in range(width):
                    before = min(path[x] - least[x], penalty[x])
                    path[x] = before + cost[x]
                    total[x] = before + (total[x] if is_return else cost[x])
            least[:] = np.inf
            for label in range(labels):
                for x in range(width):
                    least[x] = min(least[x], paths[label, x])
    return totals
