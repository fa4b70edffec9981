"""The chunks in which a PNG states its colour space."""

import struct
import zlib
from pathlib import Path

from bandlift.formats._photos import spaces
from bandlift.formats._photos.spaces import ColourSpace

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER_END = 33
_UNIT = 100_000


def colour_chunks(path: Path) -> dict[bytes, bytes]:
    """Return the small chunks about colour that come before the pixels."""
    chunks = {}
    with path.open("rb") as file:
        file.seek(len(SIGNATURE))
        while len(head := file.read(8)) == 8 and head[4:] != b"IDAT":
            size = int.from_bytes(head[:4])
            if head[4:] in (b"cICP", b"sRGB", b"gAMA", b"cHRM") and size <= 32:
                chunks[head[4:]], size = file.read(size), 0
            file.seek(size + 4, 1)
    return chunks


def stated_space(chunks: dict[bytes, bytes], name: str) -> ColourSpace | None:
    """Return the space that the chunks state, in the specification's order of precedence."""
    if b"cICP" in chunks:
        primaries, transfer, _, full_range = chunks[b"cICP"]
        space = spaces.from_code_points(primaries, transfer, name)
        if full_range:
            return space
        return ColourSpace((lambda x: space.curves[0]((255 * x - 16) / 219),), space.to_srgb)
    if b"sRGB" in chunks:
        return spaces.SRGB
    matrix = None
    if any(chunks.get(b"cHRM", b"")):
        points = [point / _UNIT for point in struct.unpack(">8I", chunks[b"cHRM"])]
        matrix = spaces.matrix_from_chromaticities(points[2:] + points[:2])
    gamma = int.from_bytes(chunks.get(b"gAMA", b"")) / _UNIT
    # Writers mark plain sRGB with a gamma of 1/2.2, as the specification tells them to.
    like_srgb = matrix is None or (matrix == spaces.SRGB.to_srgb).all()
    if not gamma or (abs(gamma - 1 / 2.2) < 1e-3 and like_srgb):
        return ColourSpace(spaces.SRGB.curves, matrix) if gamma or matrix is not None else None
    return ColourSpace((spaces.power_curve(1 / gamma),), matrix)


def tagged_linear(encoded: bytes) -> bytes:
    """Return a PNG with a gamma of 1 stated after its header."""
    body = b"gAMA" + _UNIT.to_bytes(4)
    chunk = (4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)
    return encoded[:_HEADER_END] + chunk + encoded[_HEADER_END:]


def has_packed_samples(start: bytes) -> bool:
    """Whether a file's first bytes show a PNG with a palette or of one bit."""
    return start.startswith(SIGNATURE) and (start[25:26] == b"\x03" or start[24:25] == b"\x01")
