"""``bandlift demo``."""

from pathlib import Path

import click

from bandlift.cli._options import PATH, overwrite_option
from bandlift.cli._terminal import print_table, progress_bar, say


@click.command("demo")
@click.option("--photo", type=PATH, help="Run on your own photo instead.")
@click.option("-o", "--output", type=PATH, default="bandlift-demo", help="The folder for results.")
@click.option("--samples", is_flag=True, help="Only write the files that the tutorials use.")
@overwrite_option
def command(photo: Path | None, output: Path, samples: bool, overwrite: bool) -> None:
    """Try both jobs on scenes whose spectra are known.

    It prints the scores, and leaves cubes, figures and pages to look at. It needs no download.

    \b
    Examples:
      bandlift demo
      bandlift demo --photo leaf.jpg -o leaf
    """
    if samples:
        from bandlift._demo.samples import write_samples

        write_samples(output, overwrite)
        say(f"Wrote the tutorials' files in {output}. They are simulated.")
        return

    from bandlift._demo import runs

    runs.check_folder(output, photo, overwrite)
    say("The first run compiles the numerical code, which takes a minute or two.")
    with progress_bar("Demo") as progress:
        if photo:
            lines, remarks = runs.own_photo(photo, output, overwrite, progress)
        else:
            lines, remarks = runs.composed_photo(output, overwrite), ()
            lines += runs.composed_ladder(output, overwrite)
            lines += runs.composed_video(output, overwrite, progress)
    print_table(lines)
    for remark in remarks:
        say(remark)
    say("These spectra are estimates: three channels cannot determine one.")
    say(f"Look at {output / 'photo.png'}, or open {output / 'photo.html'} in a browser.")
    if not photo:
        say(f"{output / 'ladder.png'} shows what more evidence buys.")
        say(f"The clip is in {output / 'video.png'} and {output / 'video.html'}.")
