"""Cameras, illuminants and filters: by name, from a table, or from imec's calibration file.

A camera's name matches one listed body, and never its sibling. It must equal a listed one once
case, spaces, the words of a product line and the spelling of a generation are set aside. Nothing is
matched by resemblance.
"""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from numbers import Real
from pathlib import Path
from typing import TypeAlias
from xml.etree.ElementTree import Element

import numpy as np

from bandlift._aliases import Floats, PathLike
from bandlift._caveats import caveat
from bandlift.errors import InputError
from bandlift.formats._opening import decoding, first_bytes, looks_like_file, parse_xml
from bandlift.sensors._camera import WIDEST_PATTERN, Camera, Mosaic, MosaicCamera
from bandlift.sensors._illuminant import Illuminant, is_standard_name, standard_illuminant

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
    if name := listed_name(text):
        return _measured(name, folder)
    similar = _similar_names(text)
    hint = f" The nearest names are {', '.join(similar)}." if similar else ""
    raise InputError(
        f"There is no measured camera or file called {text!r}.{hint} "
        "Run `bandlift cameras` for the list, or give a table of your camera's sensitivities."
    )


def find_camera(exif_name: str) -> Camera | None:
    """Return the measured camera with this make and model, or None for an unlisted body."""
    name = listed_name(exif_name)
    return None if name is None else _measured(name, None)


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
    found = {listed_name(text), *(name for spelt, name in _spellings().items() if model in spelt)}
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
    from bandlift.formats._spectra import read_columns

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


# imec's mosaic sensors, in XIMEA's and Photonfocus's cameras. Versions 0 to 3 of their XML differ
# in the names of tags, and in where they keep the filters that stand in front of the sensor.


def is_imec_calibration(path: Path) -> bool:
    """Whether a file is one, whatever its name."""
    return b"<sensor_calibration" in first_bytes(path, 4096).replace(b"\0", b"")


def read_imec_calibration(path: Path) -> MosaicCamera:
    """Return the sensitivities behind the camera's band-pass filters, and its mosaic."""
    with decoding(path, "an imec calibration"):
        root = parse_xml(path.read_bytes())
        zones = root.findall(".//filter_zone") or root.findall("filter_info")
        layouts = [zone.get("layout", "unnamed").lower() for zone in zones]
        if layouts != ["mosaic"]:
            raise InputError(
                f"{path} describes a sensor whose layout is {', '.join(layouts) or 'missing'}. "
                "Only one mosaic is read. For another sensor, give a table of its sensitivities."
            )
        bands = sorted(zones[0].iterfind("bands/band"), key=_place)
        mosaic = _mosaic(zones[0], _child(root, "sensor_info"))
        if [_place(band) for band in bands] != list(range(mosaic.channels)):
            raise ValueError(f"it has {len(bands)} bands for a pattern of {mosaic.channels}")
        curves = np.array([_numbers(band, "response", "response_composition") for band in bands])
        wavelengths = _wavelengths(_child(root, ".//calibration_info"), curves.shape[1])
        for optic in _optics(root, path):
            passed = _numbers(optic, "response", "filter_response")
            curves = curves * np.interp(wavelengths, _wavelengths(optic, len(passed)), passed)
    if unselected := [str(_place(band)) for band in bands if band.get("selected") == "false"]:
        caveat(
            f"{path.name} marks these bands as out of specification: {', '.join(unselected)}. "
            "They are used, with the sensitivities that were measured."
        )
    return MosaicCamera(wavelengths, curves, path.name, mosaic)


def _mosaic(zone: Element, sensor: Element) -> Mosaic:
    def whole(parent: Element, *tags: str) -> int:
        return int(_numbers(parent, *tags)[0])

    # A band's index counts along the pattern's rows, and its filter may cover several pixels.
    sides = [whole(zone, f"pattern_{side}") for side in ("height", "width")]
    filter_sides = [whole(zone, f"filter_{side}") for side in ("height", "width")]
    if max(*sides, *filter_sides) > WIDEST_PATTERN:
        raise ValueError(f"its pattern is more than {WIDEST_PATTERN} pixels wide")
    return Mosaic.of(
        np.kron(np.arange(np.prod(sides)).reshape(sides), np.ones(filter_sides)),
        [whole(zone, f"filter_area/{tag}") for tag in ("offset_x", "offset_y", "width", "height")],
        [whole(sensor, f"{side}_px", side) for side in ("width", "height")],
    )


def _optics(root: Element, path: Path) -> list[Element]:
    """Return the filters that are built in, and those that the maker's correction assumes."""
    optics = root.findall("system_info/optical_components/*") + root.findall(".//rejection_filter")
    choices = {
        tuple(optic.findtext("tag") for optic in matrix.iter("optical_component")): matrix
        for matrix in root.iter("correction_matrix")
    }
    if len(choices) == 1:
        optics += next(iter(choices.values())).iter("optical_component")
    if len(choices) > 1 or not optics:
        names = " or ".join(matrix.findtext("name", "?") for matrix in choices.values())
        caveat(
            f"{path.name} does not say which band-pass filter is on the camera"
            f"{f' ({names})' if len(choices) > 1 else ''}, so its sensitivities are without one. "
            "Give that filter as filter (--filter)."
        )
    return optics


def _place(band: Element) -> int:
    return int(band.get("index") or band.get("pattern_position_index", "-1"))


def _wavelengths(parent: Element, count: int) -> Floats:
    """Return the wavelengths that are listed, or else those from a stated start to a stated end."""
    if parent.find("sample_points_nm") is not None:
        return _numbers(parent, "sample_points_nm")
    prefixes = ("wavelength", "wavelength_range", "measurement_range")
    start, end = (
        _numbers(parent, *(f"{prefix}_{side}_nm" for prefix in prefixes))[0]
        for side in ("start", "end")
    )
    return np.linspace(start, end, count)


def _child(parent: Element, *tags: str) -> Element:
    for tag in tags:
        if (child := parent.find(tag)) is not None:
            return child
    raise ValueError(f"its {parent.tag} has no {tags[0].removeprefix('.//')}")


def _numbers(parent: Element, *tags: str) -> Floats:
    child = _child(parent, *tags)
    text = child.get("values") or "".join(child.itertext())
    return np.array(text.replace(",", " ").split(), float)


# Illuminants and filters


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
    from bandlift.formats._readings import DataFile
    from bandlift.formats._spectra import read_one

    table = read_one(DataFile(path), "a filter").table
    passed = table.complete_values(str(path))[0]
    if passed.max() <= 0:
        raise InputError(f"{path} is logarithmic. Save the filter's transmittance, 10 ** -OD.")
    return Illuminant(table.wavelengths, passed.clip(0), path.name)


def _read_illuminant(path: Path) -> Illuminant:
    from bandlift.formats._readings import DataFile
    from bandlift.formats._spectra import VISIBLE, as_one_set, read_one, within

    readings = read_one(DataFile(path, unit="radiance"), "an illuminant")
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
