"""Cameras: their spectral sensitivities, their mosaics, and what is likely of an unknown one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Floats
from bandlift._wavelengths import sorted_grid
from bandlift.errors import InputError


@dataclass(frozen=True, init=False, eq=False)
class Camera:
    """Spectral sensitivities, in the order of the photo's channels. Their scale does not matter.

    Attributes:
        wavelengths: Ascending, in nm.
        curves: Sensitivities, (channels, wavelengths).
        name: What messages and metadata call the camera.
        channels: A name for each curve.
    """

    wavelengths: Floats
    curves: Floats
    name: str
    channels: tuple[str, ...]

    def __init__(
        self,
        wavelengths: ArrayLike,
        curves: ArrayLike,
        name: str = "custom camera",
        channels: Sequence[str] | None = None,
    ) -> None:
        grid, order = sorted_grid(wavelengths, name)
        values = np.array(curves, dtype=np.float64, ndmin=2)
        if values.ndim != 2 or values.shape[1] != len(grid):
            raise InputError(
                f"{name} has {len(grid)} wavelengths but curves shaped {values.shape}. "
                "Give one row for each channel and one column for each wavelength."
            )
        if channels is None:
            channels = "RGB" if len(values) == 3 else [str(n + 1) for n in range(len(values))]
        if len(channels) != len(values):
            raise InputError(f"{name} has {len(values)} curves but {len(channels)} channel names.")
        for channel, curve in zip(channels, values, strict=True):
            if not np.isfinite(curve).all() or curve.sum() <= 0:
                raise InputError(
                    f"Channel {channel} of {name} has gaps or no response. Mend or remove it."
                )
        vars(self).update(
            wavelengths=grid, curves=values[:, order], name=name, channels=tuple(channels)
        )


# A mosaic: a repeating pattern of filters on a sensor, one channel at each pixel.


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


# Which sensitivities a colour camera is likely to have, before any of it is measured.


GRID = np.arange(380.0, 731.0, 5.0)
"""The wavelengths over which both cameras and the chart are known, in nm."""

_COMPONENTS = 12
# Smooth bumps let a sensitivity leave the span of the measured cameras. Their sizes were set by
# hand, and `benchmarks/calibration.py` scores the result on cameras left out.
_BUMP_CENTRES, _BUMP_WIDTH = np.arange(410.0, 691.0, 40.0), 25.0
_BUMP_SHARE, _BUMP_FLOOR = 0.15, 0.015


@dataclass(frozen=True, eq=False)
class CameraPrior:
    """Gaussian R, G and B sensitivities on `GRID`, on one scale where green's peak is 1.

    Attributes:
        mean: (3, bands).
        components: Each one standard deviation long, (count, 3, bands).
    """

    mean: Floats
    components: Floats

    def variations(self) -> Floats:
        """Return the components, and smooth bumps for cameras unlike the measured ones."""
        bumps = np.exp(-0.5 * ((GRID - _BUMP_CENTRES[:, None]) / _BUMP_WIDTH) ** 2)
        sizes = _BUMP_SHARE * self.mean + _BUMP_FLOOR
        each_channel = np.einsum("kl,cl,cd->kcdl", bumps, sizes, np.eye(3))
        return np.concatenate([self.components, each_channel.reshape(-1, 3, len(GRID))])

    def camera(self, amounts: Floats, name: str) -> Camera:
        """Return the camera that has these amounts of each variation."""
        curves = np.maximum(self.mean + np.tensordot(amounts, self.variations(), 1), 0)
        return Camera(GRID, curves / curves.max(), name)


def fit_camera_prior(cameras: Sequence[Camera]) -> CameraPrior:
    """Return the statistics of those measured cameras whose sensitivities share one scale."""
    curves = np.array(
        [
            [np.interp(GRID, camera.wavelengths, curve) for curve in camera.curves]
            for camera in cameras
            if np.ptp(camera.curves.max(axis=1)) > 0.02 * camera.curves.max()
        ]
    )
    curves /= curves[:, 1].max(axis=1)[:, None, None]
    mean = curves.mean(axis=0)
    differences = (curves - mean).reshape(len(curves), -1) / np.sqrt(len(curves) - 1)
    mixes = np.linalg.eigh(np.einsum("ik,jk->ij", differences, differences))[1]
    components = np.einsum("ij,ik->jk", mixes[:, ::-1][:, :_COMPONENTS], differences)
    return CameraPrior(mean, components.reshape(-1, *mean.shape))


@cache
def bundled_camera_prior() -> CameraPrior:
    """Return the statistics of the bundled cameras."""
    with (files("bandlift") / "data/cameras.npz").open("rb") as file:
        return fit_camera_prior([Camera(table[0], table[1:]) for table in np.load(file).values()])
