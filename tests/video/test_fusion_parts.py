"""The stages of fusion against planted answers, and its kernels against plain NumPy."""

import cv2
import numpy as np
import pytest
from video.rigs import texture

from bandlift.registration._warping import pixel_grid
from bandlift.video import _fusion, _motion, _prediction, _samples
from bandlift.video._clip import Frame, ScaledFrame, measure_noise
from bandlift.video._motion import Guide, estimate_motion
from bandlift.video._prediction import Gaussian
from bandlift.video._samples import Loan


@pytest.fixture
def draw():
    rng = np.random.default_rng(0)
    return lambda *shape, low=0.0: rng.uniform(low, 1, shape).astype(np.float32)


def flow_between(first, second):
    blank = np.zeros(first.shape, np.uint8)
    frames = (Frame(0, 0, image[..., None], np.array([0]), blank) for image in (first, second))
    return estimate_motion(*(Guide(ScaledFrame(frame)) for frame in frames), blank > 0)


@pytest.mark.parametrize("tone", [lambda v: v, lambda v: 0.1 * v**2, lambda v: 1.1 - v])
def test_a_planted_flow_is_found_whatever_the_contrast(tone):
    image, motion = texture(1), cv2.getRotationMatrix2D((60, 90), 2, 1.01) + np.eye(3)[2] * 2.3
    moved = cv2.warpAffine(image, motion, (160, 160), None, cv2.INTER_LANCZOS4, cv2.BORDER_REFLECT)
    found = flow_between(image, tone(moved))
    steps = cv2.transform(pixel_grid((160, 160)), motion - np.eye(2, 3))
    miss = np.linalg.norm(found.forward[..., :2] - steps, axis=2)
    assert miss[12:-12, 12:-12].max() < 0.1
    assert found.agreement > 0.8


def test_motion_is_sharp_at_an_outline():
    first, second = texture(1), texture(1)
    first[50:110, 40:100] = second[54:114, 49:109] = texture(2)[:60, :60]
    steps = flow_between(first, second).forward[..., :2]
    assert np.mean(np.linalg.norm(steps[53:107, 43:97] - [9, 4], axis=2) < 0.1) > 0.98
    assert np.mean(np.linalg.norm(steps[:, :37], axis=2) < 0.1) > 0.98


def test_bending_falls_back_on_dense_flow():
    image, places = texture(1), pixel_grid((160, 160))
    places += 3 * np.sin(places[..., ::-1] / 20)
    bent = cv2.remap(image, places, None, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT)
    found = flow_between(bent, image).forward[..., :2] + pixel_grid((160, 160))
    assert np.median(np.linalg.norm(found - places, axis=2)) < 0.2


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
    cost = np.empty(35, np.float32)
    _motion._mismatch(a.ravel(), b.ravel(), cost, np.float32(2))
    np.testing.assert_allclose(cost, expected.ravel(), atol=1e-5)


def test_paths_are_those_of_semi_global_matching(draw):
    costs, penalties = draw(3, 9, 11), draw(9, 11) / 4
    expected = -costs
    for order in (range(9), reversed(range(9))):
        path = np.zeros_like(costs[:, 0])
        for row in order:
            path = costs[:, row] + np.minimum(path - path.min(axis=0), penalties[row])
            expected[:, row] += path
    for axes, strides in (((0, 1, 2), (9, 1)), ((1, 0, 2), (1, 3))):
        lines = costs.transpose(axes).reshape(27, 11)
        found = _motion._swept(lines, penalties, *strides)
        np.testing.assert_allclose(found, expected.transpose(axes).reshape(27, 11), rtol=1e-5)


def test_places_advance_and_are_lost_at_the_border():
    grid = pixel_grid((6, 8))
    x, y, missed = grid[..., 0].copy(), grid[..., 1].copy(), np.zeros((6, 8), np.float32)
    steps = _motion._checked_steps(grid + np.float32([2.5, 0]), grid - np.float32([2.5, 0.5]))
    _samples._advance(x, y, missed, steps)
    np.testing.assert_allclose(x, grid[..., 0] + 2.5)
    np.testing.assert_allclose(missed[:, :5], 0.25 + _motion.MOVED)
    assert missed[:, 5:].min() > 1e5


