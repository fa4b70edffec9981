"""`train`: from a user's cubes and tables to a model, by any method."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import PathLike, Progress, no_progress
from bandlift.cube import Cube, takes_xarray
from bandlift.errors import InputError
from bandlift.formats._instruments.readings import Columns
from bandlift.formats._spectra import holds_spectra, name_passed_over, read_tables
from bandlift.formats.cubes import CubeReader, cubes_in, is_cube, open_cube
from bandlift.models._base import Model
from bandlift.models._methods import find_method, method_settings
from bandlift.models._training_set import Source, training_set
from bandlift.models._validation import validate_on

Trainable: TypeAlias = Cube | CubeReader | PathLike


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
        sources += [Source(name, cube) for name, cube in spectra.items()]
        training = training_set(sources, wavelengths, quantity)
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
) -> list[Source]:
    """Return an input's cubes. Its tables join `tables`, as those of one form are read together."""
    if isinstance(item, Cube):
        label = item.metadata.get("source")
        return [Source(f"cube {number} ({label})" if label else f"cube {number}", item)]
    if isinstance(item, CubeReader):
        return [Source(item.name, item)]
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
    return [Source(str(path), stack.enter_context(reader))]
