"""How evenly a photo is lit, judged by how well its brightness fits a model of evenly lit samples.

Under even light, brightness tells much about a sample's spectrum. Under shading it tells little.
"""

from dataclasses import replace

import numpy as np

from bandlift._aliases import Floats
from bandlift._compiled import in_parallel, kernel
from bandlift.models._base import Conditions, Shading
from bandlift.models._mixture.components import (
    Evidence,
    Terms,
    blank_evidence,
    normalise,
    sensor_terms,
    weigh,
)
from bandlift.models._mixture.prior import Prior

EVEN = Shading(0.0, 0.02)
"""The most even light that a photo is credited with."""

UNKNOWN = Shading(0.0, 0.7)
"""What is assumed where there is no photo to judge by."""

_STEP = 0.06
_LOG_GAINS = _STEP * np.arange(-40, 41)
_SPREADS = (EVEN.spread, 0.06, 0.1, 0.15, 0.22, 0.33, 0.5, 0.75, 1.1)
_EVEN_ODDS = 0.5  # that a photo with a white reference is evenly lit, before it is seen
_MOST_COLOURS = 150
_MOST_TRUSTED = 60  # more colours count as this many, since the model is only roughly right
_DISTINCT = 0.04  # colours whose channels differ by less than this share count once
_STRAYS = 0.02  # the share of colours that may be lit in any way, such as shadows and highlights


def infer_shading(prior: Prior, conditions: Conditions) -> Shading:
    """Return the posterior mean and spread of the log of the light on the photo's pixels."""
    likelihoods = light_likelihoods(prior, conditions)
    if not len(likelihoods):
        return UNKNOWN
    return likely_shading(likelihoods, prior.level_scatter, has_reference=conditions.white == 1)


def light_likelihoods(prior: Prior, conditions: Conditions, most: int = _MOST_COLOURS) -> Floats:
    """Return how likely each of the sample's colours is under each level of light."""
    colours = _distinct(conditions)[:most]
    blurred = replace(prior, exemplars=None).shaded(Shading(0.0, _STEP / 2))
    terms, logs = sensor_terms(blurred, conditions), np.empty((len(colours), len(_LOG_GAINS)))

    def fill(start: int, stop: int) -> None:
        given = colours[start:stop], float(conditions.white), _LOG_GAINS
        _log_likelihoods(terms, *given, blank_evidence(terms), logs[start:stop])

    in_parallel(fill, len(colours), 8)
    likelihoods = np.exp(logs - logs.max(axis=1, keepdims=True))
    return np.asarray(likelihoods + _STRAYS * likelihoods.mean(axis=1, keepdims=True))


def likely_shading(likelihoods: Floats, scatter: float, *, has_reference: bool) -> Shading:
    """Average over kinds of light, given the spread that even light already seems to have."""
    means, spreads = (axis.ravel() for axis in np.meshgrid(_LOG_GAINS, _SPREADS))
    lights = np.exp(
        -0.5 * ((_LOG_GAINS - means[:, None]) / np.hypot(spreads, scatter)[:, None]) ** 2
    )
    lights /= lights.sum(axis=1, keepdims=True)
    odds = np.exp(-0.5 * means**2)
    if has_reference:
        odds[(means == EVEN.mean) & (spreads == EVEN.spread)] += odds.sum() * _EVEN_ODDS
    logs = np.log(np.einsum("cg,hg->ch", likelihoods, lights))
    scores = np.log(odds) + logs.sum(axis=0) * _MOST_TRUSTED / max(len(logs), _MOST_TRUSTED)
    shares = np.exp(scores - scores.max())
    mean = np.average(means, weights=shares)
    variance = np.average(spreads**2 + (means - mean) ** 2, weights=shares)
    return Shading(round(float(mean), 2), round(float(np.sqrt(variance)), 2))


def _distinct(conditions: Conditions) -> Floats:
    """Return some of the sample's colours, each once: a large flat area is only one material."""
    if conditions.sample is None:
        return np.empty((0, conditions.sensor.channels), np.float32)
    sample = np.asarray(conditions.sample, np.float32)
    sample = sample[sample.mean(axis=1) > 0.005 * conditions.white]
    keys = np.log(np.maximum(sample / conditions.white, 0) + 0.03) // _DISTINCT
    _, first = np.unique(keys, axis=0, return_index=True)
    return np.asarray(sample[np.random.default_rng(0).permutation(first)])


@kernel
def _log_likelihoods(
    terms: Terms, pixels: Floats, white: float, gains: Floats, evidence: Evidence, logs: Floats
) -> None:
    colour = np.empty(pixels.shape[1])
    for pixel in range(len(pixels)):
        brightness, noise = normalise(terms, pixels[pixel], colour)
        for index in range(len(gains)):
            best = weigh(terms, colour, np.log(brightness / white) - gains[index], noise, evidence)
            logs[pixel, index] = best + np.log(evidence.weights.sum())
