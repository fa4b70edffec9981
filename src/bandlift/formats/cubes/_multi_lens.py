"""A drone camera's capture: one TIFF from each lens, with its band and calibration in the tags.

MicaSense, DJI and Parrot share the Pix4D ``Camera`` tags of XMP. The makers' own tags convert
counts to radiance, by the radiometric models that they publish.
"""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._limits import check_size
from bandlift.cube import Flag
from bandlift.errors import InputError, some_of
from bandlift.formats._opening import decoding
from bandlift.formats._xml import parse_xml
from bandlift.formats.containers.contents import deferred
from bandlift.formats.containers.tiff import open_tiff, tiffs_in
from bandlift.formats.cubes._references import corrected
from bandlift.formats.cubes._stored import Request, Stored, chosen_cube, sliced_layer

_OPTICAL = (250, 2500)  # nm. A thermal band lies beyond.
_UNUSED_TAGS = {
    "the sun sensor's reading": {"Irradiance", "IrradianceList"},
    "the lenses' distortion": {"PerspectiveDistortion", "FisheyePolynomial", "DewarpData"},
}
_REDEDGE_SLIP = (1 / 6329, 0.000274)  # the seconds that old firmware states, and the true ones
_CLIPPED_SHARE = 0.998  # Sensors of 10 or 12 bits are shifted to 16, and stop short of 65535.


@dataclass(frozen=True)
class _Band:
    """One lens's file, with its XMP properties and its EXIF tags by name."""

    path: Path
    shape: tuple[int, ...]
    tags: dict[str, Any]

    def numbers(self, *names: str) -> Floats:
        """Return the numbers of the first of these tags that is present, or none."""
        text = next((str(self.tags[name]) for name in names if name in self.tags), "")
        return np.array(re.findall(r"[+-]?\d+\.?\d*(?:[eE][+-]?\d+)?", text), float)

    def number(self, *names: str, default: float = 0.0) -> float:
        return float(next(iter(self.numbers(*names)), default))

    @property
    def wavelength(self) -> float:
        return self.number("CentralWavelength", "BandFreq")

    @property
    def seconds(self) -> float:
        """The exposure time, or 0 if the tags do not say."""
        if "SensorGain" in self.tags:  # DJI counts microseconds.
            return 1e-6 * self.number("ExposureTime")
        stated, (wrong, right) = self.number("seconds"), _REDEDGE_SLIP
        is_rededge = str(self.tags.get("Model")).startswith("RedEdge")
        return right if is_rededge and abs(stated - wrong) < 1e-6 else stated

    @property
    def gain(self) -> float:
        if "SensorGain" in self.tags:
            return self.number("SensorGain") / (self.number("SensorGainAdjustment") or 1)
        return self.number("ISOSpeed", "ISOSpeedRatings", default=100) / 100

    @property
    def is_micasense(self) -> bool:
        """Whether it has MicaSense's calibration. DJI repeats its gain under the same name."""
        return len(self.numbers("RadiometricCalibration")) == 3 and "SensorGain" not in self.tags


def recognises(folder: Path) -> bool:
    """Whether the first TIFF in a folder names its own band."""
    try:
        return any(_read_tags(tiff).wavelength for tiff in tiffs_in(folder)[:1])
    except (InputError, OSError):
        return False


def load(path: Path, request: Request) -> Stored:
    """Open one capture. Thermal and panchromatic bands, which differ in size, are left out."""
    name, files = _chosen([_read_tags(tiff) for tiff in tiffs_in(path)], request)
    shapes = [band.shape for band in files]
    shape = max(shapes, key=shapes.count)
    bands = [b for b in files if b.shape == shape and _OPTICAL[0] < b.wavelength < _OPTICAL[1]]
    if len(shape) != 2 or not bands:
        raise InputError(f"{name} in {path} has no grey bands of light. Choose another capture.")
    check_size(str(path), shape[0], shape[1], len(bands))
    has_exposure = all(band.seconds * band.gain > 0 for band in bands)

    @cache
    def read() -> tuple[Array, Array]:
        planes, clipped = zip(*(_developed(band, has_exposure) for band in bands), strict=True)
        return np.stack(planes, axis=-1), np.any(clipped, axis=0) * np.uint8(Flag.CLIPPED)

    is_absolute = has_exposure and all(band.is_micasense for band in bands)
    others = set(path.glob("[!.]*") if request.variable is None else (b.path for b in files))
    unused = sorted(other.name for other in others - {band.path for band in bands})
    camera = " ".join(str(bands[0].tags.get(key, "")) for key in ("Make", "Model")).strip()
    widths = np.array([band.number("WavelengthFWHM") for band in bands])
    layers = {
        "data": sliced_layer(deferred((*shape, len(bands)), "f4", lambda: read()[0])),
        "flags": sliced_layer(deferred(shape, "u1", lambda: read()[1])),
    }
    scale = {"unit": "W/(m² sr nm)"} if is_absolute else {"scale": "relative"}
    return Stored(
        layers,
        np.array([band.wavelength for band in bands]),
        "nm",
        {"quantity": "radiance"} | scale | ({"instrument": camera} if camera else {}),
        fwhm=widths if widths.all() else None,
        files=[band.path for band in bands],
        caveats=_caveats(name, bands, unused, has_exposure),
    )


