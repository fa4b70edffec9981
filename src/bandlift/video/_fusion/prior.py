"""The first prediction of every band: one linear map from the measured bands, for all pixels."""

from dataclasses import dataclass

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._compiled import in_parallel, kernel
from bandlift.video._fusion.gaussian import STRIP, Gaussian
from bandlift.video._motion.scaling import ScaledFrame

ROW_STEP = 10
"""The map is fitted to one row in this many. It divides `STRIP`."""

_PIXELS = 2500
_UNKNOWN = 0.25  # the variance of a band before any sample, over the pixel's squared brightness
_DARK = 0.1  # added to a squared brightness, so that black pixels are not certain

# As shares of the samples' weight. Chosen by hand on clips composed from CAVE scenes.
_TOWARDS_LINES = 1e-4  # pulls the map towards straight lines between the measured bands
_TOWARDS_WHITE = 0.01  # keeps white white, which few samples show but every highlight needs
_OUTLIER = 6.0  # a squared residual of this many variances has half its weight


@dataclass(frozen=True, eq=False)
class LinearPrior:
    """Predicts all bands from the measured ones, with no intercept, so that shading does no harm.

    Attributes:
        scaled: The frame.
        matrix: (bands, measured bands).
        explained: Each band's residual variance, as a share of the variance that `fill` gives.
    """

    scaled: ScaledFrame
    matrix: Floats
    explained: Floats

    @classmethod
    def fit(
        cls,
        scaled: ScaledFrame,
        evidence: Gaussian,
        tolerance: Floats,
        wavelengths: Floats,
        white: Floats,
    ) -> "LinearPrior":
        """Fit it to the pooled samples, by iteratively reweighted ridge regression."""
        measured, (rows, bands, columns) = scaled.frame.bands, evidence.mean.shape
        few = (
            slice(None, None, ROW_STEP),
            slice(None, None, max(rows * columns // (ROW_STEP * _PIXELS), 1)),
        )
        missing = np.setdiff1d(np.arange(bands), measured)
        own = scaled.planes[:, *few].reshape(len(measured), -1).astype(float)
        targets, errors = (
            a[few[0], missing, few[1]].swapaxes(0, 1).reshape(len(missing), own.shape[1])
            for a in (evidence.mean, evidence.variance)
        )
        brightness = np.mean(own**2, axis=0) + _DARK
        reliable = np.minimum(tolerance[few].ravel() / errors, 1) * (errors < 1e3) / brightness

        identity = np.eye(len(measured))
        matrix = np.transpose([np.interp(wavelengths, wavelengths[measured], e) for e in identity])
        pull = _TOWARDS_LINES * identity + _TOWARDS_WHITE * np.outer(
            white[measured], white[measured]
        )
        goal = _TOWARDS_LINES * matrix[missing] + _TOWARDS_WHITE * np.outer(
            white[missing], white[measured]
        )
        weights = reliable
        for _ in range(2):
            # einsum, unlike BLAS, adds in the same order whatever the number of threads.
            weighted = weights[:, None] * own
            total = weights.sum(axis=1, keepdims=True) + 1e-3
            normal = np.einsum("bin,jn->bij", weighted, own) + total[..., None] * pull
            right = np.einsum("bin,bn->bi", weighted, targets) + total * goal
            matrix[missing] = np.linalg.solve(normal, right[..., None])[..., 0]
            squares = (targets - np.einsum("bi,in->bn", matrix[missing], own)) ** 2 / brightness
            support = weights * brightness
            spread = ((support * squares).sum(axis=1) + 1e-3 * _UNKNOWN) / (
                support.sum(axis=1) + 1e-3
            ) + 1e-6
            weights = reliable / (1 + squares / (_OUTLIER * spread[:, None]))
        explained = np.ones(bands, np.float32)
        explained[missing] = spread / _UNKNOWN
        return cls(scaled, np.ascontiguousarray(matrix, np.float32), explained)

    def fill(self, into: Gaussian) -> None:
        """Write the prediction. A band that was not measured gets a wide variance."""
        scaled = self.scaled
        known = (scaled.planes, scaled.noise, scaled.places(len(self.matrix)), self.matrix)
        in_parallel(lambda a, b: _predict(*known, a, *into.strip(a, b)), len(into.mean), STRIP)


@kernel
def _predict(
    planes: Array,
    noise: Array,
    places: Array,
    matrix: Array,
    top: int,
    means: Array,
    variances: Array,
) -> None:
    rows, bands, columns = means.shape
    wide, share = np.empty(columns, np.float32), np.float32(_UNKNOWN / len(planes))
    for row in range(rows):
        wide.fill(_UNKNOWN * _DARK)
        for own in range(len(planes)):
            value = planes[own, top + row]
            for x in range(columns):
                wide[x] += share * value[x] * value[x]
        for band in range(bands):
            mean, variance, own = means[row, band], variances[row, band], places[band]
            if own >= 0:
                value, floor, shot = planes[own, top + row], noise[own, 0], noise[own, 1]
                for x in range(columns):
                    mean[x], variance[x] = value[x], floor + shot * max(value[x], np.float32(0))
                continue
            for x in range(columns):
                mean[x], variance[x] = 0, wide[x]
            for own in range(len(planes)):
                value, weight = planes[own, top + row], matrix[band, own]
                for x in range(columns):
                    mean[x] += weight * value[x]
