"""Reports as JSON and Markdown."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from bandlift._aliases import PathLike
from bandlift.errors import InputError
from bandlift.formats._output import atomic_output


def write_text(text: str, path: PathLike, *, overwrite: bool = False) -> None:
    """Write UTF-8 text, whole or not at all."""
    with atomic_output(path, overwrite=overwrite) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="replace")


def strict_json(value: Any) -> str:
    """Return JSON in which a number that is not finite is null."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=2)


def write_json(value: Any, path: PathLike, *, overwrite: bool = False) -> None:
    """Write strict JSON, whole or not at all."""
    write_text(strict_json(value) + "\n", path, overwrite=overwrite)


def read_json(path: PathLike) -> Any:
    """Read a file that `write_json` wrote."""
    try:
        return json.loads(Path(path).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}. Delete it and run again.") from error


def digest(value: Any) -> str:
    """Return a short digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def markdown_text(text: object) -> str:
    """Return text on one line that Markdown shows as it is, in a table too."""
    line = " ".join(str(text).split()).replace("&", "&amp;").replace("<", "&lt;")
    # An underscore inside a word is not markup, and names are easier to read without escapes.
    return re.sub(r"[\\`*|\[\]~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)


def markdown_table(rows: Iterable[Sequence[object]]) -> str:
    """Return a table whose first row is its heading. Every cell is escaped."""
    heading, *body = ([markdown_text(cell) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *body))
