import json
from pathlib import Path

import numpy as np
import pytest
from made_up import GRID, bell_camera, smooth_cube

import bandlift
from bandlift import Cube, InputError
from bandlift._compiled import threads

QUICK = {"components": 6, "samples": 1000}


def test_a_model_follows_its_own_materials():
    rng = np.random.default_rng(0)
    inks = 0.4 + 0.3 * np.sin(GRID / np.array([[17], [29], [47]]))
    *seen, unseen = (Cube(rng.dirichlet([1, 1, 1], (30, 30)) @ inks, GRID) for _ in range(4))
    photo = bandlift.simulate(unseen)
    own = bandlift.recover(photo, model=bandlift.train(seen, **QUICK))
    assert bandlift.rmse(own, unseen) < 0.1 * bandlift.rmse(bandlift.recover(photo), unseen)
    wary = bandlift.recover(photo, model=bandlift.train(seen, caution=1, **QUICK))
    assert bandlift.rmse(own, unseen) < 0.5 * bandlift.rmse(wary, unseen)


def test_scenes_of_unlike_materials_keep_the_model_cautious():
    scenes = [Cube(np.tile(smooth_cube(1, 4, seed=n).data, (9, 9, 1)), GRID) for n in range(3)]
    assert bandlift.train(scenes, **QUICK).provenance["caution"] == 1


def test_the_seed_alone_fixes_the_model():
    with threads(1):
        serial = bandlift.train(smooth_cube(), **QUICK)
    assert bandlift.train(smooth_cube(), **QUICK).checksum == serial.checksum
    assert bandlift.train(smooth_cube(), seed=1, **QUICK).checksum != serial.checksum


@pytest.mark.parametrize("shape", [(100, 100), (400, 1)], ids=["scene", "table"])
def test_a_change_in_the_last_bits_does_not_move_the_model(shape):
    data, photo = smooth_cube(*shape).data, bandlift.simulate(smooth_cube(8, 8, seed=1))
    moved = data * np.random.default_rng(0).normal(1, 1e-6, data.shape)
    models = (bandlift.train(Cube(d, GRID), components=8, caution=1) for d in (data, moved))
    first, second = (bandlift.recover(photo, model=model).data for model in models)
    assert np.abs(first - second).max() < 1e-3


def test_any_grid_serves_a_camera_that_it_covers():
    grid = np.geomspace(900, 1700, 45)
    camera, truth = bell_camera([1020, 1290, 1570], 80, grid), smooth_cube(grid=grid, seed=1)
    model, photo = (
        bandlift.train(smooth_cube(grid=grid), **QUICK),
        bandlift.simulate(truth, camera, "E"),
    )
    ours, regression = (
        bandlift.sam(bandlift.recover(photo, camera=camera, illuminant="E", model=fitted), truth)
        for fitted in (model, bandlift.train(smooth_cube(64, 64, grid), "linear"))
    )
    assert ours < 1.1 * regression
    with pytest.raises(InputError, match="900-1700 nm"):
        bandlift.recover(photo, model=model)


def test_grids_meet_on_the_coarsest_within_their_common_range():
    fine = smooth_cube(grid=np.arange(433.0, 900.0, 3))
    np.testing.assert_array_equal(
        bandlift.train([fine, smooth_cube()], **QUICK).wavelengths, GRID[4:]
    )


def test_masked_and_black_pixels_are_left_out():
    cube = smooth_cube()
    junk = np.full_like(cube.data, np.nan)
    junk[::2] = 0
    padded = Cube(np.concatenate([cube.data, junk]), GRID)
    assert bandlift.train(padded, **QUICK).checksum == bandlift.train(cube, **QUICK).checksum


def test_one_spectrum_is_enough():
    truth = smooth_cube(1, 1)
    cube = bandlift.recover(bandlift.simulate(truth), model=bandlift.train(truth, **QUICK))
    assert bandlift.sam(cube, truth) < 2


@pytest.mark.parametrize("method", ["mixture", "linear"])
def test_counts_train_like_their_scaled_floats(method):
    cube, photo = smooth_cube(64, 64), bandlift.simulate(smooth_cube(seed=1))
    quick = QUICK if method == "mixture" else {}
    plain = bandlift.recover(photo, model=bandlift.train(cube, method, **quick)).data
    counted = bandlift.train(Cube(cube.data * 4095, GRID), method, **quick)
    for gain in (1, 4095):
        result = bandlift.recover(photo * gain, model=counted).data / gain
        assert np.abs(result - plain).mean() < 0.003


