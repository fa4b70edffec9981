"""The options that settle what a table or an instrument's file leaves unclear."""

from typing import Any

import click

from bandlift.cli._options import Command, add_options


def _split(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    return None if text is None else text.split(",")


def spectra_options(command: Command) -> Command:
    """Add ``--unit`` and ``--columns``, which arrive as the keywords of `read_spectra`."""
    options = (
        click.option(
            "--unit",
            type=click.Choice(["fraction", "percent", "absorbance", "radiance", "photons"]),
            help="For spectra that declare none, or the wrong one. Absorbance A becomes 10 ** -A.",
        ),
        click.option(
            "--columns",
            metavar="LIST",
            callback=_split,
            help="Which of a table's spectra to read, by name or number: leaf,bark or 1,4-9.",
        ),
    )
    return add_options(command, options)
