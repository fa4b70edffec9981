"""The first job of known spectra: to calibrate a photo's levels and, if need be, its sensor."""

from dataclasses import replace

import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift._caveats import caveat
from bandlift._levels import upper_level
from bandlift._wavelengths import describe_grid, fill_gaps
from bandlift.calibration._assumptions import Guess
from bandlift.calibration._known.levelling import Levelling, fit_levels
from bandlift.calibration._known.sensitivities import fit_sensitivities
from bandlift.calibration._known.spectra import KnownSpectra, on_grid
from bandlift.calibration._measurement import Measurement
from bandlift.calibration._sampling import exposure_white, sample_rows
from bandlift.errors import InputError
from bandlift.sensors._sensor import Sensor

SAMPLES_TO_FIT = 24
"""From this many known spectra, the spectral sensitivities are fitted too."""

_GOOD_MISS = 0.01  # a named camera that misses the colours by less than this is kept
_BETTER = 0.5  # to replace a named camera's, a fit must miss by less than this share of its miss
_NEGLIGIBLE = 5e-4  # so that rounding errors decide nothing
_SAMPLES_FOR_WHITE = 3  # from which the white balance is no longer a guess
_LEAST_SEEN, _COVERED = 0.5, 0.85  # shares of a channel's response within the measured range


def fit_photo(
    measurement: Measurement, known: KnownSpectra, name: str, *, is_pinned: bool
) -> tuple[Levelling, Floats | None]:
    """Return the photo's levels, and a new T if that explains the samples better.

    Args:
        measurement: The photo and its sensor so far.
        known: With their places.
        name: What messages call those.
        is_pinned: Whether a reference has already set the photo's white.
    """
    sensor, white, pixels = measurement.sensor, white_of(measurement), known.pixels
    spectra, is_covered = on_sensor(known, sensor, name)
    doubt = np.zeros(len(spectra)) if known.doubt is None else known.doubt
    options = {"has_tone": Guess.TONE in measurement.assumptions, "is_pinned": is_pinned}

    def levelling(predicted: Floats) -> Levelling:
        return fit_levels(pixels, predicted, doubt, white, measurement.photo.shape[:2], **options)

    # A channel that looks beyond the measured range is taken to agree as well as the others do.
    predicted = spectra @ sensor.matrix.T
    wanted, found = (values[:, is_covered].sum(axis=1) for values in (predicted, known.readings))
    ratios = (wanted / np.maximum(found, 1e-6 * white))[:, None]
    nominal = fit = levelling(np.where(is_covered, predicted, ratios * known.readings))
    has_none = lacks_camera(measurement)
    is_good = _is_named(measurement) and nominal.miss < _GOOD_MISS
    is_settled = is_good or not (has_none or is_covered.all())
    if is_settled or len(spectra) < SAMPLES_TO_FIT:
        return nominal, None

    readings = known.readings
    for _ in range(2):
        if fit is not nominal or not has_none:
            readings = pixels.means(fit.levels.of_pixels(pixels).readings)
        level = readings.mean(axis=1).clip(0) + 0.1 * upper_level(readings)
        weights = 1 / (level * np.hypot(1, fit.lightness / (3 * fit.spreads[0])))
        matrix = fit_sensitivities(readings, spectra, sensor.wavelengths, weights)
        if not np.all(matrix.sum(axis=1) > 0):
            return nominal, None
        matrix /= matrix.sum(axis=1, keepdims=True)
        fit = levelling(spectra @ matrix.T)
    # A fit explains its own samples too well, by about the share of unknowns among them.
    miss = fit.miss * (1 + SAMPLES_TO_FIT / 2 / len(spectra))
    is_better = miss + _NEGLIGIBLE < (_BETTER if _is_named(measurement) else 1) * nominal.miss
    return (fit, matrix) if is_better or has_none else (nominal, None)


def with_fit(
    measurement: Measurement, known: KnownSpectra, name: str, fit: Levelling, matrix: Floats | None
) -> Measurement:
    """Return the measurement with what `fit_photo` found, and with samples that it has levelled."""
    if matrix is not None:
        if _is_named(measurement):
            caveat(
                f"{measurement.camera_name} under {measurement.illuminant.name} does not explain "
                f"{name}, so the sensitivities were fitted. Check the camera and the illuminant."
            )
        measurement = replace(
            measurement,
            camera_name=f"the sensitivities that fit {name}",
            assumptions=measurement.assumptions.only(Guess.WHITE, Guess.TONE),
            known=(),  # a chart's patches were read through other sensitivities
            notes=measurement.notes | {"camera_from": known.kind},
        )
    sensor, gains, count = measurement.sensor, np.exp(fit.levels.channels), len(known.names)
    noise = [level.scaled(float(gain)) for level, gain in zip(sensor.noise, gains, strict=True)]
    needed = {Guess.WHITE: _SAMPLES_FOR_WHITE, Guess.TONE: SAMPLES_TO_FIT}
    return replace(
        measurement,
        photo=fit.levels.of_photo(measurement.photo),
        sensor=Sensor(sensor.matrix if matrix is None else matrix, sensor.wavelengths, noise),
        known=(*measurement.known, known),
        assumptions=measurement.assumptions.without(*(g for g in needed if count >= needed[g])),
        notes=measurement.notes | {"balance_from": known.kind},
    )


def on_sensor(known: KnownSpectra, sensor: Sensor, name: str) -> tuple[Floats, Mask]:
    """Return spectra on the sensor's bands, flat beyond their ends, and the channels covered."""
    spectra = on_grid(known.spectra, known.wavelengths, sensor.wavelengths, name)
    response = np.abs(sensor.matrix)
    seen = response @ np.isfinite(spectra).any(axis=0) / response.sum(axis=1)
    if seen.max() < _LEAST_SEEN:
        raise InputError(
            f"The camera sees too little of the wavelengths of {name} "
            f"({describe_grid(known.wavelengths)}) to compare the two. Check that they are in nm, "
            "or measure more of the range that the camera sees."
        )
    return fill_gaps(spectra), seen > min(_COVERED, 0.99 * seen.max())


def white_of(measurement: Measurement) -> float:
    """Return the level that stands for white in a photo."""
    return 1.0 if measurement.absolute else exposure_white(sample_rows(measurement.photo))


def lacks_camera(measurement: Measurement) -> bool:
    """Whether the sensor is only a stand-in, until one is fitted."""
    return Guess.STAND_IN in measurement.assumptions


def _is_named(measurement: Measurement) -> bool:
    is_estimated = Guess.CAMERA in measurement.assumptions or lacks_camera(measurement)
    return measurement.setup.camera is not None and not is_estimated
