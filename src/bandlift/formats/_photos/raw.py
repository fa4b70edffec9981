"""Camera raw files: demosaiced, but linear and in their own channels.

Makers' own formats go through LibRaw. A DNG follows the steps of Adobe's specification here, since
LibRaw's processing skips its opcodes, rescales floats, and has no JPEG XL.
"""

import io
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits
from tifffile import COMPRESSION, FILETYPE, PHOTOMETRIC, TIFF

from bandlift._aliases import Array, Floats, Mask
from bandlift._caveats import caveat
from bandlift._compiled import in_parallel
from bandlift._limits import check_size
from bandlift._strips import row_spans
from bandlift._wavelengths import interpolation_matrix
from bandlift.errors import InputError, require
from bandlift.formats._opening import decoding, first_bytes
from bandlift.formats._photos.photo import Hints, Photo, Strips, full_camera_name, levels, upright
from bandlift.formats.containers.tiff import locate, needs_codecs, open_tiff, read_page
from bandlift.sensors._colorimetry import XYZ_TO_SRGB
from bandlift.sensors._sensor import Noise

_NEARLY_CLIPPED = 0.99
"""A sensor's response bends just before it saturates, and its noise blurs the plateau."""
_LOWEST_CLIPPING = 0.6
"""No sensor is believed to clip below this share of its stated range."""

_MOST_SITES = 10**6
_TILE = 16
_LEVELS = 12
_QUIET_SHARE = 0.25
_QUIET_VARIANCE = 0.875
"""That quantile of a variance from 64 samples of pure noise, over the true variance."""
_FULL_SCALE = 65535
_FIRST_PROCESS = os.getpid()
_TIFF_HEADER = re.compile(rb"II\*\x00|MM\x00\*")
_SENSOR_DATA = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_BLOCK_ROWS = 64
_DAYLIGHT = 6504.0
# In kelvin, under their numbers in EXIF's LightSource. Any other is taken for daylight.
_TEMPERATURES = {1: 5500, 2: 4150, 3: 2856, 4: 5500, 9: 5500, 11: 7500, 13: 5000, 14: 4150}
_TEMPERATURES |= {15: 3500, 16: 2925, 17: 2856, 18: 4874, 19: 6774, 20: 5503, 22: 7504}
_TEMPERATURES |= {23: 5003, 24: 3200}
_AREA = struct.Struct(">4i4I")
_GAIN_MAP = struct.Struct(">2I4dI")
_GEOMETRIC = {1: "WarpRectilinear", 2: "WarpFisheye", 6: "TrimBounds", 14: "WarpRectilinear2"}


def tiff_format(path: Path) -> str:
    """Return ``"dng"``, ``"raw"`` or ``"tiff"`` for a file that starts as a TIFF."""
    with open_tiff(path) as tiff:
        first = tiff.pages.first
        is_raw = any(page.aspage().photometric in _SENSOR_DATA for page in first.pages or ())
        return "dng" if "DNGVersion" in first.tags else "raw" if is_raw else "tiff"


@contextmanager
def _unpacked(path: Path) -> Iterator[Any]:
    """Yield a `rawpy.RawPy` that holds a file's counts."""
    rawpy = require("rawpy", extra="raw", purpose=f"Reading {path}")
    # OpenMP's threads do not survive a fork, and a child that reuses them hangs.
    one_thread = threadpool_limits(1 if os.getpid() != _FIRST_PROCESS else None, "openmp")
    with one_thread, decoding(path, "a raw file that LibRaw knows"), rawpy.RawPy() as raw:
        with path.open("rb") as file:  # LibRaw's own opening fails on some non-ASCII names
            raw.open_buffer(file)
        check_size(str(path), raw.sizes.height, raw.sizes.width, raw.num_colors)
        raw.unpack()
        yield raw


