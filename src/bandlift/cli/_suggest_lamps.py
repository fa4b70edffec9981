"""``bandlift suggest lamps``."""

from pathlib import Path
from typing import Any

import click

from bandlift.cli._options import PATH, json_option
from bandlift.cli._photo_options import as_captures, photo_options
from bandlift.cli._terminal import print_json, print_table


@click.command("lamps")
@click.argument("photos", metavar="PHOTO...", type=PATH, nargs=-1, required=True)
@click.option(
    "--try-lamp",
    "lamps",
    metavar="NAME|FILE",
    multiple=True,
    help="A candidate, as for --illuminant. By default some common lamps.",
)
@click.option(
    "--try-filter", "filters", metavar="FILE|NM/NM", multiple=True, help="One, as for --filter."
)
@click.option("--library", type=PATH, help="Aim at telling these materials' spectra apart.")
@photo_options
@json_option
def command(
    photos: tuple[Path, ...],
    lamps: tuple[str, ...],
    filters: tuple[str, ...],
    library: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Rank lamps and filters for one more capture of the same scene.

    \b
    Example:
      bandlift suggest lamps day.nef --try-lamp A --try-lamp led.csv --try-filter blue.csv
    """
    from bandlift import lamps_for_library, suggest_lamps

    captures, shared = as_captures(photos, options)
    candidates: list[Any]
    if library is None:
        candidates = suggest_lamps(captures, lamps, filters, **shared)
        headings = "expected RMSE", "gain"
        rows = [(name, f"{rmse:.4f}", f"{gain:.0%}") for name, rmse, gain in candidates]
    else:
        candidates = lamps_for_library(captures, library, lamps, filters, **shared)
        headings = "materials with a look-alike", "confusion"
        rows = [(name, str(alike), f"{confusion:.1%}") for name, alike, confusion in candidates]
    if as_json:
        print_json([candidate._asdict() for candidate in candidates])
    else:
        print_table([("second capture", *headings), *rows])
