"""From a mosaic's interpolated channels to spectra, with the error that interpolation adds.

In a clip, motion brings other filters over each point of the scene. The neighbouring frames' errors
then differ from a frame's own, and averaging lowers them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from bandlift._aliases import Bytes, Floats
from bandlift._compiled import in_parallel
from bandlift.cube import Cube, Flag
from bandlift.models._base import Conditions, Estimator, Model, smooth_kernel
from bandlift.mosaic._interpolation import BLAS

_SHARE_OF_CONTRAST = 0.6  # a spectrum's further error, over the local step between pixels
_FITTED_PIXELS = 2000
_MOST_MISFIT, _MOST_FLAGGED = 0.7, 0.1  # of the model's own error bar, and of those pixels

_NEIGHBOURS = 2  # frames on each side
_DETAIL = 8.0  # in pixels: only finer detail comes from the neighbours
_TOLERANCE = 0.07  # the mismatch in the root of the brightness at which a neighbour counts half
_SMALLEST = 32  # pixels on a side, for optical flow


def mosaic_estimator(model: Model, conditions: Conditions, *, has_std: bool) -> Estimator:
    """Return the model's estimator, or a linear map if that gives nearly the same spectra."""
    return _WithDetailError(_linear_map(model, conditions) or model.estimator(conditions), has_std)


def _detail_error(pixels: Floats) -> Floats:
    """Return the error that interpolation adds at edges and in texture, (rows, columns, 1)."""
    energy = np.zeros(pixels.shape[:2], np.float32)
    for total, values in ((energy, pixels), (energy.T, pixels.swapaxes(0, 1))):
        steps = values[1:] - values[:-1]
        squares = np.nan_to_num(np.einsum("yxc,yxc->yx", steps, steps)) / (4 * pixels.shape[2])
        total[1:] += squares
        total[:-1] += squares
    nearby = cv2.GaussianBlur(energy, (5, 5), 0)
    return np.asarray(_SHARE_OF_CONTRAST * np.sqrt(nearby))[..., None]


@dataclass(frozen=True)
class _WithDetailError:
    """An estimator whose `std` includes `_detail_error`."""

    inner: Estimator
    has_std: bool

    @property
    def halo(self) -> int:
        """The rows of context that a strip needs above and below."""
        return max(self.inner.halo, 3 * self.has_std)

    def estimate(
        self, pixels: Floats, data: Floats, std: Floats | None, flags: Bytes, top: int = 0
    ) -> None:
        """Do as `Estimator.estimate` says."""
        self.inner.estimate(pixels, data, std, flags, top)
        if std is not None and self.has_std:
            np.square(std, out=std)
            std += _detail_error(pixels) ** 2
            np.sqrt(std, out=std)


@dataclass(frozen=True)
class _LinearMap:
    """An estimator that is one matrix product.

    Attributes:
        matrix: From channels to bands.
        spreads: Each band's `std` over the pixel's brightness plus `dark`.
        dark: The brightness below which errors no longer shrink.
    """

    matrix: Floats
    spreads: Floats
    dark: float
    halo: int = 0

    def estimate(
        self, pixels: Floats, data: Floats, std: Floats | None, flags: Bytes, top: int = 0
    ) -> None:
        """Do as `Estimator.estimate` says."""

        def fill(start: int, stop: int) -> None:
            for row in range(start, stop):  # so that rounding cannot depend on a strip's bounds
                np.maximum(np.matmul(pixels[row], self.matrix, out=data[row]), 0, out=data[row])
                if std is not None:
                    np.multiply(_sizes(pixels[row], self.dark), self.spreads, out=std[row])
                flags[row, np.isnan(data[row, :, 0])] |= np.uint8(Flag.NO_DATA)

        with BLAS.limit(limits=1):
            in_parallel(fill, len(pixels), 16)


def _sizes(colours: Floats, dark: float) -> Floats:
    return np.asarray(np.abs(np.einsum("nc->n", colours))[:, None] / colours.shape[1] + dark)