def open_raw(path: Path, hints: Hints) -> Photo:
    """Return a raw file as a photo that is 0 at its black level and 1 at its white level."""
    with _unpacked(path) as raw:
        channels, stated_white = raw.num_colors, raw.white_level
        stated_black = raw.black_level_per_channel[:channels]
        black, white = levels(hints, channels, stated_black, stated_white)
        saturation = white if hints.white_level is not None else _saturation(raw, black.max())
        noise = _estimate_noise(_one_colour(raw), black.mean(), white.mean())
        matrix, as_shot = _libraw_matrix(raw), _libraw_white(raw)
        # LibRaw clips noise at black, which lifts shadows, so black stays in as a pedestal. Only
        # Phase One's must go first, as it differs for each row and precedes a flat field.
        pedestal = 0 if path.suffix.lower() == ".iiq" else black.min()
        is_usual = pedestal == 0 and hints.black_level is None
        samples = _libraw_demosaiced(raw, None if is_usual else black - pedestal)
    gain = _FULL_SCALE / max(stated_white - black.min() + pedestal, 1)
    highest = np.minimum(saturation, stated_white) - black
    strips = Strips(
        samples=samples,
        black=np.full(channels, gain * pedestal),
        white=gain * (pedestal + white - black.min()),
        clipped_from=gain * (pedestal + _NEARLY_CLIPPED * highest),
    )
    return _photo(path, strips, noise, camera_name(path), matrix, as_shot)


def _photo(path: Path, strips: Strips, noise: Noise, camera: Any, matrix: Any, white: Any) -> Photo:
    return Photo(
        name=str(path),
        shape=cast(tuple[int, int, int], strips.samples.shape),
        space="raw",
        read=strips.read,
        noise=noise,
        camera_name=camera,
        xyz_to_camera=matrix,
        as_shot_white=white,
    )


def _libraw_demosaiced(raw: Any, black: Floats | None) -> Array:
    """Return 16-bit channels less `black`, or by default less the black that LibRaw finds."""
    import rawpy

    options: dict[str, Any] = {}
    if black is not None:
        offsets = (black - black.min()).round().astype(int).tolist()
        second_green = offsets[1 % len(offsets)]
        options["user_black"] = round(black.min())
        options["user_cblack"] = [*offsets, *[second_green] * 3][:4]
    samples = raw.postprocess(
        demosaic_algorithm=rawpy.DemosaicAlgorithm.LINEAR,  # `_demosaiced` says why
        gamma=(1, 1),
        no_auto_bright=True,
        output_bps=16,
        output_color=rawpy.ColorSpace.raw,
        user_wb=[1.0] * 4,
        adjust_maximum_thr=0,
        **options,
    )
    return np.atleast_3d(samples)


def _one_colour(raw: Any) -> Array:
    """Return the counts at photosites of a single colour."""
    counts: Array = raw.raw_image_visible
    if counts.ndim == 3:
        return counts[..., 0]
    return counts[:: len(raw.raw_pattern), :: len(raw.raw_pattern)]


def _saturation(raw: Any, black: float) -> float:
    """Return the count at which the sensor clips, by its counts or by its maker's note."""
    plausible = black + _LOWEST_CLIPPING * (raw.white_level - black)
    noted = [level for level in raw.camera_white_level_per_channel or () if level > plausible]
    return float(min([_clipping_level(raw.raw_image_visible, black, raw.white_level), *noted]))


def _libraw_matrix(raw: Any) -> Floats | None:
    if raw.num_colors != 3:
        return None
    if raw.rgb_xyz_matrix.any():
        return np.array(raw.rgb_xyz_matrix[:3], float)
    # Of a DNG's matrix, LibRaw keeps the part from balanced channels to sRGB, and the balance.
    to_srgb, gains = raw.color_matrix[:, :3], np.array(raw.daylight_whitebalance[:3])
    if abs(np.linalg.det(to_srgb)) < 1e-6 or not np.all(gains > 0):
        return None
    return np.asarray(np.linalg.inv(to_srgb) / gains[:, None] @ XYZ_TO_SRGB)


def _libraw_white(raw: Any) -> Floats | None:
    gains = np.array(raw.camera_whitebalance[: raw.num_colors], float)
    return gains.min() / gains if np.all(np.isfinite(gains) & (gains > 0)) else None


