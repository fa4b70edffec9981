"""Making a profile from a chart or from other pairs, scoring it, and applying it to a photo."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from bandlift._aliases import Floats, Mask
from bandlift._caveats import caveat
from bandlift._compiled import one_blas_thread
from bandlift._wavelengths import describe_grid, fill_gaps, is_within, on_grid
from bandlift.calibration._assumptions import Assumptions, Guess, assume
from bandlift.calibration._capture import Setup
from bandlift.calibration._chart_finding import (
    COVERED,
    chart_at,
    find_chart,
    left_out,
    shadow_warnings,
    usable_patches,
)
from bandlift.calibration._charts import FEWEST_PATCHES, possible_charts
from bandlift.calibration._fitting import (
    ANY_TINT,
    RAW_TINT,
    ResponseFit,
    bands_to_fit,
    common_illuminants,
    covered_channels,
    fit_sensor,
    is_surely_less,
    spectra_on,
    with_misfit_as_noise,
)
from bandlift.calibration._learning import learn, model_on, plain_regression
from bandlift.calibration._measurement import (
    Measurement,
    card_lighting,
    nominal_sensor,
    reference_white,
    settled,
)
from bandlift.calibration._pairs import CHART, Pairs, errors_against, units_of
from bandlift.calibration._profile import SPACES, PatchError, Profile, mean_errors
from bandlift.calibration._response import Lighting
from bandlift.calibration._sampling import UNUSUAL, sample_rows
from bandlift.calibration._white import balanced, keeps_channel_gains
from bandlift.errors import InputError, some_of
from bandlift.formats._photos import Photo
from bandlift.models._base import Conditions, Model
from bandlift.sensors._camera import GRID, Camera, bundled_camera_prior
from bandlift.sensors._colorimetry import colour_difference, spectra_to_lab
from bandlift.sensors._illuminant import Illuminant, standard_illuminant
from bandlift.sensors._matrix import MOST_UNKNOWN, band_responses, check_coverage
from bandlift.sensors._sensor import Noise, Sensor

_COLOURS_ONLY = assume(
    Guess.CHART_SPECTRA,
    "The chart's reference holds only colours, so its spectra are guesses. It sets the white, the "
    "scale and the tone, but says little of the illuminant or the camera, so the error bars are "
    "wider. Of the errors reported on its patches, only CIEDE2000 rests on a measurement. Name "
    "the illuminant and the camera if you can, or measure the chart's spectra.",
    error=0.06,
)
"""What a colorimetric chart assumes. `benchmarks/chart_references.py` measures the error."""

# A patch that misses the fit by more is left out. A JPEG's rendering alone can move one by 28%.
_ODD, _ODD_IF_DEVELOPED = np.log(1.25), np.log(1.4)
_MOST_ODD = 1 / 10  # of a chart's patches
_UNEVEN, _TOO_UNEVEN = np.log(1.2), np.log(3)  # light across a chart: a caveat, and a refusal
_NEGLIGIBLE = 0.03  # a relative difference that counts as none, such as a lamp's drift


@one_blas_thread()
def measure_with_chart(
    photo: Photo, setup: Setup, model: Model, notes: dict[str, Any]
) -> Measurement:
    """Find and read the chart in a photo, fit whatever is not given, and calibrate the photo."""
    charts = possible_charts(setup.chart_reference, setup.chart_layout, model.wavelengths)
    if isinstance(setup.chart, bool):
        patches = find_chart(photo, charts)
    else:
        patches = chart_at(photo, charts, setup.chart)
    chart, (used, warnings) = patches.chart, usable_patches(photo, patches)
    pairs = Pairs.of(
        CHART, chart.names, patches.values, chart.reflectances, chart.wavelengths, patches.centres
    )
    lighting = card_lighting(photo, setup)
    card = np.ones(patches.values.shape) if lighting is None else lighting.at(patches.centres)

    def fitted(chosen: Mask) -> ResponseFit:
        return _fit(pairs.only(chosen), photo, setup, model, card[chosen], chart.is_colorimetric)

    fit, (is_shaded, is_covered) = fitted(used), np.zeros((2, len(chart)), bool)
    limit = _ODD if fit.response.tone is None else _ODD_IF_DEVELOPED
    is_covered[used] = fit.colour > max(1.5 * limit, UNUSUAL * np.median(fit.colour))
    is_shaded[used] = (np.abs(fit.lightness) > limit) & ~is_covered[used]
    is_odd = is_shaded | is_covered
    if is_odd.sum() > _MOST_ODD * chart.measured.sum():
        raise InputError(
            f"The chart in {photo.name} is partly in shadow, in glare, covered or unlike its "
            f"reference: these patches are too dark, too bright or of another colour: "
            f"{chart.listed(is_odd)}. "
            "Light it evenly, or give a photo of a white card (--white-card)."
        )
    if is_odd.any():
        fit, used = fitted(used & ~is_odd), used & ~is_odd
    warnings += left_out(chart, {"in shadow or glare": is_shaded, COVERED: is_covered})
    warnings += _uneven_light(photo, fit.light.at(patches.centres))

    profile = replace(
        _profile(fit, photo, setup, Path(photo.name).name),
        corners=tuple((x, y) for x, y in patches.corners.round(1).tolist()),
        reference=chart.source,
        is_colorimetric=chart.is_colorimetric,
    )
    if setup.camera is not None or photo.shape[2] == 3:
        given = pairs.only(used)
        found = _by_white_alone(given, photo, setup, model)
        errors = _errors_by_name(found, given.on(model.wavelengths), profile)
        profile = replace(profile, uncalibrated_errors=errors)
    linear, level = _evened(photo, profile, lighting)
    photo = profile.response.corrected_photo(fit.light.evened(linear))
    warnings += shadow_warnings(photo, profile.corners, was_found=setup.chart is True)
    profile, _ = scored([replace(profile, warnings=tuple(warnings), card=level)], model)
    for warning in warnings:
        caveat(warning)
    notes = notes | {"balance_from": "chart"}
    if setup.illuminant is None and not isinstance(setup.camera, Sensor):
        notes["illuminant_from"] = "chart"
    if setup.camera is None and profile.camera is not None:
        notes["camera_from"] = "chart"
    setup = replace(setup, camera=setup.camera or profile.camera, illuminant=profile.illuminant)
    return _with_profile(settled(photo, setup, model, notes), profile)


def _uneven_light(photo: Photo, light: Floats) -> list[str]:
    """Return a warning of uneven light over a chart, or refuse one that is partly in shadow."""
    spread = np.ptp(np.log(light))
    uneven = f"one part has {np.expm1(spread):.0%} more light than another"
    mend = "Light it evenly, or give a photo of a white card (--white-card)."
    if spread > _TOO_UNEVEN:
        raise InputError(f"The chart in {photo.name} is partly in shadow: {uneven}. {mend}")
    warning = (
        f"The chart is unevenly lit: {uneven}. That is evened out on and beside the chart, "
        f"but not further off or in other photos. {mend}"
    )
    return [warning] if spread > _UNEVEN else []


@one_blas_thread()
def profile_of_pairs(
    pairs: Pairs, photo: Photo, setup: Setup, model: Model, source: str, *, keeps_bands: bool
) -> Profile:
    """Fit a profile to pairs of the subject's own kind, and score it.

    Args:
        pairs: Those of one name are set aside together, if they fit far worse than the rest.
        photo: One of those that they were read in.
        setup: How that was taken.
        model: Which spectra are likely.
        source: What messages call the pairs.
        keeps_bands: Whether cubes will have the pairs' bands, and not the model's.
    """
    _check_variety(pairs, source)
    units = units_of(pairs)
    pairs = replace(pairs, spectra=pairs.spectra / units)
    fit, warnings = _fit(pairs, photo, setup, model), []
    names, numbers = np.unique(pairs.names, return_inverse=True)
    sizes = np.hypot(fit.lightness, fit.colour)
    limit = max(UNUSUAL * np.median(sizes), _ODD)
    is_odd = ndimage.median(sizes, numbers, range(len(names))) > limit
    if odd := names[is_odd].tolist():
        warnings.append(
            f"Left out of the profile, as their spectra do not fit their readings as the others' "
            f"do: {some_of(odd)}. Check each one's exposure, and that the two belong together."
        )
        caveat(warnings[0])
        pairs = pairs.only(~is_odd[numbers])
        _check_variety(pairs, source)
        fit = _fit(pairs, photo, setup, model)
    profile = replace(
        _profile(fit, photo, setup, source),
        warnings=tuple(warnings),
        wavelengths=pairs.wavelengths if keeps_bands else None,
        units=units,
    )
    profile, measured = scored([profile], model)[0], fit.pairs
    plain = plain_regression(pairs.readings, measured.spectra, pairs.folds)
    blind = plain_regression(np.ones((len(pairs), 1)), measured.spectra, pairs.folds)
    by_chance = mean_errors(_errors_by_name(blind, measured, profile))["rmse"]
    if profile.mean_errors()["rmse"] > (1 - _NEGLIGIBLE) * by_chance:
        raise InputError(
            f"The readings in {source} tell nothing of their spectra: left out, those are "
            "predicted no better than by the mean spectrum. Check that the two are in the same "
            "order, and that all the photos have one exposure."
        )
    return replace(profile, regression_errors=_errors_by_name(plain, measured, profile))


def _check_variety(pairs: Pairs, source: str) -> None:
    if len(pairs) < FEWEST_PATCHES or len(pairs.folds) < 2:
        raise InputError(
            f"A profile needs {FEWEST_PATCHES} known spectra of different colours, but {source} "
            f"has {len(pairs)}. Measure more, or give them to recover as spots instead."
        )
    for values, what in ((pairs.readings, "readings"), (fill_gaps(pairs.spectra), "spectra")):
        if values.std(axis=0).mean() <= _NEGLIGIBLE * np.abs(values).mean():
            raise InputError(
                f"The {what} in {source} are all of one colour, so they cannot tell how the camera "
                "sees any other. Add samples that differ in hue and in lightness."
            )


def _fit(
    pairs: Pairs,
    photo: Photo,
    setup: Setup,
    model: Model,
    card: Floats | None = None,
    is_colorimetric: bool = False,
) -> ResponseFit:
    """Fit the response, and the illuminant and the camera where those are not given."""
    camera, illuminant = setup.camera, setup.illuminant
    if isinstance(camera, Sensor):  # its matrix holds the illuminant already
        camera, illuminant = camera.as_camera(), standard_illuminant("E")
    choices = common_illuminants() if illuminant is None else [(illuminant, 1.0)]
    origin = "a chart" if pairs.kind is CHART else "pairs"
    name = f"{photo.camera_name or 'unknown camera'} (sensitivities from {origin})"
    bands, tint = model.wavelengths, ANY_TINT
    if pairs.kind.teaches_prior:
        bands = bands_to_fit(bands, pairs.wavelengths)
    if camera is not None:
        camera = _behind_filter(camera, replace(setup, illuminant=illuminant), pairs, bands)
        choices = [choice for choice in choices if _covers(camera, choice[0], bands)]
        tint = RAW_TINT if photo.space == "raw" and keeps_channel_gains(camera) else ANY_TINT
    elif setup.ir_cut is not None:
        raise InputError("ir_cut applies to given sensitivities. Give camera, or no ir_cut.")
    # A rendering hides the sensitivities, and so do spectra that were guessed from colours.
    margin = np.inf if camera is not None or photo.space == "srgb" or is_colorimetric else 1
    is_encoded = setup.encoding == "srgb" or (setup.encoding is None and photo.noise is not None)
    is_developed = photo.space == "srgb" and is_encoded
    return fit_sensor(pairs, photo, camera, choices, bands, name, tint, margin, is_developed, card)


def _behind_filter(camera: Camera, setup: Setup, pairs: Pairs, wavelengths: Floats) -> Camera:
    """Return the camera behind its infrared filter, unless it sees more than was measured."""
    check_coverage(
        camera, setup.illuminant or standard_illuminant("D65"), wavelengths, setup.ir_cut
    )
    curves = band_responses(camera, standard_illuminant("E"), camera.wavelengths, setup.ir_cut)
    if covered_channels(curves, camera.wavelengths, pairs).min() < 1 - MOST_UNKNOWN:
        raise InputError(
            f"{camera.name} sees beyond {describe_grid(pairs.wavelengths)}, where the measured "
            "spectra are unknown. Give wider ones (for a chart, --chart-reference), or a white "
            "reference (--white) and the illuminant instead."
        )
    return Camera(camera.wavelengths, curves, camera.name, camera.channels)


def _covers(camera: Camera, illuminant: Illuminant, wavelengths: Floats) -> bool:
    try:
        check_coverage(camera, illuminant, wavelengths)
    except InputError:
        return False
    return True


def _profile(fit: ResponseFit, photo: Photo, setup: Setup, source: str) -> Profile:
    """Return a fit as a profile, which has yet to be scored."""
    known = replace(fit.pairs, places=None, sensor=None)
    # Rounding keeps the file small, and is done now so that a saved profile gives the same cubes.
    rounded = {name: getattr(known, name).round(7) for name in ("colours", "areas", "spectra")}
    return Profile(
        source=source,
        space=photo.space,
        body=photo.camera_name,
        camera=fit.camera,
        illuminant=fit.illuminant,
        response=fit.response,
        brightness=_mean_value(photo),
        known=replace(known, **rounded),
        misfits=fit.misfits,
        mosaic=setup.pattern,
    )


@one_blas_thread()
def scored(profiles: Sequence[Profile], model: Model) -> tuple[Profile, float]:
    """Return the first profile, with the cross-validated errors of all these captures together.

    The calibration's own part in the error is the distance from what a perfect reading would have
    given. The rest is already in `std`. Also return the errors' size over that of their `std`.
    """
    first, pairs = profiles[0], stacked_pairs(profiles, model)
    assert pairs is not None
    sensor = Sensor.stack([_noisy(each, model.wavelengths) for each in profiles])
    conditions = Conditions(
        sensor, denoise=sensor.channels > 3, noise_is_cautious=len(profiles) > 1
    )
    perfect = spectra_on(pairs, model.wavelengths) @ sensor.matrix.T
    readings = np.vstack([perfect, pairs.readings + pairs.shifts])
    if pairs.kind.teaches_prior:
        base = model_on(model.estimator(conditions), model.wavelengths, pairs)
        spectra, std = base.at(readings, None, len(pairs.wavelengths), std=True)
    else:  # a chart's few patches, on the model's bands
        spectra, std = model.recover_colours(readings, conditions)
    ideal, found = np.split(spectra, 2)
    surprise = float(np.nanmean(np.abs(found - pairs.spectra) / (std[len(pairs) :] + 1e-9)))
    share = np.linalg.norm(found - ideal) / (np.linalg.norm(ideal) + 1e-12)
    if pairs.kind.teaches_prior:
        found = learn(pairs, base, Noise())[2]
    errors = _errors_by_name(found, pairs, first)
    return replace(first, errors=errors, camera_error=float(share)), surprise


def stacked_pairs(profiles: Sequence[Profile], model: Model) -> Pairs | None:
    """Return the pairs that all the profiles have, with their channels side by side.

    It is None if they share too few.
    """
    sets = [profile.known for profile in profiles if profile.known is not None]
    if len(sets) < len(profiles):
        return None
    bands = model.wavelengths if profiles[0].wavelengths is None else profiles[0].wavelengths
    if len(sets) == 1:
        return replace(sets[0].on(bands), sensor=_noisy(profiles[0]))
    # The captures share a sample if it has one name and, but for shading, one spectrum.
    shapes = [np.nan_to_num(s.spectra / np.nanmax(s.spectra, 1, keepdims=True)) for s in sets]
    rows = [
        {key: row for row, key in enumerate(zip(s.names, map(bytes, v.round(3)), strict=True))}
        for s, v in zip(sets, shapes, strict=True)
    ]
    shared = [key for key in rows[0] if all(key in each for each in rows)]
    if len(shared) < FEWEST_PATCHES:
        return None
    sets = [
        s.only(np.array([row[key] for key in shared])) for s, row in zip(sets, rows, strict=True)
    ]
    return replace(
        sets[0].on(bands),
        colours=np.hstack([each.readings for each in sets])[:, None],
        areas=np.ones((len(shared), 1)),
        shifts=np.hstack([each.shifts for each in sets]),
        sensor=Sensor.stack([_noisy(each, model.wavelengths) for each in profiles]),
    )


def _noisy(profile: Profile, wavelengths: Floats | None = None) -> Sensor:
    assert profile.known is not None and profile.misfits is not None
    return with_misfit_as_noise(profile.sensor(wavelengths), profile.known, profile.misfits)


def _errors_by_name(found: Floats, pairs: Pairs, profile: Profile) -> tuple[PatchError, ...]:
    """Compare estimates with the pairs' spectra where those were measured, for each name."""
    squares, angles = errors_against(pairs.spectra, found)
    differences = np.full(len(pairs), np.nan)
    if profile.units == 1 and is_within(np.array([450, 650]), pairs.wavelengths).all():
        both = fill_gaps(on_grid(np.array([found, pairs.spectra]), pairs.wavelengths, GRID))
        differences = colour_difference(*spectra_to_lab(both, GRID, profile.illuminant))
    numbers = {name: number for number, name in enumerate(dict.fromkeys(pairs.names))}
    rows = np.array([numbers[name] for name in pairs.names])
    means = [np.bincount(rows, each) / np.bincount(rows) for each in (angles, squares, differences)]
    table = np.column_stack([means[0], profile.units * np.sqrt(means[1]), means[2]]).tolist()
    return tuple(PatchError(name, *row) for name, row in zip(numbers, table, strict=True))


