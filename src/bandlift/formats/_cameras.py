"""Cameras by name or from a table of spectral sensitivities.

A name matches one listed body, and never its sibling. It must equal a listed one once case, spaces,
the words of a product line and the spelling of a generation are set aside. Nothing is matched by
resemblance.
"""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import TypeAlias

import numpy as np

from bandlift._aliases import Floats, PathLike
from bandlift.errors import InputError
from bandlift.formats._imec import is_imec_calibration, read_imec_calibration
from bandlift.formats._opening import looks_like_file
from bandlift.sensors._camera import Camera

CameraSource: TypeAlias = PathLike | Camera

_SUBFOLDERS = ("", "cameras/rawtoaces", "rawtoaces", "data/camera")
_MAKERS = {
    "Arashi": "arashivision",
    "ARRI": "arri(flex)?",
    "Canon": "canon|eos|powershot",
    "Fujifilm": "fuji(film)?",
    "Hasselblad": "hasselblad|dji",
    "Nikon": "nikon",
    "Panasonic": "panasonic|lumix|dc(?=g)",
    "Sony": "sony|cybershot|dsc",
}
_FILLER = "corporation|digital|camera"
# The same body, as it is sold in other markets.
_ALSO_SOLD_AS = {
    "Canon Digital Rebel XTi": ("400D", "XTi", "Kiss X"),
    "Canon EOS 100D": ("Rebel SL1", "SL1", "Kiss X7"),
    "Canon EOS 200D": ("Rebel SL2", "SL2", "Kiss X9"),
    "Canon EOS 200D II": ("250D", "Rebel SL3", "SL3", "Kiss X10"),
    "Canon EOS 600D": ("Rebel T3i", "T3i", "Kiss X5"),
    "Hasselblad L1D-20c": ("Mavic 2 Pro",),
    "Hasselblad L2D-20c": ("Mavic 3",),
    "Panasonic DC-GX9": ("GX7 Mark III",),
}
_NUMERALS = {"ii": "2", "iii": "3", "iv": "4"}
# Mark II, mk2, II and m2 are one generation. "5D2" is clear, but "R52" could be another body.
_GENERATION = re.compile(r"(?<=.)(?:mark|mk|m)?(iii|ii|iv|(?<=[a-z])[234])$")
_COLOUR_WORDS = {
    "R": {"r", "red", "rot", "rouge", "rojo", "rosso", "rood"},
    "G": {"g", "gr", "gb", "green", "grün", "gruen", "vert", "verde", "groen"},
    "B": {"b", "blue", "blau", "bleu", "azul", "blu", "blauw"},
}
_LAST_VISIBLE = 700


def load_camera(source: CameraSource, *, folder: PathLike | None = None) -> Camera:
    """Return a camera's spectral sensitivities.

    Args:
        source: The name of a measured camera, such as ``"Nikon D700"``, ``"rebel t3i"`` or
            ``"a7 III"``; a CSV, TXT, XLSX, MAT or JSON file of sensitivity against wavelength; or
            the XML calibration of an imec mosaic sensor.
        folder: A copy of rawtoaces-data, from which to read a named camera in place of the
            bundled measurement.

    Returns:
        The camera, with three channels in the order R, G, B.

    Example:
        >>> load_camera("rebel t3i").name
        'Canon EOS 600D'
    """
    if isinstance(source, Camera):
        return source
    text = str(source)
    if looks_like_file(text):
        path = Path(source)
        return read_imec_calibration(path) if is_imec_calibration(path) else _read_camera(path)
    if camera := find_camera(text, folder=folder):
        return camera
    similar = _similar_names(text)
    hint = f" The nearest names are {', '.join(similar)}." if similar else ""
    raise InputError(
        f"There is no measured camera or file called {text!r}.{hint} "
        "Run `bandlift cameras` for the list, or give a table of your camera's sensitivities."
    )


def find_camera(exif_name: str, *, folder: PathLike | None = None) -> Camera | None:
    """Return the measured camera with this make and model, or None for an unlisted body."""
    name = listed_name(exif_name)
    return None if name is None else _measured(name, folder)


def all_cameras() -> list[Camera]:
    """Return every measured camera."""
    return [_measured(name, None) for name in measured_cameras()]


def _measured(name: str, folder: PathLike | None) -> Camera:
    if folder is None:
        table = measured_cameras()[name]
        return Camera(table[0], table[1:], name)
    file = f"{name.replace(' ', '_')}_380_780_5.json"
    for path in (Path(folder, subfolder, file) for subfolder in _SUBFOLDERS):
        if path.is_file():
            return _read_camera(path, name)
    raise InputError(f"{folder} has no {file}. Name no folder, to use the bundled measurement.")


@cache
def measured_cameras() -> dict[str, Floats]:
    """Return each bundled camera's wavelengths, R, G and B as rows. data/NOTICE credits them."""
    with (files("bandlift") / "data/cameras.npz").open("rb") as file:
        return dict(np.load(file))


