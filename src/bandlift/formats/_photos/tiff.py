"""TIFF photos and stacks, with channels as samples, planes or pages."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from bandlift._aliases import Array
from bandlift._limits import check_size
from bandlift.errors import InputError
from bandlift.formats._libraries import needs_codecs, require_codecs
from bandlift.formats._opening import decoding
from bandlift.formats._photos import icc, spaces, vips
from bandlift.formats._photos.stored import Stored, full_camera_name, upright

_LINEAR_NOTE = "bandlift: linear values"
_GREY, _RGB, _PALETTE, _LAB = 1, 2, 3, 8
_UNCOMPRESSED, _JPEG = 1, (6, 7)
_IN_LIBVIPS = (5, 8, 32946, *_JPEG)  # LZW, Deflate and JPEG, which so need no extra
_PACKED = range(9, 16)
_ALPHAS: dict[tuple[int, ...], Any] = {(1,): "premultiplied", (2,): "straight"}


def is_raw(path: Path) -> bool:
    """Whether a file that starts as a TIFF is a DNG, whose first page is only a preview."""
    with decoding(path, "a TIFF"), tifffile.TiffFile(path) as tiff:
        return "DNGVersion" in tiff.pages.first.tags


def read(path: Path) -> Stored:
    """Return a TIFF's samples and what its tags say of them."""
    with decoding(path, "a TIFF"), tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        planes = [p.aspage() for p in tiff.pages if p.shape == page.shape]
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
        for plane in planes:
            vips.check_claim(
                path, max(map(sum, zip(plane.dataoffsets, plane.databytecounts, strict=True)))
            )
        if page.compression == _UNCOMPRESSED and page.photometric in (_GREY, _RGB):
            vips.check_claim(path, page.size * len(planes) * page.bitspersample // 8)
        if page.photometric == _LAB and page.bitspersample == 8:
            raise InputError(f"{path} is in 8-bit Lab, which is not read. Export it as RGB.")
        profile = page.iccprofile
        space = icc.read_profile(profile, str(path)) if profile else None
        if page.description == _LINEAR_NOTE:
            space = spaces.LINEAR
        camera = full_camera_name(page.tags.valueof("Make"), page.tags.valueof("Model"))
        packed = page.bitspersample in _PACKED
        plain = page.photometric in (_GREY, _RGB) and page.bitspersample >= 8
        # OpenCV does not say that a fourth sample is alpha.
        unstated = "unstated" if page.photometric == _RGB and shape[2] == 4 else "none"
        alpha = _ALPHAS.get(tuple(page.extrasamples), unstated)
        is_usual = page.compression in _IN_LIBVIPS and page.bitspersample <= 32 and shape[2] <= 4
        for_libvips = not plain or (profile and not space) or (needs_codecs(page) and is_usual)
        if for_libvips and len(planes) == 1 and not packed:
            stored = vips.read(path)
            return replace(
                stored,
                alpha="none" if plain and alpha == "none" else stored.alpha,
                space=stored.space or space,
                camera_name=camera,
                loss=vips.TYPICAL_LOSS if page.compression in _JPEG else stored.loss,
            )
        require_codecs(page, path)
        samples = _samples(planes)
        turned = np.moveaxis(samples, -1, 0) if is_array else None
        if turned is not None and pages_are_rows:
            samples, turned = turned, samples
        return Stored(
            samples=upright(samples, page.tags.valueof("Orientation", 1)),
            turned=turned,
            alpha=alpha,
            space=space,
            camera_name=camera,
            maximum=2**page.bitspersample - 1 if packed else None,
        )


def read_page(path: Path, index: int) -> Array:
    """Return one page as stored, (rows, columns, channels). A palette gives its indices."""
    with decoding(path, "a TIFF"), tifffile.TiffFile(path) as tiff:
        page = tiff.pages[index].aspage()
        if page.photometric == _PALETTE or page.bitspersample in _PACKED:
            check_size(str(path), page.imagelength, page.imagewidth, page.samplesperpixel)
            require_codecs(page, path)
            return _samples([page])
    return vips.read_page(path, index)


def _samples(planes: list[Any]) -> Array:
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


def write_tiff(samples: Array, path: Path, *, linear: bool) -> None:
    """Write (rows, columns, channels) as one page, in which no channel is taken for alpha."""
    channels = samples.shape[2]
    encoded = io.BytesIO()  # NumPy's own writing to a file can miss a full disk
    tifffile.imwrite(
        encoded,
        samples[..., 0] if channels == 1 else samples,
        photometric="rgb" if channels == 3 else "minisblack",
        planarconfig="contig" if channels > 1 else None,
        extrasamples=None if channels in (1, 3) else [0] * (channels - 1),
        description=_LINEAR_NOTE if linear else None,
        metadata=None,
    )
    path.write_bytes(encoded.getbuffer())
