"""The `fusion` method: from a window of frames to one dense frame.

All that is global is learnt from a lattice of the frame's pixels. The frame is then restored in
strips, each of which goes through every stage while it is in the cache.
"""

from collections.abc import Mapping, Sequence
from math import ceil

import cv2
import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift._caveats import caveat
from bandlift._compiled import concurrently, in_parallel, kernel
from bandlift.cube import Cube, Flag
from bandlift.registration._warping import dis_flow, pixel_grid, sampled
from bandlift.video._clip import UNKNOWN, Frame, Layout, ScaledFrame, blurred
from bandlift.video._motion import FEW_BANDS, NARROWEST
from bandlift.video._prediction import (
    CHUNK,
    BandRegression,
    Gaussian,
    PixelClusters,
    Predictor,
    error_factors,
    fuse,
)
from bandlift.video._samples import (
    CELL,
    Loan,
    Samples,
    Shots,
    Sources,
    changes_too_fast,
    remove_drift,
    remove_flicker,
    squared_changes,
)

WEIGHTS = {
    "posterior": 0.85,
    "bending": 1.2,
    "carried_texture": 0.00046,
    "resampled_texture": 0.012,
    "wheel_texture": 0.026,
    "change": 0.44,
    "repair": 0.63,
    "unmatched": 0.013,
}
"""Each source of error's weight, from scripts/fit_video_error_bars.py."""

# Squared forward-backward errors, in pixels.
_DENSE_ERROR = 0.02  # what dense flow has at best
_OCCLUDED = 2.0  # with more, the neighbour did not see the pixel
_ELSEWHERE = 60.0  # a moving highlight can upset the flow this much; more is a real occlusion

# Chosen by hand on clips composed from CAVE scenes.
# The light on a pixel has changed only if the change passes all of the first three.
_NOISE_MARGIN = 8.0  # the least squared change, in variances of the noise
_SLOW = 1e-3  # the same as a share of the squared brightness; interpolation in time follows less
_ALIKE = 0.45  # the least agreement of n bands, which is 1 if all change alike, and 1/n if one does
_OUTLIER = 2.0  # the squared misfit, in variances, past which a sample loses weight
_GROSS = 3.0  # a residual of this many tolerances is more than slight misalignment

_CLIPPED = 0.25  # the relative variance of a pixel in which a band is saturated
_NEGLIGIBLE = 1e-3  # a chunk whose squared changes of the light add up to less is skipped

_LATTICE = 40_000  # the most pixels that are learnt from
_STRIP = 16_000  # about how many a strip has
_WHITEST = 4.0  # white's largest value in a dim band, over that in a typical one

# For `_Repairer`. Chosen by hand on recorded colour video, thinned to one colour a frame.
_PATCH, _NEIGHBOURHOOD = 5, 11  # pixels: where structure is compared, and where that is pooled
_FLAT = 1e-3  # a guide whose local variance is below this explains nothing
_GUIDED = 3  # pixels: the guided filter's window


