"""The second job of known spectra: to correct what the model gets wrong in this scene."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bandlift._aliases import Floats
from bandlift._wavelengths import describe_grid
from bandlift.calibration._known.process import Fit, Observations, fit_process
from bandlift.calibration._known.spectra import KnownSpectra, on_grid
from bandlift.calibration._known.stages import Corrected, Stage
from bandlift.calibration._measurement import Measurement
from bandlift.models._base import Conditions, Estimator
from bandlift.sensors._sensor import Sensor

_SUBJECTS = {
    "chart": "the chart's {count} patches (other materials gain less)",
    "spots": "the {count} spots",
    "coarse": "{count} cells of the coarse cube",
}


class Learned(NamedTuple):
    """What a photo's known spectra add to the model.

    Attributes:
        stages: For `Corrected`.
        model_bands: How many bands the model has.
        wavelengths: The bands of the result.
        records: For each kind of evidence, what the cube's metadata keeps of it.
        remarks: The errors on evidence left out, as sentences.
    """

    stages: tuple[Stage, ...]
    model_bands: int
    wavelengths: Floats
    records: dict[str, dict[str, Any]]
    remarks: tuple[str, ...]

    def corrected(self, estimator: Estimator) -> Estimator:
        """Return the model's estimator with the stages after it."""
        return Corrected(estimator, self.model_bands, self.stages)


def learn(
    measurement: Measurement, estimator: Estimator, conditions: Conditions, units: float
) -> Learned:
    """Fit a process for each kind of known spectra, to what the kinds before it leave.

    Args:
        measurement: With its `known`.
        estimator: The model's, for these conditions.
        conditions: In the model's units.
        units: What the photo and the known spectra are divided by, to be in those.
    """
    sensor, white = conditions.sensor, conditions.white
    so_far = Corrected(estimator, len(sensor.wavelengths))
    records = dict(measurement.notes.get("known_spectra", {}))
    remarks, cell = [], None
    for known in measurement.known:
        seen = _observed(known, so_far, sensor, units)
        if known.pixels.footprints is not None:
            from bandlift.calibration._known.fusion import fuse

            so_far, fit, sensor = fuse(known, seen, so_far, measurement.photo, conditions, units)
            spectra, cell = known.spectra / units, records[known.kind]["ratio"]
        else:
            fit = fit_process(seen, sensor, white, measurement.photo.shape[:2], cell)
            so_far = so_far.then(known.stage(fit.correction))
            spectra = seen.spectra
        errors = _errors(fit, spectra, units)
        records[known.kind] = _with_errors(records.get(known.kind, {}), errors, fit, spectra, units)
        remarks.append(_describe(known, errors))
        if known.kind == "spots" and np.ptp(known.wavelengths) > np.ptp(sensor.wavelengths):
            remarks.append(
                f"The spots' bands beyond {describe_grid(sensor.wavelengths)} are unused."
            )
    return Learned(so_far.stages, so_far.bands, sensor.wavelengths, records, tuple(remarks))


def left_out(
    known: KnownSpectra, estimator: Estimator, conditions: Conditions
) -> tuple[Floats, Floats]:
    """Return each sample's estimate by the model alone, and with what the others teach."""
    sensor = conditions.sensor
    seen = _observed(
        replace(known, places=None), Corrected(estimator, len(sensor.wavelengths)), sensor, 1.0
    )
    fit = fit_process(seen, sensor, conditions.white, None)
    return fit.before, fit.after


def _observed(known: KnownSpectra, so_far: Corrected, sensor: Sensor, units: float) -> Observations:
    pixels = known.pixels._replace(readings=known.pixels.readings / units)
    spectra = on_grid(known.spectra, known.wavelengths, sensor.wavelengths, f"the {known.kind}")
    doubt = 0.0 if known.doubt is None else known.doubt
    return Observations(spectra / units, doubt, pixels, *so_far.at(pixels))


def _errors(fit: Fit, spectra: Floats, units: float) -> dict[str, Any]:
    """Return the RMSE and the SAM of samples left out, without the others and with them."""
    is_measured, spectra = np.isfinite(spectra), np.nan_to_num(spectra)
    errors: dict[str, Any] = {"count": len(spectra)}
    for key, estimates in (
        ("without", fit.before * is_measured),
        ("with", fit.after * is_measured),
    ):
        lengths = np.linalg.norm(estimates, axis=1) * np.linalg.norm(spectra, axis=1)
        cosines = np.sum(estimates * spectra, axis=1) / np.maximum(lengths, 1e-30)
        errors[key] = {
            "rmse": _rounded(units * np.sqrt(np.mean((estimates - spectra)[is_measured] ** 2))),
            "sam": _rounded(np.degrees(np.arccos(cosines.clip(-1, 1))).mean()),
        }
    return errors


def _with_errors(
    record: dict[str, Any], errors: dict[str, Any], fit: Fit, spectra: Floats, units: float
) -> dict[str, Any]:
    """Return a kind's record with its errors, and each spot's own if it lists them."""
    record = record | {"left_out": errors}
    if "used" in record:
        misses = units * np.sqrt(np.nanmean((fit.after - spectra) ** 2, axis=1))
        pairs = zip(record["used"], misses, strict=True)
        record["used"] = [spot | {"rmse": _rounded(miss)} for spot, miss in pairs]
    return record


def _describe(known: KnownSpectra, errors: dict[str, Any]) -> str:
    without, with_ = (
        "RMSE {rmse:.3g}, SAM {sam:.1f}°".format(**errors[k]) for k in ("without", "with")
    )
    if errors["count"] == 1:
        return f"The model alone misses the one known spectrum by {without}."
    subject = _SUBJECTS[known.kind].format(**errors)
    return f"Leaving out each of {subject} in turn: {with_} with the others; {without} without."


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
