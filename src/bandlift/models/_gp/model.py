"""The trained Gaussian processes, and their training: Section 5.1 of Akhtar and Mian."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import ClassVar

import numpy as np
from threadpoolctl import threadpool_limits

from bandlift._aliases import Floats, Progress, no_progress
from bandlift.models._base import TrainingSet, check_spectra
from bandlift.models._dictionary.fitting import cluster_dictionaries
from bandlift.models._dictionary.model import DictionaryModel, shared_fields
from bandlift.models._gp.sampler import run_chain
from bandlift.models._gp.settings import WEIGHTINGS, GPSettings
from bandlift.models._gp.state import Kernel, Prior, exponential_kernel
from bandlift.sparse._coding import prepare
from bandlift.sparse.lars import Lasso

TRACE_COLUMNS = ("rmse", "atoms_per_pixel", "atoms_in_use", "weight_precision", "noise_precision")
_MOST_NEGATIVE = 0.02  # the share of a spectrum that noise may take below zero


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GPModel(DictionaryModel):
    """The model of `gp`. Its `atoms` are the posterior means of the Gaussian processes.

    Attributes:
        prior_means: The dictionaries of Equation 2, shaped as `atoms`.
        usage: The posterior mean of each pi_k, the share of its cluster's pixels that use it.
        weighting: Whether recovery scales the atoms by the root of `usage`. See `GPSettings`.
        trace: The sampler's progress, (clusters, sweeps, `TRACE_COLUMNS`).
    """

    method: ClassVar[str] = "gp"

    prior_means: Floats
    usage: Floats
    weighting: str = "usage"
    trace: Floats

    def coding_atoms(self) -> Floats:
        """Leave out the processes that came to describe residuals rather than spectra."""
        negative = np.maximum(-self.atoms, 0).sum(axis=1)
        is_spectrum = negative <= _MOST_NEGATIVE * np.abs(self.atoms).sum(axis=1)
        weights = is_spectrum * (np.sqrt(self.usage) if self.weighting == "usage" else 1.0)
        scaled: Floats = self.atoms * weights[:, None]
        return scaled

    def processes(self, count: int) -> tuple[Floats, Floats]:
        """Return the prior and posterior means of the largest cluster's most used processes."""
        cluster = int(np.argmax(self.atom_counts))
        members = np.sum(self.atom_counts[:cluster]) + np.arange(self.atom_counts[cluster])
        chosen = members[np.argsort(-np.linalg.norm(self.coding_atoms()[members], axis=1))[:count]]
        return self.prior_means[chosen], self.atoms[chosen]

    def convergence(self) -> dict[str, Floats]:
        """Return each column of the trace by name, shaped (clusters, sweeps)."""
        return dict(zip(TRACE_COLUMNS, np.moveaxis(self.trace, 2, 0), strict=True))

    def validate(self) -> None:
        super().validate()
        check_spectra("prior means", self.prior_means, len(self.wavelengths))
        clusters, _, columns = np.shape(self.trace)
        expected = (len(self.centroids), len(TRACE_COLUMNS), len(self.atoms))
        if (clusters, columns, len(self.prior_means)) != expected:
            raise ValueError("its trace or prior means do not match its atoms")
        check_spectra("usages", self.usage, len(self.atoms), dimensions=1)
        if self.weighting not in WEIGHTINGS or self.usage.min() < 0:
            raise ValueError("its weighting is not valid")


def fit_gp(
    training: TrainingSet, settings: GPSettings, *, seed: int = 0, progress: Progress = no_progress
) -> GPModel:
    """Cluster the patches, and infer a set of Gaussian processes for each cluster."""
    clusters, dictionaries = cluster_dictionaries(training, settings, seed)
    generators = np.random.default_rng(seed).spawn(len(dictionaries))
    steps, total = count(1), len(dictionaries) * settings.sweeps
    with threadpool_limits(1):  # BLAS's rounding depends on its thread count
        kernel = exponential_kernel(training.wavelengths, settings.length_scale)
        results = [
            infer_processes(*cluster, kernel, settings, lambda: progress(next(steps), total))
            for cluster in zip(clusters.pixels, dictionaries, generators, strict=True)
        ]
    means, usages, traces = zip(*results, strict=True)
    return GPModel(
        atoms=np.concatenate(means),
        usage=np.concatenate(usages),
        weighting=settings.weighting,
        prior_means=np.concatenate(dictionaries),
        trace=np.stack(traces),
        **shared_fields(training, settings, clusters),
    )


def infer_processes(
    pixels: Floats,
    dictionary: Floats,
    rng: np.random.Generator,
    kernel: Kernel,
    settings: GPSettings,
    tick: Callable[[], None],
) -> tuple[Floats, Floats, Floats]:
    """Return one cluster's posterior means of phi (K, L) and of pi (K,), and its trace."""
    weights = Lasso(radius=settings.radius, positive=True).solve(pixels, prepare(dictionary))  # A_o
    prior = Prior(dictionary @ kernel.axes, weights, kernel.variances, settings)
    skipped = int(settings.burn_in * settings.sweeps)
    total, usage = np.zeros_like(dictionary), np.zeros(len(dictionary))
    trace = np.empty((settings.sweeps, len(TRACE_COLUMNS)))
    for step, (state, means, error) in enumerate(run_chain(pixels @ kernel.axes, prior, rng)):
        if step >= skipped:
            total += means
            usage += state.usage
        trace[step] = (
            np.sqrt(error / pixels.size),
            len(state.codes.atoms) / len(pixels),
            np.count_nonzero(np.bincount(state.codes.atoms)),
            state.weight_precision,
            state.noise_precision,
        )
        tick()
    kept = settings.sweeps - skipped
    return total @ kernel.axes.T / kept, usage / kept, trace
