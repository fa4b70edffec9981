"""How much a JPEG's compression has changed its pixels."""

from math import hypot
from pathlib import Path

import numpy as np

from bandlift._aliases import Array

_PROBES, _SHADOW = 200, 38
SIGNATURE = b"\xff\xd8\xff"
_QUANTISATION, _START_OF_SCAN, _FRAMES = 0xDB, 0xDA, (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)


def compression_loss(path: Path, samples: Array) -> float:
    """Return the RMS error of each channel, as a share of the encoded range.

    Coarse quantisation costs more the more fine detail a picture has, and subsampled chroma costs
    in step with its fine colour detail. The constants were fitted to 160 encodes of CAVE's scenes.
    """
    step, subsampled = read_header(path)
    detail, colour_detail = _detail(samples)
    rounding, quantisation = 0.54, 0.167 * step**0.47 * detail**0.64
    return hypot(rounding, quantisation, 0.93 * colour_detail * subsampled) / 255


def _detail(samples: Array) -> tuple[float, float]:
    """Return the mean change over two pixels, and its part in colour, outside the deep shadows."""
    rows, columns = (1 + size // _PROBES for size in samples.shape[:2])
    probe = samples[::rows, :, :3]
    before, after = (part[:, ::columns].astype(float) for part in (probe[:, :-2], probe[:, 2:]))
    changes = (after - before)[(after + before).mean(axis=2) > 2 * _SHADOW]
    if not changes.size:
        return 1, 0
    in_colour = changes - changes.mean(axis=1, keepdims=True)
    return float(np.abs(changes).mean()), float(np.abs(in_colour).mean())


def read_header(path: Path) -> tuple[float, bool]:
    """Return the geometric mean of the quantisation steps, and whether chroma is subsampled."""
    tables, components = {}, b""
    with path.open("rb") as file:
        file.seek(2)
        while len(head := file.read(4)) == 4 and head[1] != _START_OF_SCAN:
            if head[0] != 0xFF or head[1] in (0, 0xFF):  # padding between segments
                file.seek(-3, 1)
                continue
            body = file.read(max(int.from_bytes(head[2:]) - 2, 0))
            if head[1] in _FRAMES:
                components = body[6:]
            while head[1] == _QUANTISATION and body:
                width = 1 + (body[0] >> 4)
                tables[body[0] & 15] = np.frombuffer(body, f">u{width}", 64, 1)
                body = body[1 + 64 * width :]
    used = [tables[table] for table in components[2::3] if table in tables]
    steps = np.array(used or 1, float)
    return float(np.exp(np.log(steps.clip(1)).mean())), len(set(components[1::3])) > 1