def _by_white_alone(pairs: Pairs, photo: Photo, setup: Setup, model: Model) -> Floats:
    """Return a chart's spectra through the sensor that would be assumed without it."""
    if setup.camera is None and photo.space == "raw":
        setup = replace(setup, camera=Camera(GRID, bundled_camera_prior().mean))
    white = np.quantile(pairs.spectra, 0.25, axis=1).argmax()
    readings = pairs.readings / pairs.readings[white] * np.median(pairs.spectra[white])
    conditions = Conditions(nominal_sensor(setup, model.wavelengths), denoise=False)
    return model.recover_colours(readings, conditions)[0]


def measure_with_profile(photo: Photo, profile: Profile, setup: Setup, model: Model) -> Measurement:
    """Calibrate a photo by what a chart or pairs in other photos showed."""
    _check_same_kind(photo, profile)
    brightness = _mean_value(photo)
    assumed = _of_another_camera(photo, profile, brightness)
    dimmed = profile.for_brightness(brightness)
    linear, card = _evened(photo, dimmed, card_lighting(photo, setup))
    photo = dimmed.response.corrected_photo(linear)
    notes = dict.fromkeys(("camera_from", "illuminant_from", "balance_from"), "profile")
    # A card that reads as it did beside the chart shows that the exposure has not changed.
    is_unchanged = False
    if card is not None and profile.card is not None:
        is_unchanged = np.allclose(card, profile.card, rtol=_NEGLIGIBLE)
    sets_scale = setup.white is not None and (setup.white_reflectance != 1 or not is_unchanged)
    if setup.white_patch is not None:
        photo = balanced(photo, reference_white(photo, setup))
        notes["balance_from"] = "white reference"
    elif card is not None and sets_scale:
        photo, notes["balance_from"] = balanced(photo, card / setup.white_reflectance), "white card"
    known = replace(setup, camera=profile.camera, illuminant=profile.illuminant)
    measurement = _with_profile(settled(photo, known, model, notes, assumed), profile)
    is_absolute = profile.units == 1 and (measurement.absolute or is_unchanged)
    if profile.units != 1:
        photo = balanced(photo, np.full(photo.shape[2], 1 / profile.units))
    pairs, units = _teaching([profile], model), profile.units if profile.teaches_prior else None
    return replace(measurement, photo=photo, absolute=is_absolute, known=pairs, units=units)


