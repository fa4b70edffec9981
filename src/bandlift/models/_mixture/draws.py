"""Random spectra from the posterior, with the spread that the error bar states.

The mixture's own tails are ruled by unlikely components far away, and `std` discounts those. So
each draw comes from one component, and is rescaled so that every component strays as far as `std`.
A single factor for all bands keeps the draw's colour, and keeps how its bands vary together.
"""

import numpy as np

from bandlift._aliases import Floats
from bandlift._compiled import in_parallel, kernel
from bandlift.models._base import Conditions
from bandlift.models._mixture.bounds import CEILING, confine
from bandlift.models._mixture.components import (
    Evidence,
    Terms,
    add_second_opinion,
    blank_evidence,
    combine,
    normalise,
    sensor_terms,
    weigh,
)
from bandlift.models._mixture.prior import Prior
from bandlift.sparse._coding import combine_rows


def draw_spectra(
    prior: Prior, conditions: Conditions, colours: Floats, count: int, rng: np.random.Generator
) -> Floats:
    """See `Model.draw`. All colours share the random numbers, so a map of them has no speckle."""
    terms = sensor_terms(prior, conditions)
    channels, bands = terms.matrix.shape
    # Matheron's rule: correct a draw from the prior as the mean would be corrected.
    roots, covariances = (
        prior.seen_by(conditions.sensor.matrix).roots(),
        terms.rows[:, :channels, :bands],
    )
    seen = roots @ terms.matrix.T @ terms.rotations.transpose(2, 1, 0)
    unseen = roots - seen / terms.variances.T[:, None] @ covariances
    lengths = np.linalg.norm(unseen, axis=(1, 2), keepdims=True)
    rows = np.concatenate([unseen / np.maximum(lengths, 1e-30), covariances], axis=1)
    quantiles = (rng.permutation(count) + rng.random()) / count
    normals = rng.standard_normal((count, rows.shape[1]))
    spectra = np.zeros((len(colours), count, bands), np.float32)
    given = float(conditions.white), bool(conditions.denoise), rows, quantiles, normals

    def fill(start: int, stop: int) -> None:
        pixels = np.array(colours[start:stop], np.float32, order="C")
        _draw(terms, pixels, *given, blank_evidence(terms), spectra[start:stop])

    in_parallel(fill, len(colours), 32)
    return spectra


@kernel
def _draw(
    terms: Terms,
    pixels: Floats,
    white: float,
    denoise: bool,
    rows: Floats,
    quantiles: Floats,
    normals: Floats,
    evidence: Evidence,
    spectra: Floats,
) -> None:
    """`rows` holds each component's unseen variation, of unit size, and then its covariances."""
    (channels, bands), (components, size, _) = terms.matrix.shape, rows.shape
    shares, shapes, mean = evidence.weights, evidence.shapes, evidence.shape
    colour, target, shape = np.empty(channels), np.empty(channels), np.empty(bands)
    every, amounts, centre = np.arange(size), np.empty(size), np.empty(bands)
    factors, widths = np.empty(components), np.empty((components, channels + 1))
    for pixel in range(len(pixels)):
        peak = 0.0
        for channel in range(channels):
            peak = max(peak, pixels[pixel, channel])
        if peak == 0:
            continue
        scale, noise = normalise(terms, pixels[pixel], colour)
        slack, ceiling = noise if denoise else 0.0, CEILING * max(peak, white) / scale
        weigh(terms, colour, np.log(scale / white), slack, evidence)
        combine(terms, evidence, noise, slack)
        add_second_opinion(terms, pixels[pixel], white, scale, evidence)
        _rescale(terms, evidence, noise, slack, factors, widths, centre)

        k, below = 0, 0.0
        for draw in range(len(quantiles)):
            k, below = (k, below) if quantiles[draw] >= below else (0, 0.0)
            while k < components - 1 and below + shares[k] <= quantiles[draw] * (1 - 1e-9):
                k, below = k + 1, below + shares[k]
            for row in range(size):
                amounts[row] = normals[draw, row] * widths[k, max(row - size + channels + 1, 0)]
            combine_rows(rows[k], every, amounts, size, shape)
            outside = False
            for band in range(bands):
                apart = terms.error_scale * (shapes[k, band] - mean[band])
                shape[band] = centre[band] + factors[k] * (shape[band] + apart)
                outside |= not 0 <= shape[band] <= ceiling
            if outside:
                for channel in range(channels):
                    target[channel] = 0.0
                    for band in range(bands):
                        target[channel] += terms.matrix[channel, band] * shape[band]
                confine(shape, terms.matrix, target, ceiling, slack)
            for band in range(bands):
                spectra[pixel, draw, band] = scale * shape[band]


@kernel
def _rescale(
    terms: Terms,
    evidence: Evidence,
    noise: float,
    slack: float,
    factors: Floats,
    widths: Floats,
    centre: Floats,
) -> None:
    """Find each component's factor, and a centre that keeps the draws' mean on the estimate.

    `widths` is filled with the size of the unseen variation, and then of each channel's noise.
    """
    (channels, bands), wanted = terms.matrix.shape, 0.0
    for band in range(bands):
        wanted += evidence.std[band] ** 2
        centre[band] = evidence.shape[band]
    for k in range(len(factors)):
        if not evidence.weights[k]:
            continue
        within = between = from_noise = 0.0
        for band in range(bands):
            within += evidence.variances[k, band]
            between += (terms.error_scale * (evidence.shapes[k, band] - evidence.shape[band])) ** 2
        for axis in range(channels):
            signal = terms.variances[axis, k]
            widths[k, axis + 1] = np.sqrt(noise / (signal * (signal + slack / terms.gains[k] ** 2)))
            for band in range(bands):
                from_noise += (widths[k, axis + 1] * terms.rows[k, axis, band]) ** 2
        widths[k, 0] = np.sqrt(max(within - from_noise, 0.0))
        factors[k] = np.sqrt(wanted / (within + between + 1e-30))
        for band in range(bands):
            apart = terms.error_scale * (evidence.shapes[k, band] - evidence.shape[band])
            centre[band] -= evidence.weights[k] * factors[k] * apart
