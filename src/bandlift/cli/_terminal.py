"""What commands print: results on standard output, messages and progress on standard error."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from bandlift._aliases import Progress, no_progress
from bandlift.formats._documents import strict_json


def say(message: str) -> None:
    """Tell the user something that is not a result."""
    click.echo(message, err=True)


def print_json(result: Any) -> None:
    """Print a result as strict JSON, in which a number that is not finite is null."""
    click.echo(strict_json(result))


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. Control characters in a cell are shown, not obeyed."""
    cells = [[_printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


@contextmanager
def progress_bar(description: str) -> Iterator[Progress]:
    """Yield a `Progress` that draws a bar with the time left, if anyone is watching."""
    if not sys.stderr.isatty():
        yield no_progress
        return

    from rich import console, progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
    ) as bar:
        task = bar.add_task(_printable(description), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
