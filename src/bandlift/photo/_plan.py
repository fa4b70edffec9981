"""A recovery with everything global settled, so that any strip can be done alone."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bandlift._aliases import Bytes, Floats, Progress, no_progress
from bandlift._caveats import caveat, gathering
from bandlift._strips import STRIP_VALUES, row_spans
from bandlift._version import __version__
from bandlift.calibration._assumptions import Allowances, Guess, allowances_for, assume
from bandlift.calibration._capture import Capture, Setup, with_own_profiles
from bandlift.calibration._measurement import Measurement, check_channels, measure_with_white
from bandlift.calibration._sampling import (
    SAMPLED_PIXELS,
    estimate_noise,
    exposure_white,
    sample_rows,
)
from bandlift.cube import Cube, Flag
from bandlift.errors import InputError
from bandlift.formats._photos import Photo
from bandlift.formats._sensors import find_camera
from bandlift.formats.containers import TIFF
from bandlift.models._base import Conditions, Estimator, Model, remembered
from bandlift.photo._options import Options
from bandlift.sensors._illuminant import Illuminant, filtered, standard_illuminant
from bandlift.sensors._matrix import illuminant_in_bands, illuminant_record
from bandlift.sensors._sensor import Noise, Sensor

if TYPE_CHECKING:
    from bandlift.calibration._learning import Learned
    from bandlift.calibration._pairs import Pairs

_IN_MEMORY_VALUES = 2**25  # in a strip of a cube that is kept; larger ones need fresh memory each
_WHITE_MARGIN = 1.05  # a reference's own pixels scatter about this far above 1
_BRIGHTEST_SURFACE = 4.0  # times white; only lamps and highlights are brighter


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Recovers any rows of one photo, with the same result however they are cut.

    Attributes:
        measurement: The photo and its sensor.
        model: Which spectra are likely.
        conditions: How the photo was measured, in the model's units.
        allowances: What guesses about it add to the error bars.
        units: What the photo is divided by, to meet the model's scale.
        radiance_gains: What each band is multiplied by to give radiance, or None.
        std: Whether to give error bars.
        metadata: For every cube.
        learned: What known spectra add to the model, if there are any.
    """

    measurement: Measurement
    model: Model
    conditions: Conditions
    allowances: Allowances
    units: float
    radiance_gains: Floats | None
    std: bool
    metadata: dict[str, Any]
    learned: "Learned | None" = None

    @cached_property
    def estimator(self) -> Estimator:
        """The model, prepared for this photo. Each process makes its own."""
        if self.measurement.setup.pattern is None:
            estimator = self.model.estimator(self.conditions)
        else:
            from bandlift.mosaic._interpolation import mosaic_estimator

            estimator = mosaic_estimator(self.model, self.conditions, has_std=self.std)
        first = None
        if channels := self.measurement.first_channels:
            first = self.model.estimator(_of_first_channels(self.conditions, channels))
        white = self.conditions.white
        estimator = _PhotoEstimator(estimator, first, self.measurement, self.allowances, white)
        return estimator if self.learned is None else self.learned.correcting(estimator)

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @property
    def wavelengths(self) -> Floats:
        """The cube's bands: the model's, a coarse cube's or a profile's."""
        return (self.learned or self.model).wavelengths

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
        for span in self._spans(start, stop, _IN_MEMORY_VALUES):
            part = slice(span.start - start, span.stop - start)
            self._fill(span, data[part], None if std is None else std[part], flags[part])
            progress(part.stop, stop - start)
        return Cube(data, self.wavelengths, std, flags, self.metadata)

    def strips(self, start: int, stop: int, progress: Progress = no_progress) -> Iterator[Cube]:
        """Yield rows [start, stop) from the top, a few megabytes at a time."""
        for span in self._spans(start, stop, STRIP_VALUES):
            strip = self.rows(span.start, span.stop)
            progress(span.stop - start, stop - start)
            yield strip

    def _spans(self, start: int, stop: int, values: int) -> list[slice]:
        row_values = self.shape[1] * self.shape[2]
        # A halo is computed twice, so a strip should be several times as high.
        values = max(values, 4 * self.estimator.halo * row_values)
        return row_spans(range(start, stop), row_values, values=values)

    def _blank(self, rows: int) -> tuple[Floats, Floats | None, Bytes]:
        shape = (rows, *self.shape[1:])
        std = np.empty(shape, np.float32) if self.std else None
        return np.empty(shape, np.float32), std, np.zeros(shape[:2], np.uint8)

    def _fill(self, span: slice, data: Floats, std: Floats | None, flags: Bytes) -> None:
        first = max(span.start - self.estimator.halo, 0)
        last = min(span.stop + self.estimator.halo, self.shape[0])
        wanted = slice(span.start - first, span.stop - first)
        pixels, marks = self.measurement.photo.read(slice(first, last))
        scaled = pixels if self.units == 1 else pixels / np.float32(self.units)
        layers = (data, std, flags) if slice(first, last) == span else self._blank(last - first)
        if marks is not None:
            layers[2][:] = marks
        self.estimator.estimate(scaled, *layers, first)
        for kept, whole in zip((data, std, flags), layers, strict=True):
            if kept is not None and whole is not None and kept is not whole:
                kept[:] = whole[wanted]

        if self.measurement.absolute:
            brightness = np.einsum("yxc->yx", pixels[wanted]) / pixels.shape[2]
            is_brighter = (brightness > _WHITE_MARGIN) & (brightness < np.inf)
            flags[is_brighter] |= np.uint8(Flag.BRIGHTER_THAN_WHITE)
        if self.units != 1 or self.radiance_gains is not None:
            gains = self.units * (1 if self.radiance_gains is None else self.radiance_gains)
            for layer in (data, std):
                if layer is not None:
                    layer *= np.asarray(gains, np.float32)


