"""The Gaussian-process method of Akhtar and Mian, `gp`: their Section 5.1.

The defaults are those of their Sections 6 and 7. Recovery is that of any dictionary model.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from typing import ClassVar, NamedTuple

import numpy as np

from bandlift._aliases import Array, Bytes, Floats, Progress
from bandlift._compiled import in_parallel, kernel, one_blas_thread, subroutine
from bandlift._settings import TINY, one_of, within
from bandlift.models._base import TrainingSet, check_spectra
from bandlift.models._dictionary import DictionaryModel, DLSettings
from bandlift.models._dictionary_fitting import cluster_dictionaries, shared_fields
from bandlift.sparse._coding import Codes, combine_rows, prepare
from bandlift.sparse.lars import Lasso
from bandlift.sparse.online import add_products

WEIGHTINGS = ("usage", "none")


@dataclass(frozen=True, kw_only=True)
class GPSettings(DLSettings):
    """How to fit `gp`.

    Attributes:
        sweeps: The iterations of the Gibbs sampler.
        burn_in: The share of them left out of the posterior means.
        weighting: With "usage", recovery scales each process by the root of its posterior mean
            pi_k, so that Equation 3 prefers common materials to rare ones. The paper's is "none".
        length_scale: The kernel's l, for wavelengths in nm.
        a0: The shape of the Gamma prior on each kernel precision, eta_k.
        b0: Its rate.
        c0: The Beta prior on each usage, pi_k, is Beta(c0 / Q, d0 (Q - 1) / Q).
        d0: See `c0`.
        q: That prior's Q. At 0 it is the cluster's number of atoms, K.
        e0: The shape of the Gamma prior on the weights' precision, lambda_s.
        f0: Its rate.
        g0: The shape of the Gamma prior on the noise precision, lambda_epsilon.
        h0: Its rate.
        kernel_precision: Where each eta_k starts.
        usage: Where each pi_k starts.
        weight_precision: Where lambda_s starts.
        noise_precision: Where lambda_epsilon starts.
    """

    sweeps: int = within(500, 1)
    burn_in: float = within(0.5, 0, 0.99)
    weighting: str = one_of(*WEIGHTINGS)
    length_scale: float = within(3.0, 1e-3, 1e3)
    a0: float = within(1e-6, 1e-30, 1e30)
    b0: float = within(1e-6, 1e-30, 1e30)
    c0: float = within(1e-6, 1e-30, 1e30)
    d0: float = within(1e-6, 1e-30, 1e30)
    q: int = within(0, 0)
    e0: float = within(1e-6, 1e-30, 1e30)
    f0: float = within(1e-6, 1e-30, 1e30)
    g0: float = within(1e-6, 1e-30, 1e30)
    h0: float = within(1e-6, 1e-30, 1e30)
    kernel_precision: float = within(1.0, 1e-30, 1e30)
    usage: float = within(0.01, TINY, 1)
    weight_precision: float = within(1e6, 1e-30, 1e30)
    noise_precision: float = within(1e6, 1e-30, 1e30)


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


# The fixed and the random parts of the model in Equation 1, for one cluster.


class Kernel(NamedTuple):
    """The kernel at unit precision, diagonalised: ``axes @ diag(variances) @ axes.T``."""

    variances: Floats
    axes: Floats


def exponential_kernel(wavelengths: Floats, length_scale: float) -> Kernel:
    """Return ``exp(-|b - a| / (2 l**2))`` between wavelengths in nm."""
    distances = np.abs(wavelengths[:, None] - wavelengths)
    variances, axes = np.linalg.eigh(np.exp(-distances / (2 * length_scale**2)))
    return Kernel(np.maximum(variances, 1e-14), axes)


@dataclass(frozen=True)
class ProcessPrior:
    """What the sampler holds fixed.

    Spectra are expressed along the kernel's axes. That rotation leaves the white noise white, and
    makes every covariance in the model diagonal.

    Attributes:
        atoms: The prior means mu_k, (K, L).
        weights: The prior means mu_s of the weights, for N pixels.
        variances: The kernel's eigenvalues, (L,).
        settings: The hyper-parameters.
    """

    atoms: Floats
    weights: Codes
    variances: Floats
    settings: GPSettings


@dataclass(frozen=True)
class State:
    """One draw of every variable.

    Attributes:
        atoms: phi_k, along the kernel's axes, (K, L).
        kernel_precisions: eta_k, (K,).
        codes: The weights s_ik whose switch z_ik is on. The others are integrated out.
        usage: pi_k, (K,).
        weight_precision: lambda_s.
        noise_precision: lambda_epsilon.
    """

    atoms: Floats
    kernel_precisions: Floats
    codes: Codes
    usage: Floats
    weight_precision: float
    noise_precision: float


def initial_state(prior: ProcessPrior) -> State:
    """Start from the prior means, as Section 6 does."""
    settings, size = prior.settings, len(prior.atoms)
    return State(
        prior.atoms,
        np.full(size, float(settings.kernel_precision)),
        prior.weights,
        np.full(size, float(settings.usage)),
        float(settings.weight_precision),
        float(settings.noise_precision),
    )


@one_blas_thread()
def fit_gp(
    training: TrainingSet, settings: GPSettings, *, seed: int, progress: Progress
) -> GPModel:
    """Cluster the patches, and infer a set of Gaussian processes for each cluster."""
    clusters, dictionaries = cluster_dictionaries(training, settings, seed)
    generators = np.random.default_rng(seed).spawn(len(dictionaries))
    steps, total = count(1), len(dictionaries) * settings.sweeps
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
    prior = ProcessPrior(dictionary @ kernel.axes, weights, kernel.variances, settings)
    skipped = int(settings.burn_in * settings.sweeps)
    total, usage = np.zeros_like(dictionary), np.zeros(len(dictionary))
    trace = np.empty((settings.sweeps, len(TRACE_COLUMNS)))
    rotated, state = pixels @ kernel.axes, initial_state(prior)
    generators = block_generators(len(pixels), rng)
    for step in range(settings.sweeps):
        state, means, error = sweep(rotated, prior, state, rng, generators)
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


# The Gibbs sampler of Section 5.1.2, for one cluster.


class Sweep(NamedTuple):
    """The result of drawing every variable once.

    Attributes:
        state: The draws.
        atom_means: The mean of the conditional that each atom was drawn from. Averaging these
            estimates the posterior means with less noise than averaging the draws.
        squared_error: The squared residual of all the pixels.
    """

    state: State
    atom_means: Floats
    squared_error: float


def sweep(
    pixels: Floats,
    prior: ProcessPrior,
    state: State,
    rng: np.random.Generator,
    generators: list[np.random.Generator],
) -> Sweep:
    """Draw each variable from its conditional, in the paper's order."""
    settings = prior.settings
    atoms, atom_means = draw_atoms(pixels, prior, state, rng)  # phi_k

    shape, rates = kernel_precision_conditional(atoms, prior)  # eta_k
    state = replace(state, atoms=atoms, kernel_precisions=rng.gamma(shape, 1 / rates))

    codes, deviation, error = draw_codes(pixels, state, prior.weights, generators)  # z_ik, s_ik

    users = np.bincount(codes.atoms, minlength=len(atoms))
    usage = rng.beta(*usage_conditional(users, len(pixels), settings))  # pi_k

    shape, rate = weight_precision_conditional(deviation, len(codes.atoms), settings)
    weight_precision = max(rng.gamma(shape, 1 / rate), 1e-100)  # lambda_s, which may underflow

    shape, rate = noise_precision_conditional(error, pixels.size, settings)
    noise_precision = rng.gamma(shape, 1 / rate)  # lambda_epsilon

    state = State(atoms, state.kernel_precisions, codes, usage, weight_precision, noise_precision)
    return Sweep(state, atom_means, error)


