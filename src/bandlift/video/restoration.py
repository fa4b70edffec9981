"""Restoring a clip: frames stream through a bounded window, and a method fills in each one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, islice
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Floats, PathLike
from bandlift._caveats import gathering
from bandlift._settings import CheckedSettings
from bandlift._version import __version__
from bandlift.cube import Cube, from_xarray
from bandlift.errors import InputError
from bandlift.video._alignment import Synchroniser, aligned, estimate_alignment
from bandlift.video._clip import Frame, Layout, blanked, frame_name, read_ahead
from bandlift.video._draft import draft_factor, lifted
from bandlift.video._fusion import FusionRestorer

if TYPE_CHECKING:
    from bandlift.calibration._capture import Capture
    from bandlift.models._base import Model
    from bandlift.video._broad import BroadBands


AnyFrame: TypeAlias = "Cube | Capture"
Times: TypeAlias = Iterable[ArrayLike]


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
    plan, cubes = _plan(
        frames, times, method, std, wavelengths, causal, draft, align, model, **settings
    )
    return plan._stream(cubes, first=0, indices=count())


def plan_restoration(
    frames: Sequence[AnyFrame], *, times: Times | None = None, **options: Any
) -> "RestorationPlan":
    """Read the first frames of a clip, and return a plan that can restore any part of it.

    Args:
        frames: The clip. Only its first cycles are read.
        times: As for `restore`.
        **options: Its other keywords.

    Returns:
        The plan, whose `RestorationPlan.restore` takes the same frames.

    Example:
        >>> frames = [Cube(np.ones((48, 48, 1)), [nm]) for nm in (450, 550) * 9]
        >>> plan_restoration(frames).needs(10, 11, len(frames))
        range(4, 15)
    """
    listed: Any = tuple(islice(times, len(frames))) if np.iterable(times) else times
    return replace(_plan(frames, listed, **options)[0], times=listed)


class Restorer(Protocol):
    """A method at work on one clip.

    Frames are asked for in ascending order, starting anywhere. A restorer may cache, but each
    result must depend on its window alone, so that a split run equals a plain one bit for bit.
    """

    def needs(self, index: int) -> range:
        """Return the frames that one result depends on.

        The range holds `index` and may overhang the clip. Neither end falls as `index` rises.
        """

    def restore(self, index: int, window: Mapping[int, Frame], *, std: bool) -> Cube:
        """Return every band of a frame, as new float32 arrays in the units of the input.

        `window` holds those frames of `needs(index)` that exist, by ascending index, and none
        after `index` if the layout is causal. The caller adds the metadata and the input's flags,
        and blanks the pixels that had no data.
        """


@dataclass(frozen=True, eq=False)
class RestorationPlan:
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
        cubes = _as_cubes((frames[index] for index in needed), times, self.broad, needed.start)
        return self._stream(cubes, needed.start, indices)

    @property
    def _measured(self) -> Layout:
        """The layout of what the rig measures, in which broad channels stand for bands."""
        if self.broad is None:
            return self.layout
        return replace(self.layout, wavelengths=np.array(sorted(self.broad.rows)))

    @property
    def _is_mosaic(self) -> bool:
        return self.broad is not None and self.broad.mosaic is not None

    def _restorer(self) -> Restorer:
        """Return the method at work on this clip, or refuse a name or a setting that it lacks."""
        if self.method == "fusion":
            CheckedSettings.of(self.method, self.settings)  # it has none
            if self._is_mosaic:
                from bandlift.mosaic._interpolation import MosaicRestorer

                return MosaicRestorer(self._measured.wavelengths)
            return FusionRestorer(self._measured)
        if self.method != "sparse":
            raise InputError(f"There is no video method {self.method!r}. Choose fusion or sparse.")
        if self._is_mosaic:
            raise InputError("A clip of mosaic frames has every band already. Leave out 'sparse'.")
        from bandlift.video.sparse._restorer import SparseRestorer, SparseSettings

        return SparseRestorer(self._measured, SparseSettings.of(self.method, self.settings))

    def _reach(self, restorer: Restorer, index: int) -> tuple[range, range]:
        """Return the frames that the method uses, and those that it takes to synchronise them."""
        used, margin = restorer.needs(index), int(self.layout.is_staggered)
        if self.layout.causal:
            return range(used.start, index + 1), range(used.start - margin, index + 1)
        return used, range(used.start - margin, used.stop + margin)

    def _stream(self, cubes: Iterable[Cube], first: int, indices: Iterable[int]) -> Iterator[Cube]:
        """Yield the results at `indices`, from the clip's cubes from number `first` on."""
        restorer, layout = self._restorer(), self._measured
        factor = draft_factor(layout.shape) if self.draft else 1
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
                if factor > 1:
                    held[frame.index], full_size[frame.index] = frame.shrunk(factor), frame
                read += 1
            if index not in held:
                return
            full_size = {number: frame for number, frame in full_size.items() if number >= index}
            window = synchroniser.window(held, used)
            yield self._result(restorer, index, window, full_size.get(index))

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
            cube = blanked(Cube(data, cube.wavelengths, std, flags, cube.metadata))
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
    times: Times | None,
    method: str = "fusion",
    std: bool = False,
    wavelengths: ArrayLike | None = None,
    causal: bool = False,
    draft: bool = False,
    align: bool = True,
    model: "PathLike | Model | None" = None,
    **settings: Any,
) -> tuple[RestorationPlan, Iterator[Cube]]:
    """Return a plan, and the clip's cubes from the first on."""
    sources = iter(frames)
    first = list(islice(sources, 1))
    broad = None
    if any(map(_is_broad, first)):
        from bandlift.video._broad import BroadBands

        broad = BroadBands(model, wavelengths)
    elif model is not None:
        raise InputError("model= is for broad bands, and these frames have narrow ones. Omit it.")
    cubes = _as_cubes(chain(_drained(first), sources), times, broad)
    layout, head = read_ahead(cubes, wavelengths)
    plan = RestorationPlan(layout, method, std, settings, broad, draft=draft)
    plan._restorer()  # refuse bad settings now, not at the first frame
    alignment = estimate_alignment(head, layout) if align and not plan._is_mosaic else None
    layout = replace(layout, causal=causal, alignment=alignment)
    if broad is not None:
        broad.is_complete = True
        grid, checksum = broad.model.wavelengths, broad.model.checksum
        layout = replace(layout, wavelengths=grid, sensor=broad.sensor.matrix, model=checksum)
    return replace(plan, layout=layout), chain(_drained(head), cubes)


