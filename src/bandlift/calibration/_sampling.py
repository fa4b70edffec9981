"""Small samples of a photo of any size, and what they show of its exposure and its noise."""

from typing import NamedTuple

import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift._strips import row_spans
from bandlift.cube import Flag
from bandlift.formats._photos import Photo
from bandlift.models._base import WHITE_QUANTILE, smooth_kernel
from bandlift.sensors._sensor import Sensor

DARK = 0.02
"""The share of white below which a value is mostly noise and flare. It is added before a ratio."""

LEAST_ERROR = 0.002
"""No reading or sensitivity is known better than this share of white."""

BRIGHTEST_PATCH = 1.5
"""No reference reflects more on average. Paper with optical brighteners reads above 1."""

MOST_CLIPPED = 0.1
"""A patch or a spot is of no use if more of it is clipped."""

UNUSUAL = 5.0
"""A misfit of this many times the usual one is a fault, and not noise."""

SAMPLED_PIXELS, WORKING_SIDE = 2**15, 1100
"""A photo is judged by about this many pixels, and compared in a copy of about this side."""

_ROWS = 96


def sampled_rows(photo: Photo) -> Array:
    """Return the numbers of evenly spaced rows, or of all the rows of a small photo."""
    rows, columns, _ = photo.shape
    if rows * columns <= SAMPLED_PIXELS or rows <= _ROWS:
        return np.arange(rows)
    return ((np.arange(_ROWS) + 0.5) * rows / _ROWS).astype(int)


def sample_rows(photo: Photo) -> Floats:
    """Return those rows, (rows, columns, channels)."""
    if len(chosen := sampled_rows(photo)) == photo.shape[0]:
        return photo.read(slice(0, len(chosen))).pixels
    return np.concatenate([photo.read(slice(row, row + 1)).pixels for row in chosen])


def exposure_white(sample: Floats, quantile: float = WHITE_QUANTILE) -> float:
    """Return the level that stands in for white when there is no reference."""
    stride = max(1, sample.shape[0] * sample.shape[1] // SAMPLED_PIXELS)
    peaks = np.moveaxis(sample[:, ::stride], -1, 0).copy().max(axis=0)
    lit = peaks[np.isfinite(peaks) & (peaks > 1e-20)]
    return float(np.quantile(lit, quantile)) if lit.size else 1.0


class Shrunk(NamedTuple):
    """Means over square blocks of a photo.

    Attributes:
        pixels: (rows, columns, channels), NaN where a block has a pixel with no data.
        clipped: The share of each block that is clipped, (rows, columns).
        origin: The (x, y) of the first block's top left corner in the photo.
        block: A block's side, in the photo's pixels.
    """

    pixels: Floats
    clipped: Floats
    origin: tuple[int, int]
    block: int


def shrink(
    photo: Photo, block: int, rows: slice = slice(None), columns: slice = slice(None)
) -> Shrunk:
    """Return an area's block means. Rows and columns that fill no whole block are dropped."""
    top, bottom, _ = rows.indices(photo.shape[0])
    left, right, _ = columns.indices(photo.shape[1])
    block = max(1, min(block, bottom - top, right - left))
    height, width = (bottom - top) // block, (right - left) // block
    pixels = np.empty((height, width, photo.shape[2]), np.float32)
    clipped = np.zeros((height, width), np.float32)

    def means(values: Array) -> Floats:
        area = values[:, left : left + width * block]
        lines = area.reshape(-1, block, *area.shape[1:]).sum(axis=1, dtype=np.float32)
        # A product adds up neighbouring pixels several times faster than a sum along that axis.
        adding = np.tile(np.eye(values.shape[2], dtype=np.float32), (block, 1))
        return np.asarray(lines.reshape(len(lines), width, -1) @ adding / block**2)

    for span in row_spans(height, block * photo.shape[1] * photo.shape[2]):
        strip = photo.read(slice(top + span.start * block, top + span.stop * block))
        with np.errstate(invalid="ignore"):
            pixels[span] = means(strip.pixels)
        if strip.flags is not None:
            clipped[span] = means(strip.flags[..., None] & np.uint8(Flag.CLIPPED))[..., 0]
    pixels[np.isinf(pixels)] = np.nan
    return Shrunk(pixels, clipped, (left, top), block)


def estimate_noise(sample: Floats, sensor: Sensor) -> float:
    """Return the standard deviation of the noise on a photo of many channels.

    Smooth spectra leave some combinations of the channels nearly empty, so those show the noise.
    Three estimates each count some signal as noise, and the least is kept.
    """
    stride = max(1, sample.shape[0] * sample.shape[1] // 4096)
    pixels = sample[:, ::stride].astype(np.float64)
    beside = np.roll(sample, 1, axis=1)[:, ::stride]
    usable = np.isfinite(pixels + beside).all(axis=2) & pixels.any(axis=2)
    pixels, beside = pixels[usable], beside[usable]
    if not len(pixels):
        return 0.0
    # How much smooth spectra fill each combination of channels, emptiest first.
    smooth = smooth_kernel(sensor.wavelengths, 60) + 4
    strengths, smooth_axes = np.linalg.eigh(sensor.matrix @ smooth @ sensor.matrix.T)
    usual = _usual(pixels, smooth_axes) & _usual(beside, smooth_axes)
    pixels, beside = pixels[usual], beside[usual]
    estimates = [_likeliest_noise(pixels, strengths, smooth_axes)]
    if len(np.unique(pixels[:, 0])) >= 20 * sensor.channels:
        _, axes = np.linalg.eigh(np.einsum("ni,nj->ij", pixels, pixels))
        estimates.append(np.sqrt(np.mean((pixels @ axes[:, 0]) ** 2)))
        if sample.shape[1] > 1:  # with a margin, as demosaicing makes neighbours share noise
            estimates.append(1.5 * np.sqrt(np.mean(((pixels - beside) @ axes[:, 0]) ** 2) / 2))
    return float(min(estimates))


def _usual(pixels: Floats, axes: Floats) -> Mask:
    """Find all but hot and dead pixels, one of which would outweigh the noise on thousands."""
    quiet = axes[:, : len(axes) // 3]
    roughness = np.linalg.norm(pixels @ quiet, axis=1)
    return np.asarray(roughness <= UNUSUAL * np.quantile(roughness, 0.95))


def _likeliest_noise(pixels: Floats, strengths: Floats, axes: Floats) -> float:
    """Fit the noise beside a smooth Gaussian process that grows with each pixel's brightness."""
    pixels = pixels[:: 1 + len(pixels) // 512]
    # The strongest axes say nothing of noise, and fit a smooth process least well.
    quiet = slice(0, max(2, len(axes) - 3))
    power = (pixels @ axes[:, quiet]) ** 2
    signal = np.mean(pixels**2, axis=1, keepdims=True) * np.maximum(strengths[quiet], 0)
    noises = np.sqrt(np.mean(pixels**2)) * np.geomspace(1e-5, 0.5, 48)

    def misfit(noise: float) -> float:
        variances = np.geomspace(1e-3, 1, 7)[:, None, None] * signal + noise**2
        log_likelihoods = -0.5 * np.sum(power / variances + np.log(variances), axis=2)
        return -float(np.logaddexp.reduce(log_likelihoods, axis=0).sum())

    return float(min(noises, key=misfit))
