"""A camera, a filter and a shutter behind calls that cannot hang, and their calibration.

Calibrating finds the ceiling, the settling time, and each band's exposure, white and dark.
"""

import math
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array, Floats, PathLike, Rectangle
from bandlift._caveats import caveat
from bandlift._wavelengths import TOLERANCE, sorted_grid
from bandlift.cube import Cube
from bandlift.errors import InputError, require
from bandlift.formats._opening import first_bytes

_LOADING_SECONDS = 120  # Stages and wheels find their home positions first.
SHORTEST_SETTLING = 0.05
"""The seconds allowed to a shutter, and at least to a filter, unless the user gives a time."""

# Both levels are set by judgement, not fitted.
WHITE_LEVEL = 0.8
"""The share of the ceiling that the white target should read. The rest is room for highlights."""

DARKEST_LEVEL = 0.1
"""A band in which white reads less than this above dark, at the longest exposure, is dropped."""

_BRIGHT_QUANTILE = 0.995  # Not the maximum, which may be a hot pixel.
_SHORTEST_MS, _FIRST_MS = 0.01, 10.0
_Limits = tuple[float, float]  # the shortest and longest exposure, in ms
_MOST_TRIES = 12
_SETTLED = 0.01  # of a reading: the most by which it may still be off
_STEP = 1.25  # from one settling time that is tried to the next, and the margin on the last


class DeviceFault(InputError):
    """A device refused a command."""


class NoAnswer(InputError):
    """A device did not return from a command, so there is no use in sending it another."""


