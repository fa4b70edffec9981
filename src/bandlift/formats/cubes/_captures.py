"""From a camera's counts to physical values: dark and white references, and folders of captures.

A scanner's folder brings its own references. Specim names them DARKREF_NAME, WHITEREF_NAME and
WHITEDARKREF_NAME, in a subfolder called capture, and Headwall darkReference and whiteReference.

A drone's has one TIFF from each lens, with its band and calibration in the tags. MicaSense, DJI and
Parrot share the Pix4D ``Camera`` tags of XMP. The makers' own tags convert counts to radiance, by
the radiometric models that they publish.
"""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array, Floats, Rectangle
from bandlift._caveats import caveat
from bandlift._strips import row_spans
from bandlift._wavelengths import describe_grid, same_grid
from bandlift.cube import Flag
from bandlift.errors import InputError, some_of
from bandlift.formats._names import tiffs_in
from bandlift.formats._opening import decoding, parse_xml, refusing
from bandlift.formats.containers import Format
from bandlift.formats.containers.contents import EVERYTHING, deferred
from bandlift.formats.cubes import _envi
from bandlift.formats.cubes._stored import (
    Area,
    Layer,
    NoWavelengths,
    Request,
    Stored,
    resolve_bands,
)

_DARKEST_WHITE = 1e-3  # of the band's mean white: below this a pixel is dead
_MOST_SATURATED = 0.01
_EXPOSURES = ("tint", "integration_time", "exposure_time", "exposure")
_REFERENCE = re.compile(r"(white.?dark|dark|white).?ref(?:erence)?(?:[_ .-](.*))?", re.IGNORECASE)
_NOT_A_SCAN = re.compile(r"reflectance_.*|.*\.(std|flags)|\..*", re.IGNORECASE)
_OPTICAL = (250, 2500)  # nm. A thermal band lies beyond.
_UNUSED_TAGS = {
    "the sun sensor's reading": {"Irradiance", "IrradianceList"},
    "the lenses' distortion": {"PerspectiveDistortion", "FisheyePolynomial", "DewarpData"},
}
_REDEDGE_SLIP = (1 / 6329, 0.000274)  # the seconds that old firmware states, and the true ones
_CLIPPED_SHARE = 0.998  # Sensors of 10 or 12 bits are shifted to 16, and stop short of 65535.


def corrected(
    counts: Array, dark: Any = 0, white: Any = 1, exposure: Any = 1, reflectance: float = 1
) -> Floats:
    """Return counts as reflectance, or with no white as counts on one scale. Arrays broadcast.

    Args:
        counts: A scan or an image. Without `dark`, its error is scaled alike.
        dark: What the camera reads in the dark, at the exposure of the counts.
        white: What it reads of a white target, above the dark level.
        exposure: That of the counts, over that of the white.
        reflectance: The target's.
    """
    values: Floats = np.subtract(counts, dark, dtype=np.result_type(counts, np.float32))
    values /= np.asarray(white * (exposure / reflectance), values.dtype)
    return values


