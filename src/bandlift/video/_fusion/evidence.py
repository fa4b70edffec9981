"""What the samples say of each band, once they are relit and weighed, and the error that is left.

By the dichromatic model (Shafer, 1985), shading scales a spectrum and a highlight adds the
illuminant's. So all the bands of one neighbour share a gain and a white offset at each pixel. Both
are fitted against a prediction from the frame's own bands, and removed.

A sample's variance is its noise plus an excess that all the bands of its frame share. The excess
comes first from geometry, and then also from how badly the sample fits the prediction.
"""

from typing import NamedTuple

import cv2
import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift._compiled import kernel
from bandlift.cube import Flag
from bandlift.video._fusion.prediction import Gaussian
from bandlift.video._fusion.samples import Samples

WEIGHTS = {
    "posterior": 0.85,
    "bending": 1.2,
    "bending_texture": 0.00083,
    "carried_texture": 0.0015,
    "resampled_texture": 0.021,
    "wheel_texture": 0.046,
    "loop_closure": 0.08,
    "change": 0.25,
    "repair": 0.25,
    "unmatched": 0.0087,
}
"""Each source of error's weight, from scripts/fit_video_error_bars.py. "change" is set by hand."""

# Squared forward-backward errors, in pixels.
_DENSE_ERROR = 0.02  # what dense flow has at best
_MISALIGNMENT = 1.5e-3  # what goes unseen at each step
_OCCLUDED = 2.0  # with more, the neighbour did not see the pixel
_ELSEWHERE = 60.0  # more is an occlusion, and no highlight's work

# Chosen by hand on clips composed from CAVE scenes.
_NOISE_MARGIN = 8.0  # a squared change of the light under this many variances of noise is none
_SLOW = 1e-3  # nor is one under this share of the squared brightness: interpolation follows it
_ALIKE = 0.45  # nor is one whose bands agree less: this is 1 if all change alike, 1/n if one does
_OUTLIER = 2.0  # the squared misfit, in variances, past which a sample loses weight
_DISAGREEMENT = 5.0  # the squared gap between two samples, in variances, that chance may cause
_GROSS = 3.0  # a residual of this many tolerances is more than slight misalignment

_CLIPPED = 0.25  # the relative variance of a pixel in which a band is saturated
_CHUNK = 128  # pixels that are relit side by side
_NEGLIGIBLE = 1e-3  # a chunk whose squared changes of the light add up to less is skipped


class _LoopClosure(NamedTuple):
    """A neighbour with this frame's own bands. Comparing them tests the flow chained out to it."""

    delay: float
    residual: Floats  # its mean squared difference from this frame
    occlusion: Floats  # large where it did not see the pixel


