import cv2
import numpy as np
import pytest
from moving_scenes import GRID, rms, still

from bandlift.video.sparse.spatial import learn_patches, restore_bands
from bandlift.video.sparse.spectral import (
    band_weights,
    draw_pixels,
    learn_spectra,
    neighbour_median,
    restore_spectra,
)

STEPS = np.array([0.0, 1, 1] * 4)
MEASURED = np.flatnonzero(STEPS == 0)


@pytest.fixture(scope="module")
def scene():
    """A still, and a block of it in which to plant errors."""
    data = still(0, (80, 96)).data
    data.flags.writeable = False
    block = np.zeros(data.shape[:2], bool)
    block[25:55, 30:66] = True
    return data, block


def test_the_median_is_of_the_eight_neighbours():
    data = np.array([[1, 2, 3], [4, 99, 5], [6, 7, 80]], np.float32)[..., None] * [1, -1]
    np.testing.assert_array_equal(neighbour_median(data, np.r_[1], np.r_[1]), [[4.5, -4.5]])


def test_weights_fall_with_distance_to_nothing():
    np.testing.assert_allclose(band_weights(np.array([0, 1, 3, np.inf])), [1, 0.15, 0.05, 0])


def test_pixels_are_drawn_by_energy_and_only_where_allowed():
    energy = np.repeat([[1.0, 3.0, 50.0]], 100, axis=0)
    columns = draw_pixels(energy, energy < 10, 4000, seed=0) % 3
    np.testing.assert_allclose(np.bincount(columns) / 4000, [0.25, 0.75], atol=0.03)


@pytest.mark.parametrize("learner", ["online", "ksvd"])
def test_weights_mend_bands_fetched_from_the_wrong_place(scene, learner):
    data, block = scene
    spoilt = np.where(block[..., None] & (STEPS > 0), np.roll(data, 5, axis=1), data)
    dictionary = learn_spectra(spoilt, ~block, learner=learner)
    assert dictionary.atoms.shape == (100, len(GRID))
    plain, weighted = (
        restore_spectra(spoilt, dictionary, weights, block, keep=MEASURED)
        for weights in (np.ones(len(GRID)), band_weights(STEPS))
    )
    assert rms(weighted - data) < rms(spoilt - data) / 4
    assert rms(weighted - data) < rms(plain - data) / 2
    np.testing.assert_array_equal(weighted[~block], data[~block])
    np.testing.assert_array_equal(weighted[..., MEASURED], data[..., MEASURED])


def test_the_median_takes_its_share_of_an_impulse(scene):
    data, block = scene
    spiked = data.copy()
    spiked[40, 40] *= 3
    dictionary = learn_spectra(data, ~block)
    result = restore_spectra(spiked, dictionary, np.ones(len(GRID)), block)
    mixed = 0.7 * spiked[40, 40] + 0.3 * neighbour_median(spiked, np.r_[40], np.r_[40])[0]
    np.testing.assert_allclose(result[40, 40], mixed, rtol=0.03)


@pytest.mark.parametrize(("patch_size", "left"), [(3, 0.5), (5, 0.65)])
def test_the_spatial_stage_mends_an_edge_artefact_in_one_band(scene, patch_size, left):
    data, block = scene
    data = data[..., [*MEASURED, 4]]
    # The ghost that a wrong flow leaves: along each edge, values from two pixels to the side.
    ratio = data[..., 0] / data[..., 3]
    edges = cv2.dilate(ratio, np.ones((3, 3))) - ratio > 0.01
    spoilt = data.copy()
    spoilt[..., 4] = np.where(edges & block, np.roll(data[..., 4], 2, axis=1), data[..., 4])
    dictionaries = learn_patches(spoilt, np.arange(4), ~block, patch_size=patch_size)
    assert dictionaries.atoms[4].shape == ({3: 256, 5: 700}[patch_size], 5 * patch_size**2)
    result = restore_bands(spoilt, dictionaries, block)
    assert rms(result - data) < left * rms(spoilt - data)
    np.testing.assert_array_equal(result[~block], spoilt[~block])
    np.testing.assert_array_equal(result[..., :4], data[..., :4])


def test_the_spatial_stage_does_not_depend_on_its_strips(scene, monkeypatch):
    data = scene[0][:50, :30, :3]
    everywhere = np.ones(data.shape[:2], bool)
    dictionaries = learn_patches(data, np.r_[0, 2], everywhere)
    whole = restore_bands(data, dictionaries, everywhere)
    assert 0 < rms(whole - data) < 0.01
    monkeypatch.setattr("bandlift.video.sparse.spatial._STRIP_ROWS", 7)
    np.testing.assert_array_equal(restore_bands(data, dictionaries, everywhere), whole)