class Rig:
    """The devices of a Micro-Manager core: its camera and shutter, and a filter.

    Args:
        core: A ``CMMCorePlus`` or ``UniMMCore`` of pymmcore-plus, with its devices loaded.
        filter: The label of a tunable filter that has the property ``Wavelength``, or of a wheel.
            ``"LABEL:PROPERTY"`` names another property that takes nm.
        positions: For a wheel, each wavelength's label, or its position counted from 0. By default,
            the label that has the wavelength in it, such as ``Chroma-HQ535``.
        settle: The seconds to wait after the filter or the shutter reports that it is ready.
            Many report that too early, so by default `calibrate_rig` measures the filter's.
        timeout: The seconds after which a device is given up, besides the exposure.

    Attributes:
        bits: The camera's depth.
        shutter: The shutter's label, which is empty if there is none.
        wait: The seconds that it now waits after each change of band.
    """

    def __init__(
        self,
        core: Any,
        filter: str,
        *,
        positions: Mapping[float, str | int] | None = None,
        settle: float | None = None,
        timeout: float = 5,
    ) -> None:
        if not (0 <= (settle or 0) < math.inf and 0 < timeout < math.inf):
            raise InputError("The settling time must be zero or more, and the timeout above zero.")
        self._core, self.settle, self.timeout = core, settle, timeout
        self.wait = timeout / 2 if settle is None else settle
        self._positions = dict(positions or {})
        self._wavelength: float | None = None
        self._pending: threading.Thread | None = None
        devices = [label for label in core.getLoadedDevices() if label != "Core"]
        self._filter, _, name = (filter, "", "") if filter in devices else filter.rpartition(":")
        if self._filter not in devices:
            raise InputError(f"There is no device {filter!r}. The rig has: {', '.join(devices)}.")
        self._property = name or "Wavelength"
        self._is_tunable = core.hasProperty(self._filter, self._property)
        if not self._is_tunable and (name or not core.hasProperty(self._filter, "Label")):
            names = ", ".join(core.getDevicePropertyNames(self._filter))
            raise InputError(
                f"{self._filter} is no wheel, and has no property {self._property}. Name the one "
                f"that takes nm, as {self._filter}:PROPERTY. It has: {names}."
            )
        self._camera, self.shutter = str(core.getCameraDevice()), str(core.getShutterDevice())
        if not self._camera:
            raise InputError("The rig has no camera. Set Core-Camera in its configuration.")
        self.bits = int(self._call(self._camera, core.getImageBitDepth))

    @property
    def exposure_limits(self) -> tuple[float, float]:
        """The camera's shortest and longest exposure in ms, as far as it says."""
        return self._limits(self._camera, "Exposure")

    def setting(self, wavelength: float) -> tuple[str, str]:
        """Return the filter's property and its value for a band, or refuse a band that it lacks."""
        if self._is_tunable:
            low, high = self._limits(self._filter, self._property)
            if not low <= wavelength <= high:
                raise InputError(
                    f"{self._filter} tunes from {low:g} to {high:g} nm, not to {wavelength:g} nm."
                )
            # Micro-Manager would cut the fraction off an integer, and say nothing.
            is_whole = self._core.getPropertyType(self._filter, self._property).name == "Integer"
            if is_whole and abs(wavelength - (whole := round(wavelength))) > TOLERANCE:
                raise InputError(
                    f"{self._filter} cannot hold {wavelength:g} nm. The nearest is {whole} nm."
                )
            return self._property, str(whole) if is_whole else f"{wavelength:g}"
        labels = list(self._core.getStateLabels(self._filter))
        if (given := str(self._positions.get(wavelength, ""))).isdigit() and given not in labels:
            found = labels[int(given) : int(given) + 1]
        else:
            number = rf"(?<![\d.]){wavelength:g}(?!\.?\d)"
            found = [x for x in labels if (x == given if given else re.search(number, x))]
        if len(found) != 1:
            raise InputError(
                f"Cannot tell which position of {self._filter} is {wavelength:g} nm. Give it as "
                f"--position {wavelength:g}=LABEL, or as a number. Positions count from 0: "
                f"{', '.join(f'{n} is {label}' for n, label in enumerate(labels))}."
            )
        return "Label", found[0]

    def snap(self, wavelength: float, exposure: float) -> tuple[Array, float, float]:
        """Return a band's image, the monotonic time of its middle, and the exposure set, in ms."""
        core = self._core
        if wavelength != self._wavelength:
            setting, self._wavelength = self.setting(wavelength), None
            self._move(self._filter, lambda: core.setProperty(self._filter, *setting), self.wait)
            self._wavelength = wavelength

        def expose() -> tuple[Array, float, float]:
            if core.getExposure() != exposure:
                core.setExposure(exposure)
            actual, start = core.getExposure(), time.monotonic()
            core.snapImage()
            middle = start + min(actual / 1000, time.monotonic() - start) / 2
            return np.array(core.getImage()), middle, actual

        taken: tuple[Array, float, float] = self._call(self._camera, expose, exposure / 1000)
        if taken[0].ndim != 2 or taken[0].dtype.kind != "u":
            raise InputError(f"{self._camera} must give grey counts. Set its PixelType.")
        return taken

    def set_shutter(self, is_open: bool) -> None:
        """Open or close the shutter, if there is one."""
        if self.shutter:
            wait = SHORTEST_SETTLING if self.settle is None else self.settle
            self._move(self.shutter, lambda: self._core.setShutterOpen(is_open), wait)

    @contextmanager
    def lit(self) -> Iterator[None]:
        """Hold the shutter open for a block, and close it however the block ends."""
        was_automatic = self._core.getAutoShutter()
        self._core.setAutoShutter(False)
        cause = ""
        try:
            self.set_shutter(True)
            yield
        except InputError as error:
            cause = f"{error} "
            raise
        finally:
            try:
                self.set_shutter(False)
            except InputError as error:
                raise InputError(f"{cause}The shutter may still be open! {error}") from error
            self._core.setAutoShutter(was_automatic)

    def _limits(self, device: str, name: str) -> tuple[float, float]:
        core = self._core
        if not (core.hasProperty(device, name) and core.hasPropertyLimits(device, name)):
            return 0, math.inf
        return core.getPropertyLowerLimit(device, name), core.getPropertyUpperLimit(device, name)

    def _move(self, device: str, command: Callable[[], object], wait: float) -> None:
        def move() -> None:
            command()
            deadline = time.monotonic() + 2 * self.timeout
            while self._core.deviceBusy(device) and time.monotonic() < deadline:
                time.sleep(0.001)

        self._call(device, move)
        time.sleep(wait)

    def _call(self, device: str, command: Callable[[], Any], seconds: float = 0) -> Any:
        if self._pending:  # Ctrl-C cut its wait short, and it must not overtake this command.
            self._pending.join(self.timeout)
        self._pending, answer = _started(command)
        try:
            return _awaited(answer, device, self.timeout + seconds)
        except NoAnswer:
            self._pending = None
            raise


def _started(command: Callable[[], Any]) -> tuple[threading.Thread, "Future[Any]"]:
    """Run a command on a thread that a hung driver cannot use to keep the program alive."""
    answer: Future[Any] = Future()

    def run() -> None:
        try:
            answer.set_result(command())
        except Exception as error:
            answer.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread, answer


def _awaited(answer: "Future[Any]", device: str, seconds: float) -> Any:
    try:
        error = answer.exception(seconds)
    except TimeoutError:
        raise NoAnswer(
            f"{device} did not answer in {seconds:.3g} s. Check its power and its cable."
        ) from None
    if error:
        raise DeviceFault(
            f"{device} failed: {' '.join(str(error).split()).rstrip('.')}."
        ) from error
    return answer.result()


