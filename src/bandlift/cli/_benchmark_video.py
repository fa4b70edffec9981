"""`bandlift benchmark video`: the experiments of Mian and Hartley."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from bandlift.cli._clip_options import clip_options
from bandlift.cli._options import PATH, json_option, overwrite_option
from bandlift.cli._terminal import print_json, print_table, progress_bar, say

if TYPE_CHECKING:
    from bandlift.evaluation._protocols.video.clips import ClipSettings


@click.command("video")
@click.argument("videos", metavar="[VIDEO]...", nargs=-1, type=PATH)
@click.option(
    "--compose",
    "pairs",
    nargs=2,
    multiple=True,
    type=PATH,
    metavar="BACKGROUND FOREGROUND",
    help="Test on a clip composed from two still cubes. May be repeated.",
)
@click.option("-o", "--output", type=PATH, default="benchmark-video", help="The report's folder.")
@click.option(
    "--experiment",
    "experiments",
    multiple=True,
    metavar="NAME",
    help="methods, interpolation, iterations (the slowest), volumetric, flow, equations or "
    "learning. Repeat it for several. By default all.",
)
@click.option(
    "--every", type=click.IntRange(min=1), default=1, metavar="N", help="Score one frame in N."
)
@click.option(
    "--peak", type=float, help="The value that counts as 255. By default 1, or the largest count."
)
@click.option(
    "--noise",
    type=float,
    help="Standard deviation of noise, in the cubes' units. By default 1/255 of the peak is added "
    "to a composed clip, and none to a dense video.",
)
@clip_options
@overwrite_option
@json_option
def command(
    videos: tuple[Path, ...],
    pairs: tuple[tuple[Path, Path], ...],
    output: Path,
    experiments: tuple[str, ...],
    every: int,
    peak: float | None,
    clip_settings: "ClipSettings",
    overwrite: bool,
    as_json: bool,
) -> None:
    """Video restoration, as in Tables 1-3 and Figure 5 of Mian and Hartley, beside fusion.

    Each VIDEO is a folder with a dense cube for each frame. It is thinned to a schedule, restored,
    and scored on its moving pixels. The report is written as Markdown, CSV and JSON. To resume an
    interrupted run, repeat the command.

    \b
      bandlift benchmark video dense-frames -o report
      bandlift benchmark video --compose wall.hdr fruit.hdr --size 256,256 --every 4
    """
    from bandlift.evaluation._protocols.video.page import experiment_table
    from bandlift.evaluation._protocols.video.run import run_video_benchmark

    with progress_bar("video") as progress:
        report = run_video_benchmark(
            [*([video] for video in videos), *pairs],
            output,
            clip_settings,
            experiments=experiments,
            every=every,
            peak=peak,
            overwrite=overwrite,
            progress=progress,
        )
    if as_json:
        print_json(report)
    else:
        for name, experiment in report["experiments"].items():
            click.echo(f"{experiment['title']}\n")
            print_table(experiment_table(report, name))
            click.echo()
    say(f"Wrote {output / 'results.md'}. Each frame's scores are in results.csv.")
