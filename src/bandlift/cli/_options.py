"""Options and value types that several commands share."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from bandlift._limits import MAX_BANDS

Command = TypeVar("Command", bound=Callable[..., Any])

# Readers name a missing or unreadable file themselves, with the mend.
PATH = click.Path(path_type=Path, readable=False)


class Numbers(click.ParamType[tuple[Any, ...]]):
    """A fixed count of numbers between commas, such as ``X,Y,WIDTH,HEIGHT``."""

    def __init__(self, layout: str, kind: type = int) -> None:
        self.name = layout
        self.kind = kind

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[Any, ...]:
        if isinstance(value, tuple):
            return value
        try:
            numbers = tuple(self.kind(word) for word in value.split(","))
        except ValueError:
            numbers = ()
        if len(numbers) != self.name.count(",") + 1:
            self.fail(f"{value!r} is not of the form {self.name}.", param, ctx)
        return numbers


class Wavelengths(click.ParamType[list[float]]):
    """Wavelengths in nm, as ``450,550,650``, a range with both ends ``400:700:10``, or a file."""

    name = "NM"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> list[float]:
        if isinstance(value, list):
            return value
        if os.path.isfile(value):  # noqa: PTH113 (a long list is too long for Path.is_file)
            from bandlift.formats._tables import read_wavelengths

            return read_wavelengths(value)
        try:
            if ":" not in value:
                return [float(word) for word in value.split(",")]
            first, last, step = (float(word) for word in value.split(":"))
            count = math.floor((last - first) / step + 1e-9) + 1
        except (ValueError, ArithmeticError):
            count = 0
        if not 0 < count <= MAX_BANDS:
            self.fail(
                f"{value!r} is not like 450,550,650 or 400:700:10, and is no file.", param, ctx
            )
        return [first + step * index for index in range(count)]


class _RectangleOrFile(click.ParamType[Any]):
    """Numbers with commas between them are a rectangle, and anything else is a file."""

    name = "X,Y,WIDTH,HEIGHT|FILE"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        is_numbers = isinstance(value, tuple) or not str(value).strip("0123456789,.- ")
        return (RECTANGLE if is_numbers and not Path(str(value)).exists() else PATH).convert(
            value, param, ctx
        )


RECTANGLE_OR_FILE = _RectangleOrFile()
RECTANGLE = Numbers("X,Y,WIDTH,HEIGHT")
POINT = Numbers("X,Y")
WAVELENGTHS = Wavelengths()

overwrite_option = click.option("--overwrite", is_flag=True, help="Replace outputs that exist.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
seed_option = click.option(
    "--seed", type=click.IntRange(min=0), default=0, help="Seed of the random choices."
)
wavelengths_option = click.option(
    "--wavelengths",
    type=WAVELENGTHS,
    help="For a cube that records none: 450,550,650, FIRST:LAST:STEP or a file of them, in nm.",
)


def add_options(command: Command, options: Sequence[Callable[[Any], Any]]) -> Command:
    """Add options to a command, in the order in which its help should list them."""
    for option in reversed(options):
        option(command)
    return command


def output_option(description: str, *, required: bool = True) -> Callable[[Command], Command]:
    """Return the ``-o`` option."""
    return click.option("-o", "--output", type=PATH, required=required, help=description)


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
            callback=lambda context, option, text: text and text.split(","),
            help="Which of a table's spectra to read, by name or number: leaf,bark or 1,4-9.",
        ),
    )
    return add_options(command, options)
