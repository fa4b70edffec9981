"""The spectral sensitivities and illuminants that might have given some readings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift._wavelengths import is_within
from bandlift.formats._photos import Photo
from bandlift.sensors._camera import Camera
from bandlift.sensors._camera_prior import GRID, CameraPrior, bundled_camera_prior
from bandlift.sensors._colorimetry import srgb_matrix
from bandlift.sensors._illuminant import Illuminant, standard_illuminant
from bandlift.sensors._matrix import INFRARED_FROM, band_responses, illuminant_in_bands

Illuminants = Sequence[tuple[Illuminant, float]]
"""Illuminants, each with its prior odds."""

MEASURED_TINT, ESTIMATED_TINT, BALANCED_TINT, ANY_TINT = 0.05, 0.12, 0.5, 5.0
"""How far the log of a channel's gain may be from what its sensitivity predicts: in a raw file from
a measured camera, or from an unknown one; in a photo that should be white-balanced; and otherwise.
"""

_DAYLIGHT_ODDS = 8.0
_ILLUMINANT_ODDS = {
    "D65": _DAYLIGHT_ODDS,
    "D50 D55 D75 A": 2.0,
    "2000K 2200K 2400K 2550K 2700K 3000K 3200K 3450K 3700K 4000K 4500K 8500K 10000K 15000K": 1.0,
    "LED-B1 LED-B2 LED-B3 LED-B4 LED-B5": 1.0,
    "FL1 FL2 FL4 FL7 FL8 FL10 FL11 FL12 LED-BH1 LED-RGB1 LED-V1 LED-V2": 0.3,
}
_CROSSTALK, _SATURATION = 0.08, 0.25  # standard deviations of a camera's rendering
_PENALTIES = 10.0 ** np.arange(-7, 0.1)  # relative to the mean square of a band
_RIDGE = 0.01  # of the penalty on curvature, so that a band that no pair tells apart stays low


@dataclass(frozen=True, eq=False)
class Family:
    """Sensors under each of several illuminants, linear in some unit Gaussian amounts.

    Attributes:
        illuminants: With their odds.
        wavelengths: In nm.
        responses: The mean sensor, and then what one of each amount adds to it, before any white
            balance: (illuminants, 1 + amounts, channels, bands).
        tint: One of the four above.
        camera: From the amounts, the camera (None for sRGB) and the matrix that mixes its channels.
    """

    illuminants: Illuminants
    wavelengths: Floats
    responses: Floats
    tint: float
    camera: Callable[[Floats], tuple[Camera | None, Floats | None]]


@cache
def common_illuminants() -> Illuminants:
    """Return daylights, filaments, LEDs and fluorescent tubes."""
    return [
        (standard_illuminant(name), odds)
        for names, odds in _ILLUMINANT_ODDS.items()
        for name in names.split()
    ]


def known_camera(camera: Camera, illuminants: Illuminants, tint: float) -> Family:
    """Return one camera."""
    responses = [band_responses(camera, each, camera.wavelengths) for each, _ in illuminants]
    return Family(
        illuminants,
        camera.wavelengths,
        np.array(responses)[:, None],
        tint,
        lambda _: (camera, None),
    )


def unknown_camera(prior: CameraPrior, name: str, illuminants: Illuminants, tint: float) -> Family:
    """Return any likely RGB camera."""
    prior = replace(prior, components=prior.components * (GRID <= INFRARED_FROM))
    curves = np.concatenate([prior.mean[None], prior.variations()])
    responses = np.array([curves * illuminant_in_bands(each, GRID) for each, _ in illuminants])
    return Family(
        illuminants, GRID, responses, tint, lambda amounts: (prior.camera(amounts, name), None)
    )


def developed_colours(illuminants: Illuminants, tint: float) -> Family:
    """Return sRGB, with the saturation and the hue shifts that a camera's rendering adds."""
    unit = np.eye(3)
    leaks = [np.outer(unit[a], unit[b] - unit[a]) for a in range(3) for b in range(3) if a != b]
    mixes = np.array([unit, _SATURATION * (unit - 1 / 3), *(_CROSSTALK * leak for leak in leaks)])
    responses = np.array([mixes @ srgb_matrix(each, GRID) for each, _ in illuminants])
    # Rendering hides the illuminant and can mimic another, so the evidence must be the stronger.
    most = max(odds for _, odds in illuminants)
    return Family(
        [(illuminant, odds**2 / most) for illuminant, odds in illuminants],
        GRID,
        responses,
        tint,
        lambda amounts: (None, unit + np.tensordot(amounts, mixes[1:], 1)),
    )


