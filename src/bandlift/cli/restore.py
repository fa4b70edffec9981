"""``bandlift restore``: a few bands per frame to a dense cube per frame."""

from pathlib import Path
from typing import Any

import click

from bandlift.cli._batch_options import batch_options, long_progress
from bandlift.cli._clip_options import PerBand, select_option
from bandlift.cli._options import PATH, RECTANGLE_OR_FILE, output_option
from bandlift.cli._photo_options import capture_option
from bandlift.cli._storage_options import storage_options
from bandlift.cli._terminal import say

_OF_THE_CLIP = (
    "first_step",
    "dark",
    "white",
    "white_reflectance",
    "interval",
    "bits",
    "encoding",
    "camera",
    "illuminant",
    "mosaic",
    "mosaic_offset",
    "select",
)


@click.command("restore")
@click.argument("frames", type=PATH)
@output_option("The folder for the cubes, or one time series: NAME.ome.tif or NAME.ome.zarr.")
@click.option(
    "--schedule",
    metavar="TABLE|BANDS",
    help="Which band each image shows: a table, or one cycle such as 450,550/500,600, with "
    "slashes between frames. By default, schedule.csv beside the images, or their own metadata.",
)
@click.option(
    "--first-step",
    type=click.IntRange(min=0),
    default=0,
    help="The frame of the cycle at which the clip starts.",
)
@select_option
@click.option("--dark", type=PATH, help="A cube or images, taken with no light, to subtract.")
@click.option(
    "--white",
    type=RECTANGLE_OR_FILE,
    help="A white target to divide by: a cube or images of it, or its place in the first frames.",
)
@click.option("--white-reflectance", type=float, help="That target's reflectance. By default 1.")
@click.option(
    "--exposure",
    type=PerBand("NM=TIME"),
    multiple=True,
    help="A band's exposure, in any unit. Give one for every band.",
)
@click.option(
    "--shift",
    type=PerBand("NM=X,Y"),
    multiple=True,
    help="How far right and down a band's image lies, in pixels. May be repeated.",
)
@click.option(
    "--interval",
    type=float,
    metavar="SECONDS",
    help="From each image to the next, if the bands were taken in turn and no times are recorded.",
)
@click.option(
    "--encoding",
    metavar="NAME|GAMMA",
    help="linear, srgb, bt709, pq, hlg or a gamma, where the files do not say or are wrong.",
)
@click.option("--camera", help="For broad bands: a camera's name or its spectral sensitivities.")
@click.option("--illuminant", help="For broad bands that name no lamp: a CIE name or a table.")
@capture_option("mosaic")
@capture_option("mosaic_offset")
@click.option("--model", type=PATH, help="For broad bands: a model from `train`.")
@click.option("--bits", type=int, help="The sensor's depth, such as 12 for 0-4095 in 16-bit files.")
@click.option(
    "--method",
    type=click.Choice(["fusion", "sparse"]),
    default="fusion",
    help="sparse is Mian and Hartley's method, which is slower and less accurate.",
)
@click.option("--patch-size", type=int, help="For sparse: the side of a spatial patch, 3 or 5.")
@click.option("--iterations", type=int, help="For sparse: how often to run its two stages.")
@click.option(
    "--causal", is_flag=True, default=None, help="Use only earlier frames, as a live view must."
)
@click.option(
    "--draft", is_flag=True, default=None, help="Several times faster, with less fine detail."
)
@click.option(
    "--no-align",
    "align",
    flag_value=False,
    default=None,
    help="Leave bands that are out of register where they are.",
)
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
    exposure: tuple[tuple[float, float], ...],
    shift: tuple[tuple[float, tuple[float, float]], ...],
    kind: str | None,
    **options: Any,
) -> None:
    """Restore every band of every frame, from a few bands per frame.

    FRAMES is a folder of cubes or images, a TIFF or NPY stack, an acquisition of Micro-Manager, a
    video, or a clip from `capture`. Running the command again does only the frames that are
    missing, or whose input or settings have changed.

    \b
    Examples:
      bandlift restore clip -o dense --preview dense.gif
      bandlift restore wheel.ome.tif -o dense.ome.tif --white 20,20,40,40
      bandlift restore wheel.mkv -o dense --schedule 450/500/550/600/650 --dark dark.tif
      bandlift restore day -o dense --format zarr --scheduler tcp://head:8786
    """
    from bandlift.batch._video import restore_files
    from bandlift.formats.frames import open_frames

    given = {name: value for name, value in options.items() if value is not None}
    if shift:  # Shifts that were measured are not estimated again.
        given["align"] = False
    source = open_frames(
        frames,
        schedule,
        exposures=dict(exposure),
        shifts=dict(shift),
        **{name: given.pop(name) for name in _OF_THE_CLIP if name in given},
    )
    with long_progress("Restoring") as progress:
        summary = restore_files(source, output, format=kind, progress=progress, **given)
    say(summary.describe())
