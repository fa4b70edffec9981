"""White balance: making a perfect white read 1, by a neutral patch or by a photo of a card.

A raw file can do without either, since its camera and its illuminant predict its white.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from bandlift._aliases import Floats, Rectangle
from bandlift._caveats import caveat
from bandlift._wavelengths import fill_gaps, on_grid
from bandlift.calibration._assumptions import Assumptions, Guess, assume
from bandlift.calibration._capture import Setup
from bandlift.calibration._response import LIGHT_CELLS, Lighting, adjusted
from bandlift.calibration._sampling import DARK, MOST_CLIPPED, shrink
from bandlift.cube import Flag
from bandlift.errors import InputError
from bandlift.formats._photos import Photo
from bandlift.sensors._camera import GRID, Camera, CameraPrior, bundled_camera_prior
from bandlift.sensors._colorimetry import XYZ_TO_SRGB, observer, xyz_matrix
from bandlift.sensors._illuminant import Illuminant, standard_illuminant, standard_table
from bandlift.sensors._matrix import band_responses, illuminant_in_bands
from bandlift.sensors._sensor import Sensor

# Ratios between linear channels. Greys in real photos reach 4.4, and a grey under tungsten reads 8
# in sRGB that was never balanced. Between the two, the tint decides.
_USUAL_CAST, _MOST_CAST = 4.5, 9.0
# Green squared over red times blue. Lamps give 1 to 2, and a camera's own channels up to 5.
_TINTS = {"sRGB": (0.4, 4.0), "camera": (0.4, 12.0)}

_BLUR = 1.5  # in cells: enough to lose the card's grain and dust, and keep a lamp's beam
_MOST_MARKED, _MARK = 0.02, 0.1  # how much of a card may be clipped or marked; a mark's contrast

MATRIX_ERROR = 0.04
"""The error that comes of using a colour matrix, as a share of the spectrum.

`benchmarks/calibration.py` measures 0.035 over 52 cameras, with ideally fitted matrices.
"""

_MATRIX_MISFIT = 0.03  # how far a maker's matrix is from the camera's own readings, as a share
_TEMPERATURES = np.unique(np.round(1e6 / np.arange(80, 540, 8), -2))
_UNLIKE_A_LAMP = 0.15  # in log channel ratios; a sodium lamp is 0.07 from any temperature
_COLOURED = 0.3  # the same measure, beyond which a white reference is no grey under any lamp


def balanced(photo: Photo, white: Floats) -> Photo:
    """Return the photo divided by what a perfect white reads in each channel."""
    # One gain for every value of a row lets NumPy run along it, not three values at a time.
    gains = np.tile(1 / white, (photo.shape[1], 1)).astype(np.float32)
    return adjusted(photo, lambda pixels, _: pixels * gains, np.mean(1 / white))


def reference_reading(photo: Photo, rectangle: Rectangle) -> Floats:
    """Return each channel's mean over a white reference, or say why it is no use."""
    rows, columns, _ = photo.shape
    try:
        x, y, width, height = (int(number) for number in rectangle)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError("white must be four numbers: x, y, width and height.") from error
    where = f"The white reference {x},{y},{width},{height}"
    if not (0 <= x < x + width <= columns and 0 <= y < y + height <= rows):
        raise InputError(
            f"{where} is not inside {photo.name}, which is {columns} x {rows} pixels. "
            "Give x, y, width and height from the top left of the upright photo."
        )
    pixels, flags = photo.read(slice(y, y + height))
    if flags is not None and np.mean(flags[:, x : x + width] & Flag.CLIPPED) > MOST_CLIPPED:
        raise InputError(
            f"{where} is clipped in {photo.name}, so its true level is unknown. Use a grey patch "
            "with its white_reflectance, or a shorter exposure."
        )
    patch = pixels[:, x : x + width]
    patch = patch[np.isfinite(patch).all(axis=2)]
    if not len(patch) or np.any((reading := patch.mean(axis=0, dtype=np.float64)) <= 0):
        raise InputError(f"{where} is black or empty in {photo.name}. Choose a lit, neutral patch.")
    return np.asarray(reading)


def check_neutral(white: Floats, photo: Photo, setup: Setup) -> None:
    """Refuse a white reference whose colour no ordinary lamp could give to a grey.

    Only three channels are judged. A filter, or an illuminant that is named, may explain any cast.
    Raw files are judged later, by their camera's own sensitivities.
    """
    camera, illuminant = setup.camera, setup.illuminant
    if len(white) != 3 or photo.space == "raw" or isinstance(camera, Sensor):
        return
    casts = [white]
    if illuminant is not None:
        expected = predicted_white(camera or observer(), illuminant)
        expected = expected if camera else XYZ_TO_SRGB @ expected
        if expected.min() <= expected.max() / _MOST_CAST**2:
            return
        casts.append(white / expected)
    low, high = _TINTS["camera" if camera else "sRGB"]
    for red, green, blue in casts:
        cast = max(red, green, blue) / min(red, green, blue)
        if cast < _USUAL_CAST or (cast < _MOST_CAST and low < green**2 / (red * blue) < high):
            return
    raise _not_neutral(photo, white)


