"""What `recover` and `restore` share when they write a folder of cubes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic

import click

from bandlift._aliases import Progress
from bandlift.batch import FORMAT_NAMES
from bandlift.cli._options import Command, add_options
from bandlift.cli._terminal import progress_bar, say

LOG_SECONDS = 60

_OPTIONS = (
    click.option(
        "--format",
        "kind",
        type=click.Choice(FORMAT_NAMES),
        help="Of the cubes in a folder. By default hdr, which is ENVI.",
    ),
    click.option(
        "--workers",
        type=click.IntRange(min=1),
        metavar="N",
        help="Start N Dask workers on this machine, each using one core.",
    ),
    click.option(
        "--scheduler",
        metavar="ADDRESS",
        help="Use a running Dask cluster, whose workers see the same paths.",
    ),
    click.option(
        "--overwrite",
        is_flag=True,
        help="Replace files in the way. A folder's own untouched cubes need no --overwrite.",
    ),
)


def batch_options(command: Command) -> Command:
    """Add ``--format`` (as ``kind``), ``--workers``, ``--scheduler`` and ``--overwrite``."""
    return add_options(command, _OPTIONS)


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
