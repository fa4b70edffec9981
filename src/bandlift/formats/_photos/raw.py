"""Camera makers' raw files, through LibRaw: demosaiced, but linear and in their own channels."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bandlift._aliases import Array, Floats
from bandlift._limits import check_size
from bandlift.errors import require
from bandlift.formats._opening import decoding, first_bytes
from bandlift.formats._photos import photosites
from bandlift.formats._photos.conventions import Request, levels
from bandlift.formats._photos.photo import Photo
from bandlift.formats._photos.stored import full_camera_name
from bandlift.formats._photos.strips import Decoding, strip_reader
from bandlift.sensors._colorimetry import XYZ_TO_SRGB

_FULL_SCALE = 65535
_FIRST_PROCESS = os.getpid()
_TIFF_HEADER = re.compile(rb"II\*\x00|MM\x00\*")


@contextmanager
def unpacked(path: Path) -> Iterator[Any]:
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


def open_raw(path: Path, request: Request) -> Photo:
    """Return a raw file as a photo that is 0 at its black level and 1 at its white level."""
    with unpacked(path) as raw:
        channels, stated_white = raw.num_colors, raw.white_level
        stated_black = raw.black_level_per_channel[:channels]
        black, white = levels(request, channels, stated_black, stated_white)
        saturation = white if request.white_level is not None else _saturation(raw, black.max())
        noise = photosites.estimate_noise(_one_colour(raw), black.mean(), white.mean())
        matrix, as_shot = _colour_matrix(raw), _as_shot_white(raw)
        # LibRaw clips noise at black, which lifts shadows, so black stays in as a pedestal. Only
        # Phase One's must go first, as it differs for each row and precedes a flat field.
        pedestal = 0 if path.suffix.lower() == ".iiq" else black.min()
        is_usual = pedestal == 0 and request.black_level is None
        samples = _demosaiced(raw, None if is_usual else black - pedestal)
    gain = _FULL_SCALE / max(stated_white - black.min() + pedestal, 1)
    highest = np.minimum(saturation, stated_white) - black
    scale = Decoding(
        black=np.full(channels, gain * pedestal),
        white=gain * (pedestal + white - black.min()),
        clipped_from=gain * (pedestal + photosites.NEARLY_CLIPPED * highest),
    )
    return Photo(
        name=str(path),
        shape=(samples.shape[0], samples.shape[1], channels),
        space="raw",
        read=strip_reader(samples, scale),
        noise=noise,
        camera_name=camera_name(path),
        xyz_to_camera=matrix,
        as_shot_white=as_shot,
    )


def _demosaiced(raw: Any, black: Floats | None) -> Array:
    """Return 16-bit channels less `black`, or by default less the black that LibRaw finds."""
    import rawpy

    options = {}
    if black is not None:
        offsets = (black - black.min()).round().astype(int).tolist()
        second_green = offsets[1 % len(offsets)]
        options = {
            "user_black": round(black.min()),
            "user_cblack": [*offsets, *[second_green] * 3][:4],
        }
    samples = raw.postprocess(
        demosaic_algorithm=rawpy.DemosaicAlgorithm.LINEAR,  # `photosites.demosaic` says why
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
    plausible = black + photosites.LOWEST_CLIPPING * (raw.white_level - black)
    noted = [level for level in raw.camera_white_level_per_channel or () if level > plausible]
    return float(
        min([photosites.clipping_level(raw.raw_image_visible, black, raw.white_level), *noted])
    )


def _colour_matrix(raw: Any) -> Floats | None:
    if raw.num_colors != 3:
        return None
    if raw.rgb_xyz_matrix.any():
        return np.array(raw.rgb_xyz_matrix[:3], float)
    # Of a DNG's matrix, LibRaw keeps the part from balanced channels to sRGB, and the balance.
    to_srgb, gains = raw.color_matrix[:, :3], np.array(raw.daylight_whitebalance[:3])
    if abs(np.linalg.det(to_srgb)) < 1e-6 or not np.all(gains > 0):
        return None
    return np.asarray(np.linalg.inv(to_srgb) / gains[:, None] @ XYZ_TO_SRGB)


def _as_shot_white(raw: Any) -> Floats | None:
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
