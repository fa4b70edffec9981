"""The options that make a written cube smaller."""

from functools import wraps
from typing import Any, cast

import click

from bandlift.cli._options import RECTANGLE, WAVELENGTHS, Command, add_options
from bandlift.formats._suffixes import STORAGES

_OPTIONS = (
    click.option(
        "--bands",
        type=WAVELENGTHS,
        help="Keep only the bands nearest to these: 450,550,650 or FIRST:LAST:STEP, in nm.",
    ),
    click.option(
        "--resample",
        type=WAVELENGTHS,
        help="Resample to these wavelengths, within the cube's range, such as 400:700:20.",
    ),
    click.option("--crop", type=RECTANGLE, help="Keep only this rectangle, in pixels."),
    click.option(
        "--bin",
        "binning",
        type=click.IntRange(min=1),
        default=1,
        metavar="N",
        help="Average squares of N x N pixels, after any crop.",
    ),
    click.option(
        "--storage",
        type=click.Choice(STORAGES),
        default=STORAGES[0],
        help="uint16 halves the size, and errs by under 1/120,000 of the range. "
        "Compression is lossless, and ENVI and NPY have none.",
    ),
)


def storage_options(command: Command) -> Command:
    """Add the options, which reach the command as ``reduction: Reduction`` and ``storage: str``."""

    @wraps(command)
    def gathered(*arguments: Any, **options: Any) -> Any:
        from bandlift.reduction import Reduction

        chosen = {name: options.pop(name) for name in ("crop", "binning", "bands", "resample")}
        return command(*arguments, reduction=Reduction(**chosen), **options)

    return cast(Command, add_options(gathered, _OPTIONS))
