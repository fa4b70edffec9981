"""Changes of the light between frames: flicker, fades, and a lamp that fails to fire.

The two samples of a band show the same surfaces, so their ratio is the light's change.
"""

import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift.video._fusion.samples import Samples
from bandlift.video._motion.scaling import ScaledFrame

_POINTS = 3000
_FEWEST_POINTS = 16
_WELL_ALIGNED = 0.5  # a forward-backward error, in squared pixels
_STEADY = 0.004  # a relative change that resampling alone may cause
_UNLIT = 1.6  # the relative change between a value and a ninth of it
_WIDESPREAD = 0.8  # the share of the picture's blocks that must follow a change of the light
# Random flicker leaves 0.75 of the mean squared change. This is more, as few changes are seen.
_UNKNOWN_LIGHT = 1.1
_USELESS_NOISE = (1e4, 0)


def remove_flicker(scaled: ScaledFrame, samples: Samples) -> Floats:
    """Bring samples to the frame's own light, in place, as far as that can be known.

    Returns:
        For each band, the relative variance that is left because the light was not steady.
    """
    _, rows, bands, columns = samples.values.shape
    step = max(round(np.sqrt(rows * columns / _POINTS)), 1)
    values = samples.values[:, ::step, :, ::step]
    is_good = samples.fb_error[:, ::step, ::step] < _WELL_ALIGNED
    own = dict(zip(scaled.frame.bands.tolist(), scaled.planes[:, ::step, ::step], strict=True))
    changes: list[float] = []
    squares = np.zeros(bands)
    for band, sources in enumerate(samples.sources.T):
        slots = np.flatnonzero(sources >= 0).tolist()
        if band in own:
            for slot in slots:
                good = is_good[sources[slot]]
                change = _change(values[slot, :, band], own[band], good)
                _scale(samples, slot, band, change, 1)
                changes.append(change)
        elif len(slots) == 2:
            good = is_good[sources].all(axis=0)
            change = _change(values[0, :, band], values[1, :, band], good)
            first, second = samples.delays[sources]
            share = float(np.clip(first / (first - second), 0, 1))
            if abs(change) > _UNLIT:
                samples.noise[int(change < 0), band] = _USELESS_NOISE
            else:
                _scale(samples, 0, band, change, share)
                _scale(samples, 1, band, -change, 1 - share)
            changes.append(change)
            squares[band] = change**2
    lit = [change**2 for change in changes if abs(change) <= _UNLIT]
    variances = _UNKNOWN_LIGHT * np.fmax(np.mean(lit or [0]), squares / 2)
    variances[scaled.frame.bands] = 0
    return variances.astype(np.float32)


def _change(before: Floats, after: Floats, good: Mask) -> float:
    """Return the typical difference over the mean: 0 if too small or local, NaN if unknown."""
    rows, columns = np.nonzero(good)
    if len(rows) < _FEWEST_POINTS:
        return np.nan
    before, after = before[good], after[good]
    means = (np.abs(before) + np.abs(after)) / 2 + 1e-9
    differences = (after - before) * np.sign(after + before)
    changes = np.sort((differences / means)[means >= np.sort(means)[len(means) // 2]])
    low, middle, high = changes[np.arange(1, 4) * len(changes) // 4].tolist()
    if abs(middle) <= _STEADY + 3 * (high - low) / np.sqrt(len(changes)):
        return 0.0
    blocks = 4 * (4 * rows // good.shape[0]) + 4 * columns // good.shape[1]
    light, gained = np.bincount(blocks, means), np.bincount(blocks, differences / middle)
    follows = (gained > 0.4 * light)[light > 0.1 * light.max()]
    return float(middle) if follows.mean() >= _WIDESPREAD else 0.0


def _scale(samples: Samples, slot: int, band: int, change: float, share: float) -> None:
    """Apply a share of a change to one sample, or set it aside if the change is total."""
    if abs(change) > _UNLIT:
        samples.noise[slot, band] = _USELESS_NOISE
    elif abs(change) > 0:
        gain = 1 + share * 2 * change / (2 - change)
        samples.values[slot, :, band] *= gain
        samples.noise[slot, band] *= [gain**2, gain]
