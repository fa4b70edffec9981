"""Choosing how to fit a chart: with a given camera, a likely one, or free sensitivities."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift._wavelengths import describe_grid
from bandlift.calibration._capture import Setup
from bandlift.calibration._chart import candidates
from bandlift.calibration._chart.fit import Fit, Readings, fit_chart
from bandlift.calibration._charts import Chart
from bandlift.calibration._known.sensitivities import fit_sensitivities
from bandlift.calibration._white import keeps_channel_gains
from bandlift.errors import InputError
from bandlift.formats._photos import Photo
from bandlift.sensors._camera import Camera
from bandlift.sensors._camera_prior import bundled_camera_prior
from bandlift.sensors._illuminant import Illuminant, standard_illuminant
from bandlift.sensors._matrix import (
    MOST_UNKNOWN,
    band_responses,
    check_coverage,
    illuminant_in_bands,
)

Fitter = Callable[[Mask], Fit]
"""Fits everything to the patches that a mask chooses."""

_FLAT = standard_illuminant("E")
_FREE_ROUNDS = 3
# Free sensitivities are fitted before the evidence is taken, so each channel pays for them here.
_FREE_PENALTY = 8.0


def best_fitter(
    photo: Photo, setup: Setup, readings: Readings, used: Mask, wavelengths: Floats
) -> tuple[Fitter, Fit]:
    """Return the way of fitting that explains the readings best, and its fit."""
    chart, illuminant, is_raw = readings.chart, setup.illuminant, photo.space == "raw"
    choices = candidates.common_illuminants() if illuminant is None else [(illuminant, 1.0)]
    name = f"{photo.camera_name or 'unknown camera'} (sensitivities from a chart)"
    families = []
    if isinstance(setup.camera, Camera):
        camera = _behind_filter(setup.camera, setup, chart, wavelengths)
        choices = [choice for choice in choices if _covers(camera, choice[0], wavelengths)]
        gains = is_raw and keeps_channel_gains(camera)
        families.append(candidates.known_camera(chart, camera, choices, gains=gains))
    elif setup.ir_cut is not None:
        raise InputError("ir_cut applies to given sensitivities. Give camera, or no ir_cut.")
    elif photo.shape[2] == 3 and not photo.is_grey:  # linear data may be sRGB or a camera's own
        if not is_raw:
            families.append(candidates.developed_colours(chart, choices))
        if photo.space != "srgb":
            prior = bundled_camera_prior()
            families.append(candidates.unknown_camera(chart, prior, name, choices, gains=is_raw))
    fitters: list[Fitter] = [partial(fit_chart, readings, family) for family in families]
    fits = [(fitter, fitter(used)) for fitter in fitters]
    may_be_free = not (chart.is_colorimetric and fits)
    if setup.camera is None and (photo.space != "srgb" or photo.is_grey) and may_be_free:
        # Only the product with the illuminant is measured, so the likeliest one so far serves.
        illuminant = _likeliest(fits)[1].illuminant if fits else illuminant or _FLAT
        free = partial(_free_fit, readings, illuminant, wavelengths, name)
        fits.append((free, free(used)))
    return _likeliest(fits)


def _likeliest(fits: list[tuple[Fitter, Fit]]) -> tuple[Fitter, Fit]:
    return max(fits, key=lambda pair: pair[1].evidence)


def _free_fit(
    readings: Readings, illuminant: Illuminant, wavelengths: Floats, name: str, used: Mask
) -> Fit:
    """Fit any smooth sensitivities, and the light and flare that go with them, in turn."""
    chart = readings.chart
    values: Floats = readings.values / readings.light
    radiance = chart.spectra(wavelengths)[used] * illuminant_in_bands(illuminant, wavelengths)
    weights: Floats = np.ones(len(chart))
    for _ in range(_FREE_ROUNDS):
        curves = fit_sensitivities(values[used], radiance, wavelengths, weights[used])
        camera = Camera(wavelengths, curves, name)
        family = candidates.known_camera(chart, camera, [(illuminant, 1.0)], gains=False)
        fit = fit_chart(readings, family, used)
        values = fit.response.corrected(fit.evened(readings))
        weights = 1 / (values.mean(axis=1).clip(0) + 0.1) / (1 + (fit.excess / 0.1) ** 2)
    return replace(fit, evidence=fit.evidence - _FREE_PENALTY * values.shape[1])


def _behind_filter(camera: Camera, setup: Setup, chart: Chart, wavelengths: Floats) -> Camera:
    """Return the camera behind its infrared filter, unless it sees more than the chart says."""
    illuminant = setup.illuminant or standard_illuminant("D65")
    check_coverage(camera, illuminant, wavelengths, setup.ir_cut)
    curves = band_responses(camera, _FLAT, camera.wavelengths, setup.ir_cut)
    first, last = chart.wavelengths[[0, -1]]
    beyond = (camera.wavelengths < first) | (camera.wavelengths > last)
    if np.max(curves @ beyond / curves.sum(axis=1)) > MOST_UNKNOWN:
        raise InputError(
            f"{camera.name} sees beyond {describe_grid(chart.wavelengths)}, where the chart's "
            "spectra are unknown. Give wider ones (--chart-reference), or a white reference "
            "(--white) and the illuminant instead."
        )
    return Camera(camera.wavelengths, curves, camera.name, camera.channels)


def _covers(camera: Camera, illuminant: Illuminant, wavelengths: Floats) -> bool:
    try:
        check_coverage(camera, illuminant, wavelengths)
    except InputError:
        return False
    return True
