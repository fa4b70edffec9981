"""The commands that draw answers from a cube or a photo: `spectrum`, `match`, `render`, `score`."""

from collections.abc import Sequence
from contextlib import closing, nullcontext
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import bandlift
from bandlift.cli import _options as shared
from bandlift.cli._options import PATH, as_captures, as_keywords, given
from bandlift.cli._terminal import print_json, print_table, progress_bar, say
from bandlift.errors import InputError
from bandlift.formats import COLOUR_SPACES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bandlift._aliases import Floats
    from bandlift.analysis._region_table import RegionQuery, Result

_MOST_PRINTED = 20
_OUTPUTS = (".csv", ".png", ".svg", ".pdf")
_EVERYDAY_ILLUMINANTS = ("D65", "A", "FL11", "LED-B3")
_PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
# For `render`: the options that ask for each kind of result, and the others that it can use.
_KINDS = {
    "band": (("bands", "sheet"), ("limit",)),
    "uncertainty": (("uncertainty",), ("limit", "as_values")),
    "error": (("truth",), ("limit", "as_values")),
    "difference": (("other", "other_illuminant"), ("illuminant", "limit", "as_values")),
    "index": (("index",), ("model", "limit", "as_values")),
    "colour": ((), ("illuminant", "camera", "ir_cut", "space", "bits")),
}


@click.command("spectrum")
@click.argument("paths", metavar="SOURCE...", type=PATH, nargs=-1, required=True)
@click.option("--point", "points", type=shared.POINT, multiple=True, help="A pixel. Repeatable.")
@click.option("--rectangle", "rectangles", type=shared.RECTANGLE, multiple=True, help="Repeatable.")
@click.option(
    "--labels",
    type=PATH,
    help="A grey image with a number for each region, else 0. For one each, a folder of images "
    "named like the sources, or a pattern such as masks/{name}_mask.png.",
)
@click.option(
    "--name", "names", multiple=True, help="Name each point, then each rectangle, then each label."
)
@shared.white_label_option
@click.option(
    "--index",
    "indices",
    metavar="NAME=EXPRESSION",
    multiple=True,
    help="Give this index and its 90% interval, in place of spectra. Or just a usual name, such "
    "as PRI, ARI or VARI. Repeatable.",
)
@click.option("--wide", is_flag=True, help="One row for each region, with its indices as columns.")
@shared.outputs_option("A .csv table, or a .png, .svg or .pdf plot. Without it, CSV is printed.")
@click.option(
    "--lab-illuminant",
    metavar="NAME|FILE",
    show_default="--illuminant, or the cube's own",
    help="The illuminant for CIELAB.",
)
@click.option("--follow", is_flag=True, help="In a clip, move each region with what it shows.")
@click.option("--metamers", type=int, metavar="N", help="Add N spectra of the same colour.")
@shared.seed_option
@shared.wavelengths_option
@shared.overwrite_option
@shared.photo_options
def spectrum(outputs: tuple[Path, ...], overwrite: bool, **options: Any) -> None:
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
    from bandlift.analysis._region_table import RegionQuery
    from bandlift.analysis._sources import find_labels

    if options["indices"] and given(options).keys() & {"metamers", "lab_illuminant"}:
        raise click.UsageError("--metamers and --lab-illuminant are for spectra, not for --index.")
    white_label = options.pop("white_label")
    options["labels"] = find_labels(options["labels"], white_label, bool(options["white"]))
    own = {key: options.pop(key) for key in options.keys() & signature(RegionQuery).parameters}
    regions = [*options.pop("points"), *options.pop("rectangles")]
    query = RegionQuery(**own, regions=regions, keywords=as_keywords(options))
    for output in outputs:
        if output.suffix.lower() not in _OUTPUTS:
            raise InputError(f"Cannot tell how to write {output}. End it in {', '.join(_OUTPUTS)}.")
    shared.check_outputs(outputs, [source.path for source in query.sources], overwrite)
    kept = _report(query, list(dict.fromkeys(outputs)), overwrite)
    if outputs and len(query.sources) == 1 and not query.is_clip:
        _summarise(kept[0], has_indices=bool(query.indices))
    if query.failures:
        raise click.exceptions.Exit(1)


