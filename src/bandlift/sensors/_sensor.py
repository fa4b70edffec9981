"""A sensor: the linear map from a spectrum to a few noisy numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Floats
from bandlift._wavelengths import describe_grid, interpolation_matrix, same_grid, sorted_grid
from bandlift.errors import InputError
from bandlift.sensors._camera import Camera
from bandlift.sensors._colorimetry import observer, srgb_matrix
from bandlift.sensors._illuminant import Illuminant, standard_illuminant
from bandlift.sensors._matrix import camera_matrix, check_coverage


@dataclass(frozen=True)
class Noise:
    """Independent noise on each linear channel, of variance ``floor**2 + shot * value``.

    The second term is photon noise in a raw file. It also describes a gamma-encoded file, whose
    steps grow about as the square root of the linear value.
    """

    floor: float = 0.0
    shot: float = 0.0

    def __post_init__(self) -> None:
        if not all(isfinite(term) and term >= 0 for term in (self.floor, self.shot)):
            raise InputError("The noise must be zero or a positive number, where white is 1.")

    def variance(self, values: Floats) -> Floats:
        """Return the variance of the noise on these linear values."""
        return self.floor**2 + self.shot * np.maximum(values, 0)

    def scaled(self, gain: float) -> "Noise":
        """Return the noise of the same measurement multiplied by a gain."""
        return Noise(self.floor * gain, self.shot * gain)

    def rounded(self) -> "Noise":
        """Return it to a third of an octave, so that photos with like noise share preparations."""

        def nearest(value: float, steps: float) -> float:
            return float(2 ** (round(np.log2(value) * steps) / steps)) if value else 0.0

        return Noise(nearest(self.floor, 3), nearest(self.shot, 1.5))


NoiseLevels: TypeAlias = float | Noise | Sequence[float | Noise]
"""A standard deviation or a `Noise`: one for all channels, or one for each."""


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Sensor:
    """The forward model ``y = T x + noise``, on one grid of wavelengths.

    Attributes:
        matrix: T, (channels, bands). When a perfect white reads 1, each row sums to 1.
        wavelengths: The bands, ascending, in nm.
        noise: Each channel's noise.

    Example:
        >>> import numpy as np
        >>> from bandlift import Sensor, load_illuminant
        >>> grid = np.arange(400, 701, 10)
        >>> day, tungsten = (Sensor.of(None, load_illuminant(name), grid) for name in ("D65", "A"))
        >>> Sensor.stack([day, tungsten]).simulate(np.full(31, 0.5)).round(3)
        array([0.5, 0.5, 0.5, 0.5, 0.5, 0.5])
    """

    matrix: Floats
    wavelengths: Floats
    noise: tuple[Noise, ...]

    def __init__(self, matrix: ArrayLike, wavelengths: ArrayLike, noise: NoiseLevels = 0.0) -> None:
        grid, order = sorted_grid(wavelengths, "the sensor")
        rows = np.array(matrix, dtype=np.float64, ndmin=2)
        if rows.ndim != 2 or rows.shape[1] != len(grid) or not np.isfinite(rows).all():
            raise InputError(
                f"The sensor has {len(grid)} wavelengths but a matrix shaped {rows.shape}. Give "
                "finite numbers, with a row for each channel and a column for each wavelength."
            )
        vars(self).update(
            matrix=np.ascontiguousarray(rows[:, order]),
            wavelengths=grid,
            noise=channel_noise(noise, len(rows)),
        )

    @classmethod
    def of(
        cls,
        camera: Camera | None,
        illuminant: Illuminant,
        wavelengths: ArrayLike,
        *,
        ir_cut: float | None = None,
        noise: NoiseLevels = 0.0,
    ) -> "Sensor":
        """Return the white-balanced sensor of a camera under an illuminant.

        Args:
            camera: Its spectral sensitivities, or None for a developed sRGB photo.
            illuminant: What lights the scene.
            wavelengths: The bands of the spectra, in nm.
            ir_cut: The cut-off of an infrared filter in front of the camera, in nm.
            noise: The noise of its channels, where white is 1.

        Raises:
            InputError: If much of a channel's response lies outside the wavelengths.
        """
        grid, _ = sorted_grid(wavelengths, "the sensor")
        if camera is not None:
            return cls(camera_matrix(camera, illuminant, grid, ir_cut), grid, noise)
        refuse_filter_on_srgb(ir_cut)
        check_coverage(observer(), illuminant, grid)
        return cls(srgb_matrix(illuminant, grid), grid, noise)

    @classmethod
    def stack(cls, sensors: Sequence["Sensor"]) -> "Sensor":
        """Return one sensor with the channels of all these, in order. They must share a grid."""
        grid = sensors[0].wavelengths
        for other in sensors:
            if not same_grid(other.wavelengths, grid):
                raise InputError(
                    f"Cannot stack sensors on different bands ({describe_grid(grid)} in "
                    f"{len(grid)}, and {describe_grid(other.wavelengths)} in "
                    f"{len(other.wavelengths)}). Make them on the same wavelengths."
                )
        noise = [channel for sensor in sensors for channel in sensor.noise]
        return cls(np.vstack([sensor.matrix for sensor in sensors]), grid, noise)

    @property
    def channels(self) -> int:
        """How many numbers it reads of a spectrum."""
        return len(self.matrix)

    @property
    def mean_noise(self) -> Noise:
        """The noise whose variance is the mean of the channels'."""
        if len(set(self.noise)) == 1:
            return self.noise[0]
        floors, shots = np.array([(noise.floor, noise.shot) for noise in self.noise]).T
        return Noise(float(np.sqrt(np.mean(floors**2))), float(shots.mean()))

    @property
    def white(self) -> Floats:
        """What each channel reads of a perfect white."""
        return np.asarray(self.matrix.sum(axis=1))

    def balanced(self) -> "Sensor":
        """Return it with each channel, and its noise, scaled so that a perfect white reads 1."""
        if not np.all(self.white > 0):
            raise InputError("A channel of the sensor reads nothing of white. Check its matrix.")
        noise = [level.scaled(1 / w) for level, w in zip(self.noise, self.white, strict=True)]
        return Sensor(self.matrix / self.white[:, None], self.wavelengths, noise)

    def resampled(self, wavelengths: ArrayLike) -> "Sensor":
        """Return it for spectra on other bands, taken as linear between them and flat beyond.

        Raises:
            InputError: If much of a channel's response lies outside the wavelengths.
        """
        grid, _ = sorted_grid(wavelengths, "the sensor")
        if same_grid(grid, self.wavelengths):
            return self
        check_coverage(self.as_camera(), standard_illuminant("E"), grid)
        return Sensor(self.matrix @ interpolation_matrix(grid, self.wavelengths), grid, self.noise)

    def as_camera(self) -> Camera:
        """Return the camera that has this T under the flat illuminant E."""
        return Camera(self.wavelengths, self.matrix, "the given sensor")

    def with_noise(self, noise: NoiseLevels) -> "Sensor":
        """Return the same T with other noise."""
        return Sensor(self.matrix, self.wavelengths, noise)

    def with_noise_of_at_least(self, least: Noise) -> "Sensor":
        """Return the same T, with each term of each channel's noise raised to this one's."""
        return self.with_noise(
            [Noise(max(own.floor, least.floor), max(own.shot, least.shot)) for own in self.noise]
        )

    def variance(self, values: Floats) -> Floats:
        """Return the variance of the noise on readings (..., channels)."""
        terms = np.array([(noise.floor**2, noise.shot) for noise in self.noise], values.dtype)
        return np.asarray(terms[:, 0] + terms[:, 1] * np.maximum(values, 0))

    def simulate(self, spectra: ArrayLike, seed: int | np.random.Generator = 0) -> Floats:
        """Return what the sensor reads of some spectra, with its noise.

        Args:
            spectra: (..., bands). A band that no channel sees may be NaN.
            seed: Of the noise.

        Returns:
            (..., channels), as float32 unless the spectra are wider.
        """
        values: Array = np.asarray(spectra)
        if values.shape[-1:] != self.wavelengths.shape:
            raise InputError(
                f"The sensor has {len(self.wavelengths)} bands, but the spectra are shaped "
                f"{values.shape}. Resample them to its wavelengths, with the bands last."
            )
        matrix = self.matrix.astype(np.result_type(values.dtype, np.float32))
        is_seen = matrix.any(axis=0)
        seen = slice(None) if is_seen.all() else is_seen
        readings: Floats = values[..., seen] @ matrix[:, seen].T
        if any(noise != Noise() for noise in self.noise):
            draws = np.random.default_rng(seed).standard_normal(readings.shape, np.float32)
            readings += np.sqrt(self.variance(readings)) * draws
        return readings

    def __repr__(self) -> str:
        return f"<Sensor of {self.channels} channels, {describe_grid(self.wavelengths)}>"


def channel_noise(noise: NoiseLevels, channels: int) -> tuple[Noise, ...]:
    """Return a `Noise` for each channel."""
    levels = list(noise) if isinstance(noise, Sequence) or np.ndim(noise) else [noise] * channels  # type: ignore[arg-type]
    if len(levels) != channels:
        raise InputError(
            f"There are {channels} channels but {len(levels)} levels of noise. "
            "Give one level for all, or one for each."
        )
    return tuple(level if isinstance(level, Noise) else Noise(float(level)) for level in levels)


def refuse_filter_on_srgb(ir_cut: float | None) -> None:
    """Refuse an infrared filter where there is no camera to put it on."""
    if ir_cut is not None:
        raise InputError(
            "ir_cut applies to a camera's sensitivities, and sRGB has none. "
            "Give camera, or no ir_cut."
        )
