"""Finding an ENVI header from its data file, and the data file from its header."""

from contextlib import nullcontext, suppress
from itertools import product
from pathlib import Path

from bandlift.errors import InputError
from bandlift.formats.cubes._envi_header import Header, read_header
from bandlift.formats.cubes._stored import NotACube
from bandlift.formats.cubes._table import SUFFIXES

PAIRING = "bandlift pairing"
"""The field that ties the headers of a cube and its companions together."""
_USUAL = (
    *(".img", "", ".dat", ".raw", ".bsq", ".bil", ".bip"),
    *(".bin", ".cube", ".envi", ".hyspex", ".sli"),
)


def find_pair(path: Path) -> tuple[Header, Path]:
    """Return the header and the data file, given either."""
    if path.suffix.lower() == ".hdr":
        header = read_header(path)
        return header, _data_file(header)
    size = path.stat().st_size
    for stem, suffix in product((path.name, path.stem), (".hdr", ".HDR")):
        if (candidate := path.with_name(stem + suffix)).is_file():
            # A photo often shares its stem with a cube, and is none the worse for a bad header.
            is_likely = stem == path.name or path.suffix.lower() in _USUAL
            with nullcontext() if is_likely else suppress(InputError):
                header = read_header(candidate)
                if declared := _declared(header):
                    if declared.samefile(path):
                        return header, path
                elif is_likely or _is_its_tiff(header, path) or size == header.file_size:
                    return header, path
    raise NotACube(
        f"{path} is not a cube: no ENVI header beside it describes it, and its name ends in none "
        f"of {SUFFIXES}. Give one of those, or a folder of band images. "
        "A photo becomes a cube through bandlift recover."
    )


def has_header(path: Path) -> bool:
    """Whether a TIFF has an ENVI header beside it that adds wavelengths and scales to it."""
    with suppress(InputError):
        return _is_its_tiff(find_pair(path)[0], path)
    return False


def _is_its_tiff(header: Header, path: Path) -> bool:
    return header.is_for_tiff and path.suffix.lower() in (".tif", ".tiff")


def _declared(header: Header) -> Path | None:
    """Return the data file that bandlift wrote with this header, if it is still there."""
    suffix = header.fields.get("bandlift data suffix", "")
    if suffix.lower() in _USUAL and suffix and (path := header.path.with_suffix(suffix)).is_file():
        return path
    return None


def data_files(header: Header) -> list[Path]:
    """Return the files beside a header that it could describe. A sound pair has one."""
    if declared := _declared(header):
        return [declared]
    folder, stem, size = header.path.parent, header.path.stem, header.file_size
    named = [path for path in folder.iterdir() if stem in (path.name, path.stem) and path.is_file()]
    # NAME.dat beside NAME.dat.hdr belongs to that header, not to NAME.hdr.
    others = [
        path
        for path in sorted(named)
        if path.suffix.lower() != ".hdr"
        and (path.name == stem or not path.with_name(f"{path.name}.hdr").exists())
    ]
    suffixes = (".tif", ".tiff") if header.is_for_tiff else _USUAL
    usual = [path for path in others if path.name == stem or path.suffix.lower() in suffixes]
    exact = [path for path in others if path.stat().st_size == size]
    return [path for path in usual if path in exact] or exact or usual


def _data_file(header: Header) -> Path:
    found = data_files(header)
    if not found:
        raise InputError(
            f"{header.path} has no data file beside it, such as {header.path.stem}.img, of "
            f"{header.file_size:,} bytes. Copy both files of the pair."
        )
    if len(found) > 1:
        raise InputError(
            f"{header.path} could describe {' or '.join(path.name for path in found)}. "
            "Give the path of the data file instead."
        )
    return found[0]


def own_pair(header_path: Path) -> list[Path]:
    """Return a header that bandlift wrote and its data file, or nothing for any other."""
    with suppress(InputError, OSError):
        if header_path.is_file() and PAIRING in (header := read_header(header_path)).fields:
            return [header_path, *filter(None, [_declared(header)])]
    return []


def paired_files(header_path: Path) -> list[Path]:
    """Return the data files that an existing header may describe."""
    with suppress(InputError, OSError):
        return data_files(read_header(header_path)) if header_path.is_file() else []
    return []
