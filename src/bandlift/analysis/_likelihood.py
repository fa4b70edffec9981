"""How likely a reading is under each of some materials, and under none of them.

A reading of material k is Student-t about ``exposure * means[k]``, with the scale matrix

    noise(level) + (level + DARK) ** 1.5 * misfit + shading**2 * means[k] means[k]'

where the level is the reading's mean, and white is 1. Materials that are not listed are a mixture
of such distributions, about coarse clusters of the picture's colours and the library's. A library
is a sample of a kind of material, so where its entries crowd, so do those that it lacks.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, cast

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._compiled import in_parallel, ordered_kernel, read_only, single
from bandlift.calibration._sampling import DARK
from bandlift.models._base import MID_GREY, smooth_kernel
from bandlift.sensors._sensor import Sensor

_MOST_AXES = 16  # more channels are reduced to these principal components
_RUN, _BLOCK = 512, 2**13  # pixels, so that their values stay in the processor's cache
_PIVOTS = 40  # materials that stand for a large library, in `Matcher._shortlists`

# Unlisted materials
_SAME_COLOUR = 0.015  # the angle between two readings' square roots
_COLOURS_A_CLUSTER, _MOST_CLUSTERS = 8, 32
_ANY_SPREAD = 0.3  # in shape and in brightness, for materials of which nothing is known
# A twin is an unlisted material that reads just as a listed one. Each channel leaves 40% of the
# twins unparted, but some differ too little for any camera to part them.
_TWINS_A_CHANNEL, _LEAST_TWINS = 0.4, 0.02
_FEW = 12  # a library of fewer materials has fewer twins, in proportion

# Limits on what `Matcher.fitted` may conclude from a picture
_WIDENING_COST = 0.2  # in log likelihood, for each colour that is named
_MOST_SHADING = 0.12  # unless more is expected
_LEAST_NOISE_FACTOR = 0.5


class Doubts(NamedTuple):
    """What is believed of a picture. `Matcher.fitted` lets the picture correct each.

    Attributes:
        noise: A factor on the sensor's noise.
        misfit: A factor on the calibration's error.
        shading: How far the light varies from place to place, as a share of itself.
        exposure: What a perfect white reads in the usual light.
        odds: That a colour in the picture is of no listed material.
    """

    noise: float = 1.0
    misfit: float = 1.0
    shading: float = 0.03
    exposure: float = 1.0
    odds: float = 1.0


class _Axes(NamedTuple):
    """Directions (axes, channels) in which two covariances are the identity and `variances`."""

    directions: Floats
    variances: Floats
    log_volume: float

    @classmethod
    def of(cls, first: Floats, second: Floats, basis: Floats) -> Self:
        whitener = np.linalg.inv(np.linalg.cholesky(basis @ first @ basis.T))
        variances, turn = np.linalg.eigh(whitener @ basis @ second @ basis.T @ whitener.T)
        directions = np.ascontiguousarray(turn.T @ whitener @ basis, single)
        return cls(directions, variances.clip(0), float(np.log(whitener.diagonal()).sum()))


def smooth_misfit(sensor: Sensor) -> Floats:
    """Return the covariance, of about unit size, that a smooth error in a spectrum gives.

    A little is each channel's own, since no sensitivities are exact.
    """
    shared = sensor.matrix @ smooth_kernel(sensor.wavelengths, 80) @ sensor.matrix.T
    return np.asarray(shared + 0.03 * np.eye(sensor.channels))


def measured_misfit(misses: Floats, readings: Floats, sensor: Sensor) -> Floats:
    """Return the covariance of some pairs' misses. With few pairs it is mostly the smooth one."""
    misses = misses / _size(readings)
    imagined = sensor.channels * np.mean(misses**2) * smooth_misfit(sensor)
    return np.asarray((misses.T @ misses + imagined) / (len(misses) + sensor.channels))


