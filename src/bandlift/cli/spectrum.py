"""bandlift spectrum: the spectra of points and regions, as a table or a plot."""

from dataclasses import replace
from pathlib import Path

import click

from bandlift.cli import _options as options
from bandlift.cli._spectrum_over_time import report_clip
from bandlift.cli._terminal import print_table, say
from bandlift.errors import InputError

_OUTPUTS = (".csv", ".png", ".svg", ".pdf")


@click.command()
@click.argument("cube_path", metavar="CUBE", type=options.PATH)
@click.option("--point", "points", type=options.POINT, multiple=True, help="A pixel. Repeatable.")
@click.option(
    "--rectangle", "rectangles", type=options.RECTANGLE, multiple=True, help="Repeatable."
)
@click.option("--labels", type=options.PATH, help="A grey image: a number for each region, else 0.")
@click.option(
    "--name", "names", multiple=True, help="Name each point, then each rectangle, then each label."
)
@click.option(
    "-o",
    "--output",
    "outputs",
    type=options.PATH,
    multiple=True,
    help="A .csv table, or a .png, .svg or .pdf plot. Repeatable. Without it, CSV is printed.",
)
@click.option(
    "--illuminant", metavar="LAMP", show_default="the cube's own", help="The lamp for CIELAB."
)
@click.option("--follow", is_flag=True, help="In a clip, move each region with what it shows.")
@click.option("--metamers", type=int, metavar="N", help="Add N spectra of the same colour.")
@click.option("--model", type=options.PATH, help="For --metamers: the model that made the cube.")
@options.seed_option
@options.wavelengths_option
@options.overwrite_option
def command(
    cube_path: Path,
    points: tuple[tuple[int, int], ...],
    rectangles: tuple[tuple[int, int, int, int], ...],
    labels: Path | None,
    names: tuple[str, ...],
    outputs: tuple[Path, ...],
    illuminant: str | None,
    follow: bool,
    metamers: int | None,
    model: Path | None,
    seed: int,
    wavelengths: list[float] | None,
    overwrite: bool,
) -> None:
    """Get spectra and CIELAB of points or regions, with error bars.

    X counts columns from 0 at the left, and Y rows from 0 at the top. A region's error bar does not
    shrink with its size, because pixels of one material share their error.

    CUBE may be a restored clip, as a folder or a time series. Regions are then marked in its first
    frame, and give a spectrum for every frame.

    \b
    Examples:
      bandlift spectrum leaf.hdr --point 120,80 --rectangle 10,10,40,40 -o leaf.csv -o leaf.png
      bandlift spectrum leaf.hdr --labels regions.png --illuminant D50 -o regions.csv
      bandlift spectrum leaf.hdr --point 120,80 --metamers 20 -o metamers.svg
      bandlift spectrum dense.ome.tif --rectangle 60,40,20,20 --follow -o pulse.csv -o pulse.png
    """
    from bandlift.analysis import _regions as regions
    from bandlift.formats._output import check_distinct, check_vacant
    from bandlift.formats._pictures import read_counts, write_figure
    from bandlift.formats._tables import csv_text, write_csv
    from bandlift.formats.cubes import open_cube
    from bandlift.formats.frames import is_clip
    from bandlift.viewer import _report as report

    if not (points or rectangles or labels):
        raise click.UsageError("Say where to look, with --point, --rectangle or --labels.")
    if model is not None and metamers is None:
        raise click.UsageError("--model is for --metamers.")
    check_distinct(outputs, filter(None, (cube_path, labels, illuminant)))
    for output in outputs:
        if output.suffix.lower() not in _OUTPUTS:
            raise InputError(f"Cannot tell how to write {output}. End it in {', '.join(_OUTPUTS)}.")
        check_vacant(output, overwrite=overwrite)
    if is_clip(cube_path):
        if metamers is not None or wavelengths is not None:
            raise click.UsageError("--metamers and --wavelengths are for one cube, not a clip.")
        places = [*points, *rectangles]
        report_clip(cube_path, places, labels, names, outputs, illuminant, follow, overwrite)
        return
    if follow:
        raise click.UsageError(f"--follow is for a clip, and {cube_path} is one cube.")
    with open_cube(cube_path, wavelengths) as cube:
        spectra = [regions.region_spectrum(cube, region) for region in (*points, *rectangles)]
        if labels is not None:
            spectra += regions.label_spectra(cube, read_counts(labels), str(labels))
        if names and len(names) != len(spectra):
            raise InputError(f"There are {len(spectra)} regions but {len(names)} names.")
        spectra = [replace(s, label=n) for s, n in zip(spectra, names, strict=False)] or spectra
        lamp = report.lamp_for_lab(cube, illuminant)
        entries = [report.make_entry(cube, s, metamers, model, seed) for s in spectra]
        if not outputs:
            click.echo(csv_text(report.spectrum_rows(entries, lamp)), nl=False)
            return
        # Plots go first: one with too many regions is refused, and should leave nothing behind.
        for output in sorted(
            dict.fromkeys(outputs), key=lambda path: path.suffix.lower() == ".csv"
        ):
            if output.suffix.lower() == ".csv":
                write_csv(report.spectrum_rows(entries, lamp), output, overwrite=overwrite)
            else:
                write_figure(report.spectrum_figure(cube, entries), output, overwrite=overwrite)
            say(f"Wrote {output}.")
    print_table(report.summary_rows(entries, lamp))
    if metamers and lamp is not None:
        click.echo("\nHow far the metamers' colours part, in CIEDE2000 (median / largest):")
        print_table(report.shift_rows(entries, lamp))
