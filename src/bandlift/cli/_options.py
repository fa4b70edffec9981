"""Options and value types that several commands share.

An option has the name of the keyword that it fills, so a command can pass it on as it is.
"""

import math
import os
from collections.abc import Callable, Sequence
from functools import reduce, wraps
from pathlib import Path
from typing import Any, TypeAlias

import click

import bandlift
from bandlift._limits import MAX_BANDS
from bandlift.batch import FORMAT_NAMES
from bandlift.errors import InputError
from bandlift.formats import STORAGES

Command: TypeAlias = Callable[..., Any]
Decorator: TypeAlias = Callable[[Command], Command]


class Parsed(click.ParamType[Any]):
    """A value that a function reads from text. It raises `ValueError` for text of another form."""

    def __init__(self, name: str, parse: Callable[[str], Any], fault: str = "") -> None:
        self.name, self._parse, self._fault = name, parse, fault or f"is not of the form {name}"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except InputError:  # about a file that the text names
            raise
        except (ValueError, ArithmeticError):
            self.fail(f"{value!r} {self._fault}.", param, ctx)


class Numbers(Parsed):
    """A fixed count of numbers between commas, such as ``X,Y,WIDTH,HEIGHT``."""

    def __init__(self, layout: str, kind: type = int) -> None:
        def parse(text: str) -> tuple[Any, ...]:
            return tuple(kind(n) for n, _ in zip(text.split(","), layout.split(","), strict=True))

        super().__init__(layout, parse)


def keyed(layout: str, key: Callable[[str], Any], value: Callable[[str], Any]) -> dict[str, Any]:
    """Return the settings of a repeatable option such as ``NM=TIME``, which arrives as a dict."""

    def parse(text: str) -> tuple[Any, Any]:
        left, right = text.split("=", 1)
        return key(left), value(right)

    def gather(context: click.Context, option: click.Parameter, pairs: Sequence[Any]) -> Any:
        if len(dict(pairs)) < len(set(pairs)):
            raise click.BadParameter(f"One {layout.partition('=')[0]} has two values. Give one.")
        return dict(pairs) or None

    return {"type": Parsed(layout, parse), "multiple": True, "callback": gather}


def _wavelengths(text: str) -> list[float]:
    """Read ``450,550,650``, a range with both ends such as ``400:700:10``, or a file."""
    if os.path.isfile(text):  # noqa: PTH113 (a long list is too long for Path.is_file)
        from bandlift.formats._sheets import read_wavelengths

        return read_wavelengths(text)
    if ":" not in text:
        return [float(word) for word in text.split(",")]
    first, last, step = map(float, text.split(":"))
    if not 0 < (count := math.floor((last - first) / step + 1e-9) + 1) <= MAX_BANDS:
        raise ValueError(text)
    return [first + step * index for index in range(count)]


def _rectangle_or_file(text: str) -> Any:
    return Path(text) if text.strip("0123456789,.- ") or Path(text).exists() else RECTANGLE(text)


# Readers name a missing or unreadable file themselves, with the mend.
PATH = click.Path(path_type=Path, readable=False)
COUNT = click.IntRange(min=1)
COUNT.name = "N"
POINT, RECTANGLE = Numbers("X,Y"), Numbers("X,Y,WIDTH,HEIGHT")
RECTANGLE_OR_FILE = Parsed("X,Y,WIDTH,HEIGHT|FILE", _rectangle_or_file)
WAVELENGTHS = Parsed("NM", _wavelengths, "is not like 450,550,650 or 400:700:10, and is no file")


