"""A raw file with no chart: its camera's sensitivities, its illuminant and its white."""

from typing import Any, NamedTuple

import numpy as np

from bandlift._aliases import Floats
from bandlift._caveats import caveat
from bandlift.calibration._assumptions import Assumptions, Guess, assume
from bandlift.calibration._charts import chart_spectra
from bandlift.calibration._white import keeps_channel_gains, not_neutral
from bandlift.errors import InputError
from bandlift.formats._photos import Photo
from bandlift.sensors._camera import Camera
from bandlift.sensors._camera_prior import GRID, CameraPrior, bundled_camera_prior
from bandlift.sensors._colorimetry import xyz_matrix
from bandlift.sensors._illuminant import Illuminant, standard_illuminant
from bandlift.sensors._matrix import band_responses, illuminant_in_bands

MATRIX_ERROR = 0.04
"""The error that comes of using a colour matrix, as a share of the spectrum.

`benchmarks/calibration.py` measures 0.035 over 52 cameras, with ideally fitted matrices.
"""

_MATRIX_MISFIT = 0.03  # how far a maker's matrix is from the camera's own readings, as a share
_TEMPERATURES = np.unique(np.round(1e6 / np.arange(80, 540, 8), -2))
_UNLIKE_A_LAMP = 0.15  # in log channel ratios; a sodium lamp is 0.07 from any temperature
_COLOURED = 0.3  # the same measure, beyond which a white reference is no grey under any lamp


class RawSensor(NamedTuple):
    """How a raw file was taken. `Measurement` describes all but `white`, what white reads."""

    camera: Camera
    illuminant: Illuminant
    white: Floats
    assumptions: Assumptions
    notes: dict[str, Any]


def raw_sensor(
    photo: Photo,
    camera: Camera | None,
    illuminant: Illuminant | None,
    reference: Floats | None,
    ir_cut: float | None,
) -> RawSensor:
    """Fill in what is not given.

    The white comes from a reference if there is one, then from a named illuminant, and last from
    the camera's own setting.
    """
    notes: dict[str, Any] = {}
    assumed, was_guessed = Assumptions(), illuminant is None
    if camera is None:
        camera = _matrix_camera_of(photo)
        notes["camera_from"] = "the file's colour matrix, so the error bars are wider"
        assumed |= assume(
            Guess.CAMERA,
            "There are no measured sensitivities for this camera, so they are estimated from "
            "its colour matrix and the error bars are wider. A chart (--chart) does better.",
            error=MATRIX_ERROR,
        )
    # Sensitivities that are each scaled alone cannot predict a white, but the file's matrix can.
    balancer: Camera | None = camera
    if not keeps_channel_gains(camera):
        balancer = None if photo.xyz_to_camera is None else _matrix_camera_of(photo)

    white, as_shot = reference, _as_shot_white(photo, balancer, ir_cut)
    if white is None and as_shot is not None and (illuminant is None or balancer is None):
        white, notes["balance_from"] = as_shot, "as-shot white"
    if illuminant is None and white is not None and balancer is not None and len(white) > 1:
        illuminant, misfit = illuminant_for_white(balancer, white, ir_cut)
        if reference is not None and len(white) == 3 and misfit > _COLOURED:
            raise not_neutral(photo, white / predicted_white(balancer, illuminant, ir_cut))
        notes["illuminant_from"] = "as-shot white" if reference is None else "white reference"
    illuminant = illuminant or standard_illuminant("D65")
    if white is None:
        if balancer is None:
            raise InputError(
                f"{photo.name} records no white balance, and the sensitivities of {camera.name} "
                "are each scaled alone. Give a white reference (--white) or a chart (--chart)."
            )
        white = predicted_white(balancer, illuminant, ir_cut)
        notes["balance_from"] = "camera and lamp"
    if reference is None and (was_guessed or white is as_shot):
        doubt = _unchecked_white(white if white is as_shot else None, balancer, ir_cut)
        assumed |= assume(Guess.WHITE, doubt)
    elif reference is not None and balancer is not None and not was_guessed:
        _check_white(balancer, illuminant, reference, ir_cut)
    return RawSensor(camera, illuminant, white, assumed, notes)