class FusionRestorer:
    """Restores each frame from its neighbours alone, so any part of a clip can be done apart."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._shots = Shots(layout.cycle, causal=layout.causal)
        self._repairer = _Repairer()

    def needs(self, index: int) -> range:
        """Return the frames that one result depends on: three cycles before, and two after."""
        return range(index - 3 * self._layout.cycle, index + 2 * self._layout.cycle + 1)

    def restore(self, index: int, window: Mapping[int, Frame], *, std: bool) -> Cube:
        """Return every band of a frame."""
        layout, (rows, columns) = self._layout, window[index].flags.shape

        # Find the neighbours that lend each band, and the unit in which each band is about 1.
        self._shots.slide(index, window)
        scaled = self._shots.scaled(index)
        walks = [self._shots.walk(index, direction) for direction in (-1, 1)]
        sources = Sources(scaled, walks, len(layout.wavelengths))
        levels, unknown = self._levels(sources.shot, window)
        sources.set_levels(levels)
        # White has the same value in every band, so in those units it is highest in the dimmest.
        white = np.minimum(np.median(levels) / levels, _WHITEST)
        white /= np.sqrt(np.mean(white**2))

        # On a lattice of pixels, learn how the light and the surfaces changed, and the regressions.
        step = max(ceil(np.sqrt(rows * columns / _LATTICE)), 2)
        lattice = np.s_[::step, ::step]
        gradient = _squared_gradient(scaled.planes)
        samples, clusters = concurrently(
            lambda: sources.sample(lattice), lambda: PixelClusters(scaled, lattice)
        )
        flicker = remove_flicker(samples)
        if changes_too_fast(samples):
            caveat(
                "Part of the scene changes too fast for the schedule, so its bands are uncertain "
                "between their measurements. Measure them more often, with a shorter cycle."
            )
        if std:
            changes = squared_changes(samples, layout.wavelengths, layout.cycle * layout.interval)
            cells = (WEIGHTS["change"] * changes + unknown[:, None]).astype(np.float32)
        remove_drift(samples)
        height = max(_STRIP // columns, 16)

        def weighed(top: int) -> _WeighedSamples:
            return _WeighedSamples(sources.sample(np.s_[top : top + height, :]), gradient)

        # Learning keeps one thread busy for about as long as a fifth of the strips take to sample.
        learnt, early = concurrently(
            lambda: _learn(_WeighedSamples(samples, gradient), clusters, layout.wavelengths, white),
            lambda: {top: weighed(top) for top in range(0, rows // 5, height)},
        )
        (predictor, loadings), has_few_bands = learnt, len(scaled.planes) < FEW_BANDS

        # In each strip, predict every band, correct the samples by that, and fuse the two.
        shape, flags = (rows, columns, len(levels)), np.empty((rows, columns), np.uint8)
        data, spread, gaps = (np.empty(shape, np.float32) for _ in range(3))

        def restore_strip(top: int, bottom: int) -> None:
            evidence = early.pop(top, None) or weighed(top)
            samples, strip = evidence.samples, np.s_[top:bottom, :]
            result = predictor.predict(samples.planes, clusters.labels(strip))
            evidence.relight(result, white)
            evidence.penalise_outliers(result)
            fuse(result, evidence.pooled(), loadings, std=std)
            np.multiply(result.mean.swapaxes(1, 2), levels, data[strip])
            flags[strip] = evidence.unseen * np.uint8(Flag.UNSEEN)
            if has_few_bands:
                gaps[strip] = (samples.values[1] - samples.values[0]).swapaxes(1, 2)
            if std:
                variance = evidence.variance(result, flicker)
                near = cells[np.arange(top, bottom) // (step * CELL)]
                variance += near.repeat(step * CELL, axis=2)[..., :columns]
                np.multiply(np.sqrt(variance).swapaxes(1, 2), levels, spread[strip])

        in_parallel(restore_strip, rows, height)
        if has_few_bands:
            data /= levels
            moved = self._repairer.repair(data, gaps, sources)
            data *= levels
            if std:
                np.hypot(spread, np.sqrt(WEIGHTS["repair"] * moved) * levels, out=spread)
        return Cube(data, layout.wavelengths, spread if std else None, flags)

    def _levels(
        self, shot: Sequence[ScaledFrame], window: Mapping[int, Frame]
    ) -> tuple[Floats, Floats]:
        """Return each band's level, and its variance in that unit if the shot never measured it."""
        wavelengths, centre = self._layout.wavelengths, shot[0].frame.index
        levels = np.full(len(wavelengths), np.nan)
        for scaled in sorted(shot, key=lambda scaled: -abs(scaled.frame.index - centre)):
            levels[scaled.frame.bands] = scaled.levels
        is_known = np.isfinite(levels)
        brightest = np.nanmax(levels)
        if not is_known.all() or not brightest:
            near = (at for at in window if abs(at - centre) <= 2 * self._layout.cycle)
            brightest = max(self._shots.scaled(at).levels.max() for at in near) or 1
        levels = np.interp(wavelengths, wavelengths[is_known], levels[is_known])
        levels = np.where(levels > 0, levels, brightest)
        unknown = ~is_known * np.minimum(UNKNOWN * brightest / levels, 1e15) ** 2
        return levels.astype(np.float32), unknown.astype(np.float32)


