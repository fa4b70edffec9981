"""Carrying each band from its nearest measurements to the frame that is being restored.

The two samples of a band show the same surfaces, so they also show how the light and the surfaces
changed in between.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import cv2
import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift._compiled import kernel
from bandlift.video._fusion.shots import Step
from bandlift.video._motion import nearest_pixel
from bandlift.video._scaling import ScaledFrame

Region: TypeAlias = tuple[slice, slice]
"""Some rows and columns of a frame: a strip, or a lattice."""

CELL = 4
"""The points on a side of the cells in which a surface's change is measured."""

# Squared forward-backward errors, in pixels.
_LOST = 1e6  # of a pixel that left the frame
_WELL_ALIGNED = 0.5
_MOVED = 1e-4  # added for a step of a pixel or more, as even a perfect one is motion
_STILL = 1e-6  # of a pixel that moved by under a tenth of its width

_POINTS, _FEWEST_POINTS = 3000, 16  # that a change of the light is measured at
_STEADY = 0.004  # a relative change of the light that resampling alone may cause
_UNLIT = 1.6  # the relative change between a value and a ninth of it
_WIDESPREAD = 0.8  # the share of the picture's blocks that must follow a change of the light
# Random flicker leaves 0.75 of the mean squared change. This is more, as few changes are seen.
_UNKNOWN_LIGHT = 1.1
_USELESS_NOISE = (1e4, 0)

_WIDTH = 18.0  # nm over which a surface's change is taken to be alike
_TOO_FAST = 0.25  # a frame is this share of a band's level off the line between its repeats
_NOTICEABLE = 0.01  # in this share of the picture


class Sources:
    """The neighbours that lend each band to a frame.

    These are the nearest on each side, so that one of them sees a pixel that is hidden in the
    other. Near the end of a shot both come from one side.

    Attributes:
        scaled: The frame.
        shot: It, and every frame on the way to a neighbour.
        neighbours: The frames that lend a band.
        delays: How much later each of them was taken, in the frames' own time.
        steps: The same, in frames.
        lenders: (2, bands): the neighbour of each of a band's two samples, or -1 for none.
        lent: For each neighbour, (4, samples): the slot, the band, its own plane of that band, and
            how many of its bands lie between the same two of the frame's.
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
        self.steps = [index - scaled.frame.index for index in self._indices]
        self.lenders = np.where(picks >= 0, np.searchsorted(self._indices, picks), -1)
        self.lent = []
        for neighbour in self.neighbours:
            slots, lent = np.nonzero(picks == neighbour.frame.index)
            planes, gaps = (one.frame.bands.searchsorted(lent) for one in (neighbour, scaled))
            self.lent.append(np.array([slots, lent, planes, np.bincount(gaps)[gaps]]))
        self.places = np.full(bands, -1)
        self.places[scaled.frame.bands] = np.arange(len(scaled.planes))
        self.gains, self.noise = np.ones((2, bands), np.float32), np.ones((2, bands, 2), np.float32)
        self.drifts: dict[tuple[int, int], Floats] = {}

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
        shape = self.scaled.frame.flags.shape
        ys, xs = (np.arange(n, dtype="f4")[part] for n, part in zip(shape, region, strict=True))
        for side in self._sides:
            (x, y), errors = np.meshgrid(xs, ys), np.zeros((rows, columns), np.float32)
            for step in side:
                _advance(x, y, errors, step.motion)
                if (frame := step.scaled.frame).index not in self._indices:
                    continue
                number = self._indices.index(frame.index)
                fb_error[number] = errors
                if (unusable := step.scaled.unusable) is not None:
                    fb_error[number][cv2.remap(unusable, x, y, cv2.INTER_NEAREST) > 0] = _LOST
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
    sources, values, is_good = samples.sources, samples.values, samples.fb_error < _WELL_ALIGNED
    changes: list[float] = []
    squares = np.zeros(len(sources.places))
    for band, lenders in enumerate(sources.lenders.T):
        slots = np.flatnonzero(lenders >= 0).tolist()
        if (place := sources.places[band]) >= 0:
            for slot in slots:
                good = is_good[lenders[slot]]
                change = _light_change(values[slot, :, band], samples.planes[place], good)
                _scale(samples, slot, band, change, 1)
                changes.append(change)
        elif len(slots) == 2:
            good = is_good[lenders].all(axis=0)
            change = _light_change(values[0, :, band], values[1, :, band], good)
            first, second = sources.delays[lenders]
            share = float(np.clip(first / (first - second), 0, 1))
            if abs(change) > _UNLIT:
                sources.noise[int(change < 0), band] = _USELESS_NOISE
            else:
                _scale(samples, 0, band, change, share)
                _scale(samples, 1, band, -change, 1 - share)
            changes.append(change)
            squares[band] = change**2
    lit = [change**2 for change in changes if abs(change) <= _UNLIT]
    variances = _UNKNOWN_LIGHT * np.fmax(np.mean(lit or [0]), squares / 2)
    variances[sources.places >= 0] = 0
    return variances.astype(np.float32)


def _light_change(before: Floats, after: Floats, good: Mask) -> float:
    """Return the typical difference over the mean: 0 if too small or local, NaN if unknown."""
    step = max(round(np.sqrt(good.size / _POINTS)), 1)
    before, after, good = before[::step, ::step], after[::step, ::step], good[::step, ::step]
    rows, columns = np.nonzero(good)
    if len(rows) < _FEWEST_POINTS:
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
    if abs(change) > _UNLIT:
        samples.sources.noise[slot, band] = _USELESS_NOISE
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
    cells = _even_means(gaps, errors <= _STILL, 2 * sources.noise[slots, bands].sum(axis=1))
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
    is_good = samples.fb_error[sources.lenders[:, paired]].max(axis=0) <= _WELL_ALIGNED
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
    is_still = samples.fb_error[sources.lenders[:, bands]].max(axis=0) <= _STILL
    # Against a bright surface's own value, or slight flicker would count there.
    off = _even_means(
        (own - line) / np.maximum(np.abs(line), 1),
        is_still.swapaxes(0, 1),
        sources.noise[:, bands].sum(axis=(0, 2)),
    )
    return bool((np.mean(np.abs(off) > _TOO_FAST, axis=(0, 2)) > _NOTICEABLE).any())


def _even_means(gaps: Floats, is_good: Array, noise: Floats) -> Floats:
    """Average (rows, bands, columns) in cells. A mean fades if it is noise, or uneven."""
    rows, bands, columns = gaps.shape
    sums = np.zeros((3, -(-rows // CELL), bands, -(-columns // CELL)), np.float32)
    _sum_cells(np.ascontiguousarray(gaps), np.ascontiguousarray(is_good), sums)
    count, (mean, square) = sums[0], sums[1:] / np.maximum(sums[0], 1)
    is_real = (count >= CELL) & (count * mean**2 > 3**2 * noise[:, None])
    uneven = np.maximum(square - mean**2 - noise[:, None], 0)  # as misalignment is
    return np.asarray(is_real * mean**3 / (mean**2 + uneven + 1e-12))


@kernel
def _sum_cells(gaps: Array, is_good: Array, sums: Array) -> None:
    for row, band, column in np.ndindex(gaps.shape):
        if is_good[row, band, column]:
            gap, y, x = gaps[row, band, column], row // CELL, column // CELL
            sums[0, y, band, x] += 1
            sums[1, y, band, x] += gap
            sums[2, y, band, x] += gap * gap


@kernel
def _advance(xs: Array, ys: Array, errors: Array, motion: Array) -> None:
    """Move each place one frame on. The nearest pixel's step is used, to keep outlines sharp."""
    half = np.float32(0.5)
    bottom, right = np.float32(motion.shape[0]) - half, np.float32(motion.shape[1]) - half
    for row in range(xs.shape[0]):
        for column in range(xs.shape[1]):
            i, j = nearest_pixel(motion, xs[row, column], ys[row, column])
            dx, dy = motion[i, j, 0], motion[i, j, 1]
            x, y = xs[row, column] + dx, ys[row, column] + dy
            error = motion[i, j, 2] + np.float32(_MOVED) * min(dx * dx + dy * dy, np.float32(1))
            is_outside = (min(x, y) < -half) | (x > right) | (y > bottom)
            errors[row, column] += np.float32(_LOST) if is_outside else error
            xs[row, column], ys[row, column] = x, y


