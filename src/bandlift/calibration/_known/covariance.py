"""How alike two pixels are, and so how much the residual at one says of the other's.

With c the distance between two pixels' colours and p the distance between their places,

    k = share / (1 + c**2) + (1 - share) / (1 + c**2 + p**2)

Both terms are rational quadratic (Rasmussen and Williams, Gaussian Processes for Machine Learning,
equation 4.19). That is as accurate here as a Matern kernel, and costs one division.
"""

from typing import NamedTuple

import numpy as np

from bandlift._aliases import Floats

# Fitted by hand to twelve spots on CAVE scenes, also with a model that had not seen CAVE. The error
# is within a few per cent over a wide range of each.
PEDESTAL = 0.01  # of white, added to each channel so that noise gives a dark pixel no colour
_BRIGHTNESS_WEIGHT = 0.45
_COLOUR_LENGTH = 0.6
_PLACE_LENGTH = 0.4  # of the picture's longer side
_COLOUR_SHARE = 0.7

_LEAST_SPREAD = 3e-3  # a whitened axis is never stretched as if its features varied less than this


class Covariance(NamedTuple):
    """One setting of the kernel.

    Attributes:
        projection: From `colour_features` to coordinates in units of the kernel's length.
        white: What a perfect white reads.
        per_pixel: The length of one pixel, in units of the kernel's length. 0 ignores places.
        share: How much of the variance depends on colour alone.
    """

    projection: Floats
    white: float
    per_pixel: float
    share: float

    def coordinates(self, readings: Floats, places: Floats | None) -> Floats:
        """Return where pixels lie for the kernel: their colour's coordinates, then x and y."""
        places = np.zeros((len(readings), 2)) if places is None else places
        colours = colour_features(readings, self.white) @ self.projection.T
        return np.column_stack([colours, self.per_pixel * places])

    def between(self, first: Floats, second: Floats) -> Floats:
        """Return k for each pair from two sets of coordinates."""
        colour = 1 + _squared_distances(first[:, :-2], second[:, :-2])
        place = _squared_distances(first[:, -2:], second[:, -2:])
        return np.asarray(self.share / colour + (1 - self.share) / (colour + place))

    def widened(self, factor: float) -> "Covariance":
        """Return it with its length in colour multiplied by a factor."""
        return self._replace(projection=self.projection / factor)


def colour_features(readings: Floats, white: float) -> Floats:
    """Return each channel over the brightness, and the brightness, on roughly logarithmic scales.

    Roots stand in for logarithms because processors compute several of them at once.
    """
    lifted = np.maximum(readings / white, 0) + PEDESTAL
    brightness = lifted.mean(axis=1, keepdims=True)
    return np.column_stack([2 * np.sqrt(lifted / brightness), 8 * brightness ** (1 / 8)])


def usual_covariance(channels: int, white: float, shape: tuple[int, int] | None) -> Covariance:
    """Return the setting that suits most scenes, for a picture of this shape or for no places."""
    weights = np.append(np.full(channels, np.sqrt(3 / channels)), _BRIGHTNESS_WEIGHT)
    per_pixel = 0.0 if shape is None else 1 / (_PLACE_LENGTH * max(shape))
    return Covariance(np.diag(weights) / _COLOUR_LENGTH, white, per_pixel, _COLOUR_SHARE)


def whitened(covariance: Covariance, readings: Floats, noise: Floats) -> Covariance:
    """Return a setting under which these readings vary equally along every axis.

    What a second illuminant tells lies in small differences between channels, which plain distances
    miss. `noise`, the variance of each reading, keeps a pixel's own noise from being stretched too.
    """
    features = colour_features(readings, covariance.white)
    variances, axes = np.linalg.eigh(np.cov(features.T))
    lifted = np.maximum(readings, 0) + PEDESTAL * covariance.white
    floor = _LEAST_SPREAD**2 + np.median(noise / lifted**2)
    projection = (axes / np.sqrt(variances.clip(0) + floor)).T
    return covariance._replace(projection=projection / np.sqrt(readings.shape[1]))


def _squared_distances(first: Floats, second: Floats) -> Floats:
    centre = second.mean(axis=0)  # which keeps the difference of squares precise in float32
    first, second = first - centre, second - centre
    distances = first @ (-2 * second.T)
    distances += np.sum(first**2, axis=1, keepdims=True)
    distances += np.sum(second**2, axis=1)
    return np.asarray(np.maximum(distances, 0, out=distances))
