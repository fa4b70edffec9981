from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.optimize import nnls
from scipy.spatial.distance import cdist
from sklearn.linear_model import orthogonal_mp

import bandlift
from bandlift.cube import Flag
from bandlift.models._dictionary import label_patches
from bandlift.models._dictionary_fitting import share_out
from bandlift.models._held_out import Reservoir
from bandlift.models.testing._contract import GRID, camera, estimate, photo, scene, train, trained
from bandlift.sensors._sensor import Noise
from bandlift.sparse._kmeans import kmeans, nearest
from bandlift.sparse.lars import lasso


def patch_by_patch(model, pixels, matrix, tolerance):
    """Section 5.2 as it is printed."""
    size = model.centroids.shape[1]
    atom_sets = np.split(model.coding_atoms(), np.cumsum(model.atom_counts)[:-1])
    total, count = np.zeros((*pixels.shape[:2], len(GRID))), np.zeros((*pixels.shape[:2], 1))
    for row, column in product(*(range(length - size + 1) for length in pixels.shape[:2])):
        window = np.s_[row : row + size, column : column + size]
        distances = ((model.centroids @ matrix.T - pixels[window]) ** 2).sum(axis=(1, 2, 3))
        atoms = atom_sets[distances.argmin()]
        colours = pixels[window].reshape(size * size, -1)
        codes = lasso(colours, atoms @ matrix.T, tolerance=tolerance, positive=True)
        total[window] += (codes @ atoms).reshape(size, size, -1)
        count[window] += 1
    return np.maximum(total / count, 0)


@pytest.mark.parametrize("method", ["gp", "dl"])
@pytest.mark.parametrize("channels, noise", [(3, 0), (3, 0.01), (2, 0), (6, 0.01)])
def test_the_fast_average_equals_the_plain_one(method, channels, noise):
    model, matrix = replace(trained(method), outside="nearest"), camera(channels)
    pixels = photo(scene(5, 14, 40), matrix)
    assert len(np.unique(label_patches(pixels, model.centroids @ matrix.T))) > 1
    tolerance = 0 if channels == 3 else channels * noise**2
    data, _, _ = estimate(model, pixels, matrix, noise=Noise(noise))
    np.testing.assert_allclose(data, patch_by_patch(model, pixels, matrix, tolerance), atol=2e-5)


def test_a_larger_tolerance_is_honoured_with_three_channels():
    model, pixels = replace(trained("dl"), tolerance=1e-3), photo(scene(5, 10, 12), camera())
    expected = patch_by_patch(model, pixels, camera(), 1e-3)
    np.testing.assert_allclose(estimate(model, pixels, camera())[0], expected, atol=2e-5)


def test_a_bound_that_cannot_be_met_gives_non_negative_least_squares():
    model, matrix = trained("arad"), camera(6)
    pixels = np.random.default_rng(0).random((1, 20, 6)).astype(np.float32)
    expected = [nnls(matrix @ model.atoms.T, pixel)[0] @ model.atoms for pixel in pixels[0]]
    data, _, flags = estimate(model, pixels, matrix, noise=Noise(1e-4))
    np.testing.assert_allclose(data[0], expected, atol=1e-5)
    assert (flags == Flag.OUT_OF_GAMUT).all()


def test_arad_codes_with_omp_on_request():
    model, pixels = train("arad", scene(1), coder="omp"), photo(scene(5, 1, 30), camera())
    atoms = model.atoms / np.linalg.norm(model.atoms @ camera().T, axis=1, keepdims=True)
    codes = orthogonal_mp(camera() @ atoms.T, pixels[0].T.astype(float), n_nonzero_coefs=2).T
    # The third atom of a greedy code can be any of several that tie, so stop at two.
    bound = ((codes @ atoms @ camera().T - pixels[0]) ** 2).sum(axis=1)[7] * 1.001
    data, _, _ = estimate(replace(model, tolerance=bound), pixels, camera())
    np.testing.assert_allclose(data[0, 7], np.maximum(codes[7] @ atoms, 0), atol=1e-5)


def test_a_colour_outside_the_cone_is_completed_or_else_flagged():
    model, grey = train("dl", scene(1), atoms=3), np.full((1, 1, 3), [0.3, 0.4, 0.5])
    data, _, flags = estimate(model, grey, camera())
    np.testing.assert_allclose(photo(data, camera()), grey, rtol=1e-5)
    assert not flags.any()
    assert estimate(replace(model, outside="nearest"), grey, camera())[2] == Flag.OUT_OF_GAMUT


