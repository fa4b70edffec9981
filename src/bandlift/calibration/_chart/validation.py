"""How well a calibration does on patches that it never saw."""

from collections.abc import Sequence

import numpy as np

from bandlift._aliases import Mask
from bandlift.calibration._chart.candidates import Candidates
from bandlift.calibration._chart.fit import Readings, fit_chart
from bandlift.calibration._chart.target import COLORCHECKER, chart_spectra
from bandlift.calibration._profile import PatchError
from bandlift.models._base import Conditions, Model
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
        fit = fit_chart(readings, families, used & (np.arange(len(used)) != patch))
        value, light = map(fit.response.linearised, (readings.values[patch], readings.light[patch]))
        sensor = Sensor.of(fit.camera, fit.illuminant, model.wavelengths)
        colours = np.array([fit.response.corrected(value / light), sensor.simulate(truth)])
        spectra, _ = model.recover_colours(colours, Conditions(sensor, denoise=False))
        found, ideal = spectra.astype(np.float64)
        labs = spectra_to_lab(np.array([found, truth]), model.wavelengths, fit.illuminant)
        found, ideal, truth = found[known], ideal[known], truth[known]
        cosine = found @ truth / (np.linalg.norm(found) * np.linalg.norm(truth) + 1e-20)
        errors.append(
            PatchError(
                COLORCHECKER.names[patch],
                sam=float(np.degrees(np.arccos(min(cosine, 1)))),
                rmse=float(np.sqrt(np.mean((found - truth) ** 2))),
                ciede2000=float(colour_difference(*labs)),
            )
        )
        shares.append(np.sum((found - ideal) ** 2) / np.sum(ideal**2))
    return tuple(errors), float(np.sqrt(np.mean(shares)))
