"""Before a run: each band's exposure, and its white and dark frames."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from bandlift._aliases import Array, Floats, Rectangle
from bandlift._caveats import caveat
from bandlift._wavelengths import sorted_grid
from bandlift.capture._rig import Rig
from bandlift.cube import Cube
from bandlift.errors import InputError

# Both levels are set by judgement, not fitted.
WHITE_LEVEL = 0.8
"""The share of full scale that the white target should read. The rest is room for highlights."""

DARKEST_LEVEL = 0.1
"""A band in which white reads less than this above dark, at the longest exposure, is dropped."""

_BRIGHT_QUANTILE = 0.995  # Not the maximum, which may be a hot pixel.
_SHORTEST_MS, _FIRST_MS = 0.01, 10.0
_MOST_TRIES = 12


@dataclass(frozen=True, eq=False)
class Calibration:
    """What `calibrate_rig` found.

    Attributes:
        exposures: In ms, for each band that is bright enough to use.
        dark: Those bands with no light, where full scale is 1.
        white: Those bands of a perfect white.
        too_dark: The wavelengths that were dropped.
    """

    exposures: dict[float, float]
    dark: Cube
    white: Cube
    too_dark: tuple[float, ...]


def calibrate_rig(
    rig: Rig,
    wavelengths: Iterable[float],
    *,
    white: Rectangle | None = None,
    white_reflectance: float = 1.0,
    longest_exposure: float = 200,
    average: int = 8,
    ask: Callable[[str], object] = lambda request: None,
) -> Calibration:
    """Find each band's exposure from a white target, and record its white and dark frames.

    Args:
        rig: With the target in view.
        wavelengths: The bands to try, in nm.
        white: The target's (x, y, width, height). By default it fills the frame, and so also
            evens out the light.
        white_reflectance: The target's reflectance.
        longest_exposure: In ms. It bounds the motion blur, and the time that a frame takes.
        average: How many images make each white and dark frame.
        ask: Shows the user a request, such as to cover the lens, and returns once it is met.

    Returns:
        What `record` needs.
    """
    grid = sorted_grid(sorted(set(wavelengths)), "the schedule")[0].tolist()
    for wavelength in grid:
        rig.setting(wavelength)
    shortest, longest = rig.exposure_limits
    limits = max(shortest, _SHORTEST_MS), min(longest, longest_exposure)
    if not (limits[0] <= limits[1] < math.inf and average >= 1 and 0 < white_reflectance <= 1.5):
        raise InputError(
            f"Give a longest exposure of {limits[0]:g} ms or more, one image or more to average, "
            "and the white's reflectance as a fraction, such as 0.91."
        )

    def mean(wavelength: float, exposure: float) -> Floats:
        total = sum(rig.snap(wavelength, exposure)[0].astype(np.float64) for _ in range(average))
        return np.asarray(total / (average * (2**rig.bits - 1)), np.float32)

    def bright_enough(darks: dict[float, Floats]) -> list[float]:
        return [nm for nm in grid if _level(whites[nm] - darks[nm], white) >= DARKEST_LEVEL]

    ask("Put the white target in view, under the light that the scene will have.")
    exposures: dict[float, float] = {}
    whites: dict[float, Floats] = {}
    with rig.lit():
        for wavelength in grid:
            exposures[wavelength] = _find_exposure(rig, wavelength, white, *limits)
            whites[wavelength] = mean(wavelength, exposures[wavelength])
        rig.set_shutter(False)
        if not rig.shutter:
            ask("Cover the lens, for the dark frames.")
        darks = {wavelength: mean(wavelength, exposures[wavelength]) for wavelength in grid}
        if not (kept := bright_enough(darks)):  # Either there is no light, or nothing stops it.
            darks = dict.fromkeys(grid, mean(grid[-1], limits[0]))
            if kept := bright_enough(darks):
                caveat(
                    "Light reached the camera during the dark frames, so its shortest exposure "
                    "stands for them, which misses the dark current. Check the shutter or the cap."
                )
    if not kept:
        raise InputError(
            f"White reads under {DARKEST_LEVEL:.0%} of full scale above dark in every band, even "
            f"at {limits[1]:g} ms. Check the lamp, the lens cap and the filter."
        )
    if too_dark := tuple(nm for nm in grid if nm not in kept):
        caveat(
            f"Dropped as too dark, even at {limits[1]:g} ms: "
            f"{', '.join(f'{nm:g}' for nm in too_dark)} nm. Add light, or allow a longer exposure."
        )
    dark, lit = (np.dstack([images[nm] for nm in kept]) for images in (darks, whites))
    lit -= dark
    if white is not None:
        lit[:] = _target(lit, white).mean(axis=(0, 1), dtype=np.float64)
    perfect = Cube(dark + lit / white_reflectance, kept)
    return Calibration({nm: exposures[nm] for nm in kept}, Cube(dark, kept), perfect, too_dark)


def _find_exposure(
    rig: Rig, wavelength: float, white: Rectangle | None, shortest: float, longest: float
) -> float:
    """Scale the exposure until white reads `WHITE_LEVEL`, or the exposure can go no further."""
    wanted = min(max(_FIRST_MS, shortest), longest)
    for _ in range(_MOST_TRIES):
        image, _, exposure = rig.snap(wavelength, wanted)
        level = _level(image, white) / (2**rig.bits - 1)
        factor = 0.25 if level > 0.98 else WHITE_LEVEL / max(level, 1e-3)
        tried, wanted = wanted, min(max(exposure * factor, shortest), longest)
        if abs(factor - 1) < 0.03 or wanted == tried:
            break
    if level > 0.98:
        raise InputError(
            f"The white target is clipped at {wavelength:g} nm, even at {exposure:g} ms. "
            "Dim the light, or close the aperture."
        )
    return exposure


def _level(image: Array, white: Rectangle | None) -> float:
    return float(np.quantile(image if white is None else _target(image, white), _BRIGHT_QUANTILE))


def _target(image: Array, white: Rectangle) -> Array:
    (x, y, width, height), (rows, columns) = white, image.shape[:2]
    if not (0 <= x < x + width <= columns and 0 <= y < y + height <= rows):
        raise InputError(
            f"The white target {x},{y},{width},{height} is not inside the camera's "
            f"{columns} x {rows} pixels."
        )
    return image[y : y + height, x : x + width]
