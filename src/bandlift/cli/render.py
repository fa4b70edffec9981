"""bandlift render: a picture, a band, a contact sheet or a map."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from bandlift.cli import _options as options
from bandlift.cli._terminal import say
from bandlift.formats._suffixes import COLOUR_SPACES

if TYPE_CHECKING:
    from bandlift._aliases import Floats

_PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
# The options that ask for each kind of result, and the others that it can use.
_KINDS = {
    "band": (("bands", "sheet"), ("limit",)),
    "uncertainty": (("uncertainty",), ("limit", "as_values")),
    "error": (("truth",), ("limit", "as_values")),
    "difference": (("other", "other_illuminant"), ("illuminant", "limit", "as_values")),
    "index": (("index",), ("model", "limit", "as_values")),
    "colour": ((), ("illuminant", "camera", "ir_cut", "space", "bits")),
}


@click.command()
@click.argument("cube_path", metavar="CUBE", type=options.PATH)
@options.output_option("A .png, .jpg, .tif, .svg or .pdf file.")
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
    "--band", "bands", type=options.WAVELENGTHS, help="One band, or a sheet of several: 450,550."
)
@click.option("--sheet", is_flag=True, help="A contact sheet of up to 36 bands.")
@click.option("--uncertainty", is_flag=True, help="A map of the error bars' size.")
@click.option("--truth", type=options.PATH, help="A map of the error against this cube.")
@click.option("--difference", "other", type=options.PATH, help="A map of CIEDE2000 from this cube.")
@click.option(
    "--difference-under",
    "other_illuminant",
    metavar="NAME",
    help="A map of CIEDE2000 from the colours under this illuminant.",
)
@click.option(
    "--index", metavar="NAME=EXPRESSION", help="A map of a band index, and one of its interval."
)
@click.option("--model", type=options.PATH, help="For --index: the model that made the cube.")
@click.option(
    "--limit",
    type=float,
    metavar="VALUE",
    help="The top of the colour bar, so that figures compare.",
)
@click.option(
    "--values", "as_values", is_flag=True, help="Save a map's numbers, as float .tif or .npy."
)
@options.wavelengths_option
@options.overwrite_option
def command(
    cube_path: Path,
    output: Path,
    illuminant: str | None,
    space: str | None,
    bits: int | None,
    camera: str | None,
    ir_cut: float | None,
    bands: list[float] | None,
    sheet: bool,
    uncertainty: bool,
    truth: Path | None,
    other: Path | None,
    other_illuminant: str | None,
    index: str | None,
    model: Path | None,
    limit: float | None,
    as_values: bool,
    wavelengths: list[float] | None,
    overwrite: bool,
) -> None:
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
    from contextlib import nullcontext

    from bandlift.analysis._colour import colour_difference_map, write_master
    from bandlift.analysis._expression import named_expressions
    from bandlift.analysis._indices import index_map
    from bandlift.formats._figure_style import fitted_figure, report_axis
    from bandlift.formats._output import check_vacant
    from bandlift.formats._pictures import write_figure, write_values
    from bandlift.formats.cubes import open_cube
    from bandlift.photo._forward import has_true_colour
    from bandlift.viewer import _figures as figures
    from bandlift.viewer._maps import error_map, uncertainty_map
    from bandlift.viewer._region_figures import index_map_figure

    kind, note = _chosen_kind(click.get_current_context()), ""
    second_path = truth or other
    with (
        open_cube(cube_path, wavelengths) as cube,
        open_cube(second_path, wavelengths) if second_path else nullcontext() as second,
    ):
        check_vacant(output, overwrite=overwrite)
        needs_no_label = camera is not None or illuminant is not None or has_true_colour(cube)
        is_picture = needs_no_label and output.suffix.lower() in _PICTURES
        if kind == "colour" and (is_picture or space or bits):
            clipped = write_master(
                cube,
                output,
                space=space or "srgb",
                illuminant=illuminant,
                bits=bits,
                camera=camera,
                ir_cut=ir_cut,
                overwrite=overwrite,
            )
            if clipped >= 5e-4:
                note = f" {clipped:.1%} of its pixels were too vivid or bright for its --space."
        elif kind == "difference":
            values = colour_difference_map(
                cube, second, illuminant=illuminant, other_illuminant=other_illuminant
            )
            note = _summary(values)
            if as_values:
                write_values(values, output, overwrite=overwrite)
            else:
                ax = figures.plot_colour_difference(values, report_axis(8, 8), limit=limit)
                write_figure(fitted_figure(ax), output, overwrite=overwrite)
        elif index is not None:
            ((name, expression),) = named_expressions([index]).items()
            values = index_map(cube, expression.text, model=model)
            if as_values:
                write_values(values, output, overwrite=overwrite)
                note = " Its three channels are the value, and its interval's low and high ends."
            else:
                write_figure(index_map_figure(values, name, limit), output, overwrite=overwrite)
        elif as_values:
            values = uncertainty_map(cube) if second is None else error_map(cube, second)
            write_values(values, output, overwrite=overwrite)
        else:
            ax = report_axis(8, 8)
            if bands and len(bands) == 1:
                figures.plot_band(cube, bands[0], ax, limit=limit)
            elif bands or sheet:
                figures.plot_bands(cube, ax, wavelengths=bands, limit=limit)
            elif uncertainty:
                figures.plot_uncertainty(cube, ax, limit=limit)
            elif second is not None:
                figures.plot_error(cube, second, ax, limit=limit)
            else:
                figures.plot_picture(cube, ax, illuminant=illuminant, camera=camera, ir_cut=ir_cut)
            write_figure(fitted_figure(ax), output, overwrite=overwrite)
    say(f"Wrote {output}.{note}")


def _chosen_kind(context: click.Context) -> str:
    """Return which of `_KINDS` the options ask for, or refuse one that it would ignore."""
    given = {k for k, value in context.params.items() if value is not None and value is not False}
    kind = next((kind for kind, (own, _) in _KINDS.items() if given & {*own}), "colour")
    unusable = {name for own, more in _KINDS.values() for name in own + more}
    unusable -= {name for names in _KINDS[kind] for name in names}
    for option in context.command.params:
        if option.name in given & unusable:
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
