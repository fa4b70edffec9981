"""Saving a simulated photo so that `open_photo` reads back its linear values."""

import io
from pathlib import Path

import numpy as np

from bandlift._aliases import Floats, PathLike
from bandlift.formats._output import atomic_output
from bandlift.formats._pictures import write_picture
from bandlift.sensors._colorimetry import encode_srgb

_USUAL_BITS = {".png": 16, ".tif": 32, ".tiff": 32}


def write_simulated(
    photo: Floats,
    path: PathLike,
    *,
    is_srgb: bool,
    bits: int | None = None,
    overwrite: bool = False,
) -> float:
    """Write linear values, gamma-encoded if they are sRGB in an integer format.

    Returns:
        The share of pixels that the format clipped to 0-1.
    """
    suffix = Path(path).suffix.lower()
    if suffix == ".npy":
        encoded = io.BytesIO()  # NumPy's own writing to a file can miss a full disk
        np.save(encoded, photo)
        with atomic_output(path, overwrite=overwrite) as scratch:
            scratch.write_bytes(encoded.getbuffer())
        return 0.0
    bits = bits or _USUAL_BITS.get(suffix, 8)
    is_encoded = is_srgb and bits < 32
    values = encode_srgb(photo) if is_encoded else photo
    write_picture(values, path, overwrite=overwrite, bits=bits, linear=not is_encoded)
    return 0.0 if bits == 32 else float(np.any((photo < 0) | (photo > 1), axis=2).mean())
