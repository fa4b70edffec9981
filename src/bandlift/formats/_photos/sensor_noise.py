"""A sensor's read noise and photon noise, estimated from one of its pictures."""

import numpy as np

from bandlift._aliases import Floats
from bandlift.sensors._noise import Noise

_TILE = 16
_LEVELS = 12
_QUIET_SHARE = 0.25
_QUIET_VARIANCE = 0.875
"""That quantile of a variance from 64 samples of pure noise, over the true variance."""


def estimate_noise(plane: Floats) -> Noise:
    """Return the noise in (rows, columns) values of one colour, 0 at black and 1 at white.

    The finest diagonal detail of a tile is noise plus texture, so at each level of brightness the
    quietest tiles show the noise alone. A line through their variances gives both terms.
    """
    rows, columns = (size // _TILE for size in plane.shape)
    grid = plane[: rows * _TILE, : columns * _TILE].reshape(rows, _TILE, columns, _TILE)
    tiles = grid.swapaxes(1, 2).reshape(-1, _TILE, _TILE)
    steps = tiles[:, ::2] - tiles[:, 1::2]
    variances = np.mean((steps[..., ::2] - steps[..., 1::2]) ** 2, axis=(1, 2)) / 4
    means = tiles.mean(axis=(1, 2)).clip(0)
    usable = np.flatnonzero((variances > 0) & (tiles.max(axis=(1, 2)) < 0.9))
    if len(usable) < 4:
        return Noise()
    groups = np.array_split(usable[np.argsort(means[usable])], min(_LEVELS, len(usable) // 4))
    level = np.array([np.median(means[group]) for group in groups])
    variance = np.array([np.quantile(variances[group], _QUIET_SHARE) for group in groups])
    variance /= _QUIET_VARIANCE
    # Relative errors count alike. If a term comes out negative, photon noise or the floor is all.
    terms = np.column_stack([np.ones_like(level), level]) / variance[:, None]
    floor, shot = np.linalg.lstsq(terms, np.ones_like(level))[0]
    if shot <= 0 or floor <= 0:
        only = terms[:, int(shot > 0)]
        fitted = float(only.sum() / (only @ only))
        floor, shot = (0, fitted) if shot > 0 else (fitted, 0)
    return Noise(float(np.sqrt(floor)), float(shot))
