"""Carrying each band from its nearest measurements to the frame that is being restored.

No sample crosses a cut. The two samples of a band show the same surfaces, so they also show how the
light and the surfaces changed in between.

A shot is a run of frames between two cuts. A band's two samples lie in slots 0 and 1.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import cv2
import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift._compiled import concurrently, kernel
from bandlift.video._clip import UNLIT, Frame, ScaledFrame, thinning_step
from bandlift.video._motion import (
    FEWEST_POINTS,
    LOST,
    MOVED,
    SAME_PLACE,
    Guide,
    Motion,
    estimate_motion,
    nearest_pixel,
)

Region: TypeAlias = tuple[slice, slice]
"""Some rows and columns of a frame: a strip, or a lattice."""

CELL = 4
"""The points on a side of the cells in which a surface's change is measured."""

_SAME_LEVEL = 0.05  # within one scene, a band's level changes by less than this share in a cycle
_ABRUPT = 0.25  # a larger change of level is a jump: a cut, or a surface that changes too fast
_STEADY = 0.004  # a relative change of the light that resampling alone may cause
_WIDESPREAD = 0.8  # the share of the picture's blocks that must follow a change of the light
_WIDTH = 18.0  # nm over which a surface's change is taken to be alike
_NOTICEABLE = 0.01  # the share of the picture in which a change of the surface counts


@dataclass(frozen=True, eq=False)
class Step:
    """One step away from the restored frame: the frame reached, and the motion to it."""

    scaled: ScaledFrame
    motion: Floats


class Shots:
    """Scales frames and estimates motion on demand, and caches both while they are in the window.

    A frame's repeat is the frame with the same bands a cycle earlier or, at the start, a cycle on.
    """

    def __init__(self, cycle: int, *, causal: bool) -> None:
        self._cycle, self._causal = cycle, causal
        self._window: Mapping[int, Frame] = {}
        self._scaled: dict[int, ScaledFrame] = {}
        self._guides: dict[int, tuple[Guide, Mask]] = {}
        self._motions: dict[int, Motion | None] = {}

    def slide(self, index: int, window: Mapping[int, Frame]) -> None:
        """Move to the window around a frame."""
        self._window = window
        first = index - 2 * self._cycle
        self._scaled = {at: scaled for at, scaled in self._scaled.items() if at >= first}
        self._motions = {at: motion for at, motion in self._motions.items() if at >= first}

    def scaled(self, index: int) -> ScaledFrame:
        """Return a frame of the window, scaled."""
        if index not in self._scaled:
            self._scaled[index] = ScaledFrame(self._window[index])
        return self._scaled[index]

    def walk(self, index: int, direction: int) -> Iterator[Step]:
        """Yield the frames after (1) or before (-1) one, up to a cut or for two cycles."""
        for other in range(index + direction, index + direction * (2 * self._cycle + 1), direction):
            motion = self._motion(other - (direction > 0)) if other in self._window else None
            if motion is None:
                return
            yield Step(self.scaled(other), motion.forward if direction > 0 else motion.backward)

    def _motion(self, index: int) -> Motion | None:
        """Return the motion from a frame to the next, or None across a cut."""
        if index not in self._motions:
            pair = (index, index + 1)
            self._guides = {at: self._guides.get(at) or self._guide(at) for at in pair}
            (first, first_still), (second, second_still) = self._guides.values()
            motion = estimate_motion(first, second, first_still & second_still)
            self._motions[index] = None if self._is_cut(index, motion) else motion
        return self._motions[index]

    def _guide(self, index: int) -> tuple[Guide, Mask]:
        """Return what matching needs of a frame, and where it looks just like its repeat."""
        scaled, repeat = self.scaled(index), self._repeat(index)
        if repeat is None:
            return Guide(scaled), np.zeros(scaled.frame.flags.shape, bool)
        return concurrently(lambda: Guide(scaled), lambda: scaled.unchanged(repeat))

    def _repeat(self, index: int) -> ScaledFrame | None:
        direction = -1 if index >= self._cycle or self._causal else 1
        for distance in range(self._cycle, 0, -1):  # dropped frames bring a repeat nearer
            other = self._window.get(index + direction * distance)
            if other is not None and np.array_equal(other.bands, self._window[index].bands):
                return self.scaled(other.index)
        return None

    def _is_cut(self, index: int, motion: Motion) -> bool:
        """Whether a frame and the next show different scenes, or one scene in another light."""
        if not (self.scaled(index).levels.any() or self.scaled(index + 1).levels.any()):
            return True  # black frames say nothing of each other's bands
        pairs = self._repeats(range(index, index + 2))
        if len(pairs) == 2 and all(_shows_jump(index, *pair) for pair in pairs):
            return True  # the shapes may be the same, but the light or the colours are not
        if motion.is_convincing:
            return False
        # Frames that do not match may still belong together, if each is like its own repeat.
        guides = self._guides.values()
        if not pairs:
            if motion.agreement is not None or any(len(guide.textured) for guide, _ in guides):
                return True
            # Flat frames at the clip's start are judged by later frames whose repeats came before.
            later = range(
                index + 1, 0 if self._causal else self._cycle + min(index + 1, self._cycle)
            )
            pairs = [pair for pair in self._repeats(later) if pair[1].frame.index <= index]
        if any(scaled.level_change(repeat) > _SAME_LEVEL for scaled, repeat in pairs):
            return True
        shares = [still[g.textured[:, 1], g.textured[:, 0]] for g, still in guides]
        if motion.agreement is None and not any(guide.is_tiny for guide, _ in guides):
            return False
        return any(share.sum() < len(share) / 2 for share in shares)

    def _repeats(self, indices: Iterable[int]) -> list[tuple[ScaledFrame, ScaledFrame]]:
        """Return those of some frames that have a repeat, each with it."""
        found = ((at, self._repeat(at)) for at in indices if at in self._window)
        return [(self.scaled(at), repeat) for at, repeat in found if repeat]


