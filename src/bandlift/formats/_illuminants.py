"""Illuminants by name, by colour temperature or from a table."""

from numbers import Real
from pathlib import Path
from typing import TypeAlias

from bandlift._aliases import PathLike
from bandlift.errors import InputError
from bandlift.formats._opening import looks_like_file
from bandlift.sensors._illuminant import Illuminant, is_standard_name, standard_illuminant

IlluminantSource: TypeAlias = PathLike | float | Illuminant


def load_illuminant(source: IlluminantSource) -> Illuminant:
    """Return an illuminant by name, by colour temperature or from a table.

    Args:
        source: A CIE name such as ``"D65"``, ``"A"``, ``"FL2"`` or ``"LED-B3"``; a colour
            temperature such as ``2900`` or ``"2900K"``; or a CSV, TXT, XLSX, MAT or JSON file of
            power against wavelength.

    Returns:
        Its relative spectral power distribution. The named ones are those of CIE 15:2018.

    Example:
        >>> load_illuminant("d65").name
        'D65'
    """
    if isinstance(source, Illuminant):
        return source
    if isinstance(source, Real | float | int):
        return standard_illuminant(f"{source:g}K")
    text = str(source)
    if (isinstance(source, str) and is_standard_name(text)) or not looks_like_file(text):
        return standard_illuminant(text)
    return _read_illuminant(Path(source))


def _read_illuminant(path: Path) -> Illuminant:
    from bandlift.formats._tables import read_table

    table = read_table(path)
    if len(table.values) > 1:
        names = ", ".join(label for label in table.labels[:8] if label)
        raise InputError(
            f"{path} has {len(table.values)} spectra{f' ({names})' if names else ''}, and an "
            "illuminant has one. Keep only the wavelengths and its power."
        )
    power = table.complete_values(str(path))[0]
    if power.max() <= 0 or power.min() < -0.2 * power.max():
        raise InputError(
            f"{path} has no power, or power far below zero. Give linear values, not logarithms."
        )
    return Illuminant(table.wavelengths, power, path.name)
