"""From one frame's measured bands and aligned samples to an estimate of all its bands."""

from functools import partial

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._compiled import concurrently, in_parallel, kernel
from bandlift.cube import Flag
from bandlift.video._fusion.gaussian import STRIP, Gaussian, error_factors, fuse
from bandlift.video._fusion.groups import by_colour, by_place
from bandlift.video._fusion.regression import correct
from bandlift.video._fusion.sample_errors import SampleErrors, squared_gradient
from bandlift.video._motion.scaling import ScaledFrame

_MOST_FEATURES = 6
_UNKNOWN = 0.25  # the variance of a band before any sample, over the pixel's squared brightness

# Set by hand so that the 90% intervals hold about 90% of the errors on composed clips.
_OVERCONFIDENCE = 1.16
_SHARED_MISALIGNMENT = 0.003  # in squared pixels
_WHEEL_MISALIGNMENT = 0.03
_DRIFT_SHARE = 0.5


def estimate(
    scaled: ScaledFrame, errors: SampleErrors, wavelengths: Floats, *, std: bool
) -> Gaussian:
    """Predict every band from the measured ones, and fuse that with the samples.

    The predictor is learnt from the frame's own samples, twice: the first fit exposes the samples
    that are wrong, and the second goes without them. The variance is only final with `std`.
    """
    rows, columns = scaled.flags.shape
    shape = (rows, len(wavelengths), columns)
    result, evidence = Gaussian.empty(shape), Gaussian.empty(shape)
    noise = float(scaled.noise[:, 0].mean())

    features, colours = concurrently(
        lambda: np.stack(list(_components(scaled.planes, 10 * noise)), axis=2),
        lambda: _components(scaled.compressed(), 3 * noise),
    )
    clusters = by_colour(colours)
    learn = partial(
        correct, result, evidence, errors.tolerance, features, measured=scaled.frame.bands
    )

    def predict(borrowed: float) -> None:
        _interpolate(scaled, wavelengths, result)
        learn(clusters, ridge=0.01, shrinkage=0.3, borrowed=borrowed)

    errors.pool(evidence, clusters.stride)  # only these rows are learnt from
    predict(borrowed=100)  # stiffly, or a cluster with few samples would fit the wrong ones
    errors.penalise_outliers(result)
    errors.pool(evidence)
    predict(borrowed=25)
    learn(by_place(rows, columns), ridge=3, shrinkage=35)
    fuse(result, evidence, error_factors(result, evidence, errors.tolerance), std=std)
    return result


def widen_variance(
    result: Gaussian, scaled: ScaledFrame, errors: SampleErrors, unknown: Floats, flicker: Floats
) -> None:
    """Add to an estimate's variance what fusing leaves out.

    Fusing takes samples' errors to be independent, but the bands of a frame share its misalignment.
    Also, a clipped value may be far too low, and each band may have a variance that is `unknown`,
    and a relative one from `flicker`.
    """
    is_carried = np.ones((len(unknown), 1), np.float32)
    is_carried[scaled.frame.bands] = 0
    drift, misalignment = (
        _DRIFT_SHARE * errors.alignment_variance(),
        _SHARED_MISALIGNMENT * errors.texture,
    )
    misalignment += errors.mismatch_variance()
    # With few measured bands, the prediction cannot repair what the samples get wrong.
    most = 1 + 3 / len(scaled.planes)
    if len(scaled.planes) == 1:  # nor does one band show the texture of the rest
        texture = np.maximum(squared_gradient(result.mean.swapaxes(0, 1)) - errors.noise, 0)
        misalignment += _WHEEL_MISALIGNMENT * texture

    def work(top: int, bottom: int) -> None:
        for row in range(top, bottom):
            variance = result.variance[row]
            shared = np.minimum(drift[row], most * variance) + misalignment[row]
            variance *= _OVERCONFIDENCE
            variance += shared * is_carried + unknown[:, None]
            if flicker.any():
                variance += flicker[:, None] * result.mean[row] ** 2
            is_clipped = scaled.flags[row] & np.uint8(Flag.CLIPPED) > 0
            variance[:, is_clipped] += result.mean[row][:, is_clipped] ** 2 / 4

    in_parallel(work, len(result.mean), STRIP)


def _interpolate(scaled: ScaledFrame, wavelengths: Floats, into: Gaussian) -> None:
    """Fill an estimate with straight lines between the measured bands, and a wide variance."""
    measured = scaled.frame.bands
    places = np.interp(wavelengths, wavelengths[measured], np.arange(len(measured)))
    below = places.astype(np.int64)
    known = (scaled.planes, scaled.noise, measured, below, (places - below).astype(np.float32))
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
