"""The motion between two consecutive frames, which measured different bands.

Dense flow proposes matches, but it is only good to a few tenths of a pixel and blurs outlines. A
motion that a whole surface shares can be measured ten times as well, and holds right up to the
surface's edge. So a few affine layers are fitted to the matches, and each pixel then follows
whichever layer suits it, or the dense flow where none does.
"""

from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bandlift._aliases import Array, Bytes, Floats, Mask
from bandlift._compiled import concurrently, in_parallel, inlined, kernel
from bandlift.registration._alignment import dense_flow
from bandlift.video._scaling import ScaledFrame, mixed

_SPACING = 4  # pixels between the points that motions are fitted to
_CONTRAST_WINDOW = (31, 31)
FEW_BANDS = 3  # with fewer, consecutive frames may look quite unlike each other
NARROWEST = 32  # pixels: in a narrower frame, no motion is measured

# Costs are in units of `_mismatch`. All were chosen by hand on clips composed from CAVE scenes.
_DENSE_PENALTY = 0.05  # dense flow fits noise too, so a layer wins a near tie
_LAYER_PENALTY = 0.015  # in flat areas, the earlier and larger layer wins
_STILL_BONUS = 0.1  # for standing still, where nothing has changed for a cycle
_LABEL_CHANGE = 3.0  # between neighbouring pixels in a flat area; less on an edge
_MUCH_BENDING = 0.15  # if dense flow wins this share of the points, it is worth refining
_LARGE = 250_000  # pixels: in a larger frame, dense flow is found at half its usual size

_MOST_LAYERS = 4
_FEWEST_POINTS = 24
_MOST_POINTS = 1500
_MOST_PATCHES = 300
_STEPS = 4  # of Gauss-Newton
_OFFSETS = np.mgrid[-4:5, -4:5].reshape(2, -1)[::-1]  # the (x, y) of a patch

_SEARCH_SIDE = 140  # frames are shrunk until their area is about this squared
_PATCH, _STRIDE = 12, 7  # in the shrunk frame
_MOST_SEARCHES = 32
_LEAST_CONTRAST = 12  # of a patch's grey levels
_LOST = 0.5  # a patch that correlates less than this along the dense flow is searched for
_FOUND = 0.75  # the correlation that counts as a match
_SAME_DISPLACEMENT = 2.5  # pixels of the shrunk frame
_FEWEST_AGREEING = 3
_MOST_OBJECTS = 2


