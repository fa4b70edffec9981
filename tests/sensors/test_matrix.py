import numpy as np
import pytest
from made_up import GRID, bell_camera

from bandlift import Camera, Illuminant, InputError
from bandlift.sensors._illuminant import standard_illuminant
from bandlift.sensors._matrix import camera_matrix

FLAT = standard_illuminant("E")
FINE = np.arange(380.0, 781.0)


def test_curves_on_the_grid_are_used_as_they_are():
    curves = np.random.default_rng(0).random((5, len(GRID)))
    matrix = camera_matrix(Camera(GRID, curves), FLAT, GRID)
    np.testing.assert_allclose(matrix, curves / curves.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("lamp", ["FL11", "A", "D65"])
def test_fine_curves_match_a_plain_integral_with_flat_ends(lamp):
    camera, light = bell_camera(grid=FINE), standard_illuminant(lamp)
    spectrum = np.random.default_rng(1).random(len(GRID))
    response = camera.curves * light.at(FINE)
    expected = np.trapezoid(response * np.interp(FINE, GRID, spectrum)) / np.trapezoid(response)
    np.testing.assert_allclose(camera_matrix(camera, light, GRID) @ spectrum, expected)


@pytest.mark.parametrize("grid", [GRID, FINE])
def test_a_line_between_two_bands_is_not_missed(grid):
    laser = Illuminant(FINE, FINE == 545)
    matrix = camera_matrix(bell_camera([545], grid=grid), laser, GRID)
    np.testing.assert_allclose(matrix[0, [14, 15]], 0.5)


def test_a_sensor_that_sees_infrared_asks_for_its_filter():
    wide = np.arange(400.0, 1001.0, 5)
    bare = Camera(wide, bell_camera(grid=wide).curves + 0.3 * (wide > 780))
    with pytest.raises(InputError, match="ir_cut"):
        camera_matrix(bare, FLAT, GRID)
    filtered = camera_matrix(bare, FLAT, GRID, ir_cut=750)
    np.testing.assert_allclose(filtered, camera_matrix(bell_camera(grid=wide), FLAT, GRID), 0, 1e-5)


@pytest.mark.parametrize("peak", [370, 900])
def test_curves_off_the_grid_ask_for_a_wider_model(peak):
    camera = bell_camera([600, 540, peak], grid=np.arange(300.0, 1001.0, 5))
    with pytest.raises(InputError, match=r"channel B of custom camera.*wider model"):
        camera_matrix(camera, FLAT, GRID)


def test_a_lamp_must_cover_the_camera_and_light_it():
    with pytest.raises(InputError, match="wider table of the illuminant"):
        camera_matrix(bell_camera(), Illuminant([500, 510, 520], [1, 1, 1]), GRID)
    with pytest.raises(InputError, match="sees no light"):
        camera_matrix(Camera(GRID, [GRID < 450]), Illuminant(GRID, GRID > 600), GRID)
