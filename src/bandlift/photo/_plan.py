"""A recovery with everything global settled, so that any strip can be done alone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Bytes, Floats, Progress, no_progress
from bandlift._version import __version__
from bandlift.calibration import _noise_estimate as survey
from bandlift.cube import Cube, Flag
from bandlift.errors import InputError
from bandlift.formats._illuminants import load_illuminant
from bandlift.models._base import Conditions, Estimator, Model
from bandlift.models._storage import load_model
from bandlift.photo._forward import sensor_matrix
from bandlift.photo._measurement import Measurement, measure
from bandlift.photo._options import PhotoOptions, PhotoSource
from bandlift.sensors._illuminant_record import illuminant_record
from bandlift.sensors._matrix import illuminant_in_bands
from bandlift.sensors._noise import Noise
from bandlift.sensors._sensor import Sensor

_STRIP_VALUES = 2**22
_IN_MEMORY_VALUES = 2**26  # nothing is saved by small strips when the whole cube is kept
_WHITE_MARGIN = 1.05


@dataclass(frozen=True)
class Plan:
    """Recovers any rows of one photo, with the same result however they are cut.

    Attributes:
        measurement: The photo and its sensor.
        estimator: The model, prepared for that sensor.
        wavelengths: The model's bands.
        units: What the photo is divided by, to meet the model's scale.
        lamp: What each band is multiplied by to give radiance, or None.
        std: Whether to give error bars.
        metadata: For every cube.
    """

    measurement: Measurement
    estimator: Estimator
    wavelengths: Floats
    units: float
    lamp: Floats | None
    std: bool
    metadata: dict[str, Any]

    @property
    def shape(self) -> tuple[int, int, int]:
        """The whole cube's (rows, columns, bands)."""
        return (*self.measurement.photo.shape[:2], len(self.wavelengths))

    def describe(self) -> str:
        """Return what the cube is and what it assumes, as a phrase for the user."""
        return "an estimate of {scale} {quantity}, assuming {camera} under {illuminant}.".format(
            **self.metadata
        )

    def rows(self, start: int, stop: int, progress: Progress = no_progress) -> Cube:
        """Return rows [start, stop) of the cube."""
        stop = min(stop, self.shape[0])
        data, std, flags = self._blank(stop - start)
        for top, bottom in self._spans(start, stop, _IN_MEMORY_VALUES):
            part = slice(top - start, bottom - start)
            self._fill(top, bottom, data[part], None if std is None else std[part], flags[part])
            progress(bottom - start, stop - start)
        return Cube(data, self.wavelengths, std, flags, self.metadata)

    def strips(
        self, start: int = 0, stop: int | None = None, progress: Progress = no_progress
    ) -> Iterator[Cube]:
        """Yield rows [start, stop) from the top, a few megabytes at a time."""
        stop = self.shape[0] if stop is None else stop
        for top, bottom in self._spans(start, stop, _STRIP_VALUES):
            strip = self.rows(top, bottom)
            progress(bottom - start, stop - start)
            yield strip

    def _spans(self, start: int, stop: int, values: int) -> list[tuple[int, int]]:
        height = max(1, 4 * self.estimator.halo, values // (self.shape[1] * self.shape[2]))
        return [(top, min(top + height, stop)) for top in range(start, stop, height)]

    def _blank(self, rows: int) -> tuple[Floats, Floats | None, Bytes]:
        shape = (rows, *self.shape[1:])
        std = np.empty(shape, np.float32) if self.std else None
        return np.empty(shape, np.float32), std, np.zeros(shape[:2], np.uint8)

    def _fill(self, top: int, bottom: int, data: Floats, std: Floats | None, flags: Bytes) -> None:
        first = max(top - self.estimator.halo, 0)
        last = min(bottom + self.estimator.halo, self.shape[0])
        wanted = slice(top - first, bottom - first)
        pixels, clipped = self.measurement.photo.read(slice(first, last))
        scaled = pixels if self.units == 1 else pixels / np.float32(self.units)
        if (first, last) == (top, bottom):
            self.estimator.estimate(scaled, data, std, flags)
        else:
            padded = self._blank(last - first)
            self.estimator.estimate(scaled, *padded)
            for kept, whole in zip((data, std, flags), padded, strict=True):
                if kept is not None and whole is not None:
                    kept[:] = whole[wanted]

        if clipped is not None:
            flags |= clipped[wanted]
        if self.measurement.absolute:
            brightness = np.einsum("yxc->yx", pixels[wanted]) / pixels.shape[2]
            is_brighter = (brightness > _WHITE_MARGIN) & (brightness < np.inf)
            flags[is_brighter] |= np.uint8(Flag.BRIGHTER_THAN_WHITE)
        if std is not None and self.measurement.camera_error:
            np.sqrt(std**2 + (np.float32(self.measurement.camera_error) * data) ** 2, out=std)
        if self.units != 1 or self.lamp is not None:
            gains = np.asarray(self.units * (1 if self.lamp is None else self.lamp), np.float32)
            for layer in (data, std):
                if layer is not None:
                    layer *= gains


def plan_recovery(source: PhotoSource, options: PhotoOptions) -> Plan:
    """Open a photo and settle its sensor, white, noise and exposure."""
    model = load_model(options.model)
    if model.quantity == "radiance":
        measurement = _measure_radiance(source, options)
    else:
        measurement = measure(source, options)
    photo, camera, illuminant = measurement.photo, measurement.camera, measurement.illuminant
    matrix = sensor_matrix(camera, illuminant, model.wavelengths, options.ir_cut)

    sample = survey.sample_rows(photo)
    white = 1.0 if measurement.absolute else survey.exposure_white(sample)
    noise = _given_noise(options.noise) or photo.noise or Noise()
    if options.noise is None and len(matrix) > 3:
        floor = survey.estimate_noise(sample, matrix, model.wavelengths)
        noise = Noise(max(floor, noise.floor), noise.shot)
    units = _units(model, white)
    # Three channels amplify noise little, so by default every colour stays the photo's own.
    denoise = options.noise is not None or len(matrix) > 3
    quantity = options.quantity or model.quantity
    metadata = {
        "quantity": quantity,
        "scale": "absolute" if measurement.absolute and quantity == "reflectance" else "relative",
        "camera": "sRGB" if camera is None else camera.name,
        **illuminant_record(illuminant),
        **measurement.notes,
        "method": model.method,
        "model_checksum": model.checksum,
        "version": __version__,
        "source": Path(photo.name).name,
        "noise": {"floor": noise.floor, "shot": noise.shot},
        "white": white,
        "matrix": matrix.tolist(),
    }
    return Plan(
        measurement,
        model.estimator(
            Conditions(
                Sensor(matrix, model.wavelengths, noise.scaled(1 / units)), white / units, denoise
            )
        ),
        model.wavelengths,
        units,
        illuminant_in_bands(illuminant, model.wavelengths) if quantity != model.quantity else None,
        options.std,
        metadata,
    )


def _given_noise(noise: float | Noise | None) -> Noise | None:
    return noise if noise is None or isinstance(noise, Noise) else Noise(float(noise))


def _units(model: Model, white: float) -> float:
    """Tell a photo in 0-1 from one in the units of the training data, such as counts."""
    return model.scale if abs(np.log(white / model.scale)) < abs(np.log(white)) else 1.0


def _measure_radiance(source: PhotoSource, options: PhotoOptions) -> Measurement:
    """The lamp is part of what is recovered, so a raw file is balanced for the flat lamp E."""
    if options.profile is not None:
        raise InputError(
            "A profile calibrates reflectance, but this model was trained on radiance. "
            "Leave out the profile, or use a model of reflectance."
        )
    lamp = options.illuminant
    if options.quantity == "reflectance" or (
        lamp is not None and load_illuminant(lamp).name != "E"
    ):
        raise InputError(
            "This model was trained on radiance, so it returns radiance and takes no lamp. "
            "Leave out illuminant and quantity, or use a model of reflectance."
        )
    measurement = measure(source, replace(options, illuminant="E"))
    return replace(measurement, notes=measurement.notes | {"illuminant_from": "model"})
