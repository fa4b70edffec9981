"""``bandlift match``."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from bandlift.cli._options import PATH, POINT, RECTANGLE, overwrite_option, spectra_options
from bandlift.cli._photo_options import as_captures, evidence_options, photo_options
from bandlift.cli._terminal import print_table, progress_bar, say
from bandlift.errors import InputError

_MOST_PRINTED = 20


def _regions(context: click.Context, option: click.Parameter, texts: Sequence[str]) -> Any:
    """Return points and rectangles by name, or one label image's path, or None."""
    if len(texts) == 1 and Path(texts[0]).suffix.lower() in (".png", ".tif", ".tiff", ".bmp"):
        return Path(texts[0])
    named = {}
    for text in texts:
        name, _, place = text.rpartition("=")
        if (name := name or place) in named:
            raise click.BadParameter(f"{name!r} is given twice. Give each place its own name.")
        named[name] = (POINT if place.count(",") == 1 else RECTANGLE).convert(
            place, option, context
        )
    return named or None


_PLACES: dict[str, Any] = {
    "metavar": "[NAME=]X,Y,WIDTH,HEIGHT|FILE",
    "multiple": True,
    "callback": _regions,
}


@click.command("match")
@click.argument("sources", metavar="PHOTO...|CUBE", type=PATH, nargs=-1, required=True)
@click.option("--library", type=PATH, help="The materials' spectra: a table, or a folder of files.")
@spectra_options
@click.option(
    "--material",
    "materials",
    help="In place of --library, a place that shows a material. Repeatable, or one label image.",
    **_PLACES,
)
@click.option(
    "--region",
    "regions",
    help="Name this place as a whole, and not each pixel. Repeatable, or one label image.",
    **_PLACES,
)
@click.option(
    "-o",
    "--output",
    "outputs",
    type=PATH,
    multiple=True,
    help="A .csv table, a .tif label image, or a .png, .svg or .pdf map with a legend. Repeatable.",
)
@overwrite_option
@photo_options
@evidence_options
def command(
    sources: tuple[Path, ...],
    library: Path | None,
    unit: str | None,
    columns: list[str] | None,
    materials: Any,
    regions: Any,
    outputs: tuple[Path, ...],
    overwrite: bool,
    **options: Any,
) -> None:
    """Name the likeliest material at each pixel or region, with its probability.

    Several photos are captures of one scene, as with `recover --combine`. Give each option once, or
    once for each.

    \b
    Examples:
      bandlift match art.nef --chart --library pigments.csv -o map.png -o labels.tif -o table.csv
      bandlift match art.nef --chart --material sky=40,20,9,9 --region stroke=310,85,5,5
    """
    from bandlift import match, read_spectra
    from bandlift.analysis._matching import output_files
    from bandlift.formats._output import check_distinct, check_vacant
    from bandlift.formats._pictures import read_labels

    if (library is None) == (materials is None):
        raise click.UsageError("Say what to look for, with either --library or --material.")
    if library is None and (unit or columns):
        raise click.UsageError("--unit and --columns are for --library.")
    if regions is not None and any(output.suffix.lower() != ".csv" for output in outputs):
        raise InputError("Regions give a table and no map, so end each output in .csv.")
    files = [file for output in dict.fromkeys(outputs) for file in output_files(output)]
    check_distinct(files, sources)
    for file in files:
        check_vacant(file, overwrite=overwrite)
    materials, regions = (
        read_labels(v) if isinstance(v, Path) else v for v in (materials, regions)
    )
    listed = materials if library is None else read_spectra(library, unit=unit, columns=columns)
    captures, shared = as_captures(sources, options)
    with progress_bar("Matching") as progress:
        found = match(captures, listed, regions=regions, progress=progress, **shared)
    for output in dict.fromkeys(outputs):
        found.save(output, overwrite=overwrite)
        say(f"Wrote {', '.join(map(str, output_files(output)))}.")

    rows = found.table()
    shown = rows[: _MOST_PRINTED if outputs else None]
    print_table([list(rows[0]), *(["-" if v is None else v for v in r.values()] for r in shown)])
    if len(shown) < len(rows):
        say(f"A .csv output has all {len(rows):,} rows.")
    if alike := found.alike:
        click.echo("\nThis camera cannot tell these apart:")
        pairs = [(first, second, f"{odds:.2f}") for first, second, odds in alike[:_MOST_PRINTED]]
        print_table([("material", "look-alike", "odds"), *pairs])
        more = f"There are {len(alike):,} such pairs. " * (len(alike) > _MOST_PRINTED)
        say(f"{more}A second lamp may part them: see bandlift suggest lamps --library.")