def _report(query: "RegionQuery", outputs: Sequence[Path], overwrite: bool) -> "list[Result]":
    """Write or print the table and the plots. Only a plot keeps more than the first result."""
    from bandlift.analysis._region_table import Spool
    from bandlift.formats._output import atomic_output
    from bandlift.formats._pictures import write_figure
    from bandlift.formats._sheets import csv_text
    from bandlift.viewer._figures import check_plottable

    tables = [output for output in outputs if output.suffix.lower() == ".csv"]
    plots = [output for output in outputs if output not in tables]
    kept: list[Result] = []
    with closing(Spool()) as spool:
        with progress_bar("Measuring") as progress:
            for result in query.results(progress):
                spool.add(result.table)
                if kept and not query.indices:  # A plot of spectra needs no rows.
                    result = result._replace(rows=[], table=[])
                if plots or not kept:
                    kept.append(result)
                if plots:  # A clip's frames all have the same regions.
                    counted = kept[:1] if query.is_clip else kept
                    check_plottable(sum(len(each.entries) for each in counted))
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
    from bandlift.analysis._time_course import courses_of
    from bandlift.viewer._figures import index_figure, spectrum_figure, time_course_figure

    if query.indices:
        return index_figure(results)
    if not query.is_clip:
        return spectrum_figure(results)
    frames = [(each.metadata, [entry.spectrum for entry in each.entries]) for each in results]
    return time_course_figure(courses_of(frames))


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
    from bandlift.sensors._colorimetry import colour_difference

    everyday = {name: bandlift.load_illuminant(name) for name in _EVERYDAY_ILLUMINANTS}
    illuminants = {illuminant.name: illuminant} | everyday
    table = [["region", *illuminants]]
    for entry in result.entries:
        cube = bandlift.Cube([entry.colours], entry.spectrum.wavelengths, metadata=result.metadata)
        labs = [lab_of(entry.colours, cube, one) for one in illuminants.values()]
        shifts = [colour_difference(lab[0], lab[1:]) for lab in labs]
        table.append(
            [entry.spectrum.label, *(f"{np.median(s):.1f} / {s.max():.1f}" for s in shifts)]
        )
    click.echo("\nHow far the metamers' colours part, in CIEDE2000 (median / largest):")
    print_table(table)


def _regions(context: click.Context, option: click.Parameter, texts: Sequence[str]) -> Any:
    """Return points and rectangles by name, or one label image's path, or None."""
    if len(texts) == 1 and Path(texts[0]).suffix.lower() in (".png", ".tif", ".tiff", ".bmp"):
        return Path(texts[0])
    named = {}
    for text in texts:
        name, _, place = text.rpartition("=")
        if (name := name or place) in named:
            raise click.BadParameter(f"{name!r} is given twice. Give each place its own name.")
        parse = shared.POINT if place.count(",") == 1 else shared.RECTANGLE
        named[name] = parse(place, option, context)
    return named or None


_PLACES: dict[str, Any] = {
    "metavar": "[NAME=]X,Y,WIDTH,HEIGHT|FILE",
    "multiple": True,
    "callback": _regions,
}


@click.command("match")
@click.argument("sources", metavar="PHOTO...|CUBE", type=PATH, nargs=-1, required=True)
@click.option("--library", type=PATH, help="The materials' spectra: a table, or a folder of files.")
@shared.spectra_options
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
@shared.outputs_option(
    "A .csv table, a .tif label image, or a .png, .svg or .pdf map with a legend."
)
@shared.overwrite_option
@shared.photo_options
@shared.evidence_options
def match(library: Path | None, outputs: tuple[Path, ...], overwrite: bool, **options: Any) -> None:
    """Name the likeliest material at each pixel or region, with its probability.

    Several photos are captures of one scene, as with `recover --combine`. Give each option once, or
    once for each.

    \b
    Examples:
      bandlift match art.nef --chart --library pigments.csv -o map.png -o labels.tif -o table.csv
      bandlift match art.nef --chart --material sky=40,20,9,9 --region stroke=310,85,5,5
    """
    from bandlift.analysis._matching import output_files
    from bandlift.formats._pictures import read_labels

    for name in ("materials", "regions"):
        if isinstance(options[name], Path):
            options[name] = read_labels(options[name])
    sources, listed = options.pop("sources"), options.pop("materials")
    reading = {name: options.pop(name) for name in ("unit", "columns")}
    if (library is None) == (listed is None):
        raise click.UsageError("Say what to look for, with either --library or --material.")
    if library is None and given(reading):
        raise click.UsageError("--unit and --columns are for --library.")
    if options["regions"] is not None and any(path.suffix.lower() != ".csv" for path in outputs):
        raise InputError("Regions give a table and no map, so end each output in .csv.")
    shared.check_outputs(
        [file for output in outputs for file in output_files(output)], sources, overwrite
    )
    if library is not None:
        listed = bandlift.read_spectra(library, **reading)
    captures, keywords = as_captures(sources, options)
    with progress_bar("Matching") as progress:
        found = bandlift.match(captures, listed, progress=progress, **keywords)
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


