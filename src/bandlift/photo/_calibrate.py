"""`calibrate`: a photo with known spectra in it, to a profile for other photos."""

from dataclasses import replace
from typing import Unpack

from numpy.typing import ArrayLike

from bandlift._caveats import caveat
from bandlift.calibration._capture import Capture
from bandlift.calibration._chart.validation import scored, stacked_known
from bandlift.calibration._charts import COLOURS_ONLY
from bandlift.calibration._profile import Profile
from bandlift.errors import InputError
from bandlift.photo._options import (
    Keywords,
    Options,
    Photos,
    as_captures,
    resolve_options,
    takes_keywords,
)
from bandlift.photo._plan import measure


@takes_keywords
def calibrate(
    photo: Photos,
    *,
    corners: ArrayLike | None = None,
    **keywords: Unpack[Keywords],
) -> Profile:
    """Measure a camera under an illuminant, from a chart, spots or a coarse cube in its photo.

    It fits the white and the flare, a developed photo's tone curve and saturation, the illuminant
    unless one is given, and the camera's spectral sensitivities unless they are given or a raw file
    names a measured body. The profile also keeps the known spectra, which correct the model.

    Args:
        photo: A file, an array or a `Capture`, or several captures, as for `recover`.
        corners: The chart's four (x, y) corners, in any order. By default it is searched for.
        **keywords: As for `recover`. `chart_reference` describes any chart but the ColorChecker,
            and `spots` or `coarse` take the chart's place. `model` gives the bands and the errors
            that are reported.

    Returns:
        A profile for ``recover(other_photo, profile=profile)``. `Profile.save` keeps it. One from
        several captures serves as many captures of another scene, in the same order.

    Example:
        >>> import numpy as np
        >>> from bandlift import Cube, calibrate
        >>> grid, rng = np.arange(400, 701, 10), np.random.default_rng(0)
        >>> spectra = 0.4 + 0.3 * np.sin(grid / 50 + rng.uniform(0, 6, (3, 5, 1)))
        >>> spectra *= rng.uniform(0.2, 1, (3, 5, 1))
        >>> patches = spectra[..., 1:].reshape(3, 5, 5, 6).mean(axis=3)  # five channels
        >>> photo = np.kron(patches, np.pad(np.ones((16, 16)), 3)[..., None])
        >>> calibrate(photo, chart_reference=Cube(spectra, grid)).camera.curves.shape
        (5, 31)
    """
    if corners is not None:
        keywords["chart"] = corners
    options = resolve_options(**keywords)
    first, *further = profiles = [_profile(capture, options) for capture in as_captures(photo)]
    if further and stacked_known(profiles) is not None:
        first = replace(first, errors=scored(profiles, options.model).errors)
    return replace(first, further=tuple(further))


def _profile(capture: Capture, options: Options) -> Profile:
    setup = options.setup.of(capture)
    if options.evidence is not None:
        if setup.chart or setup.chart_reference is not None or setup.card is not None:
            raise InputError(
                "A profile from spots or a coarse cube takes no chart or white card. "
                "Give one or the other."
            )
        setup = replace(setup, chart_reference=options.evidence)
    options = replace(options, setup=replace(setup, chart=setup.chart or True))
    profile = measure(options.setup_of(Capture(capture.photo)), options.model).profile
    assert profile is not None
    for item in COLOURS_ONLY.items if profile.is_colorimetric else ():
        caveat(str(item.doubt))
    return profile