def without_dead_pixels(white: Floats, sample: Floats, source: Path) -> Floats:
    """Return a white with NaN where it is too dark to divide by, judged by a sample of its rows."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a band of NaN
        typical = np.nanmean(sample, axis=(0, 1))
    if np.count_nonzero(typical > 0) < len(typical) / 2:
        raise InputError(
            f"The white reference in {source} is no brighter than the dark one. "
            "Check that the two are not swapped."
        )
    return np.where(white > _DARKEST_WHITE * np.abs(typical), white, np.nan)


def white_target(white: Any, reflectance: float) -> Path | Rectangle | None:
    """Return the file or the rectangle that a user gave as the white, having checked both."""
    if not 0 < reflectance <= 1.5:
        raise InputError(f"white_reflectance is a fraction, such as 0.91, not {reflectance:g}.")
    if white is None or isinstance(white, str | os.PathLike):
        return None if white is None else Path(white).absolute()
    with refusing("white is a file, or four numbers: x, y, width and height."):
        x, y, width, height = map(int, white)
    return x, y, width, height


def panel_area(panel: Rectangle, shape: Sequence[int], name: object) -> tuple[slice, slice]:
    """Return the rows and columns of a white panel, or refuse one that is out of view."""
    (x, y, width, height), (rows, columns) = panel, shape[:2]
    if not (0 <= x < x + width <= columns and 0 <= y < y + height <= rows):
        raise InputError(
            f"The white panel {x},{y},{width},{height} is not inside {name}, which is {columns} x "
            f"{rows} pixels. Give X,Y,WIDTH,HEIGHT from its top left corner."
        )
    return slice(y, y + height), slice(x, x + width)


def calibrated(
    scan: Stored, references: Mapping[str, Stored], panel: Rectangle | None, reflectance: float
) -> Stored:
    """Return a scan with its dark level removed, and divided by its white.

    Args:
        scan: The counts.
        references: Any of ``dark``, ``white``, and ``white_dark`` for a white with its own dark.
        panel: Where a white panel lies in the scan, if that is the white reference.
        reflectance: That of the white reference.
    """
    counts, source = scan.data.physical(), references.get("white", scan)
    levels = {role: _levels(scan, reference) for role, reference in references.items()}
    dark: Any = levels.get("dark", lambda *at: 0)
    record: dict[str, Any] = {role: reference.path.name for role, reference in references.items()}
    metadata = scan.metadata | {"references": record}
    level, exposure = np.ones((1, 1, 1), np.float32), _exposure_ratio(scan, source)
    if area := panel and panel_area(panel, counts.shape, scan.path):
        record["white"] = list(panel or ())
        lit = counts.derived(lambda *at: corrected(counts.read(*at), dark(*at)))
        level = _mean(lit, *area, axis=(0, 1))

    def white(*at: slice) -> Floats:
        own = levels.get("white")
        return corrected(own(*at), levels.get("white_dark", dark)(*at)) if own else level

    if "white" in record:
        metadata.pop("scale", None)
        metadata["quantity"] = "reflectance"
        record |= {} if reflectance == 1 else {"white_reflectance": reflectance}
        if _is_saturated(source.data, area):
            caveat(
                f"The white reference in {source.path.name} is saturated in places, so reflectance "
                "is too high in those bands. Record it again with a shorter exposure."
            )
    else:
        caveat(f"{scan.path.name} has no white reference, so it is counts less the dark.")
    if "dark" not in references and scan.data.dtype.kind != "f":
        caveat(f"{scan.path.name} has no dark reference, so dark values may be too high.")
    middle = white(slice(counts.shape[0] // 2, counts.shape[0] // 2 + 1), EVERYTHING)
    without_dead_pixels(middle, middle, source.path)  # Swapped references are refused at once.

    def scaled(values: Array, at: Area, is_std: bool) -> Floats:
        unit = without_dead_pixels(white(*at), middle, source.path)
        return corrected(values, 0 if is_std else dark(*at), unit, exposure, reflectance)

    files = [file for used in (scan, *references.values()) for file in used.files]
    return scan.converted(scaled, metadata=metadata, files=files)


def _levels(scan: Stored, reference: Stored) -> Callable[..., Any]:
    """Return the reader of a reference's values for an area of the scan.

    A reference of the scan's size serves pixel by pixel, and any other by its mean row.
    """
    layer, (rows, columns, count) = reference.data.physical(), scan.data.shape
    if layer.shape[1] not in (1, columns) or layer.shape[2] != count:
        raise InputError(
            f"{reference.path} is {layer.shape[1]} pixels wide and has {layer.shape[2]} bands, but "
            f"{scan.path.name} is {columns} and has {count}. Record both with the same settings."
        )
    bands = _band_order(scan, reference)
    if layer.shape[:2] == (rows, columns):
        return lambda *area: layer.read(*area)[..., bands].astype(np.float32)
    row = _mean(layer, slice(0, layer.shape[0]), EVERYTHING)[..., bands]
    return lambda _, columns: row if row.shape[1] == 1 else row[:, columns]


def _band_order(scan: Stored, reference: Stored) -> Array:
    """Return the reference's band for each of the scan's, as their files may differ in order."""
    order = np.arange(scan.data.shape[2])
    with suppress(NoWavelengths):
        own, theirs = resolve_bands(scan, None), resolve_bands(reference, None)
        if not same_grid(own.wavelengths.round(1), theirs.wavelengths.round(1)):
            raise InputError(
                f"The wavelengths of {reference.path}, {describe_grid(theirs.wavelengths)}, are "
                f"not those of {scan.path.name}. Record both with the same camera and settings."
            )
        order[own.order] = theirs.order
    return order


def _mean(layer: Layer, rows: slice, columns: slice, axis: Any = 0) -> Floats:
    """Return the mean of an area over its rows, or over both its axes, leaving out NaN."""
    total = count = np.zeros(1)
    for span in row_spans(range(rows.start, rows.stop), 1, values=layer.strip_rows):
        strip = layer.read(span, columns)
        total = total + np.nansum(strip, axis=axis, keepdims=True, dtype=np.float64)
        count = count + np.sum(~np.isnan(strip), axis=axis, keepdims=True)
    return np.asarray(total / np.where(count, count, np.nan), np.float32)


def _exposure_ratio(scan: Stored, white: Stored) -> Floats:
    """Return the scan's exposure over the white's, for all bands or for each, if both state it."""

    def ratio(key: str) -> float | None:
        with suppress(KeyError, TypeError, ValueError, ZeroDivisionError):
            value = float(scan.metadata[key]) / float(white.metadata[key])
            return value if 0 < value < np.inf else None
        return None

    first, second = ratio("tint1"), ratio("tint2")  # Specim's FENIX has two detectors.
    if not (first and second) or first == second:
        return np.array([next(filter(None, [first, *map(ratio, _EXPOSURES)]), 1.0)])
    spans = [re.findall(r"\d+", str(scan.metadata.get(f"vimg{n}"))) for n in (1, 2)]
    lengths = [int(span[1]) - int(span[0]) + 1 if len(span) == 2 else 0 for span in spans]
    if sum(lengths) != scan.data.shape[2]:
        raise InputError(
            f"{scan.path} and its white differ in the exposures of two detectors, and its vimg1 "
            "and vimg2 do not say which bands each has. Correct them in its header."
        )
    return np.repeat([first, second], lengths)


def _is_saturated(layer: Layer, area: tuple[slice, slice] | None) -> bool:
    """Whether many counts sit at the top of some bit depth, as they do only when clipped."""
    if layer.dtype.kind == "f":
        return False
    counts = layer.read(*area or (layer.spans()[0], EVERYTHING))
    top = int(counts.max())
    is_full_scale = top >= 255 and (top + 1).bit_count() == 1
    return is_full_scale and bool(np.mean(counts == top) > _MOST_SATURATED)


def capture_format(folder: Path) -> Format | None:
    """Return what a folder holds: a scan with a reference, or TIFFs that name their own bands."""
    if all(_contents(folder)):
        return Format("capture folder", (), "", "captures", writes=False)
    with suppress(InputError, OSError):
        if any(_read_tags(tiff).wavelength for tiff in tiffs_in(folder)[:1]):
            return Format("multi-lens capture", (), "", "captures", writes=False)
    return None


def load(path: Path, request: Request) -> Stored:
    """Open a drone's capture, or a scan with the names of the references that calibrate it."""
    scans, references = _contents(path)
    if not (scans and references):
        return _load_lenses(path, request)
    named = scans.keys() & {owner for _, owner in references.values()}
    if (name := request.variable or "") not in scans:
        shapes = {name: _envi.read_header(scans[name]).shape for name in sorted(named or scans)}
        name = request.chosen(path, "scans", shapes)
    chosen = {}
    for role in sorted({role for role, _ in references.values()}):
        owners = {file: owner for file, (kind, owner) in references.items() if kind == role}
        found = [file for file in owners if owners[file] == name] or list(owners)
        if len(found) > 1 and role not in request.references:
            raise InputError(
                f"{path} has several references that could be {name}'s: "
                f"{', '.join(file.name for file in found)}. Move away all but one."
            )
        chosen[role] = found[0]
    return replace(_envi.load(scans[name], request), references=chosen)


