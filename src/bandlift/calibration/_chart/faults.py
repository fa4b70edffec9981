"""What can be amiss with a chart: patches that are cut off, clipped or in shadow."""

import numpy as np

from bandlift._aliases import Corners, Mask
from bandlift.calibration._chart.fit import Fit
from bandlift.calibration._chart.grid import Patches
from bandlift.calibration._chart.light import light_terms
from bandlift.calibration._chart.target import FEWEST_PATCHES, Chart
from bandlift.calibration._sampling import sample_rows
from bandlift.errors import InputError
from bandlift.formats._photos import Photo

_MOST_CLIPPED, _MOST_ODD = 1 / 3, 1 / 10  # shares of the patches
_UNEVEN, _TOO_UNEVEN = np.log(1.2), np.log(3)
_LEAST_WHITE_OVER_NOISE = 10
_LEAST_DEVELOPED_WHITE = 0.03
_SAME_PAINT = 0.03  # patches whose reflectances differ by less may well read the same
_BRIGHTER, _MUCH, _MOST = 1.5, 0.2, 0.5


def usable_patches(photo: Photo, patches: Patches) -> tuple[Mask, list[str]]:
    """Return which patches can be fitted, and a warning of any others. Refuse too poor a chart."""
    chart, where = patches.chart, f"The chart in {photo.name}"
    if (absent := chart.measured & np.isnan(patches.values.sum(axis=1))).any():
        raise InputError(
            f"{where} is partly missing: there is no data for {chart.listed(absent)}. "
            f"Keep all {len(chart)} patches in the frame."
        )
    white = patches.values[chart.lightest(chart.measured)]
    least = 0 if photo.noise is None else _LEAST_WHITE_OVER_NOISE * photo.noise.floor
    if photo.space == "srgb" and photo.noise is not None:
        least = max(least, _LEAST_DEVELOPED_WHITE)
    if white.min() <= 0 or white.mean() < least:
        raise InputError(
            f"{where} is in deep shadow or underexposed: its greys are lost in the noise. "
            "Light it as the subject is lit, or use a longer exposure."
        )
    clipped = chart.measured & (patches.clipped | _plateau(patches))
    used = chart.measured & ~clipped
    if clipped.sum() > _MOST_CLIPPED * chart.measured.sum() or used.sum() < FEWEST_PATCHES:
        raise InputError(
            f"{where} is clipped ({chart.listed(clipped)}), so its true levels are unknown. "
            "Photograph it with a shorter exposure."
        )
    warning = f"Left out of the chart's fit as clipped: {chart.listed(clipped)}."
    return used, [warning] if clipped.any() else []


def well_lit(photo: Photo, chart: Chart, fit: Fit, used: Mask) -> tuple[Mask, list[str]]:
    """Return the used patches that are as bright as a fit expects, and a warning of any others."""
    odd = fit.odd
    spread = np.ptp(light_terms(chart, chart.cells) @ fit.shading)
    mend = "Light it evenly, or give a photo of a white card (--white-card)."
    if odd.sum() > _MOST_ODD * chart.measured.sum():
        raise InputError(
            f"The chart in {photo.name} is partly in shadow, in glare, covered or unlike its "
            f"reference: these patches are too dark or too bright: {chart.listed(odd)}. {mend}"
        )
    uneven = f"one part has {np.expm1(spread):.0%} more light than another"
    if spread > _TOO_UNEVEN:
        raise InputError(f"The chart in {photo.name} is partly in shadow: {uneven}. {mend}")
    warnings = []
    if spread > _UNEVEN:
        warnings.append(
            f"The chart is unevenly lit: {uneven}. That is evened out on and beside the chart, "
            f"but not further off or in other photos. {mend}"
        )
    if odd.any():
        warnings.append(f"Left out of the chart's fit as in shadow or glare: {chart.listed(odd)}.")
    return used & ~odd, warnings


def agreeing(photo: Photo, samples: Chart, fit: Fit) -> tuple[Mask, list[str]]:
    """Do as `well_lit` does for spots or the cells of a coarse cube, which may well be shaded."""
    if fit.odd.mean() > 0.5 or np.sum(~fit.odd) < FEWEST_PATCHES:
        raise InputError(
            f"Too few of the known spectra agree with {photo.name} to calibrate it. These are too "
            f"dark or too bright: {samples.listed(fit.odd)}. Measure evenly lit places."
        )
    warning = f"Left out of the fit as too dark or too bright: {samples.listed(fit.odd)}."
    return ~fit.odd, [warning] if fit.odd.any() else []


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


def _plateau(patches: Patches) -> Mask:
    """Find clipping that no file flagged: floats held at 1, or unlike patches at one top value."""
    values = np.where(patches.chart.measured[:, None], patches.values, 0)
    at_top = np.isclose(values, values.max(axis=0), rtol=1e-6, atol=0) & (values > 0)
    is_shared = [
        tops.sum() > 2 and np.ptp(patches.chart.reflectances[tops], axis=0).max() > _SAME_PAINT
        for tops in at_top.T
    ]
    return np.asarray((at_top & (np.array(is_shared) | (values == 1))).any(axis=1))