@kernel
def _interpolate(
    bordered: Array, lent: Array, xs: Array, ys: Array, gains: Array, values: Array
) -> None:
    """Sample some of a neighbour's planes by cubic convolution (Keys, 1981).

    Along a run of pixels with the same whole step, the taps lie side by side and are vectorised.
    """
    columns, width = xs.shape[1], np.uint64(bordered.shape[2])
    pixels, into = bordered.reshape(len(bordered), -1), values.reshape(-1)
    w, starts = np.empty((8, columns), np.float32), np.empty((2, columns), np.int32)
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
    for row in range(len(xs)):
        _cubic_weights(xs[row], bordered.shape[2] - 5, starts[0], w[:4])
        _cubic_weights(ys[row], bordered.shape[1] - 5, starts[1], w[4:])
        start = 0
        for stop in range(1, columns + 1):
            left, top = starts[0, start], starts[1, start]
            if stop < columns and starts[0, stop] == left + stop - start and starts[1, stop] == top:
                continue
            corner = np.uint64(top) * width + np.uint64(left)
            for k in range(lent.shape[1]):
                slot, band, plane = lent[0, k], lent[1, k], np.uint64(lent[2, k])
                gain, line = gains[slot, band], (slot * len(xs) + row) * values.shape[2] + band
                for n in range(np.uint64(stop - start)):  # unsigned indices need no wrapping
                    x, at, total = np.uint64(start) + n, corner + n, np.float32(0)
                    for down in range(4):
                        total += w[4 + down, x] * (
                            w[0, x] * pixels[plane, at]
                            + w[1, x] * pixels[plane, at + one]
                            + w[2, x] * pixels[plane, at + two]
                            + w[3, x] * pixels[plane, at + three]
                        )
                        at += width
                    into[np.uint64(line * columns) + x] = gain * total
            start = stop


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
