"""``bandlift suggest spots``."""

from pathlib import Path
from typing import Any

import click

from bandlift.cli._options import PATH, overwrite_option
from bandlift.cli._photo_options import as_captures, photo_options
from bandlift.cli._terminal import print_table, say


@click.command("spots")
@click.argument("photos", metavar="PHOTO...", type=PATH, nargs=-1, required=True)
@click.option("-n", "--count", default=12, show_default=True, help="How many places.")
@click.option(
    "--size",
    default=1,
    show_default=True,
    help="The side in pixels of the square that the instrument sees.",
)
@click.option(
    "-o",
    "--output",
    "outputs",
    type=PATH,
    multiple=True,
    help="A .csv table to fill in for `recover --spots`, or a picture with the places marked. "
    "Repeat it for both.",
)
@click.option("--spots", type=PATH, help="A table of spots that are measured already.")
@photo_options
@overwrite_option
def command(
    photos: tuple[Path, ...],
    count: int,
    size: int,
    outputs: tuple[Path, ...],
    overwrite: bool,
    **options: Any,
) -> None:
    """Say where readings with a spectrometer would lower the error most.

    Each gain is the share of the picture's RMSE that a reading should remove, after those above it.

    \b
    Example:
      bandlift suggest spots painting.nef --size 15 -o spots.csv -o spots.png
    """
    from bandlift import rank_spots
    from bandlift.formats._output import check_vacant

    for output in outputs:
        check_vacant(output, overwrite=overwrite)
    captures, shared = as_captures(photos, options)
    spots = rank_spots(captures, count, size=size, **shared)
    # Pictures come first, so that one of an unknown format leaves no table behind.
    for output in sorted(set(outputs), key=lambda path: path.suffix.lower() == ".csv"):
        spots.save(output, overwrite=overwrite)
    rows = [
        (name, x, y, f"{gain:.1%}", f"{total:.0%}")
        for name, (x, y), gain, total in zip(
            spots.names, spots.places, spots.gains, spots.gains.cumsum(), strict=True
        )
    ]
    print_table([("spot", "x", "y", "gain", "in all"), *rows])
    if outputs:
        say(f"Wrote {' and '.join(map(str, outputs))}.")
    say("Name each reading's file in the table's last column, and give it to recover as --spots.")
