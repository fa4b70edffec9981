"""The text of an ENVI header."""

import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Floats
from bandlift.errors import InputError
from bandlift.formats._opening import file_text, first_bytes
from bandlift.formats.cubes._stored import NotACube

MAX_HEADER_BYTES = 16 * 2**20
TYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 12: "u2", 13: "u4", 14: "i8", 15: "u8"}
_DECISIVE = re.compile(
    "samples|lines|bands|header offset|data type|interleave|byte order|wavelength( units)?"
    "|reflectance scale factor|data( reflectance)? (gain|offset) values|data ignore value"
)
_LISTS = re.compile("wavelengths?|fwhm|bbl|band names|default bands|data .* values")
_PYTHON_MARKS = re.compile(r"""np\.\w+|[][()'",]""")
"""What is left between the numbers when a script prints a list or an array into a header."""


@dataclass(frozen=True)
class Header:
    """The fields of a header, by lower-case name and without their braces."""

    path: Path
    fields: dict[str, str]

    def fault(self, cause: str) -> InputError:
        """Return the error for a header that cannot be followed."""
        return InputError(f"{self.path} {cause}. Correct the header in a text editor.")

    def whole(self, key: str, default: int | None = None) -> int:
        """Return a field that is a whole number."""
        if not self.fields.get(key):
            if default is None:
                raise self.fault(f"has no '{key}' field")
            return default
        if not (match := re.fullmatch(r"\+?([0-9]{1,18})(\.0*)?", self.fields[key])):
            raise self.fault(f"gives '{key}' as {self.fields[key][:40]!r}, not a whole number")
        return int(match[1])

    def words(self, key: str) -> list[str]:
        """Return the items of a list."""
        return list(
            filter(None, (word.strip("'\" \t\n") for word in self.fields.get(key, "").split(",")))
        )

    def numbers(self, key: str, count: int | None = None) -> Floats | None:
        """Return a list of numbers, or None if it is absent. `count` is how many it must have."""
        try:
            values = np.array(_PYTHON_MARKS.sub(" ", self.fields.get(key, "")).split(), dtype=float)
        except ValueError:
            raise self.fault(f"has something other than numbers in '{key}'") from None
        if values.size and count not in (None, values.size):
            raise self.fault(f"has {values.size} numbers in '{key}', not {count}")
        return values if values.size else None

    def hints(self, key: str, count: int | None = None) -> Floats | None:
        """Return `numbers` that the cube can do without, or None if they are unusable."""
        try:
            return self.numbers(key, count)
        except InputError:
            return None

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the stored values. Without a byte order they are little-endian."""
        code, order = self.whole("data type"), self.whole("byte order", 0)
        if code not in TYPES:
            raise self.fault(f"has data type {code}, which is not one of the real number types")
        if order > 1:
            raise self.fault(f"has byte order {order}, not 0 or 1")
        return np.dtype("<>"[order] + TYPES[code])

    @property
    def shape(self) -> tuple[int, int, int]:
        """(rows, columns, bands)."""
        return self.whole("lines"), self.whole("samples"), self.whole("bands")

    @property
    def is_for_tiff(self) -> bool:
        """Whether it only adds wavelengths and the like to a TIFF, as ENVI's exports do."""
        return self.fields.get("file type", "").lower() in ("tiff", "geotiff")

    @property
    def file_size(self) -> int:
        """The bytes that the data file should hold."""
        rows, columns, bands = self.shape
        return self.whole("header offset", 0) + rows * columns * bands * self.dtype.itemsize


def read_header(path: Path) -> Header:
    """Parse a header, with any line ends, comments, case and spacing."""
    header = Header(path, {})
    is_small = path.stat().st_size <= MAX_HEADER_BYTES
    if not is_small and first_bytes(path).startswith(b"ENVI"):
        raise header.fault(f"is past the limit of {MAX_HEADER_BYTES:,} bytes for a header")
    lines = iter(re.split(r"\r\n?|\n", file_text(path) if is_small else ""))
    first = next((line for line in map(str.strip, lines) if line[:1] not in ("", ";")), "")
    if not first.upper().startswith("ENVI"):
        raise NotACube(f"{path} is not an ENVI header, which starts with ENVI. Check the path.")
    for line in lines:
        name, equals, value = line.partition("=")
        key, value = " ".join(name.lower().replace("_", " ").split()), value.strip()
        if not equals or key.startswith(";"):
            if _DECISIVE.match(key):
                raise header.fault(f"has no '=' in the line {line.strip()[:40]!r}")
            if key.startswith("{") and header.fields and not next(reversed(header.fields.values())):
                key, value = header.fields.popitem()[0], line.strip()  # The brace on its own line.
            else:
                continue
        if value.startswith("{") or (value.startswith("[") and _LISTS.fullmatch(key)):
            opening, closing = "{}" if value.startswith("{") else "[]"
            parts, depth = [value], value.count(opening) - value.count(closing)
            while depth > 0:
                if (more := next(lines, None)) is None:
                    raise header.fault(f"never closes the brace of '{key}', so it may be cut short")
                if not more.lstrip().startswith(";"):
                    parts.append(more.strip())
                    depth += more.count(opening) - more.count(closing)
            value = "\n".join(parts)[1:].rpartition(closing)[0].strip()
        elif _DECISIVE.fullmatch(key):
            value = value.partition(";")[0].strip(' \t"')
        if _DECISIVE.fullmatch(key) and header.fields.get(key, value).lower() != value.lower():
            raise header.fault(f"gives '{key}' twice, with different values")
        header.fields[key] = value
    return header


def header_text(fields: Mapping[str, object]) -> str:
    """Return a header. Users' text must have passed through `braced` or `listed`."""
    return "ENVI\n" + "".join(f"{key} = {value}\n" for key, value in fields.items())


def braced(text: str) -> str:
    """Return text as one ASCII field that cannot end early or begin another."""
    line = " ".join(text.translate(str.maketrans("{}", "()")).split())
    return "{" + re.sub(r"[^ -~]", "?", line)[:8000] + "}"


def listed(items: Iterable[object]) -> str:
    """Return a list, on lines short enough for GDAL."""
    words = (re.sub("[,;=]", " ", braced(str(item))[1:-1]) for item in items)
    return _lines(textwrap.wrap(", ".join(words), 96, break_on_hyphens=False))


def folded(text: str) -> str:
    """Return escaped text in braces, cut into short lines."""
    return _lines(text[start : start + 96] for start in range(0, len(text), 96))


def _lines(lines: Iterable[str]) -> str:
    return "{\n " + "\n ".join(lines) + "}"
