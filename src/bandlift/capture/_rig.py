"""A camera, a filter and a shutter, behind calls that cannot hang."""

import math
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array, PathLike
from bandlift._wavelengths import TOLERANCE
from bandlift.errors import InputError, require
from bandlift.formats._opening import first_bytes

_LOADING_SECONDS = 120  # Stages and wheels find their home positions first.
SHORTEST_SETTLING = 0.05
"""The seconds allowed to a shutter, and at least to a filter, unless the user gives a time."""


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
