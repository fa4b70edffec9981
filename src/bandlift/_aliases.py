"""Short names for the types that the whole package passes around."""

import os
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Bytes: TypeAlias = NDArray[np.uint8]
PathLike: TypeAlias = str | os.PathLike[str]
Rectangle: TypeAlias = tuple[int, int, int, int]
"""(x, y, width, height), in pixels from the top left."""
Corners: TypeAlias = tuple[tuple[float, float], ...]

Progress: TypeAlias = Callable[[int, int], None]
"""Called with (steps done, steps in all) during long work."""


def no_progress(done: int, total: int) -> None:
    """The default `Progress`: report nothing."""