def _shows_jump(index: int, scaled: ScaledFrame, repeat: ScaledFrame) -> bool:
    """Whether a frame and its repeat are as they would be if levels jumped after frame `index`."""
    change = scaled.level_change(repeat)
    if (scaled.frame.index > index) == (repeat.frame.index > index):
        return change < _SAME_LEVEL
    # A nearly black repeat explains a jump by itself.
    return change > _ABRUPT and bool(repeat.levels.max() >= 0.1 * scaled.levels.max())


class Loan(NamedTuple):
    """The samples that one neighbour lends. Each array has an entry for each sample.

    Attributes:
        slots: Whether it is its band's first or second sample.
        bands: Its band, among the clip's.
        planes: That band's place among the neighbour's own.
        crowding: How many of these samples lie between the same two of the frame's own bands.
    """

    slots: Array
    bands: Array
    planes: Array
    crowding: Array


class Sources:
    """The neighbours that lend each band to a frame.

    These are the nearest on each side, so that one of them sees a pixel that is hidden in the
    other. Near the end of a shot both come from one side.

    Attributes:
        scaled: The frame.
        shot: It, and every frame on the way to a neighbour.
        neighbours: The frames that lend a band.
        delays: How much later each of them was taken, in the frames' own time.
        lenders: (2, bands): the neighbour of each of a band's two samples, or -1 for none.
        lent: What each neighbour lends.
        places: Each band's index in the frame's planes, or -1 if the frame did not measure it.
        gains: (2, bands): what a neighbour's plane is multiplied by.
        noise: (2, bands, 2), as `ScaledFrame.noise`.
        drifts: By slot and band, a smooth change of the surface that is taken off the sample.
    """

    def __init__(self, scaled: ScaledFrame, walks: Sequence[Iterator[Step]], bands: int) -> None:
        self.scaled = scaled
        self._sides, picks = _walk_out(walks, bands)
        passed = {step.scaled.frame.index: step.scaled for side in self._sides for step in side}
        self._indices = np.unique(picks[picks >= 0]).tolist()
        self.shot = [scaled, *passed.values()]
        self.neighbours = [passed[index] for index in self._indices]
        self.delays = np.array([one.frame.time - scaled.frame.time for one in self.neighbours])
        self.lenders = np.where(picks >= 0, np.searchsorted(self._indices, picks), -1)
        self.lent: list[Loan] = []
        for neighbour in self.neighbours:
            slots, lent = np.nonzero(picks == neighbour.frame.index)
            planes, gaps = (one.frame.bands.searchsorted(lent) for one in (neighbour, scaled))
            self.lent.append(Loan(*np.array([slots, lent, planes, np.bincount(gaps)[gaps]])))
        self.places = np.full(bands, -1)
        self.places[scaled.frame.bands] = np.arange(len(scaled.planes))
        self.gains, self.noise = np.ones((2, bands), np.float32), np.ones((2, bands, 2), np.float32)
        self.drifts: dict[tuple[int, int], Floats] = {}
        self._grid = np.indices(scaled.frame.flags.shape, np.float32)

    @property
    def times(self) -> Floats:
        """The delay of each sample, (2, bands), or NaN for none."""
        return np.asarray(np.append(self.delays, np.nan)[self.lenders])

    def set_levels(self, levels: Floats) -> None:
        """Set the unit of each band's samples."""
        for neighbour, (slots, bands, own, _) in zip(self.neighbours, self.lent, strict=True):
            gains = self.gains[slots, bands] = neighbour.levels[own] / levels[bands]
            self.noise[slots, bands] = neighbour.noise[own] * gains[:, None] ** [2, 1] + [1e-9, 0]

    def sample(self, region: Region) -> "Samples":
        """Follow some pixels through the frames on each side, and sample the bands on the way."""
        planes = self.scaled.planes[:, *region].copy()
        _, rows, columns = planes.shape
        values = np.empty((2, rows, len(self.places), columns), np.float32)
        for slot, band in np.argwhere(self.lenders < 0):
            values[slot, :, band] = 0
        fb_error = np.empty((len(self.neighbours), rows, columns), np.float32)
        for side in self._sides:
            (y, x), errors = self._grid[:, *region].copy(), np.zeros((rows, columns), np.float32)
            for step in side:
                _advance(x, y, errors, step.motion)
                if (frame := step.scaled.frame).index not in self._indices:
                    continue
                number = self._indices.index(frame.index)
                fb_error[number] = errors
                if (unusable := step.scaled.unusable) is not None:
                    fb_error[number][cv2.remap(unusable, x, y, cv2.INTER_NEAREST) > 0] = LOST
                _interpolate(step.scaled.bordered, self.lent[number], x, y, self.gains, values)
        for (slot, band), drift in self.drifts.items():
            values[slot, :, band] -= drift[region]
        return Samples(self, region, planes, values, fb_error)