@dataclass(frozen=True, eq=False)
class Guide:
    """What matching needs of a frame.

    Attributes:
        compressed: Its bands with highlights compressed, (bands, rows, columns).
        grey: Their smoothed mean, (rows, columns).
        gradient: The gradient of `grey` in x and y, (2, rows, columns).
        edge_strength: The length of that gradient.
        edge_noise: The edge strength that noise alone would give.
        textured: The (x, y) of the grid points that have texture above the noise.
    """

    compressed: Floats
    grey: Floats
    gradient: Array
    edge_strength: Floats
    edge_noise: float
    textured: Array
    _pictures: dict[bool, Bytes] = field(default_factory=dict)

    @classmethod
    def of(cls, scaled: ScaledFrame) -> "Guide":
        """Make the guide images of a frame."""
        compressed = scaled.compressed()
        grey = np.asarray(cv2.GaussianBlur(compressed.mean(axis=0), (5, 5), 0.8), np.float32)
        gradient = np.stack([cv2.Sobel(grey, -1, x, 1 - x, ksize=1, scale=0.5) for x in (1, 0)])
        edge_strength = np.sqrt(gradient[0] ** 2 + gradient[1] ** 2)
        floor = scaled.noise[:, 0]
        variances = floor / (16 * np.sqrt(floor) + 0.6)  # of a dark pixel, once compressed
        edge_noise = float(0.25 * np.sqrt(variances.sum()) / len(floor)) + 5e-4
        lattice = np.s_[_SPACING // 2 :: _SPACING, _SPACING // 2 :: _SPACING]
        rows, columns = np.nonzero(cv2.blur(edge_strength, (5, 5))[lattice] > 2 * edge_noise)
        textured = np.column_stack([columns, rows]) * _SPACING + _SPACING // 2
        return cls(compressed, grey, gradient, edge_strength, edge_noise, textured)

    @property
    def is_tiny(self) -> bool:
        """Whether the frame is too narrow for its motion to be measured."""
        return bool(min(self.grey.shape) < NARROWEST)

    @property
    def has_few_bands(self) -> bool:
        """Whether the next frame may look quite unlike this one, as behind a filter wheel."""
        return len(self.compressed) < FEW_BANDS

    def picture(self, *, edges: bool) -> Bytes:
        """Return `grey` or its edges, with the local contrast evened out for optical flow.

        Edges look the same in a band whose contrast is reversed.
        """
        if edges not in self._pictures:
            image, floor = (
                (self.edge_strength, 2 * self.edge_noise)
                if edges
                else (self.grey, 8 * self.edge_noise)
            )
            broad = np.asarray(cv2.blur(image, _CONTRAST_WINDOW), np.float32)
            detail = image - broad
            energy = np.maximum(cv2.blur(detail * detail, _CONTRAST_WINDOW), 0)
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
    places = (points.T, np.rint(targets.T).astype(int))
    matched = [guide.compressed[:, y, x].T for guide, (x, y) in zip(guides, places, strict=True)]
    mixes = _common_colours(matched[0].astype(float), matched[1].astype(float))

    def describe(side: int) -> Floats:
        guide, mix = guides[side], mixes[side]
        colours = mixed(mix[:-1].T, guide.compressed) + mix[-1, :, None, None].astype(np.float32)
        directions = guide.gradient / np.sqrt(guide.edge_strength**2 + (4 * guide.edge_noise) ** 2)
        return np.asarray(cv2.merge([*colours, *directions]), np.float32)

    return [describe(0), describe(1)]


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
        np.linalg.inv(np.linalg.cholesky(_moment(c, c) + 1e-5 * np.eye(c.shape[1]))).T
        for c in (a, b)
    )
    left, _, right = np.linalg.svd(whiten_a.T @ _moment(a, b) @ whiten_b)
    count = min(2, len(left), len(right))
    weights = [whiten_a @ left[:, :count], whiten_b @ right.T[:, :count]]
    differences = np.einsum("nb,bc->nc", a, weights[0]) - np.einsum("nb,bc->nc", b, weights[1])
    spread = 1.5 * np.median(np.abs(differences), axis=0) + 1e-2
    for mix, side, weight in zip(mixes, sides, weights, strict=True):
        mix[:, :count] = np.vstack([weight, -side.mean(axis=0) @ weight]) / spread
    return mixes


def _moment(first: Floats, second: Floats) -> Floats:
    # einsum, unlike BLAS, adds in the same order whatever the number of threads.
    return np.asarray(np.einsum("ni,nj->ij", first, second) / len(first))


@dataclass(frozen=True, eq=False)
class Motion:
    """The correspondence between two frames, in both directions.

    Attributes:
        forward: For each pixel of the first, its step to the second in x and y, and the squared
            forward-backward error of that step: (rows, columns, 3).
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
    if first.is_tiny or min(len(first.textured), len(second.textured)) < _FEWEST_POINTS:
        at_rest = np.zeros((*first.grey.shape, 3), np.float32)
        return Motion(at_rest, at_rest, None)

    dense = [_dense_flows(guides, grid, edges=False)]
    matches = [_consistent_matches(first.textured, *dense[0])]
    if first.has_few_bands or second.has_few_bands or len(matches[0][0]) < len(first.textured) / 2:
        dense.append(_dense_flows(guides, grid, edges=True))
        matches.append(_consistent_matches(first.textured, *dense[1]))
    matches += _distant_matches(first, second, dense[0][0])
    points, targets = (np.vstack(part) for part in zip(*matches, strict=True))

    distances = np.linalg.norm(targets - points, axis=1)
    is_still = still[points[:, 1], points[:, 0]]
    slow = distances < 1.5
    has_still_layer = (is_still & slow).sum() > max(0.15 * slow.sum(), _FEWEST_POINTS)
    moving = ~(has_still_layer & (is_still | (distances < 0.5)))
    known: list[Floats] = [np.eye(2, 3)] if has_still_layer else []
    few = _evenly(len(points), 2000)
    layers, features = concurrently(
        lambda: _find_layers(first, second, points[moving], targets[moving], known),
        lambda: _shared_features(guides, points[few], targets[few]),
    )
    layers = layers or [np.eye(2, 3)]
    bonus = (still & has_still_layer) * np.float32(_STILL_BONUS)

    def candidates(side: int) -> list[tuple[Array, float]]:
        maps = (cv2.invertAffineTransform(layer) if side else layer for layer in layers)
        rigid = [(cv2.transform(grid, one), _LAYER_PENALTY * n) for n, one in enumerate(maps)]
        return [*rigid, *((flows[side], _DENSE_PENALTY) for flows in dense)]

    def assign(side: int, _: int) -> tuple[Bytes, Floats]:
        return _assign(guides[side], features[side], features[1 - side], candidates(side), bonus)

    labels, costs = zip(*in_parallel(assign, 2), strict=True)
    followed = _interior(labels[0])[first.textured[:, 1], first.textured[:, 0]]
    if np.mean(followed == len(layers)) > _MUCH_BENDING:
        dense[0] = _dense_flows(guides, grid, edges=False, fine=True)

    def composite(side: int, _: int) -> Floats:
        places = np.empty_like(grid)
        for number, (candidate, _penalty) in enumerate(candidates(side)):
            cv2.copyTo(candidate, (labels[side] == number).view(np.uint8), places)
        return places

    maps = in_parallel(composite, 2)
    shares = [_agreement(guides[s], costs[s], maps[s], maps[1 - s]) for s in range(2)]
    steps = np.empty((2, *first.grey.shape, 3), np.float32)
    in_parallel(lambda side, _: _check_steps(maps[side], maps[1 - side], steps[side]), 2)
    return Motion(steps[0], steps[1], max(shares))


def pixel_grid(shape: tuple[int, ...]) -> Floats:
    """Return the x and y of each pixel, (rows, columns, 2)."""
    grid = np.empty((*shape, 2), np.float32)
    grid[..., 0], grid[..., 1] = np.arange(shape[1]), np.arange(shape[0])[:, None]
    return grid


def sampled(image: Array, places: Array, interpolation: int = cv2.INTER_CUBIC) -> Array:
    """Return an image's values at (rows, columns, 2) places. Its edges extend outwards."""
    return np.asarray(cv2.remap(image, places, None, interpolation, None, cv2.BORDER_REPLICATE))