@contextmanager
def open_rig(configuration: PathLike, filter: str, **options: Any) -> Iterator[Rig]:
    """Load a Micro-Manager hardware configuration, yield its `Rig`, and release the devices.

    Args:
        configuration: A ``.cfg`` file from Micro-Manager's Hardware Configuration Wizard.
        filter: As for `Rig`, like the other options.

    Yields:
        The rig, for the length of the ``with`` block.
    """
    first_bytes(Path(configuration))
    library = require("pymmcore_plus", extra="capture", purpose="Driving a rig")
    core = library.CMMCorePlus()
    # The core's own thread passes events to Python, and one that comes as Python exits aborts it.
    super(library.CMMCorePlus, core).registerCallback(None)
    try:
        loading = _started(lambda: core.loadSystemConfiguration(str(configuration)))[1]
        _awaited(loading, f"Loading {configuration}", _LOADING_SECONDS)
        yield Rig(core, filter, **options)
    finally:
        _started(core.unloadAllDevices)[0].join(options.get("timeout", 5))


@dataclass(frozen=True, eq=False)
class Calibration:
    """What `calibrate_rig` found.

    Attributes:
        exposures: In ms, for each band that is bright enough to use.
        dark: Those bands with no light, where full scale is 1.
        white: Those bands of a perfect white.
        too_dark: The wavelengths that were dropped.
        ceiling: The count at which the camera clips. It is that of its bit depth unless white,
            overexposed, showed another.
    """

    exposures: dict[float, float]
    dark: Cube
    white: Cube
    too_dark: tuple[float, ...]
    ceiling: int


