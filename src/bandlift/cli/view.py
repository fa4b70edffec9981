"""bandlift view: an interactive page."""

from pathlib import Path
from typing import Any

import click

from bandlift.cli import _options as shared
from bandlift.cli._terminal import progress_bar, say


@click.command()
@click.argument("cubes", metavar="CUBE...", nargs=-1, required=True, type=shared.PATH)
@shared.output_option("The page to write. Without it, your browser opens one.", required=False)
@click.option("--truth", type=shared.PATH, help="A measured cube or video to score against.")
@click.option(
    "--frames", type=shared.Numbers("FIRST,LAST"), help="Show only these frames, counting from 0."
)
@click.option(
    "--megabytes",
    default=25.0,
    help="The page's largest size. Pixels are binned to fit, so allow more to keep them all.",
)
@click.option("--suggested", type=shared.PATH, help="A table from `suggest spots`, to mark.")
@click.option("--matches", type=shared.PATH, help="A label image from `match`, to show as a map.")
@shared.wavelengths_option
@shared.overwrite_option
def command(
    output: Path | None, frames: tuple[int, int] | None, overwrite: bool, **options: Any
) -> None:
    """Explore cubes in a web page that works offline.

    Hover for a pixel's spectrum, pin regions, slide through the bands and change the illuminant.
    Several cubes are shown side by side. For a video, give the folder that restore wrote.

    \b
    Examples:
      bandlift view leaf.hdr
      bandlift view leaf.hdr --truth measured.hdr -o leaf.html
      bandlift view art.hdr --matches labels.tif
      bandlift view restored/ --frames 0,29 -o clip.html
    """
    import webbrowser

    from bandlift.viewer._page import build_page, check_destination

    if frames and not 0 <= frames[0] <= frames[1]:
        raise click.BadParameter("FIRST must be from 0 to LAST.", param_hint="--frames")
    check_destination(output, overwrite=overwrite)
    wanted = slice(frames[0], frames[1] + 1) if frames else slice(None)
    with progress_bar("Packing spectra") as progress:
        page = build_page(frames=wanted, progress=progress, **options)
    path = page.write(output, overwrite=overwrite)
    for note in page.notes:
        say(note)
    say(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB).")
    if output is None and not webbrowser.open(path.as_uri()):
        say("No browser could be started. Open that file in one.")
