"""Which bands a rig measures in each frame."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Floats
from bandlift._wavelengths import TOLERANCE, parse_steps, sorted_grid
from bandlift.errors import InputError


@dataclass(frozen=True, init=False)
class Schedule:
    """The wavelengths of each frame of one cycle, which repeats for as long as the clip lasts.

    Attributes:
        steps: For each frame of the cycle, its wavelengths in nm, in the order of capture.
    """

    steps: tuple[tuple[float, ...], ...]

    def __init__(self, steps: Iterable[ArrayLike]) -> None:
        checked = []
        for number, step in enumerate(steps):
            sorted_grid(step, f"frame {number} of the schedule")
            checked.append(tuple(np.array(step, dtype=np.float64, ndmin=1).tolist()))
        if not checked:
            raise InputError("The schedule is empty. Give the wavelengths of at least one frame.")
        vars(self).update(steps=tuple(checked))

    @classmethod
    def interleaved(cls, wavelengths: ArrayLike, cycle: int) -> "Schedule":
        """Return Mian and Hartley's schedule: frame t has bands t, t + cycle, t + 2 cycle..."""
        grid, _ = sorted_grid(wavelengths, "the schedule")
        if not 1 <= cycle <= len(grid):
            raise InputError(
                f"{len(grid)} bands cannot be spread over {cycle} frames. "
                f"Choose a cycle of 1 to {len(grid)} frames."
            )
        return cls(grid[step::cycle] for step in range(cycle))

    @classmethod
    def parse(cls, text: str) -> "Schedule":
        """Read ``450,550/500,600``: commas between bands, and slashes between frames."""
        return cls(parse_steps(text))

    def __iter__(self) -> Iterator[tuple[float, ...]]:
        return iter(self.steps)

    @property
    def cycle(self) -> int:
        """The number of frames after which the schedule repeats."""
        return len(self.steps)

    @property
    def wavelengths(self) -> Floats:
        """Every wavelength that is measured, ascending."""
        return all_wavelengths(self.steps)

    def at(self, frame: int) -> tuple[float, ...]:
        """Return the wavelengths of a frame, counted from 0."""
        return self.steps[frame % self.cycle]


def all_wavelengths(steps: Iterable[ArrayLike]) -> Floats:
    """Return the distinct wavelengths of several frames, ascending."""
    merged = np.sort(np.concatenate([np.asarray(step, dtype=np.float64) for step in steps]))
    return merged[np.diff(merged, prepend=-np.inf) >= TOLERANCE]
