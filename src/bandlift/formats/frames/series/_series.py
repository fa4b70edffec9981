"""A time series as a file holds it: what each format's module is given to save, and reads back."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift.cube import Cube

FORMAT_VERSION = 1
NO_DATA = 65535
"""What NaN is stored as in 16 bits."""


@dataclass(frozen=True, kw_only=True)
class Series:
    """The layers ``data``, ``flags`` and perhaps ``std`` of every frame.

    Attributes:
        wavelengths: In nm.
        shape: (rows, columns).
        dtypes: The stored type of each layer.
        scalings: The (gain, offset) of each layer that is stored in 16 bits.
        highest: The largest value of each layer, for a viewer's contrast.
        shared: The metadata that all frames have.
        own: The rest of each frame's.
        planes: Returns one layer of one frame as stored, (channels, rows, columns).
    """

    wavelengths: list[float]
    shape: tuple[int, int]
    dtypes: dict[str, str]
    scalings: dict[str, tuple[float, float]]
    highest: dict[str, float]
    shared: dict[str, Any]
    own: list[dict[str, Any]]
    planes: Callable[[str, int], Array]

    @property
    def record(self) -> str:
        """Everything but the planes, as JSON."""
        stated = {name: value for name, value in vars(self).items() if name != "planes"}
        return json.dumps({"series_format": FORMAT_VERSION, **stated})

    @property
    def metadata(self) -> list[dict[str, Any]]:
        """Each frame's metadata."""
        return [self.shared | own for own in self.own]

    @property
    def seconds(self) -> Floats | None:
        """When each frame was taken, or None if the frames are only numbered."""
        times = [metadata.get("time") for metadata in self.metadata]
        is_timed = all(isinstance(time, int | float) for time in times)
        return (
            np.array(times, float) if is_timed and self.shared.get("time_unit") != "frame" else None
        )

    @property
    def interval(self) -> float | None:
        """The usual seconds from one frame to the next, if that is known."""
        seconds = self.seconds
        return None if seconds is None or len(seconds) < 2 else float(np.median(np.diff(seconds)))

    @property
    def size(self) -> int:
        """The bytes of its values, uncompressed."""
        return sum(math.prod(self.axes(n)) * np.dtype(t).itemsize for n, t in self.dtypes.items())

    @property
    def facts(self) -> dict[str, Any]:
        """What ``bandlift info`` says of it."""
        return {
            "frames": len(self.own),
            "seconds_apart": self.interval,
            "rows": self.shape[0],
            "columns": self.shape[1],
            "bands": len(self.wavelengths),
            "wavelengths": self.wavelengths,
            "stored_as": self.dtypes["data"],
            "has_std": "std" in self.dtypes,
            "metadata": self.shared,
        }

    def axes(self, name: str) -> tuple[int, int, int, int]:
        """Return a layer's (frames, channels, rows, columns)."""
        return len(self.own), 1 if name == "flags" else len(self.wavelengths), *self.shape

    def read(self, index: int) -> Cube:
        """Return a frame, in physical values."""
        layers = {name: np.moveaxis(self.planes(name, index), 0, 2) for name in self.dtypes}
        for name, (gain, offset) in self.scalings.items():
            values = np.where(layers[name] == NO_DATA, np.nan, layers[name] * gain + offset)
            layers[name] = values.astype(np.float32)
        flags, metadata = layers["flags"][..., 0], self.shared | self.own[index]
        return Cube(layers["data"], self.wavelengths, layers.get("std"), flags, metadata)
