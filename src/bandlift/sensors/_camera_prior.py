"""Which sensitivities a colour camera is likely to have, before any of it is measured."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np

from bandlift._aliases import Floats
from bandlift.sensors._camera import Camera

GRID = np.arange(380.0, 731.0, 5.0)
"""The wavelengths over which both cameras and the chart are known, in nm."""

_COMPONENTS = 12
# Smooth bumps let a sensitivity leave the span of the measured cameras. Their sizes were set by
# hand, and `benchmarks/calibration.py` scores the result on cameras left out.
_BUMP_CENTRES, _BUMP_WIDTH = np.arange(410.0, 691.0, 40.0), 25.0
_BUMP_SHARE, _BUMP_FLOOR = 0.15, 0.015


@dataclass(frozen=True, eq=False)
class CameraPrior:
    """Gaussian R, G and B sensitivities on `GRID`, on one scale where green's peak is 1.

    Attributes:
        mean: (3, bands).
        components: Each one standard deviation long, (count, 3, bands).
    """

    mean: Floats
    components: Floats

    def variations(self) -> Floats:
        """Return the components, and smooth bumps for cameras unlike the measured ones."""
        bumps = np.exp(-0.5 * ((GRID - _BUMP_CENTRES[:, None]) / _BUMP_WIDTH) ** 2)
        sizes = _BUMP_SHARE * self.mean + _BUMP_FLOOR
        each_channel = np.einsum("kl,cl,cd->kcdl", bumps, sizes, np.eye(3))
        return np.concatenate([self.components, each_channel.reshape(-1, 3, len(GRID))])

    def camera(self, amounts: Floats, name: str) -> Camera:
        """Return the camera that has these amounts of each variation."""
        curves = np.maximum(self.mean + np.tensordot(amounts, self.variations(), 1), 0)
        return Camera(GRID, curves / curves.max(), name)


def fit_camera_prior(cameras: Sequence[Camera]) -> CameraPrior:
    """Return the statistics of those measured cameras whose sensitivities share one scale."""
    curves = np.array(
        [
            [np.interp(GRID, camera.wavelengths, curve) for curve in camera.curves]
            for camera in cameras
            if np.ptp(camera.curves.max(axis=1)) > 0.02 * camera.curves.max()
        ]
    )
    curves /= curves[:, 1].max(axis=1)[:, None, None]
    mean = curves.mean(axis=0)
    _, sizes, axes = np.linalg.svd((curves - mean).reshape(len(curves), -1), full_matrices=False)
    components = (sizes[:, None] * axes)[:_COMPONENTS] / np.sqrt(len(curves) - 1)
    return CameraPrior(mean, components.reshape(-1, *mean.shape))


@cache
def bundled_camera_prior() -> CameraPrior:
    """Return the statistics of the cameras in rawtoaces-data."""
    stored = json.loads((files("bandlift") / "data/camera_prior.json").read_bytes())
    return CameraPrior(np.array(stored["mean"]), np.array(stored["components"]))
