"""HEIC photos, through libheif."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from bandlift._limits import check_size
from bandlift.errors import InputError, require
from bandlift.formats._opening import decoding
from bandlift.formats._photos import heif, vips
from bandlift.formats._photos.stored import Stored, full_camera_name


def read(path: Path) -> Stored:
    """Return the main picture at its full depth. libheif turns it upright."""
    libheif = _binding(path)
    with decoding(path, "a HEIC photo"), path.open("rb") as file:
        description = heif.describe(path)
        vips.check_claim(path, description.size)  # libheif leaves missing tiles blank
        image = libheif.open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)
        check_size(str(path), image.size[1], image.size[0], 3)
        vips.mention_other_pictures(str(path), len(image))
        # A copy, because a view would not keep libheif's memory alive.
        samples = np.atleast_3d(np.array(image))
        exif = Image.Exif()
        exif.load(image.info.get("exif") or b"")
        stored = Stored(
            samples=samples,
            alpha="straight" if image.has_alpha else "none",
            maximum=2 ** image.info["bit_depth"] - 1 if samples.dtype != np.uint8 else None,
            camera_name=full_camera_name(
                exif.get(ExifTags.Base.Make), exif.get(ExifTags.Base.Model)
            ),
        )
        return vips.as_described(stored, description, str(path))


def _binding(path: Path) -> Any:
    """pi-heif gets no more releases. Its maintained twin is GPL, so is used only if installed."""
    if find_spec("pillow_heif"):
        return import_module("pillow_heif")
    try:
        return require("pi_heif", extra="heic", purpose=f"Reading {path}")
    except InputError as error:
        raise InputError(
            f"{error} Or install pillow-heif, or export the photo as a JPEG or a 16-bit TIFF."
        ) from error
