"""``bandlift restore``: a few bands per frame to a dense cube per frame."""

from pathlib import Path
from typing import Any

import click

from bandlift.cli._batch_options import batch_options, long_progress
from bandlift.cli._options import PATH, output_option
from bandlift.cli._storage_options import storage_options
from bandlift.cli._terminal import say


class _PerBand(click.ParamType[tuple[float, Any]]):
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


@click.command("restore")
@click.argument("frames", type=PATH)
@output_option("The folder for the cubes.")
@click.option(
    "--schedule",
    metavar="TABLE|BANDS",
    help="Which band each grey image shows: a table, or one cycle such as 450,550/500,600, with "
    "slashes between frames. By default, schedule.csv beside the images.",
)
@click.option(
    "--first-step",
    type=click.IntRange(min=0),
    default=0,
    help="The frame of the cycle at which the clip starts.",
)
@click.option("--dark", type=PATH, help="A cube or grey images, taken with no light, to subtract.")
@click.option("--white", type=PATH, help="A cube or grey images of a white target, to divide by.")
@click.option(
    "--exposure",
    type=_PerBand("NM=TIME"),
    multiple=True,
    help="A band's exposure, in any unit. Give one for every band.",
)
@click.option(
    "--shift",
    type=_PerBand("NM=X,Y"),
    multiple=True,
    help="How far right and down a band's image lies, in pixels. May be repeated.",
)
@click.option("--bits", type=int, help="The sensor's depth, such as 12 for 0-4095 in 16-bit files.")
@click.option(
    "--method",
    type=click.Choice(["fusion", "sparse"]),
    default="fusion",
    help="sparse is Mian and Hartley's method, which is slower and less accurate.",
)
@click.option("--patch-size", type=int, help="For sparse: the side of a spatial patch, 3 or 5.")
@click.option("--iterations", type=int, help="For sparse: how often to run its two stages.")
@click.option("--std/--no-std", default=True, help="Keep an error bar for every value.")
@click.option("--preview", type=PATH, help="Also write an sRGB animation, as .gif or .webp.")
@click.option(
    "--fps", type=click.FloatRange(0.01, 100), default=10, help="The preview's frame rate."
)
@storage_options
@batch_options
def command(
    frames: Path,
    output: Path,
    schedule: str | None,
    first_step: int,
    dark: Path | None,
    white: Path | None,
    exposure: tuple[tuple[float, float], ...],
    shift: tuple[tuple[float, tuple[float, float]], ...],
    bits: int | None,
    kind: str | None,
    **options: Any,
) -> None:
    """Restore every band of every frame, from a few bands per frame.

    FRAMES is a folder of cubes, a folder of grey images, or a multi-page TIFF. Running the
    command again does only the frames that are missing, or whose input or settings have changed.

    \b
    Examples:
      bandlift restore clip -o dense --preview dense.gif
      bandlift restore wheel.tif -o dense --schedule 450/500/550/600/650 --dark dark.tif
      bandlift restore day -o dense --format zarr --scheduler tcp://head:8786
    """
    from bandlift.batch._video import restore_files
    from bandlift.formats._opening import looks_like_file
    from bandlift.formats.frames import open_frames
    from bandlift.video.schedule import Schedule

    is_typed = schedule is not None and not looks_like_file(schedule.replace("/", ""))
    source = open_frames(
        frames,
        Schedule.parse(schedule).steps if schedule is not None and is_typed else schedule,
        first_step=first_step,
        dark=dark,
        white=white,
        exposures=dict(exposure),
        shifts=dict(shift),
        bits=bits,
    )
    if gaps := [f"{gap[0]}-{gap[-1]}" if len(gap) > 1 else f"{gap[0]}" for gap in source.dropped]:
        say(f"Frames missing from {frames}, and taken as dropped: {', '.join(gaps)}.")
    given = {name: value for name, value in options.items() if value is not None}
    with long_progress("Restoring") as progress:
        summary = restore_files(source, output, format=kind or "hdr", progress=progress, **given)
    say(summary.describe())
