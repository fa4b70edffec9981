"""Before a run: the rig's ceiling and settling time, and each band's exposure, white and dark."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from bandlift._aliases import Array, Floats, Rectangle
from bandlift._caveats import caveat
from bandlift._wavelengths import sorted_grid
from bandlift.capture._rig import SHORTEST_SETTLING, Rig
from bandlift.cube import Cube
from bandlift.errors import InputError

# Both levels are set by judgement, not fitted.
WHITE_LEVEL = 0.8
"""The share of the ceiling that the white target should read. The rest is room for highlights."""

DARKEST_LEVEL = 0.1
"""A band in which white reads less than this above dark, at the longest exposure, is dropped."""

_BRIGHT_QUANTILE = 0.995  # Not the maximum, which may be a hot pixel.
_SHORTEST_MS, _FIRST_MS = 0.01, 10.0
_Limits = tuple[float, float]  # the shortest and longest exposure, in ms
_MOST_TRIES = 12
_SETTLED = 0.01  # of a reading: the most by which it may still be off
_STEP = 1.25  # from one settling time that is tried to the next, and the margin on the last


@dataclass(frozen=True, eq=False)
class Calibration:
    """What `calibrate_rig` found.

    Attributes:
        exposures: In ms, for each band that is bright enough to use.
        dark: Those bands with no light, where full scale is 1.
        white: Those bands of a perfect white.
        too_dark: The wavelengths that were dropped.
        ceiling: The count at which the camera clips. It is that of its bit depth unless white,
            overexposed, showed another.
    """

    exposures: dict[float, float]
    dark: Cube
    white: Cube
    too_dark: tuple[float, ...]
    ceiling: int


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

    Unless the rig was given a settling time, this also measures one, and sets `Rig.wait`.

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
        least = DARKEST_LEVEL * ceiling / (2**rig.bits - 1)
        return [nm for nm in grid if _level(whites[nm] - darks[nm], white) >= least]

    ask("Put the white target in view, under the light that the scene will have.")
    exposures: dict[float, float] = {}
    found, ceiling = None, 2**rig.bits - 1
    with rig.lit():
        # The filter is timed on its longest moves. Until then, each band gets a long wait.
        timed = sorted({grid[0], grid[len(grid) // 2], grid[-1]})
        rig.wait = rig.timeout / 2 if rig.settle is None else rig.settle
        readings = {}
        for wavelength in dict.fromkeys([*timed, *grid]):
            if not found and (found := _find_ceiling(rig, wavelength, white, limits)):
                ceiling, rig.bits = found, max(rig.bits, found.bit_length())
            exposures[wavelength] = ms = _find_exposure(rig, wavelength, white, ceiling, limits)
            if rig.settle is None and wavelength in timed:
                readings[wavelength] = [rig.snap(wavelength, ms)[0].mean() for _ in range(5)]
                if wavelength == timed[-1]:
                    rig.wait = _find_settling(rig, exposures, readings)
        whites = {wavelength: mean(wavelength, exposures[wavelength]) for wavelength in grid}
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
    exposures = {nm: exposures[nm] for nm in kept}
    return Calibration(exposures, Cube(dark, kept), perfect, too_dark, ceiling)


def _find_ceiling(rig: Rig, nm: float, white: Rectangle | None, limits: _Limits) -> int | None:
    """Return the count at which overexposed white stops rising, or None if it rises still.

    Many cameras state the depth of their container, such as 16 bits for 12 or 14.
    """
    over = min(4 * limits[1], rig.exposure_limits[1])
    tried = limits[0], max(over / 2, limits[0]), over
    black, half, top = (_level(rig.snap(nm, ms)[0], white) for ms in tried)
    rise = top - min(black, DARKEST_LEVEL * 2**rig.bits)  # Above that it is light, and not black.
    is_lit = rise > DARKEST_LEVEL * max(top, 2**8) and tried[1] <= over / 2
    return int(top) if is_lit and top - half < rise / 20 else None


def _find_settling(
    rig: Rig, exposures: dict[float, float], readings: dict[float, list[float]]
) -> float:
    """Lengthen the wait until every change of band gives the `readings` of a filter at rest."""
    rates = [np.mean(own) / exposures[nm] for nm, own in readings.items()]
    if len(rates) > 1 and max(rates) < (1 + 5 * _SETTLED) * min(rates):
        caveat(
            "White reads alike in these bands, so the filter cannot be timed, and each change "
            f"waits {rig.wait:g} s. Check the lamp, or give the settling time (--settle)."
        )
        return rig.wait

    def is_settled(wavelength: float) -> bool:
        own, image = readings[wavelength], rig.snap(wavelength, exposures[wavelength])[0]
        return bool(abs(image.mean() - np.mean(own)) <= _SETTLED * np.mean(own) + 2 * np.ptp(own))

    limit, rig.wait = rig.wait, SHORTEST_SETTLING / _STEP
    while not all(is_settled(nm) for move in permutations(readings, 2) for nm in move):
        rig.wait *= _STEP
        last = max(readings)
        rig.snap(last, exposures[last])  # So that the next try starts with a move, and its wait.
        if rig.wait > limit:
            raise InputError(
                f"White has not settled {limit:g} s after a change of band. Steady the light and "
                "the target, or give the settling time (--settle)."
            )
    return _STEP * rig.wait


def _find_exposure(
    rig: Rig, wavelength: float, white: Rectangle | None, ceiling: int, limits: _Limits
) -> float:
    """Scale the exposure until white reads `WHITE_LEVEL`, or the exposure can go no further."""
    wanted = float(np.clip(_FIRST_MS, *limits))
    for _ in range(_MOST_TRIES):
        image, _, exposure = rig.snap(wavelength, wanted)
        level = _level(image, white) / ceiling
        factor = 0.25 if level > 0.98 else WHITE_LEVEL / max(level, 1e-3)
        tried, wanted = wanted, float(np.clip(exposure * factor, *limits))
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
