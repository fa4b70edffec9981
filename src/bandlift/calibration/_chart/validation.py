"""How well a calibration does on patches that it never saw."""

from collections.abc import Sequence

import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift.calibration._chart.candidates import Candidates
from bandlift.calibration._chart.fit import Readings, fit_chart
from bandlift.calibration._chart.target import PATCH_NAMES, chart_spectra
from bandlift.calibration._profile import PatchError
from bandlift.models._base import Conditions, Estimator, Model
from bandlift.models._mixture.model import MixtureModel
from bandlift.models._mixture.posterior import Posterior
from bandlift.photo._forward import sensor_matrix
from bandlift.sensors._camera_prior import GRID
from bandlift.sensors._colorimetry import colour_difference, spectra_to_lab
from bandlift.sensors._sensor import Sensor


def left_out_errors(
    readings: Readings, families: Sequence[Candidates], used: Mask, model: Model
) -> tuple[tuple[PatchError, ...], float]:
    """Recover each patch through a fit of everything, the lamp included, to the other patches.

    Returns:
        Each used patch's error, and the calibration's own part in it as a share of the spectrum:
        how far the recovery is from that of a perfect reading. The rest is already in `std`.
    """
    known = (model.wavelengths >= GRID[0]) & (model.wavelengths <= GRID[-1])
    errors, shares = [], []
    for patch, truth in zip(
        np.flatnonzero(used), chart_spectra(model.wavelengths)[used], strict=True
    ):
        fit = fit_chart(readings, families, used & (np.arange(24) != patch))
        value, light = map(fit.response.linearised, (readings.values[patch], readings.light[patch]))
        matrix = sensor_matrix(fit.camera, fit.illuminant, model.wavelengths)
        colours = np.array([fit.response.corrected(value / light), matrix @ truth])
        found, ideal = _recovered(model, matrix, colours)
        labs = spectra_to_lab(np.array([found, truth]), model.wavelengths, fit.illuminant)
        found, ideal, truth = found[known], ideal[known], truth[known]
        cosine = found @ truth / (np.linalg.norm(found) * np.linalg.norm(truth) + 1e-20)
        errors.append(
            PatchError(
                PATCH_NAMES[patch],
                sam=float(np.degrees(np.arccos(min(cosine, 1)))),
                rmse=float(np.sqrt(np.mean((found - truth) ** 2))),
                ciede2000=float(colour_difference(*labs)),
            )
        )
        shares.append(np.sum((found - ideal) ** 2) / np.sum(ideal**2))
    return tuple(errors), float(np.sqrt(np.mean(shares)))


def _recovered(model: Model, matrix: Floats, colours: Floats) -> Floats:
    conditions = Conditions(Sensor(matrix, model.wavelengths), denoise=False)
    estimator: Estimator
    if isinstance(model, MixtureModel):  # its look-up table would not repay two colours
        estimator = Posterior.of(model, conditions)
    else:
        estimator = model.estimator(conditions)
    spectra = np.empty((len(colours), 1, 1, matrix.shape[1]), np.float32)
    for colour, spectrum in zip(colours.astype(np.float32), spectra, strict=True):
        estimator.estimate(colour[None, None], spectrum, None, np.zeros((1, 1), np.uint8))
    return spectra[:, 0, 0].astype(np.float64)
