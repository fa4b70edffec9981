import numpy as np
import pytest

from bandlift.models._regression import root_terms
from bandlift.models.testing._contract import camera, estimate, photo, scene, train, trained
from bandlift.sensors._sensor import Noise


def linear(colours):
    return colours


def root_polynomial(colours):
    return np.concatenate([colours, np.sqrt(colours * np.roll(colours, 1, axis=-1))], axis=-1)


@pytest.mark.parametrize(
    "method, terms", [("linear", linear), ("root-polynomial", root_polynomial)]
)
def test_matches_plain_least_squares(method, terms):
    model, pixels = trained(method), photo(scene(3), camera())
    weights = np.linalg.lstsq(terms(model.spectra @ camera().T), model.spectra)[0]
    expected = np.maximum(terms(pixels) @ weights, 0)
    np.testing.assert_allclose(estimate(model, pixels, camera())[0], expected, atol=1e-5)


def test_three_channels_have_the_published_number_of_terms():
    assert [3 + len(root_terms(3, degree)) for degree in (1, 2, 3, 4)] == [3, 6, 13, 22]


def test_root_polynomials_scale_with_exposure():
    model, pixels = train("root-polynomial", scene(1), degree=3), photo(scene(3), camera())
    dim, bright = (estimate(model, gain * pixels, camera())[0] for gain in (1, 4))
    np.testing.assert_allclose(4 * dim, bright, atol=1e-5)


def test_known_noise_is_allowed_for():
    truth, matrix = scene(3), camera(12)
    pixels = np.random.default_rng(0).normal(photo(truth, matrix), 0.02)
    blind, aware = (
        np.std(estimate(trained("linear"), pixels, matrix, noise=noise)[0] - truth)
        for noise in (Noise(), Noise(0.02))
    )
    assert aware < 0.7 * blind


def test_held_out_spectra_are_not_fitted():
    model = train("linear", scene(1, 20, 20))
    assert (len(model.spectra), len(model.held_out)) == (360, 40)
    assert not set(model.spectra[:, 0]) & set(model.held_out[:, 0])


def test_a_tenth_is_held_out_however_the_spectra_are_filed():
    model = train("linear", *scene(1, 20, 1)[:, None])
    assert (len(model.spectra), len(model.held_out)) == (18, 2)
