"""Broad bands: LEDs, overlapping filters, or a colour camera under changing illuminants.

Each distinct channel is restored through time as if it were a narrow band at its mean wavelength.
Every frame then has all the channels, and its spectra are recovered as a photo's are.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bandlift._aliases import Array, Floats, PathLike
from bandlift._caveats import gathering
from bandlift._wavelengths import TOLERANCE
from bandlift.calibration._assumptions import merged
from bandlift.calibration._capture import Capture, Setup
from bandlift.cube import Cube, Flag
from bandlift.errors import InputError
from bandlift.models._base import Model
from bandlift.photo._options import resolve_options
from bandlift.photo._plan import measure, plan_of
from bandlift.sensors._camera import Camera, Mosaic
from bandlift.sensors._sensor import Sensor

_MOST_CHANNELS = 100
_SAME_CHANNEL = 1e-4  # the largest difference between two rows of T, each of which sums to 1
_SMOOTHNESS = 60  # nm over which a spectrum's errors are taken to be correlated


class BroadBands:
    """The distinct channels of a clip, which it collects as the first frames are read.

    Attributes:
        model: Which spectra are likely.
        rows: Each channel's row of T, by the wavelength that stands for the channel.
        is_complete: Whether a further channel is refused.
        mosaic: The pattern from which the channels were interpolated, if any.
    """

    def __init__(self, model: PathLike | Model | None, wavelengths: object) -> None:
        """Start a clip, given the keywords of `restore`."""
        if wavelengths is not None:
            raise InputError("Broad bands give the model's wavelengths. Leave out wavelengths=.")
        self.model, self.is_complete = resolve_options(model=model).model, False
        self.rows: dict[float, Floats] = {}
        self.mosaic: Mosaic | None = None

    @property
    def sensor(self) -> Sensor:
        """All the channels, in the order of their wavelengths."""
        return Sensor([self.rows[key] for key in sorted(self.rows)], self.model.wavelengths)

    def channels(self, frame: Cube | Capture, index: int) -> tuple[Cube, Array]:
        """Return a frame's linear channels as the bands of a cube, and the order that they took."""
        if isinstance(frame, Cube) and "capture" in frame.metadata:  # a raw mosaic frame
            known = {key: frame.metadata[key] for key in ("scale",) if key in frame.metadata}
            cube, order = self.channels(Capture(frame, **frame.metadata["capture"]), index)
            cube.metadata.update(known)
            return cube, order
        if isinstance(frame, Cube):
            camera = Camera(**frame.metadata["sensitivities"])
            capture = Capture(frame.data.astype(np.float32), camera=camera, illuminant="E")
        elif isinstance(frame, Capture):
            capture = frame
        else:
            raise InputError(f"Frame {index} is of type {type(frame).__name__}, not a Capture.")
        try:
            setup = Setup().of(capture)
            setup.check()
            with gathering() as caveats:
                found = measure(setup, self.model)
            pixels, flags = found.photo.read(slice(0, found.photo.shape[0]))
        except InputError as error:
            raise InputError(f"Frame {index}: {error}") from error
        self.mosaic = setup.pattern
        keys = np.array([self._wavelength_of(row, index) for row in found.sensor.matrix])
        if len(set(keys)) < len(keys):
            raise InputError(
                f"Frame {index} has two channels with the same spectral sensitivity. Average them."
            )
        std: Floats | None = np.sqrt(found.sensor.variance(pixels))
        metadata = {"caveats": caveats, "scale": "absolute" if found.absolute else "relative"}
        if isinstance(frame, Cube):
            std, flags, metadata = frame.std, frame.flags, frame.metadata
        known = {"assumptions": found.assumptions, "sensor_noise": found.sensor.mean_noise}
        cube = Cube(pixels, keys, std, flags, metadata | known)
        return cube, np.argsort(keys)

    def spectra(self, channels: Cube, sources: Iterable[Mapping[str, Any]], *, std: bool) -> Cube:
        """Return the spectra of a frame that has every channel, and each one's `std`.

        It takes on the assumptions in `sources`, the metadata of the frames that it came from.
        """
        assert channels.flags is not None
        sources = list(sources)
        if channels.std is None:  # a mosaic's, whose estimator allows for outlines
            sensor = self.sensor.with_noise(sources[len(sources) // 2]["sensor_noise"])
        else:
            noise = np.nanmedian(channels.std[::4, ::4], axis=(0, 1))
            sensor = self.sensor.with_noise(np.nan_to_num(noise).tolist())
        options = resolve_options(camera=sensor, model=self.model, std=std)
        found = measure(options.setup_of(Capture(channels.data)), self.model)
        assumed = merged(*(each["assumptions"] for each in sources))
        found = replace(found, assumptions=assumed, setup=replace(found.setup, mosaic=self.mosaic))
        cube = plan_of(found, options).rows(0, channels.shape[0])
        assert cube.flags is not None
        if cube.std is not None and channels.std is not None:
            # Recovery allowed for each channel's usual error. Outlines have more than that.
            excess = np.maximum(channels.std**2 - noise**2, 0)
            gains = np.square(_gain(sensor, noise, float(np.nanmean(channels.data))))
            np.sqrt(cube.std**2 + np.einsum("yxc,bc->yxb", excess, gains), out=cube.std)
        flags = channels.flags | (cube.flags & ~np.uint8(Flag.NO_DATA))
        kept = ("quantity", "model_checksum", "std_allows_for")
        metadata = {key: cube.metadata[key] for key in kept if key in cube.metadata}
        return Cube(cube.data, cube.wavelengths, cube.std, flags, metadata)

    def _wavelength_of(self, row: Floats, index: int) -> float:
        for wavelength, known in self.rows.items():
            if np.abs(known - row).max() < _SAME_CHANNEL:
                return wavelength
        if self.is_complete or len(self.rows) >= _MOST_CHANNELS:
            raise InputError(
                f"Frame {index} has a camera, filter or illuminant that no earlier frame had. Give "
                "each step of the cycle the same ones every time, and name a raw file's illuminant."
            )
        wavelength = float(np.average(self.model.wavelengths, weights=np.abs(row)))
        while any(abs(wavelength - other) < 2 * TOLERANCE for other in self.rows):
            wavelength += TOLERANCE  # a narrow and a wide filter may share their centre
        self.rows[wavelength] = row
        return wavelength


def _gain(sensor: Sensor, noise: Floats, level: float) -> Floats:
    """Return about how much each band moves with each channel, by Wiener estimation."""
    distances = np.subtract.outer(sensor.wavelengths, sensor.wavelengths)
    cross = sensor.matrix @ np.exp(-np.abs(distances) / _SMOOTHNESS) * (level / 2) ** 2
    covariance = cross @ sensor.matrix.T + np.diag(np.square(noise, dtype=np.float64))
    return np.asarray(np.linalg.lstsq(covariance, cross)[0].T, np.float32)
