"""Running a schedule, and previewing it. Images have their own thread, so nothing delays them."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array, PathLike, Progress, no_progress
from bandlift._caveats import caveat
from bandlift._version import __version__
from bandlift.capture._rig import Calibration, DeviceFault, Rig
from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.formats._output import check_vacant
from bandlift.formats._pictures import write_picture
from bandlift.formats.frames._saved import CaptureWriter, TakenBand
from bandlift.video._preview import preview_picture
from bandlift.video.schedule import Schedule

_MOST_FAILURES_IN_A_ROW = 3
_DARK_PAUSE = 1.0  # seconds: the shutter is closed for any longer wait, to spare the sample
_POLL_SECONDS = 0.05


@dataclass
class Outcome:
    """How a run went.

    Attributes:
        saved: How many frames are in the clip.
        dropped: The numbers of those that a device failed to take, or that there was no time for.
    """

    saved: int = 0
    dropped: list[int] = field(default_factory=list)


def record(
    rig: Rig,
    calibration: Calibration,
    schedule: Schedule,
    folder: PathLike,
    *,
    frames: int | None = None,
    period: float | None = None,
    preview: Callable[[Cube], object] | None = None,
    progress: Progress = no_progress,
) -> Outcome:
    """Run a schedule, and save a clip that `open_frames` and `restore` take with no options.

    However the run ends, the shutter is closed, every whole frame is kept, and the cause is
    recorded in the clip's ``capture.json``.

    Args:
        rig: With the scene in view.
        calibration: From `calibrate_rig`. Bands that it dropped are left out of the schedule.
        schedule: The bands of each frame.
        folder: New or empty.
        frames: How many to take. By default, until Ctrl-C.
        period: The seconds from the start of one frame to the next. By default, as few as can be.
        preview: Called with restored frames while the run lasts. It misses some if it is slow.
        progress: Called with the frames done and the frames in all, if that is known.

    Returns:
        The count of frames saved, and those dropped.

    Raises:
        InputError: If a device fails or the disk is full.

    References:
        Mian and Hartley (2012), Optics Express 20(10), Section 5.
    """
    if (frames is not None and frames < 1) or not (period is None or 0 < period < math.inf):
        raise InputError("The number of frames and the period must be above zero.")
    if absent := set(schedule.wavelengths) - {*calibration.exposures, *calibration.too_dark}:
        raise InputError(f"The band at {min(absent):g} nm has not been calibrated.")
    steps = [[nm for nm in step if nm in calibration.exposures] for step in schedule.steps]
    schedule = Schedule(step for step in steps if step)
    facts = {
        "version": __version__,
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "bits": rig.bits,
        "ceiling": calibration.ceiling,
        "settle": rig.wait,
        "too_dark": calibration.too_dark,
    }
    writer = CaptureWriter(Path(folder), calibration.dark, calibration.white, facts)
    run = _Run(rig, calibration, schedule, writer, frames, period, progress)
    with ThreadPoolExecutor(1) as thread:
        taking = thread.submit(run.take_all)
        try:
            if preview:
                _show(run, taking, preview)
            while not taking.done():  # On Windows, only a timed wait lets Ctrl-C in.
                wait([taking], _POLL_SECONDS)
        except BaseException:
            run.stop.set()
            if error := taking.exception():
                raise error from None
            raise
    taking.result()
    if dropped := run.outcome.dropped:
        caveat(f"Dropped {len(dropped):,} frames, which {writer.record_path} lists.")
    return run.outcome


@dataclass
class _Run:
    rig: Rig
    calibration: Calibration
    schedule: Schedule
    _writer: CaptureWriter
    _frames: int | None
    _period: float | None
    _progress: Progress

    def __post_init__(self) -> None:
        self._start = 0.0
        self.outcome, self.stop = Outcome(), threading.Event()
        self.latest: deque[tuple[list[Array], list[TakenBand]]] = deque(maxlen=self.schedule.cycle)

    def take_all(self) -> None:
        ended = "unexpectedly"
        try:
            with self.rig.lit():
                self._take_frames()
            ended = "by the user" if self.stop.is_set() else "as planned"
        except InputError as error:
            ended = str(error)
            raise InputError(
                f"{error} The {self.outcome.saved:,} frames before that are saved."
            ) from error
        finally:
            self._writer.finish({"ended": ended, **vars(self.outcome)})

    def _take_frames(self) -> None:
        number, failures, self._start = 0, 0, time.monotonic()
        while number < (self._frames or math.inf) and not self.stop.is_set():
            if not self._await_turn(number):
                self.outcome.dropped.append(number)
            else:
                try:
                    self._take(number)
                    failures = 0
                except DeviceFault:
                    self.outcome.dropped.append(number)
                    if (failures := failures + 1) == _MOST_FAILURES_IN_A_ROW:
                        raise
            number += 1
            if self._frames:
                self._progress(number, self._frames)

    def _await_turn(self, number: int) -> bool:
        """Wait for a frame's time, or return False if it is already nearer to the next one's."""
        if self._period is None:
            return True
        due = self._start + number * self._period
        if due - time.monotonic() > _DARK_PAUSE:
            self.rig.set_shutter(False)
            if not self.stop.wait(due - time.monotonic() - _DARK_PAUSE / 2):
                self.rig.set_shutter(True)
        self.stop.wait(max(due - time.monotonic(), 0))
        return time.monotonic() < due + self._period / 2

    def _take(self, number: int) -> None:
        """Take and save a frame. The schedule waits for a dropped one, so that no band starves."""
        images, bands = [], []
        for wavelength in self.schedule.at(self.outcome.saved):
            if self.stop.is_set():
                return
            image, moment, ms = self.rig.snap(wavelength, self.calibration.exposures[wavelength])
            if image.shape != self.calibration.dark.shape[:2]:
                raise InputError("The camera's image has changed size since the calibration.")
            images.append(image)
            bands.append(TakenBand(wavelength, moment - self._start, ms))
        self._writer.add(number, images, bands)
        self.outcome.saved += 1
        self.latest.append((images, bands))


def _show(run: _Run, taking: "Future[None]", preview: Callable[[Cube], object]) -> None:
    """Restore frames as they come, from earlier ones alone. A failure here spares the run."""
    from bandlift.video.restoration import restore

    def arrivals() -> Iterator[Cube]:
        while run.latest or not taking.done():
            if run.latest:
                yield _reflectance(*run.latest.popleft(), run.calibration, run.rig.bits)
            else:
                wait([taking], _POLL_SECONDS / 5)

    try:
        for cube in restore(
            arrivals(), wavelengths=run.schedule.wavelengths, causal=True, draft=True
        ):
            preview(cube)
    except Exception as error:
        if run.outcome.saved:
            caveat(f"The preview has stopped, and the capture goes on. {error}")


def _reflectance(
    images: Sequence[Array], bands: Sequence[TakenBand], calibration: Calibration, bits: int
) -> Cube:
    wavelengths = [band.wavelength for band in bands]
    dark, white = (
        np.dstack([cube.band(nm) for nm in wavelengths])
        for cube in (calibration.dark, calibration.white)
    )
    values = (np.dstack(images) / np.float32(2**bits - 1) - dark) / np.maximum(white - dark, 1e-3)
    return Cube(values, wavelengths, metadata={"band_times": [band.time for band in sorted(bands)]})


def picture_file(path: Path) -> Callable[[Cube], None]:
    """Return a preview that keeps replacing one picture, for a rig with no display."""
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"Cannot tell how to write the preview {path}. End it in .png or .jpg.")
    if path.exists():
        raise InputError(f"{path} already exists, and a capture replaces nothing. Name another.")
    check_vacant(path, overwrite=False)
    return lambda cube: write_picture(preview_picture(cube) / 255, path, overwrite=True)


def window() -> Callable[[Cube], None]:
    """Return a preview that draws in a window, or refuse where there can be none."""
    from matplotlib import pyplot

    figure, ax = pyplot.subplots(num="bandlift capture", layout="constrained")
    if figure.canvas.required_interactive_framework is None:
        pyplot.close(figure)
        raise InputError("No window can be opened here. Name a picture: --preview live.png.")
    ax.set_axis_off()
    shown: list[Any] = []

    def show(cube: Cube) -> None:
        if not shown:
            shown.append(ax.imshow(preview_picture(cube)))
            figure.show()
        shown[0].set_data(preview_picture(cube))
        ax.set_title(f"{cube.metadata['time']:.1f} s")
        figure.canvas.draw_idle()
        figure.canvas.flush_events()

    return show
