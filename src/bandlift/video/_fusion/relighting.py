"""Bringing samples to the light that each pixel has in the restored frame.

By the dichromatic model (Shafer, 1985), shading scales a spectrum and a highlight adds the
illuminant's. So all the bands of one neighbour share a gain and a white offset at each pixel. Both
are fitted against a prediction from the frame's own bands, and removed. What is left of the
samples is the spectral detail that the prediction lacks.
"""

import cv2
import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._compiled import in_parallel, kernel
from bandlift.video._fusion.gaussian import STRIP, Gaussian
from bandlift.video._fusion.samples import Samples
from bandlift.video._motion.scaling import ScaledFrame

_FEWEST_BANDS = 3  # of a neighbour: a gain and an offset would explain two bands away
_CHUNK = 128
_NEGLIGIBLE = 1e-4  # a chunk with no larger squared change is skipped
_ELSEWHERE = (
    60.0  # a larger squared forward-backward error is an occlusion, and no highlight's work
)

# Chosen by hand on clips composed from CAVE scenes.
_NOISE_MARGIN = 8.0  # a squared change under this many variances of noise is none
_SLOW = 1e-3  # nor is one under this share of the squared brightness: interpolation follows it
_ALIKE = 0.45  # nor one whose bands agree less: this is 1 if all change alike, 1/n if one does
_PREDICTION_MARGIN = 0.5  # this many variances of a shared misfit are the prediction's own fault


class Relighting:
    """Corrects one frame's samples, but only as far as repeated bands show the light to change."""

    def __init__(self, scaled: ScaledFrame, samples: Samples, white: Floats) -> None:
        self._samples, self._white = samples, white
        # The slots and the bands that each neighbour fills.
        self._members = [
            np.argwhere(samples.sources == n).T.copy() for n in range(len(samples.delays))
        ]
        self._limits = self._squared_changes(scaled)
        # A neighbour's bands that lie between the same two measured bands share the prediction's
        # error, which then looks just like a gain.
        self._crowding = np.ones(len(white), np.float32)
        for _, bands in self._members:
            gaps = np.searchsorted(scaled.frame.bands, bands)
            self._crowding[bands] = np.bincount(gaps)[gaps] ** 2

    def apply(self, prediction: Gaussian, scales: Floats) -> None:
        """Relight the samples in place. `scales` multiply each band's predicted variance."""
        samples, scales = self._samples, scales * self._crowding

        def work(top: int, bottom: int) -> None:
            for source, limit in self._limits.items():
                slots, bands = self._members[source]
                known = (samples.values, slots, bands, samples.noise, self._white, scales, limit)
                _relight(*known, top, *prediction.strip(top, bottom))

        in_parallel(work, len(prediction.mean), STRIP)

    def _squared_changes(self, scaled: ScaledFrame) -> dict[int, Floats]:
        """Return how much each neighbour's brightness may differ from the frame's, squared."""
        samples, places = self._samples, scaled.places(len(self._white))
        sources = [n for n, (_, bands) in enumerate(self._members) if len(bands) >= _FEWEST_BANDS]
        changes = np.empty((len(sources), *scaled.flags.shape), np.float32)

        def measure(number: int, _: int) -> None:
            slots, bands = self._members[sources[number]]
            noise = _NOISE_MARGIN * samples.noise[slots, bands].sum(axis=1).mean() / len(bands)
            known = (samples.values, samples.sources, samples.fb_error, scaled.planes, places)
            _squared_change(*known, slots, bands, np.float32(noise), changes[number])

        in_parallel(measure, len(sources))
        # A frame that differs from both of its repeats has changed itself, for every neighbour.
        repeats = [k for k, n in enumerate(sources) if (places[self._members[n][1]] >= 0).all()]
        own = np.float32(-_SLOW) * np.mean(np.square(scaled.planes), axis=0)
        if repeats:
            is_seen = (samples.fb_error[np.take(sources, repeats)] < _ELSEWHERE).any(axis=0)
            own += is_seen * changes[repeats].min(axis=0)

        def limit(number: int, _: int) -> Floats:
            return np.asarray(cv2.blur(np.maximum(changes[number] + own, 0), (3, 3)))

        return dict(zip(sources, in_parallel(limit, len(sources)), strict=True))