def camera_name(path: Path) -> str | None:
    """Return the make and model in a raw file's EXIF, if it has them."""
    exifread = require("exifread", extra="raw", purpose=f"Reading {path}")
    start = first_bytes(path, 2**18)
    # CR3, RAF and MRW wrap their EXIF in another container. ORF and RW2 alter its signature.
    blocks = [start[match.start() :] for match in _TIFF_HEADER.finditer(start, 1, 2**14)]
    blocks.insert(0, (b"II*\0" if start.startswith(b"II") else b"MM\0*") + start[4:])
    with path.open("rb") as file:
        whole = [file] if _TIFF_HEADER.match(start) else []
        for source in (*whole, *map(io.BytesIO, blocks[start[:2] not in (b"II", b"MM") :])):
            with suppress(Exception):  # a photo is of use without its camera's name
                tags = exifread.process_file(source, details=False, extract_thumbnail=False)
                return full_camera_name(tags["Image Make"], tags["Image Model"])
    return None


def _estimate_noise(plane: Array, black: float = 0, white: float = 1) -> Noise:
    """Return the noise in (rows, columns) sites of one colour, as a share of their range.

    The finest diagonal detail of a tile is noise plus texture, so at each level of brightness the
    quietest tiles show the noise alone. A line through their variances gives both terms.
    """
    is_sampled = np.arange(len(plane)) // _TILE % (1 + plane.size // _MOST_SITES) == 0
    plane = (plane[is_sampled].astype(float) - black) / (white - black)
    rows, columns = (size // _TILE for size in plane.shape)
    grid = plane[: rows * _TILE, : columns * _TILE].reshape(rows, _TILE, columns, _TILE)
    tiles = grid.swapaxes(1, 2).reshape(-1, _TILE, _TILE)
    steps = tiles[:, ::2] - tiles[:, 1::2]
    variances = np.mean((steps[..., ::2] - steps[..., 1::2]) ** 2, axis=(1, 2)) / 4
    means = tiles.mean(axis=(1, 2)).clip(0)
    usable = np.flatnonzero((variances > 0) & (tiles.max(axis=(1, 2)) < 0.9))
    if len(usable) < 4:
        return Noise()
    groups = np.array_split(usable[np.argsort(means[usable])], min(_LEVELS, len(usable) // 4))
    level = np.array([np.median(means[group]) for group in groups])
    variance = np.array([np.quantile(variances[group], _QUIET_SHARE) for group in groups])
    variance /= _QUIET_VARIANCE
    # Relative errors count alike. If a term comes out negative, photon noise or the floor is all.
    terms = np.column_stack([np.ones_like(level), level]) / variance[:, None]
    floor, shot = np.linalg.lstsq(terms, np.ones_like(level))[0]
    if shot <= 0 or floor <= 0:  # SciPy's nnls does this, but importing it would slow every run.
        only = terms[:, int(shot > 0)]
        fitted = float(only.sum() / (only @ only))
        floor, shot = (0, fitted) if shot > 0 else (fitted, 0)
    return Noise(float(np.sqrt(floor)), float(shot))


def _clipping_level(counts: Array, black: float, white: float) -> float:
    """Return the count at which a sensor clips, which is often below the stated white level."""
    top = float(np.nanmax(counts))
    if not black + _LOWEST_CLIPPING * (white - black) < top < white:
        return white
    # Clipping piles counts up at one value, far more than at the values just below it.
    near = counts[counts >= top - 0.05 * (top - black)]
    piles_up = np.count_nonzero(near >= top - 0.002 * (top - black)) > max(16, 0.5 * near.size)
    return top if piles_up else white


class _Tags:
    """The tags of the raw image, and behind them those of the file's first directory."""

    def __init__(self, *pages: Any) -> None:
        self._pages = pages

    def _find(self, name: str) -> Any:
        code = TIFF.TAGS[name]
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


def open_dng(path: Path, hints: Hints) -> Photo:
    """Return a DNG as a photo that is 0 at its black level and 1 at its white level."""
    with open_tiff(path) as file:
        pages = [page.aspage() for page in (*file.pages, *(file.pages.first.pages or ()))]
        raws = [page for page in pages if page.photometric in _SENSOR_DATA]
        # An editor may add smaller previews and a larger, enhanced copy to the sensor's own data.
        page = max(raws, key=lambda page: (not page.subfiletype, page.size), default=None)
        if page is None:
            raise InputError(f"{path} holds only a preview, and no raw data. Export it again.")
        tags = _Tags(page, file.pages.first)
        if tags.number("CFALayout", 1) != 1 or np.ptp(tags.numbers("DefaultScale", 1)):
            if any(tags.bytes(f"OpcodeList{stage}") for stage in (1, 2, 3)):
                caveat(f"{path} has no square grid of pixels, so its corrections are not applied.")
            return open_raw(path, hints)
        pixels, clipped, noise = _developed(path, page, tags, hints)
        orientation, channels = int(tags.number("Orientation", 1)), pixels.shape[2]
        masks = [p for p in pages if p.subfiletype == FILETYPE.MASK and p.shape == page.shape[:2]]
        if masks:  # as around a stitched panorama
            pixels[masks[0].asarray()[_active_area(tags, page)] == 0] = np.nan
        pixels, clipped = upright(pixels, orientation), upright(clipped, orientation)
        black = np.zeros(channels)
        make, model, name = map(pages[0].tags.valueof, ("Make", "Model", "UniqueCameraModel"))
        strips = Strips(samples=pixels, black=black, white=black + 1, clipped=clipped)
        colours = _colour_matrix(tags) if channels == 3 else None, _as_shot_white(tags, channels)
        return _photo(path, strips, noise, full_camera_name(make, model) or name, *colours)


def _developed(path: Path, page: Any, tags: _Tags, hints: Hints) -> tuple[Floats, Mask, Noise]:
    """Return the linear channels of the active area, its clipped pixels, and their noise."""
    counts, is_linearised = _counts(path, page, tags)
    unused = _apply_opcodes(counts, tags.bytes("OpcodeList1"), 1)
    if not is_linearised and len(table := tags.numbers("LinearizationTable")):
        for row in counts:
            row[:] = np.interp(row, np.arange(len(table)), table)
    image, pattern = counts[_active_area(tags, page)], _pattern(tags, page)
    clipped = _normalise(image, pattern, tags, page, hints)
    unused += _apply_opcodes(image, tags.bytes("OpcodeList2"), _FULL_SCALE)
    noise = _estimate_noise(image[:: pattern.shape[0], :: pattern.shape[1], 0])
    if page.photometric == PHOTOMETRIC.CFA:
        image, clipped = _demosaiced(image[..., 0], clipped, pattern[..., 0])
    unused += _apply_opcodes(image, tags.bytes("OpcodeList3"), _FULL_SCALE)
    if unused:
        caveat(
            f"{path} asks for {' and '.join(dict.fromkeys(unused))}, which bandlift does not "
            "apply. Pixels stay where the sensor saw them, so edges may show colour fringes."
        )
    return image, clipped, noise


def _counts(path: Path, page: Any, tags: _Tags) -> tuple[Floats, bool]:
    """Return float32 (rows, columns, planes), and whether its linearisation table is applied."""
    shape = page.imagelength, page.imagewidth, page.samplesperpixel
    place = locate(page, path)
    row_fields, column_fields = (
        int(tags.number(name, 1)) for name in ("RowInterleaveFactor", "ColumnInterleaveFactor")
    )
    # LibRaw knows each camera's way with lossless JPEG and packed bits, but applies the table too.
    is_plain = row_fields == column_fields == 1 and page.dtype.kind == "u"
    table_can_lead = not (tags.bytes("OpcodeList1") and tags.bytes("LinearizationTable"))
    is_for_libraw = page.compression in (COMPRESSION.JPEG, COMPRESSION.NONE) and needs_codecs(page)
    if is_for_libraw and is_plain and table_can_lead:
        with _unpacked(path) as libraw:
            counts = np.atleast_3d(libraw.raw_image)[..., : shape[2]]
            if counts.shape == shape:
                return counts.astype(np.float32), True
    counts = read_page(place)
    for axis, fields in enumerate((row_fields, column_fields)):
        if fields > 1:
            stored_order = np.argsort(np.arange(shape[axis]) % fields, kind="stable")
            counts = counts.take(np.argsort(stored_order), axis)
    return counts.astype(np.float32), False


def _active_area(tags: _Tags, page: Any) -> tuple[slice, slice]:
    whole = (0, 0, page.imagelength, page.imagewidth)
    top, left, bottom, right = tags.numbers("ActiveArea", whole).astype(int)
    return slice(top, bottom), slice(left, right)


def _pattern(tags: _Tags, page: Any) -> Array:
    """Return the channel of each sample in the tile that repeats, (rows, columns, planes)."""
    if page.photometric != PHOTOMETRIC.CFA:
        return np.arange(page.samplesperpixel).reshape(1, 1, -1)
    colours = tags.numbers("CFAPlaneColor", (0, 1, 2)).tolist()
    channels = [colours.index(colour) for colour in tags.numbers("CFAPattern")]
    return np.reshape(channels, (*tags.numbers("CFARepeatPatternDim").astype(int), 1))


def _normalise(image: Floats, pattern: Array, tags: _Tags, page: Any, hints: Hints) -> Mask:
    """Bring counts in place to 0 at black and 1 at white, and return the saturated sites.

    Noise below black stays negative, so that a shadow's mean is right.
    """
    is_float, planes = page.dtype.kind == "f", image.shape[2]
    repeat = tags.numbers("BlackLevelRepeatDim", (1, 1)).astype(int)
    black_tile = tags.numbers("BlackLevel", 0)
    if black_tile.size != repeat.prod() * planes:  # writers shorten a level that all sites share
        repeat, black_tile = np.ones(2, int), np.resize(black_tile, planes)
    black_tile = black_tile.reshape(*repeat, planes)
    by_row, by_column = (tags.numbers(f"BlackLevelDelta{way}", 0) for way in "VH")
    stated_black = black_tile.max(axis=(0, 1)) + by_row.max() + by_column.max()
    stated_white = tags.numbers("WhiteLevel", 1 if is_float else 2**page.bitspersample - 1)
    black, white = levels(hints, pattern.max() + 1, stated_black, stated_white)

    clips_at = 1.0
    if hints.white_level is None:  # floats merged from several exposures may pass their white
        low, high = black.max(), white.min()
        level = np.inf if is_float else _clipping_level(image, low, high)
        clips_at = (level - low) / (high - low)
    if hints.black_level is None:
        image -= by_row.astype(np.float32)[:, None, None]
        image -= by_column.astype(np.float32)[:, None]
    _tiled(np.subtract, image, black_tile if hints.black_level is None else black[pattern])
    _tiled(np.divide, image, (white - black)[pattern])
    return np.asarray((image >= _NEARLY_CLIPPED * clips_at).any(axis=2))


def _tiled(operation: np.ufunc, image: Floats, tile: Floats) -> None:
    """Combine an image in place with a tile, (rows, columns, planes), that repeats across it."""
    lines = tile[:, np.arange(image.shape[1]) % tile.shape[1]].astype(np.float32)
    for first, line in enumerate(lines):
        rows = image[first :: len(lines)]
        operation(rows, line, out=rows)


def _demosaiced(mosaic: Floats, is_clipped: Mask, pattern: Array) -> tuple[Floats, Mask]:
    """Interpolate a mosaic bilinearly.

    Sharper methods borrow detail across channels. Without white balance that adds green's noise to
    a weak channel, and AHD, the usual one, reads it up to 5% low.

    Args:
        mosaic: (rows, columns).
        is_clipped: Its sites that are saturated.
        pattern: The channel of each site in the tile that repeats from its top left corner.

    Returns:
        (rows, columns, channels), and the pixels that a saturated site has a share in.
    """
    import cv2

    (rows, columns), period, tent = mosaic.shape, len(pattern), np.array([1, 2, 1], np.float32)
    pixels = np.empty((rows, columns, pattern.max() + 1), np.float32)
    # A block has a row more at each end, and may start on any row of the pattern.
    colours = np.tile(pattern, (_BLOCK_ROWS // period + 4, columns // pattern.shape[1] + 1))

    def blurred(values: Floats) -> Array:
        return cv2.sepFilter2D(values, -1, tent, tent, borderType=cv2.BORDER_CONSTANT)

    @cache
    def layout(first: int, count: int) -> list[tuple[Array, Array]]:
        """Return each channel's sites in some rows, and elsewhere what makes their sum a mean."""
        sites = (colours[first : first + count, :columns] == n for n in range(pixels.shape[2]))
        return [(own.astype("f4"), ~own / blurred(own.astype("f4"))) for own in sites]

    def interpolate(start: int, stop: int) -> None:
        top = max(start - 1, 0)
        block, inner = mosaic[top : stop + 1], slice(start - top, stop - top)
        for channel, (sites, weights) in enumerate(layout(top % period, len(block))):
            own = block * sites
            pixels[start:stop, :, channel] = (own + blurred(own) * weights)[inner]

    in_parallel(interpolate, rows, _BLOCK_ROWS)
    return pixels, cv2.dilate(is_clipped.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)


def _colour_matrix(tags: _Tags, kelvin: float = _DAYLIGHT) -> Floats | None:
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
    weights = interpolation_matrix(np.array(mireds), np.array([1e6 / kelvin]))[0]
    blend = np.tensordot(weights, [by_mired[mired] for mired in mireds], 1)
    return np.asarray(tags.numbers("AnalogBalance", 1)[:, None] * blend)


def _as_shot_white(tags: _Tags, channels: int) -> Floats | None:
    """Return what the channels read for a neutral, which a file gives as such or as a CIE x, y."""
    white = tags.numbers("AsShotNeutral")
    if not len(white) and len(chromaticity := tags.numbers("AsShotWhiteXY")):
        x, y = chromaticity
        slope = (x - 0.3320) / (0.1858 - y)  # McCamy's (1992) correlated colour temperature
        matrix = _colour_matrix(tags, float(np.polyval([449, 3525, 6823.3, 5520.33], slope)))
        white = white if matrix is None else matrix @ (x, y, 1 - x - y)
    return white / white.max() if len(white) == channels and np.all(white > 0) else None


def _apply_opcodes(image: Floats, opcodes: bytes, table_scale: float) -> list[str]:
    """Apply a list of opcodes, and return the names of those that were left out.

    `table_scale` turns a value into an index of a `MapTable`: 1 for counts, 65535 for 0-1.
    Each opcode works in place on float32 (rows, columns, planes). The specification clips every
    result to 0-1. These do not, as that would bias shadows and lose corners that a gain brightens.
    """
    unused, start = [], 4
    for _ in range(int.from_bytes(opcodes[:4])):
        number, _version, _flags, size = struct.unpack_from(">4I", opcodes, start)
        parameters, start = opcodes[start + 16 : start + 16 + size], start + 16 + size
        if correct := {3: _vignette, 4: _bad_constant, 5: _bad_list, 9: _gain_map}.get(number):
            correct(image, parameters)
        elif number in (7, 8, *range(10, 14)):
            area, rest = _area(image, parameters)
            _change_values(image[area], number, rest, table_scale)
        else:
            unused.append(_GEOMETRIC.get(number, f"opcode {number}"))
    return unused


def _change_values(values: Floats, opcode: int, parameters: bytes, table_scale: float) -> None:
    """Apply a table (7), a polynomial (8), or an offset (10, 11) or gain for each row or column."""
    count, blocks = int.from_bytes(parameters[:4]), row_spans(len(values), 1, values=_BLOCK_ROWS)
    if opcode == 7:
        table = np.frombuffer(parameters, ">u2", count, 4) / table_scale
        for rows in blocks:
            values[rows] = np.interp(values[rows], np.arange(count) / table_scale, table)
    elif opcode == 8:
        terms = np.frombuffer(parameters, ">f8", count + 1, 4).astype(np.float32)
        for rows in blocks:
            values[rows] = polyval(np.ascontiguousarray(values[rows]), terms)
    else:
        lines = np.moveaxis(values, opcode % 2, -1)
        operation = np.add if opcode < 12 else np.multiply
        operation(lines, np.frombuffer(parameters, ">f4", lines.shape[-1], 4), out=lines)


def _area(image: Floats, parameters: bytes) -> tuple[tuple[slice, slice, slice], bytes]:
    """Return the rows, columns and planes that an opcode changes, and its other parameters."""
    top, left, bottom, right, plane, planes, row_step, column_step = _AREA.unpack_from(parameters)
    if bottom <= top or right <= left:  # an empty area stands for the whole image
        top, left, (bottom, right) = 0, 0, image.shape[:2]
    area = slice(top, bottom, row_step), slice(left, right, column_step)
    return (*area, slice(plane, plane + planes)), parameters[_AREA.size :]


def _gain_map(image: Floats, parameters: bytes) -> None:
    """Multiply by a coarse grid of gains, as phones correct the shading of each colour."""
    area, rest = _area(image, parameters)
    rows, columns, down, across, top, left, planes = _GAIN_MAP.unpack_from(rest)
    gains = np.frombuffer(rest, ">f4", rows * columns * planes, _GAIN_MAP.size)
    used_planes = np.arange(image.shape[2])[area[2]].clip(max=planes - 1)
    gains = gains.reshape(rows, columns, planes)[..., used_planes].astype(np.float32)
    y, x = (_centres(image.shape[axis])[area[axis]] for axis in (0, 1))
    gains = interpolation_matrix(left + across * np.arange(columns), x).astype("f4") @ gains
    by_row = interpolation_matrix(top + down * np.arange(rows), y).astype("f4")
    for row, weights in zip(image[area], by_row, strict=True):
        near = weights > 0
        row *= np.tensordot(weights[near], gains[near], 1)


def _centres(length: int) -> Floats:
    """Return the centre of each pixel along an axis, as a share of its length."""
    return (np.arange(length) + 0.5) / length


def _vignette(image: Floats, parameters: bytes) -> None:
    """Multiply by an even polynomial of the radius, which is 1 at the farthest corner."""
    *terms, centre_x, centre_y = struct.unpack(">7d", parameters)
    rows, columns, _ = image.shape
    reach = np.hypot(rows * max(centre_y, 1 - centre_y), columns * max(centre_x, 1 - centre_x))
    x = (_centres(columns) - centre_x) * columns / reach
    for row, y in zip(image, (_centres(rows) - centre_y) * rows / reach, strict=True):
        row *= polyval(x**2 + y**2, [1, *terms])[:, None]


def _bad_constant(image: Floats, parameters: bytes) -> None:
    _fill(image[..., 0], image[..., 0] == int.from_bytes(parameters[:4]))


def _bad_list(image: Floats, parameters: bytes) -> None:
    _phase, points, rectangles = struct.unpack_from(">3I", parameters)
    numbers = np.frombuffer(parameters, ">i4", 2 * points + 4 * rectangles, 12).clip(0)
    singles = [(y, x, y + 1, x + 1) for y, x in numbers[: 2 * points].reshape(-1, 2)]
    is_bad = np.zeros(image.shape[:2], bool)
    for top, left, bottom, right in (*singles, *numbers[2 * points :].reshape(-1, 4)):
        is_bad[top:bottom, left:right] = True
    _fill(image[..., 0], is_bad)


def _fill(mosaic: Floats, is_bad: Mask) -> None:
    """Give bad sites of a Bayer mosaic the mean of their good neighbours of that colour, or NaN."""
    y, x = np.nonzero(is_bad)
    total, count = np.zeros((2, len(y)))
    is_good = np.pad(~is_bad, 2)
    for down, across in ((-2, 0), (2, 0), (0, -2), (0, 2)):
        usable = is_good[y + 2 + down, x + 2 + across]
        total[usable] += mosaic[y[usable] + down, x[usable] + across]
        count += usable
    mosaic[y, x] = total / np.where(count > 0, count, np.nan)
