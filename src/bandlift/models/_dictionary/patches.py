"""From scenes to clusters of training pixels: Sections 5.1, 6 and 7.4 of Akhtar and Mian."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift.errors import InputError
from bandlift.models._base import TrainingCube, TrainingSet
from bandlift.models._dictionary.settings import AtomSettings
from bandlift.models._sampling import FEWEST_SPECTRA, HeldOut, Reservoir, usable
from bandlift.sparse._kmeans import kmeans, nearest

_KMEANS_VALUES = 2**26  # past 256 MB of patches, K-means runs on a random sample of them
_CHUNK_VALUES = 2**22


@dataclass(frozen=True)
class Clusters:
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


def draw_clusters(
    training: TrainingSet, settings: AtomSettings, count: int, size: int, rng: np.random.Generator
) -> Clusters:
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
    return Clusters(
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