def open_plan(captures: Sequence[Capture], options: Options) -> Plan:
    """Open the captures of one scene, and settle their sensor, white, noise and exposure."""
    with gathering() as caveats:
        plan = plan_of(measure_captures(captures, options), options)
        if plan.measurement.known:
            plan = _with_known_spectra(plan)
    plan.metadata["caveats"] = list(dict.fromkeys([*options.caveats, *caveats]))
    return plan


def measure(setup: Setup, model: Model, *, has_evidence: bool = False) -> Measurement:
    """Open a photo and white-balance it. What a plain JPEG does not need is imported late.

    With `has_evidence`, known spectra will follow, and they can tell an unknown camera's channels.
    """
    photo = setup.open(setup.photo)
    if setup.profile is not None:
        from bandlift.calibration._profiling import measure_with_profile

        return measure_with_profile(photo, setup.profile, setup, model)
    if has_evidence and setup.camera is None and not setup.chart and photo.shape[2] != 3:
        flat = Sensor(np.ones((photo.shape[2], len(model.wavelengths))), model.wavelengths)
        found = measure_with_white(photo, replace(setup, camera=flat.balanced()), model, {})
        return replace(found, assumptions=found.assumptions | assume(Guess.STAND_IN))

    is_given, setup = setup.camera is not None, with_found_camera(photo, setup)
    notes: dict[str, Any] = {"illuminant_from": "given" if setup.illuminant else "default"}
    if setup.camera is not None:
        notes["camera_from"] = "given" if is_given else "the file's EXIF"
    elif not setup.chart:  # a chart can tell the sensitivities
        check_channels(photo.name, photo.shape[2], None)
    lamp = setup.illuminant or standard_illuminant("D65")
    if setup.filter is not None:
        # To the sensor, a filter on the lens is the same as a filter on the light.
        notes["filter"] = setup.filter.name
        setup = replace(setup, illuminant=filtered(lamp, setup.filter))
    if setup.chart:
        from bandlift.calibration._profiling import measure_with_chart

        found = measure_with_chart(photo, setup, model, notes)
    else:
        found = measure_with_white(photo, setup, model, notes)
    return found if setup.filter is None else replace(found, illuminant=lamp)


def with_found_camera(photo: Photo, setup: Setup) -> Setup:
    """Return a setup with the camera that a raw file names, and refuse one of other channels."""
    camera = setup.camera
    if camera is None and photo.space == "raw" and photo.camera_name:
        camera = find_camera(photo.camera_name)
    if camera is not None:
        check_channels(photo.name, photo.shape[2], camera)
    return replace(setup, camera=camera)


def measure_captures(captures: Sequence[Capture], options: Options) -> Measurement:
    """Open the captures of one scene, combine them, and calibrate them by any known spectra."""
    setups = with_own_profiles([options.setup_of(capture) for capture in captures])
    can_fit = options.evidence is not None and len(captures) == 1
    each = [measure(setup, options.model, has_evidence=can_fit) for setup in setups]
    if len(each) > 1 and any(measurement.profile for measurement in each):
        from bandlift.calibration._profiling import useful_captures

        each = useful_captures(each, options.model)
    measurement = each[0]
    if len(each) > 1:
        from bandlift.calibration._combining import combine

        measurement = combine(each, options.model)
    if options.evidence is not None:
        measurement = options.evidence.calibrated(measurement, options.model)
    return measurement


