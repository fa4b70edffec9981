"""Training dictionaries of spectra: the paper's baselines `dl` and `arad`, and `gp`'s priors.

Scenes become clusters of training pixels as in Sections 5.1, 6 and 7.4 of Akhtar and Mian.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bandlift._aliases import Array, Floats, Mask, Progress, no_progress
from bandlift.errors import InputError
from bandlift.models._base import TrainingCube, TrainingSet
from bandlift.models._dictionary import (
    NEW_SCENE_ERROR,
    AradModel,
    AradSettings,
    AtomSettings,
    DictionaryModel,
    DLSettings,
)
from bandlift.models._held_out import FEWEST_SPECTRA, HeldOut, Reservoir, usable
from bandlift.sparse._kmeans import kmeans, nearest
from bandlift.sparse.ksvd import ksvd
from bandlift.sparse.online import learn_dictionary

_KMEANS_VALUES = 2**26  # past 256 MB of patches, K-means runs on a random sample of them
_CHUNK_VALUES = 2**22


@dataclass(frozen=True)
class PatchClusters:
    """Training pixels, grouped by the cluster of their patch.

    Attributes:
        centroids: The mean patch of each cluster, (clusters, size, size, bands).
        pixels: The pixels drawn from each cluster, float64 (count, bands).
        atom_counts: Each cluster's share of the atoms, K.
        held_out: Pixels that were not drawn, (count, bands).
    """

    centroids: Floats
    pixels: list[Floats]
    atom_counts: Array
    held_out: Floats


def cluster_dictionaries(
    training: TrainingSet, settings: DLSettings, seed: int, progress: Progress = no_progress
) -> tuple[PatchClusters, list[Floats]]:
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
    training: TrainingSet, settings: DLSettings, *, seed: int, progress: Progress
) -> DictionaryModel:
    """Use the dictionaries of Equation 2 as they are. With the same seed they are `gp`'s priors."""
    clusters, dictionaries = cluster_dictionaries(training, settings, seed, progress)
    atoms = np.concatenate(dictionaries)
    return DictionaryModel(atoms=atoms, **shared_fields(training, settings, clusters))


