"""`recover`: a photo in, a spectral cube out."""

from pathlib import Path
from typing import Any, overload

from numpy.typing import ArrayLike

from bandlift._aliases import PathLike, Progress, Rectangle, no_progress
from bandlift.cube import Cube
from bandlift.formats._cameras import CameraSource
from bandlift.formats._illuminants import IlluminantSource
from bandlift.models._base import Model
from bandlift.photo._lazy import is_lazy, recover_lazily
from bandlift.photo._options import PhotoOptions, PhotoSource, ProfileSource, chart_choice
from bandlift.photo._plan import plan_recovery
from bandlift.photo._saving import recover_to_file
from bandlift.sensors._noise import Noise


@overload
def recover(photo: PhotoSource, *, out: None = None, **options: Any) -> Cube: ...
@overload
def recover(photo: PhotoSource, *, out: PathLike, **options: Any) -> Path: ...
def recover(  # type: ignore[misc]
    photo: PhotoSource,
    *,
    camera: CameraSource | None = None,
    illuminant: IlluminantSource | None = None,
    model: PathLike | Model | None = None,
    white: Rectangle | None = None,
    white_reflectance: float = 1.0,
    chart: bool | ArrayLike = False,
    profile: "ProfileSource | None" = None,
    white_card: PhotoSource | None = None,
    noise: float | Noise | None = None,
    encoding: str | None = None,
    black_level: ArrayLike | None = None,
    white_level: ArrayLike | None = None,
    ir_cut: float | None = None,
    quantity: str | None = None,
    std: bool = False,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> Cube | Path:
    """Estimate the spectrum at every pixel of a photo.

    A few channels do not determine a spectrum. The result is the likeliest under the model, and
    `std` says how far off it may be. That covers the model and the noise, but not a wrong lamp or
    a camera's unknown tone curve, for which there is `chart`.

    Args:
        photo: A file, or an array (rows, columns, channels). Floats are linear and white-balanced.
        camera: A measured camera's name, a table of curves or a `Camera`, for raw or linear data.
            By default a raw file names its own, and anything else is sRGB.
        illuminant: A CIE name, a temperature such as ``"2900K"``, a table or an `Illuminant`. By
            default D65, or for a raw file the temperature that fits its white.
        model: A trained model or its file. By default the bundled one, 400-700 nm.
        white: (x, y, width, height) of a neutral reference, which makes the scale absolute.
        white_reflectance: That reference's reflectance, or the white card's.
        chart: True to find a ColorChecker in the photo, or its four (x, y) corners. It gives the
            absolute scale, the tone curve, and the lamp and the camera where those are unknown.
        profile: What `calibrate` returned or saved for this camera and lamp. The scale is relative
            to the exposure of the chart's photo, unless `white` is given too.
        white_card: A photo of a plain card that fills the frame, to even out the light.
        noise: The standard deviation of the noise, where white is 1. By default it comes from the
            file; for floats it is zero with up to three channels, and estimated with more. Giving
            it also denoises three channels, which otherwise keep their colours exactly.
        encoding: ``"srgb"`` or ``"linear"``, where the file does not say or is wrong.
        black_level: The stored count for no light, in linear data.
        white_level: The stored count at which the sensor saturates.
        ir_cut: The cut-off of the camera's infrared filter in nm, if its curves leave that out.
        quantity: ``"radiance"`` multiplies the reflectance by the lamp.
        std: Whether to give error bars.
        out: Write the cube to this file, strip by strip, instead of holding it in memory.
        overwrite: Whether `out` may replace a file.
        progress: Called with the rows done and the rows in all.

    Returns:
        The float32 cube or, with `out`, its path. A Dask array or an ``xarray.DataArray`` gives a
        lazy ``xarray.Dataset``, laid out as by `Cube.to_xarray`.
    """
    options = PhotoOptions(
        camera=camera,
        illuminant=illuminant,
        model=model,
        white=white,
        white_reflectance=white_reflectance,
        chart=chart_choice(chart),
        profile=profile,
        white_card=white_card,
        noise=noise,
        encoding=encoding,
        black_level=black_level,
        white_level=white_level,
        ir_cut=ir_cut,
        quantity=quantity,
        std=std,
    )
    if out is None and is_lazy(photo):
        return recover_lazily(photo, options)  # type: ignore[no-any-return]
    if out is None:
        plan = plan_recovery(photo, options)
        return plan.rows(0, plan.shape[0], progress)
    recover_to_file(photo, options, out, overwrite=overwrite, progress=progress)
    return Path(out)
