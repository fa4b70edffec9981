from functools import partial

import numpy as np
import pytest
from moving_scenes import GRID, NOISE, SCHEDULE, moving_clip, rms, still, texture

import bandlift
from bandlift import Cube, Flag, InputError
from bandlift._compiled import threads
from bandlift.cube import Z_90
from bandlift.video.restoration import plan_restoration
from bandlift.video.schedule import Schedule
from bandlift.video.simulation import thin


def restore_one(frames, index, **settings):
    plan = plan_restoration(frames, method="sparse", std=True, **settings)
    return next(plan.restore(frames, index, index + 1))


def coverage(cube, truth, where=...):
    return np.mean((np.abs(cube.data - truth) <= Z_90 * cube.std)[where])


@pytest.fixture(scope="module")
def restored():
    clip, frames = moving_clip(5)
    with threads(2):
        return clip, frames, list(bandlift.restore(frames, method="sparse", std=True))


def test_each_stage_improves_on_the_last(restored):
    clip, frames, cubes = restored
    run = partial(restore_one, frames, 0)
    stages = run(iterations=0), run(spatial=False), cubes[0]
    flow, spectral, spatial = (rms(cube.data - clip.truth(0).data) for cube in stages)
    assert spatial < spectral < flow / 2


def test_measured_bands_come_back_as_they_were(restored):
    _, frames, cubes = restored
    for index, (frame, cube) in enumerate(zip(frames, cubes, strict=True)):
        np.testing.assert_array_equal(cube.data[..., index % 3 :: 3], frame.data)


def test_error_bars_hold_and_widen_where_things_move(restored):
    clip, _, cubes = restored
    for index, cube in enumerate(cubes):
        moving = clip.moving(index)
        assert 0.8 < coverage(cube, clip.truth(index).data, moving) < 0.99
        assert cube.std[moving].mean() > 1.5 * cube.std[~moving].mean()


def test_a_split_run_on_one_thread_is_identical(restored):
    _, frames, cubes = restored
    with threads(1):
        alone = restore_one(frames, 4)
    for layer in ("data", "std", "flags"):
        np.testing.assert_array_equal(getattr(alone, layer), getattr(cubes[4], layer))


def test_counts_give_the_result_of_their_scaled_floats(restored):
    counts = [Cube(np.round(f.data * 4095).astype(np.uint16), f.wavelengths) for f in restored[1]]
    floats = [Cube(frame.data / 4095, frame.wavelengths) for frame in counts]
    first, second = restore_one(counts, 2), restore_one(floats, 2)
    assert rms(first.data / 4095 - second.data) < 1 / 4095
    assert rms(first.std / 4095 - second.std) < 1 / 4095


def test_a_static_scene_comes_back_to_within_its_noise():
    scene = still(0)
    frames = thin([scene] * 6, SCHEDULE, noise=0.01)
    for cube in bandlift.restore(frames, method="sparse"):
        assert rms(cube.data - scene.data) < 0.0102
        assert not cube.flags.any()


@pytest.mark.parametrize(
    "steps",
    [
        [[430], [455], [480], [505]],
        [[430, 555], [480, 555, 605], [555, 580]],
        [GRID[:9], GRID[9:]],
    ],
    ids=["filter wheel", "shared band", "uneven"],
)
def test_any_schedule(steps):
    schedule = Schedule(steps)
    clip, frames = moving_clip(5, schedule)
    truth = clip.truth(2).resampled(schedule.wavelengths).data
    one_step = rms(clip.truth(3).data - clip.truth(2).data)
    assert rms(restore_one(frames, 2).data - truth) < one_step / 2


def test_a_static_scene_whose_bands_share_nothing_is_not_taken_for_cuts():
    rng = np.random.default_rng(0)
    scene = Cube(np.dstack([texture(rng, (48, 48), 2) for _ in range(3)]), GRID[:3])
    frames = thin([scene] * 6, Schedule.interleaved(GRID[:3], 3), noise=NOISE)
    for cube in bandlift.restore(frames, method="sparse"):
        assert np.median(np.abs(cube.data - scene.data)) < NOISE


def test_a_static_scene_with_one_dim_band_is_left_alone():
    scene = Cube(still(0).data[..., :4] * [1, 1, 1, 0.03], GRID[:4])
    frames = list(thin([scene] * 8, Schedule.interleaved(GRID[:4], 4), noise=NOISE))
    assert rms(restore_one(frames, 1).data - scene.data) < 1.02 * NOISE


def test_a_dropped_frame_costs_no_band():
    clip, frames = moving_clip(6)
    cube = restore_one([frames[0], *frames[2:]], 0, times=[0, 2, 3, 4, 5])
    assert np.median(np.abs(cube.data - clip.truth(0).data)[..., 1::3]) < NOISE
    assert rms(cube.data - clip.truth(0).data) < rms(clip.truth(1).data - clip.truth(0).data) / 2


def test_nothing_is_fetched_across_a_scene_cut():
    before, after = still(0), still(7)
    frames = list(thin([before] * 6 + [after] * 6, SCHEDULE, noise=NOISE))
    for index, scene in ((5, before), (6, after)):
        assert rms(restore_one(frames, index).data - scene.data) < 1.1 * NOISE


def test_a_frame_alone_in_its_scene_is_interpolated_with_wide_bars():
    frames = list(thin([still(0)] * 3 + [still(7)], SCHEDULE, noise=NOISE))
    cube = restore_one(frames, 3)
    assert rms(cube.data - still(7).data) < rms(still(0).data - still(7).data) / 3
    assert cube.std[..., 1].min() > 0.1
    assert (cube.flags == Flag.UNSEEN).all()


@pytest.mark.parametrize(("level", "noise"), [(0, 0), (0.5, 0), (0.5, 0.01)])
def test_black_and_textureless_clips_have_wide_bars(level, noise):
    flat = Cube(np.full((40, 40, len(GRID)), level), GRID)
    cube = restore_one(list(thin([flat] * 4, SCHEDULE, noise=noise)), 0)
    assert rms(cube.data - level) <= 1.5 * noise + 1e-6
    assert cube.std[..., 1].min() > 0.2


def test_a_black_frame_has_wide_bars():
    _, frames = moving_clip(5)
    frames[2] = Cube(np.zeros(frames[2].shape), frames[2].wavelengths)
    cube = restore_one(frames, 2)
    assert coverage(cube, 0) > 0.95
    assert cube.std[..., 0].min() > 0.1


@pytest.mark.parametrize("size", [(1, 1), (2, 9), (9, 4)])
def test_tiny_frames_give_finite_results(size):
    rng = np.random.default_rng(0)
    frames = list(thin([Cube(rng.random((*size, 12)), GRID) for _ in range(3)], SCHEDULE))
    cube = restore_one(frames, 1)
    assert np.isfinite([cube.data, cube.std]).all()


@pytest.mark.parametrize(
    "wrong", [{"patch_size": 4}, {"iterations": 1.5}, {"median_mix": 2}, {"learn_from": "all"}]
)
def test_a_bad_setting_is_refused_by_name(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        bandlift.restore(thin([still(0)], SCHEDULE), method="sparse", **wrong)
