"""Following a spectrum that changes on its surface, as in a pulse or a glow.

Pooling joins a band's two samples by a straight line in time. The bands beside it were measured in
between, and show how the change curved. That is estimated by kriging, from the differences between
samples of one band alone, so the scene's own spectrum plays no part. It is done for small cells.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._compiled import in_parallel, kernel
from bandlift.video._fusion.gaussian import STRIP
from bandlift.video._fusion.samples import STILL, Samples
from bandlift.video._motion.scaling import ScaledFrame

_CELL = 8
_WELL_ALIGNED = 0.5  # a forward-backward error, in squared pixels
_SIGNIFICANT = 9.0  # a cell's squared mean difference must be this many variances

# The covariance of a change. Chosen by hand on simulated pulses and glows.
_DURATION = 3.0  # cycles: the length scale of a Matern 3/2 kernel
_WIDTH = 18.0  # nm: that of a squared exponential
_OWN_SHARE = 0.15  # of the variance is each band's own
_NUGGET = 0.02

_TOO_FAST = 0.25  # a frame is this share of a band's level off the line between its repeats
_NOTICEABLE = 0.01  # in this share of the picture


@dataclass(frozen=True, eq=False)
class Change:
    """What is known of the change around one frame.

    Attributes:
        slope: For each cell and band, the squared change from sample to sample in the bands near
            it, (cell rows, bands, cell columns). It fades to zero at the times of the samples.
        curvature: Likewise, the square of how far the band was moved off the straight line.
        is_too_fast: Whether a still surface changes too fast for bands that come once a cycle.
    """

    slope: Floats
    curvature: Floats
    is_too_fast: bool


class _Pair(NamedTuple):
    """A sample, and another measurement of its band that is subtracted from it."""

    band: int
    slot: int
    start: float  # the other's time, in cycles from the restored frame
    frame: ScaledFrame | None  # the other's frame, taken as it is. None for the band's first sample
    gain: float


def follow_change(
    scaled: ScaledFrame,
    samples: Samples,
    earlier: Sequence[ScaledFrame],
    wavelengths: Floats,
    levels: Floats,
    period: float,
) -> Change:
    """Move the samples, in place, so that pooling gives each band at the frame's own time.

    Args:
        scaled: The frame.
        samples: Its samples.
        earlier: Frames of the shot from before the samples, nearest first. Where nothing moves,
            they give each band a third measurement.
        wavelengths: Of every band.
        levels: The unit of each band's samples.
        period: The time that a cycle takes.
    """
    (rows, columns), measured = scaled.flags.shape, scaled.frame.bands
    times = np.append(samples.delays, np.nan)[samples.sources] / period
    pairs, places = [], scaled.places(len(levels))
    for band, (first, second) in enumerate(times.T):
        if places[band] >= 0:
            pairs += [
                _Pair(band, slot, 0, scaled, 1)
                for slot in (0, 1)
                if samples.sources[slot, band] >= 0
            ]
        elif not np.isnan(second):
            pairs.append(_Pair(band, 1, first, None, 1))
    nearby = len(pairs)
    for band in np.flatnonzero((places < 0) & (times.prod(axis=0) < 0)).tolist():
        for frame in earlier:
            time = (frame.frame.time - scaled.frame.time) / period
            if band in frame.frame.bands and time < times[0, band]:
                gain = frame.levels[frame.frame.bands == band][0] / levels[band]
                pairs.append(_Pair(band, 0, time, frame, gain))
                break
    bands, slots = (np.array([pair[k] for pair in pairs], int) for k in (0, 1))
    starts, ends = np.array([pair.start for pair in pairs]), times[slots, bands]
    differences = np.zeros((len(pairs), -(-rows // _CELL), -(-columns // _CELL)), np.float32)

    def measure(number: int, _: int) -> None:
        band, slot, _start, frame, gain = pairs[number]
        source = samples.sources[slot, band]
        other = (
            samples.values[0, :, band]
            if frame is None
            else frame.planes[frame.frame.bands.searchsorted(band)]
        )
        errors = samples.fb_error[
            [source, samples.sources[0, band] if frame is None else source], ::2
        ]
        is_good = errors.max(axis=0) <= (_WELL_ALIGNED if number < nearby else STILL)
        gaps = samples.values[slot, ::2, band] - np.float32(gain) * other[::2]
        _cell_means(
            gaps, is_good, np.float32(2 * samples.noise[slot, band].sum()), differences[number]
        )

    in_parallel(measure, len(pairs))

    # A sample of a measured band lends only its fine detail, and so does the further of two samples
    # on one side. Both samples of any other band move by the curvature.
    weights = np.zeros((2, len(levels), len(pairs)))
    plain, between = (
        np.flatnonzero((starts * ends >= 0)[:nearby]),
        np.flatnonzero(starts * ends < 0),
    )
    weights[slots[plain], bands[plain], plain] = -1
    kriging = _kriging(wavelengths[bands], starts, ends, between)
    weights[:, bands[between]] = kriging * levels[bands] / levels[bands[between], None]
    shifts = np.einsum("sbd,dyx->sybx", weights.astype(np.float32), differences, order="C")
    for slot in range(2):
        add_cells(shifts[slot], samples.values[slot])

    curvature = shifts[0] * np.isin(np.arange(len(levels)), bands[between])[:, None]
    nearness = np.exp(-0.5 * (np.subtract.outer(wavelengths, wavelengths[bands]) / _WIDTH) ** 2)
    nearness *= np.nan_to_num(np.abs(times.prod(axis=0))).clip(max=1)[:, None] / (
        nearness.sum(axis=1, keepdims=True) + 1e-9
    )
    nearness[measured] = 0
    slope = np.einsum("bd,dyx->ybx", nearness.astype(np.float32), differences**2, order="C")
    return Change(
        slope,
        curvature**2,
        _is_too_fast(samples, differences, bands, np.where(starts == 0, ends, np.nan)),
    )


def add_cells(cells: Floats, values: Floats) -> None:
    """Add cells to (rows, bands, columns) in place, interpolated between the cells' centres."""
    in_parallel(lambda top, bottom: _add_cells(cells, top, bottom, values), len(values), STRIP)


