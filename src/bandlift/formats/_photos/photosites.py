"""A raw sensor's sites: their noise, where they clip, and the colours between them."""

from functools import partial

import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift._compiled import in_parallel, kernel
from bandlift.sensors._noise import Noise

NEARLY_CLIPPED = 0.99
"""A sensor's response bends just before it saturates, and its noise blurs the plateau."""
LOWEST_CLIPPING = 0.6
"""No sensor is believed to clip below this share of its stated range."""

_BLOCK_ROWS = 64
_MOST_SITES = 10**6
_TILE = 16
_LEVELS = 12
_QUIET_SHARE = 0.25
_QUIET_VARIANCE = 0.875
"""That quantile of a variance from 64 samples of pure noise, over the true variance."""


def estimate_noise(plane: Array, black: float = 0, white: float = 1) -> Noise:
    """Return the noise in (rows, columns) sites of one colour, as a share of their range.

    The finest diagonal detail of a tile is noise plus texture, so at each level of brightness the
    quietest tiles show the noise alone. A line through their variances gives both terms.
    """
    is_sampled = np.arange(len(plane)) // _TILE % (1 + plane.size // _MOST_SITES) == 0
    plane = (plane[is_sampled].astype(float) - black) / (white - black)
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


def clipping_level(counts: Array, black: float, white: float) -> float:
    """Return the count at which a sensor clips, which is often below the stated white level."""
    top = float(np.nanmax(counts))
    if not black + LOWEST_CLIPPING * (white - black) < top < white:
        return white
    # Clipping piles counts up at one value, far more than at the values just below it.
    near = counts[counts >= top - 0.05 * (top - black)]
    piles_up = np.count_nonzero(near >= top - 0.002 * (top - black)) > max(16, 0.5 * near.size)
    return top if piles_up else white


def demosaic(mosaic: Floats, is_clipped: Mask, pattern: Array) -> tuple[Floats, Mask]:
    """Interpolate a mosaic bilinearly.

    Sharper methods borrow detail across channels. Without white balance that adds green's noise to
    a weak channel, and AHD, the usual one, reads it up to 5% low.

    Args:
        mosaic: (rows, columns).
        is_clipped: Its sites that are saturated.
        pattern: The channel of each site in the tile that repeats from its top left corner.

    Returns:
        (rows, columns, channels), and the pixels that a saturated site has a share in.
    """
    rows, columns = mosaic.shape
    pixels = np.empty((rows, columns, pattern.max() + 1), np.float32)
    tainted = np.empty_like(is_clipped)
    # For each row of the pattern and each channel, 1 at its sites along a row of the mosaic.
    colours = pattern[:, None, np.arange(columns) % pattern.shape[1]]
    sites = np.ascontiguousarray(colours == np.arange(pixels.shape[2])[:, None], np.float32)
    work = partial(_interpolate, np.ascontiguousarray(mosaic), is_clipped, sites, pixels, tainted)
    in_parallel(work, rows, _BLOCK_ROWS)
    return pixels, tainted


@kernel
def _interpolate(
    mosaic: Floats,
    is_clipped: Mask,
    sites: Floats,
    pixels: Floats,
    tainted: Mask,
    start: int,
    stop: int,
) -> None:
    rows, columns, channels = pixels.shape
    # The weights are [1, 2, 1] down and then across. A spare entry at each end stays zero.
    sums, weights = np.zeros((2, columns + 2), np.float32)
    for y in range(start, stop):
        near = range(max(y - 1, 0), min(y + 2, rows))
        for channel in range(channels):
            sums[:], weights[:] = 0, 0
            for row in near:
                weight, line = np.float32(1 + (row == y)), sites[row % len(sites), channel]
                for x in range(columns):
                    sums[x + 1] += weight * line[x] * mosaic[row, x]
                    weights[x + 1] += weight * line[x]
            line = sites[y % len(sites), channel]
            for x in range(columns):
                total = sums[x] + sums[x + 1] + sums[x + 1] + sums[x + 2]
                mean = total / (weights[x] + weights[x + 1] + weights[x + 1] + weights[x + 2])
                pixels[y, x, channel] = mosaic[y, x] if line[x] else mean
        sums[:] = 0
        for row in near:
            for x in range(columns):
                sums[x + 1] += is_clipped[row, x]
        for x in range(columns):
            tainted[y, x] = sums[x] + sums[x + 1] + sums[x + 2] > 0
