"""`calibrate`: a photo of a chart in, a profile for other photos out."""

from numpy.typing import ArrayLike

from bandlift._aliases import PathLike
from bandlift.calibration._profile import Profile
from bandlift.formats._cameras import CameraSource
from bandlift.formats._illuminants import IlluminantSource
from bandlift.models._base import Model
from bandlift.photo._measurement import measure
from bandlift.photo._options import PhotoOptions, PhotoSource, chart_choice


def calibrate(
    photo: PhotoSource,
    *,
    corners: ArrayLike | None = None,
    camera: CameraSource | None = None,
    illuminant: IlluminantSource | None = None,
    white_card: PhotoSource | None = None,
    model: PathLike | Model | None = None,
    encoding: str | None = None,
    black_level: ArrayLike | None = None,
    white_level: ArrayLike | None = None,
    ir_cut: float | None = None,
) -> Profile:
    """Measure a camera under a lamp, from its photo of a 24-patch ColorChecker.

    It fits the white and the flare, a developed photo's tone curve and saturation, the lamp unless
    one is given, and the camera's curves unless they are given or a raw file names a measured body.

    Args:
        photo: A file or an array, as for `recover`.
        corners: The chart's four (x, y) corners, in any order. By default it is searched for.
        camera: The camera's curves, if they are known.
        illuminant: The lamp, if it is known.
        white_card: A photo of a plain card under the same light, if that is uneven.
        model: The model whose errors on left-out patches are reported. It does not affect the fit.
        encoding: As for `recover`.
        black_level: As for `recover`.
        white_level: As for `recover`.
        ir_cut: As for `recover`. The profile's curves include it.

    Returns:
        A profile for ``recover(other_photo, profile=profile)``. `Profile.save` keeps it.
    """
    options = PhotoOptions(
        chart=True if corners is None else chart_choice(corners),
        camera=camera,
        illuminant=illuminant,
        white_card=white_card,
        model=model,
        encoding=encoding,
        black_level=black_level,
        white_level=white_level,
        ir_cut=ir_cut,
    )
    profile = measure(photo, options).profile
    assert profile is not None
    return profile