def _teaching(profiles: Sequence[Profile], model: Model) -> tuple[Pairs, ...]:
    pairs = stacked_pairs(profiles, model)
    return (pairs,) if pairs is not None and pairs.kind.teaches_prior else ()


def _evened(photo: Photo, profile: Profile, card: Lighting | None) -> tuple[Photo, Floats | None]:
    """Return a photo made linear, with the light everywhere as a card shows it at the chart.

    Also return that card's calibrated reading there.
    """
    response = profile.response
    photo = response.linearised_photo(photo)
    if card is None:
        return photo, None
    corners = profile.corners or ((0, 0), photo.shape[1::-1])
    level = response.linearised(card.at(np.mean(corners, axis=0, keepdims=True)))[0]
    linear = replace(card, cells=response.linearised(card.cells))
    return linear.evened(photo, level), response.corrected(level)


def _mean_value(photo: Photo) -> float:
    """Return the mean of a sample of the photo, above zero. Flare grows with it."""
    sample = sample_rows(photo)
    return float(np.mean(np.where(np.isfinite(sample), sample, 0).clip(1e-20), dtype=np.float64))


def _check_same_kind(photo: Photo, profile: Profile) -> None:
    """Refuse a profile that was made from another kind of photo, or by another camera."""
    has_bodies = photo.space == "raw" and profile.body and photo.camera_name
    bodies = (profile.body, photo.camera_name) if has_bodies else (None, None)
    made_from = kind_of_photo(profile.space, len(profile.response.white), bodies[0])
    if made_from != (given := kind_of_photo(photo.space, photo.shape[2], bodies[1])):
        raise InputError(
            f"The profile was made from {made_from} ({profile.source}), but {photo.name} is "
            f"{given}. Calibrate with photos that were taken and saved in the same way."
        )