def draw_atoms(
    pixels: Floats, prior: ProcessPrior, state: State, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Draw each phi_k in turn, given the others. Return the draws and their conditional means."""
    atoms, means = state.atoms.copy(), np.empty_like(state.atoms)
    products = np.zeros((len(atoms), len(atoms))), np.zeros_like(atoms)
    add_products(pixels, state.codes, 1.0, *products)
    precisions = state.kernel_precisions[:, None] / prior.variances
    normals = rng.standard_normal(atoms.shape)
    _draw_atoms(*products, prior.atoms, precisions, state.noise_precision, normals, atoms, means)
    return atoms, means


@kernel
def _draw_atoms(
    code_products: Floats,
    pixel_products: Floats,
    prior_means: Floats,
    prior_precisions: Floats,
    noise_precision: float,
    normals: Floats,
    atoms: Floats,
    means: Floats,
) -> None:
    size, bands = atoms.shape
    for k in range(size):
        evidence, load = pixel_products[k], code_products[k, k]
        for other in range(size if load else 0):
            shared = code_products[k, other]
            if shared != 0 and other != k:
                for i in range(bands):
                    evidence[i] -= shared * atoms[other, i]
        for i in range(bands):
            means[k, i], precision = atom_conditional(
                evidence[i], load, prior_means[k, i], prior_precisions[k, i], noise_precision
            )
            atoms[k, i] = means[k, i] + normals[k, i] / np.sqrt(precision)


# The seven conditional distributions of Section 5.1.2, derived from Equation 1. Each function
# returns a distribution's parameters. Gamma distributions are (shape, rate). Below, y_k is a pixel
# less what every atom but the kth contributes to it.


@subroutine
def atom_conditional(
    evidence: float, load: float, prior_mean: float, prior_precision: float, noise_precision: float
) -> tuple[float, float]:
    """The Normal (mean, precision) of phi_k along one of the kernel's axes.

    Args:
        evidence: The sum over pixels of ``z s y_k``.
        load: The sum over pixels of ``(z s)**2``.
        prior_mean: mu_k.
        prior_precision: eta_k over the kernel's eigenvalue.
        noise_precision: lambda_epsilon.
    """
    precision = prior_precision + noise_precision * load
    return (noise_precision * evidence + prior_precision * prior_mean) / precision, precision


def kernel_precision_conditional(atoms: Floats, prior: ProcessPrior) -> tuple[float, Floats]:
    """The Gamma of each eta_k. It takes the kernel's inverse, and the prior mean."""
    distances = ((atoms - prior.atoms) ** 2 / prior.variances).sum(axis=1)
    return prior.settings.a0 + atoms.shape[1] / 2, prior.settings.b0 + distances / 2


@subroutine
def switch_conditional(
    weight: float, overlap: float, energy: float, prior_odds: float, noise_precision: float
) -> float:
    """The log odds that z_ik is 1.

    Args:
        weight: s_ik.
        overlap: ``phi_k . y_k``.
        energy: ``phi_k . phi_k``.
        prior_odds: ``log(pi_k / (1 - pi_k))``.
        noise_precision: lambda_epsilon.
    """
    return prior_odds + noise_precision * weight * (overlap - weight * energy / 2)


@subroutine
def weight_conditional(
    overlap: float, energy: float, prior_mean: float, prior_precision: float, noise_precision: float
) -> tuple[float, float]:
    """The Normal (mean, precision) of s_ik where z_ik is 1. Elsewhere it is the prior."""
    return atom_conditional(overlap, energy, prior_mean, prior_precision, noise_precision)


def usage_conditional(users: Array, pixel_count: int, settings: GPSettings) -> tuple[Array, Array]:
    """The Beta of each pi_k, given how many pixels use each atom."""
    q = settings.q or len(users)
    off = max(settings.d0 * (q - 1) / q, 1e-300)  # a lone atom's prior would be improper
    return settings.c0 / q + users, off + (pixel_count - users)


def weight_precision_conditional(
    deviation: float, active_count: int, settings: GPSettings
) -> tuple[float, float]:
    """The Gamma of lambda_s, given the sum of ``(s - mu_s)**2`` over the weights that are on."""
    return settings.e0 + active_count / 2, settings.f0 + deviation / 2


def noise_precision_conditional(
    squared_error: float, value_count: int, settings: GPSettings
) -> tuple[float, float]:
    """The Gamma of lambda_epsilon, given the squared residual of all N L values."""
    return settings.g0 + value_count / 2, settings.h0 + squared_error / 2


# Drawing every switch z_ik and weight s_ik, which is nearly all of a sweep's work. Given the atoms,
# pixels are independent, so blocks of them run in parallel, each with a generator of its own. Most
# switches are off and stay off. Their weights come from the prior, so they are not stored, and are
# drawn only if they could turn the switch on.

_BLOCK = 256
_LEAST_LOGIT = np.array([-np.inf, *(np.log(n / (256 - n)) for n in range(1, 256))])


class CodeDraw(NamedTuple):
    """New codes, with the sums that the two precisions' conditionals need."""

    codes: Codes
    deviation: float
    squared_error: float


def block_generators(pixel_count: int, rng: np.random.Generator) -> list[np.random.Generator]:
    """Return a generator for each block of pixels."""
    return rng.spawn(-(-pixel_count // _BLOCK))


def draw_codes(
    pixels: Floats, state: State, means: Codes, generators: list[np.random.Generator]
) -> CodeDraw:
    """Draw z_ik and then s_ik for each pixel and each atom in turn, given the rest of the state."""
    # No switch of an atom whose usage is 0 can be on. Numbering such atoms last skips them.
    order = np.argsort(state.usage == 0, kind="stable").astype(np.int32)
    places = np.argsort(order).astype(np.int32)
    live = max(int(np.count_nonzero(state.usage)), 1)
    atoms, usage = state.atoms[order[:live]], state.usage[order[:live]]
    # Overlaps with the residual, which is small, need only single precision.
    columns, gram = (part.astype(np.float32) for part in prepare(atoms))
    with np.errstate(divide="ignore"):
        odds = np.log(usage) - np.log1p(-usage)
    old, prior = (
        (np.concatenate([[0], np.cumsum(codes.counts)]), places[codes.atoms], codes.weights)
        for codes in (state.codes, means)
    )
    precisions = state.weight_precision, state.noise_precision

    def work(start: int, stop: int) -> CodeDraw:
        rng, room = generators[start // _BLOCK], (stop - start) * live
        dice = rng.bit_generator.random_raw(-(-room // 8)).view(np.uint8)
        new = np.empty(stop - start, np.int32), np.empty(room, np.int32), np.empty(room)
        count, deviation, squared_error = _draw_block(
            pixels, start, atoms, columns, gram, odds, precisions, old, prior, rng, dice, new
        )
        codes = Codes(new[0], order[new[1][:count]], new[2][:count].copy())
        return CodeDraw(codes, deviation, squared_error)

    blocks, deviations, errors = zip(*in_parallel(work, len(pixels), _BLOCK), strict=True)
    return CodeDraw(Codes.joined(blocks), sum(deviations), sum(errors))


@kernel
def _draw_block(
    pixels: Floats,
    first: int,
    atoms: Floats,
    columns: Floats,
    gram: Floats,
    odds: Floats,
    precisions: tuple[float, float],
    old: tuple[Array, Array, Floats],
    prior: tuple[Array, Array, Floats],
    rng: np.random.Generator,
    dice: Bytes,
    new: tuple[Array, Array, Floats],
) -> tuple[int, float, float]:
    """A switch is on if its log odds beat the logit of a uniform number.

    `dice` holds the first eight bits of each such number. Usually those are enough to show that
    the switch stays off at the best weight that it could draw, which is ``overlap / energy``.
    """
    size, bands = atoms.shape
    weight_precision, noise_precision = precisions
    old_starts, old_atoms, old_weights = old
    prior_starts, prior_atoms, prior_weights = prior
    counts, new_atoms, new_weights = new
    every, residual, overlaps = np.arange(bands), np.empty(bands), np.empty(size, np.float32)
    rounded = np.empty(bands, np.float32)
    weights, means = np.zeros(size), np.zeros(size)
    energies, reach = np.zeros(size), np.empty(size)
    for atom in range(size):
        for i in range(bands):
            energies[atom] += atoms[atom, i] ** 2
        reach[atom] = noise_precision / (2 * energies[atom])
    one, end = np.uint64(1), np.uint64(size)  # unsigned indices need no check for wrapping
    count, deviation, squared_error = 0, 0.0, 0.0
    for n in range(len(counts)):
        pixel, before = first + n, count
        for i in range(bands):
            residual[i] = pixels[pixel, i]
        for entry in range(old_starts[pixel], old_starts[pixel + 1]):
            atom = old_atoms[entry]
            weight = weights[atom] = old_weights[entry]
            for i in range(bands):
                residual[i] -= weight * atoms[atom, i]
        for entry in range(prior_starts[pixel], prior_starts[pixel + 1]):
            if prior_atoms[entry] < size:
                means[prior_atoms[entry]] = prior_weights[entry]
        for i in range(bands):
            rounded[i] = residual[i]
        combine_rows(columns, every, rounded, bands, overlaps)

        throws = dice[n * size : (n + 1) * size]
        following = np.uint64(0)
        while True:
            k = following
            while (  # a loop of its own keeps this, the common case, in registers
                k < end
                and weights[k] == 0
                and odds[k] + reach[k] * overlaps[k] ** 2 <= _LEAST_LOGIT[throws[k]]
            ):
                k += one
            if k == end:
                break
            following, previous, energy = k + one, weights[k], energies[k]
            overlap = overlaps[k] + previous * energy
            weight = previous
            if previous == 0:
                weight = means[k] + rng.standard_normal() / np.sqrt(weight_precision)
            log_odds = switch_conditional(weight, overlap, energy, odds[k], noise_precision)
            weight = 0.0
            if log_odds > _LEAST_LOGIT[throws[k]]:
                uniform = (throws[k] + rng.random()) / 256
                if log_odds > np.log(uniform / (1 - uniform)):
                    mean, precision = weight_conditional(
                        overlap, energy, means[k], weight_precision, noise_precision
                    )
                    weight = mean + rng.standard_normal() / np.sqrt(precision)
                    new_atoms[count], new_weights[count] = k, weight
                    count += 1
                    deviation += (weight - means[k]) ** 2
            if weight != previous:
                change = weight - previous
                for i in range(bands):
                    residual[i] -= change * atoms[k, i]
                for j in range(following, end):
                    overlaps[j] -= np.float32(change) * gram[k, j]
            weights[k] = 0.0

        for entry in range(prior_starts[pixel], prior_starts[pixel + 1]):
            if prior_atoms[entry] < size:
                means[prior_atoms[entry]] = 0.0
        for i in range(bands):
            squared_error += residual[i] ** 2
        counts[n] = count - before
    return count, deviation, squared_error
