"""Fitting the mixture, and choosing how much it should allow for materials that training lacks.

Varied fits and a high floor help where each scene brings new materials. Where every scene shows the
same few, such as inks on one paper, they only blur the answer. Scenes left out tell which is so.
"""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from bandlift._aliases import Floats, Mask, Progress, no_progress
from bandlift.models._base import Conditions, TrainingSet
from bandlift.models._mixture.clusters import MixtureSettings, fit_pool
from bandlift.models._mixture.model import MixtureModel
from bandlift.models._mixture.sampling import Pool, gather
from bandlift.models._mixture.tables import fit_tables
from bandlift.models._validation import stand_in_sensor, validation_errors

_FOLDS = 3
_CAUTIONS = (1.0, 0.2, 0.03)
_CLEAR_GAIN = 0.85  # a bolder level must cut the error to this share, as few scenes judge noisily
_CLEAR_GAIN_IN_PARTS = 0.7  # and parts of one scene are more alike than the next scene will be


def fit_mixture(
    training: TrainingSet,
    settings: MixtureSettings,
    *,
    seed: int = 0,
    progress: Progress = no_progress,
) -> MixtureModel:
    """Fit the mixture to cubes and tables."""
    scenes = gather(training, np.random.default_rng(seed))
    pool = Pool.joined(scenes)
    with threadpool_limits(1):  # so that the result does not depend on the number of cores
        if all(cube.is_table for cube in training.cubes):
            ordered = [scene.spectra[np.argsort(scene.places)] for scene in scenes]
            return fit_tables(np.concatenate(ordered), training, settings, seed, progress)
        model, is_generic = fit_pool(pool.balanced(), training, settings, seed, progress)
        if len(scenes) >= _FOLDS:
            folds = np.repeat(np.arange(len(scenes)) % _FOLDS, [len(s.spectra) for s in scenes])
        else:
            folds = (pool.places * _FOLDS).astype(int)
        if len(np.unique(folds)) < 2:
            return _with_caution(model, is_generic, settings.caution or 1.0)
        cautions = (settings.caution,) if settings.caution else _CAUTIONS
        trials = [
            _leave_out(pool, folds == fold, cautions, training, settings, seed)
            for fold in np.unique(folds)
        ]
        spectra, means, estimates = (np.stack(part, axis=-3) for part in zip(*trials, strict=True))
        errors = np.sqrt(np.mean((estimates - spectra) ** 2, axis=(2, 3))).mean(axis=1)
        gain = _CLEAR_GAIN if len(scenes) >= _FOLDS else _CLEAR_GAIN_IN_PARTS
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
    seen = pool.where(~is_left_out)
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