def unnamed_cameras(
    photo: Photo, name: str, illuminants: Illuminants, tint: float = ANY_TINT
) -> list[Family]:
    """Return what the three channels of a photo may be. Linear data may be sRGB or a camera's."""
    if photo.shape[2] != 3 or photo.is_grey:
        return []
    if photo.space == "raw":
        return [unknown_camera(bundled_camera_prior(), name, illuminants, ESTIMATED_TINT)]
    families = [developed_colours(illuminants, tint)]
    if photo.space == "linear":
        families.append(unknown_camera(bundled_camera_prior(), name, illuminants, tint))
    return families


def bands_to_fit(model: Floats, measured: Floats) -> Floats:
    """Return the bands for free sensitivities: the model's, unless the pairs reach further."""
    if is_within(measured, model).all():
        return model
    return np.linspace(measured[0], measured[-1], int(np.clip(np.ptp(measured) / 10, 1, 120)) + 1)


def fit_sensitivities(
    readings: Floats, spectra: Floats, wavelengths: Floats, weights: Floats, folds: Sequence[Mask]
) -> tuple[Floats, Floats]:
    """Return the smooth, non-negative T for which ``readings = spectra @ T.T + flare``.

    Second differences are penalised, by as much as cross-validation finds best.

    Args:
        readings: (pairs, channels).
        spectra: (pairs, bands).
        wavelengths: The bands, in nm.
        weights: One over each pair's error.
        folds: The pairs to leave out at each turn.

    Returns:
        T (channels, bands), which holds the illuminant and the exposure too. Then what leaving out
        each pair's fold takes off its predicted reading, (pairs, channels).
    """
    from scipy.optimize import nnls

    bands, ones = len(wavelengths), np.ones(len(spectra))
    terms = np.column_stack([spectra, ones, -ones])  # flare may have either sign
    design, targets = terms * weights[:, None], readings * weights[:, None]
    step = np.ptp(wavelengths) / max(bands - 1, 1) or 10
    curvature = np.diff(np.eye(bands + 2)[:-2], 2, axis=0) * (10 / step) ** 2
    roughness = curvature.T @ curvature + _RIDGE * np.eye(bands + 2)
    roughness *= np.sum(design[:, :-2] ** 2) / bands + 1e-30

    moments = [(design[~f].T @ design[~f], design[~f].T @ targets[~f]) for f in folds]

    def solved(gram: Floats, products: Floats, penalty: float) -> Floats:
        factor = np.linalg.cholesky(gram + penalty * roughness)
        whitened = np.linalg.solve(factor, products)
        return np.array([nnls(factor.T, each, maxiter=30 * bands)[0] for each in whitened.T])

    def predicted(penalty: float) -> Floats:
        values = np.empty_like(readings)
        for fold, of_others in zip(folds, moments, strict=True):
            values[fold] = terms[fold] @ solved(*of_others, penalty).T
        return values

    trials = [(penalty, predicted(penalty)) for penalty in _PENALTIES]
    penalty, values = min(trials, key=lambda t: float(np.sum(weights @ np.abs(t[1] - readings))))
    solution = solved(design.T @ design, design.T @ targets, penalty)
    return solution[:, :-2], terms @ solution.T - values
