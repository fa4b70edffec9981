"""From one frame's measured bands and aligned samples to an estimate of all its bands."""

from functools import partial

import numpy as np

from bandlift._aliases import Floats
from bandlift._compiled import concurrently
from bandlift.video._fusion.gaussian import Gaussian, error_factors, fuse
from bandlift.video._fusion.groups import by_colour, by_place
from bandlift.video._fusion.prior import ROW_STEP, LinearPrior
from bandlift.video._fusion.regression import correct
from bandlift.video._fusion.relighting import Relighting
from bandlift.video._fusion.sample_errors import SampleErrors
from bandlift.video._fusion.samples import Samples
from bandlift.video._motion.scaling import ScaledFrame, mixed

_MOST_FEATURES = 6
_WHITEST = 4.0  # white's largest value in a dim band, over that in a typical one


def estimate(
    result: Gaussian,
    evidence: Gaussian,
    scaled: ScaledFrame,
    samples: Samples,
    errors: SampleErrors,
    wavelengths: Floats,
    levels: Floats,
    *,
    std: bool,
) -> None:
    """Predict every band from the measured ones, and fuse that with the samples.

    The predictor is learnt from the frame's own samples, in three rounds that each correct the
    samples for the next. It fills `result`, whose variance is only final with `std`, and
    `evidence`, with the pooled samples.
    """
    rows, columns = scaled.flags.shape
    noise = float(scaled.noise[:, 0].mean())

    features, colours = concurrently(
        lambda: _components(scaled.planes, 10 * noise),
        lambda: _components(scaled.compressed(), 3 * noise),
    )
    clusters = by_colour(colours)
    learn = partial(
        correct, result, evidence, errors.tolerance, features, measured=scaled.frame.bands
    )

    white = np.minimum(np.median(levels) / levels, _WHITEST)
    white /= np.sqrt(np.mean(white**2))
    relighting = Relighting(scaled, samples, white)

    errors.pool(evidence, ROW_STEP)
    prior = LinearPrior.fit(scaled, evidence, errors.tolerance, wavelengths, white)
    prior.fill(result)
    relighting.apply(result, prior.explained)

    errors.pool(evidence, clusters.stride)  # only these rows are learnt from
    # Borrow much, or a cluster with few samples would fit the wrong ones.
    learn(clusters, ridge=0.01, shrinkage=0.3, borrowed=100)
    relighting.apply(result, np.ones_like(levels))
    errors.penalise_outliers(result)

    errors.pool(evidence)
    prior.fill(result)
    learn(clusters, ridge=0.01, shrinkage=0.3, borrowed=25)
    learn(by_place(rows, columns), ridge=3, shrinkage=35)
    fuse(result, evidence, error_factors(result, evidence, errors.tolerance), std=std)


def _components(planes: Floats, floor: float) -> Floats:
    """Return the main principal components of some planes, half way to being whitened."""
    few = planes[:, ::6, ::6].reshape(len(planes), -1).astype(float)
    centre = few.mean(axis=1, keepdims=True)
    covariance = np.einsum("in,jn->ij", few - centre, few - centre) / few.shape[1]
    values, vectors = np.linalg.eigh(covariance)
    weights = (vectors / (np.maximum(values, 0) + floor) ** 0.25)[:, -_MOST_FEATURES:]
    return mixed(planes, weights, -centre[:, 0] @ weights)
