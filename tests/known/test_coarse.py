import cv2
import numpy as np
import pytest
from known_scene import CAMERA, GRID, WIDE, binned, error, photo_of, scene, sensor, spots_in

import bandlift
from bandlift import Caveat, Cube, InputError, recover
from bandlift.calibration._fitting import fit_sensitivities
from bandlift.registration._pose import Pose, footprints
from bandlift.registration._warping import enlargement, pixel_grid

TRUTH = scene()
PHOTO, COARSE = photo_of(TRUTH), binned(TRUTH, 8)


def seen_through(affine, blur=0.0):
    """Return the coarse cube of an instrument whose pixel p shows the scene at `affine` p."""
    flags, edge = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REFLECT
    planes = np.moveaxis(TRUTH, -1, 0).copy()
    planes = [cv2.warpAffine(p, affine, (128, 96), flags=flags, borderMode=edge) for p in planes]
    return binned(np.dstack([cv2.GaussianBlur(p, (0, 0), blur or 0.01) for p in planes]), 8)


def corners(affine):
    edges = np.array([[0, 0], [128, 0], [128, 96], [0, 96]]) - 0.5
    return edges @ affine[:, :2].T + affine[:, 2] + 0.5


def test_footprints_are_the_blocks_of_plain_binning():
    weights = footprints(Pose(enlargement(8, 8)), pixel_grid((96, 128)).reshape(-1, 2), 1, (12, 16))
    means = weights @ TRUTH.reshape(-1, 31)
    np.testing.assert_allclose(means, COARSE.data.reshape(-1, 31), atol=1e-3)


def test_the_result_has_the_cubes_bands_and_scale_and_the_photos_edges(tmp_path):
    truth = 4095 * scene(grid=WIDE)
    bandlift.write_cube(binned(truth, 8, WIDE), tmp_path / "scan.hdr")
    options = {"camera": CAMERA, "coarse": tmp_path / "scan.hdr", "std": True}
    cube = recover(photo_of(truth / 9000), **options)
    np.testing.assert_array_equal(cube.wavelengths, WIDE)
    assert error(cube, truth) < 0.006 * 4095
    assert np.mean(np.abs(cube.data - truth) < 1.645 * cube.std) > 0.85
    assert cube.metadata["scale"] == "relative"
    errors = cube.metadata["known_spectra"]["coarse"]["left_out"]
    assert errors["with"]["rmse"] < 0.2 * errors["without"]["rmse"]
    saved = recover(photo_of(truth / 9000), out=tmp_path / "cube.npz", **options)
    np.testing.assert_array_equal(bandlift.read_cube(saved).data, cube.data)


def test_the_pose_the_blur_the_light_and_six_unknown_channels_are_found():
    affine = cv2.getRotationMatrix2D((60, 50), 3, 0.93) + np.array([[0, 0, 2], [0, 0, -1]])
    light = np.linspace(0.5, 0.7, 128, dtype=np.float32)[:, None]
    photo = light * photo_of(TRUTH, sensor(np.linspace(440, 650, 6)))
    cube = recover(photo, coarse=seen_through(affine, blur=3))
    record = cube.metadata["known_spectra"]["coarse"]
    np.testing.assert_allclose(record["corners"], corners(affine), atol=0.4)
    assert record["blur"] == pytest.approx(3 * 0.93, abs=0.4)
    assert error(cube, TRUTH) < 0.008


def test_a_mirrored_cube_is_found_and_a_turned_one_takes_matching_points():
    cube = recover(PHOTO, camera=CAMERA, coarse=Cube(COARSE.data.swapaxes(0, 1), GRID))
    assert error(cube, TRUTH) < 0.005
    affine = cv2.getRotationMatrix2D((64, 48), 40, 0.6)
    cells = np.array([[2, 2], [13, 9]])
    points = np.hstack([(8 * cells + 3.5) @ affine[:, :2].T + affine[:, 2] + 1, cells])
    cube = recover(PHOTO, camera=CAMERA, coarse=seen_through(affine), coarse_points=points)
    found = cube.metadata["known_spectra"]["coarse"]["corners"]
    np.testing.assert_allclose(found, corners(affine), atol=0.5)


def test_a_small_mark_that_only_the_cube_sees_is_kept():
    truth = scene(grid=WIDE)
    truth[50:58, 66:74, WIDE > 750] *= 0.3
    cube = recover(photo_of(truth), camera=CAMERA, coarse=binned(truth, 2, WIDE))
    np.testing.assert_allclose(cube.data[52:56, 68:72], truth[52:56, 68:72], atol=0.03)
    np.testing.assert_allclose(cube.data[60:, 66:74], truth[60:, 66:74], atol=0.02)


def test_gaps_are_named_and_spots_add_to_a_cube():
    data = COARSE.data.copy()
    data[..., 12], data[3:5, 4] = np.nan, np.nan
    with pytest.warns(Caveat, match="1 bands of the coarse cube are mostly empty"):
        options = {"camera": CAMERA, "coarse": Cube(data, GRID)}
        alone, both = recover(PHOTO, **options), recover(PHOTO, spots=spots_in(TRUTH), **options)
    assert error(both, TRUTH) <= error(alone, TRUTH) < 0.01
    assert list(both.metadata["known_spectra"]) == ["coarse", "spots"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"coarse": binned(scene(1, tiles=(18, 24)), 24)},
            "No part of the photo matches the coarse cube",
        ),
        ({"coarse": Cube(COARSE.data, GRID + 600)}, "no wavelength in common"),
        ({"coarse": Cube(COARSE.data, GRID, metadata={"quantity": "radiance"})}, "are radiance"),
        ({"coarse": Cube(0 * COARSE.data, GRID)}, "no light"),
        ({"coarse": COARSE.data}, "has no wavelengths"),
        ({"coarse": COARSE, "coarse_points": [(1, 2, 3, 4)] * 2}, "lie well apart"),
        ({"coarse_points": [(1, 2, 3, 4), (50, 60, 9, 9)]}, "need their coarse cube"),
        ({"coarse": Cube(100 * COARSE.data, GRID), "spots": spots_in(TRUTH)}, "same units"),
    ],
)
def test_bad_cubes_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        recover(PHOTO, camera=CAMERA, **options)


def test_planted_sensitivities_are_recovered():
    rng = np.random.default_rng(0)
    spectra = cv2.GaussianBlur(rng.uniform(0, 1, (200, 31)), (7, 1), 0)
    readings = rng.normal(spectra @ CAMERA.matrix.T, 1e-3)
    folds = [np.arange(200) % 4 == fold for fold in range(4)]
    found, _ = fit_sensitivities(readings + 0.02, spectra, GRID, np.ones(200), folds)
    np.testing.assert_allclose(found, CAMERA.matrix, atol=0.01)
