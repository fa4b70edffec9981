"""Drafts: restored at a lower resolution, and lifted by each frame's own bands."""

import pickle

import cv2
import numpy as np
import pytest
from video.rigs import GRID, NOISE, covered, dense_clip, errors, measure

from bandlift import Cube, Flag, read_cube, restore, write_cube
from bandlift.video.restoration import plan_restoration


@pytest.fixture(scope="module")
def dense():
    return dense_clip(10, size=(95, 121))


@pytest.mark.parametrize("steps", [3, [[2], [6], [10]]], ids=["four bands", "one band"])
def test_a_draft_beats_an_enlarged_perfect_result(dense, steps):
    stripes = np.outer(np.sin(2 * np.arange(121)), 0.2 + 0.04 * np.sin(GRID / 30))
    dense = [frame * (1 + stripes) for frame in dense]
    cubes = list(restore(measure(dense, steps), draft=True, std=True))
    truths = [np.float32(frame[..., np.isin(GRID, cubes[0].wavelengths)]) for frame in dense]
    halves = (cv2.resize(truth, (61, 48), interpolation=cv2.INTER_LINEAR) for truth in truths)
    enlarged = [Cube(cv2.resize(half, (121, 95)), cubes[0].wavelengths) for half in halves]
    assert errors(cubes, truths).mean() < 0.7 * errors(enlarged, truths).mean()
    assert np.mean([covered(*pair) for pair in zip(cubes, truths, strict=True)]) > 0.82


def test_a_draft_has_honest_error_bars(dense):
    cubes = list(restore(measure(dense[:7]), draft=True, std=True))
    assert np.mean([covered(*pair) for pair in zip(cubes, dense, strict=False)]) > 0.85
    assert np.median([cube.std for cube in cubes]) < 2.5 * NOISE * errors(cubes, dense[:7]).mean()


def test_a_live_causal_draft_is_ready_with_its_frame_and_equals_a_part(dense):
    frames, read = measure(dense), []
    options = {"times": np.arange(10)[:, None] + np.arange(4) * 0.01, "causal": True, "draft": True}
    live = (read.append(frame) or frame for frame in frames)
    results = [(cube, len(read)) for cube in restore(live, **options)]
    assert [count for _, count in results[8:]] == [9, 10]
    assert errors([cube for cube, _ in results], dense)[3:].mean() < 4
    plan = pickle.loads(pickle.dumps(plan_restoration(frames, **options)))
    np.testing.assert_array_equal(next(plan.restore(frames, 7)).data, results[7][0].data)


def test_holes_keep_their_full_resolution(dense):
    frames = measure(dense[:4])
    frames[1].data[10:13, 20:21] = np.nan
    cube = list(restore(frames, draft=True))[1]
    holes = np.isnan(frames[1].data[..., 0])
    np.testing.assert_array_equal(np.isnan(cube.data).any(axis=2), holes)
    np.testing.assert_array_equal(cube.flags & Flag.NO_DATA > 0, holes)


@pytest.mark.parametrize("value", [0, 0.5])
def test_a_blank_draft_is_finite(value):
    for cube in restore(measure([np.full((80, 81, 12), value)] * 3, noise=0), draft=True, std=True):
        np.testing.assert_allclose(cube.data, value, atol=NOISE)
        assert np.isfinite(cube.std).all()


def test_a_full_run_replaces_a_draft(run, dense, tmp_path):
    (tmp_path / "clip").mkdir()
    for index, frame in enumerate(measure(dense[:3])):
        write_cube(frame, tmp_path / "clip" / f"{index}.hdr")
    for flags in (["--draft"], []):
        words = [str(tmp_path / "clip"), "-o", str(tmp_path / "out"), *flags]
        assert "simultaneous" in run("restore", *words).stderr
        assert read_cube(tmp_path / "out" / "frame_00001.hdr").metadata["draft"] is bool(flags)
