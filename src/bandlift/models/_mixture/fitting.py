"""Fitting the mixture, and choosing how much it should allow for materials that training lacks.

Varied fits and a high floor help where each scene brings new materials. Where every scene shows the
same few, such as inks on one paper, they only blur the answer. Scenes left out tell which is so.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from bandlift._aliases import Array, Floats, Mask, Progress, no_progress
from bandlift._compiled import in_parallel, one_blas_thread
from bandlift._settings import TINY, CheckedSettings, within
from bandlift.cube import Z_90
from bandlift.errors import InputError
from bandlift.models._base import WHITE_QUANTILE, Conditions, TrainingCube, TrainingSet, load_model
from bandlift.models._held_out import (
    FEWEST_SPECTRA,
    Reservoir,
    resampled,
    stand_in_sensor,
    validation_errors,
)
from bandlift.models._mixture.model import MixtureModel
from bandlift.models._mixture.posterior import ClosedForm, Estimates
from bandlift.models._mixture.prior import COMPONENT_ARRAYS, EVEN, MOST_EXEMPLARS
from bandlift.sparse._kmeans import kmeans, nearest

_FOLDS = 3
_CAUTIONS = (1.0, 0.2, 0.03)
_CLEAR_GAIN = 0.85  # a bolder level must cut the error to this share, as few scenes judge noisily


@dataclass(frozen=True, kw_only=True)
class MixtureSettings(CheckedSettings):
    """The settings of ``method="mixture"``.

    Attributes:
        components: Clusters in each fit. A table gets up to nine times as many neighbourhoods.
        fits: Fits to the training spectra themselves.
        varied_fits: Fits to shifted, fluorescent and blended copies of them. These help on
            materials that training lacks.
        samples: Spectra drawn for each fit.
        floor: The smooth variation allowed about every shape, as a share of it.
        smoothness: The length of that variation, in nm.
        caution: From 1 down toward 0, how much to keep of the floor and of the components that
            stand for materials that training lacks. By default cross-validation chooses.
    """

    components: int = within(48, 1)
    fits: int = within(2, 1)
    varied_fits: int = within(3, 0)
    samples: int = within(12_000, 1)
    floor: float = within(0.1, TINY)
    smoothness: float = within(60.0, TINY)
    caution: float | None = within(None, 1e-3, 1)


class Pool(NamedTuple):
    """Candidate spectra.

    Attributes:
        spectra: (N, L), relative to their own scene's white.
        weights: How much each should count, (N,).
        shading: How far each one's log brightness may vary in a photo, (N,).
    """

    spectra: Floats
    weights: Floats
    shading: Floats

    @classmethod
    def joined(cls, pools: list["Pool"]) -> "Pool":
        """Return the pools as one."""
        return cls(*map(np.concatenate, zip(*pools, strict=True)))

    def balanced(self) -> "Pool":
        """Return the pool with common materials weighed down, so that a backdrop cannot rule."""
        coarse = _coarse(np.sqrt(np.maximum(self.spectra, 0)), 5)
        _, cell = np.unique((coarse / 0.06).astype(int), axis=0, return_inverse=True)
        weights = self.weights / np.sqrt(np.bincount(cell, self.weights)[cell])
        return self._replace(weights=weights / weights.sum())

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return indices drawn by weight, by rejection sampling.

        A small change of weights then changes few draws. With `rng.choice` it would shift most.
        """
        drawn, chances = np.full(count, -1), self.weights / self.weights.max()
        while (drawn < 0).any():
            offered = rng.integers(len(chances), size=count)
            drawn = np.where((drawn < 0) & (rng.random(count) < chances[offered]), offered, drawn)
        return drawn


