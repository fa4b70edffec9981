import json
import tracemalloc

import numpy as np
import pytest

import bandlift
from bandlift import Cube, InputError, score, write_cube
from bandlift._compiled import threads
from bandlift.evaluation import _scoring as scoring
from bandlift.evaluation.clips import score_frames
from bandlift.formats._pictures import write_picture

GRID = np.arange(400.0, 701.0, 10.0)


def noisy_pair(seed=0, shape=(20, 24, 31), noise=0.02):
    rng = np.random.default_rng(seed)
    truth = rng.uniform(0.1, 0.9, shape).astype(np.float32)
    estimate = truth + rng.normal(0, noise, shape).astype(np.float32)
    return Cube(estimate, GRID, std=np.full_like(truth, noise)), Cube(truth, GRID)


def ramp(grid):
    return Cube(np.broadcast_to(grid / 1000, (3, 4, len(grid))), grid)


def test_files_in_strips_score_as_each_metric_does(tmp_path, monkeypatch):
    estimate, truth = noisy_pair()
    mask = truth.data[..., 0] > 0.4
    write_cube(estimate, tmp_path / "estimate.hdr")
    write_cube(truth, tmp_path / "truth.npz")
    monkeypatch.setattr("bandlift._strips.STRIP_VALUES", 3 * 24 * 31)
    result = score(tmp_path / "estimate.hdr", str(tmp_path / "truth.npz"), mask)
    for name in set(scoring.METRICS) - {"rmse_255"}:
        assert result[name] == pytest.approx(getattr(bandlift, name)(estimate, truth, mask=mask))
    assert result["rmse_255"] == pytest.approx(255 * result["rmse"])
    assert (result["pixels"], result["notes"]) == (mask.sum(), [])


def test_a_file_is_never_held_whole(tmp_path, monkeypatch):
    cube = noisy_pair(shape=(600, 200, 31))[1]
    write_cube(cube, tmp_path / "cube.hdr")
    monkeypatch.setattr("bandlift._strips.STRIP_VALUES", 2**15)
    score(*noisy_pair())  # compiles and imports
    tracemalloc.start()
    with threads(1):
        assert score(tmp_path / "cube.hdr", tmp_path / "cube.hdr")["rmse"] == 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < cube.data.nbytes / 3


@pytest.mark.parametrize("swap", [False, True])
def test_differing_grids_meet_on_the_coarser(swap):
    cubes = [ramp(np.arange(422.0, 800, 4)), ramp(GRID)]
    result = score(*(cubes[::-1] if swap else cubes))
    assert result["wavelengths"] == GRID[3:].tolist()
    assert result["rmse"] < 1e-6
    assert "grids differ" in result["notes"][0]


def test_shared_bands_are_compared_as_they_are():
    truth = noisy_pair()[1]
    result = score(truth, Cube(truth.data[..., 10:26:5], GRID[10:26:5]))
    assert (result["rmse"], result["ciede2000"], result["coverage"]) == (0, None, None)


def test_gaps_in_the_estimate_are_counted():
    estimate, truth = noisy_pair()
    estimate.data[:5] = np.nan
    result = score(estimate, truth)
    assert (result["missing"], result["pixels"]) == (0.25, 15 * 24)
    assert "25%" in result["notes"][0]


def test_bad_bands_are_left_out():
    truth = noisy_pair()[1]
    spoilt = Cube(np.where(GRID == 410, 5, truth.data), GRID, metadata={"bad_bands": [410.0]})
    result = score(truth, spoilt)
    assert (result["rmse"], result["missing"]) == (0, 0)
    assert "bad" in result["notes"][0]


def test_counts_take_their_own_peak():
    cubes = noisy_pair()
    counts = [Cube(4095 * cube.data, GRID) for cube in cubes]
    guessed, told = score(*counts), score(*counts, peak=4095)
    assert (guessed["peak"], guessed["ciede2000"]) == (counts[1].data.max(), None)
    for name in ("rmse_255", "psnr", "ciede2000"):
        assert told[name] == pytest.approx(score(*cubes)[name], rel=1e-4)
    assert "times as bright" in score(counts[0], cubes[1])["notes"][0]


def test_cubes_that_cannot_be_compared():
    estimate, truth = noisy_pair()
    with pytest.raises(InputError, match="24 x 10 pixels"):
        score(estimate.window(slice(10)), truth)
    with pytest.raises(InputError, match="No wavelengths are shared"):
        score(ramp(GRID), ramp(GRID + 400))
    with pytest.raises(InputError, match="nothing to score"):
        score(estimate, truth, np.zeros((20, 24)))
    with pytest.raises(InputError, match="Wrap an array"):
        score(estimate.data, truth.data)


def test_command(tmp_path, run):
    estimate, truth = noisy_pair()
    files = tmp_path / "estimate.hdr", tmp_path / "truth.npy"
    write_cube(estimate, files[0])
    np.save(files[1], truth.data)
    mask = truth.data[..., 0] > 0.5
    write_picture(1.0 * mask, tmp_path / "mask.png")
    words = ["score", *files, "--wavelengths", "400:700:10", "--mask", tmp_path / "mask.png"]
    expected = score(estimate, truth, mask)
    assert json.loads(run(*words, "--json").stdout) == expected
    assert f"{expected['sam']:.2f}" in run(*words).stdout
    assert json.loads(run("score", files[0], files[0], "--json").stdout)["psnr"] is None
    assert "absent.hdr" in run("score", files[0], tmp_path / "absent.hdr", status=2).stderr


def test_a_folder_of_bands_is_one_cube(tmp_path, run):
    for name, cube in zip("ab", noisy_pair(), strict=True):
        write_cube(cube, tmp_path / name)
    result = json.loads(run("score", tmp_path / "a", tmp_path / "b", "--json").stdout)
    assert "frames" not in result
    assert result["rmse"] == pytest.approx(0.02, rel=0.03)


@pytest.mark.parametrize("suffix", [".hdr", ".tif"])
def test_folders_of_frames(tmp_path, run, suffix):
    noises = {2: 0.01, 9: 0.02, 10: 0.04}
    for index, noise in noises.items():
        estimate, truth = noisy_pair(index, noise=noise)
        write_cube(estimate, tmp_path / "ours" / f"frame{index}{suffix}")
        write_cube(truth, tmp_path / "true" / f"dense_{index:03}.npz")
        if index != 2:
            write_cube(truth, tmp_path / "some" / f"frame{index}.npz")

    def scored(*names, status=0):
        return run("score", *(tmp_path / name for name in names), "--json", status=status)

    result = json.loads(scored("ours", "true").stdout)
    errors = [frame["rmse"] for frame in result["frames"]]
    assert errors == pytest.approx(list(noises.values()), rel=0.03)
    assert result["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))))
    assert result["coverage"] == pytest.approx(0.9, abs=0.01)
    by_name = json.loads(scored("some", "ours").stdout)
    assert [frame["rmse"] for frame in by_name["frames"]] == errors[1:]
    for rows, index in enumerate(noises):
        mask = np.zeros((20, 24))
        mask[:rows] = 1
        write_picture(mask, tmp_path / "masks" / f"{index}.png")
    masked = score_frames(tmp_path / "some", tmp_path / "ours", tmp_path / "masks")
    assert masked["pixels"] == (1 + 2) * 24
    masked = score_frames(tmp_path / "ours", tmp_path / "true", tmp_path / "masks")
    assert [frame["rmse"] is None for frame in masked["frames"]] == [True, False, False]
    assert "names differ" in scored("some", "true", status=2).stderr
    assert "two folders" in scored("ours", "some/frame9.npz", status=2).stderr
