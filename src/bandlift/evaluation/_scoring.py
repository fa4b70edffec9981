"""Every metric for one cube, read strip by strip."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike as OsPath
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Floats, Mask, PathLike, Progress, no_progress
from bandlift._levels import CubeSource
from bandlift._strips import row_spans
from bandlift._wavelengths import TOLERANCE, describe_grid, same_grid
from bandlift.cube import Cube, takes_xarray
from bandlift.errors import InputError
from bandlift.evaluation import _metrics as metrics
from bandlift.evaluation._metrics import Tally, as_mask, colour_tally, tally
from bandlift.sensors._illuminant import Illuminant, standard_illuminant

CubeOrPath: TypeAlias = Cube | PathLike

# Highlights take reflectance past 1, but data that passes this is in counts or physical units.
_BRIGHTEST_REFLECTANCE = 10.0


@dataclass(frozen=True)
class Metric:
    """How tables show a metric: its heading, and its format for `format`."""

    label: str
    style: str


METRICS = {
    "rmse": Metric("RMSE", "#.3g"),
    "rmse_255": Metric("RMSE (0-255)", ".2f"),
    "relative_rmse": Metric("Relative RMSE", ".4f"),
    "mrae": Metric("MRAE", ".4f"),
    "psnr": Metric("PSNR (dB)", ".2f"),
    "sam": Metric("SAM (degrees)", ".2f"),
    "ciede2000": Metric("CIEDE2000", ".2f"),
    "coverage": Metric("Inside 90% intervals", ".1%"),
}


def format_metric(name: str, value: float | None) -> str:
    """Return a metric as tables show it."""
    return "-" if value is None else format(value, METRICS[name].style).removesuffix(".")


@dataclass(frozen=True)
class Comparison:
    """The sums for one pair of cubes, and what was done to compare them."""

    sums: Tally
    wavelengths: Floats
    has_std: bool
    notes: tuple[str, ...]


@takes_xarray
def score(
    estimate: CubeOrPath,
    truth: CubeOrPath,
    mask: ArrayLike | PathLike | None = None,
    *,
    peak: float | None = None,
    illuminant: str | Illuminant = "D65",
    wavelengths: ArrayLike | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Score an estimate against the truth. Files are read in strips, so may exceed memory.

    Differing grids are compared on the coarser one, within the range that both cover. Values that
    are NaN in either cube are left out. The result's ``notes`` say when either happened.

    Args:
        estimate: A cube, or a file in any format that `read_cube` opens.
        truth: The measured reference, likewise, with the same rows and columns.
        mask: (rows, columns), or a grey picture. Pixels where it is zero are not scored.
        peak: The data's full scale. By default it is 1, or the largest true value for counts.
        illuminant: The illuminant under which colours are compared.
        wavelengths: In nm, for a file that records none.
        progress: Called after each strip.

    Returns:
        ``rmse`` in the data's units and ``rmse_255`` with the peak at 255; ``relative_rmse``,
        ``mrae``, ``psnr``, ``sam``, ``ciede2000`` and ``coverage`` as their functions define
        them, or None where they do not apply; the ``peak``, ``pixels`` and ``wavelengths`` used;
        ``missing``, the share of true values that have no estimate; and ``notes``.

    Example:
        >>> import numpy as np
        >>> from bandlift import Cube, score
        >>> truth = Cube(np.full((8, 8, 31), 0.5), np.arange(400, 701, 10))
        >>> result = score(Cube(truth.data + 0.02, truth.wavelengths), truth)
        >>> round(result["rmse_255"], 1), result["coverage"], result["notes"]
        (5.1, None, [])
    """
    return summarise(compare(estimate, truth, mask, peak, illuminant, wavelengths, progress), peak)


def compare(
    estimate: CubeOrPath,
    truth: CubeOrPath,
    mask: ArrayLike | PathLike | None,
    peak: float | None,
    illuminant: str | Illuminant,
    wavelengths: ArrayLike | None,
    progress: Progress = no_progress,
) -> Comparison:
    """Sum the errors of one pair of cubes. The arguments are those of `score`."""
    white = 1.0 if peak is None else peak
    metrics.check_peak(white)
    illuminant = standard_illuminant(illuminant) if isinstance(illuminant, str) else illuminant
    roles = (estimate, "the estimate"), (truth, "the truth")
    names = [role if isinstance(source, Cube) else str(source) for source, role in roles]
    with opened(estimate, wavelengths) as estimated, opened(truth, wavelengths) as actual:
        grid = comparison_grid(estimated, actual, names)
        rows, columns, _ = actual.shape
        keep = _read_mask(mask, (rows, columns))
        quantities = [cube.metadata.get("quantity") for cube in (estimated, actual)]
        coloured = metrics.has_colour(grid) and "radiance" not in quantities
        sums, has_std = Tally(), False
        for span in row_spans(rows, columns * max(estimated.shape[2], actual.shape[2])):
            first, second = (compared_rows(cube, span, grid) for cube in (estimated, actual))
            kept = None if keep is None else keep[span]
            sums += tally(first.data, second.data, std=first.std, mask=kept)
            if coloured:
                sides = first.data / white, second.data / white
                sums += colour_tally(*sides, grid, illuminant, kept)
            has_std = first.std is not None
            progress(span.stop, rows)
        return Comparison(sums, grid, has_std, tuple(_notes(estimated, actual, grid)))