@click.command("render")
@click.argument("cube", type=PATH)
@shared.output_option("A .png, .jpg, .tif, .svg or .pdf file.")
@click.option(
    "--illuminant",
    metavar="NAME",
    help="A name such as A, FL11 or LED-B3, a temperature such as 2900K, or a table.",
    show_default="the cube's own",
)
@click.option(
    "--space",
    type=click.Choice(COLOUR_SPACES, case_sensitive=False),
    show_default="srgb",
    help="The picture's colour space.",
)
@click.option(
    "--bits", type=click.Choice([8, 16]), help="By default 16, except in JPEG and in PNG of sRGB."
)
@click.option("--camera", metavar="CAMERA", help="See through this camera: a name or a table.")
@click.option("--ir-cut", type=float, metavar="NM", help="Where the camera's infrared filter cuts.")
@click.option(
    "--band", "bands", type=shared.WAVELENGTHS, help="One band, or a sheet of several: 450,550."
)
@click.option("--sheet", is_flag=True, help="A contact sheet of up to 36 bands.")
@click.option("--uncertainty", is_flag=True, help="A map of the error bars' size.")
@click.option("--truth", type=PATH, help="A map of the error against this cube.")
@click.option("--difference", "other", type=PATH, help="A map of CIEDE2000 from this cube.")
@click.option(
    "--difference-under",
    "other_illuminant",
    metavar="NAME",
    help="A map of CIEDE2000 from the colours under this illuminant.",
)
@click.option(
    "--index", metavar="NAME=EXPRESSION", help="A map of a band index, and one of its interval."
)
@click.option("--model", type=PATH, help="For --index: the model that made the cube.")
@click.option(
    "--limit",
    type=float,
    metavar="VALUE",
    help="The top of the colour bar, so that figures compare.",
)
@click.option(
    "--values", "as_values", is_flag=True, help="Save a map's numbers, as float .tif or .npy."
)
@shared.wavelengths_option
@shared.overwrite_option
def render(cube: Path, output: Path, overwrite: bool, **options: Any) -> None:
    """Draw a cube in colour, or its bands, an index, uncertainty, error or change of colour.

    The colour picture has an ICC profile, and one pixel for each of the cube's. The others are
    figures with a colour bar. A cube outside the visible range gets a labelled false-colour figure.

    \b
    Examples:
      bandlift render leaf.hdr --illuminant A -o tungsten.png
      bandlift render painting.hdr --space prophoto --illuminant D50 -o master.tif
      bandlift render after.hdr --difference before.hdr -o change.png
      bandlift render leaf.hdr --band 550 -o green.png
      bandlift render leaf.hdr --index redness=R650/R550 -o redness.png
    """
    from bandlift.formats._pictures import write_figure, write_values
    from bandlift.photo._forward import has_true_colour

    wavelengths, chosen = options.pop("wavelengths"), given(options)
    kind, as_values = _chosen_kind(set(chosen)), chosen.pop("as_values", False)
    compared = chosen.pop("truth", None) or chosen.pop("other", None)
    with (
        bandlift.open_cube(cube, wavelengths) as first,
        bandlift.open_cube(compared, wavelengths) if compared else nullcontext() as second,
    ):
        shared.check_outputs([output], [cube], overwrite)
        # Without true colour it needs a figure, whose label says so.
        is_picture = output.suffix.lower() in _PICTURES and (chosen or has_true_colour(first))
        if kind == "colour" and (is_picture or chosen.keys() & {"space", "bits"}):
            clipped = bandlift.write_master(first, output, overwrite=overwrite, **chosen)
            note = f" {clipped:.1%} of its pixels were too vivid or bright for its --space."
            note *= clipped >= 5e-4
        elif as_values:
            values, note = _map(kind, first, second, chosen)
            write_values(values, output, overwrite=overwrite)
        else:
            figure, note = _drawn(kind, first, second, chosen)
            write_figure(figure, output, overwrite=overwrite)
    say(f"Wrote {output}.{note}")


