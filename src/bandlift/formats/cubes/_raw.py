"""Uncompressed arrays in a file, read with plain reads so that resident memory stays flat."""

import math
import os
import threading
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array
from bandlift.errors import InputError
from bandlift.formats.cubes._stored import STRIP_BYTES, Request


class RawArray:
    """A C-ordered array at some offset in a file. It takes a slice for each axis, with no step."""

    def __init__(
        self, path: Path, shape: Sequence[int], dtype: np.dtype[Any], offset: int, request: Request
    ) -> None:
        self.shape, self.dtype = tuple(shape), dtype
        self._offset = offset
        self._file = request.resources.enter_context(path.open("rb"))
        self._lock = threading.Lock()
        needed = offset + math.prod(shape) * dtype.itemsize
        if (held := os.fstat(self._file.fileno()).st_size) < needed:
            raise InputError(
                f"{path} holds {held:,} bytes, but its header describes {needed:,}. The file is "
                "cut short or the header is wrong: copy it again, or correct the header."
            )

    def __getitem__(self, index: tuple[slice, ...]) -> Array:
        outer, inner = (
            range(size)[part] for size, part in zip(self.shape, index[:2], strict=False)
        )
        line = math.prod(self.shape[2:]) * self.dtype.itemsize
        is_narrow = len(index) > 2 and 2 * len(range(self.shape[2])[index[2]]) < self.shape[2]
        if is_narrow and len(outer) > 1 and len(outer) * len(inner) * line > 2 * STRIP_BYTES:
            return np.concatenate([self[slice(at, at + 1), *index[1:]].copy() for at in outer])
        # Many tiny reads cost more than one that takes too much.
        whole = (self.shape[1] - len(inner)) * line < 8192
        span = range(self.shape[1]) if whole else inner
        block = np.empty((len(outer), len(span), *self.shape[2:]), self.dtype)
        with self._lock:
            for first, run in zip(outer, [block] if whole else block, strict=False):
                self._file.seek(self._offset + (first * self.shape[1] + span.start) * line)
                if self._file.readinto(run.reshape(-1).view(np.uint8).data) != run.nbytes:
                    raise EOFError("it was cut short while open")
        return block[(slice(None), index[1] if whole else slice(None), *index[2:])]


def fingerprint(path: Path) -> str:
    """Return a quick digest of samples from all over a file, which ties companions to it."""
    size = digest = path.stat().st_size
    with path.open("rb") as file:
        for start in range(0, size, max(4096, size // 64)):
            file.seek(start)
            digest = zlib.crc32(file.read(4096), digest & 0xFFFFFFFF)
    return f"{digest:08x}"
