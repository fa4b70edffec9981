"""Camera raw files, through LibRaw: demosaiced, but linear and in the camera's own channels."""

import io
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._limits import check_size
from bandlift.errors import InputError, require
from bandlift.formats._opening import decoding, first_bytes
from bandlift.formats._photos.conventions import Request, levels
from bandlift.formats._photos.photo import Photo
from bandlift.formats._photos.sensor_noise import estimate_noise
from bandlift.formats._photos.stored import full_camera_name
from bandlift.formats._photos.strips import Decoding, strip_reader
from bandlift.sensors._colorimetry import XYZ_TO_SRGB

_FULL_SCALE = 65535
_NEARLY = 0.99
"""A sensor's response bends just before it saturates, and its noise blurs the plateau."""
_TIFF_HEADER = re.compile(rb"II\*\x00|MM\x00\*")


def open_raw(path: Path, request: Request) -> Photo:
    """Return a raw file as a photo that is 0 at its black level and 1 at its white level."""
    rawpy = require("rawpy", extra="raw", purpose=f"Reading {path}")
    if request.encoding == "srgb":
        raise InputError(f"{path} is a raw file, which is always linear. Give no encoding.")
    with decoding(path, "a raw file that LibRaw knows"), rawpy.RawPy() as raw:
        with path.open("rb") as file:  # LibRaw's own opening fails on some non-ASCII names
            raw.open_buffer(file)
        check_size(str(path), raw.sizes.height, raw.sizes.width, raw.num_colors)
        raw.unpack()
        channels, stated_white = raw.num_colors, raw.white_level
        stated_black = raw.black_level_per_channel[:channels]
        black, white = levels(request, channels, stated_black, stated_white)
        saturation = white if request.white_level is not None else _saturation(raw, black.max())
        noise = estimate_noise((_one_colour(raw) - black.mean()) / (white - black).mean())
        matrix, as_shot = _colour_matrix(raw), _as_shot_white(raw)
        samples = _demosaiced(raw, rawpy, None if request.black_level is None else black)
    gain = _FULL_SCALE / max(stated_white - black.min(), 1)
    scale = Decoding(
        black=np.zeros(channels),
        white=gain * (white - black.min()),
        clipped_from=_NEARLY * np.minimum(gain * (saturation - black), _FULL_SCALE),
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


def _demosaiced(raw: Any, rawpy: Any, black: Floats | None) -> Array:
    options = {}
    if black is not None:
        offsets = (black - black.min()).round().astype(int).tolist()
        second_green = offsets[1 % len(offsets)]
        options = {
            "user_black": round(black.min()),
            "user_cblack": [*offsets, *[second_green] * 3][:4],
        }
    samples = raw.postprocess(
        # Sharper methods borrow detail across channels. Without white balance that adds green's
        # noise to a weak channel, and AHD, the default, reads it up to 5% low.
        demosaic_algorithm=rawpy.DemosaicAlgorithm.LINEAR,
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
    """Return counts at photosites of a single colour, at most about a million of them."""
    counts = raw.raw_image_visible
    plane = (
        counts[..., 0]
        if counts.ndim == 3
        else counts[:: len(raw.raw_pattern), :: len(raw.raw_pattern)]
    )
    blocks = np.arange(len(plane)) // 16
    return np.asarray(plane[blocks % (1 + plane.size // 10**6) == 0])


def _saturation(raw: Any, black: float) -> float:
    """Return the count at which the sensor clips, which is often below the stated white level."""
    white, counts = raw.white_level, raw.raw_image_visible
    plausible = black + 0.6 * (white - black)
    limits = [white, *(n for n in raw.camera_white_level_per_channel or () if n > plausible)]
    # Clipping piles counts up at one value, far more than at the values just below it.
    if (top := int(counts.max())) > plausible:
        near = counts[counts >= top - 0.05 * (top - black)]
        if np.count_nonzero(near >= top - 0.002 * (top - black)) > max(16, 0.5 * near.size):
            limits.append(top)
    return float(min(limits))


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
