"""bandlift spectrum: the spectra or indices of points and regions, as a table or a plot."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bandlift.cli import _options as options
from bandlift.cli._photo_options import as_keywords, photo_options
from bandlift.cli._terminal import print_table, progress_bar, say
from bandlift.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bandlift.analysis._region_table import RegionQuery, Result

_OUTPUTS = (".csv", ".png", ".svg", ".pdf")
_EVERYDAY_ILLUMINANTS = ("D65", "A", "FL11", "LED-B3")


@click.command()
@click.argument("sources", metavar="SOURCE...", type=options.PATH, nargs=-1, required=True)
@click.option("--point", "points", type=options.POINT, multiple=True, help="A pixel. Repeatable.")
@click.option(
    "--rectangle", "rectangles", type=options.RECTANGLE, multiple=True, help="Repeatable."
)
@click.option(
    "--labels",
    type=options.PATH,
    help="A grey image with a number for each region, else 0. For one each, a folder of images "
    "named like the sources, or a pattern such as masks/{name}_mask.png.",
)
@click.option(
    "--name", "names", multiple=True, help="Name each point, then each rectangle, then each label."
)
@click.option("--white-label", type=int, metavar="N", help="The label that marks the white card.")
@click.option(
    "--index",
    "indices",
    metavar="NAME=EXPRESSION",
    multiple=True,
    help="Give this index and its 90% interval, in place of spectra. Or just a usual name, such "
    "as PRI, ARI or VARI. Repeatable.",
)
@click.option("--wide", is_flag=True, help="One row for each region, with its indices as columns.")
@click.option(
    "-o",
    "--output",
    "outputs",
    type=options.PATH,
    multiple=True,
    help="A .csv table, or a .png, .svg or .pdf plot. Repeatable. Without it, CSV is printed.",
)
@click.option(
    "--lab-illuminant",
    metavar="NAME|FILE",
    show_default="--illuminant, or the cube's own",
    help="The illuminant for CIELAB.",
)
@click.option("--follow", is_flag=True, help="In a clip, move each region with what it shows.")
@click.option("--metamers", type=int, metavar="N", help="Add N spectra of the same colour.")
@options.seed_option
@options.wavelengths_option
@options.overwrite_option
@photo_options
def command(
    sources: tuple[Path, ...],
    points: tuple[tuple[int, int], ...],
    rectangles: tuple[tuple[int, int, int, int], ...],
    labels: Path | None,
    names: tuple[str, ...],
    white_label: int | None,
    indices: tuple[str, ...],
    wide: bool,
    outputs: tuple[Path, ...],
    lab_illuminant: str | None,
    follow: bool,
    metamers: int | None,
    seed: int,
    wavelengths: list[float] | None,
    overwrite: bool,
    **of_photos: Any,
) -> None:
    """Get spectra, CIELAB or band indices of points or regions, with error bars.

    SOURCE is a cube, a photo, or a folder of them. Photos take the options of `recover`, and need
    no cube on disk. A bad file is named, the rest are done, and the exit status is 1.

    SOURCE may also be a restored clip. Regions are then marked in its first frame, and measured
    in every frame.

    X counts columns from 0 at the left, and Y rows from 0 at the top. A region's error bar does not
    shrink with its size, because pixels of one material share their error.

    \b
    Examples:
      bandlift spectrum leaf.hdr --point 120,80 --rectangle 10,10,40,40 -o leaf.csv -o leaf.png
      bandlift spectrum photos --labels masks --index redness=R650/R550 -o redness.csv
      bandlift spectrum leaf.hdr --point 120,80 --metamers 20 -o metamers.svg
      bandlift spectrum dense.ome.tif --rectangle 60,40,20,20 --follow -o pulse.csv -o pulse.png
    """
    from bandlift.analysis._expression import named_expressions
    from bandlift.analysis._region_table import RegionQuery
    from bandlift.analysis._sources import Labels
    from bandlift.formats._output import check_distinct, check_vacant

    if not (points or rectangles or labels):
        raise click.UsageError("Say where to look, with --point, --rectangle or --labels.")
    if indices and (metamers is not None or lab_illuminant is not None):
        raise click.UsageError("--metamers and --lab-illuminant are for spectra, not for --index.")
    query = RegionQuery(
        sources,
        regions=[*points, *rectangles],
        labels=None if labels is None else Labels(labels),
        names=names,
        white_label=white_label,
        indices=named_expressions(indices),
        wide=wide,
        lab_illuminant=lab_illuminant,
        wavelengths=wavelengths,
        keywords=as_keywords(of_photos),
        follow=follow,
        metamers=metamers,
        seed=seed,
    )
    for output in outputs:
        if output.suffix.lower() not in _OUTPUTS:
            raise InputError(f"Cannot tell how to write {output}. End it in {', '.join(_OUTPUTS)}.")
        check_distinct([output], (source.path for source in query.sources))
        check_vacant(output, overwrite=overwrite)
    kept = _report(query, list(dict.fromkeys(outputs)), overwrite)
    if outputs and len(query.sources) == 1 and not query.is_clip:
        _summarise(kept[0], has_indices=bool(indices))
    if query.failures:
        raise click.exceptions.Exit(1)


def _report(query: "RegionQuery", outputs: Sequence[Path], overwrite: bool) -> "list[Result]":
    """Write or print the table and the plots. Only a plot keeps more than the first result."""
    from bandlift.analysis._region_table import Spool
    from bandlift.formats._output import atomic_output
    from bandlift.formats._pictures import write_figure
    from bandlift.formats._tables import csv_text
    from bandlift.viewer._region_figures import check_plottable

    tables = [output for output in outputs if output.suffix.lower() == ".csv"]
    plots = [output for output in outputs if output not in tables]
    kept: list[Result] = []
    with closing(Spool()) as spool:
        with progress_bar("Measuring") as progress:
            for result in query.results(progress):
                spool.add(result.table)
                if not kept or (plots and (query.indices or not query.is_clip)):
                    kept.append(result)
                if plots:
                    check_plottable(sum(len(r.entries) for r in kept[: query.is_clip or None]))
        for plot in plots:
            write_figure(_figure(query, kept), plot, overwrite=overwrite)
            say(f"Wrote {plot}.")
        for table in tables:
            with (
                atomic_output(table, overwrite=overwrite) as scratch,
                scratch.open("w", encoding="utf-8", newline="") as file,
            ):
                file.writelines(csv_text([row]) for row in spool)
            say(f"Wrote {table}.")
        if not outputs:
            for row in spool:
                click.echo(csv_text([row]), nl=False)
    return kept


def _figure(query: "RegionQuery", results: "Sequence[Result]") -> "Figure":
    from bandlift.viewer._region_figures import index_figure, spectrum_figure
    from bandlift.viewer._time_report import time_course_figure

    if query.indices:
        return index_figure(results)
    return time_course_figure(query.courses) if query.is_clip else spectrum_figure(results)


def _summarise(result: "Result", has_indices: bool) -> None:
    """Print each region's indices or colour, and how far its metamers' colours part."""
    illuminant = result.illuminant
    numbers = ["value", "low", "high"] if has_indices else ["L*", "a*", "b*"] if illuminant else []
    keys = ["label", "index" if has_indices else "pixels", *numbers, "flags"]
    renamed = {"label": "region", "L*": f"L* ({illuminant and illuminant.name})"}

    def cell(value: Any) -> Any:
        if isinstance(value, float):
            return format(value, ".4g" if has_indices else "z.1f")
        return "-" if value in (None, "") else value

    rows = [row for row in result.rows if row.get("statistic", "mean") == "mean"]
    print_table([[renamed.get(k, k) for k in keys], *([cell(r[k]) for k in keys] for r in rows)])
    if result.entries[0].metamers is None or illuminant is None:
        return

    import numpy as np

    from bandlift.analysis._colour import lab_of
    from bandlift.cube import Cube
    from bandlift.sensors._colorimetry import colour_difference
    from bandlift.sensors._illuminant import standard_illuminant

    everyday = {name: standard_illuminant(name) for name in _EVERYDAY_ILLUMINANTS}
    illuminants = {illuminant.name: illuminant} | everyday
    table = [["region", *illuminants]]
    for entry in result.entries:
        cube = Cube([entry.colours], entry.spectrum.wavelengths, metadata=result.metadata)
        labs = [lab_of(entry.colours, cube, one) for one in illuminants.values()]
        shifts = [colour_difference(lab[0], lab[1:]) for lab in labs]
        table.append(
            [entry.spectrum.label, *(f"{np.median(s):.1f} / {s.max():.1f}" for s in shifts)]
        )
    click.echo("\nHow far the metamers' colours part, in CIEDE2000 (median / largest):")
    print_table(table)