@dataclass(frozen=True, eq=False)
class Samples:
    """Up to two aligned samples of each band at some pixels, in units of the band's level.

    Attributes:
        sources: Where they came from.
        region: The pixels.
        planes: The frame's own bands there, (measured bands, rows, columns).
        values: (2, rows, bands, columns). In this order, loops along a row are vectorised.
        fb_error: (neighbours, rows, columns): the squared forward-backward error in pixels, summed
            over the steps to that neighbour. It is huge where the pixel left the frame.
    """

    sources: Sources
    region: Region
    planes: Floats
    values: Floats
    fb_error: Floats


def _walk_out(walks: Sequence[Iterator[Step]], bands: int) -> tuple[list[list[Step]], Array]:
    """Walk as far as needed. Return the steps, and each band's two frames, with -1 for none."""
    sides: list[list[Step]] = [[], []]
    found: list[list[list[int]]] = [[[] for _ in range(bands)] for _ in sides]

    def extend(side: int, wanted: Sequence[int]) -> None:
        while any(len(have) < want for have, want in zip(found[side], wanted, strict=True)):
            if (step := next(walks[side], None)) is None:
                return
            sides[side].append(step)
            for band in step.scaled.frame.bands:
                found[side][band].append(step.scaled.frame.index)

    for side in range(2):
        extend(side, [1] * bands)
    for side in range(2):
        extend(side, [1 if other else 2 for other in found[1 - side]])
    picks = np.full((2, bands), -1)
    for band, (before, after) in enumerate(zip(*found, strict=True)):
        pair = [before[0], after[0]] if before and after else (before or after)[:2]
        picks[: len(pair), band] = pair
    return sides, picks


