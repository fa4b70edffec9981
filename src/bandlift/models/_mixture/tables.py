"""Fitting the mixture to tables of evenly lit samples, such as a spectrometer's readings.

Every row is a material of its own and there are few, so hard clusters would be too coarse. Each
component instead describes the neighbourhood of one spectrum, as local regression does. Generic
components stand for the materials that the table lacks. Cross-validation sets their share, the
floor and the error bars.

The constants were chosen on the sources of the bundled model and on simulated leaves.
`python benchmarks/own_spectra.py` scores them on other libraries.
"""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from bandlift._aliases import Floats, Progress
from bandlift.cube import Z_90
from bandlift.models._base import Conditions, TrainingSet
from bandlift.models._mixture.clusters import (
    MixtureSettings,
    broad_component,
    cluster_features,
    describe,
    fit_pool,
    mixture_of,
)
from bandlift.models._mixture.model import MixtureModel
from bandlift.models._mixture.posterior import (
    ClosedForm,
    Estimates,
    light_likelihoods,
    likely_shading,
)
from bandlift.models._mixture.prior import COMPONENT_ARRAYS, EVEN, MOST_EXEMPLARS
from bandlift.models._mixture.sampling import Pool
from bandlift.models._storage import load_model
from bandlift.models._validation import resampled, stand_in_sensor, validation_errors
from bandlift.sparse._kmeans import kmeans, nearest

_SCALES = ((6, 2), (3, 6))  # (neighbourhoods over the setting `components`, neighbours in each)
_WHITENING = 0.2  # from 0 to 0.5: how far weak directions of the features count like strong ones
_NARROWING = 0.85  # neighbourhoods overlap, so each is narrower than its members' spread
_LEAST_LEVEL_VARIANCE = 1e-4

_FOLDS = 5
_FEWEST_TO_VALIDATE = 10
_MOST_LEFT_OUT = 200  # in each fold
_CAUTIONS = (0.02, 0.08, 0.3, 1.0)
_GENERIC_SHARES = (0.01, 0.15, 0.7)
_EVEN_SHARE_SPECTRA = 45  # with this few, the generic components get at least half the weight
_PRIOR_SPECTRA = 10  # error bars lean toward the model's own, as if this many spectra agreed

Component = dict[str, Any]


def fit_tables(
    spectra: Floats, training: TrainingSet, settings: MixtureSettings, seed: int, progress: Progress
) -> MixtureModel:
    """Fit the mixture to spectra (count, bands), given in the order of their tables."""
    rng = np.random.default_rng(seed)
    spectra = spectra[np.sort(rng.permutation(len(spectra))[: settings.samples])]
    model, caution = _fit(spectra, training, settings, seed), settings.caution or 1.0
    share = _GENERIC_SHARES[-1] * caution**2
    if len(spectra) < _FEWEST_TO_VALIDATE:
        return _regularised(model, caution, share)

    # Repeated readings of a sample usually follow one another, so short runs are left out whole.
    numbers = np.arange(len(spectra)) // np.clip(len(spectra) // 25, 1, 10) % _FOLDS
    folds = []
    for number in range(_FOLDS):
        seen, unseen = spectra[numbers != number], rng.permutation(spectra[numbers == number])
        fitted = _fit(seen, training, settings, seed)
        folds.append(_Fold(fitted, unseen[:_MOST_LEFT_OUT], seen.mean(axis=0), rng))
        progress(number + 1, _FOLDS)
    if settings.caution is None:
        caution, share = _choose(folds)
        share = max(share, 1 / (1 + (len(spectra) / _EVEN_SHARE_SPECTRA) ** 2))
    return _calibrated(_regularised(model, caution, share), folds, caution, share)


class _Fold:
    """A model fitted without some spectra, and what a typical camera reads of those."""

    def __init__(
        self, model: MixtureModel, unseen: Floats, mean: Floats, rng: np.random.Generator
    ) -> None:
        self.model, self.unseen = model, unseen
        self.means = np.broadcast_to(mean, unseen.shape)
        sensor = stand_in_sensor(model.wavelengths)
        self.colours = sensor.simulate(unseen, rng)
        # As for a photo of three channels, the noise is there but the estimator is not told of it.
        self.conditions = Conditions(sensor.with_noise(0.0), denoise=False, sample=self.colours)

    def recovered(self, caution: float, share: float) -> Estimates:
        prior = _regularised(self.model, caution, share).shaded(EVEN)
        return ClosedForm(prior, self.conditions).at(self.colours)


def _choose(folds: list[_Fold]) -> tuple[float, float]:
    """Return a caution and a generic share. Few spectra judge noisily, so choices are averaged."""
    choices = list(product(_CAUTIONS, _GENERIC_SHARES))
    errors = 1e-30 + np.array(
        [sum(np.sum((f.recovered(*c).data - f.unseen) ** 2) for f in folds) for c in choices]
    )
    support = (errors.min() / errors) ** (sum(len(fold.unseen) for fold in folds) / 4)
    caution, share = np.exp(np.average(np.log(choices), axis=0, weights=support))
    return float(caution), float(share)


