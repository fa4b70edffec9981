"""One table for many cubes, photos or frames."""

import csv
import io
import weakref
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bandlift import Caveat, Cube, region_table, write_cube
from bandlift.photo import _plan

INDEX = ("--index", "redness=R650/R550")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_of(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))


def save(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels, np.uint8)).save(path)


def save_photo(path, red=200):
    save(path, np.tile([[(red, 90, 60)] * 4 + [(70, 120, 50)] * 4], (6, 1, 1)))


def save_labels(path, left=1, right=2):
    save(path, np.tile([left] * 4 + [right] * 4, (6, 1)))


def save_cube(path, redness=2.0, grid=(550, 650), **metadata):
    data = np.broadcast_to(np.linspace(0.1, 0.1 * redness, len(grid)), (6, 8, len(grid)))
    write_cube(Cube(data, grid, data / 20, np.ones((6, 8)), metadata), path)


def test_photos_give_the_table_of_their_cubes(run):
    save_labels("labels.png")
    white = ("--white", "0,0,2,2", "--white-reflectance", 0.3, "--encoding", "srgb")
    save("photos/a.png", np.tile([[(150, 150, 150)] * 4 + [(70, 120, 50)] * 4], (6, 1, 1)))
    run("recover", "photos/a.png", "-o", "a.npz", *white)
    for words in (INDEX, ()):
        direct = rows_of(run("spectrum", "photos", "--labels", "labels.png", *white, *words))
        stored = rows_of(run("spectrum", "a.npz", "--labels", "labels.png", *words))
        assert [row | {"source": "a.npz"} for row in direct] == stored
    assert (direct[0]["source"], direct[0]["scale"]) == ("photos/a.png", "absolute")
    assert [path.name for path in Path("photos").iterdir()] == ["a.png"]


def test_a_table_keeps_caveats_flags_and_names_as_text(run):
    save_cube("=a.hdr", caveats=["One doubt.", "Another."], scale="relative")
    for words in ((), ("--index", "@b=-R650/R550")):
        row = rows_of(run("spectrum", "=a.hdr", "--point", "1,1", *words))[0]
        assert row["caveats"].startswith("One doubt. Another.")
        assert (row["source"], row["scale"], row["flags"]) == ("'=a.hdr", "relative", "clipped")
    assert (row["index"], row["expression"], row["value"]) == ("'@b", "'-R650/R550", "-2.0")


def test_a_bad_file_is_named_and_the_rest_are_done(run):
    save_cube("all/day10.hdr", 3)
    save_cube("all/day2.tif", grid=(500, 550, 650))
    save_photo("all/more/plot_450.png")
    save_photo("all/more/plot_550.png")
    for name in ("cut.jpg", "cut.hdr", "notes.txt"):
        Path("all", name).write_text("no")
    result = run("spectrum", "all", "--point", "1,1", status=1)
    means = [row for row in rows_of(result) if row["statistic"] == "mean"]
    assert [Path(row["source"]).stem for row in means] == ["day2", "day10", "plot_450", "plot_550"]
    assert (means[0]["500"], means[1]["500"], means[1]["650"]) == ("0.1", "", "0.3")
    assert all(name in result.stderr for name in ("cut.jpg", "cut.hdr", "notes.txt"))
    with pytest.warns(Caveat, match="Left out all/cut.jpg"):
        rows = list(region_table(["all/cut.jpg", *Path("all").glob("day10*")], [(1, 1)]))
    assert [row["650"] for row in rows] == [0.3, 0.015]


@pytest.mark.parametrize(
    ("labels", "pattern"), [("masks", "masks/{}.png"), ("all/{name}_mask.png", "all/{}_mask.png")]
)
def test_each_source_may_have_its_own_labels(run, labels, pattern):
    for name in ("a", "day2/a", "unlabelled"):
        save_photo(f"all/{name}.png")
    save_labels(pattern.format("a"))
    save_labels(pattern.format("day2/a"), 2, 0)
    names = ("--name", "stem", "--name", "leaf")
    result = run("spectrum", "all", "--labels", labels, *names, *INDEX, status=1)
    assert [(row["source"], row["label"], row["x"]) for row in rows_of(result)] == [
        ("all/a.png", "stem", "0"),
        ("all/a.png", "leaf", "4"),
        ("all/day2/a.png", "leaf", "0"),
    ]
    assert result.stderr.count("Left out") == result.stderr.count("Left out all/unlabelled") == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--point", "1,1", "--index", "R800/R650"), "R800 is outside the cube"),
        (("--point", "1,1", "--index", "a=R650//"), "Cannot read the index"),
        (("--point", "1,1", *INDEX, *INDEX), "Two indices are named"),
        (("--labels", "small.png"), "8 x 6 pixels but small.png is 3 x 2"),
        (("--point", "1,1", "--white", "0,0,2,2"), "only cubes here"),
    ],
)
def test_what_fails_on_every_file_is_said_once(run, words, message):
    save_cube("all/a.npz")
    save_cube("all/b.npz")
    save("small.png", np.ones((2, 3)))
    said = run("spectrum", "all", *words, "-o", "a.csv", status=2).stderr
    assert (said.count(message), said.count("\n")) == (1, 1)
    assert not Path("a.csv").exists()


def test_a_plot_never_replaces_a_photo(run):
    save_photo("all/a.png")
    words = ("--point", "1,1", "-o", "all/a.png", "--overwrite")
    assert "destroy" in run("spectrum", "all", *words, status=2).stderr


@pytest.mark.parametrize("is_clip", [False, True])
def test_restored_frames_are_a_clip_and_other_cubes_are_not(run, is_clip):
    for number in range(2):
        restored = {"frame": number, "time": number} if is_clip else {}
        save_cube(f"all/{number}.npz", 2 + number, caveats=[f"Doubt {number}."], **restored)
    words = ("spectrum", "all", "--point", "1,1", *INDEX)
    last = rows_of(run(*words))[-1]
    assert (last["value"], last["caveats"][:8]) == ("3.0", "Doubt 1.")
    assert last.get("time (frame)") == ("1.0" if is_clip else None)
    run(*words, "-o", "a.svg")
    assert "redness" in Path("a.svg").read_text(encoding="utf-8")


def test_one_photo_is_held_at_a_time(run, monkeypatch):
    held, open_plan = [], _plan.open_plan

    def watched(*arguments):
        assert not any(plan() for plan in held)
        held.append(weakref.ref(plan := open_plan(*arguments)))
        return plan

    monkeypatch.setattr(_plan, "open_plan", watched)
    for name in "abc":
        save_photo(f"all/{name}.png")
    run("spectrum", "all", "--point", "1,1", *INDEX)
    assert len(held) == 3