class Evidence:
    """The samples of a region, with the error variances that weigh them.

    Attributes:
        samples: The samples, which are relit in place.
        tolerance: The variance up to which a sample is good enough to learn from, (rows, columns).
        unseen: Where no neighbour saw the pixel.
    """

    def __init__(self, samples: Samples, gradient: Floats) -> None:
        """Take the samples, and the `squared_gradient` of the whole frame's own bands."""
        self.samples, self._sources = samples, samples.sources
        scaled, planes, fb_error = samples.sources.scaled, samples.planes, samples.fb_error
        floor, shot = scaled.noise.T[..., None, None]
        self._noise = np.mean(floor + shot * np.maximum(planes, 0), axis=0)
        self._texture = np.maximum(gradient[samples.region] - self._noise, 0)
        self._margin = 2 * self._noise + 4e-4 * planes.mean(axis=0) ** 2 + 0.01 * self._texture
        self._flags = scaled.frame.flags[samples.region]
        self.tolerance: Floats = np.where(self._flags, np.float32(0), self._margin)
        self._occluded = fb_error > _OCCLUDED
        self.unseen: Mask = np.asarray(self._occluded.all(axis=0))
        travelled = np.abs(self._sources.steps, dtype=np.float32)[:, None, None]
        shifts = _MISALIGNMENT * travelled + 2 * np.minimum(fb_error, _OCCLUDED)
        self._excess = shifts * self._texture
        self._excess[self._occluded] += 0.2 + 0.01 * fb_error[self._occluded]
        places = self._sources.places
        self._repeats = [n for n, one in enumerate(self._sources.lent) if places[one[1]].min() >= 0]
        self._closures = [self._closure(number) for number in self._repeats]
        self._light_limits = self._squared_light_changes()

    def pooled(self) -> Gaussian:
        """Return each band's weighted mean sample. Good ones are interpolated linearly in time."""
        sources, values = self._sources, self.samples.values
        delays = np.nan_to_num(np.abs(sources.times)) + 1e-30
        distances = (delays / delays.mean(axis=0)).astype(np.float32)
        into = Gaussian(*np.empty_like(values))
        _pool(values, sources.lenders, sources.noise, distances, self._excess, into)
        return into

    def relight(self, prediction: Gaussian, white: Floats) -> None:
        """Bring the samples to each pixel's own light, as far as repeats show it to change."""
        values, sources = self.samples.values, self._sources
        for number, limits in self._light_limits.items():
            _relight(values, sources.lent[number], sources.noise, white, limits, prediction)

    def penalise_outliers(self, prediction: Gaussian) -> None:
        """Raise the variance of samples that lie far from a prediction."""
        values, sources = self.samples.values, self._sources
        # One band says little of the others, so a misfit is then no sign of a bad sample.
        limit = _OUTLIER * (1 + 4 / len(self.samples.planes) ** 2)
        bounds = [
            5 * np.maximum(_pooled_3x3(closure.residual) - 4 * self._noise, 0) + closure.occlusion
            for closure in self._closures
        ]
        for number, lent in enumerate(sources.lent):
            squares, ratios = totals = np.zeros((2, *self._noise.shape), np.float32)
            _misfit(values, lent, sources.noise, prediction, totals)
            unexplained = 1 - limit / np.maximum(_pooled_3x3(ratios), limit)
            excess = 6 * _pooled_3x3(squares) * unexplained
            for closure, bound in zip(self._closures, bounds, strict=True):
                if 0 < sources.delays[number] / closure.delay <= 1:
                    np.minimum(excess, bound, out=excess)  # it vouches for the frames on the way
            self._excess[number] += excess

    def variance(self, posterior: Gaussian, flicker: Floats) -> Floats:
        """Return a posterior's variance, and what it leaves out. This is linear in `WEIGHTS`.

        Fusing takes samples' errors to be independent, but the bands of a neighbour share its
        misalignment. `flicker` is each band's relative variance from unsteady light.
        """
        (mean, variance), measured = posterior, len(self.samples.planes)
        # 0 where the motion is rigid, rising to 1 where only dense flow could follow it.
        bent = np.minimum(self.samples.fb_error / _DENSE_ERROR, 1)
        bending = blurred(bent.sum(axis=0) / max(len(bent), 1), 5).clip(0)
        misaligned, mismatched = self._closure_variances()
        carried = WEIGHTS["carried_texture"] * self._texture + mismatched
        if measured == 1:  # one band does not show the texture of the rest
            texture = squared_gradient(mean.swapaxes(0, 1)) - self._noise
            carried += WEIGHTS["wheel_texture"] * np.maximum(texture, 0)
        # With few measured bands, the prediction cannot repair what the samples get wrong.
        total = np.minimum(misaligned[:, None], (2 + 6 / measured) * variance)
        total *= WEIGHTS["loop_closure"]
        total += carried[:, None]
        total[:, self._sources.places >= 0] = 0
        total += (WEIGHTS["posterior"] + WEIGHTS["bending"] * bending)[:, None] * variance
        resampled = WEIGHTS["resampled_texture"] * self._sources.scaled.frame.is_resampled
        total += ((WEIGHTS["bending_texture"] * bending + resampled) * self._texture)[:, None]
        relative = np.float32(_CLIPPED) * (self._flags & np.uint8(Flag.CLIPPED) > 0)
        is_guessed = self._flags & np.uint8(Flag.UNMATCHED | Flag.UNSEEN) > 0
        relative += np.float32(WEIGHTS["unmatched"]) * is_guessed
        if flicker.any() or relative.any():
            total += (flicker[:, None] + relative[:, None]) * mean**2
        return np.asarray(total)

    def _closure(self, number: int) -> _LoopClosure:
        sources, (slots, bands, *_) = self._sources, self._sources.lent[number]
        misses = self.samples.values[slots, :, bands] - self.samples.planes[sources.places[bands]]
        occlusion = np.float32(10) * self._occluded[number]
        return _LoopClosure(sources.delays[number], np.mean(misses * misses, axis=0), occlusion)

    def _closure_variances(self) -> tuple[Floats, Floats]:
        """Return the variance that alignment is seen to add, and that where every closure fails.

        The prediction repairs stray pixels and outlines, but it learns a wrong area's error.
        """
        if not self._closures:
            return np.zeros_like(self._noise), np.zeros_like(self._noise)
        delays, residuals, occlusions = map(np.array, zip(*self._closures, strict=True))
        slight = np.min([blurred(np.minimum(one, 20 * self._margin), 5) for one in residuals], 0)
        least = residuals.min(axis=0)
        is_gross = least > _GROSS * self._margin
        if np.ptp(np.sign(delays)) == 0:  # a pixel may simply be covered up on that one side
            is_gross &= occlusions.min(axis=0) == 0
        share, gross = (blurred(a * is_gross, 9) for a in (np.float32(1), np.minimum(least, 1)))
        return (slight - 2 * self._noise).clip(0), gross.clip(0) * np.clip(2 * share - 1, 0, 1)

    def _squared_light_changes(self) -> dict[int, Floats]:
        """Return how much each neighbour's brightness may differ from the frame's, squared."""
        samples, sources, changes = self.samples, self._sources, {}
        known = (samples.values, sources.lenders, samples.fb_error, samples.planes, sources.places)
        for number, (slots, bands, *_) in enumerate(sources.lent):
            if len(bands) > 2:  # a gain and an offset would explain two bands away
                noise = _NOISE_MARGIN * sources.noise[slots, bands].sum() / len(bands) ** 2
                changes[number] = np.empty_like(self._noise)
                _squared_change(*known, slots, bands, np.float32(noise), changes[number])
        # A frame that differs from both of its repeats has changed itself, for every neighbour.
        own = -_SLOW * np.mean(np.square(samples.planes), axis=0)
        if repeats := [number for number in self._repeats if number in changes]:
            is_seen = (samples.fb_error[repeats] < _ELSEWHERE).any(axis=0)
            own += is_seen * np.min([changes[number] for number in repeats], axis=0)
        return {
            number: blurred(np.maximum(change + own, 0), 3) for number, change in changes.items()
        }