def fit_arad(
    training: TrainingSet, settings: AradSettings, *, seed: int, progress: Progress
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


def shared_fields(
    training: TrainingSet, settings: AtomSettings, clusters: PatchClusters
) -> dict[str, Any]:
    """Return the fields of a `DictionaryModel` that do not depend on how its atoms were learned."""
    return {
        "wavelengths": training.wavelengths,
        "quantity": training.quantity,
        "scale": training.scale,
        "atom_counts": clusters.atom_counts,
        "centroids": clusters.centroids,
        "held_out": clusters.held_out,
        "tolerance": float(settings.tolerance),
        "outside": settings.outside,
        "error_scale": 1.0 if all(cube.is_table for cube in training.cubes) else NEW_SCENE_ERROR,
    }


def draw_clusters(
    training: TrainingSet, settings: AtomSettings, count: int, size: int, rng: np.random.Generator
) -> PatchClusters:
    """Put disjoint `size` x `size` patches in up to `count` clusters, and draw pixels from each."""
    centroids = _find_centroids(training, count, size, rng)
    patch_counts = np.zeros(len(centroids), np.int64)
    drawn, drawn_labels, held_out, available = [], [], HeldOut(), 0
    for cube in training.cubes:
        for patches, lit in _patches(cube, size):
            labels, _ = nearest(patches.reshape(len(patches), -1), centroids)
            patch_counts += np.bincount(labels, minlength=len(centroids))
            spectra = patches[lit]
            share = 1 if cube.is_table else settings.pixel_fraction
            keys = held_out.split(spectra, cube.is_table, rng)
            drawn.append(spectra[keys < share])
            drawn_labels.append(labels[np.nonzero(lit)[0][keys < share]])
            available += int(np.isfinite(keys).sum())

    pixels, labels = np.concatenate(drawn, dtype=np.float64), np.concatenate(drawn_labels)
    if len(pixels) < settings.atoms:
        raise InputError(_too_few_pixels(len(pixels), available, settings))
    pixel_counts = np.bincount(labels, minlength=len(centroids))
    atom_counts = share_out(settings.atoms, patch_counts, pixel_counts)
    kept = np.flatnonzero(atom_counts)
    return PatchClusters(
        centroids[kept].reshape(len(kept), size, size, -1),
        [pixels[labels == cluster] for cluster in kept],
        atom_counts[kept],
        held_out.rows(),
    )


def share_out(total: int, sizes: Array, limits: Array) -> Array:
    """Share atoms in proportion to the clusters' sizes, at least one each and at most `limits`."""
    places = np.arange(total)
    priority = sizes[:, None] / np.where(places == 0, 1e-12, places + 0.5)  # Webster's method
    priority[places >= limits[:, None]] = -1
    winners = np.argsort(-priority, axis=None, kind="stable")[:total] // total
    return np.bincount(winners, minlength=len(sizes))


def _find_centroids(
    training: TrainingSet, count: int, size: int, rng: np.random.Generator
) -> Floats:
    length = size * size * len(training.wavelengths)
    sample = Reservoir(max(_KMEANS_VALUES // length, 10 * count) if count > 1 else 1000)
    patch_count = spectrum_count = 0
    for cube in training.cubes:
        for patches, lit in _patches(cube, size):
            sample.offer(patches.reshape(len(patches), length), rng.random(len(patches)))
            patch_count += len(patches)
            spectrum_count += int(lit.sum())
    if spectrum_count < FEWEST_SPECTRA:
        raise InputError(
            f"The training data has {spectrum_count} spectra that are neither masked nor black, "
            f"and this method needs at least {FEWEST_SPECTRA}. Add more."
        )
    if patch_count < count:
        raise InputError(
            f"The training data has {patch_count} patches of {size}x{size} pixels, too few for "
            f"{count} clusters. Lower clusters to {patch_count}, lower patch_size, or add data."
        )
    return kmeans(sample.rows(), count, rng)


def _patches(cube: TrainingCube, size: int) -> Iterator[tuple[Floats, Mask]]:
    """Yield float32 patches (count, size * size, bands), and which of their pixels are usable.

    A pixel that is masked, or past the scene's edge, takes the mean of the rest of its patch. A
    row of a table is a patch of one pixel, so it becomes a flat patch.
    """
    for strip in cube.strips(size):
        rows, columns, bands = strip.shape
        if cube.is_table:
            cut = strip.reshape(-1, 1, bands)
        else:
            margins = ((0, -rows % size), (0, -columns % size), (0, 0))
            padded = np.pad(strip, margins, constant_values=np.nan)
            grid = padded.reshape(len(padded) // size, size, -1, size, bands).swapaxes(1, 2)
            cut = grid.reshape(-1, size * size, bands)
        step = max(FEWEST_SPECTRA, _CHUNK_VALUES // (size * size * bands))
        for start in range(0, len(cut), step):
            chunk = cut[start : start + step]
            chunk = chunk[usable(chunk).any(axis=1)]
            patches = np.full((len(chunk), size * size, bands), np.nan, np.float32)
            patches[:, : chunk.shape[1]] = chunk
            lit, missing = usable(patches), ~np.isfinite(patches.sum(axis=2))
            holed = missing.any(axis=1)
            part, gaps = patches[holed], missing[holed][..., None]
            patches[holed] = np.where(gaps, part.mean(axis=1, keepdims=True, where=~gaps), part)
            if len(patches):
                yield patches, lit


def _too_few_pixels(drawn: int, available: int, settings: AtomSettings) -> str:
    mends = [f"lower atoms to {drawn} or fewer"] if drawn else []
    if available > drawn:
        mends.append(f"raise pixel_fraction from {settings.pixel_fraction:g}")
    return (
        f"The training data gives {drawn:,} spectra to learn from, too few for {settings.atoms:,} "
        f"atoms. Add data, or {', or '.join(mends)}."
    )
