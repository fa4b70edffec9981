"""Pillow images, whose arrays alone would lose their palette, profile and rotation."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from bandlift._caveats import caveat
from bandlift._limits import check_size
from bandlift.formats._opening import decoding
from bandlift.formats._photos import png, spaces, vips
from bandlift.formats._photos.spaces import ColourSpace
from bandlift.formats._photos.stored import Stored, full_camera_name, upright

_READABLE = ("AVIF", "BMP", "GIF", "HEIF", "JPEG", "MPO", "PNG", "PPM", "TIFF", "WEBP")
_CONVERSIONS = {"1": "L", "P": "RGB", "PA": "RGBA", "RGBX": "RGB", "HSV": "RGB", "YCbCr": "RGB"}


def unchanged_file(image: Image.Image, name: str) -> Path | None:
    """Return the file that an image still equals, for the bits and tags that Pillow drops."""
    with decoding(name, "a picture"):
        image.load()
    path = Path(getattr(image, "filename", ""))
    if image.format not in _READABLE or not path.is_file():
        return None
    try:
        with Image.open(path) as fresh:
            fresh.load()
            is_page = fresh.format == "TIFF" and getattr(fresh, "n_frames", 1) > 1
            return None if is_page or _contents(fresh) != _contents(image) else path
    except OSError:  # another file has taken its place
        return None


def _contents(image: Image.Image) -> tuple[object, ...]:
    tags = image.info.get("icc_profile"), image.getexif().get(ExifTags.Base.Orientation)
    return image.mode, image.size, image.getpalette(), tags, image.tobytes()


def read(image: Image.Image, name: str) -> Stored:
    """Return the samples of an image in any mode, and what its `info` says of them."""
    check_size(name, image.height, image.width, len(image.getbands()))
    with decoding(name, "a picture"):
        exif, profile = image.getexif(), image.info.get("icc_profile")
        if image.format == "AVIF" and not profile:
            caveat(f"Pillow drops an AVIF's colour tag, so {name} is taken as sRGB. Give its path.")
        mode = _CONVERSIONS.get(image.mode, image.mode)
        if mode in ("L", "RGB") and image.has_transparency_data:
            mode += "A"
        samples = np.atleast_3d(np.asarray(image if mode == image.mode else image.convert(mode)))
        samples = samples.astype(samples.dtype.newbyteorder("="), copy=False)
        if mode == "LAB":  # lightness in 0-255, and two signed bytes
            samples = np.dstack([samples[..., 0] / 2.55, samples[..., 1:].view(np.int8)])
        stored = Stored(
            samples=upright(samples, exif.get(ExifTags.Base.Orientation, 1)),
            alpha="premultiplied" if mode[-1] == "a" else "straight" if mode[-1] == "A" else "none",
            space=_stated_space(image, name),
            camera_name=full_camera_name(
                exif.get(ExifTags.Base.Make), exif.get(ExifTags.Base.Model)
            ),
        )
        stored = vips.with_profile(stored, profile, name, mode.lower())
    return replace(stored, loss=vips.TYPICAL_LOSS) if "jfif" in image.info else stored


def _stated_space(image: Image.Image, name: str) -> ColourSpace | None:
    """Return the space that EXIF, a HEIF plug-in or a PNG's chunks state."""
    exif, info = image.getexif(), image.info
    if ExifTags.IFD.Interop in exif.get_ifd(ExifTags.IFD.Exif):
        index = exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex)
        if index == spaces.ADOBE_RGB_IN_EXIF:
            return spaces.ADOBE_RGB
    if codes := info.get("nclx_profile"):
        primaries, transfer = codes["color_primaries"], codes["transfer_characteristics"]
        return spaces.from_code_points(primaries, transfer, name)
    if "srgb" in info:
        return spaces.SRGB
    return png.gamma_space(info.get("gamma", 0), info.get("chromaticity", ()))
