"""The command line: each command is a thin layer over the Python interface."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pkgutil import resolve_name
from typing import Any

import click

from bandlift._version import __version__
from bandlift.cli._terminal import say
from bandlift.errors import Caveat, InputError
from bandlift.formats._opening import protecting_inputs

COMMANDS = {
    "demo": "photos:demo",
    "recover": "photos:recover",
    "restore": "clips:restore",
    "capture": "clips:capture",
    "view": "view:command",
    "render": "answers:render",
    "spectrum": "answers:spectrum",
    "match": "answers:match",
    "train": "train:command",
    "calibrate": "photos:calibrate",
    "suggest": "photos:suggest",
    "simulate": "files:simulate",
    "score": "answers:score",
    "benchmark": "benchmark:command",
    "info": "files:info",
    "convert": "files:convert",
    "cameras": "files:cameras",
}
"""The module and function of each command, in the order of the help."""


class _Refusal(click.ClickException):
    exit_code = 2


@contextmanager
def _caveats_as_lines() -> Iterator[None]:
    """Print each distinct `Caveat` once, on standard error, without Python's file and line."""
    say_once, show_other = cache(say), warnings.showwarning

    def show(message: Any, category: type[Warning], *place: Any) -> None:
        if issubclass(category, Caveat):
            say_once(str(message))
        else:
            show_other(message, category, *place)

    with warnings.catch_warnings(action="always", category=Caveat):
        warnings.showwarning = show  # type: ignore[assignment]
        yield


class _Commands(click.Group):
    """Imports a command's module only when it runs, and shows an InputError as one message."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return resolve_name(f"{__name__}.{COMMANDS[cmd_name]}") if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _caveats_as_lines(), protecting_inputs():
                return super().invoke(ctx)
        except InputError as error:
            raise _Refusal(str(error)) from error
        except OSError as error:
            if error.filename is None:
                raise
            raise _Refusal(f"Cannot use {error.filename}: {error.strerror}.") from error
        except KeyboardInterrupt:
            raise click.exceptions.Exit(130) from None


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(__version__, prog_name="bandlift")
def main() -> None:
    """Recover full spectra from a few measured bands. New here? Run: bandlift demo"""
