"""`recover`: a photo in, a spectral cube out."""

from pathlib import Path
from typing import TYPE_CHECKING, Unpack, overload

from numpy.typing import ArrayLike

from bandlift._aliases import PathLike, Progress, Rectangle, no_progress
from bandlift.calibration._capture import FilterSource, PhotoSource, ProfileSource
from bandlift.cube import Cube
from bandlift.formats._cameras import CameraSource
from bandlift.formats._illuminants import IlluminantSource
from bandlift.formats._opening import protecting_inputs
from bandlift.models._base import Model
from bandlift.photo._lazy import is_lazy, recover_lazily
from bandlift.photo._options import Keywords, Photos, as_captures, resolve_options
from bandlift.photo._plan import open_plan
from bandlift.photo._saving import check_destination, write_plan
from bandlift.sensors._sensor import NoiseLevels, Sensor

if TYPE_CHECKING:
    from bandlift.calibration._known.spots import Spots


@overload
def recover(
    photo: Photos,
    *,
    out: None = None,
    progress: Progress = ...,
    **options: Unpack[Keywords],
) -> Cube: ...
@overload
def recover(
    photo: Photos,
    *,
    out: PathLike,
    overwrite: bool = False,
    progress: Progress = ...,
    **options: Unpack[Keywords],
) -> Path: ...
def recover(
    photo: Photos,
    *,
    camera: CameraSource | Sensor | None = None,
    illuminant: IlluminantSource | None = None,
    model: PathLike | Model | None = None,
    filter: FilterSource | None = None,
    white: Rectangle | PhotoSource | None = None,
    white_reflectance: float = 1.0,
    chart: bool | ArrayLike = False,
    chart_reference: PathLike | Cube | None = None,
    chart_layout: tuple[int, int] | None = None,
    profile: "ProfileSource | None" = None,
    white_card: PhotoSource | None = None,
    noise: NoiseLevels | None = None,
    encoding: str | None = None,
    black_level: ArrayLike | None = None,
    white_level: ArrayLike | None = None,
    ir_cut: float | None = None,
    spots: "PathLike | Spots | None" = None,
    coarse: PathLike | Cube | None = None,
    coarse_points: ArrayLike | None = None,
    quantity: str | None = None,
    std: bool = False,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> Cube | Path:
    """Estimate the spectrum at every pixel of a photo.

    A few channels do not determine a spectrum. The result is the likeliest under the model, and
    `std` says how far off it may be. That covers the model, the noise, and the usual cost of
    each guess about the photo, such as its tone curve. Each guess is also a `Caveat`.

    Args:
        photo: A file, an array (rows, columns, channels) or a `Capture`. Floats are linear and
            white-balanced. A list of these holds captures of one scene, such as under two lamps.
            They are aligned and combined, in the first one's pixels.
        camera: The camera's spectral sensitivities. `Capture` describes this keyword, and those
            down to `ir_cut`, in full.
        illuminant: What lit the scene.
        filter: A filter on the lens or the lamp.
        white: (x, y, width, height) of a neutral reference, or a photo of one.
        white_reflectance: That reference's reflectance.
        chart: True to find a colour chart in the photo, or its four (x, y) corners.
        chart_reference: The measured spectra of its patches, unless it is a ColorChecker.
        chart_layout: Its (rows, columns).
        profile: What `calibrate` gave for this camera and illuminant.
        white_card: A photo of a plain card, to even out the light.
        noise: The standard deviation of the noise, where white is 1.
        encoding: ``"srgb"`` or ``"linear"``.
        black_level: The stored count for no light.
        white_level: The stored count at which the sensor saturates.
        ir_cut: The cut-off of the camera's infrared filter, in nm.
        spots: Spectra measured at some places in the photo: `Spots`, or a table of places with
            their spectra or the instrument's files. They set the scale and correct the model.
        coarse: A spectral cube of about the same view, at any resolution, or its file. The result
            has its bands and its scale, and the photo's pixels.
        coarse_points: Two or more matching points, where the two views differ much. Each is x and
            y in the photo, then x and y in the coarse cube.
        model: A trained model or its file. By default the bundled one, 400-700 nm.
        quantity: ``"radiance"`` multiplies the reflectance by the illuminant.
        std: Whether to give error bars.
        out: Write the cube to this file, strip by strip, instead of holding it in memory.
        overwrite: Whether `out` may replace a file.
        progress: Called with the rows done and the rows in all.

    Returns:
        The float32 cube or, with `out`, its path. A Dask array or an ``xarray.DataArray`` gives a
        lazy ``xarray.Dataset``, laid out as by `Cube.to_xarray`.

    Example:
        >>> import numpy as np
        >>> from bandlift import recover
        >>> red = np.full((40, 60, 3), (200, 60, 50), np.uint8)
        >>> cube = recover(red, std=True)
        >>> cube
        <Cube 60x40, 31 bands, 400-700 nm, std, flags>
        >>> bool(cube.band(650)[0, 0] > 5 * cube.band(500)[0, 0])
        True
    """
    given = locals()
    with protecting_inputs():
        options = resolve_options(**{name: given[name] for name in Keywords.__annotations__})
        captures = as_captures(photo)
        if out is not None:
            check_destination(out, captures, options, overwrite=overwrite)
            write_plan(open_plan(captures, options), out, overwrite=overwrite, progress=progress)
            return Path(out)
    if is_lazy(captures[0].photo):
        return recover_lazily(captures, options)  # type: ignore[no-any-return]
    plan = open_plan(captures, options)
    return plan.rows(0, plan.shape[0], progress)
