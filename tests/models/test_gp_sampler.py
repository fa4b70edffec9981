"""The sampler against Equation 1 itself, written out here with SciPy's densities."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from bandlift.models import _gp
from bandlift.models._gp import (
    GPSettings,
    ProcessPrior,
    State,
    block_generators,
    draw_atoms,
    draw_codes,
    exponential_kernel,
    sweep,
)
from bandlift.sparse._coding import Codes

SETTINGS = GPSettings(a0=6, b0=2, c0=3, d0=5, e0=5, f0=1.5, g0=7, h0=2.5, length_scale=4)
WAVELENGTHS = np.array([500.0, 510, 530])
COVARIANCE = np.exp(-np.abs(WAVELENGTHS[:, None] - WAVELENGTHS) / (2 * 4**2))
KERNEL = exponential_kernel(WAVELENGTHS, 4)
ATOM_MEANS = np.array([[0.9, 0.5, 0.1], [0.2, 0.6, 0.7]])
WEIGHT_MEANS = np.array([[0.8, 0], [0, 0.5], [0.3, 0.4], [0, 0]])
N, K = WEIGHT_MEANS.shape


def sparse(dense):
    rows, columns = np.nonzero(dense)
    counts = np.count_nonzero(dense, axis=1).astype(np.int32)
    return Codes(counts, columns.astype(np.int32), dense[rows, columns])


def dense(codes):
    result = np.zeros((len(codes.counts), K))
    result[np.repeat(np.arange(len(result)), codes.counts), codes.atoms] = codes.weights
    return result


PRIOR = ProcessPrior(ATOM_MEANS @ KERNEL.axes, sparse(WEIGHT_MEANS), KERNEL.variances, SETTINGS)


def draw_variables(rng):
    s = SETTINGS
    eta, pi = rng.gamma(s.a0, 1 / s.b0, K), rng.beta(s.c0 / K, s.d0 * (K - 1) / K, K)
    lambda_s, lambda_e = rng.gamma(s.e0, 1 / s.f0), rng.gamma(s.g0, 1 / s.h0)
    wiggles = rng.normal(size=(K, 3)) @ np.linalg.cholesky(COVARIANCE).T
    v = {"eta": eta, "pi": pi, "lambda_s": lambda_s, "lambda_e": lambda_e}
    v["phi"] = ATOM_MEANS + wiggles / np.sqrt(eta[:, None])
    v["z"], v["s"] = rng.random((N, K)) < pi, rng.normal(WEIGHT_MEANS, lambda_s**-0.5)
    return v | {"y": rng.normal((v["z"] * v["s"]) @ v["phi"], lambda_e**-0.5)}


def log_joint(v, off_weights=True):
    """Without `off_weights`, the weights whose switches are off are integrated out."""
    s = SETTINGS
    weights = stats.norm.logpdf(v["s"], WEIGHT_MEANS, v["lambda_s"] ** -0.5)
    processes = zip(v["phi"], ATOM_MEANS, v["eta"], strict=True)
    terms = [
        stats.norm.logpdf(v["y"], (v["z"] * v["s"]) @ v["phi"], v["lambda_e"] ** -0.5),
        [stats.multivariate_normal.logpdf(x, mean, COVARIANCE / eta) for x, mean, eta in processes],
        stats.gamma.logpdf(v["eta"], s.a0, scale=1 / s.b0),
        stats.bernoulli.logpmf(v["z"], v["pi"]),
        stats.beta.logpdf(v["pi"], s.c0 / K, s.d0 * (K - 1) / K),
        weights if off_weights else weights[v["z"]],
        stats.gamma.logpdf(v["lambda_s"], s.e0, scale=1 / s.f0),
        stats.gamma.logpdf(v["lambda_e"], s.g0, scale=1 / s.h0),
    ]
    return sum(np.sum(term) for term in terms)


def as_state(v):
    codes = sparse(v["z"] * v["s"])
    return State(v["phi"] @ KERNEL.axes, v["eta"], codes, v["pi"], v["lambda_s"], v["lambda_e"])


@pytest.fixture
def v():
    switches = np.array([[1, 1], [1, 0], [0, 1], [1, 0]], bool)
    return draw_variables(np.random.default_rng(0)) | {"z": switches}


def assert_is_conditional(v, name, index, values, log_density, **options):
    """A conditional is the joint density, as a function of one variable, up to a constant."""
    gaps = []
    for value in values:
        changed = np.array(v[name])
        changed[index] = value
        gaps.append(log_joint(v | {name: changed}, **options) - log_density(value))
    assert np.ptp(gaps) < 1e-9


def assert_is_gamma(v, name, index, shape, rate, **options):
    density = stats.gamma(shape, scale=1 / rate).logpdf
    assert_is_conditional(v, name, index, [0.3, 1, 4, 9], density, **options)


def test_atom_conditional(v):
    state, pixels = as_state(v), v["y"] @ KERNEL.axes
    atoms, means = draw_atoms(pixels, PRIOR, state, np.random.default_rng(1))
    normals = np.random.default_rng(1).standard_normal(atoms.shape)
    for k in range(K):  # each is drawn given the new atoms before it and the old ones after
        spreads = (atoms[k] - means[k]) / normals[k]
        covariance = KERNEL.axes * spreads**2 @ KERNEL.axes.T
        density = stats.multivariate_normal(KERNEL.axes @ means[k], covariance).logpdf
        assert_is_conditional(v, "phi", k, np.random.default_rng(2).normal(size=(12, 3)), density)
        v["phi"][k] = KERNEL.axes @ atoms[k]


def test_kernel_precision_conditional(v):
    shape, rates = _gp.kernel_precision_conditional(v["phi"] @ KERNEL.axes, PRIOR)
    assert_is_gamma(v, "eta", 1, shape, rates[1])


def test_switch_and_weight_conditionals(v):
    atom, others = v["phi"][0], v["s"][0, 1] * v["phi"][1]
    fit = atom @ (v["y"][0] - others), atom @ atom
    prior_odds = np.log(v["pi"][0] / (1 - v["pi"][0]))
    odds = _gp.switch_conditional(v["s"][0, 0], *fit, prior_odds, v["lambda_e"])
    assert_is_conditional(v, "z", (0, 0), [0, 1], stats.bernoulli(expit(odds)).logpmf)
    mean, precision = _gp.weight_conditional(*fit, 0.8, v["lambda_s"], v["lambda_e"])
    assert_is_conditional(v, "s", (0, 0), [-1, 0, 1, 2], stats.norm(mean, precision**-0.5).logpdf)


def test_usage_conditional(v):
    on, off = _gp.usage_conditional(v["z"].sum(axis=0), N, SETTINGS)
    assert_is_conditional(v, "pi", 0, [0.1, 0.3, 0.6, 0.9], stats.beta(on[0], off[0]).logpdf)


def test_weight_precision_conditional(v):
    deviations = (v["s"] - WEIGHT_MEANS)[v["z"]]
    gamma = _gp.weight_precision_conditional(deviations @ deviations, 5, SETTINGS)
    assert_is_gamma(v, "lambda_s", (), *gamma, off_weights=False)


def test_noise_precision_conditional(v):
    error = ((v["y"] - (v["z"] * v["s"]) @ v["phi"]) ** 2).sum()
    assert_is_gamma(v, "lambda_e", (), *_gp.noise_precision_conditional(error, 12, SETTINGS))


@pytest.mark.parametrize("usage", [[0.4, 0.6], [0.002, 0.01], [0, 0.3]])
def test_the_compiled_codes_are_distributed_as_plain_ones(v, usage):
    count, rng = 100_000, np.random.default_rng(0)
    atoms, pixels = v["phi"], np.tile(ATOM_MEANS.sum(axis=0), (count, 1))
    codes, means = np.tile([0, 0.7], (count, 1)), np.tile([0.5, 0], (count, 1))
    state = State(atoms, v["eta"], sparse(codes), np.array(usage, float), 2.0, 3.0)
    drawn = draw_codes(pixels, state, sparse(means), block_generators(count, rng))
    for k, atom in enumerate(atoms):
        weights = np.where(codes[:, k] != 0, codes[:, k], rng.normal(means[:, k], 2**-0.5))
        codes[:, k] = 0
        overlap, precision = (pixels - codes @ atoms) @ atom, 2 + 3 * atom @ atom
        on = usage[k] * np.exp(-1.5 * (atom @ atom * weights**2 - 2 * weights * overlap))
        fresh = rng.normal((3 * overlap + 2 * means[:, k]) / precision, precision**-0.5)
        codes[:, k] = fresh * (rng.random(count) < on / (1 - usage[k] + on))
    ours = dense(drawn.codes)
    for first, second in zip([*ours.T, ours.prod(1)], [*codes.T, codes.prod(1)], strict=True):
        assert stats.ks_2samp(first, second, method="asymp").pvalue > 1e-3
        used = np.count_nonzero(first), np.count_nonzero(second)
        assert abs(used[0] - used[1]) <= 4 * np.sqrt(sum(used))
    assert drawn.squared_error == pytest.approx(((pixels - ours @ atoms) ** 2).sum())
    assert drawn.deviation == pytest.approx(((ours - means)[ours != 0] ** 2).sum())


def statistics(state, pixels):
    codes, wiggles = dense(state.codes), state.atoms - PRIOR.atoms
    precisions = [*state.kernel_precisions, state.weight_precision, state.noise_precision]
    return np.concatenate(
        [
            *(np.log(precisions), state.usage, wiggles.ravel(), (wiggles**2).sum(axis=0)),
            *(codes.ravel(), (codes != 0).mean(axis=0), state.usage * (codes != 0).mean(axis=0)),
            state.kernel_precisions * (wiggles**2).sum(axis=1),
            [state.weight_precision * ((codes - WEIGHT_MEANS)[codes != 0] ** 2).sum()],
            [state.noise_precision * ((pixels - codes @ state.atoms) ** 2).sum()],
        ]
    )


def geweke_scores(chains, steps=10):
    """Compare the model's joint distribution with that of sweeps that alternate with new data.

    Each chain starts from an exact draw, so the chains' means are independent and unbiased.
    """
    rng = np.random.default_rng(0)
    generators, forward, successive = block_generators(N, rng), [], []
    for _ in range(8 * chains):
        v = draw_variables(rng)
        forward.append(statistics(as_state(v), v["y"] @ KERNEL.axes))
    for _ in range(chains):
        state, seen = as_state(draw_variables(rng)), []
        for _ in range(steps):
            pixels = rng.normal(dense(state.codes) @ state.atoms, state.noise_precision**-0.5)
            state = sweep(pixels, PRIOR, state, rng, generators).state
            seen.append(statistics(state, pixels))
        successive.append(np.mean(seen, axis=0))
    return np.abs(stats.ttest_ind(forward, successive, equal_var=False).statistic)


def test_the_whole_sampler_keeps_the_joint_distribution():
    assert geweke_scores(chains=800).max() < 4


def test_the_printed_update_of_eta_does_not(monkeypatch):
    right = _gp.kernel_precision_conditional
    uninverted = replace(PRIOR, variances=1 / PRIOR.variances)
    monkeypatch.setattr(_gp, right.__name__, lambda atoms, _: right(atoms, uninverted))
    assert geweke_scores(chains=150).max() > 4