def _linear_map(model: Model, conditions: Conditions) -> _LinearMap | None:
    """Fit a map to the model's spectra of some of the frame's pixels, and keep it if it is close.

    Many narrow channels leave a model little to choose, and one product is several times faster.
    """
    sensor, sample = conditions.sensor, conditions.sample
    if sensor.channels <= 3 or sample is None or len(sample) < 10 * _FITTED_PIXELS:
        return None
    exact = model.estimator(replace(conditions, shape=None))
    if exact.halo:  # it looks at neighbours
        return None
    colours = sample[np.linspace(0, len(sample) - 1, _FITTED_PIXELS).astype(int)]
    spectra, std = np.empty((2, len(colours), len(sensor.wavelengths)), np.float32)
    flags = np.zeros((1, len(colours)), np.uint8)
    exact.estimate(colours[None], spectra[None], std[None], flags)

    dark = 0.05 * conditions.white
    sizes = _sizes(colours.astype(float), dark)
    with BLAS.limit(limits=1):
        # Colours that the sample lacks get the smoothest spectrum that has them.
        cross, identity = (
            sensor.matrix @ (smooth_kernel(sensor.wavelengths, 60) + 1),
            np.eye(sensor.channels),
        )
        smoothest = np.linalg.solve(cross @ sensor.matrix.T + 1e-4 * identity, cross)
        inputs, targets = colours / sizes, (spectra - colours @ smoothest) / sizes
        moments = inputs.T @ inputs + 1e-6 * len(inputs) * identity
        matrix = smoothest + np.linalg.solve(moments, inputs.T @ targets)
        misfits = colours @ matrix - spectra
    if (
        np.linalg.norm(misfits) > _MOST_MISFIT * np.linalg.norm(std)
        or np.mean(flags > 0) > _MOST_FLAGGED
    ):
        return None
    spreads = np.mean(np.hypot(std, misfits) / sizes, axis=0)
    return _LinearMap(matrix.astype(np.float32), spreads.astype(np.float32), dark)


@dataclass(frozen=True)
class MosaicRestorer:
    """The video method for frames that have every channel already, at these wavelengths."""

    wavelengths: Floats

    def needs(self, index: int) -> range:
        """Return the frames that one result depends on."""
        return range(index - _NEIGHBOURS, index + _NEIGHBOURS + 1)

    def restore(self, index: int, window: Mapping[int, Any], *, std: bool) -> Cube:
        """Return a frame's channels. Their error bars come later, with the spectra."""
        others = (frame.data for number, frame in window.items() if number != index)
        return Cube(_sharpened(window[index].data, others), self.wavelengths)


def _sharpened(frame: Floats, neighbours: Iterable[Floats]) -> Floats:
    """Return a frame (rows, columns, channels) with the mean detail of those that match it.

    Its broad colours stay its own, so that a region's changes over time are not smoothed.
    """
    guide = _brightness(frame)
    white = float(np.quantile(guide, 0.995)) or 1.0
    own = _picture(guide / white)
    places = np.ascontiguousarray(np.indices(guide.shape, np.float32)[::-1].transpose(1, 2, 0))
    change, weights = np.zeros_like(frame), np.ones_like(guide)
    for other in neighbours if min(guide.shape) >= _SMALLEST else ():
        theirs = _picture(_brightness(other) / white)
        matcher = cv2.DISOpticalFlow.create(cv2.DISOpticalFlow_PRESET_MEDIUM)
        flow = matcher.calc(own, theirs, np.zeros_like(places))
        moved = _sampled(other, places + flow)
        mismatch = cv2.GaussianBlur(((_brightness(moved) - guide) / white) ** 2, (0, 0), 1.5)
        weight = 1 / (1 + (mismatch / np.float32(_TOLERANCE**2)) ** 2)
        change += weight[..., None] * (moved - frame)
        weights += weight
    change /= weights[..., None]
    return np.asarray(
        frame + change - cv2.GaussianBlur(change, (0, 0), _DETAIL).reshape(frame.shape)
    )


def _brightness(channels: Floats) -> Floats:
    return np.asarray(np.sqrt(np.maximum(np.einsum("yxc->yx", channels), 0)))


def _picture(values: Floats) -> Bytes:
    return np.asarray(255 * values.clip(0, 1), np.uint8)


def _sampled(channels: Floats, places: Floats) -> Floats:
    """OpenCV rounds small shifts away on more than four channels, so they go four at a time."""
    parts = np.array_split(channels, range(4, channels.shape[2], 4), axis=2)
    return np.dstack(
        [
            cv2.remap(part, places, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
            for part in parts
        ]
    )
