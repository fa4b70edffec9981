"""Spots and a coarse cube: loading them, and weighing them against the photo."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Mask, PathLike
from bandlift._caveats import caveat
from bandlift._levels import upper_level
from bandlift.calibration._known.calibrating import (
    SAMPLES_TO_FIT,
    fit_photo,
    lacks_camera,
    on_sensor,
    white_of,
    with_fit,
)
from bandlift.calibration._known.levelling import Levelling
from bandlift.calibration._known.spectra import KnownSpectra, on_grid
from bandlift.calibration._known.spots import Spots, read_in_photo
from bandlift.calibration._measurement import Measurement
from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.models._base import Model

if TYPE_CHECKING:
    from bandlift.calibration._coarse import CoarseCube

_BRIGHTEST, _DIMMEST = 2.0, 0.001  # a set of reflectances peaks between these
_MOST_RESCALING = 3.0  # of a photo whose scale is already known; light varies less than this
# A spot contradicts the photo if it misses by this many spreads, kept within these limits.
_SPREADS, _LIGHTNESS_LIMITS, _COLOUR_LIMITS = 6.0, (0.4, 1.3), (0.12, 0.3)


@dataclass(frozen=True, eq=False)
class Evidence:
    """What was measured of a scene besides its photo.

    Attributes:
        spots: Readings at some places.
        coarse: A spectral scan.
    """

    spots: Spots | None = None
    coarse: "CoarseCube | None" = None

    def calibrated(self, measurement: Measurement, model: Model) -> Measurement:
        """Return a measurement on the evidence's scale, with the evidence among its `known`."""
        if self.coarse is not None:
            measurement = _with_coarse(measurement, self.coarse, model)
        if self.spots is not None:
            measurement = _with_spots(measurement, self.spots, model, self.coarse)
        if lacks_camera(measurement):
            raise InputError(
                f"{measurement.photo.name} has {measurement.sensor.channels} channels, so it is "
                f"not sRGB. Give their spectral sensitivities as camera (--camera), or at least "
                f"{SAMPLES_TO_FIT} known spectra to fit them to."
            )
        return measurement


def load_evidence(
    model: Model,
    spots: PathLike | Spots | None = None,
    coarse: PathLike | Cube | None = None,
    coarse_points: ArrayLike | None = None,
) -> Evidence:
    """Return what these keywords of `recover` name, checked against the model."""
    if isinstance(spots, str | os.PathLike):
        from bandlift.calibration._known.spots_table import read_spots

        spots = read_spots(Path(spots))
    elif spots is not None and not isinstance(spots, Spots):
        raise InputError(
            "Give spots as a table's path, or as bandlift.Spots(places, spectra, ...)."
        )
    if spots is not None:
        _check(spots, "the spots", model)
    if coarse is None:
        if coarse_points is not None:
            raise InputError("Matching points need their coarse cube. Give coarse (--coarse) too.")
        if spots is not None and model.quantity == "reflectance":
            _check_reflectance(spots)
        return Evidence(spots)

    from bandlift.calibration._coarse import load_coarse

    cube = load_coarse(coarse, coarse_points)
    _check(cube, cube.name, model)
    return Evidence(spots, cube)


def _check(evidence: "Spots | CoarseCube", name: str, model: Model) -> None:
    on_grid(evidence.wavelengths, evidence.wavelengths, model.wavelengths, name)
    if evidence.quantity not in (None, model.quantity):
        raise InputError(
            f"The values of {name} are {evidence.quantity}, but the model's are {model.quantity}. "
            f"Reflectance is radiance over that of a white reference. Convert them, or train a "
            f"model of {evidence.quantity}."
        )


def _check_reflectance(spots: Spots) -> None:
    peak = float(np.quantile(np.nan_to_num(spots.spectra), 0.9, axis=1).max())
    if not _DIMMEST < peak < _BRIGHTEST:
        raise InputError(
            f"The spots' values reach {peak:.3g}, so they are not reflectance in 0-1. Divide per "
            "cent by 100, and counts or radiance by the reading of a white reference."
        )


def _with_coarse(measurement: Measurement, cube: "CoarseCube", model: Model) -> Measurement:
    from bandlift.calibration._coarse import no_match
    from bandlift.calibration._known.coarse import locate

    view = locate(cube, measurement.photo)
    fit, matrix = fit_photo(measurement, view, cube.name, is_pinned=False)
    if fit.spreads[1] > _COLOUR_LIMITS[1]:
        raise no_match(cube, measurement.photo)
    blocks = fit.levels.of_pixels(view.blocks)
    doubt = np.hypot(fit.lightness, fit.colour)
    view = replace(view, blocks=blocks, readings=blocks.means(blocks.readings), doubt=doubt)
    is_reflectance = model.quantity == "reflectance" and upper_level(view.spectra) < _BRIGHTEST
    if model.quantity == "reflectance" and not is_reflectance:
        caveat(
            f"The values of {cube.name} reach {upper_level(view.spectra):.3g}, so they are not "
            "reflectance in 0-1, and the result keeps their scale. Divide per cent by 100, and "
            "counts by a white reference (convert --white)."
        )
    measurement = replace(
        measurement,
        absolute=is_reflectance and not cube.is_relative,
        known=measurement.known if is_reflectance else (),  # a chart's patches are in 0-1
    )
    return _noted(with_fit(measurement, view, cube.name, fit, matrix), "coarse", view.record())


