"""Cameras by name. Downloads go only to a server that the test starts on the loopback address."""

import hashlib
import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from PIL import Image

from bandlift import InputError, load_camera
from bandlift.formats import _rawtoaces as rawtoaces
from bandlift.formats._camera_names import listed_name
from bandlift.formats._cameras import find_camera

FILE = "Nikon_D700_380_780_5.json"
BODY = json.dumps({"400": [0, 0, 1], "500": [0, 1, 0], "600": [1, 0, 0], "700": [1, 0, 0]}).encode()


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("BANDLIFT_OFFLINE", "1")
    monkeypatch.setenv("BANDLIFT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("BANDLIFT_DATA", raising=False)


@pytest.fixture
def served(offline, monkeypatch, tmp_path):
    """A folder that stands in for the real address."""
    folder = tmp_path / "served"
    folder.mkdir()
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(rawtoaces, "ADDRESS", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setitem(rawtoaces._checksums(), FILE, hashlib.sha256(BODY).hexdigest())
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("BANDLIFT_OFFLINE")
        yield folder
        server.shutdown()


def test_every_listed_name_finds_itself():
    names = rawtoaces.camera_names()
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


def test_downloads_once(served):
    (served / FILE).write_bytes(BODY)
    assert load_camera("d700").name == "Nikon D700"
    (served / FILE).unlink()
    np.testing.assert_array_equal(load_camera("d700").curves[0], [0, 0, 1, 1])


@pytest.mark.parametrize(("body", "cause"), [(None, "failed"), (BODY + b" ", "checksum")])
def test_a_failed_download_says_how_to_work_offline(served, tmp_path, body, cause):
    if body:
        (served / FILE).write_bytes(body)
    with pytest.raises(InputError, match=f"{cause}.*offline.*BANDLIFT_DATA"):
        load_camera("d700")
    assert not list(tmp_path.glob("cache/*/*"))


def test_offline_never_downloads(served, monkeypatch):
    (served / FILE).write_bytes(BODY)
    monkeypatch.setenv("BANDLIFT_OFFLINE", "1")
    with pytest.raises(InputError, match="BANDLIFT_OFFLINE"):
        load_camera("d700")


def test_folders_serve_offline(tmp_path, monkeypatch):
    (tmp_path / FILE).write_bytes(BODY)
    assert load_camera("d700", folder=tmp_path).name == "Nikon D700"
    with pytest.raises(InputError, match="has no Nikon_D70_"):
        load_camera("d70", folder=tmp_path)
    monkeypatch.setenv("BANDLIFT_DATA", str(tmp_path))
    assert find_camera("NIKON D700").curves.shape == (3, 4)


def test_command_lists_without_downloading(run):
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
