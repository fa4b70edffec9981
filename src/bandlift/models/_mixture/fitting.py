"""Fitting the mixture: several small clusterings of the spectra, pooled."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bandlift._aliases import Array, Floats, Mask, Progress, no_progress
from bandlift._compiled import in_parallel
from bandlift._settings import TINY, CheckedSettings, within
from bandlift.models._base import TrainingSet
from bandlift.models._mixture.caution import choose_caution, with_caution
from bandlift.models._mixture.model import MixtureModel
from bandlift.models._mixture.sampling import Pool, gather, varied
from bandlift.sparse._kmeans import kmeans, nearest

_RANK = 14
_FOLDS = 3
_BROAD_WEIGHT = 0.005


@dataclass(frozen=True, kw_only=True)
class MixtureSettings(CheckedSettings):
    """The settings of ``method="mixture"``.

    Attributes:
        components: Clusters in each fit.
        fits: Fits to the training spectra themselves.
        varied_fits: Fits to shifted, deepened, blended and tinted copies of them. These help on
            materials that training lacks.
        samples: Spectra drawn for each fit.
        floor: The smooth variation allowed about every shape, as a share of it.
        smoothness: The length of that variation, in nm.
        caution: From 1 down toward 0, how much of the floor and the varied fits to keep. By default
            it is chosen on scenes left out, or is 1 with fewer than three scenes.
    """

    components: int = within(48, 1)
    fits: int = within(2, 1)
    varied_fits: int = within(3, 0)
    samples: int = within(12_000, 1)
    floor: float = within(0.1, TINY)
    smoothness: float = within(60.0, TINY)
    caution: float | None = within(None, 1e-3, 1)


def fit_mixture(
    training: TrainingSet,
    settings: MixtureSettings,
    *,
    seed: int = 0,
    progress: Progress = no_progress,
) -> MixtureModel:
    """Fit the mixture to cubes and tables."""
    scenes = gather(training, np.random.default_rng(seed))
    model, imagined = fit_pool(Pool.joined(scenes).balanced(), training, settings, seed, progress)
    caution = settings.caution or 1.0
    if settings.caution is None and len(scenes) >= _FOLDS:
        small = replace(settings, components=24, fits=1, varied_fits=1, samples=3000)
        with threadpool_limits(1):
            caution = choose_caution(_fold(scenes, n, training, small, seed) for n in range(_FOLDS))
    return replace(with_caution(model, imagined, caution), provenance={"caution": caution})


def _fold(
    scenes: list[Pool], number: int, training: TrainingSet, settings: MixtureSettings, seed: int
) -> tuple[MixtureModel, Mask, Floats]:
    """Return a model fitted without some scenes, and a sample of those."""
    seen = Pool.joined([pool for n, pool in enumerate(scenes) if n % _FOLDS != number]).balanced()
    unseen = np.random.default_rng(seed).choice(Pool.joined(scenes[number::_FOLDS]).spectra, 1000)
    return *fit_pool(seen, training, settings, seed), unseen


def fit_pool(
    pool: Pool,
    training: TrainingSet,
    settings: MixtureSettings,
    seed: int = 0,
    progress: Progress = no_progress,
) -> tuple[MixtureModel, Mask]:
    """Fit the mixture to weighted spectra. Only the grid and units of `training` are used.

    Returns:
        The model, and which of its components are imagined: the varied ones and the broad one.
    """
    total = settings.fits + settings.varied_fits
    finished = []

    def fit_one(index: int, _: int) -> list[dict[str, Any]]:
        rng = np.random.default_rng([seed, index])
        drawn = rng.choice(len(pool.spectra), settings.samples, p=pool.weights / pool.weights.sum())
        spectra = pool.spectra[drawn]
        if index >= settings.fits:
            spectra = varied(spectra, training.wavelengths, rng)
        brightness = spectra.mean(axis=1)
        shapes = spectra / brightness[:, None]
        levels = np.log(brightness) + rng.normal(0, pool.shading[drawn])
        labels = _cluster(shapes, levels, settings.components, rng)
        members = (labels == label for label in np.unique(labels))
        components = [_describe(shapes[m], levels[m], settings) for m in members]
        finished.append(index)
        progress(len(finished), total)
        return components

    with threadpool_limits(1):  # so that the result does not depend on the number of cores
        fits = in_parallel(fit_one, total)
    components = [component for fit in fits for component in fit]
    components.append(_broad(len(training.wavelengths), total * settings.samples))
    arrays: dict[str, Any] = {
        name: np.array([component[name] for component in components], dtype=np.float32)
        for name in components[0]
    }
    arrays["weights"] /= arrays["weights"].sum()
    model = MixtureModel(
        wavelengths=training.wavelengths,
        quantity=training.quantity,
        scale=training.scale,
        smoothness=float(settings.smoothness),
        **arrays,
    )
    return model, np.arange(len(components)) >= sum(map(len, fits[: settings.fits]))


def _cluster(shapes: Floats, levels: Floats, count: int, rng: np.random.Generator) -> Array:
    """K-means, stopped early: rough and varied clusterings pool better than converged ones."""
    roots = 2 * np.sqrt(np.maximum(shapes, 0) / shapes.shape[1])
    features = np.column_stack([roots, 0.2 * levels])
    return nearest(features, kmeans(features, count, rng, iterations=7))[0]


def _describe(shapes: Floats, levels: Floats, settings: MixtureSettings) -> dict[str, Any]:
    """Return one component's parameters, by their names in `Prior`."""
    mean, level = shapes.mean(axis=0), levels.mean()
    offsets = levels - level
    level_variance = np.mean(offsets**2) + 0.02
    slope = offsets @ (shapes - mean) / (len(shapes) * level_variance)
    residuals = (shapes - mean - np.outer(offsets, slope)) / np.sqrt(len(shapes))
    _, strengths, directions = np.linalg.svd(residuals, full_matrices=False)
    directions *= strengths[:, None]
    factors = np.zeros((_RANK, len(mean)))
    factors[: len(directions)] = directions[:_RANK]
    return {
        "weights": len(shapes),
        "levels": level,
        "level_spreads": np.sqrt(1.5 * level_variance),
        "means": mean,
        "slopes": slope,
        "factors": factors,
        "floors": settings.floor * np.maximum(mean, 0.05),
        "grains": np.linalg.norm(directions[_RANK:], axis=0),
    }


def _broad(bands: int, samples: int) -> dict[str, Any]:
    """Return the component for unfamiliar materials: any smooth shape, at any brightness."""
    return {
        "weights": _BROAD_WEIGHT * samples,
        "levels": -1.5,
        "level_spreads": 1.5,
        "means": np.ones(bands),
        "slopes": np.zeros(bands),
        "factors": np.zeros((_RANK, bands)),
        "floors": np.full(bands, 0.5),
        "grains": np.full(bands, 0.005),
    }
