"""The options that describe how a photo was taken. Their names are those of `recover`."""

from typing import Any

import click

from bandlift.cli._options import PATH, RECTANGLE, Command, Numbers, add_options

CORNERS = Numbers("X,Y,X,Y,X,Y,X,Y", float)
_CORNERS_KEY = "bandlift.chart_corners"

camera_option = click.option(
    "--camera",
    metavar="NAME|FILE",
    help="A measured camera's name, or a table of spectral sensitivities, for raw or linear data.",
)
illuminant_option = click.option(
    "--illuminant",
    metavar="NAME|FILE",
    help="A CIE name (D65, A, FL11, LED-B3), a temperature (2900K) or a table of its spectrum.",
)
ir_cut_option = click.option(
    "--ir-cut",
    type=float,
    metavar="NM",
    help="The cut-off of the camera's infrared filter, if its sensitivities omit it.",
)
white_card_option = click.option(
    "--white-card",
    type=PATH,
    help="A photo of a plain card that fills the frame, to even out the light.",
)


def _keep_corners(ctx: click.Context, param: click.Parameter, numbers: Any) -> None:
    ctx.meta[_CORNERS_KEY] = numbers and tuple(zip(numbers[::2], numbers[1::2], strict=True))


def _chart_or_corners(ctx: click.Context, param: click.Parameter, search: bool) -> Any:
    """Two options fill one field, as a --chart with an optional value would swallow the photo."""
    return ctx.meta.get(_CORNERS_KEY) or search


def level_options(command: Command) -> Command:
    """Add the options that say what a file's numbers mean."""
    options = (
        click.option(
            "--encoding",
            type=click.Choice(["srgb", "linear"]),
            help="How the values are stored, where the file does not say.",
        ),
        click.option("--black-level", type=float, help="The count for no light, in linear data."),
        click.option("--white-level", type=float, help="The count at which the sensor saturates."),
    )
    return add_options(command, options)


def photo_options(command: Command) -> Command:
    """Add an option for each keyword of `recover`."""
    options = (
        camera_option,
        illuminant_option,
        click.option("--white", type=RECTANGLE, help="A neutral patch, for an absolute scale."),
        click.option("--white-reflectance", default=1.0, help="That patch's reflectance."),
        click.option(
            "--chart",
            is_flag=True,
            callback=_chart_or_corners,
            help="Find a ColorChecker in the photo, and calibrate from it.",
        ),
        click.option(
            "--chart-corners",
            type=CORNERS,
            is_eager=True,
            expose_value=False,
            callback=_keep_corners,
            help="Calibrate from the chart inside these four corners.",
        ),
        click.option(
            "--profile", type=PATH, help="From `calibrate`, for this camera and illuminant."
        ),
        white_card_option,
        click.option("--model", type=PATH, help="A model from `train`, in place of the bundled."),
        click.option("--std/--no-std", default=True, help="Write error bars beside the cube."),
        click.option(
            "--quantity",
            type=click.Choice(["reflectance", "radiance"]),
            help="Radiance is the reflectance times the illuminant.",
        ),
        click.option(
            "--noise",
            type=float,
            help="The noise's standard deviation, where white is 1. By default, from the file.",
        ),
        ir_cut_option,
        level_options,
    )
    return add_options(command, options)