def blurred(image: Array, side: int) -> Floats:
    """Return an image's mean over a square about each pixel."""
    return np.asarray(cv2.blur(image, (side, side)), np.float32)


def _pooled_3x3(image: Floats) -> Floats:
    """Pool evidence over 3 x 3 pixels, without hiding one bad pixel."""
    return np.asarray(np.maximum(blurred(image, 3), image))


def squared_gradient(planes: Floats) -> Floats:
    """Return the mean over some planes, and over 3 x 3 pixels, of the squared gradient."""
    total = np.zeros_like(planes[0])
    for plane in planes:
        for x in range(2):
            cv2.accumulateSquare(cv2.Sobel(plane, -1, x, 1 - x, ksize=1, scale=0.5), total)
    return blurred(total / len(planes), 3)


@kernel
def _pool(
    values: Array, lenders: Array, noise: Array, distances: Array, excess: Array, into: Gaussian
) -> None:
    means, variances = into
    rows, bands, columns = means.shape
    zero, one = np.float32(0), np.float32(1)
    for row in range(rows):
        for band in range(bands):
            mean, variance = means[row, band], variances[row, band]
            first, second = lenders[0, band], lenders[1, band]
            if first < 0:
                mean[:], variance[:] = 0, 1e6
                continue
            a, b = values[0, row, band], values[1, row, band]
            extra_a, extra_b = excess[first, row], excess[max(second, 0), row]
            floor_a, shot_a = noise[0, band, 0], noise[0, band, 1]
            floor_b, shot_b = noise[1, band, 0], noise[1, band, 1]
            far_a, far_b = distances[0, band], distances[1, band]
            if second < 0:
                floor_b, far_a, far_b = np.float32(1e12), one, one
            for x in range(columns):
                noise_a = floor_a + shot_a * max(a[x], zero)
                noise_b = floor_b + shot_b * max(b[x], zero)
                error_a, error_b = noise_a + extra_a[x], noise_b + extra_b[x]
                cost_a, cost_b = far_a * noise_a + extra_a[x], far_b * noise_b + extra_b[x]
                scale, gap = one / (cost_a + cost_b), b[x] - a[x]
                share_a, share_b = cost_b * scale, cost_a * scale
                mean[x] = a[x] + gap * share_b
                # Two samples that contradict each other are not both as good as they claim.
                discord = max(gap * gap / (error_a + error_b) - np.float32(_DISAGREEMENT), one)
                variance[x] = discord * (share_a * share_a * error_a + share_b * share_b * error_b)


@kernel
def _misfit(values: Array, lent: Array, noise: Array, prediction: Gaussian, totals: Array) -> None:
    """Add up one neighbour's mean squared misfit, plain and over its expected variance."""
    (means, variances), slots, bands = prediction, lent[0], lent[1]
    share, zero = np.float32(1 / len(bands)), np.float32(0)
    for row in range(len(means)):
        for k in range(len(bands)):
            slot, band = slots[k], bands[k]
            floor, shot = noise[slot, band, 0], noise[slot, band, 1]
            for x in range(means.shape[2]):
                mean = means[row, band, x]
                miss = share * (values[slot, row, band, x] - mean) ** 2
                totals[0, row, x] += miss
                expected = floor + shot * max(mean, zero) + variances[row, band, x]
                totals[1, row, x] += miss / expected


