"""``bandlift suggest``."""

import click

from bandlift.cli import _suggest_lamps, _suggest_spots


@click.group("suggest")
def command() -> None:
    """Say what to measure next, and how much it should gain."""


command.add_command(_suggest_lamps.command)
command.add_command(_suggest_spots.command)
