"""What real rigs do: bands in turn and out of register, broad bands, light, and change."""

import pickle

import cv2
import numpy as np
import pytest
from video.rigs import GRID, NOISE, covered, dense_clip, errors, measure, scene, texture

import bandlift
from bandlift import Capture, Cube, Flag, InputError, Schedule, Sensor, align_bands, restore
from bandlift.errors import Caveat
from bandlift.video.restoration import plan_restoration
from bandlift.video.simulation import Effects, compose, thin


def recorded(speed=4, **effects):
    stills = (Cube(scene(seed), GRID) for seed in (1, 2))
    clip = compose(*stills, 7, size=(96, 96), speed=speed, turn=0, effects=Effects(**effects))
    return clip, list(thin(clip, Schedule.interleaved(GRID, 3), noise=NOISE))


def middle(frames, **options):
    return next(plan_restoration(frames, std=True, **options).restore(frames, 3, 4))


def error(cube, clip, where=np.s_[8:-8, 8:-8]):
    return np.sqrt(np.mean((cube.data - clip.truth(3).data)[where] ** 2)) / NOISE


def test_bands_taken_in_turn_come_to_their_mean_time():
    clip, frames = recorded(in_turn=1)
    cube = middle(frames)
    assert error(cube, clip) < 0.65 * error(middle(frames, times=range(7)), clip)
    assert cube.metadata["time"] == pytest.approx(3)

    bare = [Cube(frame.data, frame.wavelengths) for frame in frames]
    times = (frame.metadata["band_times"] for frame in frames)
    np.testing.assert_array_equal(list(restore(bare, times=times))[3].data, cube.data)


def test_a_causal_result_is_ready_with_its_frame_and_equals_a_part():
    dense, read = [frame[:48, :56] for frame in dense_clip(10, pan=1)], []
    frames, times = measure(dense), np.arange(10)[:, None] + np.arange(4) * 0.01
    live = (read.append(frame) or frame for frame in frames)
    results = [(cube, len(read)) for cube in restore(live, times=times, causal=True)]
    assert [count for _, count in results[8:]] == [9, 10]
    assert errors([cube for cube, _ in results], dense)[3:].mean() < 4
    plan = plan_restoration(frames, times=times, causal=True)
    for index in (2, 9):
        part = next(plan.restore(frames[: index + 1], index))
        np.testing.assert_array_equal(part.data, results[index][0].data)


def test_bands_out_of_register_are_aligned_and_others_are_left_alone():
    clip, frames = recorded(speed=1, misregistration=2)
    assert error(middle(frames), clip) < 0.4 * error(middle(frames, align=False), clip)
    assert plan_restoration(recorded()[1]).layout.alignment is None


def test_a_still_is_aligned_despite_reversed_contrast_and_parallax_is_flagged():
    image = texture(1, (240, 240))
    planted = cv2.getRotationMatrix2D((120, 120), 1, 1.01) + np.outer([11, -6], [0, 0, 1])
    near = image.copy()
    near[90:150, 90:150] = image[90:150, 94:154]
    other = 1 - cv2.warpAffine(near, planted, (240, 240), borderMode=cv2.BORDER_REFLECT)
    with pytest.warns(Caveat, match="Parallax"):
        cube = align_bands(Cube(np.dstack([image, other]), [550, 850]), reference=550)
    unmatched = cube.flags & Flag.UNMATCHED > 0
    assert unmatched[100:140, 100:140].mean() > 0.9
    assert unmatched[:, -5:].all()
    assert not unmatched[20:70, 20:210].any()
    assert np.abs(cube.data.sum(axis=2) - 1)[20:70, 20:210].mean() < 0.02


def test_a_band_that_matches_nothing_is_left_and_named():
    given = Cube(np.dstack([texture(1), texture(2)]), [550, 850])
    with pytest.warns(Caveat, match="550 nm shares too little"):
        cube = align_bands(given)
    np.testing.assert_array_equal(cube.data, given.data)
    assert cube.flags.all()


@pytest.mark.parametrize("effect", [{"highlights": 0.6}, {"shadow": 0.5}])
def test_highlights_and_shadows_beat_the_frames_own_bands(effect):
    clip, frames = recorded(**effect)
    own = frames[3]
    lines = own.data @ [np.interp(GRID, own.wavelengths, row) for row in np.eye(4)]
    assert error(middle(frames), clip) < min(0.2 * error(Cube(lines, GRID), clip), 3)


