"""A frame in units of its own brightness, with a measure of its noise."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift._compiled import in_parallel, inlined, kernel
from bandlift.video._clip import Frame

_QUIETEST = 2e-3  # noise as a share of a band's level: no alignment is better than this
_UNLIT = 0.9  # a band that loses this share of its level was not lit at all
_BLOCK = 8  # pixels on a side of the blocks that noise is measured in
_UNCHANGED = 1.5  # times the squared difference that noise alone gives


@dataclass(frozen=True, eq=False)
class ScaledFrame:
    """A frame on a scale at which neither the bands' gains nor the bit depth matter.

    Attributes:
        frame: The frame itself.
        bordered: `planes` with their edges repeated twice, which cubic interpolation reads.
        levels: The root mean square of each band, in the frame's units. Zero if it is black.
        noise: (bands, 2): a value v of `planes` has the variance ``noise[0] + noise[1] * v``.
    """

    frame: Frame
    bordered: Floats
    levels: Floats
    noise: Floats

    @classmethod
    def of(cls, frame: Frame) -> "ScaledFrame":
        """Scale a frame, and measure its noise."""
        rows, columns, bands = frame.data.shape
        bordered = np.empty((bands, rows + 4, columns + 4), np.float32)

        def measure(band: int, _: int) -> tuple[float, float, float]:
            plane = frame.data[..., band].copy()
            level = cv2.norm(plane) / (rows * columns) ** 0.5
            plane /= level or 1
            cv2.copyMakeBorder(plane, 2, 2, 2, 2, cv2.BORDER_REPLICATE, bordered[band])
            return level, *measure_noise(plane)

        found = np.array(in_parallel(measure, bands))
        noise = found[:, 1:].astype(np.float32)
        if frame.noise is not None:
            is_higher = frame.noise.sum(axis=1) > noise.sum(axis=1)
            noise[is_higher] = np.maximum(frame.noise, [_QUIETEST**2, 0])[is_higher]
        return cls(frame, bordered, found[:, 0], noise)

    @property
    def planes(self) -> Floats:
        """Each measured band over its level, (bands, rows, columns)."""
        return self.bordered[:, 2:-2, 2:-2]

    @cached_property
    def unusable(self) -> Array | None:
        """Non-zero by a flagged pixel, where no sample may be taken. None if there is none."""
        flags = self.frame.flags
        return np.asarray(cv2.dilate(flags, np.ones((3, 3), np.uint8))) if flags.any() else None

    def compressed(self) -> Floats:
        """Return `planes` with highlights compressed, so that dark objects count as well."""
        toe = 4 * np.sqrt(self.noise[:, :1, None]) + np.float32(0.05)
        compressed = self.planes + toe
        return np.asarray(np.sqrt(np.maximum(compressed, toe / 2, out=compressed), out=compressed))

    def unchanged(self, repeat: "ScaledFrame") -> Mask:
        """Return where another frame of the same bands differs by no more than noise."""
        change = np.zeros(self.frame.flags.shape, np.float32)
        gains = (repeat.levels / np.where(self.levels > 0, self.levels, 1)).clip(max=1e6).tolist()
        for own, other, gain, (floor, shot) in zip(
            self.planes, repeat.planes, gains, self.noise, strict=True
        ):
            change += (own - gain * other) ** 2 / (floor + shot * np.maximum(own, 0))
        return np.asarray(cv2.blur(change, (7, 7)) < _UNCHANGED * 2 * len(gains))

    def level_change(self, repeat: "ScaledFrame") -> float:
        """Return the largest relative change of brightness from another frame of the same bands.

        A band that is black in one of them while the rest are lit is a lamp that failed to fire.
        """
        brighter = np.maximum(self.levels, repeat.levels)
        changes = np.abs(self.levels - repeat.levels) / np.where(brighter, brighter, 1)
        return float(max(changes[changes < _UNLIT], default=1))


def principal_axes(planes: Floats, count: int) -> tuple[Floats, Floats]:
    """Return the planes' largest principal variances, and their axes, (count, planes)."""
    few = planes[:, ::3, ::3].reshape(len(planes), -1).astype(float)
    few -= few.mean(axis=1, keepdims=True)
    # einsum, unlike BLAS, adds in the same order whatever the number of threads.
    values, vectors = np.linalg.eigh(np.einsum("in,jn->ij", few, few) / few.shape[1])
    return np.maximum(values[-count:], 0), vectors.T[-count:]


def mixed(weights: Floats, planes: Floats) -> Floats:
    """Return linear combinations of planes, given (results, planes) weights."""
    results = np.empty((len(weights), *planes.shape[1:]), np.float32)
    rows = np.ascontiguousarray(planes).reshape(len(planes), -1)
    _mix(np.array(weights, np.float32, order="C"), rows, results.reshape(len(weights), -1))
    return results


@kernel
def _mix(weights: Array, rows: Array, totals: Array) -> None:
    multiply(weights, rows, totals, rows.shape[1])


@inlined
def multiply(weights: Array, rows: Array, totals: Array, count: int) -> None:
    """Fill the first `count` columns of `totals` with ``weights @ rows``, within a kernel."""
    whole = len(rows) // 4 * 4
    for number in range(len(weights)):
        total, weight = totals[number], weights[number]
        for x in range(count):
            total[x] = 0
        for k in range(0, whole, 4):  # four rows at a time, as storing the total costs most
            a, b, c, d = weight[k], weight[k + 1], weight[k + 2], weight[k + 3]
            p, q, r, s = rows[k], rows[k + 1], rows[k + 2], rows[k + 3]
            for x in range(count):
                total[x] += a * p[x] + b * q[x] + c * r[x] + d * s[x]
        for k in range(whole, len(rows)):
            a, p = weight[k], rows[k]
            for x in range(count):
                total[x] += a * p[x]


def measure_noise(plane: Floats) -> tuple[float, float]:
    """Return the floor and the slope of the noise's variance against the value.

    The finest detail of the smoothest blocks at each brightness is taken to be noise.
    """
    if min(plane.shape) < 6 * _BLOCK:
        plane = np.pad(plane, [(0, max(6 * _BLOCK - side, 0)) for side in plane.shape], "symmetric")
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
    quiet = np.sort(variances[live][groups])[:, groups.shape[1] // 4] / 0.78
    spread = brightness - brightness.mean()
    slope = max((spread * quiet).sum() / ((spread**2).sum() + 1e-2), 0)
    slope = min(slope, np.min(quiet / (brightness + 1e-6)))
    return float(max(np.median(quiet - slope * brightness), _QUIETEST**2)), float(slope)


def _block_means(image: Array) -> Floats:
    rows, columns = (side // _BLOCK for side in image.shape)
    whole = image[: rows * _BLOCK, : columns * _BLOCK]
    return np.asarray(cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA), float)