def test_a_model_of_radiance_returns_radiance_and_takes_no_illuminant():
    model = bandlift.train(smooth_cube(), quantity="radiance", **QUICK)
    photo = bandlift.simulate(smooth_cube())
    assert bandlift.recover(photo, model=model).metadata["quantity"] == "radiance"
    with pytest.raises(InputError, match="takes no illuminant"):
        bandlift.recover(photo, model=model, illuminant="A")


@pytest.mark.parametrize(
    ("cubes", "options", "cause"),
    [
        ([], {}, "nothing to train on"),
        ([np.ones((4, 4, 31))], {}, "no wavelengths"),
        ([Cube(np.zeros((4, 4, 31)), GRID)], {}, "black or masked"),
        ([smooth_cube(), Cube(smooth_cube().data * 255, GRID)], {}, "cube 2 .* different scales"),
        ([smooth_cube(), smooth_cube(grid=GRID + 400)], {}, "overlap"),
        ([smooth_cube()], {"wavelengths": [380, 500]}, "covers 400-700"),
        ([smooth_cube()], {"method": "magic"}, "mixture"),
        ([smooth_cube()], {"sweeps": 3}, "no setting 'sweeps'"),
    ],
)
def test_bad_training_input_names_its_cause(cubes, options, cause):
    with pytest.raises(InputError, match=cause):
        bandlift.train(cubes, **options)


@pytest.fixture
def saved(tmp_path):
    model = bandlift.train(smooth_cube(), components=2, samples=100)
    model.save(tmp_path / "model.npz")
    return model, tmp_path / "model.npz"


def test_a_saved_model_is_the_same_model(saved):
    model, path = saved
    loaded = bandlift.load_model(path)
    assert (loaded.checksum, loaded.provenance) == (model.checksum, model.provenance)
    with pytest.raises(InputError, match="already exists"):
        model.save(path)


def test_a_damaged_model_is_refused_or_unharmed(saved):
    model, path = saved
    whole, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for trial, at in enumerate(rng.integers(len(whole), size=150)):
        path.write_bytes(whole[:at] + (rng.bytes(1) + whole[at + 1 :] if trial % 4 else b""))
        try:
            assert bandlift.load_model(path).checksum == model.checksum
        except InputError as error:
            assert "model.npz" in str(error)
            refused += 1
    assert refused > 100


def test_a_newer_model_asks_for_an_upgrade_and_a_pickle_is_never_run(saved):
    _, path = saved
    arrays = dict(np.load(path))
    header = json.loads(arrays["bandlift_model"].item()) | {"format_version": 99}
    np.savez(path, **arrays | {"bandlift_model": json.dumps(header)})
    with pytest.raises(InputError, match="newer bandlift"):
        bandlift.load_model(path)
    np.savez(path, **arrays | {"means": np.array([{}])})
    with pytest.raises(InputError, match="damaged"):
        bandlift.load_model(path)


def test_the_bundled_model_is_small():
    assert (Path(bandlift.__file__).parent / "data/bundled_model.npz").stat().st_size < 1e6


FORMAT_1_CHECKSUMS = {
    "arad": "f124de3ecd7cef54",
    "dl": "a40882efc222367f",
    "gp": "b51eae77c1e8869e",
    "linear": "256085bb128fedd0",
    "mixture": "3a7ac4d9543ae5dc",
    "root-polynomial": "8a648f1c4d19c223",
}


@pytest.mark.parametrize("method", FORMAT_1_CHECKSUMS)
def test_models_of_format_1_still_open(method):
    model = bandlift.load_model(Path(__file__).parent / f"format_1/{method}.npz")
    truth = smooth_cube(12, 12, model.wavelengths, seed=5)
    cube = bandlift.recover(bandlift.simulate(truth), model=model, std=True)
    assert (model.checksum, model.provenance["seed"]) == (FORMAT_1_CHECKSUMS[method], 0)
    assert bandlift.sam(cube, truth) < 20


def test_bad_and_empty_bands_are_not_learnt():
    data = smooth_cube().data.copy()
    data[..., 0], data[..., 20] = np.nan, 1.9
    cube = Cube(data, GRID, metadata={"bad_bands": [600.0]})
    assert bandlift.train(cube, **QUICK).wavelengths.tolist() == np.delete(GRID, [0, 20]).tolist()
    model = bandlift.train(cube, wavelengths=GRID[1:], **QUICK)
    grey = bandlift.recover(np.full((1, 1, 3), 0.4), model=model)
    assert grey.band(600) == pytest.approx(grey.band(590), abs=0.02)
