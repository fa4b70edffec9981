"""The manifest: a line of JSON for each output of a folder, with its input, settings and outcome.

Lines are only ever appended, and the last one for an output holds, so a kill can damage nothing
but a line that was not yet true. Only each line's place is kept in memory.

Whatever would change a result changes its entry: a setting, or the content of a file.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from bandlift._version import __version__
from bandlift.errors import InputError
from bandlift.formats._opening import accessing
from bandlift.formats._output import digest
from bandlift.models._base import Model

MANIFEST = "bandlift-manifest.jsonl"
FORMAT_VERSION = 1


class Content(NamedTuple):
    """What an input held, and the size and times that vouch for it without reading it again."""

    sha256: str
    size: int
    modified_ns: int
    changed_ns: int


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One output.

    Attributes:
        output: Its main file, relative to the folder, with forward slashes.
        source: The photo or clip that it is made from.
        status: ``"publishing"`` is written before the files move into place, so that a run killed
            at that moment leaves nothing that the next would take for a stranger's.
        message: What the result assumes, or why there is none.
        settings: What it is made with.
        inputs: Each file that is its own input.
        fingerprint: A digest of everything that it depends on.
        files: The size and time of each of its files.
        replaces: While publishing, the sizes and times of the files that are giving way.
    """

    output: str
    source: str
    status: Literal["done", "failed", "publishing"] = "done"
    message: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, Content] = field(default_factory=dict)
    fingerprint: str = ""
    files: dict[str, list[Any]] = field(default_factory=dict)
    replaces: dict[str, list[Any]] = field(default_factory=dict)


class Manifest:
    """The entries of one folder. The caller makes sure that no other run has it open."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._places: dict[str, int] = {}
        self._lines = self._end = 0
        if os.path.lexists(path):
            with path.open("rb") as file:
                for line in file:
                    if line.endswith(b"\n") or not _begins_an_entry(line):
                        self._note(self._parsed(line).output, line)

    def __iter__(self) -> Iterator[Entry]:
        return (self._parsed(self._line(place)) for place in list(self._places.values()))

    def get(self, output: str) -> Entry | None:
        """Return the entry of an output, if there is one."""
        place = self._places.get(output)
        return None if place is None else self._parsed(self._line(place))

    def put(self, entry: Entry) -> None:
        """Record an entry, in place of any earlier one for its output."""
        stated = {name: value for name, value in vars(entry).items() if value}
        line = json.dumps({"format": FORMAT_VERSION, **stated}).encode() + b"\n"
        with self.path.open("ab") as file:
            if file.tell() > self._end:  # half a line, from a kill or a full disk
                file.truncate(self._end)
            file.write(line)
        self._note(entry.output, line)

    def forget(self, output: str) -> None:
        """Drop an entry when the manifest is next compacted."""
        del self._places[output]

    def compact(self, scratch: Path) -> None:
        """Leave the manifest with one line for each output, in order, by way of a scratch file."""
        if self._lines > len(self._places):
            with scratch.open("wb") as file:
                file.writelines(self._line(self._places[name]) for name in sorted(self._places))
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(self.path)

    def _note(self, output: str, line: bytes) -> None:
        self._places[output] = self._end
        self._end += len(line)
        self._lines += 1

    def _line(self, place: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(place)
            return file.readline()

    def _parsed(self, line: bytes) -> Entry:
        try:
            fields = json.loads(line)
            is_newer = fields.pop("format") > FORMAT_VERSION
            if not is_newer:
                inputs = {path: Content(*c) for path, c in fields.pop("inputs", {}).items()}
                return Entry(inputs=inputs, **fields)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise InputError(
                f"Line {self._lines + 1} of {self.path} is damaged, or is not from bandlift. "
                "Delete that line, or delete the file and pass --overwrite."
            ) from error
        raise InputError(f"{self.path} was written by a newer bandlift. Upgrade to use it.")


def _begins_an_entry(line: bytes) -> bool:
    start = b'{"format": '
    return line[: len(start)] == start[: len(line)]


def content_of(path: str, known: Mapping[str, Content] | None = None) -> Content:
    """Return an input's content. It is read only if it has been touched since it was `known`."""
    with accessing(path):
        status = os.stat(path)  # noqa: PTH116
        marks = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if known and path in known and known[path][1:] == marks:
            return known[path]
        if not Path(path).is_file():
            raise InputError(f"{path} is not an ordinary file. Save it to one first.")
        with Path(path).open("rb") as file:
            return Content(hashlib.file_digest(file, "sha256").hexdigest(), *marks)


def sizes_and_times(outputs: Iterable[Path]) -> dict[str, list[Any]]:
    """Return the size and time of each output that exists, by name. A rename keeps both.

    Outputs are not hashed, because that would take longer than making them again.
    """
    return {path.name: _size_and_time(path) for path in outputs if os.path.lexists(path)}


def _size_and_time(path: Path) -> list[Any]:
    status = path.lstat()
    if path.is_symlink() or not path.is_dir():
        return [status.st_size, status.st_mtime_ns]
    members = sizes_and_times(item for item in path.iterdir() if item.name != ".DS_Store")
    return [sum(size for size, _ in members.values()), digest(members)]


def recorded(**settings: Any) -> dict[str, Any]:
    """Return the settings that are not None, and the version, as values that JSON can hold."""
    return {"version": __version__, **plain(settings)}


def plain(value: Any) -> Any:
    """Return a value for JSON. A file stands as its content, and a model as its checksum."""
    if isinstance(value, np.ndarray) and value.size > 16:
        return f"{value.dtype}{list(value.shape)} ({sha256(value.tobytes()).hexdigest()[:24]})"
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, Model):
        return f"{value.method} ({value.checksum})"
    if isinstance(value, Path):
        return f"{value.name} ({content_of(str(value)).sha256[:24]})"
    if is_dataclass(value):
        parts = plain({item.name: getattr(value, item.name) for item in fields(value)})
        is_short = all(isinstance(part, int | float) for part in parts.values())
        return parts if is_short else f"{parts.get('name', type(value).__name__)} ({digest(parts)})"
    raise TypeError(f"A setting of type {type(value).__name__} cannot be recorded in a manifest.")
