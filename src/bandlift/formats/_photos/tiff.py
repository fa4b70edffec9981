"""TIFF photos and stacks, with channels as samples, planes or pages."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from bandlift._aliases import Array
from bandlift._caveats import caveat
from bandlift._limits import check_size
from bandlift.errors import InputError
from bandlift.formats._libraries import needs_codecs, require_codecs
from bandlift.formats._opening import decoding
from bandlift.formats._photos import icc, spaces, vips
from bandlift.formats._photos.stored import Stored, full_camera_name, upright

_LINEAR_NOTE = "bandlift: linear values"
_GREY, _RGB, _PALETTE, _LAB = 1, 2, 3, 8
MOSAIC = 32803
RAW_KINDS = (MOSAIC, 34892)
"""The photometric interpretations of a sensor's data, before and after demosaicing."""
_UNCOMPRESSED, _JPEG = 1, (6, 7)
_IN_LIBVIPS = (5, 8, 32946, *_JPEG)  # LZW, Deflate and JPEG, which so need no extra
_PACKED = range(9, 16)
_ALPHAS: dict[tuple[int, ...], Any] = {(1,): "premultiplied", (2,): "straight"}


def tiff_format(path: Path) -> str:
    """Return ``"dng"``, ``"raw"`` or ``"tiff"`` for a file that starts as a TIFF."""
    with decoding(path, "a TIFF"), tifffile.TiffFile(path) as tiff:
        first = tiff.pages.first
        if "DNGVersion" in first.tags:
            return "dng"
        is_raw = any(page.aspage().photometric in RAW_KINDS for page in first.pages or ())
        return "raw" if is_raw else "tiff"


def all_pages(tiff: tifffile.TiffFile) -> list[Any]:
    """Return the file's pages, and then the images that hang below its first."""
    return [page.aspage() for page in (*tiff.pages, *(tiff.pages.first.pages or ()))]


def largest(pages: list[Any]) -> Any:
    """Return the first of the pages with the most pixels, or None if there are none."""
    return max(pages, key=lambda page: page.imagelength * page.imagewidth, default=None)


