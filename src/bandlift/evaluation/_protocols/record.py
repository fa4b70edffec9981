"""Results kept on disk as they are measured, so that an interrupted benchmark resumes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bandlift._version import __version__
from bandlift.formats._documents import digest, read_json, write_json


@dataclass(frozen=True)
class Record:
    """A folder with one small file per result, named by a digest of the settings that gave it.

    A result is reused only for the very same settings and version of bandlift, so the settings
    must name everything that affects it, the data's checksums included.
    """

    folder: Path

    def path(self, settings: Mapping[str, Any], suffix: str = ".json") -> Path:
        """Return where the result for these settings is kept, or a companion file of it."""
        return self.folder / f"{digest([__version__, settings])[:20]}{suffix}"

    def recall(
        self, settings: Mapping[str, Any], measure: Callable[[], Mapping[str, Any]]
    ) -> dict[str, Any]:
        """Return the result for these settings, and call `measure` only if there is none yet."""
        path = self.path(settings)
        if not path.exists():
            write_json({"settings": settings, "result": measure()}, path, overwrite=True)
        return dict(read_json(path)["result"])