def _map(kind: str, cube: Any, second: Any, chosen: dict[str, Any]) -> tuple["Floats", str]:
    """Return a map's numbers, and what to say of them."""
    from bandlift.analysis._expression import named_expressions
    from bandlift.viewer._maps import error_map, uncertainty_map

    if kind == "difference":
        illuminants = {name: chosen.get(name) for name in ("illuminant", "other_illuminant")}
        values = bandlift.colour_difference_map(cube, second, **illuminants)
        return values, _summary(values)
    if kind == "index":
        (expression,) = named_expressions([chosen["index"]]).values()
        values = bandlift.index_map(cube, expression.text, model=chosen.get("model"))
        return values, " Its three channels are the value, and its interval's low and high ends."
    return uncertainty_map(cube) if second is None else error_map(cube, second), ""


def _drawn(kind: str, cube: Any, second: Any, chosen: dict[str, Any]) -> tuple["Figure", str]:
    """Return a figure, and what to say of it."""
    from bandlift.analysis._expression import named_expressions
    from bandlift.formats._pictures import fitted_figure, report_axis
    from bandlift.viewer._figures import index_map_figure, plot_picture

    limit, bands, note = chosen.get("limit"), chosen.get("bands"), ""
    if kind == "index":
        (name,) = named_expressions([chosen["index"]])
        return index_map_figure(_map(kind, cube, second, chosen)[0], name, limit), note
    ax = report_axis(8, 8)
    if kind == "difference":
        values, note = _map(kind, cube, second, chosen)
        bandlift.plot_colour_difference(values, ax, limit=limit)
    elif bands and len(bands) == 1:
        bandlift.plot_band(cube, bands[0], ax, limit=limit)
    elif kind == "band":
        bandlift.plot_bands(cube, ax, wavelengths=bands, limit=limit)
    elif kind == "uncertainty":
        bandlift.plot_uncertainty(cube, ax, limit=limit)
    elif kind == "error":
        bandlift.plot_error(cube, second, ax, limit=limit)
    else:
        plot_picture(cube, ax, **chosen)
    return fitted_figure(ax), note


def _chosen_kind(chosen: set[str]) -> str:
    """Return which of `_KINDS` the options ask for, or refuse one that it would ignore."""
    kind = next((kind for kind, (own, _) in _KINDS.items() if chosen & {*own}), "colour")
    for option in render.params:
        if option.name in chosen.difference(*_KINDS[kind]):
            raise click.UsageError(
                f"{option.opts[0]} has no use in this {kind} picture. "
                "One file holds one kind of picture: leave it out, or write another."
            )
    return kind


def _summary(differences: "Floats") -> str:
    import numpy as np

    if not (known := differences[np.isfinite(differences)]).size:
        return " No pixel has data on both sides."
    mean, high, top = known.mean(), np.percentile(known, 95), known.max()
    return f" CIEDE2000: mean {mean:.2f}, 95th percentile {high:.2f}, largest {top:.2f}."


@click.command("score")
@click.argument("estimate", type=PATH)
@click.argument("truth", type=PATH)
@click.option(
    "--mask",
    type=PATH,
    help="A grey picture that is zero at the pixels to leave out, or a folder with one per frame.",
)
@click.option(
    "--peak",
    type=float,
    help="The data's full scale, such as 4095. By default 1, or for counts the largest true value.",
)
@click.option(
    "--illuminant", default="D65", help="The illuminant under which colours are compared."
)
@shared.wavelengths_option
@shared.json_option
def score(estimate: Path, truth: Path, illuminant: str, as_json: bool, **options: Any) -> None:
    """Measure how far an estimate is from a measured reference, the TRUTH.

    Give two cubes in any formats, or two folders with a cube for each video frame. Differing
    wavelengths are compared on the coarser grid, within the range that both cover. NaN is left out.

    \b
      bandlift score leaf.hdr measured.mat --mask leaf-mask.png
      bandlift score restored/ dense/ --json
    """
    from bandlift.evaluation._scoring import METRICS, format_metric
    from bandlift.evaluation.clips import score_frames
    from bandlift.formats.frames import is_clip

    measure = score_frames if is_clip(estimate) or is_clip(truth) else bandlift.score
    options["illuminant"] = bandlift.load_illuminant(illuminant)
    with progress_bar("Scoring") as progress:
        result = measure(estimate, truth, progress=progress, **options)
    if as_json:
        print_json(result)
    else:
        grid = result["wavelengths"]
        rows = [
            (metric.label, format_metric(name, result[name])) for name, metric in METRICS.items()
        ]
        rows += [("Pixels", f"{result['pixels']:,}")]
        rows += [("Bands", f"{len(grid)}, {grid[0]:g}-{grid[-1]:g} nm")]
        print_table(rows + ([("Frames", str(len(result["frames"])))] if "frames" in result else []))
    for note in result["notes"]:
        say(note)
