"""The options that say how a clip is composed, measured and corrected."""

from dataclasses import fields
from functools import wraps
from typing import Any, cast

import click

from bandlift.cli._options import Command, Numbers, add_options, seed_option, wavelengths_option

_OPTIONS = (
    click.option(
        "--frames",
        type=click.IntRange(1, 100_000),
        metavar="N",
        help="How many frames. By default 12 are composed, and a dense video is used whole.",
    ),
    click.option(
        "--cycle",
        type=click.IntRange(min=1),
        metavar="N",
        help="Interleave the bands over N frames. By default a frame has up to five.",
    ),
    click.option(
        "--schedule",
        metavar="NM,NM/NM,NM",
        help="In place of --cycle, each frame's bands, such as 450,550/500,600.",
    ),
    click.option(
        "--size",
        type=Numbers("WIDTH,HEIGHT"),
        help="Of a composed frame. By default the background's.",
    ),
    click.option(
        "--speed",
        type=float,
        help="The composed object's pixels a frame. By default 2% of the shorter side.",
    ),
    click.option("--turn", default=1.5, help="The composed object's degrees a frame."),
    click.option("--pan", default=0.0, help="The composed background's pixels a frame."),
    click.option(
        "--effect",
        "effects",
        multiple=True,
        metavar="NAME=AMOUNT",
        help="Add to a composed clip, such as shadow=0.4, highlights=0.5, bend=4, pulse=0.1, "
        "in_turn=1 or misregistration=2. May be repeated.",
    ),
    wavelengths_option,
    seed_option,
)


class PerBand(click.ParamType[tuple[float, Any]]):
    """Numbers that belong to a wavelength, such as ``450=1.5,-2``."""

    def __init__(self, layout: str) -> None:
        self.name = layout

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[float, Any]:
        wavelength, _, rest = value.partition("=")
        try:
            band, numbers = float(wavelength), tuple(map(float, rest.split(",")))
        except ValueError:
            numbers = ()
        if len(numbers) != self.name.count(",") + 1:
            self.fail(f"{value!r} is not of the form {self.name}.", param, ctx)
        return band, numbers if len(numbers) > 1 else numbers[0]


def _selection(context: click.Context, option: click.Parameter, given: list[str]) -> dict[str, int]:
    pairs = [text.lower().partition("=")[::2] for text in given]
    if not all(index.isdecimal() for _, index in pairs):
        raise click.BadParameter("Give an axis and an index from 0, such as z=2.")
    return {axis: int(index) for axis, index in pairs}


select_option = click.option(
    "--select",
    metavar="AXIS=INDEX",
    multiple=True,
    callback=_selection,
    help="One position, slice or other index from 0, such as position=1 or z=0. May be repeated.",
)


def clip_options(command: Command) -> Command:
    """Add the options. With the command's own ``--noise`` they reach it as ``clip_settings``."""

    @wraps(command)
    def gathered(*arguments: Any, **options: Any) -> Any:
        from bandlift.evaluation._protocols.video.clips import ClipSettings
        from bandlift.video.schedule import Schedule
        from bandlift.video.simulation import Effects

        chosen = {field.name: options.pop(field.name) for field in fields(ClipSettings)}
        if chosen["schedule"] is not None:
            if chosen["cycle"]:
                raise click.UsageError("Give --schedule or --cycle, not both.")
            chosen["schedule"] = Schedule.parse(chosen["schedule"])
        amounts = dict(text.partition("=")[::2] for text in chosen["effects"])
        chosen["effects"] = Effects.of("compose", amounts) if amounts else None
        return command(*arguments, clip_settings=ClipSettings(**chosen), **options)

    return cast(Command, add_options(gathered, _OPTIONS))
