"""The aligner and the warp."""

import cv2
import numpy as np
import pytest

from bandlift import Flag
from bandlift.registration._alignment import align_views
from bandlift.registration._warping import CUBIC, project, warped


def texture(seed):
    noise = np.random.default_rng(seed).normal(0, 1, (200, 200)).astype(np.float32)
    return np.tanh(30 * cv2.GaussianBlur(noise, (0, 0), 4))


@pytest.mark.parametrize(("angle", "sign", "side"), [(40, 1, 200), (1, -1, 200), (2, 1, 320)])
def test_alignment_survives_a_turn_reversed_contrast_or_another_size(angle, sign, side):
    pose = cv2.getRotationMatrix2D((100, 100), angle, 1) * side / 200
    other = cv2.warpAffine(texture(0), pose, (side, side), flags=cv2.INTER_CUBIC, borderMode=2)
    found = align_views(1 + 0.3 * texture(0), 1 + 0.3 * sign * other)
    points = np.array([[70, 70], [130, 110]])
    np.testing.assert_allclose(project(found, points), points @ pose.T[:2] + pose[:, 2], atol=0.3)


def test_scenes_that_share_only_a_corner_are_refused():
    other = texture(1)
    other[:80, :80] = texture(0)[:80, :80]
    assert align_views(2 + texture(0), 2 + other) is None


def test_warping_reproduces_a_quadratic_and_moves_flags():
    y, x = np.indices((20, 30), np.float32)
    shift, given = np.array([[1, 0, 2.3], [0, 1, 1.6], [0, 0, 1]]), np.zeros((20, 30), np.uint8)
    given[7, 9] = Flag.CLIPPED
    pixels, flags = warped(np.dstack([x * y, x * x, y]), shift, flags=given, weights=CUBIC)
    x, y = x + 2.3, y + 1.6
    np.testing.assert_allclose(pixels[:15, :25], np.dstack([x * y, x * x, y])[:15, :25], 1e-3)
    expected = np.where((x > 29.5) | (y > 19.5), Flag.UNMATCHED, 0)
    expected[5, 7] = Flag.CLIPPED
    np.testing.assert_array_equal(flags, expected)


def test_real_photos_match_through_the_column_noise_of_a_dim_lamp(data):
    paths = (data / f"real/lamps/apples_{lamp}.png" for lamp in ("blue", "warm"))
    blue, warm = (cv2.imread(str(path), -1).astype(np.float32).mean(axis=2) for path in paths)
    np.testing.assert_allclose(
        project(align_views(blue, warm), np.array([300, 400])), (300, 400), 0.01
    )
