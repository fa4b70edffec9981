"""Devices for pymmcore-plus that film a moving scene through a tunable filter."""

import time

import numpy as np
from pymmcore_plus.experimental import unicore
from video.rigs import GRID, scene

SHAPE = 48, 64
BLACK, FULL_SCALE = 6, 255
DIM_BAND = 400


class StoppedClock:
    """Time that passes only by sleeping, so that a busy machine changes nothing."""

    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


class Bench:
    """What the devices share. `fault` is called before each image of the scene."""

    def __init__(self):
        self.wavelength, self.is_open, self.shows_white = 500.0, False, True
        self.images, self.fault = 0, lambda number: None
        self.settled_at, self.ceiling, self.clock = 0.0, FULL_SCALE, time
        self._scene, self._rng = scene(1), np.random.default_rng(0)
        self.light = np.linspace(0.7, 1, SHAPE[1])

    def reflectance(self, image):
        """Every band at the time of an image. The scene pans by a pixel every second one."""
        left, between = int(image // 2), image / 2 % 1
        views = [self._scene[: SHAPE[0], x : x + SHAPE[1]] for x in (left, left + 1)]
        return (1 - between) * views[0] + between * views[1]

    def expose(self, milliseconds):
        seen = np.ones(SHAPE)
        if not self.shows_white:
            self.fault(self.images)
            seen = self.reflectance(self.images)[..., np.abs(GRID - self.wavelength).argmin()]
            self.images += 1
        transmittance = 0.001 if self.wavelength == DIM_BAND else (self.wavelength - 380) / 300
        is_lit = self.is_open and self.clock.monotonic() >= self.settled_at
        counts = BLACK + is_lit * 50 * milliseconds * transmittance * self.light * seen
        return np.rint(self._rng.normal(counts, 0.7)).clip(0, self.ceiling)


def simulated_core(bench, settling=0.0):
    class Camera(unicore.SimpleCameraDevice):
        exposure = 10.0

        def get_exposure(self):
            return self.exposure

        def set_exposure(self, exposure):
            self.exposure = exposure

        def sensor_shape(self):
            return SHAPE

        def dtype(self):
            return np.uint8

        def snap(self, buffer):
            buffer[:] = bench.expose(self.exposure)
            return {}

    class Filter(unicore.GenericDevice):
        def initialize(self):
            self.register_property(
                "Wavelength", default_value=500.0, limits=(400, 720), setter=Filter.tune
            )

        def tune(self, wavelength):
            bench.wavelength = float(wavelength)
            bench.settled_at = bench.clock.monotonic() + settling

    class Shutter(unicore.ShutterDevice):
        def get_open(self):
            return bench.is_open

        def set_open(self, open):
            bench.is_open = open

    core = unicore.UniMMCore()
    for device in (Camera, Filter, Shutter):
        core.loadPyDevice(device.__name__, device())
        core.initializeDevice(device.__name__)
    core.setCameraDevice("Camera")
    core.setShutterDevice("Shutter")
    return core
