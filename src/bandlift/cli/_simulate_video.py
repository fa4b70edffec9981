"""`bandlift simulate video`: what a band schedule would measure of a moving scene."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bandlift.cli._clip_options import clip_options
from bandlift.cli._options import PATH, output_option, overwrite_option
from bandlift.cli._terminal import progress_bar, say

if TYPE_CHECKING:
    from bandlift.evaluation._protocols.video.clips import ClipSettings


@click.command("video")
@click.argument(
    "sources", metavar="VIDEO|BACKGROUND FOREGROUND", nargs=-1, required=True, type=PATH
)
@output_option("The folder to write.")
@click.option("--noise", default=0.0, help="Standard deviation of noise, in the cubes' units.")
@clip_options
@overwrite_option
def command(
    sources: tuple[Path, ...], output: Path, clip_settings: "ClipSettings", overwrite: bool
) -> None:
    """Thin a dense video to a few bands a frame, or compose such a clip from two still cubes.

    VIDEO is a folder with a cube for each frame. Given stills, an oval cut from FOREGROUND moves
    over BACKGROUND. The output holds the measured frames/, the dense truth/, and masks of the
    moving/ pixels.

    \b
      bandlift simulate video wall.hdr fruit.hdr -o clip --noise 0.004
      bandlift restore clip/frames -o restored
      bandlift score restored clip/truth --mask clip/moving
    """
    from bandlift._version import __version__
    from bandlift.evaluation._protocols.video.clips import open_clip
    from bandlift.formats._output import check_distinct
    from bandlift.formats.frames._folders import write_simulated_clip
    from bandlift.video.simulation import thin

    check_distinct([output], sources)
    clip = open_clip(sources, clip_settings)
    schedule, count = clip_settings.schedule_for(clip.wavelengths), len(clip)
    measured = thin(clip, schedule, noise=clip_settings.noise or 0, seed=clip_settings.seed)
    settings = asdict(clip_settings) | {
        "sources": [path.resolve().name for path in sources],
        "frames": count,
        "schedule": schedule.steps,
        "version": __version__,
    }
    with progress_bar("Simulating") as progress:
        write_simulated_clip(
            zip(measured, clip, map(clip.moving, range(count)), strict=True),
            output,
            count=count,
            settings=settings,
            overwrite=overwrite,
            progress=progress,
        )
    say(f"Wrote {count} frames to {output / 'frames'}, and their truth to {output / 'truth'}.")
