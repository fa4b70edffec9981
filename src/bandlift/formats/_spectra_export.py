"""Writing spectra from any instrument as one clean table."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import PathLike
from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.formats._instruments.headings import measure_in, white_in
from bandlift.formats._instruments.readings import Columns
from bandlift.formats._opening import protecting_inputs
from bandlift.formats._spectra import holds_spectra, read_spectra
from bandlift.formats._tables import write_csv
from bandlift.formats.cubes import open_cube, write_cube
from bandlift.reduction import Reduction


@protecting_inputs()
def convert_spectra(
    source: PathLike,
    output: PathLike,
    *,
    wavelengths: ArrayLike | None = None,
    unit: str | None = None,
    columns: Columns | None = None,
    reduction: Reduction | None = None,
    storage: str = "float32",
    overwrite: bool = False,
) -> Cube:
    """Read as `read_spectra` does, and write a CSV file or a cube. Return what was written."""
    if holds_spectra(source, wavelengths):
        spectra = read_spectra(source, wavelengths, unit=unit, columns=columns)
    else:
        with open_cube(source, wavelengths) as reader:
            _check_is_table(reader.shape, output)
            spectra = reader.window(slice(None))
    spectra = (reduction or Reduction()).apply(spectra)
    if Path(output).suffix.lower() == ".csv":
        write_spectra(spectra, output, overwrite=overwrite)
    else:
        write_cube(spectra, output, storage=storage, overwrite=overwrite)
    return spectra


def write_spectra(spectra: Cube, path: PathLike, *, overwrite: bool = False) -> None:
    """Write spectra as CSV, one to a column, under headings that declare quantity and scale.

    Args:
        spectra: A cube one column wide, as from `read_spectra`.
        path: The file to write.
        overwrite: Whether to replace a file that is there.
    """
    _check_is_table(spectra.shape, path)
    unit = _unit(spectra)
    rows = (
        [f"{nm:.10g}", *("" if np.isnan(value) else f"{value:.7g}" for value in values.tolist())]
        for nm, values in zip(spectra.wavelengths, spectra.data[:, 0].T, strict=True)
    )
    header = ["wavelength (nm)", *(f"{name} ({unit})" for name in spectrum_names(spectra))]
    write_csv([header, *rows], path, overwrite=overwrite)


def spectrum_names(spectra: Cube) -> list[str]:
    """Return a name for each spectrum. One that is headed only by its unit takes its file's."""
    count, labels = spectra.shape[0], spectra.metadata.get("labels", ())
    names = list(map(str, labels)) if len(labels) == count else [""] * count
    if count == 1 and (not names[0] or measure_in(names[0]) or white_in(names[0])):
        names = [Path(spectra.metadata.get("source", "")).stem]
    return [name or f"spectrum {number}" for number, name in enumerate(names, 1)]


def _unit(spectra: Cube) -> str:
    quantity = spectra.metadata.get("quantity", "")
    if quantity == "radiance":
        return "radiance"
    if spectra.metadata.get("scale") == "relative":
        return "relative reflectance" if quantity else "relative"
    is_filter = spectra.metadata.get("measured") == "transmittance"
    return f"{'transmittance' if is_filter else quantity} 0-1".strip()


def _check_is_table(shape: tuple[int, ...], path: PathLike) -> None:
    if shape[1] != 1:
        raise InputError(
            f"{path} can hold a table, but not an image {shape[1]} pixels wide. "
            "`bandlift spectrum` writes the spectra of its points and regions."
        )
