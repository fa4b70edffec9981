"""A frame in units of its own brightness, with a measure of its noise."""

from dataclasses import dataclass

import cv2
import numpy as np

from bandlift._aliases import Array, Bytes, Floats, Mask
from bandlift._compiled import in_parallel, kernel
from bandlift.video._clip import Frame

_SMALLEST_SIDE = 48  # smaller frames are padded to this, which optical flow needs
_QUIETEST = 2e-3  # noise as a share of a band's level: no alignment is better than this
_UNLIT = 0.9  # a band that loses this share of its level was not lit at all
_BLOCK = 8  # pixels on a side of the blocks that noise is measured in
_UNCHANGED = 1.5  # times the squared difference that noise alone gives


@dataclass(frozen=True, eq=False)
class ScaledFrame:
    """A frame on a scale at which neither the bands' gains nor the bit depth matter.

    Attributes:
        frame: The frame itself.
        planes: Each measured band over its level, (bands, rows, columns).
        levels: The root mean square of each band, in the frame's units. Zero if it is black.
        noise: (bands, 2): a value v of `planes` has the variance ``noise[0] + noise[1] * v``.
        flags: The frame's flags, padded like `planes`.
    """

    frame: Frame
    planes: Floats
    levels: Floats
    noise: Floats
    flags: Bytes

    @classmethod
    def of(cls, frame: Frame) -> "ScaledFrame":
        """Scale a frame, and measure its noise."""
        flags = _padded(frame.flags)
        planes = np.empty((len(frame.bands), *flags.shape), np.float32)

        def measure(band: int, _: int) -> tuple[float, float, float]:
            plane = planes[band]
            plane[:] = _padded(frame.data[..., band])
            level = float(np.sqrt(np.square(plane, dtype=np.float64).mean()))
            plane /= level or 1
            return level, *measure_noise(plane)

        found = np.array(in_parallel(measure, len(planes)))
        noise = found[:, 1:].astype(np.float32)
        if frame.noise is not None:
            is_higher = frame.noise.sum(axis=1) > noise.sum(axis=1)
            noise[is_higher] = np.maximum(frame.noise, [_QUIETEST**2, 0])[is_higher]
        return cls(frame, planes, found[:, 0], noise, flags)

    def places(self, bands: int) -> Array:
        """Return each of the clip's bands' index in `planes`, or -1 if it was not measured."""
        places = np.full(bands, -1)
        places[self.frame.bands] = np.arange(len(self.planes))
        return places

    def variances(self) -> Floats:
        """Return the variance of the noise on `planes`."""
        floor, shot = self.noise.T[..., None, None]
        variances = np.maximum(self.planes, 0)
        variances *= shot
        variances += floor
        return np.asarray(variances)

    def unusable(self) -> Bytes:
        """Return non-zero where no sample may be taken: by a flagged pixel, or in the padding."""
        rows, columns = self.frame.flags.shape
        mask = np.ones_like(self.flags)
        mask[:rows, :columns] = cv2.dilate(self.frame.flags, np.ones((3, 3), np.uint8))
        return mask

    def compressed(self) -> Floats:
        """Return `planes` with highlights compressed, so that dark objects count as well."""
        toe = 4 * np.sqrt(self.noise[:, :1, None]) + np.float32(0.05)
        compressed = self.planes + toe
        return np.asarray(np.sqrt(np.maximum(compressed, toe / 2, out=compressed), out=compressed))

    def unchanged(self, repeat: "ScaledFrame") -> Mask:
        """Return where another frame of the same bands differs by no more than noise."""
        change = np.zeros(self.flags.shape, np.float32)
        gains = (repeat.levels / np.where(self.levels > 0, self.levels, 1)).clip(max=1e6).tolist()
        for own, other, gain, variance in zip(
            self.planes, repeat.planes, gains, self.variances(), strict=True
        ):
            change += (own - gain * other) ** 2 / variance
        return np.asarray(cv2.blur(change, (7, 7)) < _UNCHANGED * 2 * len(gains))

    def level_change(self, repeat: "ScaledFrame") -> float:
        """Return the largest relative change of brightness from another frame of the same bands.

        A band that is black in one of them while the rest are lit is a lamp that failed to fire.
        """
        brighter = np.maximum(self.levels, repeat.levels)
        changes = np.abs(self.levels - repeat.levels) / np.where(brighter, brighter, 1)
        return float(max(changes[changes < _UNLIT], default=1))


def mixed(planes: Floats, weights: Floats, offsets: Floats) -> Floats:
    """Return linear combinations of planes, given (planes, results) weights and their offsets."""
    results = np.empty((len(offsets), *planes.shape[1:]), np.float32)
    _mix(planes, np.array(weights, np.float32, order="C"), np.array(offsets, np.float32), results)
    return results


@kernel
def _mix(planes: Array, weights: Array, offsets: Array, results: Array) -> None:
    for row in range(planes.shape[1]):
        for number in range(len(results)):
            total = results[number, row]
            total[:] = offsets[number]
            for own in range(len(planes)):
                value, weight = planes[own, row], weights[own, number]
                for x in range(len(total)):
                    total[x] += weight * value[x]


def measure_noise(plane: Floats) -> tuple[float, float]:
    """Return the floor and the slope of the noise's variance against the value.

    The finest detail of the smoothest blocks at each brightness is taken to be noise.
    """
    second_difference = np.array([1, -2, 1], np.float32) / np.sqrt(6, dtype=np.float32)
    detail = cv2.sepFilter2D(plane, -1, second_difference, second_difference)
    means, variances = _block_means(plane), _block_means(detail * detail)
    live = variances > 1e-10  # clipped and filled areas have no noise
    if live.sum() < max(live.size / 10, 8):
        return _QUIETEST**2, 0.0
    order = np.argsort(means[live], kind="stable")
    count = min(max(len(order) // 32, 1), 12)
    groups = order[: len(order) // count * count].reshape(count, -1)
    brightness = np.maximum(means[live][groups].mean(axis=1), 0)
    # The lower quartile of pure noise's variance over a block is 0.78 of the true variance.
    quiet = np.quantile(variances[live][groups], 0.25, axis=1) / 0.78
    spread = brightness - brightness.mean()
    slope = max((spread * quiet).sum() / ((spread**2).sum() + 1e-2), 0)
    slope = min(slope, np.min(quiet / (brightness + 1e-6)))
    return float(max(np.median(quiet - slope * brightness), _QUIETEST**2)), float(slope)


def _block_means(image: Array) -> Floats:
    rows, columns = (side // _BLOCK for side in image.shape)
    whole = image[: rows * _BLOCK, : columns * _BLOCK]
    return np.asarray(cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA), float)


def _padded(plane: Array) -> Array:
    padding = [(0, max(_SMALLEST_SIDE - side, 0)) for side in plane.shape]
    return np.pad(plane, padding, "symmetric") if np.any(padding) else plane
