"""The options that describe how a photo was taken. Their names are those of `recover`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bandlift.cli._options import PATH, RECTANGLE_OR_FILE, Command, Numbers, add_options
from bandlift.errors import InputError

if TYPE_CHECKING:
    from bandlift import Capture

CORNERS = Numbers("X,Y,X,Y,X,Y,X,Y", float)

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
    "chart_corners": {"type": CORNERS, "help": "Calibrate from the chart inside these corners."},
    "chart_reference": {
        "type": PATH,
        "help": "The chart's measured spectra (CGATS, CxF or CSV), unless it is a ColorChecker.",
    },
    "chart_layout": {
        "type": Numbers("ROWS,COLUMNS", int),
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
        "type": Numbers("X,Y", int),
        "help": "That frame's corner on the sensor, if it was cropped.",
    },
}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def capture_option(name: str, *, multiple: bool = False) -> Callable[[Command], Command]:
    """Return the option for one keyword of `Capture`."""
    return click.option(_flag(name), multiple=multiple, **_OF_A_CAPTURE[name])


camera_option, illuminant_option = capture_option("camera"), capture_option("illuminant")
ir_cut_option = capture_option("ir_cut")


def capture_options(*, but: Sequence[str] = ()) -> Callable[[Command], Command]:
    """Return a decorator that adds these options, each to be given once or once for each."""
    options = [capture_option(name, multiple=True) for name in _OF_A_CAPTURE if name not in but]
    return lambda command: add_options(command, options)


def evidence_options(command: Command) -> Command:
    """Add the options for spots and a coarse cube."""
    options = (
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
    return add_options(command, options)


def photo_options(command: Command) -> Command:
    """Add the options of a capture, and the model. Pass their values to `as_keywords`."""
    options = (
        click.option("--chart", is_flag=True, help="Find a colour chart, and calibrate from it."),
        capture_options(),
        click.option("--model", type=PATH, help="A model from `train`, in place of the bundled."),
    )
    return add_options(command, options)


def as_keywords(options: dict[str, Any]) -> dict[str, Any]:
    """Return a command's options as keywords that hold for all its photos, or refuse a repeat."""
    for name in _OF_A_CAPTURE:
        if len(set(options.get(name, ()))) > 1:
            raise InputError(
                f"{_flag(name)} is given {len(options[name])} times. Give it once for all photos, "
                "or add --combine if they are captures of one scene, each with its own."
            )
    return _shared(options) | _of_capture(options, 0)


def as_captures(
    photos: Sequence[Path], options: dict[str, Any]
) -> tuple[list["Capture"], dict[str, Any]]:
    """Return captures, with options given once or once for each, and the other keywords."""
    from bandlift import Capture

    for name in _OF_A_CAPTURE:
        if len(options.get(name, ())) not in (0, 1, len(photos)):
            raise InputError(
                f"{_flag(name)} is given {len(options[name])} times for {len(photos)} captures. "
                "Give it once for all, or once for each in their order."
            )
    captures = [Capture(photo, **_of_capture(options, n)) for n, photo in enumerate(photos)]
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
