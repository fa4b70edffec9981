"""Several captures of one scene."""

import dask.array as da
import numpy as np
import pytest
from made_up import GRID
from two_lamps import CAMERA, DAY, LAMP, POSE, SIDE, error, moved, painting, pair

import bandlift
from bandlift import Capture, Caveat, Flag, InputError
from bandlift.photo._options import resolve_options
from bandlift.photo._plan import open_plan
from bandlift.registration._warping import project


@pytest.fixture(scope="module")
def alone():
    return bandlift.recover(DAY, camera=CAMERA, std=True)


def test_a_list_of_one_capture_is_that_photo(alone):
    np.testing.assert_array_equal(bandlift.recover([Capture(DAY)], camera=CAMERA).data, alone.data)


def test_a_second_lamp_gains_though_moved_and_unevenly_lit(alone):
    light = 0.6 * np.linspace(1, 1.3, SIDE, dtype=np.float32)[:, None]
    cube = bandlift.recover(pair(moved(LAMP) * light), camera=CAMERA, std=True)
    assert error(cube) < 0.8 * error(alone)
    assert cube.std.mean() < alone.std.mean()
    (record,) = cube.metadata["further_captures"]
    assert record["exposure"] == pytest.approx(0.69, rel=0.03)
    points = np.array([[20, 20], [70, 80]])
    found = project(np.array(record["homography"]), points)
    np.testing.assert_allclose(found, points @ POSE[:, :2].T + POSE[:, 2], atol=0.1)


def test_a_thing_that_moved_is_flagged_and_falls_back(alone):
    changed = LAMP.copy()
    changed[30:60, 30:60] = LAMP[60:90, 5:35]
    with pytest.warns(Caveat, match="could not be matched"):
        cube = bandlift.recover(pair(changed), camera=CAMERA)
    unmatched = (cube.flags & Flag.UNMATCHED) > 0
    assert unmatched[32:58, 32:58].mean() > 0.95 and unmatched[:20].mean() < 0.02
    np.testing.assert_allclose(cube.data[unmatched], alone.data[unmatched], atol=2e-3)


def test_identical_captures_narrow_nothing(alone):
    with pytest.warns(Caveat, match="copy"):
        copied = bandlift.recover([DAY, DAY], camera=CAMERA, std=True)
    np.testing.assert_array_equal(copied.std, alone.std)
    again = np.random.default_rng(0).normal(DAY, 3e-4)
    cube = bandlift.recover([DAY, again], camera=CAMERA, std=True)
    assert np.median(cube.std / alone.std) > 0.95
    assert error(cube) < 1.05 * error(alone)


def test_captures_of_different_scenes_are_refused():
    other = bandlift.simulate(painting(1), CAMERA, "A")
    with pytest.raises(InputError, match="same scene"):
        bandlift.recover(pair(other[::-1, 6:]), camera=CAMERA)


def test_strips_and_dask_change_nothing():
    captures = pair(moved(LAMP))
    whole = bandlift.recover(captures, camera=CAMERA, std=True)
    plan = open_plan(captures, resolve_options(camera=CAMERA, std=True))
    parts = [plan.rows(top, top + 7) for top in range(0, SIDE, 7)]
    for layer in ("data", "std", "flags"):
        joined = np.concatenate([getattr(part, layer) for part in parts])
        np.testing.assert_array_equal(joined, getattr(whole, layer))
    lazy = [Capture(da.asarray(each.photo), illuminant=each.illuminant) for each in captures]
    np.testing.assert_array_equal(bandlift.recover(lazy, camera=CAMERA)["data"], whole.data)


@pytest.mark.parametrize("fault", [0.004, "lamp"])
def test_flare_or_a_misnamed_lamp_does_no_harm(alone, fault):
    other = bandlift.simulate(painting(), CAMERA, "3100K") if fault == "lamp" else LAMP + fault
    assert error(bandlift.recover(pair(other), camera=CAMERA)) < 0.95 * error(alone)


def test_a_capture_with_no_weight_changes_nothing(alone):
    second = Capture(LAMP, illuminant="A", noise=0.3)
    cube = bandlift.recover([Capture(DAY, illuminant="D65"), second], camera=CAMERA)
    assert np.sqrt(np.mean((cube.data - alone.data) ** 2)) < 0.004


def test_a_capture_that_differs_only_between_sampled_rows_is_no_copy():
    tall = np.tile(DAY, (4, 1, 1))
    other = tall.copy()
    other[0] *= 1.01
    with pytest.warns(Caveat, match="only lowers the noise"):
        assert "further_captures" in bandlift.recover([tall, other], camera=CAMERA).metadata


def test_single_bands_are_aligned_and_keep_their_values():
    def band(pixels, channel):
        sensor = bandlift.Sensor(CAMERA.curves[[channel]], GRID).balanced()
        return Capture(pixels[..., [channel]], camera=sensor)

    captures = [band(DAY, 1), band(0.5 * np.roll(DAY, 3, axis=1), 0)]
    with pytest.warns(Caveat, match="too few channels to tell the others' exposures"):
        stack, flags = open_plan(captures, resolve_options()).measurement.photo.read(slice(0, SIDE))
    assert (flags[:, -2:] == Flag.UNMATCHED).all() and not flags[2:-2, :-4].any()
    assert np.abs(stack - DAY[..., [1, 0]] * (1, 0.5))[:, :-6].mean() < 0.002


def test_a_filter_is_part_of_the_sensor():
    cube = bandlift.recover(DAY[:4, :4], camera=CAMERA, illuminant="E", filter=(550, 150))
    passed = CAMERA.curves * 0.5 ** (((GRID - 550) / 75) ** 2)
    expected = passed / passed.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(cube.metadata["matrix"], expected, atol=2e-3)
    assert (cube.metadata["illuminant"], cube.metadata["filter"]) == ("E", "550/150 nm")


def test_the_command_combines_files_and_folders(run, tmp_path):
    for folder, photo in (("day", DAY), ("lamp", LAMP)):
        (tmp_path / folder).mkdir()
        np.save(tmp_path / folder / "a.npy", photo)
    np.save(tmp_path / "day/b.npy", DAY)
    files, folders = ([tmp_path / name / end for name in ("day", "lamp")] for end in ("a.npy", ""))
    lamps = ["--illuminant", "D65", "--illuminant", "A"]
    assert "--combine" in run("recover", *files, *lamps, "-o", tmp_path / "x", status=2).stderr
    run("recover", *files, "--combine", *lamps, "-o", tmp_path / "a.hdr")
    batch = ["recover", *folders, "--combine", *lamps, "-o", tmp_path / "cubes"]
    assert "b.npy has no photo of the same name" in run(*batch, status=1).stderr
    single, batched = (bandlift.read_cube(tmp_path / name) for name in ("a.hdr", "cubes/a.hdr"))
    np.testing.assert_array_equal(single.data, batched.data)
    assert len(single.metadata["matrix"]) == 6
    assert "Already up to date: 1" in run(*batch, status=1).stderr
    np.save(tmp_path / "lamp/a.npy", 0.9 * LAMP)
    assert "Already up to date" not in run(*batch, status=1).stderr


def test_the_same_lamp_is_ranked_last(run, tmp_path):
    np.save(tmp_path / "a.npy", DAY)
    tried = ["--try-lamp", "D65", "--try-lamp", "FL11", "--try-filter", "550/200"]
    rows = run("suggest", "lamps", tmp_path / "a.npy", *tried).stdout.splitlines()
    assert len(rows) == 4 and rows[-1].startswith("D65  ")
