"""A camera's spectral sensitivities from a table, in the order of a photo's channels."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bandlift._aliases import Floats
from bandlift.errors import InputError
from bandlift.sensors._camera import Camera

_COLOUR_WORDS = {
    "R": {"r", "red", "rot", "rouge", "rojo", "rosso", "rood"},
    "G": {"g", "gr", "gb", "green", "grün", "gruen", "vert", "verde", "groen"},
    "B": {"b", "blue", "blau", "bleu", "azul", "blu", "blauw"},
}
_LAST_VISIBLE = 700


def read_camera(path: Path, name: str | None = None) -> Camera:
    """Return the camera in a CSV, TXT, XLSX, MAT or JSON file.

    Three channels are put in the order R, G, B: by their names or, failing that, by descending peak
    wavelength. A Bayer sensor's two greens are averaged. Other counts keep the file's order.
    """
    from bandlift.formats._instruments.forms import read_columns

    table = read_columns(path)
    _check_none_is_missing(table.labels, table.unfilled, path)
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
        sensitivities = np.array(
            [sensitivities[[c == colour for c in colours]].mean(axis=0) for colour in "RGB"]
        )
        channels = list("RGB")
    elif len(sensitivities) == 3:
        sensitivities, channels = (
            _by_descending_peak(table.wavelengths, sensitivities, path),
            list("RGB"),
        )
    return Camera(table.wavelengths, sensitivities, name or path.name, channels)


def _check_none_is_missing(labels: Sequence[str], unfilled: Sequence[str], path: Path) -> None:
    """Refuse a column without numbers that is named like a channel, and not like a note."""
    patterns = {re.sub(r"[\d.]+", "#", label) for label in labels}
    for name in unfilled:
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