def _read_tags(path: Path) -> _Band:
    with open_tiff(path) as tiff:
        page = tiff.pages.first
        tags = {name: page.tags.valueof(name) for name in ("Make", "Model") if name in page.tags}
        exif = page.tags.valueof("ExifTag", {})
        tags |= {name: exif[name] for name in ("ISOSpeed", "ISOSpeedRatings") if name in exif}
        ratios = {"seconds": exif.get("ExposureTime"), "aperture": exif.get("FNumber")}
        tags |= {name: ratio[0] / ratio[1] for name, ratio in ratios.items() if ratio and ratio[1]}
        if black := page.tags.get("BlackLevel"):
            levels = np.ravel(black.value).astype(float)
            is_rational = black.dtype.name == "RATIONAL"
            tags["BlackLevel"] = np.mean(levels[::2] / levels[1::2] if is_rational else levels)
        packet = page.tags.valueof("XMP", b"")
        packet = packet.encode() if isinstance(packet, str) else bytes(packet)
        if document := re.search(rb"(?s)<rdf:RDF.*</rdf:RDF>", packet):
            for description in parse_xml(document[0]).iter("Description"):
                tags |= description.attrib
                tags |= {item.tag: " ".join(item.itertext()).strip() for item in description}
        return _Band(path, page.shape, tags)


def _chosen(files: list[_Band], request: Request) -> tuple[str, list[_Band]]:
    """Return the name and the files of one capture. A flight leaves many in a folder."""
    groups = defaultdict(list)
    for band in files:
        shot = band.tags.get("CaptureId") or band.tags.get("CaptureUUID")
        groups[shot or band.path.stem.rpartition("_")[0]].append(band)
    if len({band.wavelength for band in files}) == len(files):
        groups = defaultdict(list, {"": files})
    captures = {}
    for group in groups.values():
        stem = os.path.commonprefix([band.path.stem for band in group]).rstrip("_- ")  # noqa: RUF071
        captures[stem if stem and stem not in captures else group[0].path.stem] = group
    shapes = {name: (*group[0].shape, len(group)) for name, group in captures.items()}
    name = chosen_cube(files[0].path.parent, "captures", shapes, request)
    return name, captures[name]


def _caveats(name: str, bands: list[_Band], unused: list[str], has_exposure: bool) -> list[str]:
    notes = [f"Each band of {name} has its own lens. `bandlift.align_bands` lines them up."]
    if not has_exposure:
        notes.append(f"{name} records no exposures, so its bands may be on different scales.")
    if tags := [words for words, names in _UNUSED_TAGS.items() if names & bands[0].tags.keys()]:
        notes.append(f"The tags of {name} that give {' and '.join(tags)} are not used.")
    if unused:
        notes.append(f"Passed over {len(unused):,} of the files: {some_of(unused, 20)}.")
    return notes


def _developed(band: _Band, has_exposure: bool) -> tuple[Array, Array]:
    """Return a band's light as float32, upright, and where it was clipped."""
    from bandlift.formats._photos import read_stored
    from bandlift.formats._photos.photo import upright

    # The calibration is of the sensor as it lies, which in a Sequoia is upside down.
    stored = read_stored(band.path)
    counts = stored.samples[..., 0]
    white = stored.maximum or (np.iinfo(counts.dtype).max if counts.dtype.kind in "iu" else 1)
    levels = band.numbers("BlackLevel", "BlackCurrent")
    black = float(levels.mean()) if levels.size else 0.0
    if not 0 <= black < white:
        raise InputError(f"{band.path} has a black level of {black:g}, past white. Copy it again.")
    # Each maker's model gives the counts above black for one unit of light.
    unit, exposure = white - black, band.seconds * band.gain if has_exposure else 1
    with decoding(band.path, "a calibrated image"), np.errstate(divide="raise", invalid="raise"):
        if has_exposure and (model := band.numbers("SensorModel")).size:  # Parrot's SEQ AN 01
            slope, black, offset = model
            unit, exposure = (slope * 100 * exposure + offset) / band.number("aperture") ** 2, 1
        elif has_exposure and band.is_micasense:
            scale, per_second, per_row = band.numbers("RadiometricCalibration")
            rows = np.arange(len(counts))[:, None]
            unit = (white + 1) / scale * (1 + (per_second / band.seconds - per_row) * rows)
        light = corrected(counts, black, unit / _vignetting_gain(band), exposure)
    clipped = counts >= _CLIPPED_SHARE * white
    return upright(light, stored.orientation), upright(clipped, stored.orientation)


def _vignetting_gain(band: _Band) -> Floats | float:
    """Return what evens out the lens's fall-off. DJI gives that gain, and others its inverse."""
    y, x = np.ogrid[: band.shape[0], : band.shape[1]]
    if (terms := band.numbers("VignettingPolynomial2D")).size:
        powers = band.numbers("VignettingPolynomial2DName").reshape(-1, 2)
        u, v = x / band.shape[1], y / band.shape[0]
        return 1 / ((terms * v ** powers[:, 1]) @ u ** powers[:, :1])
    centre = band.numbers("VignettingCenter")
    if not centre.size:
        centre = np.array([band.number(f"CalibratedOpticalCenter{axis}") for axis in "XY"])
    terms = band.numbers("VignettingData", "VignettingPolynomial")
    if not terms.size or band.number("VignettingFlag"):  # The flag says that it is already done.
        return 1.0
    radial: Floats = np.polyval([*terms[::-1], 1], np.hypot(x - centre[0], y - centre[1]))
    return radial if "VignettingData" in band.tags else 1 / radial
