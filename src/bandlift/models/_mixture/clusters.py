"""The mixture's components, from several small clusterings of the spectra, pooled."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bandlift._aliases import Array, Floats, Mask, Progress, no_progress
from bandlift._compiled import in_parallel
from bandlift._settings import TINY, CheckedSettings, within
from bandlift.models._base import TrainingSet
from bandlift.models._mixture.model import MixtureModel
from bandlift.models._mixture.prior import COMPONENT_ARRAYS
from bandlift.models._mixture.sampling import Pool, varied
from bandlift.sparse._kmeans import kmeans, nearest

RANK = 14
BROAD_WEIGHT = 0.005
_LEAST_LEVEL_VARIANCE = 0.02
_LEVEL_WIDENING = 1.5  # as k-means cuts the tails off each cluster's brightness


@dataclass(frozen=True, kw_only=True)
class MixtureSettings(CheckedSettings):
    """The settings of ``method="mixture"``.

    Attributes:
        components: Clusters in each fit. A table gets up to nine times as many neighbourhoods.
        fits: Fits to the training spectra themselves.
        varied_fits: Fits to shifted, deepened, blended and tinted copies of them. These help on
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
        components = [_describe_cluster(shapes[m], levels[m], settings.floor) for m in members]
        finished.append(index)
        progress(len(finished), total)
        return components

    with threadpool_limits(1):  # so that the result does not depend on the number of cores
        fits = in_parallel(fit_one, total)
    components = [component for fit in fits for component in fit]
    components.append(broad_component(len(training.wavelengths), total * settings.samples))
    model = mixture_of(components, training, settings)
    return model, np.arange(len(components)) >= sum(map(len, fits[: settings.fits]))


def mixture_of(
    components: list[dict[str, Any]], training: TrainingSet, settings: MixtureSettings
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


def cluster_features(shapes: Floats, levels: Floats) -> Floats:
    """Return points whose distances say how unlike two spectra are, mostly by their shapes."""
    return np.column_stack([2 * np.sqrt(np.maximum(shapes, 0) / shapes.shape[1]), 0.2 * levels])


def _cluster(shapes: Floats, levels: Floats, count: int, rng: np.random.Generator) -> Array:
    """K-means, stopped early: rough and varied clusterings pool better than converged ones."""
    features = cluster_features(shapes, levels)
    return nearest(features, kmeans(features, count, rng, iterations=7))[0]


def _describe_cluster(shapes: Floats, levels: Floats, floor: float) -> dict[str, Any]:
    shares = np.full(len(shapes), 1 / len(shapes))
    component = describe(shapes, levels, shares, floor, _LEAST_LEVEL_VARIANCE)
    spread = np.sqrt(_LEVEL_WIDENING) * component["level_spreads"]
    return component | {"weights": len(shapes), "level_spreads": spread}


def describe(
    shapes: Floats, levels: Floats, shares: Floats, floor: float, least_level_variance: float
) -> dict[str, Any]:
    """Return the parameters, by their names in `Prior`, of spectra whose shares sum to 1."""
    mean, level = shares @ shapes, shares @ levels
    offsets = levels - level
    level_variance = shares @ offsets**2 + least_level_variance
    slope = (shares * offsets) @ (shapes - mean) / level_variance
    residuals = (shapes - mean - np.outer(offsets, slope)) * np.sqrt(shares)[:, None]
    _, strengths, directions = np.linalg.svd(residuals, full_matrices=False)
    directions *= strengths[:, None]
    factors = np.zeros((RANK, len(mean)))
    factors[: len(directions)] = directions[:RANK]
    return {
        "levels": level,
        "level_spreads": np.sqrt(level_variance),
        "means": mean,
        "slopes": slope,
        "factors": factors,
        "floors": floor * np.maximum(mean, 0.05),
        "grains": np.linalg.norm(directions[RANK:], axis=0),
    }


def broad_component(bands: int, total_weight: float) -> dict[str, Any]:
    """Return the component for unfamiliar materials: any smooth shape, at any brightness."""
    return {
        "weights": BROAD_WEIGHT * total_weight,
        "levels": -1.5,
        "level_spreads": 1.5,
        "means": np.ones(bands),
        "slopes": np.zeros(bands),
        "factors": np.zeros((RANK, bands)),
        "floors": np.full(bands, 0.5),
        "grains": np.full(bands, 0.005),
    }