def _dense_flows(
    guides: tuple[Guide, Guide], grid: Floats, *, edges: bool, fine: bool = False
) -> list[Floats]:
    """Return where `dense_flow` takes each pixel, both ways."""
    pictures = in_parallel(lambda side, _: guides[side].picture(edges=edges), 2)

    def flow(side: int, _: int) -> Floats:
        pair = pictures[side], pictures[1 - side]
        return dense_flow(*pair, halvings=(not fine) + (pair[0].size > _LARGE)) + grid

    return in_parallel(flow, 2)


def _consistent_matches(points: Array, forward: Floats, backward: Floats) -> tuple[Array, Floats]:
    """Return the points that pass the forward-backward check, and where they went."""
    targets = forward[points[:, 1], points[:, 0]]
    nearest = np.clip(np.rint(targets), 0, np.array(forward.shape[1::-1]) - 1).astype(int)
    returned = backward[nearest[:, 1], nearest[:, 0]] + targets - nearest
    is_inside = (np.abs(targets - nearest) < 0.5).all(axis=1)
    kept = is_inside & (np.linalg.norm(returned - points, axis=1) < 0.7)
    return points[kept], targets[kept]


def _assign(
    guide: Guide, own: Floats, other: Floats, candidates: list[tuple[Array, float]], bonus: Floats
) -> tuple[Bytes, Floats]:
    """Return which candidate (places and a penalty) each pixel follows, and the lowest mismatch."""
    costs = np.empty((len(candidates), *own.shape[:2]), np.float32)
    colour_weight = 0.15 if guide.has_few_bands else 1.5
    for number, (candidate, penalty) in enumerate(candidates):
        seen = sampled(other, candidate, cv2.INTER_LINEAR)
        _mismatch(own.ravel(), seen.ravel(), costs[number].ravel(), np.float32(colour_weight))
        costs[number] += penalty
    lowest = costs.min(axis=0)
    costs[0] -= bonus
    flatness = 1 / (1 + (guide.edge_strength / (10 * guide.edge_noise)) ** 2)
    return _choose_labels(costs, _LABEL_CHANGE * (0.3 + 0.7 * flatness)), lowest


def _interior(labels: Bytes) -> Array:
    """Return the labels, with 255 within a patch's reach of another label."""
    square = np.ones((11, 11), np.uint8)
    return np.where(cv2.erode(labels, square) == cv2.dilate(labels, square), labels, 255)


def _agreement(guide: Guide, costs: Floats, outward: Floats, inward: Floats) -> float:
    points = guide.textured[_evenly(len(guide.textured), 2000)]
    x, y = _consistent_matches(points, outward, inward)[0].T
    return float(np.sum(cv2.blur(costs, (5, 5))[y, x] < 0.6) / len(points))