def listed_name(text: str) -> str | None:
    """Return the listed name of the body that text names, or None."""
    makers, model = _parts(text)
    name = _spellings().get(_canonical(model))
    return name if name and makers <= {name.split()[0]} else None


def _similar_names(text: str, count: int = 4) -> list[str]:
    """Return listed names that resemble text, the closest first."""
    makers, model = _parts(text)
    known = {k: name for k, name in _spellings().items() if not makers or name.split()[0] in makers}
    close = get_close_matches(model, known, 40, 0.3 if makers else 0.6) if model else known
    return list(dict.fromkeys(known[spelling] for spelling in close))[:count]


def names_containing(text: str) -> list[str]:
    """Return the listed names that a search for part of a name should show."""
    makers, model = _parts(text)
    found = {name for spelling, name in _spellings().items() if model in spelling} | {
        listed_name(text)
    }
    return [name for name in measured_cameras() if name in found and makers <= {name.split()[0]}]


def _parts(text: str) -> tuple[set[str], str]:
    """Return the makers that text mentions, and what is left of it."""
    model, makers = re.sub(rf"[\W_]|{_FILLER}", "", text.lower()), set()
    for maker, words in _MAKERS.items():
        model, count = re.subn(words, "", model)
        makers |= {maker} if count else set()
    return makers, re.sub("^(ilce|alpha(a)?|\N{GREEK SMALL LETTER ALPHA})", "a", model)


@cache
def _spellings() -> dict[str, str]:
    return {
        spelling: name
        for name in measured_cameras()
        for alias in (name, *_ALSO_SOLD_AS.get(name, ()))
        for spelling in (_parts(alias)[1], _canonical(_parts(alias)[1]))
    }


def _canonical(model: str) -> str:
    return _GENERATION.sub(lambda match: "m" + _NUMERALS.get(match[1], match[1]), model)


def _read_camera(path: Path, name: str | None = None) -> Camera:
    """Return the camera in a CSV, TXT, XLSX, MAT or JSON file.

    Three channels are put in the order R, G, B: by their names or, failing that, by descending peak
    wavelength. A Bayer sensor's two greens are averaged. Other counts keep the file's order.
    """
    from bandlift.formats._instruments.forms import read_columns

    table = read_columns(path)
    _check_none_is_missing(table.labels, table.left_out, path)
    sensitivities = table.complete_values(str(path))
    channels = [label or str(number) for number, label in enumerate(table.labels, 1)]
    for channel, sensitivity in zip(channels, sensitivities, strict=True):
        if sensitivity.max() <= 0:
            raise InputError(
                f"Channel {channel} of {path} is never above zero. Give linear sensitivities, "
                "not logarithms, and remove channels that are empty."
            )
    colours = _colours(table.labels)
    if sorted(colours) in (list("BGR"), list("BGGR")):
        means = [sensitivities[[c == colour for c in colours]].mean(axis=0) for colour in "RGB"]
        sensitivities = np.array(means)
    elif len(sensitivities) == 3:
        sensitivities = _by_descending_peak(table.wavelengths, sensitivities, path)
    channels = list("RGB") if len(sensitivities) == 3 else channels
    return Camera(table.wavelengths, sensitivities, name or path.name, channels)


def _check_none_is_missing(labels: Sequence[str], left_out: Sequence[str], path: Path) -> None:
    """Refuse a column without numbers that is named like a channel, and not like a note."""
    patterns = {re.sub(r"[\d.]+", "#", label) for label in labels}
    for name in left_out:
        *present, colour = _colours([*labels, name])
        if (colour and colour not in present) or re.sub(r"[\d.]+", "#", name) in patterns:
            raise InputError(
                f"Channel {name} of {path} has no numbers. Fill it in, with values in place of any "
                "formulas, or remove its heading."
            )


def _colours(labels: Sequence[str]) -> list[str]:
    """Return R, G or B for each label that names one, such as ``red_ssf``, else an empty string."""
    words = [
        set(re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", label).lower()))
        for label in labels
    ]
    shared = set.intersection(*words)
    found = [[c for c, names in _COLOUR_WORDS.items() if names & (own - shared)] for own in words]
    return [colours[0] if len(colours) == 1 else "" for colours in found]


def _by_descending_peak(wavelengths: Floats, sensitivities: Floats, path: Path) -> Floats:
    # The dyes of a bare sensor all turn clear in the infrared, so a visible peak counts first.
    visible = np.where(wavelengths <= _LAST_VISIBLE, sensitivities, 0)
    sees_light = visible.max(axis=1) > 0.3 * sensitivities.max(axis=1)
    peaks = wavelengths[np.where(sees_light, visible.argmax(axis=1), sensitivities.argmax(axis=1))]
    if len(set(peaks)) < 3:
        raise InputError(
            f"Two channels of {path} peak at the same wavelength, so their order is unclear. "
            "Head them R, G and B."
        )
    return sensitivities[np.argsort(-peaks)]
