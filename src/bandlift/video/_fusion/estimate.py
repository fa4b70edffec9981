"""From one frame's measured bands and aligned samples to a belief about all its bands."""

from functools import partial

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._compiled import in_parallel, kernel
from bandlift.cube import Flag
from bandlift.video._fusion.belief import STRIP, Belief
from bandlift.video._fusion.groups import by_colour, by_place
from bandlift.video._fusion.posterior import error_factors, fuse
from bandlift.video._fusion.regression import correct
from bandlift.video._fusion.together import together
from bandlift.video._fusion.trust import Trust, squared_gradient
from bandlift.video._fusion.views import View

_MOST_FEATURES = 6
_UNKNOWN = 0.25  # the variance of a band before any sample, over the pixel's squared brightness

# These make the 90% intervals hold about 90% of the errors on composed clips.
_OVERCONFIDENCE = 1.16
_SHARED_MISALIGNMENT = 0.003  # in squared pixels
_WHEEL_MISALIGNMENT = 0.03
_DRIFT_SHARE = 0.5


def estimate(view: View, trust: Trust, wavelengths: Floats, *, std: bool) -> Belief:
    """Predict every band from the measured ones, and fuse that with the samples.

    The predictor is learnt from the frame's own samples, twice: the first fit exposes the samples
    that are wrong, and the second goes without them. The variance is only final with `std`.
    """
    rows, columns = view.flags.shape
    shape = (rows, len(wavelengths), columns)
    belief, evidence = Belief.empty(shape), Belief.empty(shape)
    noise = float(view.noise[:, 0].mean())

    features, colours = together(
        lambda: np.stack(list(_components(view.planes, 10 * noise)), axis=2),
        lambda: _components(view.tones(), 3 * noise),
    )
    clusters = by_colour(colours)
    learn = partial(correct, belief, evidence, trust.tolerance, features, measured=view.frame.bands)

    def predict(borrowed: float) -> None:
        _interpolate(view, wavelengths, belief)
        learn(clusters, ridge=0.01, inertia=0.3, borrowed=borrowed)

    trust.pool(evidence, clusters.stride)  # only these rows are learnt from
    predict(borrowed=100)  # stiffly, or a cluster with few samples would fit the wrong ones
    trust.doubt_misfits(belief)
    trust.pool(evidence)
    predict(borrowed=25)
    learn(by_place(rows, columns), ridge=3, inertia=35)
    fuse(belief, evidence, error_factors(belief, evidence, trust.tolerance), std=std)
    return belief


def widen(belief: Belief, view: View, trust: Trust, unknown: Floats, flicker: Floats) -> None:
    """Add to a belief's variance what fusing leaves out.

    It takes samples' errors to be independent, but the bands of a frame share its misalignment.
    Also, a clipped value may be far too low, and each band may have a variance that is `unknown`,
    and a relative one from `flicker`.
    """
    is_carried = np.ones((len(unknown), 1), np.float32)
    is_carried[view.frame.bands] = 0
    drift, misalignment = _DRIFT_SHARE * trust.drift(), _SHARED_MISALIGNMENT * trust.slope
    misalignment += trust.lost()
    # With few measured bands, the prediction cannot repair what the samples get wrong.
    most = 1 + 3 / len(view.planes)
    if len(view.planes) == 1:  # nor does one band show the texture of the rest
        texture = np.maximum(squared_gradient(belief.mean.swapaxes(0, 1)) - trust.noise, 0)
        misalignment += _WHEEL_MISALIGNMENT * texture

    def work(top: int, bottom: int) -> None:
        for row in range(top, bottom):
            variance = belief.variance[row]
            shared = np.minimum(drift[row], most * variance) + misalignment[row]
            variance *= _OVERCONFIDENCE
            variance += shared * is_carried + unknown[:, None]
            if flicker.any():
                variance += flicker[:, None] * belief.mean[row] ** 2
            is_clipped = view.flags[row] & np.uint8(Flag.CLIPPED) > 0
            variance[:, is_clipped] += belief.mean[row][:, is_clipped] ** 2 / 4

    in_parallel(work, len(belief.mean), STRIP)


def _interpolate(view: View, wavelengths: Floats, into: Belief) -> None:
    """Fill a belief with straight lines between the measured bands, and a wide variance."""
    measured = view.frame.bands
    places = np.interp(wavelengths, wavelengths[measured], np.arange(len(measured)))
    below = places.astype(np.int64)
    known = (view.planes, view.noise, measured, below, (places - below).astype(np.float32))
    in_parallel(lambda a, b: _lines(*known, a, *into.strip(a, b)), len(into.mean), STRIP)


@kernel
def _lines(
    planes: Array,
    noise: Array,
    measured: Array,
    below: Array,
    shares: Array,
    top: int,
    means: Array,
    variances: Array,
) -> None:
    rows, bands, columns = means.shape
    wide, weight = np.empty(columns, np.float32), np.float32(_UNKNOWN / len(planes))
    for row in range(rows):
        wide.fill(_UNKNOWN / 10)
        for own in range(len(planes)):
            value = planes[own, top + row]
            for x in range(columns):
                wide[x] += weight * value[x] * value[x]
        for band in range(bands):
            own, share = below[band], shares[band]
            left, right = planes[own, top + row], planes[min(own + 1, len(planes) - 1), top + row]
            mean, variance = means[row, band], variances[row, band]
            for x in range(columns):
                mean[x] = left[x] + share * (right[x] - left[x])
                variance[x] = wide[x]
            if measured[own] == band:
                for x in range(columns):
                    variance[x] = noise[own, 0] + noise[own, 1] * max(left[x], np.float32(0))


def _components(planes: Floats, floor: float) -> Floats:
    """Return the main principal components of some planes, half way to being whitened."""
    few = planes[:, ::4, ::4].reshape(len(planes), -1).astype(float)
    centre = few.mean(axis=1, keepdims=True)
    covariance = np.einsum("in,jn->ij", few - centre, few - centre) / few.shape[1]
    values, vectors = np.linalg.eigh(covariance)
    weights = (vectors / (np.maximum(values, 0) + floor) ** 0.25)[:, -_MOST_FEATURES:]
    centred = planes - centre[:, None].astype(np.float32)
    return np.asarray(np.einsum("bc,byx->cyx", weights.astype(np.float32), centred, order="C"))
