import numpy as np
import pytest
import xarray
from made_up import smooth_cube

import bandlift
from bandlift import Cube, InputError


def test_bands_are_sorted_with_their_error_bars():
    data = np.arange(6.0).reshape(1, 2, 3)
    cube = Cube(data, [600, 400, 500], std=data / 10)
    assert cube.wavelengths.tolist() == [400, 500, 600]
    assert cube.data[0, 0].tolist() == [1, 2, 0]
    assert cube.std[0, 0].tolist() == [0.1, 0.2, 0]


@pytest.mark.parametrize(
    ("shape", "wavelengths", "cause"),
    [
        ((2, 2, 3), [400, 500], "3 bands"),
        ((2, 2), [400, 500], "rows, columns, bands"),
        ((2, 2, 2), [400, 400], "twice"),
        ((2, 2, 2), [400, np.nan], "positive numbers"),
    ],
)
def test_a_malformed_cube_is_refused(shape, wavelengths, cause):
    with pytest.raises(InputError, match=cause):
        Cube(np.zeros(shape), wavelengths)


def test_a_band_by_wavelength():
    cube = smooth_cube()
    np.testing.assert_array_equal(cube.band(553), cube.data[..., 15])
    with pytest.raises(InputError, match="400-700 nm"):
        cube.band(800)


def test_resampling_keeps_a_slope_averages_ripple_and_contains_a_gap():
    fine = np.arange(400.0, 701.0)
    values = np.stack([fine, np.cos(np.pi * fine), np.where(fine == 552, np.nan, 1)])
    slope, ripple, gap = Cube(values[None], fine).resampled(np.arange(410, 691, 20)).data[0]
    np.testing.assert_allclose(slope, np.arange(410, 691, 20))
    assert np.abs(ripple).max() < 0.01
    assert np.flatnonzero(np.isnan(gap)).tolist() == [7]
    with pytest.raises(InputError, match="nothing was measured"):
        smooth_cube().resampled([390, 500])


def test_to_xarray():
    cube = smooth_cube()
    labelled = Cube(cube.data, cube.wavelengths, cube.data / 2, metadata={"a": 1}).to_xarray()
    np.testing.assert_array_equal(labelled["std"].sel(wavelength=550), cube.band(550) / 2)
    assert labelled["data"].dims == ("y", "x", "wavelength")
    assert labelled.attrs == {"a": 1}


def test_a_cube_is_an_array_of_its_data_but_no_photo():
    cube = smooth_cube()
    assert np.shares_memory(np.asarray(cube), cube.data)
    assert not np.shares_memory(np.array(cube), cube.data)
    assert np.asarray(cube, np.float64).dtype == np.float64
    with pytest.raises(InputError, match="no photo"):
        bandlift.recover(cube.resampled([450, 550, 650]))


@pytest.mark.parametrize("channels", [3, 5])
@pytest.mark.parametrize("held_as", [np.asarray, np.ndarray.tolist, xarray.DataArray])
def test_rows_as_long_as_the_sensor_has_channels_are_readings(channels, held_as):
    grid = np.arange(400, 701, 10)
    curves = np.exp(-(((grid - np.linspace(650, 450, channels)[:, None]) / 40) ** 2))
    known = {} if channels == 3 else {"camera": bandlift.Sensor(curves, grid).balanced()}
    readings = np.random.default_rng(0).uniform(0.3, 0.5, (7, channels))
    column = bandlift.recover(readings[:, None], **known)
    np.testing.assert_array_equal(bandlift.recover(held_as(readings), **known).data, column.data)


def test_other_two_dimensional_arrays_are_greyscale():
    with pytest.warns(bandlift.Caveat, match="grey"):
        assert bandlift.recover(np.full((3, 4), 0.5)).shape == (3, 4, 31)


def test_whatever_takes_a_cube_takes_its_dataset(tmp_path):
    cube = bandlift.recover(np.random.default_rng(0).uniform(0.3, 0.5, (4, 5, 3)), std=True)
    cube.metadata.update(note="true", lot="007", checked=True)
    dataset = cube.to_xarray().transpose("wavelength", "x", "y")
    bandlift.write_cube(dataset, tmp_path / "cube.npz")
    back = bandlift.read_cube(tmp_path / "cube.npz")
    assert cube.metadata.items() <= back.metadata.items()
    np.testing.assert_array_equal(back.std, cube.std)
    for use in (
        bandlift.render,
        lambda each: bandlift.metamers(each, 1, 2),
        lambda each: bandlift.region_index(each, "R650/R550", (1, 2)).high,
        lambda each: bandlift.rmse(each, truth=each),
        lambda each: bandlift.Reduction(binning=2).apply(each),
    ):
        np.testing.assert_allclose(use(dataset), use(cube), rtol=1e-5)
    np.testing.assert_allclose(
        bandlift.render(dataset.isel(x=1, y=2))[0, 0], bandlift.render(cube)[2, 1], rtol=1e-5
    )
    with pytest.raises(InputError, match="over y, x and wavelength"):
        bandlift.render(dataset.expand_dims("time"))
