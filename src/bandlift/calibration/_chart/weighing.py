"""Giving each channel and each capture the weight that the chart's left-out patches show."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bandlift._caveats import caveat
from bandlift.calibration._assumptions import Guess, assume
from bandlift.calibration._chart.reach import ChartSpectra, share_elsewhere
from bandlift.calibration._chart.validation import noisy_sensor, scored, stacked_known
from bandlift.calibration._charts import COLOURS_ONLY, FEWEST_PATCHES
from bandlift.calibration._measurement import Measurement
from bandlift.calibration._profile import Profile
from bandlift.models._base import Model
from bandlift.sensors._noise import Noise

_LEAST_GAIN = 0.03  # of the error; a capture that removes less is not worth its alignment


def with_profile(measurement: Measurement, profile: Profile) -> Measurement:
    """Return a calibrated measurement with its profile's known spectra, errors and noise."""
    measurement = replace(
        measurement,
        profile=profile,
        known=_known(measurement, [profile]),
        assumptions=measurement.assumptions | assume(Guess.CAMERA, error=profile.camera_error),
        notes=measurement.notes | {"chart": profile.record()},
        remarks=(profile.describe_errors(),),
    )
    if profile.is_colorimetric:
        measurement = replace(measurement, assumptions=measurement.assumptions | COLOURS_ONLY)
    # Three channels amplify a misfit little, so their colours stay the photo's own.
    return _with_misfit_as_noise(measurement) if measurement.sensor.channels > 3 else measurement


def useful_captures(measurements: Sequence[Measurement], model: Model) -> list[Measurement]:
    """Return the captures that lower the error on left-out patches, ready to be stacked.

    The first is always kept, and holds the known spectra and the errors of them all. Captures that
    do not all have readings of one chart come back as they are.
    """
    profiles = [each.profile for each in measurements if each.profile and each.profile.known]
    if len(profiles) < len(measurements) or stacked_known(profiles) is None:
        return list(measurements)
    # With a smaller share of the correction, the first alone would lose even to a copy of itself.
    share = share_elsewhere(sum(each.sensor.channels for each in measurements))
    kept, best = [0], scored(profiles[:1], model, share)
    alone = best.mean_errors()
    for index, profile in enumerate(profiles[1:], 1):
        tried = scored([*(profiles[each] for each in kept), profile], model, share)
        names = {error.patch for error in tried.errors}
        before, after = (_rmse(each, names) for each in (best, tried))
        if after < (1 - _LEAST_GAIN) * before:
            kept, best = [*kept, index], tried
        else:
            caveat(
                f"Capture {index + 1} ({profile.source}) gains nothing, so it is not used: the "
                f"RMSE on patches left out is {after:.3f} with it and {before:.3f} without. It "
                "needs a more different illuminant, or a larger chart with measured spectra."
            )
    if len(kept) == 1:
        return [measurements[0]]
    stack = [measurements[index] for index in kept]
    stack = [each if each.sensor.channels > 3 else _with_misfit_as_noise(each) for each in stack]
    first = replace(
        stack[0],
        known=_known(stack[0], [profiles[index] for index in kept]),
        notes=stack[0].notes | {"chart": best.record() | {"first_capture_alone": alone}},
        remarks=(f"{best.describe_errors()} The first capture alone: RMSE {alone['rmse']:.3f}.",),
    )
    return [first, *(replace(each, known=(), remarks=()) for each in stack[1:])]


def with_stacked_readings(stack: Measurement) -> Measurement:
    """Read a chart's patches again in stacked captures, as stacking adjusts each pixel.

    Patches that are neither in the picture nor known for every channel are dropped.
    """
    charts = (
        each.as_read_in(stack.photo) for each in stack.known if isinstance(each, ChartSpectra)
    )
    whole = (each for each in charts if each.readings.shape[1] == stack.sensor.channels)
    return replace(stack, known=tuple(each for each in whole if len(each.names) >= FEWEST_PATCHES))


def _known(first: Measurement, profiles: Sequence[Profile]) -> tuple[ChartSpectra, ...]:
    known = stacked_known(profiles)
    if known is None or profiles[0].is_colorimetric:
        return ()
    share, is_here = (
        share_elsewhere(known.readings.shape[1]),
        bool(first.setup.chart),
    )
    # To correct only a ColorChecker's own patches would flatter whoever checks the result on them.
    if not share and not (is_here and profiles[0].reference):
        return ()
    corners, centres = (profiles[0].corners, known.places) if is_here else ((), None)
    placeless = vars(replace(known, places=None))
    return (ChartSpectra(**placeless, corners=corners, centres=centres, share=share),)


def _rmse(profile: Profile, names: set[str]) -> float:
    return float(np.sqrt(np.mean([each.rmse**2 for each in profile.errors if each.patch in names])))


def _with_misfit_as_noise(measurement: Measurement) -> Measurement:
    """Add the misfit to each channel's noise. `std` then holds it, as the camera's error."""
    profile, sensor = measurement.profile, measurement.sensor
    if profile is None or profile.misfits is None:
        return measurement
    noise = [
        Noise(float(np.hypot(own.floor, misfit.floor)), own.shot + misfit.shot)
        for own, misfit in zip(
            sensor.noise, noisy_sensor(profile, sensor.wavelengths).noise, strict=True
        )
    ]
    assumptions = measurement.assumptions.without(Guess.CAMERA)
    return replace(measurement, sensor=sensor.with_noise(noise), assumptions=assumptions)
