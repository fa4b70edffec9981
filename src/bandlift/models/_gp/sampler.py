"""The Gibbs sampler of Section 5.1.2, for one cluster."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bandlift._aliases import Floats
from bandlift._compiled import kernel
from bandlift.models._gp import conditionals
from bandlift.models._gp.codes import block_generators, draw_codes
from bandlift.models._gp.conditionals import atom_conditional
from bandlift.models._gp.state import Prior, State, initial_state
from bandlift.sparse.online import add_products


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
    prior: Prior,
    state: State,
    rng: np.random.Generator,
    generators: list[np.random.Generator],
) -> Sweep:
    """Draw each variable from its conditional, in the paper's order."""
    settings = prior.settings
    atoms, atom_means = draw_atoms(pixels, prior, state, rng)  # phi_k

    shape, rates = conditionals.kernel_precision_conditional(atoms, prior)  # eta_k
    state = replace(state, atoms=atoms, kernel_precisions=rng.gamma(shape, 1 / rates))

    codes, deviation, error = draw_codes(pixels, state, prior.weights, generators)  # z_ik, s_ik

    users = np.bincount(codes.atoms, minlength=len(atoms))
    usage = rng.beta(*conditionals.usage_conditional(users, len(pixels), settings))  # pi_k

    shape, rate = conditionals.weight_precision_conditional(deviation, len(codes.atoms), settings)
    weight_precision = max(rng.gamma(shape, 1 / rate), 1e-100)  # lambda_s, which may underflow

    shape, rate = conditionals.noise_precision_conditional(error, pixels.size, settings)
    noise_precision = rng.gamma(shape, 1 / rate)  # lambda_epsilon

    state = State(atoms, state.kernel_precisions, codes, usage, weight_precision, noise_precision)
    return Sweep(state, atom_means, error)


def run_chain(pixels: Floats, prior: Prior, rng: np.random.Generator) -> Iterator[Sweep]:
    """Yield each sweep of a chain on pixels (N, L) that lie along the kernel's axes."""
    state, generators = initial_state(prior), block_generators(len(pixels), rng)
    for _ in range(prior.settings.sweeps):
        result = sweep(pixels, prior, state, rng, generators)
        state = result.state
        yield result


def draw_atoms(
    pixels: Floats, prior: Prior, state: State, rng: np.random.Generator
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
