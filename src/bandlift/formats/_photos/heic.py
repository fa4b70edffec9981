"""HEIC photos, through libheif."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image

from bandlift._limits import check_size
from bandlift.errors import InputError, require
from bandlift.formats._opening import decoding
from bandlift.formats._photos import icc, spaces, vips
from bandlift.formats._photos.stored import Stored, full_camera_name


def read(path: Path) -> Stored:
    """Return the primary image at its full depth. libheif turns it upright."""
    try:
        pi_heif = require("pi_heif", extra="heic", purpose=f"Reading {path}")
    except InputError as error:
        raise InputError(f"{error} Or export the photo as a JPEG or a 16-bit TIFF.") from error
    with decoding(path, "a HEIC photo"), path.open("rb") as file:
        vips.check_claim(path, _claimed_size(file))  # libheif leaves missing tiles blank
        file.seek(0)
        image = pi_heif.open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)
        check_size(str(path), image.size[1], image.size[0], 3)
        # A copy, because a view would not keep libheif's memory alive.
        samples, info = np.atleast_3d(np.array(image)), image.info
        exif = Image.Exif()
        exif.load(info.get("exif") or b"")
    space = spaces.SRGB
    if profile := info.get("icc_profile"):
        if (described := icc.read_profile(profile, str(path))) is None:
            raise InputError(
                f"{path} has an ICC profile of look-up tables, which is not read in a HEIC file. "
                "Export the photo as a JPEG or a 16-bit TIFF."
            )
        space = described
    elif codes := info.get("nclx_profile"):
        primaries, transfer = codes["color_primaries"], codes["transfer_characteristics"]
        space = spaces.from_code_points(primaries, transfer, str(path))
    return Stored(
        samples=samples,
        alpha="premultiplied"
        if image.premultiplied_alpha
        else "straight"
        if image.has_alpha
        else "none",
        space=space,
        maximum=2 ** info["bit_depth"] - 1 if samples.dtype != np.uint8 else None,
        camera_name=full_camera_name(exif.get(ExifTags.Base.Make), exif.get(ExifTags.Base.Model)),
        loss=vips.TYPICAL_LOSS,
    )


def _claimed_size(file: BinaryIO) -> int:
    """Return where the box of pixel data ends, by the sizes that the file's boxes state."""
    end = 0
    while len(head := file.read(16)) == 16:
        size = int.from_bytes(head[:4])
        size = int.from_bytes(head[8:]) if size == 1 else size
        end += size
        if head[4:8] == b"mdat" or size < 8:
            break
        file.seek(end)
    return end
