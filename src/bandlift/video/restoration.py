"""Restoring a clip: frames stream through a bounded window, and a method fills in each one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import PathLike
from bandlift._caveats import gathering
from bandlift._version import __version__
from bandlift.cube import Cube, Flag
from bandlift.errors import InputError
from bandlift.video._alignment import aligned, estimate_alignment
from bandlift.video._clip import Frame, Layout, read_ahead
from bandlift.video._draft import draft_factor, lifted
from bandlift.video._intake import AnyFrame, Times, as_cubes, is_broad
from bandlift.video._methods import Restorer, make_restorer
from bandlift.video._synchronisation import Synchroniser

if TYPE_CHECKING:
    from bandlift.models._base import Model
    from bandlift.video._broad import BroadBands


def restore(
    frames: Iterable[AnyFrame],
    *,
    method: str = "fusion",
    std: bool = False,
    wavelengths: ArrayLike | None = None,
    times: Times | None = None,
    causal: bool = False,
    draft: bool = False,
    align: bool = True,
    model: "PathLike | Model | None" = None,
    **settings: Any,
) -> Iterator[Cube]:
    """Yield every band of every frame of a clip that measured a few bands per frame.

    Only a window of frames is held, so the clip may be of any length, or live.

    Args:
        frames: Cubes of one size, each with the narrow bands that it measured, in any linear unit.
            Or a `Capture` for each frame, for broad bands such as a camera's under LEDs.
        method: ``"fusion"``, or ``"sparse"`` for Mian and Hartley's method.
        std: Whether to estimate the error of each value.
        wavelengths: Every narrow band of the clip, in nm. By default, frames are read ahead until
            each band seen has come three times, and a new band after that is refused.
        times: For each frame, when it was taken, or a list with the time of each of its bands, in
            any unit. It may be a generator. A gap marks dropped frames. By default a cube's
            ``metadata["band_times"]`` or a capture's `time`; without those, bands are simultaneous.
        causal: Use no later frame, so that each result is ready as soon as its frame is, once
            the clip's bands are known. This is less accurate, and suits a live preview.
        draft: Restore at a half to a quarter of the resolution, and lift each result to full size
            by its frame's own bands. This is several times faster, and less accurate in detail.
        align: Whether to bring bands that are out of register onto the middle band.
        model: For broad bands, a trained model or its file. By default the bundled one.
        **settings: The method's own settings.

    Returns:
        One float32 cube per frame, at the mean time of its bands, which is ``metadata["time"]``.
        Narrow bands keep their units. Broad bands give spectra on the model's wavelengths.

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
    if isinstance(frames, str) or not np.iterable(frames):
        raise InputError(
            "restore takes a list or a stream of cubes, one for each frame. "
            "Open a clip on disk with bandlift.open_frames."
        )
    plan, cubes = _plan(frames, method, std, wavelengths, times, causal, align, model, settings)
    return replace(plan, draft=draft)._stream(cubes, first=0, indices=count())


def plan_restoration(
    frames: Sequence[AnyFrame],
    *,
    method: str = "fusion",
    std: bool = False,
    wavelengths: ArrayLike | None = None,
    times: Times | None = None,
    causal: bool = False,
    draft: bool = False,
    align: bool = True,
    model: "PathLike | Model | None" = None,
    **settings: Any,
) -> "Plan":
    """Read the first frames of a clip, and return a `Plan` that can restore any part of it.

    Args:
        frames: The clip. Only its first cycles are read.
        method: As for `restore`, like the other named arguments.
        **settings: The method's own settings.

    Returns:
        The plan, whose `Plan.restore` takes the same frames.

    Example:
        >>> frames = [Cube(np.ones((48, 48, 1)), [nm]) for nm in (450, 550) * 9]
        >>> plan_restoration(frames).needs(10, 11, len(frames))
        range(4, 15)
    """
    if times is not None and np.iterable(times):
        times = tuple(islice(times, len(frames)))
    plan, _ = _plan(frames, method, std, wavelengths, times, causal, align, model, settings)
    return replace(plan, draft=draft, times=None if times is None else tuple(times))


