"""What the boxes of an AVIF or HEIC file say of its main picture (ISO/IEC 23008-12)."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from bandlift.formats._photos.spaces import UNSPECIFIED

_SEQUENCE_HEADER = 1
_ROOM_FOR_HEADER = 256


@dataclass(frozen=True)
class Description:
    """How to read the main picture.

    Attributes:
        profile: Its ICC profile, which comes before `code_points`.
        code_points: The numbers of its primaries and transfer function in ITU-T H.273, if stated.
        is_premultiplied: Whether its colours are multiplied by its alpha.
        size: How long the file must be to hold its pixels.
    """

    profile: bytes | None
    code_points: tuple[int, int] | None
    is_premultiplied: bool
    size: int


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


def is_avif(start: bytes) -> bool:
    """Whether a file's first bytes list AVIF among its brands."""
    brands = start[8 : int.from_bytes(start[:4])]
    return start[4:8] == b"ftyp" and (b"avif" in brands or b"avis" in brands)


def describe(path: Path) -> Description:
    """Read the description of the main picture, and not of a thumbnail, alpha or gain map."""
    with path.open("rb") as file:
        meta, size = {}, 0
        for kind, length in _walk(file):
            if kind == b"meta":
                meta = dict(_boxes(file.read(length)[4:]))
            elif kind == b"mdat":
                size = file.tell() + length
        main = int.from_bytes(meta.get(b"pitm", b"")[4:])
        links = _links(meta.get(b"iref", b""), main)
        # A grid may leave it to its tiles to state the colour.
        items = [main, *links.get(b"dimg", [])[:1]]
        properties = [box for item in items for box in _properties(meta.get(b"iprp", b""), item)]
        colours = {body[:4]: body[4:] for kind, body in reversed(properties) if kind == b"colr"}
        nclx = colours.get(b"nclx")
        codes = (int.from_bytes(nclx[:2]), int.from_bytes(nclx[2:4])) if nclx else None
        if codes in (None, (UNSPECIFIED, UNSPECIFIED)) and b"av1C" in dict(properties):
            file.seek(_offset(meta[b"iloc"], items[-1]))
            codes = _av1_code_points(file.read(_ROOM_FOR_HEADER))
    return Description(
        profile=colours.get(b"prof") or colours.get(b"rICC"),
        code_points=None if codes == (UNSPECIFIED, UNSPECIFIED) else codes,
        is_premultiplied=b"prem" in links,
        size=size,
    )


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


def _av1_code_points(data: bytes) -> tuple[int, int] | None:
    """Return the colour description in an AV1 sequence header (AV1 specification, 5.5)."""
    take = _Bits(data.removeprefix(b"\x12\x00")).take  # a temporal delimiter may come first
    if take(8) >> 3 != _SEQUENCE_HEADER:
        return None
    while take(8) & 0x80:  # the header's size
        pass
    profile, _is_still, is_full = take(3), take(1), not take(1)
    if is_full:
        if take(1):  # timing, which no still picture has
            return None
        has_delays = take(1)
        for _ in range(take(5) + 1):  # operating points
            take(12)
            take(take(5) > 7)
            take(4 if has_delays and take(1) else 0)
    else:
        take(5)
    take(take(4) + take(4) + 2)  # the frame's size
    take(7 if is_full and take(1) else 0)
    take(3)
    if is_full:  # tools for coding motion
        take(4)
        has_order_hints = take(1)
        take(2 * has_order_hints)
        if (take(1) or take(1)) and not take(1):
            take(1)
        take(3 * has_order_hints)
    take(3)
    take(take(1) and profile == 2)  # the bit depth
    take(profile != 1)  # monochrome
    return (take(8), take(8)) if take(1) else None
