"""The calibration file of an imec mosaic sensor, as XIMEA's and Photonfocus's cameras have it.

Versions 0 to 3 of ``sensor_calibration`` differ in the names of their tags, and in where they keep
the filters that stand in front of the sensor.
"""

from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from bandlift._aliases import Floats
from bandlift._caveats import caveat
from bandlift.errors import InputError
from bandlift.formats._opening import decoding, first_bytes, parse_xml
from bandlift.sensors._mosaic import WIDEST_PATTERN, Mosaic, MosaicCamera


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
