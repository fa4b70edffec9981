"""Random spectra from the posterior, which all give one colour."""

import numpy as np

from bandlift._aliases import Floats
from bandlift.models._base import Conditions
from bandlift.models._mixture.bounds import CEILING, confine
from bandlift.models._mixture.posterior import SHAPE_DEGREES, blank_evidence, sensor_terms, weigh
from bandlift.models._mixture.prior import Prior


def draw_spectra(
    prior: Prior, conditions: Conditions, colour: Floats, count: int, rng: np.random.Generator
) -> Floats:
    """Return (count, bands) non-negative spectra whose channels are exactly `colour`."""
    terms = sensor_terms(prior, conditions)
    channels, bands = terms.matrix.shape
    brightness = float(colour.mean())
    if brightness <= 0:
        return np.zeros((count, bands))
    peak, colour = float(colour.max()), terms.balance * colour / brightness
    evidence = blank_evidence(channels, len(prior.weights))
    weigh(terms, colour, float(np.log(brightness / conditions.white)), 0.0, evidence)
    chosen = rng.choice(len(prior.weights), count, p=evidence.weights / evidence.weights.sum())
    tails = SHAPE_DEGREES + evidence.misfits[chosen]
    tails /= rng.chisquare(SHAPE_DEGREES + channels - 1, count)

    # Matheron's rule: draw from the prior, then correct the draw as the mean would be corrected.
    deviations = prior.deviations(chosen, rng) * np.sqrt(tails)[:, None]
    seen = np.einsum("rmn,nm->rn", terms.rotations[..., chosen], deviations @ terms.matrix.T)
    pulls = (evidence.residuals[:, chosen] - seen) / terms.variances[:, chosen]
    shapes = prior.means[chosen] + evidence.offsets[chosen, None] * prior.slopes[chosen]
    shapes += deviations + np.einsum("rn,nrl->nl", pulls, terms.covariances[chosen, :, :bands])
    shapes *= terms.gains[chosen, None]
    ceiling = CEILING * max(peak, conditions.white) / brightness
    for shape in shapes:
        confine(shape, terms.matrix, colour, ceiling, 0.0)
    return np.asarray(shapes * brightness)
