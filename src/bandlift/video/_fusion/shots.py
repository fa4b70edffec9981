"""The frames around one frame that show the same scene, and the motion that joins them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift._compiled import concurrently
from bandlift.video._clip import Frame
from bandlift.video._motion import Guide, Motion, estimate_motion
from bandlift.video._scaling import ScaledFrame

_LEAST_AGREEMENT = 0.65  # below this `Motion.agreement`, two frames may lie across a cut
_STEADY, _ABRUPT = 0.05, 0.25  # relative changes of a band's level over a cycle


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

    def reach(self, index: int) -> range:
        """Return the frames that a walk from one frame may visit, and their repeats."""
        return range(index - 3 * self._cycle, index + 2 * self._cycle + 1)

    def slide(self, index: int, window: Mapping[int, Frame]) -> None:
        """Move to the window around a frame."""
        self._window = window
        _forget(self._scaled, index - 2 * self._cycle)
        _forget(self._motions, index - 2 * self._cycle)

    def scaled(self, index: int) -> ScaledFrame:
        """Return a frame of the window, scaled."""
        if index not in self._scaled:
            self._scaled[index] = ScaledFrame.of(self._window[index])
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
            is_cut = self._is_cut(index, motion.agreement)
            self._motions[index] = None if is_cut else motion
        return self._motions[index]

    def _guide(self, index: int) -> tuple[Guide, Mask]:
        scaled, repeat = self.scaled(index), self._repeat(index)
        unknown = np.zeros(scaled.frame.flags.shape, bool)
        return concurrently(
            lambda: Guide.of(scaled), lambda: scaled.unchanged(repeat) if repeat else unknown
        )

    def _repeat(self, index: int) -> ScaledFrame | None:
        direction = -1 if index >= self._cycle or self._causal else 1
        for distance in range(self._cycle, 0, -1):  # dropped frames bring a repeat nearer
            other = self._window.get(index + direction * distance)
            if other is not None and np.array_equal(other.bands, self._window[index].bands):
                return self.scaled(other.index)
        return None

    def _is_cut(self, index: int, agreement: float | None) -> bool:
        frames = [self.scaled(index), self.scaled(index + 1)]
        repeats = [self._repeat(index), self._repeat(index + 1)]
        if not any(scaled.levels.any() for scaled in frames):
            return True  # black frames say nothing of each other's bands
        changes = [v.level_change(t) if t else None for v, t in zip(frames, repeats, strict=True)]
        before, after = changes
        if before is not None and after is not None and self._is_relit(index, before, after):
            return True
        if agreement is not None and agreement >= _LEAST_AGREEMENT:
            return False
        # Frames that do not match may still belong together, if each is like its own repeat.
        guides = self._guides.values()
        if before is None and after is None:
            if agreement is not None or any(len(guide.textured) for guide, _ in guides):
                return True
            changes = self._changes_across(index)
        if any(change is not None and change > _STEADY for change in changes):
            return True
        shares = [still[g.textured[:, 1], g.textured[:, 0]] for g, still in guides]
        if agreement is None and not any(guide.is_tiny for guide, _ in guides):
            return False
        return any(share.sum() < len(share) / 2 for share in shares)

    def _changes_across(self, index: int) -> list[float | None]:
        """Return the change between each pair of repeats that span a frame and the next."""
        if self._causal:
            return []
        later = (at for at in range(index + 1, index + self._cycle + 1) if at in self._window)
        repeats = ((self.scaled(at), self._repeat(at)) for at in later if at < 2 * self._cycle)
        return [v.level_change(t) for v, t in repeats if t and t.frame.index <= index]

    def _is_relit(self, index: int, before: float, after: float) -> bool:
        """Whether levels jump between two frames, given how each differs from its repeat.

        The shapes may then be the same, but the light or the colours are not.
        """
        repeats = [repeat for at in (index, index + 1) if (repeat := self._repeat(at))]
        is_early = not self._causal and index < self._cycle  # so the repeats lie ahead
        if is_early and index + 1 == self._cycle:  # each repeat lies beyond the other frame
            return min(before, after) > _ABRUPT
        if is_early:
            return (
                after < _STEADY
                and before > _ABRUPT
                and not _is_dark(repeats[0], self.scaled(index))
            )
        return (
            before < _STEADY
            and after > _ABRUPT
            and not _is_dark(repeats[1], self.scaled(index + 1))
        )


def _is_dark(repeat: ScaledFrame, scaled: ScaledFrame) -> bool:
    """Whether the repeat is nearly black, so that it, and not the light, explains a jump."""
    return bool(repeat.levels.max() < 0.1 * scaled.levels.max())


def _forget(cache: dict[int, Any], first_kept: int) -> None:
    for index in [index for index in cache if index < first_kept]:
        del cache[index]