@dataclass(frozen=True, eq=False)
class Plan:
    """All that a run needs besides its frames. It is small, and can be sent to another process."""

    layout: Layout
    method: str
    std: bool
    settings: Mapping[str, Any]
    broad: "BroadBands | None" = None
    times: Sequence[ArrayLike] | None = None
    draft: bool = False

    def needs(self, start: int, stop: int, length: int) -> range:
        """Return the frames that results [start, stop) depend on, in a clip of this length."""
        restorer = self._restorer()
        first, last = (self._reach(restorer, index)[1] for index in (start, stop - 1))
        return range(max(first.start, 0), min(last.stop, length))

    def restore(
        self, frames: Sequence[AnyFrame], start: int = 0, stop: int | None = None
    ) -> Iterator[Cube]:
        """Yield results [start, stop), equal bit for bit to those of a whole run.

        Only the frames in `needs` are read, each once.
        """
        indices = range(len(frames))[start:stop]
        needed = self.needs(indices.start, indices.stop, len(frames))
        times = None if self.times is None else self.times[needed.start :]
        cubes = as_cubes((frames[index] for index in needed), times, self.broad, needed.start)
        return self._stream(cubes, needed.start, indices)

    @property
    def _measured(self) -> Layout:
        """The layout of what the rig measures, in which broad channels stand for bands."""
        if self.broad is None:
            return self.layout
        return replace(self.layout, wavelengths=np.array(sorted(self.broad.rows)))

    @property
    def _factor(self) -> int:
        """How many pixels on a side the method sees as one."""
        return draft_factor(self.layout.shape) if self.draft else 1

    def _restorer(self) -> Restorer:
        if self.broad is not None and self.broad.mosaic is not None:
            from bandlift.mosaic._spectra import MosaicRestorer

            return MosaicRestorer(self._measured.wavelengths)
        return make_restorer(self.method, self._measured, self.settings)

    def _reach(self, restorer: Restorer, index: int) -> tuple[range, range]:
        """Return the frames that the method uses, and those that it takes to synchronise them."""
        used, margin = restorer.needs(index), int(self.layout.is_staggered)
        if self.layout.causal:
            return range(used.start, index + 1), range(used.start - margin, index + 1)
        return used, range(used.start - margin, used.stop + margin)

    def _stream(self, cubes: Iterable[Cube], first: int, indices: Iterable[int]) -> Iterator[Cube]:
        """Yield the results at `indices`, from the clip's cubes from number `first` on."""
        restorer, layout = self._restorer(), self._measured
        synchroniser = Synchroniser(causal=layout.causal)
        frames = (
            aligned(layout.frame(cube, index), layout.alignment)
            for index, cube in enumerate(cubes, first)
        )
        held: dict[int, Frame] = {}
        full_size: dict[int, Frame] = {}  # in a draft, the frames that are yet to be lifted
        read = first
        for index in indices:
            used, needed = self._reach(restorer, index)
            held = {number: frame for number, frame in held.items() if number in needed}
            for frame in islice(frames, needed.stop - read):
                held[frame.index] = frame
                if self._factor > 1:
                    held[frame.index], full_size[frame.index] = frame.shrunk(self._factor), frame
                read += 1
            if index not in held:
                return
            full_size = {number: frame for number, frame in full_size.items() if number >= index}
            yield self._result(
                restorer, index, synchroniser.window(held, used), full_size.get(index)
            )

    def _result(
        self, restorer: Restorer, index: int, window: Mapping[int, Frame], full_size: Frame | None
    ) -> Cube:
        frame = window[index]
        with gathering() as caveats:
            cube = restorer.restore(index, window, std=self.std or self.broad is not None)
            data, std = cube.data, cube.std
            flags = frame.flags | (np.uint8(0) if cube.flags is None else cube.flags)
            if full_size is not None:
                data, std, flags = lifted(data, std, flags, full_size)
            for values in (data, std):
                if values is not None:
                    values[flags & np.uint8(Flag.NO_DATA) > 0] = np.nan
            cube = Cube(data, cube.wavelengths, std, flags, cube.metadata)
            if self.broad is not None:
                sources = (each.metadata for each in window.values())
                cube = self.broad.spectra(cube, sources, std=self.std)
                cube.metadata["scale"] = frame.metadata.get("scale", "relative")
        if cube.std is not None and (share := frame.metadata.get("relative_error")):
            np.hypot(cube.std, np.float32(share) * cube.data, out=cube.std)
        if self.layout.alignment is not None:
            cube.metadata["alignment"] = self.layout.alignment.tolist()
        cube.metadata.update(
            method=self.method,
            draft=self.draft,
            version=__version__,
            frame=index,
            time=frame.time,
            measured_wavelengths=self._measured.wavelengths[frame.bands].tolist(),
            caveats=list(dict.fromkeys([*frame.metadata.get("caveats", ()), *caveats])),
        )
        return cube


def _plan(
    frames: Iterable[AnyFrame],
    method: str,
    std: bool,
    wavelengths: ArrayLike | None,
    times: Times | None,
    causal: bool,
    align: bool,
    model: "PathLike | Model | None",
    settings: Mapping[str, Any],
) -> tuple[Plan, Iterator[Cube]]:
    """Return a plan, and the clip's cubes from the first on."""
    sources = iter(frames)
    first = list(islice(sources, 1))
    broad = _broad_bands(model, wavelengths) if any(map(is_broad, first)) else None
    if broad is None and model is not None:
        raise InputError("model= is for broad bands, and these frames have narrow ones. Omit it.")
    cubes = as_cubes(chain(_drained(first), sources), times, broad)
    layout, head = read_ahead(cubes, wavelengths)
    make_restorer(method, layout, settings)  # refuse bad settings now, not at the first frame
    is_mosaic = broad is not None and broad.mosaic is not None
    if is_mosaic and method != "fusion":
        raise InputError(f"A clip of mosaic frames has every band already. Leave out {method!r}.")
    alignment = estimate_alignment(head, layout) if align and not is_mosaic else None
    layout = replace(layout, causal=causal, alignment=alignment)
    if broad is not None:
        broad.is_complete = True
        grid, checksum = broad.model.wavelengths, broad.model.checksum
        layout = replace(layout, wavelengths=grid, sensor=broad.sensor.matrix, model=checksum)
    return Plan(layout, method, std, dict(settings), broad), chain(_drained(head), cubes)


def _broad_bands(model: "PathLike | Model | None", wavelengths: ArrayLike | None) -> "BroadBands":
    """Load what only broad bands need."""
    from bandlift.photo._options import resolve_options
    from bandlift.video._broad import BroadBands

    if wavelengths is not None:
        raise InputError("Broad bands give the model's wavelengths. Leave out wavelengths=.")
    return BroadBands(resolve_options(model=model).model)


def _drained(items: list[Any]) -> Iterator[Any]:
    """Yield a list's items, and let go of each."""
    while items:
        yield items.pop(0)
