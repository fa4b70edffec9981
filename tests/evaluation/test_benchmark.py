import csv
import json
import shutil

import numpy as np
import pytest
import tifffile
from evaluation import dataset_files as files
from evaluation.dataset_files import GRID, scene
from scipy.io import savemat

import bandlift
from bandlift.evaluation._protocols.photo import competitors
from bandlift.evaluation._protocols.photo.competitors import otsu_spectra
from bandlift.evaluation._protocols.photo.protocols import PROTOCOLS
from bandlift.formats._output import markdown_table
from bandlift.models._methods import method_names

NAMES = ["a", "b", "c", "d", "e", "glass_tiles", "pompoms"]
LINEAR = ("--method", "linear")


@pytest.fixture
def cave(tmp_path):
    for seed, name in enumerate(NAMES):
        files.write_cave(tmp_path / "cave", name, scene(seed))
    return tmp_path / "cave"


@pytest.fixture
def benchmark(tmp_path, run):
    """Run a protocol, and return its JSON or else its message."""
    camera = files.write_camera(tmp_path / "camera.csv")

    def invoke(*words, out="out", status=0):
        options = ["--camera", camera, "-o", tmp_path / out, "--json", "--no-figures"]
        result = run("benchmark", words[0], *options, *words[1:], status=status)
        return result.stderr if status else json.loads(result.stdout)

    return invoke


@pytest.fixture
def trainings(monkeypatch):
    """The method and the scenes of each model that is trained."""
    calls = []

    def spy(cubes, method, **settings):
        calls.append((method, {cube.metadata["source"]: cube.shape for cube in cubes}))
        return bandlift.train(cubes, method, **settings)

    monkeypatch.setattr(competitors, "train", spy)
    return calls


def test_cave_reports_what_it_ran(cave, benchmark, trainings, tmp_path):
    second = files.write_camera(tmp_path / "second.csv", (630, 550, 450))
    report = benchmark("cave", cave, *LINEAR, "--camera", second, "--seed", 3)
    assert [trial["test"] for trial in report["split"]] == NAMES
    for trial in report["split"]:
        assert len(set(trial["training"]) - {trial["test"]}) == 5
    recipes = dict.fromkeys(tuple(trial["training"]) for trial in report["split"])
    assert [tuple(scenes) for _, scenes in trainings] == list(recipes)  # once for both cameras
    assert (report["seed"], report["wavelengths"]) == (3, GRID[2:-1].tolist())
    assert {row["pixels"] for row in report["results"]} == {24 * 32}
    assert all(row["rmse_255"] < 0.5 for row in report["results"])
    own = [row["sam"] for row in report["results"] if row["camera"] == report["means"][1]["camera"]]
    assert report["means"][1]["sam"] == pytest.approx(np.mean(own))

    assert json.loads((tmp_path / "out/results.json").read_text()) == report
    with (tmp_path / "out/results.csv").open(encoding="utf-8-sig") as file:
        angles = [float(row["sam"]) for row in csv.DictReader(file)]
    assert angles == pytest.approx([row["sam"] for row in report["results"]], rel=1e-5)
    page = (tmp_path / "out/results.md").read_text()
    assert f"| pompoms | {report['results'][-1]['rmse_255']:.2f} | 7.28 | 7.84 | 9.08 |" in page


def test_the_papers_table_is_whole(cave, benchmark, tmp_path):
    others = ["feathers", "real_and_fake_peppers", "clay", "thread_spools", "fake_and_real_lemons"]
    for seed, name in enumerate(others, 10):
        files.write_cave(tmp_path / "more", name, scene(seed))
    report = benchmark("cave", cave, tmp_path / "more", *LINEAR, "--paper-scenes")
    assert {trial["test"] for trial in report["split"]} == {*others, "pompoms", "glass_tiles"}
    page, ours = (tmp_path / "out/results.md").read_text(), report["means"][0]["rmse_255"]
    assert f"| Mean | {ours:.2f} | 6.46 | 7.15 | 7.73 | 5.68 |" in page
    assert '"yellow peppers" is assumed to be `real_and_fake_peppers`' in page


