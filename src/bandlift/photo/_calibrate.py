"""`calibrate`: a photo of a chart in, a profile for other photos out."""

from numpy.typing import ArrayLike

from bandlift._aliases import PathLike
from bandlift.calibration._capture import Capture, PhotoSource
from bandlift.calibration._measuring import measure
from bandlift.calibration._profile import Profile
from bandlift.errors import InputError
from bandlift.formats._cameras import CameraSource
from bandlift.formats._illuminants import IlluminantSource
from bandlift.models._base import Model
from bandlift.photo._options import as_captures, resolve_options
from bandlift.sensors._sensor import Sensor


def calibrate(
    photo: PhotoSource | Capture,
    *,
    corners: ArrayLike | None = None,
    camera: CameraSource | Sensor | None = None,
    illuminant: IlluminantSource | None = None,
    white_card: PhotoSource | None = None,
    model: PathLike | Model | None = None,
    encoding: str | None = None,
    black_level: ArrayLike | None = None,
    white_level: ArrayLike | None = None,
    ir_cut: float | None = None,
) -> Profile:
    """Measure a camera under an illuminant, from its photo of a 24-patch ColorChecker.

    It fits the white and the flare, a developed photo's tone curve and saturation, the illuminant
    unless one is given, and the camera's spectral sensitivities unless they are given or a raw file
    names a measured body.

    Args:
        photo: A file, an array or a `Capture`, as for `recover`.
        corners: The chart's four (x, y) corners, in any order. By default it is searched for.
        camera: The camera's sensitivities or a `Sensor`, if they are known.
        illuminant: What lit the chart, if it is known.
        white_card: A photo of a plain card under the same light, if that is uneven.
        model: The model whose errors on left-out patches are reported. It does not affect the fit.
        encoding: As for `recover`.
        black_level: As for `recover`.
        white_level: As for `recover`.
        ir_cut: As for `recover`. The profile's sensitivities include it.

    Returns:
        A profile for ``recover(other_photo, profile=profile)``. `Profile.save` keeps it.
    """
    options = resolve_options(
        chart=True if corners is None else corners,
        camera=camera,
        illuminant=illuminant,
        white_card=white_card,
        model=model,
        encoding=encoding,
        black_level=black_level,
        white_level=white_level,
        ir_cut=ir_cut,
    )
    (capture,) = as_captures(photo)
    profile = measure(capture.photo, options.setup_of(capture), options.model).profile
    if profile is None:
        raise InputError("calibrate needs a chart, but the capture says chart=False.")
    return profile
