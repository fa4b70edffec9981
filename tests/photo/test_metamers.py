import numpy as np
import pytest
from made_up import GRID, smooth_cube

import bandlift
from bandlift import Cube, InputError
from bandlift._demo.scenes import ball_centre, balls


@pytest.fixture(scope="module")
def cube():
    return bandlift.recover(bandlift.simulate(balls()), std=True)


@pytest.mark.parametrize("patch", ["red", "blue", "neutral 5", "yellow"])
def test_metamers_share_a_colour_and_spread_like_the_error_bar(cube, patch):
    x, y = ball_centre(patch)
    drawn = bandlift.metamers(cube, x, y, 400)
    assert drawn.shape == (400, 31) and drawn.min() >= 0
    seen = bandlift.simulate(Cube(drawn[None], GRID))[0]
    assert np.abs(seen - bandlift.simulate(cube)[y, x]).max() < 1e-4
    assert (
        np.ptp(bandlift.simulate(Cube(drawn[None], GRID), illuminant="FL11"), axis=1).max() > 0.01
    )
    assert 0.75 < np.mean(np.abs(drawn - cube.data[y, x]) < 1.645 * cube.std[y, x]) < 0.97


def test_the_seed_fixes_the_draws(cube):
    first, again, other = (bandlift.metamers(cube, 40, 40, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_metamers_need_the_model_that_made_the_cube(cube):
    other = bandlift.train(smooth_cube(), components=2, samples=200)
    with pytest.raises(InputError, match="checksum"):
        bandlift.metamers(cube, 0, 0, model=other)
    with pytest.raises(InputError, match="mixture"):
        bandlift.metamers(smooth_cube(), 0, 0)
    with pytest.raises(InputError, match="0 to 479"):
        bandlift.metamers(cube, 480, 0)


def test_a_cube_in_16_bits_serves_and_one_on_other_bands_says_why_not(cube, tmp_path):
    bandlift.write_cube(cube, tmp_path / "cube.hdr", storage="uint16")
    x, y = ball_centre("green")
    with bandlift.open_cube(tmp_path / "cube.hdr") as reader:
        drawn = bandlift.metamers(reader, x, y)
    np.testing.assert_allclose(drawn, bandlift.metamers(cube, x, y), atol=1e-3)
    with pytest.raises(InputError, match="chosen or resampled"):
        bandlift.metamers(bandlift.Reduction(bands=GRID[::2]).apply(cube), x, y)
