"""A mosaic: a repeating pattern of filters on a sensor, one channel at each pixel."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Floats
from bandlift.errors import InputError
from bandlift.sensors._camera import Camera

WIDEST_PATTERN = 12


@dataclass(frozen=True)
class Mosaic:
    """Which channel each pixel of a sensor measures.

    Attributes:
        pattern: The channels' numbers, from 0, by rows. It repeats over the sensor.
        area: (x, y, width, height) of the pixels that have filters, if that is known. The pattern
            starts at its corner.
        sensor_size: The whole sensor's (width, height), if that is known.
    """

    pattern: tuple[tuple[int, ...], ...]
    area: tuple[int, ...] | None = None
    sensor_size: tuple[int, ...] | None = None

    @classmethod
    def of(
        cls, pattern: ArrayLike, area: ArrayLike | None = None, sensor_size: ArrayLike | None = None
    ) -> "Mosaic":
        """Return the mosaic of a two-dimensional array of channel numbers."""
        try:
            numbers = np.array(pattern, float)
        except (TypeError, ValueError):
            numbers = np.empty(0)
        if numbers.ndim != 2 or numbers.size < 2 or max(numbers.shape) > WIDEST_PATTERN:
            raise InputError(
                "A mosaic's pattern is a table of channel numbers, such as [[0, 1], [1, 2]] "
                f"(--mosaic 0,1/1,2), with at most {WIDEST_PATTERN} rows and columns."
            )
        used = np.unique(numbers)
        if not np.array_equal(used, np.arange(len(used))):
            raise InputError(
                f"The mosaic's pattern has {len(used)} channels, numbered from {used[0]:g} to "
                f"{used[-1]:g}. Number them from 0 to {len(used) - 1}."
            )
        area, sensor_size = (
            None if each is None else tuple(np.array(each, int).tolist())
            for each in (area, sensor_size)
        )
        return cls(tuple(map(tuple, numbers.astype(int).tolist())), area, sensor_size)

    @property
    def channels(self) -> int:
        """How many different filters it has."""
        return int(np.max(self.pattern)) + 1

    def corner(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the (x, y) at which a frame starts: the sensor's corner, or else the pattern's."""
        return (0, 0) if self.area is None or shape[1::-1] == self.sensor_size else self.area[:2]

    def layout(self, shape: tuple[int, ...], offset: tuple[int, ...] = ()) -> Array:
        """Return each pixel's channel, in a frame whose corner is at this (x, y) on the sensor."""
        left, top = np.subtract(offset or self.corner(shape), self.area[:2] if self.area else 0)
        pattern = np.roll(np.array(self.pattern, np.uint8), (-top, -left), axis=(0, 1))
        repeats = [-(-size // side) for size, side in zip(shape, pattern.shape, strict=False)]
        return np.tile(pattern, repeats)[: shape[0], : shape[1]]

    def check_channels(self, count: int) -> None:
        """Refuse a camera that has other channels than the pattern."""
        if count != self.channels:
            raise InputError(
                f"The mosaic's pattern has {self.channels} channels, but the camera has {count}. "
                "Number each pixel of the pattern by its spectral sensitivity, from 0."
            )

    def sample(self, photo: Floats) -> Floats:
        """Return the frame (rows, columns) that it takes of a photo with all its channels."""
        self.check_channels(photo.shape[2])
        return np.take_along_axis(photo, self.layout(photo.shape)[..., None], axis=2)[..., 0]

    def __str__(self) -> str:
        return f"{len(self.pattern[0])} x {len(self.pattern)} mosaic"


@dataclass(frozen=True, init=False, eq=False)
class MosaicCamera(Camera):
    """A camera whose file also gives its mosaic."""

    mosaic: Mosaic

    def __init__(self, wavelengths: Floats, curves: Floats, name: str, mosaic: Mosaic) -> None:
        super().__init__(wavelengths, curves, name, [str(n) for n in range(len(curves))])
        vars(self).update(mosaic=mosaic)

    @property
    def peaks(self) -> Floats:
        """The wavelength at which each channel is most sensitive."""
        return np.asarray(self.wavelengths[self.curves.argmax(axis=1)])