def _drained(items: list[Any]) -> Iterator[Any]:
    """Yield a list's items, and let go of each."""
    while items:
        yield items.pop(0)


def _is_broad(frame: object) -> bool:
    """Whether a frame's channels have spectral sensitivities, and are not narrow bands."""
    if isinstance(frame := from_xarray(frame), Cube):
        return "sensitivities" in frame.metadata or "capture" in frame.metadata
    from bandlift.calibration._capture import Capture

    return isinstance(frame, Capture)


def _as_cubes(
    frames: Iterable[AnyFrame], times: Times | None, broad: "BroadBands | None", first: int = 0
) -> Iterator[Cube]:
    """Yield each frame as a cube whose ``band_times``, if it has any, are checked.

    Args:
        frames: The clip, from frame number `first` on.
        times: For each of those frames, one time or one for each band. They override its own.
        broad: Turns broad channels into bands, if the clip has them.
        first: For messages.
    """
    if times is not None and (isinstance(times, str) or not np.iterable(times)):
        raise InputError("times= must hold a time, or a list of them, for each frame.")
    clock = None if times is None else iter(times)
    latest = -np.inf
    for index, frame in enumerate(map(from_xarray, frames), first):
        if _is_broad(frame) != (broad is not None) and (broad is None or isinstance(frame, Cube)):
            raise InputError(
                f"Frame {index} is unlike the first: one has narrow bands, and the other has "
                "spectral sensitivities. Give every frame as a Cube, or every frame as a Capture."
            )
        cube, order = broad.channels(frame, index) if broad else (cast(Cube, frame), slice(None))
        name = frame_name(cube, index)
        own = frame.metadata.get("band_times") if isinstance(frame, Cube) else frame.time
        if clock is not None and (own := next(clock, None)) is None:
            raise InputError(f"{name} has no time: times= ends before it. Give one for each frame.")
        if own is not None:
            band_times = _checked(own, cube.shape[2], name)[order]
            if not band_times.mean() > latest:
                raise InputError(
                    f"{name} has the time {band_times.mean():g}. "
                    "Give each frame a finite time, later than the one before."
                )
            latest = band_times.mean()
            metadata = cube.metadata | {"band_times": band_times.tolist()}
            cube = Cube(cube.data, cube.wavelengths, cube.std, cube.flags, metadata)
        yield cube


def _checked(times: ArrayLike, bands: int, name: str) -> Floats:
    try:
        values = np.broadcast_to(np.array(times, np.float64), bands)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} has the times {times!r}. Give one, or one for each of its {bands} bands."
        ) from error
    if not np.isfinite(values).all():
        raise InputError(f"{name} has the time {values.mean():g}. Give finite times.")
    return values
