"""What can be amiss with a chart: patches that are cut off, clipped or in shadow."""

import numpy as np

from bandlift._aliases import Corners, Floats, Mask
from bandlift.calibration._chart.fit import Fit
from bandlift.calibration._chart.grid import Patches
from bandlift.calibration._chart.target import COLORCHECKER
from bandlift.calibration._sampling import sample_rows
from bandlift.errors import InputError
from bandlift.formats._photos import Photo

_NEUTRAL = np.arange(len(COLORCHECKER)) >= COLORCHECKER.names.index("white")
_MOST_CLIPPED, _MOST_ODD = 4, 2
_ODD = np.log(1.25)
_UNEVEN, _TOO_UNEVEN = np.log(1.2), np.log(1.6)
_LEAST_WHITE_OVER_NOISE = 10
_LEAST_DEVELOPED_WHITE = 0.03
_BRIGHTER, _MUCH, _MOST = 1.5, 0.2, 0.5


def usable_patches(photo: Photo, patches: Patches) -> tuple[Mask, list[str]]:
    """Return which patches can be fitted, and a warning of any others. Refuse too poor a chart."""
    chart = f"The chart in {photo.name}"
    if (absent := np.isnan(patches.values.sum(axis=1))).any():
        raise InputError(
            f"{chart} is partly missing: there is no data for {_listed(absent)}. "
            f"Keep all {len(absent)} patches in the frame."
        )
    white = patches.values[_NEUTRAL][0]
    least = 0 if photo.noise is None else _LEAST_WHITE_OVER_NOISE * photo.noise.floor
    if photo.space == "srgb" and photo.noise is not None:
        least = max(least, _LEAST_DEVELOPED_WHITE)
    if white.min() <= 0 or white.mean() < least:
        raise InputError(
            f"{chart} is in deep shadow or underexposed: its greys are lost in the noise. "
            "Light it as the subject is lit, or use a longer exposure."
        )
    clipped = patches.clipped | _plateau(patches.values)
    if clipped[_NEUTRAL].any() or clipped.sum() > _MOST_CLIPPED:
        raise InputError(
            f"{chart} is clipped ({_listed(clipped)}), so its true levels are unknown. "
            "Photograph it with a shorter exposure."
        )
    warning = f"Left out of the chart's fit as clipped: {_listed(clipped)}."
    return ~clipped, [warning] if clipped.any() else []


def evenly_lit(photo: Photo, fit: Fit, used: Mask) -> tuple[Mask, list[str]]:
    """Return the used patches that are as bright as a fit expects, and a warning of any others."""
    odd, slope = used & (np.abs(fit.excess) > _ODD), np.ptp(fit.shading)
    mend = "Light it evenly, or give a photo of a white card (--white-card)."
    if odd.sum() > _MOST_ODD:
        raise InputError(
            f"The chart in {photo.name} is partly in shadow, in glare or covered: these patches "
            f"are too dark or too bright beside the others: {_listed(odd)}. {mend}"
        )
    uneven = f"one side has {np.expm1(slope):.0%} more light than the other"
    if slope > _TOO_UNEVEN:
        raise InputError(f"The chart in {photo.name} is partly in shadow: {uneven}. {mend}")
    warnings = [f"The chart is unevenly lit: {uneven}. {mend}"] if slope > _UNEVEN else []
    if odd.any():
        warnings.append(f"Left out of the chart's fit as in shadow or glare: {_listed(odd)}.")
    return used & ~odd, warnings


def shadow_warnings(calibrated: Photo, corners: Corners, *, was_found: bool) -> list[str]:
    """Name a chart that is in shadow as a whole.

    A window behind the chart looks just the same, so a user who gives its corners is only warned.
    """
    share = np.mean(sample_rows(calibrated).mean(axis=2) > _BRIGHTER)
    cause = (
        f"{share:.0%} of {calibrated.name} is far brighter than the chart's white, so the chart "
        "is in shadow or lit from behind."
    )
    if share > _MOST and was_found:
        place = ",".join(f"{number:.0f}" for number in np.ravel(corners))
        raise InputError(
            f"{cause} Put it in the subject's light. If it is there already, confirm that by "
            f"giving its corners (--chart-corners {place})."
        )
    warning = f"{cause} Only what shares its light has its true reflectance."
    return [warning] if share > _MUCH else []


def _plateau(values: Floats) -> Mask:
    """Find clipping that no file flagged: floats held at 1, or patches that share a top value."""
    at_top = np.isclose(values, values.max(axis=0), rtol=1e-6, atol=0) & (values > 0)
    return np.asarray((at_top & ((at_top.sum(axis=0) > 2) | (values == 1))).any(axis=1))


def _listed(patches: Mask) -> str:
    names = [COLORCHECKER.names[index] for index in np.flatnonzero(patches)]
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
