import numpy as np
import pytest
from moving_scenes import GRID, moving_clip, rms, still

from bandlift import Cube
from bandlift.video.sparse.masks import training_pixels
from bandlift.video.sparse.registration import (
    Links,
    band_flow,
    comparable_bands,
    mosaic_flow,
    register,
    spatio_spectral_image,
    warp,
)

STEP = np.array([2.4, -1.5], np.float32)
INSIDE = np.s_[10:-10, 10:-10]


def shifted_pair(cycle=3):
    """Two frames of a scene that moved by STEP between them."""
    data = still(0).data
    later = warp(data, np.broadcast_to(-STEP, (*data.shape[:2], 2)))
    return Cube(data[..., ::cycle], GRID[::cycle]), Cube(later[..., 1::cycle], GRID[1::cycle])


def flow_error(flow):
    return np.median(np.linalg.norm(flow - STEP, axis=2)[INSIDE])


def test_the_mosaic_has_five_bands_in_a_cross_and_means_at_the_corners():
    image = spatio_spectral_image(np.array([[[1, 2, 4, 8, 16], [0, 0, 0, 0, 0]]], np.float32))
    np.testing.assert_array_equal(image[:, :3], [[1.5, 1, 4.5], [2, 4, 8], [9, 16, 12]])
    assert not image[:, 3:].any()


@pytest.mark.parametrize("count", [1, 2, 3, 7, 20])
def test_a_mosaic_of_any_number_of_bands_uses_them_all(count):
    sets = spatio_spectral_image(np.eye(count, dtype=np.float32)[None]).reshape(3, count, 3)
    assert (sets.sum(axis=(0, 2)) > 0).all()
    np.testing.assert_allclose(sets.sum(axis=1), 1, rtol=1e-6)


def test_bands_pair_with_their_nearest_where_the_cycle_starts_again():
    data = still(0).data
    last, first = Cube(data[..., 2::3], GRID[2::3]), Cube(data[..., ::3], GRID[::3])
    ours, theirs = comparable_bands(last, first)
    assert ours.shape[2] == 3
    assert np.corrcoef(theirs[..., 0].ravel(), data[..., 3].ravel())[0, 1] == pytest.approx(1)


@pytest.mark.parametrize("cycle", [2, 3, 12])
@pytest.mark.parametrize("gain", [1e-4, 4095])
def test_a_planted_flow_is_found(cycle, gain):
    first, second = shifted_pair(cycle)
    second = Cube(second.data * gain, second.wavelengths)
    assert flow_error(mosaic_flow(first, second)) < 0.2
    assert flow_error(band_flow(first, second, 550)) < 0.2


@pytest.mark.parametrize("cycle", [3, 12])
def test_a_band_of_reversed_contrast_still_aligns(cycle):
    first, second = shifted_pair(cycle)
    second.data[..., 0] = 1 - second.data[..., 0]
    assert flow_error(mosaic_flow(first, second)) < 0.2


def test_registration_follows_the_object_and_leaves_the_background():
    clip, frames = moving_clip()
    result = register(dict(enumerate(frames)), 0, GRID)
    truth, covered = clip.truth(0).data, clip.flow(0, 1).any(axis=2)
    np.testing.assert_array_equal(result.steps, [0, 1, 2] * 4)
    np.testing.assert_array_equal(result.data[..., ::3], frames[0].data)
    unregistered = np.abs(frames[2].data - truth[..., 2::3])[covered]
    assert np.median(np.abs(result.data - truth)[covered][:, 2::3]) < np.median(unregistered) / 4
    assert result.moving[covered].mean() > 0.99
    assert result.moving.mean() < 0.45
    assert not training_pixels(result.moving, result.drift, tracked=False)[covered].any()
    assert training_pixels(result.moving, result.drift)[covered].any()


def test_a_pan_leaves_pixels_to_learn_from():
    clip, frames = moving_clip(pan=2)
    result = register(dict(enumerate(frames)), 2, GRID)
    training = training_pixels(result.moving, result.drift, tracked=False)
    errors = result.data - clip.truth(2).data
    assert result.moving.mean() > 0.9
    assert training.mean() >= 0.25
    assert rms(errors[training]) < rms(errors) / 1.5


def test_motion_that_repeats_with_the_cycle_is_still_found():
    clip, frames = moving_clip(3, pan=2)
    again = [Cube(frame.data, frame.wavelengths) for frame in frames]
    result = register(dict(enumerate(frames + again)), 1, GRID)
    assert result.moving.mean() > 0.8
    assert np.median(np.abs(result.data - clip.truth(1).data)) < 0.004


def test_a_black_frame_is_stepped_over():
    clip, frames = moving_clip(7)
    frames[1] = Cube(np.zeros(frames[1].shape), frames[1].wavelengths)
    result = register(dict(enumerate(frames)), 0, GRID)
    np.testing.assert_array_equal(result.steps[:3], [0, 4, 2])
    assert np.median(np.abs(result.data - clip.truth(0).data)[..., 1]) < 0.005


def test_each_flow_is_found_once():
    calls = []
    links = Links(lambda *pair: calls.append(pair) or mosaic_flow(*pair))
    frames = dict(enumerate(moving_clip(4)[1]))
    for index in frames:
        register(frames, index, GRID, links)
    assert len(calls) == 2 * 3
