"""Restoring a clip: frames stream through a bounded window, and a method fills in each one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, islice
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Floats
from bandlift._version import __version__
from bandlift.cube import Cube, Flag
from bandlift.errors import InputError
from bandlift.video._clip import Frame, Layout, frame_name, read_ahead
from bandlift.video._methods import Restorer, make_restorer


def restore(
    frames: Iterable[Cube],
    *,
    method: str = "fusion",
    std: bool = False,
    wavelengths: ArrayLike | None = None,
    times: ArrayLike | None = None,
    **settings: Any,
) -> Iterator[Cube]:
    """Yield every band of every frame of a clip that measured a few bands per frame.

    Only a window of frames is held, so the clip may be of any length, or live.

    Args:
        frames: Cubes of one size, each with the bands that it measured, in any linear unit.
        method: ``"fusion"``, or ``"sparse"`` for Mian and Hartley's method.
        std: Whether to estimate the error of each value.
        wavelengths: Every band of the clip, in nm. By default, frames are read ahead until each
            band seen has come three times, and a new band after that is refused.
        times: When each frame was taken, ascending, in any unit. A gap marks dropped frames.
        **settings: The method's own settings.

    Returns:
        One float32 cube per frame, in the units of the input.

    Raises:
        InputError: If the clip is empty, or on reaching a frame that does not belong to it.

    References:
        Mian and Hartley (2012), Hyperspectral video restoration using optical flow and sparse
        coding, Optics Express 20(10), for the problem and the method ``"sparse"``.

    Example:
        >>> grey = np.full((48, 48, 1), 0.5)
        >>> frames = [Cube(grey, [nm]) for nm in (450, 550, 650) * 2]
        >>> next(restore(frames)).shape
        (48, 48, 3)
    """
    if isinstance(frames, Cube | str | PathLike):
        raise InputError(
            "restore takes a list or a stream of cubes, one for each frame. "
            "Open a clip on disk with bandlift.open_frames."
        )
    cubes = iter(frames)
    plan, head = _plan(cubes, method, std, wavelengths, times, settings)
    return plan._stream(chain(_drained(head), cubes), first=0, indices=count())


def plan_restoration(
    frames: Sequence[Cube],
    *,
    method: str = "fusion",
    std: bool = False,
    wavelengths: ArrayLike | None = None,
    times: ArrayLike | None = None,
    **settings: Any,
) -> "Plan":
    """Read the first frames of a clip, and return a `Plan` that can restore any part of it.

    The arguments are those of `restore`.

    Example:
        >>> frames = [Cube(np.ones((48, 48, 1)), [nm]) for nm in (450, 550) * 9]
        >>> plan_restoration(frames).needs(10, 11, len(frames))
        range(4, 15)
    """
    return _plan(iter(frames), method, std, wavelengths, times, settings)[0]


@dataclass(frozen=True, eq=False)
class Plan:
    """All that a run needs besides its frames. It is small, and can be sent to another process."""

    layout: Layout
    method: str
    std: bool
    times: Floats | None
    settings: Mapping[str, Any]

    def needs(self, start: int, stop: int, length: int) -> range:
        """Return the frames that results [start, stop) depend on, in a clip of this length."""
        restorer = self._restorer()
        return range(
            max(restorer.needs(start).start, 0), min(restorer.needs(stop - 1).stop, length)
        )

    def restore(
        self, frames: Sequence[Cube], start: int = 0, stop: int | None = None
    ) -> Iterator[Cube]:
        """Yield results [start, stop), equal bit for bit to those of a whole run.

        Only the frames in `needs` are read, each once.
        """
        indices = range(len(frames))[start:stop]
        needed = self.needs(indices.start, indices.stop, len(frames))
        return self._stream((frames[index] for index in needed), needed.start, indices)

    def _restorer(self) -> Restorer:
        return make_restorer(self.method, self.layout, self.settings)

    def _stream(self, cubes: Iterable[Cube], first: int, indices: Iterable[int]) -> Iterator[Cube]:
        """Yield the results at `indices`, from the clip's cubes from number `first` on."""
        restorer = self._restorer()
        frames = (self._frame(cube, index) for index, cube in enumerate(cubes, first))
        window: dict[int, Frame] = {}
        read = first
        for index in indices:
            needed = restorer.needs(index)
            window = {number: frame for number, frame in window.items() if number in needed}
            for frame in islice(frames, needed.stop - read):
                window[frame.index] = frame
                read += 1
            if index not in window:
                return
            yield self._finished(restorer.restore(index, window, std=self.std), window[index])

    def _frame(self, cube: Cube, index: int) -> Frame:
        if self.times is not None and index >= len(self.times):
            raise InputError(
                f"{frame_name(cube, index)} has no time: times= holds only {len(self.times)}. "
                "Give one time for each frame."
            )
        time = index if self.times is None else self.times[index]
        return self.layout.frame(cube, index, float(time))

    def _finished(self, cube: Cube, frame: Frame) -> Cube:
        holes = (frame.flags & Flag.NO_DATA).astype(bool)
        for values in (cube.data, cube.std):
            if values is not None:
                values[holes] = np.nan
        metadata = cube.metadata | {
            "method": self.method,
            "version": __version__,
            "frame": frame.index,
            "time": frame.time,
            "measured_wavelengths": self.layout.wavelengths[frame.bands].tolist(),
        }
        flags = frame.flags if cube.flags is None else frame.flags | cube.flags
        return Cube(cube.data, cube.wavelengths, cube.std, flags.copy(), metadata)


def _plan(
    cubes: Iterator[Cube],
    method: str,
    std: bool,
    wavelengths: ArrayLike | None,
    times: ArrayLike | None,
    settings: Mapping[str, Any],
) -> tuple[Plan, list[Cube]]:
    """Return a plan, and the cubes that were read to make it."""
    clock = None if times is None else _checked_times(times)
    layout, head = read_ahead(cubes, wavelengths)
    if clock is not None and len(steps := np.diff(clock[: len(head)])):
        layout = replace(layout, interval=float(np.median(steps)))
    make_restorer(method, layout, settings)  # refuse bad settings now, not at the first frame
    return Plan(layout, method, std, clock, dict(settings)), head


def _checked_times(times: ArrayLike) -> Floats:
    try:
        clock = np.array(times, dtype=np.float64).ravel()
    except (TypeError, ValueError) as error:
        raise InputError("times= must be a list of numbers, one for each frame.") from error
    wrong = np.flatnonzero(~np.isfinite(clock) | ~(np.diff(clock, prepend=-np.inf) > 0))
    if wrong.size:
        raise InputError(
            f"Frame {wrong[0]} has the time {clock[wrong[0]]:g}. "
            "Give each frame a finite time, later than the one before."
        )
    return clock


def _drained(cubes: list[Cube]) -> Iterator[Cube]:
    """Yield a list's cubes, and let go of each."""
    while cubes:
        yield cubes.pop(0)