def _not_neutral(photo: Photo, cast: Floats) -> InputError:
    """Return the refusal of a coloured white reference."""
    ratios = " : ".join(f"{value:.1f}" for value in cast / cast.min())
    return InputError(
        f"The white reference for {photo.name} is strongly coloured (R : G : B = {ratios}), and no "
        "ordinary lamp makes a grey look so. Choose a white or grey patch. If the light really has "
        "that colour, give its spectrum (--illuminant)."
    )


def keeps_channel_gains(camera: Camera) -> bool:
    """Whether the sensitivities share one scale. Many tables scale each to its own peak or area."""
    sizes = camera.curves.max(axis=1), camera.curves.sum(axis=1)
    return len(camera.curves) == 1 or all(np.ptp(size) > 0.02 * size.max() for size in sizes)


def read_lighting(card: Photo, photo: Photo) -> Lighting:
    """Return the smooth light on a card, or say why its photo cannot even out this one."""
    where = "The white card" if card.name == "the photo" else f"The white card {card.name}"
    if (card.shape, card.space) != (photo.shape, photo.space):
        raise InputError(
            f"{where} is {_described(card)}, but {photo.name} is {_described(photo)}. Photograph "
            "the card with the same camera, framing and file format."
        )
    small = shrink(card, -(-max(card.shape[:2]) // LIGHT_CELLS))
    if small.clipped.mean() > _MOST_MARKED:
        raise InputError(
            f"{where} is clipped over {small.clipped.mean():.0%} of the frame, so the light "
            "there is unknown. Photograph it with a shorter exposure."
        )
    cells = small.pixels
    if not np.all(cells > DARK * np.abs(np.quantile(cells, 0.9, axis=(0, 1)))):
        raise InputError(
            f"{where} has parts that are black, in deep shadow or without data. "
            "The card must fill the frame, and be lit all over."
        )
    logs = np.log(cells)
    smooth = _smoothed(logs)
    if np.mean(np.abs(logs - smooth).mean(axis=2) > _MARK) > _MOST_MARKED:
        raise InputError(
            f"{where} shows edges or marks, which would be printed onto the cube. "
            "Photograph a plain card that fills the frame."
        )
    # A second pass, with specks held near the first, keeps them out of the light.
    return Lighting(np.exp(_smoothed(logs.clip(smooth - 0.03, smooth + 0.03))), small.block)


def _described(photo: Photo) -> str:
    kind = "developed" if photo.space == "srgb" else photo.space
    return "{}, {} x {} pixels by {} channels".format(kind, *photo.shape[1::-1], photo.shape[2])


def _smoothed(cells: Floats) -> Floats:
    """Blur without flattening a slope at the edges, and sharpen once to keep a peak's height."""
    from scipy.ndimage import gaussian_filter

    def blurred(values: Floats) -> Floats:
        reach = int(4 * _BLUR)
        padded = np.pad(values, [(reach, reach)] * 2 + [(0, 0)], "reflect", reflect_type="odd")
        return np.asarray(gaussian_filter(padded, (_BLUR, _BLUR, 0))[reach:-reach, reach:-reach])

    return blurred(2 * cells - blurred(cells.astype(float)))


def raw_white_balance(
    photo: Photo, setup: Setup, reference: Floats | None, notes: dict[str, Any]
) -> tuple[Setup, Floats, Assumptions]:
    """Return a raw file's setup with a camera and an illuminant, its white, and what was guessed.

    The white comes from a reference if there is one, then from a named illuminant, and last from
    the camera's own setting. `notes` is told which.
    """
    camera, illuminant, ir_cut = setup.camera, setup.illuminant, setup.ir_cut
    assert not isinstance(camera, Sensor)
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
            raise _not_neutral(photo, white / predicted_white(balancer, illuminant, ir_cut))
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
    is_named = not was_guessed and not illuminant.is_flat
    if balancer and is_named and _misfit(balancer, illuminant, white, ir_cut) > _UNLIKE_A_LAMP:
        caveat(
            f"The white reference does not look lit by {illuminant.name}: the nearest temperature "
            f"is {illuminant_for_white(balancer, white, ir_cut)[0].name}. Check the illuminant, "
            "and that the reference is neutral."
        )
    return replace(setup, camera=camera, illuminant=illuminant), white, assumed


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


def _misfit(camera: Camera, illuminant: Illuminant, white: Floats, ir_cut: float | None) -> float:
    """Return how unlike a white is to that under an illuminant, in log channel ratios."""
    return float(np.log(predicted_white(camera, illuminant, ir_cut).clip(1e-6) / white).std())


def matrix_camera(xyz_to_camera: Floats, name: str, prior: CameraPrior | None = None) -> Camera:
    """Return the likeliest camera that agrees with a colour matrix on everyday colours.

    The matrix times the observer's sensitivities would do that too, but no real camera is like the
    eye, and the spectra would be further off.
    """
    prior, daylight = prior or bundled_camera_prior(), standard_illuminant("D65")
    bands, patches = standard_table("colorchecker")
    surfaces = np.vstack([fill_gaps(on_grid(patches, bands, GRID)), np.ones(len(GRID))])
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
    misfits = np.array([_misfit(camera, each, white, ir_cut) for each in candidates])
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