def _with_spots(
    measurement: Measurement, spots: Spots, model: Model, coarse: "CoarseCube | None"
) -> Measurement:
    known, faults = read_in_photo(spots, measurement.photo, white_of(measurement))
    spectra = on_grid(known.spectra, known.wavelengths, model.wavelengths, "the spots")
    for index in np.flatnonzero(np.isnan(spectra).all(axis=1)):
        faults[int(index)] = "it has no value within the model's wavelengths"
    is_pinned = measurement.absolute or coarse is not None
    usable = np.setdiff1d(np.arange(len(spots)), list(faults))
    if len(usable) >= (SAMPLES_TO_FIT if lacks_camera(measurement) else 1):
        if is_pinned:
            _check_scale(known.only(usable), measurement, coarse)
        fit, _ = fit_photo(measurement, known.only(usable), "the spots", is_pinned=is_pinned)
        is_wrong, reasons = _contradictions(fit, known.only(usable))
        if np.mean(is_wrong) > 0.5 and len(usable) > 3:
            is_wrong[:] = True
            reasons[:] = "most of the spots disagree with the photo"
        # Two spots cannot outvote each other, but no scene is far brighter than white.
        white = fit.levels.white * np.exp(fit.levels.channels.mean())
        if (
            len(usable) < 3
            and white > _BRIGHTEST
            and model.quantity == "reflectance"
            and not is_pinned
        ):
            is_wrong[:], reasons[:] = True, "the photo would be far brighter than white"
        faults |= dict(zip(usable[is_wrong].tolist(), reasons[is_wrong].tolist(), strict=True))
        usable = usable[~is_wrong]

    def entry(index: int) -> dict[str, Any]:
        (x, y), size = spots.places[index].tolist(), int(spots.size[index])
        return {"name": spots.names[index], "x": x, "y": y, "size": size}

    record: dict[str, Any] = {
        "photo_size": list(measurement.photo.shape[1::-1]),
        "used": [entry(index) for index in usable],
        "set_aside": [entry(index) | {"reason": faults[index]} for index in sorted(faults)],
    }
    for reason in dict.fromkeys(faults.values()):
        named = [s for s in record["set_aside"] if s["reason"] == reason]
        listed = ", ".join("{name} at {x},{y}".format(**spot) for spot in named)
        subject = f"Spot {listed} is" if len(named) == 1 else f"Spots {listed} are"
        caveat(f"{subject} set aside: {reason}. Check each one's x, y and spectrum.")
    if not len(usable):
        return _noted(measurement, "spots", record)

    known = known.only(usable)
    if coarse is not None:  # which has set the levels far better than a few spots can
        return _noted(replace(measurement, known=(*measurement.known, known)), "spots", record)
    fit, matrix = fit_photo(measurement, known, "the spots", is_pinned=is_pinned)
    known = replace(known, readings=fit.levels.of_pixels(known.pixels).readings)
    measurement = replace(measurement, absolute=model.quantity == "reflectance")
    return _noted(with_fit(measurement, known, "the spots", fit, matrix), "spots", record)


def _check_scale(
    known: KnownSpectra, measurement: Measurement, coarse: "CoarseCube | None"
) -> None:
    predicted = on_sensor(known, measurement.sensor, "the spots")[0] @ measurement.sensor.matrix.T
    ratio = np.median(predicted.mean(axis=1) / known.readings.mean(axis=1).clip(1e-12))
    # One or two spots that are far too bright may simply be misplaced.
    limit = _MOST_RESCALING if len(predicted) > 2 else _MOST_RESCALING**3
    if not 1 / limit < ratio < limit:
        other = "the photo's white reference" if coarse is None else coarse.name
        raise InputError(
            f"The spots are {ratio:.3g} times as bright as {other} says. Give both in the same "
            "units, such as reflectance in 0-1."
        )


def _contradictions(fit: Levelling, known: KnownSpectra) -> tuple[Mask, Any]:
    """Return which samples the photo contradicts, and how."""
    slack = 0.0 if known.doubt is None else np.minimum(known.doubt, 0.3)
    in_lightness = np.clip(_SPREADS * fit.spreads[0], *_LIGHTNESS_LIMITS) + slack
    in_colour = np.clip(_SPREADS * fit.spreads[1], *_COLOUR_LIMITS) + slack / 2
    is_off_colour = fit.colour > in_colour
    reasons = np.where(is_off_colour, "another colour", "much lighter or darker").astype(object)
    is_wrong = is_off_colour | (np.abs(fit.lightness) > in_lightness)
    return is_wrong, "the photo is " + reasons + " there"


def _noted(measurement: Measurement, kind: str, record: dict[str, Any]) -> Measurement:
    records = measurement.notes.get("known_spectra", {}) | {kind: record}
    return replace(measurement, notes=measurement.notes | {"known_spectra": records})
