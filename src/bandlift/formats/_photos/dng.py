"""DNG files, by the steps of Adobe's specification: counts, levels, opcodes and demosaicing.

LibRaw's own processing skips the opcodes, rescales floats, and has no JPEG XL.
"""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from bandlift._aliases import Array, Floats, Mask
from bandlift._caveats import caveat
from bandlift._limits import check_size
from bandlift.errors import InputError, require
from bandlift.formats._libraries import needs_codecs
from bandlift.formats._opening import decoding
from bandlift.formats._photos import photosites, raw, tiff
from bandlift.formats._photos.conventions import Request, levels
from bandlift.formats._photos.dng_tags import Tags, as_shot_white, colour_matrix
from bandlift.formats._photos.opcodes import apply_opcodes
from bandlift.formats._photos.photo import Photo
from bandlift.formats._photos.stored import full_camera_name, upright
from bandlift.formats._photos.strips import Decoding, strip_reader
from bandlift.sensors._noise import Noise

_LOSSLESS_JPEG = 7
_UNCOMPRESSED = 1
_TABLE_TOP = 65535
_TRANSPARENCY = 4


def open_raw(path: Path, request: Request) -> Photo:
    """Return a DNG as a photo that is 0 at its black level and 1 at its white level."""
    with decoding(path, "a DNG"), tifffile.TiffFile(path) as file:
        pages = tiff.all_pages(file)
        raws = [page for page in pages if page.photometric in tiff.RAW_KINDS]
        # An editor may add smaller previews and a larger, enhanced copy to the sensor's own data.
        page = tiff.largest([page for page in raws if not page.subfiletype] or raws)
        if page is None:
            raise InputError(f"{path} holds only a preview, and no raw data. Export it again.")
        tags = Tags(page, file.pages.first)
        if tags.number("CFALayout", 1) != 1 or np.ptp(tags.numbers("DefaultScale", 1)):
            if any(tags.bytes(f"OpcodeList{stage}") for stage in (1, 2, 3)):
                caveat(f"{path} has no square grid of pixels, so its corrections are not applied.")
            return raw.open_raw(path, request)
        pixels, clipped, noise = _developed(path, page, tags, request)
        orientation, channels = int(tags.number("Orientation", 1)), pixels.shape[2]
        masks = [p for p in pages if p.subfiletype == _TRANSPARENCY and p.shape == page.shape[:2]]
        if masks:  # as around a stitched panorama
            pixels[masks[0].asarray()[_active_area(tags, page)] == 0] = np.nan
        pixels, clipped = upright(pixels, orientation), upright(clipped, orientation)
        as_is = Decoding(black=np.zeros(channels), white=np.ones(channels), clipped_from=None)
        return Photo(
            name=str(path),
            shape=(pixels.shape[0], pixels.shape[1], channels),
            space="raw",
            read=strip_reader(pixels, as_is, clipped=clipped),
            noise=noise,
            camera_name=full_camera_name(tags.text("Make"), tags.text("Model"))
            or tags.text("UniqueCameraModel"),
            xyz_to_camera=colour_matrix(tags) if channels == 3 else None,
            as_shot_white=as_shot_white(tags, channels),
        )


def _developed(path: Path, page: Any, tags: Tags, request: Request) -> tuple[Floats, Mask, Noise]:
    """Return the linear channels of the active area, its clipped pixels, and their noise."""
    counts, is_linearised = _counts(path, page, tags)
    unused = apply_opcodes(counts, tags.bytes("OpcodeList1"), 1)
    if not is_linearised and len(table := tags.numbers("LinearizationTable")):
        for row in counts:
            row[:] = np.interp(row, np.arange(len(table)), table)
    image, pattern = counts[_active_area(tags, page)], _pattern(tags, page)
    clipped = _normalise(image, pattern, tags, page, request)
    unused += apply_opcodes(image, tags.bytes("OpcodeList2"), _TABLE_TOP)
    noise = photosites.estimate_noise(image[:: pattern.shape[0], :: pattern.shape[1], 0])
    if page.photometric == tiff.MOSAIC:
        image, clipped = photosites.demosaic(image[..., 0], clipped, pattern[..., 0])
    unused += apply_opcodes(image, tags.bytes("OpcodeList3"), _TABLE_TOP)
    if unused:
        caveat(
            f"{path} asks for {' and '.join(dict.fromkeys(unused))}, which bandlift does not "
            "apply. Pixels stay where the sensor saw them, so edges may show colour fringes."
        )
    return image, clipped, noise


