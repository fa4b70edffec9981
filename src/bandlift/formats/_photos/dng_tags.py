"""A DNG's tags as numbers, and the colour matrix and white balance that follow from them."""

from typing import Any

import numpy as np
import tifffile
from numpy.typing import ArrayLike

from bandlift._aliases import Floats

_DAYLIGHT = 6504.0
# In kelvin, under their numbers in EXIF's LightSource. Any other is taken for daylight.
_TEMPERATURES = {1: 5500, 2: 4150, 3: 2856, 4: 5500, 9: 5500, 11: 7500, 13: 5000, 14: 4150}
_TEMPERATURES |= {15: 3500, 16: 2925, 17: 2856, 18: 4874, 19: 6774, 20: 5503, 22: 7504}
_TEMPERATURES |= {23: 5003, 24: 3200}


class Tags:
    """The tags of the raw image, and behind them those of the file's first directory."""

    def __init__(self, *pages: Any) -> None:
        self._pages = pages

    def _find(self, name: str) -> Any:
        code = tifffile.TIFF.TAGS[name]
        return next((page.tags[code] for page in self._pages if code in page.tags), None)

    def bytes(self, name: str) -> bytes:
        """Return a tag as it is stored, or nothing if it is absent."""
        if (tag := self._find(name)) is None:
            return b""
        tag.parent.filehandle.seek(tag.valueoffset)
        return bytes(tag.parent.filehandle.read(tag.valuebytecount))

    def numbers(self, name: str, default: ArrayLike = ()) -> Floats:
        """Return a tag's numbers, with each rational divided out."""
        if (tag := self._find(name)) is None:
            return np.array(default, float, ndmin=1)
        parts, kind = tag.dataformat
        values = np.frombuffer(self.bytes(name), tag.parent.byteorder + kind).astype(float)
        return values if parts == "1" else values[::2] / np.where(values[1::2], values[1::2], 1)

    def number(self, name: str, default: float) -> float:
        """Return a tag's first number."""
        return float(self.numbers(name, default)[0])

    def text(self, name: str) -> str | None:
        """Return a tag's text."""
        tag = self._find(name)
        return None if tag is None else str(tag.value)


def colour_matrix(tags: Tags, kelvin: float = _DAYLIGHT) -> Floats | None:
    """Return the matrix from CIE XYZ to the channels, (channels, 3), under some illuminant.

    A file has one for each of up to three illuminants, to be interpolated in inverse temperature.
    """
    by_mired = {}
    for number in (3, 2, 1):
        matrix = tags.numbers(f"ColorMatrix{number}").reshape(-1, 3)
        if matrix.any():
            identity = np.eye(len(matrix))
            unit = tags.numbers(f"CameraCalibration{number}", identity).reshape(identity.shape)
            light = int(tags.number(f"CalibrationIlluminant{number}", 0))
            by_mired[1e6 / _TEMPERATURES.get(light, _DAYLIGHT)] = unit @ matrix
    if not by_mired:
        return None
    mireds = sorted(by_mired)
    weights = [np.interp(1e6 / kelvin, mireds, one_hot) for one_hot in np.eye(len(mireds))]
    blend = np.tensordot(weights, [by_mired[mired] for mired in mireds], 1)
    return np.asarray(tags.numbers("AnalogBalance", 1)[:, None] * blend)


def as_shot_white(tags: Tags, channels: int) -> Floats | None:
    """Return what the channels read for a neutral, which a file gives as such or as a CIE x, y."""
    white = tags.numbers("AsShotNeutral")
    if not len(white) and len(chromaticity := tags.numbers("AsShotWhiteXY")):
        x, y = chromaticity
        slope = (x - 0.3320) / (0.1858 - y)  # McCamy's (1992) correlated colour temperature
        matrix = colour_matrix(tags, float(np.polyval([449, 3525, 6823.3, 5520.33], slope)))
        white = white if matrix is None else matrix @ (x, y, 1 - x - y)
    return white / white.max() if len(white) == channels and np.all(white > 0) else None
