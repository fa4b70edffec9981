"""The stages of fusion against planted answers, and its kernels against plain NumPy."""

import cv2
import numpy as np
import pytest
from video.rigs import texture

from bandlift.video._clip import Frame
from bandlift.video._fusion import (
    change,
    gaussian,
    groups,
    regression,
    relighting,
    sample_errors,
    samples,
)
from bandlift.video._fusion.gaussian import Gaussian
from bandlift.video._motion import labelling
from bandlift.video._motion.estimation import estimate_motion, pixel_grid
from bandlift.video._motion.guides import Guide
from bandlift.video._motion.scaling import ScaledFrame, measure_noise


@pytest.fixture
def draw():
    rng = np.random.default_rng(0)
    return lambda *shape, low=0.0: rng.uniform(low, 1, shape).astype(np.float32)


def flow_between(first, second):
    blank = np.zeros(first.shape, np.uint8)
    frames = (Frame(0, 0, image[..., None], np.array([0]), blank) for image in (first, second))
    return estimate_motion(*(Guide.of(ScaledFrame.of(frame)) for frame in frames), blank > 0)


@pytest.mark.parametrize("tone", [lambda v: v, lambda v: 0.1 * v**2, lambda v: 1.1 - v])
def test_a_planted_flow_is_found_whatever_the_contrast(tone):
    image, motion = texture(1), cv2.getRotationMatrix2D((60, 90), 2, 1.01) + np.eye(3)[2] * 2.3
    moved = cv2.warpAffine(image, motion, (160, 160), None, cv2.INTER_LANCZOS4, cv2.BORDER_REFLECT)
    found = flow_between(image, tone(moved))
    miss = np.linalg.norm(found.forward - cv2.transform(pixel_grid((160, 160)), motion), axis=2)
    assert miss[12:-12, 12:-12].max() < 0.1
    assert found.agreement > 0.8


def test_motion_is_sharp_at_an_outline():
    first, second = texture(1), texture(1)
    first[50:110, 40:100] = second[54:114, 49:109] = texture(2)[:60, :60]
    steps = flow_between(first, second).forward - pixel_grid((160, 160))
    assert np.mean(np.linalg.norm(steps[53:107, 43:97] - [9, 4], axis=2) < 0.1) > 0.98
    assert np.mean(np.linalg.norm(steps[:, :37], axis=2) < 0.1) > 0.98


def test_bending_falls_back_on_dense_flow():
    image, places = texture(1), pixel_grid((160, 160))
    places += 3 * np.sin(places[..., ::-1] / 20)
    bent = cv2.remap(image, places, None, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT)
    assert np.median(np.linalg.norm(flow_between(bent, image).forward - places, axis=2)) < 0.2


def test_unrelated_scenes_do_not_agree():
    assert flow_between(texture(1), texture(2)).agreement < 0.5


@pytest.mark.parametrize(("floor", "shot"), [(1e-4, 0), (1e-4, 1e-3)])
def test_planted_noise_is_measured(floor, shot):
    ramp = np.tile(np.linspace(0, 2, 320), (240, 1))
    noisy = np.random.default_rng(0).normal(ramp, np.sqrt(floor + shot * ramp))
    found = np.polyval(measure_noise(noisy.astype(np.float32))[::-1], [0.2, 2])
    np.testing.assert_allclose(found, floor + shot * np.array([0.2, 2]), rtol=0.2)


def test_mismatch(draw):
    a, b = draw(2, 5, 7, 4, low=-1)
    colour = ((a - b)[..., :2] ** 2).sum(-1)
    edge = np.minimum(*(((a + sign * b)[..., 2:] ** 2).sum(-1) for sign in (1, -1)))
    expected = 2 * colour / (colour + 8) + edge
    np.testing.assert_allclose(labelling.mismatch(a, b, 2), expected, atol=1e-5)


def test_labels_follow_semi_global_matching(draw):
    def sweep(costs, penalties):
        total = -costs
        for order in (range(len(penalties)), reversed(range(len(penalties)))):
            path = np.zeros_like(costs[:, 0])
            for row in order:
                path = costs[:, row] + np.minimum(path - path.min(axis=0), penalties[row])
                total[:, row] += path
        return total

    costs, penalties = draw(3, 9, 11), draw(9, 11) / 4
    expected = sweep(sweep(costs, penalties).swapaxes(1, 2), 3 * penalties.T).argmin(axis=0).T
    np.testing.assert_array_equal(labelling.choose(costs, penalties), expected)


def test_places_advance_and_are_lost_at_the_border():
    grid = pixel_grid((6, 8))
    x, y, missed = grid[..., 0].copy(), grid[..., 1].copy(), np.zeros((6, 8), np.float32)
    samples._advance(
        x, y, missed, grid + np.float32([2.25, 0]), grid - np.float32([2.25, 0.5]), 0, 8, 0
    )
    np.testing.assert_allclose(x, grid[..., 0] + 2.25)
    np.testing.assert_allclose(missed[:, :6], 0.25 + samples._MOVED)
    assert missed[:, 6:].min() > 1e5


