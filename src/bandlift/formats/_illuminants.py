"""Illuminants by name, by colour temperature or from a table, and filters from a table."""

from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from bandlift._aliases import PathLike
from bandlift._caveats import caveat
from bandlift.errors import InputError, some_of
from bandlift.formats._opening import looks_like_file
from bandlift.sensors._illuminant import Illuminant, is_standard_name, standard_illuminant

if TYPE_CHECKING:
    from bandlift.formats._instruments.readings import Readings

IlluminantSource: TypeAlias = PathLike | float | Illuminant


def load_illuminant(source: IlluminantSource) -> Illuminant:
    """Return an illuminant by name, by colour temperature or from a table.

    Args:
        source: A CIE name such as ``"D65"``, ``"A"``, ``"FL2"`` or ``"LED-B3"``; a colour
            temperature such as ``2900`` or ``"2900K"``; a table of power against wavelength; or a
            file from a lamp meter or a spectrometer. Photon units become energy.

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


def read_filter(path: Path) -> Illuminant:
    """Return a filter's transmittance from a table or an instrument's file, on any linear scale."""
    table = _one_spectrum(path, "a filter", None).table
    passed = table.complete_values(str(path))[0]
    if passed.max() <= 0:
        raise InputError(f"{path} is logarithmic. Save the filter's transmittance, 10 ** -OD.")
    return Illuminant(table.wavelengths, passed.clip(0), path.name)


def _one_spectrum(path: Path, what: str, unit: str | None) -> "Readings":
    from bandlift.formats._instruments.forms import read_file
    from bandlift.formats._instruments.readings import Source

    readings = read_file(Source(path, unit=unit))
    if (count := len(readings.table.values)) > 1:
        names = some_of([label for label in readings.table.labels if label])
        raise InputError(
            f"{path} has {count} spectra{f' ({names})' if names else ''}, and {what} has one. "
            "Choose it with `bandlift convert --columns`."
        )
    return readings


def _read_illuminant(path: Path) -> Illuminant:
    from bandlift.formats._spectra import VISIBLE, as_one_set, within

    readings = _one_spectrum(path, "an illuminant", "radiance")
    if readings.measure and not readings.is_light:
        doubt = f"{path} says that it holds {readings.measure}, not the power of a light."
        if readings.white:
            raise InputError(f"{doubt} If that is wrong, `bandlift convert --unit radiance` it.")
        caveat(f"{doubt} Check that it is the right file.")
    table = as_one_set([readings], None if readings.is_light else "radiance").table
    power = table.complete_values(str(path))[0]
    visible = power[within(table.wavelengths, VISIBLE)]  # The ends may be noise.
    if power.max() <= 0 or visible.min() < -0.2 * abs(visible.max()):
        raise InputError(
            f"{path} has no power, or power far below zero. Give linear values, not logarithms."
        )
    return Illuminant(table.wavelengths, power.clip(0), path.name)
