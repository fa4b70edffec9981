"""The frames around one frame that show the same scene, and the motion that joins them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift.video._clip import Frame
from bandlift.video._fusion.guides import Guide
from bandlift.video._fusion.motion import Link, link
from bandlift.video._fusion.together import together
from bandlift.video._fusion.views import View

_LEAST_AGREEMENT = 0.65
_STEADY, _ABRUPT = 0.05, 0.25  # relative changes of a band's level over a cycle


@dataclass(frozen=True, eq=False)
class Step:
    """A neighbouring frame, with the motion to it from the one before on the way out, and back."""

    view: View
    outward: Floats
    inward: Floats


class Shots:
    """Works out views and links as they are needed, and keeps them while the window holds them.

    A frame's twin is the one with the same bands a cycle earlier or, at the start, a cycle later.
    """

    def __init__(self, cycle: int) -> None:
        self._cycle = cycle
        self._window: Mapping[int, Frame] = {}
        self._views: dict[int, View] = {}
        self._guides: dict[int, tuple[Guide, Mask]] = {}
        self._links: dict[int, Link | None] = {}

    def reach(self, index: int) -> range:
        """Return the frames that a walk from one frame may visit, and their twins."""
        return range(index - 3 * self._cycle, index + 2 * self._cycle + 1)

    def slide(self, index: int, window: Mapping[int, Frame]) -> None:
        """Move to the window around a frame."""
        self._window = window
        _forget(self._views, index - 2 * self._cycle)
        _forget(self._links, index - 2 * self._cycle)

    def view(self, index: int) -> View:
        """Return a frame of the window, measured."""
        if index not in self._views:
            self._views[index] = View.of(self._window[index])
        return self._views[index]

    def walk(self, index: int, direction: int) -> Iterator[Step]:
        """Yield the frames after (1) or before (-1) one, up to a cut or for two cycles."""
        for other in range(index + direction, index + direction * (2 * self._cycle + 1), direction):
            joined = self._link(other - (direction > 0)) if other in self._window else None
            if joined is None:
                return
            maps = (joined.forward, joined.backward)[::direction]
            yield Step(self.view(other), *maps)

    def _link(self, index: int) -> Link | None:
        """Return the motion from a frame to the next, or None across a cut."""
        if index not in self._links:
            pair = (index, index + 1)
            self._guides = {at: self._guides.get(at) or self._guide(at) for at in pair}
            (first, first_still), (second, second_still) = self._guides.values()
            joined = link(first, second, first_still & second_still)
            is_cut = self._is_cut(index, joined.agreement)
            self._links[index] = None if is_cut else joined
        return self._links[index]

    def _guide(self, index: int) -> tuple[Guide, Mask]:
        view, twin = self.view(index), self._twin(index)
        unknown = np.zeros(view.flags.shape, bool)
        return together(lambda: Guide.of(view), lambda: view.unchanged(twin) if twin else unknown)

    def _twin(self, index: int) -> View | None:
        direction = -1 if index >= self._cycle else 1
        for distance in range(self._cycle, 0, -1):  # dropped frames bring a twin nearer
            other = self._window.get(index + direction * distance)
            if other is not None and np.array_equal(other.bands, self._window[index].bands):
                return self.view(other.index)
        return None

    def _is_cut(self, index: int, agreement: float | None) -> bool:
        views = [self.view(index), self.view(index + 1)]
        twins = [self._twin(index), self._twin(index + 1)]
        if not any(view.levels.any() for view in views):
            return True  # black frames say nothing of each other's bands
        changes = [v.level_change(t) if t else None for v, t in zip(views, twins, strict=True)]
        before, after = changes
        if before is not None and after is not None and self._is_relit(index, before, after):
            return True
        if agreement is not None and agreement >= _LEAST_AGREEMENT:
            return False
        # Frames that do not match may still belong together, if each is like its own twin.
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
        """Return the change between each pair of twins that lie on both sides of a link."""
        later = (at for at in range(index + 1, index + self._cycle + 1) if at in self._window)
        twins = ((self.view(at), self._twin(at)) for at in later if at < 2 * self._cycle)
        return [v.level_change(t) for v, t in twins if t and t.frame.index <= index]

    def _is_relit(self, index: int, before: float, after: float) -> bool:
        """Whether levels jump between two frames, given how each differs from its twin.

        The shapes may then be the same, but the light or the colours are not.
        """
        twins = [twin for at in (index, index + 1) if (twin := self._twin(at))]
        if index + 1 == self._cycle:  # each twin lies beyond the other frame
            return min(before, after) > _ABRUPT
        if index < self._cycle:
            return after < _STEADY and before > _ABRUPT and not _is_dark(twins[0], self.view(index))
        return before < _STEADY and after > _ABRUPT and not _is_dark(twins[1], self.view(index + 1))


def _is_dark(twin: View, view: View) -> bool:
    """Whether a twin is black by comparison, so that the jump was its own."""
    return bool(twin.levels.max() < 0.1 * view.levels.max())


def _forget(cache: dict[int, Any], first_kept: int) -> None:
    for index in [index for index in cache if index < first_kept]:
        del cache[index]
