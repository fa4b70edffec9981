"""Taking in whatever stands for a frame: a cube or a capture, with or without its times."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Floats
from bandlift.cube import Cube, from_xarray
from bandlift.errors import InputError
from bandlift.video._clip import frame_name

if TYPE_CHECKING:
    from bandlift.calibration._capture import Capture
    from bandlift.video._broad import BroadBands

AnyFrame: TypeAlias = "Cube | Capture"
Times: TypeAlias = Iterable[ArrayLike]


def is_broad(frame: object) -> bool:
    """Whether a frame's channels have spectral sensitivities, and are not narrow bands."""
    if isinstance(frame := from_xarray(frame), Cube):
        return "sensitivities" in frame.metadata or "capture" in frame.metadata
    from bandlift.calibration._capture import Capture

    return isinstance(frame, Capture)


def as_cubes(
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
        if is_broad(frame) != (broad is not None) and (broad is None or isinstance(frame, Cube)):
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
