"""Cameras by name."""

import json

import numpy as np
import pytest
from PIL import Image

from bandlift import InputError, load_camera
from bandlift.formats._sensors import find_camera, listed_name, measured_cameras

FILE = "Nikon_D700_380_780_5.json"
BODY = json.dumps({"400": [0, 0, 1], "500": [0, 1, 0], "600": [1, 0, 0], "700": [1, 0, 0]}).encode()


def test_every_listed_name_finds_itself():
    names = list(measured_cameras())
    assert len(names) == 52
    assert [listed_name(name.upper()) for name in names] == names


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("Nikon D70", ["d70", "NIKON CORPORATION NIKON D70"]),
        ("Nikon D700", ["nikon_d700", "D 700"]),
        ("Nikon D7000", ["D7000"]),
        ("Nikon Z f", ["nikon zf"]),
        ("Canon EOS 5D", ["Canon 5D"]),
        ("Canon EOS 5DS", ["5Ds"]),
        ("Canon EOS 5D Mark II", ["5D mk2", "5dII", "Canon 5D2"]),
        ("Canon EOS 5D Mark III", ["5D Mark 3", "5d mkiii"]),
        ("Canon EOS 600D", ["Canon EOS REBEL T3i", "Canon EOS Kiss X5", "t3i"]),
        ("Canon EOS 200D II", ["Canon EOS 250D", "Rebel SL3"]),
        ("Canon Digital Rebel XTi", ["Canon EOS 400D DIGITAL", "Canon EOS Kiss Digital X"]),
        ("Canon EOS R6m2", ["Canon EOS R6 Mark II"]),
        ("Canon EOS M", ["EOS M"]),
        ("Sony ILCE-7M3", ["a7 III", "Sony Alpha 7 III", "Sony \u03b17III", "a7m3"]),
        ("Sony ILCE-7RM3", ["A7R III", "a7r3"]),
        ("Sony ILCE-6400", ["a6400"]),
        ("Sony DSC-RX100M4", ["RX100 IV"]),
        ("Fujifilm GFX 100", ["FUJIFILM GFX100"]),
        ("Panasonic DC-GX9", ["Lumix GX9", "Panasonic DC-GX7MK3"]),
        ("Arashi Vision Insta360 X5", ["Insta360 X5"]),
        (None, ["D70s", "D7", "D7100", "D800", "Canon D700", "Nikon 200D", "5DS R", "Canon", ""]),
        (None, ["Canon EOS Kiss X4", "Rebel T3", "Rebel XT", "EOS M2", "1D Mark II", "1D X", "X5"]),
        (None, ["a7", "a7 II", "a7C", "ILCE-9M2", "RX100", "GFX100S", "X-T30", "Leica M", "R50"]),
    ],
)
def test_loose_names_never_pick_another_body(name, spellings):
    assert [listed_name(spelling) for spelling in spellings] == [name] * len(spellings)


def test_near_misses_are_suggested():
    assert find_camera("Nikon D750") is None
    with pytest.raises(InputError, match=r"nearest names.*Nikon D700"):
        load_camera("Nikon D750")
    with pytest.raises(InputError, match=r"curves\.csv does not exist"):
        load_camera("curves.csv")


def test_a_folder_serves_in_place_of_the_bundled_cameras(tmp_path):
    assert find_camera("NIKON D700").curves.shape == (3, 81)
    (tmp_path / FILE).write_bytes(BODY)
    assert load_camera("d700", folder=tmp_path).curves.shape == (3, 4)
    with pytest.raises(InputError, match="has no Nikon_D70_"):
        load_camera("d70", folder=tmp_path)


def test_command_lists(run):
    assert len(json.loads(run("cameras", "--json").stdout)) == 52
    assert run("cameras", "fuji").stdout.splitlines() == [
        "Fujifilm GFX 100",
        "Fujifilm X-T3",
        "Fujifilm X-T4",
    ]
    assert "no measured camera" in run("cameras", "pentax", status=2).stderr


def test_command_describes_plots_and_exports(run, tmp_path):
    (tmp_path / FILE).write_bytes(BODY)
    words = ("cameras", "d700", "--folder", tmp_path)
    assert json.loads(run(*words, "--json").stdout)[0]["peaks"] == [600, 500, 400]
    run(*words, "-o", tmp_path / "plot.png")
    assert np.asarray(Image.open(tmp_path / "plot.png")).std() > 10
    run(*words, "-o", tmp_path / "plot.png", status=2)
    run(*words, "-o", tmp_path / "curves.csv")
    assert "R: 600, G: 500, B: 400" in run("cameras", tmp_path / "curves.csv").stdout