def remove_flicker(samples: Samples) -> Floats:
    """Bring these samples and all later ones to the frame's own light, as far as it is known.

    Returns:
        For each band, the relative variance that is left because the light was not steady.
    """
    sources, values, is_good = samples.sources, samples.values, samples.fb_error < SAME_PLACE**2
    changes: list[float] = []
    squares = np.zeros(len(sources.places))
    for band, lenders in enumerate(sources.lenders.T):
        slots = np.flatnonzero(lenders >= 0).tolist()
        if (place := sources.places[band]) >= 0:  # the frame's own band shows its light
            for slot in slots:
                good = is_good[lenders[slot]]
                change = _light_change(values[slot, :, band], samples.planes[place], good)
                _scale(samples, slot, band, change, 1)
                changes.append(change)
        elif len(slots) == 2:  # the light is taken to change steadily between the two samples
            good = is_good[lenders].all(axis=0)
            change = _light_change(values[0, :, band], values[1, :, band], good)
            first, second = sources.delays[lenders]
            share = float(np.clip(first / (first - second), 0, 1))
            if abs(change) > UNLIT:
                sources.noise[int(change < 0), band] = LOST
            else:
                _scale(samples, 0, band, change, share)
                _scale(samples, 1, band, -change, 1 - share)
            changes.append(change)
            squares[band] = change**2
    lit = [change**2 for change in changes if abs(change) <= UNLIT]
    variances = np.fmax(np.mean(lit or [0]), squares / 2)
    variances[sources.places >= 0] = 0
    return variances.astype(np.float32)


