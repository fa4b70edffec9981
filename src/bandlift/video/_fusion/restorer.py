"""The `fusion` method: from a window of frames to one dense frame.

All that is global is learnt from a lattice of the frame's pixels. The frame is then restored in
strips, each of which goes through every stage while it is in the cache.
"""

from collections.abc import Mapping, Sequence
from math import ceil

import numpy as np

from bandlift._aliases import Floats
from bandlift._caveats import caveat
from bandlift._compiled import concurrently, in_parallel
from bandlift._settings import CheckedSettings
from bandlift.cube import Cube, Flag
from bandlift.video._clip import Frame, Layout
from bandlift.video._fusion.evidence import WEIGHTS, Evidence, squared_gradient
from bandlift.video._fusion.few_bands import Repairer
from bandlift.video._fusion.prediction import Clusters, Predictor, Regression, error_factors, fuse
from bandlift.video._fusion.samples import (
    CELL,
    Sources,
    changes_too_fast,
    remove_drift,
    remove_flicker,
    squared_changes,
)
from bandlift.video._fusion.shots import Shots
from bandlift.video._motion import FEW_BANDS
from bandlift.video._scaling import ScaledFrame

_LATTICE = 40_000  # the most pixels that are learnt from
_STRIP = 16_000  # about how many a strip has
_UNKNOWN = 0.5  # the error of a value that nothing measured, as a share of the brightest level
_WHITEST = 4.0  # white's largest value in a dim band, over that in a typical one


class FusionRestorer:
    """Restores each frame from its neighbours alone, so any part of a clip can be done apart."""

    Settings = CheckedSettings  # none: noise and gains are measured from the frames

    def __init__(self, layout: Layout, settings: CheckedSettings) -> None:
        self._layout = layout
        self._shots = Shots(layout.cycle, causal=layout.causal)
        self._repairer = Repairer()

    def needs(self, index: int) -> range:
        """Return the frames that one result depends on: three cycles before, and two after."""
        return self._shots.reach(index)

    def restore(self, index: int, window: Mapping[int, Frame], *, std: bool) -> Cube:
        """Return every band of a frame."""
        layout, (rows, columns) = self._layout, window[index].flags.shape
        self._shots.slide(index, window)
        scaled = self._shots.scaled(index)
        walks = [self._shots.walk(index, direction) for direction in (-1, 1)]
        sources = Sources(scaled, walks, len(layout.wavelengths))
        levels, unknown = self._levels(sources.shot, window)
        sources.set_levels(levels)
        white = np.minimum(np.median(levels) / levels, _WHITEST)
        white /= np.sqrt(np.mean(white**2))

        step = max(ceil(np.sqrt(rows * columns / _LATTICE)), 2)
        lattice = np.s_[::step, ::step]
        gradient = squared_gradient(scaled.planes)
        samples, clusters = concurrently(
            lambda: sources.sample(lattice), lambda: Clusters(scaled, lattice)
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
        predictor, loadings = _learn(
            Evidence(samples, gradient), clusters, layout.wavelengths, white
        )

        has_few_bands = len(scaled.planes) < FEW_BANDS
        shape, flags = (rows, columns, len(levels)), np.empty((rows, columns), np.uint8)
        data, spread, gaps = (np.empty(shape, np.float32) for _ in range(3))

        def restore_strip(top: int, bottom: int) -> None:
            strip = np.s_[top:bottom, :]
            samples = sources.sample(strip)
            evidence = Evidence(samples, gradient)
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

        in_parallel(restore_strip, rows, max(_STRIP // columns, 16))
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
        unknown = ~is_known * np.minimum(_UNKNOWN * brightest / levels, 1e15) ** 2
        return levels.astype(np.float32), unknown.astype(np.float32)


def _learn(
    evidence: Evidence, clusters: Clusters, wavelengths: Floats, white: Floats
) -> tuple[Predictor, Floats]:
    """Return a predictor and its error factors, from rounds that each correct the samples."""
    samples, labels = evidence.samples, clusters.on_lattice
    regression = Regression(samples, evidence.tolerance, clusters)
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
