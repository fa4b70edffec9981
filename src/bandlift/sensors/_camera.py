"""A camera, as the spectral sensitivity of each of its channels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Floats
from bandlift._wavelengths import sorted_grid
from bandlift.errors import InputError


@dataclass(frozen=True, init=False, eq=False)
class Camera:
    """Spectral sensitivities, in the order of the photo's channels. Their scale does not matter.

    Attributes:
        wavelengths: Ascending, in nm.
        curves: Sensitivities, (channels, wavelengths).
        name: What messages and metadata call the camera.
        channels: A name for each curve.
    """

    wavelengths: Floats
    curves: Floats
    name: str
    channels: tuple[str, ...]

    def __init__(
        self,
        wavelengths: ArrayLike,
        curves: ArrayLike,
        name: str = "custom camera",
        channels: Sequence[str] | None = None,
    ) -> None:
        grid, order = sorted_grid(wavelengths, name)
        values = np.array(curves, dtype=np.float64, ndmin=2)
        if values.ndim != 2 or values.shape[1] != len(grid):
            raise InputError(
                f"{name} has {len(grid)} wavelengths but curves shaped {values.shape}. "
                "Give one row for each channel and one column for each wavelength."
            )
        if channels is None:
            channels = "RGB" if len(values) == 3 else [str(n + 1) for n in range(len(values))]
        if len(channels) != len(values):
            raise InputError(f"{name} has {len(values)} curves but {len(channels)} channel names.")
        for channel, curve in zip(channels, values, strict=True):
            if not np.isfinite(curve).all() or curve.sum() <= 0:
                raise InputError(
                    f"Channel {channel} of {name} has gaps or no response. Mend or remove it."
                )
        vars(self).update(
            wavelengths=grid, curves=values[:, order], name=name, channels=tuple(channels)
        )