def changing(amounts):
    """A still scene in which a patch glows in three bands."""
    glow = np.zeros((64, 64, 12), np.float32)
    glow[16:48, 16:48, 4:7] = 1
    return [scene(1)[:64, :64] + amount * glow for amount in amounts]


def test_a_slow_change_is_followed_in_time():
    amounts = 0.1 * np.sin(np.arange(10) / 3)
    dense = changing(amounts)
    frames = measure(dense)
    cube = next(plan_restoration(frames).restore(frames, 6, 7))
    # Bands 4 and 5 lie on the lines between their samples. Band 6 was measured. No other changed.
    expected = np.zeros(12)
    expected[4:6] = (amounts[4:6] * [1, 2] + amounts[7:9] * [2, 1]) / 3 - amounts[6]
    misses = (cube.data - dense[6])[24:40, 24:40].mean(axis=(0, 1))
    assert (np.abs(misses) < np.abs(expected) + NOISE / 4).all()
    assert not cube.metadata["caveats"]


@pytest.mark.parametrize("roll", [0, 1 / 15], ids=["global shutter", "rolling shutter"])
def test_flicker_on_a_still_scene_is_not_called_too_fast(data, roll):
    apples = bandlift.read_cube(data / "cave" / "real_and_fake_apples_ms").data[::6, ::6, 2:26:2]
    light = 1 + 0.25 * np.sin(2.4 * np.arange(8)[:, None] + roll * np.arange(len(apples)))
    for cube in restore(measure([apples * gains[:, None, None] for gains in light])):
        assert not cube.metadata["caveats"]


def test_an_onset_shows_no_earlier_than_it_may_and_is_called_too_fast():
    dense = changing(0.3 * (np.arange(10) >= 6))
    with pytest.warns(Caveat, match="too fast"):
        cubes = list(restore(measure(dense)))
    for band, last_without in ((4, 4), (5, 5), (6, 3)):
        for index in range(last_without + 1):
            assert (cubes[index].data - dense[index])[16:48, 16:48, band].mean() < NOISE


def test_captures_under_changing_lamps_give_spectra():
    grid = np.arange(400, 701, 10)
    curves = np.exp(-(((grid - np.arange(430, 700, 48)[:, None]) / 35) ** 2))
    sensors = [Sensor(curves[step::2], grid).balanced() for step in range(2)]
    shade = 0.3 + 0.7 * texture(1)[:48, :, None]
    truth = [shade[:, t : t + 48] * (0.4 + 0.2 * np.sin(grid / 45)) for t in range(4)]
    shots = [
        Capture(sensors[t % 2].simulate(spectra), camera=sensors[t % 2], time=t / 10)
        for t, spectra in enumerate(truth)
    ]
    plan = pickle.loads(pickle.dumps(plan_restoration(shots, std=True)))
    cube = next(plan.restore(shots, 2, 3))
    assert bandlift.rmse(cube.data[..., 3:28], truth[2][..., 3:28]) < 0.01
    assert covered(cube, truth[2]) > 0.7
    assert cube.metadata["time"] == 0.2
    with pytest.raises(InputError, match="Frame 1 is unlike the first"):
        restore([shots[0], Cube(truth[0], grid)])


def test_stated_noise_and_a_guessed_curve_widen_the_error_bars():
    def spread(**extra):
        frame = Cube(np.ones((8, 8, 1)), [500], **extra)
        return next(restore([frame], std=True)).std.mean()

    assert spread() < 0.01
    assert 0.05 < spread(std=np.full((8, 8, 1), 0.1)) < 0.15
    assert spread(metadata={"relative_error": 0.2}) == pytest.approx(0.2, rel=0.01)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([[[np.nan, 1]], [[np.nan, 1]], [[1, 1]]], {}, "no data in 67%"),
        ([[[1, 1]]], {"times": [[0, 1, 2]]}, "one for each of its 2 bands"),
        ([[[1, 1]]], {"times": [[0, np.nan]]}, "finite"),
        ([[[1, 1]]], {"times": 3}, "for each frame"),
        ([[[1, 1]]], {"model": "any.npz"}, "for broad bands"),
    ],
)
def test_bad_input_is_refused(data, options, message):
    with pytest.raises(InputError, match=message):
        list(restore([Cube(data, [500, 600])], **options))
