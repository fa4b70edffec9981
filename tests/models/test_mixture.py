"""The mixture's kernels, against plain NumPy and SciPy."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from made_up import GRID, bell_camera, smooth_cube
from scipy import optimize

import bandlift
from bandlift.cube import Z_90, Flag
from bandlift.models._base import Conditions, smooth_kernel
from bandlift.models._mixture import lookup
from bandlift.models._mixture.posterior import ClosedForm, confined
from bandlift.models._mixture.prior import DEGREES
from bandlift.sensors._illuminant import standard_illuminant
from bandlift.sensors._sensor import Sensor


def matrix_of(camera=None, lamp="E"):
    return Sensor.of(camera, standard_illuminant(lamp), GRID).matrix


def estimate(estimator, colours):
    pixels = np.ascontiguousarray(colours, np.float32).reshape(1, len(colours), -1)
    data, std = np.empty((2, 1, len(colours), len(GRID)), np.float32)
    flags = np.zeros((1, len(colours)), np.uint8)
    estimator.estimate(pixels, data, std, flags)
    return data[0], std[0], flags[0]


def plain_posterior_mean(model, matrix, colour, noise):
    kernel, means, log_weights = smooth_kernel(GRID, model.smoothness), [], []
    exponent = (DEGREES + np.linalg.matrix_rank(matrix, rtol=1e-3) - 1) / 2
    for k, mean in enumerate(model.means.astype(float)):
        brightness = colour.mean() / (matrix @ mean).mean()
        offset, spread = np.log(brightness) - model.levels[k], model.level_spreads[k]
        centre = mean + np.clip(offset, -2.5 * spread, 2.5 * spread) * model.slopes[k]
        covariance = 1e4 * np.outer(mean, mean) + model.factors[k].T @ model.factors[k]
        covariance += np.outer(model.floors[k], model.floors[k]) * kernel
        covariance += np.diag(model.grains[k] ** 2)
        seen = matrix @ covariance @ matrix.T + (np.array(noise) / brightness) ** 2 * np.eye(
            len(matrix)
        )
        residual = colour / brightness - matrix @ centre
        pull = np.linalg.solve(seen, residual)
        means.append(brightness * (centre + covariance @ matrix.T @ pull))
        log_weights.append(
            np.log(model.weights[k] / spread)
            - 2.5 * np.log1p((offset / spread) ** 2 / 4)
            - exponent * np.log1p(residual @ pull / DEGREES)
            - np.linalg.slogdet(seen)[1] / 2
            - len(matrix) * np.log(brightness)
        )
    return np.average(means, 0, np.exp(model.tempering * (log_weights - np.max(log_weights))))


@pytest.mark.parametrize(
    ("channels", "noise"),
    [(1, 0), (3, 0), (3, 0.02), (6, 0.005), (20, 0.01), (4, [0.001, 0.1, 0.01, 0.003])],
)
def test_the_closed_form_matches_plain_numpy(channels, noise):
    model = bandlift.load_model()
    matrix = matrix_of(bell_camera(np.linspace(450, 650, channels), 25))
    colours = (0.1 + smooth_cube(1, 6).data[0]) @ matrix.T
    posterior = ClosedForm(model, Conditions(Sensor(matrix, model.wavelengths, noise)))
    expected = [plain_posterior_mean(model, matrix, colour, noise) for colour in colours]
    np.testing.assert_allclose(estimate(posterior, colours)[0], expected, atol=3e-3)


@pytest.mark.parametrize("noise", [bandlift.Noise(), bandlift.Noise(2**-7, 2**-12)])
def test_the_table_follows_the_closed_form(noise):
    model = bandlift.load_model()
    conditions = Conditions(Sensor(matrix_of(lamp="D65"), GRID, noise), denoise=False)
    colours = smooth_cube(1, 3000).data[0] @ conditions.sensor.matrix.T
    table = estimate(model.estimator(conditions), colours)
    exact = estimate(ClosedForm(model, conditions), colours)
    assert np.sqrt(np.mean((table[0] - exact[0]) ** 2)) < 0.003
    assert np.mean(np.abs(table[1] / exact[1] - 1)) < 0.05


def test_a_table_filled_on_demand_equals_one_filled_at_once():
    model, conditions = bandlift.load_model(), Conditions(Sensor(matrix_of(lamp="A"), GRID))
    colours = np.random.default_rng(0).uniform(-0.1, 1, (200, 3)) ** 3
    # A model with another provenance has the same table, but does not share it.
    on_demand = replace(model, provenance={}).estimator(conditions)
    parts = [estimate(on_demand, part) for part in np.split(colours, [1, 50])]
    whole = estimate(model.estimator(replace(conditions, shape=(3000, 4000))), colours)
    np.testing.assert_equal(tuple(map(np.concatenate, zip(*parts, strict=True))), whole)


@pytest.mark.parametrize("seed", range(6))
def test_any_colour_is_bounded_and_either_exact_or_flagged(seed):
    rng = np.random.default_rng(seed)
    camera = bell_camera(rng.normal((600, 540, 460), 12), rng.uniform(10, 45)) if seed else None
    matrix = matrix_of(camera, rng.choice(["E", "A", "FL11", "LED-B3"]))
    colours = rng.uniform(-0.2, 1, (20_000, 3)) * rng.uniform(0, 1, (20_000, 1)) ** 2
    estimator = bandlift.load_model().estimator(Conditions(Sensor(matrix, GRID)))
    data, std, flags = estimate(estimator, colours)
    assert data.min() >= 0 and data.max() < 4 and std.min() >= 0
    error = np.abs(data @ matrix.T - colours).max(axis=1) / np.abs(colours).max(axis=1)
    assert error[flags & Flag.OUT_OF_GAMUT == 0].max() < 1e-3
    assert error[flags & Flag.OUT_OF_GAMUT != 0].min() > 1e-5
    real = smooth_cube(1, 5000, seed=seed).data[0] @ matrix.T
    assert np.mean(estimate(estimator, real)[2] & Flag.OUT_OF_GAMUT > 0) < 1e-3


def test_the_nearest_colour_is_the_least_squares_one():
    corners = 1 + lookup.corner_chromas(matrix_of(bell_camera())) @ lookup.CHROMA_AXES
    colours = np.float32([(0, 1, 0), (1, 0, 1), (1, -0.3, 0.1), (-1, -1, -1), (0.1, 0.1, -0.1)])
    found = lookup.nearest_colours(lookup.gamut_faces(corners), colours)
    for colour, nearest in zip(colours, found, strict=True):
        faces = (corners[n : n + 2].T for n in range(lookup.SECTORS))
        least = min(optimize.nnls(face, colour)[1] for face in faces)
        assert np.linalg.norm(nearest - colour) == pytest.approx(least, abs=1e-6)


def test_confining_solves_its_quadratic_programme():
    matrix, start = matrix_of(bell_camera()), 1 + 1.6 * np.sin(GRID / 25)
    target, give = matrix @ start, 0.01 * (np.abs(start) + 0.1)
    expected = optimize.lsq_linear(
        np.vstack([np.diag(give**-0.5), 100 * matrix]),
        np.r_[start * give**-0.5, 100 * target],
        bounds=(0, 2.2),
        method="bvls",
    )
    found = confined(start[None], matrix, target[None], np.array([[2.2]]), np.array([[1e-4]]))[0]
    np.testing.assert_allclose(found, expected.x, atol=1e-4)
    assert (found.min(), found.max()) == (0, 2.2)


@pytest.mark.parametrize("channels", [3, 6])
def test_a_colour_gets_the_same_bits_alone_and_among_others(channels):
    table = bandlift.load_model(Path(__file__).parents[1] / "photo/format_2/table.npz")
    for model in (bandlift.load_model(), table):
        grid = model.wavelengths
        camera = bell_camera(np.linspace(450, 650, channels), 25, grid=grid)
        conditions = Conditions(Sensor.of(camera, standard_illuminant("E"), grid, noise=0.002))
        colours = np.random.default_rng(0).normal(0.3, 0.1, (300, channels))
        whole = np.array(model.recover_colours(colours, conditions))
        for part in (slice(0, 1), slice(5, 7), slice(7, 290)):
            np.testing.assert_array_equal(
                model.recover_colours(colours[part], conditions), whole[:, part]
            )


@pytest.mark.parametrize("bands", [4, 7, 8, 9, 40])
def test_the_vector_blend_stays_inside_its_output(bands):
    cube = smooth_cube(5, 61, np.linspace(420, 680, bands))
    model = bandlift.train(cube, components=4, samples=500, caution=1)
    sensor = Sensor.of(
        bell_camera(grid=cube.wavelengths), standard_illuminant("E"), model.wavelengths
    )
    photo, room = sensor.simulate(cube.data), np.full((7, 61, bands), -7, np.float32)
    model.estimator(Conditions(sensor)).estimate(photo, room[1:-1], None, np.zeros((5, 61), "u1"))
    assert np.all(room[[0, -1]] == -7)
    np.testing.assert_allclose(sensor.simulate(room[1:-1]), photo, atol=1e-4)


def test_parameters_that_do_not_fit_together_are_caught():
    model = bandlift.load_model()
    for change in ({"means": model.means[:, 1:]}, {"weights": -model.weights}):
        with pytest.raises(ValueError, match="its"):
            replace(model, **change).validate()


def six_channels(noise):
    camera = bell_camera()
    return Sensor(np.vstack([matrix_of(camera, "D65"), matrix_of(camera, "A")]), GRID, noise)


def test_the_maps_follow_the_closed_form_and_show_no_contours():
    model, sensor = bandlift.load_model(), six_channels([0.001] * 3 + [0.003] * 3)
    truth = smooth_cube(1, 4000).data[0]
    colours = sensor.simulate(truth)
    maps = model.estimator(Conditions(sensor, shape=(999, 999), sample=colours[1000:]))
    exact = estimate(ClosedForm(model, Conditions(sensor)), colours[:1000])
    fast = estimate(maps, colours[:1000])
    errors = [np.linalg.norm(result[0] - truth[:1000]) for result in (fast, exact)]
    assert errors[0] != errors[1] and errors[0] < 1.03 * errors[1]
    assert np.median(np.abs(fast[1] / exact[1] - 1)) < 0.2

    ramp = np.linspace(0.1 * truth[0], truth[1], 20_000) @ sensor.matrix.T
    steps = np.abs(np.diff(estimate(maps, ramp)[0], axis=0)).max(axis=1)
    assert steps.max() < 10 * np.median(steps)

    odd = np.random.default_rng(0).normal(0.3, 0.3, (300, 6))
    odd[7, 2], odd[8, 0] = np.nan, np.inf
    data, std, flags = whole = estimate(maps, odd)
    np.testing.assert_equal(estimate(maps, odd[5:206]), [layer[5:206] for layer in whole])
    is_missing = ~np.isfinite(odd).all(axis=1)
    assert (flags[is_missing] == Flag.NO_DATA).all() and np.isnan(std[is_missing]).all()
    assert data[~is_missing].min() >= 0 and data[~is_missing].max() < 6
    is_exact = ~is_missing & (flags & Flag.OUT_OF_GAMUT == 0)
    assert np.abs(data @ sensor.matrix.T - odd)[is_exact].max(initial=0) < 0.02


@pytest.mark.parametrize("sensor", [Sensor(matrix_of(), GRID), six_channels(0.003)])
def test_draws_spread_as_far_as_the_error_bar_says(sensor):
    model, colours = bandlift.load_model(), sensor.simulate(0.1 + smooth_cube(1, 20).data[0])
    spectra, std = model.recover_colours(colours, Conditions(sensor))
    draws = model.draw(colours, Conditions(sensor), 500, np.random.default_rng(0))
    sizes = np.linalg.norm(std, axis=1)
    np.testing.assert_allclose(np.linalg.norm(draws.std(axis=1), axis=1), sizes, rtol=0.15)
    assert (np.linalg.norm(draws.mean(axis=1) - spectra, axis=1) < 0.15 * sizes).all()
    inside = np.abs(draws - spectra[:, None]) <= Z_90 * std[:, None]
    assert 0.85 < inside.mean() < 0.94 and draws.min() >= 0
    misses = draws @ sensor.matrix.T - colours[:, None]
    assert np.sqrt(np.mean(misses**2)) < 1e-5 + 2 * sensor.mean_noise.floor
