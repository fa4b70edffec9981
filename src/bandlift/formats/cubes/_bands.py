"""Working out a file's wavelengths, from whatever it says about its bands."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Floats
from bandlift._wavelengths import TOLERANCE, describe_grid, same_grid, sorted_grid
from bandlift.errors import InputError
from bandlift.formats.containers.names import NANOMETRES, SHORTEST_NM, wavelengths_in
from bandlift.formats.cubes._stored import Stored

_NANOMETRES_OVER = {r"wavenumbers?|cm\^?-1|1/cm": 1e7, "ghz": 299_792_458.0, "mhz": 299_792_458e3}
_MICROMETRES_BELOW = 30
_REPEAT_OFFSET = 0.01
"""In nm: how far a repeated wavelength is moved, so that each band has its own."""
_ASK = "with --wavelengths (wavelengths= in Python), in nm and in the file's order."


class NoWavelengths(InputError):
    """The cube is sound, but the user must say what its bands are."""


@dataclass(frozen=True)
class Bands:
    """Ascending wavelengths in nm, the file's band for each, and metadata in the same order."""

    wavelengths: Floats
    order: Array
    metadata: dict[str, Any]


def named_wavelengths(names: Sequence[str] | None) -> Floats | None:
    """Return the wavelengths that the names of bands give, if each gives one."""
    found = wavelengths_in(names or [], is_label=True)
    return np.array(found) if found and all(found) else None


def resolve_bands(
    stored: Stored, given: ArrayLike | None, name: str, *, relabel: bool = False
) -> Bands:
    """Return a file's bands. `given` serves where its own are unusable, or to `relabel` them."""
    count = stored.data.shape[2]
    try:
        recorded = _recorded(stored, name)
    except NoWavelengths:
        if given is None:
            raise
        recorded = None
    if given is None and recorded is not None:
        return recorded
    grid, order = sorted_grid([] if given is None else given, name)
    if recorded is not None and not stored.is_guess:
        if not relabel and same_grid(recorded.wavelengths, grid):
            return recorded
        if not relabel:
            raise InputError(
                f"{name} records its own wavelengths, {count} over "
                f"{describe_grid(recorded.wavelengths)}, and they are not those given. "
                "Leave them out. To correct wrong ones, use `bandlift convert --relabel` "
                "(relabel=True in Python); to move it to others, `bandlift convert --resample`."
            )
    if grid[-1] < _MICROMETRES_BELOW and np.any(grid % 1):
        raise InputError(
            f"The wavelengths given for {name}, {grid[0]:g} to {grid[-1]:g}, seem to be in "
            "micrometres. Give them in nm."
        )
    if len(grid) != count:
        raise InputError(
            f"{name} has {count} bands, but {len(grid)} wavelengths were given. Give one for each."
        )
    if relabel:  # These are of the old wavelengths, or in their order.
        stale = ("fwhm", "band_names", "bad_bands", "matrix")
        metadata = {key: value for key, value in stored.metadata.items() if key not in stale}
        stored = replace(stored, metadata=metadata, band_names=None)
    return _described(stored, grid, np.arange(count)[order], None)


def _recorded(stored: Stored, name: str) -> Bands:
    count = stored.data.shape[2]

    def unusable(cause: str) -> NoWavelengths:
        return NoWavelengths(f"{name} {cause}. Give the wavelengths of its {count} bands {_ASK}")

    values, unit = stored.wavelengths, re.sub(r"(?<=\w)\s*\(.*\)", "", stored.unit).strip().lower()
    if values is None or (not stored.is_ours and _are_indices(values, unit)):
        values, unit = named_wavelengths(stored.band_names), "nm"
    if values is None:
        raise unusable("records no wavelengths")
    if len(values) != count:
        raise unusable(f"lists {len(values)} wavelengths")
    grid = _in_nanometres(values, unit)
    if grid is None:
        raise unusable(f"gives wavelengths in {stored.unit!r}, which is not a known unit")
    order = np.argsort(grid, kind="stable")
    valid = np.isfinite(grid) & (grid > 0)
    if stored.is_good is not None:  # Bad bands may have no wavelength, or repeat a good band's.
        good = grid[stored.is_good]
        clashes = np.array([np.any(np.abs(good - value) < TOLERANCE) for value in grid])
        order = order[(stored.is_good | (valid & ~clashes))[order]]
    if not order.size or not valid[order].all():
        raise unusable("lists wavelengths that are not positive numbers")
    grid = grid[order]
    repeated = grid[1:][np.diff(grid) < TOLERANCE]
    if repeated.size:
        # Two detectors overlap in a few bands. More repeats mean several cubes in one file.
        grid = grid + _REPEAT_OFFSET * np.r_[False, np.diff(grid) < TOLERANCE]
        if 3 * len(repeated) > len(grid) or np.diff(grid).min() < TOLERANCE:
            raise unusable(f"lists the wavelength {repeated[0]:g} nm twice")
        noted = stored.metadata | {"repeated_wavelengths": repeated.tolist()}
        stored = replace(stored, metadata=noted)
    if not stored.is_ours and not _MICROMETRES_BELOW <= grid[-1] <= 200_000:
        raise unusable(f"gives wavelengths of {describe_grid(grid)}, so their unit seems wrong")
    # Scaling by each band's own ratio is right for wavenumbers too.
    widths = None if stored.fwhm is None else stored.fwhm[order] * grid / values[order]
    return _described(stored, grid, order, widths)


def _are_indices(values: Floats, unit: str) -> bool:
    counted = any(np.array_equal(values, np.arange(len(values)) + first) for first in (0, 1))
    # A subset of bands often keeps its band numbers, which could pass for micrometres.
    chosen = (
        bool(np.all(values == np.round(values))) and 0 < values.min(initial=np.inf) < SHORTEST_NM
    )
    unstated = unit in ("", "unknown")
    return (
        unit == "index"
        or (counted and (unstated or unit in ("nm", "nanometers")))
        or (chosen and unstated)
    )


def _in_nanometres(values: Floats, unit: str) -> Floats | None:
    values = np.asarray(values, dtype=np.float64)
    if unit in ("", "unknown", "<unspecified>"):
        unit = "um" if np.all(values < _MICROMETRES_BELOW) else "nm"
    with np.errstate(all="ignore"):
        if factor := NANOMETRES.get(unit):
            return values if factor == 1 else np.round(values * factor, 9)
        for spellings, factor in _NANOMETRES_OVER.items():
            if re.fullmatch(spellings, unit):
                return factor / values
    return None


def _described(stored: Stored, grid: Floats, order: Array, widths: Floats | None) -> Bands:
    metadata = dict(stored.metadata)
    if widths is not None:
        metadata.setdefault("fwhm", np.round(widths, 9).tolist())
    if stored.band_names and len(stored.band_names) == stored.data.shape[2] and not stored.is_ours:
        metadata["band_names"] = [stored.band_names[band] for band in order]
    if stored.is_good is not None and not stored.is_good[order].all():
        metadata.setdefault("bad_bands", grid[~stored.is_good[order]].tolist())
    if stored.caveats:
        earlier = metadata["caveats"] if isinstance(metadata.get("caveats"), list) else []
        metadata["caveats"] = [*earlier, *(text for text in stored.caveats if text not in earlier)]
    return Bands(grid, order, metadata)
