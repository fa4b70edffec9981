import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from moving_scenes import GRID, moving_clip, rms, still

import bandlift
from bandlift import Cube, write_cube
from bandlift.evaluation._protocols.video.clips import ClipSettings
from bandlift.evaluation._protocols.video.experiments import (
    EXPERIMENTS,
    FrameStages,
    MeasuredClip,
    denoise_volume,
    interpolate_bands,
)


@pytest.fixture
def composed(tmp_path):
    """The words of a small benchmark on a composed clip."""
    for seed, name in enumerate(("wall", "fruit")):
        write_cube(still(seed, grid=GRID[::2]), tmp_path / f"{name}.npz")
    stills = ("--compose", tmp_path / "wall.npz", tmp_path / "fruit.npz")
    return ("benchmark", "video", *stills, "-o", tmp_path / "report", "--frames", 4, "--speed", 3)


@pytest.fixture
def dense(tmp_path):
    """The folder of a dense video in 12-bit counts."""
    for index, frame in enumerate(moving_clip(5)[0]):
        write_cube(
            Cube((frame.data * 4095).astype("u2"), GRID), tmp_path / "dense" / f"{index}.npz"
        )
    return tmp_path / "dense"


def test_the_spline_follows_a_cubic_and_is_flat_beyond_it():
    cubic = ((GRID - 500) / 100) ** 3
    spline = interpolate_bands(Cube(cubic[None, None, 1::3], GRID[1::3]), GRID)[0, 0]
    np.testing.assert_allclose(spline, np.clip(cubic, cubic[1], cubic[10]), atol=1e-5)


def test_volumetric_ksvd_removes_the_gaussian_noise_that_it_is_made_for():
    clean = still(0).data
    noisy = np.random.default_rng(0).normal(clean, 0.05).astype(np.float32)
    where = np.zeros(clean.shape[:2], bool)
    where[:30, 40:] = True
    result = denoise_volume(noisy, ~where, where, 0.05)
    assert rms((result - clean)[where]) < 0.05 / 2
    np.testing.assert_array_equal(result[~where], noisy[~where])


def test_the_score_is_that_of_restore_on_the_moving_pixels():
    clip, _ = moving_clip(5)
    video = MeasuredClip("clip", clip, ClipSettings(), peak=None)
    stages = FrameStages(video, 0)
    cube = next(bandlift.restore(video.frames, method="sparse"))
    expected = 255 * rms((cube.data - clip.truth(0).data)[clip.moving(0)])
    assert stages.score(stages.restored)["rmse"] == pytest.approx(expected, rel=1e-5)
    assert len(video.frames) == 4
    assert rms(video.extra_cube - clip.truth(4).data) == pytest.approx(1 / 255, rel=0.05)


def test_every_experiment_is_reported_in_three_forms(run, composed, tmp_path):
    report = json.loads(run(*composed, "--every", 4, "--json").stdout)
    rmse = {(row["experiment"], row["variant"]): row["rmse"] for row in report["means"]}
    for name, experiment in EXPERIMENTS.items():
        assert all((name, variant) in rmse for variant in experiment.published)
    assert {name for name, _ in rmse} == set(EXPERIMENTS)
    assert rmse["methods", "sparse"] == rmse["iterations", "3x3, iteration 1"]
    assert rmse["equations", "Equation 10"] < rmse["equations", "Equation 9"]
    assert rmse["interpolation", "Interpolation, restored"] < rmse["interpolation", "Interpolation"]

    folder = tmp_path / "report"
    assert json.loads((folder / "results.json").read_text()) == report
    with (folder / "results.csv").open(encoding="utf-8-sig") as file:
        assert len(list(csv.DictReader(file))) == len(rmse)
    page = (folder / "results.md").read_text()
    assert f"| sparse | {rmse['methods', 'sparse']:.2f} |" in page
    assert "not a recording" in page


def test_an_interrupted_run_resumes_and_new_settings_are_measured(run, composed, monkeypatch):
    measured = []

    def measure(stages):
        measured.append(stages.index)
        if measured == [0, 1, 2]:
            raise KeyboardInterrupt
        return {"Only": {"rmse": float(stages.index)}}

    monkeypatch.setitem(EXPERIMENTS, "flow", replace(EXPERIMENTS["flow"], run=measure))
    words = (*composed, "--experiment", "flow", "--json")
    run(*words, status=130)
    assert json.loads(run(*words).stdout)["means"][0]["rmse"] == 1.5
    assert measured == [0, 1, 2, 2, 3]
    assert "--overwrite" in run(*words, status=2).stderr
    run(*words, "--overwrite", "--turn", 4)
    assert measured[5:] == [0, 1, 2, 3]


def test_a_dense_video_in_counts_is_scored_on_the_same_scale(run, dense, tmp_path):
    words = ("benchmark", "video", dense, "-o", tmp_path / "report", "--experiment", "flow")
    report = json.loads(run(*words, "--peak", 4095, "--every", 4, "--json").stdout)
    clip, _ = moving_clip(5)
    stages = FrameStages(MeasuredClip("clip", clip, ClipSettings(noise=0), peak=None), 2)
    expected = stages.score(stages.registration.data)["rmse"]
    assert report["means"][-1]["rmse"] == pytest.approx(expected, rel=0.15)
    assert not report["clips"]["dense"]["composed"]


def test_bad_clips_are_refused_with_the_cause(run, dense, tmp_path):
    words = ("benchmark", "video", "-o", tmp_path / "report")
    assert "--compose" in run(*words, status=2).stderr
    assert "no experiment 'x'" in run(*words, dense, "--experiment", "x", status=2).stderr
    assert "too few for a cycle of 6" in run(*words, dense, "--cycle", 6, status=2).stderr
    assert "is a video" in run(*words, dense, "--pan", 2, status=2).stderr
    write_cube(still(0, grid=GRID[:3]), dense / "3.npz", overwrite=True)
    assert "3.npz" in run(*words, dense, status=2).stderr
    for index in range(5):
        write_cube(still(0), dense / f"{index}.npz", overwrite=True)
    assert "Nothing moves" in run(*words, dense, status=2).stderr
