"""From a cube back to a photo, whatever its lamp, units and bands."""

import numpy as np
import pytest
from made_up import GRID, bell_camera, smooth_cube

import bandlift
from bandlift import Cube, Illuminant, InputError, Reduction
from bandlift.sensors._colorimetry import encode_srgb
from bandlift.viewer._maps import lighting_matrices, picture

PHOTO = 0.8 * bandlift.render(smooth_cube()) ** 2 + 0.05
TUBE = bandlift.load_illuminant("FL11")
FINE = np.linspace(340, 1020, 3648)


@pytest.mark.parametrize("name", ["tube.csv", "LED", "3"])
@pytest.mark.parametrize(
    "reduction",
    [Reduction(), Reduction(resample=GRID[::2]), Reduction(bands=GRID[::3])],
)
def test_a_lamp_from_a_table_holds_on_any_bands(tmp_path, name, reduction):
    lamp = Illuminant(TUBE.wavelengths, TUBE.power, name)
    bandlift.write_cube(
        reduction.apply(bandlift.recover(PHOTO, illuminant=lamp)), tmp_path / "cube.hdr"
    )
    own, named = (bandlift.simulate(tmp_path / "cube.hdr", illuminant=x) for x in (None, TUBE))
    np.testing.assert_allclose(own, named, atol=1e-5)


def test_a_spectrometers_lamp_is_kept_shorter_with_its_colours():
    cube = bandlift.recover(PHOTO, illuminant=Illuminant(FINE, TUBE.at(FINE)))
    assert len(cube.metadata["illuminant_power"]) == 1000
    np.testing.assert_allclose(bandlift.simulate(cube), PHOTO, atol=1e-3)


@pytest.mark.parametrize("lamp", ["D65", "A", "FL11", Illuminant(FINE[::5], FINE[::5] > 430)])
def test_recovered_radiance_gives_its_photo_back(lamp):
    cube = bandlift.recover(PHOTO, illuminant=lamp, quantity="radiance")
    np.testing.assert_allclose(bandlift.simulate(cube), PHOTO, atol=1e-3)
    paged = encode_srgb(cube.data @ np.transpose(lighting_matrices(cube, {})["fixed"]))
    for shown in (bandlift.render(cube), picture(cube), paged):
        np.testing.assert_allclose(shown, encode_srgb(PHOTO), atol=2e-3)
    drawn = Cube(bandlift.metamers(cube, 3, 2)[None], GRID, metadata=cube.metadata)
    np.testing.assert_allclose(bandlift.simulate(drawn) - PHOTO[2, 3], 0, atol=1e-3)


def test_render_scales_counts_and_bridges_gaps_as_the_command_does():
    counts = 4000 * smooth_cube().data
    counts[..., 12], counts[0, 0] = np.nan, np.nan
    shown = bandlift.render(Cube(counts, GRID))
    np.testing.assert_allclose(shown, picture(Cube(counts, GRID)), atol=1e-5)
    assert np.abs(shown - bandlift.render(smooth_cube()))[1:].mean() < 0.06
    assert not shown[0, 0].any()


def test_render_keeps_a_dark_surface_dark():
    shown = bandlift.render(Cube(np.full((1, 1, 31), 0.03), GRID))
    np.testing.assert_allclose(shown, encode_srgb(np.full((1, 1, 3), 0.03)), atol=1e-5)


def test_an_empty_band_that_the_camera_cannot_see_spoils_nothing():
    whole = smooth_cube(grid=np.arange(400.0, 1501, 20))
    gappy = Cube(np.where(whole.wavelengths == 1400, np.nan, whole.data), whole.wavelengths)
    np.testing.assert_allclose(bandlift.simulate(gappy), bandlift.simulate(whole), atol=1e-6)


@pytest.mark.parametrize("function", [bandlift.simulate, bandlift.render])
def test_mistakes_are_named(function):
    cube = smooth_cube()
    with pytest.raises(InputError, match="no wavelengths"):
        function(cube.data)
    with pytest.raises(InputError, match="no pixels"):
        function(cube.window(columns=slice(0, 0)))
    with pytest.raises(InputError, match="ir_cut applies to a camera"):
        function(cube, ir_cut=650)
    assert function(cube, camera=bell_camera(), ir_cut=650).shape == (24, 32, 3)
