import numpy as np
import pytest
from video.rigs import GRID, NOISE, covered, dense_clip, errors, measure, scene, texture

from bandlift import Cube, Flag, restore


def restored(frames, **options):
    return list(restore(frames, std=True, **options))


@pytest.fixture(scope="module")
def moving():
    dense = dense_clip(9)
    frames = measure(dense)
    return dense, frames, restored(frames)


def test_a_static_scene_comes_back_to_within_its_noise():
    dense = dense_clip(7, speed=0)
    cubes = restored(measure(dense))
    assert errors(cubes, dense).max() < 0.7
    assert not any(cube.flags.any() for cube in cubes)


def test_a_moving_object_is_restored_with_honest_error_bars(moving):
    dense, _, cubes = moving
    assert errors(cubes, dense).mean() < 1
    assert 0.82 < np.mean([covered(*pair) for pair in zip(cubes, dense, strict=True)]) < 0.99


def test_pixels_that_no_neighbour_saw_are_flagged_and_less_certain():
    first = restored(measure(dense_clip(7, speed=0, pan=6)))[0]
    unseen = first.flags & Flag.UNSEEN > 0
    assert unseen[:, :5].mean() > 0.95
    assert unseen[:, 8:].mean() < 0.01
    assert first.std[unseen].mean() > 1.5 * first.std[:, 40:].mean()


@pytest.mark.parametrize("scale", [4095, 1e-12])
def test_units_do_not_matter(moving, scale):
    _, frames, cubes = moving
    scaled = restored([Cube(frame.data * scale, frame.wavelengths) for frame in frames])
    back = [Cube(cube.data / scale, GRID) for cube in scaled]
    assert errors(back, [cube.data for cube in cubes]).max() < 0.01
    assert scaled[4].std.mean() / scale == pytest.approx(cubes[4].std.mean(), rel=0.01)


def test_integer_counts_give_the_result_of_their_floats(moving):
    counts = [Cube((f.data * 4095).clip(0).astype(np.uint16), f.wavelengths) for f in moving[1]]
    floats = [Cube(frame.data / 4095, frame.wavelengths) for frame in counts]
    expected = [cube.data / 4095 for cube in restore(counts)]
    assert errors(restore(floats), expected).max() < 0.01


def test_the_last_bits_of_the_frames_do_not_matter(moving):
    _, frames, cubes = moving
    rng = np.random.default_rng(1)
    moved = [Cube(f.data * (1 + 1e-6 * rng.uniform(-1, 1, f.shape)), f.wavelengths) for f in frames]
    assert errors(restore(moved), [cube.data for cube in cubes]).max() < 0.01


@pytest.mark.parametrize(
    ("steps", "bar"),
    [
        pytest.param([[band] for band in range(12)], 6, id="filter wheel"),
        pytest.param([[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]], 3.2, id="blocks"),
        pytest.param([[0, 7], [1, 2, 5, 9, 11], [3], [4, 6, 8, 10]], 2.5, id="uneven"),
        pytest.param([[0, 3, 5, 9], [1, 5, 6, 10], [2, 4, 5, 7, 8, 11]], 1.2, id="shared band"),
        pytest.param([list(range(12))], 0.8, id="dense"),
    ],
)
def test_any_schedule(steps, bar):
    dense = dense_clip(2 * len(steps) + 2, speed=2)
    assert errors(restore(measure(dense, steps)), dense).mean() < bar


def test_a_panning_camera():
    dense = dense_clip(8, pan=2)
    assert errors(restore(measure(dense)), dense).mean() < 1.2


def test_dropped_frames_and_a_start_mid_cycle():
    dense, kept = dense_clip(13), [1, 2, 3, 5, 6, 7, 10, 11, 12]
    frames = measure(dense)
    cubes = restored([frames[t] for t in kept], times=kept)
    assert errors(cubes, [dense[t] for t in kept]).mean() < 1.3
    assert [cube.metadata["time"] for cube in cubes] == kept


def test_a_band_of_reversed_contrast_still_aligns():
    dense = dense_clip(9, speed=0, pan=3)
    for frame in dense:
        frame[..., 6] = 0.8 - frame[..., 6]
    kept = [4, 5, 6, 7]
    cubes = restore(measure(dense, [[band] for band in kept]))
    for cube, truth in zip(cubes, dense, strict=True):
        inside = np.abs(cube.data - truth[..., kept])[:, 12:-12]
        assert np.quantile(inside, 0.95, axis=(0, 1)).max() < 3 * NOISE


def test_a_still_scene_stays_still_though_its_bands_share_little():
    shared = texture(9, (64, 64))[..., None] / 2
    dense = [shared + np.dstack([texture(seed, (64, 64)) for seed in range(3)])] * 7
    assert errors(restore(measure(dense, [[0], [1], [2]])), dense).max() < 1


