"""ENVI: a text header beside raw values, with NAME.std.hdr and NAME.flags.hdr as companions."""

import math
import os
import re
import textwrap
import zlib
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._caveats import caveat
from bandlift._limits import check_size
from bandlift.errors import InputError
from bandlift.formats._opening import file_text, first_bytes
from bandlift.formats.containers import SUFFIXES, TIFF
from bandlift.formats.containers.contents import uncompressed
from bandlift.formats.cubes._stored import (
    RECORD,
    Layer,
    NotACube,
    Request,
    Stored,
    escaped,
    fingerprint,
    foreign_companion,
    parse_record,
)

_LAYERS = ("data", "std", "flags")
# Where rows, columns and bands lie among the file's axes.
_AXES = {"bsq": (1, 2, 0), "bil": (0, 2, 1), "bip": (0, 1, 2)}
_WRITTEN_BACK = ("description", "map info", "coordinate system string", "projection info")
_INTERPRETED = ("file type", "fwhm", "bbl", "band names", "default bands")  # beside `_DECISIVE`
PAIRING = "bandlift pairing"
"""The field that ties the headers of a cube and its companions together."""
_USUAL = {"", ".img", ".dat", ".raw", ".bsq", ".bil", ".bip", ".bin", ".cube", ".envi"}
_USUAL |= {".hyspex", ".sli"}
MAX_HEADER_BYTES = 16 * 2**20
TYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 12: "u2", 13: "u4", 14: "i8", 15: "u8"}
_DECISIVE = re.compile(
    "samples|lines|bands|header offset|data type|interleave|byte order|wavelength( units)?"
    "|reflectance scale factor|data( reflectance)? (gain|offset) values|data ignore value"
)
# A name, and then a value in braces, which may nest once, a list in brackets, or the line's rest.
_FIELD = re.compile(
    r"(?m)^([^=\n]+)(?:(=)(?:\s*(\{(?:[^{}]|\{[^{}]*+\})*+\}|\[[^][=]*+\]$)"
    r"|(?:\s*(?=\{)|[ \t]*)(.*)))?"
)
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

    def whole(self, key: str, default: str = "") -> int:
        """Return a field that is a whole number."""
        if not (text := self.fields.get(key) or default):
            raise self.fault(f"has no '{key}' field")
        if not (match := re.fullmatch(r"\+?([0-9]{1,18})(\.0*)?", text)):
            raise self.fault(f"gives '{key}' as {text[:40]!r}, not a whole number")
        return int(match[1])

    def words(self, key: str) -> list[str]:
        """Return the items of a list."""
        words = (word.strip("'\" \t\n") for word in self.fields.get(key, "").split(","))
        return [word for word in words if word]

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
        with suppress(InputError):
            return self.numbers(key, count)
        return None

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the stored values. Without a byte order they are little-endian."""
        code, order = self.whole("data type"), self.whole("byte order", "0")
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
    def offset(self) -> int:
        """The bytes that come before the values."""
        return self.whole("header offset", "0")

    @property
    def file_size(self) -> int:
        """The bytes that the data file should hold."""
        return self.offset + math.prod(self.shape) * self.dtype.itemsize


def read_header(path: Path) -> Header:
    """Parse a header, with any line ends, comments, case and spacing."""
    header = Header(path, {})
    is_small = path.stat().st_size <= MAX_HEADER_BYTES
    if not is_small and first_bytes(path).startswith(b"ENVI"):
        raise header.fault(f"is past the limit of {MAX_HEADER_BYTES:,} bytes for a header")
    text = re.sub(r"\r\n?", "\n", file_text(path) if is_small else "")
    text = re.sub(r"(?m)^[ \t]*(;.*\n?)?|(?<![ \t])[ \t]++$", "", text)  # comments and margins
    if not text.lstrip().upper().startswith("ENVI"):
        raise NotACube(f"{path} is not an ENVI header, which starts with ENVI. Check the path.")
    for name, equals, listed, rest in _FIELD.findall(text):
        key = " ".join(name.lower().replace("_", " ").split())
        value = rest or (listed[1:-1].strip() if "{" in listed or key == "band names" else listed)
        is_garbled = _DECISIVE.search(key) and not key.isprintable()
        if is_garbled or (not equals and _DECISIVE.match(key)):
            raise header.fault(f"has a line that is not 'name = value': {name[:40]!r}")
        if rest.startswith("{"):
            raise header.fault(f"never closes the brace of '{key}', so it may be cut short")
        if _DECISIVE.fullmatch(key):
            value = value if listed else value.partition(";")[0].strip(' \t"')
            if header.fields.get(key, value).lower() != value.lower():
                raise header.fault(f"gives '{key}' twice, with different values")
        if equals:
            header.fields[key] = value
    return header


def find_pair(path: Path) -> tuple[Header, Path]:
    """Return the header and the data file, given either."""
    if path.suffix.lower() == ".hdr":
        found = _data_files(header := read_header(path))
        if not found:
            raise InputError(
                f"{path} has no data file beside it, such as {path.stem}.img, of "
                f"{header.file_size:,} bytes. Copy both files of the pair."
            )
        if len(found) > 1:
            names = " or ".join(file.name for file in found)
            raise InputError(f"{path} could describe {names}. Give the path of the data file.")
        return header, found[0]
    for stem, suffix in product((path.name, path.stem), (".hdr", ".HDR")):
        if (candidate := path.with_name(stem + suffix)).is_file():
            # A photo often shares its stem with a cube, and is none the worse for a bad header.
            is_likely = stem == path.name or path.suffix.lower() in _USUAL
            with nullcontext() if is_likely else suppress(InputError):
                header = read_header(candidate)
                is_meant = is_likely and not _declared(header)
                if is_meant or any(map(path.samefile, _data_files(header))):
                    return header, path
    raise NotACube(
        f"{path} is not a cube: no ENVI header beside it describes it, and its name ends in none "
        f"of {SUFFIXES}. Give one of those, or a folder of band images. "
        "A photo becomes a cube through bandlift recover."
    )


def tiff_header(path: Path) -> Path | None:
    """Return the ENVI header that adds wavelengths and scales to a TIFF, if one lies beside it."""
    with suppress(InputError, FileNotFoundError):
        return header.path if (header := find_pair(path)[0]).is_for_tiff else None
    return None


def _declared(header: Header) -> Path | None:
    """Return the data file that bandlift wrote with this header, if it is still there."""
    suffix = header.fields.get("bandlift data suffix", "")
    if suffix.lower() in _USUAL and suffix and (path := header.path.with_suffix(suffix)).is_file():
        return path
    return None


def _data_files(header: Header) -> list[Path]:
    """Return the files beside a header that it could describe. A sound pair has one."""
    if declared := _declared(header):
        return [declared]
    folder, stem, size = header.path.parent, header.path.stem, header.file_size
    named = [path for path in folder.iterdir() if stem in (path.name, path.stem) and path.is_file()]
    named = sorted(path for path in named if path.suffix.lower() != ".hdr")
    # NAME.dat beside NAME.dat.hdr belongs to that header, not to NAME.hdr.
    others = [p for p in named if p.name == stem or not p.with_name(f"{p.name}.hdr").exists()]
    suffixes = TIFF.suffixes if header.is_for_tiff else _USUAL
    usual = [path for path in others if path.name == stem or path.suffix.lower() in suffixes]
    exact = [path for path in others if path.stat().st_size == size]
    return [path for path in usual if path in exact] or exact or usual


def load(path: Path, request: Request) -> Stored:
    """Open a cube by its header or its data file."""
    header, data = find_pair(path)
    record = parse_record(header.fields.get(RECORD), header.path)
    layers, used = {"data": _layer(header, data, request)}, [header.path, data]
    for name in _LAYERS[1:]:
        companion = _pair(header.path, name)[0]
        if companion.is_file() and name in record.get("layers", _LAYERS):
            other, values = find_pair(companion)
            if other.fields.get(PAIRING) == header.fields.get(PAIRING):
                layers[name] = _layer(other, values, request)
                used += [companion, values]
            elif record:
                raise foreign_companion(companion, header.path)
    bands = layers["data"].shape[2]
    good = header.hints("bbl", bands)
    others = {
        key.replace(" ", "_"): value
        for key, value in header.fields.items()
        if not (key in _INTERPRETED or _DECISIVE.fullmatch(key) or key.startswith(RECORD))
    }
    if header.fields.get("data reflectance gain values"):
        others["quantity"] = "reflectance"
        if header.fields.get("data gain values"):
            caveat(
                f"{header.path.name} has gains for both reflectance and radiance, and was read as "
                "reflectance. For radiance, remove 'data reflectance gain values' from it."
            )
    unit, titles = header.fields.get("wavelength units", ""), others.get("z_plot_titles", "")
    if unit.lower() in ("", "unknown") and "wavenumber" in titles.lower():
        unit = "wavenumber"  # Infrared microscopes name it only as the title of a plot's axis.
    return Stored(
        layers,
        header.hints("wavelength" if "wavelength" in header.fields else "wavelengths"),
        unit,
        others,
        fwhm=header.hints("fwhm", bands),
        band_names=header.words("band names"),
        is_good=None if good is None else good != 0,
        files=used,
    ).recorded(record)


def _layer(header: Header, data: Path, request: Request) -> Layer:
    shape = header.shape
    check_size(str(header.path), *shape)
    if header.is_for_tiff:
        from bandlift.formats.cubes._images import load as load_tiff  # which imports tifffile

        return _scaled(load_tiff(data, replace(request, bands=shape[2])).data, header)
    usual = "bsq" if shape[2] == 1 else data.suffix[1:]
    if not (axes := _AXES.get(header.fields.get("interleave", usual).lower())):
        raise header.fault("does not give its interleave as bsq, bil or bip")
    if header.whole("file compression", "0"):
        raise InputError(f"{data} is compressed. Unpack it with gzip, and correct its header.")
    for key in ("major frame offsets", "minor frame offsets"):
        if (padding := header.numbers(key)) is not None and padding.any():
            raise InputError(f"{header.path} has {key}. Export it without them, as with GDAL.")
    layout = [shape[axes.index(axis)] for axis in range(3)]
    array = uncompressed(data, layout, header.dtype, header.offset, request.resources)
    _check_surplus(header, data)
    if "spectral library" in header.fields.get("file type", "").lower():
        axes = axes[0], axes[2], axes[1]  # Each line is a spectrum.
    return _scaled(Layer.of(array, axes), header)


def _check_surplus(header: Header, data: Path) -> None:
    """Tell of a few spare bytes, and refuse whole rows, columns or bands too many."""
    held, size = data.stat().st_size, header.file_size
    planes = [(size - header.offset) // length for length in header.shape]
    surplus = held - size
    is_padding = surplus < max(4096, min(planes)) and all(surplus % plane for plane in planes)
    if surplus and not (is_padding and "header offset" in header.fields):
        raise InputError(
            f"{data} holds {held:,} bytes, but its header describes only {size:,}. Correct the "
            f"samples, lines, bands, data type or header offset in {header.path.name}."
        )
    if surplus:
        caveat(
            f"{data.name} holds {surplus:,} bytes more than its header describes. They were "
            f"taken to follow the data. If they come first, add {surplus} to the header offset."
        )


def _scaled(layer: Layer, header: Header) -> Layer:
    def stated(key: str, default: Any, count: int = layer.shape[2]) -> Any:
        return default if (numbers := header.numbers(key, count)) is None else numbers

    # Reflectance gains start from the stored values, so they replace both other kinds of scale.
    prefix, divisor = "data reflectance", 1
    if not header.fields.get("data reflectance gain values"):
        prefix, divisor = "data", stated("reflectance scale factor", [1], 1)[0]
    gain, offset = stated(f"{prefix} gain values", 1), stated(f"{prefix} offset values", 0)
    factor, (ignored,) = divisor if divisor > 0 else np.nan, stated("data ignore value", [None], 1)
    return layer.scaled(gain / factor, offset / factor, ignored, header.path)


def files(path: Path) -> dict[Path, bool]:
    """Return the headers and data files of a cube, old and new, and which of them we wrote."""
    found: dict[Path, bool] = {}
    for file, data in (_pair(path, name) for name in _LAYERS):
        ours, old = [], list(filter(os.path.lexists, [data.with_name(f"{data.name}.hdr")]))
        with suppress(InputError, OSError):
            if file.is_file() and (header := read_header(file)):
                ours += [file, _declared(header)] * (PAIRING in header.fields)
                old += _data_files(header)
        found |= {each: each in ours for each in (file, data, *old)}
    return found


def _pair(path: Path, layer: str) -> tuple[Path, Path]:
    """Return the header and the data file in which bandlift writes a layer."""
    if layer != "data":
        return path.with_suffix(f".{layer}.hdr"), path.with_suffix(f".{layer}.img")
    if path.suffix.lower() == ".hdr":
        return path, path.with_suffix(".img")
    return path.with_suffix(".hdr"), path


def _stored_type(layer: Layer) -> np.dtype[Any]:
    return np.dtype("<i2") if layer.dtype == np.int8 else layer.dtype  # ENVI has no signed byte.


def create(path: Path, plan: Stored, compress: bool) -> int:
    """Create empty data files, and return the rows that a write must be a multiple of."""
    for name in plan.layers:
        _pair(path, name)[1].touch()
    return 1


def write_rows(path: Path, plan: Stored, start: int, arrays: dict[str, Array]) -> None:
    """Write a strip. Interleaved by pixel, it goes to the file just as it lies in memory."""
    for name, array in arrays.items():
        values = np.ascontiguousarray(array, _stored_type(plan.layers[name]))
        with _pair(path, name)[1].open("r+b") as file:
            file.seek(start * values[:1].nbytes)
            file.write(values.data)


def finish(path: Path, plan: Stored) -> None:
    """Write the headers."""
    record = plan.record()
    pairing = f"{fingerprint(_pair(path, 'data')[1])}{zlib.crc32(record.encode()):08x}"
    for name, layer in plan.layers.items():
        header, data = _pair(path, name)
        rows, columns, bands = layer.shape
        codes = {kind: code for code, kind in TYPES.items()}
        fields: dict[str, object] = {
            "samples": columns,
            "lines": rows,
            "bands": bands,
            "header offset": 0,
            "file type": "ENVI Standard",
            "data type": codes[_stored_type(layer).str[1:]],
            "interleave": "bip",
            "byte order": 0,
        }
        for key in _WRITTEN_BACK:
            if isinstance(text := plan.metadata.get(key.replace(" ", "_")), str):
                fields[key] = _braced(text)
        if name != "flags":
            fields |= _band_fields(plan, layer)
        if name == "data":
            fields[RECORD] = _lines(re.findall(".{1,96}", escaped(record)))
        fields |= {PAIRING: pairing, "bandlift data suffix": data.suffix}
        text = "".join(f"{key} = {value}\n" for key, value in fields.items())
        header.write_text(f"ENVI\n{text}", encoding="ascii", newline="\n")


def _band_fields(plan: Stored, layer: Layer) -> dict[str, object]:
    grid = np.array(plan.grid)
    fields: dict[str, object] = {"wavelength units": "Nanometers", "wavelength": _listed(plan.grid)}
    if grid[0] <= 460 and grid[-1] >= 610:  # So that viewers open it in natural colours.
        fields["default bands"] = _listed(np.abs(grid - nm).argmin() + 1 for nm in (610, 550, 460))
    for key in ("fwhm", "band names"):
        items = plan.metadata.get(key.replace(" ", "_"))
        if isinstance(items, list) and len(items) == len(grid):  # The bands may have changed since.
            fields[key] = _listed(items)
    if isinstance(bad := plan.metadata.get("bad_bands"), list):
        fields["bbl"] = _listed(int(wavelength not in bad) for wavelength in plan.grid)
    if scaling := layer.scaling:
        fields["data ignore value"] = scaling.no_data
        if scaling.offset == 0:
            return fields | {"reflectance scale factor": 1 / scaling.gain}
        fields["data gain values"] = _listed([scaling.gain] * len(grid))
        fields["data offset values"] = _listed([scaling.offset] * len(grid))
    return fields


def _braced(text: str) -> str:
    """Return text as one ASCII field that cannot end early or begin another."""
    line = " ".join(text.translate(str.maketrans("{}", "()")).split())
    return "{" + re.sub(r"[^ -~]", "?", line)[:8000] + "}"


def _listed(items: Iterable[object]) -> str:
    """Return a list, on lines short enough for GDAL."""
    words = (re.sub("[,;=]", " ", _braced(str(item))[1:-1]) for item in items)
    return _lines(textwrap.wrap(", ".join(words), 96, break_on_hyphens=False))


def _lines(lines: Iterable[str]) -> str:
    return "{\n " + "\n ".join(lines) + "}"