def summarise(comparison: Comparison, peak: float | None) -> dict[str, Any]:
    """Return the result of `score` for these sums."""
    sums, notes = comparison.sums, list(comparison.notes)
    if not sums.values:
        raise InputError(metrics.NOTHING_TO_SCORE)
    in_counts = peak is None and sums.largest_truth > _BRIGHTEST_REFLECTANCE
    if in_counts:
        peak = sums.largest_truth
        notes.append(f"The truth is not in 0-1, so its largest value, {peak:g}, is the peak.")
    peak = peak or 1.0
    missing = sums.missing_values / (sums.values + sums.missing_values)
    if missing:
        notes.append(
            f"The estimate is NaN or infinite at {sums.missing_values:,.0f} values that the truth "
            f"has ({100 * missing:.2g}%). They are left out."
        )
    if sums.squared_truth:
        gain = math.sqrt(sums.squared_estimate / sums.squared_truth)
        if not 0.5 < gain < 2:
            notes.append(
                f"The estimate is {gain:.3g} times as bright as the truth. If their units or "
                "exposures differ, only SAM is meaningful."
            )
    values = {
        "rmse": sums.rmse(),
        "rmse_255": 255 * sums.rmse() / peak,
        "relative_rmse": sums.relative_rmse(),
        "mrae": sums.mrae(),
        "psnr": sums.psnr(peak),
        "sam": sums.sam(),
        "ciede2000": math.nan if in_counts else sums.ciede2000(),
        "coverage": sums.coverage() if comparison.has_std else math.nan,
    }
    return {name: None if math.isnan(value) else value for name, value in values.items()} | {
        "peak": peak,
        "pixels": int(sums.pixels),
        "missing": missing,
        "wavelengths": comparison.wavelengths.tolist(),
        "notes": notes,
    }


def comparison_grid(estimate: CubeSource, reference: CubeSource, names: Sequence[str]) -> Floats:
    """Return the wavelengths at which two cubes are compared, or refuse two that do not match.

    They are the coarser grid, within the range that both cover. Scores, the page and the error
    figure all use this and `compared_rows`, so that they agree.
    """
    if estimate.shape[:2] != reference.shape[:2]:
        first, second = (f"{cube.shape[1]} x {cube.shape[0]}" for cube in (estimate, reference))
        raise InputError(
            f"The sizes differ: {names[0]} is {first} pixels and {names[1]} is {second}. "
            "Crop or turn one to match the other."
        )
    grids = reference.wavelengths, estimate.wavelengths
    low = max(grid[0] for grid in grids) - TOLERANCE
    high = min(grid[-1] for grid in grids) + TOLERANCE
    shared = [grid[(grid > low) & (grid < high)] for grid in grids]
    coarser: Floats = min(shared, key=lambda grid: len(grid) or math.inf)
    if not len(coarser):
        raise InputError(
            f"No wavelengths are shared: {names[0]} covers {describe_grid(grids[1])} and "
            f"{names[1]} {describe_grid(grids[0])}. Check that they show the same bands, in nm."
        )
    return coarser


def compared_rows(cube: CubeSource, rows: slice, grid: Floats) -> Cube:
    """Return these rows on a `comparison_grid`, with NaN in bands that the header lists as bad."""
    strip = cube.window(rows)
    bad = np.isin(strip.wavelengths, strip.metadata.get("bad_bands") or [])
    if bad.any():
        strip = Cube(np.where(bad, np.nan, strip.data), strip.wavelengths, strip.std)
    return on_grid(strip, grid)


def on_grid(cube: Cube, grid: Floats) -> Cube:
    """Return a cube's own bands at these wavelengths if it has them all, and else resample it."""
    if same_grid(cube.wavelengths, grid):
        return cube
    nearest = np.abs(cube.wavelengths - grid[:, None]).argmin(axis=1)
    if not same_grid(cube.wavelengths[nearest], grid):
        return cube.resampled(grid)
    std = None if cube.std is None else cube.std.take(nearest, axis=-1)
    return Cube(cube.data.take(nearest, axis=-1), grid, std, cube.flags, cube.metadata)


def _notes(estimate: CubeSource, truth: CubeSource, grid: Floats) -> Iterator[str]:
    if not same_grid(estimate.wavelengths, truth.wavelengths):
        yield (
            f"The grids differ. Both are compared on {len(grid)} bands over {describe_grid(grid)}: "
            "the coarser grid, within the range that both cover."
        )
    if any(cube.metadata.get("bad_bands") for cube in (estimate, truth)):
        yield "Bands that a header lists as bad are left out."
    first, second = (cube.metadata.get("quantity") for cube in (estimate, truth))
    if {str(first), str(second)} == {"radiance", "reflectance"}:
        yield f"The estimate is {first} and the truth is {second}, so lighting counts as error."
    if estimate.metadata.get("scale") == "relative":
        yield "The estimate had no white reference, so a wrong exposure counts as error."


@contextmanager
def opened(source: CubeOrPath, wavelengths: ArrayLike | None) -> Iterator[CubeSource]:
    """Yield a cube as it is, or a reader of a file. `wavelengths` are for one that records none."""
    if isinstance(source, Cube):
        yield source
        return
    if not isinstance(source, str | OsPath):
        raise InputError("Give cubes or their paths. Wrap an array: Cube(data, wavelengths).")
    from bandlift.formats.cubes import open_cube
    from bandlift.formats.cubes._stored import NoWavelengths

    try:
        reader = open_cube(source)
    except NoWavelengths:
        reader = open_cube(source, wavelengths)
    with reader:
        yield reader


def _read_mask(mask: ArrayLike | PathLike | None, shape: tuple[int, int]) -> Mask | None:
    if mask is None:
        return None
    if not isinstance(mask, str | OsPath):
        return as_mask(mask, shape, "The mask")
    from bandlift.formats._pictures import read_labels

    return as_mask(read_labels(Path(mask)), shape, f"The mask {mask}")