def _kriging(wavelengths: Floats, starts: Floats, ends: Floats, wanted: Array) -> Floats:
    """Return the weights on all differences that give some bands' departure from a line, at 0."""

    def with_differences(times: Floats) -> Floats:
        lags = (np.sqrt(3) / _DURATION * np.abs(times[:, None] - t) for t in (ends, starts))
        later, earlier = ((1 + lag) * np.exp(-lag) for lag in lags)
        return np.asarray(later - earlier)

    apart = np.subtract.outer(wavelengths, wavelengths)
    spectral = (1 - _OWN_SHARE) * np.exp(-0.5 * (apart / _WIDTH) ** 2) + _OWN_SHARE * (apart == 0)
    at_start, at_end = with_differences(starts), with_differences(ends)
    covariance = spectral * (at_end - at_start)
    covariance += np.diag(_NUGGET * covariance.diagonal() + 1e-9)
    weights = np.zeros((len(wanted), len(ends)))
    for row, band in zip(weights, wanted, strict=True):
        share = starts[band] / (starts[band] - ends[band])
        line = (1 - share) * at_start[band] + share * at_end[band]
        cross = spectral[band] * (with_differences(np.zeros(1))[0] - line)
        # Nothing later than the band's next sample is used, so no onset shows before that.
        used = (np.maximum(starts, ends) <= ends[band]) & (np.abs(apart[band]) < 4 * _WIDTH)
        row[used] = np.linalg.solve(covariance[np.ix_(used, used)], cross[used])
    return weights


def _is_too_fast(samples: Samples, differences: Floats, bands: Array, times: Floats) -> bool:
    """Whether still cells of a measured band lie far off the line between its two samples."""
    for first in np.flatnonzero((np.diff(bands) == 0) & (times[:-1] * times[1:] < 0)):
        share = times[first] / (times[first] - times[first + 1])
        off = (1 - share) * differences[first] + share * differences[first + 1]
        errors = samples.fb_error[samples.sources[:, bands[first]], ::_CELL, ::_CELL]
        if np.mean((np.abs(off) > _TOO_FAST) & (errors.max(axis=0) <= STILL)) > _NOTICEABLE:
            return True
    return False


@kernel
def _cell_means(gaps: Array, is_good: Array, variance: np.float32, cells: Array) -> None:
    """Average every other row's gaps. A mean fades if it is noise, or uneven like misalignment."""
    rows, columns = gaps.shape
    sums = np.empty((3, columns), np.float32)
    count, total, squares = sums[0], sums[1], sums[2]
    for cell_row in range(len(cells)):
        sums.fill(0)
        for row in range(cell_row * _CELL // 2, min((cell_row + 1) * _CELL // 2, rows)):
            for x in range(columns):
                weight = np.float32(is_good[row, x])
                count[x] += weight
                total[x] += weight * gaps[row, x]
                squares[x] += weight * gaps[row, x] * gaps[row, x]
        for cell in range(cells.shape[1]):
            n, mean, spread = np.float32(0), np.float32(0), np.float32(0)
            for x in range(cell * _CELL, min((cell + 1) * _CELL, columns)):
                n, mean, spread = n + count[x], mean + total[x], spread + squares[x]
            if n >= _CELL and mean * mean > _SIGNIFICANT * variance * n:
                square = (mean / n) ** 2
                uneven = max(float(spread / n - square - variance), 0.0)
                cells[cell_row, cell] = mean / n * square / (square + uneven)


@kernel
def _add_cells(cells: Array, top: int, bottom: int, values: Array) -> None:
    cell_rows, bands, cell_columns = cells.shape
    for row in range(top, bottom):
        place = min(max((row + 0.5) / _CELL - 0.5, 0), cell_rows - 1)
        above, share = int(place), np.float32(place - int(place))
        for band in range(bands):
            upper, lower = cells[above, band], cells[min(above + 1, cell_rows - 1), band]
            value, left = values[row, band], upper[0] + share * (lower[0] - upper[0])
            for cell in range(cell_columns + 1):
                at = min(cell, cell_columns - 1)
                right = upper[at] + share * (lower[at] - upper[at])
                if left != 0 or right != 0:
                    start, slope = cell * _CELL - _CELL // 2, (right - left) / np.float32(_CELL)
                    for x in range(max(start, 0), min(start + _CELL, len(value))):
                        value[x] += left + slope * (np.float32(x - start) + np.float32(0.5))
                left = right