def _log_sum(first: Floats, second: Floats) -> Floats:
    """Return `np.logaddexp`, several times as fast."""
    return np.asarray(np.maximum(first, second) + np.log(1 + np.exp(-abs(first - second))))


def _size(readings: Floats) -> Floats:
    """Return how a misfit grows with each reading's level, (count, 1)."""
    return np.asarray((readings.mean(axis=1, keepdims=True).clip(0) + DARK) ** 0.75)


@dataclass(frozen=True, eq=False)
class Matcher:
    """The likelihoods of some materials in one picture.

    Attributes:
        means: What the sensor reads of each, (materials, channels).
        sensor: With noise above zero.
        misfit: The covariance of the calibration's error at a level of about 1.
        sample: Some of the picture's readings, (count, channels).
        doubts: The sizes of the errors.
        channels: How many channels to use, from the first, or None for all.
        uses_shortlists: Whether `best` tries only the materials near each reading. That takes
            some preparing, which many pixels and a large library repay.
    """

    means: Floats
    sensor: Sensor
    misfit: Floats
    sample: Floats
    doubts: Doubts
    channels: int | None = None
    uses_shortlists: bool = False

    def fitted(self, pixels: Floats | float = 1.0) -> Self:
        """Return it with the doubts that are likeliest, given the sample and those it has now.

        Readings of one colour share their error, so together they count as one.
        `pixels` is how many each reading is the mean of.
        """
        from scipy.optimize import minimize

        usual = np.log(self.doubts)
        spreads = np.array([1, 0.7, 1, self.doubts.shading, 2])

        def moved(steps: Floats) -> Doubts:
            doubts = Doubts(*np.exp(usual + spreads * steps).tolist())
            # Where the scale is known, a far darker grey is another material and not shade.
            shading = min(doubts.shading, max(self.doubts.shading, _MOST_SHADING))
            # Demosaicing smooths some mixtures of channels, so the noise would be underrated.
            return doubts._replace(shading=shading, noise=max(doubts.noise, _LEAST_NOISE_FACTOR))

        def cost(steps: Floats) -> float:
            doubts = moved(steps)
            listed = self._listed(self.sample, pixels, self.means, doubts)[2]
            # With wide enough errors any library resembles any picture, so width has a price.
            listed = listed - _WIDENING_COST * steps[1:3].clip(0).sum()
            either = np.logaddexp(listed, self._none(self.sample, pixels, listed, doubts))
            either -= np.log1p(doubts.odds)
            return float(steps @ steps / 2 - self._weights @ either)

        # An evenly lit picture gives a narrow optimum, so a second search starts near that.
        even, fits = self.doubts._replace(shading=Doubts().shading / 3), []
        for start in (self.doubts, even):
            simplex = (np.log(start) - usual) / spreads - np.eye(6, 5) / 2
            options = {"initial_simplex": simplex, "xatol": 0.01, "fatol": 0.01}
            fits.append(minimize(cost, simplex[-1], method="Nelder-Mead", options=options))
        return replace(self, doubts=moved(min(fits, key=lambda fit: fit.fun).x))

    def best(self, readings: Floats, pixels: Floats | float = 1.0) -> tuple[Array, Floats]:
        """Return each reading's likeliest material, and the probability of that answer.

        The answer is -1 where none is likelier than all the materials together. But a reading
        within a material's usual errors gets its name, and the probability tells the doubt.
        """
        if self.uses_shortlists and len(self.means) > 4 * _PIVOTS:
            best, top, listed = self._among_shortlists(readings)
        else:
            best, top, listed = self._listed(readings, pixels, self.means, self.doubts)
        none = self._none(readings, pixels, listed, self.doubts)
        perfect = self.doubts.exposure * self.means
        peaks = self._listed(perfect, float(np.max(pixels)), self.means, self.doubts)[1]
        is_none = ~((listed > none) | (top > peaks[best] - len(self._basis)))
        probability = np.exp(np.where(is_none, none, top) - _log_sum(listed, none))
        return np.where(is_none, -1, best), probability

    def log_odds(self, readings: Floats, pixels: Floats | float = 1.0) -> Floats:
        """Return the log probability, but for a constant, of each material and lastly of none."""
        each = np.column_stack(list(self._each(readings, pixels, self.means)))
        with np.errstate(invalid="ignore"):  # for readings that are NaN
            listed = np.logaddexp.reduce(each, axis=1)
        none = self._none(readings, pixels, listed, self.doubts)
        return np.column_stack([each, none])

    def look_alikes(self) -> tuple[Array, Floats]:
        """Return the material that each is most like, and its odds on a perfect reading of each."""
        readings = (self.doubts.exposure * self.means).astype(single)
        nearest, own = np.zeros(len(readings), int), np.empty(len(readings))
        highest = np.full(len(readings), -np.inf)
        for index, scores in enumerate(self._each(readings, 1.0, self.means)):
            own[index], scores[index] = scores[index], -np.inf
            nearest[scores > highest] = index
            highest = np.maximum(scores, highest)
        return nearest, np.exp(highest - own).clip(max=1)

    @cached_property
    def _basis(self) -> Floats:
        if (channels := self.channels or self.sensor.channels) <= _MOST_AXES:
            return np.eye(channels, self.sensor.channels)
        seen = np.vstack([self.means, self.sample])[:, :channels]
        basis = np.linalg.eigh(seen.T @ seen)[1].T[-_MOST_AXES:]
        return np.pad(basis, ((0, 0), (0, self.sensor.channels - channels)))

    @cached_property
    def _noise(self) -> Floats:
        """The covariance of the noise on a mid grey."""
        return np.diag(self.sensor.variance(np.full(self.sensor.channels, MID_GREY)))

    @cached_property
    def _noise_by_level(self) -> Floats:
        """The factor on `_noise` at a level of 0, and its growth with the level."""
        noise = self.sensor.mean_noise
        return np.asarray(np.array([noise.floor**2, noise.shot]) / self._noise.diagonal().mean())

    @cached_property
    def _listed_axes(self) -> _Axes:
        return _Axes.of(self._noise, self.misfit, self._basis)

    @cached_property
    def _weights(self) -> Floats:
        """What each reading of the sample counts for. Those of one colour together count as one."""
        from scipy.spatial.distance import cdist

        roots = np.sqrt(self.sample.clip(0) + DARK)
        roots /= np.linalg.norm(roots, axis=1, keepdims=True)
        likeness = np.exp(-cdist(roots, roots, "sqeuclidean") / _SAME_COLOUR**2)
        return np.asarray(1 / likeness.sum(axis=1))

    @cached_property
    def _strangers(self) -> tuple[_Axes, Floats]:
        """The spread and the means of clusters of all the colours, too coarse to single one out."""
        from scipy.cluster.vq import vq

        colours = np.vstack([self.sample, self.means])
        roots, own, listed = np.sqrt(colours.clip(0)), self._weights.sum(), len(self.means)
        # A large library gets at most two thirds of the weight, as the picture may be unlike it.
        weights = np.append(self._weights * max(1, listed / own / 2), np.ones(listed))
        weights *= (own + listed) / weights.sum()
        count = int(np.clip(weights.sum() / _COLOURS_A_CLUSTER, 1, _MOST_CLUSTERS))
        marks = (np.arange(count) + 0.5) * weights.sum() / count
        centres = colours[np.searchsorted(weights.cumsum(), marks)]
        for _ in range(4):
            owners = np.unique(vq(roots, np.sqrt(centres.clip(0)))[0], return_inverse=True)[1]
            members = weights * (owners == np.arange(owners.max() + 1)[:, None])
            centres = members @ colours / members.sum(axis=1, keepdims=True)
        gaps = (colours - centres[owners]) / _size(colours)
        spread = (weights * gaps.T) @ gaps + _ANY_SPREAD**2 * smooth_misfit(self.sensor)
        spread /= weights.sum() + 1 - len(centres)
        # A Student-t of four degrees of freedom has twice the covariance of its scale matrix.
        return _Axes.of(self._noise, spread / 2 + self.misfit, self._basis), centres

    @cached_property
    def _shortlists(self) -> tuple[Floats, list[Array]]:
        """A few of the means, as pivots, and the materials that matter to readings near each.

        The materials themselves, lit and in shade, and the sample stand for all such readings.
        """
        pivots = self.means[np.linspace(0, len(self.means) - 1, _PIVOTS).astype(int)]
        lit = self.doubts.exposure * self.means
        probes = np.vstack([lit, lit / (1 + 4 * self.doubts.shading), self.sample], dtype=single)
        nearest = np.argsort(list(self._each(probes, 1.0, pivots)), axis=0)[-4:]
        listed = self._listed(probes, 1.0, self.means, self.doubts)[2]
        none = self._none(probes, 1.0, listed, self.doubts)
        # A density falls this far in about six standard deviations.
        least = np.logaddexp(listed, none) - (len(self._basis) + 4)
        matters = np.zeros((_PIVOTS, len(self.means)), bool)
        for index, scores in enumerate(self._each(probes, 1.0, self.means)):
            matters[nearest[-1, scores > least], index] = True
            matters[nearest[:, index], index] = True
        return pivots, [np.flatnonzero(row) for row in matters]

    def _among_shortlists(self, readings: Floats) -> tuple[Array, Floats, Floats]:
        pivots, shortlists = self._shortlists
        best, top, total = self._listed(readings, 1.0, pivots, self.doubts)
        order = np.argsort(best.astype(np.uint8), kind="stable")
        groups = np.split(order, np.bincount(best, minlength=_PIVOTS).cumsum()[:-1])

        def fill(pivot: int, _: int) -> None:
            rows, listed = groups[pivot], shortlists[pivot]
            found = self._listed(readings.take(rows, axis=0), 1.0, self.means[listed], self.doubts)
            best[rows], top[rows], total[rows] = listed[found[0]], *found[1:]

        in_parallel(fill, _PIVOTS)
        return best, top, total

    def _each(self, readings: Floats, pixels: Floats | float, means: Floats) -> Iterator[Floats]:
        return (self._listed(readings, pixels, mean[None], self.doubts)[1] for mean in means)

    def _listed(
        self, readings: Floats, pixels: Floats | float, means: Floats, doubts: Doubts
    ) -> tuple[Array, Floats, Floats]:
        """Return `_scores` with the errors of listed materials."""
        return self._scores(readings, pixels, self._listed_axes, means, doubts)

    def _none(
        self, readings: Floats, pixels: Floats | float, listed: Floats, doubts: Doubts
    ) -> Floats:
        """Return the log density of unlisted materials, weighted to compare with `listed`.

        Real materials come in families, such as one pigment from two makers, which are tighter than
        any cluster. So a share of the unlisted is taken to read just as the listed do.
        """
        axes, centres = self._strangers
        twins = max(_TWINS_A_CHANNEL ** len(self._basis), _LEAST_TWINS)
        twins *= min(len(self.means) / _FEW, 1)
        # Clusters share the fitted noise, or the fit could raise it to favour listed materials.
        vague = Doubts(noise=doubts.noise, shading=_ANY_SPREAD)
        clusters = self._scores(readings, pixels, axes, centres, vague)[2].clip(-100)
        clusters += math.log((1 - twins) * len(self.means) / len(centres))
        return _log_sum(clusters, listed + math.log(twins)) + math.log(doubts.odds)

    def _scores(
        self, readings: Floats, pixels: Floats | float, axes: _Axes, means: Floats, doubts: Doubts
    ) -> tuple[Array, Floats, Floats]:
        """Return the likeliest mean, the log of its density, and the log of all their densities."""
        values = read_only(np.ascontiguousarray(readings, single))
        given = (
            axes.directions,
            (doubts.noise**2 * self._noise_by_level).astype(single),
            (doubts.misfit**2 * axes.variances).astype(single),
            (doubts.exposure * means @ axes.directions.T).astype(single),
            cast(float, single(doubts.shading**2)),
            (0,) * len(axes.directions),
        )
        counts = np.full(len(values), pixels, single)
        best, logs = np.empty(len(values), np.int32), np.empty((2, len(values)), single)

        def fill(start: int, stop: int) -> None:
            part, results = slice(start, stop), np.empty((3, stop - start))
            _score(values[part], counts[part], *given, best[part], results)
            with np.errstate(divide="ignore", invalid="ignore"):
                logs[:, part] = np.log(results[:2] * results[2]) + axes.log_volume

        in_parallel(fill, len(values), _BLOCK)
        return best, logs[0], logs[1]