class _WeighedSamples:
    """The samples of a region, with the error variances that weigh them.

    A sample's variance is its noise plus an excess that all the bands of its frame share. The
    excess comes first from geometry, and then also from how badly the sample fits the prediction.

    A repeat is a neighbour with this frame's own bands. Comparing them closes a loop, which tests
    the flow that was chained out to it.

    Attributes:
        samples: The samples, which are relit in place.
        tolerance: The variance up to which a sample is good enough to learn from, (rows, columns).
        unseen: Where no neighbour saw the pixel.
    """

    def __init__(self, samples: Samples, gradient: Floats) -> None:
        """Take the samples, and the `_squared_gradient` of the whole frame's own bands."""
        self.samples, self._sources = samples, samples.sources
        scaled, planes, fb_error = samples.sources.scaled, samples.planes, samples.fb_error
        floor, shot = scaled.noise.T[..., None, None]
        self._noise = np.mean(floor + shot * np.maximum(planes, 0), axis=0)
        self._texture = np.maximum(gradient[samples.region] - self._noise, 0)
        # What two samples may differ by: their noise, 2% of the value, and a tenth of a pixel.
        self._margin = 2 * self._noise + 4e-4 * planes.mean(axis=0) ** 2 + 0.01 * self._texture
        self._flags = scaled.frame.flags[samples.region]
        self.tolerance: Floats = np.where(self._flags, np.float32(0), self._margin)
        self._occluded = fb_error > _OCCLUDED
        self.unseen: Mask = np.asarray(self._occluded.all(axis=0))
        # A misplaced sample errs by its displacement times the gradient. A hidden one is a guess.
        self._excess = np.minimum(fb_error, _OCCLUDED) * (2 * self._texture)
        self._excess[self._occluded] += 0.2 + 0.01 * fb_error[self._occluded]
        places = self._sources.places
        self._repeats = [
            n for n, one in enumerate(self._sources.lent) if places[one.bands].min() >= 0
        ]
        self._closures = np.array([self._closure(number) for number in self._repeats])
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
        """Bring the samples to each pixel's own light, as far as repeats show it to change.

        By the dichromatic model (Shafer, 1985), shading scales a spectrum and a highlight adds the
        illuminant's. So all the bands of one neighbour share a gain and a white offset at each
        pixel. Both are fitted against a prediction from the frame's own bands, and removed.
        """
        values, sources = self.samples.values, self._sources
        for number, limits in self._light_limits.items():
            _relight(values, sources.lent[number], sources.noise, white, limits, prediction)

    def penalise_outliers(self, prediction: Gaussian) -> None:
        """Raise the variance of samples that lie far from a prediction."""
        values, sources = self.samples.values, self._sources
        # Up to three bands say little of the rest, so a misfit is then no sign of a bad sample.
        limit = _OUTLIER * (1 + 4 / max(len(self.samples.planes) - 2, 1) ** 3)
        # A repeat that matches the frame limits the blame on every neighbour on the way to it.
        bounds = {
            repeat: 5 * np.maximum(_pooled_3x3(closure) - 4 * self._noise, 0)
            + np.float32(10) * self._occluded[repeat]
            for repeat, closure in zip(self._repeats, self._closures, strict=True)
        }
        for number, lent in enumerate(sources.lent):
            squares, ratios = totals = np.zeros((2, *self._noise.shape), np.float32)
            _misfit(values, lent, sources.noise, prediction, totals)
            unexplained = 1 - limit / np.maximum(_pooled_3x3(ratios), limit)
            excess = 6 * _pooled_3x3(squares) * unexplained
            for repeat, bound in bounds.items():
                if 0 < sources.delays[number] / sources.delays[repeat] <= 1:
                    np.minimum(excess, bound, out=excess)
            self._excess[number] += excess

    def variance(self, posterior: Gaussian, flicker: Floats) -> Floats:
        """Return a posterior's variance, and what it leaves out. This is linear in `WEIGHTS`.

        Fusing takes samples' errors to be independent, but the bands of a neighbour share its
        misalignment. `flicker` is each band's relative variance from unsteady light.
        """
        mean, variance = posterior
        # 0 where the motion is rigid, rising to 1 where only dense flow could follow it.
        bent = np.minimum(self.samples.fb_error / _DENSE_ERROR, 1)
        bending = blurred(bent.sum(axis=0) / max(len(bent), 1), 5).clip(0)
        carried = WEIGHTS["carried_texture"] * self._texture + self._mismatched()
        if len(self.samples.planes) == 1:  # one band does not show the texture of the rest
            texture = _squared_gradient(mean.swapaxes(0, 1)) - self._noise
            carried += WEIGHTS["wheel_texture"] * np.maximum(texture, 0)
        total = (WEIGHTS["posterior"] + WEIGHTS["bending"] * bending)[:, None] * variance
        total += carried[:, None] * (self._sources.places < 0)[:, None]
        if self._sources.scaled.frame.is_resampled:
            total += WEIGHTS["resampled_texture"] * self._texture[:, None]
        relative = np.float32(_CLIPPED) * (self._flags & np.uint8(Flag.CLIPPED) > 0)
        is_guessed = self._flags & np.uint8(Flag.UNMATCHED | Flag.UNSEEN) > 0
        relative += np.float32(WEIGHTS["unmatched"]) * is_guessed
        if flicker.any() or relative.any():
            total += (flicker[:, None] + relative[:, None]) * mean**2
        return np.asarray(total)

    def _closure(self, number: int) -> Floats:
        """Return a repeat's mean squared difference from the frame."""
        sources, (slots, bands, *_) = self._sources, self._sources.lent[number]
        misses = self.samples.values[slots, :, bands] - self.samples.planes[sources.places[bands]]
        return np.asarray(np.mean(misses * misses, axis=0))

    def _mismatched(self) -> Floats:
        """Return the variance that is seen in areas where every repeat differs from the frame.

        The prediction repairs stray pixels and outlines, but it learns a wrong area's error.
        """
        if not self._repeats:
            return np.zeros(self._noise.shape, np.float32)
        least, delays = self._closures.min(axis=0), self._sources.delays[self._repeats]
        is_gross = least > _GROSS * self._margin
        if np.ptp(np.sign(delays)) == 0:  # a pixel may simply be covered up on that one side
            is_gross &= ~self._occluded[self._repeats].all(axis=0)
        share, gross = (blurred(a * is_gross, 9) for a in (np.float32(1), np.minimum(least, 1)))
        return np.asarray(gross.clip(0) * np.clip(2 * share - 1, 0, 1))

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