def check_complete(path: Path, *pages: Any) -> None:
    """Refuse a file that is too short for these pages, which are all of one kind."""
    for page in pages:
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        vips.check_claim(path, max(ends))
    if page.compression == _UNCOMPRESSED and page.photometric in (_GREY, _RGB, *RAW_KINDS):
        vips.check_claim(path, page.size * len(pages) * page.bitspersample // 8)


def _pictures(pages: list[Any]) -> list[Any]:
    """Return the pages that are not marked as thumbnails or masks, or else all."""
    return [page for page in pages if not (page.is_mask or page.is_reduced)] or pages


def _planes(tiff: tifffile.TiffFile, path: Path) -> list[Any]:
    """Return the pages that make up the picture, wherever its thumbnails stand."""
    pages = all_pages(tiff)
    pictures = _pictures(pages)
    shape = largest(pictures).shape
    planes = [page for page in pictures if page.shape == shape]
    if others := len(pictures) - len(planes) + any(page.is_mask for page in pages):
        caveat(
            f"{path} also holds {others} smaller picture(s) or a mask, and only the largest "
            "picture is read. Save any other that you mean as a file of its own."
        )
    return planes


def _place(page: Any) -> dict[str, int]:
    """Return the options by which libvips finds a page."""
    return dict(zip(("page", "subifd"), page.treeindex, strict=False))


def read(path: Path) -> Stored:
    """Return a TIFF's samples and what its tags say of them."""
    with decoding(path, "a TIFF"), tifffile.TiffFile(path) as tiff:
        planes = _planes(tiff, path)
        page, first = planes[0], tiff.pages.first  # the tags of both describe the picture
        shape = page.imagelength, page.imagewidth, len(planes) * page.samplesperpixel
        # tifffile saves (rows, columns, channels) with a page for each row.
        is_array = len(planes) > 1 and tiff.is_shaped and tiff.series[0].axes == "QYX"
        pages_are_rows = is_array and len(planes) > page.imagewidth
        check_size(str(path), *((shape[2], *shape[:2]) if pages_are_rows else shape))
        if len(planes) > 1 and page.samplesperpixel > 1:
            raise InputError(
                f"{path} holds {len(planes)} pictures of {page.samplesperpixel} channels each. "
                "Save the one you mean as a file of its own."
            )
        check_complete(path, *planes)
        if page.photometric == _LAB and page.bitspersample == 8:
            raise InputError(f"{path} is in 8-bit Lab, which is not read. Export it as RGB.")
        profile = page.iccprofile or first.iccprofile
        space = icc.read_profile(profile, str(path)) if profile else None
        if page.description == _LINEAR_NOTE:
            space = spaces.LINEAR
        camera = full_camera_name(first.tags.valueof("Make"), first.tags.valueof("Model"))
        orientation = page.tags.valueof("Orientation") or first.tags.valueof("Orientation", 1)
        packed = page.bitspersample in _PACKED
        plain = page.photometric in (_GREY, _RGB) and page.bitspersample >= 8
        # OpenCV does not say that a fourth sample is alpha.
        unstated = "unstated" if page.photometric == _RGB and shape[2] == 4 else "none"
        alpha = _ALPHAS.get(tuple(page.extrasamples), unstated)
        is_usual = page.compression in _IN_LIBVIPS and page.bitspersample <= 32 and shape[2] <= 4
        for_libvips = not plain or (profile and not space) or (needs_codecs(page) and is_usual)
        if for_libvips and len(planes) == 1 and not packed:
            stored = vips.read(path, **_place(page))
            if "Orientation" not in page.tags:
                stored = replace(stored, samples=upright(stored.samples, orientation))
            return replace(
                stored,
                alpha="none" if plain and alpha == "none" else stored.alpha,
                space=stored.space or space,
                camera_name=camera,
                loss=vips.TYPICAL_LOSS if page.compression in _JPEG else stored.loss,
            )
        require_codecs(page, path)
        samples = samples_of(planes)
        turned = np.moveaxis(samples, -1, 0) if is_array else None
        if turned is not None and pages_are_rows:
            samples, turned = turned, samples
        return Stored(
            samples=upright(samples, orientation),
            turned=turned,
            alpha=alpha,
            space=space,
            camera_name=camera,
            maximum=2**page.bitspersample - 1 if packed else None,
        )


def _starts_with_thumbnail(tiff: tifffile.TiffFile) -> bool:
    return tiff.pages.first.is_reduced and tiff.pages.is_multipage


def page_count(path: Path) -> int:
    """Return how many pages `read_page` offers."""
    with decoding(path, "a TIFF"), tifffile.TiffFile(path) as tiff:
        return vips.page_count(path) - _starts_with_thumbnail(tiff)


def read_page(path: Path, index: int) -> Array:
    """Return one page as stored, (rows, columns, channels). A palette gives its indices."""
    with decoding(path, "a TIFF"), tifffile.TiffFile(path) as tiff:
        index += _starts_with_thumbnail(tiff)
        page = tiff.pages[index].aspage()
        if page.photometric == _PALETTE or page.bitspersample in _PACKED:
            check_size(str(path), page.imagelength, page.imagewidth, page.samplesperpixel)
            require_codecs(page, path)
            return samples_of([page])
    return vips.read_page(path, index)


def samples_of(planes: list[Any]) -> Array:
    """Return one page, or several of one channel each, as (rows, columns, channels)."""
    first = planes[0]
    if len(planes) == 1:
        samples: Array = first.asarray()
        return (
            np.moveaxis(samples, first.axes.index("S"), -1)
            if "S" in first.axes
            else samples[..., None]
        )
    stack = np.empty((len(planes), *first.shape), first.dtype)
    for index, plane in enumerate(planes):
        stack[index] = plane.asarray()
    return np.moveaxis(stack, 0, -1)