def kind_of_photo(space: str, channels: int, body: str | None) -> str:
    """Describe what the photos of one profile must have in common."""
    return f"{SPACES[space]} with {channels} channels" + (f" by a {body}" if body else "")


def _of_another_camera(photo: Photo, profile: Profile, brightness: float) -> Assumptions:
    """Warn if a developed photo may not have the profile's tone curve, and allow for it if not."""
    is_same_camera = profile.body is not None and profile.body == photo.camera_name
    is_same_photo = np.isclose(brightness, profile.brightness, rtol=1e-6)
    if profile.response.tone is None or is_same_camera or is_same_photo:
        return Assumptions()
    ours, theirs = (name or "an unnamed camera" for name in (photo.camera_name, profile.body))
    caveat(
        f"The profile may be for another camera: {photo.name} is from {ours}, and the profile "
        f"from {theirs}. It holds only for one camera, white balance and picture style."
    )
    return assume(Guess.TONE) if photo.camera_name and profile.body else Assumptions()


def _with_profile(measurement: Measurement, profile: Profile) -> Measurement:
    """Return a calibrated measurement with its profile's errors and noise."""
    measurement = replace(
        measurement,
        profile=profile,
        assumptions=measurement.assumptions | assume(Guess.CAMERA, error=profile.camera_error),
        notes=measurement.notes | {"chart": profile.record()},
        remarks=(profile.describe_errors(),),
    )
    if profile.is_colorimetric:
        measurement = replace(measurement, assumptions=measurement.assumptions | _COLOURS_ONLY)
    # Three channels amplify a misfit little, so their colours stay the photo's own.
    return _with_noise(measurement) if measurement.sensor.channels > 3 else measurement


