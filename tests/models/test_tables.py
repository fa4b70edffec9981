"""The mixture on a user's own table of evenly lit samples."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from made_up import GRID, bell_camera, smooth_cube

import bandlift
from bandlift import Cube, Flag, Sensor
from bandlift.models import Conditions, Shading

WIDE = np.arange(400.0, 901.0, 20.0)
CAMERA = bell_camera(grid=WIDE)
SENSOR = Sensor.of(CAMERA, bandlift.load_illuminant("E"), WIDE, noise=0.001)


def leaves(count, seed):
    """Pigment darkens the visible bands and leaves the infrared, so brightness tells much."""
    pigment, other = np.random.default_rng(seed).uniform(0.2, 1, (2, count, 1))
    bumps = np.exp(-(((WIDE - np.c_[[440, 660, 500]]) / 55) ** 2))
    return 0.55 / (1 + 12 * pigment * (bumps[0] + bumps[1] + other * bumps[2] + 0.3 * (WIDE < 710)))


@pytest.fixture(scope="module")
def model():
    return bandlift.train(Cube(leaves(80, 0)[:, None], WIDE))


def recovered(colours, model, rows=1):
    photo = np.tile(np.vstack([colours, np.ones((8, 3))]), (rows, 1, 1))
    options = {"camera": CAMERA, "illuminant": "E", "white": (len(colours), 0, 8, 1)}
    return bandlift.recover(photo, model=model, std=True, **options)


@pytest.mark.parametrize("rows", [1, 300], ids=["closed form", "maps"])
def test_even_light_is_recognised_and_used(model, rows):
    truth = leaves(100, 1)
    cube = recovered(np.vstack([SENSOR.simulate(truth), [0.5, 0.1, 0.4]]), model, rows)
    errors, is_unfamiliar = cube.data[0, :100] - truth, cube.flags[0] & Flag.UNFAMILIAR > 0
    assert cube.metadata["shading"]["spread"] < 0.06
    assert np.abs(errors).max() < 0.05 and errors.std() < 0.15 * truth.std(axis=0).mean()
    assert 0.8 < np.mean(np.abs(errors) <= 1.645 * cube.std[0, :100]) < 0.98
    assert is_unfamiliar[100] and not is_unfamiliar[:100].any()
    drawn = bandlift.metamers(cube, 0, 0, 300, model)
    assert drawn.std(axis=0).mean() == pytest.approx(cube.std[0, 0].mean(), rel=0.4)


def test_like_photos_share_their_maps_at_any_exposure(model):
    spectra = []
    for seed, white in ((1, 0.8), (2, 0.2)):
        sensor = SENSOR.with_noise(0.001 * white)
        sample = sensor.simulate(white * leaves(200, seed))
        conditions = Conditions(sensor, white, False, (500, 500), sample, Shading(0, 0.02))
        pixels = np.float32(white * SENSOR.simulate(leaves(50, 3)))[None]
        data, flags = np.empty((1, 50, len(WIDE)), np.float32), np.zeros((1, 50), np.uint8)
        model.estimator(conditions).estimate(pixels, data, None, flags)
        spectra.append(data[0] / white)
    np.testing.assert_allclose(*spectra, atol=1e-5)
    assert np.abs(spectra[0] - leaves(50, 3)).max() < 0.05


def test_noise_in_dark_samples_is_not_taken_for_deep_shade():
    spectra = leaves(160, 0)
    spectra[::3] *= 0.15
    model = bandlift.train(Cube(spectra[:80, None], WIDE), caution=0.3)
    sample = SENSOR.with_noise(0.002).simulate(spectra[80:].repeat(200, axis=0))
    mean, spread = model.infer_shading(Conditions(SENSOR.with_noise(0.0), sample=sample))
    assert abs(mean) < 0.2 and spread < 0.5


def test_shading_is_recognised_and_allowed_for(model):
    logs = np.random.default_rng(0).normal(-0.5, 0.3, (100, 1))
    truth = leaves(100, 1) * np.exp(logs)
    conditions = Conditions(SENSOR, sample=SENSOR.simulate(truth))
    mean, spread = model.infer_shading(conditions)
    assert mean == pytest.approx(-0.5, abs=0.1) and 0.12 < spread < 0.45
    judged, as_even = (
        np.linalg.norm(model.recover_colours(conditions.sample, given)[0] - truth)
        for given in (conditions, replace(conditions, shading=Shading(0, 0.02)))
    )
    assert judged < 0.7 * as_even


def test_few_spectra_do_no_harm_and_their_error_is_printed(run, tmp_path):
    few, truth = smooth_cube(1, 12, seed=1).data[0], smooth_cube(1, 300, seed=2)
    np.savetxt(tmp_path / "few.csv", np.column_stack([GRID, few.T]), delimiter=",")
    said = run("train", tmp_path / "few.csv", "-o", tmp_path / "few.npz").output
    assert "On 12 spectra left out" in said and "the mean" in said and "bundled model" in said
    assert "holds spectra from your data" in said
    own, bundled = (
        bandlift.rmse(bandlift.recover(bandlift.simulate(truth), model=chosen), truth)
        for chosen in (tmp_path / "few.npz", None)
    )
    assert own <= bundled


def test_the_reported_error_is_that_of_new_spectra(model):
    errors, truth = model.provenance["validation"], leaves(100, 2)
    found = np.sqrt(np.mean((recovered(SENSOR.simulate(truth), model).data[0, :100] - truth) ** 2))
    assert errors["rmse"] == pytest.approx(found, rel=0.5)
    assert errors["mean_rmse"] == pytest.approx(np.sqrt(truth.var(axis=0).mean()), rel=0.2)
    assert errors["shared_rmse"] < errors["bundled_rmse"]


def test_a_spectrometers_thousands_of_bands_are_averaged():
    with pytest.warns(bandlift.Caveat, match="steps of 5 nm"):
        fitted = bandlift.train(smooth_cube(12, 1, np.arange(352.0, 2500.0)), "linear")
    assert fitted.wavelengths[[0, 1, -1]].tolist() == [355, 360, 2495]


def test_a_model_of_format_2_still_opens():
    saved = bandlift.load_model(Path(__file__).parents[1] / "photo/format_2/table.npz")
    truth = leaves(50, 3)
    assert saved.own_count and saved.exemplars.shape == (1, 20, len(WIDE))
    assert np.abs(recovered(SENSOR.simulate(truth), saved).data[0, :50] - truth).mean() < 0.01
