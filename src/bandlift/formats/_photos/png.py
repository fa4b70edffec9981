"""The chunks in which a PNG states its colour space."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bandlift.formats._photos import spaces
from bandlift.formats._photos.spaces import ColourSpace
from bandlift.formats._photos.stored import Stored

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_UNIT = 100_000


def colour_chunks(path: Path) -> dict[bytes, bytes]:
    """Return the small chunks about colour that come before the pixels."""
    chunks = {}
    with path.open("rb") as file:
        file.seek(len(SIGNATURE))
        while len(head := file.read(8)) == 8 and head[4:] != b"IDAT":
            size = int.from_bytes(head[:4])
            if head[4:] in (b"cICP", b"sRGB", b"gAMA", b"cHRM", b"sBIT") and size <= 32:
                chunks[head[4:]], size = file.read(size), 0
            file.seek(size + 4, 1)
    return chunks


def is_interlaced(start: bytes) -> bool:
    """Whether a file's first bytes show an interlaced PNG."""
    return start.startswith(SIGNATURE) and start[28:29] == b"\x01"


def with_chunks(stored: Stored, chunks: dict[bytes, bytes], name: str) -> Stored:
    """Return samples with what the chunks state, in the specification's order of precedence."""
    depth = 8 * stored.samples.itemsize
    if depth == 16 and 8 <= (bits := min(chunks.get(b"sBIT") or [16])) < 16:
        stored = replace(stored, saturation=(2**bits - 1) << (16 - bits))
    if b"cICP" in chunks:
        primaries, transfer, _, is_full_range = chunks[b"cICP"]
        if not is_full_range:
            stored = replace(stored, minimum=16 << (depth - 8), maximum=235 << (depth - 8))
        return replace(stored, space=spaces.from_code_points(primaries, transfer, name))
    if b"sRGB" in chunks:
        return replace(stored, space=stored.space or spaces.SRGB)
    points = struct.unpack(">8I", chunks.get(b"cHRM", bytes(32)))
    gamma = int.from_bytes(chunks.get(b"gAMA", b"")) / _UNIT
    return replace(stored, space=stored.space or gamma_space(gamma, [p / _UNIT for p in points]))


def gamma_space(gamma: float, points: Sequence[float]) -> ColourSpace | None:
    """Return the space of a gamma and the x, y of white, red, green and blue. 0 is unstated."""
    matrix = spaces.matrix_from_chromaticities([*points[2:], *points[:2]]) if any(points) else None
    # Writers mark plain sRGB with a gamma of 1/2.2, as the specification tells them to.
    like_srgb = matrix is None or (matrix == spaces.SRGB.to_srgb).all()
    if not gamma or (abs(gamma - 1 / 2.2) < 1e-3 and like_srgb):
        return ColourSpace(spaces.SRGB.curves, matrix) if gamma or matrix is not None else None
    return ColourSpace((spaces.power_curve(1 / gamma),), matrix)


def has_packed_samples(start: bytes) -> bool:
    """Whether a file's first bytes show a PNG with a palette or of one bit."""
    return start.startswith(SIGNATURE) and (start[25:26] == b"\x03" or start[24:25] == b"\x01")
