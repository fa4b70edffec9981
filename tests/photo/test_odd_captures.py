"""Captures that differ in kind: single bands, greyscale, developed, unbalanced or filtered."""

import numpy as np
import pytest
from made_up import GRID
from two_lamps import CAMERA, DAY, LAMP, SCENE, error, moved, pair

import bandlift
from bandlift import Camera, Capture, Caveat, Cube, Flag, InputError, recover

LENSES = [Camera(GRID, [np.exp(-(((GRID - peak) / 45) ** 2))]) for peak in (540, 460, 610)]
SRGB = [bandlift.simulate(SCENE, illuminant=name) for name in ("D65", "A")]


def test_single_bands_are_aligned_and_only_parallax_is_flagged():
    bands = [bandlift.simulate(SCENE, lens)[..., 0] for lens in LENSES]
    stacked = recover(np.dstack(bands), camera=Camera(GRID, [lens.curves[0] for lens in LENSES]))
    bands[1] = moved(bands[1])
    bands[2][50:80, 50:80] = bands[2][50:80, 54:84].copy()
    with pytest.warns(Caveat, match="too few channels|could not be matched"):
        cube = recover([Capture(b, camera=lens) for b, lens in zip(bands, LENSES, strict=True)])
    unmatched, still = (cube.flags & Flag.UNMATCHED) > 0, np.s_[6:40, 6:-6]
    assert unmatched[52:78, 52:78].mean() > 0.2 and not unmatched[still].any()
    assert error(cube, still) < 1.1 * error(stacked, still)


def test_greyscale_captures_need_a_camera_or_keep_their_wide_error_bar():
    greys = [photo[..., 1:2] for photo in SRGB]
    with pytest.raises(InputError, match=r"greyscale.*--camera"):
        recover([greys[0], Capture(greys[1], illuminant="A")])
    grey = greys[0].repeat(3, axis=2)
    with pytest.warns(Caveat, match="greyscale|only lowers the noise"):
        one, two = (recover(photos, std=True) for photos in (grey, [grey, grey]))
    assert two.std.mean() == pytest.approx(one.std.mean(), rel=0.05)


def test_a_guessed_tone_curve_lowers_a_further_captures_weight():
    developed = (255 * bandlift.render(SCENE, "A")).round().astype(np.uint8)
    known = recover([SRGB[0], Capture(developed, illuminant="A", encoding="srgb")], std=True)
    with pytest.warns(Caveat, match="tone curve of capture 2"):
        guessed = recover([SRGB[0], Capture(developed, illuminant="A")], std=True)
    assert guessed.std.mean() > 1.03 * known.std.mean()


def test_a_further_capture_need_not_be_white_balanced():
    cube = recover(pair(LAMP * [0.9, 0.6, 0.3]), camera=CAMERA)
    assert np.mean(cube.flags & Flag.UNMATCHED > 0) < 0.01
    assert error(cube) < 0.8 * error(recover(DAY, camera=CAMERA))


def test_an_unmatched_pixel_has_the_metamers_of_the_first_capture():
    holed = LAMP.copy()
    holed[40:44, 40:44] = np.nan
    both, one = (
        bandlift.metamers(recover(photos, camera=CAMERA), 42, 42, 200).std(axis=0)[2:27].mean()
        for photos in (pair(holed), DAY)
    )
    assert both == pytest.approx(one, rel=0.1)


def test_a_filters_table_holds_transmittance_and_not_density(tmp_path):
    def matrix(heading, values):
        table = np.column_stack([GRID, values])
        np.savetxt(tmp_path / "f.csv", table, delimiter=",", header=f"nm,{heading}", comments="")
        return recover(DAY[:2, :2], camera=CAMERA, filter=tmp_path / "f.csv").metadata["matrix"]

    passed = np.linspace(0.9, 0.05, len(GRID))
    np.testing.assert_allclose(matrix("Transmittance (%)", 100 * passed), matrix("blue", passed))
    with pytest.raises(InputError, match="logarithmic"):
        matrix("OD", -np.log10(passed))


@pytest.mark.parametrize("write", [recover, bandlift.recover_file])
def test_a_file_that_the_spots_name_is_never_replaced(tmp_path, write):
    reading = tmp_path / "reading.mat"
    bandlift.write_cube(Cube(SCENE.data[18:19, 18:19], GRID), reading)
    (tmp_path / "spots.csv").write_text("x,y,file\n18,18,reading.mat\n")
    with pytest.raises(InputError, match="destroy"):
        write(DAY, camera=CAMERA, spots=tmp_path / "spots.csv", out=reading, overwrite=True)
    assert bandlift.read_cube(reading).shape[:2] == (1, 1)


def test_radiance_beyond_the_illuminants_table_is_doubted():
    lamp = bandlift.Illuminant([400, 690], [1, 1], "short")
    with pytest.warns(Caveat, match="short is known only from 400 to 690 nm"):
        recover(DAY[:2, :2], camera=CAMERA, illuminant=lamp, quantity="radiance")
