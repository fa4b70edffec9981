"""The error variance of each aligned sample.

A sample's variance is its noise plus an excess that all the bands of its frame share. The excess
comes first from geometry, and then also from how badly the sample fits the prediction.
"""

from typing import NamedTuple

import cv2
import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift._compiled import concurrently, in_parallel, kernel
from bandlift.video._fusion.gaussian import STRIP, Gaussian
from bandlift.video._fusion.samples import Samples
from bandlift.video._motion.scaling import ScaledFrame

# Chosen by hand on clips composed from CAVE scenes.
_OCCLUDED = 2.0  # a larger squared forward-backward error means that the neighbour did not see it
_MISALIGNMENT = 3e-3  # in squared pixels, for each frame travelled
_INTERPOLATED_NOISE = 0.9  # the share of noise variance that cubic interpolation keeps
_GROSS = 3.0  # a residual of this many tolerances is more than slight misalignment
_DENSE_ERROR = 0.02  # the squared forward-backward error that dense flow has at best
_AREA = (9, 9)  # wider than an outline
_DISAGREEMENT = 6.0  # the squared gap between two samples, in variances, that chance may cause
_OUTLIER = 2.5  # the squared misfit, in variances, past which a sample loses weight
_OUTLIER_BY_OUTLINES = 4.0  # the same near an occlusion, where the prediction is poor too


class _LoopClosure(NamedTuple):
    """A neighbour with this frame's own bands. Comparing them tests the flow chained out to it."""

    delay: float
    residual: Floats  # its mean squared difference from this frame
    occlusion: Floats  # large where it did not see the pixel


class SampleErrors:
    """The error variances of one frame's samples, which weigh them.

    Attributes:
        texture: The squared gradient of the measured bands, less its noise, (rows, columns).
        noise: The mean variance of their noise, likewise.
        tolerance: The variance up to which a sample is good enough to learn from, likewise.
        unseen: Where no neighbour saw the pixel.
    """

    def __init__(self, scaled: ScaledFrame, samples: Samples, interval: float) -> None:
        self._scaled, self._samples = scaled, samples
        self.noise, gradient = concurrently(
            lambda: scaled.variances().mean(axis=0), lambda: squared_gradient(scaled.planes)
        )
        self.texture: Floats = np.maximum(gradient - self.noise, 0)
        brightness = scaled.planes.mean(axis=0)
        self._margin = 2 * self.noise + 4e-4 * brightness**2 + 0.01 * self.texture
        self.tolerance: Floats = np.where(scaled.flags, np.float32(0), self._margin)
        self._occluded = samples.fb_error > _OCCLUDED
        self.unseen: Mask = np.asarray(self._occluded.all(axis=0))
        self._closures = self._find_closures()
        self._by_outline = np.empty_like(self._occluded)
        self._excess = np.empty_like(samples.fb_error)

        def from_geometry(source: int, _: int) -> None:
            fb_error, occluded = samples.fb_error[source], self._occluded[source]
            near = cv2.dilate(occluded.view(np.uint8), np.ones((5, 5), np.uint8)).view(bool)
            travelled = min(abs(float(samples.delays[source])) / interval, 100)
            shift = _MISALIGNMENT * travelled + 2 * np.minimum(fb_error, _OCCLUDED)
            self._by_outline[source] = near
            self._excess[source] = (
                self.texture * shift
                + occluded * (0.2 + 0.01 * fb_error)
                + near * (0.5 * self._margin)
            )

        in_parallel(from_geometry, len(samples.fb_error))

    def pool(self, into: Gaussian, stride: int = 1) -> None:
        """Fill one row in `stride` with each band's weighted mean sample, and its variance.

        Samples with no excess are interpolated linearly in time.
        """
        samples = self._samples
        noise = samples.noise * np.float32(_INTERPOLATED_NOISE)
        delays = np.abs(np.append(samples.delays, 0)[samples.sources]) + 1e-30
        known = (
            samples.values,
            samples.sources,
            noise,
            (delays / delays.mean(axis=0)).astype(np.float32),
            self._excess,
        )

        def work(top: int, bottom: int) -> None:
            _pool(*known, stride, top, *into.strip(top, bottom))

        in_parallel(work, len(into.mean), STRIP)

    def penalise_outliers(self, prediction: Gaussian) -> None:
        """Raise the variance of samples that lie far from a prediction."""
        samples = self._samples
        squares, ratios = np.zeros((2, *samples.fb_error.shape), np.float32)
        counts = np.bincount(samples.sources[samples.sources >= 0])
        known = (samples.values, samples.sources, samples.noise, (1 / counts).astype(np.float32))

        def measure(top: int, bottom: int) -> None:
            _misfit(*known, top, *prediction.strip(top, bottom), squares, ratios)

        in_parallel(measure, len(prediction.mean), STRIP)
        bounds = [
            (
                closure.delay,
                5 * np.maximum(_pooled_3x3(closure.residual) - 4 * self.noise, 0)
                + closure.occlusion,
            )
            for closure in self._closures
        ]
        # One band says little of the others, so a misfit is then no sign of a bad sample.
        outlier_limit = np.float32(_OUTLIER * (1 + 4 / len(self._scaled.planes) ** 2))

        def penalise(source: int, _: int) -> None:
            limit = np.where(
                self._by_outline[source], np.float32(_OUTLIER_BY_OUTLINES), outlier_limit
            )
            unexplained = np.maximum(1 - limit / (_pooled_3x3(ratios[source]) + 1e-9), 0)
            excess = 6 * _pooled_3x3(squares[source]) * unexplained
            for delay, bound in bounds:  # a good loop closure vouches for the frames on the way
                if 0 < samples.delays[source] / delay <= 1:
                    np.minimum(excess, bound, out=excess)
            self._excess[source] += excess

        in_parallel(penalise, len(counts))

    def bending(self) -> Floats:
        """Return 0 where the motion is rigid, rising to 1 where only dense flow could follow it."""
        total = np.zeros_like(self.noise)
        for fb_error in self._samples.fb_error:
            total += np.minimum(fb_error / np.float32(_DENSE_ERROR), 1)
        return np.asarray(cv2.blur(total / max(len(self._samples.fb_error), 1), (5, 5)).clip(0))

    def alignment_variance(self) -> Floats:
        """Return the variance that alignment and interpolation are seen to add, (rows, columns)."""
        misses = [
            cv2.blur(np.minimum(c.residual, 20 * self._margin), (5, 5)) for c in self._closures
        ]
        if not misses:
            return np.zeros(self.noise.shape, np.float32)
        return np.asarray(np.maximum(np.min(misses, axis=0) - 2 * self.noise, 0))

    def mismatch_variance(self) -> Floats:
        """Return the variance of areas where every loop closure fails, (rows, columns).

        The prediction repairs stray pixels and outlines, but it learns a wrong area's error.
        """
        if not self._closures:
            return np.zeros(self.noise.shape, np.float32)
        least = np.min([closure.residual for closure in self._closures], axis=0)
        is_gross = least > _GROSS * self._margin
        if len({closure.delay > 0 for closure in self._closures}) < 2:
            # Seen from one side only, a pixel may simply be covered up later.
            is_gross &= np.min([closure.occlusion for closure in self._closures], axis=0) == 0
        share = np.asarray(cv2.blur(is_gross.astype(np.float32), _AREA), np.float32)
        miss = cv2.blur(np.minimum(least, 1) * is_gross, _AREA)
        return np.asarray(np.maximum(miss, 0) * np.clip(2 * share - 1, 0, 1))

    def _find_closures(self) -> list[_LoopClosure]:
        samples, own = self._samples, self._scaled.frame.bands

        def compare(source: int, _: int) -> _LoopClosure | None:
            slots, bands = np.nonzero(samples.sources == source)
            if not np.isin(bands, own).all():
                return None
            miss = np.zeros_like(self.noise)
            for slot, band, place in zip(slots, bands, np.searchsorted(own, bands), strict=True):
                cv2.accumulateSquare(
                    samples.values[slot, :, band] - self._scaled.planes[place], miss
                )
            occlusion = np.float32(10) * self._occluded[source]
            return _LoopClosure(samples.delays[source], miss / len(bands), occlusion)

        return list(filter(None, in_parallel(compare, len(samples.delays))))


