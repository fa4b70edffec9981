"""`train`: from a user's cubes and tables to a model, by any method."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Floats, Mask, PathLike, Progress, no_progress
from bandlift._caveats import caveat
from bandlift._wavelengths import TOLERANCE, describe_grid, resample, sorted_grid
from bandlift.cube import Cube, Flag, check_quantity, takes_xarray
from bandlift.errors import InputError
from bandlift.formats._readings import Columns
from bandlift.formats._spectra import holds_spectra, name_passed_over, read_tables
from bandlift.formats.cubes import CubeReader, cubes_in, is_cube, open_cube
from bandlift.models._base import Model, Quantity, TrainingCube, TrainingSet
from bandlift.models._held_out import validate_on
from bandlift.models._methods import find_method, method_settings

Trainable: TypeAlias = Cube | CubeReader | PathLike


_MOST_DEFAULT_BANDS = 500


@dataclass(frozen=True)
class _Source:
    """A training cube, and what messages call it."""

    name: str
    cube: Cube | CubeReader

    @cached_property
    def bands(self) -> Mask:
        """Which bands are neither marked as bad nor without data. If none is, all of them."""
        good = ~np.isin(self.cube.wavelengths, self.cube.metadata.get("bad_bands", []))
        samples = (self.cube.window(rows).data for rows in _sample_spans(self))
        good &= np.any([np.isfinite(sample).any(axis=(0, 1)) for sample in samples], axis=0)
        return good if good.any() else ~good

    @property
    def wavelengths(self) -> Floats:
        """Those of its good bands."""
        return self.cube.wavelengths[self.bands]


@takes_xarray
def train(
    cubes: Trainable | Iterable[Trainable],
    method: str = "mixture",
    *,
    seed: int = 0,
    wavelengths: ArrayLike | None = None,
    quantity: str | None = None,
    unit: str | None = None,
    columns: Columns | None = None,
    progress: Progress = no_progress,
    **settings: Any,
) -> Model:
    """Fit a model of which spectra are likely. It then serves any camera and any illuminant.

    Args:
        cubes: Cubes, or files of cubes or of tables of spectra, or folders of those. Files may be
            larger than memory. NaN pixels are left out. One row or column of pixels is a table.
        method: ``"mixture"``, ``"gp"``, ``"dl"``, ``"arad"``, ``"linear"`` or
            ``"root-polynomial"``, or one that another package adds.
        seed: Of every random choice.
        wavelengths: The model's bands in nm, also assumed for files that record none. By default
            the coarsest grid among the cubes, within the range that they share.
        quantity: ``"reflectance"`` or ``"radiance"``. By default what the cubes record, or else
            reflectance.
        unit: For tables that declare none, as for `read_spectra`.
        columns: Which spectra of each table to use, as for `read_spectra`.
        progress: Called with the steps done and the steps in all.
        **settings: The method's own, which the manual lists.

    Returns:
        The model, for the `model` keyword of `recover`. `Model.save` writes it to a file.
        ``provenance["validation"]`` has its RMSE on spectra left out, beside that of the bundled
        model and of guessing the mean.

    Example:
        >>> import numpy as np
        >>> import bandlift
        >>> grid = np.arange(400, 701, 10)
        >>> edges = np.linspace(450, 650, 40)[:, None, None]
        >>> dyes = bandlift.Cube(0.45 + 0.4 * np.tanh((grid - edges) / 30), grid)
        >>> bandlift.train(dyes, "linear")
        <linear model of reflectance, 31 bands>
    """
    fit, values = find_method(method).load("fit"), method_settings(method, settings)
    if seed < 0:
        raise InputError(f"The seed must be zero or more, not {seed}.")
    listed = [cubes] if isinstance(cubes, Cube | CubeReader | str | os.PathLike) else cubes
    with ExitStack() as stack:
        tables: list[Path] = []
        sources = [
            source
            for number, item in enumerate(listed, start=1)
            for source in _open(item, number, wavelengths, stack, tables)
        ]
        unit = unit or ("radiance" if quantity == "radiance" else None)
        spectra = read_tables(tables, wavelengths, unit=unit, columns=columns)
        sources += [_Source(name, cube) for name, cube in spectra.items()]
        training = _training_set(sources, wavelengths, quantity)
        model: Model = fit(training, values, seed=seed, progress=progress)
    provenance: dict[str, Any] = {
        "sources": [Path(source.name).name for source in sources],
        "seed": int(seed),
        "settings": {name: np.asarray(value).tolist() for name, value in asdict(values).items()},
    }
    if (held_out := getattr(model, "held_out", None)) is not None:
        provenance["validation"] = validate_on(held_out, model)
    return replace(model, provenance=provenance | model.provenance)


def _open(
    item: Trainable,
    number: int,
    wavelengths: ArrayLike | None,
    stack: ExitStack,
    tables: list[Path],
) -> list[_Source]:
    """Return an input's cubes. Its tables join `tables`, as those of one form are read together."""
    if isinstance(item, Cube):
        label = item.metadata.get("source")
        return [_Source(f"cube {number} ({label})" if label else f"cube {number}", item)]
    if isinstance(item, CubeReader):
        return [_Source(item.name, item)]
    if not isinstance(item, str | os.PathLike):
        raise InputError(
            f"Training input {number} is a {type(item).__name__}, which has no wavelengths. "
            "Give a bandlift.Cube or a file."
        )
    path = Path(item)
    if holds_spectra(path):
        tables.append(path)
        return []
    if path.is_dir() and not is_cube(path):
        found = cubes_in(path)
        sources = [s for inner in found for s in _open(inner, number, wavelengths, stack, tables)]
        readers = (source.cube for source in sources if isinstance(source.cube, CubeReader))
        name_passed_over(path, {*found, *(file for reader in readers for file in reader.files)})
        return sources
    try:
        reader = open_cube(path)
    except InputError:
        if wavelengths is None:
            raise
        reader = open_cube(path, wavelengths)
    return [_Source(str(path), stack.enter_context(reader))]