def test_every_method_runs_and_is_drawn(cave, benchmark, trainings, tmp_path):
    small = ["atoms=12", "clusters=2", "pixel-fraction=0.5", "sweeps=4", "iterations=3", "ratio=4"]
    settings = [word for setting in small for word in ("--set", setting)]
    report = benchmark("cave", cave, "--scene", "Glass Tiles", *settings, "--figures")
    assert list(report["methods"]) == [*method_names(), "fusion", "otsu2018", "otsu2018-grey"]
    assert report["methods"]["gp"]["settings"]["sweeps"] == 4
    assert all(row["sam"] < 15 for row in report["results"])
    assert not any("glass_tiles" in scenes for _, scenes in trainings)
    assert [method for method, _ in trainings].count("mixture") == 1  # fusion shares its model
    assert "given the test scene binned 4 times" in report["methods"]["fusion"]["summary"]
    assert len(report["figures"]) == 3
    assert all((tmp_path / "out" / name).stat().st_size > 10_000 for name in report["figures"])


def test_fusion_runs_with_and_without_the_coarse_cube(cave, benchmark, tmp_path):
    words = ("fusion", cave, "--scene", "a", "--set", "fits=1", "--set", "varied_fits=1")
    assert "too small to bin 32 times" in benchmark(*words, status=2)
    report = benchmark(*words, "--set", "ratio=2", "--save-photos")
    assert (list(report["methods"]), report["wavelengths"]) == (
        ["mixture", "fusion"],
        GRID.tolist(),
    )
    assert report["results"][1]["rmse_255"] < report["results"][0]["rmse_255"]
    assert bandlift.read_cube(tmp_path / "out/photos/coarse/a.npz").shape == (4, 8, 31)