def _with_noise(measurement: Measurement) -> Measurement:
    """Add the misfit to each channel's noise. `std` then holds it, as the camera's error."""
    profile = measurement.profile
    if profile is None or profile.known is None or profile.misfits is None:
        return measurement
    return replace(
        measurement,
        sensor=with_misfit_as_noise(measurement.sensor, profile.known, profile.misfits),
        assumptions=measurement.assumptions.without(Guess.CAMERA),
    )


def useful_captures(measurements: Sequence[Measurement], model: Model) -> list[Measurement]:
    """Return the captures that surely lower the cross-validated error, ready to be stacked.

    The first is always kept, and holds the pairs and the errors of them all. Captures whose
    profiles are not of the same samples come back as they are, but for those pairs.
    """
    profiles = [each.profile for each in measurements if each.profile is not None]
    if len(profiles) < len(measurements) or stacked_pairs(profiles, model) is None:
        return [replace(each, known=()) for each in measurements]
    best, usual = scored(profiles[:1], model)
    kept, std_factor = [0], 1.0
    alone = best.mean_errors()
    for index, profile in enumerate(profiles[1:], 1):
        tried, surprise = scored([*(profiles[each] for each in kept), profile], model)
        so_far = {error.patch: error.rmse for error in best.errors}
        after, before = np.array([(each.rmse, so_far[each.patch]) for each in tried.errors]).T
        if is_surely_less(after, (1 - _NEGLIGIBLE) * before):
            kept, best, std_factor = [*kept, index], tried, surprise / usual
        else:
            caveat(
                f"Capture {index + 1} ({profile.source}) gains nothing for sure, so it is not "
                f"used: the RMSE on patches left out is {after.mean():.3f} with it and "
                f"{before.mean():.3f} without. It needs a more different illuminant, or a larger "
                "chart with measured spectra."
            )
    if len(kept) == 1:
        return [measurements[0]]
    stack = [measurements[index] for index in kept]
    stack = [each if each.sensor.channels > 3 else _with_noise(each) for each in stack]
    first = replace(
        stack[0],
        std_factor=std_factor,
        known=_teaching([profiles[index] for index in kept], model),
        notes=stack[0].notes | {"chart": best.record() | {"first_capture_alone": alone}},
        remarks=(f"{best.describe_errors()} The first capture alone: RMSE {alone['rmse']:.3f}.",),
    )
    return [first, *(replace(each, known=(), remarks=()) for each in stack[1:])]