@kernel
def _squared_change(
    values: Array,
    sources: Array,
    fb_error: Array,
    planes: Array,
    places: Array,
    slots: Array,
    bands: Array,
    noise: np.float32,
    changes: Array,
) -> None:
    """Compare one neighbour's bands with their other measurement, where that saw the pixel.

    Light changes all bands alike. A change in only some of them is the surface's own, and stays.
    """
    share, zero = np.float32(1 / len(bands)), np.float32(0)
    sums = np.empty((2, changes.shape[1]), np.float32)
    relative, squares = sums[0], sums[1]
    for row in range(len(changes)):
        total = changes[row]
        total[:] = 0
        sums.fill(0)
        for k in range(len(bands)):
            slot, band = slots[k], bands[k]
            source = sources[1 - slot, band]
            if places[band] < 0 and source < 0:
                continue
            value, error = values[slot, row, band], fb_error[max(source, 0), row]
            other = values[1 - slot, row, band] if places[band] < 0 else planes[places[band], row]
            most = np.float32(_ELSEWHERE if places[band] < 0 else np.inf)
            for x in range(len(total)):
                difference = (value[x] - other[x]) * np.float32(error[x] < most)
                ratio = difference / (abs(value[x]) + abs(other[x]) + np.float32(0.3))
                total[x] += difference
                relative[x] += ratio
                squares[x] += ratio * ratio
        for x in range(len(total)):
            alike = share * relative[x] * relative[x] / (squares[x] + np.float32(1e-12))
            weight = min(max(np.float32(4) * (alike - np.float32(_ALIKE)), zero), np.float32(1))
            total[x] = weight * max((share * total[x]) ** 2 - noise, zero)


@kernel
def _relight(
    values: Array,
    slots: Array,
    bands: Array,
    noise: Array,
    white: Array,
    scales: Array,
    limits: Array,
    top: int,
    means: Array,
    variances: Array,
) -> None:
    """Remove one neighbour's most probable gain and offset, a chunk of pixels at a time."""
    rows, _, columns = means.shape
    sums = np.empty((6, _CHUNK), np.float32)
    ss, sw, ww, sr, wr, energy = sums[0], sums[1], sums[2], sums[3], sums[4], sums[5]
    half, count = np.float32(0.5), np.float32(len(bands))
    for row in range(rows):
        for start in range(0, columns, _CHUNK):
            limit = limits[top + row, start : start + _CHUNK]
            is_changed = False
            for x in range(len(limit)):
                is_changed |= limit[x] > np.float32(_NEGLIGIBLE)
            if not is_changed:
                continue
            sums.fill(0)
            for k in range(len(bands)):
                band = bands[k]
                value = values[slots[k], top + row, band, start:]
                mean, variance = means[row, band, start:], variances[row, band, start:]
                floor, scale, w = noise[slots[k], band, 0], scales[band], white[band]
                for x in range(len(limit)):
                    # The spectrum s, white w and the residual r, weighed by their precision.
                    s, r = half * (value[x] + mean[x]), value[x] - mean[x]
                    weight = np.float32(1) / (scale * variance[x] + floor)
                    ss[x] += weight * s * s
                    sw[x] += weight * s * w
                    ww[x] += weight * w * w
                    sr[x] += weight * s * r
                    wr[x] += weight * w * r
                    energy[x] += s * s
            for x in range(len(limit)):
                size = energy[x] / count + np.float32(1e-4)
                gain, offset = sr[x] / (ss[x] + np.float32(1e-3)), wr[x] / ww[x]
                seen = max(gain * gain * size, offset * offset)
                seen -= np.float32(_PREDICTION_MARGIN) * count / ww[x]
                prior = max(min(seen, limit[x]), np.float32(0))
                # The margin keeps the system solvable where the spectrum itself is white.
                a = np.float32(1.001) * prior * ss[x] + size
                b, c = prior * sw[x], np.float32(1.001) * prior * ww[x] + np.float32(1)
                factor = prior / (a * c - b * b)
                sr[x], wr[x] = factor * (c * sr[x] - b * wr[x]), factor * (a * wr[x] - b * sr[x])
            for k in range(len(bands)):
                band = bands[k]
                value, mean = values[slots[k], top + row, band, start:], means[row, band, start:]
                w = white[band]
                for x in range(len(limit)):
                    value[x] -= sr[x] * half * (value[x] + mean[x]) + wr[x] * w