def plan_of(measurement: Measurement, options: Options) -> Plan:
    """Settle a measurement's noise and exposure, and give a caveat for each guess that is left."""
    model, photo, sensor = options.model, measurement.photo, measurement.sensor
    sample = sample_rows(photo)
    white = measurement.units or 1.0
    if not measurement.absolute and measurement.units is None:
        white = exposure_white(sample[..., : measurement.first_channels])
    if sensor.channels > 3 and not measurement.noise_is_given:
        sensor = sensor.with_noise_of_at_least(Noise(estimate_noise(sample, sensor)))
    units = measurement.units or _units(model, white)
    if units == 1 and options.evidence is None and options.quantity == "reflectance":
        _refuse_float_counts(measurement, sample)
    pixels = sample.reshape(-1, sensor.channels)
    pixels = pixels[:: max(1, len(pixels) // SAMPLED_PIXELS)]
    # A model may prepare for the colours of its sample, and it will be asked for the pairs' too.
    pixels = np.vstack(
        [pixels, *(np.float32(units) * pairs.readings for pairs in measurement.known)],
        dtype=np.float32,
    )
    conditions = Conditions(
        sensor.with_noise([noise.scaled(1 / units) for noise in sensor.noise]),
        white=white / units,
        # Three channels amplify noise little, so by default every colour stays the photo's own.
        denoise=measurement.noise_is_given or sensor.channels > 3,
        shape=photo.shape[:2],
        sample=pixels[np.isfinite(pixels).all(axis=1)] / np.float32(units),
        noise_is_cautious=measurement.first_channels is not None,
    )
    allowances = allowances_for(measurement.assumptions, sensor.wavelengths, sample, white)
    metadata = {
        **common_metadata(options, absolute=measurement.absolute),
        "camera": measurement.camera_name,
        **illuminant_record(measurement.illuminant),
        **measurement.notes,
        "source": Path(photo.name).name,
        "noise": vars(sensor.mean_noise).copy(),
        "white": white,
        "std_allows_for": [guess.value for guess in allowances.causes],
        "matrix": sensor.matrix.tolist(),
    }
    if Path(photo.name).suffix.lower() in TIFF.suffixes:  # the cube has the photo's pixels
        from bandlift.formats.cubes._images import read_georeference

        metadata |= read_georeference(Path(photo.name))
    if shading := model.infer_shading(conditions):
        conditions, metadata["shading"] = replace(conditions, shading=shading), shading._asdict()
    gains = None
    if options.quantity != model.quantity:
        bands = measurement.known[0].wavelengths if measurement.known else model.wavelengths
        gains = _radiance_gains(measurement.illuminant, bands)
    return Plan(
        measurement=measurement,
        model=model,
        conditions=conditions,
        allowances=allowances,
        units=units,
        radiance_gains=gains,
        std=options.std,
        metadata=metadata,
    )


def _refuse_float_counts(measurement: Measurement, sample: Floats) -> None:
    """Refuse a file of floats whose white is far above 1, if nothing says where it is.

    Such values may be linear or encoded, so no scale can be assumed. A file of high dynamic range
    passes, as only a small part of it is that bright.
    """
    setup, photo = measurement.setup, measurement.photo
    is_float_file = photo.noise is None and isinstance(setup.photo, str | os.PathLike)
    has_scale = measurement.absolute or setup.profile or setup.white_level is not None
    if is_float_file and not has_scale:
        level = exposure_white(sample[..., : measurement.first_channels], quantile=0.9)
        if level > _BRIGHTEST_SURFACE:
            raise InputError(
                f"{photo.name} holds floats, in which white is 1, but a tenth of them are over "
                f"{level:,.0f}. Give the value of white, such as 255 or 65535, as white_level "
                '(--white-level), and for a developed photo also encoding="srgb" (--encoding srgb).'
            )


def _radiance_gains(illuminant: Illuminant, wavelengths: Floats) -> Floats:
    low, high = illuminant.wavelengths[[0, -1]]
    if wavelengths[0] < low or wavelengths[-1] > high:
        caveat(
            f"{illuminant.name} is known only from {low:g} to {high:g} nm, so the radiance beyond "
            "that takes its power as flat. Give a wider table (--illuminant)."
        )
    return illuminant_in_bands(illuminant, wavelengths)


def _with_known_spectra(plan: Plan) -> Plan:
    from bandlift.calibration._evidence import learn_from

    measurement, (pairs, *others) = plan.measurement, plan.measurement.known
    is_plain = measurement.setup.pattern is None and measurement.first_channels is None
    if pairs.places is None and not others and is_plain:  # a profile's pairs alone
        sensor, denoise = plan.conditions.sensor, plan.conditions.denoise
        sensor = sensor.with_noise([noise.rounded() for noise in sensor.noise])
        conditions = Conditions(sensor, denoise=denoise, sample=pairs.readings.astype(np.float32))
        learned = _taught(pairs, plan.model, conditions)
        return replace(plan, measurement=replace(measurement, known=()), learned=learned)
    estimator, noise = plan.estimator, plan.conditions.sensor.mean_noise
    learned, records, findings = learn_from(measurement, estimator, noise)
    remarks = (*measurement.remarks, *findings)
    measurement = replace(measurement, known=(), scan=None, remarks=remarks)
    metadata = plan.metadata | ({"known_spectra": records} if records else {})
    plan = replace(plan, measurement=measurement, metadata=metadata, learned=learned)
    vars(plan)["estimator"] = learned.correcting(estimator)  # so that it is not prepared twice
    return plan


@remembered
def _taught(pairs: "Pairs", model: Model, conditions: Conditions) -> "Learned":
    """Learn a profile's correction, which owes nothing to the photo but its level of noise."""
    from bandlift.calibration._learning import learn, model_on

    base = model_on(model.estimator(conditions), model.wavelengths, pairs)
    return learn(pairs, base, conditions.sensor.mean_noise)[0]


def common_metadata(options: Options, *, absolute: bool) -> dict[str, Any]:
    """Return the part of a cube's metadata that does not depend on the photo's pixels."""
    return {
        "quantity": options.quantity,
        "scale": "absolute" if absolute and options.quantity == "reflectance" else "relative",
        "method": options.model.method,
        "model_checksum": options.model.checksum,
        "version": __version__,
    }


def _units(model: Model, white: float) -> float:
    """Tell a photo in 0-1 from one in the units of the training data, such as counts."""
    return model.scale if abs(np.log(white / model.scale)) < abs(np.log(white)) else 1.0


def _of_first_channels(conditions: Conditions, count: int) -> Conditions:
    """Return the conditions of the first capture in a stack."""
    sensor, sample = conditions.sensor, conditions.sample
    return replace(
        conditions,
        sensor=Sensor(sensor.matrix[:count], sensor.wavelengths, sensor.noise[:count]),
        denoise=count > 3,
        sample=None if sample is None else sample[:, :count],
    )


@dataclass(frozen=True)
class _PhotoEstimator:
    """The model's estimator, with the error bars and the fallback that a whole photo needs.

    Attributes:
        whole: The estimator for all the channels.
        first: With several captures, that for the first one's. It serves the pixels that arrive
            as `Flag.UNMATCHED`.
        measurement: As in `Plan`.
        allowances: As in `Plan`.
        white: The level of white in the pixels.
    """

    whole: Estimator
    first: Estimator | None
    measurement: Measurement
    allowances: Allowances
    white: float

    @property
    def halo(self) -> int:
        """The rows of context that a strip needs above and below."""
        return max(self.whole.halo, (self.first or self.whole).halo)

    def estimate(
        self, pixels: Floats, data: Floats, std: Floats | None, flags: Bytes, top: int = 0
    ) -> None:
        """Do as `Estimator.estimate` says."""
        given = flags.copy()
        self.whole.estimate(pixels, data, std, flags, top)
        if std is not None and self.measurement.std_factor != 1:
            std *= np.float32(self.measurement.std_factor)
        if self.first and len(lone := np.flatnonzero(given & np.uint8(Flag.UNMATCHED) > 0)):
            own = pixels[..., : self.measurement.first_channels]
            where = np.divmod(lone, flags.shape[1])
            # A method that looks at neighbours needs the whole strip, and any other these pixels.
            own, found = (own, where) if self.first.halo else (own[where][None], (0, slice(None)))
            spectra, errors = np.empty((2, *own.shape[:2], data.shape[2]), np.float32)
            bits = np.zeros(own.shape[:2], np.uint8)
            self.first.estimate(own.copy(), spectra, None if std is None else errors, bits, top)
            data[where], flags[where] = spectra[found], given[where] | bits[found]
            if std is not None:
                std[where] = errors[found]
        if std is not None and self.allowances.causes:
            self.allowances.widen(pixels, data, std, self.white)