def test_samples_are_interpolated_as_by_opencv(draw):
    planes, (x, y) = draw(2, 9, 50), np.meshgrid(np.arange(50.0), np.arange(9.0))
    x, y = np.float32(x + 0.25 * (x // 20) - 1.5).clip(0, 49), np.float32(y + 0.375).clip(0, 8)
    bordered, values = (
        np.pad(planes, [(0, 0), (2, 2), (2, 2)], "edge"),
        np.zeros((2, 9, 3, 50), "f4"),
    )
    lent = Loan(*np.array([[1], [2], [1], [1]]))
    _samples._interpolate(bordered, lent, x, y, np.full((2, 3), 2, "f4"), values)
    expected = cv2.remap(planes[1], x, y, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
    np.testing.assert_allclose(values[1, :, 2], 2 * expected, atol=1e-4)


def test_pooling_and_misfits(draw):
    values, noise, excess = draw(2, 4, 3, 9), draw(2, 3, 2, low=0.1), draw(2, 4, 9)
    values[0, 1] *= 30
    sources = np.array([[0, 0, 0], [1, 1, -1]])
    floor, shot = np.moveaxis(noise, 2, 0)[:, :, None, :, None]
    present = (sources >= 0)[:, None, :, None]
    weights = present / (floor + shot * values + excess[:, :, None])
    pooled = Gaussian(*np.empty_like(values))
    _fusion._pool(values, sources, noise, np.ones((2, 3), "f4"), excess, pooled)
    discord = weights.prod(0) / weights.sum(0) * (values[0] - values[1]) ** 2
    assert discord.max() > 6
    expected = (1 + np.maximum(discord - 3, 0)) / weights.sum(0)
    np.testing.assert_allclose(pooled.variance, expected, rtol=1e-4)
    np.testing.assert_allclose(pooled.mean, (weights * values).sum(0) / weights.sum(0), rtol=1e-4)

    totals = np.zeros((2, 4, 9), np.float32)
    lent = Loan(*np.array([[0, 0, 0], [0, 1, 2], [0, 1, 2], [1, 1, 1]]))
    _fusion._misfit(values, lent, noise, pooled, totals)
    misses = (values[0] - pooled.mean) ** 2
    ratios = misses / (floor[0] + shot[0] * pooled.mean + pooled.variance)
    np.testing.assert_allclose(totals, [misses.mean(1), ratios.mean(1)], 1e-4, 1e-5)


def test_regression_is_weighted_least_squares(draw):
    design, (targets, weights), labels = draw(2, 40), draw(2, 40, 3), np.arange(40, dtype="i4") % 2
    sums = _prediction._moments(design, targets, weights, labels, 2)
    fits = _prediction._solved(sums[..., :-1, :-1], sums[..., -1, :-1])
    root = np.sqrt(weights[1::2, 2])
    fit, left, *_ = np.linalg.lstsq((design[:, 1::2] * root).T, targets[1::2, 2] * root)
    np.testing.assert_allclose(fits[1, 2], fit, rtol=1e-4)
    np.testing.assert_allclose(_prediction._residual(sums, fits)[1, 2], left[0], rtol=1e-4)


@pytest.mark.parametrize("factors", [1, 2, 3])
def test_fusing_is_the_gaussian_posterior(draw, factors):
    (mean, target), (variance, error) = draw(2, 2, 5, 130), draw(2, 2, 5, 130, low=0.01)
    loadings, result = 0.55 * draw(5, factors, low=-1), Gaussian(mean.copy(), variance.copy())
    _prediction.fuse(result, Gaussian(target, error), loadings, std=True)

    correlation = loadings @ loadings.T
    np.fill_diagonal(correlation, 1)
    for at in (np.s_[0, :, 0], np.s_[1, :, 129]):
        prior = correlation * np.sqrt(np.outer(variance[at], variance[at]))
        gain = prior @ np.linalg.inv(prior + np.diag(error[at]))
        np.testing.assert_allclose(result.mean[at], mean[at] + gain @ (target - mean)[at], 1e-4)
        np.testing.assert_allclose(result.variance[at], np.diag(prior - gain @ prior), 1e-4)


def test_an_even_change_is_averaged_and_an_uneven_one_fades(draw):
    gaps = 1 + draw(8, 1, 12) / 100
    gaps[4::2] -= 3
    cells = _samples._even_means(gaps, gaps != 0, np.float32([0.01]))
    np.testing.assert_allclose(cells[0, 0], gaps[:4].reshape(4, 3, 4).mean(axis=(0, 2)), rtol=1e-5)
    assert np.abs(cells[1]).max() < 0.06


def test_relighting_removes_a_planted_gain_and_offset(draw):
    mean, white = draw(2, 4, 9, low=0.2), np.ones(4, np.float32)
    values, noise = np.stack([1.4 * mean + 0.3] * 2), np.full((2, 4, 2), 1e-5, np.float32)
    limits = np.ones((2, 9), np.float32)
    limits[1] = 0
    lent = Loan(np.zeros(4, int), np.arange(4), np.arange(4), np.ones(4, int))
    _fusion._relight(values, lent, noise, white, limits, Gaussian(mean, 0 * mean))
    np.testing.assert_allclose(values[0, 0], mean[0], atol=0.03)
    np.testing.assert_array_equal(values[0, 1], values[1, 1])
