"""The noise on a photo of many channels, from a sample of its pixels."""

import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift.models._base import smooth_kernel
from bandlift.sensors._sensor import Sensor

_ODDEST = 5  # times the 95th percentile of roughness, beyond which a pixel is hot or dead


def estimate_noise(sample: Floats, sensor: Sensor) -> float:
    """Return the standard deviation of the noise on a photo of many channels.

    Smooth spectra leave some combinations of the channels nearly empty, so those show the noise.
    Three estimates each count some signal as noise, and the least is kept.
    """
    channels = sensor.channels
    stride = max(1, sample.shape[0] * sample.shape[1] // 4096)
    pixels = sample[:, ::stride].astype(np.float64)
    beside = np.roll(sample, 1, axis=1)[:, ::stride]
    usable = np.isfinite(pixels + beside).all(axis=2) & pixels.any(axis=2)
    pixels, beside = pixels[usable], beside[usable]
    if not len(pixels):
        return 0.0
    strengths, smooth_axes = _smooth_axes(sensor.matrix, sensor.wavelengths)
    usual = _usual(pixels, smooth_axes) & _usual(beside, smooth_axes)
    pixels, beside = pixels[usual], beside[usual]
    estimates = [_likeliest_noise(pixels, strengths, smooth_axes)]
    if len(np.unique(pixels[:, 0])) >= 20 * channels:
        _, axes = np.linalg.eigh(np.einsum("ni,nj->ij", pixels, pixels))
        estimates.append(np.sqrt(np.mean((pixels @ axes[:, 0]) ** 2)))
        if sample.shape[1] > 1:  # with a margin, as demosaicing makes neighbours share noise
            estimates.append(1.5 * np.sqrt(np.mean(((pixels - beside) @ axes[:, 0]) ** 2) / 2))
    return float(min(estimates))


def _smooth_axes(matrix: Floats, wavelengths: Floats) -> tuple[Floats, Floats]:
    """Return how much smooth spectra fill each combination of channels, emptiest first."""
    return np.linalg.eigh(matrix @ (smooth_kernel(wavelengths, 60) + 4) @ matrix.T)


def _usual(pixels: Floats, axes: Floats) -> Mask:
    """Find all but hot and dead pixels, one of which would outweigh the noise on thousands."""
    quiet = axes[:, : len(axes) // 3]
    roughness = np.linalg.norm(pixels @ quiet, axis=1)
    return np.asarray(roughness <= _ODDEST * np.quantile(roughness, 0.95))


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