def _pooled_3x3(image: Floats) -> Floats:
    """Pool evidence over 3 x 3 pixels, without hiding one bad pixel."""
    return np.asarray(np.maximum(blurred(image, 3), image))


def _squared_gradient(planes: Floats) -> Floats:
    """Return the mean over some planes, and over 3 x 3 pixels, of the squared gradient."""
    total = np.zeros_like(planes[0])
    for plane in planes:
        for x in range(2):
            cv2.accumulateSquare(cv2.Sobel(plane, -1, x, 1 - x, ksize=1, scale=0.5), total)
    return blurred(total / len(planes), 3)


def _learn(
    evidence: _WeighedSamples, clusters: PixelClusters, wavelengths: Floats, white: Floats
) -> tuple[Predictor, Floats]:
    """Return a predictor and its error factors, from rounds that each correct the samples."""
    samples, labels = evidence.samples, clusters.on_lattice
    regression = BandRegression(samples, evidence.tolerance, clusters)
    linear = regression.linear(evidence.pooled(), wavelengths, white)
    first = linear.predict(samples.planes, labels)
    evidence.relight(first, white)

    # Borrow much, or a cluster with few samples would fit the wrong ones.
    rough = regression.clustered(evidence.pooled(), linear, first.mean, borrowed=60)
    second = rough.predict(samples.planes, labels)
    evidence.relight(second, white)
    evidence.penalise_outliers(second)

    pooled = evidence.pooled()
    final = regression.clustered(pooled, linear, first.mean, borrowed=6)
    return final, error_factors(final.predict(samples.planes, labels), pooled, evidence.tolerance)