@pytest.mark.parametrize("kind", ["textured", "flat", "recoloured"])
@pytest.mark.parametrize("cut", [2, 7])
def test_a_cut_never_lends_spectra_with_narrow_error_bars(kind, cut):
    one, other = dense_clip(12), dense_clip(12, seed=2)
    if kind == "flat":
        one, other = (
            [np.broadcast_to(f[0, 0], f.shape) for f in [c[0]] * 12] for c in (one, other)
        )
    if kind == "recoloured":
        other = [frame * np.linspace(0.3, 1.6, 12, dtype=np.float32) for frame in one]
    dense = one[:cut] + other[cut:]
    cubes = restored(measure(dense))
    assert min(covered(*pair, width=3) for pair in zip(cubes, dense, strict=True)) > 0.9
    if kind == "textured":
        assert errors(cubes, dense)[cut:].max() < 2.5


@pytest.mark.parametrize("noise", [0, NOISE])
def test_a_black_frame_has_wide_error_bars_and_spares_its_neighbours(noise):
    dense = dense_clip(11)
    dense[5] = np.zeros_like(dense[5])
    cubes = restored(measure(dense, noise=noise))
    assert np.abs(cubes[5].data).max() < 0.05
    assert cubes[5].std[..., 0].min() > 0.1
    assert cubes[5].flags.all()
    assert np.delete(errors(cubes, dense), 5).max() < 2.5


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (50, 50)])
@pytest.mark.parametrize("value", [0, 0.5])
def test_blank_clips_of_any_size_are_finite(shape, value):
    for cube in restored(measure([np.full((*shape, 12), value)] * 4, noise=0)):
        np.testing.assert_allclose(cube.data, value, atol=1e-3)
        assert np.isfinite(cube.std).all()
        assert cube.std.min() > 0


def test_a_band_that_is_always_black_does_not_break_a_wheel():
    dense = [scene(3)[:64, :64, :3] * [1, 0, 1]] * 7
    cubes = restore(measure(dense, [[0], [1], [2]], noise=0))
    assert errors(cubes, dense).max() < 0.5


def test_bands_that_no_frame_measured_have_wide_error_bars():
    dense = dense_clip(2)
    for cube, truth in zip(restored(measure(dense), wavelengths=GRID), dense, strict=True):
        assert covered(cube, truth) > 0.8
        assert cube.std[..., 2].mean() > 20 * cube.std[..., 0].mean()


def test_only_pixels_without_data_are_nan(moving):
    dense, frames, _ = moving
    holed = frames[4].data.copy()
    holed[10:30, 60:80, 1] = np.nan
    cubes = restored([*frames[:4], Cube(holed, frames[4].wavelengths), *frames[5:]])
    holes = np.isnan(holed).any(axis=2)
    np.testing.assert_array_equal(np.isnan(cubes[4].data).any(axis=2), holes)
    np.testing.assert_array_equal(cubes[4].flags & Flag.NO_DATA > 0, holes)
    assert np.delete(errors(cubes, dense), 4).mean() < 1.1


def gross_errors(cubes, dense):
    """The largest share in any frame of errors that are large, and far outside their bars."""
    misses = (np.abs(cube.data - truth) for cube, truth in zip(cubes, dense, strict=True))
    pairs = zip(misses, cubes, strict=True)
    return max(np.mean(miss > np.maximum(4 * cube.std, 3 * NOISE)) for miss, cube in pairs)


@pytest.mark.parametrize(
    "light",
    [
        pytest.param(1 + 0.1 * np.random.default_rng(0).standard_normal(8), id="flicker"),
        pytest.param(1 - 0.03 * np.arange(8), id="fade"),
        pytest.param([1] * 4 + [np.linspace(0.85, 1.15, 12)] * 4, id="another lamp"),
    ],
)
def test_error_bars_cover_unsteady_light(light):
    dense = [frame * gain for frame, gain in zip(dense_clip(8), light, strict=True)]
    assert gross_errors(restored(measure(dense)), dense) < 0.005


def test_a_lamp_that_fails_to_fire_spares_the_other_frames():
    dense = dense_clip(9)
    frames = measure(dense)
    frames[4] = Cube(frames[4].data * [1, 0, 1, 1], frames[4].wavelengths)
    assert np.delete(errors(restore(frames), dense), 4).max() < 1.5


@pytest.mark.parametrize(("speed", "pan"), [(20, 0), (0, 11)])
def test_displacements_too_large_for_dense_flow_are_followed(speed, pan):
    dense = dense_clip(7, speed=speed, pan=pan)
    assert errors(restore(measure(dense)), dense).mean() < 1.2


def test_a_thing_seen_in_one_frame_is_uncertain_there_and_absent_elsewhere():
    dense = dense_clip(9, speed=0)
    dense[4][20:44, 30:54] = scene(51)[:24, :24]
    cubes = restored(measure(dense))
    assert gross_errors(cubes, dense) < 0.01
    assert np.delete(errors(cubes, dense), 4).mean() < 0.8


@pytest.mark.parametrize("shape", [(2, 7), (17, 31), (1, 88)])
def test_frames_too_small_for_flow_have_honest_error_bars(shape):
    dense = [frame[20 : 20 + shape[0], : shape[1]] for frame in dense_clip(6, pan=3)]
    assert gross_errors(restored(measure(dense)), dense) < 0.01


def test_a_cut_between_flat_scenes_is_found_in_a_short_clip():
    dense = [np.broadcast_to(scene(seed)[8, 0], (50, 50, 12)) for seed in (1, 1, 2, 2)]
    assert gross_errors(restored(measure(dense)), dense) < 0.001
