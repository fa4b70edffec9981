"""--overwrite replaces the named file and bandlift's own companions, and never an input."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from cubes.cube_checks import contents
from PIL import Image

from bandlift import Cube, InputError, read_cube, write_cube, write_series

GRID = np.arange(400, 701, 10)
HEADER = "ENVI\nsamples = 2\nlines = 2\nbands = 1\ndata type = 1\nwavelength = {500}\n"


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bands").mkdir()
    for nm in GRID:
        Image.new("L", (8, 8), int(nm) // 4).save(f"bands/b_{nm}nm.png")
    (tmp_path / "camera.csv").write_text("nm,r,g,b\n450,0,0,1\n550,0,1,0\n650,1,0,0\n")
    (tmp_path / "cubes").mkdir()
    cube = Cube(np.random.default_rng(0).random((8, 8, 31)), GRID, np.ones((8, 8, 31)))
    write_cube(cube, "cubes/a.npz")
    write_cube(cube, "a.npy")
    os.link("bands/b_500nm.png", "link.png")
    return tmp_path


@pytest.mark.parametrize(
    "line",
    [
        "render bands --band 550 -o bands/b_550nm.png",
        "render bands -o link.png",
        "simulate photo bands -o bands/b_550nm.png",
        "simulate photo a.npy -o a.std.npy",
        "cameras camera.csv -o camera.csv",
        "train cubes --method linear -o cubes/a.npz",
        "convert a.npy -o a.std.npy",
    ],
)
def test_no_command_replaces_a_file_that_it_read(run, inputs, line):
    before = contents(inputs)
    assert "would destroy the input" in run(*line.split(), "--overwrite", status=2).stderr
    assert contents(inputs) == before


def test_an_old_output_among_the_inputs_is_still_replaced(run, inputs):
    for _ in range(2):
        run("train", "cubes", "--method", "linear", "-o", "cubes/model.npz", "--overwrite")
        run("render", "bands", "-o", "bands/preview.png", "--overwrite")
        run("convert", "a.npy", "-o", "b.hdr", "--overwrite")
    write_cube(read_cube("b.hdr"), "b.hdr", overwrite=True)  # In Python these are two steps.


@pytest.mark.parametrize(
    ("present", "output", "kept"),
    [
        ({"a.hdr": HEADER, "a.raw": "1234"}, "a.hdr", "a.raw"),
        ({"a.hdr": HEADER, "a.raw": "123456"}, "a.hdr", "a.raw"),
        ({"a.hdr": HEADER, "a.img": "1234"}, "a.img", "a.hdr"),
        ({"a.img": "a disk image"}, "a.hdr", "a.img"),
        ({"a.dat.hdr": HEADER, "a.dat": "1234"}, "a.dat", "a.dat.hdr"),
        ({"a.std.hdr": HEADER, "a.std.img": "1234"}, "a.hdr", "a.std.hdr"),
        ({"a.std.npy": "theirs"}, "a.npy", "a.std.npy"),
        ({"a.tif": "theirs", "a.hdr": HEADER + "file type = TIFF"}, "a.tif", "a.hdr"),
    ],
)
def test_other_programs_files_are_neither_deleted_nor_orphaned(
    tmp_path, cube, present, output, kept
):
    for name, text in present.items():
        (tmp_path / name).write_text(text)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"orphan {kept},"):
        write_cube(cube, tmp_path / output, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "line",
    [
        *("info @.hdr", "convert @.hdr -o b.hdr", "convert a.npy -o @.hdr", "convert a.npy -o @"),
        *("render a.npy -o @.png", "render a.npy --camera @.csv -o b.png", "train @ -o b.npz"),
        *("recover @.jpg -o b.hdr", "restore @ -o b", "view @ -o b.html", "score @ a.npy"),
    ],
)
def test_a_name_that_is_too_long_gets_a_message(run, inputs, line):
    assert "too long" in run(*line.replace("@", "x" * 300).split(), status=2).stderr


@pytest.mark.skipif(os.name != "posix", reason="needs signals and a named pipe")
def test_ctrl_c_exits_with_130(tmp_path):
    os.mkfifo(pipe := tmp_path / "camera.csv")
    with subprocess.Popen(
        [sys.executable, "-m", "bandlift", "cameras", pipe],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        with pipe.open("wb"):  # This waits until the command is reading it.
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        assert b"Traceback" not in process.stderr.read()


@pytest.mark.parametrize(
    ("output", "mine"),
    [
        ("b.zarr", "data/notes.txt"),
        ("b.zarr", "data/c/0/mask.png"),
        ("b", "std/notes.txt"),
        ("b.ome.zarr", "labels/cells/0/0/0/0/0"),
        ("b.ome.zarr", "0/0/notes.txt"),
        ("b.ome.zarr", "1/.zarray"),
    ],
)
def test_a_users_file_deep_in_a_folder_output_is_never_deleted(tmp_path, output, mine):
    cube, path = Cube(np.ones((2, 2, 2)), [500, 600], np.ones((2, 2, 2))), tmp_path / output

    def write():
        if "ome" in output:
            return write_series([cube, cube], path, overwrite=True)
        return write_cube(cube, path, overwrite=True)

    write()
    (path / "std/.DS_Store").touch()
    write()
    (path / mine).parent.mkdir(parents=True, exist_ok=True)
    (path / mine).write_text("mine")
    with pytest.raises(InputError, match="other files in it"):
        write()
    assert (path / mine).read_text() == "mine"


def test_a_letter_that_the_code_page_lacks_is_escaped(tmp_path):
    (camera := tmp_path / "λ é.csv").write_text("nm,R,G,B\n450,0,0,1\n550,0,1,0\n650,1,0,0\n")
    words = [sys.executable, "-m", "bandlift", "cameras", camera]
    printed = subprocess.check_output(words, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "\\u03bb é" in printed.decode("cp1252")
