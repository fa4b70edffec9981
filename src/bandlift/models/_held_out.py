"""Spectra held out of a fit: drawing them, scoring a model on them, and error bars from them.

Samples are drawn in one pass, so that cubes may be of any size.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from bandlift._aliases import Array, Bytes, Floats, Mask
from bandlift._compiled import in_parallel, kernel
from bandlift._wavelengths import interpolation_matrix
from bandlift.cube import Z_90, Flag
from bandlift.models._base import TYPICAL_NOISE, Conditions, Model, load_model
from bandlift.sensors._sensor import Sensor

FEWEST_SPECTRA = 10
"""One spectrum in this many is held out of a fit, to measure the fit's errors."""

HELD_OUT_COUNT = 6000
"""How many of those a model keeps."""

TABLE_WEIGHT = 100
"""A row of a table is a material of its own, so it is drawn as often as this many pixels."""


def usable(spectra: Floats) -> Mask:
    """Which spectra are neither masked nor black. Black says nothing about a spectrum's shape."""
    totals = spectra.sum(axis=-1)
    lit: Mask = np.isfinite(totals) & (totals > 0)
    return lit


class Reservoir:
    """Keeps the rows with the smallest keys. With random keys, that is a random sample."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._limit = np.inf
        self._keys: list[Floats] = []
        self._rows: list[Array] = []

    def offer(self, rows: Array, keys: Floats) -> None:
        """Consider some rows, each with a key."""
        hopeful = keys < self._limit
        self._keys.append(keys[hopeful])
        self._rows.append(rows[hopeful])
        if sum(map(len, self._keys)) > 1.5 * self._size:
            self._limit = self._thin().max()

    def rows(self) -> Array:
        """Return the sample, in the order in which it was offered."""
        self._thin()
        return self._rows[0]

    def _thin(self) -> Floats:
        keys = np.concatenate(self._keys)
        kept = np.zeros(len(keys), bool)
        kept[np.argsort(keys, kind="stable")[: self._size]] = True
        parts = np.split(kept, np.cumsum([len(part) for part in self._keys])[:-1])
        self._rows = [np.concatenate([r[k] for r, k in zip(self._rows, parts, strict=True)])]
        self._keys = [keys[kept]]
        return self._keys[0]


class HeldOut(Reservoir):
    """Sets a share of the spectra aside, and keeps a sample of them."""

    def __init__(self) -> None:
        super().__init__(HELD_OUT_COUNT)
        self._seen = 0

    def split(self, spectra: Floats, is_table: bool, rng: np.random.Generator) -> Floats:
        """Return a random key for each spectrum: from 0 to 1, or infinite if it is held out.

        The keys are evenly spaced and shuffled, so a threshold takes an exact share of the spectra.
        """
        count, places = len(spectra), rng.permutation(len(spectra))
        drawn = (places + rng.random()) / max(count, 1)
        aside = places >= count - (self._seen % FEWEST_SPECTRA + count) // FEWEST_SPECTRA
        self._seen += count
        self.offer(spectra[aside], (1 - drawn[aside]) / (TABLE_WEIGHT if is_table else 1))
        return np.where(aside, np.inf, drawn)


# How well a model does on spectra left out of its training, beside two plainer answers.


_PEAKS, _WIDTH = np.array([[460.0], [540.0], [605.0]]), 32.0  # in nm, about those of a real camera


def stand_in_sensor(wavelengths: Floats) -> Sensor:
    """Return three broad channels in place of the user's camera, which training does not know.

    They are red, green and blue if the bands cover those, and otherwise share out the range.
    """
    first, last = wavelengths[0], wavelengths[-1]
    is_visible = first <= _PEAKS.min() and last >= _PEAKS.max()
    position = wavelengths if is_visible else 400 + 300 * (wavelengths - first) / (last - first)
    matrix = np.exp(-0.5 * ((position - _PEAKS) / _WIDTH) ** 2) + 1e-30
    return Sensor(matrix / matrix.sum(axis=1, keepdims=True), wavelengths, TYPICAL_NOISE)


def validate_on(held_out: Floats, model: Model) -> dict[str, float]:
    """Return `validation_errors` for a model and spectra that it was not fitted to."""
    sensor = stand_in_sensor(model.wavelengths)
    estimates, _ = model.recover_colours(sensor.simulate(held_out), Conditions(sensor))
    return validation_errors(held_out, estimates, held_out.mean(axis=0), model)


def validation_errors(
    spectra: Floats, estimates: Floats, means: Floats, model: Model
) -> dict[str, float]:
    """Return the errors on spectra left out, where 1 is the training data's scale.

    Args:
        spectra: Those left out, (count, bands).
        estimates: What was recovered of them through `stand_in_sensor`.
        means: The mean training spectrum: one for all, or one for each.
        model: Gives the grid and the quantity.

    Returns:
        Their `count`, their `rmse`, and the `mean_rmse` of guessing the mean. Where the bundled
        model applies, also its `bundled_rmse`, and `shared_rmse` on the bands that it has.
    """
    errors = {
        "count": len(spectra),
        "rmse": _rms(estimates - spectra),
        "mean_rmse": _rms(means - spectra),
    }
    bundled, grid = load_model(), model.wavelengths
    known = bundled.wavelengths
    is_shared = (grid >= known[0]) & (grid <= known[-1])
    is_visible = grid[0] <= _PEAKS.min() and grid[-1] >= _PEAKS.max() and is_shared.any()
    if model.quantity == bundled.quantity and is_visible:
        sensor = stand_in_sensor(known)
        colours = sensor.simulate(resampled(spectra, grid, known))
        theirs = resampled(bundled.recover_colours(colours, Conditions(sensor))[0], known, grid)
        errors["bundled_rmse"] = _rms((theirs - spectra)[:, is_shared])
        errors["shared_rmse"] = _rms((estimates - spectra)[:, is_shared])
    return errors


def resampled(values: Floats, grid: Floats, wanted: Floats) -> Floats:
    """Interpolate along the last axis, and hold the end values beyond the grid."""
    return np.asarray(np.einsum("...a,ba->...b", values, interpolation_matrix(grid, wanted)))


def _rms(values: Floats) -> float:
    return float(f"{np.sqrt(np.mean(np.square(values, dtype=np.float64))):.4g}")


# The last steps of a method that has no posterior: flags, and `std` from residuals.


BLOCK_PIXELS = 2**13
"""About how many pixels to finish at a time, so that their spectra are still in the cache."""

_BINS = 8  # of brightness, with fewer spectra in the bright ones, whose errors vary most
_FEWEST_IN_BIN = 30
_COLOUR_TOLERANCE = 1e-3
RESOLUTION = 1e-6  # of a float32 photo, as a share of white
_NO_DATA, _OUT_OF_GAMUT = int(Flag.NO_DATA), int(Flag.OUT_OF_GAMUT)


class ResidualEstimator(ABC):
    """The base of an `Estimator` that only predicts spectra: a subclass writes `predict`.

    This class clips them at zero and sets the flags. Its error bars are the errors that `predict`
    makes on `held_out`, (count, bands), which are spectra that the model was not fitted to.
    They are multiplied by `error_scale`.
    """

    halo = 0
    error_scale = 1.0

    def __init__(self, held_out: Floats, conditions: Conditions) -> None:
        self.conditions = conditions
        self.matrix = np.array(conditions.sensor.matrix, dtype=np.float64, order="C")
        self._held_out = held_out

    @abstractmethod
    def predict(self, colours: Floats) -> Floats:
        """Return a spectrum for each of some finite float32 colours, (count, channels)."""

    def estimate(
        self, pixels: Floats, data: Floats, std: Floats | None, flags: Bytes, top: int = 0
    ) -> None:
        """See `Estimator.estimate`."""

        def work(start: int, stop: int) -> None:
            block, spectra = pixels[start:stop].copy(), data[start:stop]
            colours = np.where(np.isfinite(block), block, 0).reshape(-1, block.shape[2])
            spectra[:] = self.predict(colours).reshape(spectra.shape)
            spread = None if std is None else std[start:stop]
            self.finish(block, np.ones(block.shape[:2], bool), spectra, spread, flags[start:stop])

        in_parallel(work, len(pixels), -(-BLOCK_PIXELS // pixels.shape[1]))

    def photograph(self, spectra: Floats, *, noisy: bool = True) -> Floats:
        """Return what the sensor would read of some spectra, as float32."""
        colours: Floats = np.einsum("ib,cb->ic", spectra, self.matrix)
        if noisy:
            draws = np.random.default_rng(0).standard_normal(colours.shape)
            colours += draws * np.sqrt(self.conditions.sensor.variance(colours))
        return colours.astype(np.float32)

    def finish(
        self, pixels: Floats, inexact: Mask, data: Floats, std: Floats | None, flags: Bytes
    ) -> None:
        """Clip spectra at zero, mark missing data and colours not reproduced, and fill `std`.

        `inexact` (rows, columns) marks the spectra that may not reproduce their colours.
        """
        colours, spectra = pixels.reshape(flags.size, -1), data.reshape(flags.size, -1)
        noise, misses = self.conditions.noise_terms, np.zeros(flags.size, np.float32)
        _clip_and_flag(colours, self.matrix, noise, inexact.ravel(), spectra, flags.ravel(), misses)
        if std is not None:
            # The table is interpolated by brightness. Above it, errors grow in proportion.
            levels, table = self._error_table
            brightness = np.einsum("ic->i", np.abs(colours)) / colours.shape[1]
            places = np.interp(np.fmax(brightness, 0), levels, np.arange(len(levels)))
            gains = np.maximum(brightness / levels[-1], 1)
            _fill_std(table, places, gains, misses, std.reshape(spectra.shape))

    @cached_property
    def _error_table(self) -> tuple[Floats, Floats]:
        """Levels of brightness, and the `std` of each band at each level.

        The errors have heavy tails, so `std` is set to make the 90% interval hold 90% of them.
        """
        colours = self.photograph(self._held_out)
        errors = np.abs(np.maximum(self.predict(colours), 0) - self._held_out)
        brightness = np.abs(colours).mean(axis=1, dtype=np.float64)
        cuts = [0]
        for cut in (np.sin(np.arange(1, _BINS) / _BINS * np.pi / 2) * len(errors)).astype(int):
            if min(cut - cuts[-1], len(errors) - cut) >= _FEWEST_IN_BIN:
                cuts.append(cut)
        bins = np.split(np.argsort(brightness, kind="stable"), cuts[1:])
        levels = np.array([np.median(brightness[members]) for members in bins])
        table = np.array([np.quantile(errors[members], 0.9, axis=0) for members in bins]) / Z_90
        table *= self.error_scale
        return np.maximum(levels, RESOLUTION), np.maximum(table, RESOLUTION, dtype=np.float32)


@kernel
def _clip_and_flag(
    colours: Floats,
    matrix: Floats,
    noise: tuple[Floats, Floats],
    inexact: Mask,
    spectra: Floats,
    flags: Bytes,
    misses: Floats,
) -> None:
    """Also fill `misses`: the mean squared error in a flagged pixel's channels, or NaN."""
    (channels, bands), (floors, shots) = matrix.shape, noise
    for n in range(len(colours)):
        doubts, energy, variance, miss = np.int32(inexact[n]), 0.0, 0.0, 0.0
        for band in range(bands):
            doubts |= np.int32(spectra[n, band] < 0)
        for band in range(bands if doubts else 0):
            spectra[n, band] = max(spectra[n, band], np.float32(0))
        for channel in range(channels):
            value = np.float64(colours[n, channel])
            energy += value**2
            variance += floors[channel] ** 2 + shots[channel] * max(value, 0.0)
            for band in range(bands if doubts else 0):
                value -= matrix[channel, band] * spectra[n, band]
            miss += value**2
        if not abs(energy) < np.inf:
            flags[n], spectra[n], misses[n] = flags[n] | _NO_DATA, np.nan, np.nan
        elif doubts and miss > _COLOUR_TOLERANCE**2 * energy / channels + 4 * variance:
            flags[n], misses[n] = flags[n] | _OUT_OF_GAMUT, miss / channels


@kernel
def _fill_std(table: Floats, places: Floats, gains: Floats, misses: Floats, std: Floats) -> None:
    for n in range(len(std)):
        lower, upper = int(places[n]), int(np.ceil(places[n]))
        share, gain, miss = np.float32(places[n] - lower), np.float32(gains[n]), misses[n]
        for band in range(table.shape[1]):
            spread = gain * (table[lower, band] + share * (table[upper, band] - table[lower, band]))
            std[n, band] = np.sqrt(spread * spread + miss)