def _pooled_3x3(image: Floats) -> Floats:
    """Pool evidence over 3 x 3 pixels, without hiding one bad pixel."""
    return np.asarray(np.maximum(cv2.blur(image, (3, 3)), image))


def squared_gradient(planes: Floats) -> Floats:
    """Return the mean over some planes, and over 3 x 3 pixels, of the squared gradient."""
    total = np.zeros_like(planes[0])
    for plane in planes:
        for x in range(2):
            cv2.accumulateSquare(cv2.Sobel(plane, -1, x, 1 - x, ksize=1, scale=0.5), total)
    return np.asarray(cv2.blur(total, (3, 3)) / len(planes), np.float32)


@kernel
def _pool(
    values: Array,
    sources: Array,
    noise: Array,
    distances: Array,
    excess: Array,
    stride: int,
    top: int,
    means: Array,
    variances: Array,
) -> None:
    rows, bands, columns = means.shape
    zero, one = np.float32(0), np.float32(1)
    for row in range(0, rows, stride):
        for band in range(bands):
            mean, variance = means[row, band], variances[row, band]
            first, second = sources[0, band], sources[1, band]
            if first < 0:
                mean[:], variance[:] = 0, 1e6
                continue
            a, b = values[0, top + row, band], values[1, top + row, band]
            extra_a, extra_b = excess[first, top + row], excess[max(second, 0), top + row]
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
                # Two samples that contradict each other are not both as good as they claim.
                excess_gap = max(gap * gap / (error_a + error_b) - np.float32(_DISAGREEMENT), zero)
                mean[x] = a[x] + gap * share_b
                variance[x] = (one + excess_gap) * (
                    share_a * share_a * error_a + share_b * share_b * error_b
                )


@kernel
def _misfit(
    values: Array,
    sources: Array,
    noise: Array,
    shares: Array,
    top: int,
    means: Array,
    variances: Array,
    squares: Array,
    ratios: Array,
) -> None:
    """Add up each neighbour's mean squared misfit, plain and over its expected variance."""
    rows, bands, columns = means.shape
    zero = np.float32(0)
    for row in range(rows):
        for band in range(bands):
            mean, variance = means[row, band], variances[row, band]
            for slot in range(2):
                source = sources[slot, band]
                if source < 0:
                    continue
                value = values[slot, top + row, band]
                square, ratio = squares[source, top + row], ratios[source, top + row]
                floor, shot, share = noise[slot, band, 0], noise[slot, band, 1], shares[source]
                for x in range(columns):
                    miss = share * (value[x] - mean[x]) * (value[x] - mean[x])
                    square[x] += miss
                    ratio[x] += miss / (floor + shot * max(mean[x], zero) + variance[x])