@ordered_kernel
def _score(
    readings: Floats,
    counts: Floats,
    directions: Floats,
    noise: Floats,
    misfit: Floats,
    means: Floats,
    shading: float,
    one_per_axis: tuple[int, ...],
    best: Array,
    results: Floats,
) -> None:
    """Fill `best`, and `results` with its density, the densities' sum, and the errors' volume.

    The density is that of the module's docstring. `directions` turn a reading to axes on which
    the noise and the misfit are both diagonal, and `means` are on those axes already. `counts` are
    the pixels that each reading is the mean of. Pixels go in runs, so that the loop over them is
    vectorised, but no pixel's result depends on the others in its run.
    """
    axes = len(one_per_axis)  # a tuple's length is known when compiling, so the loops unroll
    power = (axes + 5) // 2  # a whole number, for four or five degrees of freedom
    zero, one, freedom = single(0), single(1), single(2 * power - axes)
    least = single(1e-30 ** (1 / power))  # smaller densities would underflow, which is slow
    give, steepness = freedom * shading, freedom / single(8)
    values, gains = np.empty((axes, _RUN), single), np.empty((axes, _RUN), single)
    top, total, which = np.empty(_RUN, single), np.empty(_RUN, single), np.empty(_RUN, single)
    for start in range(0, len(readings), _RUN):
        count = min(_RUN, len(readings) - start)
        for row in range(start, start + count):
            level, volume = zero, 1.0
            for channel in range(readings.shape[1]):
                level += readings[row, channel]
            level = max(level / single(readings.shape[1]), zero)
            own, lifted = (noise[0] + noise[1] * level) / counts[row], level + single(DARK)
            for axis in range(axes):
                value = zero
                for channel in range(readings.shape[1]):
                    value += directions[axis, channel] * readings[row, channel]
                gain = one / np.sqrt(freedom * (own + lifted * np.sqrt(lifted) * misfit[axis]))
                values[axis, row - start], gains[axis, row - start] = gain * value, gain
                volume *= gain
            results[2, row] = volume
            top[row - start] = total[row - start] = which[row - start] = zero
        for material in range(len(means)):
            for pixel in range(count):
                distance, along, length = one, zero, zero
                for axis in range(axes):
                    mean = gains[axis, pixel] * means[material, axis]
                    miss = values[axis, pixel] - mean
                    distance += miss * miss
                    along += miss * mean
                    length += mean * mean
                # The shading is integrated out by the Sherman-Morrison formula.
                narrowing = one / (one + give * length)
                explained = give * narrowing * along * along
                # The cube of this cuts off the Student-t's heavy tail for shading alone.
                shade = explained * narrowing * steepness
                base = one / (max(distance - explained, one) + shade * shade * shade)
                base, density = base if base > least else zero, np.sqrt(narrowing)
                for _ in range(power):
                    density *= base
                total[pixel] += density
                # An `if` would become a masked store, which is slow.
                before = top[pixel]
                which[pixel] += (single(material) - which[pixel]) * (density > before)
                top[pixel] = max(density, before)
        for pixel in range(count):  # assigning to slices would double the time to compile
            best[start + pixel] = which[pixel]
            results[0, start + pixel], results[1, start + pixel] = top[pixel], total[pixel]
