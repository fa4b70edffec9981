import numpy as np
import pytest
from cubes.cube_checks import assert_same, strips_of

from bandlift import Cube, InputError
from bandlift._strips import regrouped, stacked
from bandlift.reduction import Reduction


def test_binning_averages_values_and_errors_and_joins_flags(cube):
    small = Reduction(crop=(1, 0, 7, 7), binning=3).apply(cube)
    assert small.shape == (2, 2, 5)
    for row, column in np.ndindex(2, 2):
        square = cube.window(slice(3 * row, 3 * row + 3), slice(3 * column + 1, 3 * column + 4))
        np.testing.assert_allclose(small.data[row, column], square.data.mean((0, 1)), rtol=1e-6)
        np.testing.assert_allclose(small.std[row, column], square.std.mean((0, 1)), rtol=1e-6)
        assert small.flags[row, column] == np.bitwise_or.reduce(square.flags, axis=None)


def test_counts_do_not_overflow_and_stay_counts_unless_averaged():
    counts = Cube(np.full((2, 2, 2), 250, "u1"), [500, 600])
    assert Reduction(binning=2).apply(counts).data.tolist() == [[[250, 250]]]
    assert Reduction(crop=(0, 0, 1, 1), bands=[600]).apply(counts).data.dtype == np.uint8


@pytest.mark.parametrize("height", [1, 2, 3, 5])
@pytest.mark.parametrize("binning", [1, 2, 3])
def test_the_strips_do_not_matter(cube, height, binning):
    reduction = Reduction(crop=(2, 1, 6, 6), binning=binning, resample=[450, 525, 640])
    whole = reduction.apply(cube)
    assert whole.shape[0] == reduction.output_rows(cube.shape)
    assert_same(stacked(list(reduction.stream(strips_of(cube, height), cube.shape))), whole)
    later = strips_of(cube.window(slice(1, None)), height)
    assert_same(stacked(list(reduction.stream(later, cube.shape, first_row=1))), whole)


def test_nothing_below_the_crop_is_computed(cube):
    strips = strips_of(cube, 1)
    list(Reduction(crop=(0, 0, 9, 2)).stream(strips, cube.shape))
    assert len(list(strips)) == 5


@pytest.mark.parametrize("multiple", [1, 2, 4, 9])
@pytest.mark.parametrize("height", [1, 3, 7])
def test_regrouping(cube, multiple, height):
    strips = list(regrouped(strips_of(cube, height), multiple))
    assert not any(strip.shape[0] % multiple for strip in strips[:-1])
    assert_same(stacked(strips), cube)


def test_bands_take_their_own_metadata(cube):
    facts = {"fwhm": [1, 2, 3, 4, 5], "bad_bands": [500.0], "matrix": [[1] * 5]}
    cube = Cube(cube.data, cube.wavelengths, metadata=facts)
    chosen = Reduction(bands=[655, 551]).apply(cube)
    np.testing.assert_array_equal(chosen.data, cube.data[..., [2, 4]])
    assert chosen.metadata == {"fwhm": [3, 5], "bad_bands": []}


def test_resampling_passes_over_bad_bands():
    cube = Cube([[[1.0, 999.0, 3.0]]], [500, 510, 520], metadata={"bad_bands": [510.0]})
    assert Reduction(resample=[505]).apply(cube).data.item() == 1.5


def test_the_place_on_the_map_follows(cube):
    place = {
        "map_info": "UTM, 1, 1, 1000, 5000, 30, 30, 33, North",
        "geotiff": {"tie_points": [0, 0, 0, 1000, 5000, 0], "pixel_scale": [30, 30, 0]},
    }
    moved = Reduction((4, 2, 4, 4), 2).apply(Cube(cube.data, cube.wavelengths, metadata=place))
    column, row, east, north, width, height = map(float, moved.metadata["map_info"].split(",")[1:7])
    assert (east + (1 - column) * width, north - (1 - row) * height, width) == (1120, 4940, 60)
    assert moved.metadata["geotiff"]["tie_points"] == [-2, -1, 0, 1000, 5000, 0]
    assert moved.metadata["geotiff"]["pixel_scale"] == [60, 60, 0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"crop": (5, 0, 5, 2)}, "not within the 9 x 7"),
        ({"crop": (-1, 0, 2, 2)}, "not within"),
        ({"binning": 8}, "smaller bin"),
        ({"binning": 0}, "1 or more"),
        ({"bands": [900]}, "outside the cube"),
        ({"resample": [400, 500]}, "beyond the ends"),
        ({"bands": [500], "resample": [500]}, "not both"),
    ],
)
def test_refusals(cube, options, cause):
    with pytest.raises(InputError, match=cause):
        Reduction(**options).apply(cube)
