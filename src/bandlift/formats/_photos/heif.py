"""What the boxes of an AVIF or HEIC file say of its main picture (ISO/IEC 23008-12).

libvips, Pillow, OpenCV and imagecodecs all decode AVIF without telling its colour space. Only
optional libraries do: pi-heif from its boxes, and PyAV from its bitstream.
"""

import io
import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from bandlift._caveats import caveat
from bandlift.formats._photos import colour
from bandlift.formats._photos.photo import TYPICAL_LOSS, Stored
from bandlift.formats.containers.contents import check_length

_SEQUENCE_HEADER = 1
_ROOM_FOR_HEADER = 256
_MONOCHROME = 0x10
_NCLX = struct.Struct(">3HB")
_UNSTATED = _NCLX.pack(*[colour.UNSPECIFIED] * 3, 0x80)


class _Bits:
    """Reads big-endian fields of any width."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def take(self, width: int) -> int:
        start, self._at = self._at, self._at + width
        if self._at > 8 * len(self._data):
            raise ValueError("a header ends early")
        covering = int.from_bytes(self._data[start // 8 : -(-self._at // 8)])
        return covering >> (-self._at % 8) & ((1 << width) - 1)


def with_boxes(stored: Stored, bits: int, path: Path) -> Stored:
    """Return the main picture with its own tags, and not a thumbnail's, alpha's or gain map's."""
    with path.open("rb") as file:
        meta = {}
        for kind, length in _walk(file):
            if kind == b"meta":
                meta = dict(_boxes(file.read(length)[4:]))
            elif kind == b"mdat":
                check_length(path, file.tell() + length)  # libheif leaves missing tiles blank
        main = int.from_bytes(meta.get(b"pitm", b"")[4:])
        links = _links(meta.get(b"iref", b""), main)
        # A grid may leave it to its tiles to state the colour.
        items = [main, *links.get(b"dimg", [])[:1]]
        properties = [box for item in items for box in _properties(meta.get(b"iprp", b""), item)]
        colours = {body[:4]: body[4:] for kind, body in reversed(properties) if kind == b"colr"}
        primaries, transfer, _, full_range = _NCLX.unpack_from(colours.get(b"nclx", _UNSTATED))
        coding = dict(properties).get(b"av1C")
        if coding and primaries == transfer == colour.UNSPECIFIED:
            file.seek(_offset(meta[b"iloc"], items[-1]))
            stated = _av1_colour(file.read(_ROOM_FOR_HEADER))
            if not (stated or colours):
                caveat(f"{path} has no colour tag that is read, so it is taken as sRGB.")
            primaries, transfer, full_range = stated or (primaries, transfer, full_range)
    profile = colours.get(b"prof") or colours.get(b"rICC")
    stored = replace(stored, maximum=2**bits - 1, profile=profile, loss=TYPICAL_LOSS)
    if coding and coding[2] & _MONOCHROME and not full_range:  # libheif widens only colour
        stored = stored.in_narrow_range(bits)
    if not (stored.profile or primaries == transfer == colour.UNSPECIFIED):
        stored = replace(stored, space=colour.from_code_points(primaries, transfer, str(path)))
    is_premultiplied = b"prem" in links and stored.alpha != "none"
    return replace(stored, alpha="premultiplied") if is_premultiplied else stored


def _walk(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Yield each box's type and length, with the file at the start of its contents."""
    while len(head := file.read(8)) == 8:
        size = int.from_bytes(head[:4])
        length = int.from_bytes(file.read(8)) - 16 if size == 1 else size - 8
        # Phones append other data after the last box.
        if length < 0 or not head[4:].strip().isalnum():
            return
        end = file.tell() + length
        yield head[4:], length
        file.seek(end)


def _boxes(data: bytes) -> list[tuple[bytes, bytes]]:
    file = io.BytesIO(data)
    return [(kind, file.read(length)) for kind, length in _walk(file)]


def _links(iref: bytes, item: int) -> dict[bytes, list[int]]:
    """Return the items that one refers to, by the type of reference."""
    width, links = 32 if any(iref[:1]) else 16, {}
    for kind, body in _boxes(iref[4:]):
        bits = _Bits(body)
        if bits.take(width) == item:
            links[kind] = [bits.take(width) for _ in range(bits.take(16))]
    return links


def _properties(iprp: bytes, item: int) -> Iterator[tuple[bytes, bytes]]:
    boxes = _boxes(iprp)
    pool = _boxes(dict(boxes).get(b"ipco", b""))
    for bits in (_Bits(body) for kind, body in boxes if kind == b"ipma"):
        version, flags = bits.take(8), bits.take(24)
        for _ in range(bits.take(32)):
            owner = bits.take(32 if version else 16)
            for _ in range(bits.take(8)):
                _is_essential, index = bits.take(1), bits.take(15 if flags & 1 else 7)
                if owner == item and index:
                    yield pool[index - 1]


def _offset(iloc: bytes, item: int) -> int:
    """Return where an item's data start."""
    bits = _Bits(iloc)
    version, _flags = bits.take(8), bits.take(24)
    offset_width, length_width, base_width, index_width = (8 * bits.take(4) for _ in range(4))
    id_width = 32 if version == 2 else 16
    for _ in range(bits.take(id_width)):
        owner = bits.take(id_width)
        bits.take(32 if version else 16)  # the construction method and data reference
        base = bits.take(base_width)
        for _ in range(bits.take(16)):
            bits.take(index_width if version else 0)
            offset, _length = bits.take(offset_width), bits.take(length_width)
            if owner == item:
                return base + offset
    raise ValueError("its main picture has no data")


def _av1_colour(data: bytes) -> tuple[int, int, int] | None:
    """Return the primaries, transfer and range of a still picture (AV1 specification, 5.5)."""
    take = _Bits(data.removeprefix(b"\x12\x00")).take  # a temporal delimiter may come first
    if take(8) >> 3 != _SEQUENCE_HEADER:
        return None
    while take(8) & 0x80:  # the header's size
        pass
    profile, _is_still, is_reduced = take(3), take(1), take(1)
    if not is_reduced:
        return None
    take(5)  # the level
    take(take(4) + take(4) + 2)  # the frame's size
    take(6)  # coding tools
    take(take(1) and profile == 2)  # the bit depth
    take(profile != 1)  # monochrome
    primaries, transfer, _ = [take(8) for _ in range(3)] if take(1) else [colour.UNSPECIFIED] * 3
    return primaries, transfer, take(1)
