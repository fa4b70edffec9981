"""BMP and Netpbm, which machine-vision cameras and dcraw write."""

import re
from pathlib import Path

import cv2
import numpy as np

from bandlift._aliases import Array
from bandlift.formats._opening import decoding, first_bytes
from bandlift.formats._photos.stored import Stored


def read(path: Path) -> Stored:
    """Return the samples, with the maximum that a Netpbm header states."""
    with decoding(path, "a BMP or Netpbm picture"):
        samples = decode(path)
        maximum = None
        start = first_bytes(path, 4096)
        # OpenCV itself scales only 8-bit values that are written as text.
        if start.startswith((b"P5", b"P6")) or samples.dtype == np.uint16:
            maximum = int(re.sub(rb"#.*", b"", start).split()[3])
    # A BMP's fourth byte is padding.
    return Stored(samples=samples[..., :3], alpha="none", maximum=maximum)


def decode(path: Path) -> Array:
    """Return any picture that OpenCV reads, as grey, RGB or RGBA."""
    decoded = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if decoded is None:
        raise ValueError("its pixels end early")
    if decoded.ndim == 2:
        return decoded[..., None]
    order = cv2.COLOR_BGR2RGB if decoded.shape[2] == 3 else cv2.COLOR_BGRA2RGBA
    return cv2.cvtColor(decoded, order, dst=decoded)
