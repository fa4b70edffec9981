"""The `fusion` method: from a window of frames to one dense frame."""

from collections.abc import Mapping, Sequence

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._caveats import caveat
from bandlift._compiled import in_parallel
from bandlift._settings import CheckedSettings
from bandlift.cube import Cube, Flag
from bandlift.video._clip import Frame, Layout
from bandlift.video._fusion.change import follow_change
from bandlift.video._fusion.error_bars import ErrorBudget
from bandlift.video._fusion.estimate import estimate
from bandlift.video._fusion.few_bands import repair
from bandlift.video._fusion.flicker import remove_flicker
from bandlift.video._fusion.gaussian import STRIP, Gaussian
from bandlift.video._fusion.sample_errors import SampleErrors
from bandlift.video._fusion.samples import Samples, choose_sources, gather
from bandlift.video._fusion.shots import Shots
from bandlift.video._motion.guides import FEW_BANDS
from bandlift.video._motion.repeat_flow import RepeatFlow
from bandlift.video._motion.scaling import ScaledFrame

_UNKNOWN = 0.5  # the error of a value that nothing measured, as a share of the brightest level


class FusionRestorer:
    """Restores each frame from its neighbours alone, so any part of a clip can be done apart."""

    Settings = CheckedSettings  # none: noise and gains are measured from the frames

    def __init__(self, layout: Layout, settings: CheckedSettings) -> None:
        self._layout = layout
        self._shots = Shots(layout.cycle, causal=layout.causal)
        # Fresh memory for every frame would cost a tenth of the time.
        self._memory: Floats = np.empty(0, np.float32)

    def needs(self, index: int) -> range:
        """Return the frames that one result depends on: three cycles before, and two after."""
        return self._shots.reach(index)

    def restore(self, index: int, window: Mapping[int, Frame], *, std: bool) -> Cube:
        """Return every band of a frame."""
        wavelengths, (rows, columns) = self._layout.wavelengths, self._layout.shape
        self._shots.slide(index, window)
        scaled = self._shots.scaled(index)
        walks = [self._shots.walk(index, direction) for direction in (-1, 1)]
        sides, picks = choose_sources(walks, len(wavelengths))
        shot = [scaled, *(step.scaled for side in sides for step in side)]
        levels, unknown = self._levels(shot, window)

        shape = (3, 2, scaled.flags.shape[0], len(wavelengths), scaled.flags.shape[1])
        if self._memory.shape != shape:
            self._memory = np.empty(shape, np.float32)
        result, evidence = Gaussian(*self._memory[0]), Gaussian(*self._memory[1])
        samples = gather(scaled, sides, picks, levels, self._memory[2])
        flicker = remove_flicker(scaled, samples)
        period = self._layout.cycle * self._layout.interval
        earlier = [] if flicker.any() else [step.scaled for step in self._shots.walk(index, -1)]
        change = follow_change(scaled, samples, earlier, wavelengths, levels, period)
        if change.is_too_fast:
            caveat(
                "Part of the scene changes too fast for the schedule, so its bands are uncertain "
                "between their measurements. Measure them more often, with a shorter cycle."
            )
        errors = SampleErrors(scaled, samples, self._layout.interval)
        estimate(result, evidence, scaled, samples, errors, wavelengths, levels, std=std)
        repairs = None
        if len(scaled.planes) < FEW_BANDS:
            repairs = repair(
                result, scaled, samples, self._repeat_flows(index, picks, samples), levels
            )
        data = self._unpacked(result.mean, levels)
        spread = None
        if std:
            variance = ErrorBudget(
                result, scaled, errors, change, flicker, unknown, repairs
            ).variance()
            spread = self._unpacked(np.sqrt(variance, out=variance), levels)
        return Cube(
            data, wavelengths, spread, errors.unseen[:rows, :columns] * np.uint8(Flag.UNSEEN)
        )

    def _repeat_flows(self, index: int, picks: Array, samples: Samples) -> dict[int, RepeatFlow]:
        """Return the flow across a frame for each missing band that has a repeat on both sides."""
        flows = {}
        for band, (before, after) in enumerate(picks.T.tolist()):
            if 0 <= before < index < after and samples.noise[:, band, 0].max() < 1:
                bands = [self._shots.scaled(at).frame.bands for at in (before, after, index)]
                if np.array_equal(bands[0], bands[1]) and band not in bands[2]:
                    flows[band] = self._shots.repeat_flow(before, after)
        return flows

    def _unpacked(self, values: Floats, levels: Floats) -> Floats:
        """Return (rows, bands, columns) in units of the levels as a cube's data, less padding."""
        rows, columns = self._layout.shape
        data = np.empty((rows, columns, len(levels)), np.float32)

        def work(top: int, bottom: int) -> None:
            np.multiply(values[top:bottom, :, :columns].swapaxes(1, 2), levels, data[top:bottom])

        in_parallel(work, rows, STRIP)
        return data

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
