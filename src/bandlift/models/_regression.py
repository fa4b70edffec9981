"""Least squares from a photo's channels to its spectra: `linear` and `root-polynomial`.

The model is a sample of training spectra. The regression is solved when the camera is known,
from what that camera would measure of them, noise and all. Root-polynomial terms (Finlayson,
Mackiewicz and Hurlbert, 2015) are geometric means of channels, so they scale with exposure.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb, gcd
from typing import ClassVar

import numpy as np

from bandlift._aliases import Floats, Progress
from bandlift._compiled import one_blas_thread
from bandlift._settings import CheckedSettings, within
from bandlift.errors import InputError
from bandlift.models._base import Conditions, Estimator, Model, TrainingSet, check_spectra
from bandlift.models._held_out import (
    FEWEST_SPECTRA,
    RESOLUTION,
    TABLE_WEIGHT,
    HeldOut,
    Reservoir,
    ResidualEstimator,
    usable,
)
from bandlift.sparse._coding import product

_MAX_DEGREE = 4
_MAX_TERMS = 300
_SPECTRA_PER_TERM = 3


@dataclass(frozen=True, kw_only=True)
class LinearSettings(CheckedSettings):
    """How to fit `linear`.

    Attributes:
        samples: The most training spectra to keep.
    """

    samples: int = within(20_000, FEWEST_SPECTRA)


@dataclass(frozen=True, kw_only=True)
class RootPolynomialSettings(LinearSettings):
    """How to fit `root-polynomial`.

    Attributes:
        degree: The most channels in one term. It is lowered for a camera with so many channels
            that there would be over 300 terms, or under three training spectra for each.
    """

    degree: int = within(2, 1, _MAX_DEGREE)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearModel(Model):
    """Linear regression.

    Attributes:
        spectra: The training sample, (count, bands).
        held_out: Other training spectra, which give `std`.
        degree: The most channels in one term.
    """

    method: ClassVar[str] = "linear"

    spectra: Floats
    held_out: Floats
    degree: int = 1

    def estimator(self, conditions: Conditions) -> Estimator:
        return _Regression(self, conditions)

    def validate(self) -> None:
        check_spectra("training spectra", self.spectra, len(self.wavelengths))
        check_spectra("held-out spectra", self.held_out, len(self.wavelengths))
        if not (isinstance(self.degree, int) and 1 <= self.degree <= _MAX_DEGREE):
            raise ValueError("its degree is not valid")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RootPolynomialModel(LinearModel):
    """Root-polynomial regression."""

    method: ClassVar[str] = "root-polynomial"


def fit_regression(
    training: TrainingSet, settings: LinearSettings, *, seed: int, progress: Progress
) -> LinearModel:
    """Draw the sample for linear or root-polynomial regression."""
    kind = RootPolynomialModel if isinstance(settings, RootPolynomialSettings) else LinearModel
    rng = np.random.default_rng(seed)
    sample, held_out, count = Reservoir(settings.samples), HeldOut(), 0
    for done, cube in enumerate(training.cubes, 1):
        for strip in cube.strips():
            spectra = strip[usable(strip)]
            keys = held_out.split(spectra, cube.is_table, rng)
            sample.offer(spectra, keys / (TABLE_WEIGHT if cube.is_table else 1))
            count += len(spectra)
        progress(done, len(training.cubes))
    if count < FEWEST_SPECTRA:
        raise InputError(
            f"The training data has {count} spectra that are neither masked nor black, and "
            f"{kind.method} needs at least {FEWEST_SPECTRA}. Add more."
        )
    return kind(
        wavelengths=training.wavelengths,
        quantity=training.quantity,
        scale=training.scale,
        spectra=sample.rows(),
        held_out=held_out.rows(),
        degree=int(getattr(settings, "degree", 1)),
    )


def root_terms(channels: int, degree: int) -> list[tuple[int, ...]]:
    """List the channels of each distinct geometric mean of 2 to `degree` of them."""
    return [
        term
        for order in range(2, degree + 1)
        for term in combinations_with_replacement(range(channels), order)
        if gcd(*map(term.count, term)) == 1  # or else it equals a term of lower order
    ]


class _Regression(ResidualEstimator):
    @one_blas_thread()
    def __init__(self, model: LinearModel, conditions: Conditions) -> None:
        super().__init__(model.held_out, conditions)
        channels, degree = len(self.matrix), model.degree
        room = min(_MAX_TERMS, len(model.spectra) // _SPECTRA_PER_TERM)
        while degree > 1 and comb(channels + degree - 1, degree) > room:
            degree -= 1
        self._terms = root_terms(channels, degree)
        colours = self.photograph(model.spectra, noisy=conditions.denoise)
        features, spectra = self._features(colours), model.spectra.astype(float)
        self._weights = np.ascontiguousarray(np.linalg.lstsq(features, spectra, RESOLUTION)[0])

    def predict(self, colours: Floats) -> Floats:
        return product(self._features(colours), self._weights)

    def _features(self, colours: Floats) -> Floats:
        channels = np.array(colours.T, np.float64, order="C")
        roots = [
            np.prod(np.maximum(channels[list(term)], 0), axis=0) ** (1 / len(term))
            for term in self._terms
        ]
        return np.column_stack([*channels, *roots])
