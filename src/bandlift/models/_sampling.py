"""Random samples of training spectra, drawn in one pass over cubes of any size."""

import numpy as np

from bandlift._aliases import Array, Floats, Mask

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
