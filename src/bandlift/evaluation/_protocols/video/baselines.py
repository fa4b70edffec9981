"""What the paper compares its method with: cubic interpolation and volumetric K-SVD."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bandlift._aliases import Array, Floats, Mask
from bandlift.cube import Cube
from bandlift.sparse.ksvd import ksvd
from bandlift.sparse.omp import omp

_SIDE = 4
_ATOMS = 128
_MOST_ATOMS = 16
_SAMPLES = 8192
_NOISE_GAIN = 1.15  # Elad and Aharon's C
_BLOCK = 2048


def interpolate_bands(frame: Cube, wavelengths: Floats) -> Floats:
    """Return a cubic spline through each pixel's measured bands, held flat beyond them."""
    from scipy.interpolate import CubicSpline

    known = frame.wavelengths
    weights = np.ones((len(wavelengths), 1))
    if len(known) > 1:
        weights = CubicSpline(known, np.eye(len(known)))(np.clip(wavelengths, known[0], known[-1]))
    return np.asarray(np.einsum("yxk,bk->yxb", frame.data, weights), np.float32)


def denoise_volume(
    data: Floats, training: Mask, where: Mask, sigma: float, *, seed: int = 0
) -> Floats:
    """Denoise a cube by Elad and Aharon's K-SVD method (Equation 5), on blocks of 4x4x4.

    Each block, less its mean, takes atoms until what is left is no more than noise.

    Args:
        data: (rows, columns, bands).
        training: The pixels whose blocks the dictionary is learnt from.
        where: The pixels to denoise. The others are copied.
        sigma: The standard deviation of the noise to remove.
        seed: Fixes the training blocks.
    """
    shape = tuple(min(_SIDE, length) for length in data.shape)
    blocks = sliding_window_view(data, shape)
    rows, columns, depths = blocks.shape[:3]
    size = int(np.prod(shape))
    tolerance = size * (_NOISE_GAIN * sigma) ** 2

    rng = np.random.default_rng(seed)
    centred = training[1 : rows + 1, 1 : columns + 1]
    corners = rng.choice(np.argwhere(centred if centred.any() else ~centred), _SAMPLES)
    samples = blocks[*corners.T, rng.integers(depths, size=_SAMPLES)].reshape(-1, size)
    samples = samples - samples.mean(axis=1, keepdims=True)
    atoms = ksvd(
        samples, _ATOMS, max_atoms=_MOST_ATOMS, tolerance=tolerance, iterations=10, seed=seed
    )

    touched = cv2.dilate(where.astype(np.uint8), np.ones(shape[:2], np.uint8), anchor=(0, 0))
    corners = np.argwhere(touched[:rows, :columns])
    sums, counts = np.zeros((2, *data.shape))
    for start in range(0, len(corners), _BLOCK):
        y, x = corners[start : start + _BLOCK].T
        signals: Array = blocks[y, x].reshape(-1, size)
        means = signals.mean(axis=1, keepdims=True)
        codes = omp(signals - means, atoms, max_atoms=_MOST_ATOMS, tolerance=tolerance)
        fits = (codes @ atoms + means).reshape(len(y), depths, *shape)
        for down, across, band in np.ndindex(shape):
            place = (y + down, x + across, slice(band, band + depths))
            sums[place] += fits[:, :, down, across, band]
            counts[place] += 1
    return np.where(where[..., None], sums / np.maximum(counts, 1), data).astype(np.float32)
