"""Fitting spectral sensitivities, with no prior for their shape, to readings of known spectra."""

import numpy as np

from bandlift._aliases import Floats

_PENALTIES = 10.0 ** np.arange(-7, 0.1)  # relative to the mean square of a band
_RIDGE = 0.01  # of the penalty on curvature, so that a band that no sample tells apart stays low
_FOLDS = 4


def fit_sensitivities(
    readings: Floats, spectra: Floats, wavelengths: Floats, weights: Floats | None = None
) -> Floats:
    """Return the smooth, non-negative T for which ``readings = spectra @ T.T``.

    Second differences are penalised, by as much as cross-validation finds best.

    Args:
        readings: (count, channels).
        spectra: (count, bands).
        wavelengths: The bands, in nm.
        weights: One over each sample's error, (count,).

    Returns:
        (channels, bands). It holds the illuminant and the exposure too.
    """
    if weights is not None:
        readings, spectra = readings * weights[:, None], spectra * weights[:, None]
    folds = np.arange(len(spectra)) % _FOLDS

    def miss(penalty: float) -> float:
        total = 0.0
        for fold in np.unique(folds):
            out = folds == fold
            matrix = _solve(readings[~out], spectra[~out], wavelengths, penalty)
            total += float(np.abs(readings[out] - spectra[out] @ matrix.T).sum())
        return total

    return _solve(readings, spectra, wavelengths, min(_PENALTIES, key=miss))


def _solve(readings: Floats, spectra: Floats, wavelengths: Floats, penalty: float) -> Floats:
    from scipy.optimize import nnls

    bands = len(wavelengths)
    step = np.ptp(wavelengths) / max(bands - 1, 1) or 10
    curvature = np.diff(np.eye(bands), 2, axis=0) * (10 / step) ** 2
    gram = spectra.T @ spectra
    roughness = curvature.T @ curvature + _RIDGE * np.eye(bands)
    factor = np.linalg.cholesky(gram + penalty * (np.trace(gram) / bands + 1e-30) * roughness)
    targets = np.linalg.solve(factor, spectra.T @ readings)
    return np.array([nnls(factor.T, target, maxiter=30 * bands)[0] for target in targets.T])
