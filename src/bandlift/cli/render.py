"""bandlift render: a picture, a band, a contact sheet or a map."""

from pathlib import Path

import click

from bandlift.cli import _options as options
from bandlift.cli._terminal import say

_PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")


@click.command()
@click.argument("cube_path", metavar="CUBE", type=options.PATH)
@options.output_option("A .png, .jpg, .tif, .svg or .pdf file.")
@click.option(
    "--illuminant",
    metavar="NAME|FILE",
    help="A name such as A, FL11 or LED-B3, a temperature such as 2900K, or a table.",
    show_default="the cube's own",
)
@click.option("--camera", metavar="CAMERA", help="See through this camera: a name or a table.")
@click.option("--ir-cut", type=float, metavar="NM", help="Where the camera's infrared filter cuts.")
@click.option(
    "--band", "bands", type=options.WAVELENGTHS, help="One band, or a sheet of several: 450,550."
)
@click.option("--sheet", is_flag=True, help="A contact sheet of up to 36 bands.")
@click.option("--uncertainty", is_flag=True, help="A map of the error bars' size.")
@click.option("--truth", type=options.PATH, help="A map of the error against this cube.")
@click.option(
    "--limit",
    type=float,
    metavar="VALUE",
    help="The top of the colour bar, so that figures compare.",
)
@options.wavelengths_option
@options.overwrite_option
def command(
    cube_path: Path,
    output: Path,
    illuminant: str | None,
    camera: str | None,
    ir_cut: float | None,
    bands: list[float] | None,
    sheet: bool,
    uncertainty: bool,
    truth: Path | None,
    limit: float | None,
    wavelengths: list[float] | None,
    overwrite: bool,
) -> None:
    """Draw a cube in colour, or its bands, uncertainty or error.

    The colour picture is sRGB, with one pixel for each of the cube's. The others are figures with a
    colour bar. A cube outside the visible range gets a labelled false-colour figure.

    \b
    Examples:
      bandlift render leaf.hdr --illuminant A -o tungsten.png
      bandlift render leaf.hdr --band 550 -o green.png
      bandlift render leaf.hdr --truth measured.hdr -o error.pdf
    """
    from bandlift.formats._output import check_distinct, check_vacant
    from bandlift.formats._pictures import write_figure, write_picture
    from bandlift.formats.cubes import open_cube
    from bandlift.viewer import _figures as figures
    from bandlift.viewer._canvas import fitted_figure, report_axis
    from bandlift.viewer._colours import has_true_colour, picture

    wants_colour = (illuminant, camera, ir_cut) != (None, None, None)
    kinds = [bool(bands or sheet), uncertainty, truth is not None]
    if sum(kinds) + wants_colour > 1:
        raise click.UsageError(
            "One file holds one kind of picture. Choose an illuminant and camera, or --band or "
            "--sheet, or --uncertainty, or --truth."
        )
    if limit is not None and not any(kinds):
        raise click.UsageError("--limit is for bands and maps, which have a colour bar.")
    check_distinct([output], filter(None, (cube_path, truth)))
    check_vacant(output, overwrite=overwrite)
    with open_cube(cube_path, wavelengths) as cube:
        needs_no_label = not any(kinds) and (camera is not None or has_true_colour(cube))
        if needs_no_label and output.suffix.lower() in _PICTURES:
            values = picture(cube, illuminant, camera, ir_cut=ir_cut)
            write_picture(values, output, overwrite=overwrite)
        else:
            ax = report_axis(8, 8)
            if bands and len(bands) == 1:
                figures.plot_band(cube, bands[0], ax, limit=limit)
            elif bands or sheet:
                figures.plot_bands(cube, ax, wavelengths=bands, limit=limit)
            elif uncertainty:
                figures.plot_uncertainty(cube, ax, limit=limit)
            elif truth is not None:
                with open_cube(truth, wavelengths) as measured:
                    figures.plot_error(cube, measured, ax, limit=limit)
            else:
                figures.plot_picture(cube, ax, illuminant=illuminant, camera=camera, ir_cut=ir_cut)
            write_figure(fitted_figure(ax), output, overwrite=overwrite)
    say(f"Wrote {output}.")