def calibrate_rig(
    rig: Rig,
    wavelengths: Iterable[float],
    *,
    white: Rectangle | None = None,
    white_reflectance: float = 1.0,
    longest_exposure: float = 200,
    average: int = 8,
    ask: Callable[[str], object] = lambda request: None,
) -> Calibration:
    """Find each band's exposure from a white target, and record its white and dark frames.

    Unless the rig was given a settling time, this also measures one, and sets `Rig.wait`.

    Args:
        rig: With the target in view.
        wavelengths: The bands to try, in nm.
        white: The target's (x, y, width, height). By default it fills the frame, and so also
            evens out the light.
        white_reflectance: The target's reflectance.
        longest_exposure: In ms. It bounds the motion blur, and the time that a frame takes.
        average: How many images make each white and dark frame.
        ask: Shows the user a request, such as to cover the lens, and returns once it is met.

    Returns:
        What `record` needs.
    """
    grid = sorted_grid(sorted(set(wavelengths)), "the schedule")[0].tolist()
    for wavelength in grid:
        rig.setting(wavelength)
    shortest, longest = rig.exposure_limits
    limits = max(shortest, _SHORTEST_MS), min(longest, longest_exposure)
    if not (limits[0] <= limits[1] < math.inf and average >= 1 and 0 < white_reflectance <= 1.5):
        raise InputError(
            f"Give a longest exposure of {limits[0]:g} ms or more, one image or more to average, "
            "and the white's reflectance as a fraction, such as 0.91."
        )

    def mean(wavelength: float, exposure: float) -> Floats:
        total = sum(rig.snap(wavelength, exposure)[0].astype(np.float64) for _ in range(average))
        return np.asarray(total / (average * (2**rig.bits - 1)), np.float32)

    def bright_enough(darks: dict[float, Floats]) -> list[float]:
        least = DARKEST_LEVEL * ceiling / (2**rig.bits - 1)
        return [nm for nm in grid if _level(whites[nm] - darks[nm], white) >= least]

    ask("Put the white target in view, under the light that the scene will have.")
    exposures: dict[float, float] = {}
    found, ceiling = None, 2**rig.bits - 1
    with rig.lit():
        # The filter is timed on its longest moves. Until then, each band gets a long wait.
        timed = sorted({grid[0], grid[len(grid) // 2], grid[-1]})
        rig.wait = rig.timeout / 2 if rig.settle is None else rig.settle
        readings = {}
        for wavelength in dict.fromkeys([*timed, *grid]):
            if not found and (found := _find_ceiling(rig, wavelength, white, limits)):
                ceiling, rig.bits = found, max(rig.bits, found.bit_length())
            exposures[wavelength] = ms = _find_exposure(rig, wavelength, white, ceiling, limits)
            if rig.settle is None and wavelength in timed:
                readings[wavelength] = [rig.snap(wavelength, ms)[0].mean() for _ in range(5)]
                if wavelength == timed[-1]:
                    rig.wait = _find_settling(rig, exposures, readings)
        whites = {wavelength: mean(wavelength, exposures[wavelength]) for wavelength in grid}
        rig.set_shutter(False)
        if not rig.shutter:
            ask("Cover the lens, for the dark frames.")
        darks = {wavelength: mean(wavelength, exposures[wavelength]) for wavelength in grid}
        if not (kept := bright_enough(darks)):  # Either there is no light, or nothing stops it.
            darks = dict.fromkeys(grid, mean(grid[-1], limits[0]))
            if kept := bright_enough(darks):
                caveat(
                    "Light reached the camera during the dark frames, so its shortest exposure "
                    "stands for them, which misses the dark current. Check the shutter or the cap."
                )
    if not kept:
        raise InputError(
            f"White reads under {DARKEST_LEVEL:.0%} of full scale above dark in every band, even "
            f"at {limits[1]:g} ms. Check the lamp, the lens cap and the filter."
        )
    if too_dark := tuple(nm for nm in grid if nm not in kept):
        caveat(
            f"Dropped as too dark, even at {limits[1]:g} ms: "
            f"{', '.join(f'{nm:g}' for nm in too_dark)} nm. Add light, or allow a longer exposure."
        )
    dark, lit = (np.dstack([images[nm] for nm in kept]) for images in (darks, whites))
    lit -= dark
    if white is not None:
        lit[:] = _target(lit, white).mean(axis=(0, 1), dtype=np.float64)
    perfect = Cube(dark + lit / white_reflectance, kept)
    exposures = {nm: exposures[nm] for nm in kept}
    return Calibration(exposures, Cube(dark, kept), perfect, too_dark, ceiling)


def _find_ceiling(rig: Rig, nm: float, white: Rectangle | None, limits: _Limits) -> int | None:
    """Return the count at which overexposed white stops rising, or None if it rises still.

    Many cameras state the depth of their container, such as 16 bits for 12 or 14.
    """
    over = min(4 * limits[1], rig.exposure_limits[1])
    tried = limits[0], max(over / 2, limits[0]), over
    black, half, top = (_level(rig.snap(nm, ms)[0], white) for ms in tried)
    rise = top - min(black, DARKEST_LEVEL * 2**rig.bits)  # Above that it is light, and not black.
    is_lit = rise > DARKEST_LEVEL * max(top, 2**8) and tried[1] <= over / 2
    return int(top) if is_lit and top - half < rise / 20 else None


def _find_settling(
    rig: Rig, exposures: dict[float, float], readings: dict[float, list[float]]
) -> float:
    """Lengthen the wait until every change of band gives the `readings` of a filter at rest."""
    rates = [np.mean(own) / exposures[nm] for nm, own in readings.items()]
    if len(rates) > 1 and max(rates) < (1 + 5 * _SETTLED) * min(rates):
        caveat(
            "White reads alike in these bands, so the filter cannot be timed, and each change "
            f"waits {rig.wait:g} s. Check the lamp, or give the settling time (--settle)."
        )
        return rig.wait

    def is_settled(wavelength: float) -> bool:
        own, image = readings[wavelength], rig.snap(wavelength, exposures[wavelength])[0]
        return bool(abs(image.mean() - np.mean(own)) <= _SETTLED * np.mean(own) + 2 * np.ptp(own))

    limit, rig.wait = rig.wait, SHORTEST_SETTLING / _STEP
    while not all(is_settled(nm) for move in permutations(readings, 2) for nm in move):
        rig.wait *= _STEP
        last = max(readings)
        rig.snap(last, exposures[last])  # So that the next try starts with a move, and its wait.
        if rig.wait > limit:
            raise InputError(
                f"White has not settled {limit:g} s after a change of band. Steady the light and "
                "the target, or give the settling time (--settle)."
            )
    return _STEP * rig.wait


def _find_exposure(
    rig: Rig, wavelength: float, white: Rectangle | None, ceiling: int, limits: _Limits
) -> float:
    """Scale the exposure until white reads `WHITE_LEVEL`, or the exposure can go no further."""
    wanted = float(np.clip(_FIRST_MS, *limits))
    for _ in range(_MOST_TRIES):
        image, _, exposure = rig.snap(wavelength, wanted)
        level = _level(image, white) / ceiling
        factor = 0.25 if level > 0.98 else WHITE_LEVEL / max(level, 1e-3)
        tried, wanted = wanted, float(np.clip(exposure * factor, *limits))
        if abs(factor - 1) < 0.03 or wanted == tried:
            break
    if level > 0.98:
        raise InputError(
            f"The white target is clipped at {wavelength:g} nm, even at {exposure:g} ms. "
            "Dim the light, or close the aperture."
        )
    return exposure


def _level(image: Array, white: Rectangle | None) -> float:
    return float(np.quantile(image if white is None else _target(image, white), _BRIGHT_QUANTILE))


def _target(image: Array, white: Rectangle) -> Array:
    (x, y, width, height), (rows, columns) = white, image.shape[:2]
    if not (0 <= x < x + width <= columns and 0 <= y < y + height <= rows):
        raise InputError(
            f"The white target {x},{y},{width},{height} is not inside the camera's "
            f"{columns} x {rows} pixels."
        )
    return image[y : y + height, x : x + width]
