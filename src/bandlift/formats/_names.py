"""Folders, and what names say: the order of files, their numbers, units and wavelengths."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from natsort import natsorted, ns

from bandlift._aliases import Floats
from bandlift.formats import BAND_IMAGES
from bandlift.formats._opening import accessing

SHORTEST_NM = 100
"""A smaller number in a name is a bandwidth, and one with no unit is a band's number."""
ABSORBANCE = r"absorban[cz]|optical.density|log(10)? ?\(?1 ?/ ?[RT]|-log(10)? ?\(?[RT]"
"""The pattern of a title or a heading that declares it, in any case."""
SECONDS = {
    "ns": 1e-9,
    **dict.fromkeys(("us", "µs", "μs", "usec", "microsecond", "microseconds"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millis", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("min", "minutes"), 60.0),
    **dict.fromkeys(("h", "hours"), 3600.0),
}
_PREFIXES = {"nano": 1.0, "micro": 1e3, "milli": 1e6, "centi": 1e7, "": 1e9}
NANOMETRES = {
    "å": 0.1,
    "angstrom": 0.1,
    "angstroms": 0.1,
    "nm": 1.0,
    "mm": 1e6,
    "cm": 1e7,
    "m": 1e9,
    **dict.fromkeys(("um", "µm", "μm", "micron", "microns"), 1e3),
    **{f"{p}met{e}": nm for p, nm in _PREFIXES.items() for e in ("er", "ers", "re", "res")},
}
_NANOMETRES_OVER = {r"wavenumbers?|cm\^?-1|1/cm": 1e7, "ghz": 299_792_458.0, "mhz": 299_792_458e3}
_NUMBER = r"(\d+(?:[.,]\d+)?)"
_NAMED = re.compile(rf"{_NUMBER}[ _-]?(nm|nanomet|[uµμ]m|micro)(?:(?<!m)|(?![a-z]))", re.I)
_PAIR = re.compile(rf"{_NUMBER}(?: ?nm)? ?(/|±|\+/?-|-|–|to|_) ?{_NUMBER}( ?nm)?", re.I)  # noqa: RUF001
_BARE = re.compile(r"([1-9]\d{2,}(?:\.\d*)?)(?: \(.*\))?")


def to_nanometres(values: Floats, unit: str) -> Floats | None:
    """Return lengths, wavenumbers or frequencies as nm, or None if the unit is unknown."""
    if factor := NANOMETRES.get(unit):
        return values if factor == 1 else np.round(values * factor, 9)
    with np.errstate(all="ignore"):
        found = (c / values for name, c in _NANOMETRES_OVER.items() if re.fullmatch(name, unit))
        return next(found, None)


def entries(folder: Path) -> list[Path]:
    """Return what a folder holds, in natural order and without hidden files."""
    with accessing(folder):
        names = [path.name for path in folder.iterdir() if not path.name.startswith(".")]
    return [folder / name for name in natsorted(names, alg=ns.IGNORECASE)]


def files_below(folder: Path, links: int = 0) -> Iterator[Path]:
    """Yield the files in a folder and its subfolders, in natural order, but for hidden ones.

    A link to a folder is followed, up to `links` of them in one path, or else yielded as it is.
    """
    for path in entries(folder):
        if not path.is_dir() or (left := links - path.is_symlink()) < 0:
            yield path
        elif path.name != "__MACOSX":
            yield from files_below(path, left)


def images_in(folder: Path) -> list[Path]:
    """Return the files of a folder that may each be the image of a band."""
    return [p for p in entries(folder) if p.suffix.lower() in BAND_IMAGES and p.is_file()]


def tiffs_in(folder: Path) -> list[Path]:
    """Return the TIFFs of a folder, in order of name."""
    return sorted(f for f in folder.glob("[!.]*") if f.suffix.lower() in (".tif", ".tiff"))


def pattern(name: str) -> str:
    """Return what the names of one series share: all but their numbers."""
    return re.sub(r"\d+(\.\d+)?", "#", name.lower())


def counters(files: Sequence[Path]) -> list[list[int]]:
    """Return each number in the names that changes along a series, for every file."""
    digits = [[int(run) for run in re.findall(r"\d+", file.stem)] for file in files]
    if len({len(runs) for runs in digits}) != 1:
        return []
    return [list(column) for column in zip(*digits, strict=True) if len(set(column)) > 1]


def wavelengths_in(names: Sequence[str], *, is_label: bool = False) -> list[float | None]:
    """Return the wavelength in nm that each name spells out, or None for one that does not.

    A filter such as ``525/50nm`` or ``500-550nm`` gives its centre. Where the names are labels of
    bands, a bare number counts too.
    """
    pairs = {name: _filter_centre(name) for name in names}
    # In 0-450nm, 1-550nm and so on, the first number counts frames, also when it comes to 400.
    is_counted = any(centre is None and re.search(r"\d-\d+ ?nm", n) for n, centre in pairs.items())
    found: dict[str, float | None] = {}
    for name, centre in pairs.items():
        units = [_number(n) * (1 if u[0] in "nN" else 1e3) for n, u in _NAMED.findall(name)]
        if is_label and (bare := _BARE.fullmatch(name.strip())):
            units = [float(bare[1])]
        plain = max(reversed(units), key=lambda nm: nm >= SHORTEST_NM, default=None)
        found[name] = centre if centre and not is_counted else plain and round(plain, 9)
    return [found[name] for name in names]


def _filter_centre(name: str) -> float | None:
    """Return the middle of CENTRE/WIDTH or FROM-TO. A band is narrower than half its centre."""
    for start in re.finditer(r"(?<![\d.,])[1-9]", name):
        if (pair := _PAIR.match(name, start.start())) and (pair[4] or pair[2] == "/"):
            first, second = _number(pair[1]), _number(pair[3])
            is_width = second < (SHORTEST_NM if pair[2] in "-_" else first / 2)
            if first > 2 * SHORTEST_NM and is_width:
                return first
            if pair[2].lower() in ("-", "–", "to") and SHORTEST_NM < second / 2 < first < second:  # noqa: RUF001
                return (first + second) / 2
    return None


def _number(text: str) -> float:
    return float(text.replace(",", "."))
