"""Spots and a coarse cube that were measured in the photo's own scene."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Floats, PathLike
from bandlift._caveats import caveat
from bandlift._compiled import one_blas_thread
from bandlift._wavelengths import describe_grid, interpolation_matrix, is_within
from bandlift.calibration._assumptions import Guess
from bandlift.calibration._charts import FEWEST_PATCHES
from bandlift.calibration._fitting import (
    BALANCED_TINT,
    ResponseFit,
    bands_to_fit,
    covered_channels,
    fit_sensor,
    spectra_on,
    tint_curves,
    unshaded,
    with_misfit_as_noise,
)
from bandlift.calibration._learning import Learned, learn, model_on, with_residual
from bandlift.calibration._measurement import Measurement
from bandlift.calibration._pairs import (
    BRIGHTEST,
    CoarseCube,
    Pairs,
    cell_pairs,
    errors_against,
    joined,
    load_coarse,
    pose_record,
    spot_pairs,
    units_of,
)
from bandlift.calibration._sampling import DARK, LEAST_ERROR, UNUSUAL, exposure_white, sample_rows
from bandlift.calibration._spots import Spots, read_spots
from bandlift.calibration._white import balanced
from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.models._base import Estimator, Model
from bandlift.registration._pose import MOST_CELLS
from bandlift.sensors._camera import Camera
from bandlift.sensors._illuminant import standard_illuminant
from bandlift.sensors._sensor import Noise, Sensor

# These are logs of ratios.
_MOST_COLOUR = 0.12  # by which a spot may miss; twice that if developed
_SAME_WHITE, _OTHER_UNITS = 0.1, np.log(3)  # between two references: a caveat, and a refusal
_SUSPECT = np.log(1.5)  # between a photo's and a cube's white balance, or their contrast
_SETTLED = {Guess.WHITE: 0.05, Guess.TONE: 0.15}  # doubts that are small beside the guess's own


@dataclass(frozen=True, eq=False)
class SceneEvidence:
    """What was measured of a scene besides its photo.

    Attributes:
        spots: Readings at some places.
        coarse: A spectral scan.
        is_shared: Whether it serves several photos, in which the scene may have changed.
    """

    spots: Spots | None = None
    coarse: CoarseCube | None = None
    is_shared: bool = False

    @one_blas_thread()
    def calibrated(self, measurement: Measurement, model: Model) -> Measurement:
        """Return a measurement that agrees with the evidence, and has its pairs among `known`."""
        if self.is_shared and not measurement.absolute:
            caveat(
                "With no white reference, each photo's exposure and colour are fitted to the same "
                "known spectra, which hides any change between photos. To compare them, give "
                "--white, or make a profile from one photo with calibrate."
            )
        if self.coarse is not None:
            measurement = _with_coarse(measurement, self.coarse, model, self.is_shared)
        if self.spots is not None:
            measurement = _with_spots(measurement, self.spots, model, self.is_shared)
        if Guess.STAND_IN in measurement.assumptions:
            raise _needs_camera(measurement)
        return measurement


def load_evidence(
    model: Model,
    spots: PathLike | Spots | None = None,
    coarse: PathLike | Cube | None = None,
    coarse_points: ArrayLike | None = None,
) -> SceneEvidence:
    """Return what these keywords of `recover` name, checked against the model."""
    if isinstance(spots, str | os.PathLike):
        spots = read_spots(Path(spots))
    elif spots is not None and not isinstance(spots, Spots):
        raise InputError("Give spots as a table's path, or bandlift.Spots(places, spectra, ...).")
    if spots is not None:
        _check(spots, "the spots", model)
    if coarse is not None:
        cube = load_coarse(coarse, coarse_points)
        _check(cube, cube.name, model)
        return SceneEvidence(spots, cube)
    if coarse_points is not None:
        raise InputError("Matching points need their coarse cube. Give coarse (--coarse) too.")
    if spots is not None and model.quantity == "reflectance":
        peak = float(np.quantile(np.nan_to_num(spots.spectra), 0.9, axis=1).max())
        if not LEAST_ERROR < peak < BRIGHTEST:
            raise InputError(
                f"The spots' values reach {peak:.3g}, so they are not reflectance in 0-1. Divide "
                "per cent by 100, and counts or radiance by the reading of a white reference."
            )
    return SceneEvidence(spots)


def _check(evidence: Spots | CoarseCube, name: str, model: Model) -> None:
    if not is_within(model.wavelengths, evidence.wavelengths).any():
        raise InputError(
            f"There is no wavelength in common between {name} "
            f"({describe_grid(evidence.wavelengths)}) and the model "
            f"({describe_grid(model.wavelengths)}). Check that the wavelengths are in nm, or train "
            "a model that covers them."
        )
    if evidence.quantity not in (None, model.quantity):
        raise InputError(
            f"The values of {name} are {evidence.quantity}, but the model's are {model.quantity}. "
            f"Reflectance is radiance over that of a white reference. Convert them, or train a "
            f"model of {evidence.quantity}."
        )


def _needs_camera(measurement: Measurement) -> InputError:
    return InputError(
        f"{measurement.photo.name} has {measurement.sensor.channels} channels, so it is not sRGB. "
        f"Give their spectral sensitivities as camera (--camera), or at least {FEWEST_PATCHES} "
        "known spectra to fit them to."
    )


def _with_coarse(
    measurement: Measurement, cube: CoarseCube, model: Model, is_shared: bool
) -> Measurement:
    pairs, scan = cell_pairs(cube, measurement.photo, MOST_CELLS)
    units, has_white = units_of(pairs), measurement.absolute
    fit = _fit(measurement, replace(pairs, spectra=pairs.spectra / units), cube.name)
    is_reflectance = model.quantity == "reflectance" and not cube.is_relative
    if not has_white and model.quantity == "reflectance":
        doubt = _doubt_of_scan(measurement, pairs, fit, cube.name, units)
        if doubt is not None:
            caveat(f"{doubt} The result follows the cube, and is recorded as relative.")
        is_reflectance &= doubt is None
    measurement = replace(measurement, known=())
    measurement, factors = _calibrated(measurement, fit, cube.name, units, is_shared)
    scan = scan._replace(factors=factors / units, is_outdated=has_white and is_shared)
    measurement = replace(measurement, scan=scan, absolute=has_white or is_reflectance)
    return _noted(measurement, pairs.kind.name, pose_record(cube, scan.pose))


def _doubt_of_scan(
    measurement: Measurement, given: Pairs, fit: ResponseFit, name: str, units: float
) -> str | None:
    """Return why a cube may not be reflectance, if there is a sign of that."""
    if units != 1:
        return (
            f"The values of {name} reach {units:.3g}, so they are not reflectance in 0-1. Divide "
            "per cent by 100, and counts by a white reference (convert --white)."
        )
    cast = np.ptp(np.log(fit.response.white))
    is_guessed = Guess.WHITE in measurement.assumptions  # a camera's own white may be far off
    if cast > (1 + is_guessed) * _SUSPECT and Guess.STAND_IN not in measurement.assumptions:
        return (
            f"The photo and {name} differ in white balance, by {np.exp(cast):.1f} times. Either "
            "the photo is not balanced, or the cube is radiance that was never divided by a white "
            "reference (convert --white)."
        )
    assert fit.pairs.sensor is not None
    seen = spectra_on(given, fit.pairs.sensor.wavelengths) @ fit.pairs.sensor.matrix.T
    levels = [each.mean(axis=1).clip(0) for each in (given.readings, seen)]
    ours, theirs = (np.log(each / each.max() + DARK).std() + DARK for each in levels)
    if abs(np.log(ours / theirs)) > _SUSPECT and fit.response.tone is None:
        return (
            f"The photo has {ours / theirs:.1f} times the contrast of {name}. One of them is hazy, "
            "or is gamma-encoded and not linear."
        )
    return None


def _with_spots(
    measurement: Measurement, spots: Spots, model: Model, is_shared: bool
) -> Measurement:
    photo, units = measurement.photo, measurement.units
    white = units or (1.0 if measurement.absolute else exposure_white(sample_rows(photo)))
    bands = (measurement.known[0] if measurement.known else model).wavelengths
    pairs, faults = spot_pairs(spots, photo, white, bands)
    units = units or (1.0 if model.quantity == "reflectance" else units_of(pairs))
    pairs = replace(pairs, spectra=pairs.spectra / units)
    if (mistake := _misreading(measurement, spots, pairs, faults)) is not None:
        faults = dict.fromkeys(range(len(spots)), f"the spots fit the photo far better {mistake}")
    fit = _believed(measurement, pairs, faults, white if model.quantity == "reflectance" else 0)
    record: dict[str, Any] = {"photo_size": list(photo.shape[1::-1]), "used": [], "set_aside": []}
    for index, ((x, y), size) in enumerate(zip(spots.places, spots.size, strict=True)):
        entry = {"name": spots.names[index], "x": int(x), "y": int(y), "size": int(size)}
        if index in faults:
            record["set_aside"].append(entry | {"reason": faults[index]})
        else:
            record["used"].append(entry)
    for reason in dict.fromkeys(faults.values()):
        named = [s for s in record["set_aside"] if s["reason"] == reason]
        listed = ", ".join("{name} at {x},{y}".format(**spot) for spot in named)
        subject = f"Spot {listed} is" if len(named) == 1 else f"Spots {listed} are"
        caveat(f"{subject} set aside: {reason}. Check each one's x, y and spectrum.")
    measurement = _noted(measurement, pairs.kind.name, record)
    if fit is None:
        return measurement
    if not is_within(spots.wavelengths, pairs.wavelengths).all():
        remark = f"The spots' bands beyond {describe_grid(pairs.wavelengths)} are unused."
        measurement = replace(measurement, remarks=(*measurement.remarks, remark))
    if measurement.scan is not None:  # which has calibrated the photo far better than spots can
        return _beside_scan(measurement, pairs.only(fit.pairs.groups), fit)
    is_absolute = measurement.absolute or (model.quantity == "reflectance" and units == 1)
    # Spots may be lit unlike each other, which says how far any pixel's brightness may be off.
    unseen = 0 if measurement.absolute else pairs.kind.lightness / len(fit.pairs)
    shading = float(np.hypot(np.sqrt(np.mean(fit.lightness**2)), unseen))
    measurement, _ = _calibrated(measurement, fit, "the spots", units, is_shared)
    return replace(measurement, absolute=is_absolute, shading=shading)


def _badness(fit: ResponseFit, doubt: Floats) -> tuple[Floats, Floats]:
    """Return how far each spot misses in lightness and in colour. At 1 it contradicts the photo."""
    slack, leeway = doubt.clip(max=0.3), 1 + (fit.response.tone is not None)
    lightness = np.abs(fit.lightness) / (UNUSUAL * fit.pairs.kind.lightness + slack)
    return lightness, fit.colour / (leeway * _MOST_COLOUR + slack / 2)


def _misreading(
    measurement: Measurement, spots: Spots, pairs: Pairs, faults: dict[int, str]
) -> str | None:
    """Return how the spots' places were evidently misread, if they were.

    Misplaced spots often agree with the photo roughly, by chance, but the right places do better.
    """
    usable = np.setdiff1d(np.arange(len(pairs)), list(faults))

    def misfit(tried: Pairs) -> float:
        fit = _fit(measurement, tried.only(usable), "the spots", may_be_free=False)
        return float(np.mean(np.maximum(*_badness(fit, np.zeros(len(usable))))))

    is_stand_in = Guess.STAND_IN in measurement.assumptions
    if len(usable) < 2 or is_stand_in or (limit := misfit(pairs) / 4) < 0.02:
        return None
    size, (x, y) = np.array(measurement.photo.shape[1::-1]), spots.places.T
    right, bottom = size - 1
    readings = {
        "with x and y swapped": (y, x),
        "with y counted from the bottom": (x, bottom - y),
        "in its mirror image": (right - x, y),
        "if it is upside down": (right - x, bottom - y),
        "if it is turned to the left": (right - y, x),
        "if it is turned to the right": (y, bottom - x),
    } | {f"if they were read off a copy {n} times smaller": (n * x, n * y) for n in (2, 3, 4)}
    for mistake, moved in readings.items():
        if np.all((places := np.transpose(moved)) < size) and places.min() >= 0:
            elsewhere = Spots(places, spots.spectra, spots.wavelengths, spots.size)
            found = spot_pairs(elsewhere, measurement.photo, 1.0, spots.wavelengths)[0]
            if misfit(replace(pairs, colours=found.colours, places=found.places)) < limit:
                return mistake
    return None


def _believed(
    measurement: Measurement, pairs: Pairs, faults: dict[int, str], white: float
) -> ResponseFit | None:
    """Return the fit to those spots that agree with the photo, and add the others to `faults`.

    `white` is about what the photo's brightest surfaces read, or 0 if that says nothing.
    """
    kept = usable = np.setdiff1d(np.arange(len(pairs)), list(faults))
    while len(kept) > len(usable) / 2:
        fit = _fit(measurement, pairs.only(kept), "the spots")
        lightness, colour = _badness(fit, pairs.doubt[kept])
        badness = np.maximum(lightness, colour)
        # A wrong spot makes the others look wrong too, so only the worst go before the next fit.
        is_wrong = badness > max(1, 0.8 * badness.max())
        for index, is_colour in zip(kept[is_wrong], (colour > 1)[is_wrong], strict=True):
            how = "another colour" if is_colour else "much lighter or darker"
            faults[int(index)] = f"the photo is {how} there"
        if not is_wrong.any():
            # No scene is far brighter than white, and that outvotes a spot or two.
            level = fit.response.linearised(np.full(1, white)) / fit.response.white.mean()
            if level <= BRIGHTEST or measurement.absolute or 2 * len(kept) - len(usable) > 2:
                return fit
            faults |= dict.fromkeys(usable.tolist(), "the photo would be far brighter than white")
            return None
        kept = kept[~is_wrong]
    if len(usable) > 1:
        faults |= dict.fromkeys(usable.tolist(), "most of the spots disagree with the photo")
    return None


def _beside_scan(measurement: Measurement, given: Pairs, fit: ResponseFit) -> Measurement:
    """Add spots to a coarse cube's cells, on that cube's scale."""
    assert measurement.scan is not None and measurement.units is not None
    ratio = float(measurement.units / fit.response.white.mean())
    _compare_scales("the spots", measurement.scan.cube.name, np.array([ratio]))
    sensor = measurement.known[0].sensor
    pairs = replace(given, colours=given.colours / measurement.units, sensor=sensor)
    return replace(measurement, known=(*measurement.known, unshaded(pairs)))


def _compare_scales(name: str, other: str, ratios: Floats, *, refuses: bool = True) -> None:
    """Say if known spectra are brighter or darker than another reference, in any channel."""
    if refuses and np.abs(np.log(ratios).mean()) > _OTHER_UNITS:
        raise InputError(
            f"The values of {name} are {ratios.mean():.3g} times as bright as {other} says. Give "
            "both in the same units, such as reflectance in 0-1."
        )
    if np.abs(np.log(ratios)).max() > _SAME_WHITE:
        span = " to ".join(dict.fromkeys(f"{each:.2g}" for each in (ratios.min(), ratios.max())))
        caveat(
            f"The values of {name} are {span} times as bright as {other} says. That sets the scale "
            f"and the white balance, and {name} give only the shapes of spectra. Check both."
        )


def _fit(
    measurement: Measurement, pairs: Pairs, name: str, *, may_be_free: bool = True
) -> ResponseFit:
    """Fit the response of a photo that has been white-balanced as well as it could be."""
    sensor, setup, assumed = measurement.sensor, measurement.setup, measurement.assumptions
    if covered_channels(sensor.matrix, sensor.wavelengths, pairs).max() < 0.5:
        raise InputError(
            f"The camera sees too little of the wavelengths of {name} to compare the two. Check "
            "that they are in nm, or measure more of the range that the camera sees."
        )
    camera: Camera | None = sensor.as_camera()
    # The sensor holds the real illuminant already, so a flat one goes with it.
    illuminant, bands = standard_illuminant("E"), sensor.wavelengths
    is_settled = measurement.profile is not None or measurement.first_channels is not None
    if Guess.STAND_IN in assumed:
        if len(pairs) < FEWEST_PATCHES:
            raise _needs_camera(measurement)
        camera, bands = None, bands_to_fit(bands, pairs.wavelengths)
    elif setup.camera is None and not is_settled and Guess.GREYSCALE not in assumed:
        camera, illuminant = None, setup.illuminant or measurement.illuminant
    # A camera that the user named is replaced only by one that does twice as well. A rendering
    # hides the sensitivities, and a profile has measured them.
    is_named = setup.camera is not None and Guess.CAMERA not in assumed
    may_be_free &= Guess.TONE not in assumed and measurement.profile is None
    return fit_sensor(
        pairs,
        measurement.photo,
        camera,
        [(illuminant, 1.0)],
        bands,
        f"the sensitivities that fit {name}",
        tint=BALANCED_TINT,
        margin=1 + is_named if may_be_free else np.inf,
        is_developed=Guess.TONE in assumed,
    )


def _calibrated(
    measurement: Measurement, fit: ResponseFit, name: str, units: float, is_shared: bool
) -> tuple[Measurement, Floats | float]:
    """Return a measurement through a fit, and what the known spectra were multiplied by.

    A photo's own white sets the scale and the white balance, so the spectra are changed to suit it.
    If they serve several photos, each is changed to suit all that this photo sees of it.
    """
    response, pairs, fitted, setup = fit.response, fit.pairs, fit.pairs.sensor, measurement.setup
    assert fitted is not None
    photo = response.corrected_photo(fit.light.evened(response.linearised_photo(measurement.photo)))
    notes, gains = dict(measurement.notes), np.full(photo.shape[2], units)
    factors: Floats | float = 1.0
    if measurement.absolute:
        level = np.full(photo.shape[2], setup.white_reflectance)
        linear = response.linearised(level)
        if setup.white_patch is not None:
            box = np.array(setup.white_patch, float)
            linear = linear / fit.light.at(box[:2] + box[2:] / 2)
        gains = level / response.corrected(linear).clip(1e-12)
        other = "the photo's chart" if setup.chart else "the photo's white reference"
        _compare_scales(name, other, units / gains, refuses=pairs.kind.is_shaded)
        pairs = replace(pairs, colours=pairs.colours * gains, shifts=pairs.shifts * gains)
        factors, units = tint_curves(pairs, gains), 1.0
        tints = tint_curves(pairs) if is_shared else factors
        pairs = replace(pairs, spectra=pairs.spectra * tints)
    else:
        notes["balance_from"] = pairs.kind.name
    photo = photo if np.all(gains == 1) else balanced(photo, 1 / gains)

    assumed, sensor = measurement.assumptions, measurement.sensor
    doubts = {Guess.WHITE: fit.white_doubt, Guess.TONE: fit.tone_doubt}
    assumed = assumed.without(*(guess for guess in doubts if doubts[guess] < _SETTLED[guess]))
    is_unnamed = setup.camera is None and measurement.first_channels is None
    if fit.is_free or (is_unnamed and fit.camera is not None and measurement.profile is None):
        if not is_unnamed and Guess.STAND_IN not in assumed and Guess.CAMERA not in assumed:
            caveat(
                f"{measurement.camera_name} under {measurement.illuminant.name} does not explain "
                f"{name}, so the sensitivities were fitted. Check the camera and the illuminant."
            )
        assert fit.camera is not None
        measurement = replace(measurement, camera_name=fit.camera.name)
        assumed = assumed.without(Guess.STAND_IN, Guess.CAMERA)
        notes["camera_from"] = pairs.kind.name
    matrix = fitted.matrix @ interpolation_matrix(sensor.wavelengths, fitted.wavelengths)
    scales = (gains / response.white / units).tolist()
    noise = [level.scaled(scale) for level, scale in zip(sensor.noise, scales, strict=True)]
    sensor = Sensor(matrix, sensor.wavelengths, noise)
    if sensor.channels > 3 and measurement.profile is None:
        sensor = with_misfit_as_noise(sensor, pairs, fit.misfits)
    pairs = replace(pairs, sensor=fitted.with_noise(sensor.noise))
    return replace(
        measurement,
        photo=photo,
        sensor=sensor.with_noise([level.scaled(units) for level in sensor.noise]),
        assumptions=assumed,
        notes=notes,
        known=(*measurement.known, pairs),
        units=units,
    ), factors


def _noted(measurement: Measurement, kind: str, record: dict[str, Any]) -> Measurement:
    records = measurement.notes.get("known_spectra", {}) | {kind: record}
    return replace(measurement, notes=measurement.notes | {"known_spectra": records})


@one_blas_thread()
def learn_from(
    measurement: Measurement, estimator: Estimator, noise: Noise
) -> tuple[Learned, dict[str, Any], list[str]]:
    """Correct a model's estimator by a measurement's pairs.

    Returns:
        The correction, the record of each kind of evidence, and its errors as sentences.
    """
    pairs, scan, units = joined(measurement.known), measurement.scan, measurement.units or 1.0
    model = model_on(estimator, measurement.sensor.wavelengths, pairs)
    photo = measurement.photo
    learned, *estimates = learn(pairs, model, noise, photo.shape, scan, measurement.shading)
    if scan is not None and pairs.sensor is not None:
        learned = with_residual(learned, model, scan, pairs.sensor, photo, units)
        if learned.explained < 1 / 4:
            caveat(
                f"The photo explains only {learned.explained:.0%} of the detail in "
                f"{scan.cube.name}, so the result is little more than that cube enlarged. Check "
                "that they show the same view at the same time."
            )
    records, remarks, start = dict(measurement.notes.get("known_spectra", {})), [], 0
    for part in measurement.known:
        rows, kind, start = slice(start, start + len(part)), part.kind.name, start + len(part)
        if part.places is None:  # a profile's pairs, whose errors it has told already
            continue
        scores = [errors_against(units * pairs.spectra[rows], units * v[rows]) for v in estimates]
        errors = {
            key: {"rmse": _rounded(np.sqrt(squares.mean())), "sam": _rounded(angles.mean())}
            for key, (squares, angles) in zip(("without", "with"), scores, strict=True)
        }
        records[kind] = records[kind] | {"left_out": {"count": len(part), **errors}}
        for spot, square in zip(records[kind].get("used", ()), scores[1][0], strict=False):
            spot["rmse"] = _rounded(np.sqrt(square))
        without, with_ = ("RMSE {rmse:.3g}, SAM {sam:.1f}°".format(**e) for e in errors.values())
        subject = "spots" if part.kind.is_shaded else "cells of the coarse cube"
        remarks.append(
            f"Cross-validation on {len(part)} {subject}: {with_}. The model alone: {without}."
            if len(part) > 1
            else f"The model alone misses the one known spectrum by {without}."
        )
    return learned, records, remarks


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