def _find_layers(
    first: Guide, second: Guide, points: Array, targets: Floats, known: list[Floats]
) -> list[Floats]:
    """Return the `known` 2x3 motions, then others that explain matches, (count, 2) in x and y."""
    motions = list(known)
    for _ in range(_MOST_LAYERS + 1):
        if len(motions) == _MOST_LAYERS or len(points) < _FEWEST_POINTS:
            break
        few = _evenly(len(points), _MOST_POINTS)
        motion: Array = cv2.estimateAffine2D(
            points[few].astype(np.float32), targets[few], ransacReprojThreshold=0.5, maxIters=500
        )[0]
        if motion is None or not _is_plausible(motion):
            break
        members = _explained(motion, points, targets, 0.7)
        if members.sum() < _FEWEST_POINTS:
            break
        motion = _refine(motion, first, second, points[members])
        reached = _moved(motion, points[members])
        if all(_explained(old, points[members], reached, 0.7).mean() < 0.8 for old in motions):
            motions.append(motion)
        rest = ~(members | _explained(motion, points, targets, 1.0))
        points, targets = points[rest], targets[rest]
    return motions


def _refine(motion: Floats, first: Guide, second: Guide, points: Array) -> Floats:
    """Return a motion improved by Gauss-Newton steps on the patches around some points.

    Each patch has its own gain and offset, so contrast may differ between the bands or reverse.
    """
    rows, columns = first.grey.shape
    points = points[_evenly(len(points), _MOST_PATCHES)]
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