def _contents(folder: Path) -> tuple[dict[str, Path], dict[Path, tuple[str, str]]]:
    """Return the scans' headers by name, and for each reference its role and its scan's name."""
    scans, references = {}, {}
    with suppress(OSError):
        folder = folder / "capture" if (folder / "capture").is_dir() else folder
        for header in sorted(folder.glob("*.[hH][dD][rR]")):
            if match := _REFERENCE.fullmatch(header.stem):
                role = "_".join(re.findall("white|dark", match[1].lower()))
                references[header] = role, match[2] or ""
            elif not _NOT_A_SCAN.fullmatch(header.stem):
                scans[header.stem] = header
    return scans, references


@dataclass(frozen=True)
class _Lens:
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


def _load_lenses(path: Path, request: Request) -> Stored:
    """Open one capture. Thermal and panchromatic bands, which differ in size, are left out."""
    name, files = _chosen_capture([_read_tags(tiff) for tiff in tiffs_in(path)], request)
    shapes = [band.shape for band in files]
    shape = max(shapes, key=shapes.count)
    bands = [b for b in files if b.shape == shape and _OPTICAL[0] < b.wavelength < _OPTICAL[1]]
    if len(shape) != 2 or not bands:
        raise InputError(f"{name} in {path} has no grey bands of light. Choose another capture.")
    has_exposure = all(band.seconds * band.gain > 0 for band in bands)

    @cache
    def read() -> tuple[Array, Array]:
        planes, clipped = zip(*(_developed(band, has_exposure) for band in bands), strict=True)
        return np.stack(planes, axis=-1), np.any(clipped, axis=0) * np.uint8(Flag.CLIPPED)

    is_absolute = has_exposure and all(band.is_micasense for band in bands)
    others = set(path.glob("[!.]*") if request.variable is None else (b.path for b in files))
    caveat(f"Each band of {name} has its own lens. `bandlift.align_bands` lines them up.")
    if not has_exposure:
        caveat(f"{name} records no exposures, so its bands may be on different scales.")
    if tags := [words for words, names in _UNUSED_TAGS.items() if names & bands[0].tags.keys()]:
        caveat(f"The tags of {name} that give {' and '.join(tags)} are not used.")
    if unused := sorted(other.name for other in others - {band.path for band in bands}):
        caveat(f"Passed over {len(unused):,} of the files: {some_of(unused, 20)}.")
    camera = " ".join(str(bands[0].tags.get(key, "")) for key in ("Make", "Model")).strip()
    widths = np.array([band.number("WavelengthFWHM") for band in bands])
    layers = {
        "data": Layer.of(deferred((*shape, len(bands)), "f4", lambda: read()[0])),
        "flags": Layer.of(deferred(shape, "u1", lambda: read()[1])),
    }
    scale = {"unit": "W/(m² sr nm)"} if is_absolute else {"scale": "relative"}
    return Stored(
        layers,
        np.array([band.wavelength for band in bands]),
        "nm",
        {"quantity": "radiance"} | scale | ({"instrument": camera} if camera else {}),
        fwhm=widths if widths.all() else None,
        files=[band.path for band in bands],
    )