def test_an_interrupted_run_resumes(cave, benchmark, trainings, monkeypatch, tmp_path):
    words = ("cave", cave, *LINEAR, "--split", "next")
    expected = benchmark(*words, out="whole")
    assert expected["split"][-2]["training"] == ["pompoms", "a", "b", "c", "d"]
    trainings.clear()

    def interrupted(*arguments, **options):
        if len(trainings) == 4:
            raise KeyboardInterrupt
        return bandlift.recover(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(competitors, "recover", interrupted)
        benchmark(*words, status=130)
    assert not list((tmp_path / "out").glob("results.*"))
    assert benchmark(*words) == expected
    assert len(trainings) == len(NAMES)

    assert "--overwrite" in benchmark(*words, status=2)
    files.write_cave(cave, "a", scene(99))
    changed = benchmark(*words, "--overwrite")
    assert len(trainings) == len(NAMES) + 5
    assert changed["results"][0] != expected["results"][0]
    assert changed["results"][1] == expected["results"][1]


def test_a_test_scene_never_trains(cave, benchmark, trainings):
    message = benchmark("cave", cave, "--scene", "a", "--train", "a", "--train", "b", status=2)
    assert "both the test scene and a training scene" in message
    files.write_cave(cave, "c", scene(0), np.uint8)
    message = benchmark("cave", cave, "--split", "next", status=2)
    assert all(words in message for words in ("a_ms", "c_ms", "same picture"))
    assert not trainings


def test_another_tools_results(cave, benchmark, tmp_path):
    theirs = tmp_path / "their|net"
    theirs.mkdir()
    truths = [scene(seed) for seed in range(3)]
    savemat(theirs / "a_ms.mat", {"cube": truths[0] + 2 / 255})
    np.save(theirs / "B.npy", truths[1][8:-8, 8:-8, 2:-1] + 3 / 255)
    words = ("cave", cave, "--results", theirs, "--scene", "a", "--scene", "b")
    report = benchmark(*words, "--save-photos", "--figures")
    assert [row["rmse_255"] for row in report["results"]] == pytest.approx([2, 3], abs=0.001)
    assert r"their\|net" in (tmp_path / "out/results.md").read_text()
    (matrix,) = report["cameras"].values()
    photo = tifffile.imread(next((tmp_path / "out/photos").glob("*/a.tif")))
    np.testing.assert_allclose(photo, truths[0][8:-8, 8:-8, 2:-1] @ np.transpose(matrix), atol=1e-5)

    more = (*words, "--scene", "c", "--overwrite")
    assert "no cube for the test scene c" in benchmark(*more, status=2)
    np.save(theirs / "c.npy", np.where(truths[2] > 0.5, np.nan, truths[2]))
    assert "would flatter it" in benchmark(*more, status=2)
    np.save(theirs / "c.npy", truths[2].swapaxes(0, 1))
    assert "same way up" in benchmark(*more, status=2)


def test_training_pairs_are_exported(cave, benchmark, tmp_path):
    report = benchmark("cave", cave, *LINEAR, "--scene", "a", "--split", "next", "--save-pairs")
    pairs = tmp_path / "out/pairs"
    assert json.loads((pairs / "split.json").read_text())["split"] == report["split"]
    assert sorted(path.stem for path in (pairs / "cubes").iterdir()) == NAMES[1:6]
    cube = np.load(pairs / "cubes/b.npz")["data"]
    np.testing.assert_allclose(cube, scene(1)[8:-8, 8:-8, 2:-1], atol=1e-4)
    (matrix,) = report["cameras"].values()
    (photo,) = pairs.glob("photos/*/b.tif")
    np.testing.assert_allclose(tifffile.imread(photo), cube @ np.transpose(matrix), atol=1e-5)


def test_icvl(benchmark, trainings, tmp_path):
    for seed in range(10):
        domain = "floral" if seed < 5 else "outdoor"
        files.write_icvl(tmp_path / "icvl" / domain / f"{seed}.mat", scene(seed))
        savemat(tmp_path / f"{seed}.mat", {"rad": 1.1 * scene(seed)})
    report = benchmark("icvl", tmp_path / "icvl", *LINEAR, "--results", tmp_path)
    errors = [row["relative_rmse"] for row in report["groups"]]
    assert errors == pytest.approx([0, 0.1, 0, 0.1], abs=0.005)
    assert {"group": "floral", "method": "gp", "relative_rmse": 0.0745, "sam": 4.46} in (
        report["published"]["figures"]
    )
    trainings.clear()
    report = benchmark("icvl-cross", tmp_path / "icvl", *LINEAR, out="across")
    assert [row["group"] for row in report["results"]] == ["floral from outdoor"] * 3
    assert len(trainings) == 1
    (gp,) = competitors.choose_competitors(PROTOCOLS["icvl"], ["gp"], {}, [], 1)
    assert gp.settings["atoms"] == 2000


def test_harvard_is_calibrated_masked_and_scaled(benchmark, tmp_path):
    (tmp_path / "theirs").mkdir()
    for seed in range(3):
        values = scene(seed)
        files.write_harvard(tmp_path / "harvard/indoor" / f"img{seed}.mat", values)
        np.save(tmp_path / f"theirs/img{seed}.npy", values / values[4:, :, 2:-1].max() + 1 / 255)
    words = (*LINEAR, "--results", tmp_path / "theirs", "--figures")
    report = benchmark("harvard", tmp_path / "harvard", *words)
    assert report["wavelengths"] == np.arange(440.0, 711, 10).tolist()
    assert {row["pixels"] for row in report["results"]} == {36 * 48}
    assert [row["rmse_255"] for row in report["means"]] == pytest.approx([0, 1], abs=0.3)


def test_ntire_scores_every_band_of_the_centre(benchmark, tmp_path):
    truth = scene(0, 266, 276)
    files.write_arad(tmp_path / "arad/Train_Spec/ARAD_1K_0901.mat", truth)
    estimate = np.zeros_like(truth)
    estimate[128:-128, 128:-128] = 0.8 * truth[128:-128, 128:-128]
    files.write_matlab_73(tmp_path / "theirs/ARAD_1K_0901.mat", cube=estimate)
    (row,) = benchmark("ntire2022", tmp_path / "arad", "--results", tmp_path / "theirs")["results"]
    assert (row["mrae"], row["pixels"]) == (pytest.approx(0.2), 200)
    files.write_arad(tmp_path / "arad/Train_Spec/ARAD_1K_0001.mat", scene(1))
    report = benchmark("ntire2022", tmp_path / "arad", *LINEAR, "--overwrite")
    assert len(report["wavelengths"]) == 31
    assert report["means"][0]["mrae"] < 0.01


@pytest.mark.parametrize("name", PROTOCOLS)
def test_with_no_data_it_says_where_to_get_it(name, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dataset = PROTOCOLS[name].dataset
    for folder in ([], ["absent"], ["."]):
        message = run("benchmark", name, *folder, status=2).stderr
        assert dataset.address in message
        assert dataset.layout in message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--method", "magic"], "Choose from mixture"),
        (["--scene", "lemons"], "no scene 'lemons'"),
        (["--set", "sweeps=many"], "sweeps must be a whole number"),
        ([*LINEAR, "--set", "sweeps=5"], "No method in this run"),
        (["--split", "absent.json"], "no split absent.json"),
        (["--scene", "a", "--figure-scene", "b"], "the test scenes"),
    ],
)
def test_bad_options_leave_nothing(cave, benchmark, tmp_path, words, message):
    assert message in benchmark("cave", cave, *words, status=2)
    assert not (tmp_path / "out").exists()


