import json

import numpy as np
import pytest
from made_up import GRID, bell_camera, smooth_cube
from PIL import Image

import bandlift
from bandlift._demo.scenes import mosaic
from bandlift.cli import COMMANDS


@pytest.fixture(autouse=True)
def scene(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bandlift.write_cube(mosaic(0, (48, 64)), "scene.hdr")
    table = np.column_stack([GRID, bell_camera().curves.T])
    np.savetxt("curves.csv", table, delimiter=",", header="nm,R,G,B", comments="")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        *((f"photo.{suffix}", ()) for suffix in ("jpg", "png", "tif", "npy")),
        *((f"photo.{suffix}", ("--camera", "curves.csv")) for suffix in ("png", "tif", "npy")),
    ],
)
def test_simulate_recover_and_score(run, name, words):
    run("simulate", "photo", "scene.hdr", "-o", name, "--illuminant", "A", *words)
    run("recover", name, "-o", "out.hdr", "--illuminant", "A", *words)
    scores = json.loads(run("score", "out.hdr", "scene.hdr", "--json").stdout)
    assert scores["rmse_255"] < 8 and scores["coverage"] > 0.8


def test_train_on_a_folder_and_a_table_then_use_the_model(run):
    for seed in (1, 2):
        bandlift.write_cube(smooth_cube(seed=seed), f"scans/{seed}.hdr")
    np.savetxt("inks.csv", np.column_stack([GRID, smooth_cube(1, 9).data[0].T]), delimiter=",")
    run("train", "scans", "inks.csv", "-o", "m.npz", "--set", "components=3", "--set", "floor=0.2")
    model = bandlift.load_model("m.npz")
    assert model.provenance["sources"] == ["1.hdr", "2.hdr", "inks.csv"]
    assert model.provenance["settings"].items() >= {"components": 3, "floor": 0.2}.items()
    run("simulate", "photo", "scene.hdr", "-o", "photo.png")
    run("recover", "photo.png", "-o", "out.npz", "--model", "m.npz", "--no-std")
    cube = bandlift.read_cube("out.npz")
    assert cube.metadata["model_checksum"] == model.checksum and cube.std is None


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("recover absent.jpg -o out.hdr", "absent.jpg"),
        ("recover curves.csv -o out.hdr", "not a photo"),
        ("train scene.hdr -o scene.hdr --overwrite", "scene.hdr"),
        ("train scene.hdr -o m.npz --set depth=2", "components=48"),
        ("train scene.hdr -o m.npz --set fits=many", "whole number"),
        ("simulate photo scene.hdr -o p.jpg --camera curves.csv", "JPEG"),
        ("demo --photo absent.jpg", "absent.jpg"),
    ],
)
def test_a_mistake_is_one_message_and_leaves_nothing(run, tmp_path, words, cause):
    before = set(tmp_path.iterdir())
    result = run(*words.split(), status=2)
    assert cause in result.stderr and not result.stdout
    assert set(tmp_path.iterdir()) == before


def test_calibrate_says_that_its_file_holds_the_measured_spectra(run):
    spectra = smooth_cube(20, 1)
    bandlift.write_spectra(spectra, "spectra.csv")
    np.savetxt("seen.csv", bandlift.simulate(spectra)[:, 0], delimiter=",")
    said = run("calibrate", "--pair", "seen.csv", "spectra.csv", "-o", "rig.json").stderr
    assert "rig.json holds your measured spectra" in said


def test_the_demo_on_a_photo_of_ones_own(run, tmp_path):
    run("simulate", "photo", "scene.hdr", "-o", "mine.jpg")
    assert "64 x 48 pixels" in run("demo", "--photo", "mine.jpg").stdout
    assert bandlift.read_cube("bandlift-demo/photo.hdr").shape == (48, 64, 31)
    assert (tmp_path / "bandlift-demo/photo.png").stat().st_size > 10_000
    assert "--overwrite" in run("demo", "--photo", "mine.jpg", status=2).stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_explains_itself(run, name):
    assert name in run("--help").stdout
    assert len(run(name, "--help").stdout) > 150


@pytest.mark.parametrize(
    "words",
    [
        "render scene.tif -o scene.tif",
        "render scene.hdr --truth scene.tif -o scene.tif",
        "spectrum scene.hdr --labels labels.png -o labels.png",
        "spectrum scene.hdr --point 1,1 --illuminant lamp.csv -o lamp.csv",
    ],
)
def test_no_picture_or_table_replaces_its_own_input(run, tmp_path, words):
    run("convert", "scene.hdr", "-o", "scene.tif")
    Image.new("L", (64, 48), 1).save("labels.png")
    np.savetxt("lamp.csv", np.column_stack([GRID, GRID / 700]), delimiter=",")
    target = tmp_path / words.split()[-1]
    before = target.read_bytes()
    assert "would destroy the input" in run(*words.split(), "--overwrite", status=2).stderr
    assert target.read_bytes() == before
