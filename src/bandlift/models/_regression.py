"""Least squares from a photo's channels to its spectra: `linear` and `root-polynomial`.

The model is a sample of training spectra. The regression is solved when the camera is known,
from what that camera would measure of them, noise and all. Root-polynomial terms (Finlayson,
Mackiewicz and Hurlbert, 2015) are geometric means of channels, so they scale with exposure.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb, gcd
from typing import ClassVar, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from bandlift._aliases import Array, Floats, Progress, no_progress
from bandlift._compiled import kernel
from bandlift._settings import CheckedSettings, within
from bandlift.errors import InputError
from bandlift.models._base import Conditions, Estimator, Model, TrainingSet, check_spectra
from bandlift.models._residuals import ResidualEstimator
from bandlift.models._sampling import FEWEST_SPECTRA, TABLE_WEIGHT, HeldOut, Reservoir, usable
from bandlift.sparse._coding import combine_rows

_MAX_DEGREE = 4
_MAX_TERMS = 300
_SPECTRA_PER_TERM = 3
_RESOLUTION = 1e-6  # float32 photos say nothing in directions weaker than this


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


Fitted = TypeVar("Fitted", bound=LinearModel)


def fit_linear(
    training: TrainingSet,
    settings: LinearSettings,
    *,
    seed: int = 0,
    progress: Progress = no_progress,
) -> LinearModel:
    """Draw the sample for linear regression."""
    return _draw(LinearModel, training, settings.samples, 1, seed, progress)


def fit_root_polynomial(
    training: TrainingSet,
    settings: RootPolynomialSettings,
    *,
    seed: int = 0,
    progress: Progress = no_progress,
) -> RootPolynomialModel:
    """Draw the sample for root-polynomial regression."""
    return _draw(RootPolynomialModel, training, settings.samples, settings.degree, seed, progress)


def _draw(
    kind: type[Fitted], training: TrainingSet, size: int, degree: int, seed: int, progress: Progress
) -> Fitted:
    rng = np.random.default_rng(seed)
    sample, held_out, count = Reservoir(size), HeldOut(), 0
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
        degree=int(degree),
    )


def root_terms(channels: int, degree: int) -> Array:
    """List the distinct geometric means of 2 to `degree` channels, each padded with -1."""
    terms = [
        (*term, *[-1] * (degree - order))
        for order in range(2, degree + 1)
        for term in combinations_with_replacement(range(channels), order)
        if gcd(*map(term.count, term)) == 1  # or else it equals a term of lower order
    ]
    return np.array(terms, np.int64).reshape(-1, degree)


class _Regression(ResidualEstimator):
    def __init__(self, model: LinearModel, conditions: Conditions) -> None:
        super().__init__(model.held_out, conditions)
        channels, degree = len(self.matrix), model.degree
        room = min(_MAX_TERMS, len(model.spectra) // _SPECTRA_PER_TERM)
        while degree > 1 and comb(channels + degree - 1, degree) > room:
            degree -= 1
        self._terms = root_terms(channels, degree)
        colours = self.photograph(model.spectra, noisy=conditions.denoise)
        features = _features(colours, self._terms)
        with threadpool_limits(1):  # LAPACK's rounding depends on its thread count
            solution = np.linalg.lstsq(features, model.spectra.astype(float), rcond=_RESOLUTION)
        self._weights = np.ascontiguousarray(solution[0])

    def predict(self, colours: Floats) -> Floats:
        spectra = np.empty((len(colours), self._weights.shape[1]), np.float32)
        _multiply(_features(colours, self._terms), self._weights, spectra)
        return spectra


@kernel
def _features(colours: Floats, terms: Array) -> Floats:
    count, channels = colours.shape
    features = np.empty((count, channels + len(terms)))
    for i in range(count):
        for channel in range(channels):
            features[i, channel] = colours[i, channel]
        for term in range(len(terms)):
            product, order = 1.0, 0
            for place in range(terms.shape[1]):
                if terms[term, place] >= 0:
                    product *= max(colours[i, terms[term, place]], 0)
                    order += 1
            root = np.sqrt(product) if order == 2 else product ** (1 / order)
            features[i, channels + term] = root
    return features


@kernel
def _multiply(features: Floats, weights: Floats, spectra: Floats) -> None:
    every, spectrum = np.arange(len(weights)), np.empty(weights.shape[1])
    for i in range(len(features)):
        combine_rows(weights, every, features[i], len(weights), spectrum)
        for band in range(len(spectrum)):
            spectra[i, band] = spectrum[band]