def _evenly(count: int, most: int) -> Array:
    """Return at most this many indices, spread over ``range(count)``."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def _explained(motion: Floats, points: Array, targets: Floats, tolerance: float) -> Mask:
    return np.asarray(((_moved(motion, points) - targets) ** 2).sum(axis=1) < tolerance**2)


def _is_plausible(motion: Array) -> bool:
    return bool(np.abs(motion[:, :2] - np.eye(2)).max() < 0.4)


def _centred(patches: Array) -> Floats:
    return np.asarray(patches - patches.mean(axis=-1, keepdims=True))


def _distant_matches(first: Guide, second: Guide, flow: Floats) -> list[tuple[Array, Floats]]:
    """Return points, and where they went, for each object that the dense `flow` has lost."""
    pictures = [guide.picture(edges=False) for guide in (first, second)]
    warped = sampled(pictures[1], flow, cv2.INTER_NEAREST)
    scale = max(round(np.sqrt(warped.size) / _SEARCH_SIDE), 1)
    shrunk = (
        cv2.resize(picture, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
        for picture in (*pictures, warped)
    )
    corners, shifts = _search(*shrunk) if min(warped.shape) > scale * _PATCH else ([], [])
    places, steps = np.reshape(corners, (-1, 2)), np.reshape(shifts, (-1, 2))
    matches = []
    for _ in range(_MOST_OBJECTS):
        # One patch matches by chance. Several that agree do not.
        agree = np.linalg.norm(steps[:, None] - steps, axis=2) <= _SAME_DISPLACEMENT
        if agree.sum(axis=1).max(initial=0) < _FEWEST_AGREEING:
            break
        inliers = agree[agree.sum(axis=1).argmax()]
        low, high = places[inliers].min(axis=0) - 2, places[inliers].max(axis=0) + _PATCH + 2
        is_near = ((first.textured >= scale * low) & (first.textured < scale * high)).all(axis=1)
        if is_near.any():
            shift = scale * np.median(steps[inliers], axis=0)
            matches.append(_track(pictures, first.textured[is_near], shift))
        places, steps = places[~inliers], steps[~inliers]
    return matches


def _search(first: Array, second: Array, warped: Array) -> tuple[list[Array], list[Array]]:
    """Return the corners of patches unlike `warped`, and the displacement of their best match."""
    patches = [
        sliding_window_view(picture, (_PATCH, _PATCH))[::_STRIDE, ::_STRIDE].astype(np.float32)
        for picture in (first, warped)
    ]
    own, other = (patch - patch.mean(axis=(2, 3), keepdims=True) for patch in patches)
    contrast = own.std(axis=(2, 3))
    correlation = np.abs((own * other).mean(axis=(2, 3))) / (contrast * other.std(axis=(2, 3)) + 1)
    lost = np.argwhere((correlation < _LOST) & (contrast > _LEAST_CONTRAST)) * _STRIDE
    corners, shifts = [], []
    for y, x in lost[_evenly(len(lost), _MOST_SEARCHES)]:
        patch = first[y : y + _PATCH, x : x + _PATCH]
        _, best, _, place = cv2.minMaxLoc(cv2.matchTemplate(second, patch, cv2.TM_CCOEFF_NORMED))
        if best > _FOUND:
            corners.append(np.array([x, y]))
            shifts.append(np.subtract(place, (x, y)))
    return corners, shifts


def _track(pictures: list[Bytes], points: Array, shift: Floats) -> tuple[Array, Floats]:
    """Track points from a rough shift. Return the forward-backward consistent ones, and ends."""
    points = points[_evenly(len(points), 1000)]
    places = [points.astype(np.float32)]
    for side, guess in enumerate((shift, -shift)):
        ends, _, _ = cv2.calcOpticalFlowPyrLK(
            pictures[side],
            pictures[1 - side],
            places[-1],
            (places[-1] + guess).astype(np.float32),
            winSize=(9, 9),
            maxLevel=1,
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        places.append(np.asarray(ends, np.float32))
    is_inside = ((places[1] >= 0) & (places[1] <= np.array(pictures[0].shape[::-1]) - 1)).all(1)
    kept = is_inside & (np.linalg.norm(places[2] - places[0], axis=1) < 0.7)
    return points[kept], places[1][kept]


def _choose_labels(costs: Floats, penalties: Floats) -> Bytes:
    """Return the cheapest label of each pixel, where a change of label costs a penalty.

    Args:
        costs: (labels, rows, columns).
        penalties: (rows, columns). Low on edges, where outlines are likely.
    """
    down = np.zeros_like(costs)
    _sweep(costs, penalties, down)
    # Sweeping the first sweep's result lets evidence turn a corner.
    turned = np.stack([cv2.transpose(plane) for plane in down])
    across = np.zeros_like(turned)
    _sweep(turned, cv2.transpose(penalties) * 3, across)
    labels = np.zeros(across.shape[1:], np.uint8)
    _cheapest(across, labels)
    return np.asarray(cv2.transpose(labels), np.uint8)


@inlined
def nearest_pixel(image: Array, x: np.float32, y: np.float32) -> tuple[np.uint32, np.uint32]:
    """Return the row and the column of an image that lie nearest to a place, within a kernel."""
    row = min(max(y, np.float32(0)), np.float32(image.shape[0] - 1))
    column = min(max(x, np.float32(0)), np.float32(image.shape[1] - 1))
    return np.uint32(np.rint(row)), np.uint32(np.rint(column))


@kernel
def _check_steps(outward: Array, inward: Array, steps: Array) -> None:
    """Turn the places that pixels go to into steps, each with its error on the way back."""
    for row in range(steps.shape[0]):
        for column in range(steps.shape[1]):
            x, y = outward[row, column, 0], outward[row, column, 1]
            dx, dy = x - np.float32(column), y - np.float32(row)
            i, j = nearest_pixel(inward, x, y)
            ex, ey = dx + inward[i, j, 0] - np.float32(j), dy + inward[i, j, 1] - np.float32(i)
            steps[row, column, 0], steps[row, column, 1] = dx, dy
            steps[row, column, 2] = ex * ex + ey * ey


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
def _sweep(costs: Array, penalties: Array, totals: Array) -> None:
    """Add the cost of the best path through each pixel and label, along the columns."""
    labels, rows, columns = costs.shape
    for direction in range(2):
        carried = np.zeros((labels, columns), np.float32)
        least = np.zeros(columns, np.float32)
        for step in range(rows):
            row = rows - 1 - step if direction else step
            share = np.float32(direction)  # a pixel's own cost counts once
            penalty = penalties[row]
            for label in range(labels):
                path, cost, total = carried[label], costs[label, row], totals[label, row]
                for x in range(columns):
                    before = min(path[x] - least[x], penalty[x])
                    path[x] = before + cost[x]
                    total[x] += before + share * cost[x]
            for x in range(columns):
                least[x] = carried[0, x]
            for label in range(1, labels):
                for x in range(columns):
                    least[x] = min(least[x], carried[label, x])


@kernel
def _cheapest(costs: Array, labels: Array) -> None:
    for row in range(costs.shape[1]):
        least, best = costs[0, row], labels[row]
        for label in range(1, len(costs)):
            cost = costs[label, row]
            for x in range(len(cost)):
                best[x] = label if cost[x] < least[x] else best[x]
                least[x] = min(least[x], cost[x])
