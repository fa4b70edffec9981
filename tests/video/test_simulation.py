import json

import numpy as np
import pytest
from moving_scenes import GRID, SCHEDULE, rms, still

from bandlift import Cube, InputError, read_cube, write_cube
from bandlift.video.schedule import Schedule
from bandlift.video.simulation import changed_pixels, compose, thin
from bandlift.video.sparse.registration import warp


def test_thinning_keeps_the_scheduled_bands():
    cube = still(0)
    for index, frame in enumerate(thin([cube] * 4, SCHEDULE)):
        np.testing.assert_array_equal(frame.wavelengths, GRID[index % 3 :: 3])
        np.testing.assert_array_equal(frame.data, cube.data[..., index % 3 :: 3])


def test_noise_has_the_size_asked_for_and_differs_between_frames():
    cube = still(0)
    first, second = (f.data - cube.data for f in thin([cube] * 2, Schedule([GRID]), noise=0.1))
    assert rms(first) == pytest.approx(0.1, rel=0.02)
    assert abs(np.mean(first * second)) < 0.02 * 0.1**2


def test_thinning_names_a_frame_that_does_not_fit():
    with pytest.raises(InputError, match="Frame 1 is 72 x 60"):
        list(thin([still(0), still(0, (60, 72))], SCHEDULE))
    with pytest.raises(InputError, match="Frame 1 has no band at 444 nm"):
        list(thin([still(0)] * 2, Schedule([[430], [444]])))


def test_only_the_moving_pixels_differ_from_the_background():
    background = still(0)
    clip = compose(background, still(1, (20, 24)), 8, speed=3)
    for index, frame in enumerate(clip):
        changed = (frame.data != background.data).any(axis=2)
        assert 0.1 < changed.mean() < clip.moving(index).mean() < 0.4
        assert not changed[~clip.moving(index)].any()


@pytest.mark.parametrize("pan", [0, 2])
def test_the_true_flow_carries_one_frame_onto_the_next(pan):
    clip = compose(still(0), still(1), 3, speed=4, turn=5, pan=pan)
    first, second, moving = clip.truth(0).data, clip.truth(1).data, clip.moving(0)
    aligned = warp(second, clip.flow(0, 1))
    assert (
        np.median(np.abs(aligned - first)[moving]) < np.median(np.abs(second - first)[moving]) / 4
    )
    assert moving.all() == bool(pan)


def test_a_hole_in_the_foreground_shows_only_within_the_object():
    holed = Cube(np.full((20, 20, len(GRID)), np.nan), GRID)
    clip = compose(still(0), holed, 1)
    np.testing.assert_array_equal(np.isnan(clip.truth(0).data).any(axis=2), clip.moving(0))


def test_the_object_moves_at_the_speed_asked_for():
    clip = compose(still(0), still(1), 40, speed=2, turn=0)
    steps = [np.linalg.norm(clip.flow(i, i + 1), axis=2).max() for i in range(39)]
    assert np.mean(steps) == pytest.approx(2, rel=0.1)


def test_changed_pixels_ignore_noise():
    rng = np.random.default_rng(0)
    first, second = (rng.normal(still(0).data, 0.01) for _ in range(2))
    second[20:30, 20:30] += 0.1
    changed = changed_pixels(Cube(first, GRID), Cube(second, GRID))
    assert changed[20:30, 20:30].all()
    assert changed.sum() <= 12 * 12


@pytest.mark.parametrize("wrong", [{"count": 0}, {"size": (4, 99)}, {"speed": np.nan}])
def test_an_impossible_clip_is_refused(wrong):
    with pytest.raises(InputError):
        compose(still(0), still(1), **wrong)


@pytest.fixture
def stills(tmp_path):
    paths = [tmp_path / "wall.hdr", tmp_path / "fruit.npz"]
    for seed, path in enumerate(paths):
        write_cube(still(seed), path)
    return paths


def test_the_command_feeds_restore_and_score(run, stills, tmp_path):
    clip, restored = tmp_path / "clip", tmp_path / "restored"
    run("simulate", "video", *stills, "-o", clip, "--frames", 4, "--size", "56,48")
    assert read_cube(clip / "frames" / "frame0001.hdr").shape == (48, 56, 4)
    run("restore", clip / "frames", "-o", restored, "--method", "sparse")
    result = json.loads(
        run("score", restored, clip / "truth", "--mask", clip / "moving", "--json").stdout
    )
    assert 0 < result["rmse"] < 0.03
    assert 0 < result["pixels"] < 4 * 48 * 56 / 2


def test_the_command_thins_a_dense_video_in_natural_order(run, tmp_path):
    for number in (9, 10, 11):
        write_cube(still(number), tmp_path / "dense" / f"frame{number}.npz")
    run("simulate", "video", tmp_path / "dense", "-o", tmp_path / "c", "--schedule", "430,480/455")
    second = read_cube(tmp_path / "c" / "frames" / "frame0001.hdr")
    np.testing.assert_array_equal(second.data, still(10).data[..., 1:2])
    assert read_cube(tmp_path / "c" / "truth" / "frame0002.hdr").wavelengths.tolist() == [
        430,
        455,
        480,
    ]


def test_the_command_replaces_only_its_own_output(run, stills, tmp_path):
    words = ("simulate", "video", *stills, "-o", tmp_path / "clip")
    run(*words, "--frames", 3)
    assert "--overwrite" in run(*words, status=2).stderr
    run(*words, "--frames", 2, "--overwrite")
    assert len(list((tmp_path / "clip" / "moving").iterdir())) == 2
    (tmp_path / "clip" / "frames" / "notes.txt").write_text("mine")
    run(*words, "--overwrite", status=2)
    assert (tmp_path / "clip" / "frames" / "notes.txt").exists()
