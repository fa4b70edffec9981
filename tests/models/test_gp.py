from dataclasses import asdict, replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import bandlift
from bandlift._compiled import threads
from bandlift.models._gp import GPSettings, exponential_kernel, infer_processes
from bandlift.models.testing._contract import (
    GRID,
    bumps,
    camera,
    estimate,
    photo,
    scene,
    train,
    trained,
)


def test_the_defaults_are_the_papers():
    paper = {"atoms": 1000, "clusters": 10, "patch_size": 8, "pixel_fraction": 0.01, "sweeps": 500}
    paper |= {"radius": 0.01, "tolerance": 1e-21, "length_scale": 3, "usage": 0.01}
    paper |= {"kernel_precision": 1, "weight_precision": 1e6, "noise_precision": 1e6}
    paper |= {f"{letter}0": 1e-6 for letter in "abcdefgh"}
    assert paper.items() <= asdict(GPSettings()).items()


@pytest.mark.parametrize(
    "setting, message",
    [
        ({"sweeps": 2.5}, "sweeps must be a whole number of at least 1, not 2.5"),
        ({"pixel_fraction": 5}, "pixel_fraction must be a number above 0 and at most 1, not 5"),
        ({"radius": np.inf}, "radius must be"),
        ({"atoms": "many"}, "atoms must be"),
        ({"weighting": "pi"}, "weighting must be usage or none"),
    ],
)
def test_a_bad_setting_is_named(setting, message):
    with pytest.raises(bandlift.InputError, match=message):
        GPSettings(**setting)


def test_the_sampler_recovers_planted_spectra_and_their_noise():
    rng, truth = np.random.default_rng(0), bumps(5, 45)
    pixels = rng.uniform(0.3, 1, (1000, 1)) * truth[rng.integers(5, size=1000)]
    pixels += rng.normal(0, 0.01, pixels.shape)
    rough = np.abs(truth + rng.normal(0, 0.15, truth.shape))
    rough /= np.linalg.norm(rough, axis=1, keepdims=True)
    kernel, settings = exponential_kernel(GRID, 3), GPSettings(sweeps=100)
    means, usage, trace = infer_processes(pixels, rough, rng, kernel, settings, lambda: None)
    assert cdist(truth, rough, "cosine").diagonal().min() > 0.01
    assert cdist(truth, means, "cosine").diagonal().max() < 1e-4
    np.testing.assert_allclose(usage, 0.2, atol=0.08)
    assert trace[-1, -1] ** -0.5 == pytest.approx(0.01, rel=0.05)


def test_the_trace_shows_the_fit_improving():
    trace = trained("gp").convergence()
    assert trace["rmse"].shape == (3, 10)
    assert (trace["rmse"][:, -1] < trace["rmse"][:, 0]).all()
    np.testing.assert_allclose(trace["noise_precision"] ** -0.5, trace["rmse"], rtol=0.1)


def test_the_priors_are_the_dictionaries_of_dl():
    priors = trained("gp").prior_means
    np.testing.assert_array_equal(priors, trained("dl").atoms)
    assert priors.min() >= 0 and np.linalg.norm(priors, axis=1).max() < 1 + 1e-12


def test_recovery_weighs_processes_and_leaves_out_those_that_are_not_spectra():
    model = trained("gp")
    atoms = np.abs(model.atoms)
    atoms[0, ::2] *= -1
    weighted = replace(model, atoms=atoms)
    plain = replace(weighted, weighting="none").coding_atoms()
    np.testing.assert_array_equal(plain, [0 * atoms[0], *atoms[1:]])
    np.testing.assert_allclose(weighted.coding_atoms(), plain * np.sqrt(model.usage)[:, None])


def test_threads_do_not_change_a_chain_of_many_blocks():
    checksums = set()
    for count in (1, 3):
        with threads(count):
            checksums.add(train("gp", scene(1), clusters=1, pixel_fraction=0.5).checksum)
    assert len(checksums) == 1


@pytest.mark.parametrize(
    "settings",
    [{"atoms": 1}, {"usage": 1}, {"usage": 1e-200, "radius": 1e-9}, {"patch_size": 1, "q": 1}],
)
def test_extreme_settings_give_finite_spectra(settings):
    model = train("gp", scene(1), **settings)
    model.validate()
    assert np.isfinite(estimate(model, photo(scene(2), camera()), camera())[:2]).all()
