"""Training the paper's two baselines, `dl` and `arad`."""

import numpy as np

from bandlift._aliases import Floats, Progress, no_progress
from bandlift.models._base import TrainingSet
from bandlift.models._dictionary.model import AradModel, DictionaryModel, shared_fields
from bandlift.models._dictionary.patches import Clusters, draw_clusters
from bandlift.models._dictionary.settings import AradSettings, DLSettings
from bandlift.sparse.ksvd import ksvd
from bandlift.sparse.online import learn_dictionary


def cluster_dictionaries(
    training: TrainingSet, settings: DLSettings, seed: int, progress: Progress = no_progress
) -> tuple[Clusters, list[Floats]]:
    """Cluster the patches, and solve Equation 2 for each cluster's non-negative dictionary D_o."""
    rng = np.random.default_rng(seed)
    clusters = draw_clusters(training, settings, settings.clusters, settings.patch_size, rng)
    dictionaries: list[Floats] = []
    for pixels, size in zip(clusters.pixels, clusters.atom_counts, strict=True):
        atoms = learn_dictionary(
            pixels,
            int(size),
            radius=settings.radius,
            positive=True,
            positive_atoms=True,
            iterations=settings.iterations,
            seed=rng,
        )
        dictionaries.append(atoms)
        progress(len(dictionaries), len(clusters.pixels))
    return clusters, dictionaries


def fit_dl(
    training: TrainingSet, settings: DLSettings, *, seed: int = 0, progress: Progress = no_progress
) -> DictionaryModel:
    """Use the dictionaries of Equation 2 as they are. With the same seed they are `gp`'s priors."""
    clusters, dictionaries = cluster_dictionaries(training, settings, seed, progress)
    atoms = np.concatenate(dictionaries)
    return DictionaryModel(atoms=atoms, **shared_fields(training, settings, clusters))


def fit_arad(
    training: TrainingSet,
    settings: AradSettings,
    *,
    seed: int = 0,
    progress: Progress = no_progress,
) -> AradModel:
    """Learn one dictionary by K-SVD, as Arad and Ben-Shahar (2016) do."""
    rng = np.random.default_rng(seed)
    clusters = draw_clusters(training, settings, 1, 1, rng)
    atoms = ksvd(
        clusters.pixels[0],
        settings.atoms,
        max_atoms=settings.sparsity,
        iterations=settings.iterations,
        max_coherence=1,  # real spectra are all much alike
        seed=rng,
        progress=progress,
    )
    atoms[atoms.sum(axis=1) < 0] *= -1  # K-SVD leaves the sign open, but the codes are positive
    shared = shared_fields(training, settings, clusters)
    return AradModel(atoms=atoms, coder=settings.coder, **shared)