class _Repairer:
    """Repairs frames of one or two bands in turn, and caches each flow while it spans the frame.

    Behind a filter wheel, consecutive frames look so unlike each other that flow between them fails
    on limbs and cloth. Flow between two frames of the same band does not, though it assumes a
    steady motion. Each pixel mixes both estimates by how well they share their local structure with
    the frame's own bands.
    """

    def __init__(self) -> None:
        self._flows: dict[tuple[int, int], list[Floats]] = {}

    def repair(self, means: Floats, gaps: Floats, sources: Sources) -> Floats:
        """Mix each missing band with a second estimate, and guide it by the measured ones.

        Both act only as far as the band's two samples disagree.

        Args:
            means: (rows, columns, bands), which is changed in place.
            gaps: Likewise, the second sample less the first.
            sources: Of the samples.

        Returns:
            The square of how far each value moved.
        """
        guide, index = sources.scaled.planes.mean(axis=0), sources.scaled.frame.index
        self._flows = {pair: flows for pair, flows in self._flows.items() if pair[1] > index}
        bands = np.flatnonzero((sources.lenders[1] >= 0) & (sources.places < 0)).tolist()
        moved = np.zeros_like(means)

        def work(number: int, _: int) -> None:
            band = bands[number]
            mean, gap = means[..., band].copy(), gaps[..., band].copy()
            noise = float(sources.noise[:, band].sum(axis=1).min())
            error = np.maximum(blurred(gap * gap, _PATCH) - 3 * noise, 0)
            if (second := self._interpolated(sources, band)) is not None:
                other, other_gap = second
                share = 1 / (1 + np.square(_unshared(guide, other) / _unshared(guide, mean)))
                share *= error / (error + blurred(other_gap**2, _PATCH) + noise)
                mean += share * (other - mean)
            # A guided filter (He, Sun and Tang, 2010).
            slope, intercept, unexplained = _local_fit(guide, mean, _GUIDED)
            guided = blurred(slope, _GUIDED) * guide + blurred(intercept, _GUIDED)
            mean += (guided - mean) * error / (error + blurred(unexplained, _GUIDED) + noise)
            moved[..., band] = blurred(np.square(mean - means[..., band]), 3)
            means[..., band] = mean

        in_parallel(work, len(bands))
        return np.maximum(moved, 0, out=moved)

    def _interpolated(self, sources: Sources, band: int) -> tuple[Floats, Floats] | None:
        """Return a band carried along the flow between its two frames, and its samples' gap."""
        start, end = sources.times[:, band].tolist()
        first, second = (sources.neighbours[number] for number in sources.lenders[:, band])
        is_lit = sources.noise[:, band, 0].max() < 1
        is_repeat = np.array_equal(first.frame.bands, second.frame.bands)
        if (
            not (start < 0 < end and is_lit and is_repeat)
            or min(first.planes.shape[1:]) < NARROWEST
        ):
            return None
        if (key := (first.frame.index, second.frame.index)) not in self._flows:
            self._flows[key] = _repeat_flows(first, second)
        (forward, backward), share = self._flows[key], start / (start - end)
        step = (1 - share) * forward - share * backward  # as in Jiang et al. (2018)
        grid, own = pixel_grid(step.shape[:2]), np.searchsorted(first.frame.bands, band)
        earlier = sampled(first.planes[own], grid - share * step) * sources.gains[0, band]
        later = sampled(second.planes[own], grid + (1 - share) * step) * sources.gains[1, band]
        return earlier + share * (later - earlier), later - earlier


