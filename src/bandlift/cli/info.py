"""``bandlift info``."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import click

from bandlift.cli._options import (
    PATH,
    json_option,
    overwrite_option,
    spectra_options,
    wavelengths_option,
)
from bandlift.cli._terminal import print_json, print_table

_WIDEST = 100


@click.command("info")
@click.argument("file", type=PATH)
@wavelengths_option
@click.option("--variable", metavar="NAME", help="The array to describe, in a file with several.")
@spectra_options
@click.option("--plot", type=PATH, help="Draw a table's spectra in this file: .png, .svg or .pdf.")
@overwrite_option
@json_option
def command(
    file: Path,
    wavelengths: list[float] | None,
    variable: str | None,
    plot: Path | None,
    overwrite: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Describe a cube, a clip, a photo, a model, or spectra in a file or a folder.

    For spectra it shows what `train` would use. Long values are cut short; --json gives them in
    full.

    \b
    Examples:
      bandlift info leaf.hdr
      bandlift info readings/ --plot readings.png
    """
    from bandlift.analysis._description import describe

    facts = describe(file, wavelengths, variable=variable, **reading)
    if facts["kind"] != "table" and (plot or any(reading.values())):
        raise click.UsageError(f"--plot, --unit and --columns are for spectra, not for {file}.")
    if plot:
        from bandlift._caveats import gathering
        from bandlift.formats._pictures import write_figure
        from bandlift.formats._spectra import read_spectra
        from bandlift.viewer._spectra_figure import spectra_figure

        with gathering(quiet=True):  # The description has them as notes.
            spectra = read_spectra(file, wavelengths, **reading)
        write_figure(spectra_figure(spectra), plot, overwrite=overwrite)
    if as_json:
        print_json(facts)
    else:
        print_table(_lines(facts))


def _lines(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in facts.items():
        label = key.removeprefix("has_").replace("_", " ")
        if key == "wavelengths":
            yield label, _grid(value)
        elif key == "values":
            yield label, _range(value)
        elif key == "curves":
            yield "spectra", f"{value:,}"
        elif key in ("left_out", "passed_over"):
            yield from (("" if index else label, item) for index, item in enumerate(value))
        elif key == "notes":
            yield from (("note", note) for note in value)
        elif isinstance(value, dict) and value:
            yield label, ""
            yield from ((f"  {name}", _brief(item)) for name, item in value.items())
        elif value not in ({}, []):
            yield label, value if key == "path" else _brief(value)


def _grid(grid: list[float] | None) -> str:
    if grid is None:
        return "none"
    steps = [after - before for before, after in pairwise(grid)]
    if steps and max(steps) - min(steps) < 1e-3:
        return f"{grid[0]:g}-{grid[-1]:g} nm, every {steps[0]:.4g} nm"
    if len(grid) <= 12:
        return f"{_brief(grid)} nm"
    return f"{grid[0]:g}-{grid[-1]:g} nm, {min(steps):.3g} to {max(steps):.3g} nm apart"


def _range(values: dict[str, Any]) -> str:
    text = f"{values['min']:.5g} to {values['max']:.5g}"
    if values.get("no_data_share"):
        text += f", {values['no_data_share']:.2%} no data"
    return f"{text} (in a sample of its rows)" if values.get("is_sample") else text


def _brief(value: Any) -> str:
    if isinstance(value, bool) or value is None:
        return {True: "yes", False: "no", None: "none"}[value]
    if isinstance(value, float):
        return f"{value:g}"
    text = ", ".join(map(_brief, value)) if isinstance(value, list) else str(value)
    return text if len(text) <= _WIDEST else f"{text[: _WIDEST - 3]}..."
