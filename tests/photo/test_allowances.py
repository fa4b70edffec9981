"""Error bars cover what had to be guessed, and every guess reaches the user."""

import numpy as np
import pytest
from made_up import GRID

import bandlift
from bandlift import Caveat, InputError
from bandlift.calibration._charts import chart_spectra
from bandlift.sensors._colorimetry import encode_srgb

TRUTH = chart_spectra(GRID)[None]
LINEAR = bandlift.simulate(bandlift.Cube(TRUTH, GRID))
GREY = {"white": (19, 0, 1, 1), "white_reflectance": float(TRUTH[0, 19].mean()), "std": True}


def as_bytes(linear):
    return np.round(255 * encode_srgb(linear)).astype(np.uint8)


def coverage(cube):
    return np.mean(np.abs(cube.data - TRUTH) <= 1.645 * cube.std)


def test_a_tone_curve_widens_the_error_bars_and_moves_no_colour():
    curved = LINEAR.clip(0) ** 1.5
    photo = as_bytes(curved / (curved + 0.4))
    with pytest.warns(Caveat, match="tone curve") as caught:
        guessed = bandlift.recover(photo, **GREY)
    stated = bandlift.recover(photo, encoding="srgb", **GREY)
    np.testing.assert_array_equal(guessed.data, stated.data)
    assert coverage(stated) < 0.75 < 0.85 < coverage(guessed)
    assert guessed.metadata["caveats"] == [str(caught[0].message)]
    assert caught[0].filename == __file__
    assert stated.metadata["caveats"] == []


def test_an_automatic_white_widens_red_and_blue():
    photo = as_bytes(0.9 * LINEAR)
    automatic = bandlift.recover(photo, std=True)
    assert automatic.metadata["std_allows_for"] == ["white", "tone curve"]
    share = (automatic.std / automatic.data)[0, 19]
    assert share[5] > 1.1 * share[14] < share[22]


@pytest.mark.parametrize("channels", [1, 3])
def test_a_greyscale_photo_has_the_error_bar_of_one_channel(channels):
    luminance = LINEAR @ np.float32([0.2126, 0.7152, 0.0722])
    with pytest.warns(Caveat, match="greyscale"):
        cube = bandlift.recover(np.repeat(luminance[..., None], channels, axis=2), **GREY)
    assert 0.8 < coverage(cube) < 0.97
    assert np.ptp(bandlift.simulate(cube), axis=2).max() < 1e-3


def test_one_coloured_pixel_shows_that_a_photo_is_in_colour():
    photo = np.full((400, 300, 3), 0.5)
    photo[1, 1, 0] = 0.6
    assert bandlift.recover(photo).metadata["std_allows_for"] == []


@pytest.mark.parametrize("patch", [6, 12, 13, 14, 15, 16])
def test_a_coloured_patch_is_no_white_reference(patch):
    with pytest.raises(InputError, match=r"coloured|black"):
        bandlift.recover(LINEAR, white=(patch, 0, 1, 1))


@pytest.mark.parametrize("cast", [(1.845, 0.826, 0.233), (0.7, 1, 1.8), (1.25, 1, 0.5)])
def test_a_grey_under_any_lamp_is_a_white_reference(cast):
    assert bandlift.recover(LINEAR * cast, white=(19, 0, 1, 1)).metadata["scale"] == "absolute"


def test_a_photo_can_be_the_white_reference():
    photo = np.kron(LINEAR, np.ones((20, 2, 1)))
    cube = bandlift.recover(0.5 * photo, white=np.full(photo.shape, 0.4), white_reflectance=0.8)
    assert cube.metadata["scale"] == "absolute"
    np.testing.assert_allclose(bandlift.simulate(cube)[:, 38], photo[:, 38], rtol=2e-3)


@pytest.mark.filterwarnings("ignore::bandlift.Caveat")
def test_a_clip_allows_for_the_same_guesses_as_its_photos():
    photo = np.kron(as_bytes(0.9 * LINEAR), np.ones((32, 2, 1), np.uint8))
    still = bandlift.recover(photo, std=True)
    moving = next(bandlift.restore([bandlift.Capture(photo)] * 3, std=True))
    for key in ("std_allows_for", "caveats"):
        assert moving.metadata[key] == still.metadata[key]
    assert moving.std.mean() == pytest.approx(still.std.mean(), rel=0.1)


def test_the_command_says_each_doubt_once(run, tmp_path):
    np.save(tmp_path / "a.npy", as_bytes(LINEAR))
    said = run("recover", tmp_path / "a.npy", "-o", tmp_path / "a.hdr").stderr
    (doubt,) = bandlift.read_cube(tmp_path / "a.hdr").metadata["caveats"]
    assert said.splitlines().count(doubt) == 1