def together(*options: Decorator) -> Decorator:
    """Return one decorator for several options, which the help lists in this order."""
    return lambda command: reduce(lambda done, option: option(done), options[::-1], command)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that have a value, and the flags that are set."""
    return {
        key: value for key, value in options.items() if value is not None and value is not False
    }


def output_option(description: str, *, required: bool = True) -> Decorator:
    """Return the ``-o`` option."""
    return click.option("-o", "--output", type=PATH, required=required, help=description)


def outputs_option(description: str) -> Decorator:
    """Return an ``-o`` that may be repeated. It arrives as ``outputs``."""
    described = f"{description} Repeatable."
    return click.option("-o", "--output", "outputs", type=PATH, multiple=True, help=described)


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path], overwrite: bool) -> None:
    """Refuse, before any long work, an output that is an input or is in the way."""
    from bandlift.formats._output import check_distinct, check_vacant

    check_distinct(outputs, inputs)
    for output in outputs:
        check_vacant(output, overwrite=overwrite)


def settings_option(description: str) -> Decorator:
    """Return a repeatable ``--set NAME=VALUE``. It arrives as the dict ``settings``."""

    def gather(context: click.Context, option: click.Parameter, words: Sequence[str]) -> Any:
        pairs = (word.partition("=") for word in words)
        return {name.strip().replace("-", "_"): value for name, _, value in pairs}

    return click.option(
        "--set", "settings", multiple=True, metavar="NAME=VALUE", callback=gather, help=description
    )


overwrite_option = click.option("--overwrite", is_flag=True, help="Replace outputs that exist.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
seed_option = click.option(
    "--seed", type=click.IntRange(min=0), default=0, help="Seed of the random choices."
)
select_option = click.option(
    "--select",
    **keyed("AXIS=INDEX", str.lower, click.IntRange(min=0)),
    help="One position, slice or other index from 0, such as position=1 or z=0. May be repeated.",
)
white_label_option = click.option("--white-label", type=COUNT, help="The white card's label.")
wavelengths_option = click.option(
    "--wavelengths",
    type=WAVELENGTHS,
    help="For a cube that records none: 450,550,650, FIRST:LAST:STEP or a file of them, in nm.",
)
reference_options = together(
    click.option("--dark", type=PATH, help="A cube or images, taken with no light, to subtract."),
    click.option(
        "--white",
        type=RECTANGLE_OR_FILE,
        help="A white target to divide by: a cube or images of it, or its place in view.",
    ),
    click.option("--white-reflectance", type=float, help="Its reflectance, if that is not 1."),
)
spectra_options = together(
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
batch_options = together(
    click.option(
        "--format",
        type=click.Choice(FORMAT_NAMES),
        help="Of the cubes in a folder. By default hdr, which is ENVI.",
    ),
    click.option("--workers", type=COUNT, help="Start N Dask workers here, each using one core."),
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
_storage_options = together(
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
        type=COUNT,
        default=1,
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
    """Add the options that make a cube smaller. They arrive as ``reduction`` and ``storage``."""

    @wraps(command)
    def gathered(**options: Any) -> Any:
        chosen = {name: options.pop(name) for name in ("crop", "binning", "bands", "resample")}
        return command(reduction=bandlift.Reduction(**chosen), **options)

    return _storage_options(gathered)


# How a photo was taken.
_OF_A_CAPTURE: dict[str, dict[str, Any]] = {
    "camera": {
        "metavar": "NAME|FILE",
        "help": "A measured camera, or a table of spectral sensitivities, for raw or linear data.",
    },
    "illuminant": {
        "metavar": "NAME|FILE",
        "help": "A CIE name (D65, A, FL11, LED-B3), a temperature (2900K) or a measured spectrum.",
    },
    "filter": {
        "metavar": "FILE|NM/NM",
        "help": "A filter's transmittance, its centre and width (550/40), or none.",
    },
    "white": {
        "type": RECTANGLE_OR_FILE,
        "help": "A neutral patch, or a photo of one that fills the frame, for an absolute scale.",
    },
    "white_reflectance": {"type": float, "help": "Its reflectance, if that is not 1."},
    "chart_corners": {
        "type": Numbers("X,Y,X,Y,X,Y,X,Y", float),
        "help": "Calibrate from the chart inside these corners.",
    },
    "chart_reference": {
        "type": PATH,
        "help": "The chart's measured spectra (CGATS, CxF or CSV), unless it is a ColorChecker.",
    },
    "chart_layout": {
        "type": Numbers("ROWS,COLUMNS"),
        "help": "The chart's grid, where the patches' names do not tell.",
    },
    "profile": {"type": PATH, "help": "From `calibrate`, for this camera and illuminant."},
    "white_card": {
        "type": PATH,
        "help": "A photo of a plain card that fills the frame, to even out the light.",
    },
    "noise": {
        "type": float,
        "help": "The noise's standard deviation, where white is 1. By default, from the file.",
    },
    "ir_cut": {
        "type": float,
        "metavar": "NM",
        "help": "The cut-off of the camera's infrared filter, if its sensitivities omit it.",
    },
    "encoding": {
        "type": click.Choice(["srgb", "linear"]),
        "help": "How the values are stored, where the file does not say.",
    },
    "black_level": {
        "type": lambda text: Path(text) if Path(text).suffix[1:2].isalpha() else float(text),
        "metavar": "COUNT|FILE",
        "help": "The count for no light, in linear data. For a mosaic, also a dark frame.",
    },
    "white_level": {"type": float, "help": "The count at which the sensor saturates."},
    "mosaic": {
        "metavar": "PATTERN",
        "help": "A mosaic frame's pattern: 4x4, RGGB, rows such as 0,1/1,2, imec's XML or none.",
    },
    "mosaic_offset": {
        "type": Numbers("X,Y"),
        "help": "That frame's corner on the sensor, if it was cropped.",
    },
}


def flag(name: str) -> str:
    """Return the option for a keyword."""
    return "--" + name.replace("_", "-")


def capture_options(*names: str, multiple: bool = False) -> Decorator:
    """Return the options for some keywords of `Capture`."""
    return together(*(click.option(flag(n), multiple=multiple, **_OF_A_CAPTURE[n]) for n in names))


def options_of_each_capture(*, but: Sequence[str] = ()) -> Decorator:
    """Return them all, to be given once or once for each. Pass their values to `as_captures`."""
    return capture_options(*(name for name in _OF_A_CAPTURE if name not in but), multiple=True)


photo_options = together(
    click.option("--chart", is_flag=True, help="Find a colour chart, and calibrate from it."),
    options_of_each_capture(),
    click.option("--model", type=PATH, help="A model from `train`, in place of the bundled."),
)
evidence_options = together(
    click.option(
        "--spots",
        type=PATH,
        help="A table of places x, y with their measured spectra, or the instrument's files.",
    ),
    click.option("--coarse", type=PATH, help="A spectral cube of the same view."),
    click.option(
        "--coarse-point",
        "coarse_points",
        type=Numbers("X,Y,X,Y", float),
        multiple=True,
        callback=lambda ctx, param, points: points or None,
        help="A point in the photo and then in that cube. Give two or more if views differ.",
    ),
)


def as_keywords(options: dict[str, Any]) -> dict[str, Any]:
    """Return a command's options as keywords that hold for all its photos, or refuse a repeat."""
    for name in _OF_A_CAPTURE:
        if len(set(options.get(name, ()))) > 1:
            raise InputError(
                f"{flag(name)} is given {len(options[name])} times. Give it once for all photos, "
                "or add --combine if they are captures of one scene, each with its own."
            )
    return _shared(options) | _of_capture(options, 0)


def as_captures(
    photos: Sequence[Path], options: dict[str, Any]
) -> tuple[list["bandlift.Capture"], dict[str, Any]]:
    """Return captures, with options given once or once for each, and the other keywords."""
    for name in _OF_A_CAPTURE:
        if len(options.get(name, ())) not in (0, 1, len(photos)):
            raise InputError(
                f"{flag(name)} is given {len(options[name])} times for {len(photos)} captures. "
                "Give it once for all, or once for each in their order."
            )
    captures = [
        bandlift.Capture(photo, **_of_capture(options, n)) for n, photo in enumerate(photos)
    ]
    return captures, _shared(options)


def _shared(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in _OF_A_CAPTURE}


def _of_capture(options: dict[str, Any], index: int) -> dict[str, Any]:
    given = {name: options[name] for name in _OF_A_CAPTURE if options.get(name)}
    keywords = {name: values[index % len(values)] for name, values in given.items()}
    if keywords.get("filter") == "none":
        del keywords["filter"]
    # Two options fill one keyword, as a --chart with an optional value would swallow the photo.
    if "chart_corners" in keywords:
        keywords["chart"] = keywords.pop("chart_corners")
    return keywords
