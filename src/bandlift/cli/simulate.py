"""``bandlift simulate``."""

import click

from bandlift.cli import _simulate_photo as simulate_photo
from bandlift.cli import _simulate_video as simulate_video


@click.group("simulate", commands=[simulate_photo.command, simulate_video.command])
def command() -> None:
    """Show what a camera or a band schedule would measure."""