def _calibrated(
    model: MixtureModel, folds: list[_Fold], caution: float, share: float
) -> MixtureModel:
    """Set the error bars, and what counts as unfamiliar or as shaded, by the spectra left out."""
    results = [(*fold.recovered(caution, share), fold.unseen, fold.means) for fold in folds]
    data, std, _, novelty, unseen, means = map(np.concatenate, zip(*results, strict=True))
    widening = np.quantile(np.abs(data - unseen) / (std + 1e-9), 0.9) / Z_90
    trust = len(unseen) / (len(unseen) + _PRIOR_SPECTRA)
    likelihoods = np.concatenate(
        [light_likelihoods(_regularised(f.model, caution, share), f.conditions) for f in folds]
    )
    validation = validation_errors(unseen, data, means, model)
    return replace(
        model,
        error_scale=float(np.clip(widening**trust, 0.2, 5)),
        novelty_limit=model.novelty_limit * max(2 * float(np.quantile(novelty, 0.98)), 1),
        level_scatter=likely_shading(likelihoods, 0.0, has_reference=True).spread,
        provenance=model.provenance | {"validation": validation},
    )


def _fit(
    spectra: Floats, training: TrainingSet, settings: MixtureSettings, seed: int
) -> MixtureModel:
    """Return the neighbourhoods and then the generic components, before they are regularised."""
    rng = np.random.default_rng(seed)
    own = _neighbourhoods(spectra, settings, rng)
    generic = _bundled_components(training) or _varied_components(spectra, training, settings, seed)
    model = mixture_of([*own, *generic], training, settings)
    # On a long table, the neighbourhoods alone beat a regression on a small part of it.
    is_short = _FEWEST_TO_VALIDATE <= len(spectra) <= 3 * MOST_EXEMPLARS
    exemplars = rng.permutation(spectra)[None, :MOST_EXEMPLARS].astype(np.float32)
    peak = 1.05 * max(float(spectra.max()), 1.0) if training.quantity == "reflectance" else 0.0
    model = replace(model, own_count=len(own), tempering=1.0, peak=peak)
    return replace(model, exemplars=exemplars) if is_short else model


def _regularised(model: MixtureModel, caution: float, generic_share: float) -> MixtureModel:
    """Scale the neighbourhoods' floors, and give the generic components their share."""
    own, weights, floors = slice(model.own_count), model.weights.copy(), model.floors.copy()
    weights *= generic_share / weights[own.stop :].sum()
    weights[own] *= (1 - generic_share) / weights[own].sum()
    floors[own] *= caution
    provenance = {"caution": round(caution, 4), "generic_share": round(generic_share, 4)}
    return replace(model, weights=weights, floors=floors, provenance=provenance)


def _neighbourhoods(
    spectra: Floats, settings: MixtureSettings, rng: np.random.Generator
) -> list[Component]:
    brightness = spectra.mean(axis=1)
    shapes, levels = spectra / brightness[:, None], np.log(brightness)
    features = cluster_features(shapes, levels)
    axes, strengths, _ = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
    variances = (strengths[:32] / (strengths[0] + 1e-30)) ** 2
    features = axes[:, :32] * np.sqrt(variances) / (variances + 0.01) ** _WHITENING

    components = []
    for multiple, neighbours in _SCALES:
        count = min(multiple * settings.components, -(-4 * len(spectra) // neighbours))
        centres = features if count >= len(spectra) else kmeans(features, count, rng, iterations=7)
        sizes = np.bincount(nearest(features, centres)[0], minlength=len(centres))
        reach = min(max(neighbours, neighbours * len(spectra) // (2 * count)), len(spectra) - 1)
        for centre, size in zip(centres[sizes > 0], sizes[sizes > 0], strict=True):
            distances = np.sum((features - centre) ** 2, axis=1)
            near = np.argsort(distances, kind="stable")[: 8 * reach + 8]
            shares = (1 + (distances[near] / (distances[near[reach]] + 1e-12)) ** 3) ** -2.0
            shares /= shares.sum()
            found = describe(
                shapes[near], levels[near], shares, settings.floor, _LEAST_LEVEL_VARIANCE
            )
            narrowed = {n: _NARROWING * found[n] for n in ("factors", "grains", "level_spreads")}
            components.append(found | narrowed | {"weights": size / len(spectra)})
    return components


def _bundled_components(training: TrainingSet) -> list[Component]:
    """Return the bundled model's components on this grid, or none if it does not apply there."""
    bundled, grid = load_model(), training.wavelengths
    known = bundled.wavelengths
    beyond = np.maximum(np.maximum(known[0] - grid, grid - known[-1]), 0)
    if training.quantity != bundled.quantity or np.mean(beyond == 0) < 0.25:
        return []
    components = []
    arrays = {name: getattr(bundled, name) for name in COMPONENT_ARRAYS}
    curves = {n: resampled(values, known, grid) for n, values in arrays.items() if values.ndim > 1}
    # Past its range a spectrum is taken to level off, and to be less and less sure.
    curves["floors"] += np.minimum(beyond / 200, 0.6) * np.maximum(curves["means"], 0.5)
    for k, size in enumerate(curves["means"].mean(axis=1)):
        component = {n: curves[n][k] / size if n in curves else arrays[n][k] for n in arrays}
        components.append(component | {"levels": component["levels"] + np.log(size)})
    return components


def _varied_components(
    spectra: Floats, training: TrainingSet, settings: MixtureSettings, seed: int
) -> list[Component]:
    """Return one fit to varied copies of the spectra, if the settings allow, and a broad one."""
    if not settings.varied_fits:
        return [broad_component(spectra.shape[1], 1)]
    each = np.ones(len(spectra))
    small = replace(settings, samples=min(settings.samples, 3000))
    pool = Pool(spectra, each, 0.7 * each, each)
    model, is_generic = fit_pool(pool, training, replace(small, fits=1, varied_fits=1), seed)
    return [{n: getattr(model, n)[k] for n in COMPONENT_ARRAYS} for k in np.flatnonzero(is_generic)]
