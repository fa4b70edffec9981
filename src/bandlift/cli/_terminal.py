"""What commands print: results on standard output, messages and progress on standard error."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic
from typing import Any

import click

from bandlift._aliases import Progress, no_progress
from bandlift.formats._output import strict_json

LOG_SECONDS = 60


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


@contextmanager
def long_progress(description: str) -> Iterator[Progress]:
    """Yield a bar on a terminal, and otherwise a line a minute for the log of an unwatched run."""
    try:
        with progress_bar(description) as bar:
            yield bar if sys.stderr.isatty() else _logger(description)
    except KeyboardInterrupt:
        say("Stopped. The finished cubes are kept: run the same command again to carry on.")
        raise click.exceptions.Exit(130) from None


def _logger(description: str) -> Progress:
    """Time the work from its first result, which includes compiling and starting workers."""
    start, last, first = 0.0, 0.0, 0

    def log(done: int, total: int) -> None:
        nonlocal start, last, first
        now = monotonic()
        if not first or done <= first:
            start, last, first = now, now, done
        elif now - last >= LOG_SECONDS and done < total:
            pace = (now - start) / (done - first)
            last, left = now, timedelta(seconds=round(pace * (total - done)))
            say(f"{description}: {done:,} of {total:,} done, about {left} left.")

    return log
