"""From an open photo with a chart in it to a `Profile`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bandlift._aliases import Mask
from bandlift.calibration._capture import Setup
from bandlift.calibration._chart.fit import Fit, Readings
from bandlift.calibration._chart.light import chart_lighting, light_terms
from bandlift.calibration._chart.samples import read_samples
from bandlift.calibration._chart.sensor_choice import Fitter, best_fitter
from bandlift.calibration._chart.validation import left_out_misfits, patch_errors, scored
from bandlift.calibration._chart_finding import chart_at, find_chart, usable_patches
from bandlift.calibration._charts import FEWEST_PATCHES, Chart, possible_charts
from bandlift.calibration._known.evidence import Evidence
from bandlift.calibration._known.spectra import KnownSpectra
from bandlift.calibration._measurement import nominal_sensor
from bandlift.calibration._profile import PatchError, Profile
from bandlift.calibration._response import mean_value
from bandlift.calibration._white import Lighting
from bandlift.errors import InputError
from bandlift.formats._photos import Photo
from bandlift.models._base import Conditions, Model
from bandlift.sensors._camera import Camera
from bandlift.sensors._camera_prior import GRID, bundled_camera_prior
from bandlift.sensors._illuminant import Illuminant

_MOST_ODD = 1 / 10  # of the patches
_UNEVEN, _TOO_UNEVEN = np.log(1.2), np.log(3)


def chart_profile(
    photo: Photo, setup: Setup, lighting: Lighting | None, model: Model
) -> tuple[Profile, Lighting | None]:
    """Find and read the chart, fit whatever is not given, and score that on left-out patches.

    Returns:
        The profile, and the light over the chart if that is uneven.
    """
    assert not isinstance(setup.chart_reference, Evidence)
    charts = possible_charts(setup.chart_reference, setup.chart_layout, model.wavelengths)
    if isinstance(setup.chart, bool):
        patches = find_chart(photo, charts)
    else:
        patches = chart_at(photo, charts, setup.chart)
    chart = patches.chart
    usable, clipping = usable_patches(photo, patches)

    card_at = (lighting or Lighting(np.ones((1, 1, photo.shape[2])), 1)).at
    card, places = card_at(patches.centres), light_terms(chart, chart.cells)
    readings = Readings(chart, patches.values, card, _is_developed(photo, setup), places)
    fitter, fit = best_fitter(photo, setup, readings, usable, model.wavelengths)
    used, shadows = well_lit(photo, chart, fit, usable)
    fit = fitter(used) if fit.odd.any() else fit

    # The fit's white is relative to the card. The profile's must hold without it.
    at_chart = fit.response.linearised(card_at(patches.corners.mean(axis=0, keepdims=True)))[0]
    profile = _profile(photo, setup, readings, fitter, fit, used, model)
    profile = replace(
        profile,
        known=profile.known and replace(profile.known, places=patches.centres[used]),
        response=replace(fit.response, white=fit.response.white * at_chart),
        corners=tuple((x, y) for x, y in patches.corners.round(1).tolist()),
        warnings=(*clipping, *shadows),
    )
    shading = chart_lighting(patches, fit.shading, photo.shape) if fit.shading.any() else None
    return profile, shading


def samples_profile(photo: Photo, setup: Setup, evidence: Evidence, model: Model) -> Profile:
    """Fit and score a profile on spots or a coarse cube, in place of a chart."""
    chart, values = read_samples(photo, evidence, model.wavelengths)
    card, places = np.ones_like(values), np.empty((len(chart), 0))
    readings = Readings(chart, values, card, _is_developed(photo, setup), places)
    fitter, fit = best_fitter(photo, setup, readings, chart.measured, model.wavelengths)
    used, warnings = agreeing(photo, chart, fit)
    profile = _profile(photo, setup, readings, fitter, fitter(used), used, model)
    return replace(profile, warnings=tuple(warnings))


def well_lit(photo: Photo, chart: Chart, fit: Fit, used: Mask) -> tuple[Mask, list[str]]:
    """Return the used patches that are as bright as a fit expects, and a warning of any others."""
    odd = fit.odd
    spread = np.ptp(light_terms(chart, chart.cells) @ fit.shading)
    mend = "Light it evenly, or give a photo of a white card (--white-card)."
    if odd.sum() > _MOST_ODD * chart.measured.sum():
        raise InputError(
            f"The chart in {photo.name} is partly in shadow, in glare, covered or unlike its "
            f"reference: these patches are too dark or too bright: {chart.listed(odd)}. {mend}"
        )
    uneven = f"one part has {np.expm1(spread):.0%} more light than another"
    if spread > _TOO_UNEVEN:
        raise InputError(f"The chart in {photo.name} is partly in shadow: {uneven}. {mend}")
    warnings = []
    if spread > _UNEVEN:
        warnings.append(
            f"The chart is unevenly lit: {uneven}. That is evened out on and beside the chart, "
            f"but not further off or in other photos. {mend}"
        )
    if odd.any():
        warnings.append(f"Left out of the chart's fit as in shadow or glare: {chart.listed(odd)}.")
    return used & ~odd, warnings


def agreeing(photo: Photo, samples: Chart, fit: Fit) -> tuple[Mask, list[str]]:
    """Do as `well_lit` does for spots or the cells of a coarse cube, which may well be shaded."""
    if fit.odd.mean() > 0.5 or np.sum(~fit.odd) < FEWEST_PATCHES:
        raise InputError(
            f"Too few of the known spectra agree with {photo.name} to calibrate it. These are too "
            f"dark or too bright: {samples.listed(fit.odd)}. Measure evenly lit places."
        )
    warning = f"Left out of the fit as too dark or too bright: {samples.listed(fit.odd)}."
    return ~fit.odd, [warning] if fit.odd.any() else []


def _is_developed(photo: Photo, setup: Setup) -> bool:
    is_encoded = setup.encoding == "srgb" or (setup.encoding is None and photo.noise is not None)
    return photo.space == "srgb" and is_encoded


def _profile(
    photo: Photo,
    setup: Setup,
    readings: Readings,
    fitter: Fitter,
    fit: Fit,
    used: Mask,
    model: Model,
) -> Profile:
    chart, values = readings.chart, fit.response.corrected(fit.evened(readings))
    known = KnownSpectra("chart", chart.names, values, chart.reflectances, chart.wavelengths)
    white = chart.lightest(used)
    balanced = readings.values / readings.values[white] * np.median(chart.reflectances[white])
    uncalibrated = replace(known, readings=balanced).only(used)
    profile = Profile(
        source=Path(photo.name).name,
        space=photo.space,
        body=photo.camera_name,
        camera=fit.camera,
        illuminant=fit.illuminant,
        response=fit.response,
        brightness=mean_value(photo),
        reference=chart.source,
        is_colorimetric=chart.is_colorimetric,
        known=known.only(used),
        misfits=left_out_misfits(fitter, readings, used, model.wavelengths),
        uncalibrated_errors=_uncalibrated(uncalibrated, photo, setup, fit.illuminant, model),
    )
    return scored([profile], model)


def _uncalibrated(
    known: KnownSpectra, photo: Photo, setup: Setup, illuminant: Illuminant, model: Model
) -> tuple[PatchError, ...]:
    """Return the patches' errors through the sensor that would be assumed without a chart."""
    if setup.camera is None and photo.shape[2] != 3:
        return ()
    if setup.camera is None and photo.space == "raw":
        setup = replace(setup, camera=Camera(GRID, bundled_camera_prior().mean))
    conditions = Conditions(nominal_sensor(setup, model.wavelengths), denoise=False)
    spectra, _ = model.recover_colours(known.readings, conditions)
    return patch_errors(spectra, known, model.wavelengths, illuminant)