def _repeat_flows(first: ScaledFrame, second: ScaledFrame) -> list[Floats]:
    """Return the flow both ways between the brightness of two frames of the same bands."""
    greys = [frame.compressed().mean(axis=0) for frame in (first, second)]
    scale = 250 / np.quantile(greys[0][::3, ::3], 0.995)
    a, b = (np.asarray(cv2.convertScaleAbs(grey, alpha=scale), np.uint8) for grey in greys)
    return [dis_flow(a, b), dis_flow(b, a)]


def _unshared(guide: Floats, estimate: Floats) -> Floats:
    """Return how much local structure a band and the guide do not share."""
    unshared = _local_fit(guide, estimate, _PATCH)[2] + _local_fit(estimate, guide, _PATCH)[2]
    return np.asarray(blurred(unshared, _NEIGHBOURHOOD) + 1e-5)


def _local_fit(guide: Floats, image: Floats, side: int) -> tuple[Floats, Floats, Floats]:
    """Return the slope, intercept and residual variance of a line through each window."""
    x, y = blurred(guide, side), blurred(image, side)
    covariance = blurred(guide * image, side) - x * y
    slope = covariance / (np.maximum(blurred(guide * guide, side) - x * x, 0) + _FLAT)
    residual = blurred(image * image, side) - y * y - slope * covariance
    return slope, y - slope * x, np.maximum(residual, 0)


@kernel
def _pool(
    values: Array, lenders: Array, noise: Array, distances: Array, excess: Array, into: Gaussian
) -> None:
    """Join each band's two samples into a mean and a variance. See `_WeighedSamples.pooled`."""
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
                discord = max(gap * gap / (error_a + error_b) - np.float32(_OUTLIER), one)
                variance[x] = discord * (share_a * share_a * error_a + share_b * share_b * error_b)


@kernel
def _misfit(values: Array, lent: Loan, noise: Array, prediction: Gaussian, totals: Array) -> None:
    """Add up one neighbour's mean squared misfit, plain and over its expected variance."""
    (means, variances), slots, bands = prediction, lent.slots, lent.bands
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
    values: Array, lent: Loan, noise: Array, white: Array, limits: Array, prediction: Gaussian
) -> None:
    """Remove one neighbour's most probable gain and offset, a chunk of pixels at a time.

    Bands between the same two measured ones count for less: they share the prediction's error.
    """
    (means, variances), slots, bands = prediction, lent.slots, lent.bands
    rows, _, columns = means.shape
    sums = np.empty((6, CHUNK), np.float32)
    ss, sw, ww, sr, wr, energy = sums[0], sums[1], sums[2], sums[3], sums[4], sums[5]
    half, count = np.float32(0.5), np.float32(len(bands))
    for row in range(rows):
        for start in range(0, columns, CHUNK):
            limit = limits[row, start : start + CHUNK]
            if np.sum(limit) < _NEGLIGIBLE:
                continue
            sums.fill(0)
            for k in range(len(bands)):
                band = bands[k]
                value = values[slots[k], row, band, start:]
                mean, variance = means[row, band, start:], variances[row, band, start:]
                floor, w = noise[slots[k], band, 0], white[band]
                doubt = np.float32(lent.crowding[k] ** 2)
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