@one_blas_thread()
def fit_mixture(
    training: TrainingSet, settings: MixtureSettings, *, seed: int, progress: Progress
) -> MixtureModel:
    """Fit the mixture to cubes and tables."""
    scenes = _gather(training, np.random.default_rng(seed))
    pool = Pool.joined(scenes)
    if all(cube.is_table for cube in training.cubes):
        return _fit_tables(pool.spectra, training, settings, seed, progress)
    model, is_generic = fit_pool(pool.balanced(), training, settings, seed, progress)
    counts, has_folds = [len(scene.spectra) for scene in scenes], len(scenes) >= _FOLDS
    if has_folds:
        folds = np.repeat(np.arange(len(scenes)) % _FOLDS, counts)
    else:  # the top, middle and bottom of each scene
        folds = np.concatenate([np.arange(count) * _FOLDS // count for count in counts])
    if len(np.unique(folds)) < 2:
        return _with_caution(model, is_generic, settings.caution or 1.0)
    cautions = (settings.caution,) if settings.caution else _CAUTIONS
    trials = [
        _leave_out(pool, folds == fold, cautions, training, settings, seed)
        for fold in np.unique(folds)
    ]
    spectra, means, estimates = (np.stack(part, axis=-3) for part in zip(*trials, strict=True))
    errors = np.sqrt(np.mean((estimates - spectra) ** 2, axis=(2, 3))).mean(axis=1)
    # Parts of one scene are more alike than the next scene will be, so they must show more.
    gain = _CLEAR_GAIN if has_folds else _CLEAR_GAIN**2
    best = int(np.argmin(errors / gain ** np.arange(len(cautions))))
    rows = (part.reshape(-1, part.shape[-1]) for part in (spectra, estimates[best], means))
    validation = validation_errors(next(rows), next(rows), next(rows), model)
    model = _with_caution(model, is_generic, cautions[best])
    return replace(model, provenance=model.provenance | {"validation": validation})


def _leave_out(
    pool: Pool,
    is_left_out: Mask,
    cautions: tuple[float, ...],
    training: TrainingSet,
    settings: MixtureSettings,
    seed: int,
) -> tuple[Floats, Floats, Floats]:
    """Fit a small model to the rest of the pool.

    Returns:
        A sample of the spectra left out, the mean of the rest for each, and the model's estimates
        of them at each caution.
    """
    components, samples = min(settings.components, 24), min(settings.samples, 3000)
    small = replace(settings, components=components, fits=1, varied_fits=1, samples=samples)
    seen = Pool(*(values[~is_left_out] for values in pool))
    model, is_generic = fit_pool(seen.balanced(), training, small, seed)
    spectra = np.random.default_rng(seed).choice(pool.spectra[is_left_out], 1000)
    sensor = stand_in_sensor(training.wavelengths)
    photo = sensor.simulate(spectra), Conditions(sensor)
    estimates = [_with_caution(model, is_generic, c).recover_colours(*photo)[0] for c in cautions]
    return spectra, np.broadcast_to(seen.spectra.mean(axis=0), spectra.shape), np.array(estimates)


def _with_caution(model: MixtureModel, is_generic: Mask, caution: float) -> MixtureModel:
    """Scale the floors, and the weights of the components that were not fitted to real spectra."""
    weights = np.where(is_generic, np.float32(caution**2), np.float32(1)) * model.weights
    floors = np.where(is_generic[:, None], np.float32(1), np.float32(caution)) * model.floors
    provenance = {"caution": caution}
    return replace(model, weights=weights / weights.sum(), floors=floors, provenance=provenance)


# Choosing the spectra that the mixture is fitted to, and making up more like them.


_MOST_PER_SCENE = 20_000
_MOST_VALUES = 50_000_000
_BLACK = 1e-4


def _gather(training: TrainingSet, rng: np.random.Generator) -> list[Pool]:
    """Return a sample of each scene that has usable spectra, reading each once."""
    room = _MOST_VALUES // (len(training.cubes) * len(training.wavelengths))
    most = int(np.clip(room, 100, _MOST_PER_SCENE))
    pools = []
    for cube in training.cubes:
        spectra = _sample(cube, most, rng)
        if not len(spectra):
            continue
        if not (cube.is_table and training.quantity == "reflectance"):
            spectra /= np.quantile(_coarse(spectra, 3).max(axis=1), WHITE_QUANTILE)
        # Scenes count alike, but for tiny ones. A table's samples were all measured in full light.
        weight = 1 / max(len(spectra), min(most, 300))
        each = np.ones(len(spectra))
        pools.append(Pool(spectra, weight * each, (0.7 if cube.is_table else 0.1) * each))
    if not pools:
        raise InputError(
            f"{training.cubes[0].name} and any other training data hold only black or masked "
            "pixels. Check their masks and their scale."
        )
    return pools


def _sample(cube: TrainingCube, most: int, rng: np.random.Generator) -> Floats:
    """Return a uniform sample of the usable spectra, in their order in the cube."""
    sample = Reservoir(most)
    for strip in cube.strips():
        spectra = strip.reshape(-1, strip.shape[-1])
        with np.errstate(invalid="ignore"):
            means = spectra.mean(axis=1)
        # Noise about zero, divided by its tiny mean, would pass for a wild shape.
        is_signal = np.isfinite(means) & (means > np.maximum(-spectra.min(axis=1), _BLACK))
        sample.offer(spectra, np.where(is_signal, rng.random(len(means)), np.inf))
    return sample.rows().astype(np.float64)


def _coarse(spectra: Floats, count: int) -> Floats:
    parts = np.array_split(spectra, min(count, spectra.shape[1]), axis=1)
    return np.stack([part.mean(axis=1) for part in parts], axis=1)


def _varied(spectra: Floats, wavelengths: Floats, rng: np.random.Generator) -> Floats:
    """Return relatives of these spectra: the materials that training is likely to have missed."""
    count, span = len(spectra), float(np.ptp(wavelengths))
    step = min(span, 300) / 20  # in nm
    # A related dye has its absorption edge a little to one side.
    shifted = zip(wavelengths + rng.normal(0, step, (count, 1)), spectra, strict=True)
    spectra = np.array([np.interp(at, wavelengths, spectrum) for at, spectrum in shifted])
    # A fluorescent dye gives back, just past that edge, some of the light that it absorbs.
    rises = spectra[:, np.searchsorted(wavelengths[:-1], wavelengths + step)] - spectra
    edges, heights = wavelengths[rises.argmax(axis=1), None], rises.max(axis=1, keepdims=True)
    glow = np.exp(-0.5 * ((wavelengths - edges - 2 * step) / (1.5 * step)) ** 2)
    spectra += (rng.random((count, 1)) < 0.15) * rng.uniform(0, 2.5, (count, 1)) * heights * glow
    # Materials blend.
    share = rng.uniform(0, 0.7, (count, 1))
    return np.asarray((1 - share) * spectra + share * spectra[rng.permutation(count)])


# The mixture's components, from several small clusterings of the spectra, pooled.


_RANK = 14
_BROAD_WEIGHT = 0.005
_LEAST_LEVEL_VARIANCE = 1e-4

Component = dict[str, Any]


@one_blas_thread()
def fit_pool(
    pool: Pool,
    training: TrainingSet,
    settings: MixtureSettings,
    seed: int = 0,
    progress: Progress = no_progress,
) -> tuple[MixtureModel, Mask]:
    """Fit the mixture to weighted spectra. Only the grid and units of `training` are used.

    Returns:
        The model, and which of its components are generic: the varied ones and the broad one.
    """
    total = settings.fits + settings.varied_fits
    finished = []

    def fit_one(index: int, _: int) -> list[Component]:
        rng = np.random.default_rng([seed, index])
        drawn = pool.draw(settings.samples, *rng.spawn(1))
        spectra = pool.spectra[drawn]
        if index >= settings.fits:
            spectra = _varied(spectra, training.wavelengths, rng)
        brightness = spectra.mean(axis=1)
        shapes = spectra / brightness[:, None]
        levels = np.log(brightness) + rng.normal(0, pool.shading[drawn])
        # Rough and varied clusterings pool better than converged ones.
        features = _features(shapes, levels)
        centres = kmeans(features, settings.components, rng, iterations=7, steady=True)
        labels = nearest(features, centres)[0]
        components = [
            _describe(shapes[members], levels[members], np.ones(members.sum()), settings.floor)
            for members in (labels == label for label in np.unique(labels))
        ]
        finished.append(index)
        progress(len(finished), total)
        return components

    fits = in_parallel(fit_one, total)
    components = [component for fit in fits for component in fit]
    components.append(_broad_component(len(training.wavelengths), total * settings.samples))
    model = _mixture_of(components, training, settings)
    return model, np.arange(len(components)) >= sum(map(len, fits[: settings.fits]))


def _mixture_of(
    components: list[Component], training: TrainingSet, settings: MixtureSettings
) -> MixtureModel:
    """Return the model with these components, whose weights need not sum to 1."""
    arrays: dict[str, Any] = {
        name: np.array([component[name] for component in components], dtype=np.float32)
        for name in COMPONENT_ARRAYS
    }
    arrays["weights"] /= arrays["weights"].sum()
    return MixtureModel(
        wavelengths=training.wavelengths,
        quantity=training.quantity,
        scale=training.scale,
        smoothness=float(settings.smoothness),
        **arrays,
    )


def _features(shapes: Floats, levels: Floats) -> Floats:
    """Return points whose distances say how unlike two spectra are, mostly by their shapes."""
    return np.column_stack([2 * np.sqrt(np.maximum(shapes, 0) / shapes.shape[1]), 0.2 * levels])


def _describe(shapes: Floats, levels: Floats, weights: Floats, floor: float) -> Component:
    """Return the parameters of some weighted spectra, by their names in `Prior`."""
    shares = weights / weights.sum()
    mean, level = shares @ shapes, shares @ levels
    offsets = levels - level
    level_variance = shares @ offsets**2 + _LEAST_LEVEL_VARIANCE
    slope = (shares * offsets) @ (shapes - mean) / level_variance
    residuals = (shapes - mean - np.outer(offsets, slope)) * np.sqrt(shares)[:, None]
    _, strengths, directions = np.linalg.svd(residuals, full_matrices=False)
    directions *= strengths[:, None]
    factors = np.zeros((_RANK, len(mean)))
    factors[: len(directions)] = directions[:_RANK]
    return {
        "weights": weights.sum(),
        "levels": level,
        "level_spreads": np.sqrt(level_variance),
        "means": mean,
        "slopes": slope,
        "factors": factors,
        "floors": floor * np.maximum(mean, 0.05),
        "grains": np.linalg.norm(directions[_RANK:], axis=0),
    }


def _broad_component(bands: int, total_weight: float) -> Component:
    """Return the component for unfamiliar materials: any smooth shape, at any brightness."""
    return {
        "weights": _BROAD_WEIGHT * total_weight,
        "levels": -1.5,
        "level_spreads": 1.5,
        "means": np.ones(bands),
        "slopes": np.zeros(bands),
        "factors": np.zeros((_RANK, bands)),
        "floors": np.full(bands, 0.5),
        "grains": np.full(bands, 0.005),
    }


# Tables of evenly lit samples, such as a spectrometer's readings. Every row is a material of its
# own and there are few, so hard clusters would be too coarse. Each component instead describes the
# neighbourhood of one spectrum, as local regression does. Generic components stand for materials
# that the table lacks. Cross-validation sets their share, the floor and the error bars.
# `python benchmarks/own_spectra.py` scores the result.

_SCALES = ((6, 2), (3, 6))  # (neighbourhoods over the setting `components`, neighbours in each)
_WHITENING = 0.2  # from 0 to 0.5: how far weak directions of the features count like strong ones
_SCATTER = 0.07  # new samples differ from their neighbours in brightness as if shaded by this much

_TABLE_FOLDS = 5
_MOST_LEFT_OUT = 200  # in each fold
_TABLE_CAUTIONS = (0.02, 0.08, 0.3, 1.0)
_GENERIC_SHARES = (0.01, 0.15, 0.7)
_EVEN_SHARE_SPECTRA = 45  # with this few, the generic components get at least half the weight


def _fit_tables(
    spectra: Floats, training: TrainingSet, settings: MixtureSettings, seed: int, progress: Progress
) -> MixtureModel:
    """Fit the mixture to spectra (count, bands), given in the order of their tables."""
    rng = np.random.default_rng(seed)
    spectra = spectra[np.sort(rng.permutation(len(spectra))[: settings.samples])]
    model, caution = _fit_table(spectra, training, settings, seed), settings.caution or 1.0
    share = _GENERIC_SHARES[-1] * caution**2
    if len(spectra) < FEWEST_SPECTRA:
        return _regularised(model, caution, share)

    # Repeated readings of a sample usually follow one another, so short runs are left out whole.
    numbers = np.arange(len(spectra)) // np.clip(len(spectra) // 25, 1, 10) % _TABLE_FOLDS
    folds = []
    for number in range(_TABLE_FOLDS):
        seen, unseen = spectra[numbers != number], rng.permutation(spectra[numbers == number])
        fitted = _fit_table(seen, training, settings, seed)
        folds.append(_Fold(fitted, unseen[:_MOST_LEFT_OUT], seen.mean(axis=0), rng))
        progress(number + 1, _TABLE_FOLDS)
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
        self.conditions = Conditions(sensor.with_noise(0.0), denoise=False)

    def recovered(self, caution: float, share: float) -> Estimates:
        prior = _regularised(self.model, caution, share).shaded(EVEN)
        return ClosedForm(prior, self.conditions).at(self.colours)


def _choose(folds: list[_Fold]) -> tuple[float, float]:
    """Return a caution and a generic share. Few spectra judge noisily, so choices are averaged."""
    choices = list(product(_TABLE_CAUTIONS, _GENERIC_SHARES))
    errors = 1e-30 + np.array(
        [sum(np.sum((f.recovered(*c).data - f.unseen) ** 2) for f in folds) for c in choices]
    )
    support = (errors.min() / errors) ** (sum(len(fold.unseen) for fold in folds) / 4)
    caution, share = np.exp(np.average(np.log(choices), axis=0, weights=support))
    return float(caution), float(share)


def _calibrated(
    model: MixtureModel, folds: list[_Fold], caution: float, share: float
) -> MixtureModel:
    """Set the error bars, and what counts as unfamiliar, by the spectra left out."""
    results = [(*fold.recovered(caution, share), fold.unseen, fold.means) for fold in folds]
    data, std, _, novelty, unseen, means = map(np.concatenate, zip(*results, strict=True))
    widening = np.quantile(np.abs(data - unseen) / (std + 1e-9), 0.9) / Z_90
    validation = validation_errors(unseen, data, means, model)
    return replace(
        model,
        error_scale=float(np.clip(widening, 0.2, 5)),
        novelty_limit=model.novelty_limit * max(2 * float(np.quantile(novelty, 0.98)), 1),
        provenance=model.provenance | {"validation": validation},
    )


def _fit_table(
    spectra: Floats, training: TrainingSet, settings: MixtureSettings, seed: int
) -> MixtureModel:
    """Return the neighbourhoods and then the generic components, before they are regularised."""
    rng = np.random.default_rng(seed)
    own = _neighbourhoods(spectra, settings, rng)
    generic = _bundled_components(training) or _varied_components(spectra, training, settings, seed)
    model = _mixture_of([*own, *generic], training, settings)
    # On a long table, the neighbourhoods alone beat a regression on a small part of it.
    is_short = FEWEST_SPECTRA <= len(spectra) <= 3 * MOST_EXEMPLARS
    exemplars = rng.permutation(spectra)[None, :MOST_EXEMPLARS].astype(np.float32)
    peak = 1.05 * max(float(spectra.max()), 1.0) if training.quantity == "reflectance" else 0.0
    model = replace(model, own_count=len(own), tempering=1.0, peak=peak, level_scatter=_SCATTER)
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
    features = _features(shapes, levels)
    axes, strengths, _ = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
    variances = (strengths[:32] / (strengths[0] + 1e-30)) ** 2
    features = axes[:, :32] * np.sqrt(variances) / (variances + 0.01) ** _WHITENING

    components = []
    for multiple, neighbours in _SCALES:
        count = min(multiple * settings.components, -(-4 * len(spectra) // neighbours))
        centres = (
            features if count >= len(spectra) else kmeans(features, count, rng, 7, steady=True)
        )
        sizes = np.bincount(nearest(features, centres)[0], minlength=len(centres))
        reach = min(max(neighbours, neighbours * len(spectra) // (2 * count)), len(spectra) - 1)
        for centre, size in zip(centres[sizes > 0], sizes[sizes > 0], strict=True):
            distances = np.sum((features - centre) ** 2, axis=1)
            near = np.argsort(distances, kind="stable")[: 8 * reach + 8]
            shares = (1 + (distances[near] / (distances[near[reach]] + 1e-12)) ** 3) ** -2.0
            shares *= size / len(spectra) / shares.sum()
            components.append(_describe(shapes[near], levels[near], shares, settings.floor))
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
        return [_broad_component(spectra.shape[1], 1)]
    each = np.ones(len(spectra))
    small = replace(settings, fits=1, varied_fits=1, samples=min(settings.samples, 3000))
    model, is_generic = fit_pool(Pool(spectra, each, 0.7 * each), training, small, seed)
    return [{n: getattr(model, n)[k] for n in COMPONENT_ARRAYS} for k in np.flatnonzero(is_generic)]
