"""The fixed and the random parts of the model in Equation 1, for one cluster."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bandlift._aliases import Floats
from bandlift.models._gp.settings import GPSettings
from bandlift.sparse._coding import Codes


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
class Prior:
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


def initial_state(prior: Prior) -> State:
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
