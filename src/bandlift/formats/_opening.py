"""Opening a user's file, so that every way of failing names it, and no output replaces it.

Every reader opens its file through this module, which calls `note_input`. Every writer goes through
`_output`, which asks `input_at`. So a command needs no check of its own.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from bandlift._aliases import PathLike
from bandlift._caveats import caveat
from bandlift.errors import InputError

_read: ContextVar[set[int] | None] = ContextVar("inputs", default=None)


def looks_like_file(text: str) -> bool:
    """Whether text that may be a name, such as a camera's, is meant as a path."""
    path = Path(text)
    return path.suffix[1:].isalpha() or len(path.parts) > 1 or os.path.isfile(text)  # noqa: PTH113


@contextmanager
def accessing(path: Path | str) -> Iterator[None]:
    """Report a file that is missing, or that the system will not let be read."""
    note_input(path)
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist. Check the name and the folder.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the file.") from error


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Start any refusal in the block with what it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error


@contextmanager
def refusing(message: str) -> Iterator[None]:
    """Give this refusal if the block cannot convert what the user gave."""
    try:
        yield
    except (TypeError, ValueError, ArithmeticError) as error:
        raise InputError(message) from error


def first_bytes(path: Path, count: int = 32) -> bytes:
    """Return the start of a file, or refuse one that is missing, empty or unreadable."""
    with accessing(path):
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name one of the files in it.")
        with path.open("rb") as file:
            start = file.read(count)
    if not start:
        raise InputError(f"{path} is empty. Copy or export it again.")
    return start


def check_readable(path: Path) -> None:
    """Refuse anything but a folder, or a file that can be read."""
    with accessing(path):
        if path.is_fifo() or path.is_char_device():
            raise InputError(f"{path} is a device or a pipe. Save it to a file first.")
        if not path.is_dir():
            first_bytes(path)


def check_format_version(path: Path, found: int, known: int) -> None:
    """Refuse a file that bandlift wrote in a later version of its format."""
    if found > known:
        raise InputError(
            f"{path} was written by a newer bandlift, in format {found}, and this one reads up to "
            f"{known}. Upgrade bandlift."
        )


def file_text(path: Path) -> str:
    """Return a file as text. Every text file that another program wrote is decoded here."""
    from charset_normalizer import from_bytes

    note_input(path)
    encodings = ["utf_8", "utf_16", "cp1252", "latin_1"]
    found = from_bytes(path.read_bytes(), threshold=10, cp_isolation=encodings)
    # Among numbers, one sign can look as much like Windows-1252, but UTF-8 is seldom an accident.
    return str(max(found, key=lambda match: "utf_8" in match.could_be_from_charset, default=""))


@contextmanager
def decoding(path: Path | str, kind: str) -> Iterator[None]:
    """Report a library's failure as damage to the file. Decoders raise errors of every type.

    Errors that tifffile logs, and reads past, become a caveat. Its lesser remarks are dropped.
    """
    logged: list[logging.LogRecord] = []
    try:
        with _setting(_tiff_log, logged):
            yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(
            f"{path} does not fit in memory ({error}). With open_cube, a cube can be read in "
            "parts from ENVI, Zarr, NPY or MATLAB 7.3."
        ) from None
    except PermissionError as error:
        with accessing(error.filename or path):
            raise
    except Exception as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        cause = lines[-1][:120] if lines else type(error).__name__
        raise InputError(
            f"{path} is truncated, damaged or not {kind} ({cause}). Copy or export it again."
        ) from error
    if errors := [record.getMessage() for record in logged if record.levelno >= logging.ERROR]:
        cause = errors[0].rpartition("> ")[2][:120]
        caveat(f"Part of {Path(path).name} is damaged, and was passed over ({cause}).")


def _is_not_ours(record: logging.LogRecord) -> bool:
    """Keep what tifffile logs within `decoding`. A program's own calls log as they always do."""
    if (logged := _tiff_log.get()) is not None:
        logged.append(record)
    return logged is None


_tiff_log: ContextVar[list[logging.LogRecord] | None] = ContextVar("tiff_log", default=None)
logging.getLogger("tifffile").addFilter(_is_not_ours)


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """Let nothing that this block reads be replaced within it. It also serves as a decorator."""
    with _setting(_read, set() if (outer := _read.get()) is None else outer):
        yield


@contextmanager
def only_looking() -> Iterator[None]:
    """Open files only to see what they are, as with an old output, so that they are no inputs."""
    with _setting(_read, None):
        yield


@contextmanager
def _setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def note_input(path: PathLike) -> None:
    """Record that a file or a folder is being read."""
    if (read := _read.get()) is not None and (own := identity(path)) is not None:
        read.add(own)


def input_at(target: Path) -> Path | None:
    """Return the input that a path is, under any name, or that it holds if it is a folder."""
    if not (read := _read.get()):
        return None
    within = target.rglob("*") if os.path.isdir(target) else ()  # noqa: PTH112
    return next((path for path in (target, *within) if identity(path) in read), None)


def identity(path: PathLike) -> int | None:
    """Return a number that is the same for every name of one file, or None if there is no file."""
    # The time tells a new file from a deleted one whose inode it took.
    with suppress(OSError, ValueError):
        status = Path(path).stat()
        return hash((status.st_dev, status.st_ino, status.st_mtime_ns))
    return None


def parse_xml(document: bytes | str) -> Element:
    """Return the root, with every tag and attribute stripped of its namespace prefix.

    A document type is refused before its body is read, so no entity is ever defined or expanded.
    Call it inside `decoding`, which words the errors.
    """
    builder, parser = TreeBuilder(), expat.ParserCreate()

    def start(tag: str, attributes: dict[str, str]) -> None:
        builder.start(_local(tag), {_local(name): value for name, value in attributes.items()})

    def refuse(*_: object) -> None:
        raise ValueError("it has a DOCTYPE, which can define entities")

    parser.StartDoctypeDeclHandler = refuse
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: builder.end(_local(tag))
    parser.CharacterDataHandler = builder.data
    parser.Parse(document, True)
    return builder.close()


def _local(name: str) -> str:
    return name.rpartition(":")[2]
