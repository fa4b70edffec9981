"""The command line: one module per command, each a thin layer over the Python interface."""

from importlib import import_module
from typing import Any, cast

import click

from bandlift._version import __version__
from bandlift.errors import InputError

COMMANDS = (
    "demo",
    "recover",
    "restore",
    "view",
    "render",
    "spectrum",
    "train",
    "calibrate",
    "simulate",
    "score",
    "benchmark",
    "info",
    "convert",
    "cameras",
)


class _Refusal(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    """Imports a command's module only when it runs, and shows an InputError as one message."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return cast(click.Command, import_module(f"bandlift.cli.{cmd_name}").command)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise _Refusal(str(error)) from error


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(__version__, prog_name="bandlift")
def main() -> None:
    """Recover full spectra from a few measured bands. New here? Run: bandlift demo"""
