"""A Dask or xarray image gives a lazy result, equal to the ordinary one."""

import dask.array as da
import numpy as np
import pytest
import xarray

import bandlift
from bandlift import InputError
from bandlift.photo import _recovery as lazy

PIXELS = np.random.default_rng(0).integers(10, 240, (37, 20, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    "options", [{}, {"std": True, "illuminant": "A", "white": (2, 30, 4, 4), "noise": 0.01}]
)
def test_it_is_lazy_and_exact(options, monkeypatch):
    monkeypatch.setattr(lazy, "_BLOCK_VALUES", 20 * 31 * 8)
    reads = []
    image = da.from_array(PIXELS, chunks=(10, 7, 2)).map_blocks(
        lambda block: reads.append(1) or block, meta=PIXELS[:0]
    )
    result = bandlift.recover(image, **options)
    assert not reads
    assert result["data"].chunks[0] == (8, 8, 8, 8, 5)
    wanted = bandlift.recover(PIXELS, **options).to_xarray()
    xarray.testing.assert_equal(result.compute(), wanted)
    assert len(reads) == image.npartitions
    assert result.attrs.items() <= wanted.attrs.items()
    assert "scale" in result.attrs


def test_labelled_axes_and_coordinates_are_kept(tmp_path):
    coords = {"x": np.arange(20) * 0.5, "band": [1, 2, 3], "site": "moor"}
    image = xarray.DataArray(PIXELS.transpose(2, 1, 0), coords, ("band", "x", "y"))
    result, wanted = bandlift.recover(image), bandlift.recover(PIXELS).data
    assert result["data"].dims == ("y", "x", "wavelength")
    assert set(result.coords) == {"x", "site", "wavelength"}
    assert np.array_equal(result["data"], wanted)
    path = bandlift.recover(image.chunk(), out=tmp_path / "a.hdr")
    assert np.array_equal(bandlift.read_cube(path).data, wanted)


def test_a_stack_is_separate_photos_and_grey_is_one():
    stack = xarray.DataArray([PIXELS, PIXELS // 2], dims=("time", "row", "column", "rgb"))
    result = bandlift.recover(stack.chunk(time=1))["data"]
    assert result.dims == ("time", "row", "column", "wavelength")
    assert np.array_equal(result[1], bandlift.recover(PIXELS // 2).data)
    grey = PIXELS[..., 0]
    assert np.array_equal(bandlift.recover(da.asarray(grey))["data"], bandlift.recover(grey).data)


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (da.zeros((4, 4, 5)), {}, "5 channels"),
        (da.zeros(4), {}, "rows, columns, channels"),
        (da.zeros((0, 4, 3)), {}, "empty"),
        (da.zeros((4, 4, 3)), {"camera": "no such camera"}, "no measured camera"),
        (xarray.Dataset({"rgb": (("y", "x", "c"), PIXELS)}), {}, "Choose one"),
    ],
)
def test_bad_input_is_refused_before_computing(image, options, cause):
    with pytest.raises(InputError, match=cause):
        bandlift.recover(image, **options)