def _light_change(before: Floats, after: Floats, good: Mask) -> float:
    """Return the typical difference over the mean: 0 if too small or local, NaN if unknown."""
    step = thinning_step(good.size)
    before, after, good = before[::step, ::step], after[::step, ::step], good[::step, ::step]
    rows, columns = np.nonzero(good)
    if len(rows) < FEWEST_POINTS:
        return np.nan
    before, after = before[good], after[good]
    means = (np.abs(before) + np.abs(after)) / 2 + 1e-9
    differences = (after - before) * np.sign(after + before)
    changes = np.sort((differences / means)[means >= np.sort(means)[len(means) // 2]])
    low, middle, high = changes[np.arange(1, 4) * len(changes) // 4].tolist()
    if abs(middle) <= _STEADY + 3 * (high - low) / np.sqrt(len(changes)):
        return 0.0
    blocks = 4 * (4 * rows // good.shape[0]) + 4 * columns // good.shape[1]
    light, gained = np.bincount(blocks, means), np.bincount(blocks, differences / middle)
    follows = (gained > 0.4 * light)[light > 0.1 * light.max()]
    return float(middle) if follows.mean() >= _WIDESPREAD else 0.0


def _scale(samples: Samples, slot: int, band: int, change: float, share: float) -> None:
    """Apply a share of a change to one sample, or set it aside if the change is total."""
    if abs(change) > UNLIT:
        samples.sources.noise[slot, band] = LOST
    elif abs(change) > 0:
        gain = 1 + share * 2 * change / (2 - change)
        samples.values[slot, :, band] *= gain
        samples.sources.gains[slot, band] *= gain
        samples.sources.noise[slot, band] *= [gain**2, gain]


def remove_drift(samples: Samples) -> None:
    """Let a sample lend only its fine detail, where a still surface has changed since.

    A nearer measurement shows that for both samples of a measured band, and for the further of two
    on one side. `samples` lie on a lattice. They are corrected, and so are all later ones.
    """
    sources, values, side = samples.sources, samples.values, CELL * samples.region[0].step
    is_measured, is_one_sided = sources.places >= 0, sources.times.prod(axis=0) > 0
    slots, bands = np.nonzero((sources.lenders >= 0) & [is_measured, is_measured | is_one_sided])
    nearer = values[0].copy()
    nearer[:, is_measured] = samples.planes.swapaxes(0, 1)
    errors = samples.fb_error[sources.lenders[slots, bands]].swapaxes(0, 1)
    gaps = values[slots, :, bands].swapaxes(0, 1) - nearer[:, bands]
    cells = _even_means(gaps, errors < MOVED, 2 * sources.noise[slots, bands].sum(axis=1))
    rows, columns = sources.scaled.frame.flags.shape
    for slot, band, means in zip(slots, bands, cells.swapaxes(0, 1), strict=True):
        if np.mean(means != 0) > _NOTICEABLE:
            drift = np.asarray(cv2.resize(means, None, fx=side, fy=side))[:rows, :columns]
            sources.drifts[int(slot), int(band)] = drift
            values[slot, :, band] -= drift[samples.region]


def squared_changes(samples: Samples, wavelengths: Floats, period: float) -> Floats:
    """Return how much each surface's spectrum changes from sample to sample, as in a pulse.

    A straight line in time joins a band's samples, so this is a guide to its error. It is the mean
    square over the bands nearby, and fades to zero at the times of the samples.

    Returns:
        (cell rows, bands, cell columns).
    """
    sources = samples.sources
    paired = np.flatnonzero(sources.lenders[1] >= 0)
    gaps = (samples.values[1] - samples.values[0])[:, paired]
    is_good = samples.fb_error[sources.lenders[:, paired]].max(axis=0) <= SAME_PLACE**2
    changes = _even_means(gaps, is_good.swapaxes(0, 1), sources.noise[:, paired].sum(axis=(0, 2)))
    nearness = np.exp(-0.5 * (np.subtract.outer(wavelengths, wavelengths[paired]) / _WIDTH) ** 2)
    nearness /= nearness.sum(axis=1, keepdims=True) + 1e-9
    fading = np.nan_to_num(np.abs(sources.times.prod(axis=0)) / period**2).clip(max=1)
    nearness *= (fading * (sources.places < 0))[:, None]
    return np.asarray(np.einsum("bd,ydx->ybx", nearness.astype(np.float32), changes**2))


def changes_too_fast(samples: Samples) -> bool:
    """Whether still cells of a measured band lie far off the line between its two samples."""
    sources = samples.sources
    bands = np.flatnonzero((sources.places >= 0) & (sources.times.prod(axis=0) < 0))
    (before, after), (first, second) = samples.values[:, :, bands], sources.times[:, bands, None]
    line = before + (first / (first - second)).astype(np.float32) * (after - before)
    own = samples.planes[sources.places[bands]].swapaxes(0, 1)
    is_still = samples.fb_error[sources.lenders[:, bands]].max(axis=0) < MOVED
    # Against a bright surface's own value, or slight flicker would count there.
    off = _even_means(
        (own - line) / np.maximum(np.abs(line), 1),
        is_still.swapaxes(0, 1),
        sources.noise[:, bands].sum(axis=(0, 2)),
    )
    return bool((np.mean(np.abs(off) > _ABRUPT, axis=(0, 2)) > _NOTICEABLE).any())


def _even_means(gaps: Floats, is_good: Array, noise: Floats) -> Floats:
    """Average (rows, bands, columns) in cells. A mean fades if it is noise, or uneven."""
    sums = np.array([is_good, is_good * gaps, is_good * gaps**2])
    for axis in (1, 3):
        sums = np.add.reduceat(sums, range(0, sums.shape[axis], CELL), axis)
    count, (mean, square) = sums[0], sums[1:] / np.maximum(sums[0], 1)
    is_real = (count >= CELL) & (count * mean**2 > 3**2 * noise[:, None])
    uneven = np.maximum(square - mean**2 - noise[:, None], 0)  # as misalignment is
    return np.asarray(is_real * mean**3 / (mean**2 + uneven + 1e-12))


@kernel
def _advance(xs: Array, ys: Array, errors: Array, motion: Array) -> None:
    """Move each place one frame on. The nearest pixel's step is used, to keep outlines sharp."""
    for row in range(xs.shape[0]):
        for column in range(xs.shape[1]):
            i, j = nearest_pixel(motion, xs[row, column], ys[row, column])
            xs[row, column] += motion[i, j, 0]
            ys[row, column] += motion[i, j, 1]
            errors[row, column] += motion[i, j, 2]


@kernel
def _interpolate(
    bordered: Array, lent: Loan, xs: Array, ys: Array, gains: Array, values: Array
) -> None:
    """Sample some of a neighbour's planes by cubic convolution (Keys, 1981).

    Along a run of pixels with the same whole step, the taps lie side by side and are vectorised.
    """
    (_, height, width), columns, pixels = bordered.shape, xs.shape[1], bordered.reshape(-1)
    w, starts = np.empty((8, columns), np.float32), np.empty((2, columns), np.int32)
    runs = np.zeros(columns + 1, np.uint32)
    for row in range(len(xs)):
        _cubic_weights(xs[row], width - 5, starts[0], w[:4])
        _cubic_weights(ys[row], height - 5, starts[1], w[4:])
        steps, count = starts[0], 1  # from each column to its first tap, in the flattened plane
        for x in range(columns):
            steps[x] += starts[1, x] * width - x
        for x in range(1, columns):
            runs[count] = x
            count += steps[x] != steps[x - 1]
        runs[count] = columns
        for k in range(len(lent.bands)):
            slot, band = lent.slots[k], lent.bands[k]
            into, gain = values[slot, row, band], gains[slot, band]
            for run in range(count):
                corner = np.uint64(lent.planes[k] * height * width + steps[runs[run]])
                # Unsigned indices need no test for a negative one, which would stop vectorising.
                for x in range(np.uint64(runs[run]), np.uint64(runs[run + 1])):
                    total = np.float32(0)
                    for down in range(4):
                        at = corner + x + np.uint64(down * width)
                        total += w[4 + down, x] * (
                            w[0, x] * pixels[at]
                            + w[1, x] * pixels[at + np.uint64(1)]
                            + w[2, x] * pixels[at + np.uint64(2)]
                            + w[3, x] * pixels[at + np.uint64(3)]
                        )
                    into[x] = gain * total


@kernel
def _cubic_weights(places: Array, last: int, starts: Array, weights: Array) -> None:
    """Find each place's first tap in a bordered plane, and the weights of its four taps."""
    a, one = np.float32(-0.75), np.float32(1)
    for x in range(len(places)):
        place = min(max(places[x], np.float32(0)), np.float32(last))
        whole = np.floor(place + np.float32(1 / 16))  # jitter about a whole step must not end a run
        t, s = place - whole, one - (place - whole)
        starts[x] = np.int32(whole) + 1
        weights[0, x], weights[3, x] = a * t * s * s, a * t * t * s
        weights[1, x] = s + t * s * (s - t - a * t)
        weights[2, x] = t + t * s * (t - s - a * s)
