"""The seven conditional distributions of Section 5.1.2, derived from Equation 1.

Each function returns a distribution's parameters. Gamma distributions are (shape, rate). Below,
y_k is a pixel less what every atom but the kth contributes to it.
"""

from bandlift._aliases import Array, Floats
from bandlift._compiled import inlined
from bandlift.models._gp.settings import GPSettings
from bandlift.models._gp.state import Prior


@inlined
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


def kernel_precision_conditional(atoms: Floats, prior: Prior) -> tuple[float, Floats]:
    """The Gamma of each eta_k. It takes the kernel's inverse, and the prior mean."""
    distances = ((atoms - prior.atoms) ** 2 / prior.variances).sum(axis=1)
    return prior.settings.a0 + atoms.shape[1] / 2, prior.settings.b0 + distances / 2


@inlined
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


@inlined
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
