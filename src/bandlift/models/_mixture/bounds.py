"""Keeping a spectrum between zero and a ceiling without changing its colour."""

import numpy as np

from bandlift._aliases import Floats
from bandlift._compiled import kernel, ordered_kernel

CEILING = 3.6
"""No band exceeds this many times white, or the pixel's brightest channel if that is more."""


@kernel
def confine(spectrum: Floats, matrix: Floats, target: Floats, ceiling: float, noise: float) -> None:
    """Move a spectrum of about unit mean, in place, to the nearest one within [0, ceiling].

    Minimises ``sum((x - spectrum)**2 / give) + |T x - target|**2 / noise``, where brighter bands
    give more. The dual problem has one unknown per channel, and Newton's method solves it.
    """
    channels, bands = matrix.shape
    start = spectrum.copy()
    give = np.empty(bands)
    for band in range(bands):
        give[band] = 0.01 * (abs(start[band]) + 0.1)
    noise += 1e-11
    pull, trial = np.zeros(channels), np.zeros(channels)
    step, hessian = np.zeros(channels), np.empty((channels, channels))
    value = _dual(pull, start, give, matrix, target, ceiling, noise, spectrum)
    for _ in range(200):
        worst = 0.0
        for row in range(channels):
            gradient = target[row] - noise * pull[row]
            for band in range(bands):
                gradient -= matrix[row, band] * spectrum[band]
            step[row], worst = gradient, max(worst, abs(gradient))
            for column in range(row + 1):
                total = noise if row == column else 0.0
                for band in range(bands):
                    if 0 < spectrum[band] < ceiling:
                        total += matrix[row, band] * give[band] * matrix[column, band]
                hessian[row, column] = total
        if worst < 1e-6:
            return
        _solve(hessian, step)
        length, reached = 1.0, -np.inf
        while not reached >= value and length > 1e-12:
            for row in range(channels):
                trial[row] = pull[row] + length * step[row]
            reached = _dual(trial, start, give, matrix, target, ceiling, noise, spectrum)
            length *= 0.4
        if not reached > value:
            return
        pull, trial, value = trial, pull, reached


@ordered_kernel
def _dual(
    pull: Floats,
    start: Floats,
    give: Floats,
    matrix: Floats,
    target: Floats,
    ceiling: float,
    noise: float,
    spectrum: Floats,
) -> float:
    """Return the dual objective at `pull`, and write the spectrum that goes with it."""
    value = 0.0
    for row in range(len(pull)):
        value += pull[row] * (target[row] - 0.5 * noise * pull[row])
    for band in range(len(start)):
        force = 0.0
        for row in range(len(pull)):
            force += pull[row] * matrix[row, band]
        moved = min(max(start[band] + give[band] * force, 0.0), ceiling)
        value += 0.5 * (moved - start[band]) ** 2 / give[band] - force * moved
        spectrum[band] = moved
    return value


@kernel
def _solve(lower: Floats, vector: Floats) -> None:
    """Solve a positive definite system in place, by Cholesky. LAPACK is slow to compile."""
    size = len(vector)
    for row in range(size):
        for column in range(row + 1):
            total = lower[row, column]
            for inner in range(column):
                total -= lower[row, inner] * lower[column, inner]
            if row == column:
                lower[row, row] = np.sqrt(max(total, 1e-14))
            else:
                lower[row, column] = total / lower[column, column]
                vector[row] -= lower[row, column] * vector[column]
        vector[row] /= lower[row, row]
    for row in range(size - 1, -1, -1):
        for later in range(row + 1, size):
            vector[row] -= lower[later, row] * vector[later]
        vector[row] /= lower[row, row]