@pytest.mark.parametrize("method", ["gp", "dl", "arad"])
def test_a_scene_of_one_material_leaves_clusters_empty_and_hulls_flat(method):
    material = scene(1)[0, -1]
    model = train(method, np.tile(material, (40, 40, 1)))
    assert model.atom_counts.tolist() == [60]
    pixels = photo(scene(2), camera())
    pixels[0, 0] = photo(material / 2, camera())
    data, std, _ = estimate(model, pixels, camera())
    assert np.isfinite(data).all() and np.isfinite(std).all()
    np.testing.assert_allclose(data[0, 0], material / 2, rtol=0.02)


@pytest.mark.parametrize("shape", [(70, 33), (5, 20), (9, 2)])
def test_each_patch_takes_its_nearest_centroid(shape):
    rng = np.random.default_rng(0)
    centroids = rng.random((6, 1, 1, 3)) + 0.1 * rng.normal(size=(6, 8, 8, 3))
    pixels = photo(scene(0, *shape), camera()) * 2
    pixels[3, 1] = np.nan
    height, width = np.minimum(shape, 8)
    patches = np.lib.stride_tricks.sliding_window_view(pixels, (height, width, 3))
    distances = np.nansum((patches - centroids[:, :height, :width]) ** 2, axis=(3, 4, 5))
    np.testing.assert_array_equal(label_patches(pixels, centroids), distances.argmin(axis=2))


def test_kmeans_finds_planted_clusters():
    rng = np.random.default_rng(0)
    groups = rng.normal(0, 10, (4, 1, 7)) + rng.normal(0, 0.1, (4, 600, 7))
    points = groups.reshape(-1, 7).astype(np.float32)
    centroids = kmeans(points, 4, rng)
    assert cdist(groups.mean(axis=1), centroids).min(axis=1).max() < 1e-4
    labels, distances = nearest(points, centroids)
    np.testing.assert_array_equal(labels, cdist(points, centroids).argmin(axis=1))
    np.testing.assert_allclose(distances, cdist(points, centroids).min(axis=1) ** 2, rtol=1e-5)


def test_atoms_are_shared_by_cluster_size():
    sizes, plenty = np.array([5610, 4380, 9, 1, 0]), np.array([999, 999, 999, 999, 0])
    assert share_out(1000, sizes, plenty).tolist() == [560, 438, 1, 1, 0]
    assert share_out(100, sizes, np.array([30, 99, 5, 0, 0])).tolist() == [30, 69, 1, 0, 0]


def test_a_reservoir_keeps_the_smallest_keys():
    keys, reservoir = np.random.default_rng(0).random(1000), Reservoir(50)
    for part in np.split(np.arange(1000), 25):
        reservoir.offer(part, keys[part])
    assert reservoir.rows().tolist() == sorted(np.argsort(keys)[:50])


def test_held_out_pixels_are_not_learned_from():
    model = train("arad", scene(1, 20, 20), atoms=360, pixel_fraction=1, sparsity=1)
    assert len(model.held_out) == 40
    assert cdist(model.held_out, model.atoms, "cosine").min() > 1e-6


@pytest.mark.parametrize(
    "shape, settings, message",
    [
        ((100, 100), {}, "gives 100 spectra.*lower atoms to 100 or fewer, or raise pixel_fraction"),
        ((50, 1), {}, r"gives 45 spectra.*lower atoms to 45 or fewer\.$"),
        ((16, 16), {"atoms": 1}, "Lower clusters to 4"),
        ((3, 1), {}, "at least 10"),
    ],
)
def test_too_little_data_says_which_setting_to_lower(shape, settings, message):
    with pytest.raises(bandlift.InputError, match=message):
        bandlift.train(bandlift.Cube(scene(0, *shape), GRID), method="gp", **settings)


@pytest.mark.parametrize(
    "change",
    [
        {"atom_counts": np.array([60, 0, 0])},
        {"atom_counts": np.array([20, 20, 21])},
        {"coder": "?"},
    ],
)
def test_a_damaged_model_is_refused(change):
    with pytest.raises(ValueError, match="its"):
        replace(trained("dl"), **change).validate()


def test_one_cave_scene_is_enough_for_the_defaults(data):
    model = bandlift.train(data / "cave/sponges_ms", method="gp", sweeps=2, iterations=2)
    assert model.atom_counts.sum() == 1000 and model.centroids.shape == (10, 8, 8, 31)