def _counts(path: Path, page: Any, tags: Tags) -> tuple[Floats, bool]:
    """Return float32 (rows, columns, planes), and whether its linearisation table is applied."""
    shape = page.imagelength, page.imagewidth, page.samplesperpixel
    check_size(str(path), *shape)
    tiff.check_complete(path, page)
    row_fields, column_fields = (
        int(tags.number(name, 1)) for name in ("RowInterleaveFactor", "ColumnInterleaveFactor")
    )
    # LibRaw knows each camera's way with lossless JPEG and packed bits, but applies the table too.
    is_plain = row_fields == column_fields == 1 and page.dtype.kind == "u"
    table_can_lead = not (tags.bytes("OpcodeList1") and tags.bytes("LinearizationTable"))
    is_for_libraw = page.compression in (_LOSSLESS_JPEG, _UNCOMPRESSED) and needs_codecs(page)
    if is_for_libraw and is_plain and table_can_lead:
        with raw.unpacked(path) as libraw:
            counts = np.atleast_3d(libraw.raw_image)[..., : shape[2]]
            if counts.shape == shape:
                return counts.astype(np.float32), True
    if needs_codecs(page):
        require("imagecodecs", extra="raw", purpose=f"Reading the JPEG or JPEG XL data in {path}")
    counts = tiff.samples_of([page])
    for axis, fields in enumerate((row_fields, column_fields)):
        if fields > 1:
            stored_order = np.argsort(np.arange(shape[axis]) % fields, kind="stable")
            counts = counts.take(np.argsort(stored_order), axis)
    return counts.astype(np.float32), False


def _active_area(tags: Tags, page: Any) -> tuple[slice, slice]:
    whole = (0, 0, page.imagelength, page.imagewidth)
    top, left, bottom, right = tags.numbers("ActiveArea", whole).astype(int)
    return slice(top, bottom), slice(left, right)


def _pattern(tags: Tags, page: Any) -> Array:
    """Return the channel of each sample in the tile that repeats, (rows, columns, planes)."""
    if page.photometric != tiff.MOSAIC:
        return np.arange(page.samplesperpixel).reshape(1, 1, -1)
    colours = tags.numbers("CFAPlaneColor", (0, 1, 2)).tolist()
    channels = [colours.index(colour) for colour in tags.numbers("CFAPattern")]
    return np.reshape(channels, (*tags.numbers("CFARepeatPatternDim").astype(int), 1))


def _normalise(image: Floats, pattern: Array, tags: Tags, page: Any, request: Request) -> Mask:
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
    black, white = levels(request, pattern.max() + 1, stated_black, stated_white)

    clips_at = 1.0
    if request.white_level is None:  # floats merged from several exposures may pass their white
        low, high = black.max(), white.min()
        level = np.inf if is_float else photosites.clipping_level(image, low, high)
        clips_at = (level - low) / (high - low)
    if request.black_level is None:
        image -= by_row.astype(np.float32)[:, None, None]
        image -= by_column.astype(np.float32)[:, None]
    _tiled(np.subtract, image, black_tile if request.black_level is None else black[pattern])
    _tiled(np.divide, image, (white - black)[pattern])
    return np.asarray((image >= photosites.NEARLY_CLIPPED * clips_at).any(axis=2))


def _tiled(operation: np.ufunc, image: Floats, tile: Floats) -> None:
    """Combine an image in place with a tile, (rows, columns, planes), that repeats across it."""
    lines = tile[:, np.arange(image.shape[1]) % tile.shape[1]].astype(np.float32)
    for first, line in enumerate(lines):
        rows = image[first :: len(lines)]
        operation(rows, line, out=rows)
