"""Matching what people and EXIF tags call a camera to one listed body, and never to its sibling.

Every accepted spelling is generated from the list, and a name must equal one of them once case,
spaces and the words of a product line are dropped. Nothing is matched by resemblance.
"""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache
from importlib.resources import files

import numpy as np

from bandlift._aliases import Floats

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
_NUMERALS = {"2": "ii", "3": "iii", "4": "iv"}
_GENERATION = re.compile(r"(.+?)(?:(?:mark)?(iii|ii|iv)|m([234]))")


@cache
def measured_cameras() -> dict[str, Floats]:
    """Return each bundled camera's wavelengths, R, G and B as rows. data/NOTICE credits them."""
    with (files("bandlift") / "data/cameras.npz").open("rb") as file:
        return dict(np.load(file))


def listed_name(text: str) -> str | None:
    """Return the listed name of the body that text names, or None."""
    makers, model = _parts(text)
    name = _spellings().get(model)
    return name if name and makers <= {name.split()[0]} else None


def similar_names(text: str, count: int = 4) -> list[str]:
    """Return listed names that resemble text, the closest first."""
    makers, model = _parts(text)
    known = {k: name for k, name in _spellings().items() if not makers or name.split()[0] in makers}
    close = get_close_matches(model, known, 40, 0.3 if makers else 0.6) if model else known
    return list(dict.fromkeys(known[spelling] for spelling in close))[:count]


def names_containing(text: str) -> list[str]:
    """Return the listed names that a search for part of a name should show."""
    makers, model = _parts(text)
    found = {name for spelling, name in _spellings().items() if model in spelling}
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
        for spelling in _generations(_parts(alias)[1])
    }


def _generations(model: str) -> Iterator[str]:
    """Yield a model with its generation spelt in each usual way: Mark II, mk2, II, m2."""
    match = _GENERATION.fullmatch(model)
    if not match:
        yield model
        return
    digit = match[3] or next(digit for digit, roman in _NUMERALS.items() if roman == match[2])
    for word in ("mark", "mk", "m", ""):
        yield match[1] + word + _NUMERALS[digit]
        if word or match[1][-1].isalpha():  # "5D2" is clear, but "R52" could be another body
            yield match[1] + word + digit