@kernel
def _squared_change(
    values: Array,
    lenders: Array,
    fb_error: Array,
    planes: Array,
    places: Array,
    slots: Array,
    bands: Array,
    noise: np.float32,
    changes: Array,
) -> None:
    """Compare one neighbour's bands with their other measurement, where that saw the pixel.

    Light changes all bands alike. A change in only some of them is the surface's own, and stays.
    """
    share, zero = np.float32(1 / len(bands)), np.float32(0)
    sums = np.empty((2, changes.shape[1]), np.float32)
    relative, squares = sums[0], sums[1]
    for row in range(len(changes)):
        total = changes[row]
        total[:] = 0
        sums.fill(0)
        for k in range(len(bands)):
            slot, band = slots[k], bands[k]
            source = lenders[1 - slot, band]
            if places[band] < 0 and source < 0:
                continue
            value, error = values[slot, row, band], fb_error[max(source, 0), row]
            other = values[1 - slot, row, band] if places[band] < 0 else planes[places[band], row]
            most = np.float32(_ELSEWHERE if places[band] < 0 else np.inf)
            for x in range(len(total)):
                difference = (value[x] - other[x]) * np.float32(error[x] < most)
                ratio = difference / (abs(value[x]) + abs(other[x]) + np.float32(0.3))
                total[x] += difference
                relative[x] += ratio
                squares[x] += ratio * ratio
        for x in range(len(total)):
            alike = share * relative[x] * relative[x] / (squares[x] + np.float32(1e-12))
            weight = min(max(np.float32(4) * (alike - np.float32(_ALIKE)), zero), np.float32(1))
            total[x] = weight * max((share * total[x]) ** 2 - noise, zero)


@kernel
def _relight(
    values: Array, lent: Array, noise: Array, white: Array, limits: Array, prediction: Gaussian
) -> None:
    """Remove one neighbour's most probable gain and offset, a chunk of pixels at a time.

    Bands between the same two measured ones count for less: they share the prediction's error.
    """
    (means, variances), slots, bands = prediction, lent[0], lent[1]
    rows, _, columns = means.shape
    sums = np.empty((6, _CHUNK), np.float32)
    ss, sw, ww, sr, wr, energy = sums[0], sums[1], sums[2], sums[3], sums[4], sums[5]
    half, count = np.float32(0.5), np.float32(len(bands))
    for row in range(rows):
        for start in range(0, columns, _CHUNK):
            limit = limits[row, start : start + _CHUNK]
            if np.sum(limit) < _NEGLIGIBLE:
                continue
            sums.fill(0)
            for k in range(len(bands)):
                band = bands[k]
                value = values[slots[k], row, band, start:]
                mean, variance = means[row, band, start:], variances[row, band, start:]
                floor, w, doubt = noise[slots[k], band, 0], white[band], np.float32(lent[3, k] ** 2)
                for x in range(len(limit)):
                    # The spectrum s, white w and the residual r, weighed by their precision.
                    s, r = half * (value[x] + mean[x]), value[x] - mean[x]
                    weight = np.float32(1) / (doubt * variance[x] + floor)
                    ss[x] += weight * s * s
                    sw[x] += weight * s * w
                    ww[x] += weight * w * w
                    sr[x] += weight * s * r
                    wr[x] += weight * w * r
                    energy[x] += s * s
            for x in range(len(limit)):
                size = energy[x] / count + np.float32(1e-4)
                gain, offset = sr[x] / (ss[x] + np.float32(1e-3)), wr[x] / ww[x]
                seen = max(gain * gain * size, offset * offset)
                prior = max(min(seen, limit[x]), np.float32(0))
                # The margin keeps the system solvable where the spectrum itself is white.
                a = np.float32(1.001) * prior * ss[x] + size
                b, c = prior * sw[x], np.float32(1.001) * prior * ww[x] + np.float32(1)
                factor = prior / (a * c - b * b)
                sr[x], wr[x] = factor * (c * sr[x] - b * wr[x]), factor * (a * wr[x] - b * sr[x])
            for k in range(len(bands)):
                band = bands[k]
                value, mean = values[slots[k], row, band, start:], means[row, band, start:]
                w = white[band]
                for x in range(len(limit)):
                    value[x] -= sr[x] * half * (value[x] + mean[x]) + wr[x] * w