def test_pooling_and_misfits(draw):
    values, noise, excess = draw(2, 4, 3, 9), draw(2, 3, 2, low=0.1), draw(2, 4, 9)
    values[0, 1] *= 30
    sources = np.array([[0, 0, 0], [1, 1, -1]])
    floor, shot = np.moveaxis(noise, 2, 0)[:, :, None, :, None]
    present = (sources >= 0)[:, None, :, None]
    weights = present / (floor + shot * values + excess[:, :, None])
    pooled = Gaussian.empty((4, 3, 9))
    sample_errors._pool(
        values, sources, noise, np.ones((2, 3), "f4"), excess, 1, 0, pooled.mean, pooled.variance
    )
    discord = weights.prod(0) / weights.sum(0) * (values[0] - values[1]) ** 2
    assert discord.max() > 6
    expected = (1 + np.maximum(discord - 6, 0)) / weights.sum(0)
    np.testing.assert_allclose(pooled.variance, expected, rtol=1e-4)
    np.testing.assert_allclose(pooled.mean, (weights * values).sum(0) / weights.sum(0), rtol=1e-4)

    squares, ratios = np.zeros((2, 2, 4, 9), np.float32)
    sample_errors._misfit(
        values, sources, noise, np.ones(2, "f4"), 0, *pooled.strip(0, 4), squares, ratios
    )
    misses = present * (values - pooled.mean) ** 2
    expected = misses / (floor + shot * pooled.mean + pooled.variance)
    np.testing.assert_allclose([squares, ratios], [misses.sum(2), expected.sum(2)], 1e-4, 1e-5)


def test_regression_is_weighted_least_squares(draw):
    features, (mean, target) = draw(2, 6, 6), draw(2, 6, 3, 6)
    variance, error = draw(2, 6, 3, 6, low=0.1)
    result = Gaussian(mean.copy(), variance.copy())
    options = {"measured": np.array([1]), "ridge": 0, "shrinkage": 1e-6}
    one_cell = groups.by_place(6, 6)
    regression.correct(
        result, Gaussian(target, error), np.ones((6, 6), "f4"), features, one_cell, **options
    )

    design = np.dstack([np.ones((6, 6)), *features])
    used = np.indices((6, 6)).sum(axis=0) % 2 == 0
    root = (variance + error)[:, 0][used] ** -0.5
    fit = np.linalg.lstsq(design[used] * root[:, None], (target - mean)[:, 0][used] * root)[0]
    np.testing.assert_allclose(result.mean[:, 0], mean[:, 0] + design @ fit, atol=1e-3)
    np.testing.assert_array_equal(result.mean[:, 1], mean[:, 1])


def test_fusing_is_the_gaussian_posterior(draw):
    (mean, target), (variance, error) = draw(2, 2, 5, 130), draw(2, 2, 5, 130, low=0.01)
    loadings, result = 0.6 * draw(5, 2, low=-1), Gaussian(mean.copy(), variance.copy())
    gaussian.fuse(result, Gaussian(target, error), loadings, std=True)

    correlation = loadings @ loadings.T
    np.fill_diagonal(correlation, 1)
    for at in (np.s_[0, :, 0], np.s_[1, :, 129]):
        prior = correlation * np.sqrt(np.outer(variance[at], variance[at]))
        gain = prior @ np.linalg.inv(prior + np.diag(error[at]))
        np.testing.assert_allclose(result.mean[at], mean[at] + gain @ (target - mean)[at], 1e-4)
        np.testing.assert_allclose(result.variance[at], np.diag(prior - gain @ prior), 1e-4)


def test_cells_are_averaged_and_spread_again(draw):
    gaps, cells = 1 + draw(8, 24) / 100, np.zeros((2, 3), np.float32)
    gaps[:, 8:16] *= 2
    change._cell_means(gaps, gaps > 0, np.float32(0.01), cells)
    np.testing.assert_allclose(cells, gaps.reshape(2, 4, 3, 8).mean(axis=(1, 3)), rtol=1e-5)
    values = np.zeros((16, 1, 24), np.float32)
    change.add_cells(cells[:, None].copy(), values)
    np.testing.assert_allclose(values[:, 0], cv2.resize(cells, (24, 16)), rtol=1e-5)


def test_relighting_removes_a_planted_gain_and_offset(draw):
    mean, white = draw(2, 4, 9, low=0.2), np.ones(4, np.float32)
    values, noise = np.stack([1.4 * mean + 0.3] * 2), np.full((2, 4, 2), 1e-5, np.float32)
    limits = np.ones((2, 9), np.float32)
    limits[1] = 0
    members = np.zeros(4, int), np.arange(4)
    relighting._relight(values, *members, noise, white, white, limits, 0, mean, 0 * mean)
    np.testing.assert_allclose(values[0, 0], mean[0], atol=0.03)
    np.testing.assert_array_equal(values[0, 1], values[1, 1])