def _read_tags(path: Path) -> _Lens:
    from bandlift.formats.containers.tiff import open_tiff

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
        return _Lens(path, page.shape, tags)


def _chosen_capture(files: list[_Lens], request: Request) -> tuple[str, list[_Lens]]:
    """Return the name and the files of one capture. A flight leaves many in a folder."""
    groups, is_one = defaultdict(list), len({band.wavelength for band in files}) == len(files)
    for band in files:
        shot = band.tags.get("CaptureId") or band.tags.get("CaptureUUID")
        groups[is_one or shot or band.path.stem.rpartition("_")[0]].append(band)
    captures = {}
    for group in groups.values():
        stem = os.path.commonprefix([band.path.stem for band in group]).rstrip("_- ")  # noqa: RUF071
        captures[stem if stem and stem not in captures else group[0].path.stem] = group
    shapes = {name: (*group[0].shape, len(group)) for name, group in captures.items()}
    name = request.chosen(files[0].path.parent, "captures", shapes)
    return name, captures[name]


def _developed(band: _Lens, has_exposure: bool) -> tuple[Array, Array]:
    """Return a band's light as float32, upright, and where it was clipped."""
    from bandlift.formats._photos import read_stored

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
    return stored.upright(light), stored.upright(counts >= _CLIPPED_SHARE * white)


def _vignetting_gain(band: _Lens) -> Floats | float:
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
