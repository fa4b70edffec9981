"""Settings as a manifest records them: whatever would change a result changes the record."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._version import __version__
from bandlift.batch import FORMAT_NAMES
from bandlift.batch._fingerprints import content_of
from bandlift.errors import InputError
from bandlift.formats._documents import digest
from bandlift.formats.cubes import check_output
from bandlift.models._base import Model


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


def checked_suffix(folder: Path, name: str, storage: str) -> str:
    """Return the suffix of a format, or refuse one that is unknown or lacks this storage."""
    if (name := name.lower().lstrip(".")) not in FORMAT_NAMES:
        raise InputError(f"There is no format {name!r}. Choose from {', '.join(FORMAT_NAMES)}.")
    check_output(folder / f"NAME.{name}", overwrite=True, storage=storage)
    return f".{name}"