def test_too_few_or_broken_scenes(cave, benchmark):
    (cave / "a_ms/a_ms/a_ms_07.png").unlink()
    assert "lacks band 7" in benchmark("cave", cave, status=2)
    for name in "ab":
        shutil.rmtree(cave / f"{name}_ms")
    assert "5 of the 6 scenes" in benchmark("cave", cave, status=2)
    assert len(benchmark("cave", cave, *LINEAR, "--train", "c")["split"]) == 4


@pytest.mark.filterwarnings("ignore")
def test_otsu_equals_colour_sciences_own_function():
    with np.printoptions():
        colour = pytest.importorskip("colour")
    shape = colour.recovery.SPECTRAL_SHAPE_OTSU2018
    eye = colour.MSDS_CMFS["CIE 1931 2 Degree Standard Observer"].copy().align(shape)
    lamp = colour.SDS_ILLUMINANTS["D65"].copy().align(shape)
    bands = (colour.SpectralDistribution(band, shape.wavelengths) for band in np.eye(36))
    to_xyz = np.transpose([colour.sd_to_XYZ(band, eye, lamp) / 100 for band in bands])
    xyz = colour.sRGB_to_XYZ(np.random.default_rng(0).uniform(0.1, 0.9, (60, 3)))
    expected = [colour.recovery.XYZ_to_sd_Otsu2018(one, eye, lamp).values for one in xyz]
    np.testing.assert_allclose(otsu_spectra(xyz, to_xyz, shape.wavelengths), expected, atol=1e-5)


def test_names_stay_text_in_markdown():
    table = markdown_table([["a_b"], ["<b>|*x*\n_[y](z)"]])
    assert table == "| a_b |\n| --- |\n" + r"| &lt;b>\|\*x\* \_\[y\](z) |"


def test_a_setting_that_training_usually_chooses_can_be_given(benchmark, cave):
    words = ("cave", cave, "--method", "mixture", "--scene", "a", "--set", "samples=300")
    assert '"caution": 0.5' in json.dumps(benchmark(*words, "--set", "caution=0.5"))
    assert "caution must be a number" in benchmark(*words, "--set", "caution=much", status=2)
