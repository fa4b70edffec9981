import json

import numpy as np
import pytest
from evaluation.dataset_files import GRID, scene

from bandlift import Cube, InputError
from bandlift.evaluation._protocols.photo.competitors import subsampled
from bandlift.evaluation._protocols.photo.protocols import CAVE, PROTOCOLS, find_scenes
from bandlift.evaluation._protocols.photo.splits import (
    Fingerprint,
    Split,
    plan_trials,
    take_fingerprint,
)


def touch(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def plan(protocol, folder, seed=0, **split):
    trials = plan_trials(PROTOCOLS[protocol], [folder], Split(**split), seed=seed, must_train=True)
    return [trial.describe() for trial in trials]


@pytest.fixture
def domains(tmp_path):
    names = ("Floral", "green_house", "outdoor", "park")
    touch(tmp_path, [f"{domain}/{index}.mat" for domain in names for index in range(10)])
    touch(tmp_path, ["park/._0.mat", "park/notes.txt"])
    return tmp_path


@pytest.mark.parametrize(("protocol", "subset"), [("icvl", 5), ("harvard", 8)])
def test_three_scenes_of_a_subset_are_each_left_out(domains, protocol, subset):
    trials = plan(protocol, domains)
    assert len(trials) == 12
    for group in {trial["group"] for trial in trials}:
        members = [trial for trial in trials if trial["group"] == group]
        (used,) = {frozenset([trial["test"], *trial["training"]]) for trial in members}
        assert len(used) == subset
        assert all(name.startswith(group) for name in used)
        assert [len(trial["training"]) for trial in members] == [subset - 1] * 3


def test_the_seed_alone_decides_a_scenes_training(domains):
    trials = plan("icvl", domains)
    assert trials != plan("icvl", domains, seed=1)
    assert plan("icvl", domains, tests=[trials[4]["test"]]) == [trials[4]]


def test_across_domains_defaults_to_the_papers_pairs(domains):
    trials = plan("icvl-cross", domains)
    groups = ["Floral from outdoor", "Floral from green_house"]
    assert [trial["group"] for trial in trials[::3]] == groups
    assert [t["test"] for t in trials] == 2 * [t["test"] for t in plan("icvl", domains)[:3]]
    assert [name.split("/")[0] for name in trials[0]["training"]] == ["outdoor"] * 5
    chosen = plan("icvl-cross", domains, pairs=[("PARK", "green house")])
    assert {trial["group"] for trial in chosen} == {"park from green_house"}
    with pytest.raises(InputError, match="two different subfolders"):
        plan("icvl-cross", domains, pairs=[("park", "park")])


def test_a_recorded_split_is_repeated(domains):
    trials, path = plan("icvl", domains, seed=7), domains / "results.json"
    path.write_text(json.dumps({"split": trials}))
    assert plan("icvl", domains, rule=str(path)) == trials
    path.write_text('{"split": [1]}')
    with pytest.raises(InputError, match="not a split"):
        plan("icvl", domains, rule=str(path))


def test_scenes_that_cannot_be_placed(domains):
    with pytest.raises(InputError, match="more than one scene '3'"):
        plan("icvl", domains, tests=["3"])
    touch(domains, ["beach/alone.mat"])
    with pytest.raises(InputError, match=r"no scene to train on for .*alone\.mat"):
        plan("icvl", domains)


@pytest.mark.parametrize(
    ("files", "listed", "test"),
    [
        (["Train_Spec/A_0001", "Train_Spec/A_0900", "Train_Spec/A_0901"], None, "A_0901"),
        (["Train_spectral/A_1", "Train_spectral/A_2", "Valid_spectral/A_3"], None, "A_3"),
        (["A_1", "A_2", "A_3"], "\ufeffA_2\r\n\r\n", "A_2"),
    ],
)
def test_the_challenges_layouts(tmp_path, files, listed, test):
    touch(tmp_path, [f"{name}.mat" for name in files])
    if listed:
        (tmp_path / "split_txt").mkdir()
        (tmp_path / "split_txt/valid_list.txt").write_bytes(listed.encode())
    (trial,) = plan("ntire2022", tmp_path)
    assert (trial["test"], len(trial["training"])) == (test, 2)


def test_the_papers_seven_scenes_are_found_in_two_folders_in_any_order(data):
    protocol, folders = PROTOCOLS["cave"], [data / "cave", data / "cave-more"]
    split = Split(tests=list(protocol.published))
    trials = plan_trials(protocol, folders, split, seed=0, must_train=True)
    assert len(trials) == 7
    assert plan_trials(protocol, folders[::-1], split, seed=0, must_train=True) == trials


def fingerprint(values):
    return Fingerprint(**take_fingerprint(np.float32(values)))


COPIES = {
    "turned": np.rot90,
    "mirrored": lambda values: values[:, ::-1],
    "rescaled": lambda values: 0.3 * values,
    "8 bits": lambda values: np.rint(255 * values) / 255,
    "halved": lambda values: values.reshape(50, 2, 55, 2, 31).mean(axis=(1, 3)),
    "cropped": lambda values: values[20:60, 33:70],
}


@pytest.mark.parametrize("change", COPIES)
def test_copies_are_recognised_and_other_scenes_are_not(change):
    original, other = scene(0, 100, 110), scene(1, 100, 110)
    assert fingerprint(original).matches(fingerprint(COPIES[change](original)))
    assert not fingerprint(original).matches(fingerprint(COPIES[change](other)))


def test_flat_scenes_match_only_themselves():
    grey, red = np.full((9, 9, 31), 0.5), np.broadcast_to(GRID / 700, (9, 9, 31))
    assert fingerprint(grey).matches(fingerprint(grey))
    assert not fingerprint(grey).matches(fingerprint(red))


def test_real_scenes_that_share_a_backdrop_and_chart_are_not_copies(data):
    scenes = [
        s for s in find_scenes(CAVE, data / "cave") if s.name in ("hairs", "real_and_fake_apples")
    ]
    first, second = (PROTOCOLS["cave"].load(item).data for item in scenes)
    assert not fingerprint(first).matches(fingerprint(second))
    assert fingerprint(first).matches(fingerprint(np.rint(255 * first) / 255))


def test_thinning_keeps_whole_patches():
    labels = np.arange(30.0).reshape(5, 6)
    cube = Cube(np.kron(labels, np.ones((8, 8)))[..., None], [500])
    mosaic = subsampled(cube, 1100, np.random.default_rng(0))
    drawn = mosaic.data[::8, ::8, 0]
    assert len(np.unique(drawn)) == 16
    np.testing.assert_array_equal(mosaic.data[..., 0], np.kron(drawn, np.ones((8, 8))))
