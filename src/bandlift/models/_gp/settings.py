"""The settings of `gp`. The defaults are those of Sections 6 and 7 of Akhtar and Mian."""

from dataclasses import dataclass

from bandlift._settings import TINY, one_of, within
from bandlift.models._dictionary.settings import DLSettings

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