def _unchecked_white(as_shot: Floats | None, camera: Camera | None, ir_cut: float | None) -> str:
    """A subject under other light than its surroundings cannot be told from a coloured one."""
    basis = "The file records no white balance, so daylight is assumed"
    if as_shot is not None:
        basis = "The white balance is the camera's own setting"
        if camera is not None and illuminant_for_white(camera, as_shot, ir_cut)[1] > _UNLIKE_A_LAMP:
            basis += ", which no ordinary lamp would give"
    either = "" if camera is None else "the illuminant (--illuminant), "
    return (
        f"{basis}. The error bars allow for its usual error. If the subject's light was far from "
        f"it, every spectrum is tilted: give {either}a neutral patch (--white) or a chart "
        "(--chart)."
    )


def _check_white(
    camera: Camera, illuminant: Illuminant, white: Floats, ir_cut: float | None
) -> None:
    """Say if a white reference contradicts the named illuminant, unless that is the flat E."""
    misfit = np.log(predicted_white(camera, illuminant, ir_cut).clip(1e-6) / white).std()
    if misfit <= _UNLIKE_A_LAMP or illuminant.is_flat:
        return
    nearest, _ = illuminant_for_white(camera, white, ir_cut)
    caveat(
        f"The white reference does not look lit by {illuminant.name}: the nearest temperature is "
        f"{nearest.name}. Check the illuminant, and that the reference is neutral."
    )


def matrix_camera(xyz_to_camera: Floats, name: str, prior: CameraPrior | None = None) -> Camera:
    """Return the likeliest camera that agrees with a colour matrix on everyday colours.

    The matrix times the observer's sensitivities would do that too, but no real camera is like the
    eye, and the spectra would be further off.
    """
    prior, daylight = prior or bundled_camera_prior(), standard_illuminant("D65")
    surfaces = np.vstack([chart_spectra(GRID), np.ones(len(GRID))])
    wanted = surfaces @ (xyz_to_camera @ xyz_matrix(daylight, GRID)).T
    light = surfaces * illuminant_in_bands(daylight, GRID)
    typical = light @ prior.mean.T
    gains = wanted[-1] / typical[-1]
    spread = _MATRIX_MISFIT * (typical + 0.05 * typical[-1])
    effects = (light @ prior.variations().mT / spread).reshape(-1, wanted.size)
    misfit = ((wanted / gains - typical) / spread).ravel()
    amounts = np.linalg.solve(effects @ effects.T + np.eye(len(effects)), effects @ misfit)
    curves = prior.camera(amounts, name).curves
    return Camera(GRID, curves * (wanted[-1] / (curves @ light[-1]))[:, None], name)


def predicted_white(camera: Camera, illuminant: Illuminant, ir_cut: float | None = None) -> Floats:
    """Return what a camera's unbalanced channels read for white, with the largest as 1."""
    white = band_responses(camera, illuminant, np.array([550.0]), ir_cut)[:, 0]
    return np.asarray(white / white.max())


def illuminant_for_white(
    camera: Camera, white: Floats, ir_cut: float | None = None
) -> tuple[Illuminant, float]:
    """Return the temperature under which the camera reads nearest this white, and the misfit."""
    candidates = [standard_illuminant(f"{kelvin:g}K") for kelvin in _TEMPERATURES]
    whites = np.array([predicted_white(camera, each, ir_cut) for each in candidates])
    misfits = np.log(whites.clip(1e-6) / white).std(axis=1)
    return candidates[misfits.argmin()], float(misfits.min())


def _matrix_camera_of(photo: Photo) -> Camera:
    matrix = photo.xyz_to_camera
    if matrix is None or not np.all(matrix @ (0.95, 1, 1.09) > 0):
        raise InputError(
            f"{photo.name} comes from an unlisted camera and holds no usable colour matrix. "
            "Give its sensitivities as camera (--camera), or photograph a chart (--chart)."
        )
    return matrix_camera(matrix, f"{photo.camera_name or 'unknown camera'} (colour matrix)")


def _as_shot_white(photo: Photo, camera: Camera | None, ir_cut: float | None) -> Floats | None:
    """Return the file's own white, unless it is the row of ones that stands for none."""
    white = photo.as_shot_white
    if white is not None and camera is not None and np.allclose(white, white[0], rtol=0.02):
        is_placeholder = illuminant_for_white(camera, white, ir_cut)[1] > _UNLIKE_A_LAMP
        return None if is_placeholder else white
    return white