# Bringing training cubes to one grid, one quantity and one scale.


def _training_set(
    sources: Sequence[_Source], wavelengths: ArrayLike | None, quantity: str | None
) -> TrainingSet:
    """Return the sources as every method takes them."""
    if not sources:
        raise InputError("There is nothing to train on. Give at least one cube or table.")
    for source in sources:
        if 0 in source.cube.shape:
            raise InputError(f"There are no pixels in {source.name}. Leave it out.")
    grid = _common_grid(sources, wavelengths)
    scale = _common_scale(sources, grid)
    cubes = [
        TrainingCube(
            s.name, s.cube.shape[:2], 1 in s.cube.shape[:2], partial(_read, s, grid, scale)
        )
        for s in sources
    ]
    return TrainingSet(cubes, grid, _common_quantity(sources, quantity), scale)


def _read(source: _Source, grid: Floats, scale: float, rows: slice) -> Floats:
    strip = source.cube.window(rows)
    data = strip.data if source.bands.all() else strip.data[..., source.bands]
    spectra = np.divide(resample(data, source.wavelengths, grid), scale, dtype=np.float32)
    if strip.flags is not None:
        spectra[strip.flags & Flag.NO_DATA > 0] = np.nan
    return np.ascontiguousarray(spectra)


def _common_grid(sources: Sequence[_Source], wanted: ArrayLike | None) -> Floats:
    latest = max(sources, key=lambda source: source.wavelengths[0])
    earliest = min(sources, key=lambda source: source.wavelengths[-1])
    first, last = latest.wavelengths[0] - TOLERANCE, earliest.wavelengths[-1] + TOLERANCE

    def covers(source: _Source) -> str:
        return f"{source.name} covers {describe_grid(source.wavelengths)}"

    if wanted is None:
        grids = (source.wavelengths for source in sources)
        grid: Floats = min((g[(g >= first) & (g <= last)] for g in grids), key=len)
        if len(grid) > _MOST_DEFAULT_BANDS:
            grid = _coarser(grid)
    else:
        grid, _ = sorted_grid(wanted, "the model")
        if grid[0] < first or grid[-1] > last:
            raise InputError(
                f"{covers(latest if grid[0] < first else earliest)}, and cannot train a model of "
                f"{describe_grid(grid)}. Narrow the wavelengths, or leave it out."
            )
    if len(grid) < 2:
        both = covers(latest) + ("" if latest is earliest else f" and {covers(earliest)}")
        raise InputError(f"{both}, which leaves under two bands. Train on cubes that overlap.")
    return grid


def _coarser(grid: Floats) -> Floats:
    """Return a round grid in place of a spectrometer's thousands of bands."""
    step = next(
        (s for s in (2, 5, 10) if np.ptp(grid) / s < _MOST_DEFAULT_BANDS), np.ptp(grid) / 200
    )
    coarse = step * np.arange(np.ceil(grid[0] / step), np.floor(grid[-1] / step) + 1)
    if len(coarse) < _MOST_DEFAULT_BANDS / 10:  # a narrow range, measured finely on purpose
        return grid
    caveat(
        f"The training data's {len(grid):,} bands were averaged to steps of {step:g} nm. "
        "Give wavelengths to choose others."
    )
    return np.asarray(coarse)


def _common_quantity(sources: Sequence[_Source], given: str | None) -> Quantity:
    recorded = {source.cube.metadata.get("quantity"): source.name for source in sources}
    check_quantity(given)
    if given is None and {"reflectance", "radiance"} <= set(recorded):
        raise InputError(
            f"{recorded['radiance']} is radiance, but {recorded['reflectance']} is reflectance. "
            "Divide the radiance by its illuminant, or train on one kind."
        )
    is_radiance = given == "radiance" or (given is None and "radiance" in recorded)
    return "radiance" if is_radiance else "reflectance"


def _common_scale(sources: Sequence[_Source], grid: Floats) -> float:
    """Return what brings the data to about 0-1, and refuse a mix such as 0-1 with 0-255."""
    levels = [(level, source.name) for source in sources if (level := _level(source, grid))]
    if not levels:
        return 1.0
    (low, darkest), (high, brightest) = min(levels), max(levels)
    if high > 2 and high > (25 if low <= 2 else 150) * low:
        raise InputError(
            f"{brightest} reaches {high:.3g} but {darkest} only {low:.3g}, so they are on "
            "different scales. Bring them to one, such as 0-1."
        )
    return 1.0 if 0.2 <= high <= 2 else high


def _level(source: _Source, grid: Floats) -> float:
    """Return a cube's bright level, from a sample of its rows."""
    values = np.concatenate([_read(source, grid, 1, rows) for rows in _sample_spans(source)])
    lit = values[np.isfinite(values) & (values > 0)]
    return float(np.quantile(lit, 0.999)) if lit.size else 0.0


def _sample_spans(source: _Source) -> list[slice]:
    rows, columns, _ = source.cube.shape
    height = max(1, min(rows // 16 + 1, 1024 // columns))
    tops = np.unique(np.linspace(0, rows - height, 16).astype(int))
    return [slice(top, top + height) for top in tops]
