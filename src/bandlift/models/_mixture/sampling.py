"""Choosing the spectra that the mixture is fitted to, and making up more like them."""

from dataclasses import dataclass, replace

import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift.errors import InputError
from bandlift.models._base import WHITE_QUANTILE, TrainingCube, TrainingSet, smooth_kernel

_MOST_PER_SCENE = 20_000
_MOST_VALUES = 50_000_000
_BLACK = 1e-4


@dataclass(frozen=True)
class Pool:
    """Candidate spectra.

    Attributes:
        spectra: (N, L), relative to their own scene's white.
        weights: How much each should count, (N,).
        shading: How far each one's log brightness may vary in a photo, (N,).
        places: How far through its cube each one lies, from 0 to 1, (N,).
    """

    spectra: Floats
    weights: Floats
    shading: Floats
    places: Floats

    @classmethod
    def joined(cls, pools: list["Pool"]) -> "Pool":
        """Return the pools as one."""
        parts = zip(*(vars(pool).values() for pool in pools), strict=True)
        return cls(*(np.concatenate(part) for part in parts))

    def where(self, is_kept: Mask) -> "Pool":
        """Return some of the pool."""
        return Pool(*(values[is_kept] for values in vars(self).values()))

    def balanced(self) -> "Pool":
        """Return the pool with common materials weighed down, so that a backdrop cannot rule."""
        coarse = _coarse(np.sqrt(np.maximum(self.spectra, 0)), 5)
        _, cell = np.unique((coarse / 0.06).astype(int), axis=0, return_inverse=True)
        weights = self.weights / np.sqrt(np.bincount(cell, self.weights)[cell])
        return replace(self, weights=weights / weights.sum())


def gather(training: TrainingSet, rng: np.random.Generator) -> list[Pool]:
    """Return a sample of each scene that has usable spectra, reading each once."""
    room = _MOST_VALUES // (len(training.cubes) * len(training.wavelengths))
    most = int(np.clip(room, 100, _MOST_PER_SCENE))
    pools = []
    for cube in training.cubes:
        spectra, places = _sample(cube, most, rng)
        if not len(spectra):
            continue
        if not (cube.is_table and training.quantity == "reflectance"):
            spectra /= np.quantile(_coarse(spectra, 3).max(axis=1), WHITE_QUANTILE)
        # Scenes count alike, but for tiny ones. A table's samples were all measured in full light.
        weight = 1 / max(len(spectra), min(most, 300))
        each = np.ones(len(spectra))
        pools.append(Pool(spectra, weight * each, (0.7 if cube.is_table else 0.1) * each, places))
    if not pools:
        raise InputError(
            f"{training.cubes[0].name} and any other training data hold only black or masked "
            "pixels. Check their masks and their scale."
        )
    return pools


def _sample(cube: TrainingCube, most: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return a uniform sample of the usable spectra, and how far through the cube each lies."""
    kept: list[Floats] = []
    keys, count = np.empty(0), 0
    numbers: Array = np.empty(0)
    for strip in cube.strips():
        spectra = strip.reshape(-1, strip.shape[-1])
        with np.errstate(invalid="ignore"):
            brightness = spectra.mean(axis=1)
        usable = np.flatnonzero(np.isfinite(brightness) & (brightness > _BLACK))
        keys = np.concatenate([keys, rng.random(len(usable))])
        lowest = np.argsort(keys)[:most]
        kept, keys = [np.concatenate([*kept, spectra[usable]])[lowest]], keys[lowest]
        numbers = np.concatenate([numbers, count + np.arange(len(usable))])[lowest]
        count += len(usable)
    spectra = kept[0].astype(np.float64)
    # Noise about zero, divided by its tiny mean, would pass for a wild shape.
    is_signal = spectra.mean(axis=1) > -spectra.min(axis=1)
    return spectra[is_signal], numbers[is_signal] / max(count, 1)


def _coarse(spectra: Floats, count: int) -> Floats:
    parts = np.array_split(spectra, min(count, spectra.shape[1]), axis=1)
    return np.stack([part.mean(axis=1) for part in parts], axis=1)


def varied(spectra: Floats, wavelengths: Floats, rng: np.random.Generator) -> Floats:
    """Return relatives of these spectra: the materials that training is likely to have missed."""
    count, bands = spectra.shape
    span = min(wavelengths[-1] - wavelengths[0], 300)

    # A related dye has its absorption edge a little to one side.
    shifted = wavelengths + rng.normal(0, span / 20, (count, 1))
    spectra = np.array(
        [
            np.interp(at, wavelengths, spectrum)
            for at, spectrum in zip(shifted, spectra, strict=True)
        ]
    )
    # More or less of the dye raises reflectance to a power (Beer and Lambert).
    peak = np.maximum(spectra.max(axis=1, keepdims=True), _BLACK)
    spectra = peak * np.maximum(spectra / peak, 1e-6) ** np.exp(rng.normal(0, 0.15, (count, 1)))
    # Materials blend, and are tinted by what lies near them.
    share = rng.uniform(0, 0.7, (count, 1))
    spectra = (1 - share) * spectra + share * spectra[rng.permutation(count)]
    tint = np.linalg.cholesky(smooth_kernel(wavelengths, 200) + 1e-8 * np.eye(bands))
    return np.asarray(spectra * np.exp(0.15 * rng.standard_normal((count, bands)) @ tint.T))
